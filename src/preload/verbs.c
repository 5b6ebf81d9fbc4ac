/*
 * The calls of libibverbs, and all of SOFT_CALL_LIST. The device does the work; this file adapts
 * its interface to rdma-core's ABI.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "preload/preload.h"
#include "soft/debug/calls.h"
#include "soft/debug/variables.h"
#include "soft/verbs.h"
#include "soft/verbs/device.h"
#include "soft/verbs/gid.h"
#include "soft/verbs/sys.h"

/* The header hides these behind inline functions. */
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* ---- The calls of SOFT_CALL_LIST, librdmacm's among them ---- */

#define EXPORT(type, name, convention, needs, context, parameters, call) \
	PRELOAD_API type name parameters                                 \
	{                                                                \
		SOFT_CALL_BODY(#name, convention, needs, context, call); \
	}

#define FAILURE_POINTER NULL
#define FAILURE_MINUS_ONE (-1)
#define EXPORT_FIRST(type, name, convention, needs, context, parameters, call) \
	PRELOAD_API type name parameters                                       \
	{                                                                      \
		if (!preload_start())                                          \
			return FAILURE_##convention;                           \
		SOFT_CALL_BODY(#name, convention, needs, context, call);       \
	}

SOFT_CALL_LIST(EXPORT, EXPORT_FIRST, SOFT_CALL_SKIP)

/* ---- Variants of those, and calls that no fault can fail ---- */

PRELOAD_API struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length,
					   uint64_t iova, int access)
{
	return SOFT_DEVICE_POINTER(pd->context, "ibv_reg_mr",
				   soft_reg_mr_iova(pd, addr, length, iova, (unsigned)access));
}

PRELOAD_API struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
					    uint64_t iova, unsigned access)
{
	return SOFT_DEVICE_POINTER(pd->context, "ibv_reg_mr",
				   soft_reg_mr_iova(pd, addr, length, iova, access));
}

PRELOAD_API void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents)
{
	soft_ack_cq_events(cq, nevents);
}

PRELOAD_API struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return soft_qp_to_qp_ex(qp);
}

PRELOAD_API int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num,
				    struct ibv_wc *wc, struct ibv_grh *grh,
				    struct ibv_ah_attr *ah_attr)
{
	return soft_init_ah_from_wc(context, port_num, wc, grh, ah_attr);
}

PRELOAD_API struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
						 struct ibv_grh *grh, uint8_t port_num)
{
	struct ibv_ah_attr attr;

	return soft_init_ah_from_wc(pd->context, port_num, wc, grh, &attr)
		       ? NULL
		       : SOFT_DEVICE_POINTER(pd->context, "ibv_create_ah",
					     soft_create_ah(pd, &attr));
}

/* The end of a write lands last, but the bytes before it land in any order. */
PRELOAD_API int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	return 0;
}

/* ---- Finding, opening and describing a device ---- */

/* The header hides it behind an inline function. */
#undef ibv_query_port

/* Private to rdma-core, whose tools call it. Its enum ibv_gid_type_sysfs is not ibv_gid_type. */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index,
		       unsigned *type);
#define GID_TYPE_SYSFS_ROCE_V2 1

PRELOAD_API struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = preload_start() ? calloc(soft_settings.device_count + 1,
							    sizeof(struct ibv_device *))
						   : NULL;
	int count = 0;

	for (unsigned i = 0; list && i < soft_settings.device_count; i++) {
		struct soft_instance *instance = soft_devices[i].instance;

		if (!instance->removed)
			list[count++] = &instance->verbs;
	}
	if (num_devices)
		*num_devices = count;
	return list;
}

PRELOAD_API void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

PRELOAD_API const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

/* The index is the kernel's, and -1 says that there is none. Several devices need theirs. */
PRELOAD_API int ibv_get_device_index(struct ibv_device *device)
{
	return getenv(SOFT_SYSFS_VARIABLE) || soft_settings.device_count > 1
		       ? (int)soft_device(device)->index
		       : -1;
}

PRELOAD_API __be64 ibv_get_device_guid(struct ibv_device *device)
{
	struct ibv_device_attr attr;

	soft_describe_device(soft_device(device), &attr);
	return attr.node_guid;
}

