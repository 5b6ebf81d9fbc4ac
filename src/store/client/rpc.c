#include "store/client/rpc.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "channel/service.h"

#define RETRY_MAX_MS 32

/* ---- Sending ---- */

_Static_assert(YD_REQUEST_SIZE <= YD_SERVICE_HEADER_MAX, "the channel keeps a copy of the header");

static void send_message(struct yd_client *client, const struct yd_request *request, bool borrowed)
{
	uint8_t header[YD_REQUEST_SIZE];
	int rc;

	yd_request_encode(request, header);
	rc = (borrowed ? yd_service_send_borrowed : yd_service_send)(
		client->channel, header, sizeof(header), request->payload, request->payload_length);
	if (rc)
		yd_service_fail(client->channel, rc);
}

void yd_rpc_send_one_way(struct yd_client *client, const struct yd_request *request)
{
	send_message(client, request, false);
}

static bool has_room(const struct yd_client *client, uint32_t window_bytes)
{
	return client->next_id - client->oldest_id + client->posted_locks < YD_WINDOW_REQUESTS &&
	       window_bytes <= YD_WINDOW_BYTES - client->window_bytes &&
	       !yd_service_backlog(client->channel);
}

static void skip_answered(struct yd_client *client)
{
	while (client->oldest_id != client->next_id &&
	       !yd_client_pending(client, client->oldest_id)->op)
		client->oldest_id++;
}

/* Holds op until the reply comes. -EAGAIN if the window or the staging buffer is full. */
static int send_request(struct yd_client *client, struct yd_op *op, struct yd_rpc *rpc,
			struct yd_request *request, uint32_t window_bytes)
{
	struct yd_pending_request pending = {
		op, rpc, { op->local }, window_bytes, request->type, false,
	};

	if (!has_room(client, window_bytes))
		return -EAGAIN;
	if (window_bytes > YD_UNSTAGED_MAX &&
	    window_bytes <= yd_staging_capacity(&client->staging, op)) {
		pending.in_staging = true;
		pending.slot = yd_staging_begin(&client->staging, op, (void *)request->payload,
						window_bytes, request);
		if (!pending.slot)
			return -EAGAIN;
	}
	request->id = client->next_id++;
	*yd_client_pending(client, request->id) = pending;
	client->window_bytes += window_bytes;
	yd_op_hold(op);
	if (yd_request_waits_for_disk(request->type)) {
		op->timeout_class = YD_TIMEOUT_DISK;
		yd_ping_start(client, op->conn);
	} else if (request->type == YD_REQUEST_LOCK) {
		op->timeout_class = YD_TIMEOUT_NONE; /* the server times the wait */
		yd_ping_start(client, op->conn);
	}
	/* The device must not overtake an access that the server has yet to make. */
	if (!rpc && op->code != YD_OP_FLUSH_DURABLE)
		yd_op_set_barrier(op);
	send_message(client, request, true); /* a post does not allocate */
	return 0;
}

/* Long data asks for the staging buffer. -EAGAIN until the server has answered. */
static int await_staging(struct yd_client *client, struct yd_op *op, uint64_t length)
{
	struct yd_staging *staging = &client->staging;

	if (length <= YD_UNSTAGED_MAX)
		return 0;
	if (staging->state != YD_STAGING_CLOSED)
		return staging->state == YD_STAGING_OPENING ? -EAGAIN : 0;
	if (!send_request(client, op, NULL, &(struct yd_request){ .type = YD_REQUEST_STAGING_OPEN },
			  0))
		staging->state = YD_STAGING_OPENING;
	return -EAGAIN;
}

/* ---- Operations on a remote that the server carries out ---- */

static int start_transfer(struct yd_op *op, const struct yd_client_remote *owner)
{
	bool writes = op->code == YD_OP_WRITE;
	uint32_t capacity = yd_staging_capacity(&owner->client->staging, op);
	/* At least two requests fit the buffer, so that the network and the disk work at once. */
	uint32_t longest = capacity ? YD_MIN(capacity / 2, YD_PAYLOAD_MAX) : YD_PAYLOAD_MAX;

	if (await_staging(owner->client, op, op->length))
		return -EAGAIN;
	while (op->length) {
		uint32_t length = (uint32_t)YD_MIN(op->length, longest);
		struct yd_request request = {
			.type = writes ? YD_REQUEST_WRITE : YD_REQUEST_READ,
			.handle = owner->handle,
			.offset = op->offset,
			.length = writes ? 0 : length,
			.payload = op->local,
			.payload_length = writes ? length : 0,
		};

		if (send_request(owner->client, op, NULL, &request, length))
			return -EAGAIN;
		op->offset += length;
		op->local = (char *)op->local + length;
		op->length -= length;
	}
	return 0;
}

