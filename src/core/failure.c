/*
 * Why a connection ends: turning what the device, the CM or the watchdog reports into a status and
 * an error message. These calls only mark the connection as ending, so they are safe anywhere;
 * conn.c closes it from the poll.
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "core/internal.h"

#define CHECKS_PER_TIMEOUT 16
#define CHECK_INTERVAL_MAX_MS 250
#define HIGH_RTT_US 2000
/* More than keepalives and acknowledgements amount to, or a peer that only trickles bytes. */
#define ACTIVITY_MIN_BYTES 4096

const char *yd_conn_peer_name(const struct yd_conn *conn, char text[YD_ADDRESS_TEXT_MAX])
{
	return yd_address_format(&conn->attr.peer, text);
}

static void begin_ending(struct yd_conn *conn)
{
	if (conn->state >= YD_CONN_ENDING)
		return;
	conn->state = YD_CONN_ENDING;
	yd_conn_schedule(conn);
}

/* Keeps the first failure. A failure replaces an orderly end. */
static void keep_cause(struct yd_conn *conn, int status, char *error_text)
{
	if (conn->attr.status || (!status && conn->reason))
		return;
	yd_text_clean(error_text);
	yd_log(status ? YD_LOG_INFO : YD_LOG_DEBUG, "connection ended: %s", error_text);
	free(conn->reason);
	conn->reason = strdup(error_text);
	conn->attr.status = status;
	if (status)
		conn->attr.reason = conn->reason ? conn->reason : strerror(-status);
}

void yd_conn_fail(struct yd_conn *conn, int status, const char *format, ...)
{
	char error_text[YD_ERROR_MAX];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(error_text, sizeof(error_text), format, arguments);
	va_end(arguments);
	keep_cause(conn, status, error_text);
	conn->ignore_cqes = true;
	begin_ending(conn);
}

void yd_conn_replace_error(struct yd_conn *conn, int status)
{
	conn->attr.status = 0;
	conn->attr.reason = "";
	yd_conn_fail(conn, status, "%s", yd_error_text());
}

void yd_conn_set_reset(struct yd_conn *conn)
{
	char error_text[YD_ERROR_MAX];

	(void)snprintf(error_text, sizeof(error_text), "%s%s",
		       conn->reason ? conn->reason : "the connection was closed",
		       conn->attr.iwarp ? "; on iWARP, a refused access looks the same" : "");
	keep_cause(conn, -ECONNRESET, error_text);
}

/* Ends the connection as yd_conn_fail() does, but still delivers the completions in its CQ. */
static void end_after_cqes(struct yd_conn *conn, int status, const char *what)
{
	char peer[YD_ADDRESS_TEXT_MAX], error_text[YD_ERROR_MAX];

	if (conn->state < YD_CONN_ENDING && conn->attr.protection == YD_PROTECTION_TLS &&
	    yd_id_path_stats(conn->id).tampered) {
		status = -EBADMSG;
		what = "is lost: encrypted bytes were changed, dropped or repeated on the way";
	}
	(void)snprintf(error_text, sizeof(error_text), "%s %s", yd_conn_peer_name(conn, peer),
		       what);
	keep_cause(conn, status, error_text);
	begin_ending(conn);
}

void yd_conn_peer_left(struct yd_conn *conn)
{
	/* A removal flushes WRs and refuses posts, which can be seen before its CM event. */
	if (conn->state < YD_CONN_ENDING && yd_device_is_removed(&conn->pd->device))
		yd_conn_device_removed(conn);
	else
		end_after_cqes(conn, 0, "closed the connection, or died");
}

int yd_conn_ended_error(const struct yd_conn *conn, int status)
{
	return yd_fail(status, "the connection has ended: %s",
		       conn->reason ? conn->reason : "it was closed");
}

void yd_conn_device_removed(struct yd_conn *conn)
{
	yd_conn_fail(conn, -ENODEV, "%s was removed", conn->pd->device.name);
}

static bool has_left_rts(const struct yd_conn *conn)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	if (conn->pd->device.provider->query_qp(conn->qp, &attr, IBV_QP_STATE, &init))
		return true;
	return conn->was_up && attr.qp_state != IBV_QPS_RTS;
}

