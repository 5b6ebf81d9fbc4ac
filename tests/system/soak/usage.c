#include "usage.h"

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static uint64_t count_entries(const char *path)
{
	DIR *directory = opendir(path);
	uint64_t count = 0;

	assert_non_null(directory);
	for (const struct dirent *entry; (entry = readdir(directory));)
		count += entry->d_name[0] != '.';
	closedir(directory);
	return count;
}

enum statm_field { MAPPED, RESIDENT, SHARED };

static uint64_t statm_bytes(enum statm_field field)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char line[128], *at = line;

	assert_non_null(file);
	assert_non_null(fgets(line, sizeof(line), file));
	fclose(file);
	for (unsigned i = 0; i < field; i++)
		at += strcspn(at, " ") + 1;
	return strtoull(at, NULL, 10) * (unsigned)getpagesize();
}

struct usage own_usage(void)
{
	struct mallinfo2 heap = mallinfo2();
	struct timespec cpu;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
	return (struct usage){
		.descriptors = count_entries("/proc/self/fd"),
		.threads = count_entries("/proc/self/task"),
		.address_space = statm_bytes(MAPPED),
		.resident = statm_bytes(RESIDENT),
		.shared = statm_bytes(SHARED),
		.heap = heap.uordblks + heap.hblkhd,
		.arenas = heap.arena + heap.hblkhd,
		.cpu_us = (uint64_t)(cpu.tv_sec * 1000000 + cpu.tv_nsec / 1000),
	};
}

void raise_file_limit(void)
{
	struct rlimit limit;

	assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = limit.rlim_max;
	assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
}

void pause_us(uint64_t microseconds)
{
	usleep((useconds_t)microseconds);
}

uint64_t setting(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);

	return text && *text ? strtoull(text, NULL, 10) : otherwise;
}

static void serve(struct peer *test, const void *directory)
{
	char address[YD_ADDRESS_MAX];
	struct yd_server *server;

	raise_file_limit();
	mallopt(M_ARENA_MAX, 1); /* as `yonder serve` does */
	setenv("YONDER_LINK", "auto", 1);
	assert_ok(yd_server_start(
		listen_address(),
		YD_OPTIONS(yd_server_options, .directory = directory, .timeout_ms = WAIT_LIMIT_MS),
		&server));
	assert_ok(yd_server_address(server, address));
	peer_send_text(test, address);
	for (char ask; read(STDIN_FILENO, &ask, 1) == 1 && ask;) {
		struct usage usage = own_usage();

		peer_send(test, &usage, sizeof(usage));
	}
	assert_ok(yd_server_stop(server));
}

struct measured_server measured_server_start(void)
{
	struct measured_server server = { 0 };

	snprintf(server.directory, sizeof(server.directory), "%s", temp_dir());
	server.peer = peer_start(serve, server.directory, sizeof(server.directory));
	snprintf(server.address, sizeof(server.address), "%s", peer_recv_text(server.peer));
	return server;
}

struct usage server_usage(const struct measured_server *server)
{
	struct usage usage;

	peer_send(server->peer, &(char){ 1 }, 1);
	peer_recv(server->peer, &usage, sizeof(usage));
	return usage;
}

void measured_server_stop(const struct measured_server *server)
{
	peer_send(server->peer, &(char){ 0 }, 1);
	peer_join(server->peer);
}
