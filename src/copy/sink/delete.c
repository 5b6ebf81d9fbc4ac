#include "copy/sink/delete.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "base/util.h"
#include "copy/sink/state.h"
#include "store/name.h"

/* After this many directories, one syncfs() is quicker than an fsync() for each. */
#define FSYNCS_MAX 16

/* An open directory of the target. */
struct level {
	DIR *directory;
	size_t path_length;
	struct stat status; /* before the walk changed it */
	bool stale;	    /* no source has it */
	bool widened;	    /* its owner was given rwx */
	bool changed;	    /* a name was removed from it */
	bool occupied;	    /* something stays in it */
};

struct yd_deleter {
	struct yd_sink *sink;
	struct yd_hash_set names;   /* of name_key() and caseless_key() */
	struct yd_hash_set sources; /* the identities of the source operands */
	struct timespec started;
	struct stat state_dir; /* the server's; st_mode is 0 if there is none */
	uint64_t count;
	unsigned fsyncs;
	int unsynced; /* a directory whose file system awaits a syncfs(), or -1 */
	/*
	 * The source is still sending, and reads only a few notes for each batch. So a walk ends at
	 * its first problem, and in a push the notes for all but its first name are deferred.
	 */
	bool during_copy;
	char *deferred; /* those notes' paths, each with its NUL */
	size_t deferred_length, deferred_capacity;

	struct yd_dirent_ref start; /* of the walk */
	size_t depth;
	struct level levels[YD_WALK_DEPTH_MAX];
	size_t path_length;
	char path[YD_COPY_PATH_MAX + 1]; /* as records have it */
	char display_path[YD_COPY_PATH_MAX + 1], caseless_path[YD_COPY_PATH_MAX + 1];

	size_t top_count;
	char *tops[]; /* the different top-level names */
};

static bool only_lists(const struct yd_deleter *deleter)
{
	return deleter->sink->flags & (YD_COPY_CHECK | YD_COPY_DRY_RUN);
}

static void cut_path(struct yd_deleter *deleter, size_t length)
{
	deleter->path[length] = '\0';
	deleter->path_length = length;
}

static void set_path(struct yd_deleter *deleter, const char *path, size_t length)
{
	memcpy(deleter->path, path, length);
	cut_path(deleter, length);
}

/* A collision only keeps a file. */
static uint64_t name_key(const struct yd_deleter *deleter, bool directory)
{
	const char *path = yd_copy_path_without_dot(deleter->path);
	uint64_t hash = yd_copy_hash(path, strlen(path));

	return directory ? ~hash : hash;
}

/* The same for every spelling of the path. Only ASCII letters count. */
static uint64_t caseless_key(struct yd_deleter *deleter)
{
	const char *path = yd_copy_path_without_dot(deleter->path);
	size_t length = strlen(path);

	for (size_t i = 0; i < length; i++)
		deleter->caseless_path[i] = (char)tolower((unsigned char)path[i]);
	deleter->caseless_path[length] = '\0'; /* hashed too, so that no name_key() is the same */
	return yd_copy_hash(deleter->caseless_path, length + 1);
}

static bool source_has(const struct yd_deleter *deleter, bool directory)
{
	return yd_hash_set_has(&deleter->names, name_key(deleter, directory));
}

/* ---- The walk's current entry ---- */

static int parent_fd(const struct yd_deleter *deleter)
{
	return deleter->depth ? dirfd(deleter->levels[deleter->depth - 1].directory)
			      : deleter->start.dir->fd;
}

static const char *entry_name(const struct yd_deleter *deleter)
{
	return deleter->depth ? deleter->path + deleter->levels[deleter->depth - 1].path_length + 1
			      : deleter->start.name;
}

static int keep_entry(struct yd_deleter *deleter)
{
	if (deleter->depth)
		deleter->levels[deleter->depth - 1].occupied = true;
	return 0;
}

/*
 * Keeps an entry that may not be removed. During the copy it blocks a change of kind. That is
 * reported here, except for the very name, whose own record a real copy is about to refuse.
 */
static int keep_obstacle(struct yd_deleter *deleter, const char *why)
{
	if (deleter->during_copy && (deleter->depth || only_lists(deleter)))
		return yd_fail(-ENOTEMPTY, "%s, and is not deleted", why);
	return keep_entry(deleter);
}

