#include "cli/cp/far.h"

#include <arpa/inet.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/io.h"
#include "cli/network.h"
#include "copy/session.h"

#define WAIT_MS 30000	/* for the near end to connect, unless --timeout is longer */
#define GRACE_SECONDS 1 /* for a copy that has just ended to tidy up */
#define HOST_MAX (INET6_ADDRSTRLEN + 2)

int cp_key_open(const char line[CP_KEY_LINE], struct cp_key *key)
{
	int rc, fd = memfd_create("yonder-key", MFD_CLOEXEC);

	if (fd < 0)
		return yd_fail(yd_errno(), "cannot make a key: %m");
	rc = fchmod(fd, 0600) ? yd_fail(yd_errno(), "cannot make a key: %m")
			      : cli_write_fully(fd, "the key", line, CP_KEY_LINE);
	if (rc) {
		close(fd);
		return rc;
	}
	key->fd = fd;
	snprintf(key->path, sizeof(key->path), "/proc/self/fd/%d", fd);
	return 0;
}

static int receive_key(struct cp_key *key)
{
	char line[CP_KEY_LINE + 1] = "";
	size_t length;
	int rc = cli_read_fully(STDIN_FILENO, "standard input", CP_KEY_LINE, line, &length);

	if (rc)
		return rc;
	if (strspn(line, "0123456789abcdef") != CP_KEY_LINE - 1 || line[CP_KEY_LINE - 1] != '\n')
		return yd_fail(-EPROTO, "no key came on standard input; the remote shell must pass "
					"that on, so ssh may not have -n or -f");
	return cp_key_open(line, key);
}

static void *exit_with_input(void *unused)
{
	size_t length;
	char byte;

	(void)unused;
	while (cli_read_some(STDIN_FILENO, "standard input", 1, &byte, &length) == 0 && length)
		continue;
	sleep(GRACE_SECONDS);
	_exit(CLI_FAILED);
}

static int watch_input(void)
{
	pthread_t thread;
	int error = pthread_create(&thread, NULL, exit_with_input, NULL);

	if (error)
		return yd_fail(-error, "cannot start a thread: %s", strerror(error));
	pthread_detach(thread);
	return 0;
}

/* The third word of SSH_CONNECTION. One with a zone is refused: it would mean nothing elsewhere. */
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

static int greet(struct yd_listener *listener)
{
	char bound[YD_ADDRESS_MAX];
	int rc = yd_listener_address(listener, bound);

	/* A login script may have left its last line open. */
	if (!rc && (printf("\n" CP_GREETING "%s\n", bound) < 0 || fflush(stdout)))
		return yd_fail(-EIO, "cannot write to standard output: %m");
	return rc;
}

static int serve(struct cp_ports ports, bool everywhere, const struct cp_key *key)
{
	struct yd_listener *listener = NULL;
	int rc = watch_input();

	if (!rc)
		rc = start_listening(ports, everywhere, key, &listener);
	if (!rc)
		rc = greet(listener);
	if (rc) {
		yd_listener_close(listener);
		return cli_report(rc);
	}
	/* The near end reports a failure, and shares this standard error. */
	rc = yd_copy_serve_once(listener, YD_MAX(WAIT_MS, cli_network.timeout_ms));
	return rc ? CLI_FAILED : CLI_DONE;
}

int cp_far_end(struct cp_ports ports, bool everywhere)
{
	struct cp_key key = { .fd = -1 };
	int status, rc = receive_key(&key);

	if (rc)
		return cli_report(rc);
	cli_raise_file_limit();
	signal(SIGPIPE, SIG_IGN);
	status = serve(ports, everywhere, &key);
	close(key.fd);
	return status;
}
