/* Memory regions: registration, which neither touches nor pins the pages, and device memory. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "soft/debug/check.h"
#include "soft/verbs.h"
#include "soft/verbs/device.h"
#include "soft/verbs/engine.h"
#include "soft/verbs/mr.h"
#include "soft/verbs/qp.h"
#include "soft/verbs/shared_memory.h"
#include "soft/verbs/sys.h"

/*
 * A span is the address range of an MR that the device accesses by plain loads and stores.
 * soft_guard_memory() looks them up from signal handlers and allocators, so that takes no lock.
 */
struct span {
	_Atomic uint64_t start, length;
	struct span *next, *next_spare;
};

/* A span never leaves this list, so a reader cannot meet freed memory. */
static struct span *_Atomic spans;
static struct span *spares;

/* Under the control lock. A new span is empty, or NULL for lack of memory. */
static struct span *span_new(void)
{
	struct span *span = spares;

	if (span) {
		spares = span->next_spare;
		return span;
	}
	span = calloc(1, sizeof(*span));
	if (span) {
		span->next = spans;
		spans = span;
	}
	return span;
}

static void span_set(struct span *span, uint64_t start, uint64_t length)
{
	atomic_store_explicit(&span->start, start, memory_order_relaxed);
	atomic_store_explicit(&span->length, length, memory_order_relaxed);
}

static void span_free(struct span *span)
{
	span_set(span, 0, 0);
	span->next_spare = spares;
	spares = span;
}

/* A span that is being set may or may not count. */
static bool any_span_overlaps(uint64_t start, uint64_t length)
{
	for (const struct span *span = spans; span; span = span->next)
		if (soft_ranges_overlap(span->start, span->length, start, length))
			return true;
	return false;
}

/* ---- Page protection ---- */

/* PROCMAP_QUERY of Linux 6.11, which older headers lack. */
#define MAP_QUERY _IOWR('f', 17, struct map_query)
#define MAP_QUERY_OR_NEXT 0x10
enum { MAY_READ = 1, MAY_WRITE = 2 };

struct map_query {
	uint64_t size, options, address;
	uint64_t start, end, rights;
	uint64_t unused[7];
};

/* msync(MS_ASYNC) checks that the range is mapped, and touches no page. */
bool soft_memory_is_mapped(uint64_t address, uint64_t length)
{
	uint64_t skew = address % (uint64_t)getpagesize();
	long rc;

	if (!length)
		return true;
	/* Valgrind takes the call for a read of every byte. */
	VALGRIND_DISABLE_ERROR_REPORTING;
	rc = soft_sys_result(syscall(SYS_msync, address - skew, length + skew, MS_ASYNC));
	VALGRIND_ENABLE_ERROR_REPORTING;
	return rc != -ENOMEM;
}

/* The rights that all mappings in the range have, by PROCMAP_QUERY; -1 if that fails. */
static int query_rights(int fd, uint64_t start, uint64_t end)
{
	struct map_query query = { .size = sizeof(query), .options = MAP_QUERY_OR_NEXT };
	int rights = MAY_READ | MAY_WRITE;

	for (query.address = start; query.address < end; query.address = query.end) {
		if (syscall(SYS_ioctl, fd, MAP_QUERY, &query))
			return -1;
		if (query.start < end)
			rights &= (int)query.rights;
	}
	return rights;
}

/* The rights that all mappings in the range have, from sorted lines like "7f00-7f80 rw-p". */
static int read_rights(FILE *maps, uint64_t start, uint64_t end)
{
	int rights = MAY_READ | MAY_WRITE;
	char *line = NULL, *next;
	size_t size = 0;

	while (getline(&line, &size, maps) > 0 && strtoull(line, &next, 16) < end && *next == '-') {
		if (strtoull(next + 1, &next, 16) > start && next[0] && next[1])
			rights &=
				(next[1] == 'r' ? MAY_READ : 0) | (next[2] == 'w' ? MAY_WRITE : 0);
	}
	free(line);
	return rights;
}

/*
 * Whether a mapping in the range forbids reading or, if asked, writing. Without /proc or a spare
 * descriptor there is no telling, and the answer is no.
 */
