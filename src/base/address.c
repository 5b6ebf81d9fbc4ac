#include "base/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"

#define HOST_MAX 256
#define URL_FORM YD_URL_SCHEME "HOST[:PORT]/NAME"

static int parse_port(const char *text, const char *digits, uint16_t *port)
{
	size_t length = strspn(digits, "0123456789");
	unsigned long value = strtoul(digits, NULL, 10);

	if (!length || digits[length] || value > UINT16_MAX)
		return yd_fail(-EINVAL, "the port in '%s' must be a number from 0 to 65535", text);
	*port = (uint16_t)value;
	return 0;
}

/*
 * The resolver reads a number as an IPv4 address. Below 2^24 that is in 0.0.0.0/8, where no host
 * is, so the user means a port. The exception is 0, which has always meant 0.0.0.0.
 */
static bool is_bare_port(const char *text)
{
	unsigned long number = strtoul(text, NULL, 10);

	return !text[strspn(text, "0123456789")] && number > 0 && number < 1UL << 24;
}

static int split_host_and_port(const char *text, char host[HOST_MAX], uint16_t *port)
{
	const char *start = text, *end, *rest;

	if (is_bare_port(text)) {
		*host = '\0';
		return parse_port(text, text, port);
	}
	if (*text == '[') {
		start++;
		end = strchr(start, ']');
		if (!end || end == start || (end[1] && end[1] != ':'))
			return yd_fail(-EINVAL, "'%s' is not an address; write IPv6 as [::1]:7477",
				       text);
		rest = end + 1;
	} else {
		end = strchr(text, ':');
		if (!end || strchr(end + 1, ':'))
			end = text + strlen(text);
		rest = end;
	}
	if (end - start >= HOST_MAX)
		return yd_fail(-EINVAL, "the host name is longer than %d bytes", HOST_MAX - 1);
	memcpy(host, start, (size_t)(end - start));
	host[end - start] = '\0';
	return *rest ? parse_port(text, rest + 1, port) : 0;
}

int yd_url_split(const char *text, const char **address, size_t *length, const char **name)
{
	const char *start, *end;

	if (strncasecmp(text, YD_URL_SCHEME, strlen(YD_URL_SCHEME)) != 0)
		return yd_fail(-EINVAL, "'%.200s' is not a URL; write " URL_FORM, text);
	start = text + strlen(YD_URL_SCHEME);
	end = start + strcspn(start, "/");
	if (end == start)
		return yd_fail(-EINVAL, "'%.200s' has no host; write " URL_FORM, text);
	*address = start;
	*length = (size_t)(end - start);
	*name = end + (*end == '/');
	return 0;
}

static int split_server_url(const char *text, char host[HOST_MAX], uint16_t *port)
{
	char plain[HOST_MAX + sizeof("[]:65535")];
	const char *address, *name;
	size_t length;
	int rc = yd_url_split(text, &address, &length, &name);

	if (rc)
		return rc;
	if (*name)
		return yd_fail(-EINVAL,
			       "'%.200s' is more than a server's address; leave out '%.200s'", text,
			       name);
	if (length >= sizeof(plain))
		return yd_fail(-EINVAL, "the host name is longer than %d bytes", HOST_MAX - 1);
	memcpy(plain, address, length);
	plain[length] = '\0';
	return split_host_and_port(plain, host, port);
}

static void add_once(struct yd_address_list *list, const struct sockaddr *found, uint16_t port)
{
	union yd_address address;

	if (list->count == YD_ADDRESS_LIST_MAX || yd_address_copy(found, &address))
		return;
	yd_address_unmap(&address);
	yd_address_set_port(&address, port);
	for (size_t i = 0; i < list->count; i++)
		if (yd_address_same_host(&list->entries[i], &address))
			return;
	list->entries[list->count++] = address;
}

int yd_address_resolve(const char *text, uint16_t default_port, struct yd_address_list *list)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;
	uint16_t port = default_port;
	char host[HOST_MAX];
	int rc;

	if (!text || !*text)
		return yd_fail(-EINVAL, "the address is empty; give HOST or HOST:PORT");
	rc = (strstr(text, "://") ? split_server_url : split_host_and_port)(text, host, &port);
	if (rc)
		return rc;
	rc = YD_AVOID_STDIO(getaddrinfo(*host ? host : "127.0.0.1", NULL, &hints, &found));
	if (rc == EAI_MEMORY)
		return yd_fail(-ENOMEM, "out of memory while looking up '%s'", host);
	if (rc == EAI_SYSTEM && errno)
		return yd_fail(yd_errno(), "cannot look up '%s': %m", host);
	if (rc)
		return yd_fail(-EHOSTUNREACH, "unknown host '%s' (%s); check the name", host,
			       gai_strerror(rc));
	list->count = 0;
	for (const struct addrinfo *entry = found; entry; entry = entry->ai_next)
		add_once(list, entry->ai_addr, port);
	freeaddrinfo(found);
	return list->count ? 0 : yd_fail(-EHOSTUNREACH, "host '%s' has no IP address", host);
}

