/* A server's keys file, and the reach of the prefixes in it. */
#include "base/error.h"
#include "cli/store/keys_file.h"
#include "fuzz.h"
#include "store/name.h"
#include "store/rights.h"

/* For a valid name, reach is a plain comparison of text. */
static void try_reach(const char *prefix, const char *name)
{
	const struct yd_credential key = { .prefix = (char *)prefix };
	bool reached = yd_rights_reach(&key, name) == YD_REACH_WITHIN;
	size_t length = strlen(prefix);

	if (!yd_name_why_invalid(name))
		require(reached ==
			(!strncmp(name, prefix, length) && (!name[length] || name[length] == '/')));
}

void fuzz_keys(struct input input)
{
	static struct cli_key_lines keys;
	char *text = calloc(1, input.length + 1);
	size_t length = input.length;
	int rc;

	require(text);
	take_into(&input, text, length);
	rc = cli_keys_parse(text, length, &keys);
	require(!rc || (rc == -EINVAL && !strncmp(yd_error_text(), "line ", 5)));
	if (rc)
		require_printable(yd_error_text());
	for (size_t i = 0; !rc && i < keys.count; i++) {
		const struct cli_key_line *line = &keys.lines[i];

		require(*line->name && *line->key_file);
		require(!i || line->number > line[-1].number);
		if (line->prefix) {
			require(!yd_name_why_invalid(line->prefix));
			try_reach(line->prefix, line->key_file);
		}
	}
	free(text);
}
