#include "heap/arena.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"

#define BLOCK_ALIGN UINT64_C(16)
#define BLOCK_HEADER ((uint64_t)sizeof(struct yd_heap_block))
#define BLOCK_MIN (BLOCK_HEADER + BLOCK_ALIGN)
#define EXACT_BITS 10U /* below 1 KiB each size has a bin */
#define STEP_BITS 3U   /* above, each power of two has eight */

/* ---- Blocks ---- */

/* The finaliser of SplitMix64. */
static uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

static void *at(const struct yd_arena *arena, uint64_t offset)
{
	return (char *)arena->header + offset;
}

static uint64_t offset_of(const struct yd_arena *arena, const void *address)
{
	return (uintptr_t)address - (uintptr_t)arena->header;
}

/* The size of the smallest block with length bytes of data. */
static uint64_t size_for(uint64_t length)
{
	return BLOCK_HEADER + (length + BLOCK_ALIGN - 1) / BLOCK_ALIGN * BLOCK_ALIGN;
}

static uint64_t length_of(const struct yd_heap_block *block)
{
	return yd_block_size(block) - BLOCK_HEADER - block->slack;
}

static uint32_t check_value(uint64_t offset, uint64_t size)
{
	return (uint32_t)mix(mix(offset) + size) | 1;
}

static void set_size(struct yd_arena *arena, struct yd_heap_block *block, uint64_t size)
{
	block->size = size;
	block->check = check_value(offset_of(arena, block), size);
}

static bool is_block(const struct yd_arena *arena, uint64_t offset)
{
	uint64_t top = YD_MIN(arena->header->top, arena->layout.end);
	const struct yd_heap_block *block;

	if (offset % BLOCK_ALIGN || offset < arena->layout.start ||
	    !yd_range_fits(top, offset, BLOCK_MIN))
		return false;
	block = at(arena, offset);
	return block->check == check_value(offset, block->size) &&
	       yd_block_size(block) >= BLOCK_MIN && yd_block_size(block) <= top - offset &&
	       block->slack < yd_block_size(block) - BLOCK_HEADER;
}

/* The block at an offset that was read from the heap; if there is none, the arena is damaged. */
static struct yd_heap_block *block_at(struct yd_arena *arena, uint64_t offset)
{
	if (likely(is_block(arena, offset)))
		return at(arena, offset);
	arena->damaged = true;
	return NULL;
}

static struct yd_heap_block *block_in_state(struct yd_arena *arena, uint64_t offset,
					    uint64_t free_flag)
{
	struct yd_heap_block *block = block_at(arena, offset);

	if (likely(block && (block->size & YD_BLOCK_FREE) == free_flag))
		return block;
	arena->damaged = true;
	return NULL;
}

/* The next block of a list, which 0 ends. More steps than there can be blocks mean a loop. */
static struct yd_heap_block *list_block(struct yd_arena *arena, uint64_t offset, uint64_t free_flag,
					uint64_t steps)
{
	if (steps > arena->layout.length / BLOCK_MIN)
		arena->damaged = true;
	return offset && !arena->damaged ? block_in_state(arena, offset, free_flag) : NULL;
}

static struct yd_heap_block *free_block_or_null(struct yd_arena *arena, uint64_t offset)
{
	return list_block(arena, offset, YD_BLOCK_FREE, 0);
}

static void set_follows_free(struct yd_arena *arena, uint64_t offset, uint64_t flag)
{
	struct yd_heap_block *block = block_in_state(arena, offset, 0);

	if (block)
		set_size(arena, block, yd_block_size(block) | flag);
}

/* ---- Bins ---- */

unsigned yd_arena_bin(uint64_t size)
{
	unsigned bits = 63U - (unsigned)__builtin_clzll(size),
		 exact = (1U << EXACT_BITS) / BLOCK_ALIGN;

	if (bits < EXACT_BITS)
		return (unsigned)(size / BLOCK_ALIGN);
	return exact + ((bits - EXACT_BITS) << STEP_BITS) +
	       (unsigned)(size >> (bits - STEP_BITS)) % (1U << STEP_BITS);
}

