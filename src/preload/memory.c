/* An adapter reaches registered memory whatever its protection, so the device must hear of that. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/preload.h"
#include "soft/verbs.h"

/* Allocators call this while they start, when dlsym() is not safe. */
PRELOAD_API int mprotect(void *addr, size_t len, int prot)
{
	if (~prot & (PROT_READ | PROT_WRITE) && preload_has_started())
		soft_guard_memory(addr, len);
	return (int)syscall(SYS_mprotect, addr, len, prot);
}
