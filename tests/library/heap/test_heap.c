/* Heaps and mappings, against a server in a process of its own. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <yonder.h>

#include "base/util.h"
#include "heap/heap.h"
#include "support/support.h"

#define KIB ((size_t)1 << 10)
#define PAGE (4 * KIB)
#define LENGTH (256 * KIB)
#define SLOTS 200

struct fixture {
	char directory[256], address[YD_ADDRESS_MAX];
	uint64_t max_commit, quota;
};

static struct fixture fixture;
static struct peer *server;
static struct yd_client *client;
static struct yd_remote *remote;
static struct yd_heap *heap;

/* ---- The scenario ---- */

static void serve(struct peer *test, const void *argument)
{
	const struct fixture *where = argument;
	char address[YD_ADDRESS_MAX];
	struct yd_server *own = NULL;

	assert_ok(
		yd_server_start(listen_address(),
				YD_OPTIONS(yd_server_options, .directory = where->directory,
					   .max_commit = where->max_commit, .quota = where->quota),
				&own));
	assert_ok(yd_server_address(own, address));
	peer_send_text(test, address);
	peer_await(test);
	assert_ok(yd_server_stop(own));
}

static struct yd_remote *open_region(const char *name, uint64_t length)
{
	struct yd_remote *opened = NULL;

	assert_ok(yd_client_open(client, name,
				 YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = length),
				 &opened));
	return opened;
}

static void connect_to(const struct fixture *where)
{
	assert_ok(yd_client_connect(where->address, NULL, &client));
	remote = open_region("heap", LENGTH);
}

static void start_server(void)
{
	server = peer_start(serve, &fixture, sizeof(fixture));
	snprintf(fixture.address, sizeof(fixture.address), "%s", peer_recv_text(server));
	connect_to(&fixture);
}

static void begin(uint64_t max_commit)
{
	fixture.max_commit = max_commit;
	snprintf(fixture.directory, sizeof(fixture.directory), "%s", temp_dir());
	start_server();
}

static void close_heap(void)
{
	assert_ok(yd_heap_close(heap));
	heap = NULL;
}

static void reopen(void)
{
	close_heap();
	assert_ok(yd_heap_open(remote, NULL, &heap));
}

static void end(void)
{
	close_heap();
	assert_ok(yd_client_close(client));
	peer_signal(server);
	peer_join(server);
}

static void *alloc(size_t length, uint64_t tag)
{
	void *block = NULL;

	assert_ok(yd_heap_alloc(heap, length, tag, &block));
	assert_int_equal((uintptr_t)block % 16, 0);
	return block;
}

static void *lookup(uint64_t tag, size_t wanted_length)
{
	void *block = NULL;
	size_t length = 0;

	assert_ok(yd_heap_lookup(heap, tag, &block, &length));
	assert_int_equal(length, wanted_length);
	return block;
}

static void assert_absent(uint64_t tag)
{
	void *block;

	assert_rc(yd_heap_lookup(heap, tag, &block, NULL), -ENOENT);
}

static void assert_zeros(const void *block, size_t length)
{
	static const char zeros[LENGTH];

	assert_true(memcmp(block, zeros, length) == 0);
}

/* ---- Mappings ---- */

static void test_mapping_commits_only_its_range(void **state)
{
	struct yd_mapping *first, *second;
	void *a, *b;

	begin(0);
	assert_rc(yd_mapping_open(remote, 1, LENGTH, &first, &a), -ERANGE);
	assert_rc(yd_mapping_open(remote, UINT64_MAX, 2, &first, &a), -ERANGE);
	assert_rc(yd_mapping_open(remote, 0, 0, &first, &a), -EINVAL);
	assert_ok(yd_mapping_open(remote, 100, 3 * PAGE, &first, &a));
	memset(a, 1, 3 * PAGE);
	fill_pattern((char *)a + 7, PAGE, 1);
	assert_rc(yd_mapping_commit(first, (char *)a + 1, 3 * PAGE), -ERANGE);
	assert_rc(yd_mapping_commit(first, &fixture, 1), -ERANGE);
	assert_ok(yd_mapping_commit(first, (char *)a + 7, PAGE));
	assert_ok(yd_mapping_open(remote, 0, LENGTH, &second, &b));
	assert_ok(yd_mapping_close(first));
	assert_zeros(b, 107);
	assert_pattern((char *)b + 107, PAGE, 1);
	assert_zeros((char *)b + 107 + PAGE, 3 * PAGE);
	assert_ok(yd_mapping_close(second));
	end();
}

