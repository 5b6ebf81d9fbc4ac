/*
 * Output forwarding: an MPI program computes on while a few of its ranks write its netCDF files.
 * Link with libyonder-forward. Types (NC_DOUBLE), modes (NC_CLOBBER), NC_UNLIMITED and NC_GLOBAL
 * are PnetCDF's.
 *
 * Calls return 0 or a negative errno, and yd_forward_last_error() gives the cause. All but
 * yd_forward_put() are collective: every compute rank makes them in the same order, with the same
 * arguments. One thread at a time.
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

/** yd_forward_put_att() - define an attribute of @var or NC_GLOBAL, with @count values of @type */
YD_API int yd_forward_put_att(struct yd_forward_file *file, int var, const char *name, nc_type type,
			      MPI_Offset count, const void *values);

/**
 * yd_forward_enddef() - leave define mode, and wait for the header to be written
 *
 * Return: 0, or -EINVAL if PnetCDF refuses a definition or ranks differ; the file can then only be
 * closed.
 */
YD_API int yd_forward_enddef(struct yd_forward_file *file);

/**
 * yd_forward_put() - copy a section of a variable into the ring, to be written later
 *
 * Not collective. @values have the variable's type, in row-major order, and are the caller's again
 * on return. A section may be of any size: the call waits while the ring is full. Where one rank's
 * puts overlap, the last wins; puts of different ranks are ordered only by a sync between them.
 * Return: 0, or
 * -ERANGE the section leaves the variable; nothing was put
 * -EINVAL there is no such variable, or the file is in define mode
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
 * Return: 0, or the first error.
 */
YD_API int yd_forward_finalize(struct yd_forward *forward);

#ifdef __cplusplus
}
#endif

#endif
