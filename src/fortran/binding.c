/*
 * The C half of the Fortran module, which declares these functions. They turn Fortran's indices,
 * order of dimensions and arrays into C's, and errors into PnetCDF's statuses. Where a message of
 * libyonder-forward would count from 0 or in C's order, they give their own.
 */
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fortran/array.h"

/* Above PnetCDF's ncids, so that neither library takes the other's for one of its own files. */
#define FIRST_NCID 1000001

/* An open file. A closed file's ncid is not given out again soon, so that its use is an error. */
struct file {
	struct file *next;
	struct yd_forward *forward;
	struct yd_forward_file *handle;
	int ncid, fill_mode;
};

/* A variable, with C's ids. Its dimensions are in C's order. */
struct variable {
	struct yd_forward_file *file;
	int id, ndims, dims[YD_FORWARD_DIMS_MAX];
	nc_type type;
};

/* In Fortran's order, and counted from 1. */
struct section {
	MPI_Offset start[YD_FORWARD_DIMS_MAX], count[YD_FORWARD_DIMS_MAX];
	MPI_Offset size;
};

/* A compute rank's handle, until it is finalized. */
struct job {
	struct job *next;
	struct yd_forward *forward;
};

static struct job *jobs;
static struct file *files;
static int last_ncid = INT_MAX;
static _Thread_local char message[512];

/* ---- Errors ---- */

__attribute__((format(printf, 1, 2))) static void set_message(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
}

#define fail(status, ...) (set_message(__VA_ARGS__), (status))

static int status_of(int error)
{
	switch (error) {
	case EOVERFLOW:
		return NC_ERANGE;
	case ERANGE:
		return NC_EEDGE;
	case EINVAL:
	case E2BIG:
		return NC_EINVAL;
	case ENOENT:
		return NC_ENOENT;
	case EEXIST:
		return NC_EEXIST;
	case EACCES:
	case EPERM:
	case EROFS:
		return NC_EACCESS;
	case ENOSPC:
		return NC_ENO_SPACE;
	case EDQUOT:
		return NC_EQUOTA;
	case ENOMEM:
		return NC_ENOMEM;
	case ECONNRESET:
		return NC_EMPI;
	default:
		return NC_EFILE;
	}
}

/* Passes on the result of a libyonder-forward call, with its message. */
static int check(int rc)
{
	return rc ? fail(status_of(-rc), "%s", yd_forward_last_error()) : NC_NOERR;
}

const char *yd_fortran_last_error(size_t *length)
{
	*length = strlen(message);
	return message;
}

/* ---- Arguments ---- */

static struct file **find_link(int ncid)
{
	struct file **link = &files;

	while (*link && (*link)->ncid != ncid)
		link = &(*link)->next;
	return link;
}

/* NULL stands for NC_EBADID. */
static struct file *find_file(int ncid)
{
	struct file *file = *find_link(ncid);

	if (!file)
		set_message("%d is not the ncid of an open forwarded file", ncid);
	return file;
}

static int find_variable(int ncid, int varid, struct variable *var)
{
	const struct file *file = find_file(ncid);

	if (!file)
		return NC_EBADID;
	if (varid < 1 ||
	    yd_forward_inq_var(file->handle, varid - 1, &var->type, &var->ndims, var->dims))
		return fail(NC_ENOTVAR, "there is no variable %d", varid);
	var->file = file->handle;
	var->id = varid - 1;
	return NC_NOERR;
}

/* Any status but NC_EBADDIM means that the dimension exists. */
static int find_length(const struct file *file, int dimid, MPI_Offset *length)
{
	int rc = dimid < 1 ? -EINVAL : yd_forward_inq_dimlen(file->handle, dimid - 1, length);

	return rc == -EINVAL ? fail(NC_EBADDIM, "there is no dimension %d", dimid) : check(rc);
}

static int read_array(const CFI_cdesc_t *descriptor, struct yd_array *array)
{
	yd_array_init(array, descriptor);
	if (array->type == NC_NAT)
		return fail(NC_EINVAL, "netCDF has no type for these values");
	if (array->size && !array->base)
		return fail(NC_EINVAL, "the values are not allocated");
	return NC_NOERR;
}

/* ---- Jobs and files ---- */

static void forget_file(struct file **link)
{
	struct file *file = *link;

	*link = file->next;
	free(file);
}

static struct job **find_job(const struct yd_forward *forward)
{
	struct job **link = &jobs;

