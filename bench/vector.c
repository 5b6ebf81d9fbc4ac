/* One write of many scattered pieces, or one contiguous write of the same memory. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/bench/meter.h"
#include "cli/bench/process.h"
#include "cli/network.h"

#define PIECE ((size_t)16 << 10)

struct end {
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_region *region;
	uint8_t *memory;
	struct yd_channel *channel;
	struct yd_conn *conn;
	struct yd_piece *pieces;
	size_t count;
};

static bool scattered;

static int open_end(struct end *end)
{
	int rc = yd_context_create(NULL, &end->context);

	if (!rc)
		rc = yd_queue_create(end->context, &end->queue);
	if (rc)
		return rc;
	return yd_region_alloc(end->context, meter_settings.size,
			       YD_OPTIONS(yd_region_options, .access = YD_READ | YD_WRITE),
			       &end->region, (void **)&end->memory);
}

/* ---- The peer ---- */

static int offer_region(struct end *end, struct bench_process *process)
{
	struct yd_conn_options settings = cli_conn_options(end->queue);
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
	struct yd_listener *listener;
	size_t length;
	int rc = yd_channel_listen("127.0.0.1:0", &settings, &listener);

	if (!rc)
		rc = yd_listener_address(listener, process->address);
	if (!rc)
		rc = bench_process_announce(process);
	if (!rc)
		rc = yd_channel_accept(listener, NULL, -1, &end->channel);
	if (!rc)
		rc = yd_channel_conn(end->channel, &end->conn);
	if (!rc)
		rc = yd_region_export(end->region, end->conn, YD_DESCRIPTOR_YONDER, descriptor,
				      &length);
	return rc ? rc : yd_channel_send(end->channel, descriptor, length);
}

static int run_peer(struct bench_process *process, const void *argument)
{
	struct end end = { 0 };
	int status, rc = open_end(&end);

	(void)argument;
	status = cli_report(rc ? rc : offer_region(&end, process));
	if (status == CLI_DONE)
		bench_process_linger(process);
	yd_context_destroy(end.context);
	return status;
}

/* ---- The writer ---- */

static int reach_peer(struct end *end, const char *address, struct yd_remote **remote)
{
	struct yd_conn_options settings = cli_conn_options(end->queue);
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
	size_t length;
	int rc = yd_channel_connect(address, &settings, &end->channel);

	if (!rc)
		rc = yd_channel_conn(end->channel, &end->conn);
	if (!rc)
		rc = yd_channel_recv(end->channel, sizeof(descriptor), -1, descriptor, &length);
	if (rc)
		return rc;
	return yd_remote_import(end->conn, YD_DESCRIPTOR_YONDER, descriptor, length, remote);
}

static void swap(uint64_t *a, uint64_t *b)
{
	uint64_t old = *a;

	*a = *b;
	*b = old;
}

/* The pieces tile both regions, in two unrelated orders. No two words of the data are equal. */
static int plan(struct end *end, struct yd_remote *remote)
{
	size_t length = scattered ? PIECE : meter_settings.size;
	unsigned short seed[3] = { 1, 2, 3 };
	struct yd_piece *pieces;

	end->count = meter_settings.size / length;
	end->pieces = pieces = calloc(end->count, sizeof(*pieces));
	if (!pieces)
		return yd_fail(-ENOMEM, "no memory for %zu pieces", end->count);
	for (size_t i = 0; i < end->count; i++) {
		pieces[i] =
			(struct yd_piece){ remote, i * length, end->region, i * length, length };
		swap(&pieces[i].remote_offset,
		     &pieces[(size_t)nrand48(seed) % (i + 1)].remote_offset);
		swap(&pieces[i].local_offset,
		     &pieces[(size_t)nrand48(seed) % (i + 1)].local_offset);
	}
	for (uint64_t at = 0; at < meter_settings.size; at += sizeof(at))
		memcpy(end->memory + at, &(uint64_t){ ~at }, sizeof(at));
	return 0;
}

static int write_once(struct end *end)
{
	const struct yd_piece *whole = end->pieces;
	int rc = scattered ? yd_post_writev(end->pieces, end->count, 0, 0)
			   : yd_post_write(whole->remote, 0, whole->local, 0, whole->length, 0, 0);

	while (!rc) {
		struct yd_event event;
		size_t count;

		rc = yd_queue_poll(end->queue, 1, -1, &event, &count);
		if (!rc && count && event.status)
			return cli_event_failure(end->conn, &event);
		if (!rc && count && event.type == YD_EVENT_DONE)
			break;
	}
	return rc;
}

static int step(void *subject, uint64_t wanted, uint64_t *done)
{
	int rc = 0;

	for (*done = 0; !rc && *done < wanted; ++*done)
		rc = write_once(subject);
	return rc;
}

static int verify(const struct end *end, const struct yd_piece *piece)
{
	uint8_t copy[PIECE];

	for (size_t at = 0; at < piece->length; at += PIECE) {
		int rc = yd_read(piece->remote, piece->remote_offset + at, PIECE, copy);

		if (rc)
			return rc;
		if (memcmp(copy, end->memory + piece->local_offset + at, PIECE) != 0)
			return yd_fail(-EIO, "the peer's memory differs from what was written");
	}
	return 0;
}

static int measure(struct end *end, const char *address)
{
	struct meter_result result = { .op = scattered ? "writev" : "write" };
	struct yd_conn_info info = { .size = sizeof(info) };
	struct yd_remote *remote;
	int rc = reach_peer(end, address, &remote);

	if (!rc)
		rc = plan(end, remote);
	if (!rc)
		rc = write_once(end); /* faults the pages in, which can outlast the warm-up */
	if (!rc)
		rc = meter_run(step, end, &result);
	for (size_t i = 0; !rc && i < end->count; i++)
		rc = verify(end, &end->pieces[i]);
	if (!rc)
		rc = yd_conn_query(end->conn, &info);
	if (rc)
		return rc;
	result.link = cli_link_name(info.link);
	meter_print(&result);
	return 0;
}

static int run(char **operands)
{
	struct bench_process peer;
	struct end end = { 0 };
	int status, rc;

	(void)operands;
	if (!meter_settings.size)
		meter_settings.size = 4096 * PIECE;
	if (meter_settings.size % PIECE)
		return cli_usage("--size must be a multiple of 16K");
	meter_prepare();
	status = bench_process_start(run_peer, NULL, &peer);
	if (status != CLI_DONE)
		return status;
	rc = open_end(&end);
	status = cli_report(rc ? rc : measure(&end, peer.address));
	yd_context_destroy(end.context);
	free(end.pieces);
	return bench_process_finish(&peer, status);
}

static const struct cli_option options[] = {
	{ "scattered", NULL, "write a vector of 16K pieces, shuffled at both ends", cli_parse_flag,
	  &scattered },
	{ "size", "N", "bytes in a write, up to 1G (default: 64M)", meter_parse_size,
	  &meter_settings.size },
	{ "seconds", "S", "how long to measure, after a warm-up (default: 1)", cli_parse_seconds,
	  &meter_settings.duration_ms },
	{ "json", NULL, "print one JSON object", cli_parse_flag, &meter_settings.json },
	{ 0 },
};

int main(int argc, char **argv)
{
	static const struct cli_command command = {
		.name = "yonder-vector",
		.operands = "",
		.summary = "Measure large writes, contiguous or scattered",
		.details = "One write is in flight at a time. The data is verified at the end.\n",
		.options = { options, cli_network_options },
		.run = run,
	};

	return cli_run(&command, argc, argv);
}
