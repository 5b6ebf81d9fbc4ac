/* One-sided operations on a peer's memory that may be used directly. */
#ifndef YD_SOFT_WINDOW_H
#define YD_SOFT_WINDOW_H

#include "soft/requester.h"

static inline uint32_t soft_remote_right(unsigned opcode)
{
	if (opcode == IBV_WR_RDMA_READ)
		return IBV_ACCESS_REMOTE_READ;
	return soft_is_atomic(opcode) ? IBV_ACCESS_REMOTE_ATOMIC : IBV_ACCESS_REMOTE_WRITE;
}

static inline bool soft_window_is_open(const struct soft_window *window, uint32_t key)
{
	return window->key == key &&
	       atomic_load_explicit(window->granted, memory_order_acquire) == window->ticket;
}

/*
 * Makes the link's window one that allows the request, if there is any. A request that breaks a
 * rule finds none, so it goes to the peer, which refuses it.
 */
static inline bool soft_window_find(struct soft_link *link, uint32_t key, uint64_t address,
				    uint32_t length, unsigned opcode)
{
	const struct soft_window *window = &link->window;

	if (unlikely(!soft_window_is_open(window, key))) {
		if (!link->ops->find_window || !link->ready || link->ignored || link->halted)
			return false;
		link->ops->find_window(link, key);
		if (!soft_window_is_open(window, key))
			return false;
	}
	return window->access & soft_remote_right(opcode) &&
	       yd_range_fits(window->length, address - window->start, length);
}

/* Where an address in the window is mapped here, or NULL. */
static inline char *soft_window_memory(const struct soft_window *window, uint64_t address,
				       unsigned opcode)
{
	char *memory = window->memory ? window->memory + (address - window->start) : NULL;

	return soft_is_atomic(opcode) && (uintptr_t)memory % sizeof(uint64_t) ? NULL : memory;
}

#endif
