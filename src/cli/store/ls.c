#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/network.h"
#include "cli/text.h"

#define PAGE_ENTRIES 256

static bool json;

/* Whether name is path, or lies below it. */
static bool is_within(const char *name, const char *path)
{
	size_t length = strlen(path);

	if (length == 0)
		return true;
	return strncmp(name, path, length) == 0 &&
	       (path[length - 1] == '/' || name[length] == '/' || name[length] == '\0');
}

static void print_entry(const struct yd_entry *entry, bool first)
{
	if (json) {
		fputs(first ? "[\n  {" : ",\n  {", stdout);
		cli_print_json_name(entry->name);
		printf(", \"size\": %" PRIu64 "}", entry->length);
	} else {
		printf("%14" PRIu64 "  ", entry->length);
		cli_print_name(entry->name);
		putchar('\n');
	}
}

static int print_entries(struct yd_client *client, const char *path, uint64_t *printed)
{
	static struct yd_entry page[PAGE_ENTRIES];
	char last[YD_NAME_MAX] = "";
	size_t count;

	do {
		int rc = yd_client_list(client, *last ? last : NULL, PAGE_ENTRIES, page, &count);

		if (rc)
			return rc;
		for (size_t i = 0; i < count; i++)
			if (is_within(page[i].name, path))
				print_entry(&page[i], (*printed)++ == 0);
		memcpy(last, page[PAGE_ENTRIES - 1].name, sizeof(last));
	} while (count == PAGE_ENTRIES && strncmp(last, path, strlen(path)) <= 0);
	return 0;
}

static int list_regions(struct cli_client *client)
{
	const char *path = client->url.name;
	uint64_t printed = 0;
	int rc = print_entries(client->client, path, &printed);

	if (rc)
		return rc;
	if (*path && !printed)
		return yd_fail(-ENOENT, "there is no region at or below '%s'", path);
	if (json)
		puts(printed ? "\n]" : "[]");
	return 0;
}

static int run(char **operands)
{
	return cli_with_server(operands[0], list_regions);
}

static const struct cli_option options[] = {
	{ "json", NULL, "print an array of objects with name and size", cli_parse_flag, &json },
	{ 0 },
};

const struct cli_command cli_ls = {
	.name = "yonder ls",
	.operands = "URL",
	.summary = "List a server's regions",
	.details = "Prints the size in bytes and the name of each region, in order of name. If\n"
		   "the URL has a name, lists only that region or those below it.\n\n"
		   "  yonder ls yonder://localhost/jobs\n",
	.min_operands = 1,
	.max_operands = 1,
	.options = { options, cli_network_options },
	.run = run,
};
