/*
 * An I/O rank has two threads. The writer is the application's thread: it makes every MPI call, and
 * sleeps between rounds. The puller owns the channels and never enters MPI, so it still reports a
 * loss while the writer is stuck in a collective call with the lost rank.
 *
 * Any I/O rank may ask for a round, and all join at once with whatever they hold, even nothing. So
 * no write waits for a compute rank, and a full ring always drains.
 *
 * A compute rank goes on after a command that has no reply. Its later messages stay in its channel
 * until the command has run, which keeps its later puts in its ring.
 */
#include "forward/io_server.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <yonder/channel.h>

#include "base/clock.h"
#include "forward/collective.h"
#include "forward/writer.h"

#define EVENTS_MAX 64
#define PULLS_MAX 16
#define QUIET_MS 100 /* after this long without events, a partial batch is written */

struct io_state {
	struct yd_io_server *server;
	struct yd_writer writer;
	struct yd_forward_error failure;
	size_t used;	  /* of the batch */
	size_t pulls;	  /* in flight */
	size_t next_peer; /* the peer to pull from next */
	uint64_t rounds_started, rounds_wanted;
	bool command_submitted; /* the waiting command has been in a round */
	bool writing;		/* the writer thread owns the round and the batch */
	bool finished;

	struct yd_round round;
	sem_t start;
	atomic_bool written, stopping;
};

#define for_each_peer(peer, state)                             \
	for (struct yd_io_peer *peer = (state)->server->peers; \
	     (peer) < (state)->server->peers + (state)->server->peer_count; (peer)++)

static void fail_peer(struct io_state *state, const struct yd_io_peer *peer, const char *cause)
{
	yd_forward_error_save(&state->failure,
			      yd_forward_fail(-ECONNRESET, "%s rank %d is lost: %s",
					      peer->ring ? "compute" : "I/O", peer->rank, cause));
}

/* A failed send is reported by YD_EVENT_CLOSED, after the peer's remaining messages. */
static void send_msg(struct yd_io_peer *peer, enum yd_forward_msg_kind kind, uint64_t value)
{
	const struct yd_forward_msg msg = { .kind = kind, .value = value };

	(void)yd_channel_send(peer->channel, &msg, sizeof(msg));
}

static void send_status(struct yd_io_peer *peer, enum yd_forward_msg_kind kind, uint64_t value,
			const struct yd_forward_error *error)
{
	const struct yd_forward_reply message = { { .kind = kind, .value = value }, *error };

	(void)yd_channel_send(peer->channel, &message, sizeof(message));
}

/* The first I/O rank is connected to all the others, and passes a request on to them. */
static void request_round(struct io_state *state, uint64_t round)
{
	if (round <= state->rounds_wanted)
		return;
	state->rounds_wanted = round;
	for_each_peer(peer, state)
		if (!peer->ring)
			send_msg(peer, YD_FORWARD_ROUND, round);
}

static bool is_command(uint32_t kind)
{
	return (kind >= YD_FORWARD_CREATE && kind <= YD_FORWARD_FINALIZE) ||
	       (kind >= YD_FORWARD_OPEN && kind <= YD_FORWARD_FILL_RECORD);
}

static bool handle_compute_rank_msg(struct io_state *state, struct yd_io_peer *peer,
				    struct yd_forward_msg **message, size_t body_length)
{
	struct yd_forward_msg *msg = *message;

	if (msg->kind == YD_FORWARD_HEAD) {
		if (msg->value < peer->head || msg->value % 8 ||
		    msg->value - peer->tail > state->server->ring_size)
			return false;
		peer->head = msg->value;
		return true;
	}
	if (!is_command(msg->kind) || msg->file >= YD_FORWARD_FILES_MAX)
		return false;
	peer->command = msg;
	peer->body_length = body_length;
	*message = NULL;
	return true;
}

static bool handle_io_rank_msg(struct io_state *state, struct yd_io_peer *peer,
			       const struct yd_forward_msg *msg, size_t length)
{
	const struct yd_forward_error *error = (const void *)(msg + 1);

	/* A rank asks for a round after the previous one, which this rank must have joined. */
	if (msg->kind == YD_FORWARD_ROUND && msg->value <= state->rounds_started + 1)
		request_round(state, msg->value);
	else if (msg->kind == YD_FORWARD_BYE)
		peer->said_bye = true;
	else if (msg->kind == YD_FORWARD_LOST && length == sizeof(struct yd_forward_reply) &&
		 error->status < 0)
		yd_forward_error_save(&state->failure, yd_forward_error_raise(error));
	else
		return false;
	return true;
}

