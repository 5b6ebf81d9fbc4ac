/*
 * The frames of a copy's tunnel: any bytes, in reads of any size. The stream must give just the
 * messages that a plain reading of the format finds, and then end with the right status.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "copy/stream.h"
#include "copy/transport.h"
#include "fuzz.h"

#define PREAMBLE "yonder tunnel 1\n"
#define PREAMBLE_SIZE (sizeof(PREAMBLE) - 1)
#define PREFIX_SIZE 4

struct tunnel {
	struct yd_copy_stream *stream;
	int near, far;	     /* the stream's socket, and its other end */
	struct input unsent; /* what is yet to be written */
	size_t write_size;
};

/* If rc asks for more input, this writes some or ends it, and returns true. */
static bool feeds(struct tunnel *tunnel, int rc)
{
	struct input part;
	char next;

	if (rc != -EAGAIN)
		return false;
	/* The stream also stops after a keepalive. */
	if (recv(tunnel->near, &next, 1, MSG_PEEK) > 0)
		return true;
	part = take(&tunnel->unsent, tunnel->write_size);
	if (part.length)
		require(write(tunnel->far, part.bytes, part.length) == (ssize_t)part.length);
	else
		require(!shutdown(tunnel->far, SHUT_WR));
	return true;
}

/* The caller frees the message, whatever the result. */
static int receive(struct tunnel *tunnel, uint8_t **message, size_t *length)
{
	int rc;

	*message = NULL;
	while (feeds(tunnel, rc = yd_copy_stream_peek(tunnel->stream, length)))
		continue;
	if (rc)
		return rc;
	*message = malloc(*length);
	require(*message);
	while (feeds(tunnel, rc = yd_copy_stream_receive(tunnel->stream, *message)))
		continue;
	return rc;
}

static int expect_preamble(struct input *input)
{
	struct input preamble = take(input, PREAMBLE_SIZE);

	if (preamble.length < PREAMBLE_SIZE)
		return -ECONNRESET;
	return memcmp(preamble.bytes, PREAMBLE, PREAMBLE_SIZE) ? -EPROTO : 0;
}

static int expect_message(struct input *input, struct input *message)
{
	uint64_t length;

	do {
		if (input->length < PREFIX_SIZE)
			return -ECONNRESET;
		length = take_number(input, PREFIX_SIZE);
	} while (!length);
	if (length == UINT32_MAX)
		return -EPIPE;
	if (length < YD_COPY_MSG_HEADER || length > YD_COPY_MSG_HEADER + YD_COPY_BATCH_MAX)
		return -EPROTO;
	*message = take(input, length);
	return message->length < length ? -ECONNRESET : 0;
}

/* The first byte gives the size of the writes, less one. */
void fuzz_tunnel(struct input input)
{
	struct tunnel tunnel = { .write_size = take_number(&input, 1) + 1 };
	int fds[2], rc, expected;

	tunnel.unsent = input;
	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds));
	require(!yd_copy_stream_create(
		&(struct yd_copy_stream_options){ fds[0], fds[0], -1, "peer" }, &tunnel.stream));
	tunnel.near = fds[0];
	tunnel.far = fds[1];
	expected = expect_preamble(&input);
	do {
		struct input sent = { 0 };
		uint8_t *message;
		size_t length;

		if (!expected)
			expected = expect_message(&input, &sent);
		rc = receive(&tunnel, &message, &length);
		require(rc == expected);
		require(rc || (length == sent.length && !memcmp(message, sent.bytes, length)));
		free(message);
	} while (!rc);
	require_printable(yd_error_text());
	yd_copy_stream_destroy(tunnel.stream);
	close(fds[0]);
	close(fds[1]);
}
