/*
 * The sending half of a channel. A message is one record, or several parts. On shm the records go
 * in the stream's ring. Otherwise they are packed into frames. A service's messages wait in a
 * backlog while there is no room.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "channel/channel.h"
#include "channel/frame.h"

struct yd_buffered_msg *yd_buffered_msg_alloc(uint64_t length)
{
	struct yd_buffered_msg *msg;

	if (length > PTRDIFF_MAX - sizeof(*msg))
		return NULL;
	msg = malloc(sizeof(*msg) + length);
	if (msg) {
		msg->length = length;
		msg->done = 0;
	}
	return msg;
}

/* A receiver is told of a message up to this long only when all of it is there. */
#define SHORT_MESSAGE_MAX 32768U
/* In a batch, messages up to this long share a frame, which is faster than a slot for each. */
#define SHARED_FRAME_MAX 3072U
/* No part is begun in less room than this. */
#define PART_MIN 256U
/* A call returns to the poll after this much, however fast the receiver makes room. */
#define RING_BYTES_PER_CALL (1U << 20)

enum send_flags {
	SEND_MORE = 1,	   /* other messages follow at once */
	SEND_FINISHES = 2, /* the rest follows without a further call of the program's */
};

/* A message in two pieces, of which either may be empty. */
struct message {
	const uint8_t *header;
	size_t header_length;
	const uint8_t *payload;
	uint64_t length; /* of both */
};

static struct message one_piece(const void *bytes, uint64_t length)
{
	return (struct message){ .payload = bytes, .length = length };
}

/* writer is NULL unless the destination is a ring. */
static inline __attribute__((always_inline)) void copy_range(yd_ring_writer *writer, uint8_t *to,
							     struct message message, uint64_t start,
							     size_t length)
{
	const uint8_t *from;
	size_t lead = 0;

	if (start < message.header_length) {
		lead = YD_MIN(length, message.header_length - (size_t)start);
		memcpy(to, message.header + start, lead);
	}
	if (length == lead)
		return;
	from = message.payload + (start + lead - message.header_length);
	if (writer)
		yd_dma_copy_to_ring(writer, to + lead, from, length - lead);
	else
		yd_dma_copy(to + lead, from, length - lead);
}

/* With a high RTT, a receiver would spend too long inside one call. */
static bool can_stream(const struct yd_channel *channel)
{
	return channel->peer_takes_streams && channel->send_frame_size < YD_FRAME_LARGE;
}

static enum yd_channel_record_type first_record_type(const struct yd_channel *channel,
						     uint64_t length, unsigned flags)
{
	return flags & SEND_FINISHES && length > SHORT_MESSAGE_MAX && can_stream(channel)
		       ? YD_CHANNEL_RECORD_STREAM
		       : YD_CHANNEL_RECORD_BEGIN;
}

static bool fits_one_frame(const struct yd_channel *channel, uint64_t length)
{
	return length <= channel->send_frame_size - YD_CHANNEL_RECORD_HEADER;
}

static inline bool put_in_frame(struct yd_channel *channel, enum yd_stream_id id,
				struct message message)
{
	uint32_t length = (uint32_t)message.length;

	if (!yd_frame_reserve(channel, id, yd_channel_record_size(length)))
		return false;
	copy_range(NULL, yd_frame_add(channel, YD_CHANNEL_RECORD_MESSAGE, length), message, 0,
		   length);
	return true;
}

/* Sends as much from done onward as credit allows, and returns how far that got. */
static uint64_t put_parts_in_frames(struct yd_channel *channel, enum yd_stream_id id,
				    struct message message, uint64_t done, unsigned flags)
{
	enum yd_channel_record_type type = first_record_type(channel, message.length, flags);

