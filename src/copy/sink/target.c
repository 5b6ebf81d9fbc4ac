#include "copy/sink/target.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <yonder/store.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/util.h"
#include "copy/sink/partial.h"
#include "store/name.h"
#include "store/rights.h"

static void detect_file_system(struct yd_target_dir *dir)
{
	struct statfs system;

	if (fstatfs(dir->fd, &system))
		return;
	switch ((uint32_t)system.f_type) {
	case EXT4_SUPER_MAGIC:
	case XFS_SUPER_MAGIC:
	case BTRFS_SUPER_MAGIC:
	case TMPFS_MAGIC:
		dir->syncfs_is_safe = dir->local = true;
		break;
	case OVERLAYFS_SUPER_MAGIC:
		dir->local = true;
		break;
	default:
		break;
	}
}

/* Appends each component of path but "." and empty ones. */
static void append_components(char *name, size_t *used, const char *path, size_t length)
{
	for (size_t at = 0, part; at < length; at += part + 1) {
		part = yd_path_first_length(path + at, length - at);
		if (!part || (part == 1 && path[at] == '.'))
			continue;
		if (*used && name[*used - 1] != '/')
			name[(*used)++] = '/';
		memcpy(name + *used, path + at, part);
		*used += part;
	}
	name[*used] = '\0';
}

/* An empty path gives that of base. */
char *yd_target_path(const struct yd_target *target, const char *path, size_t length)
{
	size_t renamed = target->rename[0] ? yd_path_first_length(path, length) : 0, used = 0;
	char *name = malloc(target->base_length + strlen(target->rename) + length + sizeof("//"));
	const char *operand = target->options->target;

	if (!name)
		return NULL;
	if (*operand == '/')
		name[used++] = '/';
	append_components(name, &used, operand, target->base_length);
	if (renamed)
		append_components(name, &used, target->rename, strlen(target->rename));
	append_components(name, &used, path + renamed, length - renamed);
	return name;
}

/* Takes ownership of fd, which is the directory with that path. */
static int dir_create(const struct yd_target *target, const char *path, size_t length, int fd,
		      struct yd_target_dir **out)
{
	struct yd_target_dir *dir = malloc(sizeof(*dir));
	char *location = yd_target_path(target, path, length);
	struct stat status;

	if (!dir || !location || fstat(fd, &status)) {
		int rc = yd_fail_errno("open its directory");

		free(location);
		free(dir);
		close(fd);
		return rc;
	}
	*dir = (struct yd_target_dir){ 1, fd, status.st_dev, status.st_ino, .location = location };
	detect_file_system(dir);
	*out = dir;
	return 0;
}

int yd_target_check_dir(const struct yd_target *target, const struct yd_target_dir *dir)
{
	struct stat status;

	if (!*dir->location)
		return 0;
	/* The path may be too long to look up, or lead through a directory that has been closed. */
	if (fstatat(target->root, dir->location, &status, 0)
		    ? errno != ENOENT && errno != ENOTDIR
		    : status.st_dev == dir->device && status.st_ino == dir->inode)
		return 0;
	return yd_fail(-ESTALE, "another program moved or removed the target's directory");
}

static void dir_release(struct yd_target_dir *dir)
{
	if (!dir || --dir->references)
		return;
	close(dir->fd);
	free(dir->location);
	free(dir);
}

void yd_dirent_ref_release(struct yd_dirent_ref *dirent)
{
	dir_release(dirent->dir);
	dirent->dir = NULL;
}

static int fail_dot_dot(void)
{
	return yd_fail(-EPERM, "'..' is not allowed on a server");
}

static int copy_name(const struct yd_target *target, const char *part, size_t length, char *name)
{
	if (length > NAME_MAX)
		return yd_fail(-ENAMETOOLONG, "a name is longer than %d bytes", NAME_MAX);
	memcpy(name, part, length);
	name[length] = '\0';
	if (target->confined && !strcmp(name, ".."))
		return fail_dot_dot();
	if (target->confined && !strcasecmp(name, YD_STATE_DIRECTORY))
		return yd_fail(-EPERM, YD_STATE_DIRECTORY " is reserved for the server");
	if (yd_name_is_temporary(name))
		return yd_fail(-EPERM, "the name is reserved for the partial files of a copy");
	return 0;
}

