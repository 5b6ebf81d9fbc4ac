#include "copy/source/pace.h"

#include "base/clock.h"
#include "base/util.h"

#define PORTION_MIN ((size_t)4 << 10)
#define PORTION_MAX ((size_t)1 << 20)
#define PORTIONS_PER_SECOND 10
/* Makes up for late wake-ups, but lets no long pause end in a burst. */
#define CREDIT_MAX (50 * YD_MS)

void yd_pace_init(struct yd_pace *pace, uint64_t rate)
{
	pace->rate = rate;
	pace->due = yd_now();
}

size_t yd_pace_portion(const struct yd_pace *pace)
{
	size_t portion = PORTION_MAX;

	while (pace->rate && portion > PORTION_MIN && portion > pace->rate / PORTIONS_PER_SECOND)
		portion /= 2;
	return portion;
}

uint64_t yd_pace_count(struct yd_pace *pace, size_t bytes)
{
	uint64_t now;

	if (!pace->rate)
		return 0;
	now = yd_now();
	if (pace->due + CREDIT_MAX < now)
		pace->due = now - CREDIT_MAX;
	pace->due += bytes * YD_SECOND / pace->rate;
	return pace->due;
}
