/* Each end checks for itself what the other sends: here the other is not the library. */
#include <stdlib.h>

#include "channel/service.h"
#include "core/ulp.h"
#include "server_fixture.h"
#include "store/client/client.h"
#include "store/protocol.h"

#define WAIT_LIMIT_MS 30000

/* A bare service channel, with the last message that came. */
struct wire {
	struct yd_channel *channel;
	struct yd_queue *queue;
	bool arrived, closed;
	size_t length;
	uint8_t message[YD_REPLY_SIZE + YD_PAYLOAD_MAX];
};

static struct wire wire;

static void on_ready(void *owner, struct yd_channel *channel)
{
	(void)owner;
	wire.channel = channel;
}

static void on_message(void *owner, const void *message, size_t length)
{
	(void)owner;
	wire.length = YD_MIN(length, sizeof(wire.message));
	memcpy(wire.message, message, wire.length);
	wire.arrived = true;
}

static void on_closed(void *owner, int status)
{
	(void)owner;
	(void)status;
	wire.closed = true;
}

static const struct yd_service_ops wire_ops = { .ready = on_ready,
						.message = on_message,
						.closed = on_closed };

static bool has_event(void *unused)
{
	(void)unused;
	return wire.arrived || wire.closed;
}

/* False if the channel closed instead. */
static bool await_message(void)
{
	bool arrived;

	assert_ok(yd_queue_wait(wire.queue, has_event, NULL, WAIT_LIMIT_MS));
	arrived = wire.arrived;
	wire.arrived = false;
	return arrived;
}

static struct yd_conn *connect_wire(const struct fixture *fixture)
{
	struct yd_conn *conn = NULL;

	wire.closed = false;
	assert_ok(yd_service_connect(fixture->address, NULL, &wire_ops, NULL, &wire.channel));
	assert_ok(yd_channel_conn(wire.channel, &conn));
	wire.queue = yd_conn_attr(conn)->queue;
	return conn;
}

static struct yd_reply ask(const struct yd_request *request)
{
	uint8_t header[YD_REQUEST_SIZE];
	struct yd_reply reply;

	yd_request_encode(request, header);
	assert_ok(yd_service_send(wire.channel, header, sizeof(header), request->payload,
				  request->payload_length));
	assert_true(await_message());
	assert_ok(yd_reply_decode(wire.message, wire.length, &reply));
	assert_int_equal(reply.id, request->id);
	return reply;
}

static struct yd_open_reply open_by_wire(const char *name, unsigned access)
{
	struct yd_reply reply = ask(&(struct yd_request){ .type = YD_REQUEST_OPEN,
							  .flags = YD_CREATE,
							  .access = access,
							  .length = MIB,
							  .payload = name,
							  .payload_length = strlen(name) });
	struct yd_open_reply grant;

	assert_ok(reply.status);
	assert_ok(yd_open_reply_decode(reply.payload, reply.payload_length, &grant));
	return grant;
}

static struct yd_staging_reply open_staging(void)
{
	struct yd_reply reply = ask(&(struct yd_request){ .type = YD_REQUEST_STAGING_OPEN });
	struct yd_staging_reply staging;

	assert_ok(reply.status);
	assert_ok(yd_staging_reply_decode(reply.payload, reply.payload_length, &staging));
	assert_true(staging.length > 0);
	return staging;
}

#define STAGING(position) .flags = YD_REQUEST_IN_STAGING, .expected = (position)
#define TEXT(text) .payload = (text), .payload_length = sizeof(text) - 1

