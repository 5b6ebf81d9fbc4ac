/* Starts the far end of a copy through a remote shell, and sees that it ends. */
#ifndef YD_CLI_CP_SSH_H
#define YD_CLI_CP_SSH_H

#include <netdb.h>
#include <sys/types.h>

#include "cli/cp/far.h"

struct cp_ssh_options {
	const char *rsh;       /* a command line for sh */
	const char *program;   /* yonder's name or path at the far end */
	const char *data_host; /* may be NULL */
	struct cp_ports ports;
};

struct cp_ssh {
	pid_t pid;
	int input, output; /* the remote shell's */
	struct cp_key key;
	char address[NI_MAXHOST + sizeof("[]:65535")]; /* where to connect */
};

/* login is [USER@]HOST. Waits without limit, since ssh may be asking for a password. */
int cp_ssh_start(const struct cp_ssh_options *options, const char *login, struct cp_ssh *ssh);
/* Keeps the thread's sentence. */
void cp_ssh_stop(struct cp_ssh *ssh);

#endif
