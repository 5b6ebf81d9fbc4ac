/* `yonder stat`: describes a server or a region. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/list.h"
#include "cli/commands.h"
#include "cli/io.h"
#include "cli/network.h"
#include "cli/store/prometheus.h"
#include "cli/store/stat_heap.h"
#include "store/client/client.h"

/* ---- A server ---- */

#define ROWS_BYTES_MAX ((size_t)1 << 30)

static const char *const stat_names[YD_STAT_COUNT] = {
	[YD_STAT_EPOCH] = "epoch",	   [YD_STAT_UPTIME] = "uptime_s",
	[YD_STAT_READ_ONLY] = "read_only", [YD_STAT_MAX_CLIENTS] = "max_clients",
	[YD_STAT_MAX_OPEN] = "max_open",   [YD_STAT_MAX_COMMIT] = "max_commit",
	[YD_STAT_QUOTA] = "quota",	   [YD_STAT_CONNECTIONS] = "connections",
	[YD_STAT_LOST] = "lost",	   [YD_STAT_REQUESTS] = "requests",
	[YD_STAT_REFUSALS] = "refusals",   [YD_STAT_FLUSHES] = "flushes",
	[YD_STAT_SYNCS] = "syncs",	   [YD_STAT_COMMITS] = "commits",
	[YD_STAT_LOCKS] = "grants",	   [YD_STAT_USED] = "used",
	[YD_STAT_AVAILABLE] = "available", [YD_STAT_READ] = "read",
	[YD_STAT_WRITTEN] = "written",
};

/* A client, or a lock that a client holds or waits for. Only a lock has a state. */
struct row {
	struct yd_list link;
	uint64_t client;
	uint32_t open;
	const char *detail, *state;
	const char *protection; /* a client's; NULL if the server does not say */
	char text[];
};

struct server_status {
	uint64_t stats[YD_STAT_COUNT];
	struct yd_list clients, locks;
	size_t bytes;
	const char *protection; /* of this connection */
};

static struct row *row_of(struct yd_list *node)
{
	return container_of(node, struct row, link);
}

static void set_protection(struct yd_list *clients, const struct yd_peer_list_entry *entry)
{
	if (clients->prev != clients && row_of(clients->prev)->client == entry->client)
		row_of(clients->prev)->protection =
			cli_protection_name((enum yd_protection)entry->detail);
}

static int add_row(void *context, const struct yd_peer_list_entry *entry)
{
	struct server_status *status = context;
	size_t length = strlen(entry->text) + 1;
	struct row *row;

	if (entry->kind == YD_PEER_LIST_PROTECTION)
		set_protection(&status->clients, entry);
	if (entry->kind < YD_PEER_LIST_CLIENT || entry->kind > YD_PEER_LIST_WAITER)
		return 0; /* not a row, or from a newer server */
	status->bytes += sizeof(*row) + length;
	row = status->bytes < ROWS_BYTES_MAX ? malloc(sizeof(*row) + length) : NULL;
	if (!row)
		return yd_fail(-ENOMEM, "the server lists more clients and locks than fit memory");
	*row = (struct row){ .client = entry->client, .open = entry->open };
	memcpy(row->text, entry->text, length);
	if (entry->kind == YD_PEER_LIST_CLIENT) {
		row->detail = cli_link_name((enum yd_link)entry->detail);
		yd_list_append(&status->clients, &row->link);
	} else {
		row->detail = entry->detail == YD_SHARED ? "shared" : "exclusive";
		row->state = entry->kind == YD_PEER_LIST_HOLDER ? "held" : "waiting";
		yd_list_append(&status->locks, &row->link);
	}
	return 0;
}

static void print_json_stats(const char *group, const uint64_t *stats, size_t from, size_t to)
{
	const char *separator = "";

	printf(" \"%s\": {", group);
	for (size_t i = from; i < to; i++) {
		if (stats[i] == YD_UNKNOWN && i >= YD_STAT_FIRST_RELEASE_COUNT)
			continue;
		printf("%s\"%s\": %" PRIu64, separator, stat_names[i], stats[i]);
		separator = ", ";
	}
	puts("},");
}

