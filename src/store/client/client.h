/* The client's calls beyond <yonder/store.h>, for the command, the heap and Python. */
#ifndef YD_STORE_CLIENT_CLIENT_H
#define YD_STORE_CLIENT_CLIENT_H

#include <yonder/store.h>

#include "base/list.h"
#include "store/protocol.h"

/* A round trip that touches no region. The server ignores the padding. */
int yd_client_hello(struct yd_client *client, const void *padding, size_t length);
/* Raises a YD_EVENT_DONE, and borrows the padding until then. Unlike other posts, it allocates. */
int yd_client_post_hello(struct yd_client *client, const void *padding, size_t length,
			 uint64_t tag);

/* Gets the error message of a posted request that the server has refused, before its event. */
typedef void yd_refusal_handler(uint64_t tag, const char *message);
void yd_client_set_refusal_handler(struct yd_client *client, yd_refusal_handler *handler);

/* Starts a yd_client_remove(). It allocates, and borrows the name until the completion. */
int yd_client_post_remove(struct yd_client *client, const char *name, uint64_t tag);
/* Starts a yd_client_snapshot(). It allocates. */
int yd_client_post_snapshot(struct yd_client *client, const char *source, const char *name,
			    uint64_t tag);

/* These start a yd_client_resize(), a yd_client_rename(), and one step of a tree's removal. */
int yd_client_post_resize(struct yd_client *client, const char *name, uint64_t length,
			  unsigned flags, uint64_t tag);
int yd_client_post_rename(struct yd_client *client, const char *name, const char *new_name,
			  unsigned flags, uint64_t tag);
int yd_client_post_remove_unlocked(struct yd_client *client, const char *name, uint64_t tag);

/* Gets the status of a refusal, whose error message is this thread's. */
typedef void yd_problem_handler(int status);
/*
 * As yd_client_remove_tree(), but "" means every name. A refusal goes to on_problem, unless that
 * is NULL, and is then not the result.
 */
int yd_client_remove_below(struct yd_client *client, const char *path,
			   yd_problem_handler *on_problem);

/* A figure that the server lacks is YD_UNKNOWN. */
int yd_client_stats(struct yd_client *client, uint64_t stats[YD_STAT_COUNT]);
/* Starts a yd_client_stats(). It allocates, and borrows stats until the completion. */
int yd_client_post_stats(struct yd_client *client, uint64_t stats[YD_STAT_COUNT], uint64_t tag);

int yd_client_describe_key(struct yd_client *client, struct yd_key_info *info);

/* A result other than 0 ends the list, and is the call's result. */
typedef int yd_peer_list_visit(void *context, const struct yd_peer_list_entry *entry);
/* Visits the server's clients and their locks. The list may change between its pages. */
int yd_client_list_peers(struct yd_client *client, yd_peer_list_visit *visit, void *context);

/* entry->name ends with a zero byte here. A negative errno ends the listing, and is its result. */
typedef int yd_client_list_visit(void *context, const struct yd_listing_entry *entry);
/*
 * Visits path and the names below it, or every name for "". With all, it includes symbolic links
 * and directories, or gives -ENOSYS if the server is too old for that.
 */
int yd_client_list_below(struct yd_client *client, const char *path, bool all,
			 yd_client_list_visit *visit, void *context);
/*
 * Starts to fetch the next page of such a listing, whose entries a poll then visits. The
 * event's value says whether more follow. It allocates.
 */
int yd_client_post_list(struct yd_client *client, const char *path, const char *after, bool all,
			yd_client_list_visit *visit, void *context, uint64_t tag);

/*
 * As yd_client_open(), for a remote that is only locked or asked for its id. The server allocates
 * and syncs nothing for an existing file, unless it is too old to know this request.
 */
int yd_client_open_lock_only(struct yd_client *client, const char *name,
			     const struct yd_open_options *options, struct yd_remote **remote);

/*
 * The file has only zeros from offset up to *data, which may lie beyond its end. -EOPNOTSUPP for
 * shared memory, and -ENOSYS if the server is too old.
 */
int yd_remote_find_data(struct yd_remote *remote, uint64_t offset, uint64_t *data);

/* The range is as the server sent it, and unchecked. */
typedef void yd_change_visit(void *context, uint64_t offset, uint64_t length);
/*
 * Visits the ranges of the commits since *position, which starts as UINT64_MAX, and advances that.
 * The last commit is visited again next time, and some may be missed. Fails as the call above.
 */
int yd_remote_find_changes(struct yd_remote *remote, uint64_t *position, yd_change_visit *visit,
			   void *context);

/* A reference to a remote that does not keep the application from closing it. */
struct yd_weak_ref {
	struct yd_list node;
	struct yd_remote *remote; /* NULL once it is closed */
};

/* -EINVAL unless the remote is from yd_client_open(). */
int yd_weak_ref_begin(struct yd_weak_ref *ref, struct yd_remote *remote);
/* -ESTALE, with an error message, once the remote is closed. */
int yd_weak_ref_check(const struct yd_weak_ref *ref);
/* Accepts a reference that is zeroed, or has ended. */
void yd_weak_ref_end(struct yd_weak_ref *ref);

#endif
