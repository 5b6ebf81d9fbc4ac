/* Remotes: opening and closing them, and the operations that need no buffer. */
#include "python/endpoint.h"

#include "base/error.h"

int py_remote_check(const struct py_remote *remote)
{
	return remote->remote ? 0 : yd_fail(-EBADF, "the remote region, or its client, is closed");
}

struct py_op *py_remote_new_op(struct py_remote *remote, const struct py_op_kind *kind)
{
	struct py_op *op = py_op_new(remote->endpoint, kind);

	if (!op)
		return NULL;
	op->remote = (struct py_remote *)Py_NewRef((PyObject *)remote);
	if (remote->remote && !remote->closing)
		return op;
	Py_DECREF(op);
	return (struct py_op *)py_raise(-EBADF, "the remote region, or its client, is closed");
}

/* ---- Opening ---- */

static PyObject *remote_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
	struct py_remote *self;
	PyObject *endpoint, *name;

	(void)keywords;
	if (!PyArg_ParseTuple(arguments, "O!O:Remote", py_endpoint_type, &endpoint, &name))
		return NULL;
	self = (struct py_remote *)PyType_GenericAlloc(type, 0);
	if (self) {
		self->endpoint = (struct py_endpoint *)Py_NewRef(endpoint);
		self->name = Py_NewRef(name);
		yd_list_init(&self->node);
	}
	return (PyObject *)self;
}

static int step_open(struct py_op *op)
{
	return py_posted(yd_client_post_open(op->endpoint->client, PyBytes_AsString(op->argument),
					     &op->open, py_op_tag(op)));
}

static void complete_open(struct py_op *op, const struct yd_event *event)
{
	struct py_remote *self = op->remote;

	if (event->status)
		return;
	self->remote = event->remote;
	self->info = YD_INIT(yd_remote_info);
	yd_remote_query(self->remote, &self->info);
	yd_list_append(&self->endpoint->remotes, &self->node);
}

static PyObject *remote_post_open(struct py_remote *self, PyObject *arguments)
{
	static const struct py_op_kind kind = { .step = step_open,
						.complete = complete_open,
						.ordered = true };
	int exclusive, read_only;
	struct py_op *op;
	PyObject *length;

	if (!PyArg_ParseTuple(arguments, "Opp", &length, &exclusive, &read_only))
		return NULL;
	if (PyBool_Check(length))
		return PyErr_Format(PyExc_TypeError,
				    "create is the size of a new region, in bytes");
	if (exclusive && length == Py_None)
		return PyErr_Format(PyExc_ValueError, "exclusive needs create");
	if (self->was_opened)
		return py_raise(-EISCONN, "a remote is opened only once");
	self->was_opened = true;
	op = py_op_new(self->endpoint, &kind);
	if (!op)
		return NULL;
	op->remote = (struct py_remote *)Py_NewRef((PyObject *)self);
	op->open = YD_INIT(yd_open_options);
	op->open.flags = (length == Py_None ? 0U : YD_CREATE) | (exclusive ? YD_EXCL : 0U);
	op->open.access = read_only ? YD_READ : 0;
	if (!PyUnicode_FSConverter(self->name, &op->argument) ||
	    (length != Py_None && !py_to_u64(length, &op->open.length)))
		Py_CLEAR(op);
	return py_op_submit(op);
}

/* ---- Closing ---- */

/* Earlier operations may not have started yet, and have the library's remote in their blocks. */
static bool is_needed(const struct py_op *close)
{
	const struct yd_list *ordered = &close->endpoint->ordered;

	return !yd_list_empty(ordered) &&
	       container_of(ordered->next, struct py_op, node)->serial < close->serial;
}

/* op->remote is NULL if that has been collected. */
static int step_close(struct py_op *op)
{
	struct py_remote *self = op->remote;

	if (is_needed(op))
		return -EAGAIN;
	if (op->close.lock) {
		int rc = py_release_lock(op->endpoint, &op->close.lock, 0);

		if (op->close.lock)
			return rc == -ENOMEM ? -EAGAIN : rc;
		op->endpoint->closing_locks--;
	}
	if (yd_remote_close(op->close.remote))
		return -EAGAIN;
	if (self) {
		self->remote = NULL;
		yd_list_remove(&self->node);
	}
	return 0;
}

static const struct py_op_kind close_kind = { .step = step_close, .must_run = true };

/* Passes NULL on. The operation takes the lock over. */
static PyObject *submit_close(struct py_op *op, struct py_remote *remote)
{
	if (!op)
		return NULL;
	op->close.remote = remote->remote;
	op->close.lock = remote->lock;
	op->endpoint->closing_locks += remote->lock != NULL;
	remote->lock = NULL;
	remote->closing = true;
	return py_op_submit(op);
}

