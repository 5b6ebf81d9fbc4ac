/* The transport and the opening request, against a peer that is correct, gone, or sends invalid
 * data. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/bytes.h"
#include "base/error.h"
#include "channel/service.h"
#include "copy/copy.h"
#include "copy/record.h"
#include "copy/session.h"
#include "copy/transport.h"
#include "device/provider.h"
#include "support/support.h"

#define MESSAGES 24
#define SMALL_MESSAGE (64U << 10)

static uint8_t answer[YD_COPY_ANSWER_MAX];

static struct yd_listener *listen_for(struct peer *test)
{
	struct yd_listener *listener;
	char address[YD_ADDRESS_MAX];

	assert_ok(yd_copy_listen(listen_address(), NULL, &listener));
	assert_ok(yd_listener_address(listener, address));
	peer_send_text(test, address);
	return listener;
}

static struct yd_copy_transport *accept_wire(struct yd_listener *listener)
{
	struct yd_copy_transport *transport;

	assert_ok(yd_copy_transport_create(&transport));
	assert_ok(yd_copy_transport_accept(transport, listener, -1));
	return transport;
}

static struct yd_copy_transport *connect_wire(const char *address)
{
	struct yd_copy_transport *transport;

	assert_ok(yd_copy_connect(address, NULL, &transport));
	return transport;
}

static void send_pattern(struct yd_copy_transport *transport, size_t length, uint64_t seed)
{
	struct yd_copy_batch *batch;

	assert_ok(yd_copy_transport_take(transport, &batch));
	fill_pattern(batch->bytes, length, seed);
	batch->length = length;
	assert_ok(yd_copy_transport_send(transport, batch));
}

static void ignore_note(struct yd_copy_observer *observer, enum yd_copy_note kind, const char *path,
			const char *reason)
{
}

/* Returns the result of a whole copy, or else how many files it made. */
static int copy(const char *address, bool pull, unsigned flags, const char *from, const char *to)
{
	const struct yd_copy_options options = { pull, flags, &from, 1, to };
	struct yd_copy_observer observer = { .note = ignore_note };
	struct yd_copy_transport *transport = connect_wire(address);
	int rc = yd_copy_run(transport, &options, &observer);

	yd_copy_transport_close(transport);
	return rc ? rc : (int)observer.progress.files;
}

static const char *make_file(size_t length)
{
	const char *path = temp_text("%s/file", temp_dir());

	fill_pattern(answer, length, 1);
	write_file(path, answer, length);
	return path;
}

/* ---- Batches and answers ---- */

static size_t length_of(uint64_t number, size_t most)
{
	uint64_t state = test_seed() + number;

	if (number < 2)
		return number ? most : 0;
	return random_below(&state, most >> random_below(&state, 12));
}

static struct yd_provider real;

static int get_small_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	int rc = real.get_port(context, port, attr);

	attr->max_msg_sz = YD_MIN(attr->max_msg_sz, SMALL_MESSAGE);
	return rc;
}

static void limit_device(void)
{
	const struct yd_provider *table =
		link_is("hardware") ? &yd_adapter_provider : &yd_software_provider;
	struct yd_provider limited;

	real = *table;
	limited = real;
	limited.get_port = get_small_port;
	overwrite_constant(table, &limited, sizeof(limited));
}

static void echoing_sink(struct peer *test, const void *argument)
{
	struct yd_listener *listener;
	struct yd_copy_batch *batch;
	struct yd_copy_transport *transport;

	if (*(const bool *)argument)
		limit_device();
	listener = listen_for(test);
	transport = accept_wire(listener);
	yd_copy_transport_expect_batches(transport);
	assert_rc(yd_copy_transport_receive(transport, 0, &batch), -EAGAIN);
	peer_signal(test);
	for (uint64_t i = 0; i < MESSAGES; i++) {
		assert_ok(yd_copy_transport_receive(transport, -1, &batch));
		assert_int_equal(batch->length, length_of(i, YD_COPY_BATCH_MAX));
		assert_pattern(batch->bytes, batch->length, i);
		yd_copy_transport_release(transport, batch);
		fill_pattern(answer, length_of(i, YD_COPY_ANSWER_MAX), ~i);
		assert_ok(yd_copy_transport_answer(transport, answer,
						   length_of(i, YD_COPY_ANSWER_MAX)));
	}
	yd_copy_transport_close(transport);
	yd_listener_close(listener);
}

