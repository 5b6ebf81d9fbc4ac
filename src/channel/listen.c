/*
 * Listening for channels, and accepting them. Each connection request is
 * authenticated before any QP is made for it.
 *
 * The user's handle is a listener on the software device. It owns a second one, on the adapters and
 * with a port of its own.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "channel/auth.h"
#include "channel/channel.h"
#include "channel/frame.h"
#include "core/options.h"
#include "core/ulp.h"

struct channel_server {
	struct yd_listener *software, *adapter;
	const struct yd_service_ops *service;
	void *service_owner;
	struct yd_copy_acceptor *copy_acceptor;
	bool requested; /* since both listeners were last found empty */
	struct yd_authenticator auth;
};

static int send_acceptance(const struct channel_server *server, struct yd_channel *channel)
{
	const struct yd_conn_attr *attr = channel->attr;
	struct yd_hello_reply reply = {
		.result = YD_HELLO_STATUS_ACCEPT,
		.flags = YD_HELLO_REPLY_TAKES_STREAMS,
		.frame_size = channel->frame_size,
		.max_message = channel->max_message,
		.keepalive_rkey = channel->keepalive_mr.rkey,
		.keepalive_address = channel->keepalive_mr.address,
	};
	uint8_t wire[YD_HELLO_REPLY_SIZE];
	struct yd_hello hello;
	int rc;

	if (yd_hello_decode(attr->private_data, attr->private_length, &hello))
		return yd_fail(-EPROTO, "a request has no hello");
	channel->peer_max_message = hello.max_message;
	channel->peer_takes_streams = hello.flags & YD_HELLO_TAKES_STREAMS;
	rc = yd_auth_identify(&server->auth, attr->link, &hello, &channel->credential);
	if (!rc && channel->credential)
		rc = yd_hello_reply_sign(&channel->credential->key, &hello, &reply);
	if (rc)
		return rc;
	yd_hello_reply_encode(&reply, wire);
	return yd_conn_begin(channel->conn, wire, sizeof(wire));
}

static int take_request(const struct channel_server *server, const struct yd_conn_options *options,
			enum yd_pd_choice pd, struct yd_channel *channel)
{
	const struct yd_conn_setup setup = {
		.ops = &yd_channel_ulp_ops,
		.owner = channel,
		.receives = YD_RECEIVE_BUFFERS,
		.pd = pd,
	};
	struct yd_conn *conn;
	int rc = yd_listener_take(server->software, options, &setup, &conn);

	if (rc == -EAGAIN && server->adapter)
		rc = yd_listener_take(server->adapter, options, &setup, &conn);
	if (!rc)
		yd_channel_attach(channel, conn);
	return rc;
}

/* Accepts the next authenticated request, without waiting; -EAGAIN if there is none. */
static int accept_next(const struct channel_server *server, const struct yd_conn_options *options,
		       enum yd_pd_choice pd, struct yd_channel **out)
{
	struct yd_channel *channel;
	int rc = yd_channel_create(options, &channel);

	if (rc) {
		/* Left waiting, this peer would be taken in place of the next one. */
		if (!yd_listener_reject(server->software) && server->adapter)
			yd_listener_reject(server->adapter);
		return rc;
	}
	channel->state = YD_CHANNEL_ACCEPTED;
	/* The client's first frame brings the credits. */
	for (size_t id = 0; id < YD_STREAMS; id++)
		channel->streams[id].credits_spent = YD_CREDIT_WINDOW;
	rc = take_request(server, options, pd, channel);
	if (!rc)
		rc = yd_keepalive_register(channel);
	if (!rc)
		rc = yd_frames_start(channel, yd_rx_frame_received, yd_tx_frame_sent);
	if (!rc)
		rc = send_acceptance(server, channel);
	if (rc) {
		yd_channel_destroy(channel);
		return rc;
	}
	yd_keepalive_start(channel);
	*out = channel;
	return 0;
}

