#include "fault/mixed/quota.h"

#include <ftw.h>

#include "base/util.h"
#include "fault/mixed/server.h"

/* More than the headers of the largest commit, and the names of its files. */
#define JOURNAL_OVERHEAD (64 << 10)

struct usage {
	size_t all, partial;
	ino_t inodes[64];
	unsigned inode_count;
};

static struct usage usage;
static size_t transient; /* the most that journals, and files outside the model, may take */
static bool may_be_exceeded;

static int add_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	if (type == FTW_D)
		return strcmp(path + walk->base, ".yonder") ? FTW_CONTINUE : FTW_SKIP_SUBTREE;
	if (type == FTW_NS)
		return FTW_CONTINUE;
	for (unsigned i = 0; i < usage.inode_count; i++)
		if (usage.inodes[i] == status->st_ino)
			return FTW_CONTINUE;
	assert_true(usage.inode_count < ARRAY_LEN(usage.inodes));
	usage.inodes[usage.inode_count++] = status->st_ino;
	usage.all += (size_t)status->st_size;
	if (path[walk->base] == '.')
		usage.partial += (size_t)status->st_size;
	return FTW_CONTINUE;
}

void quota_measure(void)
{
	usage = (struct usage){ 0 };
	assert_sys(nftw(served_path(), add_entry, 8, FTW_PHYS | FTW_ACTIONRETVAL));
}

void quota_reset(void)
{
	quota_measure();
	transient = 0;
	may_be_exceeded = usage.all > QUOTA;
}

void quota_note_local_change(void)
{
	may_be_exceeded = true;
}

void quota_note_commit(size_t size)
{
	if (size >= LARGE_COMMIT)
		transient += size + JOURNAL_OVERHEAD;
}

void quota_note_extra(size_t size)
{
	transient += size;
}

void quota_check_admission(unsigned step)
{
	const struct file *certain[NAMES];
	size_t least = 0;

	for (unsigned name = 0; name < NAMES; name++) {
		unsigned first = 0;

		certain[name] = name_certain(name);
		while (certain[first] != certain[name])
			first++;
		if (certain[name] && first == name)
			least += certain[name]->length;
	}
	if (least > QUOTA && !may_be_exceeded)
		violation(step, "files take %zu bytes of a quota of %d", least, QUOTA);
}

void quota_check_refusal(unsigned step, size_t extra)
{
	size_t most = usage.partial + transient + extra;

	for_each_file(file)
		most += file->length;
	if (most <= QUOTA)
		violation(step, "refused, with at most %zu bytes wanted of a quota of %d", most,
			  QUOTA);
}

static bool create(const char *name, size_t length)
{
	struct command command;

	if (!command_run(&command, ARGUMENTS("create", server_url(name), temp_text("%zu", length))))
		return true;
	if (!strstr(command.output, "quota"))
		violation(command.step, "the creation failed, and not for the quota");
	return false;
}

void quota_check_exactly(void)
{
	int64_t deadline = now_ms() + DEADLINE_MS / 10;
	struct command command;

	quota_measure();
	if (usage.all >= QUOTA)
		return;
	/* Nothing tells when the server has closed the removed files of clients that have left. */
	for (unsigned tries = 0; !create("rest", QUOTA - usage.all); tries++)
		if (tries > 10 && now_ms() > deadline)
			violation(trace_steps(), "refused, while files take only %zu bytes",
				  usage.all);
	if (!may_be_exceeded && create("excess", 1))
		violation(trace_steps(), "the quota was full before this");
	if (command_run(&command, ARGUMENTS("rm", server_url("rest"))))
		violation(command.step, "the removal failed");
	/* The server may not have closed that file yet. */
	transient = QUOTA - usage.all;
}
