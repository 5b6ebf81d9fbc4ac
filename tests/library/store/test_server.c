/* Starting and stopping a server, reaching it, and what becomes of peers that die. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "server_fixture.h"

#define SHORT_TIMEOUT_MS 1000
#define WAIT_LIMIT_MS 30000
/* With this time-out, no keepalive is sent within WAIT_LIMIT_MS. */
#define PATIENT_MS (20 * WAIT_LIMIT_MS)

static int start_on(const char *address, const char *directory, struct yd_server **server)
{
	return yd_server_start(address, YD_OPTIONS(yd_server_options, .directory = directory),
			       server);
}

static void test_starts_that_are_refused(void **state)
{
	const char *taken = temp_dir(), *spare = temp_dir();
	uint64_t before = tree_digest(spare);
	struct yd_server *server = NULL, *second = NULL;
	char address[YD_ADDRESS_MAX];

	assert_ok(start_on(listen_address(), taken, &server));
	assert_ok(yd_server_address(server, address));
	assert_rc(start_on(address, spare, &second), -EADDRINUSE);
	assert_rc(start_on(listen_address(), taken, &second), -EBUSY);
	assert_contains(yd_last_error(), "another server");
	assert_rc(yd_server_start(listen_address(),
				  YD_OPTIONS(yd_server_options, .directory = taken, .read_only = 1),
				  &second),
		  -EBUSY);
	assert_rc(start_on(listen_address(), temp_text("%s/missing", spare), &second), -ENOENT);
	assert_contains(yd_last_error(), "missing");
	assert_null(second);
	assert_int_equal(tree_digest(spare), before);

	assert_ok(yd_server_stop(server));
	assert_ok(start_on(address, taken, &server));
	assert_ok(yd_server_stop(server));
}

static void test_the_stored_state(void **state)
{
	static const struct {
		const char *text;
		int status;
		const char *after;
	} rows[] = {
		{ "yonder store 1\nepoch 9000000000000000\n", 0,
		  "yonder store 1\nepoch 9000000000000001\n" },
		{ "yonder store 2\nanything", -EPROTONOSUPPORT, NULL },
		{ "yonder store 1\nepoch 12", -EBADMSG, NULL },
		{ "yonder store 1\nepoch -1\n", -EBADMSG, NULL },
		{ "yonder store 1\nepoch 18446744073709551615\n", -EBADMSG, NULL },
		{ "yonder store 1\nepoch 1\nmore\n", -EBADMSG, NULL },
		{ "", -EBADMSG, NULL },
	};
	const char *directory = temp_dir(), *path = temp_text("%s/.yonder/state", directory);
	const char *draft = temp_text("%s/.yonder/draft-7", directory);

	assert_int_equal(mkdir(temp_text("%s/.yonder", directory), 0700), 0);
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		struct yd_server *server = NULL;
		char *text;

		write_file(path, rows[i].text, strlen(rows[i].text));
		write_file(draft, "", 0);
		assert_rc(start_on(listen_address(), directory, &server), rows[i].status);
		if (rows[i].status)
			assert_contains(yd_last_error(), path);
		assert_ok(yd_server_stop(server));
		text = read_file(path, NULL);
		assert_string_equal(text, rows[i].after ? rows[i].after : rows[i].text);
		free(text);
		assert_int_equal(access(draft, F_OK), rows[i].status ? 0 : -1);
	}
}

static void test_a_server_without_a_directory(void **state)
{
	static uint64_t words[2] = { 7 };
	static struct yd_entry entries[2];
	struct yd_server *server = NULL;
	struct yd_client *client = NULL;
	char address[YD_ADDRESS_MAX];
	struct yd_remote *remote;
	size_t count = 0;

	assert_ok(yd_server_start(listen_address(), NULL, &server));
	assert_ok(yd_server_address(server, address));
	assert_ok(yd_server_share(server, "words", words, sizeof(words), YD_READ));
	assert_ok(yd_client_connect(address, NULL, &client));
	assert_ok(yd_client_list(client, NULL, 2, entries, &count));
	assert_int_equal(count, 1);
	assert_string_equal(entries[0].name, "words");
	assert_rc(yd_client_open(client, "new", NULL, &remote), -ENOENT);
	assert_rc(yd_client_remove(client, "new"), -ENOENT);
	assert_rc(yd_client_open(client, "new", YD_OPTIONS(yd_open_options, .flags = YD_CREATE),
				 &remote),
		  -EROFS);

	remote = open_region(client, "words");
	assert_ok(yd_server_stop(server));
	assert_int_not_equal(yd_read(remote, 0, 8, &words[1]), 0);
	assert_int_equal(words[1], 0);
	assert_ok(yd_client_close(client));
}