/* ---- The allocator ---- */

static void check_tags(void)
{
	char *block = alloc(100, UINT64_MAX);
	void *other;

	fill_pattern(block, 100, 1);
	assert_ptr_equal(alloc(100, UINT64_MAX), block);
	assert_ptr_equal(alloc(1, UINT64_MAX), block);
	assert_rc(yd_heap_alloc(heap, 101, UINT64_MAX, &other), -EEXIST);
	assert_pattern(lookup(UINT64_MAX, 100), 100, 1);
	assert_ptr_not_equal(alloc(1, 0), alloc(1, 0));
	assert_absent(0);

	assert_rc(yd_heap_free(heap, block + 48), -EINVAL);
	assert_rc(yd_heap_free(heap, &other), -EINVAL);
	assert_ok(yd_heap_free(heap, NULL));
	assert_ok(yd_heap_free(heap, block));
	assert_rc(yd_heap_free(heap, block), -EINVAL);
	assert_absent(UINT64_MAX);
	assert_rc(yd_heap_alloc(heap, 0, 0, &other), -EINVAL);
	assert_rc(yd_heap_alloc(heap, SIZE_MAX, 0, &other), -ENOMEM);
}

static size_t whole_length(void)
{
	return LENGTH - yd_heap_first_block(LENGTH) - sizeof(struct yd_heap_block);
}

/* The only hole that fits is behind a smaller one of the same bin. */
static void check_last_hole(void)
{
	void *small = alloc(2048, 0), *large, *block;

	alloc(16, 0);
	large = alloc(2112, 0);
	while (yd_heap_alloc(heap, 16, 0, &block) == 0)
		continue;
	assert_ok(yd_heap_free(heap, large));
	assert_ok(yd_heap_free(heap, small));
	assert_ptr_equal(alloc(2112, 0), large);
	assert_rc(yd_heap_alloc(heap, 2049, 0, &block), -ENOMEM);
}

static void check_overrun(void)
{
	char *first = alloc(16, 1);
	void *block = alloc(16, 2);

	assert_ok(yd_heap_commit(heap));
	memset(first, 'x', 48);
	assert_rc(yd_heap_lookup(heap, 2, &block, NULL), -EBADMSG);
	assert_rc(yd_heap_alloc(heap, 1, 0, &block), -EBADMSG);
	assert_rc(yd_heap_commit(heap), -EBADMSG);
	assert_ok(yd_heap_abort(heap));
	assert_ptr_equal(lookup(2, 16), block);
}

static void test_allocator(void **state)
{
	begin(0);
	reopen();
	check_tags();
	assert_ok(yd_heap_abort(heap));
	check_last_hole();
	assert_ok(yd_heap_abort(heap));
	check_overrun();
	end();
}

/* ---- Against a model ---- */

struct slot {
	void *block;
	size_t length;
	uint64_t tag, seed;
};

struct model {
	struct slot slots[SLOTS];
};

static void check_model(const struct model *model)
{
	assert_ok(yd_heap_verify(heap));
	for (size_t i = 0; i < SLOTS; i++) {
		const struct slot *slot = &model->slots[i];

		if (slot->block)
			assert_pattern(slot->block, slot->length, slot->seed);
		if (slot->block && slot->tag)
			assert_ptr_equal(lookup(slot->tag, slot->length), slot->block);
		else
			assert_absent(i + 1);
	}
}

