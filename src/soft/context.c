#include "soft/context.h"

#include <fcntl.h>
#include <stdlib.h>

#include "soft/cq.h"
#include "soft/dm.h"
#include "soft/fabric/host.h"
#include "soft/mw.h"
#include "soft/probe/calls.h"
#include "soft/probe/check.h"
#include "soft/probe/fault.h"
#include "soft/probe/variables.h"
#include "soft/sys.h"
#include "soft/verbs.h"

/* Locally administered, so no real adapter has them. */
#define VENDOR_ID 0x025944
#define NODE_GUID 0x025944fffe000001ULL
#define PHYSICAL_DISABLED 3
#define PHYSICAL_LINK_UP 5
#define WIDTH_4X 2
#define SPEED_EDR 32

static struct ibv_device device = {
	.node_type = IBV_NODE_CA,
	.transport_type = IBV_TRANSPORT_IB,
	.name = "yonder0",
	.dev_name = "uverbs-yonder0",
};

static struct ibv_context *shared_context;
static struct yd_list all_contexts = YD_LIST_INIT(all_contexts);

int soft_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const struct soft_limits *limits = &soft_profile.limits;

	(void)context;
	*attr = (struct ibv_device_attr){
		.fw_ver = "1.0.0",
		.node_guid = htobe64(NODE_GUID),
		.sys_image_guid = htobe64(NODE_GUID),
		.max_mr_size = limits->region,
		.page_size_cap = ~(uint64_t)0xfff,
		.vendor_id = VENDOR_ID,
		.vendor_part_id = 1,
		.max_qp = SOFT_MAX_QPS,
		.max_qp_wr = (int)YD_MIN(limits->send_queue, limits->receive_queue),
		.device_cap_flags = (soft_profile.iwarp ? 0 : IBV_DEVICE_RC_RNR_NAK_GEN) |
				    IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_MEM_WINDOW |
				    IBV_DEVICE_MEM_WINDOW_TYPE_2B,
		.max_sge = (int)limits->sge,
		.max_sge_rd = soft_profile.iwarp ? 1 : (int)limits->sge,
		.max_cq = 2 * SOFT_MAX_QPS,
		.max_cqe = (int)limits->cq,
		.max_mr = SOFT_MAX_REGIONS,
		.max_pd = SOFT_MAX_QPS,
		.max_qp_rd_atom = (int)limits->reads,
		.max_res_rd_atom = (int)limits->reads * SOFT_MAX_QPS,
		.max_qp_init_rd_atom = (int)limits->reads,
		.atomic_cap = soft_profile.atomics,
		.max_srq = SOFT_MAX_QPS,
		.max_srq_wr = (int)limits->receive_queue,
		.max_srq_sge = (int)limits->sge,
		.max_mw = SOFT_MAX_REGIONS,
		.max_ah = SOFT_MAX_REGIONS,
		.max_pkeys = 1,
		.phys_port_cnt = 1,
	};
	return 0;
}

int soft_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	(void)context;
	if (port != SOFT_PORT)
		return soft_because(EINVAL, "the only port is 1, not %u", port);
	*attr = (struct ibv_port_attr){
		.state = IBV_PORT_ACTIVE,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_4096,
		.gid_tbl_len = soft_gid_count(),
		.lid = soft_own_lid(),
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = (uint32_t)soft_profile.limits.message,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_EDR,
		.phys_state = PHYSICAL_LINK_UP,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
	};
	if (soft_fault_port_is_down()) {
		attr->state = IBV_PORT_DOWN;
		attr->phys_state = PHYSICAL_DISABLED;
	}
	return 0;
}

/* The caller's structure may be older or newer than ours. */
static void copy_out(void *to, size_t to_size, const void *from, size_t from_size)
{
	memset(to, 0, to_size);
	memcpy(to, from, YD_MIN(to_size, from_size));
}

static int query_port_sized(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
			    size_t size)
{
	struct ibv_port_attr whole;
	int rc = SOFT_CALL_ERRNO("ibv_query_port", soft_query_port(context, port, &whole));

	if (!rc)
		copy_out(attr, size, &whole, sizeof(whole));
	return rc;
}

static int query_device_sized(struct ibv_context *context,
			      const struct ibv_query_device_ex_input *input,
			      struct ibv_device_attr_ex *attr, size_t size)
{
	const uint32_t messages =
		IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
	const uint32_t writes = messages | IBV_ODP_SUPPORT_WRITE;
	struct ibv_device_attr_ex whole = {
		.odp_caps = { IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
			      { writes | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC, writes,
				messages } },
		.max_dm_size = SOFT_MAX_DM,
		.phys_port_cnt_ex = 1,
	};

	if (input && input->comp_mask)
		return EINVAL;
	soft_query_device(context, &whole.orig_attr);
	whole.device_cap_flags_ex = whole.orig_attr.device_cap_flags;
	copy_out(attr, size, &whole, sizeof(whole));
	return 0;
}

