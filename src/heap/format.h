/* A heap's bytes, the same in memory and in its region. See docs/internals/formats.md. */
#ifndef YD_HEAP_FORMAT_H
#define YD_HEAP_FORMAT_H

#include <stdbool.h>
#include <stdint.h>

#define YD_HEAP_PAGE UINT64_C(4096) /* the unit of checksums and commits, on every machine */
#define YD_HEAP_MIN (4 * YD_HEAP_PAGE)
#define YD_HEAP_MAX (UINT64_C(1) << 40)
#define YD_HEAP_ALIGN (UINT64_C(1) << 21) /* of its address */
#define YD_HEAP_BINS 320U

/* The start of page 0. Blocks are named by their offsets in the heap, and 0 means none. */
struct yd_heap_header {
	char magic[8];
	uint32_t version; /* little-endian; all that follows is in the machine's order */
	uint32_t pointer_size;
	uint64_t checksum; /* of the rest of this page */
	uint64_t address, length;
	uint64_t page_sum; /* of yd_heap_page_hash() over the other pages */

	uint64_t top;			      /* where the last block ends */
	uint64_t high_water;		      /* the greatest top so far; zeros follow */
	uint64_t occupied[YD_HEAP_BINS / 64]; /* a bit for each bin that has a block */
	uint64_t bins[YD_HEAP_BINS];	      /* lists of free blocks, by size */

	uint64_t table, buckets; /* of tags, from version 2 on */
};

/* A free block also ends with its size. It borders neither another free block nor the top. */
struct yd_heap_block {
	uint64_t size;	/* with this header, a multiple of 16; the low bits are flags */
	uint32_t check; /* a hash of offset and size, which tells a header from other bytes */
	uint32_t slack; /* bytes at the end that were not asked for */
	uint64_t next;	/* in its bin, or in its tag's bucket */
	union {
		uint64_t tag;
		uint64_t previous; /* in its bin */
	};
};

enum { YD_BLOCK_FREE = 1, YD_BLOCK_FOLLOWS_FREE = 2, YD_BLOCK_FLAGS = 15 };

/* The table of tags begins at page 1. It stays there until the heap grows. */
static inline uint64_t yd_heap_buckets(uint64_t length)
{
	return length / 256;
}

static inline uint64_t yd_heap_first_block(uint64_t length)
{
	return YD_HEAP_PAGE + yd_heap_buckets(length) * sizeof(uint64_t);
}

/* Where a heap's parts lie. The table is either before the blocks or after them. */
struct yd_heap_layout {
	uint64_t length, table, buckets;
	uint64_t start, end; /* of the space for blocks */
};

struct yd_heap_layout yd_heap_layout_of(const struct yd_heap_header *header);
/* The layout after growing to length. */
struct yd_heap_layout yd_heap_layout_grown(const struct yd_heap_layout *old, uint64_t length);

static inline bool yd_heap_top_is_valid(const struct yd_heap_header *header,
					const struct yd_heap_layout *layout)
{
	return header->top >= layout->start && header->top % 16 == 0 &&
	       header->top <= header->high_water && header->high_water <= layout->end;
}

bool yd_heap_page_is_zero(const void *page);
/* 0 for a page of zeros, so that a new heap's sum is 0. */
uint64_t yd_heap_page_hash(const void *page, uint64_t offset);

/* Each of these takes the whole of page 0. */
void yd_heap_header_init(struct yd_heap_header *header, uint64_t length);
bool yd_heap_header_has_magic(const struct yd_heap_header *header);
/* Makes it a header of version 2. */
void yd_heap_header_set_layout(struct yd_heap_header *header, const struct yd_heap_layout *layout);
void yd_heap_header_set_checksum(struct yd_heap_header *header);
int yd_heap_header_check(const struct yd_heap_header *header, uint64_t region_length);

#endif
