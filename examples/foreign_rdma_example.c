/*
 * Either end of the protocol of rdma-example, the well-known first program in raw verbs.
 *
 *   foreign_rdma_example serve HOST:20886           for its rdma_client
 *   foreign_rdma_example connect HOST:20886 TEXT    for its rdma_server
 *
 * The client describes its buffer in a message. The server makes one as long, and describes that.
 * The client writes its text there, reads it back and disconnects.
 */
#include "foreign.h"

#define ATTR_SIZE 16 /* struct rdma_buffer_attr */
#define TEXT_MAX (64 << 20)

enum tag { SENT, RECEIVED };

/* Messages travel from and to regions, so the descriptors need one. Peers have no right to it. */
static struct {
	uint8_t theirs[ATTR_SIZE], mine[YD_DESCRIPTOR_MAX];
} descriptors;
static struct yd_region *descriptor_region;

/* The peer may send as soon as it is connected, so the receive comes first. */
static void start(void)
{
	check(yd_post_recv(conn, &(struct yd_span){ descriptor_region, 0, ATTR_SIZE }, 1,
			   RECEIVED));
	check(yd_conn_start(conn, NULL, 0));
}

/* Makes a buffer that the peer may read and write, and tells the peer. */
static char *offer_buffer(size_t length)
{
	struct yd_span message = { descriptor_region, sizeof(descriptors.theirs), ATTR_SIZE };
	struct yd_region *region;
	void *buffer;
	size_t size;

	check(yd_region_alloc(context, length,
			      YD_OPTIONS(yd_region_options, .access = YD_READ | YD_WRITE), &region,
			      &buffer));
	check(yd_region_export(region, conn, YD_DESCRIPTOR_BUFFER_ATTR, descriptors.mine, &size));
	check(yd_post_send(conn, &message, 1, NULL, 0, SENT));
	return buffer;
}

static struct yd_remote *await_offer(void)
{
	struct yd_remote *remote;
	struct yd_event event;

	do
		event = next_event();
	while (event.type != YD_EVENT_DONE || event.tag != RECEIVED);
	check(yd_remote_import(conn, YD_DESCRIPTOR_BUFFER_ATTR, descriptors.theirs, event.length,
			       &remote));
	return remote;
}

static void serve(const char *address)
{
	struct yd_remote_info theirs = { .size = sizeof(theirs) };
	const char *buffer;

	take_one_client(address);
	start();
	check(yd_remote_query(await_offer(), &theirs));
	if (theirs.length > TEXT_MAX)
		errx(1, "the client asks for more than %d bytes", TEXT_MAX);
	buffer = offer_buffer(theirs.length);
	await_close();
	show("the client wrote", buffer, theirs.length);
}

static void run_client(const char *address, const char *text)
{
	size_t length = strlen(text);
	struct yd_remote *remote;
	char *copy;

	check(yd_conn_create(address, YD_OPTIONS(yd_conn_options, .queue = queue), &conn));
	start();
	copy = offer_buffer(length);
	remote = await_offer();
	check(yd_write(remote, 0, text, length));
	check(yd_read(remote, 0, length, copy));
	show("read back", copy, length);
}

int main(int argc, char **argv)
{
	int serving = argc == 3 && !strcmp(argv[1], "serve");

	if (!serving && (argc != 4 || strcmp(argv[1], "connect")))
		errx(2, "usage: foreign_rdma_example serve ADDRESS | connect ADDRESS TEXT");
	check(yd_context_create(NULL, &context));
	check(yd_queue_create(context, &queue));
	check(yd_region_register(context, &descriptors, sizeof(descriptors), NULL,
				 &descriptor_region));
	if (serving)
		serve(argv[2]);
	else
		run_client(argv[2], argv[3]);
	check(yd_context_destroy(context)); /* with the connection and the regions */
	return 0;
}
