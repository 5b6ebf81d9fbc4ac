#include "store/server/app_queue.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/wait.h"
#include "core/ulp.h"
#include "store/server/server.h"

#define EVENTS_MAX 65536U
/* The limit on messages from clients that have left, which pausing a sender cannot bound. */
#define ORPHANED_MAX ((size_t)256 << 20)

struct queued_event {
	struct yd_list node;
	struct yd_event event;
	uint64_t number; /* among those pushed */
	char name[];
};

struct yd_app_client {
	uint64_t peer;
	size_t waiting; /* bytes that its queued messages take */
	bool paused, left;
	struct queued_event *closed_event; /* allocated early, so that it cannot be lost */
};

struct yd_app_queue {
	struct yd_queue *queue;
	void *user;
	struct yd_workers *workers;
	struct yd_wakeup wakeup;
	struct yd_poller poller; /* lets a poll of the queue lead, while messages keep coming */

	/* For the leader. A leader that is inside a poll of the queue needs no wakeup. */
	bool leader_polls, has_new_events;

	/* For the queue's thread alone. A name stays valid until the poll after its event's. */
	struct yd_list named;
	uint64_t pushed;
	uint64_t seen_taken, seen_pushed; /* a snapshot of the counts; see free_stale_names() */

	pthread_mutex_t lock; /* guards the rest, and the senders */
	pthread_cond_t arrived;
	struct yd_list msgs, events;
	bool shut_down;
	atomic_bool ready; /* there is a message, or shut_down; may be read without the lock */
	unsigned limited;  /* events that count against EVENTS_MAX */
	size_t orphaned;   /* bytes taken by the messages of clients that have left */
};

static size_t cost_of(const struct yd_buffered_msg *msg)
{
	return sizeof(*msg) + sizeof(struct queued_event) + msg->length;
}

/* Whether the event counts against EVENTS_MAX. These, or the application's calls, bound others. */
static bool is_limited(const struct yd_event *event)
{
	return event->type == YD_EVENT_CONNECTED || event->type == YD_EVENT_FLUSHED;
}

/*
 * The queue is first in, first out. So once the application has taken an event that was pushed
 * after the snapshot, it has polled since, and the names that it took before then can be freed.
 */
static void free_stale_names(struct yd_app_queue *app)
{
	uint64_t taken = app->pushed - YD_MIN(app->pushed, yd_queue_backlog(app->queue));

	if (taken <= app->seen_pushed)
		return;
	yd_list_for_each(node, &app->named) {
		struct queued_event *queued = container_of(node, struct queued_event, node);

		if (queued->number >= app->seen_taken)
			break;
		yd_list_remove(node);
		free(queued);
	}
	app->seen_taken = taken;
	app->seen_pushed = app->pushed;
}

static void push_events(struct yd_app_queue *app)
{
	free_stale_names(app);
	pthread_mutex_lock(&app->lock);
	yd_list_for_each(node, &app->events) {
		struct queued_event *queued = container_of(node, struct queued_event, node);

		if (yd_queue_push_event(app->queue, app, &queued->event)) {
			yd_wakeup_send(&app->wakeup);
			break;
		}
		app->limited -= is_limited(&queued->event);
		yd_list_remove(node);
		queued->number = app->pushed++;
		if (queued->event.type == YD_EVENT_FLUSHED)
			yd_list_append(&app->named, node);
		else
			free(queued);
	}
	pthread_mutex_unlock(&app->lock);
}

static void on_wakeup(struct yd_wakeup *wakeup)
{
	struct yd_app_queue *app = container_of(wakeup, struct yd_app_queue, wakeup);

	push_events(app);
	yd_poller_propose(app->queue, &app->poller);
}

static bool has_new_events(void *argument)
{
	const struct yd_app_queue *app = argument;

	return app->has_new_events;
}

static bool poll_server(struct yd_poller *poller)
{
	struct yd_app_queue *app = container_of(poller, struct yd_app_queue, poller);
	struct yd_caller caller;
	bool pushed = false;

	yd_caller_enter(app->workers, false, &caller);
	if (caller.leads) {
		app->leader_polls = true;
		yd_caller_serve(&caller, has_new_events, app, 0);
		pushed = app->has_new_events;
		if (pushed)
			push_events(app);
		app->leader_polls = app->has_new_events = false;
	}
	yd_caller_leave(&caller, false);
	return pushed;
}

