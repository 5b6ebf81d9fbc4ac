/* A store client: its connection, and the requests that concern no open region. */
#include "store/client/client.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "channel/service.h"
#include "core/options.h"
#include "core/ulp.h"
#include "store/client/rpc.h"
#include "store/name.h"

static void on_ready(void *owner, struct yd_channel *channel)
{
	struct yd_client *client = owner;

	client->channel = channel;
}

static void on_closed(void *owner, int status)
{
	(void)owner;
	(void)status;
}

static void on_release(void *owner)
{
	struct yd_client *client = owner;

	yd_timer_stop(&client->ping.timer);
	yd_heartbeat_stop(&client->heartbeat);
	yd_staging_free(&client->staging);
	free(client->posted_commits);
	free(client);
}

static const struct yd_service_ops client_ops = {
	.ready = on_ready,
	.message = yd_rpc_receive,
	.late_message = yd_rpc_receive_late,
	.closed = on_closed,
	.release = on_release,
};

static struct yd_rpc hello_rpc(struct yd_client *client, const void *padding, size_t length)
{
	return (struct yd_rpc){
		.client = client,
		.request = { .type = YD_REQUEST_HELLO,
			     .payload = padding,
			     .payload_length = length },
	};
}

int yd_client_hello(struct yd_client *client, const void *padding, size_t length)
{
	struct yd_rpc rpc = hello_rpc(client, padding, length);

	return yd_rpc_call(&rpc);
}

int yd_client_describe_key(struct yd_client *client, struct yd_key_info *info)
{
	struct yd_rpc rpc = hello_rpc(client, NULL, 0);
	uint8_t payload[YD_KEY_INFO_MAX];
	int rc;

	rpc.request.operand = YD_HELLO_DESCRIBE_KEY;
	rpc.reply = payload;
	rpc.reply_capacity = sizeof(payload);
	rc = yd_rpc_call(&rpc);
	return rc ? rc
		  : yd_key_info_decode(payload, YD_MIN(rpc.reply_length, sizeof(payload)), info);
}

static const struct yd_rpc_ops posted_ops = { .release = yd_rpc_free };

int yd_client_post_hello(struct yd_client *client, const void *padding, size_t length, uint64_t tag)
{
	struct yd_rpc *rpc = malloc(sizeof(*rpc));

	if (!rpc)
		return yd_fail_memory();
	*rpc = hello_rpc(client, padding, length);
	rpc->ops = &posted_ops;
	return yd_rpc_post(rpc, 0, tag);
}

void yd_client_set_refusal_handler(struct yd_client *client, yd_refusal_handler *handler)
{
	client->on_refusal = handler;
}

int yd_client_connect(const char *address, const struct yd_conn_options *given,
		      struct yd_client **out)
{
	struct yd_conn_options options;
	struct yd_client *client;
	int rc = yd_conn_options_read(given, &options);

	if (rc)
		return rc;
	if (!out)
		return yd_fail_null(__func__);
	client = calloc(1, sizeof(*client));
	if (!client)
		return yd_fail_memory();
	yd_list_init(&client->detached);
	yd_ping_init(client);
	client->posted_commits = yd_commit_pool_create(options.depth);
	rc = client->posted_commits
		     ? yd_service_connect(address, given, &client_ops, client, &client->channel)
		     : yd_fail_memory();
	if (rc) {
		free(client->posted_commits);
		free(client);
		return rc;
	}
	/* A hello finds out whether the server admits this client and speaks its version. */
	rc = options.nonblocking ? 0 : yd_client_hello(client, NULL, 0);
	if (rc) {
		struct yd_saved_error error;

		yd_error_capture(&error, rc);
		yd_service_fail(client->channel, rc);
		yd_client_close(client);
		return yd_error_restore(&error);
	}
	*out = client;
	return 0;
}

int yd_client_conn(struct yd_client *client, struct yd_conn **conn)
{
	if (!client)
		return yd_fail(-EINVAL, "the client is NULL");
	return yd_channel_conn(client->channel, conn);
}

int yd_client_channel(struct yd_client *client, struct yd_channel **channel)
{
	if (!client || !channel)
		return yd_fail_null(__func__);
	*channel = client->channel;
	return 0;
}