static void change(struct model *model, uint64_t *random)
{
	uint64_t index = random_below(random, SLOTS);
	struct slot *slot = &model->slots[index];

	if (!slot->block) {
		size_t alignment = (size_t)1 << random_below(random, 1 + random_below(random, 14));
		int rc;

		slot->length = 1 + random_below(random, UINT64_C(4) << random_below(random, 14));
		slot->tag = random_below(random, 4) ? index + 1 : 0;
		rc = yd_heap_alloc_aligned(heap, slot->length, alignment, slot->tag, &slot->block);
		if (rc == -ENOMEM)
			return;
		assert_ok(rc);
		assert_zeros(slot->block, slot->length);
		assert_int_equal((uintptr_t)slot->block % alignment, 0);
	} else if (!random_below(random, 3)) {
		size_t length = 1 + random_below(random, UINT64_C(4) << random_below(random, 14));
		size_t kept = YD_MIN(length, slot->length);
		static char before[LENGTH];
		int rc;

		memcpy(before, slot->block, kept);
		rc = yd_heap_realloc(heap, slot->block, length, &slot->block);
		if (rc == -ENOMEM)
			return;
		assert_ok(rc);
		assert_true(memcmp(slot->block, before, kept) == 0);
		assert_zeros((char *)slot->block + kept, length - kept);
		slot->length = length;
	} else if (random_below(random, 4)) {
		assert_pattern(slot->block, slot->length, slot->seed);
		assert_ok(yd_heap_free(heap, slot->block));
		slot->block = NULL;
		return;
	}
	slot->seed = random_next(random);
	fill_pattern(slot->block, slot->length, slot->seed);
}

static void play_round(struct model *committed, enum yd_image_method method, uint64_t *random)
{
	struct model model = *committed;

	yd_image_fall_back(&heap->image, method);
	for (int i = 0; i < 3; i++) {
		for (uint64_t left = random_below(random, 300); left; left--)
			change(&model, random);
		check_model(&model);
		if (i == 2)
			break;
		if (random_below(random, 3)) {
			assert_ok(yd_heap_commit(heap));
			*committed = model;
		} else {
			assert_ok(yd_heap_abort(heap));
			model = *committed;
		}
	}
	reopen();
	check_model(committed);
}

/* Each way of finding written pages has its turns. In the end all free space is one again. */
static void test_model(void **state)
{
	const char *wanted = getenv("YONDER_TEST_ROUNDS");
	long rounds = wanted ? strtol(wanted, NULL, 10) : 8;
	struct model model = { 0 };
	uint64_t random = test_seed();

	begin(0);
	reopen();
	assert_int_not_equal(heap->image.method, YD_IMAGE_ALL);
	for (long round = 0; round < rounds; round++)
		play_round(&model, (enum yd_image_method)(round % (YD_IMAGE_ALL + 1)), &random);
	for (size_t i = 0; i < SLOTS; i++)
		assert_ok(yd_heap_free(heap, model.slots[i].block));
	assert_zeros(alloc(whole_length(), 0), whole_length());
	end();
}

static const char *path_of(const char *name)
{
	return temp_text("%s/%s", fixture.directory, name);
}

/* Closes the heap, and opens it again in a longer region. */
static void grow_region(const char *name, size_t length)
{
	close_heap();
	assert_ok(yd_client_close(client));
	peer_signal(server);
	peer_join(server);
	assert_ok(truncate(path_of(name), (off_t)length));
	start_server();
	remote = open_region(name, 0);
	reopen();
}

/* The second step is too small for a new table of tags. */
static void test_model_while_growing(void **state)
{
	static const size_t pages[] = { 40, 41, 50, 51, 100, 400 };
	struct model model = { 0 };
	uint64_t random = test_seed();

	begin(0);
	remote = open_region("growing", pages[0] * PAGE);
	for (size_t i = 0; i < ARRAY_LEN(pages); i++) {
		grow_region("growing", pages[i] * PAGE);
		play_round(&model, (enum yd_image_method)(i % (YD_IMAGE_ALL + 1)), &random);
	}
	for (size_t i = 0; i < SLOTS; i++)
		assert_ok(yd_heap_free(heap, model.slots[i].block));
	alloc(400 * PAGE / 32 * 31 - PAGE - sizeof(struct yd_heap_block) - 41 * PAGE / 32, 0);
	assert_ok(yd_heap_verify(heap));
	end();
}

