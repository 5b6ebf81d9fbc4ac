#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/address.h"
#include "base/clock.h"
#include "base/random.h"
#include "base/util.h"
#include "cli/cp/ssh.h"
#include "cli/io.h"
#include "cli/network.h"
#include "copy/copy.h"
#include "core/options.h"

#define GREETING "yonder cp, version 1, listening on "
#define TUNNEL_OFFER "yonder cp, tunnel version 1"
#define NO_INPUT_HINT "the remote shell must pass that on, so ssh may not have -n or -f"
#define KEY_LINE 65 /* 64 hexadecimal digits and a newline */

#define CONNECT_WAIT_MS 30000 /* for the near end to connect, unless --timeout is longer */
#define GRACE_SECONDS 1	      /* for a copy that has just ended to tidy up */
#define HOST_MAX (INET6_ADDRSTRLEN + 2)

static int open_key(const char line[KEY_LINE], struct cp_key *key)
{
	int rc, fd = memfd_create("yonder-key", MFD_CLOEXEC);

	if (fd < 0)
		return yd_fail(yd_errno(), "cannot make a key: %m");
	rc = fchmod(fd, 0600) ? yd_fail(yd_errno(), "cannot make a key: %m")
			      : cli_write_fully(fd, "the key", line, KEY_LINE);
	if (rc) {
		close(fd);
		return rc;
	}
	key->fd = fd;
	snprintf(key->path, sizeof(key->path), "/proc/self/fd/%d", fd);
	return 0;
}

/* ---- The far end ---- */

static int receive_key(struct cp_key *key)
{
	char line[KEY_LINE + 1] = "";
	size_t length;
	int rc = cli_read_fully(STDIN_FILENO, "standard input", KEY_LINE, line, &length);

	if (rc)
		return rc;
	if (strspn(line, "0123456789abcdef") != KEY_LINE - 1 || line[KEY_LINE - 1] != '\n')
		return yd_fail(-EPROTO, "no key came on standard input; " NO_INPUT_HINT);
	return open_key(line, key);
}

/* Reads nothing, since the input may be the tunnel. */
static void *exit_at_end_of_input(void *unused)
{
	struct pollfd input = { STDIN_FILENO, POLLRDHUP, 0 };

	(void)unused;
	while (poll(&input, 1, -1) < 0 && errno == EINTR)
		continue;
	sleep(GRACE_SECONDS);
	_exit(CLI_FAILED);
}

static int prepare_far_end(void)
{
	pthread_t watcher;
	int error = pthread_create(&watcher, NULL, exit_at_end_of_input, NULL);

	if (error)
		return yd_fail(-error, "cannot start a thread: %s", strerror(error));
	pthread_detach(watcher);
	cli_raise_file_limit();
	signal(SIGPIPE, SIG_IGN);
	return 0;
}

/* A terminal changes bytes, and so does ssh's escape character, which is active with one. */
static bool can_tunnel(void)
{
	return !isatty(STDIN_FILENO) && !isatty(STDOUT_FILENO);
}

/* bound is NULL if nothing listens. A login script may have left its last line open. */
static int greet(const char *bound)
{
	if (printf("\n%s", can_tunnel() ? TUNNEL_OFFER "\n" : "") < 0 ||
	    (bound && printf(GREETING "%s\n", bound) < 0) || fflush(stdout))
		return yd_fail(-EIO, "cannot write to standard output: %m");
	return 0;
}

/* The near end asks for the tunnel by starting to use it. */
static bool await_tunnel(int wait_ms)
{
	struct pollfd input = { STDIN_FILENO, POLLIN, 0 };
	int bytes;

	return poll(&input, 1, wait_ms) > 0 && ioctl(STDIN_FILENO, FIONREAD, &bytes) == 0 && bytes;
}

static int serve_tunnel(void)
{
	struct yd_conn_options given = cli_conn_options(NULL), settings;
	int rc = yd_conn_options_read(&given, &settings);

	if (rc)
		return cli_report(rc);
	rc = yd_copy_serve_stream(&(struct yd_copy_stream_options){
		STDIN_FILENO, STDOUT_FILENO, settings.timeout_ms, "the near end" });
	return rc ? CLI_FAILED : CLI_DONE;
}

int cp_far_end_of_tunnel(void)
{
	int rc = can_tunnel() ? prepare_far_end()
			      : yd_fail(-ENOTSUP, "a terminal cannot carry the tunnel; "
						  "give ssh -T, and not -t");

	if (!rc)
		rc = greet(NULL);
	if (!rc && !await_tunnel(YD_MAX(CONNECT_WAIT_MS, cli_network.timeout_ms)))
		rc = yd_fail(-EPROTO, "nothing came on standard input; " NO_INPUT_HINT);
	return rc ? cli_report(rc) : serve_tunnel();
}

/*
 * The local address that ssh connected to: the third word of SSH_CONNECTION. One with a zone is
 * refused, since it would mean nothing on another host.
 */
