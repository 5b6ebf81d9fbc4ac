/* A compute rank's calls on a file, except for those that put data. */
#include "forward/file.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static int check_file(const struct yd_forward_file *file)
{
	return file ? 0 : yd_forward_fail(-EINVAL, "the file is NULL");
}

int yd_file_check_mode(const struct yd_forward_file *file, bool defining)
{
	if (check_file(file))
		return -EINVAL;
	if (file->schema.defining != defining)
		return yd_forward_fail(
			-EINVAL, defining ? "the file is not in define mode; see yd_forward_redef()"
					  : "call yd_forward_enddef() first");
	return yd_forward_error_raise(&file->failure);
}

int yd_forward_check_revision(const struct yd_forward *forward, const char *feature)
{
	if (forward->revision)
		return 0;
	return yd_forward_fail(-EOPNOTSUPP, "%s needs libyonder-forward 0.2 or later on every rank",
			       feature);
}

static int command(struct yd_forward_file *file, enum yd_forward_msg_kind kind, uint64_t value,
		   const void *body, size_t length)
{
	const struct yd_forward_msg msg = { kind, file->slot, value };
	MPI_Offset records = 0;
	int rc = yd_ring_command(&file->forward->ring, msg, body, length, &records);

	yd_schema_note_records(&file->schema, records);
	return rc;
}

static int send_definitions(struct yd_forward_file *file, enum yd_forward_msg_kind kind)
{
	return command(file, kind, 0, file->unsent.bytes, file->unsent.length);
}

/* ---- Opening and closing ---- */

static void destroy(struct yd_forward_file *file)
{
	file->forward->files[file->slot] = NULL;
	yd_schema_clear(&file->schema);
	yd_definitions_clear(&file->unsent);
	free(file);
}

static int apply_received(void *schema, const struct yd_definition *definition)
{
	return yd_schema_apply(schema, definition);
}

static int receive_schema(struct yd_forward_file *file)
{
	struct yd_forward_msg *msg;
	size_t length;
	int rc = yd_ring_receive_schema(&file->forward->ring, &msg, &length);

	if (rc)
		return rc;
	file->schema.cdf5 = msg->value == NC_FORMAT_CDF5;
	rc = yd_definitions_visit(msg + 1, length, apply_received, &file->schema);
	yd_schema_enddef(&file->schema);
	free(msg);
	return rc;
}

static int create_or_open(struct yd_forward *forward, enum yd_forward_msg_kind kind,
			  const char *path, int mode, struct yd_forward_file **out)
{
	struct yd_forward_file *file;
	uint16_t slot = 0;
	int rc;

	if (!forward || !path || !*path || !out)
		return yd_forward_fail(-EINVAL, "a file needs a handle, a path and an output");
	if (strlen(path) >= PATH_MAX)
		return yd_forward_fail(-ENAMETOOLONG, "a path has at most %d bytes", PATH_MAX - 1);
	if (kind == YD_FORWARD_OPEN && yd_forward_check_revision(forward, "opening a file"))
		return -EOPNOTSUPP;
	while (forward->files[slot])
		if (++slot == YD_FORWARD_FILES_MAX)
			return yd_forward_fail(-EMFILE, "%u files are open already", slot);
	file = calloc(1, sizeof(*file));
	if (!file)
		return yd_forward_fail(-ENOMEM, "out of memory for a file");
	file->forward = forward;
	file->slot = slot;
	file->schema.defining = true;
	file->schema.cdf5 = mode & NC_64BIT_DATA;
	rc = command(file, kind, (unsigned)mode, path, strlen(path) + 1);
	if (!rc && kind == YD_FORWARD_OPEN)
		rc = receive_schema(file);
	if (rc) {
		destroy(file);
		return rc;
	}
	*out = forward->files[slot] = file;
	return 0;
}

int yd_forward_create(struct yd_forward *forward, const char *path, int mode,
		      struct yd_forward_file **file)
{
	return create_or_open(forward, YD_FORWARD_CREATE, path, mode, file);
}

int yd_forward_open(struct yd_forward *forward, const char *path, struct yd_forward_file **file)
{
	return create_or_open(forward, YD_FORWARD_OPEN, path, 0, file);
}

int yd_forward_sync(struct yd_forward_file *file)
{
	int rc = yd_file_check_mode(file, false);

	return rc ? rc : command(file, YD_FORWARD_SYNC, 0, NULL, 0);
}

