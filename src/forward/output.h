/*
 * A netCDF file on an I/O rank. Its first failure stays in it, and ends all writing to it.
 * A function that takes a communicator is collective over the I/O ranks.
 */
#ifndef YD_FORWARD_OUTPUT_H
#define YD_FORWARD_OUTPUT_H

#include <stdbool.h>

#include "forward/definitions.h"

#define YD_OUTPUT_FAILED INT64_MAX /* in place of an end offset; wins a reduction by MPI_MAX */

struct yd_output {
	char *path; /* NULL if the slot is free */
	int ncid;
	bool defining;	  /* between commands, only before the first enddef or after a failed one */
	bool laid_out;	  /* it has a header, and fd is open */
	int fd;		  /* to reserve space, and to learn of failed write-backs */
	int64_t extended; /* the length that writes have needed */
	struct yd_forward_error failure;
};

/* Saves PnetCDF's @status as the file's error, unless the file has failed already. */
void yd_output_check(struct yd_output *output, const char *action, int status);

/* Saves an errno as the file's error, unless the file has failed already. */
void yd_output_fail(struct yd_output *output, const char *action, int error);

/*
 * After a failure of either, only yd_output_release() is left to do. @path need not end in a NUL.
 * Opening refuses a file that is open in any of the YD_FORWARD_FILES_MAX @outputs.
 */
void yd_output_create(struct yd_output *output, MPI_Comm comm, const char *path, size_t length,
		      int mode);
void yd_output_open(struct yd_output *output, const struct yd_output *outputs, MPI_Comm comm,
		    const char *path, size_t length, struct yd_definitions *schema, int *format);

/*
 * Carries out a list of definitions in define mode, and leaves that mode. A new file gets
 * @header_spare free bytes after its header.
 */
void yd_output_define(struct yd_output *output, MPI_Comm comm, const void *list, size_t length,
		      MPI_Offset header_spare);

/* Sets an attribute outside define mode. A refusal is returned, and the file goes on. */
int yd_output_put_att(struct yd_output *output, MPI_Comm comm, const void *list, size_t length);

void yd_output_fill_record(struct yd_output *output, MPI_Comm comm, int var, MPI_Offset record);

/* Reserves disk space for a section. Returns its end in the file, or YD_OUTPUT_FAILED. */
int64_t yd_output_reserve(struct yd_output *output, int var, const MPI_Offset *start,
			  const MPI_Offset *count);

/* Whether @count records from @first on lie within YD_RECORD_BYTES_MAX. */
bool yd_output_can_hold(const struct yd_output *output, MPI_Offset first, MPI_Offset count);

MPI_Offset yd_output_records(const struct yd_output *output);

/* Collective, too. */
void yd_output_sync(struct yd_output *output, bool closing);

/* Frees the slot. It does not close the file in PnetCDF. */
void yd_output_release(struct yd_output *output);

#endif
