#include "store/server/lock.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "base/error.h"
#include "store/disk/state.h"
#include "store/server/session.h"

/*
 * ---- Tokens ----
 *
 * Tokens count up from 1,024 times the epoch. The next start has an epoch above the stored one,
 * whatever the clock does, so all tokens below 1,024 times that are safe to give. Well before they
 * run out, a job stores a higher epoch. A server with no directory relies on the clock, which no
 * rate of grants can outrun.
 */

#define TOKENS_PER_EPOCH 1024U
#define EPOCHS_RESERVED 4096U
#define EPOCH_MAX (INT64_MAX / TOKENS_PER_EPOCH - 2 * (uint64_t)EPOCHS_RESERVED)
#define LOW_WATER ((uint64_t)TOKENS_PER_EPOCH * EPOCHS_RESERVED / 2)
/* A server that grants fewer tokens than this never has to store a higher epoch. */
#define TOKENS_BEFORE_RESERVING (TOKENS_PER_EPOCH / 4)

static void resume_locks(struct yd_server *server);

static struct yd_server *server_of(struct yd_job *job)
{
	return container_of(job, struct yd_server, tokens.job);
}

static uint64_t limit_of(uint64_t stored_epoch)
{
	return (stored_epoch + 1) * TOKENS_PER_EPOCH - 1;
}

static void store_epoch(struct yd_job *job)
{
	struct yd_server *server = server_of(job);

	server->tokens.status =
		yd_state_save(server->directory->state, "DIR", server->tokens.epoch);
}

/* After a failure, those who wait are refused, and the next request tries again. */
static void finish_reserving(struct yd_job *job)
{
	struct yd_server *server = server_of(job);
	struct yd_lock_tokens *tokens = &server->tokens;

	if (!tokens->status)
		tokens->limit = limit_of(tokens->epoch);
	tokens->failure = tokens->status;
	resume_locks(server);
	tokens->failure = 0;
	tokens->reserving = false;
}

/* Whether no stored epoch covers even the first token. */
static bool is_unreserved(const struct yd_server *server)
{
	return server->tokens.limit == server->epoch * TOKENS_PER_EPOCH;
}

/* Starts a job that stores a higher epoch, if the reserved tokens are running low. */
static void reserve_ahead(struct yd_server *server)
{
	struct yd_lock_tokens *tokens = &server->tokens;
	bool early = tokens->last - server->epoch * TOKENS_PER_EPOCH < TOKENS_BEFORE_RESERVING;

	if (tokens->limit - tokens->last > LOW_WATER || tokens->reserving ||
	    (early && !is_unreserved(server)))
		return;
	tokens->reserving = true;
	tokens->epoch = tokens->last / TOKENS_PER_EPOCH + EPOCHS_RESERVED;
	tokens->job = (struct yd_job){ .run = store_epoch, .finish = finish_reserving };
	yd_workers_submit(server->workers, &tokens->job, YD_JOB_WORKER);
}

/* -EAGAIN while a job reserves more tokens; that job then calls resume_locks(). */
static int take_token(struct yd_server *server, enum yd_lock_mode mode, uint64_t *token)
{
	struct yd_lock_tokens *tokens = &server->tokens;

	if (server->epoch > EPOCH_MAX)
		return yd_fail(-ERANGE, "the server's epoch is too great to make lock tokens from");
	if (!tokens->limit) {
		tokens->last = server->epoch * TOKENS_PER_EPOCH;
		tokens->limit = server->directory ? limit_of(server->epoch) : UINT64_MAX;
		if (server->directory && server->directory->epoch_unsaved)
			tokens->limit = tokens->last;
	}
	if (mode == YD_EXCLUSIVE || is_unreserved(server)) {
		reserve_ahead(server);
		if (tokens->last >= tokens->limit && !tokens->failure)
			return -EAGAIN;
		if (tokens->last >= tokens->limit)
			return yd_fail(
				tokens->failure,
				"the server cannot record its lock tokens (%s); repair its disk",
				strerror(-tokens->failure));
		tokens->last++;
	}
	*token = tokens->last;
	return 0;
}

/* ---- Lock queues. Only the first waiter can be granted, so none is ever passed. ---- */

static struct yd_lock_request *lock_request_of(struct yd_list *node)
{
	return container_of(node, struct yd_lock_request, node);
}

static bool is_next(const struct yd_lock_request *lock)
{
	const struct yd_lock_queue *queue = &lock->export->lock;

	if (queue->waiters.next != &lock->node)
		return false;
	return yd_list_empty(&queue->holders) ||
	       (lock->mode == YD_SHARED && lock_request_of(queue->holders.next)->mode == YD_SHARED);
}

static struct yd_deferred_reply deferred_reply_of(const struct yd_lock_request *lock)
{
	return (struct yd_deferred_reply){ lock->session, YD_REQUEST_LOCK, lock->request_id };
}

static void dequeue(struct yd_lock_request *lock)
{
	yd_timer_stop(&lock->expiry);
	yd_list_remove(&lock->node);
	lock->state = YD_LOCK_NONE;
	yd_export_release(lock->export);
}

static void refuse(struct yd_lock_request *lock, int status)
{
	struct yd_deferred_reply deferred = deferred_reply_of(lock);

	yd_deferred_reply_refuse(&deferred, status);
	dequeue(lock);
}

static void grant(struct yd_lock_request *lock)
{
	struct yd_deferred_reply deferred = deferred_reply_of(lock);

	yd_timer_stop(&lock->expiry);
	yd_list_remove(&lock->node);
	yd_list_append(&lock->export->lock.holders, &lock->node);
	lock->state = YD_LOCK_HELD;
	lock->session->locks++;
	lock->session->server->counters.locks++;
	yd_heartbeat_monitor_start(lock->session);
	yd_deferred_reply_send(&deferred, lock->token, NULL, 0);
}

