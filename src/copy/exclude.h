/* The patterns of --exclude. */
#ifndef YD_COPY_EXCLUDE_H
#define YD_COPY_EXCLUDE_H

#include "copy/copy.h"

/*
 * Whether --exclude leaves the path out. Patterns are a shell's: wildcards match no slash. Each is
 * tried on the last components of the path; with a leading slash it must match the whole path, and
 * with a trailing one, a directory.
 */
bool yd_is_excluded(const struct yd_copy_options *options, const char *path, bool directory);

#endif
