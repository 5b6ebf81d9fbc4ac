/* The launcher's files: the library that it preloads, its private directory, and the sysfs tree. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <net/if.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/error.h"
#include "base/io.h"
#include "cli/run/run.h"

/* The loader splits or expands a path at these, and has no way to quote them. */
#define LOADER_SYNTAX " :;$"

int run_join(char path[PATH_MAX], const char *directory, const char *name)
{
	if (snprintf(path, PATH_MAX, "%s/%s", directory, name) >= PATH_MAX)
		return yd_fail(-ENAMETOOLONG, "the path of %s is too long in %s", name, directory);
	return 0;
}

static int make_private_directory(char directory[PATH_MAX])
{
	const char *parent = getenv("TMPDIR");
	struct stat status;
	char name[32];

	if (!parent || *parent != '/' || strpbrk(parent, LOADER_SYNTAX))
		parent = "/tmp";
	snprintf(name, sizeof(name), "yonder-run-%u", (unsigned)geteuid());
	if (run_join(directory, parent, name))
		return -ENAMETOOLONG;
	if (yd_private_mkdir(directory) || lstat(directory, &status))
		return yd_fail(yd_errno(), "cannot make %s: %m; set TMPDIR to a writable directory",
			       directory);
	if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
	    status.st_mode & (S_IWGRP | S_IWOTH))
		return yd_fail(-EPERM,
			       "%s is not a directory of yours alone; remove it, or set TMPDIR",
			       directory);
	/* Root's programs may change their user. They can then open, but not list, these files. */
	if (!geteuid())
		(void)chmod(directory, S_IRWXU | S_IXGRP | S_IXOTH);
	return 0;
}

int run_private_path(const char *name, char path[PATH_MAX])
{
	char directory[PATH_MAX];
	int rc = make_private_directory(directory);

	return rc ? rc : run_join(path, directory, name);
}

/*
 * A private path that depends only on kind and content. The launcher usually becomes the program
 * and cannot tidy up after it, so runs share what they put there.
 */
static int shared_path(const char *kind, const void *content, size_t length, char path[PATH_MAX])
{
	char name[64];

	snprintf(name, sizeof(name), "%s-%016" PRIx64, kind, XXH3_64bits(content, length));
	return run_private_path(name, path);
}

static int link_to_plain_name(char directory[PATH_MAX])
{
	char plain[PATH_MAX];
	int rc = shared_path("library", directory, strlen(directory), plain);

	if (!rc && symlink(directory, plain) && errno != EEXIST)
		rc = yd_fail(yd_errno(), "cannot make %s: %m", plain);
	if (rc)
		return yd_fail(rc, "LD_PRELOAD cannot hold '%s', so it needs a link: %s", directory,
			       yd_error_text());
	memcpy(directory, plain, strlen(plain) + 1);
	return 0;
}

static bool has_file(const char *directory, const char *name)
{
	char path[PATH_MAX];

	return !run_join(path, directory, name) && access(path, R_OK) == 0;
}

static bool find_library_in(const char *command_directory, const char *relative,
			    char directory[PATH_MAX])
{
	char path[PATH_MAX];

	return !run_join(path, command_directory, relative) && realpath(path, directory) &&
	       has_file(directory, RUN_LIBRARY);
}

int run_find_library(char directory[PATH_MAX])
{
	char command[PATH_MAX];
	const char *command_directory;

	if (!realpath("/proc/self/exe", command))
		return yd_fail(yd_errno(), "cannot follow /proc/self/exe to find the library: %m");
	command_directory = dirname(command);
	if (!find_library_in(command_directory, YD_PRELOAD_BUILT, directory) &&
	    !find_library_in(command_directory, YD_PRELOAD_INSTALLED, directory))
		return yd_fail(-ENOENT,
			       "cannot find " RUN_LIBRARY " in %s/" YD_PRELOAD_INSTALLED
			       " or %s/" YD_PRELOAD_BUILT "; install yonder with 'make install'",
			       command_directory, command_directory);
	if (!has_file(directory, "libsystem-ibverbs.so") ||
	    !has_file(directory, "libsystem-rdmacm.so"))
		return yd_fail(-ENOENT,
			       "the links %s/libsystem-*.so lead nowhere; install rdma-core's "
			       "libibverbs and librdmacm",
			       directory);
	return strpbrk(directory, LOADER_SYNTAX) ? link_to_plain_name(directory) : 0;
}

