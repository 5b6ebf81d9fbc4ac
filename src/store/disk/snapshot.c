/*
 * A snapshot's draft is a directory in .yonder. Its "copies" holds one copy of each file, which
 * mirror.c keeps up to date. Its "tree" has the source's names, as hard links to those copies, and
 * is finally moved to the snapshot's name. So the table of files is on the disk, and not in memory.
 */
#include "store/disk/snapshot.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/path.h"
#include "base/util.h"
#include "store/disk/tree.h"
#include "store/name.h"

#define COPIES "copies"
#define TREE "tree"
/* A commit waits for at most one step, and a sync finds at most two ahead of it. */
#define STEP ((uint64_t)2 << 20)
/* After copying this many changed names again, a snapshot makes further changes wait. */
#define NAMES_BEFORE_HOLD 16
/* A file that shrinks during a step makes its read fail. */
#define STEP_TRIES 8

struct snapshot {
	struct yd_directory *directory;
	struct yd_snapshot_order *order;
	struct yd_mirror mirror;
	char draft_name[64];
	int draft;
	bool repeating; /* the first walk is over */
	uint64_t reserved, final_size;
	struct yd_saved_error error; /* the failure's cause, where its errno does not tell it */
	char changed[YD_NAME_MAX];
	char draft_path[sizeof(TREE) + YD_NAME_MAX];
	uint8_t buffer[STEP];
};

/* A directory of the source, and its counterpart in the draft. */
struct level {
	struct snapshot *snapshot;
	int from, to;
	unsigned depth;	   /* the parts of a name in it, once the snapshot has its name */
	int prefix_length; /* and the bytes before the last part */
};

struct file_copy {
	struct snapshot *snapshot;
	int from, to;
	char key[YD_MIRROR_KEY_MAX];
	struct yd_file_info info;
	bool cannot_clone;
};

/* Keeps this thread's error message as the cause, if rc is a failure. */
static int because(struct snapshot *snapshot, int rc)
{
	yd_error_save(&snapshot->error, rc);
	return rc;
}

static int take_step(struct snapshot *snapshot)
{
	snapshot->order->steps++;
	return snapshot->order->cancelled ? -ECANCELED : snapshot->mirror.failure;
}

static int reserve(struct snapshot *snapshot, uint64_t bytes)
{
	int rc = because(snapshot, yd_disk_quota_reserve(snapshot->directory->quota, bytes));

	if (!rc)
		snapshot->reserved += bytes;
	return rc;
}

/* ---- One file ---- */

/* Looking first keeps a hopeless copy from taking the space that commits need. */
static int check_space(const struct file_copy *copy, uint64_t offset)
{
	uint64_t left = copy->info.length - YD_MIN(offset, copy->info.length);

	return yd_range_fits(yd_file_free_space(copy->to), copy->snapshot->directory->filling,
			     YD_MIN(left, copy->info.allocated))
		       ? 0
		       : -ENOSPC;
}

/* With the range claimed. Copies its data, and leaves its holes. */
static int copy_range(struct file_copy *copy, uint64_t start, uint64_t end)
{
	uint8_t *buffer = copy->snapshot->buffer;
	uint64_t length = 0, hole;
	int rc = yd_file_length(copy->from, &length);

	end = YD_MIN(end, length);
	if (!rc && start < end && !copy->cannot_clone) {
		if (!yd_file_clone(copy->from, copy->to, start, end - start))
			return 0;
		copy->cannot_clone = true;
		rc = check_space(copy, start);
	}
	for (; !rc && start < end; start = hole) {
		rc = yd_file_find_data(copy->from, start, &start);
		if (rc || start >= end)
			break;
		hole = end;
		/* Only a sparse file is searched: a search may go far beyond the range. */
		if (copy->info.allocated < copy->info.length)
			rc = yd_file_find_hole(copy->from, start, &hole);
		hole = YD_MIN(YD_MAX(hole, start + 1), end);
		if (!rc)
			rc = yd_file_read(copy->from, start, (size_t)(hole - start), buffer);
		if (!rc)
			rc = yd_file_write(copy->to, start, buffer, (size_t)(hole - start));
	}
	return rc;
}

static int copy_contents(struct file_copy *copy)
{
	struct yd_mirror *mirror = &copy->snapshot->mirror;

	for (uint64_t offset = 0;; offset += STEP) {
		unsigned tries = 0;
		int rc = take_step(copy->snapshot);

		if (!rc)
			rc = yd_file_find_data(copy->from, offset, &offset);
		if (rc || offset >= copy->info.length)
			return rc;
		offset -= offset % STEP;
		yd_mirror_claim(mirror, copy->key, offset, offset + STEP);
		do
			rc = copy_range(copy, offset, offset + STEP);
		while (rc == -ENODATA && ++tries < STEP_TRIES);
		yd_mirror_claim(mirror, NULL, 0, 0);
		if (!rc)
			rc = yd_file_pace_writeback(copy->to);
		if (rc)
			return rc;
	}
}

