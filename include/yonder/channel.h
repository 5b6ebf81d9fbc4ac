/*
 * Channels: authenticated messages of any size, on the best link that reaches the peer.
 *
 * Messages arrive whole, once and in order, and after the effects of every write posted before
 * them on the channel's connection. A channel belongs to the thread that owns its queue.
 *
 * Except between processes of one user on shared memory, both ends prove that they hold the same
 * key before either sees the channel. TCP between hosts is encrypted; see enum yd_encrypt.
 *
 * A peer that is killed, stopped or cut off fails the channel within options->timeout_ms; a silence
 * of half that time may be enough. One that only makes no call is alive, and is waited for without
 * limit; so is a stopped one on the hardware link, where its adapter answers for it.
 */
#ifndef YONDER_CHANNEL_H
#define YONDER_CHANNEL_H

#include <yonder/core.h>

#ifdef __cplusplus
extern "C" {
#endif

struct yd_channel;

/**
 * yd_channel_listen() - listen for channels
 *
 * @address is HOST[:PORT]; port 0 picks one, which yd_listener_address() tells. Peers are
 * challenged while the listener's queue is polled or yd_channel_accept() waits, and none can delay
 * another. YD_EVENT_REQUEST reports each that has proved the key; the others are never seen.
 * Close it with yd_listener_close(), which leaves accepted channels open.
 * Return: 0, or
 * -EADDRINUSE the port is taken
 * -ENODEV     the hardware link is forced, and @address has no adapter
 * -EINVAL, -ENOENT, -EACCES and the like for a key file that cannot be used
 */
YD_API int yd_channel_listen(const char *address, const struct yd_conn_options *options,
			     struct yd_listener **listener);

/**
 * yd_channel_accept() - take the next authenticated peer of a yd_channel_listen() listener
 *
 * @options are taken as by yd_listener_accept(), but the key and the link are the listener's. The
 * channel can be used at once. If options->nonblocking is set, YD_EVENT_CONNECTED follows too.
 * Return: 0, or -EAGAIN if none came within @timeout_ms; that can follow YD_EVENT_REQUEST, if the
 * peer has given up or was accepted before the event was polled.
 */
YD_API int yd_channel_accept(struct yd_listener *listener, const struct yd_conn_options *options,
			     int timeout_ms, struct yd_channel **channel);

/**
 * yd_channel_connect() - connect to a yd_channel_listen() listener, and wait to be accepted
 *
 * With options->nonblocking it returns at once, and YD_EVENT_CONNECTED or YD_EVENT_CLOSED follows.
 * Return: 0, or
 * -ECONNREFUSED nobody listens, the listener does not allow the link, or one end requires
 *               encryption and the other cannot give it
 * -EACCES       the two ends hold different keys
 * -EPROTO       what answered is no channel listener, or speaks another version
 * -ENODEV       the hardware link is forced, and one end has no adapter
 * -ETIMEDOUT    no answer in time
 * -EINVAL       options->nonblocking is set, but options->queue is not
 */
YD_API int yd_channel_connect(const char *address, const struct yd_conn_options *options,
			      struct yd_channel **channel);

/**
 * yd_channel_conn() - borrow the connection under a channel, to query, export and import
 *
 * It lasts until yd_channel_close(), and is not the caller's to close.
 * Return: 0, or -ENOTCONN before YD_EVENT_CONNECTED or YD_EVENT_CLOSED.
 */
YD_API int yd_channel_conn(struct yd_channel *channel, struct yd_conn **conn);

/**
 * yd_channel_send() - send a message from any buffer
 *
 * As with send(2), success means that the message is on its way and the buffer is free. It waits
 * while the peer is behind with receiving; a message above 32 KiB may wait until the peer takes
 * it. Meanwhile it sets the peer's messages aside, until they reach 64 MiB, so both ends may send
 * that much before they receive. Beyond it they would wait for each other without limit.
 * Return: 0, or
 * -EMSGSIZE the peer's max_message, 1 GiB by default, is smaller; nothing was sent
 * -EPIPE    the peer has closed the channel
 * or the status of the failed connection.
 */
YD_API int yd_channel_send(struct yd_channel *channel, const void *message, size_t length);

/**
 * yd_channel_post_send() - post a message from any buffer
 *
 * The buffer is borrowed until YD_EVENT_DONE, which means what success of yd_channel_send() does.
 * Small messages posted with YD_MORE travel together. A message above 32 KiB may be left for the
 * peer to read: an adapter copies it to a buffer that stays registered or, above 4 MiB, registers
 * it for the transfer. A message is never delivered if an earlier operation failed before it began.
 * Return: 0, -EAGAIN if the connection's depth is used up, or as yd_channel_send().
 */
YD_API int yd_channel_post_send(struct yd_channel *channel, const void *message, size_t length,
				unsigned flags, uint64_t tag);

/**
 * yd_channel_recv() - receive the next message into any buffer
 *
 * @timeout_ms limits the wait for a message to be there. The rest of a large one then comes from
 * the peer into @message, however long that takes. YD_EVENT_MESSAGE reports the next message and
 * its length; the one after it is reported once that is received. Messages that arrived before the
 * channel closed are all reported before YD_EVENT_CLOSED, and can still be received after it. A
 * large one that has been reported is lost if the connection fails before its rest has come.
 * Return: 0, or
 * -EAGAIN   none came in time
 * -EMSGSIZE it is longer than @capacity, and stays queued; yd_channel_peek() gives its length
 * -EPIPE    the peer has closed the channel, and all its messages have been received
 * or the status of the failed connection.
 */
YD_API int yd_channel_recv(struct yd_channel *channel, size_t capacity, int timeout_ms,
			   void *message, size_t *length);

/**
 * yd_channel_peek() - wait for the next message and give its length, leaving it queued
 *
 * Return: as yd_channel_recv().
 */
YD_API int yd_channel_peek(struct yd_channel *channel, int timeout_ms, size_t *length);

/**
 * yd_channel_close() - close a channel and its connection
 *
 * Waits, within the time-out, until the peer's device has every message whose send has succeeded.
 * Sends that have not completed may be dropped. The channel is freed whatever the result.
 * Return: 0, or -ETIMEDOUT if the peer fell silent during that wait.
 */
YD_API int yd_channel_close(struct yd_channel *channel);

#ifdef __cplusplus
}
#endif

#endif
