/*
 * A client for the file server of the-geek-in-the-corner's RDMA tutorial.
 *
 *   foreign_file_client HOST:12345 FILE
 *
 * The server speaks first, to say where its buffer is. The client only ever writes to the start of
 * that buffer, with the length as the immediate: the file's name, then a chunk for each "ready",
 * then nothing, which the server answers with "done".
 */
#include <inttypes.h>

#include "foreign.h"

#define CHUNK_MAX (10 << 20) /* the server's buffer; the protocol does not tell its length */

enum message_id { MESSAGE_REGION = 1, MESSAGE_READY, MESSAGE_DONE };

static struct {
	int32_t id;
	uint64_t address;
	uint32_t key;
} message;

static struct yd_region *message_region;

/* Comes before whatever makes the server speak, so that its message always finds a receive. */
static void post_receive(void)
{
	message.id = 0;
	check(yd_post_recv(conn, &(struct yd_span){ message_region, 0, sizeof(message) }, 1, 0));
}

static void expect(enum message_id id)
{
	if (message.id != (int32_t)id)
		errx(1, "the server sent message %" PRId32 ", not %d", message.id, (int)id);
}

/* Any address, length and key make a remote, by way of the plainest descriptor format. */
static struct yd_remote *import_buffer(void)
{
	const struct {
		uint64_t address;
		uint32_t length, key;
	} attr = { message.address, CHUNK_MAX, message.key };
	struct yd_remote *remote;

	check(yd_remote_import(conn, YD_DESCRIPTOR_BUFFER_ATTR, &attr, sizeof(attr), &remote));
	return remote;
}

static struct yd_remote *dial(const char *address)
{
	check(yd_region_register(context, &message, sizeof(message), NULL, &message_region));
	check(yd_conn_create(address, YD_OPTIONS(yd_conn_options, .queue = queue), &conn));
	post_receive();
	check(yd_conn_start(conn, NULL, 0));
	next_event();
	expect(MESSAGE_REGION);
	return import_buffer();
}

static void put(struct yd_piece *piece, size_t length)
{
	piece->length = length;
	post_receive();
	check(yd_post_write_imm(piece, (uint32_t)length, 0, 0));
	/* The write and the receive complete in either order. */
	next_event();
	next_event();
	expect(length ? MESSAGE_READY : MESSAGE_DONE);
}

static void send_file(struct yd_remote *remote, FILE *file, const char *name)
{
	struct yd_piece piece = { .remote = remote };
	uint64_t total = 0;
	size_t length;
	void *chunk;

	check(yd_region_alloc(context, CHUNK_MAX, NULL, &piece.local, &chunk));
	put(&piece, (size_t)snprintf(chunk, CHUNK_MAX, "%s", name) + 1);
	do {
		length = fread(chunk, 1, CHUNK_MAX, file);
		if (ferror(file))
			err(1, "%s", name);
		put(&piece, length);
		total += length;
	} while (length);
	printf("sent %" PRIu64 " bytes\n", total);
}

int main(int argc, char **argv)
{
	const char *slash;
	FILE *file;

	if (argc != 3)
		errx(2, "usage: foreign_file_client ADDRESS FILE");
	file = fopen(argv[2], "rb");
	if (!file)
		err(1, "%s", argv[2]);
	slash = strrchr(argv[2], '/');
	check(yd_context_create(NULL, &context));
	check(yd_queue_create(context, &queue));
	send_file(dial(argv[1]), file, slash ? slash + 1 : argv[2]);
	check(yd_context_destroy(context)); /* with the connection and the regions */
	fclose(file);
	return 0;
}
