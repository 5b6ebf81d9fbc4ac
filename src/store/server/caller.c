/*
 * The calls of workers.h for threads that are not the server's. Such a thread has the leader run a
 * function for it, or leads by itself while the lead is reserved for the program.
 */
#include <string.h>

#include "base/clock.h"
#include "base/wait.h"
#include "store/server/workers_internal.h"

/* The most calls that the program's threads lead in between two polls. */
#define CALLS_PER_POLL 4
/* After leading for this long in one wait, a caller leaves the rest of it to a server's thread. */
#define CALLER_WAIT_MAX (500 * YD_US)
#define CHECKS_PER_CLOCK 32

/* Serving clients sets error messages, which are not the program's. */
static void restore_error(const struct yd_saved_error *own)
{
	if (unlikely(strcmp(own->text, yd_error_text()) != 0))
		yd_error_restore(own);
}

/*
 * From here to yd_workers_call(), functions are called with the lock held.
 *
 * Runs the calls that are queued now, but no later ones, so that the caller's time-out holds.
 */
static void run_queued_calls(struct yd_workers *workers)
{
	struct yd_list queued, *node;
	struct yd_saved_error own;

	if (likely(yd_list_empty(&workers->calls)))
		return;
	yd_error_capture(&own, 0);
	yd_list_append(&workers->calls, &queued);
	yd_list_remove(&workers->calls);
	while ((node = yd_list_pop(&queued)))
		yd_workers_run_call(workers, node);
	restore_error(&own);
}

static void stop_leading(struct yd_workers *workers)
{
	run_queued_calls(workers);
	if (needs_own_leader(workers) || !yd_list_empty(&workers->calls))
		yd_workers_return_lead(workers);
	else
		set_lead(workers, LEAD_RESERVED);
}

static void count_caller(struct yd_caller *caller)
{
	caller->workers->callers += !caller->counted;
	caller->counted = true;
}

static void uncount_caller(struct yd_workers *workers)
{
	if (!--workers->callers && workers->stopping)
		yd_wakeup_send(&workers->wakeup);
}

static void take_reserved_lead(struct yd_caller *caller)
{
	if (caller->workers->lead != LEAD_RESERVED)
		return;
	set_lead(caller->workers, LEAD_CALLER);
	count_caller(caller);
	caller->leads = true;
}

int yd_workers_call(struct yd_workers *workers, int (*function)(void *argument), void *argument)
{
	struct call call = { .function = function, .argument = argument };

	pthread_mutex_lock(&workers->lock);
	workers->callers++;
	yd_list_append(&workers->calls, &call.node);
	if (workers->lead == LEAD_RESERVED) {
		set_lead(workers, LEAD_CALLER);
		stop_leading(workers);
	} else {
		yd_wakeup_send(&workers->wakeup);
	}
	while (!call.answered)
		pthread_cond_wait(&workers->answered, &workers->lock);
	uncount_caller(workers);
	pthread_mutex_unlock(&workers->lock);
	return yd_error_raise(&call.error);
}

/* A program that spins on a call must not keep the lock from a leader that is another thread. */
void yd_caller_enter(struct yd_workers *workers, bool may_wait, struct yd_caller *caller)
{
	enum yd_reservation_advice advice = yd_reservation_note_call(&workers->reservation);

	*caller = (struct yd_caller){ .workers = workers };
	if (!may_wait && advice != YD_RESERVATION_BEGIN && workers->lead != LEAD_RESERVED)
		return;
	pthread_mutex_lock(&workers->lock);
	if (may_wait)
		count_caller(caller);
	if (advice == YD_RESERVATION_END && workers->lead == LEAD_RESERVED) {
		yd_workers_return_lead(workers);
	} else if (advice == YD_RESERVATION_BEGIN && !is_reserved(workers)) {
		workers->reservation_wanted = true;
		yd_wakeup_send(&workers->wakeup);
	}
	take_reserved_lead(caller);
	pthread_mutex_unlock(&workers->lock);
}

