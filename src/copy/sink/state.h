/*
 * What the files of the sink share. The receiving thread takes records and writes partial files.
 * Each complete file, link or directory becomes an item. The committing thread syncs items and
 * gives them their names, in groups that share their syncs.
 */
#ifndef YD_COPY_SINK_STATE_H
#define YD_COPY_SINK_STATE_H

#include <pthread.h>

#include "base/wait.h"
#include "copy/hash_set.h"
#include "copy/sink/attributes.h"
#include "copy/sink/delete.h"
#include "copy/sink/partial.h"
#include "copy/sink/sink.h"
#include "copy/sparse_reader.h"

#define YD_ITEM_GROUP_MAX 1024

enum yd_item_kind {
	YD_ITEM_FILE,	   /* rename the partial file fd */
	YD_ITEM_KEEP,	   /* fd is in place already */
	YD_ITEM_UNCHANGED, /* --update found it right, and has not opened it */
	YD_ITEM_SYMLINK,
	YD_ITEM_HARDLINK,
	YD_ITEM_MKDIR, /* a directory was made */
	YD_ITEM_LEAVE, /* give the directory fd its attributes */
};

/* A file, link or directory on its way to its final name. */
struct yd_item {
	enum yd_item_kind kind;
	int fd;
	bool failed;
	bool replaces;	    /* a regular file had the name when that was last examined */
	bool may_be_origin; /* of a later hard link */
	struct yd_dirent_ref dirent, origin; /* origin: of a hard link */
	struct yd_attributes attributes;
	struct yd_xattrs *xattrs; /* owns what attributes.xattrs points to */
	uint64_t size;
	uint64_t others; /* unchanged files of its directory that it stands for; size has theirs */
	uint64_t stamp;	 /* of fd, after the last change that the copy made to it */
	uint64_t source_identity; /* 0 if it is not known */
	char *path;
	char *region; /* on a server, its name relative to the served directory */
	char *text;   /* a symbolic link's text, or the path of origin */
};

/* Items that are committed together. */
struct yd_item_group {
	size_t count;
	bool has_unchanged;
	uint64_t weight; /* roughly the bytes that its commit will write or free */
	struct yd_item items[YD_ITEM_GROUP_MAX];
};

struct yd_sink_committer {
	pthread_t thread;
	struct yd_handoff handoff;     /* of groups */
	struct yd_item_group *filling; /* the receiving thread's */
	bool fd_table_grown;
	size_t descriptors;    /* the process's limit */
	uint64_t files, bytes; /* durable */
	int sync_result;       /* of the last early sync: 0 or a negative errno */
	struct yd_item_group groups[2];
};

struct yd_sink {
	struct yd_copy_transport *transport;
	const struct yd_copy_env *env;
	struct yd_copy_observer *observer;
	unsigned flags;
	uid_t user;
	bool overrides_modes; /* as root does */
	struct stat root;
	struct yd_target target;
	struct yd_sink_committer committer;

	uint64_t newer_files; /* that -u has left; the committer never sees them */
	bool in_file, ended;
	struct yd_item file;  /* if in_file; its fd is -1 once it has been given up */
	struct stat file_old; /* what had its name when it was opened */
	bool file_waited;     /* for a lock or the quota, so file_old may be stale */
	bool file_syncing;    /* an early sync was started, and its result has not been taken */
	int file_old_fd;      /* -1 until a block of it is reused */
	struct yd_sparse_reader file_old_reader;
	uint64_t file_end, file_flushed;
	uint64_t file_unsynced; /* bytes written since the last early sync was started */
	struct yd_write_watch watch;
	struct yd_hash_set top_files, top_directories; /* the top-level names given so far */
	uint64_t top_identity;	/* of the top-level directory that is being filled */
	bool inside_source;	/* that directory lies in its source, which is not yet reported */
	char *failed_directory; /* could not be made; its contents are skipped */
	mode_t final_modes[YD_COPY_PATH_MAX / 2 + 1];	    /* of the open directories, by depth */
	uint64_t open_identities[YD_COPY_PATH_MAX / 2 + 1]; /* likewise, under --dereference */
	struct yd_xattrs *xattrs; /* from the last XATTRS, until an item takes them */
	uint64_t xattrs_path;	  /* the hash of that record's path */
	uint8_t *block;		  /* YD_COPY_HASH_BLOCK bytes, once something is hashed */

