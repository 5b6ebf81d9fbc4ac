#include "store/server/workers.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "base/wait.h"
#include "store/server/workers_internal.h"

#define THREADS_MIN 2
/* Jobs that run side by side. One that has waited OVERDUE starts regardless, on a new thread. */
#define WORKERS 16
#define OVERDUE (20 * YD_MS)
#define THREADS_KEPT (WORKERS + 2)
#define THREADS_MAX 1024
#define JOB_LIMIT (WORKERS / 2)
#define WATCH_INTERVAL YD_MS
/* The longest run of inline jobs between two polls. */
#define POLL_INTERVAL (50 * YD_US)

static void *workers_thread(void *argument);

static struct yd_job *pop_job(struct yd_list *list)
{
	struct yd_list *node = yd_list_pop(list);

	return node ? container_of(node, struct yd_job, node) : NULL;
}

static void on_wakeup(struct yd_wakeup *wakeup)
{
	container_of(wakeup, struct yd_workers, wakeup)->woken = true;
}

/* From here to workers_thread(), functions are called with the lock held, and return with it. */

static unsigned idle_threads(const struct yd_workers *workers)
{
	return workers->thread_count - workers->working - (workers->lead == LEAD_HELD);
}

static int add_thread(struct yd_workers *workers)
{
	struct yd_saved_error saved;
	pthread_t thread;
	int rc;

	if (workers->thread_count == THREADS_MAX)
		return -EAGAIN;
	yd_error_capture(&saved, 0);
	rc = yd_thread_start("yonder-store", workers_thread, workers, &thread);
	workers->thread_count += !rc;
	/* A running server does without the thread, and may be about to send its last error. */
	if (rc && workers->thread_count >= THREADS_MIN)
		yd_error_restore(&saved);
	return rc;
}

static void run_job(struct yd_workers *workers, struct yd_job *job)
{
	uint64_t start;

	workers->working++;
	pthread_mutex_unlock(&workers->lock);
	start = yd_now();
	job->run(job);
	job->duration = yd_now() - start;
	pthread_mutex_lock(&workers->lock);
	workers->working--;
	yd_list_append(&workers->done, &job->node);
	if (workers->lead == LEAD_HELD)
		yd_wakeup_send(&workers->wakeup);
}

/*
 * If the system gives no more threads, the leader does the job. A job with a limit is excepted,
 * since it may wait for other jobs.
 */
static void queue_job(struct yd_workers *workers, struct yd_job *job)
{
	unsigned idle = idle_threads(workers);
	bool needs_thread =
		!idle || (idle <= workers->queued && workers->thread_count < THREADS_KEPT);

	if (needs_thread && add_thread(workers) == -ENOMEM && !idle && !job->limit) {
		job->place = YD_JOB_INLINE;
		yd_list_append(&workers->inline_jobs, &job->node);
		return;
	}
	job->queued_at = yd_now();
	yd_list_append(&workers->waiting, &job->node);
	workers->queued++;
}

static void finish_job(struct yd_workers *workers, struct yd_job *job)
{
	struct yd_job_limit *limit = job->limit;
	struct yd_list *node;

	while ((node = yd_list_pop(&workers->repeated_calls)))
		yd_list_append(&workers->calls, node);
	pthread_mutex_unlock(&workers->lock);
	if (limit) {
		limit->running--;
		if (!yd_list_empty(&limit->waiting))
			yd_workers_submit_limited(workers, limit, pop_job(&limit->waiting));
	}
	job->finish(job);
	pthread_mutex_lock(&workers->lock);
}

void yd_workers_run_call(struct yd_workers *workers, struct yd_list *node)
{
	struct call *call = container_of(node, struct call, node);
	int rc;

	pthread_mutex_unlock(&workers->lock);
	rc = call->function(call->argument);
	pthread_mutex_lock(&workers->lock);
	if (rc == -EINPROGRESS) {
		yd_list_append(&workers->repeated_calls, &call->node);
		return;
	}
	yd_error_save(&call->error, rc);
	call->answered = true;
	pthread_cond_broadcast(&workers->answered);
}

/* Returns whether the lead is still this thread's. */
static bool run_inline(struct yd_workers *workers, struct yd_job *job)
{
	if (job->place == YD_JOB_WORKER ||
	    (job->place == YD_JOB_INLINE_ALONE && workers->unfinished > 1) ||
	    (!idle_threads(workers) && add_thread(workers) == -EAGAIN)) {
		queue_job(workers, job);
		pthread_cond_signal(&workers->work);
		return true;
	}
	set_lead(workers, LEAD_INLINE);
	workers->inline_runs++;
	if (!workers->watched)
		pthread_cond_signal(&workers->work);
	run_job(workers, job);
	if (workers->lead == LEAD_HELD)
		return false;
	set_lead(workers, LEAD_HELD);
	workers->unpolled += job->duration;
	return true;
}

