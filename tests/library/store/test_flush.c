/* Durable flushes, on a disk that this program's own fdatasync() can stall and break. */
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "server_fixture.h"

#define PIPELINED 100

static struct {
	atomic_uint syncs;
	atomic_size_t synced; /* bytes before the file's first zero, when the last sync began */
	atomic_int next_error;
	atomic_bool stall_next;
	sem_t stalled, released;
} disk;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int fdatasync(int fd)
{
	char start[PIPELINED * KIB];
	ssize_t length = pread(fd, start, sizeof(start), 0);
	int error;

	disk.synced = length > 0 ? strnlen(start, (size_t)length) : 0;
	disk.syncs++;
	if (atomic_exchange(&disk.stall_next, false)) {
		sem_post(&disk.stalled);
		sem_wait(&disk.released);
	}
	error = atomic_exchange(&disk.next_error, 0);
	if (!error)
		return (int)syscall(SYS_fdatasync, fd);
	errno = error;
	return -1;
}

enum disk_command { COUNT_SYNCS, COUNT_SYNCED, STALL_NEXT, AWAIT_STALL, RELEASE, FAIL_NEXT };

static uint64_t control_disk(struct server_state *host, uint64_t command)
{
	(void)host;
	if (command == STALL_NEXT)
		disk.stall_next = true;
	else if (command == AWAIT_STALL)
		sem_wait(&disk.stalled);
	else if (command == RELEASE)
		sem_post(&disk.released);
	else if (command == FAIL_NEXT)
		disk.next_error = EIO;
	return command == COUNT_SYNCED ? disk.synced : disk.syncs;
}

static void stall_a_flush(const struct fixture *fixture, struct yd_remote *remote, uint64_t tag)
{
	fixture_call(fixture, control_disk, STALL_NEXT);
	assert_ok(yd_post_flush(remote, 0, 8, YD_DURABLE, 0, tag));
	fixture_call(fixture, control_disk, AWAIT_STALL);
}

/* Polls until the server has run an atomic of the poster's, and so has seen all before it. */
static void await_word(const struct poster *poster, struct yd_remote *observer, uint64_t offset)
{
	int64_t deadline = now_ms() + 30000;
	uint64_t word = 0;

	while (!word) {
		assert_true(now_ms() < deadline);
		assert_no_completion(poster, 0);
		assert_ok(yd_read(observer, offset, sizeof(word), &word));
	}
}

static void test_flushed_data_survives_a_kill(void **state)
{
	struct fixture fixture = FIXTURE(.shares = false);
	struct yd_client *client = fixture_connect(&fixture);
	struct yd_remote *remote = create_region(client, "log", MIB);
	struct yd_remote_info before = remote_info(remote);
	static uint8_t bytes[MIB];

	fill_pattern(bytes, MIB, 1);
	assert_ok(yd_write(remote, 0, bytes, MIB));
	assert_ok(yd_flush(remote, 0, MIB, YD_VISIBLE));
	assert_int_equal(fixture_call(&fixture, control_disk, COUNT_SYNCS), 0);
	assert_ok(yd_flush(remote, 0, MIB, YD_DURABLE));
	assert_int_equal(fixture_call(&fixture, control_disk, COUNT_SYNCS), 1);
	peer_kill(fixture.peer);
	assert_ok(yd_client_close(client));

	fixture = fixture_start(&fixture.options);
	client = fixture_connect(&fixture);
	remote = open_region(client, "log");
	memset(bytes, 0, MIB);
	assert_ok(yd_read(remote, 0, MIB, bytes));
	assert_pattern(bytes, MIB, 1);
	assert_int_equal(remote_info(remote).id, before.id);
	assert_true(remote_info(remote).epoch > before.epoch);
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
}

/* Exactly two syncs: the one under way began too early for the rest, and they share the next. */
static void test_waiting_flushes_share_a_sync(void **state)
{
	struct fixture fixture = FIXTURE(.shares = false);
	struct poster poster = poster_connect(&fixture, KIB);
	struct yd_client *observer = fixture_connect(&fixture);
	struct yd_remote *remote = create_region(poster.client, "log", MIB);
	uint64_t tag = 0;

	stall_a_flush(&fixture, remote, tag++);
	for (uint64_t i = 1; i <= PIPELINED; i++) {
		assert_ok(yd_post_write(remote, i * KIB, poster.region, 0, KIB, YD_MORE, tag++));
		assert_ok(yd_post_flush(remote, i * KIB, KIB, YD_DURABLE, 0, tag++));
	}
	assert_ok(yd_post_fetch_add(remote, 0, 1, 0, tag++));
	await_word(&poster, open_region(observer, "log"), 0);
	fixture_call(&fixture, control_disk, RELEASE);
	for (uint64_t i = 0; i < tag; i++)
		poster_expect(&poster, i, 0);
	assert_int_equal(fixture_call(&fixture, control_disk, COUNT_SYNCS), 2);
	assert_ok(yd_client_close(observer));
	poster_close(&poster);
	fixture_stop(&fixture);
}

