/*
 * The software RDMA device, as device/ uses it.
 *
 * soft_x() corresponds to ibv_x() or rdma_x(), with the same arguments, structures and error
 * convention. Work is posted and polled with the ordinary inline verbs. The device behaves as a
 * RoCE adapter does. Every call may be made from any thread.
 */
#ifndef YD_SOFT_SOFT_H
#define YD_SOFT_SOFT_H

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>

#include "base/cipher.h"
#include "base/file_backend.h"

#define SOFT_MAX_MESSAGE (1U << 31)
#define SOFT_MAX_INLINE 512
#define SOFT_MAX_SGE 32
#define SOFT_MAX_WR 32768
#define SOFT_MAX_READS 128

/*
 * An access flag that skips the slow check that the pages allow the access. With
 * IBV_ACCESS_ON_DEMAND, the caller also vouches that each request's range is mapped.
 */
#define SOFT_ACCESS_UNCHECKED (1U << 29)

/* ---- Verbs ---- */

/* The context that CM ids on the first device share. It is never closed. */
struct ibv_context *soft_context(void);

int soft_query_device(struct ibv_context *context, struct ibv_device_attr *attr);
int soft_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);

struct ibv_pd *soft_alloc_pd(struct ibv_context *context);
int soft_dealloc_pd(struct ibv_pd *verbs);

struct ibv_mr *soft_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access);
struct ibv_mr *soft_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				unsigned access);
int soft_dereg_mr(struct ibv_mr *mr);

struct ibv_comp_channel *soft_create_comp_channel(struct ibv_context *context);
int soft_destroy_comp_channel(struct ibv_comp_channel *channel);
struct ibv_cq *soft_create_cq(struct ibv_context *context, int entries, void *cq_context,
			      struct ibv_comp_channel *channel, int vector);
int soft_resize_cq(struct ibv_cq *verbs, int entries);
int soft_destroy_cq(struct ibv_cq *verbs);
int soft_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context);
void soft_ack_cq_events(struct ibv_cq *cq, unsigned count);

struct ibv_srq *soft_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init);
int soft_destroy_srq(struct ibv_srq *verbs);

struct ibv_qp *soft_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init);
int soft_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
int soft_query_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask,
		  struct ibv_qp_init_attr *init);
int soft_destroy_qp(struct ibv_qp *verbs);

int soft_get_async_event(struct ibv_context *context, struct ibv_async_event *event);
void soft_ack_async_event(struct ibv_async_event *event);

/* ---- Connection manager ---- */

struct rdma_event_channel *soft_create_event_channel(void);
void soft_destroy_event_channel(struct rdma_event_channel *channel);
/*
 * Failure to connect is REJECTED with status 8 (nobody listens) or 28 (the peer said no), or else
 * UNREACHABLE or CONNECT_ERROR with a negative errno: -EPROTO if what answered is no RDMA peer,
 * -EPROTONOSUPPORT if it has another version of the link.
 */
int soft_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event);
int soft_ack_cm_event(struct rdma_cm_event *verbs);

int soft_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		   enum rdma_port_space space);
int soft_destroy_id(struct rdma_cm_id *verbs);
int soft_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel);
int soft_set_option(struct rdma_cm_id *id, int level, int name, void *value, size_t length);
int soft_bind_addr(struct rdma_cm_id *id, struct sockaddr *address);
int soft_listen(struct rdma_cm_id *verbs, int backlog);
int soft_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *target,
		      int timeout_ms);
int soft_resolve_route(struct rdma_cm_id *verbs, int timeout_ms);
/* rdma_create_qp() and rdma_destroy_qp(). */
int soft_id_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *init);
void soft_id_destroy_qp(struct rdma_cm_id *id);
/* Private data keeps its exact length, up to 255 bytes. */
int soft_connect(struct rdma_cm_id *verbs, struct rdma_conn_param *param);
int soft_accept(struct rdma_cm_id *verbs, struct rdma_conn_param *param);
int soft_reject(struct rdma_cm_id *verbs, const void *private_data, uint8_t length);
int soft_disconnect(struct rdma_cm_id *verbs);

