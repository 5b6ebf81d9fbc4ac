/*
 * The iWARP handshake, after TCP has connected and, if the initiator begins one, a TLS handshake:
 *
 * 1. The initiator sends MPA's request. A yonder listener then fetches its QP parameters, for which
 * MPA has no room; see YONDER_HAS_PARAMS.
 *
 * 2. The link's owner accepts or rejects, and soft_iwarp_answer() sends MPA's reply.
 *
 * 3. soft_iwarp_confirm() sends the ready-to-receive (RTR) message, an empty read that carries
 * YONDER_GREETING.
 *
 * 4. A yonder listener sends IWARP_CTL_HELLO ahead of the read's response. This hello is unrelated
 * to the channel's. Without greeting or hello the peer is foreign, and gets only standard iWARP.
 */
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/page_alloc.h"
#include "soft/iwarp/state.h"
#include "soft/settings.h"
#include "soft/verbs/sys.h"

#define START_MAX (MPA_START_SIZE + MPA_PRIVATE_MAX)
/* A parameter frame ends with the two read depths, since those in MPA's own words cannot be 0. */
#define PARAMS_DEPTHS (MPA_KEY_SIZE + SOFT_QP_PARAMS_SIZE)
#define PARAMS_FRAME_SIZE (PARAMS_DEPTHS + 2)
#define FRAME_OVERHEAD (DDP_UNTAGGED_SIZE + MPA_CRC_SIZE)
/* Not an errno: the step needs more bytes. */
#define PENDING INT_MIN

/* The fixed fields of a start frame, which is MPA's request or reply. */
struct start {
	uint8_t flags, revision;
	uint32_t depths; /* IRD, ORD and the RTR flags, from RFC 6581's enhanced setup */
};

static void set_option(int fd, int level, int name, int value)
{
	(void)setsockopt(fd, level, name, &value, sizeof(value));
}

static int read_address(int fd, bool peer, union yd_address *address)
{
	socklen_t length = sizeof(*address);

	if (peer ? getpeername(fd, &address->any, &length)
		 : getsockname(fd, &address->any, &length))
		return yd_errno();
	return 0;
}

static int bind_socket(int fd, const union yd_address *address, bool reuse)
{
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, reuse);
	return bind(fd, &address->any, yd_address_length(address)) ? yd_errno() : 0;
}

/*
 * A connection in TIME_WAIT must not keep its port from being bound, which takes SO_REUSEADDR on
 * both sockets. But a socket that is only bound must keep others off its port, as a CM id does. So
 * unless it is shared, the option is off from the bind until it listens or connects.
 */
int soft_iwarp_bind(union yd_address *address, bool ipv6_only, bool shared)
{
	int fd = soft_descriptor_adopt(YD_NEW_FD(
		socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
	int rc;

	if (fd < 0)
		return fd;
	if (address->any.sa_family == AF_INET6)
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, ipv6_only);
	rc = bind_socket(fd, address, false);
	if (rc == -EADDRINUSE)
		rc = bind_socket(fd, address, true);
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, shared);
	if (!rc)
		rc = read_address(fd, false, address);
	if (rc)
		close(fd);
	return rc ? rc : fd;
}

int soft_iwarp_listen(int fd)
{
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	return listen(fd, SOMAXCONN) ? yd_errno() : 0;
}

static bool is_within_host(const struct soft_link *link)
{
	return yd_address_is_within_host(&link->local, &link->peer);
}

/* Within one host nothing is congested, and pacing would only add timers. */
static void disable_local_pacing(const struct soft_link *link)
{
	static const char unpaced[] = "reno";

	if (is_within_host(link))
		(void)setsockopt(link->watch.fd, IPPROTO_TCP, TCP_CONGESTION, unpaced,
				 sizeof(unpaced) - 1);
}

