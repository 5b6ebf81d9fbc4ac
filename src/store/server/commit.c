/* Receives a commit part by part: into memory, or if it is large into a draft of the journal. */
#include "store/server/commit.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "store/disk/quota.h"
#include "store/server/change_log.h"

/* The most memory for one commit, and for all together. */
#define IN_MEMORY_MAX ((uint64_t)4 << 20)
#define TOTAL_IN_MEMORY_MAX ((uint64_t)32 << 20)
/* Small commits have memory beyond that, so clients that stall in large ones cannot slow them. */
#define SMALL_MAX ((uint64_t)64 << 10)
#define TOTAL_WITH_SMALL_MAX ((uint64_t)48 << 20)

_Static_assert(YD_PART_OVERHEAD == YD_JOURNAL_ENTRY_SIZE, "a commit's size is that of its entries");

static struct yd_commit *commit_of(struct yd_job *job)
{
	return container_of(job, struct yd_commit, job);
}

static void discard_spool(struct yd_job *job)
{
	struct yd_commit *commit = commit_of(job);

	yd_journal_discard(commit->committer->journal, &commit->spool->writer);
}

static void free_commit(struct yd_job *job)
{
	struct yd_commit *commit = commit_of(job);

	free(commit->spool);
	free(commit);
}

static void reduce_announced(struct yd_commit *commit, uint64_t bytes)
{
	commit->committer->announced -= bytes;
	commit->spool->announced -= bytes;
}

void yd_commit_free(struct yd_commit *commit)
{
	struct yd_committer *committer = commit->committer;

	for (size_t i = 0; i < commit->target_count; i++)
		yd_export_release(commit->targets[i].file);
	if (commit->bytes)
		committer->bytes_in_memory -= commit->size;
	if (commit->spool) {
		reduce_announced(commit, commit->spool->announced);
		yd_disk_quota_release(committer->server->quota, commit->spool->charged);
	}
	free(commit->targets);
	free(commit->bytes);
	commit->job = (struct yd_job){ .run = discard_spool, .finish = free_commit };
	if (commit->spool && commit->spool->writer.hash)
		yd_workers_submit(committer->server->workers, &commit->job, YD_JOB_WORKER);
	else
		free_commit(&commit->job);
}

/* A commit whose part is being written is abandoned when that job finishes. */
void yd_commit_abandon(struct yd_session *session)
{
	struct yd_commit *commit = session->commit;

	if (!commit || (commit->spool && commit->spool->part))
		return;
	yd_commit_free(commit);
	session->commit = NULL;
}

static int allocate_storage(struct yd_commit *commit)
{
	struct yd_committer *committer = commit->committer;
	uint64_t total_max = commit->size <= SMALL_MAX ? TOTAL_WITH_SMALL_MAX : TOTAL_IN_MEMORY_MAX;

	if (commit->size <= IN_MEMORY_MAX &&
	    committer->bytes_in_memory + commit->size <= total_max) {
		commit->bytes = malloc((size_t)commit->size);
		committer->bytes_in_memory += commit->bytes ? commit->size : 0;
		return commit->bytes ? 0 : yd_server_fail_memory();
	}
	if (commit->size > INT64_MAX - committer->announced)
		return yd_fail(-ENOSPC, "the server's disk has no room to journal the commit");
	commit->spool = calloc(1, sizeof(*commit->spool));
	if (!commit->spool)
		return yd_server_fail_memory();
	commit->spool->others = committer->announced;
	commit->spool->announced = commit->size;
	committer->announced += commit->size;
	return 0;
}

static int begin_commit(struct yd_session *session, uint64_t size)
{
	struct yd_server *server = session->server;

	yd_commit_abandon(session);
	if (size < YD_PART_OVERHEAD)
		return yd_fail(-EINVAL, "a commit cannot have only %" PRIu64 " bytes", size);
	if (size > server->max_commit)
		return yd_fail(-EFBIG,
			       "a commit of %" PRIu64
			       " bytes is over the server's limit of %" PRIu64
			       "; split it, or raise --max-commit",
			       size, server->max_commit);
	session->commit = malloc(sizeof(*session->commit));
	if (!session->commit)
		return yd_server_fail_memory();
	*session->commit = (struct yd_commit){ .committer = server->committer, .size = size };
	return allocate_storage(session->commit);
}

