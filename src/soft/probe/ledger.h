/*
 * What the processes of one run have done, in a file that they all map. They write it as they go,
 * so one that is killed has still had its say.
 */
#ifndef YD_SOFT_PROBE_LEDGER_H
#define YD_SOFT_PROBE_LEDGER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define SOFT_LEDGER_VARIABLE "YONDER_RUN_LEDGER"
#define SOFT_LEDGER_MAGIC "yonder ledger 1"
#define SOFT_LEDGER_FINDINGS 100

enum soft_operation { SOFT_SENDS, SOFT_RECEIVES, SOFT_WRITES, SOFT_READS, SOFT_ATOMICS };

#define SOFT_OPERATIONS (SOFT_ATOMICS + 1)

enum soft_counter {
	SOFT_SERVED,
	SOFT_FAILED,
	SOFT_FLUSHED,
	SOFT_REFUSED_CALLS,
	SOFT_QUEUE_PAIRS,
	SOFT_REGIONS,
	SOFT_COUNTERS,
};

struct soft_finding {
	/* Set last; 0 if the process died before that. */
	_Atomic int32_t pid;
	char kind[44];
	char sentence[YD_ERROR_MAX];
};

struct soft_ledger {
	char magic[sizeof(SOFT_LEDGER_MAGIC)];
	struct {
		_Atomic uint64_t count, bytes;
	} operations[SOFT_OPERATIONS];
	_Atomic uint64_t counters[SOFT_COUNTERS];
	/* Of all findings; the first ones are kept. */
	_Atomic uint64_t finding_count;
	struct soft_finding findings[SOFT_LEDGER_FINDINGS];
};

/* The run's, if SOFT_PROBE_STATS is on. */
extern struct soft_ledger *soft_ledger;

/* The path is a pattern of mkstemp(3). 0, or a negative errno with a sentence. */
int soft_ledger_create(char *path, struct soft_ledger **out);
void soft_ledger_note(struct soft_ledger *ledger, int pid, const char *kind, const char *sentence);

/* Joins the run that the environment names, if it names one. */
int soft_ledger_join(void);
/* Makes a finding of this process count. */
void soft_ledger_charge(const char *kind, const char *sentence);
bool soft_findings_are_fatal(void);

#endif
