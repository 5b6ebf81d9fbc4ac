#include "forward/output.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "forward/collective.h"
#include "forward/header.h"

#define HEADER_MIN 32 /* bytes, of a CDF-1 file with no definitions */

static int errno_of(int status)
{
	static const struct {
		int status, error;
	} errors[] = {
		{ NC_ENOENT, ENOENT }, { NC_EEXIST, EEXIST },	 { NC_EACCESS, EACCES },
		{ NC_EPERM, EACCES },  { NC_ENO_SPACE, ENOSPC }, { NC_EQUOTA, EDQUOT },
		{ NC_ENOMEM, ENOMEM }, { NC_EBAD_FILE, ENOENT }, { NC_EFILE, EIO },
		{ NC_EWRITE, EIO },    { NC_EREAD, EIO },	 { NC_EMPI, EIO },
	};

	for (size_t i = 0; i < sizeof(errors) / sizeof(errors[0]); i++)
		if (errors[i].status == status)
			return -errors[i].error;
	return -EINVAL;
}

void yd_output_check(struct yd_output *output, const char *action, int status)
{
	struct statvfs disk;

	/* No space is reserved for data that moves, or for the gaps that ROMIO writes. */
	if (status == NC_EWRITE && output->laid_out && !fstatvfs(output->fd, &disk) &&
	    disk.f_blocks && !disk.f_bavail)
		yd_output_fail(output, action, ENOSPC);
	else if (status == NC_ENOENT) /* PnetCDF blames the file, even for a missing directory */
		yd_output_fail(output, action, ENOENT);
	else if (status != NC_NOERR)
		yd_forward_error_save(&output->failure,
				      yd_forward_fail(errno_of(status), "cannot %s %s: %s", action,
						      output->path, ncmpi_strerror(status)));
}

void yd_output_fail(struct yd_output *output, const char *action, int error)
{
	yd_forward_error_save(&output->failure, yd_forward_fail(-error, "cannot %s %s: %s", action,
								output->path, strerror(error)));
}

/* The path without an MPI-IO driver prefix, such as the one in "lustre:PATH". */
static const char *plain_path(const struct yd_output *output)
{
	const char *colon = strchr(output->path, ':');

	return colon && access(output->path, F_OK) ? colon + 1 : output->path;
}

/* Whether the file has failed on any I/O rank. They then all have the same error. */
static bool has_failed(struct yd_output *output, MPI_Comm comm)
{
	return yd_collective_error(comm, &output->failure) != 0;
}

/* ---- Space ---- */

/* Where a section lies in its file: within @length bytes from @offset, in each of its records. */
struct extent {
	uint64_t offset, length, records, record_size;
};

static struct extent locate(int ncid, int var, const MPI_Offset *start, const MPI_Offset *count)
{
	int dims[YD_FORWARD_DIMS_MAX], ndims = 0, unlimited = -1;
	MPI_Offset base = 0, record_size = 0;
	struct extent extent;
	nc_type type = NC_NAT;
	uint64_t stride;

	ncmpi_inq_var(ncid, var, NULL, &type, &ndims, dims, NULL);
	ncmpi_inq_varoffset(ncid, var, &base);
	ncmpi_inq_unlimdim(ncid, &unlimited);
	ncmpi_inq_recsize(ncid, &record_size);
	stride = yd_type_size(type);
	extent = (struct extent){ (uint64_t)base, stride, 1, (uint64_t)record_size };
	for (int i = ndims - 1; i >= 0; i--) {
		MPI_Offset length = 0;

		if (dims[i] == unlimited) {
			extent.offset += (uint64_t)start[i] * extent.record_size;
			extent.records = (uint64_t)count[i];
			break;
		}
		extent.offset += (uint64_t)start[i] * stride;
		extent.length += (uint64_t)(count[i] - 1) * stride;
		ncmpi_inq_dimlen(ncid, dims[i], &length);
		stride *= (uint64_t)length;
	}
	return extent;
}

