/*
 * A channel against a mock made of a bare connection, which speaks
 * docs/internals/protocol-channel.md with none of the library's code for it, rightly and wrongly.
 */
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "base/bytes.h"
#include "core/ulp.h"
#include "pair.h"

enum { ACCEPT = 1, CHALLENGE, WRONG_KEY, WRONG_SERVICE, WRONG_VERSION };
enum { MESSAGE = 1, BEGIN, PART, WAKEUP, RENDEZVOUS, CREDIT, OPEN, CLOSE, STREAM };

#define KEY "sesame"
#define MAX_MESSAGE 1000

/* Frames are written as little-endian words. */
#define RECORD(type, length) ((uint64_t)(type) | (uint64_t)(length) << 32)
#define ON_STREAM(stream) ((uint64_t)(stream) << 8)
#define CREDITS(user, store) ((uint64_t)(user) << 16 | (uint64_t)(store) << 24)

struct mock {
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_region *region;
	uint8_t *memory;
	struct yd_conn *conn;
	const char *address;
	uint8_t hello[56], answer[64];
};

static void compute_mac(char role, const void *first, size_t first_length, const void *second,
			size_t second_length, uint8_t *mac)
{
	uint8_t secret[32], text[128] = { (uint8_t)role }, digest[32];

	SHA256((const uint8_t *)KEY, strlen(KEY), secret);
	memcpy(text + 1, first, first_length);
	memcpy(text + 1 + first_length, second, second_length);
	HMAC(EVP_sha256(), secret, sizeof(secret), text, 1 + first_length + second_length, digest,
	     NULL);
	memcpy(mac, digest, 16);
}

/* Tells the test how each channel ended, and how many messages it gave. */
static void serve(struct peer *test, const void *key_file)
{
	struct yd_listener *listener =
		listen_for(test, YD_OPTIONS(yd_conn_options, .key_file = key_file,
					    .max_message = MAX_MESSAGE));
	struct yd_channel *channel;

	while (!peer_ready(test)) {
		char message[MAX_MESSAGE];
		uint64_t count = 0;
		size_t length;
		int rc;

		if (yd_channel_accept(listener, NULL, 10, &channel))
			continue;
		peer_await(test);
		while (!(rc = yd_channel_recv(channel, MAX_MESSAGE, WAIT_LIMIT_MS, message,
					      &length)))
			count++;
		peer_send_u64(test, (uint64_t)-rc);
		peer_send_u64(test, count);
		assert_ok(yd_channel_close(channel));
	}
	assert_ok(yd_listener_close(listener));
}

static struct peer *start(struct mock *mock)
{
	const char *key_file = temp_text("%s/key", temp_dir());
	struct peer *peer;

	write_file(key_file, KEY, strlen(KEY));
	peer = peer_start(serve, key_file, strlen(key_file) + 1);
	*mock = (struct mock){ .address = temp_text("%s", peer_recv_text(peer)) };
	mock->queue = open_queue(&mock->context);
	assert_ok(
		yd_region_alloc(mock->context, 4096, NULL, &mock->region, (void **)&mock->memory));
	return peer;
}

static void finish(struct mock *mock, struct peer *peer)
{
	assert_ok(yd_context_destroy(mock->context));
	peer_signal(peer);
	peer_join(peer);
}

/* Requests a connection with the first length bytes of the hello, and returns the verdict. */
static int send_hello(struct mock *mock, size_t length)
{
	const struct yd_span credit = { mock->region, 2048, 64 };
	struct yd_conn_info info = { .size = sizeof(info) };
	int rc;

	assert_ok(yd_conn_close(mock->conn));
	assert_ok(yd_conn_create(mock->address, YD_OPTIONS(yd_conn_options, .queue = mock->queue),
				 &mock->conn));
	for (size_t i = 0; i < 8; i++)
		assert_ok(yd_post_recv(mock->conn, &credit, 1, 0));
	rc = yd_conn_start(mock->conn, mock->hello, length);
	assert_ok(yd_conn_query(mock->conn, &info));
	assert_int_equal(info.private_length, sizeof(mock->answer));
	memcpy(mock->answer, info.private_data, sizeof(mock->answer));
	assert_memory_equal(mock->answer, "\1YDC", 4);
	assert_rc(rc, mock->answer[4] == ACCEPT ? 0 : -ECONNREFUSED);
	return mock->answer[4];
}

