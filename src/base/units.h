/* Sizes and times as users type them. The arithmetic is exact, and the locale has no effect. */
#ifndef YD_BASE_UNITS_H
#define YD_BASE_UNITS_H

#include <stdbool.h>
#include <stdint.h>

/*
 * Parses a size up to INT64_MAX. K, Ki and KiB are 1024 and KB is 1000, and likewise M, G, T and P.
 * A fraction needs one of these, and is rounded up to a byte. 0, or -EINVAL with a message.
 */
int yd_size_parse(const char *text, uint64_t *size);

/*
 * Parses a time such as 500ms, 1.5s or 1h30m. A number alone is in units of @default_ms. Fails,
 * without a message, unless the time is a whole number of milliseconds up to INT64_MAX.
 */
bool yd_time_parse(const char *text, uint32_t default_ms, uint64_t *ms);

#endif