static bool find_ssh_address(char host[HOST_MAX])
{
	const char *connection = secure_getenv("SSH_CONNECTION");
	char word[INET6_ADDRSTRLEN];
	struct in6_addr parsed;

	if (!connection || sscanf(connection, "%*s %*s %45s", word) != 1)
		return false;
	if (inet_pton(AF_INET, word, &parsed) == 1)
		snprintf(host, HOST_MAX, "%s", word);
	else if (inet_pton(AF_INET6, word, &parsed) == 1)
		snprintf(host, HOST_MAX, "[%s]", word);
	else
		return false;
	return true;
}

static int listen_in_range(const char *host, struct cp_ports ports,
			   const struct yd_conn_options *settings, struct yd_listener **listener)
{
	for (unsigned port = ports.first; port <= ports.last; port++) {
		char address[HOST_MAX + sizeof(":4294967295")];
		int rc;

		snprintf(address, sizeof(address), "%s:%u", host, port);
		rc = yd_copy_listen(address, settings, listener);
		if (rc != -EADDRINUSE || !port)
			return rc;
	}
	return yd_fail(-EADDRINUSE, "every port from %u to %u is in use; widen --ports",
		       ports.first, ports.last);
}

static int start_listening(struct cp_ports ports, bool everywhere, const struct cp_key *key,
			   struct yd_listener **listener)
{
	struct yd_conn_options settings = cli_conn_options(NULL);
	char host[HOST_MAX];
	int rc;

	settings.key_file = key->path;
	if (!everywhere && find_ssh_address(host))
		return listen_in_range(host, ports, &settings, listener);
	rc = listen_in_range("[::]", ports, &settings, listener);
	if (rc && rc != -EADDRINUSE) /* a host without IPv6 */
		rc = listen_in_range("0.0.0.0", ports, &settings, listener);
	return rc;
}

static int serve(struct cp_ports ports, bool everywhere, const struct cp_key *key)
{
	struct yd_listener *listener = NULL;
	char bound[YD_ADDRESS_MAX];
	int rc = prepare_far_end();

	if (!rc)
		rc = start_listening(ports, everywhere, key, &listener);
	if (!rc)
		rc = yd_listener_address(listener, bound);
	if (!rc)
		rc = greet(bound);
	if (rc) {
		yd_listener_close(listener);
		return cli_report(rc);
	}
	/* The near end reports a failure, and shares this standard error. */
	rc = yd_copy_serve_once(listener, YD_MAX(CONNECT_WAIT_MS, cli_network.timeout_ms),
				STDIN_FILENO);
	/* The near end may also have given up on a connection that this end had accepted. */
	if (rc && can_tunnel() && await_tunnel(GRACE_SECONDS * 1000))
		return serve_tunnel();
	return rc ? CLI_FAILED : CLI_DONE;
}

int cp_far_end(struct cp_ports ports, bool everywhere)
{
	struct cp_key key = { .fd = -1 };
	int status, rc = receive_key(&key);

	if (rc)
		return cli_report(rc);
	status = serve(ports, everywhere, &key);
	close(key.fd);
	return status;
}

/* ---- The near end ---- */

#define LOGIN_OUTPUT_MAX 65536 /* what a login script may print before the greeting */
#define EXIT_WAIT_MS 3000      /* for the remote shell to end by itself */
#define NOT_FOUND 127	       /* a shell's exit status */

/* Quotes a word for the remote shell, which may still expand a leading ~/. */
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

/*
 * The command for the remote shell. The copy's paths travel in the opening request instead, where
 * no shell reads them.
 */
static char *far_command(const struct cp_ssh_options *options)
{
	char *command = NULL;
	size_t length;
	FILE *out = open_memstream(&command, &length);

	if (!out)
		return NULL;
	/*
	 * The first release would refuse --encrypt, but ignores the variable. csh needs env to set
	 * one, and env needs sh to start a program whose path contains '='.
	 */
	if (options->encrypt != YD_ENCRYPT_AUTO)
		fprintf(out, "env YONDER_ENCRYPT=%s sh -c 'exec \"$0\" \"$@\"' ",
			yd_encrypt_names[options->encrypt]);
	write_quoted(out, options->program);
	fprintf(out, " cp --far-end %s",
		options->tunnel	     ? "tunnel"
		: options->data_host ? "any"
				     : "ssh");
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
	uint8_t secret[KEY_LINE / 2];
	char line[KEY_LINE];
	int rc = yd_random_fill(secret, sizeof(secret));

	if (rc)
		return rc;
	for (size_t i = 0; i < sizeof(secret); i++)
		snprintf(line + 2 * i, 3, "%02x", secret[i]);
	line[KEY_LINE - 1] = '\n';
	rc = open_key(line, key);
	return rc ? rc : cli_write_fully(pipe, "a pipe", line, sizeof(line));
}

/* The key is in the pipe before the shell starts, so one that ends at once raises no SIGPIPE. */
static int start_remote_shell(const struct cp_ssh_options *options, const char *login,
			      struct cp_ssh *ssh)
{
	int input[2] = { -1, -1 }, output[2] = { -1, -1 }, rc = 0;

