/* An I/O rank's translation between definitions and the header of a file that PnetCDF has open. */
#ifndef YD_FORWARD_HEADER_H
#define YD_FORWARD_HEADER_H

#include "forward/definitions.h"

/* Returns PnetCDF's status. */
int yd_header_define(int ncid, const struct yd_definition *definition);

/* Appends what a compute rank needs to know of the file: no attribute but _FillValue. */
int yd_header_describe(int ncid, struct yd_definitions *list);

#endif