/* ---- Commits ---- */

static void read_into(void *block, const char *text)
{
	const char *path = temp_text("%s/input", temp_dir());
	int fd;

	write_file(path, text, strlen(text));
	fd = open(path, O_RDONLY);
	assert_int_equal(read(fd, block, strlen(text)), strlen(text));
	close(fd);
}

/* Sanitizers make mlock() do nothing. */
static void check_locked_memory(char *block)
{
	assert_int_equal(syscall(SYS_mlock, block, 1), 0);
	*block = 'a';
	assert_ok(yd_heap_commit(heap));
	*block = 'b';
	block[2 * PAGE] = 'b';
	assert_ok(yd_heap_abort(heap));
	assert_int_equal(*block, 'a');
	assert_int_equal(block[2 * PAGE], 0);
}

/* More separate pages than one scan reports, in more pages than one read of pagemap covers. */
static void check_scattered(char *block, size_t pages, enum yd_image_method method)
{
	yd_image_fall_back(&heap->image, method);
	for (size_t i = 1; i < pages; i += 8)
		block[i * PAGE] = (char)(method + 1);
	assert_ok(yd_heap_commit(heap));
	assert_ok(yd_image_find_written(&heap->image));
	assert_int_equal(heap->image.count, 0);
	reopen();
	for (size_t i = 1; i < pages; i += 8)
		assert_int_equal(block[i * PAGE], method + 1);
}

static void test_every_write_is_found(void **state)
{
	size_t pages = 1100;
	char *block;
	int status;

	begin(0);
	remote = open_region("large", 1200 * PAGE + 5);
	reopen();
	block = alloc(pages * PAGE, 1);
	check_scattered(block, pages, YD_IMAGE_USERFAULTFD);
	check_scattered(block, pages, YD_IMAGE_SCAN);
	check_scattered(block, pages, YD_IMAGE_PAGEMAP);
	read_into(block + 4 * PAGE, "from a system call");
	if (!fork())
		syscall(SYS_exit_group, msync(heap->image.working, PAGE, MS_ASYNC) == 0 ||
						yd_heap_abort(heap) != -EINVAL ||
						yd_heap_commit(heap) != -EINVAL ||
						yd_heap_close(heap));
	assert_true(wait(&status) > 0);
	assert_int_equal(status, 0);
	assert_ok(yd_heap_commit(heap));
	check_locked_memory(block);
	reopen();
	assert_string_equal(block + 4 * PAGE, "from a system call");
	end();
}

static void test_memory_outlasts_its_client(void **state)
{
	struct yd_mapping *mapping;
	char *block;
	void *copy;

	begin(0);
	reopen();
	block = alloc(1, 1);
	assert_ok(yd_mapping_open(remote, 0, PAGE, &mapping, &copy));
	assert_ok(yd_client_close(client));
	client = NULL;
	*block = 1;
	assert_rc(yd_heap_commit(heap), -ESTALE);
	assert_rc(yd_mapping_commit(mapping, copy, 1), -ESTALE);
	assert_contains(yd_last_error(), "has been closed");
	assert_ok(yd_mapping_close(mapping));
	end();
}

static void test_refused_commit_keeps_the_heap(void **state)
{
	char *block;

	begin(16 * PAGE);
	reopen();
	block = alloc(32 * PAGE, 1);
	fill_pattern(block, 32 * PAGE, 1);
	assert_rc(yd_heap_commit(heap), -EFBIG);
	assert_pattern(block, 32 * PAGE, 1);
	memset(block + PAGE, 0, 31 * PAGE);
	assert_ok(yd_heap_commit(heap));
	reopen();
	assert_pattern(lookup(1, 32 * PAGE), PAGE, 1);
	assert_zeros(block + PAGE, 31 * PAGE);
	end();
}

