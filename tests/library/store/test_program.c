/* What a server's program and its clients see of each other: messages, events and eviction. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "server_fixture.h"

#define WAIT_LIMIT_MS 30000
#define MESSAGE_MAX (300 * KIB)
#define FLOOD_LENGTH (16 * KIB)
#define FLOOD_COUNT 128U

struct program {
	struct fixture fixture; /* for its address and directory */
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_server *server;
	uint8_t memory[4 * KIB], out[MESSAGE_MAX + 1], in[MESSAGE_MAX];
};

static struct program *program_start(void)
{
	struct program *program = calloc(1, sizeof(*program));
	char *directory = program->fixture.options.directory;

	snprintf(directory, sizeof(program->fixture.options.directory), "%s", temp_dir());
	assert_ok(yd_context_create(NULL, &program->context));
	assert_ok(yd_queue_create(program->context, &program->queue));
	assert_ok(yd_server_start(listen_address(),
				  YD_OPTIONS(yd_server_options, .directory = directory,
					     .max_message = MESSAGE_MAX, .queue = program->queue,
					     .user = program),
				  &program->server));
	assert_ok(yd_server_address(program->server, program->fixture.address));
	assert_ok(yd_server_share(program->server, "memory", program->memory,
				  sizeof(program->memory), YD_READ | YD_WRITE));
	return program;
}

static void program_stop(struct program *program)
{
	struct yd_event event;
	size_t count;

	assert_rc(yd_queue_destroy(program->queue), -EBUSY);
	assert_ok(yd_server_stop(program->server));
	assert_ok(yd_queue_poll(program->queue, 1, 0, &event, &count));
	assert_int_equal(count, 0);
	assert_ok(yd_context_destroy(program->context));
	free(program);
}

static struct yd_event expect(struct program *program, enum yd_event_type type)
{
	struct yd_event event;
	size_t count;

	assert_ok(yd_queue_poll(program->queue, 1, WAIT_LIMIT_MS, &event, &count));
	assert_int_equal(count, 1);
	assert_int_equal(event.type, type);
	assert_ptr_equal(event.user, program);
	return event;
}

static void expect_message(struct program *program, uint64_t from, size_t length, uint64_t seed)
{
	uint64_t peer;
	size_t got;

	assert_ok(yd_server_recv(program->server, MESSAGE_MAX, WAIT_LIMIT_MS, program->in, &got,
				 &peer));
	assert_int_equal(peer, from);
	assert_int_equal(got, length);
	assert_pattern(program->in, length, seed);
}

static void expect_reply(struct program *program, struct yd_channel *channel, size_t length,
			 uint64_t seed)
{
	size_t got;

	assert_ok(yd_channel_recv(channel, MESSAGE_MAX, WAIT_LIMIT_MS, program->in, &got));
	assert_int_equal(got, length);
	assert_pattern(program->in, length, seed);
}

static struct yd_channel *channel_of(struct yd_client *client)
{
	struct yd_channel *channel = NULL;

	assert_ok(yd_client_channel(client, &channel));
	return channel;
}

static void test_messages_of_every_size_go_both_ways(void **state)
{
	static const size_t lengths[] = { 0, 1, 56, 9000, 32 * KIB + 1, MESSAGE_MAX };
	struct program *program = program_start();
	struct yd_client *clients[2];
	uint64_t peers[2];

	for (size_t i = 0; i < 2; i++) {
		clients[i] = fixture_connect(&program->fixture);
		peers[i] = expect(program, YD_EVENT_CONNECTED).peer;
	}
	assert_int_not_equal(peers[0], peers[1]);
	for (size_t i = 0; i < ARRAY_LEN(lengths); i++) {
		struct yd_channel *channel = channel_of(clients[i % 2]);
		struct yd_event event;

		fill_pattern(program->out, lengths[i], i);
		assert_ok(yd_channel_send(channel, program->out, lengths[i]));
		event = expect(program, YD_EVENT_MESSAGE);
		assert_int_equal(event.peer, peers[i % 2]);
		assert_int_equal(event.length, lengths[i]);
		expect_message(program, event.peer, lengths[i], i);
		assert_ok(yd_server_send(program->server, event.peer, program->out, lengths[i]));
		memset(program->out, 0, lengths[i]);
		memset(program->in, 0, lengths[i]);
		expect_reply(program, channel, lengths[i], i);
	}
	assert_rc(yd_channel_send(channel_of(clients[0]), program->out, MESSAGE_MAX + 1),
		  -EMSGSIZE);
	assert_ok(yd_client_close(clients[0]));
	assert_ok(yd_client_close(clients[1]));
	program_stop(program);
}

