#include "fault/mixed/copy.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fault/mixed/check.h"
#include "fault/mixed/listing.h"
#include "fault/mixed/local.h"
#include "fault/mixed/quota.h"
#include "fault/mixed/recovery.h"
#include "fault/mixed/schedule.h"
#include "fault/mixed/server.h"
#include "fault/mixed/tree.h"

struct copy {
	struct command command;
	struct tree tree;
	struct change *change;
	bool keeps_source;
};

static struct copy copies[COPIES];

/* The address without a final slash, to which names are added. */
static const char *server_root(void)
{
	return temp_text("yonder://%s", server_address());
}

static void change_names(const struct tree *tree, struct change *change)
{
	for (unsigned name = 0; name < DATA_NAMES; name++)
		if (tree->files[name])
			name_change(name, change, tree->files[name]);
}

static void push(struct copy *copy, const char *option)
{
	const char *const *arguments =
		tree_copy_arguments(&copy->tree, copy->tree.path, server_url(""), option);
	unsigned step = trace_step("%s", command_line(arguments));

	copy->change = change_begin(step);
	change_names(&copy->tree, copy->change);
	command_start(&copy->command, step, arguments, NULL);
}

void copy_start(unsigned index)
{
	tree_make(&copies[index].tree);
	copies[index].keeps_source = false;
	push(&copies[index], one_in(3) ? "--resume" : NULL);
}

void copy_kill(unsigned index)
{
	trace_step("the copy of step %u is killed", copy_step(index));
	assert_sys(kill(copies[index].command.pid, SIGKILL));
}

unsigned copy_step(unsigned index)
{
	return copies[index].command.pid ? copies[index].command.step : 0;
}

int copy_fd(unsigned index)
{
	return copies[index].command.fd;
}

/* A copy reports a target that someone else changes while it is put in place. */
static bool was_contended(const struct copy *copy, unsigned name)
{
	for (const struct version *version = names[name].history.versions; version;
	     version = version->next)
		if (version->change != copy->change && version->change->done > copy->change->start)
			return true;
	return copy->tree.files[name]->in_use;
}

static void judge_failure(const struct copy *copy)
{
	const struct command *command = &copy->command;
	bool explained = local_last_change() > copy->change->start;

	if (command->status == -SIGKILL || server_is_impaired())
		return;
	if (strstr(command->output, "quota")) {
		quota_check_refusal(command->step, copy->tree.bytes);
		return;
	}
	for (unsigned name = 0; name < DATA_NAMES; name++)
		explained |= copy->tree.files[name] && was_contended(copy, name);
	if (!explained)
		violation(command->step, "the copy failed for no reason");
}

void copy_read(unsigned index)
{
	struct copy *copy = &copies[index];

	if (command_read(&copy->command))
		return;
	if (copy->command.status) {
		judge_failure(copy);
	} else {
		change_end(copy->change, MADE);
		for (unsigned name = 0; name < DATA_NAMES; name++)
			inspect_name(copy->command.step, name);
		quota_check_admission(copy->command.step);
	}
	if (!copy->keeps_source)
		tree_remove(&copy->tree);
}

void copies_end(void)
{
	for (unsigned i = 0; i < COPIES; i++)
		command_abandon(&copies[i].command);
}

/* ---- Repeated copies. Their files share lengths, so they are checked without the model. ---- */

static void interrupt_first_copy(struct copy *copy)
{
	fault_set(&(struct fault){ one_in(2) ? FAULT_KILL : FAULT_FAIL,
				   CALL_WRITE | CALL_SYNC | CALL_RENAME, .skip = pick(10),
				   .lasting = true, .error = ENOSPC });
	push(copy, NULL);
	drain();
	fault_clear();
	restart_with(SIGKILL, false);
}

/* Returns false if the quota has no room. */
static bool push_and_compare(const struct tree *tree, const char *option)
{
	struct command command;

	if (!command_run(&command, tree_copy_arguments(tree, tree->path, server_url(""), option))) {
		tree_check_copy(tree, command.step, served_path());
		return true;
	}
	if (!strstr(command.output, "quota"))
		violation(command.step, "the copy failed for no reason");
	quota_check_refusal(command.step, 2 * tree->bytes);
	return false;
}

