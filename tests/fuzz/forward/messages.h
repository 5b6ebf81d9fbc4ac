/* What the forwarding targets share: a mock channel, and messages from a few bytes of input. */
#ifndef YD_TESTS_FUZZ_FORWARD_MESSAGES_H
#define YD_TESTS_FUZZ_FORWARD_MESSAGES_H

#include "../fuzz.h"
#include "forward/definitions.h"

#define RING_SIZE 4096

void fuzz_forward_compute(struct input input);
void fuzz_forward_io(struct input input);

struct buffer {
	uint8_t *bytes;
	size_t length;
};

/* Adds @length bytes, or zeros if @bytes is NULL. Returns where they are until the next change. */
void *buffer_append(struct buffer *buffer, const void *bytes, size_t length);
void buffer_clear(struct buffer *buffer);

struct queued_message {
	struct queued_message *next;
	struct buffer content;
	bool notified; /* it has had its event */
};

/* It stands in for a struct yd_channel. */
struct mock_channel {
	struct queued_message *first;
	/* Gets each message that the library sends. */
	int (*sent)(struct mock_channel *channel, const struct yd_forward_msg *msg, size_t length);
	/* Called if the library finds no message. Queues one, or returns an error. May be NULL. */
	int (*refill)(int timeout_ms);
};

/* Queues an empty message for the library, which the caller fills in. */
struct buffer *queue_message(struct mock_channel *channel);
void drop_messages(struct mock_channel *channel);

/* Usually one byte, for a small number or one at the edge of a type. */
int64_t take_value(struct input *input);
void take_name(struct input *input, char *name, size_t size);
/* Appends a definition, which need not be valid, with an attribute's values if they are few. */
void take_definition(struct input *input, struct buffer *list);
/* A message of any kind and length, with @list as one of its possible bodies. */
void take_message(struct input *input, const struct buffer *list, struct buffer *message);

/* Requires 0, or a negative status with a message that can be printed. Returns @rc. */
int checked(int rc);

#endif
