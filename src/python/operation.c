/* An operation's life: submitted, then waited for or abandoned, and released once it is done. */
#include "python/endpoint.h"

#include "base/clock.h"

/*
 * A wait ends this often to run Python's signal handlers, because a signal interrupts neither a
 * spinning poll nor another thread's. The time doubles while nothing happens.
 */
#define SLICE_MIN_MS 50
#define SLICE_MAX_MS 400

struct py_op *py_op_new(struct py_endpoint *endpoint, const struct py_op_kind *kind)
{
	struct py_op *op;

	if (endpoint->generation != py_generation)
		return (struct py_op *)py_raise_inherited();
	op = (struct py_op *)PyType_GenericAlloc(py_operation_type, 0);
	if (!op)
		return NULL;
	yd_list_init(&op->node);
	op->kind = kind;
	op->endpoint = (struct py_endpoint *)Py_NewRef((PyObject *)endpoint);
	return op;
}

int py_op_hold_buffer(struct py_op *op, PyObject *object, bool writable)
{
	if (op && !py_buffer_get(object, writable, &op->buffer) && !py_buffer_pin(&op->buffer))
		return 0;
	Py_XDECREF((PyObject *)op);
	return -1;
}

PyObject *py_op_submit(struct py_op *op)
{
	struct py_endpoint *endpoint;

	if (!op)
		return NULL;
	endpoint = op->endpoint;
	if (!endpoint->queue) {
		Py_DECREF(op);
		return py_raise(-EBADF, "the connection or listener is closed");
	}
	Py_INCREF((PyObject *)op);
	op->serial = ++endpoint->submissions;
	yd_list_append(op->kind->ordered ? &endpoint->ordered : &endpoint->waiting, &op->node);
	py_endpoint_advance(endpoint);
	return (PyObject *)op;
}

struct py_op *py_op_new_blank(void)
{
	PyObject *op = PyType_GenericAlloc(py_operation_type, 0);

	if (op)
		PyObject_GC_UnTrack(op);
	return (struct py_op *)op;
}

PyObject *py_op_adopt(struct py_op *op, struct py_remote *remote, const struct py_op_kind *kind)
{
	op->kind = kind;
	op->remote = (struct py_remote *)Py_NewRef((PyObject *)remote);
	op->endpoint = (struct py_endpoint *)Py_NewRef((PyObject *)remote->endpoint);
	op->serial = ++op->endpoint->submissions;
	op->tried = op->begun = true;
	PyObject_GC_Track(op);
	Py_INCREF((PyObject *)op);
	yd_list_append(&op->endpoint->posted, &op->node);
	py_endpoint_advance(op->endpoint);
	return (PyObject *)op;
}

/* ---- Finishing ---- */

void py_op_keep_refusal(uint64_t tag, const char *message)
{
	struct py_op *op = py_op_of_tag(tag);

	if (op && !op->message)
		op->message = strdup(message);
}

static bool is_unclaimed(const struct py_op *op)
{
	return op->kind->receives && op->abandoned && !op->claimed && !op->status &&
	       op->endpoint->queue;
}

/* A message that went into the caller's buffer is copied, since the caller may reuse that. */
static bool keep_result(struct py_op *op)
{
	if (!op->result)
		op->result = PyBytes_FromStringAndSize(op->buffer.data, (Py_ssize_t)op->value);
	if (!op->result)
		PyErr_Clear();
	return op->result;
}

void py_op_finish(struct py_op *op, int status, const char *message)
{
	op->done = true;
	op->status = status;
	if (status && !op->message)
		op->message = strdup(message);
	yd_list_remove(&op->node);
	yd_list_append(is_unclaimed(op) && keep_result(op) ? &op->endpoint->unclaimed
							   : &op->endpoint->finished,
		       &op->node);
}

struct py_op *py_op_next_unclaimed(const struct py_op *op)
{
	struct yd_list *unclaimed = &op->endpoint->unclaimed;

	return yd_list_empty(unclaimed) ? NULL : container_of(unclaimed->next, struct py_op, node);
}

void py_op_claim(struct py_op *unclaimed)
{
	unclaimed->claimed = true;
	py_op_finish(unclaimed, 0, NULL);
}

