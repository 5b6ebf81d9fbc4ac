/* Shared memory on an adapter: pinning, what an rkey reaches, and persistent memory. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "core/ulp.h"
#include "device/provider.h"
#include "server_fixture.h"

#define CLIENTS 6

static struct yd_provider real;
static struct {
	_Atomic uint64_t count;
	_Atomic bool has_windows, at_limit;
} pinned;

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	struct ibv_device_attr attr;
	struct ibv_mr *mr;

	if (length == SHARE_LENGTH && pinned.at_limit) {
		errno = ENOMEM;
		return NULL;
	}
	mr = real.reg_mr(pd, address, length, access);
	if (!mr || length != SHARE_LENGTH)
		return mr;
	assert_ok(ibv_query_device(pd->context, &attr));
	pinned.has_windows = pd->context->device->transport_type == IBV_TRANSPORT_IB &&
			     attr.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B;
	pinned.count++;
	return mr;
}

static int dereg_mr(struct ibv_mr *mr)
{
	if (mr->length == SHARE_LENGTH)
		pinned.count--;
	return real.dereg_mr(mr);
}

static uint64_t count_pins(struct server_state *host, uint64_t unused)
{
	return pinned.count;
}

static uint64_t has_windows(struct server_state *host, uint64_t unused)
{
	return pinned.has_windows;
}

static uint64_t unshare_heap(struct server_state *host, uint64_t unused)
{
	assert_ok(yd_server_unshare(host->server, "heap"));
	return 0;
}

static struct yd_remote *open_for(struct yd_client *client, const char *name, unsigned access)
{
	struct yd_remote *remote;

	assert_ok(yd_client_open(client, name, YD_OPTIONS(yd_open_options, .access = access),
				 &remote));
	return remote;
}

static void test_a_share_is_pinned_once_where_there_are_windows(void **state)
{
	struct fixture fixture = FIXTURE(.shares = true);
	struct yd_client *clients[CLIENTS];
	struct yd_remote *remotes[CLIENTS];
	uint64_t word;

	for (uint64_t i = 0; i < CLIENTS; i++) {
		clients[i] = fixture_connect(&fixture);
		remotes[i] = open_for(clients[i], "heap", i ? YD_READ | YD_WRITE : YD_READ);
		if (i)
			assert_ok(yd_write(remotes[i], 8 * i, &i, 8));
		assert_ok(yd_read(remotes[0], 8 * i, 8, &word));
		assert_int_equal(word, i);
	}
	assert_int_equal(fixture_call(&fixture, count_pins, 0),
			 fixture_call(&fixture, has_windows, 0) ? 1 : CLIENTS);
	assert_ok(yd_client_close(clients[0]));
	assert_ok(yd_remote_close(remotes[1]));
	assert_ok(yd_read(remotes[2], SHARE_LENGTH - 8, 8, &word));
	fixture_call(&fixture, unshare_heap, 0);
	assert_int_equal(fixture_call(&fixture, count_pins, 0), 0);
	assert_int_not_equal(yd_read(remotes[2], 0, 8, &word), 0);
	for (size_t i = 1; i < CLIENTS; i++)
		(void)yd_client_close(clients[i]);
	fixture_stop(&fixture);
}

static uint64_t reach_limit(struct server_state *host, uint64_t unused)
{
	struct rlimit limit;

	assert_ok(getrlimit(RLIMIT_MEMLOCK, &limit));
	if (limit.rlim_cur == RLIM_INFINITY)
		limit.rlim_cur = 1024 * MIB;
	assert_ok(setrlimit(RLIMIT_MEMLOCK, &limit));
	pinned.at_limit = true;
	return 0;
}

static void test_an_open_at_the_limit_works_or_names_the_cause(void **state)
{
	struct fixture fixture = FIXTURE(.shares = true);
	struct yd_client *first = fixture_connect(&fixture), *second = fixture_connect(&fixture);
	struct yd_remote *remote;

	open_region(first, "heap");
	fixture_call(&fixture, reach_limit, 0);
	if (fixture_call(&fixture, has_windows, 0)) {
		open_region(second, "heap");
	} else {
		assert_rc(yd_client_open(second, "heap", NULL, &remote), -ENOMEM);
		assert_contains(yd_last_error(), "ulimit -l");
		assert_contains(yd_last_error(), "each open pins the region again");
	}
	assert_ok(yd_client_close(first));
	assert_ok(yd_client_close(second));
	fixture_stop(&fixture);
}

/* A remote on this client's connection, with the other remote's key and every right. */
static struct yd_remote *forge(struct yd_client *client, const struct yd_remote *other)
{
	struct yd_remote_setup setup = { .address = yd_remote_setup(other)->address,
					 .rkey = yd_remote_setup(other)->rkey,
					 .info = { .length = 8, .access = ALL_RIGHTS } };
	struct yd_remote *remote;
	struct yd_conn *conn;

