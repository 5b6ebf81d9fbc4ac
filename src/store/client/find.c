/* Asking the server which parts of a file are worth reading. */
#include <stdlib.h>

#include "base/bytes.h"
#include "base/util.h"
#include "store/client/client.h"
#include "store/client/rpc.h"

static struct yd_rpc new_find(struct yd_remote *remote, uint64_t what)
{
	static const struct yd_rpc_ops ops = { .order = YD_RPC_AFTER_ACCESSES };
	const struct yd_client_remote *owner = yd_client_remote_of(remote);

	return (struct yd_rpc){
		.ops = &ops,
		.client = owner->client,
		.request = { .type = YD_REQUEST_FIND, .handle = owner->handle, .operand = what },
	};
}

int yd_remote_find_data(struct yd_remote *remote, uint64_t offset, uint64_t *data)
{
	struct yd_rpc rpc = new_find(remote, YD_FIND_DATA);
	int rc;

	rpc.request.offset = offset;
	rc = yd_rpc_call(&rpc);
	if (!rc)
		*data = YD_MAX(rpc.reply_value, offset);
	return rc;
}

int yd_remote_find_changes(struct yd_remote *remote, uint64_t *position, yd_change_visit *visit,
			   void *context)
{
	const size_t capacity = (size_t)YD_CHANGES_PAGE * YD_CHANGE_SIZE;
	uint8_t *page = malloc(capacity);
	int rc = page ? 0 : yd_fail_memory();

	for (unsigned pages = 0; !rc && pages <= YD_CHANGES_KEPT / YD_CHANGES_PAGE; pages++) {
		struct yd_rpc rpc = new_find(remote, YD_FIND_CHANGES);

		rpc.request.expected = *position;
		rpc.reply = page;
		rpc.reply_capacity = capacity;
		rc = yd_rpc_call(&rpc);
		if (rc)
			break;
		for (size_t at = 0; at + YD_CHANGE_SIZE <= YD_MIN(rpc.reply_length, capacity);
		     at += YD_CHANGE_SIZE)
			visit(context, yd_get_le64(page + at),
			      yd_get_le64(page + at + sizeof(uint64_t)));
		*position = rpc.reply_value & ~YD_CHANGES_MORE;
		if (!(rpc.reply_value & YD_CHANGES_MORE))
			break;
	}
	free(page);
	return rc;
}
