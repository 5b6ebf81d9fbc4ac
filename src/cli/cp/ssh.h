/*
 * Both sides of a copy through a remote shell. The near end starts the far end, writes it a line
 * with a new key, and keeps that stream open for as long as it wants the far end to live. The far
 * end answers with a greeting and the address on which it listens. If it has offered a tunnel
 * before that, the near end may run the copy over the shell's input and output instead.
 */
#ifndef YD_CLI_CP_SSH_H
#define YD_CLI_CP_SSH_H

#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <yonder/core.h>

/* Both are 0 for any free port. */
struct cp_ports {
	unsigned first, last;
};

/* A key file that exists only in this process's memory. */
struct cp_key {
	int fd;
	char path[32];
};

/* Listens on the address that ssh came to, unless everywhere is set. Returns the exit status. */
int cp_far_end(struct cp_ports ports, bool everywhere);
/* A far end that does not listen, and serves only the tunnel. */
int cp_far_end_of_tunnel(void);

struct cp_ssh_options {
	const char *rsh;       /* a command line for sh */
	const char *program;   /* yonder's name or path at the far end */
	const char *data_host; /* may be NULL */
	struct cp_ports ports;
	enum yd_encrypt encrypt;
	bool tunnel; /* start a far end that does not listen */
};

struct cp_ssh {
	pid_t pid;
	int input, output; /* the remote shell's */
	struct cp_key key;
	bool offers_tunnel;
	char address[NI_MAXHOST + sizeof("[]:65535")]; /* where to connect */
};

/* login is [USER@]HOST. Waits without limit, since ssh may be asking for a password. */
int cp_ssh_start(const struct cp_ssh_options *options, const char *login, struct cp_ssh *ssh);
/* Keeps this thread's error message. */
void cp_ssh_stop(struct cp_ssh *ssh);

#endif
