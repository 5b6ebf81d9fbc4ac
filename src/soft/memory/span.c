#include "soft/memory/span.h"

#include <stdatomic.h>
#include <stdlib.h>

struct soft_span {
	_Atomic uint64_t start, length;
	struct soft_span *next, *next_spare;
};

/* A span never leaves this list, so a reader cannot meet freed memory. */
static struct soft_span *_Atomic spans;
static struct soft_span *spares;

struct soft_span *soft_span_new(void)
{
	struct soft_span *span = spares;

	if (span) {
		spares = span->next_spare;
		return span;
	}
	span = calloc(1, sizeof(*span));
	if (span) {
		span->next = spans;
		spans = span;
	}
	return span;
}

void soft_span_set(struct soft_span *span, uint64_t start, uint64_t length)
{
	atomic_store_explicit(&span->start, start, memory_order_relaxed);
	atomic_store_explicit(&span->length, length, memory_order_relaxed);
}

void soft_span_free(struct soft_span *span)
{
	soft_span_set(span, 0, 0);
	span->next_spare = spares;
	spares = span;
}

bool soft_spans_meet(uint64_t start, uint64_t length)
{
	for (const struct soft_span *span = spans; span; span = span->next)
		if (soft_ranges_meet(span->start, span->length, start, length))
			return true;
	return false;
}
