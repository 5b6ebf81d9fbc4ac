#include "base/agenda.h"

static void put(struct yd_agenda_entry **place, struct yd_agenda_entry *entry)
{
	*place = entry;
	if (entry)
		entry->place = place;
}

static bool precedes(const struct yd_agenda_entry *a, const struct yd_agenda_entry *b)
{
	return a->deadline != b->deadline ? a->deadline < b->deadline : a->number < b->number;
}

/* Makes one heap of two; b may be NULL. The caller sets the result's place and sibling. */
static struct yd_agenda_entry *meld(struct yd_agenda_entry *a, struct yd_agenda_entry *b)
{
	struct yd_agenda_entry *parent, *child;

	if (!b)
		return a;
	parent = precedes(a, b) ? a : b;
	child = parent == a ? b : a;
	put(&child->sibling, parent->child);
	put(&parent->child, child);
	return parent;
}

/* In pairs from the left, then all from the right: the two passes keep the heap shallow. */
static struct yd_agenda_entry *meld_siblings(struct yd_agenda_entry *rest)
{
	struct yd_agenda_entry *pairs = NULL, *all = NULL;

	while (rest) {
		struct yd_agenda_entry *pair = rest, *second = rest->sibling;

		rest = second ? second->sibling : NULL;
		pair = meld(pair, second);
		pair->sibling = pairs;
		pairs = pair;
	}
	while (pairs) {
		struct yd_agenda_entry *pair = pairs;

		pairs = pair->sibling;
		all = meld(pair, all);
	}
	return all;
}

void yd_agenda_remove(struct yd_agenda_entry *entry)
{
	struct yd_agenda_entry *heir;

	if (!entry->place)
		return;
	heir = meld_siblings(entry->child);
	if (heir)
		put(&heir->sibling, entry->sibling);
	put(entry->place, heir ? heir : entry->sibling);
	entry->place = NULL;
}

void yd_agenda_add(struct yd_agenda *agenda, struct yd_agenda_entry *entry, uint64_t deadline)
{
	yd_agenda_remove(entry);
	*entry = (struct yd_agenda_entry){ .deadline = deadline, .number = agenda->added++ };
	put(&agenda->first, meld(entry, agenda->first));
	agenda->first->sibling = NULL;
}
