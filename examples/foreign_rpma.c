/*
 * Either end of librpma's example programs.
 *
 *   foreign_rpma serve|connect MODE ADDRESS [VALUE]
 *
 *   MODE         Example  What happens
 *   read         02       The client reads the server's VALUE.
 *   pull         03       The server reads the client's VALUE.
 *   write        04       The client writes VALUE, and flushes it to visibility.
 *   flush        05       The same, but to persistence if the server's descriptors allow that.
 *   persist      05       The same, but the client fails if they do not.
 *   imm          11       The client writes the number VALUE, and sends it as the immediate too.
 *   imm-private           The same, but the number to compare is in the client's private data.
 *
 * The end that owns the memory describes it in its private data. The other end disconnects.
 */
#include <inttypes.h>

#include "foreign.h"

enum mode { READ, PULL, WRITE, FLUSH, PERSIST, IMM, IMM_PRIVATE, MODES };

static const char *const mode_names[MODES] = { "read",	  "pull", "write",	"flush",
					       "persist", "imm",  "imm-private" };

/* The private data of librpma's examples: 28 bytes, in host order. */
struct offer {
	uint16_t data_offset;
	uint8_t region_size, peer_size; /* of the two descriptors, which are adjacent */
	uint8_t descriptors[24];
};

/* The examples move 1 KiB, which holds a string or a number. */
static union {
	char text[1024];
	uint32_t number;
} data;

/* The peer's private data may be longer than it was sent: InfiniBand and RoCE pad it. */
static void get_private_data(void *to, size_t length)
{
	struct yd_conn_info info = { .size = sizeof(info) };

	check(yd_conn_query(conn, &info));
	if (info.private_length < length)
		errx(1, "the peer sent %zu bytes of private data, and %zu are needed",
		     info.private_length, length);
	memcpy(to, info.private_data, length);
}

/* The peer descriptor says that writes do not persist, since the region is not .persistent. */
static void start_with_offer(unsigned access)
{
	uint8_t descriptors[YD_DESCRIPTOR_MAX];
	struct offer offer = { .peer_size = 1 };
	struct yd_region *region;
	size_t size;

	check(yd_region_register(context, &data, sizeof(data),
				 YD_OPTIONS(yd_region_options, .access = access), &region));
	check(yd_region_export(region, conn, YD_DESCRIPTOR_RPMA_PCFG, descriptors, &size));
	memcpy(offer.descriptors, descriptors, size);
	offer.region_size = (uint8_t)(size - offer.peer_size);
	check(yd_conn_start(conn, &offer, sizeof(offer)));
}

/* Only example 05 sends a peer descriptor. Some of the others leave peer_size uninitialized. */
static struct yd_remote *import_offer(bool with_peer, uint64_t *offset)
{
	struct yd_remote *remote;
	struct offer offer;

	get_private_data(&offer, sizeof(offer));
	if (with_peer && offer.peer_size != 1)
		errx(1, "the peer descriptor has %u bytes, not 1", offer.peer_size);
	/* The import checks the length before it reads the descriptors. */
	check(yd_remote_import(conn, with_peer ? YD_DESCRIPTOR_RPMA_PCFG : YD_DESCRIPTOR_RPMA,
			       offer.descriptors, (size_t)offer.region_size + with_peer, &remote));
	*offset = offer.data_offset;
	return remote;
}

static void read_text(struct yd_remote *remote, uint64_t offset)
{
	struct yd_remote_info info = { .size = sizeof(info) };
	size_t length = sizeof(data);

	/* The region of example 02 is only as long as its string. */
	check(yd_remote_query(remote, &info));
	if (offset < info.length && info.length - offset < length)
		length = info.length - offset;
	check(yd_read(remote, offset, length, &data));
	show("read", data.text, length);
}

static void write_text(struct yd_remote *remote, uint64_t offset, enum mode mode)
{
	struct yd_remote_info info = { .size = sizeof(info) };
	bool durable;

	check(yd_remote_query(remote, &info));
	durable = mode == PERSIST || info.durability == YD_BACKING_PMEM;
	check(yd_write(remote, offset, &data, sizeof(data)));
	check(yd_flush(remote, offset, sizeof(data), durable ? YD_DURABLE : YD_VISIBLE));
	printf("flushed to %s\n", durable ? "persistence" : "visibility");
}

