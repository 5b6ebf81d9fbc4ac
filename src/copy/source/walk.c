#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/thread.h"
#include "base/util.h"
#include "base/wait.h"
#include "copy/acl.h"
#include "copy/record.h"
#include "copy/source/walk.h"
#include "copy/xattrs.h"
#include "store/name.h"

#define NO_DOT_DOT "a name on a server cannot contain '..'"
#define NOT_FOLLOWED "a server does not follow symbolic links"

struct level {
	DIR *directory;
	size_t path_length;
	struct stat status;
};

struct walker {
	struct yd_walk *walk;
	struct yd_walk_entry entry;
	struct stat state_dir; /* the server's .yonder; st_mode is 0 if there is none */
	const char *problem;   /* why open_component() refused */
	size_t depth;
	struct level levels[YD_WALK_DEPTH_MAX];
	char path[YD_COPY_PATH_MAX + 1];
	char text[PATH_MAX + 1];
};

/* ---- The walker's state ---- */

static int report_problem(struct walker *walker, const char *reason)
{
	return walker->walk->problem(walker->walk, &walker->entry, reason);
}

static int visit(struct walker *walker)
{
	return walker->walk->visit(walker->walk, &walker->entry);
}

static bool is_recursive(const struct walker *walker)
{
	return walker->walk->options->flags & YD_COPY_RECURSIVE;
}

static bool dereferences(const struct walker *walker)
{
	return walker->walk->options->flags & YD_COPY_DEREFERENCE;
}

static unsigned xattr_scope(const struct walker *walker)
{
	return yd_xattrs_scope(walker->walk->options->flags, false);
}

/* As in cp without -L, only an operand is followed, and only without -r. */
static bool follows_links(const struct walker *walker)
{
	return !walker->walk->confined && (!is_recursive(walker) || dereferences(walker));
}

static bool is_state_dir(const struct walker *walker, const struct stat *status)
{
	return walker->state_dir.st_mode && status->st_dev == walker->state_dir.st_dev &&
	       status->st_ino == walker->state_dir.st_ino;
}

static void cut_path(struct walker *walker, size_t length)
{
	walker->path[length] = '\0';
	walker->entry.path_length = length;
}

/* ---- One entry ---- */

/*
 * fstat(), with the mode narrowed to what the file's ACL allows, unless ACLs are copied. Returns
 * -1 and sets errno on failure.
 */
static int stat_with_acl(const struct walker *walker, int fd, struct stat *status)
{
	struct yd_acl acl;
	int rc;

	if (fstat(fd, status))
		return -1;
	if (xattr_scope(walker) & 1U << YD_XATTR_ACL)
		return 0;
	/* With an empty mask, Linux does not consult the ACL. */
	if (!walker->walk->opens_files || !(status->st_mode & S_IRWXG))
		return 0;
	rc = yd_acl_read(fd, &acl);
	status->st_mode = yd_acl_plain_mode(&acl, status->st_mode);
	yd_acl_free(&acl);
	errno = -rc;
	return rc ? -1 : 0;
}

static int walk_file(struct walker *walker, int parent, const char *name)
{
	/* O_NONBLOCK, in case it has become a FIFO since it was listed. */
	int flags = O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
	struct yd_walk_entry *entry = &walker->entry;
	int rc;

	if (!walker->walk->opens_files)
		return visit(walker);
	entry->fd = openat(parent, name, follows_links(walker) ? flags : flags | O_NOFOLLOW);
	if (entry->fd < 0 || stat_with_acl(walker, entry->fd, &entry->status))
		rc = report_problem(walker, strerror(errno));
	else if (!S_ISREG(entry->status.st_mode))
		rc = report_problem(walker, "it changed while it was read");
	else
		rc = visit(walker);
	if (entry->fd >= 0)
		close(entry->fd);
	entry->fd = -1;
	return rc;
}

static int defer_file(struct walker *walker, int parent)
{
	int rc;

	walker->entry.deferred = true;
	walker->entry.parent = parent;
	rc = visit(walker);
	walker->entry.deferred = false;
	return rc;
}