static void test_misuse(void **state)
{
	struct fixture fixture = FIXTURE(.shares = false);
	struct yd_client *client = fixture_connect(&fixture);
	struct yd_server *server = NULL;
	struct yd_remote *remote;
	static uint64_t words[2];
	size_t count;

	assert_rc(yd_server_start(listen_address(), NULL, NULL), -EINVAL);
	assert_ok(yd_server_start(listen_address(), NULL, &server));
	assert_rc(yd_server_share(NULL, "a", words, 8, YD_READ), -EINVAL);
	assert_rc(yd_server_share(server, NULL, words, 8, YD_READ), -EINVAL);
	assert_rc(yd_server_share(server, "../a", words, 8, YD_READ), -EINVAL);
	assert_rc(yd_server_share(server, "a", NULL, 8, YD_READ), -EINVAL);
	assert_rc(yd_server_share(server, "a", words, SIZE_MAX, YD_READ), -EINVAL);
	assert_rc(yd_server_share(server, "a", words, 8, 0), -EINVAL);
	assert_rc(yd_server_share(server, "a", words, 8, 8), -EINVAL);
	assert_rc(yd_server_share(server, "a", (char *)words + 1, 8, YD_ATOMIC), -EINVAL);
	assert_rc(yd_server_share_region(server, "a", NULL), -EINVAL);
	assert_ok(yd_server_stop(server));

	assert_rc(yd_client_open(NULL, "a", NULL, &remote), -EINVAL);
	assert_rc(yd_client_open(client, "a", NULL, NULL), -EINVAL);
	assert_rc(
		yd_client_open(client, "a", YD_OPTIONS(yd_open_options, .flags = 1 << 16), &remote),
		-EINVAL);
	assert_rc(
		yd_client_open(client, "a", YD_OPTIONS(yd_open_options, .flags = YD_EXCL), &remote),
		-EINVAL);
	assert_rc(yd_client_remove(client, NULL), -EINVAL);
	assert_rc(yd_client_list(client, NULL, 1, NULL, &count), -EINVAL);
	assert_usable(client);
	assert_ok(yd_client_close(client));
	assert_ok(yd_client_close(NULL));
	fixture_stop(&fixture);
}

static void *share_repeatedly(void *server)
{
	static uint64_t word;
	char name[32];

	snprintf(name, sizeof(name), "thread-%d", gettid());
	for (int i = 0; i < 200; i++)
		if (yd_server_share(server, name, &word, sizeof(word), YD_READ) ||
		    yd_server_unshare(server, name))
			return server;
	return NULL;
}

static void test_threads_share_at_once(void **state)
{
	struct yd_server *server = NULL;
	pthread_t threads[4];
	void *failed;

	assert_ok(yd_server_start(listen_address(), NULL, &server));
	for (size_t i = 0; i < ARRAY_LEN(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, share_repeatedly, server), 0);
	for (size_t i = 0; i < ARRAY_LEN(threads); i++) {
		assert_int_equal(pthread_join(threads[i], &failed), 0);
		assert_null(failed);
	}
	assert_ok(yd_server_stop(server));
}

static void test_a_killed_server_gives_an_error_at_once(void **state)
{
	struct fixture fixture = FIXTURE(.shares = false);
	struct yd_client *client = NULL;
	struct yd_remote *remote;
	int rc;

	assert_ok(yd_client_connect(
		fixture.address, YD_OPTIONS(yd_conn_options, .timeout_ms = PATIENT_MS), &client));
	remote = create_region(client, "file", KIB);
	peer_kill(fixture.peer);
	rc = yd_flush(remote, 0, 8, YD_DURABLE);
	assert_true(rc && rc != -ETIMEDOUT);
	assert_rc(yd_write(remote, 0, "x", 1), -ESTALE);
	assert_rc(yd_client_remove(client, "file"), -ESTALE);
	assert_ok(yd_remote_close(remote));
	assert_ok(yd_client_close(client));
}

/* Not the far longer time-out of a flush, which is for a server that is alive. */
static void test_a_stopped_server_times_out(void **state)
{
	struct fixture fixture = FIXTURE(.shares = false);
	struct yd_client *client = NULL;
	struct yd_remote *remote;
	int64_t stopped;

	assert_ok(yd_client_connect(fixture.address,
				    YD_OPTIONS(yd_conn_options, .timeout_ms = SHORT_TIMEOUT_MS),
				    &client));
	remote = create_region(client, "file", KIB);
	peer_stop(fixture.peer);
	stopped = now_ms();
	assert_rc(yd_flush(remote, 0, 8, YD_DURABLE), -ETIMEDOUT);
	assert_contains(yd_last_error(), temp_text(" %d ms", SHORT_TIMEOUT_MS));
	assert_ok(yd_client_close(client));
	assert_in_range(now_ms() - stopped, 0, WAIT_LIMIT_MS);
	peer_continue(fixture.peer);
	client = fixture_connect(&fixture);
	assert_usable(client);
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
}

