/* Yonder under the timing loop: one channel, and one-sided operations on its connection. */
#include <string.h>
#include <yonder.h>

#include "library.h"

static char *memory;
static bool blocking;
static struct yd_queue *queue;
static struct yd_channel *channel;
static struct yd_region *region;
static struct yd_remote *remote;

static void check(int rc)
{
	if (rc)
		fail("%s", yd_last_error());
}

static void connect_ends(const struct end *end)
{
	const struct yd_conn_options *options =
		YD_OPTIONS(yd_conn_options, .queue = queue, .depth = BATCH_MAX,
			   .link = strcmp(end->link, "shm") ? YD_LINK_TCP : YD_LINK_SHM);
	char address[YD_ADDRESS_MAX];
	struct yd_listener *listener;
	size_t length;

	if (!end->is_target) {
		check(yd_channel_connect(exchange(end, "", 1, &length), options, &channel));
		return;
	}
	check(yd_channel_listen("127.0.0.1:0", options, &listener));
	check(yd_listener_address(listener, address));
	exchange(end, address, sizeof(address), &length);
	check(yd_channel_accept(listener, options, -1, &channel));
}

static void start(const struct end *end, char *own_memory, size_t own_length)
{
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
	struct yd_context *context;
	struct yd_conn *conn;
	size_t length;

	memory = own_memory;
	blocking = end->blocking;
	check(yd_context_create(NULL, &context));
	check(yd_queue_create(context, &queue));
	check(yd_region_register(
		context, memory, own_length,
		YD_OPTIONS(yd_region_options, .access = YD_READ | YD_WRITE | YD_ATOMIC), &region));
	connect_ends(end);
	check(yd_channel_conn(channel, &conn));
	if (end->is_target) {
		check(yd_region_export(region, conn, YD_DESCRIPTOR_YONDER, descriptor, &length));
		check(yd_channel_send(channel, descriptor, length));
	} else {
		check(yd_channel_recv(channel, sizeof(descriptor), -1, descriptor, &length));
		check(yd_remote_import(conn, YD_DESCRIPTOR_YONDER, descriptor, length, &remote));
	}
}

/* Returns how many operations have completed. */
static size_t take_events(int timeout_ms)
{
	struct yd_event events[64];
	size_t count, done = 0;

	check(yd_queue_poll(queue, sizeof(events) / sizeof(*events), timeout_ms, events, &count));
	for (size_t i = 0; i < count; i++) {
		if (events[i].type == YD_EVENT_DONE && events[i].status)
			fail("an operation failed: %s", strerror(-events[i].status));
		done += events[i].type == YD_EVENT_DONE;
	}
	return done;
}

static void poll_queue(void)
{
	take_events(0);
}

static void await_posts(const struct batch *batch)
{
	for (size_t done = 0; done < batch->count;)
		done += take_events(-1);
}

static unsigned flags_of(const struct batch *batch, size_t index)
{
	return index + 1 < batch->count ? YD_MORE : 0;
}

static void read_batch(const struct batch *batch)
{
	for (size_t i = 0; i < batch->count; i++)
		check(blocking ? yd_read(remote, batch->remote[i], batch->size,
					 memory + batch->local[i])
			       : yd_post_read(remote, batch->remote[i], region, batch->local[i],
					      batch->size, flags_of(batch, i), i));
	if (!blocking)
		await_posts(batch);
}

static void write_batch(const struct batch *batch)
{
	for (size_t i = 0; i < batch->count; i++)
		check(blocking ? yd_write(remote, batch->remote[i], memory + batch->local[i],
					  batch->size)
			       : yd_post_write(remote, batch->remote[i], region, batch->local[i],
					       batch->size, flags_of(batch, i), i));
	if (!blocking)
		await_posts(batch);
}

static void fetch_add_batch(const struct batch *batch)
{
	for (size_t i = 0; i < batch->count; i++)
		check(blocking ? yd_fetch_add(remote, batch->remote[i], 1, NULL)
			       : yd_post_fetch_add(remote, batch->remote[i], 1, flags_of(batch, i),
						   i));
	if (!blocking)
		await_posts(batch);
}

static void send_batch(const struct batch *batch)
{
	bool posts = !blocking && batch->count > 1;

	for (size_t i = 0; i < batch->count; i++)
		check(posts ? yd_channel_post_send(channel, memory + batch->local[i], batch->size,
						   flags_of(batch, i), i)
			    : yd_channel_send(channel, memory + batch->local[i], batch->size));
	if (posts)
		await_posts(batch);
}

static void receive_batch(const struct batch *batch)
{
	size_t length;

	for (size_t i = 0; i < batch->count; i++)
		check(yd_channel_recv(channel, batch->size, -1, memory + batch->local[i], &length));
}

const struct library library_yonder = {
	.start = start,
	.poll = poll_queue,
	.read = read_batch,
	.write = write_batch,
	.fetch_add = fetch_add_batch,
	.send = send_batch,
	.receive = receive_batch,
};
