/*
 * The receiving half of a channel: checks each frame as it arrives, and turns the records of frames
 * and rings into messages.
 *
 * A user's message stays in its frame, its ring or with the peer until it is received, and so is
 * copied once. It is buffered in malloc()ed memory only if its parts may be slow to come, or to let
 * a stalled peer go on. Buffered messages are the oldest.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "channel/channel.h"

#define BUFFERED_MAX (64U << 20)
/* A service's message up to this long is copied out of a ring to the stack, not to the heap. */
#define SHORT_COPY_MAX 1024
/* About as long as a short reply takes through the ring. No frame is polled for meanwhile. */
#define RING_SPINS 512

static const char malformed[] = "sent a malformed frame";
static const char too_long[] = "sent a message above the agreed limit";

/* ---- A stream's next record ---- */

static bool begins_parts(uint8_t type)
{
	return type == YD_CHANNEL_RECORD_BEGIN || type == YD_CHANNEL_RECORD_STREAM;
}

static uint64_t message_limit(const struct yd_channel *channel, enum yd_stream_id id)
{
	return id == YD_STREAM_USER ? channel->max_message : YD_SERVICE_MESSAGE_MAX;
}

/* This and the other checks return what is wrong, or NULL. */
static inline const char *read_slot(struct yd_channel *channel, enum yd_stream_id id,
				    const struct yd_ring_slot *slot, struct yd_rx_record *record)
{
	record->in_ring = true;
	record->type = atomic_load_explicit(&slot->type, memory_order_relaxed);
	record->length = atomic_load_explicit(&slot->length, memory_order_relaxed);
	record->message_length = record->length;
	if (unlikely(record->length > YD_RING_RECORD_MAX))
		return malformed;
	record->body = yd_ring_body(&channel->rings.in[id], record->length);
	if (unlikely(record->type != YD_CHANNEL_RECORD_MESSAGE)) {
		if (begins_parts(record->type) && record->length == YD_BEGIN_BODY)
			record->message_length = yd_get_le64(record->body);
		else if (record->type != YD_CHANNEL_RECORD_PART)
			return malformed;
		if (!record->message_length)
			return malformed;
	}
	return record->message_length > message_limit(channel, id) ? too_long : NULL;
}

static inline void read_frame(const struct yd_stream *stream, struct yd_rx_record *record)
{
	const uint8_t *header = (const uint8_t *)stream->first->wr.local + stream->cursor;

	record->in_ring = false;
	record->type = header[0];
	record->length = yd_channel_record_length(header);
	record->body = header + YD_CHANNEL_RECORD_HEADER;
	if (record->type != YD_CHANNEL_RECORD_PART && record->type != YD_CHANNEL_RECORD_WAKEUP)
		record->message_length = yd_channel_record_message_length(header);
}

/* A frame is checked on arrival, but not against the ring's records around it. */
static inline const char *check_order(const struct yd_stream *stream,
				      const struct yd_rx_record *record)
{
	if (record->type == YD_CHANNEL_RECORD_PART)
		return record->length > stream->left ? malformed : NULL;
	return stream->left && record->type != YD_CHANNEL_RECORD_WAKEUP ? malformed : NULL;
}

static const struct yd_rx_record *find_record(struct yd_channel *channel, enum yd_stream_id id,
					      const struct yd_ring_slot *slot)
{
	struct yd_stream *stream = &channel->streams[id];
	const char *problem = NULL;
	uint32_t frames_before = 0;

	if (slot)
		frames_before = atomic_load_explicit(&slot->frames_before, memory_order_relaxed);
	if (stream->first && (!slot || (int32_t)(stream->first->number - frames_before) < 0))
		read_frame(stream, &stream->next);
	else if (slot && (int32_t)(channel->frames_arrived - frames_before) >= 0)
		problem = read_slot(channel, id, slot, &stream->next);
	else
		return NULL;
	if (likely(!problem))
		problem = check_order(stream, &stream->next);
	if (likely(!problem))
		return &stream->next;
	stream->next.type = 0;
	yd_channel_peer_error(channel, -EPROTO, problem);
	return NULL;
}

