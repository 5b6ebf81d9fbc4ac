/* A server's statistics, as native words in the order of enum yd_stat. */
#include "python/endpoint.h"

#include "base/error.h"
#include "store/client/client.h"

#define STATS_SIZE (YD_STAT_COUNT * sizeof(uint64_t))

static int step_stats(struct py_op *op)
{
	if (!op->vector && !(op->vector = calloc(1, STATS_SIZE)))
		return yd_fail_memory();
	return py_posted(yd_client_post_stats(op->endpoint->client, op->vector, py_op_tag(op)));
}

static void complete_stats(struct py_op *op, const struct yd_event *event)
{
	(void)event;
	op->result = PyBytes_FromStringAndSize(op->vector, STATS_SIZE);
	if (!op->result) {
		PyErr_Clear();
		op->status = -ENOMEM;
	}
}

PyObject *py_endpoint_post_stats(struct py_endpoint *self, PyObject *unused)
{
	static const struct py_op_kind kind = { .step = step_stats,
						.complete = complete_stats,
						.ordered = true };

	(void)unused;
	return py_op_submit(py_op_new(self, &kind));
}
