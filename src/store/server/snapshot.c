/*
 * Requests for snapshots. A snapshot is one long job. While it makes progress, its request is
 * answered now and then with the snapshot's number, and the client asks again with that. So the
 * client's time-out measures a stall, and not the whole copy.
 */
#include "store/disk/snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "store/name.h"
#include "store/server/commit.h"

/* Each takes a thread, a buffer and some descriptors. */
#define SNAPSHOTS_MAX 8
#define REPORT_MS 50

struct snapshot_task {
	struct yd_list node; /* in server->snapshots */
	struct yd_job job;
	struct yd_session *session;
	struct yd_snapshot_order order;
	uint64_t number;
	bool asked, done; /* asked: deferred is a request that awaits its reply */
	struct yd_deferred_reply deferred;
	struct yd_timer timer;
	uint64_t reported_steps;
	struct yd_saved_error error;
};

static struct snapshot_task *task_of(struct yd_list *node)
{
	return container_of(node, struct snapshot_task, node);
}

static int check_file(struct yd_snapshot_order *order, const struct yd_file_info *file)
{
	return yd_export_inode_failure(
		container_of(order, struct snapshot_task, order)->session->server, file->device,
		file->inode);
}

static void run_snapshot(struct yd_job *job)
{
	struct snapshot_task *task = container_of(job, struct snapshot_task, job);

	yd_error_capture(&task->error,
			 yd_snapshot_take(task->session->server->directory, &task->order));
}

/* The result is kept until the client asks for it, or leaves. */
static void end_if_done(struct snapshot_task *task)
{
	if (!task->done || (!task->asked && !task->order.cancelled))
		return;
	yd_list_remove(&task->node);
	if (task->asked && yd_error_raise(&task->error))
		yd_deferred_reply_refuse(&task->deferred, task->error.status);
	else if (task->asked)
		yd_deferred_reply_send(&task->deferred, 0, NULL, 0);
	yd_session_release(task->session);
	free(task);
}

static void finish_snapshot(struct yd_job *job)
{
	struct snapshot_task *task = container_of(job, struct snapshot_task, job);

	yd_timer_stop(&task->timer);
	if (!task->error.status)
		yd_session_log_change(task->session, "made the snapshot", task->order.name);
	task->session->name_changes--;
	task->done = true;
	end_if_done(task);
}

static void report_progress(struct yd_timer *timer)
{
	struct snapshot_task *task = container_of(timer, struct snapshot_task, timer);
	uint64_t steps = task->order.steps;

	yd_timer_start(task->session->server->queue, timer, REPORT_MS);
	if (!task->asked || steps == task->reported_steps)
		return;
	task->reported_steps = steps;
	task->asked = false;
	yd_deferred_reply_send(&task->deferred, task->number, NULL, 0);
}

static int read_names(const struct yd_session *session, const struct yd_request *request,
		      struct yd_snapshot_order *order)
{
	size_t split = (size_t)request->offset;
	int rc;

	if (request->offset > request->payload_length)
		return yd_fail(-EINVAL, "the name of the snapshot's source is cut short");
	/* An empty source is the whole directory. */
	rc = split ? yd_session_read_name(session, request->payload, split, order->source)
		   : yd_rights_check_path(session->key, "");
	if (!rc)
		rc = yd_session_read_name(session, (const char *)request->payload + split,
					  request->payload_length - split, order->name);
	return rc ? rc : yd_rights_check_change(session->key);
}

static int check_server(struct yd_server *server, const struct yd_snapshot_order *order)
{
	unsigned running = 0;

	/* Only a snapshot of all files leaves shares out, as it does block devices. */
	yd_list_for_each(node, &server->shares) {
		const char *share = container_of(node, struct yd_export, node)->name;

		if (*order->source && yd_name_is_within(share, order->source))
			return yd_fail(-EOPNOTSUPP,
				       "cannot take a snapshot of " YD_QUOTED ": " YD_QUOTED
				       " is shared memory",
				       order->source, share);
	}
	if (yd_export_find_share(server, order->name))
		return yd_fail(-EEXIST, "cannot create " YD_QUOTED ": it exists already",
			       order->name);
	if (!server->directory)
		return yd_fail(-EROFS, "cannot create " YD_QUOTED ": the server has no directory",
			       order->name);
	yd_list_for_each(node, &server->snapshots)
		running++;
	if (running >= SNAPSHOTS_MAX)
		return yd_fail(-EBUSY, "the server is taking %d snapshots already; try later",
			       SNAPSHOTS_MAX);
	if (*order->source &&
	    yd_block_devices_check_name(server->directory->block_devices, order->source, false))
		return -EPERM;
	return yd_journal_check(server->committer->journal);
}

static int start_snapshot(struct yd_session *session, const struct yd_request *request)
{
	struct yd_server *server = session->server;
	struct snapshot_task *task = calloc(1, sizeof(*task));
	int rc = task ? read_names(session, request, &task->order) : yd_server_fail_memory();

	if (!rc)
		rc = check_server(server, &task->order);
	if (rc) {
		free(task);
		return rc;
	}
	task->job = (struct yd_job){ .run = run_snapshot, .finish = finish_snapshot };
	task->session = session;
	task->order.check_file = check_file;
	task->number = ++server->last_snapshot;
	task->asked = true;
	task->deferred = yd_session_defer_reply(session, request);
	yd_session_hold(session);
	session->name_changes++;
	yd_list_append(&server->snapshots, &task->node);
	yd_timer_init(&task->timer, report_progress);
	yd_timer_start(server->queue, &task->timer, REPORT_MS);
	yd_workers_submit(server->workers, &task->job, YD_JOB_WORKER);
	return 0;
}

int yd_serve_snapshot(struct yd_session *session, const struct yd_request *request)
{
	if (!request->operand)
		return start_snapshot(session, request);
	yd_list_for_each(node, &session->server->snapshots) {
		struct snapshot_task *task = task_of(node);

		if (task->session != session || task->number != request->operand || task->asked)
			continue;
		task->asked = true;
		task->deferred = yd_session_defer_reply(session, request);
		end_if_done(task);
		return 0;
	}
	return yd_fail(-EINVAL, "the client has no snapshot %" PRIu64 " to wait for",
		       request->operand);
}

void yd_snapshots_abandon(struct yd_session *session)
{
	yd_list_for_each(node, &session->server->snapshots) {
		if (task_of(node)->session != session)
			continue;
		task_of(node)->order.cancelled = true;
		end_if_done(task_of(node));
	}
}