/* The stream's oldest record, or NULL if that has not arrived. */
static inline const struct yd_rx_record *next_record(struct yd_channel *channel,
						     enum yd_stream_id id)
{
	struct yd_stream *stream = &channel->streams[id];
	const struct yd_ring_slot *slot;

	if (stream->next.type)
		return &stream->next;
	slot = yd_ring_peek(&channel->rings, id);
	return slot || stream->first ? find_record(channel, id, slot) : NULL;
}

/* After a frame's last record, its buffer is posted again and its credit is owed. */
static inline void consume_record(struct yd_channel *channel, enum yd_stream_id id)
{
	struct yd_stream *stream = &channel->streams[id];
	uint32_t cost = stream->next.type == YD_CHANNEL_RECORD_RENDEZVOUS ? YD_RENDEZVOUS_COST : 1;
	struct yd_frame_buffer *buffer = stream->first;

	stream->next.type = 0;
	if (stream->next.in_ring) {
		yd_ring_take(&channel->rings, id, stream->next.length, false);
		channel->peer_active = true;
	} else {
		stream->cursor += yd_channel_record_size(stream->next.length);
		if (stream->cursor < buffer->wr.length)
			return;
		stream->first = buffer->next;
		stream->cursor = 0;
		stream->credits_held -= cost;
		stream->credits_owed += cost;
		buffer->wr.length = channel->frame_size;
		yd_ulp_post_recv(channel->conn, &buffer->wr);
	}
	if (channel->rings.own && !channel->closing)
		yd_poller_propose(channel->attr->queue, &channel->rings.poller);
}

/* ---- Processing records before the user receives ---- */

static void deliver_to_service(struct yd_channel *channel, const void *message, size_t length)
{
	if (channel->closing)
		return;
	if (!yd_conn_has_ended(channel->conn))
		channel->service->message(channel->service_owner, message, length);
	else if (channel->service->late_message)
		channel->service->late_message(channel->service_owner, message, length);
}

static bool is_collected(const struct yd_channel *channel)
{
	return channel->service && channel->service->collect;
}

/* Fails the connection for lack of memory. */
static bool begin_buffering(struct yd_channel *channel, struct yd_stream *stream, uint64_t length)
{
	stream->partial = yd_buffered_msg_alloc(length);
	if (stream->partial) {
		stream->to = stream->partial->bytes;
		return true;
	}
	channel->peer_closed = false; /* with a message lost, the end is not orderly */
	yd_conn_fail(channel->conn, -ENOMEM, "out of memory for a message of %" PRIu64 " bytes",
		     length);
	return false;
}

static void finish_msg(struct yd_channel *channel, enum yd_stream_id id)
{
	struct yd_buffered_msg *msg = channel->streams[id].partial;

	channel->streams[id].partial = NULL;
	if (!msg) {
		channel->receiving = false;
		yd_channel_prompt(channel);
	} else if (id == YD_STREAM_SERVICE) {
		deliver_to_service(channel, msg->bytes, msg->length);
		free(msg);
	} else if (is_collected(channel)) {
		channel->paused = !channel->service->collect(channel->service_owner, msg);
	} else {
		yd_list_append(&channel->buffered_msgs, &msg->node);
		channel->buffered_bytes += sizeof(*msg) + msg->length;
		yd_channel_prompt(channel);
	}
}

static void fetch_done(struct yd_channel *channel)
{
	consume_record(channel, YD_STREAM_USER);
	finish_msg(channel, YD_STREAM_USER);
	yd_rx_advance(channel, YD_STREAM_USER);
}

