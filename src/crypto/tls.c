/*
 * There are no certificates, tickets or early data, and each session has an ephemeral key exchange.
 * docs/internals/protocol-channel.md specifies the parameters.
 */
#include "crypto/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/util.h"
#include "crypto/openssl.h"

#define RECORD_MAX 16384U
#define RECORD_HEADER 5
#define MESSAGE_HEADER 4
#define HELLO_RECORD_MAX 4096U
#define IDENTITY_VERSION 1
#define IDENTITY_SIZE (1 + YD_KEY_ID_SIZE)

/* RFC 8446 allows an AES-GCM key about 2^24.5 records. */
uint32_t yd_tls_records_per_key = 1U << 23;

struct tls {
	struct yd_cipher cipher;
	SSL *ssl; /* NULL after a failure */
	int failure;
	uint32_t records; /* sealed with the present key */
	/* For the handshake. */
	struct yd_keyring *keyring;
	union yd_address client; /* at a listener */
	bool key_offered, key_found;
	uint8_t identity[IDENTITY_SIZE];
	uint8_t headers[RECORD_HEADER + MESSAGE_HEADER]; /* of the record that is arriving */
	uint32_t arrived;
};

/* ---- The BIO, over the link's two buffers ---- */

static int bio_read(BIO *bio, char *bytes, size_t capacity, size_t *count)
{
	struct yd_cipher_buffer *input = &((struct yd_cipher *)BIO_get_data(bio))->input;

	*count = YD_MIN(capacity, input->end - input->start);
	BIO_clear_retry_flags(bio);
	if (!*count)
		BIO_set_retry_read(bio);
	memcpy(bytes, input->bytes + input->start, *count);
	input->start += (uint32_t)*count;
	return *count != 0;
}

static int bio_write(BIO *bio, const char *bytes, size_t length, size_t *count)
{
	struct yd_cipher_buffer *output = &((struct yd_cipher *)BIO_get_data(bio))->output;

	if (length > output->capacity - output->end)
		return 0;
	memcpy(output->bytes + output->end, bytes, length);
	output->end += (uint32_t)length;
	*count = length;
	return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
	(void)bio;
	(void)number;
	(void)pointer;
	return command == BIO_CTRL_FLUSH;
}

/* ---- The pre-shared key ---- */

/* Consumes the credential. */
static SSL_SESSION *session_for(struct tls *tls, struct yd_credential *credential)
{
	static const uint8_t aes_128_gcm_sha256[] = { 0x13, 0x01 };
	const struct yd_key *key = &credential->key;
	SSL_SESSION *session = SSL_SESSION_new();

	memcpy(tls->cipher.key_id, key->id, YD_KEY_ID_SIZE);
	if (session &&
	    (!SSL_SESSION_set1_master_key(session, key->psk, sizeof(key->psk)) ||
	     !SSL_SESSION_set_cipher(session, SSL_CIPHER_find(tls->ssl, aes_128_gcm_sha256)) ||
	     !SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))) {
		SSL_SESSION_free(session);
		session = NULL;
	}
	yd_credential_release(credential);
	return session;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const uint8_t **identity, size_t *length,
		     SSL_SESSION **session)
{
	struct tls *tls = SSL_get_app_data(ssl);
	struct yd_credential *credential = yd_keyring_at(tls->keyring, 0);

	(void)digest;
	*session = credential ? session_for(tls, credential) : NULL;
	tls->identity[0] = IDENTITY_VERSION;
	memcpy(tls->identity + 1, tls->cipher.key_id, YD_KEY_ID_SIZE);
	*identity = tls->identity;
	*length = sizeof(tls->identity);
	return *session != NULL;
}

/* With no session the handshake fails, since there is no certificate to fall back on. */
static int find_key(SSL *ssl, const uint8_t *identity, size_t length, SSL_SESSION **session)
{
	struct tls *tls = SSL_get_app_data(ssl);
	struct yd_credential *credential = NULL;
	/* A hello may list many identities, and must not test more than one key. */
	bool is_first = !tls->key_offered;

	if (is_first && length == IDENTITY_SIZE)
		memcpy(tls->identity, identity, length);
	tls->key_offered = true;
	if (length == IDENTITY_SIZE && !memcmp(identity, tls->identity, length) &&
	    identity[0] == IDENTITY_VERSION)
		credential = yd_keyring_find_id(tls->keyring, identity + 1);
	tls->key_found |= credential != NULL;
	*session = credential ? session_for(tls, credential) : NULL;
	return !credential || *session;
}

