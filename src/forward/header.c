#include "forward/header.h"

#include <errno.h>

int yd_header_define(int ncid, const struct yd_definition *definition)
{
	int unused;

	switch (definition->kind) {
	case YD_DEFINE_DIM:
		return ncmpi_def_dim(ncid, definition->name, definition->length, &unused);
	case YD_DEFINE_VAR:
		return ncmpi_def_var(ncid, definition->name, definition->type, definition->ndims,
				     definition->dims, &unused);
	case YD_DEFINE_ATT:
		if (!yd_type_size(definition->type))
			return NC_EBADTYPE;
		return ncmpi_put_att(ncid, definition->var, definition->name, definition->type,
				     definition->length, definition + 1);
	case YD_DEFINE_FILL:
		if (definition->var == NC_GLOBAL)
			return ncmpi_set_fill(ncid, definition->length ? NC_FILL : NC_NOFILL,
					      &unused);
		return ncmpi_def_var_fill(ncid, definition->var, !definition->length, NULL);
	default:
		return NC_EINVAL;
	}
}

static int check(int status)
{
	return status ? yd_forward_fail(-EINVAL, "%s", ncmpi_strerror(status)) : 0;
}

static int describe_dim(int ncid, int dim, int unlimited, struct yd_definitions *list)
{
	struct yd_definition definition = { .kind = YD_DEFINE_DIM }, *added;
	char name[NC_MAX_NAME + 1];
	MPI_Offset length;
	int rc = check(ncmpi_inq_dim(ncid, dim, name, &length));

	if (rc)
		return rc;
	definition.length = dim == unlimited ? NC_UNLIMITED : length;
	return yd_definitions_add(list, &definition, name, &added);
}

static int describe_fill(int ncid, int var, nc_type type, struct yd_definitions *list)
{
	struct yd_definition mode = { .kind = YD_DEFINE_FILL, .var = var }, *added;
	const struct yd_definition value = {
		.kind = YD_DEFINE_ATT, .type = type, .var = var, .length = 1
	};
	MPI_Offset count;
	nc_type found;
	int no_fill, rc = check(ncmpi_inq_var_fill(ncid, var, &no_fill, NULL));

	if (rc)
		return rc;
	/* Other libraries have allowed a _FillValue that PnetCDF cannot fill with. */
	if (!ncmpi_inq_att(ncid, var, YD_FILL_VALUE, &found, &count)) {
		if (found != type || count != 1)
			return 0;
		rc = yd_definitions_add(list, &value, YD_FILL_VALUE, &added);
		if (!rc)
			rc = check(ncmpi_get_att(ncid, var, YD_FILL_VALUE, added + 1));
	}
	mode.length = !no_fill;
	return rc ? rc : yd_definitions_add(list, &mode, YD_FILL_MODE, &added);
}

static int describe_variable(int ncid, int var, struct yd_definitions *list)
{
	struct yd_definition definition = { .kind = YD_DEFINE_VAR }, *added;
	char name[NC_MAX_NAME + 1];
	int rc = check(
		ncmpi_inq_var(ncid, var, name, &definition.type, &definition.ndims, NULL, NULL));

	if (rc)
		return rc;
	if (definition.ndims > YD_FORWARD_DIMS_MAX)
		return yd_forward_fail(-EINVAL, "\"%s\" has more than %d dimensions", name,
				       YD_FORWARD_DIMS_MAX);
	rc = check(ncmpi_inq_vardimid(ncid, var, definition.dims));
	if (!rc)
		rc = yd_definitions_add(list, &definition, name, &added);
	return rc ? rc : describe_fill(ncid, var, definition.type, list);
}

int yd_header_describe(int ncid, struct yd_definitions *list)
{
	int dims, variables, unlimited;
	int rc = check(ncmpi_inq(ncid, &dims, &variables, NULL, &unlimited));

	for (int dim = 0; !rc && dim < dims; dim++)
		rc = describe_dim(ncid, dim, unlimited, list);
	for (int var = 0; !rc && var < variables; var++)
		rc = describe_variable(ncid, var, list);
	return rc;
}
