/*
 * The redo journal of a running server. It has a file, or slot, for each record that is unfinished,
 * so that a record whose region is slow holds up no other. Unless noted, calls may wait for the
 * disk, may run on several threads at once, and fail with an error message.
 */
#ifndef YD_STORE_DISK_JOURNAL_H
#define YD_STORE_DISK_JOURNAL_H

#include <errno.h>

#include "base/clock.h"
#include "base/list.h"
#include "store/disk/directory.h"
#include "store/disk/journal_format.h"

/* How often the header of an unfinished record is rewritten; see yd_journal_touch(). */
#define YD_JOURNAL_TOUCH_INTERVAL (250 * YD_MS)

struct yd_journal;
struct yd_journal_slot;

/* A record's body being written: in a slot, or in a draft that will become a slot's file. */
struct yd_journal_writer {
	int fd;
	char draft[40]; /* or "" */
	uint64_t start, length;
	void *hash; /* NULL unless it has begun */
};

/*
 * Recovery finds a record's files by name. So a record locks their names from before it checks them
 * until it is retired, and whoever removes or replaces a file locks its name too.
 */
struct yd_name_lock {
	struct yd_list node;
	const char *const *names;
	size_t count;
	bool for_record;
	bool for_alteration; /* a resize or a rename: covers the names below too */
	bool any_name;	     /* for a replacement whose name is not known */
	/* For yd_journal_try_lock_names(). */
	void (*granted)(struct yd_name_lock *lock);
	struct yd_list parked;
};

/*
 * The status for a disk error that leaves an operation's outcome open. Many errno values have a
 * documented meaning, such as "nothing changed", so all but one become -EIO.
 */
static inline int yd_disk_failure(int status)
{
	return status == -ENOSPC ? status : -EIO;
}

/* Call yd_recover() on the directory first. */
int yd_journal_open(struct yd_directory *directory, struct yd_journal **out);
/* Removes the journal's files, unless recovery needs them. Accepts NULL. */
void yd_journal_close(struct yd_journal *journal);

/* These two do not wait. Once the journal has failed, every check fails until a restart. */
void yd_journal_fail(struct yd_journal *journal, int status);
int yd_journal_check(const struct yd_journal *journal);

/* Makes durable the retirement of each record that changed the file, so that none is replayed. */
int yd_journal_sync_retirements(struct yd_journal *journal, uint64_t identity);

/* Waits for earlier locks of the same names. */
void yd_journal_lock_names(struct yd_journal *journal, struct yd_name_lock *lock);
/* Does not wait. If it returns false, the leader calls granted() when it unlocks the names. */
bool yd_journal_try_lock_names(struct yd_journal *journal, struct yd_name_lock *lock);
/* Does not wait. */
void yd_journal_unlock_names(struct yd_journal *journal, struct yd_name_lock *lock);
/* With a name locked: ensures that no replay can look for that name. */
int yd_journal_prepare_removal(struct yd_journal *journal);

/* ---- Writing a body. Discard the writer whatever the result. ---- */

int yd_journal_begin_draft(struct yd_journal *journal, struct yd_journal_writer *writer);
/* Begins a body of this length in the slot's file, or in a draft if the slot has no file. */
int yd_journal_begin(struct yd_journal_slot *slot, uint64_t length,
		     struct yd_journal_writer *writer);
int yd_journal_append(struct yd_journal_writer *writer, const void *bytes, size_t length);
/* Accepts one that is zeroed, or that a slot has taken. */
void yd_journal_discard(struct yd_journal *journal, struct yd_journal_writer *writer);

/* ---- A record's life in its slot ---- */

/* For one thread, and neither waits. A draft needs a slot that has no file. NULL without memory. */
struct yd_journal_slot *yd_journal_take_slot(struct yd_journal *journal, bool for_draft);
void yd_journal_return_slot(struct yd_journal_slot *slot);

/*
 * Ends the body with files, which are in order of key, and makes the record durable. After a
 * failure, *may_be_replayed tells whether recovery could find the record.
 */
int yd_journal_seal(struct yd_journal_slot *slot, struct yd_journal_writer *writer,
		    const struct yd_journal_file *files, uint32_t count, bool *may_be_replayed);
/* Writes a group's changes, which begin at that offset in the body. The caller syncs the files. */
int yd_journal_apply(struct yd_journal_slot *slot, uint64_t offset, uint64_t length,
		     struct yd_journal_file *files, uint32_t count);
/* After this, the death of the process causes no replay of the group. Does not sync. */
int yd_journal_retire(struct yd_journal_slot *slot, const struct yd_journal_file *files,
		      uint32_t count);
/*
 * Renews the modification time of an unfinished record's file. Recovery takes a region that was
 * modified well after that time to be another program's work.
 */
void yd_journal_touch(struct yd_journal_slot *slot);
/* Removes the file of a slot whose record is retired, to give its space back. */
int yd_journal_remove_file(struct yd_journal_slot *slot);

#endif
