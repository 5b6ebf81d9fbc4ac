#include "cli/url.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"

#define SCHEME "yonder://"

int cli_url_parse(const char *text, struct cli_url *url)
{
	const char *address;
	size_t length;

	if (strncasecmp(text, SCHEME, strlen(SCHEME)) != 0)
		return yd_fail(-EINVAL, "'%.200s' is not a URL; write " SCHEME "HOST[:PORT]/NAME",
			       text);
	address = text + strlen(SCHEME);
	length = strcspn(address, "/");
	if (length == 0)
		return yd_fail(-EINVAL, "'%.200s' has no host; write " SCHEME "HOST[:PORT]/NAME",
			       text);
	if (length >= sizeof(url->address))
		return yd_fail(-EINVAL, "the host in the URL is longer than %zu bytes",
			       sizeof(url->address) - 1);
	memcpy(url->address, address, length);
	url->address[length] = '\0';
	url->name = address + length + (address[length] == '/');
	return 0;
}
