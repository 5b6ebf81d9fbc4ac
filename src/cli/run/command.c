/*
 * `yonder run`, the launcher: turns its options into variables, and preloads the device. It then
 * executes the program, or supervises it if there is something to report at the end.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"
#include "cli/commands.h"
#include "cli/run/run.h"

static bool sysfs, print_env;
static struct run_reporting reporting;

static const char *pcap;

static int set_variable(const char *name, const char *value)
{
	return setenv(name, value, 1) ? yd_fail(-ENOMEM, "cannot set %s: %m", name) : 0;
}

/* ---- Options. The value of one that sets a variable is the name of that variable. ---- */

static int parse_setting(const char *text, void *value)
{
	const char *name = value;
	int rc;

	text = text ? text : "1";
	rc = yd_run_variable_apply(name, text);
	return rc ? rc : set_variable(name, text);
}

/* For an option that may be repeated: its variable is a list, with commas. */
static int add_to_variable(const char *name, const char *text)
{
	const char *old = getenv(name);
	char *list;
	int rc = yd_run_variable_apply(name, text);

	if (rc || !old || !*old)
		return rc ? rc : set_variable(name, text);
	if (asprintf(&list, "%s,%s", old, text) < 0)
		return yd_fail_memory();
	rc = set_variable(name, list);
	free(list);
	return rc;
}

static int parse_addition(const char *text, void *value)
{
	return add_to_variable(value, text) ? -EINVAL : CLI_APPENDED;
}

/* Limits add up, but a second value for one NAME replaces the first. */
static int parse_limits(const char *text, void *value)
{
	char *copy = strdup(text), *rest = copy;
	int rc = copy ? parse_addition(text, value) : yd_fail_memory();

	while (rc == CLI_APPENDED && rest) {
		const char *limit = strsep(&rest, ",");

		cli_note_setting("limit", limit, strcspn(limit, "=") + 1);
	}
	free(copy);
	return rc;
}

/* The program may change its directory, so it gets the whole path. */
static int parse_path(const char *text, void *value)
{
	char directory[PATH_MAX], path[PATH_MAX];
	int rc;

	if (!*text || *text == '/')
		return parse_setting(text, value);
	if (!getcwd(directory, sizeof(directory)))
		return yd_fail(yd_errno(), "cannot find the current directory: %m");
	rc = run_join(path, directory, text);
	return rc ? rc : parse_setting(path, value);
}

/* ---- The file of --suppressions: a rule on each line, with blank lines and # comments ---- */

#define SUPPRESSIONS_MAX 65536
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static int read_text(const char *path, char text[SUPPRESSIONS_MAX + 1])
{
	FILE *file = fopen(path, "re");
	size_t length = file ? fread(text, 1, SUPPRESSIONS_MAX + 1, file) : 0;
	int rc = !file || ferror(file) ? yd_fail(yd_errno(), "cannot read %s: %m", path) : 0;
	size_t number = 1;

	if (file)
		fclose(file);
	if (rc)
		return rc;
	if (length > SUPPRESSIONS_MAX)
		return yd_fail(-EFBIG, "%s is larger than %d KiB", path, SUPPRESSIONS_MAX / 1024);
	text[length] = '\0';
	if (strlen(text) == length)
		return 0;
	for (const char *at = text; *at; at++)
		number += *at == '\n';
	return yd_fail(-EINVAL, "%s, line %zu: a zero byte, as in UTF-16; save the file as UTF-8",
		       path, number);
}

/* Cuts off the first line, which ends in LF, CRLF or CR, and returns it without its comment. */
static char *take_line(char **rest)
{
	char *line = *rest, *end = line + strcspn(line, "\r\n");

	*rest = *end ? end + (end[0] == '\r' && end[1] == '\n' ? 2 : 1) : NULL;
	*end = '\0';
	/* Files that were concatenated have a byte order mark in the middle. */
	if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		line += strlen(BYTE_ORDER_MARK);
	end = line + strcspn(line, "#");
	while (end > line && strchr(" \t", end[-1]))
		end--;
	*end = '\0';
	return line + strspn(line, " \t");
}

