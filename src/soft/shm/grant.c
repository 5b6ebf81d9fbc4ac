/*
 * Grants: direct access to a peer's MRs, by mapping or by process_vm.
 *
 * The first request for an MR comes through the ring and is checked as any other. The MR's owner
 * then publishes a grant, and the peer no longer needs the ring for that MR. If any resource runs
 * short, requests simply keep using the ring.
 */
#include <stdlib.h>

#include "soft/debug/debug.h"
#include "soft/peer_mapping.h"
#include "soft/shm/state.h"
#include "soft/verbs/requester.h"
#include "soft/verbs/responder.h"
#include "soft/verbs/shared_memory.h"

static void revoke_entry(struct shm_link *shm, uint32_t index)
{
	shm->mine->grants[index].generation = 0;
	atomic_store_explicit(&shm->mine->keys[index], 0, memory_order_relaxed);
	shm->table->regions[index] = NULL;
	soft_shm_stop_peer_copy(shm, shm->table->generations[index]);
}

/* The entry to use for a region; -1 if it has one already, or none is free. */
static int choose_entry(struct shm_link *shm, const struct soft_region *region, bool evict)
{
	struct shm_grant_table *table = shm->table;
	int found = table->used < SHM_GRANTS ? (int)table->used : -1;

	for (int i = (int)table->used - 1; i >= 0; i--) {
		if (table->regions[i] == region)
			return -1;
		if (!table->regions[i])
			found = i;
	}
	if (found >= 0 || !evict)
		return found;
	revoke_entry(shm, table->last_generation % SHM_GRANTS);
	return (int)(table->last_generation % SHM_GRANTS);
}

/* The peer's mapping index for an allocation, sending its memfd if needed; or SHM_NO_MAPPING. */
static uint32_t share_allocation(struct shm_link *shm, const struct soft_shareable *allocation)
{
	struct shm_ctl_msg msg = { .type = SHM_CTL_MAP, .mapping.index = SHM_NO_MAPPING };

	if (!allocation)
		return SHM_NO_MAPPING;
	for (uint32_t i = 0; i < SHM_MAPPINGS; i++) {
		if (shm->table->allocations[i] == allocation)
			return i;
		if (!shm->table->allocations[i] && msg.mapping.index == SHM_NO_MAPPING)
			msg.mapping.index = i;
	}
	if (msg.mapping.index == SHM_NO_MAPPING)
		return SHM_NO_MAPPING;
	msg.mapping.serial = allocation->serial;
	msg.mapping.address = (uintptr_t)allocation->memory;
	msg.mapping.length = allocation->length;
	if (soft_shm_send_ctl(shm, &msg, allocation->fd))
		return SHM_NO_MAPPING;
	shm->table->allocations[msg.mapping.index] = allocation;
	return msg.mapping.index;
}

static void publish_grant(struct shm_link *shm, uint32_t index, const struct soft_region *region,
			  uint32_t mapping)
{
	struct shm_grant *grant = &shm->mine->grants[index];
	struct shm_grant_table *table = shm->table;
	const struct shm_grant_info info = {
		.key = region->key,
		.access = region->access & soft_responder_access_flags(shm->link.qp),
		.mapping = mapping,
		.serial = region->shareable ? region->shareable->serial : 0,
		.start = region->start,
		.length = region->length,
		.address = region->base,
	};

	/* A reader that sees any new field must also see that the old generation has gone. */
	soft_fence(memory_order_release);
	shm_grant_info_copy(&grant->info, &info);
	table->last_generation = table->last_generation % UINT32_MAX + 1;
	table->generations[index] = table->last_generation;
	table->regions[index] = region;
	table->used = YD_MAX(table->used, index + 1);
	atomic_store_explicit(&grant->generation, table->last_generation, memory_order_release);
	atomic_store_explicit(&shm->mine->keys[index], region->key, memory_order_relaxed);
	atomic_store_explicit(&shm->mine->keys_used, table->used, memory_order_release);
}