/* Sets display_path to the entry's path at the target, cut to what a record can carry. */
static int find_display_path(struct yd_deleter *deleter)
{
	char *path = yd_target_path(&deleter->sink->target, deleter->path, deleter->path_length);

	if (!path)
		return yd_fail_memory();
	snprintf(deleter->display_path, sizeof(deleter->display_path), "%s", *path ? path : ".");
	free(path);
	return 0;
}

/* After a failure the entry stays. Returns what ends the walk. */
static int report(struct yd_deleter *deleter, int rc)
{
	if (!rc)
		return 0;
	keep_entry(deleter);
	if (deleter->during_copy)
		return rc;
	if (find_display_path(deleter))
		return -ENOMEM;
	return yd_sink_report(deleter->sink, deleter->display_path, strlen(deleter->display_path),
			      rc);
}

static int send_removal_note(struct yd_sink *sink, const char *path)
{
	bool checks = sink->flags & YD_COPY_CHECK;
	const char *reason = checks ? "only the target has it" : "";
	const struct yd_copy_record note = { .type = YD_COPY_RECORD_NOTE,
					     .mode = checks ? YD_COPY_DIFFERS : YD_COPY_DELETED,
					     .path = path,
					     .path_length = strlen(path),
					     .data = reason,
					     .data_length = strlen(reason) };

	if (sink->observer)
		return yd_copy_deliver_note(&note, sink->observer);
	yd_sink_answer(sink, &note);
	return 0;
}

static int defer_note(struct yd_deleter *deleter)
{
	size_t size = strlen(deleter->display_path) + 1, length = deleter->deferred_length + size;

	if (length > deleter->deferred_capacity) {
		char *grown = realloc(deleter->deferred, 2 * length);

		if (!grown)
			return yd_fail_memory();
		deleter->deferred = grown;
		deleter->deferred_capacity = 2 * length;
	}
	memcpy(deleter->deferred + deleter->deferred_length, deleter->display_path, size);
	deleter->deferred_length = length;
	return 0;
}

static int note_removal(struct yd_deleter *deleter)
{
	int rc = find_display_path(deleter);

	deleter->count += !(deleter->sink->flags & YD_COPY_CHECK);
	if (rc)
		return rc;
	if (deleter->during_copy && deleter->depth && !deleter->sink->observer)
		return defer_note(deleter);
	return send_removal_note(deleter->sink, deleter->display_path);
}

/* ---- Removing one name ---- */

static int unlink_entry(struct yd_deleter *deleter, bool directory)
{
	const struct yd_target_dir parent = { .fd = parent_fd(deleter) };
	const char *name = entry_name(deleter);
	int rc = 0, old = directory ? -1 : yd_sink_open_for_quota(deleter->sink, &parent, name);

	if (unlinkat(parent.fd, name, directory ? AT_REMOVEDIR : 0) && errno != ENOENT)
		rc = yd_fail_errno("delete it");
	yd_sink_close_for_quota(deleter->sink, old);
	return rc;
}

/* To a server's journal and snapshots, a removal is a replacement by nothing. */
static int unlink_region(struct yd_deleter *deleter, const char *region, bool directory)
{
	const struct yd_copy_env *env = deleter->sink->env;
	int rc = env->check_name ? env->check_name(env->context, region, true) : 0;

	if (rc)
		return rc;
	if (env->begin_update)
		env->begin_update(env->context, region);
	rc = env->begin_replace ? env->begin_replace(env->context, region) : 0;
	if (!rc) {
		rc = unlink_entry(deleter, directory);
		if (!rc && env->changed)
			env->changed(env->context, "removed", region);
		if (env->end_replace)
			env->end_replace(env->context, region);
	}
	if (env->end_update)
		env->end_update(env->context);
	return rc;
}

static int remove_entry(struct yd_deleter *deleter, bool directory)
{
	const struct yd_target *target = &deleter->sink->target;
	char *region = NULL;
	int rc = 0;

	if (target->confined && !yd_name_is_temporary(entry_name(deleter)))
		rc = yd_target_region_name(target, deleter->path, deleter->path_length, true,
					   &region);
	if (!rc && !only_lists(deleter))
		rc = region ? unlink_region(deleter, region, directory)
			    : unlink_entry(deleter, directory);
	free(region);
	if (rc)
		return rc;
	if (deleter->depth && !only_lists(deleter))
		deleter->levels[deleter->depth - 1].changed = true;
	return note_removal(deleter);
}

