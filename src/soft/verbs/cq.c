/* CQs, and the completion channels on which a program sleeps until an armed CQ has an entry. */
#include <stdlib.h>

#include "soft/debug/check.h"
#include "soft/verbs/cq.h"
#include "soft/verbs/requester.h"
#include "soft/verbs/sys.h"

static struct yd_list all_channels = YD_LIST_INIT(all_channels);

struct ibv_comp_channel *soft_create_comp_channel(struct ibv_context *context)
{
	struct soft_comp_channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return NULL;
	channel->events = soft_event_queue_create();
	if (!channel->events) {
		free(channel);
		return NULL;
	}
	channel->channel.context = context;
	channel->channel.fd = soft_event_queue_fd(channel->events);
	channel->device = context->device;
	soft_control_lock();
	yd_list_append(&all_channels, &channel->node);
	soft_control_unlock();
	SOFT_DEBUG(soft_debug_created(SOFT_OBJECT_COMP_CHANNEL, &channel->channel));
	return &channel->channel;
}

int soft_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	struct soft_comp_channel *own = container_of(channel, struct soft_comp_channel, channel);
	bool busy;

	soft_control_lock();
	busy = channel->refcnt;
	if (!busy) {
		SOFT_DEBUG(soft_debug_destroying(SOFT_OBJECT_COMP_CHANNEL, channel));
		yd_list_remove(&own->node);
	}
	soft_control_unlock();
	if (busy)
		return soft_because(EBUSY, "a completion queue still uses the channel");
	soft_event_queue_destroy(own->events);
	free(own);
	return 0;
}

void soft_comp_channels_close(const struct ibv_device *device)
{
	yd_list_for_each(node, &all_channels) {
		struct soft_comp_channel *channel =
			container_of(node, struct soft_comp_channel, node);

		if (channel->device == device && !soft_event_queue_is_inherited(channel->events))
			soft_event_queue_close(channel->events);
	}
}

int soft_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct soft_event_info info;
	int rc = soft_event_queue_wait(soft_completion_events(channel), &info);

	if (rc)
		return soft_minus_one(-rc);
	*cq = info.object;
	*cq_context = info.context;
	return 0;
}

void soft_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
	if (count)
		soft_acks_add(&soft_cq(cq)->acks, count);
}

/* ---- CQs ---- */

/* Adapters round small CQs up, and programs rely on it. Unused entries cost no memory. */
#define ENTRIES_MIN 1024
/* A CQ that is never empty must still serve the links, once in this many polls. */
#define POLLS_PER_PROGRESS 16

static uint32_t ring_size(int entries)
{
	return yd_power_of_two(YD_MAX((uint32_t)entries + 1, ENTRIES_MIN));
}

static void set_ring(struct soft_cq *cq, struct ibv_wc *entries, uint32_t size, int asked)
{
	cq->entries = entries;
	cq->mask = size - 1;
	cq->capacity = soft_profile_round_up((uint32_t)asked, cq->mask, soft_profile.limits.cq);
	cq->cq.cqe = (int)cq->capacity;
}

static int register_cq(struct soft_cq *cq)
{
	int rc;

	soft_control_lock();
	rc = soft_poll_group_create(&cq->member);
	if (!rc)
		soft_context_hold(cq->cq.context);
	if (!rc && cq->cq.channel)
		cq->cq.channel->refcnt++;
	soft_control_unlock();
	return rc;
}

struct ibv_cq *soft_create_cq(struct ibv_context *context, int entries, void *cq_context,
			      struct ibv_comp_channel *channel, int vector)
{
	struct soft_cq *cq;

	if (!soft_arg_in_range("cqe", entries, 1, soft_profile.limits.cq) ||
	    !soft_arg_in_range("comp_vector", vector, 0, (uint64_t)context->num_comp_vectors - 1) ||
	    (channel && !soft_same_device("channel", channel->context, context)))
		return soft_null(EINVAL);
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return NULL;
	cq->cq.context = context;
	cq->cq.channel = channel;
	yd_list_init(&cq->readers);
	cq->cq.cq_context = cq_context;
	cq->completion.info = (struct soft_event_info){ .object = &cq->cq,
							.context = cq_context,
							.acks = &cq->acks };
	set_ring(cq, malloc(ring_size(entries) * sizeof(*cq->entries)), ring_size(entries),
		 entries);
	if (!cq->entries || register_cq(cq)) {
		free(cq->entries);
		free(cq);
		return soft_null(ENOMEM);
	}
	SOFT_DEBUG(soft_debug_created(SOFT_OBJECT_CQ, &cq->cq));
	SOFT_CHECK(soft_check_cq_size(&cq->cq, (uint32_t)entries));
	return &cq->cq;
}

