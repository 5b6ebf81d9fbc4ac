/*
 * Bringing a connection up through the CM. The active side picks a device, and then tries each
 * address of the peer's name in turn. The passive side starts from a listener's request.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fd.h"
#include "core/options.h"
#include "core/sq.h"

/* For rnr_retry_count, and for retry_count on rxe: without limit. The watchdog sets the limit. */
#define RETRIES 7
/* 0.64 ms. The CM leaves 0, which stands for 655 ms. */
#define MIN_RNR_TIMER 12
/* What the software device takes inline; adapters are asked for as much. */
#define INLINE_MAX 128U
#define RESOLVE_MS 5000
#define FIRST_PAUSE_MS 5
#define LONGEST_PAUSE_MS 200

/* The active side's state, until the connection is up. A round is one attempt at each target. */
struct yd_connector {
	struct yd_address_list targets;
	size_t current;
	bool has_source;
	union yd_address source;
	uint64_t deadline; /* of this round */
	uint64_t retry_until;
	int pause_ms;  /* before the next round */
	int status;    /* the most significant failure of this round */
	size_t failed; /* the target that gave it */
	size_t length; /* of the private data */
	uint8_t data[YD_CONNECT_DATA_MAX];
};

/* ---- The QP and the handshake, on both sides ---- */

/* No verb reports how much a device takes inline, so this tries less until it is accepted. */
static int create_qp(struct yd_conn *conn)
{
	static const uint32_t inline_sizes[] = { INLINE_MAX, 64, 0 };
	const struct yd_device *device = &conn->pd->device;
	struct yd_srq *srq = conn->srq;
	int rc = srq ? yd_srq_open(srq) : 0;

	if (rc)
		return rc;
	for (size_t i = 0; i < ARRAY_LEN(inline_sizes); i++) {
		struct ibv_qp_init_attr init = {
			.send_cq = conn->cq->verbs,
			.recv_cq = (srq ? srq->placeholder : conn)->cq->verbs,
			.srq = srq ? srq->verbs : NULL,
			.qp_type = IBV_QPT_RC,
			.cap.max_send_wr = conn->sq.limit + YD_SQ_SPARE,
			.cap.max_recv_wr = YD_MAX(conn->rq.depth.limit, 1),
			.cap.max_send_sge = conn->max_spans,
			.cap.max_recv_sge = conn->max_spans,
			.cap.max_inline_data = inline_sizes[i],
		};

		if (!device->provider->create_qp(conn->id, conn->pd->verbs, &init)) {
			conn->qp = conn->id->qp;
			conn->sq.max_inline = YD_MIN(init.cap.max_inline_data, INLINE_MAX);
			if (srq)
				yd_srq_add_qp(conn);
			return 0;
		}
	}
	return yd_errno();
}

/* If this fails, the peer only waits longer when a receive is late. */
static void shorten_rnr_timer(struct yd_conn *conn)
{
	const struct yd_device *device = &conn->pd->device;
	struct ibv_qp_attr attr = { .min_rnr_timer = MIN_RNR_TIMER };

	if (!device->iwarp)
		(void)device->provider->modify_qp(conn->qp, &attr, IBV_QP_MIN_RNR_TIMER);
}

/*
 * Creates the QP, posts the receives, and calls the CM. Returns the CM's error, after which another
 * address may be tried. A failure to create the QP is final: it fails the connection and returns 0.
 */
static int connect_or_accept(struct yd_conn *conn, const void *private_data, size_t length)
{
	const struct yd_provider *provider = conn->pd->device.provider;
	struct rdma_conn_param param = {
		.private_data = length ? private_data : NULL,
		.private_data_len = (uint8_t)length,
		.responder_resources = conn->responder_resources,
		.initiator_depth = conn->initiator_depth,
		.retry_count = RETRIES,
		.rnr_retry_count = RETRIES,
	};
	int rc = create_qp(conn);

	if (rc) {
		yd_conn_fail(conn, rc, "%s gives no queue pair: %m", conn->pd->device.name);
		return 0;
	}
	yd_rq_post_all(conn);
	if (conn->passive ? provider->accept(conn->id, &param)
			  : provider->connect(conn->id, &param))
		return yd_errno();
	conn->handshake_sent = true;
	if (conn->passive)
		shorten_rnr_timer(conn);
	return 0;
}

