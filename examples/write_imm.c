/*
 * Write with immediate: one operation both places data and tells the owner, with 32 bits of the
 * writer's choice. Here they name the slot that was filled.
 *
 * This is a bare verbs connection: it has no key, so anyone who can connect may write, and no flow
 * control. Each immediate uses up a receive, so the owner posts them all before it accepts. The
 * descriptor travels in the private data of that acceptance.
 *
 *   write_imm listen 127.0.0.1:7477
 *   write_imm connect 127.0.0.1:7477
 */
#include "example.h"

enum { SLOTS = 8, SLOT = 4096 };

/* Adapters pad private data, so it states its own length. */
struct welcome {
	uint8_t length;
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
};

static struct yd_context *context;
static struct yd_queue *queue;
static uint8_t slots[SLOTS][SLOT];

static struct yd_conn *accept_writer(const char *address, struct yd_region *region)
{
	struct welcome welcome = { 0 };
	struct yd_listener *listener;
	struct yd_conn *conn;
	size_t length;

	check(yd_listener_open(address, YD_OPTIONS(yd_conn_options, .queue = queue), &listener));
	announce_listener(listener);
	check(yd_listener_accept(listener, NULL, -1, &conn));
	for (int i = 0; i < SLOTS; i++)
		check(yd_post_recv(conn, NULL, 0, 0)); /* an immediate needs no buffer */
	check(yd_region_export(region, conn, YD_DESCRIPTOR_YONDER, welcome.descriptor, &length));
	welcome.length = (uint8_t)length;
	check(yd_conn_start(conn, &welcome, sizeof(welcome)));
	return conn;
}

static void owner(const char *address)
{
	struct yd_region *region;
	struct yd_conn *conn;

	check(yd_region_register(context, slots, sizeof(slots),
				 YD_OPTIONS(yd_region_options, .access = YD_WRITE), &region));
	conn = accept_writer(address, region);
	for (int i = 0; i < SLOTS; i++) {
		struct yd_event event = next_result(queue);

		if (event.status || event.type == YD_EVENT_CLOSED)
			errx(1, "%s", failure_of(conn));
		if (!(event.flags & YD_WRITTEN) || event.value >= SLOTS || event.length != SLOT)
			errx(1, "the peer did not fill a slot");
		verify(slots[event.value], SLOT, event.value);
		printf("slot %u is filled\n", (unsigned)event.value);
	}
	next_result(queue); /* the writer closes first, once it has its completions */
}

static struct yd_remote *import_slots(struct yd_conn *conn)
{
	struct yd_conn_info info = { .size = sizeof(info) };
	const struct welcome *welcome;
	struct yd_remote *remote;

	check(yd_conn_query(conn, &info));
	welcome = info.private_data;
	if (info.private_length < sizeof(*welcome) || welcome->length > YD_DESCRIPTOR_MAX)
		errx(1, "the peer sent no descriptor");
	check(yd_remote_import(conn, YD_DESCRIPTOR_YONDER, welcome->descriptor, welcome->length,
			       &remote));
	return remote;
}

static void writer(const char *address)
{
	struct yd_piece piece = { .length = SLOT };
	struct yd_conn *conn;

	check(yd_region_register(context, slots, sizeof(slots), NULL, &piece.local));
	check(yd_conn_create(address, YD_OPTIONS(yd_conn_options, .queue = queue), &conn));
	check(yd_conn_start(conn, NULL, 0));
	piece.remote = import_slots(conn);
	for (uint32_t slot = SLOTS; slot--;) {
		fill(slots[slot], SLOT, slot);
		piece.local_offset = piece.remote_offset = (uint64_t)slot * SLOT;
		check(yd_post_write_imm(&piece, slot, 0, 0));
	}
	for (int i = 0; i < SLOTS; i++)
		if (next_result(queue).status)
			errx(1, "%s", failure_of(conn));
	printf("wrote %d slots\n", SLOTS);
}

int main(int argc, char **argv)
{
	check(yd_context_create(NULL, &context));
	check(yd_queue_create(context, &queue));
	if (argc == 3 && !strcmp(argv[1], "listen"))
		owner(argv[2]);
	else if (argc == 3 && !strcmp(argv[1], "connect"))
		writer(argv[2]);
	else
		errx(2, "usage: write_imm listen|connect ADDRESS");
	check(yd_context_destroy(context)); /* and all that was made from it */
	return 0;
}
