/*
 * Deadlines in order, as an intrusive pairing heap: adding takes constant time, removing takes
 * logarithmic time on average, and neither allocates. Equal deadlines keep the order of adding.
 * A zeroed agenda is empty, and a zeroed entry is on none.
 */
#ifndef YD_BASE_AGENDA_H
#define YD_BASE_AGENDA_H

#include "base/clock.h"
#include "base/util.h"

struct yd_agenda_entry {
	struct yd_agenda_entry *child, *sibling;
	struct yd_agenda_entry **place; /* what points at it; NULL while it is on no agenda */
	uint64_t deadline, number;
};

struct yd_agenda {
	struct yd_agenda_entry *first;
	uint64_t added;
};

/* Moves an entry that is on an agenda already. */
void yd_agenda_add(struct yd_agenda *agenda, struct yd_agenda_entry *entry, uint64_t deadline);
/* Harmless for an entry that is on no agenda. */
void yd_agenda_remove(struct yd_agenda_entry *entry);

static inline uint64_t yd_agenda_next(const struct yd_agenda *agenda)
{
	return agenda->first ? agenda->first->deadline : YD_NEVER;
}

#endif
