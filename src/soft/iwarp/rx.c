/*
 * The receiving side of an iWARP link: executes the frames that stream.c parses.
 *
 * At each header, soft_iwarp_begin_frame() either executes the frame at once (take_x) or chooses
 * where its payload goes (begin_x). soft_iwarp_end_frame() completes a request at its last frame.
 */
#include "soft/debug/debug.h"
#include "soft/debug/port_counters.h"
#include "soft/iwarp/state.h"
#include "soft/qpn/qpn.h"
#include "soft/verbs/requester.h"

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

bool soft_iwarp_begin_frame(struct iwarp_link *iwarp, const struct iwarp_frame *frame,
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

uint32_t *soft_iwarp_payload_sink(struct iwarp_link *iwarp, struct soft_sgl *sgl)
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

void soft_iwarp_fail_placement(struct iwarp_link *iwarp, enum soft_error err)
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

void soft_iwarp_end_frame(struct iwarp_link *iwarp, const struct iwarp_frame *frame)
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
