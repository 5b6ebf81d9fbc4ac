/* The heap's calls beyond <yonder/heap.h>, for the command and Python. */
#ifndef YD_HEAP_ACCESS_H
#define YD_HEAP_ACCESS_H

#include <stdbool.h>
#include <yonder/heap.h>

struct yd_heap_summary {
	bool is_heap; /* the region begins with a heap's magic number */
	bool valid;   /* its header is one that this version reads; if not, trust only version */
	uint32_t version;
	uint64_t address, length;
	uint64_t top; /* where the last block ends */
};

/* Reads only the header, and takes no lock. */
int yd_heap_summarize(struct yd_remote *remote, struct yd_heap_summary *summary);

/* The heap's first byte, and how many bytes are mapped there. */
char *yd_heap_memory(const struct yd_heap *heap, size_t *length);
/* -EINVAL unless it is an allocated block. */
int yd_heap_block_length(const struct yd_heap *heap, const void *block, size_t *length);

/*
 * As yd_heap_commit(), but other threads may write to blocks meanwhile. Each such write is in this
 * commit or the next. The changed pages are copied, and stay in memory twice.
 */
int yd_heap_commit_concurrent(struct yd_heap *heap);

#endif
