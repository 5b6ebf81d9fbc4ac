/* Keeps a copy to --bwlimit. */
#ifndef YD_COPY_SOURCE_PACE_H
#define YD_COPY_SOURCE_PACE_H

#include <stddef.h>
#include <stdint.h>

struct yd_pace {
	uint64_t rate; /* bytes per second; 0 for no limit */
	uint64_t due;  /* when all that was counted may have left */
};

void yd_pace_init(struct yd_pace *pace, uint64_t rate);
/* How much to send at a time, so that the flow is even: a power of two, and at most 1 MiB. */
size_t yd_pace_portion(const struct yd_pace *pace);
/* Counts the bytes, and returns the time before which they must not leave. */
uint64_t yd_pace_count(struct yd_pace *pace, size_t bytes);

#endif
