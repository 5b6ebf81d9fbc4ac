#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fd.h"
#include "copy/sink/partial.h"
#include "store/name.h"

static void temporary_name(const char *name, const char *suffix, char *out)
{
	snprintf(out, YD_TEMPORARY_MAX, YD_TEMPORARY_PREFIX "%016" PRIx64 "%s",
		 yd_copy_hash(name, strlen(name)), suffix);
}

void yd_partial_name(const char *name, char out[YD_TEMPORARY_MAX])
{
	temporary_name(name, ".part", out);
}

void yd_temporary_link_name(const char *name, char out[YD_TEMPORARY_MAX])
{
	temporary_name(name, ".link", out);
}

int yd_dir_lstat(const struct yd_target_dir *dir, const char *name, struct stat *status)
{
	if (!fstatat(dir->fd, name, status, AT_SYMLINK_NOFOLLOW))
		return 0;
	*status = (struct stat){ 0 };
	return errno == ENOENT ? 0 : yd_fail_errno("examine the target");
}

static int close_with(int fd, int rc)
{
	close(fd);
	return rc;
}

int yd_dir_open_file(const struct yd_target_dir *dir, const char *name, int access,
		     struct stat *status)
{
	int fd = openat(dir->fd, name, access | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd < 0)
		return yd_fail_errno("open the target");
	if (fstat(fd, status))
		return close_with(fd, yd_fail_errno("examine the target"));
	if (!S_ISREG(status->st_mode))
		return close_with(fd, yd_fail(-EINVAL, "the target is not a regular file"));
	return fd;
}

/* Some cluster file systems are mounted without locks, and a copy must still work there. */
static bool lock_is_held(int fd)
{
	return flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;
}

int yd_partial_create(const struct yd_target_dir *dir, const char *name, mode_t mode,
		      struct stat *status)
{
	int fd = openat(dir->fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);

	if (fd < 0)
		return errno == EEXIST ? -EEXIST : yd_fail_errno("create it");
	if (lock_is_held(fd))
		return close_with(fd, -EAGAIN);
	if (fstat(fd, status))
		return close_with(fd, yd_fail_errno("create it"));
	/* Before it was locked, another copy may have removed it as a leftover. */
	return status->st_nlink ? fd : close_with(fd, -EAGAIN);
}

static bool is_ours(const struct stat *status, uid_t owner)
{
	return S_ISREG(status->st_mode) && status->st_nlink == 1 &&
	       (status->st_uid == geteuid() || status->st_uid == owner);
}

/*
 * Locks the open file. False if another copy has the lock, or renamed the file before unlocking it.
 */
static bool lock_named(const struct yd_target_dir *dir, const char *name, int fd,
		       const struct stat *opened, struct stat *named)
{
	return !lock_is_held(fd) && !yd_dir_lstat(dir, name, named) &&
	       named->st_ino == opened->st_ino;
}

/* A copy may have ended between giving the file its final mode and renaming it. */
static int make_writable(const struct yd_target_dir *dir, const char *name, uid_t owner)
{
	struct stat opened = { 0 }, named;
	int fd = yd_dir_open_file(dir, name, O_RDONLY, &opened);

	if (fd < 0)
		return fd == -ENOENT ? fd : -EEXIST;
	if (lock_named(dir, name, fd, &opened, &named) && is_ours(&named, owner) &&
	    fchmod(fd, (named.st_mode & 0777) | 0600))
		return close_with(fd, -EEXIST);
	return close_with(fd, -EAGAIN);
}

/*
 * A partial file that is in use can look foreign: it is another user's, or has a second link just
 * before it replaces a file. -EAGAIN if it is locked, else -EEXIST.
 */
static int check_foreign(const struct yd_target_dir *dir, const char *name)
{
	struct stat opened = { 0 }, named;
	int fd = yd_dir_open_file(dir, name, O_RDONLY, &opened);

	if (fd < 0)
		return fd == -ENOENT ? fd : -EEXIST;
	return close_with(fd, lock_named(dir, name, fd, &opened, &named) ? -EEXIST : -EAGAIN);
}

int yd_partial_open(const struct yd_target_dir *dir, const char *name, uid_t owner,
		    struct stat *status)
{
	struct stat opened = { 0 };
	int fd, rc = yd_dir_lstat(dir, name, status);

	if (rc || !status->st_mode)
		return rc ? rc : -ENOENT;
	if (!is_ours(status, owner))
		return S_ISREG(status->st_mode) ? check_foreign(dir, name) : -EEXIST;
	fd = yd_dir_open_file(dir, name, O_RDWR, &opened);
	if (fd == -EACCES && !(status->st_mode & S_IWUSR))
		return make_writable(dir, name, owner);
	if (fd < 0)
		return fd == -EACCES ? -EEXIST : fd;
	if (!lock_named(dir, name, fd, &opened, status) || !is_ours(status, owner))
		return close_with(fd, -EAGAIN);
	return fd;
}

bool yd_stat_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

uint64_t yd_stat_version(const struct stat *status)
{
	const uint64_t fields[] = { status->st_dev, status->st_ino, (uint64_t)status->st_size,
				    (uint64_t)status->st_mtim.tv_sec,
				    (uint64_t)status->st_mtim.tv_nsec };

	return yd_copy_hash(fields, sizeof(fields));
}

static uint64_t version_with_ctime(const struct stat *status)
{
	const uint64_t fields[] = { yd_stat_version(status), (uint64_t)status->st_ctim.tv_sec,
				    (uint64_t)status->st_ctim.tv_nsec };

	return yd_copy_hash(fields, sizeof(fields));
}

uint64_t yd_stat_stamp(const struct stat *status)
{
	return status->st_nlink > 1 ? yd_stat_version(status) : version_with_ctime(status);
}

bool yd_stat_has_stamp(const struct stat *status, uint64_t stamp)
{
	return stamp == version_with_ctime(status) || stamp == yd_stat_version(status);
}

/* ---- The write watch ---- */

void yd_write_watch_start(struct yd_write_watch *watch, int fd)
{
	/* FAN_REPORT_FID is what makes a group available without privileges. */
	const unsigned flags = FAN_CLASS_NOTIF | FAN_REPORT_FID | FAN_NONBLOCK | FAN_CLOEXEC;

	if (!watch->opened)
		watch->group = YD_NEW_FD(fanotify_init(flags, O_RDONLY));
	watch->opened = watch->group >= 0;
	watch->watching =
		watch->opened && !fanotify_mark(watch->group, FAN_MARK_ADD, FAN_MODIFY, fd, NULL);
}

bool yd_write_watch_stop(struct yd_write_watch *watch)
{
	struct fanotify_event_metadata event;
	bool by_other = false;
	char events[4096];

	if (!watch->watching)
		return false;
	watch->watching = false;
	fanotify_mark(watch->group, FAN_MARK_FLUSH, 0, AT_FDCWD, NULL);
	/* The kernel merges the events of one process, so there are few. */
	for (ssize_t length; (length = read(watch->group, events, sizeof(events))) > 0;) {
		for (size_t at = 0; at < (size_t)length; at += event.event_len) {
			memcpy(&event, events + at, sizeof(event));
			by_other |= event.pid != getpid();
		}
	}
	return by_other;
}

void yd_write_watch_close(struct yd_write_watch *watch)
{
	if (watch->opened)
		close(watch->group);
	*watch = (struct yd_write_watch){ 0 };
}