/* The next open would refuse what a stray write has made of the header. */
static void test_corrupt_header_is_not_committed(void **state)
{
	begin(0);
	reopen();
	fill_pattern(alloc(PAGE, 1), PAGE, 1);
	assert_ok(yd_heap_commit(heap));
	fill_pattern(lookup(1, PAGE), PAGE, 2);
	memset(heap->image.working, 'x', 8);
	assert_rc(yd_heap_commit(heap), -EBADMSG);
	reopen();
	assert_pattern(lookup(1, PAGE), PAGE, 1);
	end();
}

static void hold_heap(struct peer *test, const void *argument)
{
	char **root;

	connect_to(argument);
	reopen();
	root = alloc(sizeof(*root), 1);
	*root = alloc(PAGE, 0);
	fill_pattern(*root, PAGE, 1);
	assert_ok(yd_heap_commit(heap));
	fill_pattern(*root, PAGE, 2);
	alloc(1, 2);
	peer_signal(test);
	peer_await(test);
}

static void test_pointers_outlive_client_and_server(void **state)
{
	struct peer *holder;
	char **root;

	begin(0);
	holder = peer_start(hold_heap, &fixture, sizeof(fixture));
	peer_await(holder);
	assert_rc(yd_heap_open(remote, YD_OPTIONS(yd_heap_options, .wait_ms = 1), &heap), -EBUSY);
	peer_kill(holder);
	reopen();
	root = lookup(1, sizeof(*root));
	assert_pattern(*root, PAGE, 1);
	assert_absent(2);

	fill_pattern(*root, PAGE, 3);
	assert_ok(yd_heap_commit(heap));
	peer_kill(server);
	fill_pattern(*root, PAGE, 4);
	assert_int_not_equal(yd_heap_commit(heap), 0);
	assert_pattern(*root, PAGE, 4);
	assert_ok(yd_heap_abort(heap));
	assert_int_not_equal(yd_heap_commit(heap), 0);
	close_heap();
	assert_ok(yd_client_close(client));
	start_server();
	reopen();
	assert_pattern(*root, PAGE, 3);
	end();
}

/* ---- Opening ---- */

