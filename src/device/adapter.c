/* Adapters: rdma-core as a provider, the quirks of each vendor, and once-per-process set-up. */
#include "device/adapter.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/util.h"
#include "device/provider.h"

/* ibv_query_port() is a macro, over a function that takes an older struct. */
static int adapter_get_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	return ibv_query_port(context, port, attr);
}

const struct yd_provider yd_adapter_provider = {
	.query_device = ibv_query_device,
	.get_port = adapter_get_port,
	.alloc_pd = ibv_alloc_pd,
	.dealloc_pd = ibv_dealloc_pd,
	.reg_mr = ibv_reg_mr,
	.dereg_mr = ibv_dereg_mr,
	.create_comp_channel = ibv_create_comp_channel,
	.destroy_comp_channel = ibv_destroy_comp_channel,
	.create_cq = ibv_create_cq,
	.destroy_cq = ibv_destroy_cq,
	.get_cq_event = ibv_get_cq_event,
	.ack_cq_events = ibv_ack_cq_events,
	.create_srq = ibv_create_srq,
	.destroy_srq = ibv_destroy_srq,
	.modify_qp = ibv_modify_qp,
	.query_qp = ibv_query_qp,
	.create_event_channel = rdma_create_event_channel,
	.destroy_event_channel = rdma_destroy_event_channel,
	.get_cm_event = rdma_get_cm_event,
	.ack_cm_event = rdma_ack_cm_event,
	.create_id = rdma_create_id,
	.destroy_id = rdma_destroy_id,
	.migrate_id = rdma_migrate_id,
	.bind_addr = rdma_bind_addr,
	.listen = rdma_listen,
	.resolve_addr = rdma_resolve_addr,
	.resolve_route = rdma_resolve_route,
	.create_qp = rdma_create_qp,
	.destroy_qp = rdma_destroy_qp,
	.connect = rdma_connect,
	.accept = rdma_accept,
	.reject = rdma_reject,
	.disconnect = rdma_disconnect,
};

/* The files cited are under Linux's drivers/infiniband, and under rdma-core's providers. */

static const struct yd_vendor vendors[] = {
	/* NVIDIA, by its OUI and by its PCI id: set_bind_wr() in providers/mlx5/qp.c. */
	{ .id = 0x0002c9, .max_window = 1ULL << 31 },
	{ .id = 0x0015b3, .max_window = 1ULL << 31 },
	/* Chelsio: c4iw_post_send() in providers/cxgb4/qp.c fences only sends. */
	{ .id = 0x001425, .ignores_write_fence = true },
	/* Amazon EFA has no RC QPs: efa_create_qp() in hw/efa. */
	{ .id = 0x001d0f, .no_cm = true },
	/* Soft-iWARP: sw/siw, and SIW_INVAL_UOBJ_KEY in providers/siw. */
	{ .id = 0x626d74,
	  .rejects_with_reset = true,
	  .waiting_blocks_responses = true,
	  .close_fails_request = true,
	  .receive_needs_element = true,
	  .keeps_unsignalled_buffers = true,
	  .unpins_late = true,
	  .has_bad_mmap_offset = true },
};

const struct yd_vendor *yd_vendor_find(uint32_t id)
{
	static const struct yd_vendor standard;

	for (size_t i = 0; i < ARRAY_LEN(vendors); i++)
		if (vendors[i].id == id)
			return &vendors[i];
	return &standard;
}

/* A CQ with this many entries reaches past the mmap offset 0x90000. */
#define FILLER_CQ_ENTRIES 16384

/* An adapter that this process has used. It is never freed. */
struct adapter {
	struct adapter *next;
	struct ibv_context *verbs;
	/* librdmacm closes a removed device's context, unless an id or such a list refers to it. */
	struct ibv_context **device_list;
	/* An unused CQ that is created first, and so takes the vendor's bad mmap offset. */
	struct ibv_cq *filler;
};

/* ibv_is_fork_initialized() exists from rdma-core 35 on. Only IBV_FORK_DISABLED, 0, is unsafe. */
bool yd_adapter_fork_is_safe(void)
{
	void *symbol = dlsym(RTLD_DEFAULT, "ibv_is_fork_initialized");
	int (*fork_status)(void);

	memcpy(&fork_status, &symbol, sizeof(fork_status));
	return symbol && fork_status();
}

int yd_adapter_prepare(struct ibv_context *verbs, const struct yd_vendor *vendor)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct adapter *adapters;
	struct adapter *adapter;

	pthread_mutex_lock(&lock);
	/* Before Linux 5.12, a write after fork() moves a pinned page away from the adapter. */
	if (!adapters && !yd_adapter_fork_is_safe() && ibv_fork_init())
		yd_log(YD_LOG_WARN, "fork() may corrupt transfers, as memory was registered before "
				    "ibv_fork_init(); set RDMAV_FORK_SAFE=1");
	for (adapter = adapters; adapter && adapter->verbs != verbs;)
		adapter = adapter->next;
	if (!adapter && (adapter = malloc(sizeof(*adapter)))) {
		*adapter = (struct adapter){ .next = adapters, .verbs = verbs };
		adapters = adapter;
	}
	if (adapter && !adapter->device_list)
		adapter->device_list = YD_AVOID_STDIO(rdma_get_devices(NULL));
	if (adapter && !adapter->filler && vendor->has_bad_mmap_offset)
		adapter->filler = ibv_create_cq(verbs, FILLER_CQ_ENTRIES, NULL, NULL, 0);
	pthread_mutex_unlock(&lock);
	return adapter ? 0 : -ENOMEM;
}
