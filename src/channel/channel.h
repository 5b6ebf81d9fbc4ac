/*
 * A channel's state. Other layers include only service.h, nonblocking.h and protocol.h.
 *
 * Modules, lowest first. Each calls only those before it:
 *   protocol auth ring frame rendezvous long_send tx keepalive rx channel connect listen
 */
#ifndef YD_CHANNEL_CHANNEL_H
#define YD_CHANNEL_CHANNEL_H

#include <stdlib.h>

#include "base/error.h"
#include "channel/ring.h"
#include "channel/service.h"
#include "core/ulp.h"

#define YD_DEFAULT_MAX_MESSAGE (1ULL << 30)

/* The buffer of one frame. */
struct yd_frame_buffer {
	struct yd_ulp_wr wr;
	struct yd_channel *channel;
	struct yd_frame_buffer *next;
	uint32_t number; /* among the data frames that have arrived */
};

/* A long message that the peer is to read. */
struct yd_offer {
	struct yd_op *op;
	struct yd_mr mr;
	uint32_t capacity;	/* if mr is a buffer that is kept for the next message */
	uint32_t credits_spent; /* the peer has read it once credits_returned reaches this */
};

#define YD_FETCH_CHUNKS 3

/* One RDMA read of a part of the peer's message. */
struct yd_chunk {
	struct yd_ulp_wr wr;
	struct yd_mr mr; /* if it goes straight to the destination */
	struct yd_channel *channel;
};

/* The reads of the peer's long messages. */
struct yd_fetch {
	bool active;
	bool cannot_stage;
	uint8_t *to;
	uint64_t length, bytes_requested, bytes_placed;
	uint64_t bytes_ahead; /* requested of the message after this one */
	void (*done)(struct yd_channel *channel);
	uint32_t requested, arrived, placed; /* counts of chunks */
	struct yd_chunk chunks[YD_FETCH_CHUNKS];
	struct yd_mr staging;
};

/* A record that has arrived and been checked. A ring's body is still the peer's to change. */
struct yd_rx_record {
	uint8_t type; /* 0 if there is none */
	bool in_ring;
	uint32_t length;
	uint64_t message_length; /* unless it is a part or a wake-up */
	const uint8_t *body;
};

/*
 * One of a channel's two ordered flows of messages: the user's, or a service's such as the store's.
 * Each has its own credits, so neither blocks the other. A credit is the right to send one frame.
 */
struct yd_stream {
	/* Credits for sending, as counters that wrap. */
	uint32_t credits_spent, credits_returned;
	/* The peer's credits: held by unread frames, and owed back for those read. */
	uint32_t credits_held, credits_owed;
	/* Frames that have arrived, and the next record's place in the first. */
	struct yd_frame_buffer *first, *last;
	uint32_t cursor;
	uint64_t part_bytes_due; /* bytes missing from the last message that began to arrive */
	struct yd_rx_record next;
	/* Where the parts of the current message go: into partial, or else the user's buffer. */
	uint8_t *to;
	uint64_t length, left;
	struct yd_buffered_msg *partial;
	bool sends_in_ring;    /* the parts of the message that is being sent */
	bool ring_since_frame; /* it has sent a record in its ring since the last data frame */
	/* A service's messages that wait for credit, and their memory. */
	struct yd_list backlog;
	size_t backlog_bytes;
};

enum yd_channel_state {
	YD_CHANNEL_CONNECTING, /* a client, until it is accepted */
	YD_CHANNEL_ACCEPTED,   /* a server, until the client's first frame */
	YD_CHANNEL_OPEN,
	YD_CHANNEL_ENDED,
};

/* A service message that waits for credit, ahead of the stream's backlog. */
struct yd_pending_send {
	uint8_t header[YD_SERVICE_HEADER_MAX];
	size_t header_length;
	const uint8_t *payload;
	uint64_t length, done; /* of header and payload together; length is 0 if none waits */
};

struct yd_channel {
	struct yd_conn *conn;
	const struct yd_conn_attr *attr;
	enum yd_channel_state state;
	struct yd_stream streams[YD_STREAMS];
	struct yd_rings rings;
	uint32_t frames_sent, frames_arrived; /* data frames of both streams */
	uint64_t max_message, peer_max_message;
	struct yd_credential *credential; /* see yd_channel_credential() */

	/* Sending. */
	struct yd_frame_buffer *free_buffers;
	struct yd_frame_buffer *filling; /* a frame that may still take records */
	enum yd_stream_id filling_stream;
	uint32_t send_frame_size; /* the smaller of both ends' frame sizes */
	bool send_blocked;	  /* a user's message waits for credit or a buffer */
	bool in_send;		  /* inside yd_channel_send() */
	bool never_blocks;	  /* see nonblocking.h */
	bool peer_takes_streams;
	const struct yd_op *posting; /* inside yd_channel_post_send() */
	uint64_t covered_wr; /* a record in a ring cannot overtake this WR, nor those before it */
	uint32_t offers_made, offers_read;
	struct yd_offer offers[YD_CREDIT_BATCHES];
	bool rendezvous_used; /* since the last keepalive tick */
	struct yd_pending_send pending;

