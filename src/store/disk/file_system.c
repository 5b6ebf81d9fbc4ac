/* Whether a sync reaches a disk, as far as the kernel tells. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "store/disk/file.h"

/* Loop devices, volumes and overlays can be stacked. */
#define LAYERS_MAX 8

static const struct yd_storage on_disk = { true, NULL };
static const struct yd_storage in_memory = { false, "lives in memory" };

/* A line of /proc/self/mountinfo, cut up in place. */
struct mount {
	char *line;
	char *source, *options;
};

static struct yd_storage classify_path(const char *path, unsigned layers);

/* The rest of the first line that begins with start, to be freed; or NULL. */
static char *find_line(const char *path, const char *start)
{
	FILE *file = YD_AVOID_STDIO(fopen(path, "re"));
	size_t capacity = 0, skipped = strlen(start);
	char *line = NULL, *found = NULL;

	if (!file)
		return NULL;
	while (!found && getline(&line, &capacity, file) >= 0)
		if (strncmp(line, start, skipped) == 0)
			found = strndup(line + skipped, strcspn(line + skipped, "\n"));
	free(line);
	fclose(file);
	return found;
}

/* Free mount->line whatever the result. */
static bool find_mount(int fd, struct mount *mount)
{
	char text[64], *id, *rest;

	snprintf(text, sizeof(text), "/proc/thread-self/fdinfo/%d", fd);
	id = find_line(text, "mnt_id:\t");
	snprintf(text, sizeof(text), "%s ", id ? id : "");
	free(id);
	mount->line = find_line("/proc/thread-self/mountinfo", text);
	rest = mount->line ? strstr(mount->line, " - ") : NULL;
	if (!rest)
		return false;
	rest += strlen(" - ");
	strsep(&rest, " "); /* the type */
	mount->source = strsep(&rest, " ");
	mount->options = rest;
	return rest;
}

/* The kernel writes a space, a comma and the like as a backslash and three octal digits. */
static char *unescape(char *text)
{
	char *to = text;

	for (const char *from = text; *from; to++) {
		bool escaped = *from == '\\' && strspn(from + 1, "01234567") >= 3;

		*to = *from;
		if (escaped)
			*to = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
		from += escaped ? 4 : 1;
	}
	*to = '\0';
	return text;
}

static struct yd_storage worse(struct yd_storage a, struct yd_storage b)
{
	return !a.durable || (b.durable && a.remark) ? a : b;
}

/* NOLINTBEGIN(misc-no-recursion): LAYERS_MAX bounds it */

/* link leads to a block device in sysfs. One that cannot be examined is taken for a disk. */
static struct yd_storage classify_block(const char *link, unsigned layers)
{
	struct yd_storage result = on_disk;
	char device[PATH_MAX], path[PATH_MAX + NAME_MAX + 32], *backing;
	const struct dirent *entry;
	DIR *slaves;

	if (layers > LAYERS_MAX || !realpath(link, device))
		return on_disk;
	if (strstr(device, "/virtual/block/ram") || strstr(device, "/virtual/block/zram"))
		return in_memory;
	snprintf(path, sizeof(path), "%s/partition", device);
	if (!access(path, F_OK))
		*strrchr(device, '/') = '\0';
	snprintf(path, sizeof(path), "%s/loop/backing_file", device);
	backing = find_line(path, "");
	if (backing)
		result = classify_path(backing, layers + 1);
	free(backing);
	snprintf(path, sizeof(path), "%s/slaves", device);
	slaves = YD_AVOID_STDIO(opendir(path));
	while (slaves && (entry = readdir(slaves))) {
		snprintf(path, sizeof(path), "%s/slaves/%s", device, entry->d_name);
		if (entry->d_name[0] != '.')
			result = worse(result, classify_block(path, layers + 1));
	}
	if (slaves)
		closedir(slaves);
	return result;
}

static struct yd_storage classify_device(dev_t device, unsigned layers)
{
	char link[64];

	snprintf(link, sizeof(link), "/sys/dev/block/%u:%u", major(device), minor(device));
	return major(device) == 1 ? in_memory : classify_block(link, layers); /* 1 is /dev/ram */
}

