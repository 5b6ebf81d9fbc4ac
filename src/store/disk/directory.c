#include "store/disk/directory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/path.h"
#include "base/util.h"
#include "store/disk/state.h"
#include "store/disk/tree.h"
#include "store/name.h"
#include "store/protocol.h"

/* ---- Opening and closing the served directory ---- */

static int remove_if_draft(void *context, const char *name, bool is_directory)
{
	const struct yd_directory *directory = context;

	if (strncmp(name, YD_DRAFT_PREFIX, strlen(YD_DRAFT_PREFIX)) != 0)
		return 0;
	if (is_directory)
		yd_tree_remove(directory->state, name, NULL);
	else
		yd_file_remove(directory->state, name);
	return 0;
}

static int open_state(struct yd_directory *directory, const char *path)
{
	int rc = yd_file_open_directory(directory->root, YD_STATE_DIRECTORY, &directory->state);

	if (rc == -ENOENT && directory->read_only)
		return 0;
	if (rc == -ENOENT) {
		rc = yd_file_make_directory(directory->root, YD_STATE_DIRECTORY);
		if (rc)
			return yd_fail(rc, "cannot write in %s: %s; it can be served read-only",
				       path, strerror(-rc));
		rc = yd_file_open_directory(directory->root, YD_STATE_DIRECTORY, &directory->state);
	}
	if (!rc && !directory->read_only)
		rc = yd_file_sync(directory->root);
	if (rc)
		return yd_fail(rc, "cannot use %s/" YD_STATE_DIRECTORY ": %s", path, strerror(-rc));
	rc = yd_ownership_lock_state(&directory->ownership, directory->state, path);
	return rc ? rc : yd_state_load(directory->state, path, &directory->epoch);
}

static int begin_epoch(struct yd_directory *directory, const char *path)
{
	bool has_state = directory->epoch;
	int rc;

	directory->epoch = yd_epoch_after(directory->epoch);
	if (directory->read_only)
		return 0;
	yd_file_scan(directory->state, remove_if_draft, directory);
	rc = yd_state_save(directory->state, path, directory->epoch);
	/* A copy-on-write file system needs space even to overwrite, and clients can free some. */
	if (!has_state || (rc != -ENOSPC && rc != -EDQUOT))
		return rc;
	yd_log(YD_LOG_WARN, "%s; no lock is granted until there is space", yd_error_text());
	directory->epoch_unsaved = true;
	return 0;
}

/* An overlay tells more about a file than a directory, and the state file is in its upper layer. */
static int find_durability(struct yd_directory *directory, const char *path)
{
	struct yd_file_info info = { 0 };
	int fd = -1, rc;

	if (directory->read_only)
		return 0;
	rc = yd_file_open(directory->state, YD_STATE_FILE, false, &fd);
	if (!rc)
		rc = yd_file_stat(fd, "", &info);
	if (!rc)
		rc = yd_directory_durability(directory, fd, &info, &directory->durability);
	directory->device = info.device;
	yd_file_close(fd);
	return rc ? yd_fail(rc, "cannot tell whether %s is on a disk: %s", path, strerror(-rc)) : 0;
}

int yd_directory_open(const char *path, bool read_only, struct yd_directory **out)
{
	struct yd_directory *directory = malloc(sizeof(*directory));
	int rc;

	if (!directory)
		return yd_fail_memory();
	*directory = (struct yd_directory){ .root = -1, .state = -1, .read_only = read_only };
	pthread_mutex_init(&directory->lock, NULL);
	pthread_cond_init(&directory->name_freed, NULL);
	yd_list_init(&directory->busy_names);
	yd_mirrors_init(&directory->mirrors);
	rc = yd_listing_cache_create(&directory->listings);
	if (!rc) {
		rc = yd_file_open_root(path, &directory->root);
		if (rc)
			yd_error_set("cannot open the directory %s: %s", path, strerror(-rc));
	}
	if (!rc)
		rc = yd_ownership_lock_root(&directory->ownership, directory->root, path,
					    read_only);
	if (!rc)
		rc = open_state(directory, path);
	if (!rc)
		rc = begin_epoch(directory, path);
	if (!rc)
		rc = find_durability(directory, path);
	if (rc) {
		yd_directory_close(directory);
		return rc;
	}
	*out = directory;
	return 0;
}