const char *yd_walk_open_deferred(struct yd_walk_entry *entry)
{
	const struct stat *before = &entry->status;
	struct yd_acl acl;
	struct stat now;
	int rc;

	if (!entry->deferred || entry->fd >= 0)
		return NULL;
	entry->fd = openat(entry->parent, yd_path_last(entry->path),
			   O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_NOFOLLOW);
	if (entry->fd < 0 || fstat(entry->fd, &now))
		return strerror(errno);
	if (now.st_ino != before->st_ino || now.st_dev != before->st_dev || !S_ISREG(now.st_mode))
		return "it changed while it was read";
	if (!(now.st_mode & S_IRWXG))
		return NULL;
	rc = yd_acl_read(entry->fd, &acl);
	entry->status.st_mode = yd_acl_plain_mode(&acl, now.st_mode);
	yd_acl_free(&acl);
	return rc ? strerror(-rc) : NULL;
}

void yd_walk_close_deferred(struct yd_walk_entry *entry)
{
	if (!entry->deferred || entry->fd < 0)
		return;
	close(entry->fd);
	entry->fd = -1;
}

static int walk_symlink(struct walker *walker, int parent, const char *name)
{
	ssize_t length;
	int rc;

	if (dereferences(walker))
		return report_problem(walker, NOT_FOLLOWED " (leave out -L to copy the link)");
	if (!is_recursive(walker))
		return report_problem(walker, NOT_FOLLOWED " (-r copies the link itself)");
	length = readlinkat(parent, name, walker->text, PATH_MAX);
	if (length < 0 || length == PATH_MAX)
		return report_problem(walker, strerror(length < 0 ? errno : ENAMETOOLONG));
	walker->text[length] = '\0';
	walker->entry.text = walker->text;
	rc = visit(walker);
	walker->entry.text = NULL;
	return rc;
}

/* Where extended attributes are copied, the entry gets a descriptor to read them from. */
static int visit_directory(struct walker *walker, DIR *directory)
{
	struct yd_walk_entry *entry = &walker->entry;
	int rc;

	if (!walker->walk->opens_files || !xattr_scope(walker))
		return visit(walker);
	entry->fd = fcntl(dirfd(directory), F_DUPFD_CLOEXEC, 0);
	if (entry->fd < 0)
		return yd_fail(yd_errno(), "cannot open a source directory: %m");
	rc = visit(walker);
	if (entry->fd >= 0)
		close(entry->fd);
	entry->fd = -1;
	return rc;
}

static bool is_being_walked(const struct walker *walker, const struct stat *status)
{
	for (size_t i = 0; i < walker->depth; i++)
		if (walker->levels[i].status.st_dev == status->st_dev &&
		    walker->levels[i].status.st_ino == status->st_ino)
			return true;
	return false;
}

static int enter_directory(struct walker *walker, int parent, const char *name)
{
	struct level *level = &walker->levels[walker->depth];
	int fd;

	if (!is_recursive(walker))
		return report_problem(walker, "it is a directory (use -r)");
	if (walker->depth == YD_WALK_DEPTH_MAX)
		return report_problem(walker, "it is more than 512 directories deep");
	if (dereferences(walker) && is_being_walked(walker, &walker->entry.status))
		return report_problem(walker,
				      "it is a loop: it leads to a directory that holds it");
	fd = openat(parent, name,
		    O_RDONLY | O_DIRECTORY | O_CLOEXEC | (follows_links(walker) ? 0 : O_NOFOLLOW));
	if (fd < 0)
		return report_problem(walker, strerror(errno));
	level->directory = stat_with_acl(walker, fd, &walker->entry.status) ? NULL : fdopendir(fd);
	if (!level->directory) {
		close(fd);
		return report_problem(walker, strerror(errno));
	}
	level->path_length = walker->entry.path_length;
	level->status = walker->entry.status;
	walker->depth++;
	return visit_directory(walker, level->directory);
}

static const char *why_special(mode_t mode)
{
	if (S_ISFIFO(mode))
		return "it is a FIFO, a special file, which is not copied";
	if (S_ISSOCK(mode))
		return "it is a socket, a special file, which is not copied";
	return "it is a device, a special file, which is not copied";
}

/* Reports errno from examining an entry, which under -L may be a link that leads nowhere. */
static int report_unexamined(struct walker *walker, int parent, const char *name)
{
	int error = errno;
	struct stat status;

	if (!dereferences(walker) || fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW))
		return report_problem(walker, strerror(error));
	if (yd_is_excluded(walker->walk->options, walker->path, false))
		return 0;
	if (error == ENOENT || error == ENOTDIR)
		return report_problem(walker, "it is a dangling symbolic link");
	return report_problem(walker,
			      error == ELOOP ? "it is a loop of symbolic links" : strerror(error));
}

