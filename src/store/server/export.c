#include "store/server/export.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/log.h"
#include "core/ulp.h"
#include "store/name.h"
#include "store/server/commit.h"

struct kept_name {
	struct yd_list node;
	uint64_t key;
	char text[YD_NAME_MAX]; /* has room for any name that a rename gives it */
};

static struct yd_export *export_of(struct yd_list *node)
{
	return container_of(node, struct yd_export, node);
}

static struct yd_export *new_export(struct yd_server *server, const struct yd_export *template)
{
	struct yd_export *export = malloc(sizeof(*export));

	if (!export)
		return NULL;
	*export = *template;
	export->server = server;
	export->references = 1;
	export->read_fd = -1;
	export->write_fd = -1;
	yd_list_init(&export->handles);
	yd_list_init(&export->registrations);
	yd_list_init(&export->names);
	yd_list_init(&export->failed_link);
	yd_list_init(&export->lock.holders);
	yd_list_init(&export->lock.waiters);
	yd_list_init(&export->io.ranges);
	yd_list_init(&export->sync.waiting);
	yd_list_init(&export->sync.covered);
	yd_list_init(&export->sync.held);
	return export;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct yd_export *)a)->name, ((const struct yd_export *)b)->name);
}

struct lower_bound {
	const char *name;
	struct yd_list **position;
};

/* For tfind(). The lower bound is the last name visited that is not below the key. */
static int compare_and_note_bound(const void *key, const void *member)
{
	const struct lower_bound *lower_bound = key;
	struct yd_export *share = (struct yd_export *)member;
	int order = strcmp(lower_bound->name, share->name);

	if (order <= 0)
		*lower_bound->position = &share->node;
	return order;
}

struct yd_list *yd_export_share_position(struct yd_server *server, const char *name)
{
	struct yd_list *position = &server->shares;

	tfind(&(struct lower_bound){ name, &position }, &server->shares_by_name,
	      compare_and_note_bound);
	return position;
}

struct yd_export *yd_export_find_share(struct yd_server *server, const char *name)
{
	struct yd_list *node = yd_export_share_position(server, name);

	if (node == &server->shares || strcmp(export_of(node)->name, name) != 0)
		return NULL;
	return export_of(node);
}

int yd_export_share(struct yd_server *server, const char *name, const struct yd_export *template)
{
	struct yd_list *position = yd_export_share_position(server, name);
	struct yd_export *share;

	if (yd_export_find_share(server, name))
		return yd_fail(-EEXIST, YD_QUOTED " is shared already; unshare it first", name);
	if (yd_block_devices_find(yd_server_block_devices(server), name))
		return yd_fail(-EEXIST, YD_QUOTED " is a block device", name);
	share = new_export(server, template);
	if (share)
		share->name = strdup(name);
	if (!share || !share->name || !tsearch(share, &server->shares_by_name, compare_names)) {
		free(share ? share->name : NULL);
		free(share);
		return yd_fail_memory();
	}
	share->id = server->epoch + ++server->last_share;
	yd_list_append(position, &share->node);
	return 0;
}

void yd_export_unshare(struct yd_export *share)
{
	tdelete(share, &share->server->shares_by_name, compare_names);
	yd_list_remove(&share->node); /* a holder of its lock may keep it, nameless */
	if (share->region)
		yd_region_release(share->region);
	yd_export_release(share);
}

static int compare_inodes(const void *a, const void *b)
{
	const struct yd_export *x = a, *y = b;

	if (x->inode != y->inode)
		return x->inode < y->inode ? -1 : 1;
	return (x->device > y->device) - (x->device < y->device);
}

static struct yd_export *hold_file(struct yd_server *server, const struct yd_opened_file *opened)
{
	const struct yd_export wanted = { .is_file = true,
					  .id = opened->id,
					  .device = opened->info.device,
					  .inode = opened->info.inode,
					  .durable = opened->durable,
					  .is_block_device = opened->is_block_device };
	struct yd_export *file, **found = tfind(&wanted, &server->files_by_inode, compare_inodes);

	if (found) {
		yd_export_hold(*found);
		return *found;
	}
	file = new_export(server, &wanted);
	if (!file || !tsearch(file, &server->files_by_inode, compare_inodes)) {
		free(file);
		return NULL;
	}
	yd_disk_quota_pin(server->quota, &opened->info);
	yd_list_append(&server->files, &file->node);
	return file;
}

int yd_export_adopt_file(struct yd_server *server, struct yd_opened_file *opened,
			 struct yd_export **export)
{
	struct yd_export *file = hold_file(server, opened);

	if (!file)
		return yd_server_fail_memory();
	if (opened->writable ? file->write_fd < 0 : yd_export_fd(file) < 0) {
		*(opened->writable ? &file->write_fd : &file->read_fd) = opened->fd;
		opened->fd = -1;
	}
	*export = file;
	return 0;
}

int yd_export_keep_name(struct yd_export *file, const char *name, const char **kept)
{
	size_t size = strlen(name) + 1;
	struct kept_name *copy;

	yd_list_for_each(node, &file->names) {
		*kept = container_of(node, struct kept_name, node)->text;
		if (strcmp(*kept, name) == 0)
			return 0;
	}
	copy = malloc(sizeof(*copy));
	if (!copy)
		return yd_server_fail_memory();
	copy->key = 0;
	*kept = memcpy(copy->text, name, size);
	yd_list_append(&file->names, &copy->node);
	return 0;
}

