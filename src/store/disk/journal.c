#include "store/disk/journal.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#include "base/error.h"
#include "base/log.h"

/*
 * Writeback is started after this many bytes. Left to its sync, a large commit would go to the disk
 * all at once, and hold up every other sync.
 */
#define WRITEBACK_STEP ((uint64_t)4 << 20)

/* One file of the journal. It holds one record at a time, and is reused once that is retired. */
struct yd_journal_slot {
	struct yd_journal *journal;
	_Atomic(struct yd_journal_slot *) next;
	char name[32];
	bool taken;

	/* One sync at a time, since the kernel reports an error to only one caller. */
	pthread_mutex_t sync_lock;
	int sync_failure;

	/* Taken after sync_lock. Guards the header and its sector; changing fd needs both locks. */
	pthread_mutex_t header_lock;
	int fd; /* -1 until a record needs it */
	struct yd_journal_header header;
	uint32_t live_files; /* the record's files whose group is not yet retired */

	/* Under the journal's lock: the identities of files whose retirement is not yet durable. */
	uint64_t *unsynced;
	size_t unsynced_count, unsynced_capacity;
};

struct yd_journal {
	struct yd_directory *directory;
	_Atomic(struct yd_journal_slot *) slots; /* only ever appended to */
	atomic_int failure;

	pthread_mutex_t lock; /* never held while the disk is used */
	pthread_cond_t unlocked;
	struct yd_list name_locks;   /* held or awaited, in order of arrival */
	struct yd_list parked_locks; /* those that wait for their granted() callback */
};

#define for_each_slot(slot, journal) \
	for (struct yd_journal_slot *slot = (journal)->slots; slot; slot = slot->next)

static int disk_failed(int rc, const char *action)
{
	return yd_fail(rc, "the server cannot %s: %s", action, strerror(-rc));
}

void yd_journal_fail(struct yd_journal *journal, int status)
{
	if (atomic_compare_exchange_strong(&journal->failure, &(int){ 0 }, status))
		yd_log(YD_LOG_WARN, "%s; no commit or removal is possible until a restart",
		       yd_error_text());
}

int yd_journal_check(const struct yd_journal *journal)
{
	int failure = journal->failure;

	if (!failure)
		return 0;
	return yd_fail(
		yd_disk_failure(failure),
		"the server could not finish a commit (%s); repair its disk, then restart it",
		strerror(-failure));
}

/*
 * ---- Making retirements durable ----
 *
 * Retiring writes the slot's header without a sync, which saves one sync per commit. Until the
 * slot's next sync, a power cut can thus bring the record back, and its replay would undo later
 * changes to its files. Whoever makes such a change durable syncs the retirement first.
 */

/* identity selects the retirements of one file, and NULL those of all files; likewise below. */
static bool has_unsynced_retirement(struct yd_journal_slot *slot, const uint64_t *identity)
{
	bool found = false;

	pthread_mutex_lock(&slot->journal->lock);
	for (size_t i = 0; i < slot->unsynced_count && !found; i++)
		found = !identity || slot->unsynced[i] == *identity;
	pthread_mutex_unlock(&slot->journal->lock);
	return found;
}

/*
 * With sync_lock held. Sets no error message. Retirements that are added during the sync stay
 * listed, since it may have missed them.
 */
static int sync_slot(struct yd_journal_slot *slot)
{
	pthread_mutex_t *lock = &slot->journal->lock;
	size_t covered;

	pthread_mutex_lock(lock);
	covered = slot->unsynced_count;
	pthread_mutex_unlock(lock);
	if (!slot->sync_failure)
		slot->sync_failure = yd_file_sync_data(slot->fd);
	if (slot->sync_failure || !covered)
		return slot->sync_failure;
	pthread_mutex_lock(lock);
	slot->unsynced_count -= covered;
	memmove(slot->unsynced, slot->unsynced + covered,
		slot->unsynced_count * sizeof(*slot->unsynced));
	pthread_mutex_unlock(lock);
	return 0;
}

