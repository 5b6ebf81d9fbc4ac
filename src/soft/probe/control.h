/*
 * The control socket, through which `yonder fault` reaches a running program.
 *
 * It is a SOCK_SEQPACKET socket that only its owner may use, and a connection carries one request
 * and one reply. Each is a version byte and text: a list of faults, and then why they were
 * refused, or nothing if they were taken.
 */
#ifndef YD_SOFT_PROBE_CONTROL_H
#define YD_SOFT_PROBE_CONTROL_H

/* These return 0, or a negative errno with a sentence. */
int soft_control_socket_check(const char *path);
/* Listens until the process exits. -EADDRINUSE if another process does. */
int soft_control_socket_listen(const char *path);
/* Returns once the program has taken the faults. */
int soft_control_socket_inject(const char *path, const char *faults, int timeout_ms);

#endif
