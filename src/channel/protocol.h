/*
 * The channel's wire formats, which docs/internals/protocol-channel.md specifies: the handshake's
 * two messages, which travel as the connection manager's private data, and the frames of a
 * connected channel. A frame is one verbs message and holds one or more records, each a header and
 * a body padded to 8 bytes.
 */
#ifndef YD_CHANNEL_PROTOCOL_H
#define YD_CHANNEL_PROTOCOL_H

#include "base/bytes.h"
#include "base/util.h"
#include "crypto/key.h"

/* ---- The handshake ---- */

#define YD_CHANNEL_VERSION 1
#define YD_HELLO_SIZE 56
#define YD_HELLO_REPLY_SIZE 64
#define YD_NONCE_SIZE 16

enum yd_hello_flags {
	YD_HELLO_SIGNED = 1, /* it has a challenge's id and a MAC */
	YD_HELLO_NEEDS_ADAPTER = 2,
	YD_HELLO_SERVICE = 4,
	YD_HELLO_COPY = 8,
	YD_HELLO_TAKES_STREAMS = 16, /* it knows YD_CHANNEL_RECORD_STREAM */
	/* These are signed, so that a server can tell if a client was tricked into clear text. */
	YD_HELLO_CAN_ENCRYPT = 32,
	YD_HELLO_WANTS_ENCRYPTION = 64, /* if the link is TCP */
	YD_HELLO_OVER_ADAPTER = 128,
};

/* From the client, with each request. */
struct yd_hello {
	uint8_t flags;
	uint64_t max_message;
	uint64_t challenge_id;
	uint8_t nonce[YD_NONCE_SIZE];
	uint8_t mac[YD_MAC_SIZE];
};

enum yd_hello_status {
	YD_HELLO_STATUS_ACCEPT = 1,
	YD_HELLO_STATUS_CHALLENGE,
	YD_HELLO_STATUS_WRONG_KEY,
	YD_HELLO_STATUS_WRONG_SERVICE,
	YD_HELLO_STATUS_WRONG_VERSION,
	YD_HELLO_STATUS_DOWNGRADED, /* it came in clear text, though both ends would encrypt */
};

enum yd_hello_reply_flags {
	YD_HELLO_REPLY_NEEDS_ADAPTER = 1,
	YD_HELLO_REPLY_TAKES_STREAMS = 2,
	/* The rest come with a rejection. */
	YD_HELLO_REPLY_CAN_ENCRYPT = 4,
	YD_HELLO_REPLY_WANTS_ENCRYPTION = 8,
	YD_HELLO_REPLY_NEEDS_ENCRYPTION = 16,
};

/* From the server: ACCEPT with an acceptance, any other result with a rejection. */
struct yd_hello_reply {
	uint8_t result, flags;
	uint16_t adapter_port;
	uint32_t frame_size, keepalive_rkey;
	uint64_t max_message;
	union {
		uint64_t challenge_id;	    /* in a challenge */
		uint64_t keepalive_address; /* with ACCEPT */
	};
	uint8_t salt[YD_NONCE_SIZE];
	uint8_t mac[YD_MAC_SIZE];
};

void yd_hello_encode(const struct yd_hello *hello, uint8_t wire[YD_HELLO_SIZE]);
void yd_hello_reply_encode(const struct yd_hello_reply *reply, uint8_t wire[YD_HELLO_REPLY_SIZE]);

/* -EPROTO for other data, -EPROTONOSUPPORT for another version. These leave no error message. */
int yd_hello_decode(const uint8_t *wire, size_t length, struct yd_hello *hello);
int yd_hello_reply_decode(const uint8_t *wire, size_t length, struct yd_hello_reply *reply);

int yd_hello_sign(const struct yd_key *key, const uint8_t salt[YD_NONCE_SIZE],
		  struct yd_hello *hello);
bool yd_hello_is_signed(const struct yd_key *key, const uint8_t salt[YD_NONCE_SIZE],
			const struct yd_hello *hello);
int yd_hello_reply_sign(const struct yd_key *key, const struct yd_hello *hello,
			struct yd_hello_reply *reply);
bool yd_hello_reply_is_signed(const struct yd_key *key, const struct yd_hello *hello,
			      const struct yd_hello_reply *reply);

