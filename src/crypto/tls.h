/* TLS 1.3 with a pre-shared key, as a cipher for the TCP link. */
#ifndef YD_CRYPTO_TLS_H
#define YD_CRYPTO_TLS_H

#include "crypto/keyring.h"

/* A key is replaced after this many records. Only tests change it. */
extern uint32_t yd_tls_records_per_key;

/* As the create() of a yd_cipher_source. Sets no error message. */
int yd_tls_create(struct yd_keyring *keyring, const union yd_address *client,
		  struct yd_cipher **cipher);

#endif
