/*
 * Core's objects, and the calls between its modules; those of sq, op, bounce and direct are in
 * headers of their own. Private to core.
 *
 * Modules, lowest first. Each calls only those before it:
 *   options   structs that begin with their size
 *   pd        protection domains, and registering memory in them
 *   region    the user's memory, registered in each PD of its context
 *   queue     a thread's events, timers, wakeups and fds
 *   context   contexts, their PDs, and private queues
 *   cm        event channels and ids of the connection manager
 *   failure   why a connection ends, and the watchdog
 *   sq        the send queue: WR batches, the ULP's WRs, and iWARP's quirks
 *   mr        the ULP's registrations, and memory windows
 *   pool      registered buffers that shrink to fit the locked-memory limit
 *   bounce    the buffers through which an adapter reaches memory that is in no region
 *   op        the user's operations: checking, starting and completing them in order
 *   rq        receive queues, private and shared
 *   direct    operations on a peer's memory that is mapped here
 *   remote    remotes and their descriptors
 *   cq        completion queues, and dispatching their entries
 *   conn      creating, scheduling, closing and freeing connections
 *   poll      the progress loop
 *   post      the posting and blocking calls
 *   blocks    reads and writes of memory that is in no region
 *   connect   connecting and accepting
 *   listener  listeners and their connection requests
 *
 * The only calls upwards are those of struct yd_upcalls, none of which is on the data path. Apart
 * from that, a module hears of its own fds, timers and CM ids through the callbacks that it
 * registered with them.
 */
#ifndef YD_CORE_INTERNAL_H
#define YD_CORE_INTERNAL_H

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"
#include "core/ulp.h"
#include "crypto/keyring.h"
#include "device/shm.h"
#include "device/software.h"

/* ---- Contexts, PDs and regions ---- */

#define YD_DEVICES_MAX 16
#define YD_REGIONS_MAX (1U << 20)
#define YD_ACCESS_ALL ((unsigned)(YD_READ | YD_WRITE | YD_ATOMIC))
/* With enum yd_access: windows may be bound to the memory. */
#define YD_MR_WINDOWS (YD_MR_SINK << 1)
/*
 * With enum yd_access: the software device need not check the pages. They are our own, a region's,
 * or a buffer that the call could as well have copied.
 */
#define YD_MR_PAGES_CHECKED (YD_MR_WINDOWS << 1)
/* With enum yd_access: nothing is pinned, and the range need not be mapped. */
#define YD_MR_ON_DEMAND (YD_MR_PAGES_CHECKED << 1)

struct yd_pd {
	struct yd_device device;
	struct ibv_pd *verbs;
	atomic_uint references;
	unsigned index; /* into a region's mrs; YD_DEVICES_MAX if it is not the context's PD */
	bool windows;	/* connections share the PD, and their peers get memory windows */
};

struct yd_context {
	pthread_mutex_t lock;  /* never taken on the data path */
	char *allowed_devices; /* names of adapters, or NULL for all */
	yd_faults *faults;
	struct yd_list queues, regions;
	struct yd_pd *pds[YD_DEVICES_MAX];
	unsigned pd_count;
	/* Region indexes are reused, so that few pages of each queue's region_uses are touched. */
	uint32_t *free_indexes;
	uint32_t free_index_count, index_count;
};

/* A region's registration in one PD. It is made before any connection can use both. */
struct yd_region_mr {
	struct ibv_mr *local;	 /* NULL if the device refused */
	struct ibv_mr *exported; /* for peers; differs from local only on iWARP */
	uint32_t lkey;
	int status;	/* why the device refused */
	bool read_only; /* the device would not register it for writing */
};

struct yd_region {
	struct yd_region_attr attr;
	struct yd_context *context;
	uint32_t index;
	bool allocated;
	struct yd_region_mr mrs[YD_DEVICES_MAX + 1]; /* by PD index; the last stays empty */
	atomic_uint holds;
	struct yd_list node;
};