PRELOAD_API struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context =
		SOFT_CALL_POINTER("ibv_open_device", soft_open_device(device));

	if (context)
		SOFT_DEBUG(soft_debug_created(SOFT_OBJECT_CONTEXT, context));
	return context;
}

PRELOAD_API int ibv_close_device(struct ibv_context *context)
{
	SOFT_DEBUG(soft_debug_destroying(SOFT_OBJECT_CONTEXT, context));
	return soft_close_device(context);
}

PRELOAD_API void ibv_ack_async_event(struct ibv_async_event *event)
{
	soft_ack_async_event(event);
}

/* The structure that this name was released with ends before port_cap_flags2. */
PRELOAD_API int ibv_query_port(struct ibv_context *context, uint8_t port_num,
			       struct _compat_ibv_port_attr *port_attr)
{
	struct ibv_port_attr whole;
	int rc = SOFT_DEVICE_ERRNO(context, "ibv_query_port",
				   soft_query_port(context, port_num, &whole));

	if (!rc)
		memcpy(port_attr, &whole, offsetof(struct ibv_port_attr, port_cap_flags2));
	return rc;
}

/* In units of 100 Mb/s. The width and the speed are each one bit, which indexes its table. */
PRELOAD_EXPORT(int, ibv_query_port_speed, struct ibv_context *context, uint32_t port_num,
	       uint64_t *port_speed)
{
	static const uint64_t lanes[8] = { 1, 4, 8, 12, 2 };
	static const uint64_t lane_speeds[8] = { 25, 50, 100, 100, 140, 250, 500, 1000 };
	uint8_t port = port_num > UINT8_MAX ? 0 : (uint8_t)port_num;
	struct ibv_port_attr attr;
	int rc = soft_query_port_sized(context, port, &attr, sizeof(attr));

	if (rc)
		return errno = rc;
	*port_speed = lanes[__builtin_ctz(attr.active_width)] *
		      lane_speeds[__builtin_ctz(attr.active_speed)];
	return 0;
}

PRELOAD_API int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
			      union ibv_gid *gid)
{
	return SOFT_DEVICE_MINUS_ONE(
		context, "ibv_query_gid",
		soft_query_gid(soft_device_of(context), port_num, index, gid, NULL));
}

PRELOAD_API int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index,
				   unsigned *type)
{
	union ibv_gid gid;

	if (soft_query_gid(soft_device_of(context), port_num, (int)index, &gid, NULL))
		return -1;
	*type = GID_TYPE_SYSFS_ROCE_V2;
	return 0;
}

PRELOAD_API int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num,
				  uint32_t gid_index, struct ibv_gid_entry *entry, uint32_t flags,
				  size_t entry_size)
{
	struct ibv_gid_entry found = { .gid_index = gid_index,
				       .port_num = port_num,
				       .gid_type = IBV_GID_TYPE_ROCE_V2 };

	if (soft_call_fails_by_removal("ibv_query_gid_ex", context))
		return EIO;
	if (flags || entry_size < sizeof(found) || port_num != SOFT_PORT ||
	    soft_query_gid(soft_device_of(context), SOFT_PORT, (int)gid_index, &found.gid,
			   &found.ndev_ifindex))
		return EINVAL;
	memset(entry, 0, entry_size);
	*entry = found;
	return 0;
}

PRELOAD_API ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
					 size_t max_entries, uint32_t flags, size_t entry_size)
{
	uint32_t count = (uint32_t)soft_gid_count(soft_device_of(context));

	if (soft_call_fails_by_removal("ibv_query_gid_table", context))
		return -EIO;
	if (max_entries < count)
		return -EINVAL;
	for (uint32_t i = 0; i < count; i++) {
		void *entry = (char *)entries + i * entry_size;

		if (_ibv_query_gid_ex(context, SOFT_PORT, i, entry, flags, entry_size))
			return -EINVAL;
	}
	return count;
}

PRELOAD_API int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index,
			       __be16 *pkey)
{
	return soft_query_pkey(port_num, index, pkey);
}

PRELOAD_API int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	__be16 only;

	if (soft_query_pkey(port_num, 0, &only))
		return -1;
	return pkey == only ? 0 : soft_minus_one(ENOENT);
}

