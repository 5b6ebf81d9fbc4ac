#include "core/listener.h"

#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "core/receive.h"

#define BACKLOG 1024

/* A peer that waits to be accepted. */
struct request {
	struct yd_list link;
	struct yd_listener *listener;
	struct yd_cm_handler handler;
	struct yd_device device;
	struct yd_cm_event event;
};

static void copy_address(const struct sockaddr *from, union yd_address *address)
{
	if (!yd_address_copy(from, address))
		yd_address_unmap(address);
}

static void refuse(const struct yd_cm_event *event)
{
	event->calls->reject(event->id, NULL, 0);
	event->calls->destroy_id(event->id);
}

/* Its event goes too, so that a user who only blocks in accept piles up none. */
static void remove_request(struct request *request)
{
	struct yd_listener *listener = request->listener;

	yd_list_remove(&request->link);
	listener->request_count--;
	if (!listener->ops)
		yd_events_trim_requests(listener->facts.queue, listener, listener->request_count);
	free(request);
}

static void handle_withdrawal(struct yd_cm_handler *handler, const struct yd_cm_event *event)
{
	refuse(event);
	remove_request(container_of(handler, struct request, handler));
}

static bool announce(struct yd_listener *listener)
{
	struct yd_event event = { .type = YD_EVENT_REQUEST, .user = listener->facts.options.user };

	return listener->ops || !yd_queue_push(listener->facts.queue, listener, &event);
}

/* Rejects the request, unless the owner wants it. */
static bool admit(struct yd_listener *listener, const struct yd_cm_event *event)
{
	struct yd_knock knock = { .data = event->data, .length = event->length };

	if (!listener->ops || !listener->ops->admit)
		return true;
	knock.link = yd_id_link(event->calls, event->id);
	copy_address(rdma_get_peer_addr(event->id), &knock.peer);
	if (listener->ops->admit(listener->owner, &knock))
		return true;
	event->calls->reject(event->id, knock.answer_length ? knock.answer : NULL,
			     (uint8_t)knock.answer_length);
	event->calls->destroy_id(event->id);
	return false;
}

static void handle_request(struct yd_cm_handler *handler, const struct yd_cm_event *event)
{
	struct yd_listener *listener = container_of(handler, struct yd_listener, handler);
	struct request *request;

	if (event->type != RDMA_CM_EVENT_CONNECT_REQUEST || !admit(listener, event))
		return;
	request = listener->request_count < BACKLOG ? malloc(sizeof(*request)) : NULL;
	if (!request || yd_device_of(event->calls, event->id, &request->device) ||
	    !yd_context_allows(listener->facts.queue->context, &request->device) ||
	    !announce(listener)) {
		refuse(event);
		free(request);
		return;
	}
	request->listener = listener;
	request->event = *event;
	request->handler.handle = handle_withdrawal;
	event->id->context = &request->handler;
	yd_list_append(&listener->requests, &request->link);
	listener->request_count++;
	if (listener->ops && listener->ops->request)
		listener->ops->request(listener->owner);
}

static int explain_failure(const union yd_address *address, int status)
{
	char text[YD_ADDRESS_TEXT_MAX];

	yd_address_format(address, text);
	if (status == -EADDRINUSE)
		return yd_fail(status, "cannot listen on %s: the port is in use; choose another",
			       text);
	if (status == -EADDRNOTAVAIL)
		return yd_fail(status, "cannot listen on %s: it is not an address of this host",
			       text);
	return yd_fail(status, "cannot listen on %s: %s", text, strerror(-status));
}

/* Gives address the port that was picked, if it had none. */
static int listen_with(struct yd_listener *listener, const struct yd_provider *calls,
		       union yd_address *address, struct rdma_cm_id **out)
{
	union yd_address bound;
	struct rdma_cm_id *id;
	int rc = yd_cm_create_id(listener->facts.queue, calls, listener->facts.options.link,
				 &listener->handler, &id);

	if (rc)
		return rc;
	if (calls->bind_addr(id, &address->any) || calls->listen(id, BACKLOG)) {
		rc = yd_errno();
		calls->destroy_id(id);
		return explain_failure(address, rc);
	}
	if (!yd_address_copy(rdma_get_local_addr(id), &bound))
		yd_address_set_port(address, yd_address_port(&bound));
	*out = id;
	return 0;
}

static int listen_at(struct yd_listener *listener, enum yd_device_choice choice,
		     union yd_address *address)
{
	enum yd_link link = listener->facts.options.link;
	bool by_link = choice == YD_DEVICE_BY_LINK, any = yd_address_is_any(address);
	bool forced = choice == YD_DEVICE_ADAPTER || (by_link && link == YD_LINK_HARDWARE);
	bool either = by_link && link == YD_LINK_AUTO;
	char text[YD_ADDRESS_TEXT_MAX];
	int rc;

