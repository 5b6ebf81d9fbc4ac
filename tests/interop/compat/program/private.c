/* Batches of reads and writes of malloc()ed memory, and posted long messages, both ways. */
#include "program.h"

#define AREA (2 * MIB)
#define BATCH_MAX 100
#define ROUNDS 4

struct end {
	struct yd_context *context;
	struct yd_conn_options options;
	struct yd_channel *channel;
	struct yd_region *region;
	struct yd_remote *remote;
	/* AREA bytes each: what the peer writes, what is written to it, and what is read back. */
	uint8_t *memory;
};

static const size_t lengths[] = { 8, 33, 4097, 32769, 100000, 300000, MIB + 1 };

static void open_end(struct end *end)
{
	*end = (struct end){ .options.size = sizeof(end->options), .memory = calloc(3, AREA) };
	CHECK(end->memory);
	OK(yd_context_create(NULL, &end->context));
	OK(yd_queue_create(end->context, &end->options.queue));
	OK(yd_region_register(end->context, end->memory, 3 * AREA,
			      YD_OPTIONS(yd_region_options, .access = YD_READ | YD_WRITE),
			      &end->region));
}

static void swap_descriptors(struct end *end)
{
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
	struct yd_conn *conn;
	size_t length;

	OK(yd_channel_conn(end->channel, &conn));
	OK(yd_region_export(end->region, conn, YD_DESCRIPTOR_YONDER, descriptor, &length));
	OK(yd_channel_send(end->channel, descriptor, length));
	OK(yd_channel_recv(end->channel, sizeof(descriptor), WAIT_MS, descriptor, &length));
	OK(yd_remote_import(conn, YD_DESCRIPTOR_YONDER, descriptor, length, &end->remote));
}

static size_t count_of(size_t length)
{
	return AREA / length < BATCH_MAX ? AREA / length : BATCH_MAX;
}

static void initiate(struct end *end, size_t length, uint64_t seed)
{
	size_t count = count_of(length), total = count * length;

	fill(end->memory + AREA, total, seed);
	for (size_t at = 0; at < total; at += length)
		OK(yd_post_write(end->remote, at, end->region, AREA + at, length, YD_MORE, 0));
	for (size_t at = 0; at < total; at += length)
		OK(yd_post_read(end->remote, at, end->region, 2 * AREA + at, length, YD_MORE, 0));
	OK(yd_channel_post_send(end->channel, end->memory + AREA, length, 0, 0));
	for (size_t i = 0; i < 2 * count + 1; i++)
		await_event(end->options.queue, YD_EVENT_DONE);
	CHECK(is_filled(end->memory + 2 * AREA, total, seed));
}

/* A target that spins may be reached by another path than one that sleeps. */
static void be_target(struct end *end, size_t length, uint64_t seed, bool spins)
{
	size_t got;
	int rc;

	do
		rc = yd_channel_recv(end->channel, AREA, spins ? 0 : WAIT_MS, end->memory + AREA,
				     &got);
	while (rc == -EAGAIN && spins);
	OK(rc);
	CHECK(got == length && is_filled(end->memory + AREA, length, seed));
	CHECK(is_filled(end->memory, count_of(length) * length, seed));
}

/* The ends take turns, so that a target has checked its memory before it is written again. */
static void take_turns(struct end *end, bool first)
{
	uint64_t seed = 0;

	swap_descriptors(end);
	for (int round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < 2 * sizeof(lengths) / sizeof(*lengths); i++) {
			if (i % 2 == first)
				be_target(end, lengths[i / 2], ++seed, round % 2);
			else
				initiate(end, lengths[i / 2], ++seed);
		}
	}
}

void private_listen(const char *address)
{
	char bound[YD_ADDRESS_MAX];
	struct yd_listener *listener;
	struct end end;

	open_end(&end);
	OK(yd_channel_listen(address, &end.options, &listener));
	OK(yd_listener_address(listener, bound));
	announce(bound);
	OK(yd_channel_accept(listener, NULL, WAIT_MS, &end.channel));
	take_turns(&end, false);
	EXPECT(yd_channel_peek(end.channel, WAIT_MS, &(size_t){ 0 }), -EPIPE);
	OK(yd_context_destroy(end.context));
	free(end.memory);
}

void private_connect(const char *address)
{
	struct end end;

	open_end(&end);
	OK(yd_channel_connect(address, &end.options, &end.channel));
	take_turns(&end, true);
	OK(yd_channel_close(end.channel));
	OK(yd_context_destroy(end.context));
	free(end.memory);
}
