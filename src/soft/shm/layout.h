/* The shm link's protocol: the shared memory segment, and the control messages on its socket. */
#ifndef YD_SOFT_SHM_LAYOUT_H
#define YD_SOFT_SHM_LAYOUT_H

#include "soft/link.h"
#include "soft/peer_mapping.h"
#include "soft/verbs/shared_memory.h"

/* The version of everything in this file but struct shm_extension, which has its own. */
#define SHM_VERSION 1
#define SHM_EXTENSION_VERSION 1
#define SHM_PAGE 4096
#define SHM_SLOTS 128
#define SHM_DATA_SIZE (256U << 10)
#define SHM_FRAGMENT_MAX (32U << 10)
#define SHM_INLINE_MAX 32
#define SHM_GRANTS 128
#define SHM_MAPPINGS 128
#define SHM_RANGES 64
#define SHM_NO_MAPPING UINT32_MAX
/* A pseudo-opcode. In the request ring it asks for a grant; in the response ring it answers. */
#define SHM_GRANT_REQUEST 0xff
/* Processors fetch cache lines in pairs. */
#define SHM_OWN_CACHE_LINES _Alignas(2 * YD_CACHE_LINE)

enum shm_slot_flags {
	SHM_LAST = 1,
	SHM_SOLICITED = 2,
	SHM_GRH_FIELDS = 4, /* a datagram's address holds them; the first release ignores this */
};
#define SHM_RNR_SHIFT 4

struct shm_header {
	uint32_t acknowledged;
	uint8_t opcode;	 /* of the work request */
	uint8_t flags;	 /* enum shm_slot_flags; advertised_rnr_retry from SHM_RNR_SHIFT up */
	uint16_t length; /* of this fragment */
	uint32_t total;
	uint32_t key;
	uint32_t immediate;
};

/* A short message is one cache line, whose sequence number says that it has arrived. */
struct shm_slot {
	_Alignas(YD_CACHE_LINE) _Atomic uint32_t sequence;
	struct shm_header header;
	uint64_t address;
	char data[SHM_INLINE_MAX];
};

/* How far a consumer has got. The producer looks only when the ring seems full. */
struct shm_cursor {
	_Atomic uint32_t slots, bytes;
};

/* Responses have a ring of their own, so that a send without a receive cannot hold them up. */
enum shm_ring_index { SHM_REQUESTS, SHM_RESPONSES, SHM_RINGS };

enum shm_sleep { SHM_ASLEEP = 1, SHM_WANTS_ROOM = 2 };

struct shm_grant_info {
	uint32_t key, access;
	uint32_t mapping, serial; /* of the allocation that holds the region */
	uint64_t start, length;
	uint64_t address; /* in the owner */
};

/* One end may read a grant while the other rewrites it, so each field is copied atomically. */
static inline void shm_grant_info_copy(struct shm_grant_info *to, const struct shm_grant_info *from)
{
#define COPY(field)                                                                   \
	__atomic_store_n(&to->field, __atomic_load_n(&from->field, __ATOMIC_RELAXED), \
			 __ATOMIC_RELAXED)
	COPY(key);
	COPY(access);
	COPY(mapping);
	COPY(serial);
	COPY(start);
	COPY(length);
	COPY(address);
#undef COPY
}

struct shm_grant {
	/* Different for each grant; 0 while there is none. */
	_Atomic uint32_t generation;
	struct shm_grant_info info;
};

/* Memory of the other end, in a process_vm call. The kernel reads it as a struct iovec. */
struct shm_range {
	_Atomic uintptr_t address;
	_Atomic size_t length;
};

/* A process_vm call that may be under way. */
struct shm_copy {
	_Atomic uint32_t generation;
	_Atomic pid_t thread;
	struct shm_range range; /* if either end lacks the extension */
};

#define SHM_SERVING 1
#define SHM_WITHDRAWN_SHIFT 32

/*
 * The first release has a mailbox here. It looks at the other end's first word, which must stay 0,
 * and writes only to its own first 256 bytes. So for such a peer every field reads as 0.
 */
