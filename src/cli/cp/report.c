#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "base/wait.h"
#include "cli/cp/report.h"
#include "cli/io.h"
#include "cli/network.h"
#include "copy/copy.h"

#define SIZE_TEXT_MAX 24

/* The progress bar: one line of stderr. */
struct bar {
	uint64_t time, bytes; /* when it was last drawn */
	double rate;	      /* bytes a second, smoothed */
};

#define CELLS 16
#define SMOOTHING 0.15 /* the newest sample's weight in the rate */
#define SECONDS_SHOWN (100 * 3600)
#define ERASE_REST "\033[K"

/* "12 B" or "1.5 GiB". Returns text. */
static const char *format_size(double bytes, char text[SIZE_TEXT_MAX])
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	size_t unit = 0;

	for (; bytes >= 1023.95 && unit + 1 < ARRAY_LEN(units); unit++)
		bytes /= 1024;
	snprintf(text, SIZE_TEXT_MAX, "%.*f %s", unit ? 1 : 0, bytes, units[unit]);
	return text;
}

static void update_rate(struct bar *bar, uint64_t bytes)
{
	uint64_t now = yd_now(), gained = bytes > bar->bytes ? bytes - bar->bytes : 0;
	double rate = (double)gained * 1e9 / (double)(now - bar->time + 1);

	bar->rate = bar->bytes ? bar->rate + SMOOTHING * (rate - bar->rate) : rate;
	bar->time = now;
	bar->bytes = bytes;
}

static void format_fraction(const struct bar *bar, uint64_t total, char *text, size_t size)
{
	uint64_t done = YD_MIN(bar->bytes, total);
	double fraction = (double)done / (double)total;
	double left = (double)(total - done) / YD_MAX(bar->rate, 1e-9);
	int filled = (int)(fraction * CELLS);
	char clock[32] = "-:--:--";

	if (left < SECONDS_SHOWN)
		snprintf(clock, sizeof(clock), "%d:%02d:%02d", (int)left / 3600,
			 (int)left / 60 % 60, (int)left % 60);
	snprintf(text, size, "%3d%% [%.*s%*s] %s left  ", (int)(fraction * 100), filled,
		 "################", CELLS - filled, "", clock);
}

static void draw_bar(struct bar *bar, const struct yd_copy_progress *progress, bool as_line)
{
	char fraction[80] = "", done[SIZE_TEXT_MAX], rate[SIZE_TEXT_MAX], line[192];
	uint64_t total = progress->total_bytes, files = progress->files;
	struct winsize window;
	int columns;

	update_rate(bar, progress->bytes);
	if (total)
		format_fraction(bar, total, fraction, sizeof(fraction));
	snprintf(line, sizeof(line), "%s%s  %s/s  %" PRIu64 " file%s", fraction,
		 format_size((double)bar->bytes, done), format_size(bar->rate, rate), files,
		 files == 1 ? "" : "s");
	if (as_line) {
		fprintf(stderr, "%s\n", line);
		return;
	}
	/* One column is left free, since a line that wrapped could not be overwritten. */
	columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) || !window.ws_col ? 80 : window.ws_col;
	fprintf(stderr, "\r%.*s" ERASE_REST, columns - 1, line);
}

/* ---- The report ---- */

#define BAR_INTERVAL (200 * YD_MS)
#define LINE_INTERVAL (1000 * YD_MS)

static void erase_bar(struct cp_report *report)
{
	if (report->bar_shown)
		fputs("\r" ERASE_REST, stderr);
	report->bar_shown = false;
}

static void print_json_note(bool first, enum yd_copy_note kind, const char *path,
			    const char *reason)
{
	static const char *const kinds[] = {
		[YD_COPY_PROBLEM] = "problem",
		[YD_COPY_DIFFERS] = "differs",
		[YD_COPY_LISTED] = "listed",
		[YD_COPY_DELETED] = "deleted",
	};

	printf("%s\n  {\"kind\": \"%s\", ", first ? "" : ",", kinds[kind]);
	cli_print_json_name(path);
	if (reason) {
		fputs(", \"reason\": ", stdout);
		cli_print_json_string(reason);
	}
	putchar('}');
}

