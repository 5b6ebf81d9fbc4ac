/* An endpoint's life: connecting, listening, accepting and closing. */
#include "python/endpoint.h"

#include "base/error.h"
#include "channel/nonblocking.h"
#include "core/options.h"
#include "store/client/client.h"

static PyObject *endpoint_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
	struct yd_context *context = py_context();
	struct py_endpoint *self = context ? (void *)PyType_GenericAlloc(type, 0) : NULL;
	int rc;

	(void)arguments;
	(void)keywords;
	if (!self)
		return NULL;
	self->generation = py_generation;
	yd_list_init(&self->ordered);
	yd_list_init(&self->waiting);
	yd_list_init(&self->posted);
	yd_list_init(&self->finished);
	yd_list_init(&self->unclaimed);
	yd_list_init(&self->remotes);
	rc = yd_queue_create(context, &self->queue);
	if (rc) {
		py_raise_last_error(rc);
		Py_CLEAR(self);
	}
	return (PyObject *)self;
}

/* ---- Connecting and listening ---- */

enum role { CLIENT, CHANNEL, LISTENER };

static bool is_unused(const struct py_endpoint *self)
{
	return self->queue && !self->channel && !self->listener && !py_queue_is_taken(self) &&
	       self->generation == py_generation;
}

/* Resolves a name and reads the key, so it runs without the GIL. */
static int attach(struct py_endpoint *self, enum role role, const char *address,
		  struct yd_conn_options *options)
{
	int rc;

	options->queue = self->queue;
	options->nonblocking = role != LISTENER;
	if (role == LISTENER) {
		rc = yd_channel_listen(address, options, &self->listener);
		return rc ? rc : yd_listener_address(self->listener, self->address);
	}
	rc = role == CLIENT ? yd_client_connect(address, options, &self->client)
			    : yd_channel_connect(address, options, &self->channel);
	if (self->client) {
		yd_client_set_refusal_handler(self->client, py_op_keep_refusal);
		yd_client_channel(self->client, &self->channel);
	}
	if (self->channel)
		yd_channel_never_block(self->channel);
	return rc;
}

static PyObject *endpoint_open(struct py_endpoint *self, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = { "",
				 "",
				 "link",
				 "key_file",
				 "source",
				 "timeout",
				 "flush_timeout",
				 "retry",
				 "max_message",
				 "encrypt",
				 NULL };
	struct yd_conn_options options = YD_INIT(yd_conn_options);
	PyObject *key_file = NULL;
	PyThreadState *thread;
	const char *address;
	int role, rc;

	if (!PyArg_ParseTupleAndKeywords(
		    arguments, keywords, "is|$O&O&zO&O&O&O&O&:connect", names, &role, &address,
		    py_to_link, &options.link, py_to_path, &key_file, &options.source,
		    py_to_positive_ms, &options.timeout_ms, py_to_positive_ms,
		    &options.flush_timeout_ms, py_to_ms, &options.retry_ms, py_to_size,
		    &options.max_message, py_to_encrypt, &options.encrypt))
		return NULL;
	if (!is_unused(self)) {
		Py_XDECREF(key_file);
		return py_raise(-EISCONN, "the endpoint is in use");
	}
	if (options.retry_ms < 0)
		options.retry_ms = INT_MAX;
	options.key_file = py_path_text(key_file);
	py_queue_take(self);
	thread = PyEval_SaveThread();
	rc = attach(self, (enum role)role, address, &options);
	options.key_file = options.source = NULL;
	self->options = options;
	py_queue_give_back(self);
	PyEval_RestoreThread(thread);
	if (rc)
		py_raise_last_error(rc);
	Py_XDECREF(key_file);
	return rc ? NULL : py_none();
}

