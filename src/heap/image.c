#include "heap/image.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/io.h"
#include "base/signals.h"
#include "base/util.h"
#include "heap/format.h"

#define GIB (UINT64_C(1) << 30)
#define MAP_TRIES 32
/* Commits between two unmappings of the pages that were only read. */
#define UNMAP_INTERVAL 16

/* ---- Finding written pages ---- */

/* <linux/fs.h>'s struct pm_scan_arg and struct page_region, which older headers lack. */
struct scan {
	uint64_t size, flags, start, end, walk_end, vec, vec_len, max_pages;
	uint64_t category_inverted, category_mask, category_anyof_mask, return_mask;
};

struct scanned {
	uint64_t start, end, categories;
};

#define SCAN _IOWR('f', 16, struct scan)
enum { SCAN_WRITTEN = 1 << 1, SCAN_FILE = 1 << 2, SCAN_PRESENT = 1 << 3, SCAN_SWAPPED = 1 << 4 };

/* UFFD_USER_MODE_ONLY and UFFD_FEATURE_WP_ASYNC, which older headers lack too. */
enum { USER_MODE_ONLY = 1, FEATURE_WP_ASYNC = 1 << 15 };

#define ENTRY_FILE (UINT64_C(1) << 61)
#define ENTRY_SWAPPED (UINT64_C(1) << 62)
#define ENTRY_PRESENT (UINT64_C(1) << 63)

static int add_written_range(struct yd_image *image, size_t start, size_t end)
{
	end = YD_MIN(end, image->length);
	if (image->count && image->written[image->count - 1].end == start) {
		image->written[image->count - 1].end = end;
		return 0;
	}
	if (image->count == image->capacity) {
		size_t capacity = YD_MAX(2 * image->capacity, 32);
		void *written = reallocarray(image->written, capacity, sizeof(*image->written));

		if (!written)
			return yd_fail_memory();
		image->written = written;
		image->capacity = capacity;
	}
	image->written[image->count++] = (struct yd_image_range){ start, end };
	return 0;
}

static int find_by_scan(struct yd_image *image, size_t start, size_t end, bool tracked)
{
	uintptr_t base = (uintptr_t)image->working;
	struct scanned found[128] = { 0 };
	struct scan scan = {
		.size = sizeof(scan),
		.end = base + end,
		.vec = (uintptr_t)found,
		.vec_len = ARRAY_LEN(found),
	};
	int rc = 0;

	if (tracked) {
		/* The kernel has a fast path for exactly this question. */
		scan.category_mask = scan.return_mask = SCAN_WRITTEN;
	} else {
		scan.category_mask = scan.category_inverted = SCAN_FILE;
		scan.category_anyof_mask = SCAN_PRESENT | SCAN_SWAPPED;
	}
	for (scan.start = base + start; scan.start < scan.end && !rc; scan.start = scan.walk_end) {
		int count = ioctl(image->pagemap, SCAN, &scan);

		if (count < 0)
			return yd_fail(yd_errno(), "cannot scan /proc/self/pagemap: %m");
		for (int i = 0; i < count && !rc; i++)
			rc = add_written_range(image, (size_t)(found[i].start - base),
					       (size_t)(found[i].end - base));
	}
	return rc;
}

static int find_by_scans(struct yd_image *image, size_t length)
{
	size_t start = YD_MIN(image->tracked.start, length),
	       end = YD_MIN(image->tracked.end, length);
	int rc = find_by_scan(image, 0, start, false);

	if (!rc)
		rc = find_by_scan(image, start, end, true);
	return rc ? rc : find_by_scan(image, end, length, false);
}

static bool is_private_copy(uint64_t entry)
{
	return (entry & (ENTRY_PRESENT | ENTRY_SWAPPED)) && !(entry & ENTRY_FILE);
}

