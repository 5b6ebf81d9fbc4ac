/*
 * Listeners: the CM ids that listen on an address, and the connection requests that wait there
 * until they are accepted or rejected.
 */
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "core/internal.h"
#include "core/options.h"

#define BACKLOG 1024
#define RESUME_INTERVAL_MS 250
/* Each delayed rejection holds a socket. */
#define DELAYED_MAX 128

struct yd_listener {
	struct yd_listener_attr attr;
	struct yd_list node;
	struct rdma_cm_id *software, *adapter; /* a wildcard address may have both */
	struct yd_timer resume_timer;	       /* runs while the adapter is away */
	struct yd_cm_handler cm_handler;
	struct yd_list requests;
	size_t request_count;
	struct yd_list delayed;
	size_t delayed_count;
	char *key_file;
	struct yd_keyring *keys;
	struct yd_srq *srq;
	const struct yd_listener_ops *ops;
	void *owner;
};

/* A peer that waits to be accepted. */
struct request {
	struct yd_list node;
	struct yd_listener *listener;
	struct yd_cm_handler cm_handler;
	struct yd_device device;
	struct yd_cm_event event;
};

/* A rejection that waits to be sent. event.data is what it will say. */
struct delayed_rejection {
	struct yd_list node;
	struct yd_listener *listener;
	struct yd_cm_handler cm_handler;
	struct yd_timer timer;
	struct yd_cm_event event;
};

/* ---- Listening ---- */

static int listen_error(const union yd_address *address, int status)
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

/* Listens through one provider. If address has no port, it gets the one that was picked. */
static int listen_with(struct yd_listener *listener, const struct yd_provider *provider,
		       union yd_address *address, struct rdma_cm_id **out)
{
	union yd_address bound;
	struct rdma_cm_id *id;
	int rc = yd_cm_create_id(listener->attr.queue, provider, &listener->attr.options,
				 listener->keys, &listener->cm_handler, &id);

	if (rc)
		return rc;
	if (YD_AVOID_STDIO(provider->bind_addr(id, &address->any)) ||
	    YD_AVOID_STDIO(provider->listen(id, BACKLOG))) {
		rc = yd_errno();
		provider->destroy_id(id);
		return listen_error(address, rc);
	}
	if (!yd_address_copy(rdma_get_local_addr(id), &bound))
		yd_address_set_port(address, yd_address_port(&bound));
	*out = id;
	return 0;
}

static void try_to_resume(struct yd_timer *timer)
{
	struct yd_listener *listener = container_of(timer, struct yd_listener, resume_timer);
	struct yd_listener_attr *attr = &listener->attr;

	yd_timer_stop(timer);
	if (!yd_adapter_has_address(attr->queue->context, &attr->address) ||
	    listen_with(listener, &yd_adapter_provider, &attr->address, &listener->adapter))
		yd_timer_start(attr->queue, timer, RESUME_INTERVAL_MS);
}

void yd_listener_resume(struct yd_listener *listener)
{
	if (yd_timer_is_running(&listener->resume_timer))
		try_to_resume(&listener->resume_timer);
}

/*
 * The id's adapter was removed, or its address has moved to another. An SRQ cannot move to another
 * device, so its listener ends.
 */
static void on_adapter_lost(struct yd_listener *listener, struct rdma_cm_id *id)
{
	const struct yd_event closed = { .type = YD_EVENT_CLOSED,
					 .status = -ENODEV,
					 .user = listener->attr.options.user };

	if (id != listener->adapter)
		return;
	yd_adapter_provider.destroy_id(id);
	listener->adapter = NULL;
	if (listener->srq)
		(void)yd_queue_push_event(listener->attr.queue, listener, &closed);
	else
		try_to_resume(&listener->resume_timer);
}

static int listen_at(struct yd_listener *listener, enum yd_device_choice choice,
		     union yd_address *address)
{
	enum yd_link link = listener->attr.options.link;
	bool by_link = choice == YD_DEVICE_BY_LINK, any = yd_address_is_any(address);
	bool forced = choice == YD_DEVICE_ADAPTER || (by_link && link == YD_LINK_HARDWARE);
	bool automatic = by_link && yd_options_prefer_adapter(&listener->attr.options);
	char text[YD_ADDRESS_TEXT_MAX];
	int rc;

