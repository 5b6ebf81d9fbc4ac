/* The timed loops, and the peer's part in them. */
#include <errno.h>
#include <sched.h>

#include "base/error.h"
#include "base/util.h"
#include "cli/bench/bench.h"
#include "cli/network.h"

#define EVENTS 64

/* A post's tag is the number of operations that its completion finishes. */
enum { PART, WHOLE };

static int poll_once(struct bench_end *end)
{
	struct yd_event events[EVENTS];
	size_t count;
	int rc = yd_queue_poll(end->queue, EVENTS, 0, events, &count);

	if (rc)
		return rc;
	for (size_t i = 0; i < count; i++) {
		if (likely(events[i].type == YD_EVENT_DONE && events[i].status == 0))
			end->completed += events[i].tag;
		else if (events[i].type == YD_EVENT_MESSAGE)
			end->has_message = true;
		else if (events[i].status || events[i].type == YD_EVENT_CLOSED)
			return cli_event_failure(end->conn, &events[i]);
	}
	if (unlikely(meter_one_cpu) && count == 0)
		sched_yield();
	return 0;
}

int bench_drain(struct bench_end *end)
{
	int rc = 0;

	while (rc == 0 && end->completed < end->posted)
		rc = poll_once(end);
	return rc;
}

static int post_write(struct bench_end *end, size_t offset, size_t length, unsigned flags,
		      uint64_t tag)
{
	return yd_post_write(end->remote, offset, end->region,
			     (size_t)(end->outbox - end->inbox) + offset, length, flags, tag);
}

static int post_one(struct bench_end *end, size_t offset, unsigned flags)
{
	int rc;

	switch (end->op) {
	case BENCH_WRITE:
		return post_write(end, offset, end->size, flags, WHOLE);
	case BENCH_READ:
		return yd_post_read(end->remote, offset, end->region, offset, end->size, flags,
				    WHOLE);
	case BENCH_SEND:
		return yd_channel_post_send(end->channel, end->outbox, end->size, flags, WHOLE);
	case BENCH_FADD:
		return yd_post_fetch_add(end->remote, 0, 1, flags, WHOLE);
	default:
		rc = post_write(end, offset, end->size, YD_MORE, PART);
		return rc ? rc
			  : yd_post_flush(end->remote, offset, end->size, YD_DURABLE, flags, WHOLE);
	}
}

static int post_batch(struct bench_end *end)
{
	for (unsigned left = end->batch; left > 0; left--) {
		int rc = post_one(end, end->offset, left > 1 ? YD_MORE : 0);

		if (unlikely(rc))
			return rc;
		end->posted++;
		end->offset += end->size;
		if (end->offset == end->span)
			end->offset = 0;
	}
	return 0;
}

/* The window stays full from one call to the next. With a window of 1, these are round trips. */
int bench_stream(void *subject, uint64_t wanted, uint64_t *done)
{
	struct bench_end *end = subject;
	uint64_t first = end->completed;

	while (end->completed - first < wanted) {
		bool has_room = end->posted - end->completed + end->batch <= end->window;
		int rc = has_room ? post_batch(end) : 0;

		if (rc == 0)
			rc = poll_once(end);
		if (unlikely(rc))
			return rc;
	}
	*done = end->completed - first;
	return 0;
}

/* A blocking call is how a program makes one short round trip. A long one would register memory. */
int bench_call(void *subject, uint64_t wanted, uint64_t *done)
{
	struct bench_end *end = subject;
	uint64_t old;
	int rc = 0;

	for (*done = 0; rc == 0 && *done < wanted; ++*done)
		rc = end->op == BENCH_FADD ? yd_fetch_add(end->remote, 0, 1, &old)
					   : yd_read(end->remote, 0, end->size, end->inbox);
	end->posted = end->completed += *done;
	return rc;
}

/*
 * In a ping-pong of writes, each side watches the last byte of its inbox, as perftest does. Ping n
 * and pong n carry the same stamp there, which differs from the one before and from 0.
 */
static uint8_t stamp_of(uint64_t round)
{
	return (uint8_t)(round | 0x80);
}

/* Watching memory while a device writes it is a data race by design. */
__attribute__((no_sanitize("thread"))) static bool has_stamp(const struct bench_end *end,
							     uint8_t stamp)
{
	return *(const volatile uint8_t *)&end->inbox[end->size - 1] == stamp;
}

/* Also waits for this side's last write, which has the outbox on loan. */
static int await_stamp(struct bench_end *end, uint8_t stamp)
{
	int rc = 0;

	while (rc == 0 && !end->has_message &&
	       (!has_stamp(end, stamp) || end->completed < end->posted))
		rc = poll_once(end);
	return rc;
}

/* The bytes of a write land in any order, so after a long one the stamp goes separately. */
static int post_stamped(struct bench_end *end)
{
	size_t body = end->size > YD_CACHE_LINE ? end->size - 1 : 0;
	int rc;

	end->outbox[end->size - 1] = stamp_of(end->posted++);
	rc = body ? post_write(end, 0, body, YD_MORE, PART) : 0;
	return rc ? rc : post_write(end, body, end->size - body, 0, WHOLE);
}

int bench_ping_writes(void *subject, uint64_t wanted, uint64_t *done)
{
	struct bench_end *end = subject;
	int rc = 0;

	for (*done = 0; rc == 0 && *done < wanted; *done += 2) {
		rc = post_stamped(end);
		if (rc == 0)
			rc = await_stamp(end, stamp_of(end->posted - 1));
	}
	return rc;
}

static int pong_writes(struct bench_end *end)
{
	int rc;

	do {
		rc = await_stamp(end, stamp_of(end->posted));
		if (rc == 0 && !end->has_message)
			rc = post_stamped(end);
	} while (rc == 0 && !end->has_message);
	return rc;
}

int bench_ping_sends(void *subject, uint64_t wanted, uint64_t *done)
{
	struct bench_end *end = subject;
	size_t length;

	for (*done = 0; *done < wanted; *done += 2) {
		int rc = yd_channel_send(end->channel, end->outbox, end->size);

		if (rc == 0)
			rc = yd_channel_recv(end->channel, end->size, -1, end->inbox, &length);
		if (unlikely(rc))
			return rc;
		end->completed++;
	}
	return 0;
}

/* Counts the messages of the right length, and in a ping-pong replies to each. */
static int receive_all(struct bench_end *end)
{
	for (;;) {
		size_t length;
		int rc = yd_channel_recv(end->channel, end->size, -1, end->inbox, &length);

		if (unlikely(rc || length == 0))
			return rc;
		end->received += length == end->size;
		if (meter_settings.bandwidth)
			continue;
		rc = yd_channel_send(end->channel, end->outbox, end->size);
		if (unlikely(rc))
			return rc;
	}
}

int bench_answer(struct bench_end *end)
{
	int rc = end->op == BENCH_WRITE && !meter_settings.bandwidth ? pong_writes(end) : 0;

	/* One-sided operations need no call from this side, but polling serves them soonest. */
	while (rc == 0 && end->op != BENCH_SEND && !end->has_message)
		rc = poll_once(end);
	return rc ? rc : receive_all(end);
}
