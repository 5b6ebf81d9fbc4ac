/* The library with closed standard descriptors, a limit on the size of files, or a broken pipe. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <yonder.h>

#include "base/util.h"
#include "heap/heap.h"
#include "support/support.h"

#define MIB ((size_t)1 << 20)
#define LENGTH (4 * MIB)

/* A server and its client in one process, with one of everything that needs a descriptor. */
struct scenario {
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_region *region;
	void *memory;
	struct yd_server *server;
	struct yd_client *client;
	struct yd_remote *shared, *file;
	struct yd_heap *heap;
	char address[YD_ADDRESS_MAX];
};

/* No assertions here, since their output may have nowhere to go. */
static int start_server(struct scenario *scenario, const char *directory)
{
	int rc = yd_context_create(NULL, &scenario->context);

	if (!rc)
		rc = yd_region_alloc(scenario->context, LENGTH,
				     YD_OPTIONS(yd_region_options, .access = YD_READ | YD_WRITE),
				     &scenario->region, &scenario->memory);
	if (!rc)
		rc = yd_server_start(listen_address(),
				     YD_OPTIONS(yd_server_options, .directory = directory),
				     &scenario->server);
	if (!rc)
		rc = yd_server_share_region(scenario->server, "shared", scenario->region);
	return rc ? rc : yd_server_address(scenario->server, scenario->address);
}

static int start_client(struct scenario *scenario)
{
	int fd, rc = yd_queue_create(scenario->context, &scenario->queue);

	if (!rc)
		rc = yd_queue_fd(scenario->queue, &fd);
	if (!rc)
		rc = yd_client_connect(scenario->address,
				       YD_OPTIONS(yd_conn_options, .queue = scenario->queue),
				       &scenario->client);
	if (!rc)
		rc = yd_client_open(scenario->client, "shared", NULL, &scenario->shared);
	for (int i = 0; i < 3 && !rc; i++) /* on shm, these fetch the region's memfd */
		rc = yd_write(scenario->shared, LENGTH - 5, "last", 5);
	if (!rc)
		rc = yd_client_open(
			scenario->client, "file",
			YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = LENGTH),
			&scenario->file);
	return rc;
}

static void end_scenario(struct scenario *scenario)
{
	yd_heap_close(scenario->heap);
	yd_client_close(scenario->client);
	yd_server_stop(scenario->server);
	yd_context_destroy(scenario->context);
}

static atomic_bool printing = true;
static atomic_uint landed;

/* The system call, since ThreadSanitizer objects to the very race that this is about. */
static void *print_warnings(void *argument)
{
	static const char text[8] = "warning"; /* as much as an eventfd takes */

	while (printing)
		for (int fd = 0; fd <= STDERR_FILENO; fd++)
			landed += syscall(SYS_write, fd, text, sizeof(text)) >= 0 || errno != EBADF;
	return argument;
}

static void run_without_stdio(struct peer *test, const void *directory)
{
	struct scenario scenario = { 0 };
	int saved[3], taken = 0, rc;
	pthread_t printer;

	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		saved[fd] = fcntl(fd, F_DUPFD_CLOEXEC, 3);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		close(fd);
	pthread_create(&printer, NULL, print_warnings, NULL);
	rc = start_server(&scenario, directory);
	if (!rc)
		rc = start_client(&scenario);
	if (!rc)
		rc = yd_heap_open(scenario.file, NULL, &scenario.heap);
	printing = false;
	pthread_join(printer, NULL);
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		taken += fcntl(fd, F_GETFD) >= 0;
		dup2(saved[fd], fd);
	}
	assert_ok(rc);
	assert_int_equal(taken, 0);
	assert_int_equal(landed, 0);
	assert_ok(yd_write(scenario.file, 0, "x", 1));
	end_scenario(&scenario);
}

static void test_closed_standard_descriptors(void **state)
{
	const char *directory = temp_dir();

	peer_join(peer_start(run_without_stdio, directory, strlen(directory) + 1));
}

/* Only the soft limit, which is raised again so that a failure can be printed to a file. */
static void limit_files(rlim_t size)
{
	struct rlimit limit;

	getrlimit(RLIMIT_FSIZE, &limit);
	limit.rlim_cur = YD_MIN(size, limit.rlim_max);
	assert_ok(setrlimit(RLIMIT_FSIZE, &limit));
}

