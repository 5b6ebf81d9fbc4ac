/*
 * Core's interface for upper-layer protocols (ULPs), such as channels and the store. Other layers
 * include only this header and core/options.h.
 *
 * A ULP takes over a connection or a listener by giving core a table of callbacks, and an "owner":
 * the pointer to its own object that each callback receives. A connection with no ULP is "bare".
 *
 * Every callback runs on the queue's thread, from inside a post, a poll or a blocking call, and
 * must not itself poll or block; release() and cancel() also run from the call that frees their
 * object. A function that fails sets the thread's error message, unless its comment says otherwise.
 */
#ifndef YD_CORE_ULP_H
#define YD_CORE_ULP_H

#include <stdatomic.h>
#include <yonder/core.h>

#include "base/address.h"
#include "base/list.h"
#include "base/timer_heap.h"
#include "device/device.h"
#include "device/shm.h"

struct yd_keyring;

/* ---- Queues: events, timers, pollers and wakeups ---- */

struct yd_context *yd_queue_context(struct yd_queue *queue);
/* Core makes a private queue for a user who gives none. It drops events, and refuses posts. */
bool yd_queue_is_private(const struct yd_queue *queue);
/*
 * A private queue is freed with its last listener or connection, unless it is held. On other queues
 * these two calls have no effect.
 */
void yd_queue_hold(struct yd_queue *queue);
void yd_queue_release(struct yd_queue *queue);

/* Polls until ready(argument), and leaves the events queued. -ETIMEDOUT sets no error message. */
int yd_queue_wait(struct yd_queue *queue, bool (*ready)(void *argument), void *argument,
		  int timeout_ms);

/* Queues a copy of event for the user, or returns -ENOMEM. source is a key to drop it by. */
int yd_queue_push_event(struct yd_queue *queue, const void *source, const struct yd_event *event);
void yd_queue_drop_events(struct yd_queue *queue, const void *source);
/* The number of events that the user has yet to take. */
size_t yd_queue_backlog(const struct yd_queue *queue);

/* A one-shot timer. fire() may free the timer, and may destroy any connection. */
struct yd_timer {
	struct yd_timer_heap_entry entry;
	void (*fire)(struct yd_timer *timer);
};

static inline void yd_timer_init(struct yd_timer *timer, void (*fire)(struct yd_timer *timer))
{
	*timer = (struct yd_timer){ .fire = fire };
}

static inline bool yd_timer_is_running(const struct yd_timer *timer)
{
	return timer->entry.place;
}

static inline void yd_timer_stop(struct yd_timer *timer)
{
	yd_timer_heap_remove(&timer->entry);
}

/* Restarts the timer if it is running; a negative delay stops it. Reads the clock. */
void yd_timer_start(struct yd_queue *queue, struct yd_timer *timer, int delay_ms);

/*
 * A source of messages that raises no completion, such as a channel's ring. A spinning queue has at
 * most one active poller, and deactivates it before it sleeps.
 */
struct yd_poller {
	struct yd_queue *queue; /* set while the poller is active, or is the candidate */
	unsigned streak;	/* proposals in a row */
	bool (*poll)(struct yd_poller *poller); /* returns whether it did any work */
	void (*set_active)(struct yd_poller *poller, bool active);
};

/* Call it when polling would have saved a completion. Several calls in a row activate it. */
void yd_poller_propose(struct yd_queue *queue, struct yd_poller *poller);
/* Call it before freeing the poller. It makes no callback. */
void yd_poller_remove(struct yd_poller *poller);

/* Lets another thread have a callback run on the queue's thread. Several sends may run it once. */
struct yd_wakeup {
	struct yd_list node;
	struct yd_queue *queue;
	atomic_bool pending;
	void (*run)(struct yd_wakeup *wakeup);
};

/* On the queue's thread. A queue cannot be destroyed while a wakeup is attached. */
void yd_wakeup_attach(struct yd_queue *queue, struct yd_wakeup *wakeup,
		      void (*run)(struct yd_wakeup *wakeup));
