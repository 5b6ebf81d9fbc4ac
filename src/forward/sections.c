/*
 * Writes a round's sections in waves. Those that continue one another become one request here, and
 * PnetCDF joins a wave's requests into one collective write for each file. It does not order those
 * that overlap, so an overlap starts a new wave.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "forward/agree.h"
#include "forward/writer.h"

#define WAVE_MAX 1024 /* bounds the search for overlaps */

struct wave {
	struct yd_section *sections[WAVE_MAX];
	size_t count;
};

static uint8_t *values_of(struct yd_section *section)
{
	return (uint8_t *)section + yd_section_header_size(section->ndims);
}

/* PnetCDF checks the bounds, but trusts the buffer to be as long as the counts say. */
static bool is_sound(const struct yd_writer *writer, const struct yd_section *section, size_t room)
{
	const struct yd_output *output;
	size_t header, bytes;
	nc_type type;
	int ndims;

	if (room < sizeof(*section) || section->file >= YD_FORWARD_FILES_MAX)
		return false;
	output = &writer->outputs[section->file];
	header = yd_section_header_size(section->ndims);
	if (!output->defined || header > room || section->bytes > room - header ||
	    ncmpi_inq_var(output->ncid, section->var, NULL, &type, &ndims, NULL, NULL) ||
	    ndims != section->ndims)
		return false;
	bytes = yd_type_size(type);
	for (int i = 0; i < ndims; i++) {
		MPI_Offset start = section->shape[i], count = section->shape[ndims + i];

		if (start < 0 || count < 1 || count > INT64_MAX - start ||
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

static bool join(struct wave *wave, struct yd_section *section)
{
	for (size_t i = 0; i < wave->count; i++)
		if (overlap(wave->sections[i], section))
			return false;
	if (wave->count && merge(wave->sections[wave->count - 1], section))
		return true;
	if (wave->count == WAVE_MAX)
		return false;
	wave->sections[wave->count++] = section;
	return true;
}

/* What follows a malformed section cannot be found, and may belong to any file. */
static void fail_all(struct yd_writer *writer)
{
	int rc = yd_forward_fail(-EBADMSG, "a compute rank's ring held a malformed section");

	for (size_t i = 0; i < YD_FORWARD_FILES_MAX; i++)
		yd_verdict_note(&writer->outputs[i].failure, rc);
}

/* Returns where the next wave starts. */
static uint8_t *gather(struct yd_writer *writer, uint8_t *at, uint8_t *end, struct wave *wave)
{
	wave->count = 0;
	while (at < end) {
		struct yd_section *section = (struct yd_section *)at;
		uint8_t *next;

		if (!is_sound(writer, section, (size_t)(end - at))) {
			fail_all(writer);
			return end;
		}
		next = values_of(section) + yd_padded(section->bytes);
		if (!join(wave, section))
			break;
		at = next;
	}
	return at;
}

/* Where a section lies in its file: within @length bytes from @offset, in each of its records. */
struct extent {
	uint64_t offset, length, records, record_size;
};

static struct extent locate(int ncid, const struct yd_section *section)
{
	const MPI_Offset *start = section->shape, *count = start + section->ndims;
	int dims[YD_FORWARD_DIMS_MAX], unlimited = -1;
	MPI_Offset base = 0, record_size = 0;
	struct extent extent;
	nc_type type = NC_NAT;
	uint64_t stride;

	ncmpi_inq_var(ncid, section->var, NULL, &type, NULL, dims, NULL);
	ncmpi_inq_varoffset(ncid, section->var, &base);
	ncmpi_inq_unlimdim(ncid, &unlimited);
	ncmpi_inq_recsize(ncid, &record_size);
	stride = yd_type_size(type);
	extent = (struct extent){ (uint64_t)base, stride, 1, (uint64_t)record_size };
	for (int i = section->ndims - 1; i >= 0; i--) {
		MPI_Offset length = 0;

		if (dims[i] == unlimited) {
			extent.offset += (uint64_t)start[i] * extent.record_size;
			extent.records = (uint64_t)count[i];
			break;
		}
		extent.offset += (uint64_t)start[i] * stride;
		extent.length += (uint64_t)(count[i] - 1) * stride;
		ncmpi_inq_dimlen(ncid, dims[i], &length);
		stride *= (uint64_t)length;
	}
	return extent;
}

/* MPI-IO does not say why a write failed, so a lack of space is found beforehand where it can be.
 */
static void reserve(struct yd_output *output, const struct yd_section *section)
{
	struct extent extent = locate(output->ncid, section);

	for (; extent.records; extent.records--, extent.offset += extent.record_size) {
		if (!fallocate(output->fd, FALLOC_FL_KEEP_SIZE, (off_t)extent.offset,
			       (off_t)extent.length))
			continue;
		if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
			yd_output_note_errno(output, "write", errno);
		return;
	}
}

static void post(struct yd_output *output, struct yd_section *section)
{
	int request;

	if (!output->failure.status)
		reserve(output, section);
	if (!output->failure.status)
		yd_output_note(output, "write",
			       ncmpi_iput_vara(output->ncid, section->var, section->shape,
					       section->shape + section->ndims, values_of(section),
					       0, MPI_DATATYPE_NULL, &request));
}

void yd_writer_write(struct yd_writer *writer, uint8_t *sections, size_t length)
{
	uint8_t *end = sections + length;
	struct {
		uint8_t more, files[YD_FORWARD_FILES_MAX];
	} any;
	struct wave wave;

	do {
		memset(&any, 0, sizeof(any));
		sections = gather(writer, sections, end, &wave);
		any.more = sections < end;
		for (size_t i = 0; i < wave.count; i++) {
			any.files[wave.sections[i]->file] = 1;
			post(&writer->outputs[wave.sections[i]->file], wave.sections[i]);
		}
		yd_agree_reduce(writer->comm, &any, sizeof(any), MPI_BYTE, MPI_BOR);
		for (size_t i = 0; i < YD_FORWARD_FILES_MAX; i++) {
			struct yd_output *output = &writer->outputs[i];

			if (any.files[i])
				yd_output_note(
					output, "write",
					ncmpi_wait_all(output->ncid, NC_REQ_ALL, NULL, NULL));
		}
	} while (any.more);
}
