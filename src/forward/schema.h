/* What a compute rank knows of a file's dimensions and variables, so that a put needs no answer. */
#ifndef YD_FORWARD_SCHEMA_H
#define YD_FORWARD_SCHEMA_H

#include "forward/convert.h"

struct yd_dimension {
	char *name;
	MPI_Offset length; /* or NC_UNLIMITED */
};

struct yd_variable {
	char *name;
	nc_type type;
	int ndims, dims[YD_FORWARD_DIMS_MAX];
	bool has_records;
	bool filled;	     /* its fill mode is on */
	bool has_fill_value; /* as an attribute; otherwise fill is the type's default */
	union yd_value fill;
};

struct yd_schema {
	struct yd_dimension *dims;
	struct yd_variable *variables;
	int dim_count, variable_count;
	int laid_out;  /* the variables that have been through an enddef */
	bool defining; /* in define mode */
	bool filled;   /* the fill mode of new variables */
	bool cdf5;
	MPI_Offset records;	/* as far as this rank knows */
	MPI_Offset records_max; /* outside define mode */
};

void yd_schema_clear(struct yd_schema *schema);

/* Refuses a definition that does not suit the schema. Whether its name does is PnetCDF's to say. */
int yd_schema_check(const struct yd_schema *schema, const struct yd_definition *definition);

/* Checks a definition, and applies it. A failure changes nothing. */
int yd_schema_apply(struct yd_schema *schema, const struct yd_definition *definition);

void yd_schema_enddef(struct yd_schema *schema);

int yd_schema_check_dim(const struct yd_schema *schema, int dim);
int yd_schema_check_variable(const struct yd_schema *schema, int var);

/* The length that a section of @variable may reach in its dimension @index. */
static inline MPI_Offset yd_schema_length(const struct yd_schema *schema,
					  const struct yd_variable *variable, int index)
{
	MPI_Offset length = schema->dims[variable->dims[index]].length;

	return length == NC_UNLIMITED ? schema->records_max : length;
}

static inline void yd_schema_note_records(struct yd_schema *schema, MPI_Offset records)
{
	if (records > schema->records)
		schema->records = records;
}

#endif
