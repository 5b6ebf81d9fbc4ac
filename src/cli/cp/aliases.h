/* The options of cp, scp and rsync, as yonder cp takes or answers them. */
#ifndef YD_CLI_CP_ALIASES_H
#define YD_CLI_CP_ALIASES_H

#include "cli/args.h"

extern const struct cli_alias cp_aliases[];
extern const struct cli_hint cp_hints[];

#endif
