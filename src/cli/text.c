#include "cli/text.h"

#include <stdio.h>
#include <yonder.h>

#include "base/error.h"

/* The copy differs from name in just the bytes that must not be printed. */
static void copy_clean(const char *name, char clean[YD_NAME_MAX])
{
	snprintf(clean, YD_NAME_MAX, "%s", name);
	yd_text_clean(clean);
}

void cli_print_name(const char *name)
{
	char clean[YD_NAME_MAX];

	copy_clean(name, clean);
	for (size_t i = 0; clean[i]; i++) {
		if (name[i] != clean[i])
			printf("\\x%02x", (unsigned char)name[i]);
		else if (name[i] == '\\')
			fputs("\\\\", stdout);
		else
			putchar(name[i]);
	}
}

bool cli_print_json_string(const char *name)
{
	const unsigned char *bytes = (const unsigned char *)name;
	char clean[YD_NAME_MAX];
	bool exact = true;

	copy_clean(name, clean);
	putchar('"');
	for (size_t i = 0; clean[i]; i++) {
		if (name[i] == '"' || name[i] == '\\') {
			printf("\\%c", name[i]);
		} else if (name[i] == clean[i]) {
			putchar(name[i]);
		} else if (bytes[i] < 0x80) {
			printf("\\u%04x", bytes[i]);
		} else if (bytes[i] == 0xc2 && (bytes[i + 1] & 0xe0) == 0x80) {
			printf("\\u%04x", bytes[++i]); /* U+0080 to U+009F */
		} else {
			fputs("\\ufffd", stdout);
			exact = false;
		}
	}
	putchar('"');
	return exact;
}

void cli_print_json_name(const char *name)
{
	fputs("\"name\": ", stdout);
	if (cli_print_json_string(name))
		return;
	fputs(", \"name_hex\": \"", stdout);
	while (*name)
		printf("%02x", (unsigned char)*name++);
	putchar('"');
}