static int take_entries(struct soft_cq *cq, uint32_t capacity, struct ibv_wc *completions)
{
	uint32_t count = YD_MIN(cq->head - cq->tail, capacity);

	for (uint32_t i = 0; i < count; i++)
		completions[i] = cq->entries[(cq->tail + i) & cq->mask];
	cq->tail += count;
	/* Starting over keeps a lightly used ring within a few cache lines. */
	if (cq->tail == cq->head)
		cq->tail = cq->head = 0;
	return (int)count;
}

static uint32_t unsent_datagrams(const struct soft_qp *qp, const struct soft_cq *cq)
{
	uint32_t count = 0;

	if (qp->qp.qp_type != IBV_QPT_UD || qp->qp.send_cq != &cq->cq)
		return 0;
	for (uint32_t i = qp->sq.tail; i != qp->sq.head; i++)
		count += !!(soft_send_wqe_at(&qp->sq, i)->flags & IBV_SEND_SIGNALED);
	return count;
}

/* Datagrams that wait for a link count, since an adapter would have completed them already. */
static uint32_t entries_in_use(const struct soft_cq *cq)
{
	uint32_t count = cq->head - cq->tail;

	yd_list_for_each(pd, &soft_all_pds)
		yd_list_for_each(qp, &container_of(pd, struct soft_pd, node)->qps)
			count += unsent_datagrams(container_of(qp, struct soft_qp, pd_node), cq);
	return count;
}

/* Unlike a new CQ, a resized one is not raised to ENTRIES_MIN. */
int soft_resize_cq(struct ibv_cq *verbs, int entries)
{
	struct soft_cq *cq = soft_cq(verbs);
	struct soft_poll_group *group;
	struct ibv_wc *to_free;
	uint32_t size;
	int rc = EINVAL;

	if (!soft_arg_in_range("cqe", entries, 1, soft_profile.limits.cq))
		return EINVAL;
	size = yd_power_of_two((uint32_t)entries + 1);
	to_free = malloc(size * sizeof(*to_free));
	if (!to_free)
		return ENOMEM;
	soft_control_lock();
	group = soft_poll_group_lock(&cq->member);
	if (soft_arg_in_range("cqe, given what the queue holds,", entries, entries_in_use(cq),
			      soft_profile.limits.cq)) {
		struct ibv_wc *ring = to_free;

		cq->head = (uint32_t)take_entries(cq, UINT32_MAX, ring);
		to_free = cq->entries;
		set_ring(cq, ring, size, entries);
		SOFT_CHECK(soft_check_cq_size(verbs, (uint32_t)entries));
		rc = 0;
	}
	soft_poll_group_unlock(group);
	soft_control_unlock();
	free(to_free);
	return rc;
}

static void disarm(struct soft_cq *cq)
{
	if (cq->arming)
		soft_poll_group_of(&cq->member)->armed--;
	cq->arming = SOFT_UNARMED;
}

int soft_destroy_cq(struct ibv_cq *verbs)
{
	struct soft_cq *cq = soft_cq(verbs);
	struct soft_poll_group *group;
	bool busy, acknowledged;

	soft_control_lock();
	busy = cq->users;
	soft_control_unlock();
	if (busy)
		return soft_because(EBUSY, "a queue pair still uses the completion queue");
	/* With no QP, nothing raises another event. */
	soft_event_queue_drop(soft_async_events(cq->cq.context), &cq->cq);
	if (cq->cq.channel)
		soft_event_queue_drop(soft_completion_events(cq->cq.channel), &cq->cq);
	acknowledged = soft_acks_wait(&cq->acks, verbs);
	soft_control_lock();
	SOFT_DEBUG(soft_debug_destroying(SOFT_OBJECT_CQ, &cq->cq));
	group = soft_poll_group_lock(&cq->member);
	disarm(cq);
	soft_poll_group_unlock(group);
	soft_poll_group_leave(&cq->member);
	soft_context_drop(cq->cq.context);
	if (cq->cq.channel)
		cq->cq.channel->refcnt--;
	soft_control_unlock();
	if (acknowledged) {
		free(cq->entries);
		free(cq);
	}
	return 0;
}

void soft_cq_overrun(struct soft_cq *cq)
{
	if (!cq->ignores_overrun)
		soft_async_raise(cq->cq.context, &cq->overrun, &cq->cq, IBV_EVENT_CQ_ERR);
}

void soft_cq_notify(struct soft_cq *cq, bool solicited)
{
	if (cq->arming == SOFT_ARMED_SOLICITED && !solicited)
		return;
	disarm(cq);
	soft_event_queue_raise(soft_completion_events(cq->cq.channel), &cq->completion);
}

void soft_cq_purge(struct soft_cq *cq, uint32_t qp_num)
{
	uint32_t kept = cq->tail;

	for (uint32_t i = cq->tail; i != cq->head; i++)
		if (cq->entries[i & cq->mask].qp_num != qp_num)
			cq->entries[kept++ & cq->mask] = cq->entries[i & cq->mask];
	cq->head = kept;
}

