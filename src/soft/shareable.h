/* Memory that a peer on this host can map: one sealed memfd for each allocation. */
#ifndef YD_SOFT_SHAREABLE_H
#define YD_SOFT_SHAREABLE_H

#include "base/util.h"

/* A sealed memfd of zeros, or a negative errno. */
int soft_memfd_create(const char *name, size_t length);
/* Maps a peer's memfd, after checking that it holds the range and cannot shrink; or NULL. */
void *soft_memfd_map(int fd, uint64_t offset, uint64_t length, bool writable);

/* The memfd that holds the range, and the range's place in it; or -1. Under the control lock. */
int soft_shareable_find(const char *memory, uint64_t length, uint64_t *offset);

#endif
