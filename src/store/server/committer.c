/*
 * The committer carries out commits that have been received, many at a time, so that they share
 * syncs (group commit).
 *
 * Commits that share a file or a client form a group, within which they keep their order. Groups
 * have nothing in common, so they proceed independently. A job checks the group's files. The groups
 * that are ready then share one record of the journal, and its sync. A job applies each group, its
 * files are synced in parallel, and a job retires it: marks it in the journal as not to be
 * replayed. That mark becomes durable with the next record, or when a flush or a removal needs it.
 *
 * New groups wait until the earlier ones have ended, so that many commits gather. They do not wait
 * for a group that has stalled: its record keeps its slot (a file of the journal), and the next
 * record gets another.
 *
 * advance() starts groups and records. Each step is a job, whose run_x() may use the disk and whose
 * finish_x() starts the next step on the leader.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "store/disk/recover.h"
#include "store/name.h"
#include "store/server/commit.h"

/* A group that takes longer than this is stalled, and no other waits for it. */
#define STALL_MS 20

/* Applying more bytes than this would keep the leader from its clients for too long. */
#define APPLY_ON_LEADER_MAX YD_PAYLOAD_MAX
/* How long a file's modification time is reused before it is read again; see stat_member(). */
#define MTIME_CACHE_LIFETIME (100 * YD_MS)

#define for_each_target(target, commit)                           \
	for (struct yd_commit_target *target = (commit)->targets; \
	     target < (commit)->targets + (commit)->target_count; target++)

/* A file that a group changes. */
struct yd_commit_member {
	struct yd_sync_waiter waiter;
	struct yd_export *file;
	int fd;
	uint64_t length;
	const char *changed_as;	  /* the name in its last accepted commit, or NULL */
	uint32_t entry;		  /* changed_as's index in group->files, until that is sorted */
	const char *checked_name; /* the last one, so that a run of commits checks it once */
	int failure;		  /* of the file, when the group was formed */
	int name_status;	  /* the result of checking checked_name */
};

/* In the order passed through. GROUP_APPLYING includes syncing the files and retiring. */
enum group_state { GROUP_CHECKING, GROUP_READY, GROUP_JOURNALING, GROUP_APPLYING };

/* Commits that share files or clients. They are applied in order, and retired together. */
struct yd_commit_group {
	struct yd_list node; /* in committer->groups */
	struct yd_job job;
	struct yd_committer *committer;
	struct yd_list commits;
	enum group_state state;
	bool stalled;	   /* new groups and records do not wait for it; see STALL_MS */
	bool slow;	   /* has a slow commit: stalled at once, and run by workers */
	uint64_t formed;   /* by yd_now() */
	uint64_t own_time; /* spent on its files' check, apply and sync; not the journal's */
	uint64_t sync_began;

	struct yd_commit_member *members;
	uint32_t member_count, unsynced;
	const char **names;
	struct yd_name_lock name_lock;
	bool names_locked;

	/* These describe the commits that passed the check. */
	struct yd_journal_file *files; /* one for each name, in order of key */
	uint32_t file_count;
	uint64_t offset, length; /* of their changes in the record's body */

	struct journal_record *record;
	struct yd_journal_slot *slot;
	struct yd_saved_error error;
	bool may_be_replayed; /* recovery could find its record, even after an error */
};

/* A record of the journal, which holds one group or several. */
struct journal_record {
	struct yd_list node;	  /* in committer->records */
	struct yd_job job, touch; /* for the second, see yd_journal_touch() */
	struct yd_committer *committer;
	struct yd_journal_slot *slot;
	struct yd_spool *spool; /* of its one commit, or NULL */
	unsigned references;	/* its groups, and the job that touches it */
	bool touching;
	uint64_t touched;
	bool may_be_replayed;
	struct yd_saved_error error;
	unsigned group_count;
	struct yd_commit_group *groups[YD_JOURNAL_GROUPS_MAX]; /* until it is durable */
};

static void release_record(struct journal_record *record);