static int new_link(int fd, enum iwarp_stage stage, const struct soft_protection *protection,
		    struct soft_link **link)
{
	struct iwarp_link *iwarp = calloc(1, sizeof(*iwarp));
	bool initiates = stage == IWARP_CONNECTING;
	int rc;

	if (!iwarp) {
		close(fd);
		return -ENOMEM;
	}
	soft_link_init(&iwarp->link, &soft_iwarp_ops, fd);
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	/* A host that vanishes from an idle connection is detected after two minutes. */
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 60);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 10);
	set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 6);
	iwarp->stage = stage;
	iwarp->initiates = initiates;
	iwarp->protection = *protection;
	iwarp->crc = soft_settings.crc;
	iwarp->payload_max = IWARP_PAYLOAD_MAX;
	iwarp->stream.bytes = yd_page_alloc(IWARP_BUFFER_SIZE);
	iwarp->batch.bytes = yd_page_alloc(IWARP_BUFFER_SIZE);
	rc = iwarp->stream.bytes && iwarp->batch.bytes ? 0 : -ENOMEM;
	if (!rc)
		rc = read_address(fd, false, &iwarp->link.local);
	if (!rc && !initiates)
		rc = read_address(fd, true, &iwarp->link.peer);
	if (!rc)
		rc = soft_watch_set(&iwarp->link.watch, initiates ? EPOLLOUT : EPOLLIN);
	if (rc) {
		soft_link_destroy(&iwarp->link);
		return rc;
	}
	yd_address_unmap(&iwarp->link.local);
	yd_address_unmap(&iwarp->link.peer);
	soft_link_set_setup_timeout(&iwarp->link,
				    initiates ? SOFT_SETUP_TIMEOUT : SOFT_REQUEST_TIMEOUT);
	*link = &iwarp->link;
	return 0;
}

int soft_iwarp_adopt(int fd, const struct soft_protection *protection, struct soft_link **link)
{
	int rc = new_link(fd, IWARP_AWAITS_REQUEST, protection, link);

	if (!rc)
		disable_local_pacing(*link);
	return rc;
}

int soft_iwarp_connect(int fd, const union yd_address *peer, const struct soft_conn_info *info,
		       const struct soft_protection *protection, struct soft_link **link)
{
	int rc;

	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	rc = connect(fd, &peer->any, yd_address_length(peer)) ? yd_errno() : 0;
	if (rc && rc != -EINPROGRESS) {
		close(fd);
		return rc;
	}
	rc = new_link(fd, IWARP_CONNECTING, protection, link);
	if (rc)
		return rc;
	/* TCP connects a socket to itself if its own address is the destination. */
	if (yd_address_same_host(&(*link)->local, peer) &&
	    yd_address_port(&(*link)->local) == yd_address_port(peer)) {
		soft_link_destroy(*link);
		*link = NULL;
		return -ECONNREFUSED;
	}
	(*link)->peer = *peer;
	disable_local_pacing(*link);
	iwarp_link(*link)->info = *info;
	return 0;
}

static int send_whole(struct iwarp_link *iwarp, const uint8_t *frame, uint32_t size)
{
	long sent;

	if (iwarp->tls) {
		sent = soft_tls_send(iwarp->tls, iwarp->link.watch.fd, frame, size);
		return sent == -EAGAIN ? -EIO : (int)sent;
	}
	sent = soft_sys_send(iwarp->link.watch.fd, frame, size);
	if (sent == size)
		return 0;
	return sent < 0 ? (int)sent : -EIO;
}

static int send_qp_params(struct iwarp_link *iwarp, const struct soft_conn_info *info)
{
	uint8_t frame[PARAMS_FRAME_SIZE] = YONDER_PARAMS_KEY;

	soft_qp_params_encode(&info->qp, frame + MPA_KEY_SIZE);
	frame[PARAMS_DEPTHS] = info->ird;
	frame[PARAMS_DEPTHS + 1] = info->ord;
	return send_whole(iwarp, frame, sizeof(frame));
}

