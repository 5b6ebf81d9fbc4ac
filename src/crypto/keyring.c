#include "crypto/keyring.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "crypto/tls.h"

/* A search holds one of these and not the lock, as it may compute a MAC for each key. */
struct key_set {
	atomic_uint references;
	size_t count;
	struct yd_credential *credentials[];
};

struct yd_keyring {
	struct yd_cipher_source source;
	atomic_uint references;
	pthread_mutex_t lock; /* guards keys */
	struct key_set *keys; /* may be NULL */
	struct yd_throttle throttle;
};

/* ---- Credentials ---- */

int yd_credential_load(const char *path, const char *name, bool read_only, const char *prefix,
		       struct yd_credential **out)
{
	struct yd_credential *credential = calloc(1, sizeof(*credential));
	int rc;

	if (!credential)
		return yd_fail_memory();
	atomic_init(&credential->references, 1);
	credential->name = name ? strdup(name) : NULL;
	credential->read_only = read_only;
	credential->prefix = prefix ? strdup(prefix) : NULL;
	if ((name && !credential->name) || (prefix && !credential->prefix))
		rc = yd_fail_memory();
	else
		rc = yd_key_load(path, &credential->key);
	if (rc)
		yd_credential_release(credential);
	else
		*out = credential;
	return rc;
}

struct yd_credential *yd_credential_hold(struct yd_credential *credential)
{
	if (credential)
		atomic_fetch_add(&credential->references, 1);
	return credential;
}

void yd_credential_release(struct yd_credential *credential)
{
	if (!credential || atomic_fetch_sub(&credential->references, 1) > 1)
		return;
	yd_key_wipe(&credential->key);
	free(credential->name);
	free(credential->prefix);
	free(credential);
}

/* ---- Keyrings ---- */

static void release_keys(struct key_set *keys)
{
	if (!keys || atomic_fetch_sub(&keys->references, 1) > 1)
		return;
	for (size_t i = 0; i < keys->count; i++)
		yd_credential_release(keys->credentials[i]);
	free(keys);
}

static int create_cipher(struct yd_cipher_source *source, const union yd_address *client,
			 struct yd_cipher **cipher)
{
	return yd_tls_create(container_of(source, struct yd_keyring, source), client, cipher);
}

int yd_keyring_create(struct yd_keyring **out)
{
	struct yd_keyring *keyring = calloc(1, sizeof(*keyring));

	if (!keyring)
		return yd_fail_memory();
	keyring->source.create = create_cipher;
	atomic_init(&keyring->references, 1);
	pthread_mutex_init(&keyring->lock, NULL);
	yd_throttle_init(&keyring->throttle);
	*out = keyring;
	return 0;
}

int yd_keyring_load(const char *path, struct yd_keyring **out)
{
	struct yd_credential *credential = NULL;
	struct yd_keyring *keyring = NULL;
	int rc = yd_credential_load(path, NULL, false, NULL, &credential);

	if (!rc)
		rc = yd_keyring_create(&keyring);
	if (!rc)
		rc = yd_keyring_set(keyring, &credential, 1);
	yd_credential_release(credential);
	if (rc)
		yd_keyring_release(keyring);
	else
		*out = keyring;
	return rc;
}

struct yd_keyring *yd_keyring_hold(struct yd_keyring *keyring)
{
	if (keyring)
		atomic_fetch_add(&keyring->references, 1);
	return keyring;
}

void yd_keyring_release(struct yd_keyring *keyring)
{
	if (!keyring || atomic_fetch_sub(&keyring->references, 1) > 1)
		return;
	release_keys(keyring->keys);
	yd_throttle_destroy(&keyring->throttle);
	pthread_mutex_destroy(&keyring->lock);
	free(keyring);
}

int yd_keyring_set(struct yd_keyring *keyring, struct yd_credential *const *credentials,
		   size_t count)
{
	struct key_set *keys = malloc(sizeof(*keys) + count * sizeof(struct yd_credential *)), *old;

	if (!keys)
		return yd_fail_memory();
	atomic_init(&keys->references, 1);
	keys->count = count;
	for (size_t i = 0; i < count; i++)
		keys->credentials[i] = yd_credential_hold(credentials[i]);
	pthread_mutex_lock(&keyring->lock);
	old = keyring->keys;
	keyring->keys = keys;
	pthread_mutex_unlock(&keyring->lock);
	release_keys(old);
	return 0;
}

struct yd_credential *yd_keyring_find(struct yd_keyring *keyring,
				      bool (*matches)(const struct yd_key *key,
						      const void *argument),
				      const void *argument)
{
	struct yd_credential *found = NULL;
	struct key_set *keys;

	pthread_mutex_lock(&keyring->lock);
	keys = keyring->keys;
	if (keys)
		atomic_fetch_add(&keys->references, 1);
	pthread_mutex_unlock(&keyring->lock);
	for (size_t i = 0; keys && i < keys->count && !found; i++)
		if (matches(&keys->credentials[i]->key, argument))
			found = yd_credential_hold(keys->credentials[i]);
	release_keys(keys);
	return found;
}

static bool has_id(const struct yd_key *key, const void *id)
{
	return yd_key_has_id(key, id);
}

struct yd_credential *yd_keyring_find_id(struct yd_keyring *keyring,
					 const uint8_t id[YD_KEY_ID_SIZE])
{
	return yd_keyring_find(keyring, has_id, id);
}

struct yd_credential *yd_keyring_at(struct yd_keyring *keyring, size_t index)
{
	struct yd_credential *found = NULL;

	pthread_mutex_lock(&keyring->lock);
	if (keyring->keys && index < keyring->keys->count)
		found = yd_credential_hold(keyring->keys->credentials[index]);
	pthread_mutex_unlock(&keyring->lock);
	return found;
}

struct yd_throttle *yd_keyring_throttle(struct yd_keyring *keyring)
{
	return &keyring->throttle;
}

struct yd_cipher_source *yd_keyring_cipher_source(struct yd_keyring *keyring)
{
	return keyring ? &keyring->source : NULL;
}