const char *yd_address_format(const union yd_address *address, char text[YD_ADDRESS_TEXT_MAX])
{
	char host[INET6_ADDRSTRLEN] = "", scope[12] = "";

	if (address->any.sa_family != AF_INET6) {
		inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host));
		(void)snprintf(text, YD_ADDRESS_TEXT_MAX, "%.15s:%u", host,
			       yd_address_port(address));
		return text;
	}
	inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host));
	if (address->v6.sin6_scope_id)
		(void)snprintf(scope, sizeof(scope), "%%%u", address->v6.sin6_scope_id);
	(void)snprintf(text, YD_ADDRESS_TEXT_MAX, "[%.39s%s]:%u", host, scope,
		       yd_address_port(address));
	return text;
}

int yd_address_copy(const struct sockaddr *from, union yd_address *address)
{
	if (from->sa_family != AF_INET && from->sa_family != AF_INET6)
		return -EAFNOSUPPORT;
	memset(address, 0, sizeof(*address));
	memcpy(address, from,
	       from->sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6));
	return 0;
}

void yd_address_unmap(union yd_address *address)
{
	struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = address->v6.sin6_port };

	if (address->any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
		return;
	memcpy(&v4.sin_addr, &address->v6.sin6_addr.s6_addr[12], sizeof(v4.sin_addr));
	memset(address, 0, sizeof(*address));
	address->v4 = v4;
}

socklen_t yd_address_length(const union yd_address *address)
{
	return address->any.sa_family == AF_INET6 ? sizeof(address->v6) : sizeof(address->v4);
}

/* The port has the same place in both families. */
uint16_t yd_address_port(const union yd_address *address)
{
	return ntohs(address->v4.sin_port);
}

void yd_address_set_port(union yd_address *address, uint16_t port)
{
	address->v4.sin_port = htons(port);
}

bool yd_address_is_any(const union yd_address *address)
{
	if (address->any.sa_family == AF_INET6)
		return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
	return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

bool yd_address_is_loopback(const union yd_address *address)
{
	union yd_address plain = *address;

	yd_address_unmap(&plain);
	if (plain.any.sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&plain.v6.sin6_addr);
	return ntohl(plain.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool yd_address_same_host(const union yd_address *a, const union yd_address *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	if (a->any.sa_family == AF_INET6)
		return IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
	return a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
}

bool yd_address_is_within_host(const union yd_address *local, const union yd_address *peer)
{
	return yd_address_is_loopback(peer) || yd_address_same_host(local, peer);
}

int yd_address_route(const union yd_address *target, union yd_address *source)
{
	int probe = YD_NEW_FD(socket(target->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	union yd_address to = *target, from = { 0 };
	socklen_t length = sizeof(from);
	int rc = 0;

	if (probe < 0)
		return yd_errno();
	yd_address_set_port(&to, YD_DEFAULT_PORT);
	if (connect(probe, &to.any, yd_address_length(&to)) ||
	    getsockname(probe, &from.any, &length))
		rc = yd_errno();
	close(probe);
	if (rc)
		return rc;
	yd_address_set_port(&from, 0);
	*source = from;
	return 0;
}

/* Trying bind(2) would not do: with ip_nonlocal_bind, it takes any address. */
bool yd_address_is_local(const union yd_address *address)
{
	struct ifaddrs *interfaces;
	union yd_address own;
	bool local = false;

	if (yd_address_is_loopback(address) || yd_address_is_any(address))
		return true;
	if (YD_AVOID_STDIO(getifaddrs(&interfaces)))
		return false;
	for (const struct ifaddrs *entry = interfaces; entry && !local; entry = entry->ifa_next)
		local = entry->ifa_addr && !yd_address_copy(entry->ifa_addr, &own) &&
			yd_address_same_host(&own, address);
	freeifaddrs(interfaces);
	return local;
}
