/* The walk over a copy's sources: depth first, in memory that depends only on the depth. */
#ifndef YD_COPY_SOURCE_WALK_H
#define YD_COPY_SOURCE_WALK_H

#include <sys/stat.h>

#include "copy/copy.h"

/*
 * A regular file, a symbolic link, or a directory, which is visited before and after its contents.
 */
struct yd_walk_entry {
	const char *path; /* as records have it */
	size_t path_length;
	const char *operand; /* what the user calls the first top_length bytes of path */
	size_t top_length;
	struct stat status;
	int fd; /* of a file, or under -A or -X a directory, if the walk opens files; else -1 */
	const char *text; /* of a symbolic link; otherwise NULL */
	bool leaving;
	bool deferred; /* a regular file that only yd_walk_open_deferred() opens */
	int parent;    /* if deferred, its directory; valid during the visit */
};

/* A callback that returns other than 0 ends the walk with that result. */
struct yd_walk {
	const struct yd_copy_options *options;
	int root; /* this and confined are as for yd_source_run() */
	bool confined;
	bool opens_files;
	bool operands_only;  /* no directory is listed */
	bool defers_opening; /* of the files in directories that have one name */
	/* May keep entry->fd, by setting it to -1. */
	int (*visit)(struct yd_walk *walk, struct yd_walk_entry *entry);
	/* Only the entry's names are valid. */
	int (*problem)(struct yd_walk *walk, const struct yd_walk_entry *entry, const char *reason);
};

int yd_walk_run(struct yd_walk *walk);
/* Opens the entry's file, if that was deferred. NULL, or the reason why it cannot be copied. */
const char *yd_walk_open_deferred(struct yd_walk_entry *entry);
/* Closes a deferred entry's file, if it is open, until it is needed again. */
void yd_walk_close_deferred(struct yd_walk_entry *entry);

struct yd_size_scan;

/*
 * Starts a second walk like model, on its own thread, which adds up the files' sizes for the
 * progress bar and then sets *total. NULL if it cannot start, which harms no copy.
 */
struct yd_size_scan *yd_size_scan_start(const struct yd_walk *model, _Atomic uint64_t *total);
/* Accepts NULL. */
void yd_size_scan_stop(struct yd_size_scan *scan);

#endif
