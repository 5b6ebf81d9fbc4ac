#include "cli/bench/server.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "cli/args.h"
#include "cli/io.h"

int bench_serve(struct bench_process *process, const char *address,
		const struct yd_server_options *options)
{
	struct yd_server *server = NULL;
	int rc = yd_server_start(address, options, &server), status;

	if (rc == 0)
		rc = yd_server_address(server, process->address);
	status = cli_report(rc ? rc : bench_process_announce(process));
	if (status == CLI_DONE)
		bench_process_linger(process);
	yd_server_stop(server);
	return status;
}

int bench_directory_create(char directory[PATH_MAX])
{
	snprintf(directory, PATH_MAX, "%s/yonder-XXXXXX", cli_temp_directory());
	if (mkdtemp(directory))
		return CLI_DONE;
	return cli_report(
		yd_fail(yd_errno(),
			"cannot make a directory in %s: %m; point TMPDIR at the disk to measure",
			cli_temp_directory()));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status, (void)type, (void)place;
	return remove(path);
}

void bench_directory_remove(const char *directory)
{
	nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
