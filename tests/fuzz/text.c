/* What users type: URLs, operands, addresses, sizes, names, patterns and lists of faults. */
#include "base/address.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "base/util.h"
#include "cli/cp/operand.h"
#include "cli/network.h"
#include "fuzz.h"
#include "soft/debug/fault.h"
#include "store/name.h"

/* An address that is printed reads back as itself. */
static void try_address(const char *text)
{
	char first[YD_ADDRESS_TEXT_MAX], second[YD_ADDRESS_TEXT_MAX];
	struct yd_address_list list;

	if (yd_address_resolve(text, YD_DEFAULT_PORT, &list)) {
		require_printable(yd_error_text());
		return;
	}
	require(!yd_address_resolve(yd_address_format(list.entries, first), 1, &list));
	require(!strcmp(yd_address_format(list.entries, second), first));
}

static void try_name(const char *name)
{
	if (!yd_name_check(name))
		require(*name && *name != '/' && !strstr(name, "/../") && strncmp(name, "../", 3));
}

/* Two words, with a newline between. */
void fuzz_url(struct input input)
{
	const uint8_t *newline = memchr(input.bytes, '\n', input.length);
	char *first = copy_text(take(&input, newline ? (size_t)(newline - input.bytes) : SIZE_MAX));
	char *second = (take(&input, 1), copy_text(input));
	const char *operands[] = { first, second, NULL }, *pattern = second;
	struct yd_copy_options copy = { .excludes = &pattern, .exclude_count = 1 };
	struct cp_location far;
	struct cli_url url;
	uint64_t size;

	if (!cli_url_parse(first, &url)) {
		try_address(url.address);
		try_name(url.name);
	}
	try_address(first);
	try_name(first);
	require(yd_size_parse(first, &size) || size <= INT64_MAX);
	require(!yd_time_parse(first, 1000, &size) || size <= INT64_MAX);
	if (*first)
		yd_is_excluded(&copy, first, input.length % 2);
	/* ssh would take such a host for an option. */
	require(cp_operands_parse(operands, &far, &copy) || far.kind != CP_SSH || *far.host != '-');
	yd_text_clean(first);
	require_printable(first);
	free(first);
	free(second);
}

void fuzz_fault(struct input input)
{
	char *text = copy_text(input);
	int rc = soft_faults_check(text);

	require(!rc || (rc == -EINVAL && *yd_error_text()));
	require_printable(yd_error_text());
	free(text);
}
