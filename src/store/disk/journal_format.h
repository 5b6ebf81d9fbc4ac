/* The layout of a journal file, as the manual specifies it. Calls set no error message. */
#ifndef YD_STORE_DISK_JOURNAL_FORMAT_H
#define YD_STORE_DISK_JOURNAL_FORMAT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The name of the first file. Further ones add "-" and a number. */
#define YD_JOURNAL_FILE "journal"
#define YD_JOURNAL_VERSION 2U
#define YD_JOURNAL_HEADER_SIZE 104
#define YD_JOURNAL_HEADER_SIZE_V1 72
/* The header has a sector to itself, so that it is written whole or not at all. */
#define YD_JOURNAL_BODY 512
/* Every entry of the body, change or file, begins with three numbers. */
#define YD_JOURNAL_ENTRY_SIZE 24
#define YD_JOURNAL_GROUPS_MAX 256
#define YD_JOURNAL_SAMPLES_MAX 4
#define YD_JOURNAL_SAMPLE_SIZE 64
/* In place of a file's modification time, this marks a block device. */
#define YD_JOURNAL_BLOCK_DEVICE UINT64_MAX

enum yd_journal_state {
	YD_JOURNAL_WRITTEN = 1, /* the record may be torn */
	YD_JOURNAL_SEALED,	/* it was durable, and may be partly applied */
	YD_JOURNAL_RETIRED,	/* it is applied and synced, and is not to be replayed */
};

struct yd_journal_header {
	uint32_t version, state;
	uint32_t files;
	uint64_t body_start, changes_length, body_length;
	uint64_t identity; /* of the journal's own file: another means that it is a copy */
	uint64_t checksum; /* of the body */
	uint8_t retired[YD_JOURNAL_GROUPS_MAX / 8]; /* a bit for each group of files */
};

/* Old bytes that a record overwrites. They let recovery notice a file that was rewritten. */
struct yd_journal_sample {
	uint64_t offset;
	uint8_t length;
	uint8_t bytes[YD_JOURNAL_SAMPLE_SIZE];
};

/* A file that a record changes. */
struct yd_journal_file {
	uint64_t key; /* by which its changes refer to it */
	uint64_t identity, length;
	uint64_t modified; /* its time before the record; 0 in version 1 */
	const char *name;
	uint8_t group; /* the files that one commit changes are in one group, and retire together */
	uint8_t sample_count;
	struct yd_journal_sample samples[YD_JOURNAL_SAMPLES_MAX];
	int fd; /* -1: its changes are passed over */
};

struct yd_journal_change {
	struct yd_journal_file *file;
	uint64_t offset;
	const uint8_t *bytes;
	size_t length;
};

/* A stretch of changes in a journal file, and the files that they may refer to, in order of key. */
struct yd_journal_changes {
	int fd;
	uint64_t start, length;
	struct yd_journal_file *files;
	uint32_t file_count;
};

static inline bool yd_journal_is_retired(const struct yd_journal_header *header, uint8_t group)
{
	return header->retired[group / 8] >> group % 8 & 1;
}

static inline void yd_journal_set_retired(struct yd_journal_header *header, uint8_t group)
{
	header->retired[group / 8] |= (uint8_t)(1U << group % 8);
}

int yd_journal_write_header(int fd, const struct yd_journal_header *header);
/* -EBADMSG if the header is damaged; -EPROTONOSUPPORT if it is from a newer version. */
int yd_journal_read_header(int fd, struct yd_journal_header *header);

void yd_journal_encode_entry(uint64_t key, uint64_t number, uint64_t length,
			     uint8_t entry[YD_JOURNAL_ENTRY_SIZE]);
void yd_journal_sort_files(struct yd_journal_file *files, uint32_t count);
size_t yd_journal_files_size(const struct yd_journal_file *files, uint32_t count);
void yd_journal_encode_files(const struct yd_journal_file *files, uint32_t count, uint8_t *table);
/* Reads and checks a record's files, whose names point into *table. Always free both. */
int yd_journal_read_files(int fd, const struct yd_journal_header *header, char **table,
			  struct yd_journal_file **files);

/* Calls visit for each change, until it returns other than 0. -EBADMSG for a malformed one. */
typedef int yd_journal_visit(void *context, const struct yd_journal_change *change);
int yd_journal_visit_changes(const struct yd_journal_changes *changes, yd_journal_visit *visit,
			     void *context);

#endif
