#include "heap/heap.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <yonder/commit.h>

#include "base/error.h"
#include "base/util.h"
#include "core/options.h"
#include "heap/access.h"

#define WAIT_MS 30000	  /* longer than a server's default time-out for a silent holder */
#define ZEROING_PAGES 512 /* in one commit, which is then too small to need room in the quota */

/* ---- Zeroing free space ---- */

/* Zeroes the whole pages of a free range. *pages counts those that are yet to be committed. */
static int zero_range(struct yd_heap *heap, uint64_t start, uint64_t end, unsigned *pages)
{
	size_t at = (size_t)((start + YD_HEAP_PAGE - 1) / YD_HEAP_PAGE * YD_HEAP_PAGE);
	int rc = 0;

	for (; !rc && (at = yd_image_next_used(&heap->image, at)) + YD_HEAP_PAGE <= end;
	     at += YD_HEAP_PAGE) {
		if (yd_heap_page_is_zero(heap->image.committed + at))
			continue;
		memset(heap->image.working + at, 0, YD_HEAP_PAGE);
		if (++*pages % ZEROING_PAGES == 0)
			rc = yd_heap_commit(heap);
	}
	return rc;
}

static int zero_above_top(struct yd_heap *heap, unsigned *pages)
{
	struct yd_heap_header *header = heap->arena.header;
	uint64_t top = header->top, end = header->high_water;
	uint64_t last = end - end % YD_HEAP_PAGE; /* this page may hold buckets too */
	int rc;

	if (end - top < YD_HEAP_LARGE_GAP)
		return 0;
	rc = zero_range(heap, top, last, pages);
	if (rc)
		return rc;
	memset(heap->image.working + top, 0, (size_t)(-top % YD_HEAP_PAGE));
	memset(heap->image.working + last, 0, (size_t)(end - last));
	header->high_water = top;
	++*pages;
	return 0;
}

/* Changes no block, so a failure or a crash only leaves more for the next open to read. */
static void zero_free_space(struct yd_heap *heap)
{
	const struct yd_heap_header *committed = (void *)heap->image.committed;
	const struct yd_arena *arena = &heap->arena;
	const struct yd_heap_block *block;
	bool any = committed->high_water - committed->top >= YD_HEAP_LARGE_GAP;
	unsigned pages = 0;
	int rc = 0;

	for (unsigned bin = yd_arena_bin(YD_HEAP_LARGE_GAP); bin < YD_HEAP_BINS; bin++)
		any |= committed->bins[bin] != 0;
	if (!any || yd_heap_abort(heap) || yd_heap_verify(heap))
		return;
	for (uint64_t at = arena->layout.start; !rc && (block = yd_arena_block(arena, at));
	     at += yd_block_size(block))
		if ((block->size & YD_BLOCK_FREE) && yd_block_size(block) >= YD_HEAP_LARGE_GAP)
			rc = zero_range(heap, at + sizeof(*block),
					at + yd_block_size(block) - sizeof(uint64_t), &pages);
	if (!rc && !zero_above_top(heap, &pages) && pages)
		yd_heap_commit(heap);
}

/* ---- Opening and closing ---- */

static void destroy(struct yd_heap *heap)
{
	if (heap->region.remote && heap->lock) /* else closing the remote has released the lock */
		yd_lock_release(heap->lock);
	yd_weak_ref_end(&heap->region);
	yd_image_close(&heap->image);
	free(heap);
}

static int load(struct yd_heap *heap, const struct yd_heap_options *options)
{
	int wait_ms = options->wait_ms ? options->wait_ms : WAIT_MS, rc;
	bool created = false;

	if (heap->flags & YD_HEAP_READ_ONLY)
		return yd_heap_load_unlocked(heap, wait_ms);
	rc = yd_lock_acquire(heap->region.remote, YD_EXCLUSIVE, wait_ms, &heap->lock);
	if (!rc)
		rc = yd_heap_load(heap, options->address, &created);
	return !rc && created ? yd_heap_commit(heap) : rc;
}

int yd_heap_open(struct yd_remote *remote, const struct yd_heap_options *given,
		 struct yd_heap **out)
{
	struct yd_heap_options options;
	struct yd_heap *heap;
	int rc = yd_options_read(given, "yd_heap_options", sizeof(options), &options);

