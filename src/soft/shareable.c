#include "soft/shareable.h"

#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.h"
#include "soft/engine.h"
#include "soft/soft.h"
#include "soft/sys.h"

struct allocation {
	const char *memory;
	size_t length;
	int fd;
};

/* Under the control lock. */
static void *allocations;

int soft_memfd_create(const char *name, size_t length)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), rc;

	if (fd < 0)
		return yd_errno();
	if (!ftruncate(fd, (off_t)length) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		return fd;
	rc = yd_errno();
	close(fd);
	return rc;
}

void *soft_memfd_map(int fd, uint64_t offset, uint64_t length, bool writable)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;
	void *memory;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) ||
	    !yd_range_fits((uint64_t)status.st_size, offset, length))
		return soft_null(EPROTO);
	memory = mmap(NULL, length, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd,
		      (off_t)offset);
	return memory == MAP_FAILED ? NULL : memory;
}

/* Allocations never overlap, so one that overlaps is the match. */
static int compare(const void *left, const void *right)
{
	const struct allocation *a = left, *b = right;

	if ((uintptr_t)a->memory + a->length <= (uintptr_t)b->memory)
		return -1;
	return (uintptr_t)b->memory + b->length <= (uintptr_t)a->memory;
}

static struct allocation *find(const char *memory)
{
	const struct allocation wanted = { memory, 1, -1 };
	struct allocation **found = tfind(&wanted, &allocations, compare);

	return found ? *found : NULL;
}

static void discard(struct allocation *allocation)
{
	int saved = errno;

	if (allocation->memory)
		munmap((void *)allocation->memory, allocation->length);
	if (allocation->fd >= 0)
		close(allocation->fd);
	free(allocation);
	errno = saved;
}

static bool remember(struct allocation *allocation)
{
	bool added;

	soft_control_lock();
	added = tsearch(allocation, &allocations, compare);
	soft_control_unlock();
	return added;
}

void *soft_alloc_shareable(size_t length)
{
	struct allocation *allocation;

	if (!length || length > INT64_MAX)
		return soft_null(length ? ENOMEM : EINVAL);
	allocation = calloc(1, sizeof(*allocation));
	if (!allocation)
		return NULL;
	allocation->length = length;
	allocation->fd = soft_memfd_create("yonder-region", length);
	if (allocation->fd < 0)
		errno = -allocation->fd;
	else
		allocation->memory = soft_memfd_map(allocation->fd, 0, length, true);
	if (allocation->memory && remember(allocation))
		return (void *)allocation->memory;
	discard(allocation);
	return NULL;
}

void soft_free_shareable(void *address)
{
	struct allocation *allocation;

	soft_control_lock();
	allocation = find(address);
	if (allocation)
		tdelete(allocation, &allocations, compare);
	soft_control_unlock();
	if (allocation)
		discard(allocation);
}

int soft_shareable_find(const char *memory, uint64_t length, uint64_t *offset)
{
	const struct allocation *allocation = find(memory);

	if (!allocation)
		return -1;
	*offset = (uint64_t)(memory - allocation->memory);
	return yd_range_fits(allocation->length, *offset, length) ? allocation->fd : -1;
}