/*
 * With the whole copy claimed. Leaves copy->to at -1 if the file has been copied already. A key
 * that can be reused may have been another file's, so after a change of names it proves nothing.
 */
static int begin_copy(struct file_copy *copy, bool reusable)
{
	int copies = copy->snapshot->mirror.copies;
	int rc = yd_file_create_private(copies, copy->key, &copy->to);

	if (rc == -EEXIST) {
		if (!reusable || !copy->snapshot->repeating)
			return 0;
		rc = yd_file_open(copies, copy->key, true, &copy->to);
		if (!rc)
			rc = yd_file_set_length(copy->to, 0);
	}
	if (!rc)
		rc = yd_file_stat(copy->from, "", &copy->info);
	return rc ? rc : yd_file_set_length(copy->to, copy->info.length);
}

static int copy_open_file(struct file_copy *copy)
{
	struct snapshot *snapshot = copy->snapshot;
	bool reusable;
	int rc = yd_mirror_key(copy->from, copy->key, &reusable);

	if (rc)
		return rc;
	yd_mirror_claim(&snapshot->mirror, copy->key, 0, UINT64_MAX);
	rc = begin_copy(copy, reusable);
	yd_mirror_claim(&snapshot->mirror, NULL, 0, 0);
	if (rc || copy->to < 0)
		return rc;
	/* Another server's commits, through a hard link, would not reach the copy. */
	rc = yd_ownership_lock_file(&snapshot->directory->ownership, copy->from, &copy->info);
	if (!rc)
		rc = reserve(snapshot, copy->info.length);
	if (!rc)
		rc = copy_contents(copy);
	if (!rc)
		rc = because(snapshot, snapshot->order->check_file(snapshot->order, &copy->info));
	return rc ? rc : yd_file_set_mode(copy->to, copy->info.mode & ACCESSPERMS);
}

/* ---- Names. -ENOENT from the source means that the name has gone since it was seen. ---- */

static int copy_file(const struct level *level, const char *name, const char *new_name)
{
	struct file_copy copy = { level->snapshot, .from = -1, .to = -1 };
	int rc = yd_file_open_lockable(level->from, name, YD_AS_READABLE, &copy.from);

	if (rc)
		return rc;
	rc = copy_open_file(&copy);
	if (rc == -EEXIST) /* only from the link does it mean that the name was met twice */
		rc = -EIO;
	if (!rc)
		rc = yd_file_link(level->snapshot->mirror.copies, copy.key, level->to, new_name);
	if (yd_file_is_unreachable(rc))
		rc = -EIO;
	yd_file_close(copy.from);
	yd_file_close(copy.to);
	return rc;
}

static int copy_symlink(const struct level *level, const char *name, const char *new_name)
{
	char *text = (char *)level->snapshot->buffer;
	int rc = yd_file_read_symlink(level->from, name, PATH_MAX, text);

	if (rc)
		return rc == -EINVAL ? -ENOENT : rc;
	return yd_file_make_symlink(level->to, new_name, text);
}

/* NOLINTBEGIN(misc-no-recursion): YD_NAME_PARTS_MAX bounds it */

static int copy_name(const struct level *level, const char *name, const char *new_name);

/* A scan may meet a name twice if that is replaced meanwhile. It is then copied again anyway. */
static int copy_child(void *level, const char *name, bool is_directory)
{
	int rc;

	(void)is_directory;
	if (!strcmp(name, YD_STATE_DIRECTORY) || yd_name_is_temporary(name))
		return 0;
	rc = copy_name(level, name, name);
	return rc == -ENOENT || rc == -EEXIST ? 0 : rc;
}

static int copy_directory(const struct level *level, const char *name, const char *new_name,
			  unsigned mode)
{
	struct snapshot *snapshot = level->snapshot;
	struct level below = { snapshot, -1, -1, level->depth + 1,
			       level->prefix_length + (int)strlen(new_name) + 1 };
	int rc = yd_file_open_directory(level->from, name, &below.from);

	if (!rc && strcmp(name, ".") != 0)
		rc = yd_ownership_check_directory(&snapshot->directory->ownership, below.from);
	if (!rc)
		rc = yd_file_make_directory(level->to, new_name);
	if (!rc)
		rc = yd_file_open_directory(level->to, new_name, &below.to);
	if (!rc)
		rc = yd_file_set_mode(below.to, (mode & ~(unsigned)S_ISUID) | S_IRWXU);
	if (!rc)
		rc = yd_file_scan(below.from, copy_child, &below);
	yd_file_close(below.from);
	yd_file_close(below.to);
	return rc;
}

