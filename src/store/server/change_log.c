#include "store/server/change_log.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/util.h"
#include "store/server/export.h"

/* A position counts the entries that were added before. */
struct yd_change_log {
	uint64_t end;
	uint64_t last_commit; /* where it begins; it may not have been applied yet */
	uint8_t entries[YD_CHANGES_KEPT][YD_CHANGE_SIZE];
};

void yd_change_log_add(struct yd_export *file, const struct yd_request *part)
{
	struct yd_change_log *log = file->change_log;
	uint8_t *entry;

	if (!log)
		return;
	if (!part->operand)
		log->last_commit = log->end;
	entry = log->entries[log->end++ % YD_CHANGES_KEPT];
	yd_put_le64(entry, part->offset);
	yd_put_le64(entry + sizeof(uint64_t), part->payload_length);
}

int yd_change_log_reply(struct yd_handle *handle, const struct yd_request *request)
{
	struct yd_change_log *log = handle->export->change_log;
	uint64_t start, count;

	if (!log)
		log = handle->export->change_log = calloc(1, sizeof(*log));
	if (!log)
		return yd_server_fail_memory();
	start = request->expected > log->end ? log->last_commit : request->expected;
	start = YD_MAX(start, log->end - YD_MIN(log->end, YD_CHANGES_KEPT));
	count = YD_MIN(log->end - start, YD_CHANGES_PAGE - start % YD_CHANGES_PAGE);
	yd_session_reply(handle->session, request,
			 start + count < log->end ? (start + count) | YD_CHANGES_MORE
						  : log->last_commit,
			 log->entries[start % YD_CHANGES_KEPT], (size_t)count * YD_CHANGE_SIZE);
	return 0;
}