static struct yd_commit_group *group_of_job(struct yd_job *job)
{
	return container_of(job, struct yd_commit_group, job);
}

static void submit_group_job(struct yd_commit_group *group, void (*run)(struct yd_job *job),
			     void (*finish)(struct yd_job *job), bool may_run_on_leader)
{
	for (uint32_t i = 0; i < group->member_count; i++)
		may_run_on_leader =
			may_run_on_leader && !yd_io_is_slow(&group->members[i].file->io);
	group->job = (struct yd_job){ .run = run, .finish = finish };
	yd_workers_submit(group->committer->server->workers, &group->job,
			  may_run_on_leader && !group->slow ? YD_JOB_INLINE : YD_JOB_WORKER);
}

/* ---- A group's jobs: on any thread ---- */

/*
 * Gets the file's length, and its modification time unless that is cached. Once a file's times have
 * been read, the kernel must update them at its next write, which can cost the sync another disk
 * write. Recovery needs only a time that is not later than the true one.
 */
static int stat_member(struct yd_commit_member *member)
{
	struct yd_export *file = member->file;
	struct yd_file_info info;
	int rc;

	if (file->is_block_device)
		file->modified = YD_JOURNAL_BLOCK_DEVICE;
	if (file->is_block_device || yd_now() < file->modified_expires)
		return yd_file_length(member->fd, &member->length);
	rc = yd_file_stat(member->fd, "", &info);
	if (rc)
		return rc;
	member->length = info.length;
	file->modified = info.modified;
	file->modified_expires = yd_now() + MTIME_CACHE_LIFETIME;
	return 0;
}

/*
 * Checks that the target's name still leads to its file, since recovery finds files by name.
 * -ENODATA if the file is shorter than when the client opened it.
 */
