#include "copy/source/compare.h"

#include <errno.h>
#include <string.h>

#include "base/bytes.h"
#include "base/error.h"
#include "copy/source/file.h"

#define HASH_LENGTH sizeof(uint64_t)
/* A server drops set-id bits, so they are not compared. */
#define COMPARED_MODE 0777

struct comparison {
	struct yd_feed *feed;
	const struct yd_walk_entry *entry;
	void *block;
	struct yd_likeness *likeness;
	uint64_t size;
	uint64_t hashed; /* by the sink */
};

/* Nothing is read after the first difference. */
static void compare_block(struct comparison *comparison, uint64_t hash)
{
	struct yd_likeness *likeness = comparison->likeness;
	uint64_t offset = comparison->hashed;
	size_t length = YD_MIN(YD_HASH_BLOCK, comparison->size - offset);

	comparison->hashed += length;
	if (likeness->matched != offset)
		return;
	likeness->fault = yd_entry_read(comparison->entry, comparison->block, length, offset);
	if (likeness->fault || yd_block_hash(comparison->block, length) != hash)
		return;
	likeness->matched += length;
	yd_tally_add(&comparison->feed->tally->bytes, length);
}

static int compare_blocks(struct comparison *comparison, const struct yd_record *hashes)
{
	if (hashes->offset != comparison->hashed || hashes->data_length % HASH_LENGTH)
		return yd_fail(-EPROTO, "the receiving end sent hashes out of order");
	for (size_t at = 0; at < hashes->data_length; at += HASH_LENGTH) {
		int rc = yd_wire_check(comparison->feed->wire);

		if (rc)
			return rc;
		if (comparison->hashed == comparison->size)
			return yd_fail(-EPROTO,
				       "the receiving end sent hashes beyond a file's end");
		compare_block(comparison, yd_get_le64((const uint8_t *)hashes->data + at));
	}
	return 0;
}

static void take_description(struct yd_likeness *likeness, const struct yd_record *have,
			     const char *text)
{
	likeness->size = have->size;
	likeness->stamp = have->stamp;
	likeness->mtime = have->mtime;
	likeness->mode = have->mode;
	likeness->partial = have->flags & YD_RECORD_RESUME;
	likeness->same_text = text && have->data_length == strlen(text) &&
			      !memcmp(have->data, text, have->data_length);
}

int yd_source_compare(struct yd_feed *feed, const struct yd_walk_entry *entry, void *block,
		      struct yd_likeness *likeness)
{
	struct comparison comparison = { feed, entry, block, likeness, 0, 0 };
	struct yd_record reply;
	int rc;

	if (S_ISREG(entry->status.st_mode))
		comparison.size = (uint64_t)entry->status.st_size;
	while (!(rc = yd_feed_reply(feed, &reply)) && reply.type == YD_RECORD_HASHES) {
		rc = compare_blocks(&comparison, &reply);
		if (rc)
			break;
	}
	if (rc)
		return rc;
	take_description(likeness, &reply, entry->text);
	if (!likeness->fault && likeness->mode && S_ISREG(entry->status.st_mode))
		likeness->fault = yd_entry_recheck(entry);
	return 0;
}

const char *yd_likeness_difference(const struct yd_likeness *likeness,
				   const struct yd_walk_entry *entry, bool attributes)
{
	const struct stat *status = &entry->status;

	if (!likeness->mode || likeness->partial)
		return "it is missing from the target";
	if ((likeness->mode ^ status->st_mode) & S_IFMT)
		return "the target is another kind of file";
	if (S_ISLNK(status->st_mode))
		return likeness->same_text ? NULL : "the link's text differs";
	if (S_ISREG(status->st_mode) && likeness->size != (uint64_t)status->st_size)
		return "the size differs";
	if (S_ISREG(status->st_mode) && likeness->matched != likeness->size)
		return "the contents differ";
	if (attributes && (likeness->mode ^ status->st_mode) & COMPARED_MODE)
		return "the permissions differ";
	/* In seconds, since not every file system keeps more. */
	if (attributes && S_ISREG(status->st_mode) && likeness->mtime != status->st_mtime)
		return "the modification time differs";
	return NULL;
}
