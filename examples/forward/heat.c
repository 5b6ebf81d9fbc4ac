/*
 * Heat spreads over a square plate from its hot top edge. Each compute rank owns a band of rows,
 * and hands it to the I/O ranks every few steps, which write the time series while it computes on.
 *
 *	mpirun -n 5 heat plate.nc 1		4 compute ranks and 1 I/O rank
 *	mpirun -n 4 heat plate.nc 0		the same file, through PnetCDF directly
 *	mpirun -n 8 heat plate.nc 2 1000 50	1000 x 1000 cells, 50 records
 *
 * Build it with: mpicc heat.c $(pkg-config --cflags --libs yonder-forward) -o heat
 */
#include <stdio.h>
#include <stdlib.h>
#include <yonder/forward.h>

#define STEPS_PER_RECORD 20
#define HOT 100.0

/* A rank's rows, with a border of one cell's height above and below. */
struct band {
	MPI_Comm comm;
	int rank, above, below;
	long side, first, rows;
	double *now, *next;
};

struct output {
	struct yd_forward_file *file; /* NULL when writing directly */
	int ncid, var;
};

static _Noreturn void die(const char *cause)
{
	fprintf(stderr, "heat: %s\n", cause);
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

static void check(int rc)
{
	if (rc)
		die(yd_forward_last_error());
}

static void check_nc(int status)
{
	if (status != NC_NOERR)
		die(ncmpi_strerror(status));
}

static struct band make_band(MPI_Comm comm, long side)
{
	struct band band = { .comm = comm, .side = side };
	int ranks;

	MPI_Comm_rank(comm, &band.rank);
	MPI_Comm_size(comm, &ranks);
	if (side < ranks)
		die("there are more compute ranks than rows");
	band.above = band.rank > 0 ? band.rank - 1 : MPI_PROC_NULL;
	band.below = band.rank < ranks - 1 ? band.rank + 1 : MPI_PROC_NULL;
	band.first = side * band.rank / ranks;
	band.rows = side * (band.rank + 1) / ranks - band.first;
	band.now = calloc((size_t)((band.rows + 2) * side), sizeof(double));
	band.next = calloc((size_t)((band.rows + 2) * side), sizeof(double));
	if (!band.now || !band.next)
		die("out of memory");
	for (long x = 0; band.rank == 0 && x < side; x++)
		band.now[x] = band.next[x] = HOT;
	return band;
}

static void shift(const struct band *band, long from_row, int to, long into_row, int from)
{
	MPI_Sendrecv(band->now + from_row * band->side, (int)band->side, MPI_DOUBLE, to, 0,
		     band->now + into_row * band->side, (int)band->side, MPI_DOUBLE, from, 0,
		     band->comm, MPI_STATUS_IGNORE);
}

static void step(struct band *band)
{
	const long side = band->side;
	double *now = band->now, *next = band->next;

	shift(band, 1, band->above, band->rows + 1, band->below);
	shift(band, band->rows, band->below, 0, band->above);
	for (long y = 1; y <= band->rows; y++)
		for (long i = y * side + 1; i < (y + 1) * side - 1; i++)
			next[i] =
				(now[i] + now[i - 1] + now[i + 1] + now[i - side] + now[i + side]) /
				5;
	band->now = next;
	band->next = now;
}

static struct output create_forwarded(struct yd_forward *forward, const char *path, long side)
{
	struct output out = { 0 };
	int dims[3];

	check(yd_forward_create(forward, path, NC_CLOBBER | NC_64BIT_DATA, &out.file));
	check(yd_forward_def_dim(out.file, "time", NC_UNLIMITED, &dims[0]));
	check(yd_forward_def_dim(out.file, "y", side, &dims[1]));
	check(yd_forward_def_dim(out.file, "x", side, &dims[2]));
	check(yd_forward_def_var(out.file, "temperature", NC_DOUBLE, 3, dims, &out.var));
	check(yd_forward_put_att(out.file, out.var, "units", NC_CHAR, 4, "degC"));
	check(yd_forward_enddef(out.file));
	return out;
}

static struct output create_direct(MPI_Comm comm, const char *path, long side)
{
	struct output out = { 0 };
	int dims[3];

	check_nc(ncmpi_create(comm, path, NC_CLOBBER | NC_64BIT_DATA, MPI_INFO_NULL, &out.ncid));
	check_nc(ncmpi_def_dim(out.ncid, "time", NC_UNLIMITED, &dims[0]));
	check_nc(ncmpi_def_dim(out.ncid, "y", side, &dims[1]));
	check_nc(ncmpi_def_dim(out.ncid, "x", side, &dims[2]));
	check_nc(ncmpi_def_var(out.ncid, "temperature", NC_DOUBLE, 3, dims, &out.var));
	check_nc(ncmpi_put_att(out.ncid, out.var, "units", NC_CHAR, 4, "degC"));
	check_nc(ncmpi_enddef(out.ncid));
	return out;
}

static void write_record(const struct output *out, const struct band *band, long record)
{
	const MPI_Offset start[] = { record, band->first, 0 };
	const MPI_Offset count[] = { 1, band->rows, band->side };
	const double *cells = band->now + band->side;

	if (out->file)
		check(yd_forward_put_typed(out->file, out->var, start, count, NULL, NC_DOUBLE,
					   cells));
	else
		check_nc(ncmpi_put_vara_double_all(out->ncid, out->var, start, count, cells));
}

static void solve(MPI_Comm comm, struct yd_forward *forward, const char *path, long side,
		  long records)
{
	struct band band = make_band(comm, side);
	struct output out =
		forward ? create_forwarded(forward, path, side) : create_direct(comm, path, side);

	for (long record = 0; record < records; record++) {
		for (int i = 0; i < STEPS_PER_RECORD; i++)
			step(&band);
		write_record(&out, &band, record);
	}
	if (out.file)
		check(yd_forward_close(out.file));
	else
		check_nc(ncmpi_close(out.ncid));
	free(band.now);
	free(band.next);
}

static int number(const char *text)
{
	char *end;
	long value = strtol(text, &end, 10);

	if (end == text || *end || value < 0 || value > 1000000)
		die("IO_RANKS, SIDE and RECORDS are numbers from 0 to 1000000");
	return (int)value;
}

int main(int argc, char **argv)
{
	struct yd_forward *forward = NULL;
	MPI_Comm compute = MPI_COMM_WORLD;
	int io_ranks, side, records;

	MPI_Init(&argc, &argv);
	if (argc < 3 || argc > 5)
		die("usage: heat FILE IO_RANKS [SIDE [RECORDS]]");
	io_ranks = number(argv[2]);
	side = argc > 3 ? number(argv[3]) : 256;
	records = argc > 4 ? number(argv[4]) : 20;

	/* The I/O ranks stay in this call until the others have finalised. */
	if (io_ranks)
		check(yd_forward_init(MPI_COMM_WORLD, io_ranks, NULL, &compute, &forward));
	if (compute != MPI_COMM_NULL)
		solve(compute, forward, argv[1], side, records);
	if (forward) {
		check(yd_forward_finalize(forward));
		MPI_Comm_free(&compute);
	}
	MPI_Finalize();
	return 0;
}