/* ---- Frames ---- */

enum yd_stream_id { YD_STREAM_USER, YD_STREAM_SERVICE, YD_STREAMS };

/*
 * Each stream has a window of credits, and a frame costs one. A frame of the channel's own costs
 * none, but is sent only to return a batch, which bounds how many can be under way. A rendezvous
 * costs a whole batch, so its credits come back at once and tell the sender that it has been read.
 */
#define YD_CREDIT_WINDOW 16
#define YD_CREDIT_BATCH 4
#define YD_RENDEZVOUS_COST YD_CREDIT_BATCH
#define YD_CREDIT_BATCHES (YD_CREDIT_WINDOW / YD_CREDIT_BATCH)
#define YD_RECEIVE_BUFFERS \
	(YD_STREAMS * (YD_CREDIT_WINDOW + YD_CREDIT_BATCHES) + 2) /* the 2: open and close */
#define YD_SEND_BUFFERS 24

/* The odd cache line keeps the headers of neighbouring frames in different cache sets. */
#define YD_FRAME_SLACK 64
#define YD_FRAME_MAX (8192 + YD_FRAME_SLACK)
/* For TCP, where each frame costs the sender and the receiver a system call. */
#define YD_FRAME_TCP ((64 << 10) + YD_FRAME_SLACK)
/* For a high RTT: a window of these outlasts a round trip, and two hold 1 MiB with its headers. */
#define YD_FRAME_LARGE ((544 << 10) + YD_FRAME_SLACK)
#define YD_FRAME_MIN (512 + YD_FRAME_SLACK)

enum yd_channel_record_type {
	YD_CHANNEL_RECORD_MESSAGE = 1, /* a whole message */
	YD_CHANNEL_RECORD_BEGIN,       /* le64: the length of a message that follows in parts */
	YD_CHANNEL_RECORD_PART,
	YD_CHANNEL_RECORD_WAKEUP, /* none: a ring has records before or after this frame */
	/* Each of the next four has a frame to itself. */
	YD_CHANNEL_RECORD_RENDEZVOUS, /* le64 length, le64 address, le32 rkey */
	YD_CHANNEL_RECORD_CREDIT,
	YD_CHANNEL_RECORD_OPEN, /* le32 frame size; le32 rkey, le64 address for keepalives */
	YD_CHANNEL_RECORD_CLOSE,
	/* As BEGIN, but all parts will come even if the sender's program makes no further call. */
	YD_CHANNEL_RECORD_STREAM,
};

#define YD_CHANNEL_RECORD_HEADER 8
#define YD_BEGIN_BODY 8
#define YD_RENDEZVOUS_BODY 20
#define YD_OPEN_BODY 16

/* The header: type, stream, a credit count per stream, le32 length. */
#define YD_HEADER_STREAM 1
#define YD_HEADER_CREDITS 2
#define YD_HEADER_LENGTH 4

static inline uint32_t yd_channel_record_length(const uint8_t *record)
{
	return yd_get_le32(record + YD_HEADER_LENGTH);
}

/* With the header and the padding. */
static inline uint32_t yd_channel_record_size(uint32_t length)
{
	return YD_CHANNEL_RECORD_HEADER + ((length + 7) & ~7U);
}

/* Writes a header, leaving the stream and the credits to whoever posts the frame. */
static inline uint8_t *yd_channel_record_begin(uint8_t *record, enum yd_channel_record_type type,
					       uint32_t length)
{
	yd_put_le64(record, type | (uint64_t)length << (8 * YD_HEADER_LENGTH));
	return record + YD_CHANNEL_RECORD_HEADER;
}

/* The length of the message that a message, begin, stream or rendezvous record stands for. */
static inline uint64_t yd_channel_record_message_length(const uint8_t *record)
{
	return record[0] == YD_CHANNEL_RECORD_MESSAGE
		       ? yd_channel_record_length(record)
		       : yd_get_le64(record + YD_CHANNEL_RECORD_HEADER);
}

static inline bool yd_frame_size_is_valid(uint32_t size)
{
	return size >= YD_FRAME_MIN && size % 8 == 0;
}

#endif
