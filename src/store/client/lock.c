/* A client's locks. The server queues and grants them; this side keeps the handles. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <yonder/lock.h>

#include "base/error.h"
#include "store/client/rpc.h"

#define BUCKETS 1024
/* The server counts waiting locks against the window, of which this leaves half to the rest. */
#define POSTED_LOCKS_MAX (YD_WINDOW_REQUESTS / 2)

/* ---- Handles ---- */

/*
 * A struct yd_lock pointer is a serial number, which is looked up and never dereferenced. So a
 * stale handle names no later grant and no freed memory, and a released lock leaves nothing behind.
 */
static struct {
	pthread_mutex_t mutex;
	uintptr_t last_serial;
	struct yd_held_lock *buckets[BUCKETS];
} serials = { .mutex = PTHREAD_MUTEX_INITIALIZER };

static void lock_serials(void)
{
	pthread_mutex_lock(&serials.mutex);
}

static void unlock_serials(void)
{
	pthread_mutex_unlock(&serials.mutex);
}

static __attribute__((constructor)) void watch_forks(void)
{
	pthread_atfork(lock_serials, unlock_serials, unlock_serials);
}

/* The link that points at the lock with this serial, or else the NULL that ends its bucket. */
static struct yd_held_lock **find_link(uintptr_t serial)
{
	struct yd_held_lock **link = &serials.buckets[serial % BUCKETS];

	while (*link && (*link)->serial != serial)
		link = &(*link)->next;
	return link;
}

static void add_serial(struct yd_held_lock *held)
{
	lock_serials();
	/* A serial of 32 bits may wrap. */
	while (!++serials.last_serial || *find_link(serials.last_serial))
		continue;
	held->serial = serials.last_serial;
	held->next = NULL;
	*find_link(held->serial) = held;
	unlock_serials();
}

static struct yd_held_lock *find_held_lock(const struct yd_lock *lock)
{
	struct yd_held_lock *held;

	lock_serials();
	held = *find_link((uintptr_t)lock);
	unlock_serials();
	return held;
}

static void remove_serial(struct yd_held_lock *held)
{
	lock_serials();
	*find_link(held->serial) = held->next;
	held->serial = 0;
	held->granted = false;
	unlock_serials();
}

static struct yd_lock *handle_of(const struct yd_held_lock *held)
{
	return (struct yd_lock *)held->serial; /* NOLINT(performance-no-int-to-ptr) */
}

static int fail_released(void)
{
	return yd_fail(-EINVAL, "the lock has been released already");
}

/*
 * ---- Acquiring ----
 *
 * Every request has YD_FENCE, which keeps posted commits and staged writes on their own side of the
 * lock.
 */

/* The table of serials is updated while the request travels, where that costs no time. */
static int call_and_update(struct yd_rpc *rpc, void (*update)(struct yd_held_lock *held),
			   struct yd_held_lock *held)
{
	int rc = yd_rpc_prepare(rpc, YD_BLOCKING | YD_FENCE, 0);

	if (!rc)
		yd_op_submit(rpc->op);
	update(held);
	return rc ? rc : yd_rpc_wait(rpc);
}

static int check_connection(struct yd_conn *conn, const char *consequence)
{
	const struct yd_conn_attr *attr = yd_conn_attr(conn);

	if (!yd_conn_has_ended(conn))
		return 0;
	return yd_fail(-ESTALE, "%s: %s", consequence,
		       attr->status ? attr->reason : "the server closed the connection, or died");
}

static int describe_acquisition(struct yd_remote *remote, enum yd_lock_mode mode, int timeout_ms,
				struct yd_rpc *rpc)
{
	struct yd_client_remote *owner = yd_client_remote_of(remote);
	struct yd_heartbeat *heartbeat;
	int rc;

