/* Posting to the send queue: ibv_post_send() with its fast path, and the ibv_wr_*() calls. */
#include <errno.h>
#include <stdlib.h>

#include "soft/debug/calls.h"
#include "soft/debug/check.h"
#include "soft/qpn/qpn.h"
#include "soft/verbs/qp.h"
#include "soft/verbs/requester.h"

static char *local_address(struct soft_qp *qp, const struct ibv_send_wr *wr, unsigned opcode)
{
	const struct soft_sgl local = {
		.pd = soft_pd(qp->qp.pd),
		.sges = wr->sg_list,
		.count = 1,
		.access = soft_is_rd_atomic(opcode) ? IBV_ACCESS_LOCAL_WRITE : 0,
	};

	if (opcode != IBV_WR_RDMA_WRITE || !(wr->send_flags & IBV_SEND_INLINE))
		return soft_sgl_flat(&local, 0);
	if (wr->sg_list->length > qp->attr.cap.max_inline_data)
		return NULL;
	return (char *)(uintptr_t)wr->sg_list->addr;
}

/* Inlined once for each opcode. */
__attribute__((always_inline)) static inline bool execute_on_mapping(struct soft_qp *qp,
								     const struct ibv_send_wr *wr,
								     unsigned opcode,
								     uint32_t *budget)
{
	uint32_t length = wr->sg_list->length;
	uint32_t key = soft_is_atomic(opcode) ? wr->wr.atomic.rkey : wr->wr.rdma.rkey;
	char *remote, *local;

	if (length > *budget || (soft_is_atomic(opcode) && length != sizeof(uint64_t)))
		return false;
	if (!soft_grant_find(qp->link, key, wr->wr.rdma.remote_addr, length, opcode))
		return false;
	remote = soft_grant_memory(&qp->link->grant, wr->wr.rdma.remote_addr, opcode);
	local = remote ? local_address(qp, wr, opcode) : NULL;
	if (!local)
		return false;
	if (opcode == IBV_WR_RDMA_WRITE) {
		soft_place(remote, local, length);
	} else if (opcode == IBV_WR_RDMA_READ) {
		soft_copy(local, remote, length);
		soft_fence(memory_order_acquire);
	} else {
		uint64_t old = soft_atomic_apply(remote, opcode, wr->wr.atomic.compare_add,
						 wr->wr.atomic.swap);

		soft_copy(local, &old, sizeof(old));
	}
	*budget -= length;
	if (wr->send_flags & IBV_SEND_SIGNALED || qp->signal_all)
		soft_requester_push_wc(qp, wr->wr_id, opcode, length, IBV_WC_SUCCESS);
	return true;
}

/* Fast path: with an empty send queue, a one-SGE request on mapped peer memory runs at once. */
static bool try_fast_path(struct soft_qp *qp, const struct ibv_send_wr *wr, uint32_t *budget)
{
	if (wr->num_sge != 1)
		return false;
	switch (wr->opcode) {
	case IBV_WR_RDMA_WRITE:
		return execute_on_mapping(qp, wr, IBV_WR_RDMA_WRITE, budget);
	case IBV_WR_RDMA_READ:
		return execute_on_mapping(qp, wr, IBV_WR_RDMA_READ, budget);
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return execute_on_mapping(qp, wr, IBV_WR_ATOMIC_FETCH_AND_ADD, budget);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return execute_on_mapping(qp, wr, IBV_WR_ATOMIC_CMP_AND_SWP, budget);
	default:
		return false;
	}
}

static int check_wr(const struct soft_qp *qp, const struct ibv_send_wr *wr, uint64_t *length)
{
	if ((unsigned)wr->opcode > IBV_WR_SEND_WITH_INV || !(qp->opcodes >> wr->opcode & 1) ||
	    (qp->qp.qp_type == IBV_QPT_UD && !wr->wr.ud.ah) ||
	    (wr->opcode == IBV_WR_BIND_MW && !wr->bind_mw.mw) ||
	    (unsigned)wr->num_sge >
		    (soft_is_inline(qp, wr) ? SOFT_MAX_SGE : qp->attr.cap.max_send_sge))
		return EINVAL;
	*length = 0;
	for (int i = 0; i < wr->num_sge; i++)
		*length += wr->sg_list[i].length;
	if (soft_is_inline(qp, wr) && *length > qp->attr.cap.max_inline_data)
		return EINVAL;
	if (soft_is_atomic(wr->opcode) && *length < sizeof(uint64_t))
		return EINVAL;
	/* iWARP has no send with immediate. */
	if (wr->opcode == IBV_WR_SEND_WITH_IMM && qp->link && qp->link->ready && qp->link->foreign)
		return EINVAL;
	return 0;
}

