#include "store/server/crew.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "core/loop.h"

#define THREADS_MIN 2
#define THREADS_MAX 17
#define TURNS_MAX (THREADS_MAX / 2)
#define WATCH_INTERVAL YD_MS

enum lead { LEAD_VACANT, LEAD_HELD, LEAD_STEPPED_OUT };

struct yd_crew {
	struct yd_queue *queue;
	struct yd_bell bell;

	/* The leader's own. */
	bool woken;
	struct yd_list deferred;
	struct yd_job *errand; /* to step out for */
	unsigned unfinished;   /* jobs submitted, and the errand */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t work, answered;
	struct yd_list waiting, done, calls;
	enum lead lead;
	uint64_t outings, outings_seen;
	bool watched; /* a thread will soon look whether the leader is back */
	bool stopping, stopped;
	unsigned working; /* threads that have a job */
	unsigned queued;  /* jobs on the waiting list */
	unsigned thread_count;
	pthread_t threads[THREADS_MAX];
};

struct call {
	struct yd_list link;
	int (*function)(void *argument);
	void *argument;
	bool answered;
	int status;
	char sentence[YD_ERROR_MAX];
};

static struct yd_job *pop_job(struct yd_list *list)
{
	struct yd_list *node = yd_list_pop(list);

	return node ? container_of(node, struct yd_job, link) : NULL;
}

static void on_bell(struct yd_bell *bell)
{
	container_of(bell, struct yd_crew, bell)->woken = true;
}

static bool is_wanted(void *argument)
{
	const struct yd_crew *crew = argument;

	return crew->woken || !yd_list_empty(&crew->deferred);
}

static void pass_turn(struct yd_crew *crew, struct yd_turns *turns)
{
	struct yd_job *next = pop_job(&turns->waiting);

	turns->running--;
	if (next)
		yd_crew_submit_in_turn(crew, turns, next);
}

/* From here to add_thread(), functions are called with the lock held, and return with it. */

static void run_job(struct yd_crew *crew, struct yd_job *job)
{
	crew->working++;
	pthread_mutex_unlock(&crew->lock);
	job->run(job);
	pthread_mutex_lock(&crew->lock);
	crew->working--;
	yd_list_append(&crew->done, &job->link);
	if (crew->lead == LEAD_HELD)
		yd_bell_ring(&crew->bell);
}

static void finish_job(struct yd_crew *crew, struct yd_job *job)
{
	pthread_mutex_unlock(&crew->lock);
	if (job->turns)
		pass_turn(crew, job->turns);
	job->finish(job);
	pthread_mutex_lock(&crew->lock);
}

static void answer(struct yd_crew *crew, struct call *call)
{
	pthread_mutex_unlock(&crew->lock);
	call->status = call->function(call->argument);
	snprintf(call->sentence, sizeof(call->sentence), "%s", yd_error_text());
	pthread_mutex_lock(&crew->lock);
	call->answered = true;
	pthread_cond_broadcast(&crew->answered);
}

/* Returns whether the lead is still this thread's. */
static bool step_out(struct yd_crew *crew)
{
	struct yd_job *job = crew->errand;

	crew->errand = NULL;
	crew->lead = LEAD_STEPPED_OUT;
	crew->outings++;
	if (!crew->watched)
		pthread_cond_signal(&crew->work);
	run_job(crew, job);
	if (crew->lead == LEAD_HELD)
		return false;
	crew->lead = LEAD_HELD;
	return true;
}

static void serve(struct yd_crew *crew)
{
	pthread_mutex_unlock(&crew->lock);
	yd_queue_wait(crew->queue, is_wanted, crew, -1);
	crew->woken = false;
	pthread_mutex_lock(&crew->lock);
}

static void lead(struct yd_crew *crew)
{
	crew->lead = LEAD_HELD;
	while (!crew->stopped) {
		if (!yd_list_empty(&crew->done)) {
			crew->unfinished--;
			finish_job(crew, pop_job(&crew->done));
		} else if (!yd_list_empty(&crew->deferred)) {
			finish_job(crew, pop_job(&crew->deferred));
		} else if (!yd_list_empty(&crew->calls)) {
			answer(crew, container_of(yd_list_pop(&crew->calls), struct call, link));
		} else if (crew->errand) {
			if (!step_out(crew))
				return;
		} else if (crew->stopping && !crew->unfinished) {
			crew->stopped = true;
			pthread_cond_broadcast(&crew->work);
		} else {
			serve(crew);
		}
	}
}

/* Watching goes on while the leader keeps stepping out, which spares it waking a thread each time.
 */
static void watch(struct yd_crew *crew)
{
	uint64_t deadline = yd_now() + WATCH_INTERVAL;
	struct timespec until = { (time_t)(deadline / YD_SECOND), (long)(deadline % YD_SECOND) };
	int rc;

	crew->watched = true;
	crew->outings_seen = crew->outings;
	rc = pthread_cond_clockwait(&crew->work, &crew->lock, CLOCK_MONOTONIC, &until);
	crew->watched = false;
	if (rc == ETIMEDOUT && crew->lead == LEAD_STEPPED_OUT &&
	    crew->outings == crew->outings_seen)
		crew->lead = LEAD_VACANT;
}

