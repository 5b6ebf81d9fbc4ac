/* yonder lock: holds a region's lock for the life of a command. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "cli/commands.h"
#include "cli/network.h"
#include "store/client/client.h"

#define GRACE_MS 1000
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL_BASE 128

struct child {
	pid_t pid; /* 0 once it has ended */
	int status;
	int signals;	   /* a signalfd */
	bool is_subreaper; /* its orphans become ours, and we have no other children */
};

static bool shared, nonblock;
static int wait_ms = -1;
static char **command;

static int parse_wait(const char *text, void *value)
{
	return cli_parse_time(text, 0, value);
}

/* The command is killed if this process dies, because the lock is released then. */
static _Noreturn void exec_command(pid_t parent, const sigset_t *mask, sighandler_t on_child)
{
	int status;

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
		_exit(CLI_FAILED);
	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, mask, NULL);
	execvp(command[0], command);
	status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	cli_report(yd_fail(yd_errno(), "cannot run '%s': %m", command[0]));
	_exit(status);
}

static int start_command(struct child *child)
{
	static const int taken[] = { SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2 };
	pid_t parent = getpid();
	sigset_t set, saved;
	siginfo_t info;
	/* With SIGCHLD ignored, there would be no status to wait for. */
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_LEN(taken); i++)
		sigaddset(&set, taken[i]);
	sigprocmask(SIG_BLOCK, &set, &saved);
	child->is_subreaper = waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) &&
			      !prctl(PR_SET_CHILD_SUBREAPER, 1);
	child->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	child->pid = child->signals < 0 ? -1 : fork();
	if (child->pid < 0)
		return yd_fail(yd_errno(), "cannot start '%s': %m", command[0]);
	if (!child->pid)
		exec_command(parent, &saved, on_child);
	return 0;
}

/* Forwards signals to the command, except those that the terminal sent to both, and reaps it. */
static void handle_signals(struct child *child)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	while (read(child->signals, &info, sizeof(info)) == sizeof(info))
		if (info.ssi_signo != SIGCHLD &&
		    (info.ssi_code != SI_KERNEL || info.ssi_signo == SIGHUP))
			kill(child->pid, (int)info.ssi_signo);
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
		if (pid != child->pid)
			continue;
		child->pid = 0;
		child->status = WIFEXITED(status) ? WEXITSTATUS(status)
						  : EXIT_SIGNAL_BASE + WTERMSIG(status);
	}
}

/* Returns 0 once the command has ended, or an error as soon as the lock is lost. */
static int supervise(struct child *child, struct yd_queue *queue, struct yd_lock *lock)
{
	struct pollfd fds[] = { { child->signals, POLLIN, 0 }, { -1, POLLIN, 0 } };
	int rc = yd_queue_fd(queue, &fds[1].fd);

	while (!rc && child->pid) {
		struct yd_event event;
		uint64_t token;
		size_t count;

		poll(fds, ARRAY_LEN(fds), -1);
		handle_signals(child);
		rc = yd_queue_poll(queue, 1, 0, &event, &count);
		if (!rc)
			rc = yd_lock_token(lock, &token);
	}
	return rc;
}

/*
 * Returns whether there was an orphan. Their pids cannot be reused until this process reaps them.
 */
static bool kill_orphans(void)
{
	char path[64], *word = NULL;
	bool killed = false;
	size_t size = 0;
	FILE *list;

	snprintf(path, sizeof(path), "/proc/self/task/%d/children", getpid());
	list = fopen(path, "re");
	if (!list)
		return false;
	while (getdelim(&word, &size, ' ', list) > 0) {
		pid_t pid = (pid_t)strtol(word, NULL, 10);

		if (pid > 0 && kill(pid, SIGKILL) == 0)
			killed = true;
	}
	free(word);
	fclose(list);
	return killed;
}

static void end_command(struct child *child)
{
	uint64_t deadline = yd_deadline(GRACE_MS), now;

	if (child->pid)
		kill(child->pid, SIGTERM);
	while (child->pid && (now = yd_now()) < deadline) {
		poll(&(struct pollfd){ child->signals, POLLIN, 0 }, 1,
		     (int)((deadline - now) / YD_MS) + 1);
		handle_signals(child);
	}
	if (child->pid && kill(child->pid, SIGKILL) == 0)
		waitpid(child->pid, NULL, 0);
	while (child->is_subreaper && kill_orphans())
		wait(NULL);
}

