/*
 * model IO_RANKS RING_SIZE: typed puts, filling and restarts. Each call that can fail must give
 * what PnetCDF gives for it.
 */
#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdbool.h>

#include "both_ways.h"

#define REPEATS 40 /* of each edge value: enough to be converted a block at a time */
#define SIDE_MAX 24
#define HALO_MAX 2
#define VARIABLES_MAX 12
#define RANDOM_FILES 3
#define RANDOM_STEPS 60
#define CELLS_MAX 8192

static const nc_type numeric[] = { NC_BYTE,  NC_SHORT,	NC_INT,	 NC_FLOAT, NC_DOUBLE,
				   NC_UBYTE, NC_USHORT, NC_UINT, NC_INT64, NC_UINT64 };
#define CLASSIC_TYPES 5 /* the first of them, which CDF-1 and CDF-2 have too */

/* clang-format off */
#define FOR_EACH_TYPE(X) \
	X(NC_BYTE, signed char, schar, INT8_MIN, INT8_MAX) \
	X(NC_SHORT, short, short, INT16_MIN, INT16_MAX) \
	X(NC_INT, int, int, INT32_MIN, INT32_MAX) \
	X(NC_FLOAT, float, float, -FLT_MAX, FLT_MAX) \
	X(NC_DOUBLE, double, double, -DBL_MAX, DBL_MAX) \
	X(NC_UBYTE, unsigned char, uchar, 0, UINT8_MAX) \
	X(NC_USHORT, unsigned short, ushort, 0, UINT16_MAX) \
	X(NC_UINT, unsigned, uint, 0, UINT32_MAX) \
	X(NC_INT64, long long, longlong, INT64_MIN, INT64_MAX) \
	X(NC_UINT64, unsigned long long, ulonglong, 0, UINT64_MAX)
/* clang-format on */

static uint64_t cells[CELLS_MAX];

/* Stores the nearest value that @type has. */
static void store(nc_type type, MPI_Offset index, long double value)
{
#define STORE(id, Type, name, min, max)                                                         \
	if (type == (id)) {                                                                     \
		bool special = (Type)0.5 != 0 && !isfinite(value);                              \
		Type typed = special	      ? (Type)value                                     \
			     : value > (max)  ? (max)                                           \
			     : value >= (min) ? (Type)value                                     \
					      : (min);                                          \
                                                                                                \
		memcpy((char *)cells + index * (MPI_Offset)sizeof(Type), &typed, sizeof(Type)); \
	}
	FOR_EACH_TYPE(STORE)
}

/* ---- Each call, in both ways ---- */

/* The forwarded pass notes each result, and the direct pass expects it. */
#define same(forwarded, direct) same_at(__LINE__, #direct, forward ? (forwarded) : (direct))

static void same_at(int line, const char *what, long result)
{
	static long results[1 << 16];
	static size_t noted, checked;

	expect(noted < ARRAY_LEN(results), true);
	if (forward)
		results[noted++] = result;
	else
		expect_at(__FILE__, line, what, result, results[checked++]);
}

static int as_errno(int status)
{
	return status == NC_ERANGE ? -EOVERFLOW : status ? -EINVAL : 0;
}

static int put_directly(int ncid, int var, const MPI_Offset *start, const MPI_Offset *count,
			const MPI_Offset *map, nc_type type, const void *from)
{
#define PUT(id, Type, name, ...) \
	if (type == (id))        \
		return ncmpi_put_varm_##name(ncid, var, start, count, NULL, map, from);
	FOR_EACH_TYPE(PUT)
	return NC_EBADTYPE;
}

static void put(struct file file, int var, const MPI_Offset *start, const MPI_Offset *count,
		const MPI_Offset *map, nc_type type)
{
	same(yd_forward_put_typed(file.forwarded, var, start, count, map, type, cells),
	     as_errno(put_directly(file.direct, var, start, count, map, type, cells)));
}

static int put_att_directly(int ncid, int var, const char *name, nc_type type, MPI_Offset count,
			    nc_type from)
{
#define PUT_ATT(id, Type, suffix, ...) \
	if (from == (id))              \
		return ncmpi_put_att_##suffix(ncid, var, name, type, count, (const void *)cells);
	FOR_EACH_TYPE(PUT_ATT)
	return NC_EBADTYPE;
}

