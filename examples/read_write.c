/*
 * One process reads and writes another's memory, while the owner only waits.
 *
 * The owner makes a region, which is its own handle on the memory. It exports a descriptor, a few
 * plain bytes that say where the memory is, and sends that as a message. The peer imports the
 * descriptor, and gets a remote to read and write. The owner is not told of either, so the peer
 * ends with a message, which cannot overtake its writes.
 *
 *   read_write listen 127.0.0.1:7477
 *   read_write connect 127.0.0.1:7477
 */
#include "example.h"

enum { LENGTH = 65536 };
enum { OWNERS_DATA, PEERS_DATA };

static void lend(struct yd_region *region, struct yd_channel *channel)
{
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
	struct yd_conn *conn;
	size_t length;
	char done[4];

	check(yd_channel_conn(channel, &conn));
	check(yd_region_export(region, conn, YD_DESCRIPTOR_YONDER, descriptor, &length));
	check(yd_channel_send(channel, descriptor, length));
	check(yd_channel_recv(channel, sizeof(done), -1, done, &length));
}

static void owner(const char *address)
{
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_region *region;
	struct yd_listener *listener;
	struct yd_channel *channel;
	void *memory;

	check(yd_context_create(NULL, &context));
	check(yd_queue_create(context, &queue));
	check(yd_region_alloc(context, LENGTH,
			      YD_OPTIONS(yd_region_options, .access = YD_READ | YD_WRITE), &region,
			      &memory));
	fill(memory, LENGTH, OWNERS_DATA);

	check(yd_channel_listen(address, YD_OPTIONS(yd_conn_options, .queue = queue), &listener));
	announce_listener(listener);
	check(yd_channel_accept(listener, NULL, -1, &channel));
	lend(region, channel);
	verify(memory, LENGTH, PEERS_DATA);
	printf("found the peer's %d bytes\n", LENGTH);
	check(yd_channel_close(channel));
	check(yd_context_destroy(context));
}

static void peer(const char *address)
{
	static uint8_t buffer[LENGTH];
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
	struct yd_channel *channel;
	struct yd_conn *conn;
	struct yd_remote *remote;
	size_t length;

	check(yd_channel_connect(address, NULL, &channel));
	check(yd_channel_conn(channel, &conn));
	check(yd_channel_recv(channel, sizeof(descriptor), -1, descriptor, &length));
	check(yd_remote_import(conn, YD_DESCRIPTOR_YONDER, descriptor, length, &remote));

	check(yd_read(remote, 0, LENGTH, buffer));
	verify(buffer, LENGTH, OWNERS_DATA);
	fill(buffer, LENGTH, PEERS_DATA);
	check(yd_write(remote, 0, buffer, LENGTH));
	check(yd_channel_send(channel, "done", 4));
	printf("read and wrote %d bytes\n", LENGTH);
	check(yd_channel_close(channel));
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "listen"))
		owner(argv[2]);
	else if (argc == 3 && !strcmp(argv[1], "connect"))
		peer(argv[2]);
	else
		errx(2, "usage: read_write listen|connect ADDRESS");
	return 0;
}
