/* The regions below a directory, in strcmp() order of their whole names. */
#ifndef YD_STORE_DISK_LISTING_H
#define YD_STORE_DISK_LISTING_H

#include <stdbool.h>
#include <stdint.h>

#include "store/name.h"

/*
 * For each depth, the sorted names of the large directory in which a page last ended, so that the
 * next page need not read them all again. It starts zeroed, and threads may share it.
 */
struct yd_listing_memo {
	struct yd_roll *_Atomic rolls[YD_NAME_PARTS_MAX];
};

/* Returns false to end the listing. */
typedef bool yd_listing_visit(void *context, const char *name, uint64_t length);

/*
 * Visits the ordinary files with valid names greater than after. Skips subdirectories that it may
 * not read. Waits for the disk, and fails with a sentence. memo may be NULL.
 */
int yd_listing_walk(int root, struct yd_listing_memo *memo, const char *after,
		    yd_listing_visit *visit, void *context);
void yd_listing_forget(struct yd_listing_memo *memo);

#endif