/* ---- Extensions that verbs lacks ---- */

/* Whether a request may overtake a read, as under a profile, or the checker would report it. */
bool soft_needs_fences(void);

/* The most bytes that the process may have registered; UINT64_MAX unless a limit is set. */
uint64_t soft_locked_limit(void);

enum soft_links { SOFT_LINK_SHM = 1, SOFT_LINK_TCP = 2 };

/*
 * The links that an id may listen or connect on; call it before binding or resolving. With both,
 * the default, shm is tried first. With shm alone, another host's address gives ADDR_ERROR.
 */
void soft_id_set_links(struct rdma_cm_id *id, unsigned links);
/* The link of a request or an established connection; 0 before that. */
unsigned soft_id_link(struct rdma_cm_id *verbs);
/*
 * Whether an established connection's peer is another vendor's iWARP. Then, as on any iWARP device,
 * a write or send completes before the peer has it, and atomics and immediates may fail.
 */
bool soft_id_is_foreign(struct rdma_cm_id *verbs);

/*
 * Zeroed memory that a peer on shm maps once it is registered, which makes its operations plain
 * copies. NULL with errno on failure. Deregister it before freeing it.
 */
void *soft_alloc_shareable(size_t length);
void soft_free_shareable(void *address);

/*
 * Frees the pages of receive buffers, provided that all count receives are still posted, so that
 * none holds a message. Nothing is pinned, so the pages fault back in when needed.
 */
bool soft_discard_receives(struct ibv_qp *verbs, uint32_t count, void *pages, size_t length);

/* How an id's TCP links protect their bytes. Other people's verbs programs have neither. */
struct soft_protection {
	bool crc_between_hosts; /* unless the link is encrypted */
	/* A listener then takes TLS as well as clear text, and a connecting id uses TLS. */
	struct yd_cipher_source *tls;
};

/* Before the id listens or connects. The source must last until the id is destroyed. */
void soft_id_protect(struct rdma_cm_id *id, const struct soft_protection *protection);

struct soft_path {
	bool crc, encrypted;
	bool tampered;			/* a record failed its check, at either end */
	uint8_t key_id[YD_KEY_ID_SIZE]; /* if encrypted */
	uint32_t round_trip_us;		/* the shortest so far */
	uint32_t backlog;		/* bytes that the peer's kernel has yet to acknowledge */
	uint64_t delivered, received;
	uint32_t own_disk_waits; /* grows while the socket is left unread until a file is written */
	uint32_t peer_disk_waits; /* grows while the peer holds a request up for its disk */
};

/* Reads the transport statistics of a connection or request. On shm only peer_disk_waits is set. */
struct soft_path soft_measure_path(struct rdma_cm_id *id);

/* The opcode of a completion that announces a request for a registered file. */
#define SOFT_WC_FILE_IO IBV_WC_DRIVER1

/*
 * A region over the first length bytes of a file, for peers alone: addresses are file offsets, so
 * mr->addr is NULL. It has no atomics. A request that may wait for the disk yields a completion
 * with wr_id in the QP's receive CQ, which needs one spare entry for it. If the owner reports a
 * failure, the request ends in IBV_WC_REM_OP_ERR.
 */
struct ibv_mr *soft_reg_file(struct ibv_pd *pd, struct yd_file_backend *file, uint64_t length,
			     int access, uint64_t wr_id);
/* The request that such a completion announced, or NULL if it has been withdrawn. */
struct yd_file_io *soft_take_file_io(struct ibv_qp *verbs);

/* A count that grows whenever a link of the CQ's QPs does work, with or without a completion. */
uint32_t soft_cq_busy_turns(struct ibv_cq *verbs);
/*
 * Cancels a request for notification, which keeps the CQ's links event-driven however hard the
 * program polls. Returns false if the event has been raised already.
 */
bool soft_cq_disarm(struct ibv_cq *verbs);

#endif