void yd_wakeup_detach(struct yd_wakeup *wakeup);
/* From any thread, while the wakeup is attached. */
void yd_wakeup_send(struct yd_wakeup *wakeup);

/* ---- Connections ---- */

/* The limits on the CM's private data. */
#define YD_CONNECT_DATA_MAX 56
#define YD_ACCEPT_DATA_MAX 196
#define YD_REJECT_DATA_MAX 148

/*
 * Each callback may be NULL. It may post, fail any connection and destroy other connections; only
 * closed() may destroy its own. Core queues YD_EVENT_CONNECTED and YD_EVENT_CLOSED only for bare
 * connections.
 */
struct yd_ulp_ops {
	/* Runs before any completion is delivered. */
	void (*connected)(void *owner);
	/* Posts what the ULP has been batching; see yd_conn_schedule_post_batched(). */
	void (*post_batched)(void *owner);
	/* Does deferred work; see yd_conn_schedule_work(). */
	void (*work)(void *owner);
	/* Pushes deferred events, now that the user is polling; see yd_conn_schedule_report(). */
	void (*report)(void *owner);
	/*
	 * The connection has ended, or could not be made. All that arrived has been delivered, the
	 * QP is gone, and every operation has its event. Unfinished ULP WRs are dropped without a
	 * callback. status is 0 if the peer left or died while no operation of the user's was
	 * outstanding; yd_conn_fail() may then still give a cause.
	 */
	void (*closed)(void *owner, int status);
	/*
	 * The connection is being freed, by yd_conn_destroy() or with its queue. Its remotes and
	 * its QP are gone: stop timers, close each yd_mr, and free the owner.
	 */
	void (*release)(void *owner);
};

enum yd_device_choice {
	YD_DEVICE_BY_LINK,  /* as the link option says, like a bare connection */
	YD_DEVICE_SOFTWARE, /* on shm or tcp if the link option names one, else on both */
	YD_DEVICE_ADAPTER,  /* ignores the link option; -ENODEV if the address has no adapter */
};

/* Which protection domain (PD) a connection's QP is in. */
enum yd_pd_choice {
	YD_PD_CONTEXT, /* the context's PD, which has all its regions */
	YD_PD_PRIVATE, /* its own: the peer reaches only what is registered for it */
	/*
	 * If the device has memory windows, one PD for all such connections of the queue, so that
	 * yd_mr_open_shared() pins memory only once; else a private one. What yd_mr_open() lets one
	 * of these peers reach, the others may reach too.
	 */
	YD_PD_WINDOWS,
};

struct yd_conn_setup {
	const struct yd_ulp_ops *ops;
	void *owner;
	enum yd_device_choice device; /* ignored when accepting */
	unsigned receives;	      /* the most that the ULP posts at once */
	enum yd_pd_choice pd;
	struct yd_keyring *keys; /* if set, connecting by TCP uses TLS; core holds it */
};

/* Read-only, and at a fixed address for the connection's life. */
struct yd_conn_attr {
	struct yd_queue *queue;
	struct yd_conn_options options; /* with defaults; source and key_file are NULL */
	enum yd_link link;		/* on the active side, YD_LINK_AUTO until known */
	enum yd_protection protection;	/* the same */
	union yd_address local, peer;	/* on the active side, known once connected */
	bool atomics;			/* the device has atomics */
	bool coherent_atomics;		/* they are atomic with the CPU's too */
	bool files;			/* yd_mr_open_file() works */
	bool iwarp;	       /* an iWARP adapter, or a foreign peer of the software device */
	bool rejected;	       /* the peer's program refused, rather than its CM */
	uint32_t max_send;     /* the longest message that the device carries */
	uint64_t completions;  /* counts successful work completions */
	int status;	       /* the first failure */
	const char *reason;    /* its error message, or "" */
	size_t private_length; /* from the request, the acceptance or the rejection; maybe padded */
	uint8_t private_data[256];
};

/* yd_conn_create() for a ULP. If it fails, no callback has run. */
int yd_conn_open(const char *address, const struct yd_conn_options *options,
		 const struct yd_conn_setup *setup, struct yd_conn **conn);