/* Handle 0 is a file with every right, 1 the same to read, 2 is memory, 3 only locks. */
static const struct {
	const char *name;
	int status;
	struct yd_request request;
} bad_requests[] = {
	{ "no type", -ENOSYS, { .type = 0 } },
	{ "future type", -ENOSYS, { .type = 200 } },
	{ "future flag", -EINVAL, { YD_REQUEST_FLUSH, .flags = 1 } },
	{ "future open flag", -EINVAL, { YD_REQUEST_OPEN, .flags = 0x8001, TEXT("new") } },
	{ "future right", -EINVAL, { YD_REQUEST_OPEN, .access = 8, TEXT("file") } },
	{ "parent", -EINVAL, { YD_REQUEST_OPEN, .flags = YD_CREATE, TEXT("a/../new") } },
	{ "zero in name", -EINVAL, { YD_REQUEST_REMOVE, TEXT("file\0x") } },
	{ "state", -EINVAL, { YD_REQUEST_REMOVE, TEXT(".yonder/state") } },
	{ "list path overruns", -EINVAL, { YD_REQUEST_LIST_BELOW, .offset = 2, TEXT("x") } },
	{ "future list flag", -EINVAL, { YD_REQUEST_LIST_BELOW, .operand = 2 } },
	{ "unopened handle", -EINVAL, { YD_REQUEST_READ, .handle = 4 } },
	{ "read, lock only", -EACCES, { YD_REQUEST_READ, .handle = 3, .length = 1 } },
	{ "write, lock only", -EACCES, { YD_REQUEST_WRITE, .handle = 3, TEXT("x") } },
	{ "wild handle", -EINVAL, { YD_REQUEST_FLUSH, .handle = UINT32_MAX } },
	{ "write past end", -ERANGE, { YD_REQUEST_WRITE, .offset = MIB - 1, TEXT("xx") } },
	{ "write wraps", -ERANGE, { YD_REQUEST_WRITE, .offset = UINT64_MAX, TEXT("xx") } },
	{ "read wraps", -ERANGE, { YD_REQUEST_READ, .offset = 2, .length = UINT64_MAX } },
	{ "long read", -EINVAL, { YD_REQUEST_READ, .length = YD_PAYLOAD_MAX + 1 } },
	{ "word past end", -ERANGE, { YD_REQUEST_FETCH_ADD, .offset = MIB, .operand = 1 } },
	{ "odd word", -EINVAL, { YD_REQUEST_WRITE64, .offset = 1, .operand = 1 } },
	{ "write, no right", -EACCES, { YD_REQUEST_WRITE, .handle = 1, TEXT("x") } },
	{ "word, no right", -EACCES, { YD_REQUEST_WRITE64, .handle = 2, .operand = 1 } },
	{ "add, no right", -EACCES, { YD_REQUEST_FETCH_ADD, .handle = 1, .operand = 1 } },
	{ "commit, no right",
	  -EACCES,
	  { YD_REQUEST_COMMIT, .handle = 1, .length = 25, TEXT("x") } },
	{ "commit past end",
	  -ERANGE,
	  { YD_REQUEST_COMMIT, .offset = MIB, .length = 25, TEXT("x") } },
	{ "commit of no size", -EINVAL, { YD_REQUEST_COMMIT, TEXT("x") } },
	{ "commit overruns", -EINVAL, { YD_REQUEST_COMMIT, .length = 24, TEXT("x") } },
	{ "commit falls short", -EINVAL, { YD_REQUEST_COMMIT, .length = 26, TEXT("x") } },
	{ "commit not begun", -EINVAL, { YD_REQUEST_COMMIT, .operand = 1, TEXT("x") } },
	{ "endless commit", -EFBIG, { YD_REQUEST_COMMIT_PART, .length = UINT64_MAX } },
	{ "flush of memory", -EOPNOTSUPP, { YD_REQUEST_FLUSH, .handle = 2 } },
	{ "staging, future flag", -EINVAL, { YD_REQUEST_WRITE, .flags = 3, .access = 1 } },
	{ "staging and payload",
	  -EINVAL,
	  { YD_REQUEST_WRITE, STAGING(0), .access = 1, TEXT("x") } },
	{ "write past staging",
	  -EINVAL,
	  { YD_REQUEST_WRITE, STAGING(YD_STAGING_MAX), .access = 1 } },
	{ "read past staging", -EINVAL, { YD_REQUEST_READ, STAGING(YD_STAGING_MAX), .length = 1 } },
	{ "staging wraps", -EINVAL, { YD_REQUEST_READ, STAGING(UINT64_MAX), .length = 2 } },
	{ "long staged write",
	  -EINVAL,
	  { YD_REQUEST_WRITE, STAGING(0), .access = YD_PAYLOAD_MAX + 1 } },
	{ "staged write past end",
	  -ERANGE,
	  { YD_REQUEST_WRITE, STAGING(0), .offset = MIB, .access = 1 } },
	{ "staged write, no right",
	  -EACCES,
	  { YD_REQUEST_WRITE, STAGING(0), .handle = 1, .access = 1 } },
	{ "staged commit overruns",
	  -EINVAL,
	  { YD_REQUEST_COMMIT, STAGING(0), .length = 25, .access = 2 } },
};

