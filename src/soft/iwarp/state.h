/* One end of an iWARP link, and the calls between the files of iwarp/. */
#ifndef YD_SOFT_IWARP_STATE_H
#define YD_SOFT_IWARP_STATE_H

#include <sys/uio.h>

#include "soft/iwarp/tls.h"
#include "soft/iwarp/wire.h"
#include "soft/link.h"
#include "soft/soft.h"
#include "soft/verbs/sgl.h"

#define IWARP_BUFFER_SIZE SOFT_TLS_SEND_MAX
/* Of each buffer, what an idle link may keep. */
#define IWARP_BUFFER_KEPT 4096U
#define IWARP_PAYLOAD_MAX 65472U
#define IWARP_VECTORS 72

enum iwarp_stage {
	IWARP_CONNECTING,
	IWARP_AWAITS_REQUEST,
	IWARP_AWAITS_REPLY,
	IWARP_AWAITS_OWNER, /* to answer or confirm; see link.h */
	IWARP_AWAITS_RTR,
	IWARP_AWAITS_HELLO,
	IWARP_AWAITS_PARAMS,
	IWARP_AWAITS_TLS,   /* which comes before the request */
	IWARP_DELAYS_ALERT, /* for a wrong key */
};

/* A DDP header, decoded. */
struct iwarp_frame {
	uint8_t opcode;
	bool last;
	uint32_t length; /* of the payload */
	uint32_t stag;
	uint64_t offset;	  /* tagged, or within the message */
	uint32_t queue, sequence; /* a tagged frame has no queue, and is decoded with DDP_QUEUES */
};

/*
 * Frames queued for the socket. Short payloads are copied; long ones are sent from the program's
 * memory (zero-copy).
 */
struct iwarp_batch {
	uint8_t *bytes;
	uint32_t used;
	struct iovec vectors[IWARP_VECTORS];
	uint32_t first, count;
	size_t pending; /* with TLS, it includes what is sealed but unsent */
	/* A copy of the unsent bytes, made if zero-copy memory has to be released early. */
	void *spill;
	bool zero_copy, zero_copy_response;
	uint32_t sequences[DDP_QUEUES];
};

enum iwarp_phase { IWARP_HEADER, IWARP_PAYLOAD, IWARP_TRAILER };

/* The receive buffer, and the state of the frame parser, which may pause at any byte. */
struct iwarp_stream {
	uint8_t *bytes;
	uint32_t start, end;
	enum iwarp_phase phase;
	struct iwarp_frame frame;
	uint32_t payload_left, trailer_left;
	uint32_t prefetched; /* how many of the next frames look_ahead() has covered */
	/* Long frames are arriving: read little ahead, as their payload need not be buffered. */
	bool bulk;
	bool awaits_disk; /* the frame is being written to a file, straight from the buffer */
	uint32_t sequences[DDP_QUEUES];
};

/* Where a frame's payload goes: nowhere, a write's target, a receive, or our read's buffer. */
enum iwarp_sink { IWARP_SINK_NONE, IWARP_SINK_TARGET, IWARP_SINK_RECV, IWARP_SINK_RESPONSE };

/* What the peer's next request waits for. */
enum iwarp_wait { IWARP_WAIT_NONE, IWARP_WAIT_RECV, IWARP_WAIT_RESPONSES };

/* The state of the message being received. */
struct iwarp_rx {
	enum iwarp_sink sink;
	struct ibv_sge target;
	uint32_t target_offset, message_offset, response_offset;
	bool in_message;
	/* From the IWARP_CTL_LENGTH or IWARP_CTL_LENGTH_AND_IMMEDIATE that precedes the message. */
	bool announced, has_immediate;
	uint32_t announced_length, immediate;
	uint32_t last_write_length;
	uint64_t reached_start, reached_length; /* the memory region of the last valid request */
	bool expects_rtr_response;

	/* While waiting, the stream is left unread (stalled), unless requests are being dropped. */
	enum iwarp_wait wait;
	uint64_t waiting_since;
	bool dropping, rewind_due;
};

/* A response that is owed for the peer's read or atomic. */
struct iwarp_response {
	bool atomic;
	uint32_t number; /* of the request */
	uint32_t stag;	 /* or the atomic's identifier */
	uint64_t offset; /* or its old value */
	struct ibv_sge source;
};

struct iwarp_tx {
	struct iwarp_response responses[SOFT_MAX_READS];
	uint32_t first, count;
	uint32_t response_offset;
	uint8_t advertised_rnr_retry;
	uint64_t advertised_grh_fields; /* the value last sent plus 1, or 0 */
	bool restart_due; /* the peer asked for a rewind; IWARP_CTL_RESTART precedes the resend */
	bool refusal_sent;
	/* Without a ready-to-receive message, MPA lets the listener speak only second. */
	bool awaits_first_frame;
	bool more;	     /* the last turn left work undone */
	bool blocked;	     /* because the socket was full */
	bool shutting, shut; /* sending is to be shut down once the batch has gone; it has been */
};

