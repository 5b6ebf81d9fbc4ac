/*
 * Decides which of the waiting commits may start, and which of those belong in one group.
 *
 * Each call of yd_commits_select() is a round, which takes the commits in order of arrival. It
 * selects each or leaves it waiting, and notes that in the commit_order of its client and of each
 * of its files, where later commits see it. Selected commits that share a client or a file are
 * united in a union-find set.
 *
 * For example, take commits from three clients: A changes file x, B changes y, and C changes both.
 * A and B alone would be two groups, but C unites all three. If y is still in an earlier group, B
 * and C wait, and A goes alone.
 *
 * A commit may overtake one that waits, unless they have the same client or their ranges in a file
 * overlap.
 */
#include "store/server/commit.h"

/* Overlaps every range. A client's commits all count as this, so they keep their order. */
static const struct yd_io_range whole_range = { .end = UINT64_MAX };

/* Clears what earlier rounds left in a file's or a client's order. */
static struct yd_commit_order *reset_if_new_round(struct yd_committer *committer,
						  struct yd_commit_order *order)
{
	if (order->round != committer->round)
		*order = (struct yd_commit_order){ .busy = order->busy,
						   .round = committer->round,
						   .waiting_range.start = UINT64_MAX };
	return order;
}

bool yd_commit_is_slow(const struct yd_commit *commit)
{
	for (size_t i = 0; i < commit->target_count; i++)
		if (commit->targets[i].file->slow_commits)
			return true;
	return commit->spool;
}

/*
 * Whether this round's earlier commits to one file, or of one client, keep this commit waiting. One
 * that waits does if it overlaps range. One that is selected does if either of the two is spooled:
 * a spool is already the body of a record, so its commit must be alone in its group.
 */
static bool conflicts_in_round(struct yd_commit *commit, struct yd_commit_order *order,
			       const struct yd_io_range *range)
{
	reset_if_new_round(commit->committer, order);
	return yd_io_ranges_overlap(&order->waiting_range, range) ||
	       (order->selected && (order->selected->spool || commit->spool));
}

/*
 * Whether the commit must follow an earlier commit that it cannot share a group with, an
 * unfinished write that it overlaps, or an alteration.
 */
static bool must_wait(struct yd_commit *commit)
{
	struct yd_commit_order *client = &commit->deferred.session->commit_order;

	/*
	 * A fast commit does not join its client's slow one: its files would be busy for as long,
	 * and their other users would wait too.
	 */
	if (conflicts_in_round(commit, client, &whole_range) || client->busy ||
	    (client->selected && yd_commit_is_slow(client->selected) && !yd_commit_is_slow(commit)))
		return true;
	for (size_t i = 0; i < commit->target_count; i++) {
		const struct yd_commit_target *target = &commit->targets[i];

		if (conflicts_in_round(commit, &target->file->commit_order, &target->range) ||
		    yd_io_commit_must_wait(target->file, &target->range) || target->file->paused)
			return true;
	}
	return false;
}

/*
 * Whether none of the commit's files is in a group. Sets *starving if each has been free in some
 * round. Then no single stalled file holds the commit up, but later commits could keep taking its
 * files in turn, so that they are never all free.
 */
static bool are_files_free(struct yd_commit *commit, bool *starving)
{
	bool all_free = true;

	*starving = true;
	for (size_t i = 0; i < commit->target_count; i++) {
		struct yd_commit_target *target = &commit->targets[i];

		all_free &= !target->file->commit_order.busy;
		target->was_free |= !target->file->commit_order.busy;
		*starving &= target->was_free;
	}
	return all_free;
}

/*
 * Records the ranges in which later commits must not overtake this one. A starving commit claims
 * its whole files, so that they all become free.
 */
static void leave_waiting(struct yd_commit *commit, bool starving)
{
	commit->parent = NULL;
	commit->deferred.session->commit_order.waiting_range = whole_range;
	for (size_t i = 0; i < commit->target_count; i++) {
		struct yd_commit_order *order = &commit->targets[i].file->commit_order;
		const struct yd_io_range *range =
			starving ? &whole_range : &commit->targets[i].range;
		struct yd_io_range *waiting_range =
			&reset_if_new_round(commit->committer, order)->waiting_range;

		waiting_range->start = YD_MIN(waiting_range->start, range->start);
		waiting_range->end = YD_MAX(waiting_range->end, range->end);
	}
}

/* Union-find's find, with path halving. */
struct yd_commit *yd_commit_root(struct yd_commit *commit)
{
	while (commit->parent != commit) {
		commit->parent = commit->parent->parent;
		commit = commit->parent;
	}
	return commit;
}

static void unite_with_last_selected(struct yd_commit *commit, struct yd_commit_order *order)
{
	if (order->selected)
		yd_commit_root(commit)->parent = yd_commit_root(order->selected);
	order->selected = commit;
}

/* Unites the commit with those selected in this round that share its client or a file. */
static void select_commit(struct yd_commit *commit)
{
	commit->parent = commit;
	commit->group = NULL;
	unite_with_last_selected(commit, &commit->deferred.session->commit_order);
	for (size_t i = 0; i < commit->target_count; i++)
		unite_with_last_selected(commit, &commit->targets[i].file->commit_order);
}

void yd_commits_select(struct yd_committer *committer)
{
	committer->round++;
	yd_list_for_each(node, &committer->waiting) {
		struct yd_commit *commit = yd_commit_of(node);
		bool starving = false;

		if (must_wait(commit) || !are_files_free(commit, &starving))
			leave_waiting(commit, starving);
		else
			select_commit(commit);
	}
}