int soft_poll_cq(struct ibv_cq *verbs, int capacity, struct ibv_wc *completions)
{
	struct soft_cq *cq = soft_cq(verbs);
	struct soft_poll_group *group = soft_poll_group_lock(&cq->member);
	int count;

	group->polled_since_stop = true;
	if (cq->head == cq->tail || ++cq->polls_since_progress == POLLS_PER_PROGRESS) {
		cq->polls_since_progress = 0;
		soft_poll_group_poll(group);
	}
	count = take_entries(cq, capacity > 0 ? (uint32_t)capacity : 0, completions);
	soft_poll_group_unlock(group);
	return count;
}

uint32_t soft_cq_busy_turns(struct ibv_cq *verbs)
{
	return atomic_load_explicit(&soft_poll_group_of(&soft_cq(verbs)->member)->busy_turns,
				    memory_order_relaxed);
}

bool soft_cq_disarm(struct ibv_cq *verbs)
{
	struct soft_cq *cq = soft_cq(verbs);
	struct soft_poll_group *group = soft_poll_group_lock(&cq->member);
	bool was_armed = cq->arming;

	disarm(cq);
	soft_poll_group_unlock(group);
	return was_armed;
}

int soft_req_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
	enum soft_arming wanted = solicited_only ? SOFT_ARMED_SOLICITED : SOFT_ARMED;
	struct soft_cq *cq = soft_cq(verbs);
	struct soft_poll_group *group;

	if (!verbs->channel)
		return 0;
	group = soft_poll_group_lock(&cq->member);
	if (!cq->arming)
		group->armed++;
	cq->arming = YD_MAX(cq->arming, wanted);
	soft_poll_group_stop_polling(group);
	soft_poll_group_unlock(group);
	return 0;
}

/* ---- Extended CQs: the same ring, read one field at a time ---- */

static struct soft_cq *cq_of(struct ibv_cq_ex *verbs)
{
	return soft_cq(ibv_cq_ex_to_cq(verbs));
}

static int next_poll(struct ibv_cq_ex *verbs)
{
	struct soft_cq *cq = cq_of(verbs);
	int count = ibv_poll_cq(&cq->cq, 1, &cq->current);

	if (count <= 0)
		return count ? -count : ENOENT;
	verbs->wr_id = cq->current.wr_id;
	verbs->status = cq->current.status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *verbs)
{
	pthread_mutex_unlock(&verbs->mutex);
}

static int start_poll(struct ibv_cq_ex *verbs, struct ibv_poll_cq_attr *attr)
{
	int rc;

	if (attr && attr->comp_mask)
		return EINVAL;
	pthread_mutex_lock(&verbs->mutex);
	rc = next_poll(verbs);
	if (rc)
		end_poll(verbs);
	return rc;
}

#define READER(type, field)                               \
	static type read_##field(struct ibv_cq_ex *verbs) \
	{                                                 \
		return cq_of(verbs)->current.field;       \
	}

READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, vendor_err)
READER(uint32_t, byte_len)
READER(__be32, imm_data)
READER(uint32_t, qp_num)
READER(uint32_t, src_qp)
READER(unsigned, wc_flags)
READER(uint32_t, slid)
READER(uint8_t, sl)
READER(uint8_t, dlid_path_bits)

struct ibv_cq_ex *soft_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init)
{
	const uint32_t flags =
		IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	struct ibv_cq_ex *verbs;
	struct ibv_cq *cq;

	if (init->wc_flags & ~(uint64_t)IBV_WC_STANDARD_FLAGS ||
	    init->comp_mask & ~(uint32_t)IBV_CQ_INIT_ATTR_MASK_FLAGS ||
	    (init->comp_mask && init->flags & ~flags))
		return soft_null(EOPNOTSUPP);
	cq = soft_create_cq(context, (int)init->cqe, init->cq_context, init->channel,
			    (int)init->comp_vector);
	if (!cq)
		return NULL;
	soft_cq(cq)->ignores_overrun =
		init->comp_mask && init->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	verbs = &soft_cq(cq)->extended;
	verbs->start_poll = start_poll;
	verbs->next_poll = next_poll;
	verbs->end_poll = end_poll;
	verbs->read_opcode = read_opcode;
	verbs->read_vendor_err = read_vendor_err;
	verbs->read_byte_len = read_byte_len;
	verbs->read_imm_data = read_imm_data;
	verbs->read_qp_num = read_qp_num;
	verbs->read_src_qp = read_src_qp;
	verbs->read_wc_flags = read_wc_flags;
	verbs->read_slid = read_slid;
	verbs->read_sl = read_sl;
	verbs->read_dlid_path_bits = read_dlid_path_bits;
	return verbs;
}