/* The program gets the rules and not the path, which it may be unable to read. */
static int parse_suppressions(const char *path, void *value)
{
	static char text[SUPPRESSIONS_MAX + 1];
	char *rest = text;
	int rc = read_text(path, text);

	for (size_t number = 1; !rc && rest; number++) {
		const char *rule = take_line(&rest);

		if (*rule && add_to_variable(value, rule))
			rc = yd_fail(-EINVAL, "%s, line %zu: %s", path, number, yd_error_text());
	}
	return rc ? rc : CLI_APPENDED;
}

/* ---- The environment ---- */

static bool list_has(const char *list, const char *item)
{
	size_t length = strlen(item);

	for (const char *at = strstr(list, item); at; at = strstr(at + 1, item))
		if ((at == list || at[-1] == ':') && (!at[length] || at[length] == ':'))
			return true;
	return false;
}

static int prepend(const char *name, const char *item)
{
	const char *old = getenv(name);
	char *list;
	int rc;

	if (!old || !*old)
		return set_variable(name, item);
	if (list_has(old, item))
		return 0;
	if (asprintf(&list, "%s:%s", item, old) < 0)
		return yd_fail_memory();
	rc = set_variable(name, list);
	free(list);
	return rc;
}

static int set_up_preload(void)
{
	char directory[PATH_MAX], library[PATH_MAX];
	int rc = run_find_library(directory);

	if (!rc)
		rc = run_join(library, directory, RUN_LIBRARY);
	if (!rc)
		rc = prepend("LD_PRELOAD", library);
	if (!rc)
		rc = run_join(library, directory, RUN_CM_LIBRARY);
	if (!rc)
		rc = prepend("LD_PRELOAD", library);
	if (!rc)
		rc = prepend("LD_LIBRARY_PATH", directory);
	/* AddressSanitizer stops a program with any preload, in case that replaces malloc(). */
	return rc ? rc : prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
}

/* The program may change its directory, so it gets the whole path. */
static int start_capture(void)
{
	char path[PATH_MAX];
	int rc = yd_capture_create(pcap);

	if (!rc && !realpath(pcap, path))
		rc = yd_fail(-EINVAL, "cannot find the capture '%s': %m", pcap);
	return rc ? rc : set_variable("YONDER_RUN_PCAP", path);
}

/* A capture or a socket may also come from a variable, such as an enclosing run's. */
static int check_outputs_differ(void)
{
	const struct {
		const char *name, *path;
	} outputs[] = {
		{ "--report", reporting.report },
		{ pcap ? "--pcap" : "YONDER_RUN_PCAP", pcap ? pcap : getenv("YONDER_RUN_PCAP") },
		{ "--control", getenv("YONDER_RUN_CONTROL") },
	};

	for (size_t i = 0; i < ARRAY_LEN(outputs); i++)
		for (size_t j = i + 1; outputs[i].path && j < ARRAY_LEN(outputs); j++)
			if (outputs[j].path && *outputs[j].path &&
			    run_is_same_file(outputs[i].path, outputs[j].path))
				return yd_fail(-EINVAL, "%s and %s name the same file, %s",
					       outputs[i].name, outputs[j].name, outputs[i].path);
	return 0;
}

static void print_variable(const char *name)
{
	const char *value = getenv(name);

	if (!value)
		return;
	printf("export %s='", name);
	for (; *value; value++) {
		if (*value == '\'')
			fputs("'\\'", stdout);
		putchar(*value);
	}
	puts("'");
}

static void clear_old_report(void)
{
	run_clear_old_report(&reporting);
}

static int run(char **operands)
{
	int rc;

	clear_old_report();
	if (print_env && operands[0])
		return cli_usage("--print-env takes no COMMAND");
	if (!print_env && !operands[0])
		return cli_usage("expected COMMAND");
	if (print_env && run_reporting_wanted(&reporting))
		return cli_usage("--stats, --report and --expect-traffic need a COMMAND");
	if (yd_run_variables_load() || check_outputs_differ())
		return cli_report_usage();
	if (yd_run_network_leaks_to_tcp())
		run_warn(
			"--network does not separate jobs on TCP; give each its own --port-offset");
	rc = set_up_preload();
	if (!rc && pcap)
		rc = start_capture();
	if (!rc && sysfs) {
		char root[PATH_MAX];

		rc = run_write_sysfs(root);
		if (!rc)
			rc = set_variable("YONDER_RUN_SYSFS", root);
	}
	if (rc)
		return cli_report(rc);
	if (!operands[0]) {
		print_variable("LD_PRELOAD");
		print_variable("LD_LIBRARY_PATH");
		print_variable("ASAN_OPTIONS");
		for (size_t i = 0; yd_run_variable_name(i); i++)
			print_variable(yd_run_variable_name(i));
		print_variable("YONDER_RUN_SYSFS");
		return CLI_DONE;
	}
	if (run_reporting_wanted(&reporting) || yd_run_is_strict())
		return run_and_report(&reporting, operands);
	return run_exec(operands);
}

