/* Turns a link's requests into the iWARP frames of RFC 5040 and 7306. */
#include "soft/debug/capture.h"

#include <stdlib.h>

#include "soft/debug/capture_file.h"
#include "soft/iwarp/wire.h"
#include "soft/qpn/qpn.h"
#include "soft/settings.h"
#include "soft/verbs/requester.h"
#include "soft/verbs/responder.h"

#define PAYLOAD_MAX (32U << 10)
#define MPA_REVISION 2
#define TERMINATE_UNSPECIFIED_PROTECTION 0x01ff
#define TERMINATE_UNSPECIFIED_OPERATION 0x02ff

/* One recorded connection. */
struct soft_capture {
	struct soft_flow flow;
	struct soft_claim connection;
	struct soft_conn_info request;
	bool side; /* ours: false for the connecting end */
	uint32_t message_counts[2][DDP_QUEUES];
	/* Atomics are answered in order, so their count serves as the identifier. */
	uint32_t atomic_counts[2];
	/* The number of the first request not yet recorded: a link may send some twice. */
	uint32_t next_request;
};

struct message {
	bool side;
	enum rdmap_opcode opcode;
	uint32_t stag;
	uint64_t offset; /* if tagged */
	bool unfinished; /* more of it follows, so no frame has DDP_LAST */
	/* The payload is at bytes, or else in the buffer from `skip` on. */
	uint32_t length;
	const uint8_t *bytes;
	struct soft_sgl buffer;
	uint32_t skip;
};

static enum ddp_queue ddp_queue_of(enum rdmap_opcode opcode)
{
	if (opcode == RDMAP_READ_REQUEST || opcode == RDMAP_ATOMIC_REQUEST)
		return DDP_READ_REQUESTS;
	if (opcode == RDMAP_ATOMIC_RESPONSE)
		return DDP_ATOMIC_RESPONSES;
	return opcode == RDMAP_TERMINATE ? DDP_TERMINATES : DDP_SENDS;
}

/* Puts the DDP and RDMAP header of the frame that starts at byte `done`. Returns its size. */
static uint32_t put_header(struct soft_capture *capture, const struct message *message,
			   uint32_t done, bool last, uint8_t *frame)
{
	enum ddp_queue queue = ddp_queue_of(message->opcode);
	uint32_t *count = &capture->message_counts[message->side][queue];

	frame[DDP_CONTROL] = DDP_VERSION | (last ? DDP_LAST : 0);
	frame[RDMAP_CONTROL] = (uint8_t)(RDMAP_VERSION | message->opcode);
	yd_put_be32(frame + DDP_STAG, message->stag);
	if (message->opcode == RDMAP_WRITE || message->opcode == RDMAP_READ_RESPONSE) {
		frame[DDP_CONTROL] |= DDP_TAGGED;
		yd_put_be64(frame + DDP_TAGGED_OFFSET, message->offset + done);
		return DDP_TAGGED_SIZE;
	}
	yd_put_be32(frame + DDP_QUEUE, queue);
	yd_put_be32(frame + DDP_SEQUENCE, *count + 1);
	yd_put_be32(frame + DDP_MESSAGE_OFFSET, done);
	*count += last;
	return DDP_UNTAGGED_SIZE;
}

/* Writes a message to the file, in frames of up to PAYLOAD_MAX bytes. */
static void record(struct soft_capture *capture, const struct message *message)
{
	uint32_t done = 0;

	do {
		uint32_t length = YD_MIN(message->length - done, PAYLOAD_MAX), header, size;
		bool last = done + length == message->length && !message->unfinished;
		uint8_t *frame;

		soft_capture_file_lock();
		frame = soft_flow_segment();
		header = put_header(capture, message, done, last, frame);
		/* Memory that has just been deregistered shows as zeros. */
		if (message->bytes)
			memcpy(frame + header, message->bytes + done, length);
		else if (soft_sgl_gather(&message->buffer, message->skip + done, frame + header,
					 length))
			memset(frame + header, 0, length);
		memset(frame + header + length, 0, 3);
		yd_put_be16(frame, (uint16_t)(header + length - MPA_LENGTH_SIZE));
		size = mpa_frame_size(frame);
		yd_put_le32(frame + size - MPA_CRC_SIZE, mpa_crc(frame));
		soft_flow_send(&capture->flow, message->side, size);
		soft_capture_file_unlock();
		done += length;
	} while (done < message->length && soft_capture_file_wanted());
}