void soft_shm_grant(struct shm_link *shm, const struct soft_region *region, bool evict)
{
	uint32_t mapping;
	int index;

	if (soft_debug_forbids_grants())
		return;
	/* Without the peer's pid, revocation could not wait for its process_vm copy. */
	if (!region || region->fd >= 0 || region->is_window ||
	    (!region->shareable && !shm->peer_pid))
		return;
	if (!shm->table)
		shm->table = calloc(1, sizeof(*shm->table));
	index = shm->table ? choose_entry(shm, region, evict) : -1;
	if (index < 0)
		return;
	mapping = share_allocation(shm, region->shareable);
	if (mapping != SHM_NO_MAPPING || shm->peer_pid)
		publish_grant(shm, (uint32_t)index, region, mapping);
}

void soft_shm_revoke(struct soft_link *link, const struct soft_region *region)
{
	struct shm_link *shm = shm_link(link);

	for (uint32_t i = 0; shm->table && i < shm->table->used; i++)
		if (shm->table->regions[i] && (!region || shm->table->regions[i] == region))
			revoke_entry(shm, i);
}

void soft_shm_unshare(struct soft_link *link, const struct soft_shareable *allocation)
{
	struct shm_link *shm = shm_link(link);

	for (uint32_t i = 0; shm->table && i < SHM_MAPPINGS; i++) {
		if (shm->table->allocations[i] != allocation)
			continue;
		shm->table->allocations[i] = NULL;
		/* Best effort, to free the memory early; reusing the index also unmaps. */
		soft_shm_send_ctl(
			shm, &(struct shm_ctl_msg){ .type = SHM_CTL_UNMAP, .mapping.index = i },
			-1);
	}
}

/* ---- Using the peer's grants ---- */

void soft_shm_unmap(struct shm_link *shm, uint32_t index)
{
	shm->link.grant = soft_no_grant;
	if (!shm->mappings || index >= SHM_MAPPINGS)
		return;
	soft_mapping_drop(shm->mappings[index].mapped);
	shm->mappings[index].mapped = NULL;
}

void soft_shm_unmap_all(struct shm_link *shm)
{
	for (uint32_t i = 0; shm->mappings && i < SHM_MAPPINGS; i++)
		soft_shm_unmap(shm, i);
}

void soft_shm_map(struct shm_link *shm, const struct shm_map_info *msg, int fd)
{
	soft_shm_unmap(shm, msg->index);
	if (!shm->mappings)
		shm->mappings = calloc(SHM_MAPPINGS, sizeof(*shm->mappings));
	if (shm->mappings && msg->index < SHM_MAPPINGS)
		shm->mappings[msg->index] =
			(struct shm_mapping){ *msg, soft_mapping_create(fd, msg->length) };
}

/* Where a granted MR is mapped here. NULL if it is not, or its memfd has not arrived yet. */
static char *mapped_address(struct shm_link *shm, const struct shm_grant_info *info)
{
	const struct shm_mapping *mapping;
	uint64_t offset;

	if (!shm->mappings || info->mapping >= SHM_MAPPINGS)
		return NULL;
	mapping = &shm->mappings[info->mapping];
	offset = info->address - mapping->info.address;
	if (!mapping->mapped || mapping->info.serial != info->serial ||
	    !yd_range_fits(mapping->info.length, offset, info->length))
		return NULL;
	shm->grant_mapping = mapping->mapped;
	return mapping->mapped->memory + offset;
}

/* The entry may be rewritten while it is read; the generation then never matches again. */
static void read_grant(struct shm_link *shm, const struct shm_grant *shared)
{
	uint32_t generation = atomic_load_explicit(&shared->generation, memory_order_acquire);
	struct shm_grant_info info;

	shm_grant_info_copy(&info, &shared->info);
	soft_fence(memory_order_acquire);
	/* A request on mapped memory could skip the send queue, and so the port's counters. */
	if (generation)
		shm->link.grant = (struct soft_grant){
			.key = info.key,
			.access = info.access,
			.generation = generation,
			.live_generation = &shared->generation,
			.start = info.start,
			.length = info.length,
			.memory = soft_debug_any_on() ? NULL : mapped_address(shm, &info),
			.address = info.address
		};
}

