/* Tells a service manager about the server's state, by the protocol of sd_notify(3). */
#ifndef YD_CLI_STORE_NOTIFY_H
#define YD_CLI_STORE_NOTIFY_H

/* $NOTIFY_SOCKET, or NULL if no service manager listens. */
const char *cli_notify_socket(void);
/* Does nothing without a service manager, and logs a failure. */
void cli_notify(const char *state);

#endif