/* On an adapter these writes are staged, and take several requests. */
static void test_a_message_follows_the_writes_before_it(void **state)
{
	struct program *program = program_start();
	struct poster poster = poster_connect(&program->fixture, MESSAGE_MAX);
	uint64_t peer = expect(program, YD_EVENT_CONNECTED).peer;
	struct yd_remote *file = create_region(poster.client, "file", MESSAGE_MAX + 8);
	const uint64_t word = 0x0123456789abcdef;
	size_t length;
	uint8_t *bytes;

	fill_pattern(poster.bytes, MESSAGE_MAX, 7);
	assert_ok(yd_post_write(file, 0, poster.region, 0, MESSAGE_MAX, YD_MORE, 1));
	assert_ok(yd_post_write64(file, MESSAGE_MAX, word, YD_MORE, 2));
	assert_ok(yd_channel_send(channel_of(poster.client), NULL, 0));
	expect_message(program, peer, 0, 0);
	bytes = read_file(fixture_path(&program->fixture, "file"), &length);
	assert_pattern(bytes, MESSAGE_MAX, 7);
	assert_memory_equal(bytes + MESSAGE_MAX, &word, sizeof(word));
	free(bytes);
	poster_close(&poster);
	program_stop(program);
}

static void flush_and_say_goodbye(struct peer *test, const void *fixture)
{
	struct yd_client *client = fixture_connect(fixture);
	struct yd_remote *log = create_region(client, "logs/one", 8 * KIB);
	uint8_t message[100];

	assert_ok(yd_flush(log, 100, 5000, YD_DURABLE));
	fill_pattern(message, sizeof(message), 3);
	assert_ok(yd_channel_send(channel_of(client), message, sizeof(message)));
	assert_ok(yd_client_close(client));
}

static void test_the_events_of_a_session(void **state)
{
	struct program *program = program_start();
	struct peer *connecting_peer =
		peer_start(flush_and_say_goodbye, &program->fixture, sizeof(program->fixture));
	uint64_t peer = expect(program, YD_EVENT_CONNECTED).peer;
	struct yd_event event;
	size_t length;

	peer_join(connecting_peer);
	event = expect(program, YD_EVENT_FLUSHED);
	assert_int_equal(event.peer, peer);
	assert_string_equal(event.name, "logs/one");
	assert_int_equal(event.offset, 100);
	assert_int_equal(event.length, 5000);
	assert_int_equal(expect(program, YD_EVENT_MESSAGE).length, 100);
	event = expect(program, YD_EVENT_CLOSED);
	assert_int_equal(event.peer, peer);
	assert_int_equal(event.status, 0);

	assert_rc(yd_server_recv(program->server, 99, 0, program->in, &length, NULL), -EMSGSIZE);
	expect_message(program, peer, 100, 3);
	assert_rc(yd_server_recv(program->server, 99, 1, program->in, &length, NULL), -EAGAIN);
	assert_rc(yd_server_send(program->server, peer, "", 0), -ENOTCONN);
	program_stop(program);
}

