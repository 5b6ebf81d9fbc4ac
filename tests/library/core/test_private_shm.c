/*
 * One-sided operations on memory that the initiator cannot map. They go through the ring or by
 * process_vm, depending on what the target is doing, and are withdrawn when it stops polling.
 */
#include "base/util.h"
#include "pair.h"

/* Each region begins with the memory that operations address, or with the data that they send. */
#define AREA (4 * MIB)
/* The rest holds the data of a batch's reads or messages. */
#define BATCH_BYTES (6 * MIB)
#define BATCH_MAX 200
#define BATCHES 40
/* After this many polls a target counts as spinning. */
#define POLLS_TO_SPIN 512

enum kind { WRITE, READ, WRITE_IMM, FETCH_ADD, SEND, KINDS };

struct operation {
	enum kind kind;
	unsigned flags;
	size_t length, remote, source, sink;
};

/* Both ends draw the same batches, and keep the same model of the target's area. */
struct model {
	struct end end;
	uint64_t random;
	uint8_t memory[AREA], data[AREA];
	struct operation batch[BATCH_MAX];
	size_t count;
	uint64_t timing; /* seeds when each end polls */
};

static const struct shape model_shape = { .length = AREA + BATCH_BYTES,
					  .heap = true,
					  .depth = BATCH_MAX };

static uint64_t below(struct model *model, uint64_t bound)
{
	return random_below(&model->random, bound);
}

static uint64_t any_magnitude(uint64_t *random, uint64_t bits)
{
	return random_below(random, 1U << random_below(random, bits));
}

/* A slot, a cache line, a page, a fragment, a ring, two rings, a turn, and several turns. */
static const size_t edges[] = { 0, 32, 64, 4 * KIB, 32 * KIB, 256 * KIB, 512 * KIB, MIB, 3 * MIB };

static size_t draw_length(struct model *model, size_t edge_count)
{
	static const size_t steps[] = { 0, 1, 2, 9 };
	size_t edge = edges[below(model, edge_count)];

	if (!edge || !below(model, 3))
		return below(model, edge + 1);
	return edge - 1 + steps[below(model, COUNT(steps))];
}

/* Only plain reads and writes can be withdrawn, so most batches have nothing else. */
static enum kind draw_kind(struct model *model, uint64_t mix)
{
	enum kind kind = mix <= READ ? mix : below(model, mix == 2 ? READ + 1 : KINDS);

	return link_is_iwarp() && (kind == WRITE_IMM || kind == FETCH_ADD) ? WRITE : kind;
}

static void draw_batch(struct model *model)
{
	size_t edge_count = 2 + below(model, COUNT(edges) - 1), used = 0;
	size_t count = 1 + below(model, below(model, 2) ? 8 : BATCH_MAX);
	/* A batch stays near one place, so that its ranges overlap. */
	size_t spread = YD_MIN(2 * edges[edge_count - 1], 256 * KIB),
	       base = below(model, 512 * KIB);
	uint64_t mix = below(model, 4);

	model->timing = random_next(&model->random);
	for (model->count = 0; model->count < count; model->count++) {
		struct operation *op = &model->batch[model->count];

		op->kind = draw_kind(model, mix);
		op->flags = below(model, 4) ? YD_MORE : 0;
		op->length = op->kind == FETCH_ADD ? 8 : draw_length(model, edge_count);
		op->remote = base + below(model, spread);
		op->remote -= op->kind == FETCH_ADD ? op->remote % 8 : 0;
		op->source = below(model, AREA - op->length);
		op->sink = AREA + used;
		used += op->length;
		if (used > BATCH_BYTES)
			break;
	}
}

static struct model *model_create(void)
{
	struct model *model = calloc(1, sizeof(*model));

	assert_non_null(model);
	model->random = test_seed();
	fill_pattern(model->data, AREA, 1);
	return model;
}

/* Returns an atomic's old value. */
static uint64_t apply(struct model *model, const struct operation *op)
{
	uint64_t old = 0;

	if (op->kind == WRITE || op->kind == WRITE_IMM) {
		memcpy(model->memory + op->remote, model->data + op->source, op->length);
	} else if (op->kind == FETCH_ADD) {
		memcpy(&old, model->memory + op->remote, 8);
		memcpy(model->memory + op->remote, &(uint64_t){ old + op->source }, 8);
	}
	return old;
}

