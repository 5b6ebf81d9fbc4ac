/*
 * Either end of a conversation with a program that is built on librpma.
 *
 *   foreign_rpma serve ADDRESS
 *   foreign_rpma connect ADDRESS
 *
 * The server describes a board in the private data of its acceptance, as librpma's own examples do.
 * The client reads the greeting on it, writes and flushes a note, and signs with a write whose
 * immediate wakes the server.
 */
#include <inttypes.h>

#include "foreign.h"

#define LINE 64
#define IMMEDIATE 1234

/* The lines of the board, by offset. */
enum { GREETING = 0, NOTE = LINE, SIGNATURE = 2 * LINE, BOARD_SIZE = 3 * LINE };

/* The struct common_data of librpma's examples. */
struct offer {
	uint16_t data_offset;
	uint8_t region_size, peer_size; /* of the two descriptors; the second may be absent */
	uint8_t descriptors[24];
};

static void accept_with_offer(struct yd_region *region)
{
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
	struct offer offer = { 0 };
	size_t size;

	check(yd_region_export(region, conn, YD_DESCRIPTOR_RPMA, descriptor, &size));
	memcpy(offer.descriptors, descriptor, size);
	offer.region_size = (uint8_t)size;
	check(yd_conn_start(conn, &offer, sizeof(offer)));
}

static void serve(const char *address)
{
	static char board[BOARD_SIZE] = "hello from yonder";
	struct yd_region *region;
	struct yd_event event;

	/* librpma's flush is a read, so it needs YD_READ. */
	check(yd_region_register(context, board, sizeof(board),
				 YD_OPTIONS(yd_region_options, .access = YD_READ | YD_WRITE),
				 &region));
	take_one_client(address);
	check(yd_post_recv(conn, NULL, 0, 0)); /* an immediate takes a receive, but no buffer */
	accept_with_offer(region);
	event = next_event();
	if (!(event.flags & YD_WRITTEN))
		errx(1, "the client did not sign");
	show("note", board + NOTE, LINE);
	show("signature", board + SIGNATURE, LINE);
	printf("immediate: %" PRIu64 "\n", event.value);
	await_close();
}

/* Sets *start to where the board lies in the remote. */
static struct yd_remote *dial(const char *address, uint64_t *start)
{
	struct yd_conn_info info = { .size = sizeof(info) };
	struct yd_remote *remote;
	struct offer offer;

	check(yd_conn_create(address, YD_OPTIONS(yd_conn_options, .queue = queue), &conn));
	check(yd_conn_start(conn, NULL, 0));
	check(yd_conn_query(conn, &info));
	if (info.private_length < sizeof(offer)) /* an adapter may make it longer */
		errx(1, "the server offers no memory");
	memcpy(&offer, info.private_data, sizeof(offer));
	check(yd_remote_import(conn, YD_DESCRIPTOR_RPMA, offer.descriptors, offer.region_size,
			       &remote));
	*start = offer.data_offset;
	return remote;
}

static void visit(const char *address)
{
	static char signature[LINE] = "yonder";
	const char note[] = "a note from yonder";
	struct yd_piece piece = { .length = sizeof(signature) };
	char greeting[LINE];
	uint64_t start;
	struct yd_remote *remote = dial(address, &start);

	check(yd_read(remote, start + GREETING, sizeof(greeting), greeting));
	show("greeting", greeting, sizeof(greeting));

	/* YD_DURABLE needs persistent memory, and a peer descriptor that says writes reach it. */
	check(yd_write(remote, start + NOTE, note, sizeof(note)));
	check(yd_flush(remote, start + NOTE, sizeof(note), YD_VISIBLE));

	piece.remote = remote;
	piece.remote_offset = start + SIGNATURE;
	check(yd_region_register(context, signature, sizeof(signature), NULL, &piece.local));
	check(yd_post_write_imm(&piece, IMMEDIATE, 0, 0));
	next_event();
}

int main(int argc, char **argv)
{
	if (argc != 3 || (strcmp(argv[1], "serve") && strcmp(argv[1], "connect")))
		errx(2, "usage: foreign_rpma serve|connect ADDRESS");
	check(yd_context_create(NULL, &context));
	check(yd_queue_create(context, &queue));
	(strcmp(argv[1], "serve") ? visit : serve)(argv[2]);
	check(yd_context_destroy(context)); /* with the connection and the regions */
	return 0;
}
