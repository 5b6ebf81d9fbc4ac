/* Resizes, renames and removals of trees, while other clients use the regions. */
#include <sys/stat.h>

#include "faulty_disk.h"
#include "store/client/client.h"

static struct stat stat_of(const struct fixture *fixture, const char *name)
{
	struct stat status = { .st_size = -1 };

	lstat(fixture_path(fixture, name), &status);
	return status;
}

static void assert_works(struct yd_remote *remote, const char *text)
{
	assert_ok(commit_text(remote, text));
	assert_ok(yd_write(remote, 100, "w", 1));
	assert_ok(yd_flush(remote, 100, 1, YD_DURABLE));
}

static void test_resize(void **state)
{
	struct fixture fixture = FIXTURE(.quota = MIB, .shares = true);
	struct yd_client *client = fixture_connect(&fixture);
	struct yd_remote *old = create_region(client, "r", KIB), *grown;
	char byte = 1;

	assert_rc(yd_client_resize(client, "r", MIB + 1, 0), -EDQUOT);
	assert_rc(yd_client_resize(client, "r", UINT64_MAX, 0), -EFBIG);
	assert_rc(yd_client_resize(client, "r", 1, 0), -EINVAL);
	assert_rc(yd_client_resize(client, "r", 1, YD_SHRINK), -EBUSY);
	assert_rc(yd_client_resize(client, "r", KIB, YD_REPLACE), -EINVAL);
	assert_rc(yd_client_resize(client, "heap", 1, 0), -EPERM);
	assert_rc(yd_client_resize(client, "missing", 1, 0), -ENOENT);
	assert_int_equal(stat_of(&fixture, "r").st_size, KIB);

	assert_ok(yd_client_resize(client, "r", MIB, 0));
	assert_true((size_t)stat_of(&fixture, "r").st_blocks * 512 >= MIB);
	grown = open_region(client, "r");
	assert_int_equal(remote_info(old).length, KIB);
	assert_int_equal(remote_info(grown).length, MIB);
	assert_ok(yd_read(grown, MIB - 1, 1, &byte));
	assert_int_equal(byte, 0);
	assert_ok(yd_commit(&(struct yd_change){ grown, MIB - 1, "x", 1 }, 1));
	assert_works(old, "kept");

	assert_ok(yd_remote_close(old));
	assert_ok(yd_remote_close(grown));
	assert_ok(yd_client_resize(client, "r", 4, YD_SHRINK));
	assert_file_begins(&fixture, "r", "kept");
	create_region(client, "rest", MIB - 4);
	yd_client_close(client);
	fixture_stop(&fixture);
}

static void test_refused_renames_change_nothing(void **state)
{
	static char deep[2 * 64];
	static const struct {
		const char *name, *new_name;
		unsigned flags;
		int want;
	} rows[] = {
		{ "a", "d/b", 0, -EEXIST },
		{ "a", "d", YD_REPLACE, -EEXIST },
		{ "d", "a", YD_REPLACE, -EEXIST },
		{ "d", "locked", YD_REPLACE, -EBUSY },
		{ "d", "d/new/d", 0, -EINVAL },
		{ "a", "a", YD_REPLACE, -EINVAL },
		{ "a", "hard", YD_REPLACE, -EINVAL },
		{ "a", "soft/a", 0, -ELOOP },
		{ "a", "../a", 0, -EINVAL },
		{ "a", ".yonder-0123456789abcdef.part", 0, -EINVAL },
		{ "a", "heap", 0, -EPERM },
		{ "missing", "new/a", 0, -ENOENT },
		{ "d", deep, 0, -ENAMETOOLONG },
		{ "locked", "new", 0, -EBUSY },
		{ "locked/r", "new", 0, -EBUSY },
		{ "a", "locked/r", YD_REPLACE, -EBUSY },
	};
	struct fixture fixture = FIXTURE(.shares = true);
	struct yd_client *client = fixture_connect(&fixture), *other = fixture_connect(&fixture);
	char path[PATH_MAX];
	struct yd_lock *lock;
	uint64_t digest;

	for (size_t i = 0; i < sizeof(deep) - 1; i++)
		deep[i] = i % 2 ? '/' : 'x';
	create_region(client, "a", KIB);
	create_region(client, "d/b", KIB);
	snprintf(path, sizeof(path), "%s", fixture_path(&fixture, "a"));
	assert_ok(link(path, fixture_path(&fixture, "hard")));
	assert_ok(symlink("d", fixture_path(&fixture, "soft")));
	assert_ok(yd_lock_acquire(create_region(other, "locked/r", KIB), YD_SHARED, 0, &lock));
	digest = tree_digest(fixture.options.directory);
	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		if (yd_client_rename(client, rows[i].name, rows[i].new_name, rows[i].flags) !=
			    rows[i].want ||
		    tree_digest(fixture.options.directory) != digest)
			fail_msg("%s to %s", rows[i].name, rows[i].new_name);

	/* A client's own lock is no obstacle, and follows the region. */
	assert_ok(yd_client_rename(other, "locked/r", "d/a", 0));
	assert_rc(yd_client_remove_tree(client, "d"), -EBUSY);
	assert_int_equal(stat_of(&fixture, "d/a").st_size, KIB);
	assert_int_equal(stat_of(&fixture, "d/b").st_size, -1);
	assert_ok(yd_lock_release(lock));
	assert_ok(yd_client_remove_tree(client, "d"));
	assert_rc(yd_client_remove_tree(client, "d"), -ENOENT);
	assert_rc(yd_client_remove_tree(client, ""), -EINVAL);
	yd_client_close(other);
	yd_client_close(client);
	fixture_stop(&fixture);
}

