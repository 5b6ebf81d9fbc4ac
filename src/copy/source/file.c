#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/io.h"
#include "copy/source/file.h"
#include "copy/source/xattrs.h"
#include "copy/sparse_reader.h"

#define CHANGED "it changed while it was read"
#define SAMPLES_MAX 256
#define SAMPLE_LENGTH 4096

/*
 * A store through mmap to a page that is dirty already leaves the file's times alone. So some
 * pages, spread over the file, are read again at the end.
 */
struct sample {
	uint64_t offset, hash;
	size_t length;
};

struct sender {
	struct yd_batcher *batcher;
	const struct yd_walk_entry *entry;
	struct yd_copy_record record; /* the next to send: the FILE, and then DATA */
	struct yd_sparse_reader reader;
	uint64_t position; /* all before it was sent or skipped */
	const char *problem;
	struct sample *samples; /* SAMPLES_MAX of them */
	size_t sample_count;
	const struct yd_block_runs *runs;
	size_t next_run, end_run; /* those that position has not reached */
};

/* Turns the result of a read into the reason why the file cannot be copied; NULL for 0. */
static const char *read_problem(int rc)
{
	if (rc == -ENODATA)
		return CHANGED;
	return rc ? strerror(-rc) : NULL;
}

static bool same_time(const struct timespec *a, const struct timespec *b)
{
	return a->tv_sec == b->tv_sec && a->tv_nsec == b->tv_nsec;
}

/* NULL if the file is unchanged since it was opened; else the reason why it cannot be copied. */
static const char *recheck_file(const struct yd_walk_entry *entry)
{
	const struct stat *before = &entry->status;
	struct stat now;
	char byte;

	if (fstat(entry->fd, &now))
		return strerror(errno);
	if (now.st_size != before->st_size || !same_time(&now.st_mtim, &before->st_mtim))
		return CHANGED;
	/* ctime reveals a writer that restores mtime, but also moves when the link count does. */
	if (now.st_nlink == before->st_nlink && !same_time(&now.st_ctim, &before->st_ctim))
		return CHANGED;
	if (!now.st_size && pread(entry->fd, &byte, 1, 0) > 0)
		return "it holds more than its size says, as files in /proc do";
	return NULL;
}

static void take_sample(struct sender *sender, const void *data, size_t length)
{
	size_t count = sender->sample_count;
	uint64_t spacing = sender->reader.size / SAMPLES_MAX;

	if (count == SAMPLES_MAX ||
	    (count && sender->position - sender->samples[count - 1].offset < spacing))
		return;
	length = YD_MIN(length, SAMPLE_LENGTH);
	sender->samples[sender->sample_count++] =
		(struct sample){ sender->position, yd_copy_hash(data, length), length };
}

static const char *check_samples(const struct sender *sender)
{
	uint8_t page[SAMPLE_LENGTH];

	for (size_t i = 0; i < sender->sample_count; i++) {
		const struct sample *sample = &sender->samples[i];
		int rc = yd_pread_all(sender->reader.fd, page, sample->length, sample->offset);

		if (rc)
			return read_problem(rc);
		if (yd_copy_hash(page, sample->length) != sample->hash)
			return CHANGED;
	}
	return NULL;
}

static void advance(struct sender *sender, uint64_t position)
{
	yd_copy_progress_add(&sender->batcher->progress->bytes, position - sender->position);
	sender->position = position;
}

static int send_record(struct sender *sender)
{
	int rc = yd_batcher_put(sender->batcher, &sender->record);

	sender->record = (struct yd_copy_record){ .type = YD_COPY_RECORD_DATA };
	return rc;
}

/* Chunks end at multiples of their size, so that the sink writes whole pages. */
static int send_chunk(struct sender *sender)
{
	struct yd_copy_record *record = &sender->record;
	size_t chunk_size = sender->batcher->chunk_size;
	uint64_t end = YD_MAX(sender->reader.hole, sender->position);
	size_t length = YD_MIN(end - sender->position, chunk_size - sender->position % chunk_size);
	void *data;
	int rc;

	record->offset = sender->position;
	record->data_length = length;
	rc = yd_batcher_reserve(sender->batcher, record, &data);
	if (rc)
		return rc;
	record->data = data;
	sender->problem =
		read_problem(yd_pread_all(sender->reader.fd, data, length, sender->position));
	if (sender->problem)
		return 0;
	if (sender->position + length < sender->reader.size) {
		take_sample(sender, data, length);
	} else {
		sender->problem = check_samples(sender);
		if (!sender->problem)
			sender->problem = recheck_file(sender->entry);
		record->flags |= YD_COPY_RECORD_LAST;
	}
	advance(sender, sender->position + length);
	if (sender->problem)
		return 0;
	yd_copy_progress_add(&sender->batcher->progress->sent, length);
	if (sender->batcher->bytes_read)
		*sender->batcher->bytes_read += length;
	return send_record(sender);
}

