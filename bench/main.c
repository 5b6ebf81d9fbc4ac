/* yonder-benchmarks: the measurements that `yonder bench` lacks, as JSON for bench/compare. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "benchmarks.h"
#include "cli/network.h"

static const struct cli_command *const benchmarks[] = {
	&limits_benchmark, &vector_benchmark, &overhead_benchmark, &scale_benchmark,
	&store_benchmark,  &lock_benchmark,   &commit_benchmark,   &heap_benchmark,
	&echo_benchmark,   &tls_benchmark,    &snapshot_benchmark,
};

cpu_set_t all_cpus;
unsigned rounds_wanted = 5;
static int round_ms = 100;

static int parse_rounds(const char *text, void *value)
{
	uint64_t count;

	if (cli_parse_size(text, &count) || count < 1 || count > ROUNDS_MAX)
		return yd_fail(-EINVAL, "'%s' is not from 1 to %d", text, ROUNDS_MAX);
	*(unsigned *)value = (unsigned)count;
	return 0;
}

const struct cli_option rounds_options[] = {
	{ "seconds", "S", "the length of a round (default: 0.1)", cli_parse_seconds, &round_ms },
	{ "rounds", "N", "how many make a median (default: 5)", parse_rounds, &rounds_wanted },
	{ 0 },
};

int rounds_time(rounds_work *work, void *state, uint64_t batch, double *rate)
{
	int rc = work(state, batch); /* warms up */
	uint64_t start = yd_now(), elapsed, done = 0;

	if (rc)
		return rc;
	do {
		rc = work(state, batch);
		if (rc)
			return rc;
		done += batch;
		elapsed = yd_now() - start;
	} while (elapsed < YD_MS * (unsigned)round_ms);
	*rate = (double)done * 1e9 / (double)elapsed;
	return 0;
}

void rounds_add(struct rounds *rounds, double value)
{
	rounds->values[rounds->count++] = value;
}

static int compare(const void *first, const void *second)
{
	double a = *(const double *)first, b = *(const double *)second;

	return (a > b) - (a < b);
}

double rounds_median(struct rounds *rounds)
{
	qsort(rounds->values, rounds->count, sizeof(double), compare);
	return (rounds->values[(rounds->count - 1) / 2] + rounds->values[rounds->count / 2]) / 2;
}

void print_sample(const char *row, enum yd_link link, const char *subject, double value,
		  const char *unit)
{
	printf("{\"row\": \"%s\", \"link\": \"%s\", \"subject\": \"%s\", \"value\": %.6g, "
	       "\"unit\": \"%s\"}\n",
	       row, link == YD_LINK_AUTO ? "" : cli_link_name(link), subject, value, unit);
	fflush(stdout); /* a child that is forked later must not print it again */
}

void exit_on_error(int rc)
{
	if (rc)
		_exit(cli_report(rc));
}

void unpin(void)
{
	sched_setaffinity(0, sizeof(all_cpus), &all_cpus);
}

static const char *short_name(const struct cli_command *benchmark)
{
	return strchr(benchmark->name, ' ') + 1;
}

int main(int argc, char **argv)
{
	bool wants_help = argc == 2 && strcmp(argv[1], "--help") == 0;
	FILE *help = wants_help ? stdout : stderr;

	if (sched_getaffinity(0, sizeof(all_cpus), &all_cpus))
		return cli_report(yd_fail(yd_errno(), "cannot read this process's CPUs: %m"));
	for (size_t i = 0; argc > 1 && i < ARRAY_LEN(benchmarks); i++)
		if (strcmp(argv[1], short_name(benchmarks[i])) == 0)
			return cli_run(benchmarks[i], argc - 1, argv + 1);
	fputs("Usage: yonder-benchmarks BENCHMARK [--help | OPTION...]\n"
	      "Print a JSON object for each measurement. bench/compare makes a report of them.\n\n",
	      help);
	for (size_t i = 0; i < ARRAY_LEN(benchmarks); i++)
		fprintf(help, "  %-10s%s\n", short_name(benchmarks[i]), benchmarks[i]->summary);
	return wants_help ? cli_finish(CLI_DONE) : CLI_USAGE;
}
