/* The client's calls under the restricted keys of a server, as `yonder serve --keys` starts it. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <yonder/commit.h>
#include <yonder/lock.h>
#include <yonder/store.h>

#include "copy/copy.h"
#include "crypto/keyring.h"
#include "support/support.h"

#define MINE "team/alice/mine"
#define OTHERS "team/alice2/other"
#define LENGTH 4096
#define PAGED_NAMES 400 /* of 250 bytes, which is more than one reply holds */

/* Alice is last, so that a keyring without her is a shorter array. */
enum user { ADMIN, READER, ALICE, USERS };
static const char *const user_names[USERS] = { "admin", "reader", "alice" };

static struct {
	const char *root; /* has the key files, and the served directory */
	struct peer *server;
	const char *address;
	struct yd_client *clients[USERS];
} fixture;

/* Removes Alice's key at the first signal, and stops at the second. */
static void serve(struct peer *test, const void *root)
{
	char path[PATH_MAX], address[YD_ADDRESS_MAX];
	const struct yd_server_options options = { .size = sizeof(options), .directory = path };
	struct yd_credential *credentials[USERS];
	struct yd_copy_server *server;
	struct yd_keyring *keys;

	for (enum user user = 0; user < USERS; user++) {
		(void)snprintf(path, sizeof(path), "%s/%s", (const char *)root, user_names[user]);
		assert_ok(yd_key_create(path));
		assert_ok(yd_credential_load(path, user_names[user], user == READER,
					     user == ADMIN ? NULL : "team/alice",
					     &credentials[user]));
	}
	assert_ok(yd_keyring_create(&keys));
	assert_ok(yd_keyring_set(keys, credentials, USERS));
	(void)snprintf(path, sizeof(path), "%s/dir", (const char *)root);
	assert_ok(yd_copy_server_start_with(listen_address(), &options, keys, &server));
	assert_ok(yd_server_address(yd_copy_server_store(server), address));
	peer_send_text(test, address);

	peer_await(test);
	assert_ok(yd_keyring_set(keys, credentials, ALICE));
	assert_ok(yd_copy_server_apply_keys(server));
	peer_signal(test);

	peer_await(test);
	assert_ok(yd_copy_server_stop(server));
	yd_keyring_release(keys);
	for (enum user user = 0; user < USERS; user++)
		yd_credential_release(credentials[user]);
}

static const char *path_of(const char *name)
{
	return temp_text("%s/dir/%s", fixture.root, name);
}

static void start(void)
{
	static const char *const directories[] = { "", "team", "team/alice", "team/alice2" };
	char bytes[LENGTH];

	fixture.root = temp_dir();
	for (size_t i = 0; i < sizeof(directories) / sizeof(*directories); i++)
		assert_ok(mkdir(path_of(directories[i]), 0700));
	fill_pattern(bytes, LENGTH, 1);
	write_file(path_of(MINE), bytes, LENGTH);
	write_file(path_of(OTHERS), bytes, LENGTH);
	fixture.server = peer_start_local(serve, fixture.root, strlen(fixture.root) + 1);
	fixture.address = peer_recv_text(fixture.server);
	for (enum user user = 0; user < USERS; user++) {
		const struct yd_conn_options options = {
			.size = sizeof(options),
			.key_file = temp_text("%s/%s", fixture.root, user_names[user]),
		};

		assert_ok(yd_client_connect(fixture.address, &options, &fixture.clients[user]));
	}
}

static void revoke_alice(void)
{
	peer_signal(fixture.server);
	peer_await(fixture.server);
}

/* After revoke_alice(). */
static void stop(void)
{
	(void)yd_client_close(fixture.clients[ALICE]); /* it may not have noticed yet */
	assert_ok(yd_client_close(fixture.clients[READER]));
	assert_ok(yd_client_close(fixture.clients[ADMIN]));
	peer_signal(fixture.server);
	peer_join(fixture.server);
}