static void set_depths(struct soft_conn_info *info, uint32_t in, uint32_t out)
{
	info->ird = (uint8_t)YD_MIN(in, SOFT_MAX_READS);
	info->ord = (uint8_t)YD_MIN(out, SOFT_MAX_READS);
}

static int take_qp_params(struct iwarp_link *iwarp)
{
	struct iwarp_stream *stream = &iwarp->stream;
	const uint8_t *frame = stream->bytes + stream->start;
	uint32_t buffered = stream->end - stream->start;

	if (memcmp(frame, YONDER_PARAMS_KEY, YD_MIN(buffered, MPA_KEY_SIZE)) != 0)
		return -EPROTO;
	if (buffered < PARAMS_FRAME_SIZE)
		return PENDING;
	iwarp->link.peer_info.qp = soft_qp_params_decode(frame + MPA_KEY_SIZE);
	if (iwarp->link.peer_info.qp.known)
		set_depths(&iwarp->link.peer_info, frame[PARAMS_DEPTHS], frame[PARAMS_DEPTHS + 1]);
	stream->start += PARAMS_FRAME_SIZE;
	return 0;
}

static int send_start_frame(struct iwarp_link *iwarp, const char *key, uint8_t flags, uint32_t rtr)
{
	uint8_t frame[START_MAX];
	uint32_t enhanced_size = iwarp->enhanced ? MPA_ENHANCED_SIZE : 0;
	uint32_t size = MPA_START_SIZE + enhanced_size + iwarp->info.length;
	/* The ready-to-receive message is a read, so neither depth may be 0. */
	uint32_t depths =
		(uint32_t)YD_MAX(iwarp->info.ird, 1) << 16 | (uint32_t)YD_MAX(iwarp->info.ord, 1);

	iwarp->crc |=
		iwarp->protection.crc_between_hosts && !iwarp->tls && !is_within_host(&iwarp->link);
	memcpy(frame, key, MPA_KEY_SIZE);
	frame[MPA_KEY_SIZE] = (uint8_t)(flags | (iwarp->crc ? MPA_CRC : 0) |
					(iwarp->enhanced ? MPA_ENHANCED : 0));
	frame[MPA_KEY_SIZE + 1] = iwarp->revision;
	yd_put_be16(frame + MPA_KEY_SIZE + 2, (uint16_t)(size - MPA_START_SIZE));
	yd_put_be32(frame + MPA_START_SIZE, depths | (rtr ? MPA_PEER_TO_PEER | rtr : 0));
	memcpy(frame + MPA_START_SIZE + enhanced_size, iwarp->info.data, iwarp->info.length);
	return send_whole(iwarp, frame, size);
}

static int send_request(struct iwarp_link *iwarp)
{
	int rc;

	iwarp->revision = 2;
	iwarp->enhanced = true;
	rc = send_start_frame(iwarp, MPA_REQUEST_KEY, iwarp->info.qp.known ? YONDER_HAS_PARAMS : 0,
			      MPA_RTR_READ);
	if (rc == -EAGAIN)
		return PENDING;
	if (!rc)
		rc = soft_watch_set(&iwarp->link.watch, EPOLLIN);
	iwarp->stage = IWARP_AWAITS_REPLY;
	return rc ? rc : PENDING;
}

