/* The server's side of commits. commit.c receives them, and commit_batch.c makes them. */
#ifndef YD_STORE_SERVER_COMMIT_H
#define YD_STORE_SERVER_COMMIT_H

#include "store/disk/journal.h"
#include "store/server/session.h"

/* A region that a commit changes. */
struct yd_commit_target {
	struct yd_served *file; /* held */
	const char *name;	/* lasts as long as the file */
	uint64_t opened_length;
	uint64_t start, end; /* around all of its changes */
};

struct yd_commit {
	struct yd_job job; /* its link also queues the commit */
	struct yd_committer *committer;
	struct yd_ticket ticket;
	uint64_t size, received, parts;
	uint8_t *bytes; /* its changes, as the journal has them; NULL if they are spooled */
	struct yd_journal_record spool;
	struct yd_commit_target *targets;
	size_t target_count;
	const struct yd_member *obstacle; /* the file for which its batch leaves it out */
};

struct yd_committer {
	struct yd_server *server;
	struct yd_journal journal; /* the batch's */
	bool durable;
	int failure; /* that left the journal unsettled */
	uint64_t keys_made;
	uint64_t held; /* bytes of commits in memory */
	struct yd_list waiting;
	struct yd_commit_batch *batch;
	bool busy;
	/* The files of the last record, until its retirement is durable. Their names are not kept.
	 */
	struct yd_journal_file *lingering;
	uint32_t lingering_count;
	struct yd_list flushes; /* that wait for that */
	/* A batch and a removal never run together, so a live record's names keep their files. */
	unsigned removing;
	struct yd_list removals;
};

/* commit.c */

/* Forgets the commit that the session is still sending, if any. */
void yd_commit_abandon(struct yd_session *session);
void yd_commit_free(struct yd_commit *commit);

/* commit_batch.c */

/* Recovers, and sets server->committer; close that whatever the result. */
int yd_committer_open(struct yd_server *server, const char *path);
/* Accepts NULL. */
void yd_committer_close(struct yd_committer *committer);
/* Takes a whole commit, and in time uses its ticket up. */
void yd_committer_submit(struct yd_committer *committer, struct yd_commit *commit);
/*
 * Fails, with a sentence, once only recovery can settle the journal. A removal's job may ask.
 * Accepts NULL.
 */
int yd_committer_check(const struct yd_committer *committer);

/* Whether no replay can undo a flush of the file. If one can, yd_flush_resume() follows later. */
bool yd_committer_admit_flush(struct yd_committer *committer, const struct yd_served *file,
			      struct yd_sync_waiter *flush);
/* Whether the caller may submit the removal now; if not, the committer does so later. */
bool yd_committer_admit_removal(struct yd_committer *committer, struct yd_job *job);
void yd_committer_end_removal(struct yd_committer *committer);

#endif
