#include "soft/queue/wr_builder.h"

#include <errno.h>
#include <stdlib.h>

#include "soft/queue/requester.h"

/* Inline data follows its one range. */
struct entry {
	struct ibv_send_wr wr;
	struct ibv_sge ranges[];
};

struct soft_wr_builder {
	pthread_mutex_t mutex;
	uint32_t count;
	int error;
	size_t stride;
	/* One more than the queue holds, to take whatever is built after an error. */
	char *entries;
};

static struct soft_qp *qp_of(struct ibv_qp_ex *verbs)
{
	return soft_qp(&verbs->qp_base);
}

static struct entry *entry_at(const struct soft_wr_builder *builder, uint32_t index)
{
	return (struct entry *)(void *)(builder->entries + index * builder->stride);
}

static struct entry *current(struct ibv_qp_ex *verbs)
{
	struct soft_wr_builder *builder = qp_of(verbs)->builder;

	if (!builder->count)
		builder->error = EINVAL;
	return entry_at(builder, builder->count ? builder->count - 1 : 0);
}

static struct ibv_send_wr *begin(struct ibv_qp_ex *verbs, enum ibv_wr_opcode opcode)
{
	struct soft_qp *qp = qp_of(verbs);
	struct soft_wr_builder *builder = qp->builder;
	struct entry *entry;

	if (builder->count >= qp->sends.depth) {
		builder->error = ENOMEM;
		builder->count = qp->sends.depth;
	}
	entry = entry_at(builder, builder->count);
	entry->wr =
		(struct ibv_send_wr){ .wr_id = verbs->wr_id,
				      .sg_list = entry->ranges,
				      .opcode = opcode,
				      .send_flags = verbs->wr_flags & ~(unsigned)IBV_SEND_INLINE };
	if (builder->count++)
		entry_at(builder, builder->count - 2)->wr.next = &entry->wr;
	return &entry->wr;
}

static struct ibv_send_wr *begin_rdma(struct ibv_qp_ex *verbs, enum ibv_wr_opcode opcode,
				      uint32_t key, uint64_t address)
{
	struct ibv_send_wr *wr = begin(verbs, opcode);

	wr->wr.rdma.remote_addr = address;
	wr->wr.rdma.rkey = key;
	return wr;
}

static void begin_atomic(struct ibv_qp_ex *verbs, enum ibv_wr_opcode opcode, uint32_t key,
			 uint64_t address, uint64_t compare_add, uint64_t swap)
{
	struct ibv_send_wr *wr = begin(verbs, opcode);

	wr->wr.atomic.remote_addr = address;
	wr->wr.atomic.rkey = key;
	wr->wr.atomic.compare_add = compare_add;
	wr->wr.atomic.swap = swap;
}

static void add_compare_swap(struct ibv_qp_ex *verbs, uint32_t key, uint64_t address,
			     uint64_t compare, uint64_t swap)
{
	begin_atomic(verbs, IBV_WR_ATOMIC_CMP_AND_SWP, key, address, compare, swap);
}

static void add_fetch_add(struct ibv_qp_ex *verbs, uint32_t key, uint64_t address, uint64_t add)
{
	begin_atomic(verbs, IBV_WR_ATOMIC_FETCH_AND_ADD, key, address, add, 0);
}

static void add_bind(struct ibv_qp_ex *verbs, struct ibv_mw *mw, uint32_t key,
		     const struct ibv_mw_bind_info *info)
{
	struct ibv_send_wr *wr = begin(verbs, IBV_WR_BIND_MW);

	wr->bind_mw.mw = mw;
	wr->bind_mw.rkey = key;
	wr->bind_mw.bind_info = *info;
}

static void add_invalidate(struct ibv_qp_ex *verbs, uint32_t key)
{
	begin(verbs, IBV_WR_LOCAL_INV)->invalidate_rkey = key;
}

static void add_read(struct ibv_qp_ex *verbs, uint32_t key, uint64_t address)
{
	begin_rdma(verbs, IBV_WR_RDMA_READ, key, address);
}

static void add_write(struct ibv_qp_ex *verbs, uint32_t key, uint64_t address)
{
	begin_rdma(verbs, IBV_WR_RDMA_WRITE, key, address);
}

static void add_write_immediate(struct ibv_qp_ex *verbs, uint32_t key, uint64_t address,
				__be32 immediate)
{
	begin_rdma(verbs, IBV_WR_RDMA_WRITE_WITH_IMM, key, address)->imm_data = immediate;
}

static void add_send(struct ibv_qp_ex *verbs)
{
	begin(verbs, IBV_WR_SEND);
}

static void add_send_immediate(struct ibv_qp_ex *verbs, __be32 immediate)
{
	begin(verbs, IBV_WR_SEND_WITH_IMM)->imm_data = immediate;
}

