/* IP addresses with ports: as users type them, and as sockets take them. */
#ifndef YD_BASE_ADDRESS_H
#define YD_BASE_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#define YD_DEFAULT_PORT 7477
#define YD_URL_SCHEME "yonder://"
#define YD_ADDRESS_TEXT_MAX 64
#define YD_ADDRESS_LIST_MAX 16

union yd_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct yd_address_list {
	size_t count;
	union yd_address entries[YD_ADDRESS_LIST_MAX];
};

/*
 * Takes HOST, HOST:PORT, [IPV6], [IPV6]:PORT, a bare IPV6, PORT or :PORT for loopback, or a URL
 * without a name. Gives at least one address, in the order to try them. Fails with a message:
 * -EINVAL, or -EHOSTUNREACH for a name that does not resolve.
 */
int yd_address_resolve(const char *text, uint16_t default_port, struct yd_address_list *list);

/*
 * Finds the address in yonder://ADDRESS[/NAME]: it follows the scheme, and has *length bytes. NAME
 * may be empty. 0, or -EINVAL with a message.
 */
int yd_url_split(const char *text, const char **address, size_t *length, const char **name);

/* "1.2.3.4:5" or "[::1]:5". Returns text. */
const char *yd_address_format(const union yd_address *address, char text[YD_ADDRESS_TEXT_MAX]);

/* -EAFNOSUPPORT unless from is IPv4 or IPv6. */
int yd_address_copy(const struct sockaddr *from, union yd_address *address);
/* Turns ::ffff:a.b.c.d into a.b.c.d. */
void yd_address_unmap(union yd_address *address);

socklen_t yd_address_length(const union yd_address *address);
uint16_t yd_address_port(const union yd_address *address);
void yd_address_set_port(union yd_address *address, uint16_t port);
bool yd_address_is_any(const union yd_address *address);
bool yd_address_is_loopback(const union yd_address *address);
/* Ports are ignored. */
bool yd_address_same_host(const union yd_address *a, const union yd_address *b);

/* Whether a connection between the two stays on this host. */
bool yd_address_is_within_host(const union yd_address *local, const union yd_address *peer);

/* The local address, with port 0, that the kernel would reach target from. Sends nothing. */
int yd_address_route(const union yd_address *target, union yd_address *source);
/* Whether the address belongs to this network namespace. */
bool yd_address_is_local(const union yd_address *address);

#endif
