/* The space that the served directory takes and has left, as a worker last measured it. */
#ifndef YD_STORE_SERVER_SPACE_H
#define YD_STORE_SERVER_SPACE_H

#include <stdatomic.h>

#include "core/ulp.h"
#include "store/server/workers.h"

struct yd_server;

struct yd_space {
	uint64_t used, available; /* YD_UNKNOWN before the first scan, and after a failed one */
	uint64_t next_scan;	  /* by yd_now() */
	bool scanning;
	bool overdue; /* requests no longer wait for this scan */
	struct yd_list waiters;
	struct yd_timer timer;
	atomic_bool cancelled;

	/* The scan's own, until it has finished. */
	struct yd_job job;
	uint64_t new_used, new_available, duration;
};

struct yd_space_waiter {
	struct yd_list node;
	void (*ready)(struct yd_space_waiter *waiter);
};

void yd_space_init(struct yd_space *space);
/* Starts a scan if one is due. Calls ready() once that ends or is overdue, which may be at once. */
void yd_space_refresh(struct yd_server *server, struct yd_space_waiter *waiter);

#endif
