/*
 * Receiving and closing for a caller that never blocks in the library, such as Python. None of
 * these calls polls. One that gives -EAGAIN is worth repeating after the channel's next event.
 */
#ifndef YD_CHANNEL_NONBLOCKING_H
#define YD_CHANNEL_NONBLOCKING_H

#include <stdbool.h>
#include <yonder/channel.h>

/*
 * Call it before the others. A posted send then sets the peer's messages aside as a blocking one
 * does, and YD_EVENT_MESSAGE may come more than once for a message.
 */
void yd_channel_never_block(struct yd_channel *channel);

/* As yd_channel_peek(). */
int yd_channel_next_length(struct yd_channel *channel, size_t *length);
/* Begins to receive that message, and borrows the buffer until yd_channel_finish_recv() is over. */
void yd_channel_begin_recv(struct yd_channel *channel, void *message);
/* 0 once the buffer has the message, -EAGAIN, or the status of the failed connection. */
int yd_channel_finish_recv(struct yd_channel *channel);

/* Does the waiting of yd_channel_close(), and gives its result or -EAGAIN. Frees nothing. */
int yd_channel_shut_down(struct yd_channel *channel);

#endif
