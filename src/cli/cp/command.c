/* yonder cp: its options, and the connection to the far end. */
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/commands.h"
#include "cli/cp/aliases.h"
#include "cli/cp/operand.h"
#include "cli/cp/patterns.h"
#include "cli/cp/probe.h"
#include "cli/cp/report.h"
#include "cli/cp/ssh.h"
#include "cli/io.h"
#include "cli/network.h"
#include "copy/copy.h"
#include "core/options.h"

#define EXCLUDES_MAX 1024
#define PROBE_MS 2000 /* for the data port to answer; TCP repeats a lost SYN after 1 s */

enum far_end { FAR_END_SSH, FAR_END_ANY, FAR_END_TUNNEL, FAR_END_NONE };

static unsigned far_end = FAR_END_NONE;
static const char *excludes[EXCLUDES_MAX];
static struct yd_copy_options copy = { .excludes = excludes };
static struct cp_ssh_options ssh_options;
static struct cp_report report;

/* value points at the flags that the option sets. */
static int parse_copy_flags(const char *text, void *value)
{
	(void)text;
	copy.flags |= *(const unsigned *)value;
	return 0;
}

#define SETS(flags) parse_copy_flags, (&(unsigned){ flags })

static int parse_exclude(const char *text, void *value)
{
	size_t *count = value;

	if (*count == EXCLUDES_MAX)
		return yd_fail(-EINVAL, "the limit is %d patterns", EXCLUDES_MAX);
	return cli_parse_text(text, (void *)&excludes[(*count)++]) ? -EINVAL : CLI_APPENDED;
}

static int parse_bwlimit(const char *text, void *value)
{
	int rc = cli_parse_size(text, value);

	if (!rc && *(uint64_t *)value && isdigit((unsigned char)text[strlen(text) - 1]))
		fprintf(stderr,
			"yonder cp: warning: --bwlimit %s is bytes a second; for rsync's meaning, write %sK\n",
			text, text);
	return rc;
}

/* 0 if there is no port at text. */
static unsigned read_port(const char *text, char **end)
{
	unsigned long port = strtoul(text, end, 10);

	return isdigit((unsigned char)*text) && port <= UINT16_MAX ? (unsigned)port : 0;
}

static int parse_ports(const char *text, void *value)
{
	char *end;
	unsigned first = read_port(text, &end);
	unsigned last = *end == '-' ? read_port(end + 1, &end) : first;

	if (*end || !first || last < first)
		return yd_fail(-EINVAL,
			       "'%s' is not a port from 1 to 65535, or a range such as 7500-7599",
			       text);
	*(struct cp_ports *)value = (struct cp_ports){ first, last };
	return 0;
}

static int parse_data_host(const char *text, void *value)
{
	const char *colon = strchr(text, ':');

	if (strlen(text) >= NI_MAXHOST)
		return yd_fail(-EINVAL, "the host is longer than %d bytes", NI_MAXHOST - 1);
	if (strstr(text, "]:") || (colon && colon == strrchr(text, ':')))
		return yd_fail(-EINVAL, "'%s' is more than a host; --ports chooses the port", text);
	return cli_parse_text(text, value);
}

static int parse_far_end(const char *text, void *value)
{
	static const char *const names[] = {
		[FAR_END_SSH] = "ssh", [FAR_END_ANY] = "any", [FAR_END_TUNNEL] = "tunnel"
	};

	return cli_parse_choice(text, names, ARRAY_LEN(names), value);
}

static int copy_over(struct yd_copy_transport *transport)
{
	struct yd_saved_error error = { 0 };
	int rc;

	cli_raise_file_limit(); /* files share a sync only while they are open */
	cp_report_start(&report, yd_copy_transport_link(transport),
			yd_copy_transport_protection(transport));
	rc = yd_copy_run(transport, &copy, &report.observer);
	cp_report_stop(&report);
	yd_error_save(&error, rc);
	yd_copy_transport_close(transport);
	return yd_error_raise(&error);
}

static int copy_with_server(const char *address)
{
	struct yd_conn_options settings = cli_conn_options(NULL);
	struct yd_copy_transport *transport;
	int rc = yd_copy_connect(address, &settings, &transport);

	return rc ? rc : copy_over(transport);
}

static int copy_locally(void)
{
	int rc;

	cli_raise_file_limit();
	report.route = CP_ROUTE_LOCAL;
	cp_report_start(&report, YD_LINK_AUTO, YD_PROTECTION_NONE);
	rc = yd_copy_run_local(&copy, &report.observer);
	cp_report_stop(&report);
	return rc;
}

static int copy_through_tunnel(const struct cp_ssh *ssh, const char *login, int timeout_ms)
{
	const struct yd_copy_stream_options stream = { ssh->output, ssh->input, timeout_ms, login };
	struct yd_copy_transport *transport;
	int rc = yd_copy_connect_stream(&stream, &transport);

	if (rc)
		return rc;
	report.route = ssh_options.tunnel ? CP_ROUTE_TUNNEL : CP_ROUTE_FALLBACK;
	return copy_over(transport);
}

