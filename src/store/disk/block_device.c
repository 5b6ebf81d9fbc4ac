#include "store/disk/block_device.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <xxhash.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/util.h"
#include "store/disk/tree.h"
#include "store/name.h"

/* ---- Identity. A device has no header of ours, and its number may change at a reboot. ---- */

/* False if the file is missing or its first line is empty. */
static bool read_line(const char *directory, const char *name, char line[PATH_MAX])
{
	char path[128];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	file = YD_AVOID_STDIO(fopen(path, "re"));
	if (!file)
		return false;
	if (!fgets(line, PATH_MAX, file))
		line[0] = '\0';
	fclose(file);
	line[strcspn(line, "\n")] = '\0';
	return line[0];
}

static bool hash_line(const char *directory, const char *name, uint64_t *hash)
{
	char line[PATH_MAX];

	if (!read_line(directory, name, line))
		return false;
	*hash = XXH3_64bits_withSeed(line, strlen(line), *hash);
	return true;
}

static bool hash_backing_file(const char *disk, uint64_t *hash)
{
	char path[PATH_MAX];
	uint64_t identity = 0;
	int fd = -1;
	bool found = read_line(disk, "loop/backing_file", path) &&
		     !yd_file_open(AT_FDCWD, path, false, &fd) && !yd_file_identity(fd, &identity);

	yd_file_close(fd);
	if (found)
		*hash ^= identity;
	return found && hash_line(disk, "loop/offset", hash);
}

/* A device with no lasting identifier is the same only until a reboot, so recovery then asks. */
static uint64_t identify(dev_t number)
{
	static const char *const identifiers[] = { "dm/uuid",	  "md/uuid", "wwid",
						   "device/wwid", "serial",  "device/serial" };
	uint64_t hash = 0;
	char node[64], disk[sizeof(node) + 3];

	snprintf(node, sizeof(node), "/sys/dev/block/%u:%u", major(number), minor(number));
	/* Only a partition has a start, and its disk is the directory above. */
	snprintf(disk, sizeof(disk), "%s%s", node, hash_line(node, "start", &hash) ? "/.." : "");
	for (size_t i = 0; i < ARRAY_LEN(identifiers); i++)
		if (hash_line(disk, identifiers[i], &hash))
			return hash;
	if (hash_backing_file(disk, &hash))
		return hash;
	hash_line("/proc/sys/kernel/random", "boot_id", &hash);
	hash_line(disk, "diskseq", &hash);
	return hash ^ number;
}

/* ---- Names ---- */

const struct yd_block_device *yd_block_devices_find(const struct yd_block_devices *devices,
						    const char *name)
{
	for (size_t i = 0; devices && i < devices->count; i++)
		if (!strcmp(devices->each[i].name, name))
			return &devices->each[i];
	return NULL;
}

int yd_block_devices_check_name(const struct yd_block_devices *devices, const char *name,
				bool plain_directory)
{
	for (size_t i = 0; devices && i < devices->count; i++) {
		const char *taken = devices->each[i].name;

		if (yd_name_is_within(name, taken))
			return yd_fail(-EPERM, YD_QUOTED " is a block device, not a file", taken);
		if (!plain_directory && yd_name_is_within(taken, name))
			return yd_fail(-EPERM, "the block device " YD_QUOTED " is below " YD_QUOTED,
				       taken, name);
	}
	return 0;
}

static int check_hides_nothing(int root, const char *name)
{
	struct yd_file_info info;
	int parent = -1;
	int rc = yd_tree_open_parent(root, name, &parent);

	if (!rc)
		rc = yd_file_stat(parent, yd_path_last(name), &info);
	yd_file_close(parent);
	if (rc == -ENOENT)
		return 0;
	if (rc)
		return yd_fail(rc, "cannot name a block device " YD_QUOTED ": %s", name,
			       strerror(-rc));
	return yd_fail(-EEXIST,
		       "the block device would hide " YD_QUOTED
		       " in the served directory; move that, or choose another name",
		       name);
}

/* ---- Opening ---- */

