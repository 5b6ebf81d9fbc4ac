#include "rounds.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"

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

int rounds_time(rounds_work *work, void *subject, uint64_t batch, double *rate)
{
	int rc = work(subject, batch); /* warms up */
	uint64_t start = yd_now(), elapsed, done = 0;

	if (rc)
		return rc;
	do {
		rc = work(subject, batch);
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

const char *rounds_verdict(bool met)
{
	return met ? "met" : "missed";
}
