/*
 * A simulated disk, which stands in for src/store/disk/file.c. It is nothing but the list of all
 * that was done to it, so the power can be cut afterwards, at any point and in many ways.
 *
 * It promises as little as POSIX does. A sync makes durable the earlier changes of one file, or of
 * one directory's names. Any other change may be kept or lost, whatever happens to the rest, and a
 * write may be torn between any two sectors. What a failed sync of a file should have written
 * stays readable, but no later sync writes it, as on Linux.
 */
#ifndef YD_TESTS_DISK_H
#define YD_TESTS_DISK_H

#include "intercept.h"
#include "support/support.h"

#define SECTOR ((size_t)512)
#define ROOT 1		  /* files have even numbers, and directories odd ones */
#define FD_BASE (1 << 24) /* added to those, it gives descriptors unlike any real one */
#define DISK_NAME_MAX 32

enum op_type { OP_WRITE, OP_GROW, OP_TRUNCATE, OP_NAME, OP_SYNC, OP_FAILED_SYNC };

struct op {
	enum op_type type;
	int node;		   /* the file or directory whose sync makes this durable */
	bool settled;		   /* it outlived a power cut */
	uint64_t offset, length;   /* a file grows to, or is truncated at, their sum */
	const uint8_t *data;	   /* OP_WRITE */
	void *owned;		   /* the data, unless an older disk owns it */
	char name[DISK_NAME_MAX];  /* OP_NAME: this now means child, if that is not 0 */
	char freed[DISK_NAME_MAX]; /* and this means nothing */
	int child;
	const struct sync_site *site;
};

struct disk {
	struct op *ops;
	size_t count, capacity;
};

/* ---- The disk in use: disk.c ---- */

struct fault {
	int error;	/* 0: none */
	unsigned after; /* so many changes and syncs succeed first */
	bool lasting;	/* whether all later ones fail too */
};

/* Puts @disk behind store/disk/file.h, where any path opens its root. */
void disk_use(struct disk *disk, struct fault fault);
/* How much has been done to the disk in use, and how many calls have failed. */
size_t disk_position(void);
unsigned disk_faults(void);

/* Makes syncs of the file at @path wake @queue and wait, until this is called with NULL. */
void disk_hold_syncs(const char *path, struct yd_queue *queue);
bool disk_holds_sync(void);

/* Fills @buffer from the file at @path, and gives the file's length, or -1 if there is none. */
int64_t disk_load(const char *path, size_t capacity, void *buffer);

/* Makes a durable file of zeros, and the directories above it, but syncs none of their names. */
void disk_plant(const char *path, uint64_t length);

void disk_append(struct disk *disk, const struct op *op);
void disk_free(struct disk *disk);

/* ---- Crashes: cut.c ---- */

struct cut {
	size_t position;		 /* so many operations were done */
	const struct sync_site *removed; /* the syncs of this site did nothing */
	unsigned random_ways;		 /* tried besides the systematic ones */
};

/* Gets what a crash left, and a description. False ends the search. */
typedef bool cut_visit(struct disk *remains, const char *how, void *context);

/*
 * Visits what a crash can leave: that of the process alone, which loses and settles nothing, and
 * power cuts that keep none or all of the unsynced changes, each alone, all but each, and random
 * sectors. Returns false if a visit did.
 */
bool cut_every_way(const struct disk *disk, struct cut cut, cut_visit *visit, void *context);

#endif