static void test_eviction_ends_one_client(void **state)
{
	struct program *program = program_start();
	struct yd_client *evicted = fixture_connect(&program->fixture);
	uint64_t peer = expect(program, YD_EVENT_CONNECTED).peer;
	struct yd_client *other = fixture_connect(&program->fixture);
	struct yd_remote *remote = open_region(evicted, "memory");
	struct yd_event event;

	expect(program, YD_EVENT_CONNECTED);
	assert_ok(yd_write(remote, 0, "a", 1));
	assert_ok(yd_server_evict(program->server, peer));
	assert_int_not_equal(yd_write(remote, 0, "b", 1), 0);
	assert_int_equal(program->memory[0], 'a');
	event = expect(program, YD_EVENT_CLOSED);
	assert_int_equal(event.peer, peer);
	assert_int_equal(event.status, -ECONNABORTED);
	assert_rc(yd_server_evict(program->server, peer), -ENOTCONN);
	assert_ok(yd_write(open_region(other, "memory"), 0, "c", 1));
	assert_ok(yd_client_close(evicted));
	assert_ok(yd_client_close(other));
	program_stop(program);
}

static void test_a_client_that_is_behind_refuses_sends(void **state)
{
	struct program *program = program_start();
	struct yd_client *client = fixture_connect(&program->fixture);
	uint64_t peer = expect(program, YD_EVENT_CONNECTED).peer;
	unsigned sent = 0;
	int rc;

	do {
		fill_pattern(program->out, FLOOD_LENGTH, sent);
		rc = yd_server_send(program->server, peer, program->out, FLOOD_LENGTH);
	} while (!rc && ++sent < FLOOD_COUNT);
	assert_rc(rc, -EAGAIN);
	open_region(client, "memory");
	for (unsigned i = 0; i < sent; i++)
		expect_reply(program, channel_of(client), FLOOD_LENGTH, i);
	assert_int_equal(expect(program, YD_EVENT_WRITABLE).peer, peer);
	assert_ok(yd_server_send(program->server, peer, "", 0));
	assert_ok(yd_client_close(client));
	program_stop(program);
}

static void flood(struct peer *test, const void *fixture)
{
	struct yd_client *client = fixture_connect(fixture);
	uint8_t message[FLOOD_LENGTH];

	for (unsigned i = 0; i < FLOOD_COUNT; i++) {
		fill_pattern(message, sizeof(message), i);
		assert_ok(yd_channel_send(channel_of(client), message, sizeof(message)));
	}
	peer_signal(test);
	assert_ok(yd_client_close(client));
}

static void test_a_program_that_is_behind_holds_up_the_sender(void **state)
{
	struct program *program = program_start();
	struct peer *sender = peer_start(flood, &program->fixture, sizeof(program->fixture));
	uint64_t peer = expect(program, YD_EVENT_CONNECTED).peer;
	struct yd_client *other;

	for (size_t i = 0; i < MIB / FLOOD_LENGTH; i++)
		expect(program, YD_EVENT_MESSAGE);
	other = fixture_connect(&program->fixture);
	expect(program, YD_EVENT_CONNECTED);
	assert_false(peer_ready(sender));
	for (unsigned i = 0; i < FLOOD_COUNT; i++)
		expect_message(program, peer, FLOOD_LENGTH, i);
	peer_await(sender);
	peer_join(sender);
	assert_ok(yd_client_close(other));
	program_stop(program);
}

/* An event's name outlasts its file, and blocking calls, though the server frees old names. */
static void test_the_name_in_an_event_lasts_until_the_next_poll(void **state)
{
	struct program *program = program_start();
	struct yd_client *client = NULL;
	const char *name = NULL;

	assert_ok(yd_client_connect(program->fixture.address,
				    YD_OPTIONS(yd_conn_options, .queue = program->queue), &client));
	expect(program, YD_EVENT_CONNECTED);
	for (int made = 0, polled = 0; made < 12; made++) {
		struct yd_remote *remote = create_region(client, temp_text("file %d", made), KIB);

		assert_ok(yd_flush(remote, 0, KIB, YD_DURABLE));
		assert_ok(yd_remote_close(remote));
		assert_ok(yd_client_remove(client, temp_text("file %d", made)));
		if (name)
			assert_string_equal(name, temp_text("file %d", polled - 1));
		for (; made % 3 && polled < made + made % 2; polled++) {
			name = expect(program, YD_EVENT_FLUSHED).name;
			assert_string_equal(name, temp_text("file %d", polled));
		}
	}
	assert_ok(yd_client_close(client));
	program_stop(program);
}

