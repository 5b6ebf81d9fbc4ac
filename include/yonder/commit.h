/*
 * Commits: changes to several ranges of several regions, which a crash leaves all made or all
 * unmade. A commit is atomic across a crash, but not isolated: while the server applies it, a
 * reader that takes no lock may see a part.
 */
#ifndef YONDER_COMMIT_H
#define YONDER_COMMIT_H

#include <yonder/store.h>

#ifdef __cplusplus
extern "C" {
#endif

struct yd_change {
	struct yd_remote *remote;
	uint64_t offset;
	const void *data; /* any memory; it need not be registered */
	size_t length;
};

/**
 * yd_commit() - make all of the changes, durably, or none of them
 *
 * The remotes belong to one client, are open with YD_WRITE, and are files on a disk. Where changes
 * overlap, the later one wins. The commit comes after the client's earlier writes, and before its
 * later operations. Commits that wait together, from any clients, share their syncs. A commit's
 * size is its data, and 24 bytes for each 256 KiB of a change or part thereof.
 * The server's YD_EVENT_FLUSHED comes once for each region, with a range around its changes.
 * Return: 0 once the changes are durable and visible, or, with nothing changed and the connection
 * still usable,
 * -EINVAL     @count is 0, or the remotes are not all from one client
 * -ERANGE     a change leaves its region
 * -EACCES     a region is not open with YD_WRITE
 * -EOPNOTSUPP a region is not a file on a disk
 * -EFBIG      the commit is larger than the server's max_commit, or passes its ulimit -f
 * -EDQUOT     the commit is over 4 MiB, and its journal does not fit the server's quota
 * -EREMOTEIO  a region's file was removed or replaced, or a local program renamed or truncated it
 * After any other error, such as -EIO or -ENOSPC from the server's disk or a failed connection,
 * the commit is either whole or absent once the server has recovered.
 */
YD_API int yd_commit(const struct yd_change *changes, size_t count);

/**
 * yd_post_commit() - start a yd_commit(); the length of its YD_EVENT_DONE is that of the data
 *
 * @changes and their data are borrowed until the completion. A client's commits take effect in the
 * order posted. A refusal by the server is the event's status, with no error message; it leaves the
 * connection usable, and stops no later commit.
 * Return: 0, -EAGAIN if the connection's depth is used up, or one of the first four errors of
 * yd_commit().
 */
YD_API int yd_post_commit(const struct yd_change *changes, size_t count, unsigned flags,
			  uint64_t tag);

#ifdef __cplusplus
}
#endif

#endif
