/*
 * The allocator, whose whole state is in the heap: segregated lists of free blocks, which merge
 * with their neighbours, and a hash table of tags. A program's stray store can reach that state,
 * so each offset is checked as it is followed.
 */
#ifndef YD_HEAP_ARENA_H
#define YD_HEAP_ARENA_H

#include <stddef.h>

#include "heap/format.h"
#include "heap/image.h"

struct yd_arena {
	struct yd_heap_header *header; /* and so the heap's first byte */
	struct yd_heap_layout layout;  /* a copy, which no stray store reaches */
	uint64_t wanted_end; /* after -ENOMEM: the layout.end that would have been enough */
	bool damaged;	     /* a call found invalid metadata, and may have stopped half-way */
};

/* The header must be valid. */
void yd_arena_init(struct yd_arena *arena, void *header);

/* 0, or -EBADMSG if the arena is known to be damaged. */
int yd_arena_status(const struct yd_arena *arena);

/* These implement the calls of <yonder/heap.h>, but never grow the heap. */
int yd_arena_alloc(struct yd_arena *arena, size_t length, size_t alignment, uint64_t tag,
		   void **data);
int yd_arena_realloc(struct yd_arena *arena, void *data, size_t length, void **moved);
int yd_arena_lookup(struct yd_arena *arena, uint64_t tag, void **data, size_t *length);
int yd_arena_free(struct yd_arena *arena, void *data);
/* The image tells which pages of the table need no look. With NULL, all are read. */
int yd_arena_verify(const struct yd_arena *arena, const struct yd_image *image);

/* The length of an allocated block, or -EINVAL. */
int yd_arena_length(const struct yd_arena *arena, const void *data, size_t *length);
/* Zeros must be mapped up to the new length. */
int yd_arena_grow(struct yd_arena *arena, uint64_t length);

/* The block at offset, free or not; NULL if there is no valid header. */
const struct yd_heap_block *yd_arena_block(const struct yd_arena *arena, uint64_t offset);
/* The bin for free blocks of this size. */
unsigned yd_arena_bin(uint64_t size);
/* The offset of the tag's entry in the table. */
uint64_t yd_arena_bucket(const struct yd_arena *arena, uint64_t tag);

static inline uint64_t yd_block_size(const struct yd_heap_block *block)
{
	return block->size & ~(uint64_t)YD_BLOCK_FLAGS;
}

#endif