static void write_immediate(struct yd_remote *remote, uint64_t offset, uint32_t immediate)
{
	struct yd_piece piece = { .remote = remote, .remote_offset = offset };

	piece.length = sizeof(data);
	check(yd_region_register(context, &data, sizeof(data), NULL, &piece.local));
	check(yd_post_write_imm(&piece, immediate, 0, 0));
	next_event();
}

static void receive_immediate(enum mode mode)
{
	struct yd_event event;
	uint32_t expected = 0;

	if (mode == IMM_PRIVATE)
		get_private_data(&expected, sizeof(expected));
	/* The client writes once it is accepted. An immediate takes a receive, but no buffer. */
	check(yd_post_recv(conn, NULL, 0, 0));
	start_with_offer(YD_WRITE);
	event = next_event();
	if (!(event.flags & YD_WRITTEN))
		errx(1, "the client sent a message, not a write with immediate");
	await_close();
	if (mode == IMM && event.length < sizeof(data.number))
		errx(1, "the client wrote %" PRIu64 " bytes, too few for a number", event.length);
	if (mode == IMM)
		expected = data.number;
	if (event.value != expected)
		errx(1, "the immediate is %" PRIu64 ", not %" PRIu32, event.value, expected);
	printf("immediate: %" PRIu32 "\n", expected);
	if (mode == IMM_PRIVATE)
		show("written", data.text, sizeof(data));
}

static void run_server(enum mode mode, const char *address)
{
	struct yd_remote *remote;
	uint64_t offset;

	take_one_client(address);
	if (mode == PULL) {
		remote = import_offer(false, &offset);
		check(yd_conn_start(conn, NULL, 0));
		read_text(remote, offset);
	} else if (mode == IMM || mode == IMM_PRIVATE) {
		receive_immediate(mode);
	} else {
		/* librpma's flush is a read, so a region that is written needs YD_READ too. */
		start_with_offer(mode == READ ? YD_READ : YD_READ | YD_WRITE);
		next_event(); /* the end of the connection */
		if (mode != READ)
			show("written", data.text, sizeof(data));
	}
}

static void run_client(enum mode mode, const char *address)
{
	uint32_t immediate = mode == IMM || mode == IMM_PRIVATE ? number(data.text, UINT32_MAX) : 0;
	struct yd_remote *remote;
	uint64_t offset;

	check(yd_conn_create(address, YD_OPTIONS(yd_conn_options, .queue = queue), &conn));
	if (mode == PULL) {
		start_with_offer(YD_READ);
		next_event(); /* the end of the connection */
		return;
	}
	check(yd_conn_start(conn, &immediate, mode == IMM_PRIVATE ? sizeof(immediate) : 0));
	remote = import_offer(mode == FLUSH || mode == PERSIST, &offset);
	if (mode == IMM)
		data.number = immediate;
	if (mode == READ)
		read_text(remote, offset);
	else if (mode == IMM || mode == IMM_PRIVATE)
		write_immediate(remote, offset, immediate);
	else
		write_text(remote, offset, mode);
}

int main(int argc, char **argv)
{
	enum mode mode = READ;

	while (argc > 2 && mode < MODES && strcmp(argv[2], mode_names[mode]))
		mode++;
	if (argc < 4 || argc > 5 || mode == MODES ||
	    (strcmp(argv[1], "serve") && strcmp(argv[1], "connect")))
		errx(2, "usage: foreign_rpma serve|connect "
			"read|pull|write|flush|persist|imm|imm-private ADDRESS [VALUE]");
	if (argc == 5 && strlen(argv[4]) >= sizeof(data))
		errx(2, "the value has more than %zu bytes", sizeof(data) - 1);
	if (argc == 5)
		memcpy(data.text, argv[4], strlen(argv[4]));
	check(yd_context_create(NULL, &context));
	check(yd_queue_create(context, &queue));
	(strcmp(argv[1], "serve") ? run_client : run_server)(mode, argv[3]);
	check(yd_context_destroy(context)); /* with the connection and the regions */
	return 0;
}
