#include "forward/convert.h"

#include <errno.h>
#include <float.h>
#include <string.h>

#define BLOCK 16	   /* values whose range is checked at once */
#define PREFETCH_AHEAD 256 /* values; while a block is checked, no load is waiting for memory */

/* The numeric types: constant, C type, member of yd_value, and range. */
#define FOR_EACH_TYPE(X, ...)                                        \
	X(__VA_ARGS__, NC_BYTE, int8_t, i8, INT8_MIN, INT8_MAX)      \
	X(__VA_ARGS__, NC_UBYTE, uint8_t, u8, 0, UINT8_MAX)          \
	X(__VA_ARGS__, NC_SHORT, int16_t, i16, INT16_MIN, INT16_MAX) \
	X(__VA_ARGS__, NC_USHORT, uint16_t, u16, 0, UINT16_MAX)      \
	X(__VA_ARGS__, NC_INT, int32_t, i32, INT32_MIN, INT32_MAX)   \
	X(__VA_ARGS__, NC_UINT, uint32_t, u32, 0, UINT32_MAX)        \
	X(__VA_ARGS__, NC_INT64, int64_t, i64, INT64_MIN, INT64_MAX) \
	X(__VA_ARGS__, NC_UINT64, uint64_t, u64, 0, UINT64_MAX)      \
	X(__VA_ARGS__, NC_FLOAT, float, f32, -FLT_MAX, FLT_MAX)      \
	X(__VA_ARGS__, NC_DOUBLE, double, f64, -DBL_MAX, DBL_MAX)

#define FOR_EACH_PAIR(X)                      \
	FOR_EACH_TYPE(X, NC_BYTE, int8_t)     \
	FOR_EACH_TYPE(X, NC_UBYTE, uint8_t)   \
	FOR_EACH_TYPE(X, NC_SHORT, int16_t)   \
	FOR_EACH_TYPE(X, NC_USHORT, uint16_t) \
	FOR_EACH_TYPE(X, NC_INT, int32_t)     \
	FOR_EACH_TYPE(X, NC_UINT, uint32_t)   \
	FOR_EACH_TYPE(X, NC_INT64, int64_t)   \
	FOR_EACH_TYPE(X, NC_UINT64, uint64_t) \
	FOR_EACH_TYPE(X, NC_FLOAT, float)     \
	FOR_EACH_TYPE(X, NC_DOUBLE, double)

#define IS_REAL(type) _Generic((type)0, float : true, double : true, default : false)
#define UNROLLED _Pragma("GCC unroll 16")
#define INLINE static inline __attribute__((always_inline))

typedef int32_t vector_mask __attribute__((vector_size(16)));

/* NOLINTBEGIN(bugprone-macro-parentheses, bugprone-signed-char-misuse, cert-str34-c) */

/*
 * TYPE_bound() gives the value of TYPE that is nearest to another type's limit, and within it.
 * TYPE_block_fits() uses vector types, since compilers do not vectorise such a search at -O2.
 */
#define DEFINE_CHECKS(unused, id, Type, member, min, max)                                     \
	INLINE Type Type##_bound(long double limit)                                           \
	{                                                                                     \
		Type bound = limit >= (max) ? (max) : limit <= (min) ? (min) : (Type)limit;   \
		long double step = sizeof(Type) == sizeof(float) ? FLT_EPSILON : DBL_EPSILON; \
                                                                                              \
		return limit > 0 && bound > limit ? (Type)(bound * (1 - step / 2)) : bound;   \
	}                                                                                     \
                                                                                              \
	INLINE bool Type##_block_fits(const Type *from, Type low, Type high, bool nan_fits)   \
	{                                                                                     \
		Type values __attribute__((vector_size(sizeof(vector_mask))));                \
		vector_mask misfits = { 0 };                                                  \
                                                                                              \
		UNROLLED                                                                      \
		for (size_t i = 0; i < BLOCK; i += sizeof(values) / sizeof(Type)) {           \
			memcpy(&values, from + i, sizeof(values));                            \
			misfits |= nan_fits ? (vector_mask)(values < low) |                   \
						      (vector_mask)(values > high)            \
					    : ~((vector_mask)(values >= low) &                \
						(vector_mask)(values <= high));               \
		}                                                                             \
		return !(misfits[0] | misfits[1] | misfits[2] | misfits[3]);                  \
	}

