/*
 * `yonder replay`: takes the client's part in each connection of a capture, and compares the
 * server's replies with the recorded ones. Each send waits for the replies that came before it.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"
#include "cli/commands.h"
#include "cli/network.h"
#include "cli/replay/capture.h"
#include "device/debug.h"

/* ---- Playing one connection ---- */

#define TIMEOUT_MS 10000
/* A reply may be this much longer than any in the capture, and still be compared. */
#define SLACK (64U << 10)
#define RECEIVE_MEMORY (64U << 20)
#define SEND_TAG UINT64_MAX

#define REPLAY_IGNORED_MAX 64

/* The bytes of each reply that may differ. */
struct replay_ignored {
	size_t count;
	struct {
		uint64_t first, last;
	} ranges[REPLAY_IGNORED_MAX];
};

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

/* Whether a reply differs from the recorded one. Prints the difference. */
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
		/*
		 * A closed connection is reported by an event, after the replies that preceded it.
		 */
		if (rc)
			return rc == -EAGAIN || rc == -ESTALE ? 0 : rc;
	}
	return 0;
}

static int handle_event(struct player *player, const struct yd_event *event)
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

static int exchange_messages(struct player *player)
{
	size_t sends = replay_message_count(player->client);
	size_t replies = replay_message_count(player->server);

	while (player->sent < sends || player->received < replies) {
		struct yd_event event;
		int rc = post_sends(player);

		if (!rc)
			rc = await_event(player, &event);
		if (!rc)
			rc = handle_event(player, &event);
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

static int connect_to_server(struct player *player, const char *address)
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

/* Prints each reply that differs. Fails only if the exchange cannot be finished. */
static int play_connection(const struct replay_connection *connection, const char *address,
			   const struct replay_ignored *ignored, size_t *differing)
{
	struct player player = { .client = &connection->sides[REPLAY_CLIENT],
				 .server = &connection->sides[REPLAY_SERVER],
				 .ignored = ignored };
	int rc = yd_context_create(NULL, &player.context);

	if (!rc)
		rc = yd_queue_create(player.context, &player.queue);
	if (!rc)
		rc = connect_to_server(&player, address);
	if (!rc)
		rc = exchange_messages(&player);
	yd_context_destroy(player.context);
	if (!rc)
		*differing = player.differing;
	return rc;
}

/* ---- The command ---- */

static uint64_t chosen; /* the number from --connection; 0 for all */
static bool list_only;
static struct replay_ignored ignored;

static int parse_connection(const char *text, void *value)
{
	if (cli_parse_size(text, value) || !*(uint64_t *)value)
		return yd_fail(-EINVAL, "'%s' is not a number from 1 up", text);
	return 0;
}

static int parse_ignored(const char *text, void *value)
{
	struct replay_ignored *list = value;
	const char *dash = strchr(text, '-');
	uint64_t first, last;
	char start[32];

	if (list->count == REPLAY_IGNORED_MAX)
		return yd_fail(-EINVAL, "the limit is %d ranges", REPLAY_IGNORED_MAX);
	if (!dash || dash - text >= (ptrdiff_t)sizeof(start) ||
	    snprintf(start, sizeof(start), "%.*s", (int)(dash - text), text) < 0 ||
	    cli_parse_size(start, &first) || cli_parse_size(dash + 1, &last) || last < first)
		return yd_fail(-EINVAL, "'%s' is not a range of bytes, such as 8-15", text);
	list->ranges[list->count].first = first;
	list->ranges[list->count++].last = last;
	return CLI_APPENDED;
}

static int parse_file(int fd, struct replay_capture **capture)
{
	struct stat status;
	void *bytes;
	int rc;

	if (fstat(fd, &status) || !S_ISREG(status.st_mode))
		return yd_fail(-EINVAL, "not a regular file");
	if (!status.st_size)
		return yd_fail(-EBADMSG, "the file is empty");
	bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (bytes == MAP_FAILED)
		return yd_fail(-ENOMEM, "%m");
	rc = replay_capture_parse(bytes, (size_t)status.st_size, capture);
	munmap(bytes, (size_t)status.st_size);
	return rc;
}

static void describe(const struct replay_connection *connection, size_t number)
{
	const struct replay_side *client = &connection->sides[REPLAY_CLIENT];
	const struct replay_side *server = &connection->sides[REPLAY_SERVER];
	size_t sends = replay_message_count(client), replies = replay_message_count(server);
	size_t one_sided = client->one_sided + server->one_sided;

	printf("connection %zu, to port %d: %zu %s, %zu %s", number,
	       server->end[0] << 8 | server->end[1], sends, sends == 1 ? "send" : "sends", replies,
	       replies == 1 ? "reply" : "replies");
	if (one_sided)
		printf(", %zu one-sided operation%s left out", one_sided,
		       one_sided == 1 ? "" : "s");
	putchar('\n');
	fflush(stdout);
}

static int play_all(const struct replay_capture *capture, const char *address)
{
	size_t played = 0, replies = 0, differing = 0;

	for (size_t number = 1; number <= capture->count; number++) {
		const struct replay_connection *connection = capture->connections[number - 1];
		size_t count = 0;
		int rc;

		if ((chosen && chosen != number) ||
		    (!replay_message_count(&connection->sides[REPLAY_CLIENT]) &&
		     !replay_message_count(&connection->sides[REPLAY_SERVER])))
			continue;
		describe(connection, number);
		rc = play_connection(connection, address, &ignored, &count);
		if (rc)
			return yd_fail(rc, "connection %zu: %s", number, yd_error_text());
		played++;
		replies += replay_message_count(&connection->sides[REPLAY_SERVER]);
		differing += count;
	}
	if (!played)
		return yd_fail(-ENODATA, "there are no sends to play");
	if (differing)
		return yd_fail(-EBADMSG, "%zu of %zu replies differ", differing, replies);
	printf("all %zu replies match\n", replies);
	return 0;
}

static int list_or_play(const struct replay_capture *capture, const char *address)
{
	if (capture->cut_short)
		cli_report(yd_fail(-EBADMSG, "the last packet is cut short, and is left out"));
	if (!capture->count)
		return yd_fail(
			-ENODATA,
			"the capture has no iWARP connection that was accepted; it must include the start of one");
	if (chosen > capture->count)
		return yd_fail(-ENOENT, "there is no connection %zu; the capture has %zu",
			       (size_t)chosen, capture->count);
	if (address)
		return play_all(capture, address);
	for (size_t number = 1; number <= capture->count; number++)
		if (!chosen || chosen == number)
			describe(capture->connections[number - 1], number);
	return 0;
}

/*
 * The server is a program of the enclosing `yonder run`, if there is one, but this command has its
 * own device. A private network with no link given has shm alone: TCP would reach other jobs.
 */
static int join_enclosing_run(void)
{
	const char *link = getenv("YONDER_RUN_LINK"), *network = getenv("YONDER_RUN_NETWORK");

	if (network && *network && yd_run_variable_apply("YONDER_RUN_NETWORK", network))
		return yd_fail(-EINVAL, "YONDER_RUN_NETWORK: %s", yd_error_text());
	if (!link || !*link)
		link = network && *network ? "shm" : NULL;
	return link && setenv("YONDER_LINK", link, 0) ? yd_fail_memory() : 0;
}

static int run(char **operands)
{
	struct replay_capture *capture = NULL;
	int fd, rc;

	if (list_only && operands[1])
		return cli_usage("--list takes no HOST:PORT");
	if (!list_only && (!operands[1] || !*operands[1]))
		return cli_usage("expected HOST:PORT");
	if (!list_only && join_enclosing_run())
		return cli_report_usage();
	fd = open(operands[0], O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return cli_report(yd_fail(-EIO, "cannot open '%s': %m", operands[0]));
	rc = parse_file(fd, &capture);
	close(fd);
	if (rc)
		yd_error_set("%s: %s", operands[0], yd_error_text());
	else
		rc = list_or_play(capture, operands[1]);
	replay_capture_free(capture);
	fflush(stdout);
	return cli_report(rc);
}

static const struct cli_option options[] = {
	{ "list", NULL, "play nothing; show the capture's connections", cli_parse_flag,
	  &list_only },
	{ "connection", "N", "play only this one (default: each in turn)", parse_connection,
	  &chosen },
	{ "ignore", "A-B", "bytes A to B of each reply may differ; repeatable", parse_ignored,
	  &ignored },
	{ 0 },
};

const struct cli_command cli_replay = {
	.name = "yonder replay",
	.operands = "FILE HOST:PORT",
	.summary = "Play a capture's sends against a server, and compare the replies",
	.details = "FILE comes from yonder run --pcap. Writes, reads and atomics are left out,\n"
		   "since their keys have expired. Exit status 0 means that all replies match.\n",
	.min_operands = 1,
	.max_operands = 2,
	.options = { options, cli_network_options },
	.run = run,
};