static void put_typed_att(struct file file, int var, const char *name, nc_type type,
			  MPI_Offset count, nc_type from)
{
	same(yd_forward_put_att_typed(file.forwarded, var, name, type, count, from, cells),
	     as_errno(put_att_directly(file.direct, var, name, type, count, from)));
}

static void redef(struct file file)
{
	ok(forward ? yd_forward_redef(file.forwarded) : ncmpi_redef(file.direct));
}

static struct file reopen(struct file file, const char *name)
{
	close_file(file);
	ok(forward ? yd_forward_open(forward, path_of(name), &file.forwarded)
		   : ncmpi_open(compute, path_of(name), NC_WRITE, MPI_INFO_NULL, &file.direct) ||
			     ncmpi_begin_indep_data(file.direct));
	return file;
}

static int fill_record_directly(int ncid, int var, MPI_Offset record)
{
	int status;

	ok(ncmpi_end_indep_data(ncid) || MPI_Barrier(compute));
	status = ncmpi_fill_var_rec(ncid, var, record);
	ok(MPI_Barrier(compute) || ncmpi_begin_indep_data(ncid));
	return status;
}

/* The length of a dimension, with the records of all ranks. */
static MPI_Offset length_of(struct file file, const char *name)
{
	MPI_Offset length;
	int dim;

	ok(forward ? yd_forward_inq_dimid(file.forwarded, name, &dim) ||
			     yd_forward_inq_dimlen(file.forwarded, dim, &length)
		   : ncmpi_sync(file.direct) || ncmpi_inq_dimid(file.direct, name, &dim) ||
			     ncmpi_inq_dimlen(file.direct, dim, &length));
	same(length, length);
	return length;
}

/* ---- Every pair of types, at the edges of their ranges ---- */

/* clang-format off */
static const long double edges[] = {
	0, -0.5L, 0.75L, 1, -1, 127, 127.5L, 128, -128, -128.5L, -129, 255, 255.5L, 256, 32767,
	32768, -32768, -32769, 65535, 65536, 0x1p24L + 1, 0x1p31L - 1, 0x1p31L - 0.5L, 0x1p31L,
	-0x1p31L, -0x1p31L - 1, 0x1p32L - 1, 0x1p32L, 0x1p53L + 1, 0x1p63L - 0x1p39L, 0x1p63L - 1,
	0x1p63L, -0x1p63L, -0x1p64L, 0x1p64L - 0x1p40L, 0x1p64L - 1, 0x1p65L, FLT_MAX,
	FLT_MAX * (1 + 0x1p-40L), -1e39L, 1e-60L, 0.1L, DBL_MAX, INFINITY, -INFINITY, NAN,
};
/* clang-format on */

static bool is_real(nc_type type)
{
	return type == NC_FLOAT || type == NC_DOUBLE;
}

/* PnetCDF casts these reals to integers that cannot hold them. faults.c checks our refusal. */
static bool is_undefined(long double value, nc_type from, nc_type to)
{
	double rounded = (double)value;

	return is_real(from) && !is_real(to) &&
	       (isnan(value) || (to == NC_INT64 && rounded == 0x1p63) ||
		(to == NC_UINT64 && rounded == 0x1p64));
}

static void store_edge(size_t edge, nc_type from, nc_type to)
{
	/* The first and the last value are plain, so that one result stands for a mixed put. */
	for (int i = 0; i < REPEATS; i++)
		store(from, i, i % 13 && !is_undefined(edges[edge], from, to) ? edges[edge] : i);
}

static void write_pairs(const char *path, int mode, size_t types)
{
	struct file file = create(path, mode);
	int dims[3], vars[ARRAY_LEN(numeric)];
	char name[32];

	dims[0] = def_dim(file, "from", ARRAY_LEN(numeric));
	dims[1] = def_dim(file, "edge", ARRAY_LEN(edges));
	dims[2] = def_dim(file, "repeat", REPEATS);
	for (size_t to = 0; to < types; to++) {
		snprintf(name, sizeof(name), "type%d", numeric[to]);
		vars[to] = def_var(file, name, numeric[to], 3, dims);
		store(NC_DOUBLE, 0, 77);
		if (mode == NC_64BIT_OFFSET || to % 2)
			put_typed_att(file, vars[to], "_FillValue", numeric[to], 1, NC_DOUBLE);
		for (size_t from = 0; from < ARRAY_LEN(numeric); from++) {
			for (size_t i = 0; i < ARRAY_LEN(edges); i++)
				store(numeric[from], (MPI_Offset)i,
				      is_undefined(edges[i], numeric[from], numeric[to])
					      ? 0
					      : edges[i]);
			snprintf(name, sizeof(name), "from%d", numeric[from]);
			put_typed_att(file, vars[to], name, numeric[to], ARRAY_LEN(edges),
				      numeric[from]);
		}
	}
	enddef(file);
	file = reopen(file, path); /* the fill values must come back from the file */
	for (size_t to = 0; to < types; to++)
		for (int from = rank; from < (int)ARRAY_LEN(numeric); from += ranks)
			for (size_t edge = 0; edge < ARRAY_LEN(edges); edge++) {
				store_edge(edge, numeric[from], numeric[to]);
				put(file, vars[to], AT(from, (MPI_Offset)edge, 0),
				    AT(1, 1, REPEATS), NULL, numeric[from]);
			}
	close_file(file);
}

