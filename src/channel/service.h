/*
 * What channel/ offers the layer above: a second stream of messages on a channel, with credits of
 * its own, so that neither it nor the user's stream holds up the other. Nothing here waits, except
 * yd_service_connect() without options->nonblocking.
 *
 * A service's client and a plain listener refuse each other, as do the reverse.
 */
#ifndef YD_CHANNEL_SERVICE_H
#define YD_CHANNEL_SERVICE_H

#include <stddef.h>
#include <yonder/channel.h>

#include "base/list.h"

struct yd_credential;
struct yd_keyring;

/* The longest message on the service stream, whatever options->max_message is. */
#define YD_SERVICE_MESSAGE_MAX (1U << 20)

/* A message that is held outside any frame, to be freed with free(). */
struct yd_buffered_msg {
	struct yd_list node;
	size_t length;
	union {
		uint64_t done; /* in a backlog: the bytes that have been sent */
		void *sender;  /* for the service that has collected it */
	};
	uint8_t bytes[];
};

/*
 * Callbacks run inside the queue's poll or one of its blocking calls, never from within
 * yd_service_send() or yd_service_fail(). They may send and fail, but must not wait. Only closed()
 * may call yd_channel_close(), which does not wait once a channel has closed.
 */
struct yd_service_ops {
	/*
	 * The peer is authenticated. On a listener the channel is now the service's to close, and
	 * yd_service_attach() gives it an owner other than the listener's.
	 */
	void (*ready)(void *owner, struct yd_channel *channel);
	/* A whole message, 8-byte aligned, which is borrowed until the callback returns. */
	void (*message)(void *owner, const void *message, size_t length);
	/*
	 * The last callback; status is 0 if the peer closed in order, and yd_error_text() is the
	 * reason. A dead or silent peer ends here. A listener never reports a peer that was not
	 * ready; a client reports every failure unless yd_service_connect() itself returns it.
	 */
	void (*closed)(void *owner, int status);
	/* May be NULL. The channel is being freed, by yd_channel_close() or with its queue. */
	void (*release)(void *owner);
	/*
	 * May be NULL. Takes over each message of the user's stream, and returns whether it wants
	 * more. If not, only those under way come until yd_service_resume(), or the channel's end.
	 */
	bool (*collect)(void *owner, struct yd_buffered_msg *msg);
	/* May be NULL. All that yd_service_send_user() had to queue is on its way. */
	void (*drained)(void *owner);
	/* May be NULL. As message(), for one that is taken while the connection is ending. */
	void (*late_message)(void *owner, const void *message, size_t length);
};

/*
 * As yd_channel_listen(), but peers go to ops->ready(), and reach only what is registered for them.
 * Neither it nor its channels put any event on the queue. Close it with yd_listener_close().
 * keys, unless it is NULL, replaces the options' key file, and peers on shm then need a key too.
 */
int yd_service_listen(const char *address, const struct yd_conn_options *options,
		      struct yd_keyring *keys, const struct yd_service_ops *ops, void *owner,
		      struct yd_listener **listener);

/* Listens at one more address, with the options, service, keys and throttle of first. */
int yd_service_listen_beside(struct yd_listener *first, const char *address,
			     struct yd_listener **listener);

/* As yd_channel_connect(), with the same events for the user. */
int yd_service_connect(const char *address, const struct yd_conn_options *options,
		       const struct yd_service_ops *ops, void *owner, struct yd_channel **out);

/* At a listener: the peer's key, for the channel's life; NULL if it needed none. */
struct yd_credential *yd_channel_credential(const struct yd_channel *channel);

void yd_service_attach(struct yd_channel *channel, void *owner);

/*
 * Sends header and payload as one message, behind every write that the connection has started.
 * Both are copied, and queued for as long as the peer gives no credit. Returns 0, -EMSGSIZE,
 * -ENOMEM or the status of the failed channel; never -EAGAIN.
 */
int yd_service_send(struct yd_channel *channel, const void *header, size_t header_length,
		    const void *payload, size_t payload_length);

#define YD_SERVICE_HEADER_MAX 64

/*
 * As yd_service_send(), but never allocates: the payload is borrowed until yd_service_borrows() is
 * false or the connection has ended. Call it only if yd_service_backlog() is 0; the connection's
 * operations are resumed when it returns to 0.
 */
int yd_service_send_borrowed(struct yd_channel *channel, const void *header, size_t header_length,
			     const void *payload, size_t payload_length);
bool yd_service_borrows(const struct yd_channel *channel);

/* Messages travel together, at the end of the post or the poll. Outside both, this sends them. */
void yd_service_post_batched(struct yd_channel *channel);

/* Bytes of memory held by the service's messages that wait for credit. */
size_t yd_service_backlog(const struct yd_channel *channel);

/* Sends on the user's stream, on which nothing else may send. It needs no flush. */
int yd_service_send_user(struct yd_channel *channel, const void *message, size_t length);
size_t yd_service_user_backlog(const struct yd_channel *channel);

/* Has collect() called again, maybe from within this call. */
void yd_service_resume(struct yd_channel *channel);

/* Fails the channel with yd_error_text() as its reason; closed() follows from the poll. */
void yd_service_fail(struct yd_channel *channel, int status);

/*
 * ---- Copy channels ----
 *
 * Plain channels whose hello asks for a file copy. They can share a service's port and key, and no
 * other listener takes them by mistake.
 */

struct yd_copy_acceptor {
	/*
	 * A copy's client has authenticated. This runs in the poll of the listener's queue, and
	 * must take the channel with yd_channel_accept(), on another queue and without waiting.
	 */
	void (*accept)(struct yd_copy_acceptor *acceptor, struct yd_listener *listener);
};

/* As yd_channel_connect(). */
int yd_copy_service_connect(const char *address, const struct yd_conn_options *options,
			    struct yd_channel **channel);

/*
 * Before the listener's first poll. A service's listener needs an acceptor, and takes copies
 * beside its clients. A plain one has none, and takes copies alone.
 */
void yd_listener_accept_copies(struct yd_listener *listener, struct yd_copy_acceptor *acceptor);

#endif