static void test_bad_requests_are_refused(void **state)
{
	struct fixture fixture = FIXTURE(.shares = true);
	static const uint8_t zeros[MIB];
	uint64_t before;
	void *contents;

	connect_wire(&fixture);
	open_by_wire("file", 0);
	open_by_wire("file", YD_READ);
	open_by_wire("sealed", 0);
	assert_ok(ask(&(struct yd_request){ YD_REQUEST_OPEN, YD_OPEN_LOCK_ONLY, TEXT("file") })
			  .status);
	open_staging();
	before = tree_digest(fixture.options.directory);
	for (size_t i = 0; i < ARRAY_LEN(bad_requests); i++) {
		struct yd_reply reply = ask(&bad_requests[i].request);

		if (reply.status != bad_requests[i].status || !reply.payload_length)
			fail_msg("%s: %d", bad_requests[i].name, reply.status);
	}
	assert_int_equal(tree_digest(fixture.options.directory), before);
	contents = read_file(fixture_path(&fixture, "file"), NULL);
	assert_int_equal(memcmp(contents, zeros, MIB), 0);
	free(contents);
	yd_channel_close(wire.channel);
	fixture_stop(&fixture);
}

static uint64_t edgy_number(uint64_t *random)
{
	static const uint64_t edges[] = { 0, 0, 1, 2, 8, MIB - 8, MIB, INT64_MAX, UINT64_MAX };

	return edges[random_below(random, ARRAY_LEN(edges))];
}

static void test_random_requests_are_all_answered(void **state)
{
	struct fixture fixture = FIXTURE(.shares = true);
	uint64_t random = test_seed();

	connect_wire(&fixture);
	open_by_wire("file", 0);
	open_by_wire("heap", 0);
	open_by_wire("sealed", 0);
	for (uint32_t id = 0; id < 1000; id++) {
		struct yd_request request = { .id = id, .payload = "file/x\0." };

		request.type = (uint8_t)random_below(&random, YD_REQUEST_FLUSH + 2);
		request.handle = (uint32_t)edgy_number(&random);
		request.access = (uint32_t)edgy_number(&random);
		request.offset = edgy_number(&random);
		request.length = edgy_number(&random);
		request.operand = edgy_number(&random);
		request.payload_length = random_below(&random, 9);
		if (request.type != YD_REQUEST_CLOSE)
			assert_int_equal(ask(&request).type, request.type);
	}
	yd_channel_close(wire.channel);
	fixture_stop(&fixture);
}

