/* Receives the contents of a regular file, under its partial name. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/util.h"
#include "copy/sink/state.h"
#include "store/disk/quota.h"

#define WRITE_BACK_BYTES (UINT64_C(8) << 20)
#define EARLY_SYNC_BYTES (UINT64_C(64) << 20)
#define LOCK_RETRY_MS 10

int yd_sink_await_partial(struct yd_sink *sink, const struct yd_dirent_ref *dirent, uid_t owner,
			  uint64_t deadline, struct stat *status)
{
	char name[YD_TEMPORARY_MAX];

	yd_partial_name(dirent->name, name);
	if (sink->user != 0 || sink->target.confined || !(sink->flags & YD_COPY_KEEPS_MODES))
		owner = sink->user;
	for (int pause = 0;; pause = LOCK_RETRY_MS) {
		int rc, fd = yd_partial_open(dirent->dir, name, owner, status);

		if (fd != -EAGAIN || yd_now() >= deadline)
			return fd;
		sink->file_waited = true;
		/* The holder may be this copy, or one that waits for a lock of this copy's. */
		yd_sink_committer_drain(sink);
		rc = yd_copy_transport_check(sink->transport);
		if (rc)
			return rc;
		poll(NULL, 0, pause);
	}
}

static int remove_partial(struct yd_sink *sink, const struct yd_dirent_ref *dirent, uid_t owner,
			  uint64_t deadline)
{
	char name[YD_TEMPORARY_MAX];
	struct stat status = { 0 };
	int rc, fd = yd_sink_await_partial(sink, dirent, owner, deadline, &status);

	if (fd < 0 && fd != -EEXIST)
		return fd == -ENOENT ? 0 : fd;
	/* A copy that was killed while it replaced a file leaves both temporary names. */
	if (status.st_nlink > 1) {
		yd_temporary_link_name(dirent->name, name);
		(void)yd_sink_unlink(sink, dirent->dir, name);
	}
	yd_partial_name(dirent->name, name);
	rc = yd_sink_unlink(sink, dirent->dir, name);
	if (fd >= 0)
		close(fd);
	return rc;
}

void yd_sink_remove_stale_partial(struct yd_sink *sink, const struct yd_dirent_ref *dirent,
				  uid_t owner)
{
	(void)remove_partial(sink, dirent, owner, 0);
}

static int create_partial(struct yd_sink *sink, const struct yd_copy_record *record, mode_t mode,
			  struct stat *status)
{
	const struct yd_dirent_ref *dirent = &sink->file.dirent;
	char name[YD_TEMPORARY_MAX];

	yd_partial_name(dirent->name, name);
	for (;;) {
		int rc, fd = yd_partial_create(dirent->dir, name, mode, status);

		if (fd != -EEXIST && fd != -EAGAIN)
			return fd;
		rc = remove_partial(sink, dirent, record->uid, YD_NEVER);
		if (!rc)
			rc = yd_copy_transport_check(sink->transport);
		if (rc)
			return rc;
	}
}

/*
 * Reopens a partial file. mode is what a new one would get; the earlier copy may have given it more
 * rights.
 */
static int resume_partial(struct yd_sink *sink, const struct yd_copy_record *record, mode_t mode,
			  struct stat *status)
{
	int rc = 0,
	    fd = yd_sink_await_partial(sink, &sink->file.dirent, record->uid, YD_NEVER, status);

	if (fd < 0)
		return fd == -ENOENT || fd == -EEXIST ? yd_item_fail_changed(&sink->file) : fd;
	if (!yd_stat_has_stamp(status, record->stamp) || record->offset > (uint64_t)status->st_size)
		rc = yd_item_fail_changed(&sink->file);
	else if (status->st_mode & 07777 & ~mode && fchmod(fd, status->st_mode & mode) &&
		 errno != EPERM)
		rc = yd_fail_errno("set the mode of its partial file");
	else if (ftruncate(fd, (off_t)record->offset) || fstat(fd, status))
		rc = yd_fail_errno("cut its partial file");
	if (rc) {
		close(fd);
		return rc;
	}
	sink->file_end = sink->file_flushed = record->offset;
	return fd;
}

static int open_file(struct yd_sink *sink, const struct yd_copy_record *record)
{
	bool archive = sink->flags & YD_COPY_KEEPS_MODES;
	struct yd_item *file = &sink->file;
	struct stat *old = &sink->file_old, partial = { 0 };
	mode_t mode = 0600;
	int fd, rc = yd_item_init(sink, YD_ITEM_FILE, record, file);

	if (!rc)
		rc = yd_item_check_replaceable(file, old);
	if (!rc && old->st_mode)
		rc = yd_sink_check_distinct(record, yd_copy_file_identity(old));
	if (rc)
		return rc;
	/* Without -a, as with cp, a new file obeys the umask or its directory's default ACL. */
	if (!archive && !S_ISREG(old->st_mode))
		mode |= record->mode & 0777;
	if (record->flags & YD_COPY_RECORD_RESUME && record->offset)
		fd = resume_partial(sink, record, mode, &partial);
	else
		fd = create_partial(sink, record, mode, &partial);
	if (fd < 0)
		return fd;
	file->fd = fd;
	file->stamp = yd_stat_stamp(&partial);
	if (!archive && partial.st_mode & 07777 & ~(record->mode & 0777))
		file->attributes.mode = partial.st_mode & record->mode & 0777;
	if (!(record->flags & YD_COPY_RECORD_LAST))
		yd_write_watch_start(&sink->watch, fd);
	rc = yd_disk_quota_reserve_file(sink->env->quota, fd, file->size);
	sink->file_waited |= !!sink->env->quota;
	if (rc != -EDQUOT)
		return rc;
	/* The files that this copy is about to replace still take room. */
	yd_sink_committer_drain(sink);
	return yd_disk_quota_reserve_file(sink->env->quota, fd, file->size);
}

