/* Encrypted channels across key updates, forks and exits, and beside a program's own OpenSSL. */
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "crypto/openssl.h"
#include "crypto/tls.h"
#include "pair.h"
#include "soft/verbs/engine.h"

static const struct yd_conn_options required = { .size = sizeof(required),
						 .timeout_ms = WAIT_LIMIT_MS,
						 .encrypt = YD_ENCRYPT_REQUIRE };

/* Both ends send before they receive, so their updates cross. */
static void exchange(struct yd_channel *channel)
{
	uint64_t seed = test_seed();

	for (uint64_t i = 0; i < 200; i++) {
		size_t length = random_below(&seed, i % 2 ? 100 : 60000);

		send_pattern(channel, length, i);
		recv_pattern(channel, length, i);
	}
}

static void update_often(struct peer *test, const void *listens)
{
	struct yd_channel *channel;

	yd_tls_records_per_key = listens ? 1 : 3;
	channel = listens ? accept_from(test, &required) : connect_to(test, &required);
	exchange(channel);
	if (listens) {
		echo(channel);
		return;
	}
	expect_echo(channel, 4 << 20);
	assert_ok(yd_channel_close(channel));
}

static void test_keys_are_updated_under_traffic(void **state)
{
	struct peer *server = peer_start(update_often, "", 1);
	struct peer *client = peer_start_local(update_often, NULL, 0);

	peer_send_text(client, peer_recv_text(server));
	peer_join(client);
	peer_join(server);
}

static void test_errors_left_by_the_program_do_no_harm(void **state)
{
	struct peer *peer = peer_start(echo_peer, &required, sizeof(required));
	struct yd_channel *channel;

	ERR_raise(ERR_LIB_SSL, ERR_R_MALLOC_FAILURE);
	channel = connect_to(peer, &required);
	for (size_t length = 1; length < 1 << 20; length *= 3) {
		ERR_raise(ERR_LIB_SSL, SSL_R_BAD_LENGTH);
		expect_echo(channel, length);
	}
	assert_ok(yd_channel_close(channel));
	peer_join(peer);
}

/*
 * The calls fail once exit() has begun, but the thread must not end then: OpenSSL's own destructor
 * for the thread would race with the clean-up at exit that the program has left enabled.
 */
static void *talk_for_ever(void *channel)
{
	static uint8_t message[100000];
	size_t length;

	while (!yd_channel_send(channel, message, sizeof(message)) &&
	       !yd_channel_recv(channel, sizeof(message), -1, message, &length))
		continue;
	for (;;)
		pause();
	return NULL;
}

/* The child inherits OpenSSL's locks and the library's, and needs both to read a key. */
static void fork_and_use_openssl(void)
{
	pid_t child = fork();
	int status;

	if (!child) {
		struct yd_keyring *keys;

		alarm(WAIT_LIMIT_MS / 1000);
		_exit(yd_keyring_load(NULL, &keys) != 0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

/* A session that ends after OpenSSL's clean-up at exit cannot be freed, and is no leak. */
static bool openssl_cleans_up;

int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void)
{
	return openssl_cleans_up;
}

static void fork_and_exit_amid_traffic(struct peer *test, const void *uses_openssl)
{
	static struct yd_channel *channel;
	pthread_t thread;

	/* Whoever is first decides whether OpenSSL frees its state at exit. */
	openssl_cleans_up = uses_openssl;
	if (uses_openssl)
		SSL_CTX_free(SSL_CTX_new(TLS_method()));
	channel = accept_from(test, &required);
	assert_int_equal(pthread_create(&thread, NULL, talk_for_ever, channel), 0);
	pthread_detach(thread);
	while (peer_recv_u64(test))
		fork_and_use_openssl();
}

static void test_fork_and_exit_amid_traffic(void **state)
{
	static uint8_t message[100000];

	for (size_t round = 0; round < 4; round++) {
		struct peer *peer = peer_start(fork_and_exit_amid_traffic, "", round % 2);
		struct yd_channel *channel = connect_to(peer, &required);
		size_t length, echoes = 0;
		int rc;

		while (!(rc = yd_channel_recv(channel, sizeof(message), -1, message, &length)) &&
		       !(rc = yd_channel_send(channel, message, length)))
			if (++echoes <= 10)
				peer_send_u64(peer, echoes < 10);
		assert_rc(rc, -ECONNRESET);
		assert_true(echoes >= 10);
		(void)yd_channel_close(channel);
		peer_join(peer);
	}
}

static pthread_barrier_t in_step;

static void meet(void)
{
	pthread_barrier_wait(&in_step);
}

/* As the engine's thread does when it serves an encrypted link. */
static void *use_openssl_under_the_engines_lock(void *unused)
{
	soft_control_lock();
	meet();
	meet(); /* the fork has begun */
	for (int i = 0; i < 100; i++) {
		assert_ok(yd_openssl_enter());
		yd_openssl_leave();
		sched_yield();
	}
	soft_control_unlock();
	meet(); /* a thread that ends before the fork is a leak in the child, to ThreadSanitizer */
	return NULL;
}

static void fork_beside_the_engine(struct peer *test, const void *unused)
{
	pthread_t thread;

	alarm(WAIT_LIMIT_MS / 1000);
	assert_ok(pthread_barrier_init(&in_step, NULL, 2));
	assert_ok(pthread_atfork(meet, NULL, NULL));
	assert_ok(pthread_create(&thread, NULL, use_openssl_under_the_engines_lock, NULL));
	meet();
	fork_and_use_openssl();
	meet();
	assert_ok(pthread_join(thread, NULL));
}

static void test_a_fork_takes_openssls_lock_after_the_engines(void **state)
{
	peer_join(peer_start(fork_beside_the_engine, NULL, 0));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_keys_are_updated_under_traffic),
		cmocka_unit_test(test_errors_left_by_the_program_do_no_harm),
		cmocka_unit_test(test_fork_and_exit_amid_traffic),
		cmocka_unit_test(test_a_fork_takes_openssls_lock_after_the_engines),
	};

	return run_all(tests);
}
