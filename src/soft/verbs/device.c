/* Devices and contexts: attributes, opening and closing, and asynchronous events. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "soft/debug/calls.h"
#include "soft/debug/fault.h"
#include "soft/debug/variables.h"
#include "soft/settings.h"
#include "soft/verbs.h"
#include "soft/verbs/device.h"
#include "soft/verbs/gid.h"
#include "soft/verbs/mr.h"
#include "soft/verbs/qp.h"
#include "soft/verbs/sys.h"

/* Initialised statically, because a program's constructors may call the library before ours run. */
#define DEVICE(number)                                                                          \
	{                                                                                       \
		.first.verbs = { .node_type = IBV_NODE_CA,                                      \
				 .transport_type = IBV_TRANSPORT_IB,                            \
				 .name = SOFT_DEVICE_PREFIX #number,                            \
				 .dev_name = "uverbs-" SOFT_DEVICE_PREFIX #number },            \
		.first.device = &soft_devices[number], .instance = &soft_devices[number].first, \
		.index = (number)                                                               \
	}

struct soft_device soft_devices[SOFT_DEVICES_MAX] = {
	DEVICE(0),  DEVICE(1),	DEVICE(2),  DEVICE(3),	DEVICE(4),  DEVICE(5),
	DEVICE(6),  DEVICE(7),	DEVICE(8),  DEVICE(9),	DEVICE(10), DEVICE(11),
	DEVICE(12), DEVICE(13), DEVICE(14), DEVICE(15),
};

struct soft_device *soft_device_named(const char *name)
{
	for (size_t i = 0; i < SOFT_DEVICES_MAX; i++)
		if (strcmp(name, soft_devices[i].first.verbs.name) == 0)
			return &soft_devices[i];
	return NULL;
}

bool soft_same_device(const char *name, const struct ibv_context *its,
		      const struct ibv_context *wanted)
{
	return its->device == wanted->device ||
	       soft_because(false, "the %s belongs to %s, not to %s", name, its->device->name,
			    wanted->device->name);
}

struct soft_settings soft_settings = {
	.links = SOFT_LINK_SHM | SOFT_LINK_TCP,
	.device_count = 1,
	/* Above the ports that Linux picks by itself. */
	.first_port = 61441,
	.port_count = SOFT_QPN_PORTS_MAX,
};

/* ---- Attributes ---- */

/* Locally administered, so no real adapter has them. */
#define VENDOR_ID 0x025944
#define NODE_GUID 0x025944fffe000001ULL
#define PHYSICAL_DISABLED 3
#define PHYSICAL_LINK_UP 5
#define WIDTH_4X 2
#define SPEED_EDR 32

void soft_describe_device(const struct soft_device *device, struct ibv_device_attr *attr)
{
	const struct soft_limits *limits = &soft_profile.limits;

	*attr = (struct ibv_device_attr){
		.fw_ver = "1.0.0",
		.node_guid = htobe64(NODE_GUID + device->index),
		.sys_image_guid = htobe64(NODE_GUID + device->index),
		.max_mr_size = limits->region,
		.page_size_cap = ~(uint64_t)0xfff,
		.vendor_id = VENDOR_ID,
		.vendor_part_id = 1,
		.max_qp = SOFT_MAX_QPS,
		.max_qp_wr = (int)YD_MIN(limits->send_queue, limits->receive_queue),
		.device_cap_flags = (soft_profile.iwarp ? 0 : IBV_DEVICE_RC_RNR_NAK_GEN) |
				    IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_MEM_WINDOW |
				    IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_SRQ_RESIZE |
				    IBV_DEVICE_BAD_QKEY_CNTR,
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
}

int soft_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	soft_describe_device(soft_device_of(context), attr);
	return 0;
}

void soft_describe_port(const struct soft_device *device, struct ibv_port_attr *attr)
{
	*attr = (struct ibv_port_attr){
		.state = IBV_PORT_ACTIVE,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_4096,
		.gid_tbl_len = soft_gid_count(device),
		.lid = soft_own_lid(device),
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = (uint32_t)soft_profile.limits.message,
		.qkey_viol_cntr = device->qkey_violations,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_EDR,
		.phys_state = PHYSICAL_LINK_UP,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
	};
	if (soft_fault_port_is_down(device)) {
		attr->state = IBV_PORT_DOWN;
		attr->phys_state = PHYSICAL_DISABLED;
	}
}

int soft_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	if (port != SOFT_PORT)
		return soft_because(EINVAL, "the only port is 1, not %u", port);
	soft_describe_port(soft_device_of(context), attr);
	return 0;
}

/* The caller's structure may be older or newer than ours. */
static void copy_out(void *to, size_t to_size, const void *from, size_t from_size)
{
	memset(to, 0, to_size);
	memcpy(to, from, YD_MIN(to_size, from_size));
}

