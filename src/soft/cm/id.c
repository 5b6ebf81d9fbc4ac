/* CM ids up to the point of connecting: life cycle, options, addresses, routes and endpoints. */
#include <stdlib.h>
#include <string.h>

#include "soft/cm/id.h"
#include "soft/debug/check.h"
#include "soft/debug/fault.h"
#include "soft/settings.h"
#include "soft/verbs.h"
#include "soft/verbs/device.h"
#include "soft/verbs/gid.h"
#include "soft/verbs/qp.h"
#include "soft/verbs/sys.h"

#define UNICAST_LIDS 0xbfff
/* 4.096 us times 2^14: with seven retries, requests to a peer that has gone fail in 0.5 s. */
#define ACK_TIMEOUT 14
/* The path record selector that means "exactly". */
#define PATH_EXACTLY 2

static struct yd_list all_ids = YD_LIST_INIT(all_ids);

struct soft_id *soft_id_new(struct rdma_event_channel *channel, void *context,
			    enum rdma_port_space space)
{
	static unsigned created;
	struct soft_id *id = calloc(1, sizeof(*id));

	if (!id)
		return NULL;
	id->synchronous = !channel;
	id->id.channel = channel ? channel : soft_create_event_channel();
	if (!id->id.channel) {
		free(id);
		return NULL;
	}
	if (channel)
		soft_event_channel_hold(channel);
	atomic_init(&id->users, 1);
	id->id.context = context;
	id->id.ps = space;
	id->id.qp_type = space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC;
	id->links = soft_settings.links;
	id->ack_timeout = ACK_TIMEOUT;
	id->retry_count = SOFT_RETRY_MAX;
	/* Each id gets its own LID, since servers tell clients apart by it, even on one host. */
	id->peer_lid = (uint16_t)(1 + created++ % UNICAST_LIDS);
	id->creator_pid = getpid();
	yd_list_append(&all_ids, &id->node);
	soft_socket_init(&id->sock);
	yd_list_init(&id->awaiting_modify_node);
	soft_timer_init(&id->retry_timer, soft_id_try_connect);
	soft_timer_init(&id->linger, soft_id_linger);
	soft_timer_init(&id->timewait, soft_id_leave_timewait);
	SOFT_DEBUG(soft_debug_created(SOFT_OBJECT_ID, &id->id));
	return id;
}

int soft_id_wrong_state(const struct soft_id *id, const char *needed)
{
	static const char *const states[] = {
		[SOFT_ID_IDLE] = "is new",
		[SOFT_ID_BOUND] = "is bound",
		[SOFT_ID_LISTENING] = "is listening",
		[SOFT_ID_ADDRESS_RESOLVED] = "has resolved only its address",
		[SOFT_ID_ROUTE_RESOLVED] = "has resolved its route",
		[SOFT_ID_CONNECTING] = "is connecting",
		[SOFT_ID_RESPONDED] = "has had a response",
		[SOFT_ID_CONFIRMING] = "is connecting",
		[SOFT_ID_REQUESTED] = "is an unanswered request",
		[SOFT_ID_ACCEPTING] = "has accepted",
		[SOFT_ID_CONNECTED] = "is connected",
		[SOFT_ID_ENDED] = "has ended",
	};

	return soft_because(-EINVAL, "it needs %s, and this id %s", needed, states[id->state]);
}

void soft_id_drop(struct soft_id *id)
{
	if (atomic_fetch_sub(&id->users, 1) == 1)
		free(id);
}

/* Ids that got no device on loopback, and have neither listened nor resolved an address since. */
static _Atomic unsigned unused_on_loopback;
static atomic_bool any_id_had_device;

static void set_unused_on_loopback(struct soft_id *id, bool unused)
{
	unused_on_loopback += (unsigned)(unused - id->unused_on_loopback);
	id->unused_on_loopback = unused;
}

/* libfabric tries every address; a program that found no device at all has probably given up. */
__attribute__((destructor)) static void hint_at_unused_ids(void)
{
	if (unused_on_loopback && !any_id_had_device && soft_settings.no_device_on_loopback)
		soft_settings.no_device_on_loopback();
}