static int check_target(const struct yd_directory *directory, const struct yd_commit_target *target)
{
	struct yd_commit_member *member = target->file->member;
	struct rlimit limit;

	if (member->failure)
		return member->failure;
	if (member->checked_name != target->name) {
		member->checked_name = target->name;
		member->name_status = yd_export_check_name(target->file, directory, target->name);
		if (!member->name_status)
			member->name_status = stat_member(member);
	}
	if (member->name_status)
		return member->name_status;
	if (member->length < target->opened_length)
		return -ENODATA;
	/* Beyond ulimit -f, neither this server nor its recovery could write the change. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && target->range.end > limit.rlim_cur)
		return -EFBIG;
	return 0;
}

/*
 * Samples are old bytes by which recovery recognises the file. A read error only drops the sample,
 * since the commit may be what repairs those bytes.
 */
static void take_samples(struct yd_journal_file *entry, const struct yd_commit_target *target)
{
	for (unsigned i = 0;
	     i < target->sample_count && entry->sample_count < YD_JOURNAL_SAMPLES_MAX; i++) {
		struct yd_journal_sample *sample = &entry->samples[entry->sample_count];

		sample->offset = target->samples[i].offset;
		sample->length = target->samples[i].length;
		if (!yd_file_read(entry->fd, sample->offset, sample->length, sample->bytes))
			entry->sample_count++;
	}
}

/*
 * Each name of a file has its own entry in the record's table of files, since the names may lead to
 * different files after a crash.
 */
static struct yd_journal_file *find_or_add_entry(struct yd_commit_group *group,
						 const struct yd_commit_target *target)
{
	struct yd_commit_member *member = target->file->member;

	if (member->changed_as == target->name)
		return &group->files[member->entry];
	/* A file's first name cannot be in the table yet, so it skips the search. */
	member->entry = member->changed_as ? 0 : group->file_count;
	member->changed_as = target->name;
	while (member->entry < group->file_count && group->files[member->entry].key != target->key)
		member->entry++;
	if (member->entry == group->file_count)
		group->files[group->file_count++] =
			(struct yd_journal_file){ target->key,	  target->file->id,
						  member->length, target->file->modified,
						  target->name,	  .fd = member->fd };
	return &group->files[member->entry];
}

static void check_commit(struct yd_commit_group *group, struct yd_commit *commit)
{
	for_each_target(target, commit) {
		commit->refusal = check_target(group->committer->server->directory, target);
		commit->refused_for = target;
		if (commit->refusal)
			return;
	}
	for_each_target(target, commit)
		take_samples(find_or_add_entry(group, target), target);
	group->length += commit->size;
}

static void run_check(struct yd_job *job)
{
	struct yd_commit_group *group = group_of_job(job);

	yd_journal_lock_names(group->committer->journal, &group->name_lock);
	group->names_locked = true;
	yd_list_for_each(node, &group->commits)
		check_commit(group, yd_commit_of(node));
	yd_journal_sort_files(group->files, group->file_count);
}

static void run_apply(struct yd_job *job)
{
	struct yd_commit_group *group = group_of_job(job);

	yd_error_save(&group->error, yd_journal_apply(group->slot, group->offset, group->length,
						      group->files, group->file_count));
}

/* A spooled commit gives its space back before its answer, so that the next may have it. */
static void run_retire(struct yd_job *job)
{
	struct yd_commit_group *group = group_of_job(job);
	int rc = yd_journal_retire(group->slot, group->files, group->file_count);

	if (!rc && yd_commit_of(group->commits.next)->spool)
		rc = yd_journal_remove_file(group->slot);
	yd_error_save(&group->error, rc);
}

/* ---- A group's steps on the leader, from its end back to its start ---- */

static int raise_refusal(const struct yd_commit *commit)
{
	const struct yd_commit_target *target = commit->refused_for;

	if (target->file->failure)
		return yd_export_failure(target->file);
	if (commit->refusal == -EFBIG)
		return yd_fail(-EFBIG,
			       "a change to " YD_QUOTED " lies beyond the server's ulimit -f; "
			       "nothing was changed",
			       target->name);
	if (commit->refusal != -ENOENT && commit->refusal != -ENODATA)
		return yd_fail(commit->refusal, "the server cannot check " YD_QUOTED ": %s",
			       target->name, strerror(-commit->refusal));
	return yd_fail(-EREMOTEIO, YD_QUOTED " was %s on the server; nothing was changed",
		       target->name,
		       commit->refusal == -ENOENT ? "removed, renamed or replaced" : "truncated");
}

/* Answers and frees a commit. A refusal carries this thread's error message. */
static void end_commit(struct yd_commit *commit, int status)
{
	struct yd_session *session = commit->deferred.session;

	yd_session_hold(session);
	if (status) {
		yd_deferred_reply_refuse(&commit->deferred, status);
	} else {
		for_each_target(target, commit)
			yd_session_report(session, (struct yd_event){ .type = YD_EVENT_FLUSHED,
								      .offset = target->range.start,
								      .length = target->range.end -
										target->range.start,
								      .name = target->name });
		commit->committer->server->counters.commits++;
		commit->committer->server->counters.bytes_written +=
			commit->size - commit->parts * YD_JOURNAL_ENTRY_SIZE;
		yd_deferred_reply_send(&commit->deferred, 0, NULL, 0);
	}
	for_each_target(target, commit)
		yd_io_remove_commit(target->file, &target->range);
	yd_commit_free(commit);
	session->commits--;
	yd_session_serve_queued(session);
	yd_session_release(session);
}

/*
 * For a group that failed after its record may have reached the disk. Recovery would replay it over
 * any later change to its files, so those are refused until a restart. The group's status is
 * replaced, since some errno values promise that nothing changed.
 */
static void fail_journal_and_files(struct yd_commit_group *group)
{
	int status = yd_error_raise(&group->error);

	yd_journal_fail(group->committer->journal, status);
	yd_error_set("%s; the commit is whole or absent once its disk is repaired and it has been "
		     "restarted",
		     group->error.text);
	group->error.status = 0;
	yd_error_save(&group->error, yd_disk_failure(status));
	for (uint32_t i = 0; i < group->member_count; i++)
		if (group->members[i].changed_as && !group->members[i].file->failure)
			yd_export_fail(group->members[i].file, status);
}

/* Answers the commits, with group->error if that is set, and frees the group. */
static void end_group(struct yd_commit_group *group)
{
	struct yd_committer *committer = group->committer;
	struct yd_list *node;

	if (group->error.status && group->may_be_replayed)
		fail_journal_and_files(group);
	if (group->names_locked)
		yd_journal_unlock_names(committer->journal, &group->name_lock);
	for (uint32_t i = 0; i < group->member_count; i++) {
		struct yd_export *file = group->members[i].file;

		file->member = NULL;
		file->commit_order.busy = false;
		if (file->paused)
			yd_alterations_wake(committer->server);
		file->slow_commits = group->own_time > STALL_MS * YD_MS;
	}
	while ((node = yd_list_pop(&group->commits))) {
		struct yd_commit *commit = yd_commit_of(node);

		commit->deferred.session->commit_order.busy = false;
		end_commit(commit,
			   commit->refusal ? raise_refusal(commit) : yd_error_raise(&group->error));
	}
	if (group->record)
		release_record(group->record);
	yd_list_remove(&group->node);
	free(group->members);
	free(group->files);
	free((void *)group->names);
	free(group);
	yd_committer_wake(committer);
}

static void finish_retire(struct yd_job *job)
{
	end_group(group_of_job(job));
}

static void on_synced(struct yd_sync_waiter *waiter, struct yd_export *file)
{
	struct yd_commit_group *group = waiter->owner;

	/* Every commit of the group gets the error, and its key may not reach this name. */
	if (file->failure && file->server->keys)
		yd_error_save(&group->error,
			      yd_fail(file->failure, "the server cannot sync a region: %s",
				      strerror(-file->failure)));
	else if (file->failure)
		yd_error_save(&group->error,
			      yd_fail(file->failure, "the server cannot sync " YD_QUOTED ": %s",
				      file->member->changed_as, strerror(-file->failure)));
	if (--group->unsynced)
		return;
	group->own_time += yd_now() - group->sync_began;
	if (group->error.status)
		end_group(group);
	else
		submit_group_job(group, run_retire, finish_retire, true);
}

static void finish_apply(struct yd_job *job)
{
	struct yd_commit_group *group = group_of_job(job);

	if (group->error.status) {
		end_group(group);
		return;
	}
	group->own_time += job->duration;
	/*
	 * Slowness is judged per job, so this is the mean of the check and the apply. The apply
	 * moved each byte twice: out of the journal, and into the file.
	 */
	for (uint32_t i = 0; i < group->member_count; i++)
		yd_io_note_duration(&group->members[i].file->io, group->own_time / 2,
				    2 * group->length);
	group->sync_began = yd_now();
	for (uint32_t i = 0; i < group->member_count; i++)
		group->unsynced += group->members[i].changed_as != NULL;
	for (uint32_t i = 0; i < group->member_count; i++) {
		struct yd_commit_member *member = &group->members[i];

		member->waiter = (struct yd_sync_waiter){ .synced = on_synced, .owner = group };
		if (member->changed_as)
			yd_sync_await(member->file, &member->waiter);
	}
}

static void finish_check(struct yd_job *job)
{
	struct yd_commit_group *group = group_of_job(job);

	group->own_time = job->duration;
	group->state = GROUP_READY;
	if (group->file_count)
		yd_committer_wake(group->committer);
	else
		end_group(group);
}

static void add_member(struct yd_commit_group *group, const struct yd_commit_target *target)
{
	struct yd_export *file = target->file;

	if (!file->member) {
		file->member = &group->members[group->member_count++];
		*file->member = (struct yd_commit_member){
			.file = file,
			.fd = file->write_fd,
			.failure = file->failure,
		};
		file->commit_order.busy = true;
	}
	/* Most commits use the name that the one before them did. */
	if (file->member->checked_name != target->name)
		group->names[group->name_lock.count++] = file->member->checked_name = target->name;
}

/* Checks the files of a new group, and wakes the committer once the group is ready. */
static void start_group(struct yd_commit_group *group)
{
	size_t targets = 0;

	yd_list_for_each(node, &group->commits)
		targets += yd_commit_of(node)->target_count;
	group->members = calloc(targets, sizeof(*group->members));
	group->files = calloc(targets, sizeof(*group->files));
	group->names = calloc(targets, sizeof(*group->names));
	if (!group->members || !group->files || !group->names) {
		yd_error_save(&group->error, yd_server_fail_memory());
		end_group(group);
		return;
	}
	group->name_lock = (struct yd_name_lock){ .names = group->names, .for_record = true };
	yd_list_for_each(node, &group->commits) {
		yd_commit_of(node)->deferred.session->commit_order.busy = true;
		for_each_target(target, yd_commit_of(node))
			add_member(group, target);
	}
	/* add_member() used checked_name to skip repeated names; none has been checked yet. */
	for (uint32_t i = 0; i < group->member_count; i++)
		group->members[i].checked_name = NULL;
	submit_group_job(group, run_check, finish_check, true);
}

static struct yd_commit_group *group_of_node(struct yd_list *node)
{
	return container_of(node, struct yd_commit_group, node);
}

static struct yd_spool *spool_of(const struct yd_commit_group *group)
{
	return yd_commit_of(group->commits.next)->spool;
}

/* ---- Forming groups ---- */

/* Without memory for its group, a commit is refused. */
static void move_to_group(struct yd_commit *commit, struct yd_list *groups, struct yd_list *refused)
{
	struct yd_commit *root = yd_commit_root(commit);
	struct yd_commit_group *group = root->group;

	if (!group && (group = calloc(1, sizeof(*group)))) {
		group->committer = commit->committer;
		group->formed = yd_now();
		yd_list_init(&group->commits);
		yd_list_append(groups, &group->node);
		root->group = group;
	}
	yd_list_remove(&commit->job.node);
	yd_list_append(group ? &group->commits : refused, &commit->job.node);
	if (group && yd_commit_is_slow(commit))
		group->slow = group->stalled = true;
}

static void form_groups(struct yd_committer *committer)
{
	struct yd_list groups = YD_LIST_INIT(groups), refused = YD_LIST_INIT(refused);
	struct yd_list *next;

	yd_commits_select(committer);
	yd_list_for_each(node, &committer->waiting)
		if (yd_commit_of(node)->parent)
			move_to_group(yd_commit_of(node), &groups, &refused);
	while ((next = yd_list_pop(&groups))) {
		yd_list_append(&committer->groups, next);
		start_group(group_of_node(next));
	}
	while ((next = yd_list_pop(&refused))) {
		end_commit(yd_commit_of(next), yd_server_fail_memory());
		yd_committer_wake(committer);
	}
}

/* ---- Writing a record: on any thread ---- */

static int write_changes(struct journal_record *record, uint64_t files_size,
			 struct yd_journal_writer *writer)
{
	const struct yd_commit_group *last = record->groups[record->group_count - 1];
	int rc = yd_journal_begin(record->slot, last->offset + last->length + files_size, writer);

	for (unsigned i = 0; i < record->group_count; i++) {
		yd_list_for_each(node, &record->groups[i]->commits) {
			const struct yd_commit *commit = yd_commit_of(node);

			if (!rc && !commit->refusal)
				rc = yd_journal_append(writer, commit->bytes, (size_t)commit->size);
		}
	}
	return rc;
}

static struct yd_journal_file *gather_files(const struct journal_record *record, uint32_t *count)
{
	struct yd_journal_file *files, *next;

	for (unsigned i = 0; i < record->group_count; i++)
		*count += record->groups[i]->file_count;
	next = files = calloc(*count, sizeof(*files));
	if (!files)
		return NULL;
	for (unsigned i = 0; i < record->group_count; i++)
		next = mempcpy(next, record->groups[i]->files,
			       record->groups[i]->file_count * sizeof(*files));
	yd_journal_sort_files(files, *count);
	return files;
}

static void run_record(struct yd_job *job)
{
	struct journal_record *record = container_of(job, struct journal_record, job);
	struct yd_journal_writer new_writer = { 0 },
				 *writer = record->spool ? &record->spool->writer : &new_writer;
	uint32_t count = 0;
	struct yd_journal_file *files = gather_files(record, &count);
	int rc = files ? yd_journal_check(record->committer->journal) : yd_server_fail_memory();

	if (!rc && !record->spool)
		rc = write_changes(record, yd_journal_files_size(files, count), writer);
	if (!rc)
		rc = yd_journal_seal(record->slot, writer, files, count, &record->may_be_replayed);
	yd_error_save(&record->error, rc);
	yd_journal_discard(record->committer->journal, writer);
	free(files);
}

static void run_touch(struct yd_job *job)
{
	yd_journal_touch(container_of(job, struct journal_record, touch)->slot);
}

/* ---- Starting records, and the committer itself: on the leader ---- */

static void release_record(struct journal_record *record)
{
	if (--record->references)
		return;
	yd_journal_return_slot(record->slot);
	yd_list_remove(&record->node);
	free(record);
}

/* Once the record is durable, each of its groups is applied, synced, retired and ended. */
static void finish_record(struct yd_job *job)
{
	struct journal_record *record = container_of(job, struct journal_record, job);

	if (!record->spool)
		record->committer->journaling = false;
	yd_committer_wake(record->committer);
	for (unsigned i = 0; i < record->group_count; i++) {
		struct yd_commit_group *group = record->groups[i];

		group->may_be_replayed = record->may_be_replayed;
		if (record->error.status) {
			group->error = record->error;
			end_group(group);
		} else {
			group->state = GROUP_APPLYING;
			submit_group_job(group, run_apply, finish_apply,
					 group->length <= APPLY_ON_LEADER_MAX);
		}
	}
	release_record(record);
}

static void add_to_record(struct journal_record *record, struct yd_commit_group *group)
{
	if (record->group_count) {
		const struct yd_commit_group *last = record->groups[record->group_count - 1];

		group->offset = last->offset + last->length;
	}
	for (uint32_t i = 0; i < group->file_count; i++)
		group->files[i].group = (uint8_t)record->group_count;
	group->state = GROUP_JOURNALING;
	group->record = record;
	group->slot = record->slot;
	record->groups[record->group_count++] = group;
	record->references++;
}

/* A spooled group gets a record to itself. Any other shares one with the groups that are ready. */
static void start_record(struct yd_committer *committer, struct yd_commit_group *first)
{
	struct journal_record *record = calloc(1, sizeof(*record));
	struct yd_spool *spool = spool_of(first);

	if (record)
		record->slot = yd_journal_take_slot(committer->journal, spool);
	if (!record || !record->slot) {
		free(record);
		yd_error_save(&first->error, yd_server_fail_memory());
		end_group(first);
		return;
	}
	record->committer = committer;
	record->spool = spool;
	record->references = 1;
	record->touched = yd_now();
	record->job = (struct yd_job){ .run = run_record, .finish = finish_record };
	yd_list_append(&committer->records, &record->node);
	add_to_record(record, first);
	yd_list_for_each(node, &committer->groups)
		if (!spool && group_of_node(node)->state == GROUP_READY &&
		    !spool_of(group_of_node(node)) && record->group_count < YD_JOURNAL_GROUPS_MAX)
			add_to_record(record, group_of_node(node));
	committer->journaling |= !spool;
	yd_workers_submit(committer->server->workers, &record->job,
			  spool ? YD_JOB_WORKER : yd_sync_place(committer->server));
}

/* Whether a group that has not stalled is in this state, or an earlier one. */
static bool has_unstalled_group(struct yd_committer *committer, enum group_state up_to)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it loses track of the links. */
	yd_list_for_each(node, &committer->groups)
		if (!group_of_node(node)->stalled && group_of_node(node)->state <= up_to)
			return true;
	return false;
}

