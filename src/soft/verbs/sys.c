/* Descriptors, random numbers and Valgrind support. See sys.h. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/util.h"
#include "soft/settings.h"
#include "soft/verbs/sys.h"

/* Descriptors from here to FD_SETSIZE are left to the program, which may use select(). */
#define RESERVED_FD_FIRST (FD_SETSIZE / 2)

static bool raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur >= limit.rlim_max)
		return false;
	limit.rlim_cur = YD_MIN(2 * YD_MAX(limit.rlim_cur, FD_SETSIZE), limit.rlim_max);
	return !setrlimit(RLIMIT_NOFILE, &limit);
}

static int move_above_fd_setsize(int fd)
{
	int high = fcntl(fd, F_DUPFD_CLOEXEC, FD_SETSIZE);

	if (high < 0 && raise_descriptor_limit())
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
	return soft_settings.spare_descriptors && fd >= RESERVED_FD_FIRST
		       ? move_above_fd_setsize(fd)
		       : rc;
}

static uint32_t random_pool[64];
static size_t random_left;

static void reset_in_child(void)
{
	random_left = 0;
}

__attribute__((constructor)) static void register_fork_handlers(void)
{
	pthread_atfork(NULL, NULL, reset_in_child);
}

int soft_random(uint32_t *number)
{
	if (!random_left && yd_random_fill(random_pool, sizeof(random_pool))) {
		yd_log(YD_LOG_WARN, "%s", yd_error_text());
		return -ENODATA;
	}
	if (!random_left)
		random_left = ARRAY_LEN(random_pool);
	*number = random_pool[--random_left];
	return 0;
}

struct reference {
	struct reference *next;
	const void *allocation;
};

static _Atomic(struct reference *) references;

void soft_keep_reachable(const void *allocation)
{
	struct reference *reference = RUNNING_ON_VALGRIND ? malloc(sizeof(*reference)) : NULL;

	if (!reference)
		return;
	reference->allocation = allocation;
	reference->next = atomic_exchange(&references, reference);
}
