/* Recovery. Nothing is written until the whole record has been checked. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"
#include "base/util.h"
#include "store/disk/journal.h"
#include "store/name.h"

#define JOURNAL_PATH "%s/" YD_STATE_DIRECTORY "/" YD_JOURNAL_FILE

struct recovery {
	struct yd_journal *journal;
	char *table;
	struct yd_journal_file *files;
	uint32_t count;	     /* of files that have been read */
	const char *culprit; /* the region that a failure is about */
};

static int open_below(int root, const char *name, bool writable, int *fd)
{
	const char *slash;
	int parent = root, rc = 0;

	for (; !rc && (slash = strchr(name, '/')); name = slash + 1) {
		char part[YD_NAME_PART_MAX + 1] = "";
		int child = -1;

		memcpy(part, name, YD_MIN((size_t)(slash - name), sizeof(part) - 1));
		rc = yd_file_open_directory(parent, part, &child);
		if (parent != root)
			yd_file_close(parent);
		parent = child;
	}
	if (!rc)
		rc = yd_file_open(parent, name, writable, fd);
	if (parent != root)
		yd_file_close(parent);
	return rc;
}

int yd_journal_find(const struct yd_journal *journal, const char *name, bool writable,
		    uint64_t length, int *out)
{
	uint64_t found = 0;
	int fd = -1;
	int rc = open_below(journal->directory->root, name, writable, &fd);

	if (!rc)
		rc = yd_file_length(fd, &found);
	if (!rc && found >= length) {
		*out = fd;
		return 0;
	}
	yd_file_close(fd);
	if (!rc || rc == -ENOTDIR || rc == -EISDIR || rc == -ELOOP || rc == -ESPIPE)
		return -ENOENT;
	return rc;
}

/* Reads the body through, and hashes it or, if hash is NULL, writes it back. */
static int pass_over_body(struct yd_journal *journal, XXH3_state_t *hash)
{
	uint64_t start = journal->header.body_start, end = start + journal->header.body_length;
	int rc = 0;

	for (uint64_t at = start; !rc && at < end; at += YD_JOURNAL_BUFFER) {
		size_t length = (size_t)YD_MIN(end - at, YD_JOURNAL_BUFFER);

		rc = yd_file_read(journal->fd, at, length, journal->buffer);
		if (!rc && hash)
			XXH3_64bits_update(hash, journal->buffer, length);
		else if (!rc)
			rc = yd_file_write(journal->fd, at, journal->buffer, length);
	}
	return rc;
}

static int check_body(struct yd_journal *journal)
{
	XXH3_state_t *hash = XXH3_createState();
	int rc;

	if (!hash)
		return -ENOMEM;
	XXH3_64bits_reset(hash);
	rc = pass_over_body(journal, hash);
	if (rc == -ENODATA || (!rc && XXH3_64bits_digest(hash) != journal->header.checksum))
		rc = -EBADMSG;
	XXH3_freeState(hash);
	return rc;
}

static int parse_files(struct recovery *recovery, size_t length)
{
	const char *next = recovery->table, *end = next + length;

	for (; recovery->count < recovery->journal->header.files; recovery->count++) {
		struct yd_journal_file *file = &recovery->files[recovery->count];

		if (end - next <= YD_ENTRY_SIZE ||
		    !memchr(next + YD_ENTRY_SIZE, 0, (size_t)(end - next) - YD_ENTRY_SIZE))
			return -EBADMSG;
		*file = (struct yd_journal_file){ yd_get_le64(next), yd_get_le64(next + 8),
						  yd_get_le64(next + 16), next + YD_ENTRY_SIZE,
						  -1 };
		if (yd_name_fault(file->name) || (recovery->count && file->key <= file[-1].key))
			return -EBADMSG;
		next = file->name + strlen(file->name) + 1;
	}
	return next == end ? 0 : -EBADMSG;
}

static int read_files(struct recovery *recovery)
{
	const struct yd_journal_header *header = &recovery->journal->header;
	uint64_t length = header->body_length - header->changes_length;
	int rc;

	if (!header->files || header->files > length / YD_ENTRY_SIZE ||
	    length / header->files > YD_ENTRY_SIZE + YD_NAME_MAX || length > SSIZE_MAX)
		return -EBADMSG;
	recovery->table = malloc((size_t)length);
	recovery->files = calloc(header->files, sizeof(*recovery->files));
	if (!recovery->table || !recovery->files)
		return -ENOMEM;
	rc = yd_file_read(recovery->journal->fd, header->body_start + header->changes_length,
			  (size_t)length, recovery->table);
	return rc ? rc : parse_files(recovery, (size_t)length);
}

/* -ENOENT if another file has taken the name. */
static int check_identity(int fd, const struct yd_journal_file *file)
{
	uint64_t identity = 0;
	int rc = yd_file_identity(fd, &identity);

	return !rc && identity != file->identity ? -ENOENT : rc;
}

/* What has taken a file's name need not be writable. */
static bool was_replaced(const struct yd_journal *journal, const struct yd_journal_file *file)
{
	int fd = -1;
	int rc = yd_journal_find(journal, file->name, false, file->length, &fd);

	if (!rc)
		rc = check_identity(fd, file);
	yd_file_close(fd);
	return rc == -ENOENT;
}

/*
 * The server removes nothing while a record is live, but a copy or a local program may replace a
 * file. In a copy of the directory every file has a new identity, and names must do.
 */