/* ---- What all sessions share ---- */

static struct {
	pthread_mutex_t lock;
	SSL_CTX *context;
	BIO_METHOD *bio_method;
} shared = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* Sets everything, since the system's configuration may prefer what is slow or forbidden. */
static bool configure(SSL_CTX *context)
{
	SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX |
					       SSL_OP_NO_TLSv1_3);
	SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
	SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_psk_use_session_callback(context, offer_key);
	SSL_CTX_set_psk_find_session_callback(context, find_key);
	return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
	       SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) &&
	       SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
	       (SSL_CTX_set1_groups_list(context, "X25519:P-256") ||
		SSL_CTX_set1_groups_list(context, "P-256")) &&
	       SSL_CTX_set_block_padding(context, 0) && SSL_CTX_set_num_tickets(context, 0) &&
	       SSL_CTX_set_max_early_data(context, 0) &&
	       SSL_CTX_set_recv_max_early_data(context, 0);
}

static bool create_shared(void)
{
	SSL_CTX *context = SSL_CTX_new(TLS_method());
	BIO_METHOD *method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "yonder");

	if (!context || !configure(context) || !method || !BIO_meth_set_read_ex(method, bio_read) ||
	    !BIO_meth_set_write_ex(method, bio_write) || !BIO_meth_set_ctrl(method, bio_control)) {
		SSL_CTX_free(context);
		BIO_meth_free(method);
		return false;
	}
	shared.context = context;
	shared.bio_method = method;
	return true;
}

static bool ensure_shared(void)
{
	bool ready;

	pthread_mutex_lock(&shared.lock);
	ready = shared.context || create_shared();
	pthread_mutex_unlock(&shared.lock);
	return ready;
}

/* ---- The cipher ---- */

static struct tls *tls_of(struct yd_cipher *cipher)
{
	return container_of(cipher, struct tls, cipher);
}

/* SSL_get_error() would take an error that the program has left on this thread for ours. */
static int enter(const struct tls *tls)
{
	int rc = tls->failure ? tls->failure : yd_openssl_enter();

	if (!rc && ERR_peek_error())
		ERR_clear_error();
	return rc;
}

/* Ends the session. A listener may keep a refused one for a while, so its memory goes now. */
static int fail(struct tls *tls, int status)
{
	tls->failure = yd_openssl_status(status);
	SSL_free(tls->ssl);
	tls->ssl = NULL;
	tls->cipher.has_plaintext = false;
	return tls->failure;
}

/* The program's log callback may be slow, so this runs outside OpenSSL's lock. */
static void refuse_client(struct tls *tls)
{
	char client[YD_ADDRESS_TEXT_MAX];

	tls->cipher.delay_ms = yd_throttle_count(yd_keyring_throttle(tls->keyring), &tls->client);
	yd_log(YD_LOG_WARN, "refused %s: it holds another key",
	       yd_address_format(&tls->client, client));
}

static int explain_handshake(struct tls *tls)
{
	int reason = ERR_GET_REASON(ERR_peek_last_error());

	if (SSL_is_server(tls->ssl))
		return tls->key_offered && !tls->key_found ? -EKEYREJECTED : -EBADMSG;
	if (reason == SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE ||
	    reason == SSL_R_CERTIFICATE_VERIFY_FAILED)
		return -EKEYREJECTED;
	return -EBADMSG;
}

/*
 * OpenSSL allocates all that a ClientHello's header claims, up to 128 KiB, for anybody. So a clear
 * handshake record must be short, and hold just one whole message. This sees each byte once.
 */
static bool hellos_are_short(struct tls *tls)
{
	const struct yd_cipher_buffer *input = &tls->cipher.input;

	for (uint32_t at = input->start; at < input->end; at++) {
		uint32_t length;

		if (tls->arrived < sizeof(tls->headers))
			tls->headers[tls->arrived] = input->bytes[at];
		if (++tls->arrived < RECORD_HEADER)
			continue;
		length = yd_get_be16(tls->headers + 3);
		if (tls->headers[0] == SSL3_RT_HANDSHAKE &&
		    (length < MESSAGE_HEADER || length > HELLO_RECORD_MAX ||
		     (tls->arrived == sizeof(tls->headers) &&
		      (yd_get_be32(tls->headers + RECORD_HEADER) & 0xffffff) !=
			      length - MESSAGE_HEADER)))
			return false;
		if (tls->arrived == RECORD_HEADER + length)
			tls->arrived = 0;
	}
	return true;
}