static void count_written(struct yd_sink *sink, uint64_t offset, uint64_t length)
{
	if (length)
		sink->file_end = YD_MAX(sink->file_end, offset + length);
	sink->file_unsynced += length;
	/* Only a hint, so that the disk works during the transfer. The sync reports any failure. */
	if (sink->file_end - sink->file_flushed >= WRITE_BACK_BYTES) {
		sync_file_range(sink->file.fd, (off_t)sink->file_flushed,
				(off_t)(sink->file_end - sink->file_flushed),
				SYNC_FILE_RANGE_WRITE);
		sink->file_flushed = sink->file_end;
	}
}

static int write_data(struct yd_sink *sink, const struct yd_copy_record *record)
{
	size_t done;
	int rc = yd_pwrite_all(sink->file.fd, record->data, record->data_length, record->offset,
			       &done);

	if (rc)
		rc = yd_fail_errno("write it");
	count_written(sink, record->offset, done);
	if (!rc && sink->env->bytes_written)
		*sink->env->bytes_written += done;
	return rc;
}

/*
 * Waits for the early sync, if any, and returns its result without a message. No later sync would
 * report its failure, so the file is then discarded, and cannot be resumed from.
 */
static int finish_early_sync(struct yd_sink *sink)
{
	if (!sink->file_syncing)
		return 0;
	yd_sink_committer_drain(sink);
	sink->file_syncing = false;
	if (sink->committer.sync_result)
		yd_item_discard(sink, &sink->file);
	return sink->committer.sync_result;
}

static int fail_sync(int result)
{
	errno = -result;
	return yd_fail_errno("sync it");
}

/*
 * Write-back may get no further than the disk's cache. Early syncs flush that during the transfer,
 * which leaves less for the last sync. None starts near the file's end, which has to wait for it.
 */
static int sync_early(struct yd_sink *sink, bool last)
{
	bool starts = !last && sink->file_unsynced >= EARLY_SYNC_BYTES &&
		      sink->file.size - sink->file_end >= EARLY_SYNC_BYTES &&
		      yd_sink_committer_try_drain(sink);
	int rc = starts || last ? finish_early_sync(sink) : 0;

	if (rc)
		return fail_sync(rc);
	if (starts) {
		yd_sink_committer_sync_early(sink);
		sink->file_syncing = true;
		sink->file_unsynced = 0;
	}
	return 0;
}

/*
 * Writes a record's data. Only local files get stamps: on a network file system, each fstat() would
 * flush the writes.
 */
static int write_record(struct yd_sink *sink, const struct yd_copy_record *record)
{
	struct yd_item *file = &sink->file;
	bool local = file->dirent.dir->local, last = record->flags & YD_COPY_RECORD_LAST;
	/* Nothing has made the copy wait since it examined the target and made the partial file. */
	bool fresh = record->type == YD_COPY_RECORD_FILE && !sink->file_waited;
	int rc = local && !fresh ? yd_item_check_stamp(file) : 0;

	if (!rc)
		rc = write_data(sink, record);
	if (!rc && last && sink->file_end < file->size && ftruncate(file->fd, (off_t)file->size))
		rc = yd_fail_errno("set its size");
	if (!rc && local && last)
		yd_item_set_attributes(sink, file, fresh ? &sink->file_old : NULL);
	if (!rc && local)
		rc = yd_item_take_stamp(file);
	if (!rc && last && yd_write_watch_stop(&sink->watch))
		rc = yd_item_fail_changed(file);
	if (!rc && local)
		rc = sync_early(sink, last);
	return rc;
}

/* Reports the open file's failure. If that ends the copy, what was written can be resumed. */
static int fail_file(struct yd_sink *sink, const char *path, size_t length, int rc)
{
	int sync_result = finish_early_sync(sink);

	/* A failed early sync removes the file, which a stamp shows as a change by someone else. */
	rc = yd_sink_report(sink, path, length, sync_result ? fail_sync(sync_result) : rc);
	if (!rc)
		yd_item_discard(sink, &sink->file);
	return rc;
}

static void close_file(struct yd_sink *sink)
{
	(void)yd_write_watch_stop(&sink->watch);
	yd_sink_close_old_file(sink);
	yd_item_release(sink, &sink->file);
	sink->in_file = false;
}

