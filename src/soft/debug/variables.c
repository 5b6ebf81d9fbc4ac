/* Parses the YONDER_RUN_* variables into soft_settings and the test bench's features. */
#include "soft/debug/variables.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "soft/debug/capture.h"
#include "soft/debug/capture_file.h"
#include "soft/debug/check.h"
#include "soft/debug/debug.h"
#include "soft/debug/fault.h"
#include "soft/debug/profile.h"
#include "soft/debug/run_stats.h"
#include "soft/debug/suppress.h"
#include "soft/settings.h"

const struct soft_variable soft_debug_variables[] = {
	{ "YONDER_RUN_CHECK", soft_check_enable },
	{ SOFT_SUPPRESS_VARIABLE, soft_suppress_apply },
	{ "YONDER_RUN_PROFILE", soft_profile_choose },
	{ "YONDER_RUN_LIMIT", soft_profile_limit },
	{ SOFT_CAPTURE_VARIABLE, soft_capture_configure },
	{ "YONDER_RUN_FAULT", soft_fault_apply_list },
	{ "YONDER_RUN_SEED", soft_fault_apply_seed },
	{ "YONDER_RUN_CONTROL", soft_fault_apply_control },
	{ 0 },
};

static int start_status;

int soft_variables_apply(const struct soft_variable *variables)
{
	for (const struct soft_variable *variable = variables; variable->name; variable++) {
		const char *text = secure_getenv(variable->name);

		if (text && *text && variable->apply(text))
			return yd_fail(-EINVAL, "%s: %s", variable->name, yd_error_text());
	}
	return 0;
}

/* The control lock may be held. */
static void start(void)
{
	int rc = soft_variables_apply(soft_debug_variables);

	if (!rc)
		rc = yd_run_stats_join();
	if (rc) {
		soft_debug_log("%s", yd_error_text());
		start_status = -EINVAL;
	}
}

int soft_debug_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start);
	return start_status;
}

/* ---- The preloaded device's settings ---- */

#define CONNECT_GRACE_MS 200

static int apply_link(const char *text)
{
	if (strcasecmp(text, "shm") == 0)
		soft_settings.links = SOFT_LINK_SHM;
	else if (strcasecmp(text, "tcp") == 0)
		soft_settings.links = SOFT_LINK_TCP;
	else if (strcasecmp(text, "auto") == 0)
		soft_settings.links = SOFT_LINK_SHM | SOFT_LINK_TCP;
	else
		return yd_fail(-EINVAL, "'%s' is not one of shm, tcp, auto", text);
	return 0;
}

static int add_address(const char *text, size_t length)
{
	union yd_address *address = &soft_settings.addresses[soft_settings.address_count];
	union yd_address parsed = { .v6 = { 0 } };
	char word[2 * INET6_ADDRSTRLEN];

	if (soft_settings.address_count == SOFT_DEVICES_MAX)
		return yd_fail(-EINVAL, "there are too many addresses; the limit is %d",
			       SOFT_DEVICES_MAX);
	(void)snprintf(word, sizeof(word), "%.*s", (int)length, text);
	if (inet_pton(AF_INET, word, &parsed.v4.sin_addr) == 1)
		parsed.any.sa_family = AF_INET;
	else if (inet_pton(AF_INET6, word, &parsed.v6.sin6_addr) == 1)
		parsed.any.sa_family = AF_INET6;
	yd_address_unmap(&parsed);
	if (!parsed.any.sa_family || yd_address_is_any(&parsed))
		return yd_fail(-EINVAL, "'%s' is not the IPv4 or IPv6 address of one host", word);
	*address = parsed;
	for (const union yd_address *other = soft_settings.addresses; other < address; other++)
		if (yd_address_same_host(other, address))
			return yd_fail(-EINVAL, "%s cannot be the address of two devices", word);
	soft_settings.address_count++;
	return 0;
}

static int apply_address(const char *text)
{
	soft_settings.address_count = 0;
	for (;; text++) {
		size_t length = strcspn(text, ",");
		int rc = add_address(text, length);

		text += length;
		if (rc || !*text)
			return rc;
	}
}

