#include "relay.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define RECORD_HEADER 5
/* A changed length in a clear handshake message would only make its receiver wait. */
#define MESSAGE_HEADER 4
#define LONG_RECORD 4096

struct flow {
	int to;
	size_t sent; /* how much of the recording has been dealt with */
	unsigned records;
	const uint8_t *held;
	size_t held_length;
};

/* An end that has gone takes nothing, but what it said last must still reach the other. */
static void pass(const struct flow *flow, const uint8_t *bytes, size_t length)
{
	(void)send(flow->to, bytes, length, MSG_NOSIGNAL);
}

static void damage(struct relay *relay, struct flow *flow, uint8_t *record, size_t length)
{
	const size_t skipped = RECORD_HEADER + MESSAGE_HEADER;
	size_t at = skipped + random_below(&relay->plan.seed, length - skipped);

	relay->damaged = true;
	relay->intact = flow->sent;
	if (relay->plan.damage == FLIP_BIT) {
		record[at] ^= (uint8_t)(1 << random_below(&relay->plan.seed, 8));
		pass(flow, record, length);
	} else if (relay->plan.damage == DROP_BYTE) {
		pass(flow, record, at);
		pass(flow, record + at + 1, length - at - 1);
	} else if (relay->plan.damage == REPEAT_RECORD) {
		relay->intact += length;
		pass(flow, record, length);
		pass(flow, record, length);
	} else if (relay->plan.damage == SWAP_RECORDS) {
		flow->held = record;
		flow->held_length = length;
	}
}

static void pass_records(struct relay *relay, enum direction direction, struct flow *flow)
{
	const struct relay_plan *plan = &relay->plan;
	struct recording *seen = &relay->seen[direction];

	while (seen->length - flow->sent >= RECORD_HEADER) {
		uint8_t *record = seen->bytes + flow->sent;
		size_t length = RECORD_HEADER + (size_t)yd_get_be16(record + 3);

		if (length > seen->length - flow->sent)
			return;
		if (plan->damage && plan->direction == direction &&
		    (!plan->in_bulk || length > LONG_RECORD) && flow->records++ == plan->record) {
			damage(relay, flow, record, length);
		} else {
			pass(flow, record, length);
			if (flow->held)
				pass(flow, flow->held, flow->held_length);
			flow->held = NULL;
		}
		flow->sent += length;
	}
}

static void pass_clear_text(struct relay *relay, enum direction direction, struct flow *flow)
{
	struct recording *seen = &relay->seen[direction];
	uint8_t *bytes = seen->bytes + flow->sent;
	size_t length = seen->length - flow->sent;
	uint8_t *wire = direction == TO_CLIENT ? memmem(bytes, length, "\1YDC", 4) : NULL;
	struct yd_hello_reply reply;

	if (wire && !yd_hello_reply_decode(wire, length - (size_t)(wire - bytes), &reply) &&
	    reply.result == YD_HELLO_STATUS_CHALLENGE) {
		reply.flags &= (uint8_t)~relay->plan.cleared_flags;
		reply.adapter_port = relay->plan.adapter_port;
		yd_hello_reply_encode(&reply, wire);
	}
	pass(flow, bytes, length);
	flow->sent += length;
}

/* Returns whether more may come. */
static bool advance(struct relay *relay, enum direction direction, int from, struct flow *flow)
{
	struct recording *seen = &relay->seen[direction];
	ssize_t got = recv(from, seen->bytes + seen->length, sizeof(seen->bytes) - seen->length, 0);

	if (got <= 0) {
		shutdown(flow->to, SHUT_WR);
		return false;
	}
	seen->length += (size_t)got;
	if (relay->seen[TO_SERVER].bytes[0] == YD_CIPHER_FIRST_BYTE)
		pass_records(relay, direction, flow);
	else
		pass_clear_text(relay, direction, flow);
	return true;
}

static void carry(struct relay *relay, int client)
{
	int server = connect_socket(relay->server);
	struct pollfd from[DIRECTIONS] = { { client, POLLIN }, { server, POLLIN } };
	struct flow flows[DIRECTIONS] = { { server }, { client } };

	send_at_once(client);
	send_at_once(server);
	relay->seen[TO_SERVER].length = relay->seen[TO_CLIENT].length = 0;
	while ((from[0].fd >= 0 || from[1].fd >= 0) && poll(from, DIRECTIONS, WAIT_LIMIT_MS) > 0)
		for (enum direction i = 0; i < DIRECTIONS; i++)
			if (from[i].revents && !advance(relay, i, from[i].fd, &flows[i]))
				from[i].fd = -1;
	close(client);
	close(server);
}

static void *run(void *argument)
{
	struct relay *relay = argument;

	for (int client; (client = accept4(relay->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
		carry(relay, client);
	return NULL;
}

void relay_start(struct relay *relay, const char *server, struct relay_plan plan)
{
	relay->plan = plan;
	relay->server = server;
	relay->damaged = false;
	relay->listener = listen_socket(relay->address);
	assert_int_equal(pthread_create(&relay->thread, NULL, run, relay), 0);
}

void relay_stop(struct relay *relay)
{
	shutdown(relay->listener, SHUT_RDWR);
	assert_int_equal(pthread_join(relay->thread, NULL), 0);
	close(relay->listener);
}
