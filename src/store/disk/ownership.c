/*
 * A server marks a file or directory with a read lock on one byte, far past any data, and then
 * looks for other servers' marks. The byte is given by the kind of mark and the server's id. Read
 * locks need no right to write, and a server's own descriptors never conflict with each other.
 * An older server knows only flock() on its directory, so that is taken and tested as well.
 */
#include "store/disk/ownership.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/util.h"
#include "store/disk/recover.h"
#include "store/name.h"

#define LOCK_FILE "lock"
#define FIRST_BYTE (UINT64_C(1) << 62)
#define IDS (UINT64_C(1) << 56)
/* Two servers that start together may each see the other's marks. Both let go, and try again. */
#define START_TRIES 4
#define START_PAUSE_MS 16

/* Each mark has a range of bytes for writable servers, and then one for read-only servers. */
enum mark { SERVED, SERVED_BELOW };

static uint64_t range_of(enum mark mark)
{
	return FIRST_BYTE + 2 * IDS * mark;
}

static uint64_t byte_of(const struct yd_ownership *ownership, enum mark mark)
{
	return range_of(mark) + IDS * ownership->read_only + ownership->id;
}

/* As yd_file_test_bytes(), for the marks of servers that this one cannot share with. */
static int find_mark(const struct yd_ownership *ownership, int fd, enum mark mark)
{
	uint64_t start = range_of(mark), own = byte_of(ownership, mark);
	int rc;

	if (ownership->read_only)
		return yd_file_test_bytes(fd, start, start + IDS);
	rc = yd_file_test_bytes(fd, start, own);
	return rc ? rc : yd_file_test_bytes(fd, own + 1, start + 2 * IDS);
}

/* Looking first keeps a server that will be refused from disturbing the one that has the file. */
static int set_mark(const struct yd_ownership *ownership, int fd, enum mark mark, enum mark rival)
{
	int rc = find_mark(ownership, fd, rival);

	if (rc != -EBUSY)
		rc = yd_file_lock_byte(fd, byte_of(ownership, mark));
	return rc ? rc : find_mark(ownership, fd, rival);
}

/* Serving goes on where locks are lacking, or hidden by those of a program that is no server. */
static int ignore_unknown(int rc)
{
	return rc == -EOPNOTSUPP || rc == -EAGAIN ? 0 : rc;
}

static bool has_state(int directory)
{
	struct yd_file_info info;

	return !yd_file_stat(directory, YD_STATE_DIRECTORY, &info);
}

static int open_and_keep(struct yd_ownership *ownership, int parent, const char *name,
			 enum yd_file_mode mode, int *fd)
{
	int *held = reallocarray(ownership->held, ownership->count + 1, sizeof(*held));
	int rc;

	if (!held)
		return -ENOMEM;
	ownership->held = held;
	rc = yd_file_open_lockable(parent, name, mode, fd);
	if (!rc)
		held[ownership->count++] = *fd;
	return rc;
}

static bool is_same_file(const struct yd_file_info *a, const struct yd_file_info *b)
{
	return a->device == b->device && a->inode == b->inode;
}

/* Other programs flock() directories too, so those that all users share are left to them. */
static int lock_ancestor(struct yd_ownership *ownership, int fd, const struct yd_file_info *info)
{
	bool has_been_served = has_state(fd);
	int rc = ignore_unknown(set_mark(ownership, fd, SERVED_BELOW, SERVED));
	struct yd_file_info above = { 0 };

	if (rc)
		return rc;
	yd_file_stat(fd, "..", &above);
	if (!has_been_served && ((info->mode & S_ISVTX) || is_same_file(info, &above)))
		return 0;
	if (yd_file_lock(fd, false) == -EBUSY && has_been_served)
		return -EBUSY;
	return has_been_served ? yd_recover_check(fd) : 0;
}

/* Climbs by "..", so the path that led to root, symbolic links and all, plays no part. */
static int lock_ancestors(struct yd_ownership *ownership, int root)
{
	struct yd_file_info served = { 0 }, below, above = { 0 };
	int path = -1, rc = yd_file_stat(root, "", &served);

	for (below = served; !rc; below = above) {
		int fd = -1, next = -1;

		rc = yd_file_open_path(path < 0 ? root : path, "..", &next);
		yd_file_close(path);
		path = next;
		if (!rc)
			rc = yd_file_stat(path, "", &above);
		if (rc || is_same_file(&above, &below))
			break;
		if (is_same_file(&above, &served)) /* by a bind mount */
			continue;
		rc = open_and_keep(ownership, path, ".", YD_AS_DIRECTORY, &fd);
		if (!rc)
			rc = lock_ancestor(ownership, fd, &above);
		else if (rc == -EACCES)
			rc = 0;
	}
	yd_file_close(path);
	return yd_file_is_unreachable(rc) || rc == -EPERM ? 0 : rc;
}

