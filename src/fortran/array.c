#include "fortran/array.h"

#include <stdlib.h>
#include <string.h>

static nc_type type_of(const CFI_cdesc_t *descriptor)
{
	switch (descriptor->type) {
	case CFI_type_char:
		return NC_CHAR;
	case CFI_type_int8_t:
		return NC_BYTE;
	case CFI_type_int16_t:
		return NC_SHORT;
	case CFI_type_int32_t:
		return NC_INT;
	case CFI_type_int64_t:
		return NC_INT64;
	case CFI_type_float:
		return NC_FLOAT;
	case CFI_type_double:
		return NC_DOUBLE;
	default:
		return NC_NAT;
	}
}

static void add_dimension(struct yd_array *array, MPI_Offset extent, MPI_Offset stride)
{
	array->extent[array->rank] = extent;
	array->stride[array->rank++] = stride;
	array->size *= extent;
}

void yd_array_init(struct yd_array *array, const CFI_cdesc_t *descriptor)
{
	*array = (struct yd_array){ .base = descriptor->base_addr,
				    .type = type_of(descriptor),
				    .value_size = (MPI_Offset)descriptor->elem_len,
				    .size = 1 };
	if (array->type == NC_CHAR) {
		add_dimension(array, array->value_size, 1);
		array->value_size = 1;
	}
	for (int i = 0; i < descriptor->rank; i++) {
		MPI_Offset extent = descriptor->dim[i].extent;

		/* gfortran may give an empty section, such as a(3:1), a negative extent. */
		add_dimension(array, extent < 0 ? 0 : extent, descriptor->dim[i].sm);
	}
}

/* Takes dimensions from *@next on while their values are evenly spaced. Returns how many values. */
static MPI_Offset take_run(const struct yd_array *array, int *next, MPI_Offset *stride)
{
	MPI_Offset length = 1;

	for (; *next < array->rank; ++*next) {
		if (length == 1)
			*stride = array->stride[*next];
		else if (array->extent[*next] > 1 && array->stride[*next] != *stride * length)
			break;
		length *= array->extent[*next];
	}
	return length;
}

bool yd_array_map(const struct yd_array *array, int ndims, const MPI_Offset *count, MPI_Offset *map)
{
	MPI_Offset wanted = 1, run = 1, stride = array->value_size;
	int next = 0;

	for (int i = 0; i < ndims; i++)
		wanted *= count[i];
	for (int i = 0; i < ndims; i++) {
		if (run == 1 && count[i] > 1)
			run = take_run(array, &next, &stride);
		/* A section that goes beyond this run must divide it evenly. */
		if (stride % array->value_size || (wanted > run && run % count[i]))
			return false;
		map[i] = stride / array->value_size;
		stride *= count[i];
		run /= count[i];
		wanted /= count[i];
	}
	return true;
}

char *yd_array_pack(const struct yd_array *array, MPI_Offset count)
{
	const size_t size = (size_t)array->value_size;
	char *packed = calloc((size_t)count + 1, size); /* never of no bytes, which may give NULL */
	MPI_Offset index[CFI_MAX_RANK + 1] = { 0 }, at = 0;

	for (size_t i = 0; packed && i < (size_t)count; i++) {
		memcpy(packed + i * size, array->base + at, size);
		for (int d = 0; d < array->rank; d++) {
			at += array->stride[d];
			if (++index[d] < array->extent[d])
				break;
			at -= array->stride[d] * index[d];
			index[d] = 0;
		}
	}
	return packed;
}
