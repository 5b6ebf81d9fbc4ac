#include "soft/region.h"

#include <stdlib.h>

#include "soft/link.h"
#include "soft/qp.h"
#include "soft/shareable.h"
#include "soft/sys.h"

#define FIRST_TABLE_SIZE 16
#define REMOTE_CHANGES (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define KNOWN_ACCESS                                                                             \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | REMOTE_CHANGES | IBV_ACCESS_MW_BIND | \
	 IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |                     \
	 IBV_ACCESS_OPTIONAL_RANGE)

static struct soft_key_table *new_table(uint32_t size)
{
	struct soft_key_table *keys = calloc(1, sizeof(*keys) + size * sizeof(keys->slots[0]));

	if (keys)
		keys->mask = size - 1;
	return keys;
}

struct ibv_pd *soft_alloc_pd(struct ibv_context *context)
{
	struct soft_pd *pd = calloc(1, sizeof(*pd));
	struct soft_key_table *keys = new_table(FIRST_TABLE_SIZE);

	if (!pd || !keys) {
		free(pd);
		free(keys);
		return soft_null(ENOMEM);
	}
	pd->pd.context = context;
	atomic_init(&pd->keys, keys);
	yd_list_init(&pd->qps);
	yd_list_init(&pd->srqs);
	return &pd->pd;
}

int soft_dealloc_pd(struct ibv_pd *verbs)
{
	struct soft_pd *pd = soft_pd(verbs);
	bool busy;

	soft_control_lock();
	busy = pd->region_count || !yd_list_empty(&pd->qps) || !yd_list_empty(&pd->srqs);
	soft_control_unlock();
	if (busy)
		return EBUSY;
	free(pd->keys);
	free(pd);
	return 0;
}

/* Waits out every access that began before now, and makes the links let go of region, if any. */
static void quiesce(struct soft_pd *pd, const struct soft_region *region)
{
	yd_list_for_each(node, &pd->qps) {
		struct soft_qp *qp = container_of(node, struct soft_qp, pd_node);
		struct soft_group *group = soft_group_lock(&qp->member);

		if (region && qp->link)
			soft_link_release(qp->link, region);
		soft_group_unlock(group);
	}
	yd_list_for_each(node, &pd->srqs) {
		struct soft_srq *srq = container_of(node, struct soft_srq, pd_node);

		soft_group_unlock(soft_group_lock(&srq->member));
	}
}

static _Atomic(struct soft_region *) *slot_of(struct soft_key_table *keys, uint32_t key)
{
	return &keys->slots[key >> SOFT_KEY_INDEX_SHIFT & keys->mask];
}

/* Keys on different slots stay so when more of their bits count. */
static int grow(struct soft_pd *pd)
{
	struct soft_key_table *old = pd->keys, *keys = new_table(2 * (old->mask + 1));

	if (!keys)
		return -ENOMEM;
	for (uint32_t i = 0; i <= old->mask; i++) {
		struct soft_region *region = old->slots[i];

		if (region)
			atomic_init(slot_of(keys, region->key), region);
	}
	pd->keys = keys;
	quiesce(pd, NULL);
	free(old);
	return 0;
}

static int add_key(struct soft_pd *pd, struct soft_region *region)
{
	if (pd->region_count == SOFT_MAX_REGIONS)
		return -ENOMEM;
	if (pd->region_count > pd->keys->mask / 2 && grow(pd))
		return -ENOMEM;
	do
		region->key = soft_random();
	while (region->key >> SOFT_KEY_INDEX_SHIFT == 0 || *slot_of(pd->keys, region->key));
	region->mr.lkey = region->key;
	region->mr.rkey = region->key;
	*slot_of(pd->keys, region->key) = region;
	pd->region_count++;
	return 0;
}

static struct ibv_mr *add_region(struct ibv_pd *pd, const struct soft_region *wanted)
{
	struct soft_region *region;
	int rc;

	if (wanted->access & ~(uint32_t)KNOWN_ACCESS ||
	    (wanted->access & REMOTE_CHANGES && !(wanted->access & IBV_ACCESS_LOCAL_WRITE)) ||
	    (wanted->length && wanted->length - 1 > UINT64_MAX - wanted->start))
		return soft_null(EINVAL);
	region = malloc(sizeof(*region));
	if (!region)
		return NULL;
	*region = *wanted;
	region->mr = (struct ibv_mr){
		.context = pd->context, .pd = pd, .addr = wanted->memory, .length = wanted->length
	};
	soft_control_lock();
	region->shared_fd =
		soft_shareable_find(region->memory, region->length, &region->shared_offset);
	rc = add_key(soft_pd(pd), region);
	soft_control_unlock();
	if (rc) {
		free(region);
		return soft_null(-rc);
	}
	return &region->mr;
}

struct ibv_mr *soft_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				unsigned access)
{
	const struct soft_region wanted = {
		.access = access,
		.start = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
		.length = length,
		.memory = address,
		.fd = -1,
	};

	if (length > UINTPTR_MAX - (uintptr_t)address)
		return soft_null(EINVAL);
	if (!address && length)
		return soft_null(EFAULT);
	return add_region(pd, &wanted);
}

struct ibv_mr *soft_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return soft_reg_mr_iova(pd, address, length, (uintptr_t)address, (unsigned)access);
}

struct ibv_mr *soft_reg_file(struct ibv_pd *pd, int fd, uint64_t length, int access)
{
	const struct soft_region wanted = {
		.access = (uint32_t)access & ~(uint32_t)IBV_ACCESS_REMOTE_ATOMIC,
		.length = length,
		.fd = fd,
	};

	if (fd < 0 || length > INT64_MAX)
		return soft_null(EINVAL);
	return add_region(pd, &wanted);
}

int soft_dereg_mr(struct ibv_mr *mr)
{
	struct soft_region *region = container_of(mr, struct soft_region, mr);
	struct soft_pd *pd = soft_pd(mr->pd);

	soft_control_lock();
	*slot_of(pd->keys, region->key) = NULL;
	pd->region_count--;
	quiesce(pd, region);
	soft_control_unlock();
	free(region);
	return 0;
}