	/* Receiving: the user's next message is the first in this list, if there is one. */
	struct yd_list buffered_msgs;
	size_t buffered_bytes;
	bool message_reported;	     /* the next message has had its event */
	bool paused;		     /* by a service that collects the messages */
	bool receiving;		     /* the user's buffer is being filled */
	bool last_was_in_ring;	     /* the user's last message */
	uint32_t last_record_length; /* of that message's first record */
	struct yd_fetch fetch;

	/* Keepalive. */
	struct yd_timer keepalive_timer, close_timer;
	struct yd_ulp_wr keepalive_read;
	uint64_t completions_seen;
	struct yd_activity_mark activity_mark;
	unsigned idle_ticks;
	bool peer_active, keepalive_pending;
	struct yd_mr keepalive_mr; /* on an adapter, the byte that keepalives read from and into */

	/* Closing. */
	bool closing, close_sent, close_is_over, peer_closed;
	bool unacknowledged; /* when the close began, messages had yet to reach the peer */
	struct yd_ulp_wr close_read;

	const struct yd_service_ops *service; /* NULL on a plain channel */
	void *service_owner;
	bool no_events;			/* puts no event on the queue */
	struct yd_handshake *handshake; /* while connecting */

	uint8_t *buffers;
	uint32_t frame_size;
	uint64_t frames_used; /* since the buffers' pages were last freed */
	struct yd_mr buffers_mr;
	struct yd_frame_buffer frame_buffers[YD_RECEIVE_BUFFERS + YD_SEND_BUFFERS];
};

/* Fails the connection with the message "the peer at ADDRESS <what>". */
static inline void yd_channel_peer_error(struct yd_channel *channel, int status, const char *what)
{
	char peer[YD_ADDRESS_TEXT_MAX];

	yd_conn_fail(channel->conn, status, "the peer at %s %s",
		     yd_address_format(&channel->attr->peer, peer), what);
}

/* Why an ended channel takes no more calls, with an error message. */
static inline int yd_channel_failure(const struct yd_channel *channel)
{
	const struct yd_conn_attr *attr = channel->attr;
	char peer[YD_ADDRESS_TEXT_MAX];

	if (attr->status && !channel->peer_closed)
		return yd_fail(attr->status, "%s", attr->reason);
	yd_address_format(&attr->peer, peer);
	if (channel->peer_closed)
		return yd_fail(-EPIPE, "the peer at %s has closed the channel", peer);
	return yd_fail(-ECONNRESET, "the peer at %s went away without closing the channel", peer);
}

/* 0 if calls may use the channel, or else an error with a message. */
static inline int yd_channel_check(const struct yd_channel *channel)
{
	if (unlikely(!channel))
		return yd_fail(-EINVAL, "the channel is NULL");
	if (unlikely(channel->state == YD_CHANNEL_CONNECTING))
		return yd_fail(-ENOTCONN, "the channel is still connecting; wait for its event");
	return 0;
}

static inline int yd_channel_fail_too_long(const struct yd_channel *channel, size_t length)
{
	return yd_fail(-EMSGSIZE,
		       "a message of %zu bytes exceeds the peer's max_message of %" PRIu64, length,
		       channel->peer_max_message);
}

/* If there is no room, the rings are polled for it. */
static inline bool yd_channel_reserve_in_ring(struct yd_channel *channel, enum yd_stream_id id,
					      uint32_t slots, uint32_t bytes)
{
	if (yd_ring_reserve(&channel->rings, id, slots, bytes))
		return true;
	yd_poller_propose(channel->attr->queue, &channel->rings.poller);
	return false;
}

/* ---- rendezvous.c ---- */

/* Whether a message would be copied to a buffer that stays registered. */
bool yd_rendezvous_is_staged(const struct yd_channel *channel, uint64_t length);
/*
 * Opens the operation's message to the peer, holds the operation, and gives the body of the record,
 * which must be the stream's next. Returns false if the message cannot be registered.
 */
bool yd_rendezvous_offer(struct yd_channel *channel, struct yd_op *op,
			 uint8_t body[YD_RENDEZVOUS_BODY]);
/* Releases the operations whose messages the peer has read. */
void yd_rendezvous_finish_offers(struct yd_channel *channel);
void yd_rendezvous_cancel_offers(struct yd_channel *channel);
/* Reads the message of the user stream's first frame. done() runs from a later poll. */
void yd_rendezvous_fetch(struct yd_channel *channel, void *to,
			 void (*done)(struct yd_channel *channel));
