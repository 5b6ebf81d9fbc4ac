/* QPs: creation, state transitions and destruction. */
#include <errno.h>
#include <stdlib.h>

#include "base/page_alloc.h"
#include "soft/debug/check.h"
#include "soft/debug/debug.h"
#include "soft/debug/fault.h"
#include "soft/qpn/qpn.h"
#include "soft/verbs.h"
#include "soft/verbs/gid.h"
#include "soft/verbs/qp.h"
#include "soft/verbs/requester.h"
#include "soft/verbs/responder.h"
#include "soft/verbs/sys.h"

/* Adapters provide some inline space unasked, and programs rely on it. */
#define INLINE_MIN 64

#define OPCODE(name) (1U << IBV_WR_##name)
#define UD_OPCODES (OPCODE(SEND) | OPCODE(SEND_WITH_IMM))
#define UC_OPCODES                                                                         \
	(UD_OPCODES | OPCODE(RDMA_WRITE) | OPCODE(RDMA_WRITE_WITH_IMM) | OPCODE(BIND_MW) | \
	 OPCODE(LOCAL_INV))
#define IWARP_OPCODES                                                                    \
	(OPCODE(SEND) | OPCODE(SEND_WITH_INV) | OPCODE(RDMA_WRITE) | OPCODE(RDMA_READ) | \
	 OPCODE(BIND_MW) | OPCODE(LOCAL_INV))
#define RC_OPCODES                                                     \
	(UC_OPCODES | OPCODE(RDMA_READ) | OPCODE(ATOMIC_CMP_AND_SWP) | \
	 OPCODE(ATOMIC_FETCH_AND_ADD) | OPCODE(SEND_WITH_INV))

static bool is_known_type(enum ibv_qp_type type)
{
	return (type >= IBV_QPT_RC && type <= IBV_QPT_UD) ||
	       (type >= IBV_QPT_RAW_PACKET && type <= IBV_QPT_XRC_RECV) || type == IBV_QPT_DRIVER;
}

static bool is_supported(const struct ibv_qp_init_attr_ex *init)
{
	const uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
			       IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;

	return init->qp_type >= IBV_QPT_RC &&
	       init->qp_type <= (soft_profile.iwarp ? IBV_QPT_RC : IBV_QPT_UD) &&
	       !(init->comp_mask & ~known) &&
	       !(init->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && init->create_flags);
}

/* ibv_wr_set_inline_data() takes no lkey, so data that it accepts must be copied. */
static enum soft_inline_rule inline_rule(const struct ibv_qp_init_attr_ex *init)
{
	if (soft_profile.inline_rule == SOFT_INLINE_IGNORED &&
	    init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		return SOFT_INLINE_COPIED;
	return soft_profile.inline_rule;
}

static bool init_attr_is_valid(const struct ibv_qp_init_attr_ex *init)
{
	const struct soft_limits *limits = &soft_profile.limits;
	const struct ibv_qp_cap *cap = &init->cap;

	if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || !init->pd || !init->send_cq ||
	    !init->recv_cq)
		return soft_because(false, "a queue pair needs a pd, a send_cq and a recv_cq");
	if (!soft_same_device("send_cq", init->send_cq->context, init->pd->context) ||
	    !soft_same_device("recv_cq", init->recv_cq->context, init->pd->context) ||
	    (init->srq && !soft_same_device("srq", init->srq->context, init->pd->context)))
		return false;
	return soft_arg_in_range("max_send_wr", cap->max_send_wr, 0, limits->send_queue) &&
	       soft_arg_in_range("max_send_sge", cap->max_send_sge, 0, limits->sge) &&
	       (inline_rule(init) != SOFT_INLINE_COPIED ||
		soft_arg_in_range("max_inline_data", cap->max_inline_data, 0,
				  limits->inline_data)) &&
	       (init->srq ||
		(soft_arg_in_range("max_recv_wr", cap->max_recv_wr, 0, limits->receive_queue) &&
		 soft_arg_in_range("max_recv_sge", cap->max_recv_sge, 0, limits->sge)));
}

static int init_send_queue(struct soft_send_queue *queue, struct ibv_qp_cap *cap,
			   enum soft_inline_rule rule)
{
	const struct soft_limits *limits = &soft_profile.limits;
	const uint32_t sge_size = sizeof(struct ibv_sge);
	uint32_t size = yd_power_of_two(cap->max_send_wr);
	uint32_t sges = YD_MAX(cap->max_send_sge, 1);
	uint32_t copied = rule == SOFT_INLINE_COPIED ? cap->max_inline_data : 0;
	uint32_t inline_room = (YD_MAX(copied, INLINE_MIN) + sge_size - 1) & -sge_size;