static void write_until_killed(struct peer *test, const void *argument)
{
	struct yd_remote *remote = create_region(fixture_connect(argument), "busy", MIB);
	static uint8_t bytes[MIB];

	for (int round = 0; round < 100000 && !yd_write(remote, 0, bytes, MIB); round++) {
		if (round == 1)
			peer_signal(test);
		if (yd_flush(remote, 0, MIB, YD_DURABLE))
			break;
	}
	peer_await(test);
}

/* The server has one place to spare, so a connection proves that the last client has lost it. */
static void await_free_place(const struct fixture *fixture)
{
	int64_t deadline = now_ms() + WAIT_LIMIT_MS;
	struct yd_client *client = NULL;
	int rc;

	while ((rc = yd_client_connect(fixture->address, NULL, &client)) == -EUSERS)
		assert_true(now_ms() < deadline);
	assert_ok(rc);
	assert_ok(yd_client_close(client));
}

static void test_others_carry_on_when_a_client_dies_or_stops(void **state)
{
	for (int stops = 0; stops < 2; stops++) {
		struct fixture fixture =
			FIXTURE(.max_clients = 2,
				.timeout_ms = stops ? 2 * SHORT_TIMEOUT_MS : PATIENT_MS);
		struct yd_client *bystander = fixture_connect(&fixture), *surplus;
		struct peer *victim =
			peer_start_local(write_until_killed, &fixture, sizeof(fixture));

		peer_await(victim);
		assert_rc(yd_client_connect(fixture.address, NULL, &surplus), -EUSERS);
		assert_contains(yd_last_error(), "limit of 2 clients");
		if (stops)
			peer_stop(victim);
		else
			peer_kill(victim);
		assert_usable(bystander);
		/* An adapter answers for a stopped client, which then counts as idle. */
		if (!stops || !link_outlives_stop())
			await_free_place(&fixture);
		assert_usable(bystander);
		assert_ok(yd_client_close(bystander));
		fixture_stop(&fixture);
	}
}

static uint64_t processor_ns(struct server_state *host, uint64_t unused)
{
	struct timespec used;

	(void)host;
	(void)unused;
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec;
}

/* In each second. A thread that spins uses more on a busy machine, and an emulated server less. */
#define SPINNING_NS 50000000

static void test_an_idle_server_rests(void **state)
{
	struct fixture fixture = FIXTURE(.shares = true);
	struct poster poster = poster_connect(&fixture, KIB);
	struct yd_remote *remote = create_region(poster.client, "file", KIB);
	struct yd_client *client = NULL;
	uint64_t least = UINT64_MAX;
	struct yd_event event;
	size_t count;

	for (int i = 1; i < 20; i++) {
		assert_ok(yd_client_connect(fixture.address,
					    YD_OPTIONS(yd_conn_options, .queue = poster.queue),
					    &client));
		open_region(client, "sealed");
	}
	for (int i = 0; i < 10; i++)
		assert_ok(yd_flush(remote, 0, 8, YD_DURABLE));
	/* The first seconds may hold work left over from connecting. */
	for (int second = 0; second < 5 && least > SPINNING_NS; second++) {
		uint64_t before = fixture_call(&fixture, processor_ns, 0);

		assert_ok(yd_queue_poll(poster.queue, 1, 1000, &event, &count));
		assert_int_equal(count, 0);
		least = fixture_call(&fixture, processor_ns, 0) - before;
	}
	assert_in_range(least, 0, SPINNING_NS);
	poster_close(&poster);
	fixture_stop(&fixture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_starts_that_are_refused),
		cmocka_unit_test(test_the_stored_state),
		cmocka_unit_test(test_a_server_without_a_directory),
		cmocka_unit_test(test_misuse),
		cmocka_unit_test(test_threads_share_at_once),
		cmocka_unit_test(test_a_killed_server_gives_an_error_at_once),
		cmocka_unit_test(test_a_stopped_server_times_out),
		cmocka_unit_test(test_others_carry_on_when_a_client_dies_or_stops),
		cmocka_unit_test(test_an_idle_server_rests),
	};

	return run_all(tests);
}
