/* The store's protocol: any requests to a real server, and any replies to a real client. */
#include <fcntl.h>
#include <unistd.h>
#include <yonder/commit.h>

#include "base/error.h"
#include "core/ulp.h"
#include "mock.h"
#include "store/client/client.h"

#define AT_TYPE 1
#define AT_ID 4

struct mock {
	struct yd_channel *channel;
	struct input replies;
	uint32_t awaited;
	bool answered, closed;
};

static void on_ready(void *owner, struct yd_channel *channel)
{
	((struct mock *)owner)->channel = channel;
}

static void on_closed(void *owner, int status)
{
	((struct mock *)owner)->closed = true;
}

/* ---- Requests ---- */

static void on_reply(void *owner, const void *message, size_t length)
{
	struct mock *mock = owner;
	struct yd_reply reply;

	require(!yd_reply_decode(message, length, &reply));
	require(!reply.status || reply.payload_length);
	mock->answered |= reply.id == mock->awaited;
}

static bool has_news(void *owner)
{
	return ((struct mock *)owner)->answered || ((struct mock *)owner)->closed;
}

static void ask(struct mock *mock, struct yd_queue *queue, uint8_t *request, size_t length)
{
	bool waits = true;

	if (length >= AT_ID + sizeof(uint32_t)) {
		yd_put_le32(request + AT_ID, ++mock->awaited);
		/* These are answered late, or never. */
		waits = request[AT_TYPE] != YD_REQUEST_CLOSE &&
			request[AT_TYPE] != YD_REQUEST_STAGING_CLOSE &&
			request[AT_TYPE] != YD_REQUEST_LOCK &&
			request[AT_TYPE] != YD_REQUEST_COMMIT_PART;
	}
	mock->answered = false;
	if (yd_service_send(mock->channel, request, length, NULL, 0))
		return;
	yd_service_post_batched(mock->channel);
	require(!waits || !yd_queue_wait(queue, has_news, mock, WAIT_LIMIT_MS));
}

static struct yd_server *start_server(bool read_only)
{
	static uint64_t memory[64];
	const char *path = fresh_directory();
	int root = open(path, O_DIRECTORY | O_CLOEXEC);
	struct yd_server *server;

	put_file(root, "a", memory, sizeof(memory));
	close(root);
	require(!yd_server_start(ANY_PORT,
				 YD_OPTIONS(yd_server_options, .directory = path,
					    .key_file = mock_key_file(), .read_only = read_only,
					    .link = YD_LINK_SHM, .timeout_ms = WAIT_LIMIT_MS,
					    .max_open = 8, .quota = 1 << 20),
				 &server));
	require(!yd_server_share(server, "m", memory, sizeof(memory), YD_ACCESS_ALL));
	return server;
}

void fuzz_request(struct input input)
{
	static const struct yd_service_ops ops = { on_ready, on_reply, on_closed };
	struct yd_server *server = start_server(take_number(&input, 1) == 1);
	uint8_t hello[YD_REQUEST_SIZE] = { YD_STORE_VERSION, YD_REQUEST_HELLO };
	struct yd_context *context;
	struct yd_conn_options options = mock_options(&context);
	char address[YD_ADDRESS_MAX];
	struct mock mock = { 0 };

	require(!yd_server_address(server, address));
	require(!yd_service_connect(address, &options, &ops, &mock, &mock.channel));
	while (input.length && !mock.closed) {
		struct input piece = take_piece(&input);
		uint8_t *request = copy_bytes(piece);

		ask(&mock, options.queue, request, piece.length);
		free(request);
	}
	ask(&mock, options.queue, hello, sizeof(hello));
	require(!yd_context_destroy(context) && !yd_server_stop(server));
	require_confined();
}

/* ---- Replies ---- */

/* A reply's id counts from its request's, and the type 255 stands for the request's. */
static void on_request(void *owner, const void *message, size_t length)
{
	struct mock *mock = owner;
	struct yd_request request;
	bool answered = false;

	require(!yd_request_decode(message, length, &request));
	while (request.type != YD_REQUEST_CLOSE && !answered && mock->replies.length) {
		struct input piece = take_piece(&mock->replies);
		uint8_t *reply = copy_bytes(piece);

		if (piece.length >= YD_REPLY_SIZE) {
			reply[AT_TYPE] =
				reply[AT_TYPE] == UINT8_MAX ? request.type : reply[AT_TYPE];
			answered = reply[AT_TYPE] && !yd_get_le32(reply + AT_ID);
			yd_put_le32(reply + AT_ID, yd_get_le32(reply + AT_ID) + request.id);
		}
		yd_service_send(mock->channel, reply, piece.length, NULL, 0);
		free(reply);
	}
	if (request.type == YD_REQUEST_CLOSE || answered)
		return;
	yd_service_post_batched(mock->channel);
	yd_service_fail(mock->channel, yd_fail(-ECONNRESET, "the input has ended"));
}

static int visit(void *context, const struct yd_peer_list_entry *entry)
{
	require(memchr(entry->text, 0, sizeof(entry->text)));
	return 0;
}

static void call_remote(struct yd_remote *remote, uint64_t call)
{
	static uint8_t bytes[3 * YD_STAGING_MIN];
	/* Data that is long enough for a staging buffer, if the region is. */
	size_t length = yd_remote_setup(remote)->info.length < sizeof(bytes) ? 16 : sizeof(bytes);
	struct yd_lock *lock;
	uint64_t old;

	if (call == 0)
		yd_read(remote, 0, length, bytes);
	else if (call == 1)
		yd_write(remote, 0, bytes, length);
	else if (call == 2)
		yd_fetch_add(remote, 0, 1, &old);
	else if (call == 3)
		yd_flush(remote, 0, length, YD_DURABLE);
	else if (call == 4)
		yd_commit((struct yd_change[]){ { remote, 0, bytes, 8 },
						{ remote, 8, bytes, YD_MAX(length / 8, 8) } },
			  2);
	else if (!yd_lock_acquire(remote, YD_EXCLUSIVE, 0, &lock))
		yd_lock_release(lock);
}

static void call_client(struct yd_client *client, uint64_t call)
{
	uint64_t figures[YD_STAT_COUNT];
	struct yd_entry entries[3];
	struct yd_remote *remote;
	size_t count;

	if (call == 0 && !yd_client_list(client, NULL, ARRAY_LEN(entries), entries, &count))
		require(count <= ARRAY_LEN(entries));
	else if (call == 1)
		yd_client_remove(client, "a");
	else if (call == 2)
		yd_client_stats(client, figures);
	else if (call == 3)
		yd_client_list_peers(client, visit, NULL);
	else if (call >= 4 && !yd_client_open(client, "a", NULL, &remote))
		call_remote(remote, call - 4);
}

/* Two bytes pick the client's calls. */
void fuzz_reply(struct input input)
{
	static const struct yd_service_ops ops = { on_ready, on_request, on_closed };
	uint64_t first = take_number(&input, 1) % 10, second = take_number(&input, 1) % 10;
	struct yd_context *context;
	struct yd_conn_options options = mock_options(&context);
	struct mock mock = { .replies = input };
	char address[YD_ADDRESS_MAX];
	struct yd_listener *listener;
	struct yd_client *client;

	require(!yd_service_listen(ANY_PORT, &options, NULL, &ops, &mock, &listener));
	require(!yd_listener_address(listener, address));
	if (!yd_client_connect(address, &options, &client)) {
		call_client(client, first);
		call_client(client, second);
	}
	require(!yd_context_destroy(context));
}
