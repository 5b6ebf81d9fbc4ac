/* The connection manager's ids. All their state is under the control lock. */
#ifndef YD_SOFT_CM_ID_H
#define YD_SOFT_CM_ID_H

#include <errno.h>

#include "soft/port.h"

#define SOFT_RETRY_COUNT 7

enum soft_id_state {
	SOFT_ID_IDLE,
	SOFT_ID_BOUND,
	SOFT_ID_LISTENING,
	SOFT_ID_ADDRESS_RESOLVED,
	SOFT_ID_ROUTE_RESOLVED,
	SOFT_ID_CONNECTING,
	SOFT_ID_REQUESTED,
	SOFT_ID_ACCEPTING,
	SOFT_ID_CONNECTED,
	SOFT_ID_ENDED,
};

struct soft_id {
	struct rdma_cm_id id;
	enum soft_id_state state;
	unsigned links;
	struct soft_port port;
	struct soft_link *link;
	union yd_address local, peer;
	struct soft_offer offer;
	uint8_t rnr_retry_count;
	struct ibv_sa_path_rec path;
};

static inline struct soft_id *soft_id(struct rdma_cm_id *id)
{
	return container_of(id, struct soft_id, id);
}

/* Leaves the control lock, and turns a negative errno into librdmacm's convention. */
static inline int soft_cm_return(int rc)
{
	soft_control_unlock();
	if (!rc)
		return 0;
	errno = -rc;
	return -1;
}

/* id.c */
struct soft_id *soft_id_new(struct rdma_event_channel *channel, void *context,
			    enum rdma_port_space space);
void soft_id_free(struct soft_id *id);
/* Shows the program the id's addresses and, if it has one by now, its device. */
void soft_id_publish(struct soft_id *id);

/* channel.c */
void soft_channel_hold(struct rdma_event_channel *channel);
void soft_channel_drop(struct rdma_event_channel *channel);
/* The offer, and the listener of a request, may be NULL. */
int soft_id_report(struct soft_id *id, struct soft_id *listener, enum rdma_cm_event_type type,
		   int status, const struct soft_offer *offer);
/* Drops the id's unread events, and the requests among them. */
void soft_id_forget_events(struct soft_id *id);

/* connect.c */
void soft_id_requested(struct soft_port *port, struct soft_link *link);

#endif
