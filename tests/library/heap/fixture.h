/* A server in a process of its own, and a client of it with one region and one heap. */
#ifndef YD_TESTS_HEAP_FIXTURE_H
#define YD_TESTS_HEAP_FIXTURE_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <yonder.h>

#include "base/util.h"
#include "heap/heap.h"
#include "support/support.h"

#define KIB ((size_t)1 << 10)
#define PAGE (4 * KIB)
#define LENGTH (256 * KIB)

struct fixture {
	char directory[256], address[YD_ADDRESS_MAX];
	uint64_t max_commit, quota;
};

extern struct fixture fixture;
extern struct peer *server;
extern struct yd_client *client;
extern struct yd_remote *remote;
extern struct yd_heap *heap;

/* Serves a new directory. The remote is then its region "heap", of LENGTH bytes. */
void start_fixture(uint64_t max_commit);
void stop_fixture(void);
/* Serves the same directory again, and connects. */
void start_server(void);
void connect_to(const struct fixture *where);
/* Creates the region if it is missing. */
struct yd_remote *open_region(const char *name, uint64_t length);

/* Closes the heap, if it is open, and opens the one in the remote. */
void reopen(void);
void close_heap(void);
/* Closes the heap, and opens it again in a longer region. */
void grow_region(const char *name, size_t length);

void *alloc(size_t length, uint64_t tag);
void *lookup(uint64_t tag, size_t wanted_length);
void assert_absent(uint64_t tag);
void assert_zeros(const void *block, size_t length);

/* These reach a region's file without the server. */
const char *path_of(const char *name);
void put_byte(const char *name, off_t offset, char byte);

#endif