static void set_bin(struct yd_heap_header *header, unsigned bin, uint64_t first)
{
	uint64_t *word = &header->occupied[bin / 64], bit = UINT64_C(1) << bin % 64;

	header->bins[bin] = first;
	*word = first ? *word | bit : *word & ~bit;
}

/* Makes a free block of a range that lies between blocks in use. */
static void bin_add(struct yd_arena *arena, uint64_t offset, uint64_t size)
{
	struct yd_heap_block *block = at(arena, offset), *next;
	unsigned bin = yd_arena_bin(size);

	*block = (struct yd_heap_block){ .next = arena->header->bins[bin] };
	set_size(arena, block, size | YD_BLOCK_FREE);
	memcpy(at(arena, offset + size - sizeof(size)), &size, sizeof(size));
	next = free_block_or_null(arena, block->next);
	if (next)
		next->previous = offset;
	set_bin(arena->header, bin, offset);
	set_follows_free(arena, offset + size, YD_BLOCK_FOLLOWS_FREE);
}

/* Unlinks a free block and invalidates its header. Returns its size. */
static uint64_t bin_remove(struct yd_arena *arena, struct yd_heap_block *block)
{
	struct yd_heap_block *previous = free_block_or_null(arena, block->previous);
	struct yd_heap_block *next = free_block_or_null(arena, block->next);
	uint64_t size = yd_block_size(block);

	if (next)
		next->previous = block->previous;
	if (previous)
		previous->next = block->next;
	else
		set_bin(arena->header, yd_arena_bin(size), block->next);
	block->check = 0;
	return size;
}

/* In constant time: the first block of size's own bin if that fits, else one of a higher bin. */
static struct yd_heap_block *quick_fit(struct yd_arena *arena, uint64_t size)
{
	const struct yd_heap_header *header = arena->header;
	unsigned bin = yd_arena_bin(size);
	struct yd_heap_block *block = free_block_or_null(arena, header->bins[bin]);

	if (block && yd_block_size(block) >= size)
		return block;
	for (bin++; bin < YD_HEAP_BINS; bin += 64 - bin % 64) {
		uint64_t bits = header->occupied[bin / 64] >> bin % 64;

		if (!bits)
			continue;
		block = free_block_or_null(arena,
					   header->bins[bin + (unsigned)__builtin_ctzll(bits)]);
		if (block && yd_block_size(block) >= size)
			return block;
		arena->damaged = true;
	}
	return NULL;
}

/* Walks the whole of size's own bin: the last resort in a full heap. */
static struct yd_heap_block *search_bin(struct yd_arena *arena, uint64_t size)
{
	struct yd_heap_block *block =
		free_block_or_null(arena, arena->header->bins[yd_arena_bin(size)]);

	for (uint64_t steps = 0; block && yd_block_size(block) < size; steps++)
		block = list_block(arena, block->next, YD_BLOCK_FREE, steps);
	return block;
}

/* ---- Allocating and freeing space ---- */

static void alloc_from_bin(struct yd_arena *arena, struct yd_heap_block *block, uint64_t size)
{
	uint64_t offset = offset_of(arena, block), had = bin_remove(arena, block);

	if (had - size >= BLOCK_MIN) {
		bin_add(arena, offset + size, had - size);
	} else {
		size = had;
		set_follows_free(arena, offset + size, 0);
	}
	memset(block, 0, (size_t)size);
	set_size(arena, block, size);
}

/* Space that no block has ever had is left untouched, and so costs neither memory nor a commit. */
static struct yd_heap_block *alloc_from_top(struct yd_arena *arena, uint64_t size)
{
	struct yd_heap_header *header = arena->header;
	struct yd_heap_block *block;

	if (!yd_heap_top_is_valid(header, &arena->layout))
		arena->damaged = true;
	arena->wanted_end = header->top + size;
	if (arena->damaged || !yd_range_fits(arena->layout.end, header->top, size))
		return NULL;
	block = at(arena, header->top);
	memset(block, 0, (size_t)YD_MIN(size, header->high_water - header->top + BLOCK_HEADER));
	set_size(arena, block, size);
	header->top += size;
	header->high_water = YD_MAX(header->high_water, header->top);
	return block;
}

