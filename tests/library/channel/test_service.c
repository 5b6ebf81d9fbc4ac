/* The service stream, which the store uses, beside the user's. */
#include "base/error.h"
#include "channel/service.h"
#include "core/ulp.h"
#include "pair.h"

#define BURSTS 200

struct end {
	struct yd_channel *channel;
	uint64_t messages, sent;
	bool closed, released;
	int status;
};

static const size_t lengths[] = { 0, 1, 8240, 8241, 300000, 7, YD_SERVICE_MESSAGE_MAX - 8, 100 };

/* After the table, most are short enough for a ring's slot, and every 23rd is just too long. */
static size_t length_of(uint64_t number)
{
	if (number < ARRAY_LEN(lengths))
		return lengths[number];
	return number % 23 ? number % 49 : 49;
}

static void on_ready(void *owner, struct yd_channel *channel)
{
	((struct end *)owner)->channel = channel;
}

/* Message n is the number n, and then a pattern. */
static void check_message(void *owner, const void *message, size_t length)
{
	struct end *end = owner;
	const uint64_t *number = message;

	assert_int_equal(*number, end->messages++);
	assert_int_equal(length, sizeof(*number) + length_of(*number));
	assert_pattern(number + 1, length_of(*number), *number);
}

static void echo_message(void *owner, const void *message, size_t length)
{
	check_message(owner, message, length);
	assert_ok(yd_service_send(((struct end *)owner)->channel, message, length, NULL, 0));
}

static void on_closed(void *owner, int status)
{
	struct end *end = owner;

	end->closed = true;
	end->status = status;
}

static void on_release(void *owner)
{
	((struct end *)owner)->released = true;
}

static const struct yd_service_ops client_ops = { on_ready, check_message, on_closed, on_release };
static const struct yd_service_ops server_ops = { on_ready, echo_message, on_closed, on_release };

static size_t poll_briefly(struct yd_queue *queue)
{
	struct yd_event event;
	size_t count;

	assert_ok(yd_queue_poll(queue, 1, 10, &event, &count));
	return count;
}

/* Echoes the service stream of one client, never reads the user's, and reports how it ended. */
static void serve(struct peer *test, const void *argument)
{
	struct yd_context *context;
	struct yd_queue *queue = open_queue(&context);
	char address[YD_ADDRESS_MAX];
	struct yd_listener *listener;
	struct end end = { 0 };

	assert_ok(yd_service_listen(listen_address(), YD_OPTIONS(yd_conn_options, .queue = queue),
				    NULL, &server_ops, &end, &listener));
	assert_ok(yd_listener_address(listener, address));
	peer_send_text(test, address);
	while (!end.closed)
		assert_int_equal(poll_briefly(queue), 0);
	peer_send_u64(test, (uint64_t)-end.status);
	assert_ok(yd_context_destroy(context));
	assert_true(end.released);
}

static void test_service_flows_while_the_users_stream_is_full(void **state)
{
	struct yd_context *context;
	struct yd_queue *queue = open_queue(&context);
	struct peer *peer = peer_start(serve, NULL, 0);
	static char payload[YD_SERVICE_MESSAGE_MAX];
	struct yd_channel *channel;
	struct end end = { 0 };

	assert_ok(yd_service_connect(peer_recv_text(peer),
				     YD_OPTIONS(yd_conn_options, .queue = queue), &client_ops, &end,
				     &channel));
	assert_ptr_equal(end.channel, channel);
	for (uint64_t i = 0; i < 40; i++)
		assert_ok(yd_channel_post_send(channel, "unread", 6, 0, i));
	for (uint64_t i = 0; i < ARRAY_LEN(lengths); i++) {
		fill_pattern(payload, lengths[i], i);
		assert_ok(yd_service_send(channel, &i, sizeof(i), payload, lengths[i]));
	}
	assert_rc(yd_service_send(channel, "x", 1, payload, sizeof(payload)), -EMSGSIZE);
	assert_true(yd_service_backlog(channel) > YD_SERVICE_MESSAGE_MAX);
	while (end.messages < ARRAY_LEN(lengths) && !end.closed)
		poll_briefly(queue);
	assert_false(end.closed);
	assert_int_equal(yd_service_backlog(channel), 0);
	assert_ok(yd_channel_close(channel));
	assert_true(end.released);
	assert_int_equal(peer_recv_u64(peer), 0);
	peer_join(peer);
	assert_ok(yd_context_destroy(context));
}

static bool all_echoed(void *argument)
{
	const struct end *end = argument;

	return end->messages == end->sent || end->closed;
}

/* On shm they switch between the ring and frames. */
static void test_bursts_of_short_messages_keep_their_order(void **state)
{
	struct yd_context *context;
	struct yd_queue *queue = open_queue(&context);
	struct peer *peer = peer_start(serve, NULL, 0);
	static char payload[YD_SERVICE_MESSAGE_MAX];
	struct yd_channel *channel;
	struct end end = { 0 };

	assert_ok(yd_service_connect(peer_recv_text(peer),
				     YD_OPTIONS(yd_conn_options, .queue = queue), &client_ops, &end,
				     &channel));
	for (unsigned burst = 0; burst < BURSTS; burst++) {
		for (unsigned left = burst % 4 ? 1 : 1 + burst % 50; left--; end.sent++) {
			fill_pattern(payload, length_of(end.sent), end.sent);
			assert_ok(yd_service_send(channel, &end.sent, sizeof(end.sent), payload,
						  length_of(end.sent)));
		}
		assert_ok(yd_queue_wait(queue, all_echoed, &end, -1));
		assert_false(end.closed);
	}
	assert_ok(yd_channel_close(channel));
	assert_int_equal(peer_recv_u64(peer), 0);
	peer_join(peer);
	assert_ok(yd_context_destroy(context));
}

static void test_service_refuses_plain_clients_and_sees_failures(void **state)
{
	struct peer *peer = peer_start(serve, NULL, 0);
	const char *address = peer_recv_text(peer);
	struct yd_channel *channel;
	struct end end = { 0 };

	assert_rc(yd_channel_connect(address, NULL, &channel), -EPROTO);
	assert_contains(yd_last_error(), "is a memory server");
	assert_ok(yd_service_connect(address, NULL, &client_ops, &end, &channel));
	yd_service_fail(channel, yd_fail(-EBADMSG, "a bad reply"));
	assert_false(end.closed);
	expect_end(channel, -EBADMSG);
	assert_contains(yd_last_error(), "a bad reply");
	assert_rc(end.status, -EBADMSG);
	assert_ok(yd_channel_close(channel));
	assert_int_not_equal(peer_recv_u64(peer), 0);
	peer_join(peer);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_service_flows_while_the_users_stream_is_full),
		cmocka_unit_test(test_bursts_of_short_messages_keep_their_order),
		cmocka_unit_test(test_service_refuses_plain_clients_and_sees_failures),
	};

	return run_all(tests);
}
