/*
 * A socket is an address and port bound on shm, on TCP or on both, to listen on or to connect from.
 * It accepts links, and hands each to its owner once the connection request has arrived. Every call
 * needs the control lock.
 */
#ifndef YD_SOFT_SOCKET_H
#define YD_SOFT_SOCKET_H

#include "soft/link.h"
#include "soft/soft.h"

struct soft_socket {
	union yd_address address;
	bool ipv6_only;
	/* As SO_REUSEADDR: shared sockets may bind one address until one of them listens. */
	bool shared;
	unsigned links;
	struct soft_protection protection;
	struct soft_watch shm, tcp;
	/* Receives each link whose request has arrived, and must take it over or destroy it. */
	void (*on_request)(struct soft_socket *sock, struct soft_link *link);
	/* Accepted links whose request has not arrived yet, oldest first. */
	struct yd_list pending;
	unsigned pending_count, pending_max;
	/* Requests that the owner has queued and the program has not read. Needs no lock. */
	_Atomic unsigned unread;
	struct soft_timer pause;
};

void soft_socket_init(struct soft_socket *sock);
/* Port 0 picks a free port. */
int soft_socket_bind(struct soft_socket *sock, const union yd_address *address, unsigned links);
int soft_socket_listen(struct soft_socket *sock,
		       void (*on_request)(struct soft_socket *sock, struct soft_link *link));
/* The socket may be bound again afterwards. */
void soft_socket_close(struct soft_socket *sock);

/* Finds the source address (with port 0) for a peer; -EHOSTUNREACH if the links cannot reach it. */
int soft_route(unsigned links, const union yd_address *peer, union yd_address *local);

struct soft_connect_attr {
	unsigned links;
	/* A bound socket whose TCP descriptor and protection the link takes over; may be NULL. */
	struct soft_socket *from;
	union yd_address local, peer;
	const struct soft_conn_info *info;
	soft_link_event_handler *on_event;
	void *owner;
};

/* Tries shm, then TCP. A refusal is -ECONNREFUSED, now or as the link's error later. */
int soft_link_connect(const struct soft_connect_attr *attr, struct soft_link **link);

#endif
