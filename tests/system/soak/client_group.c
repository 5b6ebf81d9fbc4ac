#include "client_group.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#define OWN_LENGTH (256 * KIB)
#define LEDGERS 16
#define LEDGER_LENGTH (16 * KIB)
#define COUNTER_AT (8 * KIB)

/* Two accounts in each ledger, pages apart, whose sum is always zero. */
static const uint64_t account_at[2] = { 0, 12 * KIB };

struct worker {
	const struct client_group *group;
	unsigned number;
	struct yd_client *client;
	struct yd_remote *own, *ledger;
	uint64_t next_count, last_token;
};

static uint64_t dice;

static struct yd_remote *open_numbered(const struct worker *worker, const char *dir,
				       unsigned number, uint64_t length)
{
	struct yd_remote *remote;
	char name[32];

	snprintf(name, sizeof(name), "%s/%u", dir, number);
	assert_ok(yd_client_open(worker->client, name,
				 YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = length),
				 &remote));
	return remote;
}

static void join(struct worker *worker)
{
	bool on_tcp = worker->group->number % 2;
	struct yd_conn_info info = { .size = sizeof(info) };
	struct yd_conn *conn;
	struct yd_lock *lock;

	assert_ok(yd_client_connect(
		worker->group->address,
		YD_OPTIONS(yd_conn_options, .link = on_tcp ? YD_LINK_TCP : YD_LINK_SHM,
			   .encrypt = YD_ENCRYPT_REQUIRE, .timeout_ms = WAIT_LIMIT_MS),
		&worker->client));
	assert_ok(yd_client_conn(worker->client, &conn));
	assert_ok(yd_conn_query(conn, &info));
	assert_int_equal(info.link, on_tcp ? YD_LINK_TCP : YD_LINK_SHM);
	assert_int_equal(info.protection, on_tcp ? YD_PROTECTION_TLS : YD_PROTECTION_NONE);
	worker->own = open_numbered(worker, "own", worker->number, OWN_LENGTH);
	worker->ledger = open_numbered(worker, "ledger", worker->number % LEDGERS, LEDGER_LENGTH);
	/* Held for good. Once it is granted, no write of a killed predecessor may arrive. */
	assert_ok(yd_lock_acquire(worker->own, YD_EXCLUSIVE, WAIT_LIMIT_MS, &lock));
}

static void rejoin(struct worker *worker)
{
	assert_ok(yd_client_close(worker->client));
	join(worker);
}

static void round_trip(struct yd_remote *remote, size_t length)
{
	static uint8_t bytes[OWN_LENGTH];
	uint64_t offset = random_below(&dice, OWN_LENGTH - length + 1), seed = random_next(&dice);

	fill_pattern(bytes, length, seed);
	assert_ok(yd_write(remote, offset, bytes, length));
	memset(bytes, 0, length);
	assert_ok(yd_read(remote, offset, length, bytes));
	assert_pattern(bytes, length, seed);
}

static void move_little(struct worker *worker)
{
	round_trip(worker->own, 1 + random_below(&dice, 4 * KIB));
}

static void move_much(struct worker *worker)
{
	round_trip(worker->own, 1 + random_below(&dice, OWN_LENGTH));
}

static void flush(struct worker *worker)
{
	move_little(worker);
	assert_ok(yd_flush(worker->own, 0, OWN_LENGTH, YD_DURABLE));
}

static void count(struct worker *worker)
{
	uint64_t old;

	assert_ok(yd_fetch_add(worker->ledger, COUNTER_AT, 1, &old));
	assert_true(old >= worker->next_count);
	worker->next_count = old + 1;
}

static struct yd_lock *read_accounts(struct worker *worker, enum yd_lock_mode mode,
				     uint64_t balances[2])
{
	struct yd_lock *lock;
	uint64_t token;

	assert_ok(yd_lock_acquire(worker->ledger, mode, WAIT_LIMIT_MS, &lock));
	assert_ok(yd_lock_token(lock, &token));
	assert_true(token >= worker->last_token + (mode == YD_EXCLUSIVE));
	worker->last_token = token;
	for (size_t i = 0; i < 2; i++)
		assert_ok(yd_read(worker->ledger, account_at[i], sizeof(*balances), &balances[i]));
	assert_int_equal(balances[0] + balances[1], 0);
	return lock;
}

static void audit(struct worker *worker)
{
	uint64_t balances[2];

	assert_ok(yd_lock_release(read_accounts(worker, YD_SHARED, balances)));
}

static void transfer(struct worker *worker)
{
	uint64_t balances[2], amount = random_next(&dice);
	struct yd_lock *lock = read_accounts(worker, YD_EXCLUSIVE, balances);
	const struct yd_change changes[] = {
		{ worker->ledger, account_at[0], &balances[0], sizeof(*balances) },
		{ worker->ledger, account_at[1], &balances[1], sizeof(*balances) },
	};

	balances[0] -= amount;
	balances[1] += amount;
	assert_ok(yd_commit(changes, 2));
	assert_ok(yd_lock_release(lock));
}

static void create_and_remove(struct worker *worker)
{
	struct yd_remote *remote = open_numbered(worker, "scratch", worker->number, OWN_LENGTH);
	char name[32];

	round_trip(remote, KIB);
	assert_ok(yd_remote_close(remote));
	snprintf(name, sizeof(name), "scratch/%u", worker->number);
	assert_ok(yd_client_remove(worker->client, name));
	assert_rc(yd_client_open(worker->client, name, NULL, &remote), -ENOENT);
}

static void list(struct worker *worker)
{
	static struct yd_entry entry;
	size_t found;

	assert_ok(yd_client_list(worker->client, NULL, 1, &entry, &found));
	assert_int_equal(found, 1);
	assert_contains(entry.name, "ledger/");
}

static const struct {
	void (*run)(struct worker *worker);
	uint64_t percent;
} mix[] = {
	{ move_little, 50 }, { count, 22 }, { audit, 10 }, { move_much, 8 },
	{ transfer, 5 },     { flush, 2 },  { list, 1 },   { create_and_remove, 1 },
	{ rejoin, 1 },
};

static void work(struct worker *workers, unsigned clients)
{
	uint64_t roll = random_below(&dice, 100);
	size_t kind = 0;

	while (roll >= mix[kind].percent)
		roll -= mix[kind++].percent;
	mix[kind].run(&workers[random_below(&dice, clients)]);
}

void group_main(struct peer *test, const void *argument)
{
	const struct client_group *group = argument;
	struct worker workers[GROUP_MAX] = { 0 };
	uint64_t done = 0, order;

	dice = group->seed;
	setenv("YONDER_LINK", "auto", 1);
	for (unsigned i = 0; i < group->clients; i++) {
		workers[i].group = group;
		workers[i].number = group->number * group->clients + i;
		join(&workers[i]);
	}
	peer_signal(test);
	for (; !peer_ready(test); done++) {
		work(workers, group->clients);
		pause_us(random_below(&dice, 2 * group->pause_us));
	}
	order = peer_recv_u64(test);
	peer_send_u64(test, done);
	while (order == GROUP_HURRY && !peer_ready(test))
		work(workers, group->clients);
	for (size_t kind = 0; kind < sizeof(mix) / sizeof(*mix); kind++)
		mix[kind].run(&workers[0]);
	for (unsigned i = 0; i < group->clients; i++) {
		audit(&workers[i]);
		assert_ok(yd_client_close(workers[i].client));
	}
}
