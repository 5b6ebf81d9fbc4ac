#include "store/disk/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/io.h"
#include "base/util.h"

#define STAT_BLOCK 512

static void drop_locks(int fd);

static int status_of(long result)
{
	return result < 0 ? yd_errno() : 0;
}

static int open_at(int parent, const char *name, int flags, mode_t mode, int *fd)
{
	int opened =
		(int)TEMP_FAILURE_RETRY(YD_NEW_FD(openat(parent, name, flags | O_CLOEXEC, mode)));

	if (opened < 0)
		return yd_errno();
	*fd = opened;
	return 0;
}

/* Even a read from the cache could wait for the disk, to record the time of access. */
static int open_region(int parent, const char *name, int flags, mode_t mode, int *fd)
{
	int rc = open_at(parent, name, flags | O_NOATIME, mode, fd);

	return rc == -EPERM ? open_at(parent, name, flags, mode, fd) : rc;
}

int yd_file_open_root(const char *path, int *fd)
{
	return open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0, fd);
}

int yd_file_open_directory(int parent, const char *name, int *fd)
{
	return open_at(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0, fd);
}

int yd_file_open(int parent, const char *name, bool writable, int *fd)
{
	/* The name may have become a FIFO or a terminal since the caller looked at it. */
	int safe_flags = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY;

	return open_region(parent, name, (writable ? O_RDWR : O_RDONLY) | safe_flags, 0, fd);
}

int yd_file_open_path(int parent, const char *name, int *fd)
{
	return open_at(parent, name, O_PATH | O_NOFOLLOW, 0, fd);
}

int yd_file_create(int parent, const char *name, int *fd)
{
	return open_region(parent, name, O_RDWR | O_CREAT | O_EXCL, 0666, fd);
}

int yd_file_create_private(int parent, const char *name, int *fd)
{
	return open_at(parent, name, O_RDWR | O_CREAT | O_EXCL, 0600, fd);
}

void yd_file_close(int fd)
{
	if (fd < 0)
		return;
	drop_locks(fd);
	close(fd);
}

static enum yd_file_type type_of(mode_t mode)
{
	if (S_ISREG(mode))
		return YD_FILE_REGULAR;
	if (S_ISDIR(mode))
		return YD_FILE_DIRECTORY;
	return S_ISLNK(mode) ? YD_FILE_SYMLINK : YD_FILE_OTHER;
}

int yd_file_stat(int parent, const char *name, struct yd_file_info *info)
{
	struct stat found;

	if (fstatat(parent, name, &found, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH))
		return yd_errno();
	*info = (struct yd_file_info){
		.type = type_of(found.st_mode),
		.mode = found.st_mode & ALLPERMS,
		.device = found.st_dev,
		.inode = found.st_ino,
		.length = (uint64_t)found.st_size,
		.links = found.st_nlink,
		.allocated = (uint64_t)found.st_blocks * STAT_BLOCK,
		.modified = (uint64_t)found.st_mtim.tv_sec * YD_SECOND +
			    (uint64_t)found.st_mtim.tv_nsec,
		.changed = (uint64_t)found.st_ctim.tv_sec * YD_SECOND +
			   (uint64_t)found.st_ctim.tv_nsec,
	};
	return 0;
}

/* Not fstat(2): once a file's times have been read, its next write must update them. */
int yd_file_length(int fd, uint64_t *length)
{
	off_t end = lseek(fd, 0, SEEK_END);

	if (end < 0)
		return yd_errno();
	*length = (uint64_t)end;
	return 0;
}

/* Asks for no times, for the reason given at yd_file_length(). */
bool yd_file_is_removed(int fd)
{
	struct statx found = { 0 };

	return !statx(fd, "", AT_EMPTY_PATH, STATX_NLINK, &found) &&
	       (found.stx_mask & STATX_NLINK) && found.stx_nlink == 0;
}

/* Needs no descriptor, so it works on a server that has none left. Asks for no times either. */
int yd_file_check_path(int parent, const char *path, uint64_t device, uint64_t inode)
{
	struct statx found = { 0 };
	char prefix[PATH_MAX];

	for (const char *end = strchrnul(path, '/');; end = strchrnul(end + 1, '/')) {
		snprintf(prefix, sizeof(prefix), "%.*s", (int)(end - path), path);
		if (statx(parent, prefix, AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_INO, &found))
			return yd_errno();
		if (!*end)
			break;
		if (!S_ISDIR(found.stx_mode))
			return -ENOENT;
	}
	if (found.stx_ino != inode || makedev(found.stx_dev_major, found.stx_dev_minor) != device)
		return -ENOENT;
	return 0;
}

