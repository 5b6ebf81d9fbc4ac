#include "cli/network.h"

#include <errno.h>
#include <string.h>

#include "base/error.h"
#include "core/options.h"

struct cli_network cli_network;

static int parse_link(const char *text, void *value)
{
	unsigned index;
	int rc = cli_parse_choice(text, yd_link_names, YD_LINKS, &index);

	if (rc == 0)
		*(enum yd_link *)value = (enum yd_link)index;
	return rc;
}

const struct cli_option cli_network_options[] = {
	{ "link", "LINK", "shm, tcp, hardware or auto (default: $YONDER_LINK, or auto)", parse_link,
	  &cli_network.link },
	{ "key-file", "FILE", "the shared key (default: ~/.config/yonder/key)", cli_parse_text,
	  &cli_network.key_file },
	{ "timeout", "SECONDS", "the longest time without progress (default: 10)",
	  cli_parse_seconds, &cli_network.timeout_ms },
	{ 0 },
};

struct yd_conn_options cli_conn_options(struct yd_queue *queue)
{
	return *YD_OPTIONS(yd_conn_options, .queue = queue, .link = cli_network.link,
			   .key_file = cli_network.key_file, .timeout_ms = cli_network.timeout_ms,
			   .depth = CLI_DEPTH);
}

struct yd_server_options cli_server_options(const char *directory)
{
	return *YD_OPTIONS(yd_server_options, .directory = directory, .link = cli_network.link,
			   .key_file = cli_network.key_file, .timeout_ms = cli_network.timeout_ms);
}

const char *cli_link_name(enum yd_link link)
{
	return (size_t)link < YD_LINKS ? yd_link_names[link] : "unknown";
}

int cli_event_failure(struct yd_conn *conn, const struct yd_event *event)
{
	struct yd_conn_info info = { .size = sizeof(info) };

	if (yd_conn_query(conn, &info) == 0 && info.status < 0)
		return yd_fail(info.status, "%s", info.reason);
	if (event->status < 0)
		return yd_fail(event->status, "an operation failed: %s", strerror(-event->status));
	return yd_fail(-ECONNRESET, "the peer closed the connection");
}