int yd_caller_run(struct yd_caller *caller, int (*function)(void *argument), void *argument)
{
	if (caller->leads)
		return function(argument);
	return yd_workers_call(caller->workers, function, argument);
}

struct caller_wait {
	struct yd_workers *workers;
	bool (*ready)(void *argument);
	void *argument;
	uint64_t deadline;
	unsigned checks;
	bool expired;
};

/* A short wait reads no clock. */
static bool caller_has_work(void *argument)
{
	struct caller_wait *wait = argument;

	if (wait->ready(wait->argument) || has_leader_work(wait->workers))
		return true;
	if (++wait->checks % CHECKS_PER_CLOCK == 0) {
		uint64_t now = yd_now();

		wait->deadline = YD_MIN(wait->deadline, now + CALLER_WAIT_MAX);
		wait->expired = now >= wait->deadline;
	}
	return wait->expired;
}

static void lead_until_ready(struct yd_caller *caller, struct caller_wait *wait)
{
	struct yd_workers *workers = caller->workers;

	while (caller->leads) {
		bool timed_out = yd_queue_wait(workers->queue, caller_has_work, wait, 1);

		if (wait->ready(wait->argument))
			return;
		workers->woken = false;
		pthread_mutex_lock(&workers->lock);
		run_queued_calls(workers);
		if (timed_out || wait->expired || needs_own_leader(workers) ||
		    yd_now() >= wait->deadline) {
			yd_workers_return_lead(workers);
			caller->leads = false;
		}
		pthread_mutex_unlock(&workers->lock);
	}
}

/* A caller that slept elsewhere now would leave the lead unused that it has asked for. */
static void await_reservation(struct yd_caller *caller, uint64_t deadline)
{
	struct yd_workers *workers = caller->workers;

	pthread_mutex_lock(&workers->lock);
	while (workers->reservation_wanted &&
	       yd_cond_wait_until(&workers->answered, &workers->lock, deadline))
		continue;
	take_reserved_lead(caller);
	pthread_mutex_unlock(&workers->lock);
}

void yd_caller_serve(struct yd_caller *caller, bool (*ready)(void *argument), void *argument,
		     uint64_t deadline)
{
	struct yd_workers *workers = caller->workers;
	struct yd_saved_error own;

	if (ready(argument))
		return;
	if (!caller->leads && deadline)
		await_reservation(caller, deadline);
	if (!caller->leads)
		return;
	workers->unpolled_calls = 0;
	yd_error_capture(&own, 0);
	if (deadline)
		lead_until_ready(caller, &(struct caller_wait){ .workers = workers,
								.ready = ready,
								.argument = argument,
								.deadline = deadline });
	else
		yd_queue_wait(workers->queue, never, NULL, 0);
	restore_error(&own);
}

void yd_caller_leave(struct yd_caller *caller, bool moved_message)
{
	struct yd_workers *workers = caller->workers;

	/* Calls that only send, or that find their messages queued, would never serve a client. */
	if (caller->leads && ++workers->unpolled_calls > CALLS_PER_POLL)
		yd_caller_serve(caller, never, NULL, 0);
	if (!caller->leads && moved_message)
		yd_reservation_time_gap(&workers->reservation);
	if (!caller->counted)
		return;
	pthread_mutex_lock(&workers->lock);
	if (caller->leads) {
		stop_leading(workers);
		yd_reservation_note_return(&workers->reservation, moved_message);
	}
	uncount_caller(workers);
	pthread_mutex_unlock(&workers->lock);
}

void yd_workers_end_reservation(struct yd_workers *workers)
{
	pthread_mutex_lock(&workers->lock);
	if (workers->lead == LEAD_RESERVED)
		yd_workers_return_lead(workers);
	pthread_mutex_unlock(&workers->lock);
}