static int start_remote_op(struct yd_op *op, const struct yd_client_remote *owner)
{
	struct yd_request request = { .handle = owner->handle, .offset = op->offset };

	switch (op->code) {
	case YD_OP_WRITE:
	case YD_OP_READ:
		return start_transfer(op, owner);
	case YD_OP_WRITE64:
		request.type = YD_REQUEST_WRITE64;
		request.operand = op->operand;
		break;
	case YD_OP_FETCH_ADD:
		request.type = YD_REQUEST_FETCH_ADD;
		request.operand = op->operand;
		break;
	case YD_OP_COMPARE_SWAP:
		request.type = YD_REQUEST_COMPARE_SWAP;
		request.operand = op->operand;
		request.expected = op->expected;
		break;
	case YD_OP_FLUSH_DURABLE:
		request.type = YD_REQUEST_FLUSH;
		request.length = op->length;
		break;
	default: /* A visible flush completes after the staged writes before it, which is enough. */
		return 0;
	}
	return send_request(owner->client, op, NULL, &request, 0);
}

/* ---- RPCs. op->argument is the struct yd_rpc, until that is released. ---- */

int yd_rpc_send(struct yd_rpc *rpc, uint32_t window_bytes)
{
	int rc = await_staging(rpc->client, rpc->op, window_bytes);

	if (!rc)
		rc = send_request(rpc->client, rpc->op, rpc, &rpc->request, window_bytes);
	rpc->unanswered += !rc;
	return rc;
}

void yd_rpc_fail(struct yd_rpc *rpc, int status)
{
	if (rpc->op->status)
		return;
	rpc->op->status = status;
	if (rpc->error)
		yd_error_capture(rpc->error, status);
	else if (rpc->client->on_refusal)
		rpc->client->on_refusal(rpc->op->tag, yd_error_text());
}

static void schedule_retry(struct yd_rpc *rpc)
{
	rpc->retry_ms = YD_MIN(2 * rpc->retry_ms + 1, RETRY_MAX_MS);
	yd_timer_start(yd_conn_attr(rpc->op->conn)->queue, &rpc->retry_timer, rpc->retry_ms);
}

static void send_again(struct yd_timer *timer)
{
	struct yd_rpc *rpc = container_of(timer, struct yd_rpc, retry_timer);

	if (yd_conn_has_ended(rpc->op->conn))
		return;
	if (yd_rpc_send(rpc, 0)) {
		yd_conn_note_progress(rpc->op->conn);
		schedule_retry(rpc);
		return;
	}
	yd_op_release(rpc->op);
	yd_service_post_batched(rpc->client->channel);
}

void yd_rpc_retry(struct yd_rpc *rpc)
{
	rpc->op->status = 0;
	yd_op_hold(rpc->op);
	yd_timer_init(&rpc->retry_timer, send_again);
	schedule_retry(rpc);
}

static void release_detached(struct yd_detached_op *op)
{
	struct yd_detached_rpc *detached = container_of(op, struct yd_detached_rpc, op);

	yd_list_remove(&detached->node);
	detached->rpc.ops->release(&detached->rpc);
}

int yd_rpc_send_detached(struct yd_detached_rpc *detached)
{
	struct yd_rpc *rpc = &detached->rpc;
	struct yd_client *client = rpc->client;
	struct yd_op *op = rpc->op;

	if (!has_room(client, 0))
		return -EAGAIN;
	rpc->request.id = client->next_id++;
	skip_answered(client);
	rpc->op = NULL;
	op->argument = NULL;
	yd_op_detach(op, release_detached, &detached->op);
	yd_list_append(&client->detached, &detached->node);
	yd_ping_start(client, op->conn);
	send_message(client, &rpc->request, true);
	return 0;
}

static int start_client_op(struct yd_op *op)
{
	struct yd_rpc *rpc = op->argument;

	if (op->code != YD_OP_ULP)
		return start_remote_op(op, yd_remote_setup(op->remote)->owner);
	if (!rpc) /* a refusal ended it while its other requests waited for the window */
		return 0;
	return rpc->ops->start ? rpc->ops->start(rpc) : yd_rpc_send(rpc, 0);
}

