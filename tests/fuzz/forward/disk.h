/* The real PnetCDF on MPI_COMM_SELF, in a scratch directory whose files stay small. */
#ifndef YD_TESTS_FUZZ_FORWARD_DISK_H
#define YD_TESTS_FUZZ_FORWARD_DISK_H

#include "messages.h"

/* Starts MPI on the first call, and makes an empty directory the current one. */
void disk_open(void);
/* Discards the files that PnetCDF still has open. */
void disk_close(void);

/* Turns a path into a name in that directory, which has no dot. */
void disk_confine(uint8_t *path, size_t length);

#endif
