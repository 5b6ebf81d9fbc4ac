/* Temporary directories, strings and files. */
#include <fcntl.h>
#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <unistd.h>

#include "support/internal.h"

/* A directory with config/, kept until the program ends, and test/, emptied after each test. */
#define ROOT_VARIABLE "YONDER_TEST_ROOT"

struct text {
	struct text *next;
	char *chars;
};

static struct text *texts;
static bool in_use;

const char *temp_text(const char *format, ...)
{
	struct text *text = malloc(sizeof(*text));
	va_list arguments;

	assert_non_null(text);
	va_start(arguments, format);
	assert_sys(vasprintf(&text->chars, format, arguments));
	va_end(arguments);
	text->next = texts;
	texts = text;
	return text->chars;
}

static void free_texts(void)
{
	while (texts) {
		struct text *text = texts;

		texts = text->next;
		free(text->chars);
		free(text);
	}
}

static const char *make_directory(const char *parent, const char *prefix)
{
	char *path = (char *)temp_text("%s/%sXXXXXX", parent, prefix);

	if (!mkdtemp(path))
		fail_msg("cannot make a directory in %s: %s", parent, strerror(errno));
	return path;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	if (walk->level > 0)
		remove(path);
	return 0;
}

static void empty_directory(const char *path)
{
	nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static const char *under_root(const char *name)
{
	return temp_text("%s/%s", getenv(ROOT_VARIABLE), name);
}

void temp_init(void)
{
	const char *parent = getenv("TMPDIR");

	/* Unlike /tmp, /var/tmp is on a disk everywhere, and durable flushes need one. */
	setenv(ROOT_VARIABLE, make_directory(parent ? parent : "/var/tmp", "yonder-test."), 1);
	assert_sys(mkdir(under_root("test"), 0700));
	assert_sys(mkdir(under_root("config"), 0700));
	setenv("XDG_CONFIG_HOME", under_root("config"), 1);
}

void temp_release(void)
{
	empty_directory(under_root("test"));
	free_texts();
	in_use = false;
}

bool temp_in_use(void)
{
	return in_use;
}

void temp_exit(void)
{
	empty_directory(under_root(""));
	rmdir(under_root(""));
	free_texts();
}

const char *temp_dir(void)
{
	in_use = true;
	return make_directory(under_root("test"), "");
}

void write_file(const char *path, const void *data, size_t length)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (fd < 0 || write(fd, data, length) != (ssize_t)length)
		fail_msg("cannot write %s: %s", path, strerror(errno));
	assert_sys(close(fd));
}

void *read_file(const char *path, size_t *length)
{
	FILE *file = fopen(path, "re");
	char chunk[65536], *data;
	size_t size, got;
	FILE *memory;

	if (!file)
		fail_msg("cannot read %s: %s", path, strerror(errno));
	memory = open_memstream(&data, &size);
	assert_non_null(memory);
	while ((got = fread(chunk, 1, sizeof(chunk), file)) > 0)
		assert_int_equal(fwrite(chunk, 1, got, memory), got);
	assert_false(ferror(file));
	fclose(file);
	assert_sys(fclose(memory));
	if (length)
		*length = size;
	return data;
}

static void write_text(const char *path, const char *text)
{
	write_file(path, text, strlen(text));
}

/* Keeps the user's ids, and gains the right to mount. */
static void enter_user_namespace(void)
{
	uid_t user = geteuid();
	gid_t group = getegid();

	assert_sys(unshare(CLONE_NEWUSER));
	write_text("/proc/self/setgroups", "deny");
	write_text("/proc/self/uid_map", temp_text("%u %u 1", user, user));
	write_text("/proc/self/gid_map", temp_text("%u %u 1", group, group));
}

void mount_small_disk(const char *directory, size_t size)
{
	if (geteuid() != 0)
		enter_user_namespace();
	assert_sys(unshare(CLONE_NEWNS));
	assert_sys(mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL));
	assert_sys(mount("small", directory, "tmpfs", 0, temp_text("size=%zu,mode=0700", size)));
}