static void refer_to_context(struct soft_id *id, struct ibv_context *context)
{
	if (context)
		soft_context_of(context)->references++;
	if (id->context)
		soft_context_of(id->context)->references--;
	id->context = context;
}

static void close_connection(struct soft_id *id)
{
	soft_timer_cancel(&id->retry_timer);
	soft_timer_cancel(&id->linger);
	soft_timer_cancel(&id->timewait);
	soft_link_destroy(id->link);
	soft_socket_close(&id->sock);
	yd_list_remove(&id->awaiting_modify_node);
	id->state = SOFT_ID_ENDED;
	id->link = NULL;
}

void soft_ids_remove_device(const struct ibv_device *device)
{
	yd_list_for_each(node, &all_ids) {
		struct soft_id *id = container_of(node, struct soft_id, node);

		if (!id->context || id->context->device != device || id->creator_pid != getpid())
			continue;
		close_connection(id);
		soft_id_raise_event(id, NULL, RDMA_CM_EVENT_DEVICE_REMOVAL, 0, NULL);
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): a request has no requests of its own. */
static void close_id(struct soft_id *id)
{
	SOFT_DEBUG(soft_debug_destroying(SOFT_OBJECT_ID, &id->id));
	if (id->state == SOFT_ID_REQUESTED)
		soft_id_reject_and_close(id);
	if (id->id.qp)
		soft_qp(id->id.qp)->id_qp_field = NULL;
	soft_id_release_event(&id->id);
	close_connection(id);
	yd_list_remove(&id->node);
	refer_to_context(id, NULL);
	soft_id_drop_events(id);
	soft_event_channel_drop(id->id.channel);
	/* Another thread may still be handling one of its events. */
	id->destroyed = true;
	id->id.qp = NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): a request has no requests of its own. */
void soft_id_free(struct soft_id *id)
{
	close_id(id);
	soft_id_drop(id);
}

int soft_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		   enum rdma_port_space space)
{
	struct soft_id *created;

	soft_control_lock();
	/* rdma_getaddrinfo() probes for AF_IB with RDMA_PS_IB, so this failure is expected. */
	if (space == RDMA_PS_IB)
		SOFT_CHECK(soft_explain_expected());
	if (space != RDMA_PS_TCP && space != RDMA_PS_UDP)
		return soft_cm_return(soft_because(
			space == RDMA_PS_IB || space == RDMA_PS_IPOIB ? -EOPNOTSUPP : -EINVAL,
			"the port space must be RDMA_PS_TCP or RDMA_PS_UDP"));
	created = soft_id_new(channel, context, space);
	soft_control_unlock();
	if (!created)
		return -1;
	*id = &created->id;
	return 0;
}

int soft_destroy_id(struct rdma_cm_id *verbs)
{
	struct soft_id *id = soft_id(verbs);

	soft_acks_wait(&id->acks, verbs);
	soft_control_lock();
	soft_id_await_reader(id);
	close_id(id);
	soft_control_unlock();
	/* Another thread may have taken an event since the first wait. */
	if (soft_acks_wait(&id->acks, verbs))
		soft_id_drop(id);
	return 0;
}

void soft_id_set_links(struct rdma_cm_id *id, unsigned links)
{
	soft_id(id)->links = links;
}

/* A socket takes these flags only when it is bound, so a bound id binds its address again. */
static int set_port_flag(struct soft_id *id, bool *flag, bool value)
{
	bool changes = *flag != value;
	int rc;

	*flag = value;
	if (!changes || id->state != SOFT_ID_BOUND)
		return 0;
	soft_socket_close(&id->sock);
	rc = soft_socket_bind(&id->sock, &id->local, id->links);
	if (!rc)
		return 0;
	*flag = !value;
	if (soft_socket_bind(&id->sock, &id->local, id->links))
		id->state = SOFT_ID_ENDED;
	return rc;
}

