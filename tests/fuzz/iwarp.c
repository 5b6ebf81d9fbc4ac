/*
 * MPA, DDP and RDMAP, from the first byte of a connection. The stream arrives a frame at a time,
 * then a byte at a time, which must give the same outcome, and also all at once. The same can come
 * inside TLS, from a client that holds the key; or the input takes the place of TLS itself.
 */

#include <unistd.h>

#include "crypto/keyring.h"
#include "mock.h"
#include "qp_harness.h"
#include "soft/iwarp/state.h"

/* The flags, receives and sends that come before the stream. */
#define PREFIX_SIZE 6
/* Zeros that follow the input, so that a short one can hold a long frame. */
#define PADDING 9000
/* Of a longer stream, only this much arrives byte by byte. */
#define SPLIT_MAX 512
/* Inside TLS each such byte costs a record. */
#define TLS_SPLIT_MAX 128
/* The most steps of the handshakes that one delivery allows. */
#define STEPS_MAX 5

enum { DIALS = 1, WRONG_CRC = 2, PADDED = 4, TYPE_SHIFT = 3 };
enum pace { BY_FRAMES, BY_BYTES, AT_ONCE };
enum layer { CLEAR_TEXT, INSIDE_TLS, AS_TLS };

struct run {
	struct soft_link *link;
	struct yd_cipher *client; /* if the stream goes inside TLS */
	int fd, steps;
	uint64_t sends; /* a byte for each, until they are posted */
};

static size_t unit_length(const uint8_t *stream, size_t at, size_t length)
{
	size_t size = length;

	if (!at && length >= MPA_START_SIZE)
		size = MPA_START_SIZE + (size_t)yd_get_be16(stream + MPA_KEY_SIZE + 2);
	else if (at && length - at >= MPA_LENGTH_SIZE)
		size = YD_MAX(mpa_frame_size(stream + at), DDP_UNTAGGED_SIZE);
	return YD_MIN(size, length - at);
}

static void repair_crcs(uint8_t *stream, size_t length)
{
	for (size_t at = 0, size; at < length; at += size) {
		size = unit_length(stream, at, length);
		if (at && size >= DDP_UNTAGGED_SIZE && size == mpa_frame_size(stream + at))
			yd_put_le32(stream + at + size - MPA_CRC_SIZE, mpa_crc(stream + at));
	}
}

static struct yd_cipher_source *cipher_source(void)
{
	static struct yd_keyring *keys;

	require(keys || !yd_keyring_load(mock_key_file(), &keys));
	return yd_keyring_cipher_source(keys);
}

static bool send_bytes(struct run *run, const uint8_t *bytes, size_t length)
{
	struct yd_cipher *client = run->client;

	if (client) {
		require(!length || !client->ops->seal(client, bytes, (uint32_t)length));
		bytes = client->output.bytes;
		length = client->output.end;
		client->output.end = 0;
	}
	return send(run->fd, bytes, length, MSG_NOSIGNAL) == (ssize_t)length;
}

/* The client's last flight goes with the stream's first bytes. */
static void start_client(struct run *run)
{
	static uint8_t input[4096], output[1 << 16];
	struct yd_cipher *client;
	ssize_t length;

	require(!cipher_source()->create(cipher_source(), NULL, &client));
	client->input = (struct yd_cipher_buffer){ input, .capacity = sizeof(input) };
	client->output = (struct yd_cipher_buffer){ output, .capacity = sizeof(output) };
	run->client = client;
	require(client->ops->handshake(client) == -EAGAIN && send_bytes(run, NULL, 0));
	for (int step = 0; step < STEPS_MAX; step++)
		run->link->ops->handshake(run->link);
	length = recv(run->fd, input, sizeof(input), 0);
	require(length > 0);
	client->input.end = (uint32_t)length;
	require(!client->ops->handshake(client));
}

static void deliver(struct run *run, const uint8_t *bytes, size_t length)
{
	static uint8_t sink[1 << 18];
	struct soft_link *link = run->link;

	if (link->closed || !send_bytes(run, bytes, length))
		return;
	for (int step = 0; step < run->steps && !link->ready && !link->closed; step++)
		link->ops->handshake(link);
	for (; link->ready && run->sends; run->sends >>= 8)
		harness_post_send(run->sends & UINT8_MAX);
	do
		harness_settle();
	while (!link->closed && recv(run->fd, sink, sizeof(sink), 0) > 0);
}

