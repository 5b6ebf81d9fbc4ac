#include "crypto/key.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "base/random.h"
#include "base/signals.h"
#include "crypto/openssl.h"

#define NEW_KEY_BYTES 32

#define DIGEST_SIZE 32

static int fail_openssl(int status)
{
	return yd_fail(status, "OpenSSL cannot compute SHA-256: %s",
		       status == -ENOMEM ? "out of memory" : "check its configuration");
}

/* SHA-256; or with a key, HMAC-SHA-256. */
static int digest(const struct yd_key *key, const void *text, size_t length,
		  uint8_t result[DIGEST_SIZE])
{
	int rc = yd_openssl_enter();

	if (rc)
		return fail_openssl(rc);
	if (key ? !HMAC(EVP_sha256(), key->secret, sizeof(key->secret), text, length, result, NULL)
		: !EVP_Digest(text, length, result, NULL, EVP_sha256(), NULL))
		rc = yd_openssl_status(-ELIBACC);
	yd_openssl_leave();
	return rc ? fail_openssl(rc) : 0;
}

static int path_under(const char *directory, const char *name, char path[PATH_MAX])
{
	if (snprintf(path, PATH_MAX, "%s/%s", directory, name) >= PATH_MAX)
		return yd_fail(-ENAMETOOLONG,
			       "the default key's path is too long; name a key file");
	return 0;
}

int yd_key_default_path(char path[PATH_MAX])
{
	const char *config = secure_getenv("XDG_CONFIG_HOME");
	const char *home = secure_getenv("HOME");
	struct passwd entry, *user = NULL;
	char strings[4096];

	/* The XDG specification has a relative path ignored. */
	if (config && config[0] == '/')
		return path_under(config, "yonder/key", path);
	if (!home || !home[0]) {
		if (YD_AVOID_STDIO(
			    getpwuid_r(geteuid(), &entry, strings, sizeof(strings), &user)) ||
		    !user)
			return yd_fail(-ENOENT, "no home directory to keep the key in; "
						"set XDG_CONFIG_HOME or name a key file");
		home = user->pw_dir;
	}
	return path_under(home, ".config/yonder/key", path);
}

static int make_parents(char *path)
{
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		int rc;

		*slash = '\0';
		rc = yd_private_mkdir(path);
		*slash = '/';
		if (rc)
			return rc;
	}
	return 0;
}

static int write_new_key(int fd)
{
	uint8_t secret[NEW_KEY_BYTES];
	char line[2 * NEW_KEY_BYTES + 1];
	int rc = yd_random_fill(secret, sizeof(secret));

	for (size_t i = 0; !rc && i < sizeof(secret); i++)
		(void)snprintf(line + 2 * i, 3, "%02x", secret[i]);
	line[sizeof(line) - 1] = '\n';
	if (!rc && (YD_NO_SIGNAL(yd_write_all(fd, line, sizeof(line), NULL)) || fsync(fd)))
		rc = yd_errno();
	explicit_bzero(secret, sizeof(secret));
	explicit_bzero(line, sizeof(line));
	return rc;
}

/* Of processes that race here one wins, and the others get -EEXIST. NFS has only link(2). */
static int publish(const char *draft, const char *path)
{
	if (!link(draft, path))
		return 0;
	if (errno != EEXIST && !renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE))
		return 0;
	return yd_errno();
}

/* The file appears whole, with mode 0600, or not at all. */
static int create_key(const char *path)
{
	char draft[PATH_MAX + sizeof(".XXXXXX")];
	int fd, rc;

	if (strlen(path) >= PATH_MAX)
		return -ENAMETOOLONG;
	(void)snprintf(draft, sizeof(draft), "%s.XXXXXX", path);
	fd = yd_private_mkstemp(draft);
	if (fd < 0)
		return yd_errno();
	rc = write_new_key(fd);
	close(fd);
	if (!rc)
		rc = publish(draft, path);
	unlink(draft);
	return rc;
}

