#include "messages.h"

#include <yonder/channel.h>

#define VALUES_MAX 512 /* bytes of an attribute */

void *buffer_append(struct buffer *buffer, const void *bytes, size_t length)
{
	uint8_t *added;

	buffer->bytes = realloc(buffer->bytes, buffer->length + length + 1);
	require(buffer->bytes);
	added = buffer->bytes + buffer->length;
	buffer->length += length;
	return bytes ? memcpy(added, bytes, length) : memset(added, 0, length);
}

void buffer_clear(struct buffer *buffer)
{
	free(buffer->bytes);
	*buffer = (struct buffer){ 0 };
}

int checked(int rc)
{
	require(rc <= 0);
	if (rc)
		require_printable(yd_forward_last_error());
	return rc;
}

/* ---- The channel, by the linker's --wrap ---- */

struct buffer *queue_message(struct mock_channel *channel)
{
	struct queued_message **end = &channel->first;

	while (*end)
		end = &(*end)->next;
	*end = calloc(1, sizeof(**end));
	require(*end);
	buffer_append(&(*end)->content, NULL, 0);
	return &(*end)->content;
}

static void drop_first(struct mock_channel *channel)
{
	struct queued_message *message = channel->first;

	channel->first = message->next;
	buffer_clear(&message->content);
	free(message);
}

void drop_messages(struct mock_channel *channel)
{
	while (channel->first)
		drop_first(channel);
}

int __wrap_yd_channel_peek(struct mock_channel *channel, int timeout_ms, size_t *length)
{
	int rc = !channel->first && channel->refill ? channel->refill(timeout_ms) : -EAGAIN;

	if (!channel->first)
		return rc;
	*length = channel->first->content.length;
	return 0;
}

int __wrap_yd_channel_recv(struct mock_channel *channel, size_t capacity, int timeout_ms,
			   void *message, size_t *length)
{
	size_t found;
	int rc = __wrap_yd_channel_peek(channel, timeout_ms, &found);

	if (!channel->first)
		return rc;
	if (found > capacity)
		return -EMSGSIZE;
	memcpy(message, channel->first->content.bytes, found);
	*length = found;
	drop_first(channel);
	return 0;
}

int __wrap_yd_channel_send(struct mock_channel *channel, const void *message, size_t length)
{
	require(length >= sizeof(struct yd_forward_msg));
	return channel->sent(channel, message, length);
}

const char *__wrap_yd_last_error(void)
{
	return "the mock channel failed";
}

/* ---- Input ---- */

int64_t take_value(struct input *input)
{
	static const int64_t edges[] = {
		255,	   256,	      RING_SIZE,	RING_SIZE + 8,	  1 << 28,
		INT32_MAX, INT32_MIN, UINT32_MAX,	(int64_t)1 << 32, (int64_t)1 << 61,
		INT64_MAX, INT64_MIN, (int64_t)1 << 62, (int64_t)1 << 31,
	};
	int64_t code = (int64_t)take_number(input, 1);

	if (code < 0xe8)
		return code % 0x28;
	if (code < 0xf6)
		return edges[code - 0xe8];
	if (code < 0xf8)
		return (int64_t)take_number(input, code == 0xf6 ? 2 : 8);
	return code - 0x100;
}

void take_name(struct input *input, char *name, size_t size)
{
	size_t code = take_number(input, 1);

	memset(name, 0, size);
	if (code < 0x80)
		name[0] = (char)('a' + code % 8);
	else if (code < 0xc0)
		memcpy(name, YD_FILL_VALUE, sizeof(YD_FILL_VALUE));
	else if (code < 0xf0)
		take_into(input, name, code % 8);
	else
		memset(name, 'n', size - (0xff - code));
}

void take_definition(struct input *input, struct buffer *list)
{
	struct yd_definition definition = { .kind = (uint32_t)take_number(input, 1) % 6 };
	size_t size;

	take_name(input, definition.name, sizeof(definition.name));
	definition.type = (int32_t)take_value(input);
	definition.var = (int32_t)take_value(input);
	definition.length = take_value(input);
	definition.ndims = (int32_t)take_value(input);
	for (int i = 0; i < YD_MIN(definition.ndims, YD_FORWARD_DIMS_MAX); i++)
		definition.dims[i] = (int32_t)take_value(input);
	buffer_append(list, &definition, sizeof(definition));
	size = (size_t)definition.length * yd_type_size(definition.type);
	if (definition.kind == YD_DEFINE_ATT && size <= VALUES_MAX)
		take_into(input, buffer_append(list, NULL, yd_padded(size)), size);
}

void take_message(struct input *input, const struct buffer *list, struct buffer *message)
{
	struct yd_forward_msg msg = { .kind = (uint32_t)take_value(input) };
	struct yd_forward_error error;
	struct input piece;
	size_t cut;

	msg.file = (uint32_t)take_value(input);
	msg.value = (uint64_t)take_value(input);
	buffer_append(message, &msg, sizeof(msg));
	switch (take_number(input, 1) % 4) {
	case 1:
		buffer_append(message, list->bytes, list->length);
		break;
	case 2:
		error.status = (int32_t)take_value(input);
		memset(error.text, (int)take_number(input, 1), sizeof(error.text));
		buffer_append(message, &error, sizeof(error));
		break;
	case 3:
		piece = take(input, take_number(input, 1));
		buffer_append(message, piece.bytes, piece.length);
		break;
	default:
		break;
	}
	cut = take_number(input, 1);
	if (cut >= 0xe0)
		message->length -= YD_MIN(message->length, 0x100 - cut);
}
