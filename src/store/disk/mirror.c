/*
 * An update writes the file first, and its copy afterwards. A snapshot claims a range, reads it
 * from the file and writes it to the copy. If it read old bytes, the update finds the claim and
 * waits, or finds it over; so the new bytes are always the last to reach the copy.
 */
#include "store/disk/mirror.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <yonder/store.h>

#include "base/util.h"
#include "store/disk/file.h"
#include "store/name.h"

#define NO_CUT UINT64_MAX
#define WRITEBACK_STEP ((uint64_t)4 << 20)

/* The copy of one file, as an update has it open. */
struct open_copy {
	struct yd_mirror *mirror;
	int source, fd; /* fd is -1 if the snapshot has not met the file */
	char key[YD_MIRROR_KEY_MAX];
};

static struct yd_mirror *mirror_of(struct yd_list *node)
{
	return container_of(node, struct yd_mirror, node);
}

void yd_mirrors_init(struct yd_mirrors *all)
{
	*all = (struct yd_mirrors){ 0 };
	pthread_mutex_init(&all->lock, NULL);
	pthread_cond_init(&all->changed, NULL);
	yd_list_init(&all->mirrors);
	yd_list_init(&all->updates);
}

void yd_mirrors_destroy(struct yd_mirrors *all)
{
	pthread_cond_destroy(&all->changed);
	pthread_mutex_destroy(&all->lock);
}

int yd_mirror_key(int fd, char key[YD_MIRROR_KEY_MAX], bool *reusable)
{
	struct yd_file_info info;
	uint64_t identity;
	int rc = yd_file_stat(fd, "", &info);

	if (!rc)
		rc = yd_file_identity(fd, &identity);
	if (rc)
		return rc;
	snprintf(key, YD_MIRROR_KEY_MAX, "%" PRIx64 "-%" PRIx64 "-%" PRIx64, info.device,
		 info.inode, identity);
	*reusable = identity == info.inode;
	return 0;
}

/* ---- Names; these need the lock ---- */

/* Names are compared without case, as some file systems do. */
static bool is_within(const char *name, const char *path)
{
	size_t length = strlen(path);

	return !length ||
	       (!strncasecmp(name, path, length) && (!name[length] || name[length] == '/'));
}

static bool concerns(const struct yd_mirror *mirror, const char *name)
{
	return name && mirror->cut == NO_CUT &&
	       (is_within(name, mirror->source) || is_within(mirror->source, name));
}

static bool changes_source(const struct yd_mirror *mirror, const struct yd_update *update)
{
	return concerns(mirror, update->names[0]) || concerns(mirror, update->names[1]);
}

static void note_name(struct yd_mirror *mirror, const char *name)
{
	char *kept = NULL;

	if (!concerns(mirror, name) || mirror->lost_names)
		return;
	for (unsigned i = 0; i < mirror->name_count; i++)
		if (!strcmp(mirror->names[i], name))
			return;
	if (mirror->name_count < YD_MIRROR_NAMES_MAX && is_within(name, mirror->source) &&
	    !yd_name_why_invalid(name))
		kept = strdup(name);
	if (!kept) {
		mirror->lost_names = true;
		return;
	}
	/* On most file systems, a name in another case is outside the source. */
	mirror->names[mirror->name_count++] = memcpy(kept, mirror->source, strlen(mirror->source));
}

static void forget_names(struct yd_mirror *mirror)
{
	while (mirror->name_count)
		free(mirror->names[--mirror->name_count]);
	mirror->lost_names = false;
}

static bool is_held(struct yd_mirrors *all, const struct yd_update *update)
{
	yd_list_for_each(node, &all->mirrors)
		if (mirror_of(node)->holds_names && changes_source(mirror_of(node), update))
			return true;
	return false;
}

/* ---- Updates ---- */

void yd_update_begin(struct yd_mirrors *all, struct yd_update *update, const char *name,
		     const char *other_name)
{
	*update = (struct yd_update){ .names = { name, other_name } };
	pthread_mutex_lock(&all->lock);
	while (is_held(all, update))
		pthread_cond_wait(&all->changed, &all->lock);
	update->number = all->next_update++;
	yd_list_append(&all->updates, &update->node);
	pthread_mutex_unlock(&all->lock);
}

void yd_update_end(struct yd_mirrors *all, struct yd_update *update)
{
	pthread_mutex_lock(&all->lock);
	yd_list_remove(&update->node);
	yd_list_for_each(node, &all->mirrors) {
		note_name(mirror_of(node), update->names[0]);
		note_name(mirror_of(node), update->names[1]);
	}
	pthread_cond_broadcast(&all->changed);
	pthread_mutex_unlock(&all->lock);
}

/* The next mirror whose cut comes after the update. It stays listed until the update ends. */
static struct yd_mirror *next_mirror(struct yd_mirrors *all, const struct yd_update *update,
				     struct yd_mirror *last)
{
	struct yd_mirror *found = NULL;

	pthread_mutex_lock(&all->lock);
	for (struct yd_list *node = last ? last->node.next : all->mirrors.next;
	     !found && node != &all->mirrors; node = node->next)
		if (update->number < mirror_of(node)->cut && !mirror_of(node)->failure)
			found = mirror_of(node);
	pthread_mutex_unlock(&all->lock);
	return found;
}

/* A failure ends the snapshot, and never the update. */
static void close_copy(struct open_copy *copy, int status)
{
	yd_file_close(copy->fd);
	if (status)
		copy->mirror->failure = status;
}