static PyObject *remote_post_close(struct py_remote *self, PyObject *unused)
{
	(void)unused;
	if (!self->remote || self->closing || self->endpoint->generation != py_generation)
		return py_none();
	return submit_close(py_remote_new_op(self, &close_kind), self);
}

/* The close is left to the endpoint, which may be in use on another thread. */
static void close_collected(struct py_remote *self)
{
	PyObject *type, *value, *traceback;
	bool has_lock = self->lock;
	struct py_op *op;

	PyErr_Fetch(&type, &value, &traceback);
	op = py_op_new(self->endpoint, &close_kind);
	yd_list_remove(&self->node);
	op = (struct py_op *)submit_close(op, self);
	if (op && has_lock && !op->done)
		py_endpoint_finish_in_background(self->endpoint);
	Py_XDECREF((PyObject *)op);
	PyErr_Restore(type, value, traceback);
}

static void remote_dealloc(struct py_remote *self)
{
	PyObject_GC_UnTrack(self);
	if (self->remote)
		close_collected(self);
	Py_DECREF(self->name);
	Py_DECREF(self->endpoint);
	py_free(self);
}

/* ---- Flushes and words ---- */

static int step_flush(struct py_op *op)
{
	return py_posted(yd_post_flush(op->remote->remote, op->flush.offset, op->flush.length,
				       op->flush.level, 0, py_op_tag(op)));
}

static PyObject *remote_post_flush(struct py_remote *self, PyObject *arguments)
{
	static const struct py_op_kind kind = { .step = step_flush, .ordered = true };
	uint64_t offset, length;
	struct py_op *op;
	PyObject *given;
	int durable;

	if (!PyArg_ParseTuple(arguments, "O&Op", py_to_u64, &offset, &given, &durable))
		return NULL;
	length = self->info.length - YD_MIN(offset, self->info.length);
	if (given != Py_None && !py_to_u64(given, &length))
		return NULL;
	if (durable && self->remote && self->info.durability == YD_BACKING_VOLATILE)
		return py_raise(
			-EOPNOTSUPP,
			"a durable flush needs a file in the server's directory, on a disk; "
			"a shared buffer is never durable, even if it maps a file, and "
			"its writes are visible already");
	op = py_remote_new_op(self, &kind);
	if (op) {
		op->flush.offset = offset;
		op->flush.length = length;
		op->flush.level = durable ? YD_DURABLE : YD_VISIBLE;
	}
	return py_op_submit(op);
}

static int step_word(struct py_op *op)
{
	struct yd_remote *remote = op->remote->remote;
	uint64_t offset = op->word.offset, operand = op->word.operand, tag = py_op_tag(op);
	int rc;

	if (op->word.code == YD_OP_WRITE64)
		rc = yd_post_write64(remote, offset, operand, 0, tag);
	else if (op->word.code == YD_OP_FETCH_ADD)
		rc = yd_post_fetch_add(remote, offset, operand, 0, tag);
	else
		rc = yd_post_compare_swap(remote, offset, op->word.expected, operand, 0, tag);
	if (rc == -EACCES && (op->remote->info.access & YD_WRITE))
		return yd_fail(rc,
			       "%s; a shared buffer must begin at a multiple of 8 bytes for that, "
			       "as one from yonder.alloc() does",
			       yd_error_text());
	return py_posted(rc);
}

/* A word may be given as a signed number too. */
static int to_word(PyObject *object, void *word)
{
	PyObject *index = PyNumber_Index(object);
	int overflow, converted;

	if (!index)
		return 0;
	*(uint64_t *)word = (uint64_t)PyLong_AsLongLongAndOverflow(index, &overflow);
	converted = !overflow || py_to_u64(index, word);
	Py_DECREF(index);
	return converted;
}

static PyObject *post_word(struct py_remote *self, enum yd_op_code code, PyObject *arguments)
{
	static const struct py_op_kind kind = { .step = step_word, .ordered = true };
	uint64_t offset, operand, expected = 0;
	struct py_op *op;

	if (!PyArg_ParseTuple(arguments, "O&O&|O&", py_to_u64, &offset, to_word, &operand, to_word,
			      &expected))
		return NULL;
	op = py_remote_new_op(self, &kind);
	if (op) {
		op->word.code = code;
		op->word.offset = offset;
		op->word.operand = operand;
		op->word.expected = expected;
	}
	return py_op_submit(op);
}

static PyObject *remote_post_write64(struct py_remote *self, PyObject *arguments)
{
	return post_word(self, YD_OP_WRITE64, arguments);
}

static PyObject *remote_post_fetch_add(struct py_remote *self, PyObject *arguments)
{
	return post_word(self, YD_OP_FETCH_ADD, arguments);
}

