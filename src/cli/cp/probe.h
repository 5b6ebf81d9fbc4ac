/* Finds out quickly whether a firewall or the routing keeps this host from a TCP port. */
#ifndef YD_CLI_CP_PROBE_H
#define YD_CLI_CP_PROBE_H

#include <stdbool.h>

/* Whether any address of HOST:PORT takes a connection within timeout_ms. Sends no data. */
bool cp_port_is_reachable(const char *address, int timeout_ms);

#endif
