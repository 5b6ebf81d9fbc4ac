#ifndef YD_BASE_SIZE_H
#define YD_BASE_SIZE_H

#include <stdint.h>

/* A number up to INT64_MAX, which may end in K, M, G or T. 0, or -EINVAL with a sentence. */
int yd_size_parse(const char *text, uint64_t *size);

#endif
