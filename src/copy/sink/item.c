/* Items, and the answers and notes that the sink sends about them. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "copy/sink/state.h"
#include "store/disk/quota.h"

/* ---- Answers and notes ---- */

static void flush_locked(struct yd_sink *sink)
{
	if (sink->answer_length)
		(void)yd_copy_transport_answer(sink->transport, sink->answer, sink->answer_length);
	sink->answer_length = 0;
}

void yd_sink_flush_answers(struct yd_sink *sink)
{
	pthread_mutex_lock(&sink->answer_lock);
	flush_locked(sink);
	pthread_mutex_unlock(&sink->answer_lock);
}

void yd_sink_answer(struct yd_sink *sink, const struct yd_copy_record *record)
{
	pthread_mutex_lock(&sink->answer_lock);
	if (yd_copy_record_length(record) > sizeof(sink->answer) - sink->answer_length)
		flush_locked(sink);
	yd_copy_record_put(sink->answer + sink->answer_length, record);
	sink->answer_length += yd_copy_record_length(record);
	pthread_mutex_unlock(&sink->answer_lock);
}

int yd_sink_report(struct yd_sink *sink, const char *path, size_t length, int rc)
{
	struct yd_copy_record note = { .type = YD_COPY_RECORD_NOTE,
				       .mode = YD_COPY_PROBLEM,
				       .path = path,
				       .path_length = length };
	bool fatal = rc == -ENOSPC || rc == -EDQUOT || rc == -EROFS || rc == -EIO || rc == -ENOMEM;

	if (!rc)
		return 0;
	sink->had_problem = true;
	if (fatal)
		yd_error_set("%.*s: %s", (int)YD_MIN(length, 200), path, yd_error_text());
	if (fatal || rc == -EPROTO)
		return yd_copy_transport_fail(sink->transport, rc);
	rc = yd_copy_transport_check(sink->transport);
	if (rc)
		return rc;
	note.data = yd_error_text();
	note.data_length = strlen(note.data);
	if (sink->observer)
		return yd_copy_deliver_note(&note, sink->observer);
	yd_sink_answer(sink, &note);
	return 0;
}

/* ---- Items ---- */

