/* Moving an endpoint's operations along: polling its queue, from any number of threads. */
#include "python/endpoint.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/error.h"

/* Enough for a round trip on shm, and a few microseconds in all. */
#define POLLS_WITH_GIL 32

/* ---- Taking the queue ---- */

static void begin_turn(struct py_endpoint *endpoint)
{
	atomic_store_explicit(&endpoint->turn, atomic_load(&endpoint->turn) + 1,
			      memory_order_relaxed);
}

/* This precedes taking the GIL back, which a daemon thread never does once Python is exiting. */
void py_queue_give_back(struct py_endpoint *endpoint)
{
	atomic_fetch_add(&endpoint->turn, 1);
	if (atomic_load(&endpoint->sleepers))
		syscall(SYS_futex, &endpoint->turn, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* Sleeps until that turn is over, the time is up, or a signal comes. */
static void await_turn(struct py_endpoint *endpoint, unsigned turn, int timeout_ms)
{
	const struct timespec timeout = yd_timespec((uint64_t)timeout_ms * YD_MS);
	PyThreadState *thread = PyEval_SaveThread();

	atomic_fetch_add(&endpoint->sleepers, 1);
	syscall(SYS_futex, &endpoint->turn, FUTEX_WAIT_PRIVATE, turn,
		timeout_ms < 0 ? NULL : &timeout, NULL, 0);
	atomic_fetch_sub(&endpoint->sleepers, 1);
	PyEval_RestoreThread(thread);
}

void py_queue_take(struct py_endpoint *endpoint)
{
	unsigned turn;

	endpoint->takers++;
	while ((turn = atomic_load(&endpoint->turn)) % 2) {
		yd_queue_wake(endpoint->queue);
		await_turn(endpoint, turn, -1);
	}
	endpoint->takers--;
	begin_turn(endpoint);
}

/* ---- Finishing operations ---- */

static const char closed_meanwhile[] = "the connection or listener was closed meanwhile";

/*
 * Whether a call fails with the connection or just after it is a matter of timing, so both raise a
 * ConnectionError, or the TimeoutError that ended it. If another thread's close ended it, the peer
 * is not the cause.
 */
static void fail_op(struct py_op *op, int status, const char *message)
{
	const struct yd_conn_attr *attr = op->endpoint->attr;
	struct yd_conn *conn;

	if (attr && (status == -ESTALE || status == -ECANCELED) &&
	    !yd_channel_conn(op->endpoint->channel, &conn) && yd_conn_has_ended(conn))
		status = attr->status == -ETIMEDOUT ? -ETIMEDOUT : -ECONNRESET;
	if (op->endpoint->shutting_down && !op->kind->shuts_down &&
	    (status == -ECONNRESET || status == -EPIPE))
		py_op_finish(op, -EBADF, closed_meanwhile);
	else
		py_op_finish(op, status, message);
}

static void complete_op(struct py_op *op, const struct yd_event *event)
{
	const struct yd_conn_attr *attr = op->endpoint->attr;

	op->value = event->value;
	if (op->kind->complete)
		op->kind->complete(op, event);
	if (op->status == -EBADF)
		py_op_finish(op, -EBADF, closed_meanwhile);
	else if (event->status)
		fail_op(op, event->status, *attr->reason ? attr->reason : strerror(-event->status));
	else
		py_op_finish(op, op->status, "out of memory");
}

static void note_connection(struct py_endpoint *endpoint)
{
	struct yd_conn *conn;

	if (endpoint->channel && !yd_channel_conn(endpoint->channel, &conn))
		endpoint->attr = yd_conn_attr(conn);
}

static void handle_events(struct py_endpoint *endpoint)
{
	for (size_t i = 0; i < endpoint->event_count; i++) {
		const struct yd_event *event = &endpoint->events[i];

		if (event->type == YD_EVENT_CONNECTED || event->type == YD_EVENT_CLOSED)
			note_connection(endpoint);
		else if (event->type == YD_EVENT_DONE && event->tag)
			complete_op(py_op_of_tag(event->tag), event);
		else if (event->type == YD_EVENT_DONE)
			endpoint->untagged_posts--;
	}
	endpoint->polls_with_events += endpoint->event_count != 0;
	endpoint->event_count = 0;
}

/* Returns whether the operation has left its list. */
static bool step_op(struct py_op *op)
{
	bool too_late = op->endpoint->shutting_down && !op->begun && !op->kind->shuts_down &&
			!op->kind->must_run;
	int rc = too_late ? yd_fail(-EBADF, "%s", closed_meanwhile) : op->kind->step(op);

	op->tried = true;
	if (rc == -EAGAIN)
		return false;
	if (rc == -EINPROGRESS) {
		op->begun = true;
		yd_list_remove(&op->node);
		yd_list_append(&op->endpoint->posted, &op->node);
	} else {
		fail_op(op, rc, yd_error_text());
	}
	return true;
}

/* One that has waited may free others that come before it in the list, as a close does a lock. */
static void step_ops(struct py_endpoint *endpoint)
{
	bool any;

	while (!yd_list_empty(&endpoint->ordered) &&
	       step_op(container_of(endpoint->ordered.next, struct py_op, node)))
		continue;
	do {
		any = false;
		yd_list_for_each(node, &endpoint->waiting)
			any |= step_op(container_of(node, struct py_op, node));
	} while (any);
}

void py_endpoint_cancel_all(struct py_endpoint *endpoint)
{
	struct yd_list *lists[] = { &endpoint->posted, &endpoint->ordered, &endpoint->waiting,
				    &endpoint->unclaimed };

	endpoint->event_count = 0;
	for (size_t i = 0; i < ARRAY_LEN(lists); i++)
		yd_list_for_each(node, lists[i])
			py_op_finish(container_of(node, struct py_op, node), -EBADF,
				     closed_meanwhile);
}

void py_endpoint_advance(struct py_endpoint *endpoint)
{
	if (py_queue_is_taken(endpoint)) {
		yd_queue_wake(endpoint->queue);
		return;
	}
	endpoint->must_advance = false;
	handle_events(endpoint);
	step_ops(endpoint);
	py_ops_release_finished(endpoint);
}

/* ---- Polling ---- */

static bool may_poll(const struct py_endpoint *endpoint)
{
	return !py_queue_is_taken(endpoint) && endpoint->queue && !endpoint->must_advance;
}

static void poll_queue(struct py_endpoint *endpoint, int timeout_ms)
{
	yd_queue_poll(endpoint->queue, PY_EVENTS_MAX, timeout_ms, endpoint->events,
		      &endpoint->event_count);
	endpoint->must_advance = true;
}

void py_endpoint_poll(struct py_endpoint *endpoint)
{
	if (may_poll(endpoint))
		poll_queue(endpoint, 0);
	py_endpoint_advance(endpoint);
}

bool py_endpoint_is_unused(const struct py_endpoint *endpoint)
{
	return py_endpoint_is_idle(endpoint) && may_poll(endpoint) && !endpoint->takers &&
	       !endpoint->shutting_down && yd_list_empty(&endpoint->posted) &&
	       yd_list_empty(&endpoint->waiting);
}

bool py_endpoint_take_success(struct py_endpoint *endpoint, uint64_t tag)
{
	const struct yd_event *event = endpoint->events;

	for (int i = 0; i < POLLS_WITH_GIL && !endpoint->event_count; i++)
		poll_queue(endpoint, 0);
	if (endpoint->event_count != 1 || event->type != YD_EVENT_DONE || event->tag != tag ||
	    event->status)
		return false;
	endpoint->polls_with_events++;
	endpoint->event_count = 0;
	endpoint->must_advance = false;
	return true;
}

void py_endpoint_wait(struct py_endpoint *endpoint, int timeout_ms)
{
	unsigned turn = atomic_load(&endpoint->turn);

	if (turn % 2 || endpoint->takers) {
		await_turn(endpoint, turn, turn % 2 ? timeout_ms : YD_MIN(timeout_ms, 1));
	} else if (may_poll(endpoint)) {
		PyThreadState *thread;

		begin_turn(endpoint);
		thread = PyEval_SaveThread();
		poll_queue(endpoint, timeout_ms);
		py_queue_give_back(endpoint);
		PyEval_RestoreThread(thread);
	}
	if (!py_queue_is_taken(endpoint))
		py_endpoint_advance(endpoint);
}