static int add_target(struct yd_commit *commit, const struct yd_handle *handle)
{
	size_t count = commit->target_count;
	uint64_t *key = yd_export_name_key(handle->name);
	struct yd_commit_target *targets;

	if (count == YD_OPEN_MAX)
		return yd_fail(-EFBIG, "a commit may change at most %d regions", YD_OPEN_MAX);
	targets = reallocarray(commit->targets, count + 1, sizeof(*targets));
	if (!targets)
		return yd_server_fail_memory();
	if (!*key)
		*key = ++commit->committer->last_key;
	targets[count] = (struct yd_commit_target){ handle->export, handle->name, *key,
						    .range.start = UINT64_MAX };
	commit->targets = targets;
	commit->target_count++;
	yd_export_hold(handle->export);
	return 0;
}

/* A file that the client has open by two names is two targets, so that each name is journaled. */
static int note_change(struct yd_commit *commit, const struct yd_handle *handle,
		       const struct yd_request *request)
{
	struct yd_commit_target *target;
	size_t i = 0;
	int rc;

	while (i < commit->target_count && commit->targets[i].name != handle->name)
		i++;
	rc = i < commit->target_count ? 0 : add_target(commit, handle);
	if (rc)
		return rc;
	target = &commit->targets[i];
	target->opened_length = YD_MAX(target->opened_length, handle->length);
	target->range.start = YD_MIN(target->range.start, request->offset);
	target->range.end = YD_MAX(target->range.end, request->offset + request->payload_length);
	if (!request->payload_length)
		return 0;
	/*
	 * Samples are old bytes that the journal keeps, by which recovery recognises the file. They
	 * are taken at a region's first few changes, and at its last.
	 */
	target->sample_count = YD_MIN(target->sample_count + 1, YD_JOURNAL_SAMPLES_MAX);
	target->samples[target->sample_count - 1].offset = request->offset;
	target->samples[target->sample_count - 1].length =
		(uint8_t)YD_MIN(request->payload_length, YD_JOURNAL_SAMPLE_SIZE);
	return 0;
}

/*
 * Checks a part and counts it in, but does not yet store it. The request's operand is the part's
 * index, and the first part's length is the size of the whole commit.
 */
static int account_part(struct yd_session *session, const struct yd_request *request,
			uint8_t entry[YD_JOURNAL_ENTRY_SIZE])
{
	const struct yd_committer *committer = session->server->committer;
	uint64_t size = YD_JOURNAL_ENTRY_SIZE + (uint64_t)request->payload_length;
	struct yd_handle *handle;
	struct yd_commit *commit;
	int rc = yd_handle_check(session, request, YD_WRITE, request->payload_length, &handle);

	if (rc)
		return rc;
	if (!handle->export->durable || !committer->durable)
		return yd_fail(-EOPNOTSUPP, "the region or the journal is not on durable storage");
	rc = yd_journal_check(committer->journal);
	if (!rc)
		rc = yd_export_failure(handle->export);
	if (!rc && !request->operand) /* the operand numbers the parts */
		rc = begin_commit(session, request->length);
	if (rc)
		return rc;
	commit = session->commit;
	if (!commit || commit->parts++ != request->operand)
		return yd_fail(-EINVAL, "an earlier part of the commit is missing or was refused");
	if (size > commit->size - commit->received)
		return yd_fail(-EINVAL, "the commit is larger than its first part said");
	commit->received += size;
	if (request->type == YD_REQUEST_COMMIT && commit->received != commit->size)
		return yd_fail(-EINVAL, "the commit is smaller than its first part said");
	rc = note_change(commit, handle, request);
	yd_change_log_add(handle->export, request);
	yd_journal_encode_entry(*yd_export_name_key(handle->name), request->offset,
				request->payload_length, entry);
	return rc;
}