	if ((forced && any) || ((forced || automatic) &&
				yd_adapter_has_address(listener->attr.queue->context, address)))
		return listen_with(listener, &yd_adapter_provider, address, &listener->adapter);
	if (forced)
		return yd_fail(-ENODEV,
			       "no RDMA adapter has the address %s; use one that does, or "
			       "the link auto",
			       yd_address_format(address, text));
	rc = listen_with(listener, &yd_software_provider, address, &listener->software);
	/* RoCE and InfiniBand have ports of their own; an iWARP adapter finds this one taken. */
	if (!rc && automatic && any && !listener->attr.options.shared_receives)
		listen_with(listener, &yd_adapter_provider, address, &listener->adapter);
	return rc;
}

/*
 * Tries each address of the name. A port in use ends the search, as clients of the name would reach
 * whoever has it.
 */
static int listen_on_name(struct yd_listener *listener, const char *name,
			  enum yd_device_choice choice)
{
	struct yd_address_list addresses;
	int rc = yd_address_resolve(name, YD_DEFAULT_PORT, &addresses);

	if (rc)
		return rc;
	for (size_t i = 0; i < addresses.count; i++) {
		listener->attr.address = addresses.entries[i];
		rc = listen_at(listener, choice, &listener->attr.address);
		if (!rc || rc == -EADDRINUSE)
			break;
	}
	return rc;
}

/* ---- Connection requests ---- */

static void reject_with(const struct yd_cm_event *event, const void *data, size_t length)
{
	event->provider->reject(event->id, length ? data : NULL, (uint8_t)length);
	event->provider->destroy_id(event->id);
}

static void reject(const struct yd_cm_event *event)
{
	reject_with(event, NULL, 0);
}

static void send_delayed(struct delayed_rejection *delayed)
{
	reject_with(&delayed->event, delayed->event.data, delayed->event.length);
	yd_timer_stop(&delayed->timer);
	yd_list_remove(&delayed->node);
	delayed->listener->delayed_count--;
	free(delayed);
}

static void on_delay_over(struct yd_timer *timer)
{
	send_delayed(container_of(timer, struct delayed_rejection, timer));
}

static void on_delayed_peer_left(struct yd_cm_handler *handler, const struct yd_cm_event *event)
{
	(void)event;
	send_delayed(container_of(handler, struct delayed_rejection, cm_handler));
}

static void reject_for_ulp(struct yd_listener *listener, const struct yd_cm_event *event,
			   const struct yd_conn_request *request)
{
	struct delayed_rejection *delayed = NULL;

	if (request->reject_delay_ms && listener->delayed_count < DELAYED_MAX)
		delayed = malloc(sizeof(*delayed));
	if (!delayed) {
		reject_with(event, request->reject_data, request->reject_length);
		return;
	}
	*delayed = (struct delayed_rejection){ .listener = listener,
					       .cm_handler.handle = on_delayed_peer_left,
					       .event = *event };
	delayed->event.length = (uint8_t)request->reject_length;
	memcpy(delayed->event.data, request->reject_data, request->reject_length);
	event->id->context = &delayed->cm_handler;
	yd_list_append(&listener->delayed, &delayed->node);
	listener->delayed_count++;
	yd_timer_init(&delayed->timer, on_delay_over);
	yd_timer_start(listener->attr.queue, &delayed->timer, request->reject_delay_ms);
}

/* Drops the request's event too, so that a user who only blocks in accept piles up none. */
static void remove_request(struct request *request)
{
	struct yd_listener *listener = request->listener;

	yd_list_remove(&request->node);
	listener->request_count--;
	if (!listener->ops)
		yd_events_trim_requests(listener->attr.queue, listener, listener->request_count);
	free(request);
}