static int cancel_file(struct sender *sender)
{
	const struct yd_copy_record cancel = { .type = YD_COPY_RECORD_CANCEL };
	int rc = sender->record.type == YD_COPY_RECORD_DATA
			 ? yd_batcher_put(sender->batcher, &cancel)
			 : 0;

	advance(sender, sender->reader.size);
	return rc ? rc
		  : yd_batcher_note(sender->batcher, YD_COPY_PROBLEM, sender->entry,
				    sender->problem);
}

/* Moves to the next byte that has to be sent, and tells the sink which blocks to reuse. */
static int skip_to_data(struct sender *sender)
{
	for (;; sender->next_run++) {
		const struct yd_block_run *run = sender->next_run < sender->end_run
							 ? &sender->runs->items[sender->next_run]
							 : NULL;
		uint64_t data = yd_sparse_reader_find_data(&sender->reader, sender->position);
		bool in_run = run && run->offset <= data;
		int rc = 0;

		/* A FILE's offset says how much is kept, so data elsewhere needs a DATA. */
		if (sender->record.type == YD_COPY_RECORD_FILE &&
		    (in_run || sender->record.offset != data))
			rc = send_record(sender);
		if (!rc && in_run && !run->in_partial)
			rc = yd_batcher_put(sender->batcher,
					    &(struct yd_copy_record){ .type = YD_COPY_RECORD_REUSE,
								      .offset = run->offset,
								      .size = run->length,
								      .stamp = run->hash });
		advance(sender, in_run ? YD_MAX(data, run->offset + run->length) : data);
		if (rc || !in_run)
			return rc;
	}
}

int yd_source_send_file(struct yd_batcher *batcher, const struct yd_walk_entry *entry,
			const struct yd_block_runs *runs, const struct yd_match *match)
{
	uint64_t size = (uint64_t)entry->status.st_size;
	struct sample samples[SAMPLES_MAX];
	struct sender sender = { .batcher = batcher,
				 .entry = entry,
				 .record = yd_entry_record(entry, YD_COPY_RECORD_FILE),
				 .reader = yd_sparse_reader_make(entry->fd, &entry->status, size),
				 .position = YD_MIN(match->matched, match->kept),
				 .samples = samples,
				 .runs = runs,
				 .next_run = match->first_run,
				 .end_run = match->first_run + match->run_count };

	atomic_fetch_sub(&batcher->progress->bytes, match->matched - sender.position);
	if (match->kept) {
		sender.record.flags = YD_COPY_RECORD_RESUME;
		sender.record.offset = match->kept;
		sender.record.stamp = match->stamp;
	}
	do {
		int rc = skip_to_data(&sender);

		if (!rc)
			rc = send_chunk(&sender);
		if (rc)
			return rc;
		if (sender.problem)
			return cancel_file(&sender);
	} while (sender.position < size);
	return 1;
}

/* ---- Comparing, for --resume and --check ---- */

#define HASH_LENGTH sizeof(uint64_t)
/* Bounds the memory for runs at 24 MiB. Blocks that would need more are sent. */
#define RUNS_MAX ((size_t)1 << 20)

struct comparison {
	struct yd_batcher *batcher;
	struct yd_sparse_reader reader;
	void *block;
	struct yd_match *match;
	struct yd_block_runs *runs;
	uint64_t position; /* the sink's hashes before it have been dealt with */
	unsigned hints;	   /* of the HASHES at hand */
	bool partial_ends; /* no more of the partial file can be kept */
};

static void add_matched(struct comparison *comparison, uint64_t length)
{
	comparison->match->matched += length;
	yd_copy_progress_add(&comparison->batcher->progress->bytes, length);
}

/* Whether the block at position is of interest. A peer of the first release keeps only a prefix. */
static bool wants_block(const struct comparison *comparison)
{
	if (comparison->match->problem)
		return false;
	return comparison->match->matched == comparison->position ||
	       comparison->hints & YD_COPY_HINT_OLD_FILE ||
	       (comparison->hints & YD_COPY_HINT_ANY_BLOCK && !comparison->partial_ends);
}

