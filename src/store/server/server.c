/* The server's public calls. Those that touch its state run on the leader thread; see workers.h. */
#include "store/server/server.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/signals.h"
#include "core/options.h"
#include "core/ulp.h"
#include "store/disk/quota.h"
#include "store/disk/state.h"
#include "store/name.h"
#include "store/server/commit.h"
#include "store/server/message.h"
#include "store/server/session.h"

#define DEFAULT_ADDRESS "127.0.0.1"
#define DEFAULT_MAX_CLIENTS 4096U
#define DEFAULT_MAX_MESSAGE ((size_t)16 << 20)
#define DEFAULT_MAX_COMMIT ((uint64_t)64 << 30)

struct share_call {
	struct yd_server *server;
	const char *name;
	struct yd_export memory;
};

static int listen_for_clients(struct yd_server *server, const char *address,
			      const struct yd_server_options *options)
{
	size_t max_message = options->max_message ? options->max_message : DEFAULT_MAX_MESSAGE;
	size_t count = 1;
	int rc;

	while (options->more_addresses && options->more_addresses[count - 1])
		count++;
	server->ports = calloc(count, sizeof(*server->ports));
	if (!server->ports)
		return yd_fail_memory();
	server->port_count = count;
	rc = yd_context_create(NULL, &server->context);
	/* The smallest limit, so that the client's own send refuses nearly every message. */
	if (server->no_messages)
		max_message = 1;
	if (!rc)
		rc = yd_queue_create(server->context, &server->queue);
	if (!rc)
		rc = yd_sessions_listen(
			server, address && *address ? address : DEFAULT_ADDRESS,
			YD_OPTIONS(yd_conn_options, .queue = server->queue, .link = options->link,
				   .timeout_ms = options->timeout_ms, .max_message = max_message,
				   .key_file = options->key_file,
				   .traffic_class = options->traffic_class,
				   .ack_timeout = options->ack_timeout,
				   .encrypt = options->encrypt));
	for (size_t i = 1; !rc && i < count; i++)
		rc = yd_service_listen_beside(server->ports->listener,
					      options->more_addresses[i - 1],
					      &server->ports[i].listener);
	for (size_t i = 0; !rc && i < count; i++)
		rc = yd_listener_address(server->ports[i].listener, server->ports[i].address);
	return rc;
}

/* Listening comes first, so that a server whose port is taken leaves the directory untouched. */
static int start(struct yd_server *server, const char *address,
		 const struct yd_server_options *options, struct yd_copy_acceptor *acceptor)
{
	int rc = listen_for_clients(server, address, options);

	if (!rc)
		rc = yd_app_queue_create(options->queue, options->user, &server->app_queue);
	if (!rc && options->quota)
		rc = yd_disk_quota_create(options->quota, &server->quota);
	if (!rc && options->directory)
		rc = yd_directory_open(options->directory, server->read_only, &server->directory);
	if (!rc && options->directory && options->devices)
		rc = yd_block_devices_open(options->devices, server->directory->root,
					   server->read_only, &server->directory->block_devices);
	if (!rc && options->directory)
		rc = yd_committer_open(server, options->directory, options->recovery);
	if (!rc && options->directory)
		rc = yd_directory_set_quota(server->directory, server->quota);
	if (rc)
		return rc;
	for (size_t i = 0; acceptor && i < server->port_count; i++)
		yd_listener_accept_copies(server->ports[i].listener, acceptor);
	server->epoch = server->directory ? server->directory->epoch : yd_epoch_after(0);
	return 0;
}

static void free_server(struct yd_server *server)
{
	for (size_t i = 0; i < server->port_count; i++)
		yd_listener_close(server->ports[i].listener);
	free(server->ports);
	yd_queue_destroy(server->queue);
	yd_context_destroy(server->context);
	YD_NO_SIGNAL(yd_committer_close(server->committer));
	yd_disk_quota_destroy(server->quota);
	yd_directory_close(server->directory);
	yd_app_queue_destroy(server->app_queue);
	yd_keyring_release(server->keys);
	free(server);
}

int yd_server_start_with(const char *address, const struct yd_server_options *given,
			 struct yd_keyring *keys, struct yd_copy_acceptor *acceptor,
			 struct yd_server **out)
{
	struct yd_server_options options;
	struct yd_server *server;
	int rc = yd_options_read(given, "yd_server_options", sizeof(options), &options);

