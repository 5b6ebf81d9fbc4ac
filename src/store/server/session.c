#include "store/server/session.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/error.h"
#include "base/log.h"
#include "channel/service.h"
#include "core/options.h"
#include "core/ulp.h"
#include "store/name.h"
#include "store/server/commit.h"

/* The limit on unsent replies: several times what a client that keeps to its window can cause. */
#define BACKLOG_MAX (4 * (size_t)YD_WINDOW_BYTES)
/* The limit on queued requests. It leaves room for names and closes, which the window omits. */
#define QUEUED_MAX (3 * (size_t)YD_WINDOW_BYTES)
/* Long enough for a client that is turned away to hear why. */
#define REJECT_MS 2000

/* A client that asks again and again, as an open with wait_ms does, is logged once. */
static void log_session(struct yd_session *session, enum yd_log_level level, const char *what,
			const char *why)
{
	uint64_t hash = XXH3_64bits(why, strlen(why));
	char peer[YD_ADDRESS_TEXT_MAX];

	if (hash == session->last_logged)
		return;
	session->last_logged = hash;
	yd_address_format(&session->address, peer);
	if (session->key && session->peer)
		yd_log(level, "%s client %" PRIu64 " at %s with key '%s': %s", what, session->peer,
		       peer, session->key->name, why);
	else if (session->peer)
		yd_log(level, "%s client %" PRIu64 " at %s: %s", what, session->peer, peer, why);
	else
		yd_log(level, "%s %s: %s", what, peer, why);
}

void yd_session_log_change(const struct yd_session *session, const char *verb, const char *name)
{
	char peer[YD_ADDRESS_TEXT_MAX];

	if (session->key)
		yd_log(YD_LOG_WARN, "client %" PRIu64 " at %s with key '%s' %s '%s'", session->peer,
		       yd_address_format(&session->address, peer), session->key->name, verb, name);
}

static void log_connection(const struct yd_session *session)
{
	char peer[YD_ADDRESS_TEXT_MAX];

	if (session->key)
		yd_log(YD_LOG_WARN,
		       "client %" PRIu64 " at %s with key '%s' connected, protection: %s",
		       session->peer, yd_address_format(&session->address, peer),
		       session->key->name,
		       yd_protection_names[yd_conn_attr(session->conn)->protection]);
}

static void send_reply(struct yd_session *session, const struct yd_reply *reply)
{
	uint8_t header[YD_REPLY_SIZE];
	int rc;

	if (!session->channel)
		return;
	yd_reply_encode(reply, header);
	rc = yd_service_send(session->channel, header, sizeof(header), reply->payload,
			     reply->payload_length);
	if (!rc && yd_service_backlog(session->channel) > BACKLOG_MAX)
		rc = yd_fail(-EPROTO, "the client asks for more than it takes");
	if (rc)
		yd_service_fail(session->channel, rc);
}

static void send_refusal(struct yd_session *session, uint8_t type, uint32_t id, int status)
{
	struct yd_reply reply = { .type = type, .id = id, .status = status };

	reply.payload = yd_error_text();
	reply.payload_length = strlen(reply.payload);
	if (session->channel) {
		session->server->counters.refusals++;
		log_session(session, YD_LOG_WARN, "refused", yd_error_text());
	}
	send_reply(session, &reply);
}

void yd_session_reply(struct yd_session *session, const struct yd_request *request, uint64_t value,
		      const void *payload, size_t length)
{
	send_reply(session,
		   &(struct yd_reply){ request->type, 0, request->id, value, payload, length });
}

void yd_session_refuse(struct yd_session *session, const struct yd_request *request, int status)
{
	send_refusal(session, request->type, request->id, status);
}

static bool is_writing(const struct yd_file_access *access)
{
	return access->io.file && access->io.range.type == YD_IO_WRITE;
}

static bool may_change_files(const struct yd_session *session)
{
	return session->commits || session->name_changes || is_writing(&session->staged_access) ||
	       is_writing(&session->device_access);
}

/* A lost client's locks are released as soon as it can change nothing more, and no sooner. */
static void free_if_unused(struct yd_session *session)
{
	if (session->channel || may_change_files(session))
		return;
	for (uint32_t i = 0; session->locks && i < session->handle_slots; i++)
		yd_lock_drop(session->handles[i]);
	if (session->deferred_replies || session->holds)
		return;
	for (uint32_t i = 0; i < session->handle_slots; i++)
		free(session->handles[i]);
	yd_pool_close(&session->staging);
	yd_list_remove(&session->node);
	yd_credential_release(session->key);
	free(session->handles);
	free(session);
}

