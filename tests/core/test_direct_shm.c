/* Once a remote's memory is mapped, operations skip the queues. Nothing else may change. */
#include "pair.h"

/* The peer's descriptor arrives through the engine thread, whenever that gets to run. */
static void use_until_mapped(struct end *end)
{
	int64_t deadline = now_ms() + PATIENCE_MS;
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
	int64_t start;

	pair_open(&end, NULL);
	use_until_mapped(&end);
	peer_kill(end.peer);
	start = now_ms();
	while (!yd_write64(end.remote, 0, 1))
		assert_in_range(now_ms() - start, 0, 1000);
	end_close(&end);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_depth_order_and_values_hold),
		cmocka_unit_test(test_closed_region_is_refused_at_once),
		cmocka_unit_test(test_death_is_noticed_without_polling),
	};

	return run_all(tests);
}
