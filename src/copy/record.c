#include "copy/record.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"
#include "base/util.h"

#define KNOWN_FLAGS (YD_COPY_RECORD_LAST | YD_COPY_RECORD_RESUME)

enum {
	AT_TYPE = 0,
	AT_FLAGS = 1,
	AT_PATH_LENGTH = 2,
	AT_DATA_LENGTH = 4,
	AT_MODE = 8,
	AT_HINTS = 10,
	AT_UID = 12,
	AT_GID = 16,
	AT_MTIME_NS = 20,
	AT_MTIME = 24,
	AT_SIZE = 32,
	AT_OFFSET = 40,
	AT_STAMP = 48,
};

uint64_t yd_copy_hash(const void *data, size_t length)
{
	return XXH3_64bits(data, length);
}

uint64_t yd_copy_chain_hash(uint64_t chain, uint64_t block_hash)
{
	uint8_t bytes[2 * sizeof(uint64_t)];

	yd_put_le64(bytes, chain);
	yd_put_le64(bytes + sizeof(uint64_t), block_hash);
	return yd_copy_hash(bytes, sizeof(bytes));
}

void *yd_copy_batch_space(const struct yd_copy_batch *batch, size_t path_length, size_t *room)
{
	size_t start = batch->length + YD_COPY_RECORD_HEADER + path_length;

	*room = 0;
	if (path_length > YD_COPY_PATH_MAX || start > YD_COPY_BATCH_MAX)
		return NULL;
	*room = YD_COPY_BATCH_MAX - start;
	return batch->bytes + start;
}

size_t yd_copy_record_length(const struct yd_copy_record *record)
{
	return YD_COPY_RECORD_HEADER + record->path_length + record->data_length;
}

void yd_copy_record_put(uint8_t *to, const struct yd_copy_record *record)
{
	uint8_t *data = to + YD_COPY_RECORD_HEADER + record->path_length;

	if (record->data_length && record->data != data)
		memmove(data, record->data, record->data_length);
	to[AT_TYPE] = (uint8_t)record->type;
	to[AT_FLAGS] = (uint8_t)record->flags;
	yd_put_le16(to + AT_PATH_LENGTH, (uint16_t)record->path_length);
	yd_put_le32(to + AT_DATA_LENGTH, (uint32_t)record->data_length);
	yd_put_le16(to + AT_MODE, (uint16_t)record->mode);
	yd_put_le16(to + AT_HINTS, (uint16_t)record->hints);
	yd_put_le32(to + AT_UID, record->uid);
	yd_put_le32(to + AT_GID, record->gid);
	yd_put_le32(to + AT_MTIME_NS, record->mtime_ns);
	yd_put_le64(to + AT_MTIME, (uint64_t)record->mtime);
	yd_put_le64(to + AT_SIZE, record->size);
	yd_put_le64(to + AT_OFFSET, record->offset);
	yd_put_le64(to + AT_STAMP, record->stamp);
	if (record->path_length)
		memcpy(to + YD_COPY_RECORD_HEADER, record->path, record->path_length);
}

bool yd_copy_batch_add(struct yd_copy_batch *batch, const struct yd_copy_record *record)
{
	size_t room;

	if (!yd_copy_batch_space(batch, record->path_length, &room) || record->data_length > room)
		return false;
	yd_copy_record_put(batch->bytes + batch->length, record);
	batch->length += yd_copy_record_length(record);
	return true;
}

static struct yd_copy_record get_header(const uint8_t *from)
{
	return (struct yd_copy_record){
		.type = (enum yd_copy_record_type)from[AT_TYPE],
		.flags = from[AT_FLAGS],
		.path_length = yd_get_le16(from + AT_PATH_LENGTH),
		.data_length = yd_get_le32(from + AT_DATA_LENGTH),
		.mode = yd_get_le16(from + AT_MODE),
		.hints = yd_get_le16(from + AT_HINTS),
		.uid = yd_get_le32(from + AT_UID),
		.gid = yd_get_le32(from + AT_GID),
		.mtime_ns = yd_get_le32(from + AT_MTIME_NS),
		.mtime = (int64_t)yd_get_le64(from + AT_MTIME),
		.size = yd_get_le64(from + AT_SIZE),
		.offset = yd_get_le64(from + AT_OFFSET),
		.stamp = yd_get_le64(from + AT_STAMP),
	};
}

int yd_copy_record_next(const uint8_t *bytes, size_t length, size_t *position,
			struct yd_copy_record *record)
{
	size_t left = length - *position;
	struct yd_copy_record next;