static void copy_inline(struct soft_send_wqe *request, const struct ibv_send_wr *wr)
{
	char *data = (char *)&request->sges[1];

	request->flags |= IBV_SEND_INLINE;
	request->count = 1;
	request->sges[0] = (struct ibv_sge){ .addr = (uintptr_t)data, .length = request->length };
	for (int i = 0; i < wr->num_sge; i++) {
		const struct ibv_sge *range = &wr->sg_list[i];

		if (range->length)
			soft_copy(data, (const char *)(uintptr_t)range->addr, range->length);
		data += range->length;
	}
}

__attribute__((cold)) static void apply_profile(const struct soft_sgl *local,
						struct soft_send_wqe *request)
{
	bool reads = request->opcode == IBV_WR_RDMA_READ;

	if (soft_profile.iwarp && reads && local->count > 1)
		request->status = IBV_WC_LOC_QP_OP_ERR;
	else if (!soft_profile_allows_sges(local->pd, local->sges, local->count, reads))
		request->status = IBV_WC_LOC_PROT_ERR;
}

static void copy_sges(struct soft_qp *qp, struct soft_send_wqe *request,
		      const struct ibv_send_wr *wr)
{
	struct soft_sgl local;

	request->count = (uint8_t)wr->num_sge;
	for (int i = 0; i < wr->num_sge; i++)
		request->sges[i] = wr->sg_list[i];
	local = soft_send_wqe_sgl(qp, request);
	if (soft_sgl_check(&local))
		request->status = IBV_WC_LOC_PROT_ERR;
	else if (unlikely(soft_profile.iwarp | soft_profile.split_keys))
		apply_profile(&local, request);
}

static void copy_binding(const struct soft_qp *qp, struct soft_send_wqe *request,
			 const struct ibv_send_wr *wr)
{
	const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;

	/* Keys are unique only within a PD. */
	if (wr->bind_mw.mw->pd != qp->qp.pd ||
	    (info->length && info->mr && info->mr->pd != qp->qp.pd))
		request->status = IBV_WC_MW_BIND_ERR;
	request->key = soft_mw_key(wr->bind_mw.mw, wr->bind_mw.rkey);
	request->binding = (struct soft_mw_binding){ .start = info->addr,
						     .length = info->length,
						     .parent_key = info->mr ? info->mr->lkey : 0,
						     .access = info->mw_access_flags };
}

static int enqueue(struct soft_qp *qp, const struct ibv_send_wr *wr)
{
	struct soft_send_wqe *request = soft_send_wqe_at(&qp->sq, qp->sq.head);
	uint64_t length;
	int rc = check_wr(qp, wr, &length);

	if (rc)
		return rc;
	if (qp->sq.head - qp->sq.tail + qp->sq.withheld == qp->sq.depth)
		return ENOMEM;
	request->wr_id = wr->wr_id;
	request->opcode = (uint8_t)wr->opcode;
	request->flags = wr->send_flags & (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED);
	if (qp->signal_all)
		request->flags |= IBV_SEND_SIGNALED;
	request->status =
		length > soft_profile.limits.message ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS;
	request->length = soft_is_atomic(wr->opcode) ? sizeof(uint64_t) : (uint32_t)length;
	request->immediate = wr->imm_data;
	request->address = wr->wr.rdma.remote_addr;
	request->key = soft_is_atomic(wr->opcode) ? wr->wr.atomic.rkey : wr->wr.rdma.rkey;
	request->compare_add = wr->wr.atomic.compare_add;
	request->swap = wr->wr.atomic.swap;
	if (unlikely(qp->qp.qp_type == IBV_QPT_UD))
		soft_datagram_set_destination(qp, request, wr);
	if (unlikely(wr->opcode == IBV_WR_BIND_MW))
		copy_binding(qp, request, wr);
	if (unlikely(wr->opcode == IBV_WR_BIND_MW || wr->opcode == IBV_WR_LOCAL_INV))
		request->flags |= SOFT_SEND_LOCAL;
	if (soft_is_inline(qp, wr))
		copy_inline(request, wr);
	else
		copy_sges(qp, request, wr);
	if (soft_debug_any_on()) {
		if (soft_profile_lacks_lkey(qp, wr))
			return EINVAL;
		soft_debug_posted(qp, request);
	}
	qp->sq.head++;
	soft_poll_group_of(&qp->member)->posted_bytes += length;
	return 0;
}

/* Leaves wr at the request that was refused. */
__attribute__((always_inline)) static inline int enqueue_all(struct soft_qp *qp,
							     struct ibv_send_wr **wr)
{
	int rc = soft_qp_takes_requests(qp) ? 0 : EINVAL;

