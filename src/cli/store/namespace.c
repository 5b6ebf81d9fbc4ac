/* The commands that manage a server's names. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/io.h"
#include "cli/network.h"
#include "heap/access.h"
#include "store/client/client.h"

/* ---- yonder create ---- */

static uint64_t size;

static int create_region(struct cli_client *client)
{
	struct yd_remote *remote;

	cli_warn_of_name(client->url.name);
	return yd_client_open(
		client->client, client->url.name,
		YD_OPTIONS(yd_open_options, .flags = YD_CREATE | YD_EXCL, .length = size), &remote);
}

static int run_create(char **operands)
{
	if (cli_parse_size(operands[1], &size))
		return cli_report_usage();
	return cli_with_region(operands[0], create_region);
}

const struct cli_command cli_create = {
	.name = "yonder create",
	.operands = "URL SIZE",
	.summary = "Create a region of zeros",
	.details = "The server allocates the space at once. A name that exists is refused.\n"
		   "SIZE is in bytes, or has a unit, as in 1.5G. K, M, G, T and P (or KiB...) are\n"
		   "powers of 1024, and KB, MB... are powers of 1000.\n\n"
		   "  yonder create yonder://localhost/jobs/7/out 64M\n",
	.min_operands = 2,
	.max_operands = 2,
	.options = { cli_network_options },
	.run = run_create,
};

/* ---- yonder ls ---- */

static bool json, all;

static const char *type_of(const struct yd_listing_entry *entry)
{
	if (entry->name[entry->name_length - 1] == '/')
		return "directory";
	return entry->symlink ? "symlink" : NULL;
}

static int print_entry(void *context, const struct yd_listing_entry *entry)
{
	const char *type = type_of(entry);
	uint64_t *printed = context;
	char name[YD_NAME_MAX];

	/* Without a directory's final slash, the name is one that rm takes. */
	snprintf(name, sizeof(name), "%.*s", (int)entry->name_length - (type && !entry->symlink),
		 entry->name);
	if (json) {
		fputs(*printed ? ",\n  {" : "[\n  {", stdout);
		cli_print_json_name(name);
		printf(", \"size\": %" PRIu64, entry->length);
		if (all)
			printf(", \"type\": \"%s\"", type ? type : "region");
		putchar('}');
	} else {
		if (type)
			printf("%14s  ", type);
		else
			printf("%14" PRIu64 "  ", entry->length);
		cli_print_name(name);
		putchar('\n');
	}
	++*printed;
	return 0;
}

static int list_regions(struct cli_client *client)
{
	const char *path = client->url.name;
	uint64_t printed = 0;
	int rc = yd_client_list_below(client->client, path, all, print_entry, &printed);

	if (rc)
		return rc;
	if (*path && !printed)
		return yd_fail(-ENOENT, "there is no region at or below '%s'", path);
	if (json)
		puts(printed ? "\n]" : "[]");
	return 0;
}

static int run_ls(char **operands)
{
	return cli_with_server(operands[0], list_regions);
}

static const struct cli_option ls_options[] = {
	{ "all", NULL, "list symbolic links and directories too", cli_parse_flag, &all },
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
	.options = { ls_options, cli_network_options },
	.run = run_ls,
};

/* ---- yonder rm ---- */

static bool recursive, remove_root, had_problem;

static int remove_region(struct cli_client *client)
{
	return yd_client_remove(client->client, client->url.name);
}

static void report_problem(int status)
{
	had_problem = true;
	cli_report(status);
}

static int remove_tree(struct cli_client *client)
{
	return yd_client_remove_below(client->client, client->url.name, report_problem);
}

static int check_removal(const char *text)
{
	struct cli_url url;

	if (cli_url_parse(text, &url))
		return cli_report_usage();
	if (*url.name || (recursive && remove_root))
		return CLI_DONE;
	if (recursive)
		return cli_usage("'%s' is everything on the server; if you mean that, add "
				 "--no-preserve-root",
				 text);
	return cli_usage("'%s' names no region; write yonder://%s/NAME", text, url.address);
}

static int run_rm(char **operands)
{
	int status = CLI_DONE;

	/* A mistake in the command line removes nothing. */
	for (char **url = operands; *url; url++)
		if (check_removal(*url))
			return CLI_USAGE;
	for (char **url = operands; *url; url++) {
		int result = cli_with_server(*url, recursive ? remove_tree : remove_region);

		status = status ? status : result;
	}
	return !status && had_problem ? CLI_FAILED : status;
}

static const struct cli_option rm_options[] = {
	{ "recursive", NULL, "remove everything below too, except locked regions", cli_parse_flag,
	  &recursive },
	{ "no-preserve-root", NULL, "with -r, accept a URL that has no name", cli_parse_flag,
	  &remove_root },
	{ 0 },
};

const struct cli_command cli_rm = {
	.name = "yonder rm",
	.operands = "URL...",
	.summary = "Remove regions, symbolic links or directories",
	.details = "Clients that have a region open keep it until they close it. Without -r, a\n"
		   "directory must be empty. After a problem it goes on, and exits with 1.\n\n"
		   "  yonder rm yonder://localhost/jobs/7/out\n",
	.min_operands = 1,
	.max_operands = INT_MAX,
	.options = { rm_options, cli_network_options },
	.aliases = CLI_ALIASES({ "-r", "recursive" }, { "-R", "recursive" }),
	.run = run_rm,
};

