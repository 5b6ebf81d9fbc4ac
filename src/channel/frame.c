#include "channel/frame.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/error.h"

#define FRAMES_KEPT 3

static size_t buffers_length(const struct yd_channel *channel)
{
	return ARRAY_LEN(channel->frame_buffers) * channel->frame_size;
}

void yd_frames_stop(struct yd_channel *channel)
{
	yd_mr_close(&channel->buffers_mr);
	if (channel->buffers)
		munmap(channel->buffers, buffers_length(channel));
	channel->buffers = NULL;
}

void yd_frames_trim(struct yd_channel *channel)
{
	if (channel->frames_used > FRAMES_KEPT && !channel->filling &&
	    yd_conn_discard_buffers(channel->conn, YD_RECEIVE_BUFFERS, channel->buffers,
				    buffers_length(channel)))
		channel->frames_used = 0;
}

/* Mapped, so that a page costs nothing until a frame uses it. */
static int open_buffers(struct yd_channel *channel, uint32_t frame_size)
{
	uint32_t longest = yd_conn_attr(channel->conn)->max_send;
	void *buffers;
	int rc;

	if (frame_size > longest)
		return yd_fail(-EMSGSIZE,
			       "the device sends at most %u bytes at once; a channel needs %u",
			       longest, frame_size);
	channel->frame_size = frame_size;
	buffers = mmap(NULL, buffers_length(channel), PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (buffers == MAP_FAILED)
		return yd_fail(-ENOMEM, "out of memory for a channel's buffers");
	/* The mappings of many channels merge, and one touch could then bring in a huge page. */
	(void)madvise(buffers, buffers_length(channel), MADV_NOHUGEPAGE);
	channel->buffers = buffers;
	rc = yd_mr_open(channel->conn, buffers, buffers_length(channel), YD_MR_SINK,
			&channel->buffers_mr);
	if (rc)
		yd_frames_stop(channel);
	return rc;
}

static bool is_too_large(int status)
{
	return status == -ENOMEM || status == -EFBIG || status == -EMSGSIZE;
}

/* An adapter pins the buffers, so they shrink to fit locked memory, and the device's limits. */
static int open_largest_buffers(struct yd_channel *channel)
{
	uint32_t size = YD_FRAME_MAX;
	int rc;

	if (yd_conn_has_high_rtt(channel->conn) && !open_buffers(channel, YD_FRAME_LARGE))
		return 0;
	if (channel->attr->link == YD_LINK_TCP && !open_buffers(channel, YD_FRAME_TCP))
		return 0;
	while (is_too_large(rc = open_buffers(channel, size)) && size > YD_FRAME_MIN)
		size = (size - YD_FRAME_SLACK) / 4 + YD_FRAME_SLACK;
	return rc;
}

int yd_frames_start(struct yd_channel *channel, void (*received)(struct yd_ulp_wr *wr),
		    void (*sent)(struct yd_ulp_wr *wr))
{
	int rc = open_largest_buffers(channel);

	if (rc)
		return rc;
	for (size_t i = 0; i < ARRAY_LEN(channel->frame_buffers); i++) {
		struct yd_frame_buffer *buffer = &channel->frame_buffers[i];

		buffer->channel = channel;
		buffer->wr = (struct yd_ulp_wr){
			.done = i < YD_RECEIVE_BUFFERS ? received : sent,
			.type = YD_ULP_WR_SEND,
			.lkey = channel->buffers_mr.lkey,
			.local = channel->buffers + i * channel->frame_size,
			.length = channel->frame_size,
		};
		if (i < YD_RECEIVE_BUFFERS)
			yd_ulp_post_recv(channel->conn, &buffer->wr);
		else
			yd_frame_release(buffer);
	}
	return 0;
}

static void post_frame(struct yd_channel *channel, unsigned flags)
{
	struct yd_frame_buffer *buffer = channel->filling;
	uint8_t *header = buffer->wr.local;

	header[YD_HEADER_STREAM] = (uint8_t)channel->filling_stream;
	for (size_t id = 0; id < YD_STREAMS; id++) {
		header[YD_HEADER_CREDITS + id] = (uint8_t)channel->streams[id].credits_owed;
		channel->streams[id].credits_owed = 0;
	}
	channel->filling = NULL;
	channel->rings.room_is_due = false;
	yd_ulp_post_send(channel->conn, &buffer->wr, flags);
}

void yd_frame_post(struct yd_channel *channel, unsigned flags)
{
	if (!channel->filling)
		return;
	post_frame(channel, flags);
	channel->frames_sent++;
	channel->covered_wr = yd_conn_last_wr(channel->conn);
	for (size_t id = 0; id < YD_STREAMS; id++)
		channel->streams[id].ring_since_frame = false;
}

static void start_filling(struct yd_channel *channel, enum yd_stream_id id)
{
	struct yd_frame_buffer *buffer = channel->free_buffers;

	yd_frame_post(channel, YD_MORE);
	channel->free_buffers = buffer->next;
	buffer->wr.length = 0;
	channel->frames_used++;
	channel->filling = buffer;
	channel->filling_stream = id;
}

bool yd_frame_begin(struct yd_channel *channel, enum yd_stream_id id, uint32_t cost)
{
	if (!yd_frame_can_begin(channel, id, cost))
		return false;
	channel->streams[id].credits_spent += cost;
	start_filling(channel, id);
	yd_conn_schedule_post_batched(channel->conn);
	return true;
}

bool yd_frame_send_control(struct yd_channel *channel, enum yd_channel_record_type type)
{
	bool covered;

	if (!channel->free_buffers)
		return false;
	start_filling(channel, YD_STREAM_USER);
	covered = yd_frames_cover_wrs(channel);
	yd_frame_add(channel, type, 0);
	post_frame(channel, 0);
	if (covered)
		channel->covered_wr = yd_conn_last_wr(channel->conn);
	return true;
}

void yd_frame_send_open(struct yd_channel *channel)
{
	uint8_t *body;

	for (size_t id = 0; id < YD_STREAMS; id++)
		channel->streams[id].credits_owed = YD_CREDIT_WINDOW;
	start_filling(channel, YD_STREAM_USER);
	body = yd_frame_add(channel, YD_CHANNEL_RECORD_OPEN, YD_OPEN_BODY);
	yd_put_le32(body, channel->frame_size);
	yd_put_le32(body + 4, channel->keepalive_mr.rkey);
	yd_put_le64(body + 8, channel->keepalive_mr.address);
	post_frame(channel, 0);
	channel->covered_wr = yd_conn_last_wr(channel->conn);
}
