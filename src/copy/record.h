/*
 * Records: the units in which a source describes files to a sink, and the sink answers. The copy
 * protocol's specification has the bytes.
 *
 * A batch, or an answer, holds whole records. The transport's hash of it covers contents, names and
 * attributes, from the buffer that files are read into to the one that they are written from.
 *
 * A path is a source's own name (the last component of its operand, or "." for a directory's
 * contents), then the names below it. The sink decides where that first component lands.
 *
 * A stamp is a hash of a file's stat(2) fields. From the sink it shows whether the file has changed
 * since; from the source, whether both ends mean the same file.
 */
#ifndef YD_COPY_RECORD_H
#define YD_COPY_RECORD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "copy/copy.h"
#include "copy/transport.h"

#define YD_COPY_RECORD_HEADER 56
#define YD_COPY_PATH_MAX 16384
/* The limit on nested directories, each of which holds a descriptor. */
#define YD_WALK_DEPTH_MAX 512
/* What one hash of YD_COPY_RECORD_HASHES covers. A file's last block may be shorter. */
#define YD_COPY_HASH_BLOCK (UINT64_C(1) << 20)
/* The most that one YD_COPY_RECORD_REUSE covers. */
#define YD_COPY_REUSE_MAX (64 * YD_COPY_HASH_BLOCK)

/* "Attributes" are mode (with its S_IFMT bits), uid, gid and mtime. */
enum yd_copy_record_type {
	/* ---- From the source. In an open file, only DATA, REUSE, ASK, PROGRESS and NOTE. */

	/* path, attributes. Comes before what is in it. */
	YD_COPY_RECORD_DIRECTORY = 1,
	/* path, attributes. Comes after all that is in it, and sets its mode and time. */
	YD_COPY_RECORD_LEAVE,
	/*
	 * path, attributes, size; data, if any, goes at offset. Bytes that are never sent are
	 * holes. An offset above 0 needs YD_COPY_RECORD_RESUME: it keeps that much of the partial
	 * file that HAVE described with this stamp.
	 */
	YD_COPY_RECORD_FILE,
	/* data at offset, within the size of the open file. It may be empty, to carry LAST. */
	YD_COPY_RECORD_DATA,
	/* Drops the open file: it could not be read, or it changed. */
	YD_COPY_RECORD_CANCEL,
	/* path, attributes; data is the link's text. */
	YD_COPY_RECORD_SYMLINK,
	/*
	 * path, attributes, size; data is the path of an earlier FILE, KEEP, SYMLINK or HARDLINK.
	 */
	YD_COPY_RECORD_HARDLINK,
	/* path, attributes, size, stamp: the file that HAVE described is right, and stays. */
	YD_COPY_RECORD_KEEP,
	/*
	 * path, mode, size. Changes nothing. Answered, in order and by the end of its batch, by
	 * any HASHES and one HAVE. Its parent need not exist yet.
	 */
	YD_COPY_RECORD_ASK,
	/* In a pull, the source's counters so far: see yd_copy_progress_encode(). */
	YD_COPY_RECORD_PROGRESS,
	/* The last record. */
	YD_COPY_RECORD_END,
	/*
	 * Like DATA, but the size bytes at offset come from the same place in the file that is
	 * being replaced. stamp is yd_copy_chain_hash() over their blocks.
	 */
	YD_COPY_RECORD_REUSE = 12,
	/* path, mode, stamp. With --delete, precedes each entry's changes: the source has it. */
	YD_COPY_RECORD_NAME = 14,
	/* stamp. With --delete, identifies a source operand, before any NAME. */
	YD_COPY_RECORD_SOURCE = 15,
	/* path; data lists the extended attributes of its next FILE, KEEP or LEAVE. */
	YD_COPY_RECORD_XATTRS = 16,

	/* ---- From either ---- */

	/* For the user's end: mode is an enum yd_copy_note, with its path; data is the reason. */
	YD_COPY_RECORD_NOTE = 32,

	/* ---- From the sink ---- */

	/*
	 * From byte offset on, size bytes of whole blocks are a hole. data is yd_copy_hash() of
	 * the blocks that follow, each as le64.
	 */
	YD_COPY_RECORD_HASHES = 64,
	/*
	 * Ends the answer to the oldest ASK: attributes (mode 0 if nothing is there), size, stamp,
	 * and a symlink's text as data. With YD_COPY_RECORD_RESUME it describes a partial file, cut
	 * to the size asked about, and all size bytes were hashed. Otherwise it describes what has
	 * the name itself, which was hashed only if it is a regular file: of the size asked about,
	 * or with YD_COPY_HINT_ANY_BLOCK of any size. offset is 0 unless that has several names,
	 * and is then the same for each of them.
	 */
	YD_COPY_RECORD_HAVE,
	/* So far, offset files and links with size bytes are durable. LAST answers END. */
	YD_COPY_RECORD_DONE,
	/* Before the last DONE: --delete removed size names, or would. */
	YD_COPY_RECORD_DELETED = 68,
};

