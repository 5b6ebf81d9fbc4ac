#include "fixture.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

struct fixture fixture;
struct peer *server;
struct yd_client *client;
struct yd_remote *remote;
struct yd_heap *heap;

static void serve(struct peer *test, const void *argument)
{
	const struct fixture *where = argument;
	char address[YD_ADDRESS_MAX];
	struct yd_server *own = NULL;

	assert_ok(
		yd_server_start(listen_address(),
				YD_OPTIONS(yd_server_options, .directory = where->directory,
					   .max_commit = where->max_commit, .quota = where->quota),
				&own));
	assert_ok(yd_server_address(own, address));
	peer_send_text(test, address);
	peer_await(test);
	assert_ok(yd_server_stop(own));
}

struct yd_remote *open_region(const char *name, uint64_t length)
{
	struct yd_remote *opened = NULL;

	assert_ok(yd_client_open(client, name,
				 YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = length),
				 &opened));
	return opened;
}

void connect_to(const struct fixture *where)
{
	assert_ok(yd_client_connect(where->address, NULL, &client));
	remote = open_region("heap", LENGTH);
}

void start_server(void)
{
	server = peer_start(serve, &fixture, sizeof(fixture));
	snprintf(fixture.address, sizeof(fixture.address), "%s", peer_recv_text(server));
	connect_to(&fixture);
}

void start_fixture(uint64_t max_commit)
{
	fixture.max_commit = max_commit;
	snprintf(fixture.directory, sizeof(fixture.directory), "%s", temp_dir());
	start_server();
}

void close_heap(void)
{
	assert_ok(yd_heap_close(heap));
	heap = NULL;
}

void reopen(void)
{
	close_heap();
	assert_ok(yd_heap_open(remote, NULL, &heap));
}

void stop_fixture(void)
{
	close_heap();
	assert_ok(yd_client_close(client));
	peer_signal(server);
	peer_join(server);
}

void *alloc(size_t length, uint64_t tag)
{
	void *block = NULL;

	assert_ok(yd_heap_alloc(heap, length, tag, &block));
	assert_int_equal((uintptr_t)block % 16, 0);
	return block;
}

void *lookup(uint64_t tag, size_t wanted_length)
{
	void *block = NULL;
	size_t length = 0;

	assert_ok(yd_heap_lookup(heap, tag, &block, &length));
	assert_int_equal(length, wanted_length);
	return block;
}

void assert_absent(uint64_t tag)
{
	void *block;

	assert_rc(yd_heap_lookup(heap, tag, &block, NULL), -ENOENT);
}

void assert_zeros(const void *block, size_t length)
{
	static const char zeros[LENGTH];

	assert_true(memcmp(block, zeros, length) == 0);
}

const char *path_of(const char *name)
{
	return temp_text("%s/%s", fixture.directory, name);
}

void grow_region(const char *name, size_t length)
{
	close_heap();
	assert_ok(yd_client_close(client));
	peer_signal(server);
	peer_join(server);
	assert_ok(truncate(path_of(name), (off_t)length));
	start_server();
	remote = open_region(name, 0);
	reopen();
}

void put_byte(const char *name, off_t offset, char byte)
{
	int fd = open(path_of(name), O_WRONLY);

	assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
	close(fd);
}