/* Reads a 16-bit number that is followed by the character end. Returns that position, or NULL. */
static const char *scan_u16(const char *text, char end, uint16_t *value)
{
	char *rest;
	unsigned long number = strtoul(text, &rest, 10);

	if (!isdigit((unsigned char)*text) || *rest != end || number > UINT16_MAX)
		return NULL;
	*value = (uint16_t)number;
	return rest;
}

static int apply_ports(const char *text)
{
	uint16_t first, last;
	const char *dash = scan_u16(text, '-', &first);

	if (!dash || !scan_u16(dash + 1, '\0', &last) || !first || last < first)
		return yd_fail(-EINVAL, "'%s' is not a range of ports, such as 50000-50099", text);
	if (last - first >= SOFT_QPN_PORTS_MAX)
		return yd_fail(-EINVAL, "'%s' is too wide; the limit is %d ports", text,
			       SOFT_QPN_PORTS_MAX);
	soft_settings.first_port = first;
	soft_settings.port_count = (uint16_t)(last - first + 1);
	return 0;
}

static int apply_network(const char *text)
{
	size_t length = strlen(text);

	if (!length)
		return yd_fail(-EINVAL, "the name is empty");
	/* A socket's name has no room for more. Peers of all releases must abbreviate alike. */
	if (length > SOFT_NETWORK_MAX)
		(void)snprintf(soft_settings.network, sizeof(soft_settings.network),
			       "%.7s#%016" PRIx64, text, soft_capture_hash(1, text, length));
	else
		memcpy(soft_settings.network, text, length + 1);
	return 0;
}

static int apply_port_offset(const char *text)
{
	if (!scan_u16(text, '\0', &soft_settings.port_offset))
		return yd_fail(-EINVAL, "'%s' is not a number from 0 to %d", text, UINT16_MAX);
	return 0;
}

/* Returns 0 if the text is not a valid count. */
static unsigned scan_device_count(const char *text)
{
	uint16_t count;

	return scan_u16(text, '\0', &count) && count <= SOFT_DEVICES_MAX ? count : 0;
}

static int apply_devices(const char *text)
{
	unsigned count = scan_device_count(text);

	if (!count)
		return yd_fail(-EINVAL, "'%s' is not a number of devices from 1 to %d", text,
			       SOFT_DEVICES_MAX);
	soft_settings.device_count = count;
	return 0;
}

unsigned soft_device_count_in_environment(void)
{
	const char *text = secure_getenv(SOFT_DEVICES_VARIABLE);
	unsigned count = text ? scan_device_count(text) : 0;

	return count ? count : 1;
}

static int apply_crc(const char *text)
{
	if (strcmp(text, "0") != 0 && strcmp(text, "1") != 0)
		return yd_fail(-EINVAL, "'%s' is neither 0 nor 1", text);
	soft_settings.crc = *text == '1';
	return 0;
}

const struct soft_variable soft_settings_variables[] = {
	{ "YONDER_RUN_LINK", apply_link },	 { SOFT_DEVICES_VARIABLE, apply_devices },
	{ "YONDER_RUN_ADDRESS", apply_address }, { "YONDER_RUN_PORTS", apply_ports },
	{ "YONDER_RUN_NETWORK", apply_network }, { "YONDER_RUN_PORT_OFFSET", apply_port_offset },
	{ "YONDER_RUN_CRC", apply_crc },	 { 0 },
};

int soft_settings_from_environment(void)
{
	int rc;

	soft_settings.links = SOFT_LINK_SHM;
	soft_settings.connect_grace_ms = CONNECT_GRACE_MS;
	soft_settings.mimic_kernel_cm = true;
	soft_settings.spare_descriptors = true;
	rc = soft_variables_apply(soft_settings_variables);
	if (rc)
		return rc;
	if (soft_settings.address_count > 1 &&
	    soft_settings.address_count != soft_settings.device_count)
		return yd_fail(
			-EINVAL,
			"--address has %u addresses, but --devices is %u; give one address, or one for each device",
			soft_settings.address_count, soft_settings.device_count);
	return soft_fault_check_devices(secure_getenv("YONDER_RUN_FAULT"));
}
