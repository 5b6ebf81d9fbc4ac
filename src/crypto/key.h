/* The shared key, and the MACs by which peers authenticate. */
#ifndef YD_CRYPTO_KEY_H
#define YD_CRYPTO_KEY_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/cipher.h"

#define YD_KEY_FILE_MAX 4096
#define YD_MAC_SIZE 16
#define YD_TRANSCRIPT_MAX 127

struct yd_key {
	uint8_t secret[32];
	uint8_t psk[32], id[YD_KEY_ID_SIZE]; /* for TLS, derived from the secret */
	char *path;			     /* for messages; NULL until loaded */
};

/* Part of each MAC, so that a peer cannot hand ours back as its own. */
enum yd_role { YD_ROLE_CLIENT = 'C', YD_ROLE_SERVER = 'S' };

int yd_key_default_path(char path[PATH_MAX]);
/* A NULL path means the default file, which is made if it is missing. */
int yd_key_load(const char *path, struct yd_key *key);
/* Makes a durable file of mode 0600 with a random key. -EEXIST if anything has that name. */
int yd_key_create(const char *path);
void yd_key_wipe(struct yd_key *key);
bool yd_key_has_id(const struct yd_key *key, const uint8_t id[YD_KEY_ID_SIZE]);

int yd_key_sign(const struct yd_key *key, enum yd_role role, const void *transcript, size_t length,
		uint8_t mac[YD_MAC_SIZE]);
bool yd_key_verify(const struct yd_key *key, enum yd_role role, const void *transcript,
		   size_t length, const uint8_t mac[YD_MAC_SIZE]);

#endif
