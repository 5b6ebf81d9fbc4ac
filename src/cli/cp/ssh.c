#include "cli/cp/ssh.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/address.h"
#include "base/clock.h"
#include "channel/key.h"
#include "cli/io.h"
#include "cli/network.h"

#define CHATTER_MAX 65536 /* what a login script may print before the greeting */
#define PATIENCE_MS 3000  /* for the remote shell to end by itself */
#define NOT_FOUND 127	  /* a shell's exit status */

/* One word for the far shell, which may still expand a leading ~/. */
static void write_quoted(FILE *out, const char *word)
{
	if (strncmp(word, "~/", 2) == 0) {
		fputs("~/", out);
		word += 2;
	}
	fputc('\'', out);
	for (; *word; word++) {
		if (*word == '\'')
			fputs("'\\''", out);
		else
			fputc(*word, out);
	}
	fputc('\'', out);
}

/* The copy's paths are not in it: they travel in the opening request, which no shell reads. */
static char *far_command(const struct cp_ssh_options *options)
{
	char *command = NULL;
	size_t length;
	FILE *out = open_memstream(&command, &length);

	if (!out)
		return NULL;
	write_quoted(out, options->program);
	fprintf(out, " cp --far-end %s", options->data_host ? "any" : "ssh");
	if (options->ports.first)
		fprintf(out, " --ports %u-%u", options->ports.first, options->ports.last);
	if (cli_network.link != YD_LINK_AUTO)
		fprintf(out, " --link %s", cli_link_name(cli_network.link));
	if (cli_network.timeout_ms)
		fprintf(out, " --timeout %.3f", cli_network.timeout_ms / 1e3);
	if (fclose(out) == 0)
		return command;
	free(command);
	return NULL;
}

