/* What the library asks of an adapter, seen through a provider table that imitates drivers. */
#include <yonder/channel.h>

#include "device/provider.h"
#include "pair.h"

#define CHELSIO 0x1425

enum inline_data { INLINE_WORKS, INLINE_NOT_GRANTED, INLINE_IGNORED };

static struct yd_provider real;
static struct ibv_context_ops real_ops;
static enum inline_data inline_data;
static uint32_t vendor_id; /* for an iWARP device; 0 leaves its own */
static struct {
	struct ibv_qp *qp;
	unsigned writes, sends, fenced_sends;
	uint64_t read_address, read_length;
	unsigned fork_inits;
	bool registered_before_fork_init;
} seen;

/* These two replace libibverbs' calls, as on a kernel that does not copy pinned pages at fork(). */
__attribute__((visibility("default"))) int
is_fork_initialized(void) __asm__("ibv_is_fork_initialized");

int is_fork_initialized(void)
{
	return seen.fork_inits != 0;
}

int ibv_fork_init(void)
{
	seen.fork_inits++;
	return 0;
}

static struct ibv_qp_attr query(struct ibv_qp *qp, int mask)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr = { 0 };

	assert_ok(ibv_query_qp(qp, &attr, mask, &init));
	return attr;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	for (struct ibv_send_wr *wr = first; wr; wr = wr->next) {
		if (inline_data == INLINE_NOT_GRANTED)
			assert_false(wr->send_flags & IBV_SEND_INLINE);
		if (inline_data == INLINE_IGNORED)
			wr->send_flags &= ~(unsigned)IBV_SEND_INLINE;
		seen.writes += wr->opcode == IBV_WR_RDMA_WRITE;
		seen.sends += wr->opcode == IBV_WR_SEND;
		seen.fenced_sends += wr->opcode == IBV_WR_SEND && wr->send_flags & IBV_SEND_FENCE;
		if (wr->opcode == IBV_WR_RDMA_READ) {
			seen.read_address = wr->wr.rdma.remote_addr;
			seen.read_length = wr->num_sge ? wr->sg_list->length : 0;
		}
	}
	return real_ops.post_send(qp, first, bad);
}

/* As cxgb4 and MANA do. */
static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	if (query(qp, IBV_QP_STATE).qp_state != IBV_QPS_ERR)
		return real_ops.post_recv(qp, wr, bad);
	*bad = wr;
	return EINVAL;
}

static int create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	int rc = real.create_qp(id, pd, init);

	if (pd->context->ops.post_send != post_send) {
		real_ops = pd->context->ops;
		pd->context->ops.post_send = post_send;
		pd->context->ops.post_recv = post_recv;
	}
	if (inline_data == INLINE_NOT_GRANTED)
		init->cap.max_inline_data = 0;
	seen.qp = id->qp;
	return rc;
}

static int query_device(struct ibv_context *verbs, struct ibv_device_attr *attr)
{
	int rc = real.query_device(verbs, attr);

	if (vendor_id && verbs->device->transport_type == IBV_TRANSPORT_IWARP)
		attr->vendor_id = vendor_id;
	return rc;
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	seen.registered_before_fork_init |= !seen.fork_inits;
	return real.reg_mr(pd, address, length, access);
}

static void test_fork_is_made_safe_first(void **state)
{
	struct end end;

	pair_open(&end, NULL);
	assert_int_equal(seen.fork_inits, 1);
	assert_false(seen.registered_before_fork_init);
	pair_close(&end);
}

static void test_short_writes_need_no_inline_data(void **state)
{
	for (inline_data = INLINE_IGNORED; inline_data != INLINE_WORKS; inline_data--) {
		char bytes[16];
		struct end end;

		pair_open(&end, NULL);
		assert_ok(yd_write(end.remote, 0, "eight by", 8));
		assert_ok(yd_write64(end.remote, 8, 0));
		pair_peek(&end, 0, sizeof(bytes), bytes);
		assert_string_equal(bytes, "eight by");
		pair_close(&end);
	}
}

static void test_only_siw_holds_writes_back(void **state)
{
	const uint64_t count = 8;
	struct end end;

	pair_open(&end, &(struct shape){ .length = MIB });
	seen.writes = 0;
	for (uint64_t tag = 0; tag < count; tag++)
		assert_ok(yd_post_write(end.remote, 0, end.region, 0, MIB, 0, tag));
	assert_int_equal(seen.writes < count, link_is_siw());
	for (uint64_t tag = 0; tag < count; tag++)
		expect_done(&end, tag, 0);
	pair_close(&end);
}

/* With a fence on each side, siw would answer neither end's read. */
static void read_then_write(struct end *end)
{
	const size_t length = 128 * KIB;

	end_start(end);
	for (int round = 0; round < 20; round++) {
		assert_ok(yd_post_read(end->remote, 0, end->region, length, length, YD_MORE, 1));
		assert_ok(yd_post_write64(end->remote, 2 * length, 1, 0, 2));
		expect_done(end, 1, 0);
		expect_done(end, 2, 0);
	}
	peer_signal(end->peer);
	peer_await(end->peer);
}

