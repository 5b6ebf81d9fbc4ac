#include "copy/source/source.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/path.h"
#include "copy/source/file.h"
#include "copy/source/hardlinks.h"
#include "copy/source/walk.h"
#include "copy/source/xattrs.h"
#include "copy/xattrs.h"

/* Limits a group's descriptors. Each entry weighs 1, unless it shares its neighbour's directory. */
#define GROUP_WEIGHT_MAX 64

/* An entry that waits for the answer to its ASK, or is queued behind one that does. */
struct pending {
	struct yd_walk_entry entry;
	struct yd_match match;
	char *strings;
	bool asked;
	bool owns_parent; /* it is the last of the pending entries that share entry.parent */
	bool later_name;  /* its file was hashed under an earlier name */
};

struct source {
	struct yd_walk walk, operands;
	unsigned int flags;
	struct yd_hardlinks links;
	/* Entries are asked about in groups, so that they share a round trip. */
	struct pending pending[2 * YD_BATCHER_ASKS_MAX];
	size_t pending_count;
	size_t asked_count; /* the first of them, a group whose replies have not been received */
	size_t weight, path_bytes;			 /* of the others */
	struct yd_copy_record asks[YD_BATCHER_ASKS_MAX]; /* too many for a small stack */
	struct yd_block_runs runs;
	struct yd_size_scan *scan;
	bool scan_started;
	struct yd_batcher batcher;
	uint8_t block[YD_COPY_HASH_BLOCK];
};

static uint64_t content_size(const struct yd_walk_entry *entry)
{
	return S_ISREG(entry->status.st_mode) ? (uint64_t)entry->status.st_size : 0;
}

/* Adds to the progress the bytes of an entry that will not be sent. */
static void count_skipped(struct source *source, const struct yd_walk_entry *entry,
			  const struct yd_match *match)
{
	yd_copy_progress_add(&source->batcher.progress->bytes,
			     content_size(entry) - match->matched);
}

static bool changes_nothing(const struct source *source)
{
	return source->flags & (YD_COPY_CHECK | YD_COPY_DRY_RUN);
}

/*
 * Whether the target can stay as it is. With -a, one that has several names must have the right
 * attributes already, since setting them would change all its names.
 */
static bool is_up_to_date(const struct source *source, const struct yd_walk_entry *entry,
			  const struct yd_match *match)
{
	return S_ISREG(entry->status.st_mode) &&
	       !yd_match_difference(match, entry,
				    source->flags & YD_COPY_KEEPS_MODES && match->shared);
}

/* Whether the entry is a symbolic link that the target has, with the same text. */
static bool has_link(const struct yd_walk_entry *entry, const struct yd_match *match)
{
	return entry->text && !yd_match_difference(match, entry, false);
}

/* A link that is right counts as skipped only under --update: release 0.1 did not count it. */
static void count_kept_link(struct source *source)
{
	yd_copy_progress_add(&source->batcher.progress->skipped,
			     !!(source->flags & YD_COPY_UPDATE));
}

/*
 * A dry run asks about a top-level directory, which the sink refuses if the copy would lie inside
 * it. Under --update it asks about all, to list only the missing ones.
 */
static bool dry_run_asks_about(const struct source *source, const struct yd_walk_entry *entry)
{
	return source->flags & YD_COPY_DRY_RUN && S_ISDIR(entry->status.st_mode) &&
	       !entry->leaving &&
	       (source->flags & YD_COPY_UPDATE || entry->path_length == entry->top_length);
}

/* ---- Copying. A result of 1 means that the entry was sent; 0, that a problem was noted. ---- */

static void start_size_scan(struct source *source)
{
	if (!source->scan_started)
		source->scan =
			yd_size_scan_start(&source->walk, &source->batcher.progress->total_bytes);
	source->scan_started = true;
}

static int send_record(struct source *source, struct yd_copy_record record, const char *text)
{
	int rc;

	record.data = text;
	record.data_length = text ? strlen(text) : 0;
	rc = yd_batcher_put(&source->batcher, &record);
	return rc ? rc : 1;
}

