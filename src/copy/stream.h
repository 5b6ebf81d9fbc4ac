/*
 * Carries a transport's messages over a pair of byte streams, such as a remote shell's standard
 * input and output. Only yd_copy_stream_wait() and yd_copy_stream_end() wait. But for
 * yd_copy_stream_wake(), the calls are for one thread, which must block SIGPIPE.
 */
#ifndef YD_COPY_STREAM_H
#define YD_COPY_STREAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "copy/copy.h"

struct yd_copy_stream;

/* The stream keeps options->peer, and makes the descriptors non-blocking. */
int yd_copy_stream_create(const struct yd_copy_stream_options *options,
			  struct yd_copy_stream **out);
/* Accepts NULL. */
void yd_copy_stream_destroy(struct yd_copy_stream *stream);

/*
 * False until the whole message is written: call again with the same one. A message that the peer
 * can no longer read counts as written, since what the peer sent last tells the cause.
 */
bool yd_copy_stream_send(struct yd_copy_stream *stream, const uint8_t *message, size_t length);

/* Gives the next message's length. -EAGAIN if none has begun; -EPIPE if the peer ended in order. */
int yd_copy_stream_peek(struct yd_copy_stream *stream, size_t *length);
/* Reads that message. -EAGAIN until it is whole: call again with the same buffer. */
int yd_copy_stream_receive(struct yd_copy_stream *stream, uint8_t *message);

/*
 * Waits briefly for a chance to go on, and sends keepalives. -ETIMEDOUT if the peer has been
 * silent for too long; only time in which the caller was ready to receive counts.
 */
int yd_copy_stream_wait(struct yd_copy_stream *stream, bool ready_to_receive);
void yd_copy_stream_wake(struct yd_copy_stream *stream);

/* Tells the peer that nothing follows, unless a message is half written. */
void yd_copy_stream_end(struct yd_copy_stream *stream);

#endif
