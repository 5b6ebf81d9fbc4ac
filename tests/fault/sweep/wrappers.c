/*
 * The C library's calls, as the library sees them in this program. CMake gives the linker a --wrap
 * for the first argument of each line that starts with WRAP.
 *
 * Left out is what cannot fail on a sound descriptor: closing, unmapping, waiting, changing a
 * watch, setting a timer and using an eventfd. So are getrandom, mremap, copy_file_range, reads
 * that must not wait, extended attributes, and stat and the like on a whole path.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/util.h"
#include "fault/sweep/inject.h"

#define DUE(kind, name, error) inject_due(kind, name, __builtin_return_address(0), error)

#define WRAP_IF(name, condition, kind, error, type, failure, parameters, ...) \
	type __real_##name parameters;                                        \
	type __wrap_##name parameters                                         \
	{                                                                     \
		if ((condition) && DUE(kind, #name, error))                   \
			return failure;                                       \
		return __real_##name(__VA_ARGS__);                            \
	}

#define WRAP_MEMORY(name, ...) WRAP_IF(name, true, ALLOCATION, ENOMEM, void *, NULL, __VA_ARGS__)
#define WRAP_AS(name, ...) WRAP_IF(name, true, SYSTEM_CALL, __VA_ARGS__)
#define WRAP(name, error, ...) WRAP_AS(name, error, int, -1, __VA_ARGS__)

/* No power is cut here, so a sync that succeeds need not wait for the disk. */
#define WRAP_SYNC(name)                                       \
	int __wrap_##name(int fd)                             \
	{                                                     \
		return DUE(SYSTEM_CALL, #name, EIO) ? -1 : 0; \
	}

int __real_fstat64(int fd, void *status);

static bool is_file(int fd)
{
	struct stat status;

	return !__real_fstat64(fd, &status) && S_ISREG(status.st_mode);
}

/* clang-format off */
WRAP_MEMORY(malloc, (size_t size), size)
WRAP_MEMORY(calloc, (size_t count, size_t size), count, size)
WRAP_MEMORY(realloc, (void *old, size_t size), old, size)
WRAP_MEMORY(reallocarray, (void *old, size_t count, size_t size), old, count, size)
WRAP_MEMORY(aligned_alloc, (size_t alignment, size_t size), alignment, size)
WRAP_MEMORY(strdup, (const char *text), text)
WRAP_MEMORY(strndup, (const char *text, size_t most), text, most)
WRAP_MEMORY(tsearch, (const void *key, void **root, comparison_fn_t order), key, root, order)
WRAP_MEMORY(fdopendir, (int fd), fd)
WRAP_MEMORY(XXH3_createState, (void))

WRAP_AS(mmap64, ENOMEM, void *, MAP_FAILED,
	(void *at, size_t size, int rights, int flags, int fd, off_t offset),
	at, size, rights, flags, fd, offset)
WRAP_AS(pthread_create, EAGAIN, int, EAGAIN,
	(pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
	thread, how, run, argument)
WRAP(madvise, ENOMEM, (void *at, size_t size, int advice), at, size, advice)
WRAP(memfd_create, EMFILE, (const char *name, unsigned flags), name, flags)
WRAP(eventfd, EMFILE, (unsigned count, int flags), count, flags)
WRAP(timerfd_create, EMFILE, (int clock, int flags), clock, flags)
WRAP(epoll_create1, EMFILE, (int flags), flags)
WRAP_IF(epoll_ctl, change == EPOLL_CTL_ADD, SYSTEM_CALL, ENOMEM, int, -1,
	(int set, int change, int fd, struct epoll_event *event), set, change, fd, event)

WRAP(socket, EMFILE, (int family, int type, int protocol), family, type, protocol)
WRAP(socketpair, EMFILE, (int family, int type, int protocol, int *fds),
     family, type, protocol, fds)
WRAP(bind, ENOMEM, (int fd, const void *address, socklen_t size), fd, address, size)
WRAP(listen, ENOMEM, (int fd, int backlog), fd, backlog)
WRAP(connect, ENOBUFS, (int fd, const void *address, socklen_t size), fd, address, size)
WRAP(accept4, EMFILE, (int fd, void *address, socklen_t *size, int flags),
     fd, address, size, flags)
WRAP(getsockname, ENOBUFS, (int fd, void *address, socklen_t *size), fd, address, size)
WRAP(getpeername, ENOTCONN, (int fd, void *address, socklen_t *size), fd, address, size)
WRAP(setsockopt, ENOMEM, (int fd, int level, int name, const void *value, socklen_t size),
     fd, level, name, value, size)
WRAP(getsockopt, ENOBUFS, (int fd, int level, int name, void *value, socklen_t *size),
     fd, level, name, value, size)
WRAP(getifaddrs, EMFILE, (struct ifaddrs **list), list)
WRAP_AS(getaddrinfo, ENOMEM, int, EAI_MEMORY,
	(const char *host, const char *port, const struct addrinfo *hints, struct addrinfo **list),
	host, port, hints, list)

WRAP(mkostemp64, EMFILE, (char *pattern, int flags), pattern, flags)
WRAP(mkdir, ENOSPC, (const char *path, mode_t mode), path, mode)
WRAP(mkdirat, ENOSPC, (int at, const char *path, mode_t mode), at, path, mode)
WRAP(link, ENOSPC, (const char *from, const char *to), from, to)
WRAP(linkat, ENOSPC, (int at, const char *from, int to_at, const char *to, int flags),
     at, from, to_at, to, flags)
WRAP(symlinkat, ENOSPC, (const char *text, int at, const char *path), text, at, path)
WRAP(renameat, EIO, (int at, const char *from, int to_at, const char *to), at, from, to_at, to)
WRAP(renameat2, EIO, (int at, const char *from, int to_at, const char *to, unsigned flags),
     at, from, to_at, to, flags)
WRAP(unlinkat, EIO, (int at, const char *path, int flags), at, path, flags)
WRAP(fstat64, EIO, (int fd, void *status), fd, status)
WRAP(fstatat64, EIO, (int at, const char *path, void *status, int flags), at, path, status, flags)
WRAP(statx, EIO, (int at, const char *path, int flags, unsigned mask, void *status),
     at, path, flags, mask, status)
WRAP(fstatfs64, EIO, (int fd, void *status), fd, status)
WRAP(fchmod, EIO, (int fd, mode_t mode), fd, mode)
WRAP(fchownat, EIO, (int at, const char *path, uid_t user, gid_t group, int flags),
     at, path, user, group, flags)
WRAP(futimens, EIO, (int fd, const struct timespec *times), fd, times)
WRAP(utimensat, EIO, (int at, const char *path, const struct timespec *times, int flags),
     at, path, times, flags)
WRAP(flock, ENOLCK, (int fd, int operation), fd, operation)
WRAP(ftruncate64, EIO, (int fd, off_t length), fd, length)
WRAP(fallocate64, ENOSPC, (int fd, int mode, off_t offset, off_t length), fd, mode, offset, length)
WRAP_AS(posix_fallocate64, ENOSPC, int, ENOSPC, (int fd, off_t offset, off_t length),
	fd, offset, length)
WRAP(sync_file_range, EIO, (int fd, off_t offset, off_t length, unsigned flags),
     fd, offset, length, flags)
WRAP_AS(lseek64, EIO, off_t, -1, (int fd, off_t offset, int whence), fd, offset, whence)
WRAP_AS(fopen64, EMFILE, void *, NULL, (const char *path, const char *mode), path, mode)
WRAP_AS(readdir64, EIO, void *, NULL, (DIR *directory), directory)
WRAP_AS(readlinkat, EIO, ssize_t, -1, (int at, const char *path, char *text, size_t size),
	at, path, text, size)
WRAP_AS(pread64, EIO, ssize_t, -1, (int fd, void *data, size_t size, off_t offset),
	fd, data, size, offset)
WRAP_AS(pwrite64, ENOSPC, ssize_t, -1, (int fd, const void *data, size_t size, off_t offset),
	fd, data, size, offset)
WRAP_AS(sendfile64, EIO, ssize_t, -1, (int to, int from, off_t *offset, size_t size),
	to, from, offset, size)
WRAP_IF(read, is_file(fd), SYSTEM_CALL, EIO, ssize_t, -1, (int fd, void *data, size_t size),
	fd, data, size)
WRAP_IF(write, is_file(fd), SYSTEM_CALL, ENOSPC, ssize_t, -1,
	(int fd, const void *data, size_t size), fd, data, size)
WRAP_SYNC(fsync)
WRAP_SYNC(fdatasync)
WRAP_SYNC(syncfs)

/* On Linux's ABIs these take their optional arguments as a function with a fixed list does. */
WRAP(open64, EMFILE, (const char *path, int flags, mode_t mode), path, flags, mode)
WRAP(openat64, EMFILE, (int at, const char *path, int flags, mode_t mode), at, path, flags, mode)
WRAP_IF(fcntl64, command == F_DUPFD_CLOEXEC || command == F_ADD_SEALS, SYSTEM_CALL, EMFILE, int, -1,
	(int fd, int command, long argument), fd, command, argument)
WRAP(ioctl, ENOMEM, (int fd, unsigned long command, void *argument), fd, command, argument)
/* clang-format on */

/* The device makes these by number. */
static const struct raw_call {
	long number;
	const char *name;
	int error;
	bool polled; /* counts only when there is input, or a sweep would have no end */
} raw_calls[] = {
	{ SYS_recvfrom, "recvfrom", ENOMEM, true },
	{ SYS_recvmsg, "recvmsg", ENOMEM, true },
	{ SYS_sendto, "sendto", ENOBUFS },
	{ SYS_sendmsg, "sendmsg", ENOBUFS },
	{ SYS_pread64, "pread64", EIO },
	{ SYS_pwrite64, "pwrite64", ENOSPC },
	{ SYS_openat, "openat", EMFILE },
	{ SYS_process_vm_readv, "process_vm_readv", ENOMEM },
	{ SYS_process_vm_writev, "process_vm_writev", ENOMEM },
	{ SYS_userfaultfd, "userfaultfd", EMFILE },
};

static bool has_input(long fd)
{
	return poll(&(struct pollfd){ .fd = (int)fd, .events = POLLIN }, 1, 0) > 0;
}

static bool raw_call_due(long number, long first, void *caller)
{
	for (const struct raw_call *call = raw_calls; call < raw_calls + ARRAY_LEN(raw_calls);
	     call++)
		if (call->number == number && (!call->polled || has_input(first)))
			return inject_due(SYSTEM_CALL, call->name, caller, call->error);
	return false;
}

#define WRAP_RAW(name)                                                                          \
	long __real_##name(long number, ...);                                                   \
	__attribute__((no_sanitize_address)) long __wrap_##name(long number, long a, long b,    \
								long c, long d, long e, long f) \
	{                                                                                       \
		if (raw_call_due(number, a, __builtin_return_address(0)))                       \
			return -1;                                                              \
		return __real_##name(number, a, b, c, d, e, f);                                 \
	}

WRAP_RAW(syscall)