int yd_directory_set_quota(struct yd_directory *directory, struct yd_disk_quota *quota)
{
	if (directory->read_only)
		return 0;
	directory->quota = quota;
	return yd_disk_quota_start(quota, directory->root);
}

void yd_directory_close(struct yd_directory *directory)
{
	if (!directory)
		return;
	yd_block_devices_close(directory->block_devices);
	yd_ownership_release(&directory->ownership);
	yd_file_close(directory->state);
	yd_file_close(directory->root);
	yd_listing_cache_destroy(directory->listings);
	yd_mirrors_destroy(&directory->mirrors);
	pthread_cond_destroy(&directory->name_freed);
	pthread_mutex_destroy(&directory->lock);
	free(directory);
}

int yd_directory_durability(struct yd_directory *directory, int fd, const struct yd_file_info *info,
			    struct yd_storage *durability)
{
	int rc = 0;

	if (directory->device && info->device == directory->device)
		*durability = directory->durability;
	else
		rc = yd_file_durability(fd, durability);
	if (!rc && durability->durable && durability->remark &&
	    atomic_exchange(&directory->last_remark, durability->remark) != durability->remark)
		yd_log(YD_LOG_WARN,
		       "durability cannot be established: a served file system %s; "
		       "flushes and commits are only as durable as its fsync",
		       durability->remark);
	return rc;
}

/* ---- Operations on a name ---- */

#define DRAFT_NAME_MAX 32
/* Another client may remove an empty directory just before a new file is moved into it. */
#define PUBLISH_TRIES 8
/* Allocating holes also takes blocks for extents: at most one for this many. */
#define EXTENT_OVERHEAD_DIVISOR 128

/* The state of one open, creation or removal. */
struct name_op {
	struct yd_directory *directory;
	const char *name;
	const struct yd_open_options *options;
	struct yd_opened_file file;
	int parent;		/* after a walk, the directory that holds last */
	const char *last;	/* the part of name that the walk has reached */
	uint64_t made;		/* bit N: this call made the directory that is part N of name */
	bool found;		/* the name exists, and the call is opening it */
	char why[YD_ERROR_MAX]; /* the failure's cause, where its errno does not tell it */
};

struct busy_name {
	struct yd_list node;
	const char *name;
};

enum walk_flags { WALK_MAKE = 1, WALK_SYNC = 2 };

struct walk {
	struct name_op *op;
	unsigned flags, depth;
};

#define fail_because(op, rc, ...) (snprintf((op)->why, sizeof((op)->why), __VA_ARGS__), (rc))

/* For a call whose errno says nothing about the name: a sync's ENOENT is not "no such region". */
static int disk_status(struct name_op *op, int rc)
{
	if (!rc || rc == -ENOSPC || rc == -EDQUOT || rc == -EFBIG || rc == -ENOMEM)
		return rc;
	return fail_because(op, -EIO, "the server's disk failed: %s", strerror(-rc));
}

static int quota_status(struct name_op *op, int rc)
{
	if (!rc)
		return 0;
	return fail_because(op, rc == -EDQUOT || rc == -ENOMEM || rc == -EMFILE ? rc : -EIO, "%s",
			    yd_error_text());
}

/* A change whose sync fails is not undone, since others may have seen it. */
static int sync_change(struct name_op *op)
{
	int rc = yd_file_sync(op->parent);

	if (!rc)
		return 0;
	return fail_because(op, -EIO,
			    "the change was made, but a crash may undo it, as its sync failed: %s",
			    strerror(-rc));
}

/* ---- Walking to a name ---- */

static int expect_type(const struct yd_file_info *info, enum yd_file_type type)
{
	if (info->type == type)
		return 0;
	if (info->type == YD_FILE_SYMLINK)
		return -ELOOP;
	if (type == YD_FILE_DIRECTORY)
		return -ENOTDIR;
	return info->type == YD_FILE_DIRECTORY ? -EISDIR : -EINVAL;
}

