/* Checks this host's settings: process_vm, the limit on locked memory, and the key file. */
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "channel/protocol.h"
#include "cli/doctor/doctor.h"
#include "cli/network.h"
#include "crypto/key.h"

/* ---- Whether one process may copy another's memory ---- */

#define VM_TOPIC "process_vm"

/* Forks a child that copies from and to @target, or itself for 0, and exits with the errno. */
static int run_copier(pid_t target, int *status)
{
	static uint64_t word; /* has the same address in both processes */
	const struct iovec range = { &word, sizeof(word) };
	pid_t copier = fork();

	if (copier == 0) {
		prctl(PR_SET_DUMPABLE, 0); /* a filter may kill it */
		if (!target)
			target = getpid();
		if (process_vm_readv(target, &range, 1, &range, 1, 0) < 0 ||
		    process_vm_writev(target, &range, 1, &range, 1, 0) < 0)
			_exit(errno);
		_exit(0);
	}
	return copier < 0 || waitpid(copier, status, 0) < 0 ? yd_errno() : 0;
}

/* Siblings, because Yama gives a parent more rights over its child. */
static int try_between_siblings(int *status)
{
	int exit_pipe[2], rc;
	pid_t target;
	char byte;

	if (pipe(exit_pipe))
		return yd_errno();
	target = fork();
	if (target == 0) {
		close(exit_pipe[1]);
		_exit(read(exit_pipe[0], &byte, 1) != 0);
	}
	rc = target < 0 ? yd_errno() : run_copier(target, status);
	close(exit_pipe[0]);
	close(exit_pipe[1]);
	if (target > 0)
		waitpid(target, NULL, 0);
	return rc;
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
	int status = 0;
	/* A process may always copy its own memory, unless the system call is blocked. */
	bool blocked = run_copier(0, &status) == 0 && status != 0;
	int scope = yama_scope();

	if (blocked && prctl(PR_GET_SECCOMP) > 0) {
		doctor_report(DOCTOR_WARN, VM_TOPIC, "refused by a seccomp filter");
		doctor_hint("allow process_vm_readv and process_vm_writev in the container's or "
			    "the service's filter");
	} else if (blocked) {
		doctor_report(DOCTOR_WARN, VM_TOPIC, "this kernel lacks it: %s", strerror(error));
		doctor_hint("use a kernel with CONFIG_CROSS_MEMORY_ATTACH");
	} else if (scope > 0) {
		doctor_report(DOCTOR_WARN, VM_TOPIC, "refused by Yama, whose ptrace_scope is %d",
			      scope);
		doctor_hint("sysctl kernel.yama.ptrace_scope=0%s; that also lets a user's "
			    "processes debug each other",
			    scope > 2 ? ", after a reboot" : "");
	} else {
		doctor_report(DOCTOR_WARN, VM_TOPIC, "refused: %s", strerror(error));
		doctor_hint("allow ptrace in SELinux or AppArmor, and run the program without "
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
		doctor_report(DOCTOR_WARN, VM_TOPIC, "cannot start two processes to try it: %s",
			      strerror(-rc));
		doctor_hint("raise ulimit -u and ulimit -n");
	} else if (WIFSIGNALED(status)) {
		doctor_report(needed ? DOCTOR_FAIL : DOCTOR_WARN, VM_TOPIC,
			      "a process that calls it, as on shm, is killed (%s)",
			      strsignal(WTERMSIG(status)));
		doctor_hint("have the seccomp filter allow it or return an error (systemd: "
			    "SystemCallErrorNumber=EPERM), or set YONDER_LINK=tcp");
	} else if (status) {
		explain_refusal(WEXITSTATUS(status));
	} else {
		doctor_report(DOCTOR_OK, VM_TOPIC, "allowed between this user's processes");
	}
}

/* ---- The limit on locked memory, which bounds what an adapter can register ---- */

#define MEMLOCK_TOPIC "memlock"
/* One channel's frame buffers, at their smallest. */
#define MEMLOCK_MIN ((YD_RECEIVE_BUFFERS + YD_SEND_BUFFERS) * (uint64_t)YD_FRAME_MIN)
#define MEMLOCK_AMPLE (UINT64_C(1) << 30)

/* CAP_IPC_LOCK lifts the limit, but not inside a user namespace. No page is touched. */
static bool can_lock_beyond(size_t limit)
{
	size_t length = limit + 1;
	void *pages = mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	bool locked = pages != MAP_FAILED && mlock2(pages, length, MLOCK_ONFAULT) == 0;

	if (pages != MAP_FAILED)
		munmap(pages, length);
	return locked;
}

void doctor_check_locked_memory(bool has_adapter, bool needed)
{
	struct rlimit limit;
	uint64_t kib;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY) {
		doctor_report(DOCTOR_OK, MEMLOCK_TOPIC, "unlimited");
		return;
	}
	kib = limit.rlim_cur / 1024;
	if (!has_adapter) {
		doctor_report(DOCTOR_OK, MEMLOCK_TOPIC, "%" PRIu64 " KiB; only adapters need any",
			      kib);
	} else if (can_lock_beyond((size_t)limit.rlim_cur)) {
		doctor_report(DOCTOR_OK, MEMLOCK_TOPIC, "%" PRIu64 " KiB, which CAP_IPC_LOCK lifts",
			      kib);
	} else if (limit.rlim_cur >= MEMLOCK_AMPLE) {
		doctor_report(DOCTOR_OK, MEMLOCK_TOPIC, "%" PRIu64 " KiB", kib);
	} else {
		doctor_report(needed && limit.rlim_cur < MEMLOCK_MIN ? DOCTOR_FAIL : DOCTOR_WARN,
			      MEMLOCK_TOPIC, "%" PRIu64 " KiB, which %s", kib,
			      limit.rlim_cur < MEMLOCK_MIN
				      ? "is too little for a channel on an adapter"
				      : "bounds all queues and regions on adapters together");
		if (limit.rlim_max >= MEMLOCK_AMPLE)
			doctor_hint("ulimit -l hard");
		else
			doctor_hint("put '* - memlock unlimited' in /etc/security/limits.conf and "
				    "log in again; systemd: LimitMEMLOCK=infinity; Docker: "
				    "--ulimit memlock=-1");
	}
}