/* These bytes are the format: they must not change. */
static void test_versions_and_short_messages(void **state)
{
	static const uint8_t newer[] = { 2, 1, 0, 0, 7, 0, 0, 0 };
	static const uint8_t refusal[] = { 1, 1, 4, 0, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 };
	static const uint8_t add[48] = { 1, 9, [4] = 5, [8] = 1, [16] = 8, [32] = 2, 1 };
	static const uint8_t added[] = { 1, 9, 0, 0, 5, 0, 0, 0, 2, 1, 0, 0, 0, 0, 0, 0 };
	struct fixture fixture = FIXTURE(.shares = true);

	connect_wire(&fixture);
	assert_ok(yd_service_send(wire.channel, newer, sizeof(newer), NULL, 0));
	assert_true(await_message());
	assert_memory_equal(wire.message, refusal, sizeof(refusal));
	open_by_wire("sealed", 0);
	open_by_wire("file", 0);
	for (int i = 0; i < 2; i++) {
		assert_ok(yd_service_send(wire.channel, add, sizeof(add), NULL, 0));
		assert_true(await_message());
	}
	assert_int_equal(wire.length, sizeof(added));
	assert_memory_equal(wire.message, added, sizeof(added));
	assert_ok(yd_service_send(wire.channel, add, sizeof(add) - 1, NULL, 0));
	assert_false(await_message());
	yd_channel_close(wire.channel);
	fixture_stop(&fixture);
}

static void test_a_key_is_good_on_its_own_connection_only(void **state)
{
	struct fixture fixture = FIXTURE(.shares = true);
	struct yd_client *outsider = fixture_connect(&fixture);
	struct yd_remote *remote = NULL;
	struct yd_conn *conn = NULL;
	struct yd_open_reply grant;

	connect_wire(&fixture);
	grant = open_by_wire("heap", 0);
	assert_ok(yd_client_conn(outsider, &conn));
	assert_ok(yd_remote_create(conn,
				   &(struct yd_remote_setup){ .info = { .length = grant.length,
									.access = grant.access },
							      .address = grant.address,
							      .rkey = grant.rkey },
				   &remote));
	assert_int_not_equal(yd_write(remote, 0, "x", 1), 0);
	assert_int_equal(ask(&(struct yd_request){ .type = YD_REQUEST_FETCH_ADD }).value, 0);
	assert_ok(yd_client_close(outsider));
	yd_channel_close(wire.channel);
	fixture_stop(&fixture);
}

static struct yd_remote *remote_of(struct yd_conn *conn, const struct yd_staging_reply *staging)
{
	struct yd_remote *remote = NULL;

	assert_ok(yd_remote_create(
		conn,
		&(struct yd_remote_setup){
			.info = { .length = staging->length, .access = YD_READ | YD_WRITE },
			.address = staging->address,
			.rkey = staging->rkey },
		&remote));
	return remote;
}

/* These bytes are the format: they must not change. */
static void test_a_staging_buffer_is_its_own_clients_until_closed(void **state)
{
	static const uint8_t write[48] = { 1, 7, 1, [12] = 3, [40] = 9 };
	static const uint8_t close[48] = { 1, 24 };
	static const uint8_t zeros[YD_STAGING_MAX];
	static uint8_t found[YD_STAGING_MAX];
	struct fixture fixture = FIXTURE();
	struct yd_conn *own = connect_wire(&fixture), *conn;
	struct yd_staging_reply staging = open_staging();
	struct yd_remote *remote = remote_of(own, &staging);

	open_by_wire("file", 0);
	assert_ok(yd_write(remote, 9, "abc", 3));
	for (int writes = 0; writes < 2; writes++) {
		struct yd_client *outsider = fixture_connect(&fixture);

		assert_ok(yd_client_conn(outsider, &conn));
		assert_int_not_equal(writes ? yd_write(remote_of(conn, &staging), 9, "xyz", 3)
					    : yd_read(remote_of(conn, &staging), 9, 3, found),
				     0);
		assert_ok(yd_client_close(outsider));
	}
	assert_ok(yd_service_send(wire.channel, write, sizeof(write), NULL, 0));
	assert_true(await_message());
	assert_file_begins(&fixture, "file", "abc");
	assert_ok(yd_service_send(wire.channel, close, sizeof(close), NULL, 0));
	assert_rc(ask(&(struct yd_request){ YD_REQUEST_WRITE, STAGING(0), .access = 1 }).status,
		  -EINVAL);
	staging = open_staging();
	assert_ok(yd_read(remote_of(own, &staging), 0, staging.length, found));
	assert_int_equal(memcmp(found, zeros, staging.length), 0);
	yd_channel_close(wire.channel);
	fixture_stop(&fixture);
}