	/*
	 * Hashes of the files that the committing thread has put in place. Hard links are made only
	 * to these.
	 */
	struct yd_hash_set published;

	struct yd_deleter *deleter; /* NULL until the first SOURCE or NAME */
	bool source_complete;	    /* END said that the source had no problem */
	atomic_bool had_problem;

	pthread_mutex_t answer_lock;
	size_t answer_length;
	uint8_t answer[YD_COPY_ANSWER_MAX];
};

/* ---- item.c: answers, from any thread. A failure to send one fails the transport. ---- */

void yd_sink_answer(struct yd_sink *sink, const struct yd_copy_record *record);
void yd_sink_flush_answers(struct yd_sink *sink);
/*
 * Reports the result of work on one path. A failure that the next file would meet too, such as a
 * full disk, fails the transport and is returned. Any other becomes a note, and gives 0.
 */
int yd_sink_report(struct yd_sink *sink, const char *path, size_t length, int rc);

/* ---- item.c: items ---- */

/* Whatever the result, the item is then to be queued or released. */
int yd_item_init(struct yd_sink *sink, enum yd_item_kind kind, const struct yd_copy_record *record,
		 struct yd_item *item);
void yd_item_release(struct yd_sink *sink, struct yd_item *item);
/* Tells a server that the item's name was "created" or "replaced". */
void yd_item_note_change(const struct yd_sink *sink, const struct yd_item *item, const char *verb);
/* Examines what has the item's name, and fails unless a file or link may replace it. */
int yd_item_check_replaceable(const struct yd_item *item, struct stat *old);
/* Fails if the record's source is the very file or directory that has this identity. */
int yd_sink_check_distinct(const struct yd_copy_record *record, uint64_t identity);
/* Records a source's own name. Returns 1 if an earlier source may have written below it. */
int yd_sink_claim_top_directory(struct yd_sink *sink, const char *name);
/* The mode to give a directory when the source asks for mode. */
mode_t yd_sink_directory_mode(const struct yd_sink *sink, const struct yd_target_dir *dir,
			      mode_t mode);

/*
 * Sets the attributes of the item's complete file. A failure is only reported, since good contents
 * are worth having anyway. old describes what has the name now; if NULL, that is looked up.
 */
void yd_item_set_attributes(struct yd_sink *sink, struct yd_item *item, const struct stat *old);
/*
 * Take the stamp after each change to the item's file, and check it before the next, to notice
 * other writers.
 */
int yd_item_take_stamp(struct yd_item *item);
int yd_item_check_stamp(const struct yd_item *item);
/* -ESTALE, with a message that blames another program. */
int yd_item_fail_changed(const struct yd_item *item);
/* Unlinks the item's partial file, unless that name no longer leads to *file. */
int yd_item_unlink_partial(const struct yd_item *item, const struct stat *file);
/* Removes the item's partial file, and closes it. */
void yd_item_discard(struct yd_sink *sink, struct yd_item *item);

/*
 * Opens a name that is about to change, so that the quota can learn what became of its file. -1 if
 * there is no quota or no file.
 */
int yd_sink_open_for_quota(struct yd_sink *sink, const struct yd_target_dir *dir, const char *name);
/* Updates the quota with the file's present size, and closes it. Accepts -1. */
void yd_sink_close_for_quota(struct yd_sink *sink, int fd);
/* Removes a temporary name, if it exists. */
int yd_sink_unlink(struct yd_sink *sink, const struct yd_target_dir *dir, const char *name);

/* ---- xattrs.c ---- */

int yd_sink_handle_xattrs(struct yd_sink *sink, const struct yd_copy_record *record);
/* Gives the item the extended attributes that were sent for the record's path, if any. */
void yd_sink_take_xattrs(struct yd_sink *sink, const struct yd_copy_record *record,
			 struct yd_item *item);