/* Pending requests are left alone: core cancels operations only once no reply can be delivered. */
static void release_rpc(struct yd_op *op)
{
	struct yd_rpc *rpc = op->argument;

	if (op->code != YD_OP_ULP || !rpc)
		return;
	op->argument = NULL;
	yd_timer_stop(&rpc->retry_timer);
	if (rpc->ops->release)
		rpc->ops->release(rpc);
}

/* The server may have made a commit whose connection was lost, so its status must not deny that. */
static int lost_commit_status(int status)
{
	return yd_commit_was_refused(status) ? -ECONNRESET : status;
}

/*
 * Core lets an operation start behind a barrier only if it has the same handler. So each enum
 * yd_rpc_order has a handler of its own, although they share their functions.
 */
const struct yd_op_handler yd_rpc_op_handler = { start_client_op, release_rpc,
						 .may_be_overtaken = true };
static const struct yd_op_handler after_accesses_handler = { .start = start_client_op,
							     .cancel = release_rpc };
static const struct yd_op_handler commit_handler = { start_client_op, release_rpc,
						     .lost_status = lost_commit_status };

int yd_rpc_prepare(struct yd_rpc *rpc, unsigned flags, uint64_t tag)
{
	static const struct yd_op_handler *const handlers[] = {
		[YD_RPC_AFTER_COMMITS] = &yd_rpc_op_handler,
		[YD_RPC_AFTER_ACCESSES] = &after_accesses_handler,
		[YD_RPC_AS_COMMIT] = &commit_handler,
	};
	static const struct yd_rpc_ops defaults = { .order = YD_RPC_AFTER_COMMITS };
	struct yd_conn *conn;
	int rc = yd_channel_conn(rpc->client->channel, &conn);

	if (!rpc->ops)
		rpc->ops = &defaults;
	if (!rc)
		rc = yd_op_prepare(conn, handlers[rpc->ops->order], flags, tag, &rpc->op);
	if (!rc)
		rpc->op->argument = rpc;
	return rc;
}

int yd_rpc_wait(struct yd_rpc *rpc)
{
	struct yd_conn *conn = rpc->op->conn;
	struct yd_saved_error error;
	int rc;

	error.status = 0;
	rpc->error = &error;
	rc = yd_op_wait(conn, NULL);
	rpc->error = NULL;
	if (!rc)
		return 0;
	/* The connection may have failed after a refusal; rc is then the connection's status. */
	if (!rpc->op->status || !yd_error_raise(&error))
		yd_error_set("%s", yd_conn_attr(conn)->reason);
	return rc;
}

int yd_rpc_post(struct yd_rpc *rpc, unsigned flags, uint64_t tag)
{
	void (*release)(struct yd_rpc * rpc) = rpc->ops->release;
	int rc = yd_rpc_prepare(rpc, flags, tag);

	if (rc)
		release(rpc);
	else
		yd_op_submit(rpc->op);
	return rc;
}

void yd_rpc_free(struct yd_rpc *rpc)
{
	free(rpc);
}

int yd_rpc_call(struct yd_rpc *rpc)
{
	int rc = yd_rpc_prepare(rpc, YD_BLOCKING, 0);

	if (rc)
		return rc;
	yd_op_submit(rpc->op);
	return yd_rpc_wait(rpc);
}

/* ---- Replies ---- */

/* Makes the server's error message this thread's. */
static int raise_refusal(const struct yd_reply *reply)
{
	/* Only a server of the first release lacks a request that this client sends. */
	if (reply->status == -ENOSYS)
		return yd_fail(-ENOSYS, "this needs yonder 0.2 or later at the server; upgrade it");
	if (!reply->payload_length || !*(const char *)reply->payload)
		return yd_fail(reply->status, "the server refused: %s", strerror(-reply->status));
	return yd_fail(reply->status, "%.*s", (int)YD_MIN(reply->payload_length, YD_ERROR_MAX),
		       (const char *)reply->payload);
}

static void take_rpc_reply(struct yd_rpc *rpc, const struct yd_reply *reply)
{
	rpc->unanswered--;
	if (reply->status) {
		yd_rpc_fail(rpc, raise_refusal(reply));
	} else {
		rpc->reply_value = reply->value;
		rpc->reply_length = reply->payload_length;
		if (rpc->reply_capacity)
			memcpy(rpc->reply, reply->payload,
			       YD_MIN(rpc->reply_capacity, reply->payload_length));
	}
	if (!rpc->ops->replied || rpc->ops->replied(rpc))
		release_rpc(rpc->op);
}

