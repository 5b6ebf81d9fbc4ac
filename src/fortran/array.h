/* A Fortran array or array section, as a sequence of values in array element order. */
#ifndef YD_FORTRAN_ARRAY_H
#define YD_FORTRAN_ARRAY_H

#include <ISO_Fortran_binding.h>
#include <stdbool.h>
#include <yonder/forward.h>

/* Dimensions are in Fortran's order. The length of a string is one more, before the others. */
struct yd_array {
	const char *base;
	nc_type type; /* NC_NAT if netCDF has none like it */
	int rank;
	MPI_Offset value_size;
	MPI_Offset size; /* in values */
	MPI_Offset extent[CFI_MAX_RANK + 1];
	MPI_Offset stride[CFI_MAX_RANK + 1]; /* in bytes */
};

void yd_array_init(struct yd_array *array, const CFI_cdesc_t *descriptor);

/*
 * Finds the distances, in values, at which the array's first values form a section of the shape
 * @count, which has from 1 to array->size values. Returns false if no distances do.
 */
bool yd_array_map(const struct yd_array *array, int ndims, const MPI_Offset *count,
		  MPI_Offset *map);

/* Returns a contiguous copy of the first @count values, to be freed, or NULL for lack of memory. */
char *yd_array_pack(const struct yd_array *array, MPI_Offset count);

#endif