	while (*link && (*link)->forward != forward)
		link = &(*link)->next;
	return link;
}

int yd_fortran_finalize(struct yd_forward *forward)
{
	struct job **job_link = find_job(forward), *job = *job_link;

	if (!job)
		return NC_NOERR;
	*job_link = job->next;
	free(job);
	for (struct file **link = &files; *link;) {
		if ((*link)->forward == forward)
			forget_file(link);
		else
			link = &(*link)->next;
	}
	return check(yd_forward_finalize(forward));
}

/*
 * PnetCDF has no such call, so ported programs forget it, and their I/O ranks would wait for ever.
 * MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, which calls this.
 */
static int finalize_forgotten(MPI_Comm self, int key, void *value, void *state)
{
	(void)self, (void)key, (void)value, (void)state;
	while (jobs)
		if (yd_fortran_finalize(jobs->forward)) {
			(void)fprintf(stderr, "yonder_forward: in MPI_Finalize: %s\n", message);
			MPI_Abort(MPI_COMM_WORLD, 1);
		}
	return MPI_SUCCESS;
}

static int add_job(struct yd_forward *forward)
{
	struct job *job = malloc(sizeof(*job));
	int key;

	if (!job)
		return fail(NC_ENOMEM, "out of memory for a handle");
	*job = (struct job){ jobs, forward };
	jobs = job;
	MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finalize_forgotten, &key, NULL);
	MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
	MPI_Comm_free_keyval(&key); /* it lasts as long as the attribute */
	return NC_NOERR;
}

int yd_fortran_init(int comm, int io_ranks, const int *ring_size, const char *link,
		    const int *timeout_ms, const char *interface, int *compute,
		    struct yd_forward **forward)
{
	static const char *const links[] = { [YD_LINK_AUTO] = "auto",
					     [YD_LINK_SHM] = "shm",
					     [YD_LINK_TCP] = "tcp",
					     [YD_LINK_HARDWARE] = "hardware" };
	const size_t link_count = sizeof(links) / sizeof(links[0]);
	struct yd_forward_options options = { .size = sizeof(options),
					      .ring_size = ring_size ? (size_t)*ring_size : 0,
					      .timeout_ms = timeout_ms ? *timeout_ms : 0,
					      .interface = *interface ? interface : NULL };
	MPI_Comm split = MPI_COMM_NULL;
	int status, running, ended;

	MPI_Initialized(&running);
	MPI_Finalized(&ended);
	if (!running || ended)
		return fail(NC_EINVAL, "call yd_forward_init between MPI_Init and MPI_Finalize");
	/* An unknown name gives a bad option, which every rank then refuses. */
	while (*link && options.link < link_count && strcmp(link, links[options.link]) != 0)
		options.link++;
	status = check(yd_forward_init(MPI_Comm_f2c(comm), io_ranks, &options, &split, forward));
	*compute = MPI_Comm_c2f(split);
	if (status && options.link == link_count)
		return fail(status, "link is \"auto\", \"shm\", \"tcp\" or \"hardware\"");
	return status || !*forward ? status : add_job(*forward);
}

/* Creates the file, or with a NULL @mode opens it. */
static int add_file(struct yd_forward *forward, const char *path, const int *mode, int *ncid)
{
	struct file *file;
	int status;

	if (!*find_job(forward))
		return fail(NC_EINVAL, "files are for compute ranks, between yd_forward_init and "
				       "yd_forward_finalize");
	file = malloc(sizeof(*file));
	if (!file)
		return fail(NC_ENOMEM, "out of memory for a file");
	*file = (struct file){ .next = files, .forward = forward, .fill_mode = NC_NOFILL };
	status = check(mode ? yd_forward_create(forward, path, *mode, &file->handle)
			    : yd_forward_open(forward, path, &file->handle));
	if (status) {
		free(file);
		return status;
	}
	do
		last_ncid = last_ncid < INT_MAX ? last_ncid + 1 : FIRST_NCID;
	while (*find_link(last_ncid));
	*ncid = file->ncid = last_ncid;
	files = file;
	return NC_NOERR;
}

int yd_fortran_create(struct yd_forward *forward, const char *path, int mode, int *ncid)
{
	return add_file(forward, path, &mode, ncid);
}

int yd_fortran_open(struct yd_forward *forward, const char *path, int *ncid)
{
	return add_file(forward, path, NULL, ncid);
}

static int call_on_file(int (*call)(struct yd_forward_file *), int ncid)
{
	const struct file *file = find_file(ncid);

	return file ? check(call(file->handle)) : NC_EBADID;
}

