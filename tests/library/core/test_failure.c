/* Peers that die, stop or refuse. */
#include <poll.h>

#include "pair.h"

static void assert_failed(struct end *end, int status, const char *part)
{
	struct yd_conn_info info = { .size = sizeof(info) };

	assert_ok(yd_conn_query(end->conn, &info));
	assert_rc(info.status, status);
	assert_contains(info.reason, part);
	assert_rc(yd_write(end->remote, 0, "x", 1), -ESTALE);
	assert_contains(yd_last_error(), part);
	assert_rc(yd_post_read(end->remote, 0, end->region, 0, 1, 0, 0), -ESTALE);
	assert_ok(yd_remote_close(end->remote));
	assert_ok(yd_region_close(end->region));
}

static void test_idle_peer_is_killed(void **state)
{
	struct end end;

	pair_open(&end, NULL);
	assert_ok(yd_post_recv(end.conn, NULL, 0, 1));
	peer_kill(end.peer);
	expect_done(&end, 1, -ECANCELED);
	expect_closed(&end, 0);
	assert_rc(yd_flush(end.remote, 0, 1, YD_VISIBLE), -ESTALE);
	assert_contains(yd_last_error(), "died");
	end_close(&end);
}

/* The connection is closed while its YD_EVENT_CLOSED is handled, and its successor is in use. */
static void test_old_remote_misses_a_restarted_peer(void **state)
{
	struct end end, restarted;
	uint64_t word;

	pair_open(&end, NULL);
	peer_kill(end.peer);
	assert_int_equal(next_event(&end).type, YD_EVENT_CLOSED);
	pair_open_beside(&restarted, &end, &end.shape);
	assert_rc(yd_write64(end.remote, 0, 1), -ESTALE);
	assert_rc(yd_write(end.remote, 0, "x", 1), -ESTALE);
	assert_ok(yd_conn_close(end.conn));
	expect_no_event(&end);
	assert_ok(yd_flush(restarted.remote, 0, sizeof(word), YD_VISIBLE));
	pair_peek(&restarted, 0, sizeof(word), &word);
	assert_int_equal(word, 0);
	pair_close(&restarted);
}

/* Writes to mapped memory need no peer, so its death has to be noticed on the side. */
static void test_busy_writer_notices_death(void **state)
{
	struct end end;
	int64_t deadline;
	int rc;

	pair_open(&end, NULL);
	assert_ok(yd_write64(end.remote, 0, 1));
	peer_kill(end.peer);
	deadline = now_ms() + WAIT_LIMIT_MS;
	while (!(rc = yd_write64(end.remote, 0, 1)))
		assert_true(now_ms() < deadline);
	assert_true(rc == -ECONNRESET || rc == -ESTALE);
	end_close(&end);
}

static void test_flush_to_a_dead_peer_fails(void **state)
{
	struct end end;

	pair_open(&end, NULL);
	assert_ok(yd_write64(end.remote, 0, 1));
	peer_kill(end.peer);
	assert_rc(yd_flush(end.remote, 0, 8, YD_VISIBLE), -ECONNRESET);
	assert_failed(&end, -ECONNRESET, "died");
	end_close(&end);
}

static void test_revoked_region(void **state)
{
	int cause = link_is_siw() ? -ECONNRESET : -EACCES;
	struct end end;

	pair_open(&end, NULL);
	assert_ok(yd_write64(end.remote, 0, 1));
	pair_revoke(&end);
	for (uint64_t tag = 0; tag < 5; tag++)
		assert_ok(yd_post_write(end.remote, 0, end.region, 0, 8, YD_MORE, tag));
	assert_ok(yd_post_flush(end.remote, 0, 8, YD_VISIBLE, YD_FENCE, 5));
	for (uint64_t tag = 0; tag <= 5; tag++)
		expect_done(&end, tag, tag ? -ECANCELED : cause);
	expect_closed(&end, cause);
	assert_failed(&end, cause, "refused");
	pair_close(&end);
}

static void test_wrong_key_blames_its_own_operation(void **state)
{
	uint8_t descriptor[24] = { 1, YD_WRITE, 0, 0, 0x5a, 0x5a, 0x5a, 0x5a, [9] = 1, [16] = 8 };
	int cause = link_is_siw() ? -ECONNRESET : -EACCES;
	struct yd_remote *wrong;
	uint64_t words[2];
	struct end end;

	pair_open(&end, NULL);
	assert_ok(yd_remote_import(end.conn, YD_DESCRIPTOR_YONDER, descriptor, 24, &wrong));
	assert_ok(yd_post_write64(end.remote, 0, 1, YD_MORE, 1));
	assert_ok(yd_post_write64(wrong, 0, 2, YD_MORE, 2));
	assert_ok(yd_post_write64(end.remote, 8, 3, 0, 3));
	/* iWARP does not say which write it was. */
	expect_done(&end, 1, link_is_iwarp() ? cause : 0);
	expect_done(&end, 2, link_is_iwarp() ? -ECANCELED : -EACCES);
	expect_done(&end, 3, -ECANCELED);
	pair_peek(&end, 0, sizeof(words), words);
	assert_true(words[0] == 1 && words[1] == 0);
	pair_close(&end);
}

