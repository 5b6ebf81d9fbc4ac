/* The files with several names that were sent, each until its last name has been met. */
#ifndef YD_COPY_SOURCE_LINKS_H
#define YD_COPY_SOURCE_LINKS_H

#include "copy/source/walk.h"

struct yd_links {
	void *tree;
};

/* The path under which the entry's file was sent, or NULL. */
const char *yd_links_find(const struct yd_links *links, const struct yd_walk_entry *entry);
/* Call it for each name that was sent. 0 or -ENOMEM. */
int yd_links_count(struct yd_links *links, const struct yd_walk_entry *entry);
void yd_links_clear(struct yd_links *links);

#endif