static void poll_queue(struct yd_workers *workers, bool wait)
{
	pthread_mutex_unlock(&workers->lock);
	yd_queue_wait(workers->queue, wait ? has_leader_work : never, workers, wait ? -1 : 0);
	workers->woken = false;
	workers->unpolled = 0;
	pthread_mutex_lock(&workers->lock);
}

/* Grants or refuses the program's request for the lead. Returns whether it was granted. */
static bool reserve_lead(struct yd_workers *workers)
{
	workers->reservation_wanted = false;
	pthread_cond_broadcast(&workers->answered);
	yd_reservation_begin(&workers->reservation);
	if (needs_own_leader(workers)) {
		yd_reservation_end(&workers->reservation, false);
		return false;
	}
	set_lead(workers, LEAD_RESERVED);
	return true;
}

static void lead(struct yd_workers *workers)
{
	set_lead(workers, LEAD_HELD);
	/* This thread may have been the one that watched for overdue jobs. */
	if (workers->queued && (idle_threads(workers) || !add_thread(workers)))
		pthread_cond_signal(&workers->work);
	while (!workers->stopped) {
		if (!yd_list_empty(&workers->done)) {
			workers->unfinished--;
			finish_job(workers, pop_job(&workers->done));
		} else if (!yd_list_empty(&workers->deferred)) {
			finish_job(workers, pop_job(&workers->deferred));
		} else if (!yd_list_empty(&workers->calls)) {
			yd_workers_run_call(workers, yd_list_pop(&workers->calls));
		} else if (workers->reservation_wanted) {
			if (reserve_lead(workers))
				return;
		} else if (!yd_list_empty(&workers->inline_jobs)) {
			if (workers->unpolled >= POLL_INTERVAL)
				poll_queue(workers, false);
			else if (!run_inline(workers, pop_job(&workers->inline_jobs)))
				return;
		} else if (workers->stopping && !workers->unfinished && !workers->callers) {
			workers->stopped = true;
			pthread_cond_broadcast(&workers->work);
		} else {
			poll_queue(workers, true);
		}
	}
}

/* Watching goes on while inline jobs keep coming, which spares the leader a wake-up for each. */
static bool needs_watching(const struct yd_workers *workers)
{
	return !workers->watched && (workers->lead == LEAD_INLINE || workers->queued ||
				     workers->inline_runs != workers->inline_runs_seen);
}

/* Sleeps for a moment. A leader that spends all of it in one inline job loses the lead. */
static void watch(struct yd_workers *workers)
{
	bool woken;

	workers->watched = true;
	workers->inline_runs_seen = workers->inline_runs;
	woken = yd_cond_wait_until(&workers->work, &workers->lock, yd_now() + WATCH_INTERVAL);
	workers->watched = false;
	if (!woken && workers->lead == LEAD_INLINE &&
	    workers->inline_runs == workers->inline_runs_seen)
		set_lead(workers, LEAD_VACANT);
}

static void take_lead_from_program(struct yd_workers *workers)
{
	uint64_t requests = *workers->requests;

	set_lead(workers, LEAD_HELD);
	poll_queue(workers, false);
	yd_reservation_end(&workers->reservation, *workers->requests != requests);
	lead(workers);
}

/* Sleeps for a moment. A program that spends all of it outside its calls loses the lead. */
static void watch_program(struct yd_workers *workers)
{
	const struct yd_reservation *reservation = &workers->reservation;
	uint64_t began = reservation->began, calls = reservation->calls;
	uint64_t interval =
		yd_reservation_watch_interval(reservation, workers->lead == LEAD_CALLER);
	bool woken;

	workers->watched = true;
	woken = yd_cond_wait_until(&workers->work, &workers->lock, yd_now() + interval);
	workers->watched = false;
	if (!woken && workers->lead == LEAD_RESERVED && reservation->began == began &&
	    reservation->calls == calls)
		take_lead_from_program(workers);
}

/* The next job for this idle thread, or NULL. It leaves another to do whatever watching is due. */
static struct yd_job *take_job(struct yd_workers *workers)
{
	struct yd_job *job = container_of(workers->waiting.next, struct yd_job, node);
	bool needs_successor = workers->lead != LEAD_HELD || workers->queued > 1;

	if (!workers->queued ||
	    (workers->working >= WORKERS && yd_now() - job->queued_at < OVERDUE))
		return NULL;
	if (needs_successor && idle_threads(workers) == 1 && add_thread(workers) &&
	    workers->lead != LEAD_HELD)
		return NULL;
	workers->queued--;
	if (needs_successor && !workers->watched)
		pthread_cond_signal(&workers->work);
	return pop_job(&workers->waiting);
}