static int parse_start_frame(struct iwarp_link *iwarp, const char *key, struct start *start)
{
	struct iwarp_stream *stream = &iwarp->stream;
	const uint8_t *frame = stream->bytes + stream->start;
	uint32_t buffered = stream->end - stream->start, length, enhanced_size;
	struct soft_conn_info *info = &iwarp->link.peer_info;

	if (memcmp(frame, key, YD_MIN(buffered, MPA_KEY_SIZE)) != 0)
		return -EPROTO;
	if (buffered < MPA_START_SIZE)
		return PENDING;
	start->flags = frame[MPA_KEY_SIZE];
	start->revision = frame[MPA_KEY_SIZE + 1];
	length = yd_get_be16(frame + MPA_KEY_SIZE + 2);
	iwarp->enhanced = start->revision == 2 && start->flags & MPA_ENHANCED;
	enhanced_size = iwarp->enhanced ? MPA_ENHANCED_SIZE : 0;
	if (start->revision < 1 || start->revision > 2 || length < enhanced_size ||
	    length - enhanced_size > UINT8_MAX)
		return -EPROTO;
	if (buffered < MPA_START_SIZE + length)
		return PENDING;
	/* Without enhanced setup MPA carries no depths, so 1 is assumed for each. */
	start->depths = enhanced_size ? yd_get_be32(frame + MPA_START_SIZE) : 1U << 16 | 1U;
	if (!info->qp.known)
		set_depths(info, start->depths >> 16 & MPA_DEPTH_MASK,
			   start->depths & MPA_DEPTH_MASK);
	info->length = (uint8_t)(length - enhanced_size);
	memcpy(info->data, frame + MPA_START_SIZE + enhanced_size, length - enhanced_size);
	iwarp->crc |= start->flags & MPA_CRC;
	stream->start += MPA_START_SIZE + length;
	iwarp->revision = start->revision;
	iwarp->stage = IWARP_AWAITS_OWNER;
	return 0;
}

static uint32_t choose_rtr(uint32_t depths)
{
	static const uint32_t choices[] = { MPA_RTR_READ, MPA_RTR_WRITE, MPA_RTR_SEND };

	for (size_t i = 0; depths & MPA_PEER_TO_PEER && i < ARRAY_LEN(choices); i++)
		if (depths & choices[i])
			return choices[i];
	return 0;
}

static int take_request(struct iwarp_link *iwarp)
{
	struct start start;
	int rc = parse_start_frame(iwarp, MPA_REQUEST_KEY, &start);

	if (rc)
		return rc;
	if (start.flags & MPA_MARKERS) {
		send_start_frame(iwarp, MPA_REPLY_KEY, MPA_REJECT, 0);
		return -EPROTO;
	}
	iwarp->rtr = choose_rtr(start.depths);
	if (!iwarp->enhanced || !(start.flags & YONDER_HAS_PARAMS))
		return SOFT_LINK_REQUESTED;
	iwarp->stage = IWARP_AWAITS_PARAMS;
	/* An empty parameter frame asks the initiator for its own. */
	rc = send_qp_params(iwarp, &(struct soft_conn_info){ 0 });
	return rc ? rc : PENDING;
}

static int take_initiator_params(struct iwarp_link *iwarp)
{
	int rc = take_qp_params(iwarp);

	if (rc)
		return rc;
	iwarp->stage = IWARP_AWAITS_OWNER;
	return SOFT_LINK_REQUESTED;
}

/*
 * Ahead of its reply, a yonder listener sends an empty parameter frame to ask for ours, and if it
 * accepts, one with its own. The first byte tells these frames from MPA's reply.
 */
static int take_listener_params(struct iwarp_link *iwarp)
{
	const struct iwarp_stream *stream = &iwarp->stream;
	int rc = 0;

	while (!rc && iwarp->info.qp.known && !iwarp->link.peer_info.qp.known &&
	       stream->start < stream->end && stream->bytes[stream->start] == *YONDER_PARAMS_KEY) {
		rc = take_qp_params(iwarp);
		if (rc || iwarp->link.peer_info.qp.known)
			break;
		rc = iwarp->params_sent ? -EPROTO : send_qp_params(iwarp, &iwarp->info);
		iwarp->params_sent = true;
	}
	return rc;
}

