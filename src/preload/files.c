/*
 * The device's files. Its node always exists, since UCX ignores a device without one. With --sysfs,
 * the kernel's RDMA directories are looked up in a tree that the launcher wrote. Unlike a mount,
 * this needs no user namespace, which containers deny. Calls that remove, rename or change the
 * metadata of a file are left alone: runs share the tree, and the node is /dev/null.
 */

/* These two macros would rename the functions that are defined here. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/preload.h"
#include "soft/debug/variables.h"
#include "soft/verbs/device.h"

/* Below PATH_MAX, because every caller's stack pays for it. */
#define REDIRECTED_MAX 1024

static const char *const directories[] = {
	"/dev/infiniband",
	"/sys/class/infiniband",
	"/sys/class/infiniband_verbs",
};

/* Skips slashes and "." components. */
static const char *next_component(const char *path)
{
	while (*path == '/' || (*path == '.' && path[1] == '/'))
		path++;
	return path;
}

/* What follows the directory in the path, or NULL if the path is elsewhere. */
static const char *path_below(const char *path, const char *directory)
{
	for (; *directory; directory++) {
		if (*path != *directory)
			return NULL;
		path = *directory == '/' ? next_component(path) : path + 1;
	}
	return !*path || *path == '/' ? path : NULL;
}

static bool is_device_node(const char *path)
{
	const char *rest = path_below(path, "/dev/infiniband");

	for (unsigned i = 0; rest && i < soft_device_count_in_environment(); i++)
		if (strcmp(next_component(rest), soft_devices[i].first.verbs.dev_name) == 0)
			return true;
	return false;
}

/* libc declares that no path is NULL, yet programs pass one; volatile keeps the test for it. */
static const char *redirect(const char *volatile given, char redirected[REDIRECTED_MAX])
{
	const char *path = given, *root = NULL;

	if (!path)
		return path;
	if (is_device_node(path))
		return "/dev/null";
	preload_update_counter(path);
	for (size_t i = 0; i < ARRAY_LEN(directories); i++)
		if (path_below(path, directories[i]))
			root = getenv(SOFT_SYSFS_VARIABLE);
	return root && snprintf(redirected, REDIRECTED_MAX, "%s%s", root, path) < REDIRECTED_MAX
		       ? redirected
		       : path;
}

/* NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */

/* Redirects the parameter "path", and calls the function that ours hides. */
#define FORWARD(name, ...)                 \
	char redirected[REDIRECTED_MAX];   \
	path = redirect(path, redirected); \
	return PRELOAD_NEXT(name)(__VA_ARGS__)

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

/* For a name that programs built with glibc before 2.33 call in place of another. */
#define REDIRECT_OLD(old_name, name, parameters, ...) \
	PRELOAD_API int old_name parameters;          \
	PRELOAD_API int old_name parameters           \
	{                                             \
		FORWARD(name, __VA_ARGS__);           \
	}

/* clang-format off */
PRELOAD_API int __open(const char *path, int flags, ...);
PRELOAD_API int __open64(const char *path, int flags, ...);
PRELOAD_API ssize_t __readlink_chk(const char *path, char *out, size_t size, size_t room);
PRELOAD_API ssize_t __readlinkat_chk(int at, const char *path, char *out, size_t size, size_t room);

REDIRECT_OPEN(__open, (const char *path, int flags, ...), path, flags)
REDIRECT_OPEN(__open64, (const char *path, int flags, ...), path, flags)
REDIRECT_OPEN(open, (const char *path, int flags, ...), path, flags)
REDIRECT_OPEN(open64, (const char *path, int flags, ...), path, flags)
REDIRECT_OPEN(openat, (int at, const char *path, int flags, ...), at, path, flags)
REDIRECT_OPEN(openat64, (int at, const char *path, int flags, ...), at, path, flags)
REDIRECT(FILE *, fopen, (const char *path, const char *mode), path, mode)
REDIRECT(FILE *, fopen64, (const char *path, const char *mode), path, mode)
REDIRECT(FILE *, freopen, (const char *path, const char *mode, FILE *file), path, mode, file)
REDIRECT(FILE *, freopen64, (const char *path, const char *mode, FILE *file), path, mode, file)
REDIRECT(int, creat, (const char *path, mode_t mode), path, mode)
REDIRECT(int, creat64, (const char *path, mode_t mode), path, mode)
REDIRECT(int, posix_spawn_file_actions_addopen,
	 (posix_spawn_file_actions_t *actions, int fd, const char *path, int flags, mode_t mode),
	 actions, fd, path, flags, mode)