/* Moves what a record has of its message to stream->to. Returns whether the record is used up. */
static inline bool place_record(struct yd_channel *channel, enum yd_stream_id id,
				const struct yd_rx_record *record)
{
	struct yd_stream *stream = &channel->streams[id];

	if (record->type == YD_CHANNEL_RECORD_RENDEZVOUS) {
		yd_rendezvous_fetch(channel, stream->to, fetch_done);
		return false;
	}
	if (record->type != YD_CHANNEL_RECORD_PART)
		stream->left = stream->length = record->message_length;
	if (!begins_parts(record->type) && record->length) {
		yd_dma_copy_piece(stream->to, record->body, record->length, stream->length);
		stream->to += record->length;
		stream->left -= record->length;
	}
	consume_record(channel, id);
	if (!stream->left)
		finish_msg(channel, id);
	return true;
}

/*
 * While our own send waits for the peer to receive, the peer may be waiting for us to receive.
 * Buffering its messages gives it credits and room, and prevents that deadlock.
 */
static bool must_buffer_msgs(const struct yd_channel *channel)
{
	return yd_tx_is_stalled(channel) && channel->buffered_bytes < BUFFERED_MAX;
}

static inline bool user_stream_may_advance(const struct yd_channel *channel, uint8_t type)
{
	if (channel->fetch.active)
		return false;
	if (channel->state == YD_CHANNEL_ENDED)
		return type != YD_CHANNEL_RECORD_RENDEZVOUS;
	if (type == YD_CHANNEL_RECORD_PART || type == YD_CHANNEL_RECORD_WAKEUP)
		return true;
	if (is_collected(channel))
		return !channel->paused;
	if (type == YD_CHANNEL_RECORD_BEGIN && yd_list_empty(&channel->buffered_msgs))
		return true;
	return must_buffer_msgs(channel);
}

/* From a ring the service gets a copy, which the peer cannot change under it. */
static bool deliver_in_place(struct yd_channel *channel, const struct yd_rx_record *record)
{
	_Alignas(uint64_t) uint8_t copy[SHORT_COPY_MAX];
	const uint8_t *message = record->body;

	if (record->in_ring && record->length > sizeof(copy))
		return false;
	if (record->in_ring) {
		yd_dma_copy(copy, message, record->length);
		message = copy;
	}
	deliver_to_service(channel, message, record->length);
	consume_record(channel, YD_STREAM_SERVICE);
	return true;
}

/* Returns whether the record is used up. */
static bool process_record(struct yd_channel *channel, enum yd_stream_id id,
			   const struct yd_rx_record *record)
{
	if (id == YD_STREAM_USER && !user_stream_may_advance(channel, record->type))
		return false;
	if (record->type == YD_CHANNEL_RECORD_WAKEUP) {
		consume_record(channel, id);
		return true;
	}
	if (id == YD_STREAM_SERVICE && record->type == YD_CHANNEL_RECORD_MESSAGE &&
	    deliver_in_place(channel, record))
		return true;
	if (record->type != YD_CHANNEL_RECORD_PART &&
	    !begin_buffering(channel, &channel->streams[id], record->message_length))
		return false;
	return place_record(channel, id, record);
}

/* Whether the user can be given a record's message without waiting for the peer's program. */
static bool is_receivable(const struct yd_rx_record *record)
{
	return record->type == YD_CHANNEL_RECORD_MESSAGE ||
	       record->type == YD_CHANNEL_RECORD_STREAM ||
	       record->type == YD_CHANNEL_RECORD_RENDEZVOUS;
}

bool yd_rx_advance(struct yd_channel *channel, enum yd_stream_id id)
{
	const struct yd_ring *ring = &channel->rings.in[id];
	const uint32_t slots = ring->slots, bytes = ring->bytes;
	const struct yd_rx_record *record;
	bool worked = false;

	while ((record = next_record(channel, id))) {
		/* The bounds cover all that was in the ring at the start. */
		if (unlikely(ring->slots - slots > YD_RING_SLOTS ||
			     ring->bytes - bytes > YD_RING_BYTES)) {
			if (channel->state == YD_CHANNEL_OPEN)
				yd_conn_schedule_work(channel->conn);
			break;
		}
		if (!process_record(channel, id, record))
			break;
		worked = true;
	}
	if (unlikely(channel->state != YD_CHANNEL_OPEN))
		return worked;
	yd_tx_return_credits(channel);
	if (id == YD_STREAM_USER && !channel->message_reported && !channel->no_events &&
	    (record || !yd_list_empty(&channel->buffered_msgs)))
		yd_conn_schedule_report(channel->conn);
	return worked;
}

