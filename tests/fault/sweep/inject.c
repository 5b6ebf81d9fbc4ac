#include "fault/sweep/inject.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yonder/core.h>

#include "crypto/tls.h"
#include "support/support.h"

static struct fault *_Atomic current;
static atomic_uint calls;
/* Their faults hold for the whole process. */
static struct yd_context *device_faults, *never_due;

void *__real_malloc(size_t size);
void *__real_realloc(void *old, size_t size);

static void *openssl_malloc(size_t size, const char *file, int line)
{
	return inject_due(OPENSSL_ALLOCATION, file, NULL, ENOMEM) ? NULL : __real_malloc(size);
}

static void *openssl_realloc(void *old, size_t size, const char *file, int line)
{
	return inject_due(OPENSSL_ALLOCATION, file, NULL, ENOMEM) ? NULL
								  : __real_realloc(old, size);
}

static void openssl_free(void *memory, const char *file, int line)
{
	free(memory);
}

/* Each end's output is the other's input. */
static void shake_hands_in_memory(struct yd_keyring *keys)
{
	static uint8_t wires[2][4096];
	const union yd_address client = { .any.sa_family = AF_INET };
	struct yd_cipher *ends[2];

	for (size_t i = 0; i < 2; i++) {
		assert_ok(yd_tls_create(keys, i ? &client : NULL, &ends[i]));
		ends[i]->input = (struct yd_cipher_buffer){ wires[!i], .capacity = sizeof(*wires) };
		ends[i]->output = (struct yd_cipher_buffer){ wires[i], .capacity = sizeof(*wires) };
	}
	for (size_t turn = 0; turn < 4; turn++) {
		struct yd_cipher *end = ends[turn % 2];

		end->input.end = ends[!(turn % 2)]->output.end;
		assert_rc(end->ops->handshake(end), turn < 2 ? -EAGAIN : 0);
	}
	ends[0]->ops->free(ends[0]);
	ends[1]->ops->free(ends[1]);
}

/* An algorithm that OpenSSL fails to load at its first use stays unusable, so all are used here. */
void inject_hook_openssl(void)
{
	struct yd_keyring *keys;

	assert_true(CRYPTO_set_mem_functions(openssl_malloc, openssl_realloc, openssl_free));
	assert_ok(yd_keyring_load(NULL, &keys));
	shake_hands_in_memory(keys);
	yd_keyring_release(keys);
}

/* The first faults change the device's table of calls, so they must precede its users. */
void inject_prepare(const struct fault *fault)
{
	if (fault->kind == DEVICE_CALL)
		assert_ok(yd_context_create(
			YD_OPTIONS(yd_context_options, .faults = "call@1000000000"), &never_due));
}

void inject_finish(void)
{
	if (never_due)
		assert_ok(yd_context_destroy(never_due));
}

void inject_begin(struct fault *fault)
{
	char rule[32];

	if (fault->kind == DEVICE_CALL) {
		snprintf(rule, sizeof(rule), "call@%u%s", fault->nth, fault->for_good ? "+" : "");
		assert_ok(yd_context_create(YD_OPTIONS(yd_context_options, .faults = rule),
					    &device_faults));
	}
	current = fault;
}

void inject_end(void)
{
	struct fault *fault = atomic_exchange(&current, NULL);
	uint64_t count = 0;

	if (!device_faults)
		return;
	assert_ok(yd_context_faults_fired(device_faults, &count));
	fault->fired = count > 0;
	fault->call = "a verb";
	assert_ok(yd_context_destroy(device_faults));
	device_faults = NULL;
}

bool inject_due(enum call_kind kind, const char *call, void *caller, int error)
{
	struct fault *fault = current;
	unsigned number;

	if (!fault || fault->kind != kind || (fault->only && strcmp(call, fault->only) != 0))
		return false;
	number = ++calls;
	if (number == fault->nth) {
		fault->call = call;
		fault->caller = caller;
		fault->fired = true;
	} else if (number < fault->nth || !fault->for_good) {
		return false;
	}
	errno = error;
	return true;
}
