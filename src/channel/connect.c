/*
 * The client's half of the handshake, and its choice of link.
 *
 * The first attempt goes to the software device, and on shm it is accepted. Otherwise it is
 * rejected with a challenge, and the client connects again with a MAC: on an adapter if it can,
 * else on TCP, which is encrypted if both ends can do that and either wants it. A server with keys
 * of different rights challenges on shm too.
 */
#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "channel/channel.h"
#include "channel/frame.h"
#include "channel/protocol.h"
#include "channel/service.h"
#include "core/options.h"
#include "crypto/keyring.h"

/* A challenge is repeated only if it has expired, or the server restarted. */
#define CHALLENGES_MAX 4
/* The longest that an adapter is tried when TCP would do. */
#define ADAPTER_TIMEOUT_MS 5000

struct yd_handshake {
	struct yd_conn_options options;	  /* with its own copy of source */
	struct yd_keyring *keys;	  /* NULL until needed */
	struct yd_credential *credential; /* its one key */
	struct yd_hello hello;
	struct yd_hello_reply challenge;
	union yd_address server; /* the address that gave the challenge */
	unsigned challenges;
	bool on_adapter, adapter_failed, encrypts;
	struct yd_timer adapter_timer;
	struct yd_channel *channel;
};

static const struct yd_ulp_ops client_ops;

static void free_handshake(struct yd_channel *channel)
{
	struct yd_handshake *handshake = channel->handshake;

	if (!handshake)
		return;
	yd_timer_stop(&handshake->adapter_timer);
	yd_credential_release(handshake->credential);
	yd_keyring_release(handshake->keys);
	free((char *)handshake->options.source);
	free(handshake);
	channel->handshake = NULL;
}

/* Destroys conn but keeps the channel, which on_client_release() would otherwise free. */
static void discard_conn(struct yd_channel *channel, struct yd_conn *conn)
{
	struct yd_conn *kept = channel->conn;

	channel->conn = NULL;
	yd_conn_destroy(conn);
	channel->conn = kept;
}

/* Sends the hello on a new connection, which replaces the last one unless this fails. */
static int send_hello(struct yd_channel *channel, const char *address, enum yd_device_choice device)
{
	struct yd_handshake *handshake = channel->handshake;
	const struct yd_conn_setup setup = {
		.ops = &client_ops,
		.owner = channel,
		.device = device,
		.receives = YD_RECEIVE_BUFFERS,
		.keys = handshake->encrypts ? handshake->keys : NULL,
	};
	uint8_t hello[YD_HELLO_SIZE];
	struct yd_conn *conn;
	int rc = yd_conn_open(address, &handshake->options, &setup, &conn);

	if (rc)
		return rc;
	yd_hello_encode(&handshake->hello, hello);
	rc = yd_conn_begin(conn, hello, sizeof(hello));
	if (rc) {
		discard_conn(channel, conn);
		return rc;
	}
	if (channel->conn)
		discard_conn(channel, channel->conn);
	yd_channel_attach(channel, conn);
	handshake->on_adapter = device == YD_DEVICE_ADAPTER;
	handshake->options.queue = channel->attr->queue;
	handshake->options.retry_ms = 0;
	return 0;
}

/* Sets the error message "the server at ADDRESS <what>". */
static int fail_server(const struct yd_handshake *handshake, int status, const char *what)
{
	char server[YD_ADDRESS_TEXT_MAX];

	return yd_fail(status, "the server at %s %s", yd_address_format(&handshake->server, server),
		       what);
}

static int load_key(struct yd_handshake *handshake, const char *path)
{
	int rc = yd_keyring_load(path, &handshake->keys);

	if (!rc)
		handshake->credential = yd_keyring_at(handshake->keys, 0);
	return rc;
}

/* ---- The second attempt ---- */

static bool must_use_adapter(const struct yd_handshake *handshake)
{
	return (handshake->hello.flags & YD_HELLO_NEEDS_ADAPTER) ||
	       (handshake->challenge.flags & YD_HELLO_REPLY_NEEDS_ADAPTER);
}

