/*
 * Locks. A server grants a lock to a client, so the threads or tasks that share a client take turns
 * here first.
 */
#include "python/endpoint.h"

#include "base/clock.h"
#include "base/error.h"

int py_release_lock(struct py_endpoint *endpoint, struct yd_lock **lock, uint64_t tag)
{
	int rc = *lock ? yd_lock_post_release(*lock, tag)
		       : yd_fail(-EINVAL, "the lock has been released already");

	if (rc != -EAGAIN && rc != -ENOMEM)
		*lock = NULL;
	endpoint->untagged_posts += !rc && !tag;
	return rc;
}

static int step_unlock(struct py_op *op)
{
	int rc = py_remote_check(op->remote);

	if (!rc && op->remote->lock != op->lock.handle)
		rc = yd_fail(-EINVAL, "the lock has been released already");
	return rc ? rc : py_posted(py_release_lock(op->endpoint, &op->remote->lock, py_op_tag(op)));
}

static PyObject *post_unlock(struct py_remote *remote, struct yd_lock *handle)
{
	static const struct py_op_kind kind = { step_unlock, .ordered = true, .must_run = true };
	struct py_op *op = py_remote_new_op(remote, &kind);

	if (op)
		op->lock.handle = handle;
	/* The caller may ask for the lock again before this has had its turn. */
	if (op && remote->lock == handle)
		remote->lock_owner = 0;
	return py_op_submit(op);
}

PyObject *py_remote_post_unlock(struct py_remote *self, PyObject *unused)
{
	(void)unused;
	return post_unlock(self, self->lock);
}

/* The remote of the same client that holds or awaits the same region's lock, or NULL. */
static const struct py_remote *find_holder(const struct py_remote *remote)
{
	yd_list_for_each(node, &remote->endpoint->remotes) {
		const struct py_remote *other = container_of(node, struct py_remote, node);

		if (other->lock && other->info.id == remote->info.id)
			return other;
	}
	return NULL;
}

static int step_lock(struct py_op *op)
{
	struct py_remote *remote = op->remote;
	const struct py_remote *holder = find_holder(remote);
	int rc;

	if (!remote->remote || remote->closing)
		return yd_fail(-EBADF, "the remote region was closed meanwhile");
	if (holder && holder->lock_owner == op->lock.owner)
		return yd_fail(-EDEADLK, "this thread or task has the region's lock already");
	if (holder)
		return -EAGAIN;
	rc = yd_lock_post_acquire(remote->remote, op->lock.mode, yd_ms_until(op->lock.deadline),
				  py_op_tag(op), &op->lock.handle);
	if (rc)
		return rc == -ENOLCK ? -EAGAIN : rc;
	remote->lock = op->lock.handle;
	remote->lock_owner = op->lock.owner;
	return -EINPROGRESS;
}

static void complete_lock(struct py_op *op, const struct yd_event *event)
{
	if (event->status && op->remote->lock == op->lock.handle)
		op->remote->lock = NULL;
	op->timed_out = event->status == -EBUSY;
}

static int abandon_lock(struct py_op *op)
{
	PyObject *unlock;

	if (op->remote->closing)
		return 0;
	unlock = post_unlock(op->remote, op->lock.handle);
	Py_XDECREF(unlock);
	return unlock ? 0 : -1;
}

PyObject *py_remote_post_lock(struct py_remote *self, PyObject *arguments)
{
	static const struct py_op_kind kind = {
		step_lock,
		complete_lock,
		abandon_lock,
		.timeout = "the region is locked by another thread or task of this client",
	};
	int shared, timeout_ms;
	struct py_op *op;
	uint64_t owner;

	if (!PyArg_ParseTuple(arguments, "pO&O&", &shared, py_to_ms, &timeout_ms, py_to_u64,
			      &owner))
		return NULL;
	op = py_remote_new_op(self, &kind);
	if (op) {
		op->lock.mode = shared ? YD_SHARED : YD_EXCLUSIVE;
		op->lock.deadline = yd_deadline(timeout_ms);
		op->lock.owner = owner;
	}
	return py_op_submit(op);
}
