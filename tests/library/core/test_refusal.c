/* Calls that are refused: each says why, sends nothing and leaves the connection usable. */
#include "pair.h"

#define SIZE (64 * KIB)

static void assert_untouched_and_usable(struct end *end)
{
	static const uint8_t zeros[SIZE];
	static uint8_t seen[SIZE];

	expect_no_event(end);
	assert_ok(yd_flush(end->remote, 0, SIZE, YD_VISIBLE));
	pair_peek(end, 0, SIZE, seen);
	assert_memory_equal(seen, zeros, SIZE);
	pair_close(end);
}

static void test_ranges(void **state)
{
	static const struct {
		uint64_t offset, length;
	} rows[] = {
		{ 1, SIZE },	   { SIZE, 1 },	      { SIZE + 1, 0 },	 { 0, SIZE + 1 },
		{ UINT64_MAX, 2 }, { 2, UINT64_MAX }, { 1ULL << 32, 8 },
	};
	struct end end;

	pair_open(&end, NULL);
	memset(end.memory, 1, SIZE);
	for (size_t i = 0; i < COUNT(rows); i++) {
		uint64_t offset = rows[i].offset, length = rows[i].length;
		struct yd_piece pieces[] = { { end.remote, 0, end.region, 0, 8 },
					     { end.remote, offset, end.region, 0, length } };

		assert_rc(yd_write(end.remote, offset, end.memory, length), -ERANGE);
		assert_contains(yd_last_error(), "65536");
		assert_rc(yd_read(end.remote, offset, length, end.memory), -ERANGE);
		assert_rc(yd_flush(end.remote, offset, length, YD_VISIBLE), -ERANGE);
		assert_rc(yd_post_write(end.remote, offset, end.region, 0, length, 0, 0), -ERANGE);
		assert_rc(yd_post_read(end.remote, 0, end.region, offset, length, 0, 0), -ERANGE);
		assert_rc(yd_post_writev(pieces, 2, 0, 0), -ERANGE);
		assert_contains(yd_last_error(), "piece 1");
		assert_rc(yd_post_recv(end.conn, &(struct yd_span){ end.region, offset, length }, 1,
				       0),
			  -ERANGE);
	}
	assert_rc(yd_write64(end.remote, SIZE, 1), -ERANGE);
	assert_rc(yd_write64(end.remote, 4, 1), -EINVAL);
	assert_contains(yd_last_error(), "aligned");
	assert_untouched_and_usable(&end);
}

static void test_rights(void **state)
{
	struct yd_remote_info info = { .size = sizeof(info) };
	struct end end;

	pair_open(&end, &(struct shape){ .access = YD_READ });
	assert_ok(yd_remote_query(end.remote, &info));
	assert_true(info.length == SIZE && info.access == YD_READ);
	assert_int_equal(info.durability, YD_BACKING_VOLATILE);
	assert_rc(yd_write(end.remote, 0, "x", 1), -EACCES);
	assert_contains(yd_last_error(), "writing");
	assert_rc(yd_write64(end.remote, 0, 1), -EACCES);
	assert_rc(yd_fetch_add(end.remote, 0, 1, NULL), -EACCES);
	assert_rc(yd_flush(end.remote, 0, 1, YD_DURABLE), -EOPNOTSUPP);
	assert_untouched_and_usable(&end);
}

static void test_misuse(void **state)
{
	struct yd_span spans[9] = { 0 };
	struct end end, unrelated;

	pair_open(&end, NULL);
	end_open(&unrelated, NULL);
	assert_rc(yd_post_write(end.remote, 0, unrelated.region, 0, 8, 0, 0), -EINVAL);
	assert_contains(yd_last_error(), "context");
	assert_rc(yd_post_write(end.remote, 0, NULL, 0, 8, 0, 0), -EINVAL);
	assert_rc(yd_post_write(NULL, 0, end.region, 0, 8, 0, 0), -EINVAL);
	for (unsigned flag = 4; flag; flag <<= 1) {
		assert_rc(yd_post_write(end.remote, 0, end.region, 0, 8, flag, 0), -EINVAL);
		assert_rc(yd_post_write64(end.remote, 0, 1, flag, 0), -EINVAL);
		assert_rc(yd_post_flush(end.remote, 0, 1, YD_VISIBLE, flag, 0), -EINVAL);
		assert_rc(yd_post_send(end.conn, NULL, 0, NULL, flag, 0), -EINVAL);
	}
	assert_rc(yd_post_readv(NULL, 0, 0, 0), -EINVAL);
	assert_rc(yd_post_send(end.conn, spans, COUNT(spans), NULL, 0, 0), -EMSGSIZE);
	assert_rc(yd_write(end.remote, 0, NULL, 1), -EINVAL);
	assert_rc(yd_flush(end.remote, 0, 1, 0), -EINVAL);
	assert_rc(yd_conn_start(end.conn, NULL, 0), -EISCONN);
	assert_rc(yd_conn_query(end.conn, &(struct yd_conn_info){ 0 }), -EINVAL);
	assert_rc(yd_queue_poll(end.queue, 0, 0, &(struct yd_event){ 0 }, &(size_t){ 0 }), -EINVAL);
	end_close(&unrelated);
	assert_untouched_and_usable(&end);
}

