#include "store/disk/journal.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/util.h"

#define MAGIC "yonder redo\n"
#define MAGIC_SIZE 12
#define HEADER_CHECKED (YD_JOURNAL_HEADER_SIZE - 8)
/* Overwriting a file syncs faster than growing one, so a journal up to this long is kept. */
#define KEPT_MAX ((uint64_t)64 << 20)

/* The part of the changes that is in the journal's buffer. */
struct window {
	uint64_t start, end;
};

static int disk_failed(int rc, const char *action)
{
	return yd_fail(rc, "the server cannot %s: %s", action, strerror(-rc));
}

void yd_entry_encode(uint64_t key, uint64_t number, uint64_t length, uint8_t entry[YD_ENTRY_SIZE])
{
	yd_put_le64(entry, key);
	yd_put_le64(entry + 8, number);
	yd_put_le64(entry + 16, length);
}

int yd_journal_mark(struct yd_journal *journal, enum yd_record_state state)
{
	struct yd_journal_header *header = &journal->header;
	uint8_t bytes[YD_JOURNAL_HEADER_SIZE] = MAGIC;

	header->state = state;
	yd_put_le32(bytes + MAGIC_SIZE, YD_JOURNAL_VERSION);
	yd_put_le32(bytes + 16, header->state);
	yd_put_le32(bytes + 20, header->files);
	yd_put_le64(bytes + 24, header->changes_length);
	yd_put_le64(bytes + 32, header->body_length);
	yd_put_le64(bytes + 40, header->identity);
	yd_put_le64(bytes + 48, header->checksum);
	yd_put_le64(bytes + 56, header->body_start);
	yd_put_le64(bytes + HEADER_CHECKED, XXH3_64bits(bytes, HEADER_CHECKED));
	return yd_file_write(journal->fd, 0, bytes, sizeof(bytes));
}

int yd_journal_read_header(struct yd_journal *journal)
{
	struct yd_journal_header *header = &journal->header;
	uint8_t bytes[YD_JOURNAL_HEADER_SIZE] = { 0 };
	int rc = yd_file_read(journal->fd, 0, sizeof(bytes), bytes);

	if (rc && rc != -ENODATA)
		return rc;
	if (memcmp(bytes, MAGIC, MAGIC_SIZE) != 0)
		return -EBADMSG;
	if (yd_get_le32(bytes + MAGIC_SIZE) > YD_JOURNAL_VERSION)
		return -EPROTONOSUPPORT;
	if (rc || yd_get_le64(bytes + HEADER_CHECKED) != XXH3_64bits(bytes, HEADER_CHECKED))
		return -EBADMSG;
	*header = (struct yd_journal_header){
		.state = yd_get_le32(bytes + 16),
		.files = yd_get_le32(bytes + 20),
		.changes_length = yd_get_le64(bytes + 24),
		.body_length = yd_get_le64(bytes + 32),
		.identity = yd_get_le64(bytes + 40),
		.checksum = yd_get_le64(bytes + 48),
		.body_start = yd_get_le64(bytes + 56),
	};
	if (header->state < YD_RECORD_WRITTEN || header->state > YD_RECORD_RETIRED ||
	    header->changes_length > header->body_length || header->body_start < YD_JOURNAL_BODY ||
	    !yd_range_fits(INT64_MAX, header->body_start, header->body_length))
		return -EBADMSG;
	return 0;
}

/* ---- Writing a record ---- */

static int begin_hash(struct yd_journal_record *record)
{
	*record = (struct yd_journal_record){ .fd = -1,
					      .start = YD_JOURNAL_BODY,
					      .hash = XXH3_createState() };
	if (!record->hash)
		return yd_fail(-ENOMEM, "the server is out of memory");
	XXH3_64bits_reset(record->hash);
	return 0;
}

int yd_record_begin_draft(struct yd_directory *directory, struct yd_journal_record *record)
{
	int rc = begin_hash(record);

	if (rc)
		return rc;
	snprintf(record->draft, sizeof(record->draft), "draft-journal-%" PRIuFAST64,
		 directory->drafts++);
	rc = yd_file_create_private(directory->state, record->draft, &record->fd);
	return rc ? disk_failed(rc, "create a journal") : 0;
}

/* The header on the disk may still call the last body sealed, so this one keeps clear of it. */
int yd_record_begin(struct yd_journal *journal, uint64_t length, struct yd_journal_record *record)
{
	const struct yd_journal_header *last = &journal->header;
	int rc;

	if (journal->fd < 0)
		return yd_record_begin_draft(journal->directory, record);
	rc = begin_hash(record);
	record->fd = journal->fd;
	if (journal->lingering && YD_JOURNAL_BODY + length > last->body_start)
		record->start = last->body_start + last->body_length;
	return rc;
}

int yd_record_append(struct yd_journal_record *record, const void *bytes, size_t length)
{
	int rc = yd_file_write(record->fd, record->start + record->length, bytes, length);

	if (rc)
		return disk_failed(rc, "write its journal");
	XXH3_64bits_update(record->hash, bytes, length);
	record->length += length;
	return 0;
}

void yd_record_discard(struct yd_directory *directory, struct yd_journal_record *record)
{
	if (record->draft[0]) {
		yd_file_remove(directory->state, record->draft);
		yd_file_close(record->fd);
	}
	XXH3_freeState(record->hash);
	*record = (struct yd_journal_record){ 0 };
}

