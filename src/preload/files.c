/*
 * The device's files. Its node always exists, since UCX ignores a device without one. With --sysfs,
 * the kernel's RDMA folders are looked up in a tree that the launcher wrote. Unlike a mount, this
 * needs no user namespace, which containers deny.
 */

/* Both would rename the functions that are defined here. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/environment.h"
#include "preload/preload.h"
#include "soft/verbs.h"

/* Below PATH_MAX, because every caller's stack pays for it. */
#define MOVED_MAX 1024

static const char *const folders[] = {
	"/dev/infiniband",
	"/sys/class/infiniband",
	"/sys/class/infiniband_verbs",
};

/* What follows the folder in the path, or NULL if the path is elsewhere. */
static const char *below(const char *path, const char *folder)
{
	size_t length = strlen(folder);

	if (strncmp(path, folder, length) != 0 || (path[length] && path[length] != '/'))
		return NULL;
	return path + length;
}

static bool is_node(const char *path)
{
	const char *rest = below(path, "/dev/infiniband");

	return rest && strcmp(rest + strspn(rest, "/"), soft_device()->dev_name) == 0;
}

/* libc declares that no path is NULL, yet programs pass one; volatile keeps the test for it. */
static const char *redirect(const char *volatile given, char moved[MOVED_MAX])
{
	const char *path = given, *root = NULL;

	if (!path)
		return path;
	if (is_node(path))
		return "/dev/null";
	for (size_t i = 0; i < ARRAY_LEN(folders); i++)
		if (below(path, folders[i]))
			root = getenv(YD_RUN_SYSFS);
	return root && snprintf(moved, MOVED_MAX, "%s%s", root, path) < MOVED_MAX ? moved : path;
}

static void *find_next(void *_Atomic *cache, const char *name)
{
	void *next = atomic_load_explicit(cache, memory_order_relaxed);

	if (!next) {
		next = dlsym(RTLD_NEXT, name);
		atomic_store_explicit(cache, next, memory_order_relaxed);
	}
	return next;
}

/* NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */

/* Redirects the parameter "path", and calls the function that ours hides. */
#define FORWARD(name, ...)            \
	static void *_Atomic next;    \
	char moved[MOVED_MAX];        \
	path = redirect(path, moved); \
	return ((__typeof__(name) *)find_next(&next, #name))(__VA_ARGS__)

#define REDIRECT(type, name, parameters, ...) \
	PRELOAD_API type name parameters      \
	{                                     \
		FORWARD(name, __VA_ARGS__);   \
	}

/* A mode follows the flags only if a file may be made. */
#define REDIRECT_OPEN(name, parameters, ...)                             \
	PRELOAD_API int name parameters                                  \
	{                                                                \
		mode_t mode = 0;                                         \
		va_list rest;                                            \
		va_start(rest, flags);                                   \
		if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE) \
			mode = va_arg(rest, mode_t);                     \
		va_end(rest);                                            \
		FORWARD(name, __VA_ARGS__, mode);                        \
	}

/* clang-format off */
REDIRECT_OPEN(open, (const char *path, int flags, ...), path, flags)
REDIRECT_OPEN(open64, (const char *path, int flags, ...), path, flags)
REDIRECT_OPEN(openat, (int at, const char *path, int flags, ...), at, path, flags)
REDIRECT_OPEN(openat64, (int at, const char *path, int flags, ...), at, path, flags)
REDIRECT(FILE *, fopen, (const char *path, const char *mode), path, mode)
REDIRECT(FILE *, fopen64, (const char *path, const char *mode), path, mode)

REDIRECT(DIR *, opendir, (const char *path), path)
REDIRECT(int, chdir, (const char *path), path)
REDIRECT(int, scandir, (const char *path, struct dirent ***list, int (*keep)(const struct dirent *),
			int (*order)(const struct dirent **, const struct dirent **)),
	 path, list, keep, order)
REDIRECT(int, scandir64, (const char *path, struct dirent64 ***list,
			  int (*keep)(const struct dirent64 *),
			  int (*order)(const struct dirent64 **, const struct dirent64 **)),
	 path, list, keep, order)

REDIRECT(int, stat, (const char *path, struct stat *out), path, out)
REDIRECT(int, stat64, (const char *path, struct stat64 *out), path, out)
REDIRECT(int, lstat, (const char *path, struct stat *out), path, out)
REDIRECT(int, lstat64, (const char *path, struct stat64 *out), path, out)
REDIRECT(int, fstatat, (int at, const char *path, struct stat *out, int flags),
	 at, path, out, flags)
REDIRECT(int, fstatat64, (int at, const char *path, struct stat64 *out, int flags),
	 at, path, out, flags)
REDIRECT(int, statx, (int at, const char *path, int flags, unsigned mask, struct statx *out),
	 at, path, flags, mask, out)
REDIRECT(int, access, (const char *path, int mode), path, mode)
REDIRECT(int, eaccess, (const char *path, int mode), path, mode)
REDIRECT(int, euidaccess, (const char *path, int mode), path, mode)
REDIRECT(int, faccessat, (int at, const char *path, int mode, int flags), at, path, mode, flags)

REDIRECT(ssize_t, readlink, (const char *path, char *out, size_t size), path, out, size)
REDIRECT(char *, realpath, (const char *path, char *out), path, out)
REDIRECT(ssize_t, getxattr, (const char *path, const char *name, void *out, size_t size),
	 path, name, out, size)
REDIRECT(ssize_t, lgetxattr, (const char *path, const char *name, void *out, size_t size),
	 path, name, out, size)
REDIRECT(ssize_t, listxattr, (const char *path, char *out, size_t size), path, out, size)
REDIRECT(ssize_t, llistxattr, (const char *path, char *out, size_t size), path, out, size)

/* What programs call instead when they are built with _FORTIFY_SOURCE. */
REDIRECT(int, __open_2, (const char *path, int flags), path, flags)
REDIRECT(int, __open64_2, (const char *path, int flags), path, flags)
REDIRECT(int, __openat_2, (int at, const char *path, int flags), at, path, flags)
REDIRECT(int, __openat64_2, (int at, const char *path, int flags), at, path, flags)
REDIRECT(char *, __realpath_chk, (const char *path, char *out, size_t size), path, out, size)
/* clang-format on */

/* NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */
