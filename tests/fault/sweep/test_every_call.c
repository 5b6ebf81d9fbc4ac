/*
 * Fails call 1 of a scenario, then call 2, and so on, until no fault fires. A sweep is named
 * SCENARIO/LINK/SIDE/KIND/once or .../for-good.
 *
 * YONDER_TEST_LONG=1 tries every n, where the default is a seeded sample.
 * YONDER_TEST_SWEEP='heap/tcp*' chooses sweeps, and prints each of their runs.
 * YONDER_TEST_NTH=7 tries only that call.
 */
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/util.h"
#include "fault/sweep/run.h"
#include "support/internal.h"

/* Short, since a side whose calls keep failing may leave its peer to time out. */
#define SHORT_TIMEOUT_MS 500
#define SAMPLED_SWEEPS_IN 12
#define CALLS_MAX 10000

/* The last is TCP with encryption required. */
static const char *const links[] = { "shm", "tcp", "tls" };
static const char *const sides[] = { [CLIENT] = "client", [SERVER] = "server" };
static const char *const kinds[CALL_KINDS] = { "allocation", "system", "device", "openssl" };

/* Every sample has these, since they have shown faults. */
static const struct {
	const char *sweep, *call;
} regressions[] = {
	{ "connect/tcp/client/allocation/once", "calloc" }, /* a connection's event was lost */
	{ "connect/shm/server/allocation/once", "calloc" }, /* a caller was left waiting */
	{ "recover/shm/server/system/once", "statx" },	    /* a file was taken for another */
};

static struct run *run;
static uint64_t seed;
static struct tally {
	unsigned faults, errors, wrong;
} tally;

static unsigned number_in(const char *variable)
{
	const char *text = getenv(variable);

	return text ? (unsigned)strtoul(text, NULL, 10) : 0;
}

static const char *run_steps(const struct run *plan, int timeout_ms)
{
	*run = *plan;
	run->timeout_ms = timeout_ms;
	return run_scenario(run);
}

/* Only a peer whose calls keep failing may leave the other side to its time-out. */
static const char *unexplained_error(void)
{
	if (run->rc && !run->fault.fired)
		return "an error without a fault";
	if (run->fault.kind == OPENSSL_ALLOCATION && run->rc == -ELIBACC)
		return "a lack of memory was blamed on OpenSSL's configuration";
	if (run->rc == -ETIMEDOUT && !run->fault.for_good)
		return "a time-out after a single fault";
	return NULL;
}

/* A busy machine can cause a time-out by itself, so such a run is repeated with a longer one. */
static const char *judge(const struct run *plan)
{
	static const int timeouts_ms[] = { SHORT_TIMEOUT_MS, 8 * SHORT_TIMEOUT_MS, WAIT_LIMIT_MS };

	for (size_t i = 0; i < ARRAY_LEN(timeouts_ms); i++) {
		const char *wrong = run_steps(plan, timeouts_ms[i]);

		if (wrong || !unexplained_error())
			return wrong;
	}
	return unexplained_error();
}

/* Returns whether the sweep goes on. */
static bool try_call(const char *name, const struct run *plan)
{
	const char *wrong = judge(plan);

	if (wrong || (run->fault.fired && getenv("YONDER_TEST_SWEEP")))
		printf("%s %u: %s at %p: %s [%d] %s\n", name, plan->fault.nth,
		       run->fault.call ? run->fault.call : "nothing", run->fault.caller,
		       wrong ? temp_text("WRONG: %s", wrong) : "ok", run->rc, run->error_message);
	tally.faults += run->fault.fired;
	tally.errors += run->fault.fired && run->rc;
	tally.wrong += wrong != NULL;
	temp_release();
	return run->fault.fired;
}

static unsigned next_call(unsigned nth)
{
	return nth + 1;
}

/* Growing steps reach any call, and make a long sweep cost little more than a short one. */
static unsigned some_later_call(unsigned nth)
{
	return nth + 1 + (unsigned)random_below(&seed, 8 + 4 * nth);
}

static void walk(const char *name, struct run plan, unsigned (*step)(unsigned nth))
{
	do {
		plan.fault.nth = step(plan.fault.nth);
		assert_in_range(plan.fault.nth, 1, CALLS_MAX);
	} while (try_call(name, &plan));
}

static void sample(const char *name, struct run plan)
{
	if (!random_below(&seed, SAMPLED_SWEEPS_IN))
		walk(name, plan, some_later_call);
	for (size_t i = 0; i < ARRAY_LEN(regressions); i++) {
		plan.fault.only = regressions[i].call;
		if (strcmp(name, regressions[i].sweep) == 0)
			walk(name, plan, next_call);
	}
}

static void sweep(struct run plan)
{
	const char *chosen = getenv("YONDER_TEST_SWEEP");
	char name[64];

	snprintf(name, sizeof(name), "%s/%s/%s/%s/%s", plan.scenario->name, plan.link,
		 sides[plan.victim], kinds[plan.fault.kind],
		 plan.fault.for_good ? "for-good" : "once");
	if (chosen && fnmatch(chosen, name, 0))
		return;
	plan.fault.nth = number_in("YONDER_TEST_NTH");
	if (plan.fault.nth)
		try_call(name, &plan);
	else if (chosen || number_in("YONDER_TEST_LONG"))
		walk(name, plan, next_call);
	else
		sample(name, plan);
}

static void sweep_side(const struct scenario *scenario, const char *link, enum side side)
{
	for (enum call_kind kind = 0; kind < CALL_KINDS; kind++) {
		if (kind == OPENSSL_ALLOCATION && strcmp(link, "tls") != 0)
			continue;
		sweep((struct run){ scenario, link, side, { kind, .for_good = false } });
		sweep((struct run){ scenario, link, side, { kind, .for_good = true } });
	}
}

static void test_every_call_fails_in_turn(void **state)
{
	run = mmap(NULL, sizeof(*run), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_ptr_not_equal(run, MAP_FAILED);
	seed = test_seed();
	inject_hook_openssl();
	for (const struct scenario *scenario = scenarios; scenario->name; scenario++) {
		struct tally before = tally;

		for (size_t i = 0; i < ARRAY_LEN(links); i++) {
			sweep_side(scenario, links[i], CLIENT);
			sweep_side(scenario, links[i], SERVER);
		}
		if (tally.faults > before.faults)
			printf("%s: %u runs met a fault, and %u of them ended in an error\n",
			       scenario->name, tally.faults - before.faults,
			       tally.errors - before.errors);
	}
	assert_int_equal(tally.wrong, 0);
	assert_true(tally.errors > 0 || getenv("YONDER_TEST_SWEEP"));
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_every_call_fails_in_turn) };

	return run_all(tests);
}