static void print_note(FILE *out, const char *prefix, const char *path, const char *reason)
{
	fputs(prefix, out);
	cli_write_name(out, path);
	if (reason) {
		fputs(": ", out);
		cli_write_name(out, reason);
	}
	fputc('\n', out);
}

static void handle_note(struct yd_copy_observer *observer, enum yd_copy_note kind, const char *path,
			const char *reason)
{
	struct cp_report *report = container_of(observer, struct cp_report, observer);

	if (kind == YD_COPY_DELETED && !report->json && !observer->verbose &&
	    !(report->flags & YD_COPY_DRY_RUN))
		return;
	pthread_mutex_lock(&report->lock);
	erase_bar(report);
	if (kind == YD_COPY_PROBLEM)
		print_note(stderr, "yonder cp: ", path, reason);
	if (report->json)
		print_json_note(!report->notes, kind, path, reason);
	else if (kind != YD_COPY_PROBLEM)
		print_note(stdout, kind == YD_COPY_DELETED ? "deleting " : "", path, reason);
	report->notes++;
	report->problems += kind == YD_COPY_PROBLEM;
	report->differences += kind == YD_COPY_DIFFERS;
	pthread_mutex_unlock(&report->lock);
}

void cp_report_open(struct cp_report *report)
{
	report->observer.note = handle_note;
	pthread_mutex_init(&report->lock, NULL);
	pthread_cond_init(&report->wake, NULL);
	if (report->json)
		fputs("{\"notes\": [", stdout);
}

static void *update_bar(void *argument)
{
	struct cp_report *report = argument;
	struct bar bar = { .time = report->started };
	uint64_t interval = report->bar_as_lines ? LINE_INTERVAL : BAR_INTERVAL;

	pthread_mutex_lock(&report->lock);
	while (!report->ended) {
		if (yd_cond_wait_until(&report->wake, &report->lock, yd_now() + interval))
			continue;
		/* A copy that was sent to the background leaves the prompt alone. */
		if (!report->bar_as_lines && tcgetpgrp(STDERR_FILENO) != getpgrp())
			continue;
		draw_bar(&bar, &report->observer.progress, report->bar_as_lines);
		report->bar_shown = !report->bar_as_lines;
	}
	erase_bar(report);
	if (report->progress)
		draw_bar(&bar, &report->observer.progress, true);
	pthread_mutex_unlock(&report->lock);
	return NULL;
}

void cp_report_start(struct cp_report *report, enum yd_link link, enum yd_protection protection)
{
	const char *terminal = secure_getenv("TERM");
	bool redraws = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
	bool wants_bar = report->progress || (redraws && !report->quiet && !report->json &&
					      !(report->flags & YD_COPY_DRY_RUN));

	report->bar_as_lines = !redraws;
	report->link = link;
	report->protection = protection;
	report->started = yd_now();
	report->has_bar =
		wants_bar && pthread_create(&report->bar_thread, NULL, update_bar, report) == 0;
}

void cp_report_stop(struct cp_report *report)
{
	pthread_mutex_lock(&report->lock);
	report->ended = yd_now();
	pthread_cond_signal(&report->wake);
	pthread_mutex_unlock(&report->lock);
	if (report->has_bar)
		pthread_join(report->bar_thread, NULL);
}

static double seconds_taken(const struct cp_report *report)
{
	return (double)(report->ended - report->started) / 1e9;
}