static int send_signed_hello(struct yd_channel *channel, const union yd_address *to,
			     enum yd_device_choice device)
{
	struct yd_handshake *handshake = channel->handshake;
	struct yd_hello *hello = &handshake->hello;
	char address[YD_ADDRESS_TEXT_MAX];
	int rc = yd_random_fill(hello->nonce, sizeof(hello->nonce));

	hello->flags &= (uint8_t)~YD_HELLO_OVER_ADAPTER;
	hello->flags |= YD_HELLO_SIGNED | (device == YD_DEVICE_ADAPTER ? YD_HELLO_OVER_ADAPTER : 0);
	hello->challenge_id = handshake->challenge.challenge_id;
	if (!rc)
		rc = yd_hello_sign(&handshake->credential->key, handshake->challenge.salt, hello);
	return rc ? rc : send_hello(channel, yd_address_format(to, address), device);
}

static int fail_needs_encryption(const struct yd_handshake *handshake)
{
	return fail_server(handshake, -ECONNREFUSED, "requires encryption, but it is off here");
}

/* Once chosen, encryption stays, whatever a later challenge says. */
static int connect_over_tcp(struct yd_channel *channel)
{
	struct yd_handshake *handshake = channel->handshake;
	uint8_t ours = handshake->hello.flags, theirs = handshake->challenge.flags;
	bool both_can = ours & YD_HELLO_CAN_ENCRYPT && theirs & YD_HELLO_REPLY_CAN_ENCRYPT;
	bool either_wants =
		ours & YD_HELLO_WANTS_ENCRYPTION || theirs & YD_HELLO_REPLY_WANTS_ENCRYPTION;

	if (both_can && either_wants)
		handshake->encrypts = true;
	if (!handshake->encrypts && handshake->options.encrypt == YD_ENCRYPT_REQUIRE)
		return fail_server(handshake, -ECONNREFUSED,
				   "has encryption off, or is too old to have it, but it is "
				   "required here");
	handshake->options.link = YD_LINK_TCP;
	return send_signed_hello(channel, &handshake->server, YD_DEVICE_SOFTWARE);
}

static int connect_over_shm(struct yd_channel *channel)
{
	channel->handshake->options.link = YD_LINK_SHM;
	return send_signed_hello(channel, &channel->handshake->server, YD_DEVICE_SOFTWARE);
}

static int fall_back_to_tcp(struct yd_channel *channel, const char *reason)
{
	yd_log(YD_LOG_WARN, "using TCP, as the adapter did not connect: %s", reason);
	channel->handshake->adapter_failed = true;
	return connect_over_tcp(channel);
}

static void adapter_timed_out(struct yd_timer *timer)
{
	yd_channel_peer_error(container_of(timer, struct yd_handshake, adapter_timer)->channel,
			      -ETIMEDOUT, "did not answer in time");
}

static int connect_over_adapter(struct yd_channel *channel)
{
	struct yd_handshake *handshake = channel->handshake;
	int timeout_ms = handshake->options.timeout_ms;
	union yd_address adapter = handshake->server;
	int rc;

	yd_address_set_port(&adapter, handshake->challenge.adapter_port);
	rc = send_signed_hello(channel, &adapter, YD_DEVICE_ADAPTER);
	if (must_use_adapter(handshake))
		return rc;
	if (rc)
		return fall_back_to_tcp(channel, yd_error_text());
	yd_timer_start(handshake->options.queue, &handshake->adapter_timer,
		       timeout_ms < 0 ? ADAPTER_TIMEOUT_MS
				      : YD_MIN(timeout_ms / 2, ADAPTER_TIMEOUT_MS));
	return 0;
}

