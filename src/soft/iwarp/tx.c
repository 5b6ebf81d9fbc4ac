/* The sending side of an iWARP link: builds frames, and batches many into one system call. */
#include <poll.h>
#include <stdlib.h>

#include "soft/iwarp/state.h"
#include "soft/qpn/qpn.h"
#include "soft/verbs/file_io.h"
#include "soft/verbs/requester.h"
#include "soft/verbs/responder.h"
#include "soft/verbs/sys.h"

/* Below this, copying costs less than another vector. */
#define ZERO_COPY_MIN 2048U
#define CTL_SIZE (DDP_TAGGED_SIZE + MPA_CRC_SIZE)
/* Kept free for the control messages around a frame, and for a refusal after it. */
#define SPARE_BYTES (16 * CTL_SIZE)
#define SPARE_VECTORS 4

/* Whether another frame fits, with the control messages that may go with it. */
static bool batch_has_room(const struct iwarp_link *iwarp)
{
	const struct iwarp_batch *batch = &iwarp->batch;

	return batch->used + MPA_FRAME_MAX + SPARE_BYTES <= IWARP_BUFFER_SIZE &&
	       batch->count + SPARE_VECTORS <= IWARP_VECTORS &&
	       batch->pending < SOFT_BYTES_PER_TURN;
}

static void add_vector(struct iwarp_batch *batch, void *base, size_t length)
{
	batch->vectors[batch->count++] = (struct iovec){ base, length };
	batch->pending += length;
}

/* Queues the next bytes of the batch's own buffer. */
static void queue_bytes(struct iwarp_batch *batch, uint32_t length)
{
	uint8_t *start = batch->bytes + batch->used;
	struct iovec *last = batch->count > batch->first ? &batch->vectors[batch->count - 1] : NULL;

	batch->used += length;
	if (last && (uint8_t *)last->iov_base + last->iov_len == start) {
		last->iov_len += length;
		batch->pending += length;
	} else {
		add_vector(batch, start, length);
	}
}

static bool is_tagged(const struct iwarp_frame *frame)
{
	return frame->opcode == RDMAP_WRITE || frame->opcode == RDMAP_READ_RESPONSE;
}

static uint32_t header_size(const struct iwarp_frame *frame)
{
	return is_tagged(frame) ? DDP_TAGGED_SIZE : DDP_UNTAGGED_SIZE;
}

static void put_header(struct iwarp_batch *batch, const struct iwarp_frame *frame)
{
	uint8_t *bytes = batch->bytes + batch->used;

	yd_put_be16(bytes, (uint16_t)(header_size(frame) - MPA_LENGTH_SIZE + frame->length));
	bytes[DDP_CONTROL] = (uint8_t)((is_tagged(frame) ? DDP_TAGGED : 0) |
				       (frame->last ? DDP_LAST : 0) | DDP_VERSION);
	bytes[RDMAP_CONTROL] = RDMAP_VERSION | frame->opcode;
	yd_put_be32(bytes + DDP_STAG, frame->stag);
	if (is_tagged(frame)) {
		yd_put_be64(bytes + DDP_TAGGED_OFFSET, frame->offset);
		return;
	}
	yd_put_be32(bytes + DDP_QUEUE, frame->queue);
	yd_put_be32(bytes + DDP_SEQUENCE, batch->sequences[frame->queue] + 1);
	yd_put_be32(bytes + DDP_MESSAGE_OFFSET, (uint32_t)frame->offset);
	batch->sequences[frame->queue] += frame->last;
}

/* Completes a frame whose payload is in place already. */
static void finish_frame(struct iwarp_link *iwarp, const struct iwarp_frame *frame)
{
	uint8_t *bytes = iwarp->batch.bytes + iwarp->batch.used;
	uint32_t size = header_size(frame) + frame->length;

	put_header(&iwarp->batch, frame);
	yd_put_le64(bytes + size, 0);
	size += mpa_trailer_size(size);
	if (iwarp->crc)
		yd_put_le32(bytes + size - MPA_CRC_SIZE, mpa_crc(bytes));
	queue_bytes(&iwarp->batch, size);
}

