/* The sink: the end of a copy that writes. */
#ifndef YD_COPY_SINK_SINK_H
#define YD_COPY_SINK_SINK_H

#include <stdbool.h>
#include <sys/stat.h>

#include "copy/copy.h"
#include "copy/transport.h"

struct yd_credential;
struct yd_disk_quota;

/* Where one end of a copy works, and what a server demands of it there. */
struct yd_copy_env {
	int root; /* paths start here: a directory, or AT_FDCWD */
	/*
	 * As under a server: paths cannot leave root, lead through a symbolic link or reach the
	 * server's own state. What is made has a valid region name, and neither a client's owner
	 * nor a set-id bit.
	 */
	bool confined;
	bool read_only;
	struct yd_disk_quota *quota;	 /* may be NULL */
	const struct yd_credential *key; /* whose rights apply, if confined; may be NULL */
	_Atomic uint64_t *bytes_read, *bytes_written; /* count files' data; may be NULL */

	/*
	 * Both or neither, and only if confined. The sink calls them around each rename that may
	 * replace something, from a thread of the copy's own, for one name at a time. name is
	 * relative to root. begin_replace() may block. If it fails, with a message, the old file
	 * stays and end_replace() is not called.
	 */
	int (*begin_replace)(void *context, const char *name);
	void (*end_replace)(void *context, const char *name);
	/* Around whatever gives a name to a file, a link or a directory; outside the two above. */
	void (*begin_update)(void *context, const char *name);
	void (*end_update)(void *context);
	/* May be NULL. Fails with a message if the file's cached contents may not be on disk. */
	int (*check_synced)(void *context, const struct stat *file);
	/* May be NULL; only if confined. Fails with a message if the name is not for a copy. */
	int (*check_name)(void *context, const char *name, bool directory);
	/* May be NULL; only if confined. Any thread reports a created or replaced name. */
	void (*changed)(void *context, const char *verb, const char *name);
	void *context;
};

/*
 * Blocks until the source's last record is answered; 0 means that all that was not noted is
 * durable. observer is NULL at the far end, whose notes go to the source.
 */
int yd_sink_run(struct yd_copy_transport *transport, const struct yd_copy_options *options,
		const struct yd_copy_env *env, struct yd_copy_observer *observer);

#endif
