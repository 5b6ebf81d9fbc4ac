/* The responder: receives and RNR, access checks, atomics and refusals. See responder.h. */
#include <pthread.h>

#include "soft/debug/capture.h"
#include "soft/debug/check.h"
#include "soft/debug/debug.h"
#include "soft/debug/fault.h"
#include "soft/qpn/qpn.h"
#include "soft/verbs/gid.h"
#include "soft/verbs/qp.h"
#include "soft/verbs/responder.h"

/* Extra wait for a receive. On an adapter, one posted just after accepting is in time. */
#define RNR_GRACE (5 * YD_MS)

/* InfiniBand's encoding: 0 is 655 ms; from 1 on, 10, 20, 30, 40, 60, 80, 120... microseconds. */
static uint64_t rnr_interval(unsigned code)
{
	code = code % 32 ? code % 32 : 32;
	if (code == 1)
		return 10 * YD_US;
	return (code % 2 ? 30 * YD_US : 20 * YD_US) << (code / 2 - 1);
}

/* Under a profile, a request is retried only when an adapter would send it again. */
static bool paces_rnr_retries(const struct soft_link *link)
{
	return soft_profile.name && link->service == SOFT_RELIABLE;
}

static enum soft_error schedule_rnr_retry(struct soft_link *link)
{
	soft_timer_arm_earlier(&link->timer, link->rnr_retry_at);
	return SOFT_TRY_LATER;
}

static enum soft_error count_rnr_retry(struct soft_link *link)
{
	uint64_t now = yd_now();

	if (link->peer_rnr_retry >= SOFT_RNR_FOREVER || link->rnr_retries < link->peer_rnr_retry) {
		link->rnr_retries++;
		link->rnr_retry_at = now + rnr_interval(link->qp->attr.min_rnr_timer);
	} else if (now < link->rnr_since + RNR_GRACE) {
		link->rnr_retry_at = link->rnr_since + RNR_GRACE;
	} else {
		return SOFT_RNR_EXCEEDED;
	}
	return schedule_rnr_retry(link);
}

/*
 * No receive is posted. The responder counts the requester's RNR retries itself, so that only one
 * end decides when they have run out.
 */
static enum soft_error handle_rnr(struct soft_link *link)
{
	struct soft_qp *qp = link->qp;
	uint64_t deadline;

	if (soft_profile.iwarp)
		return SOFT_RNR_EXCEEDED;
	qp->rq->rnr_waiting = true;
	if (!link->rnr_since) {
		link->rnr_since = yd_now();
		link->rnr_retries = 0;
	}
	if (paces_rnr_retries(link))
		return count_rnr_retry(link);
	if (link->peer_rnr_retry >= SOFT_RNR_FOREVER)
		return SOFT_TRY_LATER;
	deadline = link->rnr_since + RNR_GRACE +
		   link->peer_rnr_retry * rnr_interval(qp->attr.min_rnr_timer);
	if (yd_now() >= deadline)
		return SOFT_RNR_EXCEEDED;
	soft_timer_arm_earlier(&link->timer, deadline);
	return SOFT_TRY_LATER;
}

/* A port-down fault ends RC connections, so only UC and UD traffic needs dropping here. */
static bool port_blocks_input(const struct soft_qp *qp)
{
	return unlikely(qp->qp.qp_type != IBV_QPT_RC) && soft_debug_is_on(SOFT_DEBUG_FAULT) &&
	       soft_fault_isolates(soft_qp_device(qp));
}

/* The first request that reaches a connected QP in RTR raises an event. */
static void raise_comm_est_once(struct soft_qp *qp)
{
	if (likely(qp->qp.state != IBV_QPS_RTR) || qp->established || qp->qp.qp_type == IBV_QPT_UD)
		return;
	qp->established = true;
	soft_async_raise(qp->qp.context, &qp->comm_est_event, &qp->qp, IBV_EVENT_COMM_EST);
}

enum soft_error soft_responder_check_recv(struct soft_link *link)
{
	struct soft_qp *qp = link->qp;

	if (port_blocks_input(qp))
		return SOFT_RNR_EXCEEDED;
	raise_comm_est_once(qp);
	if (unlikely(link->rnr_since) && yd_now() < link->rnr_retry_at)
		return schedule_rnr_retry(link);
	if (unlikely(qp->rq->tail == qp->rq->head) && !qp->recv_claimed)
		return handle_rnr(link);
	link->rnr_since = 0;
	return SOFT_OK;
}

