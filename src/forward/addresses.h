/* The IP addresses of a rank, and which of them it listens on or connects to. */
#ifndef YD_FORWARD_ADDRESSES_H
#define YD_FORWARD_ADDRESSES_H

#include <yonder/core.h>

#include "forward/topology.h"

/* Ranks of revision 1 exchange this struct. An IPv4 address has its IPv4-mapped form. */
struct yd_rank_addresses {
	uint32_t count;
	struct in6_addr entries[2 * YD_RANK_ADDRESSES_MAX];
};

/* In the order of preference. Each is one bit, so that a set of kinds is a mask. */
enum yd_address_kind {
	YD_ADDRESS_IPV4 = 1,
	YD_ADDRESS_IPV6 = 2,
	YD_ADDRESS_LINK_LOCAL = 4,
};

/*
 * Lists the usable addresses of @interface. For NULL, lists those of all interfaces but loopback,
 * without link-local ones. @loopback is 127.0.0.1, unless the host has only ::1.
 */
int yd_addresses_find(const char *interface, struct yd_rank_addresses *addresses,
		      struct in6_addr *loopback);

/* Copy the IPv4 addresses, which are all that revision 0 knows, to and from a location. */
void yd_addresses_to_location(const struct yd_rank_addresses *addresses,
			      struct yd_rank_location *location);
void yd_addresses_from_location(const struct yd_rank_location *location,
				struct yd_rank_addresses *addresses);

unsigned yd_addresses_kinds(const struct yd_rank_addresses *addresses);

/* Moves the addresses of @kinds to the front, and otherwise keeps their order. */
void yd_addresses_prefer(struct yd_rank_addresses *addresses, unsigned kinds);

/* Writes HOST:PORT. A link-local address gets @interface as its zone. */
void yd_addresses_format(const struct in6_addr *host, const char *interface, int port,
			 char text[YD_ADDRESS_MAX]);

#endif