/* Whether a file system, a kernel or a sandbox will always give this answer. */
static bool is_unsupported(int error)
{
	return error == ENOTTY || error == ENOSYS || error == EOPNOTSUPP || error == EINVAL ||
	       error == EPERM || error == EACCES;
}

int yd_file_identity(int fd, uint64_t *identity)
{
	struct statx found = { 0 };
	unsigned long generation = 0;
	uint64_t born = 0;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &found) && !is_unsupported(errno))
		return yd_errno();
	if (ioctl(fd, FS_IOC_GETVERSION, &generation) && !is_unsupported(errno))
		return yd_errno();
	if (found.stx_mask & STATX_BTIME)
		born = (uint64_t)found.stx_btime.tv_sec * YD_SECOND + found.stx_btime.tv_nsec;
	*identity = born ^ (uint64_t)generation << 32 ^ found.stx_ino;
	return 0;
}

uint64_t yd_file_free_space(int fd)
{
	struct statfs found;

	if (fstatfs(fd, &found) || !found.f_blocks)
		return UINT64_MAX;
	return (uint64_t)found.f_bavail * (uint64_t)found.f_frsize;
}

int yd_file_read(int fd, uint64_t offset, size_t length, void *buffer)
{
	return yd_pread_all(fd, buffer, length, offset);
}

int yd_file_read_cached(int fd, uint64_t offset, size_t length, void *buffer)
{
	ssize_t moved =
		preadv2(fd, &(struct iovec){ buffer, length }, 1, (off_t)offset, RWF_NOWAIT);

	if (moved < 0)
		return yd_errno();
	return (size_t)moved == length ? 0 : -EAGAIN;
}

int yd_file_write(int fd, uint64_t offset, const void *buffer, size_t length)
{
	return yd_pwrite_all(fd, buffer, length, offset, NULL);
}

int yd_file_allocate(int fd, uint64_t length)
{
	if (length > INT64_MAX)
		return -EFBIG;
	return length ? -posix_fallocate(fd, 0, (off_t)length) : 0;
}

int yd_file_set_length(int fd, uint64_t length)
{
	return length > INT64_MAX ? -EFBIG
				  : status_of(TEMP_FAILURE_RETRY(ftruncate(fd, (off_t)length)));
}

/* Not posix_fallocate(3), whose fallback writes and so would race with clients. */
int yd_file_fill_holes(int fd, uint64_t length)
{
	int rc = status_of(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)length));

	return rc == -EOPNOTSUPP ? 0 : rc;
}

/* SEEK_HOLE takes allocated blocks that were never written for holes. */
static int punch_holes(int fd)
{
	off_t end = lseek(fd, 0, SEEK_END);

	for (off_t data = 0; data < end;) {
		off_t hole = lseek(fd, data, SEEK_HOLE);

		if (hole < 0 || hole >= end)
			return status_of(hole);
		data = lseek(fd, hole, SEEK_DATA);
		if (data < 0 && errno != ENXIO)
			return yd_errno();
		data = data < 0 ? end : data;
		/* Once somebody waits to open the file, the lease lasts only for a time. */
		if (data <= hole || fcntl(fd, F_GETLEASE) != F_WRLCK)
			return -EAGAIN;
		if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, hole, data - hole))
			return yd_errno();
	}
	return status_of(end);
}

/*
 * The lease keeps out writers, whose data a punch could destroy. Its SIGIO goes to this thread,
 * which is the server's own and blocks all signals.
 */
int yd_file_free_holes(int fd)
{
	int rc;

	if (fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){ F_OWNER_TID, gettid() }) ||
	    fcntl(fd, F_SETLEASE, F_WRLCK))
		return yd_errno();
	rc = punch_holes(fd);
	fcntl(fd, F_SETLEASE, F_UNLCK);
	return rc;
}

void yd_file_start_writeback(int fd)
{
	(void)sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
}

int yd_file_sync_data(int fd)
{
	return status_of(fdatasync(fd));
}

int yd_file_sync(int fd)
{
	return status_of(fsync(fd));
}

int yd_file_make_directory(int parent, const char *name)
{
	return status_of(mkdirat(parent, name, 0777));
}

