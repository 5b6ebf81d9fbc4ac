/*
 * On shm, each stream has a ring in each direction, in memory that the two ends share. The sender
 * copies a record in and the receiver copies it out, with no WR and no credit. A short record is
 * one cache line. docs/internals/protocol-channel.md specifies the format.
 *
 * Frames remain for what a ring cannot do: to wake a peer that is not polling its rings, and to
 * keep a message behind earlier WRs. So each slot says how many frames were sent before it.
 */
#ifndef YD_CHANNEL_RING_H
#define YD_CHANNEL_RING_H

#include "channel/protocol.h"
#include "core/ulp.h"
#include "device/shm.h"

#define YD_RING_VERSION 1
#define YD_RING_SLOTS 512U
#define YD_RING_BYTES (256U << 10)
#define YD_RING_INLINE_MAX 56U
#define YD_RING_RECORD_MAX (32U << 10)
/* The receiver reports each quarter that it has taken, so a sender can wait for the other three. */
#define YD_RING_WAIT_MAX (YD_RING_BYTES / 4 * 3)

/* A longer body lies in the ring's data, at a place that both ends work out from the lengths. */
struct yd_ring_slot {
	_Alignas(YD_CACHE_LINE) _Atomic uint8_t lap; /* stored last; never 0 */
	_Atomic uint8_t type;
	_Atomic uint16_t length;
	_Atomic uint32_t frames_before; /* data frames of both streams */
	uint8_t body[YD_RING_INLINE_MAX];
};

struct yd_ring_memory {
	struct yd_ring_slot slots[YD_RING_SLOTS];
	uint8_t data[YD_RING_BYTES];
	/* Each ring has pages of its own, whatever their size. */
	uint8_t padding[-(YD_RING_SLOTS * sizeof(struct yd_ring_slot) + YD_RING_BYTES) %
			YD_SHARED_DATA_ALIGNMENT];
};

/* What one end tells the other. Processors fetch cache lines in pairs. */
struct yd_ring_control {
	_Alignas(2 * YD_CACHE_LINE) _Atomic uint32_t version;
	_Atomic uint32_t polling;
	/* While 0, the outgoing ring is empty, and reading it would only allocate a page. */
	_Atomic uint32_t in_use[YD_STREAMS];
	/* Set on a full ring by an end that is not polling. The other clears it, with a frame. */
	_Alignas(2 * YD_CACHE_LINE) _Atomic uint32_t wants_room;
	struct {
		_Alignas(2 * YD_CACHE_LINE) _Atomic uint32_t slots;
		_Atomic uint32_t bytes;
	} taken[YD_STREAMS];
};

_Static_assert(sizeof(struct yd_ring_control) <= YD_SHARED_CONTROL_SIZE &&
		       YD_STREAMS * sizeof(struct yd_ring_memory) <= YD_SHARED_DATA_SIZE,
	       "the rings fit the connection's shared area");

/* This end's place in one ring. */
struct yd_ring {
	struct yd_ring_memory *memory;
	uint32_t slots, bytes; /* counts that wrap */
	uint8_t lap;
	/* The sender's copy of the receiver's counts; at the receiver, those last published. */
	uint32_t taken_slots, taken_bytes;
	uint32_t slots_at_tick;
};

struct yd_rings {
	struct yd_ring_control *own, *peer; /* NULL if the link has no rings */
	struct yd_ring in[YD_STREAMS], out[YD_STREAMS];
	yd_ring_writer writer;
	bool blocked;	     /* a sender waits for room */
	bool asked_for_room; /* and no frame has come since; the answers need receives */
	bool room_is_due;    /* the peer is owed a frame that says that there is room */
	struct yd_poller poller;
	yd_shared_area area;
};

/* Leaves the rings closed unless the connection has a shared area. */
void yd_rings_open(struct yd_rings *rings, struct yd_conn *conn);
void yd_rings_close(struct yd_rings *rings);
/* Tells the peer whether it can do without sending a frame after a record. */
void yd_rings_set_polling(struct yd_rings *rings, bool polling);
/* Frees the pages of outgoing rings that have been empty and unused since the last call. */
void yd_rings_trim(struct yd_rings *rings);

/* ---- Sending ---- */

/* Whether the receiver has taken every record. */
bool yd_ring_is_empty(struct yd_rings *rings, enum yd_stream_id id);
/* Whether the receiver has taken any record since a sender last looked. */
bool yd_rings_have_new_room(const struct yd_rings *rings);
/* Call it before the blocked senders try again. */
void yd_rings_note_room(struct yd_rings *rings);
/* The slow half of yd_ring_reserve(). */
bool yd_ring_await_room(struct yd_rings *rings, enum yd_stream_id id, uint32_t slots,
			uint32_t bytes);

static inline bool yd_rings_can_send(const struct yd_rings *rings)
{
	return rings->peer && atomic_load_explicit(&rings->peer->version, memory_order_relaxed);
}

static inline bool yd_rings_are_polled(const struct yd_ring_control *control)
{
	return atomic_load_explicit(&control->polling, memory_order_relaxed);
}

