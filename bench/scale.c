/* How speed and memory change with many connections, threads and processes. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "cli/bench/meter.h"
#include "cli/bench/process.h"
#include "cli/network.h"
#include "support/rounds.h"

#define IDLE 1000
#define PAGE ((size_t)4096)
#define THREADS 2
#define PAIRS_MAX 8
#define BATCH 64
/* What each idle channel has carried, by the second reading of memory: 256 KiB each way. */
#define USED_MESSAGES 16
#define USED_LENGTH (16 << 10)
/* Then they rest, while the busy one carries on; buffers are given back after a few seconds. */
#define QUIET_NS (4 * YD_SECOND)
#define TARGET_SLOWDOWN 1.2
#define TARGET_KIB 64

/* A process's memory for one-sided operations, with a page for each thread. */
struct host {
	struct yd_context *context;
	struct yd_region *region;
};

struct caller {
	struct host *host;
	struct yd_queue *queue;
	struct yd_channel *channel;
	struct yd_remote *remote;
	size_t offset;
};

/* Shared between the processes of a crowd. */
struct crowd {
	pthread_barrier_t start;
	double rates[PAIRS_MAX][ROUNDS_MAX];
};

static enum yd_link chosen_link;
static cpu_set_t all_cpus;
static char message[USED_LENGTH];

/* A process that fails ends at once, since others may be waiting for it. Its children follow. */
static void check(int rc)
{
	if (rc)
		_exit(cli_report(rc));
}

static void check_status(int status)
{
	if (status != CLI_DONE)
		_exit(CLI_FAILED);
}

static void check_thread_call(int error)
{
	if (error)
		check(yd_fail(-error, "cannot set up a thread: %s", strerror(error)));
}

static void unpin(void)
{
	sched_setaffinity(0, sizeof(all_cpus), &all_cpus);
}

static void open_host(struct host *host)
{
	void *memory;

	check(yd_context_create(NULL, &host->context));
	check(yd_region_alloc(host->context, THREADS * PAGE,
			      YD_OPTIONS(yd_region_options, .access = YD_READ | YD_WRITE),
			      &host->region, &memory));
}

/* ---- The peer: greets each channel with its region's descriptor, then echoes ---- */

static void greet(struct host *host, struct yd_listener *listener, struct yd_channel **channel)
{
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
	struct yd_conn *conn;
	size_t length;

	check(yd_channel_accept(listener, YD_OPTIONS(yd_conn_options, .user = channel), 0,
				channel));
	check(yd_channel_conn(*channel, &conn));
	check(yd_region_export(host->region, conn, YD_DESCRIPTOR_YONDER, descriptor, &length));
	check(yd_channel_send(*channel, descriptor, length));
}

static void echo(struct yd_channel *channel)
{
	size_t length;

	check(yd_channel_recv(channel, sizeof(message), 0, message, &length));
	check(yd_channel_send(channel, message, length));
}

static _Noreturn void serve(struct host *host, struct yd_queue *queue, struct yd_listener *listener)
{
	static struct yd_channel *channels[IDLE + THREADS];

	for (size_t accepted = 0;;) {
		struct yd_event event;
		size_t count;

		check(yd_queue_poll(queue, 1, -1, &event, &count));
		if (count && event.type == YD_EVENT_MESSAGE)
			echo(*(struct yd_channel **)event.user);
		if (count && event.type == YD_EVENT_REQUEST && accepted < ARRAY_LEN(channels))
			greet(host, listener, &channels[accepted++]);
	}
}

static int run_peer(struct bench_process *process, const void *pinned)
{
	struct yd_listener *listener;
	struct yd_queue *queue;
	struct host host;

	if (!*(const bool *)pinned)
		unpin();
	open_host(&host);
	check(yd_queue_create(host.context, &queue));
	check(yd_channel_listen("127.0.0.1:0",
				YD_OPTIONS(yd_conn_options, .queue = queue, .link = chosen_link),
				&listener));
	check(yd_listener_address(listener, process->address));
	check(bench_process_announce(process));
	serve(&host, queue, listener);
}

