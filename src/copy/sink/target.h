/*
 * The sink's target: where a copy's paths land. It applies cp's rules for the target operand, and
 * opens directories without ever leaving it.
 */
#ifndef YD_COPY_SINK_TARGET_H
#define YD_COPY_SINK_TARGET_H

#include <limits.h>
#include <sys/types.h>

#include "copy/record.h"

struct yd_credential;

/* An open directory. Any thread may drop its reference. */
struct yd_target_dir {
	atomic_uint references;
	int fd;
	dev_t device;
	ino_t inode;
	bool local; /* a file's times change with each write here, and at no other moment */
	bool syncfs_is_safe; /* syncfs() is known to be as good as fsync() here */
	char *location;	     /* its path from the root */
};

/* A name in a directory, on which it holds a reference. */
struct yd_dirent_ref {
	struct yd_target_dir *dir;
	char name[NAME_MAX + 1];
};

/* The parent that was found last, and its path. */
struct yd_parent_cache {
	struct yd_target_dir *dir;
	size_t length;
	char path[YD_COPY_PATH_MAX];
};

struct yd_target {
	const struct yd_copy_options *options;
	int root;
	bool confined;
	const struct yd_credential *key; /* every path must land within its prefix; may be NULL */
	bool wants_directory;		 /* it does not exist, and was typed with a final slash */
	struct yd_target_dir *base;
	size_t base_length;	   /* of the operand's part that names base */
	char rename[NAME_MAX + 1]; /* what replaces a path's first part; empty to keep it */
	struct yd_parent_cache last, last_origin;
	const char **sources; /* in a pull, the operands, sorted by their top names */
};

/* Changes nothing on disk. target must be zeroed. Fails with a message. */
int yd_target_open(struct yd_target *target, const struct yd_copy_options *options, int root,
		   bool confined, const struct yd_credential *key);
void yd_target_close(struct yd_target *target);

/* Checks a record's path: 0 if a correct source could have sent it, else -EPROTO. */
int yd_target_check(const struct yd_target *target, const char *path, size_t length);
/*
 * Opens the directory in which a checked path lands, following no link. The error message does not
 * repeat the path.
 */
int yd_target_find(struct yd_target *target, const char *path, size_t length,
		   struct yd_dirent_ref *dirent);

/*
 * Fails if record is a top-level source directory on this host, and its copy, dirent, would lie
 * inside it without being excluded.
 */
int yd_target_check_outside(const struct yd_target *target, const struct yd_copy_record *record,
			    const struct yd_dirent_ref *dirent);

/*
 * As yd_target_find(), for the earlier name of a hard link. That is often in another directory, so
 * it has a cache of its own.
 */
int yd_target_find_origin(struct yd_target *target, const char *path, size_t length,
			  struct yd_dirent_ref *dirent);
/* Fails with a message if the directory is no longer where it was found. Any thread. */
int yd_target_check_dir(const struct yd_target *target, const struct yd_target_dir *dir);

/* Where a checked path lands, from the root. The caller frees it. NULL without memory. */
char *yd_target_path(const struct yd_target *target, const char *path, size_t length);

/*
 * For a server: the region name of a checked path, which the caller frees. Fails if clients could
 * not use that name, or the temporary one beside it, and so could not remove what had it.
 */
int yd_target_region_name(const struct yd_target *target, const char *path, size_t length,
			  bool directory, char **out);

/* Accepts an empty reference, and leaves it empty. */
void yd_dirent_ref_release(struct yd_dirent_ref *dirent);

#endif
