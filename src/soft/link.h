/*
 * A link is the transport of one connection: it carries a QP's requests to the peer, and the
 * responses back. shm/ and iwarp/ each implement struct soft_link_ops; the rest of the device sees
 * only what is in this header.
 *
 * A link belongs to an owner, a CM id or a QP that is reached by number, which drives the handshake
 * and gets the link's events.
 *
 * Locking: until the link is ready, the control lock guards it. After that its data path runs under
 * the lock of its QP's poll group, or under the control lock if it has no QP.
 */
#ifndef YD_SOFT_LINK_H
#define YD_SOFT_LINK_H

#include "base/address.h"
#include "base/clock.h"
#include "soft/verbs/engine.h"
#include "soft/verbs/mr.h"

/* Timeout of each handshake step. The listening program may take this long to accept. */
#define SOFT_SETUP_TIMEOUT (60 * YD_SECOND)
/* Timeout for a connecting peer to send its connection request. */
#define SOFT_REQUEST_TIMEOUT (10 * YD_SECOND)
/* Roughly the most bytes that a link copies in a turn: one post, poll or call by the engine. */
#define SOFT_BYTES_PER_TURN (1U << 20)
#define SOFT_RNR_FOREVER 7
#define SOFT_RETRY_MAX 7

struct soft_link;
struct soft_path;
struct soft_protection;
struct soft_qp;

/* The transport service of the link's QP: RC, UC or UD. */
enum soft_service { SOFT_RELIABLE, SOFT_UNRELIABLE, SOFT_DATAGRAM };

#define SOFT_QPN_MASK 0xffffffU

/* A QP on some host. */
struct soft_destination {
	union ibv_gid host;
	uint32_t number : 24;
	/* Fields for a datagram's GRH. Comparisons of destinations ignore them. */
	uint32_t hop_limit : 8;
	uint32_t class_and_flow;
};

static inline bool soft_same_destination(const struct soft_destination *a,
					 const struct soft_destination *b)
{
	return a->number == b->number && !memcmp(&a->host, &b->host, sizeof(a->host));
}

/* The QP parameters that InfiniBand's CM exchanges and iWARP's does not. */
struct soft_qp_params {
	bool known; /* if not, the rest is 0 */
	uint8_t retry_count, rnr_retry_count;
	bool flow_control, srq;
	uint32_t number;
};

/* Encoded size of struct soft_qp_params, on both links. */
#define SOFT_QP_PARAMS_SIZE 8

/* What each end sends in the handshake: its RDMA read depths, private data and QP parameters. */
struct soft_conn_info {
	uint8_t ird, ord; /* reads and atomics that it serves, and that it issues, at once */
	uint8_t length;
	uint8_t data[UINT8_MAX];
	struct soft_qp_params qp;
};

enum soft_link_event {
	SOFT_LINK_REQUESTED,   /* a request is in peer_info: call soft_link_answer() */
	SOFT_LINK_ACCEPTED,    /* the reply is in peer_info: call ops->confirm() */
	SOFT_LINK_REJECTED,    /* peer_info is set; no event follows */
	SOFT_LINK_ESTABLISHED, /* the link is ready */
	SOFT_LINK_CLOSED,      /* link->error says why; no event follows */
};

/* The owner's callback. It runs under the control lock alone, and may destroy the link. */
typedef void soft_link_event_handler(struct soft_link *link, enum soft_link_event event);

/*
 * A grant is the peer's permission to access one of its MRs directly, by mapping or by process_vm,
 * without sending a request. Only shm has grants. A grant is valid while *live_generation, in
 * shared memory, equals generation.
 */
struct soft_grant {
	uint32_t key;
	uint32_t generation;
	const _Atomic uint32_t *live_generation;
	uint32_t access;
	uint64_t start, length;
	char *memory;	  /* NULL if it is not mapped here */
	uint64_t address; /* of the MR's first byte, in the peer's address space */
};

struct soft_link_ops {
	enum soft_links kind;

	/* Handshake steps. Each may end in soft_link_notify() or soft_link_close(). */
	void (*handshake)(struct soft_link *link);
	void (*answer)(struct soft_link *link, const struct soft_conn_info *info, bool accept);
	void (*confirm)(struct soft_link *link);

