/* Receive queues: posting to a QP's own or to an SRQ, and the SRQ verbs. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/page_alloc.h"
#include "soft/debug/check.h"
#include "soft/verbs.h"
#include "soft/verbs/responder.h"
#include "soft/verbs/sys.h"

int soft_recv_queue_init(struct soft_recv_queue *queue, struct ibv_pd *pd, uint32_t depth,
			 uint32_t max_sge)
{
	const struct soft_limits *limits = &soft_profile.limits;
	uint32_t size = yd_power_of_two(depth);

	queue->pd = soft_pd(pd);
	queue->depth = soft_profile_round_up(depth, size, limits->receive_queue);
	queue->mask = size - 1;
	queue->max_sge = soft_profile_round_up(max_sge, YD_MAX(max_sge, 1), limits->sge);
	queue->stride =
		(uint32_t)(sizeof(struct soft_recv_wqe) + queue->max_sge * sizeof(struct ibv_sge));
	queue->ring = yd_page_alloc((size_t)size * queue->stride);
	return queue->ring ? 0 : -ENOMEM;
}

/* A profile may refuse an rkey used as an lkey. Key 0 makes the receive fail when it is used. */
__attribute__((cold)) static void invalidate_rkey_sges(struct soft_pd *pd,
						       struct soft_recv_wqe *receive)
{
	for (uint32_t i = 0; i < receive->count; i++)
		if (!soft_profile_allows_sges(pd, &receive->sges[i], 1, false))
			receive->sges[i].lkey = 0;
}

static int enqueue(struct soft_recv_queue *queue, const struct ibv_recv_wr *wr)
{
	struct soft_recv_wqe *receive = soft_recv_wqe_at(queue, queue->head);
	uint64_t length = 0;

	if ((unsigned)wr->num_sge > queue->max_sge)
		return soft_because(
			EINVAL, "the receive has %d scatter/gather entries, and the queue takes %u",
			wr->num_sge, queue->max_sge);
	if (queue->head - queue->tail == queue->depth)
		return soft_because(ENOMEM, "all %u places of the receive queue are taken",
				    queue->depth);
	for (int i = 0; i < wr->num_sge; i++) {
		receive->sges[i] = wr->sg_list[i];
		length += wr->sg_list[i].length;
	}
	receive->wr_id = wr->wr_id;
	receive->count = (uint32_t)wr->num_sge;
	receive->length = (uint32_t)YD_MIN(length, SOFT_MAX_MESSAGE);
	if (unlikely(soft_profile.split_keys))
		invalidate_rkey_sges(queue->pd, receive);
	queue->head++;
	return 0;
}

static int enqueue_all(struct soft_recv_queue *queue, struct ibv_recv_wr *wr,
		       struct ibv_recv_wr **bad)
{
	for (; wr; wr = wr->next) {
		int rc = enqueue(queue, wr);

		if (rc) {
			*bad = wr;
			return rc;
		}
	}
	return 0;
}

/* Polled links are skipped, since the next poll serves them. */
static void retry_rnr_links(struct soft_qp *qp)
{
	qp->own_rq.rnr_waiting = false;
	yd_list_for_each(node, &qp->links) {
		struct soft_link *link = container_of(node, struct soft_link, qp_node);

		if (link->rnr_since && !link->polled)
			soft_link_serve(link);
	}
}

int soft_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct soft_qp *qp = soft_qp(verbs);
	struct soft_poll_group *group = soft_poll_group_lock(&qp->member);
	uint32_t head = qp->own_rq.head;
	int rc;

	/*
	 * Programs written for mlx5 post before their first ibv_modify_qp(). rdma-core's own tests
	 * demand InfiniBand's refusal once a QP has been moved back to RESET.
	 */
	if (unlikely(verbs->srq || (verbs->state == IBV_QPS_RESET && qp->initialised))) {
		*bad = wr;
		rc = soft_because(EINVAL, "QP %u %s", verbs->qp_num,
				  verbs->srq ? "uses a shared receive queue"
					     : "has been moved to RESET");
	} else if (soft_qp_refuses_posts(qp)) {
		*bad = wr;
		rc = soft_because(EINVAL, "QP %u is in ERR, where the profile refuses posts",
				  verbs->qp_num);
	} else {
		rc = enqueue_all(&qp->own_rq, wr, bad);
	}
	SOFT_CHECK(soft_check_receives_posted(qp, qp->own_rq.head - head));
	if (unlikely(verbs->state == IBV_QPS_ERR))
		soft_responder_flush(qp);
	else if (unlikely(qp->own_rq.rnr_waiting))
		retry_rnr_links(qp);
	soft_poll_group_unlock(group);
	return rc;
}

bool soft_discard_receives(struct ibv_qp *verbs, uint32_t count, void *pages, size_t length)
{
	struct soft_qp *qp = soft_qp(verbs);
	struct soft_poll_group *group = soft_poll_group_lock(&qp->member);
	bool unused = qp->own_rq.head - qp->own_rq.tail == count;

	if (unused)
		madvise(pages, length, MADV_DONTNEED);
	soft_poll_group_unlock(group);
	return unused;
}

