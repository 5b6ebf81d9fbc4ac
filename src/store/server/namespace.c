/* Requests that go by name: open, list and remove. Their disk work runs on a worker. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "core/ulp.h"
#include "store/disk/listing.h"
#include "store/name.h"
#include "store/server/commit.h"
#include "store/server/session.h"

struct task;

/* One page of a listing: the files alone, and then merged with the shared memory regions. */
struct list_state {
	struct yd_listing_query query;
	uint64_t client;
	uint64_t began;	    /* when the first page was asked for */
	size_t next_device; /* the first block device that the page has not passed */
	struct yd_listing_page files, merged;
};

struct task_type {
	/* On any thread, and only if the server has a directory. Fails with an error message. */
	int (*work)(struct task *task, struct yd_directory *directory);
	/* On the leader, with the status and error message of the work. Sends the reply. */
	void (*reply_to)(struct task *task, int status);
};

/* One such request, from its arrival to its reply. */
struct task {
	struct yd_job job;
	const struct task_type *type;
	struct yd_server *server;
	struct yd_deferred_reply deferred;
	int spare_fd; /* for a worker to close afterwards, since even that may wait for the disk */
	bool changes_names;
	struct yd_saved_error error;
	char name[YD_NAME_MAX];
	union {
		struct {
			struct yd_open_options options;
			struct yd_handle *handle;
			struct yd_export *share;
			struct yd_opened_file file;
			struct yd_pending_open pending;
			bool creation_denied; /* it has YD_CREATE, but a read-only key */
		} open;
		struct {
			uint64_t limit;
			struct list_state *state;
		} list;
		struct {
			const char *name;
			struct yd_name_lock lock;
		} remove;
	};
};

static void run_task(struct yd_job *job)
{
	struct task *task = container_of(job, struct task, job);

	yd_error_capture(&task->error, task->type->work(task, task->server->directory));
}

static void close_spare(struct yd_job *job)
{
	yd_file_close(container_of(job, struct task, job)->spare_fd);
}

static void free_task(struct yd_job *job)
{
	free(container_of(job, struct task, job));
}

static void complete_task(struct task *task, int status)
{
	struct yd_workers *workers = task->server->workers;

	task->type->reply_to(task, status);
	if (task->spare_fd < 0) {
		free(task);
		return;
	}
	task->job = (struct yd_job){ .run = close_spare, .finish = free_task };
	yd_workers_submit(workers, &task->job, YD_JOB_WORKER);
}

static void finish_task(struct yd_job *job)
{
	struct task *task = container_of(job, struct task, job);

	task->deferred.session->name_changes -= task->changes_names;
	complete_task(task, yd_error_raise(&task->error));
}

/* From here on the task answers the request, even to refuse it. */
static struct task *new_task(struct yd_session *session, const struct yd_request *request,
			     const struct task_type *type)
{
	struct task *task = calloc(1, sizeof(*task));

	if (!task)
		return NULL;
	task->job = (struct yd_job){ .run = run_task, .finish = finish_task };
	task->type = type;
	task->spare_fd = -1;
	task->server = session->server;
	task->deferred = yd_session_defer_reply(session, request);
	return task;
}

static void submit_task(struct yd_session *session, struct task *task, bool changes_names)
{
	task->changes_names = changes_names;
	session->name_changes += changes_names;
	yd_workers_submit_limited(task->server->workers, &session->job_limit, &task->job);
}

static int no_such_region(const struct task *task)
{
	return yd_fail(-ENOENT, "there is no region " YD_QUOTED " on the server", task->name);
}

/* ---- Open ---- */

static int open_in_directory(struct task *task, struct yd_directory *directory)
{
	return yd_directory_open_file(directory, task->name, &task->open.options, &task->open.file);
}

static int activate_handle(struct task *task, struct yd_export *export, unsigned allowed,
			   uint64_t length, struct yd_open_reply *reply)
{
	struct yd_handle *handle = task->open.handle;

	if (!task->deferred.session->channel)
		return yd_fail(-ECONNRESET, "the client has left");
	handle->access = task->open.options.access ? task->open.options.access : allowed;
	handle->length = length;
	if (!handle->access || (handle->access & ~allowed))
		return yd_fail(-EACCES, "the server does not allow that access to " YD_QUOTED,
			       task->name);
	handle->may_lock_exclusively = handle->access & YD_WRITE;
	if (task->open.options.flags & YD_OPEN_LOCK_ONLY) {
		handle->access = 0;
		handle->length = 0;
	}
	return yd_handle_activate(task->deferred.session, handle, export, reply);
}

