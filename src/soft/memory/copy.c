#include "soft/memory/copy.h"

#define WORD sizeof(uint64_t)

#ifdef __x86_64__
#include <immintrin.h>

/* Some programs spin on the first word of a short record, so it must appear all at once. */
__attribute__((target("avx512bw"))) static void store_at_once(char *to, const char *from,
							      size_t length)
{
	__mmask64 bytes = ~0ULL >> (YD_CACHE_LINE - length);

	_mm512_mask_storeu_epi8(to, bytes, _mm512_maskz_loadu_epi8(bytes, from));
}

static bool place_record(char *to, const char *from, size_t length)
{
	if (length > YD_CACHE_LINE || !__builtin_cpu_supports("avx512bw"))
		return false;
	store_at_once(to, from, length);
	return true;
}
#else
static bool place_record(char *to, const char *from, size_t length)
{
	(void)to, (void)from, (void)length;
	return false;
}
#endif

/* The next best: both ends follow the middle, in adjacent stores. No sanitizer may part them. */
__attribute__((no_sanitize("address", "thread", "undefined"), noinline)) static void
store_ends(char *first, uint64_t first_word, char *last, uint64_t last_word)
{
	__builtin_memcpy(first, &first_word, WORD);
#ifdef __x86_64__
	__asm__ volatile("" ::: "memory");
#else
	atomic_thread_fence(memory_order_release);
#endif
	__builtin_memcpy(last, &last_word, WORD);
}

static void place_short(char *to, const char *from, size_t length)
{
	uint64_t first, last;

	soft_copy(&first, from, WORD);
	soft_copy(&last, from + length - WORD, WORD);
	if (length > 2 * WORD)
		soft_copy(to + WORD, from + WORD, length - 2 * WORD);
	soft_fence(memory_order_release);
	store_ends(to, first, to + length - WORD, last);
}

void soft_place_many(char *to, const char *from, size_t length)
{
	size_t end = length < WORD ? 1 : WORD;

	if (!length || place_record(to, from, length))
		return;
	if (length > WORD && length <= YD_CACHE_LINE) {
		place_short(to, from, length);
		return;
	}
	soft_copy(to, from, length - end);
	soft_fence(memory_order_release);
	soft_copy(to + length - end, from + length - end, end);
}
