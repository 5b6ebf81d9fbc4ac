/* The heap's allocator: its edges, a model of it, and damaged blocks. */
#include "fixture.h"

static void check_tags(void)
{
	char *block = alloc(100, UINT64_MAX);
	void *other;

	fill_pattern(block, 100, 1);
	assert_ptr_equal(alloc(100, UINT64_MAX), block);
	assert_ptr_equal(alloc(1, UINT64_MAX), block);
	assert_rc(yd_heap_alloc(heap, 101, UINT64_MAX, &other), -EEXIST);
	assert_pattern(lookup(UINT64_MAX, 100), 100, 1);
	assert_ptr_not_equal(alloc(1, 0), alloc(1, 0));
	assert_absent(0);

	assert_rc(yd_heap_free(heap, block + 48), -EINVAL);
	assert_rc(yd_heap_free(heap, &other), -EINVAL);
	assert_ok(yd_heap_free(heap, NULL));
	assert_ok(yd_heap_free(heap, block));
	assert_rc(yd_heap_free(heap, block), -EINVAL);
	assert_absent(UINT64_MAX);
	assert_rc(yd_heap_alloc(heap, 0, 0, &other), -EINVAL);
	assert_rc(yd_heap_alloc(heap, SIZE_MAX, 0, &other), -ENOMEM);
}

static size_t whole_length(void)
{
	return LENGTH - yd_heap_first_block(LENGTH) - sizeof(struct yd_heap_block);
}

/* The only hole that fits is behind a smaller one of the same bin. */
static void check_last_hole(void)
{
	void *small = alloc(2048, 0), *large, *block;

	alloc(16, 0);
	large = alloc(2112, 0);
	while (yd_heap_alloc(heap, 16, 0, &block) == 0)
		continue;
	assert_ok(yd_heap_free(heap, large));
	assert_ok(yd_heap_free(heap, small));
	assert_ptr_equal(alloc(2112, 0), large);
	assert_rc(yd_heap_alloc(heap, 2049, 0, &block), -ENOMEM);
}

static void check_overrun(void)
{
	char *first = alloc(16, 1);
	void *block = alloc(16, 2);

	assert_ok(yd_heap_commit(heap));
	memset(first, 'x', 48);
	assert_rc(yd_heap_lookup(heap, 2, &block, NULL), -EBADMSG);
	assert_rc(yd_heap_alloc(heap, 1, 0, &block), -EBADMSG);
	assert_rc(yd_heap_commit(heap), -EBADMSG);
	assert_ok(yd_heap_abort(heap));
	assert_ptr_equal(lookup(2, 16), block);
}

static void test_allocator(void **state)
{
	start_fixture(0);
	reopen();
	check_tags();
	assert_ok(yd_heap_abort(heap));
	check_last_hole();
	assert_ok(yd_heap_abort(heap));
	check_overrun();
	stop_fixture();
}

/* ---- Against a model ---- */

#define SLOTS 200

struct slot {
	void *block;
	size_t length;
	uint64_t tag, seed;
};

struct model {
	struct slot slots[SLOTS];
};

static void check_model(const struct model *model)
{
	assert_ok(yd_heap_verify(heap));
	for (size_t i = 0; i < SLOTS; i++) {
		const struct slot *slot = &model->slots[i];

		if (slot->block)
			assert_pattern(slot->block, slot->length, slot->seed);
		if (slot->block && slot->tag)
			assert_ptr_equal(lookup(slot->tag, slot->length), slot->block);
		else
			assert_absent(i + 1);
	}
}

static void change(struct model *model, uint64_t *random)
{
	uint64_t index = random_below(random, SLOTS);
	struct slot *slot = &model->slots[index];

	if (!slot->block) {
		size_t alignment = (size_t)1 << random_below(random, 1 + random_below(random, 14));
		int rc;

		slot->length = 1 + random_below(random, UINT64_C(4) << random_below(random, 14));
		slot->tag = random_below(random, 4) ? index + 1 : 0;
		rc = yd_heap_alloc_aligned(heap, slot->length, alignment, slot->tag, &slot->block);
		if (rc == -ENOMEM)
			return;
		assert_ok(rc);
		assert_zeros(slot->block, slot->length);
		assert_int_equal((uintptr_t)slot->block % alignment, 0);
	} else if (!random_below(random, 3)) {
		size_t length = 1 + random_below(random, UINT64_C(4) << random_below(random, 14));
		size_t kept = YD_MIN(length, slot->length);
		static char before[LENGTH];
		int rc;

		memcpy(before, slot->block, kept);
		rc = yd_heap_realloc(heap, slot->block, length, &slot->block);
		if (rc == -ENOMEM)
			return;
		assert_ok(rc);
		assert_true(memcmp(slot->block, before, kept) == 0);
		assert_zeros((char *)slot->block + kept, length - kept);
		slot->length = length;
	} else if (random_below(random, 4)) {
		assert_pattern(slot->block, slot->length, slot->seed);
		assert_ok(yd_heap_free(heap, slot->block));
		slot->block = NULL;
		return;
	}
	slot->seed = random_next(random);
	fill_pattern(slot->block, slot->length, slot->seed);
}

