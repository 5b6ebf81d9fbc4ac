/* Checks this host's means of encryption, and what protects the connection to a server. */
#include "base/error.h"
#include "cli/doctor/doctor.h"
#include "cli/network.h"
#include "core/options.h"
#include "crypto/keyring.h"

#define HOST_TOPIC "encryption"
#define SERVER_TOPIC "protection"
#define SERVER_CANNOT "the server has encryption off, or is too old to have it"
#define TURN_IT_ON_THERE "upgrade the server, and start it without --encrypt off or YONDER_ENCRYPT"

static const char *setting_name(void)
{
	return cli_network.encrypt ? "--encrypt" : "YONDER_ENCRYPT";
}

/* A listener's end of a session needs no key until a peer arrives. */
static int try_tls(void)
{
	const union yd_address client = { .any.sa_family = AF_INET };
	struct yd_cipher_source *source;
	struct yd_keyring *keyring;
	struct yd_cipher *cipher;
	int rc = yd_keyring_create(&keyring);

	if (rc)
		return rc;
	source = yd_keyring_cipher_source(keyring);
	rc = source->create(source, &client, &cipher);
	if (!rc)
		cipher->ops->free(cipher);
	yd_keyring_release(keyring);
	return rc;
}

void doctor_check_encryption(enum yd_encrypt mode, bool needed)
{
	if (mode == YD_ENCRYPT_OFF) {
		doctor_report(DOCTOR_WARN, HOST_TOPIC, "off, as %s says", setting_name());
		doctor_hint(
			"unless you trust the network, leave out --encrypt off, and unset YONDER_ENCRYPT");
	} else if (try_tls()) {
		doctor_report(needed ? DOCTOR_FAIL : DOCTOR_WARN, HOST_TOPIC,
			      "%s, but OpenSSL cannot set up TLS 1.3", yd_encrypt_names[mode]);
		doctor_hint("check OpenSSL's installation and its configuration ($OPENSSL_CONF)");
	} else if (mode == YD_ENCRYPT_REQUIRE) {
		doctor_report(DOCTOR_OK, HOST_TOPIC,
			      "required on all TCP, as %s says; OpenSSL works", setting_name());
	} else {
		doctor_report(DOCTOR_OK, HOST_TOPIC, "auto, for TCP between hosts; OpenSSL works");
	}
	if (!yd_crc_is_wanted())
		doctor_detail("YONDER_CRC is off, so this end asks for no checksum on clear text");
}

bool doctor_explain_encryption_conflict(const struct doctor_target *target)
{
	if (target->options.encrypt != YD_ENCRYPT_REQUIRE || target->on_shm ||
	    target->challenge.flags & YD_HELLO_REPLY_CAN_ENCRYPT)
		return false;
	doctor_report(DOCTOR_FAIL, SERVER_TOPIC, SERVER_CANNOT ", but %s requires it",
		      setting_name());
	doctor_hint(TURN_IT_ON_THERE);
	return true;
}

void doctor_explain_protection(const struct doctor_target *target, const struct yd_conn_info *info)
{
	const char *name = cli_protection_name(info->protection);

	if (info->protection == YD_PROTECTION_TLS) {
		doctor_report(DOCTOR_OK, SERVER_TOPIC, "tls: the data is encrypted");
	} else if (target->on_shm || yd_address_is_local(&target->server)) {
		doctor_report(DOCTOR_OK, SERVER_TOPIC, "%s: the data does not leave this host",
			      name);
	} else if (info->link == YD_LINK_HARDWARE) {
		doctor_report(DOCTOR_OK, SERVER_TOPIC, "%s: adapters carry clear text", name);
		doctor_detail("--encrypt require would use encrypted TCP instead");
	} else {
		doctor_report(DOCTOR_WARN, SERVER_TOPIC, "%s: clear text between hosts", name);
		if (target->options.encrypt == YD_ENCRYPT_OFF)
			doctor_hint("leave out --encrypt off, and unset YONDER_ENCRYPT");
		else
			doctor_hint(SERVER_CANNOT "; " TURN_IT_ON_THERE);
	}
}
