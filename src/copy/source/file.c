#include <errno.h>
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

int yd_source_send_file(struct yd_batcher *batcher, const struct yd_walk_entry *entry,
			uint64_t kept, uint64_t stamp)
{
	uint64_t size = (uint64_t)entry->status.st_size;
	struct sample samples[SAMPLES_MAX];
	struct sender sender = { .batcher = batcher,
				 .entry = entry,
				 .record = yd_entry_record(entry, YD_COPY_RECORD_FILE),
				 .reader = yd_sparse_reader_make(entry->fd, &entry->status, size),
				 .position = kept,
				 .samples = samples };

	if (kept) {
		sender.record.flags = YD_COPY_RECORD_RESUME;
		sender.record.offset = kept;
		sender.record.stamp = stamp;
	}
	do {
		int rc = 0;

		advance(&sender, yd_sparse_reader_find_data(&sender.reader, sender.position));
		/* A FILE's offset says how much is kept, so data after a hole needs a DATA. */
		if (sender.record.type == YD_COPY_RECORD_FILE &&
		    sender.record.offset != sender.position)
			rc = send_record(&sender);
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

struct comparison {
	struct yd_batcher *batcher;
	struct yd_sparse_reader reader;
	void *block;
	struct yd_match *match;
	uint64_t hashed; /* by the sink */
};

static void add_matched(struct comparison *comparison, uint64_t length)
{
	comparison->match->matched += length;
	yd_copy_progress_add(&comparison->batcher->progress->bytes, length);
}

/* Compares the first block that has not matched yet. */
static bool match_block(struct comparison *comparison, uint64_t hash)
{
	struct yd_match *match = comparison->match;
	uint64_t own = 0;

	match->problem = read_problem(yd_sparse_reader_hash(&comparison->reader, comparison->block,
							    match->matched, &own));
	if (match->problem || own != hash)
		return false;
	add_matched(comparison,
		    YD_MIN(YD_COPY_HASH_BLOCK, comparison->reader.size - match->matched));
	return true;
}

/* Compares the source with a hole in the target. Written zeros match a hole too. */
static int match_hole(struct comparison *comparison, uint64_t end)
{
	const uint64_t *matched = &comparison->match->matched;

	for (;;) {
		uint64_t data =
			YD_MIN(yd_sparse_reader_find_data(&comparison->reader, *matched), end);
		int rc = yd_copy_transport_check(comparison->batcher->transport);

		add_matched(comparison, data - data % YD_COPY_HASH_BLOCK - *matched);
		if (rc || *matched == end ||
		    !match_block(comparison, yd_copy_zero_block_hash(comparison->block)))
			return rc;
	}
}

static int fail_past_end(void)
{
	return yd_fail(-EPROTO, "the receiving end sent hashes beyond a file's end");
}

/* Compares one HASHES record. The source file is not read beyond the first difference. */
static int compare_blocks(struct comparison *comparison, const struct yd_copy_record *hashes)
{
	const uint64_t size = comparison->reader.size, *matched = &comparison->match->matched;
	int rc = 0;

	if (hashes->offset != comparison->hashed || hashes->data_length % HASH_LENGTH ||
	    hashes->size % YD_COPY_HASH_BLOCK)
		return yd_fail(-EPROTO, "the receiving end sent hashes out of order");
	if (hashes->size > size - comparison->hashed)
		return fail_past_end();
	if (hashes->size && *matched == comparison->hashed)
		rc = match_hole(comparison, comparison->hashed + hashes->size);
	comparison->hashed += hashes->size;
	for (size_t at = 0; !rc && at < hashes->data_length; at += HASH_LENGTH) {
		if (comparison->hashed == size)
			return fail_past_end();
		if (*matched == comparison->hashed)
			match_block(comparison, yd_get_le64((const uint8_t *)hashes->data + at));
		comparison->hashed += YD_MIN(YD_COPY_HASH_BLOCK, size - comparison->hashed);
		rc = yd_copy_transport_check(comparison->batcher->transport);
	}
	return rc;
}

int yd_source_compare(struct yd_batcher *batcher, const struct yd_walk_entry *entry, void *block,
		      struct yd_match *match)
{
	struct comparison comparison = { .batcher = batcher, .block = block, .match = match };
	struct yd_copy_record reply;
	int rc;

	if (S_ISREG(entry->status.st_mode))
		comparison.reader = yd_sparse_reader_make(entry->fd, &entry->status,
							  (uint64_t)entry->status.st_size);
	while (!(rc = yd_batcher_next_reply(batcher, &reply)) &&
	       reply.type == YD_COPY_RECORD_HASHES) {
		rc = compare_blocks(&comparison, &reply);
		if (rc)
			break;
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
	if (!match->problem && match->mode && S_ISREG(entry->status.st_mode))
		match->problem = recheck_file(entry);
	return yd_source_compare_xattrs(batcher, entry, &reply, match);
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