static void play_round(struct model *committed, enum yd_image_method method, uint64_t *random)
{
	struct model model = *committed;

	yd_image_fall_back(&heap->image, method);
	for (int i = 0; i < 3; i++) {
		for (uint64_t left = random_below(random, 300); left; left--)
			change(&model, random);
		check_model(&model);
		if (i == 2)
			break;
		if (random_below(random, 3)) {
			assert_ok(yd_heap_commit(heap));
			*committed = model;
		} else {
			assert_ok(yd_heap_abort(heap));
			model = *committed;
		}
	}
	reopen();
	check_model(committed);
}

/* Each way of finding written pages has its turns. In the end all free space is one again. */
static void test_model(void **state)
{
	const char *wanted = getenv("YONDER_TEST_ROUNDS");
	long rounds = wanted ? strtol(wanted, NULL, 10) : 8;
	struct model model = { 0 };
	uint64_t random = test_seed();

	start_fixture(0);
	reopen();
	assert_int_not_equal(heap->image.method, YD_IMAGE_ALL);
	for (long round = 0; round < rounds; round++)
		play_round(&model, (enum yd_image_method)(round % (YD_IMAGE_ALL + 1)), &random);
	for (size_t i = 0; i < SLOTS; i++)
		assert_ok(yd_heap_free(heap, model.slots[i].block));
	assert_zeros(alloc(whole_length(), 0), whole_length());
	stop_fixture();
}

/* The second step is too small for a new table of tags. */
static void test_model_while_growing(void **state)
{
	static const size_t pages[] = { 40, 41, 50, 51, 100, 400 };
	struct model model = { 0 };
	uint64_t random = test_seed();

	start_fixture(0);
	remote = open_region("growing", pages[0] * PAGE);
	for (size_t i = 0; i < ARRAY_LEN(pages); i++) {
		grow_region("growing", pages[i] * PAGE);
		play_round(&model, (enum yd_image_method)(i % (YD_IMAGE_ALL + 1)), &random);
	}
	for (size_t i = 0; i < SLOTS; i++)
		assert_ok(yd_heap_free(heap, model.slots[i].block));
	alloc(400 * PAGE / 32 * 31 - PAGE - sizeof(struct yd_heap_block) - 41 * PAGE / 32, 0);
	assert_ok(yd_heap_verify(heap));
	stop_fixture();
}

/* ---- Wrong records under right checksums ---- */

static void test_verify_names_the_damage(void **state)
{
	static const struct {
		const char *says;
		int block, word; /* in 8 bytes from the block's data */
	} rows[] = {
		{ "invalid header", 0, -4 }, { "by its tag", 0, -1 }, { "invalid link", 0, -2 },
		{ "into a bin", 1, -1 },     { "into a bin", 1, -2 }, { "end with its size", 1, 3 },
	};
	uint64_t *blocks[3];

	start_fixture(0);
	reopen();
	for (size_t i = 0; i < ARRAY_LEN(blocks); i++)
		blocks[i] = alloc(32, i + 1);
	assert_ok(yd_heap_free(heap, blocks[1]));
	assert_ok(yd_heap_commit(heap));
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		blocks[rows[i].block][rows[i].word] += 64;
		assert_rc(yd_heap_verify(heap), -EBADMSG);
		assert_contains(yd_last_error(), rows[i].says);
		assert_ok(yd_heap_abort(heap));
	}
	stop_fixture();
}

static void use_blindly(uint64_t *random)
{
	uint64_t tag = 1 + random_below(random, 40);
	size_t length = 1 + random_below(random, 200);
	uintptr_t base = (uintptr_t)heap->image.working;
	void *block;
	int rc = yd_heap_alloc(heap, length, tag, &block);

	if (rc == 0)
		assert_true(yd_range_fits(heap->image.length, (uintptr_t)block - base, length));
	if (rc == 0 && random_below(random, 2))
		rc = yd_heap_free(heap, block);
	assert_true(rc == 0 || rc == -EBADMSG || rc == -EEXIST || rc == -ENOMEM || rc == -EINVAL);
}

static void test_nonsense_stays_in_the_heap(void **state)
{
	uint64_t random = test_seed(), noticed = 0, *words;

	start_fixture(0);
	remote = open_region("small", 4 * PAGE);
	reopen();
	words = (void *)heap->image.working;
	for (int i = 0; i < 100; i++)
		use_blindly(&random);
	assert_ok(yd_heap_commit(heap));
	for (int round = 0; round < 300; round++) {
		for (int i = 0; i < 8; i++) {
			uint64_t *word = &words[8 + random_below(&random, 1200)];

			*word = i % 2 ? random_next(&random) >> random_below(&random, 64)
				      : words[512 + random_below(&random, 64)];
		}
		for (int i = 0; i < 50; i++)
			use_blindly(&random);
		noticed += heap->arena.damaged;
		assert_ok(yd_heap_abort(heap));
	}
	assert_true(noticed > 0);
	stop_fixture();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_allocator),
		cmocka_unit_test(test_model),
		cmocka_unit_test(test_model_while_growing),
		cmocka_unit_test(test_verify_names_the_damage),
		cmocka_unit_test(test_nonsense_stays_in_the_heap),
	};

	return run_all(tests);
}
