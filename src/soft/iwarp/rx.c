/*
 * The receiving side of an iWARP link: parses the byte stream into frames, and executes them.
 * Parsing can pause and resume at any byte.
 *
 * soft_iwarp_receive() reads the socket and calls parse(). At each header, begin_frame() either
 * executes the frame at once (take_x) or chooses where its payload goes (begin_x). parse_payload()
 * places the payload, and end_frame() completes the request after its last frame.
 */
#include "soft/debug/debug.h"
#include "soft/debug/port_counters.h"
#include "soft/iwarp/state.h"
#include "soft/qpn/qpn.h"
#include "soft/verbs/dma.h"
#include "soft/verbs/file_io.h"
#include "soft/verbs/requester.h"
#include "soft/verbs/sys.h"

/* ---- Executing frames ---- */

/*
 * A request that cannot be executed yet stays in the stream, and TCP holds the peer back. But that
 * also holds up the responses to our own requests. So after a timeout the peer's requests are
 * dropped instead, and it is asked to send them again (a rewind) once they can be executed.
 */

#define STALL_TIMEOUT YD_MS
/* With none of our requests in flight, a stall only hides the peer's close. */
#define STALL_TIMEOUT_IDLE (200 * YD_MS)

static bool protocol_error(struct iwarp_link *iwarp, enum terminate_cause cause)
{
	soft_iwarp_terminate(iwarp, cause);
	return false;
}

static bool wait_for(struct iwarp_link *iwarp, enum iwarp_wait what)
{
	iwarp->rx.wait = what;
	return false;
}

/*
 * This and each begin_x() and take_x() for a frame return true to consume the frame, and false to
 * leave it in the stream.
 */
static bool refuse_or_wait(struct iwarp_link *iwarp, enum soft_error err)
{
	if (err == SOFT_TRY_LATER)
		return wait_for(iwarp, IWARP_WAIT_RECV);
	/* The requests before this one get their responses first. */
	if (iwarp->tx.count && !iwarp->link.foreign)
		return wait_for(iwarp, IWARP_WAIT_RESPONSES);
	soft_responder_refuse(&iwarp->link, iwarp->link.executed, err);
	return true;
}

static void reset_message(struct iwarp_rx *rx)
{
	rx->in_message = rx->announced = rx->has_immediate = false;
	rx->message_offset = 0;
	rx->waiting_since = 0;
}

static void finish_request(struct iwarp_link *iwarp, unsigned opcode, uint32_t length)
{
	reset_message(&iwarp->rx);
	soft_responder_count_executed(&iwarp->link);
	SOFT_DEBUG(soft_debug_served());
	SOFT_DEBUG(soft_port_count_served(iwarp->link.qp, opcode, length));
}

static struct soft_recv_info recv_info_of(const struct iwarp_rx *rx,
					  const struct iwarp_frame *frame)
{
	bool invalidates = frame->opcode == RDMAP_SEND_INVALIDATE ||
			   frame->opcode == RDMAP_SEND_SOLICITED_INVALIDATE;
	unsigned flags = rx->has_immediate ? IBV_WC_WITH_IMM : 0;

	return (struct soft_recv_info){ .opcode = IBV_WC_RECV,
					.length = (uint32_t)frame->offset + frame->length,
					.flags = invalidates ? IBV_WC_WITH_INV : flags,
					.solicited = frame->opcode >= RDMAP_SEND_SOLICITED,
					.immediate = invalidates ? frame->stag : rx->immediate };
}

static bool take_datagram(struct iwarp_link *iwarp, const struct iwarp_frame *frame,
			  const uint8_t *payload)
{
	if ((frame->opcode != RDMAP_SEND && frame->opcode != RDMAP_SEND_SOLICITED) ||
	    frame->offset || !frame->last)
		return protocol_error(iwarp, TERMINATE_OPCODE);
	if (soft_datagram_receive(&iwarp->link, frame->stag, payload,
				  recv_info_of(&iwarp->rx, frame)) == SOFT_TRY_LATER)
		return wait_for(iwarp, IWARP_WAIT_RECV);
	reset_message(&iwarp->rx);
	return true;
}

static void note_reached(struct iwarp_rx *rx, const struct soft_region *region)
{
	if (!region || region->base != region->start)
		return;
	rx->reached_start = region->start;
	rx->reached_length = region->length;
}

static bool begin_write(struct iwarp_link *iwarp, const struct iwarp_frame *frame)
{
	struct iwarp_rx *rx = &iwarp->rx;
	struct ibv_sge checked_range = { frame->offset, frame->length, frame->stag };
	const struct soft_region *region;
	enum soft_error err;

	rx->target = checked_range;
	/* The first frame is checked for the whole write, so that a refused one changes nothing. */
	if (!rx->in_message && rx->announced)
		checked_range.length = YD_MAX(checked_range.length, rx->announced_length);
	err = soft_responder_check_access(iwarp->link.qp, &checked_range, IBV_ACCESS_REMOTE_WRITE,
					  &region);
	if (!err && rx->has_immediate)
		err = soft_responder_claim_recv(&iwarp->link);
	if (err)
		return refuse_or_wait(iwarp, err);
	note_reached(rx, region);
	rx->last_write_length = (rx->in_message ? rx->last_write_length : 0) + frame->length;
	rx->in_message = true;
	rx->target_offset = 0;
	rx->sink = IWARP_SINK_TARGET;
	return true;
}

