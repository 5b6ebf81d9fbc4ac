/* The QP of a CM id, its default CQs and SRQ, and the statistics of its connection. */
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "soft/cm/id.h"
#include "soft/debug/check.h"
#include "soft/qpn/qpn.h"
#include "soft/settings.h"
#include "soft/soft.h"
#include "soft/verbs.h"
#include "soft/verbs/gid.h"
#include "soft/verbs/qp.h"
#include "soft/verbs/sys.h"

void soft_id_protect(struct rdma_cm_id *id, const struct soft_protection *protection)
{
	soft_control_lock();
	soft_id(id)->sock.protection = *protection;
	soft_control_unlock();
}

struct soft_path soft_measure_path(struct rdma_cm_id *id)
{
	struct tcp_info info = { 0 };
	socklen_t length = sizeof(info);
	struct soft_path path = { 0 };
	struct soft_link *link;
	int backlog = 0;

	soft_control_lock();
	link = soft_id(id)->link;
	if (link && link->ops->kind == SOFT_LINK_TCP) {
		(void)getsockopt(link->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &length);
		(void)ioctl(link->watch.fd, SIOCOUTQ, &backlog);
		soft_iwarp_describe(link, &path);
	}
	if (link && link->ready)
		link->ops->count_disk_waits(link, &path);
	soft_control_unlock();
	path.round_trip_us = info.tcpi_min_rtt == UINT32_MAX ? 0 : info.tcpi_min_rtt;
	path.backlog = (uint32_t)backlog;
	path.delivered = info.tcpi_bytes_acked;
	path.received = info.tcpi_bytes_received;
	return path;
}

/* Ids for which rdma_init_qp_attr() has returned the peer's QPN. */
static struct yd_list ids_awaiting_modify = YD_LIST_INIT(ids_awaiting_modify);

void soft_id_ah_attr(const struct soft_id *id, struct ibv_ah_attr *path)
{
	const struct rdma_ib_addr *gids = &id->id.route.addr.addr.ibaddr;
	int source = soft_gid_index(soft_device_at(&id->local), &gids->sgid);

	*path = (struct ibv_ah_attr){ .grh = { .dgid = gids->dgid,
					       .sgid_index = (uint8_t)source,
					       .hop_limit = UINT8_MAX,
					       .traffic_class = id->tos },
				      .dlid = id->peer_lid,
				      .is_global = 1,
				      .port_num = SOFT_PORT };
}

static int attr_mask_for(const struct soft_id *id, enum ibv_qp_state state)
{
	bool datagrams = id->id.qp_type == IBV_QPT_UD;

	switch (state) {
	case IBV_QPS_INIT:
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (datagrams ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	case IBV_QPS_RTR:
		return datagrams ? 0
				 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	case IBV_QPS_RTS:
		return IBV_QP_SQ_PSN |
		       (datagrams ? 0
				  : IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					    IBV_QP_MAX_QP_RD_ATOMIC);
	default:
		return 0;
	}
}

static int init_qp_attr(const struct soft_id *id, struct ibv_qp_attr *attr)
{
	*attr = (struct ibv_qp_attr){
		.qp_state = attr->qp_state,
		.path_mtu = IBV_MTU_4096,
		.qkey = RDMA_UDP_QKEY,
		.dest_qp_num = SOFT_QPN_VIA_CM,
		.qp_access_flags = SOFT_REMOTE_ACCESS,
		.max_rd_atomic = id->info.ord,
		.max_dest_rd_atomic = id->info.ird,
		.port_num = SOFT_PORT,
		.timeout = id->ack_timeout,
		.retry_cnt = id->retry_count,
		.rnr_retry = id->peer_qp.known ? id->peer_qp.rnr_retry_count : id->rnr_retry_count,
	};
	soft_id_ah_attr(id, &attr->ah_attr);
	return IBV_QP_STATE | attr_mask_for(id, attr->qp_state);
}

static int init_qp_attr_for_program(struct soft_id *id, struct ibv_qp_attr *attr, int *mask)
{
	bool connects = soft_cm_is_roce() && id->id.qp_type == IBV_QPT_RC;

	if (!id->id.verbs)
		return soft_id_wrong_state(id, "an id with a device");
	if (!soft_arg_in_range("qp_state", attr->qp_state, IBV_QPS_INIT, IBV_QPS_RTS))
		return -EINVAL;
	if (connects && (id->state == SOFT_ID_ENDED ||
			 (id->state == SOFT_ID_CONNECTING && attr->qp_state != IBV_QPS_INIT)))
		return soft_id_wrong_state(id, "a request, a response or a connection");
	*mask = init_qp_attr(id, attr);
	/* Until there is a peer, the kernel gives the attributes of INIT for every state. */
	if (connects && id->state < SOFT_ID_CONNECTING)
		*mask = IBV_QP_STATE | attr_mask_for(id, IBV_QPS_INIT);
	if (!id->peer_qp.known)
		return 0;
	attr->dest_qp_num = id->peer_qp.number;
	if ((id->state == SOFT_ID_REQUESTED || id->state == SOFT_ID_RESPONDED) &&
	    yd_list_empty(&id->awaiting_modify_node))
		yd_list_append(&ids_awaiting_modify, &id->awaiting_modify_node);
	return 0;
}

int soft_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *attr, int *mask)
{
	soft_control_lock();
	return soft_cm_return(init_qp_attr_for_program(soft_id(id), attr, mask));
}

