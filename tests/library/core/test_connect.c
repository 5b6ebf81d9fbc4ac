/* Listening, connecting, accepting and rejecting. */
#include "pair.h"

static struct yd_listener *listen_for(struct peer *test)
{
	struct yd_listener *listener;
	char address[YD_ADDRESS_MAX];

	assert_ok(yd_listener_open(listen_address(), NULL, &listener));
	assert_ok(yd_listener_address(listener, address));
	peer_send_text(test, address);
	return listener;
}

static void assert_private_data(struct yd_conn *conn, size_t length, uint64_t seed)
{
	struct yd_conn_info info = { .size = sizeof(info) };

	assert_ok(yd_conn_query(conn, &info));
	assert_int_equal(info.private_length, length);
	assert_pattern(info.private_data, length, seed);
	assert_int_equal(info.link, link_is("shm")   ? YD_LINK_SHM
				    : link_is("tcp") ? YD_LINK_TCP
						     : YD_LINK_HARDWARE);
	assert_true(info.status == 0 && !*info.reason && *info.peer);
}

static void answer_with_data(struct peer *test, const void *unused)
{
	struct yd_listener *listener = listen_for(test);
	struct yd_conn *conn;
	uint8_t data[197];

	fill_pattern(data, sizeof(data), 2);
	assert_ok(yd_listener_accept(listener, NULL, WAIT_LIMIT_MS, &conn));
	assert_ok(yd_listener_close(listener));
	assert_private_data(conn, 56, 1);
	assert_rc(yd_conn_start(conn, data, 197), -EMSGSIZE);
	assert_ok(yd_conn_start(conn, data, 196));
	peer_signal(test);
	peer_await(test);
	assert_ok(yd_conn_close(conn));
}

static void test_private_data_on_private_queues(void **state)
{
	struct peer *peer = peer_start(answer_with_data, NULL, 0);
	struct yd_conn *conn;
	uint8_t data[4096];

	fill_pattern(data, sizeof(data), 1);
	assert_ok(yd_conn_create(peer_recv_text(peer), NULL, &conn));
	assert_rc(yd_post_send(conn, NULL, 0, NULL, 0, 0), -ENOTCONN);
	assert_rc(yd_conn_start(conn, data, 4096), -EMSGSIZE);
	assert_rc(yd_conn_start(conn, data, 57), -EMSGSIZE);
	assert_contains(yd_last_error(), "56");
	assert_ok(yd_conn_start(conn, data, 56));
	assert_private_data(conn, 196, 2);
	assert_rc(yd_post_send(conn, NULL, 0, NULL, 0, 0), -EINVAL);
	assert_contains(yd_last_error(), "queue");
	peer_await(peer);
	peer_signal(peer);
	peer_join(peer);
	assert_ok(yd_conn_close(conn));
}

static void reject_one(struct peer *test, const void *unused)
{
	struct yd_listener *listener = listen_for(test);
	struct yd_conn *conn;

	assert_ok(yd_listener_accept(listener, NULL, WAIT_LIMIT_MS, &conn));
	assert_ok(yd_conn_close(conn));
	peer_await(test);
	assert_rc(yd_listener_accept(listener, NULL, 0, &conn), -EAGAIN);
	assert_ok(yd_listener_close(listener));
}

static void test_rejection_is_not_retried(void **state)
{
	struct peer *peer = peer_start(reject_one, NULL, 0);
	struct yd_conn *conn;

	assert_ok(yd_conn_create(peer_recv_text(peer),
				 YD_OPTIONS(yd_conn_options, .retry_ms = WAIT_LIMIT_MS), &conn));
	assert_rc(yd_conn_start(conn, NULL, 0), -ECONNREFUSED);
	assert_contains(yd_last_error(), "rejected");
	assert_ok(yd_conn_close(conn));
	peer_signal(peer);
	peer_join(peer);
}

static void find_free_port(char address[YD_ADDRESS_MAX])
{
	struct yd_listener *listener;

	assert_ok(yd_listener_open(listen_address(), NULL, &listener));
	assert_ok(yd_listener_address(listener, address));
	assert_ok(yd_listener_close(listener));
}

static void test_nobody_listens(void **state)
{
	char address[YD_ADDRESS_MAX];
	struct yd_conn *conn;

	find_free_port(address);
	assert_ok(yd_conn_create(address, NULL, &conn));
	assert_rc(yd_conn_start(conn, NULL, 0), -ECONNREFUSED);
	assert_contains(yd_last_error(), address);
	assert_ok(yd_conn_close(conn));
}