/* yd_conn_start() without waiting. If it returns 0, connected() or closed() follows. */
int yd_conn_begin(struct yd_conn *conn, const void *private_data, size_t length);
/* Frees the connection without waiting. yd_conn_close() refuses one that has a ULP. */
void yd_conn_destroy(struct yd_conn *conn);

const struct yd_conn_attr *yd_conn_attr(const struct yd_conn *conn);
/* Whether the connection has failed or ended; closed() may be yet to come. */
bool yd_conn_has_ended(const struct yd_conn *conn);

/*
 * Ends the connection, and keeps the first cause given. Nothing more is delivered, and closed()
 * follows from a later step of the poll. The oldest unfinished operation gets status. Status 0 is
 * an orderly end, and unfinished operations then get -ECONNRESET.
 */
void yd_conn_fail(struct yd_conn *conn, int status, const char *format, ...)
	__attribute__((format(printf, 3, 4), cold));
/* From closed(): replaces the cause with status and this thread's error message. */
void yd_conn_replace_error(struct yd_conn *conn, int status);

/* Queues an event with the connection's user pointer. Lack of memory fails the connection. */
void yd_conn_push_event(struct yd_conn *conn, enum yd_event_type type, int status, uint64_t length);
/* Adds to what yd_conn_query() reports. Core counts the user's operations by itself. */
void yd_conn_add_bytes(struct yd_conn *conn, uint64_t bytes_out, uint64_t bytes_in);

/*
 * Asks for one call of post_batched(), at the first of these: the end of a post without YD_MORE,
 * the start of an operation with another handler than the last, and the start or end of a poll
 * step. Cheap.
 */
void yd_conn_schedule_post_batched(struct yd_conn *conn);
/* Asks for one call of work(), at the start or end of a poll step. Cheap. */
void yd_conn_schedule_work(struct yd_conn *conn);
/* Asks for one call of report(), from yd_queue_poll() when no other event is waiting. Cheap. */
void yd_conn_schedule_report(struct yd_conn *conn);

/* Whether the connection is up, and its send queue is empty. */
bool yd_conn_is_drained(const struct yd_conn *conn);
/* Whether some WR of the ULP's waits for room in the send queue, and so for a poll. */
bool yd_ulp_has_unposted(const struct yd_conn *conn);
/* Whether so many sends of this length would all reach the device without a poll. */
bool yd_ulp_can_post_sends(const struct yd_conn *conn, uint32_t count, uint32_t length);
/* A number that changes with each WR that is added to the send queue. */
uint64_t yd_conn_last_wr(const struct yd_conn *conn);
/* Whether a round trip takes milliseconds. On the passive side, known before accepting. */
bool yd_conn_has_high_rtt(const struct yd_conn *conn);

/* The transport's counters, as yd_conn_activity() last saw them. */
struct yd_activity_mark {
	uint64_t delivered, received, backlog;
	uint32_t own_disk_waits, peer_disk_waits;
};

enum yd_activity {
	YD_ACTIVITY_NONE,
	YD_ACTIVITY_PEER_DISK, /* the peer is alive, and a request waits for its disk */
	YD_ACTIVITY_DATA,      /* some bytes have crossed, or they wait for our own disk */
};

/* What has happened on the connection since the last call with this mark. */
enum yd_activity yd_conn_activity(const struct yd_conn *conn, struct yd_activity_mark *mark);

/*
 * Frees the pages of an idle connection's buffers, and says whether it did. It does not on an
 * adapter, while a ULP WR is unfinished, or unless that many receives are posted and still empty.
 */
bool yd_conn_discard_buffers(struct yd_conn *conn, uint32_t receives, void *pages, size_t length);
/* Returns false unless the connection is up, on shm, and both ends have the area. */
bool yd_conn_open_shared_area(struct yd_conn *conn, yd_shared_area *area);

