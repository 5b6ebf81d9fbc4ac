/*
 * An I/O rank with two compute ranks and one other I/O rank, which the input plays. The puller and
 * the writer take turns, so that an input always has the same effect.
 */
#include <fcntl.h>
#include <semaphore.h>
#include <unistd.h>

#include "disk.h"
#include "forward/io_server.h"
#include "forward/schema.h"

#define COMPUTE_RANKS 2
#define PEERS 3
#define LAST_SLOT (YD_FORWARD_FILES_MAX - 1)
#define LAST_PATH "last.nc"
#define LAST_VALUES "the values of the last file....."
#define LAST_SIZE (sizeof(LAST_VALUES) - 1)

enum step { DEFINE, COMMAND, SECTION, ANNOUNCE, MESSAGE, HOLD, QUIET, CLOSE, STEPS };

struct rank {
	struct mock_channel channel;
	uint8_t ring[RING_SIZE];
	uint64_t head, pulled, tail;
	bool reading; /* an RDMA READ awaits its event */
};

static struct state {
	struct input input;
	struct rank ranks[PEERS];
	struct yd_io_peer peers[PEERS];
	struct buffer definitions; /* for the next command that takes some */
	sem_t *round_start;	   /* set while a round waits for its turn */
	sem_t round_end;
	size_t round_causes; /* events that may still lead to a round */
	bool held;	     /* reads and rounds wait, while messages go on */
	bool closed;
	bool disorderly; /* some rank broke the protocol, or left */
	bool writes_last_file;
	unsigned ending; /* steps taken since the input's end */
	int status;	 /* of the latest reply */
} state;

static uint8_t batch[2 * RING_SIZE];

/* ---- What the other ranks receive ---- */

static int apply(void *schema, const struct yd_definition *definition)
{
	return yd_schema_apply(schema, definition);
}

static int sent(struct mock_channel *channel, const struct yd_forward_msg *msg, size_t length)
{
	const struct yd_forward_error *error = (const void *)(msg + 1);
	struct rank *rank = (struct rank *)channel;
	struct yd_schema schema = { .defining = true };

	if (msg->kind == YD_FORWARD_TAIL) {
		require(msg->value == rank->pulled);
		rank->tail = msg->value;
	} else if (msg->kind == YD_FORWARD_REPLY || msg->kind == YD_FORWARD_LOST) {
		require(length == sizeof(struct yd_forward_reply));
		require(msg->kind == YD_FORWARD_LOST ? error->status < 0 : error->status <= 0);
		require_printable(error->text);
		state.status = error->status;
	} else if (msg->kind == YD_FORWARD_SCHEMA) {
		require(!yd_definitions_visit(msg + 1, length - sizeof(*msg), apply, &schema));
		yd_schema_clear(&schema);
	} else {
		require(msg->kind == YD_FORWARD_ROUND || msg->kind == YD_FORWARD_BYE);
	}
	return 0;
}

/* ---- What they send ---- */

static void send_msg(struct rank *rank, struct yd_forward_msg msg, const void *body, size_t length)
{
	struct buffer *message = queue_message(&rank->channel);

	buffer_append(message, &msg, sizeof(msg));
	buffer_append(message, body, length);
}

static void announce(struct rank *rank)
{
	send_msg(rank, (struct yd_forward_msg){ YD_FORWARD_HEAD, 0, rank->head }, NULL, 0);
}

static void send_command(struct yd_forward_msg msg, const void *body, size_t length, bool differ)
{
	for (int i = 0; i < COMPUTE_RANKS; i++, msg.value += differ) {
		announce(&state.ranks[i]);
		send_msg(&state.ranks[i], msg, body, length);
	}
}

static void take_command(struct input *input)
{
	static const uint32_t kinds[] = {
		YD_FORWARD_CREATE,	YD_FORWARD_OPEN, YD_FORWARD_ENDDEF, YD_FORWARD_PUT_ATT,
		YD_FORWARD_FILL_RECORD, YD_FORWARD_SYNC, YD_FORWARD_CLOSE,
	};
	struct yd_forward_msg msg = { .kind = kinds[take_number(input, 1) % 7] };
	size_t code = take_number(input, 1);
	bool differ = code >= 0xf0;
	char path[8 + NC_MAX_NAME];
	int32_t var;

	msg.file = code % 2;
	msg.value = (uint64_t)take_value(input);
	if (msg.kind == YD_FORWARD_CREATE || msg.kind == YD_FORWARD_OPEN) {
		take_name(input, path, sizeof(path));
		disk_confine((uint8_t *)path, sizeof(path));
		send_command(msg, path, strnlen(path, sizeof(path) - 1) + 1, differ);
	} else if (msg.kind == YD_FORWARD_ENDDEF || msg.kind == YD_FORWARD_PUT_ATT) {
		send_command(msg, state.definitions.bytes, state.definitions.length, differ);
		buffer_clear(&state.definitions);
	} else if (msg.kind == YD_FORWARD_FILL_RECORD) {
		var = (int32_t)take_value(input);
		send_command(msg, &var, sizeof(var), differ);
	} else {
		send_command(msg, NULL, 0, differ);
	}
}