static bool begin_send(struct iwarp_link *iwarp, const struct iwarp_frame *frame)
{
	struct iwarp_rx *rx = &iwarp->rx;
	enum soft_error err;

	if (frame->offset != rx->message_offset)
		return protocol_error(iwarp, TERMINATE_MESSAGE_OFFSET);
	err = soft_responder_claim_recv(&iwarp->link);
	if (err)
		return refuse_or_wait(iwarp, err);
	if (!yd_range_fits(iwarp->link.qp->receive->length, frame->offset, frame->length)) {
		soft_responder_fail_recv(&iwarp->link, SOFT_TOO_LONG);
		return true;
	}
	rx->in_message = true;
	rx->sink = IWARP_SINK_RECV;
	return true;
}

static bool take_immediate(struct iwarp_link *iwarp, const struct iwarp_frame *frame,
			   const uint8_t *payload)
{
	struct soft_recv_info recv = { .opcode = IBV_WC_RECV_RDMA_WITH_IMM,
				       .length = iwarp->rx.last_write_length,
				       .flags = IBV_WC_WITH_IMM,
				       .solicited = frame->opcode == RDMAP_IMMEDIATE_SOLICITED };
	enum soft_error err = soft_responder_claim_recv(&iwarp->link);

	if (err)
		return refuse_or_wait(iwarp, err);
	memcpy(&recv.immediate, payload, sizeof(recv.immediate));
	iwarp->rx.last_write_length = 0;
	reset_message(&iwarp->rx);
	soft_responder_complete_recv(&iwarp->link, &recv);
	return true;
}

static bool take_read(struct iwarp_link *iwarp, const uint8_t *payload)
{
	const struct iwarp_response response = {
		.number = iwarp->link.executed,
		.stag = yd_get_be32(payload + READ_SINK_STAG),
		.offset = yd_get_be64(payload + READ_SINK_OFFSET),
		.source = { yd_get_be64(payload + READ_OFFSET), yd_get_be32(payload + READ_LENGTH),
			    yd_get_be32(payload + READ_STAG) },
	};
	const struct soft_region *region;
	enum soft_error err = soft_responder_check_access(iwarp->link.qp, &response.source,
							  IBV_ACCESS_REMOTE_READ, &region);

	if (err)
		return refuse_or_wait(iwarp, err);
	note_reached(&iwarp->rx, region);
	SOFT_CAPTURE(&iwarp->link, soft_capture_read(&iwarp->link, &response.source));
	finish_request(iwarp, IBV_WR_RDMA_READ, response.source.length);
	soft_iwarp_respond(iwarp, &response);
	return true;
}

/* RFC 7306's masks: an add stops its carry at each set bit; a swap changes only the set bits. */
static enum soft_error apply_atomic(struct soft_qp *qp, const struct ibv_sge *target, bool adds,
				    const uint8_t *payload, uint64_t *old)
{
	uint64_t data = yd_get_be64(payload + ATOMIC_DATA),
		 mask = yd_get_be64(payload + ATOMIC_MASK);
	uint64_t compare = yd_get_be64(payload + ATOMIC_COMPARE);
	uint64_t compare_mask = yd_get_be64(payload + ATOMIC_COMPARE_MASK);
	enum soft_error err;

	*old = adds && !mask ? data : 0;
	err = soft_responder_atomic(qp, target, IBV_WR_ATOMIC_FETCH_AND_ADD, old, 0);
	while (!err && (adds ? mask : !((*old ^ compare) & compare_mask))) {
		uint64_t seen = *old;
		uint64_t wanted = adds ? ((seen & ~mask) + (data & ~mask)) ^ ((seen ^ data) & mask)
				       : (seen & ~mask) | (data & mask);

		err = soft_responder_atomic(qp, target, IBV_WR_ATOMIC_CMP_AND_SWP, old, wanted);
		if (*old == seen)
			break;
	}
	return err;
}

static void capture_atomic(struct soft_link *link, const struct ibv_sge *target, bool adds,
			   const uint8_t *payload, uint64_t old)
{
	const uint64_t operands[] = { yd_get_be64(payload + (adds ? ATOMIC_DATA : ATOMIC_COMPARE)),
				      yd_get_be64(payload + ATOMIC_DATA) };

	soft_capture_atomic(link, target, adds, operands, old);
}

