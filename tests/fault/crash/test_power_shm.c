/* Power cuts and disk errors, with the store's own code on a simulated disk. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/util.h"
#include "scenario.h"
#include "store/disk/journal.h"

/* The linker makes these. NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl*) */
extern const struct sync_site *const __start_sync_sites[], *const __stop_sync_sites[];

static const struct step names_and_flushes[] = {
	{ START },
	{ CREATE, { { A } } },
	{ FLUSH, { { A, 0, 3 } } },
	{ CREATE, { { NESTED } } },
	{ FLUSH, { { NESTED, 7, 1 } } },
	{ SNAPSHOT, { { NESTED } } },
	{ REMOVE, { { A } } },
	{ PLANT, { { FOREIGN } } },
	{ FLUSH, { { FOREIGN, 2, 2 } } },
	{ START },
	{ CREATE, { { A } } },
	{ REMOVE, { { NESTED } } },
	{ END },
};

static const struct step commits[] = {
	{ START },
	{ CREATE, { { A } } },
	{ CREATE, { { B } } },
	{ COMMIT, { { A, 0, 2 }, { B, 3, 2 }, { A, 6, 1 } } },
	{ FLUSH, { { A, 1, 2 } } }, /* which no replay may undo */
	{ COMMIT, { { B, 0, 4 }, { A, 4, 1 } } },
	{ COMMIT, { { B, 2, 1 } } }, /* shorter than the record before it */
	{ REMOVE, { { B } } },
	{ CREATE, { { B } } }, /* which no replay may reach */
	{ START },
	{ COMMIT, { { A, 0, 1 }, { B, 7, 1 } } },
	{ FLUSH, { { B, 7, 1 } } },
	{ COMMIT, { { A, 5, 1 } } },
	{ REPLACE, { { A, 5, 1 } } },
	{ END },
};

static const struct step commits_together[] = {
	{ START },
	{ CREATE, { { A } } },
	{ CREATE, { { B } } },
	{ POST, { { A, 0, 2 }, { B, 0, 1 } } },
	{ POST, { { A, 1, 2 }, { B, 1, 1 } } },
	{ POST, { { B, 0, 3 } } },
	{ POST, { { A, 2, 2 }, { B, 2, 2 } } },
	{ FLUSH, { { A, 0, 4 } } },
	{ POST, { { A, 6, 1 }, { B, 6, 1 } } },
	{ POST, { { A, 6, 2 } } },
	{ COMMIT, { { B, 4, 4 } } },
	{ COMMIT, { { B, 4, 1 } } }, /* whose body goes after the last one */
	{ COMMIT, { { B, 5, 1 } } }, /* and in front of it */
	{ END },
};

/* While one record is unfinished, others go to a second file of the journal. */
static const struct step past_a_slow_file[] = {
	{ START },
	{ CREATE, { { A } } },
	{ CREATE, { { B } } },
	{ COMMIT, { { B, 0, 2 } } },
	{ HOLD, { { A, 0, 3 } } },
	{ COMMIT, { { B, 0, 2 } } },
	{ FLUSH, { { B, 1, 1 } } },
	{ COMMIT, { { B, 2, 2 } } },
	{ RELEASE },
	{ COMMIT, { { B, 3, 2 }, { A, 2, 1 } } }, /* in the first file again */
	{ FLUSH, { { A, 0, 1 } } },
	{ END },
};

/* One that the server spools to its disk as it arrives. */
static const struct step large_commit[] = {
	{ START },
	{ CREATE, { { LARGE } } },
	{ CREATE, { { A } } },
	{ COMMIT, { { LARGE, 0, 7 }, { A, 0, 1 } } },
	{ COMMIT, { { A, 0, 2 } } },
	{ END },
};

/* Each change is tried again, at once and after a restart. */
static const struct step retries[] = {
	{ START },
	{ CREATE, { { A } } },
	{ CREATE, { { B } } },
	{ COMMIT, { { A, 0, 2 }, { B, 0, 1 } } },
	{ COMMIT, { { A, 1, 2 }, { B, 1, 1 } } },
	{ COMMIT, { { A, 2, 2 }, { B, 2, 1 } } },
	{ FLUSH, { { A, 1, 1 } } },
	{ FLUSH, { { A, 2, 1 } } },
	{ START },
	{ COMMIT, { { A, 7, 1 }, { B, 7, 1 } } },
	{ FLUSH, { { A, 3, 1 } } },
	{ END },
};

static const struct step *const scenarios[] = { names_and_flushes, commits, commits_together,
						past_a_slow_file, large_commit };

struct trial {
	const struct scenario *scenario;
	struct cut cut;
	unsigned depth; /* how many recoveries in a row are cut short too */
	char finding[1024];
};

static size_t recoveries;

static bool is_long(void)
{
	return getenv("YONDER_TEST_LONG");
}

