/* What the machine can do with no library in the way, timed and printed as `yonder bench` does. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"
#include "benchmarks.h"
#include "cli/bench/peer.h"
#include "cli/bench/timing.h"
#include "cli/io.h"

#define PAGE 4096

enum limit { CACHE_LINE, MEMCPY, SOCKET, SYNC };

static const char *const limit_names[] = { "cacheline", "memcpy", "socket", "sync" };
static unsigned limit = CACHE_LINE;

static size_t size;
static char *source, *target; /* shared with the peer, and a page or more each */
static int fd;

static int fail(const char *call)
{
	return yd_fail(yd_errno(), "%s: %m", call);
}

static int map_buffers(void)
{
	size_t box = (size + PAGE - 1) / PAGE * PAGE;

	source = mmap(NULL, 2 * box, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (source == MAP_FAILED)
		return fail("mmap");
	target = source + box;
	memset(source, 1, 2 * box);
	return 0;
}

static void yield_if_one_cpu(void)
{
	if (bench_one_cpu)
		sched_yield();
}

/* Runs peer() in a second process for as long as step() is measured. */
static int measure_with_peer(timing_loop *step, void (*peer)(void), struct timing_result *result)
{
	pid_t child = bench_fork_pinned();
	int rc;

	if (child < 0)
		return child;
	if (child == 0) {
		peer();
		_exit(CLI_DONE);
	}
	rc = timing_run(step, NULL, result);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	return rc;
}

/* Each side writes a line of its own and watches the other's, as two one-sided writes would. */
static void put_word(void *line, uint64_t value)
{
	atomic_store_explicit((_Atomic uint64_t *)line, value, memory_order_release);
}

static void await_word(void *line, uint64_t value)
{
	while (atomic_load_explicit((_Atomic uint64_t *)line, memory_order_acquire) != value)
		yield_if_one_cpu();
}

static int ping_line(void *subject, uint64_t wanted, uint64_t *done)
{
	static uint64_t round;

	(void)subject;
	for (*done = 0; *done < wanted; *done += 2) {
		put_word(target, ++round);
		await_word(source, round);
	}
	return 0;
}

static void pong_line(void)
{
	for (uint64_t round = 1;; round++) {
		await_word(target, round);
		put_word(source, round);
	}
}

static int copy(void *subject, uint64_t wanted, uint64_t *done)
{
	(void)subject;
	for (*done = 0; *done < wanted; ++*done) {
		memcpy(target, source, size);
		atomic_signal_fence(memory_order_seq_cst); /* keeps every copy */
	}
	return 0;
}

/* With MSG_DONTWAIT this busy-polls. */
static int receive_message(int flags)
{
	for (size_t have = 0; have < size;) {
		ssize_t got = recv(fd, target + have, size - have, flags);

		if (got == 0)
			return yd_fail(-ECONNRESET, "the peer process has gone");
		if (got < 0 && errno != EAGAIN && errno != EINTR)
			return fail("recv");
		if (got < 0)
			yield_if_one_cpu();
		else
			have += (size_t)got;
	}
	return 0;
}

static int send_message(void)
{
	return cli_write_fully(fd, "the socket", source, size);
}

static int drive_socket(void *subject, uint64_t wanted, uint64_t *done)
{
	bool ping_pong = !timing_settings.bandwidth;
	int rc = 0;

	(void)subject;
	for (*done = 0; rc == 0 && *done < wanted; *done += ping_pong ? 2 : 1) {
		rc = send_message();
		if (rc == 0 && ping_pong)
			rc = receive_message(MSG_DONTWAIT);
	}
	return rc;
}

static int peer_fd;

static void answer_socket(void)
{
	fd = peer_fd;
	if (timing_settings.bandwidth)
		while (receive_message(0) == 0)
			continue;
	else
		while (receive_message(MSG_DONTWAIT) == 0 && send_message() == 0)
			continue;
}

/* Connects fd to peer_fd over loopback TCP. */
static int connect_sockets(int listener)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t length = sizeof(address);
	const int on = 1;

	if (bind(listener, (struct sockaddr *)&address, length) || listen(listener, 1) ||
	    getsockname(listener, (struct sockaddr *)&address, &length))
		return fail("listen");
	fd = socket(AF_INET, SOCK_STREAM, 0);
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, length))
		return fail("connect");
	peer_fd = accept(listener, NULL, NULL);
	if (peer_fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
	    setsockopt(peer_fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)))
		return fail("accept");
	return 0;
}

static int measure_socket(struct timing_result *result)
{
	int listener = socket(AF_INET, SOCK_STREAM, 0), rc;

	if (listener < 0)
		return fail("socket");
	rc = connect_sockets(listener);
	close(listener);
	return rc ? rc : measure_with_peer(drive_socket, answer_socket, result);
}

static int write_and_sync(void *subject, uint64_t wanted, uint64_t *done)
{
	(void)subject;
	for (*done = 0; *done < wanted; ++*done) {
		if (pwrite(fd, source, size, 0) != (ssize_t)size)
			return fail("pwrite");
		if (fdatasync(fd))
			return fail("fdatasync");
	}
	return 0;
}

static int measure_sync(struct timing_result *result)
{
	fd = open(cli_temp_directory(), O_TMPFILE | O_WRONLY, 0600);
	if (fd < 0)
		return fail(cli_temp_directory());
	return timing_run(write_and_sync, NULL, result);
}

static int measure(struct timing_result *result)
{
	switch (limit) {
	case CACHE_LINE:
		result->link = "shm";
		result->ping_pong = true;
		return measure_with_peer(ping_line, pong_line, result);
	case MEMCPY:
		result->link = "shm";
		return timing_run(copy, NULL, result);
	case SOCKET:
		result->link = "tcp";
		result->ping_pong = !timing_settings.bandwidth;
		return measure_socket(result);
	default:
		result->link = "disk";
		return measure_sync(result);
	}
}

static int run(char **operands)
{
	struct timing_result result = { .op = limit_names[limit] };
	int rc;

	(void)operands;
	timing_settings.json = true;
	timing_prepare();
	size = (size_t)timing_settings.size;
	if (limit == CACHE_LINE && (timing_settings.bandwidth || size != sizeof(uint64_t)))
		return cli_usage("cacheline measures the latency of 8 bytes only");
	rc = map_buffers();
	if (rc == 0)
		rc = measure(&result);
	if (rc == 0)
		timing_print(&result);
	return cli_report(rc);
}

static int parse_limit(const char *text, void *value)
{
	return cli_parse_choice(text, limit_names, ARRAY_LEN(limit_names), value);
}

static const struct cli_option options[] = {
	{ "op", "OP", "cacheline (default), memcpy, socket or sync", parse_limit, &limit },
	TIMING_OPTIONS,
	{ 0 },
};

const struct cli_command limits_benchmark = {
	.name = "yonder-benchmarks limits",
	.operands = "",
	.summary = "Measure the limits of this machine, to compare with 'yonder bench'",
	.details =
		"  cacheline  a word sent back and forth between two processes in shared memory\n"
		"  memcpy     one thread copying the same buffer again and again\n"
		"  socket     loopback TCP: a busy-polled ping-pong, or in bw mode a stream\n"
		"  sync       pwrite and fdatasync on a file in $TMPDIR or /var/tmp\n",
	.options = { options },
	.run = run,
};
