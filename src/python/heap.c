/*
 * Heaps and their blocks. A call on a heap takes its endpoint's queue, which excludes every other
 * call. The heap's memory stays mapped while a block is exported. python/yonder/_heap.py keeps
 * one Block for each block, so that freeing it sees all of its exports.
 */
#include "python/endpoint.h"

#include <structmember.h>
#include <sys/mman.h>

#include "base/error.h"
#include "heap/access.h"

struct py_heap {
	PyObject_HEAD
	struct py_remote *remote;
	struct yd_heap *heap; /* NULL once closed */
	char *base;
	bool read_only;
	atomic_bool busy; /* a call runs without the GIL */
	uint64_t aborts;  /* a block from before an abort is stale */
	size_t exports;
};

struct py_block {
	PyObject_HEAD
	struct py_heap *heap;
	uint64_t aborts;
	size_t offset, length, exports;
	bool freed;
	PyObject *weak_references;
};

/* ---- Calls ---- */

static bool is_inherited(const struct py_heap *self)
{
	return self->remote->endpoint->generation != py_generation;
}

static void give_back(struct py_heap *self)
{
	py_queue_give_back(self->remote->endpoint);
}

/* Takes the queue, unless it raises. No Python code may run until that is given back. */
static bool take(struct py_heap *self)
{
	if (is_inherited(self))
		return py_raise_inherited() != NULL;
	py_queue_take(self->remote->endpoint);
	if (self->heap)
		return true;
	give_back(self);
	return py_raise(-EBADF, "the heap is closed") != NULL;
}

/* Attends to what other threads submitted during a call, and to events that it left queued. */
static int finish(struct py_heap *self, int rc)
{
	struct yd_saved_error error;

	yd_error_capture(&error, rc);
	if (!py_queue_is_taken(self->remote->endpoint))
		py_endpoint_poll(self->remote->endpoint);
	return yd_error_restore(&error);
}

/* Runs a call without the GIL, and gives the queue back. */
static int run(struct py_heap *self, int (*call)(struct yd_heap *heap), struct yd_heap *heap)
{
	PyThreadState *thread;
	int rc;

	atomic_store(&self->busy, true);
	thread = PyEval_SaveThread();
	rc = call(heap);
	atomic_store(&self->busy, false);
	give_back(self);
	PyEval_RestoreThread(thread);
	return finish(self, rc);
}

static PyObject *result_of(int rc)
{
	return rc ? py_raise_last_error(rc) : py_none();
}

static PyObject *refuse_exported(struct py_heap *self)
{
	give_back(self);
	return PyErr_Format(PyExc_BufferError,
			    "an array or a memoryview still uses a block of the heap");
}

static PyObject *heap_commit(struct py_heap *self, PyObject *unused)
{
	(void)unused;
	if (!take(self))
		return NULL;
	return result_of(
		run(self, self->exports ? yd_heap_commit_concurrent : yd_heap_commit, self->heap));
}

static PyObject *heap_abort(struct py_heap *self, PyObject *unused)
{
	(void)unused;
	if (!take(self))
		return NULL;
	if (self->exports)
		return refuse_exported(self);
	self->aborts++;
	return result_of(run(self, yd_heap_abort, self->heap));
}

static PyObject *heap_verify(struct py_heap *self, PyObject *unused)
{
	(void)unused;
	return take(self) ? result_of(run(self, yd_heap_verify, self->heap)) : NULL;
}

static PyObject *heap_close(struct py_heap *self, PyObject *unused)
{
	struct yd_heap *heap;

	(void)unused;
	if (is_inherited(self) || !self->heap)
		return py_none();
	py_queue_take(self->remote->endpoint);
	if (self->exports)
		return refuse_exported(self);
	heap = self->heap;
	self->heap = NULL;
	return result_of(run(self, yd_heap_close, heap));
}

/* Gives the queue back, and makes a Block of the result of a call. */
static PyObject *to_block(struct py_heap *self, int rc, const char *data)
{
	uint64_t aborts = self->aborts;
	struct py_block *block;
	size_t length = 0;

	if (!rc)
		rc = yd_heap_block_length(self->heap, data, &length);
	give_back(self);
	if (finish(self, rc))
		return py_raise_last_error(rc);
	block = (struct py_block *)PyType_GenericAlloc(py_block_type, 0);
	if (block) {
		block->heap = (struct py_heap *)Py_NewRef((PyObject *)self);
		block->aborts = aborts;
		block->offset = (size_t)(data - self->base);
		block->length = length;
	}
	return (PyObject *)block;
}

