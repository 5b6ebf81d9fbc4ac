/* The bytes of MPA (RFC 5044, 6581), DDP (RFC 5041) and RDMAP (RFC 5040, 7306). All big-endian. */
#ifndef YD_SOFT_IWARP_WIRE_H
#define YD_SOFT_IWARP_WIRE_H

#include <isa-l/crc.h>

#include "base/bytes.h"
#include "base/util.h"

/* A start-up frame: key, flags, revision, length of what follows. */
#define MPA_KEY_SIZE 16
#define MPA_REQUEST_KEY "MPA ID Req Frame"
#define MPA_REPLY_KEY "MPA ID Rep Frame"
#define MPA_START_SIZE 20
#define MPA_PRIVATE_MAX 512
enum mpa_flags { MPA_MARKERS = 0x80, MPA_CRC = 0x40, MPA_REJECT = 0x20, MPA_ENHANCED = 0x10 };

/* Enhanced set-up puts two words before the private data: IRD and ORD, with flags on top. */
#define MPA_ENHANCED_SIZE 4
#define MPA_DEPTH_MASK 0x3fffU
#define MPA_PEER_TO_PEER 0x80000000U
#define MPA_RTR_SEND 0x40000000U
#define MPA_RTR_WRITE 0x00008000U
#define MPA_RTR_READ 0x00004000U

/*
 * MPA has no room for QP parameters. An initiator that has some sets this reserved flag in its
 * request, which other listeners must ignore (Linux's siw uses 0x08). A yonder listener then asks
 * for them with an empty parameter frame, and sends its own ahead of its reply.
 */
#define YONDER_HAS_PARAMS 0x01
#define YONDER_PARAMS_KEY "Yonder QP Params"

/* An FPDU: length, DDP header, payload, padding to a word, CRC. Offsets count from its start. */
#define MPA_LENGTH_SIZE 2
#define MPA_CRC_SIZE 4
#define MPA_FRAME_MAX (MPA_LENGTH_SIZE + UINT16_MAX + 3 + MPA_CRC_SIZE)

#define DDP_CONTROL 2
#define RDMAP_CONTROL 3
enum ddp_control { DDP_TAGGED = 0x80, DDP_LAST = 0x40, DDP_VERSION_MASK = 3, DDP_VERSION = 1 };
enum rdmap_control { RDMAP_VERSION_MASK = 0xc0, RDMAP_VERSION = 0x40, RDMAP_OPCODE_MASK = 0x0f };

#define DDP_STAG 4
#define DDP_TAGGED_OFFSET 8
#define DDP_TAGGED_SIZE 16

#define DDP_QUEUE 8
#define DDP_SEQUENCE 12
#define DDP_MESSAGE_OFFSET 16
#define DDP_UNTAGGED_SIZE 20
enum ddp_queue { DDP_SENDS, DDP_READ_REQUESTS, DDP_TERMINATES, DDP_ATOMIC_RESPONSES, DDP_QUEUES };

enum rdmap_opcode {
	RDMAP_WRITE,
	RDMAP_READ_REQUEST,
	RDMAP_READ_RESPONSE,
	RDMAP_SEND,
	RDMAP_SEND_INVALIDATE,
	RDMAP_SEND_SOLICITED,
	RDMAP_SEND_SOLICITED_INVALIDATE,
	RDMAP_TERMINATE,
	RDMAP_IMMEDIATE,
	RDMAP_IMMEDIATE_SOLICITED,
	RDMAP_ATOMIC_REQUEST,
	RDMAP_ATOMIC_RESPONSE,
};

/* Offsets within the payloads. */
enum {
	READ_SINK_STAG = 0,
	READ_SINK_OFFSET = 4,
	READ_LENGTH = 12,
	READ_STAG = 16,
	READ_OFFSET = 20,
	READ_REQUEST_SIZE = 28
};
enum {
	ATOMIC_OPCODE = 0,
	ATOMIC_ID = 4,
	ATOMIC_STAG = 8,
	ATOMIC_OFFSET = 12,
	ATOMIC_DATA = 20,
	ATOMIC_MASK = 28,
	ATOMIC_COMPARE = 36,
	ATOMIC_COMPARE_MASK = 44,
	ATOMIC_REQUEST_SIZE = 52
};
enum { ATOMIC_RESPONSE_ID = 0, ATOMIC_RESPONSE_VALUE = 4, ATOMIC_RESPONSE_SIZE = 12 };
enum { ATOMIC_FETCH_ADD = 0, ATOMIC_COMPARE_SWAP = 2 };
#define IMMEDIATE_SIZE 8
#define TERMINATE_SIZE 4

