#include "crypto/throttle.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"

#define OFFENDERS_MAX 1024
/* A few mistakes are answered at once. The delay then doubles with each. */
#define FREE_MISTAKES 3U
#define FIRST_DELAY_MS 125
#define DOUBLINGS_MAX 4U
#define FORGET_AFTER (60 * YD_SECOND)

/* An IPv4 address, or the first half of an IPv6 one, since a host may have all of the second. */
struct origin {
	uint64_t family, bits;
};

struct yd_offender {
	struct origin origin;
	unsigned mistakes;
	uint64_t last; /* the time of the last */
};

void yd_throttle_init(struct yd_throttle *throttle)
{
	*throttle = (struct yd_throttle){ 0 };
	pthread_mutex_init(&throttle->lock, NULL);
}

void yd_throttle_destroy(struct yd_throttle *throttle)
{
	pthread_mutex_destroy(&throttle->lock);
	free(throttle->offenders);
}

static struct origin origin_of(const union yd_address *address)
{
	struct origin origin = { address->any.sa_family, 0 };

	if (origin.family == AF_INET)
		origin.bits = address->v4.sin_addr.s_addr;
	else
		memcpy(&origin.bits, &address->v6.sin6_addr, sizeof(origin.bits));
	return origin;
}

static struct yd_offender *find(const struct yd_throttle *throttle, struct origin origin)
{
	for (size_t i = 0; i < throttle->count; i++)
		if (!memcmp(&throttle->offenders[i].origin, &origin, sizeof(origin)))
			return &throttle->offenders[i];
	return NULL;
}

/* In a full table, the address that has been quiet longest makes way. NULL for lack of memory. */
static struct yd_offender *add(struct yd_throttle *throttle, struct origin origin)
{
	struct yd_offender *offender;

	if (!throttle->offenders)
		throttle->offenders = calloc(OFFENDERS_MAX, sizeof(*throttle->offenders));
	offender = throttle->offenders;
	if (!offender)
		return NULL;
	if (throttle->count < OFFENDERS_MAX) {
		offender += throttle->count++;
	} else {
		for (size_t i = 1; i < OFFENDERS_MAX; i++)
			if (throttle->offenders[i].last < offender->last)
				offender = &throttle->offenders[i];
	}
	*offender = (struct yd_offender){ .origin = origin };
	return offender;
}

int yd_throttle_count(struct yd_throttle *throttle, const union yd_address *address)
{
	unsigned mistakes = UINT_MAX;
	struct yd_offender *offender;
	uint64_t now = yd_now();

	pthread_mutex_lock(&throttle->lock);
	offender = find(throttle, origin_of(address));
	if (!offender)
		offender = add(throttle, origin_of(address));
	if (offender) {
		mistakes = now < offender->last + FORGET_AFTER ? offender->mistakes : 0;
		offender->mistakes = YD_MIN(mistakes + 1, FREE_MISTAKES + DOUBLINGS_MAX);
		offender->last = now;
	}
	pthread_mutex_unlock(&throttle->lock);
	if (mistakes < FREE_MISTAKES)
		return 0;
	return FIRST_DELAY_MS << YD_MIN(mistakes - FREE_MISTAKES, DOUBLINGS_MAX);
}