static int expect_at(int parent, const char *name, enum yd_file_type type)
{
	struct yd_file_info info;
	int rc = yd_file_stat(parent, name, &info);

	return rc ? rc : expect_type(&info, type);
}

static int open_level(void *context, int parent, const char *part, int *child)
{
	struct walk *walk = context;
	struct name_op *op = walk->op;
	int rc = expect_at(parent, part, YD_FILE_DIRECTORY);

	if (rc == -ENOENT && (walk->flags & WALK_MAKE)) {
		rc = yd_file_make_directory(parent, part);
		op->made |= (uint64_t)!rc << walk->depth;
	}
	if (!rc || rc == -EEXIST)
		rc = yd_file_open_directory(parent, part, child);
	if (!rc)
		rc = yd_ownership_check_directory(&op->directory->ownership, *child);
	if (rc == -EINPROGRESS)
		rc = fail_because(op, -EBUSY,
				  "a crash interrupted a commit in a directory above it; "
				  "serve that directory once, which finishes it");
	if (!rc && (walk->flags & WALK_SYNC))
		rc = disk_status(op, yd_file_sync(parent));
	walk->depth++;
	return rc;
}

static void copy_part(const char *from, char part[YD_NAME_PART_MAX + 1])
{
	snprintf(part, YD_NAME_PART_MAX + 1, "%.*s", (int)strcspn(from, "/"), from);
}

/* Goes down at most levels directories, and sets op->parent and op->last. */
static int walk(struct name_op *op, unsigned levels, unsigned flags)
{
	static const struct yd_path_ops ops = { open_level, yd_file_close };
	const char *slash;
	int rc;

	op->last = op->name;
	for (; levels && (slash = strchr(op->last, '/')); levels--)
		op->last = slash + 1;
	yd_file_close(op->parent);
	op->parent = -1;
	rc = yd_file_open_directory(op->directory->root, ".", &op->parent);
	if (rc)
		return rc;
	return yd_path_descend(&ops, &(struct walk){ .op = op, .flags = flags }, op->name,
			       (size_t)(op->last - op->name), &op->parent);
}

/* ---- Opening ---- */

static bool is_denied(int rc)
{
	return rc == -EACCES || rc == -EPERM || rc == -EROFS || rc == -ETXTBSY;
}

static int open_last(struct name_op *op, bool writable)
{
	if (writable && yd_name_is_temporary(op->last))
		return fail_because(op, -EACCES, "it is the partial file of a copy");
	op->why[0] = '\0';
	op->file.writable = writable;
	return yd_file_open_lockable(op->parent, op->last,
				     writable ? YD_AS_WRITABLE : YD_AS_READABLE, &op->file.fd);
}

static int check_durable(struct name_op *op, const struct yd_storage *durability)
{
	op->file.durable = durability->durable;
	if (durability->durable || !(op->options->flags & YD_NEED_DURABLE))
		return 0;
	return fail_because(op, -EOPNOTSUPP,
			    "the server's file system %s, so nothing on it is durable",
			    durability->remark);
}

/* Fills in the info and id of op->file, and locks it against other servers. */
static int stat_and_lock(struct name_op *op)
{
	struct yd_opened_file *file = &op->file;
	int rc = disk_status(op, yd_file_stat(file->fd, "", &file->info));

	if (!rc)
		rc = expect_type(&file->info, YD_FILE_REGULAR);
	if (!rc)
		rc = disk_status(op, yd_file_identity(file->fd, &file->id));
	return rc ? rc : yd_ownership_lock_file(&op->directory->ownership, file->fd, &file->info);
}

static int allocate_or_undo(struct name_op *op)
{
	const struct yd_opened_file *file = &op->file;
	struct yd_file_info after = { 0 };
	int rc = yd_file_fill_holes(file->fd, file->info.length);

	if (!rc)
		return 0;
	/* A failed allocation keeps what it got, which may be all the space that there was. */
	if ((!yd_file_stat(file->fd, "", &after) && after.allocated <= file->info.allocated) ||
	    !yd_file_free_holes(file->fd))
		return disk_status(op, rc);
	return fail_because(op, -EIO, "only a part of its holes could be allocated: %s",
			    strerror(-rc));
}