	/* The engine saw events on a ready link's descriptor; may be NULL. */
	void (*handle_events)(struct soft_link *link, uint32_t events);
	/* Does a bounded amount of sending and receiving. Returns whether there was any. */
	bool (*progress)(struct soft_link *link);
	/* Starts on requests that have just been posted. */
	void (*transmit)(struct soft_link *link);
	/* Sends pending acknowledgements, and the refusal if there is one. */
	void (*flush)(struct soft_link *link);
	/*
	 * sleep() asks for the engine to be woken by new work, and returns false if some is already
	 * there. wake() withdraws that, because the program now polls the link.
	 */
	bool (*sleep)(struct soft_link *link);
	void (*wake)(struct soft_link *link);
	/* Returns the pages of empty buffers to the kernel. */
	void (*trim)(struct soft_link *link);
	/* Stops both ends from accessing a region; NULL means all regions. */
	void (*release)(struct soft_link *link, const struct soft_region *region);
	/*
	 * Under the control lock. announce_disk_wait() tells the peer that its request is waiting
	 * for our disk; count_disk_waits() reports how often each end has waited.
	 */
	void (*announce_disk_wait)(struct soft_link *link);
	void (*count_disk_waits)(struct soft_link *link, struct soft_path *path);
	/*
	 * Optional. find_grant() sets link->grant if the peer has granted the key. unshare() asks
	 * the peer to unmap an allocation that is being freed.
	 */
	void (*find_grant)(struct soft_link *link, uint32_t key);
	void (*unshare)(struct soft_link *link, const struct soft_shareable *allocation);

	/* Shuts down the sending direction, after all that is queued. */
	void (*shut)(struct soft_link *link);
	void (*free)(struct soft_link *link);
};

struct soft_link {
	const struct soft_link_ops *ops;
	struct soft_qp *qp;
	struct yd_list node; /* in the poll group's list */
	/* The most recently used grant, or soft_no_grant. */
	struct soft_grant grant;
	struct soft_capture *capture;
	_Atomic(struct soft_file_io *) file_io; /* made on first use */

	bool ready;
	bool polled;
	bool invited;	       /* to be polled, though it has no work; see poll_group.h */
	bool busy;	       /* has had work since the group's last tick */
	bool halted;	       /* the QP has failed or been destroyed; do not touch it */
	bool peer_stopped;     /* the peer executes no more requests */
	bool peer_count_final; /* and has reported how many it executed */
	bool closed;
	bool uses_sysv;		/* shm over System V memory, which the peer may fail to attach */
	bool foreign;		/* the peer is another vendor's iWARP, without our extensions */
	bool is_self_responder; /* the accepting end of a QP's link to itself */
	bool skipping;		/* the rest of an unreliable message is being dropped */
	enum soft_service service;
	uint8_t peer_rnr_retry;
	uint8_t ord;

	/* How many of the peer's requests have been executed, and how many acknowledged. */
	uint32_t executed, acknowledged;
	/*
	 * A refusal is this device's NAK. If it is not 0, the peer's request number refused_from
	 * completes with this status, and no later request is executed.
	 */
	enum ibv_wc_status refusal;
	uint32_t refused_from;
	enum soft_error refusal_cause;
	/* When the peer's request first found no receive (RNR), or 0. */
	uint64_t rnr_since;
	/* Under an adapter profile: the time of the next RNR retry, and the retries so far. */
	uint64_t rnr_retry_at;
	uint8_t rnr_retries;
	/* While event-driven: how many turns found work since recent_since. */
	uint32_t recent_turns;
	uint64_t recent_since;
	/* Enough buffer space has been used to be worth trimming once the link is idle. */
	bool needs_trim;

	struct soft_watch watch;
	struct soft_timer timer, trim_timer;
	uint64_t setup_deadline;
	int error; /* why the link closed; 0 for an orderly close */
	bool close_reported;
	soft_link_event_handler *on_event;
	void *owner;
	struct yd_list owner_node, qp_node, process_node;
	struct soft_destination destination;
	/* For the GRH of the peer's datagrams; under the poll group's lock, unlike destination. */
	uint32_t peer_class_and_flow;
	uint8_t peer_hop_limit;
	bool unanswered; /* a connection request that the owner has not answered yet */
	union yd_address local, peer;
	struct soft_conn_info peer_info;
};

