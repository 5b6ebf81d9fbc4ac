/* The module: its types, its errors, its arguments and its log. */
#include "python/module.h"

#include <math.h>
#include <pthread.h>

#include "base/util.h"
#include "core/options.h"
#include "python/buffer.h"
#include "python/region.h"

PyTypeObject *py_endpoint_type, *py_operation_type, *py_remote_type, *py_lock_type, *py_region_type;
PyTypeObject *py_block_type;
static PyTypeObject *heap_type;
unsigned py_generation;

static PyTypeObject *server_type;
static PyObject *timeout_type;
static struct yd_context *context;

static void forget_parent(void)
{
	py_generation++;
	context = NULL;
}

struct yd_context *py_context(void)
{
	int rc = context ? 0 : yd_context_create(NULL, &context);

	if (rc)
		py_raise_last_error(rc);
	return context;
}

void py_free(void *object)
{
	PyTypeObject *type = Py_TYPE((PyObject *)object);

	((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
	Py_DECREF(type);
}

/* ---- Errors ---- */

/* OSError's constructor picks the subclass for the errno. */
static PyObject *raise_as(PyObject *type, int status, const char *message)
{
	PyObject *text = PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "replace");
	PyObject *error = text ? PyObject_CallFunction(type, "iN", -status, text) : NULL;

	if (error)
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	Py_XDECREF(error);
	return NULL;
}

PyObject *py_raise(int status, const char *message)
{
	return raise_as(PyExc_OSError, status, message);
}

PyObject *py_raise_last_error(int status)
{
	return py_raise(status, yd_last_error());
}

PyObject *py_raise_timeout(int status, const char *message)
{
	return raise_as(timeout_type, status, message);
}

PyObject *py_raise_inherited(void)
{
	return py_raise(-EBADF, "this object belongs to the parent process; create a new one "
				"after a fork");
}

/* ---- Arguments ---- */

static int to_number(PyObject *object, uint64_t most, uint64_t *number)
{
	PyObject *index = PyNumber_Index(object);

	if (!index)
		return 0;
	*number = PyLong_AsUnsignedLongLong(index);
	if (*number > most || (*number == UINT64_MAX && PyErr_Occurred())) {
		PyErr_Clear();
		PyErr_Format(PyExc_ValueError, "%R is not between 0 and %llu", index,
			     (unsigned long long)most);
		Py_DECREF(index);
		return 0;
	}
	Py_DECREF(index);
	return 1;
}

int py_to_u64(PyObject *object, void *u64)
{
	return to_number(object, UINT64_MAX, u64);
}

int py_to_size(PyObject *object, void *size)
{
	uint64_t number;

	if (!to_number(object, PY_SSIZE_T_MAX, &number))
		return 0;
	*(size_t *)size = (size_t)number;
	return 1;
}

int py_to_unsigned(PyObject *object, void *number)
{
	uint64_t wide;

	if (!to_number(object, UINT_MAX, &wide))
		return 0;
	*(unsigned *)number = (unsigned)wide;
	return 1;
}

/* A time beyond INT_MAX ms, which is 24 days, counts as none. */
int py_to_ms(PyObject *seconds, void *ms)
{
	double value = seconds == Py_None ? INFINITY : PyFloat_AsDouble(seconds);

	if (value == -1 && PyErr_Occurred())
		return 0;
	if (!(value >= 0)) {
		PyErr_Format(PyExc_ValueError, "a time is None or seconds from 0 up, not %R",
			     seconds);
		return 0;
	}
	*(int *)ms = value * 1000 < INT_MAX ? (int)ceil(value * 1000) : -1;
	return 1;
}

int py_to_positive_ms(PyObject *seconds, void *ms)
{
	if (!py_to_ms(seconds, ms))
		return 0;
	if (!*(int *)ms)
		PyErr_SetString(PyExc_ValueError,
				"a connection's time-out must be above 0, or None");
	return *(int *)ms != 0;
}

/* Gives the index of name, or -1 with a ValueError that quotes the rule. */
static int find_choice(PyObject *name, const char *const *names, int count, const char *rule)
{
	for (int i = 0; PyUnicode_Check(name) && i < count; i++)
		if (!PyUnicode_CompareWithASCIIString(name, names[i]))
			return i;
	PyErr_Format(PyExc_ValueError, "%s, not %R", rule, name);
	return -1;
}

int py_to_link(PyObject *name, void *link)
{
	int index = find_choice(name, yd_link_names, YD_LINKS,
				"link is 'auto', 'shm', 'tcp' or 'hardware'");

	if (index >= 0)
		*(enum yd_link *)link = (enum yd_link)index;
	return index >= 0;
}

int py_to_encrypt(PyObject *name, void *encrypt)
{
	int index = find_choice(name, yd_encrypt_names, YD_ENCRYPT_MODES,
				"encrypt is 'auto', 'require' or 'off'");

	if (index >= 0)
		*(enum yd_encrypt *)encrypt = (enum yd_encrypt)index;
	return index >= 0;
}

int py_to_path(PyObject *path, void *bytes)
{
	return path == Py_None ? 1 : PyUnicode_FSConverter(path, bytes);
}

/* ---- The log ---- */

/*
 * The library logs while it holds its locks, where waiting for the GIL could deadlock. So each line
 * goes through a pipe, behind a digit for its level, and is dropped if the pipe is full.
 */
static void write_line(void *user, enum yd_log_level level, const char *line)
{
	char text[PIPE_BUF];
	int length = snprintf(text, sizeof(text), "%d%.*s\n", (int)level, PIPE_BUF - 3, line);

	if (write((int)(intptr_t)user, text, (size_t)length) < 0)
		return;
}

static PyObject *log_to(PyObject *module, PyObject *arguments)
{
	int fd, level, rc;

	(void)module;
	if (!PyArg_ParseTuple(arguments, "ii", &fd, &level))
		return NULL;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	rc = yd_log_set_callback(level, fd < 0 ? NULL : write_line, (void *)(intptr_t)fd);
	return rc ? py_raise_last_error(rc) : py_none();
}

/* ---- The module ---- */

static PyMethodDef functions[] = {
	{ "alloc", py_region_alloc, METH_O,
	  "alloc(size, /)\n--\n\n"
	  "Return a Region of zeroed memory that peers on this host can map.\n\n"
	  "Once it is shared, their reads and writes are plain copies, which is fastest." },
	{ "register", py_region_register, METH_O,
	  "register(buffer, /)\n--\n\n"
	  "Register a buffer with RDMA adapters in advance, and return its Region.\n\n"
	  "Until that is closed, an adapter reads and writes any part of the buffer\n"
	  "without a copy. The other links need no registration." },
	{ "post_and_wait", PY_METHOD(py_post_and_wait), METH_FASTCALL,
	  "post_and_wait(timeout, post, /, *arguments)\n--\n\n"
	  "Do post(*arguments).wait() with a timeout, and no Ctrl-C between the two." },
	{ "log_to", log_to, METH_VARARGS, "log_to(fd, level, /)\n--\n\n" },
	{ 0 },
};

static struct PyModuleDef definition = {
	PyModuleDef_HEAD_INIT,
	.m_name = "yonder._yonder",
	.m_size = -1,
	.m_methods = functions,
};

static int fill_module(PyObject *module)
{
	static const struct {
		PyTypeObject **type;
		PyType_Spec *spec;
	} types[] = {
		{ &py_endpoint_type, &py_endpoint_spec },
		{ &py_operation_type, &py_operation_spec },
		{ &py_remote_type, &py_remote_spec },
		{ &py_region_type, &py_region_spec },
		{ &py_lock_type, &py_lock_spec },
		{ &server_type, &py_server_spec },
		{ &heap_type, &py_heap_spec },
		{ &py_block_type, &py_block_spec },
	};

	for (size_t i = 0; i < ARRAY_LEN(types); i++) {
		if (!*types[i].type)
			*types[i].type = (PyTypeObject *)PyType_FromSpec(types[i].spec);
		if (!*types[i].type || PyModule_AddType(module, *types[i].type))
			return -1;
	}
	timeout_type = PyErr_NewExceptionWithDoc(
		"yonder.Timeout",
		"A call's own timeout has passed. Unlike after any other TimeoutError, the\n"
		"connection is still usable.",
		PyExc_TimeoutError, NULL);
	if (PyModule_AddObjectRef(module, "Timeout", timeout_type) || py_buffers_init())
		return -1;
	return PyModule_AddStringConstant(module, "version", YD_BUILD_VERSION);
}

PyMODINIT_FUNC PyInit__yonder(void)
{
	PyObject *module = PyModule_Create(&definition);

	if (module && fill_module(module))
		Py_CLEAR(module);
	if (module && pthread_atfork(NULL, NULL, forget_parent)) {
		Py_CLEAR(module);
		PyErr_NoMemory();
	}
	return module;
}
