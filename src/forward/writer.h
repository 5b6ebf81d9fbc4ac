/* An I/O rank's MPI side: every PnetCDF call happens in a round, which all I/O ranks join. */
#ifndef YD_FORWARD_WRITER_H
#define YD_FORWARD_WRITER_H

#include "forward/output.h"

struct yd_writer {
	MPI_Comm comm;
	MPI_Offset header_spare;
	struct yd_output outputs[YD_FORWARD_FILES_MAX];
};

struct yd_round {
	uint8_t *sections; /* as they were in the rings */
	size_t length;
	/* Set once all of this rank's compute ranks wait in a command, with empty rings. */
	const struct yd_forward_msg *command;
	size_t body_length;
	bool calls_differ, bodies_differ;

	bool answered; /* every I/O rank had the command, so error is its result */
	bool last;     /* the server stops after this round */
	struct yd_forward_error error;
	MPI_Offset records; /* of the command's file */
	/* Of a file that the command opened. The caller clears the list. */
	struct yd_definitions schema;
	int format;
};

void yd_writer_open(struct yd_writer *writer, MPI_Comm comm, uint32_t revision);

/* PnetCDF keeps any file that is still open: closing is collective, and a rank may be gone. */
void yd_writer_close(struct yd_writer *writer);

/* Collective. Merges and writes sections. Merging overwrites the buffer. */
void yd_writer_write(struct yd_writer *writer, uint8_t *sections, size_t length);

/* Collective. Writes the round's sections, and then carries out its command if all have it. */
void yd_writer_round(struct yd_writer *writer, struct yd_round *round);

#endif
