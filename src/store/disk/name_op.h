/* What open.c and alter.c share: the walk to a name, and the error message of a call on it. */
#ifndef YD_STORE_DISK_NAME_OP_H
#define YD_STORE_DISK_NAME_OP_H

#include <errno.h>
#include <stdio.h>

#include "base/error.h"
#include "store/disk/directory.h"

/* Another client may remove an empty directory just before a file is moved into it. */
#define YD_MOVE_TRIES 8

/* The state of one call on a name. It starts with file.fd and parent at -1. */
struct yd_name_op {
	struct yd_directory *directory;
	const char *name;
	const struct yd_open_options *options;
	struct yd_opened_file file;
	int parent;		/* after a walk, the directory that holds last */
	const char *last;	/* the part of name that the walk has reached */
	uint64_t made;		/* bit N: this call made the directory that is part N of name */
	bool found;		/* the name exists, and the call is opening it */
	char why[YD_ERROR_MAX]; /* the failure's cause, where its errno does not tell it */
};

enum yd_walk_flags { YD_WALK_MAKE = 1, YD_WALK_SYNC = 2 };

/* Goes down at most levels directories, and sets op->parent and op->last. */
int yd_name_op_walk(struct yd_name_op *op, unsigned levels, unsigned flags);
/* After a failure: removes the directories that walks made. Gives status, or -EIO if it cannot. */
int yd_name_op_undo_walk(struct yd_name_op *op, int status);
/* Syncs op->parent. A change whose sync fails is not undone, since others may have seen it. */
int yd_name_op_sync(struct yd_name_op *op);

/* Notes the cause for the error message, and gives rc. */
#define yd_name_op_fail(op, rc, ...) (snprintf((op)->why, sizeof((op)->why), __VA_ARGS__), (rc))
/* For a call whose errno says nothing about the name: a sync's ENOENT is not "no such region". */
int yd_name_op_disk_status(struct yd_name_op *op, int rc);
/* For a call of quota.h, whose error message becomes the cause. */
int yd_name_op_quota_status(struct yd_name_op *op, int rc);
/* The cause of a failure for which none was noted. */
const char *yd_name_op_describe(int rc);
/* Closes op->parent. If rc is a failure, it also closes op->file and sets the error message. */
int yd_name_op_finish(struct yd_name_op *op, const char *action, int rc);

/* 0, or the errno for finding another type of file. */
int yd_expect_type(const struct yd_file_info *info, enum yd_file_type type);
int yd_expect_type_at(int parent, const char *name, enum yd_file_type type);

static inline bool yd_is_denied(int rc)
{
	return rc == -EACCES || rc == -EPERM || rc == -EROFS || rc == -ETXTBSY;
}

#endif