/* Picks where a write starts: mostly where the last one ended, as in a log. */
static size_t next_offset(size_t end, size_t length, unsigned *seed)
{
	if (rand_r(seed) % 8 && end + length <= MIB)
		return end;
	return (size_t)rand_r(seed) % (MIB - length);
}

/* Writes that continue each other are joined; those that only nearly do must not be. */
static void test_batched_writes_and_flushes_keep_their_effects(void **state)
{
	static const size_t lengths[] = { 0, 1, 8, 200, 4 * KIB, 4 * KIB, 31 * KIB, 70 * KIB };
	static uint8_t models[2][MIB], found[MIB];
	struct fixture fixture = FIXTURE(.shares = false);
	struct poster poster = poster_connect(&fixture, MIB);
	struct yd_remote *remotes[] = { create_region(poster.client, "a", MIB),
					create_region(poster.client, "b", MIB) };
	size_t from = 0, to = 0, which = 0;
	unsigned seed = 1;

	memset(models, 0, sizeof(models));
	for (unsigned round = 0; round < 10; round++) {
		uint64_t tag = 0;

		fill_pattern(poster.bytes, MIB, round);
		while (tag < PIPELINED) {
			size_t length = lengths[(size_t)rand_r(&seed) % ARRAY_LEN(lengths)];

			from = next_offset(from, length, &seed);
			to = next_offset(to, length, &seed);
			which ^= rand_r(&seed) % 8 == 0;
			assert_ok(yd_post_write(remotes[which], to, poster.region, from, length,
						YD_MORE, tag++));
			memcpy(models[which] + to, poster.bytes + from, length);
			if (rand_r(&seed) % 2)
				assert_ok(yd_post_flush(remotes[which], to, length, YD_DURABLE,
							YD_MORE, tag++));
			from += length;
			to += length;
		}
		for (uint64_t i = 0; i < tag; i++)
			poster_expect(&poster, i, 0);
		for (size_t i = 0; i < ARRAY_LEN(remotes); i++) {
			assert_ok(yd_read(remotes[i], 0, MIB, found));
			assert_memory_equal(found, models[i], MIB);
		}
	}
	poster_close(&poster);
	fixture_stop(&fixture);
}

/* A flush may be held while later writes go ahead, but it never goes ahead of an earlier one. */
static void test_a_batched_flush_follows_its_writes(void **state)
{
	struct fixture fixture = FIXTURE(.shares = false);
	struct poster poster = poster_connect(&fixture, PIPELINED * KIB);
	struct yd_remote *remote = create_region(poster.client, "log", PIPELINED * KIB);

	memset(poster.bytes, 1, PIPELINED * KIB);
	for (uint64_t i = 0; i < PIPELINED; i++) {
		assert_ok(yd_post_write(remote, i * KIB, poster.region, i * KIB, KIB, YD_MORE, i));
		assert_ok(yd_post_flush(remote, i * KIB, KIB, YD_DURABLE, YD_MORE, i));
	}
	for (uint64_t i = 0; i < PIPELINED; i++) {
		poster_expect(&poster, i, 0);
		poster_expect(&poster, i, 0);
		assert_true(fixture_call(&fixture, control_disk, COUNT_SYNCED) >= (i + 1) * KIB);
	}
	poster_close(&poster);
	fixture_stop(&fixture);
}

/* After a run of lone flushes the serving thread does the sync itself, and must be relieved. */
static void test_a_stalled_sync_holds_up_nobody_else(void **state)
{
	struct fixture fixture = FIXTURE(.shares = false);
	struct poster poster = poster_connect(&fixture, KIB);
	struct yd_remote *remote = create_region(poster.client, "slow", KIB);

	for (int lone_flushes = 0; lone_flushes <= 20; lone_flushes += 10) {
		struct yd_client *other;

		for (int i = 0; i < lone_flushes; i++)
			assert_ok(yd_flush(remote, 0, 8, YD_DURABLE));
		stall_a_flush(&fixture, remote, 7);
		other = fixture_connect(&fixture);
		assert_usable(other);
		assert_ok(yd_flush(create_region(other, "fast", KIB), 0, 8, YD_DURABLE));
		assert_ok(yd_client_close(other));
		assert_no_completion(&poster, 0);
		fixture_call(&fixture, control_disk, RELEASE);
		poster_expect(&poster, 7, 0);
	}
	poster_close(&poster);
	fixture_stop(&fixture);
}

