/*
 * The locks that give each file one writable server, or any number of read-only ones.
 * The manual describes them. Calls may wait for the disk.
 */
#ifndef YD_STORE_DISK_OWNERSHIP_H
#define YD_STORE_DISK_OWNERSHIP_H

#include "store/disk/file.h"

struct yd_ownership {
	bool read_only;
	uint64_t id; /* random: tells this server's locks from others' */
	int *held;   /* descriptors that carry them */
	size_t count;
};

/*
 * Locks the served directory and those above it. This and the next fail with an error message,
 * and give -EBUSY for another server. ownership starts zeroed; release it whatever the result.
 */
int yd_ownership_lock_root(struct yd_ownership *ownership, int root, const char *path,
			   bool read_only);
/* Locks a file in .yonder too, since NFS keeps a directory's locks on one host. */
int yd_ownership_lock_state(struct yd_ownership *ownership, int state, const char *path);
void yd_ownership_release(struct yd_ownership *ownership);

/* The rest are for any thread. They give -EBUSY for another server, and no error message. */

/* For a subdirectory on the way to a name. -EINPROGRESS if its own server crashed in a commit. */
int yd_ownership_check_directory(const struct yd_ownership *ownership, int directory);
/* As that, and also refuses a directory below which another server runs. */
int yd_ownership_check_tree(const struct yd_ownership *ownership, int directory);
/* Locks a file from yd_file_open_lockable() until that descriptor is closed. */
int yd_ownership_lock_file(const struct yd_ownership *ownership, int fd,
			   const struct yd_file_info *info);

#endif
