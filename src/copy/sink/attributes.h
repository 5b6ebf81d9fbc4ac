/* Sets the owner, permissions and time of the files, links and directories that a copy makes. */
#ifndef YD_COPY_SINK_ATTRIBUTES_H
#define YD_COPY_SINK_ATTRIBUTES_H

#include <sys/stat.h>

#include "copy/sink/target.h"
#include "copy/xattrs.h"

/* What to set. -1, or UTIME_OMIT, leaves a field alone. */
struct yd_attributes {
	mode_t mode;
	uid_t uid;
	gid_t gid;
	struct timespec mtime;
	bool archive;	    /* mode is the source's, and overrides that of a replaced file */
	bool owner_matters; /* else the owner is set only as far as that is allowed */
	const struct yd_xattrs *xattrs; /* NULL leaves them alone */
};

#define YD_NO_ATTRIBUTES                             \
	((struct yd_attributes){ .mode = (mode_t)-1, \
				 .uid = (uid_t)-1,   \
				 .gid = (gid_t)-1,   \
				 .mtime.tv_nsec = UTIME_OMIT })

/* Whether the file that status describes has them all. */
bool yd_attributes_match(const struct yd_attributes *attributes, const struct stat *status);

/* A file's set-id bit is given only along with the owner or group that it was meant for. */
int yd_attributes_set(const struct yd_attributes *attributes, int fd);
/*
 * As yd_attributes_set(), for a file that is to replace the regular file that old describes. The
 * old file passes on its ACL and whatever attributes leaves open, so that nobody gains access.
 * Under --acls, the source's ACL takes the place of the old one.
 */
int yd_attributes_inherit(const struct yd_attributes *attributes, int fd,
			  const struct yd_dirent_ref *dirent, const struct stat *old);
int yd_attributes_set_link(const struct yd_attributes *attributes,
			   const struct yd_dirent_ref *dirent);

#endif
