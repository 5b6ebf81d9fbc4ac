#include "forward/values.h"

#include <errno.h>
#include <string.h>

#define GATHERED_MAX 256 /* values, which stay in the first cache until they are converted */

int yd_values_open(struct yd_values *values, const void *base, nc_type from, nc_type to, bool cdf5,
		   union yd_value fill)
{
	values->base = base;
	values->from_size = yd_type_size(from);
	values->to_size = yd_type_size(to);
	values->fill = fill;
	values->out_of_range = false;
	values->offset = 0;
	values->ndims = 1;
	values->dims[0].count = 1;
	values->dims[0].index = 0;
	values->dims[0].stride = (ptrdiff_t)values->from_size;
	return yd_converter_find(from, to, cdf5, &values->converter);
}

int yd_values_set_layout(struct yd_values *values, int ndims, const MPI_Offset *count,
			 const MPI_Offset *map)
{
	ptrdiff_t span = (ptrdiff_t)values->from_size; /* of the latest dimension */
	ptrdiff_t reach = 0; /* bounds every offset, in either direction */

	for (int i = ndims - 1; i >= 0; i--) {
		ptrdiff_t stride = span;
		int last = values->ndims - 1;
		bool continues;

		if (count[i] == 1)
			continue;
		if (map && __builtin_mul_overflow(map[i], values->from_size, &stride))
			goto too_large;
		continues = stride == span;
		if (__builtin_mul_overflow(stride, count[i], &span) ||
		    (span < 0 ? __builtin_sub_overflow(reach, span, &reach)
			      : __builtin_add_overflow(reach, span, &reach)))
			goto too_large;
		if (continues) {
			values->dims[last].count *= (size_t)count[i];
			continue;
		}
		if (values->dims[last].count > 1)
			last = values->ndims++;
		values->dims[last].count = (size_t)count[i];
		values->dims[last].index = 0;
		values->dims[last].stride = stride;
	}
	return 0;
too_large:
	return yd_forward_fail(-ERANGE, "the values span more than any memory");
}

static inline void gather_sized(uint8_t *to, const uint8_t *from, ptrdiff_t stride, size_t count,
				size_t size)
{
	for (size_t i = 0; i < count; i++)
		memcpy(to + i * size, from + (ptrdiff_t)i * stride, size);
}

/* A constant size turns each memcpy() into one load and one store. */
static void gather(void *to, const uint8_t *from, ptrdiff_t stride, size_t count, size_t size)
{
	if (size == 8)
		gather_sized(to, from, stride, count, 8);
	else if (size == 4)
		gather_sized(to, from, stride, count, 4);
	else if (size == 2)
		gather_sized(to, from, stride, count, 2);
	else
		gather_sized(to, from, stride, count, 1);
}

/* Reads up to @count values along the fastest dimension, and returns how many. */
static size_t read_run(struct yd_values *values, void *to, size_t count)
{
	const void *from = values->base + values->offset;
	ptrdiff_t stride = values->dims[0].stride;
	union yd_value gathered[GATHERED_MAX];

	if (stride != (ptrdiff_t)values->from_size) {
		count = count < GATHERED_MAX ? count : GATHERED_MAX;
		gather(values->converter ? gathered : to, from, stride, count, values->from_size);
		from = gathered;
	} else if (!values->converter) {
		memcpy(to, from, count * values->from_size);
	}
	if (values->converter && !values->converter(to, from, count, values->fill))
		values->out_of_range = true;
	return count;
}

static void advance(struct yd_values *values, size_t count)
{
	for (int i = 0; i < values->ndims; i++, count = 1) {
		values->dims[i].index += count;
		values->offset += (ptrdiff_t)count * values->dims[i].stride;
		if (values->dims[i].index < values->dims[i].count)
			return;
		values->offset -= (ptrdiff_t)values->dims[i].count * values->dims[i].stride;
		values->dims[i].index = 0;
	}
}

void yd_values_read(struct yd_values *values, void *to, size_t bytes)
{
	uint8_t *at = to;

	for (size_t wanted = bytes / values->to_size; wanted;) {
		size_t left = values->dims[0].count - values->dims[0].index;
		size_t count = read_run(values, at, wanted < left ? wanted : left);

		advance(values, count);
		at += count * values->to_size;
		wanted -= count;
	}
}

int yd_values_result(const struct yd_values *values, const char *name, nc_type type)
{
	if (!values->out_of_range)
		return 0;
	return yd_forward_fail(-EOVERFLOW,
			       "\"%s\" got values that %s cannot hold, and has the fill value in "
			       "their place",
			       name, yd_type_name(type));
}
