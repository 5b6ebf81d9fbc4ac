/* Answers ASK records: tells the source what the target holds, so that it can resume or compare. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/util.h"
#include "copy/sink/state.h"
#include "copy/sparse_reader.h"

#define HASHES_PER_RECORD 32
/* How long to wait for the sink of an interrupted copy to finish writing what it had received. */
#define PARTIAL_WAIT_MS 60000

struct hashing {
	struct yd_sparse_reader reader;
	struct yd_copy_record record; /* the HASHES that is being filled */
	uint64_t position;
	unsigned reads; /* of blocks with data, since answers were last flushed */
	uint8_t hashes[HASHES_PER_RECORD * sizeof(uint64_t)];
};

static bool skips_any_block(const struct yd_sink *sink, const struct yd_copy_record *ask)
{
	return ask->hints & YD_COPY_HINT_ANY_BLOCK &&
	       !(sink->flags & (YD_COPY_CHECK | YD_COPY_DRY_RUN));
}

/* How much of a file is worth hashing. A last block that is cut short cannot match. */
static uint64_t comparable_size(const struct yd_copy_record *ask, const struct stat *status)
{
	uint64_t size = (uint64_t)status->st_size;

	return size >= ask->size ? ask->size : size - size % YD_COPY_HASH_BLOCK;
}

static int send_record(struct yd_sink *sink, struct hashing *hashing)
{
	struct yd_copy_record *record = &hashing->record;

	yd_sink_answer(sink, record);
	record->offset = hashing->position;
	record->size = record->data_length = 0;
	if (hashing->reads < HASHES_PER_RECORD)
		return 0;
	/* The source hashes its own blocks meanwhile. */
	hashing->reads = 0;
	yd_sink_flush_answers(sink);
	return yd_copy_transport_check(sink->transport);
}

static int add_hash(struct yd_sink *sink, struct hashing *hashing)
{
	struct yd_copy_record *record = &hashing->record;
	uint64_t hash = 0;
	int rc = yd_sparse_reader_hash(&hashing->reader, sink->block, hashing->position, &hash);

	if (rc == -ENODATA)
		return yd_fail(-ESTALE, "the target shrank while it was compared");
	if (rc)
		return yd_fail(rc, "cannot read the target: %s", strerror(-rc));
	yd_put_le64(hashing->hashes + record->data_length, hash);
	record->data_length += sizeof(hash);
	hashing->position += YD_MIN(hashing->reader.size - hashing->position, YD_COPY_HASH_BLOCK);
	return record->data_length == sizeof(hashing->hashes) ? send_record(sink, hashing) : 0;
}

/* Hashes from start on. hint says which file this is, to a source that can skip any block. */
static int send_hashes(struct yd_sink *sink, const struct yd_copy_record *ask,
		       struct yd_sparse_reader reader, uint64_t start, unsigned hint)
{
	struct hashing hashing = { .reader = reader,
				   .record = { .type = YD_COPY_RECORD_HASHES,
					       .hints = skips_any_block(sink, ask) ? hint : 0,
					       .offset = start,
					       .data = hashing.hashes },
				   .position = start };
	int rc = 0;

	if (!sink->block)
		sink->block = malloc(YD_COPY_HASH_BLOCK);
	if (!sink->block)
		return yd_fail_memory();
	while (!rc && hashing.position < reader.size) {
		uint64_t hole = yd_sparse_reader_find_data(&hashing.reader, hashing.position) -
				hashing.position;

		hole -= hole % YD_COPY_HASH_BLOCK;
		hashing.reads += !hole;
		if (!hole) {
			rc = add_hash(sink, &hashing);
		} else if (ask->hints & YD_COPY_HINT_SKIP_HOLES) {
			/* A record describes its hole before its hashes. */
			if (hashing.record.data_length)
				rc = send_record(sink, &hashing);
			hashing.record.size += hole;
			hashing.position += hole;
		} else if (!(rc = yd_copy_transport_check(sink->transport))) {
			rc = add_hash(sink, &hashing);
		}
	}
	if (!rc && (hashing.record.size || hashing.record.data_length))
		rc = send_record(sink, &hashing);
	return rc;
}

