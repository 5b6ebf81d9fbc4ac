/*
 * A compute rank. The input makes its calls, gives the schema of each file that it opens, and slips
 * other messages among those of a correct I/O rank, which checks every section in the ring.
 */
#include "forward/file.h"
#include "messages.h"

#define PUT_MAX 2048 /* values */

enum step { DEFINE, OPEN, CREATE, CLOSE, SYNC, REDEF, ENDDEF, CALL, PUT, FILL, FAULT, STEPS };

static struct state {
	struct mock_channel channel;
	struct yd_forward *forward;
	struct yd_forward_file *file;
	struct buffer schema;
	uint64_t format;
	uint64_t pulled, tail;
	uint64_t bytes_put, bytes_pulled; /* of values */
	bool owes_reply, owes_schema;

	struct buffer fault;	 /* a message; without bytes, the channel fails instead */
	unsigned calls_to_fault; /* on the channel; 0 if no fault is due */
	bool faulted;
} state;

static uint8_t ring[RING_SIZE] __attribute__((aligned(8)));

/* ---- The I/O rank ---- */

static void read_ring(void *to, size_t length)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)to)[i] = ring[state.pulled++ % RING_SIZE];
}

static void pull_section(void)
{
	const struct yd_schema *schema = &state.file->schema;
	const struct yd_variable *variable;
	MPI_Offset shape[2 * YD_FORWARD_DIMS_MAX] = { 0 };
	struct yd_section section;
	uint64_t bytes;

	read_ring(&section, sizeof(section));
	require(section.var >= 0 && section.var < schema->variable_count);
	variable = &schema->variables[section.var];
	require(section.file == state.file->slot && section.ndims == variable->ndims);
	read_ring(shape, 2 * sizeof(*shape) * section.ndims);
	bytes = yd_type_size(variable->type);
	for (int i = 0; i < section.ndims; i++) {
		MPI_Offset length = schema->dims[variable->dims[i]].length;
		MPI_Offset start = shape[i], count = shape[section.ndims + i];

		require(start >= 0 && count > 0 && count <= (length ? length : INT64_MAX) - start);
		bytes *= (uint64_t)count;
	}
	require(bytes == section.bytes);
	state.pulled += yd_padded(bytes);
	state.bytes_pulled += bytes;
}

static bool fault_is_due(void)
{
	bool due = state.calls_to_fault && !--state.calls_to_fault;

	state.faulted |= due;
	return due;
}

static int sent(struct mock_channel *channel, const struct yd_forward_msg *msg, size_t length)
{
	if (msg->kind == YD_FORWARD_HEAD) {
		require(msg->value - state.pulled <= RING_SIZE);
		while (state.pulled < msg->value)
			pull_section();
		require(state.pulled == msg->value);
	} else {
		state.owes_reply = msg->kind != YD_FORWARD_FILL_RECORD;
		state.owes_schema = msg->kind == YD_FORWARD_OPEN;
	}
	return !state.fault.bytes && fault_is_due() ? -ECONNRESET : 0;
}

static struct buffer *answer(enum yd_forward_msg_kind kind, uint64_t value)
{
	const struct yd_forward_msg msg = { .kind = kind, .value = value };
	struct buffer *message = queue_message(&state.channel);

	buffer_append(message, &msg, sizeof(msg));
	return message;
}

static int refill(int timeout_ms)
{
	if (fault_is_due()) {
		if (!state.fault.bytes)
			return -ECONNRESET;
		buffer_append(queue_message(&state.channel), state.fault.bytes, state.fault.length);
	} else if (!timeout_ms) {
		return -EAGAIN;
	} else if (state.tail != state.pulled) {
		state.tail = state.pulled;
		answer(YD_FORWARD_TAIL, state.tail);
	} else if (state.owes_reply) {
		state.owes_reply = false;
		buffer_append(answer(YD_FORWARD_REPLY, 0), NULL, sizeof(struct yd_forward_error));
	} else if (state.owes_schema) {
		state.owes_schema = false;
		buffer_append(answer(YD_FORWARD_SCHEMA, state.format), state.schema.bytes,
			      state.schema.length);
	} else {
		require(state.faulted); /* otherwise the rank would wait for ever */
		return -ECONNRESET;
	}
	return 0;
}

int __wrap_yd_region_alloc(struct yd_context *context, size_t size,
			   const struct yd_region_options *options, struct yd_region **region,
			   void **bytes)
{
	*region = NULL;
	*bytes = ring;
	return 0;
}

int __wrap_yd_channel_conn(struct yd_channel *channel, struct yd_conn **conn)
{
	*conn = NULL;
	return 0;
}

int __wrap_yd_region_export(struct yd_region *region, struct yd_conn *conn, int format,
			    void *descriptor, size_t *length)
{
	*length = 0;
	return 0;
}

void __wrap_yd_context_destroy(struct yd_context *context)
{
}

/* ---- The calls ---- */

static void require_success(int rc)
{
	require(!checked(rc) || state.faulted);
}

static void close_file(void)
{
	require_success(yd_forward_close(state.file));
	state.file = NULL;
	require(state.bytes_put == state.bytes_pulled || state.faulted);
}

/* Whatever an accepted schema holds can be looked up. */
static void inquire(void)
{
	const struct yd_schema *schema = &state.file->schema;
	int id, ndims, dims[YD_FORWARD_DIMS_MAX];
	MPI_Offset length;
	nc_type type;

	for (int dim = 0; dim < schema->dim_count; dim++)
		require(!yd_forward_inq_dimid(state.file, schema->dims[dim].name, &id) &&
			id <= dim);
	for (int var = 0; var < schema->variable_count; var++) {
		require(!yd_forward_inq_varid(state.file, schema->variables[var].name, &id));
		require(id <= var && !yd_forward_inq_var(state.file, var, &type, &ndims, dims));
		require(yd_type_size(type));
		for (int i = 0; i < ndims; i++)
			require(!yd_forward_inq_dimlen(state.file, dims[i], &length) &&
				length >= 0);
	}
	require(checked(yd_forward_inq_var(state.file, schema->variable_count, &type, NULL, NULL)));
	require(checked(yd_forward_inq_dimlen(state.file, schema->dim_count, &length)));
}

