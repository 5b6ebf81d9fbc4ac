/*
 * Finds call sites with backtrace(), and their function names in the ELF files. dladdr() is of no
 * use here: it knows only exported functions, and takes a lock that dlopen() holds while a
 * library's constructor calls the device.
 */
#include "soft/debug/check_state.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "soft/verbs/sys.h"

#define MAX_FRAMES 24
#define PROGRAM_PATH "/proc/self/exe"

/* A loaded library or program, found by an address in it. */
struct module {
	uintptr_t address;
	uintptr_t base, start, size; /* start and size cover at least its code */
	const char *path;	     /* empty for the program */
};

static struct soft_call_site unknown = { .library = "?", .function = "" };
static void *sites;
static char program[PATH_MAX];

#if __GLIBC_PREREQ(2, 35)

/*
 * _dl_find_object() takes no lock, which a fork() in another thread could leave held in the child.
 */
static bool find_module(uintptr_t address, struct module *module)
{
	struct dl_find_object found;

	if (_dl_find_object((void *)address, &found) != 0)
		return false;
	module->address = address;
	module->base = found.dlfo_link_map->l_addr;
	module->start = (uintptr_t)found.dlfo_map_start;
	module->size = (uintptr_t)found.dlfo_map_end - module->start;
	module->path = found.dlfo_link_map->l_name;
	return true;
}

#else

static int match_module(struct dl_phdr_info *info, size_t size, void *argument)
{
	struct module *module = argument;

	(void)size;
	for (size_t i = 0; i < info->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
		uintptr_t start = info->dlpi_addr + segment->p_vaddr;

		if (segment->p_type != PT_LOAD || module->address - start >= segment->p_memsz)
			continue;
		module->base = info->dlpi_addr;
		module->start = start;
		module->size = segment->p_memsz;
		module->path = info->dlpi_name;
		return 1;
	}
	return 0;
}

static bool find_module(uintptr_t address, struct module *module)
{
	*module = (struct module){ .address = address };
	return dl_iterate_phdr(match_module, module);
}

#endif

void soft_call_site_prepare(void)
{
	void *frame;

	backtrace(&frame, 1);
	if (readlink(PROGRAM_PATH, program, sizeof(program) - 1) < 0)
		strncpy(program, program_invocation_name, sizeof(program) - 1);
}

/* The address of the innermost call from outside the device's library, or 0. */
static uintptr_t find_caller_address(void)
{
	static struct module device_module;
	void *frames[MAX_FRAMES];
	int count = backtrace(frames, MAX_FRAMES);
	bool in_device = false;

	if (!device_module.size && !find_module((uintptr_t)find_caller_address, &device_module))
		return 0;
	/* A program that has the device linked in statically is its own caller. */
	if (!*device_module.path)
		return device_module.address;
	/* A sanitizer's wrapper of backtrace() comes before the device's frames. */
	for (int i = 0; i < count; i++) {
		uintptr_t address = (uintptr_t)frames[i] - 1;

		if (address - device_module.start < device_module.size)
			in_device = true;
		else if (in_device)
			return address;
	}
	return 0;
}

static int compare_sites(const void *a, const void *b)
{
	const struct soft_call_site *x = a, *y = b;

	if (x->offset != y->offset)
		return x->offset < y->offset ? -1 : 1;
	return strcmp(x->path, y->path);
}

static struct soft_call_site *add_site(const struct soft_call_site *key, bool in_program)
{
	size_t size = strlen(key->path) + 1;
	struct soft_call_site *site = malloc(sizeof(*site) + size);
	const void *node;

	if (!site)
		return &unknown;
	*site = *key;
	site->path = memcpy(site + 1, key->path, size);
	site->library = basename(in_program ? program : site->path);
	node = tsearch(site, &sites, compare_sites);
	if (!node) {
		free(site);
		return &unknown;
	}
	/*
	 * glibc keeps a node's colour in a pointer's low bit, which hides the node from leak
	 * checkers.
	 */
	soft_keep_reachable(node);
	return site;
}

struct soft_call_site *soft_call_site(void)
{
	struct soft_call_site key = { 0 }, **found;
	struct module module;

	if (!find_module(find_caller_address(), &module))
		return &unknown;
	key.path = *module.path ? module.path : PROGRAM_PATH;
	key.offset = module.address - module.base;
	if (module.address == (uintptr_t)find_caller_address)
		key = (struct soft_call_site){ .path = key.path, .function = "" };
	found = tfind(&key, &sites, compare_sites);
	return found ? *found : add_site(&key, !*module.path);
}

static bool read_exactly(int fd, void *buffer, size_t length, uint64_t position)
{
	return soft_sys_pread(fd, buffer, length, position) == (long)length;
}

static bool read_section(int fd, const ElfW(Ehdr) * file, size_t index, ElfW(Shdr) * section)
{
	return index < file->e_shnum && read_exactly(fd, section, sizeof(*section),
						     file->e_shoff + index * sizeof(*section));
}

/* Finds the function that contains the offset. Returns its name's string table index, or 0. */
static uint32_t search_symbols(int fd, const ElfW(Shdr) * table, uintptr_t offset)
{
	ElfW(Sym) symbols[128];

	for (uint64_t done = 0; done < table->sh_size; done += sizeof(symbols)) {
		uint64_t left = table->sh_size - done;
		size_t length = left < sizeof(symbols) ? (size_t)left : sizeof(symbols);

		if (!read_exactly(fd, symbols, length, table->sh_offset + done))
			break;
		for (size_t i = 0; i < length / sizeof(*symbols); i++)
			if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
			    offset - symbols[i].st_value < symbols[i].st_size)
				return symbols[i].st_name;
	}
	return 0;
}

/* The caller frees the result. NULL if the file has no symbol for the offset. */
static char *read_function_name(int fd, uintptr_t offset)
{
	ElfW(Shdr) table, strings;
	ElfW(Ehdr) file;
	char name[256] = "";

	if (!read_exactly(fd, &file, sizeof(file), 0) || memcmp(file.e_ident, ELFMAG, SELFMAG) != 0)
		return NULL;
	for (size_t i = 0; read_section(fd, &file, i, &table); i++) {
		uint32_t name_index;

		if (table.sh_type != SHT_SYMTAB && table.sh_type != SHT_DYNSYM)
			continue;
		name_index = search_symbols(fd, &table, offset);
		if (name_index && read_section(fd, &file, table.sh_link, &strings) &&
		    name_index < strings.sh_size &&
		    soft_sys_pread(fd, name, sizeof(name) - 1, strings.sh_offset + name_index) > 0)
			return strdup(name);
	}
	return NULL;
}

/* Makes system calls directly, since libc's wrappers are cancellation points. */
const char *soft_call_site_function(struct soft_call_site *site)
{
	int fd;

	if (site->function)
		return site->function;
	fd = YD_NEW_FD(
		(int)syscall(SYS_openat, AT_FDCWD, site->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
	if (fd >= 0) {
		site->function = read_function_name(fd, site->offset);
		syscall(SYS_close, fd);
	}
	if (!site->function)
		site->function = "";
	return site->function;
}