static int sync_parent(const char *path)
{
	char parent[PATH_MAX + 1];
	int fd, rc;

	(void)snprintf(parent, sizeof(parent), "%.*s.", (int)(yd_path_last(path) - path), path);
	fd = YD_NEW_FD(open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	if (fd < 0)
		return yd_errno();
	/* EINVAL: this file system has nothing to do for a directory. */
	rc = fsync(fd) && errno != EINVAL ? yd_errno() : 0;
	close(fd);
	return rc;
}

int yd_key_create(const char *path)
{
	int rc = create_key(path);

	if (rc == -EEXIST)
		return yd_fail(rc, "%s exists already, and is not replaced", path);
	if (rc)
		return yd_fail(rc, "cannot make the key file %s: %s", path, strerror(-rc));
	rc = sync_parent(path);
	if (rc)
		return yd_fail(
			rc,
			"the key file %s was made, but a crash may remove it, as its directory cannot be synced: %s",
			path, strerror(-rc));
	return 0;
}

static int find_default(char path[PATH_MAX])
{
	int rc = yd_key_default_path(path);

	if (rc || !access(path, F_OK))
		return rc;
	rc = make_parents(path);
	if (!rc)
		rc = create_key(path);
	if (rc && rc != -EEXIST)
		return yd_fail(
			rc,
			"cannot make the key file %s: %s; set XDG_CONFIG_HOME or name a key file",
			path, strerror(-rc));
	return 0;
}

static ssize_t read_key_file(const char *path, uint8_t *text, size_t capacity)
{
	int fd = YD_NEW_FD(open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY));
	struct stat status;
	size_t length;
	int rc;

	if (fd < 0)
		return yd_errno();
	if (!fstat(fd, &status) && S_ISREG(status.st_mode) && (status.st_mode & S_IROTH))
		yd_log(YD_LOG_WARN, "every user can read the key file %s; chmod it to 600", path);
	rc = yd_read_all(fd, text, capacity, &length);
	close(fd);
	return rc ? rc : (ssize_t)length;
}

/* Not isspace(), which depends on the locale. */
static bool is_blank(uint8_t byte)
{
	return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

/* Leaves out what editors and terminals add: a byte order mark, and blanks at either end. */
static const uint8_t *trim(const uint8_t *text, ssize_t *length)
{
	static const uint8_t mark[] = { 0xef, 0xbb, 0xbf };
	const uint8_t *end = text + *length;

	if ((size_t)*length >= sizeof(mark) && !memcmp(text, mark, sizeof(mark)))
		text += sizeof(mark);
	while (text < end && is_blank(*text))
		text++;
	while (text < end && is_blank(end[-1]))
		end--;
	*length = end - text;
	return text;
}

/* No MAC of the handshake begins as these labels do, so none can reveal the results. */
__attribute__((nonnull)) static int derive_for_tls(struct yd_key *key)
{
	static const char psk_label[] = "yonder tls 1 key", id_label[] = "yonder tls 1 identity";
	uint8_t id[DIGEST_SIZE];
	int rc = digest(key, psk_label, strlen(psk_label), key->psk);

	if (!rc)
		rc = digest(key, id_label, strlen(id_label), id);
	if (!rc)
		memcpy(key->id, id, sizeof(key->id));
	return rc;
}

static int derive_secret(const char *path, const uint8_t *text, ssize_t length, struct yd_key *key)
{
	int rc;

	if (length < 0)
		return yd_fail((int)length, "cannot read the key file %s: %s", path,
			       strerror((int)-length));
	if (length > YD_KEY_FILE_MAX)
		return yd_fail(-EINVAL, "the key file %s is longer than %d bytes; is it a key?",
			       path, YD_KEY_FILE_MAX);
	text = trim(text, &length);
	if (!length)
		return yd_fail(-EINVAL, "the key file %s is empty; put a secret in it", path);
	rc = digest(NULL, text, (size_t)length, key->secret);
	if (!rc)
		rc = derive_for_tls(key);
	if (rc)
		return rc;
	key->path = strdup(path);
	return key->path ? 0 : yd_fail(-ENOMEM, "out of memory for a key");
}

int yd_key_load(const char *path, struct yd_key *key)
{
	uint8_t text[YD_KEY_FILE_MAX + 1] = { 0 };
	char usual[PATH_MAX];
	int rc = 0;

	if (!path) {
		rc = find_default(usual);
		path = usual;
	}
	if (rc)
		return rc;
	rc = derive_secret(path, text, read_key_file(path, text, sizeof(text)), key);
	explicit_bzero(text, sizeof(text));
	return rc;
}

void yd_key_wipe(struct yd_key *key)
{
	free(key->path);
	explicit_bzero(key, sizeof(*key));
}

bool yd_key_has_id(const struct yd_key *key, const uint8_t id[YD_KEY_ID_SIZE])
{
	return !CRYPTO_memcmp(key->id, id, sizeof(key->id));
}

int yd_key_sign(const struct yd_key *key, enum yd_role role, const void *transcript, size_t length,
		uint8_t mac[YD_MAC_SIZE])
{
	uint8_t text[1 + YD_TRANSCRIPT_MAX] = { (uint8_t)role }, result[DIGEST_SIZE];
	int rc;

	memcpy(text + 1, transcript, length);
	rc = digest(key, text, 1 + length, result);
	if (!rc)
		memcpy(mac, result, YD_MAC_SIZE);
	return rc;
}

bool yd_key_verify(const struct yd_key *key, enum yd_role role, const void *transcript,
		   size_t length, const uint8_t mac[YD_MAC_SIZE])
{
	uint8_t expected[YD_MAC_SIZE];

	return !yd_key_sign(key, role, transcript, length, expected) &&
	       !CRYPTO_memcmp(expected, mac, YD_MAC_SIZE);
}
