/*
 * The interface through which the software device has a registered file read and written. The
 * device holds locks that all connections need, so it leaves each call that may wait for the disk
 * to the file's owner.
 */
#ifndef YD_BASE_FILE_BACKEND_H
#define YD_BASE_FILE_BACKEND_H

#include <stdbool.h>
#include <stdint.h>

struct yd_file_io;

/* A registered file. It must last until it is deregistered. */
struct yd_file_backend {
	int fd; /* for reads from the page cache, which the device makes itself */
	/* Called on the queue's thread. A connection has at most one unfinished request. */
	void (*start)(struct yd_file_io *io);
	_Atomic uint64_t *bytes_read; /* the device adds its own reads to it; may be NULL */
};

/* A peer's read or write. The request and its buffer last until finish(), whatever is destroyed. */
struct yd_file_io {
	struct yd_file_backend *backend;
	bool write;
	bool uncached; /* a read that is known to need the disk */
	uint64_t offset;
	void *buffer;
	uint32_t length;
	/* To be called once, on the queue's thread. A failure ends the connection. */
	void (*finish)(struct yd_file_io *io, int status);
};

#endif
