#include "store/client/borrow.h"

#include <errno.h>

#include "core/owner.h"
#include "store/client/caller.h"

int yd_borrow_begin(struct yd_borrow *borrow, struct yd_remote *remote)
{
	struct yd_opened *opened = yd_remote_setup(remote)->owner;

	if (yd_remote_setup(remote)->delegate != &yd_caller_delegate)
		return yd_fail(-EINVAL, "the region is not from yd_client_open()");
	borrow->remote = remote;
	yd_list_append(&opened->borrows, &borrow->link);
	return 0;
}

int yd_borrow_check(const struct yd_borrow *borrow)
{
	return borrow->remote ? 0 : yd_fail(-ESTALE, "the region, or its client, has been closed");
}

void yd_borrow_end(struct yd_borrow *borrow)
{
	if (borrow->remote)
		yd_list_remove(&borrow->link);
	borrow->remote = NULL;
}