	cap->max_send_wr = soft_profile_round_up(cap->max_send_wr, size, limits->send_queue);
	cap->max_send_sge = soft_profile_round_up(cap->max_send_sge, sges, limits->sge);
	if (rule == SOFT_INLINE_COPIED)
		cap->max_inline_data =
			soft_profile_round_up(copied, inline_room, limits->inline_data);
	else if (rule == SOFT_INLINE_NONE)
		cap->max_inline_data = 0;
	queue->depth = cap->max_send_wr;
	queue->mask = size - 1;
	queue->stride = (uint32_t)sizeof(struct soft_send_wqe) +
			YD_MAX(sges * sge_size, sge_size + inline_room);
	queue->ring = yd_page_alloc((size_t)size * queue->stride);
	return queue->ring ? 0 : -ENOMEM;
}

static int init_recv_queue(struct soft_qp *qp, struct ibv_qp_cap *cap)
{
	if (qp->qp.srq)
		qp->rq = &soft_srq(qp->qp.srq)->queue;
	else if (!soft_recv_queue_init(&qp->own_rq, qp->qp.pd, cap->max_recv_wr, cap->max_recv_sge))
		qp->rq = &qp->own_rq;
	else
		return -ENOMEM;
	cap->max_recv_wr = qp->own_rq.depth;
	cap->max_recv_sge = qp->own_rq.max_sge;
	qp->receive = malloc(qp->rq->stride);
	return qp->receive ? 0 : -ENOMEM;
}

static void free_qp(struct soft_qp *qp)
{
	soft_wr_builder_destroy(qp->builder);
	yd_page_free(qp->sq.ring);
	yd_page_free(qp->own_rq.ring);
	free(qp->receive);
	free(qp);
}

static int register_qp(struct soft_qp *qp, bool reachable)
{
	struct soft_cq *send_cq = soft_cq(qp->qp.send_cq), *recv_cq = soft_cq(qp->qp.recv_cq);
	int rc = soft_engine_start();

	if (!rc)
		rc = soft_qpn_alloc(qp, reachable);
	if (rc)
		return rc;
	soft_poll_group_merge(&send_cq->member, &recv_cq->member);
	if (qp->qp.srq) {
		soft_poll_group_merge(&send_cq->member, &soft_srq(qp->qp.srq)->member);
		soft_srq(qp->qp.srq)->users++;
	}
	soft_poll_group_join(&qp->member, &send_cq->member);
	send_cq->users++;
	recv_cq->users++;
	yd_list_append(&soft_pd(qp->qp.pd)->qps, &qp->pd_node);
	return 0;
}

static void do_control_work(struct soft_timer *timer)
{
	struct soft_qp *qp = container_of(timer, struct soft_qp, control_work);

	soft_mw_run_requests(qp);
	soft_qpn_connect(qp);
}

