#include "forward/schema.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "forward/definitions.h"

void yd_schema_clear(struct yd_schema *schema)
{
	for (int i = 0; i < schema->dim_count; i++)
		free(schema->dims[i].name);
	for (int i = 0; i < schema->variable_count; i++)
		free(schema->variables[i].name);
	free(schema->dims);
	free(schema->variables);
	*schema = (struct yd_schema){ 0 };
}

/* ---- Checks ---- */

int yd_schema_check_dim(const struct yd_schema *schema, int dim)
{
	if (dim < 0 || dim >= schema->dim_count)
		return yd_forward_fail(-EINVAL, "there is no dimension %d", dim);
	return 0;
}

int yd_schema_check_variable(const struct yd_schema *schema, int var)
{
	if (var < 0 || var >= schema->variable_count)
		return yd_forward_fail(-EINVAL, "there is no variable %d", var);
	return 0;
}

static int check_new_dim(const struct yd_schema *schema, const struct yd_definition *definition)
{
	if (definition->length < 0)
		return yd_forward_fail(-EINVAL, "dimension \"%s\" has a negative length",
				       definition->name);
	for (int i = 0; definition->length == NC_UNLIMITED && i < schema->dim_count; i++)
		if (schema->dims[i].length == NC_UNLIMITED)
			return yd_forward_fail(
				-EINVAL, "the file has an unlimited dimension already: \"%s\"",
				schema->dims[i].name);
	return 0;
}

static int check_new_variable(const struct yd_schema *schema,
			      const struct yd_definition *definition)
{
	if (!yd_type_size(definition->type))
		return yd_forward_fail(-EINVAL, "%d is not a netCDF type", definition->type);
	for (int i = 0; i < definition->ndims; i++) {
		if (yd_schema_check_dim(schema, definition->dims[i]))
			return -EINVAL;
		if (i && schema->dims[definition->dims[i]].length == NC_UNLIMITED)
			return yd_forward_fail(-EINVAL,
					       "the unlimited dimension must be the one of \"%s\" "
					       "that varies slowest",
					       definition->name);
	}
	return 0;
}

static bool sets_fill_value(const struct yd_definition *definition)
{
	return definition->kind == YD_DEFINE_ATT && definition->var != NC_GLOBAL &&
	       !strcmp(definition->name, YD_FILL_VALUE);
}

/* PnetCDF's rules. A late refusal by PnetCDF itself would cost the whole file. */
static int check_fill_value(const struct yd_schema *schema, const struct yd_definition *definition)
{
	const struct yd_variable *variable = &schema->variables[definition->var];

	if (definition->type != variable->type || definition->length != 1)
		return yd_forward_fail(-EINVAL, "the _FillValue of \"%s\" must be one %s",
				       variable->name, yd_type_name(variable->type));
	if (definition->var < schema->laid_out && (schema->defining || !variable->has_fill_value))
		return yd_forward_fail(-EINVAL,
				       "the _FillValue of \"%s\" comes too late: set it before the "
				       "variable's first enddef",
				       variable->name);
	return 0;
}

int yd_schema_check(const struct yd_schema *schema, const struct yd_definition *definition)
{
	switch (definition->kind) {
	case YD_DEFINE_DIM:
		return check_new_dim(schema, definition);
	case YD_DEFINE_VAR:
		return check_new_variable(schema, definition);
	case YD_DEFINE_ATT:
	case YD_DEFINE_FILL:
		if (definition->var != NC_GLOBAL &&
		    yd_schema_check_variable(schema, definition->var))
			return -EINVAL;
		return sets_fill_value(definition) ? check_fill_value(schema, definition) : 0;
	default:
		return yd_forward_fail(-EBADMSG, "a definition is of no known kind");
	}
}

/* ---- Changes ---- */

/* Returns @items with room for one more than @count, or NULL. It doubles at each power of 2. */
static void *grow(void *items, int count, size_t item_size)
{
	if (count == INT_MAX)
		return NULL;
	if (count & (count - 1))
		return items;
	return reallocarray(items, count ? 2 * (size_t)count : 1, item_size);
}

static int add_dim(struct yd_schema *schema, const struct yd_definition *definition)
{
	char *name = strdup(definition->name);
	struct yd_dimension *dims =
		name ? grow(schema->dims, schema->dim_count, sizeof(*dims)) : NULL;

	if (!dims) {
		free(name);
		return yd_forward_fail(-ENOMEM, "out of memory for a dimension");
	}
	schema->dims = dims;
	dims[schema->dim_count++] = (struct yd_dimension){ name, definition->length };
	return 0;
}

static int add_variable(struct yd_schema *schema, const struct yd_definition *definition)
{
	char *name = strdup(definition->name);
	struct yd_variable *variables =
		name ? grow(schema->variables, schema->variable_count, sizeof(*variables)) : NULL;
	struct yd_variable *variable;

	if (!variables) {
		free(name);
		return yd_forward_fail(-ENOMEM, "out of memory for a variable");
	}
	schema->variables = variables;
	variable = &variables[schema->variable_count++];
	*variable = (struct yd_variable){
		.name = name,
		.type = definition->type,
		.ndims = definition->ndims,
		.has_records = definition->ndims &&
			       schema->dims[definition->dims[0]].length == NC_UNLIMITED,
		.filled = schema->filled,
		.fill = yd_type_default_fill(definition->type),
	};
	memcpy(variable->dims, definition->dims, sizeof(variable->dims));
	return 0;
}

static void set_fill_mode(struct yd_schema *schema, int var, bool filled)
{
	if (var != NC_GLOBAL) {
		schema->variables[var].filled = filled;
		return;
	}
	schema->filled = filled;
	for (int i = 0; i < schema->variable_count; i++)
		schema->variables[i].filled = filled;
}

int yd_schema_apply(struct yd_schema *schema, const struct yd_definition *definition)
{
	int rc = yd_schema_check(schema, definition);

	if (rc)
		return rc;
	if (definition->kind == YD_DEFINE_DIM)
		return add_dim(schema, definition);
	if (definition->kind == YD_DEFINE_VAR)
		return add_variable(schema, definition);
	if (definition->kind == YD_DEFINE_FILL)
		set_fill_mode(schema, definition->var, definition->length != 0);
	if (sets_fill_value(definition)) {
		struct yd_variable *variable = &schema->variables[definition->var];

		variable->has_fill_value = true;
		memcpy(&variable->fill, definition + 1, yd_type_size(variable->type));
	}
	return 0;
}

static MPI_Offset records_max(const struct yd_schema *schema)
{
	MPI_Offset of_format = schema->cdf5 ? INT64_MAX : INT32_MAX, fitting;
	double record_size = 1;

	for (int v = 0; v < schema->variable_count; v++) {
		const struct yd_variable *variable = &schema->variables[v];
		double size = (double)yd_type_size(variable->type);

		for (int i = 1; i < variable->ndims; i++)
			size *= (double)schema->dims[variable->dims[i]].length;
		if (variable->has_records)
			record_size += size + 3; /* with padding */
	}
	fitting = (MPI_Offset)((double)YD_RECORD_BYTES_MAX / record_size);
	return fitting < of_format ? fitting : of_format;
}

void yd_schema_enddef(struct yd_schema *schema)
{
	schema->defining = false;
	schema->laid_out = schema->variable_count;
	schema->records_max = records_max(schema);
}
