/*
 * The stopwatch of `yonder bench` and of yonder-limits.
 *
 * Reading the clock takes about as long as the fastest operations do. So operations are timed in
 * groups that last at least METER_SAMPLE_NS, with one reading between groups, and each group gives
 * one sample: its mean. An operation slower than that is a group by itself.
 */
#ifndef YD_CLI_BENCH_METER_H
#define YD_CLI_BENCH_METER_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "cli/args.h"

#define METER_SAMPLE_NS 2000
#define METER_SIZE_MAX (1 << 30)

struct meter_settings {
	uint64_t size;
	bool bandwidth; /* many operations in flight, not one */
	int duration_ms;
	bool json;
};

struct meter_result {
	const char *op, *link;
	bool ping_pong; /* an operation is one leg of a round trip */
	uint64_t operations, samples;
	double seconds, p50_us, p99_us;
};

/* Completes at least wanted operations, and says how many. */
typedef int meter_step(void *subject, uint64_t wanted, uint64_t *done);

/* Entries for a table of options, which fill in meter_settings. */
extern struct meter_settings meter_settings;
int meter_parse_size(const char *text, void *value);
int meter_parse_mode(const char *text, void *value);
/* clang-format off */
#define METER_OPTIONS \
	{ "size", "N", "bytes in an operation, up to 1G (default: 8; in bw mode, 1M)", \
	  meter_parse_size, &meter_settings.size }, \
	{ "mode", "MODE", "lat (default), one operation at a time; or bw, many in flight", \
	  meter_parse_mode, &meter_settings.bandwidth }, \
	{ "seconds", "S", "how long to measure, after a warm-up (default: 1)", \
	  cli_parse_seconds, &meter_settings.duration_ms }, \
	{ "json", NULL, "print one JSON object", cli_parse_flag, &meter_settings.json }
/* clang-format on */

/* Once the options are parsed. From then on, a signal to end makes meter_run() fail instead. */
void meter_prepare(void);

/*
 * fork(), with parent and child pinned to the first two CPUs that are allowed. The child dies with
 * the parent. Returns a negative errno on failure.
 */
pid_t meter_fork(void);
/* Whether there was only one CPU, so that a process must yield it while it waits for the other. */
extern bool meter_one_cpu;

/* Warms up, measures, and fills in the numbers of result. */
int meter_run(meter_step *step, void *subject, struct meter_result *result);
void meter_print(const struct meter_result *result);

#endif
