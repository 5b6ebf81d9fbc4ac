/*
 * Users and the transport's thread exchange messages through queues under one lock. Only the thread
 * touches the channel, or the stream that takes its place.
 */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <xxhash.h>
#include <yonder/channel.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "base/util.h"
#include "base/wait.h"
#include "channel/service.h"
#include "copy/copy.h"
#include "copy/error_codes.h"
#include "copy/stream.h"
#include "copy/transport.h"
#include "core/options.h"
#include "core/ulp.h"
#include "crypto/keyring.h"

#define PAGE ((size_t)4096)
#define STRIDE (PAGE + YD_COPY_BATCH_MAX)
#define POOL_SIZE (YD_COPY_POOL_BATCHES * STRIDE)
#define SEND_QUEUE_MAX ((size_t)4 << 20)
/* How long a FAILURE message may wait behind batches that a busy peer has not received. */
#define FAILURE_SEND_MS 3000
/* More than a sink can have to answer about all the batches in flight. */
#define ANSWERS_MAX ((size_t)64 << 20)
/* The poll's time-out: while a message waits for a buffer, no event reports the peer's death. */
#define POLL_MS 250

/* A batch, an answer or a failure. Its header lies just before batch.bytes. */
struct message {
	struct yd_copy_batch batch;
	bool pooled; /* or else it is one allocation with its bytes */
};

struct yd_copy_transport {
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_copy_stream *stream; /* in place of the context, the queue and the channel */
	enum yd_link link;
	enum yd_protection protection;
	char peer[YD_ADDRESS_MAX];
	struct yd_credential *key;
	uint8_t *memory;
	struct message pool[YD_COPY_POOL_BATCHES];
	pthread_t thread;
	bool running;

	/* Only the transport's thread uses these. */
	struct yd_channel *channel;
	struct yd_conn *conn;
	struct yd_list posted;
	struct message *incoming; /* partly read from the stream */
	uint32_t sent, received;  /* these wrap */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t room, arrival;
	struct yd_list free_batches, send_queue, batches, answers;
	size_t send_queue_bytes, answer_bytes; /* heap bytes queued */
	bool expects_batches, closing;
	bool needs_buffer; /* the thread cannot receive until a user frees a buffer */
	struct yd_saved_error error;
	uint64_t failure_deadline; /* for sending a FAILURE message */
};

static struct message *message_at(struct yd_list *node)
{
	return node ? container_of(node, struct message, batch.link) : NULL;
}

static uint8_t *header_of(const struct message *message)
{
	return message->batch.bytes - YD_COPY_MSG_HEADER;
}

static size_t heap_bytes(const struct message *message)
{
	return message->pooled ? 0 : sizeof(*message) + YD_COPY_MSG_HEADER + message->batch.length;
}

static void wake_thread(struct yd_copy_transport *transport)
{
	if (transport->stream)
		yd_copy_stream_wake(transport->stream);
	else
		yd_queue_wake(transport->queue);
}

/* ---- Messages ---- */

/* Where libxxhash has this variant, it uses the widest vectors that the CPU has. */
extern __typeof__(XXH3_64bits_withSeed) XXH3_64bits_withSeed_dispatch __attribute__((weak));

static uint64_t message_hash(const struct message *message)
{
	const struct yd_copy_batch *batch = &message->batch;
	uint8_t kind = header_of(message)[1];

	if (XXH3_64bits_withSeed_dispatch)
		return XXH3_64bits_withSeed_dispatch(batch->bytes, batch->length, kind);
	return XXH3_64bits_withSeed(batch->bytes, batch->length, kind);
}

static void fill_header(struct message *message, enum yd_copy_msg_kind kind)
{
	uint8_t *header = header_of(message);

	header[0] = YD_COPY_VERSION;
	header[1] = (uint8_t)kind;
	yd_put_le16(header + 2, 0);
	yd_put_le64(header + 8, message_hash(message));
}

/* 0, or -EBADMSG. */
static int verify_hash(const struct yd_copy_transport *transport, const struct message *message)
{
	if (yd_get_le64(header_of(message) + 8) == message_hash(message))
		return 0;
	return yd_fail(-EBADMSG,
		       "data from %s was corrupted in transit; suspect the network or the memory "
		       "of either host",
		       transport->peer);
}

