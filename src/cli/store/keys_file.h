/* The file of `yonder serve --keys`: a line for each key, as NAME ro|rw KEY_FILE [PREFIX]. */
#ifndef YD_CLI_STORE_KEYS_FILE_H
#define YD_CLI_STORE_KEYS_FILE_H

#include "crypto/keyring.h"

#define CLI_KEYS_MAX 1024

struct cli_key_line {
	unsigned number;
	const char *name, *key_file;
	const char *prefix; /* a valid region name, or NULL for all names */
	bool read_only;
};

struct cli_key_lines {
	size_t count;
	struct cli_key_line lines[CLI_KEYS_MAX];
};

/*
 * text has a NUL after its length bytes. It is cut into fields, to which the lines point. The error
 * message begins with the line's number.
 */
int cli_keys_parse(char *text, size_t length, struct cli_key_lines *out);

/* Whether a file that was given as a key has the syntax of a keys file. */
bool cli_is_keys_file(const char *path);
/* Whether clients of a server of that directory could read or replace the file. */
bool cli_file_is_served(const char *path, const char *served);

/* Replaces all of the keyring's keys, or none. served is the server's directory. */
int cli_keys_load(const char *path, const char *served, struct yd_keyring *keyring, size_t *count);

#endif