/* ---- The key file. Nothing that is derived from its content is printed ---- */

#define KEY_TOPIC "key file"
#define GUESSABLE_BELOW 16

/* Checks that the key file could be created. Shortens @path to the nearest existing directory. */
static void check_key_creatable(const char *file, char *path, enum doctor_severity severity)
{
	struct stat status;

	if (lstat(path, &status) == 0) {
		doctor_report(severity, KEY_TOPIC, "%s is a symbolic link to nothing", file);
		doctor_hint("remove the link, or restore its target");
		return;
	}
	do
		path = dirname(path);
	while (access(path, F_OK) && strlen(path) > 1);
	if (access(path, W_OK | X_OK) == 0) {
		doctor_report(DOCTOR_OK, KEY_TOPIC, "none yet; %s is made on first use", file);
		return;
	}
	doctor_report(severity, KEY_TOPIC, "%s is missing, and cannot be made in %s: %m", file,
		      path);
	doctor_hint("set XDG_CONFIG_HOME to a directory of your own, or give --key-file");
}

static bool check_key_content(const char *path, const struct stat *status,
			      enum doctor_severity severity)
{
	unsigned mode = status->st_mode & ALLPERMS;
	bool exposed = mode & (S_IRWXG | S_IRWXO);
	struct yd_key key = { 0 };
	int rc = yd_key_load(path, &key);

	yd_key_wipe(&key);
	if (rc) {
		doctor_report(severity, KEY_TOPIC, "%s", yd_error_text());
		doctor_hint("%s", rc == -EACCES ? "make it yours with chown, and chmod it to 600"
						: "put a copy of the other end's key file there");
		return false;
	}
	doctor_report(exposed ? DOCTOR_WARN : DOCTOR_OK, KEY_TOPIC, "%s, mode %03o%s", path, mode,
		      exposed ? ", is open to other users" : "");
	if (exposed)
		doctor_hint("chmod it to 600");
	if (status->st_size < GUESSABLE_BELOW) {
		doctor_report(DOCTOR_WARN, KEY_TOPIC, "it is short enough to be guessed");
		doctor_hint("use the output of 'head -c 32 /dev/urandom | base64' at both ends");
	}
	return true;
}

bool doctor_check_key(bool needed)
{
	enum doctor_severity severity = needed ? DOCTOR_FAIL : DOCTOR_WARN;
	char default_path[PATH_MAX], copy[PATH_MAX];
	const char *path = cli_network.key_file ? cli_network.key_file : default_path;
	struct stat status;

	if (path == default_path && yd_key_default_path(default_path)) {
		doctor_report(severity, KEY_TOPIC, "%s", yd_error_text());
		return false;
	}
	if (stat(path, &status) == 0) {
		if (!S_ISFIFO(status.st_mode))
			return check_key_content(path, &status, severity);
		doctor_report(DOCTOR_OK, KEY_TOPIC, "%s is a pipe, and is read only to connect",
			      path);
		return true;
	}
	if (errno == ENOENT && path == default_path) {
		check_key_creatable(default_path,
				    memcpy(copy, default_path, strlen(default_path) + 1), severity);
		return false;
	}
	doctor_report(severity, KEY_TOPIC, "cannot find %s: %m", path);
	doctor_hint("check the path and its directories' modes, or copy the other end's key "
		    "there");
	return false;
}