static void on_request_withdrawn(struct yd_cm_handler *handler, const struct yd_cm_event *event)
{
	reject(event);
	remove_request(container_of(handler, struct request, cm_handler));
}

/* Queues YD_EVENT_REQUEST unless the listener has a ULP. Returns false for lack of memory. */
static bool push_request_event(struct yd_listener *listener)
{
	struct yd_event event = { .type = YD_EVENT_REQUEST, .user = listener->attr.options.user };

	return listener->ops || !yd_queue_push_event(listener->attr.queue, listener, &event);
}

/* Asks the ULP about the request, and rejects it if the ULP says so. A bare one may need TLS. */
static bool admit(struct yd_listener *listener, const struct yd_cm_event *event)
{
	struct yd_conn_request request = { .data = event->data, .length = event->length };
	yd_path_stats path = { 0 };

	request.link = yd_id_link(event->provider, event->id);
	if (listener->keys && request.link == YD_LINK_TCP)
		path = yd_id_path_stats(event->id);
	if (!listener->ops && listener->keys && request.link == YD_LINK_TCP && !path.encrypted) {
		reject_with(event, YD_MUST_ENCRYPT, sizeof(YD_MUST_ENCRYPT));
		return false;
	}
	if (!listener->ops || !listener->ops->admit)
		return true;
	request.key_id = path.encrypted ? path.key_id : NULL;
	yd_cm_copy_address(rdma_get_local_addr(event->id), &request.local);
	yd_cm_copy_address(rdma_get_peer_addr(event->id), &request.peer);
	if (listener->ops->admit(listener->owner, &request))
		return true;
	reject_for_ulp(listener, event, &request);
	return false;
}

static void handle_cm_event(struct yd_cm_handler *handler, const struct yd_cm_event *event)
{
	struct yd_listener *listener = container_of(handler, struct yd_listener, cm_handler);
	struct request *request;

	if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL || event->type == RDMA_CM_EVENT_ADDR_CHANGE)
		on_adapter_lost(listener, event->id);
	if (event->type != RDMA_CM_EVENT_CONNECT_REQUEST || !admit(listener, event))
		return;
	request = listener->request_count < BACKLOG ? malloc(sizeof(*request)) : NULL;
	if (!request || yd_device_of(event->provider, event->id, &request->device) ||
	    !yd_context_allows_device(listener->attr.queue->context, &request->device) ||
	    !push_request_event(listener)) {
		reject(event);
		free(request);
		return;
	}
	request->listener = listener;
	request->event = *event;
	request->cm_handler.handle = on_request_withdrawn;
	event->id->context = &request->cm_handler;
	yd_list_append(&listener->requests, &request->node);
	listener->request_count++;
	if (listener->ops && listener->ops->request)
		listener->ops->request(listener->owner);
}

static int migrate_id(struct yd_conn *conn, const struct request *request)
{
	const struct yd_cm_event *event = &request->event;
	struct rdma_event_channel *channel = NULL;
	int rc;

	if (conn->queue == request->listener->attr.queue)
		return 0;
	rc = yd_cm_get_channel(conn->queue, event->provider, &channel);
	if (!rc && event->provider->migrate_id(event->id, channel))
		return yd_fail(yd_errno(), "cannot move the request to another queue: %m");
	return rc;
}

/* If this fails, the peer is rejected: left waiting, it would fail every later accept too. */
static int accept_request(struct request *request, const struct yd_conn_options *options,
			  const struct yd_conn_setup *setup, struct yd_conn **out)
{
	struct yd_conn *conn = NULL;
	int rc = yd_conn_alloc(options, setup, &conn);

	if (!rc) {
		conn->srq = request->listener->srq;
		rc = migrate_id(conn, request);
	}
	if (!rc)
		rc = yd_cm_configure_id(request->event.provider, request->event.id, options);
	if (!rc)
		rc = yd_conn_bind_device(conn, &request->device, setup);
	if (rc) {
		reject(&request->event);
		yd_conn_destroy(conn);
	} else {
		yd_conn_adopt_request(conn, &request->event);
		*out = conn;
	}
	remove_request(request);
	return rc;
}