/* type is a d_type. A file that is known to be regular is examined once it is open. */
static int walk_entry(struct walker *walker, int parent, const char *name, unsigned char type)
{
	struct stat *status = &walker->entry.status;

	if (type == DT_REG && walker->walk->opens_files && !walker->walk->defers_opening)
		status->st_mode = S_IFREG;
	else if (fstatat(parent, name, status, follows_links(walker) ? 0 : AT_SYMLINK_NOFOLLOW))
		return report_unexamined(walker, parent, name);
	if (yd_is_excluded(walker->walk->options, walker->path, S_ISDIR(status->st_mode)))
		return 0;
	if (type == DT_REG && walker->walk->defers_opening && S_ISREG(status->st_mode) &&
	    status->st_nlink == 1)
		return defer_file(walker, parent);
	if (S_ISREG(status->st_mode))
		return walk_file(walker, parent, name);
	if (S_ISLNK(status->st_mode))
		return walk_symlink(walker, parent, name);
	if (!S_ISDIR(status->st_mode))
		return report_problem(walker, why_special(status->st_mode));
	return is_state_dir(walker, status) ? 0 : enter_directory(walker, parent, name);
}

/* Takes the next entry of the deepest open directory, or leaves it. */
static int walk_next(struct walker *walker)
{
	const struct level *level = &walker->levels[walker->depth - 1];
	const struct dirent *found;
	size_t length;

	cut_path(walker, level->path_length);
	errno = 0;
	found = readdir(level->directory);
	if (!found) {
		int rc = errno ? report_problem(walker, strerror(errno)) : 0;

		if (rc)
			return rc;
		walker->depth--;
		walker->entry.status = level->status;
		walker->entry.leaving = true;
		rc = visit_directory(walker, level->directory);
		closedir(level->directory);
		walker->entry.leaving = false;
		return rc;
	}
	if (!strcmp(found->d_name, ".") || !strcmp(found->d_name, ".."))
		return 0;
	length = strlen(found->d_name);
	if (level->path_length + 1 + length > YD_COPY_PATH_MAX)
		return report_problem(walker,
				      "it holds a name whose path is longer than 16384 bytes");
	walker->path[level->path_length] = '/';
	memcpy(walker->path + level->path_length + 1, found->d_name, length);
	cut_path(walker, level->path_length + 1 + length);
	return walk_entry(walker, dirfd(level->directory), found->d_name, found->d_type);
}

/* ---- Operands ---- */

/* Why a server's client may not use this component of an operand; NULL if it may. */
static const char *component_problem(const struct walker *walker, int parent, const char *part,
				     bool last)
{
	struct stat status;

	if (!strcmp(part, ".."))
		return NO_DOT_DOT;
	if (fstatat(parent, part, &status, AT_SYMLINK_NOFOLLOW))
		return strerror(errno);
	if (is_state_dir(walker, &status))
		return YD_STATE_DIRECTORY " is the server's own";
	return S_ISLNK(status.st_mode) && !last ? NOT_FOLLOWED : NULL;
}

static int open_component(void *context, int parent, const char *name, int *child)
{
	struct walker *walker = context;

	walker->problem = component_problem(walker, parent, name, false);
	if (walker->problem)
		return -EPERM;
	*child = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	return *child < 0 ? yd_errno() : 0;
}

