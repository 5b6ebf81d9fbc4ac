/* The store's protocol: any requests to a real server, and any replies to a real client. */
#include <fcntl.h>
#include <unistd.h>
#include <yonder/commit.h>

#include "base/error.h"
#include "core/ulp.h"
#include "crypto/keyring.h"
#include "mock.h"
#include "store/client/client.h"
#include "store/server/attach.h"

#define AT_TYPE 1
#define AT_FLAGS 2
#define AT_ID 4
#define REGION 512

static const uint8_t zeros[REGION];

struct mock {
	struct yd_channel *channel;
	struct input replies;
	uint32_t awaited;
	bool answered, refused, closed;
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
	if (reply.id == mock->awaited) {
		mock->answered = true;
		mock->refused = reply.status;
	}
}

static bool has_news(void *owner)
{
	return ((struct mock *)owner)->answered || ((struct mock *)owner)->closed;
}

/* A server is slow to start, so it serves the next input too unless this one may have changed it.
 */
static struct {
	struct yd_server *server;
	const char *path;
	uint64_t mode;
	bool changed;
} served;

static bool may_change(const uint8_t *request)
{
	switch (request[AT_TYPE]) {
	case YD_REQUEST_OPEN:
		return request[AT_FLAGS] & YD_CREATE;
	case YD_REQUEST_HELLO:
	case YD_REQUEST_CLOSE:
	case YD_REQUEST_LIST:
	case YD_REQUEST_LIST_BELOW:
	case YD_REQUEST_READ:
	case YD_REQUEST_FIND:
	case YD_REQUEST_STATS:
	case YD_REQUEST_PEER_LIST:
	case YD_REQUEST_STAGING_OPEN:
	case YD_REQUEST_STAGING_CLOSE:
		return false;
	default:
		return true;
	}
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
	mock->answered = mock->refused = false;
	if (yd_service_send(mock->channel, request, length, NULL, 0))
		return;
	yd_service_post_batched(mock->channel);
	require(!waits || !yd_queue_wait(queue, has_news, mock, WAIT_LIMIT_MS));
	served.changed |= length >= YD_REQUEST_SIZE && !mock->refused && may_change(request);
}

/* The first byte of an input. Any other value gives the client all rights. */
enum { ALL_RIGHTS, READ_ONLY_SERVER, PREFIX_KEY, READ_ONLY_KEY, MODES };

/* As from a keys file. NULL if the mode has none. */
static struct yd_keyring *load_keys(uint64_t mode)
{
	struct yd_credential *key;
	struct yd_keyring *keys;

	if (mode != PREFIX_KEY && mode != READ_ONLY_KEY)
		return NULL;
	require(!yd_credential_load(mock_key_file(), "k", mode == READ_ONLY_KEY,
				    mode == PREFIX_KEY ? "d" : NULL, &key));
	require(!yd_keyring_create(&keys) && !yd_keyring_set(keys, &key, 1));
	yd_credential_release(key);
	return keys;
}

static struct yd_server *start_server(const char *path, uint64_t mode)
{
	static uint64_t memory[REGION / sizeof(uint64_t)];
	int root = open(path, O_DIRECTORY | O_CLOEXEC);
	struct yd_keyring *keys = load_keys(mode);
	struct yd_server *server;

	put_file(root, "a", zeros, REGION);
	close(root);
	require(!yd_server_start_with(
		ANY_PORT,
		YD_OPTIONS(yd_server_options, .directory = path, .key_file = mock_key_file(),
			   .read_only = mode == READ_ONLY_SERVER, .link = YD_LINK_SHM,
			   .timeout_ms = WAIT_LIMIT_MS, .max_open = 8, .quota = 1 << 20),
		keys, NULL, &server));
	yd_keyring_release(keys);
	require(!yd_server_share(server, "m", memory, sizeof(memory), YD_ACCESS_ALL));
	return server;
}

