/* The patterns of --exclude. */
#ifndef YD_COPY_SOURCE_EXCLUDE_H
#define YD_COPY_SOURCE_EXCLUDE_H

#include "copy/copy.h"

/*
 * A pattern is a shell's, whose wildcards match no slash, and it is tried on the last parts of the
 * path. With a leading slash it must match all of the path; with a trailing one, a directory.
 */
bool yd_is_excluded(const struct yd_copy_options *options, const char *path, bool directory);

#endif
