#include "cli/client.h"
#include "cli/commands.h"
#include "cli/network.h"

static uint64_t size;

static int create_region(struct cli_client *client)
{
	struct yd_remote *remote;

	return yd_client_open(
		client->client, client->url.name,
		YD_OPTIONS(yd_open_options, .flags = YD_CREATE | YD_EXCL, .length = size), &remote);
}

static int run(char **operands)
{
	if (cli_parse_size(operands[1], &size))
		return cli_report_usage();
	return cli_with_region(operands[0], create_region);
}

const struct cli_command cli_create = {
	.name = "yonder create",
	.operands = "URL SIZE",
	.summary = "Create a region of zeros",
	.details = "The server allocates the space at once. A name that exists is refused.\n"
		   "SIZE is in bytes, and takes K, M, G or T for powers of 1024.\n\n"
		   "  yonder create yonder://localhost/jobs/7/out 64M\n",
	.min_operands = 2,
	.max_operands = 2,
	.options = { cli_network_options },
	.run = run,
};
