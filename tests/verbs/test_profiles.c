/*
 * --profile and --limit. Each scene does something that only some devices allow, and then or
 * before the twin that all allow. The program runs itself once for each kind of device.
 */
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "verbs/scene.h"

#define KIND "YONDER_TEST_KIND"
#define LIMITS \
	"message=4K,region=2M,locked=3M,inline=128,sge=4,send-queue=12,recv-queue=11,cq=20,reads=4"

static bool is(const char *kind)
{
	const char *own = getenv(KIND);

	return own && strcmp(own, kind) == 0;
}

static void describes_itself(struct end *end)
{
	struct ibv_device_attr attr;

	assert_ok(ibv_query_device(end->context, &attr));
	assert_int_equal(end->context->device->transport_type == IBV_TRANSPORT_IWARP, is("iwarp"));
	assert_int_equal(attr.atomic_cap == IBV_ATOMIC_NONE, is("iwarp"));
	assert_int_equal(attr.atomic_cap == IBV_ATOMIC_HCA, is("roce") || is("tiny"));
	assert_int_equal(end->mr->lkey != end->mr->rkey, is("tiny"));
}

static void atomics_and_immediates(struct end *end)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_ATOMIC_FETCH_AND_ADD,
						      IBV_WR_ATOMIC_CMP_AND_SWP,
						      IBV_WR_SEND_WITH_IMM,
						      IBV_WR_RDMA_WRITE_WITH_IMM };

	receive(end, 64, 8);
	receive(end, 64, 8);
	meet(end);
	for (size_t i = 0; end->is_a && i < sizeof(opcodes) / sizeof(opcodes[0]); i++) {
		prepare(end, opcodes[i], 0, 8);
		assert_rc(submit(end), is("iwarp") ? EINVAL : 0);
		if (!is("iwarp"))
			expect(end, IBV_WC_SUCCESS);
	}
	if (end->is_a)
		perform(end, IBV_WR_RDMA_WRITE, 0, 8);
}

static void send_before_receive(struct end *end)
{
	if (!end->is_a)
		receive(end, 0, 8);
	meet(end);
	if (end->is_a) {
		perform(end, IBV_WR_SEND, 0, 8);
		post(end, IBV_WR_SEND, 0, 8);
		expect(end, is("iwarp") ? IBV_WC_REM_OP_ERR : IBV_WC_SUCCESS);
	} else if (is("iwarp")) {
		expect_async(end, IBV_EVENT_QP_FATAL, end->qp);
	} else {
		expect(end, IBV_WC_SUCCESS);
		receive(end, 0, 8);
	}
}

static void read_without_remote_write(struct end *end)
{
	struct ibv_mr *sink = ibv_reg_mr(end->pd, end->memory, 8, IBV_ACCESS_LOCAL_WRITE);

	assert_non_null(sink);
	if (end->is_a) {
		perform(end, IBV_WR_RDMA_READ, 0, 8);
		prepare(end, IBV_WR_RDMA_READ, 0, 8)->sg_list->lkey = sink->lkey;
		assert_ok(submit(end));
		expect(end, is("iwarp") ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS);
	}
	assert_ok(ibv_dereg_mr(sink));
}

