#include "store/disk/recover.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/path.h"
#include "base/util.h"
#include "store/disk/journal.h"
#include "store/disk/tree.h"
#include "store/name.h"

#define JOURNAL_PATH "%s/" YD_STATE_DIRECTORY "/%s"
#define BUFFER_SIZE (512U << 10)
/* How long after its journal's last modification a server may still have written to a region. */
#define LAST_WRITE_MARGIN (4 * YD_JOURNAL_TOUCH_INTERVAL)
#define COARSE_TIME_STEP (2 * YD_SECOND)

/* What recovery finds out about one of a record's files. */
struct file_check {
	const char *conflict; /* how the file has changed since the crash, or NULL */
	uint32_t alias;	      /* the next entry of the same file under another name, in a ring */
	/* The sampled bytes, as the file has them now. */
	uint8_t present[YD_JOURNAL_SAMPLES_MAX][YD_JOURNAL_SAMPLE_SIZE];
	/* A bit for each sampled byte that has neither its old value nor a committed one. */
	uint64_t unexplained[YD_JOURNAL_SAMPLES_MAX];
};

/* One journal file. */
struct record {
	struct yd_list node;
	char name[32];
	int fd;
	struct yd_journal_header header;
	bool live;   /* it is whole, and not retired */
	bool copied; /* its file is not the one that the server wrote */
	char *table;
	struct yd_journal_file *files;
	struct file_check *checks;
	uint64_t written;     /* the modification time of its file */
	uint64_t server_gone; /* a time by which the server had stopped writing; 0 if unknown */
	bool cache_lost;      /* the machine has started since the record was written */
	uint64_t touched;     /* when recovery last wrote its header, by yd_now() */
};

struct recovery {
	const struct yd_directory *directory;
	const char *path;
	enum yd_recovery choice;
	struct yd_list records;
};

static struct record *record_of(struct yd_list *node)
{
	return container_of(node, struct record, node);
}

static bool is_live(const struct record *record, const struct yd_journal_file *file)
{
	return !yd_journal_is_retired(&record->header, file->group);
}

static int visit_changes(struct record *record, yd_journal_visit *visit)
{
	const struct yd_journal_changes changes = { record->fd, record->header.body_start,
						    record->header.changes_length, record->files,
						    record->header.files };

	return yd_journal_visit_changes(&changes, visit, record);
}

/* ---- Reading a record ---- */

/* Reads the body through, and hashes it or, if hash is NULL, writes it back. */
static int read_body(const struct record *record, XXH3_state_t *hash)
{
	uint64_t start = record->header.body_start, end = start + record->header.body_length;
	uint8_t *buffer = malloc(BUFFER_SIZE);
	int rc = buffer ? 0 : -ENOMEM;

	for (uint64_t at = start; !rc && at < end; at += BUFFER_SIZE) {
		size_t length = (size_t)YD_MIN(end - at, BUFFER_SIZE);

		rc = yd_file_read(record->fd, at, length, buffer);
		if (!rc && hash)
			XXH3_64bits_update(hash, buffer, length);
		else if (!rc)
			rc = yd_file_write(record->fd, at, buffer, length);
	}
	free(buffer);
	return rc;
}

static int check_body(const struct record *record)
{
	XXH3_state_t *hash = XXH3_createState();
	int rc;

	if (!hash)
		return -ENOMEM;
	XXH3_64bits_reset(hash);
	rc = read_body(record, hash);
	if (rc == -ENODATA || (!rc && XXH3_64bits_digest(hash) != record->header.checksum))
		rc = -EBADMSG;
	XXH3_freeState(hash);
	return rc;
}

/*
 * A running server keeps the journal's modification time fresh, but not durably, and the first
 * release did not. Then only the start of the machine shows when the server was gone.
 */
static int read_record_times(struct record *record)
{
	uint64_t boot = yd_clock_ns(CLOCK_REALTIME) - yd_clock_ns(CLOCK_BOOTTIME);
	struct yd_file_info info;
	uint64_t identity = 0;
	int rc = yd_file_identity(record->fd, &identity);

	if (!rc)
		rc = yd_file_stat(record->fd, "", &info);
	if (rc)
		return rc;
	record->copied = identity != record->header.identity;
	record->written = info.modified;
	record->cache_lost = info.modified < boot;
	if (record->copied)
		return 0;
	if (record->cache_lost)
		record->server_gone = boot;
	else if (record->header.version > 1)
		record->server_gone = info.modified + LAST_WRITE_MARGIN +
				      (info.modified % YD_SECOND ? 0 : COARSE_TIME_STEP);
	return 0;
}

