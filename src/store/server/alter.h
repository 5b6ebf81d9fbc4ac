/*
 * An alteration is a resize, a rename, or a removal that respects locks. The server carries out one
 * at a time. Meanwhile it holds back the opens of its names, and pauses its files: they start no
 * commit and no flush, and grant no lock. Reads and writes go on.
 */
#ifndef YD_STORE_SERVER_ALTER_H
#define YD_STORE_SERVER_ALTER_H

#include "store/server/workers.h"

struct yd_server;

struct yd_alterations {
	struct yd_list queue; /* the first is in progress */
	struct yd_list running_opens, held_opens;
	struct yd_job advance;
	bool advance_due;
};

/* An open of a file, from its arrival until it has a handle. */
struct yd_pending_open {
	struct yd_list node;
	const char *name;
	void (*start)(struct yd_pending_open *open);
};

void yd_alterations_init(struct yd_alterations *alterations);
/* A paused file's group of commits, or its sync, has ended. */
void yd_alterations_wake(struct yd_server *server);

/* Calls start(), now or once the name's alteration has ended. */
void yd_alterations_begin_open(struct yd_server *server, struct yd_pending_open *open);
/* Accepts an open that is zeroed. */
void yd_alterations_end_open(struct yd_server *server, struct yd_pending_open *open);

#endif
