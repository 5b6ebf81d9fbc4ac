/* One client of a server: its channel, the regions it has open, and its unanswered requests. */
#ifndef YD_STORE_SERVER_SESSION_H
#define YD_STORE_SERVER_SESSION_H

#include "base/address.h"
#include "core/ulp.h"
#include "store/protocol.h"
#include "store/rights.h"
#include "store/server/export.h"

/* A region that a session has open, with an MR of its own in the session's PD. */
struct yd_handle {
	struct yd_list node;	  /* in export->handles */
	struct yd_export *export; /* NULL while it is being opened, and once it is revoked */
	struct yd_session *session;
	bool opening;
	uint32_t number;
	unsigned access;
	bool may_lock_exclusively;
	uint64_t length;  /* when it was opened */
	const char *name; /* that it was opened by, or renamed to; lasts as long as the region */
	struct yd_mr mr;
	struct yd_file_backend backend; /* of that MR, for a file */
	struct yd_lock_request lock;
};

/* A request that outlasts the message which brought it. To be freed with free(). */
struct yd_saved_request {
	struct yd_list node;
	struct yd_request request;
	uint8_t payload[];
};

/* A client's read or write of a file, or an atomic on it. */
struct yd_file_access {
	struct yd_io io;
	int fd;
	void *buffer;
	uint64_t needed_length; /* of the file, for a write */
	uint64_t old;		/* an atomic's result */
	struct yd_saved_request *staged;
	struct yd_file_io *device;
};

struct yd_session {
	struct yd_list node;
	struct yd_server *server;
	struct yd_channel *channel; /* NULL once it has ended */
	struct yd_conn *conn;
	struct yd_credential *key; /* NULL unless the server has a keys file */
	uint64_t peer;
	union yd_address address;
	enum yd_link link_used;
	struct yd_app_client *app_client; /* NULL unless it was admitted */
	bool owes_writable;		  /* yd_server_send() gave -EAGAIN */
	struct yd_timer reject_timer;	  /* drops a client that was not admitted */
	unsigned deferred_replies, holds; /* which keep the session from being freed */
	struct yd_handle **handles;
	uint32_t handle_slots;
	uint32_t first_free;	       /* no slot below it is free */
	struct yd_commit *commit;      /* of which parts are still to come */
	struct yd_job_limit job_limit; /* for its opens, listings and removals */
	uint64_t last_logged;	       /* the hash of its last log message */
	unsigned locks;		       /* that it holds */
	struct yd_heartbeat_monitor monitor;

	unsigned name_changes; /* unfinished creations, removals, alterations and snapshots */
	unsigned commits;      /* that it has wholly sent, and that have not ended */
	struct yd_commit_order commit_order;
	/* At most one of each is under way at a time. */
	struct yd_file_access staged_access, device_access;
	struct yd_pool staging;

	/* While a request is at the disk that others must not pass, those are queued. */
	bool paused;
	struct yd_list queued;
	size_t queued_bytes;
	struct yd_saved_request *serving; /* the queued request whose handler is running */
};

/* A request whose reply is sent after its handler has returned. */
struct yd_deferred_reply {
	struct yd_session *session;
	uint8_t type;
	uint32_t id;
};

/* A handler replies, or defers the reply, or fails; its error message is then the refusal. */
typedef int yd_request_handler(struct yd_session *session, const struct yd_request *request);

/* namespace.c */
yd_request_handler yd_serve_open, yd_serve_list, yd_serve_remove;
/* alter.c */
yd_request_handler yd_serve_alteration;
/* lock.c */
yd_request_handler yd_serve_lock, yd_serve_unlock;
/* stats.c */
yd_request_handler yd_serve_stats, yd_serve_peer_list;
/* io.c */
yd_request_handler yd_serve_read, yd_serve_write, yd_serve_word, yd_serve_flush;
yd_request_handler yd_serve_find;
void yd_serve_device_request(struct yd_file_io *request);
/* commit.c */
yd_request_handler yd_serve_commit;
/* snapshot.c */
yd_request_handler yd_serve_snapshot;
/* Cancels the snapshots of a session that is ending, and is held. */
void yd_snapshots_abandon(struct yd_session *session);
/* staging.c */
yd_request_handler yd_serve_staging_open, yd_serve_staging_close;
bool yd_request_uses_staging(const struct yd_request *request);
/* Sets such a request's staged_data, and unless it is a read makes that its payload. */
int yd_staging_locate(const struct yd_session *session, struct yd_request *request);

