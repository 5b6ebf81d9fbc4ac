/* Checks a server without a key: resolving its name, reaching it, and what answers there. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"
#include "cli/doctor/doctor.h"
#include "core/ulp.h"

/* Resolving even an IP address starts a thread, which a very short time-out would not cover. */
#define LOOKUP_MIN_MS 1000

/* The result of trying one of the addresses that the name resolves to. */
struct attempt {
	union yd_address server;
	char address[YD_ADDRESS_TEXT_MAX];
	bool reached, on_shm;
	int status; /* of the last stage that was tried */
	struct yd_hello_reply answer;
};

/* Static, because the resolver thread keeps running after a time-out. */
static struct {
	char host[YD_ERROR_MAX];
	struct yd_address_list found;
	struct yd_saved_error error;
} lookup;

static void *look_up(void *unused)
{
	yd_error_capture(&lookup.error,
			 yd_address_resolve(lookup.host, YD_DEFAULT_PORT, &lookup.found));
	return unused;
}

/* The resolver has time-outs of its own, which are long. Returns whether it has finished. */
static bool look_up_within(int timeout_ms)
{
	const struct timespec deadline =
		yd_timespec(yd_clock_ns(CLOCK_REALTIME) + (uint64_t)timeout_ms * YD_MS);
	pthread_t thread;

	if (pthread_create(&thread, NULL, look_up, NULL)) {
		look_up(NULL);
		return true;
	}
	if (pthread_timedjoin_np(thread, NULL, &deadline) == 0)
		return true;
	pthread_detach(thread);
	return false;
}

static bool check_name(const struct doctor_target *target)
{
	int timeout_ms = YD_MAX(target->options.timeout_ms, LOOKUP_MIN_MS);
	char text[YD_ADDRESS_TEXT_MAX];

	snprintf(lookup.host, sizeof(lookup.host), "%s", target->host);
	if (!look_up_within(timeout_ms)) {
		doctor_report(DOCTOR_FAIL, "name", "no answer about '%s' within %d ms",
			      target->host, timeout_ms);
		doctor_hint("check the name servers in /etc/resolv.conf, or give an IP address");
		return false;
	}
	if (lookup.error.status) {
		doctor_report(DOCTOR_FAIL, "name", "%s", lookup.error.text);
		doctor_hint("give HOST[:PORT], with an IP address or a name that 'getent hosts' "
			    "knows");
		return false;
	}
	doctor_report(DOCTOR_OK, "name", "%s is %s", target->host,
		      yd_address_format(&lookup.found.entries[0], text));
	for (size_t i = 1; i < lookup.found.count; i++)
		doctor_detail("or %s", yd_address_format(&lookup.found.entries[i], text));
	return true;
}

static int await_connection(int fd, uint64_t deadline)
{
	struct pollfd writable = { .fd = fd, .events = POLLOUT };
	socklen_t length = sizeof(int);
	int ready = poll(&writable, 1, yd_ms_until(deadline)), error;

	if (ready == 0)
		return -ETIMEDOUT;
	if (ready < 0 || getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length))
		return yd_errno();
	return -error;
}

