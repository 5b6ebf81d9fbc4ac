/* What comes before and after the timed part: the plan, the buffers and the verification. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "cli/bench/bench.h"
#include "cli/network.h"

#define PAGE 4096
#define BYTES_IN_FLIGHT (16 << 20)
#define BATCHES_IN_FLIGHT 4

void bench_plan(enum bench_op op, uint64_t room, struct bench_end *end)
{
	size_t size = (size_t)meter_settings.size, slots = 1;
	/* A flush comes with a write. */
	size_t depth = op == BENCH_FLUSH ? CLI_DEPTH / 2 : CLI_DEPTH;

	*end = (struct bench_end){ .op = op, .size = size, .window = 1, .batch = 1 };
	if (meter_settings.bandwidth) {
		end->window = (unsigned)YD_MIN(YD_MAX(BYTES_IN_FLIGHT / size, 2), depth);
		end->batch = YD_MAX(end->window / BATCHES_IN_FLIGHT, 1);
		/* Flushes that share a sync must each give it bytes of their own to write. */
		if (op == BENCH_FLUSH)
			slots = end->window;
		else if (op == BENCH_WRITE || op == BENCH_READ)
			slots = YD_MIN(YD_MAX(PAGE / size, 1), end->window);
	}
	end->span = size * (size_t)YD_MIN(slots, room / size);
}

int bench_allocate(struct yd_context *context, unsigned access, struct bench_end *end)
{
	size_t box = (end->span + PAGE - 1) / PAGE * PAGE;
	void *memory;
	int rc = yd_region_alloc(context, 2 * box, YD_OPTIONS(yd_region_options, .access = access),
				 &end->region, &memory);

	if (rc)
		return rc;
	end->inbox = memory;
	end->outbox = end->inbox + box;
	/* Never 0, and with a prime period, so that missing or shifted bytes show. */
	for (size_t i = 0; i < end->span; i++)
		end->outbox[i] = (uint8_t)(i % 251 + 1);
	return 0;
}

int bench_fill_remote(struct bench_end *end)
{
	return yd_write(end->remote, 0, end->outbox, end->span);
}

static void spoil_inbox(struct bench_end *end)
{
	for (size_t i = 0; i < end->span; i++)
		end->inbox[i] = (uint8_t)~end->outbox[i];
}

static int verify_inbox(const struct bench_end *end)
{
	size_t used = (size_t)YD_MIN(end->completed, end->span / end->size) * end->size;

	if (memcmp(end->inbox, end->outbox, used) != 0)
		return yd_fail(-EIO, "the data that arrived differs from its source");
	return 0;
}

static int verify_remote(struct bench_end *end)
{
	int rc;

	spoil_inbox(end);
	rc = yd_read(end->remote, 0, end->span, end->inbox);
	return rc ? rc : verify_inbox(end);
}

static int verify_counter(struct bench_end *end)
{
	uint64_t counter;
	int rc = yd_fetch_add(end->remote, 0, 0, &counter);

	if (rc == 0 && counter != end->completed)
		return yd_fail(-EIO, "after %" PRIu64 " additions of 1, the counter is %" PRIu64,
			       end->completed, counter);
	return rc;
}

/* Messages are verified by the peer, when the run ends. */
static int verify(struct bench_end *end, bool ping_pong)
{
	int rc = ping_pong || end->op == BENCH_READ ? verify_inbox(end) : 0;

	if (rc == 0 && (end->op == BENCH_WRITE || end->op == BENCH_FLUSH))
		return verify_remote(end);
	if (rc == 0 && end->op == BENCH_FADD)
		return verify_counter(end);
	return rc;
}

static meter_step *step_of(const struct bench_end *end)
{
	if (!meter_settings.bandwidth &&
	    (end->op == BENCH_FADD || (end->op == BENCH_READ && end->size <= PAGE)))
		return bench_call;
	if (meter_settings.bandwidth || !end->channel)
		return bench_stream;
	if (end->op == BENCH_WRITE)
		return bench_ping_writes;
	return end->op == BENCH_SEND ? bench_ping_sends : bench_stream;
}

int bench_measure(struct bench_end *end, struct meter_result *result)
{
	struct yd_conn_info info = { .size = sizeof(info) };
	meter_step *step = step_of(end);
	int rc = yd_conn_query(end->conn, &info);

	if (rc)
		return rc;
	*result = (struct meter_result){ .op = bench_op_names[end->op],
					 .link = cli_link_name(info.link),
					 .ping_pong = step != bench_stream && step != bench_call };
	if (end->op == BENCH_READ)
		spoil_inbox(end);
	rc = meter_run(step, end, result);
	if (rc == 0)
		rc = bench_drain(end);
	return rc ? rc : verify(end, result->ping_pong);
}