static void accept_and_read_then_write(struct peer *test, const void *shape)
{
	struct end end;

	end_accept(&end, test, shape);
	read_then_write(&end);
	end_close(&end);
}

static void test_both_ends_read_then_write(void **state)
{
	struct end end;

	end_connect(&end, accept_and_read_then_write, &(struct shape){ .length = 512 * KIB });
	read_then_write(&end);
	peer_join(end.peer);
	end_close(&end);
}

static void receive_one(struct peer *test, const void *shape)
{
	struct end end;

	end_accept(&end, test, shape);
	assert_ok(yd_post_recv(end.conn, &(struct yd_span){ end.region, 0, 8 }, 1, 1));
	end_start(&end);
	expect_done(&end, 1, 0);
	peer_await(test);
	end_close(&end);
}

static void test_a_message_waits_for_an_earlier_read(void **state)
{
	struct end end;

	end_connect(&end, receive_one, NULL);
	end_start(&end);
	seen.sends = seen.fenced_sends = 0;
	assert_ok(yd_post_read(end.remote, 8, end.region, 8, KIB, YD_MORE, 1));
	assert_ok(yd_post_send(end.conn, &(struct yd_span){ end.region, 0, 8 }, 1, NULL, 0, 2));
	assert_int_equal(seen.sends, !link_is_siw());
	assert_int_equal(seen.fenced_sends, seen.sends);
	expect_done(&end, 1, 0);
	expect_done(&end, 2, 0);
	peer_signal(end.peer);
	peer_join(end.peer);
	end_close(&end);
}

/* cxgb4 drops the fence of a write, so the write must not reach it before the read is complete. */
static void test_chelsio_gets_no_write_behind_a_read(void **state)
{
	struct end end;

	vendor_id = link_is_siw() ? 0 : CHELSIO;
	pair_open(&end, NULL);
	vendor_id = 0;
	seen.writes = 0;
	assert_ok(yd_post_read(end.remote, 0, end.region, 8, KIB, YD_MORE, 1));
	assert_ok(yd_post_write(end.remote, 0, end.region, 0, 8, 0, 2));
	assert_int_equal(seen.writes,
			 seen.qp->context->device->transport_type != IBV_TRANSPORT_IWARP);
	expect_done(&end, 1, 0);
	expect_done(&end, 2, 0);
	assert_int_equal(seen.writes, 1);
	pair_close(&end);
}

static void test_a_visible_flush_reads_a_byte_if_it_may(void **state)
{
	static const struct {
		unsigned access;
		uint64_t read_length;
	} rows[] = { { YD_READ | YD_WRITE, 1 }, { YD_WRITE, 0 } };

	for (size_t i = 0; i < COUNT(rows); i++) {
		uint64_t start;
		struct end end;

		pair_open(&end, &(struct shape){ .access = rows[i].access });
		assert_ok(yd_flush(end.remote, 0, 1, YD_VISIBLE));
		start = seen.read_address;
		assert_ok(yd_flush(end.remote, 100, 10, YD_VISIBLE));
		assert_int_equal(seen.read_length, rows[i].read_length);
		assert_int_equal(seen.read_address - start, 109 * rows[i].read_length);
		pair_close(&end);
	}
}

static void test_librpma_durability_needs_the_peer_configuration(void **state)
{
	static const struct {
		const char *name;
		size_t length;
		uint8_t usage, direct_write;
		int status;
	} rows[] = {
		{ "no configuration", 21, 0x20, 0, -EOPNOTSUPP },
		{ "writes stay in a cache", 22, 0x20, 0, -EOPNOTSUPP },
		{ "the memory is volatile", 22, 0, 1, -EOPNOTSUPP },
		{ "both hold", 22, 0x20, 1, 0 },
	};
	uint8_t bytes[YD_DESCRIPTOR_MAX], own[YD_DESCRIPTOR_MAX];
	struct end end;
	size_t length;

	end_connect(&end, receive_one, NULL);
	assert_ok(yd_region_export(end.region, end.conn, YD_DESCRIPTOR_YONDER, own, &length));
	assert_ok(yd_conn_start(end.conn, NULL, 0));
	peer_send(end.peer, own, length);
	peer_recv(end.peer, own, length);
	memcpy(bytes, own + 8, 16);
	memcpy(bytes + 16, own + 4, 4);
	for (size_t i = 0; i < COUNT(rows); i++) {
		bytes[20] = 0x08 | rows[i].usage;
		bytes[21] = rows[i].direct_write;
		assert_ok(yd_remote_import(end.conn,
					   rows[i].length == 22 ? YD_DESCRIPTOR_RPMA_PCFG
								: YD_DESCRIPTOR_RPMA,
					   bytes, rows[i].length, &end.remote));
		if (yd_flush(end.remote, 0, 8, YD_DURABLE) != rows[i].status)
			fail_msg("%s", rows[i].name);
	}
	peer_kill(end.peer);
	end_close(&end);
}

