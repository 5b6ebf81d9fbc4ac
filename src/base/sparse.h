/*
 * For a connection's rings and buffers, of which most connections touch little. If their pages
 * stayed with malloc(), each new connection would touch others, and a server whose clients come and
 * go would grow until all were resident.
 */
#ifndef YD_BASE_SPARSE_H
#define YD_BASE_SPARSE_H

#include <malloc.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* As free(), but gives the block's whole pages back to the kernel. */
static inline void yd_free_sparse(void *block)
{
	size_t size = malloc_usable_size(block), page = (size_t)getpagesize();
	size_t skip = -(uintptr_t)block % page;

	if (size >= skip + page)
		syscall(SYS_madvise, (char *)block + skip, (size - skip) / page * page,
			MADV_DONTNEED);
	free(block);
}

#endif
