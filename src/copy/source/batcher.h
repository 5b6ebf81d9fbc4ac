/*
 * A source's side of the transport: packs records into batches, sends them within the rate limit,
 * and receives the sink's answers. For one thread.
 */
#ifndef YD_COPY_SOURCE_BATCHER_H
#define YD_COPY_SOURCE_BATCHER_H

#include <stddef.h>
#include <stdint.h>

#include "copy/record.h"
#include "copy/source/walk.h"

/* Keeps a copy to --bwlimit. */
struct yd_rate_limit {
	uint64_t rate; /* bytes per second; 0 for no limit */
	uint64_t due;  /* the earliest time to send what has been counted */
};

struct yd_batcher {
	struct yd_copy_transport *transport;
	struct yd_copy_observer *observer; /* NULL at the far end */
	struct yd_copy_progress *progress; /* the observer's, or own_progress */
	struct yd_copy_progress own_progress;
	_Atomic uint64_t *bytes_read; /* a server's counter, or NULL */
	unsigned xattr_scope;	      /* of the extended attributes that this end reads */
	struct yd_rate_limit limit;
	size_t chunk_size; /* a batch is sent once it holds this much */

	struct yd_copy_batch *batch; /* NULL until there is something to send */
	size_t records;
	uint64_t durable, durable_bytes; /* from the sink's last DONE */
	bool had_problem;

	size_t answer_length, answer_position;
	uint8_t answer[YD_COPY_ANSWER_MAX];
	char display_path[YD_COPY_PATH_MAX + 1];
};

/* batcher must be zeroed. */
void yd_batcher_init(struct yd_batcher *batcher, struct yd_copy_transport *transport,
		     uint64_t bwlimit, struct yd_copy_observer *observer);
void yd_batcher_release(struct yd_batcher *batcher);

/* Makes room for the record, so that its data can be read straight to *data before it is put. */
int yd_batcher_reserve(struct yd_batcher *batcher, const struct yd_copy_record *record,
		       void **data);
int yd_batcher_put(struct yd_batcher *batcher, const struct yd_copy_record *record);
/* Passes a note to the observer, or sends it if the user is at the other end. */
int yd_batcher_note(struct yd_batcher *batcher, enum yd_copy_note kind,
		    const struct yd_walk_entry *entry, const char *reason);

/* The ASK records that are sent together, and the bytes of their paths, so that they fit a batch.
 */
#define YD_BATCHER_ASKS_MAX 512
#define YD_BATCHER_ASK_PATHS_MAX ((size_t)64 * YD_COPY_PATH_MAX)
/*
 * Sends ASK records. Nothing more may be sent until every reply has been received: a sink whose
 * answers are left unread stops receiving.
 */
int yd_batcher_ask(struct yd_batcher *batcher, const struct yd_copy_record *asks, size_t count);
/* Waits for the next HASHES or HAVE, which is valid until the next call. */
int yd_batcher_next_reply(struct yd_batcher *batcher, struct yd_copy_record *reply);

/* Sends END, and waits until the sink has answered it. */
int yd_batcher_finish(struct yd_batcher *batcher);

static inline void yd_copy_progress_add(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

/* A record with the entry's path and attributes. */
struct yd_copy_record yd_entry_record(const struct yd_walk_entry *entry,
				      enum yd_copy_record_type type);

#endif
