/* Peers without the key, and what they can see. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "bad_peer.h"
#include "base/bytes.h"
#include "soft/qpn/qpn.h"
#include "soft/soft.h"

/* As docs/limits.md states them. */
#define SILENT_MAX 512
#define UNREAD_MAX 1024
#define DATAGRAM_LINKS_MAX 4096
#define REQUEST_TIMEOUT_MS 10000

static int callers[DATAGRAM_LINKS_MAX];

static void hang_up(size_t count)
{
	while (count)
		close(callers[--count]);
}

static void open_silent_connections(unsigned files, size_t kept)
{
	const size_t count = 1000;
	struct target target = TARGET(.files = files);
	struct yd_client *early = good_client(&target), *late;
	size_t memory = peak_memory(target.peer), before = open_files(target.peer);

	for (size_t i = 0; i < count; i++)
		callers[i] = connect_socket(target.address);
	/* It is behind them all in the kernel's queue. */
	late = good_client(&target);
	assert_in_range(open_files(target.peer), 0, before + kept + 2);
	assert_true(has_hung_up(callers[0], WAIT_LIMIT_MS));
	assert_served(early);
	assert_served(late);
	assert_growth_below(target.peer, memory, 16 * MIB);
	hang_up(count);
	assert_ok(yd_client_close(early));
	assert_ok(yd_client_close(late));
	target_stop(&target);
}

static void test_a_thousand_silent_callers(void **state)
{
	open_silent_connections(0, SILENT_MAX);
}

static void test_silent_callers_leave_descriptors_for_others(void **state)
{
	open_silent_connections(128, 128 / 2);
}

static void test_guessed_and_replayed_proofs(void **state)
{
	struct target target = TARGET(0);
	struct yd_client *client = good_client(&target);
	struct yd_hello hello = authenticated_hello(target.address), guess = hello;
	size_t memory = peak_memory(target.peer);
	uint8_t frame[MPA_FRAME_ROOM];
	const size_t guesses = 200;
	int fd, admitted;

	/* All at once, since the refusals are delayed. */
	for (uint64_t i = 0; i < guesses; i++) {
		fill_pattern(guess.mac, sizeof(guess.mac), test_seed() + i);
		callers[i] = connect_socket(target.address);
		send_all(callers[i], frame, make_hello(&guess, frame));
	}
	for (size_t i = 0; i < guesses; i++) {
		assert_int_equal(take_answer(callers[i]).result, YD_HELLO_STATUS_WRONG_KEY);
		assert_true(has_hung_up(callers[i], WAIT_LIMIT_MS));
	}
	hang_up(guesses);
	assert_int_equal(send_hello(target.address, &hello, &admitted), YD_HELLO_STATUS_ACCEPT);
	assert_int_equal(send_hello(target.address, &hello, &fd), YD_HELLO_STATUS_CHALLENGE);
	close(fd);
	close(admitted);
	assert_served(client);
	assert_growth_below(target.peer, memory, 16 * MIB);
	assert_ok(yd_client_close(client));

	/* An unused proof is no good at another server with the same key. */
	hello = authenticated_hello(target.address);
	target_stop(&target);
	target = TARGET(0);
	assert_int_equal(send_hello(target.address, &hello, &fd), YD_HELLO_STATUS_CHALLENGE);
	close(fd);
	target_stop(&target);
}

/* This waits out the request's time limit, so only the long form has it. */
static void test_a_byte_a_second_buys_no_time(void **state)
{
	struct target target = TARGET(0);
	struct yd_client *client = good_client(&target);
	uint8_t frame[MPA_FRAME_ROOM];
	size_t length = make_hello(&(struct yd_hello){ 0 }, frame), sent = 0;
	int fd = connect_socket(target.address);

	while (!has_hung_up(fd, 1000)) {
		assert_in_range(sent, 0, YD_MIN(length, 2 * REQUEST_TIMEOUT_MS / 1000));
		(void)send(fd, frame + sent++, 1, MSG_NOSIGNAL);
		assert_served(client);
	}
	print_message("cut off after %zu bytes\n", sent);
	close(fd);
	assert_ok(yd_client_close(client));
	target_stop(&target);
}

