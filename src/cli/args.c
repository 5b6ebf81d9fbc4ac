#include "cli/args.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/units.h"
#include "base/util.h"
#include "cli/io.h"

#define OPTIONS_MAX 48
#define ALIASES_MAX 32
#define HELP_OPTION 255	 /* getopt's code for --help */
#define FIRST_OPTION 256 /* getopt's code for options[0], clear of every letter */
#define SECONDS_MAX 1000000
#define SETTINGS_MAX 128 /* more than the options of a command and the limits of a device */

struct parser {
	size_t count, table_count;
	const struct cli_option *options[OPTIONS_MAX];
	struct option table[OPTIONS_MAX + ALIASES_MAX + 2]; /* with --help and the end */
	char letters[2 * ALIASES_MAX + sizeof("+:h")];	    /* as getopt wants them */
	int code_of_letter[CHAR_MAX + 1];
	char letter_of_option[OPTIONS_MAX]; /* the first, for --help */
};

static const char *command_name = "yonder";

int cli_report(int rc)
{
	if (rc >= 0)
		return rc;
	fprintf(stderr, "%s: %s\n", command_name, yd_error_text());
	return CLI_FAILED;
}

int cli_report_usage(void)
{
	fprintf(stderr, "%s: %s\nTry '%s --help'.\n", command_name, yd_error_text(), command_name);
	return CLI_USAGE;
}

int cli_finish(int status)
{
	int rc = fflush(stdout) ? yd_fail(-EIO, "cannot write to standard output: %m") : 0;

	if (status != CLI_DONE)
		return status;
	if (!rc && ferror(stdout))
		rc = yd_fail(-EIO, "cannot write to standard output: part of the output is lost");
	return cli_report(rc ? rc : cli_check_output());
}

int cli_parse_flag(const char *text, void *value)
{
	(void)text;
	*(bool *)value = true;
	return 0;
}

int cli_parse_text(const char *text, void *value)
{
	if (!*text)
		return yd_fail(-EINVAL, "the value is empty");
	*(const char **)value = text;
	return 0;
}

int cli_parse_size(const char *text, void *value)
{
	return yd_size_parse(text, value);
}

int cli_parse_time(const char *text, int least_ms, int *value)
{
	char *end;
	/* Release 0.1 took all that strtod() does, such as 1e3. This program sets no locale. */
	double seconds = strtod(text, &end);
	uint64_t ms = 0;
	bool valid;

	if (end != text && !*end) {
		valid = seconds == 0 || (seconds >= 0.001 && seconds <= SECONDS_MAX);
		if (valid)
			ms = (uint64_t)(seconds * 1000 + 0.5);
	} else {
		valid = yd_time_parse(text, 1000, &ms) && ms <= SECONDS_MAX * UINT64_C(1000);
	}
	if (!valid || ms < (uint64_t)least_ms)
		return yd_fail(-EINVAL,
			       "'%s' is not a number of seconds from 0.001 to %d, or such a time "
			       "with a unit, as in 500ms, 30s, 5m or 1h30m",
			       text, SECONDS_MAX);
	*value = (int)ms;
	return 0;
}

int cli_parse_seconds(const char *text, void *value)
{
	return cli_parse_time(text, 1, value);
}

int cli_parse_choice(const char *text, const char *const *names, size_t count, unsigned *index)
{
	for (unsigned i = 0; i < count; i++) {
		if (strcasecmp(text, names[i]) == 0) {
			*index = i;
			return 0;
		}
	}
	yd_error_set("'%s' is not one of %s", text, names[0]);
	for (size_t i = 1; i < count; i++)
		yd_error_set("%s, %s", yd_error_text(), names[i]);
	return -EINVAL;
}

void cli_warn_of_name(const char *name)
{
	size_t length = strlen(name);

	while (length && name[length - 1] == '/')
		length--;
	if (!length || !strchr("\r ", name[length - 1]))
		return;
	fprintf(stderr, "%s: warning: the name '", command_name);
	cli_write_name(stderr, name);
	fprintf(stderr, "' ends in %s\n",
		name[length - 1] == ' ' ? "a space"
					: "a carriage return; does a script have CRLF line ends?");
}