/* NFS gives only a shared lock to a descriptor that cannot write. */
static bool is_locked(int fd)
{
	if (!flock(fd, LOCK_EX | LOCK_NB))
		return false;
	return errno == EBADF ? flock(fd, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK
			      : errno == EWOULDBLOCK;
}

static bool predates_copy(const struct yd_deleter *deleter, const struct stat *status)
{
	return status->st_ctim.tv_sec != deleter->started.tv_sec
		       ? status->st_ctim.tv_sec < deleter->started.tv_sec
		       : status->st_ctim.tv_nsec < deleter->started.tv_nsec;
}

/*
 * Removes a temporary name, unless a running copy may own it. A partial file shows that by its
 * lock. A temporary link may have none, but is renamed at once, so its age shows it.
 */
static int remove_temporary(struct yd_deleter *deleter, const struct stat *status)
{
	const struct yd_target_dir parent = { .fd = parent_fd(deleter) };
	const char *name = entry_name(deleter), *in_use = "another copy may be using it";
	struct stat opened, named;
	int fd, rc;

	if (strcmp(strrchr(name, '.'), ".part") != 0 && !predates_copy(deleter, status))
		return keep_obstacle(deleter, in_use);
	if (S_ISLNK(status->st_mode))
		return remove_entry(deleter, false);
	fd = S_ISREG(status->st_mode) ? yd_dir_open_file(&parent, name, O_RDONLY, &opened) : -1;
	if (fd < 0)
		return keep_obstacle(deleter, in_use);
	if (is_locked(fd) || yd_dir_lstat(&parent, name, &named) ||
	    !yd_stat_same_file(&named, &opened))
		rc = keep_obstacle(deleter, in_use);
	else
		rc = remove_entry(deleter, false);
	close(fd);
	return rc;
}

/* ---- Directories ---- */

static int check_removable(const struct yd_deleter *deleter)
{
	struct statx extended;

	if (!statx(parent_fd(deleter), entry_name(deleter), AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
		   0, &extended) &&
	    extended.stx_attributes & STATX_ATTR_MOUNT_ROOT)
		return yd_fail(-EBUSY, "it is a mount point, and is not deleted");
	return 0;
}

static int enter_directory(struct yd_deleter *deleter, const struct stat *status, bool stale)
{
	struct level level = { .path_length = deleter->path_length,
			       .status = *status,
			       .stale = stale };
	const char *name = entry_name(deleter);
	int fd, parent = parent_fd(deleter), rc = stale ? check_removable(deleter) : 0;
	mode_t mode = status->st_mode & 07777;

	if (rc)
		return rc;
	if (deleter->depth == ARRAY_LEN(deleter->levels))
		return yd_fail(-ELOOP, "it is more than %d directories deep, and is not deleted",
			       YD_WALK_DEPTH_MAX);
	level.widened = !only_lists(deleter) && ~mode & S_IRWXU &&
			status->st_uid == deleter->sink->user &&
			!fchmodat(parent, name, mode | S_IRWXU, AT_SYMLINK_NOFOLLOW);
	fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	level.directory = fd < 0 ? NULL : fdopendir(fd);
	if (level.directory) {
		deleter->levels[deleter->depth++] = level;
		return 0;
	}
	rc = yd_fail_errno("list the target's directory");
	if (fd >= 0)
		close(fd);
	if (level.widened)
		(void)fchmodat(parent, name, mode, AT_SYMLINK_NOFOLLOW);
	return rc;
}

static int sync_directory(int fd)
{
	/* EINVAL: this file system has nothing to do for a directory. */
	if (!fsync(fd) || errno == EINVAL)
		return 0;
	if (errno != EBADF)
		return yd_fail_errno("sync the directory");
	sync(); /* the only way for a directory that cannot be read */
	return 0;
}

/* Gives a directory that stays the mode and time that it had, and makes its removals durable. */
static int restore_directory(struct yd_deleter *deleter, const struct level *level)
{
	const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, level->status.st_mtim };
	const struct yd_sink *sink = deleter->sink;
	const struct yd_target_dir *base = sink->target.base;
	int fd = dirfd(level->directory);

	if (level->widened && fchmod(fd, level->status.st_mode & 07777))
		return yd_fail_errno("restore the directory's mode");
	if (!level->changed && !level->widened)
		return 0;
	if (!level->stale && sink->flags & YD_COPY_KEEPS_MODES &&
	    !yd_stat_same_file(&level->status, &sink->root) && futimens(fd, times))
		return yd_fail_errno("restore the directory's time");
	if (deleter->fsyncs == FSYNCS_MAX && base->syncfs_is_safe &&
	    level->status.st_dev == base->device) {
		if (deleter->unsynced < 0)
			deleter->unsynced = fcntl(fd, F_DUPFD_CLOEXEC, 0);
		if (deleter->unsynced >= 0)
			return 0;
	}
	deleter->fsyncs += deleter->fsyncs < FSYNCS_MAX;
	return sync_directory(fd);
}

