/* The send queue: handing chains to the device, and the owner's lane. */
#include "core/sq.h"

/*
 * On iWARP a write completes before the peer has it, and on siw a send completes ahead of an
 * earlier read. So while a read or write is unproven, a chain ends with a read, empty if need be.
 */
static void append_proof(struct yd_conn *conn, struct yd_chain *chain)
{
	struct yd_sq *sq = &conn->sq;
	struct ibv_send_wr *proof = &chain->wrs[chain->count];
	bool unproven = sq->last_read > sq->done;

	if (proof[-1].opcode != IBV_WR_RDMA_READ) {
		*proof = (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ };
		for (const struct ibv_send_wr *wr = chain->wrs; wr < proof; wr++) {
			if (wr->opcode == IBV_WR_RDMA_WRITE || wr->opcode == IBV_WR_RDMA_READ) {
				proof->wr.rdma = wr->wr.rdma; /* some adapters want a real key */
				unproven = true;
			}
		}
		if (!unproven)
			return;
		proof->wr_id = conn->wr_base | (uint32_t)++sq->posted;
		chain->count++;
	}
	sq->last_read = sq->posted;
}

static void adapt_to_iwarp(struct yd_conn *conn, struct yd_chain *chain)
{
	append_proof(conn, chain);
	for (struct ibv_send_wr *wr = chain->wrs; wr < chain->wrs + chain->count; wr++) {
		if (wr->opcode == IBV_WR_RDMA_READ && !wr->num_sge) {
			wr->sg_list = &conn->empty;
			wr->num_sge = 1;
		}
	}
}

void yd_chain_flush(struct yd_chain *chain)
{
	struct yd_conn *conn = chain->conn;
	struct ibv_send_wr *last, *refused;
	int result = 0;

	if (likely(conn->state == YD_CONN_UP)) {
		if (unlikely(conn->sq.needs_proof))
			adapt_to_iwarp(conn, chain);
		last = &chain->wrs[chain->count - 1];
		last->next = NULL;
		last->send_flags |= IBV_SEND_SIGNALED;
		result = ibv_post_send(conn->qp, chain->wrs, &refused);
	}
	chain->conn = NULL;
	chain->count = 0;
	chain->sge_count = 0;
	if (unlikely(result))
		yd_conn_post_failed(conn, result);
}

/* Posts the work's next request, and says whether that was its last. */
static bool post_part(struct yd_conn *conn, struct yd_work *work)
{
	uint64_t offset = conn->sq.waiting_offset;
	uint32_t length;

	if (work->type == YD_WORK_SEND) {
		struct ibv_send_wr *wr = yd_wr_begin(conn, IBV_WR_SEND);

		yd_wr_add(wr, work->local, (uint32_t)work->length, work->lkey);
		work->sequence = (uint32_t)yd_wr_end(conn, wr, work->length, true);
		return true;
	}
	length = (uint32_t)YD_MIN(work->length - offset, conn->sq.chunk);
	work->sequence = (uint32_t)yd_sq_transfer(
		conn, work->type == YD_WORK_WRITE, length ? (char *)work->local + offset : NULL,
		work->lkey, length, work->remote_address + offset, work->rkey);
	offset += length;
	conn->sq.waiting_offset = offset < work->length ? offset : 0;
	return offset == work->length;
}

void yd_lane_start(struct yd_conn *conn)
{
	struct yd_sq *sq = &conn->sq;

	while (sq->waiting && conn->state == YD_CONN_UP && yd_sq_has_room(conn, sq->limit))
		if (post_part(conn, sq->waiting))
			sq->waiting = sq->waiting->next;
}

void yd_work_post(struct yd_conn *conn, struct yd_work *work, unsigned flags)
{
	struct yd_chain *chain = &conn->queue->chain;

	if (unlikely(conn->state >= YD_CONN_ENDING))
		return;
	yd_work_list_push(&conn->sq.works, work);
	if (!conn->sq.waiting)
		conn->sq.waiting = work;
	yd_lane_start(conn);
	if (!(flags & YD_MORE) && chain->conn)
		yd_chain_flush(chain);
	yd_conn_watch(conn);
}

static void finish_works(struct yd_conn *conn)
{
	struct yd_sq *sq = &conn->sq;
	struct yd_work *work;

	while ((work = sq->works.first) && work != sq->waiting && !conn->deaf &&
	       (int32_t)((uint32_t)sq->done - work->sequence) >= 0) {
		sq->works.first = work->next;
		if (work->done)
			work->done(work);
	}
}

void yd_sq_complete(struct yd_conn *conn, uint32_t sequence)
{
	struct yd_sq *sq = &conn->sq;
	int32_t advance = (int32_t)(sequence - (uint32_t)sq->done);

	if (likely(advance > 0))
		sq->done += (uint32_t)advance;
	if (sq->works.first) {
		finish_works(conn);
		yd_lane_start(conn);
	}
	yd_order_advance(conn);
}