static void exchange(bool small_device)
{
	struct peer *peer = peer_start(echoing_sink, &small_device, sizeof(small_device));
	struct yd_copy_transport *transport = connect_wire(peer_recv_text(peer));
	size_t length;

	peer_await(peer);
	for (uint64_t i = 0; i < MESSAGES; i++)
		send_pattern(transport, length_of(i, YD_COPY_BATCH_MAX), i);
	peer_join(peer);
	for (uint64_t i = 0; i < MESSAGES; i++) {
		assert_ok(yd_copy_transport_receive_answer(transport, -1, answer, &length));
		assert_int_equal(length, length_of(i, YD_COPY_ANSWER_MAX));
		assert_pattern(answer, length, ~i);
	}
	assert_rc(yd_copy_transport_receive_answer(transport, -1, answer, &length), -EPIPE);
	yd_copy_transport_close(transport);
}

static void test_messages_arrive_in_order_and_outlast_their_sender(void **state)
{
	exchange(false);
}

static void test_batches_above_the_largest_message_of_the_device(void **state)
{
	exchange(true);
}

/* ---- Failures ---- */

static void idle_sink(struct peer *test, const void *argument)
{
	struct yd_listener *listener = listen_for(test);
	struct yd_copy_transport *transport = accept_wire(listener);

	yd_copy_transport_expect_batches(transport);
	peer_signal(test);
	peer_await(test);
	yd_copy_transport_fail(transport, yd_fail(-ENOSPC, "the disk is full"));
	yd_copy_transport_close(transport);
	yd_listener_close(listener);
}

/* Uses up both ends' batches, so that the next take waits. */
static struct yd_copy_transport *fill_wire(struct peer *peer)
{
	struct yd_copy_transport *transport = connect_wire(peer_recv_text(peer));

	peer_await(peer);
	for (uint64_t i = 0; i < 2 * (uint64_t)YD_COPY_POOL_BATCHES; i++)
		send_pattern(transport, SMALL_MESSAGE, i);
	return transport;
}

static void test_a_failure_reaches_a_waiting_source(void **state)
{
	struct peer *peer = peer_start(idle_sink, NULL, 0);
	struct yd_copy_transport *transport = fill_wire(peer);
	struct yd_copy_batch *batch;
	size_t length;

	peer_signal(peer);
	assert_rc(yd_copy_transport_receive_answer(transport, -1, answer, &length), -ENOSPC);
	assert_rc(yd_copy_transport_take(transport, &batch), -ENOSPC);
	assert_contains(yd_last_error(), "reports: the disk is full");
	yd_copy_transport_close(transport);
	peer_join(peer);
}

static void test_a_killed_sink_fails_a_waiting_source(void **state)
{
	struct peer *peer = peer_start(idle_sink, NULL, 0);
	struct yd_copy_transport *transport = fill_wire(peer);
	size_t length;

	peer_kill(peer);
	assert_true(yd_copy_transport_receive_answer(transport, -1, answer, &length) < 0);
	assert_true(yd_copy_transport_check(transport) < 0);
	yd_copy_transport_close(transport);
}

/* ---- Damaged and senseless messages ---- */

static void send_raw(struct yd_channel *channel, uint8_t kind, uint32_t number, const void *body,
		     size_t length, size_t damaged)
{
	uint8_t message[YD_COPY_MSG_HEADER + 64] = { YD_COPY_VERSION, kind };

	memcpy(message + YD_COPY_MSG_HEADER, body, length);
	yd_put_le32(message + 4, number);
	yd_put_le64(message + 8, XXH3_64bits_withSeed(body, length, kind));
	if (damaged < sizeof(message))
		message[damaged] ^= 0x10;
	assert_ok(yd_channel_send(channel, message, YD_COPY_MSG_HEADER + length));
}