/* Not from the pool. NULL, with a message, for lack of memory. */
static struct message *alloc_message(size_t length)
{
	struct message *message = malloc(sizeof(*message) + YD_COPY_MSG_HEADER + length);

	if (!message) {
		yd_error_set("out of memory for a copy's message");
		return NULL;
	}
	message->batch.bytes = (uint8_t *)(message + 1) + YD_COPY_MSG_HEADER;
	message->batch.length = length;
	message->pooled = false;
	return message;
}

/* ---- Queues; the lock is held ---- */

/* A pooled batch goes to the front, since the one used last is the likeliest to be in the cache. */
static void recycle(struct yd_copy_transport *transport, struct message *message)
{
	if (message->pooled)
		yd_list_append(transport->free_batches.next, &message->batch.link);
	else
		free(message);
}

static void recycle_all(struct yd_copy_transport *transport, struct yd_list *list)
{
	for (struct yd_list *node; (node = yd_list_pop(list));)
		recycle(transport, message_at(node));
}

static void enqueue(struct yd_copy_transport *transport, struct message *message)
{
	transport->send_queue_bytes += heap_bytes(message);
	yd_list_append(&transport->send_queue, &message->batch.link);
}

static void set_failure(struct yd_copy_transport *transport, int status)
{
	/* To a receiver, -EAGAIN would mean a mere time-out. */
	yd_error_capture(&transport->error, status == -EAGAIN ? -EIO : status);
	transport->failure_deadline = yd_deadline(FAILURE_SEND_MS);
	pthread_cond_broadcast(&transport->room);
	pthread_cond_broadcast(&transport->arrival);
}

static void queue_failure_message(struct yd_copy_transport *transport)
{
	size_t length = strlen(transport->error.text);
	struct message *message = alloc_message(sizeof(uint32_t) + length);

	if (!message)
		return;
	yd_put_le32(message->batch.bytes, yd_copy_encode_errno(transport->error.status));
	memcpy(message->batch.bytes + sizeof(uint32_t), transport->error.text, length);
	fill_header(message, YD_COPY_MSG_FAILURE);
	enqueue(transport, message);
}

static void resume_receiving(struct yd_copy_transport *transport)
{
	if (transport->needs_buffer)
		wake_thread(transport);
	transport->needs_buffer = false;
}

static int await_arrival(struct yd_copy_transport *transport, const struct yd_list *list,
			 int timeout_ms)
{
	uint64_t deadline = yd_deadline(timeout_ms);

	while (!transport->error.status && yd_list_empty(list) &&
	       yd_cond_wait_until(&transport->arrival, &transport->lock, deadline))
		continue;
	if (!yd_list_empty(list))
		return 0;
	return transport->error.status ? yd_error_raise(&transport->error)
				       : yd_fail(-EAGAIN, "nothing has come yet");
}

/* ---- Failures ---- */

int yd_copy_transport_check(struct yd_copy_transport *transport)
{
	int rc;

	pthread_mutex_lock(&transport->lock);
	rc = yd_error_raise(&transport->error);
	pthread_mutex_unlock(&transport->lock);
	return rc;
}

int yd_copy_transport_fail(struct yd_copy_transport *transport, int status)
{
	pthread_mutex_lock(&transport->lock);
	if (!transport->error.status) {
		set_failure(transport, status);
		queue_failure_message(transport);
	}
	pthread_mutex_unlock(&transport->lock);
	wake_thread(transport);
	return status;
}

/* As yd_copy_transport_fail(), but the peer is not told, and what has arrived is kept. */
static void fail_locally(struct yd_copy_transport *transport, int status)
{
	pthread_mutex_lock(&transport->lock);
	if (!transport->error.status)
		set_failure(transport, status);
	pthread_mutex_unlock(&transport->lock);
}

/* ---- Sending ---- */