static int init_qp(struct soft_qp *qp, const struct ibv_qp_init_attr_ex *init)
{
	static const uint32_t opcodes[] = { RC_OPCODES, UC_OPCODES, UD_OPCODES };
	int rc;

	qp->qp = (struct ibv_qp){ .context = init->pd->context,
				  .qp_context = init->qp_context,
				  .pd = init->pd,
				  .send_cq = init->send_cq,
				  .recv_cq = init->recv_cq,
				  .srq = init->srq,
				  .qp_type = init->qp_type };
	qp->opcodes = soft_profile.iwarp ? IWARP_OPCODES : opcodes[init->qp_type - IBV_QPT_RC];
	qp->signal_all = init->sq_sig_all;
	qp->attr.cap = init->cap;
	yd_list_init(&qp->links);
	yd_list_init(&qp->qpn_links);
	soft_timer_init(&qp->retry_timer, soft_requester_retries_expired);
	soft_timer_init(&qp->control_work, do_control_work);
	yd_list_init(&qp->reread.cq_node);
	soft_timer_init(&qp->reread.timer, soft_reread_expired);
	qp->ignores_inline = inline_rule(init) != SOFT_INLINE_COPIED;
	rc = init_send_queue(&qp->sq, &qp->attr.cap, inline_rule(init));
	if (!rc)
		rc = init_recv_queue(qp, &qp->attr.cap);
	if (!rc && init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		rc = soft_wr_builder_create(qp, init->send_ops_flags);
	return rc;
}

struct ibv_qp *soft_qp_create(struct ibv_qp_init_attr_ex *init, bool reachable)
{
	struct soft_qp *qp;
	int rc;

	if (!is_known_type(init->qp_type))
		return soft_null(soft_because(EINVAL, "there is no qp_type %d", init->qp_type));
	if (!is_supported(init))
		return soft_null(soft_because(
			EOPNOTSUPP, "the device lacks qp_type %d, or a flag that was given",
			init->qp_type));
	if (!init_attr_is_valid(init))
		return soft_null(EINVAL);
	qp = calloc(1, sizeof(*qp));
	if (!qp)
		return NULL;
	rc = init_qp(qp, init);
	if (!rc) {
		soft_control_lock();
		rc = register_qp(qp, reachable);
		soft_control_unlock();
	}
	if (rc) {
		free_qp(qp);
		return soft_null(-rc);
	}
	SOFT_DEBUG(soft_debug_created(SOFT_OBJECT_QP, &qp->qp));
	init->cap = qp->attr.cap;
	return &qp->qp;
}

struct ibv_qp *soft_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
	if (init->comp_mask & IBV_QP_INIT_ATTR_PD && init->pd &&
	    !soft_same_device("pd", init->pd->context, context))
		return soft_null(EINVAL);
	return soft_qp_create(init, true);
}

struct ibv_qp_init_attr_ex soft_qp_init_extend(struct ibv_pd *pd,
					       const struct ibv_qp_init_attr *init)
{
	return (struct ibv_qp_init_attr_ex){ .qp_context = init->qp_context,
					     .send_cq = init->send_cq,
					     .recv_cq = init->recv_cq,
					     .srq = init->srq,
					     .cap = init->cap,
					     .qp_type = init->qp_type,
					     .sq_sig_all = init->sq_sig_all,
					     .comp_mask = IBV_QP_INIT_ATTR_PD,
					     .pd = pd };
}

struct ibv_qp *soft_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex extended = soft_qp_init_extend(pd, init);
	struct ibv_qp *qp = soft_qp_create(&extended, true);

	init->cap = extended.cap;
	return qp;
}

struct ibv_qp_ex *soft_qp_to_qp_ex(struct ibv_qp *qp)
{
	return soft_qp(qp)->builder ? &soft_qp(qp)->extended : NULL;
}

int soft_query_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask,
		  struct ibv_qp_init_attr *init)
{
	struct soft_qp *qp = soft_qp(verbs);
	struct soft_poll_group *group = soft_poll_group_lock(&qp->member);

	(void)mask;
	*attr = qp->attr;
	if (attr->dest_qp_num == SOFT_QPN_VIA_CM && qp->cm_peer_qpn)
		attr->dest_qp_num = qp->cm_peer_qpn;
	attr->qp_state = verbs->state;
	attr->cur_qp_state = verbs->state;
	soft_poll_group_unlock(group);
	*init = (struct ibv_qp_init_attr){ .qp_context = verbs->qp_context,
					   .send_cq = verbs->send_cq,
					   .recv_cq = verbs->recv_cq,
					   .srq = verbs->srq,
					   .cap = attr->cap,
					   .qp_type = verbs->qp_type,
					   .sq_sig_all = qp->signal_all };
	return 0;
}

/* ---- State transitions, and the attributes that each takes ---- */

