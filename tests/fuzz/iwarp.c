/*
 * MPA, DDP and RDMAP, from the first byte of a connection. The stream arrives a frame at a time,
 * then a byte at a time, which must give the same outcome, and then all at once.
 */

#include <unistd.h>

#include "qp_harness.h"
#include "soft/iwarp/state.h"

/* Zeros that follow the input, so that a short one can hold a long frame. */
#define PADDING 9000
/* Of a longer stream, only this much arrives byte by byte. */
#define SPLIT_MAX 512

enum { DIALS = 1, WRONG_CRC = 2, PADDED = 4, TYPE_SHIFT = 3 };
enum pace { BY_FRAMES, BY_BYTES, AT_ONCE };

struct run {
	struct soft_link *link;
	int fd;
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

static void deliver(struct run *run, const uint8_t *bytes, size_t length)
{
	static uint8_t sink[1 << 18];
	struct soft_link *link = run->link;

	if (link->closed || send(run->fd, bytes, length, MSG_NOSIGNAL) != (ssize_t)length)
		return;
	for (int step = 0; step < 3 && !link->ready && !link->closed; step++)
		link->ops->handshake(link);
	for (; link->ready && run->sends; run->sends >>= 8)
		harness_post_send(run->sends & UINT8_MAX);
	do
		harness_settle();
	while (!link->closed && recv(run->fd, sink, sizeof(sink), 0) > 0);
}

static void start(struct run *run, bool dials)
{
	int fds[2];

	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds));
	require(!soft_iwarp_adopt(fds[0], &(struct soft_protection){ 0 }, &run->link));
	run->fd = fds[1];
	harness_adopt(run->link);
	if (dials) {
		iwarp_link(run->link)->stage = IWARP_CONNECTING;
		iwarp_link(run->link)->info = (struct soft_conn_info){ .ird = 4, .ord = 4 };
		run->link->ops->handshake(run->link);
	}
}

static void play(struct input input, enum pace pace, struct outcome *outcome)
{
	uint64_t flags = take_number(&input, 1), receives = take_number(&input, 1) % 8;
	struct run run = { .sends = take_number(&input, 4) };
	size_t length = input.length + (flags & PADDED ? PADDING : 0);
	uint8_t *keyed = harness_open(IBV_QPT_RC + (flags >> TYPE_SHIFT) % 3, input, true);
	uint8_t *stream = calloc(1, length + 1);

	require(stream);
	memcpy(stream, keyed, input.length);
	if (!(flags & WRONG_CRC))
		repair_crcs(stream, length);
	start(&run, flags & DIALS);
	while (receives--)
		harness_post_receive();
	for (size_t at = 0, end = 0, size; at < length; at += size) {
		if (at == end)
			end = pace == AT_ONCE ? length : at + unit_length(stream, at, length);
		size = pace == BY_BYTES && at < SPLIT_MAX ? 1 : end - at;
		deliver(&run, stream + at, size);
	}
	harness_close(outcome);
	close(run.fd);
	free(stream);
	free(keyed);
}

void fuzz_iwarp(struct input input)
{
	static struct outcome whole, split;

	play(input, AT_ONCE, &whole);
	play(input, BY_FRAMES, &whole);
	play(input, BY_BYTES, &split);
	require(whole.ready == split.ready && whole.closed == split.closed);
	require(whole.taken == split.taken && whole.completions == split.completions);
	require(!memcmp(whole.memory, split.memory, HARNESS_REGION));
}
