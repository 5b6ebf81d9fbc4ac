/*
 * Writes a round's sections in groups. Sections that continue one another are merged into one
 * request, and PnetCDF joins a group's requests into one collective write for each file. It does
 * not order requests that overlap, so an overlap starts a new group.
 */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "forward/collective.h"
#include "forward/writer.h"

#define GROUP_MAX 1024 /* bounds the search for overlaps */

struct group {
	struct yd_section *sections[GROUP_MAX];
	size_t count;
};

static uint8_t *values_of(struct yd_section *section)
{
	return (uint8_t *)section + yd_section_header_size(section->ndims);
}

/* Space is reserved before PnetCDF sees a section, so its bounds are checked here. */
static bool is_within(const struct yd_output *output, int dim, MPI_Offset start, MPI_Offset count)
{
	MPI_Offset length = 0;
	int unlimited = -1;

	if (start < 0 || count < 1)
		return false;
	ncmpi_inq_unlimdim(output->ncid, &unlimited);
	if (dim == unlimited)
		return yd_output_can_hold(output, start, count);
	ncmpi_inq_dimlen(output->ncid, dim, &length);
	return count <= length - start;
}

/* PnetCDF trusts the buffer to be as long as the counts say. */
static bool is_valid(const struct yd_writer *writer, const struct yd_section *section, size_t room)
{
	const struct yd_output *output;
	int ndims, dims[YD_FORWARD_DIMS_MAX];
	size_t header, bytes;
	nc_type type;

	if (room < sizeof(*section) || section->file >= YD_FORWARD_FILES_MAX)
		return false;
	output = &writer->outputs[section->file];
	header = yd_section_header_size(section->ndims);
	if (!output->laid_out || header > room || section->bytes > room - header ||
	    ncmpi_inq_var(output->ncid, section->var, NULL, &type, &ndims, dims, NULL) ||
	    ndims != section->ndims)
		return false;
	bytes = yd_type_size(type);
	for (int i = 0; i < ndims; i++) {
		MPI_Offset count = section->shape[ndims + i];

		if (!is_within(output, dims[i], section->shape[i], count) ||
		    __builtin_mul_overflow(bytes, count, &bytes))
			return false;
	}
	return bytes == section->bytes;
}

static bool same_variable(const struct yd_section *a, const struct yd_section *b)
{
	return a->file == b->file && a->var == b->var;
}

static bool overlap(const struct yd_section *a, const struct yd_section *b)
{
	if (!same_variable(a, b))
		return false;
	for (int i = 0, n = a->ndims; i < n; i++)
		if (a->shape[i] + a->shape[n + i] <= b->shape[i] ||
		    b->shape[i] + b->shape[n + i] <= a->shape[i])
			return false;
	return true;
}

/* Grows @a by @b, which lies later in memory, if their values in a row make one section. */
static bool merge(struct yd_section *a, struct yd_section *b)
{
	int n = a->ndims, along = 0;
	MPI_Offset *count = a->shape + n;
	size_t bytes = b->bytes;

	if (!same_variable(a, b))
		return false;
	while (along < n && a->shape[along] == b->shape[along] && count[along] == 1)
		along++;
	if (along == n || a->shape[along] + count[along] != b->shape[along])
		return false;
	for (int i = 0; i < n; i++)
		if (i != along && (a->shape[i] != b->shape[i] || count[i] != b->shape[n + i]))
			return false;
	count[along] += b->shape[n + along];
	memmove(values_of(a) + a->bytes, values_of(b), bytes);
	a->bytes += bytes;
	return true;
}

static bool add_to_group(struct group *group, struct yd_section *section)
{
	for (size_t i = 0; i < group->count; i++)
		if (overlap(group->sections[i], section))
			return false;
	if (group->count && merge(group->sections[group->count - 1], section))
		return true;
	if (group->count == GROUP_MAX)
		return false;
	group->sections[group->count++] = section;
	return true;
}

/* Fills @group with the sections from @at on, and returns where the next group starts. */
static uint8_t *fill_group(struct yd_writer *writer, uint8_t *at, uint8_t *end, struct group *group)
{
	group->count = 0;
	while (at < end) {
		struct yd_section *section = (struct yd_section *)at;
		uint8_t *next;

		if (!is_valid(writer, section, (size_t)(end - at))) {
			int rc = yd_forward_fail(-EBADMSG,
						 "a compute rank's ring held a malformed section");

			/* What follows a malformed section cannot be found, and may belong to any
			 * file. */
			for (size_t i = 0; i < YD_FORWARD_FILES_MAX; i++)
				yd_forward_error_save(&writer->outputs[i].failure, rc);
			return end;
		}
		next = values_of(section) + yd_padded(section->bytes);
		if (!add_to_group(group, section))
			break;
		at = next;
	}
	return at;
}

/*
 * ROMIO reads the gaps between sections and writes them back, and past the file's end it writes
 * whatever its buffer held. All I/O ranks extend to the same @end, so none cuts off another's data.
 */
static void extend(struct yd_output *output, int64_t end)
{
	struct stat status;

	if (end <= output->extended)
		return;
	output->extended = end;
	if (fstat(output->fd, &status) || (status.st_size < end && ftruncate(output->fd, end)))
		yd_output_fail(output, "extend", errno);
}

static void write_file(struct yd_output *output, size_t file, const struct group *group)
{
	for (size_t i = 0; i < group->count && !output->failure.status; i++) {
		struct yd_section *section = group->sections[i];
		int request;

		if (section->file == file)
			yd_output_check(output, "write",
					ncmpi_iput_vara(output->ncid, section->var, section->shape,
							section->shape + section->ndims,
							values_of(section), 0, MPI_DATATYPE_NULL,
							&request));
	}
	yd_output_check(output, "write", ncmpi_wait_all(output->ncid, NC_REQ_ALL, NULL, NULL));
}

/* Returns whether any I/O rank has @more. A file that has failed on one is written by none. */
static bool write_group(struct yd_writer *writer, const struct group *group, bool more)
{
	int64_t ends[YD_FORWARD_FILES_MAX + 1] = { [YD_FORWARD_FILES_MAX] = more };

	for (size_t i = 0; i < group->count; i++) {
		const struct yd_section *section = group->sections[i];
		size_t file = section->file;
		int64_t end = yd_output_reserve(&writer->outputs[file], section->var,
						section->shape, section->shape + section->ndims);

		if (end > ends[file])
			ends[file] = end;
	}
	yd_collective_reduce(writer->comm, ends, YD_FORWARD_FILES_MAX + 1, MPI_INT64_T, MPI_MAX);
	for (size_t file = 0; file < YD_FORWARD_FILES_MAX; file++) {
		if (!ends[file] || ends[file] == YD_OUTPUT_FAILED)
			continue;
		extend(&writer->outputs[file], ends[file]);
		write_file(&writer->outputs[file], file, group);
	}
	return ends[YD_FORWARD_FILES_MAX];
}

void yd_writer_write(struct yd_writer *writer, uint8_t *sections, size_t length)
{
	uint8_t *end = sections + length;
	struct group group;

	do
		sections = fill_group(writer, sections, end, &group);
	while (write_group(writer, &group, sections < end));
}
