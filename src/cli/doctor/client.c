/*
 * Checks a server as a real client would use it: the key, the link, the store, a region and the
 * speed.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/util.h"
#include "cli/bench/timing.h"
#include "cli/doctor/doctor.h"
#include "cli/network.h"
#include "core/ulp.h"
#include "store/client/client.h"

/* ---- Explaining the choice of link ---- */

#define TOPIC "link"

static const char *why_not_shm(const struct doctor_target *target)
{
	if (target->challenge.flags & YD_HELLO_REPLY_NEEDS_ADAPTER)
		return "the server forces the hardware link";
	if (!yd_address_is_local(&target->server))
		return "the server is on another host, or in another network namespace";
	return "the server runs as another user, forces tcp, or is behind a forwarded port";
}

/* NULL if both ends have an adapter to try. */
static const char *why_not_hardware(const struct doctor_target *target)
{
	if (yd_address_is_loopback(&target->server))
		return "no adapter serves a loopback address";
	if (target->options.encrypt == YD_ENCRYPT_REQUIRE)
		return "encryption is required, and an adapter's traffic cannot be encrypted";
	if (!yd_adapter_reaches(yd_queue_context(target->options.queue), &target->server))
		return "no adapter of this host is on the route to the server";
	if (!target->challenge.adapter_port)
		return "the server has no adapter at its address, or forces another link or encryption";
	return NULL;
}

static void hint_adapter_firewall(const struct doctor_target *target)
{
	doctor_hint("run 'yonder doctor' at both ends, and let their traffic through firewalls: "
		    "UDP port 4791 for RoCE, TCP port %u for iWARP",
		    target->challenge.adapter_port);
}

/* Reports the link that was chosen, and why each faster one was not. */
static void explain_link(const struct doctor_target *target, enum yd_link link)
{
	const char *name = cli_link_name(link), *obstacle;

	if (target->options.link != YD_LINK_AUTO) {
		doctor_report(DOCTOR_OK, TOPIC, "%s, as %s forces", name,
			      cli_network.link ? "--link" : "YONDER_LINK");
		return;
	}
	if (link == YD_LINK_SHM) {
		doctor_report(DOCTOR_OK, TOPIC,
			      "shm, the fastest: the server has this host and user");
		return;
	}
	obstacle = why_not_hardware(target);
	doctor_report(link == YD_LINK_TCP && !obstacle ? DOCTOR_WARN : DOCTOR_OK, TOPIC, "%s",
		      name);
	doctor_detail("not shm: %s", why_not_shm(target));
	if (link == YD_LINK_HARDWARE)
		return;
	doctor_detail("not hardware: %s",
		      obstacle ? obstacle
			       : "the adapters did not connect; --link hardware shows why");
	if (!obstacle)
		hint_adapter_firewall(target);
}

/* Reports that no link could be set up. The thread's error message has the cause. */
static void explain_no_link(const struct doctor_target *target, int status)
{
	enum yd_link link = target->options.link;
	bool server_forces_hardware = target->challenge.flags & YD_HELLO_REPLY_NEEDS_ADAPTER;
	const char *obstacle;

	doctor_report(DOCTOR_FAIL, TOPIC, "%s", yd_error_text());
	obstacle = why_not_hardware(target);
	if (status == -ENOMEM) {
		doctor_hint("see memlock above, or use --link tcp at both ends");
	} else if (server_forces_hardware && (link == YD_LINK_SHM || link == YD_LINK_TCP)) {
		doctor_hint("force the same link at both ends, or none");
	} else if (!server_forces_hardware && link != YD_LINK_HARDWARE) {
		doctor_hint("see the server's log, and try --link tcp");
	} else if (obstacle) {
		doctor_detail("not hardware: %s", obstacle);
		doctor_hint("give the address of the server's adapter, or force no link");
	} else {
		hint_adapter_firewall(target);
	}
}

/* ---- Speed, measured with hellos, which any server answers without touching a region ---- */

#define DURATION_MS 200
#define PADDING (64U << 10)
#define WINDOW (YD_WINDOW_BYTES / PADDING)

struct speed_test {
	struct yd_client *client;
	const void *padding;
	struct yd_queue *queue;
	struct yd_conn *conn;
	uint64_t posted, answered;
};

