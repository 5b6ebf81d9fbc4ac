/* A channel's life, and the public calls that send, receive and close. */
#include "channel/channel.h"

#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "channel/frame.h"
#include "channel/nonblocking.h"
#include "crypto/keyring.h"

/* How long a close waits for its record to arrive, if no earlier message is unacknowledged. */
#define CLOSE_WAIT_MS 200

static void free_msgs(struct yd_list *list)
{
	yd_list_for_each(node, list)
		free(container_of(node, struct yd_buffered_msg, node));
}

int yd_channel_create(const struct yd_conn_options *options, struct yd_channel **out)
{
	struct yd_channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return yd_fail(-ENOMEM, "out of memory for a channel");
	channel->max_message = options->max_message ? options->max_message : YD_DEFAULT_MAX_MESSAGE;
	yd_list_init(&channel->buffered_msgs);
	for (size_t id = 0; id < YD_STREAMS; id++)
		yd_list_init(&channel->streams[id].backlog);
	yd_keepalive_init(channel);
	*out = channel;
	return 0;
}

static void free_channel(struct yd_channel *channel)
{
	if (channel->service && channel->service->release)
		channel->service->release(channel->service_owner);
	yd_timer_stop(&channel->keepalive_timer);
	yd_timer_stop(&channel->close_timer);
	yd_rendezvous_cancel_offers(channel);
	yd_rendezvous_cancel_fetch(channel);
	yd_mr_close(&channel->keepalive_mr);
	yd_rings_close(&channel->rings);
	yd_frames_stop(channel);
	for (size_t id = 0; id < YD_STREAMS; id++) {
		free(channel->streams[id].partial);
		free_msgs(&channel->streams[id].backlog);
	}
	free_msgs(&channel->buffered_msgs);
	yd_credential_release(channel->credential);
	free(channel);
}

void yd_channel_destroy(struct yd_channel *channel)
{
	if (channel->conn)
		yd_conn_destroy(channel->conn);
	else
		free_channel(channel);
}

void yd_channel_attach(struct yd_channel *channel, struct yd_conn *conn)
{
	channel->conn = conn;
	channel->attr = yd_conn_attr(conn);
}

void yd_channel_on_post_batched(void *owner)
{
	yd_frame_post(owner, 0);
}

void yd_channel_on_work(void *owner)
{
	struct yd_channel *channel = owner;

	if (channel->state != YD_CHANNEL_OPEN)
		return;
	yd_rx_advance(channel, YD_STREAM_USER);
	if (channel->service)
		yd_rx_advance(channel, YD_STREAM_SERVICE);
	yd_tx_resume(channel);
}

void yd_channel_on_report(void *owner)
{
	yd_rx_report(owner);
}

/* The service may free the channel, so it is told last. */
static void report_end(struct yd_channel *channel)
{
	int status;

	yd_rx_finish(channel);
	status = yd_channel_failure(channel);
	if (channel->peer_closed)
		status = channel->attr->status;
	if (!channel->no_events)
		yd_conn_push_event(channel->conn, YD_EVENT_CLOSED, status, 0);
	if (channel->service)
		channel->service->closed(channel->service_owner, status);
}

void yd_channel_on_closed(void *owner, int status)
{
	struct yd_channel *channel = owner;

	if (!status && !channel->peer_closed)
		yd_channel_peer_error(channel, -ECONNRESET,
				      "went away without closing the channel");
	channel->state = YD_CHANNEL_ENDED;
	yd_timer_stop(&channel->keepalive_timer);
	if (channel->closing)
		yd_channel_prompt(channel);
	else
		report_end(channel);
}

void yd_channel_on_release(void *owner)
{
	free_channel(owner);
}

const struct yd_ulp_ops yd_channel_ulp_ops = {
	.post_batched = yd_channel_on_post_batched,
	.work = yd_channel_on_work,
	.report = yd_channel_on_report,
	.closed = yd_channel_on_closed,
	.release = yd_channel_on_release,
};

int yd_channel_conn(struct yd_channel *channel, struct yd_conn **conn)
{
	int rc = yd_channel_check(channel);

	if (rc)
		return rc;
	if (!conn)
		return yd_fail_null(__func__);
	*conn = channel->conn;
	return 0;
}

static void stop_waiting_for_close(struct yd_timer *timer)
{
	yd_channel_end_close(container_of(timer, struct yd_channel, close_timer));
}

/*
 * Tells the peer. The wait that follows lasts until its device has the notice, and so all that came
 * before. That needs no time-out: the keepalive fails the connection if the peer is gone.
 */
