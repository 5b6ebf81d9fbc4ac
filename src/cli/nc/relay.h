/* One connection of `yonder nc`, between a channel and the pumps. */
#ifndef YD_CLI_NC_RELAY_H
#define YD_CLI_NC_RELAY_H

#include <stdbool.h>
#include <yonder.h>

/*
 * Carries both directions to their ends, and closes the channel. If last is set, standard output
 * is closed when the peer's data ends. Returns an exit status, having reported any failure, after
 * which nc_output may still hold data.
 */
int nc_relay(struct yd_queue *queue, struct yd_channel *channel, bool last);

#endif