/* The first two bytes of a Terminate: layer, type and code. */
enum terminate_cause {
	TERMINATE_CATASTROPHIC = 0x0000,
	TERMINATE_BAD_STAG = 0x0100,
	TERMINATE_BOUNDS = 0x0101,
	TERMINATE_RIGHTS = 0x0102,
	TERMINATE_RDMAP_VERSION = 0x0205,
	TERMINATE_OPCODE = 0x0206,
	TERMINATE_STREAM = 0x0207,
	/* Turns the first two protection errors into DDP's, for a write. */
	TERMINATE_IN_DDP = 0x1000,
	TERMINATE_DDP_VERSION = 0x1206,
	TERMINATE_QUEUE = 0x1201,
	TERMINATE_NO_BUFFER = 0x1202,
	TERMINATE_SEQUENCE = 0x1203,
	TERMINATE_MESSAGE_OFFSET = 0x1204,
	TERMINATE_TOO_LONG = 0x1205,
	TERMINATE_CRC = 0x2002,
};

/* Read responses are matched by order, so every read names the same sink, at offset 0. */
#define SINK_STAG 1

/*
 * Detecting a yonder peer. The initiator puts this greeting, with its version in the low half, in
 * the sink offset of its ready-to-receive read. Only a yonder device answers with IWARP_CTL_HELLO.
 */
#define YONDER_GREETING 0x594f4e44U
#define YONDER_VERSION 1

/* A request waits for the sender's disk. The first release ignores this flag. */
#define ACKNOWLEDGE_DISK_WAIT 1U

/*
 * Control messages between yonder peers: an empty write to one of these STags, with the value in
 * its offset. "a, b" below are the high and low halves of the value.
 */
enum iwarp_ctl_type {
	IWARP_CTL_HELLO = 0x59440001,	/* the version to speak */
	IWARP_CTL_ACKNOWLEDGE,		/* ACKNOWLEDGE_x, requests executed */
	IWARP_CTL_REFUSE,		/* completion status, requests executed */
	IWARP_CTL_REWIND,		/* requests executed; later ones were dropped */
	IWARP_CTL_RESTART,		/* the dropped requests follow again */
	IWARP_CTL_LENGTH,		/* of the next write; on UD, GRH fields */
	IWARP_CTL_LENGTH_AND_IMMEDIATE, /* immediate, length of the next write or send */
	IWARP_CTL_RNR_RETRY,		/* how often a send may find no receive */
	IWARP_CTL_END,
};

static inline void rdmap_put_read_request(uint8_t payload[READ_REQUEST_SIZE], uint32_t stag,
					  uint64_t offset, uint32_t length)
{
	yd_put_be32(payload + READ_SINK_STAG, SINK_STAG);
	yd_put_be64(payload + READ_SINK_OFFSET, 0);
	yd_put_be32(payload + READ_LENGTH, length);
	yd_put_be32(payload + READ_STAG, stag);
	yd_put_be64(payload + READ_OFFSET, offset);
}

/* The operands are those of verbs, so the masks cover the whole word. */
static inline void rdmap_put_atomic_request(uint8_t payload[ATOMIC_REQUEST_SIZE], uint32_t id,
					    uint32_t stag, uint64_t offset, bool adds,
					    uint64_t compare_add, uint64_t swap)
{
	yd_put_be32(payload + ATOMIC_OPCODE, adds ? ATOMIC_FETCH_ADD : ATOMIC_COMPARE_SWAP);
	yd_put_be32(payload + ATOMIC_ID, id);
	yd_put_be32(payload + ATOMIC_STAG, stag);
	yd_put_be64(payload + ATOMIC_OFFSET, offset);
	yd_put_be64(payload + ATOMIC_DATA, adds ? compare_add : swap);
	yd_put_be64(payload + ATOMIC_MASK, adds ? 0 : UINT64_MAX);
	yd_put_be64(payload + ATOMIC_COMPARE, adds ? 0 : compare_add);
	yd_put_be64(payload + ATOMIC_COMPARE_MASK, UINT64_MAX);
}

static inline uint32_t mpa_trailer_size(uint32_t header_and_payload)
{
	return (-header_and_payload & 3) + MPA_CRC_SIZE;
}

/* The whole FPDU, from its length field. */
static inline uint32_t mpa_frame_size(const uint8_t *frame)
{
	uint32_t size = MPA_LENGTH_SIZE + (uint32_t)yd_get_be16(frame);

	return size + mpa_trailer_size(size);
}

/* Stored with its low byte first. */
static inline uint32_t mpa_crc(const uint8_t *frame)
{
	int covered = (int)(mpa_frame_size(frame) - MPA_CRC_SIZE);

	return ~crc32_iscsi((uint8_t *)frame, covered, UINT32_MAX);
}

static inline bool mpa_crc_is_valid(const uint8_t *frame)
{
	return mpa_crc(frame) == yd_get_le32(frame + mpa_frame_size(frame) - MPA_CRC_SIZE);
}

#endif