int soft_query_port_sized(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
			  size_t size)
{
	struct ibv_port_attr whole;
	int rc = SOFT_DEVICE_ERRNO(context, "ibv_query_port",
				   soft_query_port(context, port, &whole));

	if (!rc)
		copy_out(attr, size, &whole, sizeof(whole));
	return rc;
}

static int query_device_ex(struct ibv_context *context,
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
	};
	const uint32_t port_count = 1;

	if (input && input->comp_mask)
		return EINVAL;
	if (soft_call_fails_by_removal("ibv_query_device", context))
		return EIO;
	soft_query_device(context, &whole.orig_attr);
	whole.device_cap_flags_ex = whole.orig_attr.device_cap_flags;
	/* This is phys_port_cnt_ex. The headers of rdma-core 33 have padding in its place. */
	memcpy((char *)&whole + offsetof(struct ibv_device_attr_ex, xrc_odp_caps) +
		       sizeof(whole.xrc_odp_caps),
	       &port_count, sizeof(port_count));
	copy_out(attr, size, &whole, sizeof(whole));
	return 0;
}

/* ---- Contexts ---- */

/* Changing the list takes both the control lock and port_lock; reading it takes either. */
static struct yd_list all_contexts = YD_LIST_INIT(all_contexts);
/* Guards each context's port_is_down. Taken after a poll group's lock. */
static struct soft_lock port_lock;

static void reset_in_child(void)
{
	port_lock = (struct soft_lock){ 0 };
}

__attribute__((constructor)) static void register_fork_handlers(void)
{
	pthread_atfork(NULL, NULL, reset_in_child);
}

static void set_context_ops(struct verbs_context *verbs)
{
	verbs->query_port = soft_query_port_sized;
	verbs->query_device_ex = query_device_ex;
	verbs->advise_mr = soft_advise_mr;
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

static struct ibv_context *open_context(struct ibv_device *device)
{
	struct soft_context *context;
	struct ibv_context *verbs;

	if (soft_debug_start())
		return soft_null(EINVAL);
	if (soft_instance(device)->removed)
		return soft_null(soft_because(ENODEV, "%s has been removed", device->name));
	context = calloc(1, sizeof(*context));
	if (!context)
		return NULL;
	context->async = soft_event_queue_create();
	if (!context->async) {
		free(context);
		return NULL;
	}
	context->users = 1;
	context->verbs.sz = sizeof(context->verbs);
	verbs = &context->verbs.context;
	verbs->device = device;
	/* No commands go through cmd_fd, but programs dup() it. */
	verbs->cmd_fd = YD_NEW_FD(syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDONLY | O_CLOEXEC));
	verbs->async_fd = soft_event_queue_fd(context->async);
	verbs->num_comp_vectors = 1;
	verbs->abi_compat = __VERBS_ABI_IS_EXTENDED;
	set_context_ops(&context->verbs);
	SOFT_DEBUG(soft_debug_hook_context(verbs));
	soft_lock(&port_lock);
	yd_list_append(&all_contexts, &context->node);
	soft_unlock(&port_lock);
	return verbs;
}

struct ibv_context *soft_open_device(struct ibv_device *device)
{
	struct ibv_context *context;

	soft_control_lock();
	context = open_context(device);
	soft_control_unlock();
	return context;
}

void soft_context_hold(struct ibv_context *verbs)
{
	soft_context_of(verbs)->users++;
}

void soft_context_drop(struct ibv_context *verbs)
{
	struct soft_context *context = soft_context_of(verbs);

	if (--context->users)
		return;
	soft_lock(&port_lock);
	yd_list_remove(&context->node);
	soft_unlock(&port_lock);
	if (verbs->cmd_fd >= 0)
		close(verbs->cmd_fd);
	soft_event_queue_destroy(context->async);
	free(context);
}

int soft_close_device(struct ibv_context *context)
{
	soft_control_lock();
	if (!soft_context_of(context)->shared)
		soft_context_drop(context);
	soft_control_unlock();
	return 0;
}

/* librdmacm notices a removal only when it lists the devices, as it does to find a new one. */
static void unlist_removed_devices(void)
{
	yd_list_for_each(node, &all_contexts) {
		struct soft_context *context = container_of(node, struct soft_context, node);

		if (context->shared && soft_instance(context->verbs.context.device)->removed)
			context->unlisted = true;
	}
}

struct ibv_context *soft_shared_context(struct soft_device *device)
{
	struct soft_instance *instance = device->instance;
	struct ibv_context *context = device->shared_context;