int yd_sink_handle_data(struct yd_sink *sink, const struct yd_copy_record *record)
{
	struct yd_item *file = &sink->file;
	int rc;

	if (!yd_range_fits(file->size, record->offset, record->data_length))
		return yd_fail(-EPROTO, "the other end sent data past the end of a file");
	rc = file->fd < 0 ? 0 : write_record(sink, record);
	if (rc)
		rc = fail_file(sink, file->path, strlen(file->path), rc);
	if (rc || !(record->flags & YD_COPY_RECORD_LAST))
		return rc;
	yd_sink_close_old_file(sink);
	if (file->fd < 0)
		close_file(sink);
	else
		yd_sink_committer_add(sink, file);
	sink->in_file = false;
	return 0;
}

static int reuse_blocks(struct yd_sink *sink, const struct yd_copy_record *record)
{
	struct yd_item *file = &sink->file;
	uint64_t chain = 0, end = record->offset + record->size;
	bool local = file->dirent.dir->local;
	int rc = local ? yd_item_check_stamp(file) : 0;

	for (uint64_t at = record->offset; !rc && at < end; at += YD_COPY_HASH_BLOCK) {
		uint64_t hash = 0, length = YD_MIN(end - at, YD_COPY_HASH_BLOCK);

		rc = yd_sink_reuse_block(sink, at, length, &hash);
		if (rc)
			return rc;
		chain = yd_copy_chain_hash(chain, hash);
		count_written(sink, at, length);
		rc = yd_copy_transport_check(sink->transport);
	}
	if (!rc && chain != record->stamp)
		rc = yd_sink_fail_old_changed();
	if (!rc && local)
		rc = yd_item_take_stamp(file);
	return rc || !local ? rc : sync_early(sink, false);
}

int yd_sink_handle_reuse(struct yd_sink *sink, const struct yd_copy_record *record)
{
	struct yd_item *file = &sink->file;
	int rc;

	if (!yd_range_fits(file->size, record->offset, record->size) ||
	    record->size > YD_COPY_REUSE_MAX || record->offset % YD_COPY_HASH_BLOCK ||
	    record->flags)
		return yd_fail(-EPROTO, "the other end asked to reuse blocks that are not valid");
	rc = file->fd < 0 ? 0 : reuse_blocks(sink, record);
	return rc ? fail_file(sink, file->path, strlen(file->path), rc) : 0;
}

int yd_sink_handle_file(struct yd_sink *sink, const struct yd_copy_record *record)
{
	int rc;

	if (!yd_range_fits(record->size, record->offset, record->data_length))
		return yd_fail(-EPROTO, "the other end sent data past the end of a file");
	sink->file_end = sink->file_flushed = sink->file_unsynced = 0;
	sink->file_waited = false;
	rc = open_file(sink, record);
	sink->in_file = true;
	sink->file.size = record->size;
	if (rc)
		rc = fail_file(sink, record->path, record->path_length, rc);
	return rc ? rc : yd_sink_handle_data(sink, record);
}

int yd_sink_handle_cancel(struct yd_sink *sink, const struct yd_copy_record *record)
{
	(void)record;
	(void)finish_early_sync(sink);
	yd_item_discard(sink, &sink->file);
	close_file(sink);
	return 0;
}

void yd_sink_suspend_file(struct yd_sink *sink)
{
	if (!sink->in_file)
		return;
	(void)finish_early_sync(sink);
	if (!sink->file_end)
		yd_item_discard(sink, &sink->file);
	close_file(sink);
}

int yd_sink_check_synced(const struct yd_sink *sink, const struct stat *file)
{
	return sink->env->check_synced ? sink->env->check_synced(sink->env->context, file) : 0;
}

static int open_kept(struct yd_sink *sink, const struct yd_copy_record *record,
		     struct yd_item *item)
{
	struct stat status = { 0 };
	int rc = yd_item_init(sink, YD_ITEM_KEEP, record, item);

	if (!rc)
		rc = yd_item_check_replaceable(item, &status);
	if (rc)
		return rc;
	if (yd_item_mark_unchanged(sink, record, &status, item))
		return yd_sink_check_synced(sink, &status);
	item->fd = yd_dir_open_file(item->dirent.dir, item->dirent.name, O_RDONLY, &status);
	if (item->fd < 0)
		return item->fd;
	if (!yd_stat_has_stamp(&status, record->stamp))
		return yd_item_fail_changed(item);
	rc = yd_sink_check_synced(sink, &status);
	if (rc)
		return rc;
	item->stamp = record->stamp;
	item->size = (uint64_t)status.st_size;
	if (item->dirent.dir->local && item->attributes.archive) {
		yd_item_set_attributes(sink, item, &status);
		rc = yd_item_take_stamp(item);
	}
	yd_sink_remove_stale_partial(sink, &item->dirent, record->uid);
	return rc;
}

/* The copy that wrote the file may have ended before its last sync, so it is committed again. */
int yd_sink_handle_keep(struct yd_sink *sink, const struct yd_copy_record *record)
{
	struct yd_item item;
	int rc = open_kept(sink, record, &item);

	if (rc)
		yd_item_release(sink, &item);
	else
		yd_sink_committer_add(sink, &item);
	return rc;
}
