/* The calls of directory.h that open a file, or give a new file or a snapshot its name. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/log.h"
#include "base/util.h"
#include "store/disk/name_op.h"
#include "store/name.h"
#include "store/protocol.h"

#define DRAFT_NAME_MAX 32
/* Allocating holes also takes blocks for extents: at most one for this many. */
#define EXTENT_OVERHEAD_DIVISOR 128

struct busy_name {
	struct yd_list node;
	const char *name;
};

/* ---- Opening ---- */

static int open_last(struct yd_name_op *op, bool writable)
{
	if (writable && yd_name_is_temporary(op->last))
		return yd_name_op_fail(op, -EACCES, "it is the partial file of a copy");
	op->why[0] = '\0';
	op->file.writable = writable;
	return yd_file_open_lockable(op->parent, op->last,
				     writable ? YD_AS_WRITABLE : YD_AS_READABLE, &op->file.fd);
}

static int check_durable(struct yd_name_op *op, const struct yd_storage *durability)
{
	op->file.durable = durability->durable;
	if (durability->durable || !(op->options->flags & YD_NEED_DURABLE))
		return 0;
	return yd_name_op_fail(op, -EOPNOTSUPP,
			       "the server's file system %s, so nothing on it is durable",
			       durability->remark);
}

/* Fills in the info and id of op->file, and locks it against other servers. */
static int stat_and_lock(struct yd_name_op *op)
{
	struct yd_opened_file *file = &op->file;
	int rc = yd_name_op_disk_status(op, yd_file_stat(file->fd, "", &file->info));

	if (!rc)
		rc = yd_expect_type(&file->info, YD_FILE_REGULAR);
	if (!rc)
		rc = yd_name_op_disk_status(op, yd_file_identity(file->fd, &file->id));
	return rc ? rc : yd_ownership_lock_file(&op->directory->ownership, file->fd, &file->info);
}

static int allocate_or_undo(struct yd_name_op *op)
{
	const struct yd_opened_file *file = &op->file;
	struct yd_file_info after = { 0 };
	int rc = yd_file_fill_holes(file->fd, file->info.length);

	if (!rc)
		return 0;
	/* A failed allocation keeps what it got, which may be all the space that there was. */
	if ((!yd_file_stat(file->fd, "", &after) && after.allocated <= file->info.allocated) ||
	    !yd_file_free_holes(file->fd))
		return yd_name_op_disk_status(op, rc);
	return yd_name_op_fail(op, -EIO, "only a part of its holes could be allocated: %s",
			       strerror(-rc));
}

/* Allocates a sparse file's holes, if the disk has room for them and for others in progress. */
static int fill_holes(struct yd_name_op *op)
{
	const struct yd_opened_file *file = &op->file;
	uint64_t room, others, needed = file->info.length - file->info.allocated;
	int rc;

	if (file->info.allocated >= file->info.length)
		return 0;
	room = yd_file_free_space(file->fd);
	needed += needed / EXTENT_OVERHEAD_DIVISOR;
	if (needed > room)
		return -ENOSPC;
	others = atomic_fetch_add(&op->directory->filling, needed);
	rc = others > room - needed ? -ENOSPC : allocate_or_undo(op);
	op->directory->filling -= needed;
	return rc;
}

/* Whoever made a file may not have synced its name, without which a flush would prove nothing. */
static int open_existing(struct yd_name_op *op)
{
	const struct yd_open_options *options = op->options;
	struct yd_opened_file *file = &op->file;
	bool writable = !op->directory->read_only && options->access != YD_READ;
	bool exclusive = options->flags & YD_EXCL;
	bool prepare = writable && !exclusive && !(options->flags & YD_OPEN_LOCK_ONLY);
	struct yd_storage durability;
	int rc = yd_name_op_walk(op, YD_NAME_PARTS_MAX, prepare ? YD_WALK_SYNC : 0);

	if (!rc)
		rc = yd_expect_type_at(op->parent, op->last, YD_FILE_REGULAR);
	if (rc || exclusive)
		return rc ? rc : -EEXIST;
	rc = open_last(op, writable);
	op->found = rc != -ENOENT;
	if (yd_is_denied(rc) && !options->access)
		rc = open_last(op, false);
	if (!rc)
		rc = stat_and_lock(op);
	if (!rc)
		rc = yd_name_op_disk_status(op, yd_directory_durability(op->directory, file->fd,
									&file->info, &durability));
	if (!rc)
		rc = check_durable(op, &durability);
	if (rc || !prepare || !file->writable)
		return rc;
	rc = yd_name_op_disk_status(op, yd_file_sync(op->parent));
	return rc ? rc : fill_holes(op);
}

