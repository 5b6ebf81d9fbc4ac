/* What the timing loop needs of a library. A call that fails reports why, and exits. */
#ifndef YD_BENCH_TRANSFERS_LIBRARY_H
#define YD_BENCH_TRANSFERS_LIBRARY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BATCH_MAX 4096

/* One of the two processes. */
struct end {
	bool is_target;
	const char *link; /* shm or tcp */
	bool blocking;	  /* use the library's blocking calls, where it has them */
	int socket;	  /* to the other end, for addresses and keys */
};

/* count operations of one size, at these offsets in each end's memory. */
struct batch {
	size_t size, count;
	const uint64_t *local, *remote;
};

struct library {
	/* Connects the ends, and registers their memory. */
	void (*start)(const struct end *end, char *memory, size_t length);
	/* Lets the library serve the other end, without waiting. */
	void (*poll)(void);
	/* These three return when the operations have taken effect. */
	void (*read)(const struct batch *batch);
	void (*write)(const struct batch *batch);
	void (*fetch_add)(const struct batch *batch);
	/* These two return when the buffers are the caller's again. */
	void (*send)(const struct batch *batch);
	void (*receive)(const struct batch *batch);
};

extern const struct library library_yonder, library_ucx;

void fail(const char *format, ...) __attribute__((format(printf, 1, 2), noreturn));
/* Sends bytes to the other end, and returns what it sent, in a buffer that the next call reuses. */
const void *exchange(const struct end *end, const void *bytes, size_t length, size_t *received);

#endif