/* An enum yd_link, or an error if the two ends have none in common. */
static int choose_link(const struct yd_handshake *handshake)
{
	bool allowed = yd_options_prefer_adapter(&handshake->options) ||
		       handshake->options.link == YD_LINK_HARDWARE;

	if (handshake->channel->attr->link == YD_LINK_SHM && !must_use_adapter(handshake))
		return YD_LINK_SHM;
	if (allowed && handshake->challenge.adapter_port && !handshake->adapter_failed &&
	    yd_adapter_reaches(yd_queue_context(handshake->options.queue), &handshake->server))
		return YD_LINK_HARDWARE;
	if (!must_use_adapter(handshake))
		return YD_LINK_TCP;
	if (handshake->options.encrypt == YD_ENCRYPT_REQUIRE)
		return fail_server(handshake, -ECONNREFUSED,
				   "takes only the hardware link, which cannot be encrypted, but "
				   "encryption is required here");
	if (!allowed)
		return fail_server(handshake, -ECONNREFUSED,
				   "takes only the hardware link, but another is forced here");
	if (!handshake->challenge.adapter_port)
		return fail_server(handshake, -ENODEV,
				   "offers no RDMA adapter, but the hardware link is forced here");
	return fail_server(
		handshake, -ENODEV,
		"is not reached through an RDMA adapter, but the hardware link is forced");
}

static int answer_challenge(struct yd_channel *channel, const struct yd_hello_reply *challenge)
{
	struct yd_handshake *handshake = channel->handshake;
	int link, rc;

	if (++handshake->challenges > CHALLENGES_MAX)
		return fail_server(handshake, -ECONNREFUSED,
				   "keeps renewing its challenge; it is overloaded");
	handshake->challenge = *challenge;
	link = choose_link(handshake);
	if (link < 0)
		return link;
	rc = handshake->keys ? 0 : load_key(handshake, NULL);
	if (rc)
		return rc;
	if (handshake->options.encrypt == YD_ENCRYPT_REQUIRE ||
	    (handshake->options.encrypt == YD_ENCRYPT_AUTO &&
	     !yd_address_is_within_host(&channel->attr->local, &handshake->server)))
		handshake->hello.flags |= YD_HELLO_WANTS_ENCRYPTION;
	if (link == YD_LINK_SHM)
		return connect_over_shm(channel);
	return link == YD_LINK_HARDWARE ? connect_over_adapter(channel) : connect_over_tcp(channel);
}

/* ---- Replies ---- */

static int decode_reply(const struct yd_channel *channel, struct yd_hello_reply *reply)
{
	const struct yd_conn_attr *attr = channel->attr;
	int rc = yd_hello_reply_decode(attr->private_data, attr->private_length, reply);

	/* In a rejection, siw leaves the four bytes of RFC 6581 ahead of the private data. */
	if (rc == -EPROTO && attr->rejected && attr->private_length > 4)
		rc = yd_hello_reply_decode(attr->private_data + 4, attr->private_length - 4, reply);
	if (!rc && reply->result == YD_HELLO_STATUS_WRONG_VERSION &&
	    reply->flags & YD_HELLO_REPLY_NEEDS_ENCRYPTION)
		return fail_needs_encryption(channel->handshake);
	if (rc == -EPROTONOSUPPORT || (!rc && reply->result == YD_HELLO_STATUS_WRONG_VERSION))
		return fail_server(
			channel->handshake, -EPROTO,
			"speaks another version of the protocol; use one release at both ends");
	if (rc)
		return fail_server(channel->handshake, -EPROTO,
				   "speaks RDMA, but not yonder's channels");
	return 0;
}

static int wrong_key(const struct yd_handshake *handshake)
{
	char server[YD_ADDRESS_TEXT_MAX];

	return yd_fail(-EACCES,
		       "wrong key: the server at %s does not hold the key in %s; "
		       "use a copy of the server's key file, or of one that its --keys file lists",
		       yd_address_format(&handshake->server, server),
		       handshake->credential->key.path);
}

/* 0 if another attempt is under way. */
static int handle_rejection(struct yd_channel *channel)
{
	struct yd_handshake *handshake = channel->handshake;
	struct yd_hello_reply reply;
	int rc = decode_reply(channel, &reply);

	if (rc)
		return rc;
	if (reply.result == YD_HELLO_STATUS_CHALLENGE)
		return answer_challenge(channel, &reply);
	if (reply.result == YD_HELLO_STATUS_WRONG_KEY && handshake->challenges)
		return wrong_key(handshake);
	if (reply.result == YD_HELLO_STATUS_DOWNGRADED)
		return fail_server(handshake, -EBADMSG,
				   "offered encryption, but something on the path hid the offer");
	if (reply.result == YD_HELLO_STATUS_WRONG_SERVICE &&
	    (handshake->hello.flags & YD_HELLO_COPY))
		return fail_server(handshake, -EPROTO, "takes no copies; 'yonder serve' does");
	if (reply.result == YD_HELLO_STATUS_WRONG_SERVICE)
		return fail_server(handshake, -EPROTO,
				   channel->service
					   ? "takes plain channels, and is no memory server"
					   : "is a memory server, and takes no plain channel");
	return fail_server(handshake, -EPROTO, "gave an answer that makes no sense");
}

