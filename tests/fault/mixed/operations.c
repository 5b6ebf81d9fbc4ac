#include "fault/mixed/operations.h"

#include "base/util.h"
#include "fault/mixed/check.h"
#include "fault/mixed/locks.h"
#include "fault/mixed/quota.h"
#include "fault/mixed/recovery.h"
#include "fault/mixed/server.h"

bool expect(const struct client *client, int rc, int wanted)
{
	if (rc != wanted && !(rc && server_is_impaired()))
		violation(client->step, "the result is %s, and should be %s", result_name(rc),
			  result_name(wanted));
	return rc == wanted;
}

/* Whether the result is @error, and no failing disk call can have caused it. */
static bool truly(int rc, int error)
{
	return rc == error && !server_is_impaired();
}

static void claim(const struct client *client, unsigned name, enum name_claim what,
		  const struct file *file)
{
	saw_name(client->step, client->when, name, what, file);
}

/* ---- Names ---- */

static void begin_open(struct client *client)
{
	client->new_file = NULL;
	if (!(client->request.flags & YD_CREATE))
		return;
	client->new_file = file_by_length(client->request.length);
	client->new_file->in_use = true;
	client->change = change_begin(client->step);
	name_change(client->request.name, client->change, client->new_file);
}

static void judge_opened(struct client *client, size_t length)
{
	const struct request *request = &client->request;
	struct file *file = file_by_length(length);
	bool created = file == client->new_file;

	if (!file || file->retired || file->kind == SYMBOLIC_LINK)
		violation(client->step, "no file has had %zu bytes", length);
	if ((request->flags & YD_EXCL) && !created)
		violation(client->step, "YD_EXCL opened file %u", file->number);
	if (client->new_file)
		change_end(client->change, created ? MADE : REFUSED);
	claim(client, request->name, created ? NAME_CREATED : NAME_IS, created ? NULL : file);
	*client_handle(client) = (struct handle){ file, request->name, request->access == YD_READ };
	file->in_use = true;
	inspect_name(client->step, request->name);
	if (created)
		quota_check_admission(client->step);
}

/* For a creation or a removal that failed. */
static bool is_refusal(const struct reply *reply)
{
	return reply->connected && reply->rc != -EIO && reply->rc != -ENOMEM;
}

/* A failing disk may make the server take back a name that others have already seen. */
static void end_failed_creation(struct client *client, const struct reply *reply)
{
	unsigned name = client->request.name;

	if (!server_is_impaired()) {
		change_end(client->change, REFUSED);
		return;
	}
	name_change(name, client->change, NULL);
	if (is_refusal(reply) && inspect_name(client->step, name) == client->new_file &&
	    names[name].changed_locally < client->when.start)
		violation(client->step, "the creation was refused, and the file is there");
}

static void end_open(struct client *client, const struct reply *reply)
{
	const struct request *request = &client->request;

	if (!reply->rc) {
		judge_opened(client, reply->value);
		return;
	}
	if (client->new_file)
		end_failed_creation(client, reply);
	if (truly(reply->rc, -ELOOP))
		claim(client, request->name, NAME_IS_LINK, NULL);
	else if (truly(reply->rc, -ENOENT) && !client->new_file)
		claim(client, request->name, NAME_IS, NULL);
	else if (truly(reply->rc, -EEXIST) && (request->flags & YD_EXCL))
		claim(client, request->name, NAME_IS_NOT, NULL);
	else if (truly(reply->rc, -EDQUOT) && client->new_file)
		quota_check_refusal(client->step, 0);
	else
		expect(client, reply->rc, 0);
}

static void end_close(struct client *client, const struct reply *reply)
{
	expect(client, reply->rc, 0);
	locks_release(client_handle(client));
	*client_handle(client) = (struct handle){ 0 };
}

static void begin_remove(struct client *client)
{
	client->change = change_begin(client->step);
	name_change(client->request.name, client->change, NULL);
}

static void end_remove(struct client *client, const struct reply *reply)
{
	if (truly(reply->rc, -ENOENT)) {
		change_end(client->change, REFUSED);
		claim(client, client->request.name, NAME_IS, NULL);
	} else if (expect(client, reply->rc, 0)) {
		change_end(client->change, MADE);
		claim(client, client->request.name, NAME_REMOVED, NULL);
	} else if (is_refusal(reply)) {
		change_end(client->change, REFUSED);
	}
}

static void end_list(struct client *client, const struct reply *reply)
{
	if (!expect(client, reply->rc, 0))
		return;
	for (unsigned name = 0; name < NAMES; name++) {
		const struct file *file = file_by_length(reply->lengths[name]);

		if (reply->lengths[name] && !file)
			violation(client->step,
				  "'%s' is listed with %zu bytes, which no file has had",
				  name_texts[name], reply->lengths[name]);
		claim(client, name, file ? NAME_IS : NAME_IS_NO_REGION, file);
	}
}

/* ---- Reads and writes ---- */

