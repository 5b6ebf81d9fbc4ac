/* What a heap's commit costs beside comparing it with a copy, and how its allocator scales. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"
#include "benchmarks.h"
#include "cli/bench/peer.h"
#include "cli/network.h"

#define PAGE ((size_t)4096)
#define LENGTH ((size_t)1 << 30)
#define FULL (LENGTH - LENGTH / 32 - 2 * PAGE) /* all but the header and the table of tags */
#define MIB ((size_t)1 << 20)
#define LARGE (UINT64_C(8) << 30) /* the server allocates all of it */
#define CHANGED 10
#define BLOCKS 1000000
#define PART (BLOCKS / 10)

static struct yd_heap *heap;
static char *data, *copy;

static size_t random_page(void)
{
	return (size_t)random() % (FULL / PAGE);
}

static void change_pages(void)
{
	for (int i = 0; i < CHANGED; i++)
		data[random_page() * PAGE]++;
}

static int commit_changes(void *subject, uint64_t count)
{
	int rc = 0;

	(void)subject;
	for (; count && !rc; count--) {
		change_pages();
		rc = yd_heap_commit(heap);
	}
	return rc;
}

/* Only finds the changes and notes them in the copy; it sends nothing. */
static int compare_with_copy(void *subject, uint64_t count)
{
	(void)subject;
	for (; count; count--) {
		change_pages();
		for (size_t at = 0; at < FULL; at += PAGE)
			if (memcmp(data + at, copy + at, PAGE) != 0)
				memcpy(copy + at, data + at, PAGE);
	}
	return 0;
}

static int time_ms(rounds_work *work, struct rounds *rounds)
{
	double rate = 1;
	int rc = rounds_time(work, NULL, 1, &rate);

	rounds_add(rounds, 1e3 / rate);
	return rc;
}

/* Comparing maps every page, which is the worst start for the commit's search. */
static int time_commits(void)
{
	struct rounds commits = { 0 }, compares = { 0 };
	const char *row = "heap: commit of 10 pages of a full 1 GiB";
	int rc = compare_with_copy(NULL, 1);

	for (unsigned round = 0; round < rounds_wanted && !rc; round++) {
		rc = time_ms(compare_with_copy, &compares);
		if (!rc)
			rc = yd_heap_commit(heap);
		if (!rc)
			rc = time_ms(commit_changes, &commits);
	}
	if (rc)
		return rc;
	print_sample(row, YD_LINK_AUTO, "yonder", rounds_median(&commits), "ms");
	print_sample(row, YD_LINK_AUTO, "comparing with a copy", rounds_median(&compares), "ms");
	return 0;
}

static int measure_commits(void)
{
	void *block;
	int rc = yd_heap_alloc(heap, FULL, 0, &block);

	if (rc)
		return rc;
	data = memset(block, 1, FULL);
	rc = yd_heap_commit(heap);
	if (rc)
		return rc;
	copy = calloc(1, FULL);
	rc = copy ? time_commits() : yd_fail(-ENOMEM, "out of memory");
	free(copy);
	return rc;
}

/* Allocates PART blocks, and then looks up as many, chosen at random from all that there are. */
static int time_part(uint64_t had, double *alloc_ns, double *lookup_ns)
{
	uint64_t start = yd_now(), middle;
	void *block;
	int rc = 0;

	for (uint64_t i = 1; i <= PART && !rc; i++)
		rc = yd_heap_alloc(heap, 64, had + i, &block);
	middle = yd_now();
	for (uint64_t i = 0; i < PART && !rc; i++)
		rc = yd_heap_lookup(heap, 1 + (uint64_t)random() % (had + PART), &block, NULL);
	*lookup_ns = (double)(yd_now() - middle) / (BLOCKS / 10.0);
	*alloc_ns = (double)(middle - start) / (BLOCKS / 10.0);
	return rc;
}

static void print_growth(const char *row, struct rounds ends[2])
{
	print_sample(row, YD_LINK_AUTO, "yonder", rounds_median(&ends[1]), "ns");
	print_sample(row, YD_LINK_AUTO, "the first tenth", rounds_median(&ends[0]), "ns");
}

