/* Device memory: bytes that the program reaches only by copies and through zero-based regions. */
#ifndef YD_SOFT_MEMORY_DM_H
#define YD_SOFT_MEMORY_DM_H

#include "soft/soft.h"

#define SOFT_MAX_DM (16 << 20)

struct ibv_dm *soft_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr);
int soft_free_dm(struct ibv_dm *verbs);
struct ibv_mr *soft_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *verbs, uint64_t offset,
			      size_t length, unsigned access);

#endif
