/* What clients do while calls fail, and what must hold afterwards. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/bytes.h"
#include "base/util.h"
#include "copy/copy.h"
#include "fault/sweep/run.h"
#include "store/disk/journal.h"
#include "support/support.h"

#define SEED 7
#define TAG 1
#define BLOCK_LENGTH 10000
#define GROWN_LENGTH 40000
#define BIG_FILE_LENGTH 300000
#define SPOOLED_LENGTH ((size_t)4352 << 10)

static uint8_t data[BIG_FILE_LENGTH], copy[REGION_LENGTH];
static bool acknowledged;

static void make_data(void)
{
	fill_pattern(data, sizeof(data), SEED);
}

/* Whether the region has the data; if it does not, it must be all zeros. */
static bool is_written(struct yd_remote *remote)
{
	static const uint8_t zeros[REGION_LENGTH];

	assert_ok(yd_read(remote, 0, REGION_LENGTH, copy));
	if (memcmp(copy, zeros, REGION_LENGTH) == 0)
		return false;
	assert_pattern(copy, REGION_LENGTH, SEED);
	return true;
}

static bool run_serve(struct session *session)
{
	return start_server(session) && stop_server(session);
}

/* The restart itself is the check, so the file only has to be unchanged. */
static void verify_serve(struct session *session, bool succeeded)
{
	assert_false(is_written(session->first));
}

static bool run_open(struct session *session)
{
	const struct yd_open_options *create =
		YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = REGION_LENGTH);
	static struct yd_entry entries[8];
	struct yd_remote *remote;
	size_t count;

	if (!attempt(session, yd_client_open(session->client, "a/new", create, &remote)) ||
	    !attempt(session, yd_remote_close(remote)) ||
	    !attempt(session,
		     yd_client_list(session->client, NULL, ARRAY_LEN(entries), entries, &count)))
		return false;
	assert_int_equal(count, 4);
	return attempt(session, yd_client_open(session->client, "memory", NULL, &remote)) &&
	       attempt(session,
		       yd_client_query_server(session->client,
					      &(struct yd_server_info){
						      .size = sizeof(struct yd_server_info) })) &&
	       attempt(session, yd_client_remove(session->client, "a/new"));
}

static void verify_open(struct session *session, bool succeeded)
{
	struct stat status;

	if (stat("served/a/new", &status))
		return;
	assert_false(succeeded);
	assert_int_equal(status.st_size, REGION_LENGTH);
}

static void make_tree_to_alter(void)
{
	make_data();
	assert_ok(mkdir("served/d", 0777));
	write_file("served/d/a", data, BLOCK_LENGTH);
}

static bool run_alter(struct session *session)
{
	struct yd_client *client = session->client;

	return attempt(session, yd_client_resize(client, "d/a", REGION_LENGTH, 0)) &&
	       attempt(session, yd_client_rename(client, "d", "e/d", 0)) &&
	       attempt(session, yd_client_remove_tree(client, "e"));
}

static void verify_alter(struct session *session, bool succeeded)
{
	struct stat old, moved;
	bool has_old = !stat("served/d/a", &old), has_moved = !stat("served/e/d/a", &moved);

	assert_true(has_old + has_moved <= !succeeded);
	assert_true(!has_old || old.st_size == BLOCK_LENGTH || old.st_size == REGION_LENGTH);
	assert_true(!has_moved || moved.st_size == REGION_LENGTH);
}

static bool write_and_read(struct session *session, struct yd_remote *remote)
{
	uint64_t old;

	memset(copy, 0, sizeof(copy));
	if (!attempt(session, yd_fetch_add(remote, 0, 1, &old)) ||
	    !attempt(session, yd_write(remote, 0, data, REGION_LENGTH)) ||
	    !attempt(session, yd_read(remote, 0, REGION_LENGTH, copy)))
		return false;
	assert_int_equal(old, 0);
	assert_pattern(copy, REGION_LENGTH, SEED);
	return true;
}

static bool run_transfer(struct session *session)
{
	struct yd_remote *memory;

	return attempt(session, yd_client_open(session->client, "memory", NULL, &memory)) &&
	       write_and_read(session, memory) && write_and_read(session, session->first) &&
	       attempt(session, yd_flush(session->first, 0, REGION_LENGTH, YD_DURABLE));
}

static void verify_transfer(struct session *session, bool succeeded)
{
	assert_true(!succeeded || is_written(session->first));
}

static bool run_commit(struct session *session)
{
	const struct yd_change changes[] = {
		{ session->first, 0, data, REGION_LENGTH },
		{ session->second, 0, data, REGION_LENGTH },
	};

	return attempt(session, yd_commit(changes, ARRAY_LEN(changes)));
}

static void verify_commit(struct session *session, bool succeeded)
{
	assert_int_equal(is_written(session->first), is_written(session->second));
	assert_true(!succeeded || is_written(session->first));
}

