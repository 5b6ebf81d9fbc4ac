/* MPI collectives that sleep while they wait. Those of MPI itself would spin. */
#ifndef YD_FORWARD_COLLECTIVE_H
#define YD_FORWARD_COLLECTIVE_H

#include "forward/error.h"

/*
 * Lets MPI advance. MPICH may end a collective with a message unsent, and sends it only during a
 * later call. So a rank repeats this while it waits outside MPI.
 */
void yd_collective_progress(void);

/* Sends what the last collective left, before a wait during which this rank cannot call MPI. */
void yd_collective_flush(void);

/* Reduces @values in place. */
void yd_collective_reduce(MPI_Comm comm, void *values, int count, MPI_Datatype type, MPI_Op op);

/* Copies the error of the lowest failed rank to every rank, and returns its status. */
int yd_collective_error(MPI_Comm comm, struct yd_forward_error *error);

#endif
