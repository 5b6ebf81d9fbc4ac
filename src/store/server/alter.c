/*
 * A record of the journal has the names and lengths of its files, so none may be replayed across an
 * alteration. The files' groups of commits end first, and their retirements are synced.
 *
 * advance() takes an alteration through its states on the leader. run_change() changes the disk,
 * and finish_change() makes that known to the rest of the server.
 */
#include "store/server/alter.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "store/name.h"
#include "store/server/commit.h"

enum kind { RESIZE, RENAME, REMOVE };

/* In the order passed through. */
enum state { QUEUED, AWAITING_OPENS, OPENING, AWAITING_FILES, CHANGING };

/* A rename or a removal has one for each affected name that a file was opened by. */
struct paused_file {
	struct yd_export *file; /* held */
	const char *name;	/* the file's own copy; NULL for a resize */
	/* Why a client's use of the file forbids the alteration, if name still leads to it. */
	const char *obstacle;
};

struct alteration {
	struct yd_list node;
	struct yd_job job;
	struct yd_server *server;
	struct yd_deferred_reply deferred;
	enum kind kind;
	enum state state;
	bool forced; /* YD_SHRINK or YD_REPLACE */
	struct yd_saved_error error;
	struct paused_file *files;
	size_t file_count;
	const char *names[2];
	struct yd_name_lock name_lock;

	uint64_t length;
	struct yd_opened_file opened;
	struct yd_sync_waiter waiter;

	char name[YD_NAME_MAX], new_name[YD_NAME_MAX];
};

static const char *const verbs[] = { "resize", "rename", "remove" };

#define for_each_paused(paused, alteration)                    \
	for (struct paused_file *paused = (alteration)->files; \
	     paused && paused < (alteration)->files + (alteration)->file_count; paused++)

static struct alteration *alteration_of(struct yd_job *job)
{
	return container_of(job, struct alteration, job);
}

static struct alteration *first_alteration(struct yd_server *server)
{
	struct yd_list *queue = &server->alterations.queue;

	return yd_list_empty(queue) ? NULL : container_of(queue->next, struct alteration, node);
}

static int refuse(const struct alteration *alteration, int status, const char *why)
{
	return yd_fail(status, "cannot %s " YD_QUOTED ": %s", verbs[alteration->kind],
		       alteration->name, why);
}

static bool affects(const struct alteration *alteration, const char *name)
{
	if (alteration->kind != RENAME)
		return strcmp(name, alteration->name) == 0;
	return yd_name_is_within(name, alteration->name) ||
	       yd_name_is_within(name, alteration->new_name);
}

/* Sets moved to what a rename makes of name. False if it leaves that alone, or it does not fit. */
static bool name_after(const struct alteration *alteration, const char *name,
		       char moved[YD_NAME_MAX])
{
	return alteration->kind == RENAME && yd_name_is_within(name, alteration->name) &&
	       yd_name_join(alteration->new_name, name + strlen(alteration->name), moved);
}

/* ---- Opens ---- */

static struct yd_pending_open *open_of(struct yd_list *node)
{
	return container_of(node, struct yd_pending_open, node);
}

void yd_alterations_begin_open(struct yd_server *server, struct yd_pending_open *open)
{
	const struct alteration *alteration = first_alteration(server);

	if (alteration && alteration->state != QUEUED && affects(alteration, open->name)) {
		yd_list_append(&server->alterations.held_opens, &open->node);
		return;
	}
	yd_list_append(&server->alterations.running_opens, &open->node);
	open->start(open);
}

void yd_alterations_end_open(struct yd_server *server, struct yd_pending_open *open)
{
	if (!open->start)
		return;
	yd_list_remove(&open->node);
	yd_alterations_wake(server);
}

static bool has_running_open(const struct alteration *alteration)
{
	yd_list_for_each(node, &alteration->server->alterations.running_opens)
		if (affects(alteration, open_of(node)->name))
			return true;
	return false;
}

/* ---- Pausing files ---- */

static int pause_file(struct alteration *alteration, struct yd_export *file, const char *name)
{
	size_t count = alteration->file_count;

	/* The array doubles whenever its count is a power of two. */
	if (!(count & (count - 1))) {
		struct paused_file *grown =
			reallocarray(alteration->files, count ? 2 * count : 1, sizeof(*grown));

		if (!grown)
			return yd_server_fail_memory();
		alteration->files = grown;
	}
	alteration->files[alteration->file_count++] = (struct paused_file){ file, .name = name };
	yd_export_hold(file);
	file->paused = true;
	return 0;
}

