/*
 * Reads and writes of memory that is in no region: the blocking calls, and a ULP's posts.
 *
 * On an adapter, the bytes are copied through a bounce buffer. The software device pins nothing, so
 * there one MR with no remote rights covers the whole address space. Either way a call registers
 * none of the caller's pages, and no registration can go stale.
 */
#include "core/bounce.h"
#include "core/direct.h"
#include "core/op.h"

static inline __attribute__((always_inline)) int check_block(const struct yd_block *block,
							     enum yd_op_code code)
{
	int rc = yd_remote_check_inline(block->remote, block->offset, block->length,
					code == YD_OP_WRITE ? YD_WRITE : YD_READ);

	if (!rc && block->length && !block->buffer)
		return yd_fail(-EINVAL, "the buffer is NULL, but the length is not 0");
	return rc;
}

static bool goes_to_device(const struct yd_block *block, enum yd_op_code code)
{
	return block->length && !yd_remote_has_handler(block->remote, code);
}

/*
 * A profile can make the software device limit the length of an MR, or imitate iWARP, where the
 * destination of a read is open to the peer's writes. It then needs bounce buffers too.
 */
static bool open_address_space(struct yd_conn *conn)
{
	const struct yd_device *device = &conn->pd->device;

	return yd_device_is_software(device) && !device->iwarp && device->max_region >= SIZE_MAX &&
	       !yd_mr_open(conn, NULL, SIZE_MAX, YD_MR_SINK | YD_MR_ON_DEMAND,
			   &conn->address_space);
}

/* Lets the device reach the operation's memory. */
static inline int make_reachable(struct yd_conn *conn, struct yd_op *op)
{
	if (likely(conn->address_space.verbs) || (!conn->bounce && open_address_space(conn))) {
		op->lkey = conn->address_space.lkey;
		return 0;
	}
	op->flags |= YD_OP_BOUNCED;
	return yd_bounce_open(conn);
}

/* Out of line, so that the fast path needs few registers. */
static __attribute__((noinline)) int submit_block(struct yd_block block, enum yd_op_code code,
						  unsigned flags, uint64_t tag)
{
	struct yd_conn *conn = block.remote->conn;
	struct yd_op *op = yd_op_queue_next(conn, code, flags | YD_OP_UNREGISTERED, tag);
	int rc;

	if (!op)
		return yd_refuse_op(conn);
	op->lkey = 0;
	rc = goes_to_device(&block, code) ? make_reachable(conn, op) : 0;
	if (rc)
		return rc;
	yd_op_load_block(op, &block);
	op->total = block.length;
	if (unlikely(op->flags & YD_OP_BOUNCED))
		yd_op_submit(op);
	else
		yd_op_submit_transfer(conn, op);
	return flags & YD_BLOCKING ? yd_op_wait(conn, NULL) : 0;
}

static inline __attribute__((always_inline)) bool copy_directly(const struct yd_block *block,
								enum yd_op_code code)
{
	char *memory =
		yd_direct_address(block->remote, code, block->offset, block->length, YD_BLOCKING);

	if (memory)
		yd_direct_transfer(block->remote->conn, code, memory, block->buffer, block->length);
	return memory;
}

static inline __attribute__((always_inline)) int transfer_block(const struct yd_block *block,
								enum yd_op_code code)
{
	int rc = check_block(block, code);

	if (rc || copy_directly(block, code))
		return rc;
	return submit_block(*block, code, YD_BLOCKING, 0);
}

int yd_write(struct yd_remote *remote, uint64_t offset, const void *buffer, size_t length)
{
	return transfer_block(&(struct yd_block){ remote, offset, (void *)buffer, length },
			      YD_OP_WRITE);
}

int yd_read(struct yd_remote *remote, uint64_t offset, size_t length, void *buffer)
{
	return transfer_block(&(struct yd_block){ remote, offset, buffer, length }, YD_OP_READ);
}

bool yd_block_copy_now(const struct yd_block *block, enum yd_op_code code)
{
	return !check_block(block, code) && copy_directly(block, code);
}

static int check_blocks(const struct yd_block *blocks, size_t count, enum yd_op_code code,
			uint64_t *total, bool *uses_device)
{
	for (size_t i = 0; i < count; i++) {
		int rc = check_block(&blocks[i], code);

		if (rc)
			return yd_fail(rc, "block %zu: %s", i, yd_error_text());
		if (blocks[i].remote->conn != blocks[0].remote->conn)
			return yd_fail(-EINVAL, "blocks 0 and %zu are on different connections", i);
		*total += blocks[i].length;
		*uses_device |= goes_to_device(&blocks[i], code);
	}
	return 0;
}

static int submit_blocks(const struct yd_block *blocks, size_t count, enum yd_op_code code,
			 unsigned flags, uint64_t tag)
{
	bool uses_device = false;
	uint64_t total = 0;
	struct yd_conn *conn;
	struct yd_op *op;
	int rc;

	if (!count)
		return 0;
	if (!blocks)
		return yd_fail(-EINVAL, "the blocks are NULL, but their count is not 0");
	rc = check_blocks(blocks, count, code, &total, &uses_device);
	if (rc)
		return rc;
	conn = blocks->remote->conn;
	op = yd_op_queue_next(conn, code, flags | YD_OP_UNREGISTERED, tag);
	if (!op)
		return yd_refuse_op(conn);
	op->lkey = 0;
	rc = uses_device ? make_reachable(conn, op) : 0;
	if (rc)
		return rc;
	yd_op_load_block(op, blocks);
	yd_op_submit_vector(op, blocks, count, total);
	return flags & YD_BLOCKING ? yd_op_wait(conn, NULL) : 0;
}

int yd_write_blocks(const struct yd_block *blocks, size_t count)
{
	return submit_blocks(blocks, count, YD_OP_WRITE, YD_BLOCKING, 0);
}

int yd_read_blocks(const struct yd_block *blocks, size_t count)
{
	return submit_blocks(blocks, count, YD_OP_READ, YD_BLOCKING, 0);
}

int yd_post_blocks(const struct yd_block *blocks, size_t count, enum yd_op_code code, uint64_t tag)
{
	int rc;

	if (count > 1)
		return submit_blocks(blocks, count, code, 0, tag);
	rc = check_block(blocks, code);
	return rc ? rc : submit_block(*blocks, code, 0, tag);
}
