/* Explanations under --check of why a call or a WR failed. They do not count as findings. */
#ifndef YD_SOFT_DEBUG_EXPLAIN_H
#define YD_SOFT_DEBUG_EXPLAIN_H

#include "soft/verbs/mr.h"

struct soft_qp;
struct soft_send_wqe;

/* Part of a message, returned by value. It lasts as long as the expression that made it. */
struct soft_text {
	char text[256];
};

struct soft_text soft_text(const char *format, ...) __attribute__((format(printf, 1, 2)));
struct soft_text soft_size_text(uint64_t bytes);
struct soft_text soft_region_text(const struct soft_region *region, bool remote);
const char *soft_opcode_name(unsigned opcode);
const char *soft_state_name(enum ibv_qp_state state);

/* This thread begins a call, which has broken no rule yet. */
void soft_explain_begin_call(void);
/* Notes the rule that this thread's call has broken. errno is kept. */
void soft_explain_rule(const char *format, ...) __attribute__((format(printf, 1, 2), cold));
/* return soft_because(EINVAL, "...", ...); a macro, so that analysers see the value. */
#define soft_because(result, ...) (soft_explain_rule(__VA_ARGS__), (result))
/* Whether an argument is in range. If it is not, notes that as the broken rule. */
bool soft_arg_in_range(const char *name, int64_t value, int64_t least, uint64_t most);
/* This thread's call fails as the answer to a query, not for a mistake, so nothing is printed. */
void soft_explain_expected(void);
/* Prints the noted rule, for a call that is about to return that error. */
void soft_explain_refusal(const char *call, int error);

/* These note the rule that a post, or a QP's change of state, has broken. */
void soft_explain_send(const struct soft_qp *qp, const struct ibv_send_wr *wr, int error);
void soft_explain_masks(enum ibv_qp_state from, enum ibv_qp_state to, int missing, int extra);

/* These print at once, under the poll group's lock. */
void soft_explain_failure(struct soft_qp *qp, const struct soft_send_wqe *request,
			  enum ibv_wc_status status);
/* The peer may not use the range, whose lkey field holds the rkey that it sent. */
void soft_explain_target(struct soft_qp *qp, const struct ibv_sge *range, uint32_t right);
void soft_explain_receive(struct soft_qp *qp, enum soft_error error);

#endif