static void record_bytes(struct soft_capture *capture, bool side, enum rdmap_opcode opcode,
			 const uint8_t *bytes, uint32_t length)
{
	record(capture, &(struct message){
				.side = side, .opcode = opcode, .bytes = bytes, .length = length });
}

/*
 * The caller has set the message's side and payload. iWARP has no send with immediate, so the
 * immediate goes ahead in one of Yonder's control messages.
 */
static void record_send(struct soft_capture *capture, struct message message,
			const struct soft_recv_info *recv_info)
{
	if (recv_info->flags & IBV_WC_WITH_IMM)
		record(capture,
		       &(struct message){ .side = message.side,
					  .opcode = RDMAP_WRITE,
					  .stag = IWARP_CTL_LENGTH_AND_IMMEDIATE,
					  .offset = (uint64_t)be32toh(recv_info->immediate) << 32 |
						    message.length });
	message.opcode = recv_info->solicited ? RDMAP_SEND_SOLICITED : RDMAP_SEND;
	if (recv_info->flags & IBV_WC_WITH_INV) {
		message.opcode = recv_info->solicited ? RDMAP_SEND_SOLICITED_INVALIDATE
						      : RDMAP_SEND_INVALIDATE;
		message.stag = recv_info->immediate;
	}
	record(capture, &message);
}

static void record_immediate(struct soft_capture *capture, bool side,
			     const struct soft_recv_info *recv_info)
{
	uint8_t payload[IMMEDIATE_SIZE] = { 0 };

	memcpy(payload, &recv_info->immediate, sizeof(recv_info->immediate));
	record_bytes(capture, side,
		     recv_info->solicited ? RDMAP_IMMEDIATE_SOLICITED : RDMAP_IMMEDIATE, payload,
		     sizeof(payload));
}

static void record_write(struct soft_capture *capture, struct message message,
			 const struct ibv_sge *target)
{
	message.opcode = RDMAP_WRITE;
	/* An empty write needs no key, and must not be mistaken for a control message. */
	message.stag = target->length ? target->lkey : 0;
	message.offset = target->addr;
	message.length = target->length;
	record(capture, &message);
}

static void record_read(struct soft_capture *capture, bool side, const struct ibv_sge *source)
{
	uint8_t payload[READ_REQUEST_SIZE];

	rdmap_put_read_request(payload, source->lkey, source->addr, source->length);
	record_bytes(capture, side, RDMAP_READ_REQUEST, payload, sizeof(payload));
}

static void record_read_response(struct soft_capture *capture, bool side, struct soft_sgl buffer,
				 uint32_t length)
{
	record(capture, &(struct message){ .side = side,
					   .opcode = RDMAP_READ_RESPONSE,
					   .stag = SINK_STAG,
					   .length = length,
					   .buffer = buffer });
}

static void record_atomic(struct soft_capture *capture, bool side, const struct ibv_sge *target,
			  bool adds, const uint64_t operands[2])
{
	uint8_t payload[ATOMIC_REQUEST_SIZE];

	rdmap_put_atomic_request(payload, capture->atomic_counts[side]++, target->lkey,
				 target->addr, adds, operands[0], operands[1]);
	record_bytes(capture, side, RDMAP_ATOMIC_REQUEST, payload, sizeof(payload));
}

static void record_atomic_response(struct soft_capture *capture, bool side, uint64_t old)
{
	uint8_t payload[ATOMIC_RESPONSE_SIZE];

	yd_put_be32(payload + ATOMIC_RESPONSE_ID,
		    capture->message_counts[side][DDP_ATOMIC_RESPONSES]);
	yd_put_be64(payload + ATOMIC_RESPONSE_VALUE, old);
	record_bytes(capture, side, RDMAP_ATOMIC_RESPONSE, payload, sizeof(payload));
}

