#include "forward/ring.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <yonder/channel.h>

#include "forward/collective.h"

/* Waking the I/O rank costs more than a small put, so puts are announced in eighths of the ring. */
#define ANNOUNCEMENTS_PER_LAP 8
#define PROGRESS_MS 2 /* between calls into MPI during a wait */

int yd_ring_open(struct yd_ring *ring, struct yd_context *context, struct yd_forward_hello *hello)
{
	struct yd_region *region;
	struct yd_conn *conn;
	size_t length;
	void *bytes;
	int rc = yd_region_alloc(context, ring->size,
				 YD_OPTIONS(yd_region_options, .access = YD_READ), &region, &bytes);

	if (!rc)
		rc = yd_channel_conn(ring->channel, &conn);
	if (!rc)
		rc = yd_region_export(region, conn, YD_DESCRIPTOR_YONDER, hello->descriptor,
				      &length);
	if (rc)
		return yd_forward_check(rc);
	/* Take the page faults now, and not in the first puts. */
	ring->bytes = memset(bytes, 0, ring->size);
	hello->length = length;
	return 0;
}

static int fail_ring(struct yd_ring *ring, const char *cause)
{
	yd_forward_error_save(&ring->lost, yd_forward_fail(-ECONNRESET, "I/O rank %d is lost: %s",
							   ring->io_rank, cause));
	return yd_forward_error_raise(&ring->lost);
}

/* Receives one message. Returns 0, -EAGAIN if none came, or the error that ended the job. */
static int receive_msg(struct yd_ring *ring, int timeout_ms, struct yd_forward_reply *reply)
{
	size_t length;
	int rc = yd_channel_recv(ring->channel, sizeof(*reply), timeout_ms, reply, &length);
	const struct yd_forward_msg *msg = &reply->msg;

	if (rc)
		return rc == -EAGAIN ? rc : fail_ring(ring, yd_last_error());
	if (length == sizeof(*msg) && msg->kind == YD_FORWARD_TAIL && msg->value >= ring->tail &&
	    msg->value <= ring->announced) {
		ring->tail = msg->value;
		return 0;
	}
	if (length == sizeof(*reply) && msg->kind == YD_FORWARD_REPLY && reply->error.status <= 0)
		return 0;
	if (length == sizeof(*reply) && msg->kind == YD_FORWARD_LOST && reply->error.status < 0) {
		ring->lost = reply->error;
		return yd_forward_error_raise(&ring->lost);
	}
	return fail_ring(ring, YD_FORWARD_MALFORMED);
}

/* Whether this thread may call MPI now, whatever the program's other threads do. */
static bool may_call_mpi(void)
{
	int started = 0, ended = 0, level = MPI_THREAD_SINGLE, is_main = 0;

	MPI_Initialized(&started);
	MPI_Finalized(&ended);
	if (!started || ended)
		return false;
	MPI_Query_thread(&level);
	MPI_Is_thread_main(&is_main);
	return level == MPI_THREAD_MULTIPLE || (level != MPI_THREAD_SERIALIZED && is_main);
}

/*
 * Waits for one message. Meanwhile it lets MPI advance the program's nonblocking operations, as a
 * call to PnetCDF would: another rank may need them before it can make the call that this one
 * awaits.
 */
static int await_msg(struct yd_ring *ring, struct yd_forward_reply *reply)
{
	int rc, timeout_ms = may_call_mpi() ? PROGRESS_MS : -1;

	while ((rc = receive_msg(ring, timeout_ms, reply)) == -EAGAIN)
		if (timeout_ms == PROGRESS_MS)
			yd_collective_progress();
	return rc;
}

static int receive_pending(struct yd_ring *ring)
{
	struct yd_forward_reply reply;
	int rc;

	do
		rc = receive_msg(ring, 0, &reply);
	while (!rc);
	return rc == -EAGAIN ? 0 : rc;
}

static int send_msg(struct yd_ring *ring, const void *message, size_t length)
{
	struct yd_forward_error cause = { 0 };
	int rc = receive_pending(ring);

	if (rc)
		return rc;
	yd_forward_error_save(&cause,
			      yd_forward_check(yd_channel_send(ring->channel, message, length)));
	if (!cause.status)
		return 0;
	rc = receive_pending(ring); /* the I/O rank may have said why it left */
	return rc ? rc : fail_ring(ring, cause.text);
}