/* ---- Queues ---- */

#define YD_WR_BATCH_MAX 64
#define YD_SPANS_MAX 8

/* An fd in the queue's epoll set. */
struct yd_watch {
	void (*readable)(struct yd_watch *watch);
};

/* Connections share a CQ as far as it has room, so that idle ones cost a poll nothing. */
struct yd_cq {
	struct yd_cq *next;
	struct ibv_cq *verbs;
	bool armed;
	bool removed; /* its device was removed; the CQ then counts as armed */
	uint32_t capacity, reserved;
	uint32_t abandoned; /* entries that closed connections' completions may still take */
	struct yd_queue *queue;
	struct yd_device device;
	struct ibv_comp_channel *channel;
	struct yd_watch watch;
};

/* A CM event, copied and already acknowledged, so that its handler may destroy the id. */
struct yd_cm_event {
	const struct yd_provider *provider;
	struct rdma_cm_id *id;
	enum rdma_cm_event_type type;
	int status;
	uint8_t initiator_depth, responder_resources; /* the most that the peer allows this side */
	uint8_t length;
	uint8_t data[UINT8_MAX];
};

/* What the context pointer of every CM id points to. */
struct yd_cm_handler {
	void (*handle)(struct yd_cm_handler *handler, const struct yd_cm_event *event);
};

struct yd_cm_channel {
	const struct yd_provider *provider;
	struct rdma_event_channel *channel;
	struct yd_watch watch;
};

/* WRs of one connection that are being gathered for one ibv_post_send(). */
struct yd_wr_batch {
	struct yd_conn *conn; /* NULL while the batch is empty */
	unsigned count, sge_count, weight;
	struct ibv_send_wr wrs[YD_WR_BATCH_MAX + 1];
	struct ibv_sge sges[YD_WR_BATCH_MAX + YD_SPANS_MAX];
};

/* Counts a connection's operations, or its receives, from the post until the event is taken. */
struct yd_depth {
	uint32_t used, limit;
	bool refused;	      /* a post got -EAGAIN, so a YD_EVENT_WRITABLE is owed */
	bool writable_queued; /* the event ring has room reserved for only one at a time */
};

struct yd_queued_event {
	struct yd_event event;
	const void *source;
	struct yd_depth *depth; /* if set, source is a connection */
};

struct yd_event_ring {
	struct yd_queued_event *entries;
	size_t capacity, head, count;
	size_t reserved; /* for connections, whose completions must never need memory */
};

/* A wr_id names its connection by slot and generation, as a completion may outlive the QP. */
struct yd_conn_slot {
	struct yd_conn *conn;
	uint32_t generation;
};

/*
 * The calls from lower modules to higher ones. A module sets its entry before it gives the queue an
 * object that needs it.
 */
struct yd_upcalls {
	/* For yd_queue_destroy(), which frees whatever is left on the queue. */
	void (*close_listener)(struct yd_list *node);
	void (*destroy_conn)(struct yd_conn *conn);
	void (*destroy_cq)(struct yd_cq *cq);
	/* For a CQ, when a completion overtakes RDMA_CM_EVENT_ESTABLISHED. */
	void (*establish_conn)(struct yd_conn *conn);
};

struct yd_queue {
	struct yd_event_ring events;
	struct yd_cq *cqs;
	struct yd_conn_slot *slots;
	uint32_t slot_count, first_free_slot;
	/* By region index: how many posts use the region. Other threads only read these. */
	atomic_uint *region_uses;
	struct yd_list scheduled; /* connections with work that no completion will prompt */
	struct yd_list reporting; /* connections whose ULP asked for report() */
	bool running;		  /* inside a poll or a wait */
	bool fd_exported;	  /* the user has called yd_queue_fd() */
	bool signalled;		  /* event_fd is known to be readable */
	bool is_private;
	atomic_bool woken;	    /* by yd_queue_wake() */
	atomic_bool wakeup_pending; /* by yd_wakeup_send() */
	struct yd_poller *poller;   /* the last proposed */
	bool poller_active;
	unsigned steps, polls_since_step;
	unsigned tick_skips, tick_skips_left; /* idle steps between reads of the coarse clock */
	unsigned steps_until_disarm;	      /* 0 if nothing has been armed since */
	uint64_t no_yield_until;
	bool cpu_contended; /* the last yield let another thread run */
	uint64_t tick;	    /* the coarse time when fds and timers were last checked */