	assert_ok(yd_client_conn(client, &conn));
	assert_ok(yd_remote_create(conn, &setup, &remote));
	return remote;
}

static void test_a_key_has_only_its_own_clients_rights(void **state)
{
	struct fixture fixture = FIXTURE(.shares = true);
	struct yd_client *owner = fixture_connect(&fixture), *other = fixture_connect(&fixture),
			 *reader = fixture_connect(&fixture);
	struct yd_remote *remote = open_region(owner, "heap");
	uint64_t word = 1;

	assert_int_not_equal(yd_write(forge(other, remote), 0, &word, 8), 0);
	assert_int_not_equal(
		yd_write(forge(reader, open_for(reader, "heap", YD_READ)), 0, &word, 8), 0);
	assert_ok(yd_read(remote, 0, 8, &word));
	assert_int_equal(word, 0);
	(void)yd_client_close(other);
	(void)yd_client_close(reader);
	assert_ok(yd_client_close(owner));
	fixture_stop(&fixture);
}

static uint64_t share_read_only_pages(struct server_state *host, uint64_t unused)
{
	void *pages = mmap(NULL, SHARE_LENGTH, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(pages, MAP_FAILED);
	assert_ok(yd_server_share(host->server, "constant", pages, SHARE_LENGTH, YD_READ));
	return 0;
}

/* No window can be bound to them. */
static void test_read_only_pages_are_pinned_once_too(void **state)
{
	struct fixture fixture = FIXTURE(0);
	struct yd_client *first = fixture_connect(&fixture), *second = fixture_connect(&fixture);
	struct yd_remote *remote;
	uint64_t word = 1;

	fixture_call(&fixture, share_read_only_pages, 0);
	open_region(first, "constant");
	remote = open_region(second, "constant");
	assert_int_equal(fixture_call(&fixture, count_pins, 0),
			 fixture_call(&fixture, has_windows, 0) ? 1 : 2);
	assert_ok(yd_client_close(first));
	assert_ok(yd_read(remote, SHARE_LENGTH - 8, 8, &word));
	assert_int_equal(word, 0);
	assert_ok(yd_client_close(second));
	fixture_stop(&fixture);
}

static uint64_t share_persistent(struct server_state *host, uint64_t unused)
{
	static struct yd_context *context;
	static char memory[4096];
	struct yd_region *region;

	assert_ok(yd_context_create(NULL, &context));
	assert_ok(yd_region_register(
		context, memory, sizeof(memory),
		YD_OPTIONS(yd_region_options, .access = YD_READ | YD_WRITE, .persistent = 1),
		&region));
	assert_ok(yd_server_share_region(host->server, "persistent", region));
	return 0;
}

static void test_flushes_need_no_right_to_read(void **state)
{
	struct fixture fixture = FIXTURE(.shares = true);
	struct yd_client *client = fixture_connect(&fixture);
	struct yd_remote *remote;

	fixture_call(&fixture, share_persistent, 0);
	remote = open_for(client, "persistent", YD_WRITE);
	assert_ok(yd_write(remote, 0, "hello", 5));
	assert_ok(yd_flush(remote, 0, 5, YD_DURABLE));
	assert_ok(yd_flush(open_for(client, "heap", YD_WRITE), 0, 5, YD_VISIBLE));
	assert_ok(yd_flush(open_for(client, "heap", YD_ATOMIC), 0, 5, YD_VISIBLE));
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_share_is_pinned_once_where_there_are_windows),
		cmocka_unit_test(test_an_open_at_the_limit_works_or_names_the_cause),
		cmocka_unit_test(test_a_key_has_only_its_own_clients_rights),
		cmocka_unit_test(test_read_only_pages_are_pinned_once_too),
		cmocka_unit_test(test_flushes_need_no_right_to_read),
	};
	struct yd_provider watched = real = yd_adapter_provider;

	watched.reg_mr = reg_mr;
	watched.dereg_mr = dereg_mr;
	overwrite_constant(&yd_adapter_provider, &watched, sizeof(watched));
	return run_all(tests);
}