void yd_session_hold(struct yd_session *session)
{
	session->holds++;
}

void yd_session_release(struct yd_session *session)
{
	session->holds--;
	free_if_unused(session);
}

bool yd_session_is_draining(struct yd_server *server, uint64_t peer)
{
	yd_list_for_each(node, &server->sessions) {
		const struct yd_session *session = container_of(node, struct yd_session, node);

		if (session->peer == peer)
			return !session->channel && may_change_files(session);
	}
	return false;
}

struct yd_deferred_reply yd_session_defer_reply(struct yd_session *session,
						const struct yd_request *request)
{
	session->deferred_replies++;
	return (struct yd_deferred_reply){ session, request->type, request->id };
}

static void end_deferred(const struct yd_deferred_reply *deferred)
{
	deferred->session->deferred_replies--;
	free_if_unused(deferred->session);
}

void yd_deferred_reply_send(const struct yd_deferred_reply *deferred, uint64_t value,
			    const void *payload, size_t length)
{
	send_reply(deferred->session,
		   &(struct yd_reply){ deferred->type, 0, deferred->id, value, payload, length });
	end_deferred(deferred);
}

void yd_deferred_reply_refuse(const struct yd_deferred_reply *deferred, int status)
{
	send_refusal(deferred->session, deferred->type, deferred->id, status);
	end_deferred(deferred);
}

int yd_session_read_name(const struct yd_session *session, const void *bytes, size_t length,
			 char name[YD_NAME_MAX])
{
	int rc = yd_name_decode(bytes, length, name);

	if (!rc)
		rc = yd_name_check(name);
	return rc ? rc : yd_rights_check_path(session->key, name);
}

static int serve_hello(struct yd_session *session, const struct yd_request *request)
{
	const struct yd_credential *key = session->key;
	uint8_t payload[YD_KEY_INFO_MAX];
	size_t length = 0;

	if (key && (request->operand & YD_HELLO_DESCRIBE_KEY))
		length = yd_key_info_encode(key->name, key->read_only, key->prefix, payload);
	yd_session_reply(session, request, session->server->epoch, payload, length);
	return 0;
}

static int serve_close(struct yd_session *session, const struct yd_request *request)
{
	struct yd_handle *handle = yd_handle_find(session, request->handle);

	if (handle)
		yd_handle_free(session, handle);
	return 0;
}

static yd_request_handler *const handlers[] = {
	[YD_REQUEST_HELLO] = serve_hello,
	[YD_REQUEST_OPEN] = yd_serve_open,
	[YD_REQUEST_CLOSE] = serve_close,
	[YD_REQUEST_LIST] = yd_serve_list,
	[YD_REQUEST_REMOVE] = yd_serve_remove,
	[YD_REQUEST_READ] = yd_serve_read,
	[YD_REQUEST_FIND] = yd_serve_find,
	[YD_REQUEST_WRITE] = yd_serve_write,
	[YD_REQUEST_WRITE64] = yd_serve_word,
	[YD_REQUEST_FETCH_ADD] = yd_serve_word,
	[YD_REQUEST_COMPARE_SWAP] = yd_serve_word,
	[YD_REQUEST_FLUSH] = yd_serve_flush,
	[YD_REQUEST_COMMIT_PART] = yd_serve_commit,
	[YD_REQUEST_COMMIT] = yd_serve_commit,
	[YD_REQUEST_LOCK] = yd_serve_lock,
	[YD_REQUEST_UNLOCK] = yd_serve_unlock,
	[YD_REQUEST_STATS] = yd_serve_stats,
	[YD_REQUEST_PEER_LIST] = yd_serve_peer_list,
	[YD_REQUEST_LIST_BELOW] = yd_serve_list,
	[YD_REQUEST_STAGING_OPEN] = yd_serve_staging_open,
	[YD_REQUEST_STAGING_CLOSE] = yd_serve_staging_close,
	[YD_REQUEST_SNAPSHOT] = yd_serve_snapshot,
	[YD_REQUEST_RESIZE] = yd_serve_alteration,
	[YD_REQUEST_RENAME] = yd_serve_alteration,
};

void yd_session_note_activity(struct yd_session *session)
{
	struct yd_server *server = session->server;

	server->request_streak = server->last_session == session ? server->request_streak + 1 : 1;
	server->last_session = session;
}

