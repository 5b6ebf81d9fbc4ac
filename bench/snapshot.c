/* The longest commit while a snapshot copies the region that it changes. */
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"
#include "benchmarks.h"
#include "cli/bench/peer.h"

#define BLOCK ((size_t)4096)
#define BLOCK_STRIDE 7919 /* a prime, so that commits spread over the region */

static char directory[PATH_MAX], data[1 << 20];
static uint64_t size = (uint64_t)4 << 30, duration;
static atomic_bool done;

static int serve(struct bench_peer *process, const void *argument)
{
	(void)argument;
	unpin();
	return bench_serve(process, "127.0.0.1:0",
			   YD_OPTIONS(yd_server_options, .directory = directory));
}

static void *take_snapshot(void *client)
{
	uint64_t start = yd_now();

	exit_on_error(yd_client_snapshot(client, "region", "snapshot"));
	duration = yd_now() - start;
	done = true;
	return NULL;
}

static uint64_t time_commit(struct yd_remote *remote)
{
	static uint64_t turn;
	struct yd_change change = { remote, turn++ * BLOCK_STRIDE % (size / BLOCK) * BLOCK, data,
				    BLOCK };
	uint64_t start = yd_now();

	exit_on_error(yd_commit(&change, 1));
	return yd_now() - start;
}

static void measure(struct yd_client *writer, struct yd_client *taker)
{
	uint64_t during = 0, without = 0, latency;
	struct yd_remote *remote = NULL;
	pthread_t thread;
	char row[64];

	exit_on_error(yd_client_open(
		writer, "region", YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = size),
		&remote));
	for (uint64_t at = 0; at < size; at += sizeof(data))
		exit_on_error(yd_write(remote, at, data, (size_t)YD_MIN(sizeof(data), size - at)));
	exit_on_error(yd_flush(remote, 0, size, YD_DURABLE));
	time_commit(remote); /* the first one creates the journal */
	if (pthread_create(&thread, NULL, take_snapshot, taker))
		exit_on_error(yd_fail(-EAGAIN, "cannot start a thread"));
	do {
		latency = time_commit(remote);
		during = YD_MAX(during, latency);
	} while (!done);
	pthread_join(thread, NULL);
	for (uint64_t spent = 0; spent < duration; spent += latency) {
		latency = time_commit(remote);
		without = YD_MAX(without, latency);
	}
	snprintf(row, sizeof(row), "longest commit during a snapshot of %g GiB",
		 (double)size / (1 << 30));
	print_sample(row, YD_LINK_AUTO, "yonder", (double)during / YD_MS, "ms");
	print_sample(row, YD_LINK_AUTO, "no snapshot", (double)without / YD_MS, "ms");
	print_sample(strstr(row, "snapshot"), YD_LINK_AUTO, "yonder", (double)duration / YD_MS,
		     "ms");
}

static int run(char **operands)
{
	struct yd_client *writer = NULL, *taker = NULL;
	struct bench_peer server;
	int status;

	(void)operands;
	size = YD_MAX(size, BLOCK);
	if (bench_directory_create(directory) != CLI_DONE)
		return CLI_FAILED;
	memset(data, 's', sizeof(data));
	status = bench_peer_start(serve, NULL, &server);
	if (!status) {
		unpin();
		exit_on_error(yd_client_connect(server.address, NULL, &writer));
		exit_on_error(yd_client_connect(server.address, NULL, &taker));
		measure(writer, taker);
		yd_client_close(writer);
		yd_client_close(taker);
		status = bench_peer_finish(&server, CLI_DONE);
	}
	bench_directory_remove(directory);
	return status;
}

static const struct cli_option options[] = {
	{ "size", "SIZE", "of the region (default: 4G)", cli_parse_size, &size },
	{ 0 },
};

const struct cli_command snapshot_benchmark = {
	.name = "yonder-benchmarks snapshot",
	.operands = "",
	.summary = "Measure the longest commit during a snapshot",
	.details = "One client commits 4 KiB at a time all over a region, during one snapshot of\n"
		   "it and then for as long without. The files are in $TMPDIR or /var/tmp.\n",
	.options = { options, rounds_options },
	.run = run,
};