static void start_peer(bool pinned, struct bench_process *peer, struct host *host)
{
	check_status(bench_process_start(run_peer, &pinned, peer));
	if (!pinned)
		unpin();
	open_host(host);
}

static void stop_peer(struct bench_process *peer)
{
	bench_process_abandon(peer, 0);
	waitpid(peer->pid, NULL, 0);
}

/* ---- Callers ---- */

/* Makes a queue unless the caller has one. */
static void call(const struct bench_process *peer, struct caller *caller)
{
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
	struct yd_conn *conn;
	size_t length;

	if (!caller->queue)
		check(yd_queue_create(caller->host->context, &caller->queue));
	check(yd_channel_connect(
		peer->address,
		YD_OPTIONS(yd_conn_options, .queue = caller->queue, .link = chosen_link),
		&caller->channel));
	check(yd_channel_recv(caller->channel, sizeof(descriptor), -1, descriptor, &length));
	check(yd_channel_conn(caller->channel, &conn));
	check(yd_remote_import(conn, YD_DESCRIPTOR_YONDER, descriptor, length, &caller->remote));
}

static void exchange(const struct caller *caller, size_t length)
{
	size_t echoed;

	check(yd_channel_send(caller->channel, message, length));
	check(yd_channel_recv(caller->channel, sizeof(message), -1, message, &echoed));
	if (echoed != length)
		check(yd_fail(-EIO, "%zu bytes were echoed as %zu", length, echoed));
}

static int work_echoes(void *caller, uint64_t count)
{
	while (count--)
		exchange(caller, sizeof(uint64_t));
	return 0;
}

static int work_writes(void *subject, uint64_t count)
{
	const struct caller *caller = subject;
	struct yd_event events[BATCH];
	size_t taken;

	for (uint64_t left = count; left; left--)
		check(yd_post_write(caller->remote, caller->offset, caller->host->region,
				    caller->offset, sizeof(uint64_t), left > 1 ? YD_MORE : 0, 0));
	while (count) {
		check(yd_queue_poll(caller->queue, BATCH, -1, events, &taken));
		for (size_t i = 0; i < taken; i++) {
			if (events[i].status)
				return yd_fail(events[i].status, "a connection failed: %s",
					       strerror(-events[i].status));
			count -= events[i].type == YD_EVENT_DONE;
		}
	}
	return 0;
}

static double time_round(rounds_work *work, struct caller *caller)
{
	double rate;

	check(rounds_time(work, caller, BATCH, &rate));
	return rate;
}

static double median_rate(rounds_work *work, struct caller *caller)
{
	struct rounds rates = { 0 };

	while (rates.count < rounds_wanted)
		rounds_add(&rates, time_round(work, caller));
	return rounds_median(&rates);
}

/* ---- Idle connections ---- */

/* Counts the shared pages that the process has touched, but not the kernel's socket buffers. */
static double resident_kib(pid_t pid)
{
	char path[64], line[256];
	double kib = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/smaps_rollup", pid);
	file = fopen(path, "r");
	while (file && fgets(line, sizeof(line), file))
		if (strncmp(line, "Rss:", 4) == 0)
			kib = strtod(line + 4, NULL);
	if (file)
		fclose(file);
	if (kib <= 0)
		check(yd_fail(-EIO, "cannot read the resident size from %s", path));
	return kib;
}

static void print_memory(const char *state, pid_t peer, const double before[2])
{
	double here = resident_kib(getpid()) - before[0], there = resident_kib(peer) - before[1];
	double each = YD_MAX(here, there) / IDLE;

	printf("| Resident per idle channel, %s | %s | %.1f KiB | at most %d KiB: %s |\n", state,
	       cli_link_name(chosen_link), each, TARGET_KIB, rounds_verdict(each <= TARGET_KIB));
}

