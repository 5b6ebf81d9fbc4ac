/* Making and ending connections, and the queue pairs that go with them. */
#include "soft/cm/id.h"
#include "soft/qp.h"

/* InfiniBand's reasons for a rejection. */
#define REJECT_NO_LISTENER 8
#define REJECT_BY_PEER 28
/* 4.096 us times 2^14: with seven retries, requests to a peer that has gone fail in 0.5 s. */
#define ACK_TIMEOUT 14
#define PEER_RIGHTS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

static int move_qp(struct soft_id *id, enum ibv_qp_state state)
{
	const struct ibv_qp_attr attr = {
		.qp_state = state,
		.qp_access_flags = PEER_RIGHTS,
		.port_num = SOFT_PORT,
		.path_mtu = IBV_MTU_4096,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = SOFT_RETRY_COUNT,
		.rnr_retry = id->rnr_retry_count,
		.max_rd_atomic = id->offer.reads_out,
		.max_dest_rd_atomic = id->offer.reads_in,
	};
	int mask = IBV_QP_STATE;

	if (state == IBV_QPS_INIT)
		mask |= IBV_QP_ACCESS_FLAGS | IBV_QP_PORT;
	else if (state == IBV_QPS_RTR)
		mask |= IBV_QP_PATH_MTU | IBV_QP_MAX_DEST_RD_ATOMIC;
	else if (state == IBV_QPS_RTS)
		mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC;
	return id->id.qp ? soft_qp_modify(soft_qp(id->id.qp), &attr, mask) : 0;
}

int soft_id_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp *qp;

	if (id->qp || !id->verbs || !pd) {
		errno = EINVAL;
		return -1;
	}
	qp = soft_create_qp(pd, init);
	if (!qp)
		return -1;
	soft_control_lock();
	id->qp = qp;
	id->pd = pd;
	return soft_cm_return(move_qp(soft_id(id), IBV_QPS_INIT));
}

void soft_id_destroy_qp(struct rdma_cm_id *id)
{
	struct ibv_qp *qp;

	soft_control_lock();
	qp = id->qp;
	id->qp = NULL;
	soft_control_unlock();
	if (qp)
		soft_destroy_qp(qp);
}

static int start_qp(struct soft_id *id)
{
	int rc = move_qp(id, IBV_QPS_RTR);

	if (!rc)
		rc = move_qp(id, IBV_QPS_RTS);
	if (rc)
		return rc;
	/* In InfiniBand's connection manager, each side sets the other's count. */
	id->link->peer_rnr_retry = id->rnr_retry_count;
	if (id->id.qp)
		soft_link_attach(id->link, soft_qp(id->id.qp));
	else
		soft_link_halt(id->link);
	return 0;
}

static void fail(struct soft_id *id, int error)
{
	bool answered = id->state != SOFT_ID_CONNECTING;

	id->state = SOFT_ID_ENDED;
	if (error == -ECONNREFUSED || (error == -ECONNRESET && answered))
		soft_id_report(id, NULL, RDMA_CM_EVENT_REJECTED,
			       answered ? REJECT_BY_PEER : REJECT_NO_LISTENER, NULL);
	else if (error == -EPROTO || error == -ECONNRESET || error == -EINVAL || answered)
		soft_id_report(id, NULL, RDMA_CM_EVENT_CONNECT_ERROR, error, NULL);
	else
		soft_id_report(id, NULL, RDMA_CM_EVENT_UNREACHABLE, error, NULL);
}