static struct yd_heap_block *alloc_block(struct yd_arena *arena, uint64_t length)
{
	uint64_t size = size_for(length);
	struct yd_heap_block *block = quick_fit(arena, size);

	if (!block) {
		block = alloc_from_top(arena, size);
		if (block)
			return block;
		block = search_bin(arena, size);
	}
	if (block)
		alloc_from_bin(arena, block, size);
	return block;
}

/* Takes the free block that ends at offset out of its bin, and returns its size. */
static uint64_t merge_previous(struct yd_arena *arena, uint64_t offset)
{
	struct yd_heap_block *block;
	uint64_t size;

	memcpy(&size, at(arena, offset - sizeof(size)), sizeof(size));
	block = block_in_state(arena, offset - size, YD_BLOCK_FREE);
	if (block && yd_block_size(block) == size)
		return bin_remove(arena, block);
	arena->damaged = true;
	return 0;
}

static void free_block(struct yd_arena *arena, struct yd_heap_block *block)
{
	uint64_t start = offset_of(arena, block), end = start + yd_block_size(block);
	struct yd_heap_block *after;

	block->check = 0;
	if (block->size & YD_BLOCK_FOLLOWS_FREE)
		start -= merge_previous(arena, start);
	if (end == arena->header->top) {
		arena->header->top = start;
		return;
	}
	after = block_at(arena, end);
	if (after && (after->size & YD_BLOCK_FREE))
		end += bin_remove(arena, after);
	bin_add(arena, start, end - start);
}

/* Cuts a block in use into two, and returns the second. */
static struct yd_heap_block *split(struct yd_arena *arena, struct yd_heap_block *block,
				   uint64_t size)
{
	struct yd_heap_block *rest = at(arena, offset_of(arena, block) + size);

	*rest = (struct yd_heap_block){ 0 };
	set_size(arena, rest, yd_block_size(block) - size);
	set_size(arena, block, size | (block->size & YD_BLOCK_FOLLOWS_FREE));
	return rest;
}

/* Frees the end of a block that is longer than length needs. */
static void set_length(struct yd_arena *arena, struct yd_heap_block *block, uint64_t length)
{
	uint64_t size = size_for(length);

	if (yd_block_size(block) >= size + BLOCK_MIN)
		free_block(arena, split(arena, block, size));
	block->slack = (uint32_t)(yd_block_size(block) - BLOCK_HEADER - length);
}

static struct yd_heap_block *alloc_aligned(struct yd_arena *arena, uint64_t length,
					   uint64_t alignment)
{
	struct yd_heap_block *block, *aligned;
	uint64_t data;

	arena->wanted_end = UINT64_MAX;
	if (length > YD_HEAP_MAX)
		return NULL;
	if (alignment <= BLOCK_ALIGN)
		return alloc_block(arena, length);
	block = alloc_block(arena, length + alignment + BLOCK_MIN);
	if (!block || arena->damaged)
		return NULL;
	data = offset_of(arena, block + 1);
	if (data % alignment == 0)
		return block;
	aligned = split(arena, block, BLOCK_MIN + (-(data + BLOCK_MIN) & (alignment - 1)));
	free_block(arena, block);
	return aligned;
}

/* Lengthens a block to at least size, with zeros, if the space after it is free. */
static bool extend(struct yd_arena *arena, struct yd_heap_block *block, uint64_t size)
{
	uint64_t end = offset_of(arena, block) + yd_block_size(block),
		 more = size - yd_block_size(block);
	struct yd_heap_block *after;

	if (end == arena->header->top) {
		after = alloc_from_top(arena, more);
	} else {
		after = block_at(arena, end);
		if (!after || !(after->size & YD_BLOCK_FREE) || yd_block_size(after) < more)
			return false;
		alloc_from_bin(arena, after, YD_MAX(more, BLOCK_MIN));
	}
	if (!after || arena->damaged)
		return false;
	set_size(arena, block, block->size + yd_block_size(after));
	memset(after, 0, BLOCK_ALIGN); /* the rest of its header is zero */
	return true;
}