static void record_request(struct soft_link *link, const struct soft_send_wqe *request)
{
	struct soft_capture *capture = link->capture;
	const struct ibv_sge remote = { request->address, request->length, request->key };
	const struct message data = { .side = capture->side,
				      .length = request->length,
				      .buffer = soft_send_wqe_sgl(link->qp, request) };
	struct soft_recv_info recv_info = { .solicited = request->flags & IBV_SEND_SOLICITED,
					    .immediate = request->immediate };

	switch (request->opcode) {
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		record_write(capture, data, &remote);
		if (request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
			record_immediate(capture, data.side, &recv_info);
		break;
	case IBV_WR_RDMA_READ:
		record_read(capture, data.side, &remote);
		break;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		record_atomic(capture, data.side, &remote,
			      request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD,
			      (uint64_t[]){ request->compare_add, request->swap });
		break;
	default:
		if (request->opcode != IBV_WR_SEND)
			recv_info.flags = request->opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_WITH_IMM
										  : IBV_WC_WITH_INV;
		record_send(capture, data, &recv_info);
	}
}

void soft_capture_sent(struct soft_link *link, const struct soft_send_wqe *request)
{
	uint32_t number = soft_requester_sent_count(link->qp);

	if (link->service == SOFT_RELIABLE && (int32_t)(number - link->capture->next_request) < 0)
		return;
	link->capture->next_request = number + 1;
	record_request(link, request);
}

void soft_capture_response(struct soft_link *link, const struct soft_send_wqe *request)
{
	const struct soft_sgl local = soft_send_wqe_sgl(link->qp, request);
	struct soft_capture *capture = link->capture;
	uint64_t old = 0;

	if (request->opcode == IBV_WR_RDMA_READ) {
		record_read_response(capture, !capture->side, local, request->length);
	} else {
		soft_sgl_gather(&local, 0, &old, sizeof(old));
		record_atomic_response(capture, !capture->side, old);
	}
}

void soft_capture_delivered(struct soft_link *link, const struct soft_recv_info *recv_info)
{
	struct soft_capture *capture = link->capture;
	uint32_t skip = recv_info->flags & IBV_WC_GRH ? sizeof(struct ibv_grh) : 0;

	if (recv_info->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
		record_immediate(capture, !capture->side, recv_info);
	else
		record_send(capture,
			    (struct message){ .side = !capture->side,
					      .length = recv_info->length - skip,
					      .buffer = soft_responder_recv_sgl(link->qp),
					      .skip = skip },
			    recv_info);
}

void soft_capture_written(struct soft_link *link, const struct ibv_sge *target, bool last)
{
	const struct message data = {
		.side = !link->capture->side,
		.unfinished = !last,
		.buffer = soft_responder_target_sgl(link->qp, target, IBV_ACCESS_REMOTE_WRITE),
	};

	record_write(link->capture, data, target);
}

void soft_capture_read(struct soft_link *link, const struct ibv_sge *source)
{
	struct soft_capture *capture = link->capture;

	record_read(capture, !capture->side, source);
	record_read_response(capture, capture->side,
			     soft_responder_target_sgl(link->qp, source, IBV_ACCESS_REMOTE_READ),
			     source->length);
}

void soft_capture_atomic(struct soft_link *link, const struct ibv_sge *target, bool adds,
			 const void *operands, uint64_t old)
{
	struct soft_capture *capture = link->capture;
	uint64_t aligned[2];

	memcpy(aligned, operands, sizeof(aligned));
	record_atomic(capture, !capture->side, target, adds, aligned);
	record_atomic_response(capture, capture->side, old);
}

void soft_capture_refusal(struct soft_link *link, bool by_peer, enum ibv_wc_status status)
{
	uint8_t payload[TERMINATE_SIZE] = { 0 };

	/* This status means that the peer sent nothing. */
	if (status == IBV_WC_RETRY_EXC_ERR)
		return;
	if (status == IBV_WC_RNR_RETRY_EXC_ERR)
		yd_put_be16(payload, TERMINATE_NO_BUFFER);
	else if (status == IBV_WC_REM_ACCESS_ERR)
		yd_put_be16(payload, TERMINATE_UNSPECIFIED_PROTECTION);
	else
		yd_put_be16(payload, TERMINATE_UNSPECIFIED_OPERATION);
	record_bytes(link->capture, link->capture->side != by_peer, RDMAP_TERMINATE, payload,
		     sizeof(payload));
}

void soft_capture_disconnect(struct soft_link *link, bool by_peer)
{
	soft_capture_file_lock();
	soft_flow_finish(&link->capture->flow, link->capture->side != by_peer);
	soft_capture_file_unlock();
}

/* Both ends identify a connection by its addresses and its request, so only one gets the claim. */
static void claim_connection(struct soft_link *link, bool side,
			     const struct soft_conn_info *request)
{
	struct soft_capture *capture = calloc(1, sizeof(*capture));
	uint64_t hash;

	if (!capture)
		return;
	capture->side = side;
	capture->request = *request;
	capture->flow.ends[side] = link->local;
	capture->flow.ends[!side] = link->peer;
	hash = soft_capture_hash(soft_flow_hash(&capture->flow), request->data, request->length);
	hash = soft_capture_hash(hash, soft_settings.network, strlen(soft_settings.network) + 1);
	soft_capture_file_lock();
	if (soft_claim_take(&capture->connection, hash))
		link->capture = capture;
	else
		free(capture);
	soft_capture_file_unlock();
}

static void write_mpa_frame(struct soft_flow *flow, bool side, const struct soft_conn_info *info,
			    bool accept)
{
	uint8_t *frame = soft_flow_segment();
	uint16_t length = MPA_ENHANCED_SIZE + info->length;
	const char *key = side ? MPA_REPLY_KEY : MPA_REQUEST_KEY;

	memcpy(frame, key, MPA_KEY_SIZE);
	frame[MPA_KEY_SIZE] = MPA_CRC | MPA_ENHANCED | (accept ? 0 : MPA_REJECT);
	frame[MPA_KEY_SIZE + 1] = MPA_REVISION;
	yd_put_be16(frame + MPA_KEY_SIZE + 2, length);
	yd_put_be16(frame + MPA_START_SIZE, info->ird);
	yd_put_be16(frame + MPA_START_SIZE + 2, info->ord);
	memcpy(frame + MPA_START_SIZE + MPA_ENHANCED_SIZE, info->data, info->length);
	soft_flow_send(flow, side, MPA_START_SIZE + (size_t)length);
}

void soft_capture_conn_request(struct soft_link *link, const struct soft_conn_info *request)
{
	if (soft_capture_file_wanted())
		claim_connection(link, false, request);
}

/* The connection enters the file only now, so an attempt on a closed port leaves no trace. */
void soft_capture_conn_reply(struct soft_link *link, const struct soft_conn_info *reply,
			     bool accept)
{
	struct soft_capture *capture = link->capture;

	/* A QP reconnects by itself when its peer is destroyed; that is not the program's doing. */
	if (!capture || (!accept && soft_qpn_is_request(&capture->request)))
		return;
	soft_capture_file_lock();
	soft_flow_open(&capture->flow);
	write_mpa_frame(&capture->flow, false, &capture->request, true);
	write_mpa_frame(&capture->flow, true, reply, accept);
	soft_capture_file_unlock();
}

void soft_capture_link_event(struct soft_link *link, enum soft_link_event event)
{
	if (event == SOFT_LINK_REQUESTED && soft_capture_file_wanted())
		claim_connection(link, true, &link->peer_info);
	else if (event == SOFT_LINK_ACCEPTED || event == SOFT_LINK_REJECTED)
		soft_capture_conn_reply(link, &link->peer_info, event == SOFT_LINK_ACCEPTED);
}

void soft_capture_free(struct soft_link *link)
{
	struct soft_capture *capture = link->capture;

	if (!capture)
		return;
	soft_capture_file_lock();
	soft_flow_finish(&capture->flow, capture->side);
	soft_claim_drop(&capture->flow.addresses);
	soft_claim_drop(&capture->connection);
	soft_capture_file_unlock();
	link->capture = NULL;
	free(capture);
}
