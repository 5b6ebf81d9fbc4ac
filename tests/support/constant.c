/* This stands apart from its callers: a compiler that sees a store into a constant may drop it. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support.h"

void overwrite_constant(const void *constant, const void *bytes, size_t length)
{
	char *start = (char *)constant;
	size_t into_page = (uintptr_t)start % (size_t)getpagesize();

	assert_ok(mprotect(start - into_page, into_page + length, PROT_READ | PROT_WRITE));
	memcpy(start, bytes, length);
}