/* ---- Tags ---- */

uint64_t yd_arena_bucket(const struct yd_arena *arena, uint64_t tag)
{
	return arena->layout.table + mix(tag) % arena->layout.buckets * sizeof(uint64_t);
}

/* The link that holds the tag's block, or else the 0 that ends its bucket. */
static uint64_t *find_link(struct yd_arena *arena, uint64_t tag)
{
	uint64_t *link = at(arena, yd_arena_bucket(arena, tag));

	for (uint64_t steps = 0;; steps++) {
		struct yd_heap_block *block = list_block(arena, *link, 0, steps);

		if (!block || block->tag == tag)
			return link;
		link = &block->next;
	}
}

/* Takes every tagged block out of the table, and returns them as one list. */
static uint64_t unlink_tags(struct yd_arena *arena)
{
	struct yd_heap_block *block;
	uint64_t list = 0;

	for (uint64_t offset = arena->layout.start; offset < arena->header->top;
	     offset += yd_block_size(block)) {
		block = block_at(arena, offset);
		if (!block)
			return 0;
		if ((block->size & YD_BLOCK_FREE) || !block->tag)
			continue;
		*(uint64_t *)at(arena, yd_arena_bucket(arena, block->tag)) = 0;
		block->next = list;
		list = offset;
	}
	return list;
}

static void link_tag(struct yd_arena *arena, struct yd_heap_block *block)
{
	uint64_t *bucket = at(arena, yd_arena_bucket(arena, block->tag));

	block->next = *bucket;
	*bucket = offset_of(arena, block);
}

static void link_tags(struct yd_arena *arena, uint64_t list)
{
	while (list) {
		struct yd_heap_block *block = at(arena, list);

		list = block->next;
		link_tag(arena, block);
	}
}

/* ---- Verifying ---- */

/* Sums of mix(offset). Each is the same whether the blocks are found in order or by their lists. */
struct census {
	uint64_t free, tagged;
};

static int fail_at(const char *what, uint64_t offset, const char *fault)
{
	return yd_fail(-EBADMSG, "the heap is damaged: the %s at offset %" PRIu64 " %s", what,
		       offset, fault);
}

static int verify_blocks(struct yd_arena *arena, struct census *census)
{
	const struct yd_heap_block *block;
	uint64_t flags = 0, end, last;

	for (uint64_t offset = arena->layout.start; offset < arena->header->top; offset = end) {
		block = block_at(arena, offset);
		if (!block)
			return fail_at("block", offset, "has an invalid header");
		end = offset + yd_block_size(block);
		if ((block->size & YD_BLOCK_FLAGS & ~(uint64_t)YD_BLOCK_FREE) != flags)
			return fail_at("block", offset, "has the wrong flags");
		if (block->size & YD_BLOCK_FREE) {
			memcpy(&last, at(arena, end - sizeof(last)), sizeof(last));
			if (flags || end == arena->header->top)
				return fail_at("free block", offset, "borders other free space");
			if (last != yd_block_size(block))
				return fail_at("free block", offset, "does not end with its size");
			census->free += mix(offset);
		} else if (block->tag) {
			if (*find_link(arena, block->tag) != offset)
				return fail_at("block", offset, "cannot be found by its tag");
			census->tagged += mix(offset);
		}
		flags = block->size & YD_BLOCK_FREE ? YD_BLOCK_FOLLOWS_FREE : 0;
	}
	return 0;
}