static void keep_private_data(struct yd_conn *conn, const struct yd_cm_event *event)
{
	memcpy(conn->attr.private_data, event->data, event->length);
	conn->attr.private_length = event->length;
}

static void establish(struct yd_conn *conn)
{
	const struct yd_device *device = &conn->pd->device;
	struct yd_conn_attr *attr = &conn->attr;

	yd_cm_copy_address(rdma_get_local_addr(conn->id), &attr->local);
	attr->link = yd_id_link(device->provider, conn->id);
	attr->protection = yd_id_protection(device->provider, conn->id);
	if (conn->keys && attr->link != YD_LINK_SHM && attr->protection != YD_PROTECTION_TLS) {
		yd_conn_fail(conn, -EPROTO, "the connection was to be encrypted, and is not");
		return;
	}
	conn->state = YD_CONN_UP;
	conn->was_up = true;
	yd_timer_stop(&conn->connect_timer);
	free(conn->connector);
	conn->connector = NULL;
	attr->iwarp = yd_id_is_iwarp(device, conn->id);
	if (attr->iwarp && !device->iwarp) {
		attr->atomics = false;
		attr->coherent_atomics = false;
	}
	conn->sq.iwarp = attr->iwarp && conn->initiator_depth;
	conn->sq.reorders_reads = yd_id_reorders_reads(device, conn->id);
	if (conn->sq.iwarp && device->vendor->waiting_blocks_responses)
		yd_sq_set_limit(conn, YD_MIN(conn->sq.limit, conn->initiator_depth));
	if (!conn->passive)
		shorten_rnr_timer(conn);
	conn->callbacks.connected(conn->owner);
	yd_watchdog_arm(conn);
	yd_conn_schedule(conn);
}

/* ---- The active side: choosing a device ---- */

static bool find_adapter(const struct yd_conn *conn, const union yd_address *target,
			 struct yd_device *device)
{
	union yd_address local = conn->connector->source;

	if (!conn->connector->has_source && yd_address_route(target, &local))
		return false;
	return !yd_device_at(&local, device) && yd_context_allows_device(conn->context, device);
}

/* Keeps the targets that the first usable adapter reaches, if there is one. */
static bool narrow_to_adapter(struct yd_conn *conn, struct yd_device *chosen)
{
	struct yd_address_list *targets = &conn->connector->targets;
	struct yd_device device;
	size_t kept = 0;

	for (size_t i = 0; i < targets->count; i++) {
		if (!find_adapter(conn, &targets->entries[i], &device) ||
		    (kept && device.verbs != chosen->verbs))
			continue;
		*chosen = device;
		targets->entries[kept++] = targets->entries[i];
	}
	if (kept)
		targets->count = kept;
	return kept;
}

static int choose_device(struct yd_conn *conn, const char *address, enum yd_device_choice choice,
			 struct yd_device *device)
{
	enum yd_link link = conn->attr.options.link;
	bool by_link = choice == YD_DEVICE_BY_LINK;
	bool forced = choice == YD_DEVICE_ADAPTER || (by_link && link == YD_LINK_HARDWARE);
	int rc;

	if ((forced || (by_link && yd_options_prefer_adapter(&conn->attr.options))) &&
	    narrow_to_adapter(conn, device))
		return 0;
	if (forced)
		return yd_fail(
			-ENODEV,
			"no RDMA adapter is on the route to %s; use an adapter's address, or "
			"the link auto",
			address);
	rc = yd_device_software(device);
	return rc ? yd_fail(rc, "cannot start the software device: %s", strerror(-rc)) : 0;
}