static int send_name(struct source *source, const struct yd_walk_entry *entry,
		     const struct yd_match *match)
{
	const struct yd_hardlink_name *first = yd_hardlinks_find(&source->links, entry);
	int rc = first || entry->text ? 1 : yd_source_send_xattrs(&source->batcher, entry);

	if (rc <= 0) {
		count_skipped(source, entry, match);
		return rc;
	}
	if (first) {
		struct yd_copy_record link = yd_entry_record(entry, YD_COPY_RECORD_HARDLINK);

		if (first->stamp && first->stamp == match->stamp) {
			link.hints |= YD_COPY_HINT_OLD_FILE;
			count_kept_link(source);
		}
		count_skipped(source, entry, match);
		return send_record(source, link, first->path);
	}
	if (entry->text) {
		struct yd_copy_record link = yd_entry_record(entry, YD_COPY_RECORD_SYMLINK);

		if (has_link(entry, match)) {
			link.hints |= YD_COPY_HINT_OLD_FILE;
			count_kept_link(source);
		}
		return send_record(source, link, entry->text);
	}
	if (is_up_to_date(source, entry, match)) {
		struct yd_copy_record keep = yd_entry_record(entry, YD_COPY_RECORD_KEEP);

		keep.stamp = match->stamp;
		keep.hints |= match->trusted ? YD_COPY_HINT_OLD_FILE : 0;
		yd_copy_progress_add(&source->batcher.progress->skipped, 1);
		return send_record(source, keep, NULL);
	}
	start_size_scan(source);
	return yd_source_send_file(&source->batcher, entry, &source->runs, match);
}

/* ---- --check and --dry-run, which change nothing ---- */

static int list_entry(struct source *source, const struct yd_walk_entry *entry,
		      const struct yd_match *match)
{
	struct yd_copy_progress *progress = source->batcher.progress;

	if (entry->leaving)
		return yd_copy_transport_check(source->batcher.transport);
	yd_copy_progress_add(
		S_ISDIR(entry->status.st_mode) ? &progress->directories : &progress->files, 1);
	count_skipped(source, entry, match);
	if (source->flags & YD_COPY_CHECK) {
		const char *difference =
			yd_match_difference(match, entry, source->flags & YD_COPY_KEEPS_MODES);

		if (!difference || match->not_compared)
			return 0;
		return yd_batcher_note(&source->batcher, YD_COPY_DIFFERS, entry, difference);
	}
	if (has_link(entry, match)) {
		count_kept_link(source);
		return 0;
	}
	if (source->flags & YD_COPY_UPDATE && S_ISDIR(entry->status.st_mode) &&
	    S_ISDIR(match->mode))
		return 0;
	if (!is_up_to_date(source, entry, match))
		return yd_batcher_note(&source->batcher, YD_COPY_LISTED, entry, NULL);
	yd_copy_progress_add(&progress->skipped, 1);
	return 0;
}

static int process_entry(struct source *source, const struct yd_walk_entry *entry,
			 const struct yd_match *match)
{
	int rc;

	if (match->problem) {
		count_skipped(source, entry, match);
		return yd_batcher_note(&source->batcher, YD_COPY_PROBLEM, entry, match->problem);
	}
	if (source->flags & YD_COPY_DELETE && !entry->leaving) {
		rc = send_record(source, yd_entry_record(entry, YD_COPY_RECORD_NAME), NULL);
		if (rc < 0)
			return rc;
	}
	if (match->newer) {
		if (!(source->flags & YD_COPY_SKIP_NEWER))
			return yd_fail(-EPROTO, "the receiving end has declined a file");
		yd_copy_progress_add(&source->batcher.progress->files, 1);
		yd_copy_progress_add(&source->batcher.progress->skipped, 1);
		return 0;
	}
	if (changes_nothing(source))
		return list_entry(source, entry, match);
	if (S_ISDIR(entry->status.st_mode)) {
		struct yd_copy_record record = yd_entry_record(
			entry, entry->leaving ? YD_COPY_RECORD_LEAVE : YD_COPY_RECORD_DIRECTORY);

		rc = entry->leaving ? yd_source_send_xattrs(&source->batcher, entry) : 1;
		if (rc < 0)
			return rc;
		if (!rc) /* without its ACL, the directory stays private */
			record.mode &= ~(mode_t)(S_IRWXG | S_IRWXO);
		yd_copy_progress_add(&source->batcher.progress->directories, entry->leaving);
		return yd_batcher_put(&source->batcher, &record);
	}
	if (match->finished) {
		yd_copy_progress_add(&source->batcher.progress->skipped, 1);
		return 0;
	}
	rc = send_name(source, entry, match);
	if (rc <= 0 || !(source->flags & YD_COPY_ARCHIVE))
		return rc < 0 ? rc : 0;
	return yd_hardlinks_add(&source->links, entry,
				is_up_to_date(source, entry, match) ? match->stamp : 0, false);
}

