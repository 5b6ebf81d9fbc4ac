/*
 * An export is a region on the server: a share (the program's memory), or a file. All of the
 * clients that open a region use one export.
 */
#ifndef YD_STORE_SERVER_EXPORT_H
#define YD_STORE_SERVER_EXPORT_H

#include "store/server/io.h"
#include "store/server/server.h"

/* What the committer knows of a file or a client while it forms groups; see commit_order.c. */
struct yd_commit_order {
	bool busy; /* it is part of a group that has not ended */
	/* The rest is valid only while this is the committer's round. */
	uint64_t round;
	struct yd_commit *selected;	  /* its last commit that was selected for a group */
	struct yd_io_range waiting_range; /* spans its commits that must wait */
};

struct yd_export {
	struct yd_list node;
	struct yd_server *server;
	unsigned references;
	uint64_t id;
	struct yd_list handles;
	struct yd_lock_queue lock;
	bool is_file;

	/* Shared memory. */
	char *name;
	void *address;
	size_t length;
	unsigned access;
	bool persistent;
	struct yd_region *region;     /* held; NULL for plain memory */
	struct yd_list registrations; /* for yd_mr_open_shared() */

	/* A file. */
	uint64_t device, inode;
	int read_fd, write_fd; /* -1 until a client needs it; then fixed */
	struct yd_list names;  /* that it was opened by: links and renames give it several */
	bool durable;
	bool is_block_device;
	int failure; /* a sync's error: the kernel reports it only once, so it is kept here */
	struct yd_list failed_link; /* on server->failed, while the failure holds a reference */
	struct yd_job removal_check;
	unsigned removal_checks; /* that are running or due */
	int removal_fd;
	bool removed;
	bool paused, shrinking; /* by an alteration; see alter.h */
	struct yd_io_queue io;
	struct yd_sync sync;
	struct yd_change_log *change_log; /* from calloc(); NULL until a client asks */
	struct yd_job closing;

	struct yd_commit_member *member; /* of the group of commits that is changing it */
	struct yd_commit_order commit_order;
	uint64_t modified; /* its mtime, as the check of a recent group found it */
	uint64_t modified_expires;
	bool slow_commits; /* its last group of commits stalled */
};

/* The template has a share's fields. On success the share takes over its hold on a region. */
int yd_export_share(struct yd_server *server, const char *name, const struct yd_export *template);
struct yd_export *yd_export_find_share(struct yd_server *server, const char *name);
/* The first share whose name is not below this one, or the end of server->shares. */
struct yd_list *yd_export_share_position(struct yd_server *server, const char *name);
/* No handle may be left. */
void yd_export_unshare(struct yd_export *share);

/* Sets opened->fd to -1 if it keeps that descriptor. Gives a reference. */
int yd_export_adopt_file(struct yd_server *server, struct yd_opened_file *opened,
			 struct yd_export **export);
/* A copy of name that lasts as long as the file is held. */
int yd_export_keep_name(struct yd_export *file, const char *name, const char **kept);
/* The kept name after this one, or the first for NULL. NULL at the end. */
const char *yd_export_next_name(struct yd_export *file, const char *kept);
/* Changes a kept name in place, for all that point to it. Its file must be paused and idle. */
void yd_export_change_name(const char *kept, const char *name);
/* The key in the journal of a name that was kept. It is 0 until the first commit by that name. */
uint64_t *yd_export_name_key(const char *kept);
int yd_export_fd(const struct yd_export *file);
/* On any thread: -ENOENT unless name still leads to the file. Sets no error message. */
int yd_export_check_name(const struct yd_export *file, const struct yd_directory *directory,
			 const char *name);
/* Records a failed sync. The export then lasts for as long as the file has a name. */
void yd_export_fail(struct yd_export *file, int status);
/* The recorded failure, with its error message; or 0. */
int yd_export_failure(const struct yd_export *export);
/* yd_export_failure() by inode, for other threads. Cheap unless a file has failed. */
int yd_export_inode_failure(struct yd_server *server, uint64_t device, uint64_t inode);
/* Releases all failed files; or starts jobs that release those which have been removed. */
void yd_export_forget_failures(struct yd_server *server, bool all);

static inline void yd_export_hold(struct yd_export *export)
{
	export->references++;
}

void yd_export_release(struct yd_export *export);

#endif
