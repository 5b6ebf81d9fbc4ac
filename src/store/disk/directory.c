#include "store/disk/directory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/log.h"
#include "store/disk/state.h"
#include "store/disk/tree.h"
#include "store/name.h"

static int remove_if_draft(void *context, const char *name, bool is_directory)
{
	const struct yd_directory *directory = context;

	if (strncmp(name, YD_DRAFT_PREFIX, strlen(YD_DRAFT_PREFIX)) != 0)
		return 0;
	if (is_directory)
		yd_tree_remove(directory->state, name, NULL);
	else
		yd_file_remove(directory->state, name);
	return 0;
}

static int open_state(struct yd_directory *directory, const char *path)
{
	int rc = yd_file_open_directory(directory->root, YD_STATE_DIRECTORY, &directory->state);

	if (rc == -ENOENT && directory->read_only)
		return 0;
	if (rc == -ENOENT) {
		rc = yd_file_make_directory(directory->root, YD_STATE_DIRECTORY);
		if (rc)
			return yd_fail(rc, "cannot write in %s: %s; it can be served read-only",
				       path, strerror(-rc));
		rc = yd_file_open_directory(directory->root, YD_STATE_DIRECTORY, &directory->state);
	}
	if (!rc && !directory->read_only)
		rc = yd_file_sync(directory->root);
	if (rc)
		return yd_fail(rc, "cannot use %s/" YD_STATE_DIRECTORY ": %s", path, strerror(-rc));
	rc = yd_ownership_lock_state(&directory->ownership, directory->state, path);
	return rc ? rc : yd_state_load(directory->state, path, &directory->epoch);
}

static int begin_epoch(struct yd_directory *directory, const char *path)
{
	bool has_state = directory->epoch;
	int rc;

	directory->epoch = yd_epoch_after(directory->epoch);
	if (directory->read_only)
		return 0;
	yd_file_scan(directory->state, remove_if_draft, directory);
	rc = yd_state_save(directory->state, path, directory->epoch);
	/* A copy-on-write file system needs space even to overwrite, and clients can free some. */
	if (!has_state || (rc != -ENOSPC && rc != -EDQUOT))
		return rc;
	yd_log(YD_LOG_WARN, "%s; no lock is granted until there is space", yd_error_text());
	directory->epoch_unsaved = true;
	return 0;
}

/* An overlay tells more about a file than a directory, and the state file is in its upper layer. */
static int find_durability(struct yd_directory *directory, const char *path)
{
	struct yd_file_info info = { 0 };
	int fd = -1, rc;

	if (directory->read_only)
		return 0;
	rc = yd_file_open(directory->state, YD_STATE_FILE, false, &fd);
	if (!rc)
		rc = yd_file_stat(fd, "", &info);
	if (!rc)
		rc = yd_directory_durability(directory, fd, &info, &directory->durability);
	directory->device = info.device;
	yd_file_close(fd);
	return rc ? yd_fail(rc, "cannot tell whether %s is on a disk: %s", path, strerror(-rc)) : 0;
}

int yd_directory_open(const char *path, bool read_only, struct yd_directory **out)
{
	struct yd_directory *directory = malloc(sizeof(*directory));
	int rc;

	if (!directory)
		return yd_fail_memory();
	*directory = (struct yd_directory){ .root = -1, .state = -1, .read_only = read_only };
	pthread_mutex_init(&directory->lock, NULL);
	pthread_cond_init(&directory->name_freed, NULL);
	yd_list_init(&directory->busy_names);
	yd_mirrors_init(&directory->mirrors);
	rc = yd_listing_cache_create(&directory->listings);
	if (!rc) {
		rc = yd_file_open_root(path, &directory->root);
		if (rc)
			yd_error_set("cannot open the directory %s: %s", path, strerror(-rc));
	}
	if (!rc)
		rc = yd_ownership_lock_root(&directory->ownership, directory->root, path,
					    read_only);
	if (!rc)
		rc = open_state(directory, path);
	if (!rc)
		rc = begin_epoch(directory, path);
	if (!rc)
		rc = find_durability(directory, path);
	if (rc) {
		yd_directory_close(directory);
		return rc;
	}
	*out = directory;
	return 0;
}

int yd_directory_set_quota(struct yd_directory *directory, struct yd_disk_quota *quota)
{
	if (directory->read_only)
		return 0;
	directory->quota = quota;
	return yd_disk_quota_start(quota, directory->root);
}

void yd_directory_close(struct yd_directory *directory)
{
	if (!directory)
		return;
	yd_block_devices_close(directory->block_devices);
	yd_ownership_release(&directory->ownership);
	yd_file_close(directory->state);
	yd_file_close(directory->root);
	yd_listing_cache_destroy(directory->listings);
	yd_mirrors_destroy(&directory->mirrors);
	pthread_cond_destroy(&directory->name_freed);
	pthread_mutex_destroy(&directory->lock);
	free(directory);
}

int yd_directory_durability(struct yd_directory *directory, int fd, const struct yd_file_info *info,
			    struct yd_storage *durability)
{
	int rc = 0;

	if (directory->device && info->device == directory->device)
		*durability = directory->durability;
	else
		rc = yd_file_durability(fd, durability);
	if (!rc && durability->durable && durability->remark &&
	    atomic_exchange(&directory->last_remark, durability->remark) != durability->remark)
		yd_log(YD_LOG_WARN,
		       "durability cannot be established: a served file system %s; "
		       "flushes and commits are only as durable as its fsync",
		       durability->remark);
	return rc;
}
