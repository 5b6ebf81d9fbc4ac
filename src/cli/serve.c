#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/network.h"

static const char *address = "127.0.0.1";
static bool read_only;

/* Each client costs descriptors, and the usual soft limit of 1024 only protects select(2). */
static void raise_file_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

static int announce(struct yd_server *server)
{
	char bound[YD_ADDRESS_MAX];
	int rc = yd_server_address(server, bound);

	if (rc)
		return rc;
	if (printf("listening on %s\n", bound) < 0 || fflush(stdout))
		return yd_fail(-EIO, "cannot write to standard output: %m");
	return 0;
}

static int run(char **operands)
{
	struct yd_server_options settings = cli_server_options(operands[0]);
	struct yd_server *server;
	sigset_t stop;
	int rc, status, received;

	if (!*operands[0])
		return cli_usage("DIR is empty");
	raise_file_limit();
	signal(SIGPIPE, SIG_IGN); /* the server outlives whoever reads its log */
	sigemptyset(&stop);
	sigaddset(&stop, SIGINT);
	sigaddset(&stop, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &stop, NULL);

	settings.read_only = read_only;
	rc = yd_server_start(address, &settings, &server);
	if (rc)
		return cli_report(rc);
	status = cli_report(announce(server));
	if (status == CLI_DONE)
		sigwait(&stop, &received);
	pthread_sigmask(SIG_UNBLOCK, &stop, NULL); /* a second signal does not wait for the disk */
	rc = yd_server_stop(server);
	return rc ? cli_report(rc) : status;
}

static const struct cli_option options[] = {
	{ "listen", "HOST:PORT", "port 0 picks a free one (default: 127.0.0.1:7477)",
	  cli_parse_text, (void *)&address },
	{ "read-only", NULL, "refuse every change", cli_parse_flag, &read_only },
	{ 0 },
};

const struct cli_command cli_serve = {
	.name = "yonder serve",
	.operands = "DIR",
	.summary = "Serve the files of a directory as regions",
	.details = "Prints 'listening on HOST:PORT' once clients can connect, and runs until\n"
		   "SIGINT or SIGTERM. Clients on other hosts need --listen 0.0.0.0 or [::], and\n"
		   "a copy of the key file. Data is not encrypted.\n",
	.min_operands = 1,
	.max_operands = 1,
	.options = { options, cli_network_options },
	.run = run,
};