static int try_open(enum user user, const char *name, struct yd_open_options options)
{
	struct yd_remote *remote;

	options.size = sizeof(options);
	return yd_client_open(fixture.clients[user], name, &options, &remote);
}

static struct yd_remote *open_as(enum user user, const char *name)
{
	struct yd_remote *remote;

	assert_ok(yd_client_open(fixture.clients[user], name, NULL, &remote));
	return remote;
}

static const char *paged_name(size_t index)
{
	return temp_text("team/alice/%0250zu", index);
}

static void check_listing(struct yd_entry *entries, size_t capacity, const char *after)
{
	size_t seen = 0, count;

	do {
		assert_ok(yd_client_list(fixture.clients[ALICE], after, capacity, entries, &count));
		for (size_t i = 0; i < count; i++, seen++) {
			after = seen < PAGED_NAMES ? paged_name(seen) : MINE;
			assert_string_equal(entries[i].name, after);
		}
	} while (count == capacity);
	assert_int_equal(seen, PAGED_NAMES + 1);
}

static void test_listing_stays_below_prefix(void **state)
{
	struct yd_entry *entries = calloc(PAGED_NAMES + 2, sizeof(*entries));
	size_t count;

	(void)state;
	assert_non_null(entries);
	start();
	write_file(path_of("a"), "", 0);
	write_file(path_of("team/alice.old"), "", 0); /* sorts between the prefix and its names */
	for (size_t i = 0; i < PAGED_NAMES; i++)
		write_file(path_of(paged_name(i)), "", 0);
	check_listing(entries, PAGED_NAMES + 2, NULL);
	check_listing(entries, 37, NULL);
	check_listing(entries, 37, "a");
	check_listing(entries, 37, "team/alice");
	assert_ok(yd_client_list(fixture.clients[ALICE], "team/alice2", 1, entries, &count));
	assert_int_equal(count, 0);
	free(entries);
	revoke_alice();
	stop();
}

/* A refused open that waited for its name would never return. */
static void test_opens(void **state)
{
	static const struct yd_open_options waiting = { .wait_ms = -1 },
					    creating = { .flags = YD_CREATE, .length = 8 };

	(void)state;
	start();
	assert_rc(try_open(ALICE, OTHERS, waiting), -EACCES);
	assert_rc(try_open(ALICE, "absent", waiting), -EACCES);
	assert_rc(try_open(ALICE, "team/ALICE/mine", waiting), -EACCES);
	assert_rc(try_open(ALICE, "team/alice2/new", creating), -EACCES);
	assert_ok(try_open(READER, MINE, waiting));
	assert_ok(try_open(READER, MINE, creating));
	assert_rc(try_open(READER, "team/alice/sub/new", creating), -EACCES);
	assert_rc(try_open(READER, MINE, (struct yd_open_options){ .access = YD_WRITE }), -EACCES);
	assert_int_equal(access(path_of("team/alice/sub"), F_OK), -1);
	assert_int_equal(access(path_of("team/alice2/new"), F_OK), -1);
	assert_ok(try_open(ALICE, "team/alice/sub/new", creating));
	revoke_alice();
	stop();
}

static void test_read_only_changes_nothing(void **state)
{
	struct yd_change change = { .data = "changed", .length = 8 };
	struct yd_remote *remote;
	struct yd_lock *lock;
	char bytes[LENGTH];
	uint64_t old;

	(void)state;
	start();
	open_as(ALICE, MINE); /* so that the server has the file open for writing */
	change.remote = remote = open_as(READER, MINE);
	assert_rc(yd_write(remote, 0, "changed", 8), -EACCES);
	assert_rc(yd_write64(remote, 0, 1), -EACCES);
	assert_rc(yd_fetch_add(remote, 0, 1, &old), -EACCES);
	assert_rc(yd_compare_swap(remote, 0, 0, 1, &old), -EACCES);
	assert_rc(yd_commit(&change, 1), -EACCES);
	assert_rc(yd_lock_acquire(remote, YD_EXCLUSIVE, 0, &lock), -EACCES);
	assert_rc(yd_client_remove(fixture.clients[READER], MINE), -EACCES);
	assert_ok(yd_flush(remote, 0, LENGTH, YD_VISIBLE));
	assert_ok(yd_lock_acquire(remote, YD_SHARED, 0, &lock));
	assert_ok(yd_lock_release(lock));
	assert_ok(yd_read(remote, 0, LENGTH, bytes));
	assert_pattern(bytes, LENGTH, 1);
	revoke_alice();
	stop();
}