static int open_block_device(struct yd_name_op *op, const struct yd_block_device *device)
{
	const struct yd_open_options *options = op->options;
	struct yd_file_info hidden;

	if (options->flags & YD_EXCL)
		return -EEXIST;
	op->found = true;
	if (!yd_name_op_walk(op, YD_NAME_PARTS_MAX, 0) &&
	    !yd_file_stat(op->parent, op->last, &hidden))
		yd_log(YD_LOG_WARN, "the block device " YD_QUOTED " hides a file of that name",
		       op->name);
	op->why[0] = '\0';
	if (!device->durability.durable && (options->flags & YD_NEED_DURABLE))
		return yd_name_op_fail(op, -EOPNOTSUPP, "the block device %s, so it is not durable",
				       device->durability.remark);
	op->file.info = device->info;
	op->file.id = device->identity;
	op->file.writable = !op->directory->read_only && options->access != YD_READ;
	op->file.durable = device->durability.durable;
	op->file.is_block_device = true;
	return yd_block_device_dup(device, &op->file.fd);
}

/* ---- Creating ---- */

/* Looking first keeps a hopeless request from filling the disk on its way to failing. */
static int check_creation(struct yd_name_op *op)
{
	struct yd_directory *directory = op->directory;
	uint64_t length = op->options->length;
	int rc;

	if (directory->read_only)
		return -EROFS;
	if (yd_name_has_temporary_part(op->name))
		return yd_name_op_fail(op, -EINVAL,
				       "the name is reserved for the partial files of a copy");
	if (yd_block_devices_check_name(directory->block_devices, op->name, false))
		return yd_name_op_fail(op, -EPERM, "%s", yd_error_text());
	rc = check_durable(op, &directory->durability);
	if (!rc)
		rc = yd_name_op_quota_status(op, yd_disk_quota_check(directory->quota, length));
	if (rc || !length)
		return rc;
	return yd_range_fits(yd_file_free_space(directory->root), directory->filling, length)
		       ? 0
		       : -ENOSPC;
}

/* A new file is made whole and durable in .yonder, as a draft, before it gets its name. */
static int prepare_draft(struct yd_name_op *op, const char *draft)
{
	struct yd_directory *directory = op->directory;
	struct yd_opened_file *file = &op->file;
	uint64_t length = op->options->length;
	int rc = yd_file_open_lockable(directory->state, draft, YD_AS_NEW, &file->fd);

	if (rc)
		return yd_is_denied(rc) || rc == -EMFILE || rc == -ENFILE
			       ? rc
			       : yd_name_op_disk_status(op, rc);
	file->writable = true;
	rc = yd_name_op_quota_status(
		op, yd_disk_quota_reserve_file(directory->quota, file->fd, length));
	if (!rc)
		rc = yd_name_op_disk_status(op, yd_file_allocate(file->fd, length));
	if (!rc)
		rc = yd_name_op_disk_status(op, yd_file_sync(file->fd));
	return rc ? rc : stat_and_lock(op);
}

/* Moves the draft to its name, making the directories on the way. */
static int publish(struct yd_name_op *op, int from, const char *draft)
{
	struct yd_update update;
	int rc = -ENOENT;

	yd_update_begin(&op->directory->mirrors, &update, op->name, NULL);
	for (unsigned tries = 0; rc == -ENOENT && tries < YD_MOVE_TRIES; tries++) {
		rc = yd_name_op_walk(op, YD_NAME_PARTS_MAX, YD_WALK_MAKE | YD_WALK_SYNC);
		if (!rc)
			rc = yd_file_move(from, draft, op->parent, op->last);
	}
	yd_update_end(&op->directory->mirrors, &update);
	return rc == -ENOENT ? yd_name_op_disk_status(op, rc) : rc;
}

static int abandon_creation(struct yd_name_op *op, const char *draft, int status)
{
	struct yd_directory *directory = op->directory;

	yd_file_remove(directory->state, draft);
	yd_disk_quota_update(directory->quota, op->file.fd);
	yd_file_close(op->file.fd);
	yd_file_close(op->parent); /* the lack of a descriptor may be the cause */
	op->file.fd = op->parent = -1;
	return yd_name_op_undo_walk(op, status);
}

