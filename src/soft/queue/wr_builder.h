/* The ibv_wr_*() calls, which build a chain of ordinary work requests and post it whole. */
#ifndef YD_SOFT_QUEUE_WR_BUILDER_H
#define YD_SOFT_QUEUE_WR_BUILDER_H

#include "soft/queue/qp.h"

/* -EOPNOTSUPP for an operation that the queue pair's type lacks. */
int soft_wr_builder_create(struct soft_qp *qp, uint64_t operations);
void soft_wr_builder_destroy(struct soft_wr_builder *builder);

#endif
