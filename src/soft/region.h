/*
 * Protection domains, regions and their keys.
 *
 * Registered memory is touched only under a group's lock, and its key is checked again each time
 * that lock is taken. Deregistration removes the key and then passes through every such lock.
 */
#ifndef YD_SOFT_REGION_H
#define YD_SOFT_REGION_H

#include <stdatomic.h>

#include "base/list.h"
#include "soft/soft.h"

#define SOFT_MAX_REGIONS (1 << 20)
/* The low byte of a key is the program's to change, in a memory window. */
#define SOFT_KEY_INDEX_SHIFT 8

enum soft_fault {
	SOFT_OK,
	SOFT_BAD_KEY,
	SOFT_OUT_OF_BOUNDS,
	SOFT_NO_RIGHT,
	SOFT_IO_FAILED,
	SOFT_TOO_LONG,	/* for the receive */
	SOFT_MALFORMED, /* the request makes no sense */
	SOFT_NOT_READY, /* no receive yet: try again */
	SOFT_NEVER_READY,
};

struct soft_region {
	uint32_t key;
	uint32_t access;
	uint64_t start; /* the address that requests use for the first byte */
	uint64_t length;
	char *memory; /* NULL: reached through fd, with addresses as offsets */
	int fd;
	/* The memfd that a peer may map, or -1; and where the region starts in it. */
	int shared_fd;
	uint64_t shared_offset;
	struct ibv_mr mr;
};

/* Keys are drawn at random until one falls on a free slot, so a look-up never probes. */
struct soft_key_table {
	uint32_t mask;
	_Atomic(struct soft_region *) slots[];
};

struct soft_pd {
	struct ibv_pd pd;
	_Atomic(struct soft_key_table *) keys;
	uint32_t region_count;
	struct yd_list qps, srqs;
};

static inline struct soft_pd *soft_pd(struct ibv_pd *pd)
{
	return container_of(pd, struct soft_pd, pd);
}

/* The one check of key, domain, rights and bounds. Local reading needs no right. */
static inline enum soft_fault soft_region_check(struct soft_pd *pd, const struct ibv_sge *range,
						uint32_t access, const struct soft_region **found)
{
	struct soft_key_table *keys = atomic_load_explicit(&pd->keys, memory_order_acquire);
	const struct soft_region *region =
		atomic_load_explicit(&keys->slots[range->lkey >> SOFT_KEY_INDEX_SHIFT & keys->mask],
				     memory_order_acquire);

	if (unlikely(!region || region->key != range->lkey))
		return SOFT_BAD_KEY;
	if (unlikely(access & ~region->access))
		return SOFT_NO_RIGHT;
	if (unlikely(!yd_range_fits(region->length, range->addr - region->start, range->length)))
		return SOFT_OUT_OF_BOUNDS;
	*found = region;
	return SOFT_OK;
}

#endif