static int read_record(const struct yd_directory *directory, struct record *record)
{
	int rc = yd_file_open(directory->state, record->name, !directory->read_only, &record->fd);

	if (!rc)
		rc = yd_journal_read_header(record->fd, &record->header);
	if (rc || record->header.state == YD_JOURNAL_RETIRED)
		return rc;
	rc = check_body(record);
	if (rc == -EBADMSG && record->header.state == YD_JOURNAL_WRITTEN) {
		yd_log(YD_LOG_WARN, "recovery drops a commit that was cut short before it changed "
				    "any region");
		return 0;
	}
	if (!rc)
		rc = yd_journal_read_files(record->fd, &record->header, &record->table,
					   &record->files);
	if (rc)
		return rc;
	record->live = true;
	record->checks = calloc(record->header.files, sizeof(*record->checks));
	return record->checks ? read_record_times(record) : -ENOMEM;
}

/* ---- Finding out what has happened to its files ---- */

/* -ENOENT unless the name leads to a regular file. */
static int open_below(int root, const char *name, bool writable, int *fd)
{
	const char *last = yd_path_last(name);
	struct yd_file_info info;
	int parent = -1;
	int rc = yd_tree_open_parent(root, name, &parent);

	if (!rc)
		rc = yd_file_stat(parent, last, &info);
	if (!rc)
		rc = info.type == YD_FILE_REGULAR ? yd_file_open(parent, last, writable, fd)
						  : -ENOENT;
	yd_file_close(parent);
	return rc == -ENOTDIR || rc == -ELOOP ? -ENOENT : rc;
}

static int read_samples(int fd, const struct yd_journal_file *file, struct file_check *check)
{
	for (unsigned i = 0; i < file->sample_count; i++) {
		const struct yd_journal_sample *sample = &file->samples[i];
		int rc = yd_file_read(fd, sample->offset, sample->length, check->present[i]);

		if (rc)
			return rc;
		for (unsigned at = 0; at < sample->length; at++)
			if (check->present[i][at] != sample->bytes[at])
				check->unexplained[i] |= UINT64_C(1) << at;
	}
	return 0;
}

/*
 * In a copy of the directory every file has a new identity, so only names count. A power cut may
 * leave older bytes and an older time, so after one those count only if the file has been touched.
 */
static int check_file(const struct record *record, int fd, const struct yd_journal_file *file,
		      struct file_check *check)
{
	struct yd_file_info info;
	uint64_t identity = 0;
	int rc = yd_file_identity(fd, &identity);

	if (!rc)
		rc = yd_file_stat(fd, "", &info);
	if (rc)
		return rc;
	if (identity != file->identity && !record->copied)
		check->conflict = "been replaced";
	else if (info.length != file->length)
		check->conflict = "changed its length";
	else if (record->server_gone && info.modified > record->server_gone)
		check->conflict = "been written to";
	else if (record->cache_lost && info.changed <= record->server_gone)
		return 0;
	else if (info.modified < file->modified && file->modified <= record->written &&
		 !record->copied)
		check->conflict = "been set back to an earlier time";
	else
		return read_samples(fd, file, check);
	return 0;
}

/*
 * A copy of the directory holds no copy of a device, so its identity always counts. It has no times
 * to show that it was touched, so its samples do not count after a power cut.
 */
static int check_block_device(const struct record *record, const struct yd_block_device *device,
			      const struct yd_journal_file *file, struct file_check *check)
{
	if (!device)
		check->conflict = "not been given with --device";
	else if (file->modified != YD_JOURNAL_BLOCK_DEVICE || device->identity != file->identity)
		check->conflict = "been replaced by another block device";
	else if (device->info.length != file->length)
		check->conflict = "changed its length";
	else if (!record->cache_lost)
		return read_samples(device->fd, file, check);
	return 0;
}

static int check_region(const struct yd_directory *directory, const struct record *record,
			const struct yd_journal_file *file, struct file_check *check)
{
	const struct yd_block_device *device =
		yd_block_devices_find(directory->block_devices, file->name);
	int fd = -1, rc;

	if (device || file->modified == YD_JOURNAL_BLOCK_DEVICE)
		return check_block_device(record, device, file, check);
	rc = open_below(directory->root, file->name, false, &fd);
	if (!rc)
		rc = check_file(record, fd, file, check);
	yd_file_close(fd);
	return rc;
}

