/* The yonder command: finds the subcommand and runs it. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <yonder.h>

#include "base/error.h"
#include "base/util.h"
#include "cli/commands.h"

static const struct cli_command *const commands[] = {
	&cli_serve, &cli_create, &cli_ls,	&cli_stat,   &cli_rm,	  &cli_read, &cli_write,
	&cli_mv,    &cli_resize, &cli_snapshot, &cli_lock,   &cli_cp,	  &cli_nc,   &cli_launch,
	&cli_fault, &cli_replay, &cli_bench,	&cli_doctor, &cli_keygen,
};

static const char *verb_of(const struct cli_command *command)
{
	return strchr(command->name, ' ') + 1;
}

static void print_help(FILE *out)
{
	fputs("Usage: yonder COMMAND [OPTION]... [ARGUMENT]...\n"
	      "Read, write and persist another process's memory.\n\nCommands:\n",
	      out);
	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		fprintf(out, "  %-10s%s\n", verb_of(commands[i]), commands[i]->summary);
	fputs("\nA URL is yonder://HOST[:PORT]/NAME; the default port is 7477.\n"
	      "Where only a server is meant, HOST[:PORT] will do.\n"
	      "Sizes: 4096, 1.5G or 1Mi (powers of 1024), 10MB (of 1000). Times: 500ms, 30s, 5m.\n"
	      "The exit status is 0 when done, 1 after a failure, and 2 for wrong usage.\n\n"
	      "'yonder COMMAND --help' describes a command; 'yonder --version' gives the version.\n",
	      out);
}

/*
 * A closed standard stream would give its number to a socket, which would then get the output.
 * Each is opened the wrong way round, so that using it still fails.
 */
static bool reserve_standard_streams(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 &&
		    open("/dev/null", (fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC) != fd)
			return false;
	return true;
}

static void do_nothing(int number)
{
	(void)number;
}

static int dispatch(int argc, char **argv)
{
	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		if (strcmp(argv[0], verb_of(commands[i])) == 0)
			return cli_run(commands[i], argc, argv);
	return cli_usage("unknown %s '%s'", argv[0][0] == '-' ? "option" : "command", argv[0]);
}

static bool asks_for_help(const char *word)
{
	return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

int main(int argc, char **argv)
{
	if (!reserve_standard_streams())
		return CLI_FAILED;
	/* Make exceeding ulimit -f an error. Unlike SIG_IGN, a handler is reset by exec. */
	if (signal(SIGXFSZ, do_nothing) == SIG_IGN)
		signal(SIGXFSZ, SIG_IGN);
	if (argc < 2) {
		print_help(stderr);
		return CLI_USAGE;
	}
	if (strcmp(argv[1], "--version") == 0) {
		puts("yonder " YD_BUILD_VERSION);
		return cli_finish(CLI_DONE);
	}
	if (!asks_for_help(argv[1]))
		return dispatch(argc - 1, argv + 1);
	if (argc > 2 && !asks_for_help(argv[2]))
		return dispatch(2, (char *[]){ argv[2], (char[]){ "--help" }, NULL });
	print_help(stdout);
	return cli_finish(CLI_DONE);
}