static int dispatch_with_staging(struct yd_session *session, struct yd_request request)
{
	int rc = yd_staging_locate(session, &request);

	return rc ? rc : handlers[request.type](session, &request);
}

static int dispatch(struct yd_session *session, const struct yd_request *request)
{
	struct yd_server *server = session->server;

	server->counters.requests++;
	yd_session_note_activity(session);
	if (!session->app_client)
		return yd_server_fail_full(server);
	if (request->type >= ARRAY_LEN(handlers) || !handlers[request->type])
		return yd_fail(-ENOSYS,
			       "the server does not know request %u; use one release at both ends",
			       request->type);
	if (yd_request_uses_staging(request))
		return dispatch_with_staging(session, *request);
	if (request->flags && request->type != YD_REQUEST_OPEN)
		return yd_fail(-EINVAL, "the server does not know the request flags %#x",
			       request->flags);
	return handlers[request->type](session, request);
}

static void serve(struct yd_session *session, const struct yd_request *request)
{
	int rc;

	if (yd_request_waits_for_disk(request->type) &&
	    session->deferred_replies >= YD_WINDOW_REQUESTS) {
		yd_service_fail(session->channel,
				yd_fail(-EPROTO, "the client has over %u requests open",
					YD_WINDOW_REQUESTS));
		return;
	}
	rc = dispatch(session, request);
	if (rc)
		yd_session_refuse(session, request, rc);
}

/*
 * A write's data may stay in the staging buffer. A commit's may not, since the client could change
 * it between the journal's checksum and the journal's write.
 */
static struct yd_saved_request *save_request(const struct yd_request *request)
{
	bool borrows = request->staged_data && request->type == YD_REQUEST_WRITE;
	struct yd_saved_request *saved =
		malloc(sizeof(*saved) + (borrows ? 0 : request->payload_length));

	if (!saved)
		return NULL;
	saved->request = *request;
	if (!borrows)
		saved->request.payload =
			memcpy(saved->payload, request->payload, request->payload_length);
	return saved;
}

struct yd_saved_request *yd_session_pause(struct yd_session *session,
					  const struct yd_request *request)
{
	struct yd_saved_request *saved = session->serving;

	if (saved && &saved->request == request)
		session->serving = NULL;
	else
		saved = save_request(request);
	session->paused = saved;
	return saved;
}

/* The next holder of a lock must find the last holder's commits made, so an unlock waits. */
static bool must_queue(struct yd_session *session, const struct yd_request *request)
{
	const struct yd_handle *handle;

	if (session->paused)
		return true;
	if (!session->commits ||
	    (request->type != YD_REQUEST_CLOSE && request->type != YD_REQUEST_UNLOCK))
		return false;
	handle = yd_handle_find(session, request->handle);
	return handle && handle->lock.state == YD_LOCK_HELD;
}

static struct yd_saved_request *first_queued(struct yd_session *session)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it loses track of the links. */
	return yd_list_empty(&session->queued)
		       ? NULL
		       : container_of(session->queued.next, struct yd_saved_request, node);
}

void yd_session_serve_queued(struct yd_session *session)
{
	struct yd_saved_request *saved;

	while ((saved = first_queued(session)) && !yd_conn_has_ended(session->conn) &&
	       !must_queue(session, &saved->request)) {
		yd_list_pop(&session->queued);
		session->queued_bytes -= sizeof(*saved) + saved->request.payload_length;
		session->serving = saved;
		serve(session, &saved->request);
		free(session->serving);
		session->serving = NULL;
	}
}

void yd_session_resume(struct yd_session *session)
{
	session->paused = false;
	yd_session_serve_queued(session);
}

static int queue_request(struct yd_session *session, const struct yd_request *request)
{
	struct yd_saved_request *saved;

	session->queued_bytes += sizeof(*saved) + request->payload_length;
	if (session->queued_bytes > QUEUED_MAX)
		return yd_fail(-EPROTO, "the client sends more than its window allows");
	saved = save_request(request);
	if (!saved)
		return yd_server_fail_memory();
	yd_list_append(&session->queued, &saved->node);
	return 0;
}