static void accept_for_service(const struct channel_server *server)
{
	const struct yd_listener_attr *attr = yd_listener_attr(server->software);
	struct yd_conn_options options = attr->options;
	struct yd_channel *channel;
	int rc;

	options.queue = attr->queue;
	rc = accept_next(server, &options, YD_PD_WINDOWS, &channel);
	if (rc) {
		yd_log(YD_LOG_WARN, "cannot accept a client: %s", yd_error_text());
		return;
	}
	channel->no_events = true;
	channel->service = server->service;
	channel->service_owner = server->service_owner;
	server->service->ready(server->service_owner, channel);
}

/*
 * Hands a `yonder cp` peer to the acceptor. If that leaves the request queued, it is dropped here,
 * or it would be taken for the service's next client.
 */
static void accept_copy(const struct channel_server *server)
{
	struct yd_channel *channel;

	server->copy_acceptor->accept(server->copy_acceptor, server->software);
	if (!accept_next(server, &yd_listener_attr(server->software)->options, YD_PD_PRIVATE,
			 &channel))
		yd_channel_destroy(channel);
}

static bool on_admit(void *owner, struct yd_conn_request *request)
{
	struct channel_server *server = owner;

	if (server->adapter)
		yd_listener_resume(server->adapter);
	return yd_auth_admit(&server->auth, request);
}

/* Core calls this straight after on_admit(), so last_was_copy describes this request. */
static void on_request(void *owner)
{
	struct channel_server *server = owner;
	const struct yd_listener_attr *attr = yd_listener_attr(server->software);
	const struct yd_event event = { .type = YD_EVENT_REQUEST, .user = attr->options.user };

	server->requested = true;
	if (server->service && server->auth.last_was_copy)
		accept_copy(server);
	else if (server->service)
		accept_for_service(server);
	else if (yd_queue_push_event(attr->queue, server->software, &event))
		yd_log(YD_LOG_WARN, "out of memory for a listener's event");
}

static void release_server(void *owner)
{
	struct channel_server *server = owner;

	yd_listener_close(server->adapter);
	yd_auth_destroy(&server->auth);
	free(server);
}

static void release_adapter(void *owner)
{
	struct channel_server *server = owner;

	server->adapter = NULL;
}

static const struct yd_listener_ops software_ops = {
	.admit = on_admit,
	.request = on_request,
	.release = release_server,
};

static const struct yd_listener_ops adapter_ops = {
	.admit = on_admit,
	.request = on_request,
	.release = release_adapter,
};

/* Unless the hardware link is forced, having no adapter is no failure. */
static int listen_on_adapter(struct channel_server *server)
{
	const struct yd_listener_attr *attr = yd_listener_attr(server->software);
	struct yd_conn_options options = attr->options;
	union yd_address address = attr->address;
	char text[YD_ADDRESS_TEXT_MAX];
	int rc;

	if (!yd_options_prefer_adapter(&options) && options.link != YD_LINK_HARDWARE)
		return 0;
	options.queue = attr->queue;
	yd_address_set_port(&address, 0);
	rc = yd_listener_open_on(yd_address_format(&address, text), &options, YD_DEVICE_ADAPTER,
				 NULL, &server->adapter);
	if (rc) {
		yd_log(YD_LOG_INFO, "listening on no adapter: %s", yd_error_text());
		return options.link == YD_LINK_HARDWARE ? rc : 0;
	}
	yd_listener_set_ulp(server->adapter, &adapter_ops, server);
	server->auth.adapter_port = yd_address_port(&yd_listener_attr(server->adapter)->address);
	return 0;
}

static int open_listeners(const char *address, const struct yd_conn_options *options,
			  struct yd_keyring *keys, struct channel_server *server)
{
	int rc = yd_auth_init(&server->auth, options, keys, server->service);

