/* A client's remotes: opening them, blocking or posted, closing them, and weak references. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "channel/service.h"
#include "core/options.h"
#include "store/client/client.h"
#include "store/client/rpc.h"
#include "store/name.h"

#define TRANSFER_OPS \
	(YD_OP_BIT(YD_OP_WRITE) | YD_OP_BIT(YD_OP_READ) | YD_OP_BIT(YD_OP_FLUSH_VISIBLE))
#define ATOMIC_OPS (YD_OP_BIT(YD_OP_FETCH_ADD) | YD_OP_BIT(YD_OP_COMPARE_SWAP))

/* ---- Weak references ---- */

int yd_weak_ref_begin(struct yd_weak_ref *ref, struct yd_remote *remote)
{
	struct yd_client_remote *owner = yd_client_remote_of(remote);

	if (!owner)
		return yd_fail(-EINVAL, "the region is not from yd_client_open()");
	ref->remote = remote;
	yd_list_append(&owner->weak_refs, &ref->node);
	return 0;
}

int yd_weak_ref_check(const struct yd_weak_ref *ref)
{
	return ref->remote ? 0 : yd_fail(-ESTALE, "the region, or its client, has been closed");
}

void yd_weak_ref_end(struct yd_weak_ref *ref)
{
	if (ref->remote)
		yd_list_remove(&ref->node);
	ref->remote = NULL;
}

/* ---- Remotes ---- */

static void close_handle(struct yd_client *client, uint32_t handle)
{
	struct yd_conn *conn;

	if (yd_channel_conn(client->channel, &conn) || yd_conn_has_ended(conn))
		return;
	yd_rpc_send_one_way(client,
			    &(struct yd_request){ .type = YD_REQUEST_CLOSE, .handle = handle });
	yd_service_post_batched(client->channel);
}

static void release_remote(void *argument)
{
	struct yd_client_remote *owner = argument;

	yd_list_for_each(node, &owner->weak_refs)
		yd_weak_ref_end(container_of(node, struct yd_weak_ref, node));
	yd_lock_release_on_close(owner);
	close_handle(owner->client, owner->handle);
	free(owner);
}

/* The YD_OP_BIT()s of the operations that become requests, and do not go to the device. */
static unsigned ops_for_server(struct yd_conn *conn, uint32_t reply_flags)
{
	unsigned ops = yd_conn_attr(conn)->atomics ? 0 : ATOMIC_OPS;

	if (reply_flags & YD_OPEN_REPLY_STAGED)
		ops |= TRANSFER_OPS;
	if (reply_flags & YD_OPEN_REPLY_STAGED_ATOMICS)
		ops |= ATOMIC_OPS | YD_OP_BIT(YD_OP_WRITE64);
	if (reply_flags & YD_OPEN_REPLY_SYNC)
		ops |= YD_OP_BIT(YD_OP_FLUSH_DURABLE);
	return ops;
}

/* Closes the server's handle if it fails. */
static int create_remote(struct yd_client *client, struct yd_conn *conn,
			 const struct yd_open_reply *reply, struct yd_remote **remote)
{
	struct yd_client_remote *owner = malloc(sizeof(*owner));
	struct yd_remote_setup setup = {
		.info = { .length = reply->length,
			  .access = reply->access,
			  .staged = !!(reply->flags & YD_OPEN_REPLY_STAGED),
			  .id = reply->id,
			  .epoch = reply->epoch },
		.address = reply->address,
		.rkey = reply->rkey,
		.key_access = reply->access,
		.handled_ops = ops_for_server(conn, reply->flags),
		.op_handler = &yd_rpc_op_handler,
		.owner = owner,
		.release = release_remote,
	};
	int rc = owner ? 0 : yd_fail_memory();

	if (reply->flags & YD_OPEN_REPLY_STAGING)
		yd_staging_offered(&client->staging, conn);
	if (reply->flags & YD_OPEN_REPLY_SYNC)
		setup.info.durability = YD_BACKING_DISK;
	else if (reply->flags & YD_OPEN_REPLY_PERSISTENT)
		setup.info.durability = YD_BACKING_PMEM;
	if (!rc) {
		*owner = (struct yd_client_remote){ .client = client, .handle = reply->handle };
		yd_list_init(&owner->weak_refs);
		rc = yd_remote_create(conn, &setup, remote);
	}
	if (rc) {
		close_handle(client, reply->handle);
		free(owner);
	}
	return rc;
}

