#include "store/server/io.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "store/name.h"
#include "store/server/change_log.h"
#include "store/server/commit.h"
#include "store/server/session.h"

/* ---- A file's queue ---- */

/* A request is slow if it takes longer than this, and a nanosecond for each byte. */
#define SLOW (50 * YD_US)
/* Requests go to workers after a few slow ones in a row, or after one that stalled. */
#define SLOWNESS_STEP 4
#define SLOWNESS_INLINE_MAX 8
#define SLOWNESS_MAX 16
#define STALLED YD_MS

static void start_next(struct yd_export *file);

static struct yd_io_range *range_of(struct yd_list *node)
{
	return container_of(node, struct yd_io_range, node);
}

static bool follows_overlapping(const struct yd_io_queue *queue, const struct yd_io_range *range,
				unsigned type)
{
	for (struct yd_list *node = queue->ranges.next; node != &range->node; node = node->next)
		if (range_of(node)->type == type && yd_io_ranges_overlap(range_of(node), range))
			return true;
	return false;
}

static void run_request(struct yd_job *job)
{
	struct yd_io *io = container_of(job, struct yd_io_queue, job)->running;

	if (!io->status)
		io->status = io->run(io);
}

static void end_request(struct yd_io *io)
{
	struct yd_export *file = io->file;
	struct yd_io_queue *queue = &file->io;
	bool wrote = io->range.type == YD_IO_WRITE;

	yd_list_remove(&io->range.node);
	queue->requests--;
	queue->writes -= wrote;
	io->file = NULL;
	start_next(file);
	if (wrote && !yd_list_empty(&queue->ranges))
		yd_committer_wake(file->server->committer);
	io->finish(io, file);
	yd_export_release(file);
}

void yd_io_note_duration(struct yd_io_queue *queue, uint64_t duration, uint64_t bytes)
{
	if (duration > SLOW + bytes + STALLED)
		queue->slowness = SLOWNESS_MAX;
	else if (duration > SLOW + bytes)
		queue->slowness = YD_MIN(queue->slowness + SLOWNESS_STEP, SLOWNESS_MAX);
	else if (queue->slowness)
		queue->slowness--;
}

bool yd_io_is_slow(const struct yd_io_queue *queue)
{
	return queue->slowness > SLOWNESS_INLINE_MAX;
}

static void finish_request(struct yd_job *job)
{
	struct yd_io_queue *queue = container_of(job, struct yd_io_queue, job);
	struct yd_io *io = queue->running;

	yd_io_note_duration(queue, job->duration, io->range.end - io->range.start);
	queue->running = NULL;
	end_request(io);
}

/* The first read, or the first write that no earlier commit overlaps. */
static struct yd_io *find_runnable(struct yd_io_queue *queue)
{
	yd_list_for_each(node, &queue->ranges) {
		struct yd_io_range *range = range_of(node);

		if (range->type == YD_IO_READ || (range->type == YD_IO_WRITE &&
						  !follows_overlapping(queue, range, YD_IO_COMMIT)))
			return container_of(range, struct yd_io, range);
	}
	return NULL;
}

static void start_next(struct yd_export *file)
{
	struct yd_io_queue *queue = &file->io;
	struct yd_io *io = queue->requests && !queue->running ? find_runnable(queue) : NULL;

	if (!io)
		return;
	io->status = io->range.type == YD_IO_WRITE ? file->failure : 0;
	queue->running = io;
	queue->job.run = run_request;
	queue->job.finish = finish_request;
	yd_workers_submit(file->server->workers, &queue->job,
			  io->uncached || yd_io_is_slow(queue) ? YD_JOB_WORKER : YD_JOB_INLINE);
}

/* Calls io->finish later. A write to a file that has failed is not run, and gets that status. */
static void submit_request(struct yd_export *file, struct yd_io *io)
{
	yd_export_hold(file);
	io->file = file;
	yd_list_append(&file->io.ranges, &io->range.node);
	file->io.requests++;
	file->io.writes += io->range.type == YD_IO_WRITE;
	start_next(file);
}

void yd_io_cancel(struct yd_io *io)
{
	if (!io->file || io->file->io.running == io)
		return;
	io->status = -ECANCELED;
	end_request(io);
}

