/*
 * The user's operations. They start in order, on the device or in a ULP's handler, may finish in
 * any order, and complete in order.
 */
#include "core/op.h"

#include <arpa/inet.h>
#include <inttypes.h>

#include "core/bounce.h"

/* A merged write fits one frame of either link, so that the file gets it in one piece. */
#define MERGED_MAX (32U << 10)

/* ---- Why an operation is refused ---- */

int yd_flags_check(unsigned flags)
{
	if (unlikely(flags & ~YD_POST_FLAGS))
		return yd_fail(-EINVAL, "flags %#x are not among YD_MORE and YD_FENCE", flags);
	return 0;
}

int yd_refuse_post(struct yd_conn *conn, struct yd_depth *depth)
{
	if (conn->state >= YD_CONN_ENDING)
		return yd_conn_ended_error(conn, -ESTALE);
	if (conn->state == YD_CONN_NEW && depth == &conn->op_queue.depth)
		return yd_fail(-ENOTCONN, "the connection has not been started");
	if (!depth->limit)
		return yd_fail(-EINVAL,
			       "posting needs a queue; give one in the connection's options");
	depth->refused = true;
	return yd_fail(-EAGAIN, "the depth is reached; poll, and post again");
}

static const char *right_name(unsigned access)
{
	if (access == YD_READ)
		return "reading";
	return access == YD_WRITE ? "writing" : "atomics";
}

int yd_refuse_remote(const struct yd_remote *remote, uint64_t offset, uint64_t length,
		     unsigned access)
{
	const struct yd_remote_info *info = &remote->setup.info;

	if ((info->access & access) != access)
		return yd_fail(-EACCES, "the remote region does not allow %s", right_name(access));
	return yd_fail_range("remote region", info->length, offset, length);
}

int yd_refuse_span(const struct yd_conn *conn, const struct yd_region *region, uint64_t offset,
		   uint64_t length, bool sink)
{
	int rc;

	if (!region)
		return length ? yd_fail(-EINVAL, "the region is NULL, but the length is not 0") : 0;
	rc = yd_region_check(region, conn->context, conn->pd);
	if (rc)
		return rc;
	if (sink && region->mrs[conn->pd_index].read_only)
		return yd_fail(-EACCES,
			       "%s cannot write to the local region: it is read-only, or "
			       "part of a file on disk",
			       conn->pd->device.name);
	return yd_fail_range("local region", region->attr.length, offset, length);
}

int yd_check_spans(const struct yd_conn *conn, const struct yd_span *spans, size_t count, bool sink,
		   uint64_t *total)
{
	const struct yd_device *device = &conn->pd->device;
	uint64_t sum = 0;

	if (conn->ulp_ops)
		return yd_fail(-EINVAL,
			       "bare messages cannot share a connection with a channel; use "
			       "yd_channel_send()");
	if (count && !spans)
		return yd_fail(-EINVAL, "the spans are NULL, but their count is not 0");
	if (count > conn->max_spans)
		return yd_fail(-EMSGSIZE, "a message on %s has at most %u spans, not %zu",
			       device->name, conn->max_spans, count);
	for (size_t i = 0; i < count; i++) {
		int rc = yd_check_span(conn, spans[i].region, spans[i].offset, spans[i].length,
				       sink);

		if (rc)
			return rc;
		sum += spans[i].length;
	}
	if (sum > device->max_message)
		return yd_fail(-EMSGSIZE, "a message on %s has at most %u bytes, not %" PRIu64,
			       device->name, device->max_message, sum);
	*total = sum;
	return 0;
}

/* ---- Turning an operation into WRs ---- */

static uint64_t *word_of(const struct yd_conn *conn, const struct yd_op *op)
{
	return &conn->op_queue.words[op - conn->op_queue.ring];
}

static uint64_t remote_address(const struct yd_op *op)
{
	return op->remote->setup.address + op->offset;
}

/*
 * A read whose response cannot overtake earlier writes. On the software device it has no key, so it
 * goes to the peer even where the memory is mapped, and shows that the peer is alive.
 */
