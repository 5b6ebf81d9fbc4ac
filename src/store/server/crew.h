/*
 * The server's threads. At any moment at most one of them leads: it serves clients, and it alone
 * touches the server's state. The others do the jobs that wait for the disk.
 *
 * Handing a job to another thread and back costs about as much as a fast sync. So the leader may
 * step out to do a job itself; if it is still out after a millisecond or two, another takes the
 * lead.
 */
#ifndef YD_STORE_SERVER_CREW_H
#define YD_STORE_SERVER_CREW_H

#include <yonder/core.h>

#include "base/list.h"

struct yd_crew;

/* One client's jobs, of which only so many run at once. The leader's. */
struct yd_turns {
	struct yd_list waiting;
	unsigned running;
};

struct yd_job {
	struct yd_list link;
	void (*run)(struct yd_job *job);    /* on any thread; may wait */
	void (*finish)(struct yd_job *job); /* afterwards, on the leader; may free the job */
	struct yd_turns *turns;		    /* the crew sets it, on the leader */
};

/* The leader polls the queue, which is the crew's until it stops. *out is set before any poll. */
int yd_crew_start(struct yd_queue *queue, struct yd_crew **out);
/* Finishes every job, and ends the threads. The caller then leads. Accepts NULL. */
void yd_crew_stop(struct yd_crew *crew);

/* From outside the crew: runs function on the leader, and passes on its result and sentence. */
int yd_crew_call(struct yd_crew *crew, int (*function)(void *argument), void *argument);

/* For the leader: has another thread do a job. */
void yd_crew_submit(struct yd_crew *crew, struct yd_job *job);
/* The same, but leaves threads free for other clients. turns must last until finish() begins. */
void yd_crew_submit_in_turn(struct yd_crew *crew, struct yd_turns *turns, struct yd_job *job);
/* For the leader: calls job->finish once the messages that have arrived are all delivered. */
void yd_crew_defer(struct yd_crew *crew, struct yd_job *job);
/* From a finish(): steps out for the job if there is no other, or else submits it. */
void yd_crew_step_out(struct yd_crew *crew, struct yd_job *job);

#endif