#define SETTING(variable) parse_setting, (void *)(variable)
#define PATH(variable) parse_path, (void *)(variable)
#define ADDITION(variable) parse_addition, (void *)(variable)

static const struct cli_option options[] = {
	{ "link", "LINK", "shm, tcp, or auto for both (default: shm)", SETTING("YONDER_RUN_LINK") },
	{ "devices", "N", "how many devices there are, up to 16 (default: 1)",
	  SETTING("YONDER_RUN_DEVICES") },
	{ "address", "IP[,IP]...", "where other hosts reach queue pairs; a list has one per device",
	  SETTING("YONDER_RUN_ADDRESS") },
	{ "ports", "A-B", "the ports of queue pairs (default: 61441-65471)",
	  SETTING("YONDER_RUN_PORTS") },
	{ "network", "NAME", "a private port space on shm, for parallel jobs",
	  SETTING("YONDER_RUN_NETWORK") },
	{ "port-offset", "N", "add N to the connection manager's ports",
	  SETTING("YONDER_RUN_PORT_OFFSET") },
	{ "crc", NULL, "ask for iWARP's CRC on TCP", SETTING("YONDER_RUN_CRC") },
	{ "profile", "KIND", "imitate an adapter: roce, iwarp or tiny",
	  SETTING("YONDER_RUN_PROFILE") },
	{ "limit", "NAME=VALUE", "set a limit of the device; may be repeated", parse_limits,
	  (void *)"YONDER_RUN_LIMIT" },
	{ "pcap", "FILE", "record the traffic, as iWARP", cli_parse_text, &pcap },
	{ "fault", "FAULT", "[DEVICE/]WHAT[:VALUE][@NTH[+]|%PERCENT]; may be repeated",
	  ADDITION("YONDER_RUN_FAULT") },
	{ "seed", "N", "seeds the choice for faults with a percentage (default: 0)",
	  SETTING("YONDER_RUN_SEED") },
	{ "control", "PATH", "take faults from 'yonder fault PATH'", PATH("YONDER_RUN_CONTROL") },
	{ "check", "[=strict]", "explain failures, and report what would break on adapters",
	  SETTING("YONDER_RUN_CHECK") },
	{ "suppress", "KIND[:LIBRARY]", "ignore such findings; may be repeated",
	  ADDITION("YONDER_RUN_SUPPRESS") },
	{ "suppressions", "FILE", "read such rules, one on each line", parse_suppressions,
	  (void *)"YONDER_RUN_SUPPRESS" },
	{ "sysfs", NULL, "show the device in /sys/class/infiniband", cli_parse_flag, &sysfs },
	{ "stats", NULL, "at the end, print what all processes did", cli_parse_flag,
	  &reporting.stats },
	{ "report", "FILE", "write that, and the findings, as JSON", cli_parse_text,
	  &reporting.report },
	{ "expect-traffic", NULL, "fail if no RDMA operation completed", cli_parse_flag,
	  &reporting.expect_traffic },
	{ "print-env", NULL, "run nothing; print the environment, for a shell's eval",
	  cli_parse_flag, &print_env },
	{ 0 },
};

const struct cli_command cli_launch = {
	.name = "yonder run",
	.operands = "[--] COMMAND [ARGUMENT]...",
	.summary = "Run an unmodified RDMA program on the software device",
	.details = "COMMAND and its children find a device, yonder0, through libibverbs and\n"
		   "librdmacm. It reaches this user's processes on this host. With --link tcp or\n"
		   "auto it also reaches, and can be reached by, anyone on the network.\n"
		   "The exit status is that of COMMAND. If that is 0, --check=strict and\n"
		   "--expect-traffic can make it 1.\n",
	.max_operands = INT_MAX,
	.takes_command = true,
	.options = { options },
	.run = run,
	.misused = clear_old_report,
};
