/*
 * The incoming byte stream of an iWARP link: reads the socket, checks each frame's header, and
 * places its payload where rx.c says. Parsing can pause and resume at any byte.
 */
#include "soft/iwarp/state.h"
#include "soft/verbs/dma.h"
#include "soft/verbs/file_io.h"
#include "soft/verbs/requester.h"
#include "soft/verbs/sys.h"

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
	    !soft_iwarp_begin_frame(iwarp, frame, bytes + header_size(bytes)))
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
	uint32_t *offset = length ? soft_iwarp_payload_sink(iwarp, &sgl) : NULL;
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
		soft_iwarp_fail_placement(iwarp, err);
	stream->start += length;
	stream->payload_left -= length;
	if (stream->payload_left)
		return NEEDS_BYTES;
	soft_iwarp_end_frame(iwarp, &stream->frame);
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
	offset = soft_iwarp_payload_sink(iwarp, &sgl);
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