static bool take_atomic(struct iwarp_link *iwarp, const uint8_t *payload)
{
	const struct ibv_sge target = { yd_get_be64(payload + ATOMIC_OFFSET), sizeof(uint64_t),
					yd_get_be32(payload + ATOMIC_STAG) };
	struct iwarp_response response = { .atomic = true,
					   .number = iwarp->link.executed,
					   .stag = yd_get_be32(payload + ATOMIC_ID) };
	uint32_t operation = yd_get_be32(payload + ATOMIC_OPCODE) & 0xf;
	const struct soft_region *region;
	struct soft_qp *qp = iwarp->link.qp;
	enum soft_error err =
		soft_responder_check_access(qp, &target, IBV_ACCESS_REMOTE_ATOMIC, &region);

	if (operation != ATOMIC_FETCH_ADD && operation != ATOMIC_COMPARE_SWAP)
		return protocol_error(iwarp, TERMINATE_OPCODE);
	if (!err)
		err = apply_atomic(qp, &target, operation == ATOMIC_FETCH_ADD, payload,
				   &response.offset);
	if (err)
		return refuse_or_wait(iwarp, err);
	SOFT_CAPTURE(&iwarp->link,
		     capture_atomic(&iwarp->link, &target, operation == ATOMIC_FETCH_ADD, payload,
				    response.offset));
	finish_request(iwarp, IBV_WR_ATOMIC_FETCH_AND_ADD, target.length);
	soft_iwarp_respond(iwarp, &response);
	return true;
}

/* What a request changes must not show in an earlier read, so that read's data leaves first. */
static bool must_follow_responses(const struct iwarp_link *iwarp, const struct iwarp_frame *frame)
{
	if (frame->queue == DDP_READ_REQUESTS && iwarp->tx.count == SOFT_MAX_READS)
		return true;
	return frame->opcode != RDMAP_READ_REQUEST && !iwarp->link.foreign &&
	       !iwarp_responses_sent(iwarp);
}

static bool begin_request(struct iwarp_link *iwarp, const struct iwarp_frame *frame,
			  const uint8_t *payload)
{
	if (iwarp->rx.dropping)
		return true;
	iwarp->rx.wait = IWARP_WAIT_NONE;
	if (iwarp->link.refusal || iwarp->link.skipping)
		return true;
	if (iwarp->link.service == SOFT_DATAGRAM)
		return take_datagram(iwarp, frame, payload);
	if (must_follow_responses(iwarp, frame))
		return wait_for(iwarp, IWARP_WAIT_RESPONSES);
	switch (frame->opcode) {
	case RDMAP_WRITE:
		return begin_write(iwarp, frame);
	case RDMAP_SEND:
	case RDMAP_SEND_SOLICITED:
	case RDMAP_SEND_INVALIDATE:
	case RDMAP_SEND_SOLICITED_INVALIDATE:
		return begin_send(iwarp, frame);
	case RDMAP_IMMEDIATE:
	case RDMAP_IMMEDIATE_SOLICITED:
		return take_immediate(iwarp, frame, payload);
	case RDMAP_READ_REQUEST:
		return take_read(iwarp, payload);
	case RDMAP_ATOMIC_REQUEST:
		return take_atomic(iwarp, payload);
	default:
		return protocol_error(iwarp, TERMINATE_OPCODE);
	}
}

static bool begin_read_response(struct iwarp_link *iwarp, const struct iwarp_frame *frame)
{
	struct iwarp_rx *rx = &iwarp->rx;
	const struct soft_send_wqe *request;

	if (rx->expects_rtr_response) {
		rx->expects_rtr_response = false;
		return !frame->length || protocol_error(iwarp, TERMINATE_BOUNDS);
	}
	if (iwarp->link.halted)
		return true;
	request = soft_requester_match_response(iwarp->link.qp);
	if (!request || request->opcode != IBV_WR_RDMA_READ)
		return protocol_error(iwarp, TERMINATE_OPCODE);
	if (frame->length && (frame->stag != SINK_STAG || frame->offset != rx->response_offset))
		return protocol_error(iwarp, TERMINATE_BAD_STAG);
	if (!yd_range_fits(request->length, rx->response_offset, frame->length) ||
	    (frame->last && rx->response_offset + frame->length != request->length))
		return protocol_error(iwarp, TERMINATE_BOUNDS);
	rx->sink = IWARP_SINK_RESPONSE;
	return true;
}

static bool take_atomic_response(struct iwarp_link *iwarp, const uint8_t *payload)
{
	uint64_t old = yd_get_be64(payload + ATOMIC_RESPONSE_VALUE);
	struct soft_qp *qp = iwarp->link.qp;
	const struct soft_send_wqe *request;
	struct soft_sgl local;

	if (iwarp->link.halted)
		return true;
	request = soft_requester_match_response(qp);
	if (!request || !soft_is_atomic(request->opcode) ||
	    yd_get_be32(payload + ATOMIC_RESPONSE_ID) != qp->sq.completed)
		return protocol_error(iwarp, TERMINATE_OPCODE);
	local = soft_send_wqe_sgl(qp, request);
	if (soft_sgl_store(&local, 0, &old, sizeof(old)))
		soft_requester_fail(qp, IBV_WC_LOC_PROT_ERR);
	else
		soft_requester_response_done(qp);
	return true;
}