	if (rc)
		return rc;
	if ((uintptr_t)options.address % YD_HEAP_ALIGN)
		return yd_fail(-EINVAL, "a heap's address is a multiple of 2 MiB, unlike %p",
			       options.address);
	if (options.flags & ~(uint64_t)(YD_HEAP_READ_ONLY | YD_HEAP_ANY_ADDRESS))
		return yd_fail(-EINVAL, "the heap's flags, %#" PRIx64 ", include an unknown one",
			       options.flags);
	if (options.flags == YD_HEAP_ANY_ADDRESS)
		return yd_fail(-EINVAL, "YD_HEAP_ANY_ADDRESS needs YD_HEAP_READ_ONLY");
	if (!remote || !out)
		return yd_fail_null(__func__);
	heap = malloc(sizeof(*heap));
	if (!heap)
		return yd_fail_memory();
	*heap = (struct yd_heap){ .pid = getpid(),
				  .flags = options.flags,
				  .image = YD_IMAGE_CLOSED };
	rc = yd_weak_ref_begin(&heap->region, remote);
	if (!rc)
		rc = load(heap, &options);
	if (rc) {
		struct yd_saved_error error;

		yd_error_capture(&error, rc); /* releasing the lock may set another message */
		destroy(heap);
		return yd_error_restore(&error);
	}
	*out = heap;
	return 0;
}

/* A lost lock is no error here: each commit has had its answer. */
int yd_heap_close(struct yd_heap *heap)
{
	if (!heap || heap->pid != getpid())
		return 0;
	if (heap->region.remote && heap->lock) {
		struct yd_saved_error error;

		yd_error_capture(&error, 0);
		zero_free_space(heap);
		yd_error_restore(&error);
	}
	destroy(heap);
	return 0;
}

/* ---- Blocks ---- */

static int check_writable(const struct yd_heap *heap)
{
	return heap->flags & YD_HEAP_READ_ONLY ? yd_fail(-EROFS, "the heap is open read-only") : 0;
}

static int check_request(const struct yd_heap *heap, size_t length)
{
	return length ? check_writable(heap) : yd_fail(-EINVAL, "a block needs at least one byte");
}

/*
 * Grows the heap for the allocation that has just failed, or passes its -ENOMEM on. Doubling keeps
 * the cost of moving the tags constant on average, and claims addresses only as they are needed.
 */
static int grow(struct yd_heap *heap)
{
	const struct yd_heap_layout *layout = &heap->arena.layout;
	uint64_t wanted = heap->arena.wanted_end, least, length;
	int rc;

	if (heap->limit <= layout->length || yd_heap_layout_grown(layout, heap->limit).end < wanted)
		return -ENOMEM;
	/* The table takes 1/32. */
	least = YD_MIN((wanted + wanted / 31) / YD_HEAP_PAGE * YD_HEAP_PAGE + YD_HEAP_PAGE,
		       heap->limit);
	length = YD_MIN(YD_MAX(2 * layout->length, least), heap->limit);
	while ((rc = yd_image_extend(&heap->image, (size_t)length)) && length > least)
		length = least + (length - least) / YD_HEAP_PAGE / 2 * YD_HEAP_PAGE;
	if (rc)
		return yd_fail(-ENOMEM, "the heap is full, and cannot grow: %s", yd_error_text());
	return yd_arena_grow(&heap->arena, length);
}

static int alloc(struct yd_heap *heap, size_t length, size_t alignment, uint64_t tag, void **block)
{
	int rc = check_request(heap, length);

	if (!rc)
		rc = yd_arena_alloc(&heap->arena, length, alignment, tag, block);
	if (rc == -ENOMEM && !(rc = grow(heap)))
		rc = yd_arena_alloc(&heap->arena, length, alignment, tag, block);
	return rc;
}

int yd_heap_alloc(struct yd_heap *heap, size_t length, uint64_t tag, void **block)
{
	return heap && block ? alloc(heap, length, 1, tag, block) : yd_fail_null(__func__);
}

int yd_heap_alloc_aligned(struct yd_heap *heap, size_t length, size_t alignment, uint64_t tag,
			  void **block)
{
	if (!heap || !block)
		return yd_fail_null(__func__);
	if (!alignment || alignment & (alignment - 1) || alignment > YD_HEAP_ALIGN)
		return yd_fail(-EINVAL, "an alignment is a power of two up to 2 MiB, unlike %zu",
			       alignment);
	return alloc(heap, length, alignment, tag, block);
}

