/* Takes a source's records, checks that each may come now, and acts on it. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "copy/sink/state.h"

/* When the source pauses this long, what is complete is committed without waiting for more. */
#define IDLE_MS 200

static int commit_or_release(struct yd_sink *sink, struct yd_item *item, int rc)
{
	if (rc)
		yd_item_release(sink, item);
	else
		yd_sink_committer_add(sink, item);
	return rc;
}

static size_t depth_of(const struct yd_copy_record *record)
{
	size_t depth = 0;

	for (size_t i = 0; i < record->path_length; i++)
		depth += record->path[i] == '/';
	return depth;
}

/*
 * Makes the directory, or finds it, and lets its owner write to it. *final_mode is the mode to
 * restore when it is left without -a, or -1.
 */
static int make_directory(struct yd_sink *sink, const struct yd_item *item, mode_t mode,
			  mode_t *final_mode)
{
	const struct yd_dirent_ref *dirent = &item->dirent;
	mode_t first = sink->flags & YD_COPY_KEEPS_MODES ? S_IRWXU : (mode & 0777) | S_IRWXU;
	bool made = !mkdirat(dirent->dir->fd, dirent->name, first);
	struct stat status;
	int rc;

	if (!made && errno != EEXIST)
		return yd_fail_errno("make the directory");
	if (made)
		yd_item_note_change(sink, item, "created");
	rc = yd_dir_lstat(dirent->dir, dirent->name, &status);
	if (rc)
		return rc;
	if (S_ISLNK(status.st_mode))
		return yd_fail(-ENOTDIR, "the target is a symbolic link, which is not followed");
	if (!S_ISDIR(status.st_mode))
		return yd_fail(-ENOTDIR, "the target is not a directory, and is not replaced");
	*final_mode = (mode_t)-1;
	if (made && ~mode & S_IRWXU)
		*final_mode = status.st_mode & 07777 & (mode | ~(mode_t)S_IRWXU);
	if (~status.st_mode & S_IRWXU && status.st_uid == sink->user &&
	    !fchmodat(dirent->dir->fd, dirent->name, (status.st_mode & 07777) | S_IRWXU,
		      AT_SYMLINK_NOFOLLOW))
		*final_mode &= status.st_mode & 07777;
	return 0;
}

/* A source that walked into its own copy would go on until the disk was full. */
static int check_not_own_copy(struct yd_sink *sink, const struct yd_copy_record *record,
			      const struct yd_dirent_ref *dirent)
{
	struct stat status;
	int rc;

	if (!depth_of(record))
		sink->top_identity = yd_dir_lstat(dirent->dir, dirent->name, &status)
					     ? 0
					     : yd_copy_file_identity(&status);
	rc = yd_sink_check_distinct(record, sink->top_identity);
	if (rc)
		sink->inside_source = false;
	return rc;
}

/*
 * As with cp, the rest of a directory that holds its own copy is still copied. Not with --delete,
 * whose changes of kind would remove the source's files.
 */
static int check_outside_source(struct yd_sink *sink, const struct yd_copy_record *record,
				const struct yd_dirent_ref *dirent)
{
	int rc = yd_target_check_outside(&sink->target, record, dirent);

	if (sink->flags & YD_COPY_DELETE)
		return rc;
	sink->inside_source = rc;
	return 0;
}

/* A link that the source follows may lead to any directory that is being filled. */
static int check_not_open_directory(struct yd_sink *sink, const struct yd_copy_record *record,
				    const struct yd_dirent_ref *dirent)
{
	size_t depth = depth_of(record);
	struct stat status;
	int rc = yd_dir_lstat(dirent->dir, dirent->name, &status);

	sink->open_identities[depth] = rc ? 0 : yd_copy_file_identity(&status);
	for (size_t i = 0; !rc && i <= depth; i++)
		rc = yd_sink_check_distinct(record, sink->open_identities[i]);
	return rc;
}