/* A stopped peer's adapter carries on, so there a send waits in vain for a receive instead. */
static void stall(struct end *end)
{
	if (link_is("hardware"))
		assert_ok(yd_post_send(end->conn, NULL, 0, NULL, 0, 1));
	else
		assert_ok(yd_post_flush(end->remote, 0, 1, YD_VISIBLE, 0, 1));
}

static void test_stall_times_out_and_frees_the_buffer(void **state)
{
	struct pollfd waiting = { .events = POLLIN };
	struct yd_event event;
	struct end end;
	int64_t start;
	size_t count;

	pair_open(&end, &(struct shape){ .length = MIB, .heap = true, .timeout_ms = 1000 });
	assert_ok(yd_queue_fd(end.queue, &waiting.fd));
	peer_stop(end.peer);
	start = now_ms();
	stall(&end);
	assert_ok(yd_post_read(end.remote, 0, end.region, 0, MIB, 0, 2));
	do {
		assert_int_equal(poll(&waiting, 1, WAIT_LIMIT_MS), 1);
		assert_ok(yd_queue_poll(end.queue, 1, 0, &event, &count));
	} while (!count);
	if (link_is_siw()) {
		/* There a send with no receive is fatal at once. */
		assert_true(event.status == 0 || event.status == -ECONNRESET);
	} else {
		assert_true(now_ms() - start >= 1000);
		assert_true(event.tag == 1 && event.status == -ETIMEDOUT);
	}
	assert_true(next_event(&end).status < 0);
	expect_closed(&end, link_is_siw() ? -ECONNRESET : -ETIMEDOUT);
	fill_pattern(end.memory, MIB, 9);
	peer_continue(end.peer);
	pair_peek(&end, 0, 1, &(char){ 0 });
	expect_no_event(&end);
	assert_pattern(end.memory, MIB, 9);
	assert_failed(&end, link_is_siw() ? -ECONNRESET : -ETIMEDOUT,
		      link_is_siw() ? "closed" : "1000 ms");
	pair_close(&end);
}

static void test_others_on_the_queue_carry_on(void **state)
{
	struct yd_conn_options options = { .size = sizeof(options), .nonblocking = 1 };
	struct yd_conn *client, *server;
	struct yd_listener *listener;
	char address[YD_ADDRESS_MAX];
	struct end end;

	pair_open(&end, NULL);
	options.queue = end.queue;
	assert_ok(yd_listener_open(listen_address(), &options, &listener));
	assert_ok(yd_listener_address(listener, address));
	/* Each round leaves flushed receives behind, and takes the slots of the one before. */
	for (uint64_t round = 0; round < 10; round++) {
		assert_ok(yd_conn_create(address, &options, &client));
		assert_ok(yd_post_recv(client, NULL, 0, 100));
		assert_ok(yd_conn_start(client, NULL, 0));
		assert_ok(yd_listener_accept(listener, NULL, WAIT_LIMIT_MS, &server));
		assert_ok(yd_post_recv(server, NULL, 0, 101));
		assert_ok(yd_conn_start(server, NULL, 0));
		assert_int_equal(next_event(&end).type, YD_EVENT_CONNECTED);
		assert_int_equal(next_event(&end).type, YD_EVENT_CONNECTED);
		assert_ok(yd_post_write64(end.remote, 0, round, 0, round));
		assert_ok(yd_conn_close(client));
		assert_ok(yd_conn_close(server));
		expect_done(&end, round, 0);
	}
	expect_no_event(&end);
	pair_close(&end);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_idle_peer_is_killed),
		cmocka_unit_test(test_old_remote_misses_a_restarted_peer),
		cmocka_unit_test(test_busy_writer_notices_death),
		cmocka_unit_test(test_flush_to_a_dead_peer_fails),
		cmocka_unit_test(test_revoked_region),
		cmocka_unit_test(test_wrong_key_blames_its_own_operation),
		cmocka_unit_test(test_stall_times_out_and_frees_the_buffer),
		cmocka_unit_test(test_others_on_the_queue_carry_on),
	};

	return run_all(tests);
}
