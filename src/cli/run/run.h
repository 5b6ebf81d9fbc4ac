/* The parts of `yonder run`. One that fails returns a negative errno, with an error message. */
#ifndef YD_CLI_RUN_RUN_H
#define YD_CLI_RUN_RUN_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#include "cli/args.h"
#include "device/debug.h"

#define RUN_LIBRARY "libibverbs.so.1"
/* An empty library beside RUN_LIBRARY, which only claims librdmacm's soname. */
#define RUN_CM_LIBRARY "librdmacm.so.1"

/* Prints a line as a failure does, and carries on. */
#define run_warn(...) cli_report(yd_fail(-EINVAL, __VA_ARGS__))

/* ---- files.c ---- */

/* The directory of RUN_LIBRARY, under a name that the dynamic loader's lists can hold. */
int run_find_library(char directory[PATH_MAX]);
/* A path in a directory that only this user can write. */
int run_private_path(const char *name, char path[PATH_MAX]);
int run_join(char path[PATH_MAX], const char *directory, const char *name);
/* Whether two paths lead to one file, or would once it is created. */
bool run_is_same_file(const char *one, const char *other);

/* Writes the tree of --sysfs for the devices that are configured, and gives its root. */
int run_write_sysfs(char root[PATH_MAX]);

/* ---- program.c ---- */

/* Replaces this process with the command. On failure it prints why, and returns an exit status. */
int run_exec(char **command);

/* Runs the command as a child and relays signals until it ends. Signals then stay blocked. */
int run_supervise(char **command, int *status);
/* Takes a status of waitpid(): dies of the child's signal, or returns its exit status. */
int run_exit_like_child(int status);

/* ---- report.c ---- */

struct run_reporting {
	bool stats, expect_traffic;
	const char *report;
};

bool run_reporting_wanted(const struct run_reporting *reporting);
/* Empties the file of --report if it holds a report, which a run that cannot start would leave. */
void run_clear_old_report(const struct run_reporting *reporting);
/* Supervises the command, and reports what it did. Returns the launcher's exit status. */
int run_and_report(const struct run_reporting *reporting, char **command);

#endif
