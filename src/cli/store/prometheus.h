/* `yonder stat --prometheus`: figures in Prometheus's text format, on standard output. */
#ifndef YD_CLI_STORE_PROMETHEUS_H
#define YD_CLI_STORE_PROMETHEUS_H

#include <yonder/store.h>

/* Both print nothing if they fail. */
int cli_prometheus_server(struct yd_client *client);
int cli_prometheus_region(const char *name, const struct yd_remote_info *info);

#endif