static bool advance_rings(struct yd_channel *channel)
{
	bool worked = false;

	if (yd_ring_peek(&channel->rings, YD_STREAM_USER))
		worked = yd_rx_advance(channel, YD_STREAM_USER);
	if (yd_ring_peek(&channel->rings, YD_STREAM_SERVICE) && channel->service)
		worked |= yd_rx_advance(channel, YD_STREAM_SERVICE);
	return worked;
}

static bool poll_rings(struct yd_poller *poller)
{
	struct yd_channel *channel = container_of(poller, struct yd_channel, rings.poller);
	bool worked = advance_rings(channel);

	if (!channel->rings.blocked || !yd_rings_have_new_room(&channel->rings))
		return worked;
	yd_tx_resume(channel);
	return true;
}

/* What came before the peer saw the flag cleared raises no frame, and is left to the next step. */
static void set_polling(struct yd_poller *poller, bool polling)
{
	struct yd_channel *channel = container_of(poller, struct yd_channel, rings.poller);

	yd_rings_set_polling(&channel->rings, polling);
	if (!polling && (channel->rings.blocked || yd_ring_peek(&channel->rings, YD_STREAM_USER) ||
			 yd_ring_peek(&channel->rings, YD_STREAM_SERVICE)))
		yd_conn_schedule_work(channel->conn);
}

void yd_service_resume(struct yd_channel *channel)
{
	channel->paused = false;
	if (!yd_conn_has_ended(channel->conn))
		yd_rx_advance(channel, YD_STREAM_USER);
}

void yd_rx_report(struct yd_channel *channel)
{
	size_t length;

	if (channel->message_reported || channel->no_events || channel->state != YD_CHANNEL_OPEN ||
	    !yd_rx_peek(channel, &length))
		return;
	channel->message_reported = true;
	yd_conn_push_event(channel->conn, YD_EVENT_MESSAGE, 0, length);
}

/* A rendezvous can no longer be read. What follows it is dropped too, so that there is no gap. */
void yd_rx_finish(struct yd_channel *channel)
{
	struct yd_stream *stream = &channel->streams[YD_STREAM_USER];

	yd_rendezvous_cancel_fetch(channel);
	yd_rx_advance(channel, YD_STREAM_USER);
	if (channel->service && channel->service->late_message)
		yd_rx_advance(channel, YD_STREAM_SERVICE);
	yd_rings_close(&channel->rings);
	stream->first = NULL;
	stream->next.type = 0;
	if (channel->no_events)
		return;
	yd_list_for_each(node, &channel->buffered_msgs)
		if (node != channel->buffered_msgs.next || !channel->message_reported)
			yd_conn_push_event(
				channel->conn, YD_EVENT_MESSAGE, 0,
				container_of(node, struct yd_buffered_msg, node)->length);
}

/* ---- The user's side ---- */

bool yd_rx_peek(struct yd_channel *channel, size_t *length)
{
	const struct yd_rx_record *record;

	if (!yd_list_empty(&channel->buffered_msgs)) {
		*length = container_of(channel->buffered_msgs.next, struct yd_buffered_msg, node)
				  ->length;
		return true;
	}
	record = next_record(channel, YD_STREAM_USER);
	if (!record || !is_receivable(record) || channel->fetch.active)
		return false;
	*length = record->message_length;
	return true;
}