int yd_sessions_listen(struct yd_server *server, const char *address,
		       const struct yd_conn_options *options);
/* Stops listening, and drops every client. */
void yd_sessions_end(struct yd_server *server);
/* Drops the clients whose key is no longer among the server's, with the same rights. */
void yd_sessions_drop_revoked(struct yd_server *server);

/* Decodes a name of a request. Fails unless it is valid, and the session's key reaches it. */
int yd_session_read_name(const struct yd_session *session, const void *bytes, size_t length,
			 char name[YD_NAME_MAX]);
/* If the server has a keys file, logs that the session's key did this to a name. */
void yd_session_log_change(const struct yd_session *session, const char *verb, const char *name);

/* NULL unless that client was admitted, and is still here. */
struct yd_session *yd_session_find(struct yd_server *server, uint64_t peer);
/* Ends the session now, with this thread's error message. Not from a callback of its channel. */
void yd_session_drop(struct yd_session *session, int status);
/* Queues an event for the program, unless the session has ended. A failure ends the session. */
void yd_session_report(struct yd_session *session, struct yd_event event);

void yd_session_reply(struct yd_session *session, const struct yd_request *request, uint64_t value,
		      const void *payload, size_t length);

/* Sends this thread's error message. */
void yd_session_refuse(struct yd_session *session, const struct yd_request *request, int status);
/* Counts a request towards server->request_streak. */
void yd_session_note_activity(struct yd_session *session);

/* A session that has ended is freed with its last hold or deferred reply. */
void yd_session_hold(struct yd_session *session);
void yd_session_release(struct yd_session *session);
/* Whether that client has left, and a change of its own to a file or a name is still unfinished. */
bool yd_session_is_draining(struct yd_server *server, uint64_t peer);

/* From a handler: saves the request, and queues later ones until a resume. NULL without memory. */
struct yd_saved_request *yd_session_pause(struct yd_session *session,
					  const struct yd_request *request);
void yd_session_resume(struct yd_session *session);
/* Serves the queued requests that need wait no longer. Not from a handler. */
void yd_session_serve_queued(struct yd_session *session);

struct yd_deferred_reply yd_session_defer_reply(struct yd_session *session,
						const struct yd_request *request);
/* Call exactly one of these two. A refusal sends this thread's error message. */
void yd_deferred_reply_send(const struct yd_deferred_reply *deferred, uint64_t value,
			    const void *payload, size_t length);
void yd_deferred_reply_refuse(const struct yd_deferred_reply *deferred, int status);

/* ---- Handles ---- */

int yd_handle_reserve(struct yd_session *session, struct yd_handle **out);
/* Gives the session's client the rights and length that the caller has set in the handle. */
int yd_handle_activate(struct yd_session *session, struct yd_handle *handle,
		       struct yd_export *export, struct yd_open_reply *reply);
/* The handle that a request names, if it is open, has the rights and covers the range. */
int yd_handle_check(struct yd_session *session, const struct yd_request *request, unsigned access,
		    uint64_t length, struct yd_handle **out);
/* NULL unless the client has been told of that number. */
struct yd_handle *yd_handle_find(struct yd_session *session, uint32_t number);
/* Afterwards the client cannot touch the region, though the number stays taken. */
void yd_handle_revoke(struct yd_handle *handle);
void yd_handle_free(struct yd_session *session, struct yd_handle *handle);

/* -EREMOTEIO, with an error message, if the file is now shorter than when it was opened. */
int yd_check_not_truncated(uint64_t file_length, uint64_t opened_length);

#endif