	/* A forked child must not share its parent's event descriptor. */
	if (context && context->device == &instance->verbs && device->shared_by == getpid())
		return context;
	context = open_context(&instance->verbs);
	if (!context)
		return NULL;
	soft_context_of(context)->shared = true;
	soft_keep_reachable(soft_context_of(context));
	device->shared_context = context;
	device->shared_by = getpid();
	if (instance->previous)
		unlist_removed_devices();
	return context;
}

static struct ibv_context *instrumented_shared_context(struct soft_device *device)
{
	struct ibv_context *context = soft_shared_context(device);

	if (context)
		SOFT_DEBUG(soft_debug_hook_context(context));
	return context;
}

struct ibv_context *soft_context(void)
{
	struct ibv_context *context;

	soft_control_lock();
	context = instrumented_shared_context(&soft_devices[0]);
	soft_control_unlock();
	return context;
}

/* Returns the number of contexts. If it is 0, errno says why. */
static int list_shared_contexts(struct ibv_context **list)
{
	int count = 0;

	errno = ENODEV;
	soft_for_each_device(device) {
		if (soft_device_is_removed(device))
			continue;
		list[count] = instrumented_shared_context(device);
		if (!list[count++])
			return 0;
	}
	for (int i = 0; i < count; i++)
		soft_context_of(list[i])->references++;
	if (count)
		unlist_removed_devices();
	return count;
}

struct ibv_context **soft_get_devices(int *count)
{
	struct ibv_context **list =
		calloc(soft_settings.device_count + 1, sizeof(struct ibv_context *));

	soft_control_lock();
	*count = list ? list_shared_contexts(list) : 0;
	soft_control_unlock();
	if (*count)
		return list;
	free(list);
	return NULL;
}

/* The program may have rearranged the list, so its entries are only compared. */
void soft_free_devices(struct ibv_context **list)
{
	soft_control_lock();
	yd_list_for_each(node, &all_contexts) {
		struct soft_context *context = container_of(node, struct soft_context, node);

		for (size_t i = 0; list && list[i]; i++)
			context->references -= list[i] == &context->verbs.context;
	}
	soft_control_unlock();
	free(list);
}

/* ---- Asynchronous events ---- */

/* NULL for port and device events, whose acknowledgements are not counted. */
static struct soft_acks *acks_of(void *object, enum ibv_event_type type)
{
	switch (type) {
	case IBV_EVENT_CQ_ERR:
		return &soft_cq(object)->acks;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return &soft_srq(object)->acks;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
		return &soft_qp(object)->acks;
	default:
		return NULL;
	}
}

void soft_async_raise(struct ibv_context *context, struct soft_event *event, void *object,
		      enum ibv_event_type type)
{
	const struct soft_event_info info = { .object = object,
					      .type = (int)type,
					      .acks = acks_of(object, type) };

	soft_event_queue_raise_once(soft_async_events(context), event, &info);
}

static void raise_port_events(const struct soft_device *device, bool up)
{
	yd_list_for_each(node, &all_contexts) {
		struct soft_context *context = container_of(node, struct soft_context, node);

		if (soft_device_of(&context->verbs.context) != device ||
		    context->port_is_down != up)
			continue;
		context->port_is_down = !up;
		soft_async_raise(&context->verbs.context,
				 up ? &context->port_up_event : &context->port_down_event, NULL,
				 up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
	}
}

void soft_port_announce_down(const struct soft_device *device)
{
	soft_lock(&port_lock);
	raise_port_events(device, false);
	soft_unlock(&port_lock);
}

void soft_port_announce_state(const struct soft_device *device)
{
	soft_lock(&port_lock);
	raise_port_events(device, !soft_fault_port_is_down(device));
	soft_unlock(&port_lock);
}

void soft_contexts_disassociate(const struct ibv_device *device)
{
	yd_list_for_each(node, &all_contexts) {
		struct soft_context *context = container_of(node, struct soft_context, node);
		struct ibv_context *verbs = &context->verbs.context;

		if (verbs->device != device || soft_event_queue_is_inherited(context->async))
			continue;
		soft_async_raise(verbs, &context->fatal, NULL, IBV_EVENT_DEVICE_FATAL);
		soft_event_queue_close(context->async);
	}
}

int soft_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct soft_event_info info;
	int rc = soft_event_queue_wait(soft_async_events(context), &info);

	if (rc)
		return soft_minus_one(-rc);
	/* The union's qp, cq and srq are all pointers, so one assignment serves them. */
	event->element.qp = info.object;
	if (!info.object && info.type != IBV_EVENT_DEVICE_FATAL)
		event->element.port_num = SOFT_PORT;
	event->event_type = (enum ibv_event_type)info.type;
	return 0;
}

void soft_ack_async_event(struct ibv_async_event *event)
{
	struct soft_acks *acks = acks_of(event->element.qp, event->event_type);

	if (acks)
		soft_acks_add(acks, 1);
}