static void test_a_lock_counts_though_its_file_has_lost_a_name(void **state)
{
	static const char *const names[] = { "d/a", "d/b" };
	struct fixture fixture = FIXTURE();
	struct yd_client *client = fixture_connect(&fixture), *other = fixture_connect(&fixture);
	char path[PATH_MAX];
	struct yd_lock *lock;

	for (int lost = 0; lost <= 1; lost++) {
		struct yd_remote *remotes[2] = { create_region(other, names[0], KIB) };

		snprintf(path, sizeof(path), "%s", fixture_path(&fixture, names[0]));
		assert_ok(link(path, fixture_path(&fixture, names[1])));
		remotes[1] = open_region(other, names[1]);
		assert_ok(yd_lock_acquire(remotes[!lost], YD_EXCLUSIVE, 0, &lock));
		assert_ok(yd_client_remove(client, names[lost]));
		assert_rc(yd_client_rename(client, "d", "e", 0), -EBUSY);
		assert_ok(yd_client_remove(client, names[!lost]));
	}
	assert_ok(yd_client_rename(client, "d", "e", 0));
	yd_client_close(other);
	yd_client_close(client);
	fixture_stop(&fixture);
}

static void test_a_rename_makes_its_directory_again(void **state)
{
	static const struct disk_rule stall = { "up", DISK_SYNC };
	struct fixture fixture = FIXTURE();
	struct poster admin = poster_connect(&fixture, KIB);

	assert_ok(commit_text(create_region(admin.client, "a", KIB), "moved"));
	disk_toggle(&fixture, &stall);
	assert_ok(yd_client_post_rename(admin.client, "a", "up/d/a", 0, 1));
	disk_await_stalls(&fixture, &admin, 1);
	assert_ok(rmdir(fixture_path(&fixture, "up/d")));
	disk_toggle(&fixture, &stall);
	poster_expect(&admin, 1, 0);
	assert_file_begins(&fixture, "up/d/a", "moved");
	poster_close(&admin);
	fixture_stop(&fixture);
}

/* The commit is by another hard link for the resize, and below the directory for the rename. */
static void test_unfinished_commits_come_first(void **state)
{
	static const struct disk_rule stall = { "r", DISK_SYNC };
	struct fixture fixture = FIXTURE();
	struct poster user = poster_connect(&fixture, KIB), admin = poster_connect(&fixture, KIB);
	struct yd_change change = { create_region(user.client, "d/r", KIB), 0, "x", 1 };
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s", fixture_path(&fixture, "d/r"));
	assert_ok(link(path, fixture_path(&fixture, "hard")));
	for (int rename = 0; rename <= 1; rename++) {
		disk_toggle(&fixture, &stall);
		assert_ok(yd_post_commit(&change, 1, 0, 1));
		disk_await_stalls(&fixture, &user, 1);
		assert_ok(rename ? yd_client_post_rename(admin.client, "d", "e", 0, 2)
				 : yd_client_post_resize(admin.client, "hard", MIB, 0, 2));
		assert_no_completion(&admin, 50);
		assert_int_equal(stat_of(&fixture, "d/r").st_size, rename ? MIB : KIB);
		disk_toggle(&fixture, &stall);
		poster_expect(&user, 1, 0);
		poster_expect(&admin, 2, 0);
	}
	assert_works(change.remote, "moved");
	assert_file_begins(&fixture, "e/r", "moved");
	poster_close(&admin);
	poster_close(&user);
	fixture_stop(&fixture);
}

static void test_open_regions_go_on_working(void **state)
{
	static const char *const places[] = { "a/r", "b/r", "b/c/r", "r" };
	struct fixture fixture = FIXTURE();
	struct poster admin = poster_connect(&fixture, KIB);
	struct yd_client *client = fixture_connect(&fixture);
	struct yd_remote *remote = create_region(client, places[0], KIB);
	uint64_t random = test_seed(), length = KIB;
	struct yd_entry entry;
	size_t place = 0, count;

	for (unsigned i = 0; i < 40; i++) {
		size_t next = (place + random_below(&random, 4)) % ARRAY_LEN(places);
		char text[16];

		length += next == place ? KIB : 0;
		assert_ok(next == place
				  ? yd_client_post_resize(admin.client, places[place], length, 0, i)
				  : yd_client_post_rename(admin.client, places[place], places[next],
							  0, i));
		place = next;
		snprintf(text, sizeof(text), "step %02u", i);
		if (random_below(&random, 2))
			assert_ok(yd_flush(remote, 0, 1, YD_DURABLE));
		assert_works(remote, text);
		poster_expect(&admin, i, 0);
		assert_file_begins(&fixture, places[place], text);
		assert_ok(yd_client_list_prefix(client, "b", NULL, 1, &entry, &count));
		assert_int_equal(count, places[place][0] == 'b');
		assert_true(!count || entry.length == length);
	}
	yd_client_close(client);
	poster_close(&admin);
	fixture_stop(&fixture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_resize),
		cmocka_unit_test(test_refused_renames_change_nothing),
		cmocka_unit_test(test_a_lock_counts_though_its_file_has_lost_a_name),
		cmocka_unit_test(test_a_rename_makes_its_directory_again),
		cmocka_unit_test(test_unfinished_commits_come_first),
		cmocka_unit_test(test_open_regions_go_on_working),
	};

	return run_all(tests);
}