/* Moves past bytes that are the same at both ends. */
static void pass_equal(struct comparison *comparison, uint64_t length)
{
	if (comparison->match->matched == comparison->position)
		add_matched(comparison, length);
	comparison->position += length;
	if (length && !(comparison->hints & YD_COPY_HINT_OLD_FILE))
		comparison->match->kept = comparison->position;
}

static struct yd_block_run *new_run(struct yd_block_runs *runs)
{
	if (runs->count == runs->capacity) {
		size_t capacity = YD_MAX(2 * runs->capacity, 64);
		struct yd_block_run *items =
			capacity <= RUNS_MAX ? reallocarray(runs->items, capacity, sizeof(*items))
					     : NULL;

		if (!items)
			return NULL;
		runs->items = items;
		runs->capacity = capacity;
	}
	return &runs->items[runs->count++];
}

static void add_to_run(struct comparison *comparison, uint64_t length, uint64_t hash)
{
	struct yd_block_runs *runs = comparison->runs;
	struct yd_match *match = comparison->match;
	struct yd_block_run *run = match->run_count ? &runs->items[runs->count - 1] : NULL;
	bool in_partial = !(comparison->hints & YD_COPY_HINT_OLD_FILE);

	if (in_partial && match->matched == comparison->position)
		return; /* sending starts after these */
	if (!run || run->offset + run->length != comparison->position ||
	    run->in_partial != in_partial || run->length == YD_COPY_REUSE_MAX) {
		run = new_run(runs);
		if (!run)
			return;
		*run = (struct yd_block_run){ .offset = comparison->position,
					      .in_partial = in_partial };
		match->run_count++;
	}
	run->length += (uint32_t)length;
	run->hash = yd_copy_chain_hash(run->hash, hash);
}

/* Compares the block at position, and moves past it. */
static void compare_block(struct comparison *comparison, uint64_t hash)
{
	struct yd_sparse_reader *reader = &comparison->reader;
	uint64_t start = comparison->position, own = 0, data;
	uint64_t length = YD_MIN(YD_COPY_HASH_BLOCK, reader->size - start);
	bool has_hole;

	if (!wants_block(comparison)) {
		comparison->position += length;
		return;
	}
	data = yd_sparse_reader_find_data(reader, start);
	has_hole = data > start || reader->hole < start + length;
	comparison->match->problem =
		read_problem(yd_sparse_reader_hash(reader, comparison->block, start, &own));
	if (comparison->match->problem || own != hash) {
		/* Holes are not sent, so they would not overwrite the partial file's wrong bytes.
		 */
		comparison->partial_ends |= has_hole;
		comparison->position += length;
		return;
	}
	if (data < start + length)
		add_to_run(comparison, length, hash);
	pass_equal(comparison, length);
}

/* Compares the source with a hole in the target. Written zeros match a hole too. */
static int compare_hole(struct comparison *comparison, uint64_t end)
{
	int rc = 0;

	while (!rc && comparison->position < end && wants_block(comparison)) {
		uint64_t data = YD_MIN(
			yd_sparse_reader_find_data(&comparison->reader, comparison->position), end);

		pass_equal(comparison, data - data % YD_COPY_HASH_BLOCK - comparison->position);
		if (comparison->position < end)
			compare_block(comparison, yd_copy_zero_block_hash(comparison->block));
		rc = yd_copy_transport_check(comparison->batcher->transport);
	}
	comparison->position = end;
	return rc;
}

static int fail_past_end(void)
{
	return yd_fail(-EPROTO, "the receiving end sent hashes beyond a file's end");
}

static int compare_blocks(struct comparison *comparison, const struct yd_copy_record *hashes)
{
	const uint64_t size = comparison->reader.size;
	int rc;

	if (hashes->offset != comparison->position || hashes->data_length % HASH_LENGTH ||
	    hashes->size % YD_COPY_HASH_BLOCK ||
	    comparison->hints & ~hashes->hints & YD_COPY_HINT_OLD_FILE)
		return yd_fail(-EPROTO, "the receiving end sent hashes out of order");
	if (hashes->size > size - comparison->position)
		return fail_past_end();
	comparison->hints = hashes->hints;
	rc = compare_hole(comparison, comparison->position + hashes->size);
	for (size_t at = 0; !rc && at < hashes->data_length; at += HASH_LENGTH) {
		if (comparison->position == size)
			return fail_past_end();
		compare_block(comparison, yd_get_le64((const uint8_t *)hashes->data + at));
		rc = yd_copy_transport_check(comparison->batcher->transport);
	}
	return rc;
}

