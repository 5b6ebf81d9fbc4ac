/* Limits that no link affects. */
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "server_fixture.h"
#include "store/client/client.h"

#define MANY_CLIENTS 40U

static atomic_bool syncs_stall;
static sem_t sync_stalled, sync_released;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int fsync(int fd)
{
	if (syncs_stall) {
		sem_post(&sync_stalled);
		sem_wait(&sync_released);
		sem_post(&sync_released);
	}
	return (int)syscall(SYS_fsync, fd);
}

/* In this process. */
static struct yd_server *start_server(struct yd_server_options options, struct fixture *fixture)
{
	struct yd_server *server = NULL;

	options.size = sizeof(options);
	options.directory = temp_dir();
	assert_ok(yd_server_start(listen_address(), &options, &server));
	assert_ok(yd_server_address(server, fixture->address));
	return server;
}

static void post_creations(const struct poster *poster, uint64_t length)
{
	for (unsigned i = 0; i < MANY_CLIENTS; i++)
		assert_ok(yd_client_post_open(
			poster->client, temp_text("new/%u", i),
			YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = length), i));
}

static void test_the_limit_of_open_regions(void **state)
{
	struct fixture fixture = FIXTURE(.shares = true);
	struct yd_client *client = fixture_connect(&fixture);
	struct yd_remote *remote = NULL;
	const struct yd_open_options *creating = YD_OPTIONS(yd_open_options, .flags = YD_CREATE);

	for (int i = 0; i < YD_OPEN_MAX; i++)
		remote = open_region(client, "sealed");
	assert_rc(yd_client_open(client, "new", creating, &remote), -EMFILE);
	assert_contains(yd_last_error(), "4096");
	assert_int_equal(access(fixture_path(&fixture, "new"), F_OK), -1);
	assert_ok(yd_remote_close(remote));
	assert_usable(client);
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
}

static void test_a_lower_limit_of_open_regions(void **state)
{
	struct fixture fixture = { 0 };
	struct yd_server *server =
		start_server((struct yd_server_options){ .max_open = 5 }, &fixture);
	struct yd_client *client = fixture_connect(&fixture), *other = fixture_connect(&fixture);
	struct yd_server *second;
	struct yd_remote *remote;

	for (int i = 0; i < 5; i++)
		create_region(client, "a", 1);
	assert_rc(yd_client_open(client, "a", NULL, &remote), -EMFILE);
	assert_contains(yd_last_error(), "5 regions");
	assert_usable(other);
	assert_rc(yd_server_start(listen_address(),
				  YD_OPTIONS(yd_server_options, .max_open = YD_OPEN_MAX + 1),
				  &second),
		  -EINVAL);
	assert_ok(yd_client_close(other));
	assert_ok(yd_client_close(client));
	assert_ok(yd_server_stop(server));
}

static void test_racing_creations_fill_the_quota_exactly(void **state)
{
	struct fixture fixture = { 0 };
	struct yd_server *server =
		start_server((struct yd_server_options){ .quota = 13 * KIB }, &fixture);
	struct poster poster = poster_connect(&fixture, KIB);
	unsigned made = 0;

	post_creations(&poster, KIB);
	for (unsigned i = 0; i < MANY_CLIENTS; i++) {
		int status = poster_next(&poster).status;

		if (status)
			assert_rc(status, -EDQUOT);
		made += !status;
	}
	assert_int_equal(made, 13);
	poster_close(&poster);
	assert_ok(yd_server_stop(server));
}

/* The clients outnumber the server's threads, and each of their creations stalls. */
static void test_one_client_cannot_take_every_thread(void **state)
{
	struct fixture fixture = { 0 };
	struct yd_server *server = start_server((struct yd_server_options){ 0 }, &fixture);
	struct poster poster = poster_connect(&fixture, KIB);
	struct yd_client *other = fixture_connect(&fixture);
	static struct yd_entry entry;
	size_t count;

	sem_init(&sync_stalled, 0, 0);
	sem_init(&sync_released, 0, 0);
	syncs_stall = true;
	post_creations(&poster, 1);
	for (int i = 0; i < 8; i++)
		sem_wait(&sync_stalled);
	assert_ok(yd_client_list(other, NULL, 1, &entry, &count));
	assert_int_equal(count, 0);
	assert_int_equal(sem_trywait(&sync_stalled), -1);
	syncs_stall = false;
	sem_post(&sync_released);
	for (unsigned i = 0; i < MANY_CLIENTS; i++)
		poster_expect(&poster, i, 0);
	assert_ok(yd_client_close(other));
	poster_close(&poster);
	assert_ok(yd_server_stop(server));
}

static void test_a_server_that_takes_no_messages(void **state)
{
	struct fixture fixture = { 0 };
	struct yd_server *server =
		start_server((struct yd_server_options){ .no_messages = true }, &fixture);
	struct yd_client *client = fixture_connect(&fixture);
	struct yd_channel *channel;
	char text[8];
	size_t length;

	assert_ok(yd_client_channel(client, &channel));
	assert_rc(yd_channel_send(channel, "hello", 5), -EMSGSIZE);
	assert_usable(client);
	yd_channel_send(channel, "", 0); /* the end may come before this returns */
	assert_int_not_equal(yd_channel_recv(channel, sizeof(text), 30000, text, &length), -EAGAIN);
	assert_rc(yd_server_recv(server, sizeof(text), 0, text, &length, NULL), -EAGAIN);
	assert_ok(yd_client_close(client));
	assert_ok(yd_server_stop(server));
}

static int count_entry(void *context, const struct yd_peer_list_entry *entry)
{
	unsigned *counts = context;

	counts[entry->kind]++;
	if (entry->kind == YD_PEER_LIST_HOLDER)
		assert_int_equal(strlen(entry->text), 16 * 250 - 1);
	return 0;
}

static void test_the_peer_list_spans_pages(void **state)
{
	struct fixture fixture = { 0 };
	struct yd_server *server = start_server((struct yd_server_options){ 0 }, &fixture);
	struct yd_client *clients[] = { fixture_connect(&fixture), fixture_connect(&fixture) };
	unsigned counts[YD_PEER_LIST_PROTECTION + 1] = { 0 };
	char name[16 * 250] = "";
	struct yd_lock *lock;

	for (size_t i = 1; i < sizeof(name); i++)
		name[i - 1] = i % 250 ? 'n' : '/';
	for (unsigned i = 0; i < MANY_CLIENTS; i++) {
		name[0] = (char)('A' + i);
		assert_ok(yd_server_share(server, name, name, sizeof(name), YD_READ));
		assert_ok(yd_lock_acquire(open_region(clients[i % 2], name), YD_SHARED, -1, &lock));
	}
	assert_ok(yd_client_list_peers(clients[0], count_entry, counts));
	assert_int_equal(counts[YD_PEER_LIST_CLIENT], 2);
	assert_int_equal(counts[YD_PEER_LIST_PROTECTION], 2);
	assert_int_equal(counts[YD_PEER_LIST_HOLDER], MANY_CLIENTS);
	assert_ok(yd_client_close(clients[0]));
	assert_ok(yd_client_close(clients[1]));
	assert_ok(yd_server_stop(server));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_limit_of_open_regions),
		cmocka_unit_test(test_a_lower_limit_of_open_regions),
		cmocka_unit_test(test_racing_creations_fill_the_quota_exactly),
		cmocka_unit_test(test_one_client_cannot_take_every_thread),
		cmocka_unit_test(test_a_server_that_takes_no_messages),
		cmocka_unit_test(test_the_peer_list_spans_pages),
	};

	return run_all(tests);
}
