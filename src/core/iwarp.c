/*
 * What iWARP needs, to behave as the other devices do.
 *
 * A write completes before the peer has it, so a chain that ends in one gets a read as its proof.
 * That read never follows a send, which may tell the peer to close the region: a send after a read
 * or a write begins a new chain. And siw completes a send ahead of earlier reads, so such a
 * completion counts only once theirs have come.
 */
#include "core/conn.h"

/*
 * If an empty read finds siw busy sending, its answer gets the length of what was sent, and the
 * connection fails. So a byte is read wherever that is allowed.
 */
void yd_iwarp_fill_probe(struct yd_conn *conn, const struct yd_remote *remote,
			 struct ibv_send_wr *wr)
{
	bool readable =
		remote && (remote->setup.info.access & YD_READ) && remote->setup.info.length;

	wr->sg_list = readable ? &conn->one_byte : &conn->empty;
	wr->num_sge = 1;
	if (remote) {
		wr->wr.rdma.remote_addr = remote->setup.address;
		wr->wr.rdma.rkey = remote->setup.rkey;
	}
}

static void append_proof(struct yd_conn *conn, struct yd_chain *chain)
{
	struct ibv_send_wr *proof = &chain->wrs[chain->count++];

	*proof = (struct ibv_send_wr){
		.wr_id = conn->wr_base | (uint32_t)++conn->sq.posted,
		.opcode = IBV_WR_RDMA_READ,
		.wr.rdma = proof[-1].wr.rdma,
	};
	yd_iwarp_fill_probe(conn, conn->sq.written, proof);
}

void yd_iwarp_end_chain(struct yd_conn *conn, struct yd_chain *chain)
{
	if (chain->wrs[chain->count - 1].opcode == IBV_WR_RDMA_WRITE)
		append_proof(conn, chain);
	if (chain->wrs[chain->count - 1].opcode == IBV_WR_RDMA_READ)
		conn->sq.last_read = conn->sq.posted;
	for (struct ibv_send_wr *wr = chain->wrs; wr < chain->wrs + chain->count; wr++) {
		/* siw gives a read with no element the length of the last request in its slot. */
		if (wr->opcode == IBV_WR_RDMA_READ && !wr->num_sge)
			yd_iwarp_fill_probe(conn, NULL, wr);
		/* It lends an unsignalled send's pages to TCP, past any later send's completion. */
		if (wr->opcode == IBV_WR_SEND && !(wr->send_flags & IBV_SEND_INLINE))
			wr->send_flags |= IBV_SEND_SIGNALED;
	}
}

void yd_iwarp_complete(struct yd_conn *conn, const struct ibv_wc *wc)
{
	struct yd_sq *sq = &conn->sq;
	uint64_t sequence = sq->done + (uint32_t)((uint32_t)wc->wr_id - (uint32_t)sq->done);
	uint64_t done = sq->done;

	if (wc->opcode == IBV_WC_RDMA_READ)
		done = sequence;
	else
		sq->last_sent = sequence;
	if (done >= sq->last_read)
		done = YD_MAX(done, sq->last_sent);
	yd_sq_complete(conn, (uint32_t)done);
}