/* Resolves the source address, and keeps the targets of its family. */
static int set_source(struct yd_connector *connector, const char *source)
{
	struct yd_address_list *targets = &connector->targets, sources;
	int rc = yd_address_resolve(source, 0, &sources);
	size_t kept = 0;

	if (rc)
		return rc;
	for (size_t i = 0; i < sources.count && !kept; i++) {
		connector->source = sources.entries[i];
		for (size_t j = 0; j < targets->count; j++)
			if (targets->entries[j].any.sa_family == connector->source.any.sa_family)
				targets->entries[kept++] = targets->entries[j];
	}
	if (!kept)
		return yd_fail(-EAFNOSUPPORT, "the source %s and the peer differ in IP version",
			       source);
	if (!yd_address_is_any(&connector->source) && !yd_address_is_local(&connector->source))
		return yd_fail(-EADDRNOTAVAIL, "the source %s is not an address of this host",
			       source);
	targets->count = kept;
	connector->has_source = !yd_address_is_any(&connector->source);
	return 0;
}

static int resolve_and_bind(struct yd_conn *conn, const char *address, const char *source,
			    const struct yd_conn_setup *setup)
{
	struct yd_device device;
	int rc;

	conn->connector = calloc(1, sizeof(*conn->connector));
	if (!conn->connector)
		return yd_fail_memory();
	rc = yd_address_resolve(address, YD_DEFAULT_PORT, &conn->connector->targets);
	if (!rc && source)
		rc = set_source(conn->connector, source);
	if (!rc)
		rc = choose_device(conn, address, setup->device, &device);
	if (rc)
		return rc;
	conn->attr.peer = conn->connector->targets.entries[0];
	return yd_conn_bind_device(conn, &device, setup);
}

int yd_conn_open(const char *address, const struct yd_conn_options *given_options,
		 const struct yd_conn_setup *setup, struct yd_conn **conn_out)
{
	struct yd_conn_options options;
	struct yd_conn *conn;
	int rc = yd_conn_options_read(given_options, &options);

	if (!rc)
		rc = yd_conn_alloc(&options, setup, &conn);
	if (rc)
		return rc;
	conn->keys = yd_keyring_hold(setup->keys);
	if (!setup->ops && options.encrypt == YD_ENCRYPT_REQUIRE)
		rc = yd_keyring_load(options.key_file, &conn->keys);
	if (!rc)
		rc = resolve_and_bind(conn, address, options.source, setup);
	if (rc)
		yd_conn_destroy(conn);
	else
		*conn_out = conn;
	return rc;
}

int yd_conn_create(const char *address, const struct yd_conn_options *options,
		   struct yd_conn **conn)
{
	if (!address || !conn)
		return yd_fail_null(__func__);
	return yd_conn_open(address, options, &(struct yd_conn_setup){ 0 }, conn);
}

/* ---- The active side: attempts ---- */

static bool has_no_route(int status)
{
	return status == -ENETUNREACH || status == -EHOSTUNREACH || status == -EADDRNOTAVAIL ||
	       status == -EAFNOSUPPORT;
}