/* Clears the unexplained bit of each sampled byte whose present value this change wrote. */
static void explain_samples(const struct yd_journal_file *file, struct file_check *check,
			    const struct yd_journal_change *change)
{
	for (unsigned i = 0; i < file->sample_count; i++) {
		for (unsigned at = 0; check->unexplained[i] && at < file->samples[i].length; at++) {
			uint64_t within = file->samples[i].offset + at - change->offset;

			if (within < change->length &&
			    change->bytes[within] == check->present[i][at])
				check->unexplained[i] &= ~(UINT64_C(1) << at);
		}
	}
}

static int explain_bytes(void *context, const struct yd_journal_change *change)
{
	const struct record *record = context;
	uint32_t first = (uint32_t)(change->file - record->files), i = first;

	do
		explain_samples(&record->files[i], &record->checks[i], change);
	while ((i = record->checks[i].alias) != first);
	return 0;
}

static int compare_identities(const void *left, const void *right, void *context)
{
	const struct yd_journal_file *files = context;
	uint64_t a = files[*(const uint32_t *)left].identity;
	uint64_t b = files[*(const uint32_t *)right].identity;

	return (a > b) - (a < b);
}

/* Joins the entries that are names of one file into a ring. */
static int link_aliases(struct record *record)
{
	uint32_t count = record->header.files, *order = calloc(count, sizeof(*order));

	if (!order)
		return -ENOMEM;
	for (uint32_t i = 0; i < count; i++)
		order[i] = record->checks[i].alias = i;
	qsort_r(order, count, sizeof(*order), compare_identities, record->files);
	for (uint32_t i = 1; i < count; i++) {
		if (compare_identities(&order[i - 1], &order[i], record->files))
			continue;
		record->checks[order[i]].alias = record->checks[order[i - 1]].alias;
		record->checks[order[i - 1]].alias = order[i];
	}
	free(order);
	return 0;
}

static int fail_at_file(const struct recovery *recovery, const struct record *record,
			const struct yd_journal_file *file, int rc)
{
	return yd_fail(rc, "cannot replay " JOURNAL_PATH " into " YD_QUOTED ": %s", recovery->path,
		       record->name, file->name, strerror(-rc));
}

static int fail_at_record(const struct recovery *recovery, const struct record *record, int rc)
{
	if (rc == -EBADMSG)
		return yd_fail(rc,
			       JOURNAL_PATH " is damaged; restore it, or remove it and accept that "
					    "the last commits may be partly made",
			       recovery->path, record->name);
	if (rc == -EPROTONOSUPPORT)
		return yd_fail(rc,
			       JOURNAL_PATH " is from a newer version of yonder; upgrade this one",
			       recovery->path, record->name);
	return yd_fail(rc, "cannot recover from " JOURNAL_PATH ": %s", recovery->path, record->name,
		       strerror(-rc));
}

/* Also checks that every change is well formed. */
static int find_conflicts(const struct recovery *recovery, struct record *record)
{
	int rc;

	for (uint32_t i = 0; i < record->header.files; i++) {
		const struct yd_journal_file *file = &record->files[i];

		if (!is_live(record, file))
			continue;
		rc = check_region(recovery->directory, record, file, &record->checks[i]);
		if (rc == -ENOENT)
			record->checks[i].conflict = "been removed or renamed";
		else if (rc)
			return fail_at_file(recovery, record, file, rc);
	}
	rc = link_aliases(record);
	if (!rc)
		rc = visit_changes(record, explain_bytes);
	for (struct file_check *each = record->checks; each < record->checks + record->header.files;
	     each++)
		for (unsigned i = 0; i < YD_JOURNAL_SAMPLES_MAX; i++)
			if (each->unexplained[i])
				each->conflict = "been written to";
	return rc ? fail_at_record(recovery, record, rc) : 0;
}

/* ---- Deciding ---- */

/* Fails if a file has a conflict. The error message has room for one, so the rest are logged. */
static int refuse_conflicts(const struct recovery *recovery, const struct record *record,
			    const bool conflicted[YD_JOURNAL_GROUPS_MAX])
{
	const struct yd_journal_file *first = NULL;
	const char *conflict = NULL;

	for (uint32_t i = 0; i < record->header.files; i++) {
		const struct yd_journal_file *file = &record->files[i];
		const char *found = record->checks[i].conflict;

		if (found && !first) {
			first = file;
			conflict = found;
		} else if (found) {
			yd_log(YD_LOG_WARN, YD_QUOTED " has also %s since the crash", file->name,
			       found);
		} else if (conflicted[file->group]) {
			yd_log(YD_LOG_WARN,
			       YD_QUOTED " is unchanged, but was being committed to as well; "
					 "restore it too before a discard",
			       file->name);
		}
	}
	if (!first)
		return 0;
	return yd_fail(
		-ESTALE,
		"a crash interrupted a commit to " YD_QUOTED
		", which has since %s. Put it back, or choose: --recover=finish writes the commit "
		"to the files that have its names now; --recover=discard leaves all files as "
		"they are (journal: " JOURNAL_PATH ")",
		first->name, conflict, recovery->path, record->name);
}

