/*
 * Many clients on one server, half of them over TCP with TLS, whose processes are killed at random.
 * With YONDER_SOAK_SECONDS there are 1,000 of them, for that long. Usage takes a few minutes to
 * level off, so a run of less than ten minutes may fail.
 */
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "client_group.h"

#define GROUPS_MAX 50
#define QUARTERS 4

struct soak {
	struct measured_server server;
	struct peer *groups[GROUPS_MAX];
	unsigned group_count, group_size;
	uint64_t pause_us, kill_pause_us;
	uint64_t dice, operations, kills;
};

static void start_group(struct soak *soak, unsigned number)
{
	struct client_group group = { .number = number,
				      .clients = soak->group_size,
				      .seed = random_next(&soak->dice),
				      .pause_us = soak->pause_us };

	memcpy(group.address, soak->server.address, sizeof(group.address));
	soak->groups[number] = peer_start(group_main, &group, sizeof(group));
	peer_await(soak->groups[number]);
}

static void give_order(struct soak *soak, unsigned number, enum group_order order)
{
	peer_send_u64(soak->groups[number], order);
	soak->operations += peer_recv_u64(soak->groups[number]);
}

/* The victim stops pausing first, so that it dies in the middle of an operation. */
static void replace_a_group(struct soak *soak)
{
	unsigned victim = (unsigned)random_below(&soak->dice, soak->group_count);

	give_order(soak, victim, GROUP_HURRY);
	pause_us(random_below(&soak->dice, 20000));
	peer_kill(soak->groups[victim]);
	soak->kills++;
	start_group(soak, victim);
}

static void gather(struct soak *soak)
{
	for (unsigned i = 0; i < soak->group_count; i++)
		start_group(soak, i);
}

static void dismiss(struct soak *soak)
{
	for (unsigned i = 0; i < soak->group_count; i++) {
		give_order(soak, i, GROUP_LEAVE);
		peer_join(soak->groups[i]);
	}
}

static void report(const char *when, const struct soak *soak, struct usage usage)
{
	printf("%-9s %8" PRIu64 " operations %5" PRIu64 " kills | %5" PRIu64
	       " descriptors %3" PRIu64 " threads %5" PRIu64 " MiB of addresses %7" PRIu64
	       " KiB resident (%" PRIu64 " shared) %7" PRIu64 " KiB heap (%" PRIu64 " mapped)\n",
	       when, soak->operations, soak->kills, usage.descriptors, usage.threads,
	       usage.address_space / MIB, usage.resident / KIB, usage.shared / KIB,
	       usage.heap / KIB, usage.arenas / KIB);
}

/* Kills for a time, and at least twice. Gives the mean of the server's usage. */
static struct usage churn(struct soak *soak, int64_t duration_ms)
{
	int64_t end = now_ms() + duration_ms;
	struct usage sum = { 0 };
	uint64_t samples = 0;

	for (; samples < 2 || now_ms() < end; samples++) {
		struct usage usage;

		replace_a_group(soak);
		pause_us(soak->kill_pause_us);
		usage = server_usage(&soak->server);
		sum.descriptors += usage.descriptors;
		sum.threads += usage.threads;
		sum.address_space += usage.address_space;
		sum.resident += usage.resident;
		sum.shared += usage.shared;
		sum.heap += usage.heap;
		sum.arenas += usage.arenas;
	}
	return (struct usage){ sum.descriptors / samples,   sum.threads / samples,
			       sum.address_space / samples, sum.resident / samples,
			       sum.shared / samples,	    sum.heap / samples,
			       sum.arenas / samples };
}

/* What a server opens on first use and keeps: the journal, and what its threads wait on. */
#define KEPT_DESCRIPTORS 8

/* On a slow disk the journal grows further files, which stay open too. */
static uint64_t kept_descriptors(const struct soak *soak)
{
	glob_t files = { 0 };
	uint64_t count;

	glob(temp_text("%s/.yonder/journal-*", soak->server.directory), 0, NULL, &files);
	count = files.gl_pathc;
	globfree(&files);
	return KEPT_DESCRIPTORS + count;
}

/* Nothing tells when the server has cleared up after its last client, so this asks until it has. */
static struct usage await_descriptors(const struct soak *soak, uint64_t most)
{
	int64_t end = now_ms() + WAIT_LIMIT_MS;
	struct usage usage;

	while ((usage = server_usage(&soak->server)).descriptors > most && now_ms() < end)
		pause_us(10000);
	return usage;
}

static void assert_flat(struct usage early, struct usage late)
{
	assert_in_range(late.descriptors, 0, early.descriptors + early.descriptors / 50);
	assert_in_range(late.address_space, 0, early.address_space + early.address_space / 100);
	assert_in_range(late.heap, 0, early.heap + early.heap / 50);
	assert_in_range(late.arenas, 0, early.arenas + early.arenas / 50);
	/* The touched pages of the connections' buffers vary with the load. */
	assert_in_range(late.resident, 0, early.resident + early.resident / 20);
}

static void test_load(void **state)
{
	int64_t duration_ms = (int64_t)setting("YONDER_SOAK_SECONDS", 0) * 1000;
	struct soak soak = { .server = measured_server_start(),
			     .group_count = duration_ms ? GROUPS_MAX : 4,
			     .group_size = duration_ms ? GROUP_MAX : 4,
			     .pause_us = duration_ms ? 50000 : 2000,
			     .kill_pause_us = duration_ms ? 900000 : 0,
			     .dice = test_seed() };
	struct usage before = server_usage(&soak.server), quarters[QUARTERS], after;
	uint64_t most;

	report("before", &soak, before);
	gather(&soak);
	for (int i = 0; i < QUARTERS; i++) {
		quarters[i] = churn(&soak, duration_ms / QUARTERS);
		report(temp_text("quarter %d", i + 1), &soak, quarters[i]);
	}
	dismiss(&soak);
	most = before.descriptors + kept_descriptors(&soak);
	after = await_descriptors(&soak, most);
	report("after", &soak, after);
	assert_in_range(after.descriptors, 0, most);
	/* The first quarter is the warm-up, in which connections reach their usual age. */
	for (int i = 2; duration_ms && i < QUARTERS; i++)
		assert_flat(quarters[1], quarters[i]);
	measured_server_stop(&soak.server);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_load) };

	return run_all(tests);
}
