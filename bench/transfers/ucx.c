/* UCX under the timing loop: puts, gets and atomics on mapped memory, and tagged messages. */
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#include "library.h"

static char *memory;
static ucp_worker_h worker;
static ucp_ep_h endpoint;
static ucp_rkey_h rkey;
static uint64_t remote_base;
static ucs_status_ptr_t requests[BATCH_MAX];
static const ucp_request_param_t defaults;

static void check(ucs_status_t status)
{
	if (status != UCS_OK)
		fail("UCX: %s", ucs_status_string(status));
}

static void await_request(ucs_status_ptr_t request)
{
	ucs_status_t status;

	if (!UCS_PTR_IS_PTR(request)) {
		check(UCS_PTR_STATUS(request));
		return;
	}
	while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
		ucp_worker_progress(worker);
	ucp_request_free(request);
	check(status);
}

static void await_requests(const struct batch *batch)
{
	for (size_t i = 0; i < batch->count; i++)
		await_request(requests[i]);
}

static void connect_ends(const struct end *end)
{
	ucp_ep_params_t params = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	ucp_address_t *address;
	size_t length;

	check(ucp_worker_get_address(worker, &address, &length));
	params.address = exchange(end, address, length, &length);
	check(ucp_ep_create(worker, &params, &endpoint));
}

static void exchange_keys(const struct end *end, ucp_context_h context, size_t memory_length)
{
	const ucp_mem_map_params_t params = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
		.address = memory,
		.length = memory_length,
	};
	ucp_mem_h handle;
	size_t length;
	void *packed;

	check(ucp_mem_map(context, &params, &handle));
	check(ucp_rkey_pack(context, handle, &packed, &length));
	check(ucp_ep_rkey_unpack(endpoint, exchange(end, packed, length, &length), &rkey));
	memcpy(&remote_base, exchange(end, &memory, sizeof(memory), &length), sizeof(remote_base));
}

static void start(const struct end *end, char *own_memory, size_t own_length)
{
	const ucp_params_t params = {
		.field_mask = UCP_PARAM_FIELD_FEATURES,
		.features = UCP_FEATURE_RMA | UCP_FEATURE_AMO64 | UCP_FEATURE_TAG,
	};
	const ucp_worker_params_t worker_params = { .field_mask = 0 };
	ucp_context_h context;

	memory = own_memory;
	setenv("UCX_TLS", strcmp(end->link, "shm") ? "tcp" : "sm", 0);
	setenv("UCX_NET_DEVICES", "lo", 0);
	setenv("UCX_WARN_UNUSED_ENV_VARS", "n", 0);
	check(ucp_init(&params, NULL, &context));
	check(ucp_worker_create(context, &worker_params, &worker));
	connect_ends(end);
	exchange_keys(end, context, own_length);
}

static void progress(void)
{
	ucp_worker_progress(worker);
}

static void read_batch(const struct batch *batch)
{
	for (size_t i = 0; i < batch->count; i++)
		requests[i] = ucp_get_nbx(endpoint, memory + batch->local[i], batch->size,
					  remote_base + batch->remote[i], rkey, &defaults);
	await_requests(batch);
}

/* A put completes once its buffer is free. The flush waits until it has taken effect. */
static void write_batch(const struct batch *batch)
{
	for (size_t i = 0; i < batch->count; i++)
		requests[i] = ucp_put_nbx(endpoint, memory + batch->local[i], batch->size,
					  remote_base + batch->remote[i], rkey, &defaults);
	await_request(ucp_ep_flush_nbx(endpoint, &defaults));
	await_requests(batch);
}

static void fetch_add_batch(const struct batch *batch)
{
	static const uint64_t addend = 1;
	static uint64_t old[BATCH_MAX];
	ucp_request_param_t params = {
		.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
		.datatype = ucp_dt_make_contig(sizeof(addend)),
	};

	for (size_t i = 0; i < batch->count; i++) {
		params.reply_buffer = &old[i];
		requests[i] = ucp_atomic_op_nbx(endpoint, UCP_ATOMIC_OP_ADD, &addend, 1,
						remote_base + batch->remote[i], rkey, &params);
	}
	await_requests(batch);
}

static void send_batch(const struct batch *batch)
{
	for (size_t i = 0; i < batch->count; i++)
		requests[i] = ucp_tag_send_nbx(endpoint, memory + batch->local[i], batch->size, 0,
					       &defaults);
	await_requests(batch);
}

static void receive_batch(const struct batch *batch)
{
	for (size_t i = 0; i < batch->count; i++)
		requests[i] = ucp_tag_recv_nbx(worker, memory + batch->local[i], batch->size, 0, 0,
					       &defaults);
	await_requests(batch);
}

const struct library library_ucx = {
	.start = start,
	.poll = progress,
	.read = read_batch,
	.write = write_batch,
	.fetch_add = fetch_add_batch,
	.send = send_batch,
	.receive = receive_batch,
};