int yd_sink_open_for_quota(struct yd_sink *sink, const struct yd_target_dir *dir, const char *name)
{
	return sink->env->quota ? openat(dir->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
}

void yd_sink_close_for_quota(struct yd_sink *sink, int fd)
{
	if (fd < 0)
		return;
	yd_disk_quota_update(sink->env->quota, fd);
	close(fd);
}

int yd_sink_unlink(struct yd_sink *sink, const struct yd_target_dir *dir, const char *name)
{
	int rc = 0, fd = yd_sink_open_for_quota(sink, dir, name);

	if (unlinkat(dir->fd, name, 0) && errno != ENOENT)
		rc = yd_fail_errno("remove an old partial file");
	yd_sink_close_for_quota(sink, fd);
	return rc;
}

/*
 * A server must stay able to list, enter and empty the directory. NFS may not honour root's rights.
 */
mode_t yd_sink_directory_mode(const struct yd_sink *sink, const struct yd_target_dir *dir,
			      mode_t mode)
{
	return sink->target.confined && !(sink->overrides_modes && dir->local) ? mode | S_IRWXU
									       : mode;
}

static struct yd_attributes attributes_of(const struct yd_sink *sink,
					  const struct yd_copy_record *record)
{
	struct yd_attributes attributes = YD_NO_ATTRIBUTES;

	if (!(sink->flags & YD_COPY_KEEPS_MODES))
		return attributes;
	attributes.archive = true;
	attributes.mode = record->mode & 07777;
	attributes.mtime = (struct timespec){ record->mtime, record->mtime_ns };
	/* With no owner to go with them, set-id bits are dropped too. */
	if (sink->target.confined)
		return attributes;
	attributes.uid = record->uid;
	attributes.gid = record->gid;
	attributes.owner_matters = sink->user == 0;
	return attributes;
}

/* Returns 1 if the name is new. */
static int add_top_name(struct yd_sink *sink, struct yd_hash_set *names, const char *name)
{
	int rc = yd_hash_set_add(names, yd_copy_hash(name, strlen(name)));

	if (sink->top_files.count + sink->top_directories.count >
	    sink->target.options->source_count)
		return yd_fail(-EPROTO, "the other end sent more sources than were named");
	return rc;
}

/* As with cp, of two sources with one name the first stays. Directories merge instead. */
static int claim_top_name(struct yd_sink *sink, const char *name)
{
	int rc;

	if (sink->target.options->source_count < 2)
		return 0;
	rc = add_top_name(sink, &sink->top_files, name);
	if (!rc)
		return yd_fail(-EEXIST, "an earlier source has the same name, and stays");
	return rc < 0 ? rc : 0;
}

int yd_sink_claim_top_directory(struct yd_sink *sink, const char *name)
{
	int rc;

	if (sink->target.options->source_count < 2)
		return 0;
	rc = add_top_name(sink, &sink->top_directories, name);
	if (rc < 0)
		return rc;
	return !rc || yd_hash_set_has(&sink->top_directories, yd_copy_hash(".", 1)) ||
	       yd_hash_set_has(&sink->top_files, yd_copy_hash(name, strlen(name)));
}

/*
 * Whether a later HARDLINK may refer to this name. It refers to another HARDLINK only after a
 * second source has replaced the file's first name.
 */
static bool may_be_origin(const struct yd_sink *sink, const struct yd_copy_record *record)
{
	if (!(sink->flags & YD_COPY_ARCHIVE) || record->hints & YD_COPY_HINT_ONE_NAME)
		return false;
	return record->type != YD_COPY_RECORD_HARDLINK || sink->target.options->source_count > 1;
}

int yd_item_init(struct yd_sink *sink, enum yd_item_kind kind, const struct yd_copy_record *record,
		 struct yd_item *item)
{
	bool directory = kind == YD_ITEM_MKDIR || kind == YD_ITEM_LEAVE;
	int rc = 0;

	*item = (struct yd_item){ .kind = kind,
				  .fd = -1,
				  .attributes = attributes_of(sink, record) };
	yd_sink_take_xattrs(sink, record, item);
	if (!directory) {
		item->size = record->size;
		item->may_be_origin = may_be_origin(sink, record);
		if (kind != YD_ITEM_KEEP && !(record->flags & YD_COPY_RECORD_RESUME))
			item->source_identity = record->stamp;
	}
	item->path = strndup(record->path, record->path_length);
	if (!item->path)
		return yd_fail_memory();
	if (!directory && !strchr(item->path, '/')) {
		if (sink->target.wants_directory)
			return yd_fail(-ENOTDIR,
				       "the target ends with a slash, but is not a directory");
		rc = claim_top_name(sink, item->path);
	}
	if (!rc && sink->target.confined)
		rc = yd_target_region_name(&sink->target, record->path, record->path_length,
					   directory, &item->region);
	if (!rc && sink->env->check_name)
		rc = sink->env->check_name(sink->env->context, item->region, directory);
	if (rc)
		return rc;
	return yd_target_find(&sink->target, record->path, record->path_length, &item->dirent);
}

void yd_item_release(struct yd_sink *sink, struct yd_item *item)
{
	if (item->kind == YD_ITEM_FILE)
		yd_sink_close_for_quota(sink, item->fd);
	else if (item->fd >= 0)
		close(item->fd);
	yd_dirent_ref_release(&item->dirent);
	yd_dirent_ref_release(&item->origin);
	free(item->path);
	free(item->region);
	free(item->text);
	free(item->xattrs);
	item->attributes.xattrs = item->xattrs = NULL;
	item->fd = -1;
	item->path = item->region = item->text = NULL;
}

void yd_item_note_change(const struct yd_sink *sink, const struct yd_item *item, const char *verb)
{
	if (sink->env->changed)
		sink->env->changed(sink->env->context, verb, item->region);
}

int yd_item_fail_changed(const struct yd_item *item)
{
	if (item->kind == YD_ITEM_KEEP || item->kind == YD_ITEM_UNCHANGED)
		return yd_sink_fail_old_changed();
	return yd_fail(-ESTALE, "another program changed or removed its partial file; "
				"run the copy again");
}

void yd_item_set_attributes(struct yd_sink *sink, struct yd_item *item, const struct stat *old)
{
	struct stat status;
	int rc = 0;

	if (!old) {
		rc = yd_dir_lstat(item->dirent.dir, item->dirent.name, &status);
		old = &status;
	}
	if (item->kind == YD_ITEM_KEEP && yd_attributes_match(&item->attributes, old) &&
	    (!item->xattrs || yd_xattrs_match(item->xattrs, item->fd)))
		return;
	item->replaces = S_ISREG(old->st_mode);
	if (!rc)
		rc = item->replaces ? yd_attributes_inherit(&item->attributes, item->fd,
							    &item->dirent, old)
				    : yd_attributes_set(&item->attributes, item->fd);
	(void)yd_sink_report(sink, item->path, strlen(item->path), rc);
}

int yd_item_take_stamp(struct yd_item *item)
{
	struct stat status;

	if (fstat(item->fd, &status))
		return yd_fail_errno("examine it");
	item->stamp = yd_stat_stamp(&status);
	return 0;
}

int yd_item_check_stamp(const struct yd_item *item)
{
	struct stat status;

	if (fstat(item->fd, &status))
		return yd_fail_errno("examine it");
	return yd_stat_has_stamp(&status, item->stamp) ? 0 : yd_item_fail_changed(item);
}

int yd_item_unlink_partial(const struct yd_item *item, const struct stat *file)
{
	const struct yd_target_dir *dir = item->dirent.dir;
	char partial[YD_TEMPORARY_MAX];
	struct stat named;

	yd_partial_name(item->dirent.name, partial);
	if (file && !yd_dir_lstat(dir, partial, &named) && !yd_stat_same_file(&named, file))
		return 0;
	if (unlinkat(dir->fd, partial, 0) && errno != ENOENT)
		return yd_fail_errno("remove its partial file");
	return 0;
}

void yd_item_discard(struct yd_sink *sink, struct yd_item *item)
{
	struct stat status;

	if (item->fd < 0)
		return;
	(void)yd_item_unlink_partial(item, fstat(item->fd, &status) ? NULL : &status);
	yd_sink_close_for_quota(sink, item->fd);
	item->fd = -1;
}

int yd_item_check_replaceable(const struct yd_item *item, struct stat *old)
{
	int rc = yd_dir_lstat(item->dirent.dir, item->dirent.name, old);

	if (rc || !old->st_mode || S_ISREG(old->st_mode) || S_ISLNK(old->st_mode))
		return rc;
	if (S_ISDIR(old->st_mode))
		return yd_fail(-EISDIR, "the target is a directory, which is not replaced");
	return yd_fail(-EPERM, "the target is a special file, which is not replaced");
}

int yd_sink_check_distinct(const struct yd_copy_record *record, uint64_t identity)
{
	if (!identity || record->stamp != identity)
		return 0;
	if (S_ISDIR(record->mode))
		return yd_fail(-EINVAL, "a directory is not copied into itself");
	return yd_fail(-EINVAL, "the source and the target are the same file");
}