static void listen_late(struct peer *test, const void *unused)
{
	char address[YD_ADDRESS_MAX];
	struct yd_listener *listener;
	struct yd_channel *channel;

	assert_ok(yd_channel_listen(listen_address(), NULL, &listener));
	assert_ok(yd_listener_address(listener, address));
	peer_send_text(test, address);
	peer_await(test);
	while (!peer_ready(test))
		assert_rc(yd_channel_accept(listener, NULL, 10, &channel), -EAGAIN);
	assert_ok(yd_listener_close(listener));
}

static void test_requests_wait_in_the_kernel_for_a_busy_program(void **state)
{
	const size_t count = 2000;
	struct peer *peer = peer_start(listen_late, NULL, 0);
	const char *address = peer_recv_text(peer);
	size_t before = open_files(peer);
	uint8_t frame[MPA_FRAME_ROOM];
	size_t length = make_hello(&(struct yd_hello){ 0 }, frame);

	for (size_t i = 0; i < count; i++) {
		callers[i] = connect_socket(address);
		send_all(callers[i], frame, length);
	}
	assert_false(has_hung_up(callers[count - 1], 200));
	print_message("%zu requests are held\n", open_files(peer) - before);
	assert_in_range(open_files(peer), 0, before + UNREAD_MAX + SILENT_MAX);
	peer_signal(peer);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(take_answer(callers[i]).result, YD_HELLO_STATUS_CHALLENGE);
	hang_up(count);
	peer_signal(peer);
	peer_join(peer);
}