/* ---- Comparing paths ---- */

#define LINKS_MAX 40 /* as in the kernel */

/* Where opening the path would create a file: its directory, and its name there. */
static bool locate_new_file(const char *given, struct stat *directory, char name[PATH_MAX])
{
	char path[PATH_MAX], parent[PATH_MAX];

	snprintf(path, sizeof(path), "%s", given);
	for (int links = 0; links <= LINKS_MAX; links++) {
		ssize_t length = readlink(path, name, PATH_MAX - 1);

		memcpy(parent, path, strlen(path) + 1);
		if (length < 0) {
			snprintf(name, PATH_MAX, "%s", basename(path));
			return stat(dirname(parent), directory) == 0;
		}
		name[length] = '\0';
		if (run_join(path, *name == '/' ? "" : dirname(parent), name))
			return false;
	}
	return false;
}

bool run_is_same_file(const char *one, const char *other)
{
	char one_name[PATH_MAX], other_name[PATH_MAX];
	struct stat a, b;

	if ((stat(one, &a) || stat(other, &b)) &&
	    (!locate_new_file(one, &a, one_name) || !locate_new_file(other, &b, other_name) ||
	     strcmp(one_name, other_name) != 0))
		return false;
	return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* ---- The sysfs tree ---- */

#define READABLE (S_IRUSR | S_IRGRP | S_IROTH)

/* A failure shows when the file is created. As in /sys, a daemon that drops root may still read. */
static void make_parents(char *path, size_t root_length)
{
	for (char *slash = path + root_length; slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (!yd_private_mkdir(path))
			(void)chmod(path, ACCESSPERMS & ~(S_IWGRP | S_IWOTH));
		*slash = '/';
	}
}

/* Another run may be reading the tree, so each file is written aside and renamed into place. */
static int write_file(const char *root, const char *name, const char *content)
{
	char path[PATH_MAX], temporary[PATH_MAX];
	int fd, rc = 0;

	if (run_join(path, root, name) || run_join(temporary, root, "XXXXXX"))
		return -ENAMETOOLONG;
	if (access(path, F_OK) == 0)
		return 0;
	make_parents(path, strlen(root));
	fd = mkostemp(temporary, O_CLOEXEC);
	if (fd < 0)
		return yd_fail(yd_errno(), "cannot write in %s: %m", root);
	if (dprintf(fd, "%s\n", content) < 0 || fchmod(fd, READABLE) || rename(temporary, path)) {
		rc = yd_fail(yd_errno(), "cannot write %s: %m", path);
		unlink(temporary);
	}
	close(fd);
	return rc;
}

/*
 * The file's space is allocated, because on a full disk a store to a hole would kill the program.
 */
static int create_counters_file(const char *root)
{
	char path[PATH_MAX];
	size_t size;
	int fd, error;

	if (run_join(path, root, yd_sysfs_counts_file(&size)))
		return -ENAMETOOLONG;
	fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
	if (fd < 0)
		return yd_fail(yd_errno(), "cannot make %s: %m", path);
	error = fchmod(fd, S_IRUSR | S_IWUSR) ? errno : posix_fallocate(fd, 0, (off_t)size);
	close(fd);
	return error ? yd_fail(-error, "cannot write %s: %s", path, strerror(error)) : 0;
}

int run_write_sysfs(char root[PATH_MAX])
{
	char *lines = NULL;
	size_t length;
	FILE *list = open_memstream(&lines, &length);
	int rc;

	if (!list)
		return yd_fail_memory();
	yd_sysfs_list(list);
	rc = fclose(list) ? yd_fail_memory() : shared_path("sysfs", lines, length, root);
	/* Each line is a file's name, a space and its content. */
	for (char *rest = lines; !rc && *rest;) {
		const char *name = strsep(&rest, " ");

		rc = write_file(root, name, strsep(&rest, "\n"));
	}
	free(lines);
	return rc ? rc : create_counters_file(root);
}