static int leave_directory(struct yd_deleter *deleter)
{
	const struct level *level = &deleter->levels[--deleter->depth];
	bool removes = level->stale && !level->occupied;
	int rc = removes ? remove_entry(deleter, true) : keep_entry(deleter);

	if (!removes || rc) {
		int restored = restore_directory(deleter, level);

		rc = restored ? restored : rc;
	}
	closedir(level->directory);
	return rc;
}

/* ---- The walk ---- */

static bool is_protected(const struct yd_deleter *deleter, const struct stat *status)
{
	/* A pattern such as ".*" would keep abandoned partial files for ever. */
	if (yd_name_is_temporary(entry_name(deleter)))
		return false;
	return !strcasecmp(entry_name(deleter), YD_STATE_DIRECTORY) ||
	       (deleter->state_dir.st_mode && yd_stat_same_file(status, &deleter->state_dir)) ||
	       yd_is_excluded(deleter->sink->target.options, deleter->path,
			      S_ISDIR(status->st_mode));
}

static bool is_replaceable(mode_t mode)
{
	return S_ISREG(mode) || S_ISLNK(mode);
}

/* Whether the entry is what the user named as the target, which keeps its kind. */
static bool is_target_operand(const struct yd_deleter *deleter)
{
	return !strchr(deleter->path, '/') &&
	       (deleter->sink->target.rename[0] || !strcmp(deleter->path, "."));
}

/* Whether the source spells the entry in another case, which the target seems to ignore. */
static bool has_other_spelling(struct yd_deleter *deleter, const struct stat *status)
{
	const struct yd_target_dir parent = { .fd = parent_fd(deleter) };
	char swapped[NAME_MAX + 1];
	struct stat other;

	if (!yd_hash_set_has(&deleter->names, caseless_key(deleter)))
		return false;
	snprintf(swapped, sizeof(swapped), "%s", entry_name(deleter));
	for (char *letter = swapped; *letter; letter++)
		if (isalpha((unsigned char)*letter))
			*letter ^= 'a' ^ 'A';
	return strcmp(swapped, entry_name(deleter)) != 0 &&
	       !yd_dir_lstat(&parent, swapped, &other) && other.st_mode &&
	       yd_stat_same_file(status, &other);
}

/* A file with several names outlives the removal of one. */
static int check_not_source(const struct yd_deleter *deleter, const struct stat *status)
{
	if ((S_ISDIR(status->st_mode) || status->st_nlink == 1) &&
	    yd_hash_set_has(&deleter->sources, yd_copy_file_identity(status)))
		return yd_fail(-EINVAL, "it is a source of this copy, and is not deleted");
	return 0;
}