static int open_files(struct recovery *recovery)
{
	struct yd_journal *journal = recovery->journal;
	uint64_t identity = 0;
	int rc = yd_file_identity(journal->fd, &identity);
	bool copied = identity != journal->header.identity;

	if (rc)
		return rc;
	for (uint32_t i = 0; i < recovery->count; i++) {
		struct yd_journal_file *file = &recovery->files[i];

		rc = yd_journal_find(journal, file->name, true, file->length, &file->fd);
		if (!rc && !copied)
			rc = check_identity(file->fd, file);
		if (rc && rc != -ENOENT && (copied || !was_replaced(journal, file))) {
			recovery->culprit = file->name;
			return rc;
		}
		if (!rc)
			continue;
		yd_file_close(file->fd);
		file->fd = -1;
		yd_log(YD_LOG_WARN,
		       "recovery passes over " YD_QUOTED
		       ", which was removed, replaced or truncated",
		       file->name);
	}
	return 0;
}

/*
 * What was just read may be in memory alone: the last server may have been killed before its sync,
 * or the sync may have failed, after which only writing again brings the pages to the disk.
 */
static int persist(struct yd_journal *journal, bool with_body)
{
	int rc = with_body ? pass_over_body(journal, NULL) : 0;

	if (!rc)
		rc = yd_journal_mark(journal, journal->header.state);
	return rc ? rc : yd_file_sync_data(journal->fd);
}

static int redo(struct recovery *recovery)
{
	struct yd_journal *journal = recovery->journal;
	int rc = open_files(recovery);

	if (!rc && journal->header.state == YD_RECORD_WRITTEN)
		rc = persist(journal, true);
	if (!rc)
		rc = yd_journal_mark(journal, YD_RECORD_SEALED);
	if (!rc)
		rc = yd_journal_replay(journal, recovery->files, false);
	for (uint32_t i = 0; !rc && i < recovery->count; i++)
		if (recovery->files[i].fd >= 0)
			rc = yd_file_sync_data(recovery->files[i].fd);
	if (!rc)
		rc = yd_journal_retire(journal);
	return rc ? rc : yd_journal_settle(journal);
}

static int recover(struct recovery *recovery)
{
	struct yd_journal *journal = recovery->journal;
	bool read_only = journal->directory->read_only;
	int rc = yd_journal_read_header(journal);

	if (rc)
		return rc;
	if (journal->header.state == YD_RECORD_RETIRED)
		return read_only ? 0 : persist(journal, false);
	rc = check_body(journal);
	if (rc == -EBADMSG && journal->header.state == YD_RECORD_WRITTEN)
		return 0; /* torn, so never applied */
	if (!rc)
		rc = read_files(recovery);
	if (!rc)
		rc = yd_journal_replay(journal, recovery->files, true);
	if (rc)
		return rc;
	return read_only ? -EROFS : redo(recovery);
}

static int explain(const struct recovery *recovery, const char *path, int rc)
{
	if (recovery->culprit)
		return yd_fail(rc, "cannot replay " JOURNAL_PATH " into " YD_QUOTED ": %s", path,
			       recovery->culprit, strerror(-rc));
	if (rc == -EBADMSG)
		return yd_fail(rc,
			       JOURNAL_PATH " is damaged; restore it, or remove it and accept that "
					    "the last commits may be partly made",
			       path);
	if (rc == -EPROTONOSUPPORT)
		return yd_fail(rc,
			       JOURNAL_PATH " is from a newer version of yonder; upgrade this one",
			       path);
	if (rc == -EROFS && recovery->journal->directory->read_only)
		return yd_fail(rc,
			       JOURNAL_PATH " holds an unfinished commit; serve the directory "
					    "writable once, which finishes it",
			       path);
	return yd_fail(rc, "cannot recover from " JOURNAL_PATH ": %s", path, strerror(-rc));
}

/* Opening the directory has synced .yonder, and so the journal's name. */
int yd_journal_open(struct yd_directory *directory, const char *path, struct yd_journal *journal)
{
	struct recovery recovery = { .journal = journal };
	int rc;

	*journal = (struct yd_journal){ directory, -1, .buffer = malloc(YD_JOURNAL_BUFFER) };
	if (!journal->buffer)
		return yd_fail_memory();
	if (directory->state < 0)
		return 0;
	rc = yd_file_open(directory->state, YD_JOURNAL_FILE, !directory->read_only, &journal->fd);
	journal->recovered = rc == -ENOENT;
	if (journal->recovered)
		return 0;
	if (!rc)
		rc = recover(&recovery);
	journal->recovered = !rc;
	if (rc)
		rc = explain(&recovery, path, rc);
	for (uint32_t i = 0; i < recovery.count; i++)
		yd_file_close(recovery.files[i].fd);
	free(recovery.files);
	free(recovery.table);
	/* The next record gets a new file, so that it cannot complete a torn one. */
	yd_file_close(journal->fd);
	journal->fd = -1;
	return rc;
}

/*
 * Only its owner can read a journal, so one that stayed would keep another user from serving the
 * directory read-only. Should a crash bring it back, it has nothing to replay once settled.
 */
void yd_journal_tidy(struct yd_journal *journal)
{
	if (!journal->recovered || journal->unsettled || journal->directory->read_only)
		return;
	if (yd_journal_settle(journal))
		yd_log(YD_LOG_WARN, "%s", yd_error_text());
	else
		yd_file_remove(journal->directory->state, YD_JOURNAL_FILE);
}

void yd_journal_close(struct yd_journal *journal)
{
	yd_file_close(journal->fd);
	free(journal->buffer);
}
