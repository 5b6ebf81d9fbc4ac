/* A limit on the sum of the lengths of a directory's regions. Any thread; waits for the disk. */
#ifndef YD_STORE_DISK_QUOTA_H
#define YD_STORE_DISK_QUOTA_H

#include "store/disk/directory.h"

struct yd_disk_quota;

int yd_disk_quota_create(uint64_t limit, struct yd_disk_quota **out);
/* Accepts NULL. */
void yd_disk_quota_destroy(struct yd_disk_quota *quota);
/* 0 for NULL, which is no quota. Does not wait. */
uint64_t yd_disk_quota_limit(const struct yd_disk_quota *quota);

/* As yd_directory_open_file(), but -EDQUOT if a new file does not fit. quota may be NULL. */
int yd_disk_quota_open_file(struct yd_disk_quota *quota, struct yd_directory *directory,
			    const char *name, const struct yd_open_options *options,
			    struct yd_opened_file *out);

/*
 * For a writer of one file after another: makes room for the next, or gives -EDQUOT. A count misses
 * what is not yet written, so *pledge, at first 0, keeps the room until the next call or release.
 */
int yd_disk_quota_pledge(struct yd_disk_quota *quota, const struct yd_directory *directory,
			 uint64_t length, uint64_t *pledge);
void yd_disk_quota_release(struct yd_disk_quota *quota, uint64_t *pledge);
/* A file has gone. Telling of it saves a count. */
void yd_disk_quota_refund(struct yd_disk_quota *quota, uint64_t length);

#endif
