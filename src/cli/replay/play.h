/* Takes the client's part in one connection of a capture. */
#ifndef YD_CLI_REPLAY_PLAY_H
#define YD_CLI_REPLAY_PLAY_H

#include "cli/replay/script.h"

#define REPLAY_IGNORED_MAX 64

/* The bytes of each reply that may differ. */
struct replay_ignored {
	size_t count;
	struct {
		uint64_t first, last;
	} ranges[REPLAY_IGNORED_MAX];
};

/* Prints each reply that differs. Fails, with a sentence, only if the talk cannot be finished. */
int replay_play(const struct replay_connection *connection, const char *address,
		const struct replay_ignored *ignored, size_t *differing);

#endif