static int describe_connection(struct py_endpoint *self)
{
	struct yd_conn_info info = YD_INIT(yd_conn_info);
	struct yd_conn *conn;
	int rc = yd_channel_conn(self->channel, &conn);

	if (!rc)
		rc = yd_conn_query(conn, &info);
	if (rc)
		return rc;
	self->attr = yd_conn_attr(conn);
	self->link = info.link;
	self->protection = info.protection;
	memcpy(self->address, info.peer, sizeof(self->address));
	return info.status ? yd_fail(info.status, "%s", info.reason) : 0;
}

/* A hello finds out whether the server admits this client and speaks its version. */
static int step_connect(struct py_op *op)
{
	struct py_endpoint *self = op->endpoint;
	int rc = self->attr ? describe_connection(self) : -EAGAIN;

	if (rc || !self->client)
		return rc;
	return py_posted(yd_client_post_hello(self->client, NULL, 0, py_op_tag(op)));
}

static PyObject *endpoint_post_connected(struct py_endpoint *self, PyObject *unused)
{
	static const struct py_op_kind kind = { .step = step_connect };

	(void)unused;
	return py_op_submit(py_op_new(self, &kind));
}

static int step_accept(struct py_op *op)
{
	struct py_endpoint *accepted = (struct py_endpoint *)op->argument;
	struct yd_conn_options options = op->endpoint->options;
	struct py_op *unclaimed = py_op_next_unclaimed(op);
	int rc;

	if (unclaimed) {
		op->result = Py_NewRef(unclaimed->result);
		py_op_claim(unclaimed);
		return 0;
	}
	options.queue = accepted->queue;
	rc = yd_channel_accept(op->endpoint->listener, &options, 0, &accepted->channel);
	if (rc)
		return rc;
	yd_channel_never_block(accepted->channel);
	(void)describe_connection(accepted); /* its first operation reports a failure */
	op->result = Py_NewRef(op->argument);
	return 0;
}

static PyObject *endpoint_post_accept(struct py_endpoint *self, PyObject *unused)
{
	static const struct py_op_kind kind = { .step = step_accept,
						.receives = true,
						.timeout = "no peer has connected in time" };
	struct py_op *op = py_op_new(self, &kind);

	(void)unused;
	if (op && !(op->argument = endpoint_new(py_endpoint_type, NULL, NULL)))
		Py_CLEAR(op);
	return py_op_submit(op);
}

/* ---- An event loop ---- */

static PyObject *endpoint_fileno(struct py_endpoint *self, PyObject *unused)
{
	int fd, rc;

	(void)unused;
	if (self->generation != py_generation)
		return py_raise_inherited();
	self->has_event_loop = true;
	py_queue_take(self);
	rc = yd_queue_fd(self->queue, &fd);
	py_queue_give_back(self);
	return rc ? py_raise_last_error(rc) : PyLong_FromLong(fd);
}

static PyObject *endpoint_poll(struct py_endpoint *self, PyObject *unused)
{
	(void)unused;
	if (self->generation != py_generation)
		return py_raise_inherited();
	py_endpoint_poll(self);
	return py_none();
}

static int step_events(struct py_op *op)
{
	if (!op->tried)
		op->value = op->endpoint->polls_with_events;
	return op->value == op->endpoint->polls_with_events ? -EAGAIN : 0;
}

static PyObject *endpoint_post_events(struct py_endpoint *self, PyObject *unused)
{
	static const struct py_op_kind kind = { .step = step_events,
						.timeout = "no message has come in time" };

	(void)unused;
	return py_op_submit(py_op_new(self, &kind));
}

/* ---- Closing ---- */

static void forget_library_objects(struct py_endpoint *self)
{
	self->queue = NULL;
	self->client = NULL;
	self->channel = NULL;
	self->listener = NULL;
	self->attr = NULL;
	yd_list_for_each(node, &self->remotes) {
		container_of(node, struct py_remote, node)->remote = NULL;
		yd_list_remove(node);
	}
}

static bool has_unfinished_posts(const struct py_endpoint *self)
{
	yd_list_for_each(node, &self->posted)
		if (!container_of(node, struct py_op, node)->kind->must_run)
			return true;
	return !yd_list_empty(&self->ordered);
}

