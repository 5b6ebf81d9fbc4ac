/* The parts of `yonder run`. Those that can fail return a negative errno, with a sentence. */
#ifndef YD_CLI_RUN_RUN_H
#define YD_CLI_RUN_RUN_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#define RUN_LIBRARY "libibverbs.so.1"

/* folder.c */

/* The folder of RUN_LIBRARY, under a name that the dynamic loader's lists can hold. */
int run_find_library(char folder[PATH_MAX]);
/*
 * A path, in a folder of this user's alone, that depends only on kind and content. The launcher
 * becomes the program and cannot tidy up after it, so runs share what they put there.
 */
int run_shared_path(const char *kind, const void *content, size_t length, char path[PATH_MAX]);
int run_join(char path[PATH_MAX], const char *folder, const char *name);

/* sysfs.c: writes the device's files, as soft_settings has it, and names their root. */
int run_write_sysfs(char root[PATH_MAX]);

/* program.c */

/* The file that execvp() would run. */
bool run_find_program(const char *name, char path[PATH_MAX]);
/* Why the loader will not preload into that file, as "is ...", or NULL. */
const char *run_obstacle(const char *path);

#endif
