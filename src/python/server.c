/* Servers. Any number of threads may call one, and each call runs without the GIL. */
#include "python/endpoint.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/error.h"
#include "store/server/message.h"

/* A receive ends this often, to run Python's signal handlers and to notice a close. */
#define SLICE_MS 100

struct share {
	struct yd_list node;
	PyObject *name; /* bytes */
	struct py_buffer buffer;
};

struct py_server {
	PyObject_HEAD
	pthread_rwlock_t
		lock; /* calls share it, and stopping has it alone; taken without the GIL */
	struct yd_server *server; /* NULL once stopped */
	bool closing;
	unsigned generation;
	struct py_endpoint *endpoint; /* for its events, or NULL */
	struct yd_list shares;
	struct yd_list unclaimed; /* messages whose receive was interrupted; done is the sender */
	char address[YD_ADDRESS_MAX];
};

/* ---- Calls into the library ---- */

static int fail_closed(void)
{
	return yd_fail(-EBADF, "the server is closed");
}

static int check_open(const struct py_server *self)
{
	if (self->generation != py_generation)
		py_raise_inherited();
	else if (self->closing)
		py_raise_last_error(fail_closed());
	else
		return 0;
	return -1;
}

/* Until end_call() there is no GIL, and self->server may be NULL but does not change. */
static PyThreadState *begin_call(struct py_server *self)
{
	PyThreadState *thread = PyEval_SaveThread();

	pthread_rwlock_rdlock(&self->lock);
	return thread;
}

static PyObject *end_call(struct py_server *self, PyThreadState *thread, int status)
{
	pthread_rwlock_unlock(&self->lock);
	PyEval_RestoreThread(thread);
	return status ? py_raise_last_error(status) : py_none();
}

/* ---- Shares ---- */

static void free_share(struct share *share)
{
	py_buffer_release(&share->buffer);
	Py_XDECREF(share->name);
	PyMem_Free(share);
}

static unsigned access_to(const struct py_buffer *buffer, bool writable)
{
	if (!writable)
		return YD_READ;
	return YD_READ | YD_WRITE | ((uintptr_t)buffer->data % sizeof(uint64_t) ? 0U : YD_ATOMIC);
}

/* A share that succeeds while another thread closes is freed by the next close, or by dealloc. */
static PyObject *server_share(struct py_server *self, PyObject *arguments)
{
	struct share *share = PyMem_Calloc(1, sizeof(*share));
	PyObject *name, *object, *result = NULL;
	int writable;

	if (!share)
		return PyErr_NoMemory();
	if (PyArg_ParseTuple(arguments, "OOp", &name, &object, &writable) &&
	    PyUnicode_FSConverter(name, &share->name) &&
	    !py_buffer_get(object, writable, &share->buffer) && !py_buffer_pin(&share->buffer) &&
	    !check_open(self)) {
		const struct py_buffer *buffer = &share->buffer;
		const char *text = PyBytes_AsString(share->name);
		PyThreadState *thread = begin_call(self);

		result = end_call(self, thread,
				  self->server ? yd_server_share(self->server, text, buffer->data,
								 buffer->length,
								 access_to(buffer, writable))
					       : fail_closed());
	}
	if (result)
		yd_list_append(&self->shares, &share->node);
	else
		free_share(share);
	return result;
}

static struct share *take_share(struct py_server *self, const char *name)
{
	yd_list_for_each(node, &self->shares) {
		struct share *share = container_of(node, struct share, node);

		if (!strcmp(PyBytes_AsString(share->name), name)) {
			yd_list_remove(node);
			return share;
		}
	}
	return NULL;
}

/* The share leaves the list first, so that only this thread withdraws it. */
static PyObject *server_unshare(struct py_server *self, PyObject *argument)
{
	PyObject *name, *result = NULL;
	struct share *share = NULL;
	const char *text;

	if (!PyUnicode_FSConverter(argument, &name))
		return NULL;
	text = PyBytes_AsString(name);
	if (!check_open(self) && !(share = take_share(self, text)))
		py_raise_last_error(yd_fail(-ENOENT, "'%s' is not shared", text));
	if (share) {
		PyThreadState *thread = begin_call(self);

		result = end_call(self, thread,
				  self->server ? yd_server_unshare(self->server, text) : 0);
	}
	if (result)
		free_share(share);
	else if (share)
		yd_list_append(&self->shares, &share->node);
	Py_DECREF(name);
	return result;
}

/* ---- Clients ---- */

static int fetch_message(struct py_server *self, int timeout_ms)
{
	PyThreadState *thread = begin_call(self);
	struct yd_buffered_msg *msg = NULL;
	uint64_t peer = 0;
	int rc = self->server
			 ? yd_server_take_message(self->server, SIZE_MAX, timeout_ms, &msg, &peer)
			 : fail_closed();

	Py_DECREF(end_call(self, thread, 0));
	if (!rc) {
		msg->done = peer;
		yd_list_append(&self->unclaimed, &msg->node);
	}
	return rc;
}

