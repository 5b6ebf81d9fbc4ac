#include "disk.h"

#include <fcntl.h>
#include <unistd.h>

#include "forward/writer.h"

#define FILE_MAX (16 << 10)

static struct input batch;

void __lsan_disable(void) __attribute__((weak));
void __lsan_enable(void) __attribute__((weak));
void __lsan_do_leak_check(void) __attribute__((weak));

/* ROMIO leaks a few bytes. Files that stay open are counted after each round instead. */
const char *__lsan_default_suppressions(void)
{
	return "leak:mca_io_romio";
}

/* Leaks are looked for first, while MPI's modules are loaded and so have names. */
static void stop_mpi(void)
{
	if (__lsan_do_leak_check)
		__lsan_do_leak_check();
	MPI_Finalize();
}

static void start_mpi(void)
{
	static const char *const settings[][2] = {
		/* No daemon and no network. */
		{ "OMPI_MCA_ess_singleton_isolated", "1" },
		{ "OMPI_MCA_pml", "ob1" },
		{ "OMPI_MCA_btl", "self" },
		/* Looking for the machine's devices can take seconds. */
		{ "HWLOC_COMPONENTS", "no_os,stop" },
		{ "HWLOC_PLUGINS_PATH", "" },
		/* ROMIO would allocate 16 MiB for each file. */
		{ "PNETCDF_HINTS", "cb_buffer_size=4096;ind_wr_buffer_size=4096" },
	};
	int provided;

	for (size_t i = 0; i < sizeof(settings) / sizeof(settings[0]); i++)
		require(!setenv(settings[i][0], settings[i][1], 1));
	/* MPI never frees some of what it allocates while it starts. */
	if (__lsan_disable)
		__lsan_disable();
	require(!MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided));
	if (__lsan_enable)
		__lsan_enable();
	atexit(stop_mpi);
}

static int start_directory = -1;

void disk_open(void)
{
	if (start_directory < 0) {
		start_directory = open(".", O_PATH | O_CLOEXEC);
		start_mpi();
	}
	require(!chdir(fresh_directory()));
}

void disk_close(void)
{
	int count, ids[NC_MAX_NFILES];

	require(!ncmpi_inq_files_opened(&count, ids));
	for (int i = 0; i < count; i++)
		(void)ncmpi_abort(ids[i]);
	require_confined();
	require(!fchdir(start_directory));
}

void disk_confine(uint8_t *path, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (path[i] == '/' || path[i] == '.' || path[i] == ':')
			path[i] = '_';
}

/* ---- By the linker's --wrap ---- */

int __real_ncmpi__enddef(int ncid, MPI_Offset header_spare, MPI_Offset alignment, MPI_Offset spare,
			 MPI_Offset record_alignment);
int __real_ncmpi_iput_vara(int ncid, int var, const MPI_Offset *start, const MPI_Offset *count,
			   const void *values, MPI_Offset length, MPI_Datatype type, int *request);
void __real_yd_writer_round(struct yd_writer *writer, struct yd_round *round);

/* The I/O rank reserves space for every section and filled record, so this limits both. */
int __wrap_fallocate64(int fd, int mode, off_t offset, off_t length)
{
	require(offset >= 0 && length > 0);
	errno = ENOSPC;
	return length > FILE_MAX - offset ? -1 : 0;
}

static double variable_bytes(int ncid, int var, const MPI_Offset *count)
{
	int ndims, dims[YD_FORWARD_DIMS_MAX];
	nc_type type;
	double bytes;

	require(!ncmpi_inq_var(ncid, var, NULL, &type, &ndims, dims, NULL));
	bytes = (double)yd_type_size(type);
	for (int i = 0; i < ndims; i++) {
		MPI_Offset length;

		require(!ncmpi_inq_dimlen(ncid, dims[i], &length));
		bytes *= (double)(count ? count[i] : YD_MAX(length, 1));
	}
	return bytes;
}

/* An enddef fills new variables and moves old ones. Without either, they may have any size. */
int __wrap_ncmpi__enddef(int ncid, MPI_Offset header_spare, MPI_Offset alignment, MPI_Offset spare,
			 MPI_Offset record_alignment)
{
	bool writes = !header_spare; /* only a new file gets spare room */
	double bytes = 0;
	int variables;

	require(!ncmpi_inq_nvars(ncid, &variables));
	for (int var = 0; var < variables; var++) {
		int no_fill = 1;

		(void)ncmpi_inq_var_fill(ncid, var, &no_fill, NULL);
		writes |= !no_fill;
		bytes += variable_bytes(ncid, var, NULL);
	}
	if (writes && bytes > FILE_MAX)
		return NC_ENO_SPACE;
	return __real_ncmpi__enddef(ncid, header_spare, alignment, spare, record_alignment);
}

/* PnetCDF trusts its buffer, and no sanitizer sees its accesses. */
int __wrap_ncmpi_iput_vara(int ncid, int var, const MPI_Offset *start, const MPI_Offset *count,
			   const void *values, MPI_Offset length, MPI_Datatype type, int *request)
{
	size_t at = (uintptr_t)values - (uintptr_t)batch.bytes;
	int status;

	require(at <= batch.length);
	require(variable_bytes(ncid, var, count) <= (double)(batch.length - at));
	status = __real_ncmpi_iput_vara(ncid, var, start, count, values, length, type, request);
	require(status != NC_EEDGE && status != NC_EINVALCOORDS && status != NC_ENEGATIVECNT);
	return status;
}

/* A batch of the exact size, so that a sanitizer sees any overrun. */
void __wrap_yd_writer_round(struct yd_writer *writer, struct yd_round *round)
{
	int open_files;

	round->sections = copy_bytes((struct input){ round->sections, round->length });
	batch = (struct input){ round->sections, round->length };
	__real_yd_writer_round(writer, round);
	free(round->sections);
	require(!ncmpi_inq_files_opened(&open_files, NULL));
	for (size_t i = 0; i < YD_FORWARD_FILES_MAX; i++)
		open_files -= writer->outputs[i].path != NULL;
	require(!open_files);
}

int __wrap_fsync(int fd)
{
	return 0;
}