void yd_io_add_commit(struct yd_export *file, struct yd_io_range *range)
{
	range->type = YD_IO_COMMIT;
	yd_list_append(&file->io.ranges, &range->node);
}

bool yd_io_commit_must_wait(const struct yd_export *file, const struct yd_io_range *range)
{
	return file->io.writes && follows_overlapping(&file->io, range, YD_IO_WRITE);
}

void yd_io_remove_commit(struct yd_export *file, struct yd_io_range *range)
{
	yd_list_remove(&range->node);
	start_next(file);
}

/* ---- Staged reads and writes, atomics, and the software device's requests for a file ---- */

static struct yd_file_access *access_of(struct yd_io *io)
{
	return container_of(io, struct yd_file_access, io);
}

/* The run functions may be on any thread. */

static int run_read(struct yd_io *io)
{
	const struct yd_file_access *access = access_of(io);

	return yd_file_read(access->fd, io->range.start, (size_t)(io->range.end - io->range.start),
			    access->buffer);
}

/* A write past the end of a truncated file would extend it, and hide what was lost. */
static int write_bytes(struct yd_io *io, const void *bytes)
{
	const struct yd_file_access *access = access_of(io);
	uint64_t file_length = 0;
	int rc = yd_file_length(access->fd, &file_length);

	if (!rc && file_length < access->needed_length)
		rc = -ENODATA;
	return rc ? rc
		  : yd_file_write(access->fd, io->range.start, bytes,
				  (size_t)(io->range.end - io->range.start));
}

static int run_write(struct yd_io *io)
{
	return write_bytes(io, access_of(io)->buffer);
}

static int run_word(struct yd_io *io)
{
	struct yd_file_access *access = access_of(io);
	const struct yd_request *request = &access->staged->request;
	uint64_t word = request->operand;
	int rc = request->type == YD_REQUEST_WRITE64 ? 0 : run_read(io);

	if (rc || (request->type == YD_REQUEST_COMPARE_SWAP && access->old != request->expected))
		return rc;
	if (request->type == YD_REQUEST_FETCH_ADD)
		word += access->old;
	return write_bytes(io, &word);
}

/* A file system that knows no holes has data everywhere. */
static int run_find_data(struct yd_io *io)
{
	struct yd_file_access *access = access_of(io);
	off_t found = lseek(access->fd, (off_t)io->range.start, SEEK_DATA);

	if (found >= 0)
		access->old = (uint64_t)found;
	else
		access->old = errno == ENXIO ? io->range.end : io->range.start;
	return 0;
}

/* The rest of this section runs on the leader. */

static int raise_io_error(const struct yd_io *io, const struct yd_export *file)
{
	if (io->status == file->failure)
		return yd_export_failure(file);
	if (io->status == -ENODATA)
		return yd_fail(-EREMOTEIO, "the region's file was truncated on the server");
	return yd_fail(io->status, "the server cannot %s the region's file: %s",
		       io->range.type == YD_IO_READ ? "read" : "write", strerror(-io->status));
}

static void submit_access(struct yd_file_access *access, const struct yd_handle *handle,
			  bool writes, uint64_t offset, uint64_t length)
{
	access->io.range = (struct yd_io_range){ .type = writes ? YD_IO_WRITE : YD_IO_READ,
						 .start = offset,
						 .end = offset + length };
	access->fd = yd_export_fd(handle->export);
	yd_session_hold(handle->session);
	submit_request(handle->export, &access->io);
}

static void count_bytes(const struct yd_io *io, const struct yd_export *file)
{
	struct yd_server_counters *counters = &file->server->counters;

	if (!io->status)
		*(io->range.type == YD_IO_READ ? &counters->bytes_read
					       : &counters->bytes_written) +=
			io->range.end - io->range.start;
}

static void finish_device_request(struct yd_io *io, struct yd_export *file)
{
	struct yd_session *session = container_of(io, struct yd_session, device_access.io);
	struct yd_file_io *request = session->device_access.device;

	count_bytes(io, file);
	/* The device can tell its peer only that the request failed. */
	if (io->status && io->status != -ECANCELED) {
		raise_io_error(io, file);
		yd_log(YD_LOG_WARN, "%s", yd_error_text());
	}
	request->finish(request, io->status);
	yd_session_release(session);
}