static int copy_name(const struct level *level, const char *name, const char *new_name)
{
	struct yd_file_info info;
	int rc = take_step(level->snapshot);

	if (!rc)
		rc = yd_file_stat(level->from, name, &info);
	if (rc)
		return rc;
	if (level->depth > YD_NAME_PARTS_MAX ||
	    level->prefix_length + (int)strlen(new_name) >= YD_NAME_MAX)
		return -ENAMETOOLONG;
	if (info.type == YD_FILE_SYMLINK)
		return copy_symlink(level, name, new_name);
	if (info.type == YD_FILE_DIRECTORY)
		rc = copy_directory(level, name, new_name, info.mode);
	else if (info.type == YD_FILE_REGULAR)
		rc = copy_file(level, name, new_name);
	if (rc == -EACCES && !level->snapshot->error.status)
		because(level->snapshot, yd_fail(rc, "the server may not read " YD_QUOTED, name));
	return rc == -ELOOP || rc == -ENOTDIR ? -ENOENT : rc;
}

/* Makes a name of the draft durable, with all below it. */
static int sync_name(void *context, const char *name, bool is_directory)
{
	const struct level *level = context;
	struct level below = { level->snapshot, .from = -1, .to = -1 };
	struct yd_file_info info;
	int rc = take_step(level->snapshot);

	(void)is_directory;
	if (!rc)
		rc = yd_file_stat(level->to, name, &info);
	if (rc)
		return rc;
	/* A file has one link in "copies", and its names share its length. */
	if (info.type != YD_FILE_DIRECTORY)
		level->snapshot->final_size += info.length / YD_MAX(info.links - 1, 1);
	if (info.type == YD_FILE_SYMLINK)
		return 0;
	rc = yd_file_open(level->to, name, false, &below.to);
	if (!rc && info.type == YD_FILE_DIRECTORY)
		rc = yd_file_scan(below.to, sync_name, &below);
	if (!rc)
		rc = yd_file_sync(below.to);
	yd_file_close(below.to);
	return rc;
}

/* NOLINTEND(misc-no-recursion) */

/* Copies snapshot->changed, in the place of what the draft has for it. -ENOENT if it is missing. */
static int copy_changed(struct snapshot *snapshot)
{
	const char *name = snapshot->changed, *below = name + strlen(snapshot->order->source);
	struct level level = { snapshot, .from = -1, .to = -1 };
	const char *new_name;
	int rc;

	below += *below == '/';
	snprintf(snapshot->draft_path, sizeof(snapshot->draft_path), TREE "%s%s", *below ? "/" : "",
		 below);
	new_name = yd_path_last(snapshot->draft_path);
	level.depth = yd_name_count_parts(snapshot->order->name) + yd_name_count_parts(below);
	/* The snapshot's name will take the place of TREE. */
	level.prefix_length = (int)(new_name - snapshot->draft_path) +
			      (int)strlen(snapshot->order->name) - (int)strlen(TREE);
	rc = yd_tree_open_parent(snapshot->draft, snapshot->draft_path, &level.to);
	if (!rc)
		rc = yd_tree_open_parent(snapshot->directory->root, name, &level.from);
	if (!rc)
		rc = yd_tree_remove(level.to, new_name, &snapshot->order->steps);
	if (!rc && *below)
		rc = copy_child(&level, yd_path_last(name), false);
	else if (!rc)
		rc = copy_name(&level, *name ? yd_path_last(name) : ".", new_name);
	yd_file_close(level.from);
	yd_file_close(level.to);
	return rc == -ELOOP || rc == -ENOTDIR ? -ENOENT : rc;
}

/* If a name's directory is missing on either side, that directory has changed too. */
static int copy_from_nearest_directory(struct snapshot *snapshot)
{
	int rc;

	while ((rc = copy_changed(snapshot)) == -ENOENT &&
	       strlen(snapshot->changed) > strlen(snapshot->order->source)) {
		char *slash = strrchr(snapshot->changed, '/');

		*(slash ? slash : snapshot->changed) = '\0';
	}
	return rc;
}

/* ---- The whole ---- */

static int copy_until_cut(struct snapshot *snapshot)
{
	unsigned repeats = 0;
	int rc, mirror_status;

	snapshot->mirror.all = &snapshot->directory->mirrors;
	snapshot->mirror.source = snapshot->order->source;
	yd_mirror_start(&snapshot->mirror);
	memcpy(snapshot->changed, snapshot->order->source, YD_NAME_MAX);
	do {
		if (repeats++ == NAMES_BEFORE_HOLD)
			yd_mirror_hold_names(&snapshot->mirror);
		rc = copy_from_nearest_directory(snapshot);
		snapshot->repeating = true;
	} while (!rc && yd_mirror_next_name(&snapshot->mirror, snapshot->changed));
	mirror_status = yd_mirror_stop(&snapshot->mirror);
	return rc ? rc : mirror_status;
}