static int fail_device(int rc, const char *path)
{
	const char *cause = strerror(-rc);

	if (rc == -ENOTBLK)
		cause = "it is not a block device";
	else if (rc == -EBUSY)
		cause = "it is mounted or in use";
	else if (rc == -EROFS)
		cause = "it is read-only, so the server must be too";
	else if (rc == -ENOMEDIUM)
		cause = "it is empty";
	return yd_fail(rc, "cannot serve %s: %s", path, cause);
}

/* The path is examined first, since merely opening some other devices has effects. */
static int claim(struct yd_block_device *device, const char *path, bool read_only)
{
	struct stat node;
	int rc, is_protected = 0;

	if (stat(path, &node))
		return yd_errno();
	if (!S_ISBLK(node.st_mode))
		return -ENOTBLK;
	rc = yd_file_open_lockable(AT_FDCWD, path,
				   read_only ? YD_AS_EXCLUSIVE_READABLE : YD_AS_EXCLUSIVE_WRITABLE,
				   &device->fd);
	if (rc)
		return rc;
	if (fstat(device->fd, &node) || ioctl(device->fd, BLKROGET, &is_protected))
		return yd_errno();
	if (is_protected && !read_only)
		return -EROFS;
	device->identity = identify(node.st_rdev);
	rc = yd_file_stat(device->fd, "", &device->info);
	if (!rc)
		rc = yd_file_length(device->fd, &device->info.length);
	if (!rc && !device->info.length)
		rc = -ENOMEDIUM;
	return rc ? rc : yd_file_durability(device->fd, &device->durability);
}

static int add_device(struct yd_block_devices *devices, const char *spec, int root, bool read_only)
{
	struct yd_block_device *device = &devices->each[devices->count];
	const char *equals = strchr(spec, '=');
	int rc;

	if (!equals || !equals[1])
		return yd_fail(-EINVAL, "the block device " YD_QUOTED " is not NAME=PATH", spec);
	*device = (struct yd_block_device){ strndup(spec, (size_t)(equals - spec)), .fd = -1 };
	if (!device->name)
		return yd_fail_memory();
	rc = yd_name_check(device->name);
	if (!rc && yd_block_devices_check_name(devices, device->name, false))
		rc = yd_fail(-EINVAL, "two block devices' names conflict: %s", yd_error_text());
	devices->count++;
	if (!rc)
		rc = check_hides_nothing(root, device->name);
	if (rc)
		return rc;
	rc = claim(device, equals + 1, read_only);
	if (rc)
		return fail_device(rc, equals + 1);
	/* The journal could not tell two such devices apart. */
	for (const struct yd_block_device *other = devices->each; other < device; other++)
		if (other->identity == device->identity)
			return yd_fail(-EBUSY,
				       "cannot serve %s: it has the identifier of " YD_QUOTED,
				       equals + 1, other->name);
	return 0;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct yd_block_device *)a)->name,
		      ((const struct yd_block_device *)b)->name);
}

int yd_block_devices_open(const char *const *specs, int root, bool read_only,
			  struct yd_block_devices **out)
{
	struct yd_block_devices *devices;
	size_t count = 0;
	int rc = 0;

	while (specs[count])
		count++;
	devices = calloc(1, sizeof(*devices) + count * sizeof(*devices->each));
	if (!devices)
		return yd_fail_memory();
	for (size_t i = 0; !rc && i < count; i++)
		rc = add_device(devices, specs[i], root, read_only);
	if (rc) {
		yd_block_devices_close(devices);
		return rc;
	}
	qsort(devices->each, count, sizeof(*devices->each), compare_names);
	*out = devices;
	return 0;
}

void yd_block_devices_close(struct yd_block_devices *devices)
{
	for (size_t i = 0; devices && i < devices->count; i++) {
		yd_file_close(devices->each[i].fd);
		free(devices->each[i].name);
	}
	free(devices);
}

int yd_block_device_dup(const struct yd_block_device *device, int *fd)
{
	return yd_file_open_lockable(device->fd, "", YD_AS_DUPLICATE, fd);
}