static bool protection_forbids(uint64_t address, uint64_t length, bool write)
{
	/* "c": without cancellation points. */
	FILE *maps = length ? YD_AVOID_STDIO(fopen("/proc/self/maps", "rce")) : NULL;
	int rights;

	if (!maps)
		return false;
	rights = query_rights(fileno(maps), address, address + length);
	if (rights < 0)
		rights = read_rights(maps, address, address + length);
	(void)fclose(maps);
	return write ? !(rights & MAY_WRITE) : !rights;
}

/* ---- Registration ---- */

#define KNOWN_ACCESS                                                         \
	(IBV_ACCESS_LOCAL_WRITE | SOFT_REMOTE_ACCESS | IBV_ACCESS_MW_BIND |  \
	 IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | \
	 IBV_ACCESS_OPTIONAL_RANGE)

struct registration {
	struct ibv_mr mr;
	struct soft_region region;
	struct span *span;
	_Atomic unsigned *dm_region_count;
};

/* /proc/self/mem, opened once in each process. Under the control lock. */
static int memory_fd = -1;

static int own_memory_fd(void)
{
	static pid_t owner; /* _Fork() and clone() run no fork handler */

	if (memory_fd < 0 || owner != getpid()) {
		memory_fd = YD_NEW_FD(open("/proc/self/mem", O_RDWR | O_CLOEXEC));
		owner = getpid();
	}
	return memory_fd;
}

/*
 * The descriptor would let a child write its parent's memory, even after dropping root. Inherited
 * regions still have its number, so a placeholder on which I/O fails takes that.
 */
static void close_memory_fd_in_child(void)
{
	int placeholder;

	if (memory_fd < 0)
		return;
	close(memory_fd);
	placeholder = open("/", O_PATH | O_CLOEXEC);
	if (placeholder >= 0 && placeholder != memory_fd) {
		dup3(placeholder, memory_fd, O_CLOEXEC);
		close(placeholder);
	}
	memory_fd = -1;
}

__attribute__((constructor)) static void register_fork_handlers(void)
{
	pthread_atfork(NULL, NULL, close_memory_fd_in_child);
}

const struct ibv_mr *soft_region_mr(const struct soft_region *region)
{
	return &container_of(region, struct registration, region)->mr;
}

const struct soft_region *soft_mr_region(const struct ibv_mr *mr)
{
	return &container_of(mr, struct registration, mr)->region;
}

static bool attributes_are_valid(const struct soft_region *region)
{
	if (region->access & ~(uint32_t)KNOWN_ACCESS)
		return soft_because(false, "access 0x%x has unknown flags", region->access);
	if (region->access & SOFT_REMOTE_MODIFY && !(region->access & IBV_ACCESS_LOCAL_WRITE))
		return soft_because(false,
				    "remote writes and atomics also need IBV_ACCESS_LOCAL_WRITE");
	if ((region->length && region->length - 1 > UINT64_MAX - region->start) ||
	    region->length > UINT64_MAX - region->base)
		return soft_because(false, "the range passes the end of the address space");
	if (!region->file && region->length > soft_profile.limits.region)
		return soft_because(false, "the length is %s, and max_mr_size is %s",
				    soft_size_text(region->length).text,
				    soft_size_text(soft_profile.limits.region).text);
	return true;
}

/* An adapter checks page protection only when it pins the pages. */
static int check_region(const struct soft_region *region, bool pins)
{
	bool write = region->access & IBV_ACCESS_LOCAL_WRITE ||
		     (soft_profile.name && region->access & IBV_ACCESS_MW_BIND);
	void *memory = (void *)(uintptr_t)region->base;

	if (!attributes_are_valid(region))
		return -EINVAL;
	if (region->file || region->access & IBV_ACCESS_ON_DEMAND)
		return 0;
	if (!soft_memory_is_mapped(region->base, region->length))
		return soft_because(-EFAULT, "not all of the %s at %p are mapped",
				    soft_size_text(region->length).text, memory);
	if (pins && protection_forbids(region->base, region->length, write))
		return soft_because(-EFAULT, "not all of the %s at %p are %s",
				    soft_size_text(region->length).text, memory,
				    write ? "writable" : "readable");
	return 0;
}

