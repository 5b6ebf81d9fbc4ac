#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"
#include "copy/source/batcher.h"

/* ---- The rate limit ---- */

#define CHUNK_MIN ((size_t)4 << 10)
#define CHUNK_MAX ((size_t)1 << 20)
#define CHUNKS_PER_SECOND 10
/* Unused time that may be made up for: enough for late wake-ups, too little for a burst. */
#define CREDIT_MAX (50 * YD_MS)

/* Counts the bytes, and returns the time before which they must not leave. */
static uint64_t rate_limit_charge(struct yd_rate_limit *limit, size_t bytes)
{
	uint64_t now;

	if (!limit->rate)
		return 0;
	now = yd_now();
	if (limit->due + CREDIT_MAX < now)
		limit->due = now - CREDIT_MAX;
	limit->due += bytes * YD_SECOND / limit->rate;
	return limit->due;
}

/* ---- The batcher ---- */

/* Limits the notes that one batch can cause, and lets the sink start early on tiny files. */
#define BATCH_RECORDS_MAX 512

_Static_assert((size_t)YD_BATCHER_ASKS_MAX *YD_COPY_RECORD_HEADER + YD_BATCHER_ASK_PATHS_MAX <=
		       YD_COPY_BATCH_MAX,
	       "the questions must fit one batch");

void yd_batcher_init(struct yd_batcher *batcher, struct yd_copy_transport *transport,
		     uint64_t bwlimit, struct yd_copy_observer *observer)
{
	batcher->transport = transport;
	batcher->observer = observer;
	batcher->progress = observer ? &observer->progress : &batcher->own_progress;
	batcher->limit = (struct yd_rate_limit){ .rate = bwlimit, .due = yd_now() };
	/* Under a limit, smaller batches keep the flow even. The size stays a power of two. */
	batcher->chunk_size = CHUNK_MAX;
	while (bwlimit && batcher->chunk_size > CHUNK_MIN &&
	       batcher->chunk_size > bwlimit / CHUNKS_PER_SECOND)
		batcher->chunk_size /= 2;
}

void yd_batcher_release(struct yd_batcher *batcher)
{
	yd_copy_transport_release(batcher->transport, batcher->batch);
	batcher->batch = NULL;
}

struct yd_copy_record yd_entry_record(const struct yd_walk_entry *entry,
				      enum yd_copy_record_type type)
{
	struct yd_copy_record record = { .type = type,
					 .path = entry->path,
					 .path_length = entry->path_length };

	yd_copy_record_from_stat(&record, &entry->status);
	if (type == YD_COPY_RECORD_ASK)
		record.hints = YD_COPY_HINT_SKIP_HOLES | YD_COPY_HINT_ANY_BLOCK;
	if (!S_ISDIR(entry->status.st_mode) && entry->status.st_nlink <= 1)
		record.hints |= YD_COPY_HINT_ONE_NAME;
	return record;
}

/* ---- Answers ---- */

static int unexpected_answer(const struct yd_copy_record *answer)
{
	return yd_fail(-EPROTO, "the receiving end sent a record of type %d out of turn",
		       (int)answer->type);
}

static int next_answer(struct yd_batcher *batcher, uint64_t deadline, struct yd_copy_record *answer)
{
	for (;;) {
		int rc = yd_copy_record_next(batcher->answer, batcher->answer_length,
					     &batcher->answer_position, answer);

		if (rc)
			return rc < 0 ? rc : 0;
		rc = yd_copy_transport_receive_answer(batcher->transport, yd_ms_until(deadline),
						      batcher->answer, &batcher->answer_length);
		if (rc)
			return rc;
		batcher->answer_position = 0;
	}
}

static int handle_done(struct yd_batcher *batcher, const struct yd_copy_record *done)
{
	if (done->offset < batcher->durable)
		return yd_fail(-EPROTO, "the receiving end's count of files went down");
	yd_copy_progress_add(&batcher->progress->files, done->offset - batcher->durable);
	batcher->durable = done->offset;
	batcher->durable_bytes = done->size;
	return 0;
}

/*
 * Handles NOTE, DELETED and interim DONE records, which may come at any time, and returns the first
 * other one.
 */
static int await_answer(struct yd_batcher *batcher, uint64_t deadline,
			struct yd_copy_record *answer)
{
	for (;;) {
		int rc = next_answer(batcher, deadline, answer);

		if (rc)
			return rc;
		if (answer->type == YD_COPY_RECORD_NOTE && batcher->observer)
			rc = yd_copy_deliver_note(answer, batcher->observer);
		else if (answer->type == YD_COPY_RECORD_DONE &&
			 !(answer->flags & YD_COPY_RECORD_LAST))
			rc = handle_done(batcher, answer);
		else if (answer->type == YD_COPY_RECORD_DELETED)
			batcher->progress->deleted = answer->size;
		else
			return 0;
		if (rc)
			return rc;
	}
}

int yd_batcher_next_reply(struct yd_batcher *batcher, struct yd_copy_record *reply)
{
	int rc = await_answer(batcher, YD_NEVER, reply);

	if (!rc && reply->type != YD_COPY_RECORD_HASHES && reply->type != YD_COPY_RECORD_HAVE)
		return unexpected_answer(reply);
	return rc;
}

/* ---- Batches ---- */