/* The receive and the send are posted before the first attempt, and outlive those that fail. */
static void test_retry_until_the_server_starts(void **state)
{
	struct yd_conn_options options = { .size = sizeof(options), .nonblocking = 1 };
	unsigned connected = 0, done = 0;
	struct yd_listener *listener;
	char address[YD_ADDRESS_MAX];
	struct yd_conn *server;
	struct yd_event event;
	struct end end;
	size_t count;

	end_open(&end, NULL);
	options.queue = end.queue;
	options.retry_ms = WAIT_LIMIT_MS;
	find_free_port(address);
	assert_ok(yd_conn_create(address, &options, &end.conn));
	assert_ok(yd_post_recv(end.conn, NULL, 0, 1));
	assert_ok(yd_conn_start(end.conn, NULL, 0));
	assert_ok(yd_post_send(end.conn, NULL, 0, NULL, 0, 2));
	assert_ok(yd_queue_poll(end.queue, 1, 100, &event, &count));
	assert_int_equal(count, 0);

	assert_ok(yd_listener_open(address, &options, &listener));
	assert_int_equal(next_event(&end).type, YD_EVENT_REQUEST);
	assert_ok(yd_listener_accept(listener, NULL, 0, &server));
	assert_ok(yd_post_recv(server, NULL, 0, 3));
	assert_ok(yd_conn_start(server, NULL, 0));
	while (connected < 2 || done != (1 << 1 | 1 << 2 | 1 << 3 | 1 << 4)) {
		event = next_event(&end);
		assert_ok(event.status);
		if (event.type == YD_EVENT_CONNECTED)
			connected++;
		else
			done |= 1U << event.tag;
		if (event.tag == 3)
			assert_ok(yd_post_send(server, NULL, 0, NULL, 0, 4));
	}
	end_close(&end);
}

static void test_nobody_accepts(void **state)
{
	struct yd_listener *listener;
	char address[YD_ADDRESS_MAX];
	struct yd_conn *conn;
	int64_t start;

	assert_ok(yd_listener_open(listen_address(), NULL, &listener));
	assert_ok(yd_listener_address(listener, address));
	assert_ok(yd_conn_create(address, YD_OPTIONS(yd_conn_options, .timeout_ms = 200), &conn));
	start = now_ms();
	assert_rc(yd_conn_start(conn, NULL, 0), -ETIMEDOUT);
	assert_contains(yd_last_error(), " 200 ms");
	assert_in_range(now_ms() - start, 200, WAIT_LIMIT_MS);
	assert_ok(yd_conn_close(conn));
	assert_ok(yd_listener_close(listener));
}

static void test_port_in_use(void **state)
{
	struct yd_listener *first, *second = NULL;
	char address[YD_ADDRESS_MAX];

	assert_ok(yd_listener_open(listen_address(), NULL, &first));
	assert_ok(yd_listener_address(first, address));
	assert_rc(yd_listener_open(address, NULL, &second), -EADDRINUSE);
	assert_contains(yd_last_error(), address);
	assert_null(second);
	assert_ok(yd_listener_close(first));
}

static void test_forced_adapter_never_falls_back(void **state)
{
	const struct yd_conn_options *forced =
		YD_OPTIONS(yd_conn_options, .link = YD_LINK_HARDWARE);
	struct yd_context *context;
	struct yd_listener *listener;
	struct yd_queue *queue;
	struct yd_conn *conn;

	assert_rc(yd_listener_open("127.0.0.1:0", forced, &listener), -ENODEV);
	assert_rc(yd_conn_create("127.0.0.1:0", forced, &conn), -ENODEV);
	assert_contains(yd_last_error(), "adapter");
	assert_ok(yd_context_create(YD_OPTIONS(yd_context_options, .devices = "rxe,siw00"),
				    &context));
	assert_ok(yd_queue_create(context, &queue));
	forced = YD_OPTIONS(yd_conn_options, .link = YD_LINK_HARDWARE, .queue = queue);
	assert_rc(yd_conn_create(listen_address(), forced, &conn), -ENODEV);
	assert_ok(yd_context_destroy(context));
}

/* More than fit one completion queue. */
static void test_many_connections_on_one_queue(void **state)
{
	enum { PAIRS = 12 };
	struct yd_conn_options options = { .size = sizeof(options), .nonblocking = 1 };
	struct yd_listener *listener;
	char address[YD_ADDRESS_MAX];
	unsigned done = 0;
	struct yd_conn *conn;
	struct end end;

	end_open(&end, NULL);
	options.queue = end.queue;
	assert_ok(yd_listener_open(listen_address(), &options, &listener));
	assert_ok(yd_listener_address(listener, address));
	for (int i = 0; i < PAIRS; i++) {
		assert_ok(yd_conn_create(address, &options, &conn));
		assert_ok(yd_conn_start(conn, NULL, 0));
		assert_ok(yd_post_send(conn, NULL, 0, NULL, YD_MORE, 0));
	}
	while (done < 2 * PAIRS) {
		struct yd_event event = next_event(&end);

		assert_ok(event.status);
		done += event.type == YD_EVENT_DONE;
		if (event.type != YD_EVENT_REQUEST)
			continue;
		assert_ok(yd_listener_accept(listener, NULL, 0, &conn));
		assert_ok(yd_post_recv(conn, NULL, 0, 0));
		assert_ok(yd_conn_start(conn, NULL, 0));
	}
	end_close(&end);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_private_data_on_private_queues),
		cmocka_unit_test(test_rejection_is_not_retried),
		cmocka_unit_test(test_nobody_listens),
		cmocka_unit_test(test_retry_until_the_server_starts),
		cmocka_unit_test(test_nobody_accepts),
		cmocka_unit_test(test_port_in_use),
		cmocka_unit_test(test_forced_adapter_never_falls_back),
		cmocka_unit_test(test_many_connections_on_one_queue),
	};

	return run_all(tests);
}