static int open_copy(struct open_copy *copy, int source)
{
	bool reusable;
	int rc;

	if (copy->source == source)
		return 0;
	yd_file_close(copy->fd);
	copy->fd = -1;
	copy->source = source;
	rc = yd_mirror_key(source, copy->key, &reusable);
	if (rc)
		return rc;
	rc = yd_file_open(copy->mirror->copies, copy->key, true, &copy->fd);
	return rc == -ENOENT ? 0 : rc;
}

static void await_claim(const struct open_copy *copy, uint64_t start, uint64_t end)
{
	struct yd_mirror *mirror = copy->mirror;

	pthread_mutex_lock(&mirror->all->lock);
	while (mirror->busy_key && !strcmp(mirror->busy_key, copy->key) &&
	       start < mirror->busy_end && mirror->busy_start < end)
		pthread_cond_wait(&mirror->all->changed, &mirror->all->lock);
	pthread_mutex_unlock(&mirror->all->lock);
}

static int write_change(void *context, const struct yd_journal_change *change)
{
	struct open_copy *copy = context;
	int rc = open_copy(copy, change->file->fd);

	if (rc || copy->fd < 0)
		return rc;
	await_claim(copy, change->offset, change->offset + change->length);
	rc = yd_file_write(copy->fd, change->offset, change->bytes, change->length);
	if (atomic_fetch_add(&copy->mirror->written, change->length) % WRITEBACK_STEP +
		    change->length >=
	    WRITEBACK_STEP)
		yd_file_start_writeback(copy->fd);
	return rc;
}

void yd_update_committed(struct yd_mirrors *all, const struct yd_update *update,
			 const struct yd_journal_changes *changes, int status)
{
	if (status) {
		pthread_mutex_lock(&all->lock);
		all->torn = true;
		pthread_mutex_unlock(&all->lock);
		return;
	}
	for (struct yd_mirror *mirror = NULL; (mirror = next_mirror(all, update, mirror));) {
		struct open_copy copy = { mirror, .source = -1, .fd = -1 };
		int rc = 0;

		for (uint32_t i = 0; !rc && copy.fd < 0 && i < changes->file_count; i++)
			rc = open_copy(&copy, changes->files[i].fd);
		if (copy.fd >= 0)
			rc = yd_journal_visit_changes(changes, write_change, &copy);
		close_copy(&copy, rc);
	}
}

void yd_update_resized(struct yd_mirrors *all, const struct yd_update *update, int fd)
{
	for (struct yd_mirror *mirror = NULL; (mirror = next_mirror(all, update, mirror));) {
		struct open_copy copy = { mirror, .source = -1, .fd = -1 };
		uint64_t length = 0;
		int rc = open_copy(&copy, fd);

		if (copy.fd >= 0)
			rc = yd_file_length(fd, &length);
		if (!rc && copy.fd >= 0) {
			await_claim(&copy, length, UINT64_MAX);
			rc = yd_file_set_length(copy.fd, length);
		}
		close_copy(&copy, rc);
	}
}

/* ---- A snapshot's calls ---- */

void yd_mirror_start(struct yd_mirror *mirror)
{
	mirror->cut = NO_CUT;
	pthread_mutex_lock(&mirror->all->lock);
	yd_list_append(&mirror->all->mirrors, &mirror->node);
	pthread_mutex_unlock(&mirror->all->lock);
}

void yd_mirror_claim(struct yd_mirror *mirror, const char *key, uint64_t start, uint64_t end)
{
	pthread_mutex_lock(&mirror->all->lock);
	mirror->busy_key = key;
	mirror->busy_start = start;
	mirror->busy_end = end;
	pthread_cond_broadcast(&mirror->all->changed);
	pthread_mutex_unlock(&mirror->all->lock);
}

void yd_mirror_hold_names(struct yd_mirror *mirror)
{
	pthread_mutex_lock(&mirror->all->lock);
	mirror->holds_names = true;
	pthread_mutex_unlock(&mirror->all->lock);
}

/* This and the next need the lock. */
static bool is_source_changing(const struct yd_mirror *mirror)
{
	yd_list_for_each(node, &mirror->all->updates)
		if (changes_source(mirror, container_of(node, struct yd_update, node)))
			return true;
	return false;
}

static void make_cut(struct yd_mirror *mirror)
{
	mirror->cut = YD_MIN(mirror->cut, mirror->all->next_update);
	pthread_cond_broadcast(&mirror->all->changed);
}

bool yd_mirror_next_name(struct yd_mirror *mirror, char *name)
{
	struct yd_mirrors *all = mirror->all;
	bool found;

	pthread_mutex_lock(&all->lock);
	while (!(found = mirror->lost_names || mirror->name_count) && is_source_changing(mirror))
		pthread_cond_wait(&all->changed, &all->lock);
	if (mirror->lost_names) {
		snprintf(name, YD_NAME_MAX, "%s", mirror->source);
		forget_names(mirror);
	} else if (found) {
		snprintf(name, YD_NAME_MAX, "%s", mirror->names[--mirror->name_count]);
		free(mirror->names[mirror->name_count]);
	} else {
		make_cut(mirror);
	}
	pthread_mutex_unlock(&all->lock);
	return found;
}

int yd_mirror_stop(struct yd_mirror *mirror)
{
	struct yd_mirrors *all = mirror->all;
	int rc;

	pthread_mutex_lock(&all->lock);
	make_cut(mirror);
	while (!yd_list_empty(&all->updates) &&
	       container_of(all->updates.next, struct yd_update, node)->number < mirror->cut)
		pthread_cond_wait(&all->changed, &all->lock);
	yd_list_remove(&mirror->node);
	forget_names(mirror);
	rc = all->torn ? -EIO : mirror->failure;
	pthread_mutex_unlock(&all->lock);
	return rc;
}