static void take_buffered_msg(struct yd_channel *channel, void *buffer)
{
	struct yd_buffered_msg *msg =
		container_of(yd_list_pop(&channel->buffered_msgs), struct yd_buffered_msg, node);

	if (msg->length)
		memcpy(buffer, msg->bytes, msg->length);
	channel->buffered_bytes -= sizeof(*msg) + msg->length;
	free(msg);
}

/* Fast path: in a frame of several messages, nothing can come between one and the next. */
static inline bool step_within_frame(struct yd_channel *channel, struct yd_stream *stream)
{
	uint32_t cursor = stream->cursor + yd_channel_record_size(stream->next.length);

	if (cursor >= stream->first->wr.length ||
	    ((const uint8_t *)stream->first->wr.local)[cursor] != YD_CHANNEL_RECORD_MESSAGE)
		return false;
	stream->cursor = cursor;
	read_frame(stream, &stream->next);
	if (!channel->no_events)
		yd_conn_schedule_report(channel->conn);
	return true;
}

void yd_rx_take(struct yd_channel *channel, void *buffer)
{
	struct yd_stream *stream = &channel->streams[YD_STREAM_USER];

	channel->message_reported = false;
	channel->last_was_in_ring = stream->next.in_ring;
	channel->last_record_length = stream->next.length;
	if (!yd_list_empty(&channel->buffered_msgs)) {
		take_buffered_msg(channel, buffer);
	} else if (stream->next.type != YD_CHANNEL_RECORD_MESSAGE) {
		channel->receiving = true;
		stream->to = buffer;
		place_record(channel, YD_STREAM_USER, &stream->next);
	} else {
		if (stream->next.length)
			yd_dma_copy(buffer, stream->next.body, stream->next.length);
		if (!stream->next.in_ring && step_within_frame(channel, stream))
			return;
		consume_record(channel, YD_STREAM_USER);
	}
	yd_rx_advance(channel, YD_STREAM_USER);
}

/*
 * If the last message had its body in the ring's data, the next body's first line is fetched
 * meanwhile, so that its cache miss overlaps the slot's. Otherwise that page may not even exist.
 */
static const struct yd_ring_slot *spin_for_slot(const struct yd_rings *rings, uint32_t last_length)
{
	const uint8_t *body =
		yd_ring_body(&rings->in[YD_STREAM_USER], YD_MIN(last_length, YD_CACHE_LINE));
	const struct yd_ring_slot *slot = NULL;

	for (int i = 0; i < RING_SPINS && !(slot = yd_ring_peek(rings, YD_STREAM_USER)); i++)
		__builtin_prefetch(body);
	return slot;
}

/*
 * Only a valid, whole message that follows all frames is taken; anything else is left to
 * next_record(). A look at the slot after it would cost the program a cache miss, so the poller,
 * which must be active, does that.
 */
bool yd_rx_take_reply(struct yd_channel *channel, size_t capacity, void *buffer, size_t *length)
{
	struct yd_stream *stream = &channel->streams[YD_STREAM_USER];
	struct yd_rings *rings = &channel->rings;
	const struct yd_ring_slot *slot;
	uint32_t size;

	if (!channel->last_was_in_ring || stream->next.type || stream->first || stream->left ||
	    !yd_list_empty(&channel->buffered_msgs) || !rings->own ||
	    !yd_rings_are_polled(rings->own) || yd_ring_peek(rings, YD_STREAM_USER))
		return false;
	slot = spin_for_slot(rings, channel->last_record_length);
	if (!slot)
		return false;
	size = atomic_load_explicit(&slot->length, memory_order_relaxed);
	if (atomic_load_explicit(&slot->type, memory_order_relaxed) != YD_CHANNEL_RECORD_MESSAGE ||
	    atomic_load_explicit(&slot->frames_before, memory_order_relaxed) !=
		    channel->frames_arrived ||
	    size > YD_MIN(capacity, YD_MIN(channel->max_message, YD_RING_RECORD_MAX)))
		return false;
	if (size)
		yd_dma_copy(buffer, yd_ring_body(&rings->in[YD_STREAM_USER], size), size);
	yd_ring_take(rings, YD_STREAM_USER, size, true);
	if (unlikely(rings->room_is_due))
		yd_tx_return_credits(channel);
	channel->peer_active = true;
	*length = channel->last_record_length = size;
	return true;
}