static void print_slowdown(const char *what, double alone, double among)
{
	printf("| %s beside 1,000 idle channels | %s | %.1f ns, from %.1f: %+.0f%% | "
	       "at most +%.0f%%: %s |\n",
	       what, cli_link_name(chosen_link), 1e9 / among, 1e9 / alone,
	       (alone / among - 1) * 100, (TARGET_SLOWDOWN - 1) * 100,
	       rounds_verdict(alone / among <= TARGET_SLOWDOWN));
}

static void measure_idle(void)
{
	static struct caller idle[IDLE];
	struct bench_process peer;
	struct host host;
	struct caller busy = { .host = &host };
	double echoes, writes, resident[2];

	start_peer(true, &peer, &host);
	call(&peer, &busy);
	echoes = median_rate(work_echoes, &busy);
	writes = median_rate(work_writes, &busy);
	for (size_t i = 0; i < IDLE; i++)
		idle[i] = busy;
	resident[0] = resident_kib(getpid());
	resident[1] = resident_kib(peer.pid);
	for (size_t i = 0; i < IDLE; i++)
		call(&peer, &idle[i]);
	print_slowdown("8-byte echo", echoes, median_rate(work_echoes, &busy));
	print_slowdown("8-byte write, pipelined,", writes, median_rate(work_writes, &busy));
	print_memory("fresh", peer.pid, resident);
	for (size_t i = 0; i < (size_t)IDLE * USED_MESSAGES; i++)
		exchange(&idle[i / USED_MESSAGES], USED_LENGTH);
	for (uint64_t end = yd_now() + QUIET_NS; yd_now() < end;)
		work_echoes(&busy, BATCH);
	print_memory("4 s after carrying 256 KiB each way", peer.pid, resident);
	stop_peer(&peer);
}

/* ---- Threads, which share a context and a region ---- */

struct worker {
	struct caller caller;
	pthread_t thread;
	double rate;
};

static void *run_worker(void *argument)
{
	struct worker *worker = argument;

	worker->rate = time_round(work_writes, &worker->caller);
	return NULL;
}

static double time_workers(struct worker *workers, size_t count)
{
	double rate = 0;

	for (size_t i = 0; i < count; i++)
		check_thread_call(
			pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]));
	for (size_t i = 0; i < count; i++) {
		pthread_join(workers[i].thread, NULL);
		rate += workers[i].rate;
	}
	return rate;
}

static void measure_threads(void)
{
	struct rounds one = { 0 }, all = { 0 };
	struct worker workers[THREADS];
	struct bench_process peer;
	struct host host;

	start_peer(false, &peer, &host);
	for (size_t i = 0; i < THREADS; i++) {
		workers[i].caller = (struct caller){ .host = &host, .offset = i * PAGE };
		call(&peer, &workers[i].caller);
	}
	while (one.count < rounds_wanted) {
		rounds_add(&one, time_workers(workers, 1));
		rounds_add(&all, time_workers(workers, THREADS));
	}
	printf("| 8-byte writes from %d threads | %s | %.1f M/s: %.2f times one thread | %s |\n",
	       THREADS, cli_link_name(chosen_link), rounds_median(&all) / 1e6,
	       rounds_median(&all) / rounds_median(&one),
	       chosen_link == YD_LINK_SHM ? "to share no lock"
					  : "none: one peer thread serves both");
	stop_peer(&peer);
}

/* ---- Busy processes, in pairs, wherever the scheduler puts them ---- */

static pid_t start_process(void)
{
	pid_t child;

	fflush(stdout);
	child = meter_fork();
	check(YD_MIN(child, 0));
	unpin();
	return child;
}

static void await_process(void)
{
	int status;

	if (wait(&status) < 0 || WIFSIGNALED(status))
		check(yd_fail(-ECHILD, "a measuring process was killed"));
	check_status(status);
}

