/*
 * What a connected channel sends. A frame is one verbs message and holds one or more records, each
 * a header and a body padded to 8 bytes. docs/protocol-channel.md specifies them.
 */
#ifndef YD_CHANNEL_RECORD_H
#define YD_CHANNEL_RECORD_H

#include "base/bytes.h"
#include "base/util.h"

enum yd_stream_id { YD_STREAM_USER, YD_STREAM_SERVICE, YD_STREAMS };

/*
 * Each stream has a window of credits, and a frame costs one. A frame of the channel's own costs
 * none, but is sent only to return a batch, which bounds how many can be under way. An offer costs
 * a whole batch, so its credits come back at once and tell the sender that it has been pulled.
 */
#define YD_WINDOW 16
#define YD_CREDIT_BATCH 4
#define YD_OFFER_COST YD_CREDIT_BATCH
#define YD_BATCHES (YD_WINDOW / YD_CREDIT_BATCH)
#define YD_RECEIVE_SLOTS (YD_STREAMS * (YD_WINDOW + YD_BATCHES) + 2) /* the 2: open and close */

/* The odd cache line keeps the headers of neighbouring frames in different cache sets. */
#define YD_FRAME_SLACK 64
#define YD_FRAME_MAX (8192 + YD_FRAME_SLACK)
/* For a far peer: a window of these outlasts a round trip, and two hold 1 MiB with its headers. */
#define YD_FRAME_WIDE ((544 << 10) + YD_FRAME_SLACK)
#define YD_FRAME_MIN (512 + YD_FRAME_SLACK)

enum yd_channel_record_type {
	YD_RECORD_MESSAGE = 1, /* a whole message */
	YD_RECORD_BEGIN,       /* le64: the length of a message that follows in parts */
	YD_RECORD_PART,
	YD_RECORD_NUDGE, /* look for mail */
	/* Each of the rest has a frame to itself. */
	YD_RECORD_OFFER, /* le64 length, le64 address, le32 rkey: a message to pull */
	YD_RECORD_CREDIT,
	YD_RECORD_OPEN, /* the client's le32 frame size; its beacon's le32 rkey, le64 address */
	YD_RECORD_CLOSE,
};

#define YD_RECORD_HEADER 8
#define YD_BEGIN_BODY 8
#define YD_OFFER_BODY 20
#define YD_OPEN_BODY 16

/* The header: type, stream, a credit count per stream, le32 length. */
#define YD_HEADER_STREAM 1
#define YD_HEADER_CREDITS 2
#define YD_HEADER_LENGTH 4

static inline uint32_t yd_record_length(const uint8_t *record)
{
	return yd_get_le32(record + YD_HEADER_LENGTH);
}

/* With the header and the padding. */
static inline uint32_t yd_record_size(uint32_t length)
{
	return YD_RECORD_HEADER + ((length + 7) & ~7U);
}

/* Writes a header, leaving the stream and the credits to whoever posts the frame. */
static inline uint8_t *yd_record_begin(uint8_t *record, enum yd_channel_record_type type,
				       uint32_t length)
{
	yd_put_le64(record, type | (uint64_t)length << (8 * YD_HEADER_LENGTH));
	return record + YD_RECORD_HEADER;
}

/* The length of the message that a message, begin or offer record stands for. */
static inline uint64_t yd_record_message_length(const uint8_t *record)
{
	return record[0] == YD_RECORD_MESSAGE ? yd_record_length(record)
					      : yd_get_le64(record + YD_RECORD_HEADER);
}

static inline bool yd_frame_size_is_valid(uint32_t size)
{
	return size >= YD_FRAME_MIN && size % 8 == 0;
}

#endif
