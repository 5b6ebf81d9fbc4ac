/*
 * A server shares some of its memory by name, and a client writes into it and reads it back. The
 * server's program takes no part in that: it just finds the greeting in its own array.
 *
 * Both are in one process here. In two, the client needs only the server's address.
 */
#include <stdio.h>
#include <yonder.h>

int main(void)
{
	static char board[64];
	const char greeting[] = "hello, yonder";
	char address[YD_ADDRESS_MAX], copy[sizeof(greeting)];
	struct yd_server *server = NULL;
	struct yd_client *client = NULL;
	struct yd_remote *remote;

	/* The server. Port 0 picks a free one. */
	int failed = yd_server_start("localhost:0", NULL, &server) ||
		     yd_server_share(server, "board", board, sizeof(board), YD_READ | YD_WRITE) ||
		     yd_server_address(server, address);

	/* The client. */
	failed = failed || yd_client_connect(address, NULL, &client) ||
		 yd_client_open(client, "board", NULL, &remote) ||
		 yd_write(remote, 0, greeting, sizeof(greeting)) ||
		 yd_read(remote, 0, sizeof(copy), copy);

	if (failed)
		fprintf(stderr, "hello: %s\n", yd_last_error());
	yd_client_close(client);
	yd_server_stop(server);
	if (!failed)
		printf("the client read back: %s\nthe server's memory:  %s\n", copy, board);
	return failed;
}
