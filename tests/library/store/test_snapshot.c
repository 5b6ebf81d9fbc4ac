/* Snapshots, while clients commit and change names, and while the disk stalls or fails. */
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "faulty_disk.h"
#include "store/client/client.h"
#include "support/writers.h"

#define LENGTH (5 * MIB)

static void assert_no_drafts(const struct fixture *fixture)
{
	glob_t found;

	assert_int_equal(glob(fixture_path(fixture, ".yonder/draft-*"), 0, NULL, &found),
			 GLOB_NOMATCH);
}

/* The region that "head" names always exists, and has been given its own number. */
static void change_names(struct peer *test, const void *argument)
{
	const struct writer_options *options = argument;
	struct yd_client *client;
	struct yd_remote *head;
	char name[64];

	assert_ok(yd_client_connect(options->address, NULL, &client));
	head = create_region(client, "live/head", 8);
	for (uint64_t turn = 1; turn == 1 || !peer_ready(test); turn++) {
		struct yd_remote *next;

		snprintf(name, sizeof(name), "live/log/%ju", (uintmax_t)turn);
		next = create_region(client, name, 8);
		assert_ok(yd_commit(
			(struct yd_change[]){ { head, 0, &turn, 8 }, { next, 0, &turn, 8 } }, 2));
		assert_ok(yd_remote_close(next));
		snprintf(name, sizeof(name), "live/log/%ju", (uintmax_t)turn - 1);
		if (turn == 1)
			peer_signal(test);
		else
			assert_ok(yd_client_remove(client, name));
	}
	assert_ok(yd_client_close(client));
}

static uint64_t word_of(const struct fixture *fixture, const char *name)
{
	uint64_t *bytes = read_file(fixture_path(fixture, name), NULL), word = *bytes;

	free(bytes);
	return word;
}

static void verify(const struct fixture *fixture, struct yd_client *client, const char *root)
{
	uint64_t head = word_of(fixture, temp_text("%s/head", root));

	assert_whole_commits(client, root, LENGTH);
	assert_int_equal(word_of(fixture, temp_text("%s/log/%ju", root, (uintmax_t)head)), head);
	assert_true(access(
		fixture_path(fixture, temp_text("%s/log/%ju", root, (uintmax_t)head - 2)), F_OK));
}

static void test_snapshots_under_commits_all_verify(void **state)
{
	static peer_main *const writers[] = { commit_pairs, commit_heap, change_names };
	unsigned count = getenv("YONDER_TEST_LONG") ? 200 : 6;
	struct fixture fixture = FIXTURE();
	struct yd_client *client = fixture_connect(&fixture);
	struct peer *peers[ARRAY_LEN(writers)];

	for (size_t i = 0; i < ARRAY_LEN(writers); i++)
		peers[i] = writer_start(writers[i], fixture.address, "live", LENGTH);
	for (unsigned i = 0; i < count; i++) {
		assert_ok(yd_client_snapshot(client, "live", temp_text("saved/%u", i)));
		verify(&fixture, client, temp_text("saved/%u", i));
	}
	for (size_t i = 0; i < ARRAY_LEN(writers); i++)
		writer_stop(peers[i]);
	assert_no_drafts(&fixture);
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
}

static const struct disk_rule slow_reads = { "slow", DISK_READ, 0 };

/* Starts so many snapshots of "live", which stall at its region "slow". */
static struct poster stall_snapshots(const struct fixture *fixture, struct yd_client *client,
				     unsigned count)
{
	struct poster poster = poster_connect(fixture, KIB);

	assert_ok(commit_text(create_region(client, "live/slow", KIB), "slow"));
	disk_toggle(fixture, &slow_reads);
	for (unsigned i = 0; i < count; i++)
		assert_ok(
			yd_client_post_snapshot(poster.client, "live", temp_text("saved%u", i), i));
	disk_await(fixture, &poster, DISK_CALLS, count);
	return poster;
}

