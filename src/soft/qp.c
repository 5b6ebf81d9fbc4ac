/* The life and the states of a queue pair. */
#include "soft/qp.h"

#include <stdlib.h>

#include "soft/requester.h"
#include "soft/responder.h"
#include "soft/sys.h"

/* Adapters grant some inline data unasked, and programs come to rely on it. */
#define LEAST_INLINE 64
#define QP_NUMBER_MAX 0xfffff0

static uint32_t last_number;

static bool valid_init(const struct ibv_qp_init_attr *init)
{
	const struct ibv_qp_cap *cap = &init->cap;

	return init->send_cq && init->recv_cq && cap->max_send_wr <= SOFT_MAX_WR &&
	       cap->max_send_sge <= SOFT_MAX_SGE && cap->max_inline_data <= SOFT_MAX_INLINE &&
	       (init->srq ||
		(cap->max_recv_wr <= SOFT_MAX_WR && cap->max_recv_sge <= SOFT_MAX_SGE));
}

static int make_send_queue(struct soft_send_queue *queue, struct ibv_qp_cap *cap)
{
	const uint32_t range = sizeof(struct ibv_sge);
	uint32_t size = yd_power_of_two(cap->max_send_wr);

	cap->max_send_wr = size;
	cap->max_send_sge = YD_MAX(cap->max_send_sge, 1);
	cap->max_inline_data = (YD_MAX(cap->max_inline_data, LEAST_INLINE) + range - 1) & -range;
	queue->depth = size;
	queue->mask = size - 1;
	queue->stride = (uint32_t)sizeof(struct soft_request) +
			YD_MAX(cap->max_send_sge * range, range + cap->max_inline_data);
	queue->ring = malloc((size_t)size * queue->stride);
	return queue->ring ? 0 : -ENOMEM;
}

static int make_receive_queue(struct soft_qp *qp, struct ibv_qp_cap *cap)
{
	if (qp->qp.srq)
		qp->receives = &soft_srq(qp->qp.srq)->queue;
	else if (!soft_receive_queue_init(&qp->own_receives, qp->qp.pd, cap->max_recv_wr,
					  cap->max_recv_sge))
		qp->receives = &qp->own_receives;
	else
		return -ENOMEM;
	cap->max_recv_wr = qp->own_receives.depth;
	cap->max_recv_sge = qp->own_receives.max_ranges;
	qp->receive = malloc(qp->receives->stride);
	return qp->receive ? 0 : -ENOMEM;
}

static void free_qp(struct soft_qp *qp)
{
	free(qp->sends.ring);
	free(qp->own_receives.ring);
	free(qp->receive);
	free(qp);
}

static int enrol(struct soft_qp *qp)
{
	struct soft_cq *send_cq = soft_cq(qp->qp.send_cq), *recv_cq = soft_cq(qp->qp.recv_cq);
	int rc = soft_engine_start();

	if (rc)
		return rc;
	last_number = last_number % QP_NUMBER_MAX + 1;
	qp->qp.qp_num = last_number + 1;
	soft_group_merge(&send_cq->member, &recv_cq->member);
	if (qp->qp.srq) {
		soft_group_merge(&send_cq->member, &soft_srq(qp->qp.srq)->member);
		soft_srq(qp->qp.srq)->users++;
	}
	soft_group_join(&qp->member, &send_cq->member);
	send_cq->users++;
	recv_cq->users++;
	yd_list_append(&soft_pd(qp->qp.pd)->qps, &qp->pd_node);
	return 0;
}

struct ibv_qp *soft_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct soft_qp *qp;
	int rc;

	if (init->qp_type != IBV_QPT_RC)
		return soft_null(EOPNOTSUPP);
	if (!valid_init(init))
		return soft_null(EINVAL);
	qp = calloc(1, sizeof(*qp));
	if (!qp)
		return NULL;
	qp->qp = (struct ibv_qp){ .context = pd->context,
				  .qp_context = init->qp_context,
				  .pd = pd,
				  .send_cq = init->send_cq,
				  .recv_cq = init->recv_cq,
				  .srq = init->srq,
				  .qp_type = init->qp_type };
	qp->signal_all = init->sq_sig_all;
	qp->attr.cap = init->cap;
	soft_timer_init(&qp->retries, soft_requester_retries_expired);
	rc = make_send_queue(&qp->sends, &qp->attr.cap);
	if (!rc)
		rc = make_receive_queue(qp, &qp->attr.cap);
	if (!rc) {
		soft_control_lock();
		rc = enrol(qp);
		soft_control_unlock();
	}
	if (rc) {
		free_qp(qp);
		return soft_null(-rc);
	}
	init->cap = qp->attr.cap;
	return &qp->qp;
}

/* Forgets all work, without completions. */
static void reset(struct soft_qp *qp)
{
	struct soft_send_queue *sends = &qp->sends;
	struct soft_group *group;

	if (qp->link)
		soft_link_detach(qp->link);
	group = soft_group_lock(&qp->member);
	qp->qp.state = IBV_QPS_RESET;
	*sends = (struct soft_send_queue){ .ring = sends->ring,
					   .stride = sends->stride,
					   .mask = sends->mask,
					   .depth = sends->depth };
	qp->own_receives.tail = qp->own_receives.head;
	qp->claimed = false;
	soft_cq_purge(soft_cq(qp->qp.send_cq), qp->qp.qp_num);
	soft_cq_purge(soft_cq(qp->qp.recv_cq), qp->qp.qp_num);
	soft_group_unlock(group);
	soft_timer_cancel(&qp->retries);
}