void soft_shm_find_grant(struct soft_link *link, uint32_t key)
{
	struct shm_link *shm = shm_link(link);
	uint32_t used = atomic_load_explicit(&shm->theirs->keys_used, memory_order_acquire);

	if (soft_debug_forbids_grants())
		return;
	for (uint32_t i = 0; key && i < YD_MIN(used, SHM_GRANTS); i++) {
		if (atomic_load_explicit(&shm->theirs->keys[i], memory_order_relaxed) == key) {
			read_grant(shm, &shm->theirs->grants[i]);
			return;
		}
	}
}

/* ---- Peer mappings and shared memory, for the layers above ---- */

/* The QP's shm link, or NULL. Under the poll group's lock. */
static struct shm_link *shm_of(struct soft_qp *qp)
{
	struct soft_link *link = qp->link;

	if (soft_debug_any_on())
		return NULL;
	return link && link->ready && link->ops == &soft_shm_ops ? shm_link(link) : NULL;
}

static bool fill_peer_mapping(struct shm_link *shm, uint32_t key, struct soft_peer_mapping *mapping)
{
	const struct soft_grant *grant = &shm->link.grant;

	if (shm->link.halted || shm->link.peer_stopped)
		return false;
	soft_shm_find_grant(&shm->link, key);
	if (!soft_grant_is_valid(grant, key) || !grant->memory)
		return false;
	*mapping = (struct soft_peer_mapping){ .memory = grant->memory,
					       .live_generation = grant->live_generation,
					       .generation = grant->generation,
					       .access = grant->access,
					       .start = grant->start,
					       .length = grant->length,
					       .region = soft_mapping_hold(shm->grant_mapping),
					       .grants = soft_mapping_hold(shm->segment_mapping) };
	return true;
}

bool soft_peer_mapping_open(struct ibv_qp *qp, uint32_t key, struct soft_peer_mapping *mapping)
{
	struct soft_poll_group *group = soft_poll_group_lock(&soft_qp(qp)->member);
	struct shm_link *shm = shm_of(soft_qp(qp));
	bool opened = shm && fill_peer_mapping(shm, key, mapping);

	soft_poll_group_unlock(group);
	return opened;
}

void soft_peer_mapping_close(struct soft_peer_mapping *mapping)
{
	soft_mapping_drop(mapping->region);
	soft_mapping_drop(mapping->grants);
	*mapping = (struct soft_peer_mapping){ 0 };
}

bool soft_upper_area_open(struct ibv_qp *qp, struct soft_upper_area *area)
{
	struct soft_poll_group *group = soft_poll_group_lock(&soft_qp(qp)->member);
	struct shm_link *shm = shm_of(soft_qp(qp));
	bool opened = shm && shm->segment_mapping->length >= sizeof(struct shm_long_segment) &&
		      shm->theirs->extension.has_upper_data;

	if (opened) {
		struct shm_long_segment *segment = (void *)shm->segment_mapping->memory;
		bool side = shm->mine != segment->segment.sides;

		*area = (struct soft_upper_area){
			.own_control = shm->mine->extension.upper_control,
			.peer_control = shm->theirs->extension.upper_control,
			.peer_data = segment->upper_data[!side],
			.own_data = segment->upper_data[side],
			.mapping = soft_mapping_hold(shm->segment_mapping),
		};
	}
	soft_poll_group_unlock(group);
	return opened;
}

void soft_upper_area_close(struct soft_upper_area *area)
{
	soft_mapping_drop(area->mapping);
	*area = (struct soft_upper_area){ 0 };
}