static uint8_t *payload_of(const struct iwarp_batch *batch, const struct iwarp_frame *frame)
{
	return batch->bytes + batch->used + header_size(frame);
}

void soft_iwarp_add_short(struct iwarp_link *iwarp, struct iwarp_frame frame, const void *payload)
{
	frame.last = true;
	if (payload)
		memcpy(payload_of(&iwarp->batch, &frame), payload, frame.length);
	finish_frame(iwarp, &frame);
}

bool soft_iwarp_add_ctl(struct iwarp_link *iwarp, enum iwarp_ctl_type type, uint64_t value)
{
	if (iwarp->batch.used + 4 * CTL_SIZE > IWARP_BUFFER_SIZE)
		return false;
	soft_iwarp_add_short(
		iwarp, (struct iwarp_frame){ .opcode = RDMAP_WRITE, .stag = type, .offset = value },
		NULL);
	return true;
}

static void add_zero_copy(struct iwarp_batch *batch, const struct iwarp_frame *frame, char *payload)
{
	put_header(batch, frame);
	queue_bytes(batch, header_size(frame));
	add_vector(batch, payload, frame->length);
	yd_put_le64(batch->bytes + batch->used, 0);
	queue_bytes(batch, mpa_trailer_size(header_size(frame) + frame->length));
	batch->zero_copy = true;
	batch->zero_copy_response |= frame->opcode == RDMAP_READ_RESPONSE;
}

/* Adds one frame of source, from *offset, which advances. frame.length is the bytes left. */
static enum soft_error add_data_frame(struct iwarp_link *iwarp, struct iwarp_frame frame,
				      const struct soft_sgl *source, uint32_t *offset)
{
	uint32_t left = frame.length;
	uint8_t *payload = payload_of(&iwarp->batch, &frame);
	struct soft_piece piece = { 0 };
	enum soft_error err = SOFT_OK;
	bool zero_copy;

	frame.length = YD_MIN(left, iwarp->payload_max);
	/* An unreliable request completes at once, so its buffer cannot be kept. */
	zero_copy = frame.length >= ZERO_COPY_MIN && !iwarp->crc && !iwarp->tls &&
		    iwarp->link.service == SOFT_RELIABLE;
	if (zero_copy || (frame.length && frame.opcode == RDMAP_READ_RESPONSE))
		err = soft_sgl_piece(source, *offset, &piece);
	zero_copy = zero_copy && piece.memory && piece.length >= ZERO_COPY_MIN;
	if (zero_copy)
		frame.length = YD_MIN(frame.length, piece.length);
	else if (!err && piece.file)
		err = soft_file_transfer(&iwarp->link, piece.file, piece.position, payload,
					 frame.length, SOFT_FILE_READ_COPY);
	else if (!err && frame.length)
		err = soft_sgl_load(source, *offset, payload, frame.length);
	if (err)
		return err;
	frame.last = frame.length == left;
	frame.offset += *offset;
	*offset += frame.length;
	if (zero_copy)
		add_zero_copy(&iwarp->batch, &frame, piece.memory);
	else
		finish_frame(iwarp, &frame);
	return SOFT_OK;
}

static void reset_batch(struct iwarp_batch *batch)
{
	free(batch->spill);
	batch->spill = NULL;
	batch->used = batch->first = batch->count = 0;
	batch->pending = 0;
	batch->zero_copy = batch->zero_copy_response = false;
}

static void skip_sent_bytes(struct iwarp_batch *batch, size_t sent)
{
	batch->pending -= sent;
	while (sent >= batch->vectors[batch->first].iov_len)
		sent -= batch->vectors[batch->first++].iov_len;
	batch->vectors[batch->first].iov_base =
		(char *)batch->vectors[batch->first].iov_base + sent;
	batch->vectors[batch->first].iov_len -= sent;
}

