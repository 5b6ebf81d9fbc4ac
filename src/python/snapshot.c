/* Taking a snapshot on a store's server. */
#include "python/endpoint.h"

#include "store/client/client.h"

/* op->argument has the source's name, a zero byte, and the snapshot's name. */
static int step_snapshot(struct py_op *op)
{
	const char *source = PyBytes_AsString(op->argument);

	return py_posted(yd_client_post_snapshot(op->endpoint->client, source,
						 source + strlen(source) + 1, py_op_tag(op)));
}

PyObject *py_endpoint_post_snapshot(struct py_endpoint *self, PyObject *arguments)
{
	static const struct py_op_kind kind = { .step = step_snapshot, .ordered = true };
	PyObject *source, *name;
	struct py_op *op;

	if (!PyArg_ParseTuple(arguments, "O&O&", PyUnicode_FSConverter, &source,
			      PyUnicode_FSConverter, &name))
		return NULL;
	op = py_op_new(self, &kind);
	if (op && !(op->argument = PyBytes_FromFormat("%s%c%s", PyBytes_AsString(source), 0,
						      PyBytes_AsString(name))))
		Py_CLEAR(op);
	Py_DECREF(source);
	Py_DECREF(name);
	return py_op_submit(op);
}