static void print_json_rows(const char *group, struct yd_list *rows)
{
	printf(" \"%s\": [", group);
	yd_list_for_each(node, rows) {
		const struct row *row = row_of(node);

		printf("%s\n  {\"client\": %" PRIu64 ", ", node == rows->next ? "" : ",",
		       row->client);
		if (row->state) {
			cli_print_json_name(row->text);
			printf(", \"mode\": \"%s\", \"state\": \"%s\"}", row->detail, row->state);
		} else {
			fputs("\"address\": ", stdout);
			cli_print_json_string(row->text);
			printf(", \"link\": \"%s\", \"open\": %" PRIu32, row->detail, row->open);
			if (row->protection)
				printf(", \"protection\": \"%s\"}", row->protection);
			else
				fputs(", \"protection\": null}", stdout);
		}
	}
	putchar(']');
}

static void print_server_json(struct server_status *status)
{
	const uint64_t *stats = status->stats;

	printf("{\"epoch\": %" PRIu64 ", \"uptime_s\": %" PRIu64
	       ", \"read_only\": %s, \"protection\": \"%s\",\n",
	       stats[YD_STAT_EPOCH], stats[YD_STAT_UPTIME],
	       stats[YD_STAT_READ_ONLY] ? "true" : "false", status->protection);
	print_json_stats("limits", stats, YD_STAT_MAX_CLIENTS, YD_STAT_CONNECTIONS);
	print_json_stats("counters", stats, YD_STAT_CONNECTIONS, YD_STAT_CLIENTS);
	print_json_stats("bytes", stats, YD_STAT_USED, YD_STAT_COUNT);
	print_json_rows("clients", &status->clients);
	puts(",");
	print_json_rows("locks", &status->locks);
	puts("}");
}

static void print_text_rows(const char *group, struct yd_list *rows)
{
	size_t count = 0;

	yd_list_for_each(node, rows)
		count++;
	printf("%-13s%zu\n", group, count);
	yd_list_for_each(node, rows) {
		const struct row *row = row_of(node);

		printf("  client %-6" PRIu64 " %-9s ", row->client, row->detail);
		if (row->state)
			printf("%-9s  ", row->state);
		else
			printf("%4" PRIu32 " open  ", row->open);
		cli_print_name(row->text);
		if (row->protection && strcmp(row->protection, "none") != 0)
			printf("  %s", row->protection);
		putchar('\n');
	}
}

static void print_server_text(struct server_status *status)
{
	for (size_t stat = 0; stat < YD_STAT_COUNT; stat++) {
		uint64_t value = status->stats[stat];

		/* The clients are listed below. */
		if (stat == YD_STAT_CLIENTS || (stat > YD_STAT_CLIENTS && value == YD_UNKNOWN))
			continue;
		printf("%s:%*s", stat_names[stat], 12 - (int)strlen(stat_names[stat]), "");
		if (stat == YD_STAT_READ_ONLY)
			puts(value ? "yes" : "no");
		else if (stat == YD_STAT_QUOTA && !value)
			puts("none");
		else
			printf("%" PRIu64 "\n", value);
	}
	printf("protection:  %s\n", status->protection);
	print_text_rows("clients:", &status->clients);
	print_text_rows("locks:", &status->locks);
}

static void free_rows(struct yd_list *rows)
{
	yd_list_for_each(node, rows)
		free(row_of(node));
}

/* Prints nothing if it fails. */
static int describe_server(struct yd_client *client, const struct yd_conn_info *conn, bool as_json)
{
	struct server_status status = { .clients = YD_LIST_INIT(status.clients),
					.locks = YD_LIST_INIT(status.locks),
					.protection = cli_protection_name(conn->protection) };
	int rc = yd_client_stats(client, status.stats);

	if (!rc)
		rc = yd_client_list_peers(client, add_row, &status);
	if (!rc)
		(as_json ? print_server_json : print_server_text)(&status);
	free_rows(&status.clients);
	free_rows(&status.locks);
	return rc;
}

/* ---- A region, and the command ---- */

static bool json, prometheus, verify;

