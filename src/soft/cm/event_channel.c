/* CM event channels, and the events on them. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "soft/cm/id.h"
#include "soft/debug/check.h"
#include "soft/qpn/qpn.h"
#include "soft/settings.h"
#include "soft/verbs/event_queue.h"
#include "soft/verbs/sys.h"

#define READER_TIMEOUT (200 * YD_MS)
#define READER_POLL_INTERVAL (100 * YD_US)

struct channel {
	struct rdma_event_channel channel;
	struct soft_event_queue *events; /* NULL once it is destroyed */
	bool blocked;			 /* whether it was in blocking mode when destroyed */
	/* References from the program and from each id, which may be destroyed in any order. */
	unsigned users;
	/* The thread that last asked for an event, or 0. */
	pid_t reader;
};

struct event {
	struct rdma_cm_event event;
	struct soft_event queued;
	/* Held until the event is acknowledged. */
	struct soft_id *id, *listener;
	/* Adapters pad private data with zeros, and programs read into that. */
	uint8_t data[UINT8_MAX + 1];
	atomic_bool *taken; /* the in-use flag, if the event is from the reserve */
};

/* Spare events for when memory runs out, since a program would wait for ever for a lost one. */
static struct {
	atomic_bool taken;
	struct event event;
} reserve[64];

static struct channel *channel_of(struct rdma_event_channel *channel)
{
	return container_of(channel, struct channel, channel);
}

static bool is_blocking(const struct channel *channel)
{
	return !(fcntl(channel->channel.fd, F_GETFL) & O_NONBLOCK);
}

struct rdma_event_channel *soft_create_event_channel(void)
{
	struct channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return NULL;
	channel->events = soft_event_queue_create();
	if (!channel->events) {
		free(channel);
		return NULL;
	}
	channel->channel.fd = soft_event_queue_fd(channel->events);
	channel->users = 1;
	SOFT_DEBUG(soft_debug_created(SOFT_OBJECT_EVENT_CHANNEL, &channel->channel));
	return &channel->channel;
}

void soft_event_channel_hold(struct rdma_event_channel *channel)
{
	channel_of(channel)->users++;
}

void soft_event_channel_drop(struct rdma_event_channel *verbs)
{
	static struct channel *destroyed[16];
	static size_t next;
	struct channel *channel = channel_of(verbs);

	if (--channel->users)
		return;
	SOFT_DEBUG(soft_debug_destroying(SOFT_OBJECT_EVENT_CHANNEL, verbs));
	/*
	 * rping and its descendants destroy a channel while their event thread is about to wait on
	 * it again. So the last few channels are not freed, and that thread blocks, as it would
	 * have a moment earlier.
	 */
	channel->blocked = is_blocking(channel);
	soft_event_queue_destroy(channel->events);
	channel->events = NULL;
	free(destroyed[next]);
	destroyed[next] = channel;
	next = (next + 1) % ARRAY_LEN(destroyed);
}

void soft_destroy_event_channel(struct rdma_event_channel *channel)
{
	soft_control_lock();
	soft_event_channel_drop(channel);
	soft_control_unlock();
}

bool soft_cm_is_roce(void)
{
	return soft_settings.mimic_kernel_cm && !soft_profile.iwarp;
}

uint8_t soft_id_private_size(const struct soft_id *id, enum rdma_cm_event_type type)
{
	bool lookup = id->id.qp_type == IBV_QPT_UD;

	if (!soft_cm_is_roce())
		return 0;
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
		return lookup ? 180 : 56;
	if (lookup)
		return 136;
	return type == RDMA_CM_EVENT_REJECTED ? 148 : 196;
}

static void set_peer_param(struct rdma_conn_param *param, const struct soft_conn_info *info)
{
	static const struct soft_qp_params assumed = { .retry_count = SOFT_RETRY_MAX,
						       .rnr_retry_count = SOFT_RNR_FOREVER,
						       .number = SOFT_QPN_VIA_CM };
	const struct soft_qp_params *qp = info->qp.known ? &info->qp : &assumed;

	param->responder_resources = info->ord;
	param->initiator_depth = info->ird;
	param->flow_control = qp->flow_control;
	param->retry_count = qp->retry_count;
	param->rnr_retry_count = qp->rnr_retry_count;
	param->srq = qp->srq;
	param->qp_num = qp->number;
}