static int sync_slot_retirements(struct yd_journal_slot *slot, const uint64_t *identity)
{
	int rc = 0;

	if (!has_unsynced_retirement(slot, identity))
		return 0;
	pthread_mutex_lock(&slot->sync_lock);
	if (has_unsynced_retirement(slot, identity))
		rc = sync_slot(slot);
	pthread_mutex_unlock(&slot->sync_lock);
	if (!rc)
		return 0;
	yd_journal_fail(slot->journal, disk_failed(rc, "retire its journal's record"));
	return yd_journal_check(slot->journal);
}

static int sync_retirements_except(struct yd_journal *journal, const struct yd_journal_slot *except,
				   const uint64_t *identity)
{
	int rc = 0;

	for_each_slot(slot, journal)
		if (!rc && slot != except)
			rc = sync_slot_retirements(slot, identity);
	return rc;
}

int yd_journal_sync_retirements(struct yd_journal *journal, uint64_t identity)
{
	return sync_retirements_except(journal, NULL, &identity);
}

/* ---- Names ---- */

/* Names are compared without case, as some file systems do. */
static bool covers(const struct yd_name_lock *lock, const char *locked, const char *name)
{
	size_t length = strlen(locked);

	return lock->any_name || (strncasecmp(name, locked, length) == 0 &&
				  (!name[length] || (lock->for_alteration && name[length] == '/')));
}

/*
 * Only locks of different kinds conflict: the server already keeps records of one file apart, and
 * alterations.
 */
static bool locks_conflict(const struct yd_name_lock *a, const struct yd_name_lock *b)
{
	if (a->for_record == b->for_record && a->for_alteration == b->for_alteration)
		return false;
	for (size_t i = 0; i < a->count; i++)
		for (size_t j = 0; j < b->count; j++)
			if (covers(a, a->names[i], b->names[j]) ||
			    covers(b, b->names[j], a->names[i]))
				return true;
	return false;
}

static bool has_earlier_conflict(const struct yd_journal *journal, const struct yd_name_lock *lock)
{
	for (struct yd_list *node = journal->name_locks.next; node != &lock->node;
	     node = node->next)
		if (locks_conflict(container_of(node, struct yd_name_lock, node), lock))
			return true;
	return false;
}

void yd_journal_lock_names(struct yd_journal *journal, struct yd_name_lock *lock)
{
	pthread_mutex_lock(&journal->lock);
	yd_list_append(&journal->name_locks, &lock->node);
	while (has_earlier_conflict(journal, lock))
		pthread_cond_wait(&journal->unlocked, &journal->lock);
	pthread_mutex_unlock(&journal->lock);
}

bool yd_journal_try_lock_names(struct yd_journal *journal, struct yd_name_lock *lock)
{
	bool waits;

	pthread_mutex_lock(&journal->lock);
	yd_list_append(&journal->name_locks, &lock->node);
	waits = has_earlier_conflict(journal, lock);
	if (waits)
		yd_list_append(&journal->parked_locks, &lock->parked);
	pthread_mutex_unlock(&journal->lock);
	return !waits;
}

void yd_journal_unlock_names(struct yd_journal *journal, struct yd_name_lock *lock)
{
	struct yd_list granted = YD_LIST_INIT(granted), *next;

	pthread_mutex_lock(&journal->lock);
	yd_list_remove(&lock->node);
	pthread_cond_broadcast(&journal->unlocked);
	yd_list_for_each(node, &journal->parked_locks) {
		if (!lock->for_record && !lock->for_alteration)
			break;
		if (has_earlier_conflict(journal, container_of(node, struct yd_name_lock, parked)))
			continue;
		yd_list_remove(node);
		yd_list_append(&granted, node);
	}
	pthread_mutex_unlock(&journal->lock);
	while ((next = yd_list_pop(&granted))) {
		struct yd_name_lock *waiter = container_of(next, struct yd_name_lock, parked);

		waiter->granted(waiter);
	}
}

int yd_journal_prepare_removal(struct yd_journal *journal)
{
	int rc = yd_journal_check(journal);

	return rc ? rc : sync_retirements_except(journal, NULL, NULL);
}

