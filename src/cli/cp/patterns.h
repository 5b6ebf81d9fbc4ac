/* Checks for patterns and sources that do not mean what a user of rsync expects. */
#ifndef YD_CLI_CP_PATTERNS_H
#define YD_CLI_CP_PATTERNS_H

#include "copy/copy.h"

/*
 * Warns on stderr. With --delete, it instead fails for a pattern that may match less than rsync's,
 * since the copy would remove what that is meant to protect.
 */
int cp_patterns_check(const struct yd_copy_options *copy);

#endif