static void fail_connect(struct yd_conn *conn)
{
	const struct yd_conn_options *options = &conn->attr.options;
	int status = conn->connector->status;
	char peer[YD_ADDRESS_TEXT_MAX];

	conn->attr.peer = conn->connector->targets.entries[conn->connector->failed];
	yd_conn_peer_name(conn, peer);
	if (conn->attr.link == YD_LINK_SHM && (status == -ECONNREFUSED || has_no_route(status)))
		yd_conn_fail(conn, status,
			     "cannot connect to %s over shm (%s): that link needs a listener on "
			     "this host, run by this user",
			     peer, strerror(-status));
	else if (status == -ECONNREFUSED)
		yd_conn_fail(conn, status, "connection to %s refused; is a server listening there?",
			     peer);
	else if (status == -ETIMEDOUT)
		yd_conn_fail(conn, status, "connecting to %s timed out: no answer within %d ms",
			     peer, options->timeout_ms);
	else if (status == -EFBIG)
		yd_conn_fail(
			conn, status,
			"cannot connect to %s over shm: ulimit -f forbids a memfd, and the peer shares no System V memory; raise it to 2 MiB, or use the link auto",
			peer);
	else if (status == -EKEYREJECTED)
		yd_conn_fail(conn, -EACCES, "wrong key: %s does not hold this end's key", peer);
	else if (status == -EBADMSG)
		yd_conn_fail(conn, status,
			     "the TLS handshake with %s failed: bytes were changed on the way, or "
			     "it is no yonder peer",
			     peer);
	else if (status == -ECONNRESET && conn->keys && !conn->ulp_ops)
		yd_conn_fail(conn, status,
			     "%s did not finish the TLS handshake; a bare connection's listener "
			     "must require encryption too",
			     peer);
	else if (status == -ELIBACC)
		yd_conn_fail(conn, status,
			     "OpenSSL cannot set up TLS 1.3; check its configuration");
	else if (status == -EPROTO)
		yd_conn_fail(conn, status, "what answers at %s is not an RDMA peer; check the port",
			     peer);
	else if (status == -EPROTONOSUPPORT)
		yd_conn_fail(conn, status,
			     "%s has another version of the link; use one release at both ends",
			     peer);
	else
		yd_conn_fail(conn, status, "cannot connect to %s: %s", peer, strerror(-status));
}

/* Ranks failures, to report the one that says most: no route, then a refusal, then any other. */
static int significance(int status)
{
	if (!status)
		return 0;
	if (has_no_route(status))
		return 1;
	return status == -ECONNREFUSED ? 2 : 3;
}

/* The next attempt starts from the timer, so that attempts never nest. */
static void attempt_failed(struct yd_conn *conn, int status)
{
	struct yd_connector *connector = conn->connector;

	if (conn->state != YD_CONN_CONNECTING)
		return;
	yd_conn_destroy_qp(conn);
	if (significance(status) > significance(connector->status)) {
		connector->status = status;
		connector->failed = connector->current;
	}
	if (++connector->current < connector->targets.count) {
		yd_timer_start(conn->queue, &conn->connect_timer, 0);
	} else if (connector->status == -ECONNREFUSED && yd_now() < connector->retry_until) {
		connector->current = 0;
		yd_timer_start(conn->queue, &conn->connect_timer, connector->pause_ms);
		connector->pause_ms = YD_MIN(2 * connector->pause_ms, LONGEST_PAUSE_MS);
	} else {
		fail_connect(conn);
	}
}

/* Each target gets an equal share of the time that is left. */
static void start_attempt(struct yd_conn *conn)
{
	const struct yd_provider *provider = conn->pd->device.provider;
	struct yd_connector *connector = conn->connector;
	int left_ms, rc;

	if (connector->current == 0) {
		connector->deadline = yd_deadline(conn->attr.options.timeout_ms);
		connector->status = 0;
	}
	left_ms = yd_ms_until(connector->deadline);
	if (left_ms >= 0)
		yd_timer_start(conn->queue, &conn->connect_timer,
			       left_ms / (int)(connector->targets.count - connector->current));
	conn->attr.peer = connector->targets.entries[connector->current];
	rc = yd_cm_create_id(conn->queue, provider, &conn->attr.options, conn->keys,
			     &conn->cm_handler, &conn->id);
	if (rc)
		yd_conn_fail(conn, rc, "%s", yd_error_text());
	else if (YD_AVOID_STDIO(provider->resolve_addr(
			 conn->id, connector->has_source ? &connector->source.any : NULL,
			 &conn->attr.peer.any, RESOLVE_MS)))
		attempt_failed(conn, yd_errno());
}