int yd_fortran_sync(int ncid)
{
	return call_on_file(yd_forward_sync, ncid);
}

int yd_fortran_close(int ncid)
{
	int status = call_on_file(yd_forward_close, ncid);

	if (status != NC_EBADID)
		forget_file(find_link(ncid));
	return status;
}

/* ---- Definitions ---- */

int yd_fortran_redef(int ncid)
{
	return call_on_file(yd_forward_redef, ncid);
}

int yd_fortran_enddef(int ncid)
{
	return call_on_file(yd_forward_enddef, ncid);
}

/* Passes on the result of a call that gave *@id, which then counts from 1. */
static int check_id(int rc, int *id)
{
	if (!rc)
		++*id;
	return check(rc);
}

int yd_fortran_def_dim(int ncid, const char *name, MPI_Offset length, int *dimid)
{
	const struct file *file = find_file(ncid);

	if (!file)
		return NC_EBADID;
	return check_id(yd_forward_def_dim(file->handle, name, length, dimid), dimid);
}

int yd_fortran_def_var(int ncid, const char *name, nc_type type, int ndims, const int *dimids,
		       int *varid)
{
	const struct file *file = find_file(ncid);
	int dims[YD_FORWARD_DIMS_MAX];
	MPI_Offset length;

	if (!file)
		return NC_EBADID;
	if (ndims > YD_FORWARD_DIMS_MAX)
		return fail(NC_EINVAL, "a variable has at most %d dimensions", YD_FORWARD_DIMS_MAX);
	for (int i = 0; i < ndims; i++) {
		if (find_length(file, dimids[i], &length) == NC_EBADDIM)
			return NC_EBADDIM;
		dims[ndims - 1 - i] = dimids[i] - 1;
	}
	return check_id(yd_forward_def_var(file->handle, name, type, ndims, dims, varid), varid);
}

int yd_fortran_put_att(int ncid, int varid, const char *name, const CFI_cdesc_t *values)
{
	const struct file *file = find_file(ncid);
	struct variable var = { .id = NC_GLOBAL };
	struct yd_array array;
	MPI_Offset count;
	char *packed;
	int status;

	if (!file)
		return NC_EBADID;
	status = varid ? find_variable(ncid, varid, &var) : NC_NOERR;
	if (!status)
		status = read_array(values, &array);
	if (status)
		return status;
	count = array.size;
	packed = yd_array_pack(&array, count);
	if (!packed)
		return fail(NC_ENOMEM, "out of memory for an attribute");
	while (array.type == NC_CHAR && count && packed[count - 1] == ' ')
		count--;
	status = check(yd_forward_put_att(file->handle, var.id, name, array.type, count, packed));
	free(packed);
	return status;
}

int yd_fortran_set_fill(int ncid, int mode, int *old_mode)
{
	struct file *file = find_file(ncid);
	int status = file ? check(yd_forward_set_fill(file->handle, mode)) : NC_EBADID;

	if (status)
		return status;
	if (old_mode)
		*old_mode = file->fill_mode;
	file->fill_mode = mode;
	return NC_NOERR;
}

/* Filling goes on first: that is refused outside define mode, and an attribute is not. */
static int fill_with(const struct variable *var, const CFI_cdesc_t *value)
{
	struct yd_array array;
	int status = read_array(value, &array);

	if (status)
		return status;
	if (array.size != 1 || (array.type == NC_CHAR) != (var->type == NC_CHAR))
		return fail(NC_EINVAL, "a fill value is one number, or for text one character");
	status = check(yd_forward_def_var_fill(var->file, var->id, 0, NULL));
	if (status)
		return status;
	/* As an attribute, the value is converted to the variable's type. */
	return check(yd_forward_put_att_typed(var->file, var->id, "_FillValue", var->type, 1,
					      array.type, array.base));
}

int yd_fortran_def_var_fill(int ncid, int varid, int no_fill, const CFI_cdesc_t *value)
{
	struct variable var;
	int status = find_variable(ncid, varid, &var);

	if (status)
		return status;
	if (value && !no_fill)
		return fill_with(&var, value);
	return check(yd_forward_def_var_fill(var.file, var.id, no_fill, NULL));
}

/* ---- Inquiries ---- */

