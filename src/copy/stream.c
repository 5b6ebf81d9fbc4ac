#include "copy/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/util.h"
#include "copy/transport.h"

#define PREAMBLE "yonder tunnel 1\n"
#define PREAMBLE_SIZE (sizeof(PREAMBLE) - 1)

/* A frame begins with its message's length, or with one of these two in its place. */
#define PREFIX_SIZE sizeof(uint32_t)
#define KEEPALIVE 0
#define END UINT32_MAX

#define KEEPALIVE_MS 1000 /* or a quarter of the time-out, if that is less */
#define END_WAIT_MS 1000
#define PIPE_SIZE (1 << 20)

/* The frame in progress in one direction. The preamble is a first frame that is all prefix. */
struct frame {
	uint8_t prefix[PREAMBLE_SIZE];
	size_t prefix_size; /* when sending: 0 between frames */
	size_t length;	    /* of the message; 0 if the frame has none */
	size_t done;	    /* of the prefix and the message together */
	uint64_t last;	    /* when bytes last moved */
};

struct yd_copy_stream {
	struct yd_copy_stream_options options;
	int wake_fd, keepalive_ms;
	struct frame in, out;
};

static int prepare_descriptor(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	if (flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK))
		return yd_fail(yd_errno(), "cannot set up a copy's stream: %m");
	fcntl(fd, F_SETPIPE_SZ, PIPE_SIZE); /* only for speed, and a socket refuses it */
	return 0;
}

