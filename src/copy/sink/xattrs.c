/* The sink's part of --acls and --xattrs: takes XATTRS records, and describes targets. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "copy/sink/state.h"

static unsigned scope_of(const struct yd_sink *sink, bool source_is_privileged)
{
	return yd_xattrs_scope(sink->flags,
			       source_is_privileged && sink->user == 0 && !sink->target.confined);
}

int yd_sink_handle_xattrs(struct yd_sink *sink, const struct yd_copy_record *record)
{
	unsigned scope = scope_of(sink, record->hints & YD_COPY_HINT_PRIVILEGED);

	if (!scope)
		return yd_fail(
			-EPROTO,
			"the other end sent extended attributes, though none were asked for");
	free(sink->xattrs);
	sink->xattrs = NULL;
	sink->xattrs_path = yd_copy_hash(record->path, record->path_length);
	return yd_xattrs_parse(record->data, record->data_length, scope, &sink->xattrs);
}

void yd_sink_take_xattrs(struct yd_sink *sink, const struct yd_copy_record *record,
			 struct yd_item *item)
{
	if (!sink->xattrs || sink->xattrs_path != yd_copy_hash(record->path, record->path_length))
		return;
	item->attributes.xattrs = item->xattrs = sink->xattrs;
	sink->xattrs = NULL;
}

int yd_sink_check_default_acl(const struct yd_sink *sink, const struct yd_item *item)
{
	struct yd_acl acl;

	if (!item->attributes.xattrs || !yd_sink_directory_mode(sink, item->dirent.dir, 0))
		return 0;
	acl = yd_xattrs_acl(item->attributes.xattrs, true);
	if (yd_acl_owner_has_all(&acl))
		return 0;
	return yd_fail(-EPERM, "its default ACL must give the owner rwx, or the server could not "
			       "use what it creates there");
}

int yd_sink_describe_xattrs(const struct yd_sink *sink, const struct yd_dirent_ref *dirent,
			    struct yd_copy_record *have, void *digest)
{
	unsigned scope = scope_of(sink, true);
	int fd, rc;

	if (!scope || !(S_ISREG(have->mode) || S_ISDIR(have->mode)))
		return 0;
	fd = openat(dirent->dir->fd, dirent->name,
		    O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0)
		return yd_fail_errno("open the target");
	rc = yd_xattrs_digest(fd, scope, digest);
	close(fd);
	have->data = digest;
	have->data_length = YD_XATTRS_DIGEST_LENGTH;
	return rc;
}
