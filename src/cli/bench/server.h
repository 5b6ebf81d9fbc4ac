/* A server of a benchmark's own, and a directory for it. */
#ifndef YD_CLI_BENCH_SERVER_H
#define YD_CLI_BENCH_SERVER_H

#include <limits.h>

#include "cli/bench/process.h"

/* For a bench_process_main: serves until the parent is done, and returns the exit status. */
int bench_serve(struct bench_process *process, const char *address,
		const struct yd_server_options *options);

/* A new one in cli_temp_directory(). Returns an exit status. */
int bench_directory_create(char directory[PATH_MAX]);
void bench_directory_remove(const char *directory);

#endif