int soft_post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct soft_srq *srq = soft_srq(verbs);
	struct soft_poll_group *group = soft_poll_group_lock(&srq->member);
	int rc = enqueue_all(&srq->queue, wr, bad);

	if (unlikely(srq->queue.rnr_waiting)) {
		srq->queue.rnr_waiting = false;
		soft_poll_group_retry_rnr(group);
	}
	soft_poll_group_unlock(group);
	return rc;
}

/* ---- SRQs ---- */

static int register_srq(struct soft_srq *srq)
{
	int rc;

	soft_control_lock();
	rc = soft_poll_group_create(&srq->member);
	if (!rc)
		yd_list_append(&srq->queue.pd->srqs, &srq->pd_node);
	soft_control_unlock();
	return rc;
}

struct ibv_srq *soft_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct soft_srq *srq;

	if (!soft_arg_in_range("max_wr", init->attr.max_wr, 1, soft_profile.limits.receive_queue) ||
	    !soft_arg_in_range("max_sge", init->attr.max_sge, 0, soft_profile.limits.sge))
		return soft_null(EINVAL);
	srq = calloc(1, sizeof(*srq));
	if (!srq)
		return NULL;
	srq->srq.context = pd->context;
	srq->srq.srq_context = init->srq_context;
	srq->srq.pd = pd;
	if (soft_recv_queue_init(&srq->queue, pd, init->attr.max_wr, init->attr.max_sge) ||
	    register_srq(srq)) {
		yd_page_free(srq->queue.ring);
		free(srq);
		return soft_null(ENOMEM);
	}
	SOFT_DEBUG(soft_debug_created(SOFT_OBJECT_SRQ, &srq->srq));
	init->attr.max_wr = srq->queue.depth;
	init->attr.max_sge = srq->queue.max_sge;
	return &srq->srq;
}

/* With IBV_SRQ_MAX_WR, resized holds the new, empty ring. Under the poll group's lock. */
static int modify_srq_locked(struct soft_srq *srq, struct ibv_srq_attr *attr, int mask,
			     struct soft_recv_queue *resized)
{
	struct soft_recv_queue *queue = &srq->queue;
	uint32_t limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : srq->limit;
	const struct soft_recv_queue old = *queue;

	if (!soft_arg_in_range("srq_limit", limit, 0,
			       resized->ring ? resized->depth : queue->depth))
		return EINVAL;
	if (resized->ring) {
		if (!soft_arg_in_range("max_wr, given what the queue holds,", attr->max_wr,
				       queue->head - queue->tail, resized->depth))
			return EINVAL;
		/* The receives move to the new ring, and the caller frees the old one. */
		for (uint32_t i = old.tail; i != old.head; i++)
			memcpy(soft_recv_wqe_at(resized, i), soft_recv_wqe_at(&old, i), old.stride);
		queue->ring = resized->ring;
		queue->mask = resized->mask;
		queue->depth = resized->depth;
		resized->ring = old.ring;
		attr->max_wr = queue->depth;
		attr->max_sge = queue->max_sge;
	}
	srq->limit = limit;
	return 0;
}

int soft_modify_srq(struct ibv_srq *verbs, struct ibv_srq_attr *attr, int mask)
{
	struct soft_srq *srq = soft_srq(verbs);
	struct soft_recv_queue resized = { 0 };
	struct soft_poll_group *group;
	int rc;

	if (mask & ~(IBV_SRQ_LIMIT | IBV_SRQ_MAX_WR))
		return soft_because(EINVAL, "the mask 0x%x has unknown flags", mask);
	if (mask & IBV_SRQ_MAX_WR) {
		if (!soft_arg_in_range("max_wr", attr->max_wr, 1,
				       soft_profile.limits.receive_queue))
			return EINVAL;
		if (soft_recv_queue_init(&resized, verbs->pd, attr->max_wr, srq->queue.max_sge))
			return ENOMEM;
	}
	group = soft_poll_group_lock(&srq->member);
	rc = modify_srq_locked(srq, attr, mask, &resized);
	soft_poll_group_unlock(group);
	yd_page_free(resized.ring);
	return rc;
}

int soft_query_srq(struct ibv_srq *verbs, struct ibv_srq_attr *attr)
{
	struct soft_srq *srq = soft_srq(verbs);
	struct soft_poll_group *group = soft_poll_group_lock(&srq->member);

	*attr = (struct ibv_srq_attr){ srq->queue.depth, srq->queue.max_sge, srq->limit };
	soft_poll_group_unlock(group);
	return 0;
}

int soft_destroy_srq(struct ibv_srq *verbs)
{
	struct soft_srq *srq = soft_srq(verbs);
	bool busy, acknowledged;

	soft_control_lock();
	busy = srq->users;
	soft_control_unlock();
	if (busy)
		return soft_because(EBUSY, "a queue pair still uses the shared receive queue");
	/* With no QP, nothing raises another event. */
	soft_event_queue_drop(soft_async_events(verbs->context), verbs);
	acknowledged = soft_acks_wait(&srq->acks, verbs);
	soft_control_lock();
	SOFT_DEBUG(soft_debug_destroying(SOFT_OBJECT_SRQ, verbs));
	soft_poll_group_leave(&srq->member);
	yd_list_remove(&srq->pd_node);
	soft_control_unlock();
	if (acknowledged) {
		yd_page_free(srq->queue.ring);
		free(srq);
	}
	return 0;
}