static int announce(struct yd_ring *ring)
{
	const struct yd_forward_msg msg = { .kind = YD_FORWARD_HEAD, .value = ring->head };

	if (ring->announced == ring->head)
		return 0;
	ring->announced = ring->head;
	return send_msg(ring, &msg, sizeof(msg));
}

/* How many of the next @length bytes come before the ring's end. */
static size_t before_wrap(const struct yd_ring *ring, size_t length)
{
	size_t room = ring->size - ring->head % ring->size;

	return length < room ? length : room;
}

static void append(struct yd_ring *ring, const void *bytes, size_t length)
{
	size_t first = before_wrap(ring, length);

	memcpy(ring->bytes + ring->head % ring->size, bytes, first);
	memcpy(ring->bytes, (const uint8_t *)bytes + first, length - first);
	ring->head += length;
}

/* The head and the ring's size are multiples of 8, so no value is cut in two. */
static void append_values(struct yd_ring *ring, struct yd_values *values, size_t length)
{
	size_t first = before_wrap(ring, length);

	yd_values_read(values, ring->bytes + ring->head % ring->size, first);
	yd_values_read(values, ring->bytes, length - first);
	ring->head += yd_padded(length);
}

int yd_ring_put(struct yd_ring *ring, const struct yd_section *section, const MPI_Offset *start,
		const MPI_Offset *count, struct yd_values *values)
{
	size_t length = yd_section_header_size(section->ndims) + yd_padded(section->bytes);
	struct yd_forward_reply reply;
	int rc = yd_forward_error_raise(&ring->lost);

	/* Wait for room. Unannounced bytes never fill the ring, so the I/O rank will pull. */
	while (!rc && ring->size - (ring->head - ring->tail) < length)
		rc = await_msg(ring, &reply);
	if (rc)
		return rc;
	append(ring, section, sizeof(*section));
	append(ring, start, section->ndims * sizeof(*start));
	append(ring, count, section->ndims * sizeof(*count));
	append_values(ring, values, section->bytes);
	if (ring->head - ring->announced < ring->size / ANNOUNCEMENTS_PER_LAP)
		return 0;
	return announce(ring);
}

static int send_command(struct yd_ring *ring, struct yd_forward_msg msg, const void *body,
			size_t length)
{
	struct yd_forward_msg *message = yd_forward_msg_create(msg, body, length);
	int rc;

	if (!message)
		return yd_forward_fail(-ENOMEM, "out of memory for a command of %zu bytes", length);
	rc = send_msg(ring, message, sizeof(msg) + length);
	free(message);
	return rc;
}

int yd_ring_post_command(struct yd_ring *ring, struct yd_forward_msg msg, const void *body,
			 size_t length)
{
	int rc = yd_forward_error_raise(&ring->lost);

	if (!rc)
		rc = announce(ring);
	return rc ? rc : send_command(ring, msg, body, length);
}

int yd_ring_command(struct yd_ring *ring, struct yd_forward_msg msg, const void *body,
		    size_t length, MPI_Offset *records)
{
	struct yd_forward_reply reply = { 0 };
	int rc = yd_ring_post_command(ring, msg, body, length);

	if (rc)
		return rc;
	while (!rc && reply.msg.kind != YD_FORWARD_REPLY)
		rc = await_msg(ring, &reply);
	if (rc)
		return rc;
	*records = (MPI_Offset)reply.msg.value;
	return yd_forward_error_raise(&reply.error);
}

int yd_ring_receive_schema(struct yd_ring *ring, struct yd_forward_msg **out, size_t *body_length)
{
	struct yd_forward_msg *msg;
	const char *cause;
	size_t length;
	int rc;

	do
		rc = yd_channel_peek(ring->channel, -1, &length);
	while (rc == -EAGAIN);
	if (rc)
		return fail_ring(ring, yd_last_error());
	cause = yd_forward_msg_receive(ring->channel, length, &msg);
	if (cause || msg->kind != YD_FORWARD_SCHEMA) {
		free(msg);
		return fail_ring(ring, cause ? cause : YD_FORWARD_MALFORMED);
	}
	*out = msg;
	*body_length = length - sizeof(*msg);
	return 0;
}
