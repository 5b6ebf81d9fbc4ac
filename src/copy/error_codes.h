#ifndef YD_COPY_ERROR_CODES_H
#define YD_COPY_ERROR_CODES_H

#include <stdint.h>

/*
 * A FAILURE message carries Linux's generic errno numbers, which MIPS, SPARC and others do not use.
 * These convert from and to a negative status. Whatever has no counterpart becomes EIO.
 */
uint32_t yd_copy_encode_errno(int status);
int yd_copy_decode_errno(uint32_t code);

#endif