/* Fails if the directory's default ACL would lock a server out of what it creates there. */
int yd_sink_check_default_acl(const struct yd_sink *sink, const struct yd_item *item);
/* Makes the target's digest the data of its HAVE. digest has YD_XATTRS_DIGEST_LENGTH bytes. */
int yd_sink_describe_xattrs(const struct yd_sink *sink, const struct yd_dirent_ref *dirent,
			    struct yd_copy_record *have, void *digest);

/* ---- committer.c: for the receiving thread ---- */

int yd_sink_committer_start(struct yd_sink *sink);
/* Takes ownership of the item's descriptor, references and strings. */
void yd_sink_committer_add(struct yd_sink *sink, const struct yd_item *item);
/* Starts to commit what has been added. */
void yd_sink_committer_submit(struct yd_sink *sink);
/* As yd_sink_committer_drain(), but returns false where that would wait. */
bool yd_sink_committer_try_drain(struct yd_sink *sink);
/*
 * Has a drained committer start an early sync: a sync of the open file while the rest of it
 * arrives. The file must stay open until the next drain, which makes sync_result valid.
 */
void yd_sink_committer_sync_early(struct yd_sink *sink);
/* Returns once all that was added is committed, or has failed. */
void yd_sink_committer_drain(struct yd_sink *sink);
void yd_sink_committer_stop(struct yd_sink *sink);

/* ---- file.c and query.c. FILE and DATA call yd_sink_report() themselves. ---- */

int yd_sink_handle_file(struct yd_sink *sink, const struct yd_copy_record *record);
int yd_sink_handle_data(struct yd_sink *sink, const struct yd_copy_record *record);
int yd_sink_handle_reuse(struct yd_sink *sink, const struct yd_copy_record *record);
int yd_sink_handle_cancel(struct yd_sink *sink, const struct yd_copy_record *record);
int yd_sink_handle_keep(struct yd_sink *sink, const struct yd_copy_record *record);
int yd_sink_handle_ask(struct yd_sink *sink, const struct yd_copy_record *record);
/* Leaves the open file, if any, for a later copy to resume. */
void yd_sink_suspend_file(struct yd_sink *sink);
/* Removes the name's partial file from an interrupted copy, unless another copy has it locked. */
void yd_sink_remove_stale_partial(struct yd_sink *sink, const struct yd_dirent_ref *dirent,
				  uid_t owner);
/* Fails with a message if a sync of the file has failed, which a new one would not report. */
int yd_sink_check_synced(const struct yd_sink *sink, const struct stat *file);
/* As yd_partial_open(), for the name's partial file, but waits for its lock until the deadline. */
int yd_sink_await_partial(struct yd_sink *sink, const struct yd_dirent_ref *dirent, uid_t owner,
			  uint64_t deadline, struct stat *status);

/* ---- reuse.c ---- */

/*
 * Copies one block of the old file to the same place in the open file, and gives the hash of what
 * is there now.
 */
int yd_sink_reuse_block(struct yd_sink *sink, uint64_t offset, uint64_t length, uint64_t *hash);
void yd_sink_close_old_file(struct yd_sink *sink);
/* -ESTALE, with a message. */
int yd_sink_fail_old_changed(void);

/* ---- update.c: --update ---- */

/* Whether the file that an ASK is about counts as right without being read. */
bool yd_sink_trusts(const struct yd_sink *sink, const struct yd_copy_record *ask,
		    const struct stat *status);
/*
 * If the target of an ASK, a KEEP or a SYMLINK needs no change, makes the item a YD_ITEM_UNCHANGED
 * and returns true.
 */
bool yd_item_mark_unchanged(const struct yd_sink *sink, const struct yd_copy_record *record,
			    const struct stat *status, struct yd_item *item);
/* Commits a trusted file at its ASK, if nothing that the source could add matters. */
bool yd_sink_finish_unchanged(struct yd_sink *sink, const struct yd_copy_record *ask,
			      const struct stat *status);

#endif
