/* The model of the served directory: its names, and the files that they have led to. */
#ifndef YD_MIXED_STORE_H
#define YD_MIXED_STORE_H

#include <sys/stat.h>

#include "fault/mixed/history.h"
#include "fault/mixed/pattern.h"

/* In the order of a listing. Only heaps get the last two. */
#define NAMES 7
#define DATA_NAMES 5
#define SUBDIRECTORY "d"
#define SNAPSHOT "saved" /* exists only within one round */
/* Symbolic links are shorter than this, and other files have a base length plus their number. */
#define FILES_MAX 4000
extern const char *const name_texts[NAMES];

/* A name's values are 0 for nothing, or a file's number. */
struct name {
	struct history history;
	uint64_t changed_locally; /* when the local program last took or replaced it */
};

enum file_kind { DATA_FILE, HEAP_FILE, SYMBOLIC_LINK };

/* No two files have one length, so the length that an open or a listing gives tells the file. */
struct file {
	unsigned number;
	enum file_kind kind;
	size_t length;
	struct history blocks[BLOCKS]; /* a heap has its contents in the first */
	int fd;			       /* -1 until the test has met the file on the disk */
	uint64_t inode;
	bool in_use;  /* a client has it open, or had since the server started */
	bool retired; /* it has no name and no user, for good */
	bool stalled;
	bool damaged;	    /* a heap that --recover was entitled to break */
	uint64_t rewritten; /* when the local program last wrote into it */
	struct {
		uint64_t token, exclusive_token; /* the greatest so far */
		uint64_t wanted; /* the last time that a client held or awaited it */
	} lock;
};

extern struct name names[NAMES];

void store_begin(void);
void store_end(void);

/* The served directory, and a private one on the same file system. */
const char *served_path(void);
const char *scratch_path(void);
/* Valid until the fourth call from now. */
const char *path_in(const char *directory, const char *name);
void remove_tree(const char *path);

/* A file of a random size that holds @value from the start. It has no name yet. */
struct file *file_new(enum file_kind kind, unsigned value);
struct file *file_by_number(unsigned number);
struct file *file_by_length(size_t length);
/* Records that @change sets the blocks from @first up to @end. */
void file_change(struct file *file, struct change *change, unsigned first, unsigned end,
		 unsigned value);
/* Valid until the next call. */
const char *link_text(const struct file *file);
/* Writes @value over the file at @path, which it makes if need be; or makes the symbolic link. */
void file_write_at(const struct file *file, const char *path, unsigned value);
/* The file at @path, or NULL if there is nothing. Fails if it is none of the model's. */
struct file *file_at(unsigned step, const char *path);

#define for_each_file(each)                                                                        \
	for (struct file *each = file_by_number(1); each; each = file_by_number(each->number + 1)) \
		if (!each->retired)

/* A value that no change has had. */
unsigned value_new(void);

void name_change(unsigned name, struct change *change, const struct file *file);
/* Whether @name may lead to @file now; NULL stands for nothing. */
bool name_may_be(unsigned name, const struct file *file);
/* The file that @name certainly leads to now, or NULL. */
struct file *name_certain(unsigned name);
/* A name of the same sort: for heaps, or for other files. */
unsigned name_pick(bool for_heap);

#endif