static int find_by_entries(struct yd_image *image, size_t length)
{
	size_t page = image->page_size, pages = (length + page - 1) / page;
	size_t base = (uintptr_t)image->working / page;
	uint64_t entries[1024];
	int rc = 0;

	for (size_t first = 0; first < pages && !rc; first += ARRAY_LEN(entries)) {
		size_t count = YD_MIN(pages - first, ARRAY_LEN(entries));
		size_t bytes = count * sizeof(*entries);

		if (pread(image->pagemap, entries, bytes,
			  (off_t)(base + first) * (off_t)sizeof(*entries)) != (ssize_t)bytes)
			return yd_fail(-EIO, "cannot read /proc/self/pagemap");
		for (size_t i = 0; i < count && !rc; i++)
			if (is_private_copy(entries[i]))
				rc = add_written_range(image, (first + i) * page,
						       (first + i + 1) * page);
	}
	return rc;
}

static int find_written(struct yd_image *image, size_t length)
{
	image->count = 0;
	if (image->method <= YD_IMAGE_SCAN)
		return find_by_scans(image, length);
	if (image->method == YD_IMAGE_PAGEMAP)
		return find_by_entries(image, length);
	return add_written_range(image, 0, length);
}

int yd_image_find_written(struct yd_image *image)
{
	return find_written(image, image->length);
}

static size_t whole_pages(const struct yd_image *image, size_t length)
{
	return (length + image->page_size - 1) / image->page_size * image->page_size;
}

/* A tracked page that is not protected counts as written, so a failure here costs only time. */
static void write_protect(struct yd_image *image, size_t start, size_t end, bool on)
{
	size_t from = YD_MAX(start, image->tracked.start);
	size_t to = YD_MIN(whole_pages(image, end), image->tracked.end);
	struct uffdio_writeprotect args = {
		.range = { (uintptr_t)image->working + from, to - from },
		.mode = on ? UFFDIO_WRITEPROTECT_MODE_WP : 0,
	};

	if (from < to)
		ioctl(image->uffd, UFFDIO_WRITEPROTECT, &args);
}

void yd_image_track(struct yd_image *image, size_t start, size_t end)
{
	struct yd_image_range old = image->tracked;

	if (image->uffd < 0)
		return;
	start -= start % image->page_size;
	if (old.start == old.end)
		old = (struct yd_image_range){ start, start };
	image->tracked = (struct yd_image_range){ YD_MIN(start, old.start),
						  YD_MAX(whole_pages(image, end), old.end) };
	write_protect(image, image->tracked.start, old.start, true);
	write_protect(image, old.end, image->tracked.end, true);
}

static void stop_tracking(struct yd_image *image)
{
	write_protect(image, 0, image->length, false);
	image->tracked = (struct yd_image_range){ 0 };
}

/* Reverts pages to the memfd's. Returns false for locked memory, and if there is no memfd. */
static bool drop_copies(struct yd_image *image, size_t start, size_t end)
{
	return image->memfd >= 0 &&
	       madvise(image->working + start, end - start, MADV_DONTNEED) == 0;
}

void yd_image_mark_clean(struct yd_image *image)
{
	for (size_t i = 0; i < image->count; i++) {
		drop_copies(image, image->written[i].start, image->written[i].end);
		write_protect(image, image->written[i].start, image->written[i].end, true);
	}
	/* Without a userfaultfd, a page that was read once would slow down every later search. */
	if (image->method != YD_IMAGE_USERFAULTFD && ++image->clean_count % UNMAP_INTERVAL == 0)
		drop_copies(image, 0, image->length);
}

static void revert_range(struct yd_image *image, size_t start, size_t end)
{
	if (!drop_copies(image, start, end))
		for (size_t at = start; at < end; at += YD_HEAP_PAGE)
			if (yd_image_differs(image, at))
				memcpy(image->working + at, image->committed + at, YD_HEAP_PAGE);
	write_protect(image, start, end, true);
}

void yd_image_reload(struct yd_image *image)
{
	revert_range(image, 0, image->length);
}

void yd_image_revert(struct yd_image *image)
{
	if (yd_image_find_written(image)) {
		yd_image_reload(image);
		return;
	}
	for (size_t i = 0; i < image->count; i++)
		revert_range(image, image->written[i].start, image->written[i].end);
}

bool yd_image_differs(const struct yd_image *image, size_t offset)
{
	return memcmp(image->working + offset, image->committed + offset, YD_HEAP_PAGE) != 0;
}