	struct yd_context *context;
	struct yd_list node, conns, listeners, wakeups;
	struct yd_timer_heap timers;
	unsigned holds;
	int epoll_fd, event_fd, timer_fd;
	struct yd_watch event_watch, timer_watch;
	uint64_t timer_fd_deadline;
	struct yd_cm_channel cm_channels[2]; /* the adapters', and the software device's */
	struct yd_wr_batch batch;
	struct yd_upcalls upcalls;
};

/* ---- Connections ---- */

/* A wr_id holds a slot (20 bits), a generation (11), YD_WR_RECEIVE and a sequence number (32). */
#define YD_WR_RECEIVE (1ULL << 32)
#define YD_WR_GENERATION_SHIFT 33
#define YD_WR_GENERATION_MASK 0x7ffU
#define YD_WR_SLOT_SHIFT 44

/* Room in the send queue for the read that follows a batch of writes on iWARP. */
#define YD_SQ_SPARE 1U
/* Room in the send queue that the user's operations leave for the ULP's WRs. */
#define YD_SQ_ULP_ROOM 32U
#define YD_SRQ_BUCKETS 1024

struct yd_ulp_wr_list {
	struct yd_ulp_wr *first, *last;
};

/* The send queue. sq.h explains its sequence numbers. */
struct yd_sq {
	uint64_t posted, done;	    /* sequence numbers of the last WR built, and completed */
	uint32_t limit, user_limit; /* on posted - done: for all WRs, and for operations */
	uint32_t max_transfer;	    /* the longest read or write in one WR */
	uint32_t max_inline;
	bool reorders_reads;	/* a later WR may overtake a read, unless it is fenced */
	uint64_t unfenced_read; /* the user's last read, until a fence follows it */
	bool iwarp;		/* the next three fields are for iWARP only; see sq.c */
	uint64_t last_read, last_sent;
	/* The target of the last write, or NULL for a ULP's. Valid until its batch is posted. */
	const struct yd_remote *last_written;
	struct yd_ulp_wr_list ulp_wrs; /* unfinished ones */
	struct yd_ulp_wr *unposted;    /* the first of them that is not wholly posted */
	uint64_t unposted_offset;
};

/* The user's operations, in order. The ring holds one more than the depth, for a blocking call. */
struct yd_op_queue {
	struct yd_op *ring;
	uint32_t mask;
	uint32_t oldest, unstarted, end; /* ring positions; started ops precede unstarted */
	struct yd_depth depth;
	uint32_t barriers; /* operations that have called yd_op_set_barrier() */
	const struct yd_op_handler *barrier_handler;
	const struct yd_op_handler *last_handler; /* of the operation that started last */
	uint64_t progress; /* changes to show the watchdog that operations advance */
	uint64_t *words;   /* one for each operation: its atomic result, or the word it writes */
	struct yd_mr words_mr;
	struct {
		bool done;
		int status;
		uint64_t value;
	} blocking; /* the result of the blocking call */
	struct yd_list detached;
};

/* The receive queue. */
struct yd_rq {
	struct yd_ulp_wr_list ulp_wrs; /* all unfinished receives, the user's too */
	struct yd_receive *pool;       /* for the user's receives; a ULP brings its own WRs */
	uint32_t next;		       /* in the pool */
	struct yd_depth depth;
	int status; /* of the receive that failed */
};