static void start(struct run *run, bool dials, enum layer layer)
{
	struct soft_protection protection = { .tls = layer == CLEAR_TEXT ? NULL : cipher_source() };
	int fds[2];

	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds));
	require(!soft_iwarp_adopt(fds[0], &protection, &run->link));
	run->fd = fds[1];
	harness_adopt(run->link);
	if (layer == INSIDE_TLS)
		start_client(run);
	if (dials && layer == CLEAR_TEXT) {
		iwarp_link(run->link)->stage = IWARP_CONNECTING;
		iwarp_link(run->link)->info = (struct soft_conn_info){ .ird = 4, .ord = 4 };
		run->link->ops->handshake(run->link);
	}
}

static void play(struct input input, enum layer layer, enum pace pace, struct outcome *outcome)
{
	uint64_t flags = take_number(&input, 1), receives = take_number(&input, 1) % 8;
	struct run run = { .sends = take_number(&input, 4) };
	size_t length = input.length + (flags & PADDED ? PADDING : 0);
	uint8_t *keyed = harness_open(IBV_QPT_RC + (flags >> TYPE_SHIFT) % 3, input, true);
	uint8_t *stream = calloc(1, length + 1);
	size_t split_max = layer == INSIDE_TLS ? TLS_SPLIT_MAX : SPLIT_MAX;

	require(stream);
	memcpy(stream, keyed, input.length);
	if (!(flags & WRONG_CRC) && layer != AS_TLS)
		repair_crcs(stream, length);
	start(&run, flags & DIALS, layer);
	while (receives--)
		harness_post_receive();
	for (size_t at = 0, end = 0, size; at < length; at += size) {
		if (at == end)
			end = pace == AT_ONCE ? length : at + unit_length(stream, at, length);
		size = pace == BY_BYTES && at < split_max ? 1 : end - at;
		run.steps = layer == AS_TLS && size == 1 ? 1 : STEPS_MAX;
		deliver(&run, stream + at, size);
	}
	harness_close(outcome);
	if (run.client)
		run.client->ops->free(run.client);
	close(run.fd);
	free(stream);
	free(keyed);
}

static void require_same(const struct outcome *one, const struct outcome *other)
{
	require(one->ready == other->ready && one->closed == other->closed);
	require(one->taken == other->taken && one->completions == other->completions);
	require(!memcmp(one->memory, other->memory, HARNESS_REGION));
}

void fuzz_iwarp(struct input input)
{
	static struct outcome whole, split;

	play(input, CLEAR_TEXT, AT_ONCE, &whole);
	play(input, CLEAR_TEXT, BY_FRAMES, &whole);
	play(input, CLEAR_TEXT, BY_BYTES, &split);
	require_same(&whole, &split);
}

/* A handshake is slow, so the input's length picks one pace. Clear text gives the right outcome. */
void fuzz_iwarp_tls(struct input input)
{
	static struct outcome clear, inside;
	enum pace pace = (enum pace)(input.length % (AT_ONCE + 1));
	uint8_t *bytes = copy_bytes(input);

	if (input.length)
		bytes[0] &= (uint8_t)~DIALS;
	input.bytes = bytes;
	play(input, INSIDE_TLS, pace, &inside);
	if (pace != AT_ONCE) {
		play(input, CLEAR_TEXT, BY_FRAMES, &clear);
		require_same(&clear, &inside);
	}
	free(bytes);
}

/* The listener's key share is new each time, so no input can complete a handshake. */
void fuzz_tls(struct input input)
{
	static struct outcome outcome;
	bool is_tls =
		input.length > PREFIX_SIZE && input.bytes[PREFIX_SIZE] == YD_CIPHER_FIRST_BYTE;

	for (enum pace pace = BY_BYTES; is_tls && pace <= AT_ONCE; pace++) {
		play(input, AS_TLS, pace, &outcome);
		require(!outcome.ready && !outcome.taken);
	}
}