/* A message is handed over only with no signal pending, or Python would raise and drop it. */
static PyObject *server_recv(struct py_server *self, PyObject *timeout)
{
	struct yd_buffered_msg *msg;
	int timeout_ms, rc = 0;
	uint64_t deadline;
	PyObject *result;

	if (!py_to_ms(timeout, &timeout_ms))
		return NULL;
	deadline = yd_deadline(timeout_ms);
	for (;;) {
		if (PyErr_CheckSignals() || check_open(self))
			return NULL;
		if (!yd_list_empty(&self->unclaimed))
			break;
		if (rc == -EAGAIN && !timeout_ms)
			return py_raise_timeout(rc, "no message has come in time");
		timeout_ms = timeout_ms > 0 ? yd_ms_until(deadline) : timeout_ms;
		rc = fetch_message(self, timeout_ms < 0 ? SLICE_MS : YD_MIN(timeout_ms, SLICE_MS));
		if (rc && rc != -EAGAIN)
			return py_raise_last_error(rc);
	}
	msg = container_of(yd_list_pop(&self->unclaimed), struct yd_buffered_msg, node);
	result = Py_BuildValue("Ky#", (unsigned long long)msg->done, msg->bytes,
			       (Py_ssize_t)msg->length);
	free(msg);
	return result;
}

static PyObject *server_send(struct py_server *self, PyObject *arguments)
{
	struct py_buffer buffer = { 0 };
	PyObject *object, *result = NULL;
	uint64_t peer;

	if (PyArg_ParseTuple(arguments, "O&O", py_to_u64, &peer, &object) &&
	    !py_buffer_get(object, false, &buffer) && !py_buffer_pin(&buffer) &&
	    !check_open(self)) {
		PyThreadState *thread = begin_call(self);

		result = end_call(self, thread,
				  self->server ? yd_server_send(self->server, peer, buffer.data,
								buffer.length)
					       : fail_closed());
	}
	py_buffer_release(&buffer);
	return result;
}

static PyObject *server_evict(struct py_server *self, PyObject *argument)
{
	PyThreadState *thread;
	uint64_t peer;

	if (!py_to_u64(argument, &peer) || check_open(self))
		return NULL;
	thread = begin_call(self);
	return end_call(self, thread,
			self->server ? yd_server_evict(self->server, peer) : fail_closed());
}

/* ---- Starting and stopping, which need the queue of the server's events ---- */

static PyThreadState *begin_alone(struct py_server *self)
{
	PyThreadState *thread;

	if (self->endpoint)
		py_queue_take(self->endpoint);
	thread = PyEval_SaveThread();
	pthread_rwlock_wrlock(&self->lock);
	return thread;
}

static PyObject *end_alone(struct py_server *self, PyThreadState *thread, int status)
{
	if (self->endpoint)
		py_queue_give_back(self->endpoint);
	return end_call(self, thread, status);
}

static int start(struct py_server *self, const char *address, struct yd_server_options *options)
{
	PyThreadState *thread = begin_alone(self);
	PyObject *result;
	int rc;

	options->queue = self->endpoint ? self->endpoint->queue : NULL;
	rc = yd_server_start(address, options, &self->server);
	if (!rc)
		yd_server_address(self->server, self->address);
	result = end_alone(self, thread, rc);
	Py_XDECREF(result);
	return result ? 0 : -1;
}

static struct py_server *new_server(PyTypeObject *type, PyObject *endpoint)
{
	struct py_server *self;

	if (endpoint != Py_None && (!PyObject_TypeCheck(endpoint, py_endpoint_type) ||
				    ((struct py_endpoint *)endpoint)->generation != py_generation))
		return (void *)PyErr_Format(PyExc_TypeError, "expected an endpoint or None");
	self = (struct py_server *)PyType_GenericAlloc(type, 0);
	if (!self)
		return NULL;
	pthread_rwlock_init(&self->lock, NULL);
	yd_list_init(&self->shares);
	yd_list_init(&self->unclaimed);
	self->generation = py_generation;
	if (endpoint != Py_None)
		self->endpoint = (struct py_endpoint *)Py_NewRef(endpoint);
	return self;
}

/* Strings as the C library takes a list of them. */
struct string_list {
	PyObject *encoded; /* owns their bytes */
	const char **strings;
};