static void print_setting(const char *option, const char *text)
{
	fprintf(stderr, "'--%s%s", option, *text ? "=" : "");
	cli_write_name(stderr, text);
	fputc('\'', stderr);
}

void cli_note_setting(const char *option, const char *text, size_t key_length)
{
	static struct {
		const char *option;
		char *text;
	} settings[SETTINGS_MAX];
	size_t i = 0;

	while (settings[i].text && (strcmp(settings[i].option, option) != 0 ||
				    strncmp(settings[i].text, text, key_length) != 0)) {
		i++;
		assert(i < SETTINGS_MAX);
	}
	if (settings[i].text && strcmp(settings[i].text, text) != 0) {
		fprintf(stderr, "%s: warning: ", command_name);
		print_setting(option, text);
		fputs(" replaces the earlier ", stderr);
		print_setting(option, settings[i].text);
		fputc('\n', stderr);
	}
	free(settings[i].text);
	settings[i].option = option;
	settings[i].text = strdup(text);
}

static int apply_option(const struct cli_option *option, const char *text)
{
	int rc = option->parse(text, option->value);

	if (rc == 0 && option->placeholder)
		cli_note_setting(option->name, text ? text : "", 0);
	return rc == CLI_APPENDED ? 0 : rc;
}

static int argument_kind(const struct cli_option *option)
{
	if (!option->placeholder)
		return no_argument;
	return strncmp(option->placeholder, "[=", 2) == 0 ? optional_argument : required_argument;
}

static void add_name(struct parser *parser, const char *name, size_t index)
{
	assert(parser->table_count + 1 < ARRAY_LEN(parser->table));
	parser->table[parser->table_count++] = (struct option){
		.name = name,
		.has_arg = argument_kind(parser->options[index]),
		.val = FIRST_OPTION + (int)index,
	};
}

static void add_options(struct parser *parser, const struct cli_option *option)
{
	for (; option && option->name; option++) {
		assert(parser->count < OPTIONS_MAX);
		parser->options[parser->count] = option;
		add_name(parser, option->name, parser->count++);
	}
}

static void add_alias(struct parser *parser, const struct cli_alias *alias)
{
	size_t index = 0, length = strlen(parser->letters);
	char letter = alias->typed[1];

	while (index < parser->count && strcmp(parser->options[index]->name, alias->name) != 0)
		index++;
	assert(index < parser->count);
	if (letter == '-') {
		add_name(parser, alias->typed + 2, index);
		return;
	}
	snprintf(parser->letters + length, sizeof(parser->letters) - length, "%c%s", letter,
		 parser->options[index]->placeholder ? ":" : "");
	parser->code_of_letter[(int)letter] = FIRST_OPTION + (int)index;
	if (!parser->letter_of_option[index])
		parser->letter_of_option[index] = letter;
}

static void init_parser(struct parser *parser, const struct cli_command *command)
{
	*parser = (struct parser){ .table = { { .name = "help", .val = HELP_OPTION } },
				   .table_count = 1 };
	snprintf(parser->letters, sizeof(parser->letters), "%s:h",
		 command->takes_command ? "+" : "");
	for (size_t i = 0; i < ARRAY_LEN(command->options); i++)
		add_options(parser, command->options[i]);
	for (const struct cli_alias *alias = command->aliases; alias && alias->typed; alias++)
		add_alias(parser, alias);
}

static void print_help(const struct cli_command *command, const struct parser *parser)
{
	printf("Usage: %s [OPTION]... %s\n%s.\n\n%s\nOptions:\n", command->name, command->operands,
	       command->summary, command->details);
	for (size_t i = 0; i < parser->count; i++) {
		const struct cli_option *option = parser->options[i];
		char form[32], letter[8] = "";

		if (parser->letter_of_option[i])
			snprintf(letter, sizeof(letter), "-%c, ", parser->letter_of_option[i]);
		snprintf(form, sizeof(form), "%s--%s%s%s", letter, option->name,
			 argument_kind(option) == required_argument ? " " : "",
			 option->placeholder ? option->placeholder : "");
		if (strlen(form) >= 20)
			printf("  %s\n%22s%s\n", form, "", option->help);
		else
			printf("  %-20s%s\n", form, option->help);
	}
	printf("  %-20s%s\n", "-h, --help", "print this text");
}