static const char *durability_name(const struct yd_remote_info *info)
{
	switch (info->durability) {
	case YD_BACKING_DISK:
		return "sync";
	case YD_BACKING_PMEM:
		return "pmem";
	default:
		return "none";
	}
}

/* The id is a string, because many readers of JSON round numbers above 2^53. */
static void print_region_json(const char *name, const struct yd_remote_info *info,
			      const struct yd_conn_info *conn, const struct cli_heap *heap)
{
	putchar('{');
	cli_print_json_name(name);
	printf(", \"size\": %" PRIu64, info->length);
	printf(", \"durability\": \"%s\", \"staged\": %s, \"id\": \"%016" PRIx64
	       "\", \"epoch\": %" PRIu64 ", \"link\": \"%s\", \"protection\": \"%s\"",
	       durability_name(info), info->staged ? "true" : "false", info->id, info->epoch,
	       cli_link_name(conn->link), cli_protection_name(conn->protection));
	cli_heap_print_json(heap);
	puts("}");
}

static void print_region_text(const char *name, const struct yd_remote_info *info,
			      const struct yd_conn_info *conn)
{
	fputs("name:       ", stdout);
	cli_print_name(name);
	printf("\nsize:       %" PRIu64 "\n", info->length);
	printf("durability: %s\n", durability_name(info));
	printf("staged:     %s\n", info->staged ? "yes" : "no");
	printf("id:         %016" PRIx64 "\n", info->id);
	printf("epoch:      %" PRIu64 "\n", info->epoch);
	printf("link:       %s\n", cli_link_name(conn->link));
	printf("protection: %s\n", cli_protection_name(conn->protection));
}

static int describe_region(struct cli_client *client, const struct yd_conn_info *conn)
{
	struct yd_remote_info info;
	struct yd_remote *remote;
	struct cli_heap heap;
	/* Opening a file for writing would allocate its holes, and can fail where reading works. */
	int rc = cli_client_open(client, YD_OPTIONS(yd_open_options, .access = YD_READ), &remote,
				 &info);

	if (rc == -EACCES) /* shared memory need not be readable */
		rc = cli_client_open(client, NULL, &remote, &info);
	if (!rc)
		rc = cli_heap_examine(remote, verify, &heap);
	if (rc)
		return rc;
	if (prometheus)
		return cli_prometheus_region(client->url.name, &info)
			       ?: yd_error_raise(&heap.damage);
	if (json) {
		print_region_json(client->url.name, &info, conn, &heap);
	} else {
		print_region_text(client->url.name, &info, conn);
		cli_heap_print_text(&heap);
	}
	return yd_error_raise(&heap.damage);
}

static int describe(struct cli_client *client)
{
	struct yd_conn_info conn = { .size = sizeof(conn) };
	int rc = yd_conn_query(client->conn, &conn);

	if (rc)
		return rc;
	if (*client->url.name)
		return describe_region(client, &conn);
	if (verify)
		return yd_fail(-EINVAL, "--verify checks a heap, so the URL needs a region's name");
	if (prometheus)
		return cli_prometheus_server(client->client);
	return describe_server(client->client, &conn, json);
}

static int run(char **operands)
{
	if (json && prometheus)
		return cli_usage("--json and --prometheus exclude each other");
	return cli_with_server(operands[0], describe);
}

static const struct cli_option options[] = {
	{ "json", NULL, "print one JSON object", cli_parse_flag, &json },
	{ "prometheus", NULL, "print metrics in Prometheus's text format", cli_parse_flag,
	  &prometheus },
	{ "verify", NULL, "check the heap in the region; exit 1 if it is damaged", cli_parse_flag,
	  &verify },
	{ 0 },
};

const struct cli_command cli_stat = {
	.name = "yonder stat",
	.operands = "URL",
	.summary = "Describe a region, or a server",
	.details =
		"Prints a region's size, whether it can be made durable, and the link that reaches\n"
		"it. If the URL has no name, prints the server's limits, counters, clients and locks.\n\n"
		"  yonder stat yonder://localhost/jobs/7/out\n"
		"  yonder stat yonder://localhost/\n",
	.min_operands = 1,
	.max_operands = 1,
	.options = { options, cli_network_options },
	.run = run,
};
