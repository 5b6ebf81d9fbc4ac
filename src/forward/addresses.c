#include "forward/addresses.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "forward/error.h"

#define IPV4_OFFSET 12 /* within an IPv4-mapped address */

static struct in6_addr mapped(struct in_addr ipv4)
{
	struct in6_addr host = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

	memcpy(&host.s6_addr[IPV4_OFFSET], &ipv4, sizeof(ipv4));
	return host;
}

static enum yd_address_kind kind_of(const struct in6_addr *host)
{
	if (IN6_IS_ADDR_V4MAPPED(host))
		return YD_ADDRESS_IPV4;
	return IN6_IS_ADDR_LINKLOCAL(host) ? YD_ADDRESS_LINK_LOCAL : YD_ADDRESS_IPV6;
}

/* getifaddrs() also lists tentative and duplicate IPv6 addresses, which bind() refuses. */
static bool can_bind(const struct sockaddr *address)
{
	int fd = YD_NEW_FD(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	bool bound = fd >= 0 && !bind(fd, address, sizeof(struct sockaddr_in6));

	if (fd >= 0)
		close(fd);
	return bound;
}

static bool read_usable(const struct ifaddrs *entry, struct in6_addr *host)
{
	const struct sockaddr *address = entry->ifa_addr;

	if (!address || !(entry->ifa_flags & IFF_UP))
		return false;
	if (address->sa_family == AF_INET)
		*host = mapped(((const struct sockaddr_in *)address)->sin_addr);
	else if (address->sa_family == AF_INET6 && can_bind(address))
		*host = ((const struct sockaddr_in6 *)address)->sin6_addr;
	else
		return false;
	return true;
}

static void append(const struct ifaddrs *list, const char *interface, enum yd_address_kind kind,
		   uint32_t most, struct yd_rank_addresses *addresses)
{
	struct in6_addr host;

	for (const struct ifaddrs *entry = list; entry && addresses->count < most;
	     entry = entry->ifa_next) {
		bool wanted = interface ? !strcmp(entry->ifa_name, interface)
					: !(entry->ifa_flags & IFF_LOOPBACK);

		if (wanted && read_usable(entry, &host) && kind_of(&host) == kind)
			addresses->entries[addresses->count++] = host;
	}
}

static struct in6_addr find_loopback(const struct ifaddrs *list)
{
	const struct in6_addr ipv4 = mapped((struct in_addr){ htonl(INADDR_LOOPBACK) });
	struct in6_addr host, found = ipv4;

	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		if (!(entry->ifa_flags & IFF_LOOPBACK) || !read_usable(entry, &host))
			continue;
		if (IN6_ARE_ADDR_EQUAL(&host, &ipv4))
			return ipv4;
		if (IN6_IS_ADDR_LOOPBACK(&host))
			found = host;
	}
	return found;
}

int yd_addresses_find(const char *interface, struct yd_rank_addresses *addresses,
		      struct in6_addr *loopback)
{
	struct ifaddrs *list;

	if (YD_AVOID_STDIO(getifaddrs(&list)))
		return yd_forward_fail(-EIO, "cannot list the interfaces: %s", strerror(errno));
	memset(addresses, 0, sizeof(*addresses));
	append(list, interface, YD_ADDRESS_IPV4, YD_RANK_ADDRESSES_MAX, addresses);
	append(list, interface, YD_ADDRESS_IPV6, 2 * YD_RANK_ADDRESSES_MAX, addresses);
	if (interface)
		append(list, interface, YD_ADDRESS_LINK_LOCAL, 2 * YD_RANK_ADDRESSES_MAX,
		       addresses);
	*loopback = find_loopback(list);
	freeifaddrs(list);
	if (interface && !addresses->count)
		return yd_forward_fail(-ENODEV, "no interface %s is up with a usable IP address",
				       interface);
	return 0;
}

void yd_addresses_to_location(const struct yd_rank_addresses *addresses,
			      struct yd_rank_location *location)
{
	for (uint32_t i = 0; i < addresses->count; i++)
		if (kind_of(&addresses->entries[i]) == YD_ADDRESS_IPV4)
			memcpy(&location->addresses[location->address_count++],
			       &addresses->entries[i].s6_addr[IPV4_OFFSET], sizeof(struct in_addr));
}

void yd_addresses_from_location(const struct yd_rank_location *location,
				struct yd_rank_addresses *addresses)
{
	addresses->count = 0;
	for (uint32_t i = 0; i < location->address_count && i < YD_RANK_ADDRESSES_MAX; i++)
		addresses->entries[addresses->count++] = mapped(location->addresses[i]);
}

unsigned yd_addresses_kinds(const struct yd_rank_addresses *addresses)
{
	unsigned kinds = 0;

	for (uint32_t i = 0; i < addresses->count; i++)
		kinds |= kind_of(&addresses->entries[i]);
	return kinds;
}

void yd_addresses_prefer(struct yd_rank_addresses *addresses, unsigned kinds)
{
	struct in6_addr *front = addresses->entries;

	for (uint32_t i = 0; i < addresses->count; i++) {
		const struct in6_addr host = addresses->entries[i];

		if (kind_of(&host) & kinds) {
			memmove(front + 1, front,
				(size_t)(&addresses->entries[i] - front) * sizeof(host));
			*front++ = host;
		}
	}
}

void yd_addresses_format(const struct in6_addr *host, const char *interface, int port,
			 char text[YD_ADDRESS_MAX])
{
	char digits[INET6_ADDRSTRLEN], zone[12] = "";

	if (kind_of(host) == YD_ADDRESS_IPV4) {
		inet_ntop(AF_INET, &host->s6_addr[IPV4_OFFSET], digits, sizeof(digits));
		(void)snprintf(text, YD_ADDRESS_MAX, "%s:%d", digits, port);
		return;
	}
	if (kind_of(host) == YD_ADDRESS_LINK_LOCAL && interface)
		(void)snprintf(zone, sizeof(zone), "%%%u",
			       YD_AVOID_STDIO(if_nametoindex(interface)));
	inet_ntop(AF_INET6, host, digits, sizeof(digits));
	(void)snprintf(text, YD_ADDRESS_MAX, "[%.39s%s]:%hu", digits, zone, (uint16_t)port);
}