/* Each id has its own LID for the peer, so a path that the program made itself does not match. */
static bool is_peer_of_an_id(const struct ibv_qp_attr *attr)
{
	yd_list_for_each(node, &ids_awaiting_modify) {
		const struct soft_id *id = container_of(node, struct soft_id, awaiting_modify_node);

		if (attr->dest_qp_num == id->peer_qp.number && attr->ah_attr.dlid == id->peer_lid)
			return true;
	}
	return false;
}

static void set_cm_peer_qpn(struct soft_qp *qp, uint32_t number)
{
	struct soft_poll_group *group = soft_poll_group_lock(&qp->member);

	qp->cm_peer_qpn = number;
	soft_poll_group_unlock(group);
}

int soft_cm_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct ibv_qp_attr via_cm;
	bool by_id;
	int rc;

	soft_control_lock();
	by_id = mask & IBV_QP_DEST_QPN && mask & IBV_QP_AV && is_peer_of_an_id(attr);
	soft_control_unlock();
	if (!by_id)
		return soft_modify_qp(qp, attr, mask);
	via_cm = *attr;
	via_cm.dest_qp_num = SOFT_QPN_VIA_CM;
	rc = soft_modify_qp(qp, &via_cm, mask);
	if (!rc)
		set_cm_peer_qpn(soft_qp(qp), attr->dest_qp_num);
	return rc;
}

int soft_id_modify_qp(struct soft_id *id, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask = init_qp_attr(id, &attr);

	return id->id.qp ? soft_qp_modify(soft_qp(id->id.qp), &attr, mask) : 0;
}

int soft_id_start_qp(struct soft_id *id)
{
	int rc = soft_id_modify_qp(id, IBV_QPS_RTR);

	return rc ? rc : soft_id_modify_qp(id, IBV_QPS_RTS);
}

void soft_id_attach_qp(struct soft_id *id)
{
	struct soft_qp *qp = id->id.qp ? soft_qp(id->id.qp) : soft_qpn_lookup(id->qp_number);

	yd_list_remove(&id->awaiting_modify_node);
	/* In InfiniBand's connection manager, each end sets the other's RNR retry count. */
	id->link->peer_rnr_retry = id->rnr_retry_count;
	/* Some programs pass the number of a QP that they never connect. */
	if (!qp || qp->attr.dest_qp_num != SOFT_QPN_VIA_CM || !yd_list_empty(&qp->links)) {
		soft_link_halt(id->link);
		return;
	}
	set_cm_peer_qpn(qp, id->peer_qp.number);
	soft_link_attach(id->link, qp);
}

static int create_default_cq(struct rdma_cm_id *id, uint32_t depth,
			     struct ibv_comp_channel **channel, struct ibv_cq **cq)
{
	if (*cq)
		return 0;
	*channel = soft_create_comp_channel(id->verbs);
	if (*channel)
		*cq = soft_create_cq(id->verbs, (int)YD_MAX(depth, 1), id, *channel, 0);
	return *cq ? 0 : -1;
}

