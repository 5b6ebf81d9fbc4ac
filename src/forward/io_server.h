/* The server on an I/O rank: it pulls sections from its compute ranks' rings into a batch. */
#ifndef YD_FORWARD_IO_SERVER_H
#define YD_FORWARD_IO_SERVER_H

#include "forward/protocol.h"

/*
 * A connected rank: a compute rank, or an I/O rank (the first one is connected to all the others).
 * It is the user pointer of its channel's events.
 */
struct yd_io_peer {
	struct yd_channel *channel;
	int rank;
	struct yd_remote *ring; /* NULL for an I/O rank */
	uint64_t head, tail;
	uint64_t pulling; /* bytes that an RDMA READ is fetching */
	struct yd_piece pieces[2];
	struct yd_forward_msg *command; /* the one that the rank waits in, or NULL */
	size_t body_length;
	int said_bye;
};

struct yd_io_server {
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_io_peer *peers;
	size_t peer_count;
	size_t ring_size;
	uint32_t revision;	 /* the lowest among the job's ranks */
	struct yd_region *batch; /* of yd_batch_size() */
	void *batch_bytes;
};

/* A round starts once the batch is half full. Until then a whole ring still fits. */
static inline size_t yd_batch_size(const struct yd_io_server *server)
{
	return 2 * server->ring_size;
}

/* Serves until the compute ranks finalise or a rank is lost. Closes the channels. */
int yd_io_server_run(struct yd_io_server *server, MPI_Comm io_ranks);

#endif