/* The library must have let go of the operation. Several threads may be here at once. */
static void release_buffers(struct py_op *op)
{
	struct py_buffer *buffers = op->buffers;

	op->buffers = NULL;
	for (size_t i = 0; buffers && i < op->count; i++)
		py_buffer_release(&buffers[i]);
	PyMem_Free(buffers);
	py_buffer_release(&op->buffer);
	py_region_use_end(&op->region);
}

static void call_back(struct py_op *op)
{
	PyObject *callback = op->callback, *result;

	if (!callback)
		return;
	op->callback = NULL;
	result = PyObject_CallNoArgs(callback);
	if (!result)
		PyErr_WriteUnraisable(callback);
	Py_XDECREF(result);
	Py_DECREF(callback);
}

/* Its message has been copied out of the caller's buffer. */
static struct py_op *find_unclaimed_with_buffer(struct py_endpoint *endpoint)
{
	yd_list_for_each(node, &endpoint->unclaimed) {
		struct py_op *op = container_of(node, struct py_op, node);

		if (op->buffer.view.obj || op->buffer.capsule)
			return op;
	}
	return NULL;
}

void py_ops_release_finished(struct py_endpoint *endpoint)
{
	struct py_op *unclaimed;
	struct yd_list *node;

	while ((unclaimed = find_unclaimed_with_buffer(endpoint)))
		py_buffer_release(&unclaimed->buffer);
	while ((node = yd_list_pop(&endpoint->finished))) {
		struct py_op *op = container_of(node, struct py_op, node);

		/* A receive may yet be abandoned, and then needs its buffer. */
		if (!op->kind->receives || op->abandoned || op->status)
			release_buffers(op);
		call_back(op);
		Py_DECREF(op);
	}
}

/* ---- Giving up ---- */

static bool can_withdraw(const struct py_op *op)
{
	return !op->done && !op->begun;
}

static void withdraw(struct py_op *op, int status, const char *message)
{
	py_op_finish(op, status, message);
	py_ops_release_finished(op->endpoint);
}

static PyObject *op_expire(struct py_op *op, PyObject *unused)
{
	(void)unused;
	if (op->kind->timeout && can_withdraw(op)) {
		op->timed_out = true;
		withdraw(op, -EAGAIN, op->kind->timeout);
	}
	return py_none();
}

/* An operation that has begun goes on, and keeps its buffers until it is done. */
static int abandon(struct py_op *op)
{
	struct py_endpoint *endpoint = op->endpoint;

	Py_CLEAR(op->callback);
	if (op->abandoned || op->claimed || endpoint->generation != py_generation)
		return 0;
	op->abandoned = true;
	if (op->kind->must_run || op->status)
		return 0;
	if (can_withdraw(op)) {
		withdraw(op, -ECANCELED, "the operation was cancelled");
		return 0;
	}
	if (op->done && is_unclaimed(op)) {
		if (yd_list_empty(&op->node))
			Py_INCREF((PyObject *)op);
		py_op_finish(op, 0, NULL);
		py_endpoint_advance(endpoint);
	}
	return op->kind->abandon && endpoint->queue ? op->kind->abandon(op) : 0;
}

static PyObject *op_abandon(struct py_op *op, PyObject *unused)
{
	int rc = abandon(op);

	(void)unused;
	py_endpoint_finish_in_background(op->endpoint);
	return rc ? NULL : py_none();
}

static PyObject *abandon_for_exception(struct py_op *op)
{
	PyObject *type, *value, *traceback;

	PyErr_Fetch(&type, &value, &traceback);
	Py_XDECREF(op_abandon(op, NULL));
	PyErr_Restore(type, value, traceback);
	return NULL;
}

/* ---- Waiting, and the result ---- */

static PyObject *op_result(struct py_op *op, PyObject *unused)
{
	const char *message = op->message ? op->message : "out of memory for the error message";

	(void)unused;
	if (!op->done || op->abandoned)
		return PyErr_Format(PyExc_RuntimeError, "the operation has no result");
	op->claimed = true;
	release_buffers(op);
	if (op->timed_out)
		return py_raise_timeout(op->status, message);
	if (op->status)
		return py_raise(op->status, message);
	return op->result ? Py_NewRef(op->result) : PyLong_FromUnsignedLongLong(op->value);
}

