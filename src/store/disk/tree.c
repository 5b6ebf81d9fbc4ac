#include "store/disk/tree.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "store/name.h"

/* Directories below this depth are closed on the way down, so that no tree exhausts descriptors. */
#define OPEN_LEVELS 16

/* A directory that has been found. The walk keeps a stack of them. */
struct directory {
	struct directory *next, *parent;
	unsigned depth;
	bool entered;
	int fd;
	uint64_t device, inode;
	char name[];
};

struct walk {
	yd_tree_visit *visit;
	void *context;
	struct directory *stack, *current;
};

static int push(struct walk *walk, const char *name, const struct yd_file_info *info)
{
	size_t size = strlen(name) + 1;
	struct directory *directory = malloc(sizeof(*directory) + size);

	if (!directory)
		return -ENOMEM;
	*directory = (struct directory){ .next = walk->stack,
					 .parent = walk->current,
					 .depth = walk->current ? walk->current->depth + 1 : 0,
					 .fd = -1,
					 .device = info->device,
					 .inode = info->inode };
	memcpy(directory->name, name, size);
	walk->stack = directory;
	return 0;
}

static int visit_name(void *context, const char *name, bool is_directory)
{
	struct walk *walk = context;
	struct yd_file_info info;
	int rc;

	(void)is_directory;
	if (!walk->current->depth && strcmp(name, YD_STATE_DIRECTORY) == 0)
		return 0;
	rc = yd_file_stat(walk->current->fd, name, &info);
	if (rc)
		return yd_file_is_unreachable(rc) ? 0 : rc;
	rc = walk->visit(walk->context, &info);
	return !rc && info.type == YD_FILE_DIRECTORY ? push(walk, name, &info) : rc;
}

static int enter(struct walk *walk, struct directory *directory, int root)
{
	struct directory *parent = directory->parent;
	int rc =
		yd_file_open_directory(parent ? parent->fd : root, directory->name, &directory->fd);

	directory->entered = true;
	walk->current = directory;
	if (!rc)
		rc = yd_file_scan(directory->fd, visit_name, walk);
	/* A subdirectory was found, so this one can be searched, and ".." leads back. */
	if (parent && parent->depth >= OPEN_LEVELS && walk->stack != directory) {
		yd_file_close(parent->fd);
		parent->fd = -1;
	}
	return parent && yd_file_is_unreachable(rc) ? 0 : rc;
}

static int reopen_parent(const struct directory *directory)
{
	struct directory *parent = directory->parent;
	struct yd_file_info info;
	int rc;

	if (!parent || parent->fd >= 0)
		return 0;
	rc = yd_file_open_directory(directory->fd, "..", &parent->fd);
	if (!rc)
		rc = yd_file_stat(parent->fd, "", &info);
	if (!rc && (info.device != parent->device || info.inode != parent->inode))
		rc = -ESTALE;
	return rc;
}

int yd_tree_walk(int root, yd_tree_visit *visit, void *context)
{
	struct walk walk = { .visit = visit, .context = context };
	int rc = push(&walk, ".", &(struct yd_file_info){ 0 });

	while (walk.stack) {
		struct directory *directory = walk.stack;

		if (!rc && !directory->entered) {
			rc = enter(&walk, directory, root);
			continue;
		}
		if (!rc)
			rc = reopen_parent(directory);
		walk.stack = directory->next;
		yd_file_close(directory->fd);
		free(directory);
	}
	return rc;
}

struct removal {
	int parent;
	_Atomic uint64_t *steps;
};

static int remove_name(void *context, const char *name, bool is_directory)
{
	const struct removal *removal = context;
	struct removal below = { -1, removal->steps };
	int rc;

	if (removal->steps)
		++*removal->steps;
	if (!is_directory)
		return yd_file_remove(removal->parent, name);
	rc = yd_file_open_directory(removal->parent, name, &below.parent);
	if (!rc)
		rc = yd_file_scan(below.parent, remove_name, &below);
	yd_file_close(below.parent);
	return rc ? rc : yd_file_remove_directory(removal->parent, name);
}

int yd_tree_remove(int parent, const char *name, _Atomic uint64_t *steps)
{
	struct yd_file_info info;
	int rc = yd_file_stat(parent, name, &info);

	if (rc)
		return rc == -ENOENT ? 0 : rc;
	return remove_name(&(struct removal){ parent, steps }, name,
			   info.type == YD_FILE_DIRECTORY);
}

static int open_subdirectory(void *context, int parent, const char *name, int *child)
{
	(void)context;
	return yd_file_open_directory(parent, name, child);
}

int yd_tree_open_parent(int root, const char *name, int *parent)
{
	static const struct yd_path_ops ops = { open_subdirectory, yd_file_close };
	int rc = yd_file_open_directory(root, ".", parent);

	return rc ? rc
		  : yd_path_descend(&ops, NULL, name, (size_t)(yd_path_last(name) - name), parent);
}