/* ---- Random programs. All ranks draw the same numbers. ---- */

struct model {
	struct file file;
	char name[16];
	size_t types;
	int dims[3], variables;
	MPI_Offset rows, columns, records;
	struct {
		bool has_records;
		MPI_Offset defined; /* records, or 1, whose every value has been written */
	} of[VARIABLES_MAX];
};

static nc_type any_type(size_t types)
{
	return numeric[below((MPI_Offset)types)];
}

/* A part of this rank's rows, or all, from an array with a halo, a step or the other order. */
static void put_rows(const struct model *model, int var, MPI_Offset record, bool all)
{
	const struct span mine = share(model->rows, rank, ranks);
	MPI_Offset first = all ? 0 : below(model->columns), step = 1 + below(4) / 3;
	MPI_Offset start[] = { record, mine.start, first };
	MPI_Offset count[] = { 1, mine.count,
			       all ? model->columns : 1 + below(model->columns - first) };
	MPI_Offset halo = below(HALO_MAX + 1), spread = below(8) ? 100 : 100000;
	MPI_Offset map[] = { CELLS_MAX, step * count[2] + halo, step };
	const bool mapped = below(4), transposed = !below(4);
	const nc_type type = any_type(ARRAY_LEN(numeric));
	const int skip = !model->of[var].has_records;
	MPI_Offset base = below(1000);

	if (transposed) {
		map[1] = step;
		map[2] = step * count[1] + halo;
	}
	for (MPI_Offset i = 0; i < SIDE_MAX * (2 * SIDE_MAX + HALO_MAX); i++)
		store(type, i, (long double)((base + i * 7919 + rank) % spread) - 10.25L);
	if (mine.count)
		put(model->file, var, start + skip, count + skip, mapped ? map + skip : NULL, type);
}

static void add_variable(struct model *model)
{
	const struct file file = model->file;
	const nc_type type = any_type(model->types);
	const int var = model->variables++, fixed = !below(3), no_fill = !below(3);
	const void *value = below(2) ? cells : NULL;
	char name[16];

	snprintf(name, sizeof(name), "v%d", var);
	expect(def_var(file, name, type, 3 - fixed, model->dims + fixed), var);
	store(type, 0, (long double)below(100));
	ok(forward ? yd_forward_def_var_fill(file.forwarded, var, no_fill, value)
		   : ncmpi_def_var_fill(file.direct, var, no_fill, value));
	model->of[var].has_records = !fixed;
	model->of[var].defined = no_fill ? 0 : fixed ? 1 : model->records;
}

/* Values that nobody wrote are undefined, so the files can be compared only without them. */
static void complete(struct model *model)
{
	for (int var = 0; var < model->variables; var++) {
		MPI_Offset wanted = model->of[var].has_records ? model->records : 1;

		while (model->of[var].defined < wanted)
			put_rows(model, var, model->of[var].defined++, true);
	}
}

static void add_variables(struct model *model)
{
	const int first = model->variables;

	for (MPI_Offset n = 1 + below(3); n && model->variables < VARIABLES_MAX; n--)
		add_variable(model);
	if (!below(3)) {
		int mode = below(2) ? NC_FILL : NC_NOFILL, old;

		ok(forward ? yd_forward_set_fill(model->file.forwarded, mode)
			   : ncmpi_set_fill(model->file.direct, mode, &old));
		for (int var = first; var < model->variables; var++)
			model->of[var].defined = mode == NC_NOFILL	      ? 0
						 : model->of[var].has_records ? model->records
									      : 1;
	}
	enddef(model->file);
}

