/* Random bytes from the kernel, fit for keys. */
#ifndef YD_BASE_RANDOM_H
#define YD_BASE_RANDOM_H

#include <stddef.h>

/* At most 256 bytes. -ENODATA, with an error message, if the process may not have any. */
int yd_random_fill(void *bytes, size_t length);

#endif
