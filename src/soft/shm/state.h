/* One end of a shm link, and the calls between the files of shm/. */
#ifndef YD_SOFT_SHM_STATE_H
#define YD_SOFT_SHM_STATE_H

#include "soft/shm/ring.h"
#include "soft/verbs/qp.h"
#include "soft/verbs/shared_memory.h"

#define SHM_UNTRIMMED_MAX 4096
#define SHM_SPIN_TURNS 4

enum shm_stage { SHM_AWAITS_REQUEST, SHM_AWAITS_ANSWER, SHM_AWAITS_OWNER, SHM_AWAITS_CONFIRM };

struct shm_mapping {
	struct shm_map_info info;
	struct soft_mapping *mapped;
};

/* The regions granted to the peer, and the allocations sent to it. */
struct shm_grant_table {
	uint32_t used, last_generation;
	const struct soft_region *regions[SHM_GRANTS];
	/* Private copies, since a peer that hangs up clears the shared ones. */
	uint32_t generations[SHM_GRANTS];
	const struct soft_shareable *allocations[SHM_MAPPINGS];
};

struct shm_link {
	struct soft_link link;
	struct shm_side *mine, *theirs;
	struct shm_ring out[SHM_RINGS], in[SHM_RINGS];
	struct soft_ring_writer writer;
	/* The end and length of the adjacent fragments that were stored last. */
	const char *stored_end;
	uint64_t stored_run;

	/* Bytes done of the peer's request, of the response to ours, and of a direct copy. */
	uint32_t request_offset, response_offset, direct_offset;
	/* The number of the request after our last one that consumes a receive. */
	uint32_t after_last_send;
	/* Likewise for the last that had to use the ring, and so cannot be withdrawn. */
	uint32_t after_last_required;
	/* The high half of the peer's turn word and of ours, and the slots still to be skipped. */
	uint32_t withdrawn_out, withdrawn_in, slots_to_skip;
	/* For soft_shm_withdraw_if_stalled(), while our requests make no progress. */
	uint32_t stalled_turns, stalled_slots;
	uint64_t stalled_since;
	/* Turns since this end last posted, or last set its spinning flag. */
	uint32_t quiet_turns;
	/* Turns that begin by spinning, after a one-sided request was sent or served. */
	uint32_t spin_turns;
	/* The peer's count, as last read from its side. */
	uint32_t seen_acknowledged;
	/* Ring space consumed since the peer was last checked for SHM_WANTS_ROOM, in slots. */
	uint32_t unreported;
	uint32_t turns_unreported;
	uint32_t untrimmed; /* bytes of the rings that have been written */
	bool published;	    /* something was published since the last wake-up check */
	bool write_served;  /* in this turn, and last; no reply will carry its acknowledgement */
	bool blocked;	    /* a ring had no room */
	bool idle;	    /* nothing has happened since the last look for work */
	bool refusal_sent;
	bool hung_up;

	enum shm_stage stage;
	struct soft_mapping *segment_mapping;
	struct soft_mapping *grant_mapping; /* the mapping behind link.grant, if any */
	/* Both are made on first use. */
	struct shm_mapping *mappings;
	struct shm_grant_table *table;
	/* The key of the last grant request. Long requests wait until it is answered. */
	uint32_t requested_key;
	bool grant_requested;
	bool used_process_vm;	 /* since it last chose the ring */
	bool process_vm_refused; /* the system forbids process_vm calls */
	pid_t peer_pid;		 /* 0 from another PID namespace */
	uint64_t peer_seen;	 /* the coarse time at which its socket was last found open */
	uint64_t invite_at, invite_interval; /* in coarse time */
};

static inline struct shm_link *shm_link(struct soft_link *link)
{
	return container_of(link, struct shm_link, link);
}

extern const struct soft_link_ops soft_shm_ops;

/* setup.c. These return a negative errno, -ECONNRESET at end of file. fd is -1 for none. */
int soft_shm_send_ctl(struct shm_link *shm, struct shm_ctl_msg *msg, int fd);
int soft_shm_receive_ctl(struct shm_link *shm, struct shm_ctl_msg *msg, int *fd);

void soft_shm_handshake(struct soft_link *link);
void soft_shm_answer(struct soft_link *link, const struct soft_conn_info *info, bool accept);
void soft_shm_confirm(struct soft_link *link);