/* ---- Asking what the target holds, for --resume, --update and --check ---- */

/* Keeps a deferred entry's directory open. Neighbouring deferred entries have the same one. */
static int hold_parent(struct source *source, struct pending *pending)
{
	if (pending > source->pending && pending[-1].owns_parent) {
		pending[-1].owns_parent = false;
		pending->entry.parent = pending[-1].entry.parent;
	} else {
		pending->entry.parent = fcntl(pending->entry.parent, F_DUPFD_CLOEXEC, 0);
	}
	pending->owns_parent = pending->entry.parent >= 0;
	return pending->owns_parent ? 0 : yd_fail(yd_errno(), "cannot keep a directory open: %m");
}

static int add_pending(struct source *source, struct yd_walk_entry *entry)
{
	struct pending *pending = &source->pending[source->pending_count];
	size_t path_size = entry->path_length + 1;
	size_t text_size = entry->text ? strlen(entry->text) + 1 : 0;
	char *strings = malloc(path_size + text_size);

	if (!strings)
		return yd_fail(-ENOMEM, "out of memory for a file's name");
	*pending = (struct pending){ .entry = *entry,
				     .strings = strings,
				     .later_name = yd_hardlinks_find(&source->links, entry) };
	if (source->flags & YD_COPY_CHECK)
		pending->asked = !entry->leaving;
	else if (entry->text)
		pending->asked = !pending->later_name;
	else
		pending->asked =
			S_ISREG(entry->status.st_mode) || dry_run_asks_about(source, entry);
	pending->entry.path = memcpy(strings, entry->path, path_size);
	if (entry->text)
		pending->entry.text = memcpy(strings + path_size, entry->text, text_size);
	entry->fd = -1;
	source->pending_count++;
	source->path_bytes += entry->path_length;
	source->weight +=
		!entry->deferred || pending == source->pending || !pending[-1].owns_parent;
	return entry->deferred ? hold_parent(source, pending) : 0;
}

/* Drops the first count entries. */
static void drop_pending(struct source *source, size_t count)
{
	for (struct pending *pending = source->pending; pending < source->pending + count;
	     pending++) {
		if (pending->entry.fd >= 0)
			close(pending->entry.fd);
		if (pending->owns_parent)
			close(pending->entry.parent);
		free(pending->strings);
	}
	source->pending_count -= count;
	memmove(source->pending, source->pending + count,
		source->pending_count * sizeof(*source->pending));
}

static int ask_about_pending(struct source *source)
{
	struct yd_copy_record *asks = source->asks;
	size_t count = 0;

	for (size_t i = 0; i < source->pending_count; i++) {
		if (!source->pending[i].asked)
			continue;
		asks[count] = yd_entry_record(&source->pending[i].entry, YD_COPY_RECORD_ASK);
		if (source->pending[i].later_name)
			asks[count].mode = 0;
		asks[count++].flags = source->flags & YD_COPY_CHECK ? 0 : YD_COPY_RECORD_RESUME;
	}
	source->asked_count = source->pending_count;
	source->weight = source->path_bytes = 0;
	return count ? yd_batcher_ask(&source->batcher, asks, count) : 0;
}

