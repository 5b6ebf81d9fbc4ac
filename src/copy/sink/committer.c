/*
 * The sink's committing thread. It makes a group of items durable in three passes: it syncs their
 * contents, gives them their names, and syncs the directories that hold those.
 *
 * Other programs may change a directory at any moment, so each name is checked before it is used,
 * and the result afterwards.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/thread.h"
#include "base/util.h"
#include "copy/sink/state.h"
#include "store/disk/quota.h"

static int fail_changed(void)
{
	return yd_fail(-ESTALE, "another program changed the target as it was put in place");
}

static int begin_replace(const struct yd_sink *sink, const struct yd_item *item)
{
	const struct yd_copy_env *env = sink->env;

	return env->begin_replace ? env->begin_replace(env->context, item->region) : 0;
}

static void end_replace(const struct yd_sink *sink, const struct yd_item *item)
{
	if (sink->env->end_replace)
		sink->env->end_replace(sink->env->context, item->region);
}

static int rename_over(struct yd_sink *sink, const struct yd_dirent_ref *dirent,
		       const char *temporary)
{
	int rc = 0, old = yd_sink_open_for_quota(sink, dirent->dir, dirent->name);

	if (renameat(dirent->dir->fd, temporary, dirent->dir->fd, dirent->name))
		rc = yd_fail_errno("give it its name");
	yd_sink_close_for_quota(sink, old);
	return rc;
}

/* ---- Files ---- */

/* Fails unless name, in the item's directory, leads to its file, and that is unchanged. */
static int check_unchanged(const struct yd_item *item, const char *name, struct stat *status)
{
	int rc = yd_dir_lstat(item->dirent.dir, name, status);

	return rc || yd_stat_has_stamp(status, item->stamp) ? rc : yd_item_fail_changed(item);
}

/*
 * Gives the item's file a name that is free; -1 and errno if that fails. Unlike a rename, a link
 * from the descriptor cannot pick up another file that has taken the partial file's name. It is not
 * for NFS, which keeps a hidden name for an open file that is unlinked.
 */
static int link_descriptor(const struct yd_item *item, const char *name)
{
	char path[32];

	if (!item->dirent.dir->local) {
		errno = EOPNOTSUPP;
		return -1;
	}
	/* This is quicker, but needs Linux 6.10 or privileges. */
	if (!linkat(item->fd, "", item->dirent.dir->fd, name, AT_EMPTY_PATH))
		return 0;
	if (errno != ENOENT)
		return -1;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", item->fd);
	return linkat(AT_FDCWD, path, item->dirent.dir->fd, name, AT_SYMLINK_FOLLOW);
}

/* Gives the file its name if that is free. Returns 1 if the name is taken, or may be. */
static int create_file(const struct yd_item *item, const char *partial, struct stat *status)
{
	const struct yd_dirent_ref *dirent = &item->dirent;
	int rc = check_unchanged(item, partial, status);

	if (rc || !link_descriptor(item, dirent->name))
		return rc;
	if (errno == EEXIST)
		return 1;
	rc = check_unchanged(item, partial, status);
	return rc ? rc
		  : !!renameat2(dirent->dir->fd, partial, dirent->dir->fd, dirent->name,
				RENAME_NOREPLACE);
}

static int replace_file(struct yd_sink *sink, const struct yd_item *item, const char *partial,
			struct stat *status)
{
	const struct yd_dirent_ref *dirent = &item->dirent;
	char link[YD_TEMPORARY_MAX];
	int rc = check_unchanged(item, partial, status);

	if (rc)
		return rc;
	yd_temporary_link_name(dirent->name, link);
	if (!link_descriptor(item, link) ||
	    (errno == EEXIST && !yd_sink_unlink(sink, dirent->dir, link) &&
	     !link_descriptor(item, link))) {
		rc = rename_over(sink, dirent, link);
		if (rc)
			unlinkat(dirent->dir->fd, link, 0);
		return rc;
	}
	rc = check_unchanged(item, partial, status);
	return rc ? rc : rename_over(sink, dirent, partial);
}

