/* The server's statistics, and the list of its clients and their locks. */

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "store/disk/quota.h"
#include "store/server/session.h"

struct page_writer {
	uint64_t after_client, after_place;
	struct yd_listing_page page;
};

struct stats_request {
	struct yd_space_waiter waiter;
	struct yd_deferred_reply deferred;
};

static void send_stats(const struct yd_deferred_reply *deferred)
{
	const struct yd_server *server = deferred->session->server;
	const uint64_t stats[YD_STAT_COUNT] = {
		[YD_STAT_EPOCH] = server->epoch,
		[YD_STAT_UPTIME] = (yd_now() - server->started) / YD_SECOND,
		[YD_STAT_READ_ONLY] = server->read_only,
		[YD_STAT_MAX_CLIENTS] = server->max_clients,
		[YD_STAT_MAX_OPEN] = server->max_open,
		[YD_STAT_MAX_COMMIT] = server->max_commit,
		[YD_STAT_QUOTA] = yd_disk_quota_limit(server->quota),
		[YD_STAT_CONNECTIONS] = server->last_peer,
		[YD_STAT_LOST] = server->counters.lost,
		[YD_STAT_REQUESTS] = server->counters.requests,
		[YD_STAT_REFUSALS] = server->counters.refusals,
		[YD_STAT_FLUSHES] = server->counters.flushes,
		[YD_STAT_SYNCS] = server->counters.syncs,
		[YD_STAT_COMMITS] = server->counters.commits,
		[YD_STAT_LOCKS] = server->counters.locks,
		[YD_STAT_CLIENTS] = server->clients + server->attachments,
		[YD_STAT_USED] = server->space.used,
		[YD_STAT_AVAILABLE] = server->space.available,
		[YD_STAT_READ] = server->counters.bytes_read,
		[YD_STAT_WRITTEN] = server->counters.bytes_written,
	};
	uint8_t payload[sizeof(stats)];

	for (size_t i = 0; i < YD_STAT_COUNT; i++)
		yd_put_le64(payload + i * sizeof(uint64_t), stats[i]);
	yd_deferred_reply_send(deferred, 0, payload, sizeof(payload));
}

static void on_space_measured(struct yd_space_waiter *waiter)
{
	struct stats_request *waiting = container_of(waiter, struct stats_request, waiter);

	send_stats(&waiting->deferred);
	free(waiting);
}

/* A request that cannot wait for a scan gets the figures of the last one. */
int yd_serve_stats(struct yd_session *session, const struct yd_request *request)
{
	bool waits = (request->operand & YD_STATS_MEASURE_SPACE) &&
		     session->deferred_replies < YD_WINDOW_REQUESTS;
	const struct yd_deferred_reply deferred = yd_session_defer_reply(session, request);
	struct stats_request *waiting = waits ? malloc(sizeof(*waiting)) : NULL;

	if (waiting) {
		*waiting = (struct stats_request){ { .ready = on_space_measured }, deferred };
		yd_space_refresh(session->server, &waiting->waiter);
	} else {
		send_stats(&deferred);
	}
	return 0;
}

/* As struct yd_peer_list_entry, but it only points at its text. */
struct peer_entry {
	uint32_t place, open;
	uint8_t kind, detail;
	const char *text;
};

static void append(struct page_writer *writer, uint64_t client, const struct peer_entry *entry)
{
	struct yd_listing_page *page = &writer->page;
	uint8_t *to = page->bytes + page->length;
	size_t length = strlen(entry->text);

	if (client == writer->after_client && entry->place <= writer->after_place)
		return;
	if (!yd_range_fits(sizeof(page->bytes), page->length, YD_PEER_LIST_HEADER_SIZE + length))
		page->more = true;
	if (page->more)
		return;
	yd_put_le64(to, client);
	yd_put_le32(to + 8, entry->place);
	yd_put_le32(to + 12, entry->open);
	to[16] = entry->kind;
	to[17] = entry->detail;
	yd_put_le16(to + 18, (uint16_t)length);
	memcpy(to + YD_PEER_LIST_HEADER_SIZE, entry->text, length);
	page->length += YD_PEER_LIST_HEADER_SIZE + length;
}

/* Appends entries for the client, each lock that it holds or awaits, and its protection. */
static void append_client(struct page_writer *writer, struct yd_session *session)
{
	char address[YD_ADDRESS_TEXT_MAX];
	struct peer_entry client = { .kind = YD_PEER_LIST_CLIENT,
				     .detail = (uint8_t)session->link_used,
				     .text = yd_address_format(&session->address, address) };

	for (uint32_t number = 0; number < session->handle_slots; number++)
		client.open += yd_handle_find(session, number) != NULL;
	append(writer, session->peer, &client);
	for (uint32_t number = 0; number < session->handle_slots; number++) {
		const struct yd_handle *handle = yd_handle_find(session, number);
		struct peer_entry entry = { .place = number + 1 };

		if (!handle || handle->lock.state == YD_LOCK_NONE)
			continue;
		entry.kind = handle->lock.state == YD_LOCK_HELD ? YD_PEER_LIST_HOLDER
								: YD_PEER_LIST_WAITER;
		entry.detail = (uint8_t)handle->lock.mode;
		entry.text = handle->name;
		append(writer, session->peer, &entry);
	}
	if (session->channel) {
		struct peer_entry entry = {
			.place = UINT32_MAX,
			.kind = YD_PEER_LIST_PROTECTION,
			.detail = (uint8_t)yd_conn_attr(session->conn)->protection,
			.text = ""
		};

		append(writer, session->peer, &entry);
	}
}

/* Sessions are listed in order of number. One that has left is listed while it keeps a lock. */
int yd_serve_peer_list(struct yd_session *session, const struct yd_request *request)
{
	struct page_writer *writer = calloc(1, sizeof(*writer));

	if (!writer)
		return yd_server_fail_memory();
	writer->after_client = request->offset;
	writer->after_place = request->operand;
	yd_list_for_each(node, &session->server->sessions) {
		struct yd_session *other = container_of(node, struct yd_session, node);
		bool listed = other->channel ? other->app_client != NULL : other->locks > 0;

		if (!yd_rights_may_see(session->key, other->key))
			continue;
		if (listed && other->peer >= writer->after_client && !writer->page.more)
			append_client(writer, other);
	}
	yd_session_reply(session, request, writer->page.more, writer->page.bytes,
			 writer->page.length);
	free(writer);
	return 0;
}
