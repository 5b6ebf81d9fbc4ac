/* What a relay between a client and its server can see and do. */
#include <openssl/ssl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "crypto/tls.h"
#include "relay.h"

#define NAME "a confidential name"
#define TEXT "confidential data, 32 bytes long"
#define LENGTH (256 * KIB)

static struct relay relay;
static uint8_t written[LENGTH], read_back[LENGTH];
static char error_message[512];

static const char *reset_region(const struct target *target)
{
	const char *path = temp_text("%s/" NAME, target->directory);

	for (size_t i = 0; i < LENGTH; i++)
		written[i] = (uint8_t)TEXT[i % strlen(TEXT)];
	memset(read_back, 0, LENGTH);
	unlink(path);
	write_file(path, read_back, LENGTH);
	return path;
}

/* Writes the region and reads it back. Returns the first error. */
static int use_relay(const struct target *target, struct relay_plan plan, enum yd_encrypt encrypt)
{
	struct yd_client *client = NULL;
	struct yd_remote *remote;
	int rc;

	relay_start(&relay, target->address, plan);
	rc = yd_client_connect(
		relay.address,
		YD_OPTIONS(yd_conn_options, .timeout_ms = WAIT_LIMIT_MS, .encrypt = encrypt),
		&client);
	rc = rc ? rc : yd_client_open(client, NAME, NULL, &remote);
	rc = rc ? rc : yd_write(remote, 0, written, LENGTH);
	rc = rc ? rc : yd_read(remote, 0, LENGTH, read_back);
	snprintf(error_message, sizeof(error_message), "%s", rc ? yd_last_error() : "");
	(void)yd_client_close(client);
	relay_stop(&relay);
	return rc;
}

static bool saw(enum direction direction, const char *text)
{
	return memmem(relay.seen[direction].bytes, relay.seen[direction].length, text,
		      strlen(text));
}

static void test_only_clear_text_shows_names_and_data(void **state)
{
	struct target target = TARGET(0);

	for (enum yd_encrypt encrypt = 0; encrypt <= YD_ENCRYPT_OFF; encrypt++) {
		reset_region(&target);
		assert_ok(use_relay(&target, (struct relay_plan){ 0 }, encrypt));
		assert_memory_equal(read_back, written, LENGTH);
		assert_int_equal(saw(TO_SERVER, NAME), encrypt == YD_ENCRYPT_OFF);
		for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
			assert_true(relay.seen[direction].length > LENGTH);
			assert_int_equal(saw(direction, TEXT), encrypt == YD_ENCRYPT_OFF);
		}
	}
	target_stop(&target);
}

static size_t count_key_updates(const struct target *target, uint32_t records_per_key)
{
	/* The message, its content type and the tag. */
	enum { KEY_UPDATE_LENGTH = 5 + 1 + 16 };
	const struct recording *seen = &relay.seen[TO_SERVER];
	uint32_t usual = yd_tls_records_per_key;
	size_t count = 0;

	reset_region(target);
	yd_tls_records_per_key = records_per_key;
	assert_ok(use_relay(target, (struct relay_plan){ 0 }, YD_ENCRYPT_AUTO));
	yd_tls_records_per_key = usual;
	assert_memory_equal(read_back, written, LENGTH);
	for (size_t at = 0; at + 5 <= seen->length; at += 5U + yd_get_be16(seen->bytes + at + 3))
		count += yd_get_be16(seen->bytes + at + 3) == KEY_UPDATE_LENGTH;
	return count;
}

static void test_key_updates_reach_the_wire(void **state)
{
	struct target target = TARGET(0);

	assert_true(count_key_updates(&target, 1) > count_key_updates(&target, UINT32_MAX) + 2);
	target_stop(&target);
}

/* The memory was zero. At most this many of its bytes have changed, each to the right value. */
static void assert_at_most_written(const uint8_t *memory, size_t most)
{
	size_t changed = 0;

	for (size_t i = 0; i < LENGTH; i++) {
		if (memory[i] && memory[i] != written[i])
			fail_msg("byte %zu is %#x", i, memory[i]);
		changed += memory[i] != 0;
	}
	assert_in_range(changed, 0, most);
}

