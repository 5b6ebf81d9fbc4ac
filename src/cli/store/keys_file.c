#include "cli/store/keys_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "store/client/client.h"
#include "store/name.h"

#define TEXT_MAX (16 << 20)
#define FIELDS_MAX 4
#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SYNTAX "NAME ro|rw KEY_FILE [PREFIX]"

static int fail_at(unsigned line, int status)
{
	return yd_fail(status, "line %u: %s", line, yd_error_text());
}

/* ---- Parsing ---- */

/* Comments are checked too, since a lone CR in one would hide the lines after it. */
static int check_characters(const char *line, size_t length)
{
	for (size_t i = 0; i < length; i++) {
		unsigned char byte = (unsigned char)line[i];

		if ((byte < ' ' && byte != '\t') || byte == 0x7f)
			return yd_fail(
				-EINVAL,
				"it has the control character 0x%02x; save the file as UTF-8, with LF or CRLF line ends",
				byte);
	}
	return 0;
}

/* Returns the number of fields. A quote or '#' is special only at the start of a field. */
static int split_fields(char *line, char *fields[FIELDS_MAX])
{
	for (int count = 0;; count++) {
		char *end;

		line += strspn(line, BLANKS);
		if (!*line || *line == '#')
			return count;
		if (count == FIELDS_MAX)
			return yd_fail(-EINVAL, "it has too many fields; write " SYNTAX
						", with quotes around a field that has spaces");
		if (*line == '"' || *line == '\'') {
			end = strchr(line + 1, *line);
			if (!end || (end[1] && !strchr(BLANKS, end[1])))
				return yd_fail(
					-EINVAL,
					"a field begins with a quote, but does not end with it");
			line++;
		} else {
			end = line + strcspn(line, BLANKS);
		}
		if (end == line)
			return yd_fail(-EINVAL, "a field is empty");
		fields[count] = line;
		line = end + (*end != '\0');
		*end = '\0';
	}
}

static int parse_prefix(char *field, const char **prefix)
{
	size_t length;
	const char *why;

	if (!strcmp(field, "/"))
		return 0;
	field += *field == '/';
	length = strlen(field);
	if (field[length - 1] == '/')
		field[length - 1] = '\0';
	why = yd_name_why_invalid(field);
	if (!why && !strcmp(yd_path_last(field), "*"))
		why = "it is no pattern, and covers the names below it without '*'";
	if (why)
		return yd_fail(-EINVAL, "the prefix " YD_QUOTED " is not valid: %s", field, why);
	*prefix = field;
	return 0;
}

/* The line "yonder keys VERSION" is optional, and cannot be taken for a key's. */
static int check_version(const char *version)
{
	if (!strcmp(version, "1"))
		return 0;
	return yd_fail(-EINVAL, "the file's format is not version 1; upgrade yonder");
}

static int parse_line(char *text, unsigned number, struct cli_key_lines *keys)
{
	char *fields[FIELDS_MAX] = { 0 };
	int count = split_fields(text, fields);
	struct cli_key_line *line;

	if (count <= 0)
		return count;
	if (count < 3)
		return yd_fail(-EINVAL, "it has too few fields; write " SYNTAX);
	if (count == 3 && !strcmp(fields[0], "yonder") && !strcmp(fields[1], "keys"))
		return check_version(fields[2]);
	if (strlen(fields[0]) > YD_KEY_NAME_MAX)
		return yd_fail(-EINVAL, "the name is longer than %d bytes", YD_KEY_NAME_MAX);
	if (strcasecmp(fields[1], "ro") != 0 && strcasecmp(fields[1], "rw") != 0)
		return yd_fail(-EINVAL, "the second field is not ro or rw; write " SYNTAX);
	for (size_t i = 0; i < keys->count; i++)
		if (!strcmp(keys->lines[i].name, fields[0]))
			return yd_fail(-EINVAL, "line %u has the name '%s' already",
				       keys->lines[i].number, fields[0]);
	if (keys->count == CLI_KEYS_MAX)
		return yd_fail(-EINVAL, "there are more than %d keys", CLI_KEYS_MAX);
	line = &keys->lines[keys->count++];
	*line = (struct cli_key_line){ .number = number,
				       .name = fields[0],
				       .key_file = fields[2],
				       .read_only = !strcasecmp(fields[1], "ro") };
	return fields[3] ? parse_prefix(fields[3], &line->prefix) : 0;
}

int cli_keys_parse(char *text, size_t length, struct cli_key_lines *out)
{
	size_t at = strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK))
			    ? 0
			    : strlen(BYTE_ORDER_MARK);

	out->count = 0;
	for (unsigned number = 1; at < length; number++) {
		char *line = text + at, *end = memchr(line, '\n', length - at);
		size_t used = end ? (size_t)(end - line) : length - at;
		int rc;

		at += used + 1;
		while (used && line[used - 1] == '\r')
			used--;
		line[used] = '\0';
		rc = check_characters(line, used);
		if (!rc)
			rc = parse_line(line, number, out);
		if (rc)
			return fail_at(number, rc);
	}
	return 0;
}

