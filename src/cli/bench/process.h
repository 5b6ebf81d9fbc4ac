/* The peer process of a benchmark. */
#ifndef YD_CLI_BENCH_PROCESS_H
#define YD_CLI_BENCH_PROCESS_H

#include <sys/types.h>
#include <yonder.h>

struct bench_process {
	pid_t pid; /* 0 in the peer itself */
	int socket;
	char address[YD_ADDRESS_MAX];
};

/* The peer's whole life. Returns its exit status, having reported any failure. */
typedef int bench_process_main(struct bench_process *process, const void *argument);

/* Returns an exit status: CLI_DONE once the peer listens on process->address. */
int bench_process_start(bench_process_main *run, const void *argument,
			struct bench_process *process);
/*
 * Ends the peer after a failure here, so that it does not report the same one from its side. If @rc
 * says that the peer failed first, it gets the time to say why.
 */
void bench_process_abandon(struct bench_process *process, int rc);
/* Lets the peer go, or kills it if status is a failure. Returns the status of the two together. */
int bench_process_finish(struct bench_process *process, int status);

/* In the peer: tell the parent process->address; wait until it calls bench_process_finish(). */
int bench_process_announce(struct bench_process *process);
void bench_process_linger(struct bench_process *process);

#endif
