/* A command, described once: the parser and --help both work from the description. */
#ifndef YD_CLI_ARGS_H
#define YD_CLI_ARGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum cli_exit { CLI_DONE, CLI_FAILED, CLI_USAGE };

/* What an option's parser returns in place of 0 if it adds to a list, and so replaces nothing. */
#define CLI_APPENDED 1

/* A table of options ends with an entry that has no name. */
struct cli_option {
	const char *name;
	const char *placeholder; /* for the value; NULL if it takes none, "[=X]" if it may */
	const char *help;
	int (*parse)(const char *text, void *value); /* 0, or -EINVAL with a message */
	void *value;
};

/*
 * Another way to type an option: a letter such as "-r", a second name, or an abbreviation that a
 * release accepted and a later option would make ambiguous. A table ends with a zeroed entry.
 */
struct cli_alias {
	const char *typed;
	const char *name; /* the option's */
};

/* What to tell someone who types a similar program's option. A table ends with a zeroed entry. */
struct cli_hint {
	const char *typed; /* options with their dashes, separated by spaces */
	const char *text;
};

#define CLI_ALIASES(...) ((const struct cli_alias[]){ __VA_ARGS__, { 0 } })

struct cli_command {
	const char *name; /* as the user types it: "yonder ls" */
	const char *operands;
	const char *summary;
	const char *details;
	int min_operands, max_operands;
	bool takes_command;		     /* options end at the first operand */
	const struct cli_option *options[3]; /* its own, and those that it shares */
	const struct cli_alias *aliases;
	const struct cli_hint *hints;
	/* operands ends with NULL. Returns an exit status, having reported any failure. */
	int (*run)(char **operands);
	/* Optional: called in place of run() after a bad option, with all text options set. */
	void (*misused)(void);
};

/* Parses argv[1...] and runs the command, or answers --help. Returns the exit status. */
int cli_run(const struct cli_command *command, int argc, char **argv);

/* The exit status for a call's result; if that is negative, prints its error message. */
int cli_report(int rc);
/* Prints the last error message as a mistake in the command line. Returns CLI_USAGE. */
int cli_report_usage(void);
#define cli_usage(...) (yd_error_set(__VA_ARGS__), cli_report_usage())
/* Flushes stdout, and returns status unless that fails. */
int cli_finish(int status);

/* Warns if a name that is to be created ends in a character that listings do not show. */
void cli_warn_of_name(const char *name);
/*
 * Remembers an option's value, and warns if it replaces a different one. Values replace each other
 * if their first @key_length bytes agree. The parser calls this, unless it gets CLI_APPENDED.
 */
void cli_note_setting(const char *option, const char *text, size_t key_length);

int cli_parse_flag(const char *text, void *value);    /* bool */
int cli_parse_text(const char *text, void *value);    /* const char *, not empty */
int cli_parse_size(const char *text, void *value);    /* uint64_t, at most INT64_MAX */
int cli_parse_seconds(const char *text, void *value); /* int, in milliseconds, above 0 */
/* Seconds, or a time with a unit. *value is in milliseconds, and @least_ms is 0 or 1. */
int cli_parse_time(const char *text, int least_ms, int *value);
/* Sets *index to the position of text among names. */
int cli_parse_choice(const char *text, const char *const *names, size_t count, unsigned *index);

#endif
