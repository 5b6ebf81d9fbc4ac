/*
 * Reading a heap from its region. The header has the sum of the hashes of all other pages. Pages
 * that add up to it are therefore one whole commit, whichever were left out and whenever each was
 * read. That lets an open skip what should be zeros, and a reader do without the lock.
 */
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"
#include "heap/access.h"
#include "heap/heap.h"

#define CHUNK ((size_t)1 << 20)
#define MERGE_PAGES 8	 /* a gap that is read along, which costs less than another request */
#define HOT_ROUNDS 32	 /* rereadings of the pages that keep changing, between two full passes */
#define HEADER_READS 4	 /* a commit may tear one reading of the header */
#define IDLE_WAIT_MS 250 /* for the lock, between two readings of a heap that does not change */

union header_page {
	struct yd_heap_header fields;
	char bytes[YD_HEAP_PAGE];
};

struct load {
	struct yd_heap *heap;
	uint64_t region_length;
	char *chunk, *previous; /* the region's bytes, and the image's */
	union header_page header;
	struct yd_heap_layout layout;
	uint64_t page_sum;     /* of the image */
	uint64_t high_water;   /* the greatest of all headers that were read */
	uint64_t *table_pages; /* a bit for each page of the table that a tag has led to */
	uint64_t *hot_pages;   /* a bit for each page that the writer changes; or NULL */
	uint64_t position;     /* in the server's log of changes */
	bool no_log;	       /* the server has none, so a page is hot once it is seen to change */
	bool changed;	       /* a reading has changed the image */
};

static uint64_t page_floor(uint64_t offset)
{
	return offset - offset % YD_HEAP_PAGE;
}

static uint64_t page_ceiling(uint64_t offset)
{
	return page_floor(offset + YD_HEAP_PAGE - 1);
}

/* ---- Pages ---- */

static size_t bitmap_words(uint64_t length)
{
	return (size_t)(length / YD_HEAP_PAGE / 64 + 1);
}

static void mark_page(uint64_t *bitmap, uint64_t offset)
{
	bitmap[offset / YD_HEAP_PAGE / 64] |= UINT64_C(1) << offset / YD_HEAP_PAGE % 64;
}

/* Only pages that differ are stored, so zeros take no memory. */
static int store_chunk(struct load *load, size_t offset, size_t length)
{
	int rc = yd_image_fetch(&load->heap->image, offset, length, load->previous);

	for (size_t start = 0, end; start < length && !rc; start = end + YD_HEAP_PAGE) {
		for (end = start; end < length && memcmp(load->chunk + end, load->previous + end,
							 YD_HEAP_PAGE) != 0;
		     end += YD_HEAP_PAGE) {
			load->page_sum += yd_heap_page_hash(load->chunk + end, offset + end) -
					  yd_heap_page_hash(load->previous + end, offset + end);
			load->changed = true;
			if (load->hot_pages && load->no_log)
				mark_page(load->hot_pages, offset + end);
		}
		rc = yd_image_store(&load->heap->image, offset + start, load->chunk + start,
				    end - start);
	}
	return rc;
}

/* Reads the pages that hold a range into the image, but for the header. */
static int read_range(struct load *load, uint64_t start, uint64_t end)
{
	int rc = 0;

	end = YD_MIN(page_ceiling(end), load->layout.length);
	for (start = YD_MAX(page_floor(start), YD_HEAP_PAGE); start < end && !rc; start += CHUNK) {
		size_t length = (size_t)YD_MIN(end - start, CHUNK);

		rc = yd_read(load->heap->region.remote, start, length, load->chunk);
		if (!rc)
			rc = store_chunk(load, (size_t)start, length);
	}
	return rc;
}

/* The bitmap describes length bytes from base on. */
static int read_marked(struct load *load, const uint64_t *bitmap, uint64_t base, uint64_t length)
{
	uint64_t start = 0, end = 0;
	int rc = 0;

	for (size_t word = 0; word < bitmap_words(length) && !rc; word++) {
		for (uint64_t bits = bitmap[word]; bits && !rc; bits &= bits - 1) {
			uint64_t page =
				base + ((uint64_t)word * 64 + (unsigned)__builtin_ctzll(bits)) *
					       YD_HEAP_PAGE;

			if (!end || page > end + MERGE_PAGES * YD_HEAP_PAGE) {
				rc = read_range(load, start, end);
				start = page;
			}
			end = page + YD_HEAP_PAGE;
		}
	}
	return rc ? rc : read_range(load, start, end);
}

