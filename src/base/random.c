#include "base/random.h"

#include <fcntl.h>
#include <stdbool.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"

static bool fill_from_urandom(void *bytes, size_t length)
{
	int fd = YD_NEW_FD(open("/dev/urandom", O_RDONLY | O_CLOEXEC));
	bool filled = fd >= 0 && read(fd, bytes, length) == (ssize_t)length;

	yd_close(fd);
	return filled;
}

/* getrandom() never returns a short count for up to 256 bytes, but seccomp may refuse it. */
int yd_random_fill(void *bytes, size_t length)
{
	if (TEMP_FAILURE_RETRY(getrandom(bytes, length, 0)) == (ssize_t)length ||
	    fill_from_urandom(bytes, length))
		return 0;
	return yd_fail(-ENODATA, "no random numbers: allow getrandom() or reading /dev/urandom");
}
