/*
 * The quota keeps a table of lengths by inode. The server's own changes update it at once. Other
 * programs' changes are found by a count, which walks the tree on a thread of its own, without the
 * lock.
 *
 * Every observation of a file takes a sequence number before it looks, and the table keeps the
 * one with the highest. So a count and the changes that it races with can be applied in any order.
 */
#include "store/disk/quota.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/list.h"
#include "base/thread.h"
#include "base/util.h"
#include "base/wait.h"
#include "store/disk/tree.h"

/* After a count, none begins for this many times as long as it took. */
#define PAUSE_FACTOR 20
/* A tree with no more names is so quick to count that a refusal ignores that pause. */
#define SMALL_TREE 256
/* Requests wait for a count only during its first moments, and then trust the table. */
#define COUNT_WAIT (50 * YD_MS)
/* A busy machine must not make a small tree refuse room that another program has just freed. */
#define SMALL_TREE_REFUSAL_WAIT YD_SECOND

/* Sparse files can be so long that their sum passes 64 bits. */
__extension__ typedef unsigned __int128 byte_sum;

/* What one file takes of the quota. */
struct usage {
	struct yd_list node;
	struct {
		uint64_t inode, device;
	} key;
	uint64_t length, reserved;
	uint64_t sequence;
	int writer;    /* the descriptor that reserved, while reserved is not 0 */
	unsigned pins; /* keep a removed file charged while the server has it open */
	bool named;    /* it has a name in the tree */
};

struct yd_disk_quota {
	uint64_t limit;
	int root; /* -1 until started */
	_Atomic uint64_t sequence;
	atomic_bool stopping;

	pthread_mutex_t lock; /* guards the rest, and is never held during disk I/O */
	pthread_cond_t counted;
	void *by_inode, *by_writer;
	struct yd_list entries; /* the least recently observed first */
	byte_sum used;
	bool counting;
	uint64_t count_began, pause_ends, count_expires;
	bool small_tree;
	bool recount_to_refuse; /* no request is refused before a new count */
	pthread_t thread;	/* of the last count */
	bool joinable;
	int count_status;
	uint64_t count_sequence;
	uint64_t unsettled; /* the sequence of a removal that only a count can judge; or 0 */
	bool awaited;	    /* a request is waiting for that count */
	uint64_t renamed;   /* the sequence at the end of the last rename; UINT64_MAX during one */
};

struct count {
	struct yd_disk_quota *quota;
	uint64_t sequence, names;
};

int yd_disk_quota_create(uint64_t limit, struct yd_disk_quota **out)
{
	struct yd_disk_quota *quota = calloc(1, sizeof(*quota));

	if (!quota)
		return yd_fail_memory();
	quota->limit = limit;
	quota->root = -1;
	pthread_mutex_init(&quota->lock, NULL);
	pthread_cond_init(&quota->counted, NULL);
	yd_list_init(&quota->entries);
	*out = quota;
	return 0;
}

static void no_free(void *entry)
{
	(void)entry;
}

void yd_disk_quota_destroy(struct yd_disk_quota *quota)
{
	if (!quota)
		return;
	quota->stopping = true;
	if (quota->joinable)
		pthread_join(quota->thread, NULL);
	tdestroy(quota->by_writer, no_free);
	tdestroy(quota->by_inode, free);
	pthread_cond_destroy(&quota->counted);
	pthread_mutex_destroy(&quota->lock);
	free(quota);
}

uint64_t yd_disk_quota_limit(const struct yd_disk_quota *quota)
{
	return quota ? quota->limit : 0;
}

/* ---- The table; these need the lock ---- */

static int compare_entries(const void *a, const void *b)
{
	const struct usage *x = a, *y = b;

	return memcmp(&x->key, &y->key, sizeof(x->key));
}

static struct usage *find(struct yd_disk_quota *quota, uint64_t device, uint64_t inode)
{
	struct usage **found = tfind(&(struct usage){ .key = { inode, device } }, &quota->by_inode,
				     compare_entries);

	return found ? *found : NULL;
}

static struct usage *find_or_add(struct yd_disk_quota *quota, const struct yd_file_info *file)
{
	struct usage *entry = find(quota, file->device, file->inode);

	if (entry)
		return entry;
	entry = malloc(sizeof(*entry));
	if (!entry)
		return NULL;
	*entry = (struct usage){ .key = { file->inode, file->device } };
	if (!tsearch(entry, &quota->by_inode, compare_entries)) {
		free(entry);
		return NULL;
	}
	yd_list_append(quota->entries.next, &entry->node); /* first, as never observed */
	return entry;
}

