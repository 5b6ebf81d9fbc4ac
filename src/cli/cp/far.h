/*
 * The process that ssh starts for one copy, and what the two ends tell each other through ssh: the
 * near end writes a line with a new key, and keeps the stream open for as long as it wants the far
 * end; the far end answers with CP_GREETING and its address.
 */
#ifndef YD_CLI_CP_FAR_H
#define YD_CLI_CP_FAR_H

#include <stdbool.h>
#include <stdint.h>

#define CP_GREETING "yonder cp, version 1, listening on "
#define CP_KEY_LINE 65 /* 64 hexadecimal digits and a newline */

/* Both are 0 for any free port. */
struct cp_ports {
	unsigned first, last;
};

/* A key file that exists only in this process's memory. */
struct cp_key {
	int fd;
	char path[32];
};

int cp_key_open(const char line[CP_KEY_LINE], struct cp_key *key);

/* Listens on the address that ssh came to, unless everywhere is set. Returns the exit status. */
int cp_far_end(struct cp_ports ports, bool everywhere);

#endif
