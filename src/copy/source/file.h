/* A source file's contents: sending them, and comparing them with what the sink has. */
#ifndef YD_COPY_SOURCE_FILE_H
#define YD_COPY_SOURCE_FILE_H

#include "copy/source/batcher.h"

/* Consecutive blocks that need not be sent. */
struct yd_block_run {
	uint64_t offset;
	uint64_t hash; /* yd_copy_chain_hash() */
	uint32_t length;
	bool in_partial; /* otherwise in the old file */
};

/* The runs of the files that have been compared but not yet sent. Zero it; free items. */
struct yd_block_runs {
	struct yd_block_run *items;
	size_t count, capacity;
};

/* What the sink has under an entry's name, and how far that matches. All zero if it has nothing. */
struct yd_match {
	uint64_t matched; /* leading bytes with equal hashes; counted in the progress */
	uint64_t kept;	  /* how much of a partial file can stay, once its wrong blocks are sent */
	size_t first_run, run_count;
	uint64_t size, stamp;
	int64_t mtime;
	uint64_t shared; /* 0, or the identity of a target that has several names */
	uint32_t mode, uid, gid;
	bool keeps_owners; /* with -a, the sink sets owners */
	bool not_compared; /* the sink has reported why */
	bool links_differ; /* for the caller to set */
	bool partial;
	bool trusted;  /* by its size and time, under --update */
	bool finished; /* trusted or newer, and the sink needs no record for it */
	bool newer;    /* than the source, under -u; nothing else is known of it */
	bool same_text;
	const char *xattr_difference; /* NULL if the ACLs and extended attributes match */
	const char *problem;	      /* why the source could not be read */
};

/*
 * Receives the replies to the oldest ASK, which was about entry, and compares them with it. block
 * is a buffer of YD_COPY_HASH_BLOCK bytes. Adds to runs. A deferred entry is opened only
 * meanwhile, and not at all if it is finished.
 */
int yd_source_compare(struct yd_batcher *batcher, struct yd_walk_entry *entry, void *block,
		      struct yd_block_runs *runs, struct yd_match *match);

/*
 * Sends the file, except for its holes and for what the sink was found to have. Returns 1, or 0 if
 * a problem was noted instead, or the copy's failure.
 */
int yd_source_send_file(struct yd_batcher *batcher, const struct yd_walk_entry *entry,
			const struct yd_block_runs *runs, const struct yd_match *match);

/* How the target differs from the entry, as a clause; NULL if it does not. */
const char *yd_match_difference(const struct yd_match *match, const struct yd_walk_entry *entry,
				bool attributes);

#endif