static bool has_file(const struct yd_target_dir *dir, const char *name, const struct stat *file)
{
	struct stat status;

	if (yd_dir_lstat(dir, name, &status))
		return false;
	return dir->local ? yd_stat_version(&status) == yd_stat_version(file)
			  : yd_stat_same_file(&status, file);
}

/* The partial file is unlinked last, so that another copy to this name waits until then. */
static int publish_file(struct yd_sink *sink, struct yd_item *item, struct stat *status)
{
	const struct yd_dirent_ref *dirent = &item->dirent;
	char partial[YD_TEMPORARY_MAX];
	int rc;

	yd_partial_name(dirent->name, partial);
	rc = item->replaces ? 1 : create_file(item, partial, status);
	if (!rc)
		yd_item_note_change(sink, item, "created");
	/* In the usual case, one lstat() shows that nobody wrote and that the name is ours. */
	if (!rc && has_file(dirent->dir, partial, status) && !unlinkat(dirent->dir->fd, partial, 0))
		return 0;
	if (rc > 0) {
		rc = begin_replace(sink, item);
		if (rc)
			return rc;
		rc = replace_file(sink, item, partial, status);
		if (!rc)
			yd_item_note_change(sink, item, "replaced");
		if (!rc && !has_file(dirent->dir, dirent->name, status))
			rc = fail_changed();
		end_replace(sink, item);
	} else if (!rc && !has_file(dirent->dir, dirent->name, status)) {
		rc = fail_changed();
	}
	return rc ? rc : yd_item_unlink_partial(item, status);
}

/* ---- Links. origin describes the file of a hard link, and is NULL for a symbolic one. ---- */

static bool is_link(const struct yd_item *item, const char *name, const struct stat *origin,
		    struct stat *status)
{
	char text[PATH_MAX];
	ssize_t length;

	if (yd_dir_lstat(item->dirent.dir, name, status))
		return false;
	if (origin)
		return yd_stat_version(status) == yd_stat_version(origin);
	length = readlinkat(item->dirent.dir->fd, name, text, sizeof(text));
	return length == (ssize_t)strlen(item->text) && !memcmp(text, item->text, (size_t)length);
}

static int make_link(struct yd_sink *sink, const struct yd_item *item, const char *name,
		     const struct stat *origin)
{
	const struct yd_target_dir *dir = item->dirent.dir;
	struct stat status;

	if (origin ? linkat(item->origin.dir->fd, item->origin.name, dir->fd, name, 0)
		   : symlinkat(item->text, dir->fd, name))
		return yd_fail_errno("make the link");
	if (!origin) {
		yd_sink_close_for_quota(sink, yd_sink_open_for_quota(sink, dir, name));
		return 0;
	}
	if (is_link(item, name, origin, &status))
		return 0;
	/* Undo a link to whatever has taken the origin's name. */
	if (status.st_nlink > 1)
		(void)yd_sink_unlink(sink, dir, name);
	return fail_changed();
}

/* A link appears whole, so it needs a temporary name only to replace something. */
static int publish_link(struct yd_sink *sink, const struct yd_item *item, const struct stat *origin)
{
	const struct yd_dirent_ref *dirent = &item->dirent;
	char temporary[YD_TEMPORARY_MAX];
	int rc = make_link(sink, item, dirent->name, origin);

	if (!rc)
		yd_item_note_change(sink, item, "created");
	if (rc != -EEXIST)
		return rc;
	rc = begin_replace(sink, item);
	if (rc)
		return rc;
	yd_temporary_link_name(dirent->name, temporary);
	(void)yd_sink_unlink(sink, dirent->dir, temporary);
	rc = make_link(sink, item, temporary, origin);
	if (!rc)
		rc = rename_over(sink, dirent, temporary);
	if (!rc)
		yd_item_note_change(sink, item, "replaced");
	end_replace(sink, item);
	/* Also after a success: rename() keeps both names if they are of one file. */
	(void)yd_sink_unlink(sink, dirent->dir, temporary);
	return rc;
}

