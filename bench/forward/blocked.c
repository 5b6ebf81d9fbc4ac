/*
 * mpirun -n RANKS yonder-forward FILE RECORDS: the time that compute ranks spend blocked in output,
 * beside a plain loop and direct PnetCDF, and the memory that forwarding takes. The last rank does
 * I/O.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <yonder/forward.h>

#define MiB (1 << 20)
#define RING_SIZE (64 * MiB)
#define SECTION_SIZE (8 * MiB)
#define CELLS (SECTION_SIZE / (int)sizeof(double))
#define RECORDS_MAX 1000
#define STEP_SECONDS 0.05 /* for each compute rank, so that the disk keeps up */

enum method { FORWARDED, COPIED, DIRECT, METHODS };

/* The field is of doubles. Its variable has each of these types in turn. */
static const struct kind {
	const char *row, *loop;
	nc_type type;
	bool filled; /* each record is filled before it is put */
} kinds[] = {
	{ "", "memcpy", NC_DOUBLE, false },
	{ ", after a fill", "memcpy", NC_DOUBLE, true },
	{ ", to float", "converting loop", NC_FLOAT, false },
	{ ", to int", "converting loop", NC_INT, false },
};

/* In seconds. */
struct timing {
	double puts[RECORDS_MAX], total, close;
};

static struct timing timings[METHODS];
static const struct kind *kind;
static MPI_Comm compute;
static int rank, ranks, records;
static double field[CELLS];

static void check(int rc, const char *cause)
{
	if (!rc)
		return;
	fprintf(stderr, "yonder-forward: %s\n", cause ? cause : yd_forward_last_error());
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

static void check_nc(int status)
{
	check(status, ncmpi_strerror(status));
}

static double peak_mib(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return (double)usage.ru_maxrss / 1024;
}

static double largest(double value)
{
	MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, compute);
	return value;
}

/* A step mostly sleeps, which leaves the I/O rank a core on a small machine too. */
static double finish_step(int record)
{
	usleep((useconds_t)(STEP_SECONDS * ranks * 1e6));
	for (int i = 0; i < CELLS; i++)
		field[i] = record + i;
	return MPI_Wtime();
}

static void note_put(enum method method, int record, double since)
{
	timings[method].puts[record] = MPI_Wtime() - since;
	timings[method].total += timings[method].puts[record];
}

static void run_forwarded(struct yd_forward *forward, const char *path)
{
	struct yd_forward_file *file;
	int dims[2], var;
	double since;

	check(yd_forward_create(forward, path, NC_64BIT_DATA, &file), NULL);
	check(yd_forward_def_dim(file, "time", NC_UNLIMITED, &dims[0]), NULL);
	check(yd_forward_def_dim(file, "cell", (MPI_Offset)ranks * CELLS, &dims[1]), NULL);
	check(yd_forward_def_var(file, "field", kind->type, 2, dims, &var), NULL);
	check(yd_forward_def_var_fill(file, var, !kind->filled, NULL), NULL);
	check(yd_forward_enddef(file), NULL);
	for (int i = 0; i < records; i++) {
		const MPI_Offset start[] = { i, (MPI_Offset)rank * CELLS }, count[] = { 1, CELLS };

		since = finish_step(i);
		if (kind->filled)
			check(yd_forward_fill_var_rec(file, var, i), NULL);
		check(yd_forward_put_typed(file, var, start, count, NULL, NC_DOUBLE, field), NULL);
		note_put(FORWARDED, i, since);
	}
	since = MPI_Wtime();
	check(yd_forward_close(file), NULL);
	timings[FORWARDED].close = MPI_Wtime() - since;
}

/* The loops have a constant length, so the compiler vectorises them. They check no range. */
static void copy_field(void *restrict to)
{
	if (kind->type == NC_DOUBLE)
		memcpy(to, field, SECTION_SIZE);
	else if (kind->type == NC_FLOAT)
		for (int i = 0; i < CELLS; i++)
			((float *)to)[i] = (float)field[i];
	else
		for (int i = 0; i < CELLS; i++)
			((int *)to)[i] = (int)field[i];
}