/* Leaves a known error message, so that a call that sets none is found out. */
static void assert_explained(struct end *end)
{
	assert_null(strstr(yd_last_error(), "out of range"));
	assert_rc(yd_write(end->remote, SIZE, "x", 1), -ERANGE);
	assert_contains(yd_last_error(), "out of range");
}

#define assert_invalid(call) (assert_rc(call, -EINVAL), assert_explained(&end))

static void test_every_call_explains_misuse(void **state)
{
	uint8_t bytes[YD_DESCRIPTOR_MAX] = { 0 };
	struct yd_listener *listener;
	char address[YD_ADDRESS_MAX];
	struct yd_event event;
	struct yd_piece piece;
	struct end end;
	void *memory;
	size_t size;

	pair_open(&end, NULL);
	piece = (struct yd_piece){ end.remote, 0, end.region, 0, 8 };
	assert_rc(yd_write(end.remote, SIZE, "x", 1), -ERANGE);
	assert_invalid(yd_context_create(NULL, NULL));
	assert_invalid(yd_queue_create(NULL, &end.queue));
	assert_invalid(yd_queue_create(end.context, NULL));
	assert_invalid(yd_queue_fd(NULL, &(int){ 0 }));
	assert_invalid(yd_queue_fd(end.queue, NULL));
	assert_invalid(yd_queue_poll(NULL, 1, 0, &event, &size));
	assert_invalid(yd_queue_poll(end.queue, 1, 0, NULL, &size));
	assert_invalid(yd_queue_poll(end.queue, 1, 0, &event, NULL));
	assert_invalid(yd_queue_wake(NULL));
	assert_invalid(yd_region_alloc(NULL, 8, NULL, &end.region, &memory));
	assert_invalid(yd_region_alloc(end.context, 8, NULL, NULL, &memory));
	assert_invalid(yd_region_alloc(end.context, 8, NULL, &end.region, NULL));
	assert_invalid(yd_region_register(NULL, bytes, 8, NULL, &end.region));
	assert_invalid(yd_region_register(end.context, NULL, 8, NULL, &end.region));
	assert_invalid(yd_region_register(end.context, bytes, 8, NULL, NULL));
	assert_invalid(yd_region_export(NULL, end.conn, YD_DESCRIPTOR_YONDER, bytes, &size));
	assert_invalid(yd_region_export(end.region, NULL, YD_DESCRIPTOR_YONDER, bytes, &size));
	assert_invalid(yd_region_export(end.region, end.conn, YD_DESCRIPTOR_YONDER, NULL, &size));
	assert_invalid(yd_region_export(end.region, end.conn, YD_DESCRIPTOR_YONDER, bytes, NULL));
	assert_invalid(yd_region_export(end.region, end.conn, 9, bytes, &size));
	assert_invalid(yd_listener_open(NULL, NULL, &listener));
	assert_invalid(yd_listener_open(listen_address(), NULL, NULL));
	assert_invalid(
		yd_listener_open(listen_address(), &(struct yd_conn_options){ 0 }, &listener));
	assert_invalid(yd_listener_address(NULL, address));
	assert_invalid(yd_listener_accept(NULL, NULL, 0, &end.conn));
	assert_invalid(yd_listener_post_recv(NULL, NULL, 0, 0));
	assert_invalid(yd_context_create(&(struct yd_context_options){ 0 }, &end.context));
	assert_invalid(yd_conn_create(local_host(), NULL, NULL));
	assert_invalid(yd_conn_start(NULL, NULL, 0));
	assert_invalid(yd_conn_start(end.conn, NULL, 1));
	assert_invalid(yd_conn_query(NULL, YD_OPTIONS(yd_conn_info, .status = 0)));
	assert_invalid(yd_conn_query(end.conn, NULL));
	assert_invalid(yd_remote_import(NULL, YD_DESCRIPTOR_YONDER, bytes, 24, &end.remote));
	assert_invalid(yd_remote_import(end.conn, YD_DESCRIPTOR_YONDER, NULL, 24, &end.remote));
	assert_invalid(yd_remote_import(end.conn, YD_DESCRIPTOR_YONDER, bytes, 24, NULL));
	assert_invalid(yd_remote_import(end.conn, 9, bytes, 24, &end.remote));
	assert_invalid(yd_remote_query(NULL, YD_OPTIONS(yd_remote_info, .length = 0)));
	assert_invalid(yd_remote_query(end.remote, NULL));
	assert_invalid(yd_write(NULL, 0, bytes, 1));
	assert_invalid(yd_read(NULL, 0, 1, bytes));
	assert_invalid(yd_read(end.remote, 0, 1, NULL));
	assert_invalid(yd_flush(NULL, 0, 1, YD_VISIBLE));
	assert_invalid(yd_write64(NULL, 0, 1));
	assert_invalid(yd_fetch_add(NULL, 0, 1, NULL));
	assert_invalid(yd_compare_swap(NULL, 0, 0, 1, NULL));
	assert_invalid(yd_post_read(NULL, 0, end.region, 0, 8, 0, 0));
	assert_invalid(yd_post_read(end.remote, 0, end.region, 0, 8, 4, 0));
	assert_invalid(yd_post_writev(NULL, 1, 0, 0));
	assert_invalid(yd_post_writev(&piece, 0, 0, 0));
	assert_invalid(yd_post_writev(&piece, 1, 4, 0));
	assert_invalid(yd_post_readv(&(struct yd_piece){ 0 }, 1, 0, 0));
	assert_invalid(yd_post_flush(NULL, 0, 1, YD_VISIBLE, 0, 0));
	assert_invalid(yd_post_write64(NULL, 0, 1, 0, 0));
	assert_invalid(yd_post_fetch_add(NULL, 0, 1, 0, 0));
	assert_invalid(yd_post_compare_swap(NULL, 0, 0, 1, 0, 0));
	assert_invalid(yd_post_send(NULL, NULL, 0, NULL, 0, 0));
	assert_invalid(yd_post_send(end.conn, NULL, 1, NULL, 0, 0));
	assert_invalid(yd_post_recv(NULL, NULL, 0, 0));
	assert_invalid(yd_post_recv(end.conn, NULL, 1, 0));
	assert_invalid(yd_post_write_imm(NULL, 0, 0, 0));
	assert_untouched_and_usable(&end);
}