static int pause_named_files(struct alteration *alteration)
{
	int rc = 0;

	yd_list_for_each(node, &alteration->server->files) {
		struct yd_export *file = container_of(node, struct yd_export, node);

		for (const char *name = NULL; !rc && (name = yd_export_next_name(file, name));)
			if (affects(alteration, name))
				rc = pause_file(alteration, file, name);
	}
	return rc;
}

static bool are_files_idle(const struct alteration *alteration)
{
	for_each_paused(paused, alteration)
		if (paused->file->commit_order.busy || paused->file->sync.active)
			return false;
	return true;
}

static void resume_file(struct yd_export *file)
{
	file->paused = file->shrinking = false;
	yd_sync_resume(file);
	yd_lock_resume(file);
	yd_committer_wake(file->server->committer);
	yd_export_release(file);
}

/* ---- The end ---- */

static void close_opened(struct yd_job *job)
{
	yd_file_close(alteration_of(job)->opened.fd);
}

static void free_alteration(struct yd_job *job)
{
	free(alteration_of(job)->files);
	free(alteration_of(job));
}

/* A refusal carries this thread's error message. */
static void end_alteration(struct alteration *alteration, int status)
{
	struct yd_server *server = alteration->server;
	struct yd_list *node;

	yd_list_remove(&alteration->node);
	alteration->deferred.session->name_changes--;
	if (status)
		yd_deferred_reply_refuse(&alteration->deferred, status);
	else
		yd_deferred_reply_send(&alteration->deferred, 0, NULL, 0);
	for_each_paused(paused, alteration)
		resume_file(paused->file);
	while ((node = yd_list_pop(&server->alterations.held_opens)))
		yd_alterations_begin_open(server, open_of(node));
	yd_alterations_wake(server);
	alteration->job = (struct yd_job){ .run = close_opened, .finish = free_alteration };
	if (alteration->opened.fd >= 0)
		yd_workers_submit(server->workers, &alteration->job, YD_JOB_WORKER);
	else
		free_alteration(&alteration->job);
}

/* ---- The change ---- */

static bool is_locked_by_other(const struct alteration *alteration, struct yd_export *file)
{
	yd_list_for_each(node, &file->lock.holders)
		if (container_of(node, struct yd_lock_request, node)->session !=
		    alteration->deferred.session)
			return true;
	return false;
}

/* An open region follows its file, which must not take a client outside its key's prefix. */
static void find_obstacle(const struct alteration *alteration, struct paused_file *paused)
{
	char moved[YD_NAME_MAX];

	if (is_locked_by_other(alteration, paused->file)) {
		paused->obstacle = "is locked by another client";
		return;
	}
	yd_list_for_each(node, &paused->file->handles) {
		const struct yd_handle *handle = container_of(node, struct yd_handle, node);

		if (handle->name == paused->name && name_after(alteration, handle->name, moved) &&
		    yd_rights_reach(handle->session->key, moved) != YD_REACH_WITHIN)
			paused->obstacle = "is open with a key that does not reach the new name";
	}
}

/* A client may hold a file that has since lost the name, and is then in nobody's way. */
static int check_obstacles(const struct alteration *alteration)
{
	for_each_paused(paused, alteration) {
		if (!paused->obstacle ||
		    (!alteration->forced && !yd_name_is_within(paused->name, alteration->name)))
			continue;
		if (yd_export_check_name(paused->file, alteration->server->directory,
					 paused->name) != -ENOENT)
			return yd_fail(-EBUSY, "cannot %s " YD_QUOTED ": " YD_QUOTED " %s",
				       verbs[alteration->kind], alteration->name, paused->name,
				       paused->obstacle);
	}
	return 0;
}

static int change_disk(const struct alteration *alteration)
{
	struct yd_directory *directory = alteration->server->directory;
	int rc = check_obstacles(alteration);

	if (!rc)
		rc = yd_journal_prepare_removal(alteration->server->committer->journal);
	if (rc)
		return rc;
	if (alteration->kind == REMOVE)
		return yd_directory_remove(directory, alteration->name);
	if (alteration->kind == RENAME)
		return yd_directory_rename(directory, alteration->name, alteration->new_name,
					   alteration->forced);
	return yd_directory_resize(directory, alteration->name, alteration->files->file->write_fd,
				   alteration->length, alteration->files->file->shrinking);
}

