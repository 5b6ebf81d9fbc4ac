#include "store/server/space.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "store/disk/tree.h"
#include "store/server/server.h"

/* Statistics must still come from a server whose disk has stalled. */
#define WAIT_MS 200
/* After a scan that took longer than CHEAP_SCAN, none begins for PAUSE_FACTOR times as long. */
#define CHEAP_SCAN (10 * YD_MS)
#define PAUSE_FACTOR 20
#define PAUSE_MAX (600000 * YD_MS) /* a stalled disk must not freeze the figures for hours */

struct scan {
	struct yd_space *space;
	void *linked; /* the files with several names that were counted: a tsearch() tree */
	uint64_t used;
};

struct file_key {
	uint64_t device, inode;
};

static int compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct file_key));
}

static int add_file(void *context, const struct yd_file_info *file)
{
	const struct file_key key = { file->device, file->inode };
	struct scan *scan = context;

	if (scan->space->cancelled)
		return -ECANCELED;
	if (file->type != YD_FILE_REGULAR && file->type != YD_FILE_SYMLINK)
		return 0;
	if (file->links > 1) {
		struct file_key *copy;

		if (tfind(&key, &scan->linked, compare_keys))
			return 0;
		copy = malloc(sizeof(*copy));
		if (copy)
			*copy = key;
		if (!copy || !tsearch(copy, &scan->linked, compare_keys)) {
			free(copy);
			return -ENOMEM;
		}
	}
	/* Sparse files can be so long that their sum passes 64 bits. */
	scan->used += YD_MIN(file->length, YD_UNKNOWN - 1 - scan->used);
	return 0;
}

static void run_scan(struct yd_job *job)
{
	struct yd_server *server = container_of(job, struct yd_server, space.job);
	struct yd_space *space = &server->space;
	struct scan scan = { .space = space };
	uint64_t began = yd_now();
	int rc = yd_tree_walk(server->directory->root, add_file, &scan);

	tdestroy(scan.linked, free);
	space->new_used = rc ? YD_UNKNOWN : scan.used;
	space->new_available = yd_file_free_space(server->directory->root);
	space->duration = yd_now() - began;
}

static void release_waiters(struct yd_space *space)
{
	struct yd_list *node;

	while ((node = yd_list_pop(&space->waiters))) {
		struct yd_space_waiter *waiter = container_of(node, struct yd_space_waiter, node);

		waiter->ready(waiter);
	}
}

static void finish_scan(struct yd_job *job)
{
	struct yd_space *space = container_of(job, struct yd_space, job);

	yd_timer_stop(&space->timer);
	space->used = space->new_used;
	space->available = space->new_available;
	if (space->duration > CHEAP_SCAN)
		space->next_scan = yd_now() + YD_MIN(PAUSE_FACTOR * space->duration, PAUSE_MAX);
	space->scanning = space->overdue = false;
	release_waiters(space);
}

static void on_overdue(struct yd_timer *timer)
{
	struct yd_space *space = container_of(timer, struct yd_space, timer);

	space->overdue = true;
	release_waiters(space);
}

void yd_space_init(struct yd_space *space)
{
	space->used = space->available = YD_UNKNOWN;
	yd_list_init(&space->waiters);
	yd_timer_init(&space->timer, on_overdue);
}

void yd_space_refresh(struct yd_server *server, struct yd_space_waiter *waiter)
{
	struct yd_space *space = &server->space;

	yd_list_append(&space->waiters, &waiter->node);
	if (server->directory && !space->scanning && yd_now() >= space->next_scan) {
		space->scanning = true;
		space->job = (struct yd_job){ .run = run_scan, .finish = finish_scan };
		yd_timer_start(server->queue, &space->timer, WAIT_MS);
		yd_workers_submit(server->workers, &space->job, YD_JOB_WORKER);
	} else if (!space->scanning || space->overdue) {
		release_waiters(space);
	}
}
