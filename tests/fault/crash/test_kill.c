/*
 * SIGKILL for the server, a client or both, at seeded moments of commits and heap work, on a real
 * disk. Turn N of the work has a result that follows from N alone, so whatever is found afterwards
 * must be exactly the last turn that was acknowledged, or the one after it.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <yonder.h>

#include "base/util.h"
#include "support/support.h"

#define SHORT_KILLS 16
#define LONG_KILLS 1000
#define WAIT_LIMIT_MS 60000
#define SLOTS 16
#define SLOT_LENGTH ((size_t)96 << 10)
#define HEAP_LENGTH ((size_t)4 << 20)
#define LIST_TAG 1
#define FIRST_NODE_TAG 100
#define LIST_LENGTH 12

enum job { COMMITS, HEAP, JOBS };

struct place {
	char directory[256];
	char address[YD_ADDRESS_MAX];
	enum job job;
};

static struct yd_client *connect_to(const struct place *place)
{
	struct yd_client *client = NULL;

	assert_ok(yd_client_connect(
		place->address, YD_OPTIONS(yd_conn_options, .timeout_ms = WAIT_LIMIT_MS), &client));
	return client;
}

static struct yd_remote *open_region(struct yd_client *client, const char *name, uint64_t length)
{
	struct yd_remote *remote = NULL;

	assert_ok(yd_client_open(client, name,
				 YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = length),
				 &remote));
	return remote;
}

/* ---- Commits: a turn rewrites one slot in each of two regions, and the count in a third ---- */

struct ledger {
	struct yd_remote *count, *sides[2];
	struct yd_lock *lock;
	uint8_t bytes[2][SLOT_LENGTH];
};

static uint64_t ledger_turn(struct ledger *ledger)
{
	uint64_t turn = 0;

	assert_ok(yd_read(ledger->count, 0, sizeof(turn), &turn));
	return turn;
}

static void check_ledger(struct ledger *ledger, uint64_t last)
{
	static const uint8_t zeros[SLOT_LENGTH];

	for (uint64_t age = 0; age < SLOTS; age++) {
		uint64_t turn = last - age;

		for (size_t side = 0; side < 2; side++) {
			assert_ok(yd_read(ledger->sides[side], turn % SLOTS * SLOT_LENGTH,
					  SLOT_LENGTH, ledger->bytes[0]));
			if (age < last)
				assert_pattern(ledger->bytes[0], SLOT_LENGTH, 2 * turn + side);
			else
				assert_memory_equal(ledger->bytes[0], zeros, SLOT_LENGTH);
		}
	}
}

/* The lock is granted only once a dead holder's commits are finished or dropped. */
static uint64_t open_ledger(struct yd_client *client, void **work)
{
	static struct ledger ledger;
	uint64_t turn;

	ledger.count = open_region(client, "count", sizeof(turn));
	ledger.sides[0] = open_region(client, "left", SLOTS * SLOT_LENGTH);
	ledger.sides[1] = open_region(client, "more/right", SLOTS * SLOT_LENGTH);
	assert_ok(yd_lock_acquire(ledger.count, YD_EXCLUSIVE, WAIT_LIMIT_MS, &ledger.lock));
	turn = ledger_turn(&ledger);
	check_ledger(&ledger, turn);
	*work = &ledger;
	return turn;
}

static int advance_ledger(void *work, uint64_t turn)
{
	struct ledger *ledger = work;
	uint64_t offset = turn % SLOTS * SLOT_LENGTH;
	const struct yd_change changes[] = {
		{ ledger->sides[0], offset, ledger->bytes[0], SLOT_LENGTH },
		{ ledger->count, 0, &turn, sizeof(turn) },
		{ ledger->sides[1], offset, ledger->bytes[1], SLOT_LENGTH },
	};

	fill_pattern(ledger->bytes[0], SLOT_LENGTH, 2 * turn);
	fill_pattern(ledger->bytes[1], SLOT_LENGTH, 2 * turn + 1);
	return yd_commit(changes, ARRAY_LEN(changes));
}

/* ---- The heap: a turn adds a node to the head of a list, and frees the oldest ---- */

struct node {
	struct node *older;
	uint8_t bytes[];
};

struct list {
	uint64_t turn;
	struct node *newest;
};

static size_t node_length(uint64_t turn)
{
	return (size_t)1 << random_below(&turn, 17);
}

static struct list *find_list(struct yd_heap *heap)
{
	void *list = NULL;

	assert_ok(yd_heap_alloc(heap, sizeof(struct list), LIST_TAG, &list));
	return list;
}

static void check_list(struct yd_heap *heap, const struct list *list)
{
	const struct node *node = list->newest;
	uint64_t turn = list->turn;
	size_t length;
	void *block;

	assert_rc(yd_heap_lookup(heap, FIRST_NODE_TAG + turn + 1, &block, &length), -ENOENT);
	for (; turn && list->turn - turn < LIST_LENGTH; turn--, node = node->older) {
		assert_ok(yd_heap_lookup(heap, FIRST_NODE_TAG + turn, &block, &length));
		assert_ptr_equal(block, node);
		assert_pattern(node->bytes, node_length(turn), turn);
	}
	assert_null(node);
	assert_rc(yd_heap_lookup(heap, FIRST_NODE_TAG + turn, &block, &length), -ENOENT);
}