static void set_event_param(struct event *event, const struct soft_id *id,
			    const struct soft_conn_info *info)
{
	enum rdma_cm_event_type type = event->event.event;
	bool answers_lookup = id->id.qp_type == IBV_QPT_UD && type != RDMA_CM_EVENT_CONNECT_REQUEST;
	uint8_t skip = answers_lookup ? (uint8_t)YD_MIN(info->length, SOFT_LOOKUP_SIZE) : 0;
	uint8_t length = (uint8_t)YD_MAX(info->length - skip, soft_id_private_size(id, type));
	const void *data = length ? event->data : NULL;

	memcpy(event->data, info->data + skip, (size_t)(info->length - skip));
	if (id->id.qp_type == IBV_QPT_UD) {
		event->event.param.ud =
			(struct rdma_ud_param){ .private_data = data,
						.private_data_len = length,
						.qp_num = skip ? yd_get_be32(info->data) : 0,
						.qkey = RDMA_UDP_QKEY };
		soft_id_ah_attr(id, &event->event.param.ud.ah_attr);
		return;
	}
	event->event.param.conn =
		(struct rdma_conn_param){ .private_data = data, .private_data_len = length };
	if (type != RDMA_CM_EVENT_REJECTED)
		set_peer_param(&event->event.param.conn, info);
}

static struct event *new_event(void)
{
	struct event *event = calloc(1, sizeof(*event));

	for (size_t i = 0; !event && i < ARRAY_LEN(reserve); i++) {
		if (atomic_exchange(&reserve[i].taken, true))
			continue;
		event = &reserve[i].event;
		*event = (struct event){ .taken = &reserve[i].taken };
	}
	return event;
}

/* As in librdmacm, a request counts against its listener. Synchronous ids are not counted. */
static void raise_event(struct event *event)
{
	struct soft_id *id = event->listener ? event->listener : event->id;

	event->queued.info = (struct soft_event_info){ .object = event,
						       .acks = id->synchronous ? NULL : &id->acks };
	soft_event_queue_raise(channel_of(id->id.channel)->events, &event->queued);
}

int soft_id_raise_event(struct soft_id *id, struct soft_id *listener, enum rdma_cm_event_type type,
			int status, const struct soft_conn_info *info)
{
	struct event *event = new_event();

	if (!event) {
		yd_log(YD_LOG_WARN, "out of memory: a connection event is lost");
		return -ENOMEM;
	}
	event->event = (struct rdma_cm_event){ .id = &id->id,
					       .listen_id = listener ? &listener->id : NULL,
					       .event = type,
					       .status = status };
	id->users++;
	if (listener) {
		listener->users++;
		listener->sock.unread++;
	}
	if (info)
		set_event_param(event, id, info);
	event->id = id;
	event->listener = listener;
	raise_event(event);
	return 0;
}

static int await_event(struct channel *channel, struct soft_event_info *info)
{
	struct soft_event_queue *events;
	bool blocked;

	soft_control_lock();
	events = channel->events;
	blocked = channel->blocked;
	channel->reader = gettid();
	if (events)
		soft_event_queue_hold(events);
	soft_control_unlock();
	if (events)
		return soft_event_queue_wait_held(events, info);
	if (!blocked)
		return -EBADF;
	pause();
	return -EINTR;
}

int soft_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	struct soft_event_info info;
	struct event *taken;
	int rc = event ? await_event(channel_of(channel), &info) : -EINVAL;

	if (rc)
		return soft_minus_one(-rc);
	taken = info.object;
	/* librdmacm does these two things as it hands an event to the program. */
	if (taken->listener) {
		taken->listener->sock.unread--;
		taken->id->id.context = taken->listener->id.context;
	}
	if (taken->event.event == RDMA_CM_EVENT_REJECTED && soft_settings.mimic_kernel_cm) {
		soft_control_lock();
		soft_id_modify_qp(taken->id, IBV_QPS_ERR);
		soft_control_unlock();
	}
	*event = &taken->event;
	return 0;
}

static void free_event(struct event *event)
{
	soft_id_drop(event->id);
	if (event->listener)
		soft_id_drop(event->listener);
	if (event->taken)
		atomic_store(event->taken, false);
	else
		free(event);
}