static int raise_lock_error(int rc, const char *where, const char *path)
{
	if (rc == -EBUSY)
		return yd_fail(rc, "another server has locked %s%s; stop it first", where, path);
	if (rc == -EINPROGRESS)
		return yd_fail(-EBUSY,
			       "a crash interrupted a commit in %s%s; serve that directory once, "
			       "which finishes it",
			       where, path);
	return rc ? yd_fail(rc, "cannot lock %s%s: %s", where, path, strerror(-rc)) : 0;
}

static int try_lock_root(struct yd_ownership *ownership, int root, const char *path)
{
	int fd = -1;
	int rc = open_and_keep(ownership, root, ".", YD_AS_DIRECTORY, &fd);

	if (rc)
		return raise_lock_error(rc, "", path);
	rc = ignore_unknown(set_mark(ownership, fd, SERVED, SERVED_BELOW));
	if (rc)
		return raise_lock_error(rc, "a directory below ", path);
	rc = yd_file_lock(fd, !ownership->read_only);
	if (rc)
		return raise_lock_error(rc, "", path);
	return raise_lock_error(lock_ancestors(ownership, root), "a directory above ", path);
}

int yd_ownership_lock_root(struct yd_ownership *ownership, int root, const char *path,
			   bool read_only)
{
	ownership->read_only = read_only;
	for (unsigned tries = 1;; tries++) {
		int rc = yd_random_fill(&ownership->id, sizeof(ownership->id));

		ownership->id %= IDS;
		if (!rc)
			rc = try_lock_root(ownership, root, path);
		if (rc != -EBUSY || tries == START_TRIES)
			return rc;
		yd_ownership_release(ownership);
		poll(NULL, 0, (int)(ownership->id % START_PAUSE_MS));
	}
}

int yd_ownership_lock_state(struct yd_ownership *ownership, int state, const char *path)
{
	struct yd_file_info info = { 0 };
	int fd = -1;
	int rc = open_and_keep(ownership, state, LOCK_FILE,
			       ownership->read_only ? YD_AS_READABLE : YD_AS_READABLE_OR_NEW, &fd);

	if (rc == -ENOENT && ownership->read_only)
		return 0;
	if (!rc)
		rc = yd_file_stat(fd, "", &info);
	/* A snapshot that was made with hard links shares this file with the original. */
	if (!rc && !(ownership->read_only && info.links > 1))
		rc = set_mark(ownership, fd, SERVED, SERVED);
	if (rc != -ENOSPC && rc != -EDQUOT && rc != -EACCES && rc != -EOPNOTSUPP)
		return raise_lock_error(rc == -EAGAIN ? -EBUSY : rc, "", path);
	yd_log(YD_LOG_WARN,
	       "cannot lock %s/" YD_STATE_DIRECTORY "/" LOCK_FILE
	       " (%s), so a server on another host would not be noticed",
	       path, strerror(-rc));
	return 0;
}

void yd_ownership_release(struct yd_ownership *ownership)
{
	while (ownership->count)
		yd_file_close(ownership->held[--ownership->count]);
	free(ownership->held);
	ownership->held = NULL;
}

int yd_ownership_check_directory(const struct yd_ownership *ownership, int directory)
{
	int rc = ignore_unknown(find_mark(ownership, directory, SERVED));

	if (rc || !has_state(directory))
		return rc;
	rc = yd_file_lock(directory, false);
	yd_file_unlock(directory);
	return rc == -EBUSY ? rc : yd_recover_check(directory);
}

int yd_ownership_check_tree(const struct yd_ownership *ownership, int directory)
{
	int rc = ignore_unknown(find_mark(ownership, directory, SERVED_BELOW));

	return rc ? rc : yd_ownership_check_directory(ownership, directory);
}

int yd_ownership_lock_file(const struct yd_ownership *ownership, int fd,
			   const struct yd_file_info *info)
{
	int rc = set_mark(ownership, fd, SERVED, SERVED);

	/* With marks hidden, only a file with one name is known to be in no other directory. */
	return rc == -EAGAIN && info->links > 1 ? -EBUSY : ignore_unknown(rc);
}