/* Returns whether the error named the cause. */
static bool try_damage(const struct target *target, struct relay_plan plan)
{
	const char *path = reset_region(target);
	int rc = use_relay(target, plan, YD_ENCRYPT_AUTO);
	uint8_t *region = read_file(path, NULL);
	/* A changed ClientHello may name another key, or none. */
	bool hits_hello = plan.direction == TO_SERVER && !plan.in_bulk && !plan.record;

	assert_true(relay.damaged);
	assert_at_most_written(region, plan.direction == TO_SERVER ? relay.intact : LENGTH);
	assert_at_most_written(read_back, plan.direction == TO_CLIENT ? relay.intact : 0);
	free(region);
	/* A connection that ends between two calls gives the second -ESTALE. */
	if (((rc == -EBADMSG || rc == -ESTALE) && strstr(error_message, "on the way")) ||
	    (rc == -EACCES && hits_hello))
		return true;
	print_error("damage %d to %srecord %u in direction %d gave %d: %s\n", plan.damage,
		    plan.in_bulk ? "long " : "", plan.record, plan.direction, rc, error_message);
	return false;
}

static void test_damage_to_data_ends_the_connection(void **state)
{
	struct target target = TARGET(0);
	uint64_t seed = test_seed();
	unsigned wrong = 0;

	for (unsigned round = 0; round < 3 * DIRECTIONS; round++)
		for (enum damage damage = FLIP_BIT; damage < DAMAGES; damage++) {
			struct relay_plan plan = { damage, round % DIRECTIONS, .in_bulk = true };

			plan.record = (unsigned)random_below(&seed, 12);
			plan.seed = random_next(&seed);
			wrong += !try_damage(&target, plan);
		}
	assert_int_equal(wrong, 0);
	target_stop(&target);
}

/*
 * The first records are TLS's handshake, then MPA's, then the channel's and the store's. The loss
 * of one that ends a flight is mere silence, so bytes are withheld only from the others.
 */
static void test_damage_to_the_handshakes_ends_the_connection(void **state)
{
	static const unsigned within_flight[DIRECTIONS] = { [TO_SERVER] = 2, [TO_CLIENT] = 1 | 2 };
	struct target target = TARGET(0);
	uint64_t seed = test_seed();
	unsigned wrong = 0;

	for (unsigned i = 0; i < 6 * DIRECTIONS; i++)
		for (enum damage damage = FLIP_BIT; damage < DAMAGES; damage++) {
			struct relay_plan plan = { damage, i % DIRECTIONS, i / DIRECTIONS,
						   .seed = random_next(&seed) };

			if (damage == FLIP_BIT || damage == REPEAT_RECORD ||
			    within_flight[plan.direction] >> plan.record & 1)
				wrong += !try_damage(&target, plan);
		}
	assert_int_equal(wrong, 0);
	target_stop(&target);
}

static void test_a_changed_challenge_never_gives_clear_text(void **state)
{
	enum { CAN = YD_HELLO_REPLY_CAN_ENCRYPT, WANTS = YD_HELLO_REPLY_WANTS_ENCRYPTION };
	/* The relay is on the client's host, so under auto only the server wants to encrypt. */
	static const struct {
		struct relay_plan plan;
		enum yd_encrypt encrypt;
		int rc;
		const char *message;
	} rows[] = {
		{ { .cleared_flags = CAN }, YD_ENCRYPT_AUTO, -EBADMSG, "hid the offer" },
		{ { .cleared_flags = WANTS }, YD_ENCRYPT_AUTO, -EBADMSG, "hid the offer" },
		{ { .cleared_flags = 0xff }, YD_ENCRYPT_AUTO, -EBADMSG, "hid the offer" },
		{ { .cleared_flags = CAN }, YD_ENCRYPT_REQUIRE, -ECONNREFUSED, "required here" },
		{ { .cleared_flags = WANTS }, YD_ENCRYPT_REQUIRE, 0, "" },
		{ { .adapter_port = 1 }, YD_ENCRYPT_AUTO, 0, "" },
	};
	struct target target = TARGET(0);

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		reset_region(&target);
		assert_rc(use_relay(&target, rows[i].plan, rows[i].encrypt), rows[i].rc);
		assert_contains(error_message, rows[i].message);
		assert_false(saw(TO_SERVER, NAME) || saw(TO_SERVER, TEXT) || saw(TO_CLIENT, TEXT));
	}
	target_stop(&target);
}