int yd_fortran_inq_dimid(int ncid, const char *name, int *dimid)
{
	const struct file *file = find_file(ncid);
	int status =
		file ? check_id(yd_forward_inq_dimid(file->handle, name, dimid), dimid) : NC_EBADID;

	return status == NC_ENOENT ? NC_EBADDIM : status;
}

int yd_fortran_inq_dimlen(int ncid, int dimid, MPI_Offset *length)
{
	const struct file *file = find_file(ncid);

	return file ? find_length(file, dimid, length) : NC_EBADID;
}

int yd_fortran_inq_varid(int ncid, const char *name, int *varid)
{
	const struct file *file = find_file(ncid);
	int status =
		file ? check_id(yd_forward_inq_varid(file->handle, name, varid), varid) : NC_EBADID;

	return status == NC_ENOENT ? NC_ENOTVAR : status;
}

/* ---- Data ---- */

int yd_fortran_fill_var_rec(int ncid, int varid, MPI_Offset record)
{
	struct variable var;
	int status = find_variable(ncid, varid, &var);

	if (status)
		return status;
	status = record < 1 ? NC_EEDGE
			    : check(yd_forward_fill_var_rec(var.file, var.id, record - 1));
	if (status == NC_EEDGE)
		return fail(NC_EINVALCOORDS, "the file cannot have a record %lld", record);
	return status;
}

/* Element @i of an optional list, or @otherwise. */
static MPI_Offset element(const CFI_cdesc_t *list, int i, MPI_Offset otherwise)
{
	if (!list || i >= list->dim[0].extent)
		return otherwise;
	return *(const MPI_Offset *)((const char *)list->base_addr + i * list->dim[0].sm);
}

static int read_section(const struct variable *var, const struct yd_array *array,
			const CFI_cdesc_t *start, const CFI_cdesc_t *count, struct section *section)
{
	*section = (struct section){ .size = 1 };
	for (int i = 0; i < var->ndims; i++) {
		section->start[i] = element(start, i, 1);
		section->count[i] = element(count, i, i < array->rank ? array->extent[i] : 1);
		if (section->start[i] < 1)
			return fail(NC_EINVALCOORDS, "start(%d) is %lld, but indices count from 1",
				    i + 1, section->start[i]);
		if (section->count[i] < 0)
			return fail(NC_EEDGE, "count(%d) is negative", i + 1);
		if (__builtin_mul_overflow(section->size, section->count[i], &section->size))
			section->size = LLONG_MAX;
	}
	if (section->size > array->size)
		return fail(NC_EINSUFFBUF, "the section needs more values than the array's %lld",
			    array->size);
	if (!count && section->size < array->size)
		return fail(NC_EEDGE,
			    "the array has more dimensions than the variable's %d; "
			    "give a count",
			    var->ndims);
	return NC_NOERR;
}

/* @map is in Fortran's order, or NULL for contiguous values. */
static int put_section(const struct variable *var, const struct section *section,
		       const MPI_Offset *map, nc_type type, const void *values)
{
	MPI_Offset start[YD_FORWARD_DIMS_MAX], count[YD_FORWARD_DIMS_MAX];
	MPI_Offset c_map[YD_FORWARD_DIMS_MAX];
	int status;

	for (int i = 0, c = var->ndims - 1; c >= 0; i++, c--) {
		start[c] = section->start[i] - 1;
		count[c] = section->count[i];
		c_map[c] = map ? map[i] : 0;
	}
	status = check(yd_forward_put_typed(var->file, var->id, start, count, map ? c_map : NULL,
					    type, values));
	if (status == NC_EEDGE)
		set_message("%s; an offset is start - 1", yd_forward_last_error());
	return status;
}

int yd_fortran_put(int ncid, int varid, const CFI_cdesc_t *values, const CFI_cdesc_t *start,
		   const CFI_cdesc_t *count)
{
	MPI_Offset map[YD_FORWARD_DIMS_MAX] = { 0 };
	struct section section;
	struct variable var;
	struct yd_array array;
	char *packed;
	int status = find_variable(ncid, varid, &var);

	if (status)
		return status;
	status = read_array(values, &array);
	if (!status)
		status = read_section(&var, &array, start, count, &section);
	if (status)
		return status;
	if (section.size && yd_array_map(&array, var.ndims, section.count, map))
		return put_section(&var, &section, map, array.type, array.base);
	packed = yd_array_pack(&array, section.size);
	if (!packed)
		return fail(NC_ENOMEM, "out of memory for a contiguous copy of the values");
	status = put_section(&var, &section, NULL, array.type, packed);
	free(packed);
	return status;
}
