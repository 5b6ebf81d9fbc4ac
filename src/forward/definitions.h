/* A list of definitions, in the form in which ranks exchange it. */
#ifndef YD_FORWARD_DEFINITIONS_H
#define YD_FORWARD_DEFINITIONS_H

#include "forward/protocol.h"

#define YD_FILL_VALUE "_FillValue"
#define YD_FILL_MODE "fill mode" /* the name of a YD_DEFINE_FILL, for error messages */

struct yd_definitions {
	uint8_t *bytes;
	size_t length, capacity;
};

/*
 * Appends a copy of @definition with @name, and zeroed room for an attribute's values. @added
 * lasts until the list's next change. Restoring the list's length takes it back.
 */
int yd_definitions_add(struct yd_definitions *list, const struct yd_definition *definition,
		       const char *name, struct yd_definition **added);

void yd_definitions_clear(struct yd_definitions *list);

/* Checks the layout of each definition in a received list, and visits it. Stops at an error. */
int yd_definitions_visit(const void *bytes, size_t length,
			 int (*visit)(void *argument, const struct yd_definition *definition),
			 void *argument);

#endif
