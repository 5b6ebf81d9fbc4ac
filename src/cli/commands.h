/* The commands. Each has a line here, and a line in the table of main.c. */
#ifndef YD_CLI_COMMANDS_H
#define YD_CLI_COMMANDS_H

#include "cli/args.h"

extern const struct cli_command cli_serve;
extern const struct cli_command cli_keygen;
extern const struct cli_command cli_create;
extern const struct cli_command cli_ls;
extern const struct cli_command cli_stat;
extern const struct cli_command cli_rm;
extern const struct cli_command cli_mv;
extern const struct cli_command cli_resize;
extern const struct cli_command cli_snapshot;
extern const struct cli_command cli_read;
extern const struct cli_command cli_write;
extern const struct cli_command cli_lock;
extern const struct cli_command cli_cp;
extern const struct cli_command cli_nc;
extern const struct cli_command cli_replay;
extern const struct cli_command cli_bench;
extern const struct cli_command cli_doctor;
extern const struct cli_command cli_fault;
extern const struct cli_command cli_launch; /* yonder run */

#endif