/* ---- Opening. An open that waits for its name repeats its request, at growing intervals. ---- */

struct open_rpc {
	struct yd_rpc rpc;
	bool posted; /* it frees itself */
	uint64_t deadline;
	struct yd_remote *remote;
	uint8_t reply[YD_OPEN_REPLY_SIZE];
	char name[];
};

static bool take_open_reply(struct yd_rpc *rpc)
{
	struct open_rpc *open = container_of(rpc, struct open_rpc, rpc);
	struct yd_op *op = rpc->op;
	struct yd_open_reply reply;
	int rc;

	if (op->status == -ENOENT && !rpc->client->closing && yd_now() < open->deadline) {
		yd_rpc_retry(rpc);
		return false;
	}
	if (op->status)
		return true;
	rc = yd_open_reply_decode(open->reply, rpc->reply_length, &reply);
	if (rc)
		yd_service_fail(rpc->client->channel, rc);
	else
		rc = create_remote(rpc->client, op->conn, &reply, &open->remote);
	if (rc)
		yd_rpc_fail(rpc, rc);
	op->opened = open->remote;
	return true;
}

static void release_open(struct yd_rpc *rpc)
{
	struct open_rpc *open = container_of(rpc, struct open_rpc, rpc);

	if (open->posted)
		free(open);
}

static const struct yd_rpc_ops open_ops = {
	.order = YD_RPC_AFTER_ACCESSES,
	.replied = take_open_reply,
	.release = release_open,
};

static int new_open(struct yd_client *client, const char *name, const struct yd_open_options *given,
		    struct open_rpc **out)
{
	struct yd_open_options options;
	struct open_rpc *open;
	struct yd_conn *conn;
	size_t length;
	int rc = yd_options_read(given, "yd_open_options", sizeof(options), &options);

	if (!rc)
		rc = yd_open_options_check(&options);
	if (!rc)
		rc = yd_client_conn(client, &conn);
	if (!rc)
		rc = yd_name_check(name);
	if (rc)
		return rc;
	length = strlen(name);
	open = calloc(1, sizeof(*open) + length + 1);
	if (!open)
		return yd_fail_memory();
	memcpy(open->name, name, length + 1);
	open->rpc = (struct yd_rpc){
		.ops = &open_ops,
		.client = client,
		.request = { .type = YD_REQUEST_OPEN,
			     .flags = (uint16_t)options.flags,
			     .access = options.access,
			     .length = options.length,
			     .payload = open->name,
			     .payload_length = length },
		.reply = open->reply,
		.reply_capacity = sizeof(open->reply),
	};
	open->deadline = yd_deadline(options.wait_ms);
	*out = open;
	return 0;
}

static int open_blocking(struct yd_client *client, const char *name,
			 const struct yd_open_options *options, uint16_t wire_flags,
			 struct yd_remote **remote)
{
	struct open_rpc *open;
	int rc = new_open(client, name, options, &open);

	if (rc)
		return rc;
	open->rpc.request.flags |= wire_flags;
	rc = yd_rpc_call(&open->rpc);
	if (!rc)
		*remote = open->remote;
	free(open);
	return rc;
}

int yd_client_open(struct yd_client *client, const char *name,
		   const struct yd_open_options *options, struct yd_remote **remote)
{
	return remote ? open_blocking(client, name, options, 0, remote) : yd_fail_null(__func__);
}

int yd_client_open_lock_only(struct yd_client *client, const char *name,
			     const struct yd_open_options *options, struct yd_remote **remote)
{
	int rc = open_blocking(client, name, options, YD_OPEN_LOCK_ONLY, remote);

	/* An older server refuses the flag. */
	return rc == -EINVAL ? open_blocking(client, name, options, 0, remote) : rc;
}

int yd_client_post_open(struct yd_client *client, const char *name,
			const struct yd_open_options *options, uint64_t tag)
{
	struct open_rpc *open;
	int rc = new_open(client, name, options, &open);

	if (rc)
		return rc;
	open->posted = true;
	return yd_rpc_post(&open->rpc, 0, tag);
}
