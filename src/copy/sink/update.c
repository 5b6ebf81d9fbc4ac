/* --update: decides which targets are left as they are, without being opened. */
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "copy/sink/state.h"

/* A file system may have cut the source's time to whole microseconds, seconds or the like. */
static bool has_time(const struct stat *status, const struct yd_copy_record *record)
{
	if (status->st_mtim.tv_sec != record->mtime)
		return false;
	for (uint64_t unit = 1; unit <= YD_SECOND; unit *= 10)
		if ((uint64_t)status->st_mtim.tv_nsec == record->mtime_ns - record->mtime_ns % unit)
			return true;
	return false;
}

bool yd_sink_trusts(const struct yd_sink *sink, const struct yd_copy_record *ask,
		    const struct stat *status)
{
	return sink->flags & YD_COPY_UPDATE && S_ISREG(status->st_mode) &&
	       (uint64_t)status->st_size == ask->size && has_time(status, ask);
}

/* Whether setting the attributes would change nothing, apart from the time. */
static bool has_attributes(const struct stat *status, struct yd_attributes wanted)
{
	wanted.mtime = status->st_mtim;
	if (!wanted.owner_matters) {
		wanted.uid = status->st_uid;
		if (wanted.gid != status->st_gid && wanted.gid != (gid_t)-1 &&
		    wanted.gid != getegid() && !group_member(wanted.gid))
			wanted.gid = status->st_gid;
	}
	return yd_attributes_match(&wanted, status);
}

static bool is_same_link(const struct yd_item *item, const struct yd_copy_record *record,
			 const struct stat *status)
{
	char text[PATH_MAX];

	return S_ISLNK(status->st_mode) &&
	       (item->attributes.mtime.tv_nsec == UTIME_OMIT || has_time(status, record)) &&
	       readlinkat(item->dirent.dir->fd, item->dirent.name, text, sizeof(text)) ==
		       (ssize_t)record->data_length &&
	       !memcmp(text, record->data, record->data_length);
}

bool yd_item_mark_unchanged(const struct yd_sink *sink, const struct yd_copy_record *record,
			    const struct stat *status, struct yd_item *item)
{
	bool same;

	/* stat() does not show whether ACLs and extended attributes are right. */
	if (!(sink->flags & YD_COPY_UPDATE) || sink->flags & (YD_COPY_ACLS | YD_COPY_XATTRS))
		return false;
	if (record->type == YD_COPY_RECORD_SYMLINK)
		same = status->st_nlink == 1 && is_same_link(item, record, status);
	else if (record->type == YD_COPY_RECORD_ASK)
		same = yd_sink_trusts(sink, record, status);
	else
		same = record->hints & YD_COPY_HINT_OLD_FILE &&
		       yd_sink_trusts(sink, record, status) &&
		       yd_stat_has_stamp(status, record->stamp);
	if (!same || !has_attributes(status, item->attributes))
		return false;
	item->kind = YD_ITEM_UNCHANGED;
	item->stamp = yd_stat_stamp(status);
	return true;
}

bool yd_sink_finish_unchanged(struct yd_sink *sink, const struct yd_copy_record *ask,
			      const struct stat *status)
{
	struct yd_item item;

	/* Only the source knows which names belong together, and which another source replaces. */
	if (!(ask->hints & YD_COPY_HINT_ONE_NAME) || status->st_nlink > 1 ||
	    sink->target.options->source_count > 1 || sink->in_file ||
	    sink->flags & (YD_COPY_CHECK | YD_COPY_DRY_RUN | YD_COPY_ACLS | YD_COPY_XATTRS))
		return false;
	if (yd_item_init(sink, YD_ITEM_KEEP, ask, &item) ||
	    !yd_item_mark_unchanged(sink, ask, status, &item)) {
		yd_item_release(sink, &item);
		return false;
	}
	yd_sink_committer_add(sink, &item);
	return true;
}
