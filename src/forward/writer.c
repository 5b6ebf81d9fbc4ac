#include "forward/writer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "forward/collective.h"

#define HEADER_SPARE 8192 /* bytes after a new header, so that later attributes move no data */

static bool opens_file(uint32_t kind)
{
	return kind == YD_FORWARD_CREATE || kind == YD_FORWARD_OPEN;
}

static int fail_arguments(const struct yd_output *output, uint32_t kind)
{
	if (opens_file(kind))
		return yd_forward_fail(-EINVAL,
				       "the compute ranks differ in a file's path or mode");
	return yd_forward_fail(-EINVAL, "the compute ranks differ in the %s of %s",
			       kind == YD_FORWARD_FILL_RECORD ? "record to fill"
							      : "definitions or attribute values",
			       output->path);
}

/* Returns a refusal that leaves the file as it was. Any other failure is saved in @output. */
static int dispatch(const struct yd_writer *writer, struct yd_output *output,
		    struct yd_round *round)
{
	MPI_Comm comm = writer->comm;
	const struct yd_forward_msg *msg = round->command;
	const void *body = msg + 1;
	size_t length = round->body_length;

	if (round->bodies_differ && msg->kind == YD_FORWARD_PUT_ATT)
		return fail_arguments(output, msg->kind);
	if (round->bodies_differ)
		yd_forward_error_save(&output->failure, fail_arguments(output, msg->kind));
	switch (msg->kind) {
	case YD_FORWARD_CREATE:
		yd_output_create(output, comm, body, length, (int)msg->value);
		break;
	case YD_FORWARD_OPEN:
		yd_output_open(output, writer->outputs, comm, body, length, &round->schema,
			       &round->format);
		break;
	case YD_FORWARD_ENDDEF:
		yd_output_define(output, comm, body, length, writer->header_spare);
		break;
	case YD_FORWARD_PUT_ATT:
		return yd_output_put_att(output, comm, body, length);
	case YD_FORWARD_FILL_RECORD:
		yd_output_fill_record(output, comm,
				      length == sizeof(int32_t) ? *(const int32_t *)body
								: NC_GLOBAL,
				      (MPI_Offset)msg->value);
		break;
	default:
		yd_output_sync(output, msg->kind == YD_FORWARD_CLOSE);
	}
	return 0;
}

static void execute(struct yd_writer *writer, struct yd_round *round)
{
	struct yd_output *output = &writer->outputs[round->command->file];
	uint32_t kind = round->command->kind;

	if (opens_file(kind) ? output->path != NULL : !output->path) {
		yd_forward_error_save(&round->error,
				      yd_forward_fail(-EBADF, "a command names the wrong file"));
		return;
	}
	if (opens_file(kind))
		output->failure.status = 0;
	yd_forward_error_save(&round->error, dispatch(writer, output, round));
	if (yd_collective_error(writer->comm, &output->failure))
		round->error = output->failure;
	if (kind == YD_FORWARD_CLOSE || (opens_file(kind) && output->failure.status))
		yd_output_release(output);
	round->records = yd_output_records(output);
}

/* FNV-1a. It only has to catch ranks that pass different arguments by mistake. */
static uint64_t digest(const void *bytes, size_t length)
{
	uint64_t hash = 0xcbf29ce484222325;

	for (size_t i = 0; i < length; i++)
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
	return hash;
}

/*
 * Returns whether every I/O rank has a command, and records whether the commands differ. After an
 * OR across the ranks, a bit is set in both x and ~x only if the ranks differ in it.
 */
static bool compare_commands(struct yd_writer *writer, struct yd_round *round)
{
	const struct yd_forward_msg *msg = round->command;
	uint64_t call = msg ? (uint64_t)msg->kind << 32 | msg->file : 0;
	uint64_t body = msg ? digest(msg, sizeof(*msg) + round->body_length) : 0;
	struct {
		uint64_t absent, call, not_call, body, not_body;
	} any = { !msg, call, round->calls_differ ? UINT64_MAX : ~call, body,
		  round->bodies_differ ? UINT64_MAX : ~body };

	yd_collective_reduce(writer->comm, &any, sizeof(any), MPI_BYTE, MPI_BOR);
	round->calls_differ = any.call & any.not_call;
	round->bodies_differ = any.body & any.not_body;
	return msg && !any.absent;
}

void yd_writer_round(struct yd_writer *writer, struct yd_round *round)
{
	yd_writer_write(writer, round->sections, round->length);
	round->answered = compare_commands(writer, round);
	if (!round->answered)
		return;
	round->last = round->calls_differ || round->command->kind == YD_FORWARD_FINALIZE;
	if (round->calls_differ)
		yd_forward_error_save(
			&round->error,
			yd_forward_fail(-EINVAL,
					"the compute ranks made different collective calls"));
	if (!round->last)
		execute(writer, round);
}

/* Open MPI 6 dropped ROMIO. The loaded library is asked, since it may be newer than the header. */
static bool is_open_mpi_with_romio(void)
{
	static const char prefix[] = "Open MPI v";
	char version[MPI_MAX_LIBRARY_VERSION_STRING];
	int length;

	return MPI_Get_library_version(version, &length) == MPI_SUCCESS &&
	       strncmp(version, prefix, strlen(prefix)) == 0 &&
	       strtol(version + strlen(prefix), NULL, 10) < 6;
}

void yd_writer_open(struct yd_writer *writer, MPI_Comm comm, uint32_t revision)
{
	writer->comm = comm;
	/* Each I/O rank works out a file's layout by itself, and one of revision 0 leaves no room.
	 */
	writer->header_spare = revision ? HEADER_SPARE : 0;
	/* ompio, Open MPI's default MPI-IO, reports a failed write as a success. ROMIO does not. */
	if (is_open_mpi_with_romio())
		(void)setenv("OMPI_MCA_io", "^ompio", 0);
}

void yd_writer_close(struct yd_writer *writer)
{
	for (size_t i = 0; i < YD_FORWARD_FILES_MAX; i++)
		yd_output_release(&writer->outputs[i]);
}