static int read_accept_options(const struct yd_listener *listener,
			       const struct yd_conn_options *given, struct yd_conn_options *options)
{
	int rc = yd_conn_options_read(given ? given : &listener->attr.options, options);

	if (!rc && !options->queue && !yd_queue_is_private(listener->attr.queue))
		options->queue = listener->attr.queue;
	if (!rc && listener->srq && options->queue != listener->attr.queue)
		return yd_fail(-EINVAL,
			       "connections that share receives use their listener's queue");
	return rc;
}

int yd_listener_take(struct yd_listener *listener, const struct yd_conn_options *given_options,
		     const struct yd_conn_setup *setup, struct yd_conn **conn)
{
	struct yd_conn_options options;
	int rc = read_accept_options(listener, given_options, &options);

	if (rc)
		return rc;
	if (!listener->request_count)
		return yd_fail(-EAGAIN, "no peer is waiting to be accepted");
	return accept_request(container_of(listener->requests.next, struct request, node), &options,
			      setup, conn);
}

bool yd_listener_reject(struct yd_listener *listener)
{
	struct request *request;

	if (!listener->request_count)
		return false;
	request = container_of(listener->requests.next, struct request, node);
	reject(&request->event);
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
	rc = read_accept_options(listener, given_options, &options);
	if (rc)
		return rc;
	yd_queue_wait(listener->attr.queue, has_request, listener, timeout_ms);
	return yd_listener_take(listener, &options, &(struct yd_conn_setup){ 0 }, conn);
}

/* ---- The shared receive queue ---- */

static int create_srq(struct yd_listener *listener, enum yd_device_choice choice)
{
	struct yd_conn_options options = listener->attr.options;
	const struct yd_conn_setup bare = { 0 };
	struct yd_conn *placeholder = NULL;
	struct yd_device device;
	int rc;

	if (choice != YD_DEVICE_BY_LINK)
		return yd_fail(-EINVAL, "shared_receives is for bare connections, not channels");
	if (!options.queue)
		return yd_fail(-EINVAL, "shared_receives needs a queue in the listener's options");
	if (listener->adapter ? yd_device_of(&yd_adapter_provider, listener->adapter, &device)
			      : yd_device_software(&device))
		return yd_fail(-ENODEV, "shared receives need one device; listen on its address");
	options.depth = options.shared_receives;
	rc = yd_conn_alloc(&options, &bare, &placeholder);
	if (rc)
		return rc;
	yd_list_remove(&placeholder->node); /* it belongs to the listener, not to the queue */
	rc = yd_conn_bind_device(placeholder, &device, &bare);
	if (!rc)
		rc = yd_srq_create(placeholder, &listener->srq);
	if (rc)
		yd_conn_destroy(placeholder);
	return rc;
}

/*
 * Searches afresh each time: destroying a QP handles completions, which can close any other
 * connection of the queue.
 */
static struct yd_conn *any_srq_user(const struct yd_srq *srq)
{
	yd_list_for_each(node, &srq->placeholder->queue->conns) {
		struct yd_conn *conn = container_of(node, struct yd_conn, node);

		if (conn->srq == srq)
			return conn;
	}
	return NULL;
}

/* Fails the connections that use the SRQ. */
static void destroy_srq(struct yd_srq *srq)
{
	struct yd_conn *placeholder = srq->placeholder, *conn;

	while ((conn = any_srq_user(srq))) {
		if (conn->state < YD_CONN_ENDING)
			yd_conn_fail(conn, -ECANCELED, "the listener with its receives was closed");
		yd_conn_destroy_qp(conn);
		yd_srq_detach(conn);
	}
	yd_srq_destroy(srq);
	yd_conn_destroy(placeholder);
}

int yd_listener_post_recv(struct yd_listener *listener, const struct yd_span *spans, size_t count,
			  uint64_t tag)
{
	if (!listener)
		return yd_fail_null(__func__);
	if (!listener->srq)
		return yd_fail(-EINVAL, "the listener was opened without shared_receives");
	return yd_srq_post(listener->srq, spans, count, tag);
}