/*
 * The first byte holds the layer and the error type. 0x01 is RDMAP's remote protection error, and
 * 0x11 is DDP's tagged buffer error. Linux's siw swaps the two nibbles, hence 0x10.
 */
static bool take_terminate(struct iwarp_link *iwarp, const struct iwarp_frame *frame,
			   const uint8_t *payload)
{
	uint8_t kind = frame->length && frame->length <= UINT8_MAX ? payload[0] : 0;
	bool protection = kind == 0x01 || kind == 0x10 || kind == 0x11;
	enum ibv_wc_status status = protection ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_OP_ERR;

	SOFT_CAPTURE(&iwarp->link, soft_capture_refusal(&iwarp->link, true, status));
	if (!iwarp->link.halted)
		soft_requester_fail(iwarp->link.qp, status);
	soft_link_close(&iwarp->link, -ECONNABORTED);
	return false;
}

/* Returns false if the value is impossible, which is a protocol error. */
static bool take_ctl(struct iwarp_link *iwarp, enum iwarp_ctl_type type, uint64_t value)
{
	struct iwarp_rx *rx = &iwarp->rx;
	uint32_t high = (uint32_t)(value >> 32), low = (uint32_t)value;

	switch (type) {
	case IWARP_CTL_ACKNOWLEDGE:
		if (high & ACKNOWLEDGE_DISK_WAIT)
			iwarp->peer_disk_waits++;
		return soft_requester_acknowledge(&iwarp->link, low);
	case IWARP_CTL_REFUSE:
		return soft_requester_refused(&iwarp->link, low, high);
	case IWARP_CTL_REWIND:
		iwarp->tx.restart_due = true;
		return soft_requester_rewind(&iwarp->link, low);
	case IWARP_CTL_RESTART:
		rx->dropping = false;
		reset_message(rx);
		return true;
	case IWARP_CTL_RNR_RETRY:
		iwarp->link.peer_rnr_retry = (uint8_t)YD_MIN(value, SOFT_RNR_FOREVER);
		return true;
	case IWARP_CTL_LENGTH:
	case IWARP_CTL_LENGTH_AND_IMMEDIATE:
		if (type == IWARP_CTL_LENGTH && iwarp->link.service == SOFT_DATAGRAM)
			soft_grh_fields_decode(&iwarp->link, value);
		rx->announced = true;
		rx->announced_length = low;
		rx->has_immediate = type == IWARP_CTL_LENGTH_AND_IMMEDIATE;
		rx->immediate = htobe32(high);
		return true;
	default:
		return true;
	}
}

static bool is_ctl(const struct iwarp_link *iwarp, const struct iwarp_frame *frame)
{
	return frame->opcode == RDMAP_WRITE && !frame->length && !iwarp->link.foreign &&
	       frame->stag >= IWARP_CTL_HELLO && frame->stag < IWARP_CTL_END;
}

/*
 * Starts on a frame; a short one has its whole payload. Returns false if the frame must wait and be
 * passed again.
 */
static bool begin_frame(struct iwarp_link *iwarp, const struct iwarp_frame *frame,
			const uint8_t *payload)
{
	iwarp->rx.sink = IWARP_SINK_NONE;
	if (is_ctl(iwarp, frame))
		return take_ctl(iwarp, frame->stag, frame->offset) ||
		       protocol_error(iwarp, TERMINATE_STREAM);
	switch (frame->opcode) {
	case RDMAP_READ_RESPONSE:
		return begin_read_response(iwarp, frame);
	case RDMAP_ATOMIC_RESPONSE:
		return take_atomic_response(iwarp, payload);
	case RDMAP_TERMINATE:
		return take_terminate(iwarp, frame, payload);
	default:
		return begin_request(iwarp, frame, payload);
	}
}

/* Sets the payload's destination, and returns a pointer to the offset in it; NULL to drop it. */
static uint32_t *payload_sink(struct iwarp_link *iwarp, struct soft_sgl *sgl)
{
	struct iwarp_rx *rx = &iwarp->rx;
	struct soft_qp *qp = iwarp->link.qp;

	switch (iwarp->link.halted || iwarp->link.skipping ? IWARP_SINK_NONE : rx->sink) {
	case IWARP_SINK_TARGET:
		*sgl = soft_responder_target_sgl(qp, &rx->target, IBV_ACCESS_REMOTE_WRITE);
		return &rx->target_offset;
	case IWARP_SINK_RECV:
		*sgl = soft_responder_recv_sgl(qp);
		return &rx->message_offset;
	case IWARP_SINK_RESPONSE:
		*sgl = soft_send_wqe_sgl(qp, soft_send_wqe_at(&qp->sq, qp->sq.tail));
		return &rx->response_offset;
	default:
		return NULL;
	}
}