/* No page is pinned, so fork() needs no preparation. */
PRELOAD_API int ibv_fork_init(void)
{
	return 0;
}

PRELOAD_EXPORT(int, ibv_is_fork_initialized, void)
{
	return 2; /* IBV_FORK_UNNEEDED, which the headers of rdma-core 33 lack */
}

/* ---- ibv_alloc_buf() and the calls that register its buffers, which older headers lack ---- */

/* struct ibv_buf, which programs cannot look into */
struct buffer {
	struct ibv_pd *pd;
	void *start;
	size_t size;
};

/* struct ibv_mr_init_attr. It has grown, so a member may be read only if comp_mask names it. */
struct registration {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah;
	struct buffer *buf;
};

/* enum ibv_mr_init_attr_mask */
enum {
	HAS_IOVA = 1 << 0,
	HAS_ADDR = 1 << 1,
	HAS_FD = 1 << 2,
	HAS_FD_OFFSET = 1 << 3,
	HAS_DMAH = 1 << 4,
	HAS_BUF = 1 << 5,
	KNOWN_MEMBERS = (1 << 6) - 1,
};

PRELOAD_EXPORT(void *, ibv_alloc_buf, struct ibv_pd *pd, size_t size, struct buffer **buf)
{
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct buffer *buffer;

	if (start == MAP_FAILED)
		return NULL;
	buffer = malloc(sizeof(*buffer));
	if (!buffer) {
		munmap(start, size);
		return soft_null(ENOMEM);
	}
	*buffer = (struct buffer){ pd, start, size };
	*buf = buffer;
	return start;
}

PRELOAD_EXPORT(void, ibv_free_buf, struct buffer *buf)
{
	if (buf)
		munmap(buf->start, buf->size);
	free(buf);
}

/* No buffer is backed by a dma-buf. */
PRELOAD_EXPORT(int, ibv_export_buf_dmabuf_fd, struct buffer *buf)
{
	return soft_minus_one(ENODATA);
}

static bool is_within_buffer(const struct ibv_pd *pd, const struct registration *attr)
{
	const struct buffer *buffer = attr->buf;
	uintptr_t offset;

	if (!buffer || buffer->pd != pd)
		return false;
	offset = (uintptr_t)attr->addr - (uintptr_t)buffer->start;
	return offset <= buffer->size && attr->length <= buffer->size - offset;
}

static struct ibv_mr *register_memory(struct ibv_pd *pd, const struct registration *attr)
{
	uint64_t mask = attr->comp_mask;

	if (mask & ~(uint64_t)KNOWN_MEMBERS)
		return soft_null(EOPNOTSUPP);
	/* The memory is given either by its address or by a dma-buf's descriptor. */
	if (mask & HAS_ADDR ? mask & (HAS_FD | HAS_FD_OFFSET) : !(mask & HAS_FD) || mask & HAS_BUF)
		return soft_null(EINVAL);
	if (mask & (HAS_FD | HAS_DMAH))
		return soft_null(EOPNOTSUPP);
	if (mask & HAS_BUF && !is_within_buffer(pd, attr))
		return soft_null(EINVAL);
	return soft_reg_mr_iova(pd, attr->addr, attr->length,
				mask & HAS_IOVA ? attr->iova : (uintptr_t)attr->addr,
				(unsigned)attr->access);
}

PRELOAD_EXPORT(struct ibv_mr *, ibv_reg_mr_ex, struct ibv_pd *pd, struct registration *attr)
{
	return SOFT_DEVICE_POINTER(pd->context, "ibv_reg_mr", register_memory(pd, attr));
}

PRELOAD_EXPORT(struct ibv_mr *, ibv_reg_buf_mr, struct ibv_pd *pd, struct buffer *buf, void *addr,
	       size_t length, int access)
{
	const struct registration attr = { .length = length,
					   .access = access,
					   .comp_mask = HAS_ADDR | HAS_BUF,
					   .addr = addr,
					   .buf = buf };

	return SOFT_DEVICE_POINTER(pd->context, "ibv_reg_mr", register_memory(pd, &attr));
}