int yd_forward_close(struct yd_forward_file *file)
{
	int rc;

	if (!file)
		return 0;
	if (file->schema.defining)
		(void)yd_forward_enddef(file); /* a failure stays in the file */
	yd_forward_error_save(&file->failure, command(file, YD_FORWARD_CLOSE, 0, NULL, 0));
	rc = yd_forward_error_raise(&file->failure);
	destroy(file);
	return rc;
}

int yd_forward_finalize(struct yd_forward *forward)
{
	const struct yd_forward_msg msg = { .kind = YD_FORWARD_FINALIZE };
	struct yd_forward_error first = { 0 };
	MPI_Offset records;

	if (!forward)
		return 0;
	for (size_t i = 0; i < YD_FORWARD_FILES_MAX; i++)
		yd_forward_error_save(&first, yd_forward_close(forward->files[i]));
	yd_forward_error_save(&first, yd_ring_command(&forward->ring, msg, NULL, 0, &records));
	yd_context_destroy(forward->context);
	free(forward);
	return yd_forward_error_raise(&first);
}

/* ---- Definitions ---- */

/* Only this rank changes mode: the I/O ranks learn of it with the next enddef. */
int yd_forward_redef(struct yd_forward_file *file)
{
	int rc = check_file(file);

	if (!rc && file->schema.defining)
		rc = yd_forward_fail(-EINVAL, "the file is in define mode already");
	if (!rc)
		rc = yd_forward_error_raise(&file->failure);
	if (!rc)
		rc = yd_forward_check_revision(file->forward, "returning to define mode");
	if (!rc)
		file->schema.defining = true;
	return rc;
}

int yd_forward_enddef(struct yd_forward_file *file)
{
	int rc = yd_file_check_mode(file, true);

	if (rc)
		return rc;
	rc = send_definitions(file, YD_FORWARD_ENDDEF);
	yd_forward_error_save(&file->failure, rc);
	yd_schema_enddef(&file->schema);
	yd_definitions_clear(&file->unsent);
	return rc;
}

/* Keeps a definition for the next enddef, or outside define mode has it carried out at once. */
static int define(struct yd_forward_file *file, const struct yd_definition *definition,
		  const char *name, struct yd_values *values)
{
	size_t length_before = file->unsent.length;
	struct yd_definition *added;
	int rc = yd_definitions_add(&file->unsent, definition, name, &added);

	if (rc)
		return rc;
	if (values)
		yd_values_read(values, added + 1, (size_t)added->length * values->to_size);
	if (!file->schema.defining) {
		rc = yd_schema_check(&file->schema, added);
		if (!rc)
			rc = send_definitions(file, YD_FORWARD_PUT_ATT);
	}
	if (!rc)
		rc = yd_schema_apply(&file->schema, added);
	if (rc || !file->schema.defining)
		file->unsent.length = length_before;
	return rc;
}

int yd_forward_def_dim(struct yd_forward_file *file, const char *name, MPI_Offset length, int *dim)
{
	const struct yd_definition definition = { .kind = YD_DEFINE_DIM, .length = length };
	int rc = yd_file_check_mode(file, true);

	if (rc)
		return rc;
	if (!dim)
		return yd_forward_fail(-EINVAL, "a dimension needs an output");
	rc = define(file, &definition, name, NULL);
	if (!rc)
		*dim = file->schema.dim_count - 1;
	return rc;
}

int yd_forward_def_var(struct yd_forward_file *file, const char *name, nc_type type, int ndims,
		       const int *dims, int *var)
{
	struct yd_definition definition = { .kind = YD_DEFINE_VAR, .type = type, .ndims = ndims };
	int rc = yd_file_check_mode(file, true);

	if (rc)
		return rc;
	if (ndims < 0 || ndims > YD_FORWARD_DIMS_MAX || (ndims && !dims) || !var)
		return yd_forward_fail(
			-EINVAL, "a variable needs a list of 0 to %d dimensions, and an output",
			YD_FORWARD_DIMS_MAX);
	for (int i = 0; i < ndims; i++)
		definition.dims[i] = dims[i];
	rc = define(file, &definition, name, NULL);
	if (!rc)
		*var = file->schema.variable_count - 1;
	return rc;
}