static void add_send_invalidate(struct ibv_qp_ex *verbs, uint32_t key)
{
	begin(verbs, IBV_WR_SEND_WITH_INV)->invalidate_rkey = key;
}

static void set_destination(struct ibv_qp_ex *verbs, struct ibv_ah *ah, uint32_t number,
			    uint32_t qkey)
{
	struct ibv_send_wr *wr = &current(verbs)->wr;

	wr->wr.ud.ah = ah;
	wr->wr.ud.remote_qpn = number;
	wr->wr.ud.remote_qkey = qkey;
}

static void set_inline_list(struct ibv_qp_ex *verbs, size_t count, const struct ibv_data_buf *list)
{
	struct entry *entry = current(verbs);
	char *data = (char *)&entry->ranges[1];
	size_t length = 0;

	for (size_t i = 0; i < count; i++) {
		if (!yd_range_fits(qp_of(verbs)->attr.cap.max_inline_data, length,
				   list[i].length)) {
			qp_of(verbs)->builder->error = EINVAL;
			return;
		}
		if (list[i].length)
			memcpy(data + length, list[i].addr, list[i].length);
		length += list[i].length;
	}
	entry->ranges[0] = (struct ibv_sge){ .addr = (uintptr_t)data, .length = (uint32_t)length };
	entry->wr.num_sge = 1;
	entry->wr.send_flags |= IBV_SEND_INLINE;
}

static void set_inline(struct ibv_qp_ex *verbs, void *address, size_t length)
{
	set_inline_list(verbs, 1, &(struct ibv_data_buf){ address, length });
}

static void set_ranges(struct ibv_qp_ex *verbs, size_t count, const struct ibv_sge *ranges)
{
	struct entry *entry = current(verbs);

	if (count > qp_of(verbs)->attr.cap.max_send_sge) {
		qp_of(verbs)->builder->error = EINVAL;
		return;
	}
	for (size_t i = 0; i < count; i++)
		entry->ranges[i] = ranges[i];
	entry->wr.num_sge = (int)count;
}

static void set_range(struct ibv_qp_ex *verbs, uint32_t key, uint64_t address, uint32_t length)
{
	set_ranges(verbs, 1, &(struct ibv_sge){ address, length, key });
}

static void start(struct ibv_qp_ex *verbs)
{
	struct soft_wr_builder *builder = qp_of(verbs)->builder;

	pthread_mutex_lock(&builder->mutex);
	builder->count = 0;
	builder->error = 0;
}

static void abandon(struct ibv_qp_ex *verbs)
{
	pthread_mutex_unlock(&qp_of(verbs)->builder->mutex);
}

static int complete(struct ibv_qp_ex *verbs)
{
	struct soft_wr_builder *builder = qp_of(verbs)->builder;
	int rc = builder->error;

	if (!rc && builder->count)
		rc = soft_post_all_or_none(qp_of(verbs), &entry_at(builder, 0)->wr);
	pthread_mutex_unlock(&builder->mutex);
	return rc;
}

static void fill_calls(struct ibv_qp_ex *verbs)
{
	verbs->wr_atomic_cmp_swp = add_compare_swap;
	verbs->wr_atomic_fetch_add = add_fetch_add;
	verbs->wr_bind_mw = add_bind;
	verbs->wr_local_inv = add_invalidate;
	verbs->wr_rdma_read = add_read;
	verbs->wr_rdma_write = add_write;
	verbs->wr_rdma_write_imm = add_write_immediate;
	verbs->wr_send = add_send;
	verbs->wr_send_imm = add_send_immediate;
	verbs->wr_send_inv = add_send_invalidate;
	verbs->wr_set_ud_addr = set_destination;
	verbs->wr_set_inline_data = set_inline;
	verbs->wr_set_inline_data_list = set_inline_list;
	verbs->wr_set_sge = set_range;
	verbs->wr_set_sge_list = set_ranges;
	verbs->wr_start = start;
	verbs->wr_complete = complete;
	verbs->wr_abort = abandon;
}

int soft_wr_builder_create(struct soft_qp *qp, uint64_t operations)
{
	struct soft_wr_builder *builder;

	/* Each flag is 1 shifted by its opcode. */
	if (operations & ~(uint64_t)qp->opcodes)
		return -EOPNOTSUPP;
	builder = calloc(1, sizeof(*builder));
	if (!builder)
		return -ENOMEM;
	qp->builder = builder;
	pthread_mutex_init(&builder->mutex, NULL);
	builder->stride = sizeof(struct entry) + qp->sends.stride - sizeof(struct soft_request);
	builder->entries = malloc((qp->sends.depth + 1) * builder->stride);
	fill_calls(&qp->extended);
	return builder->entries ? 0 : -ENOMEM;
}

void soft_wr_builder_destroy(struct soft_wr_builder *builder)
{
	if (builder)
		free(builder->entries);
	free(builder);
}
