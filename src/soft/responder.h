/* What a link calls to carry out the peer's requests. */
#ifndef YD_SOFT_RESPONDER_H
#define YD_SOFT_RESPONDER_H

#include "soft/link.h"
#include "soft/qp.h"

/* The end of a request that consumed a receive. */
struct soft_arrival {
	enum ibv_wc_opcode opcode;
	uint32_t length;
	bool has_immediate;
	bool solicited;
	uint32_t immediate;
};

static inline struct soft_receive *soft_receive_at(const struct soft_receive_queue *queue,
						   uint32_t index)
{
	return (struct soft_receive *)(void *)(queue->ring +
					       (size_t)(index & queue->mask) * queue->stride);
}

/* Takes a receive for the incoming request, unless it has one. */
enum soft_fault soft_responder_claim(struct soft_link *link);
/* As soft_responder_claim(), but leaves the receive on its queue. */
enum soft_fault soft_responder_probe(struct soft_link *link);

static inline struct soft_buffer soft_responder_receive(const struct soft_qp *qp)
{
	return (struct soft_buffer){ qp->receives->pd, qp->receive->ranges, qp->receive->count,
				     IBV_ACCESS_LOCAL_WRITE };
}

void soft_responder_deliver(struct soft_qp *qp, const struct soft_arrival *arrival);

/* The range has the peer's key as its lkey. */
static inline struct soft_buffer soft_responder_target(const struct soft_qp *qp,
						       const struct ibv_sge *range, uint32_t right)
{
	return (struct soft_buffer){ soft_pd(qp->qp.pd), range, 1, right };
}

/* Whether the peer may use the whole range. An empty range needs no key, and has no region. */
enum soft_fault soft_responder_admit(struct soft_qp *qp, const struct ibv_sge *range,
				     uint32_t right, const struct soft_region **region);
/* The word that an atomic names. */
enum soft_fault soft_responder_word(struct soft_qp *qp, const struct ibv_sge *range,
				    const struct soft_region **region, void **word);

/* Refuses the peer's request of that number, whose fault lies with its target... */
void soft_responder_refuse(struct soft_link *link, uint32_t number, enum soft_fault fault);
/* ...or the current one, whose fault lies with the claimed receive. */
void soft_responder_refuse_receive(struct soft_link *link, enum soft_fault fault);
void soft_responder_flush(struct soft_qp *qp);

#endif
