#include "fault/mixed/snapshot.h"

#include <stdlib.h>
#include <unistd.h>

#include "fault/mixed/check.h"
#include "fault/mixed/quota.h"
#include "fault/mixed/schedule.h"
#include "fault/mixed/server.h"

/* What the snapshot has at one name. */
struct saved {
	struct file *file;
	uint64_t inode;
	const struct change *authors[BLOCKS]; /* NULL if no one change explains the block */
};

void snapshot_begin(struct snapshot *snapshot, struct client *client)
{
	struct request request = { OP_SNAPSHOT, .new_path = SNAPSHOT,
				   .verdict = &snapshot->verdict };

	snapshot->of_all = !one_in(3);
	if (!snapshot->of_all)
		strcpy(request.path, SUBDIRECTORY);
	/* A snapshot also keeps the space of files that are removed while it runs. */
	quota_note_extra(QUOTA);
	client_send(client, &request);
}

static bool exists(void)
{
	return !access(path_in(served_path(), SNAPSHOT), F_OK);
}

static const struct change *find_author(const struct file *file, unsigned block,
					const uint8_t *bytes)
{
	size_t start = block_start(block, file->length);
	size_t length = block_start(block + 1, file->length) - start;

	for (const struct version *each = file->blocks[block].versions; each; each = each->next)
		if (length >= 8 && pattern_equals(bytes + start, start, length, each->value))
			return each->change;
	return NULL;
}

static struct saved read_saved(const struct verdict *verdict, const char *name)
{
	const char *path = path_in(path_in(served_path(), SNAPSHOT), name);
	struct saved saved = { 0 };
	struct stat status;
	uint8_t *bytes;

	if (lstat(path, &status))
		return saved;
	saved.file = file_by_length((size_t)status.st_size);
	saved.inode = status.st_ino;
	if (!saved.file || S_ISLNK(status.st_mode) != (saved.file->kind == SYMBOLIC_LINK))
		violation(verdict->step, "%s has %jd bytes, which nobody stored", path,
			  (intmax_t)status.st_size);
	if (saved.file->fd >= 0 && saved.file->inode == saved.inode)
		violation(verdict->step, "%s is a hard link to its source", path);
	if (saved.file->kind != DATA_FILE)
		return saved;
	bytes = read_file(path, NULL);
	for (unsigned block = 0; block < block_count(saved.file->length); block++)
		saved.authors[block] = find_author(saved.file, block, bytes);
	saw_blocks(verdict->step, verdict->when, saved.file, 0, block_count(saved.file->length),
		   bytes);
	return saved;
}

/* No block that @commit changed may hold what was there before it. */
static void check_whole(unsigned step, const struct saved *saved, const struct change *commit)
{
	for (unsigned block = 0; block < BLOCKS; block++) {
		const struct change *author = saved->authors[block];

		if (!author || author->done >= commit->start)
			continue;
		for (const struct version *each = saved->file->blocks[block].versions; each;
		     each = each->next)
			if (each->change == commit)
				violation(step, "the snapshot has step %u in part: not in file %u",
					  commit->step, saved->file->number);
	}
}

static void check_pair(const struct verdict *verdict, const struct saved *one,
		       const struct saved *other)
{
	if (one->file && one->file == other->file && one->file->kind != SYMBOLIC_LINK &&
	    one->inode != other->inode)
		violation(verdict->step, "the snapshot has two copies of file %u",
			  one->file->number);
	for (unsigned block = 0; block < BLOCKS; block++) {
		const struct change *author = one->authors[block];

		if (author && author->atomic && author->done > verdict->when.start)
			check_whole(verdict->step, other, author);
	}
}

void snapshot_check(const struct snapshot *snapshot)
{
	const struct verdict *verdict = &snapshot->verdict;
	const char *prefix = snapshot->of_all ? "" : SUBDIRECTORY "/";
	struct saved saved[NAMES] = { 0 };

	if (verdict->rc && verdict->rc != -EDQUOT && !server_is_impaired())
		violation(verdict->step, "the snapshot failed for no reason");
	if (exists() ? verdict->refused : !verdict->rc)
		violation(verdict->step, "the result is %s, and the disk says otherwise",
			  result_name(verdict->rc));
	if (!exists())
		return;
	for (unsigned name = 0; name < NAMES; name++) {
		if (strncmp(name_texts[name], prefix, strlen(prefix)) != 0)
			continue;
		saved[name] = read_saved(verdict, name_texts[name] + strlen(prefix));
		saw_name(verdict->step, verdict->when, name, NAME_IS, saved[name].file);
	}
	for (unsigned one = 0; one < NAMES; one++)
		for (unsigned other = 0; other < NAMES; other++)
			check_pair(verdict, &saved[one], &saved[other]);
}

void snapshot_remove(struct client *client)
{
	struct verdict verdict = { 0 };

	if (!exists())
		return;
	if (!client->connected)
		perform(client, &(struct request){ OP_CONNECT });
	if (perform(client,
		    &(struct request){ OP_REMOVE_TREE, .path = SNAPSHOT, .verdict = &verdict }) ||
	    exists())
		violation(verdict.step, "the snapshot was not removed");
}