static int open_file_handle(struct task *task, struct yd_open_reply *reply)
{
	struct yd_opened_file *opened = &task->open.file;
	struct yd_export *file;
	int rc = yd_export_adopt_file(task->server, opened, &file);

	task->spare_fd = opened->fd;
	if (rc)
		return rc;
	if (opened->writable && !(task->open.options.flags & YD_OPEN_LOCK_ONLY) &&
	    yd_export_failure(file))
		rc = -EIO;
	else if (file->shrinking)
		rc = yd_fail(-EBUSY, YD_QUOTED " is being shrunk by another name", task->name);
	else
		rc = yd_export_keep_name(file, task->name, &task->open.handle->name);
	if (!rc)
		rc = activate_handle(task, file, opened->writable ? YD_ACCESS_ALL : YD_READ,
				     opened->info.length, reply);
	yd_export_release(file);
	return rc;
}

static int open_share_handle(struct task *task, struct yd_export *share,
			     struct yd_open_reply *reply)
{
	unsigned flags = task->open.options.flags;
	bool on_adapter = yd_conn_attr(task->deferred.session->conn)->link == YD_LINK_HARDWARE;

	if (flags & YD_EXCL)
		return yd_fail(-EEXIST, "cannot create " YD_QUOTED ": it exists already",
			       task->name);
	if ((flags & YD_NEED_DURABLE) && !(share->persistent && on_adapter))
		return yd_fail(-EOPNOTSUPP, YD_QUOTED " is shared memory, which is not durable",
			       task->name);
	task->open.handle->name = share->name;
	return activate_handle(task, share,
			       share->access & (task->server->read_only ? YD_READ : YD_ACCESS_ALL),
			       share->length, reply);
}

static void reply_to_open(struct task *task, int rc)
{
	uint8_t payload[YD_OPEN_REPLY_SIZE];
	struct yd_open_reply reply;

	yd_alterations_end_open(task->server, &task->open.pending);
	if (task->open.file.created)
		yd_session_log_change(task->deferred.session, "created", task->name);
	if (rc == -ENOENT && task->open.creation_denied)
		rc = yd_rights_check_change(task->deferred.session->key);
	if (!rc)
		rc = task->open.share ? open_share_handle(task, task->open.share, &reply)
				      : open_file_handle(task, &reply);
	if (rc && task->open.file.created)
		rc = yd_fail(-EIO, YD_QUOTED " was created, but could not be opened: %s",
			     task->name, yd_error_text());
	if (rc) {
		if (task->open.handle)
			yd_handle_free(task->deferred.session, task->open.handle);
		yd_deferred_reply_refuse(&task->deferred, rc);
		return;
	}
	yd_open_reply_encode(&reply, payload);
	yd_deferred_reply_send(&task->deferred, 0, payload, sizeof(payload));
}

/* As on a read-only server, YD_CREATE alone may still open a region that exists. */
static int limit_to_reading(struct task *task)
{
	const struct yd_credential *key = task->deferred.session->key;
	struct yd_open_options *options = &task->open.options;

	if (!key || !key->read_only)
		return 0;
	if ((options->access & ~(unsigned)YD_READ) || (options->flags & YD_EXCL))
		return yd_rights_check_change(key);
	task->open.creation_denied = options->flags & YD_CREATE;
	options->flags &= ~(unsigned)YD_CREATE;
	options->access = YD_READ;
	return 0;
}

static int prepare_open(struct task *task, const struct yd_request *request)
{
	struct yd_server *server = task->server;
	int rc = yd_session_read_name(task->deferred.session, request->payload,
				      request->payload_length, task->name);

	task->open.options = (struct yd_open_options){ .flags = request->flags & ~YD_OPEN_LOCK_ONLY,
						       .access = request->access,
						       .length = request->length };
	if (!rc)
		rc = yd_open_options_check(&task->open.options);
	if (rc)
		return rc;
	task->open.options.flags = request->flags;
	rc = limit_to_reading(task);
	if (rc)
		return rc;
	if (server->read_only && (request->access & ~(unsigned)YD_READ))
		return yd_fail(-EROFS, "cannot change " YD_QUOTED ": the server is read-only",
			       task->name);
	task->open.share = yd_export_find_share(server, task->name);
	if (task->open.share || server->directory)
		return yd_handle_reserve(task->deferred.session, &task->open.handle);
	if (request->flags & YD_CREATE)
		return yd_fail(-EROFS, "cannot create " YD_QUOTED ": the server has no directory",
			       task->name);
	return no_such_region(task);
}

