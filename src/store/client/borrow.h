/* A remote that an object of a higher floor uses, and that the program may close first. */
#ifndef YD_STORE_CLIENT_BORROW_H
#define YD_STORE_CLIENT_BORROW_H

#include <yonder/store.h>

#include "base/list.h"

struct yd_borrow {
	struct yd_list link;
	struct yd_remote *remote; /* NULL once it is closed */
};

/* -EINVAL unless the remote is from yd_client_open(). */
int yd_borrow_begin(struct yd_borrow *borrow, struct yd_remote *remote);
/* -ESTALE, with a sentence, once the remote is closed. */
int yd_borrow_check(const struct yd_borrow *borrow);
/* Accepts one that is zeroed, or has ended. */
void yd_borrow_end(struct yd_borrow *borrow);

#endif
