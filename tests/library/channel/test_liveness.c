/* Peers that die, stop, or merely keep quiet. */
#include "pair.h"

#define TIMEOUT_MS 600
/* With this time-out, no keepalive is sent within WAIT_LIMIT_MS. */
#define PATIENT_MS (20 * WAIT_LIMIT_MS)
/* Too long to be sent before the peer receives it. */
#define LARGE 1000000

static const struct yd_conn_options hasty = { .size = sizeof(hasty), .timeout_ms = TIMEOUT_MS };

/* Says one thing, and makes no further call until it is told to echo. */
static void quiet_peer(struct peer *test, const void *argument)
{
	struct yd_channel *channel = accept_from(test, argument);

	send_pattern(channel, 10, 1);
	peer_signal(test);
	peer_await(test);
	echo(channel);
}

static struct yd_channel *connect_to_quiet(struct peer *peer, const struct yd_conn_options *options)
{
	struct yd_channel *channel = connect_to(peer, options);
	size_t length;

	assert_ok(yd_channel_peek(channel, WAIT_LIMIT_MS, &length));
	peer_await(peer);
	return channel;
}

static void test_killed_peer_is_reported_after_its_messages(void **state)
{
	struct peer *peer = peer_start(quiet_peer, NULL, 0);
	struct yd_channel *channel =
		connect_to_quiet(peer, YD_OPTIONS(yd_conn_options, .timeout_ms = PATIENT_MS));

	peer_kill(peer);
	recv_pattern(channel, 10, 1);
	expect_end(channel, -ECONNRESET);
	assert_rc(yd_channel_send(channel, "x", 1), -ECONNRESET);
	assert_ok(yd_channel_close(channel));
}

static void test_killed_peer_fails_a_waiting_send(void **state)
{
	struct yd_context *context;
	struct yd_queue *queue = open_queue(&context);
	struct peer *peer = peer_start(quiet_peer, NULL, 0);
	struct yd_channel *channel =
		connect_to_quiet(peer, YD_OPTIONS(yd_conn_options, .queue = queue));
	static char message[LARGE];

	recv_pattern(channel, 10, 1);
	assert_ok(yd_channel_post_send(channel, message, LARGE, 0, 1));
	assert_ok(yd_channel_post_send(channel, message, LARGE, 0, 2));
	peer_kill(peer);
	assert_rc(expect_event(queue, YD_EVENT_DONE).status, -ECONNRESET);
	assert_rc(expect_event(queue, YD_EVENT_DONE).status, -ECANCELED);
	assert_rc(expect_event(queue, YD_EVENT_CLOSED).status, -ECONNRESET);
	assert_ok(yd_context_destroy(context));
}

/* An adapter answers for a stopped process, which then counts as quiet. */
static void test_stopped_peer_is_found_unless_an_adapter_answers(void **state)
{
	struct peer *peer = peer_start(quiet_peer, NULL, 0);
	struct yd_channel *channel = connect_to_quiet(peer, &hasty);
	size_t length;

	recv_pattern(channel, 10, 1);
	peer_stop(peer);
	if (link_outlives_stop()) {
		assert_rc(yd_channel_peek(channel, 2 * TIMEOUT_MS, &length), -EAGAIN);
	} else {
		assert_rc(yd_channel_peek(channel, WAIT_LIMIT_MS, &length), -ETIMEDOUT);
		assert_contains(yd_last_error(),
				temp_text(" %d ms; it is stopped or cut off", TIMEOUT_MS));
	}
	assert_ok(yd_channel_close(channel));
	peer_kill(peer);
}

static void test_peer_that_makes_no_call_is_waited_for(void **state)
{
	struct yd_context *context;
	struct yd_queue *queue = open_queue(&context);
	struct peer *peer = peer_start(quiet_peer, &hasty, sizeof(hasty));
	struct yd_channel *channel = connect_to_quiet(
		peer, YD_OPTIONS(yd_conn_options, .queue = queue, .timeout_ms = TIMEOUT_MS));
	static char message[LARGE];
	size_t count;

	recv_pattern(channel, 10, 1);
	fill_pattern(message, LARGE, 2);
	assert_ok(yd_channel_post_send(channel, message, LARGE, 0, 1));
	assert_ok(yd_queue_poll(queue, 1, 3 * TIMEOUT_MS, &(struct yd_event){ 0 }, &count));
	assert_int_equal(count, 0);
	/* Nor does the peer, when it comes back, blame us for its own absence. */
	peer_signal(peer);
	assert_ok(expect_event(queue, YD_EVENT_DONE).status);
	recv_pattern(channel, LARGE, 2);
	assert_ok(yd_channel_close(channel));
	peer_join(peer);
	assert_ok(yd_context_destroy(context));
}

static void offer_and_keep_quiet(struct peer *test, const void *argument)
{
	struct yd_context *context;
	struct yd_queue *queue = open_queue(&context);
	struct yd_channel *channel = accept_from(test, YD_OPTIONS(yd_conn_options, .queue = queue));
	static char message[LARGE];

	send_pattern(channel, 10, 1);
	assert_ok(yd_channel_post_send(channel, message, LARGE, 0, 1));
	assert_ok(yd_channel_post_send(channel, "after", 5, 0, 2));
	peer_signal(test);
	peer_await(test);
}

static void test_message_lost_with_its_sender_leaves_no_gap(void **state)
{
	struct peer *peer = peer_start(offer_and_keep_quiet, NULL, 0);
	struct yd_channel *channel = connect_to_quiet(peer, NULL);
	static char message[LARGE];
	size_t length;

	recv_pattern(channel, 10, 1);
	assert_ok(yd_channel_peek(channel, WAIT_LIMIT_MS, &length));
	assert_int_equal(length, LARGE);
	peer_kill(peer);
	assert_rc(yd_channel_recv(channel, LARGE, WAIT_LIMIT_MS, message, &length), -ECONNRESET);
	expect_end(channel, -ECONNRESET);
	assert_ok(yd_channel_close(channel));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_killed_peer_is_reported_after_its_messages),
		cmocka_unit_test(test_killed_peer_fails_a_waiting_send),
		cmocka_unit_test(test_stopped_peer_is_found_unless_an_adapter_answers),
		cmocka_unit_test(test_peer_that_makes_no_call_is_waited_for),
		cmocka_unit_test(test_message_lost_with_its_sender_leaves_no_gap),
	};

	return run_all(tests);
}