int yd_copy_stream_create(const struct yd_copy_stream_options *options, struct yd_copy_stream **out)
{
	struct yd_copy_stream *stream = calloc(1, sizeof(*stream));
	int rc;

	if (!stream)
		return yd_fail_memory();
	stream->options = *options;
	stream->keepalive_ms = options->timeout_ms < 0
				       ? KEEPALIVE_MS
				       : YD_MIN(options->timeout_ms / 4 + 1, KEEPALIVE_MS);
	stream->in.prefix_size = stream->out.prefix_size = PREAMBLE_SIZE;
	stream->in.last = stream->out.last = yd_now();
	memcpy(stream->out.prefix, PREAMBLE, PREAMBLE_SIZE);
	stream->wake_fd = YD_NEW_FD(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	rc = stream->wake_fd < 0 ? yd_fail(yd_errno(), "cannot set up a copy's stream: %m")
				 : prepare_descriptor(options->input);
	if (!rc)
		rc = prepare_descriptor(options->output);
	if (rc)
		yd_copy_stream_destroy(stream);
	else
		*out = stream;
	return rc;
}

void yd_copy_stream_destroy(struct yd_copy_stream *stream)
{
	if (stream)
		yd_close(stream->wake_fd);
	free(stream);
}

/* ---- Sending ---- */

static void begin_frame(struct frame *out, uint32_t prefix, size_t length)
{
	yd_put_le32(out->prefix, prefix);
	out->prefix_size = PREFIX_SIZE;
	out->length = length;
	out->done = 0;
}

/* True once no frame is in progress. */
static bool write_frame(struct yd_copy_stream *stream, const uint8_t *message)
{
	struct frame *out = &stream->out;

	while (out->done < out->prefix_size + out->length) {
		size_t of_prefix = YD_MIN(out->done, out->prefix_size);
		size_t of_message = out->done - of_prefix;
		struct iovec parts[] = {
			{ out->prefix + of_prefix, out->prefix_size - of_prefix },
			{ message ? (void *)(message + of_message) : NULL,
			  out->length - of_message },
		};
		ssize_t written = writev(stream->options.output, parts, ARRAY_LEN(parts));

		if (written < 0 && errno == EAGAIN)
			return false;
		out->last = yd_now();
		if (written < 0) {
			stream->options.output = -1; /* no frame may follow a broken one */
			break;
		}
		out->done += (size_t)written;
	}
	out->prefix_size = out->length = 0;
	return true;
}

/* Finishes the preamble or a keepalive. True if a new frame may begin. */
static bool is_between_frames(struct yd_copy_stream *stream)
{
	return !stream->out.length && write_frame(stream, NULL);
}

bool yd_copy_stream_send(struct yd_copy_stream *stream, const uint8_t *message, size_t length)
{
	if (is_between_frames(stream))
		begin_frame(&stream->out, (uint32_t)length, length);
	return stream->out.length && write_frame(stream, message);
}

void yd_copy_stream_end(struct yd_copy_stream *stream)
{
	struct pollfd room = { stream->options.output, POLLOUT, 0 };

	if (room.fd < 0 || stream->out.length || poll(&room, 1, END_WAIT_MS) <= 0 ||
	    !is_between_frames(stream))
		return;
	begin_frame(&stream->out, END, 0);
	write_frame(stream, NULL);
}

/* ---- Receiving ---- */

/* Reads the part of the frame that begins at offset start. */
static int read_part(struct yd_copy_stream *stream, size_t start, size_t length, uint8_t *part)
{
	struct frame *in = &stream->in;

	while (in->done < start + length) {
		ssize_t got = read(stream->options.input, part + (in->done - start),
				   start + length - in->done);

		if (got < 0 && errno == EAGAIN)
			return -EAGAIN;
		if (got <= 0)
			return yd_fail(-ECONNRESET, "the tunnel to %s broke: %s",
				       stream->options.peer,
				       got ? strerror(errno) : "ssh or the far end has ended");
		in->done += (size_t)got;
		in->last = yd_now();
	}
	return 0;
}

static int decode_prefix(struct yd_copy_stream *stream)
{
	struct frame *in = &stream->in;
	const char *peer = stream->options.peer;
	uint32_t value = yd_get_le32(in->prefix);

	if (in->prefix_size == PREAMBLE_SIZE) {
		if (memcmp(in->prefix, PREAMBLE, PREAMBLE_SIZE) != 0)
			return yd_fail(-EPROTO,
				       "%s did not begin version 1 of the tunnel; the remote shell "
				       "must pass bytes on unchanged, and add none",
				       peer);
		in->prefix_size = PREFIX_SIZE;
		value = KEEPALIVE;
	}
	if (value == END)
		return yd_fail(-EPIPE, "%s has closed the tunnel", peer);
	if (value == KEEPALIVE)
		in->done = 0;
	else if (value < YD_COPY_MSG_HEADER || value > YD_COPY_MSG_HEADER + YD_COPY_BATCH_MAX)
		return yd_fail(-EPROTO, "%s sent a message of a length that no copy has", peer);
	in->length = value;
	return 0;
}

int yd_copy_stream_peek(struct yd_copy_stream *stream, size_t *length)
{
	struct frame *in = &stream->in;

	if (!in->length) {
		int rc = read_part(stream, 0, in->prefix_size, in->prefix);

		if (!rc)
			rc = decode_prefix(stream);
		if (rc || !in->length)
			return rc ? rc : -EAGAIN;
	}
	*length = in->length;
	return 0;
}

int yd_copy_stream_receive(struct yd_copy_stream *stream, uint8_t *message)
{
	int rc = read_part(stream, PREFIX_SIZE, stream->in.length, message);

	if (!rc)
		stream->in.length = stream->in.done = 0;
	return rc;
}

/* ---- Waiting ---- */

/* Returns the milliseconds until it should be called again. */
static int keep_alive(struct yd_copy_stream *stream)
{
	int left = yd_ms_until(stream->out.last + (uint64_t)stream->keepalive_ms * YD_MS);

	if (is_between_frames(stream) && !left) {
		begin_frame(&stream->out, KEEPALIVE, 0);
		write_frame(stream, NULL);
	}
	return left ? left : stream->keepalive_ms;
}

int yd_copy_stream_wait(struct yd_copy_stream *stream, bool ready_to_receive)
{
	const struct yd_copy_stream_options *options = &stream->options;
	bool was_writing = stream->out.prefix_size;
	int wait_ms = keep_alive(stream);
	struct pollfd fds[] = {
		{ stream->wake_fd, POLLIN, 0 },
		{ ready_to_receive ? options->input : -1, POLLIN, 0 },
		{ stream->out.prefix_size ? options->output : -1, POLLOUT, 0 },
	};
	eventfd_t count;

	/* A message may have been waiting behind the frame that keep_alive() has just finished. */
	if (poll(fds, ARRAY_LEN(fds), was_writing && !stream->out.prefix_size ? 0 : wait_ms) < 0)
		return errno == EINTR ? 0 : yd_fail(yd_errno(), "cannot wait for a stream: %m");
	if (fds[0].revents)
		eventfd_read(stream->wake_fd, &count);
	if (!ready_to_receive || fds[1].revents)
		stream->in.last = yd_now();
	if (options->timeout_ms >= 0 &&
	    yd_now() - stream->in.last > (uint64_t)options->timeout_ms * YD_MS)
		return yd_fail(-ETIMEDOUT,
			       "the tunnel to %s timed out: nothing came for %g s (see --timeout)",
			       options->peer, options->timeout_ms / 1e3);
	return 0;
}

void yd_copy_stream_wake(struct yd_copy_stream *stream)
{
	eventfd_write(stream->wake_fd, 1);
}