/* MPI-IO does not say why a write failed, so a lack of space is found here where it can be. */
int64_t yd_output_reserve(struct yd_output *output, int var, const MPI_Offset *start,
			  const MPI_Offset *count)
{
	struct extent extent = locate(output->ncid, var, start, count);

	for (uint64_t i = 0; i < extent.records && !output->failure.status; i++) {
		if (!fallocate(output->fd, FALLOC_FL_KEEP_SIZE,
			       (off_t)(extent.offset + i * extent.record_size),
			       (off_t)extent.length))
			continue;
		if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
			yd_output_fail(output, "write", errno);
		break;
	}
	if (output->failure.status)
		return YD_OUTPUT_FAILED;
	return (int64_t)(extent.offset + (extent.records - 1) * extent.record_size + extent.length);
}

/* The section that is a whole variable. Returns whether its first dimension is unlimited. */
static bool whole_variable(int ncid, int var, MPI_Offset count[YD_FORWARD_DIMS_MAX])
{
	int dims[YD_FORWARD_DIMS_MAX], ndims = 0, unlimited = -1;

	ncmpi_inq_var(ncid, var, NULL, NULL, &ndims, dims, NULL);
	ncmpi_inq_unlimdim(ncid, &unlimited);
	for (int i = 0; i < ndims; i++)
		ncmpi_inq_dimlen(ncid, dims[i], &count[i]);
	return ndims && dims[0] == unlimited;
}

/* PnetCDF ignores a failure of the writes that fill new variables, so look for missing space. */
static void check_filling(struct yd_output *output, int first_var)
{
	int variables = 0;

	ncmpi_inq_nvars(output->ncid, &variables);
	for (int var = first_var; var < variables; var++) {
		MPI_Offset start[YD_FORWARD_DIMS_MAX] = { 0 }, count[YD_FORWARD_DIMS_MAX] = { 0 };
		int no_fill = 1;

		ncmpi_inq_var_fill(output->ncid, var, &no_fill, NULL);
		if (no_fill)
			continue;
		whole_variable(output->ncid, var, count);
		yd_output_reserve(output, var, start, count);
	}
}

void yd_output_fill_record(struct yd_output *output, MPI_Comm comm, int var, MPI_Offset record)
{
	MPI_Offset start[YD_FORWARD_DIMS_MAX] = { record }, count[YD_FORWARD_DIMS_MAX] = { 0 };

	if (!output->laid_out || !whole_variable(output->ncid, var, count) ||
	    !yd_output_can_hold(output, record, 1))
		yd_output_check(output, "fill a record of", NC_EINVAL);
	count[0] = 1;
	if (!output->failure.status)
		yd_output_reserve(output, var, start, count);
	if (!has_failed(output, comm))
		yd_output_check(output, "fill a record of",
				ncmpi_fill_var_rec(output->ncid, var, record));
}

bool yd_output_can_hold(const struct yd_output *output, MPI_Offset first, MPI_Offset count)
{
	MPI_Offset record_size = 0, most;

	ncmpi_inq_recsize(output->ncid, &record_size);
	most = YD_RECORD_BYTES_MAX / (record_size > 0 ? record_size : 1);
	return first >= 0 && first <= most && count <= most - first;
}

MPI_Offset yd_output_records(const struct yd_output *output)
{
	MPI_Offset records = 0;
	int unlimited = -1;

	if (output->laid_out && !ncmpi_inq_unlimdim(output->ncid, &unlimited) && unlimited >= 0)
		ncmpi_inq_dimlen(output->ncid, unlimited, &records);
	return records;
}

/* ---- Opening ---- */

static bool set_path(struct yd_output *output, MPI_Comm comm, const char *path, size_t length)
{
	output->path = strndup(path, length);
	if (!output->path)
		yd_forward_error_save(&output->failure,
				      yd_forward_fail(-ENOMEM, "out of memory for a path"));
	return !has_failed(output, comm);
}