void yd_serve_device_request(struct yd_file_io *request)
{
	struct yd_handle *handle = container_of(request->backend, struct yd_handle, backend);
	struct yd_file_access *access = &handle->session->device_access;

	yd_session_note_activity(handle->session);
	*access = (struct yd_file_access){ .io = { .uncached = request->uncached,
						   .run = request->write ? run_write : run_read,
						   .finish = finish_device_request },
					   .buffer = request->buffer,
					   .needed_length = request->offset + request->length,
					   .device = request };
	submit_access(access, handle, request->write, request->offset, request->length);
}

static void finish_staged(struct yd_io *io, struct yd_export *file)
{
	struct yd_session *session = container_of(io, struct yd_session, staged_access.io);
	struct yd_file_access *access = &session->staged_access;
	const struct yd_request *request = &access->staged->request;
	bool has_payload = request->type == YD_REQUEST_READ && !request->staged_data;

	count_bytes(io, file);
	if (!io->status)
		yd_session_reply(session, request, access->old, has_payload ? access->buffer : NULL,
				 has_payload ? (size_t)request->length : 0);
	else if (session->channel)
		yd_session_refuse(session, request, raise_io_error(io, file));
	if (has_payload)
		free(access->buffer);
	free(access->staged);
	yd_session_resume(session);
	yd_session_release(session);
}

/* The session's later requests wait, so that they take effect in order. NULL if memory is short. */
static struct yd_file_access *begin_staged(const struct yd_handle *handle,
					   const struct yd_request *request,
					   int (*run)(struct yd_io *io))
{
	struct yd_session *session = handle->session;
	struct yd_saved_request *saved = yd_session_pause(session, request);

	if (!saved)
		return NULL;
	session->staged_access = (struct yd_file_access){
		.io = { .run = run, .finish = finish_staged },
		.buffer = request->staged_data ? request->staged_data : saved->payload,
		.needed_length = handle->length,
		.staged = saved,
	};
	return &session->staged_access;
}

static int check_staged(struct yd_session *session, const struct yd_request *request,
			unsigned access, uint64_t length, struct yd_handle **handle)
{
	int rc = yd_handle_check(session, request, access, length, handle);

	if (rc)
		return rc;
	if (!(*handle)->export->is_file)
		return yd_fail(-EINVAL, "shared memory is read and written directly");
	if (length > YD_PAYLOAD_MAX)
		return yd_fail(-EINVAL, "a request moves at most %u bytes", YD_PAYLOAD_MAX);
	return 0;
}

int yd_serve_read(struct yd_session *session, const struct yd_request *request)
{
	size_t length = (size_t)request->length;
	struct yd_file_access *access;
	struct yd_handle *handle;
	void *buffer, *payload = NULL;
	int rc = check_staged(session, request, YD_READ, request->length, &handle);

	if (rc)
		return rc;
	if (!request->staged_data)
		payload = malloc(YD_MAX(length, 1));
	buffer = request->staged_data ? request->staged_data : payload;
	if (!buffer)
		return yd_server_fail_memory();
	rc = yd_file_read_cached(yd_export_fd(handle->export), request->offset, length, buffer);
	if (!rc) {
		session->server->counters.bytes_read += length;
		yd_session_reply(session, request, 0, payload, payload ? length : 0);
	}
	access = rc ? begin_staged(handle, request, run_read) : NULL;
	if (!access) {
		free(payload);
		return rc ? yd_server_fail_memory() : 0;
	}
	access->buffer = buffer;
	access->io.uncached = rc == -EAGAIN;
	submit_access(access, handle, false, request->offset, length);
	return 0;
}

int yd_serve_find(struct yd_session *session, const struct yd_request *request)
{
	struct yd_file_access *access;
	struct yd_handle *handle;
	int rc = yd_handle_check(session, request, YD_READ, 0, &handle);

	if (rc)
		return rc;
	if (!handle->export->is_file)
		return yd_fail(-EOPNOTSUPP, "shared memory has neither holes nor commits");
	if (request->operand == YD_FIND_CHANGES)
		return yd_change_log_reply(handle, request);
	if (request->operand != YD_FIND_DATA)
		return yd_fail(-EINVAL, "the server does not know what it is asked to find");
	access = begin_staged(handle, request, run_find_data);
	if (!access)
		return yd_server_fail_memory();
	submit_access(access, handle, false, request->offset, handle->length - request->offset);
	return 0;
}