/*
 * Locks are released first, so that they are free when close() returns. But a release would wait
 * for other operations, which may never finish; the server then frees the locks by itself.
 */
static int step_shut_down(struct py_op *op)
{
	struct py_endpoint *self = op->endpoint;

	self->shutting_down = true;
	if (!self->channel)
		return 0;
	if (!op->tried && !has_unfinished_posts(self)) {
		op->awaits_releases = true;
		yd_list_for_each(node, &self->remotes)
			(void)py_release_lock(self,
					      &container_of(node, struct py_remote, node)->lock, 0);
	}
	if (op->awaits_releases && (self->untagged_posts || !yd_list_empty(&self->posted)))
		return -EAGAIN;
	return yd_channel_shut_down(self->channel);
}

static PyObject *endpoint_post_shut_down(struct py_endpoint *self, PyObject *unused)
{
	static const struct py_op_kind kind = { .step = step_shut_down, .shuts_down = true };

	(void)unused;
	return py_op_submit(py_op_new(self, &kind));
}

static PyObject *endpoint_destroy(struct py_endpoint *self, PyObject *unused)
{
	int rc;

	(void)unused;
	if (self->generation != py_generation || !self->queue)
		return py_none();
	py_queue_take(self);
	rc = yd_queue_destroy(self->queue);
	if (!rc)
		forget_library_objects(self);
	py_queue_give_back(self);
	if (rc)
		return py_raise_last_error(rc);
	py_endpoint_cancel_all(self);
	py_ops_release_finished(self);
	return py_none();
}

/*
 * Nothing else refers to the endpoint, except a background thread that the same collection started.
 * Messages that were sent still reach the peer.
 */
static int endpoint_clear(struct py_endpoint *self)
{
	struct yd_queue *queue = self->queue;
	struct yd_channel *channel = self->channel;
	PyThreadState *thread;

	if (self->generation != py_generation || !queue)
		return 0;
	/* The queue stays taken, or that thread would step operations on what is being freed. */
	py_queue_take(self);
	forget_library_objects(self);
	thread = PyEval_SaveThread();
	yd_channel_close(channel);
	yd_queue_destroy(queue);
	PyEval_RestoreThread(thread);
	py_queue_give_back(self);
	py_endpoint_cancel_all(self);
	py_ops_release_finished(self);
	return 0;
}

/* ---- The type ---- */

static int endpoint_traverse(struct py_endpoint *self, visitproc visit, void *arg)
{
	struct yd_list *lists[] = { &self->ordered, &self->waiting, &self->posted, &self->finished,
				    &self->unclaimed };

	Py_VISIT(Py_TYPE((PyObject *)self));
	for (size_t i = 0; i < ARRAY_LEN(lists); i++)
		yd_list_for_each(node, lists[i])
			Py_VISIT(container_of(node, struct py_op, node));
	return 0;
}

static void endpoint_dealloc(struct py_endpoint *self)
{
	PyObject_GC_UnTrack(self);
	endpoint_clear(self);
	py_free(self);
}

static PyObject *get_link(struct py_endpoint *self, void *unused)
{
	(void)unused;
	return PyUnicode_FromString(yd_link_names[self->link]);
}

static PyObject *get_protection(struct py_endpoint *self, void *unused)
{
	(void)unused;
	return PyUnicode_FromString(yd_protection_names[self->protection]);
}

static PyObject *get_address(struct py_endpoint *self, void *unused)
{
	(void)unused;
	return PyUnicode_FromString(self->address);
}

static PyObject *get_closed(struct py_endpoint *self, void *unused)
{
	(void)unused;
	return PyBool_FromLong(!self->queue || self->generation != py_generation);
}

static PyGetSetDef properties[] = {
	{ .name = "link", .get = (getter)get_link },
	{ .name = "protection", .get = (getter)get_protection },
	{ .name = "address", .get = (getter)get_address },
	{ .name = "closed", .get = (getter)get_closed },
	{ 0 },
};