static int measure_tags(void)
{
	struct rounds allocs[2] = { 0 }, lookups[2] = { 0 };

	for (unsigned round = 0; round < rounds_wanted; round++) {
		for (uint64_t had = 0; had < BLOCKS; had += PART) {
			double alloc_ns, lookup_ns;
			int rc = time_part(had, &alloc_ns, &lookup_ns);

			if (rc)
				return rc;
			if (had && had + PART < BLOCKS)
				continue;
			rounds_add(&allocs[had > 0], alloc_ns);
			rounds_add(&lookups[had > 0], lookup_ns);
		}
		yd_heap_abort(heap);
	}
	print_growth("heap: allocation in the last tenth of a million tagged blocks", allocs);
	print_growth("heap: look-up in the last tenth of a million tagged blocks", lookups);
	return 0;
}

static int make_heap(struct yd_client *client, const char *name, uint64_t length,
		     struct yd_remote **remote)
{
	void *block;
	int rc = yd_client_open(
		client, name,
		YD_OPTIONS(yd_open_options, .flags = YD_CREATE | YD_EXCL, .length = length),
		remote);

	if (!rc)
		rc = yd_heap_open(*remote, NULL, &heap);
	if (rc)
		return rc;
	rc = yd_heap_alloc(heap, MIB, 1, &block);
	if (!rc) {
		memset(block, 1, MIB);
		rc = yd_heap_commit(heap);
	}
	yd_heap_close(heap);
	return rc;
}

static int open_and_close(void *remote, uint64_t count)
{
	int rc = 0;

	for (; count && !rc; count--) {
		rc = yd_heap_open(remote, NULL, &heap);
		if (!rc)
			yd_heap_close(heap);
	}
	return rc;
}

static int measure_opening(struct yd_client *client)
{
	static const char *const names[] = { "bench-small", "bench-large" };
	const uint64_t lengths[] = { 2 * MIB, LARGE };
	struct yd_remote *remotes[2] = { NULL };
	struct rounds times[2] = { 0 };
	char row[80];
	int rc = 0;

	for (size_t i = 0; i < 2 && !rc; i++)
		rc = make_heap(client, names[i], lengths[i], &remotes[i]);
	for (unsigned round = 0; round < 2 * rounds_wanted && !rc; round++) {
		double rate = 1;

		rc = rounds_time(open_and_close, remotes[round % 2], 1, &rate);
		rounds_add(&times[round % 2], 1e3 / rate);
	}
	if (!rc) {
		snprintf(row, sizeof(row), "heap: opening %" PRIu64 " GiB that hold 1 MiB",
			 LARGE >> 30);
		print_sample(row, YD_LINK_AUTO, "yonder", rounds_median(&times[1]), "ms");
		print_sample(row, YD_LINK_AUTO, "a heap of 2 MiB", rounds_median(&times[0]), "ms");
	}
	rc = cli_report(rc);
	for (size_t i = 0; i < 2; i++) {
		yd_remote_close(remotes[i]);
		yd_client_remove(client, names[i]);
	}
	return rc;
}

static int measure(struct yd_client *client)
{
	struct yd_remote *remote;
	int rc = yd_client_open(
		client, "bench-heap",
		YD_OPTIONS(yd_open_options, .flags = YD_CREATE | YD_EXCL, .length = LENGTH),
		&remote);

	if (rc)
		return cli_report(rc);
	heap = NULL; /* a failed open leaves it, and the earlier ones are closed */
	rc = yd_heap_open(remote, NULL, &heap);
	if (!rc)
		rc = measure_tags();
	rc = cli_report(rc ? rc : measure_commits());
	yd_heap_close(heap);
	yd_client_remove(client, "bench-heap");
	return rc;
}

static int serve(struct bench_peer *process, const void *directory)
{
	struct yd_server_options options = cli_server_options(directory);

	return bench_serve(process, "127.0.0.1:0", &options);
}

static int run(char **operands)
{
	struct yd_client *client = NULL;
	struct bench_peer server;
	char directory[PATH_MAX];
	int status;

	(void)operands;
	if (bench_directory_create(directory) != CLI_DONE)
		return CLI_FAILED;
	status = bench_peer_start(serve, directory, &server);
	if (status == CLI_DONE) {
		status = cli_report(yd_client_connect(server.address, NULL, &client));
		if (status == CLI_DONE)
			status = measure_opening(client);
		if (status == CLI_DONE)
			status = measure(client);
		yd_client_close(client);
		status = bench_peer_finish(&server, status);
	}
	bench_directory_remove(directory);
	return status;
}

const struct cli_command heap_benchmark = {
	.name = "yonder-benchmarks heap",
	.operands = "",
	.summary = "Measure a heap's opening, commits, allocations and look-ups",
	.details = "Needs 8 GiB in $TMPDIR or /var/tmp, on a disk, and 3 GiB of memory.\n",
	.options = { rounds_options },
	.run = run,
};