static void begin_close(struct yd_channel *channel)
{
	const struct yd_stream *user = &channel->streams[YD_STREAM_USER];

	if (channel->state == YD_CHANNEL_CONNECTING || yd_conn_has_ended(channel->conn)) {
		channel->close_is_over = true;
		return;
	}
	channel->closing = true;
	channel->unacknowledged =
		channel->state == YD_CHANNEL_OPEN && user->credits_spent != user->credits_returned;
	yd_timer_init(&channel->close_timer, stop_waiting_for_close);
	if (!channel->unacknowledged)
		yd_timer_start(channel->attr->queue, &channel->close_timer, CLOSE_WAIT_MS);
	yd_tx_resume(channel);
}

static bool close_is_over(void *argument)
{
	const struct yd_channel *channel = argument;

	return channel->close_is_over || channel->state == YD_CHANNEL_ENDED;
}

int yd_channel_shut_down(struct yd_channel *channel)
{
	if (!channel->closing)
		begin_close(channel);
	if (!close_is_over(channel))
		return -EAGAIN;
	if (channel->unacknowledged && channel->attr->status == -ETIMEDOUT)
		return yd_fail(-ETIMEDOUT, "the last messages may be lost: %s",
			       channel->attr->reason);
	return 0;
}

int yd_channel_close(struct yd_channel *channel)
{
	int rc;

	if (!channel)
		return 0;
	rc = yd_channel_shut_down(channel);
	if (rc == -EAGAIN) {
		(void)yd_queue_wait(channel->attr->queue, close_is_over, channel, -1);
		rc = yd_channel_shut_down(channel);
	}
	yd_channel_destroy(channel);
	return rc;
}

void yd_channel_never_block(struct yd_channel *channel)
{
	channel->never_blocks = true;
}

struct yd_credential *yd_channel_credential(const struct yd_channel *channel)
{
	return channel->credential;
}

void yd_service_attach(struct yd_channel *channel, void *owner)
{
	channel->service_owner = owner;
}

void yd_service_fail(struct yd_channel *channel, int status)
{
	yd_conn_fail(channel->conn, status, "%s", yd_error_text());
}

/* ---- Sending ---- */

static int start_send(struct yd_op *op)
{
	struct yd_channel *channel = op->argument;

	channel->send_blocked = !yd_tx_start_message(channel, op);
	if (unlikely(yd_tx_is_stalled(channel)))
		yd_rx_advance(channel, YD_STREAM_USER);
	return channel->send_blocked ? -EAGAIN : 0;
}

static void cancel_send(struct yd_op *op)
{
	yd_rendezvous_cancel_offers(op->argument);
}

static const struct yd_op_handler send_handler = { .start = start_send, .cancel = cancel_send };

static int explain_send_error(const struct yd_channel *channel, int rc)
{
	return rc && yd_conn_has_ended(channel->conn) ? yd_channel_failure(channel) : rc;
}

static int prepare_send(struct yd_channel *channel, const void *message, size_t length,
			unsigned flags, uint64_t tag, struct yd_op **op)
{
	int rc = yd_channel_check(channel);

	if (unlikely(rc))
		return rc;
	if (unlikely(!message && length))
		return yd_fail(-EINVAL, "the message is NULL, but its length is %zu", length);
	if (unlikely(length > channel->peer_max_message) && !yd_conn_has_ended(channel->conn))
		return yd_channel_fail_too_long(channel, length);
	rc = yd_op_prepare(channel->conn, &send_handler, flags, tag, op);
	if (unlikely(rc))
		return explain_send_error(channel, rc);
	(*op)->argument = channel;
	(*op)->local = (void *)message;
	(*op)->offset = 0;
	(*op)->length = length;
	(*op)->total = length;
	(*op)->timeout_class = YD_TIMEOUT_NONE;
	return 0;
}

/* A short message with nothing ahead of it is complete once copied, and needs no operation. */
static inline bool send_at_once(struct yd_channel *channel, const void *message, size_t length,
				unsigned flags, uint64_t tag)
{
	if (unlikely(!channel || channel->state != YD_CHANNEL_OPEN || !message ||
		     length > channel->peer_max_message ||
		     !yd_op_can_complete_now(channel->conn, &send_handler, flags) ||
		     !yd_tx_send_at_once(channel, message, length, flags & YD_MORE)))
		return false;
	yd_op_completed_now(channel->conn, flags, tag, length);
	return true;
}

int yd_channel_post_send(struct yd_channel *channel, const void *message, size_t length,
			 unsigned flags, uint64_t tag)
{
	struct yd_op *op;
	int rc = yd_flags_check(flags);

	if (rc || send_at_once(channel, message, length, flags, tag))
		return rc;
	rc = prepare_send(channel, message, length, flags, tag, &op);
	if (rc)
		return rc;
	channel->posting = op;
	yd_op_submit(op);
	channel->posting = NULL;
	return 0;
}

static bool frames_are_posted(void *argument)
{
	const struct yd_channel *channel = argument;

	return !yd_ulp_has_unposted(channel->conn) || yd_conn_has_ended(channel->conn);
}

