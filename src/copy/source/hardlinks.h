/*
 * The table of source files that have several names. It tells which hard links the target should
 * have, and which it has but should not.
 */
#ifndef YD_COPY_SOURCE_HARDLINKS_H
#define YD_COPY_SOURCE_HARDLINKS_H

#include "base/list.h"
#include "copy/hash_set.h"
#include "copy/source/walk.h"

/* A name that a file with several names has at the target. */
struct yd_hardlink_name {
	struct yd_list link;
	const char *path;
	/*
	 * The target's stamp, or 0 if it is being replaced. For a copy that only compares, also
	 * whether its contents were right.
	 */
	uint64_t stamp;
	bool matched;
};

/* Zero it, and set several_sources. A file is forgotten once all its names have been seen. */
struct yd_hardlinks {
	bool several_sources; /* one source may replace what another has sent */
	bool dereferences;    /* symbolic links may give a file more names than its link count */
	void *by_inode, *by_path;
	struct yd_hash_set claims, paths;
};

/* An earlier name that still holds the entry's file, or NULL. It may be the entry's own path. */
const struct yd_hardlink_name *yd_hardlinks_find(const struct yd_hardlinks *links,
						 const struct yd_walk_entry *entry);
/* Call it for each name that is sent or compared, with or without links. 0 or -ENOMEM. */
int yd_hardlinks_add(struct yd_hardlinks *links, const struct yd_walk_entry *entry, uint64_t stamp,
		     bool matched);
/* Whether an earlier source gave the entry's path to a file with several names. */
bool yd_hardlinks_has_path(const struct yd_hardlinks *links, const struct yd_walk_entry *entry);
/*
 * Claims a target file that has several names as the copy of the entry's file. 1 if it is that, 0
 * if another file has claimed it, or -ENOMEM.
 */
int yd_hardlinks_claim(struct yd_hardlinks *links, const struct yd_walk_entry *entry,
		       uint64_t target);
void yd_hardlinks_clear(struct yd_hardlinks *links);

#endif
