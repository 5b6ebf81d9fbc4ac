/*
 * The network between two hosts goes silent: no reset, no error, only lost packets. The server and
 * a bystander are on the test's host, and the clients that are cut off are on the other.
 */
#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"
#include "system/process/server.h"

#define TIMEOUT_MS 1000
/* How an error message names that time-out. */
#define TIMEOUT_TEXT " 1000 ms"
#define WAIT_LIMIT_MS 30000

#define ON_BOTH_HOSTS(command) command " && nsenter --net=\"$YONDER_TEST_PEER_NETNS\" " command

struct victim {
	char address[YD_ADDRESS_MAX];
	struct yd_conn_options options;
	struct yd_remote *remote;
	int (*call)(struct victim *victim);
};

static uint8_t buffer[REGION_LENGTH];

/* Packets are dropped on arrival, so that their sender learns nothing. */
static void drop_packets(void)
{
	assert_non_null(getenv("YONDER_TEST_PEER_NETNS"));
	assert_ok(
		system(ON_BOTH_HOSTS("nft 'table inet cut { chain input { "
				     "type filter hook input priority 0; iif cable drop; }; }'")));
}

static void pass_packets(void)
{
	assert_ok(system(ON_BOTH_HOSTS("nft delete table inet cut")));
}

static int read_word(struct victim *victim)
{
	return yd_read(victim->remote, 0, 8, buffer);
}

static int write_word(struct victim *victim)
{
	return yd_write(victim->remote, 0, buffer, 8);
}

static int write_more_than_a_socket_holds(struct victim *victim)
{
	return yd_write(victim->remote, 8, buffer, REGION_LENGTH - 16);
}

static int add_to_word(struct victim *victim)
{
	return yd_fetch_add(victim->remote, 0, 1, NULL);
}

/* A flush may wait longer than TIMEOUT_MS, but only for a peer that is known to be alive. */
static int flush_durably(struct victim *victim)
{
	return yd_flush(victim->remote, 0, 8, YD_DURABLE);
}

static int connect_again(struct victim *victim)
{
	struct yd_client *client;

	return yd_client_connect(victim->address, &victim->options, &client);
}

static int only_wait(struct victim *victim)
{
	struct yd_event event;
	size_t count;

	assert_ok(yd_queue_poll(victim->options.queue, 1, WAIT_LIMIT_MS, &event, &count));
	assert_int_equal(count, 1);
	assert_int_equal(event.type, YD_EVENT_CLOSED);
	assert_rc(read_word(victim), -ESTALE); /* sets the error message */
	return event.status;
}

static void expect_time_out(struct victim *victim, struct yd_client *client)
{
	int64_t start = now_ms();

	assert_rc(victim->call(victim), -ETIMEDOUT);
	assert_contains(yd_last_error(), TIMEOUT_TEXT);
	assert_ok(yd_client_close(client));
	assert_in_range(now_ms() - start, 0, WAIT_LIMIT_MS);
}

static void be_cut_off(struct peer *test, const void *argument)
{
	struct victim victim = *(const struct victim *)argument;
	struct yd_context *context;
	struct yd_client *client;

	assert_ok(yd_context_create(NULL, &context));
	assert_ok(yd_queue_create(context, &victim.options.queue));
	victim.remote = open_region(victim.address, &victim.options, &client);
	assert_ok(write_word(&victim));
	peer_signal(test);

	peer_await(test);
	expect_time_out(&victim, client);
	peer_signal(test);

	peer_await(test);
	victim.remote = open_region(victim.address, &victim.options, &client);
	assert_ok(read_word(&victim));
	assert_ok(yd_context_destroy(context));
}

static struct peer *start_victim(const char *address, int (*call)(struct victim *victim))
{
	struct victim victim = {
		.options = { .size = sizeof(victim.options), .timeout_ms = TIMEOUT_MS },
		.call = call,
	};
	struct peer *peer;

	memcpy(victim.address, address, strlen(address) + 1);
	peer = peer_start(be_cut_off, &victim, sizeof(victim));
	peer_await(peer);
	return peer;
}

static void count_time_out(void *count, enum yd_log_level level, const char *line)
{
	*(atomic_uint *)count += strstr(line, TIMEOUT_TEXT) != NULL;
}

/* The log shows that the server dropped clients by its own time-out, and not by the default. */
static void serve_with_time_out(struct peer *test, const void *argument)
{
	static atomic_uint time_outs;

	assert_ok(yd_log_set_callback(YD_LOG_WARN, count_time_out, &time_outs));
	serve(test, &(int){ TIMEOUT_MS });
	assert_true(time_outs > 0);
}

static size_t count_sockets(struct peer *process)
{
	DIR *directory = opendir(temp_text("/proc/%d/fd", peer_pid(process)));
	struct dirent *entry;
	struct stat status;
	size_t count = 0;

	assert_non_null(directory);
	while ((entry = readdir(directory)))
		if (fstatat(dirfd(directory), entry->d_name, &status, 0) == 0)
			count += S_ISSOCK(status.st_mode);
	closedir(directory);
	return count;
}

/* One round of a bystander's work. */
static void carry_on(struct yd_remote *remote)
{
	uint64_t written = (uint64_t)now_ms(), read;

	assert_ok(yd_write(remote, REGION_LENGTH - 8, &written, 8));
	assert_ok(yd_read(remote, REGION_LENGTH - 8, 8, &read));
	assert_int_equal(read, written);
	poll(NULL, 0, 5);
}

static void test_cut_off_clients_time_out_while_others_carry_on(void **state)
{
	static int (*const calls[])(struct victim *) = {
		read_word,   write_word,    write_more_than_a_socket_holds,
		add_to_word, flush_durably, connect_again,
		only_wait,
	};
	struct peer *server = peer_start_local(serve_with_time_out, NULL, 0);
	const char *address = peer_recv_text(server);
	struct yd_client *bystander;
	struct yd_remote *remote = open_region(address, NULL, &bystander);
	size_t sockets = count_sockets(server);
	struct peer *victims[ARRAY_LEN(calls)];
	int64_t cut_at;

	for (size_t i = 0; i < ARRAY_LEN(calls); i++)
		victims[i] = start_victim(address, calls[i]);
	assert_true(count_sockets(server) > sockets);

	drop_packets();
	cut_at = now_ms();
	for (size_t i = 0; i < ARRAY_LEN(calls); i++)
		peer_signal(victims[i]);
	/* The server gives them up too, and closes their sockets. */
	while (count_sockets(server) > sockets) {
		assert_in_range(now_ms() - cut_at, 0, WAIT_LIMIT_MS);
		carry_on(remote);
	}
	for (size_t i = 0; i < ARRAY_LEN(calls); i++)
		peer_await(victims[i]);

	pass_packets();
	for (size_t i = 0; i < ARRAY_LEN(calls); i++) {
		peer_signal(victims[i]);
		peer_join(victims[i]);
	}
	carry_on(remote);
	assert_ok(yd_client_close(bystander));
	peer_signal(server);
	peer_join(server);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_cut_off_clients_time_out_while_others_carry_on),
	};

	return run_all(tests);
}