static void test_address(void **state)
{
	struct yd_heap_options options = { .size = sizeof(options) };
	char *address;

	begin(0);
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
	end();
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

static void test_stored_sample(void **state)
{
	size_t length;
	char *sample = read_sample(1, &length), **root;

	begin(0);
	serve_file("sample", sample, length);
	free(sample);
	reopen();
	root = lookup(1, sizeof(*root));
	assert_ptr_equal(*root, lookup(2, 5000));
	assert_string_equal(*root + 4000, "a heap of version 1");
	assert_ptr_equal(alloc(2000, 0), (char *)root + 48);
	assert_ok(yd_heap_free(heap, *root));
	assert_ok(yd_heap_commit(heap));
	end();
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

/* The sample of version 1, grown to 32 KiB by a block with tag 3. */
static void test_grown_sample(void **state)
{
	begin(0);
	open_sample(2);
	check_sample_blocks();
	assert_string_equal(lookup(3, 15000), "a heap of version 2");
	end();
}

static int stored_version(void)
{
	char version;

	assert_ok(yd_read(remote, offsetof(struct yd_heap_header, version), 1, &version));
	return version;
}

static void test_released_heap_grows_when_full(void **state)
{
	const size_t length = 1024 * PAGE, count = 20000;
	char *beyond;
	void *block;

	begin(0);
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
	end();
}

static void put_byte(const char *name, off_t offset, char byte)
{
	int fd = open(path_of(name), O_WRONLY);

	assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
	close(fd);
}

/* As after a restore over a longer heap. A commit would leave the byte in a block of zeros. */
static void test_growth_needs_zeros(void **state)
{
	static const size_t offsets[] = { 4 * PAGE, 300 * PAGE + 1, 980 * PAGE - 1 };

	begin(0);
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
	end();
}

/* An open that read any of the bytes that are planted here would fail its checksum. */
static void test_open_skips_what_is_unused(void **state)
{
	const size_t mib = KIB * KIB, length = 64 * mib;
	char *hole, *last, *base;

	begin(0);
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
	end();
}

/* Each side of the tracked range costs a commit another, slower scan. */
static void test_tracking_follows_the_blocks(void **state)
{
	const size_t length = 1024 * PAGE;
	const struct yd_image *image;

	begin(0);
	remote = open_region("large", length);
	reopen();
	image = &heap->image;
	alloc(PAGE, 1);
	assert_ok(yd_heap_commit(heap));
	assert_true(image->tracked.end - image->tracked.start < length / 8);
	alloc(length / 2, 2);
	assert_ok(yd_heap_commit(heap));
	assert_int_equal(image->tracked.end - image->tracked.start,
			 image->method == YD_IMAGE_USERFAULTFD ? length : 0);
	alloc(1, 3);
	assert_ok(yd_heap_commit(heap));
	reopen();
	lookup(3, 1);
	end();
}

static void test_verify_names_the_damage(void **state)
{
	static const struct {
		const char *says;
		int block, word; /* in 8 bytes from the block's data */
	} rows[] = {
		{ "invalid header", 0, -4 }, { "by its tag", 0, -1 }, { "invalid link", 0, -2 },
		{ "into a bin", 1, -1 },     { "into a bin", 1, -2 }, { "end with its size", 1, 3 },
	};
	uint64_t *blocks[3];

	begin(0);
	reopen();
	for (size_t i = 0; i < ARRAY_LEN(blocks); i++)
		blocks[i] = alloc(32, i + 1);
	assert_ok(yd_heap_free(heap, blocks[1]));
	assert_ok(yd_heap_commit(heap));
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		blocks[rows[i].block][rows[i].word] += 64;
		assert_rc(yd_heap_verify(heap), -EBADMSG);
		assert_contains(yd_last_error(), rows[i].says);
		assert_ok(yd_heap_abort(heap));
	}
	end();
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

	begin(0);
	assert_int_equal(sum_of_changes(&position), 0);
	for (uint64_t i = 0; i < count; i++)
		changes[i] = (struct yd_change){ remote, i, "xy", 2 };
	assert_ok(yd_commit(changes, count));
	assert_ok(yd_commit(&changes[7], 1));
	assert_int_equal(sum_of_changes(&position), count * (count - 1) + 14);
	assert_int_equal(sum_of_changes(&position), 14);
	end();
}

static void test_reader_sees_whole_commits(void **state)
{
	struct yd_heap_options options = { .size = sizeof(options), .flags = YD_HEAP_READ_ONLY };
	struct peer *writer;
	uint64_t number = 0;
	void *block;

	begin(0);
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
	end();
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

	begin(0);
	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		check_refused(&rows[i]);
	end();
}

/* ---- Wrong records under right checksums ---- */

static void use_blindly(uint64_t *random)
{
	uint64_t tag = 1 + random_below(random, 40);
	size_t length = 1 + random_below(random, 200);
	uintptr_t base = (uintptr_t)heap->image.working;
	void *block;
	int rc = yd_heap_alloc(heap, length, tag, &block);

	if (rc == 0)
		assert_true(yd_range_fits(heap->image.length, (uintptr_t)block - base, length));
	if (rc == 0 && random_below(random, 2))
		rc = yd_heap_free(heap, block);
	assert_true(rc == 0 || rc == -EBADMSG || rc == -EEXIST || rc == -ENOMEM || rc == -EINVAL);
}

static void test_nonsense_stays_in_the_heap(void **state)
{
	uint64_t random = test_seed(), noticed = 0, *words;

	begin(0);
	remote = open_region("small", 4 * PAGE);
	reopen();
	words = (void *)heap->image.working;
	for (int i = 0; i < 100; i++)
		use_blindly(&random);
	assert_ok(yd_heap_commit(heap));
	for (int round = 0; round < 300; round++) {
		for (int i = 0; i < 8; i++) {
			uint64_t *word = &words[8 + random_below(&random, 1200)];

			*word = i % 2 ? random_next(&random) >> random_below(&random, 64)
				      : words[512 + random_below(&random, 64)];
		}
		for (int i = 0; i < 50; i++)
			use_blindly(&random);
		noticed += heap->arena.damaged;
		assert_ok(yd_heap_abort(heap));
	}
	assert_true(noticed > 0);
	end();
}

/* In the server's process: a file whose sticky bit is set cannot be synced. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int fdatasync(int fd)
{
	struct stat status;

	if (fstat(fd, &status) || !(status.st_mode & S_ISVTX))
		return (int)syscall(SYS_fdatasync, fd);
	errno = EIO;
	return -1;
}

static void test_commit_with_open_outcome(void **state)
{
	char *block;

	begin(0);
	assert_ok(yd_heap_open(remote, NULL, &heap));
	assert_ok(yd_heap_alloc(heap, LENGTH * 3 / 4, 1, (void **)&block));
	assert_ok(yd_heap_commit(heap));
	assert_ok(chmod(temp_text("%s/heap", fixture.directory), 0600 | S_ISVTX));
	block[0] = block[LENGTH * 3 / 4 - 1] = 1;
	assert_int_not_equal(yd_heap_commit(heap), 0);
	assert_ok(yd_heap_abort(heap));
	block[PAGE] = 2;
	assert_int_not_equal(yd_heap_commit(heap), 0);
	peer_kill(server);
	assert_ok(yd_client_close(client));
	assert_ok(chmod(temp_text("%s/heap", fixture.directory), 0600));
	start_server();
	reopen();
	assert_int_equal(block[0], block[LENGTH * 3 / 4 - 1]);
	assert_int_equal(block[PAGE], 0);
	end();
}

/* A commit of over 4 MiB needs room in the quota for its journal. */
static void test_commit_over_quota_can_be_repeated(void **state)
{
	const size_t large = 5 * KIB * KIB;

	fixture.quota = 4 * large;
	begin(0);
	fixture.quota = 0;
	remote = open_region("large", 2 * large);
	assert_ok(yd_remote_close(open_region("filler", large)));
	reopen();
	fill_pattern(alloc(large, 1), large, 1);
	assert_rc(yd_heap_commit(heap), -EDQUOT);
	assert_ok(yd_client_remove(client, "filler"));
	assert_ok(yd_heap_commit(heap));
	reopen();
	assert_pattern(lookup(1, large), large, 1);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_mapping_commits_only_its_range),
		cmocka_unit_test(test_allocator),
		cmocka_unit_test(test_model),
		cmocka_unit_test(test_model_while_growing),
		cmocka_unit_test(test_every_write_is_found),
		cmocka_unit_test(test_refused_commit_keeps_the_heap),
		cmocka_unit_test(test_corrupt_header_is_not_committed),
		cmocka_unit_test(test_pointers_outlive_client_and_server),
		cmocka_unit_test(test_memory_outlasts_its_client),
		cmocka_unit_test(test_address),
		cmocka_unit_test(test_stored_sample),
		cmocka_unit_test(test_grown_sample),
		cmocka_unit_test(test_released_heap_grows_when_full),
		cmocka_unit_test(test_growth_needs_zeros),
		cmocka_unit_test(test_open_skips_what_is_unused),
		cmocka_unit_test(test_tracking_follows_the_blocks),
		cmocka_unit_test(test_verify_names_the_damage),
		cmocka_unit_test(test_server_reports_changes),
		cmocka_unit_test(test_reader_sees_whole_commits),
		cmocka_unit_test(test_damage_is_refused),
		cmocka_unit_test(test_nonsense_stays_in_the_heap),
		cmocka_unit_test(test_commit_with_open_outcome),
		cmocka_unit_test(test_commit_over_quota_can_be_repeated),
	};

	return run_all(tests);
}