static int publish_symlink(struct yd_sink *sink, const struct yd_item *item, struct stat *status)
{
	size_t length = strlen(item->text);
	int rc = yd_disk_quota_reserve(sink->env->quota, length);

	if (rc)
		return rc;
	rc = publish_link(sink, item, NULL);
	yd_disk_quota_release(sink->env->quota, length);
	if (!rc && item->attributes.archive)
		rc = yd_attributes_set_link(&item->attributes, &item->dirent);
	return rc || is_link(item, item->dirent.name, NULL, status) ? rc : fail_changed();
}

/*
 * The key in sink->published that says: this version of a file was put at path, for that source
 * file.
 */
static uint64_t published_key(const char *path, const struct stat *status,
			      const struct yd_item *item, uint64_t source_identity)
{
	const uint64_t fields[] = { yd_copy_hash(path, strlen(path)),
				    yd_stat_version(status),
				    source_identity,
				    item->size,
				    (uint64_t)item->attributes.mtime.tv_sec,
				    (uint64_t)item->attributes.mtime.tv_nsec };

	return yd_copy_hash(fields, sizeof(fields));
}

static int publish_hard_link(struct yd_sink *sink, const struct yd_item *item, struct stat *origin)
{
	struct stat status;
	int rc = yd_dir_lstat(item->origin.dir, item->origin.name, origin);

	if (rc)
		return rc;
	/* A file that was kept or resumed came without its source's identity. */
	if (!yd_hash_set_has(&sink->published,
			     published_key(item->text, origin, item, item->source_identity)) &&
	    !yd_hash_set_has(&sink->published, published_key(item->text, origin, item, 0)))
		return yd_fail(-ENOENT,
			       "it is a hard link to '%.200s', which was not copied or has changed",
			       item->text);
	if (is_link(item, item->dirent.name, origin, &status))
		return 0;
	rc = publish_link(sink, item, origin);
	return rc || is_link(item, item->dirent.name, origin, &status) ? rc : fail_changed();
}

/* Gives the item's file or link its name. */
static int publish_item(struct yd_sink *sink, struct yd_item *item)
{
	struct stat status = { 0 };
	int rc = 0;

	switch (item->kind) {
	case YD_ITEM_FILE:
		rc = publish_file(sink, item, &status);
		break;
	case YD_ITEM_KEEP:
		rc = check_unchanged(item, item->dirent.name, &status);
		break;
	case YD_ITEM_UNCHANGED:
		if (item->may_be_origin)
			rc = check_unchanged(item, item->dirent.name, &status);
		break;
	case YD_ITEM_SYMLINK:
		rc = publish_symlink(sink, item, &status);
		break;
	case YD_ITEM_HARDLINK:
		rc = publish_hard_link(sink, item, &status);
		break;
	case YD_ITEM_MKDIR:
		return 0;
	case YD_ITEM_LEAVE:
		return yd_attributes_set(&item->attributes, item->fd);
	}
	if (!rc && item->may_be_origin)
		rc = yd_hash_set_add(&sink->published, published_key(item->path, &status, item,
								     item->source_identity));
	return rc < 0 ? rc : 0;
}

static int publish_as_update(struct yd_sink *sink, struct yd_item *item)
{
	const struct yd_copy_env *env = sink->env;
	int rc;

	if (!env->begin_update || item->kind == YD_ITEM_KEEP || item->kind == YD_ITEM_LEAVE ||
	    item->kind == YD_ITEM_UNCHANGED)
		return publish_item(sink, item);
	env->begin_update(env->context, item->region);
	rc = publish_item(sink, item);
	env->end_update(env->context);
	return rc;
}

