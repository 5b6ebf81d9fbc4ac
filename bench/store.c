/* A served file under load: a long log of durable writes, and a neighbour that stops reading. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "cli/bench/server.h"
#include "cli/io.h"
#include "cli/network.h"
#include "support/rounds.h"

#define RECORD 1024U
#define DEPTH 256U
#define BUFFER ((size_t)1 << 20)
#define NEIGHBOUR_READS 64U

struct end {
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_region *region;
	uint8_t *memory;
	struct yd_client *client;
	struct yd_conn *conn;
	struct yd_remote *remote;
};

struct local_log {
	int fd;
	uint64_t offset;
};

static uint64_t log_size = (uint64_t)1 << 30;
static char directory[PATH_MAX];

static const char *path_of(const char *name)
{
	static char path[PATH_MAX + NAME_MAX + 1];

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	return path;
}

static int run_server(struct bench_process *process, const void *unused)
{
	struct yd_server_options settings = cli_server_options(directory);

	(void)unused;
	settings.timeout_ms = INT_MAX / 2; /* the stopped neighbour is to stay */
	return bench_serve(process, "127.0.0.1:0", &settings);
}

static int open_end(struct end *end, const char *address)
{
	struct yd_conn_options settings;
	int rc = yd_context_create(NULL, &end->context);

	if (!rc)
		rc = yd_queue_create(end->context, &end->queue);
	if (!rc)
		rc = yd_region_alloc(end->context, BUFFER, NULL, &end->region,
				     (void **)&end->memory);
	if (rc)
		return rc;
	memset(end->memory, 'y', BUFFER);
	settings = cli_conn_options(end->queue);
	settings.depth = 2 * DEPTH;
	rc = yd_client_connect(address, &settings, &end->client);
	return rc ? rc : yd_client_conn(end->client, &end->conn);
}

static int create(struct end *end, const char *name, uint64_t length)
{
	return yd_client_open(end->client, name,
			      YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = length),
			      &end->remote);
}

/* ---- The log ---- */

static int post_record(struct end *end, uint64_t offset)
{
	int rc = yd_post_write(end->remote, offset, end->region, offset % BUFFER, RECORD, YD_MORE,
			       0);

	return rc ? rc : yd_post_flush(end->remote, offset, RECORD, YD_DURABLE, YD_MORE, 1);
}

static int reap_records(struct end *end, uint64_t *durable)
{
	struct yd_event events[DEPTH];
	size_t count = 0;
	int rc = yd_queue_poll(end->queue, DEPTH, -1, events, &count);

	for (size_t i = 0; i < count; i++) {
		if (events[i].status || events[i].type == YD_EVENT_CLOSED)
			return cli_event_failure(end->conn, &events[i]);
		*durable += events[i].tag * RECORD;
	}
	return rc;
}

/* Each record has a flush of its own. Gives records per second. */
static int write_log(struct end *end, struct rounds *rates)
{
	uint64_t began = yd_now(), posted = 0, durable = 0;
	int rc = 0;

	while (!rc && durable < log_size) {
		for (; !rc && posted < YD_MIN(log_size, durable + (uint64_t)DEPTH * RECORD);
		     posted += RECORD)
			rc = post_record(end, posted);
		if (!rc)
			rc = reap_records(end, &durable);
	}
	rounds_add(rates, (double)log_size / RECORD * YD_SECOND / (double)(yd_now() - began));
	return rc;
}

static int write_locally(void *subject, uint64_t count)
{
	static const char record[RECORD];
	struct local_log *log = subject;

	for (; count--; log->offset = (log->offset + RECORD) % log_size)
		if (pwrite(log->fd, record, RECORD, (off_t)log->offset) != RECORD ||
		    fdatasync(log->fd))
			return yd_fail(-EIO, "cannot write the local log: %m");
	return 0;
}

/* Over the same file, whose blocks are all written by now. */
static int time_local_log(struct rounds *rates)
{
	struct local_log log = { .fd = open(path_of("log"), O_WRONLY | O_CLOEXEC) };
	double rate = 0;
	int rc;

	if (log.fd < 0)
		return yd_fail(-EIO, "cannot open the local log: %m");
	rc = rounds_time(write_locally, &log, 1, &rate);
	close(log.fd);
	rounds_add(rates, rate);
	return rc;
}

static int measure_log(struct end *end, const char *link)
{
	struct rounds fresh = { 0 }, again = { 0 }, local = { 0 };
	double first, second, alone;

	for (unsigned round = 0; round < rounds_wanted; round++) {
		int rc = create(end, "log", log_size);

		rc = rc ? rc : write_log(end, &fresh);
		rc = rc ? rc : write_log(end, &again);
		rc = rc ? rc : time_local_log(&local);
		rc = rc ? rc : yd_remote_close(end->remote);
		rc = rc ? rc : yd_client_remove(end->client, "log");
		if (rc)
			return rc;
	}
	first = rounds_median(&fresh);
	second = rounds_median(&again);
	alone = rounds_median(&local);
	printf("| 1 KiB durable writes over %g MiB, pipelined | %s | %.0f k/s, against %.1f k/s for "
	       "pwrite and fdatasync: %.1f times | at least 10 times: %s |\n",
	       (double)log_size / (1 << 20), link, second / 1000, alone / 1000, second / alone,
	       rounds_verdict(second >= 10 * alone));
	printf("| the same in a fresh region | %s | %.0f k/s: %.2f of the second pass | "
	       "at least 0.8: %s |\n",
	       link, first / 1000, first / second, rounds_verdict(first >= 0.8 * second));
	return 0;
}

