/* What a client does to a server on the simulated disk, and what may be found there afterwards. */
#ifndef YD_TESTS_SCENARIO_H
#define YD_TESTS_SCENARIO_H

#include "disk.h"

#define CELLS 8 /* in each region; every change covers whole cells */
#define MOST_SPANS 3
#define MOST_STEPS 32
#define NEVER SIZE_MAX

enum region { A, B, NESTED, FOREIGN, LARGE, REGIONS };

enum action {
	END,
	START, /* the server; one that runs is stopped first */
	PLANT, /* another program makes a file and its directories, and syncs no name */
	CREATE,
	REMOVE,
	SNAPSHOT, /* of the directory that has NESTED */
	RELEASE,  /* the sync that was held goes on, and its commit is awaited */
	FLUSH,	  /* a write and a durable flush */
	REPLACE,  /* a copy puts a changed file in the place of a region */
	COMMIT,
	POST, /* a commit that is not awaited before the next step */
	HOLD, /* a second client's commit, which is held at the sync of its first region */
};

struct step {
	enum action action;
	struct span {
		enum region region;
		unsigned first, count;
	} spans[MOST_SPANS];
};

struct scenario {
	const struct step *steps;
	size_t count;
	struct disk disk;
	struct outcome {
		size_t begun, acknowledged; /* positions on the disk, or NEVER */
		int status;
		bool met_fault;
		uint64_t epoch;
		uint8_t *data; /* each cell that the step writes begins at its own place in this */
	} outcomes[MOST_STEPS];
};

/* Runs the steps on an empty disk, and carries on past those that fail. */
void scenario_run(struct scenario *scenario, const struct step *steps, struct fault fault);
void scenario_free(struct scenario *scenario);

/* What a server does to the disk in use before it listens. */
int recover_disk(void);

/*
 * Recovers the disk in use, which a crash at @position has left. Gives NULL if every acknowledged
 * change is there and every commit is whole or absent, or else what is wrong.
 */
const char *scenario_verify(const struct scenario *scenario, size_t position);

#endif
