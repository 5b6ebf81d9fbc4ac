/* Opening a heap: its address, the stored samples, growth, damage, and readers without the lock. */
#include <sys/mman.h>

#include "fixture.h"

static void test_address(void **state)
{
	struct yd_heap_options options = { .size = sizeof(options) };
	char *address;

	start_fixture(0);
	reopen();
	options.address = address = heap->image.working;
	close_heap();
	assert_ptr_equal(mmap(address + PAGE, PAGE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
			 address + PAGE);
	address[PAGE] = 'x';
	assert_rc(yd_heap_open(remote, NULL, &heap), -EADDRINUSE);
	assert_contains(yd_last_error(), temp_text("%p", address));
	assert_int_equal(address[PAGE], 'x');
	munmap(address + PAGE, PAGE);
	reopen();
	close_heap();

	assert_rc(yd_heap_open(open_region("tiny", 3 * PAGE), NULL, &heap), -EINVAL);
	remote = open_region("placed", 4 * PAGE);
	assert_rc(
		yd_heap_open(remote, YD_OPTIONS(yd_heap_options, .address = address + PAGE), &heap),
		-EINVAL);
	assert_ok(yd_heap_open(remote, &options, &heap));
	assert_in_range((uintptr_t)alloc(1, 0), (uintptr_t)address, (uintptr_t)address + 4 * PAGE);
	stop_fixture();
}

/* 16 KiB at 0x550000000000: tag 1 points to tag 2's text, and there is a hole between them. */
static char *read_sample(int version, size_t *length)
{
	const char *file = __FILE__;
	int dir_length = (int)(strrchr(file, '/') - file);

	return read_file(temp_text("%.*s/heap-v%d.bin", dir_length, file, version), length);
}

static const char *serve_file(const char *name, const void *bytes, size_t length)
{
	const char *path = temp_text("%s/%s", fixture.directory, name);

	write_file(path, bytes, length);
	remote = open_region(name, 0);
	return path;
}

static void open_sample(int version)
{
	size_t length;
	char *sample = read_sample(version, &length);

	serve_file("sample", sample, length);
	free(sample);
	reopen();
}

static void check_sample_blocks(void)
{
	char **root = lookup(1, sizeof(*root));

	assert_ptr_equal(*root, lookup(2, 5000));
	assert_string_equal(*root + 4000, "a heap of version 1");
	assert_ok(yd_heap_verify(heap));
}

static int stored_version(void)
{
	char version;

	assert_ok(yd_read(remote, offsetof(struct yd_heap_header, version), 1, &version));
	return version;
}

static void test_stored_sample(void **state)
{
	char **root;

	start_fixture(0);
	open_sample(1);
	check_sample_blocks();
	root = lookup(1, sizeof(*root));
	assert_ptr_equal(alloc(2000, 0), (char *)root + 48);
	assert_ok(yd_heap_free(heap, *root));
	assert_ok(yd_heap_commit(heap));
	stop_fixture();
}

/* The sample of version 1, grown to 32 KiB by a block with tag 3. */
static void test_grown_sample(void **state)
{
	start_fixture(0);
	open_sample(2);
	assert_int_equal(stored_version(), 2);
	check_sample_blocks();
	assert_string_equal(lookup(3, 15000), "a heap of version 2");
	stop_fixture();
}

static void test_released_heap_grows_when_full(void **state)
{
	const size_t length = 1024 * PAGE, count = 20000;
	char *beyond;
	void *block;

	start_fixture(0);
	open_sample(1);
	grow_region("sample", length);
	beyond = heap->image.working + 8 * PAGE;
	assert_ptr_equal(mmap(beyond, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), beyond);
	assert_rc(yd_heap_alloc(heap, 8 * PAGE, 0, &block), -ENOMEM);
	assert_contains(yd_last_error(), "are taken in this process");
	assert_rc(yd_heap_alloc(heap, length, 0, &block), -ENOMEM);
	alloc(3 * PAGE, 3);
	assert_ok(yd_heap_abort(heap));
	munmap(beyond, PAGE);
	alloc(1, 3);
	assert_ok(yd_heap_commit(heap));
	assert_int_equal(stored_version(), 1);

	for (size_t tag = 4; tag < count; tag++)
		*(size_t *)alloc(sizeof(tag), tag) = tag;
	assert_ok(yd_heap_realloc(heap, alloc(1, count), length / 2, &block));
	assert_ok(yd_heap_commit(heap));
	assert_int_equal(stored_version(), 2);
	reopen();
	check_sample_blocks();
	assert_true(heap->arena.layout.buckets > count / 2);
	for (size_t tag = 4; tag < count; tag++)
		assert_int_equal(*(size_t *)lookup(tag, sizeof(tag)), tag);
	assert_ptr_equal(lookup(count, length / 2), block);
	stop_fixture();
}

/* As after a restore over a longer heap. A commit would leave the byte in a block of zeros. */
static void test_growth_needs_zeros(void **state)
{
	static const size_t offsets[] = { 4 * PAGE, 300 * PAGE + 1, 980 * PAGE - 1 };

	start_fixture(0);
	open_sample(1);
	grow_region("sample", 1024 * PAGE);
	for (size_t i = 0; i < ARRAY_LEN(offsets); i++) {
		put_byte("sample", (off_t)offsets[i], 1);
		alloc(980 * PAGE, 3);
		assert_rc(yd_heap_commit(heap), -ENOSPC);
		assert_contains(yd_last_error(), "only into zeros");
		reopen();
		assert_absent(3);
		put_byte("sample", (off_t)offsets[i], 0);
	}
	alloc(980 * PAGE, 3);
	assert_ok(yd_heap_commit(heap));
	reopen();
	check_sample_blocks();
	lookup(3, 980 * PAGE);
	stop_fixture();
}

/* An open that read any of the bytes that are planted here would fail its checksum. */
static void test_open_skips_what_is_unused(void **state)
{
	const size_t mib = KIB * KIB, length = 64 * mib;
	char *hole, *last, *base;

	start_fixture(0);
	remote = open_region("large", length);
	put_byte("large", (off_t)(5 * mib), 1);
	assert_rc(yd_heap_open(remote, NULL, &heap), -EBADMSG);
	assert_int_equal(stored_version(), 0);
	put_byte("large", (off_t)(5 * mib), 0);
	reopen();
	base = heap->image.working;
	hole = memset(alloc(3 * mib, 0), 1, 3 * mib);
	fill_pattern(alloc(PAGE, 1), PAGE, 1);
	last = memset(alloc(2 * mib, 0), 1, 2 * mib);
	assert_ok(yd_heap_commit(heap));
	assert_ok(yd_heap_free(heap, hole));
	assert_ok(yd_heap_free(heap, last));
	assert_ok(yd_heap_commit(heap));
	assert_ok(yd_remote_close(remote)); /* as in a crash, nothing is zeroed */
	remote = open_region("large", 0);
	reopen();
	close_heap();
	put_byte("large", (off_t)mib, 1);
	put_byte("large", hole - base + (off_t)(2 * mib), 1);
	put_byte("large", last - base + (off_t)mib, 1);
	put_byte("large", (off_t)length - 1, 1);
	reopen();
	assert_pattern(lookup(1, PAGE), PAGE, 1);
	assert_ok(yd_heap_verify(heap));
	stop_fixture();
}

struct damage {
	const char *name;
	size_t offset, count; /* of bytes that are set */
	int byte, want;
	const char *says;
	size_t cut;
	bool resealed;
};

static void check_refused(const struct damage *row)
{
	size_t length;
	char *bytes = read_sample(1, &length), *after;
	const char *path;

	memset(bytes + row->offset, row->byte, row->count);
	if (row->resealed)
		yd_heap_header_set_checksum((void *)bytes);
	path = serve_file(row->name, bytes, length - row->cut);
	if (yd_heap_open(remote, NULL, &heap) != row->want || !strstr(yd_last_error(), row->says))
		fail_msg("%s: %s", row->name, yd_last_error());
	after = read_file(path, NULL);
	assert_memory_equal(after, bytes, length - row->cut);
	free(after);
	free(bytes);
}

static void test_damage_is_refused(void **state)
{
	static const struct damage rows[] = {
		{ "magic", 0, 1, 'x', -EBADMSG, "not a heap" },
		{ "first page lost", 0, PAGE, 0, -EBADMSG, "not a heap" },
		{ "newer", 8, 1, 3, -EPROTONOSUPPORT, "version 3" },
		{ "other pointers", 12, 1, 4, -EPROTONOSUPPORT, "pointer size" },
		{ "end of header", PAGE - 1, 1, 1, -EBADMSG, "header is damaged" },
		{ "unaligned address", 24, 1, 1, -EBADMSG, "header is damaged", 0, true },
		{ "huge length", 38, 1, 1, -EBADMSG, "header is damaged", 0, true },
		{ "top outside", 52, 1, 1, -EBADMSG, "header is damaged", 0, true },
		{ "page lost", 2 * PAGE, PAGE, 0, -EBADMSG, "checksum" },
		{ "unused byte", 4 * PAGE - 1, 1, 1, -EBADMSG, "checksum" },
		{ "truncated", 0, 0, 0, -EBADMSG, "cut to", PAGE },
	};

	start_fixture(0);
	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		check_refused(&rows[i]);
	stop_fixture();
}

/* ---- Reading without the lock ---- */

#define COUNTERS 40 /* pages, spread over a block, that each commit sets to its number */
#define STRIDE (12 * PAGE / sizeof(uint64_t))
#define COMMITS 60

static void keep_committing(struct peer *test, const void *argument)
{
	uint64_t *words;

	connect_to(argument);
	remote = open_region("live", 1024 * PAGE);
	reopen();
	words = alloc(COUNTERS * STRIDE * sizeof(*words), 1);
	for (uint64_t number = 1; number <= COMMITS; number++) {
		for (size_t i = 0; i < COUNTERS; i++)
			words[i * STRIDE] = number;
		alloc(8, number + 1);
		assert_ok(yd_heap_commit(heap));
		if (number == 1)
			peer_signal(test);
	}
	peer_await(test);
	close_heap();
	assert_ok(yd_client_close(client));
}

static void add_range(void *context, uint64_t offset, uint64_t length)
{
	*(uint64_t *)context += offset * length;
}

static uint64_t sum_of_changes(uint64_t *position)
{
	uint64_t sum = 0;

	assert_ok(yd_remote_find_changes(remote, position, add_range, &sum));
	return sum;
}

/* The first commit takes more than one reply, and the last one is reported until another comes. */
static void test_server_reports_changes(void **state)
{
	static struct yd_change changes[YD_CHANGES_PAGE + 10];
	const uint64_t count = ARRAY_LEN(changes);
	uint64_t position = UINT64_MAX;

	start_fixture(0);
	assert_int_equal(sum_of_changes(&position), 0);
	for (uint64_t i = 0; i < count; i++)
		changes[i] = (struct yd_change){ remote, i, "xy", 2 };
	assert_ok(yd_commit(changes, count));
	assert_ok(yd_commit(&changes[7], 1));
	assert_int_equal(sum_of_changes(&position), count * (count - 1) + 14);
	assert_int_equal(sum_of_changes(&position), 14);
	stop_fixture();
}

static void test_reader_sees_whole_commits(void **state)
{
	struct yd_heap_options options = { .size = sizeof(options), .flags = YD_HEAP_READ_ONLY };
	struct peer *writer;
	uint64_t number = 0;
	void *block;

	start_fixture(0);
	assert_rc(yd_heap_open(remote, &options, &heap), -EBADMSG);
	writer = peer_start(keep_committing, &fixture, sizeof(fixture));
	peer_await(writer);
	assert_ok(yd_client_open(client, "live", YD_OPTIONS(yd_open_options, .access = YD_READ),
				 &remote));
	while (number < COMMITS) {
		const uint64_t *words;

		close_heap();
		assert_ok(yd_heap_open(remote, &options, &heap));
		words = lookup(1, COUNTERS * STRIDE * sizeof(*words));
		assert_true(words[0] >= number);
		number = words[0];
		for (size_t i = 0; i < COUNTERS; i++)
			assert_int_equal(words[i * STRIDE], number);
		lookup(number + 1, 8);
		assert_absent(number + 2);
		assert_ok(yd_heap_verify(heap));
		options.flags ^= YD_HEAP_ANY_ADDRESS;
	}
	assert_rc(yd_heap_alloc(heap, 1, 0, &block), -EROFS);
	assert_rc(yd_heap_free(heap, lookup(2, 8)), -EROFS);
	assert_rc(yd_heap_commit(heap), -EROFS);
	close_heap();

	put_byte("live", (off_t)(20 * PAGE + 1), 1);
	options.wait_ms = 1;
	assert_rc(yd_heap_open(remote, &options, &heap), -EBUSY);
	peer_signal(writer);
	peer_join(writer);
	assert_rc(yd_heap_open(remote, &options, &heap), -EBADMSG);
	stop_fixture();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_address),
		cmocka_unit_test(test_stored_sample),
		cmocka_unit_test(test_grown_sample),
		cmocka_unit_test(test_released_heap_grows_when_full),
		cmocka_unit_test(test_growth_needs_zeros),
		cmocka_unit_test(test_open_skips_what_is_unused),
		cmocka_unit_test(test_damage_is_refused),
		cmocka_unit_test(test_server_reports_changes),
		cmocka_unit_test(test_reader_sees_whole_commits),
	};

	return run_all(tests);
}