	if (!owner)
		return yd_fail(-EINVAL, "only a region from yd_client_open() has a lock");
	if (mode != YD_SHARED && mode != YD_EXCLUSIVE)
		return yd_fail(-EINVAL, "a lock is either YD_SHARED or YD_EXCLUSIVE");
	if (timeout_ms < -1)
		return yd_fail(-EINVAL, "a time-out is -1, 0 or a number of milliseconds");
	rc = check_connection(yd_remote_conn(remote), "cannot lock the region");
	if (rc)
		return rc;
	if (owner->lock.serial)
		return yd_fail(-EDEADLK, "this client has the region's lock already");
	heartbeat = &owner->client->heartbeat;
	rc = yd_heartbeat_start(heartbeat, yd_remote_conn(remote));
	if (rc)
		return rc;
	owner->lock.remote = remote;
	*rpc = (struct yd_rpc){ .client = owner->client,
				.request = { .type = YD_REQUEST_LOCK,
					     .handle = owner->handle,
					     .length = mode,
					     .operand = (uint64_t)(int64_t)timeout_ms,
					     .expected = heartbeat->mr.address,
					     .access = heartbeat->mr.rkey } };
	return 0;
}

int yd_lock_acquire(struct yd_remote *remote, enum yd_lock_mode mode, int timeout_ms,
		    struct yd_lock **lock)
{
	struct yd_held_lock *held;
	struct yd_rpc rpc;
	int rc = remote && lock ? describe_acquisition(remote, mode, timeout_ms, &rpc)
				: yd_fail_null(__func__);

	if (rc)
		return rc;
	held = &yd_client_remote_of(remote)->lock;
	rc = call_and_update(&rpc, add_serial, held);
	if (rc) {
		remove_serial(held);
		return rc;
	}
	held->granted = true;
	held->token = rpc.reply_value;
	*lock = handle_of(held);
	return 0;
}

struct posted_acquisition {
	struct yd_detached_rpc detached;
	struct yd_held_lock *held;
	uintptr_t serial; /* differs from held's once the application has withdrawn the request */
};

static struct posted_acquisition *acquisition_of(struct yd_rpc *rpc)
{
	return container_of(rpc, struct posted_acquisition, detached.rpc);
}

static int send_acquisition(struct yd_rpc *rpc)
{
	struct posted_acquisition *posted = acquisition_of(rpc);
	int rc = yd_rpc_send_detached(&posted->detached);

	posted->held->unanswered = !rc;
	return rc;
}

static bool take_grant(struct yd_rpc *rpc)
{
	struct posted_acquisition *posted = acquisition_of(rpc);
	struct yd_held_lock *held = posted->held;

	held->unanswered = false;
	if (held->serial == posted->serial && !rpc->reply_status) {
		held->granted = true;
		held->token = rpc->reply_value;
	}
	return true;
}

static void end_acquisition(struct yd_rpc *rpc)
{
	struct posted_acquisition *posted = acquisition_of(rpc);
	struct yd_held_lock *held = posted->held;

	if (held->serial == posted->serial && !held->granted)
		remove_serial(held);
	rpc->client->posted_locks--;
	yd_remote_release(held->remote);
	free(posted);
}

int yd_lock_post_acquire(struct yd_remote *remote, enum yd_lock_mode mode, int timeout_ms,
			 uint64_t tag, struct yd_lock **lock)
{
	static const struct yd_rpc_ops ops = { .start = send_acquisition,
					       .replied = take_grant,
					       .release = end_acquisition };
	struct posted_acquisition *posted;
	struct yd_lock *handle;
	struct yd_rpc rpc;
	int rc = remote && lock ? describe_acquisition(remote, mode, timeout_ms, &rpc)
				: yd_fail_null(__func__);

	if (rc)
		return rc;
	if (rpc.client->posted_locks == POSTED_LOCKS_MAX)
		return yd_fail(-ENOLCK, "a client waits for at most %u locks at once",
			       POSTED_LOCKS_MAX);
	posted = malloc(sizeof(*posted));
	if (!posted)
		return yd_fail_memory();
	rpc.ops = &ops;
	rpc.client->posted_locks++;
	yd_remote_hold(remote);
	posted->detached.rpc = rpc;
	posted->held = &yd_client_remote_of(remote)->lock;
	add_serial(posted->held);
	posted->serial = posted->held->serial;
	handle = handle_of(posted->held);
	rc = yd_rpc_post(&posted->detached.rpc, YD_FENCE, tag);
	if (!rc)
		*lock = handle;
	return rc;
}

