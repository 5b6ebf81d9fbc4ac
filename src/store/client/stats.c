/* The server's statistics. */
#include <errno.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/error.h"
#include "channel/service.h"
#include "core/options.h"
#include "store/client/client.h"
#include "store/client/rpc.h"

struct query {
	struct yd_rpc rpc;
	uint64_t *stats;
	uint8_t payload[YD_STAT_COUNT * sizeof(uint64_t)];
};

static void prepare(struct query *query, struct yd_client *client, uint64_t *stats)
{
	query->stats = stats;
	query->rpc = (struct yd_rpc){
		.client = client,
		.request = { .type = YD_REQUEST_STATS, .operand = YD_STATS_MEASURE_SPACE },
		.reply = query->payload,
		.reply_capacity = sizeof(query->payload),
	};
}

static int decode(const struct query *query)
{
	size_t count = query->rpc.reply_length / sizeof(uint64_t);

	if (count < YD_STAT_FIRST_RELEASE_COUNT) {
		yd_service_fail(query->rpc.client->channel,
				yd_fail(-EPROTO, "the server sent a malformed status"));
		return -EPROTO;
	}
	for (size_t i = 0; i < YD_STAT_COUNT; i++)
		query->stats[i] =
			i < count ? yd_get_le64(query->payload + i * sizeof(uint64_t)) : YD_UNKNOWN;
	return 0;
}

int yd_client_stats(struct yd_client *client, uint64_t stats[YD_STAT_COUNT])
{
	struct query query;
	int rc;

	prepare(&query, client, stats);
	rc = yd_rpc_call(&query.rpc);
	return rc ? rc : decode(&query);
}

static bool take_posted_reply(struct yd_rpc *rpc)
{
	if (!rpc->op->status)
		rpc->op->status = decode(container_of(rpc, struct query, rpc));
	return true;
}

int yd_client_post_stats(struct yd_client *client, uint64_t stats[YD_STAT_COUNT], uint64_t tag)
{
	static const struct yd_rpc_ops ops = { .replied = take_posted_reply,
					       .release = yd_rpc_free };
	struct query *query;

	if (!client)
		return yd_fail_null(__func__);
	query = malloc(sizeof(*query));
	if (!query)
		return yd_fail_memory();
	prepare(query, client, stats);
	query->rpc.ops = &ops;
	return yd_rpc_post(&query->rpc, 0, tag);
}

int yd_client_query_server(struct yd_client *client, struct yd_server_info *info)
{
	uint64_t stats[YD_STAT_COUNT] = { 0 };
	int rc = client && info ? yd_client_stats(client, stats) : yd_fail_null(__func__);
	const struct yd_server_info found = {
		.epoch = stats[YD_STAT_EPOCH],
		.uptime_s = stats[YD_STAT_UPTIME],
		.read_only = stats[YD_STAT_READ_ONLY],
		.max_clients = stats[YD_STAT_MAX_CLIENTS],
		.max_open = stats[YD_STAT_MAX_OPEN],
		.max_commit = stats[YD_STAT_MAX_COMMIT],
		.quota = stats[YD_STAT_QUOTA],
		.connections = stats[YD_STAT_CONNECTIONS],
		.lost = stats[YD_STAT_LOST],
		.requests = stats[YD_STAT_REQUESTS],
		.refusals = stats[YD_STAT_REFUSALS],
		.flushes = stats[YD_STAT_FLUSHES],
		.syncs = stats[YD_STAT_SYNCS],
		.commits = stats[YD_STAT_COMMITS],
		.grants = stats[YD_STAT_LOCKS],
		.clients = stats[YD_STAT_CLIENTS],
		.used_bytes = stats[YD_STAT_USED],
		.available_bytes = stats[YD_STAT_AVAILABLE],
		.read_bytes = stats[YD_STAT_READ],
		.written_bytes = stats[YD_STAT_WRITTEN],
	};

	return rc ? rc : yd_info_write(&found, "yd_server_info", sizeof(found), info);
}
