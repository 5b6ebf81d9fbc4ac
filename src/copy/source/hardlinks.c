#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "copy/record.h"
#include "copy/source/hardlinks.h"

struct yd_linked_file {
	dev_t device;
	ino_t inode;
	off_t size;
	struct timespec modified;
	/*
	 * Names are counted for each operand separately, since two operands may reach the same
	 * name.
	 */
	const char *operand;
	nlink_t names_seen;
	struct yd_list names; /* only the first, unless there are several sources */
};

static int compare_files(const void *left, const void *right)
{
	const struct yd_linked_file *a = left, *b = right;

	if (a->inode != b->inode)
		return a->inode < b->inode ? -1 : 1;
	return (a->device > b->device) - (a->device < b->device);
}

static int compare_names(const void *left, const void *right)
{
	const struct yd_hardlink_name *a = left, *b = right;

	return strcmp(yd_copy_path_without_dot(a->path), yd_copy_path_without_dot(b->path));
}

static struct yd_linked_file *find_file(const struct yd_hardlinks *links, const struct stat *status)
{
	const struct yd_linked_file key = { .device = status->st_dev, .inode = status->st_ino };
	struct yd_linked_file **found =
		status->st_nlink > 1 ? tfind(&key, &links->by_inode, compare_files) : NULL;

	return found ? *found : NULL;
}

/* A file that was rewritten since, or whose number was used again, is another file. */
static bool is_current(const struct yd_linked_file *file, const struct stat *status)
{
	return file->size == status->st_size && file->modified.tv_sec == status->st_mtim.tv_sec &&
	       file->modified.tv_nsec == status->st_mtim.tv_nsec;
}

const struct yd_hardlink_name *yd_hardlinks_find(const struct yd_hardlinks *links,
						 const struct yd_walk_entry *entry)
{
	const struct yd_linked_file *file = find_file(links, &entry->status);

	if (!file || !is_current(file, &entry->status) || yd_list_empty(&file->names))
		return NULL;
	return container_of(file->names.next, struct yd_hardlink_name, link);
}

static void forget_name(struct yd_hardlinks *links, struct yd_hardlink_name *name)
{
	if (links->several_sources)
		tdelete(name, &links->by_path, compare_names);
	yd_list_remove(&name->link);
	free(name);
}

static void forget_file(struct yd_hardlinks *links, struct yd_linked_file *file)
{
	yd_list_for_each(node, &file->names)
		forget_name(links, container_of(node, struct yd_hardlink_name, link));
	tdelete(file, &links->by_inode, compare_files);
	free(file);
}

static struct yd_linked_file *add_file(struct yd_hardlinks *links, const struct stat *status)
{
	struct yd_linked_file *file = malloc(sizeof(*file));

	if (!file)
		return NULL;
	*file = (struct yd_linked_file){ .device = status->st_dev,
					 .inode = status->st_ino,
					 .size = status->st_size,
					 .modified = status->st_mtim };
	yd_list_init(&file->names);
	if (tsearch(file, &links->by_inode, compare_files))
		return file;
	free(file);
	return NULL;
}

static bool add_name(struct yd_hardlinks *links, struct yd_linked_file *file,
		     const struct yd_hardlink_name *model)
{
	size_t size = strlen(model->path) + 1;
	struct yd_hardlink_name *name = malloc(sizeof(*name) + size);

	if (!name)
		return false;
	*name = *model;
	name->path = memcpy(name + 1, model->path, size);
	if (links->several_sources && !tsearch(name, &links->by_path, compare_names)) {
		free(name);
		return false;
	}
	yd_list_append(&file->names, &name->link);
	return true;
}

static bool count_name(struct yd_hardlinks *links, const struct yd_walk_entry *entry,
		       const struct yd_hardlink_name *name)
{
	struct yd_linked_file *file = find_file(links, &entry->status);

	if (file && !is_current(file, &entry->status)) {
		forget_file(links, file);
		file = NULL;
	}
	if (!file)
		file = add_file(links, &entry->status);
	if (!file)
		return false;
	file->names_seen = file->operand == entry->operand ? file->names_seen + 1 : 1;
	file->operand = entry->operand;
	if (file->names_seen >= entry->status.st_nlink && !links->dereferences)
		forget_file(links, file);
	else if (links->several_sources || yd_list_empty(&file->names))
		return add_name(links, file, name);
	return true;
}

/* links->claims holds each claimed target, and each pair of a target and its source file. */
int yd_hardlinks_claim(struct yd_hardlinks *links, const struct yd_walk_entry *entry,
		       uint64_t target)
{
	const uint64_t fields[] = { target, entry->status.st_dev, entry->status.st_ino };
	uint64_t pair = yd_copy_hash(fields, sizeof(fields));
	int rc = yd_hash_set_add(&links->claims, target);

	if (rc <= 0)
		return rc ? rc : yd_hash_set_has(&links->claims, pair);
	return yd_hash_set_add(&links->claims, pair);
}

static uint64_t path_key(const struct yd_walk_entry *entry)
{
	const char *path = yd_copy_path_without_dot(entry->path);

	return yd_copy_hash(path, strlen(path));
}

bool yd_hardlinks_has_path(const struct yd_hardlinks *links, const struct yd_walk_entry *entry)
{
	return links->several_sources && yd_hash_set_has(&links->paths, path_key(entry));
}

int yd_hardlinks_add(struct yd_hardlinks *links, const struct yd_walk_entry *entry, uint64_t stamp,
		     bool matched)
{
	const struct yd_hardlink_name name = { .path = entry->path,
					       .stamp = stamp,
					       .matched = matched };
	struct yd_hardlink_name **replaced = tfind(&name, &links->by_path, compare_names);

	if (replaced)
		forget_name(links, *replaced);
	if (entry->status.st_nlink < 2)
		return 0;
	if ((links->several_sources && yd_hash_set_add(&links->paths, path_key(entry)) < 0) ||
	    !count_name(links, entry, &name))
		return yd_fail(-ENOMEM, "out of memory for the table of hard links");
	return 0;
}

void yd_hardlinks_clear(struct yd_hardlinks *links)
{
	while (links->by_inode)
		forget_file(links, *(struct yd_linked_file **)links->by_inode);
	yd_hash_set_clear(&links->claims);
	yd_hash_set_clear(&links->paths);
}
