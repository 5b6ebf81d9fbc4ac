/*
 * How the TCP link encrypts without knowing of OpenSSL, which the library that `yonder run`
 * preloads must not need. A cipher is one end of a TLS session. It does no I/O: the link fills its
 * input with what the socket gave, and sends its output.
 */
#ifndef YD_BASE_CIPHER_H
#define YD_BASE_CIPHER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/address.h"

/* Names a key without revealing it. */
#define YD_KEY_ID_SIZE 16
/* The first byte that a TLS client sends. MPA's is 'M'. */
#define YD_CIPHER_FIRST_BYTE 0x16
/* The most output that sealing this many bytes adds, with a key update. */
#define YD_CIPHER_SEALED_MAX(length) ((length) + (length) / 512 + 128)

struct yd_cipher_buffer {
	uint8_t *bytes;
	uint32_t start, end, capacity;
};

struct yd_cipher;

/*
 * -EAGAIN means that more input is needed. -EKEYREJECTED means that the ends hold different keys,
 * and -EBADMSG that bytes were changed on the way. After a failure, the output may hold an alert.
 */
struct yd_cipher_ops {
	/* 0 once the peer has authenticated. */
	int (*handshake)(struct yd_cipher *cipher);
	/* Appends all of the bytes to the output, which must have room for them. */
	int (*seal)(struct yd_cipher *cipher, const void *bytes, uint32_t length);
	/* Returns the count of verified bytes, from at most one record; 0 at the end. */
	long (*open)(struct yd_cipher *cipher, void *bytes, uint32_t capacity);
	void (*free)(struct yd_cipher *cipher);
};

struct yd_cipher {
	const struct yd_cipher_ops *ops;
	struct yd_cipher_buffer input, output; /* the link's memory */
	bool has_plaintext;		       /* open() needs no input */
	uint8_t key_id[YD_KEY_ID_SIZE];	       /* after the handshake */
	int delay_ms; /* after -EKEYREJECTED at a listener: how long to hold the alert back */
};

/* Has the keys. It must last until the handshakes of its ciphers have ended. */
struct yd_cipher_source {
	/* client is NULL for the end that connects. */
	int (*create)(struct yd_cipher_source *source, const union yd_address *client,
		      struct yd_cipher **cipher);
};

#endif
