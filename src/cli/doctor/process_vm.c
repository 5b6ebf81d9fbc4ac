/* Whether one process may copy another's memory. Two siblings try: Yama lets a parent do more. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "cli/doctor/doctor.h"

#define TOPIC "process_vm"

static int copy_both_ways(pid_t target)
{
	static uint64_t word; /* at one address in both */
	const struct iovec range = { &word, sizeof(word) };

	if (process_vm_readv(target, &range, 1, &range, 1, 0) < 0 ||
	    process_vm_writev(target, &range, 1, &range, 1, 0) < 0)
		return errno;
	return 0;
}

/* Gives the status of a child that exits with the errno of its copy. Target 0 is itself. */
static int run_copier(pid_t target, int *status)
{
	pid_t copier = fork();

	if (copier == 0) {
		prctl(PR_SET_DUMPABLE, 0); /* a filter may kill it */
		_exit(copy_both_ways(target ? target : getpid()));
	}
	return copier < 0 || waitpid(copier, status, 0) < 0 ? yd_errno() : 0;
}

static int try_between_siblings(int *status)
{
	int lifeline[2], rc;
	pid_t target;
	char byte;

	if (pipe(lifeline))
		return yd_errno();
	target = fork();
	if (target == 0) {
		close(lifeline[1]);
		_exit(read(lifeline[0], &byte, 1) != 0);
	}
	rc = target < 0 ? yd_errno() : run_copier(target, status);
	close(lifeline[0]);
	close(lifeline[1]);
	if (target > 0)
		waitpid(target, NULL, 0);
	return rc;
}

/* The rules of ptrace never keep a process from its own memory; only a missing call does. */
static bool call_is_blocked(void)
{
	int status = 0;

	return run_copier(0, &status) == 0 && status != 0;
}

static int yama_scope(void)
{
	FILE *file = fopen("/proc/sys/kernel/yama/ptrace_scope", "re");
	int digit = file ? fgetc(file) : '0';

	if (file)
		fclose(file);
	return digit >= '0' && digit <= '9' ? digit - '0' : 0;
}

static void explain_refusal(int error)
{
	bool blocked = call_is_blocked();
	int scope = yama_scope();

	if (blocked && prctl(PR_GET_SECCOMP) > 0) {
		doctor_say(DOCTOR_WARN, TOPIC, "refused by a seccomp filter");
		doctor_cure("allow process_vm_readv and process_vm_writev in the container's or "
			    "the service's filter");
	} else if (blocked) {
		doctor_say(DOCTOR_WARN, TOPIC, "this kernel lacks it: %s", strerror(error));
		doctor_cure("use a kernel with CONFIG_CROSS_MEMORY_ATTACH");
	} else if (scope > 0) {
		doctor_say(DOCTOR_WARN, TOPIC, "refused by Yama, whose ptrace_scope is %d", scope);
		doctor_cure("sysctl kernel.yama.ptrace_scope=0%s; that also lets a user's "
			    "processes debug each other",
			    scope > 2 ? ", after a reboot" : "");
	} else {
		doctor_say(DOCTOR_WARN, TOPIC, "refused: %s", strerror(error));
		doctor_cure("allow ptrace in SELinux or AppArmor, and run the program without "
			    "set-id bits or file capabilities");
	}
	doctor_detail("shm still works, and is slower only for memory not from yd_region_alloc()");
}

void doctor_check_process_vm(bool needed)
{
	int status = 0, rc;

	signal(SIGCHLD, SIG_DFL); /* if it was inherited as ignored, there would be no status */
	rc = try_between_siblings(&status);
	if (rc) {
		doctor_say(DOCTOR_WARN, TOPIC, "cannot start two processes to try it: %s",
			   strerror(-rc));
		doctor_cure("raise ulimit -u and ulimit -n");
	} else if (WIFSIGNALED(status)) {
		doctor_say(needed ? DOCTOR_FAIL : DOCTOR_WARN, TOPIC,
			   "a process that calls it, as on shm, is killed (%s)",
			   strsignal(WTERMSIG(status)));
		doctor_cure("have the seccomp filter allow it or return an error (systemd: "
			    "SystemCallErrorNumber=EPERM), or set YONDER_LINK=tcp");
	} else if (status) {
		explain_refusal(WEXITSTATUS(status));
	} else {
		doctor_say(DOCTOR_OK, TOPIC, "allowed between this user's processes");
	}
}