static void start_connecting(struct yd_conn *conn, const void *private_data, size_t length)
{
	struct yd_connector *connector = conn->connector;

	if (length)
		memcpy(connector->data, private_data, length);
	connector->length = length;
	connector->retry_until = yd_deadline(conn->attr.options.retry_ms);
	connector->pause_ms = FIRST_PAUSE_MS;
	start_attempt(conn);
}

/* On iWARP, private data shows more surely than the status that it was a program that rejected. */
static void handle_rejection(struct yd_conn *conn, const struct yd_cm_event *event)
{
	bool has_data = event->status < 0 && event->length;
	char peer[YD_ADDRESS_TEXT_MAX];

	if (!has_data && !yd_is_consumer_reject(&conn->pd->device, event->status)) {
		attempt_failed(conn, -ECONNREFUSED);
		return;
	}
	keep_private_data(conn, event);
	conn->attr.rejected = true;
	conn->attr.link = yd_id_link(event->provider, conn->id);
	yd_cm_copy_address(rdma_get_local_addr(conn->id), &conn->attr.local);
	if (!conn->ulp_ops && event->length >= sizeof(YD_MUST_ENCRYPT) &&
	    !memcmp(event->data, YD_MUST_ENCRYPT, sizeof(YD_MUST_ENCRYPT)))
		yd_conn_fail(conn, -ECONNREFUSED,
			     "%s requires encryption; a bare connection must require it too",
			     yd_conn_peer_name(conn, peer));
	else
		yd_conn_fail(conn, -ECONNREFUSED, "%s rejected the connection",
			     yd_conn_peer_name(conn, peer));
}

static void handle_active_event(struct yd_conn *conn, const struct yd_cm_event *event)
{
	int rc = 0;

	switch (event->type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		if (conn->id->verbs != conn->pd->device.verbs)
			rc = -ENETUNREACH; /* the route has moved to another adapter */
		else if (event->provider->resolve_route(conn->id, RESOLVE_MS))
			rc = yd_errno();
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		rc = connect_or_accept(conn, conn->connector->data, conn->connector->length);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		keep_private_data(conn, event);
		/* Devices differ in whose point of view these two are reported from. */
		if (event->initiator_depth && event->responder_resources)
			conn->initiator_depth =
				YD_MIN(conn->initiator_depth,
				       YD_MIN(event->initiator_depth, event->responder_resources));
		establish(conn);
		break;
	case RDMA_CM_EVENT_REJECTED:
		handle_rejection(conn, event);
		break;
	case RDMA_CM_EVENT_DISCONNECTED:
		rc = -ECONNRESET;
		break;
	default:
		rc = event->status < 0 ? event->status : -EHOSTUNREACH;
	}
	if (rc)
		attempt_failed(conn, rc);
}

/* ---- CM events, and starting either side ---- */

static void handle_cm_event(struct yd_cm_handler *handler, const struct yd_cm_event *event)
{
	struct yd_conn *conn = container_of(handler, struct yd_conn, cm_handler);
	char peer[YD_ADDRESS_TEXT_MAX];

	if (conn->state >= YD_CONN_ENDING || event->type == RDMA_CM_EVENT_ADDR_CHANGE ||
	    event->type == RDMA_CM_EVENT_TIMEWAIT_EXIT)
		return;
	if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
		yd_conn_device_removed(conn);
	} else if (conn->state == YD_CONN_UP) {
		if (event->type != RDMA_CM_EVENT_ESTABLISHED)
			yd_conn_peer_left(conn);
	} else if (!conn->passive) {
		handle_active_event(conn, event);
	} else if (event->type == RDMA_CM_EVENT_ESTABLISHED) {
		establish(conn);
	} else {
		yd_conn_fail(conn, -ECONNRESET, "%s left before it was accepted",
			     yd_conn_peer_name(conn, peer));
	}
}

