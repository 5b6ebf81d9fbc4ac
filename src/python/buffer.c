#include "python/buffer.h"

static PyObject *export_dlpack, *check_dtype, *numpy_name, *base_name, *obj_name, *ndarray_type;

static PyObject *import_function(const char *module_name, const char *name)
{
	PyObject *module = PyImport_ImportModule(module_name);
	PyObject *function = module ? PyObject_GetAttrString(module, name) : NULL;

	Py_XDECREF(module);
	return function;
}

int py_buffers_init(void)
{
	export_dlpack = import_function("yonder._dlpack", "export");
	check_dtype = export_dlpack ? import_function("yonder._dtype", "check") : NULL;
	if (!check_dtype)
		return -1;
	numpy_name = PyUnicode_InternFromString("numpy");
	base_name = PyUnicode_InternFromString("base");
	obj_name = PyUnicode_InternFromString("obj");
	return numpy_name && base_name && obj_name ? 0 : -1;
}

static int refuse(const char *why)
{
	PyErr_SetString(PyExc_BufferError, why);
	return -1;
}

static int refuse_strided(void)
{
	return refuse("the buffer is not contiguous in row-major order; write from a contiguous "
		      "copy, read into a new array and assign that, or use blocks; for an array "
		      "in column-major (Fortran) order, pass its transpose, array.T");
}

/* ---- DLPack, version 1 and its unversioned predecessor ---- */

#define DLPACK_READ_ONLY 1U
#define DLPACK_COPIED 2U

enum { DLPACK_CPU = 1, DLPACK_CUDA_HOST = 3, DLPACK_ROCM_HOST = 11 };

struct dlpack_tensor {
	char *data;
	int32_t device_type, device_id;
	int32_t dimensions;
	uint8_t type_code, bits;
	uint16_t lanes;
	const int64_t *shape, *strides; /* in elements; strides may be NULL */
	uint64_t byte_offset;
};

struct dlpack_versioned {
	uint32_t major, minor;
	void *context, (*deleter)(void *self);
	uint64_t flags;
	struct dlpack_tensor tensor;
};

static int measure_tensor(const struct dlpack_tensor *tensor, struct py_buffer *buffer)
{
	uint32_t bits = (uint32_t)tensor->bits * tensor->lanes;
	bool strided = false;
	int64_t elements = 1;

	if (tensor->device_type != DLPACK_CPU && tensor->device_type != DLPACK_CUDA_HOST &&
	    tensor->device_type != DLPACK_ROCM_HOST)
		return refuse("the tensor is not in the CPU's memory; copy it there first");
	if (bits % 8)
		return refuse("the tensor's elements are not whole bytes; view it as uint8");
	for (int32_t i = tensor->dimensions; i-- > 0;) {
		strided |=
			tensor->strides && tensor->shape[i] != 1 && tensor->strides[i] != elements;
		if (tensor->shape[i] < 0 ||
		    __builtin_mul_overflow(elements, tensor->shape[i], &elements))
			return refuse_strided();
	}
	if ((strided && elements) || __builtin_mul_overflow(elements, bits / 8, &buffer->length))
		return refuse_strided();
	if (!tensor->data && buffer->length)
		return refuse("the tensor has no memory");
	buffer->data = tensor->data ? tensor->data + tensor->byte_offset : NULL;
	return 0;
}

/* The capsule is kept unconsumed, so its own destructor gives the tensor back. */
static int get_dlpack(PyObject *object, bool writable, struct py_buffer *buffer)
{
	const struct dlpack_versioned *versioned;
	const struct dlpack_tensor *tensor;

	buffer->capsule = PyObject_CallFunctionObjArgs(export_dlpack, object,
						       writable ? Py_True : Py_False, NULL);
	if (!buffer->capsule)
		return -1;
	buffer->read_only = false;
	if (!PyCapsule_IsValid(buffer->capsule, "dltensor_versioned")) {
		tensor = PyCapsule_GetPointer(buffer->capsule, "dltensor");
		return tensor ? measure_tensor(tensor, buffer) : -1;
	}
	versioned = PyCapsule_GetPointer(buffer->capsule, "dltensor_versioned");
	if (versioned->major != 1)
		return refuse("the tensor has a version of DLPack other than 1");
	if (versioned->flags & DLPACK_COPIED)
		return refuse("the object exports only a copy of its memory");
	buffer->read_only = versioned->flags & DLPACK_READ_ONLY;
	return measure_tensor(&versioned->tensor, buffer);
}

