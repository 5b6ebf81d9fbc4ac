/*
 * A client's requests. Each belongs to one of core's operations, so that it keeps its place among
 * the application's other operations on the connection. Replies are matched to requests by id.
 *
 * A read, write, atomic or flush that the server carries out is an operation that core has built.
 * Everything else is an RPC: its state is a struct yd_rpc, and its kind a struct yd_rpc_ops.
 */
#ifndef YD_STORE_CLIENT_RPC_H
#define YD_STORE_CLIENT_RPC_H

#include "base/error.h"
#include "core/ulp.h"
#include "store/client/client.h"
#include "store/client/liveness.h"
#include "store/client/staging.h"
#include "store/protocol.h"

struct yd_rpc;

/* A request that awaits its reply. */
struct yd_pending_request {
	struct yd_op *op;   /* NULL if the slot is free */
	struct yd_rpc *rpc; /* NULL for an operation that core has built */
	union {
		void *read_buffer;
		struct yd_staging_slot *slot; /* if in_staging */
	};
	uint32_t window_bytes; /* the data that it reads or writes */
	uint8_t type;
	bool in_staging;
};

struct yd_client {
	struct yd_channel *channel;
	uint32_t oldest_id, next_id; /* ids are consecutive, and wrap */
	uint32_t window_bytes;	     /* of all pending requests */
	bool closing;		     /* no request is repeated */
	struct yd_list detached;     /* RPCs that await a reply outside the window's order */
	unsigned posted_locks;	     /* that have not completed; only these are detached */
	yd_refusal_handler *on_refusal;
	struct yd_ping ping;
	struct yd_heartbeat heartbeat;
	struct yd_staging staging;
	struct yd_commit_pool *posted_commits;
	struct yd_pending_request pending[YD_WINDOW_REQUESTS];
};

static inline struct yd_pending_request *yd_client_pending(struct yd_client *client, uint32_t id)
{
	return &client->pending[id % YD_WINDOW_REQUESTS];
}

/* The lock that a remote holds, or has asked for. */
struct yd_held_lock {
	uintptr_t serial; /* the application's struct yd_lock pointer; 0 if there is none */
	bool granted;
	bool unanswered; /* the server has a posted request, perhaps of an earlier serial */
	uint64_t token;
	struct yd_remote *remote;
	struct yd_held_lock *next; /* in its bucket of the table of serials */
};

/* The client's state for a remote that it has opened: the owner in that remote's setup. */
struct yd_client_remote {
	struct yd_client *client;
	uint32_t handle; /* the server's number for it */
	struct yd_held_lock lock;
	struct yd_list weak_refs;
};

/* The handler of those operations on a remote that the server carries out, and of ordinary RPCs. */
extern const struct yd_op_handler yd_rpc_op_handler;

/* NULL unless the remote is from yd_client_open(). */
static inline struct yd_client_remote *yd_client_remote_of(const struct yd_remote *remote)
{
	const struct yd_remote_setup *setup = yd_remote_setup(remote);

	return setup->op_handler == &yd_rpc_op_handler ? setup->owner : NULL;
}

/*
 * Which earlier requests an RPC waits for before it is sent. An access is a read, write or atomic
 * that the server carries out.
 */
enum yd_rpc_order {
	YD_RPC_AFTER_COMMITS,  /* waits for commits, and is pipelined with accesses */
	YD_RPC_AFTER_ACCESSES, /* waits for both */
	YD_RPC_AS_COMMIT,      /* waits for accesses, and is pipelined with commits */
};

/* What sets one kind of RPC apart. Any function may be NULL. */
struct yd_rpc_ops {
	enum yd_rpc_order order;
	/* Calls yd_rpc_send() for each request, and passes -EAGAIN on. Default: one request. */
	int (*start)(struct yd_rpc *rpc);
	/* Sees each reply; a refusal is in op->status. Returns whether the RPC is over. */
	bool (*replied)(struct yd_rpc *rpc);
	/* Runs once, when a submitted RPC is over or its connection has ended. May free the RPC. */
	void (*release)(struct yd_rpc *rpc);
};

/* One request or several, with one completion. A refusal leaves the connection usable. */
struct yd_rpc {
	const struct yd_rpc_ops *ops; /* NULL: the defaults */
	struct yd_client *client;
	struct yd_request request;
	void *reply; /* gets the first reply_capacity bytes of the reply's payload */
	size_t reply_capacity;

	size_t reply_length; /* of the whole payload */
	uint64_t reply_value;
	int reply_status;
	struct yd_op *op;
	unsigned unanswered;	      /* requests that await a reply */
	struct yd_saved_error *error; /* of the thread that waits; NULL for a posted RPC */
	struct yd_timer retry_timer;  /* holds the operation while it runs */
	int retry_ms;
};

/* An RPC of one request, whose reply may take long and holds up nothing. */
struct yd_detached_rpc {
	struct yd_rpc rpc; /* its op is NULL once it is detached */
	struct yd_detached_op op;
	struct yd_list node;
};

/* Sets rpc->op, as yd_op_prepare() does. Pass that to yd_op_submit() to start the RPC. */
int yd_rpc_prepare(struct yd_rpc *rpc, unsigned flags, uint64_t tag);
/* Waits for an RPC that was just submitted with YD_BLOCKING. Fails with an error message. */
int yd_rpc_wait(struct yd_rpc *rpc);
/* Prepares and submits an RPC from malloc(), whose release() frees it. A failure frees it too. */
int yd_rpc_post(struct yd_rpc *rpc, unsigned flags, uint64_t tag);
/* A release() for such an RPC, which must be the first member of what was allocated. */
void yd_rpc_free(struct yd_rpc *rpc);
/* Prepares, submits and waits. */
int yd_rpc_call(struct yd_rpc *rpc);

/*
 * Sends rpc->request, which moves that many bytes of a file's data, and may change it. -EAGAIN if
 * it has to wait for the window or for the staging buffer.
 */
int yd_rpc_send(struct yd_rpc *rpc, uint32_t window_bytes);
/*
 * From replied(), which then returns false: forgets the refusal, and sends the request again after
 * a delay that grows with each time.
 */
void yd_rpc_retry(struct yd_rpc *rpc);
/* From start(), in place of yd_rpc_send(). replied() then finds a refusal in reply_status. */
int yd_rpc_send_detached(struct yd_detached_rpc *detached);
/* Gives the RPC this status and this thread's error message, unless it has failed already. */
void yd_rpc_fail(struct yd_rpc *rpc, int status);

/* Sends a request outside the window and the connection's order, and awaits no reply. */
void yd_rpc_send_one_way(struct yd_client *client, const struct yd_request *request);
/* The channel's message callback; owner is the client. */
void yd_rpc_receive(void *owner, const void *message, size_t length);
/* Takes only the server's reason for dropping the client. */
void yd_rpc_receive_late(void *owner, const void *message, size_t length);

/* commit.c: the state for depth posted commits, so that a post does not allocate. Use free(). */
struct yd_commit_pool *yd_commit_pool_create(unsigned depth);

/* lock.c: releases the remote's lock, if it has one, before the remote or its client is closed. */
void yd_lock_release_on_close(struct yd_client_remote *owner);

#endif