static PyObject *heap_alloc(struct py_heap *self, PyObject *arguments)
{
	size_t length, alignment;
	void *data = NULL;
	uint64_t tag;
	int rc;

	if (!PyArg_ParseTuple(arguments, "O&O&O&", py_to_size, &length, py_to_u64, &tag, py_to_size,
			      &alignment) ||
	    !take(self))
		return NULL;
	rc = yd_heap_alloc_aligned(self->heap, length, alignment, tag, &data);
	return to_block(self, rc, data);
}

static PyObject *heap_lookup(struct py_heap *self, PyObject *object)
{
	void *data = NULL;
	uint64_t tag;
	int rc;

	if (!py_to_u64(object, &tag) || !take(self))
		return NULL;
	rc = yd_heap_lookup(self->heap, tag, &data, NULL);
	return to_block(self, rc, data);
}

static PyObject *heap_block_at(struct py_heap *self, PyObject *object)
{
	size_t offset, length;

	if (!py_to_size(object, &offset) || !take(self))
		return NULL;
	yd_heap_memory(self->heap, &length);
	if (offset >= length)
		return to_block(self, yd_fail(-EINVAL, "offset %zu is outside the heap", offset),
				NULL);
	return to_block(self, 0, self->base + offset);
}

static bool is_stale(const struct py_block *block)
{
	return block->freed || !block->heap->heap || block->aborts != block->heap->aborts;
}

static PyObject *raise_stale(void)
{
	return PyErr_Format(PyExc_ValueError,
			    "the block was freed or resized, or its heap aborted or closed");
}

/* As take(), for a call that ends the block. */
static bool take_block(struct py_heap *self, const struct py_block *block)
{
	if (block->heap != self)
		return PyErr_Format(PyExc_ValueError, "the block belongs to another heap") != NULL;
	if (!take(self))
		return false;
	if (block->exports)
		return refuse_exported(self) != NULL;
	if (!is_stale(block))
		return true;
	give_back(self);
	return raise_stale() != NULL;
}

static PyObject *heap_realloc(struct py_heap *self, PyObject *arguments)
{
	struct py_block *block;
	void *data = NULL;
	size_t length;
	int rc;

	if (!PyArg_ParseTuple(arguments, "O!O&", py_block_type, &block, py_to_size, &length) ||
	    !take_block(self, block))
		return NULL;
	rc = yd_heap_realloc(self->heap, self->base + block->offset, length, &data);
	block->freed = !rc;
	return to_block(self, rc, data);
}

static PyObject *heap_free(struct py_heap *self, PyObject *arguments)
{
	struct py_block *block;
	int rc;

	if (!PyArg_ParseTuple(arguments, "O!", py_block_type, &block) || !take_block(self, block))
		return NULL;
	rc = yd_heap_free(self->heap, self->base + block->offset);
	block->freed = !rc;
	give_back(self);
	return result_of(finish(self, rc));
}

/* ---- The heap's type ---- */

static int open_heap(struct py_heap *self, const struct yd_heap_options *options)
{
	PyThreadState *thread;
	size_t length;
	int rc;

	py_queue_take(self->remote->endpoint);
	rc = self->remote->closing ? yd_fail(-EBADF, "the remote region is closed")
				   : py_remote_check(self->remote);
	thread = PyEval_SaveThread();
	if (!rc)
		rc = yd_heap_open(self->remote->remote, options, &self->heap);
	if (!rc)
		self->base = yd_heap_memory(self->heap, &length);
	give_back(self);
	PyEval_RestoreThread(thread);
	return finish(self, rc);
}

static PyObject *heap_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
	struct yd_heap_options options = YD_INIT(yd_heap_options);
	struct py_remote *remote;
	struct py_heap *self;
	int read_only, rc;

	(void)keywords;
	if (!PyArg_ParseTuple(arguments, "O!pO&:Heap", py_remote_type, &remote, &read_only,
			      py_to_ms, &options.wait_ms))
		return NULL;
	if (remote->endpoint->generation != py_generation)
		return py_raise_inherited();
	self = (struct py_heap *)PyType_GenericAlloc(type, 0);
	if (!self)
		return NULL;
	self->remote = (struct py_remote *)Py_NewRef((PyObject *)remote);
	self->read_only = read_only;
	options.wait_ms += !options.wait_ms; /* 0 would be the default */
	options.flags = read_only ? YD_HEAP_READ_ONLY | YD_HEAP_ANY_ADDRESS : 0;
	rc = open_heap(self, &options);
	if (!rc)
		return (PyObject *)self;
	py_raise_last_error(rc);
	Py_DECREF(self);
	return NULL;
}

static void heap_dealloc(struct py_heap *self)
{
	PyObject *type, *value, *traceback;

	PyErr_Fetch(&type, &value, &traceback);
	Py_XDECREF(heap_close(self, NULL));
	PyErr_Restore(type, value, traceback);
	Py_DECREF(self->remote);
	py_free(self);
}