static int verify_bin(struct yd_arena *arena, unsigned bin, struct census *census)
{
	const struct yd_heap_header *header = arena->header;
	uint64_t offset = header->bins[bin], previous = 0;

	if ((header->occupied[bin / 64] >> bin % 64 & 1) != (offset != 0))
		return fail_at("bin", offset_of(arena, &header->bins[bin]), "contradicts its bit");
	while (offset) {
		const struct yd_heap_block *block = free_block_or_null(arena, offset);

		if (!block || block->previous != previous ||
		    yd_arena_bin(yd_block_size(block)) != bin)
			return fail_at("block", offset, "is wrongly linked into a bin");
		census->free -= mix(offset);
		previous = offset;
		offset = block->next;
	}
	return 0;
}

static int verify_bucket(struct yd_arena *arena, uint64_t bucket, struct census *census)
{
	uint64_t offset = *(uint64_t *)at(arena, bucket);

	for (uint64_t steps = 0; offset; steps++) {
		const struct yd_heap_block *block = list_block(arena, offset, 0, steps);

		if (!block || !block->tag || yd_arena_bucket(arena, block->tag) != bucket)
			return fail_at("bucket of tags", bucket, "has an invalid link");
		census->tagged -= mix(offset);
		offset = block->next;
	}
	return 0;
}

int yd_arena_verify(const struct yd_arena *arena, const struct yd_image *image)
{
	uint64_t bucket = arena->layout.table,
		 end = bucket + arena->layout.buckets * sizeof(uint64_t);
	struct yd_arena copy = { .header = arena->header, .layout = arena->layout };
	struct census census = { 0 };
	int rc;

	if (!yd_heap_top_is_valid(arena->header, &arena->layout))
		return fail_at("header", 0, "has an invalid top");
	rc = verify_blocks(&copy, &census);
	for (unsigned bin = 0; bin < YD_HEAP_BINS && !rc; bin++)
		rc = verify_bin(&copy, bin, &census);
	for (; !rc; bucket += sizeof(uint64_t)) {
		if (image && bucket % YD_HEAP_PAGE == 0)
			bucket = yd_image_next_used(image, (size_t)bucket);
		if (bucket >= end)
			break;
		rc = verify_bucket(&copy, bucket, &census);
	}
	if (!rc && (census.free || census.tagged))
		return yd_fail(-EBADMSG,
			       "the heap is damaged: its lists of %s blocks are incomplete",
			       census.free ? "free" : "tagged");
	return rc;
}

/* ---- Calls ---- */

void yd_arena_init(struct yd_arena *arena, void *header)
{
	*arena = (struct yd_arena){ .header = header, .layout = yd_heap_layout_of(header) };
}

const struct yd_heap_block *yd_arena_block(const struct yd_arena *arena, uint64_t offset)
{
	return is_block(arena, offset) ? at(arena, offset) : NULL;
}

static int fail_full(const struct yd_arena *arena, size_t length)
{
	if (arena->damaged)
		return yd_arena_status(arena);
	return yd_fail(-ENOMEM, "the heap of %" PRIu64 " bytes has no room for %zu more",
		       arena->layout.length, length);
}

int yd_arena_status(const struct yd_arena *arena)
{
	if (likely(!arena->damaged))
		return 0;
	return yd_fail(-EBADMSG, "the heap's records of its blocks are damaged, as by a write "
				 "outside a block; yd_heap_abort() returns to the last commit");
}

int yd_arena_alloc(struct yd_arena *arena, size_t length, size_t alignment, uint64_t tag,
		   void **data)
{
	uint64_t *link = tag ? find_link(arena, tag) : NULL;
	struct yd_heap_block *block;

	if (arena->damaged)
		return yd_arena_status(arena);
	if (link && *link) {
		block = at(arena, *link);
		if (length > length_of(block))
			return yd_fail(-EEXIST,
				       "the block with tag %" PRIu64 " has %" PRIu64
				       " bytes, not %zu; free it first",
				       block->tag, length_of(block), length);
		if (offset_of(arena, block + 1) & (alignment - 1))
			return yd_fail(-EEXIST,
				       "the block with tag %" PRIu64
				       " is not aligned to %zu bytes; free it first",
				       block->tag, alignment);
		*data = block + 1;
		return 0;
	}
	block = alloc_aligned(arena, length, alignment);
	if (block && !arena->damaged)
		set_length(arena, block, length);
	if (!block || arena->damaged)
		return fail_full(arena, length);
	block->tag = tag;
	if (link)
		*link = offset_of(arena, block);
	*data = block + 1;
	return 0;
}