/* ---- Committing a group ---- */

/* A group is committed once its weight reaches this. */
#define GROUP_WEIGHT (UINT64_C(32) << 20)
/* syncfs() also waits for other programs' data, which does not pay for fewer items than this. */
#define SYNCFS_MIN_ITEMS 16
/* Two groups, whose items each hold up to two descriptors, use half of the process's. */
#define DESCRIPTORS_PER_ITEM 8
/* A group of this many items suggests a copy of many files. */
#define GROW_FD_TABLE_AT 32

static atomic_uint sinks; /* in this process, whose descriptors they share */

static bool has_contents(const struct yd_item *item)
{
	return item->kind == YD_ITEM_FILE || item->kind == YD_ITEM_KEEP;
}

static void note_result(struct yd_sink *sink, struct yd_item *item, int rc)
{
	if (!rc)
		return;
	item->failed = true;
	(void)yd_sink_report(sink, item->path, strlen(item->path), rc);
}

/*
 * One pass of syncs over a group. Once syncfs() has covered a device, its other files need no
 * fsync().
 */
struct pass {
	bool use_syncfs; /* use syncfs() where it is known to work */
	bool covered;	 /* syncfs() has succeeded on device */
	dev_t device;
};

static int sync_one(struct pass *pass, const struct yd_target_dir *dir, int fd)
{
	if (!pass->use_syncfs || !dir->syncfs_is_safe)
		return fsync(fd);
	if (pass->covered && pass->device == dir->device)
		return 0;
	pass->device = dir->device;
	pass->covered = !syncfs(fd);
	/* syncfs() may report another program's failure, so fall back to fsync() for each file. */
	pass->use_syncfs = pass->covered;
	return pass->covered ? 0 : fsync(fd);
}

static int sync_file(struct pass *pass, const struct yd_item *item)
{
	if (sync_one(pass, item->dirent.dir, item->fd))
		return yd_fail_errno("sync it");
	/* Only the file's own descriptor is sure to report that its write-back failed. */
	if (pass->covered && sync_file_range(item->fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) &&
	    errno != ENOSYS)
		return yd_fail_errno("sync it");
	return 0;
}

/*
 * The receiving thread sets a local file's attributes. On a network file system that is slow, so it
 * is done here.
 */
static int set_network_file_attributes(struct yd_sink *sink, struct yd_item *item)
{
	int rc = item->kind == YD_ITEM_KEEP ? yd_item_check_stamp(item) : 0;

	if (!rc)
		yd_item_set_attributes(sink, item, NULL);
	return rc;
}

/* A file server sets a file's times when the data reaches it, so they are final only now. */
static int stamp_network_file(struct yd_item *item)
{
	struct stat status;

	if (fstat(item->fd, &status))
		return yd_fail_errno("examine it");
	item->stamp = yd_stat_version(&status);
	return (uint64_t)status.st_size == item->size ? 0 : yd_item_fail_changed(item);
}

static void sync_contents(struct yd_sink *sink, struct yd_item_group *group)
{
	struct pass pass = { .use_syncfs = group->count >= SYNCFS_MIN_ITEMS };
	struct yd_item *item, *end = group->items + group->count;

	for (item = group->items; item < end; item++)
		if (has_contents(item) && !item->dirent.dir->local)
			note_result(sink, item, set_network_file_attributes(sink, item));
	for (item = group->items; item < end; item++) {
		if (!has_contents(item))
			continue;
		if (!item->failed)
			note_result(sink, item, sync_file(&pass, item));
		if (!item->failed && !item->dirent.dir->local)
			note_result(sink, item, stamp_network_file(item));
		/* The cache may hold what the disk does not, so it must not be resumed from. */
		if (item->failed && item->kind == YD_ITEM_FILE)
			yd_item_discard(sink, item);
	}
}

