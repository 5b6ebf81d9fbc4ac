/* `yonder nc`: connects or listens, and runs a session for each connection. */
#include <stdio.h>

#include "cli/commands.h"
#include "cli/nc/session.h"
#include "cli/nc/stdio_ring.h"
#include "cli/network.h"

static bool listens, keeps_listening;

/*
 * Returns a failure of standard input or output. Unlike a peer's, it would hit the next session
 * too.
 */
static int check_streams(void)
{
	struct yd_handoff_state input;
	int rc = nc_ring_drain(&nc_stdout);

	return rc ? rc : yd_handoff_query(&nc_stdin.handoff, &input);
}

static int run_one_session(struct yd_queue *queue, struct yd_channel *channel)
{
	int status = cli_report(nc_stdio_start(queue));

	if (status == CLI_DONE)
		status = nc_session_run(queue, channel, true);
	nc_ring_drain(&nc_stdout); /* what arrived before a failure is still written */
	nc_stdio_stop();
	return status;
}

/* Serves one peer after another. Returns only after a failure. */
static int run_sessions(struct yd_queue *queue, struct yd_listener *listener)
{
	struct yd_channel *channel;
	int status = CLI_DONE, rc = nc_stdio_start(queue);

	while (!rc) {
		rc = yd_channel_accept(listener, NULL, -1, &channel);
		if (rc)
			break;
		status = nc_session_run(queue, channel, false);
		if (status != CLI_DONE && check_streams())
			break;
	}
	nc_stdio_stop();
	return rc ? cli_report(rc) : status;
}

static int listen_and_run(const char *address, const struct yd_conn_options *settings)
{
	char bound[YD_ADDRESS_MAX];
	struct yd_listener *listener;
	struct yd_channel *channel;
	int rc = yd_channel_listen(address, settings, &listener);

	if (!rc)
		rc = yd_listener_address(listener, bound);
	if (rc)
		return cli_report(rc);
	fprintf(stderr, "listening on %s\n", bound);
	if (keeps_listening)
		return run_sessions(settings->queue, listener);
	rc = yd_channel_accept(listener, NULL, -1, &channel);
	if (rc)
		return cli_report(rc);
	yd_listener_close(listener);
	return run_one_session(settings->queue, channel);
}

static int connect_and_run(const char *address, const struct yd_conn_options *settings)
{
	struct yd_channel *channel;
	int rc = yd_channel_connect(address, settings, &channel);

	return rc ? cli_report(rc) : run_one_session(settings->queue, channel);
}

static int run(char **operands)
{
	struct yd_conn_options settings = cli_conn_options(NULL);
	struct yd_context *context = NULL;
	int status, rc;

	if (keeps_listening && !listens)
		return cli_usage("-k is for a listener; add -l");
	if (!*operands[0])
		return cli_usage("HOST:PORT is empty");
	if (listens)
		cli_warn_of_listen_address(operands[0]);
	settings.max_message = 1 + NC_DATA_MAX;
	rc = yd_context_create(NULL, &context);
	if (!rc)
		rc = yd_queue_create(context, &settings.queue);
	status = rc ? cli_report(rc)
		    : (listens ? listen_and_run : connect_and_run)(operands[0], &settings);
	yd_context_destroy(context);
	return status;
}

static const struct cli_option options[] = {
	{ "listen", NULL, "wait for a peer; port 0 picks a free one", cli_parse_flag, &listens },
	{ "keep-open", NULL, "with -l: take one peer after another", cli_parse_flag,
	  &keeps_listening },
	{ 0 },
};

const struct cli_command cli_nc = {
	.name = "yonder nc",
	.operands = "HOST:PORT",
	.summary = "Join standard input and output to another yonder nc",
	.details = "Carries any bytes both ways at once. The end of the input closes the peer's\n"
		   "output, and the other direction carries on. Exit status 0 means that each end\n"
		   "has written all that the other read.\n\n"
		   "  yonder nc -l localhost:9000 | tar x\n"
		   "  tar c src | yonder nc localhost:9000\n",
	.min_operands = 1,
	.max_operands = 1,
	.options = { options, cli_network_options },
	.aliases = CLI_ALIASES({ "-l", "listen" }, { "-k", "keep-open" }),
	.run = run,
};
