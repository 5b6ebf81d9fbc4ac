/* Standard input with a known length, so that input that does not fit can be refused whole. */
#ifndef YD_CLI_STORE_INPUT_H
#define YD_CLI_STORE_INPUT_H

#include <stdint.h>

struct cli_input {
	int fd;
	uint64_t length;
};

/*
 * A file or a disk is measured. Any other input is gathered, in memory and then in a nameless file
 * in $TMPDIR or /var/tmp, until it ends or its length exceeds limit. The caller closes input->fd.
 */
int cli_input_open(uint64_t limit, struct cli_input *input);

#endif