static bool has_ended(void *conn)
{
	return yd_conn_has_ended(conn);
}

int yd_lock_token(struct yd_lock *lock, uint64_t *token)
{
	const struct yd_held_lock *held = find_held_lock(lock);
	struct yd_conn *conn;
	int rc;

	if (!lock || !token)
		return yd_fail_null(__func__);
	if (!held)
		return fail_released();
	if (!held->granted)
		return yd_fail(-EINPROGRESS, "the lock has not been granted yet");
	conn = yd_remote_conn(held->remote);
	yd_queue_wait(yd_conn_attr(conn)->queue, has_ended, conn, 0);
	rc = check_connection(conn, "the lock is lost");
	if (!rc)
		*token = held->token;
	return rc;
}

/* ---- Releasing ---- */

struct release {
	struct yd_rpc rpc;
	struct yd_held_lock *held;
	bool withdraws; /* the lock had not been granted */
};

/* A server of the first release cannot withdraw a request, and refuses until it has granted it. */
static bool take_release_reply(struct yd_rpc *rpc)
{
	struct release *release = container_of(rpc, struct release, rpc);
	struct yd_op *op = rpc->op;

	if (op->status == -EINVAL && release->held->unanswered && !rpc->client->closing) {
		yd_rpc_retry(rpc);
		return false;
	}
	if (op->status)
		op->status = release->withdraws ? 0 : -ESTALE;
	return true;
}

static struct release describe_release(struct yd_held_lock *held, const struct yd_rpc_ops *ops)
{
	const struct yd_client_remote *owner = yd_client_remote_of(held->remote);

	return (struct release){
		.rpc = { .ops = ops,
			 .client = owner->client,
			 .request = { .type = YD_REQUEST_UNLOCK, .handle = owner->handle } },
		.held = held,
		.withdraws = !held->granted,
	};
}

static int unlock(struct yd_held_lock *held)
{
	static const struct yd_rpc_ops ops = { .replied = take_release_reply };
	struct release release = describe_release(held, &ops);

	return call_and_update(&release.rpc, remove_serial, held);
}

static int fail_lost(void)
{
	return yd_fail(-ESTALE, "the lock may have been lost: %s", yd_error_text());
}

int yd_lock_release(struct yd_lock *lock)
{
	struct yd_held_lock *held = find_held_lock(lock);

	if (!lock)
		return 0;
	if (!held)
		return fail_released();
	return unlock(held) ? fail_lost() : 0;
}

static void end_release(struct yd_rpc *rpc)
{
	struct release *release = container_of(rpc, struct release, rpc);

	yd_remote_release(release->held->remote);
	free(release);
}

int yd_lock_post_release(struct yd_lock *lock, uint64_t tag)
{
	static const struct yd_rpc_ops ops = { .replied = take_release_reply,
					       .release = end_release };
	struct yd_held_lock *held = find_held_lock(lock);
	struct release *release;
	int rc;

	if (!held)
		return lock ? fail_released() : yd_fail_null(__func__);
	release = malloc(sizeof(*release));
	if (!release)
		return yd_fail_memory();
	*release = describe_release(held, &ops);
	yd_remote_hold(held->remote);
	rc = yd_rpc_post(&release->rpc, YD_FENCE, tag);
	if (!rc || rc == -ESTALE)
		remove_serial(held);
	return rc == -ESTALE ? fail_lost() : rc;
}

/* A request to close frees the lock too, but would overtake commits that are not yet sent. */
void yd_lock_release_on_close(struct yd_client_remote *owner)
{
	if (!owner->lock.serial)
		return;
	if (yd_conn_has_ended(yd_remote_conn(owner->lock.remote)))
		remove_serial(&owner->lock);
	else
		unlock(&owner->lock);
}