/* Btrfs gives its files a device number of its own. */
static struct yd_storage classify_source(int fd, unsigned layers)
{
	struct mount mount;
	struct stat source;
	bool found = find_mount(fd, &mount) && !stat(unescape(mount.source), &source);

	free(mount.line);
	return found && S_ISBLK(source.st_mode) ? classify_device(source.st_rdev, layers) : on_disk;
}

/*
 * A container cannot see its upper layer's path, but an overlay passes FIEMAP and statfs() on to
 * that layer. The usual disk file systems have extents. Of those that have none, tmpfs and ramfs
 * have blocks of one page and no reserve.
 */
static struct yd_storage guess_upper_layer(int fd, const struct statfs *overlay)
{
	struct fiemap map = { .fm_length = 1 };

	if (!ioctl(fd, FS_IOC_FIEMAP, &map))
		return on_disk;
	if (errno == EOPNOTSUPP && overlay->f_bsize == getpagesize() &&
	    overlay->f_bfree == overlay->f_bavail)
		return (struct yd_storage){ false, "is an overlay on memory" };
	return (struct yd_storage){ true, "is an overlay whose upper layer is unknown" };
}

/* The path is as the mounter gave it, and may mean something else here. */
static bool is_upper_layer(const char *path, const struct statfs *overlay)
{
	struct statfs upper;

	return path && *path == '/' && !statfs(path, &upper) &&
	       (uint32_t)upper.f_type != OVERLAYFS_SUPER_MAGIC &&
	       upper.f_blocks == overlay->f_blocks && upper.f_bsize == overlay->f_bsize;
}

static struct yd_storage classify_overlay(int fd, const struct statfs *overlay, unsigned layers)
{
	struct yd_storage result = on_disk;
	const char *upper = NULL;
	struct mount mount = { 0 };

	if (!find_mount(fd, &mount))
		result.remark = "is an overlay whose options cannot be read from /proc";
	for (char *option; (option = strsep(&mount.options, ","));) {
		if (strcmp(option, "volatile") == 0 || strcmp(option, "fsync=volatile") == 0)
			result = (struct yd_storage){ false, "is an overlay that ignores syncs" };
		if (strncmp(option, "upperdir=", strlen("upperdir=")) == 0)
			upper = unescape(option + strlen("upperdir="));
	}
	result = worse(result, is_upper_layer(upper, overlay) ? classify_path(upper, layers + 1)
							      : guess_upper_layer(fd, overlay));
	free(mount.line);
	return result;
}

static int classify(int fd, unsigned layers, struct yd_storage *result)
{
	struct statfs system;
	struct stat file;

	if (fstatfs(fd, &system) || fstat(fd, &file))
		return yd_errno();
	if (S_ISBLK(file.st_mode)) {
		*result = classify_device(file.st_rdev, layers);
		return 0;
	}
	switch ((uint32_t)system.f_type) {
	case TMPFS_MAGIC:
	case RAMFS_MAGIC:
	case HUGETLBFS_MAGIC:
		*result = in_memory;
		break;
	case OVERLAYFS_SUPER_MAGIC:
		*result = classify_overlay(fd, &system, layers);
		break;
	case FUSE_SUPER_MAGIC:
		*result = (struct yd_storage){ true, "is FUSE, whose program may ignore syncs" };
		break;
	case BTRFS_SUPER_MAGIC:
		*result = classify_source(fd, layers);
		break;
	default:
		*result = classify_device(file.st_dev, layers);
	}
	return 0;
}

static struct yd_storage classify_path(const char *path, unsigned layers)
{
	struct yd_storage result = { true, "is stored in a file that cannot be examined" };
	int fd = -1;

	if (layers <= LAYERS_MAX && !yd_file_open_path(AT_FDCWD, path, &fd))
		classify(fd, layers, &result);
	yd_file_close(fd);
	return result;
}

/* NOLINTEND(misc-no-recursion) */

int yd_file_durability(int fd, struct yd_storage *durability)
{
	return classify(fd, 0, durability);
}