static void end_read(struct client *client, const struct reply *reply)
{
	const struct piece *piece = &client->request.piece;
	struct file *file = client_handle(client)->file;
	size_t length = piece_length(piece, file->length);
	void *bytes;

	if (!expect(client, reply->rc, 0))
		return;
	bytes = allocate(length);
	saw_blocks(client->step, client->when, file, piece->first, piece->end, bytes);
	peer_recv(client->peer, bytes, length);
}

static void begin_write(struct client *client)
{
	const struct request *request = &client->request;
	struct file *file = client_handle(client)->file;

	client->change = change_begin(client->step);
	file_change(file, client->change, request->piece.first, request->piece.end, request->value);
	locks_guard(client, client->change);
	client->syncs = file->fd >= 0 ? sync_count(file) : UINT32_MAX;
}

static void judge_flush(struct client *client, int rc)
{
	const struct handle *handle = client_handle(client);

	if (truly(rc, -EREMOTEIO)) {
		claim(client, handle->name, NAME_IS_NOT, handle->file);
	} else if (expect(client, rc, 0)) {
		claim(client, handle->name, NAME_IS, handle->file);
		if (sync_count(handle->file) == client->syncs)
			violation(client->step, "the flush succeeded, and no sync of its file did");
	}
}

static void end_write(struct client *client, const struct reply *reply)
{
	bool refused = client_handle(client)->read_only;

	if (expect(client, reply->rc, refused ? -EACCES : 0) || refused)
		change_end(client->change, refused ? REFUSED : MADE);
	if (!reply->rc && client->request.flush)
		judge_flush(client, reply->flush_rc);
}

/* ---- Commits ---- */

/* As <yonder/commit.h> defines it. */
static size_t commit_size(const struct client *client, const struct commit_request *commit)
{
	size_t size = 0;

	for (unsigned i = 0; i < commit->count; i++) {
		const struct piece *piece = &commit->pieces[i];
		size_t length = piece_length(piece, client->handles[piece->slot].file->length);
		size_t parts = (length - 1) / (256 << 10) + 1;

		size += (length + 24 * parts) * (i ? 1 : commit->repeats + 1);
	}
	return size;
}

static struct change *begin_commit(struct client *client, const struct commit_request *commit)
{
	struct change *change = change_begin(client->step);

	change->atomic = true;
	for (unsigned i = 0; i < commit->count; i++) {
		const struct piece *piece = &commit->pieces[i];
		const struct handle *handle = &client->handles[piece->slot];

		file_change(handle->file, change, piece->first, piece->end, commit->value);
		recovery_note(change, handle, piece, commit->value);
	}
	locks_guard(client, change);
	quota_note_commit(commit_size(client, commit));
	return change;
}

static bool changed_nothing(int rc)
{
	return rc == -EINVAL || rc == -ERANGE || rc == -EACCES || rc == -EOPNOTSUPP ||
	       rc == -EFBIG || rc == -EREMOTEIO || rc == -EDQUOT;
}

/* The error that the commit has earned, or 0. Of several, it is @rc if that is among them. */
static int due_refusal(const struct client *client, const struct commit_request *commit, int rc)
{
	int refusal = commit_size(client, commit) > MAX_COMMIT && rc != -ERANGE ? -EFBIG : 0;

	if (commit->past_end && refusal != -EFBIG)
		refusal = -ERANGE;
	for (unsigned i = 0; i < commit->count; i++)
		if (client->handles[commit->pieces[i].slot].read_only &&
		    (!refusal || rc == -EACCES))
			refusal = -EACCES;
	return refusal;
}

static void end_commit(struct client *client, const struct commit_request *commit,
		       struct change *change, int rc)
{
	int refusal = due_refusal(client, commit, rc);
	struct file *files[PIECES_MAX];
	unsigned opened_as[PIECES_MAX];

	for (unsigned i = 0; i < commit->count; i++) {
		files[i] = client->handles[commit->pieces[i].slot].file;
		opened_as[i] = client->handles[commit->pieces[i].slot].name;
		if (!rc)
			claim(client, opened_as[i], NAME_IS, files[i]);
	}
	if (!refusal && truly(rc, -EREMOTEIO))
		saw_any_name_differ(client->step, client->when, opened_as, files, commit->count);
	else if (!refusal && truly(rc, -EDQUOT) && commit_size(client, commit) > LARGE_COMMIT)
		quota_check_refusal(client->step, 0);
	else
		expect(client, rc, refusal);
	change_end(change, !rc ? MADE : changed_nothing(rc) ? REFUSED : UNKNOWN);
}

void commits_begin(struct client *client)
{
	for (unsigned i = 0; i < client->request.commit_count; i++) {
		client->commits[i] = begin_commit(client, &client->request.commits[i]);
		client->commits[i]->after = i ? client->commits[i - 1] : NULL;
	}
}

void commits_end(struct client *client, const struct reply *reply)
{
	for (unsigned i = 0; i < client->request.commit_count; i++)
		end_commit(client, &client->request.commits[i], client->commits[i],
			   reply->commit_rc[i]);
}

/* ---- Locks ---- */