/* Into memory of the ring's size, whose pages are already there. */
static void run_copied(void)
{
	const int size = kind->type == NC_DOUBLE ? SECTION_SIZE : SECTION_SIZE / 2;
	char *volatile ring = malloc(RING_SIZE);

	check(!ring, "out of memory");
	memset(ring, 1, RING_SIZE);
	for (int i = 0; i < records; i++) {
		double since = finish_step(i);

		copy_field(ring + i % (RING_SIZE / size) * size);
		note_put(COPIED, i, since);
	}
	free(ring);
}

static void run_direct(const char *path)
{
	int file, dims[2], var;
	double since;

	check_nc(ncmpi_create(compute, path, NC_64BIT_DATA, MPI_INFO_NULL, &file));
	check_nc(ncmpi_def_dim(file, "time", NC_UNLIMITED, &dims[0]));
	check_nc(ncmpi_def_dim(file, "cell", (MPI_Offset)ranks * CELLS, &dims[1]));
	check_nc(ncmpi_def_var(file, "field", kind->type, 2, dims, &var));
	check_nc(ncmpi_def_var_fill(file, var, !kind->filled, NULL));
	check_nc(ncmpi_enddef(file));
	for (int i = 0; i < records; i++) {
		const MPI_Offset start[] = { i, (MPI_Offset)rank * CELLS }, count[] = { 1, CELLS };

		since = finish_step(i);
		if (kind->filled)
			check_nc(ncmpi_fill_var_rec(file, var, i));
		check_nc(ncmpi_put_vara_double_all(file, var, start, count, field));
		note_put(DIRECT, i, since);
	}
	since = MPI_Wtime();
	check_nc(ncmpi_sync(file));
	check_nc(ncmpi_close(file));
	timings[DIRECT].close = MPI_Wtime() - since;
}

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* In the form of yonder-benchmarks. Only the first rank prints. */
static void print_sample(const char *row, const char *subject, double value, const char *unit)
{
	if (rank == 0)
		printf("{\"row\": \"%s%s\", \"subject\": \"%s\", \"value\": %.6g, \"unit\": \"%s\"}\n",
		       row, kind->row, subject, value, unit);
}

static void report_times(void)
{
	const char *const names[] = { "yonder", kind->loop, "direct PnetCDF" };

	for (int method = 0; method < METHODS; method++) {
		struct timing *timing = &timings[method];

		qsort(timing->puts, (size_t)records, sizeof(double), ascending);
		print_sample("mean put", names[method], largest(timing->total) / records * 1e3,
			     "ms");
		print_sample("median put", names[method], largest(timing->puts[records / 2]) * 1e3,
			     "ms");
		if (method != COPIED)
			print_sample("sync and close", names[method], largest(timing->close) * 1e3,
				     "ms");
	}
}

static void measure(struct yd_forward *forward, const char *path, double mib_before)
{
	double grown = 0, io_grown;

	MPI_Comm_rank(compute, &rank);
	MPI_Comm_size(compute, &ranks);
	for (size_t i = 0; i < sizeof(kinds) / sizeof(kinds[0]); i++) {
		kind = &kinds[i];
		memset(timings, 0, sizeof(timings));
		run_forwarded(forward, path);
		if (i == 0)
			grown = largest(peak_mib() - mib_before);
		run_copied();
		run_direct(path);
		report_times();
	}
	check(yd_forward_finalize(forward), NULL);
	kind = &kinds[0];
	if (rank == 0) {
		MPI_Recv(&io_grown, 1, MPI_DOUBLE, ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		print_sample("growth of peak memory, compute rank", "yonder", grown, "MiB");
		print_sample("growth of peak memory, I/O rank", "yonder", io_grown, "MiB");
		unlink(path);
	}
	MPI_Comm_free(&compute);
}

int main(int argc, char **argv)
{
	struct yd_forward_options options = { .size = sizeof(options), .ring_size = RING_SIZE };
	struct yd_forward *forward;
	double mib;

	MPI_Init(&argc, &argv);
	check(argc != 3, "usage: yonder-forward FILE RECORDS");
	records = (int)strtol(argv[2], NULL, 10);
	check(records < 1 || records > RECORDS_MAX, "RECORDS is not from 1 to 1000");
	memset(field, 1, sizeof(field));
	mib = peak_mib();
	check(yd_forward_init(MPI_COMM_WORLD, 1, &options, &compute, &forward), NULL);
	if (forward) {
		measure(forward, argv[1], mib);
	} else {
		mib = peak_mib() - mib;
		MPI_Send(&mib, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
	}
	MPI_Finalize();
	return 0;
}
