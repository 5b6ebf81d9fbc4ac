/* Listing, removing, resizing, renaming and taking snapshots of a store's regions. */
#include "python/endpoint.h"

#include "base/bytes.h"
#include "base/error.h"
#include "store/client/client.h"

/* A page has a byte that says whether more follow. Each entry is a length of 8 bytes and a name. */
#define PAGE_MAX (1 + YD_LISTING_PAGE_MAX)

static struct py_op *new_named_op(struct py_endpoint *endpoint, const struct py_op_kind *kind,
				  PyObject *name)
{
	struct py_op *op = py_op_new(endpoint, kind);

	if (op && !PyUnicode_FSConverter(name, &op->argument))
		Py_CLEAR(op);
	return op;
}

/* args is two names and maybe a truth value. The argument holds both, with their terminators. */
static struct py_op *new_pair_op(struct py_endpoint *endpoint, const struct py_op_kind *kind,
				 PyObject *args)
{
	PyObject *first, *second;
	struct py_op *op;
	int option = 0;

	if (!PyArg_ParseTuple(args, "O&O&|p", PyUnicode_FSConverter, &first, PyUnicode_FSConverter,
			      &second, &option))
		return NULL;
	op = py_op_new(endpoint, kind);
	if (op) {
		op->names.option = option;
		op->argument = PyBytes_FromFormat("%s%c%s", PyBytes_AsString(first), 0,
						  PyBytes_AsString(second));
		if (!op->argument)
			Py_CLEAR(op);
	}
	Py_DECREF(first);
	Py_DECREF(second);
	return op;
}

static const char *first_name(const struct py_op *op)
{
	return PyBytes_AsString(op->argument);
}

static const char *second_name(const struct py_op *op)
{
	return first_name(op) + strlen(first_name(op)) + 1;
}

/* Runs inside a poll, without the GIL. An entry takes less room here than it did on the wire. */
static int append_entry(void *context, const struct yd_listing_entry *entry)
{
	struct py_op *op = context;
	uint8_t *end = (uint8_t *)op->vector + op->count;

	yd_put_le64(end, entry->length);
	memcpy(end + sizeof(uint64_t), entry->name, entry->name_length + 1);
	op->count += sizeof(uint64_t) + entry->name_length + 1;
	return 0;
}

static int step_list(struct py_op *op)
{
	if (!op->vector && !(op->vector = malloc(PAGE_MAX)))
		return yd_fail_memory();
	op->count = 1;
	return py_posted(yd_client_post_list(op->endpoint->client, first_name(op), second_name(op),
					     op->names.option, append_entry, op, py_op_tag(op)));
}

static void complete_list(struct py_op *op, const struct yd_event *event)
{
	*(uint8_t *)op->vector = event->value != 0;
	op->result = PyBytes_FromStringAndSize(op->vector, (Py_ssize_t)op->count);
	if (!op->result) {
		PyErr_Clear();
		op->status = -ENOMEM;
	}
}

PyObject *py_endpoint_post_list(struct py_endpoint *self, PyObject *args)
{
	static const struct py_op_kind kind = { .step = step_list,
						.complete = complete_list,
						.ordered = true };

	return py_op_submit(new_pair_op(self, &kind, args));
}

static int step_remove(struct py_op *op)
{
	return py_posted(yd_client_post_remove(op->endpoint->client, PyBytes_AsString(op->argument),
					       py_op_tag(op)));
}

PyObject *py_endpoint_post_remove(struct py_endpoint *self, PyObject *name)
{
	static const struct py_op_kind kind = { .step = step_remove, .ordered = true };

	return py_op_submit(new_named_op(self, &kind, name));
}

static int step_remove_unlocked(struct py_op *op)
{
	return py_posted(yd_client_post_remove_unlocked(op->endpoint->client, first_name(op),
							py_op_tag(op)));
}

PyObject *py_endpoint_post_remove_unlocked(struct py_endpoint *self, PyObject *name)
{
	static const struct py_op_kind kind = { .step = step_remove_unlocked, .ordered = true };

	return py_op_submit(new_named_op(self, &kind, name));
}

static int step_rename(struct py_op *op)
{
	return py_posted(yd_client_post_rename(op->endpoint->client, first_name(op),
					       second_name(op), op->names.option ? YD_REPLACE : 0,
					       py_op_tag(op)));
}

PyObject *py_endpoint_post_rename(struct py_endpoint *self, PyObject *args)
{
	static const struct py_op_kind kind = { .step = step_rename, .ordered = true };

	return py_op_submit(new_pair_op(self, &kind, args));
}

static int step_snapshot(struct py_op *op)
{
	return py_posted(yd_client_post_snapshot(op->endpoint->client, first_name(op),
						 second_name(op), py_op_tag(op)));
}

PyObject *py_endpoint_post_snapshot(struct py_endpoint *self, PyObject *args)
{
	static const struct py_op_kind kind = { .step = step_snapshot, .ordered = true };

	return py_op_submit(new_pair_op(self, &kind, args));
}

static int step_resize(struct py_op *op)
{
	return py_posted(yd_client_post_resize(op->endpoint->client, first_name(op),
					       op->names.length, op->names.option ? YD_SHRINK : 0,
					       py_op_tag(op)));
}

PyObject *py_endpoint_post_resize(struct py_endpoint *self, PyObject *args)
{
	static const struct py_op_kind kind = { .step = step_resize, .ordered = true };
	struct py_op *op;
	PyObject *name;
	long long length;
	int shrink;

	if (!PyArg_ParseTuple(args, "OLp", &name, &length, &shrink))
		return NULL;
	if (length < 0)
		return PyErr_Format(PyExc_ValueError, "a size cannot be negative");
	op = new_named_op(self, &kind, name);
	if (op) {
		op->names.length = (uint64_t)length;
		op->names.option = shrink;
	}
	return py_op_submit(op);
}
