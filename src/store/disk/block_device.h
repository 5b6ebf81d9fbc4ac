/*
 * The block devices that a server offers as regions, beside the files of its directory. The set is
 * fixed at the start, so any thread may use it. NULL is the empty set.
 */
#ifndef YD_STORE_DISK_BLOCK_DEVICE_H
#define YD_STORE_DISK_BLOCK_DEVICE_H

#include "store/disk/file.h"

struct yd_block_device {
	char *name;
	int fd;			  /* holds the exclusive claim */
	struct yd_file_info info; /* of its node, but with the device's length */
	uint64_t identity;	  /* lasts across reboots, if the kernel offers an identifier */
	struct yd_storage durability;
};

struct yd_block_devices {
	size_t count;
	struct yd_block_device each[]; /* in order of name */
};

/* specs is a list of "NAME=PATH" that ends with NULL. Fails with an error message. */
int yd_block_devices_open(const char *const *specs, int root, bool read_only,
			  struct yd_block_devices **out);
void yd_block_devices_close(struct yd_block_devices *devices);

/* NULL unless the name is a device's. */
const struct yd_block_device *yd_block_devices_find(const struct yd_block_devices *devices,
						    const char *name);

/*
 * For each name that an operation on files would create, remove, replace, rename, resize or copy:
 * -EPERM, with an error message, if it is a device's, or below or above one. With plain_directory,
 * for a directory that is only made or removed, a name above a device's passes.
 */
int yd_block_devices_check_name(const struct yd_block_devices *devices, const char *name,
				bool plain_directory);

/* Gives another descriptor of the device, to be closed with yd_file_close(). No error message. */
int yd_block_device_dup(const struct yd_block_device *device, int *fd);

#endif