/* Returns whether there was a message that could be received now. */
static bool receive(struct io_state *state, struct yd_io_peer *peer)
{
	struct yd_forward_msg *msg;
	const char *cause;
	size_t length;

	if (peer->command || yd_channel_peek(peer->channel, 0, &length))
		return false;
	cause = yd_forward_msg_receive(peer->channel, length, &msg);
	if (cause)
		fail_peer(state, peer, cause);
	else if (!(peer->ring ? handle_compute_rank_msg(state, peer, &msg, length - sizeof(*msg))
			      : handle_io_rank_msg(state, peer, msg, length)))
		fail_peer(state, peer, YD_FORWARD_MALFORMED);
	free(msg);
	return true;
}

static void handle_event(struct io_state *state, const struct yd_event *event)
{
	struct yd_io_peer *peer = event->user;

	if (event->type == YD_EVENT_MESSAGE) {
		receive(state, peer);
	} else if (event->type == YD_EVENT_DONE && !event->status) {
		peer->tail += peer->pulling;
		peer->pulling = 0;
		state->pulls--;
		send_msg(peer, YD_FORWARD_TAIL, peer->tail);
	} else if (event->type == YD_EVENT_DONE || event->type == YD_EVENT_CLOSED) {
		/* Its last messages may say why it left. */
		while (!state->failure.status && receive(state, peer))
			continue;
		if (!peer->said_bye)
			fail_peer(state, peer,
				  event->status ? strerror(-event->status)
						: "it closed its channel");
	}
}

/* Appends all announced bytes, which are whole sections, to the batch by RDMA READ. */
static void pull(struct io_state *state, struct yd_io_peer *peer)
{
	const struct yd_io_server *server = state->server;
	uint64_t length = peer->head - peer->tail, at = peer->tail % server->ring_size;
	uint64_t first = length < server->ring_size - at ? length : server->ring_size - at;

	peer->pieces[0] = (struct yd_piece){ peer->ring, at, server->batch, state->used, first };
	peer->pieces[1] = (struct yd_piece){ peer->ring, 0, server->batch, state->used + first,
					     length - first };
	if (yd_post_readv(peer->pieces, first < length ? 2 : 1, 0, 0)) {
		fail_peer(state, peer, yd_last_error());
		return;
	}
	peer->pulling = length;
	state->used += length;
	state->pulls++;
}

static bool batch_is_due(const struct io_state *state)
{
	return state->used > yd_batch_size(state->server) - state->server->ring_size;
}

static void pull_round_robin(struct io_state *state)
{
	const struct yd_io_server *server = state->server;

	for (size_t i = 0; i < server->peer_count; i++) {
		struct yd_io_peer *peer = &server->peers[state->next_peer];

		if (batch_is_due(state) || state->pulls == PULLS_MAX)
			return;
		if (peer->head != peer->tail && !peer->pulling)
			pull(state, peer);
		state->next_peer = (state->next_peer + 1) % server->peer_count;
	}
}

static bool all_wait_in_command(const struct io_state *state)
{
	for_each_peer(peer, state)
		if (peer->ring && (!peer->command || peer->head != peer->tail))
			return false;
	return true;
}

static void submit_command(struct io_state *state)
{
	struct yd_round *round = &state->round;

	for_each_peer(peer, state) {
		const struct yd_forward_msg *msg = peer->command;

		if (!msg)
			continue;
		if (!round->command) {
			round->command = msg;
			round->body_length = peer->body_length;
		}
		round->calls_differ |=
			msg->kind != round->command->kind || msg->file != round->command->file;
		round->bodies_differ |=
			peer->body_length != round->body_length ||
			memcmp(msg, round->command, sizeof(*msg) + peer->body_length) != 0;
	}
	state->command_submitted = true;
}

static void send_schema(struct io_state *state)
{
	const struct yd_round *round = &state->round;
	const struct yd_forward_msg msg = { .kind = YD_FORWARD_SCHEMA,
					    .value = (uint64_t)round->format };
	struct yd_forward_msg *message =
		yd_forward_msg_create(msg, round->schema.bytes, round->schema.length);

	if (!message)
		yd_forward_error_save(
			&state->failure,
			yd_forward_fail(-ENOMEM, "out of memory for a file's header"));
	for_each_peer(peer, state)
		if (message && peer->ring)
			(void)yd_channel_send(peer->channel, message,
					      sizeof(msg) + round->schema.length);
	free(message);
}

