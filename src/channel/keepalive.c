/*
 * Finds a peer that is stopped or cut off. An idle peer is sent a tiny read, which its device
 * answers whether or not its program makes a call.
 *
 * Time is counted in ticks, not read from the clock, so that our own program's absence is never
 * held against the peer.
 */
#include <errno.h>

#include "base/clock.h"
#include "channel/channel.h"
#include "channel/frame.h"

/* One tick notices the peer's last activity, so a failure comes within seven of the eight. */
#define TICKS_PER_TIMEOUT 8
#define TICKS_TO_READ 2
#define TICKS_TO_ANSWER 4

/* Ticks fall on multiples of their period, so that one wake-up serves all of a queue's channels. */
void yd_keepalive_start(struct yd_channel *channel)
{
	int timeout_ms = channel->attr->options.timeout_ms;
	uint64_t period = (uint64_t)YD_MAX(timeout_ms / TICKS_PER_TIMEOUT, 1);

	if (timeout_ms > 0)
		yd_timer_start(channel->attr->queue, &channel->keepalive_timer,
			       (int)(period - yd_now() / YD_MS % period));
}

static void keepalive_done(struct yd_ulp_wr *wr)
{
	struct yd_channel *channel = container_of(wr, struct yd_channel, keepalive_read);

	channel->keepalive_pending = false;
	channel->peer_active = true;
}

/* The peer's writes and reads complete nothing here, and on a slow network ours take long to. */
static bool transfers_advance(struct yd_channel *channel)
{
	return yd_conn_activity(channel->conn, &channel->activity_mark) != YD_ACTIVITY_NONE ||
	       channel->attr->completions != channel->completions_seen;
}

/*
 * A keepalive read waits behind earlier transfers, so their progress counts while it is out. At
 * other times it does not: on shm, and for iWARP's sends, work completes with no part played by the
 * peer.
 */
static bool peer_was_active(struct yd_channel *channel)
{
	bool active =
		channel->peer_active || (channel->keepalive_pending && transfers_advance(channel));

	channel->peer_active = false;
	channel->completions_seen = channel->attr->completions;
	return active;
}

static void fail_timed_out(struct yd_channel *channel)
{
	char peer[YD_ADDRESS_TEXT_MAX];

	yd_conn_fail(channel->conn, -ETIMEDOUT,
		     "the peer at %s did not answer within the time-out of %d ms; "
		     "it is stopped or cut off",
		     yd_address_format(&channel->attr->peer, peer),
		     channel->attr->options.timeout_ms);
}

static void keepalive_timer(struct yd_timer *timer)
{
	struct yd_channel *channel = container_of(timer, struct yd_channel, keepalive_timer);

	yd_keepalive_start(channel);
	channel->idle_ticks = peer_was_active(channel) ? 0 : channel->idle_ticks + 1;
	if (channel->idle_ticks)
		yd_frames_trim(channel);
	yd_rings_trim(&channel->rings);
	yd_rendezvous_trim(channel);
	if (channel->state == YD_CHANNEL_ACCEPTED) {
		/* On iWARP the client has to speak first. */
		if (channel->idle_ticks >= TICKS_PER_TIMEOUT)
			fail_timed_out(channel);
	} else if (channel->keepalive_pending) {
		if (channel->idle_ticks >= TICKS_TO_ANSWER)
			fail_timed_out(channel);
	} else if (channel->idle_ticks >= TICKS_TO_READ) {
		channel->idle_ticks = 0;
		channel->keepalive_pending = true;
		(void)yd_conn_activity(channel->conn, &channel->activity_mark);
		yd_ulp_post_send(channel->conn, &channel->keepalive_read, 0);
	}
}

void yd_keepalive_init(struct yd_channel *channel)
{
	yd_timer_init(&channel->keepalive_timer, keepalive_timer);
	channel->keepalive_read =
		(struct yd_ulp_wr){ .done = keepalive_done, .type = YD_ULP_WR_READ };
}

/*
 * The software device gets an empty read, since on shm any other may need no living peer. Adapters
 * get one of a byte, since a busy siw answers an empty one with a wrong length.
 */
int yd_keepalive_register(struct yd_channel *channel)
{
	int rc;

	if (channel->attr->link != YD_LINK_HARDWARE)
		return 0;
	rc = yd_mr_alloc(channel->conn, 1, YD_READ | YD_MR_SINK, &channel->keepalive_mr);
	if (!rc)
		*(uint8_t *)channel->keepalive_mr.memory = 0;
	return rc;
}

void yd_keepalive_set_target(struct yd_channel *channel, uint64_t address, uint32_t rkey)
{
	if (channel->attr->link != YD_LINK_HARDWARE)
		return;
	channel->keepalive_read.local = channel->keepalive_mr.memory;
	channel->keepalive_read.length = 1;
	channel->keepalive_read.lkey = channel->keepalive_mr.lkey;
	channel->keepalive_read.remote_address = address;
	channel->keepalive_read.rkey = rkey;
	yd_conn_set_flush_target(channel->conn, address, rkey);
}
