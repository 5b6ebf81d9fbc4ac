/* The engine thread, its watches and timers, and the control lock. See engine.h. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/thread.h"
#include "soft/verbs/engine.h"
#include "soft/verbs/lock.h"
#include "soft/verbs/sys.h"

#define EVENTS_PER_WAIT 64
#define TIMERS_PER_TURN 64
#define STOP_LOCK_ATTEMPTS 1000

static struct {
	struct soft_lock control;
	int holder_cancel_state;
	bool running, stopping;
	pthread_t thread;
	int epoll_fd;
	struct yd_list watches;
	/* Counts closed watches: events fetched before it changed may name a freed one. */
	unsigned closures;

	struct soft_lock timer_lock;
	struct soft_watch alarm;
	uint64_t alarm_deadline;
	struct yd_timer_heap timers;
} engine = {
	.watches = YD_LIST_INIT(engine.watches),
};

static struct soft_timer *first_timer(void)
{
	return container_of(engine.timers.first, struct soft_timer, entry);
}

static void unlink_timer(struct soft_timer *timer)
{
	yd_timer_heap_remove(&timer->entry);
	atomic_store_explicit(&timer->deadline, YD_NEVER, memory_order_relaxed);
}

static void reset_in_child(void)
{
	yd_list_for_each(node, &engine.watches) {
		struct soft_watch *watch = container_of(node, struct soft_watch, node);

		/* The epoll set is the parent's too, so it must not be edited. */
		watch->events = 0;
		soft_watch_close(watch);
	}
	while (engine.timers.first)
		unlink_timer(first_timer());
	if (engine.running)
		close(engine.epoll_fd);
	engine.running = false;
	SOFT_TSAN(soft_tsan_unlocking(&engine.timer_lock));
	SOFT_TSAN(soft_tsan_unlocking(&engine.control));
	memset(&engine.timer_lock, 0, sizeof(engine.timer_lock));
	memset(&engine.control, 0, sizeof(engine.control));
	pthread_setcancelstate(engine.holder_cancel_state, NULL);
}

static void before_fork(void)
{
	soft_control_lock();
	soft_lock(&engine.timer_lock);
}

static void after_fork(void)
{
	soft_unlock(&engine.timer_lock);
	soft_control_unlock();
}

/* Registered before all but OpenSSL's, so that later handlers of the child find the locks free. */
__attribute__((constructor(102))) static void register_fork_handlers(void)
{
	pthread_atfork(before_fork, after_fork, reset_in_child);
}

void soft_control_lock(void)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	soft_lock(&engine.control);
	engine.holder_cancel_state = state;
}

bool soft_control_trylock(void)
{
	if (!soft_trylock(&engine.control))
		return false;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &engine.holder_cancel_state);
	return true;
}

void soft_control_unlock(void)
{
	int state = engine.holder_cancel_state, saved = errno;

	soft_unlock(&engine.control);
	pthread_setcancelstate(state, NULL);
	errno = saved;
}

void soft_watch_open(struct soft_watch *watch, int fd,
		     void (*ready)(struct soft_watch *watch, uint32_t events))
{
	watch->fd = fd;
	watch->events = 0;
	watch->ready = ready;
	yd_list_append(&engine.watches, &watch->node);
}

int soft_watch_take(struct soft_watch *watch)
{
	int fd = watch->fd;

	if (!soft_watch_is_open(watch))
		return -1;
	soft_watch_set(watch, 0);
	yd_list_remove(&watch->node);
	watch->ready = NULL;
	watch->fd = -1;
	engine.closures++;
	return fd;
}

void soft_watch_close(struct soft_watch *watch)
{
	int fd = soft_watch_take(watch);

	if (fd >= 0)
		close(fd);
}

int soft_watch_set(struct soft_watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };
	int change = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

	if (events == watch->events)
		return 0;
	if (epoll_ctl(engine.epoll_fd, change, watch->fd, &event))
		return yd_errno();
	watch->events = events;
	return 0;
}

static uint64_t deadline_of(struct soft_timer *timer)
{
	return atomic_load_explicit(&timer->deadline, memory_order_relaxed);
}

