/*
 * With --sysfs, answers NETLINK_RDMA in place of the kernel. The program gets a NETLINK_USERSOCK
 * socket, which binds, polls and receives like any netlink socket, but has no kernel end: a request
 * fails with ECONNREFUSED, and is then answered by a message from the socket to itself. So there is
 * no table of descriptors, and a call that succeeds costs nothing more.
 */

/* _FORTIFY_SOURCE would rename the functions that are defined here. */
#undef _FORTIFY_SOURCE

#include <errno.h>
#include <linux/netlink.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "preload/preload.h"
#include "soft/debug/variables.h"

/* Far more than any request of the kernel's RDMA interface. */
#define REQUEST_MAX 4096

#define NEXT(name) ((__typeof__(name) *)preload_find_next(&next.name, #name))

PRELOAD_API ssize_t __recvfrom_chk(int fd, void *bytes, size_t length, size_t size, int flags,
				   __SOCKADDR_ARG from, socklen_t *from_length);

static struct {
	void *_Atomic socket, *_Atomic send, *_Atomic sendto, *_Atomic sendmsg;
	void *_Atomic recvfrom, *_Atomic __recvfrom_chk, *_Atomic recvmsg;
} next;

static atomic_bool substituted;

/* dlsym() takes the loader's lock, for which neither a signal handler nor the engine may wait. */
__attribute__((constructor)) static void resolve_libc_functions(void)
{
	(void)NEXT(socket);
	(void)NEXT(send);
	(void)NEXT(sendto);
	(void)NEXT(sendmsg);
	(void)NEXT(recvfrom);
	(void)NEXT(__recvfrom_chk);
	(void)NEXT(recvmsg);
}

PRELOAD_API int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA && getenv(SOFT_SYSFS_VARIABLE)) {
		protocol = NETLINK_USERSOCK;
		substituted = true;
	}
	return NEXT(socket)(domain, type, protocol);
}

/* Whether the socket is one that stands in for NETLINK_RDMA. Keeps errno. */
static bool is_substitute(int fd, struct sockaddr_nl *own)
{
	int protocol, error = errno;
	socklen_t length = sizeof(*own), size = sizeof(protocol);
	bool is = substituted && !getsockname(fd, (struct sockaddr *)own, &length) &&
		  own->nl_family == AF_NETLINK &&
		  !getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) &&
		  protocol == NETLINK_USERSOCK;

	errno = error;
	return is;
}

static int answer_all(int fd, const struct sockaddr_nl *own, const char *bytes, size_t length)
{
	for (size_t at = 0; at + NLMSG_HDRLEN <= length;) {
		const struct nlmsghdr *request = (const void *)(bytes + at);
		struct nldev_reply replies[NLDEV_REPLIES_MAX];
		size_t count;

		if (request->nlmsg_len < NLMSG_HDRLEN || request->nlmsg_len > length - at)
			break;
		count = nldev_answer(request, own->nl_pid, replies);
		for (size_t i = 0; i < count; i++)
			if (NEXT(sendto)(fd, &replies[i], replies[i].header.nlmsg_len, MSG_DONTWAIT,
					 (const struct sockaddr *)own, sizeof(*own)) < 0)
				return -1;
		at += NLMSG_ALIGN(request->nlmsg_len);
	}
	return 0;
}

/* Handles a send that has just failed, with errno set. Returns the result for the program. */
__attribute__((cold, noinline)) static ssize_t answer_failed_send(int fd, const struct iovec *parts,
								  size_t count)
{
	_Alignas(struct nlmsghdr) char bytes[REQUEST_MAX];
	struct sockaddr_nl own = { 0 };
	size_t length = 0;

	if (errno != ECONNREFUSED || !is_substitute(fd, &own))
		return -1;
	for (size_t i = 0; i < count; i++) {
		if (parts[i].iov_len > sizeof(bytes) - length) {
			errno = EMSGSIZE;
			return -1;
		}
		if (parts[i].iov_len)
			memcpy(bytes + length, parts[i].iov_base, parts[i].iov_len);
		length += parts[i].iov_len;
	}
	own.nl_groups = 0;
	return answer_all(fd, &own, bytes, length) ? -1 : (ssize_t)length;
}

/* Careful programs ignore a message unless its sender is the kernel, whose port is 0. */
static void show_kernel_as_sender(int fd, void *address, socklen_t room, socklen_t length)
{
	struct sockaddr_nl *sender = address, own = { 0 };

	if (room >= sizeof(own) && length == sizeof(own) && sender->nl_family == AF_NETLINK &&
	    is_substitute(fd, &own) && sender->nl_pid == own.nl_pid)
		sender->nl_pid = 0;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

PRELOAD_API ssize_t send(int fd, const void *bytes, size_t length, int flags)
{
	ssize_t sent = NEXT(send)(fd, bytes, length, flags);

	return sent < 0 ? answer_failed_send(fd, &(struct iovec){ (void *)bytes, length }, 1)
			: sent;
}

PRELOAD_API ssize_t sendto(int fd, const void *bytes, size_t length, int flags,
			   __CONST_SOCKADDR_ARG to, socklen_t to_length)
{
	ssize_t sent = NEXT(sendto)(fd, bytes, length, flags, to, to_length);

	return sent < 0 ? answer_failed_send(fd, &(struct iovec){ (void *)bytes, length }, 1)
			: sent;
}

PRELOAD_API ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	ssize_t sent = NEXT(sendmsg)(fd, message, flags);

	if (sent < 0 && errno == ECONNREFUSED)
		return answer_failed_send(fd, message->msg_iov, message->msg_iovlen);
	return sent;
}

PRELOAD_API ssize_t recvfrom(int fd, void *bytes, size_t length, int flags, __SOCKADDR_ARG from,
			     socklen_t *from_length)
{
	socklen_t room = substituted && from.__sockaddr__ && from_length ? *from_length : 0;
	ssize_t got = NEXT(recvfrom)(fd, bytes, length, flags, from, from_length);

	if (room && got >= 0)
		show_kernel_as_sender(fd, from.__sockaddr__, room, *from_length);
	return got;
}

/* What programs call instead when they are built with _FORTIFY_SOURCE. */
PRELOAD_API ssize_t __recvfrom_chk(int fd, void *bytes, size_t length, size_t size, int flags,
				   __SOCKADDR_ARG from, socklen_t *from_length)
{
	if (substituted && length <= size)
		return recvfrom(fd, bytes, length, flags, from, from_length);
	return NEXT(__recvfrom_chk)(fd, bytes, length, size, flags, from, from_length);
}

PRELOAD_API ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	socklen_t room = substituted && message && message->msg_name ? message->msg_namelen : 0;
	ssize_t got = NEXT(recvmsg)(fd, message, flags);

	if (room && got >= 0)
		show_kernel_as_sender(fd, message->msg_name, room, message->msg_namelen);
	return got;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
