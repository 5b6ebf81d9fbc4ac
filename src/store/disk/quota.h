/*
 * A limit on the sum of the lengths of the files and symbolic links below a directory, plus
 * reservations. A file counts once, however many names it has, until it has lost them all and no
 * client holds it open.
 *
 * Any thread may call. A NULL quota is no quota, and every call then does nothing. A refusal is
 * -EDQUOT with an error message.
 */
#ifndef YD_STORE_DISK_QUOTA_H
#define YD_STORE_DISK_QUOTA_H

#include "store/disk/file.h"

struct yd_disk_quota;

int yd_disk_quota_create(uint64_t limit, struct yd_disk_quota **out);
/* Makes the first count of the directory root, which must outlive the quota. */
int yd_disk_quota_start(struct yd_disk_quota *quota, int root);
/* Cancels a running count, and waits for its thread. */
void yd_disk_quota_destroy(struct yd_disk_quota *quota);

/* ---- Calls that may wait for the disk ---- */

/* Reserves room for bytes that no count sees, such as those in .yonder. */
int yd_disk_quota_reserve(struct yd_disk_quota *quota, uint64_t bytes);
/* Whether that many bytes would fit now. Reserves nothing. */
int yd_disk_quota_check(struct yd_disk_quota *quota, uint64_t bytes);

/*
 * Reserves room for the open file to grow to length; what it has already is not charged again.
 * Call yd_disk_quota_update() before closing it, whether it was finished, left or removed.
 */
int yd_disk_quota_reserve_file(struct yd_disk_quota *quota, int fd, uint64_t length);
/*
 * Records the file's present length, or that it has no name left, and ends its reservation. Call
 * it after making, removing or replacing a name; a repeat is harmless. fd may have O_PATH, and
 * must be from before the removal. Accepts -1. A further hard link needs no call.
 */
void yd_disk_quota_update(struct yd_disk_quota *quota, int fd);

/* ---- Calls that wait neither for the disk nor for a count ---- */

/* 0 for NULL. */
uint64_t yd_disk_quota_limit(const struct yd_disk_quota *quota);
/* Ends a yd_disk_quota_reserve(), or a part of one. */
void yd_disk_quota_release(struct yd_disk_quota *quota, uint64_t bytes);
/* Brackets a rename, one at a time. A count may miss what moves, so it then frees no room. */
void yd_disk_quota_set_renaming(struct yd_disk_quota *quota, bool renaming);
/* Between these two calls the file counts even if it is removed. */
void yd_disk_quota_pin(struct yd_disk_quota *quota, const struct yd_file_info *file);
void yd_disk_quota_unpin(struct yd_disk_quota *quota, uint64_t device, uint64_t inode);

#endif
