/*
 * The user's posting and blocking calls. Each checks everything first, so that it is accepted whole
 * or refused whole, and then takes the fast path of direct.h or enters the operation queue.
 */
#include <inttypes.h>
#include <string.h>

#include "core/direct.h"
#include "core/op.h"

static inline int check_flags(unsigned flags)
{
	return unlikely(flags & ~YD_POST_FLAGS) ? yd_flags_check(flags) : 0;
}

static bool is_blocking_op_done(void *argument)
{
	const struct yd_op_queue *op_queue = argument;

	return op_queue->blocking.done;
}

int yd_op_wait(struct yd_conn *conn, uint64_t *value)
{
	struct yd_op_queue *op_queue = &conn->op_queue;
	int status;

	op_queue->blocking.done = false;
	yd_queue_wait(conn->queue, is_blocking_op_done, op_queue, -1);
	status = op_queue->blocking.status;
	if (likely(!status) && value)
		*value = op_queue->blocking.value;
	if (status && status == conn->attr.status)
		return yd_fail(status, "%s", conn->attr.reason);
	return status;
}

int yd_op_run(struct yd_op *op, uint64_t *value)
{
	yd_op_submit(op);
	return yd_op_wait(op->conn, value);
}

/* ---- Posted reads and writes; blocks.c has the blocking ones ---- */

static inline __attribute__((always_inline)) int check_piece(const struct yd_piece *piece,
							     enum yd_op_code code)
{
	bool read = code == YD_OP_READ;
	int rc = yd_remote_check_inline(piece->remote, piece->remote_offset, piece->length,
					read ? YD_READ : YD_WRITE);

	if (rc)
		return rc;
	return yd_check_span(piece->remote->conn, piece->local, piece->local_offset, piece->length,
			     read);
}

static inline __attribute__((always_inline)) int queue_piece(const struct yd_piece *piece,
							     enum yd_op_code code,
							     uint32_t immediate, unsigned flags,
							     uint64_t tag)
{
	struct yd_op *op = yd_op_queue_next(piece->remote->conn, code, flags, tag);

	if (unlikely(!op))
		return yd_refuse_op(piece->remote->conn);
	yd_op_load_piece(op, piece);
	op->region = piece->local;
	op->total = piece->length;
	if (code == YD_OP_WRITE_IMMEDIATE) {
		op->operand = immediate;
		yd_op_submit(op);
	} else {
		yd_op_submit_transfer(op->conn, op);
	}
	return 0;
}

/* Out of line, so that the fast path needs few registers. */
static __attribute__((noinline)) int queue_transfer(struct yd_piece piece, enum yd_op_code code,
						    unsigned flags, uint64_t tag)
{
	return queue_piece(&piece, code, 0, flags, tag);
}

static inline __attribute__((always_inline)) int post_piece(const struct yd_piece *piece,
							    enum yd_op_code code,
							    uint32_t immediate, unsigned flags,
							    uint64_t tag)
{
	int rc = check_flags(flags);
	char *memory;

	if (!rc)
		rc = check_piece(piece, code);
	if (unlikely(rc))
		return rc;
	if (code == YD_OP_WRITE_IMMEDIATE)
		return queue_piece(piece, code, immediate, flags, tag);
	memory = yd_direct_address(piece->remote, code, piece->remote_offset, piece->length, flags);
	if (!memory)
		return queue_transfer(*piece, code, flags, tag);
	yd_direct_transfer(piece->remote->conn, code, memory,
			   yd_region_at(piece->local, piece->local_offset), piece->length);
	yd_direct_push_event(piece->remote->conn, tag, piece->length, 0);
	return 0;
}

int yd_post_write(struct yd_remote *remote, uint64_t offset, struct yd_region *local,
		  uint64_t local_offset, uint64_t length, unsigned flags, uint64_t tag)
{
	const struct yd_piece piece = { remote, offset, local, local_offset, length };

	return post_piece(&piece, YD_OP_WRITE, 0, flags, tag);
}

int yd_post_read(struct yd_remote *remote, uint64_t offset, struct yd_region *local,
		 uint64_t local_offset, uint64_t length, unsigned flags, uint64_t tag)
{
	const struct yd_piece piece = { remote, offset, local, local_offset, length };

	return post_piece(&piece, YD_OP_READ, 0, flags, tag);
}

static int check_pieces(const struct yd_piece *pieces, size_t count, enum yd_op_code code,
			uint64_t *total)
{
	for (size_t i = 0; i < count; i++) {
		int rc = check_piece(&pieces[i], code);

		if (rc)
			return yd_fail(rc, "piece %zu: %s", i, yd_error_text());
		if (pieces[i].remote->conn != pieces[0].remote->conn)
			return yd_fail(-EINVAL, "pieces 0 and %zu are on different connections", i);
		*total += pieces[i].length;
	}
	return 0;
}

