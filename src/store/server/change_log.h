/*
 * The ranges that a file's recent commits change, kept from the first time that a client asks. A
 * reader without the lock uses them to catch up with a writer, and checks the result by other
 * means.
 */
#ifndef YD_STORE_SERVER_CHANGE_LOG_H
#define YD_STORE_SERVER_CHANGE_LOG_H

#include "store/server/session.h"

/* Notes a part of a commit as it arrives, if the file has a log. */
void yd_change_log_add(struct yd_export *file, const struct yd_request *part);
int yd_change_log_reply(struct yd_handle *handle, const struct yd_request *request);

#endif