static uint64_t charge_of(const struct usage *entry)
{
	return YD_MAX(entry->reserved, entry->named || entry->pins ? entry->length : 0);
}

/* Every change to an entry's charge goes through here, which keeps the sum right. */
#define SET(quota, entry, field, value)            \
	do {                                       \
		(quota)->used -= charge_of(entry); \
		(entry)->field = (value);          \
		(quota)->used += charge_of(entry); \
	} while (0)

static void mark_observed(struct yd_disk_quota *quota, struct usage *entry, uint64_t sequence)
{
	entry->sequence = sequence;
	yd_list_remove(&entry->node);
	yd_list_append(&quota->entries, &entry->node);
}

/* NULL if memory ran out. */
static struct usage *record_file(struct yd_disk_quota *quota, const struct yd_file_info *file,
				 uint64_t sequence)
{
	struct usage *entry = find_or_add(quota, file);

	if (entry && sequence >= entry->sequence) {
		SET(quota, entry, length, file->length);
		SET(quota, entry, named, file->links > 0);
		mark_observed(quota, entry, sequence);
	}
	return entry;
}

static void drop(struct yd_disk_quota *quota, struct usage *entry)
{
	quota->used -= charge_of(entry);
	tdelete(entry, &quota->by_inode, compare_entries);
	yd_list_remove(&entry->node);
	free(entry);
}

/* A running count needs the entry of a removed file, which it may have seen. Accepts NULL. */
static void drop_if_unused(struct yd_disk_quota *quota, struct usage *entry)
{
	if (entry && !entry->named && !entry->pins && !entry->reserved && !quota->counting)
		drop(quota, entry);
}

static bool is_charged(const struct yd_file_info *file)
{
	return file->type == YD_FILE_REGULAR || file->type == YD_FILE_SYMLINK;
}

/* ---- Counting ---- */

static int count_name(void *context, const struct yd_file_info *file)
{
	struct count *count = context;
	struct yd_disk_quota *quota = count->quota;
	bool recorded;

	if (quota->stopping)
		return -ECANCELED;
	count->names++;
	if (!file->length || !is_charged(file))
		return 0;
	pthread_mutex_lock(&quota->lock);
	recorded = record_file(quota, file, count->sequence);
	pthread_mutex_unlock(&quota->lock);
	return recorded ? 0 : -ENOMEM;
}

/* Marks one file that the count did not find as removed. Returns false if none is left. */
static bool drop_missing(struct yd_disk_quota *quota, uint64_t sequence)
{
	struct usage *entry = container_of(quota->entries.next, struct usage, node);

	if (yd_list_empty(&quota->entries) || entry->sequence >= sequence)
		return false;
	SET(quota, entry, named, false);
	if (entry->pins || entry->reserved) {
		mark_observed(quota, entry, sequence);
		return true;
	}
	drop(quota, entry);
	return true;
}

/* With the lock. */
static void begin_count(struct yd_disk_quota *quota)
{
	quota->counting = true;
	quota->recount_to_refuse = false;
	quota->count_began = yd_now();
	quota->count_sequence = ++quota->sequence;
}

/* Called with the lock, which it gives up meanwhile. */
static void count_tree(struct yd_disk_quota *quota)
{
	struct count count = { quota, quota->count_sequence, 0 };
	uint64_t ended, pause;
	int rc;

	pthread_mutex_unlock(&quota->lock);
	rc = yd_tree_walk(quota->root, count_name, &count);
	pthread_mutex_lock(&quota->lock);
	/* Requests get their turn at the lock between one file and the next. */
	while (!rc && quota->renamed < count.sequence && drop_missing(quota, count.sequence)) {
		pthread_mutex_unlock(&quota->lock);
		pthread_mutex_lock(&quota->lock);
	}
	ended = yd_now();
	pause = PAUSE_FACTOR * (ended - quota->count_began);
	quota->pause_ends = ended + pause;
	quota->count_expires = ended + YD_MAX(pause, YD_SECOND);
	quota->small_tree = count.names <= SMALL_TREE;
	quota->recount_to_refuse |= quota->small_tree;
	if (!rc && YD_MAX(quota->unsettled, quota->renamed) < count.sequence)
		quota->unsettled = 0;
	quota->count_status = rc;
	quota->counting = false;
	pthread_cond_broadcast(&quota->counted);
}

