/*
 * The redo journal, as docs/formats.md specifies it: one file, which holds one record. Calls wait
 * for the disk, and fail with a sentence. One thread at a time uses a journal, or a record.
 */
#ifndef YD_STORE_DISK_JOURNAL_H
#define YD_STORE_DISK_JOURNAL_H

#include "store/disk/directory.h"

#define YD_JOURNAL_FILE "journal"
#define YD_JOURNAL_VERSION 1U
#define YD_JOURNAL_HEADER_SIZE 72
/* The header has a sector to itself, so that it is written whole or not at all. */
#define YD_JOURNAL_BODY 512
/* Every entry of the body, change or file, is three numbers and then some bytes. */
#define YD_ENTRY_SIZE 24
#define YD_JOURNAL_BUFFER (512U << 10)

enum yd_record_state {
	YD_RECORD_WRITTEN = 1, /* but maybe torn */
	YD_RECORD_SEALED,      /* it was durable, and may be partly applied */
	YD_RECORD_RETIRED,
};

struct yd_journal_header {
	uint32_t state;
	uint32_t files;
	uint64_t body_start, changes_length, body_length;
	uint64_t identity; /* of the journal's own file: another means that it is a copy */
	uint64_t checksum; /* of the body */
};

struct yd_journal {
	struct yd_directory *directory;
	int fd; /* -1 until a record needs it */
	struct yd_journal_header header;
	bool recovered;
	bool unsettled; /* a write or sync is under way or has failed: only recovery can go on */
	bool lingering; /* the record is retired, but a power cut might bring it back */
	uint8_t *buffer;
};

/* A file that a record changes. */
struct yd_journal_file {
	uint64_t key; /* by which its changes refer to it */
	uint64_t identity, length;
	const char *name;
	int fd; /* -1: its changes are passed over */
};

/* A record being written: in the journal, or in a draft that will take the journal's place. */
struct yd_journal_record {
	int fd;
	char draft[40]; /* or "" */
	uint64_t start, length;
	void *hash; /* NULL unless it has begun */
};

/* recover.c */

/* Finishes the commits that a crash interrupted. Close the journal whatever the result. */
int yd_journal_open(struct yd_directory *directory, const char *path, struct yd_journal *journal);
/* Removes the journal's file, unless recovery needs it. */
void yd_journal_tidy(struct yd_journal *journal);
void yd_journal_close(struct yd_journal *journal);
/* Opens the file that has this name now, unless it is shorter than length. Sets no sentence. */
int yd_journal_find(const struct yd_journal *journal, const char *name, bool writable,
		    uint64_t length, int *out);

/* journal.c */

void yd_entry_encode(uint64_t key, uint64_t number, uint64_t length, uint8_t entry[YD_ENTRY_SIZE]);
/* -EBADMSG or -EPROTONOSUPPORT, with no sentence. */
int yd_journal_read_header(struct yd_journal *journal);
/* These two set no sentence either. */
int yd_journal_mark(struct yd_journal *journal, enum yd_record_state state);
/* Checks each change against files, which are in order of key; and makes it, unless dry. */
int yd_journal_replay(struct yd_journal *journal, const struct yd_journal_file *files, bool dry);
int yd_journal_compare_files(const void *left, const void *right);

/* Begins a body of this length, in the journal if it has a file. Discard it whatever the result. */
int yd_record_begin(struct yd_journal *journal, uint64_t length, struct yd_journal_record *record);
/* Begins in a draft, which leaves the journal free meanwhile. */
int yd_record_begin_draft(struct yd_directory *directory, struct yd_journal_record *record);
int yd_record_append(struct yd_journal_record *record, const void *bytes, size_t length);
/* Accepts one that is zeroed, or that the journal has taken. */
void yd_record_discard(struct yd_directory *directory, struct yd_journal_record *record);

/* Ends the record, makes it durable, and writes its changes. The caller then syncs the files. */
int yd_journal_commit(struct yd_journal *journal, struct yd_journal_record *record,
		      const struct yd_journal_file *files, uint32_t count);
/* After this no replay follows the death of the process. Does not wait for the disk. */
int yd_journal_retire(struct yd_journal *journal);
/* Makes the retirement durable, if it is not yet. */
int yd_journal_settle(struct yd_journal *journal);
/* The same for any thread, and for every commit that has been answered. */
int yd_journal_settle_in(const struct yd_directory *directory);
/* Whether settling would also give much space back. */
bool yd_journal_is_oversized(const struct yd_journal *journal);

#endif
