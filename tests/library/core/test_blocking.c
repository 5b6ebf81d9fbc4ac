/* Blocking reads and writes of memory that is in no region: what they register and pin. */
#include "core/ulp.h"
#include "pair.h"
#include "support/verbs_counts.h"

#define LONGEST (8 * MIB)
#define POOL_MAX MIB

/* Writes, checks the peer's memory directly if asked, and reads back. Both ends are unaligned. */
static void round_trip(struct end *end, size_t length, uint64_t seed, bool peek)
{
	uint8_t *memory = malloc(length + 2), *buffer = memory + 1;

	fill_pattern(buffer, length, seed);
	assert_ok(yd_write(end->remote, 3, buffer, length));
	if (peek) {
		memset(buffer, 0, length);
		pair_peek(end, 3, length, buffer);
		assert_pattern(buffer, length, seed);
	}
	memset(memory, 0, length + 2);
	assert_ok(yd_read(end->remote, 3, length, buffer));
	assert_pattern(buffer, length, seed);
	assert_true(!memory[0] && !buffer[length]);
	free(memory);
}

static void test_steady_calls_register_nothing(void **state)
{
	static const size_t lengths[] = {
		1,	   8 * KIB,	  8 * KIB + 1, 16 * KIB, 32 * KIB + 1,
		128 * KIB, 256 * KIB - 1, MIB,	       MIB + 1,	 LONGEST
	};
	struct end end;

	pair_open(&end, &(struct shape){ .length = LONGEST + 3, .heap = true });
	round_trip(&end, 1, 0, false);
	round_trip(&end, 16 * KIB, 0, false);
	assert_true(verbs_counts_take().registrations > 0);
	for (size_t i = 0; i < COUNT(lengths); i++) {
		struct verbs_counts counts;

		round_trip(&end, lengths[i], i + 1, lengths[i] < LONGEST);
		counts = verbs_counts_take();
		assert_int_equal(counts.registrations, 0);
		assert_int_equal(counts.sends, 0);
	}
	pair_close(&end);
}

/* On iWARP a read's destination is open to the peer, also where the software device imitates it. */
static void test_no_peer_can_reach_the_callers_memory(void **state)
{
	struct end end;

	pair_open(&end, &(struct shape){ .length = 4 * MIB, .heap = true });
	verbs_counts_take();
	round_trip(&end, 1, 1, false);
	round_trip(&end, 3 * MIB, 2, false);
	assert_in_range(verbs_counts_take().longest_remote_mr, 0, POOL_MAX);
	pair_close(&end);
}

static void test_a_long_call_keeps_its_place_in_the_order(void **state)
{
	const size_t length = 2 * MIB;
	uint8_t *buffer = malloc(length);
	struct end end;

	pair_open(&end, &(struct shape){ .length = 2 * length, .heap = true });
	fill_pattern(end.memory, length, 1);
	assert_ok(yd_post_write(end.remote, 0, end.region, 0, length, YD_MORE, 1));
	assert_ok(yd_read(end.remote, 0, length, buffer));
	assert_pattern(buffer, length, 1);
	expect_done(&end, 1, 0);
	fill_pattern(buffer, length, 2);
	assert_ok(yd_post_read(end.remote, 0, end.region, length, length, YD_MORE, 2));
	assert_ok(yd_write(end.remote, 0, buffer, length));
	expect_done(&end, 2, 0);
	assert_pattern(end.memory + length, length, 1);
	free(buffer);
	pair_close(&end);
}

static void test_a_failed_call_leaves_the_pool_to_other_connections(void **state)
{
	const struct shape shape = { .length = 4 * MIB, .heap = true };
	uint8_t *buffer = calloc(1, shape.length);
	struct end end, other;

	pair_open(&end, &shape);
	pair_open_beside(&other, &end, &shape);
	round_trip(&other, MIB, 1, false);
	pair_revoke(&other);
	assert_int_not_equal(yd_read(other.remote, 0, shape.length, buffer), 0);
	assert_rc(yd_write(other.remote, 0, buffer, shape.length), -ESTALE);
	round_trip(&end, 3 * MIB, 2, true);
	pair_close_beside(&other);
	round_trip(&end, 3 * MIB, 3, true);
	free(buffer);
	pair_close(&end);
}