static void serve(struct peer *test, const void *directory)
{
	struct scenario scenario = { 0 };

	assert_ok(start_server(&scenario, directory));
	peer_send_text(test, scenario.address);
	peer_await(test);
	end_scenario(&scenario);
}

static void use_heap(struct scenario *scenario)
{
	char *block;

	assert_ok(yd_heap_open(scenario->file, NULL, &scenario->heap));
	assert_ok(yd_heap_alloc(scenario->heap, LENGTH / 2, 1, (void **)&block));
	for (uint64_t seed = 0; seed < 20; seed++) {
		if (seed == 10) /* as without userfaultfd */
			yd_image_fall_back(&scenario->heap->image, YD_IMAGE_SCAN);
		fill_pattern(block + seed * 4096, 4096, seed);
		assert_ok(yd_heap_commit(scenario->heap));
		memset(block, 1, LENGTH / 2);
		assert_ok(yd_heap_abort(scenario->heap));
		assert_pattern(block + seed * 4096, 4096, seed);
		assert_int_equal(block[LENGTH / 2 - 1], 0);
	}
	assert_ok(yd_heap_close(scenario->heap));
	assert_ok(yd_heap_open(scenario->file, NULL, &scenario->heap));
	for (uint64_t seed = 0; seed < 20; seed++)
		assert_pattern(block + seed * 4096, 4096, seed);
}

static void use_under_limit(struct peer *test, const void *address)
{
	struct scenario scenario = { 0 };

	snprintf(scenario.address, sizeof(scenario.address), "%s", (const char *)address);
	limit_files(0);
	assert_ok(yd_context_create(NULL, &scenario.context));
	assert_ok(start_client(&scenario));
	use_heap(&scenario);
	end_scenario(&scenario);
	limit_files(RLIM_INFINITY);
}

static void test_client_under_file_size_limit(void **state)
{
	const char *directory = temp_dir(), *address;
	struct peer *server = peer_start_local(serve, directory, strlen(directory) + 1);

	address = peer_recv_text(server);
	peer_join(peer_start(use_under_limit, address, strlen(address) + 1));
	peer_signal(server);
	peer_join(server);
}

static void serve_under_limit(struct peer *test, const void *directory)
{
	struct scenario scenario = { 0 };
	sigset_t signals;
	int rc;

	write_file(temp_text("%s/file", (const char *)directory), "", 0);
	assert_ok(truncate(temp_text("%s/file", (const char *)directory), LENGTH));
	limit_files(0);
	rc = start_server(&scenario, directory);
	limit_files(LENGTH / 2);
	assert_rc(rc, -EFBIG);
	end_scenario(&scenario);
	assert_ok(start_server(&scenario, directory));
	assert_ok(start_client(&scenario));
	assert_string_equal((char *)scenario.memory + LENGTH - 5, "last");
	assert_ok(yd_write(scenario.file, 0, "x", 1));
	assert_int_not_equal(yd_write(scenario.file, LENGTH - 1, "x", 1), 0);
	end_scenario(&scenario);
	limit_files(RLIM_INFINITY);
	pthread_sigmask(SIG_BLOCK, NULL, &signals);
	assert_false(sigismember(&signals, SIGXFSZ));
	assert_true(signal(SIGXFSZ, SIG_DFL) == SIG_DFL);
}

static void test_server_under_file_size_limit(void **state)
{
	const char *directory = temp_dir();

	peer_join(peer_start(serve_under_limit, directory, strlen(directory) + 1));
}

static void log_to_broken_pipe(struct peer *test, const void *argument)
{
	int ends[2], saved = dup(STDERR_FILENO), rc;

	signal(SIGPIPE, SIG_DFL);
	setenv("YONDER_LOG", "debug", 1);
	assert_ok(pipe(ends));
	close(ends[0]);
	dup2(ends[1], STDERR_FILENO);
	rc = yd_queue_wake(NULL);
	dup2(saved, STDERR_FILENO);
	assert_rc(rc, -EINVAL);
}

static void test_log_to_broken_pipe(void **state)
{
	peer_join(peer_start(log_to_broken_pipe, NULL, 0));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_closed_standard_descriptors),
		cmocka_unit_test(test_client_under_file_size_limit),
		cmocka_unit_test(test_server_under_file_size_limit),
		cmocka_unit_test(test_log_to_broken_pipe),
	};

	return run_all(tests);
}