	while (done < message.length && yd_frame_reserve(channel, id, PART_MIN)) {
		uint32_t part;

		if (!done)
			yd_put_le64(yd_frame_add(channel, type, YD_BEGIN_BODY), message.length);
		part = yd_frame_room(channel, id) - YD_CHANNEL_RECORD_HEADER;
		part = (uint32_t)YD_MIN(part, message.length - done);
		copy_range(NULL, yd_frame_add(channel, YD_CHANNEL_RECORD_PART, part), message, done,
			   part);
		done += part;
	}
	/* A stream's last frame must not wait for the end of a batch. */
	if (type == YD_CHANNEL_RECORD_STREAM)
		yd_frame_post(channel, 0);
	return done;
}

/* Whether a record in the stream's ring would overtake neither a WR nor the other ring. */
static bool ring_keeps_order(struct yd_channel *channel, enum yd_stream_id id)
{
	enum yd_stream_id other = id == YD_STREAM_USER ? YD_STREAM_SERVICE : YD_STREAM_USER;

	return yd_frames_cover_wrs(channel) && (!channel->streams[other].ring_since_frame ||
						yd_ring_is_empty(&channel->rings, other));
}

/* A message that would need a frame before or after its record goes in that frame, if it fits. */
static inline bool goes_in_ring(struct yd_channel *channel, enum yd_stream_id id, uint64_t length,
				unsigned flags)
{
	if (!yd_rings_can_send(&channel->rings))
		return false;
	if (!fits_one_frame(channel, length))
		return true;
	if (length <= SHARED_FRAME_MAX && (flags & SEND_MORE || yd_frame_room(channel, id)))
		return false;
	return yd_rings_are_polled(channel->rings.peer) && ring_keeps_order(channel, id);
}

static bool add_wakeup(struct yd_channel *channel, enum yd_stream_id id)
{
	if (!yd_frame_begin(channel, id, 1))
		return false;
	yd_frame_add(channel, YD_CHANNEL_RECORD_WAKEUP, 0);
	return true;
}

/* Puts the stream's next records behind all that was sent, with a credit in hand for a wake-up. */
static inline bool begin_ring_records(struct yd_channel *channel, enum yd_stream_id id)
{
	if (!channel->filling && !ring_keeps_order(channel, id) && !add_wakeup(channel, id))
		return false;
	yd_frame_post(channel, 0);
	return yd_frame_can_begin(channel, id, 1);
}

/* The receiver may have stopped polling without seeing the records. */
static void end_ring_records(struct yd_channel *channel, enum yd_stream_id id)
{
	channel->streams[id].ring_since_frame = true;
	yd_dma_fence(memory_order_seq_cst);
	if (unlikely(!yd_rings_are_polled(channel->rings.peer)))
		add_wakeup(channel, id);
}

static inline __attribute__((always_inline)) void
add_to_ring(struct yd_channel *channel, enum yd_stream_id id, enum yd_channel_record_type type,
	    struct message message, uint64_t start, uint32_t length)
{
	copy_range(&channel->rings.writer, yd_ring_body(&channel->rings.out[id], length), message,
		   start, length);
	yd_ring_publish(&channel->rings, id, type, length, channel->frames_sent);
}

static inline __attribute__((always_inline)) bool
put_in_ring(struct yd_channel *channel, enum yd_stream_id id, struct message message)
{
	uint32_t length = (uint32_t)message.length;

	if (!yd_channel_reserve_in_ring(channel, id, 1,
					yd_ring_cost(&channel->rings.out[id], length)) ||
	    !begin_ring_records(channel, id))
		return false;
	add_to_ring(channel, id, YD_CHANNEL_RECORD_MESSAGE, message, 0, length);
	end_ring_records(channel, id);
	return true;
}

/* Sends as much from done onward as there is room for, and returns how far that got. */
static uint64_t put_parts_in_ring(struct yd_channel *channel, enum yd_stream_id id,
				  struct message message, uint64_t done, unsigned flags)
{
	struct yd_ring *ring = &channel->rings.out[id];
	uint64_t start = done;