static struct kept_name *kept_name_of(const char *kept)
{
	return (struct kept_name *)(kept - offsetof(struct kept_name, text));
}

const char *yd_export_next_name(struct yd_export *file, const char *kept)
{
	struct yd_list *next = kept ? kept_name_of(kept)->node.next : file->names.next;

	return next == &file->names ? NULL : container_of(next, struct kept_name, node)->text;
}

void yd_export_change_name(const char *kept, const char *name)
{
	memcpy(kept_name_of(kept)->text, name, strlen(name) + 1);
}

uint64_t *yd_export_name_key(const char *kept)
{
	return &kept_name_of(kept)->key;
}

int yd_export_fd(const struct yd_export *file)
{
	return file->write_fd >= 0 ? file->write_fd : file->read_fd;
}

int yd_export_check_name(const struct yd_export *file, const struct yd_directory *directory,
			 const char *name)
{
	int rc;

	if (file->is_block_device)
		return 0;
	rc = yd_file_check_path(directory->root, name, file->device, file->inode);
	return rc == -ENOTDIR ? -ENOENT : rc;
}

void yd_export_fail(struct yd_export *file, int status)
{
	yd_log(YD_LOG_WARN, "recent writes to inode %llu may be lost: %s",
	       (unsigned long long)file->inode, strerror(-status));
	file->failure = status;
	if (file->server->stopping || !yd_list_empty(&file->failed_link))
		return;
	yd_list_append(&file->server->failed, &file->failed_link);
	file->server->failed_count++;
	yd_export_hold(file);
}

int yd_export_failure(const struct yd_export *export)
{
	int status = yd_disk_failure(export->failure);

	if (!export->failure)
		return 0;
	if (yd_journal_check(export->server->committer->journal))
		return yd_fail(status, "recent writes to the region may be lost: %s",
			       yd_error_text());
	return yd_fail(status,
		       "the server could not sync the region (%s), so recent writes may be lost; "
		       "repair its disk, then restart it or remove the region",
		       strerror(-export->failure));
}

static int find_failure(void *argument)
{
	const struct yd_export *wanted = argument;
	struct yd_export **found = tfind(wanted, &wanted->server->files_by_inode, compare_inodes);

	return found ? yd_export_failure(*found) : 0;
}

int yd_export_inode_failure(struct yd_server *server, uint64_t device, uint64_t inode)
{
	if (!server->failed_count)
		return 0;
	return yd_workers_call(
		server->workers, find_failure,
		&(struct yd_export){ .server = server, .device = device, .inode = inode });
}

static void forget_failure(struct yd_export *file)
{
	file->server->failed_count--;
	yd_list_remove(&file->failed_link);
	yd_export_release(file);
}

static void check_removal(struct yd_job *job)
{
	struct yd_export *file = container_of(job, struct yd_export, removal_check);

	file->removed = !file->is_block_device && yd_file_is_removed(file->removal_fd);
}

static void finish_removal_check(struct yd_job *job)
{
	struct yd_export *file = container_of(job, struct yd_export, removal_check);

	if (--file->removal_checks) {
		yd_workers_submit(file->server->workers, job, YD_JOB_INLINE);
		return;
	}
	if (file->removed && !yd_list_empty(&file->failed_link))
		forget_failure(file);
	yd_export_release(file);
}

void yd_export_forget_failures(struct yd_server *server, bool all)
{
	yd_list_for_each(node, &server->failed) {
		struct yd_export *file = container_of(node, struct yd_export, failed_link);

		if (all) {
			forget_failure(file);
		} else if (file->removal_checks) {
			file->removal_checks = 2;
		} else {
			file->removal_checks = 1;
			file->removal_fd = yd_export_fd(file);
			file->removal_check = (struct yd_job){ .run = check_removal,
							       .finish = finish_removal_check };
			yd_export_hold(file);
			yd_workers_submit(server->workers, &file->removal_check, YD_JOB_INLINE);
		}
	}
}

static void close_file(struct yd_job *job)
{
	struct yd_export *file = container_of(job, struct yd_export, closing);

	yd_file_close(file->read_fd);
	yd_file_close(file->write_fd);
}

static void free_export(struct yd_job *job)
{
	struct yd_export *export = container_of(job, struct yd_export, closing);

	free(export->change_log);
	free(export->name);
	free(export);
}

void yd_export_release(struct yd_export *export)
{
	if (--export->references)
		return;
	if (export->is_file) {
		tdelete(export, &export->server->files_by_inode, compare_inodes);
		yd_disk_quota_unpin(export->server->quota, export->device, export->inode);
	}
	yd_list_remove(&export->node);
	yd_list_for_each(node, &export->names)
		free(container_of(node, struct kept_name, node));
	export->closing = (struct yd_job){ .run = close_file, .finish = free_export };
	/* The last close of a removed file frees its blocks, which takes time. */
	if (export->is_file)
		yd_workers_submit(export->server->workers, &export->closing, YD_JOB_WORKER);
	else
		free_export(&export->closing);
}