/* ---- Writing a body ---- */

static int init_writer(struct yd_journal_writer *writer)
{
	*writer = (struct yd_journal_writer){ .fd = -1,
					      .start = YD_JOURNAL_BODY,
					      .hash = XXH3_createState() };
	if (!writer->hash)
		return yd_fail(-ENOMEM, "the server is out of memory");
	XXH3_64bits_reset(writer->hash);
	return 0;
}

int yd_journal_begin_draft(struct yd_journal *journal, struct yd_journal_writer *writer)
{
	int rc = init_writer(writer);

	if (rc)
		return rc;
	snprintf(writer->draft, sizeof(writer->draft), YD_DRAFT_PREFIX "journal-%" PRIuFAST64,
		 journal->directory->drafts++);
	rc = yd_file_create_private(journal->directory->state, writer->draft, &writer->fd);
	return rc ? disk_failed(rc, "create a journal") : 0;
}

/*
 * Until the last record's retirement is synced, the header on the disk may still describe its body
 * as sealed, and recovery would take a change to it for damage. So the new body goes in front of
 * the old one if it fits, and otherwise after it.
 */
int yd_journal_begin(struct yd_journal_slot *slot, uint64_t length,
		     struct yd_journal_writer *writer)
{
	const struct yd_journal_header *last = &slot->header;
	int rc;

	if (slot->fd < 0)
		return yd_journal_begin_draft(slot->journal, writer);
	rc = init_writer(writer);
	writer->fd = slot->fd;
	if (YD_JOURNAL_BODY + length > last->body_start && has_unsynced_retirement(slot, NULL))
		writer->start = last->body_start + last->body_length;
	return rc;
}

/* Adds length to *total, and starts the file's writeback after each WRITEBACK_STEP bytes. */
static void count_and_write_back(int fd, uint64_t *total, size_t length)
{
	if (*total % WRITEBACK_STEP + length >= WRITEBACK_STEP)
		yd_file_start_writeback(fd);
	*total += length;
}

int yd_journal_append(struct yd_journal_writer *writer, const void *bytes, size_t length)
{
	int rc = yd_file_write(writer->fd, writer->start + writer->length, bytes, length);

	if (rc)
		return disk_failed(rc, "write its journal");
	XXH3_64bits_update(writer->hash, bytes, length);
	count_and_write_back(writer->fd, &writer->length, length);
	return 0;
}

void yd_journal_discard(struct yd_journal *journal, struct yd_journal_writer *writer)
{
	if (writer->draft[0]) {
		yd_file_remove(journal->directory->state, writer->draft);
		yd_file_close(writer->fd);
	}
	XXH3_freeState(writer->hash);
	*writer = (struct yd_journal_writer){ 0 };
}

/* ---- A record's life in its slot ---- */

struct yd_journal_slot *yd_journal_take_slot(struct yd_journal *journal, bool for_draft)
{
	_Atomic(struct yd_journal_slot *) *link = &journal->slots;
	struct yd_journal_slot *slot;
	unsigned number = 0;

	for (; (slot = *link) && (slot->taken || (for_draft && slot->fd >= 0)); number++)
		link = &slot->next;
	if (!slot) {
		slot = calloc(1, sizeof(*slot));
		if (!slot)
			return NULL;
		slot->journal = journal;
		slot->fd = -1;
		if (number)
			snprintf(slot->name, sizeof(slot->name), YD_JOURNAL_FILE "-%u", number);
		else
			strcpy(slot->name, YD_JOURNAL_FILE);
		pthread_mutex_init(&slot->sync_lock, NULL);
		pthread_mutex_init(&slot->header_lock, NULL);
		*link = slot; /* last, since other threads walk the list */
	}
	slot->taken = true;
	return slot;
}

void yd_journal_return_slot(struct yd_journal_slot *slot)
{
	slot->taken = false;
}