	if (pipe2(input, O_CLOEXEC) || pipe2(output, O_CLOEXEC))
		rc = yd_fail(yd_errno(), "cannot make a pipe: %m");
	ssh->input = input[1];
	ssh->output = output[0];
	if (!rc && !options->tunnel)
		rc = make_key(ssh->input, &ssh->key);
	if (!rc)
		rc = spawn(options, login, input[0], output[1], &ssh->pid);
	if (input[0] >= 0)
		close(input[0]);
	if (output[1] >= 0)
		close(output[1]);
	return rc;
}

/*
 * Gives the rest of the greeting's line; if address is NULL, stops at the offer of a tunnel.
 * -EPIPE, with no error message, if the output ends first.
 */
static int read_greeting(struct cp_ssh *ssh, char *address)
{
	char line[sizeof(GREETING) + YD_ADDRESS_TEXT_MAX - 1], byte;
	size_t length = 0, prefix = strlen(GREETING), got;

	for (size_t total = 0; total < LOGIN_OUTPUT_MAX; total++) {
		int rc = cli_read_some(ssh->output, "the remote shell's output", 1, &byte, &got);

		if (rc || !got)
			return rc ? rc : -EPIPE;
		if (byte != '\n' && byte != '\r') {
			if (length + 1 < sizeof(line))
				line[length++] = byte;
		} else if (length == strlen(TUNNEL_OFFER) &&
			   memcmp(line, TUNNEL_OFFER, length) == 0) {
			ssh->offers_tunnel = true;
			if (!address)
				return 0;
			length = 0;
		} else if (address && length > prefix && memcmp(line, GREETING, prefix) == 0) {
			memcpy(address, line + prefix, length - prefix);
			address[length - prefix] = '\0';
			return 0;
		} else {
			length = 0;
		}
	}
	return yd_fail(-EPROTO, "the remote shell printed %d bytes, but no greeting",
		       LOGIN_OUTPUT_MAX);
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

/* Tells the far end to exit, by closing its input, and returns the remote shell's wait status. */
static int reap(struct cp_ssh *ssh)
{
	uint64_t deadline = yd_deadline(EXIT_WAIT_MS);
	int status = 0;

	if (ssh->input >= 0)
		close(ssh->input);
	ssh->input = -1;
	/*
	 * Waiting for the end of its output would not do: a shared ssh connection keeps that open.
	 */
	while (ssh->pid > 0 && waitpid(ssh->pid, &status, WNOHANG) == 0) {
		if (!yd_ms_until(deadline))
			kill(ssh->pid, SIGKILL);
		poll(NULL, 0, 2);
	}
	ssh->pid = 0;
	return status;
}

static int explain_early_exit(const struct cp_ssh_options *options, int status)
{
	if (WIFSIGNALED(status))
		return yd_fail(-EPIPE, "%s was ended by signal %d", options->rsh, WTERMSIG(status));
	if (WEXITSTATUS(status) == NOT_FOUND)
		return yd_fail(-ENOENT,
			       "%s was not found there, or %s here; see --remote-yonder and --rsh",
			       options->program, options->rsh);
	if (options->tunnel && WEXITSTATUS(status) == CLI_USAGE)
		return yd_fail(-EOPNOTSUPP,
			       "%s exited with status %d; --tunnel needs yonder 0.2 or later there",
			       options->rsh, CLI_USAGE);
	/* On a terminal, the far end's own message is lost among the output before the greeting. */
	if (options->tunnel && WEXITSTATUS(status) == CLI_FAILED)
		return yd_fail(-EPIPE,
			       "%s exited with status %d; --tunnel needs a shell with no terminal",
			       options->rsh, CLI_FAILED);
	return yd_fail(-EPIPE, "%s exited with status %d", options->rsh, WEXITSTATUS(status));
}

int cp_ssh_start(const struct cp_ssh_options *options, const char *login, struct cp_ssh *ssh)
{
	const char *at = strrchr(login, '@'), *host = at ? at + 1 : login;
	char bound[YD_ADDRESS_TEXT_MAX];
	int rc;

	*ssh = (struct cp_ssh){ .key.fd = -1 };
	rc = start_remote_shell(options, login, ssh);
	if (!rc)
		rc = read_greeting(ssh, options->tunnel ? NULL : bound);
	if (rc == -EPIPE)
		rc = explain_early_exit(options, reap(ssh));
	if (!rc && !options->tunnel)
		rc = choose_address(bound, options->data_host ? options->data_host : host, ssh);
	if (!rc)
		return 0;
	cp_ssh_stop(ssh);
	return yd_fail(rc, "cannot start the far end on %s: %s", host, yd_error_text());
}

void cp_ssh_stop(struct cp_ssh *ssh)
{
	/* Closed first, since a shell that cannot write the rest of a tunnel's data does not end.
	 */
	if (ssh->output >= 0)
		close(ssh->output);
	reap(ssh);
	if (ssh->key.fd >= 0)
		close(ssh->key.fd);
}
