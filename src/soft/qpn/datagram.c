/* Address handles, and the sending and receiving of UD datagrams. See qpn.h. */
#include <stdlib.h>

#include "soft/debug/check.h"
#include "soft/qpn/qpn.h"
#include "soft/verbs.h"
#include "soft/verbs/gid.h"
#include "soft/verbs/requester.h"
#include "soft/verbs/sys.h"

#define LINK_WAIT_TIMEOUT YD_SECOND
/* In a posted Q_Key, this bit selects the QP's own Q_Key. */
#define OWN_QKEY 0x80000000U
#define IP_VERSION_6 0x60000000U
#define FLOW_LABEL_BITS 20
#define FLOW_LABEL_MASK 0xfffffU
#define CLASS_AND_FLOW_MASK 0xfffffffU
#define NEXT_HEADER_BTH 0x1b
/* A GRH's length also counts the BTH, the DETH and the ICRC. */
#define PACKET_OVERHEAD (12 + 8 + 4)

struct address_handle {
	struct ibv_ah ah;
	struct soft_destination to; /* without a number */
};

struct ibv_ah *soft_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct address_handle *address_handle;

	if (!soft_ah_attr_is_valid(soft_device_of(pd->context), attr))
		return soft_null(EINVAL);
	if (!attr->is_global && !attr->dlid)
		return soft_null(soft_because(EINVAL, "the path has neither is_global nor a dlid"));
	address_handle = calloc(1, sizeof(*address_handle));
	if (!address_handle)
		return NULL;
	address_handle->ah.context = pd->context;
	address_handle->ah.pd = pd;
	soft_pd(pd)->address_handles++;
	soft_ah_attr_host(soft_device_of(pd->context), attr, &address_handle->to.host);
	address_handle->to.hop_limit = attr->is_global ? attr->grh.hop_limit : UINT8_MAX;
	if (attr->is_global)
		address_handle->to.class_and_flow = (uint32_t)attr->grh.traffic_class
							    << FLOW_LABEL_BITS |
						    (attr->grh.flow_label & FLOW_LABEL_MASK);
	SOFT_DEBUG(soft_debug_created(SOFT_OBJECT_AH, &address_handle->ah));
	return &address_handle->ah;
}

int soft_destroy_ah(struct ibv_ah *ah)
{
	SOFT_DEBUG(soft_debug_destroying(SOFT_OBJECT_AH, ah));
	soft_pd(ah->pd)->address_handles--;
	free(container_of(ah, struct address_handle, ah));
	return 0;
}

int soft_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
			 struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	if (wc->wc_flags & IBV_WC_GRH && port != SOFT_PORT)
		return soft_minus_one(EINVAL);
	*attr = (struct ibv_ah_attr){ .dlid = wc->slid,
				      .sl = wc->sl,
				      .src_path_bits = wc->dlid_path_bits,
				      .port_num = port };
	if (wc->wc_flags & IBV_WC_GRH && grh) {
		uint32_t first_word = be32toh(grh->version_tclass_flow);

		attr->is_global = 1;
		attr->grh.flow_label = first_word & FLOW_LABEL_MASK;
		attr->grh.traffic_class = (uint8_t)(first_word >> FLOW_LABEL_BITS);
		attr->grh.dgid = grh->sgid;
		attr->grh.sgid_index = (uint8_t)soft_gid_index(soft_device_of(context), &grh->dgid);
		attr->grh.hop_limit = UINT8_MAX;
	}
	return 0;
}

void soft_datagram_set_destination(struct soft_qp *qp, struct soft_send_wqe *request,
				   const struct ibv_send_wr *wr)
{
	request->destination = container_of(wr->wr.ud.ah, struct address_handle, ah)->to;
	request->destination.number = wr->wr.ud.remote_qpn & SOFT_QPN_MASK;
	request->key = wr->wr.ud.remote_qkey & OWN_QKEY ? qp->attr.qkey : wr->wr.ud.remote_qkey;
	if (request->length > SOFT_DATAGRAM_MAX)
		request->status = IBV_WC_LOC_LEN_ERR;
	if (unlikely(wr->wr.ud.ah->context->device != qp->qp.context->device))
		request->status = IBV_WC_LOC_QP_OP_ERR;
}

static const struct soft_send_wqe *first_waiting(const struct soft_qp *qp)
{
	return qp->sq.next == qp->sq.head ? NULL : soft_send_wqe_at(&qp->sq, qp->sq.next);
}

/* Always picks the first matching link, which keeps datagrams in order. */
static struct soft_link *link_to(struct soft_qp *qp, const struct soft_destination *to)
{
	if (qp->link && soft_same_destination(&qp->link->destination, to))
		return qp->link;
	yd_list_for_each(node, &qp->links) {
		struct soft_link *link = container_of(node, struct soft_link, qp_node);

		if (soft_same_destination(&link->destination, to))
			return link;
	}
	return NULL;
}

static void wait_for_link(struct soft_qp *qp)
{
	if (qp->retry_timer.deadline == YD_NEVER)
		qp->completed_at_wait = qp->sq.completed;
	soft_timer_arm_earlier(&qp->retry_timer, yd_now() + LINK_WAIT_TIMEOUT);
}