/* A listener's shared receive queue. */
struct yd_srq {
	/*
	 * A connection that is never started. It supplies the PD, the CQ room, the wr_id, and in
	 * its rq the pool and the depth.
	 */
	struct yd_conn *placeholder;
	struct ibv_srq *verbs;	     /* exists only while a QP uses it */
	struct yd_ulp_wr *free_list; /* of the pool */
	size_t conn_count;
	struct yd_conn *conns[YD_SRQ_BUCKETS]; /* hashed by QP number */
};

/* For the watchdog: a counter's value, and since when it has not changed. */
struct yd_stall {
	uint64_t mark, since;
};

enum yd_conn_state {
	YD_CONN_NEW,
	YD_CONN_CONNECTING,
	YD_CONN_UP,
	YD_CONN_ENDING, /* the next step of the poll closes it */
	YD_CONN_CLOSED,
};

struct yd_conn {
	enum yd_conn_state state;
	bool ignore_cqes; /* since yd_conn_fail(), after which nothing is delivered */
	bool ulp_has_batch, work_scheduled;
	bool passive, was_up;
	bool handshake_sent; /* rdma_connect() or rdma_accept() has succeeded */
	unsigned pd_index;   /* a copy of pd->index, for the data path */
	struct yd_queue *queue;
	struct yd_context *context;
	struct ibv_qp *qp;
	uint64_t wr_base; /* the slot and generation of each wr_id */
	struct yd_sq sq;
	struct yd_op_queue op_queue;
	struct yd_bounce *bounce; /* for memory in no region, on an adapter; NULL until needed */
	struct yd_rq rq;
	struct yd_list scheduled, reporting; /* nodes of the queue's lists */
	uint64_t operations, bytes_out, bytes_in;
	struct yd_timer watchdog;
	struct yd_stall device_stall, handler_stall;
	struct yd_activity_mark activity_mark;
	uint64_t peer_disk_seen; /* when the peer was last known to wait for its disk, or 0 */
	void *owner;
	struct yd_ulp_ops callbacks;	  /* ulp_ops, with a default in place of each NULL */
	const struct yd_ulp_ops *ulp_ops; /* NULL for a bare connection */

	struct yd_pd *pd;
	struct yd_cq *cq;
	uint32_t cq_entries, max_spans;
	size_t reserved_events;
	struct rdma_cm_id *id;
	struct yd_cm_handler cm_handler;
	struct yd_timer connect_timer;
	struct yd_connector *connector; /* on the active side, until the connection is up */
	struct yd_keyring *keys;	/* on the active side, for TLS */
	uint8_t initiator_depth, responder_resources;
	struct yd_mr address_space; /* for memory in no region, on the software device */
	struct ibv_sge empty_sge, one_byte_sge; /* both at a spare one of op_queue.words */
	struct {
		bool known;
		uint32_t rkey;
		uint64_t address;
	} flush_target;
	char *reason;
	struct yd_srq *srq;	  /* or NULL, if it has its own receives */
	struct yd_conn *srq_next; /* in its bucket of srq->conns */
	struct yd_list node, remotes, windows;
	struct yd_conn_attr attr;
};

struct yd_remote {
	struct yd_conn *conn;
	/* For the fast path of direct.h. */
	unsigned direct_ops; /* YD_OP_BIT()s of what may be done through the mapping */
	unsigned remap_in, remap_interval; /* in operations */
	char *memory;
	yd_peer_mapping mapping;

	size_t uses; /* by operations, and by yd_remote_hold() */
	struct yd_remote_setup setup;
	struct yd_list node;
};

static inline void yd_ulp_wr_list_push(struct yd_ulp_wr_list *list, struct yd_ulp_wr *ulp_wr)
{
	ulp_wr->next = NULL;
	if (list->first)
		list->last->next = ulp_wr;
	else
		list->first = ulp_wr;
	list->last = ulp_wr;
}

/* ---- pd.c ---- */