int yd_heap_realloc(struct yd_heap *heap, void *block, size_t length, void **resized)
{
	int rc = heap && block && resized ? check_request(heap, length) : yd_fail_null(__func__);

	if (!rc)
		rc = yd_arena_realloc(&heap->arena, block, length, resized);
	if (rc == -ENOMEM && !(rc = grow(heap)))
		rc = yd_arena_realloc(&heap->arena, block, length, resized);
	return rc;
}

char *yd_heap_memory(const struct yd_heap *heap, size_t *length)
{
	*length = heap->image.length;
	return heap->image.working;
}

int yd_heap_block_length(const struct yd_heap *heap, const void *block, size_t *length)
{
	return yd_arena_length(&heap->arena, block, length);
}

int yd_heap_lookup(struct yd_heap *heap, uint64_t tag, void **block, size_t *length)
{
	if (!heap || !block)
		return yd_fail_null(__func__);
	return yd_arena_lookup(&heap->arena, tag, block, length);
}

int yd_heap_free(struct yd_heap *heap, void *block)
{
	if (!heap)
		return yd_fail(-EINVAL, "the heap is NULL");
	if (check_writable(heap))
		return -EROFS;
	return block ? yd_arena_free(&heap->arena, block) : 0;
}

/* ---- Commit and abort, which make the working pages and the committed pages equal ---- */

/* The pages that differ, as runs. The first run begins with the header. */
struct delta {
	struct yd_heap *heap;
	struct yd_change *changes;
	size_t count, capacity;
	char *copy; /* of their data, if other threads may write meanwhile */
};

static int add_page(struct delta *delta, size_t offset)
{
	if (delta->count) {
		struct yd_change *last = &delta->changes[delta->count - 1];

		if (last->offset + last->length == offset) {
			last->length += YD_HEAP_PAGE;
			return 0;
		}
	}
	if (delta->count == delta->capacity) {
		size_t capacity = YD_MAX(2 * delta->capacity, 32);
		void *changes = reallocarray(delta->changes, capacity, sizeof(*delta->changes));

		if (!changes)
			return yd_fail_memory();
		delta->changes = changes;
		delta->capacity = capacity;
	}
	delta->changes[delta->count++] =
		(struct yd_change){ delta->heap->region.remote, offset,
				    delta->heap->image.working + offset, YD_HEAP_PAGE };
	return 0;
}

static int add_changed_pages(struct delta *delta, struct yd_image_range range)
{
	const struct yd_image *image = &delta->heap->image;
	int rc = 0;

	for (size_t at = YD_MAX(range.start, YD_HEAP_PAGE); at < range.end && !rc;
	     at += YD_HEAP_PAGE)
		if (yd_image_differs(image, at))
			rc = add_page(delta, at);
	return rc;
}

static int copy_changes(struct delta *delta)
{
	size_t length = delta->changes[0].length;
	char *next;

	for (size_t i = 1; i < delta->count; i++)
		length += delta->changes[i].length;
	next = delta->copy = malloc(length);
	if (!next)
		return yd_fail_memory();
	for (size_t i = 0; i < delta->count; i++) {
		struct yd_change *change = &delta->changes[i];

		change->data = memcpy(next, change->data, change->length);
		next += change->length;
	}
	return 0;
}

static uint64_t new_page_sum(const struct delta *delta)
{
	const char *committed = delta->heap->image.committed;
	uint64_t sum = ((const struct yd_heap_header *)(const void *)committed)->page_sum;

	for (size_t i = 0; i < delta->count; i++) {
		const struct yd_change *change = &delta->changes[i];

		for (size_t at = i ? 0 : YD_HEAP_PAGE; at < change->length; at += YD_HEAP_PAGE) {
			uint64_t offset = change->offset + at;

			sum += yd_heap_page_hash((const char *)change->data + at, offset) -
			       yd_heap_page_hash(committed + offset, offset);
		}
	}
	return sum;
}

