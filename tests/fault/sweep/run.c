#include "fault/sweep/run.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "copy/copy.h"
#include "support/support.h"

#define HANG_SECONDS 90
#define TIMEOUTS_PER_RUN 4

enum order { START, STOP, BEGIN_FAULT, END_FAULT };

bool note_result(struct run *run, int rc)
{
	if (!rc)
		return true;
	if (rc > 0 || !strerrorname_np(-rc) || !*yd_last_error() ||
	    strstr(yd_last_error(), strerror(0)))
		fail_msg("an unclear error: %d, \"%s\"", rc, yd_last_error());
	if (!run->rc) {
		run->rc = rc;
		snprintf(run->error_message, sizeof(run->error_message), "%s", yd_last_error());
	}
	return false;
}

/* ---- Leaks; LeakSanitizer finds those of the heap ---- */

/* Counts the entries in a directory of /proc/self: those that link to @part, or all if NULL. */
static unsigned count_entries(const char *path, const char *part)
{
	DIR *dir = opendir(path);
	unsigned count = 0;

	assert_non_null(dir);
	for (struct dirent *entry; (entry = readdir(dir));) {
		char target[256] = "";

		if (!part || readlinkat(dirfd(dir), entry->d_name, target, sizeof(target) - 1) > 0)
			count += entry->d_name[0] != '.' && (!part || strstr(target, part));
	}
	closedir(dir);
	return count;
}

static unsigned count_memfd_mappings(void)
{
	char *maps = read_file("/proc/self/maps", NULL);
	unsigned count = 0;

	for (const char *at = maps; (at = strstr(at, "/memfd:")); at++)
		count++;
	free(maps);
	return count;
}

static unsigned count_descriptors(void)
{
	return count_entries("/proc/self/fd", NULL) - count_entries("/proc/self/fd", "/dev/null");
}

/* The device keeps a thread with an epoll set and a timer, and an eventfd and a /dev/null. */
static const char *leak(unsigned descriptors_before)
{
	bool engine = count_entries("/proc/self/fd", "[timerfd]");
	bool context = count_entries("/proc/self/fd", "[eventfd]");

	if (count_descriptors() > descriptors_before + 2U * engine + context)
		return "a descriptor";
#ifndef __SANITIZE_THREAD__ /* which has threads of its own */
	if (count_entries("/proc/self/task", NULL) > 1U + engine)
		return "a thread";
#endif
	return count_memfd_mappings() ? "a mapping" : NULL;
}

/* The device closes a connection in the background, and tells nobody when it has. */
static void assert_no_leak(unsigned descriptors_before)
{
	int64_t deadline = now_ms() + WAIT_LIMIT_MS;
	const char *what;

	while ((what = leak(descriptors_before))) {
		if (now_ms() > deadline)
			fail_msg("%s is leaked", what);
		usleep(1000);
	}
}

/* ---- The server's process ---- */

static int start_host(struct run *run, struct yd_copy_server **host)
{
	static uint64_t memory[REGION_LENGTH / sizeof(uint64_t)];
	int rc = yd_copy_server_start(
		"127.0.0.1:0",
		YD_OPTIONS(yd_server_options, .directory = "served", .timeout_ms = WAIT_LIMIT_MS),
		host);

	if (!rc)
		rc = yd_server_address(yd_copy_server_store(*host), run->address);
	return rc ? rc
		  : yd_server_share(yd_copy_server_store(*host), "memory", memory, sizeof(memory),
				    YD_READ | YD_WRITE | YD_ATOMIC);
}

static int obey(struct run *run, enum order order, struct yd_copy_server **host)
{
	int rc = 0;

	if (order == START) {
		rc = start_host(run, host);
	} else if (order == STOP) {
		rc = *host ? yd_copy_server_stop(*host) : 0;
		*host = NULL;
	} else if (order == BEGIN_FAULT) {
		inject_begin(&run->fault);
	} else {
		inject_end();
	}
	return rc;
}

static void be_server(struct session *session)
{
	struct yd_copy_server *host = NULL;
	enum order order;

	while (recv(session->server, &order, sizeof(order), 0) > 0) {
		bool done = attempt(session, obey(session->run, order, &host));

		send(session->server, &done, sizeof(done), MSG_NOSIGNAL);
	}
	inject_end();
	assert_ok(obey(session->run, STOP, &host));
}

/* ---- The client's process ---- */

static bool give_order(struct session *session, enum order order)
{
	bool done = false;

	if (send(session->server, &order, sizeof(order), MSG_NOSIGNAL) < 0 ||
	    recv(session->server, &done, sizeof(done), 0) <= 0)
		fail_msg("%s", "the server is gone");
	return done;
}

bool start_server(struct session *session)
{
	session->serving = give_order(session, START);
	return session->serving;
}

bool stop_server(struct session *session)
{
	session->serving = false;
	return give_order(session, STOP);
}

static int connect_within(struct session *session, int timeout_ms)
{
	return yd_client_connect(session->run->address,
				 YD_OPTIONS(yd_conn_options, .timeout_ms = timeout_ms,
					    .flush_timeout_ms = timeout_ms),
				 &session->client);
}

