/*
 * Direct access. The first request on a shareable region goes through the ring and is checked as
 * any other; the owner then grants the region, and the peer maps it as a window. If either side
 * runs short of anything, the region simply stays on the ring.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "soft/shareable.h"
#include "soft/shm/state.h"
#include "soft/window.h"

/* The entry to use for a region; -1 if it has one already, or none is free. */
static int free_entry(const struct shm_link *shm, const struct soft_region *region)
{
	int found = -1;

	for (int i = SHM_GRANTS - 1; i >= 0; i--) {
		if (shm->granted[i] == region)
			return -1;
		if (!shm->granted[i])
			found = i;
	}
	return found;
}

void soft_shm_grant(struct shm_link *shm, const struct soft_region *region)
{
	struct shm_note note = { .type = SHM_NOTE_GRANT };
	int index;

	if (!shm->granted)
		shm->granted = calloc(SHM_GRANTS, sizeof(const struct soft_region *));
	index = shm->granted ? free_entry(shm, region) : -1;
	if (index < 0)
		return;
	note.grant = (struct shm_grant){
		.index = (uint32_t)index,
		.key = region->key,
		.access = region->access & shm->link.qp->attr.qp_access_flags,
		.start = region->start,
		.length = region->length,
		.offset = region->shared_offset,
	};
	shm->mine->grants[index] = region->key;
	if (soft_shm_send_note(shm, &note, region->shared_fd))
		shm->mine->grants[index] = 0;
	else
		shm->granted[index] = region;
}

void soft_shm_revoke(struct soft_link *link, const struct soft_region *region)
{
	struct shm_link *shm = shm_link(link);
	bool revoked = false;

	for (int i = 0; shm->granted && i < SHM_GRANTS; i++) {
		if (!shm->granted[i] || (region && shm->granted[i] != region))
			continue;
		shm->mine->grants[i] = 0;
		shm->granted[i] = NULL;
		revoked = true;
	}
	/* Only so that the peer unmaps, and the memory can be freed. */
	if (revoked)
		soft_shm_send_note(shm, &(struct shm_note){ .type = SHM_NOTE_REVOKED }, -1);
}

static void close_window(struct shm_window *entry)
{
	if (entry->mapping)
		munmap(entry->mapping, entry->mapped);
	*entry = (struct shm_window){ .window = soft_no_window };
}

void soft_shm_close_windows(struct shm_link *shm, bool all)
{
	for (uint32_t i = 0; i < shm->window_count; i++) {
		struct shm_window *entry = &shm->windows[i];

		if (all || !soft_window_is_open(&entry->window, entry->window.key))
			close_window(entry);
	}
}

void soft_shm_open_window(struct shm_link *shm, const struct shm_grant *grant, int fd)
{
	bool writable = grant->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
	uint64_t skew = grant->offset % (uint64_t)getpagesize();
	struct shm_window *entry;

	if (!shm->windows)
		shm->windows = calloc(SHM_GRANTS, sizeof(*shm->windows));
	if (!shm->windows || grant->index >= SHM_GRANTS || !grant->key || grant->length > INT64_MAX)
		return;
	while (shm->window_count <= grant->index)
		close_window(&shm->windows[shm->window_count++]);
	entry = &shm->windows[grant->index];
	close_window(entry);
	entry->mapped = skew + grant->length;
	entry->mapping = soft_memfd_map(fd, grant->offset - skew, entry->mapped, writable);
	if (entry->mapping)
		entry->window = (struct soft_window){
			.key = grant->key,
			.access = grant->access,
			.start = grant->start,
			.length = grant->length,
			.memory = (char *)entry->mapping + skew,
			.granted = &shm->theirs->grants[grant->index],
		};
}

const struct soft_window *soft_shm_find_window(struct soft_link *link, uint32_t key)
{
	const struct shm_link *shm = shm_link(link);

	for (uint32_t i = 0; i < shm->window_count; i++)
		if (soft_window_is_open(&shm->windows[i].window, key))
			return &shm->windows[i].window;
	return NULL;
}