static int set_option(struct soft_id *id, int name, const void *value, size_t length)
{
	bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;
	size_t size = is_byte ? sizeof(uint8_t) : sizeof(int);
	int flag;

	if (!value || !soft_arg_in_range("optlen", (int64_t)length, (int64_t)size, size))
		return -EINVAL;
	if (name == RDMA_OPTION_ID_TOS) {
		id->tos = *(const uint8_t *)value;
		return 0;
	}
	if (name == RDMA_OPTION_ID_ACK_TIMEOUT) {
		if (id->id.qp_type != IBV_QPT_RC)
			return soft_because(-EINVAL, "only a connection has an ACK time-out");
		id->ack_timeout = *(const uint8_t *)value;
		return 0;
	}
	memcpy(&flag, value, sizeof(flag));
	if (name == RDMA_OPTION_ID_REUSEADDR) {
		if (id->state != SOFT_ID_IDLE && (!flag || id->state == SOFT_ID_LISTENING))
			return soft_id_wrong_state(id, "a new id");
		return set_port_flag(id, &id->sock.shared, flag);
	}
	if (id->state > SOFT_ID_BOUND)
		return soft_id_wrong_state(id, "a new or bound id");
	return set_port_flag(id, &id->sock.ipv6_only, flag);
}

int soft_set_option(struct rdma_cm_id *id, int level, int name, void *value, size_t length)
{
	soft_control_lock();
	if (level != RDMA_OPTION_ID || name < RDMA_OPTION_ID_TOS ||
	    name > RDMA_OPTION_ID_ACK_TIMEOUT)
		return soft_cm_return(-ENOSYS);
	return soft_cm_return(set_option(soft_id(id), name, value, length));
}

/* Applies or removes the port offset. Port 0 stays 0. */
static void shift_port(union yd_address *address, int by)
{
	if (yd_address_port(address))
		yd_address_set_port(address, (uint16_t)(yd_address_port(address) + by));
}

static void export_address(union yd_address address, struct sockaddr_storage *shown)
{
	shift_port(&address, -soft_settings.port_offset);
	memcpy(shown, &address, sizeof(address));
}

/*
 * The kernel gives no device to an id that is bound to loopback. libfabric relies on that, and
 * would otherwise advertise 127.0.0.1 to other hosts. A host with only loopback is an exception.
 */
static bool has_device(const struct soft_id *id)
{
	if (yd_address_is_any(&id->local))
		return false;
	return !(soft_settings.mimic_kernel_cm && id->state == SOFT_ID_BOUND &&
		 id->links & SOFT_LINK_TCP && yd_address_is_loopback(&id->local) &&
		 !soft_is_loopback_only() && !soft_device_at(&id->local)->index);
}

void soft_id_update_route(struct soft_id *id)
{
	struct rdma_addr *shown = &id->id.route.addr;

	export_address(id->local, &shown->src_storage);
	export_address(id->peer, &shown->dst_storage);
	/* Without a peer, the destination is the wildcard of the source's family. */
	if (!shown->dst_storage.ss_family)
		shown->dst_storage.ss_family = shown->src_storage.ss_family;
	if (!has_device(id))
		return;
	any_id_had_device = true;
	id->id.verbs = soft_shared_context(soft_device_at(&id->local));
	refer_to_context(id, id->id.verbs);
	if (!id->id.pd)
		id->id.pd = soft_shared_pd(soft_device_at(&id->local));
	id->id.port_num = SOFT_PORT;
	soft_gid_of(&id->local, &shown->addr.ibaddr.sgid);
	soft_gid_of(&id->peer, &shown->addr.ibaddr.dgid);
	shown->addr.ibaddr.pkey = htobe16(SOFT_PKEY);
	if (id->state < SOFT_ID_ROUTE_RESOLVED)
		return;
	id->path = (struct ibv_sa_path_rec){ .dgid = shown->addr.ibaddr.dgid,
					     .sgid = shown->addr.ibaddr.sgid,
					     .hop_limit = UINT8_MAX,
					     .traffic_class = id->tos,
					     .reversible = 1,
					     .numb_path = 1,
					     .pkey = htobe16(SOFT_PKEY),
					     .mtu_selector = PATH_EXACTLY,
					     .mtu = IBV_MTU_4096,
					     .rate_selector = PATH_EXACTLY,
					     .rate = IBV_RATE_100_GBPS,
					     .packet_life_time_selector = PATH_EXACTLY,
					     .packet_life_time =
						     (uint8_t)(YD_MAX(id->ack_timeout, 1) - 1) };
	id->id.route.path_rec = &id->path;
	id->id.route.num_paths = 1;
}

