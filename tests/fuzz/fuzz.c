#include "fuzz.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

void broken(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: %s does not hold; the last error: %s\n", file, line, condition,
		last_error());
	abort();
}

struct input take(struct input *input, size_t most)
{
	struct input taken = { input->bytes, YD_MIN(most, input->length) };

	input->bytes += taken.length;
	input->length -= taken.length;
	return taken;
}

void take_into(struct input *input, void *to, size_t length)
{
	struct input taken = take(input, length);

	memcpy(memset(to, 0, length), taken.bytes, taken.length);
}

uint64_t take_number(struct input *input, size_t size)
{
	uint8_t bytes[8] = { 0 };

	take_into(input, bytes, size);
	return yd_get_le64(bytes);
}

struct input take_piece(struct input *input)
{
	return take(input, take_number(input, 2));
}

uint8_t *copy_bytes(struct input input)
{
	uint8_t *copy = malloc(input.length);

	require(copy);
	return memcpy(copy, input.bytes, input.length);
}

char *copy_text(struct input input)
{
	char *copy = strndup((const char *)input.bytes, input.length);

	require(copy);
	return copy;
}

void require_printable(const char *text)
{
	for (; *text; text++)
		require((uint8_t)*text >= ' ' && *text != 0x7f);
}

/* ---- Files ---- */

static char parent[PATH_MAX], scratch[PATH_MAX + 8];

/* By descriptors, since a tree may be deeper than any path. Its modes may lock its owner out. */
static void remove_tree(int from, const char *name)
{
	struct dirent *entry;
	DIR *directory;

	if (!unlinkat(from, name, 0) || errno == ENOENT)
		return;
	require(!fchmodat(from, name, 0700, 0));
	directory = fdopendir(openat(from, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
	require(directory);
	while ((entry = readdir(directory)))
		if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
			remove_tree(dirfd(directory), entry->d_name);
	closedir(directory);
	require(!unlinkat(from, name, AT_REMOVEDIR));
}

static void remove_parent(void)
{
	remove_tree(AT_FDCWD, parent);
}

const char *fresh_directory(void)
{
	if (!*parent) {
		const char *temporary = getenv("TMPDIR");

		snprintf(parent, sizeof(parent), "%s/yonder-fuzz.XXXXXX",
			 temporary ? temporary : "/var/tmp");
		require(mkdtemp(parent));
		snprintf(scratch, sizeof(scratch), "%s/root", parent);
		atexit(remove_parent);
	}
	remove_tree(AT_FDCWD, scratch);
	require(!mkdir(scratch, 0700));
	return scratch;
}

void put_file(int directory, const char *name, const void *bytes, size_t length)
{
	int fd = openat(directory, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	require(fd >= 0 && write(fd, bytes, length) == (ssize_t)length);
	close(fd);
}

void require_confined(void)
{
	DIR *directory = opendir(parent);
	int count = 0;

	require(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	require(count == 3);
}
