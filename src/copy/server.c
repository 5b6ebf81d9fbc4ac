/* Each copy has a queue and threads of its own, so none holds up the server's other clients. */
#include "copy/copy.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "channel/service.h"
#include "copy/session.h"
#include "copy/transport.h"
#include "core/options.h"
#include "store/rights.h"
#include "store/server/attach.h"

/* Each copy has megabytes of buffers, and several threads. */
#define COPIES_MAX 256U

struct yd_copy_server {
	struct yd_copy_acceptor acceptor;
	struct yd_server *store;
	struct yd_keyring *keys; /* of a keys file, or NULL; the store holds it */
	atomic_uint copies;	 /* that were admitted, and still run */

	pthread_mutex_t lock; /* guards the rest, and each session's transport */
	struct yd_list sessions;
	bool stopping;
};

struct session {
	struct yd_list link;
	struct yd_copy_server *server;
	pthread_t thread;
	struct yd_copy_transport *transport; /* NULL once it is being closed */
	struct yd_attachment *attachment;    /* NULL if it was refused */
	const struct yd_credential *key;     /* the transport's; NULL without a keys file */
	atomic_bool finished;
};

static int begin_replace(void *context, const char *name)
{
	const struct session *session = context;

	return yd_attachment_begin_replace(session->attachment, name);
}

static void end_replace(void *context, const char *name)
{
	const struct session *session = context;

	(void)name;
	yd_attachment_end_replace(session->attachment);
}

static void begin_update(void *context, const char *name)
{
	yd_attachment_begin_update(((const struct session *)context)->attachment, name);
}

static void end_update(void *context)
{
	yd_attachment_end_update(((const struct session *)context)->attachment);
}

/* Fails with -ESTALE, since -EIO would end the whole copy. */
static int check_synced(void *context, const struct stat *file)
{
	const struct session *session = context;

	if (yd_attachment_sync_failed(session->attachment, file->st_dev, file->st_ino))
		return yd_fail(-ESTALE,
			       "the server could not sync the target, so its disk may hold "
			       "other contents; copy it again");
	return 0;
}

static int check_name(void *context, const char *name, bool directory)
{
	const struct session *session = context;

	return yd_attachment_check_name(session->attachment, name, directory);
}

static void log_change(void *context, const char *verb, const char *name)
{
	const struct session *session = context;

	yd_log(YD_LOG_WARN, "a copy for %s with key '%s' %s '%s'",
	       yd_copy_transport_peer(session->transport), session->key->name, verb, name);
}

static void log_failure(const struct session *session)
{
	const char *peer = yd_copy_transport_peer(session->transport);

	if (session->key)
		yd_log(YD_LOG_WARN, "a copy for %s with key '%s' failed: %s", peer,
		       session->key->name, yd_error_text());
	else
		yd_log(YD_LOG_WARN, "a copy for %s failed: %s", peer, yd_error_text());
}

static int serve(struct session *session)
{
	struct yd_attachment *attachment = session->attachment;
	const struct yd_copy_env env = {
		.root = attachment->root,
		.confined = true,
		.read_only = attachment->read_only,
		.quota = attachment->quota,
		.begin_replace = begin_replace,
		.end_replace = end_replace,
		.begin_update = begin_update,
		.end_update = end_update,
		.check_synced = check_synced,
		.check_name = check_name,
		.bytes_read = attachment->bytes_read,
		.bytes_written = attachment->bytes_written,
		.key = session->key,
		.changed = session->key ? log_change : NULL,
		.context = session,
	};
	int rc = yd_copy_serve(session->transport, &env);

	session->server->copies--;
	yd_server_detach(attachment);
	return rc;
}

static void *session_thread(void *argument)
{
	struct session *session = argument;
	struct yd_copy_transport *transport;

	pthread_mutex_lock(&session->server->lock); /* waits for start_session() to finish */
	transport = session->transport;
	pthread_mutex_unlock(&session->server->lock);
	if (session->attachment ? serve(session) : yd_copy_transport_check(transport))
		log_failure(session);
	pthread_mutex_lock(&session->server->lock);
	session->transport = NULL;
	pthread_mutex_unlock(&session->server->lock);
	yd_copy_transport_close(transport);
	session->finished = true;
	return NULL;
}

static void join_session(struct session *session)
{
	pthread_join(session->thread, NULL);
	yd_list_remove(&session->link);
	free(session);
}

/*
 * Closing a connected transport waits for the peer, which the server's network thread must not do.
 * So the thread that will close it is started before the connection is accepted.
 */
