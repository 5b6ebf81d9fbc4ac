/* Reads, writes and commits: the operations that move a buffer's bytes. */
#include "python/endpoint.h"

#include "base/clock.h"
#include "base/error.h"

/* ---- Posting ---- */

static struct yd_block *blocks_of(struct py_op *op)
{
	return op->vector ? op->vector : &op->transfer.block;
}

/* Replaces the blocks with pieces of the region that holds them. */
static int convert_to_pieces(struct py_op *op)
{
	const struct yd_block *blocks = blocks_of(op);
	struct yd_piece *pieces = calloc(op->count, sizeof(*pieces));

	if (!pieces)
		return yd_fail_memory();
	for (size_t i = 0; i < op->count; i++)
		pieces[i] = (struct yd_piece){
			.remote = blocks[i].remote,
			.remote_offset = blocks[i].offset,
			.local = op->region.region,
			.local_offset = (uint64_t)((char *)blocks[i].buffer - op->region.start),
			.length = blocks[i].length,
		};
	free(op->vector);
	op->vector = pieces;
	return 0;
}

/* Only an adapter gains from a region: it would otherwise copy through a bounce buffer. */
static int step_transfer(struct py_op *op)
{
	bool reads = op->transfer.code == YD_OP_READ;
	int rc = py_remote_check(op->remote);

	if (!rc && !op->tried && op->count && op->endpoint->link == YD_LINK_HARDWARE &&
	    op->buffer.length && py_region_use_begin(&op->buffer, &op->region))
		rc = convert_to_pieces(op);
	if (rc || !op->count)
		return rc;
	if (op->region.owner)
		rc = (reads ? yd_post_readv : yd_post_writev)(op->vector, op->count, 0,
							      py_op_tag(op));
	else
		rc = yd_post_blocks(blocks_of(op), op->count, op->transfer.code, py_op_tag(op));
	return py_posted(rc);
}

static const struct py_op_kind transfer_kind = { .step = step_transfer, .ordered = true };

static struct py_op *new_transfer(struct py_remote *remote, enum yd_op_code code)
{
	struct py_op *op = py_remote_new_op(remote, &transfer_kind);

	if (op) {
		op->transfer.code = code;
		op->count = 1;
	}
	return op;
}

/* ---- One range ---- */

static bool copy_now(struct py_remote *remote, enum yd_op_code code, uint64_t offset,
		     const struct py_buffer *buffer)
{
	const struct yd_block block = { remote->remote, offset, buffer->data, buffer->length };

	return remote->remote && !remote->closing && py_endpoint_is_idle(remote->endpoint) &&
	       yd_block_copy_now(&block, code);
}

/* For write_short(), which uses it only with the GIL held, so one serves all endpoints. */
static struct py_op *blank_op;

/*
 * On shm a short write takes little longer than making an operation and releasing the GIL, so both
 * are put off until it turns out to be slow. Returns None or a posted operation; or NULL, with no
 * exception, if it has posted nothing.
 */
static PyObject *write_short(struct py_remote *remote, uint64_t offset,
			     const struct py_buffer *buffer)
{
	struct py_endpoint *endpoint = remote->endpoint;
	struct py_op *op = blank_op;

	if (!op || !buffer->length || buffer->length > PY_COPY_MAX || !remote->remote ||
	    remote->closing || endpoint->link != YD_LINK_SHM || !py_endpoint_is_unused(endpoint))
		return NULL;
	memcpy(op->transfer.copy, buffer->data, buffer->length);
	op->transfer.block =
		(struct yd_block){ remote->remote, offset, op->transfer.copy, buffer->length };
	if (yd_post_blocks(&op->transfer.block, 1, YD_OP_WRITE, py_op_tag(op)))
		return NULL;
	if (py_endpoint_take_success(endpoint, py_op_tag(op)))
		return py_none();
	blank_op = NULL;
	return py_op_adopt(op, remote, &transfer_kind);
}

/* Takes the buffer over, unless it copies the bytes. Creating an operation may run Python code. */
static struct py_op *new_range(struct py_remote *remote, enum yd_op_code code, uint64_t offset,
			       struct py_buffer *buffer)
{
	bool copies = code == YD_OP_WRITE && buffer->length && buffer->length <= PY_COPY_MAX;
	char copy[PY_COPY_MAX];
	struct py_op *op;

	if (copies)
		memcpy(copy, buffer->data, buffer->length);
	op = copies || !py_buffer_pin(buffer) ? new_transfer(remote, code) : NULL;
	if (!op)
		return NULL;
	op->transfer.block =
		(struct yd_block){ remote->remote, offset, buffer->data, buffer->length };
	if (copies)
		op->transfer.block.buffer = memcpy(op->transfer.copy, copy, buffer->length);
	else
		py_buffer_move(&op->buffer, buffer);
	return op;
}