int yd_arena_lookup(struct yd_arena *arena, uint64_t tag, void **data, size_t *length)
{
	uint64_t offset = *find_link(arena, tag);
	struct yd_heap_block *block;

	if (arena->damaged)
		return yd_arena_status(arena);
	if (!offset)
		return yd_fail(-ENOENT, "no block has the tag %" PRIu64, tag);
	block = at(arena, offset);
	*data = block + 1;
	if (length)
		*length = (size_t)length_of(block);
	return 0;
}

int yd_arena_length(const struct yd_arena *arena, const void *data, size_t *length)
{
	const struct yd_heap_block *block =
		yd_arena_block(arena, offset_of(arena, data) - BLOCK_HEADER);

	if (arena->damaged)
		return yd_arena_status(arena);
	if (!block || (block->size & YD_BLOCK_FREE))
		return yd_fail(-EINVAL, "%p is not a block of the heap, or is free already", data);
	*length = (size_t)length_of(block);
	return 0;
}

int yd_arena_free(struct yd_arena *arena, void *data)
{
	uint64_t offset = offset_of(arena, data) - BLOCK_HEADER;
	struct yd_heap_block *block;
	size_t length;
	int rc = yd_arena_length(arena, data, &length);

	if (rc)
		return rc;
	block = at(arena, offset);
	if (block->tag) {
		uint64_t *link = find_link(arena, block->tag);

		if (*link == offset)
			*link = block->next;
		else
			arena->damaged = true;
	}
	if (!arena->damaged)
		free_block(arena, block);
	return yd_arena_status(arena);
}

static int move_block(struct yd_arena *arena, struct yd_heap_block *block, size_t length,
		      void **moved)
{
	uint64_t tag = block->tag, had = length_of(block), offset = offset_of(arena, block);
	bool is_last = offset + yd_block_size(block) == arena->header->top;
	void *data;
	int rc = yd_arena_alloc(arena, length, BLOCK_ALIGN, 0, &data);

	if (rc == -ENOMEM && is_last && length <= YD_HEAP_MAX)
		arena->wanted_end = offset + size_for(length);
	if (rc)
		return rc;
	memmove(data, block + 1, (size_t)had);
	rc = yd_arena_free(arena, block + 1);
	if (rc)
		return rc;
	block = (struct yd_heap_block *)data - 1;
	block->tag = tag;
	if (tag)
		link_tag(arena, block);
	*moved = data;
	return 0;
}

int yd_arena_realloc(struct yd_arena *arena, void *data, size_t length, void **moved)
{
	struct yd_heap_block *block;
	size_t had, room;
	int rc = yd_arena_length(arena, data, &had);

	if (rc)
		return rc;
	block = (struct yd_heap_block *)data - 1;
	room = (size_t)(yd_block_size(block) - BLOCK_HEADER);
	if (length > room && (length > YD_HEAP_MAX || !extend(arena, block, size_for(length))))
		return move_block(arena, block, length, moved);
	if (length > had)
		memset((char *)data + had, 0, room - had);
	set_length(arena, block, length);
	if (!arena->damaged)
		*moved = data;
	return yd_arena_status(arena);
}

int yd_arena_grow(struct yd_arena *arena, uint64_t length)
{
	struct yd_heap_layout old = arena->layout, layout = yd_heap_layout_grown(&old, length);
	uint64_t tagged = layout.table == old.table ? 0 : unlink_tags(arena);

	if (arena->damaged)
		return yd_arena_status(arena);
	arena->layout = layout;
	yd_heap_header_set_layout(arena->header, &layout);
	link_tags(arena, tagged);
	if (layout.start < old.start) { /* the first table becomes free space */
		struct yd_heap_block *block = at(arena, layout.start);

		set_size(arena, block, old.start - layout.start);
		free_block(arena, block);
	}
	return yd_arena_status(arena);
}
