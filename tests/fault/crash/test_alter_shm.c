/* Power cuts during resizes, renames, the removal of a tree, and the growth of a heap. */
#include <stdio.h>
#include <string.h>
#include <yonder.h>

#include "base/error.h"
#include "base/util.h"
#include "scenario.h"

#define MOST_STATES 24

static const char *const names[] = { "d/a", "d/b", "e/b", "e/c", "f/g" };

/* The length and the first byte of each name. */
struct state {
	char text[128];
	size_t position; /* on the disk, when the step that led here was acknowledged */
};

static struct state states[MOST_STATES];
static size_t state_count;

static struct state read_state(void)
{
	struct state state = { .position = disk_position() };
	char *end = state.text;

	for (size_t i = 0; i < ARRAY_LEN(names); i++) {
		char first = 0;
		int64_t length = disk_load(names[i], 1, &first);

		if (length >= 0)
			end += sprintf(end, "%s:%d:%d ", names[i], (int)length, first);
	}
	return state;
}

static void step(int status, const char *expected)
{
	assert_ok(status);
	assert_true(state_count < MOST_STATES);
	states[state_count] = read_state();
	assert_string_equal(states[state_count++].text, expected);
}

static int commit(struct yd_remote *remote, char byte)
{
	return yd_commit(&(struct yd_change){ remote, 0, &byte, 1 }, 1);
}

static int create(struct yd_client *client, const char *name, struct yd_remote **remote)
{
	return yd_client_open(client, name,
			      YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = 512),
			      remote);
}

/* Most alterations directly follow a commit, whose record must not be replayed across them. */
static void run_steps(struct yd_client *client)
{
	struct yd_remote *first, *second;

	step(0, "");
	step(create(client, "d/a", &first), "d/a:512:0 ");
	step(commit(first, 1), "d/a:512:1 ");
	step(yd_client_resize(client, "d/a", 2048, 0), "d/a:2048:1 ");
	step(commit(first, 2), "d/a:2048:2 ");
	step(yd_client_rename(client, "d/a", "d/b", 0), "d/b:2048:2 ");
	step(commit(first, 3), "d/b:2048:3 ");
	step(yd_client_rename(client, "d", "e", 0), "e/b:2048:3 ");
	step(create(client, "e/c", &second), "e/b:2048:3 e/c:512:0 ");
	step(commit(second, 4), "e/b:2048:3 e/c:512:4 ");
	step(yd_client_rename(client, "e/b", "e/c", YD_REPLACE), "e/c:2048:3 ");
	step(commit(first, 5), "e/c:2048:5 ");
	assert_ok(yd_remote_close(first));
	step(yd_client_resize(client, "e/c", 100, YD_SHRINK), "e/c:100:5 ");
	step(create(client, "d/a", &first), "d/a:512:0 e/c:100:5 ");
	step(commit(first, 6), "d/a:512:6 e/c:100:5 ");
	step(yd_client_remove_tree(client, "d"), "e/c:100:5 ");
	step(yd_client_rename(client, "e/c", "f/g", 0), "f/g:100:5 ");
}

static struct yd_server *server;

static struct yd_client *serve(void)
{
	char address[YD_ADDRESS_MAX];
	struct yd_client *client;

	assert_ok(yd_server_start(listen_address(),
				  YD_OPTIONS(yd_server_options, .directory = "simulated"),
				  &server));
	assert_ok(yd_server_address(server, address));
	assert_ok(yd_client_connect(address, YD_OPTIONS(yd_conn_options, .timeout_ms = 60000),
				    &client));
	return client;
}

static void stop(struct yd_client *client)
{
	assert_ok(yd_client_close(client));
	assert_ok(yd_server_stop(server));
}

/* The last step that was acknowledged at the position. */
static size_t steps_done(size_t position)
{
	size_t done = 0;

	while (done + 1 < state_count && states[done + 1].position <= position)
		done++;
	return done;
}

static bool survives(struct disk *remains, const char *how, void *position)
{
	size_t done = steps_done(*(size_t *)position);
	struct state found;

	disk_use(remains, (struct fault){ 0 });
	if (recover_disk())
		fail_msg("%s, after a crash %s", yd_error_text(), how);
	found = read_state();
	if (strcmp(found.text, states[done].text) != 0 &&
	    strcmp(found.text, states[YD_MIN(done + 1, state_count - 1)].text) != 0)
		fail_msg("'%s' became '%s', after a crash %s", states[done].text, found.text, how);
	return true;
}

