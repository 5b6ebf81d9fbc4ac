/*
 * Output forwarding: an MPI program computes on while a few of its ranks write its netCDF files.
 * Link with libyonder-forward. Types (NC_DOUBLE), modes (NC_CLOBBER), NC_UNLIMITED and NC_GLOBAL
 * are PnetCDF's.
 *
 * Calls return 0 or a negative errno, and yd_forward_last_error() gives the cause. All but the puts
 * of sections and the inquiries are collective: every compute rank makes them in the same order,
 * with the same arguments. One thread at a time.
 *
 * Once a rank is lost, every call that needs the I/O ranks gives -ECONNRESET on every compute rank.
 * MPI cannot go on without a rank, so end the job with MPI_Abort().
 */
#ifndef YONDER_FORWARD_H
#define YONDER_FORWARD_H

#include <mpi.h>
#include <pnetcdf.h>
#include <yonder/core.h>

#ifdef __cplusplus
extern "C" {
#endif

#define YD_FORWARD_DIMS_MAX 32	 /* of one variable */
#define YD_FORWARD_FILES_MAX 256 /* open at once */

struct yd_forward;
struct yd_forward_file;

struct yd_forward_options {
	size_t size;
	size_t ring_size; /* bytes on each compute rank: 4 KiB to 512 MiB; default 64 MiB */
	enum yd_link link;
	int timeout_ms;	       /* until a silent rank counts as lost; default 10 s */
	const char *interface; /* as in "ib0"; default: YONDER_FORWARD_INTERFACE, or try each */
};

/** yd_forward_last_error() - the cause of this thread's last failed yd_forward call */
YD_API const char *yd_forward_last_error(void);

/**
 * yd_forward_init() - split @comm into compute ranks and @io_ranks I/O ranks
 *
 * Collective over @comm. The I/O ranks are evenly spaced, each the last of its share: of 8 ranks, 2
 * are ranks 3 and 7. On them the call serves until the others finalise, and then gives
 * MPI_COMM_NULL and NULL. Compute ranks get their own communicator, which is theirs to free.
 * Return: 0, or on every rank
 * -EINVAL @io_ranks is not from 1 to half of @comm, or an option is bad or differs between ranks
 * or the error of a rank that could not listen or connect. On an I/O rank it gives -ECONNRESET as
 * soon as a rank is lost, while the compute ranks may still run.
 */
YD_API int yd_forward_init(MPI_Comm comm, int io_ranks, const struct yd_forward_options *options,
			   MPI_Comm *compute, struct yd_forward **forward);

/**
 * yd_forward_create() - create a file, in define mode; @mode is as for ncmpi_create()
 *
 * Return: 0, -EMFILE, or -ENOENT, -EEXIST, -EACCES and the like from the I/O ranks.
 */
YD_API int yd_forward_create(struct yd_forward *forward, const char *path, int mode,
			     struct yd_forward_file **file);

/**
 * yd_forward_open() - open a file to write more into it, outside define mode
 *
 * To append, start at the record that yd_forward_inq_dimlen() gives for the unlimited dimension.
 * Return: 0, -EMFILE, -ENOENT, -EACCES and the like, or
 * -EBUSY  @forward has the file open already
 * -EINVAL it has no whole CDF-1, CDF-2 or CDF-5 header, or a variable has too many dimensions
 */
YD_API int yd_forward_open(struct yd_forward *forward, const char *path,
			   struct yd_forward_file **file);

/**
 * yd_forward_redef() - return to define mode, to add dimensions, variables or attributes
 *
 * The next yd_forward_enddef() moves the file's data if the header or a record has outgrown its
 * space. A crash or a full disk during that move damages the file.
 */
YD_API int yd_forward_redef(struct yd_forward_file *file);

/**
 * yd_forward_def_dim() - define a dimension; one in each file may have the length NC_UNLIMITED
 *
 * Definitions are kept until yd_forward_enddef(), which reports what PnetCDF refuses in them, such
 * as a name that is illegal or taken.
 * Return: 0, or -EINVAL, also outside define mode.
 */
YD_API int yd_forward_def_dim(struct yd_forward_file *file, const char *name, MPI_Offset length,
			      int *dim);

/** yd_forward_def_var() - define a variable; only its first dimension may be unlimited */
YD_API int yd_forward_def_var(struct yd_forward_file *file, const char *name, nc_type type,
			      int ndims, const int *dims, int *var);

/**
 * yd_forward_put_att() - set an attribute of @var or NC_GLOBAL to @count values of @type
 *
 * Warning: @values must have that type; yd_forward_put_att_typed() converts. Outside define mode
 * the call waits for earlier puts, and moves the data as after yd_forward_redef() if the header
 * outgrows its space.
 * _FillValue is one value of its variable's type, and must be there at the variable's first
 * yd_forward_enddef(). As in PnetCDF, it fills nothing by itself: see yd_forward_set_fill().
 * Return: 0, or -EINVAL or -E2BIG for a refused attribute, and then nothing has changed. Outside
 * define mode, any error of yd_forward_enddef() or of an earlier write, which ends all writing.
 */
YD_API int yd_forward_put_att(struct yd_forward_file *file, int var, const char *name, nc_type type,
			      MPI_Offset count, const void *values);

/**
 * yd_forward_put_att_typed() - set an attribute of @type from @values of @values_type
 *
 * Return: as yd_forward_put_att(), or -EOVERFLOW as for yd_forward_put_typed().
 */
YD_API int yd_forward_put_att_typed(struct yd_forward_file *file, int var, const char *name,
				    nc_type type, MPI_Offset count, nc_type values_type,
				    const void *values);

/**
 * yd_forward_set_fill() - in define mode, set all variables' fill mode to NC_FILL or NC_NOFILL
 *
 * It applies to variables that are defined later, too. The default is NC_NOFILL, in which values
 * that nobody puts are undefined. In NC_FILL, yd_forward_enddef() fills each new variable with its
 * _FillValue, or its type's default. As in PnetCDF, new records are filled only by
 * yd_forward_fill_var_rec().
 */
YD_API int yd_forward_set_fill(struct yd_forward_file *file, int mode);

/**
 * yd_forward_def_var_fill() - in define mode, turn one variable's filling on, or off with @no_fill
 *
 * With filling on, a @value that is not NULL becomes the _FillValue; it has the variable's type.
 */
YD_API int yd_forward_def_var_fill(struct yd_forward_file *file, int var, int no_fill,
				   const void *value);

/**
 * yd_forward_enddef() - leave define mode, and wait for the header to be written
 *
 * Return: 0, or -EINVAL if PnetCDF refuses a definition or ranks differ; the file can then only be
 * closed.
 */
YD_API int yd_forward_enddef(struct yd_forward_file *file);

/**
 * yd_forward_inq_dimid() - look up a dimension by name
 *
 * Return: 0, or -ENOENT.
 */
YD_API int yd_forward_inq_dimid(const struct yd_forward_file *file, const char *name, int *dim);

/**
 * yd_forward_inq_dimlen() - a dimension's length
 *
 * That of the unlimited dimension is the number of records. It counts this rank's puts at once, and
 * those of other ranks after the file's next sync.
 */
YD_API int yd_forward_inq_dimlen(const struct yd_forward_file *file, int dim, MPI_Offset *length);

/**
 * yd_forward_inq_varid() - look up a variable by name
 *
 * Return: 0, or -ENOENT.
 */
YD_API int yd_forward_inq_varid(const struct yd_forward_file *file, const char *name, int *var);

/** yd_forward_inq_var() - a variable's type and dimensions; any output may be NULL */
YD_API int yd_forward_inq_var(const struct yd_forward_file *file, int var, nc_type *type,
			      int *ndims, int *dims);

/**
 * yd_forward_fill_var_rec() - fill one record of a variable with its fill value
 *
 * The record is filled after every rank's earlier puts and before their later ones. The call does
 * not wait for that; the file's next sync or close reports a failure to write.
 * Return: 0, or
 * -EINVAL the variable has no records, or has neither filling on nor a _FillValue
 * -ERANGE the file cannot have such a record
 */
YD_API int yd_forward_fill_var_rec(struct yd_forward_file *file, int var, MPI_Offset record);

/**
 * yd_forward_put_typed() - copy a section of a variable into the ring, to be written later
 *
 * Not collective. @values have @type, such as NC_DOUBLE for doubles, and are converted to the
 * variable's type as PnetCDF does it. They are the caller's again on return. With a NULL @map they
 * are contiguous, in row-major order. Otherwise @map has, for each dimension, the distance between
 * neighbours in @values, counted in values; so an array's interior is put without a copy.
 * A section may be of any size: the call waits while the ring is full. Where one rank's puts
 * overlap, the last wins; puts of different ranks are ordered only by a sync between them.
 * Return: 0, or
 * -EOVERFLOW PnetCDF's NC_ERANGE: the section was put, with the variable's fill value in place of
 *            each value that its type cannot hold
 * -ERANGE    the section leaves the variable; nothing was put
 * -EINVAL    there is no such variable, the file is in define mode, or only one type is NC_CHAR
 */
YD_API int yd_forward_put_typed(struct yd_forward_file *file, int var, const MPI_Offset *start,
				const MPI_Offset *count, const MPI_Offset *map, nc_type type,
				const void *values);

/**
 * yd_forward_put() - put contiguous values that have the variable's own type
 *
 * Warning: the call cannot see the type of @values. Doubles that are put into an NC_FLOAT variable
 * are written as garbage, with no error. Prefer yd_forward_put_typed().
 * Return: as yd_forward_put_typed().
 */
YD_API int yd_forward_put(struct yd_forward_file *file, int var, const MPI_Offset *start,
			  const MPI_Offset *count, const void *values);

/**
 * yd_forward_sync() - wait until every rank's earlier puts to a file are written and synced
 *
 * Return: 0, or on every compute rank the file's first error, such as -ENOSPC or -EIO, which lasts.
 */
YD_API int yd_forward_sync(struct yd_forward_file *file);

/**
 * yd_forward_close() - complete, sync and close a file, which is freed whatever the result
 *
 * Return: as yd_forward_sync().
 */
YD_API int yd_forward_close(struct yd_forward_file *file);

/**
 * yd_forward_finalize() - close the files still open, release the I/O ranks and free @forward
 *
 * Without it the last puts are not written, and the job hangs in MPI_Finalize().
 * Return: 0, or the first error.
 */
YD_API int yd_forward_finalize(struct yd_forward *forward);

#ifdef __cplusplus
}
#endif

#endif
