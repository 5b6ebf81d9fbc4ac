/*
 * Queues. A queue is one thread's event loop: the ring of events that wait for the user, timers,
 * wakeups from other threads, and an epoll set. poll.c drives it.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "core/internal.h"

#define REGION_USES_SIZE (YD_REGIONS_MAX * sizeof(atomic_uint))
#define SLOTS_MAX (1U << (64 - YD_WR_SLOT_SHIFT))
/* A timer may be late by this fraction of its delay, so that many share one wake-up. */
#define SLACK_DIVISOR 32

/* ---- The epoll set ---- */

int yd_queue_watch(struct yd_queue *queue, int fd, struct yd_watch *watch)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = watch };
	int flags = fcntl(fd, F_GETFL);

	if (flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) ||
	    epoll_ctl(queue->epoll_fd, EPOLL_CTL_ADD, fd, &event))
		return yd_fail(yd_errno(), "cannot watch a descriptor: %m");
	return 0;
}

void yd_queue_signal(struct yd_queue *queue)
{
	eventfd_write(queue->event_fd, 1);
	queue->signalled = true;
}

static void clear_event_fd(struct yd_watch *watch)
{
	struct yd_queue *queue = container_of(watch, struct yd_queue, event_watch);
	eventfd_t count;

	eventfd_read(queue->event_fd, &count);
	queue->signalled = false;
}

/* ---- Events ---- */

static struct yd_queued_event *entry_at(const struct yd_event_ring *ring, size_t position)
{
	return &ring->entries[(ring->head + position) & (ring->capacity - 1)];
}

/* Grows the ring until it has room for extra entries beyond the reserved ones. */
static int make_room(struct yd_event_ring *ring, size_t extra)
{
	size_t needed = ring->count + ring->reserved + extra;
	size_t capacity = YD_MAX(ring->capacity, 16);
	struct yd_queued_event *entries;

	if (needed <= ring->capacity)
		return 0;
	while (capacity < needed)
		capacity *= 2;
	entries = malloc(capacity * sizeof(*entries));
	if (!entries)
		return yd_fail_memory();
	for (size_t i = 0; i < ring->count; i++)
		entries[i] = *entry_at(ring, i);
	free(ring->entries);
	ring->entries = entries;
	ring->capacity = capacity;
	ring->head = 0;
	return 0;
}

int yd_events_reserve(struct yd_queue *queue, size_t count)
{
	int rc = make_room(&queue->events, count);

	if (!rc)
		queue->events.reserved += count;
	return rc;
}

int yd_queue_push_event(struct yd_queue *queue, const void *source, const struct yd_event *event)
{
	if (queue->is_private)
		return 0;
	if (make_room(&queue->events, 1))
		return -ENOMEM;
	*yd_events_add(queue) = (struct yd_queued_event){ .event = *event, .source = source };
	yd_queue_notify(queue);
	return 0;
}

size_t yd_queue_backlog(const struct yd_queue *queue)
{
	return queue->events.count;
}

void yd_queue_drop_events(struct yd_queue *queue, const void *source)
{
	struct yd_event_ring *ring = &queue->events;
	size_t kept = 0;

	for (size_t i = 0; i < ring->count; i++)
		if (entry_at(ring, i)->source != source)
			*entry_at(ring, kept++) = *entry_at(ring, i);
	ring->count = kept;
}

void yd_events_reassign(struct yd_conn *conn, struct yd_conn *placeholder)
{
	struct yd_event_ring *ring = &conn->queue->events;

	for (size_t i = 0; i < ring->count; i++) {
		struct yd_queued_event *entry = entry_at(ring, i);

		if (entry->source != conn || entry->depth != &placeholder->rq.depth)
			continue;
		entry->source = placeholder;
		entry->event = (struct yd_event){
			.type = YD_EVENT_DONE,
			.status = -ECANCELED,
			.user = placeholder->attr.options.user,
			.tag = entry->event.tag,
		};
	}
}