/* Nothing is pinned, so there is nothing to fetch ahead; but the ranges must be sound. */
static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *ranges, uint32_t count)
{
	const struct soft_buffer buffer = {
		soft_pd(pd), ranges, count,
		IBV_ACCESS_ON_DEMAND |
			(advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0)
	};
	enum soft_fault fault;

	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT ||
	    flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH)
		return EOPNOTSUPP;
	soft_control_lock();
	fault = soft_buffer_check(&buffer);
	soft_control_unlock();
	return fault ? EFAULT : 0;
}

static void fill_calls(struct verbs_context *verbs)
{
	verbs->query_port = query_port_sized;
	verbs->query_device_ex = query_device_sized;
	verbs->advise_mr = advise_mr;
	verbs->alloc_dm = soft_alloc_dm;
	verbs->free_dm = soft_free_dm;
	verbs->reg_dm_mr = soft_reg_dm_mr;
	verbs->create_cq_ex = soft_create_cq_ex;
	verbs->create_qp_ex = soft_create_qp_ex;
	verbs->context.ops = (struct ibv_context_ops){
		.alloc_mw = soft_alloc_mw,
		.bind_mw = soft_bind_mw,
		.dealloc_mw = soft_dealloc_mw,
		.poll_cq = soft_poll_cq,
		.req_notify_cq = soft_req_notify_cq,
		.post_srq_recv = soft_post_srq_recv,
		.post_send = soft_post_send,
		.post_recv = soft_post_recv,
	};
}

struct ibv_device *soft_device(void)
{
	return &device;
}

static struct ibv_context *open_context(void)
{
	struct soft_context *context;
	struct ibv_context *verbs;

	if (soft_probe_start())
		return soft_null(EINVAL);
	context = calloc(1, sizeof(*context));
	if (!context)
		return NULL;
	context->async = soft_events_create();
	if (!context->async) {
		free(context);
		return NULL;
	}
	context->users = 1;
	yd_list_append(&all_contexts, &context->node);
	context->verbs.sz = sizeof(context->verbs);
	verbs = &context->verbs.context;
	verbs->device = &device;
	/* It takes no commands, but programs duplicate it. */
	verbs->cmd_fd = (int)syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDONLY | O_CLOEXEC);
	verbs->async_fd = soft_events_fd(context->async);
	verbs->num_comp_vectors = 1;
	verbs->abi_compat = __VERBS_ABI_IS_EXTENDED;
	fill_calls(&context->verbs);
	SOFT_PROBE(soft_probe_context(verbs));
	return verbs;
}

struct ibv_context *soft_open_device(void)
{
	struct ibv_context *context;

	soft_control_lock();
	context = open_context();
	soft_control_unlock();
	return context;
}

void soft_context_hold(struct ibv_context *verbs)
{
	container_of(verbs, struct soft_context, verbs.context)->users++;
}

void soft_context_drop(struct ibv_context *verbs)
{
	struct soft_context *context = container_of(verbs, struct soft_context, verbs.context);

	if (--context->users)
		return;
	yd_list_remove(&context->node);
	if (verbs->cmd_fd >= 0)
		close(verbs->cmd_fd);
	soft_events_destroy(context->async);
	free(context);
}

int soft_close_device(struct ibv_context *context)
{
	soft_control_lock();
	if (context != shared_context)
		soft_context_drop(context);
	soft_control_unlock();
	return 0;
}

struct ibv_context *soft_shared_context(void)
{
	static pid_t owner;

	/* A forked child must not share its parent's event descriptor. */
	if (!shared_context || owner != getpid()) {
		shared_context = open_context();
		owner = getpid();
	}
	return shared_context;
}

struct ibv_context *soft_context(void)
{
	struct ibv_context *context;

	soft_control_lock();
	context = soft_shared_context();
	if (context)
		SOFT_PROBE(soft_probe_context(context));
	soft_control_unlock();
	return context;
}

void soft_async_raise(struct ibv_context *context, struct soft_event *event, void *subject,
		      enum ibv_event_type type)
{
	soft_events_raise_once(soft_async_events(context), event,
			       &(struct soft_notice){ .subject = subject, .type = (int)type });
}

void soft_port_announce(bool up)
{
	yd_list_for_each(node, &all_contexts) {
		struct soft_context *context = container_of(node, struct soft_context, node);

		if (context->port_is_down != up)
			continue;
		context->port_is_down = !up;
		soft_async_raise(&context->verbs.context,
				 up ? &context->port_back : &context->port_lost, NULL,
				 up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
	}
}

int soft_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct soft_notice notice;
	int rc = soft_events_wait(soft_async_events(context), &notice);

	if (rc) {
		errno = -rc;
		return -1;
	}
	SOFT_CHECK(soft_check_events(notice.subject, 1));
	/* Every member of the union that is used is a pointer, but for the port. */
	event->element.qp = notice.subject;
	if (!notice.subject)
		event->element.port_num = SOFT_PORT;
	event->event_type = (enum ibv_event_type)notice.type;
	return 0;
}
