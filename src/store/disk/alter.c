/* The calls of directory.h that remove, rename or resize what exists. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"
#include "store/disk/name_op.h"
#include "store/name.h"

/* ---- Removing ---- */

/* Only the holder of a partial file's lock may remove it. On NFS, locking needs write access. */
static int lock_partial(struct yd_name_op *op)
{
	struct yd_file_info locked = { 0 }, named = { 0 };
	int fd = -1;
	int rc = yd_file_open_lockable(op->parent, op->last, YD_AS_WRITABLE, &fd);

	if (yd_is_denied(rc))
		rc = yd_file_open_lockable(op->parent, op->last, YD_AS_READABLE, &fd);
	if (rc)
		return yd_is_denied(rc) ? 0 : rc;
	yd_file_close(op->file.fd);
	op->file.fd = fd;
	rc = yd_file_lock(fd, true) == -EBUSY ? -EBUSY : yd_file_stat(fd, "", &locked);
	if (!rc)
		rc = yd_file_stat(op->parent, op->last, &named);
	if (rc == -EBUSY || (!rc && locked.inode != named.inode))
		return yd_name_op_fail(op, -EBUSY, "a copy is writing it");
	return rc;
}

/* The open descriptor tells the quota what became of the file. */
static int remove_last(struct yd_name_op *op)
{
	struct yd_opened_file *file = &op->file;
	int rc = yd_file_open_path(op->parent, op->last, &file->fd);

	if (!rc)
		rc = yd_name_op_disk_status(op, yd_file_stat(file->fd, "", &file->info));
	if (!rc && file->info.type == YD_FILE_OTHER)
		rc = -EINVAL;
	if (!rc && file->info.type == YD_FILE_REGULAR && yd_name_is_temporary(op->last))
		rc = lock_partial(op);
	if (rc)
		return rc;
	if (file->info.type == YD_FILE_DIRECTORY) {
		rc = yd_file_remove_directory(op->parent, op->last);
		if (rc == -ENOTEMPTY || rc == -EEXIST)
			return yd_name_op_fail(op, -EISDIR,
					       "it is a directory, which can be removed once it is "
					       "empty, or by rm -r");
	} else {
		rc = yd_file_remove(op->parent, op->last);
	}
	if (rc)
		return rc == -EBUSY ? yd_name_op_fail(op, rc, "it is a mount point") : rc;
	yd_disk_quota_update(op->directory->quota, file->fd);
	yd_file_close(file->fd);
	file->fd = -1;
	return yd_name_op_sync(op);
}

int yd_directory_remove(struct yd_directory *directory, const char *name)
{
	struct yd_name_op op = { directory, name, .file.fd = -1, .parent = -1 };
	int rc = directory->read_only ? -EROFS : yd_name_op_walk(&op, YD_NAME_PARTS_MAX, 0);

	if (!rc) {
		struct yd_update update;

		yd_update_begin(&directory->mirrors, &update, name, NULL);
		rc = remove_last(&op);
		yd_update_end(&directory->mirrors, &update);
	}
	return yd_name_op_finish(&op, "remove", rc);
}

/* ---- Renaming ---- */

struct fit_check {
	const char *name, *new_name;
	bool fits;
};

static bool check_fit(void *context, const struct yd_listing_entry *entry)
{
	struct fit_check *check = context;
	size_t skipped = strlen(check->name);
	size_t length = entry->name_length - (entry->name[entry->name_length - 1] == '/');
	char rest[YD_NAME_MAX], moved[YD_NAME_MAX];

	snprintf(rest, sizeof(rest), "%.*s", (int)(length - skipped), entry->name + skipped);
	check->fits = yd_name_join(check->new_name, rest, moved);
	return check->fits;
}

/* No client could reach, list or remove a file whose name had passed the limits. */
static int check_names_below(struct yd_name_op *from, const char *new_name)
{
	struct fit_check check = { from->name, new_name, true };
	struct yd_listing_query query = { .all = true };
	int rc;

	if (strlen(new_name) <= strlen(from->name) &&
	    yd_name_count_parts(new_name) <= yd_name_count_parts(from->name))
		return 0;
	snprintf(query.path, sizeof(query.path), "%s", from->name);
	rc = yd_listing_walk(from->directory->root, from->directory->listings, &query, yd_now(),
			     check_fit, &check);
	if (rc || check.fits)
		return rc;
	return yd_name_op_fail(from, -ENAMETOOLONG,
			       "a name below it would have over 4095 bytes or 64 parts");
}