/* Allocates a sparse file's holes, if the disk has room for them and for others in progress. */
static int fill_holes(struct name_op *op)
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
static int open_existing(struct name_op *op)
{
	const struct yd_open_options *options = op->options;
	struct yd_opened_file *file = &op->file;
	bool writable = !op->directory->read_only && options->access != YD_READ;
	bool exclusive = options->flags & YD_EXCL;
	bool prepare = writable && !exclusive && !(options->flags & YD_OPEN_LOCK_ONLY);
	struct yd_storage durability;
	int rc = walk(op, YD_NAME_PARTS_MAX, prepare ? WALK_SYNC : 0);

	if (!rc)
		rc = expect_at(op->parent, op->last, YD_FILE_REGULAR);
	if (rc || exclusive)
		return rc ? rc : -EEXIST;
	rc = open_last(op, writable);
	op->found = rc != -ENOENT;
	if (is_denied(rc) && !options->access)
		rc = open_last(op, false);
	if (!rc)
		rc = stat_and_lock(op);
	if (!rc)
		rc = disk_status(op, yd_directory_durability(op->directory, file->fd, &file->info,
							     &durability));
	if (!rc)
		rc = check_durable(op, &durability);
	if (rc || !prepare || !file->writable)
		return rc;
	rc = disk_status(op, yd_file_sync(op->parent));
	return rc ? rc : fill_holes(op);
}

static int open_block_device(struct name_op *op, const struct yd_block_device *device)
{
	const struct yd_open_options *options = op->options;
	struct yd_file_info hidden;

	if (options->flags & YD_EXCL)
		return -EEXIST;
	op->found = true;
	if (!walk(op, YD_NAME_PARTS_MAX, 0) && !yd_file_stat(op->parent, op->last, &hidden))
		yd_log(YD_LOG_WARN, "the block device " YD_QUOTED " hides a file of that name",
		       op->name);
	op->why[0] = '\0';
	if (!device->durability.durable && (options->flags & YD_NEED_DURABLE))
		return fail_because(op, -EOPNOTSUPP, "the block device %s, so it is not durable",
				    device->durability.remark);
	op->file.info = device->info;
	op->file.id = device->identity;
	op->file.writable = !op->directory->read_only && options->access != YD_READ;
	op->file.durable = device->durability.durable;
	op->file.is_block_device = true;
	return yd_block_device_dup(device, &op->file.fd);
}

/* ---- Creating ---- */

static bool has_temporary_part(const char *name)
{
	for (; name; name = strchr(name, '/')) {
		char part[YD_NAME_PART_MAX + 1];

		name += *name == '/';
		copy_part(name, part);
		if (yd_name_is_temporary(part))
			return true;
	}
	return false;
}

/* Looking first keeps a hopeless request from filling the disk on its way to failing. */
static int check_creation(struct name_op *op)
{
	struct yd_directory *directory = op->directory;
	uint64_t length = op->options->length;
	int rc;

	if (directory->read_only)
		return -EROFS;
	if (has_temporary_part(op->name))
		return fail_because(op, -EINVAL,
				    "the name is reserved for the partial files of a copy");
	if (yd_block_devices_check_name(directory->block_devices, op->name, false))
		return fail_because(op, -EPERM, "%s", yd_error_text());
	rc = check_durable(op, &directory->durability);
	if (!rc)
		rc = quota_status(op, yd_disk_quota_check(directory->quota, length));
	if (rc || !length)
		return rc;
	return yd_range_fits(yd_file_free_space(directory->root), directory->filling, length)
		       ? 0
		       : -ENOSPC;
}