/* The timer runs fast while a group may yet stall, and otherwise only to touch the records. */
static void set_timer(struct yd_committer *committer)
{
	bool unstalled = has_unstalled_group(committer, GROUP_APPLYING);

	if (yd_list_empty(&committer->groups))
		yd_timer_stop(&committer->timer);
	else if (!yd_timer_is_running(&committer->timer) ||
		 (unstalled && !committer->timer_is_short)) {
		committer->timer_is_short = unstalled;
		yd_timer_start(committer->server->queue, &committer->timer,
			       unstalled ? STALL_MS / 2
					 : (int)(YD_JOURNAL_TOUCH_INTERVAL / 2 / YD_MS));
	}
}

/*
 * Forms groups when every earlier one has ended or stalled. A record starts when no unstalled group
 * is still being checked and the last record is durable, so that many groups share its sync. A
 * spooled group shares no record, so it waits for neither.
 */
static void advance(struct yd_job *job)
{
	struct yd_committer *committer = container_of(job, struct yd_committer, advance);
	bool checking;

	committer->advance_due = false;
	if (!yd_list_empty(&committer->waiting) && !has_unstalled_group(committer, GROUP_APPLYING))
		form_groups(committer);
	checking = has_unstalled_group(committer, GROUP_CHECKING);
	yd_list_for_each(node, &committer->groups) {
		struct yd_commit_group *group = group_of_node(node);

		if (group->state == GROUP_READY &&
		    (spool_of(group) || !(checking || committer->journaling)))
			start_record(committer, group);
	}
	set_timer(committer);
}