static void write_ring(struct rank *rank, const void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		rank->ring[rank->head++ % RING_SIZE] = ((const uint8_t *)bytes)[i];
}

/* The size of a value comes from the input, which may also get the total wrong or cut the end. */
static void take_section(struct input *input)
{
	size_t code = take_number(input, 1), header, length;
	struct rank *rank = &state.ranks[code % COMPUTE_RANKS];
	struct yd_section section = { .bytes = 1U << (code / 2 % 4) };
	MPI_Offset shape[2 * (YD_FORWARD_DIMS_MAX + 1)];
	uint64_t start = rank->head;
	size_t ndims;

	section.file = (uint16_t)take_value(input);
	section.var = (int32_t)take_value(input);
	section.ndims = (uint16_t)take_value(input);
	ndims = YD_MIN((size_t)section.ndims, YD_FORWARD_DIMS_MAX + 1);
	for (size_t i = 0; i < ndims; i++) {
		shape[i] = take_value(input);
		shape[ndims + i] = take_value(input);
		section.bytes *= (uint64_t)shape[ndims + i];
	}
	if (code >= 0xf0)
		section.bytes += (uint64_t)take_value(input);
	header = yd_section_header_size(ndims);
	length = header + (section.bytes < RING_SIZE ? yd_padded(section.bytes) : 0);
	if (length > RING_SIZE - (rank->head - rank->tail))
		return;
	write_ring(rank, &section, sizeof(section));
	write_ring(rank, shape, header - sizeof(section));
	rank->head = start + length - (code >> 4 == 0xe ? 8 : 0);
}

static void take_any_message(struct input *input)
{
	size_t code = take_number(input, 1);
	struct buffer message = { 0 };
	const struct yd_forward_msg *msg;

	take_message(input, &state.definitions, &message);
	msg = (const struct yd_forward_msg *)message.bytes;
	if (message.length > sizeof(*msg) &&
	    (msg->kind == YD_FORWARD_CREATE || msg->kind == YD_FORWARD_OPEN))
		disk_confine(message.bytes + sizeof(*msg), message.length - sizeof(*msg));
	for (int i = 0; i < PEERS; i++)
		if (code >> i & 1)
			buffer_append(queue_message(&state.ranks[i].channel), message.bytes,
				      message.length);
	buffer_clear(&message);
	state.disorderly = true;
}

/* Whatever happened to other files, a correct one is written. Returns false after its close. */
static bool write_last_file(unsigned step)
{
	static const struct yd_definition definitions[] = {
		{ .kind = YD_DEFINE_DIM, .length = LAST_SIZE, .name = "x" },
		{ .kind = YD_DEFINE_VAR, .type = NC_CHAR, .ndims = 1, .name = "text" },
	};
	struct yd_forward_msg msg = { YD_FORWARD_CREATE, LAST_SLOT, NC_CLOBBER };

	require(!step || !state.status);
	if (step == 0) {
		send_command(msg, LAST_PATH, sizeof(LAST_PATH), false);
	} else if (step == 1) {
		msg.kind = YD_FORWARD_ENDDEF;
		send_command(msg, definitions, sizeof(definitions), false);
	} else if (step == 2) {
		for (size_t i = 0, size = LAST_SIZE / COMPUTE_RANKS; i < COMPUTE_RANKS; i++) {
			const struct yd_section section = { LAST_SLOT, 1, 0, size };
			const MPI_Offset shape[] = { (MPI_Offset)(i * size), (MPI_Offset)size };

			write_ring(&state.ranks[i], &section, sizeof(section));
			write_ring(&state.ranks[i], shape, sizeof(shape));
			write_ring(&state.ranks[i], &LAST_VALUES[i * size], size);
		}
		msg.kind = YD_FORWARD_CLOSE;
		send_command(msg, NULL, 0, false);
	}
	return step <= 2;
}

static void check_last_file(void)
{
	char values[LAST_SIZE];
	int fd = open(LAST_PATH, O_RDONLY | O_CLOEXEC);

	require(fd >= 0 && lseek(fd, -(off_t)LAST_SIZE, SEEK_END) > 0);
	require(read(fd, values, LAST_SIZE) == LAST_SIZE &&
		!memcmp(values, LAST_VALUES, LAST_SIZE));
	close(fd);
}

/* ---- The queue, by the linker's --wrap ---- */

int __real_sem_post(sem_t *semaphore);

int __wrap_sem_post(sem_t *semaphore)
{
	if (state.closed)
		return __real_sem_post(semaphore);
	require(state.round_causes--); /* rounds without a cause would never end */
	state.round_start = semaphore;
	return 0;
}

int __wrap_yd_queue_wake(struct yd_queue *queue)
{
	return __real_sem_post(&state.round_end);
}

int __wrap_yd_channel_close(struct yd_channel *channel)
{
	state.closed = true;
	return 0;
}

