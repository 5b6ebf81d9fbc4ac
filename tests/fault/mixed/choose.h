/* Random requests. None touches a stalled file, unless it is said to. */
#ifndef YD_MIXED_CHOOSE_H
#define YD_MIXED_CHOOSE_H

#include "fault/mixed/client.h"

struct request choose_request(const struct client *client);

/* These take any handle. */
struct piece choose_piece(const struct client *client, unsigned slot);
struct request choose_write(struct piece piece);
/* A commit of the pieces, which is neither large nor flawed. */
struct request commit_of(const struct piece *pieces, unsigned count);
/* Opens @name in @slot, or creates it. */
struct request open_or_create(unsigned slot, unsigned name);
/* A write or commits, of a client that has a region in slot 0. */
struct request choose_io(const struct client *client);

#endif