static void fail_placement(struct iwarp_link *iwarp, enum soft_error err)
{
	if (iwarp->rx.sink == IWARP_SINK_TARGET)
		soft_responder_refuse(&iwarp->link, iwarp->link.executed, err);
	else if (iwarp->rx.sink == IWARP_SINK_RECV)
		soft_responder_fail_recv(&iwarp->link, err);
	else
		soft_requester_fail(iwarp->link.qp, IBV_WC_LOC_PROT_ERR);
}

/*
 * Ends the dropping of an unreliable message, unless this last frame is a control message, or a
 * write whose Immediate Data message is still to come.
 */
static void end_skipping(struct iwarp_link *iwarp, const struct iwarp_frame *frame)
{
	if (frame->opcode == RDMAP_WRITE && (iwarp->rx.has_immediate || is_ctl(iwarp, frame)))
		return;
	iwarp->link.skipping = false;
	reset_message(&iwarp->rx);
}

static void end_frame(struct iwarp_link *iwarp, const struct iwarp_frame *frame)
{
	struct iwarp_rx *rx = &iwarp->rx;

	if (unlikely(iwarp->link.capture) && rx->sink == IWARP_SINK_TARGET && !iwarp->link.halted &&
	    !iwarp->link.skipping)
		soft_capture_written(&iwarp->link, &rx->target, frame->last);
	if (!frame->last || iwarp->link.halted)
		return;
	if (iwarp->link.skipping) {
		end_skipping(iwarp, frame);
	} else if (rx->sink == IWARP_SINK_RESPONSE) {
		rx->response_offset = 0;
		soft_requester_response_done(iwarp->link.qp);
	} else if (rx->sink == IWARP_SINK_RECV) {
		const struct soft_recv_info recv = recv_info_of(rx, frame);

		reset_message(rx);
		soft_responder_complete_recv(&iwarp->link, &recv);
	} else if (rx->sink == IWARP_SINK_TARGET && !rx->has_immediate) {
		/* Otherwise the request ends with the Immediate Data message. */
		finish_request(iwarp, IBV_WR_RDMA_WRITE, rx->last_write_length);
	}
}

static void drop_after_timeout(struct iwarp_link *iwarp)
{
	struct iwarp_rx *rx = &iwarp->rx;
	struct soft_link *link = &iwarp->link;
	const struct soft_send_queue *sq = &link->qp->sq;
	uint64_t deadline;

	if (link->foreign || link->service != SOFT_RELIABLE)
		return;
	if (!rx->waiting_since)
		rx->waiting_since = yd_now();
	deadline = rx->waiting_since + (sq->tail == sq->head ? STALL_TIMEOUT_IDLE : STALL_TIMEOUT);
	rx->dropping = yd_now() >= deadline;
	if (!rx->dropping)
		soft_timer_arm_earlier(&link->timer, deadline);
}

static void rewind_when_ready(struct iwarp_link *iwarp)
{
	struct iwarp_rx *rx = &iwarp->rx;
	enum soft_error err;

	if (rx->wait == IWARP_WAIT_RECV)
		err = soft_responder_check_recv(&iwarp->link);
	else
		err = iwarp_responses_sent(iwarp) ? SOFT_OK : SOFT_TRY_LATER;
	if (err == SOFT_TRY_LATER)
		return;
	rx->wait = IWARP_WAIT_NONE;
	if (err)
		soft_responder_refuse(&iwarp->link, iwarp->link.executed, err);
	else
		rx->rewind_due = true;
}

void soft_iwarp_update_wait(struct iwarp_link *iwarp)
{
	struct iwarp_rx *rx = &iwarp->rx;

	if (!rx->wait || iwarp->link.refusal || iwarp->link.closed) {
		rx->wait = IWARP_WAIT_NONE;
		rx->waiting_since = 0;
	} else if (rx->dropping) {
		rewind_when_ready(iwarp);
	} else {
		drop_after_timeout(iwarp);
	}
}

/* ---- Parsing the byte stream ---- */

/* A payload up to this size is handled in one piece, so that it is never seen torn. */
#define SHORT_PAYLOAD 256U
/* After a payload of this size, little is read ahead, so that the next can be placed directly. */
#define BULK_MIN (32U << 10)
#define READ_AHEAD_BULK 256U
#define READ_AHEAD (32U << 10)
/*
 * A message's last bytes are copied from the buffer, after the rest has been placed directly, since
 * a verbs program may poll them to see that the whole message has arrived.
 */
#define MESSAGE_TAIL 64U

enum step { ADVANCED, NEEDS_BYTES, STOPPED };

static uint32_t buffered(const struct iwarp_stream *stream)
{
	return stream->end - stream->start;
}

static uint32_t header_size(const uint8_t *bytes)
{
	return bytes[DDP_CONTROL] & DDP_TAGGED ? DDP_TAGGED_SIZE : DDP_UNTAGGED_SIZE;
}

