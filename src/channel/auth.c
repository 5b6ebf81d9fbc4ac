#include "channel/auth.h"

#include <errno.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/random.h"

#define CHALLENGE_LIFE_S 60

int yd_auth_init(struct yd_authenticator *auth, const struct yd_conn_options *options,
		 struct yd_keyring *keys, bool service)
{
	int rc = yd_random_fill(auth->salt, sizeof(auth->salt));

	auth->keys = yd_keyring_hold(keys);
	auth->keys_on_shm = keys;
	auth->service = service;
	auth->needs_adapter = options->link == YD_LINK_HARDWARE;
	auth->encrypt = options->encrypt;
	/* A random start makes a challenge from before a restart unknown, not wrongly signed. */
	if (!rc)
		rc = yd_random_fill(&auth->next_challenge_id, sizeof(auth->next_challenge_id));
	if (!rc && !keys && (options->key_file || options->link != YD_LINK_SHM))
		rc = yd_keyring_load(options->key_file, &auth->keys);
	return rc;
}

void yd_auth_destroy(struct yd_authenticator *auth)
{
	yd_keyring_release(auth->keys);
}

/* ---- Challenges ---- */

static uint32_t now_s(void)
{
	return (uint32_t)(yd_now_coarse() / YD_SECOND);
}

static bool challenge_is_valid(const struct yd_authenticator *auth, uint64_t challenge_id)
{
	return auth->next_challenge_id - challenge_id - 1 < YD_CHALLENGES_MAX &&
	       auth->expiry[challenge_id % YD_CHALLENGES_MAX] > now_s();
}

static void make_challenge(struct yd_authenticator *auth, struct yd_hello_reply *reply)
{
	reply->adapter_port = auth->adapter_port;
	reply->challenge_id = auth->next_challenge_id++;
	memcpy(reply->salt, auth->salt, sizeof(reply->salt));
	auth->expiry[reply->challenge_id % YD_CHALLENGES_MAX] = now_s() + CHALLENGE_LIFE_S;
}

/* ---- Keys ---- */

struct claim {
	const uint8_t *salt, *key_id;
	const struct yd_hello *hello;
};

/* Inside TLS only the session's key counts, or its holder could pass on another client's hello. */
static bool has_signed(const struct yd_key *key, const void *argument)
{
	const struct claim *claim = argument;

	return (!claim->key_id || yd_key_has_id(key, claim->key_id)) &&
	       yd_hello_is_signed(key, claim->salt, claim->hello);
}

static struct yd_credential *find_signer(const struct yd_authenticator *auth,
					 const struct yd_hello *hello, const uint8_t *key_id)
{
	const struct claim claim = { auth->salt, key_id, hello };

	return auth->keys ? yd_keyring_find(auth->keys, has_signed, &claim) : NULL;
}

static bool needs_key(const struct yd_authenticator *auth, enum yd_link link)
{
	return link != YD_LINK_SHM || auth->keys_on_shm;
}

static bool holds_key(const struct yd_authenticator *auth, const struct yd_conn_request *request,
		      const struct yd_hello *hello)
{
	struct yd_credential *signer = find_signer(auth, hello, request->key_id);
	bool found = signer;

	yd_credential_release(signer);
	return found;
}

int yd_auth_identify(const struct yd_authenticator *auth, enum yd_link link,
		     const struct yd_hello *hello, struct yd_credential **credential)
{
	*credential = needs_key(auth, link) ? find_signer(auth, hello, NULL) : NULL;
	if (needs_key(auth, link) && !*credential)
		return yd_fail(-EACCES, "the client's key has just been removed");
	return 0;
}

/* ---- Encryption ---- */

static bool wants_encryption(const struct yd_authenticator *auth,
			     const struct yd_conn_request *request)
{
	return auth->encrypt == YD_ENCRYPT_REQUIRE ||
	       (auth->encrypt == YD_ENCRYPT_AUTO &&
		!yd_address_is_within_host(&request->local, &request->peer));
}

/*
 * Whether a signed hello shows that the client would have encrypted, had it seen the challenge as
 * it was sent. Clear text between two adapters is intended, but not if a relay carries one end's
 * TCP.
 */
static bool is_downgraded(const struct yd_authenticator *auth,
			  const struct yd_conn_request *request, const struct yd_hello *hello)
{
	if (request->key_id || request->link == YD_LINK_SHM || auth->encrypt == YD_ENCRYPT_OFF ||
	    !(hello->flags & YD_HELLO_CAN_ENCRYPT) ||
	    (request->link == YD_LINK_HARDWARE && hello->flags & YD_HELLO_OVER_ADAPTER))
		return false;
	return hello->flags & YD_HELLO_WANTS_ENCRYPTION || wants_encryption(auth, request);
}

