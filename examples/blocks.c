/*
 * Thousands of scattered blocks of 16 to 256 KiB, moved by several threads, then one notification:
 * the way a model's key-value cache goes from one machine to another.
 *
 * The threads share the context and the region; each has a queue and a connection of its own, and
 * posts its whole share as one vector. Nothing is ordered between connections, but a completion
 * means that the data is visible at the peer. So the notification goes once all threads have ended.
 *
 *   blocks listen 127.0.0.1:7477
 *   blocks connect 127.0.0.1:7477 BLOCKS THREADS       (2048 blocks are 272 MiB)
 */
#include <arpa/inet.h>
#include <pthread.h>

#include "example.h"

enum { MAX_BLOCKS = 16384, MAX_THREADS = 64, UNIT = 16384 };

/* The first message, in network order. */
struct request {
	uint32_t blocks, threads;
};

static struct block {
	size_t from, to, length;
} plan[MAX_BLOCKS];

static const char *address;
static unsigned blocks, threads;
static struct yd_context *context;
static struct yd_region *pool;

/* Both ends work out the same sizes and shuffled places. Returns the memory of the pool. */
static uint8_t *make_pool(unsigned access)
{
	static unsigned order[MAX_BLOCKS];
	size_t total = 0, place = 0;
	void *memory;

	for (unsigned i = 0; i < blocks; i++) {
		unsigned other = (i * 2654435761u >> 8) % (i + 1);

		order[i] = order[other];
		order[other] = i;
		plan[i] = (struct block){ .from = total, .length = (1 + i * 7 % 16) * UNIT };
		total += plan[i].length;
	}
	for (unsigned i = 0; i < blocks; i++) {
		plan[order[i]].to = place;
		place += plan[order[i]].length;
	}
	check(yd_region_alloc(context, total, YD_OPTIONS(yd_region_options, .access = access),
			      &pool, &memory));
	return memory;
}

static void expect(struct yd_channel *channel, void *message, size_t wanted)
{
	size_t length;

	check(yd_channel_recv(channel, wanted, -1, message, &length));
	if (length != wanted)
		errx(1, "the peer sent %zu bytes instead of %zu", length, wanted);
}

/* ---- The receiver ---- */

static void take_request(struct yd_channel *control)
{
	struct request request;

	expect(control, &request, sizeof(request));
	blocks = ntohl(request.blocks);
	threads = ntohl(request.threads);
	if (blocks > MAX_BLOCKS || threads > MAX_THREADS || !threads || threads > blocks)
		errx(1, "cannot take %u blocks from %u threads", blocks, threads);
}

/* A descriptor is good for one connection, so each thread gets its own. */
static struct yd_channel *accept_thread(struct yd_listener *listener)
{
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
	struct yd_channel *channel;
	struct yd_conn *conn;
	size_t length;

	check(yd_channel_accept(listener, NULL, 60000, &channel));
	check(yd_channel_conn(channel, &conn));
	check(yd_region_export(pool, conn, YD_DESCRIPTOR_YONDER, descriptor, &length));
	check(yd_channel_send(channel, descriptor, length));
	return channel;
}

static void receiver(void)
{
	struct yd_channel *control, *channels[MAX_THREADS] = { 0 };
	struct yd_listener *listener;
	struct yd_queue *queue;
	uint8_t *memory;
	char done[4];

	check(yd_queue_create(context, &queue));
	check(yd_channel_listen(address, YD_OPTIONS(yd_conn_options, .queue = queue), &listener));
	announce_listener(listener);
	check(yd_channel_accept(listener, NULL, -1, &control));
	take_request(control);
	memory = make_pool(YD_WRITE);
	for (unsigned i = 0; i < threads; i++)
		channels[i] = accept_thread(listener);

	expect(control, done, sizeof(done));
	for (unsigned i = 0; i < blocks; i++)
		verify(memory + plan[i].to, plan[i].length, i);
	printf("%u blocks are in place\n", blocks);
	for (unsigned i = 0; i < threads; i++)
		check(yd_channel_close(channels[i]));
	check(yd_channel_close(control));
}

/* ---- The sender ---- */

static void write_share(struct yd_queue *queue, struct yd_conn *conn, struct yd_remote *remote,
			unsigned first)
{
	struct yd_piece *pieces = allocate(blocks / threads + 1, sizeof(*pieces));
	size_t count = 0;

	for (unsigned i = first; i < blocks; i += threads)
		pieces[count++] =
			(struct yd_piece){ remote, plan[i].to, pool, plan[i].from, plan[i].length };
	check(yd_post_writev(pieces, count, 0, 0));
	if (next_result(queue).status)
		errx(1, "%s", failure_of(conn));
	free(pieces); /* borrowed until the completion */
}

static void *move_share(void *first)
{
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
	struct yd_queue *queue;
	struct yd_channel *channel;
	struct yd_conn *conn;
	struct yd_remote *remote;
	size_t length;

	check(yd_queue_create(context, &queue));
	check(yd_channel_connect(address, YD_OPTIONS(yd_conn_options, .queue = queue), &channel));
	check(yd_channel_conn(channel, &conn));
	check(yd_channel_recv(channel, sizeof(descriptor), -1, descriptor, &length));
	check(yd_remote_import(conn, YD_DESCRIPTOR_YONDER, descriptor, length, &remote));
	write_share(queue, conn, remote, (unsigned)(uintptr_t)first);
	check(yd_channel_close(channel));
	return NULL;
}

static void sender(void)
{
	struct request request = { htonl(blocks), htonl(threads) };
	uint8_t *memory = make_pool(0);
	pthread_t movers[MAX_THREADS] = { 0 };
	struct yd_channel *control;

	for (unsigned i = 0; i < blocks; i++)
		fill(memory + plan[i].from, plan[i].length, i);
	check(yd_channel_connect(address, NULL, &control));
	check(yd_channel_send(control, &request, sizeof(request)));
	for (uintptr_t i = 0; i < threads; i++)
		if ((errno = pthread_create(&movers[i], NULL, move_share, (void *)i)))
			err(1, "pthread_create");
	for (unsigned i = 0; i < threads; i++)
		pthread_join(movers[i], NULL);
	check(yd_channel_send(control, "done", 4));
	printf("moved %u blocks with %u threads\n", blocks, threads);
	check(yd_channel_close(control));
}

int main(int argc, char **argv)
{
	check(yd_context_create(NULL, &context));
	if (argc == 3 && !strcmp(argv[1], "listen")) {
		address = argv[2];
		receiver();
	} else if (argc == 5 && !strcmp(argv[1], "connect")) {
		address = argv[2];
		blocks = number(argv[3], MAX_BLOCKS);
		threads = number(argv[4], blocks < MAX_THREADS ? blocks : MAX_THREADS);
		sender();
	} else {
		errx(2, "usage: blocks listen ADDRESS | connect ADDRESS BLOCKS THREADS");
	}
	check(yd_context_destroy(context));
	return 0;
}
