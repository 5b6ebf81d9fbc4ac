/* Chooses how a message that is too long for one frame is sent: in parts, or by rendezvous. */
#include "channel/channel.h"
#include "channel/frame.h"

/* With a high RTT, a rendezvous would leave the network idle for two round trips. */
#define HIGH_RTT_PARTS_MAX (64U << 20)
/* Above this, the two copies through frames cost more than a rendezvous's round trip. */
#define TCP_STREAM_MAX (320U << 10)
/* Likewise on shm, for memory that the peer can map and so read with one copy. */
#define MAPPED_STREAM_MAX (64U << 10)
/* The receiver may hold back all but one credit of a batch, so a sender can wait for no more. */
#define FRAMES_WAIT_MAX (YD_CREDIT_WINDOW - YD_CREDIT_BATCH)

static uint32_t bytes_per_frame(const struct yd_channel *channel)
{
	return channel->send_frame_size - YD_FRAME_SLACK;
}

/* The longest message for which there will be room, once the peer has received all others. */
static uint64_t eager_max(const struct yd_channel *channel)
{
	if (yd_rings_can_send(&channel->rings))
		return YD_RING_WAIT_MAX;
	return (uint64_t)FRAMES_WAIT_MAX * bytes_per_frame(channel);
}

/*
 * Whether there is room now for all of a message that is no longer than eager_max(). If not,
 * yd_tx_resume() runs when that may have changed.
 */
static bool reserve_message(struct yd_channel *channel, enum yd_stream_id id, uint32_t length)
{
	const struct yd_frame_buffer *buffer = channel->free_buffers;
	uint32_t frames = (length + bytes_per_frame(channel) - 1) / bytes_per_frame(channel);

	if (yd_rings_can_send(&channel->rings)) {
		/* Beside the full parts: the first record, the last part, and two at the wrap. */
		if (!yd_channel_reserve_in_ring(channel, id, length / YD_RING_RECORD_MAX + 4,
						length + YD_CACHE_LINE - 1))
			return false;
		frames = 2; /* a wake-up before the records, and one after */
	}
	for (uint32_t i = 0; i < frames; i++, buffer = buffer->next)
		if (!buffer)
			return false;
	return frames <= yd_stream_credits_left(&channel->streams[id]);
}

bool yd_long_send_reserve(struct yd_channel *channel, enum yd_stream_id id, uint64_t length)
{
	return length <= eager_max(channel) && reserve_message(channel, id, (uint32_t)length);
}

/* Whether the device would take all of a message's frames, and the one being filled, at once. */
static bool fits_send_queue(const struct yd_channel *channel, uint64_t length)
{
	return yd_rings_can_send(&channel->rings) ||
	       yd_ulp_can_post_sends(channel->conn, (uint32_t)length / bytes_per_frame(channel) + 2,
				     channel->send_frame_size);
}

static bool rendezvous_is_faster(const struct yd_channel *channel, const struct yd_op *op)
{
	if (channel->attr->link == YD_LINK_TCP)
		return op->length > TCP_STREAM_MAX;
	return channel->attr->link == YD_LINK_SHM && op->length > MAPPED_STREAM_MAX &&
	       yd_peer_can_map(op->local, op->length);
}

/* A receiver that has begun on a message waits for its end, so that must need no later call. */
enum yd_long_send yd_long_send_choose(struct yd_channel *channel, const struct yd_op *op)
{
	if (channel->send_frame_size >= YD_FRAME_LARGE)
		return op->length <= HIGH_RTT_PARTS_MAX ? YD_SEND_IN_PARTS : YD_SEND_BY_RENDEZVOUS;
	if (!channel->peer_takes_streams || rendezvous_is_faster(channel, op))
		return YD_SEND_BY_RENDEZVOUS;
	if (op->length <= eager_max(channel) && fits_send_queue(channel, op->length)) {
		if (reserve_message(channel, YD_STREAM_USER, (uint32_t)op->length))
			return YD_SEND_WHOLE;
		/* A program may count on its first few posts arriving without a poll. */
		if (op != channel->posting && !channel->in_send)
			return YD_SEND_LATER;
	}
	/*
	 * A blocking send stays until its last part. But an adapter answers keepalives for a sender
	 * that is stopped meanwhile, so there a staged rendezvous is better.
	 */
	if (channel->in_send && !yd_rendezvous_is_staged(channel, op->length))
		return YD_SEND_IN_PARTS;
	return YD_SEND_BY_RENDEZVOUS;
}