static int import_address(const struct sockaddr *from, union yd_address *address)
{
	if (!from || yd_address_copy(from, address))
		return soft_because(-EINVAL, "an address must be of AF_INET or AF_INET6");
	yd_address_unmap(address);
	shift_port(address, soft_settings.port_offset);
	return 0;
}

/* Creates the shared context and PD first, so that soft_id_update_route() cannot fail. */
static int prepare_device(const union yd_address *address)
{
	struct soft_device *device = soft_device_at(address);

	if (!soft_device_is_removed(device))
		return soft_shared_pd(device) ? 0 : -ENOMEM;
	if (yd_address_is_any(address))
		return 0;
	return soft_because(-ENODEV, "%s has been removed", device->first.verbs.name);
}

static int bind_id(struct soft_id *id, const struct sockaddr *wanted)
{
	union yd_address address;
	int rc = id->state == SOFT_ID_IDLE ? import_address(wanted, &address)
					   : soft_id_wrong_state(id, "a new id");

	if (!rc)
		rc = prepare_device(&address);
	if (!rc)
		rc = soft_socket_bind(&id->sock, &address, id->links);
	if (rc)
		return rc;
	id->local = id->sock.address;
	id->state = SOFT_ID_BOUND;
	soft_id_update_route(id);
	return 0;
}

int soft_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
	const union yd_address *local = &soft_id(id)->local;
	int rc;

	soft_control_lock();
	rc = bind_id(soft_id(id), address);
	if (!rc)
		set_unused_on_loopback(soft_id(id), !id->verbs && !yd_address_is_any(local));
	return soft_cm_return(rc);
}

int soft_listen(struct rdma_cm_id *verbs, int backlog)
{
	const union yd_address any = { .v4.sin_family = AF_INET };
	struct soft_id *id = soft_id(verbs);
	int rc;

	/* The kernel does not refuse requests beyond the backlog either: they are retried. */
	(void)backlog;
	soft_control_lock();
	rc = id->state == SOFT_ID_IDLE ? bind_id(id, &any.any) : 0;
	if (rc)
		return soft_cm_return(rc);
	if (id->state != SOFT_ID_BOUND)
		return soft_cm_return(soft_id_wrong_state(id, "a new or bound id"));
	set_unused_on_loopback(id, false);
	rc = soft_socket_listen(&id->sock, soft_id_on_request);
	if (!rc)
		id->state = SOFT_ID_LISTENING;
	return soft_cm_return(rc);
}

static int find_source(struct soft_id *id)
{
	union yd_address source;
	int rc = soft_route(id->links, &id->peer, &source);

	if (rc)
		return rc;
	if (id->state == SOFT_ID_BOUND && !yd_address_is_any(&id->local))
		source = id->local;
	if (soft_fault_isolates(soft_device_at(&source)))
		return -ENETDOWN;
	rc = prepare_device(&source);
	if (rc)
		return rc;
	yd_address_set_port(&source, yd_address_port(&id->local));
	id->local = source;
	return 0;
}