/* Returns whether the first datagram has gone. */
static bool send_first(struct soft_qp *qp, const struct soft_send_wqe *request)
{
	uint32_t completed = qp->sq.completed;

	if (request->status) {
		soft_requester_fail(qp, request->status);
		return true;
	}
	qp->link = link_to(qp, &request->destination);
	if (!qp->link)
		soft_timer_arm_earlier(&qp->control_work, 0);
	else if (qp->link->peer_stopped)
		soft_requester_complete_unreliable(qp);
	else
		soft_link_transmit(qp->link);
	return completed != qp->sq.completed;
}

void soft_datagram_send(struct soft_qp *qp)
{
	const struct soft_send_wqe *request;

	while ((request = first_waiting(qp))) {
		if (!send_first(qp, request)) {
			wait_for_link(qp);
			return;
		}
	}
}

static void drop_datagrams_to(struct soft_qp *qp, struct soft_destination to)
{
	const struct soft_send_wqe *request;

	while ((request = first_waiting(qp)) && !request->status &&
	       soft_same_destination(&request->destination, &to))
		soft_requester_complete_unreliable(qp);
}

void soft_datagram_expire(struct soft_qp *qp)
{
	if (first_waiting(qp) && qp->completed_at_wait == qp->sq.completed)
		drop_datagrams_to(qp, first_waiting(qp)->destination);
	soft_datagram_send(qp);
}

bool soft_datagram_waiting(struct soft_qp *qp, struct soft_destination *to)
{
	struct soft_poll_group *group = soft_poll_group_lock(&qp->member);
	const struct soft_send_wqe *request = first_waiting(qp);

	if (request)
		*to = request->destination;
	soft_poll_group_unlock(group);
	return request;
}

void soft_datagram_resume(struct soft_qp *qp, const struct soft_destination *unreachable)
{
	struct soft_poll_group *group = soft_poll_group_lock(&qp->member);

	if (unreachable)
		drop_datagrams_to(qp, *unreachable);
	soft_datagram_send(qp);
	soft_poll_group_unlock(group);
}

void soft_grh_fields_decode(struct soft_link *link, uint64_t value)
{
	link->peer_hop_limit = (uint8_t)(value >> 32);
	link->peer_class_and_flow = value & CLASS_AND_FLOW_MASK;
}

/* The length that a GRH states, with the payload padded to whole words. */
static uint16_t packet_length(const struct soft_recv_info *recv)
{
	return (uint16_t)(PACKET_OVERHEAD + ((recv->length + 3) & ~3U) +
			  (recv->flags & IBV_WC_WITH_IMM ? sizeof(recv->immediate) : 0));
}

static enum soft_error place_with_grh(struct soft_link *link, const void *payload,
				      const struct soft_recv_info *recv)
{
	const struct soft_sgl receive = soft_responder_recv_sgl(link->qp);
	/* An IPv6 header even for IPv4, since some programs drop datagrams with an IPv4 one. */
	struct ibv_grh header = { .version_tclass_flow =
					  htobe32(IP_VERSION_6 | link->peer_class_and_flow),
				  .paylen = htobe16(packet_length(recv)),
				  .next_hdr = NEXT_HEADER_BTH,
				  .hop_limit = link->peer_hop_limit,
				  .sgid = link->destination.host };
	enum soft_error err;

	soft_gid_of(&link->local, &header.dgid);
	err = soft_sgl_scatter(&receive, 0, &header, sizeof(header));
	return err ? err : soft_sgl_scatter(&receive, sizeof(header), payload, recv->length);
}

/* Anyone may send to a UD QP, so an oversized datagram fails neither the QP nor its receive. */
static enum soft_error claim_receive(struct soft_link *link, uint32_t length)
{
	const struct soft_recv_queue *queue = link->qp->rq;
	enum soft_error err = soft_responder_check_recv(link);
	uint32_t room;

	if (err)
		return err;
	room = soft_recv_wqe_at(queue, queue->tail)->length;
	if (sizeof(struct ibv_grh) + length <= room)
		return soft_responder_claim_recv(link);
	SOFT_CHECK(soft_debug_log(
		"QP %u dropped a datagram of %s: with its 40-byte GRH it is longer than the receive of %s",
		link->qp->qp.qp_num, soft_size_text(length).text, soft_size_text(room).text));
	return SOFT_TOO_LONG;
}

enum soft_error soft_datagram_receive(struct soft_link *link, uint32_t qkey, const void *payload,
				      struct soft_recv_info recv)
{
	enum soft_error err;

	if (qkey != link->qp->attr.qkey) {
		soft_qp_device(link->qp)->qkey_violations++;
		return SOFT_BAD_KEY;
	}
	if (recv.length > SOFT_DATAGRAM_MAX)
		return SOFT_TOO_LONG;
	err = claim_receive(link, recv.length);
	if (err)
		return err;
	err = place_with_grh(link, payload, &recv);
	if (err) {
		soft_responder_fail_recv(link, err);
		return err;
	}
	recv.length += sizeof(struct ibv_grh);
	recv.flags |= IBV_WC_GRH;
	soft_responder_complete_recv(link, &recv);
	return SOFT_OK;
}