	if (rc)
		return rc;
	if (options.max_open > YD_OPEN_MAX)
		return yd_fail(-EINVAL, "max_open is %u, but may be at most %d", options.max_open,
			       YD_OPEN_MAX);
	if ((unsigned)options.recovery > YD_RECOVER_DISCARD)
		return yd_fail(-EINVAL, "recovery is %d, which is no enum yd_recovery",
			       (int)options.recovery);
	if (options.devices && *options.devices && !options.directory)
		return yd_fail(-EINVAL,
			       "block devices need a directory, which holds their journal");
	server = calloc(1, sizeof(*server));
	if (!server)
		return yd_fail_memory();
	server->keys = yd_keyring_hold(keys);
	server->read_only = options.read_only;
	server->no_messages = options.no_messages;
	server->max_clients = options.max_clients ? options.max_clients : DEFAULT_MAX_CLIENTS;
	server->max_open = options.max_open ? options.max_open : YD_OPEN_MAX;
	server->max_commit = options.max_commit ? options.max_commit : DEFAULT_MAX_COMMIT;
	server->started = yd_now();
	yd_list_init(&server->sessions);
	yd_list_init(&server->shares);
	yd_list_init(&server->files);
	yd_list_init(&server->failed);
	yd_alterations_init(&server->alterations);
	yd_space_init(&server->space);
	yd_list_init(&server->snapshots);
	rc = YD_NO_SIGNAL(start(server, address, &options, acceptor));
	if (!rc) {
		*out = server;
		rc = yd_workers_start(server->queue, &server->counters.requests, &server->workers);
	}
	if (rc)
		free_server(server);
	else
		yd_app_queue_attach(server->app_queue, server->workers);
	return rc;
}

int yd_server_start(const char *address, const struct yd_server_options *options,
		    struct yd_server **out)
{
	struct yd_server *server;
	int rc;

	if (!out)
		return yd_fail_null(__func__);
	rc = yd_server_start_with(address, options, NULL, NULL, &server);
	if (!rc)
		*out = server;
	return rc;
}

int yd_server_fail_full(const struct yd_server *server)
{
	return yd_fail(-EUSERS, "the server has reached its limit of %u clients; try later",
		       server->max_clients);
}

int yd_server_address(struct yd_server *server, char address[YD_ADDRESS_MAX])
{
	if (!server || !address)
		return yd_fail_null(__func__);
	memcpy(address, server->ports->address, YD_ADDRESS_MAX);
	return 0;
}

const char *yd_server_address_at(const struct yd_server *server, size_t index)
{
	return index < server->port_count ? server->ports[index].address : NULL;
}

static int add_share(void *argument)
{
	struct share_call *call = argument;

	return yd_export_share(call->server, call->name, &call->memory);
}

static int share(struct share_call *call)
{
	const struct yd_export *memory = &call->memory;
	uintptr_t address = (uintptr_t)memory->address;
	int rc;

	if (!call->server)
		return yd_fail(-EINVAL, "the server is NULL");
	rc = yd_name_check(call->name);
	if (rc)
		return rc;
	if (!memory->access || (memory->access & ~YD_ACCESS_ALL))
		return yd_fail(-EINVAL,
			       "shared memory needs rights out of YD_READ, YD_WRITE and YD_ATOMIC");
	if ((!address && memory->length) || !yd_range_fits(UINTPTR_MAX, address, memory->length))
		return yd_fail(-EINVAL, "%zu bytes at %p are no memory to share", memory->length,
			       memory->address);
	if ((memory->access & YD_ATOMIC) && address % sizeof(uint64_t))
		return yd_fail(-EINVAL, "memory for YD_ATOMIC must be aligned to 8 bytes");
	return yd_workers_call(call->server->workers, add_share, call);
}

int yd_server_share(struct yd_server *server, const char *name, void *address, size_t length,
		    unsigned access)
{
	return share(&(struct share_call){
		server, name, { .address = address, .length = length, .access = access } });
}

int yd_server_share_region(struct yd_server *server, const char *name, struct yd_region *region)
{
	struct share_call call = { .server = server, .name = name };
	const struct yd_region_attr *attr;
	int rc;

	if (!region)
		return yd_fail(-EINVAL, "the region to share is NULL");
	attr = yd_region_hold(region);
	call.memory = (struct yd_export){ .address = attr->address,
					  .length = attr->length,
					  .access = attr->access,
					  .persistent = attr->persistent,
					  .region = region };
	rc = share(&call);
	if (rc)
		yd_region_release(region);
	return rc;
}

static void revoke_share(struct yd_export *share)
{
	yd_list_for_each(node, &share->handles)
		yd_handle_revoke(container_of(node, struct yd_handle, node));
	yd_export_unshare(share);
}

static int remove_share(void *argument)
{
	struct share_call *call = argument;
	struct yd_export *share = yd_export_find_share(call->server, call->name);

	if (!share)
		return yd_fail(-ENOENT, YD_QUOTED " is not shared", call->name);
	revoke_share(share);
	return 0;
}