int yd_serve_write(struct yd_session *session, const struct yd_request *request)
{
	struct yd_file_access *access;
	struct yd_handle *handle;
	int rc = check_staged(session, request, YD_WRITE, request->payload_length, &handle);

	if (rc)
		return rc;
	access = begin_staged(handle, request, run_write);
	if (!access)
		return yd_server_fail_memory();
	submit_access(access, handle, true, request->offset, request->payload_length);
	return 0;
}

static int change_file_word(const struct yd_handle *handle, const struct yd_request *request)
{
	struct yd_file_access *access = begin_staged(handle, request, run_word);

	if (!access)
		return yd_server_fail_memory();
	access->buffer = &access->old;
	submit_access(access, handle, true, request->offset, sizeof(access->old));
	return 0;
}

static int change_memory_word(const struct yd_handle *handle, const struct yd_request *request)
{
	void *address = (char *)handle->export->address + request->offset;
	_Atomic uint64_t *word = address;
	uint64_t old = 0;

	if ((uintptr_t)address % sizeof(*word))
		return yd_fail(-EINVAL, "the server's memory is not aligned to 8 bytes");
	if (request->type == YD_REQUEST_WRITE64) {
		atomic_store(word, request->operand);
	} else if (request->type == YD_REQUEST_FETCH_ADD) {
		old = atomic_fetch_add(word, request->operand);
	} else {
		old = request->expected;
		atomic_compare_exchange_strong(word, &old, request->operand);
	}
	yd_session_reply(handle->session, request, old, NULL, 0);
	return 0;
}

int yd_serve_word(struct yd_session *session, const struct yd_request *request)
{
	unsigned access = request->type == YD_REQUEST_WRITE64 ? YD_WRITE : YD_ATOMIC;
	struct yd_handle *handle;
	int rc = yd_handle_check(session, request, access, sizeof(uint64_t), &handle);

	if (rc)
		return rc;
	if (request->offset % sizeof(uint64_t))
		return yd_fail(-EINVAL, "a word's offset must be a multiple of 8");
	return handle->export->is_file ? change_file_word(handle, request)
				       : change_memory_word(handle, request);
}

/* ---- Durable flushes. Each is answered by the first sync that begins after it came. ---- */

/* A client that made this many requests in a row is taken to be the only active one. */
#define LONE_STREAK 4

struct flush {
	struct yd_sync_waiter waiter;
	struct yd_deferred_reply deferred;
	uint64_t opened_length;
	struct yd_event event;
	int name_status, journal_status; /* set by the sync job */
};

static struct yd_export *file_of_sync_job(struct yd_job *job)
{
	return container_of(job, struct yd_export, sync.job);
}

static int check_flush(const struct flush *flush, const struct yd_export *file)
{
	int rc = yd_export_failure(file);

	if (!rc)
		rc = yd_check_not_truncated(file->sync.length, flush->opened_length);
	if (rc)
		return rc;
	if (flush->name_status == -ENOENT)
		return yd_fail(-EREMOTEIO,
			       "the region's file was renamed, removed or replaced on the "
			       "server, so what was written will not last under its name");
	if (flush->name_status)
		return yd_fail(yd_disk_failure(flush->name_status),
			       "the server cannot check " YD_QUOTED ": %s", flush->event.name,
			       strerror(-flush->name_status));
	return flush->journal_status ? yd_journal_check(file->server->committer->journal) : 0;
}

static void on_synced(struct yd_sync_waiter *waiter, struct yd_export *file)
{
	struct flush *flush = waiter->owner;
	int rc = check_flush(flush, file);

	if (rc) {
		yd_deferred_reply_refuse(&flush->deferred, rc);
	} else {
		file->server->counters.flushes++;
		yd_session_report(flush->deferred.session, flush->event);
		yd_deferred_reply_send(&flush->deferred, 0, NULL, 0);
	}
	free(flush);
}

/*
 * A flushed write must be found under its region's name, and no replay of an earlier commit may
 * undo it. A commit that is still unfinished overlaps no write that came after it.
 */