/* Sets op->file.info for a name that is to be moved or replaced. */
static int examine_last(struct yd_name_op *op)
{
	int fd = -1;
	int rc = yd_file_stat(op->parent, op->last, &op->file.info);

	if (rc || op->file.info.type != YD_FILE_DIRECTORY)
		return !rc && op->file.info.type == YD_FILE_OTHER ? -EINVAL : rc;
	rc = yd_file_open_directory(op->parent, op->last, &fd);
	if (!rc)
		rc = yd_ownership_check_tree(&op->directory->ownership, fd);
	yd_file_close(fd);
	if (rc == -EBUSY || rc == -EINPROGRESS)
		return yd_name_op_fail(
			op, -EBUSY, "another server has it or a directory below, or crashed in it");
	return rc;
}

static int check_source(struct yd_name_op *from, const char *new_name)
{
	int rc;

	if (yd_name_has_temporary_part(from->name) || yd_name_has_temporary_part(new_name))
		return yd_name_op_fail(from, -EINVAL,
				       "the name is reserved for the partial files of a copy");
	rc = yd_name_op_walk(from, YD_NAME_PARTS_MAX, 0);
	if (!rc)
		rc = examine_last(from);
	if (rc)
		return rc;
	if (yd_name_is_within(new_name, from->name))
		return yd_name_op_fail(from, -EINVAL, "the new name is the same, or below it");
	return from->file.info.type == YD_FILE_DIRECTORY ? check_names_below(from, new_name) : 0;
}

/* Leaves what will be replaced open in to->file.fd, which tells the quota what became of it. */
static int check_target(const struct yd_name_op *from, struct yd_name_op *to, bool replace)
{
	const struct yd_file_info *source = &from->file.info, *target = &to->file.info;
	int rc = examine_last(to);

	if (rc)
		return rc == -ENOENT ? 0 : rc;
	if (!replace)
		return yd_name_op_fail(to, -EEXIST, "the new name exists already");
	if (source->device == target->device && source->inode == target->inode)
		return yd_name_op_fail(to, -EINVAL, "both names lead to the same file");
	if ((source->type == YD_FILE_DIRECTORY) != (target->type == YD_FILE_DIRECTORY))
		return yd_name_op_fail(to, -EEXIST,
				       "a file and a directory cannot replace each other");
	return yd_file_open_path(to->parent, to->last, &to->file.fd);
}

static int move_last(const struct yd_name_op *from, struct yd_name_op *to, bool replace)
{
	bool is_directory = from->file.info.type == YD_FILE_DIRECTORY;
	int rc = replace ? 0 : yd_file_move(from->parent, from->last, to->parent, to->last);

	/* yd_file_move() may need a hard link, which no directory can have. */
	if (replace || (rc == -EPERM && is_directory))
		rc = yd_file_move_over(from->parent, from->last, to->parent, to->last);
	if (rc == -ENOTEMPTY || (rc == -EEXIST && replace))
		return yd_name_op_fail(to, -EEXIST,
				       "the new name is a directory that is not empty");
	if (rc == -EXDEV)
		return yd_name_op_fail(to, rc, "the names are on different file systems");
	if (rc == -EBUSY)
		return yd_name_op_fail(to, rc, "it is a mount point");
	to->directory->moved_directories += !rc && is_directory;
	return rc;
}

/* While the source exists, -ENOENT means that the new name or its directory was just removed. */
static int move(struct yd_name_op *from, struct yd_name_op *to, bool replace)
{
	for (unsigned tries = 0; tries < YD_MOVE_TRIES; tries++) {
		int rc = yd_name_op_walk(to, YD_NAME_PARTS_MAX, YD_WALK_MAKE | YD_WALK_SYNC);

		if (!rc)
			rc = check_target(from, to, replace);
		if (!rc) {
			yd_disk_quota_set_renaming(to->directory->quota, true);
			rc = move_last(from, to, replace);
			yd_disk_quota_set_renaming(to->directory->quota, false);
		}
		if (rc != -ENOENT)
			return rc;
		yd_file_close(to->file.fd);
		to->file.fd = -1;
		rc = examine_last(from);
		if (rc)
			return rc;
	}
	return yd_name_op_fail(to, -EBUSY, "others keep removing the new name's directory");
}

