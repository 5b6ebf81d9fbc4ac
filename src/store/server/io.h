/*
 * The reads, writes and syncs of a served file. Its reads and writes wait in a queue and run as
 * jobs, one at a time. That makes atomics atomic, and lets a stalled file take up only one thread.
 *
 * The queue also keeps writes and commits in order. Where their ranges overlap, each waits for
 * those that reached the server before it, and a write waits until such a commit is retired. So a
 * commit never lands on top of a later write, neither at once nor in recovery.
 */
#ifndef YD_STORE_SERVER_IO_H
#define YD_STORE_SERVER_IO_H

#include "store/server/workers.h"

struct yd_export;
struct yd_server;

/* The bytes that a request or a commit touches. */
struct yd_io_range {
	struct yd_list node;
	enum { YD_IO_READ, YD_IO_WRITE, YD_IO_COMMIT } type;
	uint64_t start, end;
};

struct yd_io {
	struct yd_io_range range;
	struct yd_export *file; /* held; NULL while the request is in no queue */
	bool uncached;		/* it is known to need the disk */
	int status;
	/* On any thread. Gives the status, and sets no error message. */
	int (*run)(struct yd_io *io);
	void (*finish)(struct yd_io *io, struct yd_export *file); /* on the leader */
};

struct yd_io_queue {
	struct yd_list ranges; /* in order of arrival */
	unsigned requests, writes;
	struct yd_io *running;
	struct yd_job job;
	unsigned slowness; /* grows with each slow request, and shrinks with each fast one */
};

static inline bool yd_io_ranges_overlap(const struct yd_io_range *a, const struct yd_io_range *b)
{
	return a->start < b->end && b->start < a->end;
}

/* Finishes a queued request at once, with -ECANCELED, unless it is running. */
void yd_io_cancel(struct yd_io *io);

/* Whether the file's recent jobs needed the disk, so that its next one belongs on a worker. */
bool yd_io_is_slow(const struct yd_io_queue *queue);
void yd_io_note_duration(struct yd_io_queue *queue, uint64_t duration, uint64_t bytes);

/* A commit holds its range from its arrival until it is retired or refused. */
void yd_io_add_commit(struct yd_export *file, struct yd_io_range *range);
bool yd_io_commit_must_wait(const struct yd_export *file, const struct yd_io_range *range);
void yd_io_remove_commit(struct yd_export *file, struct yd_io_range *range);

struct yd_sync_waiter {
	struct yd_list node;
	/* The result is in yd_export_failure(). */
	void (*synced)(struct yd_sync_waiter *waiter, struct yd_export *file);
	void *owner;
};

/* At most one sync of a file runs; the flushes that come meanwhile share the next. */
struct yd_sync {
	struct yd_job job;
	struct yd_list waiting, covered; /* the waiters for the next sync, and for this one */
	struct yd_list held;		 /* flushes that came while the file was paused */
	bool active;
	int fd, status;	 /* the job's */
	uint64_t length; /* of the file, after the job */
};

/* Calls back after a sync that begins later than this call. */
void yd_sync_await(struct yd_export *file, struct yd_sync_waiter *waiter);
/* Starts the flushes that came while the file was paused. */
void yd_sync_resume(struct yd_export *file);
/* Where to run a job that syncs: inline if a lone client is being served. */
enum yd_job_place yd_sync_place(const struct yd_server *server);

#endif