static int handle_directory(struct yd_sink *sink, const struct yd_copy_record *record)
{
	size_t depth = depth_of(record);
	struct yd_item item;
	int rc = yd_item_init(sink, YD_ITEM_MKDIR, record, &item);

	if (!rc && !depth)
		rc = yd_sink_claim_top_directory(sink, item.path);
	/* The earlier source's files must have their names, and its directories their modes. */
	if (rc > 0) {
		yd_sink_committer_drain(sink);
		rc = 0;
	}
	if (!rc && !depth)
		rc = check_outside_source(sink, record, &item.dirent);
	if (!rc)
		rc = check_not_own_copy(sink, record, &item.dirent);
	if (!rc)
		rc = make_directory(sink, &item, record->mode, &sink->final_modes[depth]);
	if (!rc && !depth) /* only now may it exist */
		rc = check_not_own_copy(sink, record, &item.dirent);
	if (!rc && sink->flags & YD_COPY_DEREFERENCE)
		rc = check_not_open_directory(sink, record, &item.dirent);
	if (rc) {
		free(sink->failed_directory);
		sink->failed_directory = item.path;
		item.path = NULL;
	}
	return commit_or_release(sink, &item, rc);
}

static bool is_served_directory(const struct yd_sink *sink, int fd)
{
	struct stat status;

	return sink->target.confined && !fstat(fd, &status) &&
	       yd_stat_same_file(&status, &sink->root);
}

