/*
 * The server's side of commits. commit.c receives them, commit_order.c decides when each may start,
 * and committer.c journals, applies and answers them.
 */
#ifndef YD_STORE_SERVER_COMMIT_H
#define YD_STORE_SERVER_COMMIT_H

#include "base/error.h"
#include "store/disk/journal.h"
#include "store/server/session.h"

/* A region that a commit changes. */
struct yd_commit_target {
	struct yd_export *file; /* held */
	const char *name;	/* lasts as long as the file */
	uint64_t key;		/* the number that stands for name in the journal */
	uint64_t opened_length;
	struct yd_io_range range; /* spans all of its changes */
	bool was_free; /* the file was in no group at some time while the commit waited */
	/* Where some of its changes begin, and how much of each is to be sampled. */
	unsigned sample_count;
	struct {
		uint64_t offset;
		uint8_t length;
	} samples[YD_JOURNAL_SAMPLES_MAX];
};

/* A commit that is too large for memory is written to a draft of the journal as it arrives. */
struct yd_spool {
	struct yd_journal_writer writer;
	struct yd_saved_request *part; /* that the job writes */
	uint8_t entry[YD_JOURNAL_ENTRY_SIZE];
	uint64_t announced; /* its share of committer->announced */
	uint64_t others;    /* what other spools had announced when it began */
	uint64_t charged;   /* to the quota */
	struct yd_saved_error error;
};

struct yd_commit {
	struct yd_job job; /* of its spool; its node also queues the whole commit */
	struct yd_committer *committer;
	struct yd_deferred_reply deferred;
	uint64_t size, received, parts;
	uint8_t *bytes;		/* its changes, as the journal has them; NULL if they are spooled */
	struct yd_spool *spool; /* NULL if they are in memory */
	struct yd_commit_target *targets;
	size_t target_count;

	/* Its union-find parent while groups are formed; NULL if it must wait. */
	struct yd_commit *parent;
	struct yd_commit_group *group;
	/* If its group leaves it out: why, and for which of its regions. */
	int refusal;
	const struct yd_commit_target *refused_for;
};

struct yd_committer {
	struct yd_server *server;
	struct yd_journal *journal;
	bool durable;
	uint64_t last_key;
	uint64_t bytes_in_memory;
	uint64_t announced; /* bytes that spooled commits have announced and not yet sent */

	struct yd_list waiting, groups, records;
	uint64_t round;	 /* counts the times that groups were formed */
	bool journaling; /* a record of commits from memory is being made durable */
	struct yd_job advance;
	bool advance_due;
	struct yd_timer timer; /* finds stalled groups, and records that are due a touch */
	bool timer_is_short;
};

static inline struct yd_commit *yd_commit_of(struct yd_list *node)
{
	return container_of(node, struct yd_commit, job.node);
}

/* commit.c */

/* Forgets the commit that the session is still sending, if any. */
void yd_commit_abandon(struct yd_session *session);
void yd_commit_free(struct yd_commit *commit);

/* commit_order.c */

/* Sets the parent of each waiting commit. Those with the same root are to form one group. */
void yd_commits_select(struct yd_committer *committer);
/* For a selected commit. The root stands for its set, and holds the group. */
struct yd_commit *yd_commit_root(struct yd_commit *commit);
/* Whether the commit is likely to stall: it is spooled, or a file's last group was slow. */
bool yd_commit_is_slow(const struct yd_commit *commit);

/* committer.c */

/* Recovers, and sets server->committer; close that whatever the result. */
int yd_committer_open(struct yd_server *server, const char *path, enum yd_recovery recovery);
/* Accepts NULL. */
void yd_committer_close(struct yd_committer *committer);
/* Takes over a commit that has been wholly received, and in time sends its deferred reply. */
void yd_committer_submit(struct yd_committer *committer, struct yd_commit *commit);
/* Something has changed that a commit or a group may have waited for. */
void yd_committer_wake(struct yd_committer *committer);

#endif
