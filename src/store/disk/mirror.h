/*
 * Keeps the drafts of running snapshots up to date. Whatever changes a file by a commit, or changes
 * a name or a length, does so inside an update. Updates are numbered as they begin, and a snapshot
 * holds exactly those that began before its cut. Any thread may call; no call sets an error
 * message.
 */
#ifndef YD_STORE_DISK_MIRROR_H
#define YD_STORE_DISK_MIRROR_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/list.h"
#include "store/disk/journal_format.h"

#define YD_MIRROR_KEY_MAX 56
#define YD_MIRROR_NAMES_MAX 256

/* All that a directory's updates and snapshots share. */
struct yd_mirrors {
	pthread_mutex_t lock; /* never held while the disk is used */
	pthread_cond_t changed;
	struct yd_list mirrors, updates;
	uint64_t next_update;
	bool torn; /* a commit was applied in part */
};

struct yd_update {
	struct yd_list node;
	uint64_t number;
	const char *names[2]; /* that it changes, with all below them; NULL if unused */
};

/* One snapshot's part. The owner sets the first three fields, and zeroes the rest. */
struct yd_mirror {
	struct yd_mirrors *all;
	const char *source;
	int copies; /* a directory with a copy of each file, named by yd_mirror_key() */
	atomic_int failure;

	struct yd_list node;
	uint64_t cut;
	bool holds_names; /* updates of the source's names wait for the cut */
	bool lost_names;  /* more have changed than could be noted */
	unsigned name_count;
	char *names[YD_MIRROR_NAMES_MAX];
	/* The copy that the snapshot is writing, and the range in it. */
	const char *busy_key;
	uint64_t busy_start, busy_end;
	_Atomic uint64_t written;
};

void yd_mirrors_init(struct yd_mirrors *all);
void yd_mirrors_destroy(struct yd_mirrors *all);

/* ---- For those who change the directory. Updates do not nest. ---- */

/*
 * Waits only if it has a name, and a snapshot of that name is about to make its cut. So names are
 * locked in the journal before an update, and never during one. The name "" stands for all.
 */
void yd_update_begin(struct yd_mirrors *all, struct yd_update *update, const char *name,
		     const char *other_name);
/* After a commit's changes were written to their files, with the status of that. */
void yd_update_committed(struct yd_mirrors *all, const struct yd_update *update,
			 const struct yd_journal_changes *changes, int status);
/* After the open file's length was changed. */
void yd_update_resized(struct yd_mirrors *all, const struct yd_update *update, int fd);
/* Call it whether or not anything changed. */
void yd_update_end(struct yd_mirrors *all, struct yd_update *update);

/* ---- For a snapshot ---- */

/* *reusable tells whether a later file could get the same key. */
int yd_mirror_key(int fd, char key[YD_MIRROR_KEY_MAX], bool *reusable);
void yd_mirror_start(struct yd_mirror *mirror);
/* Keeps updates out of one range of one copy, until the next call. A NULL key claims nothing. */
void yd_mirror_claim(struct yd_mirror *mirror, const char *key, uint64_t start, uint64_t end);
/* From now until the cut, no update of the source's names begins. */
void yd_mirror_hold_names(struct yd_mirror *mirror);
/*
 * Gives a name at or below the source that has changed, to be copied again. If there is none, it
 * makes the cut and returns false. name has room for YD_NAME_MAX bytes.
 */
bool yd_mirror_next_name(struct yd_mirror *mirror, char *name);
/* Makes the cut unless that is done, and waits for the updates before it. Gives their failure. */
int yd_mirror_stop(struct yd_mirror *mirror);

#endif
