/*
 * A heap's memory, with tracking of written pages. A memfd holds the last commit, and the program
 * works in a private mapping of it. The kernel copies each page at its first write, whether by the
 * program or by a system call, and /proc/self/pagemap tells the copies from the memfd's own pages.
 *
 * If `ulimit -f` forbids the memfd, the two are separate anonymous mappings. Every page in use is
 * then held twice, and only YD_IMAGE_USERFAULTFD and YD_IMAGE_ALL apply.
 */
#ifndef YD_HEAP_IMAGE_H
#define YD_HEAP_IMAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How written pages are found, from the fastest down. */
enum yd_image_method {
	YD_IMAGE_USERFAULTFD, /* PAGEMAP_SCAN of the bits that a userfaultfd keeps */
	YD_IMAGE_SCAN,	      /* PAGEMAP_SCAN, since Linux 6.7 */
	YD_IMAGE_PAGEMAP,     /* reading an entry for each page */
	YD_IMAGE_ALL,	      /* without pagemap, any page may have been written */
};

struct yd_image_range {
	size_t start, end;
};

struct yd_image {
	char *working, *committed;
	size_t length, page_size;
	int memfd, pagemap, uffd;
	unsigned clean_count;
	enum yd_image_method method;
	struct yd_image_range tracked;	/* what the userfaultfd protects; see yd_image_track() */
	struct yd_image_range *written; /* see yd_image_find_written() */
	size_t count, capacity;
};

#define YD_IMAGE_CLOSED ((struct yd_image){ .memfd = -1, .pagemap = -1, .uffd = -1 })

/*
 * Maps zeros at address, or if that is 0, where other processes are likely to have room as well.
 * The image can be extended up to limit.
 */
int yd_image_open(struct yd_image *image, uintptr_t address, size_t length, size_t limit);
/* Maps more zeros at the end. -EADDRINUSE if something else is there. */
int yd_image_extend(struct yd_image *image, size_t length);
void yd_image_close(struct yd_image *image);

/* Switches to method, unless the present one is slower. */
void yd_image_fall_back(struct yd_image *image, enum yd_image_method method);

/* Sets committed bytes. The working mapping shows them after a reload. */
int yd_image_store(struct yd_image *image, size_t offset, const void *data, size_t length);
void yd_image_reload(struct yd_image *image);
/* Copies committed bytes out. Unlike a look at image->committed, it gives zeros no memory. */
int yd_image_fetch(const struct yd_image *image, size_t offset, size_t length, void *data);
/* The first page, from the one at offset on, that may not be zeros; or the image's length. */
size_t yd_image_next_used(const struct yd_image *image, size_t offset);

/*
 * Adds a range, which must have no uncommitted write, to the one that is searched fastest. That
 * costs time and page tables for its whole length, so it is for where the blocks are.
 */
void yd_image_track(struct yd_image *image, size_t start, size_t end);

/* Fills image->written with sorted ranges that cover every write. */
int yd_image_find_written(struct yd_image *image);
/* Whether the YD_HEAP_PAGE bytes at offset are not as committed. */
bool yd_image_differs(const struct yd_image *image, size_t offset);
/* Frees the private copies in image->written, which must by now equal the committed bytes. */
void yd_image_mark_clean(struct yd_image *image);
/* Undoes every write. */
void yd_image_revert(struct yd_image *image);

#endif
