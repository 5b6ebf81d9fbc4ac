#include "copy/sink/place.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <unistd.h>

#define PREFIX ".yonder-"
#define HASH_DIGITS 16

static void temporary_name(const char *name, const char *suffix, char *out)
{
	snprintf(out, YD_TEMPORARY_MAX, PREFIX "%016" PRIx64 "%s",
		 yd_block_hash(name, strlen(name)), suffix);
}

void yd_place_partial_name(const char *name, char out[YD_TEMPORARY_MAX])
{
	temporary_name(name, ".part", out);
}

void yd_place_link_name(const char *name, char out[YD_TEMPORARY_MAX])
{
	temporary_name(name, ".link", out);
}

bool yd_place_is_temporary(const char *name)
{
	if (strncasecmp(name, PREFIX, strlen(PREFIX)) != 0)
		return false;
	name += strlen(PREFIX);
	if (strspn(name, "0123456789abcdefABCDEF") != HASH_DIGITS)
		return false;
	return !strcasecmp(name + HASH_DIGITS, ".part") || !strcasecmp(name + HASH_DIGITS, ".link");
}

static int look(const struct yd_folder *folder, const char *name, struct stat *status)
{
	if (!fstatat(folder->fd, name, status, AT_SYMLINK_NOFOLLOW))
		return 0;
	*status = (struct stat){ 0 };
	return errno == ENOENT ? 0 : yd_place_fail("examine the target");
}

int yd_place_look(const struct yd_spot *spot, struct stat *status)
{
	return look(spot->folder, spot->name, status);
}

static int close_with(int fd, int rc)
{
	close(fd);
	return rc;
}

int yd_place_open(const struct yd_folder *folder, const char *name, int access, struct stat *status)
{
	int fd = openat(folder->fd, name, access | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd < 0)
		return yd_place_fail("open the target");
	if (fstat(fd, status))
		return close_with(fd, yd_place_fail("examine the target"));
	if (!S_ISREG(status->st_mode))
		return close_with(fd, yd_fail(-EINVAL, "the target is not a regular file"));
	return fd;
}

/* Some cluster file systems are mounted without locks, and a copy must still work there. */
static bool is_taken(int fd)
{
	return flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;
}

int yd_partial_create(const struct yd_folder *folder, const char *name, mode_t mode,
		      struct stat *status)
{
	int fd = openat(folder->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);

	if (fd < 0)
		return errno == EEXIST ? -EEXIST : yd_place_fail("create it");
	if (is_taken(fd))
		return close_with(fd, -EAGAIN);
	if (fstat(fd, status))
		return close_with(fd, yd_place_fail("create it"));
	/* Before it was locked, another copy may have removed it as a leftover. */
	return status->st_nlink ? fd : close_with(fd, -EAGAIN);
}

static bool is_ours(const struct stat *status, uid_t owner)
{
	return S_ISREG(status->st_mode) && status->st_nlink == 1 &&
	       (status->st_uid == geteuid() || status->st_uid == owner);
}

/* False if another has the lock, or renamed the file before letting go of it. */
static bool lock_named(const struct yd_folder *folder, const char *name, int fd,
		       const struct stat *opened, struct stat *named)
{
	return !is_taken(fd) && !look(folder, name, named) && named->st_ino == opened->st_ino;
}

/* A copy may have ended between giving the file its final mode and renaming it. */
static int make_writable(const struct yd_folder *folder, const char *name, uid_t owner)
{
	struct stat opened = { 0 }, named;
	int fd = yd_place_open(folder, name, O_RDONLY, &opened);

	if (fd < 0)
		return fd == -ENOENT ? fd : -EEXIST;
	if (lock_named(folder, name, fd, &opened, &named) && is_ours(&named, owner) &&
	    fchmod(fd, (named.st_mode & 0777) | 0600))
		return close_with(fd, -EEXIST);
	return close_with(fd, -EAGAIN);
}

int yd_partial_open(const struct yd_folder *folder, const char *name, uid_t owner,
		    struct stat *status)
{
	struct stat opened = { 0 };
	int fd, rc = look(folder, name, status);

	if (rc || !status->st_mode)
		return rc ? rc : -ENOENT;
	if (!is_ours(status, owner))
		return -EEXIST;
	fd = yd_place_open(folder, name, O_RDWR, &opened);
	if (fd == -EACCES && !(status->st_mode & S_IWUSR))
		return make_writable(folder, name, owner);
	if (fd < 0)
		return fd == -EACCES ? -EEXIST : fd;
	if (!lock_named(folder, name, fd, &opened, status) || !is_ours(status, owner))
		return close_with(fd, -EAGAIN);
	return fd;
}

uint64_t yd_place_stamp(const struct stat *status)
{
	const uint64_t facts[] = { status->st_ino, (uint64_t)status->st_size,
				   (uint64_t)status->st_mtim.tv_sec,
				   (uint64_t)status->st_mtim.tv_nsec };

	return yd_block_hash(facts, sizeof(facts));
}

static int set_owner(const struct yd_attributes *attributes, int fd, const char *name, int flags)
{
	if (attributes->uid == (uid_t)-1 && attributes->gid == (gid_t)-1)
		return 0;
	if (!fchownat(fd, name, attributes->uid, attributes->gid, flags))
		return 0;
	if (attributes->owner_matters || (errno != EPERM && errno != EINVAL))
		return yd_place_fail("set its owner");
	if (fchownat(fd, name, (uid_t)-1, attributes->gid, flags) && errno != EPERM &&
	    errno != EINVAL)
		return yd_place_fail("set its group");
	return 0;
}

static mode_t safe_mode(const struct yd_attributes *attributes, int fd)
{
	mode_t mode = attributes->mode;
	struct stat status;

	if (!(mode & (S_ISUID | S_ISGID)))
		return mode;
	if (fstat(fd, &status))
		return mode & ~(mode_t)(S_ISUID | S_ISGID);
	if (S_ISDIR(status.st_mode))
		return mode;
	if (status.st_uid != attributes->uid)
		mode &= ~(mode_t)S_ISUID;
	if (status.st_gid != attributes->gid)
		mode &= ~(mode_t)S_ISGID;
	return mode;
}

int yd_attributes_set(const struct yd_attributes *attributes, int fd)
{
	const struct timespec times[] = { { 0, UTIME_OMIT }, attributes->mtime };
	int rc = set_owner(attributes, fd, "", AT_EMPTY_PATH);

	if (attributes->mode != (mode_t)-1 && fchmod(fd, safe_mode(attributes, fd)))
		return yd_place_fail("set its mode");
	if (attributes->mtime.tv_nsec != UTIME_OMIT && futimens(fd, times))
		return yd_place_fail("set its time");
	return rc;
}

int yd_attributes_set_link(const struct yd_attributes *attributes, int directory, const char *name)
{
	const struct timespec times[] = { { 0, UTIME_OMIT }, attributes->mtime };

	if (utimensat(directory, name, times, AT_SYMLINK_NOFOLLOW))
		return yd_place_fail("set its time");
	return set_owner(attributes, directory, name, AT_SYMLINK_NOFOLLOW);
}