static uint64_t start_flush_read(struct yd_conn *conn, const struct yd_op *op)
{
	struct ibv_send_wr *wr = yd_wr_begin(conn, IBV_WR_RDMA_READ);

	wr->wr.rdma.remote_addr = 0;
	wr->wr.rdma.rkey = 0;
	if (conn->sq.iwarp || conn->attr.link == YD_LINK_HARDWARE)
		yd_wr_fill_flush_read(conn, op->remote,
				      op->length ? op->offset + op->length - 1 : 0, wr);
	return yd_wr_end(conn, wr, 0, false);
}

/*
 * Extends the batch's last WR by a write to a served file that continues it on both sides. The
 * server then makes one system call for both, and its disk gets fewer and larger pieces to sync.
 */
static bool merge_write(struct yd_conn *conn, const struct yd_op *op)
{
	struct yd_wr_batch *batch = &conn->queue->batch;
	struct ibv_send_wr *wr;
	struct ibv_sge *sge;

	if (op->code != YD_OP_WRITE || !yd_remote_is_file(op->remote) || batch->conn != conn)
		return false;
	wr = &batch->wrs[batch->count - 1];
	sge = wr->sg_list;
	if (wr->opcode != IBV_WR_RDMA_WRITE || wr->num_sge != 1 || sge->lkey != op->lkey ||
	    wr->wr.rdma.rkey != op->remote->setup.rkey ||
	    wr->wr.rdma.remote_addr + sge->length != remote_address(op) ||
	    sge->addr + sge->length != (uintptr_t)op->local ||
	    !yd_range_fits(YD_MIN(MERGED_MAX, conn->sq.max_transfer), sge->length, op->length))
		return false;
	sge->length += (uint32_t)op->length;
	wr->send_flags &= ~(unsigned)IBV_SEND_INLINE;
	return true;
}

static bool start_transfer(struct yd_conn *conn, struct yd_op *op)
{
	if (unlikely(op->flags & YD_OP_BOUNCED) && op->length)
		return yd_bounce_post(conn, op);
	if (merge_write(conn, op)) {
		op->sequence = conn->sq.posted;
		return true;
	}
	if (unlikely(!op->length) && op->code == YD_OP_READ) {
		op->sequence = start_flush_read(conn, op);
		return true;
	}
	do {
		uint32_t length = (uint32_t)YD_MIN(op->length, conn->sq.max_transfer);

		op->sequence = yd_sq_transfer(conn, op->code == YD_OP_WRITE, op->local, op->lkey,
					      length, remote_address(op), op->remote->setup.rkey);
		if (op->code == YD_OP_READ)
			yd_sq_note_read(conn, op->sequence);
		if (likely(length == op->length))
			return true;
		op->offset += length;
		op->local = (char *)op->local + length;
		op->length -= length;
	} while (yd_sq_has_room(conn, conn->sq.user_limit));
	return false;
}

static uint64_t transfer_word(struct yd_conn *conn, const struct yd_op *op, bool write,
			      uint64_t address, uint32_t length)
{
	return yd_sq_transfer(conn, write, word_of(conn, op), conn->op_queue.words_mr.lkey, length,
			      address, op->remote->setup.rkey);
}

/* A read within the range pushes earlier writes out of the adapter, into persistent memory. */
static uint64_t start_flush(struct yd_conn *conn, const struct yd_op *op)
{
	if (op->code == YD_OP_FLUSH_VISIBLE || !op->length)
		return start_flush_read(conn, op);
	return transfer_word(conn, op, false, remote_address(op) + op->length - 1, 1);
}

static uint64_t start_atomic(struct yd_conn *conn, const struct yd_op *op)
{
	bool add = op->code == YD_OP_FETCH_ADD;
	struct ibv_send_wr *wr =
		yd_wr_begin(conn, add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP);

	wr->wr.atomic.remote_addr = remote_address(op);
	wr->wr.atomic.rkey = op->remote->setup.rkey;
	wr->wr.atomic.compare_add = add ? op->operand : op->expected;
	wr->wr.atomic.swap = add ? 0 : op->operand;
	yd_wr_add_sge(wr, word_of(conn, op), sizeof(uint64_t), conn->op_queue.words_mr.lkey);
	return yd_wr_end(conn, wr, sizeof(uint64_t), false);
}

