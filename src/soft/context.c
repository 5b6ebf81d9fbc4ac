#include "soft/context.h"

#include <stdlib.h>

#include "soft/cq.h"
#include "soft/qp.h"
#include "soft/sys.h"

/* Locally administered, so no real adapter has them. */
#define VENDOR_ID 0x025944
#define NODE_GUID 0x025944fffe000001ULL
#define PHYSICAL_LINK_UP 5
#define WIDTH_4X 2
#define SPEED_EDR 32

static struct ibv_device device = {
	.node_type = IBV_NODE_CA,
	.transport_type = IBV_TRANSPORT_IB,
	.name = "yonder0",
	.dev_name = "uverbs-yonder0",
};

int soft_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	(void)context;
	*attr = (struct ibv_device_attr){
		.fw_ver = "1.0.0",
		.node_guid = htobe64(NODE_GUID),
		.sys_image_guid = htobe64(NODE_GUID),
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~(uint64_t)0xfff,
		.vendor_id = VENDOR_ID,
		.vendor_part_id = 1,
		.max_qp = SOFT_MAX_QPS,
		.max_qp_wr = SOFT_MAX_WR,
		.device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SYS_IMAGE_GUID,
		.max_sge = SOFT_MAX_SGE,
		.max_sge_rd = SOFT_MAX_SGE,
		.max_cq = 2 * SOFT_MAX_QPS,
		.max_cqe = SOFT_MAX_CQE,
		.max_mr = SOFT_MAX_REGIONS,
		.max_pd = SOFT_MAX_QPS,
		.max_qp_rd_atom = SOFT_MAX_READS,
		.max_res_rd_atom = SOFT_MAX_READS * SOFT_MAX_QPS,
		.max_qp_init_rd_atom = SOFT_MAX_READS,
		.atomic_cap = IBV_ATOMIC_GLOB,
		.max_srq = SOFT_MAX_QPS,
		.max_srq_wr = SOFT_MAX_WR,
		.max_srq_sge = SOFT_MAX_SGE,
		.max_pkeys = 1,
		.phys_port_cnt = 1,
	};
	return 0;
}

int soft_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	(void)context;
	if (port != SOFT_PORT)
		return EINVAL;
	*attr = (struct ibv_port_attr){
		.state = IBV_PORT_ACTIVE,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_4096,
		.port_cap_flags = IBV_PORT_CM_SUP,
		.max_msg_sz = SOFT_MAX_MESSAGE,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_EDR,
		.phys_state = PHYSICAL_LINK_UP,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
	};
	return 0;
}

static struct ibv_context *open_context(void)
{
	struct soft_context *context = calloc(1, sizeof(*context));
	struct ibv_context *verbs;

	if (!context)
		return NULL;
	context->async = soft_events_create();
	if (!context->async) {
		free(context);
		return NULL;
	}
	context->verbs.sz = sizeof(context->verbs);
	verbs = &context->verbs.context;
	verbs->device = &device;
	verbs->cmd_fd = -1;
	verbs->async_fd = soft_events_fd(context->async);
	verbs->num_comp_vectors = 1;
	verbs->abi_compat = __VERBS_ABI_IS_EXTENDED;
	verbs->ops.poll_cq = soft_poll_cq;
	verbs->ops.req_notify_cq = soft_req_notify_cq;
	verbs->ops.post_send = soft_post_send;
	verbs->ops.post_recv = soft_post_recv;
	verbs->ops.post_srq_recv = soft_post_srq_recv;
	return verbs;
}

struct ibv_context *soft_shared_context(void)
{
	static struct ibv_context *context;
	static pid_t owner;

	/* A forked child must not share its parent's event descriptor. */
	if (!context || owner != getpid()) {
		context = open_context();
		owner = getpid();
	}
	return context;
}

struct ibv_context *soft_context(void)
{
	struct ibv_context *context;

	soft_control_lock();
	context = soft_shared_context();
	soft_control_unlock();
	return context;
}

void soft_async_raise(struct ibv_context *context, struct soft_event *event, void *subject,
		      enum ibv_event_type type)
{
	soft_events_raise_once(soft_async_events(context), event,
			       &(struct soft_notice){ .subject = subject, .type = (int)type });
}

int soft_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct soft_notice notice;
	int rc = soft_events_wait(soft_async_events(context), &notice);

	if (rc) {
		errno = -rc;
		return -1;
	}
	/* Every member of the union that is used is a pointer. */
	event->element.qp = notice.subject;
	event->event_type = (enum ibv_event_type)notice.type;
	return 0;
}
