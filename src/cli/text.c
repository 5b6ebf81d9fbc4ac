#include "cli/text.h"

#include <string.h>

#include "base/error.h"

/* The length of the character at text, or 0 if its first byte must not be printed. */
static int printable_length(const char *text)
{
	unsigned char first = (unsigned char)*text;
	char clean[5] = "";

	memcpy(clean, text, strnlen(text, sizeof(clean) - 1));
	yd_text_clean(clean);
	if (*clean != *text)
		return 0;
	return first < 0x80 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
}

void cli_write_name(FILE *out, const char *name)
{
	while (*name) {
		int length = printable_length(name);

		if (!length)
			fprintf(out, "\\x%02x", (unsigned char)*name);
		else if (*name == '\\')
			fputs("\\\\", out);
		else
			fwrite(name, 1, (size_t)length, out);
		name += length ? length : 1;
	}
}

void cli_print_name(const char *name)
{
	cli_write_name(stdout, name);
}

bool cli_write_json_string(FILE *out, const char *name)
{
	bool exact = true;

	fputc('"', out);
	while (*name) {
		const unsigned char *bytes = (const unsigned char *)name;
		int length = printable_length(name);

		if (*name == '"' || *name == '\\') {
			fprintf(out, "\\%c", *name);
		} else if (length) {
			fwrite(name, 1, (size_t)length, out);
		} else if (bytes[0] < 0x80) {
			fprintf(out, "\\u%04x", bytes[0]);
		} else if (bytes[0] == 0xc2 && (bytes[1] & 0xe0) == 0x80) {
			fprintf(out, "\\u%04x", bytes[1]); /* U+0080 to U+009F */
			length = 2;
		} else {
			fputs("\\ufffd", out);
			exact = false;
		}
		name += length ? length : 1;
	}
	fputc('"', out);
	return exact;
}

bool cli_print_json_string(const char *name)
{
	return cli_write_json_string(stdout, name);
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