/* Too large for the server's memory, so it goes to a draft of the journal. */
static bool run_spool(struct session *session)
{
	struct yd_change changes[SPOOLED_LENGTH / REGION_LENGTH];

	for (size_t i = 0; i < ARRAY_LEN(changes); i++)
		changes[i] = (struct yd_change){ i % 2 ? session->first : session->second, 0, data,
						 REGION_LENGTH };
	return attempt(session, yd_commit(changes, ARRAY_LEN(changes)));
}

/* Undoes the retiring of a record; docs/internals/formats.md has the header. */
static void reopen_record(uint8_t *header)
{
	const size_t state_at = 16, retired_at = 64, checksum_at = YD_JOURNAL_HEADER_SIZE - 8;

	yd_put_le32(header + state_at, YD_JOURNAL_SEALED);
	header[retired_at] = 0;
	yd_put_le64(header + checksum_at, XXH3_64bits(header, checksum_at));
}

/* Leaves the files as a power cut would, with a commit only in the journal. */
static bool lead_up_to_recovery(struct session *session)
{
	static const uint8_t zeros[REGION_LENGTH];
	const char *path = "served/.yonder/journal";
	size_t length;
	void *journal;

	if (!run_commit(session))
		return false;
	journal = read_file(path, &length);
	/* A stopping server removes the journal, and a new file would count as a copy of it. */
	assert_int_equal(link(path, "journal"), 0);
	assert_true(stop_server(session));
	assert_int_equal(rename("journal", path), 0);
	reopen_record(journal);
	write_file(path, journal, length);
	write_file("served/first", zeros, sizeof(zeros));
	write_file("served/second", zeros, sizeof(zeros));
	free(journal);
	acknowledged = true;
	return true;
}

static void verify_recovery(struct session *session, bool succeeded)
{
	verify_commit(session, acknowledged);
}

static bool connect_rival(struct session *session)
{
	struct session own = { .run = session->run };

	if (!connect_client(&own))
		return false;
	session->rival = own.client;
	return attempt(session,
		       yd_client_open(session->rival, "first", NULL, &session->rivals_first));
}

/* The rival joins the queue. It may get the lock only if the holder has lost its connection. */
static int contend(struct session *session, struct yd_lock *held)
{
	struct yd_lock *lock;
	int rc = yd_lock_acquire(session->rivals_first, YD_EXCLUSIVE, 1, &lock);

	if (rc)
		return rc == -EBUSY ? yd_lock_release(held) : rc;
	rc = yd_lock_release(held);
	assert_int_not_equal(rc, 0);
	return rc;
}

/* The last lock is left for the closing client to release. */
static bool run_lock(struct session *session)
{
	struct yd_lock *lock;

	return attempt(session, yd_lock_acquire(session->first, YD_SHARED, -1, &lock)) &&
	       attempt(session, contend(session, lock)) &&
	       attempt(session, yd_lock_acquire(session->rivals_first, YD_EXCLUSIVE, -1, &lock));
}

static bool run_heap(struct session *session)
{
	struct yd_heap *heap = NULL;
	bool committed = false;
	void *block;

	if (attempt(session, yd_heap_open(session->first, NULL, &heap)) &&
	    attempt(session, yd_heap_alloc(heap, BLOCK_LENGTH, TAG, &block))) {
		memcpy(block, data, BLOCK_LENGTH);
		committed = attempt(session, yd_heap_commit(heap));
	}
	if (committed) {
		memset(block, 0, BLOCK_LENGTH);
		if (attempt(session, yd_heap_abort(heap)))
			assert_pattern(block, BLOCK_LENGTH, SEED);
	}
	attempt(session, yd_heap_close(heap));
	return committed;
}

static void verify_heap(struct session *session, bool succeeded)
{
	struct yd_heap *heap;
	void *block;
	int rc;

	assert_ok(yd_heap_open(session->first, NULL, &heap));
	assert_ok(yd_heap_verify(heap));
	rc = yd_heap_lookup(heap, TAG, &block, NULL);
	if (rc)
		assert_rc(rc, succeeded ? 0 : -ENOENT);
	else
		assert_pattern(block, BLOCK_LENGTH, SEED);
	assert_ok(yd_heap_close(heap));
}

/* Leaves a heap of half the region's length at its start. */
static bool store_small_heap(struct session *session)
{
	struct yd_change change = { .remote = session->first,
				    .data = copy,
				    .length = REGION_LENGTH / 2 };
	struct yd_remote *small;
	struct yd_heap *heap;

	return attempt(session, yd_client_open(session->client, "small",
					       YD_OPTIONS(yd_open_options, .flags = YD_CREATE,
							  .length = change.length),
					       &small)) &&
	       attempt(session, yd_heap_open(small, NULL, &heap)) &&
	       attempt(session, yd_heap_close(heap)) &&
	       attempt(session, yd_read(small, 0, change.length, copy)) &&
	       attempt(session, yd_remote_close(small)) && attempt(session, yd_commit(&change, 1));
}

static bool run_growth(struct session *session)
{
	const struct yd_heap_options *read_only =
		YD_OPTIONS(yd_heap_options, .flags = YD_HEAP_READ_ONLY | YD_HEAP_ANY_ADDRESS);
	struct yd_heap *heap = NULL, *reader = NULL;
	bool committed = false;
	void *block;

	if (attempt(session, yd_heap_open(session->first, NULL, &heap)) &&
	    attempt(session, yd_heap_alloc_aligned(heap, GROWN_LENGTH / 2, 4096, TAG, &block)) &&
	    attempt(session, yd_heap_realloc(heap, block, GROWN_LENGTH, &block))) {
		memcpy(block, data, GROWN_LENGTH);
		committed = attempt(session, yd_heap_commit(heap));
	}
	if (committed && attempt(session, yd_heap_open(session->first, read_only, &reader)))
		assert_ok(yd_heap_verify(reader));
	attempt(session, yd_heap_close(reader));
	attempt(session, yd_heap_close(heap));
	return committed;
}

/* ---- Copies ---- */

static const struct {
	const char *name;
	size_t length;
} files[] = { { "big", BIG_FILE_LENGTH }, { "subdir/small", 100 }, { "twin", 100 } };

static void make_tree(const char *root)
{
	make_data();
	assert_int_equal(mkdir(root, 0700), 0);
	assert_int_equal(chdir(root), 0);
	assert_int_equal(mkdir("subdir", 0750), 0);
	write_file(files[0].name, data, files[0].length);
	write_file(files[1].name, data, files[1].length);
	assert_int_equal(link(files[1].name, files[2].name), 0);
	assert_int_equal(symlink(files[0].name, "pointer"), 0);
}

/* A file that has its name is whole, and after a success all have. */
static void verify_tree(const char *root, bool succeeded)
{
	for (size_t i = 0; i < ARRAY_LEN(files); i++) {
		const char *path = temp_text("%s/%s", root, files[i].name);
		size_t length;
		void *content;

		if (!succeeded && access(path, F_OK))
			continue;
		content = read_file(path, &length);
		assert_int_equal(length, files[i].length);
		assert_pattern(content, length, SEED);
		free(content);
	}
	assert_true(!succeeded || !access(temp_text("%s/pointer", root), F_OK));
}

static atomic_bool problem_noted;

static void note_problem(struct yd_copy_observer *observer, enum yd_copy_note kind,
			 const char *path, const char *reason)
{
	assert_true(*reason && !strstr(reason, strerror(0)));
	problem_noted = true;
}

static bool copy_tree(struct session *session, bool pull, const char *source, const char *target)
{
	const struct yd_copy_options options = {
		.pull = pull,
		.flags = YD_COPY_RECURSIVE | YD_COPY_ARCHIVE,
		.sources = &source,
		.source_count = 1,
		.target = target,
	};
	const struct yd_conn_options *link =
		YD_OPTIONS(yd_conn_options, .timeout_ms = session->run->timeout_ms);
	struct yd_copy_observer observer = { .note = note_problem };
	struct yd_copy_transport *transport = NULL;
	bool ended = attempt(session, yd_copy_connect(session->run->address, link, &transport)) &&
		     attempt(session, yd_copy_run(transport, &options, &observer));

	yd_copy_transport_close(transport);
	return ended &&
	       attempt(session, problem_noted ? yd_fail(-EIO, "a file was not copied") : 0);
}

static void prepare_push(void)
{
	make_tree("local/tree");
}

static bool run_push(struct session *session)
{
	return copy_tree(session, false, "local/tree", "tree");
}

static void verify_push(struct session *session, bool succeeded)
{
	verify_tree("served/tree", succeeded);
}

static void prepare_pull(void)
{
	make_tree("served/tree");
}

static bool run_pull(struct session *session)
{
	return copy_tree(session, true, "tree", "local/tree");
}

static void verify_pull(struct session *session, bool succeeded)
{
	verify_tree("local/tree", succeeded);
}

static bool run_snapshot(struct session *session)
{
	return attempt(session, yd_client_snapshot(session->client, "tree", "saved/tree"));
}

static void verify_snapshot(struct session *session, bool succeeded)
{
	verify_tree("served/saved/tree", succeeded || !access("served/saved/tree", F_OK));
}

const struct scenario scenarios[] = {
	{ "serve", NOTHING, NULL, run_serve, verify_serve },
	{ "connect", SERVING, NULL, connect_client, NULL },
	{ "open", CONNECTED, NULL, run_open, verify_open },
	{ "alter", CONNECTED, make_tree_to_alter, run_alter, verify_alter },
	{ "transfer", OPENED, make_data, run_transfer, verify_transfer },
	{ "commit", OPENED, make_data, run_commit, verify_commit },
	{ "spool", OPENED, make_data, run_spool, verify_commit },
	{ "recover", OPENED, make_data, start_server, verify_recovery, lead_up_to_recovery },
	{ "lock", OPENED, NULL, run_lock, NULL, connect_rival },
	{ "heap", OPENED, make_data, run_heap, verify_heap },
	{ "heap-growth", OPENED, make_data, run_growth, verify_heap, store_small_heap },
	{ "push", SERVING, prepare_push, run_push, verify_push },
	{ "pull", SERVING, prepare_pull, run_pull, verify_pull },
	{ "snapshot", CONNECTED, prepare_pull, run_snapshot, verify_snapshot },
	{ 0 },
};
