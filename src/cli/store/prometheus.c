#include "cli/store/prometheus.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "cli/io.h"

static void print_header(const char *name, const char *help)
{
	const char *suffix = strrchr(name, '_');

	printf("# HELP yonder_%s %s\n# TYPE yonder_%s %s\n", name, help, name,
	       suffix && !strcmp(suffix, "_total") ? "counter" : "gauge");
}

static void print_server(const struct yd_server_info *info)
{
	const struct {
		const char *name;
		uint64_t value;
		const char *help;
	} metrics[] = {
		{ "epoch", info->epoch, "A number that grows each time the server starts." },
		{ "uptime_seconds", info->uptime_s, "Time since the server started." },
		{ "read_only", info->read_only, "1 if the server refuses every change." },
		{ "max_clients", info->max_clients, "The limit on clients." },
		{ "max_open_regions", info->max_open, "The limit on one client's open regions." },
		{ "max_commit_bytes", info->max_commit, "The limit on one commit." },
		{ "quota_bytes", info->quota ? info->quota : YD_UNKNOWN,
		  "The limit on space used." },
		{ "connections_total", info->connections, "Clients admitted." },
		{ "lost_clients_total", info->lost, "Clients that did not disconnect cleanly." },
		{ "requests_total", info->requests, "Requests, without one-sided operations." },
		{ "refusals_total", info->refusals, "Requests refused." },
		{ "flushes_total", info->flushes, "Durable flushes that succeeded." },
		{ "syncs_total", info->syncs, "Syncs of regions, for flushes and commits." },
		{ "commits_total", info->commits, "Commits that succeeded." },
		{ "lock_grants_total", info->grants, "Locks granted." },
		{ "clients", info->clients, "Clients and copies that are connected." },
		{ "used_bytes", info->used_bytes, "The sum of the lengths of the served files." },
		{ "available_bytes", info->available_bytes, "Free space on their file system." },
		{ "read_bytes_total", info->read_bytes, "Data read from files and block devices." },
		{ "written_bytes_total", info->written_bytes,
		  "Data written to files and block devices." },
	};

	for (size_t i = 0; i < ARRAY_LEN(metrics); i++) {
		if (metrics[i].value == YD_UNKNOWN)
			continue;
		print_header(metrics[i].name, metrics[i].help);
		printf("yonder_%s %" PRIu64 "\n", metrics[i].name, metrics[i].value);
	}
}

int cli_prometheus_server(struct yd_client *client)
{
	struct yd_server_info info = { .size = sizeof(info) };
	int rc = yd_client_query_server(client, &info);

	if (!rc)
		print_server(&info);
	return rc;
}

/* The label is the name as `ls` prints it, which is valid UTF-8 and has no newline. */
int cli_prometheus_region(const char *name, const struct yd_remote_info *info)
{
	char *label = NULL;
	size_t length = 0;
	FILE *text = open_memstream(&label, &length);

	if (text)
		cli_write_name(text, name);
	if (!text || fclose(text) || !label) {
		free(label);
		return yd_fail_memory();
	}
	print_header("region_size_bytes", "The length of a region.");
	fputs("yonder_region_size_bytes{region=\"", stdout);
	for (size_t i = 0; i < length; i++) {
		if (label[i] == '\\' || label[i] == '"')
			putchar('\\');
		putchar(label[i]);
	}
	printf("\"} %" PRIu64 "\n", info->length);
	free(label);
	return 0;
}
