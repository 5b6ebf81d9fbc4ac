/*
 * The addresses that the device reaches by plain loads and stores. Signal handlers and allocators
 * ask about them, so asking takes no lock.
 */
#ifndef YD_SOFT_MEMORY_SPAN_H
#define YD_SOFT_MEMORY_SPAN_H

#include <stdbool.h>
#include <stdint.h>

struct soft_span;

static inline bool soft_ranges_meet(uint64_t a, uint64_t a_length, uint64_t b, uint64_t b_length)
{
	return a_length && b_length && (a - b < b_length || b - a < a_length);
}

/* Under the control lock. A new span is empty, or NULL for lack of memory. */
struct soft_span *soft_span_new(void);
void soft_span_set(struct soft_span *span, uint64_t start, uint64_t length);
void soft_span_free(struct soft_span *span);

/* A span that is being set may or may not count. */
bool soft_spans_meet(uint64_t start, uint64_t length);

#endif
