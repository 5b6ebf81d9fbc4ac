/* Directory trees below the served directory: walking, removing, and descending to a name. */
#ifndef YD_STORE_DISK_TREE_H
#define YD_STORE_DISK_TREE_H

#include "store/disk/file.h"

/* Anything but 0 ends the walk, and is its result. */
typedef int yd_tree_visit(void *context, const struct yd_file_info *file);

/*
 * Visits everything below root, whatever its name or depth, in no order. Leaves out root's own
 * .yonder, and the contents of directories that it may not read. Waits for the disk, and sets no
 * error message.
 */
int yd_tree_walk(int root, yd_tree_visit *visit, void *context);

/* Removes a draft, if it exists, with all below it. Counts each name in *steps, unless NULL. */
int yd_tree_remove(int parent, const char *name, _Atomic uint64_t *steps);

/* Opens the directory that holds a valid name below root, through no symbolic link. */
int yd_tree_open_parent(int root, const char *name, int *parent);

#endif