int soft_ack_cm_event(struct rdma_cm_event *verbs)
{
	struct event *event;

	if (!verbs)
		return soft_minus_one(EINVAL);
	event = container_of(verbs, struct event, event);
	if (event->queued.info.acks)
		soft_acks_add(event->queued.info.acks, 1);
	free_event(event);
	return 0;
}

void soft_id_release_event(struct rdma_cm_id *id)
{
	if (id->event)
		soft_ack_cm_event(id->event);
	id->event = NULL;
}

int soft_id_finish_call(struct soft_id *id, int rc)
{
	struct rdma_cm_event **event = &id->id.event;

	if (soft_cm_return(rc))
		return -1;
	if (!id->synchronous)
		return 0;
	soft_id_release_event(&id->id);
	if (soft_get_cm_event(id->id.channel, event))
		return -1;
	if (!(*event)->status)
		return 0;
	errno = (*event)->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : abs((*event)->status);
	return -1;
}

static bool involves_id(const struct soft_event_info *info, const void *id)
{
	const struct event *event = info->object;

	return event->event.id == id || event->event.listen_id == id;
}

static struct event *next_event(struct yd_list *events)
{
	struct yd_list *node = yd_list_pop(events);

	return node ? container_of(node, struct event, queued.node) : NULL;
}

static void withdraw_events(struct rdma_cm_id *id, struct yd_list *events)
{
	soft_event_queue_withdraw(channel_of(id->channel)->events, involves_id, id, events);
}

bool soft_id_has_events(struct soft_id *id)
{
	struct soft_event_queue *events = channel_of(id->id.channel)->events;

	return events && soft_event_queue_any(events, involves_id, &id->id);
}

static bool has_events_for_blocking_reader(struct soft_id *id)
{
	const struct channel *channel = channel_of(id->id.channel);

	return !id->synchronous && channel->reader && channel->reader != gettid() &&
	       soft_id_has_events(id) && is_blocking(channel) &&
	       tgkill(getpid(), channel->reader, 0) == 0;
}

/*
 * A thread that poll(2) woke for an event would block in rdma_get_cm_event() if the event were
 * withdrawn. An adapter's slower teardown hides that race from programs such as rping.
 */
void soft_id_await_reader(struct soft_id *id)
{
	uint64_t deadline = yd_now() + READER_TIMEOUT;

	while (has_events_for_blocking_reader(id)) {
		/* A thread that has stopped reading delays only one of the channel's ids. */
		if (yd_now() >= deadline) {
			channel_of(id->id.channel)->reader = 0;
			return;
		}
		soft_control_unlock();
		soft_sys_sleep(READER_POLL_INTERVAL);
		soft_control_lock();
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): a request has no requests of its own. */
void soft_id_drop_events(struct soft_id *id)
{
	struct yd_list events = YD_LIST_INIT(events);
	struct event *event;

	withdraw_events(&id->id, &events);
	while ((event = next_event(&events))) {
		if (event->event.listen_id == &id->id)
			soft_id_free(soft_id(event->event.id));
		free_event(event);
	}
}

/* Takes the id's unread events along, in @events. Without a channel, the id gets one of its own. */
static int move_id(struct rdma_cm_id *id, struct rdma_event_channel *channel,
		   struct yd_list *events)
{
	struct rdma_event_channel *target = channel ? channel : soft_create_event_channel();

	if (!target)
		return yd_errno();
	if (channel)
		soft_event_channel_hold(channel);
	withdraw_events(id, events);
	soft_id_release_event(id);
	soft_event_channel_drop(id->channel);
	id->channel = target;
	soft_id(id)->synchronous = !channel;
	return 0;
}

static int migrate(struct soft_id *id, struct rdma_event_channel *channel)
{
	struct yd_list events = YD_LIST_INIT(events);
	struct event *event;
	int rc = id->synchronous && !channel
			 ? soft_because(-EINVAL, "the id is synchronous already")
			 : move_id(&id->id, channel, &events);

	while ((event = next_event(&events))) {
		/* An unread request goes with its listener, or else is rejected. */
		if (event->listener == id && move_id(event->event.id, channel, &events)) {
			id->sock.unread--;
			soft_id_free(event->id);
			free_event(event);
		} else {
			raise_event(event);
		}
	}
	return rc;
}

int soft_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	/* No handler may still be at work on an event from the old channel. */
	soft_acks_drain(&soft_id(id)->acks);
	soft_control_lock();
	return soft_cm_return(migrate(soft_id(id), channel));
}