/* Grows slot->unsynced ahead of time, since retiring must not fail for lack of memory. */
static int reserve_unsynced(struct yd_journal_slot *slot, uint32_t count)
{
	size_t needed;
	uint64_t *grown;

	pthread_mutex_lock(&slot->journal->lock);
	needed = slot->unsynced_count + count;
	grown = needed > slot->unsynced_capacity
			? reallocarray(slot->unsynced, needed, sizeof(*grown))
			: slot->unsynced;
	if (grown) {
		slot->unsynced = grown;
		slot->unsynced_capacity = YD_MAX(slot->unsynced_capacity, needed);
	}
	pthread_mutex_unlock(&slot->journal->lock);
	return grown ? 0 : yd_fail(-ENOMEM, "the server is out of memory");
}

static int append_files(struct yd_journal_writer *writer, const struct yd_journal_file *files,
			uint32_t count)
{
	size_t size = yd_journal_files_size(files, count);
	uint8_t *table = malloc(size);
	int rc;

	if (!table)
		return yd_fail(-ENOMEM, "the server is out of memory");
	yd_journal_encode_files(files, count, table);
	rc = yd_journal_append(writer, table, size);
	free(table);
	return rc;
}

/*
 * Completes the body and fills in the header. Retirements of these files in other slots are synced
 * first, or a power cut could bring back an older record, to be replayed over this one.
 */
static int prepare_record(struct yd_journal_slot *slot, struct yd_journal_writer *writer,
			  const struct yd_journal_file *files, uint32_t count,
			  struct yd_journal_header *header)
{
	int rc = reserve_unsynced(slot, count);

	*header = (struct yd_journal_header){ .version = YD_JOURNAL_VERSION,
					      .state = YD_JOURNAL_WRITTEN,
					      .files = count,
					      .body_start = writer->start,
					      .changes_length = writer->length,
					      .identity = slot->header.identity };
	for (uint32_t i = 0; !rc && i < count; i++)
		rc = sync_retirements_except(slot->journal, slot, &files[i].identity);
	if (!rc)
		rc = append_files(writer, files, count);
	if (!rc && writer->draft[0] && (rc = yd_file_identity(writer->fd, &header->identity)))
		return disk_failed(rc, "examine its journal");
	header->body_length = writer->length;
	header->checksum = XXH3_64bits_digest(writer->hash);
	return rc;
}

/*
 * Writes the header and syncs; a draft is then renamed to become the slot's file. With sync_lock
 * held. Sets no error message.
 */
static int make_durable(struct yd_journal_slot *slot, struct yd_journal_writer *writer,
			const struct yd_journal_header *header)
{
	int state = slot->journal->directory->state;
	int rc;

	pthread_mutex_lock(&slot->header_lock);
	slot->fd = writer->fd;
	writer->fd = -1;
	slot->header = *header;
	slot->live_files = header->files;
	rc = yd_journal_write_header(slot->fd, header);
	pthread_mutex_unlock(&slot->header_lock);
	if (!rc)
		rc = sync_slot(slot);
	if (rc || !writer->draft[0])
		return rc;
	rc = yd_file_replace(state, writer->draft, slot->name);
	if (rc)
		return rc;
	writer->draft[0] = '\0';
	return yd_file_sync(state);
}

int yd_journal_seal(struct yd_journal_slot *slot, struct yd_journal_writer *writer,
		    const struct yd_journal_file *files, uint32_t count, bool *may_be_replayed)
{
	struct yd_journal_header header;
	int rc = prepare_record(slot, writer, files, count, &header);

	*may_be_replayed = !rc;
	if (rc)
		return rc;
	pthread_mutex_lock(&slot->sync_lock);
	rc = make_durable(slot, writer, &header);
	pthread_mutex_unlock(&slot->sync_lock);
	/* The seal needs no sync: it only lets recovery tell a damaged record from a torn one. */
	if (!rc) {
		pthread_mutex_lock(&slot->header_lock);
		slot->header.state = YD_JOURNAL_SEALED;
		rc = yd_journal_write_header(slot->fd, &slot->header);
		pthread_mutex_unlock(&slot->header_lock);
	}
	return rc ? disk_failed(rc, "make its journal durable") : 0;
}