static int append_file(struct yd_journal *journal, struct yd_journal_record *record,
		       const struct yd_journal_file *file)
{
	size_t name_size = strlen(file->name) + 1;

	yd_entry_encode(file->key, file->identity, file->length, journal->buffer);
	memcpy(journal->buffer + YD_ENTRY_SIZE, file->name, name_size);
	return yd_record_append(record, journal->buffer, YD_ENTRY_SIZE + name_size);
}

/* ---- Replaying it ---- */

static int fetch(struct yd_journal *journal, struct window *window, uint64_t position,
		 uint64_t length, const uint8_t **bytes)
{
	uint64_t total = journal->header.changes_length;
	int rc = 0;

	if (length > YD_JOURNAL_BUFFER || !yd_range_fits(total, position, length))
		return -EBADMSG;
	if (position + length > window->end) {
		*window = (struct window){ position, YD_MIN(total, position + YD_JOURNAL_BUFFER) };
		rc = yd_file_read(journal->fd, journal->header.body_start + position,
				  (size_t)(window->end - position), journal->buffer);
	}
	*bytes = journal->buffer + (position - window->start);
	return rc;
}

int yd_journal_compare_files(const void *left, const void *right)
{
	const struct yd_journal_file *a = left, *b = right;

	return (a->key > b->key) - (a->key < b->key);
}

int yd_journal_replay(struct yd_journal *journal, const struct yd_journal_file *files, bool dry)
{
	struct window window = { 0 };

	for (uint64_t position = 0; position < journal->header.changes_length;) {
		const struct yd_journal_file *file;
		const uint8_t *bytes = NULL;
		uint64_t offset, length;
		int rc = fetch(journal, &window, position, YD_ENTRY_SIZE, &bytes);

		if (rc)
			return rc;
		file = bsearch(&(struct yd_journal_file){ .key = yd_get_le64(bytes) }, files,
			       journal->header.files, sizeof(*files), yd_journal_compare_files);
		offset = yd_get_le64(bytes + 8);
		length = yd_get_le64(bytes + 16);
		if (!file || !yd_range_fits(file->length, offset, length))
			return -EBADMSG;
		rc = fetch(journal, &window, position + YD_ENTRY_SIZE, length, &bytes);
		if (!rc && !dry && file->fd >= 0)
			rc = yd_file_write(file->fd, offset, bytes, (size_t)length);
		if (rc)
			return rc;
		position += YD_ENTRY_SIZE + length;
	}
	return 0;
}

/* ---- Its life in the journal ---- */

/* The record that a draft replaces is wholly applied, so a crash may leave either. */
static int make_durable(struct yd_journal *journal, struct yd_journal_record *record)
{
	int state = journal->directory->state;
	int rc;

	if (record->draft[0]) {
		rc = yd_file_identity(record->fd, &journal->header.identity);
		if (rc)
			return rc;
		yd_file_close(journal->fd);
		journal->fd = record->fd;
		record->fd = -1;
	}
	rc = yd_journal_mark(journal, YD_RECORD_WRITTEN);
	if (!rc)
		rc = yd_file_sync_data(journal->fd);
	if (rc || !record->draft[0])
		return rc;
	rc = yd_file_replace(state, record->draft, YD_JOURNAL_FILE);
	if (rc)
		return rc;
	record->draft[0] = '\0';
	return yd_file_sync(state);
}

int yd_journal_commit(struct yd_journal *journal, struct yd_journal_record *record,
		      const struct yd_journal_file *files, uint32_t count)
{
	uint64_t changes_length = record->length;
	int rc = 0;

	for (uint32_t i = 0; !rc && i < count; i++)
		rc = append_file(journal, record, &files[i]);
	if (rc)
		return rc;
	journal->header.files = count;
	journal->header.body_start = record->start;
	journal->header.changes_length = changes_length;
	journal->header.body_length = record->length;
	journal->header.checksum = XXH3_64bits_digest(record->hash);
	journal->unsettled = true;
	rc = make_durable(journal, record);
	/* The seal needs no sync: it only lets recovery tell a damaged record from a torn one. */
	if (!rc)
		rc = yd_journal_mark(journal, YD_RECORD_SEALED);
	if (rc)
		return disk_failed(rc, "make its journal durable");
	rc = yd_journal_replay(journal, files, false);
	return rc ? disk_failed(rc, "write a region's file") : 0;
}

int yd_journal_retire(struct yd_journal *journal)
{
	int rc = yd_journal_mark(journal, YD_RECORD_RETIRED);

	if (rc)
		return disk_failed(rc, "retire its journal's record");
	journal->unsettled = false;
	journal->lingering = true;
	return 0;
}

bool yd_journal_is_oversized(const struct yd_journal *journal)
{
	return journal->lingering && journal->header.body_length > KEPT_MAX;
}

int yd_journal_settle(struct yd_journal *journal)
{
	int rc;

	if (!journal->lingering)
		return 0;
	rc = yd_file_sync_data(journal->fd);
	if (rc) {
		journal->unsettled = true;
		return disk_failed(rc, "retire its journal's record");
	}
	if (yd_journal_is_oversized(journal)) {
		yd_file_remove(journal->directory->state, YD_JOURNAL_FILE);
		yd_file_close(journal->fd);
		journal->fd = -1;
	}
	journal->lingering = false;
	return 0;
}

int yd_journal_settle_in(const struct yd_directory *directory)
{
	int fd = -1;
	int rc = yd_file_open(directory->state, YD_JOURNAL_FILE, false, &fd);

	if (rc == -ENOENT)
		return 0;
	if (!rc)
		rc = yd_file_sync_data(fd);
	yd_file_close(fd);
	return rc ? disk_failed(rc, "retire its journal's record") : 0;
}
