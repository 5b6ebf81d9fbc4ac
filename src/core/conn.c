/*
 * Connections: their resources, their deferred work, and closing them. connect.c brings one up, and
 * failure.c decides that it ends.
 */
#include <stdlib.h>

#include "base/page_alloc.h"
#include "core/op.h"
#include "core/options.h"

#define SQ_USER_MIN 64U
#define SQ_USER_MAX 1024U
/* One WR of the user's, and one of the library's. */
#define SQ_LEAST 2U
/* Long enough that splitting costs nothing, short enough to show progress on a slow link. */
#define TRANSFER_MAX (1U << 20)

/* ---- Creating ---- */

/* The default callbacks, which spare the data path a test for NULL. */
static void ignore(void *owner)
{
	(void)owner;
}

static void ignore_closed(void *owner, int status)
{
	(void)owner;
	(void)status;
}

/* A bare connection is its own owner, and reports to the user through events. */
static void push_connected(void *owner)
{
	struct yd_conn *conn = owner;

	if (conn->attr.options.nonblocking)
		yd_conn_push_event(conn, YD_EVENT_CONNECTED, 0, 0);
}

static void push_closed(void *owner, int status)
{
	yd_conn_push_event(owner, YD_EVENT_CLOSED, status, 0);
}

static void set_callbacks(struct yd_conn *conn, const struct yd_conn_setup *setup)
{
	static const struct yd_ulp_ops bare = {
		.connected = push_connected,
		.closed = push_closed,
	};
	const struct yd_ulp_ops *ops = setup->ops ? setup->ops : &bare;

	conn->ulp_ops = setup->ops;
	conn->owner = setup->ops ? setup->owner : conn;
	conn->callbacks = (struct yd_ulp_ops){
		.connected = ops->connected ? ops->connected : ignore,
		.post_batched = ops->post_batched ? ops->post_batched : ignore,
		.work = ops->work ? ops->work : ignore,
		.report = ops->report ? ops->report : ignore,
		.closed = ops->closed ? ops->closed : ignore_closed,
		.release = ignore, /* until yd_conn_bind_device() succeeds */
	};
}

int yd_conn_alloc(const struct yd_conn_options *options, const struct yd_conn_setup *setup,
		  struct yd_conn **conn_out)
{
	struct yd_conn *conn = calloc(1, sizeof(*conn));
	int rc;

	if (!conn)
		return yd_fail_memory();
	rc = yd_queue_acquire(options->queue, &conn->queue);
	if (rc) {
		free(conn);
		return rc;
	}
	conn->context = conn->queue->context;
	conn->attr.queue = conn->queue;
	conn->attr.options = *options;
	conn->attr.options.source = NULL;
	conn->attr.options.key_file = NULL;
	conn->attr.reason = "";
	set_callbacks(conn, setup);
	yd_timer_init(&conn->watchdog, yd_watchdog_fire);
	yd_list_init(&conn->scheduled);
	yd_list_init(&conn->reporting);
	yd_list_init(&conn->remotes);
	yd_list_init(&conn->op_queue.detached);
	yd_list_init(&conn->windows);
	conn->queue->upcalls.destroy_conn = yd_conn_destroy;
	yd_list_append(&conn->queue->conns, &conn->node);
	*conn_out = conn;
	return 0;
}

static void copy_device_attr(struct yd_conn *conn, const struct yd_device *device)
{
	struct yd_conn_attr *attr = &conn->attr;

	attr->atomics = device->atomics;
	attr->coherent_atomics = device->atomics && device->coherent_atomics;
	attr->files = device->provider->reg_file != NULL;
	attr->iwarp = device->iwarp;
	attr->max_send = device->max_message;
	if (!yd_device_is_software(device))
		attr->link = YD_LINK_HARDWARE;
	else if (attr->options.link != YD_LINK_HARDWARE)
		attr->link = attr->options.link;
	conn->initiator_depth = device->reads_out;
	conn->responder_resources = device->reads_in;
	conn->max_spans = conn->ulp_ops ? 1 : YD_MIN(YD_SPANS_MAX, device->max_sge);
}

/* The send queue need not match the depth: operations wait for room in the operation queue. */
static int size_queues(struct yd_conn *conn, const struct yd_device *device, unsigned receives)
{
	unsigned depth = conn->attr.options.depth;
	uint32_t limit = YD_MIN(YD_MAX(depth, SQ_USER_MIN), SQ_USER_MAX) + YD_SQ_ULP_ROOM;

	yd_sq_set_limit(conn, YD_MIN(limit, device->max_wr - YD_SQ_SPARE));
	conn->sq.max_transfer = YD_MIN(TRANSFER_MAX, device->max_message);
	conn->op_queue.depth.limit = conn->queue->is_private ? 0 : depth;
	conn->rq.depth.limit = conn->ulp_ops ? receives : conn->op_queue.depth.limit;
	if (conn->srq)
		conn->rq.depth.limit = 0;
	if (conn->rq.depth.limit > device->max_wr)
		return yd_fail(-EINVAL, "%s takes at most %u receives, not %u%s", device->name,
			       device->max_wr, conn->rq.depth.limit,
			       conn->ulp_ops ? ", which a channel needs" : "; lower the depth");
	if (device->max_wr < YD_SQ_SPARE + SQ_LEAST)
		return yd_fail(-EINVAL, "%s queues at most %u requests; a connection needs %u",
			       device->name, device->max_wr, YD_SQ_SPARE + SQ_LEAST);
	conn->cq_entries = conn->sq.limit + YD_SQ_SPARE + conn->rq.depth.limit;
	/* One more for YD_WC_FILE_IO, which announces an access to a registered file. */
	if (conn->ulp_ops && device->provider->reg_file)
		conn->cq_entries++;
	return yd_cq_reserve(conn->queue, device, conn->cq_entries, &conn->cq);
}

