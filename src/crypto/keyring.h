/*
 * A keyring is the keys that an end accepts or presents: one, or the lines of a server's keys file.
 * Any thread may use it, since TLS handshakes run on the software device's.
 */
#ifndef YD_CRYPTO_KEYRING_H
#define YD_CRYPTO_KEYRING_H

#include <stdatomic.h>

#include "crypto/key.h"
#include "crypto/throttle.h"

/* A key with its rights. It never changes, and is freed with its last reference. */
struct yd_credential {
	struct yd_key key;
	char *name; /* NULL unless it is from a keys file */
	bool read_only;
	char *prefix; /* NULL if it reaches every name */
	atomic_uint references;
};

/* path is as for yd_key_load(). name and prefix are copied, and may be NULL. */
int yd_credential_load(const char *path, const char *name, bool read_only, const char *prefix,
		       struct yd_credential **out);
/* Both accept NULL. */
struct yd_credential *yd_credential_hold(struct yd_credential *credential);
void yd_credential_release(struct yd_credential *credential);

struct yd_keyring;

/* With the one key of a file, which has all rights. */
int yd_keyring_load(const char *path, struct yd_keyring **out);
/* With no key. */
int yd_keyring_create(struct yd_keyring **out);
/* Both accept NULL. */
struct yd_keyring *yd_keyring_hold(struct yd_keyring *keyring);
void yd_keyring_release(struct yd_keyring *keyring);

/* Replaces all the keys, or none if it fails. It takes references of its own. */
int yd_keyring_set(struct yd_keyring *keyring, struct yd_credential *const *credentials,
		   size_t count);

/* Each gives a reference, or NULL. */
struct yd_credential *yd_keyring_find(struct yd_keyring *keyring,
				      bool (*matches)(const struct yd_key *key,
						      const void *argument),
				      const void *argument);
struct yd_credential *yd_keyring_find_id(struct yd_keyring *keyring,
					 const uint8_t id[YD_KEY_ID_SIZE]);
struct yd_credential *yd_keyring_at(struct yd_keyring *keyring, size_t index);

/* The record of wrong keys, for all listeners that use the keyring. */
struct yd_throttle *yd_keyring_throttle(struct yd_keyring *keyring);
/* For the TCP link. The end that connects presents the first key. */
struct yd_cipher_source *yd_keyring_cipher_source(struct yd_keyring *keyring);

#endif