int yd_file_remove_directory(int parent, const char *name)
{
	return status_of(unlinkat(parent, name, AT_REMOVEDIR));
}

int yd_file_remove(int parent, const char *name)
{
	return status_of(unlinkat(parent, name, 0));
}

int yd_file_replace(int parent, const char *from, const char *to)
{
	return status_of(renameat(parent, from, parent, to));
}

int yd_file_move_over(int from_parent, const char *from, int to_parent, const char *to)
{
	return status_of(renameat(from_parent, from, to_parent, to));
}

int yd_file_move(int from_parent, const char *from, int to_parent, const char *to)
{
	int rc = status_of(renameat2(from_parent, from, to_parent, to, RENAME_NOREPLACE));

	if (rc != -EINVAL && rc != -ENOSYS)
		return rc;
	/* NFS and others lack the flag. */
	rc = status_of(linkat(from_parent, from, to_parent, to, 0));
	if (!rc)
		yd_file_remove(from_parent, from);
	return rc;
}

int yd_file_set_mode(int fd, unsigned mode)
{
	return status_of(fchmod(fd, mode));
}

static int seek_for(int fd, uint64_t offset, int whence, uint64_t *found)
{
	off_t position = lseek(fd, (off_t)offset, whence);

	if (position < 0 && errno != ENXIO)
		return yd_errno();
	*found = position < 0 ? UINT64_MAX : (uint64_t)position;
	return 0;
}

int yd_file_find_data(int fd, uint64_t offset, uint64_t *found)
{
	return seek_for(fd, offset, SEEK_DATA, found);
}

int yd_file_find_hole(int fd, uint64_t offset, uint64_t *found)
{
	return seek_for(fd, offset, SEEK_HOLE, found);
}

int yd_file_clone(int from, int to, uint64_t offset, uint64_t length)
{
	return status_of(ioctl(to, FICLONERANGE,
			       &(struct file_clone_range){ from, offset, length, offset }));
}

int yd_file_pace_writeback(int fd)
{
	int rc = status_of(
		sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE));

	return rc == -ENOSYS ? 0 : rc;
}

int yd_file_link(int from_parent, const char *from, int to_parent, const char *to)
{
	return status_of(linkat(from_parent, from, to_parent, to, 0));
}

int yd_file_read_symlink(int parent, const char *name, size_t capacity, char *text)
{
	ssize_t length = readlinkat(parent, name, text, capacity);

	if (length < 0)
		return yd_errno();
	if ((size_t)length == capacity)
		return -EOVERFLOW;
	text[length] = '\0';
	return 0;
}

int yd_file_make_symlink(int parent, const char *name, const char *text)
{
	return status_of(symlinkat(text, parent, name));
}

static bool is_directory(DIR *stream, const struct dirent *entry)
{
	struct yd_file_info info = { 0 };

	if (entry->d_type != DT_UNKNOWN)
		return entry->d_type == DT_DIR;
	return !yd_file_stat(dirfd(stream), entry->d_name, &info) && info.type == YD_FILE_DIRECTORY;
}

int yd_file_scan(int directory, yd_file_visit *visit, void *context)
{
	DIR *stream;
	int fd = -1;
	/* Opened again, so that scans on other threads keep their own positions. */
	int rc = yd_file_open_directory(directory, ".", &fd);

	if (rc)
		return rc;
	stream = fdopendir(fd);
	if (!stream) {
		rc = yd_errno();
		yd_file_close(fd);
		return rc;
	}
	while (!rc) {
		const struct dirent *entry;

		errno = 0;
		entry = readdir(stream);
		if (!entry) {
			rc = -errno;
			break;
		}
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			rc = visit(context, entry->d_name, is_directory(stream, entry));
	}
	closedir(stream);
	return rc;
}

/*
 * ---- Locks ----
 *
 * File locks that end with their process. flock() and OFD locks belong to an open file, which a
 * forked child shares, so a child closes every descriptor that may carry one. POSIX locks would not
 * do: closing any other descriptor of the file drops them, and two servers in a process share them.
 */

#define OPEN_TRIES 4

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* guards the table */
static bool *lockable;					  /* by descriptor */
static size_t table_size;
static atomic_uint forks;

static void before_fork(void)
{
	pthread_mutex_lock(&mutex);
}

static void after_fork_in_parent(void)
{
	forks++;
	pthread_mutex_unlock(&mutex);
}