static uint64_t start_message(struct yd_conn *conn, const struct yd_op *op,
			      enum ibv_wr_opcode opcode)
{
	struct ibv_send_wr *wr = yd_wr_begin(conn, opcode);
	const struct yd_span *spans = op->vector;

	wr->imm_data = htonl((uint32_t)op->operand);
	if (op->remote) {
		wr->wr.rdma.remote_addr = remote_address(op);
		wr->wr.rdma.rkey = op->remote->setup.rkey;
	}
	if (!spans)
		yd_wr_add_sge(wr, op->local, (uint32_t)op->total, op->lkey);
	for (size_t i = 0; spans && i < op->count; i++)
		yd_wr_add_sge(wr, yd_region_at(spans[i].region, spans[i].offset),
			      (uint32_t)spans[i].length, yd_region_lkey(spans[i].region, conn));
	return yd_wr_end(conn, wr, op->total, true);
}

static uint64_t start_single_wr(struct yd_conn *conn, struct yd_op *op)
{
	switch (op->code) {
	case YD_OP_WRITE64:
		*word_of(conn, op) = op->operand;
		return transfer_word(conn, op, true, remote_address(op), sizeof(uint64_t));
	case YD_OP_FETCH_ADD:
	case YD_OP_COMPARE_SWAP:
		return start_atomic(conn, op);
	case YD_OP_WRITE_IMMEDIATE:
		return start_message(conn, op, IBV_WR_RDMA_WRITE_WITH_IMM);
	case YD_OP_SEND:
		return start_message(conn, op, IBV_WR_SEND);
	case YD_OP_SEND_IMMEDIATE:
		return start_message(conn, op, IBV_WR_SEND_WITH_IMM);
	default:
		return start_flush(conn, op);
	}
}

/* Whether the device's fence cannot keep the operation behind the reads that are in flight. */
static bool waits_for_read(const struct yd_conn *conn, const struct yd_op *op)
{
	if (likely(!yd_sq_needs_fence(conn)) || op->code == YD_OP_READ)
		return false;
	if (op->code == YD_OP_WRITE || op->code == YD_OP_WRITE64 ||
	    op->code == YD_OP_WRITE_IMMEDIATE)
		return yd_sq_write_waits_for_read(conn);
	return yd_sq_waits_for_read(conn);
}

/* Whether the operation's next WR may be posted now. If not, a completion is due. */
static bool device_is_ready(const struct yd_conn *conn, const struct yd_op *op)
{
	return likely(!conn->sq.unposted && yd_sq_has_room(conn, conn->sq.user_limit)) &&
	       !waits_for_read(conn, op);
}

/* Posts as much of the operation as there is room for, and returns whether that was all. */
static bool start_on_device(struct yd_conn *conn, struct yd_op *op)
{
	if (!device_is_ready(conn, op))
		return false;
	if (op->code == YD_OP_WRITE || op->code == YD_OP_WRITE64)
		conn->sq.last_written = op->remote;
	if (likely(op->code <= YD_OP_READ))
		return start_transfer(conn, op);
	op->sequence = start_single_wr(conn, op);
	return true;
}

/* ---- The operation queue ---- */

static inline struct yd_op *op_at(const struct yd_op_queue *op_queue, uint32_t index)
{
	return &op_queue->ring[index & op_queue->mask];
}

static inline bool has_pieces(const struct yd_op *op)
{
	return op->vector && op->code <= YD_OP_READ;
}

static void count_vector_uses(struct yd_queue *queue, const struct yd_op *op, int change)
{
	const struct yd_piece *pieces = op->vector;
	const struct yd_block *blocks = op->vector;
	const struct yd_span *spans = op->vector;

	for (size_t i = 0; i < op->count; i++) {
		if (op->flags & YD_OP_UNREGISTERED) {
			blocks[i].remote->uses += (size_t)change;
		} else if (has_pieces(op)) {
			pieces[i].remote->uses += (size_t)change;
			yd_queue_count_use(queue, pieces[i].local, change);
		} else {
			yd_queue_count_use(queue, spans[i].region, change);
		}
	}
}