static void raise_srq_limit_event_if_due(struct soft_srq *srq)
{
	if (srq->queue.head - srq->queue.tail >= srq->limit)
		return;
	srq->limit = 0;
	soft_async_raise(srq->srq.context, &srq->limit_event, &srq->srq,
			 IBV_EVENT_SRQ_LIMIT_REACHED);
}

enum soft_error soft_responder_claim_recv(struct soft_link *link)
{
	struct soft_qp *qp = link->qp;
	enum soft_error err = soft_responder_check_recv(link);
	const struct soft_recv_wqe *receive;

	if (err || qp->recv_claimed)
		return err;
	SOFT_CHECK(soft_check_arrival(qp));
	receive = soft_recv_wqe_at(qp->rq, qp->rq->tail++);
	*qp->receive = *receive;
	for (uint32_t i = 0; i < receive->count; i++)
		qp->receive->sges[i] = receive->sges[i];
	qp->recv_claimed = true;
	if (unlikely(qp->qp.srq))
		raise_srq_limit_event_if_due(soft_srq(qp->qp.srq));
	return SOFT_OK;
}

void soft_responder_complete_recv(struct soft_link *link, const struct soft_recv_info *recv)
{
	bool datagram = link->service == SOFT_DATAGRAM;
	struct soft_qp *qp = link->qp;
	struct soft_cq *cq = soft_cq(qp->qp.recv_cq);

	SOFT_CAPTURE(link, soft_capture_delivered(link, recv));
	if (unlikely(recv->flags & IBV_WC_WITH_INV) && soft_mw_invalidate(qp, recv->immediate)) {
		soft_responder_refuse(link, link->executed, SOFT_BAD_KEY);
		return;
	}
	*soft_cq_entry(cq) = (struct ibv_wc){
		.wr_id = qp->receive->wr_id,
		.opcode = recv->opcode,
		.byte_len = recv->length,
		.imm_data = recv->flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV) ? recv->immediate : 0,
		.qp_num = qp->qp.qp_num,
		.src_qp = link->destination.number,
		.wc_flags = recv->flags,
		.slid = unlikely(datagram) ? soft_lid_of(&link->destination.host)
					   : qp->attr.ah_attr.dlid,
	};
	qp->recv_claimed = false;
	soft_responder_count_executed(link);
	SOFT_DEBUG(soft_debug_received(qp, soft_cq_entry(cq)));
	soft_cq_publish(cq, recv->solicited);
}

static void fail_receive(struct soft_qp *qp, uint64_t wr_id, enum ibv_wc_status status)
{
	struct soft_cq *cq = soft_cq(qp->qp.recv_cq);

	*soft_cq_entry(cq) = (struct ibv_wc){
		.wr_id = wr_id, .status = status, .opcode = IBV_WC_RECV, .qp_num = qp->qp.qp_num
	};
	SOFT_DEBUG(soft_debug_received(qp, soft_cq_entry(cq)));
	soft_cq_publish(cq, true);
}

void soft_responder_flush(struct soft_qp *qp)
{
	struct soft_recv_queue *own = &qp->own_rq;

	if (qp->recv_claimed)
		fail_receive(qp, qp->receive->wr_id, IBV_WC_WR_FLUSH_ERR);
	qp->recv_claimed = false;
	while (own->tail != own->head)
		fail_receive(qp, soft_recv_wqe_at(own, own->tail++)->wr_id, IBV_WC_WR_FLUSH_ERR);
}

uint32_t soft_responder_access_flags(const struct soft_qp *qp)
{
	/* The CM's depths are not enforced, since iWARP peers may state none. */
	if (qp->attr.max_dest_rd_atomic || qp->attr.dest_qp_num == SOFT_QPN_VIA_CM)
		return qp->attr.qp_access_flags;
	return qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE;
}

enum soft_error soft_responder_check_access(struct soft_qp *qp, const struct ibv_sge *range,
					    uint32_t access, const struct soft_region **region)
{
	enum soft_error err;

	*region = NULL;
	if (port_blocks_input(qp))
		return SOFT_ACCESS_DENIED;
	raise_comm_est_once(qp);
	if (unlikely(!(soft_responder_access_flags(qp) & access))) {
		SOFT_CHECK(soft_explain_target(qp, range, access));
		return SOFT_MALFORMED;
	}
	if (!range->length)
		return SOFT_OK;
	if (range->length > SOFT_MAX_MESSAGE)
		return SOFT_MALFORMED;
	err = soft_region_check(soft_pd(qp->qp.pd), range, access, region);
	if (!err && (*region)->bound_qpn && (*region)->bound_qpn != qp->qp.qp_num)
		err = SOFT_BAD_KEY;
	SOFT_CHECK(soft_check_target(qp, range, access, err));
	return err;
}