int yd_forward_put_att_typed(struct yd_forward_file *file, int var, const char *name, nc_type type,
			     MPI_Offset count, nc_type values_type, const void *from)
{
	const struct yd_definition definition = {
		.kind = YD_DEFINE_ATT, .type = type, .var = var, .length = count
	};
	struct yd_values values;
	int rc = check_file(file);

	if (!rc)
		rc = yd_forward_error_raise(&file->failure);
	if (!rc && !file->schema.defining)
		rc = yd_forward_check_revision(file->forward, "an attribute after enddef");
	if (rc)
		return rc;
	if (!yd_type_size(type) || count < 0 || (count && !from))
		return yd_forward_fail(-EINVAL,
				       "an attribute needs a netCDF type, a count and values");
	rc = yd_values_open(&values, from, values_type, type, file->schema.cdf5,
			    yd_type_default_fill(type));
	/* A count that is too large is refused by define(), which reads nothing then. */
	if (!rc && count && (size_t)count <= YD_DEFINITIONS_MAX)
		rc = yd_values_set_layout(&values, 1, &count, NULL);
	if (!rc)
		rc = define(file, &definition, name, &values);
	return rc ? rc : yd_values_result(&values, name, type);
}

int yd_forward_put_att(struct yd_forward_file *file, int var, const char *name, nc_type type,
		       MPI_Offset count, const void *values)
{
	return yd_forward_put_att_typed(file, var, name, type, count, type, values);
}

static int check_fill_mode_call(const struct yd_forward_file *file)
{
	int rc = yd_file_check_mode(file, true);

	return rc ? rc : yd_forward_check_revision(file->forward, "fill mode");
}

static int define_fill_mode(struct yd_forward_file *file, int var, bool filled)
{
	const struct yd_definition definition = { .kind = YD_DEFINE_FILL,
						  .var = var,
						  .length = filled };

	return define(file, &definition, YD_FILL_MODE, NULL);
}

int yd_forward_set_fill(struct yd_forward_file *file, int mode)
{
	int rc = check_fill_mode_call(file);

	if (rc)
		return rc;
	if (mode != NC_FILL && mode != NC_NOFILL)
		return yd_forward_fail(-EINVAL, "the fill mode %d is neither NC_FILL nor NC_NOFILL",
				       mode);
	return define_fill_mode(file, NC_GLOBAL, mode == NC_FILL);
}

int yd_forward_def_var_fill(struct yd_forward_file *file, int var, int no_fill, const void *value)
{
	int rc = check_fill_mode_call(file);

	if (!rc)
		rc = yd_schema_check_variable(&file->schema, var);
	if (!rc && value && !no_fill)
		rc = yd_forward_put_att(file, var, YD_FILL_VALUE, file->schema.variables[var].type,
					1, value);
	return rc ? rc : define_fill_mode(file, var, !no_fill);
}

/* ---- Inquiries ---- */

static int check_lookup(const struct yd_forward_file *file, const char *name, const int *id)
{
	if (!file || !name || !id)
		return yd_forward_fail(-EINVAL, "a lookup needs a file, a name and an output");
	return 0;
}

int yd_forward_inq_dimid(const struct yd_forward_file *file, const char *name, int *dim)
{
	if (check_lookup(file, name, dim))
		return -EINVAL;
	for (int i = 0; i < file->schema.dim_count; i++)
		if (!strcmp(file->schema.dims[i].name, name)) {
			*dim = i;
			return 0;
		}
	return yd_forward_fail(-ENOENT, "there is no dimension \"%s\"", name);
}

int yd_forward_inq_varid(const struct yd_forward_file *file, const char *name, int *var)
{
	if (check_lookup(file, name, var))
		return -EINVAL;
	for (int i = 0; i < file->schema.variable_count; i++)
		if (!strcmp(file->schema.variables[i].name, name)) {
			*var = i;
			return 0;
		}
	return yd_forward_fail(-ENOENT, "there is no variable \"%s\"", name);
}

int yd_forward_inq_dimlen(const struct yd_forward_file *file, int dim, MPI_Offset *length)
{
	if (check_file(file) || yd_schema_check_dim(&file->schema, dim))
		return -EINVAL;
	if (!length)
		return yd_forward_fail(-EINVAL, "a length needs an output");
	if (file->schema.dims[dim].length != NC_UNLIMITED) {
		*length = file->schema.dims[dim].length;
		return 0;
	}
	if (yd_forward_check_revision(file->forward, "the number of records"))
		return -EOPNOTSUPP;
	*length = file->schema.records;
	return 0;
}

int yd_forward_inq_var(const struct yd_forward_file *file, int var, nc_type *type, int *ndims,
		       int *dims)
{
	const struct yd_variable *variable;

	if (check_file(file) || yd_schema_check_variable(&file->schema, var))
		return -EINVAL;
	variable = &file->schema.variables[var];
	if (type)
		*type = variable->type;
	if (ndims)
		*ndims = variable->ndims;
	if (dims)
		memcpy(dims, variable->dims, (size_t)variable->ndims * sizeof(*dims));
	return 0;
}
