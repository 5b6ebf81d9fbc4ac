/* Conversion between netCDF's types, with PnetCDF's results. */
#ifndef YD_FORWARD_CONVERT_H
#define YD_FORWARD_CONVERT_H

#include <stdbool.h>

#include "forward/protocol.h"

/* A value of any netCDF type, which starts at the union's first byte. */
union yd_value {
	int8_t i8;
	uint8_t u8;
	int16_t i16;
	uint16_t u16;
	int32_t i32;
	uint32_t u32;
	int64_t i64;
	uint64_t u64;
	float f32;
	double f64;
};

/* Stores @fill for each value that the new type cannot hold. Returns whether there was none. */
typedef bool yd_converter(void *to, const void *from, size_t count, union yd_value fill);

/* Sets @converter, to NULL if the values need only be copied. @cdf5 is the file's format. */
int yd_converter_find(nc_type from, nc_type to, bool cdf5, yd_converter **converter);

/* These need a type for which yd_type_size() is not 0. */
union yd_value yd_type_default_fill(nc_type type);
const char *yd_type_name(nc_type type);

#endif
