/* The source's part of --acls and --xattrs. The batcher's xattr_scope says what is covered. */
#ifndef YD_COPY_SOURCE_XATTRS_H
#define YD_COPY_SOURCE_XATTRS_H

#include "copy/source/file.h"

/*
 * Sends the XATTRS record, if the copy has any, that precedes the entry's FILE, KEEP or LEAVE.
 * Returns 1, or 0 if a problem was noted instead, or the copy's failure.
 */
int yd_source_send_xattrs(struct yd_batcher *batcher, const struct yd_walk_entry *entry);

/* Compares the entry with the digest in its HAVE, and sets match's xattr_difference or problem. */
int yd_source_compare_xattrs(const struct yd_batcher *batcher, const struct yd_walk_entry *entry,
			     const struct yd_copy_record *have, struct yd_match *match);

#endif
