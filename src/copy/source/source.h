/* The end of a copy that reads: it walks the sources and tells the sink what they hold. */
#ifndef YD_COPY_SOURCE_SOURCE_H
#define YD_COPY_SOURCE_SOURCE_H

#include "copy/copy.h"
#include "copy/transport.h"

/*
 * Blocks until the sink has answered for everything. A file that cannot be copied is a note, not a
 * failure. The sources are found from root, a directory or AT_FDCWD. If confined, as under a
 * server, they cannot leave root, lead through a symbolic link or reach the server's own state.
 * observer is NULL at the far end, whose notes go to the sink.
 * The data that it sends is added to bytes_read, unless that is NULL.
 */
int yd_source_run(struct yd_copy_transport *transport, const struct yd_copy_options *options,
		  int root, bool confined, struct yd_copy_observer *observer,
		  _Atomic uint64_t *bytes_read);

#endif
