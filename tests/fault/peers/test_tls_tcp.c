/* A listener among TLS clients that stall, or hold the wrong key. */
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bad_peer.h"
#include "channel/service.h"
#include "crypto/keyring.h"

/* As docs/limits.md states it. */
#define SILENT_MAX 512

/* ---- A client made from the specification, with OpenSSL alone ---- */

static int offer_key(SSL *ssl, const EVP_MD *digest, const uint8_t **identity, size_t *length,
		     SSL_SESSION **session)
{
	static uint8_t name[1 + YD_KEY_ID_SIZE] = { 1 };
	struct yd_key key = { 0 };

	assert_ok(yd_key_load(SSL_get_app_data(ssl), &key));
	memcpy(name + 1, key.id, YD_KEY_ID_SIZE);
	*identity = name;
	*length = sizeof(name);
	*session = SSL_SESSION_new();
	SSL_SESSION_set1_master_key(*session, key.psk, sizeof(key.psk));
	SSL_SESSION_set_cipher(*session, SSL_CIPHER_find(ssl, (const uint8_t *)"\x13\x01"));
	SSL_SESSION_set_protocol_version(*session, TLS1_3_VERSION);
	yd_key_wipe(&key);
	return 1;
}

static SSL *new_client(const char *key_file)
{
	SSL_CTX *context = SSL_CTX_new(TLS_client_method());
	SSL *ssl = SSL_new(context);

	SSL_CTX_free(context);
	SSL_set_psk_use_session_callback(ssl, offer_key);
	SSL_set_app_data(ssl, key_file);
	return ssl;
}

struct flight {
	uint8_t bytes[4096];
	size_t length;
};

static struct flight client_hello(const char *key_file)
{
	SSL *ssl = new_client(key_file);
	struct flight flight;

	SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
	assert_int_equal(SSL_connect(ssl), -1);
	assert_true(
		BIO_read_ex(SSL_get_wbio(ssl), flight.bytes, sizeof(flight.bytes), &flight.length));
	SSL_free(ssl);
	return flight;
}

static int send_flight(const char *address, const struct flight *flight)
{
	int fd = connect_socket(address);

	send_all(fd, flight->bytes, flight->length);
	return fd;
}

static int send_hello_in_tls(const char *address, const char *key_file,
			     const struct yd_hello *hello)
{
	SSL *ssl = new_client(key_file);
	int fd = connect_socket(address), length;
	uint8_t frame[MPA_FRAME_ROOM], *wire;
	struct yd_hello_reply reply;

	assert_true(SSL_set_fd(ssl, fd) && SSL_connect(ssl) == 1 && SSL_session_reused(ssl));
	assert_true(SSL_write(ssl, frame, (int)make_hello(hello, frame)) > 0);
	length = SSL_read(ssl, frame, sizeof(frame));
	assert_true(length >= YD_HELLO_REPLY_SIZE);
	wire = frame + length - YD_HELLO_REPLY_SIZE;
	assert_ok(yd_hello_reply_decode(wire, YD_HELLO_REPLY_SIZE, &reply));
	SSL_free(ssl);
	close(fd);
	return reply.result;
}

/* ---- Two keys ---- */

static void ignore_client(void *owner, struct yd_channel *channel)
{
}

static void ignore_end(void *owner, int status)
{
}

static void serve_two_keys(struct peer *test, const void *second)
{
	static const struct yd_service_ops ops = { .ready = ignore_client, .closed = ignore_end };
	struct yd_credential *credentials[2];
	char address[YD_ADDRESS_MAX];
	struct yd_listener *listener;
	struct yd_context *context;
	struct yd_keyring *keys;
	struct yd_queue *queue;
	struct yd_event event;
	size_t count;

	assert_ok(yd_credential_load(NULL, "first", false, NULL, &credentials[0]));
	assert_ok(yd_credential_load(second, "second", true, NULL, &credentials[1]));
	assert_ok(yd_keyring_create(&keys));
	assert_ok(yd_keyring_set(keys, credentials, 2));
	assert_ok(yd_context_create(NULL, &context));
	assert_ok(yd_queue_create(context, &queue));
	assert_ok(yd_service_listen(listen_address(), YD_OPTIONS(yd_conn_options, .queue = queue),
				    keys, &ops, NULL, &listener));
	assert_ok(yd_listener_address(listener, address));
	peer_send_text(test, address);
	while (!peer_ready(test))
		(void)yd_queue_poll(queue, 1, 10, &event, &count);
	assert_ok(yd_context_destroy(context));
	yd_keyring_release(keys);
	yd_credential_release(credentials[0]);
	yd_credential_release(credentials[1]);
}

