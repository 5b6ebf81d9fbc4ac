/* A listener's half of the handshake: which connection requests it admits. Private to channel. */
#ifndef YD_CHANNEL_AUTH_H
#define YD_CHANNEL_AUTH_H

#include "channel/protocol.h"
#include "core/ulp.h"
#include "crypto/keyring.h"

/* How many challenges may await their answer. A newer one displaces the oldest. */
#define YD_CHALLENGES_MAX 16384

struct yd_authenticator {
	struct yd_keyring *keys; /* NULL if only shm is listened on */
	bool keys_on_shm;	 /* the keys have different rights, so even this user needs one */
	bool service, takes_copies, needs_adapter;
	enum yd_encrypt encrypt;
	bool last_was_copy; /* the last request that was admitted */
	uint16_t adapter_port;
	uint8_t salt[YD_NONCE_SIZE];
	uint64_t next_challenge_id;
	uint32_t expiry[YD_CHALLENGES_MAX]; /* in seconds of the monotonic clock; 0 once used */
};

/* auth is zeroed. keys, if not NULL, replaces the options' key file. */
int yd_auth_init(struct yd_authenticator *auth, const struct yd_conn_options *options,
		 struct yd_keyring *keys, bool service);
void yd_auth_destroy(struct yd_authenticator *auth);

/* As the admit() of yd_listener_ops. */
bool yd_auth_admit(struct yd_authenticator *auth, struct yd_conn_request *request);
/* For a hello that was admitted: a reference to its key, or NULL if its link needs none. */
int yd_auth_identify(const struct yd_authenticator *auth, enum yd_link link,
		     const struct yd_hello *hello, struct yd_credential **credential);

#endif