int yd_copy_transport_take(struct yd_copy_transport *transport, struct yd_copy_batch **batch)
{
	int rc;

	pthread_mutex_lock(&transport->lock);
	while (!(rc = yd_error_raise(&transport->error)) && yd_list_empty(&transport->free_batches))
		pthread_cond_wait(&transport->room, &transport->lock);
	if (!rc) {
		*batch = &message_at(yd_list_pop(&transport->free_batches))->batch;
		(*batch)->length = 0;
	}
	pthread_mutex_unlock(&transport->lock);
	return rc;
}

static int submit(struct yd_copy_transport *transport, struct message *message,
		  enum yd_copy_msg_kind kind)
{
	int rc;

	fill_header(message, kind);
	pthread_mutex_lock(&transport->lock);
	while (!(rc = yd_error_raise(&transport->error)) && !message->pooled &&
	       transport->send_queue_bytes > SEND_QUEUE_MAX)
		pthread_cond_wait(&transport->room, &transport->lock);
	if (rc)
		recycle(transport, message);
	else
		enqueue(transport, message);
	pthread_mutex_unlock(&transport->lock);
	if (!rc)
		wake_thread(transport);
	return rc;
}

int yd_copy_transport_send(struct yd_copy_transport *transport, struct yd_copy_batch *batch)
{
	return submit(transport, container_of(batch, struct message, batch), YD_COPY_MSG_BATCH);
}

int yd_copy_transport_answer(struct yd_copy_transport *transport, const void *answer, size_t length)
{
	struct message *message;

	if (length > YD_COPY_ANSWER_MAX)
		return yd_fail(-EMSGSIZE, "an answer of %zu bytes is too long", length);
	message = alloc_message(length);
	if (!message)
		return -ENOMEM;
	if (length)
		memcpy(message->batch.bytes, answer, length);
	return submit(transport, message, YD_COPY_MSG_ANSWER);
}

/* ---- Receiving ---- */

static int receive(struct yd_copy_transport *transport, struct yd_list *list, int timeout_ms,
		   struct message **out)
{
	struct message *message = NULL;
	int rc;

	pthread_mutex_lock(&transport->lock);
	rc = await_arrival(transport, list, timeout_ms);
	if (!rc) {
		message = message_at(yd_list_pop(list));
		transport->answer_bytes -= heap_bytes(message);
		if (!message->pooled)
			resume_receiving(transport);
	}
	pthread_mutex_unlock(&transport->lock);
	if (rc)
		return rc;
	rc = verify_hash(transport, message);
	if (!rc) {
		*out = message;
		return 0;
	}
	/* Fail the transport, and drop all that was received after the corrupted message. */
	pthread_mutex_lock(&transport->lock);
	set_failure(transport, rc);
	queue_failure_message(transport);
	recycle(transport, message);
	recycle_all(transport, &transport->batches);
	recycle_all(transport, &transport->answers);
	transport->answer_bytes = 0;
	pthread_mutex_unlock(&transport->lock);
	wake_thread(transport);
	return rc;
}

int yd_copy_transport_receive(struct yd_copy_transport *transport, int timeout_ms,
			      struct yd_copy_batch **batch)
{
	struct message *message;
	int rc = receive(transport, &transport->batches, timeout_ms, &message);

	if (!rc)
		*batch = &message->batch;
	return rc;
}

int yd_copy_transport_receive_answer(struct yd_copy_transport *transport, int timeout_ms,
				     uint8_t answer[YD_COPY_ANSWER_MAX], size_t *length)
{
	struct message *message;
	int rc = receive(transport, &transport->answers, timeout_ms, &message);

	if (rc)
		return rc;
	*length = message->batch.length;
	memcpy(answer, message->batch.bytes, *length);
	free(message);
	return 0;
}

void yd_copy_transport_release(struct yd_copy_transport *transport, struct yd_copy_batch *batch)
{
	if (!batch)
		return;
	pthread_mutex_lock(&transport->lock);
	recycle(transport, container_of(batch, struct message, batch));
	resume_receiving(transport);
	pthread_mutex_unlock(&transport->lock);
	pthread_cond_broadcast(&transport->room);
}

void yd_copy_transport_expect_batches(struct yd_copy_transport *transport)
{
	pthread_mutex_lock(&transport->lock);
	transport->expects_batches = true;
	pthread_mutex_unlock(&transport->lock);
}

/* ---- Creating and closing ---- */