/* The rings are not cleared, so that an idle connection touches almost none of their pages. */
static int allocate_rings(struct yd_conn *conn)
{
	struct yd_op_queue *op_queue = &conn->op_queue;
	size_t count = yd_power_of_two(op_queue->depth.limit + 1);
	/* For the user's operations, and receives if any: their events and a YD_EVENT_WRITABLE. */
	size_t events = (conn->ulp_ops ? 1 : 2) * ((size_t)op_queue->depth.limit + 1);
	int rc = yd_events_reserve(conn->queue, events);

	if (rc)
		return rc;
	conn->reserved_events = events;
	op_queue->mask = (uint32_t)count - 1;
	op_queue->ring = yd_page_alloc(count * sizeof(*op_queue->ring));
	if (!op_queue->ring)
		return yd_fail_memory();
	rc = yd_mr_alloc(conn, (count + 1) * sizeof(*op_queue->words), YD_MR_SINK,
			 &op_queue->words_mr);
	if (rc)
		return rc;
	op_queue->words = op_queue->words_mr.memory;
	conn->empty_sge =
		(struct ibv_sge){ (uintptr_t)&op_queue->words[count], 0, op_queue->words_mr.lkey };
	conn->one_byte_sge = conn->empty_sge;
	conn->one_byte_sge.length = 1;
	return yd_rq_create(conn);
}

int yd_conn_bind_device(struct yd_conn *conn, const struct yd_device *device,
			const struct yd_conn_setup *setup)
{
	int rc;

	if (setup->pd == YD_PD_WINDOWS)
		rc = yd_windows_get_pd(conn->queue, device, &conn->pd);
	else if (setup->pd == YD_PD_PRIVATE)
		rc = yd_pd_create(device, &conn->pd);
	else
		rc = yd_context_get_pd(conn->context, device, &conn->pd);
	if (rc)
		return rc;
	conn->pd_index = conn->pd->index;
	copy_device_attr(conn, device);
	rc = yd_conn_alloc_slot(conn);
	if (!rc)
		rc = size_queues(conn, device, setup->receives);
	if (!rc)
		rc = allocate_rings(conn);
	if (!rc && setup->ops && setup->ops->release)
		conn->callbacks.release = setup->ops->release;
	return rc;
}

/* ---- Closing and freeing ---- */

/*
 * Destroying the QP is the one way to drain it that every device honours: siw completes nothing
 * after an error, and rxe flushes nothing when its peer dies.
 */
void yd_conn_destroy_qp(struct yd_conn *conn)
{
	const struct yd_provider *provider;

	yd_timer_stop(&conn->connect_timer);
	yd_timer_stop(&conn->watchdog);
	if (conn->queue->batch.conn == conn)
		yd_wr_batch_post(&conn->queue->batch);
	if (!conn->id)
		return;
	provider = conn->pd->device.provider;
	if (conn->passive && !conn->handshake_sent)
		provider->reject(conn->id, NULL, 0);
	if (conn->was_up)
		provider->disconnect(conn->id);
	yd_windows_revoke(conn);
	if (conn->qp && conn->srq) {
		/* Destroying a QP may discard its completions, and with them their receives. */
		yd_cq_drain(conn->queue, conn->srq->placeholder->cq);
		yd_queue_notify(conn->queue);
		yd_srq_destroy_qp(conn);
	} else if (conn->qp) {
		provider->destroy_qp(conn->id);
	}
	provider->destroy_id(conn->id);
	conn->id = NULL;
	conn->qp = NULL;
	yd_conn_new_generation(conn);
}

/* Takes an ending connection to YD_CONN_CLOSED, and completes all that it still has. */
static void finish_closing(struct yd_conn *conn)
{
	struct yd_queue *queue = conn->queue;
	uint64_t wr_id = conn->wr_base;

	/* RDMA_CM_EVENT_DISCONNECTED can overtake completions. Their callbacks may free conn. */
	if (!conn->ignore_cqes) {
		yd_cq_drain(queue, conn->cq);
		if (!yd_conn_find(queue, wr_id))
			return;
	}
	yd_conn_destroy_qp(conn);
	yd_op_queue_advance(conn);
	if (!conn->attr.status && (yd_conn_has_ops(conn) || !conn->was_up))
		yd_conn_set_reset(conn);
	conn->state = YD_CONN_CLOSED;
	yd_op_queue_cancel(conn, conn->attr.status);
	yd_rq_cancel(conn);
	conn->callbacks.closed(conn->owner, conn->attr.status);
}

