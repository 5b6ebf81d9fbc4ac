/* Receives a commit part by part: into memory, or if it is large into a draft of the journal. */
#include "store/server/commit.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

/* The most memory for one commit, and for all together. */
#define IN_MEMORY_MAX ((uint64_t)4 << 20)
#define HELD_MAX ((uint64_t)32 << 20)

_Static_assert(YD_PART_OVERHEAD == YD_ENTRY_SIZE, "a commit's size is that of its entries");

static int out_of_memory(void)
{
	return yd_fail(-ENOMEM, "the server is out of memory");
}

static void discard_spool(struct yd_job *job)
{
	struct yd_commit *commit = container_of(job, struct yd_commit, job);

	yd_record_discard(commit->committer->server->directory, &commit->spool);
}

static void free_commit(struct yd_job *job)
{
	free(container_of(job, struct yd_commit, job));
}

void yd_commit_free(struct yd_commit *commit)
{
	for (size_t i = 0; i < commit->target_count; i++)
		yd_served_release(commit->targets[i].file);
	if (commit->bytes)
		commit->committer->held -= commit->size;
	free(commit->targets);
	free(commit->bytes);
	commit->job = (struct yd_job){ .run = discard_spool, .finish = free_commit };
	/* Freeing a large file's blocks takes time. */
	if (commit->spool.hash)
		yd_crew_submit(commit->committer->server->crew, &commit->job);
	else
		free(commit);
}

void yd_commit_abandon(struct yd_session *session)
{
	if (session->commit)
		yd_commit_free(session->commit);
	session->commit = NULL;
}

static struct yd_commit *unfinished_of(struct yd_list *node)
{
	return container_of(node, struct yd_session, link)->commit;
}

/* The free space, less what spooled commits have announced and not yet sent. */
static uint64_t disk_room(struct yd_server *server)
{
	uint64_t room = yd_file_free_space(server->directory->state);

	yd_list_for_each(node, &server->sessions) {
		const struct yd_commit *commit = unfinished_of(node);

		if (commit && commit->spool.hash)
			room -= YD_MIN(room, commit->size - commit->received);
	}
	return room;
}

static int begin_spool(struct yd_commit *commit)
{
	struct yd_server *server = commit->committer->server;

	if (commit->size > disk_room(server))
		return yd_fail(-ENOSPC,
			       "the server's disk has no room to journal %" PRIu64 " bytes",
			       commit->size);
	return yd_record_begin_draft(server->directory, &commit->spool);
}

/* Moves an unfinished commit from memory to the disk. If that fails, it stays as it was. */
static bool spill(struct yd_commit *commit)
{
	if (begin_spool(commit) ||
	    yd_record_append(&commit->spool, commit->bytes, (size_t)commit->received)) {
		yd_record_discard(commit->committer->server->directory, &commit->spool);
		return false;
	}
	commit->committer->held -= commit->size;
	free(commit->bytes);
	commit->bytes = NULL;
	return true;
}

/* An unfinished commit gives way to one no larger, so clients that stall cannot hoard memory. */
static bool find_memory(struct yd_committer *committer, uint64_t size)
{
	if (size > IN_MEMORY_MAX)
		return false;
	if (committer->held + size <= HELD_MAX)
		return true;
	yd_list_for_each(node, &committer->server->sessions) {
		struct yd_commit *other = unfinished_of(node);

		if (other && other->bytes && other->size >= size)
			return spill(other);
	}
	return false;
}

static int make_room(struct yd_commit *commit)
{
	struct yd_committer *committer = commit->committer;

	if (!find_memory(committer, commit->size))
		return begin_spool(commit);
	commit->bytes = malloc((size_t)commit->size);
	if (!commit->bytes)
		return out_of_memory();
	committer->held += commit->size;
	return 0;
}

