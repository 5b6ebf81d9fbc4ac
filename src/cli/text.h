/* Prints names from a server or a disk so that they stay text. */
#ifndef YD_CLI_TEXT_H
#define YD_CLI_TEXT_H

#include <stdbool.h>
#include <stdio.h>

/* For a terminal: \xNN stands for each byte of a control character or of invalid UTF-8. */
void cli_print_name(const char *name);
void cli_write_name(FILE *out, const char *name);

/* Returns whether the string says exactly what name does. */
bool cli_print_json_string(const char *name);
bool cli_write_json_string(FILE *out, const char *name);

/* As the JSON member "name". Invalid UTF-8 becomes U+FFFD, and "name_hex" gives the bytes. */
void cli_print_json_name(const char *name);

#endif