/* A shared lock needs no right to write. */
static int open_existing(struct yd_client *client, const char *name, struct yd_remote **remote)
{
	if (shared)
		return yd_client_open(client, name, YD_OPTIONS(yd_open_options, .access = YD_READ),
				      remote);
	return yd_client_open_lock_only(client, name, NULL, remote);
}

/*
 * An exclusive lock opens with YD_CREATE at once, since the server logs a missing name as a
 * refusal.
 */
static int open_region(struct cli_client *client, struct yd_remote **remote)
{
	int rc = shared ? open_existing(client->client, client->url.name, remote) : -ENOENT;

	if (rc != -ENOENT)
		return rc;
	return yd_client_open_lock_only(client->client, client->url.name,
					YD_OPTIONS(yd_open_options, .flags = YD_CREATE), remote);
}

static uint64_t id_of(struct yd_remote *remote)
{
	struct yd_remote_info info = { .size = sizeof(info) };

	yd_remote_query(remote, &info);
	return info.id;
}

static int compare_id(struct yd_client *client, const char *name, uint64_t id)
{
	struct yd_remote *named;
	int rc = open_existing(client, name, &named);

	if (rc)
		return rc;
	rc = id_of(named) == id ? 0 : -ENOENT;
	yd_remote_close(named);
	return rc;
}

/* -ENOENT if the name no longer leads to the remote. */
static int check_still_named(struct cli_client *client, struct yd_remote *remote)
{
	const struct yd_conn_options options = cli_conn_options(client->queue);
	struct yd_client *second = NULL;
	int rc = compare_id(client->client, client->url.name, id_of(remote));

	if (rc != -EMFILE)
		return rc;
	/* The server may allow each client only one open region. */
	rc = yd_client_connect(client->url.address, &options, &second);
	if (!rc)
		rc = compare_id(second, client->url.name, id_of(remote));
	yd_client_close(second);
	return rc;
}

/*
 * Tries again if the file was removed or replaced during the wait, since later clients would lock
 * the new file.
 */
static int acquire(struct cli_client *client, struct yd_lock **lock)
{
	uint64_t deadline = yd_deadline(nonblock ? 0 : wait_ms);
	int left_ms;

	do {
		struct yd_remote *remote;
		int rc = open_region(client, &remote);

		left_ms = yd_ms_until(deadline);
		if (!rc)
			rc = yd_lock_acquire(remote, shared ? YD_SHARED : YD_EXCLUSIVE, left_ms,
					     lock);
		if (rc)
			return rc;
		rc = check_still_named(client, remote);
		if (rc != -ENOENT)
			return rc;
		yd_remote_close(remote);
	} while (left_ms);
	return yd_fail(-EBUSY, "the region was removed or replaced while it was being locked");
}

static int run_locked(struct cli_client *client)
{
	struct child child = { 0 };
	struct yd_lock *lock = NULL;
	int rc = acquire(client, &lock);
	char text[24];
	uint64_t token;

	if (!rc)
		rc = yd_lock_token(lock, &token);
	if (rc)
		return rc;
	snprintf(text, sizeof(text), "%" PRIu64, token);
	rc = setenv("YONDER_LOCK_TOKEN", text, 1) ? yd_fail_memory() : start_command(&child);
	if (rc)
		return rc;
	rc = supervise(&child, client->queue, lock);
	if (!rc)
		rc = yd_lock_release(lock);
	if (rc)
		end_command(&child);
	close(child.signals);
	return rc ? rc : child.status;
}

static int run(char **operands)
{
	command = operands + 1;
	return cli_with_region(operands[0], run_locked);
}

static const struct cli_option options[] = {
	{ "shared", NULL, "share the lock with others who do so", cli_parse_flag, &shared },
	{ "nonblock", NULL, "fail if the lock is not to be had at once", cli_parse_flag,
	  &nonblock },
	{ "wait", "SECONDS", "fail if it is not granted in this time (default: no limit)",
	  parse_wait, &wait_ms },
	{ 0 },
};

const struct cli_command cli_lock = {
	.name = "yonder lock",
	.operands = "URL -- COMMAND...",
	.summary = "Run a command while holding a region's lock",
	.details =
		"As flock(1), across hosts. A missing name is created, empty. The exit status is\n"
		"the command's. If the lock is lost, the command is ended and the status is 1.\n"
		"The command finds the number of the grant in $YONDER_LOCK_TOKEN.\n\n"
		"  yonder lock yonder://localhost/deploy -- make install\n",
	.min_operands = 2,
	.max_operands = INT_MAX,
	.options = { options, cli_network_options },
	.aliases = CLI_ALIASES({ "-s", "shared" }, { "-n", "nonblock" }),
	.run = run,
};