static int post_vector(const struct yd_piece *pieces, size_t count, enum yd_op_code code,
		       unsigned flags, uint64_t tag)
{
	uint64_t total = 0;
	struct yd_op *op;
	int rc;

	if (!pieces || !count)
		return yd_fail(-EINVAL, "a vector needs at least one piece");
	if (count == 1)
		return post_piece(pieces, code, 0, flags, tag);
	rc = check_flags(flags);
	if (!rc)
		rc = check_pieces(pieces, count, code, &total);
	if (rc)
		return rc;
	op = yd_op_queue_next(pieces->remote->conn, code, flags, tag);
	if (!op)
		return yd_refuse_op(pieces->remote->conn);
	yd_op_load_piece(op, pieces);
	yd_op_submit_vector(op, pieces, count, total);
	return 0;
}

int yd_post_writev(const struct yd_piece *pieces, size_t count, unsigned flags, uint64_t tag)
{
	return post_vector(pieces, count, YD_OP_WRITE, flags, tag);
}

int yd_post_readv(const struct yd_piece *pieces, size_t count, unsigned flags, uint64_t tag)
{
	return post_vector(pieces, count, YD_OP_READ, flags, tag);
}

/* ---- Flushes ---- */

static int prepare_flush(struct yd_remote *remote, uint64_t offset, uint64_t length,
			 enum yd_flush_level level, unsigned flags, uint64_t tag, struct yd_op **op)
{
	bool durable = level == YD_DURABLE;
	int rc = yd_remote_check_inline(remote, offset, length, 0);

	if (rc)
		return rc;
	if (!durable && level != YD_VISIBLE)
		return yd_fail(-EINVAL, "flush level %d is neither YD_VISIBLE nor YD_DURABLE",
			       (int)level);
	if (durable && remote->setup.info.durability == YD_BACKING_VOLATILE)
		return yd_fail(-EOPNOTSUPP, "the remote region would not survive a power cut; a "
					    "durable flush needs a file on a disk, or persistent "
					    "memory behind an adapter, which a librpma peer must "
					    "declare in both parts of a YD_DESCRIPTOR_RPMA_PCFG");
	*op = yd_op_queue_next(remote->conn, durable ? YD_OP_FLUSH_DURABLE : YD_OP_FLUSH_VISIBLE,
			       flags, tag);
	if (!*op)
		return yd_refuse_op(remote->conn);
	yd_op_set_target(*op, remote, offset, length);
	if (durable)
		(*op)->timeout_class = YD_TIMEOUT_DISK;
	return 0;
}

int yd_post_flush(struct yd_remote *remote, uint64_t offset, uint64_t length,
		  enum yd_flush_level level, unsigned flags, uint64_t tag)
{
	struct yd_op *op = NULL;
	int rc = check_flags(flags);

	if (!rc)
		rc = prepare_flush(remote, offset, length, level, flags, tag, &op);
	if (op)
		yd_op_submit(op);
	return rc;
}

int yd_flush(struct yd_remote *remote, uint64_t offset, uint64_t length, enum yd_flush_level level)
{
	struct yd_op *op = NULL;
	int rc = prepare_flush(remote, offset, length, level, YD_BLOCKING, 0, &op);

	return op ? yd_op_run(op, NULL) : rc;
}

/* ---- Operations on a 64-bit word ---- */

static __attribute__((cold)) int refuse_unaligned(uint64_t offset)
{
	if (offset % sizeof(uint64_t) == 0)
		return yd_fail(-EINVAL,
			       "the word at offset %" PRIu64 " is not aligned to 8 bytes, "
			       "because the remote region's first byte is not",
			       offset);
	return yd_fail(-EINVAL, "the word at offset %" PRIu64 " is not aligned to 8 bytes", offset);
}

static __attribute__((noinline)) int queue_word_op(struct yd_remote *remote, enum yd_op_code code,
						   uint64_t offset, uint64_t operand,
						   uint64_t expected, unsigned flags, uint64_t tag,
						   uint64_t *old)
{
	struct yd_op *op;

	if (code != YD_OP_WRITE64 && !remote->conn->attr.atomics &&
	    !yd_remote_has_handler(remote, code))
		return yd_fail(-EOPNOTSUPP, "this link has no atomics; a store's regions have them "
					    "on every link");
	op = yd_op_queue_next(remote->conn, code, flags, tag);
	if (!op)
		return yd_refuse_op(remote->conn);
	yd_op_set_target(op, remote, offset, sizeof(uint64_t));
	op->total = sizeof(uint64_t);
	op->operand = operand;
	op->expected = expected;
	if (flags & YD_BLOCKING)
		return yd_op_run(op, old);
	yd_op_submit(op);
	return 0;
}