/* The names of one source file must be one target file, and no other source file's. */
static int compare_links(struct source *source, struct pending *pending)
{
	const struct yd_walk_entry *entry = &pending->entry;
	struct yd_match *match = &pending->match;
	const struct yd_hardlink_name *first;
	bool matched;

	if (!(source->flags & YD_COPY_ARCHIVE) || S_ISDIR(entry->status.st_mode) || !match->mode ||
	    match->problem)
		return 0;
	first = yd_hardlinks_find(&source->links, entry);
	if (first) {
		match->links_differ = first->stamp != match->stamp;
		if (pending->later_name && !match->links_differ && first->matched) {
			yd_copy_progress_add(&source->batcher.progress->bytes,
					     content_size(entry) - match->matched);
			match->matched = content_size(entry);
		}
	} else if (!(source->flags & YD_COPY_CHECK) &&
		   yd_hardlinks_has_path(&source->links, entry)) {
		match->links_differ = true; /* that file's other names may yet be on their way */
	} else if (match->shared && !yd_match_difference(match, entry, true)) {
		int rc = yd_hardlinks_claim(&source->links, entry, match->shared);

		if (rc < 0)
			return rc;
		match->links_differ = !rc;
	}
	matched = !yd_match_difference(match, entry, false);
	return changes_nothing(source)
		       ? yd_hardlinks_add(&source->links, entry, match->stamp, matched)
		       : 0;
}

/* Receives the replies about the group that was asked about, and acts on them. */
static int resolve_asked(struct source *source)
{
	struct pending *end = source->pending + source->asked_count;
	int rc = 0;

	for (struct pending *pending = source->pending; !rc && pending < end; pending++)
		if (pending->asked)
			rc = yd_source_compare(&source->batcher, &pending->entry, source->block,
					       &source->runs, &pending->match);
	for (struct pending *pending = source->pending; !rc && pending < end; pending++) {
		if (!pending->match.finished && !pending->match.problem)
			pending->match.problem = yd_walk_open_deferred(&pending->entry);
		rc = compare_links(source, pending);
		if (!rc)
			rc = process_entry(source, &pending->entry, &pending->match);
		yd_walk_close_deferred(&pending->entry);
	}
	drop_pending(source, source->asked_count);
	source->asked_count = source->runs.count = 0;
	return rc;
}

/* Asks about the entries that have gathered, without waiting for those replies. */
static int start_next_group(struct source *source)
{
	int rc = resolve_asked(source);

	return rc ? rc : ask_about_pending(source);
}

static int resolve_pending(struct source *source)
{
	int rc = start_next_group(source);

	return rc ? rc : resolve_asked(source);
}

/* ---- The walk ---- */

/*
 * Whether a pending entry can change what the table of hard links says about this one: it is the
 * same file, or may replace that file's first name. A small file is hashed twice instead, to save a
 * round trip.
 */
static bool depends_on_pending(const struct source *source, const struct yd_walk_entry *entry)
{
	const struct stat *status = &entry->status;
	const struct yd_hardlink_name *first;

	if (!(source->flags & YD_COPY_ARCHIVE) || S_ISDIR(status->st_mode) || status->st_nlink < 2)
		return false;
	first = source->links.several_sources ? yd_hardlinks_find(&source->links, entry) : NULL;
	for (size_t i = 0; i < source->pending_count; i++) {
		const struct yd_walk_entry *other = &source->pending[i].entry;

		if (other->status.st_ino == status->st_ino &&
		    other->status.st_dev == status->st_dev) {
			if (other->operand != entry->operand ||
			    (content_size(entry) > YD_COPY_HASH_BLOCK &&
			     !source->pending[i].later_name))
				return true;
		} else if (first && !strcmp(yd_path_last(other->path), yd_path_last(first->path))) {
			return true;
		}
	}
	return false;
}

/*
 * Whether the entry is a top-level directory that an earlier source may have written to. Those
 * files must be in place before the sink is asked about them.
 */
static bool may_merge(const struct source *source, const struct yd_walk_entry *entry)
{
	return source->links.several_sources && !changes_nothing(source) &&
	       S_ISDIR(entry->status.st_mode) && !entry->leaving &&
	       entry->path_length == entry->top_length;
}

static bool group_is_full(const struct source *source)
{
	return source->weight == GROUP_WEIGHT_MAX ||
	       source->pending_count - source->asked_count == YD_BATCHER_ASKS_MAX ||
	       source->path_bytes + YD_COPY_PATH_MAX > YD_BATCHER_ASK_PATHS_MAX;
}