/* A new file is made whole and durable in .yonder, as a draft, before it gets its name. */
static int prepare_draft(struct name_op *op, const char *draft)
{
	struct yd_directory *directory = op->directory;
	struct yd_opened_file *file = &op->file;
	uint64_t length = op->options->length;
	int rc = yd_file_open_lockable(directory->state, draft, YD_AS_NEW, &file->fd);

	if (rc)
		return is_denied(rc) || rc == -EMFILE || rc == -ENFILE ? rc : disk_status(op, rc);
	file->writable = true;
	rc = quota_status(op, yd_disk_quota_reserve_file(directory->quota, file->fd, length));
	if (!rc)
		rc = disk_status(op, yd_file_allocate(file->fd, length));
	if (!rc)
		rc = disk_status(op, yd_file_sync(file->fd));
	return rc ? rc : stat_and_lock(op);
}

/* Moves the draft to its name, making the directories on the way. */
static int publish(struct name_op *op, int from, const char *draft)
{
	struct yd_update update;
	int rc = -ENOENT;

	yd_update_begin(&op->directory->mirrors, &update, op->name, NULL);
	for (unsigned tries = 0; rc == -ENOENT && tries < PUBLISH_TRIES; tries++) {
		rc = walk(op, YD_NAME_PARTS_MAX, WALK_MAKE | WALK_SYNC);
		if (!rc)
			rc = yd_file_move(from, draft, op->parent, op->last);
	}
	yd_update_end(&op->directory->mirrors, &update);
	return rc == -ENOENT ? disk_status(op, rc) : rc;
}

/* A directory that is not empty has been put to use by somebody else, and stays. */
static int remove_made_directories(const struct name_op *failed)
{
	struct name_op op = { .directory = failed->directory, .name = failed->name, .parent = -1 };
	int rc = 0;

	for (unsigned depth = YD_NAME_PARTS_MAX; (!rc || rc == -ENOENT) && depth--;) {
		char part[YD_NAME_PART_MAX + 1];

		if (!(failed->made >> depth & 1))
			continue;
		rc = walk(&op, depth, 0);
		copy_part(op.last, part);
		if (!rc)
			rc = yd_file_remove_directory(op.parent, part);
	}
	yd_file_close(op.parent);
	return rc == -ENOENT || rc == -ENOTEMPTY ? 0 : rc;
}

static int abandon_creation(struct name_op *op, const char *draft, int status)
{
	struct yd_directory *directory = op->directory;

	yd_file_remove(directory->state, draft);
	yd_disk_quota_update(directory->quota, op->file.fd);
	yd_file_close(op->file.fd);
	yd_file_close(op->parent); /* the lack of a descriptor may be the cause */
	op->file.fd = op->parent = -1;
	if (!remove_made_directories(op))
		return status;
	return fail_because(op, -EIO, "%s, and the directories made for it could not be removed",
			    strerror(-status));
}

static int create(struct name_op *op)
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
	return sync_change(op);
}

static bool is_busy(const struct yd_directory *directory, const struct busy_name *wanted)
{
	yd_list_for_each(node, &directory->busy_names)
		if (strcmp(container_of(node, struct busy_name, node)->name, wanted->name) == 0)
			return true;
	return false;
}

/* Creations of one name are serialised, or one could be refused the space that another holds. */
static int open_or_create(struct name_op *op)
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
	for (unsigned tries = 0; rc == -ENOENT && tries < PUBLISH_TRIES; tries++) {
		rc = create(op);
		/* A copy or a local program got there first, and its file may be gone again. */
		if (rc == -EEXIST && !(op->options->flags & YD_EXCL))
			rc = open_existing(op);
	}

	pthread_mutex_lock(&directory->lock);
	yd_list_remove(&busy.node);
	pthread_cond_broadcast(&directory->name_freed);
	pthread_mutex_unlock(&directory->lock);
	return rc == -ENOENT ? fail_because(op, -EBUSY, "others keep making and removing it") : rc;
}

