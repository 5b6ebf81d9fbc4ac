/* Each send waits for the replies that came before it in the capture. */
#include "cli/replay/play.h"

#include <errno.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"
#include "cli/network.h"

#define TIMEOUT_MS 10000
/* A reply may be this much longer than any in the capture, and still be compared. */
#define SLACK (64U << 10)
#define RECEIVE_MEMORY (64U << 20)
#define SEND_TAG UINT64_MAX

struct player {
	const struct replay_side *client, *server;
	const struct replay_ignored *ignored;
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_conn *conn;
	struct yd_region *sends, *receives;
	uint8_t *slots;
	size_t slot_size;
	size_t posted, sent, received, differing;
};

static bool is_ignored(const struct replay_ignored *ignored, size_t offset)
{
	for (size_t i = 0; i < ignored->count; i++)
		if (offset >= ignored->ranges[i].first && offset <= ignored->ranges[i].last)
			return true;
	return false;
}

static bool bytes_differ(const struct player *player, const struct replay_message *wanted,
			 const uint8_t *reply)
{
	size_t count = 0, first = 0;

	for (size_t i = wanted->length; i--;) {
		if (reply[i] != player->server->payloads.data[wanted->offset + i] &&
		    !is_ignored(player->ignored, i)) {
			first = i;
			count++;
		}
	}
	if (count)
		printf("reply %zu differs in %zu of %zu bytes: byte %zu is 0x%02x, not 0x%02x\n",
		       player->received, count, wanted->length, first, reply[first],
		       player->server->payloads.data[wanted->offset + first]);
	return count;
}

/* Says how, if it does. */
static bool reply_differs(const struct player *player, const struct yd_event *event)
{
	const struct replay_message *wanted;
	size_t number = player->received;
	bool has_immediate = event->flags & YD_IMMEDIATE;

	if (number > replay_message_count(player->server)) {
		printf("reply %zu is not in the capture\n", number);
		return true;
	}
	wanted = replay_message_at(player->server, number - 1);
	if (event->length != wanted->length)
		printf("reply %zu has %zu bytes, not %zu\n", number, (size_t)event->length,
		       wanted->length);
	else if (has_immediate != wanted->has_immediate)
		printf("reply %zu %s an immediate\n", number, has_immediate ? "adds" : "lacks");
	else if (has_immediate && event->value != wanted->immediate)
		printf("reply %zu has the immediate 0x%x, not 0x%x\n", number,
		       (unsigned)event->value, wanted->immediate);
	else
		return bytes_differ(player, wanted, player->slots + event->tag * player->slot_size);
	return true;
}

static int post_receive(struct player *player, uint64_t slot)
{
	const struct yd_span span = { player->receives, slot * player->slot_size,
				      player->slot_size };

	return yd_post_recv(player->conn, &span, 1, slot);
}

static int post_sends(struct player *player)
{
	for (; player->posted < replay_message_count(player->client); player->posted++) {
		const struct replay_message *message =
			replay_message_at(player->client, player->posted);
		const struct yd_span span = { player->sends, message->offset, message->length };
		int rc;

		if (message->after > player->received)
			break;
		rc = yd_post_send(player->conn, &span, message->length ? 1 : 0,
				  message->has_immediate ? &message->immediate : NULL, 0, SEND_TAG);
		/* The end of a connection comes as an event, behind the replies that preceded it.
		 */
		if (rc)
			return rc == -EAGAIN || rc == -ESTALE ? 0 : rc;
	}
	return 0;
}

static int take_event(struct player *player, const struct yd_event *event)
{
	int rc;

	if (event->type == YD_EVENT_CLOSED)
		return cli_event_failure(player->conn, event);
	if (event->type != YD_EVENT_DONE || event->status)
		return 0;
	if (event->tag == SEND_TAG) {
		player->sent++;
		return 0;
	}
	if (!(event->flags & YD_WRITTEN)) {
		player->received++;
		player->differing += reply_differs(player, event);
	}
	rc = post_receive(player, event->tag);
	return rc == -ESTALE ? 0 : rc;
}

static int await_event(struct player *player, struct yd_event *event)
{
	int timeout_ms = cli_network.timeout_ms ? cli_network.timeout_ms : TIMEOUT_MS;
	uint64_t deadline = yd_now() + (uint64_t)timeout_ms * YD_MS;

	for (uint64_t now = yd_now(); now < deadline; now = yd_now()) {
		size_t count = 0;
		int left_ms = (int)((deadline - now + YD_MS - 1) / YD_MS);
		int rc = yd_queue_poll(player->queue, 1, left_ms, event, &count);

		if (rc || count)
			return rc;
	}
	return yd_fail(-ETIMEDOUT, "the server was silent for %g s", timeout_ms / 1000.0);
}

static int talk(struct player *player)
{
	size_t sends = replay_message_count(player->client);
	size_t replies = replay_message_count(player->server);

	while (player->sent < sends || player->received < replies) {
		struct yd_event event;
		int rc = post_sends(player);

		if (!rc)
			rc = await_event(player, &event);
		if (!rc)
			rc = take_event(player, &event);
		if (rc)
			return yd_fail(rc, "after %zu of %zu sends and %zu of %zu replies: %s",
				       player->sent, sends, player->received, replies,
				       yd_error_text());
	}
	return 0;
}

static int prepare_receives(struct player *player)
{
	size_t count = replay_message_count(player->server);
	void *memory = NULL;
	int rc;

	for (size_t i = 0; i < count; i++)
		player->slot_size =
			YD_MAX(player->slot_size, replay_message_at(player->server, i)->length);
	player->slot_size = YD_MIN(player->slot_size + SLACK, REPLAY_MESSAGE_MAX);
	count = YD_MIN(YD_MIN(count + 1, CLI_DEPTH), RECEIVE_MEMORY / player->slot_size + 1);
	rc = yd_region_alloc(player->context, count * player->slot_size, NULL, &player->receives,
			     &memory);
	player->slots = memory;
	for (size_t slot = 0; slot < count && !rc; slot++)
		rc = post_receive(player, slot);
	return rc;
}

static int dial(struct player *player, const char *address)
{
	const struct replay_side *client = player->client;
	struct yd_conn_options options = cli_conn_options(player->queue);
	int rc = yd_conn_create(address, &options, &player->conn);

	if (!rc && client->payloads.length)
		rc = yd_region_register(player->context, client->payloads.data,
					client->payloads.length, NULL, &player->sends);
	if (!rc)
		rc = prepare_receives(player);
	if (rc)
		return rc;
	return yd_conn_start(player->conn, client->private_data.data, client->private_data.length);
}

int replay_play(const struct replay_connection *connection, const char *address,
		const struct replay_ignored *ignored, size_t *differing)
{
	struct player player = { .client = &connection->sides[REPLAY_CLIENT],
				 .server = &connection->sides[REPLAY_SERVER],
				 .ignored = ignored };
	int rc = yd_context_create(NULL, &player.context);

	if (!rc)
		rc = yd_queue_create(player.context, &player.queue);
	if (!rc)
		rc = dial(&player, address);
	if (!rc)
		rc = talk(&player);
	yd_context_destroy(player.context);
	if (!rc)
		*differing = player.differing;
	return rc;
}
