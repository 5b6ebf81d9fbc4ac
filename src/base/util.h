/* Small helpers that every layer uses. */
#ifndef YD_BASE_UTIL_H
#define YD_BASE_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* Both evaluate an argument twice. */
#define YD_MIN(a, b) ((a) < (b) ? (a) : (b))
#define YD_MAX(a, b) ((a) > (b) ? (a) : (b))

#define YD_CACHE_LINE 64

/* Whether [offset, offset + length) lies within size bytes. No sum is formed, so none wraps. */
static inline bool yd_range_fits(uint64_t size, uint64_t offset, uint64_t length)
{
	return offset <= size && length <= size - offset;
}

/* The least power of two that is at least value, which must not exceed 2^31. */
static inline uint32_t yd_power_of_two(uint32_t value)
{
	return value <= 1 ? 1 : 1U << (32 - __builtin_clz(value - 1));
}

static inline void yd_cpu_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

#endif