/* ---- yonder mv ---- */

static const char *new_name;
static bool replace;

/* A directory's name is often typed with a final slash. Returns name, or its part in buffer. */
static const char *trim_slash(const char *name, char buffer[YD_NAME_MAX])
{
	size_t length = strlen(name);

	if (length < 2 || length > YD_NAME_MAX || name[length - 1] != '/')
		return name;
	snprintf(buffer, YD_NAME_MAX, "%.*s", (int)length - 1, name);
	return buffer;
}

static int read_new_name(const char *text)
{
	new_name = text;
	if (strstr(text, "://"))
		return cli_usage("the new name is on the same server; give a name, not a URL");
	/* To mv(1) and cp(1) it means "into that directory". */
	if (*text && text[strlen(text) - 1] == '/')
		return cli_usage("give the whole new name, which cannot end in a slash");
	cli_warn_of_name(text);
	return CLI_DONE;
}

static int rename_region(struct cli_client *client)
{
	char name[YD_NAME_MAX];

	return yd_client_rename(client->client, trim_slash(client->url.name, name), new_name,
				replace ? YD_REPLACE : 0);
}

static int run_mv(char **operands)
{
	return read_new_name(operands[1]) ? CLI_USAGE : cli_with_region(operands[0], rename_region);
}

static const struct cli_option mv_options[] = {
	{ "replace", NULL, "if NAME exists, replace it atomically", cli_parse_flag, &replace },
	{ 0 },
};

const struct cli_command cli_mv = {
	.name = "yonder mv",
	.operands = "URL NAME",
	.summary = "Rename a region or a directory",
	.details = "NAME is the whole new name, on the same server. Clients that have a region\n"
		   "open go on working. A region that is locked is refused.\n\n"
		   "  yonder mv yonder://localhost/jobs/7 done/7\n",
	.min_operands = 2,
	.max_operands = 2,
	.options = { mv_options, cli_network_options },
	.run = run_mv,
};

/* ---- yonder snapshot ---- */

static int take_snapshot(struct cli_client *client)
{
	char name[YD_NAME_MAX];

	return yd_client_snapshot(client->client, trim_slash(client->url.name, name), new_name);
}

static int run_snapshot(char **operands)
{
	return read_new_name(operands[1]) ? CLI_USAGE : cli_with_server(operands[0], take_snapshot);
}

const struct cli_command cli_snapshot = {
	.name = "yonder snapshot",
	.operands = "URL NAME",
	.summary = "Copy a region or a directory as it is between two commits",
	.details =
		"The copy is NAME on the same server, and NAME must not exist. Clients may\n"
		"go on committing. A URL without a name stands for all of the server's files.\n\n"
		"  yonder snapshot yonder://localhost/jobs backups/monday\n",
	.min_operands = 2,
	.max_operands = 2,
	.options = { cli_network_options },
	.run = run_snapshot,
};

/* ---- yonder resize ---- */

static bool shrink;

/* A heap cannot shrink, and cutting off its end would lose all of it. */
static int check_no_heap_is_cut(struct cli_client *client)
{
	struct yd_heap_summary heap;
	struct yd_remote *remote;
	int rc = yd_client_open(client->client, client->url.name,
				YD_OPTIONS(yd_open_options, .access = YD_READ), &remote);

	if (rc)
		return 0; /* the resize gives the reason */
	rc = yd_heap_summarize(remote, &heap);
	if (!rc && heap.valid && size < heap.length)
		return yd_fail(-EINVAL,
			       "cannot shrink '%s': it holds a heap of %" PRIu64
			       " bytes, which would be lost",
			       client->url.name, heap.length);
	return rc ? rc : yd_remote_close(remote);
}

static int resize_region(struct cli_client *client)
{
	int rc = shrink ? check_no_heap_is_cut(client) : 0;

	return rc ? rc
		  : yd_client_resize(client->client, client->url.name, size,
				     shrink ? YD_SHRINK : 0);
}

static int run_resize(char **operands)
{
	if (cli_parse_size(operands[1], &size))
		return cli_report_usage();
	return cli_with_region(operands[0], resize_region);
}

static const struct cli_option resize_options[] = {
	{ "shrink", NULL, "allow a smaller size, which discards the rest", cli_parse_flag,
	  &shrink },
	{ 0 },
};

const struct cli_command cli_resize = {
	.name = "yonder resize",
	.operands = "URL SIZE",
	.summary = "Change the size of a region",
	.details =
		"New bytes are zeros, and their space is allocated at once. Clients see the new\n"
		"size when they next open the region. It cannot shrink while it is open.\n\n"
		"  yonder resize yonder://localhost/jobs/7/out 128M\n",
	.min_operands = 2,
	.max_operands = 2,
	.options = { resize_options, cli_network_options },
	.run = run_resize,
};