/* More names change than a snapshot can note one by one. */
static void test_stalled_snapshots_hold_up_nothing_and_catch_up(void **state)
{
	struct fixture fixture = FIXTURE();
	struct yd_client *client = fixture_connect(&fixture);
	struct yd_remote *kept = create_region(client, "live/kept", KIB);
	struct poster poster;

	create_region(client, "live/gone", KIB);
	assert_ok(commit_text(create_region(client, "live/anew", KIB), "old"));
	poster = stall_snapshots(&fixture, client, 8);
	assert_rc(yd_client_snapshot(client, "live/kept", "ninth"), -EBUSY);
	assert_ok(commit_text(kept, "later"));
	assert_ok(yd_client_remove(client, "live/gone"));
	assert_ok(yd_client_remove(client, "live/anew"));
	assert_ok(commit_text(create_region(client, "live/anew", KIB), "new"));
	for (unsigned i = 0; i < 300; i++)
		assert_rc(yd_client_remove(client, temp_text("live/%u", i)), -ENOENT);
	create_region(client, "saved7", KIB);
	disk_toggle(&fixture, &slow_reads);
	for (unsigned i = 0; i < 7; i++) {
		poster_expect(&poster, i, 0);
		assert_file_begins(&fixture, temp_text("saved%u/kept", i), "later");
		assert_file_begins(&fixture, temp_text("saved%u/anew", i), "new");
		assert_true(access(fixture_path(&fixture, temp_text("saved%u/gone", i)), F_OK));
	}
	poster_expect(&poster, 7, -EEXIST);
	assert_no_drafts(&fixture);
	poster_close(&poster);
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
}

static void test_a_snapshot_follows_renames_and_resizes(void **state)
{
	struct fixture fixture = FIXTURE();
	struct yd_client *client = fixture_connect(&fixture);
	struct yd_remote *shrunk = create_region(client, "live/shrunk", 8 * KIB);
	struct poster poster;
	size_t length;

	assert_ok(yd_remote_close(shrunk));
	create_region(client, "live/grown", KIB);
	assert_ok(commit_text(create_region(client, "live/old/a", KIB), "moved"));
	assert_ok(commit_text(create_region(client, "outside", KIB), "entered"));
	poster = stall_snapshots(&fixture, client, 1);
	assert_ok(yd_client_resize(client, "live/shrunk", KIB, YD_SHRINK));
	assert_ok(yd_client_resize(client, "live/grown", 8 * KIB, 0));
	assert_ok(yd_client_rename(client, "live/old", "live/new", 0));
	assert_ok(yd_client_rename(client, "outside", "live/inside", 0));
	disk_toggle(&fixture, &slow_reads);
	poster_expect(&poster, 0, 0);
	free(read_file(fixture_path(&fixture, "saved0/shrunk"), &length));
	assert_int_equal(length, KIB);
	free(read_file(fixture_path(&fixture, "saved0/grown"), &length));
	assert_int_equal(length, 8 * KIB);
	assert_file_begins(&fixture, "saved0/new/a", "moved");
	assert_file_begins(&fixture, "saved0/inside", "entered");
	assert_true(access(fixture_path(&fixture, "saved0/old"), F_OK));
	poster_close(&poster);
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
}

static void test_names_that_differ_in_case_stay_outside(void **state)
{
	struct fixture fixture = FIXTURE();
	struct yd_client *client = fixture_connect(&fixture);
	struct poster poster;

	assert_ok(commit_text(create_region(client, "live/a", KIB), "inside"));
	poster = stall_snapshots(&fixture, client, 1);
	assert_ok(commit_text(create_region(client, "LIVE/a", KIB), "outside"));
	create_region(client, "LIVE/b", KIB);
	disk_toggle(&fixture, &slow_reads);
	poster_expect(&poster, 0, 0);
	assert_file_begins(&fixture, "saved0/a", "inside");
	assert_true(access(fixture_path(&fixture, "saved0/b"), F_OK));
	poster_close(&poster);
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
}

static void test_every_name_in_a_snapshot_can_be_opened(void **state)
{
	struct fixture fixture = FIXTURE();
	struct yd_client *client = fixture_connect(&fixture);
	char below[YD_NAME_MAX - sizeof("ab")] = "";

	for (size_t i = 0; i < sizeof(below) - 1; i++)
		below[i] = i % 200 == 199 ? '/' : 'x';
	create_region(client, temp_text("a/%s", below), KIB);
	assert_rc(yd_client_snapshot(client, "a", "abc"), -ENAMETOOLONG);
	assert_rc(yd_client_snapshot(client, "", "b"), -ENAMETOOLONG);
	assert_ok(yd_client_snapshot(client, "a", "ab"));
	open_region(client, temp_text("ab/%s", below));
	assert_ok(yd_client_remove_tree(client, "ab"));
	assert_ok(yd_client_remove_tree(client, "a"));
	assert_no_drafts(&fixture);
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
}

