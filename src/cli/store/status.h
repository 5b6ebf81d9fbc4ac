/* What yonder stat says of a server. */
#ifndef YD_CLI_STORE_STATUS_H
#define YD_CLI_STORE_STATUS_H

#include <stdbool.h>
#include <yonder.h>

/* Prints nothing if it fails. */
int cli_describe_server(struct yd_client *client, bool json);

#endif