static void run_change(struct yd_job *job)
{
	struct alteration *alteration = alteration_of(job);

	yd_journal_lock_names(alteration->server->committer->journal, &alteration->name_lock);
	yd_error_capture(&alteration->error, change_disk(alteration));
}

static void on_length_synced(struct yd_sync_waiter *waiter, struct yd_export *file)
{
	struct alteration *alteration = waiter->owner;

	if (yd_export_failure(file)) {
		end_alteration(alteration, -EIO);
		return;
	}
	yd_session_log_change(alteration->deferred.session, "resized", alteration->name);
	end_alteration(alteration, 0);
}

static void rename_open_files(const struct alteration *alteration)
{
	char moved[YD_NAME_MAX];

	for_each_paused(paused, alteration)
		if (name_after(alteration, paused->name, moved))
			yd_export_change_name(paused->name, moved);
}

/*
 * After a rename whose sync failed, open files keep their old names. Their commits and flushes are
 * then refused, as they must be while the new name is not durable.
 */
static void finish_change(struct yd_job *job)
{
	struct alteration *alteration = alteration_of(job);
	struct yd_session *session = alteration->deferred.session;

	yd_journal_unlock_names(alteration->server->committer->journal, &alteration->name_lock);
	if (alteration->error.status) {
		end_alteration(alteration, yd_error_raise(&alteration->error));
		return;
	}
	if (alteration->kind == RESIZE) {
		alteration->waiter =
			(struct yd_sync_waiter){ .synced = on_length_synced, .owner = alteration };
		yd_sync_await(alteration->files->file, &alteration->waiter);
		return;
	}
	if (alteration->kind == RENAME) {
		rename_open_files(alteration);
		yd_session_log_change(session, "renamed", alteration->name);
		yd_session_log_change(session, "gave it the name", alteration->new_name);
	} else {
		yd_session_log_change(session, "removed", alteration->name);
	}
	yd_export_forget_failures(alteration->server, false);
	end_alteration(alteration, 0);
}

static void submit(struct alteration *alteration, enum state state, void (*run)(struct yd_job *job),
		   void (*finish)(struct yd_job *job))
{
	alteration->state = state;
	alteration->job = (struct yd_job){ .run = run, .finish = finish };
	yd_workers_submit(alteration->server->workers, &alteration->job, YD_JOB_WORKER);
}

static int check_resize(struct alteration *alteration, struct yd_export *file)
{
	if (yd_export_failure(file))
		return -EIO;
	if (alteration->length >= alteration->opened.info.length || !alteration->forced)
		return 0;
	/* A write or a lock can outlast its client's handle. */
	if (!yd_list_empty(&file->handles) || !yd_list_empty(&file->lock.holders) ||
	    file->io.writes)
		return refuse(alteration, -EBUSY, "it cannot shrink while a client has it open");
	file->shrinking = true;
	return 0;
}

static int start_change(struct alteration *alteration)
{
	int rc = 0;

	for_each_paused(paused, alteration) {
		if (alteration->kind == RESIZE)
			rc = check_resize(alteration, paused->file);
		else
			find_obstacle(alteration, paused);
	}
	if (rc)
		return rc;
	alteration->names[0] = alteration->name;
	alteration->names[1] = alteration->new_name;
	alteration->name_lock = (struct yd_name_lock){ .names = alteration->names,
						       .count = alteration->kind == RENAME ? 2 : 1,
						       .for_alteration = true };
	submit(alteration, CHANGING, run_change, finish_change);
	return 0;
}

/* ---- A resize opens its file, so that it pauses the users of its other names too ---- */

static void run_open(struct yd_job *job)
{
	static const struct yd_open_options options = { .flags = YD_OPEN_LOCK_ONLY,
							.access = YD_WRITE };
	struct alteration *alteration = alteration_of(job);

	yd_error_capture(&alteration->error,
			 yd_directory_open_file(alteration->server->directory, alteration->name,
						&options, &alteration->opened));
}

static void finish_open(struct yd_job *job)
{
	struct alteration *alteration = alteration_of(job);
	struct yd_export *file;
	int rc = yd_error_raise(&alteration->error);

	if (!rc)
		rc = yd_export_adopt_file(alteration->server, &alteration->opened, &file);
	if (!rc) {
		rc = pause_file(alteration, file, NULL);
		yd_export_release(file);
	}
	if (rc) {
		end_alteration(alteration, rc);
		return;
	}
	alteration->state = AWAITING_FILES;
	yd_alterations_wake(alteration->server);
}

