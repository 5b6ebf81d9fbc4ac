/*
 * A connection's bounce buffer is a ring of chunks, of which one is copied while the device moves
 * the others. Short operations use a little memory of the connection's own, and long ones a pool.
 *
 * A queue makes one blocking call at a time, so its connections in one PD share a pool, and use it
 * in turn. On iWARP they do not, since a peer that has answered a read can write to its destination
 * from then on.
 */
#include "core/bounce.h"

#include <stdlib.h>

#define OWN_LENGTH 8192U
#define CHUNKS_MAX 128U
/* A long transfer is cut into at least this many chunks. */
#define OVERLAP 4U
#define POOL_MAX ((size_t)1 << 20)
#define POOL_MIN ((size_t)OVERLAP * OWN_LENGTH)
/* A smaller batch would cost more in completions than its overlap saves. */
#define BATCH_MIN ((size_t)32 << 10)

struct shared_pool {
	struct yd_pool pool; /* stays closed if there was too little locked memory */
	struct yd_queue *queue;
	struct yd_timer idle_timer;
	unsigned conns;
	bool busy, used; /* now, and since the timer was started */
};

struct chunk {
	uint64_t sequence; /* of its WR */
	void *destination; /* of a read; NULL for a write */
	uint32_t length;
};

struct yd_bounce {
	struct yd_mr own;
	struct shared_pool *shared; /* NULL until the first long operation */
	/* The memory in use, which changes only while no chunk is in flight. */
	char *memory;
	uint32_t lkey;
	size_t capacity;
	size_t head, tail; /* bytes taken, and freed */
	size_t batched;	   /* bytes of chunks since the batch was last posted from here */
	uint32_t oldest, end;
	struct chunk chunks[CHUNKS_MAX];
};

/* ---- The pool ---- */

static void close_if_idle(struct yd_timer *timer)
{
	struct shared_pool *shared = container_of(timer, struct shared_pool, idle_timer);

	if (shared->busy || shared->used)
		yd_timer_start(shared->queue, timer, yd_pool_idle_ms);
	else
		yd_pool_close(&shared->pool);
	shared->used = false;
}

static struct shared_pool *find_pool(const struct yd_conn *conn)
{
	if (conn->pd->device.iwarp)
		return NULL;
	yd_list_for_each(node, &conn->queue->conns) {
		const struct yd_conn *other = container_of(node, struct yd_conn, node);

		if (other->pd == conn->pd && other->bounce && other->bounce->shared)
			return other->bounce->shared;
	}
	return NULL;
}

static struct shared_pool *join_pool(struct yd_conn *conn)
{
	struct shared_pool *shared = find_pool(conn);

	if (!shared) {
		shared = calloc(1, sizeof(*shared));
		if (!shared)
			return NULL;
		shared->queue = conn->queue;
		yd_timer_init(&shared->idle_timer, close_if_idle);
	}
	shared->conns++;
	return shared;
}

/* NULL if there is no pool, or another connection is using it. */
static struct yd_pool *take_pool(struct yd_conn *conn)
{
	struct shared_pool *shared = conn->bounce->shared;

	if (!shared)
		shared = conn->bounce->shared = join_pool(conn);
	if (!shared || shared->busy)
		return NULL;
	/* The timer also runs after a refusal, so that not every call asks the device again. */
	if (!yd_timer_is_running(&shared->idle_timer)) {
		yd_pool_open(conn, POOL_MIN, POOL_MAX, YD_MR_SINK, &shared->pool);
		yd_timer_start(conn->queue, &shared->idle_timer, yd_pool_idle_ms);
	}
	shared->used = true;
	shared->busy = shared->pool.length != 0;
	return shared->busy ? &shared->pool : NULL;
}

static bool uses_pool(const struct yd_bounce *bounce)
{
	return bounce->memory != bounce->own.memory;
}

/* Returns to the connection's own memory, with the ring empty. */
static void reset(struct yd_bounce *bounce)
{
	if (bounce->shared && uses_pool(bounce))
		bounce->shared->busy = false;
	bounce->memory = bounce->own.memory;
	bounce->lkey = bounce->own.lkey;
	bounce->capacity = OWN_LENGTH;
	bounce->head = bounce->tail = bounce->batched = 0;
	bounce->oldest = bounce->end = 0;
}

/* ---- Opening and closing ---- */

int yd_bounce_open(struct yd_conn *conn)
{
	struct yd_bounce *bounce;
	int rc;

	if (likely(conn->bounce))
		return 0;
	bounce = calloc(1, sizeof(*bounce));
	if (!bounce)
		return yd_fail_memory();
	rc = yd_mr_alloc(conn, OWN_LENGTH, YD_MR_SINK, &bounce->own);
	if (rc) {
		free(bounce);
		return rc;
	}
	reset(bounce);
	conn->bounce = bounce;
	return 0;
}