/*
 * Some devices refuse posts once the peer has disconnected, or a WR has failed. In the second case
 * a completion is waiting, and its cause replaces the orderly end.
 */
void yd_conn_post_failed(struct yd_conn *conn, int result)
{
	int status = yd_post_status(result);
	char what[128];

	if (status == -ENOTCONN || status == -ECONNRESET || status == -EPIPE ||
	    has_left_rts(conn)) {
		yd_conn_peer_left(conn);
		return;
	}
	(void)snprintf(what, sizeof(what), "is lost: the device refused a request (%s)",
		       strerror(-status));
	end_after_cqes(conn, -EIO, what);
}

static const struct cause {
	enum ibv_wc_status wc_status;
	int status;
	const char *what;
} causes[] = {
	{ IBV_WC_REM_ACCESS_ERR, -EACCES,
	  "refused access: its region is closed, or lacks the range or the right" },
	{ IBV_WC_REM_OP_ERR, -EREMOTEIO,
	  "could not carry out an operation: its file has shrunk or failed, or its receive is "
	  "too short" },
	{ IBV_WC_REM_INV_REQ_ERR, -EREMOTEIO,
	  "found a request invalid: its receive is too short, or it lacks the operation" },
	{ IBV_WC_RETRY_EXC_ERR, -ECONNRESET, "no longer answers: it has died or is cut off" },
	{ IBV_WC_RNR_RETRY_EXC_ERR, -ENOBUFS, "had posted no receive for a message" },
	{ IBV_WC_LOC_LEN_ERR, -EMSGSIZE, "sent a message longer than the receive posted for it" },
	{ IBV_WC_LOC_PROT_ERR, -EFAULT, "is lost: the device could not use a local buffer" },
};

int yd_conn_wc_failed(struct yd_conn *conn, enum ibv_wc_status wc_status)
{
	char what[128];

	for (size_t i = 0; i < ARRAY_LEN(causes); i++) {
		if (causes[i].wc_status == wc_status) {
			end_after_cqes(conn, causes[i].status, causes[i].what);
			return causes[i].status;
		}
	}
	if (wc_status == IBV_WC_WR_FLUSH_ERR ||
	    (wc_status == IBV_WC_LOC_QP_OP_ERR && conn->pd->device.vendor->close_fails_request)) {
		yd_conn_peer_left(conn);
		return 0;
	}
	(void)snprintf(what, sizeof(what), "is lost: the device reports '%s'",
		       ibv_wc_status_str(wc_status));
	end_after_cqes(conn, -EIO, what);
	return -EIO;
}

/* ---- Telling a slow network or disk from a dead peer ---- */

/* Only the software device has these statistics. */
static yd_path_stats path_stats(const struct yd_conn *conn)
{
	if (!conn->id || conn->attr.link == YD_LINK_HARDWARE)
		return (yd_path_stats){ 0 };
	return yd_id_path_stats(conn->id);
}

bool yd_conn_has_high_rtt(const struct yd_conn *conn)
{
	return !yd_address_is_loopback(&conn->attr.peer) &&
	       path_stats(conn).round_trip_us >= HIGH_RTT_US;
}

/*
 * The kernel of a stopped peer still takes data. So delivered bytes count only while more are
 * waiting, which shows that the network is the bottleneck.
 */
enum yd_activity yd_conn_activity(const struct yd_conn *conn, struct yd_activity_mark *mark)
{
	const yd_path_stats path = path_stats(conn);
	const struct yd_activity_mark before = *mark;
	uint64_t delivered = 0;

	*mark = (struct yd_activity_mark){ path.delivered, path.received, path.backlog,
					   path.own_disk_waits, path.peer_disk_waits };
	if (before.backlog >= ACTIVITY_MIN_BYTES && path.backlog >= ACTIVITY_MIN_BYTES)
		delivered = path.delivered - before.delivered;
	/* While we wait for our own disk, only the peer's ACKs can show that it is alive. */
	if ((path.own_disk_waits != before.own_disk_waits && path.delivered != before.delivered) ||
	    path.received + delivered >= before.received + ACTIVITY_MIN_BYTES)
		return YD_ACTIVITY_DATA;
	return path.peer_disk_waits != before.peer_disk_waits ? YD_ACTIVITY_PEER_DISK
							      : YD_ACTIVITY_NONE;
}