int __wrap_yd_post_readv(const struct yd_piece *pieces, size_t count, unsigned flags, uint64_t tag)
{
	struct rank *rank = (struct rank *)pieces->remote;

	require(!rank->reading && !state.round_start);
	for (const struct yd_piece *piece = pieces; piece < pieces + count; piece++) {
		require(piece->length && piece->length <= RING_SIZE);
		require(piece->remote_offset == rank->pulled % RING_SIZE);
		require(piece->remote_offset <= RING_SIZE - piece->length);
		require(piece->local_offset <= sizeof(batch) - piece->length);
		memcpy(batch + piece->local_offset, rank->ring + piece->remote_offset,
		       piece->length);
		rank->pulled += piece->length;
	}
	rank->reading = true;
	return 0;
}

static bool find_event(struct yd_event *event)
{
	for (int i = 0; i < PEERS; i++) {
		struct rank *rank = &state.ranks[i];

		*event = (struct yd_event){ .type = YD_EVENT_MESSAGE, .user = &state.peers[i] };
		if (rank->channel.first && !rank->channel.first->notified) {
			rank->channel.first->notified = true;
			return true;
		}
		if (rank->reading && !state.held) {
			rank->reading = false;
			event->type = YD_EVENT_DONE;
			return true;
		}
	}
	return false;
}

/* Returns the number of events for the poll to end with, or -1 if it goes on. */
static int run_step(struct input *input, int timeout_ms, struct yd_event *event)
{
	size_t code;

	switch (take_number(input, 1) % STEPS) {
	case DEFINE:
		take_definition(input, &state.definitions);
		break;
	case COMMAND:
		take_command(input);
		break;
	case SECTION:
		take_section(input);
		break;
	case ANNOUNCE:
		announce(&state.ranks[take_number(input, 1) % COMPUTE_RANKS]);
		break;
	case MESSAGE:
		take_any_message(input);
		break;
	case HOLD:
		state.held = !state.held;
		break;
	case QUIET:
		return timeout_ms < 0 ? -1 : 0;
	default:
		code = take_number(input, 1);
		*event = (struct yd_event){ .type = YD_EVENT_CLOSED,
					    .status = code & 0x80 ? -ETIMEDOUT : 0,
					    .user = &state.peers[code % PEERS] };
		state.disorderly = true;
		return 1;
	}
	return -1;
}

static int run_ending(struct yd_event *event)
{
	if (state.held) {
		state.held = false;
	} else if (state.disorderly) {
		*event = (struct yd_event){ .type = YD_EVENT_CLOSED, .user = state.peers };
		return 1;
	} else if (!state.writes_last_file || !write_last_file(state.ending++)) {
		require(!state.ranks[0].channel.first); /* otherwise the server is stuck */
		send_command((struct yd_forward_msg){ .kind = YD_FORWARD_FINALIZE }, NULL, 0,
			     false);
	}
	return -1;
}

int __wrap_yd_queue_poll(struct yd_queue *queue, size_t capacity, int timeout_ms,
			 struct yd_event *events, size_t *count)
{
	int found = -1;

	while (found < 0) {
		if (find_event(events)) {
			found = 1;
		} else if (state.round_start && !state.held) {
			require(!__real_sem_post(state.round_start));
			while (sem_wait(&state.round_end))
				continue;
			state.round_start = NULL;
			found = 0;
		} else {
			state.round_causes += 4;
			found = state.input.length ? run_step(&state.input, timeout_ms, events)
						   : run_ending(events);
		}
	}
	*count = (size_t)found;
	return 0;
}

void fuzz_forward_io(struct input input)
{
	struct yd_io_server server = { .peers = state.peers,
				       .peer_count = PEERS,
				       .ring_size = RING_SIZE,
				       .batch_bytes = batch };
	size_t code = take_number(&input, 1);
	int rc;

	state = (struct state){ .input = input, .writes_last_file = code == 0xff };
	require(!sem_init(&state.round_end, 0, 0));
	for (int i = 0; i < PEERS; i++) {
		struct rank *rank = &state.ranks[i];

		rank->channel.sent = sent;
		/* The rings start near their ends, so that sections wrap. */
		rank->head = rank->pulled = rank->tail = RING_SIZE - 8 * (code % 32);
		state.peers[i] = (struct yd_io_peer){
			.channel = (struct yd_channel *)&rank->channel,
			.rank = i,
			.ring = i < COMPUTE_RANKS ? (struct yd_remote *)rank : NULL,
			.head = rank->head,
			.tail = rank->tail,
		};
	}
	disk_open();
	rc = checked(yd_io_server_run(&server, MPI_COMM_SELF));
	require(!rc || state.disorderly);
	if (state.writes_last_file && !state.disorderly)
		check_last_file();
	disk_close();
	for (int i = 0; i < PEERS; i++)
		drop_messages(&state.ranks[i].channel);
	buffer_clear(&state.definitions);
	sem_destroy(&state.round_end);
}