int yd_pd_create(const struct yd_device *device, struct yd_pd **pd);
struct yd_pd *yd_pd_hold(struct yd_pd *pd);
void yd_pd_release(struct yd_pd *pd);
/* The IBV_ACCESS_REMOTE_ flags for enum yd_access. */
unsigned yd_remote_access_flags(unsigned access);
/* The IBV_ACCESS_ flags that the device needs for enum yd_access and YD_MR_ flags. */
int yd_verbs_access_flags(const struct yd_device *device, unsigned access);
/* access is enum yd_access, with YD_MR_ flags. Sets no error message. */
int yd_pd_register(struct yd_pd *pd, void *address, size_t length, unsigned access,
		   struct ibv_mr **mr);
/* Sets the error message for a failed registration, and returns status. */
int yd_pd_register_error(const struct yd_pd *pd, size_t length, int status);

/* ---- region.c ---- */

/* Both need the context's lock. A failure to register is kept in region->mrs. */
void yd_region_add_pd(struct yd_region *region, struct yd_pd *pd);
void yd_region_remove_pd(struct yd_region *region, const struct yd_pd *pd);
/* Fails unless a connection with this context and PD can use the region. */
int yd_region_check(const struct yd_region *region, const struct yd_context *context,
		    const struct yd_pd *pd);

static inline void *yd_region_at(const struct yd_region *region, uint64_t offset)
{
	return region ? (char *)region->attr.address + offset : NULL;
}

static inline uint32_t yd_region_lkey(const struct yd_region *region, const struct yd_conn *conn)
{
	return region ? region->mrs[conn->pd_index].lkey : 0;
}

/* ---- queue.c ---- */

/* Adds fd to the epoll set, and makes it nonblocking. */
int yd_queue_watch(struct yd_queue *queue, int fd, struct yd_watch *watch);
/* Makes the queue's fd readable. */
void yd_queue_signal(struct yd_queue *queue);

int yd_events_reserve(struct yd_queue *queue, size_t count);
size_t yd_events_take(struct yd_queue *queue, size_t capacity, struct yd_event *events);
/* Cancels conn's queued events for shared receives, and hands them to the SRQ's placeholder. */
void yd_events_reassign(struct yd_conn *conn, struct yd_conn *placeholder);
/* Drops all but the first keep of the source's YD_EVENT_REQUESTs. */
void yd_events_trim_requests(struct yd_queue *queue, const void *source, size_t keep);

void yd_timers_run(struct yd_queue *queue);
uint64_t yd_timers_next(const struct yd_queue *queue);
void yd_wakeups_run(struct yd_queue *queue);

int yd_conn_alloc_slot(struct yd_conn *conn);
void yd_conn_free_slot(struct yd_conn *conn);
/* Afterwards yd_conn_find() ignores the completions of WRs that were posted before. */
void yd_conn_new_generation(struct yd_conn *conn);

static inline struct yd_conn *yd_conn_find(const struct yd_queue *queue, uint64_t wr_id)
{
	struct yd_conn *conn = queue->slots[wr_id >> YD_WR_SLOT_SHIFT].conn;

	return conn && !((conn->wr_base ^ wr_id) >> YD_WR_GENERATION_SHIFT) ? conn : NULL;
}

/* Tells a user who waits on the queue's fd that the next poll has work to do. */
static inline void yd_queue_notify(struct yd_queue *queue)
{
	if (unlikely(queue->fd_exported) && !queue->running && !queue->signalled)
		yd_queue_signal(queue);
}

/* Has the poll call yd_conn_run_scheduled(). */
static inline void yd_conn_schedule(struct yd_conn *conn)
{
	if (!yd_list_empty(&conn->scheduled))
		return;
	yd_list_append(&conn->queue->scheduled, &conn->scheduled);
	yd_queue_notify(conn->queue);
}

/* Only the queue's thread writes its counts, so no atomic addition is needed. */
static inline void yd_queue_count_use(struct yd_queue *queue, const struct yd_region *region,
				      int change)
{
	atomic_uint *uses;

	if (!region)
		return;
	uses = &queue->region_uses[region->index];
	atomic_store_explicit(uses,
			      atomic_load_explicit(uses, memory_order_relaxed) + (unsigned)change,
			      memory_order_release);
}

