/* Queue pairs and shared receive queues. Their queues are guarded by the group's lock. */
#ifndef YD_SOFT_QP_H
#define YD_SOFT_QP_H

#include "soft/buffer.h"
#include "soft/cq.h"

/* A posted request. Inline data follows its one range. */
struct soft_request {
	uint64_t wr_id;
	uint64_t address;
	uint64_t compare_add, swap;
	uint32_t key;
	uint32_t immediate; /* in network order, as verbs has it */
	uint32_t length;
	uint8_t opcode;
	uint8_t flags;
	/* An error that is reported once the requests before it have completed. */
	uint8_t status;
	uint8_t count;
	struct ibv_sge ranges[];
};

/*
 * Requests from tail to next are with the peer, and those from next to head wait their turn.
 * The peer counts the requests that reach it; the one at tail has number `retired`.
 */
struct soft_send_queue {
	char *ring;
	uint32_t stride, mask, depth;
	uint32_t tail, next, head;
	uint32_t retired, acknowledged;
	/* Bytes of the request at next that have gone out. */
	uint32_t offset;
	/* Reads and atomics between tail and next. */
	uint32_t fetching;
};

struct soft_receive {
	uint64_t wr_id;
	uint32_t length;
	uint32_t count;
	struct ibv_sge ranges[];
};

struct soft_receive_queue {
	char *ring;
	uint32_t stride, mask, depth, max_ranges;
	uint32_t tail, head;
	struct soft_pd *pd;
};

struct soft_srq {
	struct ibv_srq srq;
	struct soft_member member;
	struct soft_receive_queue queue;
	/* Some link waits for a receive. */
	bool wanted;
	unsigned users;
	struct yd_list pd_node;
};

struct soft_qp {
	struct ibv_qp qp;
	struct soft_member member;
	struct soft_link *link;
	struct soft_send_queue sends;
	bool signal_all;

	struct soft_receive_queue *receives;
	/* The receive that the incoming message fills, taken off its queue; if claimed. */
	struct soft_receive *receive;
	bool claimed;
	struct soft_receive_queue own_receives;

	struct ibv_qp_attr attr;
	struct soft_timer retries;
	struct soft_event failure, last_receive;
	struct yd_list pd_node;
};

static inline struct soft_qp *soft_qp(struct ibv_qp *qp)
{
	return container_of(qp, struct soft_qp, qp);
}

static inline struct soft_srq *soft_srq(struct ibv_srq *srq)
{
	return container_of(srq, struct soft_srq, srq);
}

/* Enters the error state and flushes both queues. Under the group's lock. */
void soft_qp_fail(struct soft_qp *qp);
/* As soft_modify_qp(), under the control lock; a negative errno. */
int soft_qp_modify(struct soft_qp *qp, const struct ibv_qp_attr *attr, int mask);

int soft_receive_queue_init(struct soft_receive_queue *queue, struct ibv_pd *pd, uint32_t depth,
			    uint32_t max_ranges);

int soft_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int soft_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int soft_post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

#endif