/* The library reports a firewall and a stopped server alike; a plain connection tells which. */
static int reach_by_tcp(const union yd_address *server, uint64_t deadline)
{
	int fd = socket(server->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int rc = 0;

	if (fd < 0)
		return yd_errno();
	if (connect(fd, &server->any, yd_address_length(server)))
		rc = errno == EINPROGRESS ? await_connection(fd, deadline) : yd_errno();
	close(fd);
	return rc;
}

/*
 * A hello that asks for an adapter is answered with a challenge, even on shm. So it shows what the
 * server offers without becoming its client. -ECONNREFUSED means that nobody listens.
 */
static int send_hello(const struct doctor_target *target, enum yd_link link, uint64_t deadline,
		      struct attempt *attempt)
{
	struct yd_hello hello = { .flags = YD_HELLO_SERVICE | YD_HELLO_NEEDS_ADAPTER };
	struct yd_conn_options options = target->options;
	const struct yd_conn_attr *attr;
	uint8_t wire[YD_HELLO_SIZE];
	struct yd_conn *conn;
	int rc;

	if (options.encrypt != YD_ENCRYPT_OFF)
		hello.flags |= YD_HELLO_CAN_ENCRYPT;
	options.encrypt = YD_ENCRYPT_OFF; /* a channel's first hello is always in clear text */
	options.link = link;
	options.timeout_ms = YD_MAX(yd_ms_until(deadline), 1);
	rc = yd_conn_create(attempt->address, &options, &conn);
	if (rc)
		return rc;
	yd_hello_encode(&hello, wire);
	rc = yd_conn_start(conn, wire, sizeof(wire));
	attr = yd_conn_attr(conn);
	if (rc == 0 || attr->rejected)
		rc = yd_hello_reply_decode(attr->private_data, attr->private_length,
					   &attempt->answer);
	yd_conn_close(conn);
	return rc;
}

static bool reach_by_shm(const struct doctor_target *target, uint64_t deadline,
			 struct attempt *attempt)
{
	attempt->status = -ECONNREFUSED;
	if (yd_address_is_local(&attempt->server))
		attempt->status = send_hello(target, YD_LINK_SHM, deadline, attempt);
	/* If ulimit -f forbids the link's memory, the library goes on to TCP. */
	if (attempt->status == -EFBIG)
		return target->options.link == YD_LINK_SHM;
	return attempt->status != -ECONNREFUSED;
}

/* In the library's order: shm, then TCP. Even the hardware link begins on one of them. */
static void try_address(const struct doctor_target *target, uint64_t deadline,
			struct attempt *attempt)
{
	enum yd_link link = target->options.link;

	yd_address_format(&attempt->server, attempt->address);
	attempt->on_shm = link != YD_LINK_TCP && reach_by_shm(target, deadline, attempt);
	attempt->reached = attempt->on_shm;
	if (attempt->on_shm || link == YD_LINK_SHM)
		return;
	attempt->status = reach_by_tcp(&attempt->server, deadline);
	attempt->reached = attempt->status == 0;
	if (attempt->reached)
		attempt->status = send_hello(target, YD_LINK_TCP, deadline, attempt);
}

/* Ranks attempts by how informative they are: a refusal or a time-out beats a missing route. */
static int rank_attempt(const struct attempt *attempt)
{
	if (attempt->reached)
		return attempt->status ? 3 : 4;
	return attempt->status == -ECONNREFUSED || attempt->status == -ETIMEDOUT ? 2 : 1;
}

/* As in the library, each address gets an equal share of the time that is left. */
static struct attempt try_addresses(const struct doctor_target *target)
{
	uint64_t deadline = yd_deadline(target->options.timeout_ms);
	size_t count = lookup.found.count;
	struct attempt best = { 0 };

	for (size_t i = 0; i < count && !(best.reached && best.status == 0); i++) {
		struct attempt attempt = { .server = lookup.found.entries[i] };

		try_address(target, yd_deadline(yd_ms_until(deadline) / (int)(count - i)),
			    &attempt);
		if (i == 0 || rank_attempt(&attempt) > rank_attempt(&best))
			best = attempt;
	}
	return best;
}

static void explain_refusal(const struct doctor_target *target, struct attempt *attempt)
{
	unsigned port = yd_address_port(&attempt->server);

	if (target->options.link == YD_LINK_SHM) {
		doctor_report(DOCTOR_FAIL, "reach", "no server of this user and host has %s on shm",
			      attempt->address);
		doctor_hint("start 'yonder serve DIR' here, or do not force the link shm");
	} else if (target->options.link == YD_LINK_TCP &&
		   reach_by_shm(target, yd_deadline(target->options.timeout_ms), attempt)) {
		doctor_report(DOCTOR_FAIL, "reach", "%s takes only shm, but tcp is forced here",
			      attempt->address);
		doctor_hint("force the same link at both ends, or none");
	} else {
		doctor_report(DOCTOR_FAIL, "reach", "%s refuses the connection", attempt->address);
		if (yd_address_is_loopback(&attempt->server))
			doctor_hint("start 'yonder serve DIR --listen %s'", attempt->address);
		else
			doctor_hint("start 'yonder serve DIR --listen %s:%u' there; by default a "
				    "server listens only on loopback",
				    attempt->server.any.sa_family == AF_INET ? "0.0.0.0" : "[::]",
				    port);
	}
}

static bool check_reach(const struct doctor_target *target, struct attempt *attempt)
{
	if (attempt->reached) {
		doctor_report(DOCTOR_OK, "reach", "%s, on %s", attempt->address,
			      attempt->on_shm ? "shm" : "tcp");
	} else if (attempt->status == -ECONNREFUSED) {
		explain_refusal(target, attempt);
	} else if (attempt->status == -ETIMEDOUT) {
		doctor_report(DOCTOR_FAIL, "reach", "%s does not answer in time", attempt->address);
		doctor_hint("check that the host is up, and that firewalls let TCP port %u through",
			    yd_address_port(&attempt->server));
	} else {
		doctor_report(DOCTOR_FAIL, "reach", "%s: %s", attempt->address,
			      strerror(-attempt->status));
		doctor_hint("check that the host is up, its route ('ip route'), and firewalls");
	}
	return attempt->reached;
}

static bool check_protocol(const struct attempt *attempt)
{
	int status = attempt->status, result = status ? 0 : attempt->answer.result;

	if (result == YD_HELLO_STATUS_CHALLENGE) {
		doctor_report(DOCTOR_OK, "protocol",
			      "a Yonder memory server, with channel version %d",
			      YD_CHANNEL_VERSION);
	} else if (result == YD_HELLO_STATUS_WRONG_SERVICE) {
		doctor_report(DOCTOR_FAIL, "protocol",
			      "a Yonder listener, such as 'yonder nc', but no memory server");
		doctor_hint("give the port of a 'yonder serve'");
	} else if (result == YD_HELLO_STATUS_WRONG_VERSION &&
		   attempt->answer.flags & YD_HELLO_REPLY_NEEDS_ENCRYPTION) {
		doctor_report(DOCTOR_FAIL, "protection",
			      "the server requires encryption, but it is off here");
		doctor_hint("leave out --encrypt off, and unset YONDER_ENCRYPT");
	} else if (result == YD_HELLO_STATUS_WRONG_VERSION || status == -EPROTONOSUPPORT) {
		doctor_report(DOCTOR_FAIL, "protocol", "another version of Yonder's protocol");
		doctor_hint("use one release at both ends; this is " YD_BUILD_VERSION);
	} else if (status == -EFBIG || status == -EMFILE || status == -ENOMEM) {
		doctor_report(DOCTOR_FAIL, "protocol",
			      "this process cannot set up a connection (%s)", strerror(-status));
		doctor_hint("raise its limits; 'ulimit -a' shows them");
	} else if (status == -ETIMEDOUT) {
		doctor_report(DOCTOR_FAIL, "protocol", "the listener does not answer in time");
		doctor_hint("if it is stopped, continue it; if it is busy, raise --timeout; else "
			    "check the port");
	} else {
		doctor_report(DOCTOR_FAIL, "protocol",
			      "what listens does not answer as Yonder does (%s)",
			      strerror(status ? -status : EPROTO));
		doctor_hint("give the port that 'yonder serve' printed");
	}
	return result == YD_HELLO_STATUS_CHALLENGE;
}

bool doctor_check_listener(struct doctor_target *target)
{
	struct attempt attempt;

	if (!check_name(target))
		return false;
	attempt = try_addresses(target);
	if (!check_reach(target, &attempt) || !check_protocol(&attempt))
		return false;
	target->server = attempt.server;
	target->on_shm = attempt.on_shm;
	target->challenge = attempt.answer;
	yd_address_format(&target->server, target->address);
	return true;
}