static int ping(void *subject, uint64_t wanted, uint64_t *done)
{
	struct speed_test *speed_test = subject;
	int rc = 0;

	for (*done = 0; rc == 0 && *done < wanted; ++*done)
		rc = yd_client_hello(speed_test->client, NULL, 0);
	return rc;
}

static int await_answer(struct speed_test *speed_test)
{
	struct yd_event event;
	size_t count;
	int rc = yd_queue_poll(speed_test->queue, 1, -1, &event, &count);

	if (rc || count == 0)
		return rc;
	if (event.status || event.type == YD_EVENT_CLOSED)
		return cli_event_failure(speed_test->conn, &event);
	speed_test->answered += event.type == YD_EVENT_DONE;
	return 0;
}

/* The window grows by one with each answer, so that a slow link is not left with a long queue. */
static int pipeline_hellos(void *subject, uint64_t wanted, uint64_t *done)
{
	struct speed_test *speed_test = subject;
	uint64_t first = speed_test->answered;
	int rc = 0;

	while (rc == 0 && speed_test->answered - first < wanted) {
		uint64_t window = YD_MIN(speed_test->answered + 1, WINDOW);

		if (speed_test->posted - speed_test->answered < window) {
			rc = yd_client_post_hello(speed_test->client, speed_test->padding, PADDING,
						  0);
			speed_test->posted += rc == 0;
		} else {
			rc = await_answer(speed_test);
		}
	}
	*done = speed_test->answered - first;
	return rc;
}

static int measure_latency(struct speed_test *speed_test)
{
	struct timing_result result = { 0 };
	int rc = timing_run(ping, speed_test, &result);

	if (rc == 0)
		doctor_report(DOCTOR_OK, "latency",
			      "%.1f us for a request and its reply (p99 %.1f us)", result.p50_us,
			      result.p99_us);
	return rc;
}

static int measure_bandwidth(struct speed_test *speed_test)
{
	static uint8_t padding[PADDING];
	struct timing_result result = { 0 };
	int rc;

	/* Zeros would flatter a tunnel that compresses. */
	for (size_t i = 0; i < sizeof(padding); i++)
		padding[i] = (uint8_t)random();
	speed_test->padding = padding;
	rc = timing_run(pipeline_hellos, speed_test, &result);
	while (rc == 0 && speed_test->answered < speed_test->posted)
		rc = await_answer(speed_test);
	if (rc == 0)
		doctor_report(
			DOCTOR_OK, "bandwidth", "%.1f MB/s to the server, in requests of %u KiB",
			(double)result.operations * PADDING / result.seconds / 1e6, PADDING >> 10);
	return rc;
}

static void measure_speed(struct yd_client *client, struct yd_queue *queue)
{
	struct speed_test speed_test = { .client = client, .queue = queue };

	timing_settings.duration_ms = DURATION_MS;
	if (yd_client_conn(client, &speed_test.conn) || measure_latency(&speed_test)) {
		doctor_report(DOCTOR_FAIL, "latency", "%s", yd_error_text());
		doctor_hint("see the server's log");
	} else if (measure_bandwidth(&speed_test)) {
		doctor_report(DOCTOR_FAIL, "bandwidth", "%s", yd_error_text());
		doctor_hint(
			"small requests pass and large ones do not: check the MTU along the path, "
			"and the server's log");
	}
}

/* ---- The stages ---- */

static void hint_keys(void)
{
	doctor_hint("copy the server's key file (~/.config/yonder/key there), as it was when the "
		    "server started; or if the server has --keys, give --key-file a key that is "
		    "listed there, and send the server SIGHUP after changing the list");
}

static void explain_key(const struct yd_key_info *key, enum yd_link link)
{
	if (!*key->name) {
		doctor_report(DOCTOR_OK, "key", "%s",
			      link == YD_LINK_SHM ? "one user's processes need none on shm"
						  : "both ends hold the same");
		return;
	}
	doctor_report(DOCTOR_OK, "key", "'%s' at the server: %s, prefix '/%s'", key->name,
		      key->read_only ? "ro" : "rw", key->prefix);
}

/* A nonblocking client asks the store nothing, so its failure belongs to the key or the link. */
static int connect_client(const struct doctor_target *target, struct yd_client **client,
			  struct yd_conn **conn)
{
	struct yd_conn_options options = target->options;
	struct yd_event event;
	size_t count = 0;
	int rc;