static void set_poller_active(struct yd_poller *poller, bool active)
{
	if (!active)
		yd_workers_end_reservation(
			container_of(poller, struct yd_app_queue, poller)->workers);
}

int yd_app_queue_create(struct yd_queue *queue, void *user, struct yd_app_queue **out)
{
	struct yd_app_queue *app = calloc(1, sizeof(*app));

	if (!app)
		return yd_server_fail_memory();
	app->queue = queue;
	app->user = user;
	app->poller = (struct yd_poller){ .poll = poll_server, .set_active = set_poller_active };
	pthread_mutex_init(&app->lock, NULL);
	pthread_cond_init(&app->arrived, NULL);
	yd_list_init(&app->msgs);
	yd_list_init(&app->events);
	yd_list_init(&app->named);
	if (queue)
		yd_wakeup_attach(queue, &app->wakeup, on_wakeup);
	*out = app;
	return 0;
}

void yd_app_queue_attach(struct yd_app_queue *app, struct yd_workers *workers)
{
	app->workers = workers;
}

/* Call it with the lock held. */
static void update_ready(struct yd_app_queue *app)
{
	atomic_store_explicit(&app->ready, app->shut_down || !yd_list_empty(&app->msgs),
			      memory_order_relaxed);
}

static bool is_ready(void *argument)
{
	struct yd_app_queue *app = argument;

	return atomic_load_explicit(&app->ready, memory_order_relaxed);
}

void yd_app_queue_shut_down(struct yd_app_queue *app)
{
	pthread_mutex_lock(&app->lock);
	app->shut_down = true;
	update_ready(app);
	pthread_cond_broadcast(&app->arrived);
	pthread_mutex_unlock(&app->lock);
}

/* Unlinks a message, and uncharges its sender. Returns whether that sender may now resume. */
static bool remove_msg(struct yd_app_queue *app, struct yd_buffered_msg *msg)
{
	struct yd_app_client *sender = msg->sender;

	yd_list_remove(&msg->node);
	update_ready(app);
	sender->waiting -= cost_of(msg);
	if (sender->left) {
		app->orphaned -= cost_of(msg);
		if (!sender->waiting)
			free(sender);
		return false;
	}
	if (!sender->paused || sender->waiting > YD_MESSAGE_BACKLOG / 2)
		return false;
	sender->paused = false;
	return true;
}

void yd_app_queue_destroy(struct yd_app_queue *app)
{
	if (!app)
		return;
	if (app->queue) {
		yd_poller_remove(&app->poller);
		yd_wakeup_detach(&app->wakeup);
		yd_queue_drop_events(app->queue, app);
	}
	yd_list_for_each(node, &app->msgs) {
		struct yd_buffered_msg *msg = container_of(node, struct yd_buffered_msg, node);

		remove_msg(app, msg);
		free(msg);
	}
	yd_list_for_each(node, &app->events)
		free(container_of(node, struct queued_event, node));
	yd_list_for_each(node, &app->named)
		free(container_of(node, struct queued_event, node));
	pthread_cond_destroy(&app->arrived);
	pthread_mutex_destroy(&app->lock);
	free(app);
}

/* Call append_event() and report() with the lock held. */
static void append_event(struct yd_app_queue *app, struct queued_event *queued,
			 const struct yd_event *event)
{
	queued->event = *event;
	queued->event.user = app->user;
	if (event->type == YD_EVENT_FLUSHED)
		queued->event.name = queued->name;
	app->limited += is_limited(event);
	yd_list_append(&app->events, &queued->node);
	if (app->leader_polls)
		app->has_new_events = true;
	else
		yd_wakeup_send(&app->wakeup);
}

static int report(struct yd_app_queue *app, const struct yd_event *event)
{
	struct queued_event *queued;
	size_t name_size;

	if (!app->queue)
		return 0;
	if (is_limited(event) && app->limited >= EVENTS_MAX)
		return yd_fail(-ENOBUFS, "the server's program has left %u events unpolled",
			       EVENTS_MAX);
	name_size = event->type == YD_EVENT_FLUSHED ? strlen(event->name) + 1 : 0;
	queued = malloc(sizeof(*queued) + name_size);
	if (!queued)
		return yd_server_fail_memory();
	if (name_size)
		memcpy(queued->name, event->name, name_size);
	append_event(app, queued, event);
	return 0;
}

int yd_app_queue_put_event(struct yd_app_queue *app, const struct yd_event *event)
{
	int rc;

	pthread_mutex_lock(&app->lock);
	rc = report(app, event);
	pthread_mutex_unlock(&app->lock);
	return rc;
}

