#include "forward/collective.h"

#include <limits.h>
#include <time.h>

#define TESTS_PER_SLEEP 16 /* each advances a collective by at most one step */
#define SLEEP_MIN_NS 20000
#define SLEEP_MAX_NS 2000000
#define UNLIKELY_TAG 31013
#define UNSENT_MAX 64 /* more than a collective's tree has levels; a probe may send only one */

/* MPICH advances the network only for a probe that finds nothing, and not on MPI_COMM_SELF. */
void yd_collective_progress(void)
{
	int rank, found;

	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Iprobe(rank, UNLIKELY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

void yd_collective_flush(void)
{
	for (int i = 0; i < UNSENT_MAX; i++)
		yd_collective_progress();
}

void yd_collective_reduce(MPI_Comm comm, void *values, int count, MPI_Datatype type, MPI_Op op)
{
	MPI_Request request;
	struct timespec delay = { .tv_nsec = SLEEP_MIN_NS };

	MPI_Iallreduce(MPI_IN_PLACE, values, count, type, op, comm, &request);
	for (unsigned tests = 1;; tests++) {
		int done;

		if (MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE) || done)
			break;
		if (tests % TESTS_PER_SLEEP)
			continue;
		nanosleep(&delay, NULL);
		if (delay.tv_nsec < SLEEP_MAX_NS)
			delay.tv_nsec *= 2;
	}
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int yd_collective_error(MPI_Comm comm, struct yd_forward_error *error)
{
	int failed = INT_MAX;

	if (error->status)
		MPI_Comm_rank(comm, &failed);
	yd_collective_reduce(comm, &failed, 1, MPI_INT, MPI_MIN);
	if (failed != INT_MAX)
		MPI_Bcast(error, sizeof(*error), MPI_BYTE, failed, comm);
	return yd_forward_error_raise(error);
}
