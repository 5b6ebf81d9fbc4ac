/*
 * The preload's set-up, and its hints at why a connection failed. Set-up waits for the first RDMA
 * call, because shells and compilers load this library too.
 */
#include <errno.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "preload/preload.h"
#include "soft/debug/check.h"
#include "soft/debug/debug.h"
#include "soft/debug/port_counters.h"
#include "soft/debug/variables.h"
#include "soft/settings.h"
#include "soft/verbs/device.h"

/* ---- Hints at a refused connection: the peer may be another user, or on another link ---- */

/* The kernel's tables can be long, and a program may be refused without end. */
#define SEARCHES_MAX 16
#define LINE_SIZE 512
/* How /proc/net/unix shows a listening SOCK_SEQPACKET socket, and the name of a shm listener. */
#define UNIX_LISTENER " 00010000 0005 "
#define SHM_NAME " @yonder/"

/* Listeners of another --network are other jobs', and meant to be out of reach. */
static bool is_shm_listener(const char *line, uint16_t port, unsigned long *user)
{
	const char *name = strstr(line, SHM_NAME), *colon = strrchr(line, ':');
	size_t length = strlen(soft_settings.network);
	char *network;

	if (!name || !strstr(line, UNIX_LISTENER) || !colon || colon < name ||
	    strtoul(colon + 1, NULL, 10) != port)
		return false;
	*user = strtoul(name + strlen(SHM_NAME), &network, 10);
	return *network++ == '/' && strncmp(network, soft_settings.network, length) == 0 &&
	       network[length] == '/';
}

static bool find_shm_listener(uint16_t port, unsigned long *user)
{
	FILE *table = YD_AVOID_STDIO(fopen("/proc/net/unix", "re"));
	char line[LINE_SIZE];
	bool found = false;

	if (!table)
		return false;
	while (!found && fgets(line, sizeof(line), table))
		found = is_shm_listener(line, port, user);
	(void)fclose(table);
	return found;
}

/* A line has the local ADDRESS:PORT, then the remote one, which for a listener is all zeros. */
static bool has_tcp_listener(const char *path, uint16_t port)
{
	FILE *table = YD_AVOID_STDIO(fopen(path, "re"));
	char line[LINE_SIZE], local[16], state[16];
	bool found = false;

	if (!table)
		return false;
	(void)snprintf(local, sizeof(local), ":%04X 00000000", port);
	(void)snprintf(state, sizeof(state), ":0000 %02X ", TCP_LISTEN);
	while (!found && fgets(line, sizeof(line), table))
		found = strstr(line, local) && strstr(line, state);
	(void)fclose(table);
	return found;
}

/* Returns whether it found a likely cause. */
static bool hint_local_listener(const char *address, uint16_t port)
{
	unsigned long user;
	bool on_shm = find_shm_listener(port, &user);

	if (on_shm && user != geteuid())
		soft_debug_log(
			"%s refused the connection: user %lu listens on that port, and shared "
			"memory reaches only one's own user; add --link auto at both ends",
			address, user);
	else if (on_shm && !(soft_settings.links & SOFT_LINK_SHM))
		soft_debug_log(
			"%s refused the connection: that port's listener is on shared memory, "
			"and only TCP is on here; add --link auto at both ends",
			address);
	else if (!(soft_settings.links & SOFT_LINK_TCP) &&
		 (has_tcp_listener("/proc/net/tcp", port) ||
		  has_tcp_listener("/proc/net/tcp6", port)))
		soft_debug_log(
			"%s refused the connection: that port has a listener on TCP, and only "
			"shared memory is on here; if that is the peer, add --link auto",
			address);
	else
		return false;
	return true;
}

/* Prints the likely cause, at most once in a process. */
static void hint_refused(const union yd_address *peer)
{
	static atomic_uint searches;
	char address[YD_ADDRESS_TEXT_MAX];

	if (searches >= SEARCHES_MAX)
		return;
	searches++;
	yd_address_format(peer, address);
	if (yd_address_is_local(peer)) {
		if (hint_local_listener(address, yd_address_port(peer)))
			searches = SEARCHES_MAX;
	} else if (soft_checking()) {
		soft_debug_log("%s refused the connection; if a program listens there, it needs "
			       "--link auto or --link tcp",
			       address);
		searches = SEARCHES_MAX;
	}
}

/* ---- Other hints, each printed once ---- */

static void hint_out_of_reach(const union yd_address *address)
{
	static atomic_flag printed = ATOMIC_FLAG_INIT;
	char text[YD_ADDRESS_TEXT_MAX];

	if (atomic_flag_test_and_set(&printed))
		return;
	soft_debug_log(
		"%s is on another host, and only shared memory is on; add --link auto at both ends",
		yd_address_format(address, text));
}

static void hint_no_device_on_loopback(void)
{
	static atomic_flag printed = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&printed))
		soft_debug_log("an id that is bound to loopback has no device, as with an adapter; "
			       "if the program needs one there, add --address 127.0.0.1");
}

static void hint_out_of_descriptors(void)
{
	static atomic_flag printed = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&printed))
		soft_debug_log(
			"out of file descriptors, of which each connection takes one; raise ulimit -n");
}

/* ---- Set-up ---- */

static atomic_bool started;

static void start(void)
{
	const char *sysfs = getenv(SOFT_SYSFS_VARIABLE);

	if (soft_settings_from_environment()) {
		soft_debug_log("%s", yd_error_text());
		return;
	}
	if (soft_debug_start())
		return;
	if (sysfs)
		soft_port_counters_start(sysfs);
	soft_settings.out_of_reach = hint_out_of_reach;
	soft_settings.refused = hint_refused;
	soft_settings.no_device_on_loopback = hint_no_device_on_loopback;
	soft_settings.out_of_descriptors = hint_out_of_descriptors;
	soft_for_each_device(device) {
		struct ibv_device *verbs = &device->first.verbs;

		snprintf(verbs->ibdev_path, sizeof(verbs->ibdev_path), "/sys/class/infiniband/%s",
			 verbs->name);
		snprintf(verbs->dev_path, sizeof(verbs->dev_path), "/sys/class/infiniband_verbs/%s",
			 verbs->dev_name);
	}
	started = true;
}

bool preload_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	/* Not in start(): a constructor may call us while it holds the loader's lock. */
	preload_open_rdma_core();
	pthread_once(&once, start);
	if (!started)
		errno = EINVAL;
	return started;
}

bool preload_has_started(void)
{
	return started;
}
