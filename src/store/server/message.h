/* Receiving at a server, for a caller that learns a message's length from the message. */
#ifndef YD_STORE_SERVER_MESSAGE_H
#define YD_STORE_SERVER_MESSAGE_H

#include <yonder/store.h>

#include "channel/service.h"

/* As yd_server_recv(), but hands the message over, for the caller to free(). */
int yd_server_take_message(struct yd_server *server, size_t capacity, int timeout_ms,
			   struct yd_buffered_msg **msg, uint64_t *peer);

#endif