/* ---- The listener itself ---- */

static void close_by_node(struct yd_list *node)
{
	yd_listener_close(container_of(node, struct yd_listener, node));
}

static int alloc_listener(const struct yd_conn_options *options, struct yd_listener **out)
{
	struct yd_listener *listener = calloc(1, sizeof(*listener));
	int rc = listener ? yd_queue_acquire(options->queue, &listener->attr.queue)
			  : yd_fail_memory();

	if (rc) {
		free(listener);
		return rc;
	}
	listener->attr.options = *options;
	listener->attr.options.source = NULL;
	listener->cm_handler.handle = handle_cm_event;
	yd_timer_init(&listener->resume_timer, try_to_resume);
	yd_list_init(&listener->requests);
	yd_list_init(&listener->delayed);
	listener->attr.queue->upcalls.close_listener = close_by_node;
	yd_list_append(&listener->attr.queue->listeners, &listener->node);
	*out = listener;
	return 0;
}

int yd_listener_open_on(const char *address, const struct yd_conn_options *given_options,
			enum yd_device_choice device, struct yd_keyring *keys,
			struct yd_listener **listener_out)
{
	struct yd_conn_options options;
	struct yd_listener *listener;
	int rc = yd_conn_options_read(given_options, &options);

	if (!rc)
		rc = alloc_listener(&options, &listener);
	if (rc)
		return rc;
	if (options.key_file) {
		listener->key_file = strdup(options.key_file);
		listener->attr.options.key_file = listener->key_file;
		rc = listener->key_file ? 0 : yd_fail_memory();
	}
	listener->keys = yd_keyring_hold(keys);
	if (!rc && device == YD_DEVICE_BY_LINK && options.encrypt == YD_ENCRYPT_REQUIRE)
		rc = yd_keyring_load(options.key_file, &listener->keys);
	if (!rc)
		rc = listen_on_name(listener, address, device);
	if (!rc && options.shared_receives)
		rc = create_srq(listener, device);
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
	return yd_listener_open_on(address, options, YD_DEVICE_BY_LINK, NULL, listener);
}

int yd_listener_address(struct yd_listener *listener, char address[YD_ADDRESS_MAX])
{
	if (!listener || !address)
		return yd_fail_null(__func__);
	yd_address_format(&listener->attr.address, address);
	return 0;
}

int yd_listener_close(struct yd_listener *listener)
{
	struct yd_queue *queue;

	if (!listener)
		return 0;
	queue = listener->attr.queue;
	yd_list_remove(&listener->node);
	if (listener->ops && listener->ops->release)
		listener->ops->release(listener->owner);
	yd_timer_stop(&listener->resume_timer);
	yd_list_for_each(node, &listener->requests) {
		struct request *request = container_of(node, struct request, node);

		reject(&request->event);
		free(request);
	}
	yd_list_for_each(node, &listener->delayed)
		send_delayed(container_of(node, struct delayed_rejection, node));
	if (listener->software)
		yd_software_provider.destroy_id(listener->software);
	if (listener->adapter)
		yd_adapter_provider.destroy_id(listener->adapter);
	if (listener->srq)
		destroy_srq(listener->srq);
	yd_queue_drop_events(queue, listener);
	yd_keyring_release(listener->keys);
	free(listener->key_file);
	free(listener);
	yd_queue_release(queue);
	return 0;
}

void yd_listener_set_ulp(struct yd_listener *listener, const struct yd_listener_ops *ops,
			 void *owner)
{
	yd_events_trim_requests(listener->attr.queue, listener, 0);
	listener->ops = ops;
	listener->owner = owner;
}

void *yd_listener_ulp(const struct yd_listener *listener, const struct yd_listener_ops *ops)
{
	return listener->ops == ops ? listener->owner : NULL;
}

const struct yd_listener_attr *yd_listener_attr(const struct yd_listener *listener)
{
	return &listener->attr;
}
