/* Protection domains and their tables of keys. */
#include <stdlib.h>

#include "soft/debug/check.h"
#include "soft/verbs/qp.h"
#include "soft/verbs/sys.h"

#define FIRST_TABLE_SIZE 16
/* XORed into an rkey to make the lkey. It is in the low byte, so both select one slot. */
#define LOCAL_KEY_BITS 0xa5U

struct yd_list soft_all_pds = YD_LIST_INIT(soft_all_pds);

static void reset_in_child(void)
{
	while (yd_list_pop(&soft_all_pds))
		continue;
}

__attribute__((constructor)) static void register_fork_handlers(void)
{
	pthread_atfork(NULL, NULL, reset_in_child);
}

static struct soft_key_table *new_table(uint32_t size)
{
	struct soft_key_table *keys = calloc(1, sizeof(*keys) + size * sizeof(keys->slots[0]));

	if (keys)
		keys->mask = size - 1;
	return keys;
}

static struct ibv_pd *new_pd(struct ibv_context *context)
{
	struct soft_pd *pd = calloc(1, sizeof(*pd));
	struct soft_key_table *keys = new_table(FIRST_TABLE_SIZE);

	if (!pd || !keys) {
		free(pd);
		free(keys);
		return NULL;
	}
	pd->pd.context = context;
	atomic_init(&pd->keys, keys);
	yd_list_init(&pd->qps);
	yd_list_init(&pd->srqs);
	yd_list_init(&pd->windows);
	yd_list_append(&soft_all_pds, &pd->node);
	soft_context_hold(context);
	return &pd->pd;
}

struct ibv_pd *soft_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd;

	soft_control_lock();
	pd = new_pd(context);
	soft_control_unlock();
	if (!pd)
		return soft_null(ENOMEM);
	SOFT_DEBUG(soft_debug_created(SOFT_OBJECT_PD, pd));
	return pd;
}

struct ibv_pd *soft_shared_pd(struct soft_device *device)
{
	struct ibv_context *context = soft_shared_context(device);

	if (device->shared_pd && device->shared_pd->context == context)
		return device->shared_pd;
	device->shared_pd = context ? new_pd(context) : NULL;
	if (device->shared_pd) {
		soft_keep_reachable(soft_pd(device->shared_pd));
		soft_pd(device->shared_pd)->shared = true;
	}
	return device->shared_pd;
}

int soft_dealloc_pd(struct ibv_pd *verbs)
{
	struct soft_pd *pd = soft_pd(verbs);
	bool busy;

	soft_control_lock();
	if (pd->shared) {
		soft_control_unlock();
		return 0;
	}
	busy = pd->region_count || pd->address_handles || !yd_list_empty(&pd->qps) ||
	       !yd_list_empty(&pd->srqs);
	if (!busy) {
		SOFT_DEBUG(soft_debug_destroying(SOFT_OBJECT_PD, verbs));
		yd_list_remove(&pd->node);
		soft_context_drop(verbs->context);
	}
	soft_control_unlock();
	if (busy)
		return soft_because(
			EBUSY,
			"regions, windows, queues or address handles of the domain still exist");
	free(pd->keys);
	free(pd);
	return 0;
}

void soft_pd_quiesce(struct soft_pd *pd, const struct soft_region *region)
{
	yd_list_for_each(node, &pd->qps) {
		struct soft_qp *qp = container_of(node, struct soft_qp, pd_node);
		struct soft_poll_group *group = soft_poll_group_lock(&qp->member);

		if (region)
			soft_qp_release(qp, region);
		soft_poll_group_unlock(group);
	}
	yd_list_for_each(node, &pd->srqs) {
		struct soft_srq *srq = container_of(node, struct soft_srq, pd_node);

		soft_poll_group_unlock(soft_poll_group_lock(&srq->member));
	}
}

static _Atomic(struct soft_region *) *slot_of(struct soft_key_table *keys, uint32_t key)
{
	return &keys->slots[key >> SOFT_KEY_INDEX_SHIFT & keys->mask];
}

/* Doubling cannot cause a collision: keys in different slots stay so with a wider mask. */
static int grow_key_table(struct soft_pd *pd)
{
	struct soft_key_table *old = pd->keys, *keys = new_table(2 * (old->mask + 1));

	if (!keys)
		return -ENOMEM;
	for (uint32_t i = 0; i <= old->mask; i++) {
		struct soft_region *region = old->slots[i];

		if (region)
			atomic_init(slot_of(keys, region->first_key), region);
	}
	pd->keys = keys;
	soft_pd_quiesce(pd, NULL);
	free(old);
	return 0;
}

/* At least about half of the slots are free, so few draws are needed. */
static int find_free_key(struct soft_pd *pd, uint32_t *key)
{
	int rc = 0;

	while (!rc && (*key >> SOFT_KEY_INDEX_SHIFT == 0 || *slot_of(pd->keys, *key)))
		rc = soft_random(key);
	return rc ? soft_because(rc, "a key needs getrandom() or /dev/urandom") : 0;
}

int soft_pd_add(struct soft_pd *pd, struct soft_region *region)
{
	uint32_t key = region->first_key;
	int rc;

	if (pd->region_count == SOFT_MAX_REGIONS)
		return -ENOMEM;
	if (pd->region_count > pd->keys->mask / 2 && grow_key_table(pd))
		return -ENOMEM;
	rc = find_free_key(pd, &key);
	if (rc)
		return rc;
	region->first_key = key;
	region->local_key = soft_profile.split_keys || soft_checking() ? key ^ LOCAL_KEY_BITS : key;
	if (region->is_window)
		region->local_key = key ^ 1U << SOFT_KEY_INDEX_SHIFT;
	atomic_init(&region->key, key);
	*slot_of(pd->keys, key) = region;
	pd->region_count++;
	return 0;
}

void soft_pd_remove(struct soft_pd *pd, struct soft_region *region)
{
	*slot_of(pd->keys, region->first_key) = NULL;
	pd->region_count--;
	soft_pd_quiesce(pd, region);
}