#define INIT_ATTRS (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define PATH_ATTRS (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDER_ATTRS (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTER_ATTRS \
	(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define ACCESS IBV_QP_ACCESS_FLAGS
#define RTS_OPTIONS (IBV_QP_CUR_STATE | ACCESS | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define SQD_NOTIFY IBV_QP_EN_SQD_ASYNC_NOTIFY
#define SQD_OPTIONS \
	(IBV_QP_PKEY_INDEX | IBV_QP_AV | ACCESS | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
/* Later bits, such as the rate limit's, are extensions. */
#define STANDARD_MASK (2 * IBV_QP_DEST_QPN - 1)
#define PSN_MASK 0xffffffU
#define TIMEOUT_MAX 31

/* The InfiniBand rules. Each triple is for RC, UC and UD. */
static const struct transition {
	enum ibv_qp_state from, to;
	int required[3], optional[3];
} transitions[] = {
	{ IBV_QPS_RESET,
	  IBV_QPS_INIT,
	  { INIT_ATTRS | ACCESS, INIT_ATTRS | ACCESS, INIT_ATTRS | IBV_QP_QKEY },
	  { 0 } },
	{ IBV_QPS_INIT,
	  IBV_QPS_INIT,
	  { 0 },
	  { INIT_ATTRS | ACCESS, INIT_ATTRS | ACCESS, INIT_ATTRS | IBV_QP_QKEY } },
	{ IBV_QPS_INIT,
	  IBV_QPS_RTR,
	  { PATH_ATTRS | RESPONDER_ATTRS, PATH_ATTRS, 0 },
	  { IBV_QP_PKEY_INDEX | ACCESS | IBV_QP_ALT_PATH,
	    IBV_QP_PKEY_INDEX | ACCESS | IBV_QP_ALT_PATH, IBV_QP_PKEY_INDEX | IBV_QP_QKEY } },
	{ IBV_QPS_RTR,
	  IBV_QPS_RTS,
	  { IBV_QP_SQ_PSN | REQUESTER_ATTRS, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN },
	  { RTS_OPTIONS | IBV_QP_MIN_RNR_TIMER, RTS_OPTIONS, IBV_QP_CUR_STATE | IBV_QP_QKEY } },
	{ IBV_QPS_RTS,
	  IBV_QPS_RTS,
	  { 0 },
	  { RTS_OPTIONS | IBV_QP_MIN_RNR_TIMER, RTS_OPTIONS, IBV_QP_CUR_STATE | IBV_QP_QKEY } },
	{ IBV_QPS_RTS, IBV_QPS_SQD, { 0 }, { SQD_NOTIFY, SQD_NOTIFY, SQD_NOTIFY } },
	{ IBV_QPS_SQD,
	  IBV_QPS_SQD,
	  { 0 },
	  { SQD_OPTIONS | IBV_QP_PORT | REQUESTER_ATTRS | RESPONDER_ATTRS, SQD_OPTIONS,
	    IBV_QP_PKEY_INDEX | IBV_QP_QKEY } },
	{ IBV_QPS_SQD,
	  IBV_QPS_RTS,
	  { 0 },
	  { RTS_OPTIONS | IBV_QP_MIN_RNR_TIMER, RTS_OPTIONS, IBV_QP_CUR_STATE | IBV_QP_QKEY } },
};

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
	FIELD(IBV_QP_ALT_PATH, alt_ah_attr),
	FIELD(IBV_QP_ALT_PATH, alt_pkey_index),
	FIELD(IBV_QP_ALT_PATH, alt_port_num),
	FIELD(IBV_QP_ALT_PATH, alt_timeout),
	FIELD(IBV_QP_PATH_MIG_STATE, path_mig_state),
};

void soft_qp_release(struct soft_qp *qp, const struct soft_region *region)
{
	yd_list_for_each(node, &qp->links)
		soft_link_release(container_of(node, struct soft_link, qp_node), region);
}

void soft_qp_halt(struct soft_qp *qp)
{
	yd_list_for_each(node, &qp->links)
		soft_link_halt(container_of(node, struct soft_link, qp_node));
}

void soft_qp_fail(struct soft_qp *qp)
{
	bool first = qp->qp.state != IBV_QPS_ERR;

	qp->qp.state = IBV_QPS_ERR;
	qp->attr.sq_draining = false;
	SOFT_CHECK(soft_check_stopped(qp));
	soft_qp_halt(qp);
	soft_requester_flush(qp);
	soft_responder_flush(qp);
	if (first && qp->qp.srq)
		soft_async_raise(qp->qp.context, &qp->last_wqe_event, &qp->qp,
				 IBV_EVENT_QP_LAST_WQE_REACHED);
}

void soft_qp_drained(struct soft_qp *qp)
{
	qp->attr.sq_draining = false;
	if (qp->attr.en_sqd_async_notify)
		soft_async_raise(qp->qp.context, &qp->sq_drained_event, &qp->qp,
				 IBV_EVENT_SQ_DRAINED);
}

/* Drops all posted work, without completions. Under the control lock alone. */
static void reset_qp(struct soft_qp *qp)
{
	struct soft_send_queue *sq = &qp->sq;
	struct soft_poll_group *group;

	soft_qpn_disconnect(qp);
	yd_list_for_each(node, &qp->links)
		soft_link_detach(container_of(node, struct soft_link, qp_node));
	group = soft_poll_group_lock(&qp->member);
	soft_reread_stop(qp);
	qp->qp.state = IBV_QPS_RESET;
	SOFT_CHECK(soft_check_stopped(qp));
	*sq = (struct soft_send_queue){
		.ring = sq->ring, .stride = sq->stride, .mask = sq->mask, .depth = sq->depth
	};
	qp->own_rq.tail = qp->own_rq.head;
	qp->recv_claimed = qp->established = false;
	qp->attr.sq_draining = false;
	qp->advertised_rnr_retry = 0;
	soft_poll_group_unlock(group);
	soft_timer_cancel(&qp->retry_timer);
	soft_timer_cancel(&qp->control_work);
	soft_timer_cancel(&qp->reread.timer);
}

static bool mask_matches(const struct soft_qp *qp, enum ibv_qp_state to, int required, int mask)
{
	if (mask != required)
		SOFT_CHECK(
			soft_explain_masks(qp->qp.state, to, required & ~mask, mask & ~required));
	return mask == required;
}

static bool is_valid_transition(const struct soft_qp *qp, enum ibv_qp_state to, int mask)
{
	size_t type = qp->qp.qp_type - IBV_QPT_RC;

	mask &= ~IBV_QP_STATE;
	/* The kernel refuses RESET to ERR, but programs may rely on the first release taking it. */
	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return mask_matches(qp, to, 0, mask);
	if (qp->attr.sq_draining)
		return soft_because(false, "the send queue has not drained yet");
	for (const struct transition *transition = transitions;
	     transition < transitions + ARRAY_LEN(transitions); transition++)
		if (transition->from == qp->qp.state && transition->to == to)
			return mask_matches(qp, to, transition->required[type],
					    mask & ~transition->optional[type]);
	return soft_because(false, "there is no move from %s to %s", soft_state_name(qp->qp.state),
			    soft_state_name(to));
}

static bool alt_path_is_valid(const struct soft_qp *qp, const struct ibv_qp_attr *attr)
{
	return soft_ah_attr_is_valid(soft_qp_device(qp), &attr->alt_ah_attr) &&
	       soft_arg_in_range("alt_port_num", attr->alt_port_num, SOFT_PORT, SOFT_PORT) &&
	       soft_arg_in_range("alt_pkey_index", attr->alt_pkey_index, 0, 0) &&
	       soft_arg_in_range("alt_timeout", attr->alt_timeout, 0, TIMEOUT_MAX);
}

static bool attrs_are_valid(const struct soft_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const uint64_t reads = soft_profile.limits.reads;

	if (mask & IBV_QP_CUR_STATE && attr->cur_qp_state != qp->qp.state)
		return soft_because(false, "cur_qp_state is %s, and the state is %s",
				    soft_state_name(attr->cur_qp_state),
				    soft_state_name(qp->qp.state));
	return (!(mask & IBV_QP_PORT) ||
		soft_arg_in_range("port_num", attr->port_num, SOFT_PORT, SOFT_PORT)) &&
	       (!(mask & IBV_QP_PKEY_INDEX) ||
		soft_arg_in_range("pkey_index", attr->pkey_index, 0, 0)) &&
	       (!(mask & IBV_QP_AV) || soft_ah_attr_is_valid(soft_qp_device(qp), &attr->ah_attr)) &&
	       (!(mask & IBV_QP_ALT_PATH) || alt_path_is_valid(qp, attr)) &&
	       (!(mask & IBV_QP_PATH_MIG_STATE) ||
		soft_arg_in_range("path_mig_state", attr->path_mig_state, 0, IBV_MIG_ARMED)) &&
	       (!(mask & IBV_QP_PATH_MTU) ||
		soft_arg_in_range("path_mtu", attr->path_mtu, IBV_MTU_256, IBV_MTU_4096)) &&
	       (!(mask & IBV_QP_TIMEOUT) ||
		soft_arg_in_range("timeout", attr->timeout, 0, TIMEOUT_MAX)) &&
	       (!(mask & IBV_QP_MAX_QP_RD_ATOMIC) ||
		soft_arg_in_range("max_rd_atomic", attr->max_rd_atomic, 0, reads)) &&
	       (!(mask & IBV_QP_MAX_DEST_RD_ATOMIC) ||
		soft_arg_in_range("max_dest_rd_atomic", attr->max_dest_rd_atomic, 0, reads));
}

/* Requests that were posted before now still go out, as if an adapter had started them all. */
static void enter_sqd(struct soft_qp *qp, bool notify)
{
	bool withheld = qp->sq.withheld;

	soft_reread_stop(qp);
	qp->qp.state = IBV_QPS_SQD;
	qp->attr.en_sqd_async_notify = notify;
	qp->attr.sq_draining = true;
	if (qp->sq.tail == qp->sq.head)
		soft_qp_drained(qp);
	else if (withheld)
		soft_requester_start(qp);
}

static void apply_transition(struct soft_qp *qp, enum ibv_qp_state state,
			     const struct ibv_qp_attr *attr, int mask)
{
	for (size_t i = 0; i < ARRAY_LEN(fields); i++)
		if (mask & fields[i].flag)
			memcpy((char *)&qp->attr + fields[i].offset,
			       (const char *)attr + fields[i].offset, fields[i].size);
	qp->initialised = true;
	qp->attr.sq_psn &= PSN_MASK;
	qp->attr.rq_psn &= PSN_MASK;
	if (mask & IBV_QP_RNR_RETRY && qp->attr.dest_qp_num != SOFT_QPN_VIA_CM)
		qp->advertised_rnr_retry = (uint8_t)(1 + YD_MIN(attr->rnr_retry, SOFT_RNR_FOREVER));
	/* The peer's grants carry the old access rights, so revoke them. */
	if (mask & (IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC))
		soft_qp_release(qp, NULL);
	if (state == IBV_QPS_ERR) {
		soft_qp_fail(qp);
	} else if (state == IBV_QPS_SQD && qp->qp.state == IBV_QPS_RTS) {
		enter_sqd(qp, mask & SQD_NOTIFY && attr->en_sqd_async_notify);
	} else if (state == IBV_QPS_RTS && qp->qp.state == IBV_QPS_SQD) {
		qp->qp.state = IBV_QPS_RTS;
		soft_requester_undefer(qp);
		soft_requester_start(qp);
	} else {
		qp->qp.state = state;
	}
}

int soft_qp_modify(struct soft_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct soft_poll_group *group = soft_poll_group_lock(&qp->member);
	enum ibv_qp_state state = mask & IBV_QP_STATE ? attr->qp_state : qp->qp.state;
	bool valid = is_valid_transition(qp, state, mask) && attrs_are_valid(qp, attr, mask);

	if (valid && state != IBV_QPS_RESET)
		apply_transition(qp, state, attr, mask);
	soft_poll_group_unlock(group);
	if (!valid)
		return mask & ~STANDARD_MASK ? -EOPNOTSUPP : -EINVAL;
	if (state == IBV_QPS_RESET) {
		/*
		 * A reset drops the QP's completions. Destruction keeps them, as on rxe, because
		 * libfabric polls its last completions afterwards.
		 */
		reset_qp(qp);
		group = soft_poll_group_lock(&qp->member);
		soft_cq_purge(soft_cq(qp->qp.send_cq), qp->qp.qp_num);
		soft_cq_purge(soft_cq(qp->qp.recv_cq), qp->qp.qp_num);
		soft_poll_group_unlock(group);
	} else if (state == IBV_QPS_RTR) {
		soft_qpn_connect(qp);
	}
	return 0;
}

int soft_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	int rc;

	soft_control_lock();
	rc = soft_qp_modify(soft_qp(qp), attr, mask);
	soft_control_unlock();
	if (rc)
		errno = -rc;
	return -rc;
}

int soft_destroy_qp(struct ibv_qp *verbs)
{
	struct soft_qp *qp = soft_qp(verbs);

	soft_acks_wait(&qp->acks, verbs);
	soft_control_lock();
	SOFT_DEBUG(soft_debug_destroying(SOFT_OBJECT_QP, verbs));
	reset_qp(qp);
	SOFT_DEBUG(soft_fault_free_qp(qp));
	soft_qpn_free(qp);
	if (qp->id_qp_field)
		*qp->id_qp_field = NULL;
	soft_event_queue_drop(soft_async_events(verbs->context), verbs);
	soft_poll_group_leave(&qp->member);
	yd_list_remove(&qp->pd_node);
	soft_cq(verbs->send_cq)->users--;
	soft_cq(verbs->recv_cq)->users--;
	if (verbs->srq)
		soft_srq(verbs->srq)->users--;
	soft_control_unlock();
	/* The peer may have caused another event since the first wait. */
	if (soft_acks_wait(&qp->acks, verbs))
		free_qp(qp);
	return 0;
}
