/*
 * An endpoint is a queue with what is attached to it: a client, a channel, a listener, or the
 * events of a server. An operation is one call of the user's on it. Blocking calls and coroutines
 * differ only in how they wait for the operation.
 *
 * The GIL guards all that is here. The library's objects are used either with the GIL held and the
 * queue free, or by the one thread that has taken the queue. A thread that finds it taken lists its
 * operation and wakes that thread, so submitting never waits.
 *
 * Python code can run wherever an object is released, or a container created, and may then call
 * here again. So neither happens while a list is being walked.
 */
#ifndef YD_PYTHON_ENDPOINT_H
#define YD_PYTHON_ENDPOINT_H

#include <stdatomic.h>
#include <yonder/commit.h>
#include <yonder/lock.h>

#include "base/list.h"
#include "core/ulp.h"
#include "python/region.h"

#define PY_EVENTS_MAX 64
/* A source up to this long is copied, which costs less than keeping its buffer. */
#define PY_COPY_MAX 128

struct py_endpoint {
	PyObject_HEAD
	struct yd_queue *queue; /* NULL once closed */
	struct yd_client *client;
	struct yd_channel *channel; /* a client's too */
	struct yd_listener *listener;
	struct yd_conn_options options;	 /* a listener's, for its channels */
	const struct yd_conn_attr *attr; /* once connected, or failed */
	enum yd_link link;
	enum yd_protection protection;
	char address[YD_ADDRESS_MAX]; /* the peer's, or the listener's own */
	unsigned generation;
	bool receiving;	    /* an operation has begun on a message */
	bool shutting_down; /* no other operation begins any more */
	uint64_t submissions, polls_with_events;
	size_t closing_locks;  /* of remotes that are closed, but have yet to release them */
	size_t untagged_posts; /* releases of locks that belong to no operation */

	bool has_event_loop, has_background_thread;
	uint64_t background_serial; /* of the last operation that the background thread waits for */

	/* Operations, each with a reference. */
	struct yd_list ordered;	  /* to start in their order */
	struct yd_list waiting;	  /* to step after each poll, each by itself */
	struct yd_list posted;	  /* to finish by a YD_EVENT_DONE */
	struct yd_list finished;  /* to release their buffers */
	struct yd_list unclaimed; /* received, but abandoned; the next receive takes their result */
	struct yd_list remotes;

	atomic_uint turn; /* a futex: odd while a thread has taken the queue */
	atomic_uint sleepers;
	unsigned takers;   /* threads in py_queue_take(), for which pollers stand back */
	bool must_advance; /* before the next poll, since one has ended */
	size_t event_count;
	struct yd_event events[PY_EVENTS_MAX];
};

struct py_remote {
	PyObject_HEAD
	struct py_endpoint *endpoint;
	PyObject *name;
	struct yd_remote *remote; /* NULL until opened, and once closed */
	struct yd_remote_info info;
	bool was_opened, closing;
	struct yd_lock *lock; /* held or awaited */
	uint64_t lock_owner;  /* the thread or task that asked for it */
	struct yd_list node;
};

struct py_op;

/* None of these may run Python code, except abandon(). */
struct py_op_kind {
	/*
	 * Returns 0 if the operation has finished; -EINPROGRESS if it is posted, with py_op_tag();
	 * -EAGAIN to be called again after a poll; or a failure, with this thread's error message.
	 */
	int (*step)(struct py_op *op);
	/* May be NULL. Sees the YD_EVENT_DONE. */
	void (*complete)(struct py_op *op, const struct yd_event *event);
	/* May be NULL. Nobody will take the result of an operation that has begun or succeeded. */
	int (*abandon)(struct py_op *op);
	bool ordered;
	bool receives; /* its result is lost unless somebody claims it */
	bool must_run; /* even if it is abandoned before it begins */
	bool shuts_down;
	const char *timeout; /* the error message if it expires */
};

