/* Opening a stored heap: a sound one with any bytes changed, under right or wrong checksums. */
#include <sys/mman.h>
#include <yonder/heap.h>

#include "base/error.h"
#include "heap/arena.h"
#include "mock.h"

#define LENGTH (2 * YD_HEAP_MIN)
#define TAGS 4

enum { MENDS_PAGES = 1, MENDS_HEADER = 2 };

static union {
	struct yd_heap_header header;
	uint8_t bytes[LENGTH];
} sound, stored;

/* An address that was free a moment ago. The sanitizers differ in which they allow. */
static uint64_t free_address(void)
{
	void *space = mmap(NULL, 64 * YD_HEAP_ALIGN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(space != MAP_FAILED && !munmap(space, 64 * YD_HEAP_ALIGN));
	return (uintptr_t)space / YD_HEAP_ALIGN * YD_HEAP_ALIGN + YD_HEAP_ALIGN;
}

static uint64_t page_sum(void)
{
	uint64_t sum = 0;

	for (uint64_t at = YD_HEAP_PAGE; at < YD_MIN(stored.header.length, LENGTH);
	     at += YD_HEAP_PAGE)
		sum += yd_heap_page_hash(stored.bytes + at, at);
	return sum;
}

static struct yd_remote *serve_heap(void)
{
	static struct yd_context *context;
	static struct yd_server *server;
	struct yd_conn_options options = mock_options(&context);
	struct yd_arena arena;
	char address[YD_ADDRESS_MAX];
	struct yd_client *client;
	struct yd_remote *remote;
	void *block;

	yd_heap_header_init(&sound.header, LENGTH);
	yd_arena_init(&arena, &sound.header);
	for (uint64_t tag = 1; tag <= TAGS; tag++)
		require(!yd_arena_alloc(&arena, 1000 * tag, 1, tag, &block));
	require(!yd_server_start(ANY_PORT,
				 YD_OPTIONS(yd_server_options, .key_file = mock_key_file(),
					    .link = YD_LINK_SHM, .timeout_ms = -1),
				 &server));
	require(!yd_server_share(server, "h", stored.bytes, LENGTH, YD_READ | YD_WRITE));
	require(!yd_server_address(server, address));
	require(!yd_client_connect(address, &options, &client));
	require(!yd_client_open(client, "h", NULL, &remote));
	return remote;
}

static void store_heap(uint64_t flags, struct input input)
{
	stored = sound;
	stored.header.address = free_address();
	stored.header.page_sum = page_sum();
	yd_heap_header_set_checksum(&stored.header);
	while (input.length) {
		struct input piece = take_piece(&input);
		size_t at = take_number(&piece, 2) % LENGTH;

		take_into(&piece, stored.bytes + at, YD_MIN(piece.length, LENGTH - at));
	}
	if (flags & MENDS_PAGES)
		stored.header.page_sum = page_sum();
	if (flags & MENDS_HEADER)
		yd_heap_header_set_checksum(&stored.header);
}

static void use_heap(struct yd_heap *heap)
{
	size_t length;
	void *block;

	for (uint64_t tag = 1; tag <= TAGS; tag++) {
		if (yd_heap_lookup(heap, tag, &block, &length))
			continue;
		require(yd_range_fits(stored.header.length,
				      (uintptr_t)block - stored.header.address, length));
		yd_heap_free(heap, block);
	}
	if (!yd_heap_alloc(heap, 2000, 0, &block))
		memset(block, 1, 2000);
}

void fuzz_stored(struct input input)
{
	static struct yd_remote *remote;
	uint64_t flags = take_number(&input, 1);
	struct yd_heap *heap;
	int rc;

	if (!remote)
		remote = serve_heap();
	store_heap(flags, input);
	rc = yd_heap_open(remote, NULL, &heap);
	if (rc) {
		require(input.length || rc == -EADDRINUSE);
		require_printable(yd_error_text());
		return;
	}
	require(stored.header.page_sum == page_sum());
	require(!yd_heap_header_check(&stored.header, LENGTH));
	yd_heap_verify(heap);
	use_heap(heap);
	require(!yd_heap_close(heap));
}