/* The new name is synced first, so that the file never depends on the old one's removal. */
static int move_and_sync(struct yd_name_op *from, struct yd_name_op *to, bool replace)
{
	int rc = move(from, to, replace);

	if (rc)
		return yd_name_op_undo_walk(to, rc);
	yd_disk_quota_update(to->directory->quota, to->file.fd);
	rc = yd_name_op_sync(to);
	return rc ? rc : yd_name_op_sync(from);
}

int yd_directory_rename(struct yd_directory *directory, const char *name, const char *new_name,
			bool replace)
{
	struct yd_name_op from = { directory, name, .file.fd = -1, .parent = -1 };
	struct yd_name_op to = { directory, new_name, .file.fd = -1, .parent = -1 };
	int rc = check_source(&from, new_name);
	const char *why;

	if (!rc) {
		struct yd_update update;

		yd_update_begin(&directory->mirrors, &update, name, new_name);
		rc = move_and_sync(&from, &to, replace);
		yd_update_end(&directory->mirrors, &update);
	}
	yd_file_close(from.parent);
	yd_file_close(to.parent);
	yd_file_close(to.file.fd);
	if (!rc)
		return 0;
	why = from.why[0] ? from.why : to.why;
	return yd_fail(rc, "cannot rename '%.120s' to '%.120s': %s", name, new_name,
		       *why ? why : yd_name_op_describe(rc));
}

/* ---- Resizing ---- */

/* The space is allocated beyond the end first, so that the length changes in one step. */
static int grow(struct yd_name_op *op, int fd, uint64_t length)
{
	const struct yd_file_info *old = &op->file.info;
	struct yd_file_info now = { 0 };
	uint64_t needed = length - YD_MIN(length, old->allocated);
	int rc = yd_name_op_quota_status(
		op, yd_disk_quota_reserve_file(op->directory->quota, fd, length));

	if (rc)
		return rc;
	if (!yd_range_fits(yd_file_free_space(fd), op->directory->filling, needed))
		return -ENOSPC;
	op->directory->filling += needed;
	rc = yd_file_fill_holes(fd, length);
	op->directory->filling -= needed;
	if (!rc)
		rc = yd_file_set_length(fd, length);
	if (!rc)
		return 0;
	/* Setting the length that a file has frees the space beyond it. */
	if ((!yd_file_stat(fd, "", &now) && now.allocated <= old->allocated) ||
	    !yd_file_set_length(fd, old->length))
		return yd_name_op_disk_status(op, rc);
	return yd_name_op_fail(op, -EIO, "%s, and the space that it took could not be freed",
			       strerror(-rc));
}

static int set_length(struct yd_name_op *op, int fd, uint64_t length, bool may_shrink)
{
	uint64_t old = op->file.info.length;

	if (length > INT64_MAX)
		return -EFBIG;
	if (length >= old)
		return length > old ? grow(op, fd, length) : 0;
	if (may_shrink)
		return yd_name_op_disk_status(op, yd_file_set_length(fd, length));
	return yd_name_op_fail(op, -EINVAL,
			       "it has %" PRIu64
			       " bytes, and would lose some; that needs --shrink (YD_SHRINK)",
			       old);
}

int yd_directory_resize(struct yd_directory *directory, const char *name, int fd, uint64_t length,
			bool may_shrink)
{
	struct yd_name_op op = { directory, name, .file.fd = -1, .parent = -1 };
	int rc = yd_name_op_disk_status(&op, yd_file_stat(fd, "", &op.file.info));

	if (!rc) {
		struct yd_update update;

		yd_update_begin(&directory->mirrors, &update, name, NULL);
		rc = set_length(&op, fd, length, may_shrink);
		yd_update_resized(&directory->mirrors, &update, fd);
		yd_update_end(&directory->mirrors, &update);
	}
	yd_disk_quota_update(directory->quota, fd);
	return yd_name_op_finish(&op, "resize", rc);
}