struct py_op {
	PyObject_HEAD
	struct yd_list node;
	const struct py_op_kind *kind;
	struct py_endpoint *endpoint;
	struct py_remote *remote;
	PyObject *argument; /* a name, a commit's remotes, or the endpoint to accept into */
	PyObject *callback;
	uint64_t serial; /* grows with each submission */
	bool tried;	 /* step() has run */
	bool begun;	 /* it can no longer be withdrawn */
	bool done, abandoned, claimed, timed_out;
	int status;
	char *message;	  /* from malloc() */
	PyObject *result; /* or else value */
	uint64_t value;

	struct py_buffer buffer;
	struct py_buffer *buffers; /* a commit's count buffers */
	struct py_region_use region;
	void *vector; /* blocks, pieces, changes or a listing; from malloc() */
	size_t count;
	union {
		struct {
			enum yd_op_code code;
			struct yd_block block;
			char copy[PY_COPY_MAX];
		} transfer;
		struct {
			enum yd_op_code code;
			uint64_t offset, operand, expected;
		} word;
		struct {
			uint64_t offset, length;
			enum yd_flush_level level;
		} flush;
		struct {
			enum yd_lock_mode mode;
			uint64_t deadline, owner;
			struct yd_lock *handle;
		} lock;
		struct yd_open_options open;
		struct {
			uint64_t length;
			bool option; /* to shrink, to replace, or to list directories and links */
		} names;
		struct {
			struct yd_remote *remote;
			struct yd_lock *lock;
		} close;
		bool into_buffer;     /* a receive */
		bool awaits_releases; /* a shut-down */
	};
};

static inline uint64_t py_op_tag(const struct py_op *op)
{
	return (uintptr_t)op;
}

static inline struct py_op *py_op_of_tag(uint64_t tag)
{
	return (struct py_op *)(uintptr_t)tag; /* NOLINT(performance-no-int-to-ptr) */
}

/* What step() returns for the result of a post. */
static inline int py_posted(int rc)
{
	return rc ? rc : -EINPROGRESS;
}

/* ---- operation.c ---- */

struct py_op *py_op_new(struct py_endpoint *endpoint, const struct py_op_kind *kind);
/* Gets and pins op->buffer. If that fails, it drops op. */
int py_op_hold_buffer(struct py_op *op, PyObject *object, bool writable);
/* Passes NULL on. Returns op, having taken a second reference. */
PyObject *py_op_submit(struct py_op *op);
/*
 * A blank operation lends its address, as a tag, to a post that is likely to finish at once. Python
 * cannot see it. Creating one may run Python code.
 */
struct py_op *py_op_new_blank(void);
/* Makes a posted operation of a blank one, and returns it as py_op_submit() does. */
PyObject *py_op_adopt(struct py_op *op, struct py_remote *remote, const struct py_op_kind *kind);
/* Consumes a submitted operation, which may be NULL, and returns its result. */
PyObject *py_op_wait_and_drop(PyObject *op, uint64_t deadline);
/* Keeps a message for the operation with this tag. Needs no GIL, only the queue. */
void py_op_keep_refusal(uint64_t tag, const char *message);
/* Moves op to the finished ones. message is ignored if it has one already. */
void py_op_finish(struct py_op *op, int status, const char *message);
/* Releases what the finished operations hold, and calls their callbacks. Runs Python code. */
void py_ops_release_finished(struct py_endpoint *endpoint);

/* ---- progress.c ---- */

static inline bool py_queue_is_taken(const struct py_endpoint *endpoint)
{
	return atomic_load(&endpoint->turn) % 2;
}

/* Whether an operation that started now would overtake none. */
static inline bool py_endpoint_is_idle(const struct py_endpoint *endpoint)
{
	return !py_queue_is_taken(endpoint) && endpoint->generation == py_generation &&
	       yd_list_empty(&endpoint->ordered);
}