static void test_a_fence_waits_for_the_flush(void **state)
{
	struct fixture fixture = FIXTURE(.shares = false);
	struct poster poster = poster_connect(&fixture, KIB);
	struct yd_client *observer = fixture_connect(&fixture);
	struct yd_remote *remote = create_region(poster.client, "log", KIB);
	struct yd_remote *observed = open_region(observer, "log");
	uint64_t word = 1;

	stall_a_flush(&fixture, remote, 0);
	assert_ok(yd_post_write64(remote, 0, 1, 0, 1));
	assert_ok(yd_post_write64(remote, 8, 1, YD_FENCE, 2));
	await_word(&poster, observed, 0);
	fixture_call(&fixture, control_disk, FAIL_NEXT);
	fixture_call(&fixture, control_disk, RELEASE);
	poster_expect(&poster, 0, -EIO);
	poster_expect(&poster, 1, -ECANCELED);
	poster_expect(&poster, 2, -ECANCELED);
	assert_ok(yd_read(observed, 8, sizeof(word), &word));
	assert_int_equal(word, 0);
	assert_ok(yd_client_close(observer));
	poster_close(&poster);
	fixture_stop(&fixture);
}

static void test_a_failed_sync_stays_failed(void **state)
{
	struct fixture fixture = FIXTURE(.shares = false);
	struct yd_client *clients[] = { fixture_connect(&fixture), fixture_connect(&fixture) },
			 *late;
	struct yd_remote *remotes[] = { create_region(clients[0], "log", KIB),
					open_region(clients[1], "log") };
	struct yd_remote *remote;

	fixture_call(&fixture, control_disk, FAIL_NEXT);
	for (size_t i = 0; i < ARRAY_LEN(clients); i++) {
		assert_rc(yd_flush(remotes[i], 0, 8, YD_DURABLE), -EIO);
		assert_contains(yd_last_error(), "could not sync");
		assert_ok(yd_client_close(clients[i]));
	}
	late = fixture_connect(&fixture);
	assert_ok(yd_flush(create_region(late, "other", KIB), 0, 8, YD_DURABLE));
	assert_ok(yd_client_remove(late, "other"));
	assert_rc(yd_client_open(late, "log", NULL, &remote), -EIO);
	assert_contains(yd_last_error(), "could not sync");
	assert_ok(yd_client_open(late, "log", YD_OPTIONS(yd_open_options, .access = YD_READ),
				 &remote));
	assert_ok(yd_client_remove(late, "log"));
	assert_ok(yd_flush(create_region(late, "log", KIB), 0, 8, YD_DURABLE));
	assert_ok(yd_client_close(late));
	fixture_stop(&fixture);
}

static void test_a_slow_disk_has_its_own_time_out(void **state)
{
	struct fixture fixture = FIXTURE(.shares = false);
	struct yd_client *client = NULL;
	struct yd_remote *remote;
	int64_t began;

	assert_ok(yd_client_connect(
		fixture.address,
		YD_OPTIONS(yd_conn_options, .timeout_ms = 700, .flush_timeout_ms = 1500), &client));
	remote = create_region(client, "log", KIB);
	fixture_call(&fixture, control_disk, STALL_NEXT);
	began = now_ms();
	assert_rc(yd_flush(remote, 0, 8, YD_DURABLE), -ETIMEDOUT);
	assert_contains(yd_last_error(), " 1500 ms");
	assert_in_range(now_ms() - began, 1400, 30000);
	assert_ok(yd_client_close(client));

	/* The sync outlives the client that asked for it. */
	client = fixture_connect(&fixture);
	assert_usable(client);
	fixture_call(&fixture, control_disk, RELEASE);
	assert_ok(yd_flush(open_region(client, "log"), 0, 8, YD_DURABLE));
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_flushed_data_survives_a_kill),
		cmocka_unit_test(test_waiting_flushes_share_a_sync),
		cmocka_unit_test(test_batched_writes_and_flushes_keep_their_effects),
		cmocka_unit_test(test_a_batched_flush_follows_its_writes),
		cmocka_unit_test(test_a_stalled_sync_holds_up_nobody_else),
		cmocka_unit_test(test_a_fence_waits_for_the_flush),
		cmocka_unit_test(test_a_failed_sync_stays_failed),
		cmocka_unit_test(test_a_slow_disk_has_its_own_time_out),
	};

	sem_init(&disk.stalled, 0, 0);
	sem_init(&disk.released, 0, 0);
	return run_all(tests);
}
