/* The connection manager (CM): a queue's event channel for each provider, and the ids on them. */
#include <string.h>

#include "base/fd.h"
#include "core/internal.h"
#include "core/options.h"

/* A flood of connection requests must not keep a poll from returning. */
#define EVENTS_AT_ONCE 64

static struct yd_cm_channel *channel_of(struct yd_queue *queue, const struct yd_provider *provider)
{
	return &queue->cm_channels[provider == &yd_software_provider];
}

static bool dispatch_one(struct yd_cm_channel *cm)
{
	struct yd_cm_handler *handler;
	struct rdma_cm_event *event;
	struct yd_cm_event copy;

	if (cm->provider->get_cm_event(cm->channel, &event))
		return false;
	handler = (event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? event->listen_id : event->id)
			  ->context;
	copy = (struct yd_cm_event){
		.provider = cm->provider,
		.id = event->id,
		.type = event->event,
		.status = event->status,
		.initiator_depth = event->param.conn.initiator_depth,
		.responder_resources = event->param.conn.responder_resources,
	};
	if (event->param.conn.private_data) {
		copy.length = event->param.conn.private_data_len;
		memcpy(copy.data, event->param.conn.private_data, copy.length);
	}
	cm->provider->ack_cm_event(event);
	handler->handle(handler, &copy);
	return true;
}

static void on_readable(struct yd_watch *watch)
{
	struct yd_cm_channel *cm = container_of(watch, struct yd_cm_channel, watch);

	for (int i = 0; i < EVENTS_AT_ONCE; i++)
		if (!dispatch_one(cm))
			break;
}

void yd_cm_dispatch(struct yd_queue *queue, const struct yd_provider *provider)
{
	while (dispatch_one(channel_of(queue, provider)))
		continue;
}

int yd_cm_get_channel(struct yd_queue *queue, const struct yd_provider *provider,
		      struct rdma_event_channel **channel_out)
{
	struct yd_cm_channel *cm = channel_of(queue, provider);

	if (!cm->channel) {
		struct rdma_event_channel *channel =
			YD_AVOID_STDIO(provider->create_event_channel());
		int rc;

		if (!channel && provider == &yd_adapter_provider && errno != EMFILE)
			return yd_fail(-ENODEV,
				       "this host has no usable RDMA adapter (%m); use the "
				       "link auto, shm or tcp");
		if (!channel)
			return yd_fail(yd_errno(), "cannot reach the connection manager: %m");
		*cm = (struct yd_cm_channel){ .provider = provider, .watch.readable = on_readable };
		rc = yd_queue_watch(queue, channel->fd, &cm->watch);
		if (rc) {
			provider->destroy_event_channel(channel);
			return rc;
		}
		cm->channel = channel;
	}
	*channel_out = cm->channel;
	return 0;
}

int yd_cm_configure_id(const struct yd_provider *provider, struct rdma_cm_id *id,
		       const struct yd_conn_options *options)
{
	if (provider == &yd_software_provider)
		return 0;
	return yd_id_set_path_options(id, (uint8_t)options->traffic_class,
				      (uint8_t)options->ack_timeout);
}

int yd_cm_create_id(struct yd_queue *queue, const struct yd_provider *provider,
		    const struct yd_conn_options *options, struct yd_keyring *keys,
		    struct yd_cm_handler *handler, struct rdma_cm_id **id_out)
{
	struct rdma_event_channel *channel = NULL;
	enum yd_link link = options->link;
	struct rdma_cm_id *id;
	int rc = yd_cm_get_channel(queue, provider, &channel);

	if (rc)
		return rc;
	if (YD_AVOID_STDIO(provider->create_id(channel, &id, handler, RDMA_PS_TCP)))
		return yd_fail(yd_errno(), "cannot create an RDMA endpoint: %m");
	if (provider == &yd_software_provider && (link == YD_LINK_SHM || link == YD_LINK_TCP))
		yd_id_restrict(id, link == YD_LINK_SHM);
	if (provider == &yd_software_provider)
		yd_id_protect(id, yd_crc_is_wanted(), yd_keyring_cipher_source(keys));
	rc = yd_cm_configure_id(provider, id, options);
	if (rc)
		provider->destroy_id(id);
	else
		*id_out = id;
	return rc;
}

enum yd_link yd_id_link(const struct yd_provider *provider, struct rdma_cm_id *id)
{
	if (provider != &yd_software_provider)
		return YD_LINK_HARDWARE;
	return yd_id_is_shm(id) ? YD_LINK_SHM : YD_LINK_TCP;
}

enum yd_protection yd_id_protection(const struct yd_provider *provider, struct rdma_cm_id *id)
{
	yd_path_stats path;

	if (yd_id_link(provider, id) != YD_LINK_TCP)
		return YD_PROTECTION_NONE;
	path = yd_id_path_stats(id);
	if (path.encrypted)
		return YD_PROTECTION_TLS;
	return path.crc ? YD_PROTECTION_CRC : YD_PROTECTION_NONE;
}

void yd_cm_copy_address(const struct sockaddr *from, union yd_address *address)
{
	if (!yd_address_copy(from, address))
		yd_address_unmap(address);
}
