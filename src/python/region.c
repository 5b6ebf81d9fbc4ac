#include "python/region.h"

#include "base/list.h"

struct py_region {
	PyObject_HEAD
	struct yd_region *region; /* NULL once closed */
	struct py_buffer buffer;  /* for allocated memory, it has only data and length */
	size_t uses;		  /* exported buffers, and operations */
	unsigned generation;
	struct yd_list node;
};

static struct yd_list open_regions = YD_LIST_INIT(open_regions);

static struct py_region *new_region(void)
{
	struct py_region *self = (struct py_region *)PyType_GenericAlloc(py_region_type, 0);

	if (self)
		self->generation = py_generation;
	return self;
}

static PyObject *finish_opening(struct py_region *self, int status)
{
	if (status) {
		py_raise_last_error(status);
		Py_DECREF(self);
		return NULL;
	}
	yd_list_append(&open_regions, &self->node);
	return (PyObject *)self;
}

PyObject *py_region_alloc(PyObject *module, PyObject *size)
{
	struct yd_context *context = py_context();
	struct py_region *self;
	PyThreadState *thread;
	size_t length;
	void *data = NULL;
	int rc;

	(void)module;
	if (!context || !py_to_size(size, &length) || !(self = new_region()))
		return NULL;
	thread = PyEval_SaveThread();
	rc = yd_region_alloc(context, length, NULL, &self->region, &data);
	PyEval_RestoreThread(thread);
	self->buffer.data = data;
	self->buffer.length = length;
	return finish_opening(self, rc);
}

PyObject *py_region_register(PyObject *module, PyObject *object)
{
	struct yd_context *context = py_context();
	struct py_region *self = context ? new_region() : NULL;
	PyThreadState *thread;
	int rc;

	(void)module;
	if (!self || py_buffer_get(object, false, &self->buffer) || py_buffer_pin(&self->buffer)) {
		Py_XDECREF((PyObject *)self);
		return NULL;
	}
	thread = PyEval_SaveThread();
	rc = yd_region_register(context, self->buffer.data, self->buffer.length, NULL,
				&self->region);
	PyEval_RestoreThread(thread);
	return finish_opening(self, rc);
}

bool py_region_use_begin(const struct py_buffer *buffer, struct py_region_use *use)
{
	yd_list_for_each(node, &open_regions) {
		struct py_region *self = container_of(node, struct py_region, node);
		uintptr_t offset = (uintptr_t)buffer->data - (uintptr_t)self->buffer.data;

		if (self->generation != py_generation ||
		    !yd_range_fits(self->buffer.length, offset, buffer->length))
			continue;
		Py_INCREF((PyObject *)self);
		self->uses++;
		*use = (struct py_region_use){ self, self->region, self->buffer.data };
		return true;
	}
	return false;
}

void py_region_use_end(struct py_region_use *use)
{
	struct py_region *self = use->owner;

	if (!self)
		return;
	use->owner = NULL;
	self->uses--;
	Py_DECREF(self);
}

/* Nothing may be using the region. */
static void close_region(struct py_region *self)
{
	struct yd_region *region = self->region;

	self->region = NULL;
	if (region)
		yd_list_remove(&self->node);
	if (region && self->generation == py_generation) {
		PyThreadState *thread = PyEval_SaveThread();

		yd_region_close(region);
		PyEval_RestoreThread(thread);
	}
	py_buffer_release(&self->buffer);
}

static void region_dealloc(struct py_region *self)
{
	close_region(self);
	py_free(self);
}

static PyObject *region_close(struct py_region *self, PyObject *unused)
{
	(void)unused;
	if (self->uses)
		return PyErr_Format(PyExc_BufferError,
				    "the region is in use by an array, a view, a share or an "
				    "operation; delete those first, or leave it to be collected");
	if (self->region)
		close_region(self);
	return py_none();
}

static PyObject *region_enter(PyObject *self, PyObject *unused)
{
	(void)unused;
	return Py_NewRef(self);
}

static int region_get_buffer(struct py_region *self, Py_buffer *view, int flags)
{
	view->obj = NULL;
	if (!self->region) {
		PyErr_SetString(PyExc_BufferError, "the region is closed");
		return -1;
	}
	if (PyBuffer_FillInfo(view, (PyObject *)self, self->buffer.data,
			      (Py_ssize_t)self->buffer.length, self->buffer.read_only, flags))
		return -1;
	self->uses++;
	return 0;
}

static void region_release_buffer(struct py_region *self, Py_buffer *view)
{
	(void)view;
	self->uses--;
}

static Py_ssize_t region_length(struct py_region *self)
{
	return (Py_ssize_t)self->buffer.length;
}

static PyMethodDef methods[] = {
	{ "close", PY_METHOD(region_close), METH_NOARGS,
	  "close($self, /)\n--\n\n"
	  "Free or deregister the memory. Raises BufferError while anything uses it." },
	{ "__enter__", region_enter, METH_NOARGS, "__enter__($self, /)\n--\n\n" },
	{ "__exit__", PY_METHOD(region_close), METH_VARARGS, "__exit__($self, /, *args)\n--\n\n" },
	{ 0 },
};

static PyType_Slot slots[] = {
	{ Py_tp_doc, "Memory from alloc() or register(). It is a buffer of bytes, so\n"
		     "numpy.frombuffer(region, dtype) is an array over it." },
	{ Py_tp_dealloc, region_dealloc },
	{ Py_tp_methods, methods },
	{ Py_bf_getbuffer, region_get_buffer },
	{ Py_bf_releasebuffer, region_release_buffer },
	{ Py_sq_length, region_length },
	{ 0 },
};

PyType_Spec py_region_spec = {
	.name = "yonder.Region",
	.basicsize = sizeof(struct py_region),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = slots,
};
