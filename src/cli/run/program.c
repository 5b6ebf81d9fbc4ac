/* Programs that the library cannot get into. */
#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/run/run.h"

#define NATIVE_CLASS (sizeof(void *) == 8 ? ELFCLASS64 : ELFCLASS32)

static bool is_program(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

bool run_find_program(const char *name, char path[PATH_MAX])
{
	const char *list = strchr(name, '/') ? "" : getenv("PATH");

	for (list = list ? list : "/bin:/usr/bin";; list++) {
		int length = (int)strcspn(list, ":");

		if (snprintf(path, PATH_MAX, "%.*s%s%s", length, list, length ? "/" : "", name) <
			    PATH_MAX &&
		    is_program(path))
			return true;
		list += length;
		if (!*list)
			return false;
	}
}

static const char *elf_obstacle(int fd)
{
	ElfW(Ehdr) header;
	ElfW(Phdr) segment;

	if (read(fd, &header, sizeof(header)) != sizeof(header) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return NULL;
	if (header.e_ident[EI_CLASS] != NATIVE_CLASS)
		return "is built for another word size";
	for (size_t i = 0; i < header.e_phnum; i++) {
		off_t offset = (off_t)(header.e_phoff + i * sizeof(segment));

		if (pread(fd, &segment, sizeof(segment), offset) != sizeof(segment) ||
		    segment.p_type == PT_INTERP)
			return NULL;
	}
	return "is statically linked";
}

const char *run_obstacle(const char *path)
{
	const char *obstacle;
	struct stat status;
	int fd;

	if (stat(path, &status))
		return NULL;
	if ((status.st_mode & S_ISUID && status.st_uid != getuid()) ||
	    (status.st_mode & S_ISGID && status.st_gid != getgid()))
		return "is set-user-ID or set-group-ID";
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return NULL;
	obstacle = elf_obstacle(fd);
	close(fd);
	return obstacle;
}