/* Both return 0 once the whole batch has gone, -EAGAIN, or the socket's error. */
static int write_clear(struct iwarp_batch *batch, int fd)
{
	struct iovec *first = &batch->vectors[batch->first];
	const struct msghdr message = { .msg_iov = first,
					.msg_iovlen = batch->count - batch->first };
	long sent = message.msg_iovlen == 1 ? soft_sys_send(fd, first->iov_base, first->iov_len)
					    : soft_sys_sendmsg(fd, &message);

	if (sent < 0)
		return sent == -EINTR ? -EAGAIN : (int)sent;
	if ((size_t)sent == batch->pending)
		return 0;
	skip_sent_bytes(batch, (size_t)sent);
	return -EAGAIN;
}

/* Nothing is zero-copy, so the frames lie together in the batch's own buffer. */
static int write_sealed(struct iwarp_batch *batch, int fd, struct yd_cipher *tls)
{
	int rc = soft_tls_flush(tls, fd);

	if (!rc && batch->used) {
		rc = soft_tls_send(tls, fd, batch->bytes, batch->used);
		reset_batch(batch);
	}
	batch->pending = batch->used + soft_tls_unsent(tls);
	return rc;
}

bool soft_iwarp_write_batch(struct iwarp_link *iwarp)
{
	struct iwarp_batch *batch = &iwarp->batch;
	int fd = iwarp->link.watch.fd, rc;

	if (!batch->pending)
		return true;
	iwarp->link.needs_trim |= batch->used > IWARP_BUFFER_KEPT;
	rc = iwarp->tls ? write_sealed(batch, fd, iwarp->tls) : write_clear(batch, fd);
	if (rc == -EAGAIN)
		return false;
	reset_batch(batch);
	if (!rc)
		return true;
	if (rc == -ENOMEM || rc == -ELIBACC)
		soft_link_close(&iwarp->link, rc);
	/* The receiving side closes the link, after it has read what the peer had sent. */
	iwarp->tx.shut = true;
	shutdown(fd, SHUT_RDWR);
	return false;
}

static bool references_region(const struct iwarp_batch *batch, const struct soft_region *region)
{
	for (uint32_t i = batch->first; i < batch->count; i++) {
		uintptr_t base = (uintptr_t)batch->vectors[i].iov_base;

		if (base - region->base < region->length ||
		    region->base - base < batch->vectors[i].iov_len)
			return true;
	}
	return false;
}

/* A started frame must be finished, so the unsent bytes are copied out of the program's memory. */
void soft_iwarp_release_buffers(struct iwarp_link *iwarp, const struct soft_region *region)
{
	struct iwarp_batch *batch = &iwarp->batch;
	size_t size = 0;
	char *spill;

	if (!batch->zero_copy || (region && !references_region(batch, region)))
		return;
	spill = iwarp->link.closed ? NULL : malloc(batch->pending);
	for (uint32_t i = batch->first; spill && i < batch->count; i++) {
		soft_copy(spill + size, batch->vectors[i].iov_base, batch->vectors[i].iov_len);
		size += batch->vectors[i].iov_len;
	}
	reset_batch(batch);
	batch->spill = spill;
	if (spill) {
		add_vector(batch, spill, size);
	} else {
		iwarp->tx.shut = true;
		shutdown(iwarp->link.watch.fd, SHUT_RDWR);
	}
}

/* ---- What to send next: our requests, responses, and control messages ---- */

/*
 * A DDP header has no total length. A write above this size may take several frames, so a control
 * message announces its length, and the peer checks the whole range before it places any.
 */
#define ANNOUNCE_ABOVE 1024

static void acknowledge(struct iwarp_link *iwarp)
{
	struct soft_link *link = &iwarp->link;

	if (link->acknowledged == link->executed)
		return;
	if (link->foreign || soft_iwarp_add_ctl(iwarp, IWARP_CTL_ACKNOWLEDGE, link->executed))
		link->acknowledged = link->executed;
	iwarp->unacknowledged_bytes = 0;
}