static int spawn_shell(char *const argv[], int input, int output, pid_t *pid)
{
	posix_spawn_file_actions_t actions;
	int error = posix_spawn_file_actions_init(&actions);

	if (error)
		return error;
	error = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
	if (!error)
		error = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	if (!error)
		error = posix_spawn(pid, "/bin/sh", &actions, NULL, argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	return error;
}

static int spawn(const struct cp_ssh_options *options, const char *login, int input, int output,
		 pid_t *pid)
{
	char *command = far_command(options), *script;
	int error = ENOMEM;

	if (command && asprintf(&script, "exec %s \"$@\"", options->rsh) >= 0) {
		char *argv[] = {
			(char[]){ "sh" }, (char[]){ "-c" }, script, (char[]){ "yonder cp" },
			(char *)login,	  command,	    NULL
		};

		error = spawn_shell(argv, input, output, pid);
		free(script);
	}
	free(command);
	return error ? yd_fail(-error, "cannot run %s: %s", options->rsh, strerror(error)) : 0;
}

static int make_key(int pipe, struct cp_key *key)
{
	uint8_t secret[CP_KEY_LINE / 2];
	char line[CP_KEY_LINE];
	int rc = yd_random_fill(secret, sizeof(secret));

	if (rc)
		return rc;
	for (size_t i = 0; i < sizeof(secret); i++)
		snprintf(line + 2 * i, 3, "%02x", secret[i]);
	line[CP_KEY_LINE - 1] = '\n';
	rc = cp_key_open(line, key);
	return rc ? rc : cli_write_fully(pipe, "a pipe", line, sizeof(line));
}

/* The key is in the pipe before the shell starts, so one that ends at once raises no SIGPIPE. */
static int launch(const struct cp_ssh_options *options, const char *login, struct cp_ssh *ssh)
{
	int input[2] = { -1, -1 }, output[2] = { -1, -1 }, rc = 0;

	if (pipe2(input, O_CLOEXEC) || pipe2(output, O_CLOEXEC))
		rc = yd_fail(yd_errno(), "cannot make a pipe: %m");
	ssh->input = input[1];
	ssh->output = output[0];
	if (!rc)
		rc = make_key(ssh->input, &ssh->key);
	if (!rc)
		rc = spawn(options, login, input[0], output[1], &ssh->pid);
	if (input[0] >= 0)
		close(input[0]);
	if (output[1] >= 0)
		close(output[1]);
	return rc;
}

/* Gives the rest of the greeting's line. -EPIPE, with no sentence, if the output ends first. */
static int read_greeting(int fd, char address[YD_ADDRESS_TEXT_MAX])
{
	char line[sizeof(CP_GREETING) + YD_ADDRESS_TEXT_MAX - 1], byte;
	size_t length = 0, prefix = strlen(CP_GREETING), got;

	for (size_t total = 0; total < CHATTER_MAX; total++) {
		int rc = cli_read_some(fd, "the remote shell's output", 1, &byte, &got);

		if (rc || !got)
			return rc ? rc : -EPIPE;
		if (byte != '\n' && byte != '\r') {
			if (length + 1 < sizeof(line))
				line[length++] = byte;
		} else if (length > prefix && memcmp(line, CP_GREETING, prefix) == 0) {
			memcpy(address, line + prefix, length - prefix);
			address[length - prefix] = '\0';
			return 0;
		} else {
			length = 0;
		}
	}
	return yd_fail(-EPROTO, "the remote shell printed %d bytes, but no greeting", CHATTER_MAX);
}

/* A far end that listens everywhere is reached by the name that the user gave. */
static int choose_address(const char *bound, const char *host, struct cp_ssh *ssh)
{
	struct yd_address_list list;
	bool bare_v6 = host[0] != '[' && strchr(host, ':');

	if (yd_address_resolve(bound, 0, &list) || !yd_address_port(&list.entries[0]))
		return yd_fail(-EPROTO, "it gave '%s' as its address", bound);
	if (yd_address_is_any(&list.entries[0]))
		snprintf(ssh->address, sizeof(ssh->address), bare_v6 ? "[%s]:%u" : "%s:%u", host,
			 yd_address_port(&list.entries[0]));
	else
		yd_address_format(&list.entries[0], ssh->address);
	return 0;
}

/* Tells the far end to go, and returns the remote shell's wait status. */
static int reap(struct cp_ssh *ssh)
{
	uint64_t deadline = yd_deadline(PATIENCE_MS);
	int status = 0;

	if (ssh->input >= 0)
		close(ssh->input);
	ssh->input = -1;
	/* The end of its output would not do: a shared ssh connection keeps that open. */
	while (ssh->pid > 0 && waitpid(ssh->pid, &status, WNOHANG) == 0) {
		if (!yd_ms_until(deadline))
			kill(ssh->pid, SIGKILL);
		poll(NULL, 0, 2);
	}
	ssh->pid = 0;
	return status;
}

static int explain_silence(const struct cp_ssh_options *options, int status)
{
	if (WIFSIGNALED(status))
		return yd_fail(-EPIPE, "%s was ended by signal %d", options->rsh, WTERMSIG(status));
	if (WEXITSTATUS(status) == NOT_FOUND)
		return yd_fail(-ENOENT,
			       "%s was not found there, or %s here; see --remote-yonder and --rsh",
			       options->program, options->rsh);
	return yd_fail(-EPIPE, "%s exited with status %d", options->rsh, WEXITSTATUS(status));
}

int cp_ssh_start(const struct cp_ssh_options *options, const char *login, struct cp_ssh *ssh)
{
	const char *at = strrchr(login, '@'), *host = at ? at + 1 : login;
	char bound[YD_ADDRESS_TEXT_MAX];
	int rc;

	*ssh = (struct cp_ssh){ .key.fd = -1 };
	rc = launch(options, login, ssh);
	if (!rc)
		rc = read_greeting(ssh->output, bound);
	if (rc == -EPIPE)
		rc = explain_silence(options, reap(ssh));
	if (!rc)
		rc = choose_address(bound, options->data_host ? options->data_host : host, ssh);
	if (!rc)
		return 0;
	cp_ssh_stop(ssh);
	return yd_fail(rc, "cannot start the far end on %s: %s", host, yd_error_text());
}

void cp_ssh_stop(struct cp_ssh *ssh)
{
	reap(ssh);
	if (ssh->output >= 0)
		close(ssh->output);
	if (ssh->key.fd >= 0)
		close(ssh->key.fd);
}