	if (!rc)
		rc = yd_listener_open_on(address, options, YD_DEVICE_SOFTWARE,
					 options->encrypt == YD_ENCRYPT_OFF ? NULL
									    : server->auth.keys,
					 &server->software);
	if (rc) {
		release_server(server);
		return rc;
	}
	yd_listener_set_ulp(server->software, &software_ops, server);
	rc = listen_on_adapter(server);
	if (rc)
		yd_listener_close(server->software);
	return rc;
}

int yd_service_listen(const char *address, const struct yd_conn_options *options,
		      struct yd_keyring *keys, const struct yd_service_ops *ops, void *owner,
		      struct yd_listener **listener)
{
	struct yd_conn_options settings;
	struct channel_server *server;
	int rc;

	if (!address || !listener)
		return yd_fail_null("yd_channel_listen");
	rc = yd_conn_options_read(options, &settings);
	if (rc)
		return rc;
	server = calloc(1, sizeof(*server));
	if (!server)
		return yd_fail(-ENOMEM, "out of memory for a listener");
	server->service = ops;
	server->service_owner = owner;
	rc = open_listeners(address, &settings, keys, server);
	if (!rc)
		*listener = server->software;
	return rc;
}

int yd_service_listen_beside(struct yd_listener *first, const char *address,
			     struct yd_listener **listener)
{
	const struct channel_server *model = yd_listener_ulp(first, &software_ops);
	struct yd_conn_options options = yd_listener_attr(first)->options;
	struct channel_server *server;
	int rc;

	options.queue = yd_listener_attr(first)->queue;
	rc = yd_service_listen(address, &options, model->auth.keys, model->service,
			       model->service_owner, listener);
	if (rc)
		return rc;
	server = yd_listener_ulp(*listener, &software_ops);
	server->auth.keys_on_shm = model->auth.keys_on_shm;
	return 0;
}

int yd_channel_listen(const char *address, const struct yd_conn_options *options,
		      struct yd_listener **listener)
{
	return yd_service_listen(address, options, NULL, NULL, NULL, listener);
}

void yd_listener_accept_copies(struct yd_listener *listener, struct yd_copy_acceptor *copy_acceptor)
{
	struct channel_server *server = yd_listener_ulp(listener, &software_ops);

	server->auth.takes_copies = true;
	server->copy_acceptor = copy_acceptor;
}

static int read_accept_options(const struct channel_server *server,
			       const struct yd_conn_options *given, struct yd_conn_options *options)
{
	if (given)
		return yd_conn_options_read(given, options);
	*options = yd_listener_attr(server->software)->options;
	options->queue = NULL;
	return 0;
}

static bool has_request(void *argument)
{
	const struct channel_server *server = argument;

	return server->requested;
}

int yd_channel_accept(struct yd_listener *listener, const struct yd_conn_options *options,
		      int timeout_ms, struct yd_channel **channel)
{
	struct channel_server *server = listener ? yd_listener_ulp(listener, &software_ops) : NULL;
	enum yd_pd_choice pd = server && server->service ? YD_PD_PRIVATE : YD_PD_CONTEXT;
	uint64_t deadline = yd_deadline(timeout_ms);
	struct yd_conn_options settings;
	int rc;

	if (!server)
		return yd_fail(-EINVAL, "the listener is not from yd_channel_listen()");
	if (!channel)
		return yd_fail_null(__func__);
	rc = read_accept_options(server, options, &settings);
	while (!rc && (rc = accept_next(server, &settings, pd, channel)) == -EAGAIN) {
		struct yd_queue *queue = yd_listener_attr(listener)->queue;

		/* Or a program that accepts but never polls would pile up events. */
		yd_queue_drop_events(queue, listener);
		server->requested = false;
		rc = yd_queue_wait(queue, has_request, server, yd_ms_until(deadline));
		if (rc == -ETIMEDOUT)
			return yd_fail(-EAGAIN, "no peer has come yet");
	}
	return rc;
}
