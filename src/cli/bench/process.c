#include "cli/bench/process.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "cli/bench/meter.h"
#include "cli/io.h"

#define LAST_WORDS_MS 10000

static int reap(struct bench_process *process, bool killed)
{
	int status;

	close(process->socket);
	if (waitpid(process->pid, &status, 0) < 0)
		return cli_report(yd_fail(yd_errno(), "cannot wait for the peer process: %m"));
	if (WIFSIGNALED(status) && !killed)
		return cli_report(yd_fail(-ECHILD, "the peer process was ended by a signal (%s)",
					  strsignal(WTERMSIG(status))));
	return status == 0 ? CLI_DONE : CLI_FAILED;
}

int bench_process_start(bench_process_main *run, const void *argument,
			struct bench_process *process)
{
	size_t length = 0;
	int ends[2];

	signal(SIGCHLD, SIG_DFL); /* if it was inherited as ignored, there would be no status */
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return cli_report(yd_fail(yd_errno(), "cannot make a socket pair: %m"));
	*process = (struct bench_process){ .pid = meter_fork() };
	process->socket = ends[process->pid == 0];
	close(ends[process->pid != 0]);
	if (process->pid < 0) {
		close(process->socket);
		return cli_report(process->pid);
	}
	if (process->pid == 0)
		exit(run(process, argument));
	cli_report(cli_read_fully(process->socket, "the peer's address", sizeof(process->address),
				  process->address, &length));
	if (length == sizeof(process->address))
		return CLI_DONE;
	reap(process, false);
	return CLI_FAILED;
}

void bench_process_abandon(struct bench_process *process, int rc)
{
	if (rc == -ECONNREFUSED || rc == -ECONNRESET || rc == -EPIPE)
		poll(&(struct pollfd){ .fd = process->socket, .events = POLLIN }, 1, LAST_WORDS_MS);
	kill(process->pid, SIGKILL);
}

int bench_process_finish(struct bench_process *process, int status)
{
	if (status == CLI_DONE)
		return reap(process, false);
	kill(process->pid, SIGKILL);
	reap(process, true);
	return status;
}

int bench_process_announce(struct bench_process *process)
{
	return cli_write_fully(process->socket, "the parent process", process->address,
			       sizeof(process->address));
}

void bench_process_linger(struct bench_process *process)
{
	size_t length;
	char byte;

	cli_read_fully(process->socket, "from the parent process", 1, &byte, &length);
}