/* Continues a partial file's hashes with those of the old file, if that can be read. */
static int hash_rest_of_target(struct yd_sink *sink, const struct yd_copy_record *ask,
			       const struct yd_dirent_ref *dirent, uint64_t start)
{
	struct stat status;
	int rc, fd;

	if (yd_dir_lstat(dirent->dir, dirent->name, &status) || !S_ISREG(status.st_mode))
		return 0;
	fd = yd_dir_open_file(dirent->dir, dirent->name, O_RDONLY, &status);
	if (fd < 0)
		return 0;
	rc = send_hashes(sink, ask,
			 yd_sparse_reader_make(fd, &status, comparable_size(ask, &status)), start,
			 YD_COPY_HINT_OLD_FILE);
	close(fd);
	return rc;
}

/* Leaves have empty if there is nothing to resume from. */
static int describe_partial(struct yd_sink *sink, const struct yd_copy_record *ask,
			    const struct yd_dirent_ref *dirent, struct yd_copy_record *have)
{
	struct stat status = { 0 };
	int rc = 0, fd = yd_sink_await_partial(sink, dirent, ask->uid, yd_deadline(PARTIAL_WAIT_MS),
					       &status);

	if (fd < 0)
		return 0;
	if (comparable_size(ask, &status)) {
		yd_copy_record_from_stat(have, &status);
		have->flags = YD_COPY_RECORD_RESUME;
		have->stamp = yd_stat_stamp(&status);
		have->size = comparable_size(ask, &status);
		rc = send_hashes(sink, ask, yd_sparse_reader_make(fd, &status, have->size), 0,
				 YD_COPY_HINT_ANY_BLOCK);
		if (!rc && skips_any_block(sink, ask))
			rc = hash_rest_of_target(sink, ask, dirent, have->size);
	}
	close(fd);
	return rc;
}

static int hash_target(struct yd_sink *sink, const struct yd_copy_record *ask,
		       const struct yd_dirent_ref *dirent, struct stat *status)
{
	int rc, fd = yd_dir_open_file(dirent->dir, dirent->name, O_RDONLY, status);
	struct stat after;

	if (fd < 0)
		return fd;
	rc = send_hashes(sink, ask, yd_sparse_reader_make(fd, status, comparable_size(ask, status)),
			 0, YD_COPY_HINT_OLD_FILE);
	close(fd);
	if (!rc)
		rc = yd_dir_lstat(dirent->dir, dirent->name, &after);
	if (!rc && !yd_stat_has_stamp(&after, yd_stat_stamp(status)))
		return yd_fail(-ESTALE, "the target changed while it was compared");
	return rc;
}

static void describe_status(const struct yd_sink *sink, const struct yd_copy_record *ask,
			    const struct yd_dirent_ref *dirent, const struct stat *status,
			    struct yd_copy_record *have)
{
	const uint64_t identity[] = { status->st_dev, status->st_ino };

	yd_copy_record_from_stat(have, status);
	have->stamp = yd_stat_stamp(status);
	if (!S_ISDIR(status->st_mode) && status->st_nlink > 1)
		have->offset = yd_copy_hash(identity, sizeof(identity)) >> 1 | 1;
	if (status->st_mode && sink->user == 0 && !sink->target.confined)
		have->hints |= YD_COPY_HINT_KEEPS_OWNERS;
	/* The owner's rights that a server adds to a directory are no difference. */
	if (S_ISDIR(status->st_mode) &&
	    !((status->st_mode ^ yd_sink_directory_mode(sink, dirent->dir, ask->mode)) & S_IRWXU))
		have->mode = (have->mode & ~(mode_t)S_IRWXU) | (ask->mode & S_IRWXU);
}

/* Under --update alone, a file is either trusted or sent whole. */
static bool compares_contents(const struct yd_sink *sink)
{
	return !(sink->flags & YD_COPY_UPDATE) || sink->flags & (YD_COPY_RESUME | YD_COPY_CHECK);
}

static bool wants_partial(const struct yd_sink *sink, const struct yd_copy_record *ask,
			  const struct stat *target)
{
	return !(sink->flags & (YD_COPY_CHECK | YD_COPY_DRY_RUN)) && compares_contents(sink) &&
	       ask->flags & YD_COPY_RECORD_RESUME && S_ISREG(ask->mode) &&
	       !yd_sink_trusts(sink, ask, target);
}

/* A later name of a hard link is asked about with mode 0. */
static bool is_newer(const struct yd_copy_record *ask, const struct stat *target)
{
	if (!S_ISREG(target->st_mode) || (ask->mode && !S_ISREG(ask->mode)))
		return false;
	return target->st_mtim.tv_sec != ask->mtime ? target->st_mtim.tv_sec > ask->mtime
						    : target->st_mtim.tv_nsec > (long)ask->mtime_ns;
}

