/* The public calls for locks. */
#include <errno.h>
#include <yonder/lock.h>

#include "core/owner.h"
#include "store/client/caller.h"

/* The server keeps the time of a wait, and the pulse watches the server meanwhile. */
static int start(struct yd_op *op)
{
	struct yd_exchange *exchange = op->argument;
	int rc = yd_caller_ask(exchange, op);

	if (!rc && exchange->request.type == YD_REQUEST_LOCK) {
		op->patience = YD_PATIENCE_ENDLESS;
		yd_pulse_start(exchange->client, op->conn);
	}
	return rc;
}

static const struct yd_delegate locker = { .start = start };

/* The fence keeps posted commits and staged writes on their own side of the lock. */
static int ask(struct yd_remote *remote, const struct yd_request *request, uint64_t *value)
{
	const struct yd_opened *opened = yd_remote_setup(remote)->owner;
	struct yd_exchange exchange = { .client = opened->client, .request = *request };
	struct yd_op *op;
	int rc = yd_op_prepare(yd_remote_conn(remote), &locker, YD_BLOCKING | YD_FENCE, 0, &op);

	if (rc)
		return rc;
	exchange.request.handle = opened->handle;
	op->argument = &exchange;
	rc = yd_op_run(op, value);
	return rc && exchange.sentence[0] ? yd_fail(rc, "%s", exchange.sentence) : rc;
}

static int check_connection(struct yd_conn *conn, const char *consequence)
{
	const struct yd_conn_facts *facts = yd_conn_facts(conn);

	if (!yd_conn_has_ended(conn))
		return 0;
	return yd_fail(-ESTALE, "%s: %s", consequence,
		       facts->status ? facts->reason : "the server closed the connection, or died");
}

static int check_arguments(struct yd_remote *remote, enum yd_lock_mode mode, int timeout_ms)
{
	if (yd_remote_setup(remote)->delegate != &yd_caller_delegate)
		return yd_fail(-EINVAL, "only a region from yd_client_open() has a lock");
	if (mode != YD_SHARED && mode != YD_EXCLUSIVE)
		return yd_fail(-EINVAL, "a lock is either YD_SHARED or YD_EXCLUSIVE");
	if (timeout_ms < -1)
		return yd_fail(-EINVAL, "a time-out is -1, 0 or a number of milliseconds");
	return check_connection(yd_remote_conn(remote), "cannot lock the region");
}

int yd_lock_acquire(struct yd_remote *remote, enum yd_lock_mode mode, int timeout_ms,
		    struct yd_lock **lock)
{
	struct yd_opened *opened;
	struct yd_heart *heart;
	int rc;

	if (!remote || !lock)
		return yd_fail_null(__func__);
	rc = check_arguments(remote, mode, timeout_ms);
	if (rc)
		return rc;
	opened = yd_remote_setup(remote)->owner;
	heart = &opened->client->heart;
	rc = yd_heart_start(heart, yd_remote_conn(remote));
	if (!rc)
		rc = ask(remote,
			 &(struct yd_request){ .type = YD_REQUEST_LOCK,
					       .length = mode,
					       .operand = (uint64_t)(int64_t)timeout_ms,
					       .expected = heart->mr.address,
					       .access = heart->mr.rkey },
			 &opened->lock.token);
	if (rc)
		return rc;
	opened->lock.remote = remote;
	*lock = &opened->lock;
	return 0;
}

static int fail_released(void)
{
	return yd_fail(-EINVAL, "the lock has been released already");
}

static bool has_ended(void *conn)
{
	return yd_conn_has_ended(conn);
}

int yd_lock_token(struct yd_lock *lock, uint64_t *token)
{
	struct yd_conn *conn;
	int rc;

	if (!lock || !token)
		return yd_fail_null(__func__);
	if (!lock->remote)
		return fail_released();
	conn = yd_remote_conn(lock->remote);
	yd_queue_wait(yd_conn_facts(conn)->queue, has_ended, conn, 0);
	rc = check_connection(conn, "the lock is lost");
	if (!rc)
		*token = lock->token;
	return rc;
}

int yd_lock_release(struct yd_lock *lock)
{
	int rc;

	if (!lock)
		return 0;
	if (!lock->remote)
		return fail_released();
	rc = ask(lock->remote, &(struct yd_request){ .type = YD_REQUEST_UNLOCK }, NULL);
	lock->remote = NULL;
	return rc ? yd_fail(-ESTALE, "the lock may have been lost: %s", yd_error_text()) : 0;
}