int yd_client_close(struct yd_client *client)
{
	struct yd_conn *conn;

	if (!client)
		return 0;
	client->closing = true;
	if (!yd_channel_conn(client->channel, &conn)) {
		for (struct yd_remote *remote = yd_remote_next(conn, NULL); remote;
		     remote = yd_remote_next(conn, remote))
			if (yd_client_remote_of(remote))
				yd_lock_release_on_close(yd_client_remote_of(remote));
	}
	/* Every request that mattered has had its reply, so the channel's result says nothing. */
	yd_channel_close(client->channel);
	return 0;
}

static int describe_removal(struct yd_client *client, const char *name, struct yd_rpc *rpc)
{
	int rc = client ? yd_name_check(name) : yd_fail(-EINVAL, "the client is NULL");

	if (!rc)
		*rpc = (struct yd_rpc){ .client = client,
					.request = { .type = YD_REQUEST_REMOVE,
						     .payload = name,
						     .payload_length = strlen(name) } };
	return rc;
}

int yd_client_remove(struct yd_client *client, const char *name)
{
	struct yd_rpc rpc;
	int rc = describe_removal(client, name, &rpc);

	return rc ? rc : yd_rpc_call(&rpc);
}

int yd_client_post_remove(struct yd_client *client, const char *name, uint64_t tag)
{
	struct yd_rpc *rpc = malloc(sizeof(*rpc));
	int rc = rpc ? describe_removal(client, name, rpc) : yd_fail_memory();

	if (rc) {
		free(rpc);
		return rc;
	}
	rpc->ops = &posted_ops;
	return yd_rpc_post(rpc, 0, tag);
}

/* ---- The server's peer list ---- */

struct peer_list_reader {
	struct yd_peer_list_entry entry; /* the last one read */
	bool more;
	size_t length, position;
	uint8_t page[YD_LISTING_PAGE_MAX];
};

static int fail_malformed_status(struct yd_client *client)
{
	yd_service_fail(client->channel, yd_fail(-EPROTO, "the server sent a malformed status"));
	return -EPROTO;
}

static int fetch_page(struct yd_client *client, struct peer_list_reader *reader)
{
	struct yd_rpc rpc = {
		.client = client,
		.request = { .type = YD_REQUEST_PEER_LIST,
			     .offset = reader->entry.client,
			     .operand = reader->entry.place },
		.reply = reader->page,
		.reply_capacity = sizeof(reader->page),
	};
	int rc = yd_rpc_call(&rpc);

	if (rc)
		return rc;
	reader->position = 0;
	reader->length = rpc.reply_length;
	reader->more = rpc.reply_value != 0;
	if (reader->length > sizeof(reader->page) || (reader->more && !reader->length))
		return fail_malformed_status(client);
	return 0;
}

/* Each entry must come after the last, so that a server cannot repeat a page for ever. */
static int read_entry(struct yd_client *client, struct peer_list_reader *reader)
{
	const uint8_t *from = reader->page + reader->position;
	struct yd_peer_list_entry *entry = &reader->entry;
	uint64_t number = entry->client;
	uint32_t place = entry->place;
	size_t length;

	if (!yd_range_fits(reader->length, reader->position, YD_PEER_LIST_HEADER_SIZE))
		return fail_malformed_status(client);
	entry->client = yd_get_le64(from);
	entry->place = yd_get_le32(from + 8);
	entry->open = yd_get_le32(from + 12);
	entry->kind = from[16];
	entry->detail = from[17];
	length = yd_get_le16(from + 18);
	if (entry->client < number || (entry->client == number && entry->place <= place) ||
	    !yd_range_fits(reader->length, reader->position, YD_PEER_LIST_HEADER_SIZE + length) ||
	    yd_name_decode(from + YD_PEER_LIST_HEADER_SIZE, length, entry->text))
		return fail_malformed_status(client);
	reader->position += YD_PEER_LIST_HEADER_SIZE + length;
	return 0;
}

int yd_client_list_peers(struct yd_client *client, yd_peer_list_visit *visit, void *context)
{
	struct peer_list_reader *reader = calloc(1, sizeof(*reader));
	int rc;

	if (!reader)
		return yd_fail_memory();
	do {
		rc = fetch_page(client, reader);
		while (!rc && reader->position < reader->length) {
			rc = read_entry(client, reader);
			if (!rc)
				rc = visit(context, &reader->entry);
		}
	} while (!rc && reader->more);
	free(reader);
	return rc;
}