static void add_atomic_response(struct iwarp_link *iwarp, const struct iwarp_response *response)
{
	uint8_t payload[ATOMIC_RESPONSE_SIZE];

	yd_put_be32(payload + ATOMIC_RESPONSE_ID, response->stag);
	yd_put_be64(payload + ATOMIC_RESPONSE_VALUE, response->offset);
	soft_iwarp_add_short(iwarp,
			     (struct iwarp_frame){ .opcode = RDMAP_ATOMIC_RESPONSE,
						   .queue = DDP_ATOMIC_RESPONSES,
						   .length = sizeof(payload) },
			     payload);
}

static enum soft_error add_read_response(struct iwarp_link *iwarp,
					 const struct iwarp_response *response)
{
	uint32_t *offset = &iwarp->tx.response_offset;
	const struct soft_sgl source = soft_responder_target_sgl(iwarp->link.qp, &response->source,
								 IBV_ACCESS_REMOTE_READ);
	const struct iwarp_frame frame = { .opcode = RDMAP_READ_RESPONSE,
					   .length = response->source.length - *offset,
					   .stag = response->stag,
					   .offset = response->offset };
	enum soft_error err = add_data_frame(iwarp, frame, &source, offset);

	if (err && err != SOFT_TRY_LATER)
		soft_responder_refuse(&iwarp->link, response->number, err);
	return err;
}

/* Returns false if no response can make progress now. */
static bool add_response_frame(struct iwarp_link *iwarp)
{
	struct iwarp_tx *tx = &iwarp->tx;
	const struct iwarp_response *response = &tx->responses[tx->first];
	struct soft_link *link = &iwarp->link;

	/* Only a yonder peer accepts a response in the middle of a request. */
	if (!tx->count || link->halted || (link->foreign && link->qp->sq.offset))
		return false;
	if (response->atomic) {
		add_atomic_response(iwarp, response);
	} else {
		enum soft_error err = add_read_response(iwarp, response);

		if (err || tx->response_offset != response->source.length)
			return err != SOFT_TRY_LATER;
	}
	/* A response acknowledges all that came before it. */
	if ((int32_t)(response->number + 1 - link->acknowledged) > 0)
		link->acknowledged = response->number + 1;
	tx->response_offset = 0;
	tx->first = --tx->count ? (tx->first + 1) % SOFT_MAX_READS : 0;
	return true;
}

void soft_iwarp_respond(struct iwarp_link *iwarp, const struct iwarp_response *response)
{
	struct iwarp_tx *tx = &iwarp->tx;

	tx->responses[(tx->first + tx->count++) % SOFT_MAX_READS] = *response;
	/* A short response is copied now, so that it holds up no later request. */
	if (batch_has_room(iwarp) && !tx->shut)
		add_response_frame(iwarp);
}

static void add_read(struct iwarp_link *iwarp, const struct soft_send_wqe *request)
{
	uint8_t payload[READ_REQUEST_SIZE];

	rdmap_put_read_request(payload, request->key, request->address, request->length);
	soft_iwarp_add_short(iwarp,
			     (struct iwarp_frame){ .opcode = RDMAP_READ_REQUEST,
						   .queue = DDP_READ_REQUESTS,
						   .length = sizeof(payload) },
			     payload);
}

static void add_atomic(struct iwarp_link *iwarp, const struct soft_send_wqe *request)
{
	bool adds = request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	uint8_t payload[ATOMIC_REQUEST_SIZE];

	rdmap_put_atomic_request(payload, soft_requester_sent_count(iwarp->link.qp), request->key,
				 request->address, adds, request->compare_add, request->swap);
	soft_iwarp_add_short(iwarp,
			     (struct iwarp_frame){ .opcode = RDMAP_ATOMIC_REQUEST,
						   .queue = DDP_READ_REQUESTS,
						   .length = sizeof(payload) },
			     payload);
}