void yd_events_trim_requests(struct yd_queue *queue, const void *source, size_t keep)
{
	struct yd_event_ring *ring = &queue->events;
	size_t kept = 0, seen = 0;

	for (size_t i = 0; i < ring->count; i++) {
		const struct yd_queued_event *entry = entry_at(ring, i);

		if (entry->source != source || entry->event.type != YD_EVENT_REQUEST ||
		    seen++ < keep)
			*entry_at(ring, kept++) = *entry;
	}
	ring->count = kept;
}

/* Queues the YD_EVENT_WRITABLE that a refused post is owed, unless one is queued already. */
static void push_writable(struct yd_queue *queue, const struct yd_conn *conn,
			  struct yd_depth *depth)
{
	if (conn->srq && depth != &conn->op_queue.depth)
		conn = conn->srq->placeholder;
	depth->refused = false;
	if (depth->writable_queued || conn->state >= YD_CONN_ENDING)
		return;
	depth->writable_queued = true;
	*yd_events_add(queue) = (struct yd_queued_event){
		.event = { .type = YD_EVENT_WRITABLE, .user = conn->attr.options.user },
		.source = conn,
		.depth = depth,
	};
}

/* An operation's entry has only the fields that yd_op_push_event() sets. */
static inline void copy_event(struct yd_event *to, const struct yd_queued_event *from)
{
	const struct yd_conn *conn = from->source;

	if (unlikely(!from->depth || from->depth != &conn->op_queue.depth)) {
		*to = from->event;
		return;
	}
	to->type = from->event.type;
	to->status = from->event.status;
	to->user = conn->attr.options.user;
	to->tag = from->event.tag;
	to->peer = 0;
	to->offset = 0;
	to->length = from->event.length;
	to->value = from->event.value;
	to->flags = 0;
}

size_t yd_events_take(struct yd_queue *queue, size_t capacity, struct yd_event *restrict events)
{
	struct yd_event_ring *ring = &queue->events;
	size_t taken = 0;

	while (taken < capacity && ring->count) {
		const struct yd_queued_event *entry = entry_at(ring, 0);
		struct yd_depth *depth = entry->depth;

		copy_event(&events[taken++], entry);
		ring->head++;
		ring->count--;
		if (!depth)
			continue;
		if (unlikely(entry->event.type == YD_EVENT_WRITABLE)) {
			depth->writable_queued = false;
			continue;
		}
		depth->used--;
		if (unlikely(depth->refused))
			push_writable(queue, entry->source, depth);
	}
	/* Rewinding an empty ring keeps the same few cache lines in use. */
	if (!ring->count)
		ring->head = 0;
	return taken;
}

/* ---- Timers ---- */

uint64_t yd_timers_next(const struct yd_queue *queue)
{
	return yd_timer_heap_next(&queue->timers);
}

