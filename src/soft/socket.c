/* Binding, listening and connecting on shm and TCP together. See socket.h. */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "soft/debug/capture.h"
#include "soft/settings.h"
#include "soft/socket.h"
#include "soft/verbs/sys.h"

#define EPHEMERAL_FIRST 32768
#define EPHEMERAL_COUNT 28000
#define PICK_ATTEMPTS 64
#define ACCEPTS_PER_TURN 32
/* Beyond this, a new connection displaces the oldest that has not sent its request. */
#define PENDING_MAX 512
/* Beyond this, new connections wait in the kernel's backlog until the program catches up. */
#define UNREAD_MAX 1024
#define ACCEPT_PAUSE (100 * YD_MS)

/* Picks a random port if the address has none, since on shm the kernel does not. */
static int pick_port_if_unset(union yd_address *address)
{
	uint32_t number;
	int rc;

	if (yd_address_port(address))
		return 0;
	rc = soft_random(&number);
	if (!rc)
		yd_address_set_port(address,
				    (uint16_t)(EPHEMERAL_FIRST + number % EPHEMERAL_COUNT));
	return rc;
}

static int watch_all(struct soft_socket *sock, uint32_t events)
{
	int rc = soft_watch_is_open(&sock->shm) ? soft_watch_set(&sock->shm, events) : 0;

	return rc || !soft_watch_is_open(&sock->tcp) ? rc : soft_watch_set(&sock->tcp, events);
}

static void pause_accepting(struct soft_socket *sock)
{
	watch_all(sock, 0);
	soft_timer_arm_earlier(&sock->pause, yd_now() + ACCEPT_PAUSE);
}

static void resume_accepting(struct soft_timer *timer)
{
	struct soft_socket *sock = container_of(timer, struct soft_socket, pause);

	if (watch_all(sock, EPOLLIN))
		pause_accepting(sock);
}

static void drop_oldest_pending(struct soft_socket *sock)
{
	sock->pending_count--;
	soft_link_destroy(container_of(yd_list_pop(&sock->pending), struct soft_link, owner_node));
}

static void on_pending_link_event(struct soft_link *link, enum soft_link_event event)
{
	struct soft_socket *sock = link->owner;

	yd_list_remove(&link->owner_node);
	sock->pending_count--;
	if (event == SOFT_LINK_REQUESTED)
		sock->on_request(sock, link);
	else
		soft_link_destroy(link);
}

static void accept_connections(struct soft_socket *sock, const struct soft_watch *listening)
{
	if (sock->unread >= UNREAD_MAX) {
		pause_accepting(sock);
		return;
	}
	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		int fd = soft_descriptor_adopt(YD_NEW_FD(
			accept4(listening->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)));
		struct soft_link *link;

		if (fd < 0) {
			if (fd == -EAGAIN || fd == -ECONNABORTED)
				return;
			yd_log(YD_LOG_WARN, "cannot accept a connection: %s", strerror(-fd));
			pause_accepting(sock);
			return;
		}
		if (listening == &sock->shm ? soft_shm_adopt(fd, &link)
					    : soft_iwarp_adopt(fd, &sock->protection, &link))
			continue;
		if (sock->pending_count >= sock->pending_max)
			drop_oldest_pending(sock);
		link->on_event = on_pending_link_event;
		link->owner = sock;
		yd_list_append(&sock->pending, &link->owner_node);
		sock->pending_count++;
	}
}

static void shm_ready(struct soft_watch *watch, uint32_t events)
{
	(void)events;
	accept_connections(container_of(watch, struct soft_socket, shm), watch);
}

static void tcp_ready(struct soft_watch *watch, uint32_t events)
{
	(void)events;
	accept_connections(container_of(watch, struct soft_socket, tcp), watch);
}

void soft_socket_init(struct soft_socket *sock)
{
	*sock = (struct soft_socket){ 0 };
	yd_list_init(&sock->pending);
	soft_timer_init(&sock->pause, resume_accepting);
}

void soft_socket_close(struct soft_socket *sock)
{
	while (sock->pending_count)
		drop_oldest_pending(sock);
	soft_timer_cancel(&sock->pause);
	soft_watch_close(&sock->shm);
	soft_watch_close(&sock->tcp);
}

/* Checks that an address is this host's. That takes a descriptor, so EMFILE is reported as such. */
static int check_local(const union yd_address *address, int error_if_remote)
{
	errno = 0;
	if (yd_address_is_local(address))
		return 0;
	if (errno != EMFILE)
		return error_if_remote;
	soft_descriptor_shortage();
	return -EMFILE;
}

