#include "copy/source/file.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define CHANGED "it changed while it was read"
#define STAT_BLOCK 512

struct reading {
	struct yd_feed *feed;
	const struct yd_walk_entry *entry;
	struct yd_record record; /* the next to send: the FILE, and then DATA */
	uint64_t size;
	uint64_t position; /* all before it is dealt with */
	uint64_t hole;	   /* where the data at position ends */
	const char *fault;
};

const char *yd_entry_read(const struct yd_walk_entry *entry, void *to, size_t length,
			  uint64_t offset)
{
	for (size_t done = 0; done < length;) {
		ssize_t got =
			pread(entry->fd, (char *)to + done, length - done, (off_t)(offset + done));

		if (got > 0)
			done += (size_t)got;
		else if (!got)
			return CHANGED;
		else if (errno != EINTR)
			return strerror(errno);
	}
	return NULL;
}

static bool same_time(const struct timespec *a, const struct timespec *b)
{
	return a->tv_sec == b->tv_sec && a->tv_nsec == b->tv_nsec;
}

const char *yd_entry_recheck(const struct yd_walk_entry *entry)
{
	const struct stat *then = &entry->status;
	struct stat now;
	char byte;

	if (fstat(entry->fd, &now))
		return strerror(errno);
	if (now.st_size != then->st_size || !same_time(&now.st_mtim, &then->st_mtim))
		return CHANGED;
	/* ctime betrays a writer that restores mtime, but it also moves when links come and go. */
	if (now.st_nlink == then->st_nlink && !same_time(&now.st_ctim, &then->st_ctim))
		return CHANGED;
	if (!now.st_size && pread(entry->fd, &byte, 1, 0) > 0)
		return "it holds more than its size says, as files in /proc do";
	return NULL;
}

/* Space that is allocated beyond the end can hide holes from st_blocks, so big files are asked. */
static bool may_have_holes(const struct stat *status)
{
	return status->st_blocks * STAT_BLOCK < status->st_size ||
	       (uint64_t)status->st_size > YD_HASH_BLOCK;
}

/* Returns where the next data starts, and sets hole to its end. In doubt, all is data. */
static uint64_t find_data(struct reading *reading)
{
	int fd = reading->entry->fd;
	off_t data, hole;

	reading->hole = reading->size;
	if (!may_have_holes(&reading->entry->status))
		return reading->position;
	data = lseek(fd, (off_t)reading->position, SEEK_DATA);
	if (data < (off_t)reading->position)
		return data < 0 && errno == ENXIO ? reading->size : reading->position;
	hole = lseek(fd, data, SEEK_HOLE);
	if (hole > data)
		reading->hole = YD_MIN((uint64_t)hole, reading->size);
	return YD_MIN((uint64_t)data, reading->size);
}

static void advance(struct reading *reading, uint64_t position)
{
	yd_tally_add(&reading->feed->tally->bytes, position - reading->position);
	reading->position = position;
}

static int put(struct reading *reading)
{
	int rc = yd_feed_put(reading->feed, &reading->record);

	reading->record = (struct yd_record){ .type = YD_RECORD_DATA };
	return rc;
}

static int skip_hole(struct reading *reading)
{
	advance(reading, find_data(reading));
	/* A FILE's offset says what is kept, so data that lies further on needs its own record. */
	if (reading->record.type == YD_RECORD_FILE && reading->record.offset != reading->position)
		return put(reading);
	return 0;
}

/* Portions end at multiples of their size, so that the sink writes whole pages. */
static int send_portion(struct reading *reading)
{
	struct yd_record *record = &reading->record;
	size_t portion = reading->feed->portion;
	size_t length =
		YD_MIN(reading->hole - reading->position, portion - reading->position % portion);
	void *data;
	int rc;

	record->offset = reading->position;
	record->data_length = length;
	rc = yd_feed_reserve(reading->feed, record, &data);
	if (rc)
		return rc;
	record->data = data;
	reading->fault = yd_entry_read(reading->entry, data, length, reading->position);
	advance(reading, reading->position + length);
	if (!reading->fault && reading->position == reading->size) {
		reading->fault = yd_entry_recheck(reading->entry);
		record->flags |= YD_RECORD_LAST;
	}
	if (reading->fault)
		return 0;
	yd_tally_add(&reading->feed->tally->sent, length);
	return put(reading);
}

static int give_up(struct reading *reading)
{
	const struct yd_record cancel = { .type = YD_RECORD_CANCEL };
	int rc = reading->record.type == YD_RECORD_DATA ? yd_feed_put(reading->feed, &cancel) : 0;

	advance(reading, reading->size);
	return rc ? rc
		  : yd_feed_note(reading->feed, YD_COPY_PROBLEM, reading->entry, reading->fault);
}

int yd_source_send_file(struct yd_feed *feed, const struct yd_walk_entry *entry, uint64_t kept,
			uint64_t stamp)
{
	struct reading reading = { .feed = feed,
				   .entry = entry,
				   .record = yd_entry_record(entry, YD_RECORD_FILE),
				   .size = (uint64_t)entry->status.st_size,
				   .position = kept,
				   .hole = kept };

	if (kept) {
		reading.record.flags = YD_RECORD_RESUME;
		reading.record.offset = kept;
		reading.record.stamp = stamp;
	}
	do {
		int rc = reading.position == reading.hole ? skip_hole(&reading) : 0;

		if (!rc)
			rc = send_portion(&reading);
		if (rc)
			return rc;
		if (reading.fault)
			return give_up(&reading);
	} while (reading.position < reading.size);
	return 1;
}