static inline bool yd_queue_uses_region(const struct yd_queue *queue,
					const struct yd_region *region)
{
	return atomic_load_explicit(&queue->region_uses[region->index], memory_order_acquire) != 0;
}

/* Appends an entry for the caller to fill. Room for it must have been reserved. */
static inline struct yd_queued_event *yd_events_add(struct yd_queue *queue)
{
	struct yd_event_ring *ring = &queue->events;

	return &ring->entries[(ring->head + ring->count++) & (ring->capacity - 1)];
}

/* Queues an operation's YD_EVENT_DONE. yd_events_take() fills in the other fields. */
static inline void yd_op_push_event(struct yd_conn *conn, uint64_t tag, int status, uint64_t length,
				    uint64_t value)
{
	struct yd_queued_event *entry = yd_events_add(conn->queue);

	entry->event.type = YD_EVENT_DONE;
	entry->event.status = status;
	entry->event.tag = tag;
	entry->event.length = length;
	entry->event.value = value;
	entry->source = conn;
	entry->depth = &conn->op_queue.depth;
}

/* ---- context.c ---- */

bool yd_context_allows_device(const struct yd_context *context, const struct yd_device *device);
/* Holds the context's one PD on the device, in which all its regions are registered. */
int yd_context_get_pd(struct yd_context *context, const struct yd_device *device,
		      struct yd_pd **pd);
/* Holds the given queue, or a new private one if that is NULL. */
int yd_queue_acquire(struct yd_queue *given, struct yd_queue **queue);

/* ---- cm.c ---- */

int yd_cm_get_channel(struct yd_queue *queue, const struct yd_provider *provider,
		      struct rdma_event_channel **channel);
int yd_cm_create_id(struct yd_queue *queue, const struct yd_provider *provider,
		    const struct yd_conn_options *options, struct yd_keyring *keys,
		    struct yd_cm_handler *handler, struct rdma_cm_id **id);
/* Sets an adapter's traffic class and ACK timeout, as yd_cm_create_id() does. */
int yd_cm_configure_id(const struct yd_provider *provider, struct rdma_cm_id *id,
		       const struct yd_conn_options *options);
enum yd_link yd_id_link(const struct yd_provider *provider, struct rdma_cm_id *id);
enum yd_protection yd_id_protection(const struct yd_provider *provider, struct rdma_cm_id *id);
/* Copies one of an id's addresses, with an IPv4-mapped one as plain IPv4. */
void yd_cm_copy_address(const struct sockaddr *from, union yd_address *address);
/* Handles all the provider's waiting CM events. */
void yd_cm_dispatch(struct yd_queue *queue, const struct yd_provider *provider);

/* ---- failure.c ---- */

/* Starts an orderly end. What the peer sent before it left is still delivered. */
void yd_conn_peer_left(struct yd_conn *conn);
void yd_conn_device_removed(struct yd_conn *conn);
void yd_conn_post_failed(struct yd_conn *conn, int result);
/* Ends the connection for a failed completion. Returns its errno, or 0 if the peer just left. */
int yd_conn_wc_failed(struct yd_conn *conn, enum ibv_wc_status wc_status);
/* Turns an orderly end into -ECONNRESET, because it cut something short. */
void yd_conn_set_reset(struct yd_conn *conn);
/* Sets the error message for a call on a connection that has ended, and returns status. */
int yd_conn_ended_error(const struct yd_conn *conn, int status);
const char *yd_conn_peer_name(const struct yd_conn *conn, char text[YD_ADDRESS_TEXT_MAX]);
void yd_watchdog_start(struct yd_conn *conn);
void yd_watchdog_fire(struct yd_timer *timer);

/* Call it after each post, so that the post can time out. */
static inline void yd_watchdog_arm(struct yd_conn *conn)
{
	if (unlikely(!yd_timer_is_running(&conn->watchdog)))
		yd_watchdog_start(conn);
}