int yd_app_queue_add_client(struct yd_app_queue *app, uint64_t peer, struct yd_app_client **out)
{
	const struct yd_event event = { .type = YD_EVENT_CONNECTED, .peer = peer };
	struct yd_app_client *sender = malloc(sizeof(*sender));
	struct queued_event *closed_event = malloc(sizeof(*closed_event));
	int rc = sender && closed_event ? yd_app_queue_put_event(app, &event)
					: yd_server_fail_memory();

	if (rc) {
		free(closed_event);
		free(sender);
		return rc;
	}
	*sender = (struct yd_app_client){ .peer = peer, .closed_event = closed_event };
	*out = sender;
	return 0;
}

void yd_app_queue_remove_client(struct yd_app_queue *app, struct yd_app_client *sender, int status)
{
	struct yd_event event = { .type = YD_EVENT_CLOSED, .status = status, .peer = sender->peer };

	pthread_mutex_lock(&app->lock);
	if (app->queue)
		append_event(app, sender->closed_event, &event);
	else
		free(sender->closed_event);
	sender->left = true;
	app->orphaned += sender->waiting;
	if (!sender->waiting)
		free(sender);
	pthread_mutex_unlock(&app->lock);
}

int yd_app_queue_put_message(struct yd_app_queue *app, struct yd_app_client *sender,
			     struct yd_buffered_msg *msg, bool *full)
{
	const struct yd_event event = { .type = YD_EVENT_MESSAGE,
					.peer = sender->peer,
					.length = msg->length };
	int rc;

	pthread_mutex_lock(&app->lock);
	if (app->orphaned >= ORPHANED_MAX)
		rc = yd_fail(-ENOBUFS, "the server's program is not receiving its messages");
	else
		rc = report(app, &event);
	if (rc) {
		free(msg);
	} else {
		msg->sender = sender;
		yd_list_append(&app->msgs, &msg->node);
		update_ready(app);
		sender->waiting += cost_of(msg);
		sender->paused |= sender->waiting >= YD_MESSAGE_BACKLOG;
		/* All are woken, as the first may have too small a buffer. */
		pthread_cond_broadcast(&app->arrived);
	}
	*full = sender->paused;
	pthread_mutex_unlock(&app->lock);
	return rc;
}

/* Returns true with the lock held, once the queue is ready; or false at the deadline. */
static bool lock_when_ready(struct yd_app_queue *app, struct yd_caller *caller, uint64_t deadline)
{
	/* Another thread may take the message that a leading caller has seen arrive. */
	do {
		yd_caller_serve(caller, is_ready, app, deadline);
		if (!deadline && !is_ready(app))
			return false;
		pthread_mutex_lock(&app->lock);
		while (!is_ready(app) && !caller->leads &&
		       yd_cond_wait_until(&app->arrived, &app->lock, deadline))
			continue;
		if (is_ready(app))
			return true;
		pthread_mutex_unlock(&app->lock);
	} while (caller->leads && yd_now() < deadline);
	return false;
}

/* A program may spin on this failure, and formatting its message takes longer than a poll. */
static int fail_no_message(void)
{
	static const char text[] = "no message has come yet";

	return strcmp(yd_error_text(), text) == 0 ? -EAGAIN : yd_fail(-EAGAIN, "%s", text);
}

int yd_app_queue_take_message(struct yd_app_queue *app, struct yd_caller *caller, size_t capacity,
			      int timeout_ms, struct yd_buffered_msg **msg, uint64_t *peer,
			      bool *may_resume)
{
	struct yd_buffered_msg *next;
	int rc = 0;

	if (!lock_when_ready(app, caller, timeout_ms ? yd_deadline(timeout_ms) : 0))
		return fail_no_message();
	next = container_of(app->msgs.next, struct yd_buffered_msg, node);
	if (app->shut_down) {
		rc = yd_fail(-ESHUTDOWN, "the server is stopping");
	} else if (next->length > capacity) {
		rc = yd_fail(-EMSGSIZE,
			     "the next message has %zu bytes, but the buffer only %zu; "
			     "it stays queued",
			     next->length, capacity);
	} else {
		*msg = next;
		*peer = ((const struct yd_app_client *)next->sender)->peer;
		*may_resume = remove_msg(app, next);
	}
	pthread_mutex_unlock(&app->lock);
	return rc;
}