/* In each field of the header, and at both ends of the data. */
static const size_t damages[] = { 0, 1, 2, 4, 8, YD_COPY_MSG_HEADER, YD_COPY_MSG_HEADER + 3 };

static void wary_sink(struct peer *test, const void *argument)
{
	struct yd_listener *listener = listen_for(test);

	for (size_t i = 0; i < ARRAY_LEN(damages); i++) {
		struct yd_copy_transport *transport = accept_wire(listener);
		int want = damages[i] < 8 ? -EPROTO : -EBADMSG;
		struct yd_copy_batch *batch;

		yd_copy_transport_expect_batches(transport);
		peer_signal(test);
		assert_ok(yd_copy_transport_receive(transport, -1, &batch));
		yd_copy_transport_release(transport, batch);
		peer_await(test);
		assert_rc(yd_copy_transport_receive(transport, -1, &batch), want);
		assert_contains(yd_last_error(), damages[i] ? "corrupted" : "another version");
		assert_rc(yd_copy_transport_receive(transport, -1, &batch), want);
		yd_copy_transport_close(transport);
	}
	yd_listener_close(listener);
}

static void test_a_corrupted_byte_is_caught(void **state)
{
	struct peer *peer = peer_start(wary_sink, NULL, 0);
	const char *address = peer_recv_text(peer);

	for (size_t i = 0; i < ARRAY_LEN(damages); i++) {
		struct yd_channel *channel;
		size_t length;

		assert_ok(yd_copy_service_connect(address, NULL, &channel));
		peer_await(peer);
		send_raw(channel, YD_COPY_MSG_BATCH, 0, "good", 4, SIZE_MAX);
		send_raw(channel, YD_COPY_MSG_BATCH, 1, "evil", 4, damages[i]);
		if (damages[i] >= 8)
			send_raw(channel, YD_COPY_MSG_BATCH, 2, "late", 4, SIZE_MAX);
		peer_signal(peer);
		assert_ok(yd_channel_recv(channel, sizeof(answer), -1, answer, &length));
		assert_int_equal(answer[1], YD_COPY_MSG_FAILURE);
		yd_channel_close(channel);
	}
	peer_join(peer);
}

static const struct bad_answer {
	const char *name;
	struct yd_copy_record record;
	size_t cut;
} bad_answers[] = {
	{ "a cut record", { .type = YD_COPY_RECORD_DONE }, 1 },
	{ "a source's record", { .type = YD_COPY_RECORD_END } },
	{ "a file that was not asked about", { .type = YD_COPY_RECORD_HAVE } },
	{ "hashes likewise",
	  { .type = YD_COPY_RECORD_HASHES, .data = "12345678", .data_length = 8 } },
	{ "an unknown note", { .type = YD_COPY_RECORD_NOTE, .mode = 99 } },
};

static void senseless_sink(struct peer *test, const void *argument)
{
	struct yd_listener *listener = listen_for(test);

	for (size_t i = 0; i < ARRAY_LEN(bad_answers); i++) {
		const struct bad_answer *row = &bad_answers[i];
		struct yd_copy_transport *transport = accept_wire(listener);
		struct yd_copy_request request = { 0 };
		struct yd_copy_batch *batch;

		assert_ok(yd_copy_request_receive(transport, &request));
		yd_copy_request_free(&request);
		yd_copy_transport_expect_batches(transport);
		assert_ok(yd_copy_transport_answer(transport, NULL, 0));
		yd_copy_record_put(answer, &row->record);
		assert_ok(yd_copy_transport_answer(transport, answer,
						   yd_copy_record_length(&row->record) - row->cut));
		while (!yd_copy_transport_receive(transport, -1, &batch))
			yd_copy_transport_release(transport, batch);
		yd_copy_transport_close(transport);
	}
	yd_listener_close(listener);
}