/* Both the posted and the blocking calls: old is for YD_BLOCKING, and tag is for the others. */
static inline __attribute__((always_inline)) int
word_op(struct yd_remote *remote, enum yd_op_code code, uint64_t offset, uint64_t operand,
	uint64_t expected, unsigned flags, uint64_t tag, uint64_t *old)
{
	int rc = yd_remote_check_inline(remote, offset, sizeof(uint64_t),
					code == YD_OP_WRITE64 ? YD_WRITE : YD_ATOMIC);
	uint64_t value;
	char *word;

	if (unlikely(rc))
		return rc;
	if (unlikely((remote->setup.address + offset) % sizeof(uint64_t)))
		return refuse_unaligned(offset);
	word = yd_direct_address(remote, code, offset, sizeof(uint64_t), flags);
	if (!word)
		return queue_word_op(remote, code, offset, operand, expected, flags, tag, old);
	value = yd_direct_word(remote->conn, code, word, operand, expected);
	if (!(flags & YD_BLOCKING))
		yd_direct_push_event(remote->conn, tag, sizeof(value), value);
	else if (old)
		*old = value;
	return 0;
}

static inline __attribute__((always_inline)) int post_word(struct yd_remote *remote,
							   enum yd_op_code code, uint64_t offset,
							   uint64_t operand, uint64_t expected,
							   unsigned flags, uint64_t tag)
{
	if (unlikely(flags & ~YD_POST_FLAGS))
		return yd_flags_check(flags);
	return word_op(remote, code, offset, operand, expected, flags, tag, NULL);
}

int yd_post_write64(struct yd_remote *remote, uint64_t offset, uint64_t value, unsigned flags,
		    uint64_t tag)
{
	return post_word(remote, YD_OP_WRITE64, offset, value, 0, flags, tag);
}

int yd_post_fetch_add(struct yd_remote *remote, uint64_t offset, uint64_t addend, unsigned flags,
		      uint64_t tag)
{
	return post_word(remote, YD_OP_FETCH_ADD, offset, addend, 0, flags, tag);
}

int yd_post_compare_swap(struct yd_remote *remote, uint64_t offset, uint64_t expected,
			 uint64_t desired, unsigned flags, uint64_t tag)
{
	return post_word(remote, YD_OP_COMPARE_SWAP, offset, desired, expected, flags, tag);
}

int yd_write64(struct yd_remote *remote, uint64_t offset, uint64_t value)
{
	return word_op(remote, YD_OP_WRITE64, offset, value, 0, YD_BLOCKING, 0, NULL);
}

int yd_fetch_add(struct yd_remote *remote, uint64_t offset, uint64_t addend, uint64_t *old)
{
	return word_op(remote, YD_OP_FETCH_ADD, offset, addend, 0, YD_BLOCKING, 0, old);
}

int yd_compare_swap(struct yd_remote *remote, uint64_t offset, uint64_t expected, uint64_t desired,
		    uint64_t *old)
{
	return word_op(remote, YD_OP_COMPARE_SWAP, offset, desired, expected, YD_BLOCKING, 0, old);
}

/* ---- Bare messages and immediates ---- */

static int check_immediates(const struct yd_conn *conn)
{
	if (conn->attr.iwarp)
		return yd_fail(-EOPNOTSUPP, "iWARP has no immediates; put the value in a message");
	return 0;
}

int yd_post_send(struct yd_conn *conn, const struct yd_span *spans, size_t count,
		 const uint32_t *immediate, unsigned flags, uint64_t tag)
{
	uint64_t total = 0;
	struct yd_op *op;
	int rc = conn ? check_flags(flags) : yd_fail_null(__func__);

	if (!rc)
		rc = yd_check_spans(conn, spans, count, false, &total);
	if (!rc && immediate)
		rc = check_immediates(conn);
	if (rc)
		return rc;
	op = yd_op_queue_next(conn, immediate ? YD_OP_SEND_IMMEDIATE : YD_OP_SEND, flags, tag);
	if (!op)
		return yd_refuse_op(conn);
	op->operand = immediate ? *immediate : 0;
	op->total = total;
	op->count = count;
	op->vector = count > 1 ? spans : NULL;
	op->region = count == 1 ? spans->region : NULL;
	op->local = yd_region_at(op->region, count == 1 ? spans->offset : 0);
	op->lkey = yd_region_lkey(op->region, conn);
	yd_op_submit(op);
	return 0;
}

int yd_post_write_imm(const struct yd_piece *piece, uint32_t immediate, unsigned flags,
		      uint64_t tag)
{
	struct yd_span span;
	uint64_t total;
	int rc;

	if (!piece || !piece->remote)
		return yd_fail_null(__func__);
	/* The peer learns the length from one WR, so the write has a message's limits. */
	span = (struct yd_span){ piece->local, piece->local_offset, piece->length };
	rc = yd_check_spans(piece->remote->conn, &span, 1, false, &total);
	if (!rc)
		rc = check_immediates(piece->remote->conn);
	return rc ? rc : post_piece(piece, YD_OP_WRITE_IMMEDIATE, immediate, flags, tag);
}