static int create(struct yd_name_op *op)
{
	struct yd_directory *directory = op->directory;
	char draft[DRAFT_NAME_MAX];
	int rc = check_creation(op);

	if (rc)
		return rc;
	snprintf(draft, sizeof(draft), YD_DRAFT_PREFIX "%" PRIuFAST64, directory->drafts++);
	rc = prepare_draft(op, draft);
	if (!rc)
		rc = publish(op, directory->state, draft);
	if (rc)
		return abandon_creation(op, draft, rc);
	op->file.created = true;
	yd_disk_quota_update(directory->quota, op->file.fd);
	return yd_name_op_sync(op);
}

static bool is_busy(const struct yd_directory *directory, const struct busy_name *wanted)
{
	yd_list_for_each(node, &directory->busy_names)
		if (strcmp(container_of(node, struct busy_name, node)->name, wanted->name) == 0)
			return true;
	return false;
}

/* Creations of one name are serialised, or one could be refused the space that another holds. */
static int open_or_create(struct yd_name_op *op)
{
	struct yd_directory *directory = op->directory;
	struct busy_name busy = { .name = op->name };
	int rc;

	pthread_mutex_lock(&directory->lock);
	while (is_busy(directory, &busy))
		pthread_cond_wait(&directory->name_freed, &directory->lock);
	yd_list_append(&directory->busy_names, &busy.node);
	pthread_mutex_unlock(&directory->lock);

	rc = open_existing(op);
	for (unsigned tries = 0; rc == -ENOENT && tries < YD_MOVE_TRIES; tries++) {
		rc = create(op);
		/* A copy or a local program got there first, and its file may be gone again. */
		if (rc == -EEXIST && !(op->options->flags & YD_EXCL))
			rc = open_existing(op);
	}

	pthread_mutex_lock(&directory->lock);
	yd_list_remove(&busy.node);
	pthread_cond_broadcast(&directory->name_freed);
	pthread_mutex_unlock(&directory->lock);
	return rc == -ENOENT ? yd_name_op_fail(op, -EBUSY, "others keep making and removing it")
			     : rc;
}

int yd_directory_open_file(struct yd_directory *directory, const char *name,
			   const struct yd_open_options *options, struct yd_opened_file *out)
{
	struct yd_name_op op = { directory, name, options, .file.fd = -1, .parent = -1 };
	bool creating = options->flags & YD_CREATE;
	const struct yd_block_device *device =
		yd_block_devices_find(directory->block_devices, name);
	int rc;

	if (device)
		rc = open_block_device(&op, device);
	else
		rc = creating ? open_or_create(&op) : open_existing(&op);
	if (!rc)
		*out = op.file;
	return yd_name_op_finish(&op, creating && !op.found ? "create" : "open", rc);
}

/* ---- The names of a snapshot ---- */

int yd_directory_check_source(struct yd_directory *directory, const char *name)
{
	struct yd_name_op op = { directory, name, .file.fd = -1, .parent = -1 };
	int rc = yd_name_op_walk(&op, YD_NAME_PARTS_MAX, 0);

	if (!rc)
		rc = yd_expect_type_at(op.parent, op.last, YD_FILE_REGULAR);
	if (!rc && yd_name_is_temporary(op.last))
		rc = yd_name_op_fail(&op, -EINVAL, "it is the partial file of a copy");
	return yd_name_op_finish(&op, "take a snapshot of", rc == -EISDIR ? 0 : rc);
}

int yd_directory_check_new(struct yd_directory *directory, const char *name)
{
	struct yd_name_op op = { directory, name, &(struct yd_open_options){ 0 }, .file.fd = -1,
				 .parent = -1 };
	int rc = check_creation(&op);

	if (!rc)
		rc = yd_name_op_walk(&op, YD_NAME_PARTS_MAX, 0);
	if (!rc)
		rc = yd_file_stat(op.parent, op.last, &op.file.info);
	if (!rc)
		rc = -EEXIST;
	return yd_name_op_finish(&op, "create", rc == -ENOENT ? 0 : rc);
}

int yd_directory_publish(struct yd_directory *directory, int parent, const char *draft,
			 const char *name)
{
	struct yd_name_op op = { directory, name, .file.fd = -1, .parent = -1 };
	int rc = publish(&op, parent, draft);

	return yd_name_op_finish(&op, "create",
				 rc ? yd_name_op_undo_walk(&op, rc) : yd_name_op_sync(&op));
}