/* The timerfd exists only for a user who waits on the queue's fd. */
static void arm_timer_fd(struct yd_queue *queue)
{
	uint64_t next = yd_timers_next(queue);
	struct itimerspec when = { .it_value = yd_timespec(next) };

	if (queue->timer_fd < 0 || next >= queue->timer_fd_deadline)
		return;
	timerfd_settime(queue->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
	queue->timer_fd_deadline = next;
}

static void clear_timer_fd(struct yd_watch *watch)
{
	struct yd_queue *queue = container_of(watch, struct yd_queue, timer_watch);
	uint64_t expirations;

	if (read(queue->timer_fd, &expirations, sizeof(expirations)) > 0)
		queue->timer_fd_deadline = YD_NEVER;
}

static int open_timer_fd(struct yd_queue *queue)
{
	int fd = YD_NEW_FD(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
	int rc;

	if (fd < 0)
		return yd_fail(yd_errno(), "cannot create a timer: %m");
	queue->timer_watch.readable = clear_timer_fd;
	rc = yd_queue_watch(queue, fd, &queue->timer_watch);
	if (rc) {
		close(fd);
		return rc;
	}
	queue->timer_fd = fd;
	arm_timer_fd(queue);
	return 0;
}

void yd_timer_start(struct yd_queue *queue, struct yd_timer *timer, int delay_ms)
{
	uint64_t deadline, slack;

	yd_timer_stop(timer);
	if (delay_ms < 0)
		return;
	slack = (uint64_t)delay_ms * YD_MS / SLACK_DIVISOR;
	deadline = yd_deadline(delay_ms);
	if (slack)
		deadline |= (1ULL << (63 - __builtin_clzll(slack))) - 1;
	yd_timer_heap_add(&queue->timers, &timer->entry, deadline);
	arm_timer_fd(queue);
}

void yd_timers_run(struct yd_queue *queue)
{
	uint64_t now;

	if (!queue->timers.first)
		return;
	now = yd_now();
	while (yd_timers_next(queue) < now) {
		struct yd_timer *timer = container_of(queue->timers.first, struct yd_timer, entry);

		yd_timer_stop(timer);
		timer->fire(timer);
	}
	arm_timer_fd(queue);
}

/* ---- Wakeups from other threads ---- */

void yd_wakeup_attach(struct yd_queue *queue, struct yd_wakeup *wakeup,
		      void (*run)(struct yd_wakeup *wakeup))
{
	wakeup->queue = queue;
	wakeup->run = run;
	atomic_init(&wakeup->pending, false);
	yd_list_append(&queue->wakeups, &wakeup->node);
}

void yd_wakeup_detach(struct yd_wakeup *wakeup)
{
	yd_list_remove(&wakeup->node);
}

void yd_wakeup_send(struct yd_wakeup *wakeup)
{
	struct yd_queue *queue = wakeup->queue;

	atomic_store(&wakeup->pending, true);
	if (!atomic_exchange(&queue->wakeup_pending, true))
		eventfd_write(queue->event_fd, 1);
}

void yd_wakeups_run(struct yd_queue *queue)
{
	atomic_store(&queue->wakeup_pending, false);
	yd_list_for_each(node, &queue->wakeups) {
		struct yd_wakeup *wakeup = container_of(node, struct yd_wakeup, node);

		if (atomic_exchange(&wakeup->pending, false))
			wakeup->run(wakeup);
	}
}

int yd_queue_wake(struct yd_queue *queue)
{
	int saved = errno;

	if (!queue)
		return yd_fail_null(__func__);
	atomic_store(&queue->woken, true);
	eventfd_write(queue->event_fd, 1);
	errno = saved;
	return 0;
}

/* ---- Connection slots ---- */

static int grow_slots(struct yd_queue *queue)
{
	uint32_t count = queue->slot_count ? 2 * queue->slot_count : 4;
	struct yd_conn_slot *slots;

	if (count > SLOTS_MAX)
		return yd_fail(-EMFILE, "a queue holds at most %u connections", SLOTS_MAX);
	slots = realloc(queue->slots, count * sizeof(*slots));
	if (!slots)
		return yd_fail_memory();
	memset(slots + queue->slot_count, 0, (count - queue->slot_count) * sizeof(*slots));
	queue->slots = slots;
	queue->slot_count = count;
	return 0;
}

int yd_conn_alloc_slot(struct yd_conn *conn)
{
	struct yd_queue *queue = conn->queue;
	uint32_t slot = queue->first_free_slot;

	while (slot < queue->slot_count && queue->slots[slot].conn)
		slot++;
	if (slot == queue->slot_count) {
		int rc = grow_slots(queue);

		if (rc)
			return rc;
	}
	queue->first_free_slot = slot + 1;
	queue->slots[slot].conn = conn;
	conn->wr_base = (uint64_t)slot << YD_WR_SLOT_SHIFT;
	yd_conn_new_generation(conn);
	return 0;
}

void yd_conn_free_slot(struct yd_conn *conn)
{
	struct yd_queue *queue = conn->queue;
	uint32_t slot = (uint32_t)(conn->wr_base >> YD_WR_SLOT_SHIFT);

	if (slot >= queue->slot_count || queue->slots[slot].conn != conn)
		return;
	queue->slots[slot].conn = NULL;
	queue->first_free_slot = YD_MIN(queue->first_free_slot, slot);
}

void yd_conn_new_generation(struct yd_conn *conn)
{
	uint64_t slot = conn->wr_base >> YD_WR_SLOT_SHIFT;
	uint64_t generation = ++conn->queue->slots[slot].generation & YD_WR_GENERATION_MASK;

	conn->wr_base = slot << YD_WR_SLOT_SHIFT | generation << YD_WR_GENERATION_SHIFT;
}

/* ---- The queue itself ---- */

static void free_queue(struct yd_queue *queue)
{
	while (queue->cqs) {
		struct yd_cq *cq = queue->cqs;

		queue->cqs = cq->next;
		queue->upcalls.destroy_cq(cq);
	}
	for (size_t i = 0; i < ARRAY_LEN(queue->cm_channels); i++)
		if (queue->cm_channels[i].channel)
			queue->cm_channels[i].provider->destroy_event_channel(
				queue->cm_channels[i].channel);
	yd_close(queue->timer_fd);
	yd_close(queue->event_fd);
	yd_close(queue->epoll_fd);
	if (queue->region_uses != MAP_FAILED)
		munmap(queue->region_uses, REGION_USES_SIZE);
	free(queue->events.entries);
	free(queue->slots);
	free(queue);
}

static int open_resources(struct yd_queue *queue)
{
	queue->timer_fd = -1;
	queue->epoll_fd = YD_NEW_FD(epoll_create1(EPOLL_CLOEXEC));
	queue->event_fd = YD_NEW_FD(eventfd(0, EFD_CLOEXEC));
	queue->region_uses = mmap(NULL, REGION_USES_SIZE, PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (queue->epoll_fd < 0 || queue->event_fd < 0 || queue->region_uses == MAP_FAILED)
		return yd_fail(yd_errno(), "cannot create a queue: %m");
	/* The few counts in use must not cost a huge page. */
	madvise(queue->region_uses, REGION_USES_SIZE, MADV_NOHUGEPAGE);
	queue->event_watch.readable = clear_event_fd;
	return yd_queue_watch(queue, queue->event_fd, &queue->event_watch);
}

int yd_queue_create(struct yd_context *context, struct yd_queue **queue_out)
{
	struct yd_queue *queue;
	int rc;

	if (!context || !queue_out)
		return yd_fail_null(__func__);
	queue = calloc(1, sizeof(*queue));
	if (!queue)
		return yd_fail_memory();
	queue->context = context;
	queue->timer_fd_deadline = YD_NEVER;
	yd_list_init(&queue->scheduled);
	yd_list_init(&queue->reporting);
	yd_list_init(&queue->conns);
	yd_list_init(&queue->listeners);
	yd_list_init(&queue->wakeups);
	rc = open_resources(queue);
	if (rc) {
		free_queue(queue);
		return rc;
	}
	pthread_mutex_lock(&context->lock);
	yd_list_append(&context->queues, &queue->node);
	pthread_mutex_unlock(&context->lock);
	*queue_out = queue;
	return 0;
}

int yd_queue_destroy(struct yd_queue *queue)
{
	struct yd_list *node;

	if (!queue)
		return 0;
	if (!yd_list_empty(&queue->wakeups))
		return yd_fail(-EBUSY, "a server reports to this queue; stop it first");
	while ((node = yd_list_pop(&queue->listeners)))
		queue->upcalls.close_listener(node);
	while ((node = yd_list_pop(&queue->conns)))
		queue->upcalls.destroy_conn(container_of(node, struct yd_conn, node));
	pthread_mutex_lock(&queue->context->lock);
	yd_list_remove(&queue->node);
	pthread_mutex_unlock(&queue->context->lock);
	free_queue(queue);
	return 0;
}

int yd_queue_fd(struct yd_queue *queue, int *fd)
{
	if (!queue || !fd)
		return yd_fail_null(__func__);
	if (!queue->fd_exported) {
		int rc = open_timer_fd(queue);

		if (rc)
			return rc;
		queue->fd_exported = true;
		/* No CQ is armed yet, so prompt a poll, which arms them. */
		yd_queue_signal(queue);
	}
	*fd = queue->epoll_fd;
	return 0;
}

struct yd_context *yd_queue_context(struct yd_queue *queue)
{
	return queue->context;
}

bool yd_queue_is_private(const struct yd_queue *queue)
{
	return queue->is_private;
}