/* Once the QP has gone. */
void yd_rendezvous_cancel_fetch(struct yd_channel *channel);
/* Frees the buffers that have not been used since the last call. */
void yd_rendezvous_trim(struct yd_channel *channel);

/* ---- long_send.c ---- */

enum yd_long_send {
	YD_SEND_WHOLE,	  /* in parts, for all of which there is room now */
	YD_SEND_IN_PARTS, /* as room and credits come */
	YD_SEND_BY_RENDEZVOUS,
	YD_SEND_LATER, /* ask again from yd_tx_resume() */
};

enum yd_long_send yd_long_send_choose(struct yd_channel *channel, const struct yd_op *op);
/* Whether there is room now for all parts of a message. */
bool yd_long_send_reserve(struct yd_channel *channel, enum yd_stream_id id, uint64_t length);

/* ---- tx.c ---- */

/* NULL for lack of memory. */
struct yd_buffered_msg *yd_buffered_msg_alloc(uint64_t length);

/* Returns credits to the peer, if a batch of them is owed or it waits for room in a ring. */
void yd_tx_return_credits(struct yd_channel *channel);

/* Whether all of the operation's message is on its way. If not, call it again later. */
bool yd_tx_start_message(struct yd_channel *channel, struct yd_op *op);
/* Sends a message that needs only one record, if it can. No earlier operation may be unfinished. */
bool yd_tx_send_at_once(struct yd_channel *channel, const void *message, size_t length, bool more);
/* Credits, buffers or room have come back: carries on with whatever waited for them. */
void yd_tx_resume(struct yd_channel *channel);
/* The completion of a frame's send. */
void yd_tx_frame_sent(struct yd_ulp_wr *wr);

/* Whether a send that the program waits for is waiting for the peer to receive. */
static inline bool yd_tx_is_stalled(const struct yd_channel *channel)
{
	return (channel->in_send || channel->never_blocks) &&
	       (channel->send_blocked || channel->offers_made != channel->offers_read);
}

/* Tells a caller that never blocks that one of its calls is worth repeating. */
static inline void yd_channel_prompt(struct yd_channel *channel)
{
	if (unlikely(channel->never_blocks))
		yd_conn_push_event(channel->conn, YD_EVENT_MESSAGE, 0, 0);
}

static inline void yd_channel_end_close(struct yd_channel *channel)
{
	channel->close_is_over = true;
	yd_channel_prompt(channel);
}

/* ---- keepalive.c ---- */

void yd_keepalive_init(struct yd_channel *channel);
/* On an adapter, registers the byte that keepalive reads fetch from and into. */
int yd_keepalive_register(struct yd_channel *channel);
/* Names the peer's byte. */
void yd_keepalive_set_target(struct yd_channel *channel, uint64_t address, uint32_t rkey);
void yd_keepalive_start(struct yd_channel *channel);

/* ---- rx.c ---- */

/* Both ends know each other's limits: messages may flow. */
void yd_channel_opened(struct yd_channel *channel);
/* The completion of a frame's receive. */
void yd_rx_frame_received(struct yd_ulp_wr *wr);
/* Does all that can be done with a stream's records without the user. Returns whether any. */
bool yd_rx_advance(struct yd_channel *channel, enum yd_stream_id id);
/* Pushes the next message's event, if it is due. */
void yd_rx_report(struct yd_channel *channel);
/* The connection has ended: keeps and reports the whole messages, and drops the rest. */
void yd_rx_finish(struct yd_channel *channel);
/* Whether the user's next message is there, and its length. */
bool yd_rx_peek(struct yd_channel *channel, size_t *length);
/* Copies the next message into buffer, or begins to, and then leaves receiving set. */
void yd_rx_take(struct yd_channel *channel, void *buffer);
/* Fast path: if nothing has arrived, spins briefly for a message in the ring, and takes it. */
bool yd_rx_take_reply(struct yd_channel *channel, size_t capacity, void *buffer, size_t *length);

/* ---- channel.c ---- */

int yd_channel_create(const struct yd_conn_options *options, struct yd_channel **out);
/* Frees the channel with its connection, if it has one. Never waits. */
void yd_channel_destroy(struct yd_channel *channel);
void yd_channel_attach(struct yd_channel *channel, struct yd_conn *conn);

/* The callbacks of a channel's connection. A client's handshake wraps the last two. */
extern const struct yd_ulp_ops yd_channel_ulp_ops;
void yd_channel_on_post_batched(void *owner);
void yd_channel_on_work(void *owner);
void yd_channel_on_report(void *owner);
void yd_channel_on_closed(void *owner, int status);
void yd_channel_on_release(void *owner);

#endif
