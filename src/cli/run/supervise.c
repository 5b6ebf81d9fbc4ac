/* Runs the program as a child, for a launcher that has something to say once it has ended. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "cli/run/run.h"

#define SIGNAL_STATUS 128 /* as in the shell */

/* The terminal signals the child too, except for the hang-up that goes to a session's leader. */
static bool is_for_child(const siginfo_t *info, pid_t child)
{
	if (info->si_code > 0)
		return info->si_signo == SIGHUP && getsid(0) == getpid();
	return info->si_pid != child;
}

static int relay_until_end(pid_t child, const sigset_t *signals, int *status)
{
	for (;;) {
		pid_t ended = waitpid(child, status, WNOHANG);
		siginfo_t info;

		if (ended)
			return ended > 0 ? 0 : yd_fail(yd_errno(), "cannot wait for COMMAND: %m");
		if (sigwaitinfo(signals, &info) > 0 && is_for_child(&info, child))
			kill(child, info.si_signo);
	}
}

int run_supervise(int (*become)(char **command), char **command, int *status)
{
	struct sigaction on_child;
	pid_t parent = getpid(), child;
	sigset_t signals, mask;

	sigfillset(&signals);
	/* A shell must see the launcher stop with its job. */
	sigdelset(&signals, SIGTSTP);
	sigdelset(&signals, SIGTTIN);
	sigdelset(&signals, SIGTTOU);
	sigprocmask(SIG_BLOCK, &signals, &mask);
	/* If it were ignored, there would be no status to wait for. */
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL }, &on_child);
	child = fork();
	if (child < 0)
		return yd_fail(yd_errno(), "cannot start '%s': %m", command[0]);
	if (child)
		return relay_until_end(child, &signals, status);
	/* SIGKILL cannot be relayed. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		raise(SIGKILL);
	sigaction(SIGCHLD, &on_child, NULL);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	_exit(become(command));
}

int run_end_alike(int status)
{
	sigset_t fatal;

	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	/* The launcher's core must not replace the program's. */
	prctl(PR_SET_DUMPABLE, 0);
	signal(WTERMSIG(status), SIG_DFL);
	sigemptyset(&fatal);
	sigaddset(&fatal, WTERMSIG(status));
	sigprocmask(SIG_UNBLOCK, &fatal, NULL);
	raise(WTERMSIG(status));
	return SIGNAL_STATUS + WTERMSIG(status);
}