static int handle_leave(struct yd_sink *sink, const struct yd_copy_record *record)
{
	mode_t *final_mode = &sink->final_modes[depth_of(record)];
	struct yd_item item;
	int rc = yd_item_init(sink, YD_ITEM_LEAVE, record, &item);

	if (!rc) {
		item.fd = openat(item.dirent.dir->fd, item.dirent.name,
				 O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		if (item.fd < 0)
			rc = yd_fail_errno("open the directory");
	}
	if (!rc && (!(sink->flags & YD_COPY_KEEPS_MODES) || is_served_directory(sink, item.fd))) {
		item.attributes = YD_NO_ATTRIBUTES;
		item.attributes.mode = *final_mode;
	}
	if (!rc)
		item.attributes.mode =
			yd_sink_directory_mode(sink, item.dirent.dir, item.attributes.mode);
	if (!rc)
		rc = yd_sink_check_default_acl(sink, &item);
	*final_mode = (mode_t)-1;
	rc = commit_or_release(sink, &item, rc);
	/* The source may have listed the copy's parent before the copy was made. */
	if (!rc && sink->inside_source && !depth_of(record))
		return yd_fail(-EINVAL, "a directory is not copied into itself");
	return rc;
}

static int handle_link(struct yd_sink *sink, const struct yd_copy_record *record)
{
	bool hard = record->type == YD_COPY_RECORD_HARDLINK;
	struct yd_item item;
	struct stat old;
	int rc = hard ? yd_target_check(&sink->target, record->data, record->data_length) : 0;

	if (rc)
		return rc;
	if (!hard && (!record->data_length || record->data_length >= PATH_MAX ||
		      memchr(record->data, '\0', record->data_length)))
		return yd_fail(-EPROTO, "the other end sent a symbolic link that is not valid");
	rc = yd_item_init(sink, hard ? YD_ITEM_HARDLINK : YD_ITEM_SYMLINK, record, &item);
	if (!rc)
		rc = yd_item_check_replaceable(&item, &old);
	if (!rc && !hard && yd_item_mark_unchanged(sink, record, &old, &item))
		return commit_or_release(sink, &item, 0);
	if (!rc && hard)
		rc = yd_target_find_origin(&sink->target, record->data, record->data_length,
					   &item.origin);
	if (!rc) {
		yd_sink_remove_stale_partial(sink, &item.dirent, record->uid);
		item.text = strndup(record->data, record->data_length);
		if (!item.text)
			rc = yd_fail_memory();
	}
	return commit_or_release(sink, &item, rc);
}

static int handle_progress(struct yd_sink *sink, const struct yd_copy_record *record)
{
	if (record->data_length != YD_COPY_PROGRESS_LENGTH)
		return yd_fail(-EPROTO, "the other end sent a progress record of the wrong length");
	if (sink->observer)
		yd_copy_progress_decode(&sink->observer->progress, record->data);
	return 0;
}

static int handle_note(struct yd_sink *sink, const struct yd_copy_record *record)
{
	return yd_copy_deliver_note(record, sink->observer);
}

static int handle_end(struct yd_sink *sink, const struct yd_copy_record *record)
{
	sink->source_complete = record->hints & YD_COPY_HINT_COMPLETE;
	sink->ended = true;
	return 0;
}

enum {
	HAS_PATH = 1 << 0, /* its path lands in the target */
	WRITES = 1 << 1,
	IN_FILE = 1 << 2,	/* it may come while a file is open */
	BETWEEN_FILES = 1 << 3, /* it may come while none is */
	RECURSIVE = 1 << 4,	/* it needs a recursive copy */
};

static const struct rule {
	int (*handle)(struct yd_sink *sink, const struct yd_copy_record *record);
	unsigned allowed;
} rules[] = {
	[YD_COPY_RECORD_DIRECTORY] = { handle_directory,
				       HAS_PATH | WRITES | BETWEEN_FILES | RECURSIVE },
	[YD_COPY_RECORD_LEAVE] = { handle_leave, HAS_PATH | WRITES | BETWEEN_FILES | RECURSIVE },
	[YD_COPY_RECORD_FILE] = { yd_sink_handle_file, HAS_PATH | WRITES | BETWEEN_FILES },
	[YD_COPY_RECORD_DATA] = { yd_sink_handle_data, WRITES | IN_FILE },
	[YD_COPY_RECORD_REUSE] = { yd_sink_handle_reuse, WRITES | IN_FILE },
	[YD_COPY_RECORD_CANCEL] = { yd_sink_handle_cancel, WRITES | IN_FILE },
	[YD_COPY_RECORD_SYMLINK] = { handle_link, HAS_PATH | WRITES | BETWEEN_FILES | RECURSIVE },
	[YD_COPY_RECORD_HARDLINK] = { handle_link, HAS_PATH | WRITES | BETWEEN_FILES | RECURSIVE },
	[YD_COPY_RECORD_KEEP] = { yd_sink_handle_keep, HAS_PATH | WRITES | BETWEEN_FILES },
	[YD_COPY_RECORD_ASK] = { yd_sink_handle_ask, HAS_PATH | IN_FILE | BETWEEN_FILES },
	[YD_COPY_RECORD_PROGRESS] = { handle_progress, IN_FILE | BETWEEN_FILES },
	[YD_COPY_RECORD_END] = { handle_end, BETWEEN_FILES },
	[YD_COPY_RECORD_NAME] = { yd_sink_handle_name, HAS_PATH | BETWEEN_FILES | RECURSIVE },
	[YD_COPY_RECORD_SOURCE] = { yd_sink_handle_source, BETWEEN_FILES },
	[YD_COPY_RECORD_XATTRS] = { yd_sink_handle_xattrs, WRITES | BETWEEN_FILES },
	[YD_COPY_RECORD_NOTE] = { handle_note, IN_FILE | BETWEEN_FILES },
};

static int check_record(const struct yd_sink *sink, const struct yd_copy_record *record)
{
	unsigned allowed = record->type < ARRAY_LEN(rules) ? rules[record->type].allowed : 0;

	if (sink->ended || !(allowed & (sink->in_file ? IN_FILE : BETWEEN_FILES)))
		return yd_fail(-EPROTO, "the other end sent a record of type %u out of turn",
			       record->type);
	if (allowed & WRITES && sink->flags & (YD_COPY_CHECK | YD_COPY_DRY_RUN))
		return yd_fail(-EPROTO, "the other end sent a change, though none was asked for");
	if (!(allowed & HAS_PATH))
		return 0;
	if (!(sink->flags & YD_COPY_RECURSIVE) && (allowed & RECURSIVE || depth_of(record)))
		return yd_fail(-EPROTO, "the other end sent a tree, though none was asked for");
	return yd_target_check(&sink->target, record->path, record->path_length);
}

/* Whether to skip a record because its directory could not be made, which has been noted once. */
static bool is_in_failed_directory(struct yd_sink *sink, const struct yd_copy_record *record)
{
	size_t length = strlen(sink->failed_directory);

	if (record->type == YD_COPY_RECORD_ASK || !(rules[record->type].allowed & HAS_PATH) ||
	    record->path_length < length ||
	    memcmp(record->path, sink->failed_directory, length) != 0)
		return false;
	if (record->path_length == length) {
		free(sink->failed_directory);
		sink->failed_directory = NULL;
		return record->type == YD_COPY_RECORD_LEAVE;
	}
	if (record->path[length] != '/')
		return false;
	if (record->type == YD_COPY_RECORD_FILE && !(record->flags & YD_COPY_RECORD_LAST)) {
		sink->file = (struct yd_item){ .fd = -1, .size = record->size };
		sink->in_file = true;
	}
	return true;
}

static int handle_batch(struct yd_sink *sink, const struct yd_copy_batch *batch)
{
	struct yd_copy_record record;
	size_t position = 0;
	int rc;

	while ((rc = yd_copy_record_next(batch->bytes, batch->length, &position, &record)) > 0) {
		rc = check_record(sink, &record);
		if (rc)
			return rc;
		if (sink->failed_directory && is_in_failed_directory(sink, &record))
			continue;
		yd_copy_list_record(&record, sink->observer);
		rc = rules[record.type].handle(sink, &record);
		/* A file's records note their own problems, and return only what ends the copy. */
		if (record.type != YD_COPY_RECORD_FILE && record.type != YD_COPY_RECORD_DATA &&
		    record.type != YD_COPY_RECORD_REUSE)
			rc = yd_sink_report(sink, record.path, record.path_length, rc);
		if (rc)
			return rc;
	}
	yd_sink_flush_answers(sink);
	return rc;
}

static int receive_batches(struct yd_sink *sink)
{
	int rc = 0;

	while (!rc && !sink->ended) {
		struct yd_copy_batch *batch;

		rc = yd_copy_transport_receive(sink->transport, IDLE_MS, &batch);
		if (rc == -EAGAIN) {
			yd_sink_committer_submit(sink);
			rc = 0;
		} else if (!rc) {
			rc = handle_batch(sink, batch);
			yd_copy_transport_release(sink->transport, batch);
		}
	}
	return rc;
}

static int receive_and_commit(struct yd_sink *sink)
{
	struct yd_copy_record done = { .type = YD_COPY_RECORD_DONE, .flags = YD_COPY_RECORD_LAST };
	uint8_t answer[YD_COPY_RECORD_HEADER];
	int rc = yd_sink_committer_start(sink);

	if (rc)
		return rc;
	rc = receive_batches(sink);
	if (rc)
		yd_copy_transport_fail(sink->transport, rc);
	/* Even after a failure, the files that are complete get their names. */
	yd_sink_suspend_file(sink);
	yd_sink_committer_stop(sink);
	if (!rc)
		rc = yd_copy_transport_check(sink->transport);
	if (!rc)
		rc = yd_sink_finish_deleting(sink);
	if (rc)
		return rc;
	/* The source's last progress came before the last sync. */
	if (sink->observer && !(sink->flags & (YD_COPY_CHECK | YD_COPY_DRY_RUN))) {
		sink->observer->progress.files = sink->committer.files + sink->newer_files;
		sink->observer->progress.bytes = sink->committer.bytes;
	}
	done.offset = sink->committer.files;
	done.size = sink->committer.bytes;
	yd_copy_record_put(answer, &done);
	return yd_copy_transport_answer(sink->transport, answer, sizeof(answer));
}

static bool overrides_modes(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return !syscall(SYS_capget, &header, sets) &&
	       sets[0].effective & CAP_TO_MASK(CAP_DAC_OVERRIDE);
}

int yd_sink_run(struct yd_copy_transport *transport, const struct yd_copy_options *options,
		const struct yd_copy_env *env, struct yd_copy_observer *observer)
{
	struct yd_sink *sink = calloc(1, sizeof(*sink));
	int rc;

	if (!sink)
		return yd_fail_memory();
	sink->transport = transport;
	sink->env = env;
	sink->observer = observer;
	sink->flags = options->flags;
	sink->user = geteuid();
	sink->file_old_fd = -1;
	sink->overrides_modes = env->confined && overrides_modes();
	sink->answer_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	memset(sink->final_modes, 0xff, sizeof(sink->final_modes));
	if (env->confined && fstatat(env->root, ".", &sink->root, 0))
		rc = yd_fail_errno("examine the served directory");
	else
		rc = yd_target_open(&sink->target, options, env->root, env->confined, env->key);
	if (!rc)
		rc = receive_and_commit(sink);
	yd_target_close(&sink->target);
	free(sink->failed_directory);
	free(sink->block);
	free(sink->xattrs);
	yd_deleter_destroy(sink->deleter);
	yd_hash_set_clear(&sink->top_files);
	yd_hash_set_clear(&sink->top_directories);
	yd_hash_set_clear(&sink->published);
	yd_write_watch_close(&sink->watch);
	free(sink);
	return rc;
}
