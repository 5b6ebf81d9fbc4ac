/*
 * TLS beneath MPA: moves a cipher's records to and from the link's socket. Functions return a
 * negative errno for a failure, and -EAGAIN where the socket is full or empty.
 */
#ifndef YD_SOFT_IWARP_TLS_H
#define YD_SOFT_IWARP_TLS_H

#include <sys/uio.h>

#include "base/cipher.h"

/* The most that one soft_tls_send() takes, so that two of the longest frames share a send(). */
#define SOFT_TLS_SEND_MAX (132U << 10)

/* client is as for the source. first is what has been read from the socket already. */
int soft_tls_create(struct yd_cipher_source *source, const union yd_address *client,
		    const uint8_t *first, uint32_t length, struct yd_cipher **out);
/* Accepts NULL. */
void soft_tls_free(struct yd_cipher *cipher);

/* 0 once the handshake is done. After a failure it has sent the alert, unless that is to wait. */
int soft_tls_handshake(struct yd_cipher *cipher, int fd);

/* Sends what was sealed earlier. 0 once all of it has gone. */
int soft_tls_flush(struct yd_cipher *cipher, int fd);
/* Seals all of the bytes, and flushes. Call it only while nothing is unsent. */
int soft_tls_send(struct yd_cipher *cipher, int fd, const void *bytes, uint32_t length);
/* As recvmsg(2). A count that is short of the vectors means that no input is left. */
long soft_tls_receive(struct yd_cipher *cipher, int fd, const struct iovec *vectors, size_t count);

static inline uint32_t soft_tls_unsent(const struct yd_cipher *cipher)
{
	return cipher->output.end - cipher->output.start;
}

/* Whether a receive may have bytes that the socket no longer shows. */
static inline bool soft_tls_has_input(const struct yd_cipher *cipher)
{
	return cipher->has_plaintext || cipher->input.start != cipher->input.end;
}

#endif