static int create_pool(struct yd_copy_transport *transport)
{
	void *memory =
		mmap(NULL, POOL_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return yd_fail(-ENOMEM, "out of memory for a copy's buffers");
	transport->memory = memory;
	for (size_t i = 0; i < YD_COPY_POOL_BATCHES; i++) {
		transport->pool[i].batch.bytes = transport->memory + i * STRIDE + PAGE;
		transport->pool[i].pooled = true;
		recycle(transport, &transport->pool[i]);
	}
	return 0;
}

/* Uses a stream if there are options for one. */
static int create(const struct yd_copy_stream_options *stream, struct yd_copy_transport **out)
{
	struct yd_copy_transport *transport = calloc(1, sizeof(*transport));
	int rc;

	if (!transport)
		return yd_fail(-ENOMEM, "out of memory for a copy");
	pthread_mutex_init(&transport->lock, NULL);
	pthread_cond_init(&transport->room, NULL);
	pthread_cond_init(&transport->arrival, NULL);
	yd_list_init(&transport->posted);
	yd_list_init(&transport->free_batches);
	yd_list_init(&transport->send_queue);
	yd_list_init(&transport->batches);
	yd_list_init(&transport->answers);
	rc = create_pool(transport);
	if (!rc)
		rc = stream ? yd_copy_stream_create(stream, &transport->stream)
			    : yd_context_create(NULL, &transport->context);
	if (!rc && !stream)
		rc = yd_queue_create(transport->context, &transport->queue);
	if (rc)
		yd_copy_transport_close(transport);
	else
		*out = transport;
	return rc;
}

int yd_copy_transport_create(struct yd_copy_transport **out)
{
	return create(NULL, out);
}

enum yd_link yd_copy_transport_link(const struct yd_copy_transport *transport)
{
	return transport->link;
}

enum yd_protection yd_copy_transport_protection(const struct yd_copy_transport *transport)
{
	return transport->protection;
}

const char *yd_copy_transport_peer(const struct yd_copy_transport *transport)
{
	return transport->peer;
}

void yd_copy_transport_close(struct yd_copy_transport *transport)
{
	if (!transport)
		return;
	if (transport->running) {
		pthread_mutex_lock(&transport->lock);
		transport->closing = true;
		pthread_mutex_unlock(&transport->lock);
		wake_thread(transport);
		pthread_join(transport->thread, NULL);
	}
	yd_context_destroy(transport->context);
	yd_copy_stream_destroy(transport->stream);
	recycle_all(transport, &transport->posted);
	recycle_all(transport, &transport->send_queue);
	recycle_all(transport, &transport->answers);
	if (transport->memory)
		munmap(transport->memory, POOL_SIZE);
	yd_credential_release(transport->key);
	pthread_cond_destroy(&transport->arrival);
	pthread_cond_destroy(&transport->room);
	pthread_mutex_destroy(&transport->lock);
	free(transport);
}

static int protocol_error(const struct yd_copy_transport *transport, const char *what)
{
	return yd_fail(-EPROTO, "the peer at %s sent %s", transport->peer, what);
}

static void free_message(struct yd_copy_transport *transport, struct message *message)
{
	if (message->pooled)
		yd_copy_transport_release(transport, &message->batch);
	else
		free(message);
}

/* ---- The thread: sending ---- */

/*
 * If the channel has ended, the peer's FAILURE message may yet be received, and is a better cause.
 */
static void send_failed(struct yd_copy_transport *transport, int status)
{
	if (status != -EPIPE && !yd_conn_has_ended(transport->conn))
		fail_locally(transport, status);
}

static struct message *next_to_send(struct yd_copy_transport *transport)
{
	struct yd_list *node;

	pthread_mutex_lock(&transport->lock);
	node = yd_list_pop(&transport->send_queue);
	pthread_mutex_unlock(&transport->lock);
	return message_at(node);
}

static void free_sent(struct yd_copy_transport *transport, struct message *message)
{
	if (!message->pooled) {
		pthread_mutex_lock(&transport->lock);
		transport->send_queue_bytes -= heap_bytes(message);
		pthread_cond_broadcast(&transport->room);
		pthread_mutex_unlock(&transport->lock);
	}
	free_message(transport, message);
}

static void post_messages(struct yd_copy_transport *transport)
{
	for (struct message *message; (message = next_to_send(transport));) {
		int rc;

		yd_put_le32(header_of(message) + 4, transport->sent);
		rc = yd_channel_post_send(transport->channel, header_of(message),
					  YD_COPY_MSG_HEADER + message->batch.length, 0,
					  (uintptr_t)message);
		if (rc == -EAGAIN) {
			pthread_mutex_lock(&transport->lock);
			yd_list_append(transport->send_queue.next, &message->batch.link);
			pthread_mutex_unlock(&transport->lock);
			return;
		}
		transport->sent++;
		if (rc) {
			send_failed(transport, rc);
			free_sent(transport, message);
		} else {
			yd_list_append(&transport->posted, &message->batch.link);
		}
	}
}

static void finish_send(struct yd_copy_transport *transport, const struct yd_event *event)
{
	struct message *message = (struct message *)(uintptr_t)event->tag;

	if (event->status)
		send_failed(transport, yd_fail(event->status, "cannot send to %s: %s",
					       transport->peer, strerror(-event->status)));
	yd_list_remove(&message->batch.link);
	free_sent(transport, message);
}

/* ---- The thread: receiving ---- */

/*
 * Gets a buffer for the next message; -EAGAIN until a user frees one. A sink cannot tell a batch
 * from an answer by its length, so it always takes a pooled buffer.
 */
static int get_receive_buffer(struct yd_copy_transport *transport, size_t length,
			      struct message **message)
{
	bool pooled, full;

	pthread_mutex_lock(&transport->lock);
	pooled = transport->expects_batches;
	full = transport->answer_bytes > ANSWERS_MAX ||
	       (pooled && yd_list_empty(&transport->free_batches));
	transport->needs_buffer = full;
	if (pooled && !full)
		*message = message_at(yd_list_pop(&transport->free_batches));
	pthread_mutex_unlock(&transport->lock);
	if (full)
		return -EAGAIN;
	if (!pooled)
		*message = alloc_message(length);
	if (!*message)
		return -ENOMEM;
	(*message)->batch.length = length;
	return 0;
}

static int check_header(struct yd_copy_transport *transport, const struct message *message)
{
	const uint8_t *header = header_of(message);

	if (header[0] != YD_COPY_VERSION)
		return protocol_error(transport,
				      "another version of the copy protocol; use one release at "
				      "both ends");
	if (header[1] < YD_COPY_MSG_BATCH || header[1] > YD_COPY_MSG_FAILURE ||
	    yd_get_le16(header + 2) || yd_get_le32(header + 4) != transport->received++)
		return protocol_error(transport, "a message whose header is corrupted");
	if (header[1] == YD_COPY_MSG_BATCH ? !message->pooled
					   : message->batch.length > YD_COPY_ANSWER_MAX)
		return protocol_error(transport, "a message that is out of place");
	return 0;
}

static int receive_failure(struct yd_copy_transport *transport, const struct message *message)
{
	const struct yd_copy_batch *batch = &message->batch;
	int rc = verify_hash(transport, message);
	uint32_t code;

	if (rc)
		return rc;
	if (batch->length < sizeof(code))
		return protocol_error(transport, "a failure without a cause");
	code = yd_get_le32(batch->bytes);
	rc = yd_copy_decode_errno(code);
	if (rc == -EPIPE) /* which would mean that the peer has closed in good order */
		rc = -EIO;
	fail_locally(transport, yd_fail(rc, "%s reports: %.*s", transport->peer,
					(int)(batch->length - sizeof(code)),
					(const char *)batch->bytes + sizeof(code)));
	return 0;
}

/* Takes ownership of the message. */
static void deliver(struct yd_copy_transport *transport, struct message *message)
{
	bool wanted;

	pthread_mutex_lock(&transport->lock);
	wanted = !transport->error.status && !transport->closing;
	if (wanted) {
		transport->answer_bytes += heap_bytes(message);
		yd_list_append(message->pooled ? &transport->batches : &transport->answers,
			       &message->batch.link);
	}
	pthread_mutex_unlock(&transport->lock);
	if (wanted)
		pthread_cond_broadcast(&transport->arrival);
	else
		free_message(transport, message);
}

/* Delivers an answer that arrived in a pooled buffer, which is needed for batches. */
static int deliver_unpooled(struct yd_copy_transport *transport, const struct message *message)
{
	struct message *copy = alloc_message(message->batch.length);

	if (!copy)
		return -ENOMEM;
	memcpy(header_of(copy), header_of(message), YD_COPY_MSG_HEADER + copy->batch.length);
	deliver(transport, copy);
	return 0;
}

/* Takes ownership of the message. */
static int dispatch(struct yd_copy_transport *transport, struct message *message)
{
	uint8_t kind = header_of(message)[1];
	int rc = check_header(transport, message);

	if (!rc && kind == (message->pooled ? YD_COPY_MSG_BATCH : YD_COPY_MSG_ANSWER)) {
		deliver(transport, message);
		return 0;
	}
	if (!rc)
		rc = kind == YD_COPY_MSG_FAILURE ? receive_failure(transport, message)
						 : deliver_unpooled(transport, message);
	free_message(transport, message);
	return rc;
}

/* -EAGAIN if there is no room; the channel's own failures are left for the next peek. */
static int receive_message(struct yd_copy_transport *transport, size_t length)
{
	struct message *message = NULL;
	int rc;

	if (length < YD_COPY_MSG_HEADER || length > YD_COPY_MSG_HEADER + YD_COPY_BATCH_MAX)
		return protocol_error(transport, "a message of a length that no copy has");
	rc = get_receive_buffer(transport, length - YD_COPY_MSG_HEADER, &message);
	if (rc)
		return rc;
	if (!yd_channel_recv(transport->channel, length, 0, header_of(message), &length))
		return dispatch(transport, message);
	free_message(transport, message);
	return 0;
}

/* 1 if a message was taken, 0 if none can be, or the channel's failure. */
static int receive_next(struct yd_copy_transport *transport)
{
	const struct yd_conn_attr *attr = yd_conn_attr(transport->conn);
	size_t length;
	int rc = yd_channel_peek(transport->channel, 0, &length);

	if (rc)
		return rc == -EAGAIN ? 0 : rc;
	/*
	 * After a failure nothing is received; the thread only tries to send the FAILURE message.
	 */
	rc = yd_copy_transport_check(transport) ? -EAGAIN : receive_message(transport, length);
	if (!rc)
		return 1;
	if (rc != -EAGAIN)
		yd_copy_transport_fail(transport, rc);
	return attr->status ? yd_fail(attr->status, "%s", attr->reason) : 0;
}

/* ---- The thread: its loop ---- */

static bool is_finished(struct yd_copy_transport *transport)
{
	bool drained, finished;

	pthread_mutex_lock(&transport->lock);
	drained = yd_list_empty(&transport->send_queue) && yd_list_empty(&transport->posted);
	finished = transport->error.status ? drained || yd_now() > transport->failure_deadline
					   : drained && transport->closing;
	pthread_mutex_unlock(&transport->lock);
	return finished;
}

static void *transport_thread(void *argument)
{
	struct yd_copy_transport *transport = argument;
	int rc = 0;

	while (!rc && !is_finished(transport)) {
		struct yd_event events[32];
		size_t count;

		post_messages(transport);
		rc = receive_next(transport);
		/* A last message that could not be posted brings no event to wait for. */
		if (!rc && is_finished(transport))
			break;
		if (rc >= 0)
			rc = yd_queue_poll(transport->queue, ARRAY_LEN(events), rc ? 0 : POLL_MS,
					   events, &count);
		for (size_t i = 0; !rc && i < count; i++)
			if (events[i].type == YD_EVENT_DONE)
				finish_send(transport, &events[i]);
	}
	if (rc)
		fail_locally(transport, rc);
	yd_channel_close(transport->channel);
	return NULL;
}

static int start_thread(struct yd_copy_transport *transport)
{
	int rc = yd_channel_conn(transport->channel, &transport->conn);

	if (rc)
		return rc;
	transport->link = yd_conn_attr(transport->conn)->link;
	transport->protection = yd_conn_attr(transport->conn)->protection;
	yd_address_format(&yd_conn_attr(transport->conn)->peer, transport->peer);
	rc = yd_thread_start("yonder-cp-net", transport_thread, transport, &transport->thread);
	transport->running = !rc;
	return rc;
}

static const struct yd_conn_options *set_channel_options(const struct yd_copy_transport *transport,
							 struct yd_conn_options *options)
{
	options->queue = transport->queue;
	options->nonblocking = false;
	options->max_message = YD_COPY_MSG_HEADER + YD_COPY_BATCH_MAX;
	return options;
}

int yd_copy_transport_connect(struct yd_copy_transport *transport, const char *address,
			      const struct yd_conn_options *given)
{
	struct yd_conn_options options;
	int rc = yd_conn_options_read(given, &options);

	if (!rc)
		rc = yd_copy_service_connect(address, set_channel_options(transport, &options),
					     &transport->channel);
	return rc ? rc : start_thread(transport);
}

int yd_copy_transport_accept(struct yd_copy_transport *transport, struct yd_listener *listener,
			     int timeout_ms)
{
	struct yd_conn_options options = yd_listener_attr(listener)->options;
	int rc = yd_channel_accept(listener, set_channel_options(transport, &options), timeout_ms,
				   &transport->channel);

	if (rc)
		return rc;
	transport->key = yd_credential_hold(yd_channel_credential(transport->channel));
	return start_thread(transport);
}

const struct yd_credential *yd_copy_transport_key(const struct yd_copy_transport *transport)
{
	return transport->key;
}

/* ---- The thread, over a stream ---- */

/* The one message that is partly written waits in the posted list. */
static void write_messages(struct yd_copy_transport *transport)
{
	for (;;) {
		struct message *message = message_at(yd_list_pop(&transport->posted));

		if (!message) {
			message = next_to_send(transport);
			if (!message)
				return;
			yd_put_le32(header_of(message) + 4, transport->sent++);
		}
		if (!yd_copy_stream_send(transport->stream, header_of(message),
					 YD_COPY_MSG_HEADER + message->batch.length)) {
			yd_list_append(&transport->posted, &message->batch.link);
			return;
		}
		free_sent(transport, message);
	}
}

/* Takes at most one message. *ready is false while a message waits for a buffer. */
static int read_message(struct yd_copy_transport *transport, bool *ready)
{
	size_t length;
	int rc = yd_copy_stream_peek(transport->stream, &length);

	*ready = true;
	if (!rc && !transport->incoming) {
		rc = get_receive_buffer(transport, length - YD_COPY_MSG_HEADER,
					&transport->incoming);
		*ready = rc != -EAGAIN;
	}
	if (!rc)
		rc = yd_copy_stream_receive(transport->stream, header_of(transport->incoming));
	if (rc)
		return rc == -EAGAIN ? 0 : rc;
	rc = dispatch(transport, transport->incoming);
	transport->incoming = NULL;
	if (rc)
		yd_copy_transport_fail(transport, rc);
	return 0;
}

static void *stream_thread(void *argument)
{
	struct yd_copy_transport *transport = argument;
	bool ready;
	int rc;

	do {
		write_messages(transport);
		rc = read_message(transport, &ready);
		if (!rc && is_finished(transport)) {
			yd_copy_stream_end(transport->stream);
			break;
		}
		if (!rc)
			rc = yd_copy_stream_wait(transport->stream, ready);
	} while (!rc);
	if (rc)
		fail_locally(transport, rc);
	if (transport->incoming)
		free_message(transport, transport->incoming);
	return NULL;
}

int yd_copy_connect_stream(const struct yd_copy_stream_options *options,
			   struct yd_copy_transport **out)
{
	struct yd_copy_transport *transport;
	int rc = create(options, &transport);

	if (rc)
		return rc;
	snprintf(transport->peer, sizeof(transport->peer), "%s", options->peer);
	rc = yd_thread_start("yonder-cp-net", stream_thread, transport, &transport->thread);
	transport->running = !rc;
	if (rc)
		yd_copy_transport_close(transport);
	else
		*out = transport;
	return rc;
}