static int visit(struct yd_walk *walk, struct yd_walk_entry *entry)
{
	static const struct yd_match unknown;
	struct source *source = container_of(walk, struct source, walk);
	bool compares = source->flags & (YD_COPY_CHECK | YD_COPY_RESUME | YD_COPY_UPDATE);
	int rc;

	if (!compares && !dry_run_asks_about(source, entry))
		return process_entry(source, entry, &unknown);
	rc = depends_on_pending(source, entry) ? resolve_pending(source) : 0;
	if (!rc)
		rc = add_pending(source, entry);
	if (!rc && (!compares || may_merge(source, entry)))
		return resolve_pending(source);
	if (rc || !group_is_full(source))
		return rc;
	/* With no contents to hash while the sink answers, the source walks on. */
	return source->flags & YD_COPY_UPDATE ? start_next_group(source) : resolve_pending(source);
}

static int note_problem(struct yd_walk *walk, const struct yd_walk_entry *entry, const char *reason)
{
	struct source *source = container_of(walk, struct source, walk);
	/* A note may have to be sent, which it cannot be while replies are outstanding. */
	int rc = resolve_asked(source);

	return rc ? rc : yd_batcher_note(&source->batcher, YD_COPY_PROBLEM, entry, reason);
}

static int announce_operand(struct yd_walk *walk, struct yd_walk_entry *entry)
{
	struct source *source = container_of(walk, struct source, operands);
	const struct yd_copy_record record = { .type = YD_COPY_RECORD_SOURCE,
					       .stamp = yd_copy_file_identity(&entry->status) };

	return yd_batcher_put(&source->batcher, &record);
}

/* The copy's own walk reports problems. */
static int ignore_problem(struct yd_walk *walk, const struct yd_walk_entry *entry,
			  const char *reason)
{
	(void)walk;
	(void)entry;
	(void)reason;
	return 0;
}

/* A source may lie inside the target, so the sink must know them all before it removes anything. */
static int announce_operands(struct source *source)
{
	source->operands = source->walk;
	source->operands.opens_files = false;
	source->operands.operands_only = true;
	source->operands.visit = announce_operand;
	source->operands.problem = ignore_problem;
	return yd_walk_run(&source->operands);
}

static int walk_and_send(struct source *source)
{
	struct yd_copy_progress *progress = source->batcher.progress;
	int rc;

	/* For a tree that needs nothing sent, the scan would be half of the work. */
	if (!(source->flags & YD_COPY_UPDATE))
		start_size_scan(source);
	rc = source->flags & YD_COPY_DELETE ? announce_operands(source) : 0;
	if (!rc)
		rc = yd_walk_run(&source->walk);
	if (!rc)
		rc = resolve_pending(source);
	yd_size_scan_stop(source->scan);
	if (rc)
		return rc;
	atomic_store(&progress->total_bytes, atomic_load(&progress->bytes));
	rc = yd_batcher_finish(&source->batcher);
	if (!rc && !changes_nothing(source))
		atomic_store(&progress->bytes, source->batcher.durable_bytes);
	return rc;
}

int yd_source_run(struct yd_copy_transport *transport, const struct yd_copy_options *options,
		  int root, bool confined, struct yd_copy_observer *observer,
		  _Atomic uint64_t *bytes_read)
{
	struct source *source = calloc(1, sizeof(*source));
	int rc;

	if (!source)
		return yd_fail(-ENOMEM, "out of memory for a copy");
	source->flags = options->flags;
	source->links.several_sources = options->source_count > 1;
	source->links.dereferences = options->flags & YD_COPY_DEREFERENCE;
	source->walk = (struct yd_walk){ .options = options,
					 .root = root,
					 .confined = confined,
					 .opens_files = true,
					 .visit = visit,
					 .problem = note_problem };
	source->walk.defers_opening = options->flags & YD_COPY_UPDATE &&
				      !(options->flags & (YD_COPY_ACLS | YD_COPY_XATTRS));
	yd_batcher_init(&source->batcher, transport, options->bwlimit, observer);
	source->batcher.bytes_read = bytes_read;
	source->batcher.xattr_scope = yd_xattrs_scope(options->flags, !confined && geteuid() == 0);
	rc = walk_and_send(source);
	drop_pending(source, source->pending_count);
	free(source->runs.items);
	yd_hardlinks_clear(&source->links);
	yd_batcher_release(&source->batcher);
	free(source);
	return rc;
}
