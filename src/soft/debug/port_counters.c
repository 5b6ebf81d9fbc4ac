/* Counts each port's bytes and packets, as an adapter's would be. */
#include "soft/debug/port_counters.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "soft/link.h"
#include "soft/verbs/gid.h"
#include "soft/verbs/requester.h"

/* The port's MTU. */
#define PACKET_BYTES 4096

const struct soft_port_counter_file soft_port_counter_files[] = {
	{ "port_xmit_data", SOFT_SENT_BYTES, 4 },
	{ "port_rcv_data", SOFT_RECEIVED_BYTES, 4 },
	{ "port_xmit_packets", SOFT_SENT_PACKETS, 1 },
	{ "port_rcv_packets", SOFT_RECEIVED_PACKETS, 1 },
	{ "unicast_xmit_packets", SOFT_SENT_PACKETS, 1 },
	{ "unicast_rcv_packets", SOFT_RECEIVED_PACKETS, 1 },
	{ "link_downed", SOFT_LINK_DOWNS, 1 },
	{ .name = "multicast_xmit_packets" },
	{ .name = "multicast_rcv_packets" },
	{ .name = "excessive_buffer_overrun_errors" },
	{ .name = "link_error_recovery" },
	{ .name = "local_link_integrity_errors" },
	{ .name = "port_rcv_constraint_errors" },
	{ .name = "port_rcv_errors" },
	{ .name = "port_rcv_remote_physical_errors" },
	{ .name = "port_rcv_switch_relay_errors" },
	{ .name = "port_xmit_constraint_errors" },
	{ .name = "port_xmit_discards" },
	{ .name = "port_xmit_wait" },
	{ .name = "symbol_error" },
	{ .name = "VL15_dropped" },
	{ 0 },
};

static _Atomic uint64_t *_Atomic counts;
static _Atomic size_t counts_size;

int soft_port_counters_map(const char *root)
{
	void *memory = MAP_FAILED;
	char path[PATH_MAX];
	struct stat status;
	int fd, rc;

	if (counts)
		return 0;
	if (snprintf(path, sizeof(path), "%s/" SOFT_PORT_COUNTS_FILE, root) >= PATH_MAX)
		return -ENAMETOOLONG;
	fd = YD_NEW_FD(open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW));
	if (fd < 0)
		return yd_errno();
	if (fstat(fd, &status) == 0)
		memory = mmap(NULL, (size_t)status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			      0);
	rc = memory == MAP_FAILED ? yd_errno() : 0;
	close(fd);
	if (memory != MAP_FAILED) {
		counts_size = (size_t)status.st_size;
		counts = memory;
	}
	return rc;
}

void soft_port_counters_start(const char *root)
{
	int rc = soft_port_counters_map(root);

	if (rc == -EACCES)
		soft_debug_log("the counters of --sysfs leave out this process, which started as "
			       "another user than the launcher");
	if (rc || counts_size != soft_settings.device_count * SOFT_PORT_COUNTS_SIZE)
		return;
	soft_for_each_device(device)
		device->counts = counts + (size_t)device->index * SOFT_PORT_COUNTS;
	soft_debug_enable(SOFT_DEBUG_PORT_COUNTERS);
}

static void add(const struct soft_device *device, enum soft_port_count which, uint64_t amount)
{
	if (device->counts && amount)
		atomic_fetch_add_explicit(&device->counts[which], amount, memory_order_relaxed);
}

static void count_message(const struct soft_device *device, bool sent, uint32_t length)
{
	add(device, sent ? SOFT_SENT_BYTES : SOFT_RECEIVED_BYTES, length);
	add(device, sent ? SOFT_SENT_PACKETS : SOFT_RECEIVED_PACKETS,
	    length ? (length - 1) / PACKET_BYTES + 1 : 1);
}

/* Counts a request and, if it fetches data, its response, as one end sees them. */
static void count_exchange(const struct soft_device *device, bool requester, unsigned opcode,
			   uint32_t length)
{
	count_message(device, requester, opcode == IBV_WR_RDMA_READ ? 0 : length);
	if (soft_is_rd_atomic(opcode))
		count_message(device, !requester, length);
}

void soft_port_count_request(const struct soft_qp *qp, const struct soft_send_wqe *request)
{
	if (request->flags & SOFT_SEND_LOCAL)
		return;
	count_exchange(soft_qp_device(qp), true, request->opcode, request->length);
	/* On shm the responder is on this host, and may never see the request. */
	if (soft_is_one_sided(request->opcode) && qp->link && qp->link->ops->kind == SOFT_LINK_SHM)
		count_exchange(soft_device_at(&qp->link->peer), false, request->opcode,
			       request->length);
}

void soft_port_count_served(const struct soft_qp *qp, unsigned opcode, uint32_t length)
{
	if (qp)
		count_exchange(soft_qp_device(qp), false, opcode, length);
}

void soft_port_count_receive(const struct soft_qp *qp, const struct ibv_wc *completion)
{
	uint32_t header = completion->wc_flags & IBV_WC_GRH ? sizeof(struct ibv_grh) : 0;

	count_message(soft_qp_device(qp), false, completion->byte_len - header);
}

void soft_port_count_link_down(const struct soft_device *device)
{
	add(device, SOFT_LINK_DOWNS, 1);
}