static void require_unchanged(const char *path)
{
	int root = open(path, O_DIRECTORY | O_CLOEXEC), fd = openat(root, "a", O_CLOEXEC);
	uint8_t bytes[REGION + 1];

	require(read(fd, bytes, sizeof(bytes)) == REGION && !memcmp(bytes, zeros, REGION));
	close(fd);
	close(root);
}

static void stop_server(void)
{
	require(!served.server || !yd_server_stop(served.server));
	served.server = NULL;
}

static void ensure_server(uint64_t mode)
{
	bool is_first = !served.path;

	if (served.server && served.mode == mode)
		return;
	stop_server();
	served.path = fresh_directory();
	served.server = start_server(served.path, mode);
	served.mode = mode;
	served.changed = false;
	if (is_first)
		atexit(stop_server);
}

void fuzz_request(struct input input)
{
	static const struct yd_service_ops ops = { on_ready, on_reply, on_closed };
	uint64_t mode = take_number(&input, 1);
	uint8_t hello[YD_REQUEST_SIZE] = { YD_STORE_VERSION, YD_REQUEST_HELLO };
	struct yd_context *context;
	struct yd_conn_options options = mock_options(&context);
	char address[YD_ADDRESS_MAX];
	struct mock mock = { 0 };

	ensure_server(mode < MODES ? mode : ALL_RIGHTS);
	require(!yd_server_address(served.server, address));
	require(!yd_service_connect(address, &options, &ops, &mock, &mock.channel));
	while (input.length && !mock.closed) {
		struct input piece = take_piece(&input);
		uint8_t *request = copy_bytes(piece);

		ask(&mock, options.queue, request, piece.length);
		free(request);
	}
	ask(&mock, options.queue, hello, sizeof(hello));
	require(!yd_context_destroy(context));
	if (served.changed)
		stop_server();
	if (served.mode != ALL_RIGHTS || !served.changed)
		require_unchanged(served.path);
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

static int visit_name(void *context, const struct yd_listing_entry *entry)
{
	require(strlen(entry->name) == entry->name_length);
	return 0;
}

static void visit_change(void *context, uint64_t offset, uint64_t length)
{
}

static void call_remote(struct yd_remote *remote, uint64_t call)
{
	static uint8_t bytes[3 * YD_STAGING_MIN];
	/* Data that is long enough for a staging buffer, if the region is. */
	size_t length = yd_remote_setup(remote)->info.length < sizeof(bytes) ? 16 : sizeof(bytes);
	struct yd_lock *lock;
	uint64_t old = UINT64_MAX;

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
	else if (call == 5 && !yd_lock_acquire(remote, YD_EXCLUSIVE, 0, &lock))
		yd_lock_release(lock);
	else if (call == 6)
		yd_remote_find_data(remote, 0, &old);
	else if (call == 7)
		yd_remote_find_changes(remote, &old, visit_change, NULL);
}

#define CALLS 20

static void call_client(struct yd_client *client, uint64_t call)
{
	uint64_t figures[YD_STAT_COUNT];
	struct yd_entry entries[3];
	struct yd_key_info key;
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
	else if (call >= 4 && call < 12 && !yd_client_open(client, "a", NULL, &remote))
		call_remote(remote, call - 4);
	else if (call == 12)
		yd_client_snapshot(client, "a", "b");
	else if (call == 13)
		yd_client_resize(client, "a", 1, 0);
	else if (call == 14)
		yd_client_rename(client, "a", "b", 0);
	else if (call == 15)
		yd_client_list_prefix(client, "d", NULL, ARRAY_LEN(entries), entries, &count);
	else if (call == 16)
		yd_client_list_below(client, "d", true, visit_name, NULL);
	else if (call == 17)
		yd_client_remove_tree(client, "d");
	else if (call == 18)
		yd_client_describe_key(client, &key);
	else if (call == 19)
		yd_client_open_lock_only(client, "a", NULL, &remote);
}

/* Two bytes pick the client's calls. */
void fuzz_reply(struct input input)
{
	static const struct yd_service_ops ops = { on_ready, on_request, on_closed };
	uint64_t first = take_number(&input, 1) % CALLS, second = take_number(&input, 1) % CALLS;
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