static void run_check(const struct tree *tree, int status)
{
	struct command command;

	if (command_run(&command,
			tree_copy_arguments(tree, tree->path, server_url(""), "--check")) != status)
		violation(command.step, "--check should exit with %d", status);
}

static unsigned pick_member(const struct tree *tree)
{
	unsigned name = name_pick(false);

	while (!tree->files[name])
		name = (name + 1) % DATA_NAMES;
	return name;
}

/* Leaves the length and the times as they were, so that only the contents or the links differ. */
static void rewrite(const char *path, const struct file *file, unsigned value, bool new_inode)
{
	struct stat before;

	assert_sys(lstat(path, &before));
	if (new_inode)
		assert_sys(unlink(path));
	file_write_at(file, path, value);
	assert_sys(utimensat(AT_FDCWD, path, (struct timespec[]){ before.st_atim, before.st_mtim },
			     AT_SYMLINK_NOFOLLOW));
}

/* Returns whether contents now differ. Otherwise at most a hard link is broken. */
static bool damage_copy(const struct tree *tree)
{
	unsigned name = pick_member(tree), other = pick_member(tree);
	const struct file *file = tree->files[name];
	const char *path = path_in(served_path(), name_texts[name]);

	quota_note_local_change();
	if (file != tree->files[other] && one_in(2)) {
		trace_step("local: link '%s' to '%s'", name_texts[other], name_texts[name]);
		assert_sys(unlink(path));
		assert_sys(link(path_in(served_path(), name_texts[other]), path));
		return true;
	}
	if (file->kind == DATA_FILE && one_in(2)) {
		trace_step("local: rewrite '%s', and keep its times", name_texts[name]);
		rewrite(path, file, value_new(), one_in(2));
		return true;
	}
	trace_step("local: replace '%s' with an equal copy", name_texts[name]);
	rewrite(path, file, tree->values[name], true);
	return false;
}

static void pull_and_compare(const struct tree *tree)
{
	const char *directory = temp_dir();
	struct command command;

	listing_remove_partial_files(); /* which a copy would report, and leave out */
	if (command_run(&command, tree_copy_arguments(tree, server_root(), directory, NULL)))
		violation(command.step, "the copy failed for no reason");
	tree_check_copy(tree, command.step, directory);
	remove_tree(directory);
}

static void repeat(const struct tree *tree, bool interrupted)
{
	if (!push_and_compare(tree, interrupted || one_in(3) ? "--resume" : NULL))
		return;
	if (!tree->earlier) {
		run_check(tree, 0);
		if (damage_copy(tree))
			run_check(tree, 1);
	}
	if (push_and_compare(tree, "--resume"))
		pull_and_compare(tree);
}

/* Takes the tree's files out of the directory and out of the model again. */
static void remove_copies(const struct tree *tree)
{
	struct change *copied = change_begin(trace_steps());

	change_names(tree, copied);
	copied->done = tick();
	if (!clients->connected)
		perform(clients, &(struct request){ OP_CONNECT });
	for (unsigned name = 0; name < DATA_NAMES; name++)
		if (tree->files[name])
			perform(clients, &(struct request){ OP_REMOVE, .name = name });
	for (unsigned name = 0; name < DATA_NAMES; name++)
		if (tree->files[name])
			tree->files[name]->retired = true;
}

void copy_repeatedly(void)
{
	struct copy *copy = copies;
	bool snapshots = one_in(4), interrupted = !snapshots && one_in(2);

	(snapshots ? tree_make_snapshots : tree_make)(&copy->tree);
	copy->keeps_source = true;
	if (interrupted)
		interrupt_first_copy(copy);
	repeat(&copy->tree, interrupted);
	remove_copies(&copy->tree);
	tree_remove(&copy->tree);
}
