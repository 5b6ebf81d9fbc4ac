#include "cli/client.h"

#include "base/error.h"
#include "cli/args.h"
#include "cli/network.h"

static int connect_client(struct cli_client *client)
{
	struct yd_conn_options options;
	int rc = yd_context_create(NULL, &client->context);

	if (rc)
		return rc;
	rc = yd_queue_create(client->context, &client->queue);
	if (rc)
		return rc;
	options = cli_conn_options(client->queue);
	rc = yd_client_connect(client->url.address, &options, &client->client);
	return rc ? rc : yd_client_conn(client->client, &client->conn);
}

static int run(const char *url, bool needs_name, cli_action *action)
{
	struct cli_client client = { 0 };
	int rc, status;

	if (cli_url_parse(url, &client.url))
		return cli_report_usage();
	if (needs_name && !*client.url.name)
		return cli_usage("'%s' names no region; write yonder://%s/NAME", url,
				 client.url.address);
	rc = connect_client(&client);
	status = cli_report(rc ? rc : action(&client));
	yd_client_close(client.client);
	yd_region_close(client.buffer);
	yd_queue_destroy(client.queue);
	yd_context_destroy(client.context);
	return status;
}

int cli_with_server(const char *url, cli_action *action)
{
	return run(url, false, action);
}

int cli_with_region(const char *url, cli_action *action)
{
	return run(url, true, action);
}

int cli_client_open(struct cli_client *client, const struct yd_open_options *options,
		    struct yd_remote **remote, struct yd_remote_info *info)
{
	int rc = yd_client_open(client->client, client->url.name, options, remote);

	*info = (struct yd_remote_info){ .size = sizeof(*info) };
	return rc ? rc : yd_remote_query(*remote, info);
}
