/*
 * Peers that keep committing, and the checks that a copy of their regions was made between two
 * commits. Each signals the test after its first commit, and returns at the test's signal.
 */
#ifndef YD_SUPPORT_WRITERS_H
#define YD_SUPPORT_WRITERS_H

#include <yonder.h>

#include "support/support.h"

struct writer_options {
	char address[YD_ADDRESS_MAX];
	char directory[16]; /* on the server */
	size_t length;	    /* of each region */
};

/* Keeps each word of the region "sub/b" the negative of that word of "a". The first word is 1. */
peer_main commit_pairs;
/* Keeps replacing the blocks of the region "heap". */
peer_main commit_heap;

struct peer *writer_start(peer_main *writer, const char *address, const char *directory,
			  size_t length);
void writer_stop(struct peer *writer);

/* One commit of commit_pairs(). */
int commit_pair(struct yd_remote *a, struct yd_remote *b, uint64_t index, uint64_t word);

/* The directory must have whole commits of commit_pairs() and of commit_heap(). */
void assert_whole_commits(struct yd_client *client, const char *directory, size_t length);

#endif