bool cli_is_keys_file(const char *path)
{
	char text[YD_KEY_FILE_MAX + 1] = { 0 };
	struct cli_key_lines keys;
	struct stat status;
	size_t length;
	bool found;
	int fd;

	/* A pipe can be read only once. */
	if (stat(path, &status) || !S_ISREG(status.st_mode))
		return false;
	fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (fd < 0)
		return false;
	found = !yd_read_all(fd, text, YD_KEY_FILE_MAX, &length) &&
		!cli_keys_parse(text, length, &keys) && keys.count;
	close(fd);
	explicit_bzero(text, sizeof(text));
	return found;
}

/* ---- Loading ---- */

struct loader {
	const char *path, *served;
	struct cli_key_lines keys;
	struct yd_credential *credentials[CLI_KEYS_MAX];
	char text[TEXT_MAX + 1];
};

static bool is_served(const char *path, const char *served)
{
	char real[PATH_MAX], root[PATH_MAX];
	size_t length;

	if (!realpath(path, real) || !realpath(served, root))
		return false;
	length = strlen(root);
	return length == 1 ||
	       (!strncmp(real, root, length) && (!real[length] || real[length] == '/'));
}

/* The file's directory is checked too, since a client could replace a symbolic link in it. */
bool cli_file_is_served(const char *path, const char *served)
{
	char parent[PATH_MAX + 1];

	(void)snprintf(parent, sizeof(parent), "%.*s.", (int)(yd_path_last(path) - path), path);
	return is_served(path, served) || is_served(parent, served);
}

static int check_file(const char *path, const char *served)
{
	struct stat status;

	if (stat(path, &status))
		return yd_fail(yd_errno(), "cannot read %s: %m", path);
	/* A pipe could not be read again at a reload. */
	if (!S_ISREG(status.st_mode))
		return yd_fail(-EINVAL, "%s is not a regular file", path);
	if (cli_file_is_served(path, served))
		return yd_fail(
			-EINVAL,
			"%s is in the served directory, where clients could read or replace it; move it",
			path);
	if (status.st_mode & S_IWOTH)
		yd_log(YD_LOG_WARN, "every user can change %s; chmod it to 600", path);
	return 0;
}

static int read_text(struct loader *loader, size_t *length)
{
	int fd, rc = check_file(loader->path, loader->served);

	if (rc)
		return rc;
	fd = open(loader->path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	rc = fd < 0 ? yd_errno() : yd_read_all(fd, loader->text, sizeof(loader->text), length);
	if (fd >= 0)
		close(fd);
	if (rc)
		return yd_fail(rc, "cannot read %s: %s", loader->path, strerror(-rc));
	if (*length > TEXT_MAX)
		return yd_fail(-EFBIG, "%s is longer than %d MiB; is it a keys file?", loader->path,
			       TEXT_MAX >> 20);
	return 0;
}

static int load_key(struct loader *loader, size_t index)
{
	const struct cli_key_line *line = &loader->keys.lines[index];
	int base = *line->key_file == '/' ? 0 : (int)(yd_path_last(loader->path) - loader->path);
	char path[PATH_MAX];
	int rc;

	if (snprintf(path, sizeof(path), "%.*s%s", base, loader->path, line->key_file) >= PATH_MAX)
		return yd_fail(-ENAMETOOLONG, "the key file's path is too long");
	/* A field that names no file may be a secret, so the message leaves it out. */
	if (access(path, F_OK))
		return yd_fail(yd_errno(),
			       "cannot find its key file: %m; KEY_FILE is a path from the "
			       "keys file's directory, not the key itself");
	rc = check_file(path, loader->served);
	if (!rc)
		rc = yd_credential_load(path, line->name, line->read_only, line->prefix,
					&loader->credentials[index]);
	for (size_t i = 0; !rc && i < index; i++)
		if (yd_key_has_id(&loader->credentials[i]->key, loader->credentials[index]->key.id))
			rc = yd_fail(-EINVAL,
				     "line %u has the same key; make another with 'yonder keygen'",
				     loader->keys.lines[i].number);
	return rc;
}

static int load_keys(struct loader *loader)
{
	size_t length = 0;
	int rc = read_text(loader, &length);

	if (rc)
		return rc;
	rc = cli_keys_parse(loader->text, length, &loader->keys);
	for (size_t i = 0; !rc && i < loader->keys.count; i++) {
		rc = load_key(loader, i);
		if (rc)
			rc = fail_at(loader->keys.lines[i].number, rc);
	}
	return rc ? yd_fail(rc, "%s, %s", loader->path, yd_error_text()) : 0;
}

int cli_keys_load(const char *path, const char *served, struct yd_keyring *keyring, size_t *count)
{
	struct loader *loader = calloc(1, sizeof(*loader));
	int rc;

	if (!loader)
		return yd_fail_memory();
	loader->path = path;
	loader->served = served;
	rc = load_keys(loader);
	if (!rc)
		rc = yd_keyring_set(keyring, loader->credentials, loader->keys.count);
	if (!rc)
		*count = loader->keys.count;
	if (!rc && !*count)
		yd_log(YD_LOG_WARN, "%s lists no key, so every client is refused", path);
	for (size_t i = 0; i < loader->keys.count; i++)
		yd_credential_release(loader->credentials[i]);
	free(loader);
	return rc;
}
