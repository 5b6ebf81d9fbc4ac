#include "soft/view.h"

#include "soft/grant.h"
#include "soft/probe/probe.h"
#include "soft/shm/state.h"

/* Under the group's lock. */
static struct shm_link *shm_of(struct soft_qp *qp)
{
	struct soft_link *link = qp->link;

	if (soft_probing())
		return NULL;
	return link && link->ready && link->ops == &soft_shm_ops ? shm_link(link) : NULL;
}

static bool fill_view(struct shm_link *shm, uint32_t key, struct soft_view *view)
{
	const struct soft_grant *grant = &shm->link.grant;

	if (shm->link.halted || shm->link.ignored)
		return false;
	soft_shm_find_grant(&shm->link, key);
	if (!soft_grant_is_open(grant, key) || !grant->memory)
		return false;
	*view = (struct soft_view){ .memory = grant->memory,
				    .granted = grant->granted,
				    .ticket = grant->ticket,
				    .access = grant->access,
				    .start = grant->start,
				    .length = grant->length,
				    .region = soft_mapping_hold(shm->grant_mapping),
				    .grants = soft_mapping_hold(shm->segment_mapping) };
	return true;
}

bool soft_view_open(struct ibv_qp *qp, uint32_t key, struct soft_view *view)
{
	struct soft_group *group = soft_group_lock(&soft_qp(qp)->member);
	struct shm_link *shm = shm_of(soft_qp(qp));
	bool opened = shm && fill_view(shm, key, view);

	soft_group_unlock(group);
	return opened;
}

void soft_view_close(struct soft_view *view)
{
	soft_mapping_drop(view->region);
	soft_mapping_drop(view->grants);
	*view = (struct soft_view){ 0 };
}

bool soft_mailboxes_open(struct ibv_qp *qp, struct soft_mailboxes *mailboxes)
{
	struct soft_group *group = soft_group_lock(&soft_qp(qp)->member);
	struct shm_link *shm = shm_of(soft_qp(qp));

	if (shm)
		*mailboxes = (struct soft_mailboxes){ shm->mine->mailbox, shm->theirs->mailbox,
						      soft_mapping_hold(shm->segment_mapping) };
	soft_group_unlock(group);
	return shm;
}

void soft_mailboxes_close(struct soft_mailboxes *mailboxes)
{
	soft_mapping_drop(mailboxes->mapping);
	*mailboxes = (struct soft_mailboxes){ 0 };
}
