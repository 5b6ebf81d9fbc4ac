/* Checking, preparing and submitting the user's operations. Private to core. */
#ifndef YD_CORE_OP_H
#define YD_CORE_OP_H

#include "core/sq.h"

#define YD_POST_FLAGS ((unsigned)(YD_MORE | YD_FENCE))
/* More flags of an operation, beside YD_BLOCKING and YD_OP_UNREGISTERED. */
#define YD_OP_BOUNCED 0x20U  /* its data passes through the bounce buffer */
#define YD_OP_DETACHED 0x10U /* it leaves the queue without an event; see yd_op_detach() */

/* Completes the operations that have finished, and starts those that can start. */
void yd_op_queue_advance(struct yd_conn *conn);
/* Completes all remaining operations: the oldest with status, the others with -ECANCELED. */
void yd_op_queue_cancel(struct yd_conn *conn, int status);
/* Calls the ULP's post_batched(), if it has asked for that. */
void yd_conn_post_batched(struct yd_conn *conn);

/* The slow halves of the inline checks below. Each sets a message, and returns the errno. */
int yd_refuse_post(struct yd_conn *conn, struct yd_depth *depth) __attribute__((cold));
int yd_refuse_remote(const struct yd_remote *remote, uint64_t offset, uint64_t length,
		     unsigned access) __attribute__((cold));
int yd_refuse_span(const struct yd_conn *conn, const struct yd_region *region, uint64_t offset,
		   uint64_t length, bool sink) __attribute__((cold));

static inline int yd_refuse_op(struct yd_conn *conn)
{
	return yd_refuse_post(conn, &conn->op_queue.depth);
}

/* Checks the spans of a bare message, and gives their total length. */
int yd_check_spans(const struct yd_conn *conn, const struct yd_span *spans, size_t count, bool sink,
		   uint64_t *total);

static inline int yd_remote_check_inline(const struct yd_remote *remote, uint64_t offset,
					 uint64_t length, unsigned access)
{
	if (unlikely(!remote))
		return yd_fail(-EINVAL, "the remote is NULL");
	if (likely(yd_range_fits(remote->setup.info.length, offset, length) &&
		   (remote->setup.info.access & access) == access))
		return 0;
	return yd_refuse_remote(remote, offset, length, access);
}

/* sink: the device will write to the span. */
static inline int yd_check_span(const struct yd_conn *conn, const struct yd_region *region,
				uint64_t offset, uint64_t length, bool sink)
{
	if (likely(region && region->context == conn->context &&
		   yd_range_fits(region->attr.length, offset, length) &&
		   region->mrs[conn->pd_index].local &&
		   !(sink && region->mrs[conn->pd_index].read_only)))
		return 0;
	return yd_refuse_span(conn, region, offset, length, sink);
}

static inline bool yd_remote_has_handler(const struct yd_remote *remote, enum yd_op_code code)
{
	return remote->setup.handled_ops & YD_OP_BIT(code);
}

static inline bool yd_remote_is_file(const struct yd_remote *remote)
{
	return remote->setup.info.durability == YD_BACKING_DISK;
}

/* Initialises the next operation. NULL if the connection takes none now; see yd_refuse_post(). */
static inline struct yd_op *yd_op_queue_next(struct yd_conn *conn, enum yd_op_code code,
					     unsigned flags, uint64_t tag)
{
	struct yd_op_queue *op_queue = &conn->op_queue;
	struct yd_op *op = &op_queue->ring[op_queue->end & op_queue->mask];

	if (unlikely(conn->state != YD_CONN_UP && conn->state != YD_CONN_CONNECTING))
		return NULL;
	if (unlikely(op_queue->depth.used >= op_queue->depth.limit) && !(flags & YD_BLOCKING))
		return NULL;
	op->conn = conn;
	op->op_handler = NULL;
	op->remote = NULL;
	op->value = 0;
	op->total = 0;
	op->status = 0;
	op->code = (uint8_t)code;
	op->timeout_class = YD_TIMEOUT_NORMAL;
	op->flags = (uint8_t)flags;
	op->barrier = false;
	op->holds = 0;
	op->sequence = 0;
	op->tag = tag;
	op->region = NULL;
	op->vector = NULL;
	return op;
}

static inline void yd_op_set_target(struct yd_op *op, struct yd_remote *remote, uint64_t offset,
				    uint64_t length)
{
	op->remote = remote;
	op->offset = offset;
	op->length = length;
	if (yd_remote_has_handler(remote, op->code))
		op->op_handler = remote->setup.op_handler;
}

static inline void yd_op_load_piece(struct yd_op *op, const struct yd_piece *piece)
{
	yd_op_set_target(op, piece->remote, piece->remote_offset, piece->length);
	op->local = yd_region_at(piece->local, piece->local_offset);
	op->lkey = yd_region_lkey(piece->local, op->conn);
}

static inline void yd_op_load_block(struct yd_op *op, const struct yd_block *block)
{
	yd_op_set_target(op, block->remote, block->offset, block->length);
	op->local = block->buffer;
}

/* For pieces or blocks, of which the first has been loaded. */
static inline void yd_op_submit_vector(struct yd_op *op, const void *vector, size_t count,
				       uint64_t total)
{
	op->vector = vector;
	op->count = count;
	op->loaded = 1;
	op->total = total;
	yd_op_submit(op);
}

/*
 * Counts an operation with no vector as a user of its remote and region, which cannot then be
 * closed.
 */
static inline void yd_op_count_uses(struct yd_queue *queue, const struct yd_op *op, int change)
{
	if (op->remote)
		op->remote->uses += (size_t)change;
	yd_queue_count_use(queue, op->region, change);
}

/*
 * yd_op_submit() for a single read or write. Most have nothing to wait for and fit one WR, so they
 * go straight into the batch.
 */
static inline __attribute__((always_inline)) void yd_op_submit_transfer(struct yd_conn *conn,
									struct yd_op *op)
{
	const struct yd_remote_setup *target = &op->remote->setup;
	struct yd_op_queue *op_queue = &conn->op_queue;
	struct yd_queue *queue = conn->queue;
	unsigned flags = op->flags;

	/* length - 1 wraps, so an empty transfer takes the general path too. */
	if (unlikely(op->op_handler || (flags & YD_FENCE) ||
		     op->length - 1 >= conn->sq.max_transfer || conn->state != YD_CONN_UP ||
		     conn->sq.iwarp || conn->ulp_has_batch || yd_remote_is_file(op->remote) ||
		     op_queue->unstarted != op_queue->end || op_queue->barriers ||
		     conn->sq.unposted || !yd_sq_has_room(conn, conn->sq.user_limit))) {
		yd_op_submit(op);
		return;
	}
	yd_op_count_uses(queue, op, 1);
	op_queue->unstarted = ++op_queue->end;
	op_queue->depth.used += !(flags & YD_BLOCKING);
	op->sequence =
		yd_sq_transfer(conn, op->code == YD_OP_WRITE, op->local, op->lkey,
			       (uint32_t)op->length, target->address + op->offset, target->rkey);
	if (op->code == YD_OP_READ)
		yd_sq_note_read(conn, op->sequence);
	if (!(flags & YD_MORE) && queue->batch.conn)
		yd_wr_batch_post(&queue->batch);
	yd_watchdog_arm(conn);
}

#endif
