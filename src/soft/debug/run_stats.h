/*
 * Run statistics: the counts and findings of all processes of one `yonder run`, in a file that they
 * all map. They update it as they go, so nothing is lost if one is killed. The command shares this
 * header through device/debug.h, hence the yd_ prefix.
 */
#ifndef YD_SOFT_DEBUG_RUN_STATS_H
#define YD_SOFT_DEBUG_RUN_STATS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define YD_RUN_STATS_VARIABLE "YONDER_RUN_LEDGER"
#define YD_RUN_STATS_MAGIC "yonder ledger 1"
#define YD_RUN_STATS_FINDINGS 100

enum yd_run_operation {
	YD_RUN_SENDS,
	YD_RUN_RECEIVES,
	YD_RUN_WRITES,
	YD_RUN_READS,
	YD_RUN_ATOMICS
};

#define YD_RUN_OPERATIONS (YD_RUN_ATOMICS + 1)

enum yd_run_counter {
	YD_RUN_SERVED,
	YD_RUN_FAILED,
	YD_RUN_FLUSHED,
	YD_RUN_REFUSED_CALLS,
	YD_RUN_QUEUE_PAIRS,
	YD_RUN_REGIONS,
	YD_RUN_COUNTERS,
};

/*
 * Programs that are linked with an older libyonder share the file, so its size and the offsets of
 * its members are fixed. They leave zeros in all that follows the text.
 */
struct yd_run_stats_finding {
	/* Set last; 0 if the process died before that. */
	_Atomic int32_t pid;
	char kind[44];
	char text[256];
	_Atomic uint64_t repeats;
	uint64_t offset;
	char library[80], function[144];
	uint64_t reserved;
	/*
	 * Unrelated to this finding: in all entries but the last, a word of the bitmap of matched
	 * rules.
	 */
	_Atomic uint64_t matched_rules;
};

_Static_assert(sizeof(struct yd_run_stats_finding) == 560, "the file's layout is fixed");

struct yd_run_stats {
	char magic[sizeof(YD_RUN_STATS_MAGIC)];
	struct {
		_Atomic uint64_t count, bytes;
	} operations[YD_RUN_OPERATIONS];
	_Atomic uint64_t counters[YD_RUN_COUNTERS];
	/*
	 * There is an entry for each kind and call site. All are counted, and the first are kept.
	 */
	_Atomic uint64_t entry_count;
	union {
		struct yd_run_stats_finding findings[YD_RUN_STATS_FINDINGS];
		/*
		 * Findings are counted for each kind and object. This is their number less that of
		 * the entries, modulo 2^64, since an older libyonder adds only to entry_count. It
		 * lies in the reserved word of the first entry.
		 */
		struct {
			char before_correction[offsetof(struct yd_run_stats_finding, reserved)];
			_Atomic uint64_t count_correction;
		};
		/* In the reserved word of the second entry. */
		struct {
			char before_faults[sizeof(struct yd_run_stats_finding) +
					   offsetof(struct yd_run_stats_finding, reserved)];
			_Atomic uint64_t faults_fired;
		};
		/* Two totals, in the last two words of the last finding. */
		struct {
			char before_totals[YD_RUN_STATS_FINDINGS *
						   sizeof(struct yd_run_stats_finding) -
					   2 * sizeof(uint64_t)];
			_Atomic uint64_t suppressed, leaked;
		};
	};
};

static inline uint64_t yd_run_stats_finding_count(const struct yd_run_stats *stats)
{
	return stats->entry_count + stats->count_correction;
}

/* The statistics of the run that this process has joined, or NULL. */
extern struct yd_run_stats *soft_run_stats;

/* Creates the file from a mkstemp(3) pattern. A descriptor, or a negative errno with a message. */
int yd_run_stats_create(char *path);
/* Copies the file: a mapping would raise SIGBUS if a process of the run had truncated it. */
int yd_run_stats_read(int fd, struct yd_run_stats *copy);
/* Copies an entry, with its strings terminated. False if the entry is empty. */
bool yd_run_stats_get_finding(const struct yd_run_stats *stats, size_t index,
			      struct yd_run_stats_finding *copy);
/*
 * A run within a run counts for both: adds these to the run that this process has joined, if any.
 */
void yd_run_stats_add_to_outer(const struct yd_run_stats *stats);

/* The bitmap of suppression rules that have matched, indexed by hash. Rules may share a bit. */
void yd_run_stats_mark_rule(struct yd_run_stats *stats, uint64_t hash);
bool yd_run_stats_has_rule(const struct yd_run_stats *stats, uint64_t hash);

/* Joins the run that the environment names, if it names one. */
int yd_run_stats_join(void);
/* Records a finding of this process. Returns its entry, or NULL if the file is full or absent. */
struct yd_run_stats_finding *
yd_run_stats_record_finding(const struct yd_run_stats_finding *finding);
/* Whether --check=strict is in force. */
bool yd_run_is_strict(void);

#endif