static void lkey_as_rkey(struct end *end)
{
	uint32_t lkey = (uint32_t)trade(end, end->mr->lkey);

	if (!end->is_a)
		return;
	perform(end, IBV_WR_RDMA_WRITE, 0, 8);
	prepare(end, IBV_WR_RDMA_WRITE, 0, 8)->wr.rdma.rkey = lkey;
	assert_ok(submit(end));
	expect(end, is("tiny") ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
}

static void rkey_in_a_request(struct end *end)
{
	if (!end->is_a)
		return;
	prepare(end, IBV_WR_RDMA_WRITE, 0, 8)->sg_list->lkey = end->mr->rkey;
	assert_ok(submit(end));
	expect(end, is("tiny") ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS);
}

static void rkey_in_a_receive(struct end *end)
{
	struct ibv_sge sge = { (uintptr_t)end->memory, 8, end->mr->rkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	if (!end->is_a)
		assert_ok(ibv_post_recv(end->qp, &wr, &bad));
	meet(end);
	if (end->is_a)
		post(end, IBV_WR_SEND, 0, 8);
	if (is("tiny"))
		expect(end, end->is_a ? IBV_WC_REM_OP_ERR : IBV_WC_LOC_PROT_ERR);
	else
		expect(end, IBV_WC_SUCCESS);
}

static void more_than_was_asked(struct end *end)
{
	for (int i = 0; i < DEPTH; i++)
		receive(end, 0, 8);
	assert_rc(try_receive(end, 0, 8), is("tiny") ? ENOMEM : 0);
	assert_int_equal(end->cap.max_send_wr == DEPTH, is("tiny"));
	assert_int_equal(end->cq->cqe == DEPTH, is("tiny"));
	if (!is("tiny"))
		return;
	/* The flushed receives just fit, and one more completion does not. */
	meet(end);
	move_qp(end->qp, IBV_QPS_ERR);
	assert_false(is_readable(end->context->async_fd));
	receive(end, 0, 8);
	expect_async(end, IBV_EVENT_CQ_ERR, end->cq);
}

static void long_message(struct end *end)
{
	if (!end->is_a)
		return;
	perform(end, IBV_WR_RDMA_WRITE, 0, 4096);
	post(end, IBV_WR_RDMA_WRITE, 0, 4097);
	expect(end, is("limited") ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS);
}

/* The errno. */
static int try_region(struct end *end, void *address, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(end->pd, address, length, 0);

	return mr ? ibv_dereg_mr(mr) : errno;
}

/* The end's own region takes one of the three mebibytes. */
static void large_regions(struct end *end)
{
	const size_t most = 2 * (size_t)MEMORY_SIZE;
	char *memory = map_memory(2 * most);

	assert_ok(try_region(end, memory, most));
	assert_rc(try_region(end, memory, most + 1), is("limited") ? EINVAL : 0);
	assert_rc(try_region(end, memory + 1, most), is("limited") ? ENOMEM : 0);
	assert_ok(try_region(end, memory, most));
}

static int try_qp(struct end *end, enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr init = {
		.send_cq = end->cq, .recv_cq = end->cq, .cap = cap, .qp_type = type
	};
	struct ibv_qp *qp = ibv_create_qp(end->pd, &init);

	return qp ? ibv_destroy_qp(qp) : errno;
}

static void large_queues(struct end *end)
{
	static const struct ibv_qp_cap most = { 12, 11, 4, 4, 128 }, over[] = {
		{ 13, 11, 4, 4, 128 },
		{ 12, 12, 4, 4, 128 },
		{ 12, 11, 4, 4, 129 },
	};
	struct ibv_cq *cq = ibv_create_cq(end->context, 21, NULL, NULL, 0);

	assert_rc(cq ? ibv_destroy_cq(cq) : errno, is("limited") ? EINVAL : 0);
	assert_ok(try_qp(end, IBV_QPT_RC, most));
	assert_rc(try_qp(end, IBV_QPT_UD, most), is("iwarp") ? EOPNOTSUPP : 0);
	for (size_t i = 0; i < sizeof(over) / sizeof(over[0]); i++)
		assert_rc(try_qp(end, IBV_QPT_RC, over[i]), is("limited") ? EINVAL : 0);
	assert_rc(try_qp(end, IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, 5, 1, 0 }),
		  is("limited") || is("tiny") ? EINVAL : 0);
}

static bool passes_as(const char *kind, const char *profile, const char *limits, char **argv)
{
	int status;
	pid_t pid;

	print_message("as %s:\n", kind);
	return !setenv(KIND, kind, 1) && !setenv("YONDER_RUN_PROFILE", profile, 1) &&
	       !setenv("YONDER_RUN_LIMIT", limits, 1) &&
	       !posix_spawn(&pid, "/proc/self/exe", NULL, NULL, argv, environ) &&
	       waitpid(pid, &status, 0) == pid && status == 0;
}

int main(int argc, char **argv)
{
	static const struct scene scenes[] = {
		{ "describes itself", describes_itself, ALONE },
		{ "atomics and immediates", atomics_and_immediates, MANAGED },
		{ "send before receive", send_before_receive, MANAGED },
		{ "read without remote write", read_without_remote_write, MANAGED },
		{ "lkey as rkey", lkey_as_rkey, MANAGED },
		{ "rkey in a request", rkey_in_a_request, MANAGED },
		{ "rkey in a receive", rkey_in_a_receive, MANAGED },
		{ "more than was asked", more_than_was_asked, MANAGED },
		{ "long message", long_message, MANAGED },
		{ "large regions", large_regions, ALONE },
		{ "large queues", large_queues, ALONE },
	};

	if (getenv(KIND))
		return play_all(scenes);
	return !(passes_as("roce", "roce", "", argv) && passes_as("iwarp", "iwarp", "", argv) &&
		 passes_as("tiny", "tiny", "", argv) && passes_as("limited", "", LIMITS, argv));
}
