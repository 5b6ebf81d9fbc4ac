/* A caller's values, which are read once in row-major order and converted on the way. */
#ifndef YD_FORWARD_VALUES_H
#define YD_FORWARD_VALUES_H

#include "forward/convert.h"

struct yd_values {
	const uint8_t *base;
	size_t from_size, to_size; /* of one value */
	yd_converter *converter;
	union yd_value fill;
	bool out_of_range; /* some value was replaced by fill */

	/* The layout, fastest dimension first. Dimensions that continue one another are joined. */
	struct {
		size_t count, index;
		ptrdiff_t stride; /* in bytes */
	} dims[YD_FORWARD_DIMS_MAX];
	int ndims;
	ptrdiff_t offset; /* of the next value */
};

/* Starts on values of type @from at @base, to be read as type @to. Their layout is one value. */
int yd_values_open(struct yd_values *values, const void *base, nc_type from, nc_type to, bool cdf5,
		   union yd_value fill);

/* Sets the layout. No @count may be 0, and @map is as for yd_forward_put_typed(). */
int yd_values_set_layout(struct yd_values *values, int ndims, const MPI_Offset *count,
			 const MPI_Offset *map);

/* Stores the next @bytes of converted values at @to, which is aligned for them. */
void yd_values_read(struct yd_values *values, void *to, size_t bytes);

/* -EOVERFLOW if a value was out of the range of @type, which is that of @name. */
int yd_values_result(const struct yd_values *values, const char *name, nc_type type);

#endif
