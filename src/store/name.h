/* The rules for region names. */
#ifndef YD_STORE_NAME_H
#define YD_STORE_NAME_H

#include <stdbool.h>
#include <yonder/store.h>

#define YD_STATE_DIRECTORY ".yonder"
#define YD_TEMPORARY_PREFIX ".yonder-"
#define YD_NAME_PART_MAX 255
#define YD_NAME_PARTS_MAX 64

/* Quotes a name in an error message, short enough to leave room for the rest. */
#define YD_QUOTED "'%.200s'"

/* Why the name is not valid, as a clause; NULL if it is. */
const char *yd_name_why_invalid(const char *name);
/* 0, or -EINVAL with an error message. Accepts NULL. */
int yd_name_check(const char *name);
/* Whether a path component is a temporary name, which a copy uses until it renames the file. */
bool yd_name_is_temporary(const char *part);
bool yd_name_has_temporary_part(const char *name);
void yd_name_first_part(const char *name, char part[YD_NAME_PART_MAX + 1]);
/* 0 for "". */
unsigned yd_name_count_parts(const char *name);
/* Whether name is path, or below it. */
bool yd_name_is_within(const char *name, const char *path);
/* Sets name to start followed by rest. False if that is not a valid name. */
bool yd_name_join(const char *start, const char *rest, char name[YD_NAME_MAX]);

#endif
