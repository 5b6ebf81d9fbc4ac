/* What the examples for foreign peers share: one bare connection, and waiting on it. */
#ifndef FOREIGN_H
#define FOREIGN_H

#include <ctype.h>

#include "example.h"

static struct yd_context *context;
static struct yd_queue *queue;
static struct yd_conn *conn;

/* The next event. If it tells of a failure, the connection knows the cause. */
static inline struct yd_event next_event(void)
{
	struct yd_conn_info info = { .size = sizeof(info) };
	struct yd_event event;
	size_t count = 0;

	while (!count)
		check(yd_queue_poll(queue, 1, -1, &event, &count));
	if (event.status) {
		check(yd_conn_query(conn, &info));
		errx(1, "%s", info.status ? info.reason : "the peer hung up early");
	}
	return event;
}

/* A peer's bytes need not end in a NUL, nor be fit for a terminal. */
static inline void show(const char *label, const char *text, size_t length)
{
	printf("%s: ", label);
	for (size_t i = 0; i < length && text[i]; i++)
		putchar(isprint((unsigned char)text[i]) ? text[i] : '?');
	putchar('\n');
}

static inline void take_one_client(const char *address)
{
	struct yd_listener *listener;

	check(yd_listener_open(address, YD_OPTIONS(yd_conn_options, .queue = queue), &listener));
	announce_listener(listener);
	check(yd_listener_accept(listener, NULL, -1, &conn));
	check(yd_listener_close(listener));
}

/* A verbs peer says goodbye by disconnecting. */
static inline void await_close(void)
{
	struct yd_event event;
	size_t count;

	do
		check(yd_queue_poll(queue, 1, -1, &event, &count));
	while (!count || event.type != YD_EVENT_CLOSED);
}

#endif