	if ((forced && any) ||
	    ((forced || either) && yd_adapter_has_address(listener->facts.queue->context, address)))
		return listen_with(listener, &yd_adapter_provider, address, &listener->adapter);
	if (forced)
		return yd_fail(-ENODEV,
			       "no RDMA adapter has the address %s; use one that does, or "
			       "the link auto",
			       yd_address_format(address, text));
	rc = listen_with(listener, &yd_software_provider, address, &listener->software);
	/* RoCE and InfiniBand have ports of their own; an iWARP adapter finds this one taken. */
	if (!rc && either && any && !listener->facts.options.shared_receives)
		listen_with(listener, &yd_adapter_provider, address, &listener->adapter);
	return rc;
}

/* A taken port ends the search: clients of the name would reach whoever has it. */
static int listen_on_name(struct yd_listener *listener, const char *name,
			  enum yd_device_choice choice)
{
	struct yd_address_list addresses;
	int rc = yd_address_resolve(name, YD_DEFAULT_PORT, &addresses);

	if (rc)
		return rc;
	for (size_t i = 0; i < addresses.count; i++) {
		listener->facts.address = addresses.entries[i];
		rc = listen_at(listener, choice, &listener->facts.address);
		if (!rc || rc == -EADDRINUSE)
			break;
	}
	return rc;
}

static int create(const struct yd_conn_options *options, struct yd_listener **out)
{
	struct yd_listener *listener = calloc(1, sizeof(*listener));
	int rc = listener ? yd_queue_acquire(options->queue, &listener->facts.queue)
			  : yd_fail_memory();

	if (rc) {
		free(listener);
		return rc;
	}
	listener->facts.options = *options;
	listener->facts.options.source = NULL;
	listener->handler.handle = handle_request;
	yd_list_init(&listener->requests);
	yd_list_append(&listener->facts.queue->listeners, &listener->link);
	*out = listener;
	return 0;
}

static int share_receives(struct yd_listener *listener, enum yd_device_choice choice)
{
	struct yd_device device;

	if (choice != YD_DEVICE_BY_LINK)
		return yd_fail(-EINVAL, "shared_receives is for bare connections, not channels");
	if (!listener->facts.options.queue)
		return yd_fail(-EINVAL, "shared_receives needs a queue in the listener's options");
	if (listener->adapter ? yd_device_of(&yd_adapter_provider, listener->adapter, &device)
			      : yd_device_software(&device))
		return yd_fail(-ENODEV, "shared receives need one device; listen on its address");
	return yd_shared_create(&listener->facts.options, &device, &listener->shared);
}

int yd_listener_open_on(const char *address, const struct yd_conn_options *given_options,
			enum yd_device_choice device, struct yd_listener **listener_out)
{
	struct yd_conn_options options;
	struct yd_listener *listener;
	int rc = yd_conn_options_read(given_options, &options);

	if (!rc)
		rc = create(&options, &listener);
	if (rc)
		return rc;
	if (options.key_file) {
		listener->key_file = strdup(options.key_file);
		listener->facts.options.key_file = listener->key_file;
		rc = listener->key_file ? 0 : yd_fail_memory();
	}
	if (!rc)
		rc = listen_on_name(listener, address, device);
	if (!rc && options.shared_receives)
		rc = share_receives(listener, device);
	if (rc)
		yd_listener_close(listener);
	else
		*listener_out = listener;
	return rc;
}

int yd_listener_open(const char *address, const struct yd_conn_options *options,
		     struct yd_listener **listener)
{
	if (!address || !listener)
		return yd_fail_null(__func__);
	return yd_listener_open_on(address, options, YD_DEVICE_BY_LINK, listener);
}

int yd_listener_address(struct yd_listener *listener, char address[YD_ADDRESS_MAX])
{
	if (!listener || !address)
		return yd_fail_null(__func__);
	yd_address_format(&listener->facts.address, address);
	return 0;
}

int yd_listener_close(struct yd_listener *listener)
{
	struct yd_queue *queue;

	if (!listener)
		return 0;
	queue = listener->facts.queue;
	yd_list_remove(&listener->link);
	if (listener->ops && listener->ops->release)
		listener->ops->release(listener->owner);
	yd_list_for_each(node, &listener->requests) {
		struct request *request = container_of(node, struct request, link);

		refuse(&request->event);
		free(request);
	}
	if (listener->software)
		yd_software_provider.destroy_id(listener->software);
	if (listener->adapter)
		yd_adapter_provider.destroy_id(listener->adapter);
	yd_shared_destroy(listener->shared);
	yd_queue_forget(queue, listener);
	free(listener->key_file);
	free(listener);
	yd_queue_release(queue);
	return 0;
}

