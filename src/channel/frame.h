/*
 * A channel's frame buffers, and the frame that is being filled with records. A frame is one verbs
 * send, and one that carries messages costs its stream a credit.
 */
#ifndef YD_CHANNEL_FRAME_H
#define YD_CHANNEL_FRAME_H

#include "channel/channel.h"

/* Allocates the buffers, and posts the receives. The callbacks get each buffer's completions. */
int yd_frames_start(struct yd_channel *channel, void (*received)(struct yd_ulp_wr *wr),
		    void (*sent)(struct yd_ulp_wr *wr));
void yd_frames_stop(struct yd_channel *channel);
/* Frees the pages of an idle channel's buffers. */
void yd_frames_trim(struct yd_channel *channel);

/* Begins a frame to fill; false if the stream lacks the credit, or there is no free buffer. */
bool yd_frame_begin(struct yd_channel *channel, enum yd_stream_id id, uint32_t cost);
/* Posts the frame that is being filled, if any. flags is 0 or YD_MORE. */
void yd_frame_post(struct yd_channel *channel, unsigned flags);
/* Sends a frame that costs no credit; false if there is no free buffer. */
bool yd_frame_send_control(struct yd_channel *channel, enum yd_channel_record_type type);
/* Sends the client's first frame, which gives the server its credits. */
void yd_frame_send_open(struct yd_channel *channel);

/* Last in, first out: a channel that sends little touches few pages. */
static inline void yd_frame_release(struct yd_frame_buffer *buffer)
{
	buffer->next = buffer->channel->free_buffers;
	buffer->channel->free_buffers = buffer;
}

/* Whether a record in a ring would overtake no WR. */
static inline bool yd_frames_cover_wrs(const struct yd_channel *channel)
{
	return yd_conn_is_drained(channel->conn) ||
	       yd_conn_last_wr(channel->conn) == channel->covered_wr;
}

static inline uint32_t yd_stream_credits_left(const struct yd_stream *stream)
{
	return YD_CREDIT_WINDOW - (stream->credits_spent - stream->credits_returned);
}

static inline bool yd_frame_can_begin(const struct yd_channel *channel, enum yd_stream_id id,
				      uint32_t cost)
{
	return channel->free_buffers && cost <= yd_stream_credits_left(&channel->streams[id]);
}

/* Bytes free for the stream in the frame that is being filled. */
static inline uint32_t yd_frame_room(const struct yd_channel *channel, enum yd_stream_id id)
{
	if (!channel->filling || channel->filling_stream != id)
		return 0;
	return channel->send_frame_size - (uint32_t)channel->filling->wr.length;
}

static inline bool yd_frame_reserve(struct yd_channel *channel, enum yd_stream_id id, uint32_t size)
{
	return yd_frame_room(channel, id) >= size || yd_frame_begin(channel, id, 1);
}

/* Adds a record, for which there must be room, and returns its body. */
static inline uint8_t *yd_frame_add(struct yd_channel *channel, enum yd_channel_record_type type,
				    uint32_t length)
{
	struct yd_ulp_wr *wr = &channel->filling->wr;
	uint8_t *record = (uint8_t *)wr->local + wr->length;

	wr->length += yd_channel_record_size(length);
	return yd_channel_record_begin(record, type, length);
}

#endif
