/* What the commits of heaps and mappings store, and what a failed one leaves. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

static void test_mapping_commits_only_its_range(void **state)
{
	struct yd_mapping *first, *second;
	void *a, *b;

	start_fixture(0);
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
	stop_fixture();
}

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

	start_fixture(0);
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
	stop_fixture();
}

static void test_memory_outlasts_its_client(void **state)
{
	struct yd_mapping *mapping;
	char *block;
	void *copy;

	start_fixture(0);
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
	stop_fixture();
}

static void test_refused_commit_keeps_the_heap(void **state)
{
	char *block;

	start_fixture(16 * PAGE);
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
	stop_fixture();
}

/* The next open would refuse what a stray write has made of the header. */
static void test_corrupt_header_is_not_committed(void **state)
{
	start_fixture(0);
	reopen();
	fill_pattern(alloc(PAGE, 1), PAGE, 1);
	assert_ok(yd_heap_commit(heap));
	fill_pattern(lookup(1, PAGE), PAGE, 2);
	memset(heap->image.working, 'x', 8);
	assert_rc(yd_heap_commit(heap), -EBADMSG);
	reopen();
	assert_pattern(lookup(1, PAGE), PAGE, 1);
	stop_fixture();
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

	start_fixture(0);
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
	stop_fixture();
}

/* Each side of the tracked range costs a commit another, slower scan. */
static void test_tracking_follows_the_blocks(void **state)
{
	const size_t length = 1024 * PAGE;
	const struct yd_image *image;

	start_fixture(0);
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
	stop_fixture();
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

	start_fixture(0);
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
	stop_fixture();
}

/* A commit of over 4 MiB needs room in the quota for its journal. */
static void test_commit_over_quota_can_be_repeated(void **state)
{
	const size_t large = 5 * KIB * KIB;

	fixture.quota = 4 * large;
	start_fixture(0);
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
	stop_fixture();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_mapping_commits_only_its_range),
		cmocka_unit_test(test_every_write_is_found),
		cmocka_unit_test(test_memory_outlasts_its_client),
		cmocka_unit_test(test_refused_commit_keeps_the_heap),
		cmocka_unit_test(test_corrupt_header_is_not_committed),
		cmocka_unit_test(test_pointers_outlive_client_and_server),
		cmocka_unit_test(test_tracking_follows_the_blocks),
		cmocka_unit_test(test_commit_with_open_outcome),
		cmocka_unit_test(test_commit_over_quota_can_be_repeated),
	};

	return run_all(tests);
}
