/* Loss, delay, a slow line and partitions: the data is intact, and deadlines hold. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "fault/network/ends.h"

#define ETHERNET 1500
/* Under loss, TCP's back-off has no bound that a test could rely on. */
#define PATIENT_MS 100000
#define TIMEOUT_MS 1000
#define WAIT_LIMIT_MS 30000
#define LENGTH (2 * MIB)

static const struct yd_conn_options patient = { .size = sizeof(patient), .timeout_ms = PATIENT_MS };
static const struct conditions perfect;
static uint8_t buffer[65 * MIB];

static bool is_long(void)
{
	return getenv("YONDER_TEST_LONG");
}

static void write_and_read_back(struct yd_remote *remote, size_t length, uint64_t seed)
{
	fill_pattern(buffer, length, seed);
	assert_ok(yd_write(remote, 0, buffer, length));
	memset(buffer, 0, length);
	assert_ok(yd_read(remote, 0, length, buffer));
	assert_pattern(buffer, length, seed);
}

static void count_exactly(struct yd_remote *remote, uint64_t rounds)
{
	assert_ok(yd_write64(remote, 0, 0));
	for (uint64_t i = 0, old; i < rounds; i++) {
		assert_ok(yd_fetch_add(remote, 0, 1, &old));
		assert_int_equal(old, i);
	}
}

static void copy_both_ways(const struct remote_server *server, size_t length)
{
	const char *path = temp_text("%s/file", temp_dir()), *back = temp_text("%s.back", path);
	size_t copied;
	void *bytes;

	fill_pattern(buffer, length, 3);
	write_file(path, buffer, length);
	copy_out(server, path);
	copy_back(server, back);
	bytes = read_file(back, &copied);
	assert_int_equal(copied, length);
	assert_pattern(bytes, length, 3);
	free(bytes);
}

static void echo(struct peer *test, const void *argument)
{
	char address[YD_ADDRESS_MAX];
	struct yd_listener *listener;
	struct yd_channel *channel;
	size_t length;
	int rc;

	assert_ok(yd_channel_listen(listen_address(), &patient, &listener));
	assert_ok(yd_listener_address(listener, address));
	peer_send_text(test, address);
	assert_ok(yd_channel_accept(listener, &patient, -1, &channel));
	peer_await(test);
	while (!(rc = yd_channel_recv(channel, sizeof(buffer), -1, buffer, &length)))
		assert_ok(yd_channel_send(channel, buffer, length));
	assert_rc(rc, -EPIPE);
	assert_ok(yd_channel_close(channel));
	assert_ok(yd_listener_close(listener));
}

static void send_pattern(struct yd_channel *channel, size_t length)
{
	fill_pattern(buffer, length, length);
	assert_ok(yd_channel_send(channel, buffer, length));
}

static void expect_pattern(struct yd_channel *channel, size_t length)
{
	size_t received;

	memset(buffer, 0, length);
	assert_ok(yd_channel_recv(channel, sizeof(buffer), -1, buffer, &received));
	assert_int_equal(received, length);
	assert_pattern(buffer, length, length);
}

/* All are sent before any is received. The lengths lie around those of both kinds of frame. */
static void echo_messages(struct yd_channel *channel)
{
	static const size_t lengths[] = { 0, 8248, 8249, 32769, 1, 557112, 557113, 100 };

	for (size_t i = 0; i < ARRAY_LEN(lengths); i++)
		send_pattern(channel, lengths[i]);
	for (size_t i = 0; i < ARRAY_LEN(lengths); i++)
		expect_pattern(channel, lengths[i]);
}

/* A lost SYN costs seconds, so only the long form connects under loss. */
static void survive(struct conditions bad)
{
	struct conditions at_first = { .delay_ms = bad.delay_ms };
	struct peer *netem = netem_start(ETHERNET, is_long() && !bad.cut ? bad : at_first);
	struct remote_server server = start_server(PATIENT_MS);
	struct peer *peer = peer_start(echo, NULL, 0);
	size_t length = is_long() ? 16 * MIB : MIB;
	struct yd_client *client;
	struct yd_remote *remote = connect_to_region(&server, PATIENT_MS, length, &client);
	struct yd_channel *channel;

	assert_ok(yd_channel_connect(peer_recv_text(peer), &patient, &channel));
	peer_signal(peer);
	netem_change(netem, bad);
	write_and_read_back(remote, length, 1);
	count_exactly(remote, is_long() ? 100 : 3);
	echo_messages(channel);
	if (is_long())
		copy_both_ways(&server, length);
	assert_true(netem_change(netem, perfect) > 0 || !(bad.loss_percent || bad.cut));
	assert_ok(yd_channel_close(channel));
	assert_ok(yd_client_close(client));
	peer_join(peer);
	stop_server(&server);
	peer_kill(netem);
}

static void test_one_percent_loss(void **state)
{
	survive((struct conditions){ .loss_percent = 1 });
}

static void test_ten_percent_loss(void **state)
{
	survive((struct conditions){ .loss_percent = 10 });
}

static void test_delay(void **state)
{
	survive((struct conditions){ .delay_ms = 25, .loss_percent = is_long() });
}

