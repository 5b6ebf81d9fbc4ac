/*
 * A supervised run: collects the statistics of its processes, prints them as text or JSON, and
 * decides whether it passed. The programs could have written anything into the statistics.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/args.h"
#include "cli/io.h"
#include "cli/run/run.h"

/* The most call sites, and the most rules, that a strict failure lists. */
#define LISTED_MAX 10

/* How every report begins. */
#define REPORT_START "{\n  \"version\": 1,\n  \"passed\": "

#define warn_strict(...) run_warn("--check=strict: " __VA_ARGS__)

static const char *const operations[YD_RUN_OPERATIONS] = {
	[YD_RUN_SENDS] = "sends", [YD_RUN_RECEIVES] = "receives", [YD_RUN_WRITES] = "writes",
	[YD_RUN_READS] = "reads", [YD_RUN_ATOMICS] = "atomics",
};

static const struct {
	const char *key, *label;
} counters[YD_RUN_COUNTERS] = {
	[YD_RUN_SERVED] = { "served", "served for peers" },
	[YD_RUN_FAILED] = { "failed", "failed requests" },
	[YD_RUN_FLUSHED] = { "flushed", "flushed requests" },
	[YD_RUN_REFUSED_CALLS] = { "refused_calls", "refused calls" },
	[YD_RUN_QUEUE_PAIRS] = { "queue_pairs", "queue pairs" },
	[YD_RUN_REGIONS] = { "regions", "regions" },
};

static uint64_t operation_count(const struct yd_run_stats *stats)
{
	uint64_t count = stats->counters[YD_RUN_SERVED];

	for (size_t i = 0; i < YD_RUN_OPERATIONS; i++)
		count += stats->operations[i].count;
	return count;
}

/* Returns whether they were written. There is nowhere to say that they were not. */
static bool print_stats(const struct yd_run_stats *stats)
{
	clearerr(stderr);
	fputs("yonder run: in all processes\n", stderr);
	for (size_t i = 0; i < YD_RUN_OPERATIONS; i++)
		fprintf(stderr, "  %-16s %12" PRIu64 " %16" PRIu64 " bytes\n", operations[i],
			stats->operations[i].count, stats->operations[i].bytes);
	for (size_t i = 0; i < YD_RUN_COUNTERS; i++)
		fprintf(stderr, "  %-16s %12" PRIu64 "\n", counters[i].label, stats->counters[i]);
	fprintf(stderr, "  %-16s %12" PRIu64 "\n", "findings", yd_run_stats_finding_count(stats));
	fprintf(stderr, "  %-16s %12" PRIu64 "\n", "suppressed", stats->suppressed);
	fprintf(stderr, "  %-16s %12" PRIu64 "\n", "leaked objects", stats->leaked);
	fprintf(stderr, "  %-16s %12" PRIu64 "\n", "faults fired", stats->faults_fired);
	return !ferror(stderr);
}

/* Several processes may have the same finding. */
static bool repeats_earlier(const struct yd_run_stats *stats, size_t index,
			    const struct yd_run_stats_finding *finding)
{
	struct yd_run_stats_finding other;

	for (size_t i = 0; i < index; i++)
		if (yd_run_stats_get_finding(stats, i, &other) && other.offset == finding->offset &&
		    strcmp(other.kind, finding->kind) == 0 &&
		    strcmp(other.library, finding->library) == 0)
			return true;
	return false;
}

static void print_call_sites(const struct yd_run_stats *stats)
{
	struct yd_run_stats_finding finding;
	size_t count = 0;

	for (size_t i = 0; i < YD_RUN_STATS_FINDINGS; i++) {
		if (!yd_run_stats_get_finding(stats, i, &finding) ||
		    repeats_earlier(stats, i, &finding) || count++ >= LISTED_MAX)
			continue;
		if (finding.offset)
			warn_strict("%s by %s%s%s+0x%" PRIx64, finding.kind, finding.function,
				    *finding.function ? " in " : "", finding.library,
				    finding.offset);
		else
			warn_strict("%s by %s", finding.kind,
				    *finding.library ? finding.library : "?");
	}
	if (count > LISTED_MAX || stats->entry_count > YD_RUN_STATS_FINDINGS)
		warn_strict("the list is cut short; --report has up to %d entries",
			    YD_RUN_STATS_FINDINGS);
}

static void print_unmatched_rules(const struct yd_run_stats *stats)
{
	size_t position = 0, count = 0;
	const char *rule;

	while ((rule = yd_run_next_unmatched_suppression(stats, &position)))
		if (count++ < LISTED_MAX)
			warn_strict("the suppression '%s' matched nothing", rule);
	if (count > LISTED_MAX)
		warn_strict("%zu more matched nothing", count - LISTED_MAX);
}

static void write_name(FILE *out, const char *key, const char *name)
{
	fprintf(out, ", \"%s\": ", key);
	if (*name)
		cli_write_json_string(out, name);
	else
		fputs("null", out);
}

static void write_findings(FILE *out, const struct yd_run_stats *stats)
{
	struct yd_run_stats_finding finding;
	bool any = false;

	fprintf(out, "  \"finding_count\": %" PRIu64 ",\n  \"findings\": [",
		yd_run_stats_finding_count(stats));
	for (size_t i = 0; i < YD_RUN_STATS_FINDINGS; i++) {
		if (!yd_run_stats_get_finding(stats, i, &finding))
			continue;
		fprintf(out, "%s\n    { \"pid\": %d, \"kind\": ", any ? "," : "", finding.pid);
		cli_write_json_string(out, finding.kind);
		fputs(", \"text\": ", out);
		cli_write_json_string(out, finding.text);
		write_name(out, "library", finding.library);
		write_name(out, "function", finding.function);
		fprintf(out, ", \"offset\": %" PRIu64 ", \"count\": %" PRIu64 " }", finding.offset,
			finding.repeats + 1);
		any = true;
	}
	fputs(any ? "\n  ]\n" : "]\n", out);
}