/* Fills the next record or an earlier one, and puts a part of it at once. */
static void fill_record(struct model *model, int var)
{
	const MPI_Offset record = below(2) ? model->records : below(model->records + 1);
	const struct file file = model->file;
	int rc = forward ? yd_forward_fill_var_rec(file.forwarded, var, record)
			 : as_errno(fill_record_directly(file.direct, var, record));

	same(rc, rc);
	if (rc)
		return;
	if (record == model->records) {
		model->records++;
		model->of[var].defined++;
	}
	put_rows(model, var, record, false);
}

/* Some are larger than the space after the header, so that the data moves. */
static void put_late_att(const struct model *model)
{
	const int var = (int)below(model->variables + 1) - 1;
	const MPI_Offset count = below(6) ? below(5) : 3000;
	const nc_type type = any_type(model->types);
	char name[16];

	snprintf(name, sizeof(name), "a%d", (int)below(3));
	for (MPI_Offset i = 0; i < count; i++)
		store(NC_DOUBLE, i, (long double)below(200));
	if (!forward)
		redef(model->file);
	put_typed_att(model->file, var, name, type, count, NC_DOUBLE);
	if (!forward)
		enddef(model->file);
}

static void restart(struct model *model)
{
	model->file = reopen(model->file, model->name);
	expect(length_of(model->file, "time"), model->records);
	expect(length_of(model->file, "x"), model->columns);
	for (int var = 0; var < model->variables; var++) {
		const struct file file = model->file;
		int found, ndims, dims[3];
		char name[16];
		nc_type type;

		snprintf(name, sizeof(name), "v%d", var);
		ok(forward ? yd_forward_inq_varid(file.forwarded, name, &found) ||
				     yd_forward_inq_var(file.forwarded, found, &type, &ndims, dims)
			   : ncmpi_inq_varid(file.direct, name, &found) ||
				     ncmpi_inq_var(file.direct, found, NULL, &type, &ndims, dims,
						   NULL));
		expect(found, var);
		expect(ndims, 2 + model->of[var].has_records);
		expect(memcmp(dims, model->dims + 3 - ndims, (size_t)ndims * sizeof(int)), 0);
		same(type, type);
	}
}

static void take_step(struct model *model)
{
	const int var = (int)below(model->variables);
	const MPI_Offset choice = below(16);

	if (choice < 5) {
		fill_record(model, var);
	} else if (choice < 8) {
		model->records += model->of[var].has_records;
	} else if (choice < 11 && model->of[var].defined) {
		put_rows(model, var, below(model->of[var].defined), false);
	} else if (choice == 11) {
		restart(model);
	} else if (choice == 12) {
		redef(model->file);
		add_variables(model);
	} else if (choice == 13) {
		order_puts(model->file);
		expect(length_of(model->file, "time"), model->records);
	} else {
		put_late_att(model);
	}
}

static void write_random(int number)
{
	static const int modes[] = { NC_64BIT_DATA, NC_CLOBBER, NC_64BIT_OFFSET };
	struct model model = { .types = number % 3 ? CLASSIC_TYPES : ARRAY_LEN(numeric) };

	snprintf(model.name, sizeof(model.name), "random%d.nc", number);
	random_state = test_seed() * RANDOM_FILES + (uint64_t)number;
	model.rows = 1 + below(SIDE_MAX);
	model.columns = 1 + below(SIDE_MAX);
	model.file = create(model.name, modes[number % 3]);
	model.dims[0] = def_dim(model.file, "time", NC_UNLIMITED);
	model.dims[1] = def_dim(model.file, "y", model.rows);
	model.dims[2] = def_dim(model.file, "x", model.columns);
	add_variables(&model);
	for (int step = 0; step < RANDOM_STEPS; step++) {
		complete(&model);
		take_step(&model);
	}
	complete(&model);
	close_file(model.file);
}

static void write_files(void)
{
	write_pairs("pairs5.nc", NC_64BIT_DATA, ARRAY_LEN(numeric));
	write_pairs("pairs2.nc", NC_64BIT_OFFSET, CLASSIC_TYPES);
	for (int number = 0; number < RANDOM_FILES; number++)
		write_random(number);
}

int main(int argc, char **argv)
{
	return write_both_ways(argc, argv, write_files);
}
