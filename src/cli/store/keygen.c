/* `yonder keygen`: makes a key file. */
#include "cli/commands.h"
#include "crypto/key.h"

static int run(char **operands)
{
	if (!*operands[0])
		return cli_usage("FILE is empty");
	return cli_report(yd_key_create(operands[0]));
}

const struct cli_command cli_keygen = {
	.name = "yonder keygen",
	.operands = "FILE",
	.summary = "Make a file with a new random key",
	.details = "Only its owner can read the file. An existing file is never replaced. Name it\n"
		   "with --key-file, or in the file of 'yonder serve --keys'.\n",
	.min_operands = 1,
	.max_operands = 1,
	.run = run,
};