static void test_a_sink_that_answers_badly_fails_the_copy(void **state)
{
	struct peer *peer = peer_start(senseless_sink, NULL, 0);
	const char *address = peer_recv_text(peer), *file = make_file(100);

	for (size_t i = 0; i < ARRAY_LEN(bad_answers); i++)
		if (copy(address, false, 0, file, "to") != -EPROTO)
			fail_msg("%s: %s", bad_answers[i].name, yd_last_error());
	peer_join(peer);
}

/* ---- Under a server ---- */

static void host(struct peer *test, const void *argument)
{
	struct yd_server_options options = *(const struct yd_server_options *)argument;
	char address[YD_ADDRESS_MAX];
	struct yd_copy_server *host;

	options.directory = peer_recv_text(test);
	assert_ok(yd_copy_server_start(listen_address(), &options, &host));
	assert_ok(yd_server_address(yd_copy_server_store(host), address));
	peer_send_text(test, address);
	peer_await(test);
	assert_ok(yd_copy_server_stop(host));
}

static struct peer *start_host(const char *directory, const struct yd_server_options *options,
			       const char **address)
{
	struct peer *peer = peer_start(host, options, sizeof(*options));

	peer_send_text(peer, directory);
	*address = peer_recv_text(peer);
	return peer;
}

static void stop_host(struct peer *peer)
{
	peer_signal(peer);
	peer_join(peer);
}

static void test_malformed_requests_are_refused(void **state)
{
	static const struct {
		const char *name;
		size_t at;
		uint8_t byte;
		int want;
	} rows[] = {
		{ "longer than it is", 0, 33, -EPROTO },
		{ "shorter", 0, 31, -EPROTO },
		{ "above the limit", 3, 255, -EPROTO },
		{ "no such direction", 4, 2, -EPROTO },
		{ "unknown flag", 11, 1, -EOPNOTSUPP },
		{ "no source", 12, 0, -EPROTO },
		{ "a source is missing", 12, 2, -EPROTO },
		{ "too many patterns", 19, 255, -EPROTO },
		{ "empty target", 28, 0, -EPROTO },
		{ "no final NUL", 31, 'x', -EPROTO },
		{ "sound", 28, 't', 0 },
	};
	const char *address;
	struct peer *peer = start_host(temp_dir(), YD_OPTIONS(yd_server_options), &address);

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		uint8_t request[32] = { [0] = 32, [12] = 1, [28] = 't', [30] = 's' };
		struct yd_copy_transport *transport = connect_wire(address);
		size_t length;

		request[rows[i].at] = rows[i].byte;
		assert_ok(yd_copy_transport_answer(transport, request, sizeof(request)));
		if (yd_copy_transport_receive_answer(transport, -1, answer, &length) !=
		    rows[i].want)
			fail_msg("%s: %s", rows[i].name, yd_last_error());
		yd_copy_transport_close(transport);
	}
	stop_host(peer);
}

static void test_a_read_only_server_gives_but_does_not_take(void **state)
{
	const char *address, *directory = temp_dir(), *here = temp_dir();
	struct peer *peer;

	write_file(temp_text("%s/old", directory), "old", 3);
	peer = start_host(directory, YD_OPTIONS(yd_server_options, .read_only = true), &address);
	assert_rc(copy(address, false, 0, make_file(100), "new"), -EROFS);
	assert_rc(access(temp_text("%s/new", directory), F_OK), -1);
	assert_rc(copy(address, true, 0, "old", here), 1);
	assert_ok(access(temp_text("%s/old", here), F_OK));
	stop_host(peer);
}

static void test_copies_count_against_the_quota(void **state)
{
	const char *address, *directory = temp_dir(), *file = make_file(4000);
	struct peer *peer =
		start_host(directory, YD_OPTIONS(yd_server_options, .quota = 10000), &address);

	assert_rc(copy(address, false, 0, file, "a"), 1);
	assert_rc(copy(address, false, 0, file, "a"), 1);
	assert_rc(copy(address, false, 0, file, "b"), 1);
	assert_true(copy(address, false, 0, file, "c") <= 0);
	assert_rc(access(temp_text("%s/c", directory), F_OK), -1);
	stop_host(peer);
}