static bool needs_watching(const struct yd_crew *crew)
{
	return !crew->watched &&
	       (crew->lead == LEAD_STEPPED_OUT || crew->outings != crew->outings_seen);
}

static void *crew_thread(void *argument)
{
	struct yd_crew *crew = argument;

	pthread_mutex_lock(&crew->lock);
	while (!crew->stopped) {
		if (crew->lead == LEAD_VACANT) {
			lead(crew);
		} else if (crew->queued) {
			crew->queued--;
			run_job(crew, pop_job(&crew->waiting));
		} else if (needs_watching(crew)) {
			watch(crew);
		} else {
			pthread_cond_wait(&crew->work, &crew->lock);
		}
	}
	pthread_mutex_unlock(&crew->lock);
	return NULL;
}

static int add_thread(struct yd_crew *crew)
{
	int rc = yd_thread_start("yonder-store", crew_thread, crew,
				 &crew->threads[crew->thread_count]);

	crew->thread_count += !rc;
	return rc;
}

static struct yd_crew *new_crew(struct yd_queue *queue)
{
	struct yd_crew *crew = calloc(1, sizeof(*crew));

	if (!crew)
		return NULL;
	crew->queue = queue;
	yd_bell_attach(queue, &crew->bell, on_bell);
	pthread_mutex_init(&crew->lock, NULL);
	pthread_cond_init(&crew->work, NULL);
	pthread_cond_init(&crew->answered, NULL);
	yd_list_init(&crew->deferred);
	yd_list_init(&crew->waiting);
	yd_list_init(&crew->done);
	yd_list_init(&crew->calls);
	return crew;
}

int yd_crew_start(struct yd_queue *queue, struct yd_crew **out)
{
	struct yd_crew *crew = new_crew(queue);
	int rc = 0;

	if (!crew)
		return yd_fail_memory();
	pthread_mutex_lock(&crew->lock);
	while (!rc && crew->thread_count < THREADS_MIN)
		rc = add_thread(crew);
	if (rc)
		crew->stopped = true;
	else
		*out = crew;
	pthread_mutex_unlock(&crew->lock);
	if (rc)
		yd_crew_stop(crew);
	return rc;
}

void yd_crew_stop(struct yd_crew *crew)
{
	bool started;

	if (!crew)
		return;
	pthread_mutex_lock(&crew->lock);
	crew->stopping = true;
	started = crew->thread_count > 0;
	yd_bell_ring(&crew->bell);
	pthread_mutex_unlock(&crew->lock);
	/* Once the first thread has ended, the crew has stopped and cannot grow. */
	if (started)
		pthread_join(crew->threads[0], NULL);
	for (unsigned i = 1; i < crew->thread_count; i++)
		pthread_join(crew->threads[i], NULL);
	yd_bell_detach(&crew->bell);
	pthread_cond_destroy(&crew->answered);
	pthread_cond_destroy(&crew->work);
	pthread_mutex_destroy(&crew->lock);
	free(crew);
}

int yd_crew_call(struct yd_crew *crew, int (*function)(void *argument), void *argument)
{
	struct call call = { .function = function, .argument = argument };

	pthread_mutex_lock(&crew->lock);
	yd_list_append(&crew->calls, &call.link);
	yd_bell_ring(&crew->bell);
	while (!call.answered)
		pthread_cond_wait(&crew->answered, &crew->lock);
	pthread_mutex_unlock(&crew->lock);
	return call.status ? yd_fail(call.status, "%s", call.sentence) : 0;
}

static void hand_over(struct yd_crew *crew, struct yd_job *job)
{
	pthread_mutex_lock(&crew->lock);
	yd_list_append(&crew->waiting, &job->link);
	crew->queued++;
	/* If no thread can be added, the job waits its turn. */
	if (crew->working + crew->queued >= crew->thread_count && crew->thread_count < THREADS_MAX)
		add_thread(crew);
	pthread_mutex_unlock(&crew->lock);
	pthread_cond_signal(&crew->work);
}

void yd_crew_submit(struct yd_crew *crew, struct yd_job *job)
{
	/* The leader steps out only while every other thread is free to take its place. */
	if (crew->errand)
		hand_over(crew, crew->errand);
	crew->errand = NULL;
	crew->unfinished++;
	job->turns = NULL;
	hand_over(crew, job);
}

void yd_crew_submit_in_turn(struct yd_crew *crew, struct yd_turns *turns, struct yd_job *job)
{
	if (turns->running == TURNS_MAX) {
		yd_list_append(&turns->waiting, &job->link);
		return;
	}
	turns->running++;
	yd_crew_submit(crew, job);
	job->turns = turns;
}

void yd_crew_step_out(struct yd_crew *crew, struct yd_job *job)
{
	if (crew->unfinished) {
		yd_crew_submit(crew, job);
		return;
	}
	crew->unfinished++;
	job->turns = NULL;
	crew->errand = job;
}

void yd_crew_defer(struct yd_crew *crew, struct yd_job *job)
{
	job->turns = NULL;
	yd_list_append(&crew->deferred, &job->link);
}
