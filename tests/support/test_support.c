/* Every other test relies on these helpers to notice a failure. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/support.h"

struct greeting {
	const char *text;
	uint64_t number;
};

static void echo(struct peer *test, const void *argument)
{
	const struct greeting *greeting = argument;

	peer_send_text(test, greeting->text);
	peer_send_u64(test, greeting->number + peer_recv_u64(test));
	peer_await(test);
}

static void test_peer_gets_its_argument(void **state)
{
	const struct greeting greeting = { "hello", 40 };
	struct peer *peer = peer_start(echo, &greeting, sizeof(greeting));

	assert_string_equal(peer_recv_text(peer), "hello");
	peer_stop(peer);
	peer_send_u64(peer, 2);
	assert_false(peer_ready(peer));
	peer_continue(peer);
	assert_int_equal(peer_recv_u64(peer), 42);
	peer_signal(peer);
	peer_join(peer);
}

static void check_damaged_pattern(struct peer *test, const void *argument)
{
	uint8_t bytes[21];

	fill_pattern(bytes, sizeof(bytes), 1);
	bytes[20] ^= 1;
	assert_pattern(bytes, sizeof(bytes), 1);
}

static void check_wrong_code(struct peer *test, const void *argument)
{
	assert_rc(-EIO, -ERANGE);
}

static void check_missing_text(struct peer *test, const void *argument)
{
	assert_contains("needle", "haystack");
}

static void join_failing_peer(struct peer *test, const void *argument)
{
	peer_join(peer_start(check_wrong_code, NULL, 0));
}

static void run_quietly(struct peer *test, const void *argument)
{
	peer_main *const *check = argument;

	dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
	(*check)(test, NULL);
}

static void test_failures_are_noticed(void **state)
{
	static peer_main *const checks[] = { check_damaged_pattern, check_wrong_code,
					     check_missing_text, join_failing_peer };

	for (size_t i = 0; i < sizeof(checks) / sizeof(checks[0]); i++) {
		struct peer *peer = peer_start(run_quietly, &checks[i], sizeof(checks[i]));
		siginfo_t end;

		assert_ok(waitid(P_PID, (id_t)peer_pid(peer), &end, WEXITED | WNOWAIT));
		assert_int_equal(end.si_status, SIGABRT);
	}
}

static void test_files_round_trip(void **state)
{
	const char *path = temp_text("%s/file", temp_dir());
	static uint8_t bytes[100003];
	size_t length;
	void *copy;

	fill_pattern(bytes, sizeof(bytes), test_seed());
	write_file(path, bytes, sizeof(bytes));
	copy = read_file(path, &length);
	assert_int_equal(length, sizeof(bytes));
	assert_pattern(copy, length, test_seed());
	free(copy);
}

static void fill_small_disk(struct peer *test, const void *argument)
{
	const char *directory = temp_dir();
	int fd;

	mount_small_disk(directory, 1 << 16);
	fd = open(temp_text("%s/file", directory), O_WRONLY | O_CREAT, 0600);
	assert_int_equal(posix_fallocate(fd, 0, 1 << 17), ENOSPC);
}

static void test_small_disk_fills_up(void **state)
{
	peer_join(peer_start(fill_small_disk, NULL, 0));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_peer_gets_its_argument),
		cmocka_unit_test(test_failures_are_noticed),
		cmocka_unit_test(test_files_round_trip),
		cmocka_unit_test(test_small_disk_fills_up),
	};

	return run_all(tests);
}