/* A client with an adapter sends this to a forged port, where a relay can pass it on by TCP. */
static void test_a_hello_for_an_adapter_is_refused_on_tcp(void **state)
{
	struct target target = TARGET(0);
	struct yd_hello hello =
		signed_hello(target.address, YD_HELLO_CAN_ENCRYPT | YD_HELLO_OVER_ADAPTER, NULL);
	int fd;

	assert_int_equal(send_hello(target.address, &hello, &fd), YD_HELLO_STATUS_DOWNGRADED);
	close(fd);
	/* Nor does it pass for an old client's. */
	hello = signed_hello(target.address, YD_HELLO_CAN_ENCRYPT, NULL);
	hello.flags &= (uint8_t)~YD_HELLO_CAN_ENCRYPT;
	assert_int_equal(send_hello(target.address, &hello, &fd), YD_HELLO_STATUS_WRONG_KEY);
	close(fd);
	target_stop(&target);
}

static void test_a_replayed_session_changes_nothing(void **state)
{
	struct target target = TARGET(0);
	const char *path = reset_region(&target);
	uint8_t *region;
	int fd;

	assert_ok(use_relay(&target, (struct relay_plan){ 0 }, YD_ENCRYPT_AUTO));
	reset_region(&target);
	fd = connect_socket(target.address);
	assert_true(send(fd, relay.seen[TO_SERVER].bytes, 32 * KIB, MSG_NOSIGNAL) > 0);
	assert_true(has_hung_up(fd, WAIT_LIMIT_MS));
	/* The server's one flight and its alert. */
	assert_in_range(recv(fd, read_back, LENGTH, 0), 1, 300);
	close(fd);
	region = read_file(path, NULL);
	assert_at_most_written(region, 0);
	free(region);
	target_stop(&target);
}

static SSL_CTX *self_signed_context(void)
{
	SSL_CTX *context = SSL_CTX_new(TLS_server_method());
	EVP_PKEY *key = EVP_EC_gen("P-256");
	X509 *certificate = X509_new();

	X509_gmtime_adj(X509_getm_notBefore(certificate), -3600);
	X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
	assert_true(X509_set_pubkey(certificate, key) && X509_sign(certificate, key, EVP_sha256()));
	assert_true(SSL_CTX_use_cert_and_key(context, certificate, key, NULL, 1));
	X509_free(certificate);
	EVP_PKEY_free(key);
	return context;
}

static void serve_with_certificate(struct peer *test, const void *unused)
{
	SSL_CTX *context = self_signed_context();
	SSL *ssl = SSL_new(context);
	char address[YD_ADDRESS_MAX];
	int listener = listen_socket(address), fd;

	peer_send_text(test, address);
	fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	assert_true(SSL_set_fd(ssl, fd));
	assert_true(SSL_accept(ssl) <= 0);
	assert_non_null(SSL_get_current_cipher(ssl)); /* it got as far as its certificate */
	SSL_free(ssl);
	SSL_CTX_free(context);
}

static void test_a_certificate_is_no_substitute_for_the_key(void **state)
{
	struct peer *peer = peer_start(serve_with_certificate, NULL, 0);
	struct yd_conn *conn;

	assert_ok(yd_conn_create(peer_recv_text(peer),
				 YD_OPTIONS(yd_conn_options, .encrypt = YD_ENCRYPT_REQUIRE),
				 &conn));
	assert_rc(yd_conn_start(conn, NULL, 0), -EACCES);
	assert_contains(yd_last_error(), "wrong key");
	(void)yd_conn_close(conn);
	peer_join(peer);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_only_clear_text_shows_names_and_data),
		cmocka_unit_test(test_key_updates_reach_the_wire),
		cmocka_unit_test(test_damage_to_data_ends_the_connection),
		cmocka_unit_test(test_damage_to_the_handshakes_ends_the_connection),
		cmocka_unit_test(test_a_changed_challenge_never_gives_clear_text),
		cmocka_unit_test(test_a_hello_for_an_adapter_is_refused_on_tcp),
		cmocka_unit_test(test_a_replayed_session_changes_nothing),
		cmocka_unit_test(test_a_certificate_is_no_substitute_for_the_key),
	};

	return run_all(tests);
}