/* A recovery costs thirty times as much there, and the search itself needs no sanitizer. */
static bool is_sanitized(void)
{
	const char *sanitizers = getenv("YONDER_SANITIZE");

	return sanitizers && *sanitizers && !is_long();
}

/* Whether to pass over a crash at this position. Most is at stake just before each sync. */
static bool is_passed_over(const struct scenario *scenario, size_t position)
{
	if (position == scenario->disk.count || is_long())
		return false;
	if (scenario->steps == large_commit && is_sanitized())
		return true;
	return (scenario->steps == large_commit || is_sanitized()) &&
	       scenario->disk.ops[position].type != OP_SYNC;
}

static bool survives(struct disk *remains, const char *how, void *context)
{
	struct trial *trial = context;
	struct cut again = { remains->count, trial->cut.removed, is_long() };
	const char *wrong;
	bool good;

	recoveries++;
	disk_use(remains, (struct fault){ 0 });
	wrong = scenario_verify(trial->scenario, trial->cut.position);
	if (wrong)
		snprintf(trial->finding, sizeof(trial->finding), "%s", wrong);
	good = !wrong;
	if (trial->depth) {
		trial->depth--;
		while (good && again.position++ < remains->count)
			good = cut_every_way(remains, again, survives, trial);
		trial->depth++;
	}
	if (!good) {
		size_t used = strlen(trial->finding);

		snprintf(trial->finding + used, sizeof(trial->finding) - used, "; after a crash %s",
			 how);
	}
	return good;
}

/* Crashes at each position from that of the trial's cut on. */
static bool survives_all(struct trial *trial)
{
	const struct disk *disk = &trial->scenario->disk;

	for (; trial->cut.position <= disk->count; trial->cut.position++)
		if (!is_passed_over(trial->scenario, trial->cut.position) &&
		    !cut_every_way(disk, trial->cut, survives, trial))
			return false;
	return true;
}

static void print_history(const struct scenario *scenario)
{
	static const char *const types[] = { "write", "grow", "truncate",
					     "name",  "sync", "failed sync" };

	for (size_t i = 0; i < scenario->disk.count; i++) {
		const struct op *op = &scenario->disk.ops[i];

		for (size_t step = 0; step < scenario->count; step++)
			if (scenario->outcomes[step].begun == i)
				print_error("step %zu gives %d\n", step,
					    scenario->outcomes[step].status);
		print_error("%4zu: %s of %d, %zu+%zu %s\n", i, types[op->type], op->node,
			    (size_t)op->offset, (size_t)op->length, op->name);
	}
}

static void assert_survives_all(struct trial *trial)
{
	if (survives_all(trial))
		return;
	print_history(trial->scenario);
	fail_msg("%s", trial->finding);
}

static void run_without_faults(struct scenario *scenario, const struct step *steps)
{
	scenario_run(scenario, steps, (struct fault){ 0 });
	for (size_t i = 0; i < scenario->count; i++)
		assert_ok(scenario->outcomes[i].status);
}

static void test_power_cut_anywhere(void **state)
{
	for (size_t i = 0; i < ARRAY_LEN(scenarios); i++) {
		struct scenario scenario;
		struct trial trial = { &scenario, { .random_ways = is_long() ? 16 : 3 } };

		run_without_faults(&scenario, scenarios[i]);
		trial.depth = is_long() ? scenarios[i] != large_commit
					: scenarios[i] == commits && !is_sanitized();
		assert_survives_all(&trial);
		scenario_free(&scenario);
	}
	print_message("%zu crashes recovered from\n", recoveries);
}

/* A sync that only recovery makes is missed only if recovery is cut short. */
static bool is_missed(const struct scenario *runs, size_t count, const struct sync_site *site)
{
	for (unsigned depth = 0; depth <= 1; depth++) {
		for (size_t i = 0; i < count; i++) {
			struct trial trial = { &runs[i], { 0, site, 2 }, depth };

			if (survives_all(&trial))
				continue;
			print_message("without %s:%ld, %s\n", strrchr(site->file, '/') + 1,
				      site->line, trial.finding);
			return true;
		}
	}
	return false;
}

static void test_removing_any_sync_is_caught(void **state)
{
	const struct sync_site *const *sites = __start_sync_sites;
	size_t count = ((uintptr_t)__stop_sync_sites - (uintptr_t)sites) / sizeof(void *);
	struct scenario runs[2];

	assert_true(count > 0);
	run_without_faults(&runs[0], commits);
	run_without_faults(&runs[1], names_and_flushes);
	for (size_t i = 0; i < (is_sanitized() ? 1 : count); i++)
		if (!is_missed(runs, ARRAY_LEN(runs), sites[i]))
			fail_msg("nothing is lost without the sync at %s:%ld", sites[i]->file,
				 sites[i]->line);
	for (size_t i = 0; i < ARRAY_LEN(runs); i++)
		scenario_free(&runs[i]);
}

