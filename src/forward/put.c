/* A compute rank's calls that put data. None waits for the I/O ranks while the ring has room. */
#include <errno.h>
#include <string.h>

#include "forward/file.h"

static int find_variable(const struct yd_forward_file *file, int var,
			 const struct yd_variable **variable)
{
	int rc = yd_file_check_mode(file, false);

	if (!rc)
		rc = yd_schema_check_variable(&file->schema, var);
	if (!rc)
		*variable = &file->schema.variables[var];
	return rc;
}

static int check_section(const struct yd_schema *schema, const struct yd_variable *variable,
			 const MPI_Offset *start, const MPI_Offset *count, size_t *bytes)
{
	bool overflow = false, empty = false;

	*bytes = yd_type_size(variable->type);
	if (variable->ndims && (!start || !count))
		return yd_forward_fail(-EINVAL, "a section needs a start and a count");
	for (int i = 0; i < variable->ndims; i++) {
		MPI_Offset length = yd_schema_length(schema, variable, i);

		if (start[i] < 0 || count[i] < 0 || count[i] > length - start[i])
			return yd_forward_fail(
				-ERANGE,
				"%lld values at offset %lld leave dimension \"%s\" of "
				"\"%s\", whose length is %lld",
				(long long)count[i], (long long)start[i],
				schema->dims[variable->dims[i]].name, variable->name,
				(long long)length);
		overflow |= __builtin_mul_overflow(*bytes, count[i], bytes);
		empty |= !count[i];
	}
	if (overflow && !empty)
		return yd_forward_fail(-ERANGE, "the section is larger than any memory");
	return 0;
}

/*
 * Cuts a section into pieces that fit the ring and follow one another in row-major order: a piece
 * has one index of each dimension before @cut, up to @step of that one, and all of those after it.
 */
static int put_pieces(struct yd_ring *ring, struct yd_section *piece, const MPI_Offset *start,
		      const MPI_Offset *count, struct yd_values *values)
{
	MPI_Offset at[YD_FORWARD_DIMS_MAX] = { 0 }, size[YD_FORWARD_DIMS_MAX] = { 0 }, step;
	size_t unput = piece->bytes, slice = piece->bytes / (size_t)count[0];
	int cut = 0, rc = 0;

	memcpy(at, start, piece->ndims * sizeof(*at));
	memcpy(size, count, piece->ndims * sizeof(*size));
	while (slice > yd_ring_section_max(ring)) {
		size[cut++] = 1;
		slice /= (size_t)count[cut];
	}
	step = (MPI_Offset)(yd_ring_section_max(ring) / slice);
	for (; !rc && unput; unput -= piece->bytes) {
		MPI_Offset left = start[cut] + count[cut] - at[cut];

		size[cut] = left < step ? left : step;
		piece->bytes = (size_t)size[cut] * slice;
		rc = yd_ring_put(ring, piece, at, size, values);
		at[cut] += size[cut];
		for (int i = cut; i && at[i] == start[i] + count[i]; i--) {
			at[i] = start[i];
			at[i - 1]++;
		}
	}
	return rc;
}

int yd_forward_put_typed(struct yd_forward_file *file, int var, const MPI_Offset *start,
			 const MPI_Offset *count, const MPI_Offset *map, nc_type type,
			 const void *from)
{
	static const MPI_Offset scalar[1];
	const struct yd_variable *variable;
	struct yd_section section;
	struct yd_values values;
	size_t bytes;
	int rc = find_variable(file, var, &variable);

	if (!rc)
		rc = yd_values_open(&values, from, type, variable->type, file->schema.cdf5,
				    variable->fill);
	if (!rc)
		rc = check_section(&file->schema, variable, start, count, &bytes);
	if (rc || !bytes)
		return rc;
	if (!from)
		return yd_forward_fail(-EINVAL, "the values are NULL");
	rc = yd_values_set_layout(&values, variable->ndims, count, map);
	if (rc)
		return rc;
	section = (struct yd_section){ file->slot, (uint16_t)variable->ndims, var, bytes };
	rc = variable->ndims ? put_pieces(&file->forward->ring, &section, start, count, &values)
			     : yd_ring_put(&file->forward->ring, &section, scalar, scalar, &values);
	if (rc)
		return rc;
	if (variable->has_records)
		yd_schema_note_records(&file->schema, start[0] + count[0]);
	return yd_values_result(&values, variable->name, variable->type);
}

int yd_forward_put(struct yd_forward_file *file, int var, const MPI_Offset *start,
		   const MPI_Offset *count, const void *values)
{
	const struct yd_variable *variable;
	int rc = find_variable(file, var, &variable);

	return rc ? rc
		  : yd_forward_put_typed(file, var, start, count, NULL, variable->type, values);
}

int yd_forward_fill_var_rec(struct yd_forward_file *file, int var, MPI_Offset record)
{
	const struct yd_variable *variable;
	struct yd_forward_msg msg = { .kind = YD_FORWARD_FILL_RECORD, .value = (uint64_t)record };
	const int32_t body = var;
	int rc = find_variable(file, var, &variable);

	if (!rc)
		rc = yd_forward_check_revision(file->forward, "filling a record");
	if (rc)
		return rc;
	if (!variable->has_records)
		return yd_forward_fail(-EINVAL, "\"%s\" has no unlimited dimension",
				       variable->name);
	if (!variable->filled && !variable->has_fill_value)
		return yd_forward_fail(-EINVAL, "\"%s\" has neither filling on nor a _FillValue",
				       variable->name);
	if (record < 0 || record >= file->schema.records_max)
		return yd_forward_fail(-ERANGE, "\"%s\" cannot have a record at offset %lld",
				       variable->name, (long long)record);
	msg.file = file->slot;
	rc = yd_ring_post_command(&file->forward->ring, msg, &body, sizeof(body));
	if (!rc)
		yd_schema_note_records(&file->schema, record + 1);
	return rc;
}