int soft_destroy_qp(struct ibv_qp *verbs)
{
	struct soft_qp *qp = soft_qp(verbs);

	soft_control_lock();
	reset(qp);
	soft_events_forget(soft_async_events(verbs->context), verbs);
	soft_group_leave(&qp->member);
	yd_list_remove(&qp->pd_node);
	soft_cq(verbs->send_cq)->users--;
	soft_cq(verbs->recv_cq)->users--;
	if (verbs->srq)
		soft_srq(verbs->srq)->users--;
	soft_control_unlock();
	free_qp(qp);
	return 0;
}

void soft_qp_fail(struct soft_qp *qp)
{
	bool first = qp->qp.state != IBV_QPS_ERR;

	qp->qp.state = IBV_QPS_ERR;
	/* Before any buffer is handed back. */
	if (first && qp->link)
		soft_link_halt(qp->link);
	soft_requester_flush(qp);
	soft_responder_flush(qp);
	if (first && qp->qp.srq)
		soft_async_raise(qp->qp.context, &qp->last_receive, &qp->qp,
				 IBV_EVENT_QP_LAST_WQE_REACHED);
}

static bool may_move(enum ibv_qp_state from, enum ibv_qp_state to)
{
	switch (to) {
	case IBV_QPS_RESET:
	case IBV_QPS_ERR:
		return true;
	case IBV_QPS_INIT:
		return from == IBV_QPS_RESET || from == IBV_QPS_INIT;
	case IBV_QPS_RTR:
		return from == IBV_QPS_INIT;
	case IBV_QPS_RTS:
		return from == IBV_QPS_RTR || from == IBV_QPS_RTS;
	default:
		return false;
	}
}

#define FIELD(flag, name)                                                                         \
	{                                                                                         \
		flag, offsetof(struct ibv_qp_attr, name), sizeof(((struct ibv_qp_attr *)0)->name) \
	}

static const struct {
	int flag;
	size_t offset, size;
} fields[] = {
	FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags),
	FIELD(IBV_QP_PKEY_INDEX, pkey_index),
	FIELD(IBV_QP_PORT, port_num),
	FIELD(IBV_QP_QKEY, qkey),
	FIELD(IBV_QP_AV, ah_attr),
	FIELD(IBV_QP_PATH_MTU, path_mtu),
	FIELD(IBV_QP_TIMEOUT, timeout),
	FIELD(IBV_QP_RETRY_CNT, retry_cnt),
	FIELD(IBV_QP_RNR_RETRY, rnr_retry),
	FIELD(IBV_QP_RQ_PSN, rq_psn),
	FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
	FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer),
	FIELD(IBV_QP_SQ_PSN, sq_psn),
	FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
	FIELD(IBV_QP_DEST_QPN, dest_qp_num),
};

static void copy_fields(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask)
{
	for (size_t i = 0; i < ARRAY_LEN(fields); i++)
		if (mask & fields[i].flag)
			memcpy((char *)to + fields[i].offset, (const char *)from + fields[i].offset,
			       fields[i].size);
}

static int change(struct soft_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state state = mask & IBV_QP_STATE ? attr->qp_state : qp->qp.state;

	if (!may_move(qp->qp.state, state) || (mask & IBV_QP_PORT && attr->port_num != SOFT_PORT))
		return -EINVAL;
	copy_fields(&qp->attr, attr, mask);
	if (state == IBV_QPS_ERR) {
		soft_qp_fail(qp);
		return 0;
	}
	qp->qp.state = state;
	/* What the peer was granted reflects the old rights. */
	if (qp->link && mask & IBV_QP_ACCESS_FLAGS)
		soft_link_release(qp->link, NULL);
	return 0;
}

int soft_qp_modify(struct soft_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct soft_group *group;
	int rc;

	if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET) {
		reset(qp);
		return 0;
	}
	group = soft_group_lock(&qp->member);
	rc = change(qp, attr, mask);
	soft_group_unlock(group);
	return rc;
}

int soft_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	int rc;

	soft_control_lock();
	rc = soft_qp_modify(soft_qp(qp), attr, mask);
	soft_control_unlock();
	return -rc;
}

int soft_query_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask,
		  struct ibv_qp_init_attr *init)
{
	struct soft_qp *qp = soft_qp(verbs);
	struct soft_group *group = soft_group_lock(&qp->member);

	(void)mask;
	*attr = qp->attr;
	attr->qp_state = verbs->state;
	attr->cur_qp_state = verbs->state;
	soft_group_unlock(group);
	*init = (struct ibv_qp_init_attr){ .qp_context = verbs->qp_context,
					   .send_cq = verbs->send_cq,
					   .recv_cq = verbs->recv_cq,
					   .srq = verbs->srq,
					   .cap = attr->cap,
					   .qp_type = verbs->qp_type,
					   .sq_sig_all = qp->signal_all };
	return 0;
}