static int open_for_replay(const struct recovery *recovery, const struct record *record,
			   struct yd_journal_file *file)
{
	const struct yd_block_device *device =
		yd_block_devices_find(recovery->directory->block_devices, file->name);
	uint64_t length = 0;
	int rc = device ? yd_block_device_dup(device, &file->fd)
			: open_below(recovery->directory->root, file->name, true, &file->fd);

	if (!rc)
		rc = yd_file_length(file->fd, &length);
	if (!rc && length < file->length)
		rc = -ENOENT;
	if (rc != -ENOENT || recovery->choice != YD_RECOVER_FINISH)
		return rc ? fail_at_file(recovery, record, file, rc) : 0;
	yd_file_close(file->fd);
	file->fd = -1;
	return 0;
}

/* Opens the files to be replayed into. Discarding spares only the groups that have a conflict. */
static int choose_files_to_replay(const struct recovery *recovery, struct record *record)
{
	bool conflicted[YD_JOURNAL_GROUPS_MAX] = { false };
	bool discards = recovery->choice == YD_RECOVER_DISCARD;
	int rc = 0;

	for (uint32_t i = 0; i < record->header.files; i++)
		conflicted[record->files[i].group] |= record->checks[i].conflict != NULL;
	if (recovery->choice == YD_RECOVER_STOP)
		rc = refuse_conflicts(recovery, record, conflicted);
	for (struct yd_journal_file *file = record->files;
	     !rc && file < record->files + record->header.files; file++)
		if (is_live(record, file) && !(discards && conflicted[file->group]))
			rc = open_for_replay(recovery, record, file);
	return rc;
}

static int check_record(const struct recovery *recovery, struct record *record)
{
	int rc = read_record(recovery->directory, record);

	if (rc)
		return fail_at_record(recovery, record, rc);
	if (!record->live)
		return 0;
	rc = find_conflicts(recovery, record);
	if (!rc && recovery->directory->read_only)
		return yd_fail(-EROFS,
			       JOURNAL_PATH " holds an unfinished commit; serve the directory "
					    "writable once, which finishes it",
			       recovery->path, record->name);
	return rc ? rc : choose_files_to_replay(recovery, record);
}

/* ---- Replaying ---- */

static int write_state(struct record *record, enum yd_journal_state state)
{
	record->header.state = state;
	record->touched = yd_now();
	return yd_journal_write_header(record->fd, &record->header);
}

/*
 * What was just read may be in memory alone: the last server may have been killed before its sync,
 * or the sync may have failed, after which only writing again brings the pages to the disk.
 */
static int persist(struct record *record, enum yd_journal_state state)
{
	int rc = state == YD_JOURNAL_WRITTEN ? read_body(record, NULL) : 0;

	if (!rc)
		rc = write_state(record, state);
	return rc ? rc : yd_file_sync_data(record->fd);
}

/* If recovery is cut short too, the next one must not take this write for another program's. */
static int replay_change(void *context, const struct yd_journal_change *change)
{
	struct record *record = context;
	int rc = 0;

	if (change->file->fd < 0)
		return 0;
	if (yd_now() - record->touched >= YD_JOURNAL_TOUCH_INTERVAL)
		rc = write_state(record, YD_JOURNAL_SEALED);
	return rc ? rc
		  : yd_file_write(change->file->fd, change->offset, change->bytes, change->length);
}

static void log_replay(const struct recovery *recovery, const struct record *record)
{
	for (const struct yd_journal_file *file = record->files;
	     file < record->files + record->header.files; file++) {
		if (!is_live(record, file))
			continue;
		if (file->fd >= 0)
			yd_log(YD_LOG_WARN,
			       "recovery replays an interrupted commit into " YD_QUOTED,
			       file->name);
		else if (recovery->choice == YD_RECOVER_DISCARD)
			yd_log(YD_LOG_WARN,
			       "recovery discards an interrupted commit to " YD_QUOTED
			       ", which may have a part of it",
			       file->name);
		else
			yd_log(YD_LOG_WARN,
			       "recovery passes over " YD_QUOTED ", which is missing or too short",
			       file->name);
	}
}