static void update_span(struct registration *registration)
{
	const struct soft_region *region = &registration->region;

	span_set(registration->span, region->base, region->fd < 0 ? region->length : 0);
}

static int add_to_pd(struct registration *registration, struct ibv_pd *pd)
{
	struct soft_region *region = &registration->region;
	char *memory = (char *)(uintptr_t)region->base;
	int rc;

	region->shareable = region->file ? NULL : soft_shareable_find(region->base, region->length);
	/* An on-demand range may be unmapped, and a request for it must not crash the program. */
	if (region->access & IBV_ACCESS_ON_DEMAND && !(region->access & SOFT_ACCESS_UNCHECKED) &&
	    !region->file)
		region->fd = own_memory_fd();
	region->access &= ~SOFT_ACCESS_UNCHECKED;
	rc = soft_pd_add(soft_pd(pd), region);
	if (rc)
		return rc;
	soft_locked_add(region);
	update_span(registration);
	registration->mr = (struct ibv_mr){ .context = pd->context,
					    .pd = pd,
					    .addr = memory,
					    .length = region->length,
					    .lkey = region->local_key,
					    .rkey = region->first_key };
	return 0;
}

static int add_within_memlock_limit(struct registration *registration, struct ibv_pd *pd)
{
	int rc = soft_locked_check(&registration->region);

	return rc ? rc : add_to_pd(registration, pd);
}

static struct ibv_mr *register_region(struct ibv_pd *pd, const struct soft_region *wanted)
{
	struct registration *registration;
	int rc = check_region(wanted, !(wanted->access & SOFT_ACCESS_UNCHECKED));

	if (rc)
		return soft_null(-rc);
	registration = malloc(sizeof(*registration));
	if (!registration)
		return NULL;
	registration->region = *wanted;
	registration->dm_region_count = NULL;
	soft_control_lock();
	registration->span = span_new();
	rc = registration->span ? add_within_memlock_limit(registration, pd) : -ENOMEM;
	if (rc && registration->span)
		span_free(registration->span);
	soft_control_unlock();
	if (rc) {
		free(registration);
		return soft_null(-rc);
	}
	SOFT_DEBUG(soft_debug_created(SOFT_OBJECT_MR, &registration->mr));
	return &registration->mr;
}

static struct soft_region region_of_memory(void *address, size_t length, uint64_t iova,
					   unsigned access)
{
	return (struct soft_region){ .access = access,
				     .start = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
				     .length = length,
				     .base = (uintptr_t)address,
				     .fd = soft_checking() ? SOFT_FD_WATCHED : -1 };
}

struct ibv_mr *soft_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				unsigned access)
{
	const struct soft_region wanted = region_of_memory(address, length, iova, access);

	return register_region(pd, &wanted);
}

struct ibv_mr *soft_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return soft_reg_mr_iova(pd, address, length, (uintptr_t)address, (unsigned)access);
}

struct ibv_mr *soft_reg_file(struct ibv_pd *pd, struct yd_file_backend *file, uint64_t length,
			     int access, uint64_t wr_id)
{
	const struct soft_region wanted = {
		.access = (uint32_t)access & ~(uint32_t)IBV_ACCESS_REMOTE_ATOMIC,
		.length = length,
		.fd = file->fd,
		.file = file,
		.file_wr_id = wr_id,
	};

	if (file->fd < 0 || length > INT64_MAX)
		return soft_null(EINVAL);
	return register_region(pd, &wanted);
}

int soft_dereg_mr(struct ibv_mr *mr)
{
	struct registration *registration = container_of(mr, struct registration, mr);
	bool busy;

	soft_control_lock();
	busy = soft_mw_any_bound(soft_pd(mr->pd), &registration->region);
	if (!busy) {
		SOFT_DEBUG(soft_debug_destroying(SOFT_OBJECT_MR, mr));
		soft_pd_remove(soft_pd(mr->pd), &registration->region);
		soft_locked_remove(&registration->region);
		span_free(registration->span);
	}
	soft_control_unlock();
	if (busy)
		return soft_because(EBUSY, "a memory window is still bound to the region");
	if (registration->dm_region_count)
		--*registration->dm_region_count;
	free(registration);
	return 0;
}