enum {
	YD_COPY_RECORD_LAST = 1 << 0,	/* on FILE, DATA or HAVE: the file is complete */
	YD_COPY_RECORD_RESUME = 1 << 1, /* on ASK: a partial file is of interest */
};

/*
 * Hints travel in the upper half of the mode field, which the first release sends as 0 and ignores.
 * So an end ignores the hints that it does not know, and must work without any.
 */
enum {
	YD_COPY_HINT_ONE_NAME = 1 << 0,	    /* no HARDLINK will refer to this file or link */
	YD_COPY_HINT_SKIP_HOLES = 1 << 1,   /* on ASK: HASHES may have a size */
	YD_COPY_HINT_KEEPS_OWNERS = 1 << 2, /* on HAVE: -a gives owners and set-id bits here */
	/* On an empty HAVE: the target could not be examined, and the sink reports why. */
	YD_COPY_HINT_NOT_COMPARED = 1 << 3,
	/* On ASK: the source can skip any block. On HASHES, then: these are of the partial file. */
	YD_COPY_HINT_ANY_BLOCK = 1 << 4,
	/*
	 * The file that has the name is of use. On HASHES: REUSE may refer to these blocks. On HAVE
	 * and KEEP, under --update: its size and time are right, and it was not read.
	 */
	YD_COPY_HINT_OLD_FILE = 1 << 5,
	YD_COPY_HINT_COMPLETE = 1 << 6,	  /* on END: the source had no problem */
	YD_COPY_HINT_PRIVILEGED = 1 << 7, /* on XATTRS: it covers security.* and trusted.* */
};

/* path and data point into the batch, and have no final NUL. Unused fields are 0. */
struct yd_copy_record {
	enum yd_copy_record_type type;
	unsigned int flags, hints;
	uint32_t mode, uid, gid, mtime_ns;
	int64_t mtime;
	uint64_t size, offset, stamp;
	const char *path;
	size_t path_length;
	const void *data;
	size_t data_length;
};

/*
 * Returns where the data of a batch's next record goes, given the length of its path, and sets
 * *room to how much fits. A file can be read straight to there. NULL if not even the header and the
 * path fit.
 */
void *yd_copy_batch_space(const struct yd_copy_batch *batch, size_t path_length, size_t *room);
/* Appends the record; false if it does not fit. Data that is in place already is not copied. */
bool yd_copy_batch_add(struct yd_copy_batch *batch, const struct yd_copy_record *record);

size_t yd_copy_record_length(const struct yd_copy_record *record);
/* Writes yd_copy_record_length() bytes. */
void yd_copy_record_put(uint8_t *to, const struct yd_copy_record *record);
/*
 * Takes the record at *position of a batch or an answer, and moves on: 1, 0 at the end, or -EPROTO
 * with a message. Checks lengths and ranges, not meaning.
 */
int yd_copy_record_next(const uint8_t *bytes, size_t length, size_t *position,
			struct yd_copy_record *record);

/* Passes a NOTE to the observer. 0, or -EPROTO with a message. */
int yd_copy_deliver_note(const struct yd_copy_record *note, struct yd_copy_observer *observer);
/* Tells a verbose observer, which may be NULL, of a record that begins a file or a new link. */
void yd_copy_list_record(const struct yd_copy_record *record, struct yd_copy_observer *observer);

/* The data of a PROGRESS. */
#define YD_COPY_PROGRESS_LENGTH 48
void yd_copy_progress_encode(const struct yd_copy_progress *progress,
			     uint8_t to[YD_COPY_PROGRESS_LENGTH]);
void yd_copy_progress_decode(struct yd_copy_progress *progress,
			     const uint8_t from[YD_COPY_PROGRESS_LENGTH]);

uint64_t yd_copy_hash(const void *data, size_t length);
/* Extends the hash of consecutive blocks, which starts as 0, by one block's hash. */
uint64_t yd_copy_chain_hash(uint64_t chain, uint64_t block_hash);

struct stat;
/*
 * Identifies a file: two ends get the same value only for one inode of one running kernel. 0 if the
 * boot id is unknown.
 */
uint64_t yd_copy_file_identity(const struct stat *status);
/* Sets the attributes, the identity as the stamp, and the size if it is a regular file. */
void yd_copy_record_from_stat(struct yd_copy_record *record, const struct stat *status);

/* "a" for "./a", which lands in the same place. */
const char *yd_copy_path_without_dot(const char *path);

#endif