static void end_part(struct yd_session *session, const struct yd_request *request)
{
	struct yd_commit *commit = session->commit;

	if (request->type == YD_REQUEST_COMMIT_PART) {
		yd_session_reply(session, request, 0, NULL, 0);
		return;
	}
	session->commit = NULL;
	commit->deferred = yd_session_defer_reply(session, request);
	yd_committer_submit(commit->committer, commit);
}

/* ---- Spooling ---- */

/* A commit that could have been held in memory costs no quota, so a full store can still change. */
static int begin_draft(struct yd_commit *commit)
{
	struct yd_server *server = commit->committer->server;
	struct yd_spool *spool = commit->spool;
	int rc;

	if (!yd_range_fits(yd_file_free_space(server->directory->state), spool->others,
			   commit->size))
		return yd_fail(-ENOSPC,
			       "the server's disk has no room to journal %" PRIu64 " bytes",
			       commit->size);
	if (commit->size > IN_MEMORY_MAX) {
		rc = yd_disk_quota_reserve(server->quota, commit->size);
		if (rc)
			return yd_fail(rc, "cannot journal a commit of over 4 MiB: %s",
				       yd_error_text());
		spool->charged = commit->size;
	}
	return yd_journal_begin_draft(commit->committer->journal, &spool->writer);
}

static void write_part(struct yd_job *job)
{
	struct yd_commit *commit = commit_of(job);
	struct yd_spool *spool = commit->spool;
	const struct yd_request *request = &spool->part->request;
	int rc = spool->writer.hash ? 0 : begin_draft(commit);

	if (!rc)
		rc = yd_journal_append(&spool->writer, spool->entry, sizeof(spool->entry));
	if (!rc)
		rc = yd_journal_append(&spool->writer, request->payload, request->payload_length);
	yd_error_save(&spool->error, rc);
}

static void finish_part(struct yd_job *job)
{
	struct yd_commit *commit = commit_of(job);
	struct yd_session *session = commit->deferred.session;
	struct yd_saved_request *part = commit->spool->part;
	int rc = yd_error_raise(&commit->spool->error);

	commit->spool->part = NULL;
	reduce_announced(commit, YD_JOURNAL_ENTRY_SIZE + (uint64_t)part->request.payload_length);
	if (rc)
		yd_session_refuse(session, &part->request, rc);
	if (rc || !session->channel)
		yd_commit_abandon(session);
	else
		end_part(session, &part->request);
	free(part);
	yd_session_resume(session);
	yd_session_release(session);
}

static int spool_part(struct yd_session *session, const struct yd_request *request,
		      const uint8_t entry[YD_JOURNAL_ENTRY_SIZE])
{
	struct yd_commit *commit = session->commit;

	commit->spool->part = yd_session_pause(session, request);
	if (!commit->spool->part)
		return yd_server_fail_memory();
	memcpy(commit->spool->entry, entry, YD_JOURNAL_ENTRY_SIZE);
	yd_session_hold(session);
	commit->deferred.session = session;
	commit->job = (struct yd_job){ .run = write_part, .finish = finish_part };
	yd_workers_submit(session->server->workers, &commit->job, YD_JOB_WORKER);
	return 0;
}

int yd_serve_commit(struct yd_session *session, const struct yd_request *request)
{
	uint8_t entry[YD_JOURNAL_ENTRY_SIZE];
	int rc = account_part(session, request, entry);

	if (!rc && session->commit->spool) {
		rc = spool_part(session, request, entry);
	} else if (!rc) {
		uint8_t *payload = session->commit->bytes + session->commit->received -
				   request->payload_length;

		memcpy(payload - sizeof(entry), entry, sizeof(entry));
		memcpy(payload, request->payload, request->payload_length);
		end_part(session, request);
	}
	if (rc)
		yd_commit_abandon(session);
	return rc;
}