/* The step during which the disk first failed, or the scenario's length. */
static size_t find_failed_step(const struct scenario *scenario)
{
	size_t step = 0;

	while (step < scenario->count && !scenario->outcomes[step].met_fault)
		step++;
	return step;
}

static void assert_reported(const struct scenario *scenario, size_t step, int error)
{
	/* It may have been that of a later commit, posted with this one. */
	while (!scenario->outcomes[step].status && scenario->steps[step].action == POST)
		step++;
	/* Or that of a step which ran while this one was held. */
	if (scenario->steps[step].action == HOLD)
		while (!scenario->outcomes[step].status && scenario->steps[step].action != RELEASE)
			step++;
	if (scenario->outcomes[step].status == -error)
		return;
	/* A server that has a state starts on a full disk. */
	if (step && scenario->steps[step].action == START && error == ENOSPC &&
	    !scenario->outcomes[step].status)
		return;
	/* Once a name is made or removed, the error must leave the outcome open. */
	if (scenario->outcomes[step].status == -EIO &&
	    (scenario->steps[step].action == CREATE || scenario->steps[step].action == REMOVE ||
	     scenario->steps[step].action == SNAPSHOT))
		return;
	print_history(scenario);
	fail_msg("step %zu does not report \"%s\"", step, strerror(error));
}

/* Of a region or the journal, that is: a draft is thrown away. */
static bool has_failed_sync(const struct disk *disk)
{
	for (const struct op *op = disk->ops; op < disk->ops + disk->count; op++)
		if (op->type == OP_FAILED_SYNC && op->node % 2 == 0)
			return !yd_file_is_removed(FD_BASE + op->node);
	return false;
}

static void assert_reported_until_restart(const struct scenario *scenario, size_t failed_step)
{
	enum action action = scenario->steps[failed_step].action;
	size_t step = failed_step + 1;

	if (action < FLUSH)
		return;
	for (; step < scenario->count && scenario->steps[step].action != START; step++)
		if (scenario->steps[step].action == action && has_failed_sync(&scenario->disk))
			assert_int_not_equal(scenario->outcomes[step].status, 0);
	for (; step < scenario->count; step++)
		assert_ok(scenario->outcomes[step].status);
}

/* False once the scenario ends before the fault comes. */
static bool try_fault(const struct step *steps, struct fault fault)
{
	struct scenario scenario;
	struct trial trial = { &scenario, { .random_ways = is_long() ? 4 : 0 } };
	size_t failed_step;

	scenario_run(&scenario, steps, fault);
	failed_step = find_failed_step(&scenario);
	if (failed_step < scenario.count) {
		assert_reported(&scenario, failed_step, fault.error);
		if (steps == retries && !fault.lasting)
			assert_reported_until_restart(&scenario, failed_step);
		trial.cut.position = scenario.disk.count;
		if (is_long() ? steps != large_commit : steps == retries && !is_sanitized())
			trial.cut.position = scenario.outcomes[failed_step].begun;
		assert_survives_all(&trial);
	}
	scenario_free(&scenario);
	return failed_step < scenario.count;
}

/* Fails the first change or sync, then the second, and so on. */
static void try_faults(const struct step *steps, struct fault fault)
{
	while (try_fault(steps, fault))
		fault.after++;
	assert_true(fault.after > 10);
}

static void test_disk_errors(void **state)
{
	try_faults(retries, (struct fault){ EIO });
	if (is_sanitized())
		return;
	try_faults(retries, (struct fault){ ENOSPC, .lasting = true });
	try_faults(names_and_flushes, (struct fault){ ENOSPC });
	try_faults(commits_together, (struct fault){ ENOSPC });
	try_faults(past_a_slow_file, (struct fault){ EIO });
	for (size_t i = 0; is_long() && i < ARRAY_LEN(scenarios); i++) {
		try_faults(scenarios[i], (struct fault){ EIO });
		try_faults(scenarios[i], (struct fault){ EIO, .lasting = true });
	}
}

/* ---- Damage ---- */

#define HEADER_SUM_AT (YD_JOURNAL_HEADER_SIZE - 8)

static const struct step one_commit[] = {
	{ START },
	{ CREATE, { { A } } },
	{ CREATE, { { NESTED } } },
	{ COMMIT, { { A, 7, 1 }, { NESTED, 0, 1 } } },
	{ END },
};

/* A disk on which the commit's record is sealed, and nothing of it is applied. */
struct sealed {
	struct scenario scenario;
	size_t position, length;
	int node;
	uint8_t journal[8 * SECTOR];
};

static bool is_seal(const struct op *op)
{
	return op->type == OP_WRITE && !op->offset && op->length == YD_JOURNAL_HEADER_SIZE &&
	       yd_get_le32(op->data + 16) == YD_JOURNAL_SEALED;
}

