/*
 * The served directory, and its files by name. Calls may wait for the disk, may run on several
 * threads at once, and fail with an error message. Names have passed yd_name_check().
 */
#ifndef YD_STORE_DISK_DIRECTORY_H
#define YD_STORE_DISK_DIRECTORY_H

#include <pthread.h>
#include <stdatomic.h>
#include <yonder/store.h>

#include "base/list.h"
#include "store/disk/block_device.h"
#include "store/disk/file.h"
#include "store/disk/listing.h"
#include "store/disk/mirror.h"
#include "store/disk/ownership.h"
#include "store/disk/quota.h"

/* A new file is made whole in .yonder, as a draft, and only then moved to its name. */
#define YD_DRAFT_PREFIX "draft-"

struct yd_directory {
	int root;
	int state; /* .yonder; a read-only server may find none */
	bool read_only;
	uint64_t epoch;
	bool epoch_unsaved;	      /* the disk was full, so no lock token may come from it yet */
	uint64_t device;	      /* of .yonder's files */
	struct yd_storage durability; /* of .yonder's files; unset if read-only */
	struct yd_ownership ownership;
	struct yd_disk_quota *quota; /* the server's; NULL: none */
	struct yd_listing_cache *listings;
	struct yd_block_devices *block_devices; /* NULL: none */
	struct yd_mirrors mirrors;		/* of the snapshots that are running */

	atomic_uint_fast64_t drafts; /* numbers the files that are being created */
	_Atomic uint64_t filling;    /* bytes of holes that are being allocated */
	_Atomic uint64_t moved_directories;
	_Atomic(const char *) last_remark; /* on durability, that was logged */

	pthread_mutex_t lock; /* guards busy_names */
	pthread_cond_t name_freed;
	struct yd_list busy_names;
};

struct yd_opened_file {
	int fd; /* carries the server's lock on the file; close it with yd_file_close() */
	struct yd_file_info info;
	uint64_t id;
	bool writable;
	bool durable;
	bool created;
	bool is_block_device;
};

int yd_directory_open(const char *path, bool read_only, struct yd_directory **out);
/* Counts the files, and charges later changes to the quota, which may be NULL. */
int yd_directory_set_quota(struct yd_directory *directory, struct yd_disk_quota *quota);
/* Accepts NULL. */
void yd_directory_close(struct yd_directory *directory);
/* Finds an open file's durability, and logs it if in doubt. Sets no error message. */
int yd_directory_durability(struct yd_directory *directory, int fd, const struct yd_file_info *info,
			    struct yd_storage *durability);

/* open.c */

/* Fails unless name is a region or a directory, of which a snapshot could be taken. */
int yd_directory_check_source(struct yd_directory *directory, const char *name);
/* Fails if name could not be created now. */
int yd_directory_check_new(struct yd_directory *directory, const char *name);
/* Durably moves a draft, which is in parent, to a free name. -EIO leaves the outcome open. */
int yd_directory_publish(struct yd_directory *directory, int parent, const char *draft,
			 const char *name);

/* In the rest, -EIO leaves the outcome open; after any other error, nothing has changed. */

/* A writable file comes with its space allocated and its name durable, unless YD_OPEN_LOCK_ONLY. */
int yd_directory_open_file(struct yd_directory *directory, const char *name,
			   const struct yd_open_options *options, struct yd_opened_file *out);

/* alter.c */

/* Removes a file, a symbolic link or an empty directory. */
int yd_directory_remove(struct yd_directory *directory, const char *name);
/* Renames a file, a symbolic link or a directory, and makes the directories above new_name. */
int yd_directory_rename(struct yd_directory *directory, const char *name, const char *new_name,
			bool replace);
/* Sets the length of name's open file, and allocates what it gains. The caller syncs the file. */
int yd_directory_resize(struct yd_directory *directory, const char *name, int fd, uint64_t length,
			bool may_shrink);

#endif