static int replay(const struct recovery *recovery, struct record *record)
{
	struct yd_journal_header *header = &record->header;
	bool any = false;
	int rc = 0;

	log_replay(recovery, record);
	/* The first write of the header records a discard, in case this recovery is cut short. */
	for (uint32_t i = 0; i < header->files; i++) {
		any |= record->files[i].fd >= 0;
		if (record->files[i].fd < 0 && recovery->choice == YD_RECOVER_DISCARD)
			yd_journal_set_retired(header, record->files[i].group);
	}
	if (!any)
		return 0;
	if (header->state == YD_JOURNAL_WRITTEN)
		rc = persist(record, YD_JOURNAL_WRITTEN);
	if (!rc)
		rc = write_state(record, YD_JOURNAL_SEALED);
	if (!rc)
		rc = visit_changes(record, replay_change);
	for (uint32_t i = 0; !rc && i < header->files; i++)
		if (record->files[i].fd >= 0)
			rc = yd_file_sync_data(record->files[i].fd);
	return rc;
}

/* A torn record is only removed: it stays torn, since the next record gets a new file. */
static int finish_record(const struct recovery *recovery, struct record *record)
{
	bool torn = !record->live && record->header.state != YD_JOURNAL_RETIRED;
	int rc = record->live ? replay(recovery, record) : 0;

	if (!rc && !torn)
		rc = persist(record, YD_JOURNAL_RETIRED);
	if (rc)
		return fail_at_record(recovery, record, rc);
	yd_file_remove(recovery->directory->state, record->name);
	return 0;
}

/* ---- All of the journal's files ---- */

static bool is_journal_name(const char *name)
{
	const char *rest = name + strlen(YD_JOURNAL_FILE);

	if (strncmp(name, YD_JOURNAL_FILE, strlen(YD_JOURNAL_FILE)) != 0)
		return false;
	return !*rest || (*rest == '-' && rest[1] && !rest[1 + strspn(rest + 1, "0123456789")]);
}

static int add_record(void *context, const char *name, bool is_directory)
{
	struct recovery *recovery = context;
	struct record *record;

	(void)is_directory;
	if (!is_journal_name(name) || strlen(name) >= sizeof(record->name))
		return 0;
	record = calloc(1, sizeof(*record));
	if (!record)
		return -ENOMEM;
	record->fd = -1;
	snprintf(record->name, sizeof(record->name), "%s", name);
	yd_list_append(&recovery->records, &record->node);
	return 0;
}

static void free_record(struct record *record)
{
	for (uint32_t i = 0; record->files && i < record->header.files; i++)
		yd_file_close(record->files[i].fd);
	yd_file_close(record->fd);
	free(record->checks);
	free(record->files);
	free(record->table);
	free(record);
}

static int find_unfinished(void *state, const char *name, bool is_directory)
{
	struct yd_journal_header header = { 0 };
	int fd = -1, rc;

	if (is_directory || !is_journal_name(name))
		return 0;
	rc = yd_file_open(*(int *)state, name, false, &fd);
	if (!rc)
		rc = yd_journal_read_header(fd, &header);
	yd_file_close(fd);
	if (rc == -ENOENT || (!rc && header.state == YD_JOURNAL_RETIRED))
		return 0;
	return !rc || rc == -EACCES || rc == -EBADMSG || rc == -EPROTONOSUPPORT ? -EINPROGRESS : rc;
}

int yd_recover_check(int directory)
{
	int state = -1;
	int rc = yd_file_open_directory(directory, YD_STATE_DIRECTORY, &state);

	if (rc)
		return yd_file_is_unreachable(rc) ? 0 : rc;
	rc = yd_file_scan(state, find_unfinished, &state);
	yd_file_close(state);
	return rc;
}

/* Opening the directory has synced .yonder, and so the names of the journal's files. */
int yd_recover(const struct yd_directory *directory, const char *path, enum yd_recovery choice)
{
	struct recovery recovery = { directory, path, choice, YD_LIST_INIT(recovery.records) };
	int rc = directory->state < 0 ? 0 : yd_file_scan(directory->state, add_record, &recovery);

	if (rc)
		rc = yd_fail(rc, "cannot read %s/" YD_STATE_DIRECTORY ": %s", path, strerror(-rc));
	yd_list_for_each(node, &recovery.records)
		if (!rc)
			rc = check_record(&recovery, record_of(node));
	yd_list_for_each(node, &recovery.records) {
		if (!rc && !directory->read_only)
			rc = finish_record(&recovery, record_of(node));
		free_record(record_of(node));
	}
	return rc;
}