static void test_revoked_writer_loses_lock_and_region(void **state)
{
	uint64_t value = 40, old;
	struct yd_change change = { .data = &value, .length = sizeof(value) };
	struct yd_remote *alice, *admin;
	struct yd_lock *lost, *lock;

	(void)state;
	start();
	change.remote = alice = open_as(ALICE, MINE);
	admin = open_as(ADMIN, MINE);
	assert_ok(yd_lock_acquire(alice, YD_EXCLUSIVE, 0, &lost));
	assert_ok(yd_commit(&change, 1));
	assert_ok(yd_fetch_add(alice, 0, 1, &old));
	assert_ok(yd_compare_swap(alice, 0, 41, 42, &old));
	assert_ok(yd_flush(alice, 0, LENGTH, YD_DURABLE));

	revoke_alice();
	assert_ok(yd_lock_acquire(admin, YD_EXCLUSIVE, -1, &lock));
	assert_int_not_equal(yd_fetch_add(alice, 0, 1, &old), 0);
	assert_int_not_equal(yd_commit(&change, 1), 0);
	assert_int_not_equal(yd_lock_release(lost), 0);
	assert_ok(yd_read(admin, 0, sizeof(value), &value));
	assert_int_equal(value, 42);
	assert_ok(yd_lock_release(lock));
	stop();
}

/* It sends nothing after the open, since a failed send could end the connection first. */
static void await_notice(struct peer *test, const void *key_file)
{
	struct yd_context *context;
	struct yd_client *client;
	struct yd_remote *remote;
	struct yd_queue *queue;
	struct yd_event event;
	size_t count;

	assert_ok(yd_context_create(NULL, &context));
	assert_ok(yd_queue_create(context, &queue));
	assert_ok(yd_client_connect(
		peer_recv_text(test),
		YD_OPTIONS(yd_conn_options, .queue = queue, .key_file = key_file), &client));
	assert_ok(yd_client_open(client, MINE, NULL, &remote));
	peer_signal(test);
	do
		assert_ok(yd_queue_poll(queue, 1, -1, &event, &count));
	while (!count || event.type != YD_EVENT_CLOSED);
	assert_rc(yd_client_open(client, MINE, NULL, &remote), -ESTALE);
	/* An adapter may drop a send whose QP is destroyed. */
	if (!link_is("hardware"))
		assert_contains(yd_last_error(), "the server has removed the key 'alice'");
	assert_ok(yd_context_destroy(context));
}

/* The client is stopped meanwhile, so it finds the notice and the end of its connection at once. */
static void test_revoked_client_is_told_why(void **state)
{
	const char *key_file;
	struct peer *alice;

	(void)state;
	start();
	key_file = temp_text("%s/alice", fixture.root);
	alice = peer_start_local(await_notice, key_file, strlen(key_file) + 1);
	peer_send_text(alice, fixture.address);
	peer_await(alice);
	peer_stop(alice);
	revoke_alice();
	peer_continue(alice);
	peer_join(alice);
	stop();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_listing_stays_below_prefix),
		cmocka_unit_test(test_opens),
		cmocka_unit_test(test_read_only_changes_nothing),
		cmocka_unit_test(test_revoked_writer_loses_lock_and_region),
		cmocka_unit_test(test_revoked_client_is_told_why),
	};

	return run_all(tests);
}