/* Leaves *transport alone if the data is to go through the tunnel instead. */
static int connect_to_far_end(const struct cp_ssh *ssh, const struct yd_conn_options *in_force,
			      struct yd_copy_transport **transport)
{
	struct yd_conn_options settings = cli_conn_options(NULL);
	bool chosen = in_force->link != YD_LINK_AUTO || ssh_options.data_host;
	bool may_tunnel = !chosen && ssh->offers_tunnel;
	int rc;

	if (may_tunnel &&
	    !cp_port_is_reachable(ssh->address, YD_MIN(PROBE_MS, in_force->timeout_ms)))
		return 0;
	settings.key_file = ssh->key.path;
	rc = yd_copy_connect(ssh->address, &settings, transport);
	/* A proxy or a firewall may take the connection, and then pass nothing on. */
	if (!rc || (may_tunnel && (rc == -ETIMEDOUT || rc == -ECONNRESET || rc == -EPROTO)))
		return 0;
	return yd_fail(rc,
		       "ssh started the far end, but the data connection to %s failed "
		       "(see --data-host, --ports and --tunnel%s): %s",
		       ssh->address,
		       ssh->offers_tunnel ? "" : ", which needs yonder 0.2 there and no terminal",
		       yd_error_text());
}

static int copy_with_ssh(const char *login)
{
	struct yd_conn_options settings = cli_conn_options(NULL), in_force;
	struct yd_copy_transport *transport = NULL;
	struct cp_ssh ssh;
	int rc = yd_conn_options_read(&settings, &in_force);

	if (rc)
		return rc;
	ssh_options.encrypt = in_force.encrypt;
	ssh_options.rsh = ssh_options.rsh ? ssh_options.rsh : "ssh";
	ssh_options.program = ssh_options.program ? ssh_options.program : "yonder";
	rc = cp_ssh_start(&ssh_options, login, &ssh);
	if (rc)
		return rc;
	if (!ssh_options.tunnel)
		rc = connect_to_far_end(&ssh, &in_force, &transport);
	if (!rc)
		rc = transport ? copy_over(transport)
			       : copy_through_tunnel(&ssh, login, in_force.timeout_ms);
	cp_ssh_stop(&ssh);
	return rc;
}

static int check_route(enum cp_location_kind kind)
{
	if (ssh_options.tunnel && kind != CP_SSH)
		return yd_fail(-EINVAL, "--tunnel is for [USER@]HOST:PATH");
	if (ssh_options.tunnel &&
	    (cli_network.link != YD_LINK_AUTO || ssh_options.data_host || ssh_options.ports.first))
		return yd_fail(-EINVAL, "--tunnel makes no data connection, so it does not go with "
					"--link, --data-host or --ports");
	if (kind == CP_LOCAL && (cli_network.link != YD_LINK_AUTO || cli_network.key_file))
		return yd_fail(-EINVAL,
			       "both sides are local, so --link and --key-file do not apply");
	return 0;
}

static int check_usage(enum cp_location_kind kind)
{
	if ((copy.flags & YD_COPY_CHECK) && (copy.flags & YD_COPY_DRY_RUN))
		return yd_fail(-EINVAL, "--check copies nothing, so it does not go with --dry-run");
	if ((copy.flags & YD_COPY_DELETE) && !(copy.flags & YD_COPY_RECURSIVE))
		return yd_fail(-EINVAL, "--delete needs -r or -a");
	if ((copy.flags & YD_COPY_NO_TARGET_DIRECTORY) && copy.source_count > 1)
		return yd_fail(-EINVAL, "-T takes one source");
	if ((copy.flags & (YD_COPY_ACLS | YD_COPY_XATTRS)) && !(copy.flags & YD_COPY_KEEPS_MODES))
		return yd_fail(-EINVAL, "%s needs -a or --preserve",
			       copy.flags & YD_COPY_ACLS ? "--acls" : "--xattrs");
	if (kind != CP_SSH && (ssh_options.rsh || ssh_options.program || ssh_options.data_host ||
			       ssh_options.ports.first))
		return yd_fail(-EINVAL, "--rsh, --remote-yonder, --data-host and --ports are for "
					"[USER@]HOST:PATH, not for a URL or a local copy");
	if (kind == CP_SSH && cli_network.key_file)
		return yd_fail(-EINVAL,
			       "--key-file is for a URL; give ssh a key with --rsh 'ssh -i FILE'");
	return check_route(kind);
}