/* A hello is never queued, since it asks whether a slow server is still running. */
static void on_message(void *owner, const void *message, size_t length)
{
	struct yd_session *session = owner;
	struct yd_request request = { 0 };
	int rc = yd_request_decode(message, length, &request);

	if (rc == -EPROTONOSUPPORT) {
		yd_session_refuse(session, &request, rc);
		return;
	}
	if (!rc && request.type != YD_REQUEST_HELLO &&
	    (first_queued(session) || must_queue(session, &request)))
		rc = queue_request(session, &request);
	else if (!rc)
		serve(session, &request);
	if (rc)
		yd_service_fail(session->channel, rc);
}

static bool on_collect(void *owner, struct yd_buffered_msg *msg)
{
	struct yd_session *session = owner;
	bool full;
	int rc;

	if (!session || !session->app_client) {
		free(msg);
		return false;
	}
	if (session->server->no_messages) {
		free(msg);
		yd_service_fail(session->channel,
				yd_fail(-EOPNOTSUPP, "the server takes no messages"));
		return false;
	}
	rc = yd_app_queue_put_message(session->server->app_queue, session->app_client, msg, &full);
	if (rc)
		yd_service_fail(session->channel, rc);
	return !rc && !full;
}

void yd_session_report(struct yd_session *session, struct yd_event event)
{
	int rc;

	if (!session->channel)
		return;
	event.peer = session->peer;
	rc = yd_app_queue_put_event(session->server->app_queue, &event);
	if (rc)
		yd_service_fail(session->channel, rc);
}

static void on_drained(void *owner)
{
	struct yd_session *session = owner;

	if (session->owes_writable)
		yd_session_report(session, (struct yd_event){ .type = YD_EVENT_WRITABLE });
	session->owes_writable = false;
}

static int compare_peers(const void *left, const void *right)
{
	const struct yd_session *a = left, *b = right;

	return (a->peer > b->peer) - (a->peer < b->peer);
}

struct yd_session *yd_session_find(struct yd_server *server, uint64_t peer)
{
	struct yd_session **found =
		tfind(&(struct yd_session){ .peer = peer }, &server->peers, compare_peers);

	return found ? *found : NULL;
}

/* The channel has failed or closed, so this does not wait. */
static void end_session(struct yd_session *session, int status)
{
	struct yd_server *server = session->server;
	struct yd_list *queued;

	yd_session_hold(session);
	while ((queued = yd_list_pop(&session->queued)))
		free(container_of(queued, struct yd_saved_request, node));
	for (uint32_t i = 0; i < session->handle_slots; i++)
		if (session->handles[i])
			yd_handle_revoke(session->handles[i]);
	yd_commit_abandon(session);
	yd_snapshots_abandon(session);
	yd_timer_stop(&session->reject_timer);
	yd_heartbeat_monitor_stop(session);
	tdelete(session, &server->peers, compare_peers);
	if (server->last_session == session)
		server->last_session = NULL;
	yd_channel_close(session->channel);
	session->channel = NULL;
	if (session->app_client) {
		server->clients--;
		yd_app_queue_remove_client(server->app_queue, session->app_client, status);
	}
	yd_io_cancel(&session->staged_access.io);
	yd_io_cancel(&session->device_access.io);
	yd_session_release(session);
}

void yd_session_drop(struct yd_session *session, int status)
{
	yd_service_fail(session->channel, status);
	end_session(session, status);
}

static void on_closed(void *owner, int status)
{
	struct yd_session *session = owner;

	if (!session)
		return;
	if (status && session->app_client) {
		session->server->counters.lost++;
		log_session(session, YD_LOG_WARN, "lost", yd_error_text());
	} else {
		log_session(session, YD_LOG_DEBUG, "parted from",
			    status ? yd_error_text() : "it left");
	}
	end_session(session, status);
}

static void on_reject_timer(struct yd_timer *timer)
{
	struct yd_session *session = container_of(timer, struct yd_session, reject_timer);

	yd_service_fail(session->channel, yd_fail(-EUSERS, "turned away: too many clients"));
}