static void after_fork_in_child(void)
{
	for (size_t fd = 0; fd < table_size; fd++) {
		if (lockable[fd])
			close((int)fd);
		lockable[fd] = false;
	}
	pthread_mutex_unlock(&mutex);
}

static void watch_forks(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static int add_to_table(int fd)
{
	int rc = 0;

	pthread_mutex_lock(&mutex);
	if ((size_t)fd >= table_size) {
		size_t size = 2 * (size_t)(unsigned)fd + 1;
		bool *grown = realloc(lockable, size * sizeof(*grown));

		if (grown) {
			memset(grown + table_size, 0, (size - table_size) * sizeof(*grown));
			lockable = grown;
			table_size = size;
		} else {
			rc = -ENOMEM;
		}
	}
	if (!rc)
		lockable[fd] = true;
	pthread_mutex_unlock(&mutex);
	return rc;
}

static int open_as(int parent, const char *name, enum yd_file_mode mode, int *fd)
{
	int rc;

	if (mode == YD_AS_DIRECTORY)
		return yd_file_open_directory(parent, name, fd);
	if (mode == YD_AS_EXCLUSIVE_READABLE)
		return open_at(parent, name, O_RDONLY | O_EXCL | O_NOCTTY, 0, fd);
	if (mode == YD_AS_EXCLUSIVE_WRITABLE)
		return open_at(parent, name, O_RDWR | O_EXCL | O_NOCTTY, 0, fd);
	if (mode == YD_AS_DUPLICATE) {
		*fd = fcntl(parent, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
		return status_of(*fd);
	}
	if (mode == YD_AS_NEW)
		return yd_file_create(parent, name, fd);
	rc = yd_file_open(parent, name, mode == YD_AS_WRITABLE, fd);
	if (rc == -ENOENT && mode == YD_AS_READABLE_OR_NEW)
		rc = yd_file_create(parent, name, fd);
	return rc == -EEXIST ? yd_file_open(parent, name, false, fd) : rc;
}

/* A child that was forked before the descriptor was in the table has kept it, so open another. */
int yd_file_open_lockable(int parent, const char *name, enum yd_file_mode mode, int *out)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_forks);
	for (unsigned tries = 1;; tries++) {
		unsigned forks_before = forks;
		int fd = -1;
		int rc = open_as(parent, name, mode, &fd);

		if (!rc)
			rc = add_to_table(fd);
		if (!rc && (forks == forks_before || tries == OPEN_TRIES)) {
			*out = fd;
			return 0;
		}
		yd_file_close(fd);
		if (rc)
			return rc;
		mode = mode == YD_AS_NEW ? YD_AS_WRITABLE : mode;
	}
}

/* Closing would not do: a child from clone() or vfork() runs no handler, and shares the locks. */
static void drop_locks(int fd)
{
	bool listed;

	pthread_mutex_lock(&mutex);
	listed = (size_t)fd < table_size && lockable[fd];
	pthread_mutex_unlock(&mutex);
	if (!listed)
		return;
	yd_file_unlock(fd);
	fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
	pthread_mutex_lock(&mutex);
	lockable[fd] = false;
	pthread_mutex_unlock(&mutex);
}

int yd_file_lock(int fd, bool exclusive)
{
	if (!flock(fd, (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB))
		return 0;
	return errno == EWOULDBLOCK ? -EBUSY : yd_errno();
}

void yd_file_unlock(int fd)
{
	flock(fd, LOCK_UN);
}

static int range_lock_error(void)
{
	if (errno == EAGAIN || errno == EACCES)
		return -EAGAIN;
	return errno == ENOLCK || errno == ENOSYS || errno == EINVAL ? -EOPNOTSUPP : yd_errno();
}

int yd_file_lock_byte(int fd, uint64_t offset)
{
	struct flock range = { .l_type = F_RDLCK, .l_start = (off_t)offset, .l_len = 1 };

	return fcntl(fd, F_OFD_SETLK, &range) ? range_lock_error() : 0;
}

int yd_file_test_bytes(int fd, uint64_t start, uint64_t end)
{
	struct flock range = { .l_type = F_WRLCK,
			       .l_start = (off_t)start,
			       .l_len = (off_t)(end - start) };

	if (start >= end)
		return 0;
	if (fcntl(fd, F_OFD_GETLK, &range))
		return range_lock_error();
	if (range.l_type == F_UNLCK)
		return 0;
	return range.l_len == 1 ? -EBUSY : -EAGAIN;
}