/* ---- Incoming frames ---- */

void yd_channel_opened(struct yd_channel *channel)
{
	channel->state = YD_CHANNEL_OPEN;
	channel->rings.poller = (struct yd_poller){ .poll = poll_rings, .set_active = set_polling };
	yd_rings_open(&channel->rings, channel->conn);
	if (channel->attr->options.nonblocking && !channel->no_events)
		yd_conn_push_event(channel->conn, YD_EVENT_CONNECTED, 0, 0);
}

static const char *check_record(struct yd_stream *stream, const uint8_t *record, uint64_t limit)
{
	uint32_t length = yd_channel_record_length(record);

	if (record[0] == YD_CHANNEL_RECORD_PART) {
		if (!length || length > stream->part_bytes_due)
			return malformed;
		stream->part_bytes_due -= length;
		return NULL;
	}
	if (stream->part_bytes_due)
		return malformed;
	if (begins_parts(record[0]) && length == YD_BEGIN_BODY) {
		stream->part_bytes_due = yd_channel_record_message_length(record);
		if (!stream->part_bytes_due)
			return malformed;
	} else if (record[0] == YD_CHANNEL_RECORD_WAKEUP && !length) {
		return NULL;
	} else if (record[0] != YD_CHANNEL_RECORD_MESSAGE) {
		return malformed;
	}
	return yd_channel_record_message_length(record) > limit ? too_long : NULL;
}

/* size is a multiple of 8, so there is a whole header wherever any byte is left. */
static const char *check_records(struct yd_stream *stream, const uint8_t *frame, uint32_t size,
				 uint64_t limit)
{
	for (uint32_t at = 0; at < size;
	     at += yd_channel_record_size(yd_channel_record_length(frame + at))) {
		const char *problem;

		if (yd_channel_record_length(frame + at) > size - at - YD_CHANNEL_RECORD_HEADER)
			return malformed;
		problem = check_record(stream, frame + at, limit);
		if (problem)
			return problem;
	}
	return NULL;
}

static bool is_lone_record(const uint8_t *frame, uint32_t size, uint32_t length)
{
	return size == yd_channel_record_size(length) && yd_channel_record_length(frame) == length;
}

static const char *check_rendezvous(const struct yd_channel *channel, const uint8_t *frame,
				    uint32_t size)
{
	if (frame[YD_HEADER_STREAM] != YD_STREAM_USER ||
	    channel->streams[YD_STREAM_USER].part_bytes_due ||
	    !is_lone_record(frame, size, YD_RENDEZVOUS_BODY) ||
	    !yd_channel_record_message_length(frame))
		return malformed;
	return yd_channel_record_message_length(frame) > channel->max_message ? too_long : NULL;
}

static const char *check_data(struct yd_channel *channel, const uint8_t *frame, uint32_t size)
{
	uint8_t id = frame[YD_HEADER_STREAM];

	if (frame[0] == YD_CHANNEL_RECORD_RENDEZVOUS)
		return check_rendezvous(channel, frame, size);
	if (id != YD_STREAM_USER && (id != YD_STREAM_SERVICE || !channel->service))
		return malformed;
	return check_records(&channel->streams[id], frame, size, message_limit(channel, id));
}

static const char *add_returned_credits(struct yd_channel *channel, const uint8_t *frame)
{
	for (size_t id = 0; id < YD_STREAMS; id++) {
		struct yd_stream *stream = &channel->streams[id];

		if (frame[YD_HEADER_CREDITS + id] >
		    stream->credits_spent - stream->credits_returned)
			return "returned credits that it was never given";
		stream->credits_returned += frame[YD_HEADER_CREDITS + id];
	}
	return NULL;
}

