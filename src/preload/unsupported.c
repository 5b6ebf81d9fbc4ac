/* The calls for features that the device lacks, which fail with EOPNOTSUPP. */
#include <stdbool.h>
#include <string.h>

#include "preload/preload.h"
#include "soft/soft.h"
#include "soft/verbs/sys.h"

/* ---- Multicast ---- */

PRELOAD_API int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return soft_errno(EOPNOTSUPP);
}

PRELOAD_API int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return soft_errno(EOPNOTSUPP);
}

PRELOAD_API int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
	return soft_minus_one(EOPNOTSUPP);
}

PRELOAD_API int rdma_join_multicast_ex(struct rdma_cm_id *id,
				       struct rdma_cm_join_mc_attr_ex *mc_join_attr, void *context)
{
	return soft_minus_one(EOPNOTSUPP);
}

PRELOAD_API int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr)
{
	return soft_minus_one(EOPNOTSUPP);
}

/* ---- Enhanced connection establishment ---- */

PRELOAD_API int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return soft_errno(EOPNOTSUPP);
}

PRELOAD_API int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return soft_errno(EOPNOTSUPP);
}

PRELOAD_API int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	return soft_minus_one(EOPNOTSUPP);
}

PRELOAD_API int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	return soft_minus_one(EOPNOTSUPP);
}

PRELOAD_API int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data,
				uint8_t private_data_len)
{
	return soft_minus_one(EOPNOTSUPP);
}

/* ---- Objects of another process ---- */

PRELOAD_API struct ibv_context *ibv_import_device(int cmd_fd)
{
	return soft_null(EOPNOTSUPP);
}

PRELOAD_API struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t pd_handle)
{
	return soft_null(EOPNOTSUPP);
}

PRELOAD_API struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t mr_handle)
{
	return soft_null(EOPNOTSUPP);
}

PRELOAD_API struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t dm_handle)
{
	return soft_null(EOPNOTSUPP);
}

PRELOAD_API void ibv_unimport_pd(struct ibv_pd *pd)
{
}

PRELOAD_API void ibv_unimport_mr(struct ibv_mr *mr)
{
}

PRELOAD_API void ibv_unimport_dm(struct ibv_dm *dm)
{
}

/* ---- dma-buf, and other features of hardware ---- */

PRELOAD_API struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
					     uint64_t iova, int fd, int access)
{
	return soft_null(EOPNOTSUPP);
}

PRELOAD_API int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
					    uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t *vid)
{
	return -soft_errno(EOPNOTSUPP);
}

PRELOAD_EXPORT(void *, ibv_alloc_dmah, struct ibv_context *context, void *attr)
{
	return soft_null(EOPNOTSUPP);
}

PRELOAD_EXPORT(int, ibv_dealloc_dmah, void *dmah)
{
	return soft_errno(EOPNOTSUPP);
}

PRELOAD_EXPORT(int, ibv_dm_export_dmabuf_fd, struct ibv_dm *dm)
{
	return soft_minus_one(EOPNOTSUPP);
}

/* ---- Completion counters ---- */

/* The device has room for none. */
PRELOAD_EXPORT(int, _ibv_query_comp_cntr_caps, struct ibv_context *context, void *caps, size_t size)
{
	memset(caps, 0, size);
	return 0;
}

PRELOAD_EXPORT(void *, ibv_create_comp_cntr, struct ibv_context *context, void *attr)
{
	return soft_null(EOPNOTSUPP);
}

PRELOAD_EXPORT(int, ibv_destroy_comp_cntr, void *counter)
{
	return soft_errno(EOPNOTSUPP);
}

PRELOAD_EXPORT(int, ibv_qp_attach_comp_cntr, struct ibv_qp *qp, void *counter, void *attr)
{
	return soft_errno(EOPNOTSUPP);
}

PRELOAD_EXPORT(int, ibv_set_comp_cntr, void *counter, uint64_t value)
{
	return soft_errno(EOPNOTSUPP);
}

PRELOAD_EXPORT(int, ibv_set_err_comp_cntr, void *counter, uint64_t value)
{
	return soft_errno(EOPNOTSUPP);
}

PRELOAD_EXPORT(int, ibv_inc_comp_cntr, void *counter, uint64_t amount)
{
	return soft_errno(EOPNOTSUPP);
}

PRELOAD_EXPORT(int, ibv_inc_err_comp_cntr, void *counter, uint64_t amount)
{
	return soft_errno(EOPNOTSUPP);
}

PRELOAD_EXPORT(int, ibv_read_comp_cntr, void *counter, uint64_t *value)
{
	return soft_errno(EOPNOTSUPP);
}

PRELOAD_EXPORT(int, ibv_read_err_comp_cntr, void *counter, uint64_t *value)
{
	return soft_errno(EOPNOTSUPP);
}

/* ---- Name resolution through an id, and the program's own events ---- */

PRELOAD_EXPORT(int, rdma_resolve_addrinfo, struct rdma_cm_id *id, const char *node,
	       const char *service, const struct rdma_addrinfo *hints)
{
	return soft_minus_one(EOPNOTSUPP);
}

PRELOAD_EXPORT(int, rdma_query_addrinfo, struct rdma_cm_id *id, struct rdma_addrinfo **info)
{
	return soft_minus_one(EOPNOTSUPP);
}

PRELOAD_EXPORT(int, rdma_write_cm_event, struct rdma_cm_id *id, enum rdma_cm_event_type event,
	       int status, uint64_t arg)
{
	return soft_minus_one(EOPNOTSUPP);
}

/*
 * The private calls that libibverbs offers to its providers. Programs link providers such as
 * libmlx5 and libefa, of any release, and those do not load without these names. No provider gets a
 * device, so every call fails, and a provider's registration is ignored.
 */

PRELOAD_API bool verbs_allow_disassociate_destroy;

#define PROVIDER_CALL(type, name, result) \
	PRELOAD_EXPORT(type, name, void)  \
	{                                 \
		return result;            \
	}

PROVIDER_CALL(void *, _verbs_init_and_alloc_context, soft_null(EOPNOTSUPP))
PROVIDER_CALL(void *, verbs_open_device, soft_null(EOPNOTSUPP))
PROVIDER_CALL(void *, ibv_dmabuf_heap_alloc, soft_null(EOPNOTSUPP))
PROVIDER_CALL(void *, ibv_dmabuf_heap_cc_shared_init, soft_null(EOPNOTSUPP))
PROVIDER_CALL(int, ibv_read_ibdev_sysfs_file, soft_minus_one(EOPNOTSUPP))

/* The rest, which cmake/Preload.cmake lists. They leave errno alone, since some run at start-up. */
#include <provider_calls.h>