/* Whether an adapter that the context may use has this local address. Sets no error message. */
bool yd_adapter_has_address(struct yd_context *context, const union yd_address *local);
/* Whether the route to target leaves through such an adapter. Sets no error message. */
bool yd_adapter_reaches(struct yd_context *context, const union yd_address *target);

/* ---- Listeners ---- */

/* A connection request, before any resource has been allocated for it. */
struct yd_conn_request {
	enum yd_link link;
	union yd_address local, peer;
	const uint8_t *key_id; /* of its TLS session, or NULL for clear text */
	const uint8_t *data;   /* its private data, maybe padded */
	size_t length;
	uint8_t reject_data[YD_REJECT_DATA_MAX]; /* for admit() to fill */
	size_t reject_length;
	int reject_delay_ms; /* ignored while too many rejections are waiting */
};

/* Each callback may be NULL. */
struct yd_listener_ops {
	/* Whether to queue the request. If not, core rejects it with its reject_data. */
	bool (*admit)(void *owner, struct yd_conn_request *request);
	/* Replaces YD_EVENT_REQUEST: a request has been queued. Must not close the listener. */
	void (*request)(void *owner);
	/* The listener is being freed, by yd_listener_close() or with its queue. */
	void (*release)(void *owner);
};

struct yd_listener_attr {
	struct yd_queue *queue;
	struct yd_conn_options options; /* with defaults, and its own copy of key_file */
	union yd_address address;
};

/* With keys, which core holds, peers on TCP may use TLS. */
int yd_listener_open_on(const char *address, const struct yd_conn_options *options,
			enum yd_device_choice device, struct yd_keyring *keys,
			struct yd_listener **listener);
/*
 * Drops undelivered YD_EVENT_REQUESTs; request() is not called for requests already queued. The
 * ULP's own events should have the listener as their source.
 */
void yd_listener_set_ulp(struct yd_listener *listener, const struct yd_listener_ops *ops,
			 void *owner);
/* The listener's owner if it has these ops, else NULL. */
void *yd_listener_ulp(const struct yd_listener *listener, const struct yd_listener_ops *ops);
const struct yd_listener_attr *yd_listener_attr(const struct yd_listener *listener);
/*
 * yd_listener_accept() for a ULP, without waiting: -EAGAIN if no request is queued. To keep a
 * connection on a listener's private queue, name that queue in the options.
 */
int yd_listener_take(struct yd_listener *listener, const struct yd_conn_options *options,
		     const struct yd_conn_setup *setup, struct yd_conn **conn);
/* Rejects the oldest queued request. Returns whether there was one. */
bool yd_listener_reject(struct yd_listener *listener);
/* If the listener's adapter was removed and is back, listens on it again without delay. */
void yd_listener_resume(struct yd_listener *listener);

/* ---- Memory ---- */

/* With enum yd_access: the memory is a data sink, the destination of local reads or receives. */
#define YD_MR_SINK 0x100U

/* A registration in one connection's PD. Close it in the ULP's release() at the latest. */
struct yd_mr {
	uint64_t address; /* as the peer names the first byte */
	uint32_t lkey, rkey;
	void *memory; /* from yd_mr_alloc() */
	/* The rest is private to core. */
	struct ibv_mr *verbs;
	struct yd_pd *pd;
	struct yd_window *window;
};

/* On iWARP, whoever has a sink's rkey can write to it. length must not be 0. */
int yd_mr_open(struct yd_conn *conn, void *address, size_t length, unsigned access,
	       struct yd_mr *mr);
/* Allocates memory, without clearing it, and registers it. yd_mr_close() frees it. */
int yd_mr_alloc(struct yd_conn *conn, size_t length, unsigned access, struct yd_mr *mr);
/* Registers a file for the peer's reads and writes. -EOPNOTSUPP unless yd_conn_attr()->files. */
int yd_mr_open_file(struct yd_conn *conn, struct yd_file_backend *file, uint64_t length,
		    unsigned access, struct yd_mr *mr);
/* Afterwards no peer can touch the memory. Harmless on a zeroed or closed MR. */
void yd_mr_close(struct yd_mr *mr);

struct yd_region_attr {
	void *address;
	size_t length;
	unsigned access;
	bool persistent;
};