static void destroy_cq(struct ibv_comp_channel **channel, struct ibv_cq **cq)
{
	if (*cq)
		soft_destroy_cq(*cq);
	if (*channel)
		soft_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

/* The receive CQ is kept while the id has an SRQ. */
static void destroy_cqs(struct rdma_cm_id *id)
{
	int saved = errno;

	/* rsockets puts one queue of its own in both places. */
	if (!id->qp && id->send_cq == id->recv_cq)
		id->send_cq = NULL;
	if (!id->qp && id->send_cq_channel == id->recv_cq_channel)
		id->send_cq_channel = NULL;
	if (!id->qp)
		destroy_cq(&id->send_cq_channel, &id->send_cq);
	if (!id->qp && !id->srq)
		destroy_cq(&id->recv_cq_channel, &id->recv_cq);
	errno = saved;
}

static int fill_defaults(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *init)
{
	if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || !init->pd)
		init->pd = id->pd;
	init->comp_mask |= IBV_QP_INIT_ATTR_PD;
	if (!init->pd ||
	    (!init->send_cq &&
	     create_default_cq(id, init->cap.max_send_wr, &id->send_cq_channel, &id->send_cq)) ||
	    (!init->recv_cq &&
	     create_default_cq(id, init->cap.max_recv_wr, &id->recv_cq_channel, &id->recv_cq)))
		return -1;
	init->send_cq = init->send_cq ? init->send_cq : id->send_cq;
	init->recv_cq = init->recv_cq ? init->recv_cq : id->recv_cq;
	init->srq = init->srq ? init->srq : id->srq;
	return 0;
}

/* Why the id cannot have such a QP, or NULL. */
static const char *qp_conflict(const struct rdma_cm_id *id, const struct ibv_qp_init_attr_ex *init)
{
	if (id->qp)
		return "has a queue pair already";
	if (!id->verbs)
		return "has no device until its address is resolved";
	if (init->qp_type != id->qp_type)
		return "is of another qp_type";
	if (soft_settings.mimic_kernel_cm && init->comp_mask & IBV_QP_INIT_ATTR_PD && init->pd &&
	    init->pd->context != id->verbs)
		return "has another context than the protection domain";
	return NULL;
}

int soft_id_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *init)
{
	const char *conflict = qp_conflict(id, init);
	bool datagrams = id->qp_type == IBV_QPT_UD;
	struct ibv_qp *qp;
	int rc;

	if (conflict)
		return soft_minus_one(soft_because(EINVAL, "the id %s", conflict));
	qp = fill_defaults(id, init) ? NULL : soft_qp_create(init, datagrams);
	if (!qp) {
		destroy_cqs(id);
		return -1;
	}
	soft_control_lock();
	id->qp = qp;
	soft_qp(qp)->id_qp_field = &id->qp;
	id->pd = qp->pd;
	rc = soft_id_modify_qp(soft_id(id), IBV_QPS_INIT);
	return soft_cm_return(!rc && datagrams ? soft_id_start_qp(soft_id(id)) : rc);
}

int soft_id_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex extended = soft_qp_init_extend(pd, init);

	if (soft_id_create_qp_ex(id, &extended))
		return -1;
	init->send_cq = extended.send_cq;
	init->recv_cq = extended.recv_cq;
	init->srq = extended.srq;
	init->cap = extended.cap;
	return 0;
}

void soft_id_destroy_qp(struct rdma_cm_id *id)
{
	if (id->qp)
		soft_destroy_qp(id->qp);
	destroy_cqs(id);
}

int soft_id_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	if (id->srq || !id->verbs || (pd && !soft_same_device("pd", pd->context, id->verbs)))
		return soft_minus_one(EINVAL);
	pd = pd ? pd : id->pd;
	id->srq = pd ? soft_create_srq(pd, init) : NULL;
	if (!id->srq)
		return -1;
	id->pd = pd;
	return 0;
}

void soft_id_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq && !soft_destroy_srq(id->srq))
		id->srq = NULL;
	destroy_cqs(id);
}