static void prepare_signed_hello(struct mock *mock)
{
	memset(mock->hello, 0, sizeof(mock->hello));
	memcpy(mock->hello, "\1YDC", 4);
	assert_int_equal(send_hello(mock, sizeof(mock->hello)), CHALLENGE);
	mock->hello[4] = 1;
	memcpy(mock->hello + 16, mock->answer + 24, 8);
	fill_pattern(mock->hello + 24, 16, 1);
	compute_mac('C', mock->answer + 32, 16, mock->hello, 40, mock->hello + 40);
}

/* Waits until the server's device has the frame. */
static void send_frame(struct mock *mock, const uint64_t *words, size_t length)
{
	const struct yd_span span = { mock->region, 0, length };

	for (size_t i = 0; i * 8 < length; i++)
		yd_put_le64(mock->memory + i * 8, words[i]);
	assert_ok(yd_post_send(mock->conn, &span, 1, NULL, 0, 1));
	assert_ok(expect_event(mock->queue, YD_EVENT_DONE).status);
}

static void send_open(struct mock *mock)
{
	send_frame(mock, (const uint64_t[]){ RECORD(OPEN, 16) | CREDITS(16, 16), 576, 0 }, 24);
}

/* The server looks at no frame before this. */
static void expect_outcome(struct peer *peer, const char *name, int status, uint64_t messages)
{
	int got;

	peer_signal(peer);
	got = -(int)peer_recv_u64(peer);
	if (peer_recv_u64(peer) != messages || got != status)
		fail_msg("%s: status %d", name, got);
}

static void test_macs_are_mutual_and_good_once(void **state)
{
	struct mock mock;
	struct peer *peer = start(&mock);
	uint8_t mac[16];

	prepare_signed_hello(&mock);
	/* Each field is signed, and a wrong MAC does not use the nonce up. */
	for (size_t at = 8; at < sizeof(mock.hello); at += 16) {
		mock.hello[at] ^= 1;
		assert_int_equal(send_hello(&mock, sizeof(mock.hello)), WRONG_KEY);
		mock.hello[at] ^= 1;
	}
	assert_int_equal(send_hello(&mock, sizeof(mock.hello)), ACCEPT);
	compute_mac('S', mock.hello, 56, mock.answer, 48, mac);
	assert_memory_equal(mock.answer + 48, mac, sizeof(mac));
	assert_int_equal(yd_get_le64(mock.answer + 16), MAX_MESSAGE);
	send_open(&mock);
	send_frame(&mock,
		   (const uint64_t[]){ RECORD(MESSAGE, 3), 0, RECORD(BEGIN, 8), 9, RECORD(PART, 8),
				       0, RECORD(PART, 1), 0 },
		   64);
	send_frame(&mock, (const uint64_t[]){ RECORD(CLOSE, 0) }, 8);
	expect_outcome(peer, "a right session", -EPIPE, 2);
	assert_int_equal(send_hello(&mock, sizeof(mock.hello)), CHALLENGE);
	finish(&mock, peer);
}

static void test_foreign_requests_are_refused(void **state)
{
	struct mock mock;
	struct peer *peer = start(&mock);

	prepare_signed_hello(&mock);
	assert_int_equal(send_hello(&mock, 0), WRONG_VERSION);
	assert_int_equal(send_hello(&mock, sizeof(mock.hello) - 1), WRONG_VERSION);
	mock.hello[4] |= 4;
	assert_int_equal(send_hello(&mock, sizeof(mock.hello)), WRONG_SERVICE);
	mock.hello[0] = 2;
	assert_int_equal(send_hello(&mock, sizeof(mock.hello)), WRONG_VERSION);
	finish(&mock, peer);
}

