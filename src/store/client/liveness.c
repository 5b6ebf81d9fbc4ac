#include "store/client/liveness.h"

#include "base/clock.h"
#include "base/thread.h"
#include "base/wait.h"
#include "store/client/rpc.h"

/* ---- Pinging the server ---- */

#define TICKS_PER_TIMEOUT 8
#define TICKS_TO_ANSWER 5

static void set_timeout_classes(struct yd_client *client, bool alive)
{
	for (uint32_t id = client->oldest_id; id != client->next_id; id++) {
		struct yd_pending_request *pending = yd_client_pending(client, id);

		if (!pending->op)
			continue;
		if (pending->type == YD_REQUEST_LOCK)
			pending->op->timeout_class = alive ? YD_TIMEOUT_NONE : YD_TIMEOUT_NORMAL;
		else if (yd_request_waits_for_disk(pending->type))
			pending->op->timeout_class = alive ? YD_TIMEOUT_DISK : YD_TIMEOUT_NORMAL;
	}
}

static void on_ping_timer(struct yd_timer *timer)
{
	struct yd_client *client = container_of(timer, struct yd_client, ping.timer);
	struct yd_ping *ping = &client->ping;

	if ((client->oldest_id == client->next_id && yd_list_empty(&client->detached)) ||
	    yd_conn_has_ended(ping->conn))
		return;
	yd_ping_start(client, ping->conn);
	if (!ping->unanswered) {
		ping->unanswered = true;
		ping->ticks = 0;
		yd_rpc_send_one_way(client, &(struct yd_request){ .type = YD_REQUEST_HELLO });
	} else if (++ping->ticks >= TICKS_PER_TIMEOUT && !yd_conn_has_ops(ping->conn)) {
		/* Only detached requests wait, which core does not time. */
		yd_conn_fail(ping->conn, -ETIMEDOUT, "the server has not answered for %d ms",
			     yd_conn_attr(ping->conn)->options.timeout_ms);
	} else if (ping->ticks >= TICKS_TO_ANSWER) {
		set_timeout_classes(client, false);
	}
}

void yd_ping_init(struct yd_client *client)
{
	yd_timer_init(&client->ping.timer, on_ping_timer);
}

void yd_ping_start(struct yd_client *client, struct yd_conn *conn)
{
	const struct yd_conn_attr *attr = yd_conn_attr(conn);

	client->ping.conn = conn;
	if (attr->options.timeout_ms > 0 && !yd_timer_is_running(&client->ping.timer))
		yd_timer_start(attr->queue, &client->ping.timer,
			       attr->options.timeout_ms / TICKS_PER_TIMEOUT + 1);
}

bool yd_ping_take_reply(struct yd_client *client, const struct yd_reply *reply)
{
	if (reply->type != YD_REQUEST_HELLO || !client->ping.unanswered)
		return false;
	client->ping.unanswered = false;
	set_timeout_classes(client, true);
	return true;
}

/* ---- The heartbeat ---- */

static void *heartbeat_thread(void *argument)
{
	struct yd_heartbeat *heartbeat = argument;
	_Atomic uint64_t *beats = heartbeat->mr.memory;

	do
		++*beats;
	while (!yd_sem_wait_until(&heartbeat->stop, yd_deadline(YD_HEARTBEAT_MS)));
	return NULL;
}

int yd_heartbeat_start(struct yd_heartbeat *heartbeat, struct yd_conn *conn)
{
	int rc;

	if (heartbeat->running || yd_conn_attr(conn)->link != YD_LINK_HARDWARE)
		return 0;
	rc = yd_mr_alloc(conn, sizeof(uint64_t), YD_READ, &heartbeat->mr);
	if (rc)
		return rc;
	*(uint64_t *)heartbeat->mr.memory = 0;
	sem_init(&heartbeat->stop, 0, 0);
	rc = yd_thread_start("yonder-liveness", heartbeat_thread, heartbeat, &heartbeat->thread);
	if (rc)
		yd_mr_close(&heartbeat->mr);
	heartbeat->running = !rc;
	return rc;
}

void yd_heartbeat_stop(struct yd_heartbeat *heartbeat)
{
	if (!heartbeat->running)
		return;
	sem_post(&heartbeat->stop);
	pthread_join(heartbeat->thread, NULL);
	sem_destroy(&heartbeat->stop);
	yd_mr_close(&heartbeat->mr);
}