static int take_reply(struct iwarp_link *iwarp)
{
	struct start start;
	int rc = take_listener_params(iwarp);

	if (!rc)
		rc = parse_start_frame(iwarp, MPA_REPLY_KEY, &start);
	if (rc)
		return rc;
	if (start.flags & MPA_REJECT)
		return SOFT_LINK_REJECTED;
	iwarp->rtr = choose_rtr(start.depths);
	if (start.flags & MPA_MARKERS || (iwarp->rtr && iwarp->rtr != MPA_RTR_READ))
		return -EPROTO;
	return SOFT_LINK_ACCEPTED;
}

/* The peer is another vendor's, so each frame must fit one TCP segment, as MPA asks. */
static int establish_foreign(struct iwarp_link *iwarp)
{
	int segment = 0;
	socklen_t length = sizeof(segment);

	iwarp->link.foreign = true;
	iwarp->link.ord = (uint8_t)YD_MAX(YD_MIN(iwarp->info.ord, iwarp->link.peer_info.ird), 1);
	if (!getsockopt(iwarp->link.watch.fd, IPPROTO_TCP, TCP_MAXSEG, &segment, &length) &&
	    segment > 4 * FRAME_OVERHEAD)
		iwarp->payload_max =
			YD_MIN(((uint32_t)segment & ~3U) - FRAME_OVERHEAD, IWARP_PAYLOAD_MAX);
	return SOFT_LINK_ESTABLISHED;
}

/* Decodes the next frame's header, and leaves the frame in the stream. */
static int peek_frame(const struct iwarp_link *iwarp, struct iwarp_frame *frame)
{
	const struct iwarp_stream *stream = &iwarp->stream;

	if (stream->end - stream->start < DDP_UNTAGGED_SIZE)
		return PENDING;
	return soft_iwarp_decode(stream->bytes + stream->start, frame) ? 0 : -EPROTO;
}

static int take_hello(struct iwarp_link *iwarp)
{
	struct iwarp_frame frame;
	int rc = peek_frame(iwarp, &frame);

	if (rc)
		return rc;
	if (frame.opcode != RDMAP_WRITE || frame.length || frame.stag != IWARP_CTL_HELLO)
		return establish_foreign(iwarp);
	if (frame.offset != YONDER_VERSION)
		return soft_link_version_mismatch("the tcp link", YONDER_VERSION, frame.offset);
	return SOFT_LINK_ESTABLISHED;
}

static int answer_rtr_read(struct iwarp_link *iwarp, const uint8_t *payload)
{
	uint64_t sink = yd_get_be64(payload + READ_SINK_OFFSET);
	bool is_yonder_peer = sink >> 32 == YONDER_GREETING && (uint32_t)sink >= YONDER_VERSION;

	if (yd_get_be32(payload + READ_LENGTH))
		return -EPROTO;
	if (is_yonder_peer)
		soft_iwarp_add_ctl(iwarp, IWARP_CTL_HELLO, YONDER_VERSION);
	soft_iwarp_add_short(iwarp,
			     (struct iwarp_frame){ .opcode = RDMAP_READ_RESPONSE,
						   .stag = yd_get_be32(payload + READ_SINK_STAG),
						   .offset = sink },
			     NULL);
	soft_iwarp_write_batch(iwarp);
	return is_yonder_peer ? SOFT_LINK_ESTABLISHED : establish_foreign(iwarp);
}

static int take_rtr(struct iwarp_link *iwarp)
{
	struct iwarp_stream *stream = &iwarp->stream;
	const uint8_t *bytes = stream->bytes + stream->start;
	bool reads = iwarp->rtr == MPA_RTR_READ;
	uint8_t opcode = iwarp->rtr == MPA_RTR_WRITE ? RDMAP_WRITE : RDMAP_SEND;
	struct iwarp_frame frame;
	int rc = peek_frame(iwarp, &frame);

	if (rc)
		return rc;
	if (frame.opcode != (reads ? RDMAP_READ_REQUEST : opcode) ||
	    frame.length != (reads ? READ_REQUEST_SIZE : 0) ||
	    (reads && frame.queue != DDP_READ_REQUESTS))
		return -EPROTO;
	if (stream->end - stream->start < mpa_frame_size(bytes))
		return PENDING;
	if (iwarp->crc && !mpa_crc_is_valid(bytes))
		return -EPROTO;
	stream->start += mpa_frame_size(bytes);
	/* An untagged RTR uses up a sequence number. */
	if (frame.queue != DDP_QUEUES)
		stream->sequences[frame.queue]++;
	return reads ? answer_rtr_read(iwarp, bytes + DDP_UNTAGGED_SIZE) : establish_foreign(iwarp);
}