static void test_a_hello_counts_once_and_only_in_its_own_keys_session(void **state)
{
	const char *keys[] = { NULL, key_with("the second key") };
	struct peer *peer = peer_start(serve_two_keys, keys[1], strlen(keys[1]) + 1);
	const char *address = peer_recv_text(peer);

	for (size_t i = 0; i < 2; i++) {
		struct yd_hello hello = signed_hello(address, YD_HELLO_CAN_ENCRYPT, keys[i]);

		assert_int_equal(send_hello_in_tls(address, keys[!i], &hello),
				 YD_HELLO_STATUS_WRONG_KEY);
		assert_int_equal(send_hello_in_tls(address, keys[i], &hello),
				 YD_HELLO_STATUS_ACCEPT);
		assert_int_equal(send_hello_in_tls(address, keys[i], &hello),
				 YD_HELLO_STATUS_CHALLENGE);
	}
	peer_signal(peer);
	peer_join(peer);
}

/* ---- Memory ---- */

static void assert_new_client_served(const char *address)
{
	struct yd_client *client = good_client(&(struct target){ .address = address });

	assert_served(client);
	assert_ok(yd_client_close(client));
}

static void flood(const struct flight *flight)
{
	static int callers[700];
	struct target target = TARGET(0);
	struct yd_client *early = good_client(&target);
	size_t memory = peak_memory(target.peer), before = open_files(target.peer);

	for (size_t i = 0; i < ARRAY_LEN(callers); i++)
		callers[i] = send_flight(target.address, flight);
	assert_new_client_served(target.address);
	assert_in_range(open_files(target.peer), 0, before + SILENT_MAX + 4);
	assert_served(early);
	assert_growth_below(target.peer, memory, SILENT_MAX * (96 * KIB));
	for (size_t i = 0; i < ARRAY_LEN(callers); i++)
		close(callers[i]);
	assert_ok(yd_client_close(early));
	target_stop(&target);
}

static void test_a_flood_of_replayed_client_hellos(void **state)
{
	struct flight flight = client_hello(NULL);

	flood(&flight);
}

static void test_a_flood_of_client_hellos_that_claim_128_kib(void **state)
{
	flood(&(struct flight){ "\x16\3\1\0\4\1\2\0\0", 9 });
	/* The same header, in two records. */
	flood(&(struct flight){ "\x16\3\1\0\2\1\2\x16\3\1\0\2\0\0", 14 });
}

static void test_idle_connections_give_their_buffers_back(void **state)
{
	static uint8_t data[MIB];
	struct target target = TARGET(.timeout_ms = 4000);
	int64_t deadline = now_ms() + WAIT_LIMIT_MS;
	struct yd_client *clients[1 + 32];
	size_t before = 0, each;

	for (size_t i = 0; i < ARRAY_LEN(clients); i++) {
		struct yd_remote *remote;

		clients[i] = good_client(&target);
		remote = create_region(clients[i], "region", MIB);
		assert_ok(yd_write(remote, 0, data, MIB));
		assert_ok(yd_read(remote, 0, MIB, data));
		before = i ? before : resident_memory(target.peer);
	}
	/* The server tells nobody when it frees a buffer. */
	do {
		each = (YD_MAX(resident_memory(target.peer), before) - before) / 32;
		if (now_ms() > deadline)
			fail_msg("an idle connection holds %zu KiB", each / KIB);
	} while (MEMORY_IS_MEASURED && each > 96 * KIB && !poll(NULL, 0, 20));
	print_message("an idle connection holds at most %zu KiB\n", each / KIB);
	for (size_t i = 0; i < ARRAY_LEN(clients); i++) {
		assert_served(clients[i]);
		assert_ok(yd_client_close(clients[i]));
	}
	target_stop(&target);
}

