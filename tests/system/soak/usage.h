/* A server in a process of its own, on both links, which reports what it uses. */
#ifndef YD_TESTS_USAGE_H
#define YD_TESTS_USAGE_H

#include <yonder.h>

#include "support/support.h"

#define WAIT_LIMIT_MS 50000
#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)

struct usage {
	uint64_t descriptors, threads;
	uint64_t address_space; /* a count of mappings would vary with how the kernel merges them */
	uint64_t resident, shared; /* bytes; the second is a part of the first */
	uint64_t heap, arenas;	   /* bytes that malloc() has given out, and that it has mapped */
	uint64_t cpu_us;
};

struct measured_server {
	struct peer *peer;
	char directory[256];
	char address[YD_ADDRESS_MAX];
};

struct measured_server measured_server_start(void);
struct usage server_usage(const struct measured_server *server);
void measured_server_stop(const struct measured_server *server);

struct usage own_usage(void);
void raise_file_limit(void);
void pause_us(uint64_t microseconds);
/* The number in an environment variable. */
uint64_t setting(const char *name, uint64_t otherwise);

#endif
