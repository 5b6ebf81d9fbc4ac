/*
 * For programs that write the same files twice: through the I/O ranks into forwarded/, and then
 * through PnetCDF alone into direct/.
 */
#ifndef YD_TESTS_FORWARD_BOTH_WAYS_H
#define YD_TESTS_FORWARD_BOTH_WAYS_H

#include <stdint.h>

#include "job.h"

struct file {
	struct yd_forward_file *forwarded;
	int direct;
};

struct span {
	MPI_Offset start, count;
};

static struct yd_forward *forward; /* NULL for the direct pass */
static MPI_Comm compute;
static int rank, ranks;

/* ---- Each call, in both ways ---- */

static inline const char *path_of(const char *name)
{
	static char path[64];

	snprintf(path, sizeof(path), "%s/%s", forward ? "forwarded" : "direct", name);
	return path;
}

static inline struct file create(const char *name, int mode)
{
	struct file file = { 0 };
	const char *path = path_of(name);
	MPI_Info hints;

	/* ROMIO's data sieving leaves -1 and not 0 in the values that nobody puts. */
	MPI_Info_create(&hints);
	MPI_Info_set(hints, "romio_ds_write", "disable");
	ok(forward ? yd_forward_create(forward, path, mode, &file.forwarded)
		   : ncmpi_create(compute, path, mode, hints, &file.direct));
	MPI_Info_free(&hints);
	return file;
}

static inline int def_dim(struct file file, const char *name, MPI_Offset length)
{
	int dim;

	ok(forward ? yd_forward_def_dim(file.forwarded, name, length, &dim)
		   : ncmpi_def_dim(file.direct, name, length, &dim));
	return dim;
}

static inline int def_var(struct file file, const char *name, nc_type type, int ndims,
			  const int *dims)
{
	int var;

	ok(forward ? yd_forward_def_var(file.forwarded, name, type, ndims, dims, &var)
		   : ncmpi_def_var(file.direct, name, type, ndims, dims, &var));
	return var;
}

static inline void put_att(struct file file, int var, const char *name, nc_type type,
			   MPI_Offset count, const void *from)
{
	ok(forward ? yd_forward_put_att(file.forwarded, var, name, type, count, from)
		   : ncmpi_put_att(file.direct, var, name, type, count, from));
}

static inline void enddef(struct file file)
{
	ok(forward ? yd_forward_enddef(file.forwarded)
		   : ncmpi_enddef(file.direct) || ncmpi_begin_indep_data(file.direct));
}

static inline void order_puts(struct file file)
{
	ok(forward ? yd_forward_sync(file.forwarded) : MPI_Barrier(compute));
}

static inline void close_file(struct file file)
{
	ok(forward ? yd_forward_close(file.forwarded) : ncmpi_close(file.direct));
}

/* ---- Data ---- */

static uint64_t random_state;

static inline uint64_t next_random(void)
{
	random_state = random_state * 6364136223846793005U + 1442695040888963407U;
	return random_state >> 24;
}

static inline MPI_Offset below(MPI_Offset limit)
{
	return (MPI_Offset)(next_random() % (uint64_t)limit);
}

static inline uint64_t test_seed(void)
{
	const char *seed = getenv("YONDER_TEST_SEED");

	return seed ? strtoull(seed, NULL, 0) : 0;
}

/* Shares grow with the square of the index, so no two are alike, and the first may be empty. */
static inline struct span share(MPI_Offset length, MPI_Offset index, MPI_Offset shares)
{
	MPI_Offset start = length * index * index / (shares * shares);
	MPI_Offset end = length * (index + 1) * (index + 1) / (shares * shares);

	return (struct span){ start, end - start };
}

/* The arguments are IO_RANKS and RING_SIZE. */
static inline int write_both_ways(int argc, char **argv, void (*write_files)(void))
{
	struct yd_forward_options options = { .size = sizeof(options), .timeout_ms = 60000 };

	MPI_Init(&argc, &argv);
	expect(argc, 3);
	options.ring_size = (size_t)number(argv[2]);
	ok(yd_forward_init(MPI_COMM_WORLD, number(argv[1]), &options, &compute, &forward));
	if (forward) {
		rank = rank_in(compute);
		ranks = size_of(compute);
		expect(ranks, size_of(MPI_COMM_WORLD) - number(argv[1]));
		write_files();
		ok(yd_forward_finalize(forward));
		forward = NULL;
		write_files();
		MPI_Comm_free(&compute);
	}
	MPI_Finalize();
	return 0;
}

#endif