	options.nonblocking = 1;
	rc = yd_client_connect(target->address, &options, client);
	while (rc == 0 && count == 0)
		rc = yd_queue_poll(options.queue, 1, -1, &event, &count);
	if (rc == 0)
		rc = yd_client_conn(*client, conn);
	if (rc == 0 && event.type != YD_EVENT_CONNECTED)
		rc = cli_event_failure(*conn, &event);
	return rc;
}

static bool check_key_and_link(const struct doctor_target *target, struct yd_client **client,
			       struct yd_key_info *key)
{
	struct yd_conn_info info = { .size = sizeof(info) };
	bool needs_key = !target->on_shm || target->options.link == YD_LINK_HARDWARE ||
			 (target->challenge.flags & YD_HELLO_REPLY_NEEDS_ADAPTER) ||
			 target->options.key_file;
	struct yd_conn *conn;
	int rc;

	/* Connecting would make a new key, which no server holds. */
	if (!target->has_key && needs_key) {
		doctor_report(DOCTOR_FAIL, "key", "one is needed, and there is none to use here");
		hint_keys();
		return false;
	}
	rc = connect_client(target, client, &conn);
	if (rc == 0)
		rc = yd_conn_query(conn, &info);
	if (rc == -EACCES) {
		doctor_report(DOCTOR_FAIL, "key", "the server does not hold this one");
		hint_keys();
	} else if (rc == -ECONNREFUSED && doctor_explain_encryption_conflict(target)) {
		return false;
	} else if (rc) {
		explain_no_link(target, rc);
	} else {
		/* If the store refuses requests, check_store() says why. */
		if (yd_client_describe_key(*client, key))
			doctor_report(DOCTOR_OK, "key", "the server accepted the connection");
		else
			explain_key(key, info.link);
		explain_link(target, info.link);
		doctor_explain_protection(target, &info);
	}
	return rc == 0;
}

static bool check_store(struct yd_client *client, const struct yd_key_info *key)
{
	uint64_t stats[YD_STAT_COUNT];
	int rc = yd_client_stats(client, stats);

	if (rc == 0) {
		doctor_report(DOCTOR_OK, "store", "%s, up for %" PRIu64 " s",
			      stats[YD_STAT_READ_ONLY] ? "read-only"
			      : key->read_only	       ? "read-only with this key"
						       : "writable",
			      stats[YD_STAT_UPTIME]);
		return true;
	}
	doctor_report(DOCTOR_FAIL, "store", "%s", yd_error_text());
	if (rc == -EUSERS)
		doctor_hint("wait for a client to leave, or raise the server's --max-clients");
	else
		doctor_hint("see the server's log, and use one release at both ends");
	return false;
}

/* Opening a file for writing would allocate its holes. */
static bool check_region(struct yd_client *client, const char *name)
{
	struct yd_remote_info info = { .size = sizeof(info) };
	struct yd_remote *remote;
	int rc = yd_client_open(client, name, YD_OPTIONS(yd_open_options, .access = YD_READ),
				&remote);

	if (rc == 0)
		rc = yd_remote_query(remote, &info);
	if (rc) {
		doctor_report(DOCTOR_FAIL, "region", "%s", yd_error_text());
		doctor_hint("give a name that 'yonder ls' shows and the server may read, or none");
	} else if (info.durability == YD_BACKING_DISK || info.durability == YD_BACKING_PMEM) {
		doctor_report(DOCTOR_OK, "region", "%s has %" PRIu64 " bytes", name, info.length);
	} else {
		doctor_report(DOCTOR_WARN, "region",
			      "%s has %" PRIu64 " bytes, and cannot be durable", name, info.length);
		doctor_hint("for durable writes, serve a directory on a disk");
	}
	return rc == 0;
}

void doctor_check_as_client(const struct doctor_target *target)
{
	struct yd_client *client = NULL;
	struct yd_key_info key = { 0 };

	if (check_key_and_link(target, &client, &key) && check_store(client, &key) &&
	    (!*target->region || check_region(client, target->region)))
		measure_speed(client, target->options.queue);
	yd_client_close(client);
}
