/* What the software device offers beyond verbs. None of it applies to an adapter. */
#ifndef YD_DEVICE_SOFTWARE_H
#define YD_DEVICE_SOFTWARE_H

#include "soft/debug/fault.h"
#include "soft/soft.h"

/*
 * An access flag: the caller knows that the pages allow the access, so the slow check is skipped.
 */
#define YD_ACCESS_PAGES_CHECKED SOFT_ACCESS_UNCHECKED

/* The opcode of a completion that announces a peer's request for a registered file. */
#define YD_WC_FILE_IO SOFT_WC_FILE_IO

/*
 * Frees the pages of receive buffers, provided that all count receives are posted and so none
 * holds a message. Nothing is pinned, so the pages come back when they are next written.
 */
static inline bool yd_qp_discard_receives(struct ibv_qp *qp, uint32_t count, void *pages,
					  size_t length)
{
	return soft_discard_receives(qp, count, pages, length);
}

/* Before a new id listens or connects. tls may be NULL, and must otherwise outlast the id. */
static inline void yd_id_protect(struct rdma_cm_id *id, bool crc_between_hosts,
				 struct yd_cipher_source *tls)
{
	soft_id_protect(id, &(struct soft_protection){ crc_between_hosts, tls });
}

/* A connection's protection, round-trip time, bytes moved and waits for a disk. */
typedef struct soft_path yd_path_stats;

/* The id may be a connection request. On shm, all but peer_disk_waits is zero. */
static inline yd_path_stats yd_id_path_stats(struct rdma_cm_id *id)
{
	return soft_measure_path(id);
}

/* ---- Fault injection: a list of rules, which hold for the whole process ---- */

typedef struct soft_faults yd_faults;

/* 0, or a negative errno with an error message. */
static inline int yd_faults_start(const char *rules, yd_faults **faults)
{
	return soft_faults_start(rules, faults);
}

/* Accepts NULL. */
static inline void yd_faults_stop(yd_faults *faults)
{
	soft_faults_stop(faults);
}

static inline uint64_t yd_faults_fired(const yd_faults *faults)
{
	return soft_faults_fired(faults);
}

#endif