static void test_malformed_frames_end_only_their_channel(void **state)
{
	static const struct {
		const char *name;
		size_t length;
		uint64_t words[4];
		bool unopened;
	} rows[] = {
		{ "message before open", 8, { RECORD(MESSAGE, 0) }, true },
		{ "tiny frame size", 24, { RECORD(OPEN, 16), 8 }, true },
		{ "second open", 24, { RECORD(OPEN, 16), 576 } },
		{ "empty frame", 0 },
		{ "no padding", 9, { RECORD(MESSAGE, 1) } },
		{ "type 0", 8, { RECORD(0, 0) } },
		{ "unknown type", 8, { RECORD(STREAM + 1, 0) } },
		{ "body past the frame", 16, { RECORD(MESSAGE, 9) } },
		{ "length that wraps", 16, { RECORD(MESSAGE, UINT32_MAX) } },
		{ "the store's stream", 8, { RECORD(MESSAGE, 0) | ON_STREAM(1) } },
		{ "unknown stream", 8, { RECORD(MESSAGE, 0) | ON_STREAM(2) } },
		{ "credit never given", 8, { RECORD(CREDIT, 0) | CREDITS(1, 0) } },
		{ "part with no begin", 16, { RECORD(PART, 1) } },
		{ "part too long", 32, { RECORD(BEGIN, 8), 2, RECORD(PART, 3) } },
		{ "message among parts", 24, { RECORD(BEGIN, 8), 2, RECORD(MESSAGE, 0) } },
		{ "short begin", 8, { RECORD(BEGIN, 0) } },
		{ "empty begin", 16, { RECORD(BEGIN, 8), 0 } },
		{ "begin above the limit", 16, { RECORD(BEGIN, 8), MAX_MESSAGE + 1 } },
		{ "empty stream", 16, { RECORD(STREAM, 8), 0 } },
		{ "stream above the limit", 16, { RECORD(STREAM, 8), MAX_MESSAGE + 1 } },
		{ "wake-up with a body", 16, { RECORD(WAKEUP, 8) } },
		{ "rendezvous above the limit", 32, { RECORD(RENDEZVOUS, 20), UINT64_MAX } },
		{ "empty rendezvous", 32, { RECORD(RENDEZVOUS, 20), 0 } },
		{ "short rendezvous", 16, { RECORD(RENDEZVOUS, 8), 1 } },
		{ "close after a message", 16, { RECORD(MESSAGE, 0), RECORD(CLOSE, 0) } },
	};
	struct mock mock;
	struct peer *peer = start(&mock);

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		prepare_signed_hello(&mock);
		assert_int_equal(send_hello(&mock, sizeof(mock.hello)), ACCEPT);
		if (!rows[i].unopened)
			send_open(&mock);
		send_frame(&mock, rows[i].words, rows[i].length);
		expect_outcome(peer, rows[i].name, -EPROTO, 0);
	}
	finish(&mock, peer);
}

static void test_frames_beyond_the_credits_end_the_channel(void **state)
{
	struct mock mock;
	struct peer *peer = start(&mock);

	prepare_signed_hello(&mock);
	assert_int_equal(send_hello(&mock, sizeof(mock.hello)), ACCEPT);
	send_open(&mock);
	for (size_t i = 0; i < 5; i++)
		send_frame(&mock, (const uint64_t[]){ RECORD(RENDEZVOUS, 20), 1, 0, 0 }, 32);
	expect_outcome(peer, "a fifth rendezvous", -EPROTO, 0);
	finish(&mock, peer);
}

/* Accepts the first request with the answer given, and asks for no key. */
static void accept_anyone(struct peer *test, const void *answer)
{
	char address[YD_ADDRESS_MAX];
	struct yd_listener *listener;
	struct yd_conn *conn;

	assert_ok(yd_listener_open(listen_address(), NULL, &listener));
	assert_ok(yd_listener_address(listener, address));
	peer_send_text(test, address);
	assert_ok(yd_listener_accept(listener, NULL, WAIT_LIMIT_MS, &conn));
	/* The client may hang up before this returns. */
	(void)yd_conn_start(conn, answer, 64);
	peer_await(test);
	assert_ok(yd_conn_close(conn));
	assert_ok(yd_listener_close(listener));
}