static int bind_shm(struct soft_socket *sock)
{
	int fd = soft_shm_bind(&sock->address, sock->ipv6_only);

	if (fd < 0)
		return fd;
	soft_watch_open(&sock->shm, fd, shm_ready);
	return 0;
}

static int bind_once(struct soft_socket *sock, unsigned links)
{
	int fd, rc;

	if (links & SOFT_LINK_TCP) {
		fd = soft_iwarp_bind(&sock->address, sock->ipv6_only, sock->shared);
		if (fd < 0)
			return fd;
		soft_watch_open(&sock->tcp, fd, tcp_ready);
	}
	if (!(links & SOFT_LINK_SHM))
		return 0;
	rc = pick_port_if_unset(&sock->address);
	if (!rc)
		rc = bind_shm(sock);
	if (rc)
		soft_watch_close(&sock->tcp);
	/* A shm name can have only one holder, so a shared socket binds it only when it listens. */
	if (sock->shared)
		soft_watch_close(&sock->shm);
	return rc;
}

int soft_socket_bind(struct soft_socket *sock, const union yd_address *address, unsigned links)
{
	int attempts = yd_address_port(address) ? 1 : PICK_ATTEMPTS;
	int rc = soft_engine_start();

	if (!rc && !(links & SOFT_LINK_TCP))
		rc = check_local(address, -EADDRNOTAVAIL);
	if (rc)
		return rc;
	sock->links = links;
	do {
		sock->address = *address;
		rc = bind_once(sock, links);
	} while (rc == -EADDRINUSE && --attempts);
	return rc;
}

int soft_socket_listen(struct soft_socket *sock,
		       void (*on_request)(struct soft_socket *sock, struct soft_link *link))
{
	int rc =
		sock->links & SOFT_LINK_SHM && !soft_watch_is_open(&sock->shm) ? bind_shm(sock) : 0;
	struct rlimit files;

	sock->on_request = on_request;
	/* Connections that send no request must not use up all descriptors. */
	sock->pending_max = PENDING_MAX;
	if (!getrlimit(RLIMIT_NOFILE, &files))
		sock->pending_max = (unsigned)YD_MIN(files.rlim_cur / 2 + 1, PENDING_MAX);
	if (!rc && soft_watch_is_open(&sock->tcp))
		rc = soft_iwarp_listen(sock->tcp.fd);
	if (!rc && soft_watch_is_open(&sock->shm) && listen(sock->shm.fd, SOMAXCONN))
		rc = yd_errno();
	return rc ? rc : watch_all(sock, EPOLLIN);
}

int soft_route(unsigned links, const union yd_address *peer, union yd_address *local)
{
	/* A local address is reachable on shm even while its interface is down. */
	int rc = check_local(peer, -EHOSTUNREACH);

	if (!rc) {
		*local = *peer;
		yd_address_set_port(local, 0);
	}
	if (rc != -EHOSTUNREACH)
		return rc;
	if (links & SOFT_LINK_TCP)
		return yd_address_route(peer, local);
	if (soft_settings.out_of_reach)
		soft_settings.out_of_reach(peer);
	return -EHOSTUNREACH;
}

static int connect_shm(const struct soft_connect_attr *attr, struct soft_link **link)
{
	union yd_address local = attr->local;
	int rc = check_local(&attr->peer, -EHOSTUNREACH);

	if (!rc)
		rc = pick_port_if_unset(&local);
	return rc ? rc : soft_shm_connect(&local, &attr->peer, attr->info, link);
}

static int connect_tcp(const struct soft_connect_attr *attr, struct soft_link **link)
{
	const struct soft_protection none = { 0 };
	union yd_address local = attr->local;
	int fd = attr->from ? soft_watch_take(&attr->from->tcp) : -1;

	if (fd < 0)
		fd = soft_iwarp_bind(&local, false, false);
	return fd < 0 ? fd
		      : soft_iwarp_connect(fd, &attr->peer, attr->info,
					   attr->from ? &attr->from->protection : &none, link);
}

int soft_link_connect(const struct soft_connect_attr *attr, struct soft_link **link)
{
	int rc = soft_engine_start();

	if (rc)
		return rc;
	rc = attr->links & SOFT_LINK_SHM ? connect_shm(attr, link) : -EHOSTUNREACH;
	if (rc && attr->links & SOFT_LINK_TCP)
		rc = connect_tcp(attr, link);
	if (rc)
		return rc;
	(*link)->on_event = attr->on_event;
	(*link)->owner = attr->owner;
	soft_capture_conn_request(*link, attr->info);
	return 0;
}