/*
 * Returns a descriptor. A directory that may be written to but not listed will do, except on a
 * server, whose quota and clients would not see what is in it.
 */
static int open_directory(const struct yd_target *target, int parent, const char *name, bool follow)
{
	int flags = O_DIRECTORY | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW);
	int fd = openat(parent, name, O_RDONLY | flags), rc;
	struct stat status;

	if (fd < 0 && errno == EACCES && !target->confined)
		fd = openat(parent, name, O_PATH | flags);
	if (fd >= 0)
		return fd;
	rc = yd_fail(yd_errno(), "cannot open the directory " YD_QUOTED ": %m", name);
	if (!follow && !fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) &&
	    S_ISLNK(status.st_mode))
		return yd_fail(-ENOTDIR, YD_QUOTED " is a symbolic link, which is not followed",
			       name);
	return rc;
}

static int open_component(void *context, int parent, const char *component, int *child)
{
	const struct yd_target *target = context;
	char name[NAME_MAX + 1];
	int rc = copy_name(target, component, strlen(component), name);

	if (rc)
		return rc;
	*child = open_directory(target, parent, name, false);
	return *child < 0 ? *child : 0;
}

/* Opens first from start, then each component of path, and returns the last descriptor. */
static int walk(struct yd_target *target, int start, const char *first, const char *path,
		size_t length)
{
	static const struct yd_path_ops ops = { open_component, yd_close };
	int fd = open_directory(target, start, first, false);
	int rc = fd < 0 ? fd : yd_path_descend(&ops, target, path, length, &fd);

	if (rc == -EXDEV)
		return fail_dot_dot();
	return rc ? rc : fd;
}

/* The first length bytes of the operand, as a directory. */
static int open_operand(struct yd_target *target, int root, size_t length)
{
	const char *operand = target->options->target;
	char *path;
	int fd;

	target->base_length = length;
	if (target->confined && *operand == '/')
		return yd_fail(-EPERM, "give it relative to the served directory");
	if (target->confined || !length)
		return walk(target, root, ".", operand, length);
	path = strndup(operand, length);
	if (!path)
		return yd_fail_memory();
	fd = open_directory(target, root, path, true);
	free(path);
	return fd;
}

/*
 * The target is no directory, for the reason in why, so it names the copy itself. Opens its parent.
 */
static int open_parent(struct yd_target *target, int root, int why)
{
	const char *operand = target->options->target;
	size_t end = strlen(operand), start;
	int rc;

	for (; end && operand[end - 1] == '/'; end--)
		target->wants_directory = true;
	if (target->options->source_count > 1)
		return yd_fail(why, "several sources need a directory: %s", yd_error_text());
	if (target->wants_directory && why != -ENOENT)
		return why;
	for (start = end; start && operand[start - 1] != '/';)
		start--;
	rc = copy_name(target, operand + start, end - start, target->rename);
	return rc ? rc : open_operand(target, root, start);
}

static int compare_top_names(const void *left, const void *right)
{
	size_t a_length, b_length;
	const char *a = yd_copy_top_name(*(const char *const *)left, &a_length);
	const char *b = yd_copy_top_name(*(const char *const *)right, &b_length);

	return a_length != b_length ? (a_length < b_length ? -1 : 1) : memcmp(a, b, a_length);
}

/* A copy makes no directory above the key's prefix, so a key's first copy can find one missing. */
static void hint_missing_parent(const struct yd_target *target)
{
	const char *prefix = target->key ? target->key->prefix : NULL;
	const char *slash = prefix ? strrchr(prefix, '/') : NULL;
	char *parent = slash ? strndup(prefix, (size_t)(slash - prefix)) : NULL;
	struct stat status;

	if (parent && fstatat(target->root, parent, &status, AT_SYMLINK_NOFOLLOW) &&
	    errno == ENOENT)
		yd_error_set(
			"%s; cp makes no directory above the key's prefix, so first make " YD_QUOTED
			" on the server, or 'yonder create' a name below the prefix",
			yd_error_text(), parent);
	free(parent);
}

