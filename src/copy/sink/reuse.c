/* Fills blocks of a partial file from the file that it will replace, which is only read. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/util.h"
#include "copy/sink/state.h"
#include "copy/sparse_reader.h"

int yd_sink_fail_old_changed(void)
{
	return yd_fail(-ESTALE, "the target changed after it was compared; run the copy again");
}

static int open_old_file(struct yd_sink *sink)
{
	const struct yd_dirent_ref *dirent = &sink->file.dirent;
	struct stat status = { 0 };
	int fd;

	if (!sink->block)
		sink->block = malloc(YD_COPY_HASH_BLOCK);
	if (!sink->block)
		return yd_fail_memory();
	if (!S_ISREG(sink->file_old.st_mode))
		return yd_sink_fail_old_changed();
	fd = yd_dir_open_file(dirent->dir, dirent->name, O_RDONLY, &status);
	if (fd < 0)
		return fd;
	sink->file_old_fd = fd;
	sink->file_old_reader = yd_sparse_reader_make(fd, &status, (uint64_t)status.st_size);
	return 0;
}

void yd_sink_close_old_file(struct yd_sink *sink)
{
	if (sink->file_old_fd >= 0)
		close(sink->file_old_fd);
	sink->file_old_fd = -1;
}

static int fail_read(int rc)
{
	/* Not EIO, which would end the copy, though only this file is damaged. */
	return rc == -ENODATA ? yd_sink_fail_old_changed()
			      : yd_fail(-ESTALE, "cannot read the target: %s", strerror(-rc));
}

/*
 * Copies bytes within one block, and leaves in buffer what the new file has there. The kernel makes
 * a reflink, or has a file server do the copy, where it can.
 */
static int copy_extent(int from, int to, uint8_t *buffer, uint64_t offset, size_t length)
{
	off_t in = (off_t)offset, out = in;
	bool copied = copy_file_range(from, &in, to, &out, length, 0) == (ssize_t)length;
	int rc = yd_pread_all(copied ? to : from, buffer, length, offset);
	size_t done;

	if (rc)
		return fail_read(rc);
	if (!copied && yd_pwrite_all(to, buffer, length, offset, &done))
		return yd_fail_errno("write it");
	return 0;
}

int yd_sink_reuse_block(struct yd_sink *sink, uint64_t offset, uint64_t length, uint64_t *hash)
{
	struct yd_sparse_reader *old = &sink->file_old_reader;
	uint64_t end = offset + length;
	int rc = sink->file_old_fd < 0 ? open_old_file(sink) : 0;

	if (rc)
		return rc;
	if (end > old->size)
		return yd_sink_fail_old_changed();
	for (uint64_t at = offset; at < end;) {
		uint64_t data = YD_MIN(yd_sparse_reader_find_data(old, at), end);
		uint64_t hole = YD_MIN(old->hole, end);

		memset(sink->block + (at - offset), 0, data - at);
		if (data < hole)
			rc = copy_extent(old->fd, sink->file.fd, sink->block + (data - offset),
					 data, hole - data);
		if (rc)
			return rc;
		at = hole;
	}
	*hash = yd_copy_hash(sink->block, length);
	return 0;
}