static void seal(struct sealed *sealed)
{
	struct disk until;

	run_without_faults(&sealed->scenario, one_commit);
	until = sealed->scenario.disk;
	while (until.count && !is_seal(&until.ops[until.count - 1]))
		until.count--;
	assert_true(until.count > 0);
	sealed->position = until.count;
	sealed->node = until.ops[until.count - 1].node;
	disk_use(&until, (struct fault){ 0 });
	sealed->length =
		(size_t)disk_load(".yonder/journal", sizeof(sealed->journal), sealed->journal);
	assert_in_range(sealed->length, YD_JOURNAL_BODY, sizeof(sealed->journal));
}

/* Recovers with another journal. A refusal must name it, and change neither it nor a region. */
static int recover_with(const struct sealed *sealed, const uint8_t *journal, size_t length)
{
	struct disk disk = { 0 };
	size_t before;
	int rc, state = -1;

	for (size_t i = 0; i < sealed->position; i++) {
		struct op op = sealed->scenario.disk.ops[i];

		op.owned = NULL;
		if (op.node != sealed->node)
			disk_append(&disk, &op);
	}
	disk_append(&disk, &(struct op){ OP_WRITE, sealed->node, true, 0, length, journal });
	before = disk.count;
	disk_use(&disk, (struct fault){ 0 });
	rc = recover_disk();
	if (rc)
		assert_contains(yd_error_text(), "simulated/.yonder/journal");
	/* Only the state may be written. */
	assert_ok(yd_file_open_directory(FD_BASE + ROOT, ".yonder", &state));
	assert_ok(yd_file_open(state, "state", false, &state));
	for (const struct op *op = disk.ops + before; rc && op < disk.ops + disk.count; op++)
		assert_true(op->type == OP_NAME
				    ? strcmp(op->name, YD_JOURNAL_FILE) != 0
				    : op->type == OP_SYNC || FD_BASE + op->node == state);
	assert_int_equal(disk_load("a", 0, &(char){ 0 }), CELLS * 2 * SECTOR);
	assert_int_equal(disk_load("new/er/c", 0, &(char){ 0 }), CELLS * 2 * SECTOR);
	disk_free(&disk);
	return rc;
}

static void test_any_damage_to_a_journal_is_refused(void **state)
{
	static struct sealed sealed;

	seal(&sealed);
	assert_ok(recover_with(&sealed, sealed.journal, sealed.length));
	for (size_t at = 0; at < sealed.length; at += is_sanitized() ? 11 : 1) {
		bool is_padding = at >= YD_JOURNAL_HEADER_SIZE && at < YD_JOURNAL_BODY;
		int want = at / 4 == 3 ? -EPROTONOSUPPORT : -EBADMSG;

		assert_rc(recover_with(&sealed, sealed.journal, at), -EBADMSG);
		sealed.journal[at] ^= 0x10;
		assert_rc(recover_with(&sealed, sealed.journal, sealed.length),
			  is_padding ? 0 : want);
		sealed.journal[at] ^= 0x10;
	}
	scenario_free(&sealed.scenario);
}

/* Wrong numbers and names under right checksums are refused, or stay within the regions. */
static void test_a_journal_is_not_trusted(void **state)
{
	static struct sealed sealed;
	uint8_t journal[sizeof(sealed.journal)];
	uint64_t random = test_seed();
	unsigned refusals = 0;

	seal(&sealed);
	for (unsigned i = 0; i < 300; i++) {
		const size_t places[] = { 16 + random_below(&random, 48),
					  YD_JOURNAL_BODY +
						  random_below(&random, YD_JOURNAL_ENTRY_SIZE),
					  sealed.length - 1 - random_below(&random, 60) };
		int rc;

		memcpy(journal, sealed.journal, sizeof(journal));
		journal[places[i % 3]] = (uint8_t)(random_next(&random) >> (56 + i % 8));
		yd_put_le64(journal + 48, XXH3_64bits(journal + YD_JOURNAL_BODY,
						      sealed.length - YD_JOURNAL_BODY));
		yd_put_le64(journal + HEADER_SUM_AT, XXH3_64bits(journal, HEADER_SUM_AT));
		rc = recover_with(&sealed, journal, sealed.length);
		if (rc != -ESTALE && rc)
			assert_rc(rc, -EBADMSG);
		refusals += rc != 0;
	}
	assert_in_range(refusals, 30, 299);
	scenario_free(&sealed.scenario);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_power_cut_anywhere),
		cmocka_unit_test(test_removing_any_sync_is_caught),
		cmocka_unit_test(test_disk_errors),
		cmocka_unit_test(test_any_damage_to_a_journal_is_refused),
		cmocka_unit_test(test_a_journal_is_not_trusted),
	};

	return run_all(tests);
}
