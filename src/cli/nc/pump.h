/*
 * A ring of chunks, and a thread that fills it from standard input or empties it to standard
 * output. Only a thread can wait for any kind of descriptor without setting O_NONBLOCK, which would
 * reach every process that shares it.
 */
#ifndef YD_CLI_NC_PUMP_H
#define YD_CLI_NC_PUMP_H

#include <pthread.h>
#include <stdbool.h>
#include <yonder.h>

#include "base/error.h"

#define NC_DATA_MAX (1 << 20)
#define NC_CHUNKS 4

/* A message starts at type, which is placed so that its data starts a cache line. */
struct nc_chunk {
	_Alignas(64) size_t length; /* of the data */
	uint8_t padding[63 - sizeof(size_t)];
	uint8_t type;
	uint8_t data[NC_DATA_MAX];
};

struct nc_progress {
	uint64_t filled, emptied; /* chunks, since the start */
	bool ended;		  /* the input has no more */
	int status;		  /* the thread's failure */
};

struct nc_pump {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct yd_queue *queue; /* woken at each step; NULL once stopped */
	struct nc_progress progress;
	char reason[YD_ERROR_MAX];
	struct nc_chunk chunks[NC_CHUNKS];
};

extern struct nc_pump nc_input, nc_output;

int nc_pumps_start(struct yd_queue *queue);
/* The threads let go of the queue. One that is in a system call ends with the process. */
void nc_pumps_stop(void);

/* Returns the thread's failure, with its sentence. */
int nc_pump_query(struct nc_pump *pump, struct nc_progress *progress);
/* Hands the next chunk on, to whoever empties the ring or to whoever fills it. */
void nc_pump_filled(struct nc_pump *pump);
void nc_pump_emptied(struct nc_pump *pump);
/* Waits until the ring is empty. Returns as nc_pump_query(). */
int nc_pump_drain(struct nc_pump *pump);

static inline struct nc_chunk *nc_pump_chunk(struct nc_pump *pump, uint64_t number)
{
	return &pump->chunks[number % NC_CHUNKS];
}

#endif
