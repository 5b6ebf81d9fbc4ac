/* A compute rank in a job with a released rank. Calls that need a newer one change nothing. */
#include <errno.h>

#include "../../library/forward/both_ways.h"

static void refused(int rc)
{
	expect(rc, -EOPNOTSUPP);
	expect(strstr(yd_forward_last_error(), "on every rank") != NULL, 1);
}

static void put_doubles(struct file file, int var, MPI_Offset record)
{
	const double values[] = { record + 0.1, rank + 1.0 / 3 };
	const MPI_Offset *start = AT(record, 2 * (MPI_Offset)rank), *count = AT(1, 2);

	ok(forward ? yd_forward_put_typed(file.forwarded, var, start, count, NULL, NC_DOUBLE,
					  values)
		   : ncmpi_put_vara_double(file.direct, var, start, count, values));
}

static void write_files(void)
{
	struct file file = create("typed.nc", NC_CLOBBER);
	const int dims[] = { def_dim(file, "time", NC_UNLIMITED),
			     def_dim(file, "x", 2 * (MPI_Offset)ranks) };
	int var = def_var(file, "floats", NC_FLOAT, 2, dims);
	const double scale = 0.1;
	struct yd_forward_file *opened;
	MPI_Offset records;

	ok(forward ? yd_forward_put_att_typed(file.forwarded, var, "scale", NC_FLOAT, 1, NC_DOUBLE,
					      &scale)
		   : ncmpi_put_att_double(file.direct, var, "scale", NC_FLOAT, 1, &scale));
	if (forward) {
		refused(yd_forward_set_fill(file.forwarded, NC_FILL));
		refused(yd_forward_def_var_fill(file.forwarded, var, 0, &(float){ -1 }));
	}
	enddef(file);
	put_doubles(file, var, 0);
	if (forward) {
		refused(yd_forward_open(forward, path_of("typed.nc"), &opened));
		refused(yd_forward_redef(file.forwarded));
		refused(yd_forward_fill_var_rec(file.forwarded, var, 0));
		refused(yd_forward_put_att(file.forwarded, var, "late", NC_DOUBLE, 1, &scale));
		refused(yd_forward_inq_dimlen(file.forwarded, dims[0], &records));
	}
	put_doubles(file, var, 1);
	close_file(file);
}

int main(int argc, char **argv)
{
	return write_both_ways(argc, argv, write_files);
}