/* ---- TLS ---- */

static int continue_tls(struct iwarp_link *iwarp)
{
	struct soft_link *link = &iwarp->link;
	int rc = soft_tls_handshake(iwarp->tls, link->watch.fd);

	if (rc && iwarp->tls->delay_ms) {
		iwarp->stage = IWARP_DELAYS_ALERT;
		iwarp->alert_at = yd_deadline(iwarp->tls->delay_ms);
		soft_timer_arm_earlier(&link->timer, iwarp->alert_at);
		return soft_watch_set(&link->watch, 0) ? rc : PENDING;
	}
	if (rc)
		return rc == -EAGAIN ? PENDING : rc;
	if (iwarp->initiates)
		return send_request(iwarp);
	iwarp->stage = IWARP_AWAITS_REQUEST;
	/* The request may have been read with the handshake's end. */
	soft_timer_arm_earlier(&link->timer, 0);
	return PENDING;
}

/* At a listener, the stream has the first bytes of the client's handshake. */
static int begin_tls(struct iwarp_link *iwarp)
{
	struct iwarp_stream *stream = &iwarp->stream;
	int rc = soft_tls_create(iwarp->protection.tls, iwarp->initiates ? NULL : &iwarp->link.peer,
				 stream->bytes, stream->end, &iwarp->tls);

	if (rc == -ELIBACC)
		yd_log(YD_LOG_WARN, "OpenSSL cannot set up TLS 1.3; check its configuration");
	if (!rc)
		rc = soft_watch_set(&iwarp->link.watch, EPOLLIN);
	stream->end = 0;
	iwarp->protection.tls = NULL;
	iwarp->stage = IWARP_AWAITS_TLS;
	return rc ? rc : continue_tls(iwarp);
}

static int send_delayed_alert(struct iwarp_link *iwarp)
{
	if (yd_now() < iwarp->alert_at) {
		soft_timer_arm_earlier(&iwarp->link.timer, iwarp->alert_at);
		return PENDING;
	}
	(void)soft_tls_flush(iwarp->tls, iwarp->link.watch.fd);
	return -EKEYREJECTED;
}

/* ---- The steps in turn ---- */

/* Returns an enum soft_link_event, PENDING, or a negative errno. */
static int handshake_step(struct iwarp_link *iwarp)
{
	switch (iwarp->stage) {
	case IWARP_AWAITS_REQUEST:
		if (iwarp->protection.tls && iwarp->stream.bytes[0] == YD_CIPHER_FIRST_BYTE)
			return begin_tls(iwarp);
		return take_request(iwarp);
	case IWARP_AWAITS_PARAMS:
		return take_initiator_params(iwarp);
	case IWARP_AWAITS_REPLY:
		return take_reply(iwarp);
	case IWARP_AWAITS_RTR:
		return take_rtr(iwarp);
	case IWARP_AWAITS_HELLO:
		return take_hello(iwarp);
	default:
		/* The owner has yet to answer or confirm. Early bytes are kept, up to a limit. */
		return iwarp->stream.end > 2 * START_MAX ? -EPROTO : PENDING;
	}
}

static void report_outcome(struct soft_link *link, int outcome)
{
	if (outcome >= 0)
		soft_link_notify(link, (enum soft_link_event)outcome);
	else if (outcome != PENDING)
		soft_link_close(link, outcome == -EPIPE ? -ECONNRESET : outcome);
}