	while (*wr && !rc) {
		rc = enqueue(qp, *wr);
		if (!rc)
			*wr = (*wr)->next;
	}
	if (rc && *wr)
		SOFT_DEBUG(soft_debug_post_refused(qp, *wr, rc));
	return rc;
}

/* In SQD, what has just been enqueued from head on waits for the transition back to RTS. */
static void start_or_defer(struct soft_qp *qp, uint32_t head)
{
	if (likely(qp->qp.state != IBV_QPS_SQD)) {
		soft_requester_start(qp);
		soft_poll_group_after_post(soft_poll_group_of(&qp->member));
		return;
	}
	qp->sq.deferred = qp->sq.head - head;
	qp->sq.head = head;
}

__attribute__((noinline)) static int post_queued(struct soft_qp *qp, struct ibv_send_wr *wr,
						 struct ibv_send_wr **bad)
{
	uint32_t head = qp->sq.head;
	int rc;

	qp->sq.head += qp->sq.deferred;
	rc = enqueue_all(qp, &wr);
	if (rc)
		*bad = wr;
	start_or_defer(qp, head);
	return rc;
}

int soft_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct soft_qp *qp = soft_qp(verbs);
	struct soft_poll_group *group = soft_poll_group_lock(&qp->member);
	uint32_t budget = SOFT_BYTES_PER_TURN;
	int rc = 0;

	if (qp->sq.tail == qp->sq.head && verbs->state == IBV_QPS_RTS && qp->link &&
	    verbs->qp_type == IBV_QPT_RC)
		while (wr && try_fast_path(qp, wr, &budget))
			wr = wr->next;
	if (wr)
		rc = post_queued(qp, wr, bad);
	soft_poll_group_unlock(group);
	return rc;
}

static int post_all_or_none(struct soft_qp *qp, struct ibv_send_wr *wr)
{
	struct soft_poll_group *group = soft_poll_group_lock(&qp->member);
	uint32_t head = qp->sq.head;
	int rc;

	qp->sq.head += qp->sq.deferred;
	rc = enqueue_all(qp, &wr);
	if (rc) {
		SOFT_CHECK(soft_check_unposted(qp, qp->sq.head - head - qp->sq.deferred));
		qp->sq.head = head;
	} else {
		start_or_defer(qp, head);
	}
	soft_poll_group_unlock(group);
	return rc;
}

/* Injected faults and the checker treat ibv_wr_complete() as ibv_post_send(). */
static int post_built_wrs(struct soft_qp *qp, struct ibv_send_wr *wr)
{
	SOFT_USE_CONTEXT(qp->qp.context, "ibv_post_send");
	return SOFT_CALL_ERRNO("ibv_post_send", post_all_or_none(qp, wr));
}

/* ---- The ibv_wr_*() calls build a chain of WRs, and post all or none of it ---- */

/* Inline data is stored after the single SGE. */
struct builder_entry {
	struct ibv_send_wr wr;
	struct ibv_sge sges[];
};

struct soft_wr_builder {
	pthread_mutex_t mutex;
	uint32_t count;
	int error;
	size_t stride;
	/* One entry more than the queue holds, to absorb what is built after an error. */
	char *entries;
};

static struct soft_qp *qp_of(struct ibv_qp_ex *verbs)
{
	return soft_qp(&verbs->qp_base);
}

static struct builder_entry *entry_at(const struct soft_wr_builder *builder, uint32_t index)
{
	return (struct builder_entry *)(void *)(builder->entries + index * builder->stride);
}

static struct builder_entry *current_entry(struct ibv_qp_ex *verbs)
{
	struct soft_wr_builder *builder = qp_of(verbs)->builder;

	if (!builder->count)
		builder->error = EINVAL;
	return entry_at(builder, builder->count ? builder->count - 1 : 0);
}

static struct ibv_send_wr *begin_wr(struct ibv_qp_ex *verbs, enum ibv_wr_opcode opcode)
{
	struct soft_qp *qp = qp_of(verbs);
	struct soft_wr_builder *builder = qp->builder;
	struct builder_entry *entry;

	if (builder->count >= qp->sq.depth) {
		builder->error = ENOMEM;
		builder->count = qp->sq.depth;
	}
	entry = entry_at(builder, builder->count);
	entry->wr =
		(struct ibv_send_wr){ .wr_id = verbs->wr_id,
				      .sg_list = entry->sges,
				      .opcode = opcode,
				      .send_flags = verbs->wr_flags & ~(unsigned)IBV_SEND_INLINE };
	if (builder->count++)
		entry_at(builder, builder->count - 2)->wr.next = &entry->wr;
	return &entry->wr;
}