static void write_report(FILE *out, const struct yd_run_stats *stats, char **command, int status,
			 bool passed)
{
	fprintf(out, REPORT_START "%s,\n", passed ? "true" : "false");
	fputs("  \"command\": [", out);
	for (char **word = command; *word; word++) {
		fputs(word == command ? "" : ", ", out);
		cli_write_json_string(out, *word);
	}
	if (WIFEXITED(status))
		fprintf(out, "],\n  \"status\": %d,\n  \"signal\": null,\n", WEXITSTATUS(status));
	else
		fprintf(out, "],\n  \"status\": null,\n  \"signal\": %d,\n", WTERMSIG(status));
	for (size_t i = 0; i < YD_RUN_OPERATIONS; i++)
		fprintf(out, "  \"%s\": { \"count\": %" PRIu64 ", \"bytes\": %" PRIu64 " },\n",
			operations[i], stats->operations[i].count, stats->operations[i].bytes);
	for (size_t i = 0; i < YD_RUN_COUNTERS; i++)
		fprintf(out, "  \"%s\": %" PRIu64 ",\n", counters[i].key, stats->counters[i]);
	fprintf(out, "  \"suppressed\": %" PRIu64 ",\n  \"leaked_objects\": %" PRIu64 ",\n",
		stats->suppressed, stats->leaked);
	fprintf(out, "  \"faults_fired\": %" PRIu64 ",\n", stats->faults_fired);
	write_findings(out, stats);
	fputs("}\n", out);
}

/* ---- The run ---- */

/*
 * Root's programs may change their user, and must still be counted. So root's statistics file is
 * open to whoever knows its name, which cannot be guessed or listed, and is only in their
 * environment. Returns its descriptor.
 */
static int create_run_stats(char path[PATH_MAX])
{
	uint64_t secret[2] = { 0 };
	bool open_to_all = !geteuid() && getrandom(secret, sizeof(secret), 0) == sizeof(secret);
	char name[64];
	int rc, fd;

	snprintf(name, sizeof(name), "ledger-%" PRIx64 "%" PRIx64 "XXXXXX", secret[0], secret[1]);
	rc = run_private_path(name, path);
	fd = rc ? rc : yd_run_stats_create(path);
	if (fd < 0)
		return fd;
	if (open_to_all)
		(void)fchmod(fd, DEFFILEMODE);
	if (setenv(YD_RUN_STATS_VARIABLE, path, 1)) {
		close(fd);
		unlink(path);
		return yd_fail_memory();
	}
	return fd;
}

/* Whether the run meets --check=strict and --expect-traffic. Prints why if it does not. */
static bool passes_checks(const struct run_reporting *reporting, const struct yd_run_stats *stats)
{
	uint64_t findings = yd_run_is_strict() ? yd_run_stats_finding_count(stats) : 0;
	bool idle = reporting->expect_traffic && !operation_count(stats);

	if (findings) {
		warn_strict("%" PRIu64 " finding%s", findings, findings == 1 ? "" : "s");
		print_call_sites(stats);
		print_unmatched_rules(stats);
	}
	if (idle)
		run_warn("--expect-traffic: no RDMA operation completed");
	return !findings && !idle;
}

static int run_and_collect(char **command, struct yd_run_stats *stats, int *status)
{
	char path[PATH_MAX];
	int rc = yd_run_stats_join();
	int fd = rc ? rc : create_run_stats(path);

	if (fd < 0)
		return fd;
	rc = run_supervise(command, status);
	unlink(path);
	if (!rc)
		rc = yd_run_stats_read(fd, stats);
	close(fd);
	if (!rc)
		yd_run_stats_add_to_outer(stats);
	return rc;
}

static int cannot_write(const char *path)
{
	return cli_report(yd_fail(yd_errno(), "--report: cannot write %s: %m", path));
}

static bool holds_report(const char *path)
{
	char start[sizeof(REPORT_START)] = "";
	struct stat status;
	FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
	bool found = file && fread(start, sizeof(start) - 1, 1, file) == 1 &&
		     strcmp(start, REPORT_START) == 0;

	if (file)
		fclose(file);
	return found;
}

void run_clear_old_report(const struct run_reporting *reporting)
{
	if (reporting->report && holds_report(reporting->report) && truncate(reporting->report, 0))
		run_warn("--report: cannot empty the earlier report in %s: %m", reporting->report);
}

bool run_reporting_wanted(const struct run_reporting *reporting)
{
	return reporting->stats || reporting->report || reporting->expect_traffic;
}

int run_and_report(const struct run_reporting *reporting, char **command)
{
	/* The report is opened first, so that a bad path costs no run. */
	FILE *report = reporting->report ? fopen(reporting->report, "we") : NULL;
	static struct yd_run_stats stats;
	int rc, status;
	bool printed, passed;

	if (reporting->report && !report)
		return cannot_write(reporting->report);
	rc = run_and_collect(command, &stats, &status);
	if (rc) {
		if (report)
			fclose(report);
		return cli_report(rc);
	}
	printed = !reporting->stats || print_stats(&stats);
	passed = passes_checks(reporting, &stats) && printed && !status;
	if (report) {
		write_report(report, &stats, command, status, passed);
		rc = ferror(report);
		if (fclose(report) || rc)
			passed = cannot_write(reporting->report) == CLI_DONE;
	}
	if (status)
		return run_exit_like_child(status);
	return passed ? CLI_DONE : CLI_FAILED;
}