static int replace_region(struct registration *registration, struct ibv_pd *pd,
			  struct soft_region *wanted)
{
	struct soft_region old = registration->region;
	struct ibv_pd *old_pd = registration->mr.pd;
	int rc;

	if (soft_mw_any_bound(soft_pd(old_pd), &registration->region))
		return -EBUSY;
	soft_pd_remove(soft_pd(old_pd), &registration->region);
	soft_locked_remove(&old);
	wanted->first_key = old.first_key;
	/* A range that soft_guard_memory() switched to /proc/self/mem stays there. */
	if (soft_ranges_overlap(old.base, old.length, wanted->base, wanted->length))
		wanted->fd = old.fd;
	registration->region = *wanted;
	rc = add_within_memlock_limit(registration, pd);
	if (rc) {
		/* Restoring cannot fail, since the old slot is still free. */
		registration->region = old;
		add_to_pd(registration, old_pd);
	}
	return rc;
}

int soft_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
		  int access)
{
	struct registration *registration = container_of(mr, struct registration, mr);
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;
	const struct soft_region *old = &registration->region;
	struct soft_region wanted = region_of_memory(
		moves ? address : mr->addr, moves ? length : mr->length,
		moves ? (uintptr_t)address : old->start,
		flags & IBV_REREG_MR_CHANGE_ACCESS ? (unsigned)access : old->access);
	int rc;

	/* libibverbs finds these by itself; the other refusals are the kernel's. */
	if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED || (moves && (!address || !length)) ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS)) ||
	    (flags & IBV_REREG_MR_CHANGE_PD &&
	     (!pd || !soft_same_device("pd", pd->context, mr->context))) ||
	    old->file || registration->dm_region_count) {
		errno = EINVAL;
		return IBV_REREG_MR_ERR_INPUT;
	}
	rc = check_region(&wanted, moves || wanted.access & ~old->access & IBV_ACCESS_LOCAL_WRITE);
	if (!rc) {
		soft_control_lock();
		rc = replace_region(registration, flags & IBV_REREG_MR_CHANGE_PD ? pd : mr->pd,
				    &wanted);
		soft_control_unlock();
	}
	if (!rc)
		return 0;
	errno = -rc;
	return IBV_REREG_MR_ERR_CMD;
}

/* Checks one range of ibv_advise_mr(). Returns a positive errno, or 0. Under the control lock. */
static int check_prefetch(struct soft_pd *pd, const struct ibv_sge *range, bool write, bool faults)
{
	const struct soft_region *region;

	if (soft_region_check(pd, range, 0, &region))
		return EFAULT;
	if (!(region->access & IBV_ACCESS_ON_DEMAND))
		return EINVAL;
	if (write && !(region->access & IBV_ACCESS_LOCAL_WRITE))
		return EPERM;
	if (faults &&
	    !soft_memory_is_mapped(region->base + (range->addr - region->start), range->length))
		return EFAULT;
	return 0;
}

/* Nothing is pinned, so there is nothing to fetch ahead; but the ranges must be sound. */
int soft_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		   struct ibv_sge *sges, uint32_t count)
{
	bool write = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	/* Only a call that waits for its page faults can report one that fails. */
	bool faults = flags && advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT;
	int rc = 0;

	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return soft_errno(EOPNOTSUPP);
	if (flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH)
		return soft_errno(EINVAL);
	soft_control_lock();
	for (uint32_t i = 0; i < count && !rc; i++)
		if (sges[i].length)
			rc = check_prefetch(soft_pd(pd), &sges[i], write, faults);
	soft_control_unlock();
	return rc ? soft_errno(rc) : 0;
}