/* ---- The neighbour ---- */

/* Asks for far more than any buffer on the way holds, and stops. Begins when it is continued. */
static int run_neighbour(struct bench_process *process, const void *address)
{
	struct end end = { 0 };
	int rc = bench_process_announce(process);

	raise(SIGSTOP);
	rc = rc ? rc : open_end(&end, address);
	rc = rc ? rc : create(&end, "shelf", BUFFER);
	for (unsigned i = 0; !rc && i < NEIGHBOUR_READS; i++)
		rc = yd_post_read(end.remote, 0, end.region, 0, BUFFER, 0, 0);
	if (!rc)
		raise(SIGSTOP);
	return cli_report(rc);
}

static int await_stop(const struct bench_process *neighbour)
{
	siginfo_t info = { 0 };

	if (waitid(P_PID, (id_t)neighbour->pid, &info, WSTOPPED | WEXITED | WNOWAIT) ||
	    info.si_code != CLD_STOPPED)
		return yd_fail(-ECHILD, "the neighbour did not stop");
	return 0;
}

static int read_records(void *subject, uint64_t count)
{
	struct end *end = subject;
	int rc = 0;

	while (!rc && count--)
		rc = yd_read(end->remote, 0, RECORD, end->memory);
	return rc;
}

static int time_reads(struct end *end, double *us)
{
	struct rounds rates = { 0 };

	for (unsigned round = 0; round < rounds_wanted; round++) {
		double rate;
		int rc = rounds_time(read_records, end, 16, &rate);

		if (rc)
			return rc;
		rounds_add(&rates, rate);
	}
	*us = 1e6 / rounds_median(&rates);
	return 0;
}

static int measure_neighbour(struct end *end, const struct bench_process *neighbour,
			     const char *link)
{
	double alone, beside;
	int rc = create(end, "shelf", BUFFER);

	rc = rc ? rc : await_stop(neighbour);
	rc = rc ? rc : time_reads(end, &alone);
	if (rc)
		return rc;
	kill(neighbour->pid, SIGCONT);
	rc = await_stop(neighbour);
	rc = rc ? rc : time_reads(end, &beside);
	if (rc)
		return rc;
	printf("| 1 KiB read beside a client that stopped with %u MiB unread | %s | %.2f us, from "
	       "%.2f: %+.0f%% | at most +20%%: %s |\n",
	       NEIGHBOUR_READS, link, beside, alone, 100 * (beside / alone - 1),
	       rounds_verdict(beside <= 1.2 * alone));
	return 0;
}

/* ---- The run ---- */

static int measure(struct end *end, const struct bench_process *neighbour)
{
	struct yd_conn_info info = { .size = sizeof(info) };
	int rc = yd_conn_query(end->conn, &info);

	if (rc)
		return rc;
	puts("| Served file | Link | Measured | Target |\n|---|---|---|---|");
	rc = measure_log(end, cli_link_name(info.link));
	return rc ? rc : measure_neighbour(end, neighbour, cli_link_name(info.link));
}

/* The neighbour is forked before this process has threads. */
static int run_clients(const char *address)
{
	struct bench_process neighbour;
	struct end end = { 0 };
	int rc, status = bench_process_start(run_neighbour, address, &neighbour);

	if (status != CLI_DONE)
		return status;
	rc = open_end(&end, address);
	status = cli_report(rc ? rc : measure(&end, &neighbour));
	yd_context_destroy(end.context);
	bench_process_finish(&neighbour, CLI_FAILED);
	return status;
}

static int run(char **operands)
{
	struct bench_process server;
	int status;

	(void)operands;
	if (!log_size || log_size % RECORD)
		return cli_usage("--size must be a multiple of 1K");
	if (bench_directory_create(directory) != CLI_DONE)
		return CLI_FAILED;
	status = bench_process_start(run_server, NULL, &server);
	if (status == CLI_DONE)
		status = bench_process_finish(&server, run_clients(server.address));
	bench_directory_remove(directory);
	return status;
}

int main(int argc, char **argv)
{
	const struct cli_option options[] = {
		{ "size", "N", "bytes in the log (default: 1G)", cli_parse_size, &log_size },
		rounds_options[0],
		rounds_options[1],
		{ 0 },
	};
	const struct cli_command command = {
		.name = "yonder-store",
		.operands = "",
		.summary = "Measure a served file under load",
		.details =
			"Serves a new directory in $TMPDIR or /var/tmp, and prints a Markdown table.\n",
		.options = { options, cli_network_options },
		.run = run,
	};

	return cli_run(&command, argc, argv);
}