static void start_open(struct yd_pending_open *pending)
{
	struct task *task = container_of(pending, struct task, open.pending);

	if (task->deferred.session->channel)
		submit_task(task->deferred.session, task, task->open.options.flags & YD_CREATE);
	else
		complete_task(task, yd_fail(-ECONNRESET, "the client has left"));
}

int yd_serve_open(struct yd_session *session, const struct yd_request *request)
{
	static const struct task_type type = { open_in_directory, reply_to_open };
	struct task *task = new_task(session, request, &type);
	int rc;

	if (!task)
		return yd_server_fail_memory();
	rc = prepare_open(task, request);
	if (rc || task->open.share) {
		complete_task(task, rc);
		return 0;
	}
	task->open.pending = (struct yd_pending_open){ .name = task->name, .start = start_open };
	yd_alterations_begin_open(task->server, &task->open.pending);
	return 0;
}

/* ---- Remove ---- */

static int remove_in_directory(struct task *task, struct yd_directory *directory)
{
	struct yd_journal *journal = task->server->committer->journal;
	int rc = yd_block_devices_check_name(directory->block_devices, task->name, true);

	if (!rc)
		rc = yd_journal_prepare_removal(journal);
	if (!rc)
		rc = yd_directory_remove(directory, task->name);
	yd_journal_unlock_names(journal, &task->remove.lock);
	return rc;
}

static void on_name_locked(struct yd_name_lock *lock)
{
	struct task *task = container_of(lock, struct task, remove.lock);

	if (task->deferred.session->channel) {
		submit_task(task->deferred.session, task, true);
		return;
	}
	yd_journal_unlock_names(task->server->committer->journal, lock);
	complete_task(task, yd_fail(-ECONNRESET, "the client has left"));
}

static void reply_to_remove(struct task *task, int rc)
{
	if (rc) {
		yd_deferred_reply_refuse(&task->deferred, rc);
		return;
	}
	yd_session_log_change(task->deferred.session, "removed", task->name);
	yd_export_forget_failures(task->server, false);
	yd_deferred_reply_send(&task->deferred, 0, NULL, 0);
}

int yd_serve_remove(struct yd_session *session, const struct yd_request *request)
{
	static const struct task_type type = { remove_in_directory, reply_to_remove };
	struct task *task = new_task(session, request, &type);
	int rc;

	if (!task)
		return yd_server_fail_memory();
	rc = yd_session_read_name(session, request->payload, request->payload_length, task->name);
	if (!rc)
		rc = yd_rights_check_change(session->key);
	if (!rc && yd_export_find_share(task->server, task->name))
		rc = yd_fail(-EPERM, "cannot remove " YD_QUOTED ": the server's program shares it",
			     task->name);
	if (!rc && !task->server->directory)
		rc = no_such_region(task);
	if (rc) {
		complete_task(task, rc);
		return 0;
	}
	/* A removal takes no thread while it waits for a commit, which needs threads to finish. */
	task->remove.name = task->name;
	task->remove.lock = (struct yd_name_lock){ .names = &task->remove.name,
						   .count = 1,
						   .granted = on_name_locked };
	if (yd_journal_try_lock_names(task->server->committer->journal, &task->remove.lock))
		on_name_locked(&task->remove.lock);
	return 0;
}

/* ---- List ---- */

static int compare_entries(const struct yd_listing_entry *a, const struct yd_listing_entry *b)
{
	int order = memcmp(a->name, b->name, YD_MIN(a->name_length, b->name_length));

	return order ? order : (int)a->name_length - (int)b->name_length;
}

/* Appends the block devices up to a file's name, or all for NULL. True if one has that name. */
static bool add_block_devices(struct task *task, const struct yd_listing_entry *file)
{
	const struct yd_block_devices *devices = yd_server_block_devices(task->server);
	struct list_state *state = task->list.state;
	int order = -1;

	while (order && devices && state->next_device < devices->count && !state->files.more) {
		const struct yd_block_device *device = &devices->each[state->next_device];
		const struct yd_listing_entry entry = { device->name, strlen(device->name),
							device->info.length, false };

		order = file ? compare_entries(&entry, file) : -1;
		if (order > 0)
			break;
		if (yd_listing_query_covers(&state->query, device->name))
			yd_listing_page_append(&state->files, task->list.limit, &entry);
		state->next_device++;
	}
	return !order;
}