static inline void count_uses(struct yd_queue *queue, const struct yd_op *op, int change)
{
	if (unlikely(op->vector))
		count_vector_uses(queue, op, change);
	else if (op->code != YD_OP_ULP)
		yd_op_count_uses(queue, op, change);
}

void yd_conn_post_batched(struct yd_conn *conn)
{
	if (likely(!conn->ulp_has_batch))
		return;
	conn->ulp_has_batch = false;
	conn->callbacks.post_batched(conn->owner);
}

/* Starts the operation, or a vector's current piece. Returns false if that has to wait. */
static inline bool start_part(struct yd_conn *conn, struct yd_op *op)
{
	struct yd_op_queue *op_queue = &conn->op_queue;
	const struct yd_op_handler *op_handler = op->op_handler;

	if (op_handler && op->vector && !yd_remote_has_handler(op->remote, op->code))
		op_handler = NULL;
	if (unlikely(op_queue->barriers) && op_handler != op_queue->barrier_handler)
		return false;
	/* What the last handler has batched must be posted first, to keep the user's order. */
	if (op_handler != op_queue->last_handler &&
	    (op_handler || !op_queue->last_handler->may_be_overtaken)) {
		yd_conn_post_batched(conn);
		op_queue->last_handler = op_handler;
	}
	if (!op_handler)
		return start_on_device(conn, op);
	if (op_handler->start(op))
		return false;
	/* An operation with no holds has finished, and no CQE may come to complete it. */
	if (!op->holds)
		yd_conn_schedule(conn);
	return true;
}

static inline bool start_op(struct yd_conn *conn, struct yd_op *op)
{
	if (unlikely(op->flags & YD_FENCE) && conn->op_queue.unstarted != conn->op_queue.oldest)
		return false;
	while (start_part(conn, op)) {
		if (likely(!has_pieces(op)) || op->loaded == op->count)
			return true;
		if (conn->state != YD_CONN_UP)
			break;
		if (op->flags & YD_OP_UNREGISTERED)
			yd_op_load_block(op, (const struct yd_block *)op->vector + op->loaded++);
		else
			yd_op_load_piece(op, (const struct yd_piece *)op->vector + op->loaded++);
	}
	return false;
}

static __attribute__((noinline)) void start_queued_ops(struct yd_conn *conn)
{
	struct yd_op_queue *op_queue = &conn->op_queue;

	/* A start that failed the connection has not started its operation. */
	while (op_queue->unstarted != op_queue->end && conn->state == YD_CONN_UP &&
	       start_op(conn, op_at(op_queue, op_queue->unstarted)) && !conn->ignore_cqes)
		op_queue->unstarted++;
}

static inline void complete_op(struct yd_conn *conn, const struct yd_op *op, int status)
{
	struct yd_op_queue *op_queue = &conn->op_queue;

	count_uses(conn->queue, op, -1);
	if (op->flags & YD_BLOCKING) {
		op_queue->blocking.done = true;
		op_queue->blocking.status = status;
		op_queue->blocking.value = op->value;
	} else if (likely(!(op->flags & YD_OP_DETACHED))) {
		yd_op_push_event(conn, op->tag, status, status ? 0 : op->total,
				 status ? 0 : op->value);
	}
}

static inline void record_success(struct yd_conn *conn, struct yd_op *op)
{
	if ((op->code == YD_OP_FETCH_ADD || op->code == YD_OP_COMPARE_SWAP) && !op->op_handler)
		op->value = conn->op_queue.words[op - conn->op_queue.ring];
	conn->operations++;
	if (op->code == YD_OP_READ)
		conn->bytes_in += op->total;
	else
		conn->bytes_out += op->total;
}

void yd_op_queue_advance(struct yd_conn *conn)
{
	struct yd_op_queue *op_queue = &conn->op_queue;

	if (unlikely(conn->bounce))
		yd_bounce_complete(conn);
	while (op_queue->oldest != op_queue->unstarted) {
		struct yd_op *op = op_at(op_queue, op_queue->oldest);

		if (op->holds || op->sequence > conn->sq.done)
			break;
		if (likely(!op->status))
			record_success(conn, op);
		complete_op(conn, op, op->status);
		op_queue->oldest++;
		op_queue->progress++;
	}
	if (op_queue->unstarted != op_queue->end)
		start_queued_ops(conn);
	if (op_queue->oldest != op_queue->end)
		return;
	/* Rewinding an empty ring keeps the same few cache lines in use. */
	op_queue->oldest = 0;
	op_queue->unstarted = 0;
	op_queue->end = 0;
}

