/* What the examples share, none of it about RDMA: errors, arguments and data to check. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <err.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yonder.h>

/* Every call returns 0 or a negative errno, and leaves a sentence that names the cause. */
static inline void check(int rc)
{
	if (rc)
		errx(1, "%s", yd_last_error());
}

/* A posted operation reports its failure in its event, and its connection has the sentence. */
static inline const char *failure_of(struct yd_conn *conn)
{
	struct yd_conn_info info = { .size = sizeof(info) };

	check(yd_conn_query(conn, &info));
	return *info.reason ? info.reason : "the peer has closed the connection";
}

/* Waits for the next completion or for the end of a connection, passing over other events. */
static inline struct yd_event next_result(struct yd_queue *queue)
{
	struct yd_event event;
	size_t count;

	do
		check(yd_queue_poll(queue, 1, -1, &event, &count));
	while (!count || (event.type != YD_EVENT_DONE && event.type != YD_EVENT_CLOSED));
	return event;
}

/* The first line of a server's output tells the port, which port 0 leaves to the system. */
static inline void announce(const char *address)
{
	printf("listening on %s\n", address);
	fflush(stdout);
}

static inline void announce_listener(struct yd_listener *listener)
{
	char address[YD_ADDRESS_MAX];

	check(yd_listener_address(listener, address));
	announce(address);
}

static inline unsigned number(const char *text, unsigned most)
{
	char *end;
	long long value = strtoll(text, &end, 10);

	if (*end || value < 1 || value > most)
		errx(2, "'%s' is not a number from 1 to %u", text, most);
	return (unsigned)value;
}

static inline void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count ? count : 1, size);

	if (!memory)
		err(1, "calloc");
	return memory;
}

/* Data that depends on its seed and its place, so that a misplaced piece shows. */
static inline uint8_t pattern(size_t seed, size_t place)
{
	return (uint8_t)((place + 1) * (2 * seed + 1) * 0x9e3779b97f4a7c15 >> 56);
}

static inline void fill(uint8_t *data, size_t length, size_t seed)
{
	for (size_t i = 0; i < length; i++)
		data[i] = pattern(seed, i);
}

static inline void verify(const uint8_t *data, size_t length, size_t seed)
{
	for (size_t i = 0; i < length; i++)
		if (data[i] != pattern(seed, i))
			errx(1, "byte %zu of item %zu is wrong", i, seed);
}

#endif
