/* Creates, joins and merges the file of run statistics. */
#include "soft/debug/run_stats.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/io.h"
#include "base/signals.h"
#include "soft/debug/debug.h"

#define RULE_WORDS (YD_RUN_STATS_FINDINGS - 1)

struct yd_run_stats *soft_run_stats;

/* The process that has a strict finding and no run to report it to. A forked child starts clean. */
static _Atomic pid_t failing_pid;

int yd_run_stats_create(char *path)
{
	const size_t length = sizeof(YD_RUN_STATS_MAGIC);
	int fd = yd_private_mkstemp(path), rc;

	if (fd < 0)
		return yd_fail(yd_errno(), "cannot make %s: %m", path);
	/* On a full disk, a store to a hole would kill the program. */
	errno = YD_NO_SIGNAL(posix_fallocate(fd, 0, sizeof(struct yd_run_stats)));
	if (!errno && YD_NO_SIGNAL(pwrite(fd, YD_RUN_STATS_MAGIC, length, 0)) == (ssize_t)length)
		return fd;
	rc = yd_fail(yd_errno(), "cannot write %s: %m", path);
	close(fd);
	unlink(path);
	return rc;
}

static bool has_run_stats_size(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && status.st_size == sizeof(struct yd_run_stats);
}

int yd_run_stats_read(int fd, struct yd_run_stats *copy)
{
	ssize_t length = pread(fd, copy, sizeof(*copy), 0);

	if (length < 0)
		return yd_fail(yd_errno(), "cannot read the run's statistics file: %m");
	if (length != sizeof(*copy) || !has_run_stats_size(fd))
		return yd_fail(
			-EIO,
			"a process resized the run's statistics file, so its counts are lost");
	return 0;
}

static int open_run_stats(const char *path, struct yd_run_stats **out)
{
	int fd = YD_NEW_FD(open(path, O_RDWR | O_CLOEXEC)), rc = 0;
	char magic[sizeof(YD_RUN_STATS_MAGIC)];
	void *memory;

	if (fd < 0)
		return yd_fail(yd_errno(), "cannot open the run's statistics file, %s: %m", path);
	if (!has_run_stats_size(fd) || pread(fd, magic, sizeof(magic), 0) != sizeof(magic) ||
	    memcmp(magic, YD_RUN_STATS_MAGIC, sizeof(magic)) != 0) {
		close(fd);
		return yd_fail(-EINVAL, "%s is not a statistics file of this version of yonder",
			       path);
	}
	memory = mmap(NULL, sizeof(**out), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		rc = yd_fail(yd_errno(), "cannot map %s: %m", path);
	else
		*out = memory;
	close(fd);
	return rc;
}

/* Returns the entry in the file, or NULL if there is room only to count it. */
static struct yd_run_stats_finding *add_finding(struct yd_run_stats *stats,
						const struct yd_run_stats_finding *finding)
{
	uint64_t index = stats->entry_count++;
	struct yd_run_stats_finding *copy;

	if (index >= YD_RUN_STATS_FINDINGS)
		return NULL;
	copy = &stats->findings[index];
	memcpy(copy->kind, finding->kind, sizeof(copy->kind));
	memcpy(copy->text, finding->text, sizeof(copy->text));
	memcpy(copy->library, finding->library, sizeof(copy->library));
	memcpy(copy->function, finding->function, sizeof(copy->function));
	copy->offset = finding->offset;
	copy->repeats = finding->repeats;
	copy->pid = finding->pid;
	return copy;
}

void yd_run_stats_mark_rule(struct yd_run_stats *stats, uint64_t hash)
{
	stats->findings[hash / 64 % RULE_WORDS].matched_rules |= UINT64_C(1) << hash % 64;
}

bool yd_run_stats_has_rule(const struct yd_run_stats *stats, uint64_t hash)
{
	return stats->findings[hash / 64 % RULE_WORDS].matched_rules >> hash % 64 & 1;
}

/* A process that could not report would let the run pass, so it gets no device. */
int yd_run_stats_join(void)
{
	const char *path = secure_getenv(YD_RUN_STATS_VARIABLE);
	int rc;

	if (!path || !*path)
		return 0;
	rc = open_run_stats(path, &soft_run_stats);
	if (!rc)
		soft_debug_enable(SOFT_DEBUG_STATS);
	if (rc != -ENOENT)
		return rc;
	soft_debug_log("%s is gone, so this process does not count towards the run", path);
	return 0;
}

struct yd_run_stats_finding *yd_run_stats_record_finding(const struct yd_run_stats_finding *finding)
{
	if (soft_run_stats)
		return add_finding(soft_run_stats, finding);
	if (yd_run_is_strict())
		failing_pid = getpid();
	return NULL;
}

bool yd_run_is_strict(void)
{
	const char *mode = secure_getenv("YONDER_RUN_CHECK");

	return mode && strcmp(mode, "strict") == 0;
}

/* Without a launcher, the process fails itself, after the device's other destructors. */
__attribute__((destructor(101))) static void fail_for_findings(void)
{
	if (!failing_pid || failing_pid != getpid())
		return;
	(void)fflush(NULL);
	soft_debug_log("the check is strict, so its findings fail this process");
	_exit(EXIT_FAILURE);
}

static void copy_text(char *to, const char *from, size_t size)
{
	memcpy(to, from, size - 1);
	to[size - 1] = '\0';
}

bool yd_run_stats_get_finding(const struct yd_run_stats *stats, size_t index,
			      struct yd_run_stats_finding *copy)
{
	const struct yd_run_stats_finding *finding = &stats->findings[index];

	copy->pid = finding->pid;
	copy_text(copy->kind, finding->kind, sizeof(copy->kind));
	copy_text(copy->text, finding->text, sizeof(copy->text));
	copy_text(copy->library, finding->library, sizeof(copy->library));
	copy_text(copy->function, finding->function, sizeof(copy->function));
	copy->offset = finding->offset;
	copy->repeats = finding->repeats;
	return copy->pid;
}

void yd_run_stats_add_to_outer(const struct yd_run_stats *stats)
{
	struct yd_run_stats *outer = soft_run_stats;
	uint64_t unlisted = stats->entry_count;
	struct yd_run_stats_finding finding;

	if (!outer)
		return;
	for (size_t i = 0; i < YD_RUN_OPERATIONS; i++) {
		outer->operations[i].count += stats->operations[i].count;
		outer->operations[i].bytes += stats->operations[i].bytes;
	}
	for (size_t i = 0; i < YD_RUN_COUNTERS; i++)
		outer->counters[i] += stats->counters[i];
	for (size_t i = 0; i < YD_RUN_STATS_FINDINGS && unlisted; i++) {
		if (!yd_run_stats_get_finding(stats, i, &finding))
			continue;
		add_finding(outer, &finding);
		unlisted--;
	}
	outer->entry_count += unlisted;
	outer->count_correction += stats->count_correction;
	outer->suppressed += stats->suppressed;
	outer->leaked += stats->leaked;
	outer->faults_fired += stats->faults_fired;
	for (size_t i = 0; i < RULE_WORDS; i++)
		outer->findings[i].matched_rules |= stats->findings[i].matched_rules;
}
