/* Locks as the server keeps them: a queue for each region, and a lock request for each handle. */
#ifndef YD_STORE_SERVER_LOCK_H
#define YD_STORE_SERVER_LOCK_H

#include <yonder/lock.h>

#include "core/ulp.h"
#include "store/server/workers.h"

struct yd_export;
struct yd_handle;
struct yd_server;
struct yd_session;

/* All holders have the same mode. */
struct yd_lock_queue {
	struct yd_list holders, waiters;
};

/* A handle's place in its region's queue, as a waiter and then as a holder. */
struct yd_lock_request {
	enum { YD_LOCK_NONE, YD_LOCK_WAITING, YD_LOCK_HELD } state;
	enum yd_lock_mode mode;
	struct yd_list node;
	struct yd_session *session;
	struct yd_export *export; /* held, since the lock may outlast the handle's access */
	uint32_t request_id;
	struct yd_timer expiry;
	uint64_t token;
};

/* The handle is losing its region: refuses its lock request, if that still waits. */
void yd_lock_cancel_wait(struct yd_handle *handle);
/* The handle is being freed, and nothing that its client sent is left to do: releases its lock. */
void yd_lock_drop(struct yd_handle *handle);
/* Grants the locks that were asked for while the file, which the caller holds, was paused. */
void yd_lock_resume(struct yd_export *file);

/* The server's source of the numbers that yd_lock_token() gives. */
struct yd_lock_tokens {
	uint64_t last, limit; /* both 0 until the first grant */
	struct yd_job job;
	bool reserving;
	uint64_t epoch; /* that the job stores */
	int status;	/* of the job */
	int failure;	/* that status, while those who waited for the job are answered */
};

/* liveness.c: reads the heartbeat of a client on an adapter, while that client holds a lock. */
struct yd_heartbeat_monitor {
	struct yd_timer timer;
	struct yd_ulp_wr read;
	struct yd_mr mr;
	uint64_t last_beat;
	unsigned unchanged_ticks;
	bool reading;
};

/* Notes where the client keeps its heartbeat. Does nothing on the software device. */
int yd_heartbeat_monitor_init(struct yd_session *session, uint64_t address, uint32_t rkey);
/* Watches until the session holds no lock. Cheap if it is watched already. */
void yd_heartbeat_monitor_start(struct yd_session *session);
/* Before the session's channel is closed. */
void yd_heartbeat_monitor_stop(struct yd_session *session);

#endif