/* A window is guarded whenever its parent MR is. */
static bool needs_guard(const struct soft_region *region, uint64_t start, uint64_t length)
{
	if (!region || region->fd >= 0 || !soft_region_is_valid(region))
		return false;
	if (region->is_window)
		region = region->parent;
	return soft_ranges_overlap(region->base, region->length, start, length);
}

static void guard_pd_regions(struct soft_pd *pd, uint64_t start, uint64_t length)
{
	for (uint32_t i = 0; i <= pd->keys->mask; i++) {
		struct soft_region *region = pd->keys->slots[i];

		if (!needs_guard(region, start, length))
			continue;
		region->fd = own_memory_fd();
		soft_pd_quiesce(pd, region);
		if (!region->is_window)
			update_span(container_of(region, struct registration, region));
	}
}

void soft_guard_memory(const void *address, size_t length)
{
	uint64_t page = (uint64_t)getpagesize(), rounded = (length + page - 1) & -page;

	if (!any_span_overlaps((uintptr_t)address, rounded))
		return;
	soft_control_lock();
	yd_list_for_each(node, &soft_all_pds)
		guard_pd_regions(container_of(node, struct soft_pd, node), (uintptr_t)address,
				 rounded);
	soft_control_unlock();
}

/* ---- Device memory ---- */

/* Adapters copy whole words, so the same alignment is required here. */
#define DM_ALIGNMENT 4

struct device_memory {
	struct ibv_dm dm;
	size_t length;
	_Atomic unsigned regions;
	_Alignas(uint64_t) char bytes[];
};

static struct device_memory *dm_of(struct ibv_dm *verbs)
{
	return container_of(verbs, struct device_memory, dm);
}

static int check_copy(const struct device_memory *memory, uint64_t offset, size_t length)
{
	if (!yd_range_fits(memory->length, offset, length))
		return EFAULT;
	return offset % DM_ALIGNMENT || length % DM_ALIGNMENT ? EINVAL : 0;
}

static int memcpy_to_dm(struct ibv_dm *verbs, uint64_t offset, const void *from, size_t length)
{
	int rc = check_copy(dm_of(verbs), offset, length);

	if (!rc && length)
		memcpy(dm_of(verbs)->bytes + offset, from, length);
	return rc;
}

static int memcpy_from_dm(void *to, struct ibv_dm *verbs, uint64_t offset, size_t length)
{
	int rc = check_copy(dm_of(verbs), offset, length);

	if (!rc && length)
		memcpy(to, dm_of(verbs)->bytes + offset, length);
	return rc;
}

/* Device memory is addressed by offset, so any requested alignment holds. */
struct ibv_dm *soft_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct device_memory *memory;

	if (attr->comp_mask || !attr->length || attr->length > SOFT_MAX_DM)
		return soft_null(EINVAL);
	memory = calloc(1, sizeof(*memory) + attr->length);
	if (!memory)
		return NULL;
	memory->dm = (struct ibv_dm){ .context = context,
				      .memcpy_to_dm = memcpy_to_dm,
				      .memcpy_from_dm = memcpy_from_dm };
	memory->length = attr->length;
	soft_control_lock();
	soft_context_hold(context);
	soft_control_unlock();
	return &memory->dm;
}

int soft_free_dm(struct ibv_dm *verbs)
{
	if (dm_of(verbs)->regions)
		return soft_errno(EBUSY);
	soft_control_lock();
	soft_context_drop(verbs->context);
	soft_control_unlock();
	free(dm_of(verbs));
	return 0;
}

struct ibv_mr *soft_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *verbs, uint64_t offset,
			      size_t length, unsigned access)
{
	struct device_memory *memory = dm_of(verbs);
	struct ibv_mr *mr;

	if (!soft_same_device("dm", verbs->context, pd->context) ||
	    !(access & IBV_ACCESS_ZERO_BASED) || !yd_range_fits(memory->length, offset, length))
		return soft_null(EINVAL);
	mr = soft_reg_mr_iova(pd, memory->bytes + offset, length, 0, access);
	if (mr) {
		mr->addr = NULL;
		container_of(mr, struct registration, mr)->dm_region_count = &memory->regions;
		memory->regions++;
	}
	return mr;
}