static void ask_for_much_and_stop(struct peer *test, const void *fixture)
{
	struct poster poster = poster_connect(fixture, MIB);
	struct yd_remote *remote = create_region(poster.client, "shelf", MIB);

	for (unsigned i = 0; i < 64; i++)
		assert_ok(yd_post_read(remote, 0, poster.region, 0, MIB, 0, i));
	peer_signal(test);
	raise(SIGSTOP);
}

/* The server would wait an hour for it, so the others are not served by its being dropped. */
static void test_a_client_that_stops_reading_holds_up_nobody(void **state)
{
	struct fixture fixture = FIXTURE(.timeout_ms = 3600000);
	struct peer *neighbour = peer_start_local(ask_for_much_and_stop, &fixture, sizeof(fixture));
	struct yd_client *client = fixture_connect(&fixture);
	static uint8_t bytes[MIB];
	struct yd_remote *remote;

	peer_await(neighbour);
	remote = open_region(client, "shelf");
	fill_pattern(bytes, MIB, 1);
	assert_ok(yd_write(remote, 0, bytes, MIB));
	assert_ok(yd_flush(remote, 0, MIB, YD_DURABLE));
	memset(bytes, 0, MIB);
	assert_ok(yd_read(remote, 0, MIB, bytes));
	assert_pattern(bytes, MIB, 1);
	assert_usable(client);
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
	peer_kill(neighbour);
}

static void test_misuse(void **state)
{
	struct program *program = program_start();
	struct yd_server *server = program->server;
	struct yd_channel *channel;
	struct yd_client *client;
	size_t length;

	assert_ok(yd_client_connect(program->fixture.address,
				    YD_OPTIONS(yd_conn_options, .max_message = 3), &client));
	assert_rc(yd_server_send(server, expect(program, YD_EVENT_CONNECTED).peer, "four", 4),
		  -EMSGSIZE);
	assert_rc(yd_server_recv(NULL, 1, 0, program->in, &length, NULL), -EINVAL);
	assert_rc(yd_server_recv(server, 1, 0, NULL, &length, NULL), -EINVAL);
	assert_rc(yd_server_recv(server, 1, 0, program->in, NULL, NULL), -EINVAL);
	assert_rc(yd_server_send(NULL, 1, "", 0), -EINVAL);
	assert_rc(yd_server_send(server, 1, NULL, 1), -EINVAL);
	assert_rc(yd_server_send(server, 0, "", 0), -ENOTCONN);
	assert_rc(yd_server_evict(NULL, 1), -EINVAL);
	assert_rc(yd_client_channel(NULL, &channel), -EINVAL);
	assert_rc(yd_client_channel(client, NULL), -EINVAL);
	assert_contains(yd_last_error(), "NULL");
	assert_ok(yd_channel_send(channel_of(client), "never received", 14));
	expect(program, YD_EVENT_MESSAGE);
	assert_ok(yd_client_close(client));
	program_stop(program);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_messages_of_every_size_go_both_ways),
		cmocka_unit_test(test_a_message_follows_the_writes_before_it),
		cmocka_unit_test(test_the_events_of_a_session),
		cmocka_unit_test(test_eviction_ends_one_client),
		cmocka_unit_test(test_a_client_that_is_behind_refuses_sends),
		cmocka_unit_test(test_a_program_that_is_behind_holds_up_the_sender),
		cmocka_unit_test(test_the_name_in_an_event_lasts_until_the_next_poll),
		cmocka_unit_test(test_a_client_that_stops_reading_holds_up_nobody),
		cmocka_unit_test(test_misuse),
	};

	return run_all(tests);
}