/* ---- Passes over a heap ---- */

static uint64_t table_span(const struct yd_heap_layout *layout)
{
	return layout->table % YD_HEAP_PAGE + layout->buckets * sizeof(uint64_t);
}

/* Reads the blocks, but not the inside of large free ones, and the buckets of their tags. */
static int read_live_pages(struct load *load)
{
	const struct yd_heap_header *header = &load->header.fields;
	uint64_t offset = load->layout.start, table = page_floor(load->layout.table);
	uint64_t last = header->high_water - header->top < YD_HEAP_LARGE_GAP ? header->high_water
									     : header->top;
	uint64_t done = page_floor(offset);
	struct yd_arena arena;
	int rc = 0;

	yd_arena_init(&arena, load->heap->image.committed);
	while (offset < header->top) {
		const struct yd_heap_block *block;

		if (offset + sizeof(*block) > done) {
			uint64_t end = page_ceiling(YD_MIN(offset + CHUNK, last));

			rc = read_range(load, done, end);
			if (rc)
				return rc;
			done = end;
		}
		block = yd_arena_block(&arena, offset);
		if (!block) /* a heap with an overwritten block header still opens */
			break;
		offset += yd_block_size(block);
		if (!(block->size & YD_BLOCK_FREE) && block->tag)
			mark_page(load->table_pages, yd_arena_bucket(&arena, block->tag) - table);
		else if ((block->size & YD_BLOCK_FREE) && yd_block_size(block) >= YD_HEAP_LARGE_GAP)
			done = YD_MAX(done, page_floor(offset - sizeof(uint64_t)));
	}
	rc = read_range(load, done, last);
	return rc ? rc : read_marked(load, load->table_pages, table, table_span(&load->layout));
}

static bool is_whole(const struct load *load)
{
	return load->page_sum == load->header.fields.page_sum;
}

/* Reads ever more until the pages add up. Only a stray write or damage needs all of them. */
static int read_pages(struct load *load, bool may_read_all)
{
	bool small = load->layout.length <= CHUNK;
	int rc = small ? read_range(load, 0, load->layout.length) : read_live_pages(load);

	if (!rc && !small && !is_whole(load))
		rc = read_range(load, load->layout.start, load->high_water);
	if (!rc && !small && !is_whole(load) && may_read_all)
		rc = read_range(load, 0, load->layout.length);
	return rc;
}

static int read_header(struct yd_remote *remote, uint64_t region_length, union header_page *header)
{
	memset(header, 0, sizeof(*header));
	return region_length < YD_HEAP_PAGE ? 0 : yd_read(remote, 0, YD_HEAP_PAGE, header);
}

static int map_image(struct yd_heap *heap, uint64_t address, uint64_t length)
{
	yd_image_close(&heap->image);
	heap->image = YD_IMAGE_CLOSED;
	if (length > heap->limit)
		return yd_fail(-ENOMEM, "a heap of %" PRIu64 " bytes does not fit this process",
			       length);
	return yd_image_open(&heap->image, (uintptr_t)address, (size_t)length, (size_t)heap->limit);
}

/* Puts load->header into the image, which is made anew if the heap has grown. */
static int use_header(struct load *load)
{
	const struct yd_heap_header *header = &load->header.fields;
	struct yd_heap_layout layout = yd_heap_layout_of(header);
	struct yd_heap *heap = load->heap;
	int rc = yd_heap_header_check(header, load->region_length);

	if (!rc && memcmp(&layout, &load->layout, sizeof(layout)) != 0) {
		free(load->table_pages);
		free(load->hot_pages);
		load->hot_pages = NULL;
		load->page_sum = load->high_water = 0;
		load->layout = layout;
		load->table_pages = calloc(bitmap_words(table_span(&layout)), sizeof(uint64_t));
		if (!load->table_pages)
			return yd_fail_memory();
		rc = map_image(heap, heap->flags & YD_HEAP_ANY_ADDRESS ? 0 : header->address,
			       layout.length);
	}
	if (rc)
		return rc;
	load->high_water = YD_MAX(load->high_water, header->high_water);
	return yd_image_store(&heap->image, 0, header, YD_HEAP_PAGE);
}

static int renew_header(struct load *load)
{
	int rc = read_header(load->heap->region.remote, load->region_length, &load->header);

	return rc ? rc : use_header(load);
}

/* For when nobody can commit. */
static int read_settled(struct load *load)
{
	int rc = read_pages(load, true);

	if (!rc && !is_whole(load))
		return yd_fail(-EBADMSG, "the heap is damaged: its pages do not match their "
					 "checksum; restore it from a backup, as operations.md in "
					 "the manual describes");
	return rc;
}

/* ---- Space that a heap takes anew ---- */

/* Lowers *end to where the server knows that only zeros follow. An old server knows nothing. */
static int skip_holes(struct yd_remote *remote, uint64_t start, uint64_t *end)
{
	for (uint64_t offset = start + CHUNK, data; offset < *end; offset = data + (data - start)) {
		int rc = yd_remote_find_data(remote, offset, &data);

		if (rc)
			return rc == -ENOSYS || rc == -EOPNOTSUPP ? 0 : rc;
		if (data >= *end) {
			*end = offset;
			break;
		}
	}
	return 0;
}

int yd_heap_region_is_zero(struct yd_remote *remote, uint64_t start, uint64_t end, bool *is_zero)
{
	char *chunk = malloc(CHUNK);
	int rc = chunk ? skip_holes(remote, start, &end) : yd_fail_memory();

	*is_zero = true;
	for (uint64_t offset = start; offset < end && !rc && *is_zero; offset += CHUNK) {
		size_t length = (size_t)YD_MIN(end - offset, CHUNK);

		rc = yd_read(remote, offset, length, chunk);
		for (size_t at = 0; at < length && !rc && *is_zero; at += YD_HEAP_PAGE)
			*is_zero = yd_heap_page_is_zero(chunk + at);
	}
	free(chunk);
	return rc;
}

static int create_heap(struct load *load, const void *address)
{
	uint64_t length = page_floor(load->region_length);
	struct yd_heap *heap = load->heap;
	bool is_zero;
	int rc;

	if (length < YD_HEAP_MIN || length > heap->limit)
		return yd_fail(-EINVAL,
			       "a heap needs 16 KiB to 1 TiB, and the region has %" PRIu64 " bytes",
			       load->region_length);
	rc = yd_heap_region_is_zero(heap->region.remote, 0, length, &is_zero);
	if (!rc && !is_zero)
		return yd_fail(-EBADMSG, "the region is not a heap, or its first page is damaged; "
					 "a new heap needs zeros");
	if (!rc)
		rc = map_image(heap, (uintptr_t)address, length);
	if (!rc) {
		yd_heap_header_init((void *)heap->image.working, length);
		yd_arena_init(&heap->arena, heap->image.working);
	}
	return rc;
}

/* ---- Loading ---- */

static int begin_load(struct yd_heap *heap, struct load *load)
{
	struct yd_remote_info info = { .size = sizeof(info) };
	int rc = yd_remote_query(heap->region.remote, &info);

	*load = (struct load){ .heap = heap,
			       .position = UINT64_MAX,
			       .region_length = info.length,
			       .chunk = malloc(2 * CHUNK) };
	if (!load->chunk)
		return yd_fail_memory();
	load->previous = load->chunk + CHUNK;
	heap->limit = page_floor(YD_MIN(info.length, YD_MIN(YD_HEAP_MAX, SIZE_MAX / 2)));
	return rc;
}

static int end_load(struct load *load, int rc)
{
	if (!rc && load->layout.length) {
		yd_image_reload(&load->heap->image);
		yd_arena_init(&load->heap->arena, load->heap->image.working);
	}
	free(load->chunk);
	free(load->table_pages);
	free(load->hot_pages);
	return rc;
}

int yd_heap_load(struct yd_heap *heap, const void *address, bool *created)
{
	struct load load;
	int rc = begin_load(heap, &load);

	if (!rc)
		rc = read_header(heap->region.remote, load.region_length, &load.header);
	if (rc)
		return end_load(&load, rc);
	*created = yd_heap_page_is_zero(&load.header);
	if (*created)
		return end_load(&load, create_heap(&load, address));
	rc = use_header(&load);
	return end_load(&load, rc ? rc : read_settled(&load));
}

static void mark_change(void *context, uint64_t offset, uint64_t length)
{
	struct load *load = context;

	if (length <= YD_PAYLOAD_MAX && yd_range_fits(load->layout.length, offset, length))
		for (uint64_t at = page_floor(offset); at < offset + length; at += YD_HEAP_PAGE)
			mark_page(load->hot_pages, at);
}

/* Marks the pages of the commits since the last call. */
static int find_hot_pages(struct load *load)
{
	size_t words = bitmap_words(load->layout.length);
	int rc;

	if (!load->hot_pages && !(load->hot_pages = calloc(words, sizeof(uint64_t))))
		return yd_fail_memory();
	if (load->no_log)
		return 0;
	memset(load->hot_pages, 0, words * sizeof(uint64_t));
	rc = yd_remote_find_changes(load->heap->region.remote, &load->position, mark_change, load);
	load->no_log = rc == -ENOSYS || rc == -EOPNOTSUPP;
	return load->no_log ? 0 : rc;
}

/*
 * A full pass. If the writer was watched meanwhile, the pages that it changed are then read again,
 * until a reading falls between two commits. Returns -EAGAIN if no whole commit was seen.
 */
static int read_between_commits(struct load *load, bool watch, bool may_read_all)
{
	int rc = renew_header(load);

	if (!rc && watch)
		rc = find_hot_pages(load);
	if (!rc)
		rc = read_pages(load, may_read_all);
	for (int round = 0; !rc && !is_whole(load); round++) {
		if (!load->hot_pages || round == HOT_ROUNDS)
			return -EAGAIN;
		rc = find_hot_pages(load);
		if (!rc)
			rc = read_marked(load, load->hot_pages, 0, load->layout.length);
		if (!rc)
			rc = renew_header(load);
	}
	return rc;
}

/* Only under the lock can damage be told from a commit in progress. -EAGAIN if a writer has it. */
static int read_if_no_writer(struct load *load, int wait_ms)
{
	struct yd_saved_error error;
	struct yd_lock *lock;
	int rc = yd_lock_acquire(load->heap->region.remote, YD_SHARED, wait_ms, &lock);

	if (rc)
		return rc == -EBUSY || rc == -EDEADLK ? -EAGAIN : rc;
	rc = renew_header(load);
	yd_error_capture(&error, rc ? rc : read_settled(load));
	yd_lock_release(lock);
	return yd_error_restore(&error);
}

int yd_heap_load_unlocked(struct yd_heap *heap, int wait_ms)
{
	uint64_t deadline = yd_deadline(wait_ms);
	struct load load;
	int rc = begin_load(heap, &load);

	for (bool first = true, idle = false; !rc; first = false, idle = !load.changed) {
		load.changed = false;
		rc = read_between_commits(&load, !first, idle);
		if (rc == -EBADMSG && load.header.fields.length > load.region_length &&
		    !yd_heap_header_check(&load.header.fields, UINT64_MAX))
			return end_load(
				&load,
				yd_fail(rc,
					"the heap is damaged, or has grown since the region was opened: its %" PRIu64
					" bytes were cut to %" PRIu64,
					load.header.fields.length, load.region_length));
		if (rc == -EAGAIN || rc == -EBADMSG)
			rc = read_if_no_writer(&load, idle && !load.changed ? IDLE_WAIT_MS : 0);
		if (rc != -EAGAIN)
			break;
		rc = yd_now() < deadline
			     ? 0
			     : yd_fail(-EBUSY,
				       "no whole commit of the heap could be read in time: %s",
				       load.changed
					       ? "its writer changes it too fast; read a snapshot"
					       : "it is damaged, or its writer's commit is stalled");
	}
	return end_load(&load, rc);
}

int yd_heap_summarize(struct yd_remote *remote, struct yd_heap_summary *summary)
{
	struct yd_remote_info info = { .size = sizeof(info) };
	union header_page page;
	const struct yd_heap_header *header = &page.fields;
	int rc = yd_remote_query(remote, &info);

	*summary = (struct yd_heap_summary){ 0 };
	for (int i = 0; i < HEADER_READS && !rc && !summary->valid; i++) {
		rc = read_header(remote, info.length, &page);
		if (rc || !yd_heap_header_has_magic(header))
			break;
		*summary = (struct yd_heap_summary){ .is_heap = true,
						     .valid = !yd_heap_header_check(header,
										    info.length),
						     .version = le32toh(header->version),
						     .address = header->address,
						     .length = header->length,
						     .top = header->top };
	}
	return rc;
}