static void add_immediate(struct iwarp_link *iwarp, const struct soft_send_wqe *request)
{
	bool solicited = request->flags & IBV_SEND_SOLICITED;
	uint8_t payload[IMMEDIATE_SIZE] = { 0 };

	memcpy(payload, &request->immediate, sizeof(request->immediate));
	soft_iwarp_add_short(iwarp,
			     (struct iwarp_frame){ .opcode = solicited ? RDMAP_IMMEDIATE_SOLICITED
								       : RDMAP_IMMEDIATE,
						   .queue = DDP_SENDS,
						   .length = sizeof(payload) },
			     payload);
}

/* GRH fields reuse IWARP_CTL_LENGTH: a datagram link has no writes, so older peers ignore it. */
static void announce_grh_fields(struct iwarp_link *iwarp, const struct soft_send_wqe *request)
{
	uint64_t fields = soft_grh_fields_encode(&request->destination);

	if (iwarp->tx.advertised_grh_fields != fields + 1 &&
	    soft_iwarp_add_ctl(iwarp, IWARP_CTL_LENGTH, fields))
		iwarp->tx.advertised_grh_fields = fields + 1;
}

static void announce_length(struct iwarp_link *iwarp, const struct soft_send_wqe *request)
{
	if (unlikely(iwarp->link.service == SOFT_DATAGRAM))
		announce_grh_fields(iwarp, request);
	if (soft_has_immediate(request->opcode))
		soft_iwarp_add_ctl(iwarp, IWARP_CTL_LENGTH_AND_IMMEDIATE,
				   (uint64_t)be32toh(request->immediate) << 32 | request->length);
	else if (request->opcode == IBV_WR_RDMA_WRITE && request->length > ANNOUNCE_ABOVE)
		soft_iwarp_add_ctl(iwarp, IWARP_CTL_LENGTH, request->length);
}

static struct iwarp_frame frame_of(const struct iwarp_link *iwarp,
				   const struct soft_send_wqe *request, uint32_t offset)
{
	struct iwarp_frame frame = { .length = request->length - offset };

	if (request->opcode == IBV_WR_RDMA_WRITE || request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
		frame.opcode = RDMAP_WRITE;
		/* An empty write needs no key, and must not be mistaken for a control message. */
		frame.stag = request->length ? request->key : 0;
		frame.offset = request->address;
	} else {
		frame.opcode =
			request->flags & IBV_SEND_SOLICITED ? RDMAP_SEND_SOLICITED : RDMAP_SEND;
		frame.queue = DDP_SENDS;
	}
	if (request->opcode == IBV_WR_SEND_WITH_INV) {
		frame.opcode = frame.opcode == RDMAP_SEND ? RDMAP_SEND_INVALIDATE
							  : RDMAP_SEND_SOLICITED_INVALIDATE;
		frame.stag = request->immediate;
	}
	/* A plain send does not use the STag, so it carries a datagram's Q_Key. */
	if (iwarp->link.service == SOFT_DATAGRAM)
		frame.stag = request->key;
	return frame;
}