static void on_ready(void *owner, struct yd_channel *channel)
{
	struct yd_server *server = owner;
	struct yd_session *session = calloc(1, sizeof(*session));
	int rc;

	yd_service_attach(channel, session);
	if (!session) {
		/* With no session to close it, the failed channel is freed with the queue. */
		yd_service_fail(channel, yd_server_fail_memory());
		return;
	}
	session->server = server;
	session->channel = channel;
	yd_channel_conn(channel, &session->conn);
	session->address = yd_conn_attr(session->conn)->peer;
	session->link_used = yd_conn_attr(session->conn)->link;
	yd_list_init(&session->queued);
	yd_list_init(&session->job_limit.waiting);
	yd_timer_init(&session->reject_timer, on_reject_timer);
	yd_list_append(&server->sessions, &session->node);
	if (server->keys)
		session->key = yd_credential_hold(yd_channel_credential(channel));
	/* The keys may have been reloaded during the handshake. */
	rc = yd_rights_check_current(session->key, server->keys);
	if (rc) {
		yd_service_fail(channel, rc);
		return;
	}
	if (!yd_server_has_room(server)) {
		yd_timer_start(server->queue, &session->reject_timer, REJECT_MS);
		return;
	}
	session->peer = ++server->last_peer;
	log_connection(session);
	if (tsearch(session, &server->peers, compare_peers))
		rc = yd_app_queue_add_client(server->app_queue, session->peer,
					     &session->app_client);
	else
		rc = yd_server_fail_memory();
	if (rc)
		yd_service_fail(session->channel, rc);
	else
		server->clients++;
}

int yd_sessions_listen(struct yd_server *server, const char *address,
		       const struct yd_conn_options *options)
{
	static const struct yd_service_ops ops = {
		.ready = on_ready,
		.message = on_message,
		.collect = on_collect,
		.drained = on_drained,
		.closed = on_closed,
	};

	return yd_service_listen(address, options, server->keys, &ops, server,
				 &server->ports->listener);
}

void yd_sessions_end(struct yd_server *server)
{
	for (size_t i = 0; i < server->port_count; i++) {
		yd_listener_close(server->ports[i].listener);
		server->ports[i].listener = NULL;
	}
	yd_list_for_each(node, &server->sessions) {
		struct yd_session *session = container_of(node, struct yd_session, node);

		if (session->channel)
			yd_session_drop(session, yd_fail(-ESHUTDOWN, "the server is stopping"));
	}
}

/* The drop does not wait for the notice to arrive, since the client's access must end now. */
static void drop_with_notice(struct yd_session *session, int status)
{
	struct yd_saved_error error;

	yd_error_capture(&error, status);
	log_session(session, YD_LOG_WARN, "dropped", yd_error_text());
	send_reply(session, &(struct yd_reply){ .status = status,
						.payload = yd_error_text(),
						.payload_length = strlen(yd_error_text()) });
	yd_service_post_batched(session->channel);
	yd_session_drop(session, yd_error_restore(&error));
}

void yd_sessions_drop_revoked(struct yd_server *server)
{
	struct yd_list *node = server->sessions.next;

	while (node != &server->sessions) {
		struct yd_session *session = container_of(node, struct yd_session, node);
		int rc = session->channel ? yd_rights_check_current(session->key, server->keys) : 0;

		/* A drop can free this session and others, so hold it until the next is known. */
		yd_session_hold(session);
		if (rc)
			drop_with_notice(session, rc);
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it loses track of the hold. */
		node = node->next;
		yd_session_release(session);
	}
}

/* ---- Handles ---- */

#define FIRST_SLOTS 4U

static int grow_handle_table(struct yd_session *session)
{
	uint32_t had = session->handle_slots;
	uint32_t limit = session->server->max_open;
	uint32_t slots = YD_MIN(YD_MAX(2 * had, FIRST_SLOTS), limit);
	struct yd_handle **handles;

	if (slots == had)
		return yd_fail(-EMFILE, "a client may have %u regions open; close some", limit);
	handles = reallocarray(session->handles, slots, sizeof(struct yd_handle *));
	if (!handles)
		return yd_server_fail_memory();
	memset(handles + had, 0, (slots - had) * sizeof(struct yd_handle *));
	session->handles = handles;
	session->handle_slots = slots;
	return 0;
}

int yd_handle_reserve(struct yd_session *session, struct yd_handle **out)
{
	struct yd_handle *handle;
	uint32_t number = session->first_free;
	int rc;

	while (number < session->handle_slots && session->handles[number])
		number++;
	rc = number < session->handle_slots ? 0 : grow_handle_table(session);
	if (rc)
		return rc;
	handle = calloc(1, sizeof(*handle));
	if (!handle)
		return yd_server_fail_memory();
	handle->session = session;
	handle->number = number;
	handle->opening = true;
	session->handles[number] = handle;
	session->first_free = number + 1;
	*out = handle;
	return 0;
}

