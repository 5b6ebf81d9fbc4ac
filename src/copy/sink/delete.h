/*
 * --delete. The source sends a NAME for all that it has, and the sink keeps a hash of each. After
 * the copy, the sink walks the target and removes the rest. For the receiving thread.
 */
#ifndef YD_COPY_SINK_DELETE_H
#define YD_COPY_SINK_DELETE_H

#include "copy/record.h"

struct yd_sink;
struct yd_deleter;

/* Keeps the name. Also removes, or in a dry run lists, what has it and is of another kind. */
int yd_sink_handle_name(struct yd_sink *sink, const struct yd_copy_record *record);
/* Remembers a source operand, which is not removed if it lies inside the target. */
int yd_sink_handle_source(struct yd_sink *sink, const struct yd_copy_record *record);
/*
 * Call it once all is committed. Unless either end had a problem, it removes, or lists, what only
 * the target has. Then it reports the count. Returns only what ends the copy.
 */
int yd_sink_finish_deleting(struct yd_sink *sink);
/* Accepts NULL. */
void yd_deleter_destroy(struct yd_deleter *deleter);

#endif