/* Waits until the queue is free, and takes it. py_queue_give_back() needs no GIL. */
void py_queue_take(struct py_endpoint *endpoint);
void py_queue_give_back(struct py_endpoint *endpoint);
/* Handles events and steps operations, or has the thread that took the queue do that. */
void py_endpoint_advance(struct py_endpoint *endpoint);
/* Polls once without waiting, and advances. */
void py_endpoint_poll(struct py_endpoint *endpoint);
/* Whether the endpoint is idle, and has no operation, event or other thread to attend to. */
bool py_endpoint_is_unused(const struct py_endpoint *endpoint);
/*
 * Polls a few times with the GIL held. Returns true if the only event was the success of this tag,
 * and drops that event. Otherwise the caller must advance.
 */
bool py_endpoint_take_success(struct py_endpoint *endpoint, uint64_t tag);
/* Polls, or waits for the poll of another thread, without the GIL. Then advances. */
void py_endpoint_wait(struct py_endpoint *endpoint, int timeout_ms);
/* Finishes every operation with -EBADF, once the library has let go of them. */
void py_endpoint_cancel_all(struct py_endpoint *endpoint);

/* ---- background.c ---- */

/*
 * Has a thread finish the operations submitted so far, unless an event loop polls the endpoint. If
 * no thread can start, it prints why, and later calls finish them. Keeps a pending exception.
 */
void py_endpoint_finish_in_background(struct py_endpoint *endpoint);

/* ---- remote.c, transfer.c, lock.c, message.c, names.c, stats.c: operations, as methods ---- */

/* Raises unless the remote is open. */
struct py_op *py_remote_new_op(struct py_remote *remote, const struct py_op_kind *kind);
/* For step(): fails unless the remote is still open. */
int py_remote_check(const struct py_remote *remote);

PyObject *py_remote_write(struct py_remote *self, PyObject *const *arguments, Py_ssize_t count);
PyObject *py_remote_read_into(struct py_remote *self, PyObject *const *arguments, Py_ssize_t count);
PyObject *py_remote_post_transfer(struct py_remote *self, PyObject *arguments);
PyObject *py_remote_post_read(struct py_remote *self, PyObject *arguments);
PyObject *py_remote_post_blocks(struct py_remote *self, PyObject *arguments);
PyObject *py_endpoint_post_commit(struct py_endpoint *self, PyObject *changes);

PyObject *py_remote_lock(struct py_remote *remote, PyObject *arguments);
PyObject *py_remote_post_lock(struct py_remote *self, PyObject *arguments);
PyObject *py_remote_post_unlock(struct py_remote *self, PyObject *unused);
/* For step(): posts a release, and clears *lock unless it is still held. Tag 0 has no operation. */
int py_release_lock(struct py_endpoint *endpoint, struct yd_lock **lock, uint64_t tag);

PyObject *py_endpoint_post_send(struct py_endpoint *self, PyObject *object);
PyObject *py_endpoint_post_recv(struct py_endpoint *self, PyObject *into);
/* For step(): the oldest unclaimed operation, or NULL. */
struct py_op *py_op_next_unclaimed(const struct py_op *op);
/* For step(): the unclaimed operation's result has been taken. */
void py_op_claim(struct py_op *unclaimed);

PyObject *py_endpoint_post_list(struct py_endpoint *self, PyObject *args);
PyObject *py_endpoint_post_resize(struct py_endpoint *self, PyObject *args);
PyObject *py_endpoint_post_rename(struct py_endpoint *self, PyObject *args);
PyObject *py_endpoint_post_remove_unlocked(struct py_endpoint *self, PyObject *name);
PyObject *py_endpoint_post_remove(struct py_endpoint *self, PyObject *name);
PyObject *py_endpoint_post_snapshot(struct py_endpoint *self, PyObject *args);
PyObject *py_endpoint_post_stats(struct py_endpoint *self, PyObject *unused);

#endif
