#include "cli/cp/probe.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/address.h"
#include "base/clock.h"
#include "base/fd.h"

/* The socket, or -1 if the connection failed at once. */
static int begin_connect(const union yd_address *to)
{
	int fd = socket(to->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || connect(fd, &to->any, sizeof(*to)) == 0 || errno == EINPROGRESS)
		return fd;
	yd_close(fd);
	return -1;
}

bool cp_port_is_reachable(const char *address, int timeout_ms)
{
	struct yd_address_list list;
	struct pollfd attempts[YD_ADDRESS_LIST_MAX];
	bool reached = false;
	size_t pending = 0;
	uint64_t deadline;

	if (yd_address_resolve(address, 0, &list))
		return false;
	for (size_t i = 0; i < list.count; i++) {
		attempts[i] = (struct pollfd){ begin_connect(&list.entries[i]), POLLOUT, 0 };
		pending += attempts[i].fd >= 0;
	}
	deadline = yd_deadline(timeout_ms);
	while (!reached && pending && poll(attempts, list.count, yd_ms_until(deadline)) > 0) {
		for (size_t i = 0; i < list.count; i++) {
			if (!attempts[i].revents)
				continue;
			reached |= !(attempts[i].revents & (POLLERR | POLLHUP));
			yd_close(attempts[i].fd);
			attempts[i].fd = -1;
			pending--;
		}
	}
	for (size_t i = 0; i < list.count; i++)
		yd_close(attempts[i].fd);
	return reached;
}
