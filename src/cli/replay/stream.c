/* From a TCP stream to iWARP's messages. */
#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "cli/replay/script.h"
#include "soft/iwarp/wire.h"

static int append(struct replay_bytes *bytes, const void *more, size_t length)
{
	if (length > bytes->capacity - bytes->length) {
		size_t capacity = 2 * bytes->capacity + length;
		uint8_t *data = realloc(bytes->data, capacity);

		if (!data)
			return yd_fail_memory();
		bytes->data = data;
		bytes->capacity = capacity;
	}
	if (length)
		memcpy(bytes->data + bytes->length, more, length);
	bytes->length += length;
	return 0;
}

static int take_start(struct replay_connection *connection, enum replay_role role,
		      const uint8_t *frame, size_t size)
{
	struct replay_side *side = &connection->sides[role];
	uint8_t flags = frame[MPA_KEY_SIZE];
	size_t header = MPA_START_SIZE + (flags & MPA_ENHANCED ? MPA_ENHANCED_SIZE : 0);

	side->started = true;
	connection->crc |= (flags & MPA_CRC) != 0;
	connection->ignored = flags & MPA_REJECT;
	if (connection->ignored)
		return 0;
	if (flags & MPA_MARKERS)
		return yd_fail(-EBADMSG, "MPA's markers are not supported");
	if (size < header || size > MPA_START_SIZE + MPA_PRIVATE_MAX)
		return yd_fail(-EBADMSG, "an MPA start frame cannot have %zu bytes", size);
	return append(&side->private_data, frame + header, size - header);
}

static int take_send(struct replay_connection *connection, enum replay_role role,
		     const uint8_t *frame, size_t length)
{
	struct replay_side *side = &connection->sides[role];
	struct replay_message *message = &side->next;
	int rc;

	if (yd_get_be32(frame + DDP_MESSAGE_OFFSET) != message->length)
		return yd_fail(-EBADMSG, "a send goes on at offset %u, not %zu",
			       yd_get_be32(frame + DDP_MESSAGE_OFFSET), message->length);
	if (length > REPLAY_MESSAGE_MAX - message->length)
		return yd_fail(-EMSGSIZE, "a send is longer than the limit of 1 GiB");
	message->length += length;
	rc = append(&side->payloads, frame + DDP_UNTAGGED_SIZE, length);
	if (rc || !(frame[DDP_CONTROL] & DDP_LAST))
		return rc;
	message->after = replay_message_count(&connection->sides[!role]);
	rc = append(&side->messages, message, sizeof(*message));
	*message = (struct replay_message){ .offset = side->payloads.length };
	return rc;
}

static void take_write(struct replay_side *side, const uint8_t *frame, size_t length)
{
	uint32_t stag = yd_get_be32(frame + DDP_STAG);

	if (length || stag < SIGNAL_HELLO || stag >= SIGNAL_END) {
		side->one_sided += (frame[DDP_CONTROL] & DDP_LAST) != 0;
		side->next.has_immediate = false;
	} else if (stag == SIGNAL_LENGTH_AND_IMMEDIATE) {
		side->next.has_immediate = true;
		side->next.immediate = yd_get_be32(frame + DDP_TAGGED_OFFSET);
	}
}

static int take_frame(struct replay_connection *connection, enum replay_role role,
		      const uint8_t *frame)
{
	size_t size = MPA_LENGTH_SIZE + (size_t)yd_get_be16(frame);
	unsigned opcode = frame[RDMAP_CONTROL] & RDMAP_OPCODE_MASK;
	bool tagged = opcode == RDMAP_WRITE || opcode == RDMAP_READ_RESPONSE;
	size_t header = tagged ? DDP_TAGGED_SIZE : DDP_UNTAGGED_SIZE;

	if (connection->crc && !mpa_crc_holds(frame))
		return yd_fail(-EBADMSG, "a frame's CRC is wrong");
	if (size < header || opcode > RDMAP_ATOMIC_RESPONSE ||
	    tagged != !!(frame[DDP_CONTROL] & DDP_TAGGED) ||
	    (frame[DDP_CONTROL] & DDP_VERSION_MASK) != DDP_VERSION ||
	    (frame[RDMAP_CONTROL] & RDMAP_VERSION_MASK) != RDMAP_VERSION)
		return yd_fail(-EBADMSG, "a frame has no valid DDP and RDMAP header");
	if (opcode >= RDMAP_SEND && opcode <= RDMAP_SEND_SOLICITED_INVALIDATE)
		return take_send(connection, role, frame, size - header);
	if (opcode == RDMAP_WRITE)
		take_write(&connection->sides[role], frame, size - header);
	else if (opcode == RDMAP_READ_REQUEST || opcode == RDMAP_ATOMIC_REQUEST)
		connection->sides[role].one_sided++;
	return 0;
}

/* The size of the next frame, or 0 if it is not all there. */
static size_t next_size(struct replay_connection *connection, enum replay_role role,
			const uint8_t *frame, size_t length)
{
	const char *key = role == REPLAY_CLIENT ? MPA_REQUEST_KEY : MPA_REPLY_KEY;
	size_t size = 0;

	if (connection->sides[role].started)
		size = length < MPA_LENGTH_SIZE ? 0 : mpa_frame_size(frame);
	else if (memcmp(frame, key, YD_MIN(length, MPA_KEY_SIZE)) != 0)
		connection->ignored = true;
	else if (length >= MPA_START_SIZE)
		size = MPA_START_SIZE + (size_t)yd_get_be16(frame + MPA_KEY_SIZE + 2);
	return size <= length && !connection->ignored ? size : 0;
}

int replay_stream_take(struct replay_connection *connection, enum replay_role role,
		       const uint8_t *bytes, size_t length)
{
	struct replay_side *side = &connection->sides[role];
	struct replay_bytes *pending = &side->pending;
	int rc = append(pending, bytes, length);
	size_t done = 0;

	while (!rc && done < pending->length) {
		const uint8_t *frame = pending->data + done;
		size_t size = next_size(connection, role, frame, pending->length - done);

		if (!size)
			break;
		rc = side->started ? take_frame(connection, role, frame)
				   : take_start(connection, role, frame, size);
		done += size;
	}
	if (done) {
		pending->length -= done;
		memmove(pending->data, pending->data + done, pending->length);
	}
	return rc;
}