/* The target changes what a batch has written, so that a write that lands again will show. */
static void overwrite(const struct model *model, uint8_t *memory)
{
	for (const struct operation *op = model->batch; op < model->batch + model->count; op++)
		if (op->kind == WRITE || op->kind == WRITE_IMM)
			memcpy(memory + op->remote, model->data + op->source + 1, op->length);
}

/* cmocka compares byte by byte, which is slow. */
#define assert_same(got, want, length) assert_int_equal(memcmp(got, want, length), 0)

/* Polls this often, or until the other end signals. Returns how many events it has stored. */
static size_t spin(struct end *end, uint64_t polls, struct yd_event *events)
{
	size_t total = 0, count;

	for (uint64_t i = 1; i <= polls && (i % 256 || !peer_ready(end->peer)); i++) {
		assert_ok(yd_queue_poll(end->queue, 1, 0, events + total, &count));
		total += count;
	}
	return total;
}

/* ---- The initiator ---- */

static int post(struct end *end, const struct operation *op, uint64_t tag)
{
	const struct yd_piece piece = { end->remote, op->remote, end->region,
					op->kind == READ ? op->sink : op->source, op->length };

	if (op->kind == WRITE_IMM)
		return yd_post_write_imm(&piece, (uint32_t)tag, op->flags, tag);
	if (op->kind == FETCH_ADD)
		return yd_post_fetch_add(end->remote, op->remote, op->source, op->flags, tag);
	if (op->kind == SEND)
		return yd_post_send(end->conn,
				    &(struct yd_span){ end->region, op->source, op->length }, 1,
				    NULL, op->flags, tag);
	return (op->kind == READ ? yd_post_read : yd_post_write)(end->remote, op->remote,
								 end->region, piece.local_offset,
								 op->length, op->flags, tag);
}

static void initiate_batch(struct model *model)
{
	struct end *end = &model->end;
	uint64_t values[BATCH_MAX] = { 0 };
	struct yd_event event;

	/* Only an initiator that has been polling prefers the ring. */
	assert_int_equal(spin(end, model->timing % 4 ? UINT64_MAX : 0, &event), 0);
	peer_await(end->peer);
	for (size_t i = 0; i < model->count; i++)
		assert_ok(post(end, &model->batch[i], i));
	for (size_t i = 0; i < model->count; i++)
		values[i] = expect_done(end, i, 0).value;
	peer_signal(end->peer);
	for (size_t i = 0; i < model->count; i++) {
		const struct operation *op = &model->batch[i];

		assert_int_equal(values[i], apply(model, op));
		if (op->kind == READ)
			assert_same(end->memory + op->sink, model->memory + op->remote, op->length);
	}
	overwrite(model, model->memory);
}

/* ---- The target ---- */

enum habit { POLLS, MAKES_NO_CALL, ALTERNATES };

/* Polls and pauses at random, for some time between one poll and the whole batch. */
static size_t alternate(struct end *end, uint64_t random, struct yd_event *events)
{
	size_t total = 0;

	for (uint64_t turns = any_magnitude(&random, 12); turns && !peer_ready(end->peer);
	     turns--) {
		total += spin(end, 1 + any_magnitude(&random, 9), events + total);
		for (uint64_t i = any_magnitude(&random, 11); i && !peer_ready(end->peer); i--)
			continue;
	}
	return total;
}

static void check_receive(struct model *model, size_t index, struct yd_event event)
{
	const struct operation *op = &model->batch[index];

	assert_int_equal(event.type, YD_EVENT_DONE);
	assert_ok(event.status);
	assert_int_equal(event.tag, index);
	assert_int_equal(event.length, op->length);
	if (op->kind == SEND)
		assert_same(model->end.memory + op->sink, model->data + op->source, op->length);
	else
		assert_int_equal(event.value, index);
}

static bool needs_receive(const struct operation *op)
{
	return op->kind == SEND || op->kind == WRITE_IMM;
}