void yd_bounce_close(struct yd_conn *conn)
{
	struct yd_bounce *bounce = conn->bounce;

	if (!bounce)
		return;
	reset(bounce);
	if (bounce->shared && !--bounce->shared->conns) {
		yd_timer_stop(&bounce->shared->idle_timer);
		yd_pool_close(&bounce->shared->pool);
		free(bounce->shared);
	}
	yd_mr_close(&bounce->own);
	free(bounce);
	conn->bounce = NULL;
}

/* ---- Chunks ---- */

/* The capacity is a power of two. */
static size_t position(const struct yd_bounce *bounce, size_t count)
{
	return count & (bounce->capacity - 1);
}

/* Whole cache lines, so that the CPU and the adapter never work on the same one. */
static size_t room_for(size_t length)
{
	return (length + YD_CACHE_LINE - 1) & ~(size_t)(YD_CACHE_LINE - 1);
}

/* Returns false if a long operation has to wait for the short ones before it. */
static bool choose_memory(struct yd_conn *conn, const struct yd_op *op)
{
	struct yd_bounce *bounce = conn->bounce;
	const struct yd_pool *pool;

	if (op->total <= OWN_LENGTH || uses_pool(bounce))
		return true;
	if (bounce->oldest != bounce->end)
		return false;
	pool = take_pool(conn);
	if (pool) {
		bounce->memory = pool->memory;
		bounce->lkey = pool->mr.lkey;
		bounce->capacity = pool->length;
	}
	return true;
}

static size_t longest_chunk(const struct yd_conn *conn, const struct yd_op *op)
{
	size_t capacity = conn->bounce->capacity;
	size_t span = yd_power_of_two((uint32_t)YD_MIN(op->total, capacity));
	size_t length = YD_MIN(YD_MAX(span / OVERLAP, BATCH_MIN), capacity / OVERLAP);

	return YD_MIN(uses_pool(conn->bounce) ? length : capacity, conn->sq.max_transfer);
}

/* Inline data needs the bounce buffer's key too: MANA takes IBV_SEND_INLINE, and ignores it. */
static void post_chunk(struct yd_conn *conn, struct yd_op *op, size_t length)
{
	const struct yd_remote_setup *target = &op->remote->setup;
	struct yd_bounce *bounce = conn->bounce;
	char *memory = bounce->memory + position(bounce, bounce->head);
	bool write = op->code == YD_OP_WRITE;

	if (write)
		yd_dma_copy(memory, op->local, length);
	op->sequence = yd_sq_transfer(conn, write, memory, bounce->lkey, (uint32_t)length,
				      target->address + op->offset, target->rkey);
	if (!write)
		yd_sq_note_read(conn, op->sequence);
	bounce->chunks[bounce->end++ % CHUNKS_MAX] =
		(struct chunk){ op->sequence, write ? NULL : op->local, (uint32_t)length };
	bounce->head += room_for(length);
	bounce->batched += length;
	op->offset += length;
	op->local = (char *)op->local + length;
	op->length -= length;
}

bool yd_bounce_post(struct yd_conn *conn, struct yd_op *op)
{
	struct yd_bounce *bounce = conn->bounce;
	size_t longest;

	if (!choose_memory(conn, op))
		return false;
	longest = longest_chunk(conn, op);
	while (op->length) {
		size_t to_end = bounce->capacity - position(bounce, bounce->head);
		size_t length = (size_t)YD_MIN(op->length, YD_MIN(longest, to_end));

		if (room_for(length) > bounce->capacity - (bounce->head - bounce->tail) ||
		    bounce->end - bounce->oldest == CHUNKS_MAX || conn->state != YD_CONN_UP ||
		    !yd_sq_has_room(conn, conn->sq.user_limit))
			return false;
		post_chunk(conn, op, length);
		/* Only a batch's last WR has a completion, and its transfer starts at the post. */
		if (bounce->batched >= YD_MIN(longest, BATCH_MIN) && conn->queue->batch.conn) {
			yd_wr_batch_post(&conn->queue->batch);
			bounce->batched = 0;
		}
	}
	return true;
}

void yd_bounce_complete(struct yd_conn *conn)
{
	struct yd_bounce *bounce = conn->bounce;

	for (; bounce->oldest != bounce->end; bounce->oldest++) {
		const struct chunk *chunk = &bounce->chunks[bounce->oldest % CHUNKS_MAX];

		if (chunk->sequence > conn->sq.done)
			return;
		if (chunk->destination)
			yd_dma_copy(chunk->destination,
				    bounce->memory + position(bounce, bounce->tail), chunk->length);
		bounce->tail += room_for(chunk->length);
	}
	reset(bounce);
}