static PyMethodDef methods[] = {
	{ "open", PY_METHOD(endpoint_open), METH_VARARGS | METH_KEYWORDS,
	  "open($self, role, address, /, **options)\n--\n\n"
	  "Begin to connect as a client (0) or a channel (1), or listen (2)." },
	{ "post_connected", PY_METHOD(endpoint_post_connected), METH_NOARGS,
	  "post_connected($self, /)\n--\n\n" },
	{ "post_accept", PY_METHOD(endpoint_post_accept), METH_NOARGS,
	  "post_accept($self, /)\n--\n\n" },
	{ "post_send", PY_METHOD(py_endpoint_post_send), METH_O,
	  "post_send($self, data, /)\n--\n\n" },
	{ "post_recv", PY_METHOD(py_endpoint_post_recv), METH_NOARGS,
	  "post_recv($self, /)\n--\n\n" },
	{ "post_recv_into", PY_METHOD(py_endpoint_post_recv), METH_O,
	  "post_recv_into($self, buffer, /)\n--\n\n" },
	{ "post_commit", PY_METHOD(py_endpoint_post_commit), METH_O,
	  "post_commit($self, changes, /)\n--\n\n" },
	{ "post_list", PY_METHOD(py_endpoint_post_list), METH_VARARGS,
	  "post_list($self, prefix, after, everything, /)\n--\n\n"
	  "Its result is a page; see _common.parse_page()." },
	{ "post_resize", PY_METHOD(py_endpoint_post_resize), METH_VARARGS,
	  "post_resize($self, name, size, shrink, /)\n--\n\n" },
	{ "post_rename", PY_METHOD(py_endpoint_post_rename), METH_VARARGS,
	  "post_rename($self, name, new_name, replace, /)\n--\n\n" },
	{ "post_remove_unlocked", PY_METHOD(py_endpoint_post_remove_unlocked), METH_O,
	  "post_remove_unlocked($self, name, /)\n--\n\n" },
	{ "post_stats", PY_METHOD(py_endpoint_post_stats), METH_NOARGS,
	  "post_stats($self, /)\n--\n\n" },
	{ "post_remove", PY_METHOD(py_endpoint_post_remove), METH_O,
	  "post_remove($self, name, /)\n--\n\n" },
	{ "post_snapshot", PY_METHOD(py_endpoint_post_snapshot), METH_VARARGS,
	  "post_snapshot($self, source, name, /)\n--\n\n" },
	{ "post_events", PY_METHOD(endpoint_post_events), METH_NOARGS,
	  "post_events($self, /)\n--\n\nIt is done after the next event." },
	{ "post_shut_down", PY_METHOD(endpoint_post_shut_down), METH_NOARGS,
	  "post_shut_down($self, /)\n--\n\nRelease the locks, and tell the peer of the close." },
	{ "destroy", PY_METHOD(endpoint_destroy), METH_NOARGS,
	  "destroy($self, /)\n--\n\nClose at once, and fail every operation." },
	{ "fileno", PY_METHOD(endpoint_fileno), METH_NOARGS,
	  "fileno($self, /)\n--\n\nReturn a descriptor that is readable when poll() is due." },
	{ "poll", PY_METHOD(endpoint_poll), METH_NOARGS, "poll($self, /)\n--\n\n" },
	{ 0 },
};

static PyType_Slot slots[] = {
	{ Py_tp_new, endpoint_new },
	{ Py_tp_dealloc, endpoint_dealloc },
	{ Py_tp_traverse, endpoint_traverse },
	{ Py_tp_clear, endpoint_clear },
	{ Py_tp_methods, methods },
	{ Py_tp_getset, properties },
	{ 0 },
};

PyType_Spec py_endpoint_spec = {
	.name = "yonder._yonder.Endpoint",
	.basicsize = sizeof(struct py_endpoint),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
	.slots = slots,
};