static const char *describe_error(int rc)
{
	switch (rc) {
	case -ENOENT:
		return "there is no such region";
	case -EEXIST:
		return "it exists already";
	case -ELOOP:
		return "the name passes through a symbolic link, and the server follows none";
	case -ENOTDIR:
		return "a leading part of the name is not a directory";
	case -EISDIR:
		return "it is a directory";
	case -EINVAL:
		return "it is not an ordinary file";
	case -EROFS:
		return "the server is read-only";
	case -ENOSPC:
		return "there is not enough space on the server's disk";
	case -EXDEV:
		return "regions can be created only on the served directory's own file system";
	case -EBUSY:
		return "another server has it, or a directory above it; use that server, or stop it";
	case -EMFILE:
		return "the server has too many files open; raise its ulimit -n";
	default:
		return strerror(-rc);
	}
}

static int finish_op(struct name_op *op, const char *action, int rc)
{
	yd_file_close(op->parent);
	if (!rc)
		return 0;
	yd_file_close(op->file.fd);
	return yd_fail(rc, "cannot %s " YD_QUOTED ": %s", action, op->name,
		       op->why[0] ? op->why : describe_error(rc));
}

int yd_directory_open_file(struct yd_directory *directory, const char *name,
			   const struct yd_open_options *options, struct yd_opened_file *out)
{
	struct name_op op = { directory, name, options, .file.fd = -1, .parent = -1 };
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
	return finish_op(&op, creating && !op.found ? "create" : "open", rc);
}

/* ---- The names of a snapshot ---- */

int yd_directory_check_source(struct yd_directory *directory, const char *name)
{
	struct name_op op = { directory, name, .file.fd = -1, .parent = -1 };
	int rc = walk(&op, YD_NAME_PARTS_MAX, 0);

	if (!rc)
		rc = expect_at(op.parent, op.last, YD_FILE_REGULAR);
	if (!rc && yd_name_is_temporary(op.last))
		rc = fail_because(&op, -EINVAL, "it is the partial file of a copy");
	return finish_op(&op, "take a snapshot of", rc == -EISDIR ? 0 : rc);
}

int yd_directory_check_new(struct yd_directory *directory, const char *name)
{
	struct name_op op = { directory, name, &(struct yd_open_options){ 0 }, .file.fd = -1,
			      .parent = -1 };
	int rc = check_creation(&op);

	if (!rc)
		rc = walk(&op, YD_NAME_PARTS_MAX, 0);
	if (!rc)
		rc = yd_file_stat(op.parent, op.last, &op.file.info);
	if (!rc)
		rc = -EEXIST;
	return finish_op(&op, "create", rc == -ENOENT ? 0 : rc);
}

int yd_directory_publish(struct yd_directory *directory, int parent, const char *draft,
			 const char *name)
{
	struct name_op op = { directory, name, .file.fd = -1, .parent = -1 };
	int rc = publish(&op, parent, draft);

	if (rc && remove_made_directories(&op))
		rc = fail_because(&op, -EIO,
				  "%s, and the directories made for it could not be removed",
				  strerror(-rc));
	return finish_op(&op, "create", rc ? rc : sync_change(&op));
}

/* ---- Removing ---- */

/* Only the holder of a partial file's lock may remove it. On NFS, locking needs write access. */
static int lock_partial(struct name_op *op)
{
	struct yd_file_info locked = { 0 }, named = { 0 };
	int fd = -1;
	int rc = yd_file_open_lockable(op->parent, op->last, YD_AS_WRITABLE, &fd);

	if (is_denied(rc))
		rc = yd_file_open_lockable(op->parent, op->last, YD_AS_READABLE, &fd);
	if (rc)
		return is_denied(rc) ? 0 : rc;
	yd_file_close(op->file.fd);
	op->file.fd = fd;
	rc = yd_file_lock(fd, true) == -EBUSY ? -EBUSY : yd_file_stat(fd, "", &locked);
	if (!rc)
		rc = yd_file_stat(op->parent, op->last, &named);
	if (rc == -EBUSY || (!rc && locked.inode != named.inode))
		return fail_because(op, -EBUSY, "a copy is writing it");
	return rc;
}

