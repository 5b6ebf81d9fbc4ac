/* An I/O rank. */
#ifndef YD_FORWARD_SERVER_H
#define YD_FORWARD_SERVER_H

#include "forward/wire.h"

/* A channel to a compute rank, or between the first I/O rank and another. It is its events' user.
 */
struct yd_tie {
	struct yd_channel *channel;
	int rank;
	struct yd_remote *ring; /* NULL for an I/O rank */
	uint64_t head, tail;
	uint64_t pulling; /* bytes on their way */
	struct yd_piece pieces[2];
	struct yd_note *command;
	size_t body_length;
	int said_bye;
};

struct yd_station {
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_tie *ties;
	size_t tie_count;
	size_t ring_size;
	struct yd_region *batch; /* of yd_batch_size() */
	void *batch_bytes;
};

/* Rounds start at half of this, so whatever a ring holds fits until then. */
static inline size_t yd_batch_size(const struct yd_station *station)
{
	return 2 * station->ring_size;
}

/* Serves until the compute ranks finalise or a rank is lost. Closes the channels. */
int yd_station_serve(struct yd_station *station, MPI_Comm io_ranks);

#endif