void yd_op_queue_cancel(struct yd_conn *conn, int status)
{
	struct yd_op_queue *op_queue = &conn->op_queue;

	conn->sq.ulp_wrs.first = NULL;
	conn->sq.unposted = NULL;
	yd_bounce_close(conn);
	yd_list_for_each(node, &op_queue->detached) {
		struct yd_detached_op *op = container_of(node, struct yd_detached_op, node);

		yd_detached_op_complete(op, status ? status : -ECONNRESET, 0);
		op->cancel(op);
	}
	for (; op_queue->oldest != op_queue->end; op_queue->oldest++) {
		struct yd_op *op = op_at(op_queue, op_queue->oldest);

		/* A blocking call has no earlier event to learn the cause from. */
		if (op->flags & YD_BLOCKING)
			status = conn->attr.status;
		if (op->op_handler && op->op_handler->cancel)
			op->op_handler->cancel(op);
		if (op->op_handler && op->op_handler->lost_status)
			status = op->op_handler->lost_status(status);
		complete_op(conn, op, status);
		status = -ECANCELED;
	}
	op_queue->unstarted = op_queue->end;
}

int yd_op_prepare(struct yd_conn *conn, const struct yd_op_handler *op_handler, unsigned flags,
		  uint64_t tag, struct yd_op **op_out)
{
	struct yd_op *op;

	if (unlikely(flags & ~(YD_POST_FLAGS | YD_BLOCKING)))
		return yd_flags_check(flags);
	op = yd_op_queue_next(conn, YD_OP_ULP, flags, tag);
	if (!op)
		return yd_refuse_post(conn, &conn->op_queue.depth);
	op->op_handler = op_handler;
	*op_out = op;
	return 0;
}

void yd_op_submit(struct yd_op *op)
{
	struct yd_conn *conn = op->conn;
	struct yd_wr_batch *batch = &conn->queue->batch;

	count_uses(conn->queue, op, 1);
	conn->op_queue.end++;
	conn->op_queue.depth.used += !(op->flags & YD_BLOCKING);
	start_queued_ops(conn);
	if (!(op->flags & YD_MORE)) {
		yd_conn_post_batched(conn);
		if (batch->conn)
			yd_wr_batch_post(batch);
	}
	yd_watchdog_arm(conn);
}

void yd_op_release(struct yd_op *op)
{
	struct yd_op_queue *op_queue = &op->conn->op_queue;

	op_queue->progress++;
	if (--op->holds)
		return;
	op_queue->barriers -= op->barrier;
	op->barrier = false;
	yd_conn_schedule(op->conn);
}

void yd_op_detach(struct yd_op *op, void (*cancel)(struct yd_detached_op *detached),
		  struct yd_detached_op *detached)
{
	*detached = (struct yd_detached_op){ .conn = op->conn, .tag = op->tag, .cancel = cancel };
	yd_list_append(&op->conn->op_queue.detached, &detached->node);
	op->flags |= YD_OP_DETACHED;
}

void yd_detached_op_complete(struct yd_detached_op *op, int status, uint64_t value)
{
	yd_list_remove(&op->node);
	yd_op_push_event(op->conn, op->tag, status, 0, value);
	yd_queue_notify(op->conn->queue);
}

bool yd_conn_has_ops(const struct yd_conn *conn)
{
	return conn->op_queue.oldest != conn->op_queue.end;
}

void yd_op_set_barrier(struct yd_op *op)
{
	struct yd_op_queue *op_queue = &op->conn->op_queue;

	op_queue->barriers += !op->barrier;
	op_queue->barrier_handler = op->op_handler;
	op->barrier = true;
}

void yd_conn_resume(struct yd_conn *conn)
{
	if (conn->op_queue.unstarted != conn->op_queue.end)
		yd_conn_schedule(conn);
}

void yd_conn_note_progress(struct yd_conn *conn)
{
	conn->op_queue.progress++;
}
