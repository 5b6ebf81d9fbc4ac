/* Sending and receiving messages, on a channel or a client. */
#include "python/endpoint.h"

#include "base/error.h"
#include "channel/nonblocking.h"

static int step_send(struct py_op *op)
{
	return py_posted(yd_channel_post_send(op->endpoint->channel, op->buffer.data,
					      op->buffer.length, 0, py_op_tag(op)));
}

PyObject *py_endpoint_post_send(struct py_endpoint *self, PyObject *object)
{
	static const struct py_op_kind kind = { .step = step_send, .ordered = true };
	struct py_op *op = py_op_new(self, &kind);

	return py_op_hold_buffer(op, object, false) ? NULL : py_op_submit(op);
}

/* Sets the operation's result, and gives the memory that the message goes to. */
static int make_room(struct py_op *op, size_t length, char **memory)
{
	op->value = length;
	if (op->into_buffer && length > op->buffer.length)
		return yd_fail(-EMSGSIZE,
			       "the next message has %zu bytes, but the buffer only %zu; "
			       "it stays queued",
			       length, op->buffer.length);
	if (op->into_buffer) {
		*memory = op->buffer.data;
		return 0;
	}
	op->result = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)length);
	if (!op->result) {
		PyErr_Clear();
		return yd_fail(-ENOMEM, "out of memory for a message of %zu bytes", length);
	}
	*memory = PyBytes_AsString(op->result);
	return 0;
}

static int take_unclaimed(struct py_op *op, struct py_op *unclaimed)
{
	char *memory = NULL;
	int rc = 0;

	if (op->into_buffer)
		rc = make_room(op, (size_t)unclaimed->value, &memory);
	else
		op->result = Py_NewRef(unclaimed->result);
	if (rc)
		return rc;
	if (memory)
		memcpy(memory, PyBytes_AsString(unclaimed->result), (size_t)unclaimed->value);
	op->value = unclaimed->value;
	py_op_claim(unclaimed);
	return 0;
}

static int begin_recv(struct py_op *op)
{
	struct yd_channel *channel = op->endpoint->channel;
	char *memory = NULL;
	size_t length;
	int rc = channel ? yd_channel_next_length(channel, &length)
			 : yd_fail(-ENOTCONN, "the endpoint has no messages");

	if (!rc)
		rc = make_room(op, length, &memory);
	if (rc)
		return rc;
	yd_channel_begin_recv(channel, memory);
	op->begun = true;
	return 0;
}

/* One operation at a time has begun, so that the messages keep their order. */
static int step_recv(struct py_op *op)
{
	struct py_endpoint *endpoint = op->endpoint;
	int rc;

	if (!op->begun) {
		if (py_op_next_unclaimed(op))
			return take_unclaimed(op, py_op_next_unclaimed(op));
		rc = endpoint->receiving ? -EAGAIN : begin_recv(op);
		if (rc)
			return rc;
	}
	rc = yd_channel_finish_recv(endpoint->channel);
	endpoint->receiving = rc == -EAGAIN;
	return rc;
}

PyObject *py_endpoint_post_recv(struct py_endpoint *self, PyObject *into)
{
	static const struct py_op_kind kind = { .step = step_recv,
						.receives = true,
						.timeout = "no message has come in time" };
	struct py_op *op = py_op_new(self, &kind);

	if (!op || (into && py_op_hold_buffer(op, into, true)))
		return NULL;
	op->into_buffer = into;
	return py_op_submit(op);
}