	while (done < message.length) {
		uint32_t part = YD_MIN(YD_RING_RECORD_MAX, yd_ring_bytes_to_end(ring));
		uint8_t length[YD_BEGIN_BODY];

		part = (uint32_t)YD_MIN(part, message.length - done);
		if (done - start >= RING_BYTES_PER_CALL) {
			channel->rings.blocked = true;
			yd_conn_schedule_work(channel->conn);
			break;
		}
		if (!yd_channel_reserve_in_ring(channel, id, 2, yd_ring_cost(ring, part)) ||
		    (done == start && !begin_ring_records(channel, id)))
			break;
		if (!done) {
			yd_put_le64(length, message.length);
			add_to_ring(channel, id, first_record_type(channel, message.length, flags),
				    one_piece(length, sizeof(length)), 0, sizeof(length));
		}
		add_to_ring(channel, id, YD_CHANNEL_RECORD_PART, message, done, part);
		done += part;
	}
	if (done != start)
		end_ring_records(channel, id);
	return done;
}

static bool is_one_record(const struct yd_channel *channel, bool in_ring, uint64_t length)
{
	return in_ring ? length <= YD_RING_RECORD_MAX : fits_one_frame(channel, length);
}

/* Returns whether all of the message is on its way; *done remembers how much is. */
static bool put_message(struct yd_channel *channel, enum yd_stream_id id, struct message message,
			uint64_t *done, unsigned flags)
{
	struct yd_stream *stream = &channel->streams[id];

	if (!*done)
		stream->sends_in_ring = goes_in_ring(channel, id, message.length, flags);
	if (is_one_record(channel, stream->sends_in_ring, message.length))
		return stream->sends_in_ring ? put_in_ring(channel, id, message)
					     : put_in_frame(channel, id, message);
	*done = stream->sends_in_ring ? put_parts_in_ring(channel, id, message, *done, flags)
				      : put_parts_in_frames(channel, id, message, *done, flags);
	return *done == message.length;
}

bool yd_tx_send_at_once(struct yd_channel *channel, const void *message, size_t length, bool more)
{
	bool in_ring = goes_in_ring(channel, YD_STREAM_USER, length, more ? SEND_MORE : 0);

	if (!is_one_record(channel, in_ring, length))
		return false;
	return in_ring ? put_in_ring(channel, YD_STREAM_USER, one_piece(message, length))
		       : put_in_frame(channel, YD_STREAM_USER, one_piece(message, length));
}

/* The stream must have the credits. Returns false if the message cannot be registered. */
static bool add_rendezvous(struct yd_channel *channel, struct yd_op *op)
{
	uint8_t body[YD_RENDEZVOUS_BODY];

	if (!yd_rendezvous_offer(channel, op, body))
		return false;
	yd_frame_begin(channel, YD_STREAM_USER, YD_RENDEZVOUS_COST);
	memcpy(yd_frame_add(channel, YD_CHANNEL_RECORD_RENDEZVOUS, sizeof(body)), body,
	       sizeof(body));
	yd_frame_post(channel, YD_MORE);
	return true;
}

/* A long message that cannot be registered goes in parts. */
bool yd_tx_start_message(struct yd_channel *channel, struct yd_op *op)
{
	enum yd_long_send way = YD_SEND_IN_PARTS;

	if (unlikely(channel->state != YD_CHANNEL_OPEN || channel->closing))
		return false;
	if (op->length > SHORT_MESSAGE_MAX && !fits_one_frame(channel, op->length) && !op->offset)
		way = yd_long_send_choose(channel, op);
	if (way == YD_SEND_LATER ||
	    (way == YD_SEND_BY_RENDEZVOUS &&
	     !yd_frame_can_begin(channel, YD_STREAM_USER, YD_RENDEZVOUS_COST)))
		return false;
	if (way == YD_SEND_BY_RENDEZVOUS && add_rendezvous(channel, op))
		return true;
	return put_message(channel, YD_STREAM_USER, one_piece(op->local, op->length), &op->offset,
			   SEND_MORE |
				   (way == YD_SEND_WHOLE || channel->in_send ? SEND_FINISHES : 0));
}

/* ---- What waits for credit or room ---- */

