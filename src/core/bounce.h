/*
 * Bounce buffers, through which an adapter reads and writes memory that is in no region. Private to
 * core.
 */
#ifndef YD_CORE_BOUNCE_H
#define YD_CORE_BOUNCE_H

#include "core/sq.h"

/* Creates conn->bounce, unless it exists. */
int yd_bounce_open(struct yd_conn *conn);
/* Call it once the QP is gone. Chunks that were in flight are dropped. */
void yd_bounce_close(struct yd_conn *conn);

/*
 * Posts as much of a read or write as there is room for, and advances its offset, local and length.
 * Returns whether that was all. If not, a completion is due.
 */
bool yd_bounce_post(struct yd_conn *conn, struct yd_op *op);
/* Copies out the reads that have completed, and frees the room of all completed chunks. */
void yd_bounce_complete(struct yd_conn *conn);

#endif