static int move_id(struct yd_conn *conn, const struct request *request)
{
	const struct yd_cm_event *event = &request->event;
	struct rdma_event_channel *channel = NULL;
	int rc;

	if (conn->queue == request->listener->facts.queue)
		return 0;
	rc = yd_cm_channel(conn->queue, event->calls, &channel);
	if (!rc && event->calls->migrate_id(event->id, channel))
		return yd_fail(yd_errno(), "cannot move the request to another queue: %m");
	return rc;
}

static void adopt(struct yd_conn *conn, const struct yd_cm_event *event)
{
	struct yd_conn_facts *facts = &conn->facts;

	conn->passive = true;
	conn->id = event->id;
	conn->id->context = &conn->handler;
	conn->reads_out = YD_MIN(conn->reads_out, event->reads_out);
	conn->reads_in = YD_MIN(conn->reads_in, event->reads_in);
	yd_conn_keep_private_data(conn, event);
	facts->link = yd_id_link(event->calls, conn->id);
	copy_address(rdma_get_peer_addr(conn->id), &facts->peer);
	copy_address(rdma_get_local_addr(conn->id), &facts->local);
}

/* If this fails, the peer is rejected: left waiting, it would fail every later accept too. */
static int take(struct request *request, const struct yd_conn_options *options,
		const struct yd_conn_setup *setup, struct yd_conn **out)
{
	struct yd_conn *conn = NULL;
	int rc = yd_conn_new(options, setup, &conn);

	if (!rc) {
		conn->shared = request->listener->shared;
		rc = move_id(conn, request);
	}
	if (!rc)
		rc = yd_conn_equip(conn, &request->device, setup);
	if (rc) {
		refuse(&request->event);
		yd_conn_destroy(conn);
	} else {
		adopt(conn, &request->event);
		*out = conn;
	}
	remove_request(request);
	return rc;
}

static int read_options(const struct yd_listener *listener, const struct yd_conn_options *given,
			struct yd_conn_options *options)
{
	int rc = yd_conn_options_read(given ? given : &listener->facts.options, options);

	if (!rc && !options->queue && !yd_queue_is_private(listener->facts.queue))
		options->queue = listener->facts.queue;
	if (!rc && listener->shared && options->queue != listener->facts.queue)
		return yd_fail(-EINVAL,
			       "connections that share receives use their listener's queue");
	return rc;
}

int yd_listener_take(struct yd_listener *listener, const struct yd_conn_options *given_options,
		     const struct yd_conn_setup *setup, struct yd_conn **conn)
{
	struct yd_conn_options options;
	int rc = read_options(listener, given_options, &options);

	if (rc)
		return rc;
	if (!listener->request_count)
		return yd_fail(-EAGAIN, "no peer is waiting to be accepted");
	return take(container_of(listener->requests.next, struct request, link), &options, setup,
		    conn);
}

bool yd_listener_refuse(struct yd_listener *listener)
{
	struct request *request;

	if (!listener->request_count)
		return false;
	request = container_of(listener->requests.next, struct request, link);
	refuse(&request->event);
	remove_request(request);
	return true;
}

static bool has_request(void *argument)
{
	const struct yd_listener *listener = argument;

	return listener->request_count;
}

int yd_listener_accept(struct yd_listener *listener, const struct yd_conn_options *given_options,
		       int timeout_ms, struct yd_conn **conn)
{
	struct yd_conn_options options;
	int rc;

	if (!listener || !conn)
		return yd_fail_null(__func__);
	if (listener->ops)
		return yd_fail(-EINVAL, "the listener takes channels; use yd_channel_accept()");
	rc = read_options(listener, given_options, &options);
	if (rc)
		return rc;
	yd_queue_wait(listener->facts.queue, has_request, listener, timeout_ms);
	return yd_listener_take(listener, &options, &(struct yd_conn_setup){ 0 }, conn);
}

int yd_listener_post_recv(struct yd_listener *listener, const struct yd_span *spans, size_t count,
			  uint64_t tag)
{
	if (!listener)
		return yd_fail_null(__func__);
	if (!listener->shared)
		return yd_fail(-EINVAL, "the listener was opened without shared_receives");
	return yd_shared_post(listener->shared, spans, count, tag);
}

void yd_listener_set_owner(struct yd_listener *listener, const struct yd_listener_ops *ops,
			   void *owner)
{
	yd_events_trim_requests(listener->facts.queue, listener, 0);
	listener->ops = ops;
	listener->owner = owner;
}

void *yd_listener_owner(const struct yd_listener *listener, const struct yd_listener_ops *ops)
{
	return listener->ops == ops ? listener->owner : NULL;
}

const struct yd_listener_facts *yd_listener_facts(const struct yd_listener *listener)
{
	return &listener->facts;
}