static void record(struct disk *disk, void (*run)(struct yd_client *client))
{
	struct yd_client *client;

	state_count = 0;
	disk_use(disk, (struct fault){ 0 });
	client = serve();
	run(client);
	stop(client);
}

static void test_power_cut_anywhere(void **state)
{
	struct disk disk = { 0 };

	record(&disk, run_steps);
	/* This disk can tear a rename between directories, so no cut falls in the last step. */
	for (size_t at = states[0].position; at <= disk.count; at++)
		if (at <= states[state_count - 2].position ||
		    at >= states[state_count - 1].position)
			cut_every_way(&disk, (struct cut){ at, NULL, 2 }, survives, &at);
	disk_free(&disk);
}

/* ---- A heap's growth ---- */

#define SMALL_HEAP (16 << 10)
#define LARGE_HEAP (64 << 10)
#define BLOCK 6000

static void add_block(struct yd_heap *heap, uint64_t tag)
{
	void *block;

	assert_ok(yd_heap_alloc(heap, BLOCK, tag, &block));
	fill_pattern(block, BLOCK, tag);
}

/* The second block fits only in the resized region. */
static void grow_heap(struct yd_client *client)
{
	const struct yd_open_options *small =
		YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = SMALL_HEAP);
	struct yd_remote *remote;
	struct yd_heap *heap;

	assert_ok(yd_client_open(client, "d/a", small, &remote));
	assert_ok(yd_heap_open(remote, NULL, &heap));
	add_block(heap, 1);
	assert_ok(yd_heap_commit(heap));
	states[state_count++] = read_state();
	assert_rc(yd_heap_alloc(heap, BLOCK, 0, &(void *){ NULL }), -ENOMEM);
	assert_ok(yd_heap_close(heap));
	assert_ok(yd_client_resize(client, "d/a", LARGE_HEAP, 0));
	states[state_count++] = read_state();
	assert_ok(yd_client_open(client, "d/a", NULL, &remote));
	assert_ok(yd_heap_open(remote, NULL, &heap));
	for (uint64_t tag = 2; tag <= 6; tag++) {
		add_block(heap, tag);
		if (tag > 2 && tag < 6)
			continue;
		assert_ok(yd_heap_commit(heap));
		states[state_count++] = read_state();
	}
	assert_ok(yd_heap_close(heap));
}

static bool heap_survives(struct disk *remains, const char *how, void *position)
{
	static const uint64_t blocks_after[] = { 1, 1, 2, 6, 6 };
	size_t done = steps_done(*(size_t *)position), length;
	struct yd_client *client;
	struct yd_remote *remote;
	struct yd_heap *heap;
	uint64_t count = 0;
	void *block;

	disk_use(remains, (struct fault){ 0 });
	client = serve();
	assert_ok(yd_client_open(client, "d/a", NULL, &remote));
	if (yd_heap_open(remote, NULL, &heap) || yd_heap_verify(heap))
		fail_msg("%s, after a crash %s", yd_last_error(), how);
	for (; !yd_heap_lookup(heap, count + 1, &block, &length); count++)
		assert_pattern(block, length, count + 1);
	if (count != blocks_after[done] && count != blocks_after[done + 1])
		fail_msg("%d blocks are left, after a crash %s", (int)count, how);
	assert_ok(yd_heap_close(heap));
	stop(client);
	return true;
}

/* Each crash costs a server, so they come only where most is at stake: before each sync. */
static void test_power_cut_while_a_heap_grows(void **state)
{
	struct disk disk = { 0 };

	record(&disk, grow_heap);
	for (size_t at = states[0].position; at <= disk.count; at++)
		if (at == disk.count || disk.ops[at].type == OP_SYNC)
			cut_every_way(&disk, (struct cut){ at, NULL, 2 }, heap_survives, &at);
	disk_free(&disk);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_power_cut_anywhere),
		cmocka_unit_test(test_power_cut_while_a_heap_grows),
	};

	return run_all(tests);
}