static int resolve_address(struct soft_id *id, struct sockaddr *source, struct sockaddr *target)
{
	int rc = id->state > SOFT_ID_BOUND ? soft_id_wrong_state(id, "a new or bound id")
					   : import_address(target, &id->peer);

	if (!rc && id->state == SOFT_ID_IDLE && source)
		rc = bind_id(id, source);
	if (rc)
		return rc;
	if (id->state == SOFT_ID_BOUND && id->local.any.sa_family != id->peer.any.sa_family)
		return soft_because(-EINVAL,
				    "the source and the destination are of different families");
	set_unused_on_loopback(id, false);
	/* As with sockets, the wildcard as a destination means this host. */
	if (yd_address_is_any(&id->peer) && id->peer.any.sa_family == AF_INET6)
		id->peer.v6.sin6_addr = in6addr_loopback;
	else if (yd_address_is_any(&id->peer))
		id->peer.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	rc = find_source(id);
	if (rc == -ENETDOWN)
		return rc;
	if (rc)
		return soft_id_raise_event(id, NULL, RDMA_CM_EVENT_ADDR_ERROR, rc, NULL);
	/*
	 * The kernel gives an id its port when it resolves an address. After a failure here the
	 * port stays 0, and connecting tries again.
	 */
	if (soft_settings.mimic_kernel_cm && id->state == SOFT_ID_IDLE &&
	    !soft_socket_bind(&id->sock, &id->local,
			      id->links & SOFT_LINK_TCP ? SOFT_LINK_TCP : SOFT_LINK_SHM)) {
		id->local = id->sock.address;
		id->port_is_implicit = true;
	}
	id->state = SOFT_ID_ADDRESS_RESOLVED;
	soft_id_update_route(id);
	return soft_id_raise_event(id, NULL, RDMA_CM_EVENT_ADDR_RESOLVED, 0, NULL);
}

int soft_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *target,
		      int timeout_ms)
{
	(void)timeout_ms;
	soft_control_lock();
	return soft_id_finish_call(soft_id(id), resolve_address(soft_id(id), source, target));
}

int soft_resolve_route(struct rdma_cm_id *verbs, int timeout_ms)
{
	struct soft_id *id = soft_id(verbs);

	(void)timeout_ms;
	soft_control_lock();
	if (id->state != SOFT_ID_ADDRESS_RESOLVED)
		return soft_cm_return(soft_id_wrong_state(id, "a resolved address"));
	id->state = SOFT_ID_ROUTE_RESOLVED;
	soft_id_update_route(id);
	return soft_id_finish_call(
		id, soft_id_raise_event(id, NULL, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, NULL));
}

/* ---- Endpoints: synchronous ids that are created with their QPs ---- */

static int prepare_listener(struct rdma_cm_id *id, const struct rdma_addrinfo *address,
			    struct ibv_pd *pd, const struct ibv_qp_init_attr *init)
{
	id->pd = pd;
	if (init) {
		soft_id(id)->qp_template = *init;
		soft_id(id)->qp_template.qp_type = id->qp_type;
	}
	return soft_bind_addr(id, address->ai_src_addr);
}

static int prepare_initiator(struct rdma_cm_id *id, const struct rdma_addrinfo *address,
			     struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	if (soft_resolve_addr(id, address->ai_src_addr, address->ai_dst_addr, 0) ||
	    soft_resolve_route(id, 0))
		return -1;
	if (!init)
		return 0;
	init->qp_type = id->qp_type;
	return soft_id_create_qp(id, pd, init);
}

int soft_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *address, struct ibv_pd *pd,
		   struct ibv_qp_init_attr *init)
{
	struct rdma_cm_id *created = NULL;

	if (soft_create_id(NULL, &created, NULL, (enum rdma_port_space)address->ai_port_space))
		return -1;
	if (address->ai_flags & RAI_PASSIVE ? prepare_listener(created, address, pd, init)
					    : prepare_initiator(created, address, pd, init)) {
		soft_destroy_ep(created);
		return -1;
	}
	*id = created;
	return 0;
}

void soft_destroy_ep(struct rdma_cm_id *id)
{
	int saved = errno;

	soft_id_destroy_qp(id);
	soft_id_destroy_srq(id);
	soft_destroy_id(id);
	errno = saved;
}

int soft_get_request(struct rdma_cm_id *listener, struct rdma_cm_id **id)
{
	struct ibv_qp_init_attr init = soft_id(listener)->qp_template;
	struct rdma_cm_event *event;
	struct rdma_cm_id *request;

	if (!soft_id(listener)->synchronous)
		return soft_minus_one(EINVAL);
	if (soft_get_cm_event(listener->channel, &event))
		return -1;
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
		soft_ack_cm_event(event);
		return soft_minus_one(EINVAL);
	}
	request = event->id;
	request->event = event;
	if (init.qp_type && soft_id_create_qp(request, listener->pd, &init)) {
		soft_destroy_ep(request);
		return -1;
	}
	*id = request;
	return 0;
}