static int run(char **operands)
{
	struct cp_location far;

	if (far_end == FAR_END_TUNNEL && !operands[0])
		return cp_far_end_of_tunnel();
	if (far_end != FAR_END_NONE)
		return operands[0] ? cli_usage("--far-end takes no paths")
				   : cp_far_end(ssh_options.ports, far_end == FAR_END_ANY);
	if (!operands[0] || !operands[1])
		return cli_usage("expected %s", cli_cp.operands);
	if (cp_operands_parse((const char **)operands, &far, &copy) || check_usage(far.kind) ||
	    cp_patterns_check(&copy))
		return cli_report_usage();
	if (copy.flags & YD_COPY_CHECK)
		copy.flags &= ~(unsigned)YD_COPY_RESUME; /* a check has nothing to resume */
	else
		cli_warn_of_name(copy.target);
	report.flags = copy.flags;
	cp_report_open(&report);
	if (far.kind == CP_LOCAL)
		return cp_report_close(&report, copy_locally());
	return cp_report_close(&report,
			       (far.kind == CP_SSH ? copy_with_ssh : copy_with_server)(far.host));
}

static const struct cli_option options[] = {
	{ "recursive", NULL, "copy directories", SETS(YD_COPY_RECURSIVE) },
	{ "archive", NULL, "-r, and keep modes, times, links and (as root) owners",
	  SETS(YD_COPY_ARCHIVE | YD_COPY_RECURSIVE) },
	{ "no-target-directory", NULL, "TARGET is the copy itself, even if it is a directory",
	  SETS(YD_COPY_NO_TARGET_DIRECTORY) },
	{ "dry-run", NULL, "list what would be copied", SETS(YD_COPY_DRY_RUN) },
	{ "quiet", NULL, "no progress bar and no summary", cli_parse_flag, &report.quiet },
	{ "verbose", NULL, "list each file that is sent", cli_parse_flag,
	  &report.observer.verbose },
	{ "progress", NULL, "show progress even without a terminal", cli_parse_flag,
	  &report.progress },
	{ "resume", NULL, "check what is already there, and send only the rest",
	  SETS(YD_COPY_RESUME) },
	{ "check", NULL, "list what differs, and copy nothing", SETS(YD_COPY_CHECK) },
	{ "update", NULL, "skip files whose size and time are right", SETS(YD_COPY_UPDATE) },
	{ "skip-newer", NULL, "--update, and leave files that are newer at the target",
	  SETS(YD_COPY_SKIP_NEWER | YD_COPY_UPDATE) },
	{ "delete", NULL, "remove what only the target has", SETS(YD_COPY_DELETE) },
	{ "acls", NULL, "with -a or -p, keep ACLs", SETS(YD_COPY_ACLS) },
	{ "xattrs", NULL, "with -a or -p, keep extended attributes", SETS(YD_COPY_XATTRS) },
	{ "preserve", NULL, "keep modes, times and (as root) owners", SETS(YD_COPY_PRESERVE) },
	{ "dereference", NULL, "copy what symbolic links lead to", SETS(YD_COPY_DEREFERENCE) },
	{ "exclude", "PATTERN", "leave out what matches; may be repeated", parse_exclude,
	  &copy.exclude_count },
	{ "bwlimit", "SIZE", "the most bytes a second, such as 100M", parse_bwlimit,
	  &copy.bwlimit },
	{ "json", NULL, "print the result as one JSON object", cli_parse_flag, &report.json },
	{ "rsh", "COMMAND", "the remote shell, with its options (default: ssh)", cli_parse_text,
	  (void *)&ssh_options.rsh },
	{ "remote-yonder", "PATH", "this program at the far end (default: yonder)", cli_parse_text,
	  (void *)&ssh_options.program },
	{ "data-host", "HOST", "where the data goes (default: the address ssh reached)",
	  parse_data_host, (void *)&ssh_options.data_host },
	{ "ports", "FIRST-LAST", "where the far end may listen (default: any free port)",
	  parse_ports, &ssh_options.ports },
	{ "tunnel", NULL, "send the data through ssh, without trying a data port", cli_parse_flag,
	  &ssh_options.tunnel },
	{ "far-end", "ssh|any|tunnel", "be the far end; only yonder cp itself uses this",
	  parse_far_end, &far_end },
	{ 0 },
};

const struct cli_command cli_cp = {
	.name = "yonder cp",
	.operands = "SOURCE... TARGET",
	.summary = "Copy files to or from a server or an ssh host",
	.details =
		"One side is local. The other is local too, or yonder://HOST[:PORT]/PATH, below\n"
		"a running server's directory, or [USER@]HOST:PATH, where ssh starts yonder for\n"
		"this one copy. The data has its own connection, encrypted as --encrypt says; if\n"
		"that port cannot be reached, the data goes through ssh.\n"
		"Exit status 0 means that every file is verified and on the target's disk.\n\n"
		"  yonder cp -a checkpoint node2:/scratch/\n"
		"  yonder cp -aT --resume yonder://node2/checkpoint checkpoint\n",
	.max_operands = INT_MAX,
	.options = { options, cli_network_options },
	.aliases = cp_aliases,
	.hints = cp_hints,
	.run = run,
};
