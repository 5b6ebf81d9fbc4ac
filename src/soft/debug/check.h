/*
 * The checker of --check, which finds what works on this device by luck and would break on an
 * adapter. Make these calls only if soft_checking(). The checker's lock is taken after all others.
 */
#ifndef YD_SOFT_DEBUG_CHECK_H
#define YD_SOFT_DEBUG_CHECK_H

#include "soft/debug/debug.h"
#include "soft/debug/explain.h"

static inline bool soft_checking(void)
{
	return soft_debug_is_on(SOFT_DEBUG_CHECK);
}

#define SOFT_CHECK(call)             \
	do {                         \
		if (soft_checking()) \
			call;        \
	} while (0)

/* Takes "1" or "strict". 0, or -EINVAL with an error message. */
int soft_check_enable(const char *text);

/* The checker's part in the hooks of debug.h that have these names. */
void soft_check_created(enum soft_object kind, const void *object);
void soft_check_destroying(enum soft_object kind, void *object);
void soft_check_polled(struct ibv_cq *verbs, const struct ibv_wc *completions, int count);

/* The device itself created the object, so it is attributed to the creator of the parent. */
void soft_check_inherit(const void *object, const void *parent);
/* The entries that the program asked for, when it created or resized the CQ. */
void soft_check_cq_size(const struct ibv_cq *cq, uint32_t size);

/* The object is destroyed although that many of its events were not acknowledged in time. */
void soft_check_unacknowledged(const void *object, int events);

/* The program makes that call on a context that librdmacm would have freed, or on its objects. */
void soft_check_closed_context(const char *call, const struct ibv_context *context);

/* Why a key matches no MR, as the words that follow "which" in a message. */
const char *soft_check_describe_key(uint32_t key);

/* ---- Under the poll group's lock ---- */
void soft_check_posted(struct soft_qp *qp, const struct soft_send_wqe *request);
/* The last count requests have been taken off the send queue again. */
void soft_check_unposted(struct soft_qp *qp, uint32_t count);
void soft_check_receives_posted(struct soft_qp *qp, uint32_t count);
/* A request has come from the peer. */
void soft_check_arrival(struct soft_qp *qp);
/* A peer's request names this range, whose lkey field holds the rkey. The error may be 0. */
void soft_check_target(struct soft_qp *qp, const struct ibv_sge *range, uint32_t right,
		       enum soft_error error);
/* The QP has failed or been reset, so its buffers belong to the program again. */
void soft_check_stopped(struct soft_qp *qp);
/* The device is about to access this range of an MR whose fd is SOFT_FD_WATCHED. */
__attribute__((cold)) enum soft_error soft_check_touch(const struct soft_region *region,
						       uint64_t address, uint32_t length,
						       uint32_t access);

#endif