static inline uint32_t yd_ring_bytes_to_end(const struct yd_ring *ring)
{
	return YD_RING_BYTES - ring->bytes % YD_RING_BYTES;
}

/* The data bytes that the next record takes. A body is never split by the end of the data. */
static inline uint32_t yd_ring_cost(const struct yd_ring *ring, uint32_t length)
{
	if (length <= YD_RING_INLINE_MAX)
		return 0;
	return (length > yd_ring_bytes_to_end(ring) ? yd_ring_bytes_to_end(ring) : 0) +
	       ((length + YD_CACHE_LINE - 1) & -(uint32_t)YD_CACHE_LINE);
}

static inline struct yd_ring_slot *yd_ring_slot(const struct yd_ring *ring)
{
	return &ring->memory->slots[ring->slots % YD_RING_SLOTS];
}

/* Where the next record's body lies. length is at most YD_RING_RECORD_MAX. */
static inline uint8_t *yd_ring_body(const struct yd_ring *ring, uint32_t length)
{
	if (length <= YD_RING_INLINE_MAX)
		return yd_ring_slot(ring)->body;
	return ring->memory->data +
	       (length > yd_ring_bytes_to_end(ring) ? 0 : ring->bytes % YD_RING_BYTES);
}

static inline void yd_ring_advance(struct yd_ring *ring, uint32_t length)
{
	ring->bytes += yd_ring_cost(ring, length);
	if (++ring->slots % YD_RING_SLOTS == 0)
		ring->lap = (uint8_t)(ring->lap % UINT8_MAX + 1);
}

static inline bool yd_ring_seems_free(const struct yd_ring *ring, uint32_t slots, uint32_t bytes)
{
	return ring->slots + slots - ring->taken_slots <= YD_RING_SLOTS &&
	       ring->bytes + bytes - ring->taken_bytes <= YD_RING_BYTES;
}

/* Whether there is room. If not, the poller or a frame from the peer reports when there is more. */
static inline bool yd_ring_reserve(struct yd_rings *rings, enum yd_stream_id id, uint32_t slots,
				   uint32_t bytes)
{
	return likely(yd_ring_seems_free(&rings->out[id], slots, bytes)) ||
	       yd_ring_await_room(rings, id, slots, bytes);
}

/* Sends the record whose body is in place at yd_ring_body(). */
static inline void yd_ring_publish(struct yd_rings *rings, enum yd_stream_id id,
				   enum yd_channel_record_type type, uint32_t length,
				   uint32_t frames_before)
{
	struct yd_ring *ring = &rings->out[id];
	struct yd_ring_slot *slot = yd_ring_slot(ring);

	if (unlikely(!atomic_load_explicit(&rings->own->in_use[id], memory_order_relaxed)))
		atomic_store_explicit(&rings->own->in_use[id], 1, memory_order_relaxed);
	atomic_store_explicit(&slot->type, (uint8_t)type, memory_order_relaxed);
	atomic_store_explicit(&slot->length, (uint16_t)length, memory_order_relaxed);
	atomic_store_explicit(&slot->frames_before, frames_before, memory_order_relaxed);
	atomic_store_explicit(&slot->lap, ring->lap, memory_order_release);
	yd_ring_advance(ring, length);
}

/* ---- Receiving ---- */

/* The slow half of yd_ring_take(). */
void yd_ring_report_quarter(struct yd_rings *rings);

/* The stream's next slot, or NULL. The peer can still change it, so read each field once. */
static inline const struct yd_ring_slot *yd_ring_peek(const struct yd_rings *rings,
						      enum yd_stream_id id)
{
	const struct yd_ring *ring = &rings->in[id];

	if (!rings->peer || !atomic_load_explicit(&rings->peer->in_use[id], memory_order_relaxed) ||
	    atomic_load_explicit(&yd_ring_slot(ring)->lap, memory_order_acquire) != ring->lap)
		return NULL;
	return yd_ring_slot(ring);
}

static inline bool yd_ring_ended_quarter(const struct yd_ring *ring)
{
	return (ring->slots ^ ring->taken_slots) >= YD_RING_SLOTS / 4 ||
	       (ring->bytes ^ ring->taken_bytes) >= YD_RING_BYTES / 4;
}

/*
 * Frees the next record. A sender that waits for room spins on the counts, which makes a store to
 * them slow. So they are published only for each quarter of the ring, and after the last record;
 * likely_last spares the look for another.
 */
static inline void yd_ring_take(struct yd_rings *rings, enum yd_stream_id id, uint32_t length,
				bool likely_last)
{
	struct yd_ring *ring = &rings->in[id];
	bool quarter;

	yd_ring_advance(ring, length);
	quarter = yd_ring_ended_quarter(ring);
	if (!quarter && !likely_last && yd_ring_peek(rings, id))
		return;
	ring->taken_slots = ring->slots;
	ring->taken_bytes = ring->bytes;
	atomic_store_explicit(&rings->own->taken[id].bytes, ring->bytes, memory_order_release);
	atomic_store_explicit(&rings->own->taken[id].slots, ring->slots, memory_order_release);
	if (quarter)
		yd_ring_report_quarter(rings);
}

#endif
