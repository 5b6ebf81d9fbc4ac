/* By the linker's --wrap: no input reaches a name server, or waits for a disk or a clock. */
#include <netdb.h>

#include "base/clock.h"
#include "fuzz.h"
#include "store/disk/file.h"

_Thread_local uint64_t frozen_time;

int __real_clock_gettime(clockid_t clock, struct timespec *now);
int __real_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
		       struct addrinfo **found);

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
	if (!frozen_time)
		return __real_clock_gettime(clock, now);
	*now = (struct timespec){ (time_t)(frozen_time / YD_SECOND),
				  (long)(frozen_time % YD_SECOND) };
	return 0;
}

/* A yield often returns at once, and the wait then spins. The shortest sleep lets others work. */
int __wrap_sched_yield(void)
{
	return nanosleep(&(struct timespec){ .tv_nsec = 1 }, NULL);
}

int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
		       struct addrinfo **found)
{
	struct addrinfo numeric = *hints;

	numeric.ai_flags |= AI_NUMERICHOST;
	return __real_getaddrinfo(host, service, &numeric, found);
}

int __wrap_fsync(int fd)
{
	return 0;
}

int __wrap_fdatasync(int fd)
{
	return 0;
}

int __wrap_syncfs(int fd)
{
	return 0;
}

/* Otherwise a server in a tmpfs would refuse commits unread. */
int __wrap_yd_file_durability(int fd, struct yd_storage *durability)
{
	*durability = (struct yd_storage){ .durable = true };
	return 0;
}