static void test_a_copy_is_a_client_and_ends_with_the_server(void **state)
{
	const char *address;
	struct peer *peer =
		start_host(temp_dir(), YD_OPTIONS(yd_server_options, .max_clients = 1), &address);
	struct yd_copy_transport *transport = connect_wire(address);
	struct yd_channel *channel;
	struct yd_client *client;
	size_t length;

	assert_rc(copy(address, false, 0, make_file(100), "new"), -EUSERS);
	assert_rc(yd_client_connect(address, NULL, &client), -EUSERS);
	assert_rc(yd_channel_connect(address, NULL, &channel), -EPROTO);
	stop_host(peer);
	assert_rc(yd_copy_transport_receive_answer(transport, -1, answer, &length), -ESHUTDOWN);
	yd_copy_transport_close(transport);
}

static void test_other_listeners_take_no_copies(void **state)
{
	char address[YD_ADDRESS_MAX];
	struct yd_server *server;
	struct yd_copy_transport *transport;

	assert_ok(yd_server_start(listen_address(), NULL, &server));
	assert_ok(yd_server_address(server, address));
	assert_rc(yd_copy_connect(address, NULL, &transport), -EPROTO);
	assert_contains(yd_last_error(), "takes no copies");
	assert_ok(yd_server_stop(server));
}

/* ---- A one-off remote end ---- */

static void serve_once(struct peer *test, const void *argument)
{
	assert_ok(yd_copy_serve_once(listen_for(test), -1, -1));
}

static void test_a_request_of_several_pieces(void **state)
{
	static const char *patterns[YD_COPY_ANSWER_MAX / 8];
	const char *from = make_file(1000), *to = temp_text("%s/to", temp_dir());
	struct yd_copy_options options = { true, 0, &from, 1, to, patterns, ARRAY_LEN(patterns) };
	struct yd_copy_observer observer = { .note = ignore_note };
	struct peer *peer = peer_start(serve_once, NULL, 0);
	struct yd_copy_transport *transport = connect_wire(peer_recv_text(peer));
	size_t length;
	void *bytes;

	for (size_t i = 0; i < ARRAY_LEN(patterns); i++)
		patterns[i] = "a pattern that matches nothing";
	assert_ok(yd_copy_run(transport, &options, &observer));
	yd_copy_transport_close(transport);
	peer_join(peer);
	bytes = read_file(to, &length);
	assert_int_equal(length, 1000);
	assert_pattern(bytes, length, 1);
	free(bytes);
}

static void test_a_far_end_that_nobody_calls_gives_up(void **state)
{
	struct yd_listener *listener;

	assert_ok(yd_copy_listen(listen_address(), NULL, &listener));
	assert_rc(yd_copy_serve_once(listener, 1, -1), -ETIMEDOUT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_messages_arrive_in_order_and_outlast_their_sender),
		cmocka_unit_test(test_batches_above_the_largest_message_of_the_device),
		cmocka_unit_test(test_a_failure_reaches_a_waiting_source),
		cmocka_unit_test(test_a_killed_sink_fails_a_waiting_source),
		cmocka_unit_test(test_a_corrupted_byte_is_caught),
		cmocka_unit_test(test_a_sink_that_answers_badly_fails_the_copy),
		cmocka_unit_test(test_malformed_requests_are_refused),
		cmocka_unit_test(test_a_read_only_server_gives_but_does_not_take),
		cmocka_unit_test(test_copies_count_against_the_quota),
		cmocka_unit_test(test_a_copy_is_a_client_and_ends_with_the_server),
		cmocka_unit_test(test_other_listeners_take_no_copies),
		cmocka_unit_test(test_a_request_of_several_pieces),
		cmocka_unit_test(test_a_far_end_that_nobody_calls_gives_up),
	};

	return run_all(tests);
}