/* Keeps the entry, removes it, or enters it. */
static int visit(struct yd_deleter *deleter)
{
	const struct yd_target_dir parent = { .fd = parent_fd(deleter) };
	bool as_file = source_has(deleter, false), as_directory = source_has(deleter, true);
	struct stat status;
	int rc;

	/* A change of kind is dealt with as the name arrives, or a check has reported it. */
	if (as_file && !as_directory && !deleter->during_copy)
		return keep_entry(deleter);
	rc = yd_dir_lstat(&parent, entry_name(deleter), &status);
	if (rc || !status.st_mode)
		return rc;
	if (as_file && is_replaceable(status.st_mode))
		return keep_entry(deleter);
	if (as_directory && S_ISDIR(status.st_mode)) {
		if (deleter->during_copy || is_protected(deleter, &status))
			return keep_entry(deleter);
		rc = check_not_source(deleter, &status);
		return rc ? rc : enter_directory(deleter, &status, false);
	}
	if (as_directory && !deleter->during_copy)
		return keep_entry(deleter);
	if (is_target_operand(deleter))
		return keep_obstacle(deleter, "the target is of another kind");
	if (is_protected(deleter, &status))
		return keep_obstacle(deleter, "it is excluded or reserved at the target");
	if (!as_file && !as_directory && has_other_spelling(deleter, &status))
		return yd_fail(-EEXIST, "the source spells it in another case, which the target "
					"ignores, so it is not deleted");
	rc = check_not_source(deleter, &status);
	if (rc)
		return rc;
	if (yd_name_is_temporary(entry_name(deleter)))
		return remove_temporary(deleter, &status);
	return S_ISDIR(status.st_mode) ? enter_directory(deleter, &status, true)
				       : remove_entry(deleter, false);
}

/* Visits the next entry of the deepest open directory, or leaves it. */
static int walk_next(struct yd_deleter *deleter)
{
	const struct level *level = &deleter->levels[deleter->depth - 1];
	const struct dirent *found;
	size_t length;

	cut_path(deleter, level->path_length);
	errno = 0;
	found = readdir(level->directory);
	if (!found) {
		int rc = errno ? report(deleter, yd_fail_errno("list the target's directory")) : 0;

		return rc ? rc : report(deleter, leave_directory(deleter));
	}
	if (!strcmp(found->d_name, ".") || !strcmp(found->d_name, ".."))
		return 0;
	length = strlen(found->d_name);
	if (level->path_length + 1 + length > YD_COPY_PATH_MAX)
		return report(deleter, yd_fail(-ENAMETOOLONG,
					       "it holds a name whose path is longer than %d bytes",
					       YD_COPY_PATH_MAX));
	deleter->path[level->path_length] = '/';
	memcpy(deleter->path + level->path_length + 1, found->d_name, length);
	cut_path(deleter, level->path_length + 1 + length);
	return report(deleter, visit(deleter));
}

/* Walks from start, which it releases. That lies within the key's prefix, so all below it does. */
static int walk(struct yd_deleter *deleter)
{
	uint64_t count = deleter->count;
	size_t length = deleter->path_length;
	int rc = report(deleter, visit(deleter));

	while (!rc && deleter->depth) {
		rc = yd_copy_transport_check(deleter->sink->transport);
		if (!rc)
			rc = walk_next(deleter);
	}
	while (deleter->depth) {
		const struct level *level = &deleter->levels[--deleter->depth];

		(void)restore_directory(deleter, level);
		closedir(level->directory);
	}
	if (rc && deleter->during_copy && deleter->path_length > length &&
	    !find_display_path(deleter))
		yd_error_set(YD_QUOTED " is in the way: %s", deleter->display_path,
			     yd_error_text());
	if (!rc && deleter->count != count && deleter->during_copy && !only_lists(deleter))
		rc = sync_directory(deleter->start.dir->fd);
	yd_dirent_ref_release(&deleter->start);
	return rc;
}

static int walk_top(struct yd_deleter *deleter, const char *top)
{
	int rc;

	set_path(deleter, top, strlen(top));
	rc = yd_target_find(&deleter->sink->target, top, strlen(top), &deleter->start);
	return rc ? report(deleter, rc) : walk(deleter);
}

static int walk_tops(struct yd_deleter *deleter)
{
	int rc = 0;

	/* All other sources land inside ".". */
	for (size_t i = 0; i < deleter->top_count; i++)
		if (!strcmp(deleter->tops[i], "."))
			return walk_top(deleter, ".");
	for (size_t i = 0; !rc && i < deleter->top_count; i++)
		rc = walk_top(deleter, deleter->tops[i]);
	return rc;
}

/* ---- The sink's calls ---- */

static struct yd_deleter *deleter_create(struct yd_sink *sink)
{
	size_t sources = sink->target.options->source_count;
	struct yd_deleter *deleter = calloc(1, sizeof(*deleter) + sources * sizeof(char *));