static int make_draft(struct snapshot *snapshot)
{
	struct yd_directory *directory = snapshot->directory;
	int rc;

	snprintf(snapshot->draft_name, sizeof(snapshot->draft_name),
		 YD_DRAFT_PREFIX "snapshot-%" PRIx64 "-%" PRIuFAST64, directory->epoch,
		 directory->drafts++);
	rc = yd_file_make_directory(directory->state, snapshot->draft_name);
	if (!rc)
		rc = yd_file_open_directory(directory->state, snapshot->draft_name,
					    &snapshot->draft);
	if (!rc)
		rc = yd_file_set_mode(snapshot->draft, S_IRWXU);
	if (!rc)
		rc = yd_file_make_directory(snapshot->draft, COPIES);
	return rc ? rc : yd_file_open_directory(snapshot->draft, COPIES, &snapshot->mirror.copies);
}

static int explain(const struct snapshot *snapshot, int rc)
{
	const char *why = strerror(-rc);

	if (snapshot->error.status)
		why = snapshot->error.text;
	else if (rc == -ENOENT)
		why = "it was removed meanwhile";
	else if (rc == -ENOSPC)
		why = "there is not enough space on the server's disk";
	else if (rc == -ENAMETOOLONG)
		why = "a name in the snapshot would have over 4095 bytes or 64 parts";
	else if (rc == -EBUSY || rc == -EINPROGRESS)
		why = "another server has a part of it, or crashed there in a commit";
	else if (rc != -EDQUOT && rc != -EFBIG && rc != -ENOMEM && rc != -EMFILE &&
		 rc != -ECANCELED)
		rc = -EIO;
	return yd_fail(rc == -EINPROGRESS ? -EBUSY : rc,
		       "cannot take a snapshot of " YD_QUOTED ": %s",
		       *snapshot->order->source ? snapshot->order->source : ".", why);
}

static int prepare(struct snapshot *snapshot)
{
	int rc = make_draft(snapshot);

	if (!rc)
		rc = copy_until_cut(snapshot);
	if (!rc)
		rc = sync_name(&(struct level){ snapshot, .to = snapshot->draft }, TREE, false);
	/* Symbolic links, and files that grew. */
	if (!rc && snapshot->final_size > snapshot->reserved)
		rc = reserve(snapshot, snapshot->final_size - snapshot->reserved);
	if (!rc)
		rc = take_step(snapshot);
	return rc ? explain(snapshot, rc) : 0;
}

/* A copy that keeps a name is the snapshot's, and is charged to the quota from now on. */
static int unlink_copy(void *context, const char *key, bool is_directory)
{
	struct snapshot *snapshot = context;
	int fd = -1;

	(void)is_directory;
	snapshot->order->steps++;
	if (snapshot->directory->quota)
		yd_file_open_path(snapshot->mirror.copies, key, &fd);
	yd_file_remove(snapshot->mirror.copies, key);
	yd_disk_quota_update(snapshot->directory->quota, fd);
	yd_file_close(fd);
	return 0;
}

/* What cannot be removed now is removed at the next start. */
static void remove_draft(struct snapshot *snapshot)
{
	struct yd_directory *directory = snapshot->directory;

	if (snapshot->mirror.copies >= 0) {
		yd_tree_remove(snapshot->draft, TREE, &snapshot->order->steps);
		yd_file_scan(snapshot->mirror.copies, unlink_copy, snapshot);
	}
	yd_file_close(snapshot->mirror.copies);
	yd_file_close(snapshot->draft);
	yd_tree_remove(directory->state, snapshot->draft_name, &snapshot->order->steps);
	yd_disk_quota_release(directory->quota, snapshot->reserved);
}

int yd_snapshot_take(struct yd_directory *directory, struct yd_snapshot_order *order)
{
	struct snapshot *snapshot;
	int rc = yd_directory_check_new(directory, order->name);

	if (!rc && *order->source)
		rc = yd_directory_check_source(directory, order->source);
	if (rc)
		return rc;
	snapshot = calloc(1, sizeof(*snapshot));
	if (!snapshot)
		return yd_fail(-ENOMEM, "the server is out of memory");
	snapshot->directory = directory;
	snapshot->order = order;
	snapshot->draft = snapshot->mirror.copies = -1;
	rc = prepare(snapshot);
	if (!rc)
		rc = yd_directory_publish(directory, snapshot->draft, TREE, order->name);
	yd_error_capture(&snapshot->error, rc);
	remove_draft(snapshot);
	rc = yd_error_restore(&snapshot->error);
	free(snapshot);
	return rc;
}