	if (!left)
		return 0;
	if (left < YD_COPY_RECORD_HEADER)
		return yd_fail(-EPROTO, "the other end sent a record that is cut short");
	next = get_header(bytes + *position);
	if (next.path_length > YD_COPY_PATH_MAX ||
	    !yd_range_fits(left, YD_COPY_RECORD_HEADER + next.path_length, next.data_length))
		return yd_fail(-EPROTO, "the other end sent a record that is too long");
	if (next.flags & ~(unsigned int)KNOWN_FLAGS || next.mtime_ns >= 1000000000 ||
	    next.size > INT64_MAX || next.offset > INT64_MAX)
		return yd_fail(-EPROTO, "the other end sent a record with a value out of range");
	next.path = (const char *)bytes + *position + YD_COPY_RECORD_HEADER;
	next.data = next.path + next.path_length;
	*position += yd_copy_record_length(&next);
	*record = next;
	return 1;
}

int yd_copy_deliver_note(const struct yd_copy_record *note, struct yd_copy_observer *observer)
{
	char path[YD_COPY_PATH_MAX + 1], reason[YD_ERROR_MAX];
	size_t length = YD_MIN(note->data_length, sizeof(reason) - 1);

	if (!observer || note->mode > YD_COPY_DELETED)
		return yd_fail(-EPROTO, "the other end sent a note that makes no sense here");
	memcpy(path, note->path, note->path_length);
	path[note->path_length] = '\0';
	memcpy(reason, note->data, length);
	reason[length] = '\0';
	yd_text_clean(reason);
	observer->note(observer, (enum yd_copy_note)note->mode, path,
		       note->mode >= YD_COPY_LISTED ? NULL : reason);
	return 0;
}

void yd_copy_list_record(const struct yd_copy_record *record, struct yd_copy_observer *observer)
{
	struct yd_copy_record note;

	if (!observer || !observer->verbose || record->hints & YD_COPY_HINT_OLD_FILE ||
	    (record->type != YD_COPY_RECORD_FILE && record->type != YD_COPY_RECORD_SYMLINK &&
	     record->type != YD_COPY_RECORD_HARDLINK))
		return;
	note = (struct yd_copy_record){ .mode = YD_COPY_LISTED,
					.path = record->path,
					.path_length = record->path_length,
					.data = "" };
	(void)yd_copy_deliver_note(&note, observer);
}

void yd_copy_progress_encode(const struct yd_copy_progress *progress,
			     uint8_t to[YD_COPY_PROGRESS_LENGTH])
{
	yd_put_le64(to, progress->files);
	yd_put_le64(to + 8, progress->directories);
	yd_put_le64(to + 16, progress->skipped);
	yd_put_le64(to + 24, progress->bytes);
	yd_put_le64(to + 32, progress->sent);
	yd_put_le64(to + 40, progress->total_bytes);
}

void yd_copy_progress_decode(struct yd_copy_progress *progress,
			     const uint8_t from[YD_COPY_PROGRESS_LENGTH])
{
	progress->files = yd_get_le64(from);
	progress->directories = yd_get_le64(from + 8);
	progress->skipped = yd_get_le64(from + 16);
	progress->bytes = yd_get_le64(from + 24);
	progress->sent = yd_get_le64(from + 32);
	progress->total_bytes = yd_get_le64(from + 40);
}

static uint64_t boot_hash; /* 0 if it is not known */

static void read_boot_id(void)
{
	FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
	char text[64];

	if (!file)
		return;
	if (fgets(text, sizeof(text), file))
		boot_hash = yd_copy_hash(text, strlen(text));
	fclose(file);
}

uint64_t yd_copy_file_identity(const struct stat *status)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const uint64_t fields[] = { status->st_dev, status->st_ino };

	pthread_once(&once, read_boot_id);
	return boot_hash ? XXH3_64bits_withSeed(fields, sizeof(fields), boot_hash) : 0;
}

void yd_copy_record_from_stat(struct yd_copy_record *record, const struct stat *status)
{
	record->stamp = yd_copy_file_identity(status);
	record->mode = status->st_mode;
	record->uid = status->st_uid;
	record->gid = status->st_gid;
	record->mtime = status->st_mtim.tv_sec;
	record->mtime_ns = (uint32_t)status->st_mtim.tv_nsec;
	record->size = S_ISREG(status->st_mode) ? (uint64_t)status->st_size : 0;
}

const char *yd_copy_top_name(const char *operand, size_t *length)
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

const char *yd_copy_path_without_dot(const char *path)
{
	return strncmp(path, "./", 2) ? path : path + 2;
}