static void offer_datagrams(struct peer *test, const void *unused)
{
	struct ibv_pd *pd = soft_alloc_pd(soft_context());
	struct ibv_cq *cq = soft_create_cq(soft_context(), 2, NULL, NULL, 0);
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_UD
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_qp *qp = soft_create_qp(pd, &init);

	assert_non_null(qp);
	assert_ok(soft_modify_qp(qp, &attr,
				 IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	assert_ok(soft_modify_qp(qp, &attr, IBV_QP_STATE));
	assert_int_not_equal(soft_qpn_port(qp->qp_num), 0);
	peer_send_u64(test, qp->qp_num);
	peer_send_text(test, temp_text("%s:%u", local_host(), soft_qpn_port(qp->qp_num)));
	peer_await(test);
	assert_ok(soft_destroy_qp(qp));
	assert_ok(soft_destroy_cq(cq));
	assert_ok(soft_dealloc_pd(pd));
}

static bool call_queue_pair(const char *address, uint32_t number, int *fd)
{
	uint8_t call[12] = { 0x59, 0x51, 1, IBV_QPT_UD }, frame[MPA_FRAME_ROOM];

	yd_put_be32(call + 8, number);
	*fd = connect_socket(address);
	send_all(*fd, frame, make_request(call, sizeof(call), frame));
	return take_reply(*fd, frame);
}

static void test_a_datagram_queue_pair_has_a_limit_of_links(void **state)
{
	struct peer *peer = peer_start(offer_datagrams, NULL, 0);
	uint32_t number = (uint32_t)peer_recv_u64(peer);
	const char *address = peer_recv_text(peer);
	int fd;

	for (size_t i = 0; i < DATAGRAM_LINKS_MAX; i++)
		assert_true(call_queue_pair(address, number, &callers[i]));
	assert_false(call_queue_pair(address, number, &fd));
	close(fd);
	assert_false(has_hung_up(callers[0], 0));
	hang_up(DATAGRAM_LINKS_MAX);
	peer_signal(peer);
	peer_join(peer);
}

/* What malloc() leaves in new memory: under ASan, and when glibc perturbs it with 65. */
#define POISON "\xbe\xbe\xbe\xbe\xbe"
#define TEXT_LENGTH (300 * KIB + 3)

static bool is_poisoned(const void *bytes, size_t length)
{
	return memmem(bytes, length, POISON, strlen(POISON));
}

static void use_every_request(struct peer *test, const void *address)
{
	static uint8_t text[TEXT_LENGTH];
	static struct yd_entry entries[2];
	struct yd_client *client = good_client(&(struct target){ .address = address });
	struct yd_remote *remote = create_region(client, "odd name", 2 * TEXT_LENGTH), *missing;
	struct yd_lock *lock;
	size_t count;

	for (size_t length = 1; length <= TEXT_LENGTH; length = 5 * length + 2) {
		assert_ok(yd_write(remote, length, text, length));
		assert_ok(yd_commit(&(struct yd_change){ remote, 3, text, length }, 1));
	}
	assert_ok(yd_commit(&(struct yd_change){ remote, 1, text, TEXT_LENGTH }, 1));
	assert_ok(yd_read(remote, TEXT_LENGTH, TEXT_LENGTH, text));
	assert_ok(yd_write64(remote, 8, 1));
	assert_ok(yd_flush(remote, 0, 1, YD_DURABLE));
	assert_ok(yd_lock_acquire(remote, YD_EXCLUSIVE, 0, &lock));
	assert_ok(yd_lock_release(lock));
	assert_ok(yd_client_list(client, NULL, ARRAY_LEN(entries), entries, &count));
	assert_rc(yd_client_open(client, "missing", NULL, &missing), -ENOENT);
	assert_ok(yd_client_close(client));
}

/* Carries the next connection to the server and back. Returns how many bytes it has looked at. */
static size_t tap(int listener, const char *server)
{
	static uint8_t bytes[64 * KIB];
	struct pollfd ends[2] = { { listener, POLLIN } };
	size_t total = 0;
	ssize_t length = 1;

	assert_int_equal(poll(ends, 1, WAIT_LIMIT_MS), 1);
	ends[0].fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	ends[1] = (struct pollfd){ connect_socket(server), POLLIN };
	while (length > 0) {
		size_t from;

		assert_true(poll(ends, 2, WAIT_LIMIT_MS) > 0);
		from = ends[0].revents ? 0 : 1;
		length = recv(ends[from].fd, bytes, sizeof(bytes), 0);
		if (length > 0) {
			assert_false(is_poisoned(bytes, (size_t)length));
			total += (size_t)length;
			length = send(ends[!from].fd, bytes, (size_t)length, MSG_NOSIGNAL);
		}
	}
	close(ends[0].fd);
	close(ends[1].fd);
	return total;
}

static void test_no_uninitialised_byte_leaves(void **state)
{
	char address[YD_ADDRESS_MAX] = "";
	int listener = listen_socket(address);
	struct target target;
	struct peer *client;
	size_t length;
	void *region;

	/* The thread cache would hand memory out as it is. */
	setenv("GLIBC_TUNABLES", "glibc.malloc.perturb=65:glibc.malloc.tcache_count=0", 1);
	setenv("YONDER_ENCRYPT", "off", 1);
	target = TARGET(0);
	client = peer_start_local(use_every_request, address, sizeof(address));
	unsetenv("GLIBC_TUNABLES");
	unsetenv("YONDER_ENCRYPT");
	assert_true(tap(listener, target.address) > 0); /* the challenge */
	assert_true(tap(listener, target.address) > 2 * TEXT_LENGTH);
	peer_join(client);
	region = read_file(temp_text("%s/odd name", target.directory), &length);
	assert_false(is_poisoned(region, length));
	free(region);
	close(listener);
	target_stop(&target);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_thousand_silent_callers),
		cmocka_unit_test(test_silent_callers_leave_descriptors_for_others),
		cmocka_unit_test(test_guessed_and_replayed_proofs),
		cmocka_unit_test(test_requests_wait_in_the_kernel_for_a_busy_program),
		cmocka_unit_test(test_no_uninitialised_byte_leaves),
		/* The long form adds these two. */
		cmocka_unit_test(test_a_datagram_queue_pair_has_a_limit_of_links),
		cmocka_unit_test(test_a_byte_a_second_buys_no_time),
	};
	bool long_form = getenv("YONDER_TEST_LONG");

	limit_files(long_form ? 2 * DATAGRAM_LINKS_MAX : 4096);
	return support_run(tests, ARRAY_LEN(tests) - (long_form ? 0 : 2));
}