static int start_session(struct yd_copy_server *server, struct yd_listener *listener)
{
	struct session *session = calloc(1, sizeof(*session));
	int rc;

	if (!session)
		return yd_fail(-ENOMEM, "the server is out of memory");
	session->server = server;
	rc = yd_copy_transport_create(&session->transport);
	if (!rc)
		rc = yd_thread_start("yonder-copy", session_thread, session, &session->thread);
	if (rc) {
		yd_copy_transport_close(session->transport);
		free(session);
		return rc;
	}
	yd_list_append(&server->sessions, &session->link);
	rc = yd_copy_transport_accept(session->transport, listener, 0);
	if (rc)
		return rc;
	if (server->keys) {
		session->key = yd_copy_transport_key(session->transport);
		yd_log(YD_LOG_WARN, "a copy for %s with key '%s' connected, protection: %s",
		       yd_copy_transport_peer(session->transport), session->key->name,
		       yd_protection_names[yd_copy_transport_protection(session->transport)]);
	}
	/* A copy that is refused has a thread too, to tell the client why. */
	rc = yd_rights_check_current(session->key, server->keys);
	if (!rc && server->copies >= COPIES_MAX)
		rc = yd_fail(-EUSERS, "the server has reached its limit of %u copies; try later",
			     COPIES_MAX);
	if (!rc)
		rc = yd_server_attach(server->store, &session->attachment);
	if (rc)
		yd_copy_transport_fail(session->transport, rc);
	else
		server->copies++;
	return 0;
}

static void accept_copy(struct yd_copy_acceptor *acceptor, struct yd_listener *listener)
{
	struct yd_copy_server *server = container_of(acceptor, struct yd_copy_server, acceptor);

	pthread_mutex_lock(&server->lock);
	if (!server->stopping) {
		yd_list_for_each(node, &server->sessions)
			if (container_of(node, struct session, link)->finished)
				join_session(container_of(node, struct session, link));
		if (start_session(server, listener))
			yd_log(YD_LOG_WARN, "cannot accept a copy: %s", yd_error_text());
	}
	pthread_mutex_unlock(&server->lock);
}

static void free_server(struct yd_copy_server *server)
{
	pthread_mutex_destroy(&server->lock);
	free(server);
}

int yd_copy_server_start_with(const char *address, const struct yd_server_options *options,
			      struct yd_keyring *keys, struct yd_copy_server **out)
{
	struct yd_copy_server *server = calloc(1, sizeof(*server));
	int rc;

	if (!server)
		return yd_fail_memory();
	server->keys = keys;
	server->acceptor.accept = accept_copy;
	pthread_mutex_init(&server->lock, NULL);
	yd_list_init(&server->sessions);
	rc = yd_server_start_with(address, options, keys, &server->acceptor, &server->store);
	if (rc)
		free_server(server);
	else
		*out = server;
	return rc;
}

int yd_copy_server_start(const char *address, const struct yd_server_options *options,
			 struct yd_copy_server **out)
{
	return yd_copy_server_start_with(address, options, NULL, out);
}

int yd_copy_server_apply_keys(struct yd_copy_server *server)
{
	pthread_mutex_lock(&server->lock);
	yd_list_for_each(node, &server->sessions) {
		const struct session *session = container_of(node, struct session, link);
		int rc = session->transport ? yd_rights_check_current(session->key, server->keys)
					    : 0;

		if (rc)
			yd_copy_transport_fail(session->transport, rc);
	}
	pthread_mutex_unlock(&server->lock);
	return yd_server_apply_keys(server->store);
}

struct yd_server *yd_copy_server_store(const struct yd_copy_server *server)
{
	return server->store;
}

const char *yd_copy_server_address(const struct yd_copy_server *server, size_t index)
{
	return yd_server_address_at(server->store, index);
}

int yd_copy_server_stop(struct yd_copy_server *server)
{
	int rc;

	pthread_mutex_lock(&server->lock);
	server->stopping = true;
	yd_list_for_each(node, &server->sessions) {
		struct yd_copy_transport *transport =
			container_of(node, struct session, link)->transport;

		if (transport)
			yd_copy_transport_fail(transport,
					       yd_fail(-ESHUTDOWN, "the server is stopping"));
	}
	pthread_mutex_unlock(&server->lock);
	yd_list_for_each(node, &server->sessions)
		join_session(container_of(node, struct session, link));
	rc = yd_server_stop(server->store);
	free_server(server);
	return rc;
}