/* ---- mr.c ---- */

/* Holds the PD for YD_PD_WINDOWS: a private one, if the device has no windows. */
int yd_windows_get_pd(struct yd_queue *queue, const struct yd_device *device, struct yd_pd **pd);
/* Call it before destroying the QP, which a bound window would keep busy. */
void yd_windows_revoke(struct yd_conn *conn);

/* ---- rq.c ---- */

int yd_rq_create(struct yd_conn *conn);
/* Posts all unfinished receives to a new QP. */
void yd_rq_post_all(struct yd_conn *conn);
void yd_rq_complete(struct yd_conn *conn, const struct ibv_wc *wc);
void yd_rq_cancel(struct yd_conn *conn);

/* The placeholder is a bare connection with a device. It stays the caller's to destroy. */
int yd_srq_create(struct yd_conn *placeholder, struct yd_srq **srq);
/* Every connection must have been detached. */
void yd_srq_destroy(struct yd_srq *srq);
int yd_srq_post(struct yd_srq *srq, const struct yd_span *spans, size_t count, uint64_t tag);
/* Creates srq->verbs if need be, and posts the receives to it. Sets errno, but no error message. */
int yd_srq_open(struct yd_srq *srq);
void yd_srq_add_qp(struct yd_conn *conn);
/* Destroys the connection's QP, and srq->verbs with the last QP. */
void yd_srq_destroy_qp(struct yd_conn *conn);
/* Afterwards neither the connection nor its queued events refer to the SRQ. */
void yd_srq_detach(struct yd_conn *conn);
struct yd_conn *yd_srq_find_conn(const struct yd_srq *srq, uint32_t qp_number);
/* If conn is NULL, the message is dropped and the receive is posted again. */
void yd_srq_complete(struct yd_srq *srq, struct yd_conn *conn, const struct ibv_wc *wc);

/* ---- cq.c ---- */

/* Gives a CQ of the device with room for this many more entries. */
int yd_cq_reserve(struct yd_queue *queue, const struct yd_device *device, uint32_t entries,
		  struct yd_cq **cq);
void yd_cq_unreserve(struct yd_cq *cq, uint32_t entries);
/* Handles the completions of one ibv_poll_cq(), and returns their number. */
int yd_cq_poll(struct yd_queue *queue, struct yd_cq *cq);
/* Handles at least the completions that are in the CQ now. */
void yd_cq_drain(struct yd_queue *queue, struct yd_cq *cq);
/* Arms the queue's CQs, and frees the unused ones of removed devices. */
void yd_cqs_arm(struct yd_queue *queue);
/* For a thread that keeps polling: disarms those CQs whose device is then served by the polls. */
void yd_cqs_disarm(struct yd_queue *queue);

/* ---- conn.c ---- */

/* A connection on a queue, with no device yet. */
int yd_conn_alloc(const struct yd_conn_options *options, const struct yd_conn_setup *setup,
		  struct yd_conn **conn);
/* Gives the connection a PD, room in a CQ, and its rings: all it needs but a CM id and a QP. */
int yd_conn_bind_device(struct yd_conn *conn, const struct yd_device *device,
			const struct yd_conn_setup *setup);
/*
 * Disconnects, and destroys the QP and the CM id. Afterwards the device touches none of the
 * connection's buffers.
 */
void yd_conn_destroy_qp(struct yd_conn *conn);
/* Does the work that yd_conn_schedule() deferred, which includes closing an ending connection. */
void yd_conn_run_scheduled(struct yd_conn *conn);

/* ---- connect.c ---- */

/* The private data with which a bare listener that requires encryption rejects clear text. */
#define YD_MUST_ENCRYPT "yonder 1: encryption is required"

/* Makes conn the passive side of a connection request, and the owner of its id. */
void yd_conn_adopt_request(struct yd_conn *conn, const struct yd_cm_event *event);

#endif