static void serve_batch(struct model *model, enum habit habit)
{
	struct end *end = &model->end;
	struct yd_event events[BATCH_MAX + 1];
	size_t polled = 0, checked = 0;

	for (size_t i = 0; i < model->count; i++) {
		const struct operation *op = &model->batch[i];

		if (needs_receive(op))
			assert_ok(yd_post_recv(
				end->conn, &(struct yd_span){ end->region, op->sink, op->length },
				1, i));
	}
	if (habit != MAKES_NO_CALL)
		assert_int_equal(spin(end, POLLS_TO_SPIN, events), 0);
	peer_signal(end->peer);
	if (habit == POLLS)
		polled = spin(end, UINT64_MAX, events);
	else if (habit == ALTERNATES)
		polled = alternate(end, model->timing, events);
	peer_await(end->peer);
	for (size_t i = 0; i < model->count; i++) {
		apply(model, &model->batch[i]);
		if (needs_receive(&model->batch[i]))
			check_receive(model, i,
				      checked++ < polled ? events[checked - 1] : next_event(end));
	}
	assert_in_range(polled, 0, checked);
	assert_same(end->memory, model->memory, AREA);
	overwrite(model, model->memory);
	overwrite(model, end->memory);
}

/* ---- The model test ---- */

/* A profile adds little here, and TSan makes the model's copies slow. */
static unsigned scaled(unsigned count)
{
	const char *sanitizers = getenv("YONDER_SANITIZE");

	if (getenv("YONDER_RUN_PROFILE") || (sanitizers && strstr(sanitizers, "thread")))
		return (count + 9) / 10;
	return count;
}

struct style {
	enum habit habit;
	/* Connections. One whose target has often left work waiting seldom uses the ring. */
	unsigned runs;
	bool confined; /* seccomp refuses the initiator's process_vm calls */
};

static void play(struct model *model, struct style style, bool initiates)
{
	if (initiates)
		memcpy(model->end.memory, model->data, AREA);
	end_start(&model->end);
	model->random += 8 * style.runs + 2 * style.habit + style.confined;
	for (int i = 0; i < BATCHES; i++) {
		draw_batch(model);
		if (initiates)
			initiate_batch(model);
		else
			serve_batch(model, style.habit);
	}
	peer_signal(model->end.peer);
	peer_await(model->end.peer);
	end_close(&model->end);
	free(model);
}

static void model_peer(struct peer *test, const void *shape)
{
	struct model *model = model_create();
	struct style style;

	end_accept(&model->end, test, shape);
	peer_recv(test, &style, sizeof(style));
	play(model, style, style.confined);
}

static void confined_model_peer(struct peer *test, const void *shape)
{
	forbid_process_vm();
	model_peer(test, shape);
}

/* Yama may allow process_vm only to a parent, so the test initiates unless it must be refused. */
static void test_model(void **state)
{
	struct style style = *(const struct style *)*state;

	for (style.runs = scaled(style.runs); style.runs; style.runs--) {
		struct model *model = model_create();
		struct peer *peer;

		end_connect(&model->end, style.confined ? confined_model_peer : model_peer,
			    &model_shape);
		peer = model->end.peer;
		peer_send(peer, &style, sizeof(style));
		play(model, style, !style.confined);
		peer_join(peer);
	}
}

/* ---- Deregistration ---- */

#define CLOSED_BYTE 0xcc

static void closing_target(struct peer *test, const void *shape)
{
	struct yd_event event;
	struct end end;
	size_t count;

	end_accept(&end, test, shape);
	end_start(&end);
	spin(&end, peer_recv_u64(test) ? UINT64_MAX : 0, &event);
	peer_await(test);
	assert_ok(yd_region_close(end.region));
	/* Backwards, since a write that is still under way would reach the end last. */
	for (size_t at = end.shape.length; at; at -= 4 * KIB)
		memset(end.memory + at - 4 * KIB, CLOSED_BYTE, 4 * KIB);
	while (!peer_ready(test))
		assert_ok(yd_queue_poll(end.queue, 1, 0, &event, &count));
	peer_await(test);
	assert_int_equal(end.memory[0], CLOSED_BYTE);
	assert_same(end.memory, end.memory + 1, end.shape.length - 1);
	end_close(&end);
}