static void test_a_partition_that_heals_in_time_goes_unnoticed(void **state)
{
	for (unsigned cut = is_long() ? OUTBOUND : BOTH_DIRECTIONS; cut <= BOTH_DIRECTIONS; cut++)
		survive((struct conditions){ .cut = cut, .cut_after = 100000, .cut_ms = 100 });
}

/* What makes a long network fast: megabytes are on their way before the peer takes any. */
static void test_a_distant_peer_is_not_waited_for(void **state)
{
	struct peer *netem = netem_start(9000, (struct conditions){ .delay_ms = 2 });
	struct peer *peer = peer_start(echo, NULL, 0);
	struct remote_server server = start_server(PATIENT_MS);
	const size_t lengths[] = { MIB, MIB + 1, MIB + 2, MIB + 3, is_long() ? 65 * MIB : 9 * MIB };
	struct yd_channel *channel;

	assert_ok(yd_channel_connect(peer_recv_text(peer), &patient, &channel));
	for (size_t i = 0; i < ARRAY_LEN(lengths); i++) {
		if (i == ARRAY_LEN(lengths) - 1)
			peer_signal(peer);
		send_pattern(channel, lengths[i]);
	}
	for (size_t i = 0; i < ARRAY_LEN(lengths); i++)
		expect_pattern(channel, lengths[i]);
	assert_ok(yd_channel_close(channel));
	peer_join(peer);
	copy_both_ways(&server, 3 * MIB);
	stop_server(&server);
	peer_kill(netem);
}

static void test_a_lasting_partition_times_out(void **state)
{
	struct peer *netem = netem_start(ETHERNET, perfect);
	struct remote_server server = start_server(PATIENT_MS);

	for (unsigned cut = OUTBOUND; cut <= (is_long() ? BOTH_DIRECTIONS : INBOUND); cut++) {
		struct yd_client *client;
		struct yd_remote *remote = connect_to_region(&server, TIMEOUT_MS, LENGTH, &client);
		int64_t start = now_ms();

		netem_change(netem, (struct conditions){ .cut = cut, .cut_after = 50000 });
		assert_rc(yd_read(remote, 0, LENGTH, buffer), -ETIMEDOUT);
		assert_contains(yd_last_error(), temp_text(" %d ms", TIMEOUT_MS));
		assert_ok(yd_client_close(client));
		assert_in_range(now_ms() - start, 0, WAIT_LIMIT_MS);

		netem_change(netem, perfect);
		remote = connect_to_region(&server, PATIENT_MS, LENGTH, &client);
		write_and_read_back(remote, LENGTH, cut);
		assert_ok(yd_client_close(client));
	}
	stop_server(&server);
	peer_kill(netem);
}

/* One operation outlasts the time-out, and both ends' probes wait behind it. */
static void test_a_slow_line_is_not_a_dead_one(void **state)
{
	struct peer *netem = netem_start(ETHERNET, perfect);
	struct remote_server server = start_server(2 * TIMEOUT_MS);
	struct yd_client *client;
	struct yd_remote *remote = connect_to_region(&server, 2 * TIMEOUT_MS, MIB, &client);

	netem_change(netem, (struct conditions){ .bytes_per_second = 450000 });
	fill_pattern(buffer, MIB, 4);
	assert_ok(yd_write(remote, 0, buffer, MIB));
	if (!is_long())
		netem_change(netem, perfect);
	assert_ok(yd_read(remote, 0, MIB, buffer + MIB));
	assert_pattern(buffer + MIB, MIB, 4);
	assert_ok(yd_client_close(client));
	stop_server(&server);
	peer_kill(netem);
}

/* Its kernel acknowledges each message, and would do so for all 16 that the credits allow. */
static void test_a_trickle_does_not_hide_a_stopped_peer(void **state)
{
	struct peer *netem = netem_start(ETHERNET, perfect);
	struct peer *peer = peer_start(echo, NULL, 0);
	struct yd_channel *channel;
	size_t length;
	int rc = -EAGAIN;

	assert_ok(yd_channel_connect(peer_recv_text(peer),
				     YD_OPTIONS(yd_conn_options, .timeout_ms = TIMEOUT_MS),
				     &channel));
	peer_stop(peer);
	for (int sent = 0; rc == -EAGAIN && sent < 13; sent++) {
		rc = yd_channel_send(channel, buffer, 6000);
		if (!rc)
			rc = yd_channel_peek(channel, TIMEOUT_MS * 3 / 10, &length);
	}
	assert_rc(rc, -ETIMEDOUT);
	(void)yd_channel_close(channel);
	peer_kill(peer);
	peer_kill(netem);
}

int main(void)
{
	char *mebibytes = getenv("YONDER_TEST_SPEED");
	const struct CMUnitTest benchmark[] = { cmocka_unit_test_prestate(measure_speed,
									  mebibytes) };
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_one_percent_loss),
		cmocka_unit_test(test_ten_percent_loss),
		cmocka_unit_test(test_delay),
		cmocka_unit_test(test_a_partition_that_heals_in_time_goes_unnoticed),
		cmocka_unit_test(test_a_distant_peer_is_not_waited_for),
		cmocka_unit_test(test_a_lasting_partition_times_out),
		cmocka_unit_test(test_a_slow_line_is_not_a_dead_one),
		cmocka_unit_test(test_a_trickle_does_not_hide_a_stopped_peer),
	};

	return mebibytes ? run_all(benchmark) : run_all(tests);
}