struct shm_extension {
	char reserved[256];

	SHM_OWN_CACHE_LINES _Atomic uint32_t version;
	_Atomic uint32_t has_upper_data; /* this end has mapped a struct shm_long_segment */
	/* This end's program keeps polling the link. The other end clears it if that stops. */
	_Atomic uint32_t spinning;

	/*
	 * SHM_SERVING is set while this end executes requests. When it is clear, the other end may
	 * withdraw its requests, by putting the count of slots that it has sent in the high half.
	 */
	SHM_OWN_CACHE_LINES _Atomic uint64_t turn;

	SHM_OWN_CACHE_LINES struct shm_range ranges[SHM_RANGES]; /* of struct shm_copy */

	SHM_OWN_CACHE_LINES char upper_control[SOFT_UPPER_CONTROL_SIZE];
};

_Static_assert(sizeof(struct shm_extension) == 2304, "the extension has the mailbox's size");

/* The state that one end publishes to the other. */
struct shm_side {
	/* enum shm_sleep. The other end clears it when it sends a wake-up. */
	SHM_OWN_CACHE_LINES _Atomic uint32_t sleep;

	SHM_OWN_CACHE_LINES _Atomic uint32_t acknowledged;
	/* The status, then the number of the first request refused. */
	_Atomic uint64_t refusal;

	SHM_OWN_CACHE_LINES struct shm_cursor consumed[SHM_RINGS];
	/* Stored after every turn. Read when this end has gone or the reader is stalled. */
	_Atomic uint32_t executed;
	/* Grows while a request waits for this end's disk. The first release leaves it 0. */
	_Atomic uint32_t disk_waits;

	SHM_OWN_CACHE_LINES struct shm_copy copy;

	struct shm_extension extension;

	/* The regions that the other end may use directly, and an index to them. */
	SHM_OWN_CACHE_LINES _Atomic uint32_t keys_used;
	_Atomic uint32_t keys[SHM_GRANTS];
	struct shm_grant grants[SHM_GRANTS];
};

/* Arrays of two are indexed by the writer: 0 for the end that connected. */
struct shm_segment {
	struct shm_side sides[2];
	_Alignas(SHM_PAGE) struct shm_slot slots[2][SHM_RINGS][SHM_SLOTS];
	char data[2][SHM_RINGS][SHM_DATA_SIZE];
};

/* The first release offers only the first member, and maps no more of a longer segment. */
struct shm_long_segment {
	struct shm_segment segment;
	char padding[-sizeof(struct shm_segment) % SOFT_UPPER_ALIGNMENT];
	char upper_data[2][SOFT_UPPER_DATA_SIZE];
};

enum shm_ctl_type {
	SHM_CTL_REQUEST = 1, /* with the segment's descriptor */
	SHM_CTL_ACCEPT,
	SHM_CTL_REJECT,
	SHM_CTL_CONFIRM,
	SHM_CTL_WAKEUP,
	SHM_CTL_MAP, /* with the allocation's descriptor */
	SHM_CTL_UNMAP,
	SHM_CTL_REQUEST_SYSV, /* a request that names its segment; an older peer hangs up */
	SHM_CTL_INVITE,	      /* asks the peer to poll this link whenever its program polls */
};

struct shm_map_info {
	uint32_t index, serial;
	uint64_t address, length;
};

struct shm_conn_info {
	uint8_t ird, ord;
	uint8_t length;
	uint8_t data[UINT8_MAX];
};

/* Only the part that the type uses is sent. In every version, the version number comes first. */
struct shm_ctl_msg {
	uint32_t version;
	uint32_t type;
	union {
		struct {
			union yd_address source, target;
			struct shm_conn_info info;
		} setup;
		struct shm_map_info mapping;
	};
	struct soft_sysv_name sysv;
	/* Of a request or an answer. The first release neither sends nor reads these. */
	uint8_t qp_params[SOFT_QP_PARAMS_SIZE];
};

_Static_assert(sizeof(struct shm_slot) == YD_CACHE_LINE, "a slot is one cache line");

#endif
