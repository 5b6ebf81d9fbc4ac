/* A compute rank's ring, and its channel to the I/O rank that pulls from it. */
#ifndef YD_FORWARD_RING_H
#define YD_FORWARD_RING_H

#include "forward/values.h"

struct yd_ring {
	struct yd_channel *channel;
	int io_rank;
	uint8_t *bytes;
	size_t size;
	uint64_t head, announced, tail; /* bytes ever put, reported to the I/O rank, and pulled */
	struct yd_forward_error lost;	/* set once the I/O rank or the job has failed */
};

struct yd_forward {
	struct yd_context *context;
	struct yd_ring ring;
	uint32_t revision; /* the lowest among the job's ranks */
	struct yd_forward_file *files[YD_FORWARD_FILES_MAX];
};

/* Allocates the ring of ring->size bytes, and puts its descriptor into @hello. */
int yd_ring_open(struct yd_ring *ring, struct yd_context *context, struct yd_forward_hello *hello);

/* The most bytes of values in one section. Several fit, so copying and pulling overlap. */
static inline size_t yd_ring_section_max(const struct yd_ring *ring)
{
	return ring->size / 4;
}

/* Waits for room, and appends a section with the next of @values. */
int yd_ring_put(struct yd_ring *ring, const struct yd_section *section, const MPI_Offset *start,
		const MPI_Offset *count, struct yd_values *values);

/* Has the I/O ranks carry out a command, after all earlier puts and before all later ones. */
int yd_ring_post_command(struct yd_ring *ring, struct yd_forward_msg msg, const void *body,
			 size_t length);

/* Posts a command, and returns its result. A reply sets @records, those of the command's file. */
int yd_ring_command(struct yd_ring *ring, struct yd_forward_msg msg, const void *body,
		    size_t length, MPI_Offset *records);

/* Receives the YD_FORWARD_SCHEMA that follows an open. The caller frees @out. */
int yd_ring_receive_schema(struct yd_ring *ring, struct yd_forward_msg **out, size_t *body_length);

#endif