/* The caller holds the export. A stopping server grants nothing: dropped holders may still act. */
static void grant_waiters(struct yd_export *export)
{
	while (!yd_list_empty(&export->lock.waiters) && !export->server->stopping) {
		struct yd_lock_request *lock = lock_request_of(export->lock.waiters.next);
		int rc;

		if (!is_next(lock) || export->paused)
			return;
		rc = take_token(export->server, lock->mode, &lock->token);
		if (rc == -EAGAIN)
			return;
		if (rc)
			refuse(lock, rc);
		else
			grant(lock);
	}
}

/* A request that still waits is refused with status, and this thread's error message. */
static void end_lock_request(struct yd_lock_request *lock, int status)
{
	struct yd_export *export = lock->export;

	yd_export_hold(export);
	if (lock->state == YD_LOCK_HELD) {
		lock->session->locks--;
		dequeue(lock);
	} else {
		refuse(lock, status);
	}
	grant_waiters(export);
	yd_export_release(export);
}

static void expire(struct yd_timer *timer)
{
	struct yd_lock_request *lock = container_of(timer, struct yd_lock_request, expiry);

	/* A request that is next waits only for a token, not for another client, so it goes on. */
	if (!is_next(lock))
		end_lock_request(lock, yd_fail(-EBUSY, "the region is locked by another client"));
}

static bool session_is_among(const struct yd_session *session, struct yd_list *list)
{
	yd_list_for_each(node, list)
		if (lock_request_of(node)->session == session)
			return true;
	return false;
}

/* The request's length is the mode, and its operand the time-out in milliseconds. */
int yd_serve_lock(struct yd_session *session, const struct yd_request *request)
{
	struct yd_handle *handle;
	struct yd_lock_request *lock;
	int rc = yd_handle_check(session, request, 0, 0, &handle);

	if (rc)
		return rc;
	if (request->length != YD_SHARED && request->length != YD_EXCLUSIVE)
		return yd_fail(-EINVAL, "a lock is either YD_SHARED or YD_EXCLUSIVE");
	if (request->length == YD_EXCLUSIVE && yd_rights_check_change(session->key))
		return yd_fail(-EACCES, "%s, so it takes only shared locks", yd_error_text());
	if (request->length == YD_EXCLUSIVE && !handle->may_lock_exclusively)
		return yd_fail(-EACCES,
			       "an exclusive lock needs a region that is open for writing");
	if (handle->lock.state != YD_LOCK_NONE ||
	    (session->locks && session_is_among(session, &handle->export->lock.holders)))
		return yd_fail(-EDEADLK, "this client has the region's lock already");
	rc = yd_heartbeat_monitor_init(session, request->expected, request->access);
	if (rc)
		return rc;
	lock = &handle->lock;
	*lock = (struct yd_lock_request){ .state = YD_LOCK_WAITING,
					  .mode = (enum yd_lock_mode)request->length,
					  .session = session,
					  .export = handle->export,
					  .request_id =
						  yd_session_defer_reply(session, request).id };
	yd_timer_init(&lock->expiry, expire);
	yd_export_hold(lock->export);
	yd_list_append(&lock->export->lock.waiters, &lock->node);
	grant_waiters(lock->export);
	if (lock->state != YD_LOCK_WAITING || request->operand > INT_MAX)
		return 0;
	if (request->operand)
		yd_timer_start(session->server->queue, &lock->expiry, (int)request->operand);
	else
		expire(&lock->expiry);
	return 0;
}

int yd_serve_unlock(struct yd_session *session, const struct yd_request *request)
{
	struct yd_handle *handle = yd_handle_find(session, request->handle);

	if (!handle || handle->lock.state == YD_LOCK_NONE)
		return yd_fail(-EINVAL, "this client does not hold the region's lock");
	if (handle->lock.state == YD_LOCK_WAITING)
		end_lock_request(&handle->lock, yd_fail(-ECANCELED, "the request was withdrawn"));
	yd_lock_drop(handle);
	if (!handle->export)
		return yd_fail(-ESTALE, "the server has stopped sharing the region");
	yd_session_reply(session, request, 0, NULL, 0);
	return 0;
}

void yd_lock_cancel_wait(struct yd_handle *handle)
{
	struct yd_saved_error saved;

	if (handle->lock.state != YD_LOCK_WAITING)
		return;
	/* The thread's error message may be the reason why a session is ending. */
	yd_error_capture(&saved, 0);
	end_lock_request(&handle->lock,
			 yd_fail(-EACCES, "the region was closed or unshared while its "
					  "lock was awaited"));
	yd_error_restore(&saved);
}

void yd_lock_drop(struct yd_handle *handle)
{
	if (handle && handle->lock.state == YD_LOCK_HELD)
		end_lock_request(&handle->lock, 0);
}

void yd_lock_resume(struct yd_export *file)
{
	grant_waiters(file);
}

static void grant_waiters_of_each(struct yd_list *regions)
{
	yd_list_for_each(node, regions) {
		struct yd_export *export = container_of(node, struct yd_export, node);

		yd_export_hold(export);
		grant_waiters(export);
		yd_export_release(export);
	}
}

/* Grants the locks that waited for tokens. */
static void resume_locks(struct yd_server *server)
{
	grant_waiters_of_each(&server->files);
	grant_waiters_of_each(&server->shares);
}
