/* The subcommands of yonder-benchmarks, and what they share. */
#ifndef YD_BENCH_BENCHMARKS_H
#define YD_BENCH_BENCHMARKS_H

#include <sched.h>
#include <stdint.h>
#include <yonder.h>

#include "cli/args.h"

extern const struct cli_command commit_benchmark, echo_benchmark, heap_benchmark, limits_benchmark,
	lock_benchmark, overhead_benchmark, scale_benchmark, snapshot_benchmark, store_benchmark,
	tls_benchmark, vector_benchmark;

#define ROUNDS_MAX 99

/* The results of a measurement that is repeated. Their median is reported. */
struct rounds {
	unsigned count;
	double values[ROUNDS_MAX];
};

/* Does @count operations. */
typedef int rounds_work(void *state, uint64_t count);

/* --seconds and --rounds. */
extern const struct cli_option rounds_options[];
extern unsigned rounds_wanted;

/* Works for one round, a batch at a time, and gives the operations per second. */
int rounds_time(rounds_work *work, void *state, uint64_t batch, double *rate);
void rounds_add(struct rounds *rounds, double value);
double rounds_median(struct rounds *rounds);

/*
 * Prints one JSON object. bench/compare compares the first subject of a row with the others, which
 * must have its unit. @link is YD_LINK_AUTO if the row names none. No text may need escaping.
 */
void print_sample(const char *row, enum yd_link link, const char *subject, double value,
		  const char *unit);

/* Reports a failure and exits at once, since others may wait for this process. Its children die. */
void exit_on_error(int rc);

/* Starting a peer pins a process to one CPU. unpin() gives it all_cpus again. */
extern cpu_set_t all_cpus;
void unpin(void);

#endif