bool connect_client(struct session *session)
{
	return attempt(session, connect_within(session, session->run->timeout_ms));
}

static void disconnect_client(struct session *session)
{
	attempt(session, yd_client_close(session->client));
	attempt(session, yd_client_close(session->rival));
	session->client = session->rival = NULL;
}

static int open_files(struct session *session, unsigned access)
{
	const struct yd_open_options *options = YD_OPTIONS(yd_open_options, .access = access);
	int rc = yd_client_open(session->client, "first", options, &session->first);

	return rc ? rc : yd_client_open(session->client, "second", options, &session->second);
}

static bool open_session(struct session *session, enum setup setup)
{
	return (setup < SERVING || start_server(session)) &&
	       (setup < CONNECTED || connect_client(session)) &&
	       (setup < OPENED || attempt(session, open_files(session, 0)));
}

static bool run_with_fault(struct session *session)
{
	struct run *run = session->run;
	bool succeeded;

	if (run->victim == SERVER)
		give_order(session, BEGIN_FAULT);
	else
		inject_begin(&run->fault);
	succeeded = run->scenario->run_steps(session);
	disconnect_client(session);
	if (run->victim == SERVER)
		give_order(session, END_FAULT);
	else
		inject_end();
	return succeeded;
}

/* Once calls work again, so do both processes, and the scenario's lock is free. */
static void assert_still_serving(struct session *session)
{
	struct yd_lock *lock;

	assert_ok(connect_within(session, WAIT_LIMIT_MS));
	assert_ok(open_files(session, YD_READ));
	assert_ok(yd_lock_acquire(session->first, YD_SHARED, WAIT_LIMIT_MS, &lock));
	disconnect_client(session);
}

static void be_client(struct session *session)
{
	const struct scenario *scenario = session->run->scenario;
	bool succeeded = open_session(session, scenario->setup) &&
			 (!scenario->lead_up || scenario->lead_up(session)) &&
			 run_with_fault(session);

	disconnect_client(session);
	if (session->serving)
		assert_still_serving(session);
	stop_server(session);
	if (!scenario->verify)
		return;
	assert_true(start_server(session));
	assert_ok(connect_within(session, WAIT_LIMIT_MS));
	assert_ok(open_files(session, 0));
	scenario->verify(session, succeeded);
	disconnect_client(session);
}

/* ---- The run ---- */

static void enter_directory(const struct run *run, const char *directory)
{
	bool encrypts = strcmp(run->link, "tls") == 0;

	assert_int_equal(chdir(directory), 0);
	setenv("XDG_CONFIG_HOME", directory, 1);
	setenv("YONDER_LINK", encrypts ? "tcp" : run->link, 1);
	setenv("YONDER_ENCRYPT", encrypts ? "require" : "auto", 1);
	/* A failed assertion must end this process, and not go on to the next test. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
}

static pid_t start_process(struct run *run, const char *directory, const int sockets[2],
			   enum side side)
{
	pid_t pid = fork();
	unsigned descriptors;

	assert_true(pid >= 0);
	if (pid)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(HANG_SECONDS + TIMEOUTS_PER_RUN * (unsigned)run->timeout_ms / 1000);
	close(sockets[!side]);
	enter_directory(run, directory);
	descriptors = count_descriptors();
	if (side == run->victim)
		inject_prepare(&run->fault);
	(side == SERVER ? be_server : be_client)(&(struct session){ run, sockets[side] });
	inject_finish();
	shutdown(sockets[side], SHUT_RDWR);
	assert_no_leak(descriptors);
	exit(EXIT_SUCCESS);
}

static const char *await_process(pid_t pid, const char *who)
{
	int status = 0;

	assert_int_equal(waitpid(pid, &status, 0), pid);
	if (!status)
		return NULL;
	if (!WIFSIGNALED(status))
		return temp_text("the %s exited with status %d", who, WEXITSTATUS(status));
	return temp_text("the %s %s", who, WTERMSIG(status) == SIGALRM ? "hung" : "died");
}

static const char *make_directory(const struct scenario *scenario)
{
	static const uint8_t zeros[REGION_LENGTH];
	const char *directory = temp_dir();

	assert_int_equal(chdir(directory), 0);
	assert_int_equal(mkdir("served", 0700), 0);
	assert_int_equal(mkdir("local", 0700), 0);
	write_file("served/first", zeros, sizeof(zeros));
	write_file("served/second", zeros, sizeof(zeros));
	if (scenario->prepare)
		scenario->prepare();
	return directory;
}

const char *run_scenario(struct run *run)
{
	const char *directory = make_directory(run->scenario), *of_client, *of_server;
	pid_t client, server;
	int sockets[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
	server = start_process(run, directory, sockets, SERVER);
	client = start_process(run, directory, sockets, CLIENT);
	close(sockets[0]);
	close(sockets[1]);
	of_client = await_process(client, "client");
	of_server = await_process(server, "server");
	return of_server ? of_server : of_client;
}
