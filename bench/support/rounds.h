/* Measurements that are repeated, and of which the median counts. */
#ifndef YD_BENCH_ROUNDS_H
#define YD_BENCH_ROUNDS_H

#include <stdbool.h>
#include <stdint.h>

#include "cli/args.h"

#define ROUNDS_MAX 99

struct rounds {
	unsigned count;
	double values[ROUNDS_MAX];
};

/* Does count operations. */
typedef int rounds_work(void *subject, uint64_t count);

/* --seconds and --rounds, and the value of the second. */
extern const struct cli_option rounds_options[];
extern unsigned rounds_wanted;

/* Works for one round, a batch at a time, and gives the operations per second. */
int rounds_time(rounds_work *work, void *subject, uint64_t batch, double *rate);
void rounds_add(struct rounds *rounds, double value);
double rounds_median(struct rounds *rounds);
const char *rounds_verdict(bool met);

#endif