/* ---- The watchdog ---- */

/* The watchdog samples counters on a timer, so that no operation has to read the clock. */
void yd_watchdog_start(struct yd_conn *conn)
{
	const struct yd_conn_options *options = &conn->attr.options;
	unsigned shortest =
		YD_MIN((unsigned)options->timeout_ms, (unsigned)options->flush_timeout_ms);

	if (conn->state == YD_CONN_UP)
		yd_timer_start(
			conn->queue, &conn->watchdog,
			(int)YD_MIN(shortest / CHECKS_PER_TIMEOUT + 1, CHECK_INTERVAL_MAX_MS));
}

/* Whether mark has stayed the same for limit_ms, which is negative while nothing is awaited. */
static bool has_stalled(struct yd_stall *stall, uint64_t mark, int limit_ms, uint64_t now)
{
	if (limit_ms >= 0 && stall->since && stall->mark == mark)
		return now - stall->since >= (uint64_t)limit_ms * YD_MS;
	stall->mark = mark;
	stall->since = limit_ms >= 0 ? now : 0;
	return false;
}

/* How long the oldest operation may wait for its handler, or -1 if it is not waiting for one. */
static int handler_timeout(const struct yd_conn *conn)
{
	const struct yd_op_queue *op_queue = &conn->op_queue;
	const struct yd_op *op = &op_queue->ring[op_queue->oldest & op_queue->mask];

	if (op_queue->oldest == op_queue->end || !op->op_handler ||
	    op->timeout_class == YD_TIMEOUT_NONE)
		return -1;
	if (!op->holds &&
	    (op_queue->oldest != op_queue->unstarted || conn->sq.posted != conn->sq.done))
		return -1;
	return op->timeout_class == YD_TIMEOUT_DISK ? conn->attr.options.flush_timeout_ms
						    : conn->attr.options.timeout_ms;
}

/* A peer that has lately reported waiting for its disk gets flush_timeout_ms. */
static int extend_for_peer_disk(const struct yd_conn *conn, int limit_ms, uint64_t now)
{
	int disk_ms = conn->attr.options.flush_timeout_ms;

	if (limit_ms < 0 || !conn->peer_disk_seen ||
	    now - conn->peer_disk_seen >= (uint64_t)limit_ms * YD_MS)
		return limit_ms;
	return disk_ms < 0 ? -1 : YD_MAX(limit_ms, disk_ms);
}

void yd_watchdog_fire(struct yd_timer *timer)
{
	struct yd_conn *conn = container_of(timer, struct yd_conn, watchdog);
	bool sending = conn->sq.posted != conn->sq.done;
	enum yd_activity activity = YD_ACTIVITY_NONE;
	char peer[YD_ADDRESS_TEXT_MAX];
	int device_ms, handler_ms;
	uint64_t now = yd_now();

	if (conn->state != YD_CONN_UP)
		return;
	/* On a bare connection, other traffic could hide a send that the peer never receives. */
	if (sending && conn->ulp_ops)
		activity = yd_conn_activity(conn, &conn->activity_mark);
	if (activity == YD_ACTIVITY_DATA)
		conn->device_stall.since = 0;
	else if (activity == YD_ACTIVITY_PEER_DISK)
		conn->peer_disk_seen = now;
	device_ms = extend_for_peer_disk(conn, sending ? conn->attr.options.timeout_ms : -1, now);
	handler_ms = extend_for_peer_disk(conn, handler_timeout(conn), now);
	if (has_stalled(&conn->device_stall, conn->sq.done, device_ms, now))
		yd_conn_fail(conn, -ETIMEDOUT, "timed out: %s made no progress for %d ms; %s",
			     yd_conn_peer_name(conn, peer), device_ms,
			     device_ms == conn->attr.options.timeout_ms
				     ? "it is stopped, cut off or not receiving"
				     : "it waits for its disk");
	else if (has_stalled(&conn->handler_stall, conn->op_queue.progress, handler_ms, now))
		yd_conn_fail(conn, -ETIMEDOUT, "timed out: %s did not answer a request in %d ms",
			     yd_conn_peer_name(conn, peer), handler_ms);
	else if (sending || conn->op_queue.oldest != conn->op_queue.end)
		yd_watchdog_start(conn);
}