static int find_delta(struct yd_heap *heap, bool concurrent, struct delta *delta)
{
	struct yd_heap_header *header = heap->arena.header;
	struct yd_heap_layout layout = yd_heap_layout_of(header);
	int rc;

	*delta = (struct delta){ .heap = heap };
	header->checksum = 0; /* now, so that this page is found with the others */
	rc = add_page(delta, 0);
	if (!rc)
		rc = yd_image_find_written(&heap->image);
	for (size_t i = 0; i < heap->image.count && !rc; i++)
		rc = add_changed_pages(delta, heap->image.written[i]);
	if (!rc && concurrent)
		rc = copy_changes(delta);
	if (rc)
		return rc;
	header->page_sum = new_page_sum(delta);
	yd_heap_header_set_checksum(header);
	if (delta->copy)
		memcpy(delta->copy, header, YD_HEAP_PAGE);
	/* A header that the next open would refuse must not replace a good one. */
	if (yd_heap_header_check(header, heap->image.length) ||
	    header->address != (uintptr_t)header ||
	    memcmp(&layout, &heap->arena.layout, sizeof(layout)) != 0)
		heap->arena.damaged = true;
	return yd_arena_status(&heap->arena);
}

static int send_delta(struct yd_heap *heap, const struct delta *delta)
{
	int rc = yd_commit(delta->changes, delta->count);

	if (rc) {
		heap->unknown_outcome = yd_commit_was_refused(rc) ? 0 : rc;
		return rc;
	}
	for (size_t i = 0; i < delta->count; i++)
		memcpy(heap->image.committed + delta->changes[i].offset, delta->changes[i].data,
		       delta->changes[i].length);
	return 0;
}

/* After a fork(), the child's descriptors would track the parent's written pages. */
static int check_heap(const struct yd_heap *heap)
{
	if (!heap)
		return yd_fail(-EINVAL, "the heap is NULL");
	if (heap->pid != getpid())
		return yd_fail(-EINVAL, "a heap is absent from the child of a fork()");
	return 0;
}

/*
 * A commit leaves out the pages that are still zeros. Other data in the space that the heap has
 * gained would stay in its blocks, and the next open would find the heap damaged.
 */
static int check_growth(const struct yd_heap *heap)
{
	const struct yd_heap_header *committed = (void *)heap->image.committed;
	uint64_t start = committed->length, end = heap->arena.layout.length;
	bool is_zero;
	int rc;

	if (!start || start == end) /* a new heap was checked as it was opened */
		return 0;
	rc = yd_heap_region_is_zero(heap->region.remote, start, end, &is_zero);
	if (!rc && !is_zero)
		return yd_fail(-ENOSPC,
			       "a heap grows only into zeros, and the region has other data after "
			       "its first %" PRIu64 " bytes; overwrite that with zeros",
			       start);
	return rc;
}

/*
 * Tracks the blocks, and as much again on each side. The cost stays in proportion to the blocks,
 * and a well-filled heap is searched in one fast scan, its header and its table included.
 */
static void track_blocks(struct yd_heap *heap)
{
	size_t start = (size_t)heap->arena.layout.start, top = (size_t)heap->arena.header->top;
	size_t margin = top - start;

	yd_image_track(&heap->image, start - YD_MIN(start, margin),
		       YD_MIN(top + margin, heap->image.length));
}

static int commit(struct yd_heap *heap, bool concurrent)
{
	struct delta delta = { 0 };
	uint64_t token;
	int rc = check_heap(heap);

	if (!rc)
		rc = check_writable(heap);
	if (!rc)
		rc = yd_weak_ref_check(&heap->region);
	if (rc)
		return rc;
	if (heap->unknown_outcome)
		return yd_fail(heap->unknown_outcome,
			       "an earlier commit failed, and may have been made or "
			       "not; close the heap and open it again");
	rc = yd_lock_token(heap->lock, &token); /* fails if the lock is lost */
	if (!rc)
		rc = check_growth(heap);
	if (!rc)
		rc = find_delta(heap, concurrent, &delta);
	/* The header has the sum of the other pages, so it changes if any of them does. */
	if (!rc && yd_image_differs(&heap->image, 0))
		rc = send_delta(heap, &delta);
	if (!rc && !concurrent) {
		yd_image_mark_clean(&heap->image);
		track_blocks(heap);
	}
	free(delta.changes);
	free(delta.copy);
	return rc;
}

int yd_heap_commit(struct yd_heap *heap)
{
	return commit(heap, false);
}

int yd_heap_commit_concurrent(struct yd_heap *heap)
{
	return commit(heap, true);
}

int yd_heap_verify(struct yd_heap *heap)
{
	int rc = check_heap(heap);

	return rc ? rc : yd_arena_verify(&heap->arena, &heap->image);
}

int yd_heap_abort(struct yd_heap *heap)
{
	int rc = check_heap(heap);

	if (rc)
		return rc;
	yd_image_revert(&heap->image);
	yd_arena_init(&heap->arena, heap->image.working);
	return 0;
}
