/*
 * The test bench's hooks, through which it watches and disturbs the device. Its features are
 * statistics, checks, faults, profiles, capture and port counters. Each hook is called through
 * SOFT_DEBUG(), or from context operations that are installed only while a feature is on.
 */
#ifndef YD_SOFT_DEBUG_DEBUG_H
#define YD_SOFT_DEBUG_DEBUG_H

#include <stdatomic.h>

#include "base/util.h"
#include "soft/soft.h"

struct soft_qp;
struct soft_send_wqe;

enum soft_debug_feature {
	SOFT_DEBUG_STATS = 1 << 0,
	SOFT_DEBUG_CHECK = 1 << 1,
	SOFT_DEBUG_FAULT = 1 << 2,
	SOFT_DEBUG_PROFILE = 1 << 3,
	SOFT_DEBUG_CAPTURE = 1 << 4,
	SOFT_DEBUG_PORT_COUNTERS = 1 << 5,
};

extern _Atomic unsigned soft_debug_features __attribute__((visibility("hidden")));

static inline bool soft_debug_is_on(unsigned features)
{
	return unlikely(atomic_load_explicit(&soft_debug_features, memory_order_relaxed) &
			features);
}

static inline bool soft_debug_any_on(void)
{
	return soft_debug_is_on(~0U);
}

/*
 * Whether every operation must pass through a link as a request, so that the process neither uses
 * nor gives grants. The port counters alone only need it to pass through the send queue.
 */
static inline bool soft_debug_forbids_grants(void)
{
	return soft_debug_is_on(~(unsigned)SOFT_DEBUG_PORT_COUNTERS);
}

#define SOFT_DEBUG(hook)                 \
	do {                             \
		if (soft_debug_any_on()) \
			hook;            \
	} while (0)

/*
 * Turns a feature on for the life of the process. Takes no lock. The shared context gets the hooks
 * at the next soft_context().
 */
void soft_debug_enable(enum soft_debug_feature feature);

/* Prints a line on stderr. It may be called under any lock. */
void soft_debug_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* ---- Calls, by their names in rdma-core. No lock is held. ---- */

/* Runs before a call. Returns 0, or the errno with which an injected fault fails the call. */
int soft_debug_call(const char *name);
/* The device, and not an injected fault, has failed the call. */
void soft_debug_call_failed(const char *name, int error);
void soft_debug_arming(struct ibv_cq *cq);
void soft_debug_polling(struct ibv_cq *cq);
void soft_debug_polled(struct ibv_cq *cq, const struct ibv_wc *completions, int count);

/* ---- Objects, given as their verbs structures ---- */

enum soft_object {
	SOFT_OBJECT_CONTEXT,
	SOFT_OBJECT_PD,
	SOFT_OBJECT_MR,
	SOFT_OBJECT_COMP_CHANNEL,
	SOFT_OBJECT_CQ,
	SOFT_OBJECT_SRQ,
	SOFT_OBJECT_QP,
	SOFT_OBJECT_MW,
	SOFT_OBJECT_AH,
	SOFT_OBJECT_EVENT_CHANNEL,
	SOFT_OBJECT_ID,
};

/* The control lock may be held. */
void soft_debug_created(enum soft_object kind, void *object);
/* Under the control lock, if the object needs it. The object is intact, and will be destroyed. */
void soft_debug_destroying(enum soft_object kind, void *object);

/* ---- WRs, under the poll group's lock ---- */

/* The request has been filled in, and is about to join the send queue. */
__attribute__((cold)) void soft_debug_posted(struct soft_qp *qp, struct soft_send_wqe *request);
__attribute__((cold)) void soft_debug_post_refused(struct soft_qp *qp, const struct ibv_send_wr *wr,
						   int error);
/* A request has finished, whether or not it was signalled. */
__attribute__((cold)) void soft_debug_completed(struct soft_qp *qp,
						const struct soft_send_wqe *request,
						enum ibv_wc_status status);
/* A peer's write, read or atomic has been carried out, and has consumed no receive. */
__attribute__((cold)) void soft_debug_served(void);
/* A receive has completed, and is about to enter its completion queue. */
__attribute__((cold)) void soft_debug_received(struct soft_qp *qp, const struct ibv_wc *completion);

#endif