/*
 * As in PnetCDF, a real type holds NaN but no infinity. An integer type holds neither, where
 * PnetCDF would store an undefined integer for NaN.
 */
#define DEFINE_CONVERTER(from_id, From, to_id, To, member, min, max)                              \
	static bool From##_to_##To(void *restrict to_bytes, const void *restrict from_bytes,      \
				   size_t count, union yd_value fill)                             \
	{                                                                                         \
		const From low = From##_bound(min), high = From##_bound(max), *from = from_bytes; \
		To *to = to_bytes;                                                                \
		bool all_fit = true;                                                              \
                                                                                                  \
		for (; count >= BLOCK && From##_block_fits(from, low, high, IS_REAL(To));         \
		     count -= BLOCK, from += BLOCK, to += BLOCK) {                                \
			prefetch(from, sizeof(From));                                             \
			UNROLLED                                                                  \
			for (size_t i = 0; i < BLOCK; i++)                                        \
				to[i] = (To)from[i];                                              \
		}                                                                                 \
		for (size_t i = 0; i < count; i++) {                                              \
			bool fits = IS_REAL(To) ? !(from[i] < low || from[i] > high)              \
						: from[i] >= low && from[i] <= high;              \
                                                                                                  \
			to[i] = fits ? (To)from[i] : fill.member;                                 \
			all_fit &= fits;                                                          \
		}                                                                                 \
		return all_fit;                                                                   \
	}

/* A prefetch beyond the values' end does not fault. */
INLINE void prefetch(const void *block, size_t value_size)
{
	for (size_t at = 0; at < BLOCK * value_size; at += 64)
		__builtin_prefetch((const char *)block + PREFETCH_AHEAD * value_size + at);
}

FOR_EACH_TYPE(DEFINE_CHECKS, 0)
FOR_EACH_PAIR(DEFINE_CONVERTER)

/* NOLINTEND(bugprone-macro-parentheses, bugprone-signed-char-misuse, cert-str34-c) */

#define LIST_CONVERTER(from_id, From, to_id, To, ...) [from_id][to_id] = From##_to_##To,

static yd_converter *const converters[][NC_UINT64 + 1] = { FOR_EACH_PAIR(LIST_CONVERTER) };

static const struct {
	const char *name;
	union yd_value fill;
} types[] = {
	[NC_BYTE] = { "NC_BYTE", { .i8 = NC_FILL_BYTE } },
	[NC_CHAR] = { "NC_CHAR", { .i8 = NC_FILL_CHAR } },
	[NC_UBYTE] = { "NC_UBYTE", { .u8 = NC_FILL_UBYTE } },
	[NC_SHORT] = { "NC_SHORT", { .i16 = NC_FILL_SHORT } },
	[NC_USHORT] = { "NC_USHORT", { .u16 = NC_FILL_USHORT } },
	[NC_INT] = { "NC_INT", { .i32 = NC_FILL_INT } },
	[NC_UINT] = { "NC_UINT", { .u32 = NC_FILL_UINT } },
	[NC_INT64] = { "NC_INT64", { .i64 = NC_FILL_INT64 } },
	[NC_UINT64] = { "NC_UINT64", { .u64 = NC_FILL_UINT64 } },
	[NC_FLOAT] = { "NC_FLOAT", { .f32 = NC_FILL_FLOAT } },
	[NC_DOUBLE] = { "NC_DOUBLE", { .f64 = NC_FILL_DOUBLE } },
};

union yd_value yd_type_default_fill(nc_type type)
{
	return types[type].fill;
}

const char *yd_type_name(nc_type type)
{
	return types[type].name;
}

int yd_converter_find(nc_type from, nc_type to, bool cdf5, yd_converter **converter)
{
	/* CDF-1 and CDF-2 have no unsigned types, so NC_BYTE stands for either kind of byte. */
	bool same = from == to || (from == NC_UBYTE && to == NC_BYTE && !cdf5);

	if (!yd_type_size(from) || !yd_type_size(to))
		return yd_forward_fail(-EINVAL, "%d is not a netCDF type",
				       yd_type_size(from) ? to : from);
	if (!same && !converters[from][to])
		return yd_forward_fail(-EINVAL, "text and numbers do not convert: %s to %s",
				       yd_type_name(from), yd_type_name(to));
	*converter = same ? NULL : converters[from][to];
	return 0;
}