/* The open descriptor tells the quota what became of the file. */
static int remove_last(struct name_op *op)
{
	struct yd_opened_file *file = &op->file;
	int rc = yd_file_open_path(op->parent, op->last, &file->fd);

	if (!rc)
		rc = disk_status(op, yd_file_stat(file->fd, "", &file->info));
	if (!rc && file->info.type == YD_FILE_OTHER)
		rc = -EINVAL;
	if (!rc && file->info.type == YD_FILE_REGULAR && yd_name_is_temporary(op->last))
		rc = lock_partial(op);
	if (rc)
		return rc;
	if (file->info.type == YD_FILE_DIRECTORY) {
		rc = yd_file_remove_directory(op->parent, op->last);
		if (rc == -ENOTEMPTY || rc == -EEXIST)
			return fail_because(op, -EISDIR,
					    "it is a directory, which can be removed once it is "
					    "empty, or by rm -r");
	} else {
		rc = yd_file_remove(op->parent, op->last);
	}
	if (rc)
		return rc == -EBUSY ? fail_because(op, rc, "it is a mount point") : rc;
	yd_disk_quota_update(op->directory->quota, file->fd);
	yd_file_close(file->fd);
	file->fd = -1;
	return sync_change(op);
}

int yd_directory_remove(struct yd_directory *directory, const char *name)
{
	struct name_op op = { directory, name, .file.fd = -1, .parent = -1 };
	int rc = directory->read_only ? -EROFS : walk(&op, YD_NAME_PARTS_MAX, 0);

	if (!rc) {
		struct yd_update update;

		yd_update_begin(&directory->mirrors, &update, name, NULL);
		rc = remove_last(&op);
		yd_update_end(&directory->mirrors, &update);
	}
	return finish_op(&op, "remove", rc);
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

static unsigned count_slashes(const char *name)
{
	unsigned count = 0;

	for (; *name; name++)
		count += *name == '/';
	return count;
}

/* No client could reach, list or remove a file whose name had passed the limits. */
static int check_names_below(struct name_op *from, const char *new_name)
{
	struct fit_check check = { from->name, new_name, true };
	struct yd_listing_query query = { .all = true };
	int rc;

	if (strlen(new_name) <= strlen(from->name) &&
	    count_slashes(new_name) <= count_slashes(from->name))
		return 0;
	snprintf(query.path, sizeof(query.path), "%s", from->name);
	rc = yd_listing_walk(from->directory->root, from->directory->listings, &query, yd_now(),
			     check_fit, &check);
	if (rc || check.fits)
		return rc;
	return fail_because(from, -ENAMETOOLONG,
			    "a name below it would have over 4095 bytes or 64 parts");
}

/* Sets op->file.info for a name that is to be moved or replaced. */
static int examine_last(struct name_op *op)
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
		return fail_because(op, -EBUSY,
				    "another server has it or a directory below, or crashed in it");
	return rc;
}

static int check_source(struct name_op *from, const char *new_name)
{
	int rc;

	if (has_temporary_part(from->name) || has_temporary_part(new_name))
		return fail_because(from, -EINVAL,
				    "the name is reserved for the partial files of a copy");
	rc = walk(from, YD_NAME_PARTS_MAX, 0);
	if (!rc)
		rc = examine_last(from);
	if (rc)
		return rc;
	if (yd_name_is_within(new_name, from->name))
		return fail_because(from, -EINVAL, "the new name is the same, or below it");
	return from->file.info.type == YD_FILE_DIRECTORY ? check_names_below(from, new_name) : 0;
}

/* Leaves what will be replaced open in to->file.fd, which tells the quota what became of it. */
static int check_target(const struct name_op *from, struct name_op *to, bool replace)
{
	const struct yd_file_info *source = &from->file.info, *target = &to->file.info;
	int rc = examine_last(to);

	if (rc)
		return rc == -ENOENT ? 0 : rc;
	if (!replace)
		return fail_because(to, -EEXIST, "the new name exists already");
	if (source->device == target->device && source->inode == target->inode)
		return fail_because(to, -EINVAL, "both names lead to the same file");
	if ((source->type == YD_FILE_DIRECTORY) != (target->type == YD_FILE_DIRECTORY))
		return fail_because(to, -EEXIST,
				    "a file and a directory cannot replace each other");
	return yd_file_open_path(to->parent, to->last, &to->file.fd);
}