static void end(struct soft_id *id)
{
	id->state = SOFT_ID_ENDED;
	soft_id_report(id, NULL, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
}

static void hear(struct soft_link *link, enum soft_link_news news)
{
	struct soft_id *id = link->owner;
	bool dialled = id->state == SOFT_ID_CONNECTING;

	if (id->state == SOFT_ID_ENDED)
		return;
	if (news == SOFT_LINK_ACCEPTED) {
		if (start_qp(id))
			soft_link_lose(link, -EINVAL);
		else
			link->ops->confirm(link);
	} else if (news == SOFT_LINK_ESTABLISHED) {
		id->state = SOFT_ID_CONNECTED;
		soft_id_report(id, NULL, RDMA_CM_EVENT_ESTABLISHED, 0,
			       dialled ? &link->peer_offer : NULL);
	} else if (news == SOFT_LINK_REJECTED) {
		id->state = SOFT_ID_ENDED;
		soft_id_report(id, NULL, RDMA_CM_EVENT_REJECTED, REJECT_BY_PEER, &link->peer_offer);
	} else if (id->state == SOFT_ID_CONNECTED) {
		end(id);
	} else {
		fail(id, link->error);
	}
}

void soft_id_requested(struct soft_port *port, struct soft_link *link)
{
	struct soft_id *listener = container_of(port, struct soft_id, port);
	struct soft_id *id =
		soft_id_new(listener->id.channel, listener->id.context, listener->id.ps);

	if (!id) {
		soft_link_destroy(link);
		return;
	}
	link->listener = hear;
	link->owner = id;
	id->link = link;
	id->local = link->local;
	id->peer = link->peer;
	id->state = SOFT_ID_REQUESTED;
	soft_id_publish(id);
	if (soft_id_report(id, listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0, &link->peer_offer))
		soft_id_free(id);
}

static int take_param(struct soft_id *id, const struct rdma_conn_param *param)
{
	static const struct rdma_conn_param defaults = { .responder_resources = SOFT_MAX_READS,
							 .initiator_depth = SOFT_MAX_READS,
							 .rnr_retry_count = SOFT_RNR_FOREVER };

	param = param ? param : &defaults;
	if (param->private_data_len && !param->private_data)
		return -EINVAL;
	id->offer = (struct soft_offer){
		.reads_in = (uint8_t)YD_MIN(param->responder_resources, SOFT_MAX_READS),
		.reads_out = (uint8_t)YD_MIN(param->initiator_depth, SOFT_MAX_READS),
		.length = param->private_data_len,
	};
	if (param->private_data_len)
		memcpy(id->offer.data, param->private_data, param->private_data_len);
	id->rnr_retry_count = (uint8_t)YD_MIN(param->rnr_retry_count, SOFT_RNR_FOREVER);
	return 0;
}

static void dial(struct soft_id *id)
{
	const struct soft_dial request = { .links = id->links,
					   .from = &id->port,
					   .local = id->local,
					   .peer = id->peer,
					   .offer = &id->offer,
					   .listener = hear,
					   .owner = id };
	int rc = soft_dial(&request, &id->link);

	if (rc) {
		fail(id, rc);
		return;
	}
	id->local = id->link->local;
	soft_id_publish(id);
}

int soft_connect(struct rdma_cm_id *verbs, struct rdma_conn_param *param)
{
	struct soft_id *id = soft_id(verbs);

	soft_control_lock();
	if (id->state != SOFT_ID_ROUTE_RESOLVED || take_param(id, param))
		return soft_cm_return(-EINVAL);
	id->state = SOFT_ID_CONNECTING;
	dial(id);
	return soft_cm_return(0);
}

int soft_accept(struct rdma_cm_id *verbs, struct rdma_conn_param *param)
{
	struct soft_id *id = soft_id(verbs);

	soft_control_lock();
	if (id->state != SOFT_ID_REQUESTED || take_param(id, param) || start_qp(id))
		return soft_cm_return(-EINVAL);
	id->state = SOFT_ID_ACCEPTING;
	if (!id->link->closed)
		id->link->ops->answer(id->link, &id->offer, true);
	return soft_cm_return(0);
}

int soft_reject(struct rdma_cm_id *verbs, const void *private_data, uint8_t length)
{
	const struct rdma_conn_param param = { .private_data = private_data,
					       .private_data_len = length };
	struct soft_id *id = soft_id(verbs);

	soft_control_lock();
	if (id->state != SOFT_ID_REQUESTED || take_param(id, &param))
		return soft_cm_return(-EINVAL);
	if (!id->link->closed)
		id->link->ops->answer(id->link, &id->offer, false);
	id->state = SOFT_ID_ENDED;
	soft_link_destroy(id->link);
	id->link = NULL;
	return soft_cm_return(0);
}

int soft_disconnect(struct rdma_cm_id *verbs)
{
	struct soft_id *id = soft_id(verbs);

	soft_control_lock();
	move_qp(id, IBV_QPS_ERR);
	if (!id->link || id->state == SOFT_ID_REQUESTED)
		return soft_cm_return(-EINVAL);
	soft_link_disconnect(id->link);
	if (id->state != SOFT_ID_ENDED)
		end(id);
	return soft_cm_return(0);
}

unsigned soft_id_link(struct rdma_cm_id *verbs)
{
	const struct soft_id *id = soft_id(verbs);
	unsigned kind;

	soft_control_lock();
	kind = id->link ? id->link->ops->kind : 0;
	soft_control_unlock();
	return kind;
}

bool soft_id_is_foreign(struct rdma_cm_id *verbs)
{
	const struct soft_id *id = soft_id(verbs);
	bool foreign;

	soft_control_lock();
	foreign = id->link && id->link->foreign;
	soft_control_unlock();
	return foreign;
}
