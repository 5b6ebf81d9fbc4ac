/* The regions below a directory, in strcmp() order of their whole names. */
#ifndef YD_STORE_LISTING_H
#define YD_STORE_LISTING_H

#include <stdbool.h>
#include <stdint.h>

/* Returns false to end the listing. */
typedef bool yd_listing_visit(void *context, const char *name, uint64_t length);

/*
 * Visits the ordinary files with valid names greater than after. Skips subdirectories that it may
 * not read. Waits for the disk, and fails with a sentence.
 */
int yd_listing_walk(int root, const char *after, yd_listing_visit *visit, void *context);

#endif