static void test_client_refuses_a_server_without_a_mac(void **state)
{
	static const struct {
		uint8_t answer[64];
		int status;
		const char *reason;
	} rows[] = {
		{ { 1, 'Y', 'D', 'C', ACCEPT, [9] = 4 }, -EACCES, "did not prove" },
		{ { 1, 'Y', 'D', 'C', ACCEPT }, -EPROTO, "makes no sense" },
		{ { 2, 'Y', 'D', 'C', ACCEPT, [9] = 4 }, -EPROTO, "another version" },
		{ "something else", -EPROTO, "not yonder's channels" },
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		struct peer *peer = peer_start(accept_anyone, rows[i].answer, 64);
		struct yd_channel *channel;

		assert_rc(yd_channel_connect(peer_recv_text(peer), NULL, &channel), rows[i].status);
		assert_contains(yd_last_error(), rows[i].reason);
		peer_signal(peer);
		peer_join(peer);
	}
}

enum forgery { GENUINE, BLANK, REFLECTED, CLIENT_ROLE, REPLAYED, ALTERED, FORGERIES };

static void forge(enum forgery forgery, uint8_t hello[56], uint8_t reply[64])
{
	if (forgery == REPLAYED)
		hello[24] ^= 1; /* as if it were meant for another client's nonce */
	if (forgery == REFLECTED)
		memcpy(reply + 48, hello + 40, 16);
	else if (forgery != BLANK)
		compute_mac(forgery == CLIENT_ROLE ? 'C' : 'S', hello, 56, reply, 48, reply + 48);
	if (forgery == ALTERED)
		reply[16] ^= 1;
}

/* The public calls cannot put private data in a rejection. */
static bool challenge_once(void *owner, struct yd_conn_request *request)
{
	static const uint8_t challenge[64] = { 1, 'Y', 'D', 'C', CHALLENGE };

	memcpy(request->reject_data, challenge, sizeof(challenge));
	request->reject_length = sizeof(challenge);
	*(bool *)owner = request->data[4] & 1;
	return *(bool *)owner;
}

static bool is_set(void *flag)
{
	return *(bool *)flag;
}

static void accept_with_forgery(struct peer *test, const void *forgery)
{
	static const struct yd_listener_ops ops = { .admit = challenge_once };
	uint8_t hello[56], reply[64] = { 1, 'Y', 'D', 'C', ACCEPT, [9] = 4 };
	char address[YD_ADDRESS_MAX];
	struct yd_listener *listener;
	struct yd_conn *conn;
	bool answered = false;

	assert_ok(yd_listener_open(listen_address(), NULL, &listener));
	yd_listener_set_ulp(listener, &ops, &answered);
	assert_ok(yd_listener_address(listener, address));
	peer_send_text(test, address);
	assert_ok(
		yd_queue_wait(yd_listener_attr(listener)->queue, is_set, &answered, WAIT_LIMIT_MS));
	assert_ok(yd_listener_take(listener, NULL, &(struct yd_conn_setup){ 0 }, &conn));
	memcpy(hello, yd_conn_attr(conn)->private_data, sizeof(hello));
	forge(*(const enum forgery *)forgery, hello, reply);
	/* The client may hang up before this returns. */
	(void)yd_conn_start(conn, reply, sizeof(reply));
	peer_await(test);
	assert_ok(yd_conn_close(conn));
	assert_ok(yd_listener_close(listener));
}

static void test_client_refuses_a_forged_mac(void **state)
{
	const char *key_file = temp_text("%s/key", temp_dir());

	write_file(key_file, KEY, strlen(KEY));
	for (enum forgery forgery = GENUINE; forgery < FORGERIES; forgery++) {
		struct peer *peer = peer_start(accept_with_forgery, &forgery, sizeof(forgery));
		struct yd_channel *channel = NULL;

		assert_rc(yd_channel_connect(peer_recv_text(peer),
					     YD_OPTIONS(yd_conn_options, .key_file = key_file),
					     &channel),
			  forgery == GENUINE ? 0 : -EACCES);
		if (forgery != GENUINE)
			assert_contains(yd_last_error(), "does not hold the key");
		peer_signal(peer);
		peer_join(peer);
		assert_ok(yd_channel_close(channel));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_macs_are_mutual_and_good_once),
		cmocka_unit_test(test_foreign_requests_are_refused),
		cmocka_unit_test(test_malformed_frames_end_only_their_channel),
		cmocka_unit_test(test_frames_beyond_the_credits_end_the_channel),
		cmocka_unit_test(test_client_refuses_a_server_without_a_mac),
		cmocka_unit_test(test_client_refuses_a_forged_mac),
	};

	return run_all(tests);
}
