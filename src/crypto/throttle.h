/*
 * Slows down an address that presents wrong keys. Its refusals come late, which costs a right key
 * from the same address nothing. A guesser need not wait for them, so an address also has an
 * allowance of wrong keys, far above what waiting clients can use; beyond it no key is looked at.
 * Any thread may call these.
 */
#ifndef YD_CRYPTO_THROTTLE_H
#define YD_CRYPTO_THROTTLE_H

#include <pthread.h>

#include "base/address.h"

struct yd_throttle {
	pthread_mutex_t lock;
	struct yd_offender *offenders; /* NULL until the first wrong key */
	size_t count;
};

void yd_throttle_init(struct yd_throttle *throttle);
void yd_throttle_destroy(struct yd_throttle *throttle);

/* Whether the address has used up its allowance. */
bool yd_throttle_blocks(struct yd_throttle *throttle, const union yd_address *address);
/* Counts a wrong key, and returns how long to delay its refusal, in ms. */
int yd_throttle_count(struct yd_throttle *throttle, const union yd_address *address);

#endif