static void open_fd(struct yd_output *output, MPI_Comm comm)
{
	output->fd = YD_NEW_FD(open(plain_path(output), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
	if (output->fd < 0)
		yd_output_fail(output, "open", errno);
	output->laid_out = !has_failed(output, comm);
	if (!output->laid_out && output->fd >= 0)
		close(output->fd);
}

void yd_output_create(struct yd_output *output, MPI_Comm comm, const char *path, size_t length,
		      int mode)
{
	output->defining = true;
	if (set_path(output, comm, path, length))
		yd_output_check(output, "create",
				YD_AVOID_STDIO(ncmpi_create(comm, output->path, mode, MPI_INFO_NULL,
							    &output->ncid)));
}

/* PnetCDF reads what is missing of a header as zeros, which mean that nothing is defined. */
static void check_header_length(struct yd_output *output, MPI_Offset length)
{
	struct stat status;

	if (fstat(output->fd, &status))
		yd_output_fail(output, "open", errno);
	else if (status.st_size < length)
		yd_forward_error_save(&output->failure,
				      yd_forward_fail(-EINVAL,
						      "cannot open %s: it ends within its header",
						      output->path));
}

static void describe(struct yd_output *output, struct yd_definitions *schema, int *format)
{
	MPI_Offset header_length = 0;
	int rc;

	ncmpi_inq_header_size(output->ncid, &header_length);
	check_header_length(output, header_length);
	yd_output_check(output, "open", ncmpi_inq_format(output->ncid, format));
	if (*format == NC_FORMAT_CLASSIC || *format == NC_FORMAT_CDF2 || *format == NC_FORMAT_CDF5)
		rc = yd_header_describe(output->ncid, schema);
	else
		rc = yd_forward_fail(-EINVAL, "its format is not CDF-1, CDF-2 or CDF-5");
	if (rc)
		yd_forward_error_save(&output->failure,
				      yd_forward_fail(rc, "cannot open %s: %s", output->path,
						      yd_forward_last_error()));
}

/* Two handles of one file would each write their own header and record count. */
static void check_not_open(struct yd_output *output, const struct yd_output *outputs)
{
	struct stat wanted, other;

	if (stat(plain_path(output), &wanted))
		return; /* open_fd() reports it */
	for (size_t i = 0; i < YD_FORWARD_FILES_MAX; i++)
		if (outputs[i].laid_out && !fstat(outputs[i].fd, &other) &&
		    other.st_dev == wanted.st_dev && other.st_ino == wanted.st_ino)
			yd_forward_error_save(
				&output->failure,
				yd_forward_fail(-EBUSY, "cannot open %s: it is open already as %s",
						output->path, outputs[i].path));
}

void yd_output_open(struct yd_output *output, const struct yd_output *outputs, MPI_Comm comm,
		    const char *path, size_t length, struct yd_definitions *schema, int *format)
{
	if (!set_path(output, comm, path, length))
		return;
	check_not_open(output, outputs);
	/* Before PnetCDF, whose errors for a file that it cannot open are not exact. */
	open_fd(output, comm);
	if (output->laid_out)
		check_header_length(output, HEADER_MIN);
	if (has_failed(output, comm))
		return;
	yd_output_check(output, "open",
			YD_AVOID_STDIO(ncmpi_open(comm, output->path, NC_WRITE, MPI_INFO_NULL,
						  &output->ncid)));
	if (has_failed(output, comm))
		return;
	describe(output, schema, format);
	if (has_failed(output, comm))
		(void)ncmpi_close(output->ncid);
}

/* ---- Definitions ---- */

static int check_definition(const struct yd_output *output, const struct yd_definition *definition,
			    int status)
{
	if (!status)
		return 0;
	return yd_forward_fail(errno_of(status), "cannot define \"%s\" in %s: %s", definition->name,
			       output->path, ncmpi_strerror(status));
}

static int define_one(void *argument, const struct yd_definition *definition)
{
	const struct yd_output *output = argument;

	return check_definition(output, definition, yd_header_define(output->ncid, definition));
}

static int enter_define_mode(struct yd_output *output)
{
	int status = output->defining ? NC_NOERR : ncmpi_redef(output->ncid);

	yd_output_check(output, "redefine", status);
	output->defining = !status;
	return status;
}

/* For a new file this makes two reductions even after a failure, as I/O ranks of revision 0 do. */
static void leave_define_mode(struct yd_output *output, MPI_Comm comm, MPI_Offset header_spare)
{
	if (!has_failed(output, comm))
		yd_output_check(output, "lay out",
				ncmpi__enddef(output->ncid, header_spare, 0, 0, 0));
	if (output->laid_out) {
		output->defining = has_failed(output, comm);
	} else {
		open_fd(output, comm);
		output->defining = !output->laid_out;
	}
}

void yd_output_define(struct yd_output *output, MPI_Comm comm, const void *list, size_t length,
		      MPI_Offset header_spare)
{
	int old_variables = 0;

	if (has_failed(output, comm) || enter_define_mode(output))
		return;
	ncmpi_inq_nvars(output->ncid, &old_variables);
	yd_forward_error_save(&output->failure,
			      yd_definitions_visit(list, length, define_one, output));
	leave_define_mode(output, comm, output->laid_out ? 0 : header_spare);
	if (!output->failure.status)
		check_filling(output, old_variables);
}

/* PnetCDF rewrites an attribute in place, but needs define mode for one that is new or larger. */
static int put_one_att(void *argument, const struct yd_definition *definition)
{
	struct yd_output *output = argument;
	int status = definition->kind == YD_DEFINE_ATT ? yd_header_define(output->ncid, definition)
						       : NC_EINVAL;

	if (status == NC_ENOTINDEFINE && !enter_define_mode(output))
		status = yd_header_define(output->ncid, definition);
	if (errno_of(status) != -EINVAL)
		yd_output_check(output, "write an attribute of", status);
	return check_definition(output, definition, status);
}

int yd_output_put_att(struct yd_output *output, MPI_Comm comm, const void *list, size_t length)
{
	struct yd_forward_error refusal = { 0 };

	if (!output->laid_out)
		yd_output_check(output, "write an attribute of", NC_EINDEFINE);
	if (has_failed(output, comm))
		return 0;
	yd_forward_error_save(&refusal, yd_definitions_visit(list, length, put_one_att, output));
	if (output->defining)
		leave_define_mode(output, comm, 0);
	return yd_collective_error(comm, &refusal);
}

/* ---- Closing ---- */

static void sync_directory(struct yd_output *output)
{
	char path[PATH_MAX];
	int fd;

	(void)snprintf(path, sizeof(path), "%s", plain_path(output));
	fd = YD_NEW_FD(open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	/* A directory may be unreadable, and some file systems cannot sync one. */
	if (fd < 0 ? errno != EACCES : fsync(fd) && errno != EINVAL)
		yd_output_fail(output, "sync the directory of", errno);
	if (fd >= 0)
		close(fd);
}

void yd_output_sync(struct yd_output *output, bool closing)
{
	if (!output->defining) {
		yd_output_check(output, "sync", ncmpi_sync(output->ncid));
		if (closing)
			yd_output_check(output, "close", ncmpi_close(output->ncid));
	} else if (closing) {
		/* This removes a new file, and leaves an older one as it was before define mode. */
		yd_output_check(output, "discard", ncmpi_abort(output->ncid));
	}
	if (!output->laid_out)
		return;
	/* MPI-IO syncs neither what PnetCDF writes while it closes, nor the file's name. */
	if (fsync(output->fd))
		yd_output_fail(output, "sync", errno);
	sync_directory(output);
}

void yd_output_release(struct yd_output *output)
{
	if (output->laid_out)
		close(output->fd);
	free(output->path);
	*output = (struct yd_output){ 0 };
}
