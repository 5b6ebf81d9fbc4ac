/*
 * Slows down an address that presents wrong keys. Only its refusals come late, so a right key from
 * the same address, as behind NAT, loses nothing. Any thread may call these.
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

/* Counts a wrong key, and returns how long to delay its refusal, in ms. */
int yd_throttle_count(struct yd_throttle *throttle, const union yd_address *address);

#endif