/*
 * Opens memory to the peer (it gets no lkey) that other connections of the queue may open too.
 * registrations starts as an empty list, and is empty again when all have closed. The rkey is valid
 * for a peer that learns it from a later send.
 */
int yd_mr_open_shared(struct yd_conn *conn, const struct yd_region_attr *memory,
		      struct yd_list *registrations, unsigned access, struct yd_mr *mr);

/* From any thread. While a region is held, yd_region_close() returns -EBUSY. */
const struct yd_region_attr *yd_region_hold(struct yd_region *region);
void yd_region_release(struct yd_region *region);

/* ---- The ULP's own work requests ---- */

enum yd_ulp_wr_type {
	YD_ULP_WR_SEND,
	YD_ULP_WR_READ,
	YD_ULP_WR_WRITE,
	YD_ULP_WR_BIND, /* private to core */
};

/*
 * A send, read, write or receive that raises no event for the user, and waits for neither the
 * user's depth nor a fence. Core borrows the struct until done() or the connection's end. It
 * changes none of the ULP's fields but a receive's length, so the struct can be posted again.
 */
struct yd_ulp_wr {
	/* Runs on success only: a failure ends the connection. Only a receive needs it. */
	void (*done)(struct yd_ulp_wr *wr);
	enum yd_ulp_wr_type type; /* ignored for a receive */
	uint32_t lkey;
	void *local;
	uint64_t length; /* a long read or write is split; a receive gets the length that came */
	uint64_t remote_address;
	uint32_t rkey;
	/* The rest is private to core, and needs no initialising. */
	uint32_t sequence;
	struct yd_ulp_wr *next;
};

/*
 * Never fails and never calls back: the WR waits, in order, for the connection and for room, and is
 * dropped if the connection has ended. It follows every operation that has started, batched ones
 * too, and precedes all that start later. ULP WRs finish in order. flags is 0 or YD_MORE.
 *
 * A read of length 0 needs no keys, and shows that the peer's device responds. On iWARP read a byte
 * instead: a siw that is busy sending answers an empty read wrongly, which ends the connection.
 */
void yd_ulp_post_send(struct yd_conn *conn, struct yd_ulp_wr *wr, unsigned flags);
/* May precede yd_conn_begin(). At most setup.receives may be posted. They are filled in order. */
void yd_ulp_post_recv(struct yd_conn *conn, struct yd_ulp_wr *wr);
/* Names a readable byte of the peer's, which core reads to flush a remote that is write-only. */
void yd_conn_set_flush_target(struct yd_conn *conn, uint64_t address, uint32_t rkey);

/*
 * ---- Operations that a ULP carries out ----
 *
 * An operation is one post or blocking call of the user's. Operations start in the user's order,
 * and each completes once it and all before it have finished, whether the device carries it out or
 * a ULP's handler does.
 */

enum yd_op_code {
	YD_OP_WRITE,
	YD_OP_READ,
	YD_OP_WRITE64,
	YD_OP_FETCH_ADD,
	YD_OP_COMPARE_SWAP,
	YD_OP_FLUSH_VISIBLE,
	YD_OP_FLUSH_DURABLE,
	YD_OP_WRITE_IMMEDIATE,
	YD_OP_SEND,
	YD_OP_SEND_IMMEDIATE,
	YD_OP_ULP, /* from yd_op_prepare() */
};

#define YD_OP_BIT(code) (1U << (code))

enum yd_timeout_class {
	YD_TIMEOUT_NORMAL, /* the connection's timeout_ms */
	YD_TIMEOUT_DISK,   /* its flush_timeout_ms */
	YD_TIMEOUT_NONE,   /* the ULP watches the peer by other means */
};

struct yd_op;