static uint32_t choose_reply_flags(const struct yd_conn_attr *attr, const struct yd_export *export)
{
	bool persistent = export->persistent && attr->link == YD_LINK_HARDWARE;

	if (!export->is_file)
		return (attr->coherent_atomics ? 0U : YD_OPEN_REPLY_STAGED_ATOMICS) |
		       (persistent ? YD_OPEN_REPLY_PERSISTENT : 0U);
	/* A file's pages are never pinned for an adapter, whose writes a sync could miss. */
	return YD_OPEN_REPLY_STAGED_ATOMICS |
	       (attr->files ? 0U : YD_OPEN_REPLY_STAGED | YD_OPEN_REPLY_STAGING) |
	       (export->durable ? YD_OPEN_REPLY_SYNC : 0U);
}

static int open_mr(struct yd_conn *conn, struct yd_handle *handle, struct yd_export *export,
		   uint32_t flags)
{
	const struct yd_region_attr memory = { export->address, export->length, export->access,
					       export->persistent };
	unsigned one_sided_access = handle->access;

	/* A flush to persistent memory is a read. */
	if (flags & YD_OPEN_REPLY_PERSISTENT)
		one_sided_access |= YD_READ;
	if (flags & YD_OPEN_REPLY_STAGED_ATOMICS)
		one_sided_access &= ~(unsigned)YD_ATOMIC;
	if (!one_sided_access || !handle->length || (flags & YD_OPEN_REPLY_STAGED))
		return 0;
	if (!export->is_file)
		return yd_mr_open_shared(conn, &memory, &export->registrations, one_sided_access,
					 &handle->mr);
	handle->backend = (struct yd_file_backend){ yd_export_fd(export), yd_serve_device_request,
						    &export->server->counters.bytes_read };
	return yd_mr_open_file(conn, &handle->backend, handle->length, one_sided_access,
			       &handle->mr);
}

int yd_handle_activate(struct yd_session *session, struct yd_handle *handle,
		       struct yd_export *export, struct yd_open_reply *reply)
{
	uint32_t flags = choose_reply_flags(yd_conn_attr(session->conn), export);
	int rc = open_mr(session->conn, handle, export, flags);

	if (rc)
		return yd_fail(rc, "on the server, %s", yd_error_text());
	yd_export_hold(export);
	yd_list_append(&export->handles, &handle->node);
	handle->export = export;
	handle->opening = false;
	*reply = (struct yd_open_reply){
		.handle = handle->number,
		.access = handle->access,
		.flags = flags,
		.rkey = handle->mr.rkey,
		.address = handle->mr.address,
		.length = handle->length,
		.id = export->id,
		.epoch = session->server->epoch,
	};
	return 0;
}

struct yd_handle *yd_handle_find(struct yd_session *session, uint32_t number)
{
	struct yd_handle *handle = number < session->handle_slots ? session->handles[number] : NULL;

	return handle && !handle->opening ? handle : NULL;
}

int yd_handle_check(struct yd_session *session, const struct yd_request *request, unsigned access,
		    uint64_t length, struct yd_handle **out)
{
	struct yd_handle *handle = yd_handle_find(session, request->handle);

	if (!handle)
		return yd_fail(-EINVAL, "no region is open as number %" PRIu32, request->handle);
	if (!handle->export)
		return yd_fail(-EACCES, "the server has stopped sharing the region");
	if (access & ~(unsigned)YD_READ && yd_rights_check_change(session->key))
		return -EACCES;
	if (access & ~handle->access)
		return yd_fail(-EACCES, "the region was not opened with the right to do that");
	if (!yd_range_fits(handle->length, request->offset, length))
		return yd_fail_range("region", handle->length, request->offset, length);
	*out = handle;
	return 0;
}

void yd_handle_revoke(struct yd_handle *handle)
{
	if (!handle->export)
		return;
	yd_lock_cancel_wait(handle);
	yd_mr_close(&handle->mr);
	yd_list_remove(&handle->node);
	yd_export_release(handle->export);
	handle->export = NULL;
}

void yd_handle_free(struct yd_session *session, struct yd_handle *handle)
{
	yd_handle_revoke(handle);
	yd_lock_drop(handle);
	session->handles[handle->number] = NULL;
	session->first_free = YD_MIN(session->first_free, handle->number);
	free(handle);
}

int yd_check_not_truncated(uint64_t file_length, uint64_t opened_length)
{
	if (file_length >= opened_length)
		return 0;
	return yd_fail(-EREMOTEIO,
		       "the region's file was truncated on the server, from %" PRIu64
		       " bytes to %" PRIu64,
		       opened_length, file_length);
}