/* Adapters pad even an empty rejection, with zeros. */
static bool has_reply(const struct yd_conn_attr *attr)
{
	for (size_t i = 0; attr->rejected && i < attr->private_length; i++)
		if (attr->private_data[i])
			return true;
	return false;
}

/* The connection has ended. Returns whether another attempt has replaced it. */
static bool continue_handshake(struct yd_channel *channel)
{
	const struct yd_conn_attr *attr = channel->attr;
	struct yd_handshake *handshake = channel->handshake;
	int rc;

	yd_timer_stop(&handshake->adapter_timer);
	yd_mr_close(&channel->keepalive_mr);
	if (!handshake->challenges)
		handshake->server = attr->peer;
	if (has_reply(attr))
		rc = handle_rejection(channel);
	else if (handshake->on_adapter && !must_use_adapter(handshake))
		rc = fall_back_to_tcp(channel, attr->reason);
	else if (handshake->encrypts && attr->status == -EACCES)
		rc = wrong_key(handshake);
	else
		rc = yd_channel_failure(channel);
	if (!rc)
		return true;
	yd_conn_replace_error(channel->conn, rc);
	if (!handshake->options.nonblocking)
		channel->service = NULL; /* the call itself reports the failure */
	return false;
}

static int check_acceptance(const struct yd_channel *channel, struct yd_hello_reply *reply)
{
	const struct yd_handshake *handshake = channel->handshake;
	enum yd_link link = channel->attr->link;
	int rc = decode_reply(channel, reply);

	if (rc)
		return rc;
	if (reply->result != YD_HELLO_STATUS_ACCEPT || !yd_frame_size_is_valid(reply->frame_size) ||
	    (must_use_adapter(handshake) && link != YD_LINK_HARDWARE))
		return fail_server(handshake, -EPROTO, "gave an answer that makes no sense");
	if (link == YD_LINK_SHM)
		return 0;
	if (!handshake->challenges)
		return fail_server(handshake, -EACCES, "did not prove that it holds the key");
	return yd_hello_reply_is_signed(&handshake->credential->key, &handshake->hello, reply)
		       ? 0
		       : wrong_key(handshake);
}

static void finish_handshake(struct yd_channel *channel)
{
	struct yd_hello_reply reply;
	int rc;

	if (!channel->handshake->challenges)
		channel->handshake->server = channel->attr->peer;
	rc = check_acceptance(channel, &reply);
	if (!rc)
		rc = yd_keepalive_register(channel);
	if (!rc)
		rc = yd_frames_start(channel, yd_rx_frame_received, yd_tx_frame_sent);
	if (rc) {
		yd_conn_fail(channel->conn, rc, "%s", yd_error_text());
		return;
	}
	free_handshake(channel);
	channel->peer_max_message = reply.max_message;
	channel->peer_takes_streams = reply.flags & YD_HELLO_REPLY_TAKES_STREAMS;
	channel->send_frame_size = YD_MIN(reply.frame_size, channel->frame_size);
	yd_keepalive_set_target(channel, reply.keepalive_address, reply.keepalive_rkey);
	yd_frame_send_open(channel);
	yd_keepalive_start(channel);
	yd_channel_opened(channel);
	if (channel->service)
		channel->service->ready(channel->service_owner, channel);
}

static void on_client_connected(void *owner)
{
	struct yd_channel *channel = owner;

	if (channel->state == YD_CHANNEL_CONNECTING)
		finish_handshake(channel);
}

static void on_client_closed(void *owner, int status)
{
	struct yd_channel *channel = owner;

	if (channel->state != YD_CHANNEL_CONNECTING || !continue_handshake(channel))
		yd_channel_on_closed(channel, status);
}