int yd_target_open(struct yd_target *target, const struct yd_copy_options *options, int root,
		   bool confined, const struct yd_credential *key)
{
	bool exact = options->flags & YD_COPY_NO_TARGET_DIRECTORY;
	int fd, rc;
	size_t count = options->source_count;

	target->options = options;
	target->root = root;
	target->confined = confined;
	target->key = key;
	if (exact && options->source_count > 1)
		return yd_fail(-EINVAL, "-T takes one source");
	fd = open_operand(target, root, strlen(options->target));
	if (fd >= 0 && exact)
		target->rename[0] = '.';
	if (fd == -ENOENT || fd == -ENOTDIR)
		fd = open_parent(target, root, fd);
	if (fd == -ENOENT)
		hint_missing_parent(target);
	if (fd < 0)
		return yd_fail(fd, "cannot copy to " YD_QUOTED ": %s", options->target,
			       yd_error_text());
	rc = dir_create(target, "", 0, fd, &target->base);
	if (rc || !options->pull)
		return rc;
	target->sources = (const char **)calloc(count, sizeof(*target->sources));
	if (!target->sources)
		return yd_fail_memory();
	for (size_t i = 0; i < count; i++)
		target->sources[i] = options->sources[i];
	qsort((void *)target->sources, count, sizeof(*target->sources), compare_top_names);
	return 0;
}

void yd_target_close(struct yd_target *target)
{
	dir_release(target->last.dir);
	dir_release(target->last_origin.dir);
	dir_release(target->base);
	free((void *)target->sources);
}

static bool was_asked_for(const struct yd_target *target, const char *name, size_t length)
{
	char operand[NAME_MAX + 1];
	const char *key = operand;

	if (!target->options->pull)
		return true;
	if (length > NAME_MAX)
		return false;
	memcpy(operand, name, length);
	operand[length] = '\0';
	return bsearch((const void *)&key, (const void *)target->sources,
		       target->options->source_count, sizeof(key), compare_top_names);
}

static const char *path_problem(const struct yd_target *target, const char *path, size_t length)
{
	if (length > YD_COPY_PATH_MAX || memchr(path, '\0', length))
		return "is not a path";
	for (size_t at = 0, part; at <= length; at += part + 1) {
		part = yd_path_first_length(path + at, length - at);
		if (!part)
			return "is absolute or has an empty part";
		if (part <= 2 && !memcmp(path + at, "..", part) && (at || part == 2))
			return "has '.' or '..' in it";
	}
	return was_asked_for(target, path, yd_path_first_length(path, length))
		       ? NULL
		       : "was not asked for";
}

int yd_target_check(const struct yd_target *target, const char *path, size_t length)
{
	const char *problem = path_problem(target, path, length);

	if (!problem)
		return 0;
	return yd_fail(-EPROTO, "the other end sent the name '%.*s', which %s",
		       (int)YD_MIN(length, 200), path, problem);
}

static int copy_top_name(const struct yd_target *target, const char *path, size_t length,
			 char *name)
{
	if (target->rename[0])
		return copy_name(target, target->rename, strlen(target->rename), name);
	return copy_name(target, path, length, name);
}

int yd_target_region_name(const struct yd_target *target, const char *path, size_t length,
			  bool directory, char **out)
{
	char *name = yd_target_path(target, path, length);
	const char *problem, *slash;

	if (!name)
		return yd_fail_memory();
	problem = *name ? yd_name_why_invalid(name) : NULL;
	slash = strrchr(name, '/');
	if (!problem && !directory && slash &&
	    (size_t)(slash + 1 - name) + YD_TEMPORARY_LENGTH >= YD_NAME_MAX)
		problem = "the name of its partial file would be longer than 4095 bytes";
	if (problem) {
		free(name);
		return yd_fail(-EINVAL, "its name on the server is not valid: %s", problem);
	}
	*out = name;
	return 0;
}

/*
 * Opens the directory with that path into the cache, starting from the cached one if it is below
 * that.
 */