/* requester.c and responder.c. Each returns whether it did any work. */
bool soft_shm_send_requests(struct shm_link *shm);
bool soft_shm_take_responses(struct shm_link *shm);
bool soft_shm_serve_requests(struct shm_link *shm);
/* These take back requests that need no ring: now, or if the peer has left them for a while. */
bool soft_shm_withdraw(struct shm_link *shm);
bool soft_shm_withdraw_if_stalled(struct shm_link *shm);

/* grant.c. Grants a region, which may be NULL. With evict, a full table loses another grant. */
void soft_shm_grant(struct shm_link *shm, const struct soft_region *region, bool evict);
void soft_shm_revoke(struct soft_link *link, const struct soft_region *region);
void soft_shm_unshare(struct soft_link *link, const struct soft_shareable *allocation);

void soft_shm_map(struct shm_link *shm, const struct shm_map_info *msg, int fd);
void soft_shm_unmap(struct shm_link *shm, uint32_t index);
void soft_shm_unmap_all(struct shm_link *shm);
void soft_shm_find_grant(struct soft_link *link, uint32_t key);

/*
 * process_vm.c. Copies the next read or write from direct_offset on, under link.grant, and those
 * after it that the same system call can take. Returns the bytes copied; 0 if the ring must be
 * used.
 */
uint32_t soft_shm_process_vm_copy(struct shm_link *shm);
/* Waits until no process_vm copy under a revoked grant can touch our memory. */
void soft_shm_stop_peer_copy(struct shm_link *shm, uint32_t generation);

/* link.c: the peer has broken the protocol. Returns false. */
bool soft_shm_protocol_error(struct shm_link *shm);

/* Copies a fragment of the SGL into a ring. */
static inline enum soft_error shm_load(struct shm_link *shm, const struct soft_sgl *sgl,
				       uint32_t offset, char *payload, uint32_t length)
{
	const char *memory = soft_sgl_flat(sgl, offset + length);

	if (unlikely(!memory))
		return soft_sgl_gather(sgl, offset, payload, length);
	soft_copy_to_ring(&shm->writer, payload, memory + offset, length);
	return SOFT_OK;
}

/*
 * Copies a fragment out of a ring. A long transfer may come as many requests, and is recognised by
 * their adjacent addresses. The first and last fragments of each are placed in order.
 */
static inline enum soft_error shm_store(struct shm_link *shm, const struct soft_sgl *sgl,
					uint32_t total, uint32_t offset, const char *payload,
					uint32_t length)
{
	char *memory = total > SHM_FRAGMENT_MAX ? soft_sgl_flat(sgl, total) : NULL;

	if (!memory)
		return soft_sgl_store(sgl, offset, payload, length);
	memory += offset;
	shm->stored_run = (memory == shm->stored_end ? shm->stored_run : 0) + length;
	shm->stored_end = memory + length;
	if (shm->stored_run < SOFT_UNCACHED_MIN || !offset || offset + length == total)
		soft_place(memory, payload, length);
	else
		soft_copy_uncached(memory, payload, length);
	return SOFT_OK;
}

static inline void shm_consume(struct shm_link *shm, enum shm_ring_index ring, uint32_t length)
{
	shm_ring_consume(&shm->in[ring], length);
	shm->unreported += 1 + length / (SHM_DATA_SIZE / SHM_SLOTS);
}

static inline bool shm_peer_has_extension(const struct shm_link *shm)
{
	return atomic_load_explicit(&shm->theirs->extension.version, memory_order_relaxed);
}

static inline bool shm_peer_is_spinning(const struct shm_link *shm)
{
	return atomic_load_explicit(&shm->theirs->extension.spinning, memory_order_relaxed);
}

/* Every slot carries the acknowledgement. The caller ends the burst. */
static inline void shm_publish(struct shm_link *shm, enum shm_ring_index ring,
			       struct shm_header *header)
{
	header->acknowledged = shm->link.executed;
	shm->link.acknowledged = shm->link.executed;
	shm_ring_add(&shm->out[ring], header);
	shm->published = true;
	shm->untrimmed += (uint32_t)sizeof(struct shm_slot) + header->length;
	shm->link.needs_trim |= shm->untrimmed > SHM_UNTRIMMED_MAX;
}

static inline bool shm_has_room(struct shm_link *shm, enum shm_ring_index ring, uint32_t length)
{
	if (likely(shm_ring_has_room(&shm->out[ring], length)))
		return true;
	shm->blocked = true;
	return false;
}

#endif