static bool add_file(void *context, const struct yd_listing_entry *entry)
{
	struct task *task = context;

	if (add_block_devices(task, entry) || task->list.state->files.more)
		return !task->list.state->files.more;
	return yd_listing_page_append(&task->list.state->files, task->list.limit, entry);
}

static int list_directory(struct task *task, struct yd_directory *directory)
{
	const struct list_state *state = task->list.state;
	int rc = yd_listing_walk(directory->root, directory->listings, &state->query, state->began,
				 add_file, task);

	if (!rc)
		add_block_devices(task, NULL);
	return rc;
}

/* Reads the first share at or after *node that the query asks for. */
static bool next_share(struct yd_list *shares, struct yd_list **node,
		       const struct yd_listing_query *query, struct yd_listing_entry *entry)
{
	while (*node != shares) {
		const struct yd_export *share = container_of(*node, struct yd_export, node);

		*node = (*node)->next;
		*entry = (struct yd_listing_entry){ share->name, strlen(share->name), share->length,
						    false };
		if (strncmp(share->name, query->path, strlen(query->path)) > 0)
			break;
		if (yd_listing_query_covers(query, share->name))
			return true;
	}
	return false;
}

/* Shares beyond the last file on its page wait for the next, as files may come before them. */
static void merge_shares(struct task *task, const struct yd_listing_page *files,
			 struct yd_listing_page *merged)
{
	struct yd_list *shares = &task->server->shares;
	const struct yd_listing_query *query = &task->list.state->query;
	struct yd_list *node = yd_export_share_position(
		task->server, strcmp(query->after, query->path) > 0 ? query->after : query->path);
	struct yd_listing_entry file, share;
	size_t position = 0;
	bool has_file = yd_listing_page_next(files, &position, &file);
	bool has_share = next_share(shares, &node, query, &share);

	merged->more = files->more;
	while (has_file || (has_share && !files->more)) {
		int order = has_file && has_share ? compare_entries(&file, &share)
						  : has_share - has_file;

		if (!yd_listing_page_append(merged, task->list.limit, order < 0 ? &file : &share))
			return;
		if (order <= 0)
			has_file = yd_listing_page_next(files, &position, &file);
		if (order >= 0)
			has_share = next_share(shares, &node, query, &share);
	}
}

static void reply_to_list(struct task *task, int rc)
{
	struct list_state *state = task->list.state;
	struct yd_listing_entry entry, last = { 0 };
	size_t position = 0;

	if (rc) {
		yd_deferred_reply_refuse(&task->deferred, rc);
	} else {
		merge_shares(task, &state->files, &state->merged);
		/* The next page will ask for the names after this one's last. */
		while (state->merged.more &&
		       yd_listing_page_next(&state->merged, &position, &entry))
			last = entry;
		if (last.name && task->server->directory)
			yd_listing_suspend(task->server->directory->listings, state->client, &last,
					   state->began);
		yd_deferred_reply_send(&task->deferred, state->merged.more, state->merged.bytes,
				       state->merged.length);
	}
	free(state);
}

/* A listing from above the key's prefix starts at the prefix, so it reads no other directory. */
static int limit_to_prefix(const struct yd_credential *key, struct yd_listing_query *query)
{
	if (yd_rights_reach(key, query->path) == YD_REACH_ABOVE &&
	    !strncmp(key->prefix, query->path, strlen(query->path)))
		memcpy(query->path, key->prefix, strlen(key->prefix) + 1);
	return yd_rights_check_path(key, query->path);
}

int yd_serve_list(struct yd_session *session, const struct yd_request *request)
{
	static const struct task_type type = { list_directory, reply_to_list };
	struct task *task = new_task(session, request, &type);
	int rc;

	if (!task)
		return yd_server_fail_memory();
	task->list.limit = request->length;
	task->list.state = calloc(1, sizeof(*task->list.state));
	rc = task->list.state ? yd_listing_query_decode(request, &task->list.state->query)
			      : yd_server_fail_memory();
	if (!rc)
		rc = limit_to_prefix(session->key, &task->list.state->query);
	if (rc || !task->server->directory) {
		complete_task(task, rc);
		return 0;
	}
	task->list.state->client = session->peer;
	task->list.state->began = yd_listing_resume(task->server->directory->listings,
						    session->peer, task->list.state->query.after);
	submit_task(session, task, false);
	return 0;
}