struct yd_op_handler {
	/*
	 * Runs when the connection is up and all earlier operations have started, maybe from inside
	 * the post. Returns 0, having called yd_op_hold() for each thing still to be waited for. Or
	 * returns -EAGAIN, to run again after yd_conn_resume() or sooner, while later operations
	 * wait. It may advance offset, local and length to record its progress, and may fail the
	 * connection. Its WRs should carry YD_MORE: core posts the batch as the user's flags
	 * require. For a vector it runs once for each piece that it handles, with the same op.
	 */
	int (*start)(struct yd_op *op);
	/*
	 * May be NULL. The connection has ended or is being freed, so op, started or not, will not
	 * complete normally, even if all its holds were released. Forget op; do not release it.
	 */
	void (*cancel)(struct yd_op *op);
	/* May be NULL. Maps a failed connection's status to that of its cancelled operation. */
	int (*lost_status)(int status);
	/* Later WRs may overtake the handler's messages, so core lets those stay batched. */
	bool may_be_overtaken;
};

/* At a fixed address until it completes. Ranges, rights and alignment have been checked. */
struct yd_op {
	struct yd_conn *conn;
	const struct yd_op_handler *op_handler; /* NULL if the device carries it out */
	struct yd_remote *remote;
	uint64_t offset;
	void *local; /* see yd_op_local_key() */
	uint64_t length;
	union {
		struct {
			uint64_t operand; /* to write, to add, or to swap in */
			uint64_t expected;
		};
		/* With YD_OP_ULP: the handler's own, as are remote, offset, local and length. */
		void *argument;
	};
	union { /* for the event; starts as 0 */
		uint64_t value;
		struct yd_remote *opened;
	};
	uint64_t total; /* the event's length; counted as bytes out if YD_OP_ULP */
	int status;	/* set it to fail this one operation, and leave the connection usable */
	uint8_t code;	/* enum yd_op_code */
	uint8_t timeout_class; /* applies while this is the oldest operation */
	/* The rest is private to core. */
	uint8_t flags;
	bool barrier;
	uint32_t holds, lkey;
	uint64_t sequence; /* of its last WR */
	uint64_t tag;
	struct yd_region *region;
	const void *vector; /* pieces, blocks, or a send's spans */
	size_t count, loaded;
};

/* With enum yd_post_flags, for yd_op_prepare(): the operation is waited for, with no event. */
#define YD_BLOCKING 0x80U
/* Private to core: a read or write whose memory is in no region, and whose vector has blocks. */
#define YD_OP_UNREGISTERED 0x40U

/*
 * Gives the next operation, to fill in and then submit, run or just abandon. Fails as a post does,
 * but a blocking operation never lacks room. Since YD_BLOCKING is accepted here, check the user's
 * flags with yd_flags_check() first.
 */
int yd_op_prepare(struct yd_conn *conn, const struct yd_op_handler *op_handler, unsigned flags,
		  uint64_t tag, struct yd_op **op);
int yd_flags_check(unsigned flags);
void yd_op_submit(struct yd_op *op);
/*
 * Waits for the blocking operation that was just submitted. Returns the connection's failure with
 * its error message, or else op->status with none. On 0 it gives op->value, unless value is NULL.
 */
int yd_op_wait(struct yd_conn *conn, uint64_t *value);
/* yd_op_submit(), then yd_op_wait(). */
int yd_op_run(struct yd_op *op, uint64_t *value);

/*
 * Whether an operation would be accepted, and have none before it. If so, a handler that can finish
 * it at once may do that and call yd_op_completed_now(), instead of preparing and submitting it.
 */
bool yd_op_can_complete_now(struct yd_conn *conn, const struct yd_op_handler *op_handler,
			    unsigned flags);
void yd_op_completed_now(struct yd_conn *conn, unsigned flags, uint64_t tag, uint64_t length);

/* An operation is finished once it has started and has no holds. */
static inline void yd_op_hold(struct yd_op *op)
{
	op->holds++;
}

/* Never calls back; the completion comes from the current poll, or the next. */
void yd_op_release(struct yd_op *op);
/* From start(), after a hold: until op has no holds, only operations with its handler start. */
void yd_op_set_barrier(struct yd_op *op);

/* A posted operation that has left the connection's order, and so holds up no other. */
struct yd_detached_op {
	struct yd_list node;
	struct yd_conn *conn;
	uint64_t tag;
	void (*cancel)(struct yd_detached_op *op);
};