static void test_closing_what_is_in_use(void **state)
{
	struct yd_region *other;
	struct yd_piece pieces[2];
	struct end end;
	void *memory;

	pair_open(&end, NULL);
	assert_ok(yd_region_alloc(end.context, 8, NULL, &other, &memory));
	pieces[0] = (struct yd_piece){ end.remote, 0, end.region, 0, 8 };
	pieces[1] = (struct yd_piece){ end.remote, 0, other, 0, 8 };
	assert_ok(yd_post_readv(pieces, 2, YD_MORE, 1));
	assert_rc(yd_region_close(other), -EBUSY);
	assert_rc(yd_remote_close(end.remote), -EBUSY);
	expect_done(&end, 1, 0);
	assert_ok(yd_region_close(other));

	assert_ok(yd_post_recv(end.conn, &(struct yd_span){ end.region, 0, 8 }, 1, 2));
	assert_ok(yd_post_write(end.remote, 0, end.region, 8, 8, YD_MORE, 3));
	assert_rc(yd_region_close(end.region), -EBUSY);
	assert_ok(yd_conn_close(end.conn));
	assert_ok(yd_region_close(end.region));
	expect_no_event(&end);
	pair_close(&end);
}

static void test_options(void **state)
{
	struct {
		struct yd_region_options known;
		uint64_t newer;
	} longer = { .known.size = sizeof(longer) };
	struct yd_region *region = NULL;
	struct yd_conn *conn = NULL;
	struct end end;
	void *memory;

	end_open(&end, NULL);
	assert_rc(
		yd_region_alloc(end.context, 8, &(struct yd_region_options){ 0 }, &region, &memory),
		-EINVAL);
	assert_rc(yd_region_alloc(end.context, 8, YD_OPTIONS(yd_region_options, .access = 8),
				  &region, &memory),
		  -EINVAL);
	assert_rc(yd_region_alloc(end.context, 0, NULL, &region, &memory), -EINVAL);
	assert_rc(yd_region_alloc(end.context, 8, YD_OPTIONS(yd_region_options, .persistent = true),
				  &region, &memory),
		  -EINVAL);
	assert_rc(yd_region_register(end.context, end.memory, SIZE_MAX, NULL, &region), -EFAULT);
	assert_null(region);
	assert_ok(yd_region_alloc(end.context, 8, &longer.known, &region, &memory));
	longer.newer = 1;
	assert_rc(yd_region_alloc(end.context, 8, &longer.known, &region, &memory), -EINVAL);
	assert_contains(yd_last_error(), "newer");
	assert_rc(yd_conn_create(local_host(), YD_OPTIONS(yd_conn_options, .link = 9), &conn),
		  -EINVAL);
	assert_rc(yd_conn_create(local_host(), YD_OPTIONS(yd_conn_options, .depth = ~0U), &conn),
		  -EINVAL);
	assert_rc(
		yd_conn_create(local_host(), YD_OPTIONS(yd_conn_options, .timeout_ms = -2), &conn),
		-EINVAL);
	assert_rc(yd_conn_create(NULL, NULL, &conn), -EINVAL);
	assert_rc(yd_conn_create("", NULL, &conn), -EINVAL);
	assert_rc(yd_conn_create(temp_text("%02000d:1", 0), NULL, &conn), -EINVAL);
	assert_contains(yd_last_error(), "longer than");
	assert_null(conn);
	assert_ok(yd_conn_close(NULL) | yd_listener_close(NULL) | yd_remote_close(NULL) |
		  yd_region_close(NULL) | yd_queue_destroy(NULL) | yd_context_destroy(NULL));
	end_close(&end);
}