static int move_last(const struct name_op *from, struct name_op *to, bool replace)
{
	bool is_directory = from->file.info.type == YD_FILE_DIRECTORY;
	int rc = replace ? 0 : yd_file_move(from->parent, from->last, to->parent, to->last);

	/* yd_file_move() may need a hard link, which no directory can have. */
	if (replace || (rc == -EPERM && is_directory))
		rc = yd_file_move_over(from->parent, from->last, to->parent, to->last);
	if (rc == -ENOTEMPTY || (rc == -EEXIST && replace))
		return fail_because(to, -EEXIST, "the new name is a directory that is not empty");
	if (rc == -EXDEV)
		return fail_because(to, rc, "the names are on different file systems");
	if (rc == -EBUSY)
		return fail_because(to, rc, "it is a mount point");
	to->directory->moved_directories += !rc && is_directory;
	return rc;
}

/* While the source exists, -ENOENT means that the new name or its directory was just removed. */
static int move(struct name_op *from, struct name_op *to, bool replace)
{
	for (unsigned tries = 0; tries < PUBLISH_TRIES; tries++) {
		int rc = walk(to, YD_NAME_PARTS_MAX, WALK_MAKE | WALK_SYNC);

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
	return fail_because(to, -EBUSY, "others keep removing the new name's directory");
}

/* The new name is synced first, so that the file never depends on the old one's removal. */
static int move_and_sync(struct name_op *from, struct name_op *to, bool replace)
{
	int rc = move(from, to, replace);

	if (rc && remove_made_directories(to))
		return fail_because(to, -EIO,
				    "%s, and the directories made for it could not be removed",
				    strerror(-rc));
	if (rc)
		return rc;
	yd_disk_quota_update(to->directory->quota, to->file.fd);
	rc = sync_change(to);
	return rc ? rc : sync_change(from);
}

int yd_directory_rename(struct yd_directory *directory, const char *name, const char *new_name,
			bool replace)
{
	struct name_op from = { directory, name, .file.fd = -1, .parent = -1 };
	struct name_op to = { directory, new_name, .file.fd = -1, .parent = -1 };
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
		       *why ? why : describe_error(rc));
}

/* ---- Resizing ---- */

/* The space is allocated beyond the end first, so that the length changes in one step. */
static int grow(struct name_op *op, int fd, uint64_t length)
{
	const struct yd_file_info *old = &op->file.info;
	struct yd_file_info now = { 0 };
	uint64_t needed = length - YD_MIN(length, old->allocated);
	int rc = quota_status(op, yd_disk_quota_reserve_file(op->directory->quota, fd, length));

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
		return disk_status(op, rc);
	return fail_because(op, -EIO, "%s, and the space that it took could not be freed",
			    strerror(-rc));
}

static int set_length(struct name_op *op, int fd, uint64_t length, bool may_shrink)
{
	uint64_t old = op->file.info.length;

	if (length > INT64_MAX)
		return -EFBIG;
	if (length >= old)
		return length > old ? grow(op, fd, length) : 0;
	if (may_shrink)
		return disk_status(op, yd_file_set_length(fd, length));
	return fail_because(op, -EINVAL,
			    "it has %" PRIu64
			    " bytes, and would lose some; that needs --shrink (YD_SHRINK)",
			    old);
}

int yd_directory_resize(struct yd_directory *directory, const char *name, int fd, uint64_t length,
			bool may_shrink)
{
	struct name_op op = { directory, name, .file.fd = -1, .parent = -1 };
	int rc = disk_status(&op, yd_file_stat(fd, "", &op.file.info));

	if (!rc) {
		struct yd_update update;

		yd_update_begin(&directory->mirrors, &update, name, NULL);
		rc = set_length(&op, fd, length, may_shrink);
		yd_update_resized(&directory->mirrors, &update, fd);
		yd_update_end(&directory->mirrors, &update);
	}
	yd_disk_quota_update(directory->quota, fd);
	return finish_op(&op, "resize", rc);
}