static const char *handle_data_frame(struct yd_channel *channel, struct yd_frame_buffer *buffer)
{
	const uint8_t *frame = buffer->wr.local;
	const char *problem = check_data(channel, frame, (uint32_t)buffer->wr.length);
	struct yd_stream *stream;

	if (problem)
		return problem;
	stream = &channel->streams[frame[YD_HEADER_STREAM]];
	stream->credits_held += frame[0] == YD_CHANNEL_RECORD_RENDEZVOUS ? YD_RENDEZVOUS_COST : 1;
	if (stream->credits_held + stream->credits_owed > YD_CREDIT_WINDOW)
		return "sent more than its credits allow";
	buffer->next = NULL;
	buffer->number = channel->frames_arrived++;
	if (stream->first)
		stream->last->next = buffer;
	else
		stream->first = buffer;
	stream->last = buffer;
	yd_tx_resume(channel);
	yd_rx_advance(channel, frame[YD_HEADER_STREAM]);
	return NULL;
}

static bool handle_open_record(struct yd_channel *channel, const uint8_t *body)
{
	uint32_t frame_size = yd_get_le32(body);

	channel->send_frame_size = YD_MIN(frame_size, channel->frame_size);
	yd_keepalive_set_target(channel, yd_get_le64(body + 8), yd_get_le32(body + 4));
	return yd_frame_size_is_valid(frame_size);
}

/* The buffer is posted again first: this frame's credits may at once bring the next frame. */
static const char *handle_control_frame(struct yd_channel *channel, struct yd_frame_buffer *buffer)
{
	const uint8_t *frame = buffer->wr.local;
	uint8_t type = frame[0];

	if (!is_lone_record(frame, (uint32_t)buffer->wr.length,
			    type == YD_CHANNEL_RECORD_OPEN ? YD_OPEN_BODY : 0))
		return malformed;
	if (type == YD_CHANNEL_RECORD_OPEN &&
	    !handle_open_record(channel, frame + YD_CHANNEL_RECORD_HEADER))
		return malformed;
	buffer->wr.length = channel->frame_size;
	yd_ulp_post_recv(channel->conn, &buffer->wr);
	if (type == YD_CHANNEL_RECORD_OPEN)
		yd_channel_opened(channel);
	yd_tx_resume(channel);
	if (type == YD_CHANNEL_RECORD_CLOSE) {
		channel->peer_closed = true;
		yd_channel_peer_error(channel, 0, "has closed the channel");
	}
	return NULL;
}

static const char *handle_frame(struct yd_channel *channel, struct yd_frame_buffer *buffer)
{
	const uint8_t *frame = buffer->wr.local;
	const char *problem;

	if (!buffer->wr.length || buffer->wr.length % 8 || frame[0] > YD_CHANNEL_RECORD_STREAM)
		return malformed;
	/* The client's first frame opens the channel, and no other does. */
	if ((frame[0] == YD_CHANNEL_RECORD_OPEN) != (channel->state == YD_CHANNEL_ACCEPTED))
		return malformed;
	problem = add_returned_credits(channel, frame);
	if (problem)
		return problem;
	if (frame[0] <= YD_CHANNEL_RECORD_RENDEZVOUS || frame[0] == YD_CHANNEL_RECORD_STREAM)
		return handle_data_frame(channel, buffer);
	return handle_control_frame(channel, buffer);
}

void yd_rx_frame_received(struct yd_ulp_wr *wr)
{
	struct yd_frame_buffer *buffer = container_of(wr, struct yd_frame_buffer, wr);
	const char *problem;

	/* The rings may have records from before this frame, and records that waited for it. */
	advance_rings(buffer->channel);
	buffer->channel->rings.asked_for_room = false;
	problem = handle_frame(buffer->channel, buffer);
	if (!problem)
		advance_rings(buffer->channel);
	buffer->channel->peer_active = true;
	buffer->channel->frames_used++;
	if (unlikely(problem))
		yd_channel_peer_error(buffer->channel, -EPROTO, problem);
}