static void test_path_options_out_of_range(void **state)
{
	static const char *const rows[][2] = {
		{ "YONDER_TRAFFIC_CLASS", "256" },  { "YONDER_TRAFFIC_CLASS", "-1" },
		{ "YONDER_TRAFFIC_CLASS", "af31" }, { "YONDER_ACK_TIMEOUT", "32" },
		{ "YONDER_ACK_TIMEOUT", "14ms" },
	};
	struct yd_conn *conn;

	for (size_t i = 0; i < COUNT(rows); i++) {
		assert_ok(setenv(rows[i][0], rows[i][1], 1));
		assert_rc(yd_conn_create(local_host(), NULL, &conn), -EINVAL);
		assert_contains(yd_last_error(), temp_text("%s is '%s'", rows[i][0], rows[i][1]));
		assert_ok(unsetenv(rows[i][0]));
	}
	assert_rc(yd_conn_create(local_host(), YD_OPTIONS(yd_conn_options, .traffic_class = 256),
				 &conn),
		  -EINVAL);
	assert_rc(
		yd_conn_create(local_host(), YD_OPTIONS(yd_conn_options, .ack_timeout = 32), &conn),
		-EINVAL);
}

static void test_descriptor_formats(void **state)
{
	static const struct {
		enum yd_descriptor_format format;
		size_t length, address_at, length_at;
		unsigned access;
	} rows[] = {
		{ YD_DESCRIPTOR_YONDER, 24, 8, 16, YD_READ },
		{ YD_DESCRIPTOR_RPMA, 21, 0, 8, YD_READ },
		{ YD_DESCRIPTOR_RPMA_PCFG, 22, 0, 8, YD_READ },
		{ YD_DESCRIPTOR_BUFFER_ATTR, 16, 0, 8, ALL_RIGHTS },
	};
	struct end end;

	pair_open(&end, &(struct shape){ .access = YD_READ });
	for (size_t i = 0; i < COUNT(rows); i++) {
		struct yd_remote_info info = { .size = sizeof(info) };
		enum yd_descriptor_format format = rows[i].format;
		uint8_t bytes[YD_DESCRIPTOR_MAX] = { 0 };
		struct yd_remote *remote;
		size_t length;

		assert_ok(yd_region_export(end.region, end.conn, format, bytes, &length));
		assert_int_equal(length, rows[i].length);
		assert_memory_equal(bytes + rows[i].address_at, &end.memory, 8);
		assert_memory_equal(bytes + rows[i].length_at, "\0\0\1\0", 4);
		for (size_t wrong = 0; wrong <= sizeof(bytes); wrong++)
			if (wrong != length)
				assert_rc(yd_remote_import(end.conn, format, bytes, wrong, &remote),
					  -EBADMSG);
		assert_ok(yd_remote_import(end.conn, format, bytes, length, &remote));
		assert_ok(yd_remote_query(remote, &info));
		assert_true(info.length == SIZE && info.access == rows[i].access);
		memset(bytes + rows[i].address_at, 0xff, 8);
		assert_rc(yd_remote_import(end.conn, format, bytes, length, &remote), -EBADMSG);
	}
	assert_rc(yd_remote_import(end.conn, YD_DESCRIPTOR_YONDER, "\2", 1, &end.remote),
		  -EPROTONOSUPPORT);
	pair_close(&end);
}