static PyObject *remote_post_compare_swap(struct py_remote *self, PyObject *arguments)
{
	return post_word(self, YD_OP_COMPARE_SWAP, arguments);
}

/* ---- The type ---- */

static int remote_traverse(struct py_remote *self, visitproc visit, void *arg)
{
	Py_VISIT(Py_TYPE((PyObject *)self));
	Py_VISIT(self->endpoint);
	return 0;
}

static PyObject *get_name(struct py_remote *self, void *unused)
{
	(void)unused;
	return Py_NewRef(self->name);
}

static PyObject *get_size(struct py_remote *self, void *unused)
{
	(void)unused;
	return PyLong_FromUnsignedLongLong(self->info.length);
}

static PyObject *get_writable(struct py_remote *self, void *unused)
{
	(void)unused;
	return PyBool_FromLong(self->info.access & YD_WRITE);
}

static PyObject *get_durable(struct py_remote *self, void *unused)
{
	(void)unused;
	return PyBool_FromLong(self->info.durability != YD_BACKING_VOLATILE);
}

static PyGetSetDef properties[] = {
	{ .name = "name", .get = (getter)get_name, .doc = "The name that was opened." },
	{ .name = "size", .get = (getter)get_size, .doc = "The region's length in bytes." },
	{ .name = "writable", .get = (getter)get_writable, .doc = "Whether it may be written." },
	{ .name = "durable",
	  .get = (getter)get_durable,
	  .doc = "Whether a flush makes it survive a power cut." },
	{ 0 },
};

/* write() and read_into() wait here, since a call through Python would cost as much as they do. */
static PyMethodDef methods[] = {
	{ "write", PY_METHOD(py_remote_write), METH_FASTCALL,
	  "write($self, offset, data, /)\n--\n\n"
	  "Copy all of data to the region at offset, and wait until it is visible there." },
	{ "read_into", PY_METHOD(py_remote_read_into), METH_FASTCALL,
	  "read_into($self, offset, buffer, /)\n--\n\n"
	  "Fill all of buffer from the region at offset." },
	{ "_post_open", PY_METHOD(remote_post_open), METH_VARARGS,
	  "_post_open($self, create, exclusive, read_only, /)\n--\n\n" },
	{ "_post_transfer", PY_METHOD(py_remote_post_transfer), METH_VARARGS,
	  "_post_transfer($self, reads, offset, buffer, /)\n--\n\n" },
	{ "_post_read", PY_METHOD(py_remote_post_read), METH_VARARGS,
	  "_post_read($self, offset, length, /)\n--\n\n" },
	{ "_post_blocks", PY_METHOD(py_remote_post_blocks), METH_VARARGS,
	  "_post_blocks($self, reads, buffer, remote_offsets, local_offsets, length, /)\n--\n\n" },
	{ "_post_flush", PY_METHOD(remote_post_flush), METH_VARARGS,
	  "_post_flush($self, offset, length, durable, /)\n--\n\n" },
	{ "_post_write64", PY_METHOD(remote_post_write64), METH_VARARGS,
	  "_post_write64($self, offset, value, /)\n--\n\n" },
	{ "_post_fetch_add", PY_METHOD(remote_post_fetch_add), METH_VARARGS,
	  "_post_fetch_add($self, offset, addend, /)\n--\n\n" },
	{ "_post_compare_swap", PY_METHOD(remote_post_compare_swap), METH_VARARGS,
	  "_post_compare_swap($self, offset, desired, expected, /)\n--\n\n" },
	{ "_lock", PY_METHOD(py_remote_lock), METH_VARARGS,
	  "_lock($self, shared, timeout, /)\n--\n\n" },
	{ "_post_lock", PY_METHOD(py_remote_post_lock), METH_VARARGS,
	  "_post_lock($self, shared, timeout, owner, /)\n--\n\n" },
	{ "_post_unlock", PY_METHOD(py_remote_post_unlock), METH_NOARGS,
	  "_post_unlock($self, /)\n--\n\n" },
	{ "_post_close", PY_METHOD(remote_post_close), METH_NOARGS,
	  "_post_close($self, /)\n--\n\n" },
	{ 0 },
};

static PyType_Slot slots[] = {
	{ Py_tp_new, remote_new },	     { Py_tp_dealloc, remote_dealloc },
	{ Py_tp_traverse, remote_traverse }, { Py_tp_methods, methods },
	{ Py_tp_getset, properties },	     { 0 },
};

PyType_Spec py_remote_spec = {
	.name = "yonder._yonder.Remote",
	.basicsize = sizeof(struct py_remote),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE |
		 Py_TPFLAGS_BASETYPE,
	.slots = slots,
};
