/* A client's request for a snapshot, which it repeats while the server reports progress. */
#include <stdlib.h>
#include <string.h>

#include "store/client/rpc.h"
#include "store/name.h"

struct snapshot_rpc {
	struct yd_rpc rpc;
	char names[2 * YD_NAME_MAX];
};

static bool on_reply(struct yd_rpc *rpc)
{
	if (rpc->op->status || !rpc->reply_value)
		return true;
	if (rpc->client->closing) {
		yd_rpc_fail(rpc, yd_fail(-ECANCELED, "the client was closed during a snapshot"));
		return true;
	}
	rpc->request =
		(struct yd_request){ .type = YD_REQUEST_SNAPSHOT, .operand = rpc->reply_value };
	rpc->retry_ms = 0; /* the server has done the waiting */
	yd_conn_note_progress(rpc->op->conn);
	yd_rpc_retry(rpc);
	return false;
}

static int describe(struct yd_client *client, const char *source, const char *name,
		    const struct yd_rpc_ops *ops, struct snapshot_rpc *call)
{
	int rc;

	if (!client || !source || !name)
		return yd_fail_null("yd_client_snapshot");
	rc = yd_name_check(name);
	if (!rc && *source)
		rc = yd_name_check(source);
	if (rc)
		return rc;
	stpcpy(stpcpy(call->names, source), name);
	call->rpc = (struct yd_rpc){ .ops = ops,
				     .client = client,
				     .request = { .type = YD_REQUEST_SNAPSHOT,
						  .offset = strlen(source),
						  .payload = call->names,
						  .payload_length = strlen(call->names) } };
	return 0;
}

int yd_client_snapshot(struct yd_client *client, const char *source, const char *name)
{
	static const struct yd_rpc_ops ops = { YD_RPC_AFTER_ACCESSES, .replied = on_reply };
	struct snapshot_rpc call;
	int rc = describe(client, source, name, &ops, &call);

	return rc ? rc : yd_rpc_call(&call.rpc);
}

int yd_client_post_snapshot(struct yd_client *client, const char *source, const char *name,
			    uint64_t tag)
{
	static const struct yd_rpc_ops ops = { YD_RPC_AFTER_ACCESSES, .replied = on_reply,
					       .release = yd_rpc_free };
	struct snapshot_rpc *call = malloc(sizeof(*call));
	int rc = call ? describe(client, source, name, &ops, call) : yd_fail_memory();

	if (rc) {
		free(call);
		return rc;
	}
	return yd_rpc_post(&call->rpc, 0, tag);
}