/* The software device writes through the CPU's caches, whatever the memory's owner declares. */
static void test_librpma_persistence_needs_an_adapter(void **state)
{
	static char memory[64];
	uint8_t bytes[YD_DESCRIPTOR_MAX];
	struct yd_conn_info info = { .size = sizeof(info) };
	struct yd_region *region;
	struct end end;
	size_t length;

	pair_open(&end, NULL);
	assert_ok(yd_conn_query(end.conn, &info));
	for (int persistent = 0; persistent <= 1; persistent++) {
		bool durable = persistent && info.link == YD_LINK_HARDWARE;

		assert_ok(yd_region_register(
			end.context, memory, sizeof(memory),
			YD_OPTIONS(yd_region_options, .access = YD_WRITE, .persistent = persistent),
			&region));
		assert_ok(yd_region_export(region, end.conn, YD_DESCRIPTOR_RPMA_PCFG, bytes,
					   &length));
		assert_int_equal(bytes[20], durable ? 0x28 : 0x08);
		assert_int_equal(bytes[21], durable);
		assert_ok(yd_region_close(region));
	}
	pair_close(&end);
}

static void test_descriptors_with_wrong_rights(void **state)
{
	static const struct {
		const char *name;
		enum yd_descriptor_format format;
		size_t at;
		uint8_t value;
	} rows[] = {
		{ "an unknown right", YD_DESCRIPTOR_YONDER, 1, 0x80 },
		{ "an unknown flag", YD_DESCRIPTOR_YONDER, 2, 0x80 },
		{ "the reserved byte", YD_DESCRIPTOR_YONDER, 3, 1 },
		{ "no usage", YD_DESCRIPTOR_RPMA, 20, 0 },
		{ "a peer configuration that is no boolean", YD_DESCRIPTOR_RPMA_PCFG, 21, 2 },
	};
	uint8_t bytes[YD_DESCRIPTOR_MAX];
	struct yd_remote *remote;
	struct yd_region *local;
	struct end end;
	size_t length;
	void *memory;

	pair_open(&end, NULL);
	for (size_t i = 0; i < COUNT(rows); i++) {
		assert_ok(yd_region_export(end.region, end.conn, rows[i].format, bytes, &length));
		bytes[rows[i].at] = rows[i].value;
		if (yd_remote_import(end.conn, rows[i].format, bytes, length, &remote) != -EBADMSG)
			fail_msg("%s", rows[i].name);
	}
	assert_ok(yd_region_alloc(end.context, 8, NULL, &local, &memory));
	assert_rc(yd_region_export(local, end.conn, YD_DESCRIPTOR_YONDER, bytes, &length), -EACCES);
	assert_untouched_and_usable(&end);
}

/* The second piece would otherwise go to the first peer, under the second's key. */
static void test_a_vector_keeps_to_one_connection(void **state)
{
	struct yd_piece pieces[2];
	struct end end, other;

	pair_open(&end, NULL);
	pair_open_beside(&other, &end, &(struct shape){ 0 });
	memset(end.memory, 7, 8);
	pieces[0] = (struct yd_piece){ end.remote, 0, end.region, 0, 8 };
	pieces[1] = (struct yd_piece){ other.remote, 8, end.region, 0, 8 };
	assert_rc(yd_post_writev(pieces, 2, 0, 1), -EINVAL);
	assert_contains(yd_last_error(), "different connections");
	pair_close_beside(&other);
	assert_untouched_and_usable(&end);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_ranges),
		cmocka_unit_test(test_rights),
		cmocka_unit_test(test_misuse),
		cmocka_unit_test(test_every_call_explains_misuse),
		cmocka_unit_test(test_closing_what_is_in_use),
		cmocka_unit_test(test_options),
		cmocka_unit_test(test_path_options_out_of_range),
		cmocka_unit_test(test_descriptor_formats),
		cmocka_unit_test(test_librpma_persistence_needs_an_adapter),
		cmocka_unit_test(test_descriptors_with_wrong_rights),
		cmocka_unit_test(test_a_vector_keeps_to_one_connection),
	};

	return run_all(tests);
}
