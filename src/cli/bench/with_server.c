/* A benchmark on a served region, which is left as it was found. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "cli/bench/bench.h"
#include "cli/bench/peer.h"
#include "cli/io.h"
#include "cli/network.h"

struct own_server {
	const char *address;
	char directory[PATH_MAX];
};

static enum bench_op chosen_op;
static void *private_memory; /* outlasts the client, whose region it is */

static int open_region(struct cli_client *client, unsigned flags, struct bench_endpoint *end)
{
	static const unsigned rights[] = { [BENCH_WRITE] = YD_READ | YD_WRITE,
					   [BENCH_READ] = YD_READ,
					   [BENCH_FADD] = BENCH_ACCESS,
					   [BENCH_FLUSH] = YD_READ | YD_WRITE };
	struct yd_open_options options = { .size = sizeof(options), .flags = flags };
	struct yd_remote_info info;
	struct yd_remote *remote;
	int rc;

	bench_plan(chosen_op, UINT64_MAX, end);
	options.length = flags & YD_CREATE ? end->span : 0;
	options.access = flags & YD_CREATE ? 0 : rights[chosen_op];
	options.flags |= chosen_op == BENCH_FLUSH ? YD_NEED_DURABLE : 0;
	rc = cli_client_open(client, &options, &remote, &info);
	if (rc)
		return rc;
	if (info.length < end->size)
		return yd_fail(-ERANGE, "the region has %" PRIu64 " bytes, fewer than --size",
			       info.length);
	if (bench_settings.working_set && info.length < end->span)
		return yd_fail(-ERANGE,
			       "the region has %" PRIu64 " bytes, fewer than --working-set",
			       info.length);
	bench_plan(chosen_op, info.length, end);
	end->queue = client->queue;
	end->conn = client->conn;
	end->remote = remote;
	return 0;
}

static int allocate(struct cli_client *client, struct bench_endpoint *end)
{
	int rc = bench_allocate(client->context, 0, end);

	client->buffer = end->region;
	private_memory = end->private_memory;
	return rc;
}

/* Combines a run's exit status with the result of cleaning up, and prints only if both are good. */
static int finish_run(int status, int cleanup_rc, const struct timing_result *result)
{
	if (status != CLI_DONE)
		return status;
	if (cleanup_rc == 0)
		timing_print(result);
	return cleanup_rc;
}

static int use_new_region(struct cli_client *client)
{
	struct timing_result result = { 0 };
	struct bench_endpoint end;
	int rc = open_region(client, YD_CREATE | YD_EXCL, &end), status;

	if (rc)
		return rc;
	rc = allocate(client, &end);
	if (rc == 0 && end.op == BENCH_READ)
		rc = bench_fill_remote(&end);
	status = cli_report(rc ? rc : bench_measure(&end, &result));
	return finish_run(status, yd_client_remove(client->client, client->url.name), &result);
}

/* Only zeros are overwritten, so that a run that is cut short destroys no data. */
static int write_existing_region(struct bench_endpoint *end)
{
	struct timing_result result = { 0 };
	int rc = yd_read(end->remote, 0, end->span, end->target), status;

	if (rc)
		return rc;
	if (end->target[0] || memcmp(end->target, end->target + 1, end->span - 1) != 0)
		return yd_fail(-EEXIST, "the region holds data that the benchmark would overwrite; "
					"give a new name, or none");
	status = cli_report(bench_measure(end, &result));
	memset(end->target, 0, end->span);
	return finish_run(status, yd_write(end->remote, 0, end->target, end->span), &result);
}

static int use_region(struct cli_client *client)
{
	static char scratch[64];
	struct bench_endpoint end;
	int rc;
	struct timing_result result = { 0 };

	if (!*client->url.name) {
		snprintf(scratch, sizeof(scratch), "bench-%d-%" PRIx64, getpid(), yd_now());
		client->url.name = scratch;
		/* No lookup first: the server would log the missing name as a refusal. */
		return use_new_region(client);
	}
	rc = open_region(client, 0, &end);
	if (rc == -ENOENT)
		return use_new_region(client);
	if (rc == 0)
		rc = allocate(client, &end);
	if (rc)
		return rc;
	if (end.op != BENCH_READ)
		return write_existing_region(&end);
	rc = yd_read(end.remote, 0, end.span, end.source);
	return finish_run(cli_report(rc ? rc : bench_measure(&end, &result)), 0, &result);
}

int bench_with_url(enum bench_op op, const char *url)
{
	int status;

	chosen_op = op;
	status = cli_with_server(url, use_region);
	free(private_memory);
	return status;
}

static int run_server(struct bench_peer *peer, const void *argument)
{
	const struct own_server *own = argument;
	struct yd_server_options options = cli_server_options(own->directory);

	return bench_serve(peer, own->address, &options);
}

int bench_with_own_server(enum bench_op op, const char *address)
{
	struct own_server own = { .address = address };
	char url[YD_ADDRESS_MAX + 16];
	struct bench_peer peer;
	int status = bench_directory_create(own.directory);

	if (status != CLI_DONE)
		return status;
	status = bench_peer_start(run_server, &own, &peer);
	if (status == CLI_DONE) {
		snprintf(url, sizeof(url), "yonder://%s/bench", peer.address);
		status = bench_peer_finish(&peer, bench_with_url(op, url));
	}
	bench_directory_remove(own.directory);
	return status;
}