/*
 * From start(): op then finishes with no event, and keeps its part of the depth until
 * yd_detached_op_complete(). It has no time-out. If the connection ends first, core completes it
 * and then calls cancel(), which may free it.
 */
void yd_op_detach(struct yd_op *op, void (*cancel)(struct yd_detached_op *detached),
		  struct yd_detached_op *detached);
void yd_detached_op_complete(struct yd_detached_op *op, int status, uint64_t value);
/* Whether an operation that is not detached has yet to complete. */
bool yd_conn_has_ops(const struct yd_conn *conn);

/*
 * Posts a yd_write_blocks() or yd_read_blocks() of at least one block. Unlike other posts it may
 * allocate, and register a bounce buffer. Several blocks are borrowed until the completion.
 */
int yd_post_blocks(const struct yd_block *blocks, size_t count, enum yd_op_code code, uint64_t tag);
/* Reads or writes the block if that is a mere copy, with nothing to wait for, and says so. */
bool yd_block_copy_now(const struct yd_block *block, enum yd_op_code code);

/* Has a start() that returned -EAGAIN called again, later in this poll. Cheap if none did. */
void yd_conn_resume(struct yd_conn *conn);
/* Restarts the oldest operation's time-out, as yd_op_release() does too. */
void yd_conn_note_progress(struct yd_conn *conn);

/* ---- Remotes ---- */

struct yd_remote_setup {
	struct yd_remote_info info; /* size is ignored */
	uint64_t address;
	uint32_t rkey;
	unsigned key_access;  /* the rights that the rkey is known to have */
	unsigned handled_ops; /* YD_OP_BIT()s of the operations that go to op_handler */
	const struct yd_op_handler *op_handler;
	void *owner;
	/* May be NULL. Runs from yd_remote_close(), or when the ended connection is freed. */
	void (*release)(void *owner);
};

int yd_remote_create(struct yd_conn *conn, const struct yd_remote_setup *setup,
		     struct yd_remote **remote);
const struct yd_remote_setup *yd_remote_setup(const struct yd_remote *remote);
struct yd_conn *yd_remote_conn(const struct yd_remote *remote);
/* Iterates over the connection's remotes: gives the first after NULL, and NULL after the last. */
struct yd_remote *yd_remote_next(const struct yd_conn *conn, const struct yd_remote *previous);
/* Fails as a post does if remote is NULL, or lacks the range or the rights in access. */
int yd_remote_check(const struct yd_remote *remote, uint64_t offset, uint64_t length,
		    unsigned access);
/* On the queue's thread. While a remote is held, yd_remote_close() returns -EBUSY. */
void yd_remote_hold(struct yd_remote *remote);
void yd_remote_release(struct yd_remote *remote);

/* ---- Pools: registered buffers through which many transfers pass ---- */

/* An owner closes its pool once a period of this length has passed with no transfer. */
extern int yd_pool_idle_ms;

struct yd_pool {
	char *memory;
	size_t length; /* 0 while it is closed */
	struct yd_mr mr;
	struct yd_list registrations; /* private to core */
};

/*
 * Allocates and registers zeroed memory. Its length is most, halved as often as the process's
 * allowance for pools or the device requires; both bounds are powers of two. Returns false if even
 * least is too much. With enum yd_access, only this connection's peer gets those rights, and there
 * is no lkey. The struct must not move.
 */
bool yd_pool_open(struct yd_conn *conn, size_t least, size_t most, unsigned access,
		  struct yd_pool *pool);
/* Harmless on a zeroed or closed pool. */
void yd_pool_close(struct yd_pool *pool);

/* For the handler of a read or write: whether op->local is in a region, and if so its lkey. */
static inline bool yd_op_local_key(const struct yd_op *op, uint32_t *lkey)
{
	if (op->code > YD_OP_READ || (op->flags & YD_OP_UNREGISTERED))
		return false;
	*lkey = op->lkey;
	return true;
}

#endif