/* Returns a submitted operation, or None if the work is done. Only a blocking call may poll. */
static PyObject *post_range(struct py_remote *remote, enum yd_op_code code, PyObject *position,
			    PyObject *object, bool blocking)
{
	struct py_buffer buffer;
	uint64_t offset;
	PyObject *result = NULL;

	buffer.view.obj = buffer.capsule = buffer.pin = NULL;
	if (!py_to_u64(position, &offset) || py_buffer_get(object, code == YD_OP_READ, &buffer))
		return NULL;
	if (copy_now(remote, code, offset, &buffer))
		result = py_none();
	else if (blocking && code == YD_OP_WRITE)
		result = write_short(remote, offset, &buffer);
	if (!result)
		result = py_op_submit(new_range(remote, code, offset, &buffer));
	py_buffer_release(&buffer);
	return result;
}

static PyObject *transfer_range(struct py_remote *remote, enum yd_op_code code,
				PyObject *const *arguments, Py_ssize_t count)
{
	PyObject *result;

	if (count != 2)
		return PyErr_Format(PyExc_TypeError,
				    "expected an offset and a buffer, but got %zd arguments",
				    count);
	result = post_range(remote, code, arguments[0], arguments[1], true);
	if (result == Py_None)
		return result;
	result = py_op_wait_and_drop(result, YD_NEVER);
	Py_XDECREF(result);
	return result ? py_none() : NULL;
}

PyObject *py_remote_write(struct py_remote *self, PyObject *const *arguments, Py_ssize_t count)
{
	if (unlikely(!blank_op)) {
		struct py_op *op = py_op_new_blank();

		if (!op)
			return NULL;
		/* The collector may have run a write meanwhile. */
		Py_XDECREF((PyObject *)blank_op);
		blank_op = op;
	}
	return transfer_range(self, YD_OP_WRITE, arguments, count);
}

PyObject *py_remote_read_into(struct py_remote *self, PyObject *const *arguments, Py_ssize_t count)
{
	return transfer_range(self, YD_OP_READ, arguments, count);
}

PyObject *py_remote_post_transfer(struct py_remote *self, PyObject *arguments)
{
	PyObject *offset, *object;
	int reads;

	if (!PyArg_ParseTuple(arguments, "pOO", &reads, &offset, &object))
		return NULL;
	return post_range(self, reads ? YD_OP_READ : YD_OP_WRITE, offset, object, false);
}

PyObject *py_remote_post_read(struct py_remote *self, PyObject *arguments)
{
	struct py_op *op;
	uint64_t offset;
	size_t length;

	if (!PyArg_ParseTuple(arguments, "O&O&", py_to_u64, &offset, py_to_size, &length))
		return NULL;
	/* A wrong length should not cost memory, or be reported as a lack of it. */
	if (self->remote && !yd_range_fits(self->info.length, offset, length))
		return py_raise_last_error(
			yd_fail_range("remote region", self->info.length, offset, length));
	op = new_transfer(self, YD_OP_READ);
	if (op && !(op->result = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)length)))
		Py_CLEAR(op);
	if (op)
		op->transfer.block = (struct yd_block){ self->remote, offset,
							PyBytes_AsString(op->result), length };
	return py_op_submit(op);
}

/* ---- Blocks ---- */

/* A block's remote offset, local offset or length: from an array, or the same for all. */
struct column {
	uint64_t *values;
	uint64_t constant;
};

static int read_column(PyObject *object, const char *name, size_t count, struct column *column)
{
	size_t found;

	column->values = py_integers(object, name, &found);
	if (column->values && found != count)
		PyErr_Format(PyExc_ValueError, "remote_offsets has %zu items, but %s has %zu",
			     count, name, found);
	return PyErr_Occurred() ? -1 : 0;
}

/* An array has __index__() too, so len() tells it from a number. */
static int read_lengths(PyObject *object, size_t count, struct column *column)
{
	if (PyObject_Length(object) >= 0)
		return read_column(object, "length", count, column);
	PyErr_Clear();
	return py_to_u64(object, &column->constant) ? 0 : -1;
}

