#include "store/listing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <yonder/store.h>

#include "base/error.h"
#include "base/util.h"
#include "store/file.h"
#include "store/name.h"

/* One directory on the way down. */
struct level {
	int fd;
	size_t prefix; /* the length of its path, with the final '/' */
	char **keys;   /* its names; a directory's ends in '/', to sort where its files do */
	size_t count, capacity, next;
};

struct listing {
	const char *after;
	char path[YD_NAME_MAX + YD_NAME_PART_MAX + 2];
	struct level levels[YD_NAME_PARTS_MAX];
	unsigned depth;
};

static int add_key(struct level *level, const char *key)
{
	if (level->count == level->capacity) {
		size_t capacity = YD_MAX(2 * level->capacity, 16);
		char **keys = reallocarray(level->keys, capacity, sizeof(*keys));

		if (!keys)
			return -ENOMEM;
		level->keys = keys;
		level->capacity = capacity;
	}
	level->keys[level->count] = strdup(key);
	if (!level->keys[level->count])
		return -ENOMEM;
	level->count++;
	return 0;
}

/* Whether any name that begins with path can be greater than after. */
static bool reaches_past(const char *path, const char *after)
{
	return strncmp(path, after, strlen(path)) >= 0;
}

static int consider(void *context, const char *name, bool is_directory)
{
	struct listing *listing = context;
	struct level *level = &listing->levels[listing->depth - 1];
	char *key = listing->path + level->prefix;
	size_t length = strlen(name);

	if (length > YD_NAME_PART_MAX)
		return 0;
	memcpy(key, name, length + 1);
	if (yd_name_fault(listing->path))
		return 0;
	if (!is_directory)
		return strcmp(listing->path, listing->after) > 0 ? add_key(level, key) : 0;
	memcpy(key + length, "/", 2);
	return reaches_past(listing->path, listing->after) ? add_key(level, key) : 0;
}

static int compare_keys(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

/* listing->path is the directory's own, with its final '/'. */
static int enter(struct listing *listing, int parent, const char *name)
{
	struct level *level = &listing->levels[listing->depth];
	int rc;

	*level = (struct level){ .prefix = strlen(listing->path) };
	rc = yd_file_open_directory(parent, name, &level->fd);
	if (rc)
		return rc;
	listing->depth++;
	rc = yd_file_scan(level->fd, consider, listing);
	if (level->count)
		qsort(level->keys, level->count, sizeof(*level->keys), compare_keys);
	return rc;
}

static void leave(struct listing *listing)
{
	struct level *level = &listing->levels[--listing->depth];

	for (size_t i = 0; i < level->count; i++)
		free(level->keys[i]);
	free(level->keys);
	yd_file_close(level->fd);
}

static bool is_gone_or_private(int rc)
{
	return rc == -ENOENT || rc == -ENOTDIR || rc == -ELOOP || rc == -EACCES;
}

/* Returns 1 once the visitor has had enough. */
static int take_key(struct listing *listing, struct level *level, yd_listing_visit *visit,
		    void *context)
{
	char *key = level->keys[level->next++];
	size_t length = strlen(key);
	struct yd_file_info info;
	int rc = 0;

	memcpy(listing->path + level->prefix, key, length + 1);
	if (key[length - 1] != '/') {
		rc = yd_file_stat(level->fd, key, &info);
		if (!rc && info.type == YD_FILE_REGULAR)
			return !visit(context, listing->path, info.length);
	} else if (listing->depth < YD_NAME_PARTS_MAX) {
		key[length - 1] = '\0';
		rc = enter(listing, level->fd, key);
	}
	return is_gone_or_private(rc) ? 0 : rc;
}

int yd_listing_walk(int root, const char *after, yd_listing_visit *visit, void *context)
{
	struct listing listing = { .after = after };
	int rc = enter(&listing, root, ".");

	while (listing.depth) {
		struct level *level = &listing.levels[listing.depth - 1];

		if (rc || level->next == level->count)
			leave(&listing);
		else
			rc = take_key(&listing, level, visit, context);
	}
	return rc < 0 ? yd_fail(rc, "cannot list the served directory: %s", strerror(-rc)) : 0;
}
