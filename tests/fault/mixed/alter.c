#include "fault/mixed/alter.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fault/mixed/check.h"
#include "fault/mixed/quota.h"
#include "fault/mixed/recovery.h"
#include "fault/mixed/schedule.h"
#include "fault/mixed/server.h"

#define GROWTH_MAX (1 << 20)

#define for_each_handle(each, client) \
	for (struct handle *each = (client)->handles; each < (client)->handles + SLOTS; each++)

enum locked { UNLOCKED, MAYBE_LOCKED, LOCKED };

static const char *path_of(unsigned name)
{
	return path_in(served_path(), name_texts[name]);
}

void alteration_choose(struct alteration *alteration, struct client *client, unsigned name)
{
	struct request *request = &alteration->request;
	unsigned step = trace_step("the test reads the names"), choice = pick(6);
	const struct file *file;

	*alteration = (struct alteration){ client,
					   { OP_RENAME, .verdict = &alteration->verdict },
					   .name = name,
					   .new_name = name_pick(false) };
	for (unsigned each = 0; each < NAMES; each++)
		alteration->before[each] = inspect_name(step, each);
	alteration->change = change_begin(step);
	file = alteration->before[name];
	snprintf(request->path, sizeof(request->path), "%s",
		 choice ? name_texts[name] : SUBDIRECTORY);
	if (!choice) {
		request->operation = OP_REMOVE_TREE;
	} else if (choice < 3 && file && file->kind == DATA_FILE) {
		request->operation = OP_RESIZE;
		request->length = file->length + 1 + pick(GROWTH_MAX);
		quota_note_extra(request->length - file->length);
	} else {
		snprintf(request->new_path, sizeof(request->new_path), "%s",
			 name_texts[alteration->new_name]);
		request->forced = !one_in(4);
	}
}

/* By another client. A lock that was taken through another name, or lost, may or may not count. */
static enum locked is_locked(const struct alteration *alteration, unsigned name)
{
	const struct file *file = alteration->before[name];
	enum locked locked = file && file->lock.wanted == NEVER ? MAYBE_LOCKED : UNLOCKED;

	for_each_client(client)
		for_each_handle(handle, client) {
			if (client == alteration->client || !handle->lock || handle->file != file)
				continue;
			if (handle->name == name && !server_is_impaired())
				return LOCKED;
			locked = MAYBE_LOCKED;
		}
	return locked;
}

static void check_outcome(const struct verdict *verdict, bool changed, bool justified)
{
	if (changed ? verdict->refused : !verdict->rc)
		violation(verdict->step, "the result is %s, and the disk says otherwise",
			  result_name(verdict->rc));
	if (!justified && !(verdict->rc && server_is_impaired()))
		violation(verdict->step, "the result should not be %s", result_name(verdict->rc));
}

/* ---- Renames ---- */

static bool may_rename_give(const struct alteration *alteration, int rc)
{
	const struct file *file = alteration->before[alteration->name];
	const struct file *target = alteration->before[alteration->new_name];
	bool forced = alteration->request.forced;
	enum locked source_lock = is_locked(alteration, alteration->name);
	enum locked target_lock = forced ? is_locked(alteration, alteration->new_name) : UNLOCKED;

	if (rc == -EBUSY)
		return source_lock || target_lock;
	if (!file)
		return rc == -ENOENT;
	if (alteration->name == alteration->new_name || (forced && file == target))
		return rc == -EINVAL;
	if (target && !forced)
		return rc == -EEXIST;
	return !rc && source_lock != LOCKED && target_lock != LOCKED;
}

/* check_all() finds a rename that changed only one of its names. */
static void check_rename(const struct alteration *alteration)
{
	const struct verdict *verdict = &alteration->verdict;
	const struct file *file = alteration->before[alteration->name];
	bool moved = file && !file_at(verdict->step, path_of(alteration->name));

	check_outcome(verdict, moved, may_rename_give(alteration, verdict->rc));
	if (!moved)
		return;
	name_change(alteration->name, alteration->change, NULL);
	name_change(alteration->new_name, alteration->change, file);
	for_each_client(client)
		for_each_handle(handle, client)
			if (handle->name == alteration->name)
				handle->name = alteration->new_name;
}

