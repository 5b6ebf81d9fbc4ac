/* The transport-independent part of a link: its life cycle, timers and events. See link.h. */
#include "soft/link.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/bytes.h"
#include "base/log.h"
#include "soft/debug/capture.h"
#include "soft/qpn/qpn.h"
#include "soft/verbs/file_io.h"
#include "soft/verbs/requester.h"

#define TRIM_AFTER YD_SECOND

/* The bytes of encoded QP parameters. Version 0 means none; later ones only add flags. */
enum { PARAMS_VERSION, PARAMS_FLAGS, PARAMS_RETRY, PARAMS_RNR_RETRY, PARAMS_NUMBER };
enum { PARAMS_FLOW_CONTROL = 1, PARAMS_SRQ = 2 };

static const _Atomic uint32_t stale_generation = 1;
const struct soft_grant soft_no_grant = { .live_generation = &stale_generation };

static struct yd_list all_links = YD_LIST_INIT(all_links);

static struct soft_poll_group *lock_link(struct soft_link *link)
{
	return link->qp ? soft_poll_group_lock(&link->qp->member) : NULL;
}

static void unlock_link(struct soft_poll_group *group)
{
	if (group)
		soft_poll_group_unlock(group);
}

static bool is_open(const struct soft_link *link)
{
	return link->ready && !link->closed;
}

/* Flushes an event-driven link, and has the engine woken by its next work. */
static void prepare_to_sleep(struct soft_link *link)
{
	if (link->polled || link->closed)
		return;
	if (link->needs_trim && link->trim_timer.deadline == YD_NEVER)
		soft_timer_arm_earlier(&link->trim_timer, yd_now() + TRIM_AFTER);
	link->ops->flush(link);
	if (!link->closed && !link->ops->sleep(link))
		soft_timer_arm_earlier(&link->timer, 0);
}

