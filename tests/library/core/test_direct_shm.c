/* Once a remote's memory is mapped, operations skip the queues. Nothing else may change. */
#include <unistd.h>

#include "pair.h"

/* The peer's descriptor arrives through the engine thread, whenever that gets to run. */
static void use_until_mapped(struct end *end)
{
	int64_t deadline = now_ms() + WAIT_LIMIT_MS;
	struct yd_event event;
	size_t count = 0;

	assert_ok(yd_write64(end->remote, 0, 0));
	peer_stop(end->peer);
	/* An atomic needs the peer, which is stopped, unless the memory is mapped. */
	while (!count) {
		assert_true(now_ms() < deadline);
		assert_ok(yd_post_fetch_add(end->remote, 0, 0, 0, 0));
		assert_ok(yd_queue_poll(end->queue, 1, 0, &event, &count));
		peer_continue(end->peer);
		if (!count) {
			expect_done(end, 0, 0);
			peer_stop(end->peer);
		}
	}
	/* More than lie between two attempts to take a view. */
	for (int i = 0; i < 2048; i++)
		assert_ok(yd_write64(end->remote, 0, 0));
}

static void test_depth_order_and_values_hold(void **state)
{
	struct end end;

	pair_open(&end, &(struct shape){ .depth = 4 });
	use_until_mapped(&end);
	assert_ok(yd_post_write64(end.remote, 8, 40, 0, 1));
	assert_ok(yd_post_fetch_add(end.remote, 8, 2, 0, 2));
	assert_ok(yd_post_compare_swap(end.remote, 8, 42, 7, 0, 3));
	assert_ok(yd_post_read(end.remote, 8, end.region, 0, 8, 0, 4));
	assert_rc(yd_post_write64(end.remote, 8, 0, 0, 5), -EAGAIN);
	expect_done(&end, 1, 0);
	assert_int_equal(expect_done(&end, 2, 0).value, 40);
	assert_int_equal(expect_done(&end, 3, 0).value, 42);
	assert_int_equal(expect_done(&end, 4, 0).length, 8);
	assert_int_equal(next_event(&end).type, YD_EVENT_WRITABLE);
	assert_memory_equal(end.memory, &(uint64_t){ 7 }, 8);
	pair_close(&end);
}

static void test_closed_region_is_refused_at_once(void **state)
{
	struct end end;

	pair_open(&end, NULL);
	use_until_mapped(&end);
	pair_revoke(&end);
	assert_rc(yd_write64(end.remote, 0, 1), -EACCES);
	pair_close(&end);
}

static void test_death_is_noticed_without_polling(void **state)
{
	struct end end;
	int64_t deadline;
	int rc;

	pair_open(&end, NULL);
	use_until_mapped(&end);
	peer_kill(end.peer);
	deadline = now_ms() + WAIT_LIMIT_MS;
	while (!(rc = yd_write64(end.remote, 0, 1)))
		assert_true(now_ms() < deadline);
	assert_true(rc == -ECONNRESET || rc == -ESTALE);
	assert_contains(yd_last_error(), "died");
	end_close(&end);
}

static void test_read_during_close_is_whole_or_fails(void **state)
{
	for (int round = 0; round < 20; round++) {
		struct end end;

		pair_open(&end, &(struct shape){ .length = MIB });
		use_until_mapped(&end);
		memset(end.memory, 0xff, MIB);
		assert_ok(yd_write(end.remote, 0, end.memory, MIB));
		pair_begin_revoke(&end);
		while (!yd_read(end.remote, 0, MIB, end.memory))
			for (size_t at = 0; at < MIB; at += 16 * KIB)
				assert_int_equal(end.memory[at], 0xff);
		peer_await(end.peer);
		pair_close(&end);
	}
}

static void await_word(struct end *end, uint64_t expected)
{
	int64_t deadline = now_ms() + WAIT_LIMIT_MS;
	uint64_t word = 0;

	while (word != expected) {
		assert_true(now_ms() < deadline);
		pair_peek(end, 0, sizeof(word), &word);
	}
}

static void test_post_releases_what_another_connection_holds(void **state)
{
	struct end end, other;

	pair_open(&end, NULL);
	pair_open_beside(&other, &end, &(struct shape){ .heap = true });
	use_until_mapped(&end);
	assert_ok(yd_post_write64(other.remote, 0, 7, YD_MORE, 1));
	assert_ok(yd_post_write64(end.remote, 0, 7, 0, 2));
	await_word(&other, 7);
	pair_close_beside(&other);
	pair_close(&end);
}

/* A program that posts and polls less often than the coarse clock ticks. Returns all the tags. */
static uint64_t take_slow_turns(struct end *end, int turns)
{
	struct yd_event events[4];
	uint64_t tags = 0;
	size_t count;

	while (turns--) {
		usleep(11000);
		assert_ok(yd_post_write64(end->remote, 0, 0, 0, 0));
		assert_ok(yd_queue_poll(end->queue, COUNT(events), 0, events, &count));
		while (count--)
			tags |= events[count].tag;
	}
	return tags;
}

static void test_slow_poller_hears_other_connections(void **state)
{
	struct end end, other;

	pair_open(&end, NULL);
	pair_open_beside(&other, &end, &(struct shape){ .heap = true });
	use_until_mapped(&end);
	take_slow_turns(&end, 70);
	for (uint64_t tag = 1; tag <= 2; tag++) {
		assert_ok(yd_post_write64(other.remote, 0, tag, 0, tag));
		await_word(&other, tag);
		assert_int_equal(take_slow_turns(&end, 16), tag);
	}
	pair_close_beside(&other);
	pair_close(&end);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_depth_order_and_values_hold),
		cmocka_unit_test(test_closed_region_is_refused_at_once),
		cmocka_unit_test(test_death_is_noticed_without_polling),
		cmocka_unit_test(test_read_during_close_is_whole_or_fails),
		cmocka_unit_test(test_post_releases_what_another_connection_holds),
		cmocka_unit_test(test_slow_poller_hears_other_connections),
	};

	return run_all(tests);
}