/* The pieces cover the region. Returns the first failure. */
static int transfer_in_pieces(struct end *end, size_t pieces, bool reads)
{
	size_t length = end->shape.length / pieces, posted = 0;
	int rc = 0;

	while (posted < pieces && !(rc = (reads ? yd_post_read : yd_post_write)(
					    end->remote, posted * length, end->region,
					    posted * length, length, YD_MORE, 0)))
		posted++;
	for (size_t i = 0; i < posted; i++) {
		struct yd_event event = next_event(end);

		if (event.status)
			return event.status;
		if (reads)
			assert_null(memchr(end->memory + i * length, CLOSED_BYTE, length));
	}
	return rc;
}

static void test_nothing_lands_after_deregistration(void **state)
{
	uint64_t random = test_seed();

	for (unsigned round = 0; round < scaled(24); round++) {
		size_t pieces = (size_t)1 << random_below(&random, 8);
		bool reads = round % 6 >= 4;
		struct end end;
		int rc;

		end_connect(&end, closing_target, &(struct shape){ .length = MIB, .heap = true });
		end_start(&end);
		peer_send_u64(end.peer, round % 2);
		for (uint64_t i = 8 + random_below(&random, 16); i; i--)
			assert_ok(transfer_in_pieces(&end, pieces, reads));
		peer_signal(end.peer);
		while (!(rc = transfer_in_pieces(&end, pieces, reads)))
			continue;
		assert_rc(rc, -EACCES);
		peer_signal(end.peer);
		peer_join(end.peer);
		end_close(&end);
	}
}

/* ---- An initiator that makes no further call ---- */

static const size_t immediate_lengths[] = { 3 * MIB, 6 * MIB };

static void await_immediates(struct peer *test, const void *shape)
{
	struct end end;

	end_accept(&end, test, shape);
	end_start(&end);
	for (size_t i = 0; i < COUNT(immediate_lengths); i++) {
		assert_ok(yd_post_recv(end.conn, NULL, 0, i));
		peer_signal(test);
		assert_int_equal(expect_done(&end, i, 0).length, immediate_lengths[i]);
		assert_pattern(end.memory, immediate_lengths[i], i);
		peer_signal(test);
	}
	peer_await(test);
	end_close(&end);
}

/* The write before it leaves the immediate to a later turn than the last of its data. */
static void test_long_write_with_immediate_needs_no_further_call(void **state)
{
	struct end end;

	end_connect(&end, await_immediates, &(struct shape){ .length = 7 * MIB, .heap = true });
	end_start(&end);
	assert_ok(yd_write64(end.remote, 0, 0));
	for (size_t i = 0; i < COUNT(immediate_lengths); i++) {
		const struct yd_piece piece = { end.remote, 0, end.region, 0,
						immediate_lengths[i] };

		fill_pattern(end.memory, piece.length, i);
		peer_await(end.peer);
		assert_ok(yd_post_write(end.remote, 6 * MIB, end.region, 0, MIB - 1, YD_MORE, 1));
		assert_ok(yd_post_write_imm(&piece, 7, 0, 2));
		peer_await(end.peer);
		expect_done(&end, 1, 0);
		expect_done(&end, 2, 0);
	}
	peer_signal(end.peer);
	peer_join(end.peer);
	end_close(&end);
}

#define MODEL(label, ...) TEST_WITH(label, test_model, struct style, __VA_ARGS__)

int main(void)
{
	const struct CMUnitTest tests[] = {
		MODEL("test_target_polls", POLLS, 4),
		MODEL("test_target_makes_no_call", MAKES_NO_CALL, 2),
		MODEL("test_target_alternates", ALTERNATES, 10),
		MODEL("test_process_vm_is_refused", ALTERNATES, 2, true),
		cmocka_unit_test(test_nothing_lands_after_deregistration),
		/* Last, since iWARP has no immediates. */
		cmocka_unit_test(test_long_write_with_immediate_needs_no_further_call),
	};

	return support_run(tests, COUNT(tests) - link_is_iwarp());
}
