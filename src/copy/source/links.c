#include "copy/source/links.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

struct inode {
	dev_t device;
	ino_t number;
	struct timespec modified;
	nlink_t names_left;
	char path[];
};

static int order(const void *left, const void *right)
{
	const struct inode *a = left, *b = right;

	if (a->number != b->number)
		return a->number < b->number ? -1 : 1;
	return (a->device > b->device) - (a->device < b->device);
}

static struct inode *look_up(const struct yd_links *links, const struct stat *status)
{
	const struct inode key = { .device = status->st_dev, .number = status->st_ino };
	struct inode **found = status->st_nlink > 1 ? tfind(&key, &links->tree, order) : NULL;

	return found ? *found : NULL;
}

/* A file that was rewritten since, or whose number was used again, is another file. */
static bool is_current(const struct inode *inode, const struct stat *status)
{
	return inode->modified.tv_sec == status->st_mtim.tv_sec &&
	       inode->modified.tv_nsec == status->st_mtim.tv_nsec;
}

const char *yd_links_find(const struct yd_links *links, const struct yd_walk_entry *entry)
{
	const struct inode *inode = look_up(links, &entry->status);

	if (!inode || !is_current(inode, &entry->status) || !strcmp(inode->path, entry->path))
		return NULL;
	return inode->path;
}

static int remember(struct yd_links *links, const struct yd_walk_entry *entry)
{
	struct inode *inode = malloc(sizeof(*inode) + entry->path_length + 1);

	if (inode) {
		inode->device = entry->status.st_dev;
		inode->number = entry->status.st_ino;
		inode->modified = entry->status.st_mtim;
		inode->names_left = entry->status.st_nlink - 1;
		memcpy(inode->path, entry->path, entry->path_length + 1);
		if (tsearch(inode, &links->tree, order))
			return 0;
	}
	free(inode);
	return yd_fail(-ENOMEM, "out of memory for the table of hard links");
}

int yd_links_count(struct yd_links *links, const struct yd_walk_entry *entry)
{
	struct inode *inode = look_up(links, &entry->status);

	if (!inode)
		return entry->status.st_nlink > 1 ? remember(links, entry) : 0;
	if (!--inode->names_left) {
		tdelete(inode, &links->tree, order);
		free(inode);
	}
	return 0;
}

void yd_links_clear(struct yd_links *links)
{
	tdestroy(links->tree, free);
	links->tree = NULL;
}
