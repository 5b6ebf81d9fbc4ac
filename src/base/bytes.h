/* Integers at any alignment, in a stated byte order: for wire and stored formats. */
#ifndef YD_BASE_BYTES_H
#define YD_BASE_BYTES_H

#include <endian.h>
#include <stdint.h>
#include <string.h>

/* Defines yd_get_le32(from) and yd_put_le32(to, value), and their like. */
#define YD_BYTE_ORDER(order, bits)                                              \
	static inline uint##bits##_t yd_get_##order##bits(const void *from)     \
	{                                                                       \
		uint##bits##_t value;                                           \
                                                                                \
		memcpy(&value, from, sizeof(value));                            \
		return order##bits##toh(value);                                 \
	}                                                                       \
	static inline void yd_put_##order##bits(void *to, uint##bits##_t value) \
	{                                                                       \
		value = hto##order##bits(value);                                \
		memcpy(to, &value, sizeof(value));                              \
	}

YD_BYTE_ORDER(le, 16)
YD_BYTE_ORDER(le, 32)
YD_BYTE_ORDER(le, 64)
YD_BYTE_ORDER(be, 16)
YD_BYTE_ORDER(be, 32)
YD_BYTE_ORDER(be, 64)

#endif