/* Returns whether it sent the backlog's last message. */
static bool drain_backlog(struct yd_channel *channel, enum yd_stream_id id)
{
	struct yd_stream *stream = &channel->streams[id];
	unsigned flags = SEND_MORE;

	if (likely(!stream->backlog_bytes))
		return false;
	/* On an adapter, the peer could not tell if this process were stopped in the middle. */
	if (channel->attr->link != YD_LINK_HARDWARE)
		flags |= SEND_FINISHES;
	yd_list_for_each(node, &stream->backlog) {
		struct yd_buffered_msg *msg = container_of(node, struct yd_buffered_msg, node);

		if (!put_message(channel, id, one_piece(msg->bytes, msg->length), &msg->done,
				 flags))
			return false;
		stream->backlog_bytes -= sizeof(*msg) + msg->length;
		yd_list_remove(node);
		free(msg);
	}
	return true;
}

/* Returns whether it sent the last of the service's messages. */
static bool drain_service(struct yd_channel *channel)
{
	struct yd_pending_send *pending = &channel->pending;
	const struct message message = { pending->header, pending->header_length, pending->payload,
					 pending->length };

	if (likely(!message.length))
		return drain_backlog(channel, YD_STREAM_SERVICE);
	/* After a failure, the payload is its owner's again. */
	if (yd_conn_has_ended(channel->conn) ||
	    !put_message(channel, YD_STREAM_SERVICE, message, &pending->done, SEND_MORE))
		return false;
	channel->streams[YD_STREAM_SERVICE].backlog_bytes -= pending->length;
	pending->length = 0;
	drain_backlog(channel, YD_STREAM_SERVICE);
	return !yd_service_backlog(channel);
}

static void drain_backlogs(struct yd_channel *channel)
{
	if (drain_service(channel))
		yd_conn_resume(channel->conn);
	if (drain_backlog(channel, YD_STREAM_USER) && channel->service->drained)
		channel->service->drained(channel->service_owner);
}

static void close_arrived(struct yd_ulp_wr *wr)
{
	yd_channel_end_close(container_of(wr, struct yd_channel, close_read));
}

/* On iWARP a send's completion proves nothing, but a read's after it does. */
static void send_close(struct yd_channel *channel)
{
	if (channel->close_sent || !yd_frame_send_control(channel, YD_CHANNEL_RECORD_CLOSE))
		return;
	channel->close_sent = true;
	channel->close_read = channel->keepalive_read;
	channel->close_read.done = close_arrived;
	yd_ulp_post_send(channel->conn, &channel->close_read, 0);
}

void yd_tx_return_credits(struct yd_channel *channel)
{
	if (channel->streams[YD_STREAM_USER].credits_owed < YD_CREDIT_BATCH &&
	    channel->streams[YD_STREAM_SERVICE].credits_owed < YD_CREDIT_BATCH &&
	    !channel->rings.room_is_due)
		return;
	if (channel->filling)
		yd_frame_post(channel, 0);
	else if (!channel->close_sent)
		yd_frame_send_control(channel, YD_CHANNEL_RECORD_CREDIT);
}

void yd_tx_resume(struct yd_channel *channel)
{
	if (unlikely(channel->state != YD_CHANNEL_OPEN))
		return;
	yd_rendezvous_finish_offers(channel);
	if (channel->rings.blocked)
		yd_rings_note_room(&channel->rings);
	if (unlikely(channel->closing)) {
		send_close(channel);
		return;
	}
	drain_backlogs(channel);
	if (channel->send_blocked) {
		channel->send_blocked = false;
		yd_conn_resume(channel->conn);
	}
	yd_tx_return_credits(channel);
}

void yd_tx_frame_sent(struct yd_ulp_wr *wr)
{
	struct yd_frame_buffer *buffer = container_of(wr, struct yd_frame_buffer, wr);

	/* A send may be waiting for the only free buffer, and a long one for several. */
	yd_frame_release(buffer);
	if (unlikely(!buffer->next || buffer->channel->send_blocked))
		yd_tx_resume(buffer->channel);
}