/* Forgets the equal blocks unless HAVE confirms the file that they are in. */
static void confirm_blocks(struct yd_match *match)
{
	if (!S_ISREG(match->mode) || match->kept > (match->partial ? match->size : 0))
		match->kept = match->run_count = 0;
}

int yd_source_compare(struct yd_batcher *batcher, struct yd_walk_entry *entry, void *block,
		      struct yd_block_runs *runs, struct yd_match *match)
{
	struct comparison comparison = {
		.batcher = batcher, .block = block, .match = match, .runs = runs
	};
	struct yd_copy_record reply;
	int rc;

	match->first_run = runs->count;
	rc = yd_batcher_next_reply(batcher, &reply);
	if (rc)
		return rc;
	match->finished = reply.type == YD_COPY_RECORD_HAVE && reply.flags & YD_COPY_RECORD_LAST;
	if (match->finished && !(reply.hints & YD_COPY_HINT_OLD_FILE)) {
		match->newer = true;
		return 0;
	}
	if (!match->finished)
		match->problem = yd_walk_open_deferred(entry);
	if (S_ISREG(entry->status.st_mode))
		comparison.reader = yd_sparse_reader_make(entry->fd, &entry->status,
							  (uint64_t)entry->status.st_size);
	while (!rc && reply.type == YD_COPY_RECORD_HASHES) {
		rc = compare_blocks(&comparison, &reply);
		if (!rc)
			rc = yd_batcher_next_reply(batcher, &reply);
	}
	if (rc)
		return rc;
	match->size = reply.size;
	match->stamp = reply.stamp;
	match->mtime = reply.mtime;
	match->shared = reply.offset;
	match->mode = reply.mode;
	match->uid = reply.uid;
	match->gid = reply.gid;
	match->keeps_owners = reply.hints & YD_COPY_HINT_KEEPS_OWNERS;
	match->not_compared = reply.hints & YD_COPY_HINT_NOT_COMPARED;
	match->partial = reply.flags & YD_COPY_RECORD_RESUME;
	match->same_text = entry->text && reply.data_length == strlen(entry->text) &&
			   !memcmp(reply.data, entry->text, reply.data_length);
	match->trusted = reply.hints & YD_COPY_HINT_OLD_FILE;
	confirm_blocks(match);
	if (match->trusted)
		add_matched(&comparison, comparison.reader.size - match->matched);
	else if (!match->problem && match->mode && S_ISREG(entry->status.st_mode))
		match->problem = recheck_file(entry);
	rc = yd_source_compare_xattrs(batcher, entry, &reply, match);
	yd_walk_close_deferred(entry);
	return rc;
}

static const char *attribute_difference(const struct yd_match *match, const struct stat *status)
{
	/* A file's set-id bits go with its owner. */
	mode_t compared = match->keeps_owners ? 07777 : 01777;

	if (!S_ISLNK(status->st_mode) && (match->mode ^ status->st_mode) & compared)
		return "the permissions differ";
	if (match->keeps_owners && (match->uid != status->st_uid || match->gid != status->st_gid))
		return "the owner or group differs";
	/* In seconds, since not every file system keeps more. */
	if (S_ISREG(status->st_mode) && match->mtime != status->st_mtime)
		return "the modification time differs";
	return match->xattr_difference;
}

const char *yd_match_difference(const struct yd_match *match, const struct yd_walk_entry *entry,
				bool attributes)
{
	const struct stat *status = &entry->status;

	if (!match->mode || match->partial)
		return "it is missing from the target";
	if ((match->mode ^ status->st_mode) & S_IFMT)
		return "the target is another kind of file";
	if (S_ISLNK(status->st_mode) && !match->same_text)
		return "the link's text differs";
	if (S_ISREG(status->st_mode) && match->size != (uint64_t)status->st_size)
		return "the size differs";
	if (match->links_differ)
		return "the hard links differ";
	if (S_ISREG(status->st_mode) && match->matched != match->size)
		return "the contents differ";
	return attributes ? attribute_difference(match, status) : NULL;
}