static int write_change(void *total, const struct yd_journal_change *change)
{
	int rc = yd_file_write(change->file->fd, change->offset, change->bytes, change->length);

	count_and_write_back(change->file->fd, total, change->length);
	return rc;
}

int yd_journal_apply(struct yd_journal_slot *slot, uint64_t offset, uint64_t length,
		     struct yd_journal_file *files, uint32_t count)
{
	const struct yd_journal_changes changes = { slot->fd, slot->header.body_start + offset,
						    length, files, count };
	struct yd_mirrors *mirrors = &slot->journal->directory->mirrors;
	struct yd_update update;
	int rc;

	yd_update_begin(mirrors, &update, NULL, NULL);
	rc = yd_journal_visit_changes(&changes, write_change, &(uint64_t){ 0 });
	yd_update_committed(mirrors, &update, &changes, rc);
	yd_update_end(mirrors, &update);
	return rc ? disk_failed(rc, "write a region's file") : 0;
}

int yd_journal_retire(struct yd_journal_slot *slot, const struct yd_journal_file *files,
		      uint32_t count)
{
	struct yd_journal_header *header = &slot->header;
	int rc;

	pthread_mutex_lock(&slot->header_lock);
	yd_journal_set_retired(header, files->group); /* they all have the same group */
	slot->live_files -= count;
	if (!slot->live_files)
		header->state = YD_JOURNAL_RETIRED;
	rc = yd_journal_write_header(slot->fd, header);
	pthread_mutex_unlock(&slot->header_lock);
	if (rc)
		return disk_failed(rc, "retire its journal's record");
	pthread_mutex_lock(&slot->journal->lock);
	for (uint32_t i = 0; i < count; i++)
		slot->unsynced[slot->unsynced_count++] = files[i].identity;
	pthread_mutex_unlock(&slot->journal->lock);
	return 0;
}

/* A failed write is ignored: at worst, recovery asks the user before it replays the record. */
void yd_journal_touch(struct yd_journal_slot *slot)
{
	pthread_mutex_lock(&slot->header_lock);
	if (slot->live_files)
		(void)yd_journal_write_header(slot->fd, &slot->header);
	pthread_mutex_unlock(&slot->header_lock);
}

/* The retirement is synced first, so a file that a power cut brings back has nothing to replay. */
int yd_journal_remove_file(struct yd_journal_slot *slot)
{
	int fd = slot->fd;
	int rc = sync_slot_retirements(slot, NULL);

	if (rc || fd < 0)
		return rc;
	pthread_mutex_lock(&slot->sync_lock);
	pthread_mutex_lock(&slot->header_lock);
	slot->fd = -1;
	pthread_mutex_unlock(&slot->header_lock);
	pthread_mutex_unlock(&slot->sync_lock);
	yd_file_remove(slot->journal->directory->state, slot->name);
	yd_file_close(fd);
	return 0;
}

int yd_journal_open(struct yd_directory *directory, struct yd_journal **out)
{
	struct yd_journal *journal = calloc(1, sizeof(*journal));

	if (!journal)
		return yd_fail_memory();
	journal->directory = directory;
	pthread_mutex_init(&journal->lock, NULL);
	pthread_cond_init(&journal->unlocked, NULL);
	yd_list_init(&journal->name_locks);
	yd_list_init(&journal->parked_locks);
	*out = journal;
	return 0;
}

/*
 * The files are removed because only their owner can read them: a read-only server of another user
 * could not tell that they hold nothing to replay, and would not start.
 */
void yd_journal_close(struct yd_journal *journal)
{
	struct yd_journal_slot *slot;

	if (!journal)
		return;
	while ((slot = journal->slots)) {
		journal->slots = slot->next;
		if (!journal->failure)
			yd_journal_remove_file(slot);
		yd_file_close(slot->fd);
		pthread_mutex_destroy(&slot->header_lock);
		pthread_mutex_destroy(&slot->sync_lock);
		free(slot->unsynced);
		free(slot);
	}
	pthread_cond_destroy(&journal->unlocked);
	pthread_mutex_destroy(&journal->lock);
	free(journal);
}