/* The software device needs no pool, and on iWARP a peer could write to another's. */
static void test_one_pool_serves_a_queue(void **state)
{
	const struct shape shape = { .length = 2 * MIB, .heap = true };
	uint64_t before, first, both;
	struct end end, other;

	pair_open(&end, &shape);
	pair_open_beside(&other, &end, &shape);
	round_trip(&end, 1, 0, false);
	round_trip(&other, 1, 0, false);
	before = verbs_counts_take().pinned_bytes;
	round_trip(&end, MIB, 1, false);
	first = verbs_counts_take().pinned_bytes;
	round_trip(&other, MIB, 2, false);
	both = verbs_counts_take().pinned_bytes;
	assert_int_equal(first > before, link_is("hardware"));
	assert_in_range(first - before, 0, POOL_MAX);
	assert_int_equal(both > first, link_is("hardware") && link_is_iwarp());
	pair_close_beside(&other);
	pair_close(&end);
}

static void test_an_idle_pool_is_closed(void **state)
{
	const int64_t deadline = now_ms() + WAIT_LIMIT_MS;
	const int idle_ms = yd_pool_idle_ms;
	uint64_t before;
	struct end end;

	pair_open(&end, &(struct shape){ .length = 2 * MIB, .heap = true });
	round_trip(&end, 1, 0, false);
	before = verbs_counts_take().pinned_bytes;
	yd_pool_idle_ms = 50;
	round_trip(&end, MIB, 1, false);
	assert_int_equal(verbs_counts_take().pinned_bytes > before, link_is("hardware"));
	while (verbs_counts_take().pinned_bytes > before) {
		struct yd_event event;
		size_t count;

		assert_true(now_ms() < deadline);
		assert_ok(yd_queue_poll(end.queue, 1, 100, &event, &count));
	}
	yd_pool_idle_ms = idle_ms;
	round_trip(&end, MIB, 2, true);
	pair_close(&end);
}

struct limits {
	uint64_t locked;    /* ulimit -l */
	uint64_t available; /* of that; the rest stands for the program's regions */
};

static void work_under_limits(struct peer *test, const void *argument)
{
	const struct limits limits = *(const struct limits *)argument;
	struct end end;

	limit_locked_memory(limits.locked);
	verbs_limit_pinned(limits.available);
	end_accept(&end, test, &(struct shape){ .length = 8 });
	end_start(&end);
	round_trip(&end, MIB + 1, 1, false);
	assert_true(verbs_counts_take().pinned_bytes <= limits.locked / 2);
	round_trip(&end, MIB + 1, 2, false);
	round_trip(&end, 16 * KIB, 2, false);
	assert_int_equal(verbs_counts_take().registrations, 0);
	end_close(&end);
}

static void test_the_pool_shrinks_to_fit(void **state)
{
	static const struct limits rows[] = {
		{ 64 * KIB, 64 * KIB }, { 128 * KIB, 128 * KIB }, { MIB, MIB },
		{ 4 * MIB, 100 * KIB }, { 4 * MIB, 20 * KIB },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct end end;

		end_open(&end, &(struct shape){ .length = 2 * MIB, .heap = true });
		end.peer = peer_start(work_under_limits, &rows[i], sizeof(rows[i]));
		assert_ok(yd_conn_create(peer_recv_text(end.peer),
					 YD_OPTIONS(yd_conn_options, .queue = end.queue),
					 &end.conn));
		end_start(&end);
		peer_join(end.peer);
		assert_pattern(end.memory + 3, MIB + 1, 2);
		end_close(&end);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_steady_calls_register_nothing),
		cmocka_unit_test(test_no_peer_can_reach_the_callers_memory),
		cmocka_unit_test(test_a_long_call_keeps_its_place_in_the_order),
		cmocka_unit_test(test_a_failed_call_leaves_the_pool_to_other_connections),
		cmocka_unit_test(test_one_pool_serves_a_queue),
		cmocka_unit_test(test_an_idle_pool_is_closed),
		cmocka_unit_test(test_the_pool_shrinks_to_fit),
	};

	verbs_counts_install();
	return run_all(tests);
}