static void print_json_summary(const struct cp_report *report, int rc, bool ok)
{
	const struct yd_copy_progress *progress = &report->observer.progress;

	printf("],\n \"ok\": %s, \"error\": ", ok ? "true" : "false");
	if (rc)
		cli_print_json_string(yd_error_text());
	else
		fputs("null", stdout);
	if (report->route == CP_ROUTE_LOCAL)
		fputs(", \"link\": \"local\", \"protection\": \"none\"", stdout);
	else if (report->route != CP_ROUTE_LINK)
		fputs(", \"link\": \"tunnel\", \"protection\": \"rsh\"", stdout);
	else if (report->link == YD_LINK_AUTO)
		fputs(", \"link\": null, \"protection\": null", stdout);
	else
		printf(", \"link\": \"%s\", \"protection\": \"%s\"", cli_link_name(report->link),
		       cli_protection_name(report->protection));
	if (report->flags & YD_COPY_DELETE)
		printf(", \"deleted\": %" PRIu64, progress->deleted);
	printf(", \"files\": %" PRIu64 ", \"directories\": %" PRIu64 ", \"skipped\": %" PRIu64
	       ", \"bytes\": %" PRIu64 ", \"sent\": %" PRIu64 ", \"problems\": %" PRIu64
	       ", \"differences\": %" PRIu64 ", \"seconds\": %.6f}\n",
	       progress->files, progress->directories, progress->skipped, progress->bytes,
	       progress->sent, report->problems, report->differences, seconds_taken(report));
}

static void print_count(const char *before, uint64_t count, const char *noun)
{
	printf("%s%" PRIu64 " %s%s", before, count, noun, count == 1 ? "" : "s");
}

static void print_summary(const struct cp_report *report)
{
	const struct yd_copy_progress *progress = &report->observer.progress;
	bool checks = report->flags & YD_COPY_CHECK, lists = report->flags & YD_COPY_DRY_RUN;
	bool updates = !checks && report->flags & YD_COPY_UPDATE;
	double seconds = seconds_taken(report);
	uint64_t files = progress->files, skipped = progress->skipped;
	uint64_t bytes = progress->bytes, sent = progress->sent;
	/* What was sent of a file that then failed is not among the bytes. */
	double moved = (double)(checks ? bytes : YD_MIN(sent, bytes));
	char text[SIZE_TEXT_MAX];

	fputs(checks ? "checked " : lists ? "would copy " : "copied ", stdout);
	if (updates)
		printf("%" PRIu64 " of ", files - YD_MIN(skipped, files));
	print_count("", files, "file");
	printf(updates ? " (%s in all)" : ", %s", format_size((double)bytes, text));
	if (!lists)
		printf(" in %.1f s (%s/s)", seconds,
		       format_size(moved / YD_MAX(seconds, 1e-6), text));
	if (report->route == CP_ROUTE_LINK)
		printf(" over %s", cli_link_name(report->link));
	else
		fputs(report->route == CP_ROUTE_LOCAL ? " locally" : " through ssh", stdout);
	if (report->route == CP_ROUTE_FALLBACK)
		fputs(", as the data port could not be reached", stdout);
	if (report->protection == YD_PROTECTION_TLS)
		fputs(", encrypted", stdout);
	else if (report->protection == YD_PROTECTION_CRC)
		fputs(", in clear text with CRC", stdout);
	if (checks)
		print_count("; ", report->differences, "difference");
	if (!lists && !checks && (report->flags & (YD_COPY_RESUME | YD_COPY_UPDATE)))
		printf("; %" PRIu64 " already there, %s sent", skipped,
		       format_size((double)progress->sent, text));
	if (!checks && (report->flags & YD_COPY_DELETE))
		printf("; %" PRIu64 " %s", progress->deleted, lists ? "to delete" : "deleted");
	if (report->problems)
		print_count("; ", report->problems, "problem");
	if (report->problems && (report->flags & YD_COPY_DELETE))
		fputs(", so --delete is incomplete", stdout);
	putchar('\n');
}

int cp_report_close(struct cp_report *report, int rc)
{
	bool ok = !rc && !report->problems && !report->differences;

	if (report->json)
		print_json_summary(report, rc, ok);
	else if (!rc && !report->quiet)
		print_summary(report);
	pthread_cond_destroy(&report->wake);
	pthread_mutex_destroy(&report->lock);
	if (rc)
		return cli_report(rc);
	return ok ? CLI_DONE : CLI_FAILED;
}