static bool cannot_encrypt_as_required(const struct yd_authenticator *auth,
				       const struct yd_conn_request *request,
				       const struct yd_hello *hello)
{
	return auth->encrypt == YD_ENCRYPT_REQUIRE && request->link != YD_LINK_SHM &&
	       !(hello->flags & YD_HELLO_CAN_ENCRYPT);
}

/* ---- Admitting ---- */

static bool offers_service(const struct yd_authenticator *auth, const struct yd_hello *hello)
{
	bool service = hello->flags & YD_HELLO_SERVICE;

	if (hello->flags & YD_HELLO_COPY)
		return auth->takes_copies && !service;
	return service ? auth->service : !auth->service && !auth->takes_copies;
}

/* Only a valid MAC uses up its challenge, so nobody without the key can void another's. */
static enum yd_hello_status check_hello(struct yd_authenticator *auth,
					const struct yd_conn_request *request,
					const struct yd_hello *hello)
{
	if (!offers_service(auth, hello))
		return YD_HELLO_STATUS_WRONG_SERVICE;
	if ((auth->needs_adapter || (hello->flags & YD_HELLO_NEEDS_ADAPTER)) &&
	    request->link != YD_LINK_HARDWARE)
		return YD_HELLO_STATUS_CHALLENGE;
	if (!needs_key(auth, request->link))
		return YD_HELLO_STATUS_ACCEPT;
	if (!(hello->flags & YD_HELLO_SIGNED) || !challenge_is_valid(auth, hello->challenge_id))
		return YD_HELLO_STATUS_CHALLENGE;
	if (!holds_key(auth, request, hello))
		return YD_HELLO_STATUS_WRONG_KEY;
	auth->expiry[hello->challenge_id % YD_CHALLENGES_MAX] = 0;
	return is_downgraded(auth, request, hello) ? YD_HELLO_STATUS_DOWNGRADED
						   : YD_HELLO_STATUS_ACCEPT;
}

static uint8_t rejection_flags(const struct yd_authenticator *auth,
			       const struct yd_conn_request *request)
{
	return (uint8_t)((auth->needs_adapter ? YD_HELLO_REPLY_NEEDS_ADAPTER : 0) |
			 (auth->encrypt != YD_ENCRYPT_OFF ? YD_HELLO_REPLY_CAN_ENCRYPT : 0) |
			 (wants_encryption(auth, request) ? YD_HELLO_REPLY_WANTS_ENCRYPTION : 0));
}

static void log_refusal(const struct yd_conn_request *request, const struct yd_hello_reply *reply)
{
	static const char *const causes[] = {
		[YD_HELLO_STATUS_WRONG_KEY] = "it holds another key",
		[YD_HELLO_STATUS_WRONG_SERVICE] = "it asks for another service",
		[YD_HELLO_STATUS_WRONG_VERSION] = "it does not speak this version of the protocol",
		[YD_HELLO_STATUS_DOWNGRADED] = "something on the path kept it from encrypting",
	};
	const char *cause = causes[reply->result];
	char peer[YD_ADDRESS_TEXT_MAX];

	if (reply->flags & YD_HELLO_REPLY_NEEDS_ENCRYPTION)
		cause = "encryption is required here, and it has that off or is too old";
	yd_log(YD_LOG_WARN, "refused %s: %s", yd_address_format(&request->peer, peer), cause);
}

/* To a client of the first release, a server that requires encryption is of another version. */
bool yd_auth_admit(struct yd_authenticator *auth, struct yd_conn_request *request)
{
	struct yd_hello_reply reply = { .result = YD_HELLO_STATUS_WRONG_VERSION };
	struct yd_hello hello;
	bool is_hello = !yd_hello_decode(request->data, request->length, &hello);

	if (is_hello && cannot_encrypt_as_required(auth, request, &hello))
		reply.flags = YD_HELLO_REPLY_NEEDS_ENCRYPTION;
	else if (is_hello)
		reply.result = (uint8_t)check_hello(auth, request, &hello);
	if (reply.result == YD_HELLO_STATUS_ACCEPT) {
		auth->last_was_copy = hello.flags & YD_HELLO_COPY;
		return true;
	}
	reply.flags |= rejection_flags(auth, request);
	if (reply.result == YD_HELLO_STATUS_CHALLENGE)
		make_challenge(auth, &reply);
	else
		log_refusal(request, &reply);
	if (reply.result == YD_HELLO_STATUS_WRONG_KEY && auth->keys && request->link != YD_LINK_SHM)
		request->reject_delay_ms =
			yd_throttle_count(yd_keyring_throttle(auth->keys), &request->peer);
	yd_hello_reply_encode(&reply, request->reject_data);
	request->reject_length = YD_HELLO_REPLY_SIZE;
	return false;
}
