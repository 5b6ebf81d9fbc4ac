/* Follows an adapter from the bus to its driver, its device file and rdma-core's provider. */
#include "cli/doctor/absent.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"

#define TOPIC "adapter"
#define DEVICES "/sys/class/infiniband"
#define NODES "/dev/infiniband"

/* Whether the first line of the file is text. */
static bool file_says(const char *folder, const char *name, const char *text)
{
	char path[PATH_MAX], line[IBV_SYSFS_NAME_MAX + 1] = "";
	FILE *file;
	bool read;

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	file = fopen(path, "re");
	if (!file)
		return false;
	read = fgets(line, sizeof(line), file);
	fclose(file);
	line[strcspn(line, "\n")] = '\0';
	return read && strcmp(line, text) == 0;
}

static glob_t find(const char *pattern)
{
	glob_t found = { 0 };

	if (glob(pattern, 0, NULL, &found))
		found.gl_pathc = 0;
	return found;
}

static bool find_node(const char *name, char node[PATH_MAX])
{
	glob_t folders = find(DEVICES "_verbs/uverbs*");

	*node = '\0';
	for (size_t i = 0; i < folders.gl_pathc; i++)
		if (file_says(folders.gl_pathv[i], "ibdev", name))
			snprintf(node, PATH_MAX, NODES "/%s", basename(folders.gl_pathv[i]));
	globfree(&folders);
	return *node;
}

/* Returns whether the device file is at fault. */
static bool blame_node(const char *user, const char *node, const char *module)
{
	if (access(node, R_OK | W_OK) == 0)
		return false;
	if (errno == ENOENT) {
		doctor_say(DOCTOR_WARN, TOPIC, "%s needs %s, which is missing", user, node);
		doctor_cure("modprobe %s; give a container --device " NODES, module);
	} else {
		doctor_say(DOCTOR_WARN, TOPIC, "%s needs %s: %m", user, node);
		doctor_cure("chmod 666 %s, as the udev rules of the package rdma-core do", node);
	}
	return true;
}

static bool blame_kernel(const char *name)
{
	char node[PATH_MAX];

	if (find_node(name, node))
		return blame_node(name, node, "ib_uverbs");
	doctor_say(DOCTOR_WARN, TOPIC, "the kernel does not offer %s to programs", name);
	doctor_cure("modprobe ib_uverbs");
	return true;
}

void doctor_explain_unopened(const char *name, int error)
{
	if (blame_kernel(name))
		return;
	doctor_say(DOCTOR_WARN, TOPIC, "cannot open %s: %s", name, strerror(error));
	doctor_cure("see dmesg; give a container --device " NODES);
}

bool doctor_check_connection_manager(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	int error = errno;

	if (channel) {
		rdma_destroy_event_channel(channel);
		return true;
	}
	if (!blame_node("connecting", NODES "/rdma_cm", "rdma_ucm")) {
		doctor_say(DOCTOR_WARN, TOPIC, "cannot open the connection manager: %s",
			   strerror(error));
		doctor_cure("modprobe rdma_ucm; give a container --device " NODES);
	}
	return false;
}

static bool is_listed(struct ibv_device **listed, const char *name)
{
	for (; listed && *listed; listed++)
		if (strcmp((*listed)->name, name) == 0)
			return true;
	return false;
}

/* Other makers' Ethernet cards cannot be told from those without RDMA. */
static bool is_adapter(const char *card)
{
	return file_says(card, "class", "0x020700") || file_says(card, "class", "0x0c0600") ||
	       (file_says(card, "class", "0x020000") && file_says(card, "vendor", "0x15b3"));
}

static bool explain_cards(void)
{
	glob_t cards = find("/sys/bus/pci/devices/*");
	bool any = false;

	for (size_t i = 0; i < cards.gl_pathc; i++) {
		if (!is_adapter(cards.gl_pathv[i]))
			continue;
		doctor_say(DOCTOR_WARN, TOPIC, "the card at PCI %s has no RDMA driver loaded",
			   basename(cards.gl_pathv[i]));
		doctor_cure("modprobe its driver, such as mlx5_ib; the package rdma-core does so");
		any = true;
	}
	globfree(&cards);
	return any;
}

bool doctor_explain_unlisted(struct ibv_device **listed)
{
	glob_t devices = find(DEVICES "/*");
	bool any = devices.gl_pathc == 0 && explain_cards();

	for (size_t i = 0; i < devices.gl_pathc; i++) {
		const char *name = basename(devices.gl_pathv[i]);

		if (is_listed(listed, name))
			continue;
		any = true;
		if (blame_kernel(name))
			continue;
		doctor_say(DOCTOR_WARN, TOPIC, "libibverbs has no provider for %s", name);
		doctor_cure("install the package ibverbs-providers, or the maker's own");
	}
	globfree(&devices);
	return any;
}

bool doctor_kernel_has_rdma(void)
{
	return access(DEVICES, F_OK) == 0;
}
