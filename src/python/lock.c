/*
 * Locks. A server grants a lock to a client, so the threads or tasks that share a client take turns
 * here first.
 */
#include "python/endpoint.h"

#include "base/clock.h"
#include "base/error.h"

/* ---- The operations ---- */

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

	if (!rc && op->remote->closing)
		return 0; /* the close releases it */
	if (!rc && op->remote->lock != op->lock.handle)
		rc = yd_fail(-EINVAL, "the lock has been released already");
	return rc ? rc : py_posted(py_release_lock(op->endpoint, &op->remote->lock, py_op_tag(op)));
}

static PyObject *post_unlock(struct py_remote *remote, struct yd_lock *handle)
{
	static const struct py_op_kind kind = { .step = step_unlock,
						.ordered = true,
						.must_run = true };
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
	if (holder || op->endpoint->closing_locks)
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
	if (op->remote->closing || op->endpoint->shutting_down)
		op->status = -EBADF;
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

static PyObject *post_lock(struct py_remote *remote, bool shared, uint64_t deadline, uint64_t owner)
{
	static const struct py_op_kind kind = {
		.step = step_lock,
		.complete = complete_lock,
		.abandon = abandon_lock,
		.timeout = "the region is locked by another thread or task of this client",
	};
	struct py_op *op = py_remote_new_op(remote, &kind);

	if (op) {
		op->lock.mode = shared ? YD_SHARED : YD_EXCLUSIVE;
		op->lock.deadline = deadline;
		op->lock.owner = owner;
	}
	return py_op_submit(op);
}

PyObject *py_remote_post_lock(struct py_remote *self, PyObject *arguments)
{
	int shared, timeout_ms;
	uint64_t owner;

	if (!PyArg_ParseTuple(arguments, "pO&O&", &shared, py_to_ms, &timeout_ms, py_to_u64,
			      &owner))
		return NULL;
	return post_lock(self, shared, yd_deadline(timeout_ms), owner);
}

/*
 * ---- yonder.Lock ----
 *
 * It is written in C for the reason that threading.Lock is: Ctrl-C can strike between any two lines
 * of Python, and a with statement would then leave the lock held.
 */

struct py_lock {
	PyObject_HEAD
	struct py_remote *remote;
	int shared, timeout_ms;
	PyObject *token; /* NULL unless it is held */
};

PyObject *py_remote_lock(struct py_remote *remote, PyObject *arguments)
{
	struct py_lock *self;
	int shared, timeout_ms;

	if (!PyArg_ParseTuple(arguments, "pO&", &shared, py_to_ms, &timeout_ms))
		return NULL;
	self = (struct py_lock *)PyType_GenericAlloc(py_lock_type, 0);
	if (self) {
		self->remote = (struct py_remote *)Py_NewRef((PyObject *)remote);
		self->shared = shared;
		self->timeout_ms = timeout_ms;
	}
	return (PyObject *)self;
}

static PyObject *lock_acquire(struct py_lock *self, PyObject *unused)
{
	uint64_t deadline = yd_deadline(self->timeout_ms);
	uint64_t thread = PyThreadState_GetID(PyThreadState_Get());
	PyObject *token = py_op_wait_and_drop(
		post_lock(self->remote, self->shared, deadline, thread), deadline);

	(void)unused;
	if (!token)
		return NULL;
	Py_XDECREF(self->token);
	self->token = token;
	return py_none();
}

static PyObject *release(struct py_lock *self, bool waits)
{
	PyObject *result;

	if (!self->token)
		return PyErr_Format(PyExc_RuntimeError, "the lock is not held");
	Py_CLEAR(self->token);
	result = post_unlock(self->remote, self->remote->lock);
	if (waits)
		result = py_op_wait_and_drop(result, YD_NEVER);
	else
		py_endpoint_finish_in_background(self->remote->endpoint);
	Py_XDECREF(result);
	return result ? py_none() : NULL;
}

static PyObject *lock_release(struct py_lock *self, PyObject *unused)
{
	(void)unused;
	return release(self, true);
}

static PyObject *lock_enter(struct py_lock *self, PyObject *unused)
{
	PyObject *result = lock_acquire(self, unused);

	Py_XDECREF(result);
	return result ? Py_NewRef((PyObject *)self) : NULL;
}

/* After Ctrl-C it does not wait. A lost lock is not reported over the error that it caused. */
static PyObject *lock_exit(struct py_lock *self, PyObject *arguments)
{
	PyObject *kind, *error, *traceback, *result;

	if (!PyArg_ParseTuple(arguments, "OOO", &kind, &error, &traceback))
		return NULL;
	result = release(self, !PyErr_GivenExceptionMatches(kind, PyExc_KeyboardInterrupt));
	if (result || kind == Py_None || !PyErr_ExceptionMatches(PyExc_OSError))
		return result;
	PyErr_Clear();
	return py_none();
}

static PyObject *get_token(struct py_lock *self, void *unused)
{
	(void)unused;
	return Py_NewRef(self->token ? self->token : Py_None);
}

static int lock_traverse(struct py_lock *self, visitproc visit, void *arg)
{
	Py_VISIT(Py_TYPE((PyObject *)self));
	Py_VISIT(self->remote);
	return 0;
}

static void lock_dealloc(struct py_lock *self)
{
	PyObject_GC_UnTrack(self);
	Py_XDECREF(self->token);
	Py_XDECREF((PyObject *)self->remote);
	py_free(self);
}

static PyGetSetDef properties[] = {
	{ .name = "token",
	  .get = (getter)get_token,
	  .doc = "The number of the grant, or None. Each exclusive grant has a greater one." },
	{ 0 },
};

static PyMethodDef methods[] = {
	{ "acquire", PY_METHOD(lock_acquire), METH_NOARGS,
	  "acquire($self, /)\n--\n\n"
	  "Wait for the lock. Raises Timeout if others keep it beyond the lock's timeout." },
	{ "release", PY_METHOD(lock_release), METH_NOARGS,
	  "release($self, /)\n--\n\n"
	  "Give the lock up. Raises OSError if it may have been lost before." },
	{ "__enter__", PY_METHOD(lock_enter), METH_NOARGS, "__enter__($self, /)\n--\n\n" },
	{ "__exit__", PY_METHOD(lock_exit), METH_VARARGS, "__exit__($self, /, *args)\n--\n\n" },
	{ 0 },
};

static PyType_Slot slots[] = {
	{ Py_tp_doc, "A region's advisory lock, from Remote.lock(). Use it in a with statement." },
	{ Py_tp_dealloc, lock_dealloc },
	{ Py_tp_traverse, lock_traverse },
	{ Py_tp_methods, methods },
	{ Py_tp_getset, properties },
	{ 0 },
};

PyType_Spec py_lock_spec = {
	.name = "yonder.Lock",
	.basicsize = sizeof(struct py_lock),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE |
		 Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = slots,
};