static bool register_pages(struct yd_image *image)
{
	struct uffdio_register args = {
		.range = { (uintptr_t)image->working, whole_pages(image, image->length) },
		.mode = UFFDIO_REGISTER_MODE_WP,
	};

	return ioctl(image->uffd, UFFDIO_REGISTER, &args) == 0;
}

/* In asynchronous mode the kernel unprotects written pages itself, so nobody reads faults. */
static bool start_userfaultfd(struct yd_image *image)
{
	struct uffdio_api api = { .api = UFFD_API, .features = FEATURE_WP_ASYNC };

	image->uffd = YD_NEW_FD(syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY));
	return image->uffd >= 0 && ioctl(image->uffd, UFFDIO_API, &api) == 0 &&
	       register_pages(image);
}

void yd_image_fall_back(struct yd_image *image, enum yd_image_method method)
{
	if (method <= image->method)
		return;
	stop_tracking(image);
	yd_close(image->uffd);
	image->uffd = -1;
	image->method = image->memfd < 0 ? YD_IMAGE_ALL : method;
}

/* A sandbox may lack pagemap, or fake it. So a method has to find a write before it is trusted. */
static void choose_method(struct yd_image *image)
{
	image->pagemap = YD_NEW_FD(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
	if (!start_userfaultfd(image))
		yd_image_fall_back(image, YD_IMAGE_SCAN);
	yd_image_track(image, 0, image->page_size);
	*(volatile char *)image->working = 0;
	while (image->method != YD_IMAGE_ALL &&
	       (find_written(image, image->page_size) || !image->count))
		yd_image_fall_back(image, image->method + 1);
	stop_tracking(image);
	revert_range(image, 0, YD_HEAP_PAGE);
}

/* ---- Mapping ---- */

/* Addresses that Linux leaves alone, in order of preference. */
static const struct window {
	uint64_t start, length;
} windows[] = {
	/* Just below x86-64's executables: the only range that ASan and TSan both leave free. */
	{ 0x550000000000, 340 * GIB },
	{ 0x200000000000, 32768 * GIB },
	{ 0x2000000000, 128 * GIB }, /* for addresses of 39 bits */
	{ GIB, GIB },		     /* and of 32 */
};

static int mmap_flags(const struct yd_image *image)
{
	return MAP_NORESERVE | (image->memfd < 0 ? MAP_ANONYMOUS : 0);
}

/* Maps the bytes from start to end of an image whose first byte is at base. */
static int map_part(struct yd_image *image, uint64_t base, size_t start, size_t end)
{
	char *wanted = (char *)(uintptr_t)(base + start); /* NOLINT(performance-no-int-to-ptr) */
	/* A hint never replaces a mapping, and unlike MAP_FIXED_NOREPLACE, sanitizers know it. */
	void *got =
		mmap(wanted, end - start, PROT_READ | PROT_WRITE, MAP_PRIVATE | mmap_flags(image),
		     image->memfd, image->memfd < 0 ? 0 : (off_t)start);

	if (got == MAP_FAILED)
		return yd_fail(yd_errno(), "cannot map a heap of %zu bytes: %m", end);
	if (got != wanted) {
		munmap(got, end - start);
		return yd_fail(-EADDRINUSE,
			       "the heap's addresses, %#" PRIx64 " to %#" PRIx64
			       ", are taken in this process; see /proc/%d/maps%s",
			       base + start, base + end, (int)getpid(),
			       start ? "" : ", and open the heap earlier");
	}
	/* A child would see its parent's later commits in some pages, and not in others. */
	madvise(got, end - start, MADV_DONTFORK);
	/* A write to a huge page would count for all of it. */
	madvise(got, end - start, MADV_NOHUGEPAGE);
	image->working = wanted - start;
	return 0;
}

static int map_at(struct yd_image *image, uint64_t address)
{
	return map_part(image, address, 0, image->length);
}

/* Tries random addresses, so that different heaps seldom claim the same. */
static int map_anywhere(struct yd_image *image)
{
	for (size_t i = 0; i < ARRAY_LEN(windows); i++) {
		for (int try = 0; try < MAP_TRIES && image->length <= windows[i].length; try++) {
			/* The last quarter of the spare addresses is left for growth. */
			uint64_t places =
				(windows[i].length - image->length) / 4 * 3 / YD_HEAP_ALIGN + 1;
			uint64_t number;
			int rc;

			if (getrandom(&number, sizeof(number), GRND_NONBLOCK) != sizeof(number))
				number = yd_now();
			rc = map_at(image, windows[i].start + number % places * YD_HEAP_ALIGN);
			if (rc != -EADDRINUSE)
				return rc;
		}
	}
	return yd_fail(-EADDRINUSE, "found no addresses for a heap of %zu bytes; give it some",
		       image->length);
}

/* Succeeds with no memfd if `ulimit -f` forbids one so long. */
static int open_memfd(struct yd_image *image, size_t limit)
{
	image->memfd = YD_NEW_FD(memfd_create("yonder-heap", MFD_CLOEXEC));
	if (image->memfd >= 0 && !YD_NO_SIGNAL(ftruncate(image->memfd, (off_t)limit)))
		return 0;
	if (errno != EFBIG)
		return yd_fail(yd_errno(), "cannot make a heap of %zu bytes: %m", image->length);
	close(image->memfd);
	image->memfd = -1;
	return 0;
}

int yd_image_open(struct yd_image *image, uintptr_t address, size_t length, size_t limit)
{
	void *committed;
	int rc;

	image->length = length;
	image->page_size = (size_t)sysconf(_SC_PAGESIZE);
	rc = open_memfd(image, limit);
	if (!rc)
		rc = address ? map_at(image, address) : map_anywhere(image);
	if (rc)
		return rc;
	committed = mmap(NULL, length, PROT_READ | PROT_WRITE,
			 (image->memfd < 0 ? MAP_PRIVATE : MAP_SHARED) | mmap_flags(image),
			 image->memfd, 0);
	if (committed == MAP_FAILED)
		return yd_fail(yd_errno(), "cannot map a heap of %zu bytes: %m", length);
	image->committed = committed;
	madvise(committed, length, MADV_DONTFORK);
	choose_method(image);
	return 0;
}

int yd_image_extend(struct yd_image *image, size_t length)
{
	size_t start = whole_pages(image, image->length), end = whole_pages(image, length);

	if (start < end) {
		int rc = map_part(image, (uintptr_t)image->working, start, end);
		void *committed;

		if (rc)
			return rc;
		committed = mremap(image->committed, start, end, MREMAP_MAYMOVE);
		if (committed == MAP_FAILED) {
			rc = yd_fail(yd_errno(), "cannot map a heap of %zu bytes: %m", length);
			munmap(image->working + start, end - start);
			return rc;
		}
		image->committed = committed;
	}
	image->length = YD_MAX(image->length, length);
	if (image->uffd >= 0 && !register_pages(image))
		yd_image_fall_back(image, YD_IMAGE_SCAN);
	return 0;
}

int yd_image_fetch(const struct yd_image *image, size_t offset, size_t length, void *data)
{
	if (image->memfd < 0)
		memcpy(data, image->committed + offset, length);
	else if (pread(image->memfd, data, length, (off_t)offset) != (ssize_t)length)
		return yd_fail(-EIO, "cannot read the heap's pages from their memfd");
	return 0;
}

/* A write to the working mapping gives the memfd a page too. */
size_t yd_image_next_used(const struct yd_image *image, size_t offset)
{
	off_t found =
		image->memfd < 0 ? (off_t)offset : lseek(image->memfd, (off_t)offset, SEEK_DATA);

	if (found < 0)
		return errno == ENXIO ? image->length : offset;
	return (size_t)found;
}

int yd_image_store(struct yd_image *image, size_t offset, const void *data, size_t length)
{
	if (image->memfd < 0) {
		memcpy(image->committed + offset, data, length);
		return 0;
	}
	if (yd_pwrite_all(image->memfd, data, length, offset, NULL))
		return yd_fail(-ENOMEM, "out of memory for the heap's pages: %m");
	return 0;
}

void yd_image_close(struct yd_image *image)
{
	if (image->working)
		munmap(image->working, image->length);
	if (image->committed)
		munmap(image->committed, image->length);
	yd_close(image->memfd);
	yd_close(image->pagemap);
	yd_close(image->uffd);
	free(image->written);
}