/* ---- The queue ---- */

static void advance(struct yd_job *job)
{
	struct yd_server *server = container_of(job, struct yd_server, alterations.advance);
	struct alteration *alteration = first_alteration(server);
	int rc = 0;

	server->alterations.advance_due = false;
	if (!alteration || alteration->state == OPENING || alteration->state == CHANGING)
		return;
	if (alteration->state == QUEUED)
		alteration->state = AWAITING_OPENS;
	if (!alteration->deferred.session->channel)
		rc = yd_fail(-ECONNRESET, "the client has left");
	if (!rc && alteration->state == AWAITING_OPENS) {
		if (has_running_open(alteration))
			return;
		if (alteration->kind == RESIZE) {
			submit(alteration, OPENING, run_open, finish_open);
			return;
		}
		alteration->state = AWAITING_FILES;
		rc = pause_named_files(alteration);
	}
	if (!rc && are_files_idle(alteration))
		rc = start_change(alteration);
	if (rc)
		end_alteration(alteration, rc);
}

void yd_alterations_wake(struct yd_server *server)
{
	if (server->alterations.advance_due || !first_alteration(server))
		return;
	server->alterations.advance_due = true;
	yd_workers_defer(server->workers, &server->alterations.advance);
}

void yd_alterations_init(struct yd_alterations *alterations)
{
	yd_list_init(&alterations->queue);
	yd_list_init(&alterations->running_opens);
	yd_list_init(&alterations->held_opens);
	alterations->advance.finish = advance;
}

/* ---- Requests ---- */

/* A resize's payload is one name. A rename's is two, the first of which has offset bytes. */
static int read_request(struct alteration *alteration, const struct yd_session *session,
			const struct yd_request *request)
{
	bool resize = request->type == YD_REQUEST_RESIZE;
	uint64_t first = resize ? request->payload_length : request->offset;
	int rc;

	if (first > request->payload_length)
		return yd_fail(-EINVAL, "the first name is longer than the request");
	if (request->operand > 1)
		return yd_fail(-EINVAL, "the server does not know the request's options");
	alteration->forced = request->operand;
	alteration->length = request->length;
	alteration->kind = resize ? RESIZE : REMOVE;
	rc = yd_session_read_name(session, request->payload, (size_t)first, alteration->name);
	if (rc || first == request->payload_length)
		return rc;
	alteration->kind = RENAME;
	return yd_session_read_name(session, (const char *)request->payload + first,
				    request->payload_length - (size_t)first, alteration->new_name);
}

static int check_allowed(const struct alteration *alteration, const struct yd_session *session)
{
	struct yd_server *server = session->server;
	int rc = yd_rights_check_change(session->key);

	if (rc)
		return rc;
	yd_list_for_each(node, &server->shares) {
		const char *share = container_of(node, struct yd_export, node)->name;

		if (affects(alteration, share))
			return yd_fail(-EPERM,
				       "cannot %s " YD_QUOTED
				       ": the server's program shares " YD_QUOTED,
				       verbs[alteration->kind], alteration->name, share);
	}
	if (!server->directory)
		return refuse(alteration, -ENOENT, "there is no such region");
	if (server->read_only)
		return refuse(alteration, -EROFS, "the server is read-only");
	rc = yd_block_devices_check_name(server->directory->block_devices, alteration->name,
					 alteration->kind == REMOVE);
	if (rc || alteration->kind != RENAME)
		return rc;
	return yd_block_devices_check_name(server->directory->block_devices, alteration->new_name,
					   false);
}

int yd_serve_alteration(struct yd_session *session, const struct yd_request *request)
{
	struct alteration *alteration = calloc(1, sizeof(*alteration));
	int rc = alteration ? read_request(alteration, session, request) : yd_server_fail_memory();

	if (!rc)
		rc = check_allowed(alteration, session);
	if (rc) {
		free(alteration);
		return rc;
	}
	alteration->server = session->server;
	alteration->opened.fd = -1;
	alteration->deferred = yd_session_defer_reply(session, request);
	session->name_changes++;
	yd_list_append(&session->server->alterations.queue, &alteration->node);
	yd_alterations_wake(session->server);
	return 0;
}
