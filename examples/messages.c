/*
 * Messages of any size, from and into ordinary memory: an echo server and its client. A channel
 * needs no registration, no posted receives and no agreed size, and holds back a fast sender.
 *
 *   messages listen 127.0.0.1:7477
 *   messages connect 127.0.0.1:7477
 */
#include "example.h"

/* Returns false once the peer has closed the channel. */
static bool echo(struct yd_channel *channel)
{
	size_t length;
	void *message;
	int rc = yd_channel_peek(channel, -1, &length);

	if (rc == -EPIPE)
		return false;
	check(rc);
	message = allocate(length, 1);
	check(yd_channel_recv(channel, length, -1, message, &length));
	check(yd_channel_send(channel, message, length));
	free(message);
	return true;
}

static void server(const char *address)
{
	struct yd_listener *listener;
	struct yd_channel *channel;
	unsigned count = 0;

	check(yd_channel_listen(address, NULL, &listener));
	announce_listener(listener);
	check(yd_channel_accept(listener, NULL, -1, &channel));
	while (echo(channel))
		count++;
	printf("echoed %u messages\n", count);
	check(yd_channel_close(channel));
	check(yd_listener_close(listener));
}

static void client(const char *address)
{
	static uint8_t message[200000], reply[sizeof(message)];
	const size_t lengths[] = { 0, 1, 100, 4096, sizeof(message) };
	struct yd_channel *channel;
	size_t length;

	check(yd_channel_connect(address, NULL, &channel));
	for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
		fill(message, lengths[i], i);
		check(yd_channel_send(channel, message, lengths[i]));
		check(yd_channel_recv(channel, sizeof(reply), -1, reply, &length));
		if (length != lengths[i])
			errx(1, "sent %zu bytes, but %zu came back", lengths[i], length);
		verify(reply, length, i);
		printf("%zu bytes came back\n", length);
	}
	check(yd_channel_close(channel));
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "listen"))
		server(argv[2]);
	else if (argc == 3 && !strcmp(argv[1], "connect"))
		client(argv[2]);
	else
		errx(2, "usage: messages listen|connect ADDRESS");
	return 0;
}