static void assert_path(unsigned traffic_class, unsigned ack_timeout)
{
	struct ibv_qp_attr attr;

	if (link_is_iwarp())
		return;
	attr = query(seen.qp, IBV_QP_AV | IBV_QP_TIMEOUT | IBV_QP_MIN_RNR_TIMER);
	assert_int_equal(attr.min_rnr_timer, 12);
	assert_int_equal(attr.timeout, ack_timeout);
	/* InfiniBand has no IP header, and the accepting end takes the other's class. */
	if (attr.ah_attr.is_global && traffic_class)
		assert_int_equal(attr.ah_attr.grh.traffic_class, traffic_class);
}

static void accept_with_variables(struct peer *test, const void *shape)
{
	struct end end;

	assert_ok(setenv("YONDER_ACK_TIMEOUT", " 17\r\n", 1));
	end_accept(&end, test, shape);
	end_start(&end);
	assert_path(0, 17);
	peer_await(test);
	end_close(&end);
}

static void test_timers_and_traffic_class(void **state)
{
	struct end end;

	end_open(&end, NULL);
	end.peer = peer_start(accept_with_variables, NULL, 0);
	assert_ok(setenv("YONDER_TRAFFIC_CLASS", "0x68", 1));
	assert_ok(setenv("YONDER_ACK_TIMEOUT", "9", 1));
	assert_ok(yd_conn_create(peer_recv_text(end.peer),
				 YD_OPTIONS(yd_conn_options, .queue = end.queue, .ack_timeout = 19),
				 &end.conn));
	assert_ok(unsetenv("YONDER_TRAFFIC_CLASS") | unsetenv("YONDER_ACK_TIMEOUT"));
	end_start(&end);
	assert_path(104, 19);
	peer_signal(end.peer);
	peer_join(end.peer);
	end_close(&end);
}

static void send_and_close(struct peer *test, const void *unused)
{
	struct yd_channel *channel;

	assert_ok(yd_channel_connect(peer_recv_text(test), NULL, &channel));
	peer_await(test);
	assert_ok(yd_channel_send(channel, "bye", 3));
	assert_ok(yd_channel_close(channel));
}

/* The receives of the last frames are posted again only after the peer has gone. */
static void test_refused_posts_leave_a_close_orderly(void **state)
{
	struct peer *peer = peer_start(send_and_close, NULL, 0);
	struct yd_conn_info info = { .size = sizeof(info) };
	char address[YD_ADDRESS_MAX], message[8];
	struct yd_listener *listener;
	struct yd_channel *channel;
	struct yd_conn *conn;
	size_t length;

	assert_ok(yd_channel_listen(listen_address(), NULL, &listener));
	assert_ok(yd_listener_address(listener, address));
	peer_send_text(peer, address);
	assert_ok(yd_channel_accept(listener, NULL, WAIT_LIMIT_MS, &channel));
	peer_signal(peer);
	peer_join(peer);
	assert_ok(ibv_modify_qp(seen.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				IBV_QP_STATE));
	assert_ok(yd_channel_recv(channel, sizeof(message), WAIT_LIMIT_MS, message, &length));
	assert_rc(yd_channel_recv(channel, sizeof(message), WAIT_LIMIT_MS, message, &length),
		  -EPIPE);
	assert_ok(yd_channel_conn(channel, &conn));
	assert_ok(yd_conn_query(conn, &info));
	assert_ok(info.status);
	assert_ok(yd_channel_close(channel));
	assert_ok(yd_listener_close(listener));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_fork_is_made_safe_first),
		cmocka_unit_test(test_short_writes_need_no_inline_data),
		cmocka_unit_test(test_only_siw_holds_writes_back),
		cmocka_unit_test(test_both_ends_read_then_write),
		cmocka_unit_test(test_a_message_waits_for_an_earlier_read),
		cmocka_unit_test(test_chelsio_gets_no_write_behind_a_read),
		cmocka_unit_test(test_a_visible_flush_reads_a_byte_if_it_may),
		cmocka_unit_test(test_librpma_durability_needs_the_peer_configuration),
		cmocka_unit_test(test_timers_and_traffic_class),
		cmocka_unit_test(test_refused_posts_leave_a_close_orderly),
	};
	struct yd_provider watched = real = yd_adapter_provider;

	watched.query_device = query_device;
	watched.create_qp = create_qp;
	watched.reg_mr = reg_mr;
	overwrite_constant(&yd_adapter_provider, &watched, sizeof(watched));
	return run_all(tests);
}
