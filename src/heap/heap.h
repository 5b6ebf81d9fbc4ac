/* An open heap: its region's image in memory, the allocator within it, and the region's lock. */
#ifndef YD_HEAP_HEAP_H
#define YD_HEAP_HEAP_H

#include <sys/types.h>
#include <yonder/heap.h>
#include <yonder/lock.h>

#include "heap/arena.h"
#include "heap/image.h"
#include "store/client/client.h"

struct yd_heap {
	struct yd_weak_ref region;
	struct yd_lock *lock; /* closing the remote releases it */
	pid_t pid;
	uint64_t flags;
	uint64_t limit; /* the length to which it can grow */
	struct yd_image image;
	struct yd_arena arena;
	int unknown_outcome; /* the error of a commit that may or may not have been made */
};

/* A free range at least this long is zeroed at a close, so that an open need not read it. */
#define YD_HEAP_LARGE_GAP (UINT64_C(1) << 20)

/* load.c: maps the last commit, or a new heap that has yet to be committed. Needs the lock. */
int yd_heap_load(struct yd_heap *heap, const void *address, bool *created);
/* load.c: maps the last commit without the lock, while a writer may be committing. */
int yd_heap_load_unlocked(struct yd_heap *heap, int wait_ms);
/* load.c: whether the region has only zeros from start to end, which are multiples of a page. */
int yd_heap_region_is_zero(struct yd_remote *remote, uint64_t start, uint64_t end, bool *is_zero);

#endif