static int to_string_list(PyObject *sequence, struct string_list *list)
{
	Py_ssize_t count;

	if (!sequence)
		return 0;
	if (PyUnicode_Check(sequence)) {
		PyErr_SetString(PyExc_TypeError, "expected a list of strings, and not one string");
		return -1;
	}
	list->encoded = PySequence_List(sequence);
	if (!list->encoded)
		return -1;
	count = PyList_Size(list->encoded);
	list->strings = (const char **)PyMem_Calloc((size_t)count + 1, sizeof(*list->strings));
	if (!list->strings) {
		PyErr_NoMemory();
		return -1;
	}
	for (Py_ssize_t i = 0; i < count; i++) {
		PyObject *bytes;

		if (!PyUnicode_FSConverter(PyList_GetItem(list->encoded, i), &bytes))
			return -1;
		list->strings[i] = PyBytes_AsString(bytes);
		PyList_SetItem(list->encoded, i, bytes);
	}
	return 0;
}

static void free_string_list(struct string_list *list)
{
	Py_XDECREF(list->encoded);
	PyMem_Free((void *)list->strings);
}

static PyObject *server_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = { "",	     "",	"directory",	  "read_only",	 "link",
				 "key_file", "timeout", "max_clients",	  "max_message", "quota",
				 "encrypt",  "devices", "more_addresses", NULL };
	struct yd_server_options options = YD_INIT(yd_server_options);
	PyObject *endpoint, *directory = NULL, *key_file = NULL, *devices = NULL, *addresses = NULL;
	struct string_list device_list = { 0 }, address_list = { 0 };
	struct py_server *self = NULL;
	const char *address;

	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "sO|$O&pO&O&O&O&O&O&O&OO:Server",
					 names, &address, &endpoint, py_to_path, &directory,
					 &options.read_only, py_to_link, &options.link, py_to_path,
					 &key_file, py_to_positive_ms, &options.timeout_ms,
					 py_to_unsigned, &options.max_clients, py_to_size,
					 &options.max_message, py_to_u64, &options.quota,
					 py_to_encrypt, &options.encrypt, &devices, &addresses))
		return NULL;
	options.directory = py_path_text(directory);
	options.key_file = py_path_text(key_file);
	if (!to_string_list(devices, &device_list) && !to_string_list(addresses, &address_list))
		self = new_server(type, endpoint);
	options.devices = device_list.strings;
	options.more_addresses = address_list.strings;
	if (self && start(self, address, &options))
		Py_CLEAR(self);
	free_string_list(&device_list);
	free_string_list(&address_list);
	Py_XDECREF(directory);
	Py_XDECREF(key_file);
	return (PyObject *)self;
}

static PyObject *server_close(struct py_server *self, PyObject *unused)
{
	struct yd_list *node;

	(void)unused;
	self->closing = true;
	if (self->generation == py_generation) {
		PyThreadState *thread = begin_alone(self);

		yd_server_stop(self->server);
		self->server = NULL;
		Py_DECREF(end_alone(self, thread, 0));
	}
	while ((node = yd_list_pop(&self->shares)))
		free_share(container_of(node, struct share, node));
	return py_none();
}

/* ---- The type ---- */

static void server_dealloc(struct py_server *self)
{
	Py_DECREF(server_close(self, NULL));
	yd_list_for_each(node, &self->unclaimed)
		free(container_of(node, struct yd_buffered_msg, node));
	Py_XDECREF((PyObject *)self->endpoint);
	py_free(self);
}

static PyObject *get_address(struct py_server *self, void *unused)
{
	(void)unused;
	return PyUnicode_FromString(self->address);
}

static PyGetSetDef properties[] = {
	{ .name = "address", .get = (getter)get_address },
	{ 0 },
};

static PyMethodDef methods[] = {
	{ "share", PY_METHOD(server_share), METH_VARARGS,
	  "share($self, name, buffer, writable, /)\n--\n\n" },
	{ "unshare", PY_METHOD(server_unshare), METH_O, "unshare($self, name, /)\n--\n\n" },
	{ "recv", PY_METHOD(server_recv), METH_O, "recv($self, timeout, /)\n--\n\n" },
	{ "send", PY_METHOD(server_send), METH_VARARGS,
	  "send($self, peer, data, /)\n--\n\nRaises BlockingIOError if the client is behind." },
	{ "evict", PY_METHOD(server_evict), METH_O, "evict($self, peer, /)\n--\n\n" },
	{ "close", PY_METHOD(server_close), METH_NOARGS, "close($self, /)\n--\n\n" },
	{ 0 },
};

static PyType_Slot slots[] = {
	{ Py_tp_new, server_new },
	{ Py_tp_dealloc, server_dealloc },
	{ Py_tp_methods, methods },
	{ Py_tp_getset, properties },
	{ 0 },
};

PyType_Spec py_server_spec = {
	.name = "yonder._yonder.Server",
	.basicsize = sizeof(struct py_server),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
	.slots = slots,
};