static PyMethodDef heap_methods[] = {
	{ "alloc", PY_METHOD(heap_alloc), METH_VARARGS,
	  "alloc($self, size, tag, alignment, /)\n--\n\n" },
	{ "lookup", PY_METHOD(heap_lookup), METH_O, "lookup($self, tag, /)\n--\n\n" },
	{ "block_at", PY_METHOD(heap_block_at), METH_O, "block_at($self, offset, /)\n--\n\n" },
	{ "realloc", PY_METHOD(heap_realloc), METH_VARARGS,
	  "realloc($self, block, size, /)\n--\n\n" },
	{ "free", PY_METHOD(heap_free), METH_VARARGS, "free($self, block, /)\n--\n\n" },
	{ "commit", PY_METHOD(heap_commit), METH_NOARGS, "commit($self, /)\n--\n\n" },
	{ "abort", PY_METHOD(heap_abort), METH_NOARGS, "abort($self, /)\n--\n\n" },
	{ "verify", PY_METHOD(heap_verify), METH_NOARGS, "verify($self, /)\n--\n\n" },
	{ "close", PY_METHOD(heap_close), METH_NOARGS, "close($self, /)\n--\n\n" },
	{ 0 },
};

static PyType_Slot heap_slots[] = {
	{ Py_tp_new, heap_new },
	{ Py_tp_dealloc, heap_dealloc },
	{ Py_tp_methods, heap_methods },
	{ 0 },
};

PyType_Spec py_heap_spec = {
	.name = "yonder._yonder.Heap",
	.basicsize = sizeof(struct py_heap),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
	.slots = heap_slots,
};

/* ---- Blocks ---- */

/* The child of a fork() inherits the arrays that wrap blocks, so it needs their memory too. */
static int set_inheritance(const struct py_heap *heap, int advice)
{
	size_t length;
	char *base = yd_heap_memory(heap->heap, &length);

	return madvise(base, length, advice);
}

static int block_get_buffer(struct py_block *self, Py_buffer *view, int flags)
{
	struct py_heap *heap = self->heap;

	view->obj = NULL;
	if (is_inherited(heap))
		return py_raise_inherited() ? 0 : -1;
	/* A commit that began without exports would lose a write. */
	if (atomic_load(&heap->busy) && !heap->exports) {
		py_queue_take(heap->remote->endpoint);
		give_back(heap);
	}
	if (is_stale(self))
		return raise_stale() ? 0 : -1;
	if (set_inheritance(heap, MADV_DOFORK))
		return PyErr_SetFromErrno(PyExc_OSError) ? 0 : -1;
	if (PyBuffer_FillInfo(view, (PyObject *)self, heap->base + self->offset,
			      (Py_ssize_t)self->length, heap->read_only, flags))
		return -1;
	self->exports++;
	heap->exports++;
	return 0;
}

static void block_release_buffer(struct py_block *self, Py_buffer *view)
{
	(void)view;
	self->exports--;
	if (!--self->heap->exports && !is_inherited(self->heap))
		set_inheritance(self->heap, MADV_DONTFORK);
}

static Py_ssize_t block_length(struct py_block *self)
{
	return (Py_ssize_t)self->length;
}

static PyObject *get_offset(struct py_block *self, void *unused)
{
	(void)unused;
	return PyLong_FromSize_t(self->offset);
}

static PyObject *get_valid(struct py_block *self, void *unused)
{
	(void)unused;
	return PyBool_FromLong(!is_stale(self));
}

static void block_dealloc(struct py_block *self)
{
	if (self->weak_references)
		PyObject_ClearWeakRefs((PyObject *)self);
	Py_DECREF(self->heap);
	py_free(self);
}

static PyGetSetDef block_properties[] = {
	{ .name = "offset",
	  .get = (getter)get_offset,
	  .doc = "Where its data begins in the heap; see Heap.block_at()." },
	{ .name = "valid",
	  .get = (getter)get_valid,
	  .doc = "False after a free, realloc, abort or close." },
	{ 0 },
};

static PyMemberDef block_members[] = {
	{ "__weaklistoffset__", T_PYSSIZET, offsetof(struct py_block, weak_references), READONLY,
	  NULL },
	{ 0 },
};

static PyType_Slot block_slots[] = {
	{ Py_tp_doc, "A block of a heap, as a buffer for memoryview() or numpy.frombuffer()." },
	{ Py_tp_dealloc, block_dealloc },
	{ Py_tp_getset, block_properties },
	{ Py_tp_members, block_members },
	{ Py_sq_length, block_length },
	{ Py_bf_getbuffer, block_get_buffer },
	{ Py_bf_releasebuffer, block_release_buffer },
	{ 0 },
};

PyType_Spec py_block_spec = {
	.name = "yonder.Block",
	.basicsize = sizeof(struct py_block),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = block_slots,
};
