/* The checks of `yonder doctor`. Each prints its own findings. */
#ifndef YD_CLI_DOCTOR_DOCTOR_H
#define YD_CLI_DOCTOR_DOCTOR_H

#include <stdbool.h>
#include <yonder.h>

#include "base/address.h"
#include "channel/protocol.h"

/* ---- Printing (findings.c). Control characters are replaced, so the text may quote a peer ---- */

enum doctor_severity {
	DOCTOR_OK,
	DOCTOR_WARN, /* Yonder works, but slower or less safely than it could */
	DOCTOR_FAIL,
};

void doctor_report(enum doctor_severity severity, const char *topic, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* Both add a line to the last finding. A hint says how to fix the problem. */
void doctor_detail(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define doctor_hint(...) doctor_detail("cure: " __VA_ARGS__)
/* Returns 0, or an error whose message is the first finding that failed. */
int doctor_first_failure(void);

/* ---- This host (adapters.c, host.c). A problem is only a warning unless @needed is set ---- */

/* Returns whether an adapter is ready for use. */
bool doctor_check_adapters(bool needed);
void doctor_check_locked_memory(bool has_adapter, bool needed);
/* Forks, so call it before anything starts a thread. */
void doctor_check_process_vm(bool needed);
/* Returns whether there is a key to connect with. Never creates one. */
bool doctor_check_key(bool needed);

/* ---- A server. The stages stop at the first that fails ---- */

/* The server that is being checked, and how to connect to it. */
struct doctor_target {
	struct yd_conn_options options; /* with defaults, a queue, and the variables' values */
	const char *host, *region;	/* as typed; the region may be "" */
	bool has_key;

	/* Set by doctor_check_listener(): */
	union yd_address server;
	char address[YD_ADDRESS_TEXT_MAX];
	bool on_shm;
	struct yd_hello_reply challenge;
};

/* listener.c: the stages name, reach and protocol. Returns whether a memory server answered. */
bool doctor_check_listener(struct doctor_target *target);
/* client.c: the stages key, link, store, region, latency and bandwidth. */
void doctor_check_as_client(const struct doctor_target *target);

/* ---- Encryption (encryption.c) ---- */

/* Reports this host's setting, and whether OpenSSL works. */
void doctor_check_encryption(enum yd_encrypt mode, bool needed);
/* After a refusal: if the server cannot encrypt as this end requires, says so and returns true. */
bool doctor_explain_encryption_conflict(const struct doctor_target *target);
void doctor_explain_protection(const struct doctor_target *target, const struct yd_conn_info *info);

#endif