bool soft_iwarp_decode(const uint8_t *bytes, struct iwarp_frame *frame)
{
	uint32_t size = MPA_LENGTH_SIZE + (uint32_t)yd_get_be16(bytes);
	bool tagged = bytes[DDP_CONTROL] & DDP_TAGGED;

	*frame = (struct iwarp_frame){
		.opcode = bytes[RDMAP_CONTROL] & RDMAP_OPCODE_MASK,
		.last = bytes[DDP_CONTROL] & DDP_LAST,
		.length = size - header_size(bytes),
		.stag = yd_get_be32(bytes + DDP_STAG),
	};
	if (tagged) {
		frame->offset = yd_get_be64(bytes + DDP_TAGGED_OFFSET);
		frame->queue = DDP_QUEUES;
	} else {
		frame->queue = yd_get_be32(bytes + DDP_QUEUE);
		frame->sequence = yd_get_be32(bytes + DDP_SEQUENCE);
		frame->offset = yd_get_be32(bytes + DDP_MESSAGE_OFFSET);
	}
	return size >= header_size(bytes) && (tagged || frame->queue < DDP_QUEUES) &&
	       (bytes[DDP_CONTROL] & DDP_VERSION_MASK) == DDP_VERSION &&
	       (bytes[RDMAP_CONTROL] & RDMAP_VERSION_MASK) == RDMAP_VERSION;
}

/* Each opcode's DDP queue (DDP_QUEUES if it is tagged), and its payload's size if that is fixed. */
static const struct {
	uint8_t queue, size;
} opcode_formats[] = {
	[RDMAP_WRITE] = { DDP_QUEUES, 0 },
	[RDMAP_READ_REQUEST] = { DDP_READ_REQUESTS, READ_REQUEST_SIZE },
	[RDMAP_READ_RESPONSE] = { DDP_QUEUES, 0 },
	[RDMAP_SEND] = { DDP_SENDS, 0 },
	[RDMAP_SEND_INVALIDATE] = { DDP_SENDS, 0 },
	[RDMAP_SEND_SOLICITED] = { DDP_SENDS, 0 },
	[RDMAP_SEND_SOLICITED_INVALIDATE] = { DDP_SENDS, 0 },
	[RDMAP_TERMINATE] = { DDP_TERMINATES, 0 },
	[RDMAP_IMMEDIATE] = { DDP_SENDS, IMMEDIATE_SIZE },
	[RDMAP_IMMEDIATE_SOLICITED] = { DDP_SENDS, IMMEDIATE_SIZE },
	[RDMAP_ATOMIC_REQUEST] = { DDP_READ_REQUESTS, ATOMIC_REQUEST_SIZE },
	[RDMAP_ATOMIC_RESPONSE] = { DDP_ATOMIC_RESPONSES, ATOMIC_RESPONSE_SIZE },
};

static enum step terminate_and_stop(struct iwarp_link *iwarp, enum terminate_cause cause)
{
	soft_iwarp_terminate(iwarp, cause);
	return STOPPED;
}

static enum terminate_cause bad_header_cause(const uint8_t *bytes, const struct iwarp_frame *frame)
{
	if ((bytes[DDP_CONTROL] & DDP_VERSION_MASK) != DDP_VERSION)
		return TERMINATE_DDP_VERSION;
	if ((bytes[RDMAP_CONTROL] & RDMAP_VERSION_MASK) != RDMAP_VERSION)
		return TERMINATE_RDMAP_VERSION;
	return !(bytes[DDP_CONTROL] & DDP_TAGGED) && frame->queue >= DDP_QUEUES ? TERMINATE_QUEUE
										: TERMINATE_STREAM;
}

static enum step check_frame(struct iwarp_link *iwarp, const uint8_t *bytes)
{
	const struct iwarp_frame *frame = &iwarp->stream.frame;

	if (iwarp->crc && !mpa_crc_is_valid(bytes))
		return terminate_and_stop(iwarp, TERMINATE_CRC);
	if (frame->opcode >= ARRAY_LEN(opcode_formats) ||
	    opcode_formats[frame->opcode].queue != frame->queue)
		return terminate_and_stop(iwarp, TERMINATE_OPCODE);
	if (opcode_formats[frame->opcode].size &&
	    (frame->length != opcode_formats[frame->opcode].size || !frame->last || frame->offset))
		return terminate_and_stop(iwarp, TERMINATE_STREAM);
	if (frame->queue != DDP_QUEUES && frame->queue != DDP_TERMINATES &&
	    frame->sequence != iwarp->stream.sequences[frame->queue] + 1)
		return terminate_and_stop(iwarp, TERMINATE_SEQUENCE);
	return ADVANCED;
}

/* No key has been checked yet, so the peer may choose only within a region that it has reached. */
static void prefetch_target(const struct iwarp_rx *rx, const uint8_t *address, uint32_t length)
{
	if (yd_range_fits(rx->reached_length, yd_get_be64(address) - rx->reached_start, 1))
		soft_prefetch((const void *)(uintptr_t)yd_get_be64(address), length);
}

