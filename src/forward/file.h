/* A file as a compute rank sees it. */
#ifndef YD_FORWARD_FILE_H
#define YD_FORWARD_FILE_H

#include "forward/definitions.h"
#include "forward/ring.h"
#include "forward/schema.h"

struct yd_forward_file {
	struct yd_forward *forward;
	uint16_t slot;
	struct yd_schema schema;
	struct yd_definitions unsent;
	struct yd_forward_error failure; /* of an enddef */
};

/* Refuses NULL, a file that is not in the mode that @defining says, and one that has failed. */
int yd_file_check_mode(const struct yd_forward_file *file, bool defining);

/* Refuses @feature, which is new in revision 1 of the protocol, if any rank lacks that. */
int yd_forward_check_revision(const struct yd_forward *forward, const char *feature);

#endif