static struct yd_copy_record progress_record(const struct yd_batcher *batcher,
					     uint8_t data[YD_COPY_PROGRESS_LENGTH])
{
	yd_copy_progress_encode(batcher->progress, data);
	return (struct yd_copy_record){ .type = YD_COPY_RECORD_PROGRESS,
					.data = data,
					.data_length = YD_COPY_PROGRESS_LENGTH };
}

static int send_batch(struct yd_batcher *batcher)
{
	struct yd_copy_batch *batch = batcher->batch;
	struct yd_copy_record answer;
	/* Answers are handled while the rate limit holds the batch back. */
	int rc = await_answer(batcher, rate_limit_charge(&batcher->limit, batch->length), &answer);

	if (rc != -EAGAIN)
		return rc ? rc : unexpected_answer(&answer);
	rc = yd_copy_transport_check(batcher->transport);
	if (rc)
		return rc;
	batcher->batch = NULL;
	batcher->records = 0;
	return yd_copy_transport_send(batcher->transport, batch);
}

static int flush(struct yd_batcher *batcher)
{
	if (!batcher->batch || !batcher->records)
		return 0;
	if (!batcher->observer) {
		uint8_t data[YD_COPY_PROGRESS_LENGTH];
		struct yd_copy_record progress = progress_record(batcher, data);

		/* If it does not fit, the next batch carries the counters. */
		(void)yd_copy_batch_add(batcher->batch, &progress);
	}
	return send_batch(batcher);
}

static int make_room(struct yd_batcher *batcher, const struct yd_copy_record *record)
{
	const struct yd_copy_batch *batch = batcher->batch;
	bool full = batch && (batch->length >= batcher->chunk_size ||
			      batcher->records >= BATCH_RECORDS_MAX ||
			      yd_copy_record_length(record) > YD_COPY_BATCH_MAX - batch->length);
	int rc = full ? flush(batcher) : 0;

	if (rc || batcher->batch)
		return rc;
	rc = yd_copy_transport_take(batcher->transport, &batcher->batch);
	if (!rc)
		batcher->batch->length = 0;
	return rc;
}

static int append(struct yd_batcher *batcher, const struct yd_copy_record *record)
{
	if (!yd_copy_batch_add(batcher->batch, record))
		return yd_fail(-EMSGSIZE, "a record of %zu bytes does not fit a batch",
			       yd_copy_record_length(record));
	batcher->records++;
	yd_copy_list_record(record, batcher->observer);
	return 0;
}

int yd_batcher_reserve(struct yd_batcher *batcher, const struct yd_copy_record *record, void **data)
{
	size_t room;
	int rc = make_room(batcher, record);

	if (!rc)
		*data = yd_copy_batch_space(batcher->batch, record->path_length, &room);
	return rc;
}

int yd_batcher_put(struct yd_batcher *batcher, const struct yd_copy_record *record)
{
	int rc = make_room(batcher, record);

	return rc ? rc : append(batcher, record);
}

int yd_batcher_ask(struct yd_batcher *batcher, const struct yd_copy_record *asks, size_t count)
{
	int rc = flush(batcher);

	if (!rc)
		rc = make_room(batcher, asks);
	for (size_t i = 0; !rc && i < count; i++)
		rc = append(batcher, &asks[i]);
	return rc ? rc : flush(batcher);
}

/* The entry's path as the user would write it, cut to what a record can carry. */
static const char *display_path(struct yd_batcher *batcher, const struct yd_walk_entry *entry)
{
	const char *below = entry->path + entry->top_length;
	size_t length = strlen(entry->operand);

	while (*below && length && entry->operand[length - 1] == '/')
		length--;
	snprintf(batcher->display_path, sizeof(batcher->display_path), "%.*s%s", (int)length,
		 entry->operand, below);
	return batcher->display_path;
}

int yd_batcher_note(struct yd_batcher *batcher, enum yd_copy_note kind,
		    const struct yd_walk_entry *entry, const char *reason)
{
	const char *path = display_path(batcher, entry);
	const struct yd_copy_record note = { .type = YD_COPY_RECORD_NOTE,
					     .mode = kind,
					     .path = path,
					     .path_length = strlen(path),
					     .data = reason,
					     .data_length = reason ? strlen(reason) : 0 };

	batcher->had_problem |= kind == YD_COPY_PROBLEM;
	if (!batcher->observer)
		return yd_batcher_put(batcher, &note);
	batcher->observer->note(batcher->observer, kind, path, reason);
	return 0;
}

int yd_batcher_finish(struct yd_batcher *batcher)
{
	uint8_t data[YD_COPY_PROGRESS_LENGTH];
	struct yd_copy_record record = progress_record(batcher, data);
	int rc = batcher->observer ? 0 : yd_batcher_put(batcher, &record);

	record = (struct yd_copy_record){ .type = YD_COPY_RECORD_END };
	if (!batcher->had_problem)
		record.hints = YD_COPY_HINT_COMPLETE;
	if (!rc)
		rc = yd_batcher_put(batcher, &record);
	if (!rc)
		rc = send_batch(batcher);
	if (!rc)
		rc = await_answer(batcher, YD_NEVER, &record);
	if (rc)
		return rc;
	return record.type == YD_COPY_RECORD_DONE ? handle_done(batcher, &record)
						  : unexpected_answer(&record);
}