static int describe(struct yd_sink *sink, const struct yd_copy_record *ask,
		    const struct yd_dirent_ref *dirent, struct yd_copy_record *have,
		    char text[PATH_MAX])
{
	struct stat status;
	int rc = yd_dir_lstat(dirent->dir, dirent->name, &status);

	if (!rc && sink->flags & YD_COPY_SKIP_NEWER && is_newer(ask, &status)) {
		have->flags = YD_COPY_RECORD_LAST;
		describe_status(sink, ask, dirent, &status, have);
		return 0;
	}
	if (!rc && wants_partial(sink, ask, &status)) {
		rc = describe_partial(sink, ask, dirent, have);
		if (rc || have->mode)
			return rc;
		/* The copy whose lock was waited for may have replaced the target. */
		rc = yd_dir_lstat(dirent->dir, dirent->name, &status);
	}
	if (!rc && S_ISLNK(status.st_mode)) {
		ssize_t length = readlinkat(dirent->dir->fd, dirent->name, text, PATH_MAX);

		if (length < 0)
			return yd_fail_errno("read the target's link");
		have->data = text;
		have->data_length = (size_t)length;
	} else if (!rc && S_ISREG(status.st_mode) && S_ISREG(ask->mode) &&
		   ((uint64_t)status.st_size == ask->size ||
		    (skips_any_block(sink, ask) && comparable_size(ask, &status)))) {
		/* Keeping the source file itself would give it the mode that its ACL narrowed. */
		if (ask->flags & YD_COPY_RECORD_RESUME && status.st_mode != ask->mode)
			rc = yd_sink_check_distinct(ask, yd_copy_file_identity(&status));
		if (yd_sink_trusts(sink, ask, &status))
			have->hints = YD_COPY_HINT_OLD_FILE;
		else if (!rc && compares_contents(sink))
			rc = hash_target(sink, ask, dirent, &status);
	}
	if (!rc && S_ISREG(status.st_mode))
		rc = yd_sink_check_synced(sink, &status);
	if (!rc && have->hints & YD_COPY_HINT_OLD_FILE &&
	    yd_sink_finish_unchanged(sink, ask, &status))
		have->flags = YD_COPY_RECORD_LAST;
	describe_status(sink, ask, dirent, &status, have);
	return rc;
}

/* For a dry run: fails if the copy would refuse this top-level directory as lying in its source. */
static int check_dry_run(const struct yd_sink *sink, const struct yd_copy_record *ask,
			 const struct yd_dirent_ref *dirent)
{
	struct stat status;
	int rc;

	if (!(sink->flags & YD_COPY_DRY_RUN) || !S_ISDIR(ask->mode) ||
	    memchr(ask->path, '/', ask->path_length))
		return 0;
	rc = yd_target_check_outside(&sink->target, ask, dirent);
	if (rc || yd_dir_lstat(dirent->dir, dirent->name, &status) || !status.st_mode)
		return rc;
	return yd_sink_check_distinct(ask, yd_copy_file_identity(&status));
}

int yd_sink_handle_ask(struct yd_sink *sink, const struct yd_copy_record *record)
{
	struct yd_copy_record have = { .type = YD_COPY_RECORD_HAVE };
	struct yd_dirent_ref dirent = { 0 };
	char text[PATH_MAX];
	int rc = yd_target_find(&sink->target, record->path, record->path_length, &dirent);
	int refusal = rc ? 0 : check_dry_run(sink, record, &dirent);

	if (refusal) {
		yd_dirent_ref_release(&dirent);
		yd_sink_answer(sink, &have);
		return refusal;
	}
	if (!rc)
		rc = describe(sink, record, &dirent, &have, text);
	if (!rc && !(have.flags & YD_COPY_RECORD_RESUME))
		rc = yd_sink_describe_xattrs(sink, &dirent, &have, text);
	yd_dirent_ref_release(&dirent);
	if (rc)
		have = (struct yd_copy_record){ .type = YD_COPY_RECORD_HAVE };
	/* A target that cannot be read is simply sent again; only --check reports it. */
	if (!(sink->flags & YD_COPY_CHECK) || rc == -ENOENT || rc == -ENOTDIR)
		rc = 0;
	if (rc)
		have.hints = YD_COPY_HINT_NOT_COMPARED;
	if (have.flags & YD_COPY_RECORD_LAST && !(have.hints & YD_COPY_HINT_OLD_FILE))
		sink->newer_files++;
	yd_sink_answer(sink, &have);
	return rc;
}
