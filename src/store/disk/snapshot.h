/* Copies a region or a directory to a new name, as it is at one point between commits. */
#ifndef YD_STORE_DISK_SNAPSHOT_H
#define YD_STORE_DISK_SNAPSHOT_H

#include "store/disk/directory.h"

struct yd_snapshot_order {
	char source[YD_NAME_MAX]; /* "" for the whole directory */
	char name[YD_NAME_MAX];
	/* Fails, with an error message, for a file whose contents cannot be trusted. */
	int (*check_file)(struct yd_snapshot_order *order, const struct yd_file_info *file);

	/* Other threads may use these two meanwhile. */
	atomic_bool cancelled;
	_Atomic uint64_t steps; /* grows as long as the snapshot makes progress */
};

/* Waits for the disk. Fails with an error message; only -EIO leaves open whether name was made. */
int yd_snapshot_take(struct yd_directory *directory, struct yd_snapshot_order *order);

#endif