static void note_work(struct soft_link *link)
{
	struct soft_poll_group *group;

	link->busy = true;
	if (!link->qp)
		return;
	group = soft_poll_group_of(&link->qp->member);
	atomic_store_explicit(&group->busy_turns,
			      atomic_load_explicit(&group->busy_turns, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	if (unlikely(!link->polled) && !link->closed)
		soft_poll_group_consider_polling(group, link);
}

bool soft_link_serve(struct soft_link *link)
{
	bool worked;

	if (unlikely(!is_open(link)))
		return false;
	worked = link->ops->progress(link);
	if (worked)
		note_work(link);
	prepare_to_sleep(link);
	/* Progress on this link may unblock datagrams that are queued for other links. */
	if (unlikely(link->service == SOFT_DATAGRAM) && worked && !link->halted)
		soft_datagram_send(link->qp);
	return worked;
}

void soft_link_transmit(struct soft_link *link)
{
	if (unlikely(!is_open(link)))
		return;
	link->ops->transmit(link);
	/*
	 * Serving one datagram link transmits on others, which must not move between the poll
	 * group's lists meanwhile.
	 */
	if (link->service != SOFT_DATAGRAM)
		note_work(link);
	prepare_to_sleep(link);
}

void soft_link_release(struct soft_link *link, const struct soft_region *region)
{
	soft_file_cancel(link, region);
	if (link->ready)
		link->ops->release(link, region);
}

void soft_link_refuse(struct soft_link *link, uint32_t from, enum ibv_wc_status status)
{
	link->rnr_since = 0;
	if (link->refusal)
		return;
	SOFT_CAPTURE(link, soft_capture_refusal(link, false, status));
	link->refusal = status;
	link->refused_from = from;
	soft_link_release(link, NULL);
	if (!is_open(link))
		return;
	link->ops->flush(link);
	soft_timer_arm_earlier(&link->timer, 0);
}

void soft_link_halt(struct soft_link *link)
{
	link->halted = true;
	link->grant = soft_no_grant;
	soft_link_release(link, NULL);
	/* An adapter would stop responding, and the peer's retries would run out. */
	soft_link_refuse(link, link->executed, IBV_WC_RETRY_EXC_ERR);
}

void soft_link_close(struct soft_link *link, int error)
{
	struct soft_poll_group *group;

	if (link->closed)
		return;
	/* A link that is not ready comes here without its poll group's lock. */
	group = link->ready ? NULL : lock_link(link);
	link->closed = true;
	link->error = error;
	/* A program learns only that its connection has ended, and would blame the peer. */
	if (error == -ENOMEM || error == -ENOBUFS)
		yd_log(YD_LOG_WARN, "this process gives up a connection: %s", strerror(-error));
	SOFT_CAPTURE(link, soft_capture_disconnect(link, true));
	link->rnr_since = 0;
	soft_link_release(link, NULL);
	soft_requester_peer_stopped(link);
	unlock_link(group);
	soft_watch_set(&link->watch, 0);
	shutdown(link->watch.fd, SHUT_RDWR);
	soft_timer_arm_earlier(&link->timer, 0);
}

void soft_link_set_setup_timeout(struct soft_link *link, uint64_t timeout)
{
	link->setup_deadline = yd_now() + timeout;
	soft_timer_arm_earlier(&link->timer, link->setup_deadline);
}

void soft_qp_params_encode(const struct soft_qp_params *params, uint8_t bytes[SOFT_QP_PARAMS_SIZE])
{
	bytes[PARAMS_VERSION] = params->known;
	bytes[PARAMS_FLAGS] = (uint8_t)((params->flow_control ? PARAMS_FLOW_CONTROL : 0) |
					(params->srq ? PARAMS_SRQ : 0));
	bytes[PARAMS_RETRY] = params->retry_count;
	bytes[PARAMS_RNR_RETRY] = params->rnr_retry_count;
	yd_put_be32(bytes + PARAMS_NUMBER, params->number);
}

struct soft_qp_params soft_qp_params_decode(const uint8_t bytes[SOFT_QP_PARAMS_SIZE])
{
	if (!bytes[PARAMS_VERSION])
		return (struct soft_qp_params){ 0 };
	return (struct soft_qp_params){
		.known = true,
		.retry_count = (uint8_t)YD_MIN(bytes[PARAMS_RETRY], SOFT_RETRY_MAX),
		.rnr_retry_count = (uint8_t)YD_MIN(bytes[PARAMS_RNR_RETRY], SOFT_RNR_FOREVER),
		.flow_control = bytes[PARAMS_FLAGS] & PARAMS_FLOW_CONTROL,
		.srq = bytes[PARAMS_FLAGS] & PARAMS_SRQ,
		.number = yd_get_be32(bytes + PARAMS_NUMBER) & SOFT_QPN_MASK,
	};
}

int soft_link_version_mismatch(const char *format_name, uint64_t ours, uint64_t theirs)
{
	yd_log(YD_LOG_WARN,
	       "%s has version %" PRIu64 " here, and %" PRIu64
	       " at the peer; use one release at both ends",
	       format_name, ours, theirs);
	return -EPROTONOSUPPORT;
}

void soft_link_notify(struct soft_link *link, enum soft_link_event event)
{
	soft_capture_link_event(link, event);
	if (event == SOFT_LINK_ESTABLISHED) {
		struct soft_poll_group *group = lock_link(link);

		link->ready = true;
		unlock_link(group);
		soft_timer_cancel(&link->timer);
		soft_timer_arm_earlier(&link->timer, 0);
	} else if (event == SOFT_LINK_REJECTED) {
		link->close_reported = true;
		soft_link_close(link, -ECONNREFUSED);
	} else {
		soft_link_set_setup_timeout(link, SOFT_SETUP_TIMEOUT);
	}
	link->on_event(link, event);
}

/* Returns whether the link has closed. */
static bool handle_link_events(struct soft_link *link, uint32_t events)
{
	struct soft_poll_group *group = lock_link(link);
	bool closed;

	if (events && is_open(link) && link->ops->handle_events)
		link->ops->handle_events(link, events);
	soft_link_serve(link);
	closed = link->closed;
	unlock_link(group);
	return closed;
}

static void descriptor_ready(struct soft_watch *watch, uint32_t events)
{
	struct soft_link *link = container_of(watch, struct soft_link, watch);

	if (link->ready)
		handle_link_events(link, events);
	else if (!link->closed)
		link->ops->handshake(link);
}

static void timer_expired(struct soft_timer *timer)
{
	struct soft_link *link = container_of(timer, struct soft_link, timer);

	if (!link->ready && !link->closed) {
		if (yd_now() < link->setup_deadline) {
			soft_timer_arm_earlier(timer, link->setup_deadline);
			link->ops->handshake(link);
			return;
		}
		soft_link_close(link, -ETIMEDOUT);
	}
	if (handle_link_events(link, 0) && !link->close_reported) {
		link->close_reported = true;
		link->on_event(link, SOFT_LINK_CLOSED);
	}
}

static void trim(struct soft_timer *timer)
{
	struct soft_link *link = container_of(timer, struct soft_link, trim_timer);
	struct soft_poll_group *group = lock_link(link);

	if (is_open(link) && !link->polled)
		link->ops->trim(link);
	if (link->ready)
		prepare_to_sleep(link);
	unlock_link(group);
}

void soft_link_init(struct soft_link *link, const struct soft_link_ops *ops, int fd)
{
	link->ops = ops;
	link->grant = soft_no_grant;
	link->peer_rnr_retry = SOFT_RNR_FOREVER;
	link->ord = SOFT_MAX_READS;
	link->peer_hop_limit = UINT8_MAX;
	yd_list_init(&link->node);
	yd_list_init(&link->owner_node);
	yd_list_append(&all_links, &link->process_node);
	soft_watch_open(&link->watch, fd, descriptor_ready);
	soft_timer_init(&link->timer, timer_expired);
	soft_timer_init(&link->trim_timer, trim);
}

void soft_link_answer(struct soft_link *link, const struct soft_conn_info *info, bool accept)
{
	soft_capture_conn_reply(link, info, accept);
	link->ops->answer(link, info, accept);
}

void soft_link_attach(struct soft_link *link, struct soft_qp *qp)
{
	struct soft_poll_group *group = soft_poll_group_lock(&qp->member);

	link->qp = qp;
	link->halted = qp->qp.state == IBV_QPS_ERR;
	if (link->halted)
		soft_link_halt(link);
	if (!link->is_self_responder && link->service != SOFT_DATAGRAM)
		qp->link = link;
	if (link->service != SOFT_RELIABLE)
		link->peer_rnr_retry = 0;
	yd_list_append(&qp->links, &link->qp_node);
	soft_poll_group_add_link(group, link);
	soft_poll_group_unlock(group);
}

void soft_link_detach(struct soft_link *link)
{
	struct soft_poll_group *group = lock_link(link);
	struct soft_qp *qp = link->qp;

	soft_link_halt(link);
	if (qp) {
		soft_poll_group_remove_link(group, link);
		yd_list_remove(&link->qp_node);
		if (qp->link == link)
			qp->link = NULL;
		link->qp = NULL;
		if (link->file_io)
			link->file_io->qp = NULL;
		soft_requester_arm_retry_timeout(qp);
	}
	unlock_link(group);
	soft_timer_arm_earlier(&link->timer, 0);
}

void soft_link_disconnect(struct soft_link *link)
{
	struct soft_poll_group *group = lock_link(link);

	soft_link_halt(link);
	SOFT_CAPTURE(link, soft_capture_disconnect(link, false));
	if (!link->closed)
		link->ops->shut(link);
	unlock_link(group);
}

void soft_link_destroy(struct soft_link *link)
{
	if (!link)
		return;
	soft_link_detach(link);
	/* Closing with input unread would reset the connection, and lose what is still unsent. */
	if (is_open(link))
		link->ops->progress(link);
	if (!link->closed)
		link->ops->shut(link);
	soft_timer_cancel(&link->timer);
	soft_timer_cancel(&link->trim_timer);
	soft_watch_close(&link->watch);
	yd_list_remove(&link->owner_node);
	yd_list_remove(&link->process_node);
	soft_capture_free(link);
	soft_file_free_link(link);
}

void soft_link_unshare_all(const struct soft_shareable *allocation)
{
	yd_list_for_each(node, &all_links) {
		struct soft_link *link = container_of(node, struct soft_link, process_node);
		struct soft_poll_group *group = lock_link(link);

		if (link->ops->unshare)
			link->ops->unshare(link, allocation);
		unlock_link(group);
	}
}

/* Closes inherited links, so that nothing a forked child does reaches the parent's peers. */
static void disown_in_child(void)
{
	struct yd_list *node;

	while ((node = yd_list_pop(&all_links))) {
		struct soft_link *link = container_of(node, struct soft_link, process_node);

		link->ready = false;
		link->closed = true;
		link->peer_stopped = true;
		link->grant = soft_no_grant;
	}
}

__attribute__((constructor)) static void register_fork_handlers(void)
{
	pthread_atfork(NULL, NULL, disown_in_child);
}

/*
 * Tries a lock for a bounded time: exit() may be called from a signal handler in the thread that
 * holds it.
 */
static bool lock_at_exit(bool (*trylock)(void *), void *lock)
{
	const struct timespec pause = { .tv_nsec = 100 * YD_US };

	for (int i = 0; i < 100; i++) {
		if (trylock(lock))
			return true;
		nanosleep(&pause, NULL);
	}
	return false;
}

static bool try_control(void *unused)
{
	(void)unused;
	return soft_control_trylock();
}

static bool try_group(void *group)
{
	return soft_trylock(&((struct soft_poll_group *)group)->lock);
}

/* A program that exits right after its last receive must still acknowledge it. */
__attribute__((destructor)) void soft_link_flush_at_exit(void)
{
	if (!lock_at_exit(try_control, NULL))
		return;
	yd_list_for_each(node, &all_links) {
		struct soft_link *link = container_of(node, struct soft_link, process_node);
		struct soft_poll_group *group =
			link->qp ? soft_poll_group_of(&link->qp->member) : NULL;

		if (!group)
			continue;
		if (!lock_at_exit(try_group, group))
			break;
		if (is_open(link))
			link->ops->flush(link);
		soft_poll_group_unlock(group);
	}
	soft_control_unlock();
}
