/* The parsers of sizes and times, by example and against 128-bit arithmetic. */
#include <inttypes.h>
#include <stdio.h>

#include "base/units.h"
#include "base/util.h"
#include "support/support.h"

#define REFUSED UINT64_MAX
#define ROUNDS 100000

__extension__ typedef unsigned __int128 wide;

struct row {
	const char *text;
	uint64_t value;
};

static void check_size(const char *text, uint64_t want)
{
	uint64_t got = REFUSED;
	int rc = yd_size_parse(text, &got);

	if (got != want || (rc != 0) != (want == REFUSED))
		fail_msg("'%s' gave %" PRIu64 ", not %" PRIu64, text, got, want);
}

static void check_time(const char *text, uint64_t want)
{
	uint64_t got = REFUSED;
	bool valid = yd_time_parse(text, 1000, &got);

	if (got != want || valid == (want == REFUSED))
		fail_msg("'%s' gave %" PRIu64 ", not %" PRIu64, text, got, want);
}

static void test_sizes(void **state)
{
	static const struct row rows[] = {
		{ "010", 10 },
		{ "1.5G", 1610612736 },
		{ "10 MB", 10000000 },
		{ "4096B", 4096 },
		{ ".5k", 512 },
		{ "1.0000000000000000000000000000000000000001K", 1025 },
		{ "9223372036854775807", INT64_MAX },
		{ "9223372036854775.807kB", INT64_MAX },
	};
	static const char *const refused[] = {
		"",
		".",
		"K",
		"1.",
		"1.K",
		"1.000",
		"1.5B",
		"1,5G",
		"1 ",
		"1  K",
		"1K ",
		"1K\r",
		"-1",
		"1i",
		"1iB",
		"1BB",
		"1Mb",
		"1K1",
		"1.2.3K",
		"8192P",
		"9223372036854775808",
		"9223372036854775.8071kB",
		"18446744073709551617",
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		check_size(rows[i].text, rows[i].value);
	for (size_t i = 0; i < ARRAY_LEN(refused); i++)
		check_size(refused[i], REFUSED);
}

static void test_times(void **state)
{
	static const struct row rows[] = {
		{ "2", 2000 },	      { "0s", 0 },	    { "30 s", 30000 },
		{ "1h30m", 5400000 }, { "1m1s1ms", 61001 },
	};
	static const char *const refused[] = {
		"",	 "s",	 "-1s", "1m30", "1s1m",	 "1s1s",
		"0.5ms", "1,5s", "1us", "1s ",	"1.2.3", "9223372036854775s808ms",
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		check_time(rows[i].text, rows[i].value);
	for (size_t i = 0; i < ARRAY_LEN(refused); i++)
		check_time(refused[i], REFUSED);
}

/* Writes a random number with @unit. Returns its value, rounded up, or REFUSED if too large. */
static uint64_t random_quantity(uint64_t *seed, const struct row *unit, char text[64], bool *exact)
{
	unsigned shift = (unsigned)random_below(seed, 64);
	uint64_t digits = random_next(seed) >> shift, divisor = 1;
	int places = (int)random_below(seed, 8);
	wide product = (wide)digits * unit->value, value;

	for (int i = 0; i < places; i++)
		divisor *= 10;
	if (places)
		snprintf(text, 64, "%" PRIu64 ".%0*" PRIu64 "%s", digits / divisor, places,
			 digits % divisor, unit->text);
	else
		snprintf(text, 64, "%" PRIu64 "%s", digits, unit->text);
	*exact = product % divisor == 0;
	value = product / divisor + !*exact;
	return value > INT64_MAX ? REFUSED : (uint64_t)value;
}

static void test_random_quantities(void **state)
{
	static const struct row sizes[] = {
		{ "k", 1 << 10 },	    { "Mi", 1 << 20 },	  { "GIB", 1 << 30 },
		{ "Tib", 1ULL << 40 },	    { "P", 1ULL << 50 },  { "kB", 1000 },
		{ "mb", 1000000 },	    { "GB", 1000000000 }, { "TB", 1000000000000 },
		{ "PB", 1000000000000000 },
	};
	static const struct row times[] = {
		{ "", 1000 },	{ "ms", 1 },	  { "S", 1000 },    { "sec", 1000 },
		{ "m", 60000 }, { "min", 60000 }, { "h", 3600000 }, { "d", 86400000 },
	};
	uint64_t seed = test_seed(), want;
	char text[64];
	bool exact;

	for (size_t i = 0; i < ROUNDS; i++) {
		want = random_quantity(&seed, &sizes[i % ARRAY_LEN(sizes)], text, &exact);
		check_size(text, want);
		want = random_quantity(&seed, &times[i % ARRAY_LEN(times)], text, &exact);
		check_time(text, exact ? want : REFUSED);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_sizes),
					    cmocka_unit_test(test_times),
					    cmocka_unit_test(test_random_quantities) };

	return run_all(tests);
}