static void test_a_crash_leaves_a_draft_that_the_next_start_removes(void **state)
{
	struct fixture fixture = FIXTURE();
	struct yd_client *client = fixture_connect(&fixture);
	struct poster poster = stall_snapshots(&fixture, client, 1);

	peer_kill(fixture.peer);
	poster_close(&poster);
	assert_ok(yd_client_close(client));
	fixture = fixture_start(&fixture.options);
	assert_no_drafts(&fixture);
	assert_true(access(fixture_path(&fixture, "saved0"), F_OK));
	fixture_stop(&fixture);
}

static uint64_t evict_client(struct server_state *host, uint64_t peer)
{
	return (uint64_t)yd_server_evict(host->server, peer);
}

/* Evicting waits for the snapshot, which may have ended by itself first. */
static void test_a_lost_clients_snapshot_is_whole_or_absent(void **state)
{
	struct fixture fixture = FIXTURE();
	struct yd_client *client = fixture_connect(&fixture);
	struct poster poster = stall_snapshots(&fixture, client, 1);

	disk_toggle(&fixture, &slow_reads);
	assert_int_equal(fixture_call(&fixture, evict_client, 2), 0);
	assert_no_drafts(&fixture);
	if (!access(fixture_path(&fixture, "saved0"), F_OK))
		assert_file_begins(&fixture, "saved0/slow", "slow");
	poster_close(&poster);
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
}

static void test_failed_syncs(void **state)
{
	static const struct disk_rule draft_sync = { "tree", DISK_SYNC, EIO },
				      source_sync = { "a", DISK_SYNC, EIO };
	struct fixture fixture = FIXTURE();
	struct yd_client *client = fixture_connect(&fixture), *other = fixture_connect(&fixture);
	struct yd_remote *a = create_region(other, "a", KIB);

	assert_ok(commit_text(a, "text"));
	disk_toggle(&fixture, &draft_sync);
	assert_rc(yd_client_snapshot(client, "a", "saved"), -EIO);
	disk_toggle(&fixture, &draft_sync);
	disk_toggle(&fixture, &source_sync);
	assert_rc(yd_flush(a, 0, KIB, YD_DURABLE), -EIO);
	disk_toggle(&fixture, &source_sync);
	assert_rc(yd_client_snapshot(client, "a", "saved"), -EIO);
	assert_contains(yd_last_error(), "recent writes may be lost");
	assert_true(access(fixture_path(&fixture, "saved"), F_OK));
	assert_no_drafts(&fixture);
	assert_ok(yd_client_close(other));
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
}

/* These errors also describe names that change during a snapshot, which it passes over. */
static void test_no_failed_read_leaves_a_file_out(void **state)
{
	static const struct disk_rule rules[] = { { "a", DISK_READ, ENOENT },
						  { "a", DISK_READ, EEXIST },
						  { "a", DISK_READ, ENOTDIR },
						  { "a", DISK_READ, ELOOP } };
	struct fixture fixture = FIXTURE();
	struct yd_client *client = fixture_connect(&fixture);

	assert_ok(commit_text(create_region(client, "live/a", KIB), "text"));
	for (size_t i = 0; i < ARRAY_LEN(rules); i++) {
		disk_toggle(&fixture, &rules[i]);
		assert_rc(yd_client_snapshot(client, "live", "saved"), -EIO);
		disk_toggle(&fixture, &rules[i]);
	}
	assert_ok(yd_client_close(client));
	fixture_stop(&fixture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_snapshots_under_commits_all_verify),
		cmocka_unit_test(test_stalled_snapshots_hold_up_nothing_and_catch_up),
		cmocka_unit_test(test_a_snapshot_follows_renames_and_resizes),
		cmocka_unit_test(test_names_that_differ_in_case_stay_outside),
		cmocka_unit_test(test_every_name_in_a_snapshot_can_be_opened),
		cmocka_unit_test(test_a_crash_leaves_a_draft_that_the_next_start_removes),
		cmocka_unit_test(test_a_lost_clients_snapshot_is_whole_or_absent),
		cmocka_unit_test(test_failed_syncs),
		cmocka_unit_test(test_no_failed_read_leaves_a_file_out),
	};

	return run_all(tests);
}
