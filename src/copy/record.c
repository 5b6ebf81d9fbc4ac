#include "copy/record.h"

#include <errno.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/bytes.h"
#include "base/error.h"

#define KNOWN_FLAGS (YD_RECORD_LAST | YD_RECORD_RESUME)

enum { BATCH_VERSION = 0, BATCH_LENGTH = 4, BATCH_HASH = 8 };

enum {
	AT_TYPE = 0,
	AT_FLAGS = 1,
	AT_PATH_LENGTH = 2,
	AT_DATA_LENGTH = 4,
	AT_MODE = 8,
	AT_UID = 12,
	AT_GID = 16,
	AT_MTIME_NS = 20,
	AT_MTIME = 24,
	AT_SIZE = 32,
	AT_OFFSET = 40,
	AT_STAMP = 48,
};

uint64_t yd_block_hash(const void *data, size_t length)
{
	return XXH3_64bits(data, length);
}

static uint64_t batch_hash(const unsigned char *bytes, size_t length, uint64_t sequence)
{
	return XXH3_64bits_withSeed(bytes + YD_BATCH_HEADER, length - YD_BATCH_HEADER, sequence);
}

void yd_batch_start(struct yd_batch *batch, void *buffer, size_t capacity)
{
	*batch = (struct yd_batch){ buffer, capacity, YD_BATCH_HEADER };
}

bool yd_batch_is_empty(const struct yd_batch *batch)
{
	return batch->used <= YD_BATCH_HEADER;
}

void *yd_batch_space(const struct yd_batch *batch, size_t path_length, size_t *room)
{
	size_t start = batch->used + YD_RECORD_HEADER + path_length;

	*room = 0;
	if (path_length > YD_RECORD_PATH_MAX || start > batch->capacity)
		return NULL;
	*room = batch->capacity - start;
	return batch->bytes + start;
}

static void put_header(unsigned char *to, const struct yd_record *record)
{
	to[AT_TYPE] = (unsigned char)record->type;
	to[AT_FLAGS] = (unsigned char)record->flags;
	yd_put_le16(to + AT_PATH_LENGTH, (uint16_t)record->path_length);
	yd_put_le32(to + AT_DATA_LENGTH, (uint32_t)record->data_length);
	yd_put_le32(to + AT_MODE, record->mode);
	yd_put_le32(to + AT_UID, record->uid);
	yd_put_le32(to + AT_GID, record->gid);
	yd_put_le32(to + AT_MTIME_NS, record->mtime_ns);
	yd_put_le64(to + AT_MTIME, (uint64_t)record->mtime);
	yd_put_le64(to + AT_SIZE, record->size);
	yd_put_le64(to + AT_OFFSET, record->offset);
	yd_put_le64(to + AT_STAMP, record->stamp);
}

bool yd_batch_add(struct yd_batch *batch, const struct yd_record *record)
{
	size_t room;
	void *data = yd_batch_space(batch, record->path_length, &room);

	if (!data || record->data_length > room)
		return false;
	if (record->data_length && record->data != data)
		memmove(data, record->data, record->data_length);
	put_header(batch->bytes + batch->used, record);
	batch->used += YD_RECORD_HEADER;
	if (record->path_length)
		memcpy(batch->bytes + batch->used, record->path, record->path_length);
	batch->used += record->path_length + record->data_length;
	return true;
}

size_t yd_batch_seal(struct yd_batch *batch, uint64_t sequence)
{
	yd_put_le32(batch->bytes + BATCH_VERSION, YD_BATCH_VERSION);
	yd_put_le32(batch->bytes + BATCH_LENGTH, (uint32_t)batch->used);
	yd_put_le64(batch->bytes + BATCH_HASH, batch_hash(batch->bytes, batch->used, sequence));
	return batch->used;
}

int yd_batch_open(struct yd_batch *batch, const void *buffer, size_t length, uint64_t sequence)
{
	const unsigned char *bytes = buffer;

	if (length < YD_BATCH_HEADER)
		return yd_fail(-EPROTO, "the other end sent a batch of only %zu bytes", length);
	if (yd_get_le32(bytes + BATCH_VERSION) != YD_BATCH_VERSION)
		return yd_fail(-EPROTO, "the other end sent a batch of version %u, not %d",
			       yd_get_le32(bytes + BATCH_VERSION), YD_BATCH_VERSION);
	if (yd_get_le32(bytes + BATCH_LENGTH) != length ||
	    yd_get_le64(bytes + BATCH_HASH) != batch_hash(bytes, length, sequence))
		return yd_fail(-EBADMSG, "data was corrupted in transit (its checksum is wrong), "
					 "and was not used");
	yd_batch_start(batch, (void *)buffer, length);
	return 0;
}

static struct yd_record get_header(const unsigned char *from)
{
	return (struct yd_record){
		.type = (enum yd_record_type)from[AT_TYPE],
		.flags = from[AT_FLAGS],
		.path_length = yd_get_le16(from + AT_PATH_LENGTH),
		.data_length = yd_get_le32(from + AT_DATA_LENGTH),
		.mode = yd_get_le32(from + AT_MODE),
		.uid = yd_get_le32(from + AT_UID),
		.gid = yd_get_le32(from + AT_GID),
		.mtime_ns = yd_get_le32(from + AT_MTIME_NS),
		.mtime = (int64_t)yd_get_le64(from + AT_MTIME),
		.size = yd_get_le64(from + AT_SIZE),
		.offset = yd_get_le64(from + AT_OFFSET),
		.stamp = yd_get_le64(from + AT_STAMP),
	};
}

int yd_batch_next(struct yd_batch *batch, struct yd_record *record)
{
	struct yd_record next;
	size_t room;

	if (batch->used == batch->capacity)
		return 0;
	if (batch->capacity - batch->used < YD_RECORD_HEADER)
		return yd_fail(-EPROTO, "the other end sent a record that is cut short");
	next = get_header(batch->bytes + batch->used);
	next.data = yd_batch_space(batch, next.path_length, &room);
	if (!next.data || next.data_length > room)
		return yd_fail(-EPROTO, "the other end sent a record that is too long");
	if (next.flags & ~(unsigned int)KNOWN_FLAGS || next.mtime_ns >= 1000000000 ||
	    next.size > INT64_MAX || next.offset > INT64_MAX)
		return yd_fail(-EPROTO, "the other end sent a record with a value out of range");
	next.path = (const char *)next.data - next.path_length;
	batch->used += YD_RECORD_HEADER + next.path_length + next.data_length;
	*record = next;
	return 1;
}

void yd_record_describe(struct yd_record *record, const struct stat *status)
{
	record->mode = status->st_mode;
	record->uid = status->st_uid;
	record->gid = status->st_gid;
	record->mtime = status->st_mtim.tv_sec;
	record->mtime_ns = (uint32_t)status->st_mtim.tv_nsec;
	record->size = S_ISREG(status->st_mode) ? (uint64_t)status->st_size : 0;
}

const char *yd_record_top_name(const char *operand, size_t *length)
{
	const char *end = operand + strlen(operand), *start;

	while (end > operand && end[-1] == '/')
		end--;
	for (start = end; start > operand && start[-1] != '/';)
		start--;
	*length = (size_t)(end - start);
	if (*length && !(*length == 2 && start[0] == '.' && start[1] == '.'))
		return start;
	*length = 1;
	return ".";
}
