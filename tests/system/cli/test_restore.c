/* The backup and the restores of docs/operations.md, of regions that clients keep committing to. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <yonder.h>

#include "support/writers.h"

#define LENGTH (3 << 20)

struct store {
	const char *top; /* holds the served directory "regions", and "backup" */
	struct peer *server;
	char address[YD_ADDRESS_MAX];
};

/* Becomes `yonder serve`, whose output goes to the test. */
static void serve(struct peer *test, const void *directory)
{
	const char *yonder = getenv("YONDER");

	assert_non_null(yonder);
	assert_int_equal(dup2(peer_fd(test), STDOUT_FILENO), STDOUT_FILENO);
	execl(yonder, yonder, "serve", directory, "--listen", "127.0.0.1:0", NULL);
	fail_msg("cannot run %s: %s", yonder, strerror(errno));
}

static void start_server(struct store *store)
{
	const char *directory = temp_text("%s/regions", store->top);
	char prefix[sizeof("listening on ") - 1];

	store->server = peer_start_local(serve, directory, strlen(directory) + 1);
	peer_recv(store->server, prefix, sizeof(prefix));
	for (size_t i = 0;; i++) {
		assert_true(i < sizeof(store->address));
		peer_recv(store->server, &store->address[i], 1);
		if (store->address[i] == '\n') {
			store->address[i] = 0;
			return;
		}
	}
}

static void stop_server(const struct store *store)
{
	assert_int_equal(kill(peer_pid(store->server), SIGTERM), 0);
	peer_join(store->server);
}

/* Runs @script in the top directory, with $url set, and checks its exit status. */
static void shell(const struct store *store, int wanted, const char *script)
{
	/* NOLINTNEXTLINE(cert-env33-c): the test is of shell commands. */
	int status = system(temp_text("set -e; cd '%s'; url=yonder://%s; "
				      "yonder() { \"$YONDER\" \"$@\"; }; %s",
				      store->top, store->address, script));

	if (!WIFEXITED(status) || WEXITSTATUS(status) != wanted)
		fail_msg("%s: wait status %#x, wanted exit status %d", script, status, wanted);
}

static struct yd_remote *open_region(struct yd_client *client, const char *name)
{
	struct yd_remote *remote;

	assert_ok(yd_client_open(client, name, NULL, &remote));
	return remote;
}

/* Leaves a backup, and a running server whose own regions have since been damaged. */
static struct store back_up_and_damage(const char *link)
{
	struct store store = { .top = temp_dir() };
	struct peer *pairs, *heap;

	setenv("YONDER_LINK", link, 1);
	shell(&store, 0, "mkdir regions");
	start_server(&store);
	pairs = writer_start(commit_pairs, store.address, "app", LENGTH);
	heap = writer_start(commit_heap, store.address, "app", LENGTH);
	shell(&store, 0,
	      "yonder snapshot $url/app saved; yonder cp -aT $url/saved backup; "
	      "yonder rm -r $url/saved");
	/* A restore cannot begin while the heap's writer holds its lock. */
	shell(&store, 0, "yonder mv $url/app app.old 2>&1 | grep locked");
	writer_stop(pairs);
	writer_stop(heap);
	shell(&store, 0,
	      "echo damage | yonder write $url/app/a; echo damage | yonder write $url/app/heap "
	      "--offset 32; yonder create $url/app/extra 1K");
	shell(&store, 1, "yonder stat --verify $url/app/heap");
	return store;
}

static void verify(const struct store *store)
{
	struct yd_client *client;

	shell(store, 0, "yonder stat --verify $url/app/heap; diff -r backup regions/app");
	assert_ok(yd_client_connect(store->address, NULL, &client));
	assert_whole_commits(client, "app", LENGTH);
	assert_ok(
		commit_pair(open_region(client, "app/a"), open_region(client, "app/sub/b"), 0, 2));
	assert_ok(yd_client_close(client));
}

/* A client that was not stopped must not change the restored regions, nor think that it has. */
static void test_running_server(void **link)
{
	struct store store = back_up_and_damage(*link);
	struct yd_remote *old_a, *old_b;
	struct yd_client *client;

	assert_ok(yd_client_connect(store.address, NULL, &client));
	old_a = open_region(client, "app/a");
	old_b = open_region(client, "app/sub/b");
	shell(&store, 0, "yonder cp -aT backup $url/app.new; yonder mv $url/app app.old");
	assert_ok(commit_pair(old_a, old_b, 0, 3));
	shell(&store, 0, "yonder rm -r $url/app.old; yonder create $url/app/a 1K");
	shell(&store, 0, "yonder mv $url/app.new app 2>&1 | grep exists");
	shell(&store, 0,
	      "yonder mv $url/app app.old; yonder rm -r $url/app.old; yonder mv $url/app.new app");
	assert_rc(commit_pair(old_a, old_b, 0, 4), -EREMOTEIO);
	assert_rc(commit_pair(old_a, open_region(client, "app/sub/b"), 0, 5), -EREMOTEIO);
	assert_ok(yd_client_close(client));
	verify(&store);
	stop_server(&store);
}

static void test_stopped_server(void **link)
{
	struct store store = back_up_and_damage(*link);

	stop_server(&store);
	shell(&store, 0,
	      "cp -a backup regions/app.new; rm -r regions/app; mv regions/app.new regions/app");
	start_server(&store);
	verify(&store);
	stop_server(&store);
}

int main(void)
{
	static char shm[] = "shm", tcp[] = "tcp";
	const struct CMUnitTest tests[] = {
		{ "running server, shm", test_running_server, .initial_state = shm },
		{ "running server, tcp", test_running_server, .initial_state = tcp },
		{ "stopped server, shm", test_stopped_server, .initial_state = shm },
		{ "stopped server, tcp", test_stopped_server, .initial_state = tcp },
	};

	return run_all(tests);
}
