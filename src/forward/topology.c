#include "forward/topology.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "forward/error.h"

void yd_topology_locate(struct yd_rank_location *location)
{
	int fd;
	struct stat network;

	memset(location, 0, sizeof(*location));
	location->revision = YD_FORWARD_REVISION;
	fd = YD_NEW_FD(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
	if (fd < 0 || read(fd, location->host, sizeof(location->host)) <= 0)
		(void)gethostname(location->host, sizeof(location->host));
	if (fd >= 0)
		close(fd);
	if (!stat("/proc/self/ns/net", &network))
		location->network = network.st_ino;
}

static bool same_host(const struct yd_rank_location *a, const struct yd_rank_location *b)
{
	return !memcmp(a->host, b->host, sizeof(a->host));
}

bool yd_topology_shares_loopback(const struct yd_rank_location *a, const struct yd_rank_location *b)
{
	return same_host(a, b) && a->network == b->network;
}

struct assignment {
	const struct yd_rank_location *locations;
	int ranks, io_ranks;
	int *io_rank_of, *loads;
};

/* Gives each unassigned rank the least loaded I/O rank that serves fewer than @limit ranks. */
static void assign(struct assignment *assignment, int limit, bool own_host)
{
	for (int rank = 0; rank < assignment->ranks; rank++) {
		int best = -1, least = limit;

		for (int i = 0; assignment->io_rank_of[rank] < 0 && i < assignment->io_ranks; i++) {
			int io = yd_io_rank(i, assignment->io_ranks, assignment->ranks);

			if (assignment->loads[io] < least &&
			    (!own_host ||
			     same_host(&assignment->locations[rank], &assignment->locations[io]))) {
				best = io;
				least = assignment->loads[io];
			}
		}
		if (best >= 0) {
			assignment->io_rank_of[rank] = best;
			assignment->loads[best]++;
		}
	}
}

int yd_topology_assign(const struct yd_rank_location *locations, int ranks, int io_ranks,
		       int *io_rank_of)
{
	struct assignment assignment = { locations, ranks, io_ranks, io_rank_of,
					 calloc((size_t)ranks, sizeof(int)) };
	int share = (ranks - 1) / io_ranks; /* of the compute ranks, rounded up */

	if (!assignment.loads)
		return yd_forward_fail(-ENOMEM, "out of memory for placing %d ranks", ranks);
	for (int rank = 0; rank < ranks; rank++)
		io_rank_of[rank] = -1;
	for (int i = 0; i < io_ranks; i++)
		io_rank_of[yd_io_rank(i, io_ranks, ranks)] = yd_io_rank(i, io_ranks, ranks);
	/* Each I/O rank serves at least one, from which it learns the commands. */
	assign(&assignment, 1, true);
	assign(&assignment, 1, false);
	assign(&assignment, share, true);
	assign(&assignment, share, false);
	free(assignment.loads);
	return 0;
}