/* Ends an attempt that has run out of time, or the pause before the next. */
static void on_connect_timer(struct yd_timer *timer)
{
	struct yd_conn *conn = container_of(timer, struct yd_conn, connect_timer);
	char peer[YD_ADDRESS_TEXT_MAX];

	if (conn->state != YD_CONN_CONNECTING)
		return;
	if (conn->passive)
		yd_conn_fail(conn, -ETIMEDOUT, "%s did not finish connecting within %d ms",
			     yd_conn_peer_name(conn, peer), conn->attr.options.timeout_ms);
	else if (conn->id)
		attempt_failed(conn, -ETIMEDOUT);
	else
		start_attempt(conn);
}

void yd_conn_adopt_request(struct yd_conn *conn, const struct yd_cm_event *event)
{
	struct yd_conn_attr *attr = &conn->attr;

	conn->passive = true;
	conn->id = event->id;
	conn->cm_handler.handle = handle_cm_event;
	conn->id->context = &conn->cm_handler;
	conn->initiator_depth = YD_MIN(conn->initiator_depth, event->initiator_depth);
	conn->responder_resources = YD_MIN(conn->responder_resources, event->responder_resources);
	keep_private_data(conn, event);
	attr->link = yd_id_link(event->provider, conn->id);
	attr->protection = yd_id_protection(event->provider, conn->id);
	yd_cm_copy_address(rdma_get_peer_addr(conn->id), &attr->peer);
	yd_cm_copy_address(rdma_get_local_addr(conn->id), &attr->local);
}

static int check_start(const struct yd_conn *conn, const void *private_data, size_t length)
{
	size_t limit = conn->passive ? YD_ACCEPT_DATA_MAX : YD_CONNECT_DATA_MAX;

	if (length && !private_data)
		return yd_fail(-EINVAL, "the private data is NULL, but its length is not 0");
	if (length > limit)
		return yd_fail(-EMSGSIZE, "%zu bytes of private data are over the limit of %zu",
			       length, limit);
	if (conn->state >= YD_CONN_ENDING)
		return yd_conn_ended_error(conn, conn->attr.status ? conn->attr.status : -ESTALE);
	if (conn->state != YD_CONN_NEW)
		return yd_fail(-EISCONN, "the connection has already been started");
	return 0;
}

int yd_conn_begin(struct yd_conn *conn, const void *private_data, size_t length)
{
	char peer[YD_ADDRESS_TEXT_MAX];
	int rc = check_start(conn, private_data, length);

	if (rc)
		return rc;
	conn->state = YD_CONN_CONNECTING;
	conn->queue->upcalls.establish_conn = establish;
	yd_timer_init(&conn->connect_timer, on_connect_timer);
	if (!conn->passive) {
		conn->cm_handler.handle = handle_cm_event;
		start_connecting(conn, private_data, length);
		return 0;
	}
	yd_timer_start(conn->queue, &conn->connect_timer, conn->attr.options.timeout_ms);
	rc = connect_or_accept(conn, private_data, length);
	if (rc)
		yd_conn_fail(conn, -ECONNRESET, "cannot accept %s, which may have left: %s",
			     yd_conn_peer_name(conn, peer), strerror(-rc));
	return 0;
}

static bool is_up_or_closed(void *argument)
{
	const struct yd_conn *conn = argument;

	return conn->was_up || conn->state == YD_CONN_CLOSED;
}

int yd_conn_start(struct yd_conn *conn, const void *private_data, size_t length)
{
	int rc;

	if (!conn)
		return yd_fail_null(__func__);
	if (conn->attr.options.nonblocking && conn->queue->is_private)
		return yd_fail(-EINVAL, "a nonblocking connection needs a queue in its options");
	rc = yd_conn_begin(conn, private_data, length);
	if (rc || conn->attr.options.nonblocking)
		return rc;
	yd_queue_wait(conn->queue, is_up_or_closed, conn, -1);
	return conn->was_up ? 0 : yd_fail(conn->attr.status, "%s", conn->attr.reason);
}
