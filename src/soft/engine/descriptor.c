#include "soft/engine/descriptor.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/select.h>

#include "base/error.h"
#include "base/util.h"
#include "soft/engine/sys.h"
#include "soft/settings.h"

/* The device leaves the program the numbers from here up to the last that select() can watch. */
#define SPARED_FROM (FD_SETSIZE / 2)

static bool double_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur >= limit.rlim_max)
		return false;
	limit.rlim_cur = YD_MIN(2 * YD_MAX(limit.rlim_cur, FD_SETSIZE), limit.rlim_max);
	return !setrlimit(RLIMIT_NOFILE, &limit);
}

static int lift(int fd)
{
	int high = fcntl(fd, F_DUPFD_CLOEXEC, FD_SETSIZE);

	if (high < 0 && double_limit())
		high = fcntl(fd, F_DUPFD_CLOEXEC, FD_SETSIZE);
	if (high < 0)
		return fd;
	syscall(SYS_close, fd);
	return high;
}

void soft_descriptor_shortage(void)
{
	if (soft_settings.out_of_descriptors)
		soft_settings.out_of_descriptors();
}

int soft_descriptor_adopt(int fd)
{
	int rc = fd < 0 ? yd_errno() : fd;

	if (rc == -EMFILE)
		soft_descriptor_shortage();
	return soft_settings.spare_descriptors && fd >= SPARED_FROM ? lift(fd) : rc;
}