static struct soft_lock emulation_lock;

/* The lock may be held by a thread that does not exist in the child. */
static void unlock_in_child(void)
{
	memset(&emulation_lock, 0, sizeof(emulation_lock));
}

__attribute__((constructor)) static void register_fork_handlers(void)
{
	pthread_atfork(NULL, NULL, unlock_in_child);
}

/* Memory behind a descriptor has no CPU atomics, so this is atomic only among the peers. */
static enum soft_error emulate_atomic(const struct soft_sgl *word, unsigned opcode,
				      uint64_t *compare_add, uint64_t swap)
{
	enum soft_error err;
	uint64_t value;

	soft_lock(&emulation_lock);
	err = soft_sgl_gather(word, 0, &value, sizeof(value));
	if (!err) {
		*compare_add = soft_atomic_apply(&value, opcode, *compare_add, swap);
		if (value != *compare_add)
			err = soft_sgl_scatter(word, 0, &value, sizeof(value));
	}
	soft_unlock(&emulation_lock);
	return err;
}

enum soft_error soft_responder_atomic(struct soft_qp *qp, const struct ibv_sge *range,
				      unsigned opcode, uint64_t *compare_add, uint64_t swap)
{
	const struct soft_sgl word = soft_responder_target_sgl(qp, range, IBV_ACCESS_REMOTE_ATOMIC);
	char *memory = soft_sgl_flat(&word, sizeof(uint64_t));

	if (range->length != sizeof(uint64_t) ||
	    ((uintptr_t)memory | range->addr) % sizeof(uint64_t))
		return SOFT_MALFORMED;
	if (!memory)
		return emulate_atomic(&word, opcode, compare_add, swap);
	*compare_add = soft_atomic_apply(memory, opcode, *compare_add, swap);
	return SOFT_OK;
}

void soft_responder_refuse(struct soft_link *link, uint32_t number, enum soft_error err)
{
	enum ibv_event_type event = IBV_EVENT_QP_ACCESS_ERR;
	enum ibv_wc_status status = IBV_WC_REM_ACCESS_ERR;
	struct soft_qp *qp = link->qp;

	if (link->service != SOFT_RELIABLE) {
		link->skipping = true;
		return;
	}
	link->refusal_cause = err;
	if (err == SOFT_RNR_EXCEEDED && !soft_profile.iwarp) {
		soft_link_refuse(link, number, IBV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	if (err == SOFT_IO_FAILED || err == SOFT_RNR_EXCEEDED) {
		event = IBV_EVENT_QP_FATAL;
		status = IBV_WC_REM_OP_ERR;
	} else if (err == SOFT_MALFORMED || err == SOFT_TOO_LONG) {
		event = IBV_EVENT_QP_REQ_ERR;
		status = IBV_WC_REM_INV_REQ_ERR;
	}
	soft_link_refuse(link, number, status);
	soft_async_raise(qp->qp.context, &qp->error_event, &qp->qp, event);
	soft_qp_fail(qp);
}

/* As on rxe, the next message gets the receive, unless that came from a shared queue. */
static void skip_long_message(struct soft_link *link)
{
	struct soft_qp *qp = link->qp;

	SOFT_CHECK(soft_debug_log("QP %u dropped a message that is longer than the receive of %s",
				  qp->qp.qp_num, soft_size_text(qp->receive->length).text));
	link->skipping = true;
	if (!qp->qp.srq)
		return;
	qp->recv_claimed = false;
	fail_receive(qp, qp->receive->wr_id, IBV_WC_REM_INV_REQ_ERR);
}

void soft_responder_fail_recv(struct soft_link *link, enum soft_error err)
{
	bool too_long = err == SOFT_TOO_LONG;
	struct soft_qp *qp = link->qp;

	if (too_long && link->service == SOFT_UNRELIABLE) {
		skip_long_message(link);
		return;
	}
	SOFT_CHECK(soft_explain_receive(qp, err));
	link->refusal_cause = too_long ? err : SOFT_IO_FAILED;
	soft_link_refuse(link, link->executed,
			 too_long ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR);
	qp->recv_claimed = false;
	fail_receive(qp, qp->receive->wr_id, too_long ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR);
	soft_qp_fail(qp);
}