/* A server without the key could still offer a certificate, which must count for nothing. */
static int handshake(struct yd_cipher *cipher)
{
	struct tls *tls = tls_of(cipher);
	int rc = enter(tls);

	if (rc)
		return rc;
	if (SSL_is_server(tls->ssl) && !hellos_are_short(tls)) {
		rc = fail(tls, -EBADMSG);
		yd_openssl_leave();
		return rc;
	}
	rc = SSL_do_handshake(tls->ssl);
	if (rc == 1)
		rc = SSL_session_reused(tls->ssl) ? 0 : fail(tls, -EKEYREJECTED);
	else if (SSL_get_error(tls->ssl, rc) == SSL_ERROR_WANT_READ)
		rc = -EAGAIN;
	else
		rc = fail(tls, explain_handshake(tls));
	yd_openssl_leave();
	if (rc == -EKEYREJECTED && tls->key_offered)
		refuse_client(tls);
	return rc;
}

static int seal(struct yd_cipher *cipher, const void *bytes, uint32_t length)
{
	struct tls *tls = tls_of(cipher);
	size_t written;
	int rc = enter(tls);

	if (rc)
		return rc;
	if (tls->records >= yd_tls_records_per_key &&
	    SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED))
		tls->records = 0;
	tls->records += length / RECORD_MAX + 1;
	if (!SSL_write_ex(tls->ssl, bytes, length, &written))
		rc = fail(tls, -EBADMSG);
	yd_openssl_leave();
	return rc;
}

static long open_record(struct yd_cipher *cipher, void *bytes, uint32_t capacity)
{
	struct tls *tls = tls_of(cipher);
	size_t count = 0;
	long rc = enter(tls);

	if (rc)
		return rc;
	if (SSL_read_ex(tls->ssl, bytes, capacity, &count)) {
		cipher->has_plaintext = SSL_pending(tls->ssl) > 0;
		rc = (long)count;
	} else if (SSL_get_error(tls->ssl, 0) == SSL_ERROR_WANT_READ) {
		rc = -EAGAIN;
	} else if (SSL_get_error(tls->ssl, 0) != SSL_ERROR_ZERO_RETURN) {
		rc = fail(tls, -EBADMSG);
	}
	yd_openssl_leave();
	return rc;
}

static void free_cipher(struct yd_cipher *cipher)
{
	struct tls *tls = tls_of(cipher);

	if (!enter(tls)) {
		SSL_free(tls->ssl);
		yd_openssl_leave();
	}
	free(tls);
}

static const struct yd_cipher_ops ops = { handshake, seal, open_record, free_cipher };

static bool create_ssl(struct tls *tls, bool is_server)
{
	BIO *bio;

	tls->ssl = ensure_shared() ? SSL_new(shared.context) : NULL;
	if (!tls->ssl || !SSL_set_app_data(tls->ssl, tls))
		return false;
	bio = BIO_new(shared.bio_method);
	if (!bio)
		return false;
	BIO_set_data(bio, &tls->cipher);
	BIO_set_init(bio, 1);
	SSL_set_bio(tls->ssl, bio, bio);
	/* The context trusts no certificate, so the client refuses any. */
	SSL_set_verify(tls->ssl, is_server ? SSL_VERIFY_NONE : SSL_VERIFY_PEER, NULL);
	if (is_server)
		SSL_set_accept_state(tls->ssl);
	else
		SSL_set_connect_state(tls->ssl);
	return true;
}

int yd_tls_create(struct yd_keyring *keyring, const union yd_address *client,
		  struct yd_cipher **cipher)
{
	struct tls *tls = calloc(1, sizeof(*tls));
	int rc = tls ? yd_openssl_enter() : -ENOMEM;

	if (!rc) {
		rc = create_ssl(tls, client) ? 0 : fail(tls, -ELIBACC);
		yd_openssl_leave();
	}
	if (rc) {
		free(tls);
		return rc;
	}
	tls->cipher.ops = &ops;
	tls->keyring = keyring;
	if (client)
		tls->client = *client;
	*cipher = &tls->cipher;
	return 0;
}