static _Noreturn void run_pair(struct crowd *crowd, double *rates)
{
	struct bench_process peer;
	struct host host;
	struct caller caller = { .host = &host };

	start_peer(false, &peer, &host);
	call(&peer, &caller);
	for (unsigned round = 0; round < rounds_wanted; round++) {
		pthread_barrier_wait(&crowd->start);
		check(rounds_time(work_echoes, &caller, 8, &rates[round]));
	}
	stop_peer(&peer);
	_exit(CLI_DONE);
}

static struct crowd *new_crowd(unsigned pairs)
{
	struct crowd *crowd = mmap(NULL, sizeof(*crowd), PROT_READ | PROT_WRITE,
				   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_t shared;

	if (crowd == MAP_FAILED)
		check(yd_fail(yd_errno(), "cannot map shared memory: %m"));
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	check_thread_call(pthread_barrier_init(&crowd->start, &shared, pairs));
	return crowd;
}

static double time_crowd(unsigned pairs)
{
	struct crowd *crowd = new_crowd(pairs);
	struct rounds totals = { .count = rounds_wanted };

	for (unsigned pair = 0; pair < pairs; pair++)
		if (start_process() == 0)
			run_pair(crowd, crowd->rates[pair]);
	for (unsigned pair = 0; pair < pairs; pair++)
		await_process();
	for (unsigned pair = 0; pair < pairs; pair++)
		for (unsigned round = 0; round < rounds_wanted; round++)
			totals.values[round] += crowd->rates[pair][round];
	munmap(crowd, sizeof(*crowd));
	return rounds_median(&totals);
}

static void measure_processes(void)
{
	double first = 0;

	for (unsigned pairs = 1; pairs <= PAIRS_MAX; pairs *= 2) {
		double rate = time_crowd(pairs);

		first = pairs == 1 ? rate : first;
		printf("| Blocking echoes, %u processes on %d CPUs | %s | %.0f k/s: %.2f times one "
		       "pair | to degrade gracefully |\n",
		       2 * pairs, CPU_COUNT(&all_cpus), cli_link_name(chosen_link), rate / 1e3,
		       rate / first);
	}
}

/* ---- The program ---- */

static const char *const part_names[] = { "idle", "threads", "processes" };
static void (*const parts[])(void) = { measure_idle, measure_threads, measure_processes };
static unsigned only_part = ARRAY_LEN(parts);

/* Each part has a process of its own, and so a device that nothing else has used. */
static void run_part(unsigned part, enum yd_link link)
{
	chosen_link = link;
	if (start_process() == 0) {
		parts[part]();
		_exit(cli_finish(CLI_DONE));
	}
	await_process();
}

static int run(char **operands)
{
	struct rlimit files;

	(void)operands;
	if (sched_getaffinity(0, sizeof(all_cpus), &all_cpus) || getrlimit(RLIMIT_NOFILE, &files))
		return cli_report(yd_fail(yd_errno(), "cannot read this process's limits: %m"));
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	signal(SIGCHLD, SIG_DFL);
	puts("| Scale | Link | Measured | Target |\n|---|---|---|---|");
	for (unsigned part = 0; part < ARRAY_LEN(parts); part++) {
		if (only_part != ARRAY_LEN(parts) && only_part != part)
			continue;
		run_part(part, YD_LINK_SHM);
		run_part(part, YD_LINK_TCP);
	}
	return CLI_DONE;
}

static int parse_part(const char *text, void *value)
{
	return cli_parse_choice(text, part_names, ARRAY_LEN(part_names), value);
}

static const struct cli_option options[] = {
	{ "only", "PART", "idle, threads or processes (default: all)", parse_part, &only_part },
	{ 0 },
};

static const struct cli_command command = {
	.name = "yonder-scale",
	.operands = "",
	.summary = "Measure speed and memory with many connections, threads and processes",
	.details =
		"Prints a Markdown table, for shm and for loopback TCP. An echo is a round trip.\n"
		"Resident memory is that of the end which holds more, shared pages included.\n",
	.options = { options, rounds_options },
	.run = run,
};

int main(int argc, char **argv)
{
	return cli_run(&command, argc, argv);
}