/*
 * Prefetches the memory that the buffered requests address, so that their cache misses overlap.
 * Returns how many frames that covers.
 */
static uint32_t look_ahead(const struct iwarp_link *iwarp)
{
	const struct iwarp_stream *stream = &iwarp->stream;
	uint32_t at = stream->start, count = 0;

	while (count < SOFT_PREFETCH_REQUESTS &&
	       yd_range_fits(stream->end, at, DDP_UNTAGGED_SIZE + READ_REQUEST_SIZE)) {
		const uint8_t *bytes = stream->bytes + at, *read = bytes + DDP_UNTAGGED_SIZE;
		uint8_t opcode = bytes[RDMAP_CONTROL] & RDMAP_OPCODE_MASK;

		if (opcode == RDMAP_READ_REQUEST)
			prefetch_target(&iwarp->rx, read + READ_OFFSET,
					yd_get_be32(read + READ_LENGTH));
		else if (opcode == RDMAP_WRITE)
			prefetch_target(&iwarp->rx, bytes + DDP_TAGGED_OFFSET, yd_get_be16(bytes));
		at += mpa_frame_size(bytes);
		count++;
	}
	return count;
}

static enum step parse_header(struct iwarp_link *iwarp)
{
	struct iwarp_stream *stream = &iwarp->stream;
	const uint8_t *bytes = stream->bytes + stream->start;
	struct iwarp_frame *frame = &stream->frame;

	/* No frame is shorter than the longer header. */
	if (buffered(stream) < DDP_UNTAGGED_SIZE)
		return NEEDS_BYTES;
	if (!soft_iwarp_decode(bytes, frame))
		return terminate_and_stop(iwarp, bad_header_cause(bytes, frame));
	/* These frames are checked or executed in one piece, so all of the frame must be here. */
	if ((iwarp->crc || frame->length <= SHORT_PAYLOAD ||
	     iwarp->link.service == SOFT_DATAGRAM) &&
	    buffered(stream) < mpa_frame_size(bytes))
		return NEEDS_BYTES;
	iwarp->tx.awaits_first_frame = false;
	if (!stream->prefetched)
		stream->prefetched = look_ahead(iwarp);
	stream->prefetched -= !!stream->prefetched;
	if (check_frame(iwarp, bytes) == STOPPED ||
	    !begin_frame(iwarp, frame, bytes + header_size(bytes)))
		return STOPPED;
	if (frame->queue != DDP_QUEUES)
		stream->sequences[frame->queue] += frame->last;
	if (frame->length > SHORT_PAYLOAD || (frame->length && !iwarp->rx.in_message))
		stream->bulk = frame->length >= BULK_MIN;
	stream->start += header_size(bytes);
	stream->payload_left = frame->length;
	stream->trailer_left = mpa_trailer_size(frame->length);
	stream->phase = IWARP_PAYLOAD;
	return ADVANCED;
}

static enum step parse_payload(struct iwarp_link *iwarp)
{
	struct iwarp_stream *stream = &iwarp->stream;
	uint32_t length = YD_MIN(buffered(stream), stream->payload_left);
	uint8_t *bytes = stream->bytes + stream->start;
	struct soft_sgl sgl;
	struct soft_piece piece;
	uint32_t *offset = length ? payload_sink(iwarp, &sgl) : NULL;
	bool is_file = offset && !soft_sgl_piece(&sgl, *offset, &piece) && piece.file;
	enum soft_error err = SOFT_OK;

	/* A file gets a frame in one system call, wherever the socket's reads happen to end. */
	if (is_file && length < stream->payload_left)
		return NEEDS_BYTES;
	if (is_file)
		err = soft_file_transfer(&iwarp->link, piece.file, piece.position, bytes, length,
					 SOFT_FILE_WRITE);
	else if (offset)
		err = soft_sgl_store(&sgl, *offset, bytes, length);
	stream->awaits_disk = err == SOFT_TRY_LATER;
	if (stream->awaits_disk)
		return STOPPED;
	if (offset)
		*offset += length;
	if (err)
		fail_placement(iwarp, err);
	stream->start += length;
	stream->payload_left -= length;
	if (stream->payload_left)
		return NEEDS_BYTES;
	end_frame(iwarp, &stream->frame);
	stream->phase = IWARP_TRAILER;
	return ADVANCED;
}

static enum step parse_trailer(struct iwarp_stream *stream)
{
	if (buffered(stream) < stream->trailer_left)
		return NEEDS_BYTES;
	stream->start += stream->trailer_left;
	stream->phase = IWARP_HEADER;
	return ADVANCED;
}

static enum step parse(struct iwarp_link *iwarp)
{
	enum step step = ADVANCED;