static int cache_parent(struct yd_target *target, struct yd_parent_cache *last, const char *path,
			size_t length)
{
	size_t known = last->length, top = yd_path_first_length(path, length);
	bool below = last->dir && known <= length && !memcmp(path, last->path, known);
	struct yd_target_dir *dir;
	char name[NAME_MAX + 1];
	int fd, rc;

	if (below && known == length)
		return 0;
	rc = copy_top_name(target, path, top, name);
	if (rc)
		return rc;
	if (below && path[known] == '/')
		fd = walk(target, last->dir->fd, ".", path + known, length - known);
	else
		fd = walk(target, target->base->fd, name, path + top, length - top);
	rc = fd < 0 ? fd : dir_create(target, path, length, fd, &dir);
	if (rc)
		return rc;
	dir_release(last->dir);
	last->dir = dir;
	last->length = length;
	memcpy(last->path, path, length);
	return 0;
}

static int check_rights(const struct yd_target *target, const char *path, size_t length)
{
	char *name;
	int rc;

	if (!target->key || !target->key->prefix)
		return 0;
	name = yd_target_path(target, path, length);
	rc = name ? yd_rights_check_path(target->key, name) : yd_fail_memory();
	free(name);
	return rc;
}

static int find(struct yd_target *target, struct yd_parent_cache *last, const char *path,
		size_t length, struct yd_dirent_ref *dirent)
{
	const char *slash = memrchr(path, '/', length);
	int rc = check_rights(target, path, length);

	if (rc)
		return rc;
	if (slash) {
		size_t parent = (size_t)(slash - path);

		rc = copy_name(target, slash + 1, length - parent - 1, dirent->name);
		if (!rc)
			rc = cache_parent(target, last, path, parent);
	} else {
		rc = copy_top_name(target, path, length, dirent->name);
	}
	if (rc)
		return rc;
	dirent->dir = slash ? last->dir : target->base;
	dirent->dir->references++;
	return 0;
}

int yd_target_find(struct yd_target *target, const char *path, size_t length,
		   struct yd_dirent_ref *dirent)
{
	return find(target, &target->last, path, length, dirent);
}

int yd_target_find_origin(struct yd_target *target, const char *path, size_t length,
			  struct yd_dirent_ref *dirent)
{
	return find(target, &target->last_origin, path, length, dirent);
}

/* Whether the source's walk gets to the directory that is at below, such as "/a/b", in top. */
static bool walk_reaches(const struct yd_target *target, const struct yd_copy_record *top,
			 const char *below)
{
	char path[YD_COPY_PATH_MAX + 1];

	for (size_t end = 0; below[end];) {
		end += 1 + strcspn(below + end + 1, "/");
		snprintf(path, sizeof(path), "%.*s%.*s", (int)top->path_length, top->path, (int)end,
			 below);
		if (yd_is_excluded(target->options, path, true))
			return false;
	}
	return true;
}

int yd_target_check_outside(const struct yd_target *target, const struct yd_copy_record *record,
			    const struct yd_dirent_ref *dirent)
{
	char link[sizeof("/proc/self/fd/2147483647")], path[PATH_MAX + 1 + NAME_MAX + 1];
	ssize_t length;

	if (!S_ISDIR(record->mode) || !record->stamp ||
	    memchr(record->path, '/', record->path_length))
		return 0;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", dirent->dir->fd);
	length = readlink(link, path, PATH_MAX);
	if (length <= 0 || length == PATH_MAX)
		return 0; /* the sink still refuses the copy's own directory when that arrives */
	path[length] = '\0';
	if (strcmp(dirent->name, ".") != 0)
		snprintf(path + length, sizeof(path) - (size_t)length, "%s%s",
			 length > 1 ? "/" : "", dirent->name);
	for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
		struct stat status;
		bool is_source;

		*slash = '\0';
		is_source = !stat(*path ? path : "/", &status) &&
			    yd_copy_file_identity(&status) == record->stamp;
		*slash = '/';
		if (is_source && walk_reaches(target, record, slash))
			return yd_fail(-EINVAL, "a directory is not copied into itself");
	}
	return 0;
}
