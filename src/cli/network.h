/* What all commands that connect or listen have in common. */
#ifndef YD_CLI_NETWORK_H
#define YD_CLI_NETWORK_H

#include <netdb.h>
#include <yonder.h>

#include "cli/args.h"

/* ---- Options and errors ---- */

#define CLI_DEPTH 256 /* posts that a command may have in flight */

struct cli_network {
	enum yd_link link;
	enum yd_encrypt encrypt;
	const char *key_file;
	int timeout_ms;
};

/* --link, --encrypt, --key-file and --timeout, and their values. */
extern const struct cli_option cli_network_options[];
extern struct cli_network cli_network;

/* The options that the command line asks for. */
struct yd_conn_options cli_conn_options(struct yd_queue *queue);
struct yd_server_options cli_server_options(const char *directory);
/* Any other small number alone is a port, so 0 may be meant as one. */
void cli_warn_of_listen_address(const char *address);

const char *cli_link_name(enum yd_link link);
const char *cli_protection_name(enum yd_protection protection);
/* Turns an event that reports a failure into an error, with the connection's message. */
int cli_event_failure(struct yd_conn *conn, const struct yd_event *event);

/* ---- URLs: yonder://HOST[:PORT]/NAME ---- */

struct cli_url {
	char address[NI_MAXHOST];
	const char *name; /* within the text, exactly as typed; empty if there is none */
};

/* 0, or -EINVAL with a message. The library validates the address and the name. */
int cli_url_parse(const char *text, struct cli_url *url);
/* Also takes HOST[:PORT], as a URL without a name. */
int cli_server_parse(const char *text, struct cli_url *url);

/* ---- A command's connection to a server ---- */

struct cli_client {
	struct cli_url url;
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_client *client;
	struct yd_conn *conn;
	struct yd_region *buffer; /* an action's own memory, to be closed after the connection */
};

/* Returns an exit status, or a negative errno whose message is still to be reported. */
typedef int cli_action(struct cli_client *client);

/* Connects to the server at url, runs action, and returns the exit status. */
int cli_with_server(const char *url, cli_action *action);
/* As cli_with_server(), but the URL must name a region. */
int cli_with_region(const char *url, cli_action *action);

/* Opens the region that the URL names, until the connection closes. */
int cli_client_open(struct cli_client *client, const struct yd_open_options *options,
		    struct yd_remote **remote, struct yd_remote_info *info);

#endif