/* Unlocks. Each thread joins the one that left before it, and yd_workers_stop() joins the last. */
static void exit_thread(struct yd_workers *workers)
{
	bool has_predecessor = workers->any_exited;
	pthread_t predecessor = workers->last_exited;

	workers->any_exited = true;
	workers->last_exited = pthread_self();
	if (!--workers->thread_count)
		pthread_cond_broadcast(&workers->answered);
	pthread_mutex_unlock(&workers->lock);
	if (has_predecessor)
		pthread_join(predecessor, NULL);
}

static void *workers_thread(void *argument)
{
	struct yd_workers *workers = argument;
	struct yd_job *job;

	pthread_mutex_lock(&workers->lock);
	while (!workers->stopped) {
		if (workers->lead == LEAD_VACANT)
			lead(workers);
		else if ((job = take_job(workers)))
			run_job(workers, job);
		else if (is_reserved(workers) && !workers->watched)
			watch_program(workers);
		else if (needs_watching(workers))
			watch(workers);
		else if (workers->thread_count > THREADS_KEPT &&
			 idle_threads(workers) > THREADS_MIN)
			break;
		else
			pthread_cond_wait(&workers->work, &workers->lock);
	}
	exit_thread(workers);
	return NULL;
}

void yd_workers_return_lead(struct yd_workers *workers)
{
	yd_reservation_end(&workers->reservation, false);
	set_lead(workers, LEAD_VACANT);
	pthread_cond_signal(&workers->work);
}

static struct yd_workers *new_workers(struct yd_queue *queue)
{
	struct yd_workers *workers = calloc(1, sizeof(*workers));

	if (!workers)
		return NULL;
	workers->queue = queue;
	yd_wakeup_attach(queue, &workers->wakeup, on_wakeup);
	pthread_mutex_init(&workers->lock, NULL);
	pthread_cond_init(&workers->work, NULL);
	pthread_cond_init(&workers->answered, NULL);
	yd_list_init(&workers->deferred);
	yd_list_init(&workers->inline_jobs);
	yd_list_init(&workers->repeated_calls);
	yd_list_init(&workers->waiting);
	yd_list_init(&workers->done);
	yd_list_init(&workers->calls);
	return workers;
}

int yd_workers_start(struct yd_queue *queue, const uint64_t *requests, struct yd_workers **out)
{
	struct yd_workers *workers = new_workers(queue);
	int rc = 0;

	if (!workers)
		return yd_fail_memory();
	workers->requests = requests;
	pthread_mutex_lock(&workers->lock);
	while (!rc && workers->thread_count < THREADS_MIN)
		rc = add_thread(workers);
	if (rc)
		workers->stopped = true;
	else
		*out = workers;
	pthread_mutex_unlock(&workers->lock);
	if (rc)
		yd_workers_stop(workers);
	return rc;
}

void yd_workers_stop(struct yd_workers *workers)
{
	if (!workers)
		return;
	pthread_mutex_lock(&workers->lock);
	workers->stopping = true;
	if (workers->lead == LEAD_RESERVED)
		yd_workers_return_lead(workers);
	yd_wakeup_send(&workers->wakeup);
	while (workers->thread_count)
		pthread_cond_wait(&workers->answered, &workers->lock);
	pthread_mutex_unlock(&workers->lock);
	if (workers->any_exited)
		pthread_join(workers->last_exited, NULL);
	yd_wakeup_detach(&workers->wakeup);
	pthread_cond_destroy(&workers->answered);
	pthread_cond_destroy(&workers->work);
	pthread_mutex_destroy(&workers->lock);
	free(workers);
}

/* ---- Jobs ---- */

/* A caller leaves every job to the next leader: a thread that it started would inherit its CPUs. */
static void submit(struct yd_workers *workers, struct yd_job *job)
{
	workers->unfinished++;
	if (job->place != YD_JOB_WORKER || workers->lead == LEAD_CALLER) {
		yd_list_append(&workers->inline_jobs, &job->node);
		return;
	}
	pthread_mutex_lock(&workers->lock);
	queue_job(workers, job);
	pthread_mutex_unlock(&workers->lock);
	pthread_cond_signal(&workers->work);
}

void yd_workers_submit(struct yd_workers *workers, struct yd_job *job, enum yd_job_place place)
{
	job->limit = NULL;
	job->place = place;
	submit(workers, job);
}

void yd_workers_submit_limited(struct yd_workers *workers, struct yd_job_limit *limit,
			       struct yd_job *job)
{
	if (limit->running == JOB_LIMIT) {
		yd_list_append(&limit->waiting, &job->node);
		return;
	}
	limit->running++;
	job->limit = limit;
	job->place = YD_JOB_WORKER;
	submit(workers, job);
}

void yd_workers_defer(struct yd_workers *workers, struct yd_job *job)
{
	job->limit = NULL;
	yd_list_append(&workers->deferred, &job->node);
}