static void publish_group(struct yd_sink *sink, struct yd_item_group *group)
{
	const struct yd_target_dir *checked = NULL;

	for (struct yd_item *item = group->items; item < group->items + group->count; item++) {
		int rc = 0;

		if (item->failed)
			continue;
		if (!checked || item->dirent.dir != checked)
			rc = yd_target_check_dir(&sink->target, item->dirent.dir);
		checked = rc ? NULL : item->dirent.dir;
		if (!rc)
			rc = publish_as_update(sink, item);
		note_result(sink, item, rc);
		/* On a full disk the file is good, and can be resumed once there is room. */
		if (rc && rc != -ENOSPC && item->kind == YD_ITEM_FILE)
			yd_item_discard(sink, item);
	}
}

static int sync_directory(struct pass *pass, const struct yd_target_dir *dir, int fd)
{
	/* EINVAL: this file system has nothing to do for a directory. */
	if (!sync_one(pass, dir, fd) || errno == EINVAL)
		return 0;
	if (errno != EBADF)
		return yd_fail_errno("sync its directory");
	sync(); /* the only way for a directory that cannot be read */
	return 0;
}

static void sync_names(struct yd_sink *sink, struct yd_item_group *group)
{
	/* Whoever wrote an unchanged file may not have synced it, and it has no descriptor. */
	struct pass pass = { .use_syncfs =
				     group->count >= SYNCFS_MIN_ITEMS || group->has_unchanged };
	int synced = -1;
	int rc = 0;

	for (struct yd_item *item = group->items; item < group->items + group->count; item++) {
		const struct yd_target_dir *dir = item->dirent.dir;

		if (item->failed)
			continue;
		if (dir->fd != synced)
			rc = sync_directory(&pass, dir, dir->fd);
		synced = dir->fd;
		note_result(sink, item, rc);
		if (item->kind == YD_ITEM_LEAVE)
			note_result(sink, item, sync_directory(&pass, dir, item->fd));
	}
}

static void commit_group(struct yd_sink *sink, struct yd_item_group *group)
{
	struct yd_sink_committer *committer = &sink->committer;
	struct yd_item *item, *end = group->items + group->count;

	sync_contents(sink, group);
	publish_group(sink, group);
	sync_names(sink, group);
	for (item = group->items; item < end; item++) {
		if (!item->failed && item->kind != YD_ITEM_MKDIR && item->kind != YD_ITEM_LEAVE) {
			committer->files += 1 + item->others;
			committer->bytes += item->size;
		}
		yd_item_release(sink, item);
	}
	group->count = 0;
	group->weight = 0;
	group->has_unchanged = false;
	yd_sink_answer(sink, &(struct yd_copy_record){ .type = YD_COPY_RECORD_DONE,
						       .offset = committer->files,
						       .size = committer->bytes });
	yd_sink_flush_answers(sink);
}

/* A failure is reported only once, so the file goes now: a killed copy must not resume from it. */
static int sync_open_file(const struct yd_item *file)
{
	int rc = fdatasync(file->fd) ? -errno : 0;
	struct stat status;

	if (rc && !fstat(file->fd, &status))
		(void)yd_item_unlink_partial(file, &status);
	return rc;
}

static void *committer_thread(void *argument)
{
	struct yd_sink *sink = argument;
	struct yd_sink_committer *committer = &sink->committer;

	for (size_t i = 0; yd_handoff_wait_item(&committer->handoff); i++) {
		struct yd_item_group *group = &committer->groups[i % ARRAY_LEN(committer->groups)];

		/* An empty group asks for an early sync. */
		if (group->count)
			commit_group(sink, group);
		else
			committer->sync_result = sync_open_file(&sink->file);
		yd_handoff_pop(&committer->handoff);
	}
	return NULL;
}