/* The timer also leads here, perhaps before TCP has connected. */
static int begin_connection(struct iwarp_link *iwarp)
{
	struct pollfd connected = { .fd = iwarp->link.watch.fd, .events = POLLOUT };

	if (!iwarp->protection.tls)
		return send_request(iwarp);
	return poll(&connected, 1, 0) > 0 ? begin_tls(iwarp) : PENDING;
}

static int read_and_step(struct iwarp_link *iwarp)
{
	long count = soft_iwarp_fill(iwarp, START_MAX);

	if (count < 0)
		return count == -EAGAIN ? PENDING : (int)count;
	if (iwarp->tls && soft_tls_has_input(iwarp->tls))
		soft_timer_arm_earlier(&iwarp->link.timer, 0);
	return handshake_step(iwarp);
}

void soft_iwarp_handshake(struct soft_link *link)
{
	struct iwarp_link *iwarp = iwarp_link(link);

	if (iwarp->stage == IWARP_CONNECTING)
		report_outcome(link, begin_connection(iwarp));
	else if (iwarp->stage == IWARP_AWAITS_TLS)
		report_outcome(link, continue_tls(iwarp));
	else if (iwarp->stage == IWARP_DELAYS_ALERT)
		report_outcome(link, send_delayed_alert(iwarp));
	else
		report_outcome(link, read_and_step(iwarp));
}

void soft_iwarp_describe(struct soft_link *link, struct soft_path *path)
{
	const struct iwarp_link *iwarp = iwarp_link(link);

	path->crc = iwarp->crc;
	path->encrypted = iwarp->tls;
	path->tampered = iwarp->tampered;
	if (iwarp->tls)
		memcpy(path->key_id, iwarp->tls->key_id, sizeof(path->key_id));
}

void soft_iwarp_answer(struct soft_link *link, const struct soft_conn_info *info, bool accept)
{
	struct iwarp_link *iwarp = iwarp_link(link);
	int rc;

	iwarp->info = *info;
	iwarp->info.ord = YD_MIN(info->ord, link->peer_info.ird);
	rc = accept && info->qp.known && link->peer_info.qp.known ? send_qp_params(iwarp, info) : 0;
	if (!rc)
		rc = send_start_frame(iwarp, MPA_REPLY_KEY, accept ? 0 : MPA_REJECT, iwarp->rtr);
	if (rc || !accept) {
		report_outcome(link, rc ? rc : PENDING);
		return;
	}
	iwarp->stage = IWARP_AWAITS_RTR;
	iwarp->tx.awaits_first_frame = !iwarp->rtr;
	report_outcome(link, iwarp->rtr ? handshake_step(iwarp) : establish_foreign(iwarp));
}

void soft_iwarp_confirm(struct soft_link *link)
{
	struct iwarp_link *iwarp = iwarp_link(link);
	uint8_t payload[READ_REQUEST_SIZE] = { 0 };

	if (!iwarp->rtr) {
		report_outcome(link, establish_foreign(iwarp));
		return;
	}
	/* Some adapters treat STag 0 specially, even in an empty read. */
	yd_put_be32(payload + READ_SINK_STAG, SINK_STAG);
	yd_put_be32(payload + READ_STAG, SINK_STAG);
	yd_put_be64(payload + READ_SINK_OFFSET, (uint64_t)YONDER_GREETING << 32 | YONDER_VERSION);
	soft_iwarp_add_short(iwarp,
			     (struct iwarp_frame){ .opcode = RDMAP_READ_REQUEST,
						   .queue = DDP_READ_REQUESTS,
						   .length = sizeof(payload) },
			     payload);
	iwarp->rx.expects_rtr_response = true;
	iwarp->stage = IWARP_AWAITS_HELLO;
	report_outcome(link, soft_iwarp_write_batch(iwarp) ? handshake_step(iwarp) : -ECONNRESET);
}
