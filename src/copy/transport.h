/*
 * The transport that joins a copy's source and sink. It carries batches from the source, and small
 * messages, called answers, in either direction; each arrives whole, once and in order. The
 * transport has a thread of its own, so an end may be busy for any length of time, while one that
 * is dead, stopped or cut off fails within the connection's time-out.
 *
 * Each message is hashed by the call that sends it and checked by the call that receives it. Every
 * call may be made from any thread, and fails with an error message. Once a transport has failed,
 * every call fails alike, but what had arrived can still be received.
 */
#ifndef YD_COPY_TRANSPORT_H
#define YD_COPY_TRANSPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/list.h"
#include "copy/copy.h"

#define YD_COPY_VERSION 1
#define YD_COPY_MSG_HEADER 16

enum yd_copy_msg_kind { YD_COPY_MSG_BATCH = 1, YD_COPY_MSG_ANSWER, YD_COPY_MSG_FAILURE };

/* 1 MiB of data, and room for its records. */
#define YD_COPY_BATCH_MAX ((size_t)(1024 + 32) << 10)
/* The size of each end's pool of batches. */
#define YD_COPY_POOL_BATCHES 8
#define YD_COPY_ANSWER_MAX ((size_t)64 << 10)

struct yd_copy_transport;
struct yd_credential;

struct yd_copy_batch {
	uint8_t *bytes; /* YD_COPY_BATCH_MAX of them, aligned to a page */
	size_t length;
	struct yd_list link; /* for the batch's present owner */
};

/* Creates a transport that has no channel yet. Close it with yd_copy_transport_close(). */
int yd_copy_transport_create(struct yd_copy_transport **out);
/* From now on the peer may send batches. */
void yd_copy_transport_expect_batches(struct yd_copy_transport *transport);
/* Each of these two gives the transport its channel, and starts its thread. */
int yd_copy_transport_connect(struct yd_copy_transport *transport, const char *address,
			      const struct yd_conn_options *given);
int yd_copy_transport_accept(struct yd_copy_transport *transport, struct yd_listener *listener,
			     int timeout_ms);

/* The peer's address, for error messages. */
const char *yd_copy_transport_peer(const struct yd_copy_transport *transport);
/* As yd_channel_credential(), until the transport is closed. */
const struct yd_credential *yd_copy_transport_key(const struct yd_copy_transport *transport);

/* ---- The source's calls ---- */

/* Waits for an empty batch, which is then to be sent or released. */
int yd_copy_transport_take(struct yd_copy_transport *transport, struct yd_copy_batch **batch);
/* Takes ownership of the batch, whatever the result. Never waits. */
int yd_copy_transport_send(struct yd_copy_transport *transport, struct yd_copy_batch *batch);
/* -EAGAIN if none comes within timeout_ms (-1: no limit); -EPIPE once the sink has closed. */
int yd_copy_transport_receive_answer(struct yd_copy_transport *transport, int timeout_ms,
				     uint8_t answer[YD_COPY_ANSWER_MAX], size_t *length);

/* ---- The sink's calls ---- */

/* Receives the next batch, which is then to be released. -EAGAIN and -EPIPE as above. */
int yd_copy_transport_receive(struct yd_copy_transport *transport, int timeout_ms,
			      struct yd_copy_batch **batch);
/*
 * Sends a copy of the answer. Waits only while the peer has left megabytes of answers unreceived,
 * so a source must look for answers between its batches.
 */
int yd_copy_transport_answer(struct yd_copy_transport *transport, const void *answer,
			     size_t length);

/* ---- Either end's calls ---- */

/* Accepts NULL. */
void yd_copy_transport_release(struct yd_copy_transport *transport, struct yd_copy_batch *batch);

/* 0, or the transport's failure. Long work calls this to learn when to give up. */
int yd_copy_transport_check(struct yd_copy_transport *transport);

/*
 * Fails the transport at both ends, with status and this thread's error message, and wakes all who
 * wait. Only the first failure counts. Returns status.
 */
int yd_copy_transport_fail(struct yd_copy_transport *transport, int status);

#endif