int yd_sink_committer_start(struct yd_sink *sink)
{
	struct yd_sink_committer *committer = &sink->committer;
	struct rlimit limit = { 0 };
	int rc;

	getrlimit(RLIMIT_NOFILE, &limit);
	committer->descriptors = YD_MIN(limit.rlim_cur, INT_MAX);
	committer->filling = &committer->groups[0];
	yd_handoff_init(&committer->handoff, ARRAY_LEN(committer->groups));
	rc = yd_thread_start("yonder-cp-sync", committer_thread, sink, &committer->thread);
	if (rc)
		yd_handoff_destroy(&committer->handoff);
	else
		sinks++;
	return rc;
}

static void push_group(struct yd_sink_committer *committer)
{
	yd_handoff_push(&committer->handoff);
	yd_handoff_wait_room(&committer->handoff);
	committer->filling = &committer->groups[committer->filling == committer->groups];
}

void yd_sink_committer_submit(struct yd_sink *sink)
{
	if (sink->committer.filling->count)
		push_group(&sink->committer);
}

bool yd_sink_committer_try_drain(struct yd_sink *sink)
{
	struct yd_handoff_state state;

	(void)yd_handoff_query(&sink->committer.handoff, &state);
	if (state.pushed != state.popped)
		return false;
	if (!sink->committer.filling->count)
		return true;
	push_group(&sink->committer);
	return false;
}

void yd_sink_committer_sync_early(struct yd_sink *sink)
{
	push_group(&sink->committer);
}

/*
 * Each doubling of a threaded process's descriptor table waits for an RCU grace period, so grow it
 * in one step.
 */
static void grow_fd_table(struct yd_sink_committer *committer, int fd, size_t items)
{
	int high = fcntl(fd, F_DUPFD_CLOEXEC, (int)(3 * items));

	if (high >= 0)
		close(high);
	committer->fd_table_grown = true;
}

/* Unchanged files of one directory share an item, so that a large tree needs few syncs. */
static bool merge_unchanged(struct yd_sink *sink, struct yd_item_group *group, struct yd_item item)
{
	struct yd_item *last = group->count ? &group->items[group->count - 1] : NULL;

	if (!last || last->kind != YD_ITEM_UNCHANGED || last->dirent.dir != item.dirent.dir ||
	    last->may_be_origin || item.may_be_origin)
		return false;
	last->others++;
	last->size += item.size;
	yd_item_release(sink, &item);
	return true;
}

void yd_sink_committer_add(struct yd_sink *sink, const struct yd_item *item)
{
	struct yd_sink_committer *committer = &sink->committer;
	struct yd_item_group *group = committer->filling;
	size_t limit =
		YD_MIN(committer->descriptors / DESCRIPTORS_PER_ITEM / sinks, YD_ITEM_GROUP_MAX);

	if (item->kind == YD_ITEM_UNCHANGED && merge_unchanged(sink, group, *item))
		return;
	group->has_unchanged |= item->kind == YD_ITEM_UNCHANGED;
	group->items[group->count++] = *item;
	group->weight += 4 * strlen(item->path);
	if (item->xattrs)
		group->weight += 4 * item->xattrs->length;
	if (has_contents(item))
		group->weight += YD_MIN(item->size, GROUP_WEIGHT);
	if (group->count == GROW_FD_TABLE_AT && !committer->fd_table_grown)
		grow_fd_table(committer, item->dirent.dir->fd, limit);
	if (group->count >= limit || group->weight >= GROUP_WEIGHT)
		yd_sink_committer_submit(sink);
}

void yd_sink_committer_drain(struct yd_sink *sink)
{
	yd_sink_committer_submit(sink);
	yd_handoff_wait_empty(&sink->committer.handoff);
}

void yd_sink_committer_stop(struct yd_sink *sink)
{
	yd_sink_committer_drain(sink);
	yd_handoff_close(&sink->committer.handoff, 0);
	pthread_join(sink->committer.thread, NULL);
	yd_handoff_destroy(&sink->committer.handoff);
	sinks--;
}
