/* yonder snapshot */
#include "cli/commands.h"
#include "cli/network.h"

static const char *new_name;

static int take_snapshot(struct cli_client *client)
{
	return yd_client_snapshot(client->client, client->url.name, new_name);
}

static int run_snapshot(char **operands)
{
	new_name = operands[1];
	return cli_with_server(operands[0], take_snapshot);
}

const struct cli_command cli_snapshot = {
	.name = "yonder snapshot",
	.operands = "URL NAME",
	.summary = "Copy a region or a directory as it is between two commits",
	.details =
		"The copy is NAME on the same server, and NAME must not exist. Clients may\n"
		"go on committing. A URL without a name stands for all of the server's files.\n\n"
		"  yonder snapshot yonder://localhost/jobs backups/monday\n",
	.min_operands = 2,
	.max_operands = 2,
	.options = { cli_network_options },
	.run = run_snapshot,
};
