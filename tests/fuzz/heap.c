/* A heap's header and allocator, with stray stores between the calls. */
#include <sys/mman.h>

#include "fuzz.h"
#include "heap/arena.h"

#define LENGTH (4 * YD_HEAP_MIN) /* to which the heap can grow */
#define BLOCKS 16

enum { ALLOCATE, FREE, LOOK_UP, STORE, MOVE, REOPEN, ALIGN, RESIZE, GROW, STEPS };

/* The pages on both sides of the heap cannot be touched. */
static struct yd_heap_header *empty_heap(void)
{
	static char *heap;

	if (!heap) {
		char *space = mmap(NULL, 3 * YD_HEAP_ALIGN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS,
				   -1, 0);

		require(space != MAP_FAILED);
		heap = space + YD_HEAP_ALIGN - (uintptr_t)space % YD_HEAP_ALIGN;
		require(!mprotect(heap, LENGTH, PROT_READ | PROT_WRITE));
	}
	yd_heap_header_init(memset(heap, 0, LENGTH), YD_HEAP_MIN);
	return (struct yd_heap_header *)(void *)heap;
}

/* Requires that the block lies where blocks may. */
static uint64_t offset_in(const struct yd_arena *arena, const void *block, size_t length)
{
	uint64_t offset = (uintptr_t)block - (uintptr_t)arena->header;

	require(offset >= arena->layout.start && yd_range_fits(arena->layout.end, offset, length));
	return offset;
}

/* False once the heap would no longer open. */
static bool take_step(struct yd_arena *arena, void **blocks, bool *intact, struct input *input)
{
	uint64_t step = take_number(input, 1) % STEPS, small = take_number(input, 1);
	size_t number = take_number(input, 2), place = number % (arena->layout.length - 256);
	char *heap = (char *)arena->header;
	void **block = &blocks[small % BLOCKS];

	if (step == ALLOCATE && !yd_arena_alloc(arena, number + 1, 1, small / BLOCKS, block))
		offset_in(arena, *block, number + 1);
	else if (step == ALIGN &&
		 !yd_arena_alloc(arena, number + 1, (size_t)1 << small / BLOCKS, 0, block))
		require(offset_in(arena, *block, number + 1) % (1U << small / BLOCKS) == 0);
	else if (step == RESIZE && *block && !yd_arena_realloc(arena, *block, number + 1, block))
		offset_in(arena, *block, number + 1);
	else if (step == GROW && arena->layout.length + (small % 8 + 1) * YD_HEAP_PAGE <= LENGTH)
		yd_arena_grow(arena, arena->layout.length + (small % 8 + 1) * YD_HEAP_PAGE);
	else if (step == FREE && *block)
		yd_arena_free(arena, *block);
	else if (step == LOOK_UP && !yd_arena_lookup(arena, 1 + small / BLOCKS, block, &number))
		offset_in(arena, *block, number);
	else if (step == STORE)
		take_into(input, heap + place, small % 16);
	else if (step == MOVE)
		memmove(heap + place, heap + take_number(input, 2) % (LENGTH - 256), small);
	*intact &= step != STORE && step != MOVE;
	if (step != REOPEN)
		return true;
	yd_heap_header_set_checksum(arena->header);
	if (yd_heap_header_check(arena->header, LENGTH))
		return false;
	yd_arena_init(arena, arena->header);
	return true;
}

void fuzz_heap(struct input input)
{
	void *blocks[BLOCKS] = { NULL };
	struct yd_arena arena;
	bool intact = true;

	yd_arena_init(&arena, empty_heap());
	while (input.length && take_step(&arena, blocks, &intact, &input))
		continue;
	require(!yd_arena_verify(&arena, NULL) || !intact);
}