/* The work is deferred, so that commits which arrived together share a record. */
void yd_committer_wake(struct yd_committer *committer)
{
	if (committer->advance_due)
		return;
	committer->advance_due = true;
	yd_workers_defer(committer->server->workers, &committer->advance);
}

static void finish_touch(struct yd_job *job)
{
	struct journal_record *record = container_of(job, struct journal_record, touch);

	record->touching = false;
	release_record(record);
}

static void on_timer(struct yd_timer *timer)
{
	struct yd_committer *committer = container_of(timer, struct yd_committer, timer);
	uint64_t now = yd_now();

	yd_list_for_each(node, &committer->groups)
		group_of_node(node)->stalled |=
			now - group_of_node(node)->formed > STALL_MS * YD_MS;
	yd_list_for_each(node, &committer->records) {
		struct journal_record *record = container_of(node, struct journal_record, node);

		if (record->touching || now - record->touched < YD_JOURNAL_TOUCH_INTERVAL / 2)
			continue;
		record->touching = true;
		record->touched = now;
		record->references++;
		record->touch = (struct yd_job){ .run = run_touch, .finish = finish_touch };
		yd_workers_submit(committer->server->workers, &record->touch, YD_JOB_WORKER);
	}
	yd_committer_wake(committer);
}

void yd_committer_submit(struct yd_committer *committer, struct yd_commit *commit)
{
	for (size_t i = 0; i < commit->target_count; i++)
		yd_io_add_commit(commit->targets[i].file, &commit->targets[i].range);
	commit->deferred.session->commits++;
	yd_list_append(&committer->waiting, &commit->job.node);
	yd_committer_wake(committer);
}

int yd_committer_open(struct yd_server *server, const char *path, enum yd_recovery recovery)
{
	struct yd_committer *committer = calloc(1, sizeof(*committer));
	int rc;

	if (!committer)
		return yd_fail_memory();
	committer->server = server;
	committer->durable = server->directory->durability.durable;
	committer->advance.finish = advance;
	yd_list_init(&committer->waiting);
	yd_list_init(&committer->groups);
	yd_list_init(&committer->records);
	yd_timer_init(&committer->timer, on_timer);
	server->committer = committer;
	rc = yd_recover(server->directory, path, recovery);
	return rc ? rc : yd_journal_open(server->directory, &committer->journal);
}

void yd_committer_close(struct yd_committer *committer)
{
	if (!committer)
		return;
	yd_journal_close(committer->journal);
	free(committer);
}