REDIRECT(int, posix_spawn_file_actions_addchdir_np,
	 (posix_spawn_file_actions_t *actions, const char *path), actions, path)

REDIRECT(DIR *, opendir, (const char *path), path)
REDIRECT(int, chdir, (const char *path), path)
REDIRECT(int, scandir, (const char *path, struct dirent ***list, int (*keep)(const struct dirent *),
			int (*order)(const struct dirent **, const struct dirent **)),
	 path, list, keep, order)
REDIRECT(int, scandir64, (const char *path, struct dirent64 ***list,
			  int (*keep)(const struct dirent64 *),
			  int (*order)(const struct dirent64 **, const struct dirent64 **)),
	 path, list, keep, order)
REDIRECT(int, scandirat, (int at, const char *path, struct dirent ***list,
			  int (*keep)(const struct dirent *),
			  int (*order)(const struct dirent **, const struct dirent **)),
	 at, path, list, keep, order)
REDIRECT(int, scandirat64, (int at, const char *path, struct dirent64 ***list,
			    int (*keep)(const struct dirent64 *),
			    int (*order)(const struct dirent64 **, const struct dirent64 **)),
	 at, path, list, keep, order)
REDIRECT(int, ftw, (const char *path, __ftw_func_t visit, int fds), path, visit, fds)
REDIRECT(int, ftw64, (const char *path, __ftw64_func_t visit, int fds), path, visit, fds)
REDIRECT(int, nftw, (const char *path, __nftw_func_t visit, int fds, int flags),
	 path, visit, fds, flags)
REDIRECT(int, nftw64, (const char *path, __nftw64_func_t visit, int fds, int flags),
	 path, visit, fds, flags)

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
REDIRECT(int, statfs, (const char *path, struct statfs *out), path, out)
REDIRECT(int, statfs64, (const char *path, struct statfs64 *out), path, out)
REDIRECT(int, statvfs, (const char *path, struct statvfs *out), path, out)
REDIRECT(int, statvfs64, (const char *path, struct statvfs64 *out), path, out)
REDIRECT(long, pathconf, (const char *path, int name), path, name)
REDIRECT(int, name_to_handle_at,
	 (int at, const char *path, struct file_handle *handle, int *mount, int flags),
	 at, path, handle, mount, flags)
REDIRECT(int, inotify_add_watch, (int fd, const char *path, uint32_t mask), fd, path, mask)
REDIRECT(int, fanotify_mark, (int fd, unsigned flags, uint64_t mask, int at, const char *path),
	 fd, flags, mask, at, path)

/* The version selects a layout of struct stat, of which 64-bit systems have only one. */
#ifdef __LP64__
REDIRECT_OLD(__xstat, stat, (int version, const char *path, struct stat *out), path, out)
REDIRECT_OLD(__xstat64, stat64, (int version, const char *path, struct stat64 *out), path, out)
REDIRECT_OLD(__lxstat, lstat, (int version, const char *path, struct stat *out), path, out)
REDIRECT_OLD(__lxstat64, lstat64, (int version, const char *path, struct stat64 *out), path, out)
REDIRECT_OLD(__fxstatat, fstatat,
	     (int version, int at, const char *path, struct stat *out, int flags),
	     at, path, out, flags)
REDIRECT_OLD(__fxstatat64, fstatat64,
	     (int version, int at, const char *path, struct stat64 *out, int flags),
	     at, path, out, flags)