static PyObject *wait_until(struct py_op *op, uint64_t deadline)
{
	int slice_ms = SLICE_MIN_MS;

	while (!op->done) {
		bool may_expire = deadline != YD_NEVER && op->tried && !op->begun;

		/* A signal handler may have forked. */
		if (op->endpoint->generation != py_generation)
			return py_raise_inherited();
		py_endpoint_wait(op->endpoint,
				 may_expire ? YD_MIN(slice_ms, yd_ms_until(deadline)) : slice_ms);
		if (op->done)
			break;
		if (PyErr_CheckSignals())
			return abandon_for_exception(op);
		if (may_expire && yd_now() >= deadline)
			Py_DECREF(op_expire(op, NULL));
		slice_ms = YD_MIN(2 * slice_ms, SLICE_MAX_MS);
	}
	/* Python would raise for a pending signal just after the return, and drop the result. */
	if ((op->kind->receives || op->kind->abandon) && PyErr_CheckSignals())
		return abandon_for_exception(op);
	return op_result(op, NULL);
}

static PyObject *op_wait(struct py_op *op, PyObject *unused)
{
	(void)unused;
	return wait_until(op, YD_NEVER);
}

PyObject *py_op_wait_and_drop(PyObject *op, uint64_t deadline)
{
	PyObject *result = op ? wait_until((struct py_op *)op, deadline) : NULL;

	Py_XDECREF(op);
	return result;
}

PyObject *py_post_and_wait(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
	PyObject *rest, *op;
	int timeout_ms;

	(void)module;
	if (count < 2)
		return PyErr_Format(PyExc_TypeError, "expected a timeout and a function");
	if (!py_to_ms(arguments[0], &timeout_ms) || !(rest = PyTuple_New(count - 2)))
		return NULL;
	for (Py_ssize_t i = 2; i < count; i++)
		PyTuple_SetItem(rest, i - 2, Py_NewRef(arguments[i]));
	op = PyObject_CallObject(arguments[1], rest);
	Py_DECREF(rest);
	if (op && !PyObject_TypeCheck(op, py_operation_type))
		return op;
	return py_op_wait_and_drop(op, yd_deadline(timeout_ms));
}

static PyObject *op_on_done(struct py_op *op, PyObject *callback)
{
	if (op->done || op->callback)
		return PyBool_FromLong(false);
	op->callback = Py_NewRef(callback);
	return PyBool_FromLong(true);
}

/* ---- The type ---- */

/* The callback is left out, so that the collector never clears one that may yet be called. */
static int op_traverse(struct py_op *op, visitproc visit, void *arg)
{
	Py_VISIT(Py_TYPE((PyObject *)op));
	Py_VISIT(op->endpoint);
	Py_VISIT(op->remote);
	Py_VISIT(op->argument);
	return 0;
}

static void op_dealloc(struct py_op *op)
{
	PyObject_GC_UnTrack(op);
	release_buffers(op);
	Py_XDECREF(op->callback);
	Py_XDECREF(op->result);
	Py_XDECREF(op->argument);
	Py_XDECREF((PyObject *)op->remote);
	Py_XDECREF((PyObject *)op->endpoint);
	free(op->vector);
	free(op->message);
	py_free(op);
}

static PyMethodDef methods[] = {
	{ "wait", PY_METHOD(op_wait), METH_NOARGS,
	  "wait($self, /)\n--\n\nReturn result() once it is done. An exception calls abandon()." },
	{ "on_done", PY_METHOD(op_on_done), METH_O,
	  "on_done($self, callback, /)\n--\n\nSet a callback, or return False if it is done already." },
	{ "result", PY_METHOD(op_result), METH_NOARGS, "result($self, /)\n--\n\n" },
	{ "expire", PY_METHOD(op_expire), METH_NOARGS,
	  "expire($self, /)\n--\n\nFail it with Timeout, unless it has begun." },
	{ "abandon", PY_METHOD(op_abandon), METH_NOARGS,
	  "abandon($self, /)\n--\n\nWithdraw it, or else let it finish unobserved." },
	{ 0 },
};

static PyType_Slot slots[] = {
	{ Py_tp_dealloc, op_dealloc },
	{ Py_tp_traverse, op_traverse },
	{ Py_tp_methods, methods },
	{ 0 },
};

PyType_Spec py_operation_spec = {
	.name = "yonder._yonder.Operation",
	.basicsize = sizeof(struct py_op),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE |
		 Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = slots,
};
