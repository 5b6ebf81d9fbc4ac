/* Blocking reads and writes of many blocks, in memory that is in no region. */
#include "pair.h"

#define LENGTH (3 * MIB)
#define BLOCKS_MAX 600
#define ROUNDS 12

/* Lengths around those of inline data, a connection's bounce buffer and a pool's chunks. */
static size_t random_length(uint64_t *seed, size_t count)
{
	static const size_t bounds[] = { 1, 70, 9 * KIB, 300 * KIB, LENGTH };

	return random_below(seed, bounds[random_below(seed, count > 8 ? 3 : COUNT(bounds))]);
}

/* Blocks overlap, at both ends. */
static size_t choose_writes(uint64_t *seed, struct yd_remote *remote, uint8_t *source,
			    struct yd_block *blocks)
{
	size_t count = 1 + random_below(seed, random_below(seed, 2) ? 8 : BLOCKS_MAX);

	for (size_t i = 0; i < count; i++) {
		size_t length = random_length(seed, count);

		blocks[i] = (struct yd_block){ remote, random_below(seed, LENGTH - length + 1),
					       source + random_below(seed, LENGTH - length + 1),
					       length };
	}
	return count;
}

/* Buffers follow each other, with a byte between them that must stay as it is. */
static void check_reads(struct yd_block *blocks, size_t count, const uint8_t *model)
{
	size_t total = count;
	uint8_t *memory, *next;

	for (size_t i = 0; i < count; i++)
		total += blocks[i].length;
	next = memory = memset(malloc(total), 0xee, total);
	for (size_t i = 0; i < count; i++) {
		blocks[i].buffer = next;
		next += blocks[i].length + 1;
	}
	assert_ok(yd_read_blocks(blocks, count));
	for (size_t i = 0; i < count; i++) {
		assert_true(!memcmp(blocks[i].buffer, model + blocks[i].offset, blocks[i].length));
		assert_int_equal(((uint8_t *)blocks[i].buffer)[blocks[i].length], 0xee);
	}
	free(memory);
}

static void test_blocks_match_a_model(void **state)
{
	uint8_t *source = malloc(LENGTH), *model = calloc(1, LENGTH), *seen = malloc(LENGTH);
	struct yd_block blocks[BLOCKS_MAX];
	uint64_t seed = test_seed();
	struct end end;

	fill_pattern(source, LENGTH, 1);
	pair_open(&end, &(struct shape){ .length = LENGTH, .heap = *(bool *)*state });
	assert_ok(yd_write(end.remote, 0, model, LENGTH));
	for (int round = 0; round < ROUNDS; round++) {
		size_t count = choose_writes(&seed, end.remote, source, blocks);

		assert_ok(yd_write_blocks(blocks, count));
		for (size_t i = 0; i < count; i++)
			memcpy(model + blocks[i].offset, blocks[i].buffer, blocks[i].length);
		check_reads(blocks, count, model);
	}
	pair_peek(&end, 0, LENGTH, seen);
	assert_memory_equal(seen, model, LENGTH);
	expect_no_event(&end);
	pair_close(&end);
	free(source);
	free(model);
	free(seen);
}

static void test_one_bad_block_refuses_all(void **state)
{
	char text[] = "abcd", seen[4];
	struct end end, other;

	pair_open(&end, &(struct shape){ .length = KIB });
	pair_open_beside(&other, &end, &end.shape);
	const struct {
		struct yd_block block;
		int status;
		const char *message;
	} rows[] = {
		{ { end.remote, KIB - 3, text, 4 }, -ERANGE, "block 1: " },
		{ { end.remote, UINT64_MAX, text, 2 }, -ERANGE, "block 1: " },
		{ { end.remote, 0, NULL, 1 }, -EINVAL, "block 1: " },
		{ { NULL, 0, text, 1 }, -EINVAL, "block 1: " },
		{ { other.remote, 0, text, 1 }, -EINVAL, "different connections" },
	};

	assert_ok(yd_write(end.remote, 0, "same", 4));
	for (size_t i = 0; i < COUNT(rows); i++) {
		const struct yd_block blocks[] = { { end.remote, 0, text, 4 }, rows[i].block };

		assert_rc(yd_write_blocks(blocks, 2), rows[i].status);
		assert_contains(yd_last_error(), rows[i].message);
		assert_rc(yd_read_blocks(blocks, 2), rows[i].status);
	}
	assert_rc(yd_write_blocks(NULL, 1), -EINVAL);
	assert_ok(yd_write_blocks(NULL, 0));
	assert_ok(yd_read(end.remote, 0, 4, seen));
	assert_memory_equal(seen, "same", 4);
	assert_string_equal(text, "abcd");
	pair_close_beside(&other);
	pair_close(&end);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_WITH("test_model_on_allocated_memory", test_blocks_match_a_model, bool, false),
		TEST_WITH("test_model_on_registered_memory", test_blocks_match_a_model, bool, true),
		cmocka_unit_test(test_one_bad_block_refuses_all),
	};

	return run_all(tests);
}
