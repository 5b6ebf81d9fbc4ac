/*
 * Locks: each region of a store has one, which any number of clients share or one has alone.
 *
 * They are advisory: they hold up other lockers, never a read, a write or a commit. Requests are
 * granted in the order in which they reach the server, so no writer starves.
 *
 * A lock lasts as long as its client's connection. The server ends the connection of a holder that
 * has died, or that has shown no sign of life for the server's timeout_ms, being stopped or cut
 * off. A holder that merely makes no call keeps its lock: the library answers for it. Before a lost
 * lock is granted again, its holder's commits are finished or dropped, and nothing more that the
 * holder sends can reach a region.
 *
 * A lock belongs to its client's thread.
 */
#ifndef YONDER_LOCK_H
#define YONDER_LOCK_H

#include <yonder/store.h>

#ifdef __cplusplus
extern "C" {
#endif

struct yd_lock;

enum yd_lock_mode { YD_SHARED = 1, YD_EXCLUSIVE };

/**
 * yd_lock_acquire() - wait for the lock of the region that @remote has open
 *
 * A @timeout_ms of 0 takes the lock only if it is to be had at once, and -1 waits until the
 * connection fails. Each grant has a handle of its own. yd_remote_close() and yd_client_close()
 * release the lock as yd_lock_release() does, and so wait for the client's posted operations.
 * Return: 0, or
 * -EBUSY     others hold the lock, or are ahead, and the time is up; the connection is usable
 * -EDEADLK   this client holds the region's lock already, or @remote waits for it
 * -EACCES    YD_EXCLUSIVE, and @remote is not open for writing
 * -EINVAL    @remote is not from yd_client_open(), or @mode is unknown
 * -ESTALE    the connection had failed before
 * or the error with which the connection failed meanwhile
 */
YD_API int yd_lock_acquire(struct yd_remote *remote, enum yd_lock_mode mode, int timeout_ms,
			   struct yd_lock **lock);

/**
 * yd_lock_post_acquire() - start a yd_lock_acquire(); the value of its YD_EVENT_DONE is the token
 *
 * The request is sent once the client's earlier operations have completed. Unlike any other post,
 * it then leaves the connection's order: later operations neither wait for the grant nor complete
 * after it, even with YD_FENCE. So post what the lock guards once the event has come.
 *
 * @lock is held if the event's status is 0, and void otherwise. Releasing it before then withdraws
 * the request, whose status is -ECANCELED unless the server had answered already. A server of
 * release 0.1 cannot do that: the release then waits until the lock is granted or refused.
 * Return: 0, -EAGAIN if the connection's depth is used up, -ENOLCK if the client waits for 128
 * locks already, or -EDEADLK, -EINVAL or -ESTALE as yd_lock_acquire().
 */
YD_API int yd_lock_post_acquire(struct yd_remote *remote, enum yd_lock_mode mode, int timeout_ms,
				uint64_t tag, struct yd_lock **lock);

/**
 * yd_lock_token() - the number of this grant
 *
 * An exclusive grant has a greater token than every earlier grant of the lock, across restarts of
 * the server too. Pass it to whatever else the lock guards, which can then refuse a former holder.
 * A shared grant's token is no less than any earlier one. This call does not wait.
 * Return: 0, or
 * -ESTALE      the lock is known to be lost
 * -EINPROGRESS its posted request has not been granted yet
 * -EINVAL      it has been released, or its remote or client closed
 */
YD_API int yd_lock_token(struct yd_lock *lock, uint64_t *token);

/**
 * yd_lock_release() - give the lock up; accepts NULL
 *
 * The next holder sees all that was written or committed through this client before the call,
 * posted operations included. @lock is released whatever the result.
 * Return: 0 if the lock was held until now, or
 * -ESTALE it may have been lost before
 * -EINVAL it has been released already, or its remote or client closed; no other grant is affected
 */
YD_API int yd_lock_release(struct yd_lock *lock);

/**
 * yd_lock_post_release() - start a yd_lock_release()
 *
 * A YD_EVENT_DONE with any status but 0 means that the lock may have been lost before.
 * Return: 0, or an error of yd_lock_release(); or -EAGAIN if the connection's depth is used up, or
 * -ENOMEM, and then @lock is still held.
 */
YD_API int yd_lock_post_release(struct yd_lock *lock, uint64_t tag);

#ifdef __cplusplus
}
#endif

#endif
