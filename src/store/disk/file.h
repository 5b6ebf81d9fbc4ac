/*
 * Every file-system call that the store makes. Each returns 0 or a negative errno, sets no error
 * message, and follows no symbolic link below the served directory. A name is one part of a path.
 */
#ifndef YD_STORE_DISK_FILE_H
#define YD_STORE_DISK_FILE_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum yd_file_type { YD_FILE_REGULAR, YD_FILE_DIRECTORY, YD_FILE_SYMLINK, YD_FILE_OTHER };

struct yd_file_info {
	enum yd_file_type type;
	unsigned mode; /* permission bits */
	uint64_t device, inode;
	uint64_t length, links;
	uint64_t allocated; /* bytes of disk */
	uint64_t modified;  /* its mtime, in nanoseconds; 0 if unknown */
	uint64_t changed;   /* its ctime, in nanoseconds; 0 if unknown */
};

/* Whether a walk should pass over a name that gave this error: it has gone, or is private. */
static inline bool yd_file_is_unreachable(int rc)
{
	return rc == -ENOENT || rc == -ENOTDIR || rc == -ELOOP || rc == -EACCES;
}

int yd_file_open_root(const char *path, int *fd);
int yd_file_open_directory(int parent, const char *name, int *fd);
int yd_file_open(int parent, const char *name, bool writable, int *fd);
/* For yd_file_stat() alone. Needs no right to the file, and opens a symbolic link itself. */
int yd_file_open_path(int parent, const char *name, int *fd);
/* -EEXIST if the name is taken. */
int yd_file_create(int parent, const char *name, int *fd);
/* As yd_file_create(), with mode 0600. */
int yd_file_create_private(int parent, const char *name, int *fd);
/* Accepts -1. */
void yd_file_close(int fd);

/* With the name "", describes parent itself, which may then be any open file. */
int yd_file_stat(int parent, const char *name, struct yd_file_info *info);
int yd_file_length(int fd, uint64_t *length);
/* Whether the file has lost its last name. */
bool yd_file_is_removed(int fd);
/* -ENOENT unless path, of one part or more, leads to that file through no symbolic link. */
int yd_file_check_path(int parent, const char *path, uint64_t device, uint64_t inode);
/* Tells apart files that have had the same inode number, where the file system can. */
int yd_file_identity(int fd, uint64_t *identity);
/* Free bytes, without those reserved for root. UINT64_MAX if the file system does not say. */
uint64_t yd_file_free_space(int fd);

/* Both move every byte. A read past the end is -ENODATA. */
int yd_file_read(int fd, uint64_t offset, size_t length, void *buffer);
int yd_file_write(int fd, uint64_t offset, const void *buffer, size_t length);
/* Never waits for the disk. -EAGAIN if that is needed; another error if it cannot be known. */
int yd_file_read_cached(int fd, uint64_t offset, size_t length, void *buffer);
/* Gives an empty file its length, and the space for it. */
int yd_file_allocate(int fd, uint64_t length);
/* Gives space to the holes in the first length bytes, where the file system can. */
int yd_file_fill_holes(int fd, uint64_t length);
/* Frees the space of parts that were never written. Fails if anyone else has the file open. */
int yd_file_free_holes(int fd);

/* Starts writing the file's dirty pages, and does not wait. The next sync reports any failure. */
void yd_file_start_writeback(int fd);
/* fdatasync(2): makes a file's contents and length durable. */
int yd_file_sync_data(int fd);
/* fsync(2): makes all of a file durable, or the names in a directory. */
int yd_file_sync(int fd);

int yd_file_make_directory(int parent, const char *name);
/* -ENOTEMPTY unless the directory is empty. */
int yd_file_remove_directory(int parent, const char *name);
int yd_file_remove(int parent, const char *name);
int yd_file_replace(int parent, const char *from, const char *to);
/* As yd_file_replace(), between two directories. */
int yd_file_move_over(int from_parent, const char *from, int to_parent, const char *to);
/* -EEXIST if the new name is taken. */
int yd_file_move(int from_parent, const char *from, int to_parent, const char *to);

/* ---- For snapshots ---- */

/* Sets the length, and allocates nothing. */
int yd_file_set_length(int fd, uint64_t length);
int yd_file_set_mode(int fd, unsigned mode);
/* The first data, or the first hole, at or after offset. UINT64_MAX if there is none. */
int yd_file_find_data(int fd, uint64_t offset, uint64_t *found);
int yd_file_find_hole(int fd, uint64_t offset, uint64_t *found);
/* Makes a range of to share the blocks of that range of from: a reflink. */
int yd_file_clone(int from, int to, uint64_t offset, uint64_t length);
/* Waits for the writeback that has begun, and begins more. No sync reports its failure again. */
int yd_file_pace_writeback(int fd);
int yd_file_link(int from_parent, const char *from, int to_parent, const char *to);
int yd_file_read_symlink(int parent, const char *name, size_t capacity, char *text);
int yd_file_make_symlink(int parent, const char *name, const char *text);

/* Calls visit for each name but "." and "..", until it returns other than 0. */
typedef int yd_file_visit(void *context, const char *name, bool is_directory);
int yd_file_scan(int directory, yd_file_visit *visit, void *context);

/* ---- Locks. No call waits for one. ---- */

enum yd_file_mode {
	YD_AS_DIRECTORY,
	YD_AS_READABLE,
	YD_AS_WRITABLE,
	YD_AS_NEW,
	YD_AS_READABLE_OR_NEW,
	/* These two claim a block device with O_EXCL, and follow symbolic links. */
	YD_AS_EXCLUSIVE_READABLE,
	YD_AS_EXCLUSIVE_WRITABLE,
	YD_AS_DUPLICATE, /* of parent; the name is not used */
};

/* Locks on this descriptor end with yd_file_close() or with the process, whatever it has forked. */
int yd_file_open_lockable(int parent, const char *name, enum yd_file_mode mode, int *out);

/* flock(2); -EBUSY if it is held. */
int yd_file_lock(int fd, bool exclusive);
void yd_file_unlock(int fd);

/*
 * yd_file_lock_byte() takes an OFD read lock on one byte. yd_file_test_bytes() gives -EBUSY if
 * another descriptor has such a lock in [start, end). Both give -EAGAIN if a lock on a longer range
 * is in the way, and -EOPNOTSUPP if the file system has no OFD locks.
 */
int yd_file_lock_byte(int fd, uint64_t offset);
int yd_file_test_bytes(int fd, uint64_t start, uint64_t end);

/* file_system.c */

struct yd_storage {
	bool durable;
	/* NULL, or a clause to follow "the file system": why it is not durable, or may not be. */
	const char *remark;
};

/* Whether a sync makes the open file survive a power cut. */
int yd_file_durability(int fd, struct yd_storage *durability);

#endif