/* A server that greets its client properly, and then answers everything with this. */
struct script {
	const char *name;
	enum { LIST, OPEN, READ, LONG_READ, STATS, PEER_LIST } call;
	struct yd_reply reply; /* its id is added to the request's */
};

static void send_reply(struct yd_reply reply, uint32_t id)
{
	uint8_t header[YD_REPLY_SIZE];

	reply.id += id;
	yd_reply_encode(&reply, header);
	assert_ok(yd_service_send(wire.channel, header, sizeof(header), reply.payload,
				  reply.payload_length));
}

static void follow_script(const struct script *script, const struct yd_request *request)
{
	struct yd_reply proper = { .type = request->type };
	uint8_t grant[YD_OPEN_REPLY_SIZE];

	if (request->type == YD_REQUEST_OPEN &&
	    (script->call == READ || script->call == LONG_READ)) {
		yd_open_reply_encode(&(struct yd_open_reply){ .access = YD_READ,
							      .flags = YD_OPEN_REPLY_STAGED |
								       YD_OPEN_REPLY_STAGING,
							      .length = MIB },
				     grant);
		proper.payload = grant;
		proper.payload_length = sizeof(grant);
	} else if (request->type != YD_REQUEST_HELLO) {
		proper = script->reply;
	}
	send_reply(proper, request->id);
}

#define ENTRY(length, name) "\0\0\0\0\0\0\0\0" length "\0" name
#define CLIENT(number, length)    \
	number "\0\0\0\0\0\0\0"   \
	       "\0\0\0\0\0\0\0\0" \
	       "\1\1" length "\0"

static const struct script scripts[] = {
	{ "wrong id", OPEN, { YD_REQUEST_OPEN, .id = YD_WINDOW_REQUESTS } },
	{ "wrong type", OPEN, { .type = YD_REQUEST_READ } },
	{ "short grant", OPEN, { YD_REQUEST_OPEN, TEXT("short") } },
	{ "long read", READ, { YD_REQUEST_READ, TEXT("123456789") } },
	{ "short read", READ, { YD_REQUEST_READ, TEXT("1234567") } },
	{ "staging cut short", LONG_READ, { YD_REQUEST_STAGING_OPEN, TEXT("short") } },
	{ "tiny staging", LONG_READ, { YD_REQUEST_STAGING_OPEN, TEXT("address\0rkey\1\0\0\0") } },
	{ "odd staging", LONG_READ, { YD_REQUEST_STAGING_OPEN, TEXT("address\0rkey\1\0\1\0") } },
	{ "huge staging", LONG_READ, { YD_REQUEST_STAGING_OPEN, TEXT("address\0rkey\0\0\0\1") } },
	{ "name leaves", LIST, { YD_REQUEST_LIST, TEXT(ENTRY("\4", "../x")) } },
	{ "unasked directory", LIST, { YD_REQUEST_LIST, TEXT(ENTRY("\2", "x/")) } },
	{ "name cut short", LIST, { YD_REQUEST_LIST, TEXT(ENTRY("\4", "x")) } },
	{ "out of order", LIST, { YD_REQUEST_LIST, TEXT(ENTRY("\1", "y") ENTRY("\1", "x")) } },
	{ "too many",
	  LIST,
	  { YD_REQUEST_LIST, TEXT(ENTRY("\1", "x") ENTRY("\1", "y") ENTRY("\1", "z")) } },
	{ "endless", LIST, { YD_REQUEST_LIST, .value = 1 } },
	{ "few statistics", STATS, { YD_REQUEST_STATS, TEXT("12345678") } },
	{ "peer list cut short", PEER_LIST, { YD_REQUEST_PEER_LIST, TEXT("short") } },
	{ "address cut short", PEER_LIST, { YD_REQUEST_PEER_LIST, TEXT(CLIENT("\1", "\4") "x") } },
	{ "same page for ever",
	  PEER_LIST,
	  { YD_REQUEST_PEER_LIST, .value = 1, TEXT(CLIENT("\1", "\0")) } },
	{ "empty pages for ever", PEER_LIST, { YD_REQUEST_PEER_LIST, .value = 1 } },
	{ "notice of a drop", LIST, { .status = -EACCES, TEXT("the key is gone") } },
};