/* The error that the request has earned, or 0. */
static int due_lock_refusal(struct client *client)
{
	const struct handle *handle = client_handle(client);

	if (handle->read_only && client->request.mode == YD_EXCLUSIVE)
		return -EACCES;
	for (unsigned slot = 0; slot < SLOTS; slot++)
		if (client->handles[slot].file == handle->file && client->handles[slot].lock)
			return -EDEADLK;
	return 0;
}

/* Returns whether the lock was granted. */
static bool judge_lock(struct client *client, int rc)
{
	int refusal = due_lock_refusal(client);

	if (!refusal && truly(rc, -EBUSY))
		locks_check_busy(client);
	else if (expect(client, rc, refusal) && !rc)
		locks_grant(client);
	locks_release(&(struct handle){ .file = client_handle(client)->file });
	return !rc;
}

static void end_lock(struct client *client, const struct reply *reply)
{
	if (judge_lock(client, reply->rc))
		locks_check_token(client, reply->value);
}

static void end_unlock(struct client *client, const struct reply *reply)
{
	expect(client, reply->rc, 0);
	locks_release(client_handle(client));
	client_handle(client)->has_stale_lock = true;
}

static void end_unlock_stale(struct client *client, const struct reply *reply)
{
	expect(client, reply->rc, -EINVAL);
}

/* ---- Heaps ---- */

static const struct piece whole_heap = { HEAP_SLOT, 0, 1 };

/* The first to open a heap makes it, with a commit that leaves its value 0. */
static void begin_heap_open(struct client *client)
{
	client->change = change_begin(client->step);
	client->change->atomic = true;
	recovery_note(client->change, client_handle(client), &whole_heap, 0);
}

static void end_heap_open(struct client *client, const struct reply *reply)
{
	struct handle *handle = client_handle(client);

	if (!reply->rc || !server_is_impaired())
		change_end(client->change, reply->rc ? REFUSED : MADE);
	if (truly(reply->rc, -EREMOTEIO)) {
		claim(client, handle->name, NAME_IS_NOT, handle->file);
		locks_release(handle);
	} else if (judge_lock(client, reply->rc)) {
		handle->has_heap = true;
		saw_heap(client->step, instant(), handle->file, (unsigned)reply->value);
	}
}

static struct commit_request heap_commit(const struct client *client)
{
	return (struct commit_request){ client->request.value, 1, { whole_heap } };
}

static void begin_heap_commit(struct client *client)
{
	struct commit_request commit = heap_commit(client);

	client->change = begin_commit(client, &commit);
}

static void end_heap_commit(struct client *client, const struct reply *reply)
{
	struct commit_request commit = heap_commit(client);

	end_commit(client, &commit, client->change, reply->rc);
}

static void end_heap_close(struct client *client, const struct reply *reply)
{
	expect(client, reply->rc, 0);
	locks_release(client_handle(client));
	client_handle(client)->has_heap = false;
}

/* ---- Snapshots and alterations ---- */

/* snapshot.c and alter.c compare the result with the disk, once all clients are idle. */
static void judge_later(struct client *client, const struct reply *reply)
{
	*client->request.verdict = (struct verdict){ client->step, client->when, reply->rc,
						     reply->rc && is_refusal(reply) };
}

const struct operation_model operations[] = {
	[OP_CONNECT] = { "connect" },
	[OP_DISCONNECT] = { "disconnect" },
	[OP_OPEN] = { "open", ON_NAME, begin_open, end_open },
	[OP_CLOSE] = { "close", ON_HANDLE, NULL, end_close },
	[OP_REMOVE] = { "remove", ON_NAME, begin_remove, end_remove },
	[OP_LIST] = { "list", ON_CLIENT, NULL, end_list },
	[OP_READ] = { "read", ON_HANDLE, NULL, end_read },
	[OP_WRITE] = { "write", ON_HANDLE, begin_write, end_write },
	[OP_COMMIT] = { "commit" },
	[OP_POST] = { "post" },
	[OP_LOCK] = { "lock", ON_HANDLE, NULL, end_lock },
	[OP_UNLOCK] = { "unlock", ON_HANDLE, NULL, end_unlock },
	[OP_UNLOCK_STALE] = { "release a former lock of", ON_HANDLE, NULL, end_unlock_stale },
	[OP_HEAP_OPEN] = { "open the heap in", ON_HANDLE, begin_heap_open, end_heap_open },
	[OP_HEAP_COMMIT] = { "commit the heap in", ON_HANDLE, begin_heap_commit, end_heap_commit },
	[OP_HEAP_CLOSE] = { "close the heap in", ON_HANDLE, NULL, end_heap_close },
	[OP_SNAPSHOT] = { "take a snapshot of", ON_PATH, NULL, judge_later },
	[OP_RESIZE] = { "resize", ON_PATH, NULL, judge_later },
	[OP_RENAME] = { "rename", ON_PATH, NULL, judge_later },
	[OP_REMOVE_TREE] = { "remove the tree", ON_PATH, NULL, judge_later },
};