static void set_alarm(uint64_t deadline)
{
	struct itimerspec when = { 0 };

	/* A time of zero would disarm the timerfd, so the lowest bit is set. */
	if (deadline != YD_NEVER) {
		when.it_value.tv_sec = (time_t)(deadline / YD_SECOND);
		when.it_value.tv_nsec = (long)(deadline % YD_SECOND | 1);
	}
	engine.alarm_deadline = deadline;
	timerfd_settime(engine.alarm.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void soft_timer_init(struct soft_timer *timer, void (*expired)(struct soft_timer *timer))
{
	atomic_init(&timer->deadline, YD_NEVER);
	timer->expired = expired;
	timer->entry.place = NULL;
}

void soft_timer_arm_earlier(struct soft_timer *timer, uint64_t deadline)
{
	if (deadline_of(timer) <= deadline)
		return;
	/* Queue behind the timers that are already due, so that none starves. */
	if (!deadline)
		deadline = yd_now();
	soft_lock(&engine.timer_lock);
	if (deadline < deadline_of(timer) && engine.running) {
		atomic_store_explicit(&timer->deadline, deadline, memory_order_relaxed);
		yd_timer_heap_add(&engine.timers, &timer->entry, deadline);
		if (deadline < engine.alarm_deadline)
			set_alarm(deadline);
	}
	soft_unlock(&engine.timer_lock);
}

void soft_timer_cancel(struct soft_timer *timer)
{
	soft_lock(&engine.timer_lock);
	unlink_timer(timer);
	soft_unlock(&engine.timer_lock);
}

static void run_timers(struct soft_watch *alarm, uint32_t events)
{
	uint64_t now = yd_now();

	(void)alarm, (void)events;
	soft_lock(&engine.timer_lock);
	for (int i = 0; i < TIMERS_PER_TURN && yd_timer_heap_next(&engine.timers) <= now; i++) {
		struct soft_timer *timer = first_timer();

		unlink_timer(timer);
		soft_unlock(&engine.timer_lock);
		timer->expired(timer);
		soft_lock(&engine.timer_lock);
	}
	set_alarm(yd_timer_heap_next(&engine.timers));
	soft_unlock(&engine.timer_lock);
}

static void *engine_main(void *unused)
{
	struct epoll_event events[EVENTS_PER_WAIT];

	soft_control_lock();
	for (;;) {
		unsigned closures = engine.closures;
		int count;

		soft_control_unlock();
		count = epoll_wait(engine.epoll_fd, events, EVENTS_PER_WAIT, -1);
		soft_control_lock();
		if (engine.stopping || (count < 0 && errno != EINTR))
			break;
		if (closures != engine.closures) {
			closures = engine.closures;
			count = epoll_wait(engine.epoll_fd, events, EVENTS_PER_WAIT, 0);
		}
		/* Events that are skipped come again, as all are level-triggered. */
		for (int i = 0; i < count && closures == engine.closures; i++) {
			struct soft_watch *watch = events[i].data.ptr;

			watch->ready(watch, events[i].events);
		}
	}
	soft_control_unlock();
	return unused;
}

/* Gives up after a second: exit() may be called by a thread that holds the control lock. */
static void stop_engine(int status, void *unused)
{
	(void)status, (void)unused;
	for (int tries = 0; !soft_control_trylock(); tries++) {
		if (tries == STOP_LOCK_ATTEMPTS)
			return;
		soft_sys_sleep(YD_MS);
	}
	engine.stopping = true;
	soft_lock(&engine.timer_lock);
	set_alarm(0);
	soft_unlock(&engine.timer_lock);
	soft_control_unlock();
	pthread_join(engine.thread, NULL);
}

/*
 * Valgrind calls the storage of a thread that still runs "possibly lost". A handler that is
 * registered this late runs after all libraries' destructors, which may still need the engine.
 */
__attribute__((destructor)) static void stop_for_valgrind(void)
{
	if (RUNNING_ON_VALGRIND && engine.running)
		(void)on_exit(stop_engine, NULL);
}

static int start_thread(void)
{
	int fd = YD_NEW_FD(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)), rc;

	if (fd < 0)
		return yd_errno();
	soft_watch_open(&engine.alarm, fd, run_timers);
	engine.alarm_deadline = YD_NEVER;
	rc = soft_watch_set(&engine.alarm, EPOLLIN);
	if (!rc)
		rc = yd_thread_start("yonder-engine", engine_main, NULL, &engine.thread);
	if (rc)
		soft_watch_close(&engine.alarm);
	else if (!RUNNING_ON_VALGRIND)
		pthread_detach(engine.thread);
	return rc;
}

int soft_engine_start(void)
{
	int rc;

	if (engine.running)
		return 0;
	engine.epoll_fd = YD_NEW_FD(epoll_create1(EPOLL_CLOEXEC));
	if (engine.epoll_fd < 0)
		return yd_errno();
	rc = start_thread();
	if (rc) {
		close(engine.epoll_fd);
		return rc;
	}
	soft_lock(&engine.timer_lock);
	engine.running = true;
	soft_unlock(&engine.timer_lock);
	return 0;
}
