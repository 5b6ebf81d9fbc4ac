/* The state that the server's threads (workers.c) share with the program's (caller.c). */
#ifndef YD_STORE_SERVER_WORKERS_INTERNAL_H
#define YD_STORE_SERVER_WORKERS_INTERNAL_H

#include <pthread.h>

#include "base/error.h"
#include "core/ulp.h"
#include "store/server/reservation.h"
#include "store/server/workers.h"

enum lead {
	LEAD_VACANT, /* the next idle thread becomes the leader */
	LEAD_HELD,
	LEAD_INLINE,   /* the leader is running a job, and is replaced if that takes long */
	LEAD_RESERVED, /* for the program's next call; no job is unfinished */
	LEAD_CALLER,   /* a thread of the program leads, and will leave the lead reserved */
};

struct yd_workers {
	struct yd_queue *queue;
	struct yd_wakeup wakeup;

	/* Only the leader touches these. */
	const uint64_t *requests;
	bool woken;
	struct yd_list deferred, inline_jobs, repeated_calls;
	unsigned unfinished; /* jobs that were submitted and have not finished */
	uint64_t unpolled;   /* time spent in inline jobs since the last poll */
	unsigned unpolled_calls;

	struct yd_reservation reservation;
	atomic_bool reservation_wanted; /* cleared with the lock held, by the leader */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t work, answered;
	struct yd_list waiting, done, calls;
	_Atomic enum lead lead; /* callers also read it without the lock */
	unsigned callers;	/* threads that yd_workers_stop() has to wait for */
	uint64_t inline_runs, inline_runs_seen;
	bool watched; /* a thread will soon look for a stalled leader and for overdue jobs */
	bool stopping, stopped;
	unsigned thread_count;
	unsigned working; /* threads that have a job */
	unsigned queued;  /* jobs on the waiting list */
	bool any_exited;
	pthread_t last_exited; /* it has joined the one before it */
};

struct call {
	struct yd_list node;
	int (*function)(void *argument);
	void *argument;
	bool answered;
	struct yd_saved_error error;
};

static inline bool has_leader_work(void *argument)
{
	const struct yd_workers *workers = argument;

	return workers->woken || !yd_list_empty(&workers->deferred) ||
	       !yd_list_empty(&workers->inline_jobs);
}

static inline void set_lead(struct yd_workers *workers, enum lead lead)
{
	atomic_store_explicit(&workers->lead, lead, memory_order_relaxed);
}

static inline bool never(void *argument)
{
	(void)argument;
	return false;
}

/* For the leader: whether there is work that a thread of the program must not do. */
static inline bool needs_own_leader(const struct yd_workers *workers)
{
	return workers->unfinished || !yd_list_empty(&workers->deferred) || workers->stopping;
}

static inline bool is_reserved(const struct yd_workers *workers)
{
	return workers->lead == LEAD_RESERVED || workers->lead == LEAD_CALLER;
}

/* These two are called with the lock held, and return with it. */

/* For the leader: runs a call that it has taken off its list. */
void yd_workers_run_call(struct yd_workers *workers, struct yd_list *node);
/* For other threads: ends the reservation, and has a server's thread lead. */
void yd_workers_return_lead(struct yd_workers *workers);

#endif