static struct ibv_send_wr *begin_rdma(struct ibv_qp_ex *verbs, enum ibv_wr_opcode opcode,
				      uint32_t key, uint64_t address)
{
	struct ibv_send_wr *wr = begin_wr(verbs, opcode);

	wr->wr.rdma.remote_addr = address;
	wr->wr.rdma.rkey = key;
	return wr;
}

static void begin_atomic(struct ibv_qp_ex *verbs, enum ibv_wr_opcode opcode, uint32_t key,
			 uint64_t address, uint64_t compare_add, uint64_t swap)
{
	struct ibv_send_wr *wr = begin_wr(verbs, opcode);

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
	struct ibv_send_wr *wr = begin_wr(verbs, IBV_WR_BIND_MW);

	wr->bind_mw.mw = mw;
	wr->bind_mw.rkey = key;
	wr->bind_mw.bind_info = *info;
}

static void add_invalidate(struct ibv_qp_ex *verbs, uint32_t key)
{
	begin_wr(verbs, IBV_WR_LOCAL_INV)->invalidate_rkey = key;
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
	begin_wr(verbs, IBV_WR_SEND);
}

static void add_send_immediate(struct ibv_qp_ex *verbs, __be32 immediate)
{
	begin_wr(verbs, IBV_WR_SEND_WITH_IMM)->imm_data = immediate;
}

static void add_send_invalidate(struct ibv_qp_ex *verbs, uint32_t key)
{
	begin_wr(verbs, IBV_WR_SEND_WITH_INV)->invalidate_rkey = key;
}

static void set_destination(struct ibv_qp_ex *verbs, struct ibv_ah *ah, uint32_t number,
			    uint32_t qkey)
{
	struct ibv_send_wr *wr = &current_entry(verbs)->wr;

	wr->wr.ud.ah = ah;
	wr->wr.ud.remote_qpn = number;
	wr->wr.ud.remote_qkey = qkey;
}

static void set_inline_list(struct ibv_qp_ex *verbs, size_t count, const struct ibv_data_buf *list)
{
	struct builder_entry *entry = current_entry(verbs);
	char *data = (char *)&entry->sges[1];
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
	entry->sges[0] = (struct ibv_sge){ .addr = (uintptr_t)data, .length = (uint32_t)length };
	entry->wr.num_sge = 1;
	entry->wr.send_flags |= IBV_SEND_INLINE;
}

static void set_inline(struct ibv_qp_ex *verbs, void *address, size_t length)
{
	set_inline_list(verbs, 1, &(struct ibv_data_buf){ address, length });
}

static void set_sge_list(struct ibv_qp_ex *verbs, size_t count, const struct ibv_sge *sges)
{
	struct builder_entry *entry = current_entry(verbs);

	if (count > qp_of(verbs)->attr.cap.max_send_sge) {
		qp_of(verbs)->builder->error = EINVAL;
		return;
	}
	for (size_t i = 0; i < count; i++)
		entry->sges[i] = sges[i];
	entry->wr.num_sge = (int)count;
}

static void set_sge(struct ibv_qp_ex *verbs, uint32_t key, uint64_t address, uint32_t length)
{
	set_sge_list(verbs, 1, &(struct ibv_sge){ address, length, key });
}

static void wr_start(struct ibv_qp_ex *verbs)
{
	struct soft_wr_builder *builder = qp_of(verbs)->builder;

	pthread_mutex_lock(&builder->mutex);
	builder->count = 0;
	builder->error = 0;
}

static void wr_abort(struct ibv_qp_ex *verbs)
{
	pthread_mutex_unlock(&qp_of(verbs)->builder->mutex);
}

static int wr_complete(struct ibv_qp_ex *verbs)
{
	struct soft_wr_builder *builder = qp_of(verbs)->builder;
	int rc = builder->error;

	if (!rc && builder->count)
		rc = post_built_wrs(qp_of(verbs), &entry_at(builder, 0)->wr);
	pthread_mutex_unlock(&builder->mutex);
	return rc;
}

static void set_wr_ops(struct ibv_qp_ex *verbs)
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
	verbs->wr_set_sge = set_sge;
	verbs->wr_set_sge_list = set_sge_list;
	verbs->wr_start = wr_start;
	verbs->wr_complete = wr_complete;
	verbs->wr_abort = wr_abort;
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
	builder->stride =
		sizeof(struct builder_entry) + qp->sq.stride - sizeof(struct soft_send_wqe);
	builder->entries = malloc((qp->sq.depth + 1) * builder->stride);
	set_wr_ops(&qp->extended);
	return builder->entries ? 0 : -ENOMEM;
}

void soft_wr_builder_destroy(struct soft_wr_builder *builder)
{
	if (builder)
		free(builder->entries);
	free(builder);
}