/* With no local offsets, each block follows the one before it. */
static int fill_blocks(struct py_op *op, const uint64_t *remote_offsets,
		       const uint64_t *local_offsets, const struct column *lengths)
{
	struct yd_block *blocks = op->vector = calloc(op->count + 1, sizeof(*blocks));
	uint64_t end = 0;

	if (!blocks) {
		PyErr_NoMemory();
		return -1;
	}
	for (size_t i = 0; i < op->count; i++) {
		uint64_t length = lengths->values ? lengths->values[i] : lengths->constant;
		uint64_t start = local_offsets ? local_offsets[i] : end;

		if (!yd_range_fits(op->buffer.length, start, length)) {
			(void)yd_fail_range("local buffer", op->buffer.length, start, length);
			py_raise_last_error(yd_fail(-ERANGE, "block %zu: %s", i, yd_error_text()));
			return -1;
		}
		blocks[i] = (struct yd_block){ op->remote->remote, remote_offsets[i],
					       start ? op->buffer.data + start : op->buffer.data,
					       (size_t)length };
		end = start + length;
	}
	return 0;
}

PyObject *py_remote_post_blocks(struct py_remote *self, PyObject *arguments)
{
	PyObject *object, *remote_object, *local_object, *length_object;
	struct column remote = { 0 }, local = { 0 }, lengths = { 0 };
	struct py_op *op;
	int reads;

	if (!PyArg_ParseTuple(arguments, "pOOOO", &reads, &object, &remote_object, &local_object,
			      &length_object))
		return NULL;
	op = new_transfer(self, reads ? YD_OP_READ : YD_OP_WRITE);
	if (py_op_hold_buffer(op, object, reads))
		return NULL;
	remote.values = py_integers(remote_object, "remote_offsets", &op->count);
	if (!remote.values ||
	    (local_object != Py_None &&
	     read_column(local_object, "local_offsets", op->count, &local)) ||
	    read_lengths(length_object, op->count, &lengths) ||
	    fill_blocks(op, remote.values, local.values, &lengths))
		Py_CLEAR(op);
	PyMem_Free(remote.values);
	PyMem_Free(local.values);
	PyMem_Free(lengths.values);
	return py_op_submit(op);
}

/* ---- Commits. op->argument is a tuple of (remote, offset, data) tuples. ---- */

static struct py_remote *remote_of_change(const struct py_op *op, size_t index)
{
	return (void *)PyTuple_GetItem(PyTuple_GetItem(op->argument, (Py_ssize_t)index), 0);
}

static int step_commit(struct py_op *op)
{
	struct yd_change *changes = op->vector;

	for (size_t i = 0; i < op->count; i++) {
		int rc = py_remote_check(remote_of_change(op, i));

		if (rc)
			return rc;
		changes[i].remote = remote_of_change(op, i)->remote;
	}
	return py_posted(yd_post_commit(changes, op->count, 0, py_op_tag(op)));
}

static int read_change(struct py_op *op, size_t index)
{
	PyObject *item = PyTuple_GetItem(op->argument, (Py_ssize_t)index), *data;
	struct yd_change *change = (struct yd_change *)op->vector + index;
	struct py_buffer *buffer = &op->buffers[index];
	struct py_remote *remote;

	if (!PyTuple_Check(item) || PyTuple_Size(item) != 3 ||
	    !PyObject_TypeCheck(PyTuple_GetItem(item, 0), py_remote_type)) {
		PyErr_Format(PyExc_TypeError, "change %zu is not (remote, offset, data)", index);
		return -1;
	}
	if (!PyArg_ParseTuple(item, "OO&O", &remote, py_to_u64, &change->offset, &data) ||
	    py_buffer_get(data, false, buffer) || py_buffer_pin(buffer))
		return -1;
	if (remote->endpoint != op->endpoint) {
		py_raise_last_error(yd_fail(
			-EINVAL, "change %zu: the remote belongs to another client", index));
		return -1;
	}
	change->data = buffer->data;
	change->length = buffer->length;
	return 0;
}

static int read_changes(struct py_op *op, PyObject *changes)
{
	op->argument = PySequence_Tuple(changes);
	if (!op->argument)
		return -1;
	op->count = (size_t)PyTuple_Size(op->argument);
	op->vector = calloc(op->count + 1, sizeof(struct yd_change));
	op->buffers = PyMem_Calloc(op->count + 1, sizeof(*op->buffers));
	if (!op->vector || !op->buffers) {
		PyErr_NoMemory();
		return -1;
	}
	for (size_t i = 0; i < op->count; i++)
		if (read_change(op, i))
			return -1;
	return 0;
}

PyObject *py_endpoint_post_commit(struct py_endpoint *self, PyObject *changes)
{
	static const struct py_op_kind kind = { .step = step_commit, .ordered = true };
	struct py_op *op = py_op_new(self, &kind);

	if (op && read_changes(op, changes))
		Py_CLEAR(op);
	return py_op_submit(op);
}