extern const struct soft_grant soft_no_grant;

/* ---- For owners, under the control lock ---- */

void soft_link_answer(struct soft_link *link, const struct soft_conn_info *info, bool accept);
void soft_link_attach(struct soft_link *link, struct soft_qp *qp);
/* Detaches the link from its QP. The peer's requests then fail, but the connection stays. */
void soft_link_detach(struct soft_link *link);
void soft_link_disconnect(struct soft_link *link);
void soft_link_destroy(struct soft_link *link);
/* Asks every peer that has mapped an allocation to unmap it, before it is freed. */
void soft_link_unshare_all(const struct soft_shareable *allocation);

/* ---- For the data path, under the poll group's lock ---- */

/* Does one turn of work, from a poll or from the engine. Returns whether there was any. */
bool soft_link_serve(struct soft_link *link);
/* Sends newly posted requests. */
void soft_link_transmit(struct soft_link *link);
/* Stops all use of a region, or of all regions if it is NULL. */
void soft_link_release(struct soft_link *link, const struct soft_region *region);
/* Fails the peer's request number from with status, and executes no later one. */
void soft_link_refuse(struct soft_link *link, uint32_t from, enum ibv_wc_status status);
/* Stops using the QP, which has failed or is going away. The connection stays. */
void soft_link_halt(struct soft_link *link);

/* ---- For shm/ and iwarp/ ---- */

/* Takes over fd, and closes it on soft_link_destroy(). */
void soft_link_init(struct soft_link *link, const struct soft_link_ops *ops, int fd);
void soft_link_set_setup_timeout(struct soft_link *link, uint64_t timeout);
void soft_qp_params_encode(const struct soft_qp_params *params, uint8_t bytes[SOFT_QP_PARAMS_SIZE]);
struct soft_qp_params soft_qp_params_decode(const uint8_t bytes[SOFT_QP_PARAMS_SIZE]);
/* Logs that the peer has another version of a format, and returns -EPROTONOSUPPORT. */
int soft_link_version_mismatch(const char *format_name, uint64_t ours, uint64_t theirs);
/* Passes a handshake event to the owner, which may destroy the link. */
void soft_link_notify(struct soft_link *link, enum soft_link_event event);
/* Marks the connection as ended. The engine delivers SOFT_LINK_CLOSED to the owner later. */
void soft_link_close(struct soft_link *link, int error);

/* Runs as a destructor. It may also be given to atexit(), to run before others. */
void soft_link_flush_at_exit(void);

/* ---- For socket.c, under the control lock. The bind calls return a socket or -errno. ---- */

/* The shm link: rings in shared memory, between processes of one user on one host. */
int soft_shm_bind(const union yd_address *address, bool ipv6_only);
/* -ECONNREFUSED if no process of this user listens there. */
int soft_shm_connect(const union yd_address *local, const union yd_address *peer,
		     const struct soft_conn_info *info, struct soft_link **link);
/* Takes over a socket from accept(2), even on failure. */
int soft_shm_adopt(int fd, struct soft_link **link);

/*
 * The iwarp link: RDMAP, DDP and MPA over TCP. Binding fills in the address's port. Until they
 * listen, sockets that are all shared may have the same address.
 */
int soft_iwarp_bind(union yd_address *address, bool ipv6_only, bool shared);
int soft_iwarp_listen(int fd);
/* These take over a socket, from soft_iwarp_bind() and from accept(2), even on failure. */
int soft_iwarp_connect(int fd, const union yd_address *peer, const struct soft_conn_info *info,
		       const struct soft_protection *protection, struct soft_link **link);
int soft_iwarp_adopt(int fd, const struct soft_protection *protection, struct soft_link **link);
/* Fills in how the link protects its bytes. */
void soft_iwarp_describe(struct soft_link *link, struct soft_path *path);

#endif