/* A connection that another attempt replaces is destroyed while channel->conn is NULL. */
static void on_client_release(void *owner)
{
	struct yd_channel *channel = owner;

	if (!channel->conn)
		return;
	free_handshake(channel);
	yd_channel_on_release(channel);
}

static const struct yd_ulp_ops client_ops = {
	.connected = on_client_connected,
	.post_batched = yd_channel_on_post_batched,
	.work = yd_channel_on_work,
	.report = yd_channel_on_report,
	.closed = on_client_closed,
	.release = on_client_release,
};

/* ---- The first attempt ---- */

/* A named key file is read at once, so that a mistake in it shows on every link. */
static int create_handshake(struct yd_channel *channel, const struct yd_conn_options *options,
			    uint8_t flags)
{
	struct yd_handshake *handshake = calloc(1, sizeof(*handshake));

	if (!handshake)
		return yd_fail(-ENOMEM, "out of memory for a channel");
	channel->handshake = handshake;
	handshake->channel = channel;
	yd_timer_init(&handshake->adapter_timer, adapter_timed_out);
	handshake->options = *options;
	handshake->options.key_file = NULL;
	handshake->options.source = options->source ? strdup(options->source) : NULL;
	if (options->source && !handshake->options.source)
		return yd_fail(-ENOMEM, "out of memory for a channel");
	handshake->hello.max_message = channel->max_message;
	handshake->hello.flags = flags | YD_HELLO_TAKES_STREAMS;
	if (options->encrypt != YD_ENCRYPT_OFF)
		handshake->hello.flags |= YD_HELLO_CAN_ENCRYPT;
	if (options->link == YD_LINK_HARDWARE)
		handshake->hello.flags |= YD_HELLO_NEEDS_ADAPTER;
	return options->key_file ? load_key(handshake, options->key_file) : 0;
}

static bool handshake_is_over(void *argument)
{
	const struct yd_channel *channel = argument;

	return channel->state != YD_CHANNEL_CONNECTING;
}

/* Each attempt has its own time-out. */
static int await_handshake(struct yd_channel *channel)
{
	int rc = yd_queue_wait(channel->attr->queue, handshake_is_over, channel, -1);

	return !rc && channel->handshake ? yd_channel_failure(channel) : rc;
}

static int connect_channel(uint8_t flags, const char *address,
			   const struct yd_conn_options *options, const struct yd_service_ops *ops,
			   void *owner, struct yd_channel **out)
{
	struct yd_conn_options settings;
	struct yd_channel *channel;
	int rc;

	if (!address)
		return yd_fail(-EINVAL, "the address is NULL");
	if (!out)
		return yd_fail_null("yd_channel_connect");
	rc = yd_conn_options_read(options, &settings);
	if (!rc && settings.nonblocking && !settings.queue)
		return yd_fail(-EINVAL, "a nonblocking connection needs a queue in its options");
	if (!rc)
		rc = yd_channel_create(&settings, &channel);
	if (rc)
		return rc;
	channel->service = ops;
	channel->service_owner = owner;
	rc = create_handshake(channel, &settings, flags);
	if (!rc)
		rc = send_hello(channel, address, YD_DEVICE_SOFTWARE);
	if (!rc && !settings.nonblocking)
		rc = await_handshake(channel);
	if (rc) {
		channel->service = NULL;
		free_handshake(channel);
		yd_channel_destroy(channel);
		return rc;
	}
	*out = channel;
	return 0;
}

int yd_service_connect(const char *address, const struct yd_conn_options *options,
		       const struct yd_service_ops *ops, void *owner, struct yd_channel **out)
{
	return connect_channel(YD_HELLO_SERVICE, address, options, ops, owner, out);
}

int yd_copy_service_connect(const char *address, const struct yd_conn_options *options,
			    struct yd_channel **channel)
{
	return connect_channel(YD_HELLO_COPY, address, options, NULL, NULL, channel);
}

int yd_channel_connect(const char *address, const struct yd_conn_options *options,
		       struct yd_channel **channel)
{
	return connect_channel(0, address, options, NULL, NULL, channel);
}