static uint64_t open_list(struct yd_client *client, void **work)
{
	struct yd_heap *heap = NULL;

	assert_ok(yd_heap_open(open_region(client, "heap", HEAP_LENGTH),
			       YD_OPTIONS(yd_heap_options, .wait_ms = WAIT_LIMIT_MS), &heap));
	check_list(heap, find_list(heap));
	*work = heap;
	return find_list(heap)->turn;
}

static int advance_list(void *heap, uint64_t turn)
{
	struct list *list = find_list(heap);
	struct node *node;
	void *block = NULL;

	assert_ok(yd_heap_alloc(heap, sizeof(*node) + node_length(turn), FIRST_NODE_TAG + turn,
				&block));
	node = block;
	node->older = list->newest;
	fill_pattern(node->bytes, node_length(turn), turn);
	*list = (struct list){ turn, node };
	if (turn > LIST_LENGTH) {
		for (size_t i = 1; i < LIST_LENGTH; i++)
			node = node->older;
		assert_ok(yd_heap_free(heap, node->older));
		node->older = NULL;
	}
	return yd_heap_commit(heap);
}

/* ---- The processes ---- */

static const struct {
	/* Checks all that is there, and gives its turn. */
	uint64_t (*open)(struct yd_client *client, void **work);
	int (*advance)(void *work, uint64_t turn);
} jobs[JOBS] = { { open_ledger, advance_ledger }, { open_list, advance_list } };

/* The last acknowledged turn of each job, in memory that outlives the workers. */
static _Atomic uint64_t *map_progress(const struct place *place)
{
	char path[sizeof(place->directory) + sizeof("/progress")];
	void *progress;
	int fd;

	snprintf(path, sizeof(path), "%s/progress", place->directory);
	fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	assert_int_equal(ftruncate(fd, JOBS * sizeof(uint64_t)), 0);
	progress = mmap(NULL, JOBS * sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	assert_ptr_not_equal(progress, MAP_FAILED);
	close(fd);
	return progress;
}

/* Tells the test once it has checked its data and made a turn, and again when a turn fails. */
static void work(struct peer *test, const void *argument)
{
	const struct place *place = argument;
	_Atomic uint64_t *progress = map_progress(place) + place->job;
	void *state = NULL;
	uint64_t turn = jobs[place->job].open(connect_to(place), &state);

	assert_in_range(turn, *progress, *progress + 1);
	peer_send_u64(test, turn - *progress);
	*progress = turn;
	assert_ok(jobs[place->job].advance(state, ++turn));
	*progress = turn;
	peer_signal(test);
	while (!jobs[place->job].advance(state, ++turn))
		*progress = turn;
	peer_signal(test);
	peer_await(test);
}

static void serve(struct peer *test, const void *argument)
{
	const struct place *place = argument;
	char address[YD_ADDRESS_MAX];
	struct yd_server *server = NULL;

	assert_ok(yd_server_start(listen_address(),
				  YD_OPTIONS(yd_server_options, .directory = place->directory,
					     .timeout_ms = WAIT_LIMIT_MS),
				  &server));
	assert_ok(yd_server_address(server, address));
	peer_send_text(test, address);
	for (;;)
		pause();
}

struct processes {
	struct place place;
	struct peer *server, *workers[JOBS];
	uint64_t unacknowledged; /* turns found whole, though their client never heard so */
};

static void restart_killed(struct processes *procs)
{
	if (!procs->server) {
		procs->server = peer_start(serve, &procs->place, sizeof(procs->place));
		snprintf(procs->place.address, sizeof(procs->place.address), "%s",
			 peer_recv_text(procs->server));
	}
	for (enum job job = 0; job < JOBS; job++) {
		if (procs->workers[job])
			continue;
		procs->place.job = job;
		procs->workers[job] = peer_start_local(work, &procs->place, sizeof(procs->place));
		procs->unacknowledged += peer_recv_u64(procs->workers[job]);
		peer_await(procs->workers[job]);
	}
}

static void kill_one(struct peer **peer)
{
	peer_kill(*peer);
	*peer = NULL;
}

static void kill_someone(struct processes *procs, uint64_t *random)
{
	uint64_t victim = random_below(random, 2 * (uint64_t)JOBS);

	/* This waits for nothing: it picks the moment. */
	nanosleep(&(struct timespec){ .tv_nsec = (long)random_below(random, 8000000) }, NULL);
	for (enum job job = 0; job < JOBS; job++)
		assert_false(peer_ready(procs->workers[job]));
	if (victim < JOBS) {
		kill_one(&procs->workers[victim]);
		return;
	}
	kill_one(&procs->server);
	for (enum job job = 0; job < JOBS; job++) {
		peer_await(procs->workers[job]);
		kill_one(&procs->workers[job]);
	}
}

static void test_kills(void **state)
{
	unsigned kills = getenv("YONDER_TEST_LONG") ? LONG_KILLS : SHORT_KILLS;
	uint64_t random = test_seed();
	struct processes procs = { 0 };
	_Atomic uint64_t *progress;

	snprintf(procs.place.directory, sizeof(procs.place.directory), "%s", temp_dir());
	progress = map_progress(&procs.place);
	restart_killed(&procs);
	for (unsigned i = 0; i < kills; i++) {
		kill_someone(&procs, &random);
		restart_killed(&procs);
	}
	print_message("%u kills in %zu commits and %zu turns of the heap; %zu were found whole "
		      "without having been acknowledged\n",
		      kills, (size_t)progress[COMMITS], (size_t)progress[HEAP],
		      (size_t)procs.unacknowledged);
	munmap((void *)progress, JOBS * sizeof(*progress));
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_kills) };

	return run_all(tests);
}