static void verify_flushes(const struct yd_export *file)
{
	const struct yd_server *server = file->server;
	const struct flush *last = NULL;

	yd_list_for_each(node, &file->sync.covered) {
		struct yd_sync_waiter *waiter = container_of(node, struct yd_sync_waiter, node);
		struct flush *flush = waiter->owner;

		if (waiter->synced != on_synced)
			continue;
		flush->journal_status =
			last ? last->journal_status
			     : yd_journal_sync_retirements(server->committer->journal, file->id);
		flush->name_status =
			last && last->event.name == flush->event.name
				? last->name_status
				: yd_export_check_name(file, server->directory, flush->event.name);
		last = flush;
	}
}

static void run_sync(struct yd_job *job)
{
	struct yd_sync *sync = &file_of_sync_job(job)->sync;

	sync->status = yd_file_sync_data(sync->fd);
	if (!sync->status)
		sync->status = yd_file_length(sync->fd, &sync->length);
	if (!sync->status)
		verify_flushes(file_of_sync_job(job));
}

/* Gives the waiters to the next sync, and counts them. */
static size_t cover_waiting(struct yd_export *file)
{
	struct yd_list *node;
	size_t count = 0;

	for (; (node = yd_list_pop(&file->sync.waiting)); count++)
		yd_list_append(&file->sync.covered, node);
	file->sync.fd = yd_export_fd(file);
	return count;
}

static void finish_sync(struct yd_job *job)
{
	struct yd_export *file = file_of_sync_job(job);
	struct yd_list *node;

	file->server->counters.syncs++;
	if (file->sync.status && !file->failure)
		yd_export_fail(file, file->sync.status);
	if (file->failure)
		cover_waiting(file);
	while ((node = yd_list_pop(&file->sync.covered))) {
		struct yd_sync_waiter *waiter = container_of(node, struct yd_sync_waiter, node);

		waiter->synced(waiter, file);
	}
	if (cover_waiting(file)) {
		yd_workers_submit(file->server->workers, job, YD_JOB_WORKER);
		return;
	}
	file->sync.active = false;
	if (file->paused)
		yd_alterations_wake(file->server);
	yd_export_release(file);
}

enum yd_job_place yd_sync_place(const struct yd_server *server)
{
	return server->request_streak >= LONE_STREAK ? YD_JOB_INLINE_ALONE : YD_JOB_WORKER;
}

static void begin_sync(struct yd_job *job)
{
	struct yd_export *file = file_of_sync_job(job);
	struct yd_server *server = file->server;

	job->run = run_sync;
	job->finish = finish_sync;
	yd_workers_submit(server->workers, job,
			  cover_waiting(file) == 1 ? yd_sync_place(server) : YD_JOB_WORKER);
}

/* The sync is deferred, so that flushes which arrived together share it. */
void yd_sync_await(struct yd_export *file, struct yd_sync_waiter *waiter)
{
	yd_list_append(&file->sync.waiting, &waiter->node);
	if (file->sync.active)
		return;
	file->sync.active = true;
	file->sync.job.finish = begin_sync;
	yd_export_hold(file);
	yd_workers_defer(file->server->workers, &file->sync.job);
}

void yd_sync_resume(struct yd_export *file)
{
	struct yd_list *node;

	while ((node = yd_list_pop(&file->sync.held)))
		yd_sync_await(file, container_of(node, struct yd_sync_waiter, node));
}

int yd_serve_flush(struct yd_session *session, const struct yd_request *request)
{
	struct yd_handle *handle;
	struct flush *flush;
	int rc = yd_handle_check(session, request, 0, request->length, &handle);

	if (!rc)
		rc = yd_export_failure(handle->export);
	if (rc)
		return rc;
	if (!handle->export->durable)
		return yd_fail(-EOPNOTSUPP, "the region is not on durable storage");
	flush = malloc(sizeof(*flush));
	if (!flush)
		return yd_server_fail_memory();
	flush->deferred = yd_session_defer_reply(session, request);
	flush->opened_length = handle->length;
	flush->event = (struct yd_event){ .type = YD_EVENT_FLUSHED,
					  .offset = request->offset,
					  .length = request->length,
					  .name = handle->name };
	flush->waiter = (struct yd_sync_waiter){ .synced = on_synced, .owner = flush };
	if (handle->export->paused)
		yd_list_append(&handle->export->sync.held, &flush->waiter.node);
	else
		yd_sync_await(handle->export, &flush->waiter);
	return 0;
}
