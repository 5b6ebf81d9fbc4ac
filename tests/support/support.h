/*
 * What the test programs share. Include it as "support/support.h"; it includes cmocka.
 *
 *	static void server(struct peer *test, const void *argument)
 *	{
 *		assert_ok(yd_server_start(listen_address(), NULL, &server));
 *		assert_ok(yd_server_address(server, address));
 *		peer_send_text(test, address);
 *		peer_await(test);
 *		assert_ok(yd_server_stop(server));
 *	}
 *
 *	static void test_something(void **state)
 *	{
 *		struct peer *peer = peer_start(server, NULL, 0);
 *
 *		assert_ok(yd_client_connect(peer_recv_text(peer), NULL, &client));
 *		...
 *		peer_signal(peer);
 *		peer_join(peer);
 *	}
 *
 *	int main(void)
 *	{
 *		const struct CMUnitTest tests[] = { cmocka_unit_test(test_something) };
 *
 *		return run_all(tests);
 *	}
 *
 * Every helper fails the running test if it cannot do its job, so none returns an error.
 */
#ifndef YD_SUPPORT_H
#define YD_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

/* ---- Running ---- */

/*
 * The whole of main(). Gives the program a temporary XDG_CONFIG_HOME, which its peers share. After
 * each test without a teardown of its own, it kills the peers that are left and removes the test's
 * directories. YONDER_TEST_FILTER='test_read*' runs only the tests that match.
 */
#define run_all(tests) support_run(tests, sizeof(tests) / sizeof((tests)[0]))
/* An entry of that array, whose state is a struct of this type with these initialisers. */
#define TEST_WITH(label, function, type, ...)                                      \
	{                                                                          \
		.name = (label), .test_func = (function), .initial_state = &(type) \
		{                                                                  \
			__VA_ARGS__                                                \
		}                                                                  \
	}
int support_run(const struct CMUnitTest *tests, size_t count);

/* On a mismatch these print the call, both codes and yd_last_error(). */
#define assert_ok(call) assert_rc(call, 0)
#define assert_rc(call, want) support_check_rc(call, want, #call, __FILE__, __LINE__)
void support_check_rc(int got, int want, const char *call, const char *file, int line);

/* assert_contains(yd_last_error(), "past the end") */
#define assert_contains(text, part) support_check_contains(text, part, __FILE__, __LINE__)
void support_check_contains(const char *text, const char *part, const char *file, int line);

/* ---- The link ---- */

/* Whether YONDER_LINK is @name: "shm" (the default), "tcp" or "hardware". */
bool link_is(const char *name);

/* Whether the link is hardware that works without its process, and not `yonder run`'s device. */
bool link_outlives_stop(void);

/* This process's IP address. On tcp, a test and its peers are on different hosts. */
const char *local_host(void);

/* local_host() with port 0. */
const char *listen_address(void);

/* The library has no hook for tests, so one that alters the device changes its table of calls. */
void overwrite_constant(const void *constant, const void *bytes, size_t length);

/* Has seccomp refuse process_vm calls for good. Call it in a peer, before any thread starts. */
void forbid_process_vm(void);

/* ---- Peers ---- */

/* The other process: the peer as the test sees it, or the test as the peer sees it. */
struct peer;

/* Assertions work here. A peer that returns has succeeded. */
typedef void peer_main(struct peer *test, const void *argument);

/*
 * Runs @run in a new process, on the other host if there is one. That process is a fresh copy of
 * this program (fork and exec), since sanitizers cannot follow the fork of a threaded one. It gets
 * the environment and a copy of the @size bytes at @argument. Pointers in them stay good if they
 * point at functions or constants. It does NOT see the test's heap, stack or changed globals.
 *
 * Under tools/test-adapter the other host is a real one, with its own files and environment. There,
 * a test that has called temp_dir() keeps its peers on its own host.
 */
struct peer *peer_start(peer_main *run, const void *argument, size_t size);

/* As peer_start(), but always on the test's own host. */
struct peer *peer_start_local(peer_main *run, const void *argument, size_t size);

/* A byte stream each way. Receiving fails if the other side ends, or is silent for minutes. */
void peer_send(struct peer *peer, const void *data, size_t length);
void peer_recv(struct peer *peer, void *data, size_t length);
void peer_send_u64(struct peer *peer, uint64_t value);
uint64_t peer_recv_u64(struct peer *peer);
void peer_send_text(struct peer *peer, const char *text);
/* Valid until the next text from @peer, or until it is joined or killed. */
const char *peer_recv_text(struct peer *peer);

/* Each peer_signal() lets one peer_await() on the other side return. */
void peer_signal(struct peer *peer);
void peer_await(struct peer *peer);
/* Whether a receive would not wait: for a process that must keep polling its queue. */
bool peer_ready(struct peer *peer);

pid_t peer_pid(const struct peer *peer);
/* Readable when a receive would not wait: for polling several peers. */
int peer_fd(const struct peer *peer);

/* Waits until the peer has returned, and fails unless it succeeded. Frees @peer. */
void peer_join(struct peer *peer);
/* SIGKILL; returns once the peer is dead, and fails if it had failed before. Frees @peer. */
void peer_kill(struct peer *peer);
/* SIGSTOP; returns once the peer has stopped. */
void peer_stop(struct peer *peer);
void peer_continue(struct peer *peer);

/* ---- Files ---- */

/* A new empty directory under $TMPDIR. It and the string last until the test ends. */
const char *temp_dir(void);

/*
 * A directory for a server that peer_start() will run. It is a temp_dir(), unless
 * tools/test-adapter has found that the program never looks into one: then it is on the other host.
 */
const char *peer_dir(void);

/* A formatted string that lasts until the test ends: temp_text("%s/key", dir). */
const char *temp_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Creates (mode 0600) or replaces a file. */
void write_file(const char *path, const void *data, size_t length);

/* The whole file and a final NUL; the caller frees it. @length may be NULL. */
void *read_file(const char *path, size_t *length);

/*
 * Mounts a tmpfs of @size bytes on @directory, for this process alone: a disk that can fill up.
 * Call it in a peer, before anything starts a thread.
 */
void mount_small_disk(const char *directory, size_t size);

/* ---- Data and time ---- */

/* A generator's first state: fixed, unless YONDER_TEST_SEED gives another. */
uint64_t test_seed(void);
uint64_t random_next(uint64_t *state);
uint64_t random_below(uint64_t *state, uint64_t bound);

/* Bytes that depend on @seed and their position, and the check that names the first wrong one. */
void fill_pattern(void *buffer, size_t length, uint64_t seed);
#define assert_pattern(buffer, length, seed) \
	support_check_pattern(buffer, length, seed, __FILE__, __LINE__)
void support_check_pattern(const void *buffer, size_t length, uint64_t seed, const char *file,
			   int line);

/* A monotonic clock, for checking that an error comes within its time-out. */
int64_t now_ms(void);

#endif