/* Adds the next frame of a write or a send. Returns whether that was its last. */
static bool add_write_or_send(struct iwarp_link *iwarp, struct soft_send_wqe *request)
{
	struct soft_qp *qp = iwarp->link.qp;
	const struct soft_sgl source = soft_send_wqe_sgl(qp, request);
	uint32_t *offset = &qp->sq.offset;

	if (!*offset && !iwarp->link.foreign)
		announce_length(iwarp, request);
	if (add_data_frame(iwarp, frame_of(iwarp, request, *offset), &source, offset)) {
		request->status = IBV_WC_LOC_PROT_ERR;
		return false;
	}
	if (*offset != request->length)
		return false;
	if (request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		add_immediate(iwarp, request);
	return true;
}

/* Returns false if no request can make progress now. */
static bool add_request_frame(struct iwarp_link *iwarp)
{
	const struct soft_send_queue *sq;
	struct soft_send_wqe *request;
	struct iwarp_tx *tx = &iwarp->tx;
	uint8_t rnr_retry;

	if (iwarp->link.foreign && tx->response_offset)
		return false;
	request = soft_requester_peek(&iwarp->link);
	if (!request)
		return false;
	sq = &iwarp->link.qp->sq;
	if (!sq->offset && sq->next % SOFT_PREFETCH_REQUESTS == 0)
		soft_requester_prefetch(sq, sq->next, sq->head - sq->next, request->opcode);
	/*
	 * The acknowledgement goes first: this request may be the reply to a send of the peer's,
	 * which must complete before its reply arrives.
	 */
	rnr_retry = iwarp->link.qp->advertised_rnr_retry;
	acknowledge(iwarp);
	if (tx->restart_due)
		soft_iwarp_add_ctl(iwarp, IWARP_CTL_RESTART, 0);
	/* advertised_rnr_retry is the count plus 1, so that 0 can mean not set. */
	if (tx->advertised_rnr_retry != rnr_retry && !iwarp->link.foreign)
		soft_iwarp_add_ctl(iwarp, IWARP_CTL_RNR_RETRY, rnr_retry - 1U);
	tx->restart_due = false;
	tx->advertised_rnr_retry = rnr_retry;
	if (request->opcode == IBV_WR_RDMA_READ)
		add_read(iwarp, request);
	else if (soft_is_atomic(request->opcode))
		add_atomic(iwarp, request);
	else if (!add_write_or_send(iwarp, request))
		return true;
	soft_requester_sent(iwarp->link.qp, request);
	return true;
}

/* Writes the batch, and does what waited for all of it to be sent. Returns whether it all was. */
static bool write_out(struct iwarp_link *iwarp)
{
	struct iwarp_tx *tx = &iwarp->tx;
	struct soft_link *link = &iwarp->link;

	if (tx->shut || !soft_iwarp_write_batch(iwarp))
		return false;
	if (tx->shutting) {
		tx->shut = true;
		shutdown(link->watch.fd, SHUT_WR);
	}
	/* Plain iWARP has no acknowledgements: what TCP has taken is done. */
	if (link->foreign && !link->halted)
		soft_requester_acknowledge(link, soft_requester_sent_count(link->qp));
	return true;
}

/* Adds responses and requests in turn. Returns whether it stopped because the batch is full. */
static bool fill_batch(struct iwarp_link *iwarp)
{
	bool added = true;

	while (added && batch_has_room(iwarp)) {
		added = add_response_frame(iwarp);
		if (batch_has_room(iwarp))
			added |= add_request_frame(iwarp);
	}
	return added;
}

bool soft_iwarp_send(struct iwarp_link *iwarp)
{
	struct iwarp_tx *tx = &iwarp->tx;
	size_t moved = 0;

	tx->more = false;
	while (!tx->awaits_first_frame && !tx->shut) {
		bool full = fill_batch(iwarp);
		size_t pending = iwarp->batch.pending;
		bool written = pending && write_out(iwarp);

		/* Sealing makes the batch a little longer. */
		moved += pending - YD_MIN(pending, iwarp->batch.pending);
		tx->blocked = iwarp->batch.pending;
		/* A foreign peer's requests complete in write_out(), which may lift a fence. */
		if (!written || !(full || iwarp->link.foreign))
			break;
		tx->more = moved >= SOFT_BYTES_PER_TURN;
		if (tx->more)
			break;
	}
	return moved;
}

static void add_terminate(struct iwarp_link *iwarp, unsigned cause)
{
	uint8_t payload[TERMINATE_SIZE] = { 0 };

	yd_put_be16(payload, (uint16_t)cause);
	if (iwarp->batch.used + 2 * DDP_UNTAGGED_SIZE <= IWARP_BUFFER_SIZE)
		soft_iwarp_add_short(iwarp,
				     (struct iwarp_frame){ .opcode = RDMAP_TERMINATE,
							   .queue = DDP_TERMINATES,
							   .length = sizeof(payload) },
				     payload);
}

void soft_iwarp_terminate(struct iwarp_link *iwarp, enum terminate_cause cause)
{
	if (!iwarp->tx.shut && !iwarp->tx.shutting) {
		add_terminate(iwarp, cause);
		soft_iwarp_write_batch(iwarp);
	}
	soft_link_close(&iwarp->link, -EPROTO);
}

/* A yonder peer stays connected, as over RoCE. Plain iWARP can only end the stream. */
static bool add_refusal(struct iwarp_link *iwarp)
{
	static const uint16_t causes[] = {
		[SOFT_BAD_KEY] = TERMINATE_BAD_STAG,
		[SOFT_OUT_OF_BOUNDS] = TERMINATE_BOUNDS,
		[SOFT_ACCESS_DENIED] = TERMINATE_RIGHTS,
		[SOFT_IO_FAILED] = TERMINATE_CATASTROPHIC,
		[SOFT_TOO_LONG] = TERMINATE_TOO_LONG,
		[SOFT_MALFORMED] = TERMINATE_STREAM,
		[SOFT_RNR_EXCEEDED] = TERMINATE_NO_BUFFER,
	};
	const struct soft_link *link = &iwarp->link;
	bool is_ddp_error =
		iwarp->stream.frame.opcode == RDMAP_WRITE &&
		(link->refusal_cause == SOFT_BAD_KEY || link->refusal_cause == SOFT_OUT_OF_BOUNDS);

	if (!link->foreign)
		return soft_iwarp_add_ctl(iwarp, IWARP_CTL_REFUSE,
					  (uint64_t)link->refusal << 32 | link->refused_from);
	if (link->refusal_cause)
		add_terminate(iwarp,
			      causes[link->refusal_cause] | (is_ddp_error ? TERMINATE_IN_DDP : 0));
	iwarp->tx.shutting = true;
	return true;
}

void soft_iwarp_announce_disk_wait(struct soft_link *link)
{
	struct pollfd hang_up = { .fd = link->watch.fd, .events = POLLRDHUP };
	struct iwarp_link *iwarp = iwarp_link(link);

	/* Nothing is read meanwhile, so the end of the stream would go unnoticed. */
	if (iwarp->stream.awaits_disk && poll(&hang_up, 1, 0) > 0) {
		soft_link_close(link, 0);
		return;
	}
	iwarp->own_disk_waits += iwarp->stream.awaits_disk;
	if (link->foreign || iwarp->batch.pending || iwarp->tx.shut || iwarp->tx.shutting)
		return;
	soft_iwarp_add_ctl(iwarp, IWARP_CTL_ACKNOWLEDGE,
			   (uint64_t)ACKNOWLEDGE_DISK_WAIT << 32 | link->acknowledged);
	/* The link's next turn writes it, and watches the socket if that is full. */
	soft_timer_arm_earlier(&link->timer, 0);
}

void soft_iwarp_flush(struct soft_link *link)
{
	struct iwarp_link *iwarp = iwarp_link(link);
	struct iwarp_tx *tx = &iwarp->tx;

	if (tx->shut)
		return;
	/* Acknowledgements are cumulative, so none is added while the socket is full. */
	if (!iwarp->batch.pending || link->refusal)
		acknowledge(iwarp);
	if (iwarp->rx.rewind_due && soft_iwarp_add_ctl(iwarp, IWARP_CTL_REWIND, link->executed))
		iwarp->rx.rewind_due = false;
	if (link->refusal && !tx->refusal_sent && (link->halted || !tx->count))
		tx->refusal_sent = add_refusal(iwarp);
	if (iwarp->batch.pending || tx->shutting)
		write_out(iwarp);
}
