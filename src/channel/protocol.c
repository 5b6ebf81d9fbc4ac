#include "channel/protocol.h"

#include <errno.h>

#include "base/bytes.h"

/* Both messages begin with the version and the magic, and end with a MAC. */
static const uint8_t magic[] = { 'Y', 'D', 'C' };

#define HELLO_SIGNED (YD_HELLO_SIZE - YD_MAC_SIZE)
#define REPLY_SIGNED (YD_HELLO_REPLY_SIZE - YD_MAC_SIZE)

static void put_preamble(uint8_t *wire, size_t size)
{
	memset(wire, 0, size);
	wire[0] = YD_CHANNEL_VERSION;
	memcpy(wire + 1, magic, sizeof(magic));
}

/* Adapters pad private data, so it may be longer than size. */
static int check_preamble(const uint8_t *wire, size_t length, size_t size)
{
	if (length <= sizeof(magic) || memcmp(wire + 1, magic, sizeof(magic)))
		return -EPROTO;
	if (wire[0] != YD_CHANNEL_VERSION)
		return -EPROTONOSUPPORT;
	return length < size ? -EPROTO : 0;
}

void yd_hello_encode(const struct yd_hello *hello, uint8_t wire[YD_HELLO_SIZE])
{
	put_preamble(wire, YD_HELLO_SIZE);
	wire[4] = hello->flags;
	yd_put_le64(wire + 8, hello->max_message);
	yd_put_le64(wire + 16, hello->challenge_id);
	memcpy(wire + 24, hello->nonce, YD_NONCE_SIZE);
	memcpy(wire + HELLO_SIGNED, hello->mac, YD_MAC_SIZE);
}

int yd_hello_decode(const uint8_t *wire, size_t length, struct yd_hello *hello)
{
	int rc = check_preamble(wire, length, YD_HELLO_SIZE);

	if (rc)
		return rc;
	hello->flags = wire[4];
	hello->max_message = yd_get_le64(wire + 8);
	hello->challenge_id = yd_get_le64(wire + 16);
	memcpy(hello->nonce, wire + 24, YD_NONCE_SIZE);
	memcpy(hello->mac, wire + HELLO_SIGNED, YD_MAC_SIZE);
	return 0;
}

void yd_hello_reply_encode(const struct yd_hello_reply *reply, uint8_t wire[YD_HELLO_REPLY_SIZE])
{
	put_preamble(wire, YD_HELLO_REPLY_SIZE);
	wire[4] = reply->result;
	wire[5] = reply->flags;
	yd_put_le16(wire + 6, reply->adapter_port);
	yd_put_le32(wire + 8, reply->frame_size);
	yd_put_le32(wire + 12, reply->keepalive_rkey);
	yd_put_le64(wire + 16, reply->max_message);
	yd_put_le64(wire + 24, reply->challenge_id);
	memcpy(wire + 32, reply->salt, YD_NONCE_SIZE);
	memcpy(wire + REPLY_SIGNED, reply->mac, YD_MAC_SIZE);
}

int yd_hello_reply_decode(const uint8_t *wire, size_t length, struct yd_hello_reply *reply)
{
	int rc = check_preamble(wire, length, YD_HELLO_REPLY_SIZE);

	if (rc)
		return rc;
	reply->result = wire[4];
	reply->flags = wire[5];
	reply->adapter_port = yd_get_le16(wire + 6);
	reply->frame_size = yd_get_le32(wire + 8);
	reply->keepalive_rkey = yd_get_le32(wire + 12);
	reply->max_message = yd_get_le64(wire + 16);
	reply->challenge_id = yd_get_le64(wire + 24);
	memcpy(reply->salt, wire + 32, YD_NONCE_SIZE);
	memcpy(reply->mac, wire + REPLY_SIGNED, YD_MAC_SIZE);
	return 0;
}

/* The client signs the server's salt, then its own hello, which names the challenge. */
#define CLIENT_SIGNED (YD_NONCE_SIZE + HELLO_SIGNED)

static void client_transcript(const uint8_t *salt, const struct yd_hello *hello, uint8_t *text)
{
	memcpy(text, salt, YD_NONCE_SIZE);
	yd_hello_encode(hello, text + YD_NONCE_SIZE);
}

int yd_hello_sign(const struct yd_key *key, const uint8_t salt[YD_NONCE_SIZE],
		  struct yd_hello *hello)
{
	uint8_t text[YD_NONCE_SIZE + YD_HELLO_SIZE];

	client_transcript(salt, hello, text);
	return yd_key_sign(key, YD_ROLE_CLIENT, text, CLIENT_SIGNED, hello->mac);
}

bool yd_hello_is_signed(const struct yd_key *key, const uint8_t salt[YD_NONCE_SIZE],
			const struct yd_hello *hello)
{
	uint8_t text[YD_NONCE_SIZE + YD_HELLO_SIZE];

	client_transcript(salt, hello, text);
	return yd_key_verify(key, YD_ROLE_CLIENT, text, CLIENT_SIGNED, hello->mac);
}

/* The server signs the whole hello, which holds the client's nonce, then its own reply. */
#define SERVER_SIGNED (YD_HELLO_SIZE + REPLY_SIGNED)
_Static_assert(SERVER_SIGNED <= YD_TRANSCRIPT_MAX, "the longer transcript fits");

static void server_transcript(const struct yd_hello *hello, const struct yd_hello_reply *reply,
			      uint8_t *text)
{
	yd_hello_encode(hello, text);
	yd_hello_reply_encode(reply, text + YD_HELLO_SIZE);
}

int yd_hello_reply_sign(const struct yd_key *key, const struct yd_hello *hello,
			struct yd_hello_reply *reply)
{
	uint8_t text[YD_HELLO_SIZE + YD_HELLO_REPLY_SIZE];

	server_transcript(hello, reply, text);
	return yd_key_sign(key, YD_ROLE_SERVER, text, SERVER_SIGNED, reply->mac);
}

bool yd_hello_reply_is_signed(const struct yd_key *key, const struct yd_hello *hello,
			      const struct yd_hello_reply *reply)
{
	uint8_t text[YD_HELLO_SIZE + YD_HELLO_REPLY_SIZE];

	server_transcript(hello, reply, text);
	return yd_key_verify(key, YD_ROLE_SERVER, text, SERVER_SIGNED, reply->mac);
}