static void finish_command(struct io_state *state)
{
	const struct yd_round *round = &state->round;
	uint32_t kind = round->command->kind;

	for_each_peer(peer, state)
		if (peer->ring && kind != YD_FORWARD_FILL_RECORD)
			send_status(peer, YD_FORWARD_REPLY, (uint64_t)round->records,
				    &round->error);
	if (kind == YD_FORWARD_OPEN && !round->error.status)
		send_schema(state);
	for_each_peer(peer, state) {
		free(peer->command);
		peer->command = NULL;
		/* A message that waited has had its event. */
		if (peer->ring && !round->last)
			receive(state, peer);
	}
}

static void end_round(struct io_state *state)
{
	struct yd_round *round = &state->round;

	state->writing = false;
	state->used = 0;
	if (!round->answered)
		return;
	state->command_submitted = false;
	state->finished = round->last;
	if (round->last && round->error.status)
		state->failure = round->error;
	else
		finish_command(state);
	yd_definitions_clear(&round->schema);
}

/* The last I/O rank to get a command asks for the round in which all have it. */
static void advance_rounds(struct io_state *state, bool quiet)
{
	if (state->writing && atomic_exchange(&state->written, false))
		end_round(state);
	if (state->writing || state->finished)
		return;
	if (state->rounds_wanted == state->rounds_started)
		pull_round_robin(state);
	if (state->pulls || state->failure.status)
		return;
	if (batch_is_due(state) || (quiet && state->used) ||
	    (!state->command_submitted && all_wait_in_command(state)))
		request_round(state, state->rounds_started + 1);
	if (state->rounds_wanted <= state->rounds_started)
		return;
	/* Hand the batch to the writer thread. */
	state->round =
		(struct yd_round){ .sections = state->server->batch_bytes, .length = state->used };
	if (all_wait_in_command(state))
		submit_command(state);
	state->rounds_started++;
	state->writing = true;
	sem_post(&state->start);
}

static void *run_puller(void *argument)
{
	struct io_state *state = argument;

	while (!state->finished && !state->failure.status) {
		struct yd_event events[EVENTS_MAX];
		size_t count = 0;
		int timeout_ms = state->used && !state->writing ? QUIET_MS : -1;
		int rc =
			yd_queue_poll(state->server->queue, EVENTS_MAX, timeout_ms, events, &count);

		yd_forward_error_save(&state->failure, yd_forward_check(rc));
		for (size_t i = 0; i < count && !state->failure.status; i++)
			handle_event(state, &events[i]);
		if (!state->failure.status)
			advance_rounds(state, !count && timeout_ms == QUIET_MS);
	}
	for_each_peer(peer, state) {
		if (state->failure.status)
			send_status(peer, YD_FORWARD_LOST, 0, &state->failure);
		else if (!peer->ring)
			send_msg(peer, YD_FORWARD_BYE, 0);
	}
	for_each_peer(peer, state)
		yd_channel_close(peer->channel);
	atomic_store(&state->stopping, true);
	sem_post(&state->start);
	return NULL;
}

/* Another rank may still need this one's part in the last collective. */
static void await_round(struct io_state *state)
{
	for (uint64_t delay = YD_MS;; delay = delay < YD_SECOND / 2 ? 2 * delay : YD_SECOND) {
		const struct timespec until = yd_timespec(yd_clock_ns(CLOCK_REALTIME) + delay);

		if (!sem_timedwait(&state->start, &until))
			return;
		yd_collective_progress();
	}
}

static void run_writer(struct io_state *state)
{
	for (;;) {
		await_round(state);
		if (atomic_load(&state->stopping))
			return;
		yd_writer_round(&state->writer, &state->round);
		atomic_store(&state->written, true);
		yd_queue_wake(state->server->queue);
	}
}

int yd_io_server_run(struct yd_io_server *server, MPI_Comm io_ranks)
{
	struct io_state *state = calloc(1, sizeof(*state));
	pthread_t puller;
	int rc;

	if (!state)
		return yd_forward_fail(-ENOMEM, "out of memory for an I/O rank");
	state->server = server;
	yd_writer_open(&state->writer, io_ranks, server->revision);
	sem_init(&state->start, 0, 0);
	rc = -pthread_create(&puller, NULL, run_puller, state);
	if (rc) {
		yd_forward_set_message("cannot start a thread: %s", strerror(-rc));
	} else {
		run_writer(state);
		pthread_join(puller, NULL);
		rc = yd_forward_error_raise(&state->failure);
	}
	for_each_peer(peer, state)
		free(peer->command);
	yd_definitions_clear(&state->round.schema);
	yd_writer_close(&state->writer);
	sem_destroy(&state->start);
	free(state);
	return rc;
}