/* The peer may have begun on the message, and so needs the rest without our next call. */
static int await_posting(struct yd_channel *channel)
{
	(void)yd_queue_wait(channel->attr->queue, frames_are_posted, channel, -1);
	return yd_conn_has_ended(channel->conn) && !channel->peer_closed
		       ? yd_channel_failure(channel)
		       : 0;
}

int yd_channel_send(struct yd_channel *channel, const void *message, size_t length)
{
	struct yd_op *op;
	int rc;

	if (send_at_once(channel, message, length, YD_BLOCKING, 0))
		return 0;
	rc = prepare_send(channel, message, length, YD_BLOCKING, 0, &op);
	if (rc)
		return rc;
	channel->in_send = true;
	if (unlikely(yd_tx_is_stalled(channel)))
		yd_rx_advance(channel, YD_STREAM_USER);
	rc = yd_op_run(op, NULL);
	if (!rc && yd_ulp_has_unposted(channel->conn))
		rc = await_posting(channel);
	channel->in_send = false;
	return explain_send_error(channel, rc);
}

/* ---- Receiving ---- */

static bool message_or_end(void *argument)
{
	struct yd_channel *channel = argument;
	size_t length;

	return yd_rx_peek(channel, &length) || channel->state == YD_CHANNEL_ENDED;
}

static bool received_or_end(void *argument)
{
	const struct yd_channel *channel = argument;

	return !channel->receiving || channel->state == YD_CHANNEL_ENDED;
}

static int await_message(struct yd_channel *channel, int timeout_ms, size_t *length)
{
	int rc = yd_channel_check(channel);

	if (rc || yd_rx_peek(channel, length))
		return rc;
	/* A message that has had its event is still on its way only if it is being buffered. */
	rc = yd_queue_wait(channel->attr->queue, message_or_end, channel,
			   channel->message_reported ? -1 : timeout_ms);
	if (yd_rx_peek(channel, length))
		return 0;
	if (channel->state == YD_CHANNEL_ENDED)
		return yd_channel_failure(channel);
	return rc == -ETIMEDOUT ? yd_fail(-EAGAIN, "no message has come yet") : rc;
}

/* The channel has the caller's buffer, so the call cannot return before the message's end. */
static int await_rest(struct yd_channel *channel)
{
	while (!received_or_end(channel)) {
		int rc = yd_queue_wait(channel->attr->queue, received_or_end, channel, -1);

		if (rc)
			yd_conn_fail(channel->conn, rc, "%s", yd_error_text());
	}
	return channel->receiving ? yd_channel_failure(channel) : 0;
}

int yd_channel_peek(struct yd_channel *channel, int timeout_ms, size_t *length)
{
	size_t next;
	int rc;

	if (!length)
		return yd_fail_null(__func__);
	rc = await_message(channel, timeout_ms, &next);
	if (!rc)
		*length = next;
	return rc;
}

static int receive(struct yd_channel *channel, size_t capacity, int timeout_ms, void *message,
		   size_t *length)
{
	size_t next;
	int rc = await_message(channel, timeout_ms, &next);

	if (rc)
		return rc;
	if (unlikely(next > capacity))
		return yd_fail(-EMSGSIZE,
			       "the next message has %zu bytes, but the buffer only %zu; "
			       "it stays queued",
			       next, capacity);
	yd_rx_take(channel, message);
	rc = channel->receiving ? await_rest(channel) : 0;
	if (!rc)
		*length = next;
	return rc;
}

int yd_channel_recv(struct yd_channel *channel, size_t capacity, int timeout_ms, void *message,
		    size_t *length)
{
	int rc = 0;

	if (unlikely(!length || (!message && capacity)))
		return yd_fail_null(__func__);
	/* A cache miss on the buffer then overlaps the wait. */
	__builtin_prefetch(message);
	if (!channel || !timeout_ms || !yd_rx_take_reply(channel, capacity, message, length))
		rc = receive(channel, capacity, timeout_ms, message, length);
	if (!rc)
		yd_conn_add_bytes(channel->conn, 0, *length);
	return rc;
}

int yd_channel_next_length(struct yd_channel *channel, size_t *length)
{
	if (channel->state == YD_CHANNEL_CONNECTING)
		return -EAGAIN;
	if (!channel->receiving && yd_rx_peek(channel, length))
		return 0;
	return channel->state == YD_CHANNEL_ENDED ? yd_channel_failure(channel) : -EAGAIN;
}

void yd_channel_begin_recv(struct yd_channel *channel, void *message)
{
	yd_rx_take(channel, message);
}

int yd_channel_finish_recv(struct yd_channel *channel)
{
	if (!received_or_end(channel))
		return -EAGAIN;
	return channel->receiving ? yd_channel_failure(channel) : 0;
}