static void *run_count(void *argument)
{
	struct yd_disk_quota *quota = argument;

	pthread_mutex_lock(&quota->lock);
	count_tree(quota);
	pthread_mutex_unlock(&quota->lock);
	return NULL;
}

static int count_failure(const struct yd_disk_quota *quota)
{
	int rc = quota->count_status;

	return rc ? yd_fail(rc, "cannot count the files for the quota: %s", strerror(-rc)) : 0;
}

int yd_disk_quota_start(struct yd_disk_quota *quota, int root)
{
	int rc;

	if (!quota)
		return 0;
	pthread_mutex_lock(&quota->lock);
	quota->root = root;
	begin_count(quota);
	count_tree(quota);
	rc = count_failure(quota);
	/* Files are often put in place just after the start. */
	quota->count_expires = quota->recount_to_refuse ? 0 : quota->count_expires;
	pthread_mutex_unlock(&quota->lock);
	return rc;
}

/* ---- Reserving ---- */

static bool fits(const struct yd_disk_quota *quota, uint64_t bytes)
{
	return quota->used + bytes <= quota->limit;
}

static bool needs_count(const struct yd_disk_quota *quota, uint64_t bytes)
{
	if (quota->root < 0 || bytes > quota->limit)
		return false;
	if (fits(quota, bytes))
		return yd_now() >= quota->count_expires;
	return quota->recount_to_refuse || quota->counting || yd_now() >= quota->pause_ends;
}

/*
 * With the lock. False if the time is up. One request at a time waits without limit, if it would
 * otherwise be refused room that the server itself may have freed.
 */
static bool await_count(struct yd_disk_quota *quota, uint64_t bytes, uint64_t arrived)
{
	uint64_t wait =
		quota->small_tree && !fits(quota, bytes) ? SMALL_TREE_REFUSAL_WAIT : COUNT_WAIT;
	uint64_t deadline = YD_MIN(quota->count_began, arrived) + wait;

	if (fits(quota, bytes) || !quota->unsettled || quota->awaited)
		return yd_cond_wait_until(&quota->counted, &quota->lock, deadline);
	quota->awaited = true;
	pthread_cond_wait(&quota->counted, &quota->lock);
	quota->awaited = false;
	return true;
}

/* With the lock. Brings the table as far up to date as is cheap. */
static int refresh(struct yd_disk_quota *quota, uint64_t bytes)
{
	uint64_t arrived = quota->sequence, arrived_at = yd_now();
	bool started = false;

	while (needs_count(quota, bytes)) {
		if (quota->counting) {
			if (!await_count(quota, bytes, arrived_at))
				break;
		} else if (quota->count_sequence > arrived) {
			break;
		} else {
			if (quota->joinable)
				pthread_join(quota->thread, NULL);
			begin_count(quota);
			quota->joinable =
				!yd_thread_start("yonder-quota", run_count, quota, &quota->thread);
			if (!quota->joinable) /* with no thread, the caller counts */
				count_tree(quota);
			started = true;
		}
	}
	return started && !quota->counting ? count_failure(quota) : 0;
}

static int check_fits(const struct yd_disk_quota *quota, uint64_t bytes)
{
	if (fits(quota, bytes))
		return 0;
	return yd_fail(-EDQUOT,
		       "no room for %" PRIu64 " bytes: files and commits take %" PRIu64
		       " of the server's quota of %" PRIu64 "; remove some files, or raise it",
		       bytes, (uint64_t)YD_MIN(quota->used, UINT64_MAX), quota->limit);
}

static int check_or_reserve(struct yd_disk_quota *quota, uint64_t bytes, bool reserve)
{
	int rc;

	if (!quota)
		return 0;
	pthread_mutex_lock(&quota->lock);
	rc = refresh(quota, bytes);
	if (!rc)
		rc = check_fits(quota, bytes);
	if (!rc && reserve)
		quota->used += bytes;
	pthread_mutex_unlock(&quota->lock);
	return rc;
}

int yd_disk_quota_check(struct yd_disk_quota *quota, uint64_t bytes)
{
	return check_or_reserve(quota, bytes, false);
}

int yd_disk_quota_reserve(struct yd_disk_quota *quota, uint64_t bytes)
{
	return check_or_reserve(quota, bytes, true);
}

void yd_disk_quota_release(struct yd_disk_quota *quota, uint64_t bytes)
{
	if (!quota)
		return;
	pthread_mutex_lock(&quota->lock);
	quota->used -= bytes;
	pthread_mutex_unlock(&quota->lock);
}