static void serve_scripts(struct peer *test, const void *unused)
{
	struct yd_listener *listener = NULL;
	struct yd_context *context = NULL;
	char address[YD_ADDRESS_MAX];
	struct yd_request request;

	(void)unused;
	assert_ok(yd_context_create(NULL, &context));
	assert_ok(yd_queue_create(context, &wire.queue));
	assert_ok(yd_service_listen(listen_address(),
				    YD_OPTIONS(yd_conn_options, .queue = wire.queue), NULL,
				    &wire_ops, NULL, &listener));
	assert_ok(yd_listener_address(listener, address));
	for (size_t i = 0; i < ARRAY_LEN(scripts); i++) {
		peer_send_text(test, address);
		for (wire.closed = false; await_message();) {
			assert_ok(yd_request_decode(wire.message, wire.length, &request));
			follow_script(&scripts[i], &request);
		}
		yd_channel_close(wire.channel);
	}
	assert_ok(yd_context_destroy(context));
}

static int ignore_entry(void *context, const struct yd_peer_list_entry *entry)
{
	(void)context;
	(void)entry;
	return 0;
}

static int make_call(struct yd_client *client, const struct script *script)
{
	static struct yd_entry entries[2];
	static uint8_t bytes[16 * KIB];
	struct yd_remote *remote;
	size_t count;

	if (script->call == STATS)
		return yd_client_stats(client, (uint64_t[YD_STAT_COUNT]){ 0 });
	if (script->call == PEER_LIST)
		return yd_client_list_peers(client, ignore_entry, NULL);
	if (script->call == LIST)
		return yd_client_list(client, NULL, ARRAY_LEN(entries), entries, &count);
	if (script->call == OPEN)
		return yd_client_open(client, "x", NULL, &remote);
	return yd_read(open_region(client, "x"), 0, script->call == READ ? 8 : sizeof(bytes),
		       bytes);
}

static void test_bad_replies_fail_the_connection(void **state)
{
	struct peer *server = peer_start(serve_scripts, NULL, 0);

	for (size_t i = 0; i < ARRAY_LEN(scripts); i++) {
		bool is_notice = !scripts[i].reply.type;
		struct yd_client *client = NULL;

		assert_ok(yd_client_connect(peer_recv_text(server), NULL, &client));
		if (make_call(client, &scripts[i]) != (is_notice ? -ECONNRESET : -EPROTO))
			fail_msg("%s: %s", scripts[i].name, yd_last_error());
		if (is_notice)
			assert_contains(yd_last_error(), scripts[i].reply.payload);
		assert_rc(yd_client_remove(client, "x"), -ESTALE);
		assert_ok(yd_client_close(client));
	}
	peer_join(server);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_bad_requests_are_refused),
		cmocka_unit_test(test_random_requests_are_all_answered),
		cmocka_unit_test(test_versions_and_short_messages),
		cmocka_unit_test(test_a_key_is_good_on_its_own_connection_only),
		cmocka_unit_test(test_a_staging_buffer_is_its_own_clients_until_closed),
		cmocka_unit_test(test_bad_replies_fail_the_connection),
	};

	return run_all(tests);
}