/* ---- Wrong keys ---- */

static union yd_address address_of(const char *text)
{
	struct yd_address_list list;

	assert_ok(yd_address_resolve(text, 0, &list));
	return list.entries[0];
}

/* These addresses are only keys of a table. */
static void test_the_delay_grows_for_each_address(void **state)
{
	static const int delays_ms[] = { 0, 0, 0, 125, 250, 500, 1000, 2000, 2000 };
	const union yd_address same_network = address_of("[2001:db8::2]:1");
	const union yd_address origins[] = { address_of("192.0.2.1:1"), address_of("192.0.2.2:1"),
					     address_of("[2001:db8::1]:1"),
					     address_of("[2001:db8:0:1::1]:1") };
	struct yd_throttle throttle;

	yd_throttle_init(&throttle);
	for (size_t i = 0; i < ARRAY_LEN(origins); i++)
		for (size_t j = 0; j < ARRAY_LEN(delays_ms); j++)
			assert_int_equal(yd_throttle_count(&throttle, &origins[i]), delays_ms[j]);
	assert_int_equal(yd_throttle_count(&throttle, &same_network), 2000);
	yd_throttle_destroy(&throttle);
}

static void be_served_on_signal(struct peer *test, const void *address)
{
	while (peer_recv_u64(test)) {
		assert_new_client_served(address);
		peer_signal(test);
	}
}

static struct peer *start_other_host(const struct target *target)
{
	return peer_start(be_served_on_signal, target->address, strlen(target->address) + 1);
}

static void assert_other_host_served(struct peer *other)
{
	peer_send_u64(other, true);
	peer_await(other);
}

static void stop_other_host(struct peer *other)
{
	peer_send_u64(other, false);
	peer_join(other);
}

static struct flight wrong_key_in(bool tls, const char *address)
{
	const char *key = key_with("a wrong key");
	struct yd_hello hello = signed_hello(address, 0, key);
	struct flight flight;

	if (tls)
		return client_hello(key);
	flight.length = make_hello(&hello, flight.bytes);
	return flight;
}

/* The delay grows until two whole sessions fit into it, which it never would if they waited too. */
static void test_right_keys_overtake_a_wrong_one(void **state)
{
	struct target target = TARGET(0);
	struct peer *other = start_other_host(&target);
	struct flight wrong = wrong_key_in(*(bool *)*state, target.address);
	bool overtaken = false;

	for (int mistakes = 0; !overtaken; mistakes++) {
		int fd = send_flight(target.address, &wrong);

		assert_in_range(mistakes, 0, 12);
		assert_new_client_served(target.address);
		assert_other_host_served(other);
		overtaken = !poll(&(struct pollfd){ fd, POLLIN }, 1, 0);
		assert_true(recv(fd, &(uint8_t){ 0 }, 1, 0) == 1 && has_hung_up(fd, WAIT_LIMIT_MS));
		close(fd);
	}
	stop_other_host(other);
	target_stop(&target);
}

static void test_a_guesser_locks_nobody_out(void **state)
{
	struct target target = TARGET(0);
	struct flight wrong = wrong_key_in(*(bool *)*state, target.address);

	for (int i = 0; i < 300; i++)
		close(send_flight(target.address, &wrong));
	assert_new_client_served(target.address);
	target_stop(&target);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_hello_counts_once_and_only_in_its_own_keys_session),
		cmocka_unit_test(test_a_flood_of_replayed_client_hellos),
		cmocka_unit_test(test_a_flood_of_client_hellos_that_claim_128_kib),
		cmocka_unit_test(test_idle_connections_give_their_buffers_back),
		cmocka_unit_test(test_the_delay_grows_for_each_address),
		TEST_WITH("overtaking in TLS", test_right_keys_overtake_a_wrong_one, bool, true),
		TEST_WITH("overtaking in clear text", test_right_keys_overtake_a_wrong_one, bool,
			  false),
		TEST_WITH("guessing in TLS", test_a_guesser_locks_nobody_out, bool, true),
		TEST_WITH("guessing in clear text", test_a_guesser_locks_nobody_out, bool, false),
	};

	limit_files(4096);
	return run_all(tests);
}