static int begin(struct yd_session *session, uint64_t size)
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
		return out_of_memory();
	*session->commit = (struct yd_commit){ .committer = server->committer, .size = size };
	return make_room(session->commit);
}

static int add_target(struct yd_commit *commit, const struct yd_handle *handle)
{
	size_t count = commit->target_count;
	struct yd_commit_target *targets;

	if (count == YD_OPEN_MAX)
		return yd_fail(-EFBIG, "a commit may change at most %d regions", YD_OPEN_MAX);
	targets = reallocarray(commit->targets, count + 1, sizeof(*targets));
	if (!targets)
		return out_of_memory();
	targets[count] =
		(struct yd_commit_target){ handle->served, handle->name, .start = UINT64_MAX };
	commit->targets = targets;
	commit->target_count++;
	yd_served_hold(handle->served);
	if (!handle->served->key)
		handle->served->key = ++commit->committer->keys_made;
	return 0;
}

static int note_target(struct yd_commit *commit, const struct yd_handle *handle,
		       const struct yd_request *request)
{
	struct yd_commit_target *target;
	size_t i = 0;
	int rc;

	while (i < commit->target_count && commit->targets[i].file != handle->served)
		i++;
	rc = i < commit->target_count ? 0 : add_target(commit, handle);
	if (rc)
		return rc;
	target = &commit->targets[i];
	target->opened_length = YD_MAX(target->opened_length, handle->length);
	target->start = YD_MIN(target->start, request->offset);
	target->end = YD_MAX(target->end, request->offset + request->payload_length);
	return 0;
}

static int append(struct yd_commit *commit, const void *bytes, size_t length)
{
	if (length > commit->size - commit->received)
		return yd_fail(-EINVAL, "the commit is larger than its first part said");
	commit->received += length;
	if (!commit->bytes)
		return yd_record_append(&commit->spool, bytes, length);
	memcpy(commit->bytes + commit->received - length, bytes, length);
	return 0;
}

static int check_part(struct yd_session *session, const struct yd_request *request,
		      struct yd_handle **handle)
{
	const struct yd_committer *committer = session->server->committer;
	int rc = yd_handle_check(session, request, YD_WRITE, request->payload_length, handle);

	if (rc)
		return rc;
	if (!(*handle)->served->durable || !committer->durable)
		return yd_fail(-EOPNOTSUPP, "the region or the journal is not on durable storage");
	rc = yd_committer_check(committer);
	return rc ? rc : yd_served_failure((*handle)->served);
}

static int take_part(struct yd_session *session, const struct yd_request *request)
{
	uint8_t entry[YD_ENTRY_SIZE];
	struct yd_handle *handle;
	struct yd_commit *commit;
	int rc = check_part(session, request, &handle);

	if (!rc && !request->operand)
		rc = begin(session, request->length);
	if (rc)
		return rc;
	commit = session->commit;
	if (!commit || commit->parts++ != request->operand)
		return yd_fail(-EINVAL, "an earlier part of the commit is missing or was refused");
	rc = note_target(commit, handle, request);
	if (rc)
		return rc;
	yd_entry_encode(handle->served->key, request->offset, request->payload_length, entry);
	rc = append(commit, entry, sizeof(entry));
	if (!rc)
		rc = append(commit, request->payload, request->payload_length);
	if (!rc && request->type == YD_REQUEST_COMMIT && commit->received != commit->size)
		rc = yd_fail(-EINVAL, "the commit is smaller than its first part said");
	return rc;
}

int yd_serve_commit(struct yd_session *session, const struct yd_request *request)
{
	int rc = take_part(session, request);

	if (rc) {
		yd_commit_abandon(session);
	} else if (request->type == YD_REQUEST_COMMIT_PART) {
		yd_session_answer(session, request, 0, NULL, 0);
	} else {
		session->commit->ticket = yd_ticket_take(session, request);
		yd_committer_submit(session->server->committer, session->commit);
		session->commit = NULL;
	}
	return rc;
}