	if (!deleter)
		return NULL;
	deleter->sink = sink;
	deleter->unsynced = -1;
	deleter->during_copy = true;
	clock_gettime(CLOCK_REALTIME_COARSE, &deleter->started);
	if (sink->target.confined &&
	    fstatat(sink->target.root, YD_STATE_DIRECTORY, &deleter->state_dir, 0))
		deleter->state_dir.st_mode = 0;
	return deleter;
}

void yd_deleter_destroy(struct yd_deleter *deleter)
{
	if (!deleter)
		return;
	while (deleter->top_count)
		free(deleter->tops[--deleter->top_count]);
	if (deleter->unsynced >= 0)
		close(deleter->unsynced);
	yd_hash_set_clear(&deleter->names);
	yd_hash_set_clear(&deleter->sources);
	free(deleter->deferred);
	free(deleter);
}

static int fail_extra_source(void)
{
	return yd_fail(-EPROTO, "the other end sent more sources than were named");
}

static int add_top(struct yd_deleter *deleter)
{
	if (deleter->top_count == deleter->sink->target.options->source_count)
		return fail_extra_source();
	deleter->tops[deleter->top_count] = strdup(deleter->path);
	return deleter->tops[deleter->top_count++] ? 0 : yd_fail_memory();
}

static int need_deleter(struct yd_sink *sink)
{
	if (!(sink->flags & YD_COPY_DELETE))
		return yd_fail(-EPROTO, "the other end sent a name to keep, without --delete");
	if (!sink->deleter)
		sink->deleter = deleter_create(sink);
	return sink->deleter ? 0 : yd_fail_memory();
}

int yd_sink_handle_source(struct yd_sink *sink, const struct yd_copy_record *record)
{
	int rc = need_deleter(sink);

	if (rc || !record->stamp)
		return rc;
	if (yd_hash_set_add(&sink->deleter->sources, record->stamp) < 0)
		return -ENOMEM;
	if (sink->deleter->sources.count > sink->target.options->source_count)
		return fail_extra_source();
	return 0;
}

int yd_sink_handle_name(struct yd_sink *sink, const struct yd_copy_record *record)
{
	struct yd_deleter *deleter;
	bool known;
	int rc = need_deleter(sink);

	if (rc)
		return rc;
	deleter = sink->deleter;
	set_path(deleter, record->path, record->path_length);
	known = source_has(deleter, false) || source_has(deleter, true);
	rc = known || strchr(deleter->path, '/') ? 0 : add_top(deleter);
	if (!rc)
		rc = yd_hash_set_add(&deleter->names, name_key(deleter, S_ISDIR(record->mode)));
	if (rc >= 0)
		rc = yd_hash_set_add(&deleter->names, caseless_key(deleter));
	if (rc < 0)
		return rc;
	/* What an earlier source sent stays. The record that follows reports a bad path. */
	if (known || sink->flags & YD_COPY_CHECK ||
	    yd_target_find(&sink->target, record->path, record->path_length, &deleter->start))
		return 0;
	if (!yd_target_check_outside(&sink->target, record, &deleter->start))
		return walk(deleter);
	yd_dirent_ref_release(&deleter->start);
	return 0;
}

int yd_sink_finish_deleting(struct yd_sink *sink)
{
	struct yd_deleter *deleter = sink->deleter;
	int rc = 0;

	if (!deleter)
		return 0;
	deleter->during_copy = false;
	for (size_t at = 0; !rc && at < deleter->deferred_length;
	     at += strlen(deleter->deferred + at) + 1)
		rc = send_removal_note(sink, deleter->deferred + at);
	if (!rc && sink->source_complete && !sink->had_problem)
		rc = walk_tops(deleter);
	if (!rc && deleter->unsynced >= 0 && syncfs(deleter->unsynced))
		rc = yd_fail_errno("sync the target after deleting");
	if (sink->observer)
		sink->observer->progress.deleted = deleter->count;
	else if (!rc)
		yd_sink_answer(sink, &(struct yd_copy_record){ .type = YD_COPY_RECORD_DELETED,
							       .size = deleter->count });
	yd_sink_flush_answers(sink);
	return rc ? yd_copy_transport_fail(sink->transport, rc) : 0;
}
