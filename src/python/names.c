/* Listing and removing a store's regions. */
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
	return py_posted(yd_client_post_list(op->endpoint->client, PyBytes_AsString(op->argument),
					     append_entry, op, py_op_tag(op)));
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

PyObject *py_endpoint_post_list(struct py_endpoint *self, PyObject *after)
{
	static const struct py_op_kind kind = { .step = step_list,
						.complete = complete_list,
						.ordered = true };

	return py_op_submit(new_named_op(self, &kind, after));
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