static int walk_confined(struct walker *walker, const char *operand)
{
	static const struct yd_path_ops ops = { open_component, yd_close };
	const char *last = yd_path_last(operand), *name = *last ? last : ".";
	int parent, rc;

	if (operand[0] == '/')
		return report_problem(walker, "a name on a server cannot start with '/'");
	parent = openat(walker->walk->root, ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (parent < 0)
		return report_problem(walker, strerror(errno));
	walker->problem = NULL;
	rc = yd_path_descend(&ops, walker, operand, (size_t)(last - operand), &parent);
	if (!rc)
		walker->problem = component_problem(walker, parent, name, true);
	else if (!walker->problem)
		walker->problem = rc == -EXDEV ? NO_DOT_DOT : strerror(-rc);
	rc = walker->problem ? report_problem(walker, walker->problem)
			     : walk_entry(walker, parent, name, DT_UNKNOWN);
	yd_close(parent);
	return rc;
}

static int walk_operand(struct walker *walker, const char *operand)
{
	size_t length;
	const char *top = yd_copy_top_name(operand, &length);
	int rc;

	walker->entry.operand = operand;
	walker->entry.top_length = 0;
	cut_path(walker, 0);
	if (length > NAME_MAX)
		return report_problem(walker, strerror(ENAMETOOLONG));
	memcpy(walker->path, top, length);
	cut_path(walker, length);
	walker->entry.top_length = length;
	if (walker->walk->confined)
		rc = walk_confined(walker, operand);
	else
		rc = walk_entry(walker, walker->walk->root, operand, DT_UNKNOWN);
	if (walker->walk->operands_only && walker->depth)
		closedir(walker->levels[--walker->depth].directory);
	while (!rc && walker->depth)
		rc = walk_next(walker);
	return rc;
}

int yd_walk_run(struct yd_walk *walk)
{
	struct walker *walker = calloc(1, sizeof(*walker));
	int rc = 0;

	if (!walker)
		return yd_fail(-ENOMEM, "out of memory for walking the sources");
	walker->walk = walk;
	walker->entry = (struct yd_walk_entry){ .path = walker->path, .fd = -1 };
	if (walk->confined && fstatat(walk->root, YD_STATE_DIRECTORY, &walker->state_dir, 0) &&
	    errno != ENOENT)
		rc = yd_fail(yd_errno(), "cannot examine " YD_STATE_DIRECTORY ": %m");
	for (size_t i = 0; !rc && i < walk->options->source_count; i++)
		rc = walk_operand(walker, walk->options->sources[i]);
	while (walker->depth)
		closedir(walker->levels[--walker->depth].directory);
	free(walker);
	return rc;
}

/* ---- The size scan ---- */

/* After this many entries the scan pauses once, so that a short copy has the CPUs to itself. */
#define SCAN_PAUSE_AFTER 256
#define SCAN_PAUSE (500 * YD_MS)

struct yd_size_scan {
	struct yd_walk walk;
	pthread_t thread;
	sem_t stop;
	uint64_t entries, bytes;
	_Atomic uint64_t *total;
};

static bool scan_is_stopped(struct yd_size_scan *scan)
{
	if (++scan->entries != SCAN_PAUSE_AFTER)
		return !sem_trywait(&scan->stop);
	return yd_sem_wait_until(&scan->stop, yd_now() + SCAN_PAUSE);
}

static int scan_visit(struct yd_walk *walk, struct yd_walk_entry *entry)
{
	struct yd_size_scan *scan = container_of(walk, struct yd_size_scan, walk);

	if (S_ISREG(entry->status.st_mode))
		scan->bytes += (uint64_t)entry->status.st_size;
	return scan_is_stopped(scan) ? -ECANCELED : 0;
}

/* The copy's own walk reports problems. */
static int scan_problem(struct yd_walk *walk, const struct yd_walk_entry *entry, const char *reason)
{
	(void)entry;
	(void)reason;
	return scan_is_stopped(container_of(walk, struct yd_size_scan, walk)) ? -ECANCELED : 0;
}

static void *scan_thread(void *argument)
{
	struct yd_size_scan *scan = argument;

	if (!yd_walk_run(&scan->walk))
		atomic_store(scan->total, scan->bytes);
	return NULL;
}

struct yd_size_scan *yd_size_scan_start(const struct yd_walk *model, _Atomic uint64_t *total)
{
	struct yd_size_scan *scan = calloc(1, sizeof(*scan));

	if (!scan)
		return NULL;
	scan->walk = *model;
	scan->walk.opens_files = false;
	scan->walk.visit = scan_visit;
	scan->walk.problem = scan_problem;
	scan->total = total;
	sem_init(&scan->stop, 0, 0);
	if (!yd_thread_start("yonder-cp-scan", scan_thread, scan, &scan->thread))
		return scan;
	sem_destroy(&scan->stop);
	free(scan);
	return NULL;
}

void yd_size_scan_stop(struct yd_size_scan *scan)
{
	if (!scan)
		return;
	sem_post(&scan->stop);
	pthread_join(scan->thread, NULL);
	sem_destroy(&scan->stop);
	free(scan);
}
