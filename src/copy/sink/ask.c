/* Tells the source what the target holds, so that it can resume or compare. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/util.h"
#include "copy/sink/state.h"

#define HASHES_PER_RECORD 32
/* For the sink of an interrupted copy to finish what it had received. */
#define PARTIAL_WAIT_MS 60000

static int hash_block(struct yd_sink *sink, int fd, uint64_t offset, size_t length, uint64_t *hash)
{
	if (!sink->block)
		sink->block = malloc(YD_HASH_BLOCK);
	if (!sink->block)
		return yd_fail_memory();
	for (size_t done = 0; done < length;) {
		ssize_t count =
			pread(fd, sink->block + done, length - done, (off_t)(offset + done));

		if (count < 0 && errno != EINTR)
			return yd_place_fail("read the target");
		if (!count)
			return yd_fail(-ESTALE, "the target shrank while it was compared");
		done += (size_t)YD_MAX(count, 0);
	}
	*hash = yd_block_hash(sink->block, length);
	return 0;
}

static bool is_hole(int fd, uint64_t offset)
{
	off_t data = lseek(fd, (off_t)offset, SEEK_DATA);

	return data < 0 ? errno == ENXIO : (uint64_t)data >= offset + YD_HASH_BLOCK;
}

static int send_hashes(struct yd_sink *sink, int fd, uint64_t size)
{
	uint8_t hashes[HASHES_PER_RECORD * sizeof(uint64_t)];
	struct yd_record record = { .type = YD_RECORD_HASHES, .data = hashes };
	bool after_hole = false;
	uint64_t hash = 0;

	for (uint64_t at = 0; at < size;) {
		size_t length = YD_MIN(size - at, YD_HASH_BLOCK);
		bool hole = length == YD_HASH_BLOCK && is_hole(fd, at);
		int rc = hole && after_hole ? 0 : hash_block(sink, fd, at, length, &hash);

		if (rc)
			return rc;
		after_hole = hole;
		at += length;
		yd_put_le64(hashes + record.data_length, hash);
		record.data_length += sizeof(hash);
		if (at < size && record.data_length < sizeof(hashes))
			continue;
		yd_sink_answer(sink, &record);
		record.offset = at;
		record.data_length = 0;
		if (at == size)
			break;
		yd_sink_flush(sink);
		rc = yd_wire_check(sink->wire);
		if (rc)
			return rc;
	}
	return 0;
}

/* Leaves have empty if there is nothing to resume from. */
static int describe_partial(struct yd_sink *sink, const struct yd_record *ask,
			    const struct yd_spot *spot, struct yd_record *have)
{
	struct stat status = { 0 };
	int rc = 0,
	    fd = yd_sink_await_partial(sink, spot, ask->uid, yd_deadline(PARTIAL_WAIT_MS), &status);

	if (fd < 0)
		return 0;
	if (status.st_size && ask->size) {
		yd_record_describe(have, &status);
		have->flags = YD_RECORD_RESUME;
		have->stamp = yd_place_stamp(&status);
		have->size = YD_MIN(have->size, ask->size);
		rc = send_hashes(sink, fd, have->size);
	}
	close(fd);
	return rc;
}

static int describe(struct yd_sink *sink, const struct yd_record *ask, const struct yd_spot *spot,
		    struct yd_record *have, char text[PATH_MAX])
{
	struct stat status;
	int rc = yd_place_look(spot, &status);

	if (!rc && S_ISLNK(status.st_mode)) {
		ssize_t length = readlinkat(spot->folder->fd, spot->name, text, PATH_MAX);

		if (length < 0)
			return yd_place_fail("read the target's link");
		have->data = text;
		have->data_length = (size_t)length;
	} else if (!rc && S_ISREG(status.st_mode) && S_ISREG(ask->mode) &&
		   (uint64_t)status.st_size == ask->size) {
		int fd = yd_place_open(spot->folder, spot->name, O_RDONLY, &status);

		if (fd < 0)
			return fd;
		rc = send_hashes(sink, fd, ask->size);
		close(fd);
	}
	yd_record_describe(have, &status);
	have->stamp = yd_place_stamp(&status);
	return rc;
}

int yd_sink_take_ask(struct yd_sink *sink, const struct yd_record *record)
{
	bool comparing = sink->flags & (YD_COPY_CHECK | YD_COPY_DRY_RUN);
	struct yd_record have = { .type = YD_RECORD_HAVE };
	struct yd_spot spot = { 0 };
	char text[PATH_MAX];
	int rc = yd_target_find(&sink->target, record->path, record->path_length, &spot);

	if (!rc && !comparing && record->flags & YD_RECORD_RESUME && S_ISREG(record->mode))
		rc = describe_partial(sink, record, &spot, &have);
	if (!rc && !have.mode)
		rc = describe(sink, record, &spot, &have, text);
	yd_spot_release(&spot);
	if (rc)
		have = (struct yd_record){ .type = YD_RECORD_HAVE };
	yd_sink_answer(sink, &have);
	/* What cannot be read is simply sent again, unless reading it was the point. */
	return sink->flags & YD_COPY_CHECK && rc != -ENOENT && rc != -ENOTDIR ? rc : 0;
}
