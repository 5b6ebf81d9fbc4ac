/* An uncontended lock and unlock, beside a round trip of channel messages on the same link. */
#include <sched.h>
#include <stdio.h>

#include "cli/bench/process.h"
#include "cli/network.h"
#include "support/rounds.h"

#define BATCH 64
#define TARGET_ROUND_TRIPS 2.5

static enum yd_link chosen_link;
static cpu_set_t all_cpus;

/* Until an empty message. */
static int echo_through(struct yd_server *server)
{
	for (;;) {
		uint64_t word, peer;
		size_t length;
		int rc = yd_server_recv(server, sizeof(word), -1, &word, &length, &peer);

		if (rc || !length)
			return rc;
		rc = yd_server_send(server, peer, &word, length);
		if (rc)
			return rc;
	}
}

static int serve_locks(struct bench_process *process, const void *argument)
{
	static uint64_t word;
	struct yd_server *server = NULL;
	int rc = yd_server_start("127.0.0.1:0", YD_OPTIONS(yd_server_options, .link = chosen_link),
				 &server);

	(void)argument;
	if (!rc)
		rc = yd_server_share(server, "word", &word, sizeof(word), YD_READ | YD_WRITE);
	if (!rc)
		rc = yd_server_address(server, process->address);
	if (!rc)
		rc = bench_process_announce(process);
	if (!rc)
		rc = echo_through(server);
	if (!rc)
		bench_process_linger(process);
	rc = cli_report(rc);
	yd_server_stop(server);
	return rc;
}

/* Until the channel ends, which the other side reports if it matters. */
static void echo(struct yd_channel *channel)
{
	uint64_t word;
	size_t length;

	while (!yd_channel_recv(channel, sizeof(word), -1, &word, &length) &&
	       !yd_channel_send(channel, &word, length))
		;
	yd_channel_close(channel);
}

static int serve_echoes(struct bench_process *process, const void *argument)
{
	struct yd_listener *listener = NULL;
	struct yd_channel *channel;
	int rc = yd_channel_listen("127.0.0.1:0", YD_OPTIONS(yd_conn_options, .link = chosen_link),
				   &listener);

	(void)argument;
	if (!rc)
		rc = yd_listener_address(listener, process->address);
	if (!rc)
		rc = bench_process_announce(process);
	if (!rc)
		rc = yd_channel_accept(listener, NULL, -1, &channel);
	if (!rc)
		echo(channel);
	rc = cli_report(rc);
	yd_listener_close(listener);
	return rc;
}

static int lock_and_unlock(void *remote, uint64_t count)
{
	struct yd_lock *lock;
	int rc = 0;

	while (!rc && count--) {
		rc = yd_lock_acquire(remote, YD_EXCLUSIVE, -1, &lock);
		if (!rc)
			rc = yd_lock_release(lock);
	}
	return rc;
}

static int send_and_receive(void *channel, uint64_t count)
{
	uint64_t word = 0;
	size_t length;
	int rc = 0;

	while (!rc && count--) {
		rc = yd_channel_send(channel, &word, sizeof(word));
		if (!rc)
			rc = yd_channel_recv(channel, sizeof(word), -1, &word, &length);
	}
	return rc;
}

static void print_rows(double lock_us, double echo_us, double relay_us)
{
	printf("| Lock and unlock, uncontended | %s | %.2f µs: %.2f message round trips of %.2f µs "
	       "| at most %.1f: %s |\n",
	       cli_link_name(chosen_link), lock_us, lock_us / echo_us, echo_us, TARGET_ROUND_TRIPS,
	       rounds_verdict(lock_us <= TARGET_ROUND_TRIPS * echo_us));
	printf("| The same, beside an echo by the server's program | %s "
	       "| %.2f round trips of %.2f µs | none |\n",
	       cli_link_name(chosen_link), lock_us / relay_us, relay_us);
}

/* The three take turns, so that a change in the machine's load falls on all. */
static int compare(struct yd_remote *remote, struct yd_channel *channel,
		   struct yd_channel *to_server)
{
	struct rounds locks = { 0 }, echoes = { 0 }, relays = { 0 };

	for (unsigned i = 0; i < rounds_wanted; i++) {
		double lock_rate, echo_rate, relay_rate;
		int rc = rounds_time(lock_and_unlock, remote, BATCH, &lock_rate);

		if (!rc)
			rc = rounds_time(send_and_receive, channel, BATCH, &echo_rate);
		if (!rc)
			rc = rounds_time(send_and_receive, to_server, BATCH, &relay_rate);
		if (rc)
			return rc;
		rounds_add(&locks, 1e6 / lock_rate);
		rounds_add(&echoes, 1e6 / echo_rate);
		rounds_add(&relays, 1e6 / relay_rate);
	}
	print_rows(rounds_median(&locks), rounds_median(&echoes), rounds_median(&relays));
	return 0;
}

static int connect_and_compare(const char *server_address, const char *echo_address)
{
	const struct yd_conn_options *options = YD_OPTIONS(yd_conn_options, .link = chosen_link);
	struct yd_channel *channel = NULL, *to_server;
	struct yd_client *client = NULL;
	struct yd_remote *remote;
	int rc = yd_client_connect(server_address, options, &client);

	if (!rc)
		rc = yd_client_open(client, "word", NULL, &remote);
	if (!rc)
		rc = yd_channel_connect(echo_address, options, &channel);
	if (!rc)
		rc = yd_client_channel(client, &to_server);
	if (!rc)
		rc = compare(remote, channel, to_server);
	if (!rc)
		rc = yd_channel_send(to_server, "", 0);
	rc = cli_report(rc);
	yd_channel_close(channel);
	yd_client_close(client);
	return rc;
}

/* Each start pins this process, and the next peer would inherit its CPU. */
static int start_peer(bench_process_main *serve, struct bench_process *process)
{
	fflush(stdout);
	sched_setaffinity(0, sizeof(all_cpus), &all_cpus);
	return bench_process_start(serve, NULL, process);
}

static int measure(enum yd_link link)
{
	struct bench_process server, echoer;
	int status;

	chosen_link = link;
	status = start_peer(serve_locks, &server);
	if (status)
		return status;
	status = start_peer(serve_echoes, &echoer);
	if (!status)
		status = bench_process_finish(&echoer,
					      connect_and_compare(server.address, echoer.address));
	return bench_process_finish(&server, status);
}

static int run(char **operands)
{
	int status;

	(void)operands;
	if (sched_getaffinity(0, sizeof(all_cpus), &all_cpus))
		return cli_report(yd_fail(yd_errno(), "cannot read this process's CPUs: %m"));
	puts("| Locks | Link | Measured | Target |\n|---|---|---|---|");
	status = measure(YD_LINK_SHM);
	return status ? status : measure(YD_LINK_TCP);
}

static const struct cli_command command = {
	.name = "yonder-lock",
	.operands = "",
	.summary = "Measure a lock and unlock against a message round trip",
	.details = "Prints a Markdown table, for shm and for loopback TCP. The round trip is a\n"
		   "blocking echo of 8 bytes over a channel. A second row has the echo\n"
		   "made by the server's program, through yd_server_recv() and yd_server_send(),\n"
		   "which includes two hand-overs between threads that share a CPU.\n",
	.options = { rounds_options },
	.run = run,
};

int main(int argc, char **argv)
{
	return cli_run(&command, argc, argv);
}