#endif

REDIRECT(ssize_t, readlink, (const char *path, char *out, size_t size), path, out, size)
REDIRECT(ssize_t, readlinkat, (int at, const char *path, char *out, size_t size),
	 at, path, out, size)
REDIRECT(char *, canonicalize_file_name, (const char *path), path)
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
REDIRECT(ssize_t, __readlink_chk, (const char *path, char *out, size_t size, size_t room),
	 path, out, size, room)
REDIRECT(ssize_t, __readlinkat_chk, (int at, const char *path, char *out, size_t size, size_t room),
	 at, path, out, size, room)
/* clang-format on */

/* The list of paths, redirected, in one allocation. */
static char **redirect_all(char *const *paths)
{
	size_t count = 0;
	char **list, *redirected;

	while (paths[count])
		count++;
	list = calloc(count + 1, sizeof(*list) + REDIRECTED_MAX);
	if (!list)
		return NULL;
	redirected = (char *)(list + count + 1);
	for (size_t i = 0; i < count; i++)
		list[i] = (char *)redirect(paths[i], redirected + i * REDIRECTED_MAX);
	return list;
}

#define REDIRECT_FTS(name, tree, entry)                                        \
	PRELOAD_API tree *name(char *const *paths, int flags,                  \
			       int (*order)(const entry **, const entry **))   \
	{                                                                      \
		char **redirected = redirect_all(paths);                       \
		tree *opened = NULL;                                           \
		if (redirected)                                                \
			opened = PRELOAD_NEXT(name)(redirected, flags, order); \
		free(redirected);                                              \
		return opened;                                                 \
	}

REDIRECT_FTS(fts_open, FTS, FTSENT)
REDIRECT_FTS(fts64_open, FTS64, FTSENT64)

/* libc's glob() bypasses the functions above, unless it is handed them. */
static int glob_with(const char *version, const char *pattern, int flags,
		     int (*on_error)(const char *, int), glob64_t *found)
{
	__typeof__(glob64) *next = (__typeof__(glob64) *)dlvsym(RTLD_NEXT, "glob64", version);
	int rc;

	if (flags & GLOB_ALTDIRFUNC || !pattern || !found || !strstr(pattern, "infiniband"))
		return next(pattern, flags, on_error, found);
	found->gl_opendir = (void *(*)(const char *))opendir;
	found->gl_readdir = (struct dirent64 * (*)(void *)) readdir64;
	found->gl_closedir = (void (*)(void *))(void (*)(void))closedir;
	found->gl_stat = stat64;
	found->gl_lstat = lstat64;
	rc = next(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
	found->gl_flags &= ~GLOB_ALTDIRFUNC;
	return rc;
}

#if __has_attribute(symver)
#define EXPORT_AS(function, name) __attribute__((symver(name)))
#else
#define EXPORT_AS(function, name) __asm__(".symver " #function "," name);
#endif

/* Each symbol version is wrapped apart: the newer calls gl_lstat, which old programs omit. */
#define REDIRECT_GLOB(function, name, version)                                           \
	PRELOAD_API __typeof__(glob64) function;                                         \
	EXPORT_AS(function, name "@" version)                                            \
	int function(const char *pattern, int flags, int (*on_error)(const char *, int), \
		     glob64_t *found)                                                    \
	{                                                                                \
		return glob_with(version, pattern, flags, on_error, found);              \
	}

#if defined(__x86_64__) && defined(__LP64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define FIRST_GLIBC "GLIBC_2.17"
#endif

#ifdef FIRST_GLIBC
REDIRECT_GLOB(yd_glob, "glob", "GLIBC_2.27")
REDIRECT_GLOB(yd_glob64, "glob64", "GLIBC_2.27")
REDIRECT_GLOB(yd_old_glob, "glob", FIRST_GLIBC)
REDIRECT_GLOB(yd_old_glob64, "glob64", FIRST_GLIBC)
#endif

/* NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */
