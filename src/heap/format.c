#include "heap/format.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/error.h"
#include "base/util.h"

#define MAGIC "YONDHEAP"
#define VERSION_FIRST 1U /* until it grows, so that every release can open it */
#define VERSION_GROWN 2U

_Static_assert(sizeof(struct yd_heap_header) == 2680, "the stored layout");
_Static_assert(sizeof(struct yd_heap_block) == 32, "the stored layout");

bool yd_heap_page_is_zero(const void *page)
{
	static const char zeros[YD_HEAP_PAGE];

	return !memcmp(page, zeros, sizeof(zeros));
}

uint64_t yd_heap_page_hash(const void *page, uint64_t offset)
{
	return yd_heap_page_is_zero(page) ? 0 : XXH3_64bits_withSeed(page, YD_HEAP_PAGE, offset);
}

static uint64_t checksum(const struct yd_heap_header *header)
{
	size_t from = offsetof(struct yd_heap_header, address);

	return XXH3_64bits((const char *)header + from, YD_HEAP_PAGE - from);
}

void yd_heap_header_init(struct yd_heap_header *header, uint64_t length)
{
	memcpy(header->magic, MAGIC, sizeof(header->magic));
	header->version = htole32(VERSION_FIRST);
	header->pointer_size = sizeof(void *);
	header->address = (uintptr_t)header;
	header->length = length;
	header->top = header->high_water = yd_heap_first_block(length);
}

static struct yd_heap_layout layout_with(uint64_t length, uint64_t table, uint64_t buckets)
{
	if (table == YD_HEAP_PAGE)
		return (struct yd_heap_layout){ length, table, buckets,
						table + buckets * sizeof(uint64_t), length };
	return (struct yd_heap_layout){ length, table, buckets, YD_HEAP_PAGE, table };
}

struct yd_heap_layout yd_heap_layout_of(const struct yd_heap_header *header)
{
	if (le32toh(header->version) == VERSION_FIRST)
		return layout_with(header->length, YD_HEAP_PAGE, yd_heap_buckets(header->length));
	return layout_with(header->length, header->table, header->buckets);
}

struct yd_heap_layout yd_heap_layout_grown(const struct yd_heap_layout *old, uint64_t length)
{
	uint64_t buckets = yd_heap_buckets(length), table = length - buckets * sizeof(uint64_t);

	if (table < old->end) /* a new table would take more than the heap gains */
		return layout_with(length, old->table, old->buckets);
	return layout_with(length, table, buckets);
}

void yd_heap_header_set_layout(struct yd_heap_header *header, const struct yd_heap_layout *layout)
{
	header->version = htole32(VERSION_GROWN);
	header->length = layout->length;
	header->table = layout->table;
	header->buckets = layout->buckets;
}

bool yd_heap_header_has_magic(const struct yd_heap_header *header)
{
	return !memcmp(header->magic, MAGIC, sizeof(header->magic));
}

void yd_heap_header_set_checksum(struct yd_heap_header *header)
{
	header->checksum = checksum(header);
}

static bool fields_are_valid(const struct yd_heap_header *header)
{
	struct yd_heap_layout layout = yd_heap_layout_of(header);

	if (header->length < YD_HEAP_MIN || header->length > YD_HEAP_MAX ||
	    header->length % YD_HEAP_PAGE)
		return false;
	if (!header->address || header->address % YD_HEAP_ALIGN ||
	    !yd_range_fits(UINTPTR_MAX, header->address, header->length))
		return false;
	if (layout.buckets < yd_heap_buckets(YD_HEAP_MIN) || layout.buckets % 16 ||
	    layout.buckets > yd_heap_buckets(layout.length))
		return false;
	if (layout.table != YD_HEAP_PAGE &&
	    layout.table != layout.length - layout.buckets * sizeof(uint64_t))
		return false;
	return yd_heap_top_is_valid(header, &layout);
}

int yd_heap_header_check(const struct yd_heap_header *header, uint64_t region_length)
{
	uint32_t version = le32toh(header->version);

	if (!yd_heap_header_has_magic(header))
		return yd_fail(-EBADMSG, "the region is not a heap, or its first page is damaged");
	if (version > VERSION_GROWN)
		return yd_fail(-EPROTONOSUPPORT,
			       "the heap has format version %" PRIu32
			       ", and this yonder reads up to version %u; upgrade it",
			       version, VERSION_GROWN);
	if (header->pointer_size != sizeof(void *))
		return yd_fail(-EPROTONOSUPPORT,
			       "the heap was made with another pointer size or byte order");
	if (!version || header->checksum != checksum(header) || !fields_are_valid(header))
		return yd_fail(-EBADMSG,
			       "the heap's header is damaged; restore it from a backup, as "
			       "operations.md in the manual describes");
	if (header->length > region_length)
		return yd_fail(-EBADMSG,
			       "the heap is damaged: its %" PRIu64 " bytes were cut to %" PRIu64,
			       header->length, region_length);
	return 0;
}
