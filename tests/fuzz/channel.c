/* A bare connection sends a channel's listener any hello, and then any frames and ring slots. */
#include "channel/nonblocking.h"
#include "channel/ring.h"
#include "core/ulp.h"
#include "mock.h"

#define SPACE (2 * YD_FRAME_MAX)
#define RECEIVES 24

enum { SERVICE = 1, COLLECTS = 2, RECEIVES_LATE = 4 };

struct scenario {
	struct yd_conn_options options;
	struct yd_listener *listener;
	struct yd_channel *channel;
	struct yd_conn *conn;
	void *message; /* that is being received */
	bool answered, closed;
};

static void on_ready(void *owner, struct yd_channel *channel)
{
}

static void on_message(void *owner, const void *message, size_t length)
{
	require(length <= YD_SERVICE_MESSAGE_MAX);
	free(copy_bytes((struct input){ message, length }));
}

static void on_closed(void *owner, int status)
{
}

static bool on_collect(void *owner, struct yd_buffered_msg *msg)
{
	bool more = msg->length % 4;

	free(msg);
	return more;
}

/* yd_channel_recv() would wait for the parts of a message, which only this thread could send. */
static void receive_all(struct scenario *scenario)
{
	size_t length;

	while (scenario->channel && !yd_channel_finish_recv(scenario->channel) &&
	       !yd_channel_peek(scenario->channel, 0, &length)) {
		require(length <= scenario->options.max_message);
		free(scenario->message);
		scenario->message = malloc(length);
		yd_channel_begin_recv(scenario->channel, scenario->message);
	}
}

/* Until the mock's start or send has been answered. */
static void await_answer(struct scenario *scenario)
{
	struct yd_conn_options accepting = scenario->options;

	accepting.nonblocking = true;
	for (scenario->answered = false; !scenario->answered && !scenario->closed;) {
		struct yd_event event;
		size_t count;

		require(!yd_queue_poll(scenario->options.queue, 1, WAIT_LIMIT_MS, &event, &count));
		require(count);
		if (event.type == YD_EVENT_REQUEST && !scenario->channel)
			yd_channel_accept(scenario->listener, &accepting, 0, &scenario->channel);
		if (event.user != scenario)
			continue;
		scenario->closed = event.type == YD_EVENT_CLOSED || event.status;
		scenario->answered = event.type == YD_EVENT_CONNECTED || event.tag;
	}
}

static void open_scenario(struct scenario *scenario, uint64_t flags)
{
	static const struct yd_service_ops ops[] = {
		{ on_ready, on_message, on_closed },
		{ on_ready, on_message, on_closed, .collect = on_collect },
	};
	struct yd_conn_options dialling = scenario->options;
	char address[YD_ADDRESS_MAX];

	if (flags & SERVICE)
		require(!yd_service_listen(ANY_PORT, &scenario->options, NULL,
					   &ops[!!(flags & COLLECTS)], scenario,
					   &scenario->listener));
	else
		require(!yd_channel_listen(ANY_PORT, &scenario->options, &scenario->listener));
	require(!yd_listener_address(scenario->listener, address));
	dialling.nonblocking = true;
	dialling.user = scenario;
	require(!yd_conn_create(address, &dialling, &scenario->conn));
}

/* Each store is a byte for the area, one for the offset in words, one for the length, and the
 * bytes. */
static void scribble(const yd_shared_area *area, struct input stores)
{
	struct yd_ring_memory *rings = area->own_data;
	void *const places[] = { area->own_control, area->peer_control, rings[0].slots,
				 rings[1].slots,    rings[0].data,	rings[1].data };

	while (stores.length) {
		char *place = places[take_number(&stores, 1) % ARRAY_LEN(places)];
		size_t offset = take_number(&stores, 1) * 4 % (sizeof(struct yd_ring_control) - 32);

		take_into(&stores, place + offset, take_number(&stores, 1) % 32);
	}
}

static void play(struct input input, bool scribbles)
{
	uint64_t flags = take_number(&input, 1);
	struct input hello = take_piece(&input);
	struct yd_context *context;
	struct scenario scenario = { mock_options(&context) };
	yd_shared_area area = { 0 };
	struct yd_region *region;
	uint8_t *memory;

	open_scenario(&scenario, flags);
	require(!yd_region_alloc(context, SPACE, NULL, &region, (void **)&memory));
	for (int i = 0; i < RECEIVES; i++)
		require(!yd_post_recv(scenario.conn, &(struct yd_span){ region, SPACE - 64, 64 }, 1,
				      0));
	scenario.closed = yd_conn_start(scenario.conn, hello.bytes, hello.length);
	await_answer(&scenario);
	scribbles = scribbles && !scenario.closed && yd_conn_open_shared_area(scenario.conn, &area);
	/* With more frames than receives, the last would wait for ever. */
	for (int i = 0; i < YD_RECEIVE_BUFFERS && input.length && !scenario.closed; i++) {
		struct input frame = take_piece(&input);
		struct yd_span span = { region, 0, YD_MIN(frame.length, SPACE - 64) };

		take_into(&frame, memory, span.length);
		scenario.closed = yd_post_send(scenario.conn, &span, 1, NULL, 0, 1);
		await_answer(&scenario);
		if (scribbles)
			scribble(&area, take_piece(&input));
		if (!(flags & RECEIVES_LATE))
			receive_all(&scenario);
	}
	yd_shared_area_close(&area);
	yd_conn_close(scenario.conn);
	receive_all(&scenario);
	require(!yd_context_destroy(context));
	free(scenario.message);
}

void fuzz_channel(struct input input)
{
	play(input, false);
}

/* After each frame comes a piece of stores into the shared area. */
void fuzz_ring(struct input input)
{
	play(input, true);
}

/* The first byte picks the format. The connection lasts, since importing does not change it. */
void fuzz_descriptor(struct input input)
{
	static struct yd_context *context;
	static struct scenario scenario;
	enum yd_descriptor_format format = take_number(&input, 1) % 4;
	struct yd_remote_info info = { .size = sizeof(info) };
	struct yd_remote *remote;
	int rc;

	if (!context) {
		scenario.options = mock_options(&context);
		open_scenario(&scenario, 0);
	}
	rc = yd_remote_import(scenario.conn, format, input.bytes, input.length, &remote);
	if (rc) {
		require(rc == -EBADMSG || rc == -EPROTONOSUPPORT || rc == -EINVAL);
		return;
	}
	require(!yd_remote_query(remote, &info) && !yd_remote_close(remote));
	require(info.access <= (YD_READ | YD_WRITE | YD_ATOMIC));
	require(info.durability == YD_BACKING_VOLATILE);
}
