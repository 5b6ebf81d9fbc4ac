/* writer IO_RANKS RING_SIZE: sections of all shapes and sizes, in their variables' own types. */
#include "both_ways.h"

#define ROWS 131
#define COLUMNS 257
#define RECORDS 3
#define BOX_SIDE 7
#define BOX_ROUNDS 4
#define BOXES 150

static double values[ROWS * COLUMNS];

static void put(struct file file, int var, const MPI_Offset *start, const MPI_Offset *count)
{
	ok(forward ? yd_forward_put(file.forwarded, var, start, count, values)
		   : ncmpi_put_vara(file.direct, var, start, count, values, 0, MPI_DATATYPE_NULL));
	memset(values, 0x55, 4096); /* the buffer is ours again */
}

/* Any bytes make an integer. Reals are kept finite, since all NaNs print alike. */
static void fill(nc_type type, MPI_Offset count)
{
	for (MPI_Offset i = 0; i < count; i++) {
		uint64_t bits = next_random() << 32 ^ next_random();
		float single = (float)(bits % 100000) / 8;

		if (type == NC_DOUBLE)
			values[i] = (double)(bits % 100000000) / 8;
		else if (type == NC_FLOAT)
			memcpy((char *)values + i * 4, &single, 4);
		else
			memcpy(&values[i], &bits, 8);
	}
}

/* ---- Files ---- */

/* Record variables cut into rows, columns and tiles, in two files that are open together. */
static void write_grids(void)
{
	struct file files[] = { create("cdf1.nc", NC_CLOBBER), create("cdf2.nc", NC_64BIT_OFFSET) };
	const struct span row = share(ROWS, rank, ranks), column = share(COLUMNS, rank, ranks);
	const struct span y = share(ROWS, rank / 2, ranks / 2), x = share(COLUMNS, rank % 2, 2);
	int by_rows[2], by_columns[2], by_tiles[2];

	for (int i = 0; i < 2; i++) {
		int dims[3];

		dims[0] = def_dim(files[i], "time", NC_UNLIMITED);
		dims[1] = def_dim(files[i], "y", ROWS);
		dims[2] = def_dim(files[i], "x", COLUMNS);
		by_rows[i] = def_var(files[i], "by_rows", NC_DOUBLE, 3, dims);
		by_columns[i] = def_var(files[i], "by_columns", NC_SHORT, 3, dims);
		by_tiles[i] = def_var(files[i], "by_tiles", NC_INT, 3, dims);
		put_att(files[i], NC_GLOBAL, "title", NC_CHAR, 5, "grids");
		put_att(files[i], by_rows[i], "range", NC_DOUBLE, 2, (double[]){ -1.5, 1e300 });
		enddef(files[i]);
	}
	for (int step = 0; step < RECORDS; step++) {
		int i = step % 2, record = (RECORDS - 1 - step) / 2; /* the last comes first */

		fill(NC_DOUBLE, row.count * COLUMNS);
		put(files[i], by_rows[i], AT(record, row.start, 0), AT(1, row.count, COLUMNS));
		fill(NC_SHORT, ROWS * column.count);
		put(files[i], by_columns[i], AT(record, 0, column.start),
		    AT(1, ROWS, column.count));
		fill(NC_INT, y.count * x.count);
		put(files[i], by_tiles[i], AT(record, y.start, x.start), AT(1, y.count, x.count));
	}
	close_file(files[0]);
	close_file(files[1]);
}

/* Every type as an attribute, a vector and a scalar. */
static void write_types(void)
{
	static const nc_type types[] = { NC_BYTE,  NC_CHAR,   NC_SHORT, NC_INT,
					 NC_FLOAT, NC_DOUBLE, NC_UBYTE, NC_USHORT,
					 NC_UINT,  NC_INT64,  NC_UINT64 };
	struct file file = create("types.nc", NC_64BIT_DATA);
	int dim = def_dim(file, "n", 13), vectors[ARRAY_LEN(types)], scalars[ARRAY_LEN(types)];
	const struct span mine = share(13, rank, ranks);
	char name[32];

	random_state = 1;
	for (size_t i = 0; i < ARRAY_LEN(types); i++) {
		snprintf(name, sizeof(name), "vector%d", types[i]);
		vectors[i] = def_var(file, name, types[i], 1, &dim);
		snprintf(name, sizeof(name), "scalar%d", types[i]);
		scalars[i] = def_var(file, name, types[i], 0, NULL);
		fill(types[i], 3);
		put_att(file, vectors[i], "three", types[i], 3, values);
	}
	put_att(file, NC_GLOBAL, "empty", NC_CHAR, 0, "");
	enddef(file);
	random_state += (uint64_t)rank;
	for (size_t i = 0; i < ARRAY_LEN(types); i++) {
		fill(types[i], mine.count);
		put(file, vectors[i], &mine.start, &mine.count);
		fill(types[i], 1);
		if ((int)i % ranks == rank)
			put(file, scalars[i], NULL, NULL);
	}
	close_file(file);
}

/* One rank puts whole variables, of which even one row is larger than the smallest ring. */
static void write_large(void)
{
	struct file file = create("large.nc", NC_CLOBBER);
	int dims[2], var;

	dims[0] = def_dim(file, "time", NC_UNLIMITED);
	dims[1] = def_dim(file, "n", ROWS * COLUMNS / 3);
	var = def_var(file, "large", NC_FLOAT, 2, dims);
	enddef(file);
	fill(NC_FLOAT, ROWS * COLUMNS);
	if (rank == 1)
		put(file, var, AT(0, 0), AT(3, ROWS * COLUMNS / 3));
	close_file(file);
}

static void put_random_box(struct file file, int var, MPI_Offset slab)
{
	MPI_Offset start[4] = { slab }, count[4] = { 1 };

	for (int d = 1; d < 4; d++) {
		start[d] = below(2) ? 0 : below(BOX_SIDE);
		count[d] = below(2) ? BOX_SIDE - start[d] : below(BOX_SIDE - start[d] + 1);
	}
	fill(NC_INT, count[1] * count[2] * count[3]);
	put(file, var, start, count);
}

/* Boxes that touch, overlap and leave holes. After each sync, ranks move on to another's slab. */
static void write_boxes(void)
{
	struct file file = create("boxes.nc", NC_CLOBBER);
	int dims[4], vars[2];

	dims[0] = def_dim(file, "slab", ranks);
	dims[1] = dims[2] = dims[3] = def_dim(file, "side", BOX_SIDE);
	vars[0] = def_var(file, "often", NC_INT, 4, dims);
	vars[1] = def_var(file, "seldom", NC_INT, 4, dims);
	enddef(file);
	for (int round = 0; round < BOX_ROUNDS; round++) {
		for (int i = 0; i < BOXES >> 2 * round; i++)
			put_random_box(file, vars[i == 0], (rank + round) % ranks);
		order_puts(file);
	}
	close_file(file);
}

static void write_files(void)
{
	struct file empty = create("empty.nc", NC_CLOBBER);

	def_dim(empty, "closed_in_define_mode", 1);
	close_file(empty);
	write_types();
	random_state += test_seed();
	write_grids();
	write_large();
	write_boxes();
}

int main(int argc, char **argv)
{
	return write_both_ways(argc, argv, write_files);
}