/* ---- A service's sends ---- */

static bool is_open(const struct yd_channel *channel)
{
	return channel->state == YD_CHANNEL_OPEN && !channel->closing;
}

/* Whether put_message() would send either all of a message or none of it. */
static bool sends_whole(struct yd_channel *channel, enum yd_stream_id id, uint64_t length)
{
	return is_one_record(channel, yd_rings_can_send(&channel->rings), length) ||
	       yd_long_send_reserve(channel, id, length);
}

static int send_or_queue(struct yd_channel *channel, enum yd_stream_id id, struct message message)
{
	struct yd_stream *stream = &channel->streams[id];
	struct yd_buffered_msg *msg;
	uint64_t done = 0;

	if (yd_conn_has_ended(channel->conn))
		return yd_channel_failure(channel);
	if (is_open(channel) && !stream->backlog_bytes &&
	    sends_whole(channel, id, message.length) &&
	    put_message(channel, id, message, &done, SEND_FINISHES))
		return 0;
	msg = yd_buffered_msg_alloc(message.length);
	if (!msg)
		return yd_fail(-ENOMEM, "out of memory for a message of %" PRIu64 " bytes",
			       message.length);
	copy_range(NULL, msg->bytes, message, 0, message.length);
	yd_list_append(&stream->backlog, &msg->node);
	stream->backlog_bytes += sizeof(*msg) + message.length;
	if (is_open(channel))
		drain_backlogs(channel);
	return 0;
}

static int check_service_length(size_t header_length, size_t payload_length)
{
	if (!yd_range_fits(YD_SERVICE_MESSAGE_MAX, header_length, payload_length))
		return yd_fail(-EMSGSIZE, "a request exceeds %u bytes", YD_SERVICE_MESSAGE_MAX);
	return 0;
}

int yd_service_send(struct yd_channel *channel, const void *header, size_t header_length,
		    const void *payload, size_t payload_length)
{
	const struct message message = { header, header_length, payload,
					 header_length + payload_length };
	int rc = check_service_length(header_length, payload_length);

	return rc ? rc : send_or_queue(channel, YD_STREAM_SERVICE, message);
}

int yd_service_send_borrowed(struct yd_channel *channel, const void *header, size_t header_length,
			     const void *payload, size_t payload_length)
{
	const struct message message = { header, header_length, payload,
					 header_length + payload_length };
	struct yd_pending_send *pending = &channel->pending;
	uint64_t done = 0;
	int rc = check_service_length(header_length, payload_length);

	if (rc)
		return rc;
	if (yd_conn_has_ended(channel->conn))
		return yd_channel_failure(channel);
	if (is_open(channel) && put_message(channel, YD_STREAM_SERVICE, message, &done, 0))
		return 0;
	*pending = (struct yd_pending_send){ .header_length = header_length,
					     .payload = payload,
					     .length = message.length,
					     .done = done };
	memcpy(pending->header, header, header_length);
	channel->streams[YD_STREAM_SERVICE].backlog_bytes += message.length;
	return 0;
}

bool yd_service_borrows(const struct yd_channel *channel)
{
	return channel->pending.length;
}

int yd_service_send_user(struct yd_channel *channel, const void *message, size_t length)
{
	int rc;

	if (length > channel->peer_max_message)
		return yd_channel_fail_too_long(channel, length);
	rc = send_or_queue(channel, YD_STREAM_USER, one_piece(message, length));
	if (!rc)
		yd_service_post_batched(channel);
	return rc;
}

void yd_service_post_batched(struct yd_channel *channel)
{
	yd_frame_post(channel, 0);
}

size_t yd_service_backlog(const struct yd_channel *channel)
{
	return channel->streams[YD_STREAM_SERVICE].backlog_bytes;
}

size_t yd_service_user_backlog(const struct yd_channel *channel)
{
	return channel->streams[YD_STREAM_USER].backlog_bytes;
}
