/*
 * An endpoint makes progress only while a thread waits on it. So when a call returns before its
 * operation is done, as after Ctrl-C, a daemon thread waits in its place, and then ends. Otherwise
 * an idle program would keep a lock that it has released, or half of a message.
 */
#include "python/endpoint.h"

#define WAIT_MS 1000

static bool has_work_left(const struct py_endpoint *endpoint)
{
	const struct yd_list *lists[] = { &endpoint->ordered, &endpoint->posted,
					  &endpoint->waiting };

	if (!endpoint->queue)
		return false;
	for (size_t i = 0; i < ARRAY_LEN(lists); i++)
		yd_list_for_each(node, lists[i]) {
			const struct py_op *op = container_of(node, struct py_op, node);

			if (op->serial <= endpoint->background_serial &&
			    (op->begun || op->kind->ordered || op->kind->must_run))
				return true;
		}
	return endpoint->untagged_posts;
}

static PyObject *finish_work(PyObject *self, PyObject *unused)
{
	struct py_endpoint *endpoint = (struct py_endpoint *)self;

	(void)unused;
	while (has_work_left(endpoint))
		py_endpoint_wait(endpoint, WAIT_MS);
	endpoint->has_background_thread = false;
	return py_none();
}

/* A destructor may call this, so it avoids the locks of threading.Thread. */
static bool start_thread(struct py_endpoint *endpoint)
{
	static PyMethodDef method = { "finish_work", finish_work, METH_NOARGS, NULL };
	PyObject *module = PyImport_ImportModule("_thread");
	PyObject *function = module ? PyCFunction_New(&method, (PyObject *)endpoint) : NULL;
	PyObject *thread =
		function ? PyObject_CallMethod(module, "start_new_thread", "O()", function) : NULL;
	bool started = thread;

	Py_XDECREF(thread);
	Py_XDECREF(function);
	Py_XDECREF(module);
	return started;
}

void py_endpoint_finish_in_background(struct py_endpoint *endpoint)
{
	PyObject *type, *value, *traceback;

	endpoint->background_serial = endpoint->submissions;
	if (endpoint->has_event_loop || endpoint->has_background_thread ||
	    endpoint->generation != py_generation || !Py_IsInitialized() ||
	    !has_work_left(endpoint))
		return;
	PyErr_Fetch(&type, &value, &traceback);
	endpoint->has_background_thread = true;
	if (!start_thread(endpoint)) {
		endpoint->has_background_thread = false;
		PyErr_WriteUnraisable((PyObject *)endpoint);
	}
	PyErr_Restore(type, value, traceback);
}
