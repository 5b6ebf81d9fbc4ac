#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>
#include <yonder/commit.h>

#include "base/error.h"
#include "base/util.h"
#include "cli/commands.h"
#include "cli/io.h"
#include "cli/network.h"
#include "cli/store/input.h"
#include "cli/store/pipeline.h"

static uint64_t offset;
static bool atomic;

/* Posts the next part of the input; *length is 0 at its end. */
static int post_part(struct cli_pipeline *pipeline, int fd, struct yd_remote *remote, uint64_t at,
		     size_t *length)
{
	int rc = cli_pipeline_full(pipeline) ? cli_pipeline_wait(pipeline, NULL) : 0;

	if (rc)
		return rc;
	rc = cli_read_fully(fd, "standard input", pipeline->slot_size, cli_pipeline_next(pipeline),
			    length);
	if (rc || *length == 0)
		return rc;
	return cli_pipeline_post(pipeline, yd_post_write, remote, at, *length);
}

static int store_input(struct cli_client *client, int fd, struct yd_remote *remote)
{
	struct cli_pipeline pipeline;
	uint64_t written = 0;
	size_t length;
	int rc = cli_pipeline_init(client, &pipeline);

	if (rc)
		return rc;
	do {
		rc = post_part(&pipeline, fd, remote, offset + written, &length);
		if (rc)
			return rc;
		written += length;
	} while (length);
	return yd_flush(remote, offset, written, YD_DURABLE);
}

/* Mapped, so that the input may be larger than memory. */
static int commit_input(const struct cli_input *input, struct yd_remote *remote)
{
	struct yd_change change = { remote, offset, NULL, (size_t)input->length };
	off_t start = lseek(input->fd, 0, SEEK_CUR);
	size_t lead = (size_t)(start % sysconf(_SC_PAGESIZE));
	char *mapping;
	int rc;

	if (!input->length)
		return yd_commit(&change, 1);
	if (input->length > SIZE_MAX - lead)
		return yd_fail(-EFBIG, "the input is too large to map; nothing was written");
	mapping = mmap(NULL, lead + change.length, PROT_READ, MAP_PRIVATE, input->fd,
		       start - (off_t)lead);
	if (mapping == MAP_FAILED)
		return yd_fail(yd_errno(), "cannot map standard input: %m; pipe it in instead");
	madvise(mapping, lead + change.length, MADV_SEQUENTIAL);
	change.data = mapping + lead;
	rc = yd_commit(&change, 1);
	munmap(mapping, lead + change.length);
	lseek(input->fd, (off_t)input->length, SEEK_CUR);
	return rc;
}

static int refuse_range(uint64_t size)
{
	return yd_fail(-ERANGE,
		       "at offset %" PRIu64 ", the input goes past the end of the region, which "
		       "has %" PRIu64 " bytes; nothing was written",
		       offset, size);
}

static int write_region(struct cli_client *client)
{
	struct yd_remote_info info;
	struct yd_remote *remote;
	struct cli_input input;
	int rc = cli_client_open(
		client, YD_OPTIONS(yd_open_options, .access = YD_WRITE, .flags = YD_NEED_DURABLE),
		&remote, &info);

	if (rc == -ENOENT)
		return yd_fail(rc, "%s; 'yonder create' makes one", yd_error_text());
	if (rc == -EOPNOTSUPP)
		return yd_fail(
			rc,
			"%s; nothing was written: serve a directory on a disk, such as one in "
			"/var/tmp (/tmp is often tmpfs, which is memory)",
			yd_error_text());
	if (rc)
		return rc;
	if (offset > info.length)
		return refuse_range(info.length);
	rc = cli_input_open(info.length - offset, &input);
	if (rc)
		return rc;
	if (!yd_range_fits(info.length, offset, input.length))
		rc = refuse_range(info.length);
	else if (atomic)
		rc = commit_input(&input, remote);
	else
		rc = store_input(client, input.fd, remote);
	close(input.fd);
	return rc;
}

static int run(char **operands)
{
	return cli_with_region(operands[0], write_region);
}

static const struct cli_option options[] = {
	{ "offset", "N", "begin N bytes into the region", cli_parse_size, &offset },
	{ "atomic", NULL, "all or nothing, even if either side crashes", cli_parse_flag, &atomic },
	{ 0 },
};

const struct cli_command cli_write = {
	.name = "yonder write",
	.operands = "URL",
	.summary = "Copy standard input into a region, durably",
	.details = "On exit status 0, the data would survive a power cut at the server. Input\n"
		   "that does not fit is refused before anything is written, so a pipe is first\n"
		   "read to its end; beyond 64 MiB it is held in $TMPDIR or /var/tmp.\n\n"
		   "  yonder write yonder://localhost/jobs/7/out <results\n",
	.min_operands = 1,
	.max_operands = 1,
	.options = { options, cli_network_options },
	.run = run,
};