struct iwarp_link {
	struct soft_link link;
	bool crc;
	struct yd_cipher *tls; /* NULL for clear text */
	atomic_bool tampered;
	uint32_t payload_max;
	uint32_t idle_polls;
	size_t unacknowledged_bytes;
	_Atomic uint32_t own_disk_waits, peer_disk_waits; /* see struct soft_path */
	struct iwarp_stream stream;
	struct iwarp_rx rx;
	struct iwarp_batch batch;

	enum iwarp_stage stage;
	struct soft_protection protection; /* its tls is cleared when TLS begins */
	bool initiates;
	uint64_t alert_at;
	uint8_t revision;
	bool enhanced;
	bool params_sent;
	uint32_t rtr; /* MPA_RTR_x, or 0 */
	struct soft_conn_info info;
	struct iwarp_tx tx;
};

static inline struct iwarp_link *iwarp_link(struct soft_link *link)
{
	return container_of(link, struct iwarp_link, link);
}

extern const struct soft_link_ops soft_iwarp_ops;

/* ---- mpa.c ---- */

void soft_iwarp_handshake(struct soft_link *link);
void soft_iwarp_answer(struct soft_link *link, const struct soft_conn_info *info, bool accept);
void soft_iwarp_confirm(struct soft_link *link);

/* ---- tx.c ---- */

/* Adds a whole, short message to the batch. Untagged ones get their sequence number here. */
void soft_iwarp_add_short(struct iwarp_link *iwarp, struct iwarp_frame frame, const void *payload);
/* Adds a control message. Returns false if the batch is full. */
bool soft_iwarp_add_ctl(struct iwarp_link *iwarp, enum iwarp_ctl_type type, uint64_t value);
/* Writes the batch to the socket. Returns whether all of it went. */
bool soft_iwarp_write_batch(struct iwarp_link *iwarp);
/* Ends the batch's zero-copy use of a region, or of all regions if it is NULL. */
void soft_iwarp_release_buffers(struct iwarp_link *iwarp, const struct soft_region *region);

/* Sends responses and requests. Returns whether any bytes went. */
bool soft_iwarp_send(struct iwarp_link *iwarp);
void soft_iwarp_flush(struct soft_link *link);
void soft_iwarp_announce_disk_wait(struct soft_link *link);
/* Queues the response to a read or atomic. */
void soft_iwarp_respond(struct iwarp_link *iwarp, const struct iwarp_response *response);
/* Ends the connection for a breach of the protocol. */
void soft_iwarp_terminate(struct iwarp_link *iwarp, enum terminate_cause cause);

/* ---- stream.c ---- */

/* Reads and executes frames. Returns whether there were any. */
bool soft_iwarp_receive(struct iwarp_link *iwarp);
/* Reads more into the stream's buffer: the count, or a negative errno; -ECONNRESET at the end. */
long soft_iwarp_fill(struct iwarp_link *iwarp, uint32_t most);
/* Decodes a DDP header. Returns false if it is malformed. */
bool soft_iwarp_decode(const uint8_t *bytes, struct iwarp_frame *frame);

/* ---- rx.c ---- */

/*
 * Starts on a frame; a short one has its whole payload. Returns false if the frame must wait and be
 * passed again.
 */
bool soft_iwarp_begin_frame(struct iwarp_link *iwarp, const struct iwarp_frame *frame,
			    const uint8_t *payload);
/* Sets the payload's destination, and returns a pointer to the offset in it; NULL to drop it. */
uint32_t *soft_iwarp_payload_sink(struct iwarp_link *iwarp, struct soft_sgl *sgl);
/* Fails the request or receive whose memory could not take the payload. */
void soft_iwarp_fail_placement(struct iwarp_link *iwarp, enum soft_error err);
void soft_iwarp_end_frame(struct iwarp_link *iwarp, const struct iwarp_frame *frame);
/* For a stalled stream: goes on waiting, starts dropping requests, or asks for them again. */
void soft_iwarp_update_wait(struct iwarp_link *iwarp);

static inline bool iwarp_responses_sent(const struct iwarp_link *iwarp)
{
	return !iwarp->tx.count && !iwarp->batch.zero_copy_response;
}

static inline bool iwarp_is_stalled(const struct iwarp_link *iwarp)
{
	return iwarp->rx.wait && !iwarp->rx.dropping;
}

#endif