/* ---- The buffer protocol ---- */

/* A struct format has the names of fields between colons. */
static bool format_has_objects(const char *format)
{
	for (bool in_name = false; format && *format; format++) {
		if (*format == 'O' && !in_name)
			return true;
		in_name ^= *format == ':';
	}
	return false;
}

static int check_elements(struct py_buffer *buffer)
{
	const char *format = buffer->view.format;
	PyObject *result;

	if (format_has_objects(format))
		return refuse("the buffer holds references to Python objects, and not plain data");
	if (format && *format != 'T')
		return 0;
	/* A record's format may omit fields, so only the dtype tells what the memory holds. */
	if (py_buffer_pin(buffer))
		return -1;
	result = PyObject_CallFunctionObjArgs(check_dtype, buffer->view.obj, NULL);
	Py_XDECREF(result);
	return result ? 0 : -1;
}

static int get_view(PyObject *object, struct py_buffer *buffer)
{
	Py_buffer *view = &buffer->view;

	if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO)) {
		/* NumPy has no format for some types, such as datetime64. */
		if (!PyErr_ExceptionMatches(PyExc_ValueError))
			return -1;
		PyErr_Clear();
		if (PyObject_GetBuffer(object, view, PyBUF_STRIDES))
			return -1;
	}
	if (check_elements(buffer))
		return -1;
	if (!PyBuffer_IsContiguous(view, 'C'))
		return refuse_strided();
	buffer->data = view->buf;
	buffer->length = (size_t)view->len;
	buffer->read_only = view->readonly;
	return 0;
}

int py_buffer_get(PyObject *object, bool writable, struct py_buffer *buffer)
{
	int rc = PyObject_CheckBuffer(object) ? get_view(object, buffer)
					      : get_dlpack(object, writable, buffer);

	if (!rc && writable && buffer->read_only)
		rc = refuse("the buffer is read-only, and this call would write to it");
	if (rc)
		py_buffer_release(buffer);
	return rc;
}

static bool is_ndarray(PyObject *object)
{
	PyObject *numpy;

	if (PyBytes_CheckExact(object) || PyByteArray_CheckExact(object))
		return false;
	if (!ndarray_type && (numpy = PyImport_GetModule(numpy_name))) {
		ndarray_type = PyObject_GetAttrString(numpy, "ndarray");
		Py_DECREF(numpy);
		PyErr_Clear();
	}
	return ndarray_type && PyType_IsSubtype(Py_TYPE(object), (PyTypeObject *)ndarray_type);
}

/*
 * NumPy neither counts its exports nor keeps those of an array's base. So the end of the chain of
 * bases is held here: an array by a weak reference, with which even resize(refcheck=False) refuses
 * it, and any other buffer by a view.
 */
int py_buffer_pin(struct py_buffer *buffer)
{
	enum { MOST_VIEWS = 64 };
	PyObject *object = Py_XNewRef(buffer->view.obj);

	for (int i = 0; object && i < MOST_VIEWS && !buffer->pin; i++) {
		bool is_array = is_ndarray(object);
		PyObject *owner;

		if (!is_array && !PyMemoryView_Check(object)) {
			if (i && PyObject_CheckBuffer(object))
				buffer->pin = PyMemoryView_FromObject(object);
			break;
		}
		owner = PyObject_GetAttr(object, is_array ? base_name : obj_name);
		if (owner == Py_None && is_array)
			buffer->pin = PyWeakref_NewRef(object, NULL);
		Py_DECREF(object);
		object = owner;
	}
	Py_XDECREF(object);
	return PyErr_Occurred() ? -1 : 0;
}

void py_buffer_move(struct py_buffer *to, struct py_buffer *from)
{
	*to = *from;
	from->view.obj = from->capsule = from->pin = NULL;
}

/* Releasing may run code that comes here again, so the buffer is emptied first. */
void py_buffer_release(struct py_buffer *buffer)
{
	struct py_buffer held;

	if (!buffer->view.obj && !buffer->capsule)
		return;
	py_buffer_move(&held, buffer);
	Py_XDECREF(held.pin);
	if (held.view.obj)
		PyBuffer_Release(&held.view);
	if (held.capsule) {
		PyObject *type, *value, *traceback;

		PyErr_Fetch(&type, &value, &traceback);
		Py_DECREF(held.capsule);
		PyErr_Restore(type, value, traceback);
	}
}

