/* What the test tells a client process to do, and what the client answers. */
#ifndef YD_MIXED_PROTOCOL_H
#define YD_MIXED_PROTOCOL_H

#include <yonder.h>

#include "fault/mixed/store.h"

/* A client keeps its open regions in slots. The last is for a heap. */
#define SLOTS 4
#define HEAP_SLOT (SLOTS - 1)
#define PIECES_MAX 3
#define COMMITS_MAX 2

enum operation {
	OP_CONNECT,
	OP_DISCONNECT,
	OP_OPEN,
	OP_CLOSE,
	OP_REMOVE,
	OP_LIST,
	OP_READ,
	OP_WRITE,
	OP_COMMIT,
	OP_POST, /* does nothing but its posted commits */
	OP_LOCK,
	OP_UNLOCK,
	OP_UNLOCK_STALE,
	OP_HEAP_OPEN,
	OP_HEAP_COMMIT,
	OP_HEAP_CLOSE,
	OP_SNAPSHOT,
	OP_RESIZE,
	OP_RENAME,
	OP_REMOVE_TREE,
};

/* The blocks from first up to end, of the region in a slot. */
struct piece {
	unsigned slot, first, end;
};

static inline size_t piece_length(const struct piece *piece, size_t file_length)
{
	return block_start(piece->end, file_length) - block_start(piece->first, file_length);
}

struct commit_request {
	unsigned value, count;
	struct piece pieces[PIECES_MAX];
	size_t repeats; /* of the first piece, which make the commit large */
	bool past_end;	/* a last change leaves its region */
};

/* The result of a snapshot or an alteration. */
struct verdict {
	unsigned step;
	struct interval when;
	int rc;
	bool refused; /* the error says that nothing has changed */
};

struct request {
	enum operation operation;
	struct piece piece;
	unsigned name, value;
	unsigned flags, access; /* of an open */
	size_t length;		/* of a new or resized region; or the entries in a listing's page */
	bool flush;		/* after a write */
	char path[8], new_path[8]; /* of a snapshot or an alteration */
	bool forced;		   /* YD_SHRINK or YD_REPLACE */
	struct verdict *verdict;   /* where the test keeps their result */
	enum yd_lock_mode mode;
	int wait_ms;
	/* Except in OP_COMMIT, these are posted before the operation, and awaited after it. */
	unsigned commit_count;
	struct commit_request commits[COMMITS_MAX];
	char address[YD_ADDRESS_MAX];
};

/* The bytes of a read that succeeded follow it. */
struct reply {
	int rc, flush_rc, commit_rc[COMMITS_MAX];
	bool connected;	       /* if not, the client has closed everything */
	uint64_t value;	       /* a region's length, a lock's token or a heap's value */
	size_t lengths[NAMES]; /* of a listing; 0 for a name that it lacks */
	char wrong[256];       /* what the client itself found wrong */
	char error_message[256];
};

/* The main function of a client process. */
void client_process(struct peer *test, const void *argument);

#endif