	while (step == ADVANCED && !iwarp->link.closed) {
		if (iwarp->stream.phase == IWARP_HEADER)
			step = parse_header(iwarp);
		else if (iwarp->stream.phase == IWARP_PAYLOAD)
			step = parse_payload(iwarp);
		else
			step = parse_trailer(&iwarp->stream);
	}
	return iwarp->link.closed ? STOPPED : step;
}

static long receive_vectors(struct iwarp_link *iwarp, struct iovec *vectors, size_t count)
{
	struct msghdr message = { .msg_iov = vectors, .msg_iovlen = count };
	int fd = iwarp->link.watch.fd;
	long received;

	if (!iwarp->tls)
		return count == 1 ? soft_sys_recv(fd, vectors->iov_base, vectors->iov_len)
				  : soft_sys_recvmsg(fd, &message);
	received = soft_tls_receive(iwarp->tls, fd, vectors, count);
	if (received == -EBADMSG)
		iwarp->tampered = true;
	iwarp->link.needs_trim |= iwarp->tls->input.end > IWARP_BUFFER_KEPT;
	return received;
}

long soft_iwarp_fill(struct iwarp_link *iwarp, uint32_t most)
{
	struct iwarp_stream *stream = &iwarp->stream;
	long count;

	if (stream->start) {
		memmove(stream->bytes, stream->bytes + stream->start, buffered(stream));
		stream->end -= stream->start;
		stream->start = 0;
	}
	count = receive_vectors(iwarp,
				&(struct iovec){ stream->bytes + stream->end,
						 YD_MIN(most, IWARP_BUFFER_SIZE - stream->end) },
				1);
	if (count <= 0)
		return count ? count : -ECONNRESET;
	stream->end += (uint32_t)count;
	iwarp->link.needs_trim |= stream->end > IWARP_BUFFER_KEPT;
	return count;
}

/* Receives a payload straight into its destination, and the next header in the same call. */
static long fill_directly(struct iwarp_link *iwarp, const struct soft_piece *piece,
			  uint32_t *offset)
{
	struct iwarp_stream *stream = &iwarp->stream;
	struct iovec vectors[] = { { piece->memory, piece->length },
				   { stream->bytes, READ_AHEAD_BULK } };
	uint32_t placed;
	long count;

	/* With TLS the payload is placed by OpenSSL's memcpy(), which ThreadSanitizer sees. */
	soft_dma_begin();
	count = receive_vectors(iwarp, vectors, ARRAY_LEN(vectors));
	soft_dma_end();
	if (count <= 0)
		return count ? count : -ECONNRESET;
	placed = YD_MIN((uint32_t)count, piece->length);
	*offset += placed;
	stream->payload_left -= placed;
	stream->start = 0;
	stream->end = (uint32_t)count - placed;
	return count;
}

/* Reads into the buffer or straight into the destination. *asked is the size of the read. */
static long read_more(struct iwarp_link *iwarp, uint32_t *asked)
{
	struct iwarp_stream *stream = &iwarp->stream;
	struct soft_sgl sgl;
	struct soft_piece piece;
	uint32_t *offset;

	*asked = stream->bulk && !iwarp->crc ? READ_AHEAD_BULK : READ_AHEAD;
	if (stream->phase != IWARP_PAYLOAD || stream->payload_left <= 2 * MESSAGE_TAIL)
		return soft_iwarp_fill(iwarp, *asked);
	offset = payload_sink(iwarp, &sgl);
	if (!offset || soft_sgl_piece(&sgl, *offset, &piece) || !piece.memory || !stream->bulk) {
		*asked = stream->bulk ? stream->payload_left + READ_AHEAD_BULK : READ_AHEAD;
		return soft_iwarp_fill(iwarp, *asked);
	}
	piece.length = YD_MIN(piece.length,
			      stream->payload_left - (stream->frame.last ? MESSAGE_TAIL : 0));
	*asked = piece.length + READ_AHEAD_BULK;
	return fill_directly(iwarp, &piece, offset);
}

bool soft_iwarp_receive(struct iwarp_link *iwarp)
{
	struct iwarp_stream *stream = &iwarp->stream;
	uint32_t executed = iwarp->link.executed, asked = 0, total = 0;
	long count = 0;

	if (stream->awaits_disk && soft_file_is_busy(&iwarp->link))
		return false;
	if (buffered(stream) && parse(iwarp) == STOPPED)
		return executed != iwarp->link.executed;
	/* A read that returns less than was asked has emptied the socket, so it is the last. */
	while (count == asked && total < SOFT_BYTES_PER_TURN) {
		count = read_more(iwarp, &asked);
		if (count < 0)
			break;
		total += (uint32_t)count;
		if (parse(iwarp) == STOPPED)
			break;
	}
	if (count < 0 && count != -EAGAIN && count != -EINTR)
		soft_link_close(&iwarp->link, count == -ECONNRESET ? 0 : (int)count);
	iwarp->unacknowledged_bytes += total;
	return total || executed != iwarp->link.executed;
}
