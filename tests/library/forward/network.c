/*
 * network FILE NAMESPACE...: forwards each compute rank's number into FILE. The last rank is the
 * I/O rank. Each rank enters its network namespace once MPI is running, since MPI itself needs
 * IPv4.
 */
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "job.h"

static void write_ranks(struct yd_forward *forward, MPI_Comm compute, const char *path)
{
	struct yd_forward_file *file;
	int rank = rank_in(compute), dim, var;

	ok(yd_forward_create(forward, path, NC_CLOBBER, &file));
	ok(yd_forward_def_dim(file, "x", size_of(compute), &dim));
	ok(yd_forward_def_var(file, "ranks", NC_INT, 1, &dim, &var));
	ok(yd_forward_enddef(file));
	ok(yd_forward_put(file, var, AT(rank), AT(1), &rank));
	ok(yd_forward_close(file));
	ok(yd_forward_finalize(forward));
}

int main(int argc, char **argv)
{
	struct yd_forward *forward = NULL;
	MPI_Comm compute;
	int provided, namespace, rc;

	MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
	expect(argc, 2 + size_of(MPI_COMM_WORLD));
	namespace = open(argv[2 + rank_in(MPI_COMM_WORLD)], O_RDONLY | O_CLOEXEC);
	ok(setns(namespace, CLONE_NEWNET));
	close(namespace);
	rc = yd_forward_init(MPI_COMM_WORLD, 1, YD_OPTIONS(yd_forward_options, .ring_size = 4096),
			     &compute, &forward);
	if (rc)
		printf("%s: %s\n", strerrorname_np(-rc), yd_forward_last_error());
	if (forward) {
		write_ranks(forward, compute, argv[1]);
		MPI_Comm_free(&compute);
	}
	return MPI_Finalize();
}