/* Makes the call that a definition from the input stands for. */
static void call(struct input *input)
{
	struct buffer list = { 0 };
	struct yd_definition *given;
	int id;

	take_definition(input, &list);
	given = (struct yd_definition *)list.bytes;
	given->name[sizeof(given->name) - 1] = 0;
	if (given->kind == YD_DEFINE_DIM)
		checked(yd_forward_def_dim(state.file, given->name, given->length, &id));
	else if (given->kind == YD_DEFINE_VAR)
		checked(yd_forward_def_var(state.file, given->name, given->type, given->ndims,
					   given->dims, &id));
	else if (given->kind == YD_DEFINE_ATT)
		checked(yd_forward_put_att(state.file, given->var, given->name, given->type,
					   given->length,
					   list.length > sizeof(*given) ? given + 1 : NULL));
	else if (given->var == NC_GLOBAL)
		checked(yd_forward_set_fill(state.file, (int)given->length));
	else
		checked(yd_forward_def_var_fill(state.file, given->var, !given->length,
						given->type ? given->dims : NULL));
	buffer_clear(&list);
}

static void put(struct input *input)
{
	MPI_Offset start[YD_FORWARD_DIMS_MAX], count[YD_FORWARD_DIMS_MAX], map[YD_FORWARD_DIMS_MAX];
	const struct yd_schema *schema = &state.file->schema;
	int var = (int)take_value(input), ndims = 0, dims[YD_FORWARD_DIMS_MAX], rc;
	nc_type type = (nc_type)take_value(input), stored = NC_NAT;
	uint8_t pattern = (uint8_t)take_number(input, 1), *values = NULL;
	bool within = !checked(yd_forward_inq_var(state.file, var, &stored, &ndims, dims));
	size_t total = 1;

	for (int i = 0; i < ndims; i++) {
		MPI_Offset length = schema->dims[dims[i]].length;

		start[i] = take_value(input);
		count[i] = take_value(input);
		within = within && start[i] >= 0 && count[i] >= 0 &&
			 count[i] <= (length ? length : schema->records_max) - start[i];
		map[i] = (MPI_Offset)total; /* column-major */
		total = YD_MIN(total * YD_MIN((size_t)count[i], PUT_MAX), PUT_MAX);
	}
	if (total && total < PUT_MAX && yd_type_size(type)) {
		values = malloc(total * yd_type_size(type));
		require(values);
		memset(values, pattern, total * yd_type_size(type));
	}
	rc = checked(yd_forward_put_typed(state.file, var, start, count, pattern & 1 ? map : NULL,
					  type, values));
	if (!rc || rc == -EOVERFLOW) {
		require(within || state.faulted);
		state.bytes_put += total * yd_type_size(stored);
	} else if (within && values && !schema->defining) {
		require(state.faulted || (type == NC_CHAR) != (stored == NC_CHAR));
	}
	free(values);
}

static void step_on_file(enum step step, struct input *input)
{
	bool defining = state.file->schema.defining;
	int var;

	switch (step) {
	case SYNC:
		require(!checked(yd_forward_sync(state.file)) == !defining || state.faulted);
		break;
	case REDEF:
		require(!checked(yd_forward_redef(state.file)) == !defining || state.faulted);
		break;
	case ENDDEF:
		require(!checked(yd_forward_enddef(state.file)) == defining || state.faulted);
		break;
	case CALL:
		call(input);
		break;
	case PUT:
		put(input);
		break;
	default:
		var = (int)take_value(input);
		checked(yd_forward_fill_var_rec(state.file, var, take_value(input)));
	}
}

static void run_step(struct input *input)
{
	enum step step = take_number(input, 1) % STEPS;

	if (step == OPEN || step == CREATE || step == CLOSE)
		close_file();
	if (step == DEFINE) {
		take_definition(input, &state.schema);
	} else if (step == OPEN) {
		state.format = (uint64_t)take_value(input);
		if (!checked(yd_forward_open(state.forward, "file", &state.file)))
			inquire();
	} else if (step == CREATE) {
		require_success(yd_forward_create(state.forward, "file", (int)take_value(input),
						  &state.file));
	} else if (step == FAULT) {
		size_t code = take_number(input, 1);

		state.calls_to_fault = 1 + code % 16;
		buffer_clear(&state.fault);
		if (code < 0xe0)
			take_message(input, &state.schema, &state.fault);
	} else if (state.file) {
		step_on_file(step, input);
	}
}

void fuzz_forward_compute(struct input input)
{
	struct yd_forward *forward = calloc(1, sizeof(*forward));
	struct yd_forward_hello hello;

	require(forward);
	state = (struct state){ .channel = { .sent = sent, .refill = refill }, .forward = forward };
	forward->revision = 1;
	forward->ring.channel = (struct yd_channel *)&state.channel;
	forward->ring.size = RING_SIZE;
	require(!yd_ring_open(&forward->ring, NULL, &hello));
	while (input.length)
		run_step(&input);
	if (state.file)
		inquire();
	close_file();
	require_success(yd_forward_finalize(forward));
	drop_messages(&state.channel);
	buffer_clear(&state.schema);
	buffer_clear(&state.fault);
}
