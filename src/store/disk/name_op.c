#include "store/disk/name_op.h"

#include <string.h>

#include "base/path.h"
#include "store/name.h"

struct walk {
	struct yd_name_op *op;
	unsigned flags, depth;
};

int yd_expect_type(const struct yd_file_info *info, enum yd_file_type type)
{
	if (info->type == type)
		return 0;
	if (info->type == YD_FILE_SYMLINK)
		return -ELOOP;
	if (type == YD_FILE_DIRECTORY)
		return -ENOTDIR;
	return info->type == YD_FILE_DIRECTORY ? -EISDIR : -EINVAL;
}

int yd_expect_type_at(int parent, const char *name, enum yd_file_type type)
{
	struct yd_file_info info;
	int rc = yd_file_stat(parent, name, &info);

	return rc ? rc : yd_expect_type(&info, type);
}

static int open_level(void *context, int parent, const char *part, int *child)
{
	struct walk *walk = context;
	struct yd_name_op *op = walk->op;
	int rc = yd_expect_type_at(parent, part, YD_FILE_DIRECTORY);

	if (rc == -ENOENT && (walk->flags & YD_WALK_MAKE)) {
		rc = yd_file_make_directory(parent, part);
		op->made |= (uint64_t)!rc << walk->depth;
	}
	if (!rc || rc == -EEXIST)
		rc = yd_file_open_directory(parent, part, child);
	if (!rc)
		rc = yd_ownership_check_directory(&op->directory->ownership, *child);
	if (rc == -EINPROGRESS)
		rc = yd_name_op_fail(op, -EBUSY,
				     "a crash interrupted a commit in a directory above it; "
				     "serve that directory once, which finishes it");
	if (!rc && (walk->flags & YD_WALK_SYNC))
		rc = yd_name_op_disk_status(op, yd_file_sync(parent));
	walk->depth++;
	return rc;
}

int yd_name_op_walk(struct yd_name_op *op, unsigned levels, unsigned flags)
{
	static const struct yd_path_ops ops = { open_level, yd_file_close };
	const char *slash;
	int rc;

	op->last = op->name;
	for (; levels && (slash = strchr(op->last, '/')); levels--)
		op->last = slash + 1;
	yd_file_close(op->parent);
	op->parent = -1;
	rc = yd_file_open_directory(op->directory->root, ".", &op->parent);
	if (rc)
		return rc;
	return yd_path_descend(&ops, &(struct walk){ .op = op, .flags = flags }, op->name,
			       (size_t)(op->last - op->name), &op->parent);
}

/* A directory that is not empty has been put to use by somebody else, and stays. */
static int remove_made_directories(const struct yd_name_op *failed)
{
	struct yd_name_op op = { .directory = failed->directory,
				 .name = failed->name,
				 .parent = -1 };
	int rc = 0;

	for (unsigned depth = YD_NAME_PARTS_MAX; (!rc || rc == -ENOENT) && depth--;) {
		char part[YD_NAME_PART_MAX + 1];

		if (!(failed->made >> depth & 1))
			continue;
		rc = yd_name_op_walk(&op, depth, 0);
		yd_name_first_part(op.last, part);
		if (!rc)
			rc = yd_file_remove_directory(op.parent, part);
	}
	yd_file_close(op.parent);
	return rc == -ENOENT || rc == -ENOTEMPTY ? 0 : rc;
}

int yd_name_op_undo_walk(struct yd_name_op *op, int status)
{
	if (!remove_made_directories(op))
		return status;
	return yd_name_op_fail(op, -EIO, "%s, and the directories made for it could not be removed",
			       strerror(-status));
}

int yd_name_op_disk_status(struct yd_name_op *op, int rc)
{
	if (!rc || rc == -ENOSPC || rc == -EDQUOT || rc == -EFBIG || rc == -ENOMEM)
		return rc;
	return yd_name_op_fail(op, -EIO, "the server's disk failed: %s", strerror(-rc));
}

int yd_name_op_quota_status(struct yd_name_op *op, int rc)
{
	if (!rc)
		return 0;
	return yd_name_op_fail(op, rc == -EDQUOT || rc == -ENOMEM || rc == -EMFILE ? rc : -EIO,
			       "%s", yd_error_text());
}

int yd_name_op_sync(struct yd_name_op *op)
{
	int rc = yd_file_sync(op->parent);

	if (!rc)
		return 0;
	return yd_name_op_fail(
		op, -EIO, "the change was made, but a crash may undo it, as its sync failed: %s",
		strerror(-rc));
}

const char *yd_name_op_describe(int rc)
{
	switch (rc) {
	case -ENOENT:
		return "there is no such region";
	case -EEXIST:
		return "it exists already";
	case -ELOOP:
		return "the name passes through a symbolic link, and the server follows none";
	case -ENOTDIR:
		return "a leading part of the name is not a directory";
	case -EISDIR:
		return "it is a directory";
	case -EINVAL:
		return "it is not an ordinary file";
	case -EROFS:
		return "the server is read-only";
	case -ENOSPC:
		return "there is not enough space on the server's disk";
	case -EXDEV:
		return "regions can be created only on the served directory's own file system";
	case -EBUSY:
		return "another server has it, or a directory above it; use that server, or stop it";
	case -EMFILE:
		return "the server has too many files open; raise its ulimit -n";
	default:
		return strerror(-rc);
	}
}

int yd_name_op_finish(struct yd_name_op *op, const char *action, int rc)
{
	yd_file_close(op->parent);
	if (!rc)
		return 0;
	yd_file_close(op->file.fd);
	return yd_fail(rc, "cannot %s " YD_QUOTED ": %s", action, op->name,
		       op->why[0] ? op->why : yd_name_op_describe(rc));
}
