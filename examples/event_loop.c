/*
 * Many connections in one thread and one epoll loop, with callbacks. The server echoes until it
 * gets SIGINT or SIGTERM; the other end runs all its clients at once in the same kind of loop.
 *
 * A queue has one descriptor, however many connections report to it. The library never calls back,
 * but a post's tag and a connection's user pointer come back in their events. Point both at a
 * struct callback, and dispatch() is all the framework that is needed.
 *
 *   event_loop listen 127.0.0.1:7477
 *   event_loop connect 127.0.0.1:7477 CLIENTS ROUNDS
 */
#include <signal.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "example.h"

enum { MAX_PEERS = 1024, LENGTH = 256 };

struct peer;

struct callback {
	void (*run)(struct peer *peer, const struct yd_event *event);
	struct peer *peer;
};

static struct peer {
	struct yd_channel *channel;
	struct callback on_event, on_sent;
	bool sending; /* the library has borrowed the buffer */
	unsigned round;
	uint8_t buffer[LENGTH];
} peers[MAX_PEERS];

static struct yd_queue *queue;
static struct yd_listener *listener;
static unsigned rounds, unfinished, echoes;

/* ---- The loop ---- */

/* One event at a time: a callback may close a channel, which discards its later events. */
static bool dispatch(void)
{
	struct callback *callback;
	struct yd_event event;
	size_t count;

	check(yd_queue_poll(queue, 1, 0, &event, &count));
	if (!count)
		return false;
	callback = event.type == YD_EVENT_DONE ? (void *)(uintptr_t)event.tag : event.user;
	callback->run(callback->peer, &event);
	return true;
}

static void watch(int epoll, int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };

	if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event))
		err(1, "epoll_ctl");
}

static void loop(int signal_fd)
{
	int epoll = epoll_create1(EPOLL_CLOEXEC), queue_fd;
	struct epoll_event ready = { .data.fd = -1 };

	if (epoll < 0)
		err(1, "epoll_create1");
	check(yd_queue_fd(queue, &queue_fd));
	watch(epoll, queue_fd);
	watch(epoll, signal_fd);
	while ((listener || unfinished) && ready.data.fd != signal_fd) {
		if (epoll_wait(epoll, &ready, 1, -1) < 0 && errno != EINTR)
			err(1, "epoll_wait");
		/* The descriptor is level-triggered, so what is left over wakes the loop again. */
		for (int budget = 64; budget && dispatch(); budget--)
			;
	}
	close(epoll);
}

static int send_buffer(struct peer *peer, size_t length)
{
	peer->sending = true;
	return yd_channel_post_send(peer->channel, peer->buffer, length, 0,
				    (uintptr_t)&peer->on_sent);
}

static void hang_up(struct peer *peer)
{
	if (yd_channel_close(peer->channel))
		warnx("%s", yd_last_error());
	peer->channel = NULL;
}

/* ---- The server: what goes wrong with one client ends only that client ---- */

static void echo(struct peer *peer, const struct yd_event *event)
{
	size_t length;
	int rc;

	if (event->type == YD_EVENT_CLOSED) {
		hang_up(peer);
		return;
	}
	if (peer->sending)
		return; /* the message waits, and echo_sent() comes back for it */
	rc = yd_channel_recv(peer->channel, LENGTH, 0, peer->buffer, &length);
	if (!rc)
		rc = send_buffer(peer, length);
	if (!rc) {
		echoes++;
	} else if (rc != -EAGAIN && rc != -EPIPE) {
		warnx("%s", yd_last_error());
		hang_up(peer);
	}
}

static void echo_sent(struct peer *peer, const struct yd_event *event)
{
	peer->sending = false;
	echo(peer, event);
}

static void admit(struct peer *peer, const struct yd_event *event)
{
	struct yd_channel *channel;
	int rc;

	(void)event;
	while (peer < peers + MAX_PEERS - 1 && peer->channel)
		peer++;
	rc = yd_channel_accept(
		listener,
		YD_OPTIONS(yd_conn_options, .user = &peer->on_event, .max_message = LENGTH), 0,
		&channel);
	if (!rc && peer->channel) {
		warnx("turned a client away: there are %d already", MAX_PEERS);
		yd_channel_close(channel);
	} else if (!rc) {
		*peer = (struct peer){ .channel = channel,
				       .on_event = { echo, peer },
				       .on_sent = { echo_sent, peer } };
	} else if (rc != -EAGAIN) {
		warnx("%s", yd_last_error());
	}
}

static void start_server(const char *address)
{
	static struct callback on_request = { admit, peers };

	check(yd_channel_listen(address,
				YD_OPTIONS(yd_conn_options, .queue = queue, .user = &on_request),
				&listener));
	announce_listener(listener);
}

/* ---- The clients ---- */

static size_t seed_of(const struct peer *peer)
{
	return (size_t)peer->round * MAX_PEERS + (size_t)(peer - peers);
}

static void ask(struct peer *peer)
{
	if (peer->round == rounds) {
		hang_up(peer);
		unfinished--;
		return;
	}
	fill(peer->buffer, LENGTH, seed_of(peer));
	check(send_buffer(peer, LENGTH));
}

static void take_reply(struct peer *peer)
{
	uint8_t reply[LENGTH] = { 0 };
	size_t length;
	int rc = yd_channel_recv(peer->channel, LENGTH, 0, reply, &length);

	if (rc == -EAGAIN)
		return;
	check(rc);
	verify(reply, LENGTH, seed_of(peer));
	echoes++;
	peer->round++;
	ask(peer);
}

static void client_event(struct peer *peer, const struct yd_event *event)
{
	struct yd_conn *conn;

	if (event->status || event->type == YD_EVENT_CLOSED) {
		check(yd_channel_conn(peer->channel, &conn));
		errx(1, "%s", failure_of(conn));
	}
	if (event->type == YD_EVENT_CONNECTED)
		ask(peer);
	else if (!peer->sending)
		take_reply(peer);
}

static void request_sent(struct peer *peer, const struct yd_event *event)
{
	peer->sending = false;
	client_event(peer, event);
}

static void start_clients(const char *address, unsigned count)
{
	for (struct peer *peer = peers; peer < peers + count; peer++) {
		peer->on_event = (struct callback){ client_event, peer };
		peer->on_sent = (struct callback){ request_sent, peer };
		check(yd_channel_connect(address,
					 YD_OPTIONS(yd_conn_options, .queue = queue,
						    .user = &peer->on_event, .nonblocking = 1),
					 &peer->channel));
	}
	unfinished = count;
}

static int catch_signals(void)
{
	sigset_t signals;
	int fd;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	fd = signalfd(-1, &signals, SFD_CLOEXEC);
	if (fd < 0)
		err(1, "signalfd");
	return fd;
}

int main(int argc, char **argv)
{
	int signal_fd = catch_signals();
	struct yd_context *context;

	check(yd_context_create(NULL, &context));
	check(yd_queue_create(context, &queue));
	if (argc == 3 && !strcmp(argv[1], "listen")) {
		start_server(argv[2]);
	} else if (argc == 5 && !strcmp(argv[1], "connect")) {
		rounds = number(argv[4], 1000000);
		start_clients(argv[2], number(argv[3], MAX_PEERS));
	} else {
		errx(2, "usage: event_loop listen ADDRESS | connect ADDRESS CLIENTS ROUNDS");
	}
	loop(signal_fd);
	printf("%u echoes\n", echoes);
	for (int i = 0; i < MAX_PEERS; i++)
		hang_up(&peers[i]);
	check(yd_context_destroy(context));
	return unfinished != 0;
}