/* ---- Removals ---- */

static void check_removal(const struct alteration *alteration)
{
	const struct verdict *verdict = &alteration->verdict;
	const char *directory = path_in(served_path(), SUBDIRECTORY);
	bool gone = !mkdir(directory, 0755), kept = false;

	for (unsigned name = 0; name < NAMES; name++) {
		enum locked locked = is_locked(alteration, name);
		bool stays;

		if (!strchr(name_texts[name], '/') || !alteration->before[name])
			continue;
		stays = file_at(verdict->step, path_of(name));
		if (stays ? !locked && !server_is_impaired() : locked == LOCKED)
			violation(verdict->step, "'%s' %s", name_texts[name],
				  stays ? "stays, and is not locked" : "is gone, and was locked");
		if (!stays)
			name_change(name, alteration->change, NULL);
		kept |= stays;
	}
	if (verdict->rc ? !server_is_impaired() && !(kept && verdict->rc == -EBUSY) : !gone)
		violation(verdict->step, "the result should not be %s", result_name(verdict->rc));
}

/* ---- Resizes. The model tells files by their lengths, so each growth is undone. ---- */

static bool has_grown(const struct alteration *alteration, const struct file *file)
{
	size_t length;
	uint8_t *bytes = read_file(path_of(alteration->name), &length);
	bool grown = length == alteration->request.length &&
		     pattern_equals(bytes + file->length, 0, length - file->length, 0);

	free(bytes);
	if (!grown && length != file->length)
		violation(alteration->verdict.step, "file %u has %zu bytes, or new ones are not 0",
			  file->number, length);
	return grown;
}

static void expect_shrink(struct alteration *alteration, int wanted)
{
	if (perform(alteration->client, &alteration->request) != wanted)
		violation(alteration->verdict.step, "the result should be %s", result_name(wanted));
}

static void shrink(struct alteration *alteration, const struct file *file)
{
	int64_t deadline = now_ms() + DEADLINE_MS;
	bool is_open = false;

	for_each_client(client)
		for_each_handle(handle, client)
			is_open |= handle->file == file;
	alteration->request.length = file->length;
	expect_shrink(alteration, -EINVAL);
	alteration->request.forced = true;
	if (is_open)
		expect_shrink(alteration, -EBUSY);
	disconnect_all();
	perform(alteration->client, &(struct request){ OP_CONNECT });
	/* Nothing tells when the server has closed the files of clients that have left. */
	while (perform(alteration->client, &alteration->request))
		if (alteration->verdict.rc != -EBUSY || now_ms() > deadline)
			violation(alteration->verdict.step, "the file does not shrink");
}

/* Recovery must accept whichever length the file has. */
static void recover_and_truncate(const struct alteration *alteration, const struct file *file)
{
	if (!server_start(NULL))
		violation(server.step, "the server does not start");
	server_stop(SIGTERM);
	has_grown(alteration, file);
	assert_sys(truncate(path_of(alteration->name), (off_t)file->length));
}

static void check_resize(struct alteration *alteration)
{
	const struct verdict *verdict = &alteration->verdict;
	const struct file *file = alteration->before[alteration->name];
	bool grown = has_grown(alteration, file);

	check_outcome(verdict, grown, !verdict->rc || verdict->rc == -EDQUOT);
	if (server_is_impaired())
		recover_and_truncate(alteration, file);
	else if (grown)
		shrink(alteration, file);
	else
		quota_check_refusal(verdict->step, 0);
}

void alteration_check(struct alteration *alteration)
{
	if (server_is_impaired() && server.pid)
		server_stop(SIGKILL);
	if (alteration->request.operation == OP_RENAME)
		check_rename(alteration);
	else if (alteration->request.operation == OP_RESIZE)
		check_resize(alteration);
	else
		check_removal(alteration);
	change_end(alteration->change, MADE);
	if (server_is_impaired())
		restart_with(SIGKILL, false);
}
