/* A ring and an allreduce, at sizes on both sides of MPI's switch from copies to RDMA. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 1 << 17 };

static int rank, ranks;
static int mine[MOST], theirs[MOST];

static void expect(const char *what, int index, int wanted)
{
	if (theirs[index] == wanted)
		return;
	fprintf(stderr, "rank %d: %s: element %d is %d, not %d\n", rank, what, index, theirs[index],
		wanted);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void fill(int count)
{
	for (int i = 0; i < count; i++) {
		mine[i] = rank * MOST + i;
		theirs[i] = -1;
	}
}

static void ring(int count)
{
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;

	fill(count);
	MPI_Sendrecv(mine, count, MPI_INT, next, 0, theirs, count, MPI_INT, previous, 0,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < count; i++)
		expect("ring", i, previous * MOST + i);
}

static void allreduce(int count)
{
	fill(count);
	MPI_Allreduce(mine, theirs, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		expect("allreduce", i, ranks * (ranks - 1) / 2 * MOST + ranks * i);
}

int main(int argc, char **argv)
{
	static const int counts[] = { 1, 1000, MOST };

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (size_t i = 0; i < sizeof(counts) / sizeof(*counts); i++) {
		ring(counts[i]);
		allreduce(counts[i]);
	}
	MPI_Finalize();
	printf("rank %d of %d is right\n", rank, ranks);
	return EXIT_SUCCESS;
}
