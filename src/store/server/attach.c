#include "store/server/attach.h"

#include <stdlib.h>

#include "base/error.h"
#include "store/server/commit.h"

struct attachment {
	struct yd_attachment exposed;
	struct yd_server *server;
	const char *replaced; /* the name that name_lock holds */
	struct yd_name_lock name_lock;
	uint64_t moved_directories; /* when it began */
	struct yd_update update;
};

static struct attachment *attachment_of(struct yd_attachment *exposed)
{
	return container_of(exposed, struct attachment, exposed);
}

int yd_server_attach(struct yd_server *server, struct yd_attachment **out)
{
	struct attachment *attachment;

	if (!yd_server_has_room(server))
		return yd_server_fail_full(server);
	attachment = calloc(1, sizeof(*attachment));
	if (!attachment)
		return yd_server_fail_memory();
	attachment->exposed = (struct yd_attachment){ .root = server->directory->root,
						      .read_only = server->read_only,
						      .quota = server->quota };
	attachment->exposed.bytes_read = &server->counters.bytes_read;
	attachment->exposed.bytes_written = &server->counters.bytes_written;
	attachment->server = server;
	attachment->moved_directories = server->directory->moved_directories;
	server->attachments++;
	*out = &attachment->exposed;
	return 0;
}

void yd_server_detach(struct yd_attachment *attachment)
{
	attachment_of(attachment)->server->attachments--;
	free(attachment_of(attachment));
}

/* A copy holds its directories open, so after a rename its files may have other names. */
static bool may_have_moved(const struct attachment *self)
{
	return self->moved_directories != self->server->directory->moved_directories;
}

int yd_attachment_begin_replace(struct yd_attachment *attachment, const char *name)
{
	struct attachment *self = attachment_of(attachment);
	struct yd_journal *journal = self->server->committer->journal;
	int rc;

	self->replaced = name;
	self->name_lock = (struct yd_name_lock){ .names = &self->replaced, .count = 1 };
	/* The lock's holder may be waiting for a snapshot's cut, which waits for this update. */
	yd_attachment_end_update(attachment);
	yd_journal_lock_names(journal, &self->name_lock);
	if (may_have_moved(self)) {
		yd_journal_unlock_names(journal, &self->name_lock);
		self->name_lock.any_name = true;
		yd_journal_lock_names(journal, &self->name_lock);
	}
	yd_attachment_begin_update(attachment, name);
	rc = yd_journal_prepare_removal(journal);
	if (rc)
		yd_journal_unlock_names(journal, &self->name_lock);
	return rc;
}

static int forget_removed_failures(void *server)
{
	yd_export_forget_failures(server, false);
	return 0;
}

void yd_attachment_end_replace(struct yd_attachment *attachment)
{
	struct attachment *self = attachment_of(attachment);
	struct yd_server *server = self->server;

	yd_journal_unlock_names(server->committer->journal, &self->name_lock);
	if (server->failed_count) {
		struct yd_saved_error saved;

		yd_error_capture(&saved, 0);
		yd_workers_call(server->workers, forget_removed_failures, server);
		yd_error_restore(&saved);
	}
}

int yd_attachment_check_name(struct yd_attachment *attachment, const char *name, bool directory)
{
	return yd_block_devices_check_name(
		yd_server_block_devices(attachment_of(attachment)->server), name, directory);
}

void yd_attachment_begin_update(struct yd_attachment *attachment, const char *name)
{
	struct attachment *self = attachment_of(attachment);

	yd_update_begin(&self->server->directory->mirrors, &self->update,
			may_have_moved(self) ? "" : name, NULL);
}

void yd_attachment_end_update(struct yd_attachment *attachment)
{
	struct attachment *self = attachment_of(attachment);

	yd_update_end(&self->server->directory->mirrors, &self->update);
}

bool yd_attachment_sync_failed(struct yd_attachment *attachment, uint64_t device, uint64_t inode)
{
	return yd_export_inode_failure(attachment_of(attachment)->server, device, inode) != 0;
}
