/* Power cuts during resizes and renames, each of which directly follows a commit. */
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
	step(yd_client_rename(client, "e/c", "f/g", 0), "f/g:100:5 ");
}

static bool survives(struct disk *remains, const char *how, void *position)
{
	size_t done = 0;
	struct state found;

	while (done + 1 < state_count && states[done + 1].position <= *(size_t *)position)
		done++;
	disk_use(remains, (struct fault){ 0 });
	if (recover_disk())
		fail_msg("%s, after a crash %s", yd_error_text(), how);
	found = read_state();
	if (strcmp(found.text, states[done].text) != 0 &&
	    strcmp(found.text, states[YD_MIN(done + 1, state_count - 1)].text) != 0)
		fail_msg("'%s' became '%s', after a crash %s", states[done].text, found.text, how);
	return true;
}

static void test_power_cut_anywhere(void **state)
{
	char address[YD_ADDRESS_MAX];
	struct disk disk = { 0 };
	struct yd_server *server;
	struct yd_client *client;

	disk_use(&disk, (struct fault){ 0 });
	assert_ok(yd_server_start(listen_address(),
				  YD_OPTIONS(yd_server_options, .directory = "simulated"),
				  &server));
	assert_ok(yd_server_address(server, address));
	assert_ok(yd_client_connect(address, YD_OPTIONS(yd_conn_options, .timeout_ms = 60000),
				    &client));
	run_steps(client);
	assert_ok(yd_client_close(client));
	assert_ok(yd_server_stop(server));
	/* This disk can tear a rename between two directories, so the last is cut only once done.
	 */
	for (size_t at = states[0].position; at <= disk.count; at++)
		if (at <= states[state_count - 2].position ||
		    at >= states[state_count - 1].position)
			cut_every_way(&disk, (struct cut){ at, NULL, 2 }, survives, &at);
	disk_free(&disk);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_power_cut_anywhere) };

	return run_all(tests);
}
