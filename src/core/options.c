/* Reading the user's options, and writing info structs. See options.h. */
#include "core/options.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/util.h"

#define DEFAULT_TIMEOUT_MS 10000
#define DEFAULT_FLUSH_TIMEOUT_MS 60000
#define DEFAULT_DEPTH 256
#define TRAFFIC_CLASS_MAX 255U
#define ACK_TIMEOUT_MAX 31U
/* No struct will grow this large, so a larger size was never set. */
#define STRUCT_SIZE_MAX 4096

const char *const yd_link_names[YD_LINKS] = { "auto", "shm", "tcp", "hardware" };
const char *const yd_encrypt_names[YD_ENCRYPT_MODES] = { "auto", "require", "off" };
const char *const yd_protection_names[YD_PROTECTION_TLS + 1] = { "none", "crc", "tls" };
static const char *const crc_names[] = { "on", "off" };

static int read_size(const void *given, const char *type, size_t *size)
{
	memcpy(size, given, sizeof(*size));
	if (*size < sizeof(size_t) || *size > STRUCT_SIZE_MAX || *size % sizeof(int))
		return yd_fail(-EINVAL, "the size field of %s is %zu; set it to the struct's size",
			       type, *size);
	return 0;
}

int yd_options_read(const void *given, const char *type, size_t size, void *options)
{
	const unsigned char *bytes = given;
	size_t given_size;

	memset(options, 0, size);
	if (given) {
		if (read_size(given, type, &given_size))
			return -EINVAL;
		for (size_t i = size; i < given_size; i++)
			if (bytes[i])
				return yd_fail(-EINVAL,
					       "%s sets an option that needs a newer yonder", type);
		memcpy(options, given, YD_MIN(size, given_size));
	}
	memcpy(options, &size, sizeof(size));
	return 0;
}

int yd_info_write(const void *info, const char *type, size_t size, void *given)
{
	size_t given_size;

	if (!given)
		return yd_fail(-EINVAL, "the %s to fill in is NULL", type);
	if (read_size(given, type, &given_size))
		return -EINVAL;
	memset(given, 0, given_size);
	memcpy(given, info, YD_MIN(size, given_size));
	memcpy(given, &given_size, sizeof(given_size));
	return 0;
}

/* Gives the index of the variable's value, in any case and without blanks around it; 0 if unset. */
static int read_env_choice(const char *variable, const char *const *names, size_t count,
			   const char *choices)
{
	static const char blanks[] = " \t\r\n";
	const char *text = getenv(variable);
	size_t length;

	if (!text)
		return 0;
	text += strspn(text, blanks);
	for (length = strlen(text); length && strchr(blanks, text[length - 1]); length--)
		continue;
	for (size_t i = 0; length && i < count; i++)
		if (strlen(names[i]) == length && !strncasecmp(text, names[i], length))
			return (int)i;
	return length ? yd_fail(-EINVAL, "%s is '%s'; it must be %s", variable, text, choices) : 0;
}

static int read_crc_choice(void)
{
	return read_env_choice("YONDER_CRC", crc_names, ARRAY_LEN(crc_names), "on or off");
}

bool yd_crc_is_wanted(void)
{
	return read_crc_choice() <= 0;
}

static int read_link_and_encryption(struct yd_conn_options *options)
{
	int link = (int)options->link, encrypt = (int)options->encrypt;

	if (link == YD_LINK_AUTO)
		link = read_env_choice("YONDER_LINK", yd_link_names, YD_LINKS,
				       "auto, shm, tcp or hardware");
	if (encrypt == YD_ENCRYPT_AUTO)
		encrypt = read_env_choice("YONDER_ENCRYPT", yd_encrypt_names, YD_ENCRYPT_MODES,
					  "auto, require or off");
	if (link < 0 || encrypt < 0 || read_crc_choice() < 0)
		return -EINVAL;
	if (link == YD_LINK_HARDWARE && encrypt == YD_ENCRYPT_REQUIRE)
		return yd_fail(-EINVAL, "encryption is required, but the hardware link is forced, "
					"and an adapter's traffic cannot be encrypted");
	options->link = (enum yd_link)link;
	options->encrypt = (enum yd_encrypt)encrypt;
	return 0;
}

/* An option that is 0 takes the variable's value, in decimal or, after 0x, in hexadecimal. */
static int read_env_option(const char *option, const char *variable, unsigned most, unsigned *value)
{
	const char *text = getenv(variable);
	unsigned long number;
	char *end;

	if (*value > most)
		return yd_fail(-EINVAL, "%s %u is over the limit of %u", option, *value, most);
	if (*value || !text)
		return 0;
	while (isspace((unsigned char)*text))
		text++;
	number = strtoul(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
	while (isspace((unsigned char)*end))
		end++;
	if (*end || number > most)
		return yd_fail(-EINVAL, "%s is '%s'; it must be a number from 0 to %u", variable,
			       text, most);
	*value = (unsigned)number;
	return 0;
}

int yd_conn_options_read(const struct yd_conn_options *given, struct yd_conn_options *options)
{
	int rc = yd_options_read(given, "yd_conn_options", sizeof(*options), options);

	if (rc)
		return rc;
	if ((size_t)options->link >= YD_LINKS)
		return yd_fail(-EINVAL, "link %d is not an enum yd_link", (int)options->link);
	if ((size_t)options->encrypt >= YD_ENCRYPT_MODES)
		return yd_fail(-EINVAL, "encrypt %d is not an enum yd_encrypt",
			       (int)options->encrypt);
	if (options->depth > YD_DEPTH_MAX)
		return yd_fail(-EINVAL, "depth %u is over the limit of %d", options->depth,
			       YD_DEPTH_MAX);
	if (options->shared_receives > YD_DEPTH_MAX)
		return yd_fail(-EINVAL, "shared_receives %u is over the limit of %d",
			       options->shared_receives, YD_DEPTH_MAX);
	if (options->timeout_ms < -1 || options->flush_timeout_ms < -1 || options->retry_ms < -1)
		return yd_fail(-EINVAL,
			       "a time in the options is negative; only -1 means no limit");
	if (read_env_option("traffic_class", "YONDER_TRAFFIC_CLASS", TRAFFIC_CLASS_MAX,
			    &options->traffic_class) ||
	    read_env_option("ack_timeout", "YONDER_ACK_TIMEOUT", ACK_TIMEOUT_MAX,
			    &options->ack_timeout))
		return -EINVAL;
	if (!options->timeout_ms)
		options->timeout_ms = DEFAULT_TIMEOUT_MS;
	if (!options->flush_timeout_ms)
		options->flush_timeout_ms = DEFAULT_FLUSH_TIMEOUT_MS;
	if (!options->depth)
		options->depth = DEFAULT_DEPTH;
	return read_link_and_encryption(options);
}