int yd_server_unshare(struct yd_server *server, const char *name)
{
	if (!server || !name)
		return yd_fail_null(__func__);
	return yd_workers_call(server->workers, remove_share,
			       &(struct share_call){ .server = server, .name = name });
}

static int drop_revoked(void *server)
{
	yd_sessions_drop_revoked(server);
	return 0;
}

int yd_server_apply_keys(struct yd_server *server)
{
	return yd_workers_call(server->workers, drop_revoked, server);
}

static int drop_clients_and_shares(void *argument)
{
	struct yd_server *server = argument;

	server->stopping = true;
	server->space.cancelled = true;
	yd_sessions_end(server);
	yd_list_for_each(node, &server->shares)
		revoke_share(container_of(node, struct yd_export, node));
	yd_export_forget_failures(server, true);
	return 0;
}

int yd_server_stop(struct yd_server *server)
{
	if (!server)
		return 0;
	yd_app_queue_shut_down(server->app_queue);
	yd_workers_call(server->workers, drop_clients_and_shares, server);
	yd_workers_stop(server->workers);
	free_server(server);
	return 0;
}

/* ---- Calls that concern one client: its messages, and its eviction ---- */

struct client_call {
	struct yd_server *server;
	uint64_t peer;
	const void *message;
	size_t length;
	bool evicted;
};

static int no_such_client(uint64_t peer)
{
	return yd_fail(-ENOTCONN, "client %" PRIu64 " has left, or never was", peer);
}

static int resume_client(void *argument)
{
	const struct client_call *call = argument;
	struct yd_session *session = yd_session_find(call->server, call->peer);

	if (session)
		yd_service_resume(session->channel);
	return 0;
}

int yd_server_take_message(struct yd_server *server, size_t capacity, int timeout_ms,
			   struct yd_buffered_msg **msg, uint64_t *peer)
{
	struct client_call call = { .server = server };
	struct yd_caller caller;
	bool may_resume;
	int rc;

	yd_caller_enter(server->workers, timeout_ms != 0, &caller);
	rc = yd_app_queue_take_message(server->app_queue, &caller, capacity, timeout_ms, msg,
				       &call.peer, &may_resume);
	if (!rc && may_resume)
		yd_caller_run(&caller, resume_client, &call);
	yd_caller_leave(&caller, !rc);
	if (!rc && peer)
		*peer = call.peer;
	return rc;
}

int yd_server_recv(struct yd_server *server, size_t capacity, int timeout_ms, void *message,
		   size_t *length, uint64_t *peer)
{
	struct yd_buffered_msg *msg;
	int rc;

	if (!server || !length || (!message && capacity))
		return yd_fail_null(__func__);
	rc = yd_server_take_message(server, capacity, timeout_ms, &msg, peer);
	if (rc)
		return rc;
	if (message)
		memcpy(message, msg->bytes, msg->length);
	*length = msg->length;
	free(msg);
	return 0;
}

static int send_message(void *argument)
{
	const struct client_call *call = argument;
	struct yd_session *session = yd_session_find(call->server, call->peer);

	if (!session || yd_conn_has_ended(session->conn))
		return no_such_client(call->peer);
	if (yd_service_user_backlog(session->channel) < YD_MESSAGE_BACKLOG)
		return yd_service_send_user(session->channel, call->message, call->length);
	session->owes_writable = true;
	return yd_fail(-EAGAIN, "client %" PRIu64 " is behind with receiving; send again later",
		       call->peer);
}

int yd_server_send(struct yd_server *server, uint64_t peer, const void *message, size_t length)
{
	struct client_call call = { server, peer, message, length, false };
	struct yd_caller caller;
	int rc;

	if (!server || (!message && length))
		return yd_fail_null(__func__);
	yd_caller_enter(server->workers, true, &caller);
	rc = yd_caller_run(&caller, send_message, &call);
	yd_caller_leave(&caller, !rc);
	return rc;
}

static int evict(void *argument)
{
	struct client_call *call = argument;
	struct yd_session *session = yd_session_find(call->server, call->peer);

	if (session) {
		yd_session_drop(session, yd_fail(-ECONNABORTED, "evicted by the server's program"));
		call->evicted = true;
	}
	if (yd_session_is_draining(call->server, call->peer))
		return -EINPROGRESS;
	return call->evicted ? 0 : no_such_client(call->peer);
}

int yd_server_evict(struct yd_server *server, uint64_t peer)
{
	if (!server)
		return yd_fail(-EINVAL, "the server is NULL");
	return yd_workers_call(server->workers, evict,
			       &(struct client_call){ .server = server, .peer = peer });
}