static int compare_writers(const void *a, const void *b)
{
	return ((const struct usage *)a)->writer - ((const struct usage *)b)->writer;
}

/* With the lock. Returns whether fd had a reservation. */
static bool end_reservation(struct yd_disk_quota *quota, int fd)
{
	struct usage *entry, **found = tfind(&(struct usage){ .writer = fd }, &quota->by_writer,
					     compare_writers);

	if (!found)
		return false;
	entry = *found;
	tdelete(entry, &quota->by_writer, compare_writers);
	SET(quota, entry, reserved, 0);
	return true;
}

/* With the lock. The pin keeps the entry while refresh() gives the lock up. */
static int reserve_growth(struct yd_disk_quota *quota, struct usage *entry, int fd, uint64_t length)
{
	int rc = 0;

	SET(quota, entry, pins, entry->pins + 1);
	if (length > charge_of(entry))
		rc = refresh(quota, length - charge_of(entry));
	if (!rc && length > charge_of(entry))
		rc = check_fits(quota, length - charge_of(entry));
	if (!rc) {
		if (entry->reserved)
			end_reservation(quota, entry->writer);
		end_reservation(quota, fd);
		entry->writer = fd;
		if (length && !tsearch(entry, &quota->by_writer, compare_writers))
			rc = yd_fail_memory();
		else
			SET(quota, entry, reserved, length);
	}
	SET(quota, entry, pins, entry->pins - 1);
	return rc;
}

int yd_disk_quota_reserve_file(struct yd_disk_quota *quota, int fd, uint64_t length)
{
	struct yd_file_info file;
	struct usage *entry;
	uint64_t sequence;
	int rc;

	if (!quota)
		return 0;
	sequence = ++quota->sequence;
	rc = yd_file_stat(fd, "", &file);
	if (rc)
		return yd_fail(rc, "cannot examine the file for the quota: %s", strerror(-rc));
	pthread_mutex_lock(&quota->lock);
	entry = record_file(quota, &file, sequence);
	rc = entry ? reserve_growth(quota, entry, fd, length) : yd_fail_memory();
	pthread_mutex_unlock(&quota->lock);
	return rc;
}

void yd_disk_quota_update(struct yd_disk_quota *quota, int fd)
{
	struct yd_file_info file = { 0 };
	uint64_t sequence;
	int rc;

	if (!quota || fd < 0)
		return;
	sequence = ++quota->sequence;
	rc = yd_file_stat(fd, "", &file);
	pthread_mutex_lock(&quota->lock);
	if (rc || (is_charged(&file) && !record_file(quota, &file, sequence)))
		quota->count_expires = quota->pause_ends = 0;
	/* Only a count can tell whether a file's remaining names are in the directory. */
	if (!end_reservation(quota, fd) && file.type == YD_FILE_REGULAR && file.links &&
	    file.length) {
		quota->recount_to_refuse = true;
		quota->unsettled = ++quota->sequence;
	}
	drop_if_unused(quota, find(quota, file.device, file.inode));
	pthread_mutex_unlock(&quota->lock);
}

void yd_disk_quota_set_renaming(struct yd_disk_quota *quota, bool renaming)
{
	if (!quota)
		return;
	pthread_mutex_lock(&quota->lock);
	quota->renamed = renaming ? UINT64_MAX : ++quota->sequence;
	pthread_mutex_unlock(&quota->lock);
}

void yd_disk_quota_pin(struct yd_disk_quota *quota, const struct yd_file_info *file)
{
	struct usage *entry;

	if (!quota || !is_charged(file))
		return;
	pthread_mutex_lock(&quota->lock);
	entry = find_or_add(quota, file);
	if (entry) {
		SET(quota, entry, length, file->length);
		SET(quota, entry, pins, entry->pins + 1);
	}
	pthread_mutex_unlock(&quota->lock);
}

void yd_disk_quota_unpin(struct yd_disk_quota *quota, uint64_t device, uint64_t inode)
{
	struct usage *entry;

	if (!quota)
		return;
	pthread_mutex_lock(&quota->lock);
	entry = find(quota, device, inode);
	if (entry && entry->pins) /* the pin may have lacked memory */
		SET(quota, entry, pins, entry->pins - 1);
	drop_if_unused(quota, entry);
	pthread_mutex_unlock(&quota->lock);
}