/* ---- Arrays of integers ---- */

/* The struct code of a one-dimensional view of native integers of 4 or 8 bytes, or 0. */
static char integer_code(const Py_buffer *view)
{
	const char *format = view->format;

	if (view->ndim != 1 || !format || !view->strides || !format[0] || format[1] ||
	    (view->itemsize != sizeof(uint32_t) && view->itemsize != sizeof(uint64_t)))
		return 0;
	return strchr("iIlLqQnN", format[0]) ? format[0] : 0;
}

static uint64_t *allocate_integers(size_t count)
{
	uint64_t *integers = PyMem_Calloc(count + 1, sizeof(*integers));

	return integers ? integers : (uint64_t *)PyErr_NoMemory();
}

static uint64_t *copy_view(const Py_buffer *view, bool is_signed, const char *name, size_t *count)
{
	uint64_t *integers = allocate_integers((size_t)view->shape[0]);

	*count = (size_t)view->shape[0];
	for (size_t i = 0; integers && i < *count; i++) {
		const char *item = (const char *)view->buf + (Py_ssize_t)i * view->strides[0];
		uint32_t narrow;

		if (view->itemsize == sizeof(narrow)) {
			memcpy(&narrow, item, sizeof(narrow));
			integers[i] = narrow;
		} else {
			memcpy(&integers[i], item, sizeof(*integers));
		}
		if (is_signed && integers[i] >> (8 * view->itemsize - 1)) {
			PyErr_Format(PyExc_ValueError, "%s[%zu] is negative", name, i);
			PyMem_Free(integers);
			return NULL;
		}
	}
	return integers;
}

static int convert_item(PyObject *item, const char *name, size_t index, uint64_t *integer)
{
	if (PyBool_Check(item) || !PyIndex_Check(item)) {
		PyErr_Format(PyExc_TypeError, "%s[%zu] is %R, and not an integer", name, index,
			     item);
		return -1;
	}
	if (py_to_u64(item, integer))
		return 0;
	if (PyErr_ExceptionMatches(PyExc_ValueError)) {
		PyErr_Clear();
		PyErr_Format(PyExc_ValueError, "%s[%zu] is negative, or too large", name, index);
	}
	return -1;
}

/* An array or a tensor gives its items much faster as a list. */
static uint64_t *copy_sequence(PyObject *object, const char *name, size_t *count)
{
	PyObject *list = PyObject_HasAttrString(object, "tolist")
				 ? PyObject_CallMethod(object, "tolist", NULL)
				 : Py_NewRef(object);
	PyObject *items = list ? PySequence_Tuple(list) : NULL;
	uint64_t *integers = NULL;

	if (items) {
		*count = (size_t)PyTuple_Size(items);
		integers = allocate_integers(*count);
	}
	for (size_t i = 0; integers && i < *count; i++) {
		if (convert_item(PyTuple_GetItem(items, (Py_ssize_t)i), name, i, &integers[i])) {
			PyMem_Free(integers);
			integers = NULL;
		}
	}
	Py_XDECREF(list);
	Py_XDECREF(items);
	return integers;
}

/* bytes, mmap and the like give each byte as an integer. An array has a type that its user chose.
 */
static bool is_raw_bytes(PyObject *object, const Py_buffer *view)
{
	return view->itemsize == 1 && !PyObject_HasAttrString(object, "dtype") &&
	       !PyObject_HasAttrString(object, "typecode");
}

uint64_t *py_integers(PyObject *object, const char *name, size_t *count)
{
	uint64_t *integers = NULL;
	Py_buffer view;
	char code;

	if (!PyObject_CheckBuffer(object))
		return copy_sequence(object, name, count);
	if (PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO))
		return NULL;
	code = integer_code(&view);
	if (code)
		integers = copy_view(&view, code >= 'a', name, count);
	else if (is_raw_bytes(object, &view))
		PyErr_Format(PyExc_TypeError,
			     "%s is raw bytes, and not integers; give them a type, as in "
			     "numpy.frombuffer(data, numpy.int64) or memoryview(data).cast('q')",
			     name);
	else
		integers = copy_sequence(object, name, count);
	PyBuffer_Release(&view);
	return integers;
}