static bool has_word(const char *words, const char *word, size_t length)
{
	for (size_t next; *words; words += next + (words[next] == ' ')) {
		next = strcspn(words, " ");
		if (next == length && memcmp(words, word, length) == 0)
			return true;
	}
	return false;
}

/* Prints the command's hint for the option, if it has one. */
static bool print_hint(const struct cli_command *command, const char *typed)
{
	size_t length = strcspn(typed, "=");

	for (const struct cli_hint *hint = command->hints; hint && hint->typed; hint++) {
		if (has_word(hint->typed, typed, length)) {
			fprintf(stderr, "%s: there is no %.*s; %s\n", command_name, (int)length,
				typed, hint->text);
			return true;
		}
	}
	return false;
}

/* getopt has not known the letter in optopt or, if that is 0, the long option in word. */
static void report_unknown(const struct cli_command *command, const char *word)
{
	const char letter[] = { '-', (char)optopt, '\0' };
	const char *typed = optopt && optopt != HELP_OPTION ? letter : word;

	if (!print_hint(command, typed))
		cli_usage("unknown option '%s'", typed);
}

/* code is getopt's, and word the argument that it read last. */
static int take_option(const struct parser *parser, int code, const char *word)
{
	const struct cli_option *option;

	if (code == ':')
		return yd_fail(-EINVAL, "%s needs a value", word);
	if (code == '?')
		return yd_fail(-EINVAL, "--%s takes no value",
			       parser->options[optopt - FIRST_OPTION]->name);
	if (code < FIRST_OPTION)
		code = parser->code_of_letter[code];
	option = parser->options[code - FIRST_OPTION];
	if (apply_option(option, optarg))
		return yd_fail(-EINVAL, "--%s: %s", option->name, yd_error_text());
	return 0;
}

/* Whether the word at optind can only be the value of an unknown option, since "--" follows. */
static bool is_stray_value(int argc, char **argv)
{
	if (optind >= argc || argv[optind][0] == '-')
		return false;
	for (int i = optind; i < argc; i++)
		if (strcmp(argv[i], "--") == 0)
			return true;
	return false;
}

/* After the bad option for which getopt gave @code: reads the other text options, for misused(). */
static int finish_misused(const struct cli_command *command, const struct parser *parser, int code,
			  int argc, char **argv)
{
	if (!command->misused)
		return CLI_USAGE;
	do {
		const struct cli_option *option =
			code >= FIRST_OPTION ? parser->options[code - FIRST_OPTION] : NULL;

		if (option && option->parse == cli_parse_text)
			(void)cli_parse_text(optarg, option->value);
		if (code == '?' && is_stray_value(argc, argv))
			optind++;
	} while ((code = getopt_long(argc, argv, parser->letters, parser->table, NULL)) != -1);
	command->misused();
	return CLI_USAGE;
}

int cli_run(const struct cli_command *command, int argc, char **argv)
{
	struct parser parser;
	int code;

	command_name = command->name;
	init_parser(&parser, command);
	while ((code = getopt_long(argc, argv, parser.letters, parser.table, NULL)) != -1) {
		/* Among other words, -h may be another program's option, and must not succeed. */
		if (code == 'h' && argc > 2 && print_hint(command, "-h"))
			return CLI_USAGE;
		if (code == 'h' || code == HELP_OPTION) {
			print_help(command, &parser);
			return cli_finish(CLI_DONE);
		}
		if (code == '?' && optopt < FIRST_OPTION)
			report_unknown(command, argv[optind - 1]);
		else if (take_option(&parser, code, argv[optind - 1]))
			cli_report_usage();
		else
			continue;
		return finish_misused(command, &parser, code, argc, argv);
	}
	if (argc - optind < command->min_operands)
		return cli_usage("expected %s", command->operands);
	if (argc - optind > command->max_operands)
		return cli_usage("unexpected argument '%s'", argv[optind + command->max_operands]);
	return cli_finish(command->run(argv + optind));
}
