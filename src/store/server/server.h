/* A running server. Apart from what is fixed at its start, only the leader thread touches it. */
#ifndef YD_STORE_SERVER_SERVER_H
#define YD_STORE_SERVER_SERVER_H

#include "channel/service.h"
#include "store/disk/directory.h"
#include "store/server/alter.h"
#include "store/server/app_queue.h"
#include "store/server/attach.h"
#include "store/server/lock.h"
#include "store/server/space.h"
#include "store/server/workers.h"

/* Counted since the server started. One-sided operations are not requests. */
struct yd_server_counters {
	uint64_t requests, refusals;
	uint64_t lost;		 /* clients that did not leave in order */
	uint64_t flushes, syncs; /* durable flushes that succeeded, and the syncs made for them */
	uint64_t commits;	 /* that succeeded */
	uint64_t locks;		 /* granted */
	/* Of files and block devices. Copies and the software device add to them too. */
	_Atomic uint64_t bytes_read, bytes_written;
};

/* One of the addresses at which a server listens. */
struct yd_server_port {
	struct yd_listener *listener; /* NULL once the server stops */
	char address[YD_ADDRESS_MAX];
};

struct yd_server {
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_workers *workers;
	struct yd_app_queue *app_queue;
	struct yd_directory *directory; /* NULL: only shared memory */
	struct yd_committer *committer; /* NULL without a directory */
	struct yd_disk_quota *quota;	/* NULL: none */
	struct yd_keyring *keys;	/* of a keys file; NULL without one */
	bool read_only, no_messages;
	unsigned max_clients, max_open;
	uint64_t max_commit;
	uint64_t epoch;
	uint64_t started; /* by yd_now() */
	struct yd_server_port *ports;
	size_t port_count;

	bool stopping;
	struct yd_server_counters counters;
	struct yd_space space;
	struct yd_list sessions; /* also those that have ended, while work for them is unfinished */
	unsigned clients;	 /* sessions that were admitted */
	atomic_uint attachments; /* count as clients; any thread may decrement it */
	void *peers;		 /* admitted sessions by number: a tsearch() tree */
	uint64_t last_peer;
	struct yd_list shares;		       /* in order of name */
	struct yd_list files;		       /* that are open, or whose sync has failed */
	struct yd_list failed;		       /* files that are kept because their sync failed */
	atomic_uint failed_count;	       /* of those, for any thread to read */
	void *shares_by_name, *files_by_inode; /* tsearch() trees */
	uint64_t last_share;
	struct yd_lock_tokens tokens;
	struct yd_alterations alterations;
	struct yd_list snapshots; /* running, or with a result that is yet to be asked for */
	uint64_t last_snapshot;

	/* The session that made the last request, and how many it has made in a row. */
	const void *last_session;
	uint64_t request_streak;
};

static inline bool yd_server_has_room(const struct yd_server *server)
{
	return server->clients + server->attachments < server->max_clients;
}

static inline const struct yd_block_devices *yd_server_block_devices(const struct yd_server *server)
{
	return server->directory ? server->directory->block_devices : NULL;
}

#define yd_server_fail_memory() yd_fail(-ENOMEM, "the server is out of memory")

/* -EUSERS, with its error message. */
int yd_server_fail_full(const struct yd_server *server);

#endif
