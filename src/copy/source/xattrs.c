#include "copy/source/xattrs.h"

#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "copy/xattrs.h"

int yd_source_send_xattrs(struct yd_batcher *batcher, const struct yd_walk_entry *entry)
{
	struct yd_copy_record record = { .type = YD_COPY_RECORD_XATTRS,
					 .path = entry->path,
					 .path_length = entry->path_length };
	struct yd_xattrs *xattrs;
	int rc;

	if (!batcher->xattr_scope)
		return 1;
	if (yd_xattrs_read(entry->fd, batcher->xattr_scope, &xattrs))
		return yd_batcher_note(batcher, YD_COPY_PROBLEM, entry, yd_error_text());
	if (batcher->xattr_scope & 1U << YD_XATTR_PRIVILEGED)
		record.hints = YD_COPY_HINT_PRIVILEGED;
	record.data = xattrs->bytes;
	record.data_length = xattrs->length;
	rc = yd_batcher_put(batcher, &record);
	free(xattrs);
	return rc ? rc : 1;
}

int yd_source_compare_xattrs(const struct yd_batcher *batcher, const struct yd_walk_entry *entry,
			     const struct yd_copy_record *have, struct yd_match *match)
{
	uint8_t digest[YD_XATTRS_DIGEST_LENGTH];
	unsigned scope = batcher->xattr_scope;

	if (!scope || entry->text || match->partial ||
	    (have->mode ^ entry->status.st_mode) & S_IFMT)
		return 0;
	if (have->data_length != sizeof(digest))
		return yd_fail(-EPROTO, "the receiving end sent a digest of the wrong length");
	if (!match->keeps_owners)
		scope &= ~(1U << YD_XATTR_PRIVILEGED);
	if (!yd_xattrs_digest(entry->fd, scope, digest))
		match->xattr_difference = yd_xattrs_difference(digest, have->data, scope);
	else
		match->problem = "its extended attributes cannot be read, or are too large";
	return 0;
}
