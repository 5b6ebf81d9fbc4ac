#include "cli/network.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/address.h"
#include "base/error.h"
#include "cli/args.h"
#include "cli/store/keys_file.h"
#include "core/options.h"

/* ---- Options and errors ---- */

struct cli_network cli_network;

static int parse_link(const char *text, void *value)
{
	unsigned index;
	int rc = cli_parse_choice(text, yd_link_names, YD_LINKS, &index);

	if (rc == 0)
		*(enum yd_link *)value = (enum yd_link)index;
	return rc;
}

static int parse_encrypt(const char *text, void *value)
{
	unsigned index;
	int rc = cli_parse_choice(text, yd_encrypt_names, YD_ENCRYPT_MODES, &index);

	if (rc == 0)
		*(enum yd_encrypt *)value = (enum yd_encrypt)index;
	return rc;
}

/* Any content is a valid key, so this only warns. */
static int parse_key_file(const char *text, void *value)
{
	if (cli_is_keys_file(text))
		fputs("yonder: warning: --key-file names a table for 'serve --keys', whose text is "
		      "now used as the secret; name one of the key files that it lists\n",
		      stderr);
	return cli_parse_text(text, value);
}

const struct cli_option cli_network_options[] = {
	{ "link", "LINK", "shm, tcp, hardware or auto (default: $YONDER_LINK, or auto)", parse_link,
	  &cli_network.link },
	{ "encrypt", "MODE", "require, off or auto (default: $YONDER_ENCRYPT, or auto)",
	  parse_encrypt, &cli_network.encrypt },
	{ "key-file", "FILE", "the shared key (default: ~/.config/yonder/key)", parse_key_file,
	  &cli_network.key_file },
	{ "timeout", "SECONDS", "the longest time without progress (default: 10)",
	  cli_parse_seconds, &cli_network.timeout_ms },
	{ 0 },
};

struct yd_conn_options cli_conn_options(struct yd_queue *queue)
{
	return *YD_OPTIONS(yd_conn_options, .queue = queue, .link = cli_network.link,
			   .key_file = cli_network.key_file, .timeout_ms = cli_network.timeout_ms,
			   .depth = CLI_DEPTH, .encrypt = cli_network.encrypt);
}

struct yd_server_options cli_server_options(const char *directory)
{
	return *YD_OPTIONS(yd_server_options, .directory = directory, .link = cli_network.link,
			   .key_file = cli_network.key_file, .timeout_ms = cli_network.timeout_ms,
			   .encrypt = cli_network.encrypt);
}

void cli_warn_of_listen_address(const char *address)
{
	if (strcmp(address, "0") == 0)
		fputs("yonder: warning: '0' is the address 0.0.0.0, which other hosts can reach; "
		      "for a free port on loopback, write ':0'\n",
		      stderr);
}

const char *cli_link_name(enum yd_link link)
{
	return (size_t)link < YD_LINKS ? yd_link_names[link] : "unknown";
}

const char *cli_protection_name(enum yd_protection protection)
{
	return (size_t)protection <= YD_PROTECTION_TLS ? yd_protection_names[protection]
						       : "unknown";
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

/* ---- URLs: yonder://HOST[:PORT]/NAME ---- */

static int set_address(struct cli_url *url, const char *address, size_t length)
{
	if (length >= sizeof(url->address))
		return yd_fail(-EINVAL, "the host is longer than %zu bytes",
			       sizeof(url->address) - 1);
	memcpy(url->address, address, length);
	url->address[length] = '\0';
	return 0;
}

int cli_url_parse(const char *text, struct cli_url *url)
{
	const char *address;
	size_t length;
	int rc = yd_url_split(text, &address, &length, &url->name);

	return rc ? rc : set_address(url, address, length);
}

int cli_server_parse(const char *text, struct cli_url *url)
{
	if (!*text || strchr(text, '/'))
		return cli_url_parse(text, url);
	url->name = "";
	return set_address(url, text, strlen(text));
}

/* ---- A command's connection to a server ---- */

static int run_action(const char *url, bool needs_name, cli_action *action)
{
	struct cli_client client = { 0 };
	int rc, status;

	if ((needs_name ? cli_url_parse : cli_server_parse)(url, &client.url))
		return cli_report_usage();
	if (needs_name && !*client.url.name)
		return cli_usage("'%s' names no region; write yonder://%s/NAME", url,
				 client.url.address);
	rc = yd_context_create(NULL, &client.context);
	if (!rc)
		rc = yd_queue_create(client.context, &client.queue);
	if (!rc) {
		struct yd_conn_options options = cli_conn_options(client.queue);

		rc = yd_client_connect(client.url.address, &options, &client.client);
	}
	if (!rc)
		rc = yd_client_conn(client.client, &client.conn);
	status = cli_report(rc ? rc : action(&client));
	yd_client_close(client.client);
	yd_region_close(client.buffer);
	yd_queue_destroy(client.queue);
	yd_context_destroy(client.context);
	return status;
}

int cli_with_server(const char *url, cli_action *action)
{
	return run_action(url, false, action);
}

int cli_with_region(const char *url, cli_action *action)
{
	return run_action(url, true, action);
}

int cli_client_open(struct cli_client *client, const struct yd_open_options *options,
		    struct yd_remote **remote, struct yd_remote_info *info)
{
	int rc = yd_client_open(client->client, client->url.name, options, remote);

	*info = (struct yd_remote_info){ .size = sizeof(*info) };
	return rc ? rc : yd_remote_query(*remote, info);
}