static void free_conn(struct yd_conn *conn)
{
	struct yd_queue *queue = conn->queue;

	if (conn->srq)
		yd_srq_detach(conn);
	yd_queue_drop_events(queue, conn);
	queue->events.reserved -= conn->reserved_events;
	if (conn->cq)
		yd_cq_unreserve(conn->cq, conn->cq_entries);
	yd_conn_free_slot(conn);
	yd_list_remove(&conn->scheduled);
	yd_list_remove(&conn->reporting);
	yd_mr_close(&conn->op_queue.words_mr);
	yd_mr_close(&conn->address_space);
	yd_pd_release(conn->pd);
	yd_page_free(conn->op_queue.ring);
	yd_page_free(conn->rq.pool);
	yd_keyring_release(conn->keys);
	free(conn->connector);
	free(conn->reason);
	free(conn);
	yd_queue_release(queue);
}

void yd_conn_destroy(struct yd_conn *conn)
{
	struct yd_list *node;

	if (!conn)
		return;
	if (conn->queue->batch.conn == conn)
		yd_wr_batch_post(&conn->queue->batch);
	conn->state = YD_CONN_CLOSED;
	yd_list_remove(&conn->node);
	yd_conn_destroy_qp(conn);
	yd_op_queue_cancel(conn, -ECANCELED);
	yd_rq_cancel(conn);
	while ((node = yd_list_pop(&conn->remotes)))
		yd_remote_close(container_of(node, struct yd_remote, node));
	conn->callbacks.release(conn->owner);
	free_conn(conn);
}

int yd_conn_close(struct yd_conn *conn)
{
	if (conn && conn->ulp_ops)
		return yd_fail(-EINVAL, "the connection is borrowed; close its channel or client");
	yd_conn_destroy(conn);
	return 0;
}

/* ---- Deferred work ---- */

void yd_conn_run_scheduled(struct yd_conn *conn)
{
	if (conn->work_scheduled) {
		conn->work_scheduled = false;
		conn->callbacks.work(conn->owner);
	}
	if (conn->state == YD_CONN_ENDING) {
		finish_closing(conn);
	} else if (conn->state < YD_CONN_ENDING) {
		yd_sq_post_ulp_wrs(conn);
		yd_op_queue_advance(conn);
		yd_conn_post_batched(conn);
	}
}

void yd_conn_schedule_post_batched(struct yd_conn *conn)
{
	conn->ulp_has_batch = true;
	yd_conn_schedule(conn);
}

void yd_conn_schedule_work(struct yd_conn *conn)
{
	conn->work_scheduled = true;
	yd_conn_schedule(conn);
}

void yd_conn_schedule_report(struct yd_conn *conn)
{
	if (!yd_list_empty(&conn->reporting))
		return;
	yd_list_append(&conn->queue->reporting, &conn->reporting);
	yd_queue_notify(conn->queue);
}

/* ---- Queries, events and statistics ---- */

int yd_conn_query(struct yd_conn *conn, struct yd_conn_info *given_info)
{
	struct yd_conn_info info = { 0 };

	if (!conn)
		return yd_fail_null(__func__);
	info.link = conn->attr.link;
	info.protection = conn->attr.protection;
	yd_conn_peer_name(conn, info.peer);
	/* Under a ULP, the private data belongs to the ULP's protocol. */
	if (!conn->ulp_ops && conn->attr.private_length) {
		info.private_data = conn->attr.private_data;
		info.private_length = conn->attr.private_length;
	}
	info.status = conn->attr.status;
	info.reason = conn->attr.reason;
	info.operations = conn->operations;
	info.bytes_out = conn->bytes_out;
	info.bytes_in = conn->bytes_in;
	return yd_info_write(&info, "yd_conn_info", sizeof(info), given_info);
}

const struct yd_conn_attr *yd_conn_attr(const struct yd_conn *conn)
{
	return &conn->attr;
}

bool yd_conn_has_ended(const struct yd_conn *conn)
{
	return conn->state >= YD_CONN_ENDING;
}

bool yd_conn_is_drained(const struct yd_conn *conn)
{
	return conn->state == YD_CONN_UP && conn->sq.done == conn->sq.posted && !conn->sq.unposted;
}

void yd_conn_push_event(struct yd_conn *conn, enum yd_event_type type, int status, uint64_t length)
{
	struct yd_event event = {
		.type = type,
		.status = status,
		.user = conn->attr.options.user,
		.length = length,
	};

	if (yd_queue_push_event(conn->queue, conn, &event))
		yd_conn_fail(conn, -ENOMEM, "out of memory for events");
}

void yd_conn_add_bytes(struct yd_conn *conn, uint64_t bytes_out, uint64_t bytes_in)
{
	conn->bytes_out += bytes_out;
	conn->bytes_in += bytes_in;
}
