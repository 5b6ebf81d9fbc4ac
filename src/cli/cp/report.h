/* All that yonder cp prints: the progress bar, notes on files, and the summary or the JSON. */
#ifndef YD_CLI_CP_REPORT_H
#define YD_CLI_CP_REPORT_H

#include <pthread.h>
#include <yonder.h>

#include "copy/copy.h"

enum cp_route {
	CP_ROUTE_LINK,	   /* a connection, whose link the report names */
	CP_ROUTE_TUNNEL,   /* through the remote shell, as asked */
	CP_ROUTE_FALLBACK, /* the same, since the data port could not be reached */
	CP_ROUTE_LOCAL,
};

/* The observer of a copy. The caller zeroes it and sets the first four members. */
struct cp_report {
	unsigned flags; /* the copy's */
	bool json, quiet, progress;

	struct yd_copy_observer observer;
	enum cp_route route;
	enum yd_link link; /* YD_LINK_AUTO until there is a connection */
	enum yd_protection protection;
	uint64_t started, ended;

	pthread_mutex_t lock; /* for the output, and for what follows */
	uint64_t notes, problems, differences;
	bool has_bar, bar_shown;
	bool bar_as_lines; /* stderr cannot be overwritten */
	pthread_cond_t wake;
	pthread_t bar_thread;
};

void cp_report_open(struct cp_report *report);
/* These two go around the copy. They time it, and show a progress bar if stderr is a terminal. */
void cp_report_start(struct cp_report *report, enum yd_link link, enum yd_protection protection);
void cp_report_stop(struct cp_report *report);
/* rc is the copy's result, with its error message. Returns the exit status. */
int cp_report_close(struct cp_report *report, int rc);

#endif