/* A refusal of such an operation fails the connection, as it would on the device. */
static int take_remote_op_reply(const struct yd_pending_request *pending,
				const struct yd_reply *reply)
{
	if (reply->status)
		return raise_refusal(reply);
	if (pending->type == YD_REQUEST_FETCH_ADD || pending->type == YD_REQUEST_COMPARE_SWAP)
		pending->op->value = reply->value;
	if (pending->type != YD_REQUEST_READ || pending->in_staging)
		return 0;
	if (reply->payload_length != pending->window_bytes)
		return yd_fail(-EPROTO, "the server answered a read of %u bytes with %zu",
			       pending->window_bytes, reply->payload_length);
	memcpy(pending->read_buffer, reply->payload, pending->window_bytes);
	return 0;
}

static int take_reply(struct yd_client *client, const struct yd_reply *reply)
{
	struct yd_pending_request *pending = yd_client_pending(client, reply->id);
	struct yd_op *op = pending->op;
	int rc = 0;

	if (reply->id - client->oldest_id >= client->next_id - client->oldest_id || !op ||
	    pending->type != reply->type)
		return yd_fail(-EPROTO, "the server answered a request that was never made");
	if (reply->id == client->next_id - 1 && yd_service_borrows(client->channel))
		return yd_fail(-EPROTO, "the server answered a request before it had all of it");
	if (pending->rpc)
		take_rpc_reply(pending->rpc, reply);
	else if (pending->type == YD_REQUEST_STAGING_OPEN)
		rc = yd_staging_opened(&client->staging, reply);
	else
		rc = take_remote_op_reply(pending, reply);
	if (rc)
		return rc;
	if (pending->in_staging)
		yd_staging_answered(pending->slot);
	pending->op = NULL;
	client->window_bytes -= pending->window_bytes;
	skip_answered(client);
	yd_conn_resume(op->conn);
	yd_op_release(op);
	return 0;
}

static struct yd_detached_rpc *find_detached(struct yd_client *client, const struct yd_reply *reply)
{
	yd_list_for_each(node, &client->detached) {
		struct yd_detached_rpc *detached = container_of(node, struct yd_detached_rpc, node);

		if (detached->rpc.request.id == reply->id &&
		    detached->rpc.request.type == reply->type)
			return detached;
	}
	return NULL;
}

/* Returns whether the reply was to a detached RPC. */
static bool take_detached_reply(struct yd_client *client, const struct yd_reply *reply)
{
	struct yd_detached_rpc *detached = find_detached(client, reply);
	struct yd_rpc *rpc;

	if (!detached)
		return false;
	rpc = &detached->rpc;
	rpc->reply_status = reply->status ? raise_refusal(reply) : 0;
	rpc->reply_value = reply->status ? 0 : reply->value;
	if (reply->status && client->on_refusal)
		client->on_refusal(detached->op.tag, yd_error_text());
	rpc->ops->replied(rpc);
	yd_detached_op_complete(&detached->op, rpc->reply_status, rpc->reply_value);
	yd_conn_resume(detached->op.conn);
	release_detached(&detached->op);
	return true;
}

/*
 * The status is that of a lost connection, since -EACCES would promise that the operations under
 * way had no effect. The connection may have ended already, with a vaguer reason.
 */
static void take_drop_notice(struct yd_client *client, const struct yd_reply *notice)
{
	struct yd_conn *conn;

	if (notice->type || notice->status != -EACCES || yd_channel_conn(client->channel, &conn))
		return;
	(void)raise_refusal(notice);
	yd_conn_replace_error(conn, -ECONNRESET);
}

void yd_rpc_receive_late(void *owner, const void *message, size_t length)
{
	struct yd_reply reply;

	if (!yd_reply_decode(message, length, &reply))
		take_drop_notice(owner, &reply);
}

void yd_rpc_receive(void *owner, const void *message, size_t length)
{
	struct yd_client *client = owner;
	struct yd_reply reply;
	int rc = yd_reply_decode(message, length, &reply);

	if (!rc && !reply.type)
		take_drop_notice(client, &reply);
	if (!rc && reply.type && !yd_ping_take_reply(client, &reply) &&
	    !take_detached_reply(client, &reply))
		rc = take_reply(client, &reply);
	if (rc)
		yd_service_fail(client->channel, rc);
}
